"""Maximising the importance-sampled likelihood."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import scipy
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.marginal import Marginal
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import Gaussian

_MAX_ROUNDS = 20
_STEPS_PER_ROUND = 12


class Surface(Protocol):
    """A log likelihood that can be evaluated near `theta`."""

    problem: Problem

    @property
    def theta(self) -> Tensor: ...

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
    report: Callable[[float, Tensor], None],
    *,
    draws: int,
    tolerance: float,
) -> Optimum:
    """Refresh the posteriors and climb their `Marginal`, until a round gains under `tolerance` in OFV."""
    ofvs = []

    def note(ofv: float, theta: Tensor) -> None:
        ofvs.append(ofv)
        report(ofv, theta)

    for _ in range(_MAX_ROUNDS):
        marginal = Marginal(problem, theta, start, draws)
        theta, gain, promised = climb(marginal, steps, note, tolerance)
        posterior = marginal.follow(theta[None])
        start = posterior.mean
        if gain < tolerance:
            # Having gained nothing is convergence only if the gradient promises little.
            return Optimum(theta, posterior, ofvs[-1], promised < 10 * tolerance)
    return Optimum(theta, posterior, ofvs[-1], False)


def standard_axes(scores: Tensor, steps: Tensor, free: Tensor) -> Tensor:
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
    marginal: Surface, steps: Tensor, report: Callable[[float, Tensor], None], tolerance: float
) -> tuple[Tensor, float, float]:
    """Return a better theta, the OFV that it gains, and the gain that its gradient still promises."""
    first, scores = marginal.scores(marginal.theta)
    report(-2 * first, marginal.theta)
    axes = standard_axes(scores, steps, marginal.problem.population.free)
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
            report(-2 * value, theta)
        return first - value, -((each.sum(0) * (1 - bend.square())) @ axes).numpy()

    scipy.optimize.fmin_l_bfgs_b(
        objective,
        np.zeros(axes.shape[1]),
        pgtol=math.sqrt(tolerance / axes.shape[1]) / 3,
        maxiter=_STEPS_PER_ROUND,
        maxfun=2 * _STEPS_PER_ROUND,
    )
    return best[1], 2 * (best[0] - first), float(best[2].square().sum())
