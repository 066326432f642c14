"""The outer problem: minimise the objective, judge the result, and give standard errors."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.errors import ModelError
from pysciml.estimation.context import Report
from pysciml.estimation.fitting import Outcome
from pysciml.estimation.focei.caveats import caveats, name_subjects
from pysciml.estimation.focei.objective import Objective
from pysciml.estimation.focei.start import begin_at, improve_start
from pysciml.estimation.maximisation import climb, invert_information, natural_steps, observed_information
from pysciml.estimation.prediction import PosteriorPredictor
from pysciml.estimation.problem import Problem

StandardErrors = Literal["sandwich", "hessian", "score"]

# In OFV that the gradient still promises. The search aims at the first, and has converged under the
# second, which leaves each estimate within a twentieth of its standard error.
_TOLERANCE, _ACCEPTED = 2e-5, 2e-3
_NEGLIGIBLE = 0.1  # in OFV
# In standard errors. A lag or duration puts kinks into the objective, which the differences must span.
_SPAN, _SPAN_OVER_KINKS = 0.05, 0.5
# Curvature per natural step that is too negative to be the rounding of a flat direction.
_SADDLE = -0.5


def estimate(problem: Problem, kind: StandardErrors | None, max_rounds: int, report: Report) -> Outcome:
    stage = "Minimising the objective"
    history: list[float] = []

    def record(ofv: float) -> None:
        if ofv not in history[-1:]:
            history.append(ofv)
        report(stage, f"OFV {ofv:.3f}")

    report(stage, "preparing the model")
    with torch.no_grad():
        steps = natural_steps(problem)
        objective = _begin(problem, steps)
        record(-2 * objective.centre.log_likelihood)
        if max_rounds and problem.population.free.any():
            objective = improve_start(objective, steps)
        failure = _minimise(objective, steps, max_rounds, record)
        centre = objective.centre
        notes: list[str] = []
        covariance = torch.full((len(steps), len(steps)), math.nan, dtype=torch.float64)
        unidentified = torch.zeros_like(problem.population.free)
        if kind is not None and problem.population.free.any():
            report("Standard errors", "")
            span = _SPAN_OVER_KINKS if problem.timing_effects else _SPAN
            information = observed_information(objective, steps, span)
            failure = failure or _doubt_minimum(objective, information)
            covariance, unidentified = _covariance(objective, information, steps, kind, notes)
    if failure:
        notes.insert(0, f"{failure} These are not final estimates.")
    notes += caveats(objective)
    training = pd.DataFrame({"step": np.arange(len(history)), "ofv": history})
    return Outcome(
        *(centre.theta, objective.effects, covariance, unidentified, not failure, training, notes),
        predictor=PosteriorPredictor,
        ofv=-2 * centre.log_likelihood,
    )


def _begin(problem: Problem, steps: Tensor) -> Objective:
    objective = begin_at(problem, steps, problem.population.initial)
    if (broken := ~objective.centre.scores.isfinite().all(1) | ~objective.centre.shares.isfinite()).any():
        raise ModelError(
            f"At the initial values, the objective is not finite for {name_subjects(problem, broken)}. "
            "Start nearer to the data, or with larger residual errors."
        )
    return objective


def _minimise(objective: Objective, steps: Tensor, max_rounds: int, record: Callable[[float], None]) -> str:
    """Move the objective's centre to its minimum. Return why that failed, or nothing."""
    for _ in range(max_rounds):
        _, gain, promised = climb(objective, steps, record, _TOLERANCE)
        objective.advance()
        finished = promised < _TOLERANCE or gain < _TOLERANCE
        # Only a lag or duration makes other modes likely enough to look for them on the way.
        if (finished or objective.problem.timing_effects) and objective.search_modes():
            continue
        if finished and not objective.revive_variances():
            if promised < _ACCEPTED:
                return ""
            return (
                f"The search stalled where the gradient still promises {promised:.2g} in OFV. "
                "Try other initial values, or a simpler model."
            )
    return f"The search reached max_rounds={max_rounds}. Fit again from fit.model, or raise that."


def _doubt_minimum(objective: Objective, information: Tensor) -> str:
    """Return what the points visited for the Hessian say against the centre, or nothing."""
    if torch.linalg.eigvalsh(information)[0] < _SADDLE:
        return "The search stopped at a saddle point, not a minimum. Try other initial values."
    # A lag makes the objective jump, so a lower value can lie near a point with no gradient.
    if (drop := 2 * (objective.best.log_likelihood - objective.centre.log_likelihood)) > _NEGLIGIBLE:
        return f"The OFV is {drop:.2g} lower within a standard error of here. Try other initial values."
    return ""


def _covariance(
    objective: Objective, information: Tensor, steps: Tensor, kind: StandardErrors, notes: list[str]
) -> tuple[Tensor, Tensor]:
    """Return theta's covariance and its undetermined values, and add to `notes` if `kind` cannot be had."""
    free, scores = objective.problem.population.free, objective.centre.scores
    inverse, unidentified = invert_information(information, steps, free)
    if kind == "hessian":
        return inverse, unidentified
    # Scores sum to 0 at the minimum, so it takes more subjects than values to span every direction.
    if int(scores.any(1).sum()) <= int(free.sum()):
        notes.append(f"Standard errors are from the Hessian: {kind} ones need more subjects than estimates.")
        return inverse, unidentified
    if kind == "sandwich":
        return inverse @ scores.T @ scores @ inverse, unidentified
    scaled = (scores * steps)[:, free]
    inverse, uninformed = invert_information(scaled.T @ scaled, steps, free)
    return inverse, unidentified | uninformed
