"""Validated records, and the columns that a model or a network reads from them."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pandas as pd

from pysciml.data.columns import ROLES, match_columns
from pysciml.data.summary import summarise
from pysciml.errors import DataError, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MISSING_VALUE_CODES = (-99, -999, -9999, -99999, -99.9, -999.9)
_MARKED_NUMBER = re.compile(r"[-+]?(?=.*\d)\d*[.,][\d.,]*([eE][-+]?\d+)?")


def show(cell: object) -> str:
    """Return a cell as a user would type it."""
    return f"{cell:.12g}" if isinstance(cell, float) else str(cell)


def _outlying_codes(values: np.ndarray) -> list[int]:
    """Return the usual codes for "missing" that could be real, but stand far from a covariate's values."""
    codes = (-9, -1, 99, 999, 9999, 99999)
    others = values[~np.isnan(values) & ~np.isin(values, codes)]
    if not len(others):
        return []
    categories = others.max() < 10 and (others % 1 == 0).all()
    suspect = {
        -9: others.min() >= 0,
        -1: others.min() > 0 and not categories,
        99: categories,
    } | {code: code > 5 * others.max() for code in codes[3:]}
    return [code for code in codes if suspect[code]]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Records in file order, as `read_dataset` returns them."""

    _records: pd.DataFrame
    source: str
    rows: np.ndarray  # each record's line in the file, or its label in the frame
    comments: tuple[Hashable, ...] = ()  # the rows that were commented out
    renamed: Mapping[str, str] = field(default_factory=dict)  # the user's column for a role, where it differs
    omitted: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)  # other rows, by the reason
    notes: tuple[str, ...] = ()  # what else the reader decided
    units: Mapping[str, str] = field(default_factory=dict)  # by role, where the source states them

    @property
    def records(self) -> pd.DataFrame:
        """A copy of every record. Pass an edited one wherever a Dataset is accepted."""
        return self._records.copy()

    @property
    def doses(self) -> pd.DataFrame:
        """The rows with EVID 1 or 4. ADDL is not expanded."""
        return self._records[self.is_dose].reset_index(drop=True)

    @property
    def observations(self) -> pd.DataFrame:
        """The rows with EVID 0 and MDV 0. One without a DV is predicted but never fitted."""
        return self._records[self.is_observation].reset_index(drop=True)

    @property
    def set_aside(self) -> pd.DataFrame:
        """Every `row` of the source that is passed over, with the `reason`."""
        evid, measured = self.numbers("EVID"), self.numbers("DV", 0) != 0
        unused = self.rows[~self.is_observation & ((evid == 0) | ((evid == 2) & measured))].tolist()
        reasons = {**self.omitted, "commented out": self.comments, "samples with MDV 1": unused}
        return pd.DataFrame(
            [(row, reason) for reason, rows in reasons.items() for row in rows], columns=["row", "reason"]
        )

    @property
    def n_records(self) -> int:
        return len(self._records)

    @property
    def n_subjects(self) -> int:
        return len(self.first_record)

    @property
    def n_observations(self) -> int:
        return int(self.is_observation.sum())

    @property
    def ids(self) -> np.ndarray:
        """Each subject's ID, in file order."""
        return self._records["ID"].to_numpy()[self.first_record]

    @cached_property
    def subject(self) -> np.ndarray:
        """Each record's subject, counted from 0."""
        return pd.factorize(self._records["ID"])[0]

    @cached_property
    def first_record(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.subject, prepend=-1))

    @cached_property
    def period(self) -> np.ndarray:
        """Each record's period, counted over the whole dataset. A new subject or a reset starts one."""
        starts = self.numbers("EVID") >= 3
        starts[self.first_record] = True
        return np.cumsum(starts) - 1

    @cached_property
    def is_dose(self) -> np.ndarray:
        return np.isin(self.numbers("EVID"), (1, 4))

    @cached_property
    def is_observation(self) -> np.ndarray:
        return (self.numbers("EVID") == 0) & (self.numbers("MDV") == 0)

    def select(self, ids: Iterable[object]) -> "Dataset":
        """Return the records of these subjects, in file order."""
        wanted = pd.Series(list(ids))
        for unknown in wanted[~wanted.isin(self.ids)]:
            raise DataError(f"{self.source} has no subject {unknown!r}. The IDs are in .ids.")
        if wanted.empty:
            raise DataError("Select at least one subject.")
        keep = self._records["ID"].isin(wanted).to_numpy()
        return replace(self, _records=self._records[keep].reset_index(drop=True), rows=self.rows[keep])

    def plot(self, *, by: str | None = None, log: bool = False) -> "Figure":
        """Draw each subject's measurements against time, in a panel for each endpoint and value of `by`."""
        from pysciml.data.plot import plot_profiles

        return plot_profiles(self, by, log)

    @cached_property
    def _names(self) -> list[str]:
        return self._records.columns.tolist()

    def has(self, name: str) -> bool:
        return name in self._names if name in ROLES else bool(match_columns(name, self._names))

    def column(self, name: str) -> pd.Series:
        """Return a column, found in any letter case."""
        matches = match_columns(name, self._names)
        if len(matches) > 1:
            raise DataError(f"{self.source}: {' and '.join(matches)} could both be {name}. Match one's case.")
        if not matches:
            raise DataError(f"{self.source} has no column {name!r}. {suggest(name, self._records.columns)}")
        return self._records[matches[0]]

    def numbers(self, name: str, default: float = np.nan, *, remedy: str = "Type a number") -> np.ndarray:
        """Return a column as finite floats, with `default` where it or a cell is missing."""
        if name in ROLES and not self.has(name):
            return np.full(self.n_records, default, dtype=float)
        cells = self.column(name)
        if cells.dtype.kind in "iubf":
            values = cells.to_numpy(dtype=float)
            wrong = np.isinf(values)
        else:
            values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float)
            # The reader leaves a number as text where its mark is in doubt.
            text = [cell for cell in cells.unique() if isinstance(cell, str)]
            values = np.where(cells.isin(text), np.nan, values)
            self.refuse(
                cells.isin(list(filter(_MARKED_NUMBER.fullmatch, text))).to_numpy(),
                "{0} is '{1}', whose mark may part decimals or thousands. Use one decimal mark throughout, "
                "or name the file's with decimal='.' or decimal=','.",
                *(name, cells),
            )
            wrong = cells.notna().to_numpy() & ~np.isfinite(values)
        self.refuse(
            wrong,
            "{0} is '{1}', which is not a plain finite number. {2}, or '.' if it is missing.",
            *(name, cells, remedy),
        )
        return np.where(np.isnan(values), default, values)

    def measurements(self, name: str, *, remedy: str = "Type a number") -> np.ndarray:
        """Return `numbers`, refusing values that are codes for "missing"."""
        values = self.numbers(name, remedy=remedy)
        self.refuse(
            np.isin(values, _MISSING_VALUE_CODES),
            "{0} is {1}, which looks like a code for 'missing'. Read the data with missing=[{1}].",
            *(name, values),
        )
        self.refuse(
            np.isin(values, _outlying_codes(values)) & (name != "DV"),
            "{0} is {1}, which is unlike its other values and looks like a code for 'missing'. "
            "Read the data with missing=[{1}] or, if it is real, rescale the column.",
            *(name, values),
        )
        return values

    def codes(self, name: str, levels: Sequence[str | float]) -> np.ndarray:
        """Return each cell's position in `levels`, or NaN where it is missing."""
        cells = self.column(name)
        # A cell that reads 1 is a number, though the model may give its level as "1".
        position = {key: float(i) for i, level in enumerate(levels) for key in (level, show(level))}
        found = {cell: position.get(cell, position.get(show(cell))) for cell in cells.dropna().unique()}
        values = cells.map(found).to_numpy(dtype=float, na_value=np.nan)
        self.refuse(
            cells.notna().to_numpy() & np.isnan(values),
            "{0} is '{1}', which is not one of its levels. Use one of: {2}.",
            *(name, cells, ", ".join(map(show, levels))),
        )
        return values

    def fill(self, values: np.ndarray, *, forward: bool) -> np.ndarray:
        """Fill gaps from the previous (`forward`) or next value, in the period or else the subject."""
        if not np.isnan(values).any():
            return values.astype(float)
        filled = pd.Series(values)
        for group in (self.period, self.subject):
            for direction in ("ffill", "bfill") if forward else ("bfill", "ffill"):
                if filled.hasnans:
                    filled = filled.groupby(group).transform(direction)
        return filled.to_numpy(dtype=float, copy=True)

    def locate(self, record: int) -> str:
        """Return where a record came from, for a message."""
        subject = self._records["ID"].iloc[record]
        return f"{self.source}, row {self.rows[record]}" + (
            f" (subject {show(subject)})" if pd.notna(subject) else ""
        )

    def refuse(self, wrong: np.ndarray, message: str, *details: object) -> None:
        """Raise at the first `wrong` record, with `message` formatted with the `details` there."""
        if wrong.any():
            self._fail(int(wrong.argmax()), int(wrong.sum()), message, details)

    def _fail(self, record: int, count: int, message: str, details: Sequence[object]) -> NoReturn:
        cells = [np.asarray(d)[record] if isinstance(d, np.ndarray | pd.Series) else d for d in details]
        text = message.format(*map(show, cells))
        notes = [f"{r} is your column {c}." for r, c in self.renamed.items() if re.search(rf"\b{r}\b", text)]
        notes += [f"{count} rows are like this."] if count > 1 else []
        raise DataError(f"{self.locate(record)}: {text}" + (f" ({' '.join(notes)})" if notes else ""))

    def __repr__(self) -> str:
        return summarise(self)
