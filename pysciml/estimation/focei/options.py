"""`FOCEI`: the option object that `fit` takes."""

from dataclasses import dataclass
from numbers import Integral
from typing import get_args

from pysciml.errors import suggest
from pysciml.estimation.context import Report
from pysciml.estimation.fitting import Outcome
from pysciml.estimation.focei.estimation import StandardErrors, estimate
from pysciml.estimation.problem import Problem


@dataclass(frozen=True, kw_only=True)
class FOCEI:
    """First-order conditional estimation with interaction. With censored samples it is Laplace's method.

    Args:
        standard_errors: "sandwich" is NONMEM's default, "hessian" its MATRIX=R and "score" its MATRIX=S.
            None skips them, and with them the search for undetermined values.
        max_rounds: The most rounds of about a dozen steps. 0 gives the objective at the initial values.
    """

    standard_errors: StandardErrors | None = "sandwich"
    max_rounds: int = 50

    def __post_init__(self) -> None:
        kinds = get_args(StandardErrors)
        if self.standard_errors is not None and self.standard_errors not in kinds:
            raise ValueError(
                f"standard_errors cannot be {self.standard_errors!r}. {suggest(self.standard_errors, kinds)}"
            )
        if not isinstance(self.max_rounds, Integral) or self.max_rounds < 0:
            raise ValueError(f"max_rounds is {self.max_rounds!r}. Use a whole number, 0 or more.")

    @property
    def seed(self) -> int:
        """Constant, since nothing here is random."""
        return 0

    def estimate(self, problem: Problem, report: Report) -> Outcome:
        return estimate(problem, self.standard_errors, self.max_rounds, report)

    def __str__(self) -> str:
        return "FOCE-I"
