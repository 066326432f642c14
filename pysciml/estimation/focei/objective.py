"""NONMEM's conditional objective (Wang 2007, doi:10.1007/s10928-007-9060-6), with each subject's gradient."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pysciml.estimation.focei.conditional import NUDGE, Conditional
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.problem import Cases, Problem

# In log density: a mode or a variance must be this much better to count as another one.
_OTHER_MODE = 1e-3
# In prior SDs. An effect whose modes spread less than the first has vanished, and is tried at the second.
_VANISHED, _REVIVED = 0.02, 0.1
# Where a mode is about to split, its curvature goes to 0 and Laplace's likelihood to infinity, which draws
# the search in. Under this share of the prior's curvature, a parabola levels it off at half as much.
_FLAT = 0.3


class Point(NamedTuple):
    """The approximate log likelihood at one theta. All else is by subject."""

    theta: Tensor
    shares: Tensor
    scores: Tensor  # [subject, value]
    modes: Tensor  # [subject, effect], whitened
    drift: Tensor  # [subject, effect, value]: the modes' derivative in theta
    slack: Tensor  # how far each mode is from stationary, in posterior SDs
    flat: Tensor  # whether Laplace's curvature had to be raised

    @property
    def log_likelihood(self) -> float:
        return float(self.shares.sum()) if self.scores.isfinite().all() else -math.inf


class Objective:
    """A `Surface` that starts each inner problem from the modes at its `centre`, moved along their drift.

    Args:
        steps: The scale of each value, from `natural_steps`.
        start: Effects [subject, effect] near the modes at `theta`.
    """

    def __init__(self, problem: Problem, steps: Tensor, theta: Tensor, start: Tensor) -> None:
        self.problem, self.theta = problem, theta
        samples = problem.observations
        self.laplace = bool((samples.measured & (samples.censored != 0)).any())
        self._nudges = NUDGE * torch.diag(steps)[problem.population.free]
        self._per_nudge = torch.diag(1 / (NUDGE * steps))[problem.population.free]
        self._everyone = Cases.whole(problem.schedule)
        n = problem.n_effects
        points = (1 + n + len(self._nudges)) * (1 + 2 * n * self.laplace)
        self._parts = [
            (members, Conditional(problem, self._everyone.take(members)))
            for members in problem.parts(self._everyone, points * n)
        ]
        self.centre = self.best = self._evaluate(theta, self._sharpen(theta, self._whiten(start))[0])

    @property
    def effects(self) -> Tensor:
        """The modes at `theta`, as [subject, effect]."""
        return self.centre.modes @ self.problem.cholesky(self.theta[None])[0].T

    def scores(self, theta: Tensor) -> tuple[float, Tensor]:
        """Return the log likelihood, and each subject's gradient [subject, value]."""
        if theta.equal(self.theta):
            return self.centre.log_likelihood, self.centre.scores
        near = self.best
        shift = near.drift @ (theta - near.theta)
        # The drift is a tangent, which says little beyond a prior SD.
        start = near.modes + shift / shift.norm(dim=1, keepdim=True).clamp(min=1)
        point = self._evaluate(theta, self._sharpen(theta, start)[0])
        if point.log_likelihood > self.best.log_likelihood:
            self.best = point
        return point.log_likelihood, point.scores

    def advance(self) -> None:
        """Make the best point so far the centre."""
        self.centre, self.theta = self.best, self.best.theta

    def search_modes(self) -> bool:
        """Look widely for higher modes than those followed so far. Return whether any subject moved."""
        theta = self.theta
        found = find_posteriors(self.problem, theta[None], self._everyone, self.effects, matches=0).mean
        modes, density = self._sharpen(theta, self._whiten(found))
        higher = density > self._sharpen(theta, self.centre.modes)[1] + _OTHER_MODE
        if higher.any():
            self.centre = self.best = self._evaluate(theta, modes.where(higher[:, None], self.centre.modes))
        return bool(higher.any())

    def vanished(self) -> dict[int, float]:
        """Return the position of each estimated SD whose effects the data hardly move, and their spread."""
        population = self.problem.population
        sds = torch.tensor(population.iiv + population.iov * self.problem.n_occasions)
        spreads = (self.effects / self.theta[sds].exp()).square().mean(0).sqrt()
        widest = {sd: float(spreads[sds == sd].max()) for sd in sds.tolist() if population.free[sd]}
        return {sd: spread for sd, spread in widest.items() if spread < _VANISHED}

    def revive_variances(self) -> bool:
        """Try each vanished SD at a size that matters, since near 0 it has no gradient to return by."""
        for sd, spread in self.vanished().items():
            theta = self.theta.clone()
            theta[sd] += math.log(_REVIVED / max(spread, 1e-8))
            point = self._evaluate(theta, self._sharpen(theta, self.centre.modes)[0])
            if point.log_likelihood > self.centre.log_likelihood + _OTHER_MODE:
                self.best = point
                self.advance()
                return True
        return False

    def _whiten(self, effects: Tensor) -> Tensor:
        factor = self.problem.cholesky(self.theta[None])[0]
        return torch.linalg.solve_triangular(factor, effects.T, upper=False).T

    def _sharpen(self, theta: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        modes, density = zip(
            *(part.sharpen(theta, start[members]) for members, part in self._parts), strict=True
        )
        return torch.cat(modes), torch.cat(density)

    def _evaluate(self, theta: Tensor, modes: Tensor) -> Point:
        results = [self._differentiate(part, theta, modes[members]) for members, part in self._parts]
        return Point(theta, *map(torch.cat, zip(*results, strict=True)))

    def _differentiate(self, part: Conditional, theta: Tensor, modes: Tensor) -> tuple[Tensor, ...]:
        """Nudge each effect and each free value once. No inner problem is solved again for a gradient."""
        split = len(part.nudges)
        thetas = torch.cat([theta.expand(split, -1), theta + self._nudges])
        whitened = torch.cat([modes + part.nudges, modes.expand(len(self._nudges), -1, -1)])
        terms = (part.second_order if self.laplace else part.first_order)(thetas, whitened)
        penalty, flat = _half_log_determinant(terms.curvature, self.laplace)
        shares = terms.density - penalty

        # The mode moves so as to keep the density's gradient at 0, and only the determinant feels that.
        hessian = part.hessian(terms)
        mixed = (terms.gradient[split:] - terms.gradient[0]).permute(1, 2, 0) @ self._per_nudge
        drift = torch.cholesky_solve(mixed, hessian)
        through_mode = ((penalty[0] - penalty[1:split]).T[:, None] / NUDGE @ drift)[:, 0]
        scores = (shares[split:] - shares[0]).T @ self._per_nudge + through_mode
        slack = torch.linalg.solve_triangular(hessian, terms.gradient[0, ..., None], upper=False)
        return shares[0], scores, modes, drift, slack.norm(dim=(1, 2)), flat[0]


def _half_log_determinant(curvature: Tensor, observed: bool) -> tuple[Tensor, Tensor]:
    """Return it, and where an observed curvature was so flat that it was raised."""
    if observed:
        values = torch.linalg.eigvalsh(curvature.nan_to_num(0, 0, 0))
        flat = values < _FLAT
        values = torch.where(flat, (values.square() + _FLAT**2) / (2 * _FLAT), values)
        return values.log().sum(-1) / 2, flat.any(-1)
    factor, failed = torch.linalg.cholesky_ex(curvature)
    half = factor.diagonal(dim1=-2, dim2=-1).log().sum(-1).masked_fill(failed > 0, math.inf)
    return half, torch.zeros_like(half, dtype=torch.bool)
