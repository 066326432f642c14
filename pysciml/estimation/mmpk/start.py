"""Keeping `MMPK()` out of two traps: a standard deviation stuck near 0, and values that drift unseen."""

import torch
from torch import Tensor

from pysciml.estimation.posterior import gauss_newton
from pysciml.estimation.problem import Cases, Problem

_NARROWEST_EFFECT, _NARROWEST_ERROR = 0.3, 0.05
# In a natural step, summed over all samples: a change of a thousandth of one residual SD.
_NO_INFORMATION = 1e-6


def widened(problem: Problem, theta: Tensor, steps: Tensor) -> Tensor:
    """Return theta with no free SD far under the scale of what it spreads.

    On the log scale a small SD has almost no gradient, whether or not the data want a large one.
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
    return torch.where(population.free, torch.maximum(theta, floors.log()), theta)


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
