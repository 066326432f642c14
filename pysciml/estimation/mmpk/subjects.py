"""What the published method takes a subject to be: one sample for 5FU, one patient for sunitinib."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pysciml.data.schedule import Batch, ragged
from pysciml.estimation.cases import Cases
from pysciml.estimation.mmpk.encoders import (
    PatientEncoder,
    SampleEncoder,
    TimeLSTM,
    affine,
    fill_in,
    silenced,
)
from pysciml.estimation.mmpk.features import Covariates, Scaler, Visits
from pysciml.estimation.problem import Problem


@dataclass(frozen=True, eq=False)
class Reading:
    """Which columns the encoder reads. As published they stay in raw units."""

    covariates: Covariates
    biomarkers: Sequence[str]
    standardise: bool
    scalers: dict[str, Scaler] = field(default_factory=dict)

    def scale(self, kind: str, values: Tensor) -> Tensor:
        """The first values of each kind, which are the training data's, set its scale."""
        return self.scalers.setdefault(kind, Scaler(values))(values) if self.standardise else values


def patient_encoder(static_fill: Tensor, visit_fill: Tensor, n_etas: int) -> PatientEncoder:
    visits = TimeLSTM(visit_fill, 64, as_published=True)
    # With raw heights and weights, a random head would start the etas in the tens.
    head = silenced(nn.Linear(8 + 64, 2 * n_etas))
    return PatientEncoder(static_fill, affine(len(static_fill), 8), visits, head).double()


class Subjects(ABC):
    """A dataset as an encoder reads it. `cases` are the subjects that it trains on."""

    cases: Cases
    network: nn.Module

    def __init__(self, problem: Problem, reading: Reading) -> None:
        self.problem, self.reading = problem, reading

    @abstractmethod
    def prepare(self, n_etas: int, batch_size: int) -> None:
        """Make a new network, ready to train."""

    @abstractmethod
    def batches(self) -> Iterator[tuple[np.ndarray, Cases]]:
        """Yield one epoch's batches: their members, and those members' cases."""

    @abstractmethod
    def encode(self, members: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the mean and log variance of these subjects' etas."""

    @abstractmethod
    def own_predictions(self, cases: Cases) -> np.ndarray:
        """Return which predictions of these subjects' cases are of the subjects' own samples."""

    @abstractmethod
    def posterior(self, cases: Cases) -> tuple[Tensor, Tensor, Tensor]:
        """For any cases, return whether there is a sample to go by, and the etas' mean and variance."""

    def fill_covariates(self) -> None:  # noqa: B027
        """Hand the equations the network's present fill-in for a missing covariate."""


class Samples(Subjects):
    """Each sample is encoded from its value, the latest dose and the covariates on its row."""

    def __init__(self, problem: Problem, reading: Reading) -> None:
        super().__init__(problem, reading)
        data, schedule = problem.data, problem.schedule
        dose = (
            pd.Series(schedule.records["amount"])
            .where(schedule.records["dose"])
            .groupby(data.subject)
            .ffill()
        )
        filled = [data.fill(column, forward=True) for column in reading.covariates.read(data).T]
        features = np.column_stack([data.numbers("DV"), dose, *filled])[schedule.observed]
        self._features = reading.scale("samples", torch.tensor(features))
        self._usable = problem.observations.measured[:, 0].numpy() & (schedule.endpoint == 0)
        self._samples = np.flatnonzero(self._usable)
        whole = Batch.whole(schedule)
        counts = whole.position[self._samples] + 1
        self.cases = Cases(Batch(schedule, whole.owner[self._samples], counts), counts)

    def prepare(self, n_etas: int, batch_size: int) -> None:
        self.network = SampleEncoder(self._features[self._samples].nanmean(0).nan_to_num(), n_etas).double()
        self._batch_size = batch_size

    def batches(self) -> Iterator[tuple[np.ndarray, Cases]]:
        for members in torch.randperm(len(self.cases)).split(self._batch_size):
            yield members.numpy(), self.cases.take(members.numpy())

    def encode(self, members: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.network(self._features[self._samples[members]])

    def own_predictions(self, cases: Cases) -> np.ndarray:
        return np.cumsum(cases.batch.counts) - 1

    def posterior(self, cases: Cases) -> tuple[Tensor, Tensor, Tensor]:
        """A visit among the evidence has its own etas. Otherwise earlier samples' are averaged."""
        batch = cases.batch
        visit = self.problem.schedule.visit[batch.observations]
        known = self._usable[batch.observations] & (batch.position < cases.known[batch.owner])
        own = known & (visit == visit[self.own_predictions(cases)][batch.owner])
        used = torch.from_numpy(np.where(np.bincount(batch.owner, own)[batch.owner] > 0, own, known))[:, None]
        mean, log_variance = self.network(self._features[batch.observations])
        count = cases.total(used.double())
        mean, variance = (
            cases.total(x.masked_fill(~used, 0)) / count.clamp(min=1) for x in (mean, log_variance.exp())
        )
        return count[:, 0] > 0, mean, variance


class Patients(Subjects):
    """Each patient is encoded from baseline covariates and the sequence of visits."""

    network: PatientEncoder

    def __init__(self, problem: Problem, reading: Reading) -> None:
        super().__init__(problem, reading)
        data, everyone = problem.data, Cases.whole(problem.schedule)
        covariates = reading.covariates
        self._static = reading.scale("covariates", covariates.baseline(data))
        visits = Visits.read(problem.schedule, len(problem.solver.model.endpoints), reading.biomarkers)
        self._visits = visits._replace(features=reading.scale("visits", visits.features))
        self.cases = everyone.take(np.flatnonzero(self._visits.known(everyone)[1]))

        # The learned fill-in enters the equations too, as the published weight does the allometry.
        # A covariate that changes over time, or is not in its own units, keeps the model's rule.
        recorded, baseline = covariates.read(data), self._static.numpy()[data.subject]
        lacking = np.isnan(baseline).any(0) & ((recorded == baseline) | np.isnan(recorded)).all(0)
        in_equations = {c.name.upper(): c.name for c in problem.solver.model.covariates if not c.levels}
        self._lacking = {
            in_equations[name.upper()]: column
            for column, name in enumerate(covariates.columns)
            if lacking[column] and name.upper() in in_equations and not reading.standardise
        }

    def prepare(self, n_etas: int, batch_size: int) -> None:
        shuffled = [members.numpy() for members in torch.randperm(len(self.cases)).split(batch_size)]
        self._batches = [(members, self.cases.take(members)) for members in shuffled]
        # The fill-ins start at the first batch's means, for each visit number, or else at the overall means.
        features, cases = self._visits.features, self._batches[0][1]
        first, counts = self._visits.known(cases)
        patient, number = ragged(counts)
        by_number = pd.DataFrame(features[first[patient] + number].numpy()).groupby(number).mean()
        by_number = by_number.reindex(range(self._visits.known(self.cases)[1].max()))
        visit_fill = fill_in(torch.tensor(by_number.to_numpy()), features.nanmean(0).nan_to_num())
        static_fill = fill_in(self._static[cases.batch.subjects].nanmean(0), self._static.nanmean(0))
        self.network = patient_encoder(static_fill, visit_fill, n_etas)

    def batches(self) -> Iterator[tuple[np.ndarray, Cases]]:
        return iter(self._batches)

    def encode(self, members: np.ndarray) -> tuple[Tensor, Tensor]:
        return self._encode(self.cases.take(members))

    def own_predictions(self, cases: Cases) -> np.ndarray:
        return np.arange(len(cases.batch.owner))

    def posterior(self, cases: Cases) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_variance = self._encode(cases)
        return torch.from_numpy(self._visits.known(cases)[1] > 0), mean, log_variance.exp()

    def fill_covariates(self) -> None:
        fill = self.network.static_fill.cpu()
        self.problem.fills = {name: fill_in(self._static[:, i], fill[i]) for name, i in self._lacking.items()}

    def _encode(self, cases: Cases) -> tuple[Tensor, Tensor]:
        visits = self._visits
        return self.network(
            self._static[cases.batch.subjects], visits.features, visits.gaps, *visits.known(cases)
        )
