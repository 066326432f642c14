"""Many small matrices at once, as [row, column, ...], so that every operation runs along the batch.

That is several times faster than PyTorch's batched products, which take one small matrix after another.
"""

import math
from typing import Any

import numpy as np
import torch

from pysciml.data.schedule import ragged
from pysciml.solvers.pytorch.tensors import inverse, pick

# Past this many states, a batched product is the faster.
_SMALL = 12
# Exponentials are taken in parts of about this many numbers, which stay in a processor's cache.
_ENTRIES_AT_ONCE = 120_000
# Up to this norm, Taylor's series of degree 16 leaves only rounding error, in the derivative too.
_TAYLOR_NORM = 0.7
_LONGEST_CHAIN_IN_ONE_STEP = 8


def apply(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return (matrix * vector).sum(1)


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    if len(right) > _SMALL:
        return torch.einsum("ij...,jk...->ik...", left, right)
    (column, row), *others = zip(left.unsqueeze(2).unbind(1), right.unbind(), strict=True)
    total = column * row
    for column, row in others:
        total.addcmul_(column, row)
    return total


def norm(matrices: torch.Tensor) -> torch.Tensor:
    return matrices.detach().abs().sum(0).amax(0)


def scan(decay: torch.Tensor, which: np.ndarray, gain: torch.Tensor, lengths: np.ndarray) -> torch.Tensor:
    """Run ``x = decay[which] x + gain`` from 0, along chains of these lengths that lie end to end.

    `decay` is [state, state, any, lane], and `gain` and the result are [state, step, lane].
    """
    step = ragged(lengths)[1]
    sizes = np.bincount(step)
    # Longest first, so that finished chains drop off the end.
    rank = inverse(np.argsort(-lengths, kind="stable"))
    place = (np.cumsum(sizes) - sizes)[step] + rank.repeat(lengths)
    order = inverse(place)
    matrices = pick(decay, which[order], 2).split(sizes.tolist(), 2)
    x, *vectors = pick(gain, order, 1).split(sizes.tolist(), 1)
    amounts = [x]
    for matrix, vector in zip(matrices[1:], vectors, strict=True):
        x = apply(matrix, x if x.shape == vector.shape else x[:, : vector.shape[1]]) + vector
        amounts.append(x)
    return pick(torch.cat(amounts, 1), place, 1)


def matrix_exp(matrices: torch.Tensor, *, first_order: bool = False) -> torch.Tensor:
    """With `first_order`, a gradient can be differentiated only in its cotangent, which is much quicker."""
    return _Exponential.apply(matrices.flatten(2), first_order).view(matrices.shape)


class _Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: torch.Tensor, first_order: bool) -> torch.Tensor:
        ctx.save_for_backward(matrices)
        ctx.save_for_forward(matrices)
        ctx.first_order = first_order
        return _in_parts(matrices)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor, None]:
        matrices, direction = ctx.saved_tensors[0].transpose(0, 1), cotangents[0]
        if ctx.first_order or not torch.is_grad_enabled():
            return _Derivative.apply(matrices.detach(), direction), None
        # The derivative is a corner of a larger exponential, whose norm a large direction must not swamp.
        n, size = len(matrices), norm(direction)
        size = size.masked_fill(size == 0, 1)
        upper = torch.cat([matrices, (direction / size).nan_to_num(0)], 1)
        lower = torch.cat([torch.zeros_like(matrices), matrices], 1)
        return matrix_exp(torch.cat([upper, lower]))[:n, n:] * size, None

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        return _in_parts(ctx.saved_tensors[0], tangents[0])


class _Derivative(torch.autograd.Function):
    """The exponential's change in a direction, as a function of the direction alone."""

    @staticmethod
    def forward(ctx: Any, matrices: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(matrices)
        return _in_parts(matrices, direction) if direction.any() else torch.zeros_like(direction)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, _Derivative.apply(ctx.saved_tensors[0].transpose(0, 1), cotangents[0])


def _in_parts(*blocks: torch.Tensor) -> torch.Tensor:
    n, count = blocks[0].shape[1:]
    size = max(_ENTRIES_AT_ONCE // (n * n * len(blocks)), 512) if blocks[0].is_cpu else count
    parts = zip(*(block.tensor_split(max(round(count / size), 1), 2) for block in blocks), strict=True)
    return torch.cat([_scale_and_square(torch.cat(part, 1))[:, -n:] for part in parts], 2)


def _scale_and_square(matrices: torch.Tensor) -> torch.Tensor:
    """Return the exponentials. A direction may stand beside each matrix, and becomes the derivative."""
    n = len(matrices)

    def times(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if left.shape[1] == n:
            return product(left, right)
        total = product(left[:, :n], right)
        total[:, n:].add_(product(left[:, n:], right[:, :n]))
        return total

    # One Taylor series is too short for the far end of a long chain of states, so that takes several.
    fewest = 0 if n <= _LONGEST_CHAIN_IN_ONE_STEP else n.bit_length()
    squarings = (norm(matrices[:, :n]) / _TAYLOR_NORM).log2_().ceil_().clamp_(min=fewest)
    first = matrices * squarings.neg().exp2_()
    second = times(first, first)
    powers, fourth = (first, second, times(second, first)), times(second, second)
    # Paterson and Stockmeyer's scheme: a quartic in the fourth power, whose coefficients are cubics.
    result = fourth / math.factorial(16)
    for lowest in (12, 8, 4, 0):
        for degree, power in enumerate(powers, lowest + 1):
            result.add_(power, alpha=1 / math.factorial(degree))
        result.diagonal().add_(1 / math.factorial(lowest))
        result = times(result, fourth) if lowest else result

    # Each matrix waits until only its own number of squarings is left. The smallest tend to come first.
    needed = np.maximum.accumulate(squarings.cpu().numpy())
    for left in range(int(needed[-1]), 0, -1):
        start = int(needed.searchsorted(left))
        due = result[..., start:]
        due.lerp_(times(due, due), (squarings[start:] >= left).double())
    return result
