"""Correcting forecasts for what the model gets wrong, where held-out subjects clearly show it.

The likelihood asks how well a patient's samples fit once their random effects are free. If the equations,
Omega or the errors are wrong, that does not give the best forecast for a patient who has no sample yet, nor
intervals of the right width. Under a right model there is nothing to gain, and nothing is kept.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.context import Report
from pysciml.estimation.forecasting import draw_forecasts, forecast_cases
from pysciml.estimation.mmpk.ensemble import Ensemble, draw_folds, train_ensemble, unseen
from pysciml.estimation.mmpk.prior import Prior
from pysciml.estimation.prediction import CALIBRATED_LEVELS, Calibration, Given, PosteriorPredictor
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import weighted_quantiles

_FEWEST_SUBJECTS = 100
_CLEAR = 2  # in standard errors, by subject
_DRAWS, _MOST_CASES = 256, 3000
_JUDGED_LEVEL = 0.9
_STEPS, _STEPS_PER_SOLVE = 200, 40
# The loss is a subject's mean absolute error in predictive SDs, rounded near 0. The ridge holds each
# shift to what the forecasts need.
_ERROR_WEIGHT, _ROUNDING, _RIDGE, _PENALTY = 15, 0.1, 0.05, 0.15


class Corrections(NamedTuple):
    ensemble: Ensemble | None
    levels: Tensor

    def of(self, covariates: Tensor) -> Calibration:
        return Calibration(0.0 if self.ensemble is None else self.ensemble(covariates).mean(0), self.levels)


class Finding(NamedTuple):
    corrections: Corrections
    note: str


@torch.no_grad()
def calibrate(
    problem: Problem, theta: Tensor, covariates: Tensor, prior: Prior | None, report: Report
) -> Finding | None:
    """The problem's offsets must be those of networks that never saw their subject."""
    observations, endpoint = problem.observations, problem.schedule.endpoint
    everyone = Cases.whole(problem.schedule)
    owner = everyone.batch.owner
    # Leaving out an endpoint's censored samples would bias what the rest say.
    usable = observations.measured[:, 0].numpy() & ~np.isin(endpoint, endpoint[observations.censored_rows])
    # A 0 before the drug arrives is in every interval, and would narrow those of the real samples.
    empty = problem.solve_typical(theta[None], everyone).predictions[:, 0].numpy() == 0
    usable &= ~(empty & (problem.measurements == 0))
    if len(np.unique(owner[usable])) < _FEWEST_SUBJECTS:
        return None
    report("Calibrating the forecasts", "")
    endpoints, changes = problem.solver.model.endpoints, []
    levels = torch.tensor(CALIBRATED_LEVELS, dtype=torch.float64).repeat(2, len(endpoints), 1)
    with problem.population.placed(theta):
        ensemble, shifts = None, torch.zeros_like(problem.offsets)
        if len(observations.censored_rows) == 0 and (trained := _train_shifts(problem, covariates, prior)):
            ensemble, shifts, gain = trained
            changes.append(f"given covariates, it shifts the typical values, for {gain:.0%} less error")
        with problem.shifted(shifts):
            needed = {"covariates": _needed_levels(problem, "covariates")}
        needed["history"] = _needed_levels(problem, "history")

    for informed, (given, each) in enumerate(needed.items()):
        for number, described in enumerate(endpoints):
            own = usable & (endpoint == number) & ~np.isnan(each)
            covered = each[own] <= _JUDGED_LEVEL
            excess = np.bincount(owner[own], covered - _JUDGED_LEVEL)[np.unique(owner[own])]
            if len(excess) >= _FEWEST_SUBJECTS and abs(_in_standard_errors(excess)) > _CLEAR:
                found = np.quantile(each[own], CALIBRATED_LEVELS[1:-1])
                # Few samples lie beyond the last level, so the model's own tail is never cut.
                found[-1] = max(found[-1], CALIBRATED_LEVELS[-2])
                levels[informed, number, 1:-1] = torch.from_numpy(found)
                changes.append(
                    f"given {given}, it resizes the intervals of {described.name}, whose "
                    f"{_JUDGED_LEVEL:.0%} one held {covered.mean():.0%}"
                )
    note = (
        f"Held-out subjects show a misfit, which `predict` corrects: {'; '.join(changes)}. Simulations and "
        "dose advice use the model as it is, so look for the cause with ps.vpc and ps.residuals."
    )
    return Finding(Corrections(ensemble, levels), note) if changes else None


def _train_shifts(
    problem: Problem, covariates: Tensor, prior: Prior | None
) -> tuple[Ensemble, Tensor, float] | None:
    """Return networks that lower the error given covariates, each subject's unseen shift, and the gain."""
    everyone, theta = Cases.whole(problem.schedule), problem.population.initial[None]
    residuals = problem.residuals(theta, everyone)
    # Each member corrects one of the prior's, on the same subjects, or it would learn their noise twice.
    held_out = prior.held_out if prior else draw_folds(len(covariates))
    base = prior.ensemble(covariates) - problem.offsets if prior else 0
    quantiles = torch.zeros(len(everyone.owner), 3, dtype=torch.float64)
    cases = forecast_cases(problem, "covariates", by_visit=False)
    for samples, _, values, weights, _ in draw_forecasts(
        problem, PosteriorPredictor(problem), *cases, _DRAWS
    ):
        quantiles[samples] = weighted_quantiles(values, weights, theta.new_tensor([0.16, 0.5, 0.84]))
    low, before, high = residuals.errors(quantiles)[0].split(1, 1)
    spread = (low - high) / 2

    def linearise(shifts: Tensor) -> tuple[Tensor, Tensor]:
        """At [member, subject, eta], return the errors [sample, member] in SDs, and how fast they fall."""
        effects = torch.nn.functional.pad(shifts.double(), (0, problem.n_effects - problem.n_etas))
        solution, jacobian = problem.linearise_draws(theta, everyone, effects.transpose(0, 1).contiguous())
        errors, _, slope = residuals.errors(solution.predictions)
        errors = errors.masked_fill(solution.failed[everyone.owner], math.nan)
        return errors / spread, (slope / spread)[..., None] * jacobian[..., : problem.n_etas]

    # The forecast is the median, which is taken to keep its distance from the typical patient's curve.
    before = before / spread
    distance = before - linearise(torch.zeros_like(problem.offsets)[None])[0]
    scored = distance.isfinite()
    counts = everyone.total(scored.double())
    share, sampled = scored / counts.clamp(min=1)[everyone.owner], counts[:, 0] > 0
    weights, sds = (share * ~held_out.T[everyone.owner]).float(), theta[0, problem.population.iiv].exp()
    line: list[Tensor] = []

    def loss(shifts: Tensor, step: int) -> Tensor:
        by_sample = shifts.transpose(0, 1).index_select(0, everyone.owner)
        if step % _STEPS_PER_SOLVE == 0:
            with torch.no_grad():
                errors, slopes = linearise(base + shifts)
                slopes = slopes.float().nan_to_num(0, 0, 0)
                line[:] = (
                    (errors + distance).float().nan_to_num(0, 0, 0) + (slopes * by_sample).sum(2),
                    slopes,
                )
        sizes = ((line[0] - (line[1] * by_sample).sum(2)).square() + _ROUNDING**2).sqrt()
        ridge = ((shifts / sds.float()).square().sum(2) * (sampled & ~held_out)).sum() / 2
        return _ERROR_WEIGHT * (sizes * weights).sum() + _RIDGE * ridge

    penalties = torch.full((len(held_out),), _PENALTY)
    ensemble = train_ensemble(covariates, sds, penalties, loss, n_sampled=int(sampled.sum()), steps=_STEPS)
    shifts = unseen(ensemble(covariates), held_out)
    errors = torch.cat([before, linearise(shifts[None])[0] + distance], 1).abs()
    old, new = everyone.total((errors * share).where(scored, 0))[sampled].T.numpy()
    return (ensemble, shifts, 1 - new.sum() / old.sum()) if _in_standard_errors(old - new) > _CLEAR else None


def _needed_levels(problem: Problem, given: Given) -> np.ndarray:
    """Return for each sample the least probability whose interval holds it, or NaN if it was not tried."""
    cases, first_target = forecast_cases(problem, given, by_visit=False)
    members = np.flatnonzero((cases.known > 0) == (given == "history"))
    members = np.sort(members[torch.randperm(len(members))[:_MOST_CASES].numpy()])
    measured = torch.from_numpy(problem.measurements[:, None])
    needed = np.full(len(measured), np.nan)
    tried = (cases.take(members), first_target[members], _DRAWS)
    for samples, informed, values, weights, _ in draw_forecasts(problem, PosteriorPredictor(problem), *tried):
        if informed == (given == "history"):
            needed[samples] = (weights * (values - measured[samples]).sign()).nansum(1).abs().numpy()
    return needed


def _in_standard_errors(by_subject: np.ndarray) -> float:
    """Return how far the mean is from 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(by_subject.mean() / by_subject.std(ddof=1) * math.sqrt(len(by_subject)))
