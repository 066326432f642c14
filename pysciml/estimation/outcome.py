"""What a method must offer to `fit`, and what it hands back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import pandas as pd
from torch import Tensor

from pysciml.estimation.context import Report
from pysciml.estimation.prediction import PosteriorPredictor, Predictor
from pysciml.estimation.problem import Problem
from pysciml.estimation.uncertainty import Uncertainty


class Outcome(NamedTuple):
    """What a method found. It leaves its Problem with the offsets at which the OFV is to be taken."""

    theta: Tensor
    effects: Tensor  # [subject, effect]: near each posterior
    uncertainty: Uncertainty
    converged: bool
    training: pd.DataFrame
    notes: list[str]
    predictor: Callable[[Problem], Predictor] = PosteriorPredictor
    # The method's own, in place of an importance-sampled one. The effects are then the modes.
    ofv: float | None = None
    maximum_likelihood: bool = True


class Method(Protocol):
    @property
    def seed(self) -> int: ...

    def estimate(self, problem: Problem, report: Report) -> Outcome:
        """While it runs, a method keeps `report.so_far` able to give its best point."""


def named_covariates(method: object) -> Sequence[str]:
    """Return the columns that a method or a learner was told to learn from. Most methods have none."""
    return getattr(method, "covariates", None) or ()
