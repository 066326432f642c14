"""The samples that diagnostics judge, with their columns, strata and limits."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from pysciml.data.columns import MEASUREMENT_COLUMNS
from pysciml.data.dataset import Dataset, show
from pysciml.data.reading import DataSource
from pysciml.diagnostics.binding import Binding
from pysciml.diagnostics.style import with_unit
from pysciml.errors import DataError, suggest
from pysciml.estimation import prediction
from pysciml.estimation.prediction import PosteriorPredictor
from pysciml.estimation.result import Fit

MAX_STRATA = 24

# One limit, one for each endpoint, or the column that holds each row's.
Limit = float | Mapping[str, float] | str | None
# The columns whose values each get a panel.
Strata = str | Sequence[str] | None


class Samples:
    """The observations of the chosen endpoints.

    Attributes:
        table: ID, TIME, TAD, endpoint, DV, CENS and subject, indexed by the row of `data.observations`.
        labels: Each endpoint's name with its unit.
        notes: What was assumed or left out so far.
        by_encoder: Whether the fit predicts at an encoder's etas, and not from the model's posterior.
    """

    def __init__(self, fit: Fit, data: DataSource | None, endpoint: str | None = None) -> None:
        check_fit(fit)
        names = [e.name for e in fit.model.endpoints]
        if endpoint is not None and endpoint not in names:
            raise ValueError(f"{fit.model.name} has no endpoint {endpoint!r}. {suggest(endpoint, names)}")
        self.model, self.notes = fit.model, list[str]()
        self.binding = Binding.of(fit, data)
        self.problem, self.predictor = self.binding.problem, self.binding.predictor
        self.data, self.theta = self.problem.data, self.problem.population.initial[None]
        self.by_encoder = not isinstance(self.predictor, PosteriorPredictor)
        self.records = self.problem.schedule.observed
        self.patients = describe_patients(self.data, fitted=self.data is fit.data)
        table = prediction.describe_samples(self.problem)
        # Rounded, so that 24.1 - 24 and 48.1 - 48 are one time.
        since_dose = self.problem.schedule.dose_history["since_dose"].round(9)
        table.insert(2, "TAD", since_dose.to_numpy()[self.records])
        table["CENS"] = self.data.numbers("CENS", 0)[self.records].astype(int)
        table["subject"] = self.data.subject[self.records]
        present = set(table["endpoint"][table["DV"].notna()])
        self.labels = {
            e.name: with_unit(e.name, e.unit)
            for e in fit.model.endpoints
            if e.name in present and endpoint in (None, e.name)
        }
        if not self.labels:
            raise DataError(
                f"{self.data.source} has no measurement of {endpoint or 'any endpoint'} to check the model "
                "against. Pass data with values in DV."
            )
        self.table, self._every_endpoint = table[table["endpoint"].isin(self.labels)], table

    def numbers(self, name: str) -> pd.Series:
        """Return a column for each observation. TAD and PRED are worked out, unless the data have them."""
        _refuse_measurement(name)
        if not self.data.has(name) and name.upper() in ("TAD", "PRED"):
            return self.table["TAD"] if name.upper() == "TAD" else self.binding.typical
        self.data.column(name)
        return pd.Series(self._spread(pd.Series(self.data.measurements(name))).to_numpy()[self.records])

    def groups(self, name: str) -> pd.Series:
        """Return a column as `numbers` does, but with any labels numbered as they appear."""
        _refuse_measurement(name)
        if not self.data.has(name) or self.data.column(name).dtype.kind in "iuf":
            return self.numbers(name)
        codes = pd.Series(self._spread(self.data.column(name)).factorize()[0][self.records])
        return codes.where(codes >= 0)

    def axis_label(self, name: str) -> str:
        if name.upper() == "TIME":
            return with_unit("Time", self.model.time_unit)
        if name.upper() == "TAD":
            return with_unit("Time after dose", self.model.time_unit)
        return name

    def strata(self, columns: Strata) -> pd.Categorical:
        """Return each record's stratum, named by its values in these columns. Without columns it is ""."""
        columns = (
            [columns] if isinstance(columns, str) else list(dict.fromkeys(() if columns is None else columns))
        )
        if not columns:
            return pd.Categorical.from_codes(np.zeros(self.data.n_records, int), pd.Index([""], dtype=object))
        for name in columns:
            _refuse_measurement(name)
        cells = pd.DataFrame({name: self._spread(self.data.column(name)) for name in columns})
        codes = cells.groupby(columns, dropna=False).ngroup().to_numpy()
        sampled = np.unique(codes[self.records])
        if len(sampled) > MAX_STRATA:
            raise ValueError(
                f"{' and '.join(columns)} would make {len(sampled)} strata, over the limit of {MAX_STRATA}. "
                "Add a column that groups the values, as pandas.qcut does, and stratify by that."
            )
        first = np.unique(codes, return_index=True)[1]
        names = [
            ", ".join(
                f"{c} = {'missing' if pd.isna(v) else show(v)}" for c, v in zip(columns, row, strict=True)
            )
            for row in cells.iloc[first].itertuples(index=False)
        ]
        return pd.Categorical(np.array(names, dtype=object)[codes], pd.unique(pd.Series(names)))

    def with_limits(self, lloq: Limit = None, uloq: Limit = None, *, others: bool = False) -> pd.DataFrame:
        """Return the table with each row's `lloq` and `uloq`, and with values beyond them censored too.

        Args:
            others: Keep the rows of the endpoints that were not chosen.
        """
        table = self._every_endpoint if others else self.table
        table = table.assign(
            lloq=self._limits(table, "lloq", lloq, 1), uloq=self._limits(table, "uloq", uloq, -1)
        )
        if (table["lloq"] >= table["uloq"]).any():
            raise ValueError("lloq is not below uloq, which leaves nothing to measure. Correct one of them.")
        beyond = (table["DV"] < table["lloq"]).astype(int) - (table["DV"] > table["uloq"])
        return table.assign(CENS=table["CENS"].where(table["CENS"] != 0, beyond))

    def refuse(self, wrong: pd.Series, message: str, *details: object) -> None:
        """Raise at the first `wrong` row of the table, naming its record."""
        records = np.isin(np.arange(self.data.n_records), self.records[wrong.index[wrong]])
        self.data.refuse(records, message, *details)

    def _limits(self, table: pd.DataFrame, option: str, given: Limit, side: int) -> pd.Series:
        recorded = side * table["DV"].where(table["CENS"] == side)
        by_endpoint = recorded.groupby(table["endpoint"])
        if isinstance(given, str):
            stated = self.numbers(given)[table.index]
        else:
            stated = table["endpoint"].map(self._by_endpoint(option, given)).astype(float)
        self.refuse(
            side * stated < recorded,
            "this sample is censored at {0}, which {1} takes to be measurable. Correct {1}.",
            *(self.data.column("DV"), option),
        )
        # A measured row does not say which assay it came from. The narrowest range is one that every row had.
        for name, limits in recorded[stated.isna()].dropna().groupby(table["endpoint"]):
            if limits.nunique() > 1:
                self.notes.append(
                    f"{name} is censored at several limits, so {show(side * limits.max())} "
                    f"is applied to every sample. To keep each row's own, name their column in {option}."
                )
        return stated.fillna(side * by_endpoint.transform("max")).fillna(-side * np.inf)

    def _by_endpoint(self, option: str, given: float | Mapping[str, float] | None) -> Mapping[str, float]:
        names = [e.name for e in self.model.endpoints]
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            if len(self.labels) > 1:
                raise ValueError(f"Say which endpoint {option} is for, as in {{{names[0]!r}: {given!r}}}.")
            given = dict.fromkeys(self.labels, given)
        for name, limit in given.items():
            if name not in names:
                raise ValueError(f"{option} names {name!r}, which is no endpoint. {suggest(name, names)}")
            if not isinstance(limit, Real) or not np.isfinite(float(limit)):
                raise ValueError(f"{option} is {limit!r}. Give a finite number.")
        return given

    def _spread(self, cells: pd.Series) -> pd.Series:
        """Give every row its subject's value, if the column has one value for each subject."""
        by_subject = cells.groupby(self.data.subject)
        return by_subject.transform("first") if cells.hasnans and by_subject.nunique().max() <= 1 else cells


def check_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"Diagnostics need what ps.fit returns, not a {type(fit).__name__}.")


def describe_patients(data: Dataset, *, fitted: bool) -> str:
    flagged = data.has("SIMULATED") and bool((data.column("SIMULATED") == 1).all())
    words = [*["the fit's"] * fitted, f"{data.n_subjects:,}", *["simulated"] * flagged]
    return f"{' '.join(words)} patient{'s' * (data.n_subjects > 1)}"


def spread_evenly(ids: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of them, from the first to the last."""
    return ids[np.unique(np.linspace(0, len(ids) - 1, count).round().astype(int))]


def _refuse_measurement(name: str) -> None:
    if not isinstance(name, str):
        raise ValueError(f"{name!r} is not a column's name. Give one such as 'TIME'.")
    if name.upper() in MEASUREMENT_COLUMNS:
        raise ValueError(
            f"Grouping by {name} would sort the observations by their outcome, but not the simulations. "
            "Use a column of the design, or PRED."
        )
