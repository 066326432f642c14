"""The marginal likelihood by importance sampling: its value, its maximum, and standard errors from it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from pysciml.estimation.posterior import data_precision, find_posteriors, gauss_newton
from pysciml.estimation.problem import Cases, Problem
from pysciml.estimation.sampling import Gaussian, log_mean_exp, pareto_k, spread_uniforms

_MAX_ROUNDS = 20
_STEPS_PER_ROUND = 12
_REACH = 1.0  # of one round, in natural steps
# A round that gains less OFV than this has moved the estimates by under a third of a standard error.
_OFV_TOLERANCE = 0.1
# Along a direction with less information, the standard error is over 3 on the log scale: a factor of 20.
_LEAST_INFORMATION = 1 / 9


def natural_steps(problem: Problem, theta: Tensor) -> Tensor:
    """Return for each value a change in theta that matters about as much as a factor of e in a clearance.

    That is 1, but for a coefficient or normal parameter, whose size depends on its covariate's unit.
    """
    parameters, steps = problem.population.model.parameters, torch.ones_like(theta)
    normal = [i for i, parameter in enumerate(parameters) if parameter.distribution == "normal"]
    if normal:
        cases = Cases.whole(problem.schedule)
        typical = torch.zeros(len(cases), problem.n_effects, dtype=torch.float64)
        predictions, jacobian = problem.linearise(theta[None], cases, typical, in_theta=True)
        endpoint = torch.from_numpy(problem.schedule.endpoint)
        size = torch.bincount(endpoint, predictions[:, 0].square()).sqrt().clamp(min=1e-100)[endpoint, None]
        sensitivity = (jacobian[:, problem.n_effects :] / size).norm(dim=0)[normal]
        steps[normal] = torch.minimum(1 / sensitivity, theta[normal].abs().clamp(min=1))
    return steps


class Marginal:
    """The importance-sampled log likelihood near `theta`, as a smooth and deterministic function.

    Each subject's proposal follows theta as its posterior would if the model were linear. That cancels
    most of the sampling noise in the gradient, and avoids the slow crawl of an EM algorithm.
    """

    def __init__(
        self, problem: Problem, theta: Tensor, posterior: Gaussian, shifts: Tensor, draws: int
    ) -> None:
        self.problem, self.theta, self.posterior = problem, theta, posterior
        self._shifts, self._draws = shifts, draws
        self._cases = Cases.whole(problem.schedule)
        self._parts = [(members, self._cases.take(members)) for members in problem.parts(self._cases, draws)]
        factor, n = problem.cholesky(theta[None])[0], problem.n_effects
        self._precision = data_precision(factor, posterior)
        self._pull = (self._precision + torch.cholesky_inverse(factor)) @ posterior.mean[..., None]
        self._coupling = torch.cat(
            [
                gauss_newton(problem, theta[None], cases, posterior.mean[m], in_theta=True)[1][:, :n, n:]
                for m, cases in self._parts
            ]
        ).nan_to_num(0, 0, 0)
        # A typical value and its eta move predictions alike, so the matched precision holds for both.
        self._coupling[:, :, problem.population.typical] = self._precision[:, :, : problem.n_etas]

    def follow(self, theta: Tensor, members: np.ndarray | slice = slice(None)) -> Gaussian:
        """Return where the posteriors move to at theta [member, value]."""
        precision = self._precision[members] + torch.cholesky_inverse(self.problem.cholesky(theta))
        change = (theta - self.theta)[:, : self._coupling.shape[2], None]
        return Gaussian(
            torch.linalg.solve(precision, self._pull[members] - self._coupling[members] @ change)[..., 0],
            precision,
        )

    def scores(self, theta: Tensor) -> tuple[float, Tensor]:
        """Return the log likelihood, and each subject's gradient [subject, value]."""
        total, scores = 0.0, []
        for members, cases in self._parts:
            own = theta.repeat(len(members), 1).requires_grad_()
            likelihood = log_mean_exp(self._log_weights(own, members, cases)).sum()
            total += likelihood.item()
            scores.append(torch.autograd.grad(likelihood, own)[0])
        return total, torch.cat(scores)

    @torch.no_grad()
    def evaluate(self) -> tuple[float, Tensor]:
        """Return the OFV, and each subject's Pareto k."""
        total, shapes = 0.0, []
        for members, cases in self._parts:
            log_weights = self._log_weights(self.theta[None], members, cases)
            total += log_mean_exp(log_weights).sum().item()
            shapes.append(pareto_k(log_weights))
        return -2 * total, torch.cat(shapes)

    def _log_weights(self, theta: Tensor, members: np.ndarray, cases: Cases) -> Tensor:
        uniforms = spread_uniforms(self._draws, self.problem.n_effects, self._shifts[members])
        effects, density = self.follow(theta, members).propose(uniforms)
        return self.problem.log_joint(theta, cases, effects) - density


class Optimum(NamedTuple):
    theta: Tensor
    posterior: Gaussian
    converged: bool


class Maximiser:
    """Alternates between refreshing the posteriors and quasi-Newton steps on the `Marginal` that they give."""

    def __init__(self, problem: Problem, steps: Tensor) -> None:
        self.problem, self.steps = problem, steps
        self._shifts = torch.rand(problem.data.n_subjects, problem.n_effects, dtype=torch.float64)

    def draws(self, most: int, records: int) -> int:
        """Return a power of two, at least 32: fewer for a large cohort, over which sampling errors average out."""
        return 2 ** int(math.log2(min(most, max(32, records / self.problem.data.n_records))))

    def marginal(self, theta: Tensor, start: Tensor, draws: int) -> Marginal:
        posterior = find_posteriors(
            self.problem, theta[None], Cases.whole(self.problem.schedule), start, matches=2
        )
        return Marginal(self.problem, theta, posterior, self._shifts, draws)

    def maximise(
        self,
        theta: Tensor,
        start: Tensor,
        draws: int,
        report: Callable[[float], None],
        tolerance: float = _OFV_TOLERANCE,
    ) -> Optimum:
        for _ in range(_MAX_ROUNDS):
            marginal = self.marginal(theta, start, draws)
            theta, gain, promised = self._climb(marginal, report, tolerance)
            posterior = marginal.follow(theta[None])
            start = posterior.mean
            if gain < tolerance:
                # Having gained nothing is convergence only if the gradient promised little.
                return Optimum(theta, posterior, promised < 10 * tolerance)
        return Optimum(theta, posterior, False)

    def _axes(self, scores: Tensor) -> Tensor:
        """Return [value, free value]: directions in theta about one standard error long, and none over a step."""
        free = torch.diag(self.steps)[:, self.problem.population.free]
        scores = scores.nan_to_num(0, 0, 0) @ free
        scores = scores - scores.median(0).values
        # The scores' cross-product estimates the information, once outlying subjects are held to a few times
        # the usual leverage.
        for _ in range(5):
            information, directions = torch.linalg.eigh(scores.T @ scores)
            axes = directions / (information.clamp(min=0) + 1).sqrt()
            leverage = (scores @ axes).square().sum(1, keepdim=True)
            scores = scores / (leverage * len(scores) / (5 * len(axes))).clamp(min=1).sqrt()
        return free @ axes

    def _climb(
        self, marginal: Marginal, report: Callable[[float], None], tolerance: float
    ) -> tuple[Tensor, float, float]:
        """Return a better theta, the OFV that it gains, and the gain that its gradient still promises."""
        first, scores = marginal.scores(marginal.theta)
        axes, reach = self._axes(scores), _REACH * self.steps
        best = (first, marginal.theta, scores.sum(0) @ axes)
        if not axes.shape[1]:
            return marginal.theta, 0.0, 0.0

        def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best
            # The proposals hold only nearby, and a variance sent far towards 0 would have no gradient to return by.
            bend = (axes @ torch.from_numpy(position) / reach).tanh()
            theta = marginal.theta + reach * bend
            try:
                value, each = marginal.scores(theta) if position.any() else (first, scores)
            except torch.linalg.LinAlgError:
                value, each = -math.inf, scores
            gradient = (each.sum(0) * (1 - bend.square())) @ axes
            if not (math.isfinite(value) and gradient.isfinite().all()):
                # A finite wall makes the line search step back, where infinity would end it.
                return 100.0, np.zeros_like(position)
            if value > best[0]:
                best = (value, theta, gradient)
                report(-2 * value)
            return first - value, -gradient.numpy()

        options = {
            "maxiter": _STEPS_PER_ROUND,
            "maxfun": 2 * _STEPS_PER_ROUND,
            "gtol": math.sqrt(tolerance / axes.shape[1]) / 3,
        }
        scipy.optimize.minimize(
            objective, np.zeros(axes.shape[1]), jac=True, method="L-BFGS-B", options=options
        )
        return best[1], 2 * (best[0] - first), float(best[2].square().sum())

    def covariance(self, marginal: Marginal) -> tuple[Tensor, Tensor]:
        """Return theta's covariance from the likelihood's curvature, and which values it cannot identify."""
        axes = self._axes(marginal.scores(marginal.theta)[1])
        free = self.problem.population.free
        # Half a standard error each way spans the kinks that a lag puts into the likelihood.
        slopes = [
            marginal.scores(marginal.theta - axis / 2)[1] - marginal.scores(marginal.theta + axis / 2)[1]
            for axis in axes.T
        ]
        curvature = (
            torch.stack([slope.sum(0) @ axes for slope in slopes]).nan_to_num(0, 0, 0)
            if slopes
            else axes[free]
        )
        to_axes = torch.linalg.inv(axes[free] / self.steps[free, None])
        information, directions = torch.linalg.eigh(to_axes.T @ (curvature + curvature.T) / 2 @ to_axes)
        informed = information > _LEAST_INFORMATION
        unidentified = torch.zeros_like(free)
        unidentified[free] = directions[:, ~informed].square().sum(1) > 0.1
        root = torch.diag(self.steps)[:, free] @ directions[:, informed] / information[informed].sqrt()
        return root @ root.T, unidentified
