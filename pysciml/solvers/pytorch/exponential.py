"""The matrix exponential, with derivatives that are accurate whatever the size of the gradient."""

from typing import Any

import torch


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
        return torch.linalg.matrix_exp(matrices)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> torch.Tensor:
        return _derivative(ctx.saved_tensors[0].mT, cotangents[0])

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        return _derivative(ctx.saved_tensors[0], tangents[0])


def _derivative(matrices: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    n = matrices.shape[-1]
    size = direction.detach().abs().sum((1, 2), keepdim=True).clamp(min=1e-300)
    upper = torch.cat([matrices, (direction / size).nan_to_num(0)], 2)
    lower = torch.nn.functional.pad(matrices, (n, 0))
    return torch.linalg.matrix_exp(torch.cat([upper, lower], 1))[:, :n, n:] * size
