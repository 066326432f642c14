"""Predicting observations from what is given of a patient."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.schedule import Batch, ragged
from pysciml.errors import suggest
from pysciml.estimation.cases import Cases
from pysciml.estimation.prediction import (
    CALIBRATED_LEVELS,
    Given,
    PosteriorPredictor,
    Predictor,
    check_level,
    describe_samples,
)
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import spread_uniforms, weighted_quantiles

# Residual error needs no solve, so each draw gets several errors to make up the values. Once a patient has a
# measurement that error is most of a forecast's spread, and fewer draws do as well.
_DRAWS, _POSTERIOR_DRAWS, _VALUES = 1024, 256, 2048
_SAMPLES_AT_ONCE = 128
# One more sample hardly moves a posterior that rests on many. So from this many on, its draws are reweighted
# for the next visits, until the history has grown by half or their effective number has fallen too far.
# Otherwise the time would grow with the square of a patient's samples.
_LONG_HISTORY, _GROWTH, _LEAST_EFFECTIVE_SHARE = 6, 1.5, 0.8


class Forecasts(NamedTuple):
    """Weighted draws of what would be measured."""

    samples: np.ndarray  # among the observations
    informed: bool  # whether their patients have evidence
    values: Tensor  # [sample, draw]
    weights: Tensor
    point: Tensor | None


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
        history = _count_measurements(problem, whole.owner[first], whole.position[first])
        first = first[(np.diff(history, prepend=-1) > 0) | (whole.position[first] == 0)]
    earlier, sizes = whole.position[first], np.diff(first, append=len(whole.owner))
    batch = Batch(schedule, whole.owner[first], earlier + sizes)
    return Cases(batch, batch.counts if given == "all" else earlier), earlier


def draw_forecasts(
    problem: Problem, predictor: Predictor, cases: Cases, first_target: np.ndarray, draws: int = _DRAWS
) -> Iterator[Forecasts]:
    """Yield, in parts, each case's samples from its `first_target` on.

    Args:
        draws: For a case that does not rest on a posterior.
    """
    batch, by_posterior = cases.batch, isinstance(predictor, PosteriorPredictor)
    evidence = _count_measurements(problem, batch.subjects, cases.known)
    stage = (np.log(evidence.clip(min=1) / _LONG_HISTORY) // np.log(_GROWTH)).astype(int)
    follows = (np.diff(batch.subjects) == 0) & (cases.known[1:] == batch.counts[:-1]) & (np.diff(stage) == 0)
    follows = np.append(False, follows) & (stage >= 0) & by_posterior
    for (theta, subjects), informed in product(_priors(problem, predictor), (False, True)):
        size = _POSTERIOR_DRAWS if informed and by_posterior else draws
        pending = subjects[batch.subjects] & ((evidence > 0) == informed)
        while pending.any():
            leaders = np.flatnonzero(pending & ~(follows & np.roll(pending, 1)))
            lasts = np.flatnonzero(pending & ~np.roll(follows & pending, -1))
            runs = Cases(batch.take(lasts), cases.known[leaders])
            for members in problem.parts(runs, size):
                run = _Runs(cases, first_target, leaders[members], lasts[members], informed)
                for done, forecasts in _draw_runs(problem, predictor, theta, run, size):
                    pending[done] = False
                    yield forecasts


def _count_measurements(problem: Problem, subjects: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return how many of each subject's first `samples` are measured."""
    before = np.append(0, problem.observations.measured.cumsum(0))
    start = problem.schedule.first_observation[subjects]
    return before[start + samples] - before[start]


def _priors(problem: Problem, predictor: Predictor) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Yield each theta and whose it is. A patient who lacks a covariate varies by its effect too."""
    population, added = problem.population, predictor.added_variances
    if added is None or not added.any():
        yield population.initial, np.ones(problem.data.n_subjects, bool)
        return
    for variances in added.unique(dim=0):
        theta = population.initial.clone()
        theta[population.iiv] += (variances / (2 * theta[population.iiv]).exp()).log1p() / 2
        yield theta, (added == variances).all(1).numpy()


class _Runs(NamedTuple):
    """Of the cases from each leader to its last, each knows the samples that the one before predicts."""

    cases: Cases
    first_target: np.ndarray
    leaders: np.ndarray
    lasts: np.ndarray
    informed: bool


def _draw_runs(
    problem: Problem, predictor: Predictor, theta: Tensor, runs: _Runs, draws: int
) -> Iterator[tuple[np.ndarray, Forecasts]]:
    """Solve each run once, at its leader's posterior. Yield the cases that this serves, and their draws."""
    cases, first_target, leaders, lasts, informed = runs
    uniforms, errors = spread_uniforms(draws, 1 + problem.n_effects), _VALUES // draws
    part = Cases(cases.batch.take(lasts), cases.known[leaders])
    problem.check_evidence(cases.take(lasts))
    shifts = predictor.calibration.shifts if predictor.calibration and not informed else 0.0
    with problem.population.placed(theta), problem.shifted(shifts):
        solution, log_weights, point = predictor.draw(part, uniforms[..., 1:])
    log_weights = log_weights.masked_fill(solution.failed, -torch.inf)
    weights = log_weights.softmax(1)
    problem.solver.check(solution.failures[weights.isnan().any(1).numpy()])
    residuals = problem.residuals(theta[None], part)
    # [error, 1, draw]: a draw has one error from each slice of their distribution.
    normals = torch.special.ndtri((torch.arange(errors)[:, None, None] + uniforms[..., 0]) / errors)
    most_uneven = weights.square().sum(1) / _LEAST_EFFECTIVE_SHARE
    members, current = np.arange(len(part)), leaders
    while len(members):
        owner, place = ragged(cases.batch.counts[current] - first_target[current])
        rows = (part.batch.spans[members, 2] + first_target[current])[owner] + place
        for start in range(0, len(rows), _SAMPLES_AT_ONCE):
            some, whose = (x[start : start + _SAMPLES_AT_ONCE] for x in (rows, owner))
            values = residuals.take(some).simulate(solution.predictions[some], normals)
            drawn = values.transpose(0, 1).flatten(1), (weights[whose] / errors).repeat(1, errors)
            at_point = None if point is None else point[some]
            yield current, Forecasts(part.batch.observations[some], informed, *drawn, at_point)
        if (current == lasts[members]).all():
            return
        own = residuals.take(rows)
        densities = own.log_likelihood(solution.predictions[rows]).where(own.samples.measured, 0)
        weights = log_weights.index_add_(0, torch.from_numpy(members[owner]), densities)[members].softmax(1)
        going = (current < lasts[members]) & (weights.square().sum(1) <= most_uneven[members]).numpy()
        members, current, weights = members[going], current[going] + 1, weights[going]
