"""The outer problem: minimise the objective, judge the result, and give standard errors."""

from collections.abc import Iterator
from copy import copy

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.dataset import show
from pysciml.errors import ModelError
from pysciml.estimation.context import Report
from pysciml.estimation.descent import Descent
from pysciml.estimation.flip_flop import is_flip_flop
from pysciml.estimation.focei.objective import LOOSE_MODE, Objective
from pysciml.estimation.maximisation import natural_steps
from pysciml.estimation.outcome import Outcome
from pysciml.estimation.problem import Problem
from pysciml.estimation.profile import Plausible
from pysciml.estimation.start import pooled, reopened, widened
from pysciml.estimation.uncertainty import (
    SPAN_OVER_KINKS,
    StandardErrors,
    Uncertainty,
    assess,
    assess_by_sampling,
)

# In OFV that the gradient still promises. The search aims at the first, and has converged under the
# second, which leaves each estimate within a twentieth of its standard error.
_TOLERANCE, _ACCEPTED = 1e-6, 2e-3
# The objective jumps where a subject's mode vanishes, which in a large cohort is never far off. A search that
# can go no further has converged under this, a tenth of a standard error.
_AT_A_JUMP = 0.01
_NEGLIGIBLE = 0.1  # in OFV
_STEPS_PER_ROUND = 12
_MOST_RESTARTS = 3
_CRAWL = 3e-4  # in OFV, gained in a round and promised after it
_SPAN = 0.02  # in standard errors, for the curvature of a smooth objective


class Search:
    """The best objective so far, and each OFV on the way to it."""

    def __init__(self, problem: Problem, report: Report) -> None:
        self._problem, self._report, self.steps = problem, report, natural_steps(problem)
        self.objective = Objective(problem, problem.population.initial)
        centre = self.objective.centre
        if (broken := ~centre.scores.isfinite().all(1) | ~centre.shares.isfinite()).any():
            raise ModelError(
                f"At the initial values, the objective is not finite for {_name_subjects(problem, broken)}. "
                "Start nearer to the data, or with larger residual errors."
            )
        self._history = [-2 * centre.log_likelihood]

    def outcome(self) -> Outcome:
        objective = self.objective
        training = pd.DataFrame({"step": np.arange(len(self._history)), "ofv": self._history})
        theta = objective.theta
        ofv = -2 * (objective.centre.log_likelihood + float(self._problem.population.penalty(theta)))
        return Outcome(theta, objective.effects, Uncertainty.unknown(theta), False, training, [], ofv=ofv)

    def run(self, rounds: int) -> str:
        """Find the minimum. Return why that failed, or nothing."""
        problem, steps = self._problem, self.steps
        if not problem.population.free.any():
            return ""
        if rounds:
            self._try(widened(problem, self.objective.theta, steps))
            self._try(pooled(problem, self.objective.theta, self.objective.effects, steps))
        failure = self._minimise(self.objective, rounds)
        if rounds and (theta := reopened(problem, self.objective.theta, steps)) is not None:
            second = Objective(problem, theta, self.objective.effects)
            second_failure = self._minimise(second, rounds)
            if self.objective is second:
                return second_failure
        return failure

    def leave_for(self, point: Plausible | None) -> bool:
        """Go over to a profile's point if it lies towards a better minimum, and return whether it does."""
        problem, before = self._problem, self.objective
        # The OFV is a poor judge between the sides of flip-flop, so `fit` chooses there.
        if (
            point is not None
            and point.rise < -_NEGLIGIBLE
            and is_flip_flop(problem, point.theta) == is_flip_flop(problem, before.theta)
        ):
            self._try(point.theta)
        return self.objective is not before

    def _try(self, theta: Tensor) -> None:
        if not theta.equal(self.objective.theta):
            self._offer(Objective(self._problem, theta))

    def _offer(self, objective: Objective) -> None:
        """Go over to this objective if it is the better one."""
        if 2 * (objective.centre.log_likelihood - self.objective.centre.log_likelihood) > _ACCEPTED:
            self.objective = objective
        if (ofv := -2 * self.objective.centre.log_likelihood) != self._history[-1]:
            self._history.append(ofv)
        self._report("Minimising the objective", f"OFV {ofv:.3f}")

    def _minimise(self, objective: Objective, rounds: int) -> str:
        descent = Descent(objective, self.steps)
        for _ in range(rounds):
            before = objective.centre.log_likelihood
            for _ in range(_STEPS_PER_ROUND):
                if not (moved := descent.step(_TOLERANCE)):
                    break
                self._offer(objective)
            # A value on its way to a boundary gains ever less, for hundreds of steps.
            if 2 * (objective.centre.log_likelihood - before) < _CRAWL and descent.promised < _CRAWL:
                moved = False
            # Only a lag or duration makes other modes likely enough to look for them on the way.
            if (not moved or self._problem.timing_effects) and objective.search_modes():
                descent.restart()
                self._offer(objective)
            elif not moved and descent.promised < _ACCEPTED:
                return ""
            elif not moved and objective is self.objective and self._problem.solver.tighten():
                # A branch in the equations makes a solver's error erratic, which hides the objective's slope.
                objective = self.objective = Objective(self._problem, objective.theta, objective.effects)
                descent = Descent(objective, self.steps)
            elif not moved and descent.promised < _AT_A_JUMP:
                return ""
            elif not moved:
                return (
                    f"The search stalled where the gradient still promises {descent.promised:.2g} in OFV. "
                    "Try other initial values, a simpler model, or ps.SAEM()."
                )
        return f"The search reached max_rounds={rounds}. Fit again from this fit, or raise that."


@torch.no_grad()
def estimate(problem: Problem, kind: StandardErrors | None, rounds: int, report: Report) -> Outcome:
    report("Minimising the objective", "preparing the model")
    search = Search(problem, report)
    report.so_far = search.outcome
    failure = search.run(rounds)
    uncertainty = Uncertainty.unknown(search.objective.theta)
    if kind is not None:
        uncertainty = _assess(search, kind, report)
        for _ in range(_MOST_RESTARTS):
            if failure or not search.leave_for(uncertainty.lowest):
                break
            failure = search.run(rounds)
            uncertainty = _assess(search, kind, report)
        if not search.objective.centre.flat.any():
            failure = failure or _doubt_minimum(search.objective, uncertainty)
    notes = [f"{failure} These are not final estimates."] if failure else []
    notes += _caveats(search.objective)
    return search.outcome()._replace(uncertainty=uncertainty, converged=not failure, notes=notes)


def _assess(search: Search, kind: StandardErrors, report: Report) -> Uncertainty:
    report("Standard errors", "")
    objective, problem = search.objective, search.objective.problem
    if objective.centre.flat.any():
        return assess_by_sampling(problem, objective.theta, objective.effects, search.steps, kind)
    span = SPAN_OVER_KINKS if problem.timing_effects else _SPAN
    return assess(objective, lambda: copy(objective), search.steps, kind, span)


def _doubt_minimum(objective: Objective, uncertainty: Uncertainty) -> str:
    """Return what the points visited for the Hessian say against the centre, or nothing."""
    if uncertainty.saddle:
        return "The search stopped at a saddle point, not a minimum. Try other initial values."
    # A lag makes the objective jump, so a lower value can lie near a point with no gradient.
    if (drop := 2 * (objective.best.log_likelihood - objective.centre.log_likelihood)) > _NEGLIGIBLE:
        return f"The OFV is {drop:.2g} lower within a standard error of here. Try other initial values."
    return ""


def _caveats(objective: Objective) -> Iterator[str]:
    problem, centre = objective.problem, objective.centre
    if (loose := centre.slack > LOOSE_MODE).any():
        yield (
            f"The objective is not smooth for {_name_subjects(problem, loose)}, as when a lag ends at a "
            "sample's time. ps.SAEM() does not need it to be."
        )
    if objective.laplace:
        yield "Some samples are censored, so the objective is Laplace's approximation."
    if centre.flat.any():
        yield (
            f"The posterior of {_name_subjects(problem, centre.flat)} is nearly flat at its mode, where that "
            "approximation fails. Its curvature was raised, and any standard errors are those of the "
            "importance-sampled likelihood. Compare with ps.SAEM()."
        )


def _name_subjects(problem: Problem, chosen: Tensor) -> str:
    first, *others = problem.data.ids[chosen.numpy()]
    return f"subject {show(first)}" + (f" and {len(others)} more" if others else "")
