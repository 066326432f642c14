"""Importance sampling: evenly spread draws, and what their weights say."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

# Logistic draws at this scale cost a normal target 2% of its sample size in each dimension, and their
# heavier tails keep the weights bounded under a normal prior.
_LOGISTIC_SCALE = 0.6


class Gaussian(NamedTuple):
    """A normal distribution of each member's random effects."""

    mean: Tensor  # [member, effect]
    precision: Tensor  # [member, effect, effect]

    def propose(self, uniforms: Tensor, widening: float = 1) -> tuple[Tensor, Tensor]:
        """Return draws [member, draw, effect] of this shape with heavier tails, and their log density."""
        return self.place(*standard_draws(uniforms, widening))

    def place(self, steps: Tensor, density: Tensor) -> tuple[Tensor, Tensor]:
        """As `propose`, from draws in units of this shape, and their log density in those units."""
        factor = torch.linalg.cholesky(self.precision)
        steps = steps.expand(len(factor), -1, -1)
        effects = self.mean[:, None] + torch.linalg.solve_triangular(factor, steps, upper=False, left=False)
        return effects, density + factor.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)


def standard_draws(uniforms: Tensor, widening: float = 1) -> tuple[Tensor, Tensor]:
    """Return draws for `Gaussian.place`, with `widening` times the usual variance, and their log density."""
    scale = _LOGISTIC_SCALE * math.sqrt(widening)
    return scale * uniforms.logit(), (uniforms * (1 - uniforms) / scale).log().sum(2)


def spread_uniforms(draws: int, dimensions: int, shifts: Tensor | None = None) -> Tensor:
    """Return Sobol points with their mirror images, [member, draw, dimension].

    Without `shifts` [member, dimension] all members share one set, so that a result does not depend on
    who else is in the batch. With them, the members' sampling errors are independent and average out.
    """
    points = _sobol(draws // 2, dimensions)
    if shifts is not None:
        points = (points + shifts[:, None]) % 1
    points = points.clamp(1e-9, 1 - 1e-9)
    return torch.cat([points, 1 - points], 1)


@lru_cache(maxsize=32)
def _sobol(points: int, dimensions: int) -> Tensor:
    engine = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=0)
    return engine.draw(points, dtype=torch.float64)[None]


def log_mean_exp(log_weights: Tensor) -> Tensor:
    return log_weights.logsumexp(1) - math.log(log_weights.shape[1])


def weighted_quantiles(values: Tensor, weights: Tensor, levels: Tensor) -> Tensor:
    """Return [row, level] from values and normalised weights [row, draw], interpolating between draws."""
    order = torch.from_numpy(values.numpy().argsort(1))  # several times as fast as PyTorch's sort
    weights = weights.gather(1, order)
    centres = weights.cumsum(1).sub_(weights, alpha=0.5)
    above = torch.searchsorted(centres, levels.expand(len(values), -1).contiguous()).clamp(
        1, values.shape[1] - 1
    )
    low, high = centres.gather(1, above - 1), centres.gather(1, above)
    share = ((levels - low) / (high - low).clamp(min=1e-300)).clamp(0, 1)
    return values.gather(1, order.gather(1, above - 1)).lerp(values.gather(1, order.gather(1, above)), share)


def pareto_k(log_weights: Tensor) -> Tensor:
    """Return the shape of each member's weight tail. Over 0.7, its likelihood is unreliable.

    This is the generalised Pareto fit of Zhang and Stephens (2009), as Pareto smoothing uses.
    """
    draws = log_weights.shape[1]
    n = int(min(draws / 5, 3 * math.sqrt(draws)))
    largest = log_weights.softmax(1).topk(n + 1).values.flip(1)
    excess = (largest[:, 1:] - largest[:, :1]).clamp(min=1e-100)
    m = 30 + int(math.sqrt(n))
    grid = 1 - (m / (torch.arange(m, dtype=torch.float64) + 0.5)).sqrt()
    rates = 1 / excess[:, -1:] + grid / (3 * excess[:, int(n / 4 + 0.5) - 1, None])
    shapes = torch.log1p(-rates[..., None] * excess[:, None]).mean(2)
    profile = (n * ((-rates / shapes).log() - shapes - 1)).nan_to_num(-math.inf)
    rate = (rates * profile.softmax(1)).sum(1, keepdim=True)
    return torch.log1p(-rate * excess).mean(1)
