"""Simulating new patients."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.prediction import Predictor, describe_samples
from pysciml.estimation.problem import Problem

MAX_SIMULATED_VALUES = 200_000_000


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
