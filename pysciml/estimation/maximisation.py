"""Maximising the importance-sampled likelihood, and standard errors from its curvature."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

from pysciml.estimation.marginal import Marginal
from pysciml.estimation.problem import Cases, Problem
from pysciml.estimation.sampling import Gaussian

_MAX_ROUNDS = 20
_STEPS_PER_ROUND = 12
# Along a direction with less information, the standard error is over 3 on the log scale: a factor of 20.
_LEAST_INFORMATION = 1 / 9


class Surface(Protocol):
    """A log likelihood that can be evaluated near `theta`."""

    problem: Problem
    theta: Tensor

    def scores(self, theta: Tensor) -> tuple[float, Tensor]:
        """Return the log likelihood, and each subject's gradient [subject, value]."""


class Optimum(NamedTuple):
    theta: Tensor
    posterior: Gaussian
    ofv: float
    converged: bool


def natural_steps(problem: Problem) -> Tensor:
    """Return for each value a change in theta that matters about as much as a factor of e in a clearance.

    That is 1, but for a coefficient or normal parameter, whose size depends on its covariate's unit.
    """
    theta, parameters = problem.population.initial, problem.population.model.parameters
    normal = [i for i, parameter in enumerate(parameters) if parameter.distribution == "normal"]
    steps = torch.ones_like(theta)
    if normal:
        cases = Cases.whole(problem.schedule)
        typical = torch.zeros(len(cases), problem.n_effects, dtype=torch.float64)
        (predictions, _), jacobian = problem.linearise(theta[None], cases, typical, in_theta=True)
        endpoint = torch.from_numpy(problem.schedule.endpoint)
        size = torch.bincount(endpoint, predictions[:, 0].square()).sqrt().clamp(min=1e-100)[endpoint, None]
        sensitivity = (jacobian[:, problem.n_effects :] / size).norm(dim=0)[normal]
        steps[normal] = torch.minimum(1 / sensitivity, theta[normal].abs().clamp(min=1))
    return steps


def maximise(
    problem: Problem,
    theta: Tensor,
    start: Tensor,
    steps: Tensor,
    report: Callable[[float], None],
    *,
    draws: int,
    tolerance: float,
) -> Optimum:
    """Refresh the posteriors and climb their `Marginal`, until a round gains under `tolerance` in OFV."""
    ofvs = []

    def note(ofv: float) -> None:
        ofvs.append(ofv)
        report(ofv)

    for _ in range(_MAX_ROUNDS):
        marginal = Marginal(problem, theta, start, draws)
        theta, gain, promised = climb(marginal, steps, note, tolerance)
        posterior = marginal.follow(theta[None])
        start = posterior.mean
        if gain < tolerance:
            # Having gained nothing is convergence only if the gradient promises little.
            return Optimum(theta, posterior, ofvs[-1], promised < 10 * tolerance)
    return Optimum(theta, posterior, ofvs[-1], False)


def covariance(marginal: Marginal, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Return theta's covariance, and which of its values the data do not determine."""
    # Half a standard error each way spans the kinks that a lag puts into the likelihood.
    return invert_information(
        observed_information(marginal, steps, 0.5), steps, marginal.problem.population.free
    )


def observed_information(marginal: Surface, steps: Tensor, span: float) -> Tensor:
    """Return the curvature in the free values, per step, from gradients `span` standard errors each way."""
    theta, free = marginal.theta, marginal.problem.population.free
    axes = _axes(marginal.scores(theta)[1], steps, free)
    curvature = torch.zeros_like(axes[free])
    for row, axis in zip(curvature, axes.T, strict=True):
        below, above = (marginal.scores(theta + side * axis)[1].sum(0) for side in (-span, span))
        row += ((below - above) @ axes / (2 * span)).nan_to_num(0, 0, 0)
    to_axes = torch.linalg.inv(axes[free] / steps[free, None])
    return to_axes.T @ (curvature + curvature.T) / 2 @ to_axes


def invert_information(matrix: Tensor, steps: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
    """Return theta's covariance along the informed directions, and the values that lie along the others."""
    information, directions = torch.linalg.eigh(matrix)
    informed = information > _LEAST_INFORMATION
    unidentified = torch.zeros_like(free)
    unidentified[free] = directions[:, ~informed].square().sum(1) > 0.1
    root = torch.diag(steps)[:, free] @ directions[:, informed] / information[informed].sqrt()
    return root @ root.T, unidentified


def _axes(scores: Tensor, steps: Tensor, free: Tensor) -> Tensor:
    """Return [value, free value]: directions in theta about one standard error long, and none over a step."""
    basis = torch.diag(steps)[:, free]
    scores = scores.nan_to_num(0, 0, 0) @ basis
    scores = scores - scores.median(0).values
    # The scores' cross-product estimates the information, once outlying subjects are held to a few times
    # the usual leverage.
    for _ in range(5):
        information, directions = torch.linalg.eigh(scores.T @ scores)
        axes = directions / (information.clamp(min=0) + 1).sqrt()
        leverage = (scores @ axes).square().sum(1, keepdim=True)
        scores = scores / (leverage * len(scores) / (5 * len(axes))).clamp(min=1).sqrt()
    return basis @ axes


def climb(
    marginal: Surface, steps: Tensor, report: Callable[[float], None], tolerance: float
) -> tuple[Tensor, float, float]:
    """Return a better theta, the OFV that it gains, and the gain that its gradient still promises."""
    first, scores = marginal.scores(marginal.theta)
    report(-2 * first)
    axes = _axes(scores, steps, marginal.problem.population.free)
    if not axes.shape[1]:
        return marginal.theta, 0.0, 0.0
    best = (first, marginal.theta, scores.sum(0) @ axes)

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        # A round moves no value by more than a step. The proposals hold only nearby, and a variance sent
        # far towards 0 would have no gradient to return by.
        bend = (axes @ torch.from_numpy(position) / steps).tanh()
        theta = marginal.theta + steps * bend
        value, each = marginal.scores(theta) if position.any() else (first, scores)
        if not (math.isfinite(value) and each.isfinite().all()):
            # A finite wall makes the line search step back, where infinity would end it.
            return 100.0, np.zeros_like(position)
        if value > best[0]:
            best = (value, theta, each.sum(0) @ axes)
            report(-2 * value)
        return first - value, -((each.sum(0) * (1 - bend.square())) @ axes).numpy()

    scipy.optimize.fmin_l_bfgs_b(
        objective,
        np.zeros(axes.shape[1]),
        pgtol=math.sqrt(tolerance / axes.shape[1]) / 3,
        maxiter=_STEPS_PER_ROUND,
        maxfun=2 * _STEPS_PER_ROUND,
    )
    return best[1], 2 * (best[0] - first), float(best[2].square().sum())
