"""Reasons to doubt advice: in the fit, the patient's record, or the posterior."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import chdtri, ndtri

from pysciml.data.columns import match_columns
from pysciml.data.dataset import show
from pysciml.dosing.patient import covariates_used, dose_covariates
from pysciml.dosing.posterior import Posterior
from pysciml.dosing.regimen import administrations
from pysciml.dosing.targets import quantity
from pysciml.estimation.cases import Cases
from pysciml.estimation.cohort import Cohort
from pysciml.estimation.mmpk.options import PublishedMMPK
from pysciml.estimation.outcome import named_covariates
from pysciml.estimation.problem import Problem
from pysciml.estimation.result import Fit

Kind = Literal["fit", "covariate", "dose", "measurement", "posterior", "target"]

# How often each test of the measurements stops a patient who does follow the model.
_FALSE_ALARMS = 5e-4
_FEWEST_DRAWS = 100
# A slipped decimal point makes a dose ten times off. The step down from one or two loading doses can too.
_DOSE_FACTOR, _LOADING_FACTOR = 5, 20


class Concern(NamedTuple):
    """One with a `kind` withholds the dose until the user accepts that kind. One without is a note."""

    kind: Kind | None
    text: str


def sort_concerns(concerns: Iterable[Concern], accepted: frozenset[str]) -> tuple[list[str], list[str]]:
    """Return the objections, which withhold a dose, and the notes."""
    objections, notes = [], []
    for kind, text in concerns:
        if kind is None or kind in accepted:
            notes.append(f"Accepted by you: {text}" if kind else text)
        else:
            objections.append(f"{text} To go on regardless, individualise with accept={kind!r}.")
    return objections, notes


def review(posterior: Posterior) -> Iterator[Concern]:
    fit, problem = posterior.fit, posterior.problem
    yield from _fit(fit)
    yield from _covariates(fit, problem)
    yield from _doses(problem, fit.cohort)
    if problem.observations.measured.any():
        yield from _measurements(posterior)
    else:
        yield Concern(None, "The patient has no measurement, so this rests on the covariates alone.")
    if not posterior.effective_draws >= _FEWEST_DRAWS:
        yield Concern(
            "posterior",
            f"The posterior is poorly sampled, with {posterior.effective_draws:.0f} effective draws, so the "
            "chances are unreliable. Check the measurements, or leave out the oldest occasions.",
        )


def _fit(fit: Fit) -> Iterator[Concern]:
    if fit.method is None and fit.cohort.doses is None:
        yield Concern(
            None,
            f"{fit.model.name} is not a fit: its values are taken as they stand, and nothing shows which "
            "patients they hold for. Check that the covariates and doses are in its range and units.",
        )
    if fit.method is not None and not fit.converged:
        yield Concern("fit", "The fit did not converge. Fit again before dosing from it.")
    if isinstance(fit.method, PublishedMMPK):
        yield Concern("fit", "The published loss gives biased values. Use it to compare, not to dose.")
    for note in fit.notes:
        if "do not determine" in note:
            yield Concern(None, note)


def _covariates(fit: Fit, problem: Problem) -> Iterator[Concern]:
    data, ratios = problem.data, dose_covariates(fit.model, problem.data)
    sampled = problem.measured_records
    inputs, held = problem.solver.system.inputs, []
    for name in filter(data.has, covariates_used(fit)):
        cells = data.column(name).ffill().bfill()
        latest, then = cells.iloc[-1], cells.iloc[sampled[-1] if len(sampled) else -1]
        if ratios.get(name):
            yield Concern(None, f"{name} repeats the dose, so it follows each candidate.")
            continue
        if pd.isna(latest):
            if name in inputs:
                yield Concern(None, f"{name} is missing, so the model's stand-in for it is used.")
            elif match_columns(name, named_covariates(fit.method)):
                text = f"{name} is missing. The network would guess it, and the chances would be too sure."
                yield Concern("covariate", f"{text} Fill it in.")
            continue
        if name in ratios:
            yield Concern(
                "covariate",
                f"{name} seems to describe the dose, but does not repeat AMT, so it would stay at "
                f"{show(latest)} for every candidate. If it is the dose, give it AMT's values.",
            )
        held.append(f"{name} {show(latest)}" + f" ({show(then)} at the last sample)" * bool(latest != then))
        if departure := fit.cohort.departure(data, name):
            yield Concern("covariate" if departure.far else None, f"{departure.text} Check it and its unit.")
    if held:
        yield Concern(None, f"The coming doses use {', '.join(held)}.")


def _doses(problem: Problem, fitted: Cohort) -> Iterator[Concern]:
    data, unit = problem.data, problem.solver.model.dose_unit
    groups, amounts = administrations(problem.schedule), problem.schedule.records["amount"]
    rows = [max(group, key=amounts.__getitem__) for group in groups]
    known = fitted.doses
    for number, row in enumerate(rows):
        amount, before = amounts[row], amounts[rows[max(number - 1, 0)]]
        if known and not known[0] / 3 <= amount <= 3 * known[1]:
            other = f"the fitted doses run from {quantity(known[0], '')} to {quantity(known[1], unit)}"
        elif amount > _DOSE_FACTOR * before or amount < before / (
            _LOADING_FACTOR if number <= 2 else _DOSE_FACTOR
        ):
            other = f"the dose before it is {quantity(before, unit)}"
        else:
            continue
        yield Concern(
            "dose", f"{data.locate(row)}: AMT is {quantity(amount, unit)}, but {other}. Check both."
        )
        return


def _measurements(posterior: Posterior) -> Iterator[Concern]:
    """Test each sample's residual, the random effects, and both together, at the posterior's mode.

    A wrong sample shows in its residual if other samples contradict it, and otherwise in the effects that
    it has dragged along.
    """
    problem = posterior.problem
    theta, cases = problem.population.initial[None], Cases.whole(problem.schedule)
    effects = torch.stack([posterior.mode, torch.zeros_like(posterior.mode)])[None]
    predictions, residuals = problem.solve(theta, cases, effects).predictions, problem.residuals(theta, cases)
    errors, sds, _ = residuals.errors(predictions)
    censored = torch.special.ndtri(residuals.log_likelihood(predictions).exp()).clamp(max=0)
    scores = torch.where(problem.observations.censored != 0, censored, errors / sds).nan_to_num(0).numpy()
    (own, typical), values = predictions.numpy().T, problem.measurements
    count, sizes = int(problem.observations.measured.sum()), np.abs(scores[:, 0])
    # A proportional error is at most a few SDs below the prediction, even for a sample with no drug in it.
    wrong = (sizes > -ndtri(_FALSE_ALARMS / 2 / count)) | ((sizes > 2.5) & (values < own / 5))
    whitened = torch.linalg.solve_triangular(problem.cholesky(theta)[0], posterior.mode[:, None], upper=False)
    distance = float(whitened.square().sum())
    if wrong.any():
        sample = int((sizes * wrong).argmax())
    elif distance > chdtri(min(count, problem.n_effects), _FALSE_ALARMS) or (
        distance + np.square(sizes).sum() > chdtri(count, _FALSE_ALARMS)
    ):
        sample = int(np.abs(scores[:, 1]).argmax())
    else:
        return
    unit = problem.solver.model.endpoints[problem.schedule.endpoint[sample]].unit
    yield Concern(
        "measurement",
        f"{problem.data.locate(problem.schedule.observed[sample])}: DV is {quantity(values[sample], unit)}, "
        f"which is implausible: a typical patient would have {quantity(typical[sample], unit, 3)}. "
        "Check its unit and time, and the doses before it. Leave a bad sample out with MDV 1.",
    )
