"""The covariate network: how covariates shift a patient's typical values, before any sample is seen.

Given enough weights, a network explains a small cohort's random effects away, and Omega collapses. So each
subject has networks that never saw them. Those choose the penalty, and give the shifts at which Omega is
estimated. The average of all serves new patients.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pysciml.estimation.mmpk.ensemble import FOLDS, Ensemble, draw_folds, train_ensemble
from pysciml.estimation.posterior import data_precision
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import Gaussian

_PENALTIES = torch.tensor([0.04, 0.12, 0.3, 0.6, 1.2])
# In held-out log likelihood: an OFV of 4, as for one covariate at the 5% level.
_LEAST_GAIN = 2
_LEAST_CURVATURE = 0.1  # as a share of the prior's
_STEPS, _REPEATS = 400, 4


class Prior(NamedTuple):
    ensemble: Ensemble  # each member's shifts average 0 over the sampled subjects
    held_out: Tensor  # [member, subject]


@torch.no_grad()
def train_prior(
    problem: Problem, theta: Tensor, posterior: Gaussian, covariates: Tensor, sds: Tensor
) -> Prior | None:
    """Return networks at the penalty that suits held-out subjects best, if it clearly beats having none."""
    # A subject without samples would only pull every shift towards 0.
    sampled = torch.from_numpy(problem.measured_subjects)
    subjects, covariates = len(covariates), covariates[sampled]
    pull, curvature = _quadratic_likelihood(problem, theta, posterior)
    pull, curvature = (x[sampled].movedim(0, -1).float().contiguous() for x in (pull, curvature / 2))

    def gains(shifts: Tensor) -> Tensor:
        """Return the log likelihood [member, subject] that the shifts gain, once they are centred."""
        shifts = shifts.mT - shifts.mT.mean(2, keepdim=True)
        return (shifts * (pull - (curvature * shifts[:, None]).sum(2))).sum(1)

    def train(penalties: Tensor, held_out: Tensor) -> Ensemble:
        def loss(shifts: Tensor, _: int) -> Tensor:
            return -(gains(shifts) * ~held_out).sum()

        return train_ensemble(covariates, sds, penalties, loss, n_sampled=len(sampled), steps=_STEPS)

    held_out = draw_folds(subjects)[:, sampled].repeat(len(_PENALTIES), 1)
    trials = train(_PENALTIES.repeat_interleave(FOLDS), held_out)
    by_penalty = (gains(trials(covariates).float()) * held_out).unflatten(0, (-1, FOLDS)).sum(1)
    total, error = by_penalty.sum(1), by_penalty.std(1) * math.sqrt(len(sampled))
    gain, best = total.where(total > error.clamp(min=_LEAST_GAIN), 0).max(0)
    if not gain:
        return None
    held_out = draw_folds(subjects, _REPEATS)
    ensemble = train(_PENALTIES[best].repeat(len(held_out)), held_out[:, sampled])
    ensemble.intercept.sub_(ensemble(covariates).mean(1, keepdim=True) / sds)
    return Prior(ensemble, held_out)


@torch.no_grad()
def cost_of_gaps(ensemble: Ensemble, covariates: Tensor, columns: Sequence[str]) -> Tensor:
    """Return [feature, eta]: the variance that a covariate's absence adds to Omega, at its first feature."""
    shifts, costs = ensemble(covariates).mean(0), covariates.new_zeros(len(columns), len(ensemble.sds))
    for name in dict.fromkeys(columns):
        without = covariates.masked_fill(torch.tensor([column == name for column in columns]), math.nan)
        costs[columns.index(name)] = (ensemble(without).mean(0) - shifts).square().mean(0)
    return costs


def _quadratic_likelihood(problem: Problem, theta: Tensor, posterior: Gaussian) -> tuple[Tensor, Tensor]:
    """Return each log likelihood as ``pull . shift - shift' curvature shift / 2``, which needs no solves."""
    factor, n = problem.cholesky(theta[None])[0], problem.n_etas
    prior = torch.cholesky_inverse(factor)
    precision = data_precision(factor, posterior.precision) + prior
    curvature = (prior - prior @ torch.linalg.solve(precision, prior))[:, :n, :n]
    # Where the data say little of an effect, its pull is mostly sampling noise, and a flat quadratic would
    # reward a shift without end.
    root = factor[:n, :n]
    values, axes = torch.linalg.eigh(root.T @ curvature @ root)
    axes = torch.linalg.solve(root.T, axes)
    curvature = axes * values.clamp(min=_LEAST_CURVATURE)[:, None] @ axes.mT
    return (posterior.mean @ prior)[:, :n] + (curvature @ problem.offsets[..., None])[..., 0], curvature
