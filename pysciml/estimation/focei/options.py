"""`FOCEI`: the option object that `fit` takes."""

from dataclasses import dataclass

from pysciml.estimation.context import Report
from pysciml.estimation.focei.estimation import estimate
from pysciml.estimation.outcome import Outcome
from pysciml.estimation.problem import Problem
from pysciml.estimation.uncertainty import StandardErrors, check_kind
from pysciml.limits import check_whole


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
        check_kind(self.standard_errors)
        check_whole("max_rounds", self.max_rounds, 0)

    @property
    def seed(self) -> int:
        """Constant, since nothing here is random."""
        return 0

    def estimate(self, problem: Problem, report: Report) -> Outcome:
        return estimate(problem, self.standard_errors, self.max_rounds, report)

    def __str__(self) -> str:
        return "FOCE-I"
