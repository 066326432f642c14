"""`MMPK.as_published`: the paper's training, and what its encoder then predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor, nn

from pysciml.errors import ModelError
from pysciml.estimation.cases import Cases
from pysciml.estimation.context import Report
from pysciml.estimation.mmpk.adam import Adam
from pysciml.estimation.mmpk.encoders import SampleEncoder, on_device
from pysciml.estimation.mmpk.epochs import run_epochs
from pysciml.estimation.mmpk.features import Covariates
from pysciml.estimation.mmpk.subjects import Patients, Reading, Samples, Subjects
from pysciml.estimation.outcome import Outcome
from pysciml.estimation.prediction import Calibration, Draws
from pysciml.estimation.problem import Problem
from pysciml.estimation.uncertainty import Uncertainty

_LEARNING_RATE = 0.01
_PATIENCE = 50
_PRIOR_SD = 1.0  # the paper's lambda


@dataclass(frozen=True)
class Preset:
    per_sample: bool  # whether each sample is a subject of its own
    covariates: Sequence[str]
    biomarkers: Sequence[str]
    batch: int
    kl_weight: float
    weight_decay: float
    floor: float  # added to the observation that divides its squared error
    fit_weight: float = 1.0
    standardise: bool = False


PRESETS = {
    "fluorouracil": Preset(True, ("WT", "LBM", "FM", "BSA", "AGE", "SEX", "HT"), (), 100, 1, 0, 0),
    "sunitinib": Preset(
        False, ("SEX", "AGE", "WT", "HT", "BSA"), ("SVEGFR2", "SVEGFR3"), 20, 10, 0.01, 0.001
    ),
}


@dataclass(frozen=True, eq=False)
class PublishedEncoder:
    """What the published method learns beyond the population values. It holds no patient."""

    reading: Reading
    network: nn.Module
    etas: list[int]  # the random effects that it gives
    mean: Tensor  # of those, over the fitted subjects

    def __call__(self, problem: Problem) -> "PublishedPredictor":
        return PublishedPredictor(self, problem)


class PublishedPredictor:
    """Predicts at the encoder's mean, or at eta = 0 without a sample. Intervals draw around that."""

    def __init__(self, trained: PublishedEncoder, problem: Problem) -> None:
        self.by_visit = isinstance(trained.network, SampleEncoder)
        self.calibration: Calibration | None = None
        self.added_variances: Tensor | None = None
        self._problem, self._etas = problem, trained.etas
        self._subjects: Subjects = (Samples if self.by_visit else Patients)(problem, trained.reading)
        self._subjects.network = trained.network
        self.simulation_mean = _as_effects(problem, trained.etas, trained.mean[None])[0]
        self._subjects.fill_covariates()

    def draw(self, cases: Cases, uniforms: Tensor) -> Draws:
        problem, theta = self._problem, self._problem.population.initial[None]
        informed, mean, variance = self._subjects.posterior(cases)
        centre = _as_effects(problem, self._etas, mean * informed[:, None])[:, None]
        sd = problem.cholesky(theta).diagonal(dim1=1, dim2=2).repeat(len(cases), 1)
        sd[:, self._etas] = torch.where(informed[:, None], variance.sqrt(), sd[:, self._etas])
        point = problem.solve(theta, cases, centre)
        problem.solver.check(point.failures)
        solution = problem.solve(theta, cases, centre + sd[:, None] * torch.special.ndtri(uniforms))
        return Draws(solution, sd.new_zeros(len(cases), uniforms.shape[1]), point.predictions[:, 0])


def estimate(problem: Problem, preset: Preset, epochs: int, report: Report) -> Outcome:
    population = problem.population
    etas = [k for k, position in enumerate(population.iiv) if population.free[position]]
    if not etas or population.between_occasions:
        raise ModelError(
            "The published method needs an iiv_sd that is not fixed, and has no iov_sd. Use ps.MMPK()."
        )
    report("Training the encoder", "preparing the model")
    observed = torch.from_numpy(problem.measurements)
    fitted = problem.observations.measured[:, 0] & torch.from_numpy(problem.schedule.endpoint == 0)
    problem.refuse_samples(
        np.flatnonzero(
            fitted & ((observed + preset.floor <= 0) | (problem.observations.censored[:, 0] != 0))
        ),
        "DV is {0}, but the published loss divides by it and needs a positive measurement. "
        "Set MDV 1, or use ps.MMPK().",
    )
    everyone = Cases.whole(problem.schedule)
    problem.solver.check(problem.solve_typical(population.initial[None], everyone).failures)
    kind = Samples if preset.per_sample else Patients
    covariates = Covariates.learn(problem.data, preset.covariates, ())
    subjects = kind(problem, Reading(covariates, preset.biomarkers, preset.standardise))
    subjects.prepare(len(etas), preset.batch)
    weights = torch.where(fitted, preset.fit_weight / (observed + preset.floor), 0)
    with on_device(subjects.network, problem.encoder_device):
        theta, informed, training, stopped = _train(
            preset, subjects, etas, observed.nan_to_num(), weights, epochs, report
        )

    # The method learns no Omega. The paper pools the encoder's posteriors into independent normals.
    with torch.no_grad():
        subjects.fill_covariates()
        mean, log_variance = subjects.encode(np.arange(len(subjects.cases)))
        pooled = mean.var(0, correction=0) + log_variance.exp().mean(0)
    theta[[population.iiv[k] for k in etas]] = pooled.log() / 2
    theta[population.correlations] = 0
    theta = _fit_errors(theta, subjects, _as_effects(problem, etas, mean))

    notes = [
        "The published loss is not a likelihood. Its typical values are biased, Omega and the errors only "
        "describe the encoder's output, and there are no standard errors. Use it to compare, not to dose."
    ]
    if not preset.standardise:
        notes.append(
            "On raw inputs, as published, the encoder barely responds to the samples. See standardise and "
            "fit_weight in MMPK.as_published."
        )
    if not stopped and not report.interrupted:
        notes.append(f"The loss was still falling within {_PATIENCE} epochs of the last, epoch {epochs}.")
    unidentified = population.free & ~informed
    unidentified[len(population.model.parameters) :] = False
    uncertainty = Uncertainty.unknown(theta)._replace(unidentified=unidentified)
    predictor = PublishedEncoder(subjects.reading, subjects.network, etas, mean.mean(0))
    typical = theta.new_zeros(len(everyone), problem.n_effects)
    return Outcome(theta, typical, uncertainty, stopped, training, notes, predictor, maximum_likelihood=False)


def _train(
    preset: Preset,
    subjects: Subjects,
    etas: list[int],
    observed: Tensor,
    weights: Tensor,
    epochs: int,
    report: Report,
) -> tuple[Tensor, Tensor, pd.DataFrame, bool]:
    """Return theta, which of it the loss depends on, the loss curve, and whether training stopped early."""
    problem, network = subjects.problem, list(subjects.network.parameters())
    theta = problem.population.initial.clone().requires_grad_()
    of_network = Adam(network, _LEARNING_RATE, decay=preset.weight_decay)
    # Decay would move the typical values that the data say nothing of, and they would look like estimates.
    of_theta = Adam([theta], _LEARNING_RATE)

    def epoch() -> dict[str, float]:
        losses = []
        for members, cases in subjects.batches():
            mean, log_variance = subjects.encode(members)
            eta = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            subjects.fill_covariates()
            solution = problem.solve(theta[None], cases, _as_effects(problem, etas, eta)[:, None])
            # A draw too wild to solve gives no gradient, and the KL term reins the encoder in.
            rows = subjects.own_predictions(cases)
            samples = cases.batch.observations[rows]
            misfit = weights[samples] @ (observed[samples] - solution.predictions[rows, 0]).square()
            divergence = (
                (log_variance.exp() + mean.square()) / _PRIOR_SD**2
                - 1
                + 2 * math.log(_PRIOR_SD)
                - log_variance
            ).sum() / 2
            loss = (misfit + preset.kl_weight * divergence) / len(members)
            loss.backward()
            theta.grad.mul_(problem.population.free)  # type: ignore[union-attr]
            for optimiser in (of_network, of_theta):
                optimiser.step()
                optimiser.zero_grad()
            losses.append(loss.item())
        return {"loss": float(np.mean(losses))}

    curve, stopped = run_epochs(
        epoch, [*network, theta], watch="loss", epochs=epochs, patience=_PATIENCE, report=report
    )
    if curve.empty:  # interrupted with nothing to hand back
        raise KeyboardInterrupt
    return theta.detach(), of_theta.squares[0] > 1e-20, curve, stopped


def _fit_errors(theta: Tensor, subjects: Subjects, effects: Tensor) -> Tensor:
    """Return theta with the residual errors that are most likely at the encoder's means."""
    problem, cases = subjects.problem, subjects.cases
    rows = subjects.own_predictions(cases)
    rows = rows[problem.is_evidence(cases)[rows, 0].numpy()]
    predictions = problem.solve(theta[None], cases, effects[:, None]).predictions[rows]

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        moved = (theta + torch.from_numpy(change)).requires_grad_()
        densities = problem.residuals(moved[None], cases).take(rows).log_likelihood(predictions)
        value = -densities[densities.isfinite()].mean()
        return value.item(), (torch.autograd.grad(value, moved)[0] * problem.population.free).numpy()

    return theta + torch.from_numpy(scipy.optimize.fmin_l_bfgs_b(loss, np.zeros(len(theta)), pgtol=1e-7)[0])


def _as_effects(problem: Problem, etas: list[int], values: Tensor) -> Tensor:
    """Return [member, effect], with `values` for the encoder's etas and 0 for the rest."""
    return values.new_zeros(len(values), problem.n_effects).index_copy(1, torch.tensor(etas), values)
