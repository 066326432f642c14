"""From records to a learner's table, with a row for each observation. NaN marks a missing value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pysciml.baselines.dosing import describe_doses, remaining_doses
from pysciml.data.dataset import Dataset, show
from pysciml.data.schedule import Schedule
from pysciml.estimation.mmpk.features import Covariates
from pysciml.language.model import Model
from pysciml.solvers.solver import Solver

DOSING = ("dose", "rate", "route", "since_dose", "total_dose", "elapsed", "remaining")
_HALF_LIVES = 4


def own_covariates(model: Model, data: Dataset) -> list[str]:
    """Return those of the model's covariates that the data has."""
    return [covariate.name for covariate in model.covariates if data.has(covariate.name)]


class Columns(NamedTuple):
    """What a learner reads, as its options name it."""

    covariates: Sequence[str]
    categorical: Sequence[str]
    biomarkers: Sequence[str]
    cycle: str | None
    dosing: Sequence[str]


class Table(NamedTuple):
    """Frames and arrays with a row for each observation."""

    covariates: pd.DataFrame  # categorical columns are text
    doses: pd.DataFrame
    history: pd.DataFrame  # from the patient's earlier visits alone
    value: np.ndarray  # NaN unless it was measured and is not censored
    endpoint: np.ndarray
    subject: np.ndarray
    has_history: np.ndarray

    def take(self, rows: np.ndarray) -> "Table":
        return Table(*(part.iloc[rows] if isinstance(part, pd.DataFrame) else part[rows] for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Features:
    """How to read any patient, as settled on the training ones."""

    model: Model
    columns: Columns
    categorical: frozenset[str]
    constant: frozenset[str]  # the covariates that change within no training patient
    half_lives: Sequence[float]
    engine: str

    @classmethod
    def learn(cls, model: Model, data: Dataset, columns: Columns, engine: str) -> "Features":
        labelled = [*columns.categorical, *(c.name for c in model.covariates if c.levels)]
        levels = Covariates.learn(data, columns.covariates, labelled).levels
        constant = [name for name in levels if data.column(name).groupby(data.subject).nunique().max() <= 1]
        doses = describe_doses(Solver(model, data, engine=engine).schedule).query("since_dose > 0")
        # From the earliest samples after a dose to the whole course, whatever the unit of time.
        span = np.nan_to_num([doses["since_dose"].quantile(0.1) / 2, doses["elapsed"].quantile(0.9)], nan=1)
        half_lives = np.geomspace(span[0], span[1], _HALF_LIVES).tolist()
        categorical = frozenset(filter(levels.get, levels))
        return cls(model, columns, categorical, frozenset(constant), half_lives, engine)

    def read(self, data: Dataset) -> Table:
        schedule = Solver(self.model, data, engine=self.engine).schedule
        doses = describe_doses(schedule)
        doses = doses[[name for name in doses if name in self.columns.dosing]]
        if "remaining" in self.columns.dosing:
            amounts = remaining_doses(data, self.half_lives, self.engine)
            doses = doses.join(pd.DataFrame(amounts).add_prefix("remaining "))
        value, censored = (data.numbers(name)[schedule.observed] for name in ("DV", "CENS"))
        history = self._history(schedule, value, doses.filter(like="remaining"))
        return Table(
            self._covariates(data).iloc[schedule.observed].reset_index(drop=True),
            doses,
            history,
            np.where(np.nan_to_num(censored) == 0, value, np.nan),
            schedule.endpoint,
            data.subject[schedule.observed],
            history["earlier samples"].to_numpy() > 0,
        )

    def _covariates(self, data: Dataset) -> pd.DataFrame:
        """Return each record's values, with the last one carried forward within a cycle."""
        cycle = data.period
        if self.columns.cycle is not None:
            cycle = data.column(self.columns.cycle).groupby(data.subject).ffill().factorize()[0]
        table = pd.DataFrame(index=pd.RangeIndex(data.n_records))
        for name in self.columns.covariates:
            if name in self.categorical:
                cells = data.column(name).map(show, na_action="ignore").astype(object)
            else:
                cells = pd.Series(data.measurements(name, remedy="List it as categorical, or type a number"))
            if name in self.constant:
                table[name] = cells.groupby(data.subject).ffill().groupby(data.subject).bfill()
            else:
                table[name] = cells.groupby([data.subject, cycle]).ffill()
        return table

    def _history(self, schedule: Schedule, value: np.ndarray, remaining: pd.DataFrame) -> pd.DataFrame:
        data, records = schedule.data, schedule.observed
        subject, time = data.subject[records], pd.Series(schedule.records["time"][records])
        opens = np.unique(schedule.visit, return_index=True)[1][schedule.visit]

        def before(cells: pd.Series) -> pd.Series:
            """The last value at an earlier visit: samples of one visit are not each other's history."""
            return cells.groupby(subject).ffill().groupby(subject).shift().iloc[opens].reset_index(drop=True)

        table = {"earlier samples": before(pd.Series(~np.isnan(value)).groupby(subject).cumsum()).fillna(0)}
        period = pd.Series(data.period[records])
        for number, endpoint in enumerate(self.model.endpoints):
            own = pd.Series(value).where(schedule.endpoint == number)
            measured, name = own.notna(), endpoint.name

            def total(cells: pd.Series, measured: pd.Series = measured) -> pd.Series:
                return before(cells.where(measured).groupby(subject).cumsum())

            table[f"last {name}"] = before(own)
            table[f"mean {name}"] = total(own) / total(measured.astype(float))
            same_period = before(period.where(measured)) == period
            table[f"since last {name}"] = (time - before(time.where(measured))).where(same_period)
            # What the earlier samples would be now, if they followed the doses. Trees cannot multiply.
            for column, amount in remaining.items():
                for kind, then in (("last", before(amount.where(measured))), ("mean", total(amount))):
                    level = before(own) if kind == "last" else total(own)
                    # A sample from when almost nothing remained says little of the next peak.
                    table[f"{kind} {name} by {column}"] = level * (amount / then.where(then > 0)).clip(
                        upper=5
                    )
        for name in self.columns.biomarkers:
            carried = pd.Series(data.measurements(name)).groupby(data.subject).ffill()
            table[f"last biomarker {name}"] = before(carried.iloc[records].reset_index(drop=True))
        return pd.DataFrame(table)
