"""The matrix exponential, with derivatives that are accurate whatever the size of the gradient."""

from typing import Any

import torch

_LONGEST_CHAIN_IN_ONE_STEP = 8


def matrix_exp(matrices: torch.Tensor) -> torch.Tensor:
    return _Exponential.apply(matrices)


class _Exponential(torch.autograd.Function):
    """PyTorch's own derivative scales and squares the gradient with the matrix, so a large one swamps it.

    The logarithm of a late, tiny concentration gives just such a gradient.
    """

    @staticmethod
    def forward(ctx: Any, matrices: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(matrices)
        ctx.save_for_forward(matrices)
        return _in_steps(matrices, matrices.shape[-1])

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> torch.Tensor:
        return _derivative(ctx.saved_tensors[0].mT, cotangents[0])

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        return _derivative(ctx.saved_tensors[0], tangents[0])


def _in_steps(matrices: torch.Tensor, n: int) -> torch.Tensor:
    """One Taylor series is too short for the far end of a long chain of `n` states, so that takes several."""
    steps = 1 if n <= _LONGEST_CHAIN_IN_ONE_STEP else 2 ** n.bit_length()
    return torch.linalg.matrix_power(torch.linalg.matrix_exp(matrices / steps), steps)


def _derivative(matrices: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    n = matrices.shape[-1]
    size = direction.detach().abs().sum((1, 2), keepdim=True).clamp(min=1e-300)
    upper = torch.cat([matrices, (direction / size).nan_to_num(0)], 2)
    lower = torch.nn.functional.pad(matrices, (n, 0))
    return _in_steps(torch.cat([upper, lower], 1), n)[:, :n, n:] * size
