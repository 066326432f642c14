"""Predicting observations from what is given of a patient, and simulating new patients."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.schedule import Batch
from pysciml.errors import DataError, suggest
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.problem import Cases, Problem
from pysciml.estimation.sampling import spread_uniforms, weighted_quantiles
from pysciml.solvers.interface import Solution

Given = Literal["covariates", "history", "all"]

MAX_SIMULATED_VALUES = 200_000_000
_DRAWS = 1024
# The probabilities of the intervals that a Calibration gives a width for. Others are interpolated.
CALIBRATED_LEVELS = (0, 0.5, 0.8, 0.9, 0.95, 0.99, 1)


class Draws(NamedTuple):
    solution: Solution
    log_weights: Tensor  # [member, draw]
    point: Tensor | None = None  # [prediction]: to report in place of the draws' median


class Calibration(NamedTuple):
    """How to correct forecasts where the model does not describe its data."""

    shifts: Tensor | float  # [subject, eta]: added while a patient has no measurement
    # [whether there is a measurement, endpoint, level]: the probability under the model that gives the level.
    levels: Tensor


class Forecasts(NamedTuple):
    """Weighted draws of what would be measured."""

    samples: np.ndarray  # among the observations
    informed: bool  # whether their patients have evidence
    values: Tensor  # [sample, draw]
    weights: Tensor
    point: Tensor | None


class Predictor(Protocol):
    """What a method has learned beyond the population values. It is bound to one Problem."""

    # Whether, given "all", each visit has random effects of its own.
    by_visit: bool
    # The mean of new patients' random effects.
    simulation_mean: Tensor
    calibration: Calibration | None

    def draw(self, cases: Cases, uniforms: Tensor) -> Draws:
        """Solve the cases at draws of their random effects, given their evidence."""


class PosteriorPredictor:
    """Knows nothing beyond the population values: each posterior comes from the likelihood alone."""

    by_visit = False
    calibration: Calibration | None = None

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.simulation_mean = torch.zeros(problem.n_effects, dtype=torch.float64)

    def start(self, cases: Cases) -> Tensor:
        """Return where the search for each member's posterior begins."""
        return self.simulation_mean.expand(len(cases), -1)

    def draw(self, cases: Cases, uniforms: Tensor) -> Draws:
        problem, theta = self._problem, self._problem.population.initial[None]
        effects, density = find_posteriors(problem, theta, cases, self.start(cases)).propose(uniforms)
        solution = problem.solve(theta, cases, effects)
        joint = problem.log_likelihood(theta, cases, solution) + problem.log_prior(theta, effects)
        return Draws(solution, joint - density)


def predict(problem: Problem, predictor: Predictor, given: Given, level: float) -> pd.DataFrame:
    if given not in get_args(Given):
        raise ValueError(f"given cannot be {given!r}. {suggest(given, get_args(Given))}")
    check_level(level)
    table = describe_samples(problem)
    cases, first_target = forecast_cases(problem, given, predictor.by_visit)
    quantiles = np.empty((len(table), 3))
    for samples, informed, values, weights, point in draw_forecasts(problem, predictor, cases, first_target):
        widths = np.full(len(problem.solver.model.endpoints), level)
        if predictor.calibration and not (informed and given == "all"):
            widths[:] = [
                np.interp(level, CALIBRATED_LEVELS, x) for x in predictor.calibration.levels[+informed]
            ]
        levels = (1 + np.outer(widths[problem.schedule.endpoint[samples]], [0, -1, 1])) / 2
        result = weighted_quantiles(values, weights, torch.from_numpy(levels))
        if point is not None:
            result[:, 0] = point
        quantiles[samples] = result.numpy()
    table.insert(3, "given", given)
    return table.assign(prediction=quantiles[:, 0], lower=quantiles[:, 1], upper=quantiles[:, 2])


def draw_forecasts(
    problem: Problem, predictor: Predictor, cases: Cases, first_target: np.ndarray, draws: int = _DRAWS
) -> Iterator[Forecasts]:
    """Yield, in parts, each case's samples from its `first_target` on."""
    theta = problem.population.initial[None]
    uniforms = spread_uniforms(draws, 1 + problem.n_effects)
    normals = torch.special.ndtri(uniforms[..., 0])
    measured = np.append(0, problem.observations.measured.cumsum(0))
    start = problem.schedule.first_observation[cases.batch.subjects]
    for informed in (False, True):
        group = np.flatnonzero((measured[start + cases.known] > measured[start]) == informed)
        shifts = predictor.calibration.shifts if predictor.calibration and not informed else 0.0
        for members in problem.parts(cases.take(group), draws) if len(group) else ():
            part = cases.take(group[members])
            problem.check_evidence(part)
            with problem.shifted(shifts):
                solution, log_weights, point = predictor.draw(part, uniforms[..., 1:])
            weights = log_weights.masked_fill(solution.failed, -torch.inf).softmax(1)
            problem.solver.check(solution.failures[weights.isnan().any(1).numpy()])
            batch = part.batch
            targets = np.flatnonzero(batch.position >= first_target[group[members]][batch.owner])
            residuals = problem.residuals(theta, part).take(targets)
            yield Forecasts(
                batch.observations[targets],
                informed,
                residuals.simulate(solution.predictions[targets], normals),
                weights[batch.owner[targets]],
                None if point is None else point[targets],
            )


def forecast_cases(problem: Problem, given: Given, by_visit: bool) -> tuple[Cases, np.ndarray]:
    """Return the cases to solve, and for each the first of its samples that it is there to predict."""
    schedule = problem.schedule
    whole = Batch.whole(schedule)
    if given == "covariates" or (given == "all" and not by_visit):
        sampled = whole.take(np.flatnonzero(whole.counts))
        return Cases(sampled, sampled.counts * (given == "all")), np.zeros(len(sampled), int)
    # Samples of one visit, such as parent and metabolite, are not each other's history.
    first = np.unique(schedule.visit, return_index=True)[1]
    if given == "history":
        # Visits with no measurement between them have one history, so a dense grid of forecasts is one case.
        measured = np.append(0, problem.observations.measured.cumsum(0))
        first = first[(np.diff(measured[first], prepend=-1) > 0) | (whole.position[first] == 0)]
    earlier, sizes = whole.position[first], np.diff(first, append=len(whole.owner))
    batch = Batch(schedule, whole.owner[first], earlier + sizes)
    return Cases(batch, batch.counts if given == "all" else earlier), earlier


def simulate(problem: Problem, predictor: Predictor, replicates: int, seed: int) -> pd.DataFrame:
    table = describe_samples(problem).drop(columns="DV")
    check_replicates(problem, replicates)
    individual, observed = np.empty((2, replicates, len(table)))
    for samples, without_error, with_error in simulate_in_parts(problem, predictor, replicates, seed):
        individual[:, samples], observed[:, samples] = without_error.T, with_error.T
    rows = np.tile(np.arange(len(table)), replicates)
    table = table.take(rows).reset_index(drop=True)
    table.insert(0, "replicate", np.repeat(np.arange(1, replicates + 1), len(individual.T)))
    return table.assign(observation=rows, individual=individual.ravel(), DV=observed.ravel())


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is {level}. Give the interval's probability, such as 0.9.")


def check_replicates(problem: Problem, replicates: int, least: int = 1) -> None:
    most = MAX_SIMULATED_VALUES // problem.data.n_observations
    if not isinstance(replicates, int | np.integer) or not least <= replicates <= most:
        raise ValueError(
            f"replicates is {replicates}. Use {least} to {most:,}, which gives the limit of "
            f"{MAX_SIMULATED_VALUES:,} values."
        )


def simulate_in_parts(
    problem: Problem, predictor: Predictor, replicates: int, seed: int
) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """Yield some observations, and their values [sample, replicate] without and with residual error."""
    # With a stream each, the draws do not depend on how the subjects are split into parts.
    streams = np.random.default_rng(seed).spawn(2)
    theta = problem.population.initial[None]
    cases = Cases.whole(problem.schedule)
    for members in problem.parts(cases, replicates):
        part = cases.take(members)
        normals = torch.from_numpy(streams[0].standard_normal((len(part), replicates, problem.n_effects)))
        solution = problem.solve(
            theta, part, predictor.simulation_mean + normals @ problem.cholesky(theta).mT
        )
        problem.solver.check(solution.failures)
        noise = torch.from_numpy(streams[1].standard_normal(tuple(solution.predictions.shape)))
        measured = problem.residuals(theta, part).simulate(solution.predictions, noise)
        yield part.batch.observations, solution.predictions, measured


def describe_samples(problem: Problem) -> pd.DataFrame:
    if not problem.data.n_observations:
        raise DataError(
            f"{problem.data.source} has no sample rows. "
            "Add one for each time to predict, with EVID 0, MDV 0 and an empty DV."
        )
    table = problem.data.observations[["ID", "TIME", "DV"]]
    names = np.array([endpoint.name for endpoint in problem.solver.model.endpoints], dtype=object)
    table.insert(2, "endpoint", names[problem.schedule.endpoint])
    return table
