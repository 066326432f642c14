"""What the networks see of a patient: covariates, and a sequence of visits. NaN marks a missing value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pysciml.data.dataset import Dataset
from pysciml.data.schedule import Schedule
from pysciml.errors import DataError
from pysciml.estimation.cases import Cases


@dataclass(frozen=True)
class Covariates:
    """Columns as numbers, with an indicator for each level of a categorical one."""

    levels: dict[str, tuple[str | float, ...]]  # empty for a numeric column

    @classmethod
    def learn(cls, data: Dataset, names: Sequence[str], categorical: Sequence[str]) -> "Covariates":
        levels = {}
        for name in names:
            cells = data.column(name).dropna().unique().tolist()
            if not cells:
                raise DataError(
                    f"{data.source}: {name} is missing on every row. Leave it out of the covariates."
                )
            # A stray word among numbers is a typing slip, which `read` refuses, and not a level.
            is_text = all(isinstance(cell, str) and not cell.strip("<>+-")[:1].isdigit() for cell in cells)
            is_categorical = is_text or name.upper() in map(str.upper, categorical)
            levels[name] = tuple(sorted(cells, key=str)) if is_categorical else ()
        return cls(levels)

    @property
    def columns(self) -> list[str]:
        """Each feature's column."""
        return [name for name, levels in self.levels.items() for _ in levels or [name]]

    def read(self, data: Dataset) -> np.ndarray:
        """Return [record, feature]."""
        columns = [np.empty((data.n_records, 0))]
        for name, levels in self.levels.items():
            if levels:
                codes = data.codes(name, levels)[:, None]
                columns.append(np.where(np.isnan(codes), np.nan, codes == np.arange(len(levels))))
            else:
                columns.append(
                    data.measurements(name, remedy="List it as categorical, or type a number")[:, None]
                )
        return np.hstack(columns)

    def baseline(self, data: Dataset) -> Tensor:
        """Return [subject, feature], each at its first recorded value."""
        return torch.tensor(pd.DataFrame(self.read(data)).groupby(data.subject).first().to_numpy(dtype=float))


class Visits(NamedTuple):
    """The times at which something was measured, subject after subject.

    Their features are each endpoint, each biomarker, the dose since the visit before, and the time
    since the last dose.
    """

    features: Tensor  # [visit, feature]
    gaps: Tensor  # [visit]: the time since the visit before
    earlier: np.ndarray  # [observation + 1]: how many visits begin before each observation

    @classmethod
    def read(cls, schedule: Schedule, n_endpoints: int, biomarkers: Sequence[str]) -> "Visits":
        data = schedule.data
        values = data.numbers("DV")[schedule.observed]
        measured = np.flatnonzero(~np.isnan(values))
        visit, record = schedule.visit[measured], schedule.observed[measured]
        samples = np.where(
            schedule.endpoint[measured, None] == np.arange(n_endpoints), values[measured, None], np.nan
        )
        _, first, sizes = np.unique(visit, return_index=True, return_counts=True)
        opens, closes = record[first], record[first + sizes - 1]

        # A biomarker counts at the first of its subject's visits that is not before it.
        markers = pd.DataFrame(
            {name: data.measurements(name) for name in biomarkers}, pd.RangeIndex(data.n_records)
        )
        next_visit = np.searchsorted(closes, markers.index)
        own = np.append(data.subject[closes], -1)[next_visit] == data.subject
        markers = markers[own].groupby(next_visit[own]).last()

        history = schedule.dose_history.iloc[opens]
        dose = history["total_dose"].groupby(data.subject[opens]).diff().fillna(history["total_dose"])
        gaps = pd.Series(schedule.records["time"][opens]).groupby(data.period[opens]).diff().fillna(0)
        features = np.column_stack(
            [pd.DataFrame(samples).groupby(visit).mean(), markers, dose, history["since_dose"]]
        )
        earlier = np.searchsorted(measured[first], np.arange(len(values) + 1))
        return cls(torch.tensor(features.astype(float)), torch.tensor(gaps.to_numpy(dtype=float)), earlier)

    def known(self, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        """Return each case's first visit, and how many of its visits are evidence."""
        start = cases.batch.schedule.first_observation[cases.batch.subjects]
        return self.earlier[start], self.earlier[start + cases.known] - self.earlier[start]


class Scaler(nn.Module):
    """Standardises features as in training, on a logarithmic scale where they span orders of magnitude.

    A value outside the training range counts as the nearest one inside it, so that no network extrapolates.
    """

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        table = pd.DataFrame(values.numpy())
        low, high, smallest = table.min(), table.max(), table[table > 0].min()
        knee = smallest.where((low >= 0) & (high > 4 * smallest))
        self.low, self.high, self.knee = (
            nn.Buffer(torch.tensor(x.to_numpy(dtype=float))) for x in (low, high, knee)
        )
        warped = self._warp(values)
        self.mean = nn.Buffer(warped.nanmean(0))
        sd = (warped - self.mean).square().nanmean(0).sqrt()
        self.sd = nn.Buffer(torch.where(self.high > self.low, sd, 1))

    @classmethod
    def blank(cls, n_features: int) -> "Scaler":
        return cls(torch.zeros(1, n_features, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        return (self._warp(values) - self.mean) / self.sd

    def _warp(self, values: Tensor) -> Tensor:
        values = values.clamp(self.low, self.high)
        return torch.where(self.knee.isnan(), values, torch.asinh(2 * values / self.knee))
