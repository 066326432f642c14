"""The first stage of `MMPK()`: the encoder and the population values, trained together on the ELBO."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pysciml.estimation.cases import Cases
from pysciml.estimation.context import Report
from pysciml.estimation.mmpk.adam import Adam
from pysciml.estimation.mmpk.encoders import PatientEncoder, TimeLSTM, affine, on_device, silenced
from pysciml.estimation.mmpk.epochs import run_epochs
from pysciml.estimation.mmpk.features import Covariates, Scaler, Visits
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import log_mean_exp
from pysciml.estimation.start import widened

_WIDTH = 32
_BATCH = 64
_HELD_OUT_SHARE = 0.2
_TRAINING_DRAWS, _HELD_OUT_DRAWS = 4, 16
_ENCODER_RATE, _POPULATION_RATE = 0.01, 0.03
_PATIENCE_IN_STEPS = 40
# In log likelihood for each held-out subject. The later stages recover anything smaller.
_LEAST_GAIN = 0.02


class Features(NamedTuple):
    covariates: Tensor
    visits: Visits


class Encoder(nn.Module):
    """Reads a dataset as the training data was read, and gives each case a normal posterior."""

    def __init__(
        self, covariates: Covariates, biomarkers: Sequence[str], n_endpoints: int, n_etas: int
    ) -> None:
        super().__init__()
        self.covariates, self.biomarkers = covariates, biomarkers
        n_static, n_visit = len(covariates.columns), n_endpoints + len(biomarkers) + 2
        self.scale_static, self.scale_visits = Scaler.blank(n_static), Scaler.blank(n_visit)
        self.usual_gap = nn.Buffer(torch.ones((), dtype=torch.float64))
        self.centre, self.sd = (nn.Buffer(torch.ones(n_etas, dtype=torch.float64)) for _ in range(2))
        head = silenced(nn.Linear(_WIDTH, 2 * n_etas))
        self.network = PatientEncoder(
            torch.zeros(n_static),
            nn.Sequential(affine(n_static, _WIDTH // 2), nn.Tanh()),
            TimeLSTM(torch.zeros(1, n_visit), _WIDTH, as_published=False),
            nn.Sequential(nn.Linear(_WIDTH // 2 + _WIDTH, _WIDTH), nn.SiLU(), head),
        ).double()

    @classmethod
    def scaled_to(cls, problem: Problem, covariates: Covariates, biomarkers: Sequence[str]) -> "Encoder":
        """Return an untrained encoder whose inputs and outputs have the scales of this problem's."""
        encoder, population = (
            cls(covariates, biomarkers, len(problem.solver.model.endpoints), problem.n_etas),
            problem.population,
        )
        static, visits = encoder._read_raw(problem)
        encoder.scale_static, encoder.scale_visits = Scaler(static), Scaler(visits.features)
        encoder.usual_gap.copy_(visits.gaps[visits.gaps > 0].median().nan_to_num(1))
        encoder.centre.copy_(population.initial[population.typical])
        encoder.sd.copy_(population.initial[population.iiv].exp())
        return encoder

    def read(self, problem: Problem) -> Features:
        static, visits = self._read_raw(problem)
        scaled = Visits(self.scale_visits(visits.features), visits.gaps / self.usual_gap, visits.earlier)
        return Features(self.scale_static(static), scaled)

    def encode(
        self, problem: Problem, theta: Tensor, features: Features, cases: Cases
    ) -> tuple[Tensor, Tensor]:
        """Return the means and SDs [member, effect]. Occasions' effects keep their prior."""
        subjects, visits = cases.batch.subjects, features.visits
        mean, log_variance = self.network(
            features.covariates[subjects], visits.features, visits.gaps, *visits.known(cases)
        )
        # The network gives individual values, not etas, so that it stays right when the typical values move.
        mean = self.centre + self.sd * mean - theta[:, problem.population.typical] - problem.offsets[subjects]
        sd = self.sd * (log_variance / 2).clamp(-8, 3).exp() / 2
        within = theta[:, problem.population.iov].exp().repeat(len(cases), problem.n_occasions)
        return torch.cat([mean, torch.zeros_like(within)], 1), torch.cat([sd, within], 1)

    def _read_raw(self, problem: Problem) -> tuple[Tensor, Visits]:
        visits = Visits.read(problem.schedule, len(problem.solver.model.endpoints), self.biomarkers)
        return self.covariates.baseline(problem.data), visits


def train_encoder(
    problem: Problem, encoder: Encoder, steps: Tensor, epochs: int, report: Report
) -> tuple[Tensor, pd.DataFrame]:
    """Train until held-out subjects stop gaining, and return theta and the losses for each subject."""
    with on_device(encoder.network, problem.encoder_device):
        return _train(problem, encoder, steps, epochs, report)


def _train(
    problem: Problem, encoder: Encoder, steps: Tensor, epochs: int, report: Report
) -> tuple[Tensor, pd.DataFrame]:
    population, features = problem.population, encoder.read(problem)
    everyone = Cases.whole(problem.schedule)
    sampled = np.flatnonzero(features.visits.known(everyone)[1])
    shuffled = sampled[torch.randperm(len(sampled)).numpy()]
    n_held_out = math.ceil(_HELD_OUT_SHARE * len(sampled))
    held_out, training = everyone.take(shuffled[:n_held_out]), shuffled[n_held_out:]
    held_out_normals = torch.randn(n_held_out, _HELD_OUT_DRAWS, problem.n_effects, dtype=torch.float64)
    n_batches = math.ceil(len(training) / _BATCH)

    # An encoder that has not yet learned to tell patients apart would shrink Omega, and then never need to.
    # So Omega is held wide here, and learned from the refined posteriors.
    initial, learned = widened(problem, population.initial, steps), population.free.clone()
    learned[population.omega] = False
    moved = torch.zeros_like(initial, requires_grad=True)
    weights = list(encoder.network.parameters())
    optimisers = (Adam(weights, _ENCODER_RATE, memory=0.95), Adam([moved], _POPULATION_RATE, memory=0.95))

    def theta() -> Tensor:
        return (initial + moved * steps * learned)[None]

    def log_weights(cases: Cases, normals: Tensor) -> Tensor:
        """Return log p(samples, effects) - log q(effects), whose mean over draws is the ELBO."""
        current = theta()
        mean, sd = encoder.encode(problem, current, features, cases)
        log_density = -(sd.log()[:, None] + (normals.square() + math.log(2 * math.pi)) / 2).sum(2)
        return problem.log_joint(current, cases, mean[:, None] + sd[:, None] * normals) - log_density

    def epoch() -> dict[str, float]:
        losses = []
        for members in np.array_split(training[torch.randperm(len(training)).numpy()], n_batches):
            normals = torch.randn(len(members), _TRAINING_DRAWS // 2, problem.n_effects, dtype=torch.float64)
            loss = _damped_mean(-log_weights(everyone.take(members), torch.cat([normals, -normals], 1)))
            loss.backward()
            usable = nn.utils.clip_grad_norm_([*weights, moved], 10).isfinite()
            for optimiser in optimisers:
                if usable:
                    optimiser.step()
                optimiser.zero_grad()
            losses.append(loss.item())
        with torch.no_grad():
            held_out_loss = _damped_mean(-log_mean_exp(log_weights(held_out, held_out_normals)))
        return {"loss": float(np.mean(losses)), "held_out_loss": held_out_loss.item()}

    patience = max(5, _PATIENCE_IN_STEPS // n_batches)
    curve, _ = run_epochs(
        epoch,
        [*weights, moved],
        watch="held_out_loss",
        epochs=epochs,
        patience=patience,
        report=report,
        least_gain=_LEAST_GAIN,
    )
    return theta()[0].detach(), curve


def _damped_mean(losses: Tensor) -> Tensor:
    """The mean, but growing only as a logarithm for losses far above the rest, and without impossible draws.

    Under proportional error one prediction near 0 would otherwise outweigh the whole batch.
    """
    losses = losses[losses.isfinite()]
    if not len(losses):
        return losses.sum() * math.nan
    middle = losses.detach().median()
    reach = 100 + 10 * (losses.detach() - middle).abs().median()
    excess = (losses - middle - reach).clamp(min=0)
    return (losses.clamp(max=middle + reach) + reach * torch.log1p(excess / reach)).mean()
