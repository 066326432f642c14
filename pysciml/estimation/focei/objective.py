"""NONMEM's conditional objective (Wang 2007, doi:10.1007/s10928-007-9060-6), with each subject's gradient."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.expansion import expected_information
from pysciml.estimation.focei import determinant
from pysciml.estimation.focei.conditional import Conditional
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.problem import Problem

# In log density: a mode must be this much higher to count as another one.
_OTHER_MODE = 1e-3
# In log density. A wide search only has to come near a mode, since Newton's method follows.
_ROUGH = 0.03
LOOSE_MODE = 0.01  # in posterior SDs: a mode so far from stationary lies on a kink


class Point(NamedTuple):
    """The approximate log likelihood at one theta. From `shares` on, all is by subject."""

    theta: Tensor
    information: Tensor  # [value, value], expected
    shares: Tensor
    scores: Tensor  # [subject, value]
    modes: Tensor  # [subject, effect], whitened
    drift: Tensor  # [subject, effect, value]: the modes' derivative in theta
    density: Tensor  # the log joint density at the mode
    slack: Tensor  # how far each mode is from stationary, in posterior SDs
    flat: Tensor  # whether Laplace's curvature had to be raised

    @property
    def log_likelihood(self) -> float:
        total = float(self.shares.sum())
        return total if math.isfinite(total + float(self.scores.sum())) else -math.inf


class Objective:
    """A `Surface` that starts each inner problem from the modes at its `centre`, moved along their drift.

    Args:
        start: Effects [subject, effect] near the modes at `theta`. By default they are sought widely.
    """

    def __init__(self, problem: Problem, theta: Tensor, start: Tensor | None = None) -> None:
        self.problem = problem
        samples, n = problem.observations, problem.n_effects
        self.laplace = bool((samples.measured & (samples.censored != 0)).any())
        self._everyone = Cases.whole(problem.schedule)
        self._parts = [
            (torch.from_numpy(members), self._everyone.take(members))
            for members in problem.parts(self._everyone, (1 + n) * n)
        ]
        if start is None:
            start = self._search(theta, theta.new_zeros(len(self._everyone), n))
        self.centre = self.best = self._evaluate(theta, self._whiten(theta, start))

    @property
    def theta(self) -> Tensor:
        return self.centre.theta

    @property
    def effects(self) -> Tensor:
        """The modes at the centre, as [subject, effect]."""
        return self.centre.modes @ self.problem.cholesky(self.theta[None])[0].T

    def at(self, theta: Tensor) -> Point:
        """Return the point at theta, and keep it as `best` if it is."""
        near = self.centre
        if theta.equal(near.theta):
            return near
        shift = near.drift @ (theta - near.theta)
        # The drift is a tangent, which says little beyond a prior SD or two.
        point = self._evaluate(theta, near.modes + shift / (shift.norm(dim=1, keepdim=True) / 2).clamp(min=1))
        if point.log_likelihood > self.best.log_likelihood:
            self.best = point
        return point

    def move_to(self, theta: Tensor) -> None:
        self.centre = self.at(theta)

    def scores(self, theta: Tensor) -> tuple[float, Tensor]:
        """Return the log likelihood, and each subject's gradient [subject, value]."""
        point = self.at(theta)
        return point.log_likelihood, point.scores

    def gradients(self, thetas: Tensor) -> Tensor:
        """Return the gradient at each of thetas [point, value]."""
        return torch.stack([self.at(theta).scores.sum(0) for theta in thetas])

    def search_modes(self) -> bool:
        """Look widely for higher modes than those followed so far. Return whether any subject moved."""
        theta, centre = self.theta, self.centre
        found = self._evaluate(theta, self._whiten(theta, self._search(theta, self.effects)))
        higher = (found.density > centre.density + _OTHER_MODE) & found.scores.isfinite().all(1)
        if higher.any():
            self.centre = self.best = self._evaluate(theta, found.modes.where(higher[:, None], centre.modes))
        return bool(higher.any())

    def _search(self, theta: Tensor, start: Tensor) -> Tensor:
        return find_posteriors(
            self.problem, theta[None], self._everyone, start, matches=0, tolerance=_ROUGH
        ).mean

    def _whiten(self, theta: Tensor, effects: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.problem.cholesky(theta[None])[0], effects.T, upper=False).T

    def _evaluate(self, theta: Tensor, start: Tensor) -> Point:
        factor, slopes = self.problem.population.cholesky_and_slopes(theta, self.problem.n_occasions)
        results = [
            self._differentiate(Conditional(self.problem, cases, theta, factor), slopes, start[members])
            for members, cases in self._parts
        ]
        information, *by_subject = zip(*results, strict=True)
        shares, scores, *rest = map(torch.cat, by_subject)
        population, n = self.problem.population, len(shares)
        return Point(
            theta,
            torch.stack(information).sum(0) + population.decay.diag(),
            shares - population.penalty(theta) / n,
            scores - population.decay * theta / n,
            *rest,
        )

    def _differentiate(self, part: Conditional, slopes: Tensor, start: Tensor) -> tuple[Tensor, ...]:
        """The gradient in every value comes from the solves that found the mode, by the chain rule."""
        mode, factor, n = part.sharpen(start), part.factor, len(part.factor)
        columns, errors = mode.expansion.information(part.cases, start.new_ones(len(start), 1))
        curvature = part.unit + factor.T @ columns[:, :n, :n] @ factor
        covariance = torch.linalg.inv_ex(curvature)[0]
        if self.laplace:
            penalty = determinant.laplace(part, mode)
        else:
            penalty = determinant.first_order(part, mode, curvature, covariance)

        # With the whitened effects held, Omega moves the effects themselves, and the determinant.
        gradient = mode.expansion.gradient[:, 0]
        net, moves = gradient - penalty.gradient, (slopes @ mode.whitened.T).permute(2, 1, 0)
        relative = torch.linalg.solve_triangular(factor, slopes, upper=False)
        in_omega = (net[:, None, :n] @ moves)[:, 0] - penalty.learned.flatten(1) @ relative.flatten(1).T
        pull_in_omega = mode.cross[..., :n] @ moves + (gradient[:, :n] @ slopes).permute(1, 2, 0)
        split = columns.shape[1]
        direct = torch.cat([net[:, n:split], in_omega, net[:, split:]], 1)
        drift = mode.inverse @ torch.cat(
            [mode.cross[..., n:split], pull_in_omega, mode.cross[..., split:]], 2
        )

        # The mode moves so as to keep the density's gradient at 0. What is left of Newton's step counts too.
        smooth = (mode.slack < LOOSE_MODE)[:, None]
        step, along = mode.newton * smooth, mode.pull * smooth - penalty.gradient[:, :n] @ factor
        shares = mode.density - penalty.value + (step * (along - mode.pull / 2)).sum(1)
        scores = direct + (along[:, None] @ drift)[:, 0]
        information = expected_information(columns, errors, covariance, factor, slopes)
        return (
            information,
            shares,
            scores,
            mode.whitened + step,
            drift,
            mode.density,
            mode.slack,
            penalty.flat,
        )
