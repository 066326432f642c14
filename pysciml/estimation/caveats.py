"""What a reader should know about the estimates, whichever method found them."""

import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from pysciml.estimation.outcome import Outcome
from pysciml.estimation.population import WEIGHT_SD, Population
from pysciml.estimation.problem import Problem
from pysciml.estimation.profile import Plausible

_RELIABLE_PARETO_K = 0.7
# In percent. With more, the subjects' own data hardly move their effects.
_NO_VARIABILITY, _LITTLE_VARIABILITY = 98, 75
_SMALL_SD = 0.01
_SINGULAR = 0.01  # the least eigenvalue of Omega's correlation matrix
_NEAR_LIMIT = 1e-3  # of a logit-normal value, from 0 or 1
_ILL_CONDITIONED = 1000
_BETTER = 1  # in OFV: more than the sampling error of a profile


def caveats(
    problem: Problem, outcome: Outcome, shrinkage: np.ndarray, condition: float, pareto_k: Tensor
) -> Iterator[str]:
    yield from outcome.uncertainty.notes
    if outcome.maximum_likelihood:
        yield from _boundaries(problem, outcome, shrinkage)
    if (lowest := outcome.uncertainty.lowest) is not None and lowest.rise < -_BETTER:
        yield _other_maximum(problem.population, lowest)
    networks = problem.population.model.networks
    if networks:
        yield (
            f"Neural weights are held near 0 by a normal prior of SD {WEIGHT_SD:g}, which the OFV leaves "
            "out. One weight means little: see ps.learned_term(fit)."
        )
    weights = np.isin(problem.population.names, problem.population.model.network_weights)
    if (unidentified := outcome.uncertainty.unidentified.numpy() & ~weights).any():
        names = ", ".join(np.array(problem.population.names)[unidentified])
        yield f"The data do not determine {names}: do not read these as estimates. Fix or remove them."
    if condition > _ILL_CONDITIONED and not networks:
        yield (
            f"The condition number is over {_ILL_CONDITIONED:,}: some estimates can stand in for each other. "
            "See fit.covariance, and simplify the model."
        )
    if unreliable := int((pareto_k > _RELIABLE_PARETO_K).sum()):
        yield (
            f"The OFV is approximate: Pareto k is over {_RELIABLE_PARETO_K} in {unreliable} "
            f"of {len(pareto_k)} subjects."
        )


def _other_maximum(population: Population, point: Plausible) -> str:
    model, values = population.model, population.values(point.theta[None])[0]
    start = ", ".join(
        f"{parameter.name} {value:.3g}"
        for parameter, value, free in zip(model.parameters, values, population.free, strict=False)
        if free and parameter.name not in model.network_weights
    )
    return f"This optimum is only local: the OFV is lower by {-point.rise:.2g} near {start}. Fit from there."


def _has_collapsed(population: Population, theta: Tensor, error: int) -> bool:
    return bool(theta[error] < population.initial[error] - 1)


def _boundaries(problem: Problem, outcome: Outcome, shrinkage: np.ndarray) -> Iterator[str]:
    population, theta, unidentified = problem.population, outcome.theta, outcome.uncertainty.unidentified
    model, names = population.to_model(theta), population.names
    # A value that no sample depends on stays at its start, which is no boundary.
    fell = population.free & (theta < population.initial.clamp(min=math.log(_SMALL_SD)))
    vanished = [
        names[i]
        for i in population.iiv + population.iov
        if fell[i] and shrinkage[i] > (_LITTLE_VARIABILITY if unidentified[i] else _NO_VARIABILITY)
    ]
    if vanished:
        yield f"The data show no variability for {', '.join(vanished)}, which is at its boundary. Remove it."
    if spare := [
        names[i]
        for i in population.errors
        if fell[i] and unidentified[i] and _has_collapsed(population, theta, i)
    ]:
        yield f"The error {', '.join(spare)} is at its boundary, 0. Use a simpler error model."
    if (
        population.free[population.correlations].any()
        and np.linalg.eigvalsh(model.correlation_matrix)[0] < _SINGULAR
    ):
        yield "Omega is at its boundary: one random effect follows from the others. Remove a correlation."
    for parameter, free in zip(model.parameters, population.free, strict=False):
        if (
            free
            and parameter.distribution == "logitnormal"
            and min(parameter.value, 1 - parameter.value) < _NEAR_LIMIT
        ):
            yield f"{parameter.name} is at its boundary, {round(parameter.value)}. Remove it from the model."
