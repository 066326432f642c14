"""What each method offers to forecasts and simulations, and the samples that they are for."""

from typing import Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.dataset import Dataset
from pysciml.errors import DataError
from pysciml.estimation.cases import Cases
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.problem import Problem
from pysciml.language.model import Model
from pysciml.solvers.interface import Solution

Given = Literal["covariates", "history", "all"]

# The probabilities of the intervals that a Calibration gives a width for. Others are interpolated.
CALIBRATED_LEVELS = (0, 0.5, 0.8, 0.9, 0.95, 0.99, 1)
# Of the draws' variance. An interval's upper end lies on the long side of a skewed posterior.
_WIDENING = 1.5


class Draws(NamedTuple):
    solution: Solution
    log_weights: Tensor  # [member, draw]
    point: Tensor | None = None  # [prediction]: to report in place of the draws' median


class Calibration(NamedTuple):
    """How to correct forecasts where the model does not describe its data."""

    shifts: Tensor | float  # [subject, eta]: added while a patient has no measurement
    # [whether there is a measurement, endpoint, level]: the probability under the model that gives the level.
    levels: Tensor


class Predictor(Protocol):
    """What a method has learned beyond the population values. It is bound to one Problem."""

    # Whether, given "all", each visit has random effects of its own.
    by_visit: bool
    # The mean of new patients' random effects.
    simulation_mean: Tensor
    calibration: Calibration | None
    # [subject, eta]: what a missing covariate adds to Omega in forecasts.
    added_variances: Tensor | None

    def draw(self, cases: Cases, uniforms: Tensor) -> Draws:
        """Solve the cases at draws of their random effects. Either all of them have evidence, or none."""


class PosteriorPredictor:
    """Knows nothing beyond the population values: each posterior comes from the likelihood alone."""

    by_visit = False
    calibration: Calibration | None = None
    added_variances: Tensor | None = None

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.simulation_mean = torch.zeros(problem.n_effects, dtype=torch.float64)

    def start(self, cases: Cases) -> Tensor:
        """Return where the search for each member's posterior begins."""
        return self.simulation_mean.expand(len(cases), -1)

    def draw(self, cases: Cases, uniforms: Tensor) -> Draws:
        problem, theta = self._problem, self._problem.population.initial[None]
        if not problem.is_evidence(cases).any():
            effects = torch.special.ndtri(uniforms) @ problem.cholesky(theta).mT
            solution = problem.solve(theta, cases, effects.expand(len(cases), -1, -1))
            return Draws(solution, effects.new_zeros(len(cases), uniforms.shape[1]))
        posterior = find_posteriors(problem, theta, cases, self.start(cases))
        effects, density = posterior.propose(uniforms, _WIDENING)
        solution = problem.solve(theta, cases, effects)
        joint = problem.log_likelihood(theta, cases, solution) + problem.log_prior(theta, effects)
        return Draws(solution, joint - density)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is {level}. Give the interval's probability, such as 0.9.")


def describe_samples(problem: Problem) -> pd.DataFrame:
    if not problem.data.n_observations:
        raise DataError(
            f"{problem.data.source} has no sample rows. "
            "Add one for each time to predict, with EVID 0, MDV 0 and an empty DV."
        )
    return label_samples(problem.solver.model, problem.data, problem.schedule.endpoint)


def label_samples(model: Model, data: Dataset, endpoint: np.ndarray) -> pd.DataFrame:
    """Return each observation's ID, TIME, the name of its `endpoint`, and DV."""
    table = data.observations[["ID", "TIME", "DV"]]
    table.insert(2, "endpoint", np.array([each.name for each in model.endpoints], dtype=object)[endpoint])
    return table
