"""The inner problem: each subject's joint density, and its mode as theta moves.

Effects are whitened, so that their prior is standard normal and a tiny variance costs no accuracy.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pysciml.estimation.posterior import gauss_newton_from
from pysciml.estimation.problem import Cases, Problem

# Forward differences of exact first derivatives. Truncation and rounding each cost about 1e-6 of the result.
NUDGE = 3e-7
# Laplace's curvature is differenced once more, so it needs a wide, central difference to stay smooth.
_LAPLACE_NUDGE = 2e-3
_MAX_ITERATIONS = 40
# In posterior SDs. Newton's method converges quadratically, so a step this short leaves about its square.
_LAST_STEP = 1e-3
_LONGEST_STEP = 2  # in prior SDs


class Terms(NamedTuple):
    """The log joint density and its derivatives in the whitened effects, each [point, member, ...]."""

    density: Tensor
    gradient: Tensor
    curvature: Tensor


class Conditional:
    """Some subjects' joint densities. All the points of a difference quotient go through one solve."""

    def __init__(self, problem: Problem, cases: Cases) -> None:
        self._problem, self._cases = problem, cases
        self._unit = torch.eye(problem.n_effects, dtype=torch.float64)
        self.nudges = NUDGE * torch.cat([torch.zeros_like(self._unit[:1]), self._unit])[:, None]
        self._copies = lru_cache(lambda points: cases.take(np.tile(np.arange(len(cases)), points)))

    def first_order(self, thetas: Tensor, whitened: Tensor) -> Terms:
        """At thetas [point or 1, value] and effects [point, member, effect], with expected curvature."""
        problem, (points, members, n) = self._problem, whitened.shape
        cases, factor = self._copies(points), problem.cholesky(thetas)
        theta = thetas.repeat_interleave(members, 0) if len(thetas) > 1 else thetas
        effects = (whitened @ factor.mT).flatten(0, 1)
        solution, jacobian = problem.linearise(theta, cases, effects)
        likelihood = problem.log_likelihood(theta, cases, solution)
        gradient, information = gauss_newton_from(problem, theta, cases, solution, jacobian)
        return Terms(
            likelihood.view(points, members) - whitened.square().sum(2) / 2,
            gradient.view(points, members, n) @ factor - whitened,
            factor.mT[:, None] @ information.view(points, members, n, n) @ factor[:, None] + self._unit,
        )

    def second_order(self, thetas: Tensor, whitened: Tensor) -> Terms:
        """As `first_order`, with the observed curvature that Laplace's approximation takes."""
        shifts = _LAPLACE_NUDGE * torch.cat([torch.zeros_like(self._unit[:1]), self._unit, -self._unit])
        terms = self.first_order(
            thetas.repeat(len(shifts), 1), (whitened + shifts[:, None, None]).flatten(0, 1)
        )
        density, gradient = (x.unflatten(0, (len(shifts), -1)) for x in terms[:2])
        above, below = gradient[1:].chunk(2)
        return Terms(density[0], gradient[0], _symmetric((below - above) / (2 * _LAPLACE_NUDGE)))

    def hessian(self, terms: Terms) -> Tensor:
        """Return the Cholesky factor of the observed curvature, from terms that begin with `nudges`.

        Where that is not positive definite, as away from a mode, the terms' own curvature stands in.
        """
        observed = _symmetric((terms.gradient[0] - terms.gradient[1 : len(self.nudges)]) / NUDGE)
        factor, failed = torch.linalg.cholesky_ex(observed)
        if failed.any():
            factor[failed > 0] = torch.linalg.cholesky_ex(terms.curvature[0, failed > 0])[0]
        return factor

    def sharpen(self, theta: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        """Return the modes nearest to `start` [member, effect], and their densities.

        The objective's determinant is not stationary at the mode, so it needs many more digits of it than
        Fisher scoring gives in a few steps.
        """
        mode, step = start.clone(), torch.zeros_like(start)
        best = start.new_full((len(start),), -torch.inf)
        active, part = torch.arange(len(start)), self
        length = torch.zeros_like(best)
        for _ in range(_MAX_ITERATIONS):
            trial = mode[active] + step[active]
            terms = part.first_order(theta[None], trial + self.nudges)
            newton = torch.cholesky_solve(terms.gradient[0, ..., None], part.hessian(terms))[..., 0]
            better = (terms.density[0] > best[active]) & newton.isfinite().all(1)
            moved, newton = active[better], newton[better]
            step[active] /= 4
            length[active] /= 4
            mode[moved], best[moved] = trial[better], terms.density[0, better]
            step[moved] = newton / (newton.norm(dim=1, keepdim=True) / _LONGEST_STEP).clamp(min=1)
            length[moved] = (newton * terms.gradient[0, better]).sum(1).abs().sqrt()
            remaining = (length > _LAST_STEP).nonzero()[:, 0]
            if not len(remaining):
                return mode + step, best
            if len(remaining) < len(active):
                active, part = remaining, Conditional(self._problem, self._cases.take(remaining.numpy()))
        return mode + step * (length <= _LAST_STEP)[:, None], best


def _symmetric(rows: Tensor) -> Tensor:
    """Turn differences [effect, ..., effect] into symmetric matrices [..., effect, effect]."""
    matrices = rows.movedim(0, -1)
    return (matrices + matrices.mT) / 2
