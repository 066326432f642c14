"""Keeping a search out of traps: a value stuck at a boundary, a distant start, and drift that is unseen."""

import math

import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.maximisation import climb
from pysciml.estimation.posterior import gauss_newton
from pysciml.estimation.problem import Problem

_NARROWEST_EFFECT, _NARROWEST_ERROR = 0.3, 0.05
# In theta: a correlation of 0.99 and of 0.95, and a logit-normal value of 0.999 and of 0.95.
_AT_LIMIT, _CLEAR_OF_LIMIT = 7, 3
# In a natural step, summed over all samples: a change of a thousandth of one residual SD.
_NO_INFORMATION = 1e-6
_COLLAPSED = math.log(4)  # under the narrowest
# The subjects' average mode, in prior SDs. From any nearer, the direct search is the safer one.
_FAR = 3
_POOLED_ROUNDS = 6
_POOLED_TOLERANCE = 1.0  # in OFV


def widened(problem: Problem, theta: Tensor, steps: Tensor) -> Tensor:
    """Return theta with no free SD far under the scale of what it spreads, and no value left at a limit.

    On the log scale a small SD has almost no gradient, whether or not the data want a large one. Nor has a
    correlation or logit-normal value that began at its limit, as it may where an earlier fit ended.
    """
    population = problem.population
    floors = torch.zeros_like(theta)
    varied = population.typical + population.positions(*population.between_occasions)
    floors[population.iiv + population.iov] = _NARROWEST_EFFECT * steps[varied]
    floors[population.errors] = _NARROWEST_ERROR
    values, measured = problem.observations.value[:, 0], problem.observations.measured[:, 0]
    for number, endpoint in enumerate(population.model.endpoints):
        if "additive" in endpoint.error.sds:
            own = values[measured & torch.from_numpy(problem.schedule.endpoint == number)]
            floors[population.positions(f"additive_sd({endpoint.name})")] *= own.abs().median().nan_to_num()
    theta = torch.where(population.free, torch.maximum(theta, floors.log()), theta)

    limited = [i for i, p in enumerate(population.model.parameters) if p.distribution == "logitnormal"]
    inside = theta.clone()
    for i in limited + population.correlations:
        if population.free[i] and min(abs(theta[i]), abs(population.initial[i])) > _AT_LIMIT:
            inside[i] = _CLEAR_OF_LIMIT * theta[i].sign()
    # Fixed correlations can force a free one to be strong.
    return inside if problem.cholesky(inside[None]).isfinite().all() else theta


def reopened(problem: Problem, theta: Tensor, steps: Tensor) -> Tensor | None:
    """Return a start for a second search, if a value is stuck, as an SD can be while others are far off."""
    wide = widened(problem, theta, steps)
    return wide if (wide - theta).abs().max() > _COLLAPSED else None


class _Pooled:
    """The `Surface` of a model without random effects."""

    def __init__(self, problem: Problem, theta: Tensor) -> None:
        self.problem, self.theta = problem, theta
        self._cases = Cases.whole(problem.schedule)

    @torch.enable_grad()
    def scores(self, theta: Tensor) -> tuple[float, Tensor]:
        problem, cases = self.problem, self._cases
        own = theta.repeat(len(cases), 1).requires_grad_()
        total = problem.log_likelihood(own, cases, problem.solve_typical(own, cases)).sum()
        return total.item(), torch.autograd.grad(total, own)[0]


def pooled(problem: Problem, theta: Tensor, modes: Tensor, steps: Tensor) -> Tensor:
    """Return theta with pooled estimates of the parameters, if the `modes` show it to be far from the data.

    Far from the data, subjects settle on either side of an ambiguity such as flip-flop, and drag the typical
    values with them. A pooled fit has only the one side to start from.
    """
    if torch.linalg.solve(problem.cholesky(theta[None])[0], modes.mean(0)).norm() < _FAR:
        return theta
    surface = _Pooled(problem, theta)
    if not surface.scores(theta)[1].isfinite().all():
        return theta
    for _ in range(_POOLED_ROUNDS):
        surface.theta, gain, _ = climb(surface, steps, lambda *_: None, _POOLED_TOLERANCE)
        if not gain > _POOLED_TOLERANCE:
            break
    # A value that ran off to where it no longer matters, such as an instant absorption, could not return.
    informed = (surface.scores(surface.theta)[1] * steps).norm(dim=0) > 1
    # The pooled errors have taken up the variability between subjects, so the initial ones are kept.
    informed[problem.population.errors] = False
    return surface.theta.where(informed, theta)


def unseen_values(problem: Problem, theta: Tensor, effects: Tensor, steps: Tensor) -> Tensor:
    """Return which free values belong to a parameter or endpoint that no measurement depends on."""
    population, everyone = problem.population, Cases.whole(problem.schedule)
    model = population.model
    information = torch.zeros(len(model.parameters), dtype=torch.float64)
    for members in problem.parts(everyone, 1):
        part = gauss_newton(problem, theta[None], everyone.take(members), effects[members], in_theta=True)[1]
        information += part.sum(0).diagonal()[problem.n_effects :]
    blind = information * steps[: len(information)].square() < _NO_INFORMATION
    parameters = {parameter.name for parameter, unseen in zip(model.parameters, blind, strict=True) if unseen}
    sampled = set(problem.schedule.endpoint[problem.observations.measured[:, 0].numpy()])

    names = {*parameters, *(f"{kind}({name})" for name in parameters for kind in ("iiv_sd", "iov_sd"))}
    names |= {f"corr({a},{b})" for a, b in model.correlations if {a, b} & parameters}
    for number, endpoint in enumerate(model.endpoints):
        names |= {f"{part}_sd({endpoint.name})" for part in endpoint.error.sds if number not in sampled}
    return population.free & torch.tensor([name in names for name in population.names])
