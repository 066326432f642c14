"""`SAEM`: the option object that `fit` takes."""

from dataclasses import dataclass

from pysciml.estimation.context import Report
from pysciml.estimation.outcome import Outcome
from pysciml.estimation.problem import Problem
from pysciml.estimation.saem.estimation import estimate
from pysciml.estimation.uncertainty import StandardErrors, check_kind
from pysciml.limits import check_whole


@dataclass(frozen=True, kw_only=True)
class SAEM:
    """Stochastic approximation EM: maximum likelihood without FOCE-I's approximation.

    Args:
        standard_errors: "hessian", "sandwich" or "score", of the importance-sampled likelihood. None skips
            them, and with them the search for undetermined values.
        chains: Markov chains for each subject. By default there are more in a small cohort.
        max_iterations: It stops itself once the estimates' Monte Carlo error is small, usually far sooner.
    """

    standard_errors: StandardErrors | None = "hessian"
    chains: int | None = None
    max_iterations: int = 2000
    seed: int = 0

    def __post_init__(self) -> None:
        check_kind(self.standard_errors)
        check_whole("max_iterations", self.max_iterations, 0)
        check_whole("seed", self.seed)
        if self.chains is not None:
            check_whole("chains", self.chains, 1)

    def estimate(self, problem: Problem, report: Report) -> Outcome:
        return estimate(problem, self.standard_errors, self.chains, self.max_iterations, report)

    def __str__(self) -> str:
        return "SAEM"
