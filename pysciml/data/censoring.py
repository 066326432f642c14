"""Every way to say "below the limit", as CENS with the limit in DV."""

import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pysciml.data.cells import Notation
from pysciml.data.dataset import Dataset, show
from pysciml.data.endpoints import endpoint_labels
from pysciml.errors import DataError, suggest

Limits = float | str | Mapping[Any, float] | None

_WORD = r"(?:BLQ|BQL|BLOQ|BLLOQ|BELOW L?LOQ|< ?L?LOQ)"
_CENSORED = re.compile(
    rf"{_WORD}|(?:{_WORD} ?\(? ?)?(?P<side>[<>≤≥])=? ?(?P<limit>[^()]+?) ?\)?", re.IGNORECASE
)
_SET, _CLEAR = ("Y", "YES", "TRUE", "BLQ", "BQL", "BLOQ"), ("N", "NO", "FALSE")
_HOW = (
    "Read with lloq=0.05, or lloq={{endpoint: limit}} for several endpoints, or add an LLOQ column. "
    "MDV 1 leaves a sample out."
)
# With this many measurements, the lowest lies close to the assay's limit.
_ENOUGH_TO_SHOW_THE_LIMIT = 20


def flags(raw: Dataset, name: str, among: np.ndarray | bool = True) -> np.ndarray:
    """Return where a column of 0 and 1, or N and Y, is set `among` these rows."""
    if not raw.has(name):
        return np.zeros(raw.n_records, bool)
    position, distinct = pd.factorize(raw.column(name).astype(object).fillna(0))
    meanings = {"0": 0, "1": 1} | dict.fromkeys(_SET, 1) | dict.fromkeys(_CLEAR, 0)
    values = np.array([meanings.get(show(cell).upper(), -1) for cell in distinct.tolist()])[position]
    values *= among
    raw.refuse(values < 0, "{0} is {1}. Use 1 or Y where it is set, and else 0 or N.", name, raw.column(name))
    return values == 1


def split_text(raw: Dataset, notation: Notation) -> tuple[Dataset, np.ndarray]:
    """Return the records with "<0.05" in DV as 0.05 and "BLQ" as missing, and which side each was on."""
    if not raw.has("DV") or raw.column("DV").dtype.kind != "O":
        return raw, np.zeros(raw.n_records, int)
    position, distinct = pd.factorize(raw.column("DV"), use_na_sentinel=False)
    values, side = np.array(distinct, dtype=object), np.zeros(len(distinct), int)
    found = {i: m for i, c in enumerate(values) if isinstance(c, str) and (m := _CENSORED.fullmatch(c))}
    limits = notation.numbers(pa.array([match["limit"] for match in found.values()], pa.string()))
    for (i, match), limit in zip(found.items(), limits, strict=True):
        if match["limit"] is None or np.isfinite(limit):
            values[i], side[i] = limit, -1 if match["side"] in (">", "≥") else 1
    cells = pd.Series(values).infer_objects().to_numpy()[position]
    return replace(raw, _records=raw._records.assign(DV=cells)), side[position]


def censor(
    raw: Dataset, observed: np.ndarray, value: np.ndarray, typed: np.ndarray, lloq: Limits
) -> dict[str, np.ndarray]:
    """Return DV, CENS and LIMIT. `typed` is the side that DV's own text gave."""
    given = raw.numbers("CENS", 0) * observed if _is_numeric(raw, "CENS") else flags(raw, "CENS", observed)
    raw.refuse(~np.isin(given, (-1, 0, 1)), "CENS is {0}. Use one of (-1, 0, 1).", given)
    typed, flagged = typed * observed, flags(raw, "BLQ", observed)
    raw.refuse(
        ((given < 0) | (typed < 0)) & ((given > 0) | (typed > 0) | flagged),
        "the sample is marked both below and above a limit. Correct DV, CENS or BLQ.",
    )
    censored = np.where(typed != 0, typed, np.where(given != 0, given, flagged)).astype(np.int64)
    columns = {}
    if lloq is not None or censored.any():
        endpoints = endpoint_labels(raw, observed)
        limit = raw.numbers("LLOQ") if lloq is None else _stated_limits(raw, lloq, endpoints)
        if lloq is not None:
            censored[observed & (censored == 0) & (value < limit)] = 1
            columns = {"LLOQ": limit} if raw.has("LLOQ") else {}
        # CENS and "<0.05" bring their own limit, though beside a known one a 0 only fills the cell.
        own = ((typed != 0) | ((given != 0) & ~((value == 0) & (limit > 0)))) & ~np.isnan(value)
        needed = (censored == 1) & ~own
        groups = pd.factorize(endpoints)[0]
        measured = pd.Series(np.where(observed & (censored == 0), value, np.nan)).groupby(groups)
        if lloq is None:
            raw.refuse(
                needed & (measured.transform("min") < 0).to_numpy() & (limit > 0),
                "LLOQ is {0}, but DV has negative values and may be on another scale, such as logarithms. "
                "Give the limit on DV's scale with lloq=, or lloq='LLOQ' if they do agree.",
                limit,
            )
        _check_own_limits(raw, needed & np.isnan(limit), value, groups, measured)
        value = np.where(needed & ~np.isnan(limit), limit, value)
        raw.refuse((censored != 0) & np.isnan(value), "CENS is set but DV is missing. Put the limit in DV.")

    other_end = raw.numbers("LIMIT")
    raw.refuse(
        (censored != 0) & (censored * (value - other_end) <= 0),
        "LIMIT is {0} and DV is {1}, which leaves no interval. "
        "LIMIT lies below DV for CENS 1, and above for -1.",
        *(other_end, value),
    )
    columns |= {"DV": value} | ({"LIMIT": other_end} if raw.has("LIMIT") else {})
    return columns | ({"CENS": censored} if raw.has("CENS") or censored.any() else {})


def _is_numeric(raw: Dataset, name: str) -> bool:
    return not raw.has(name) or not any(show(c).upper() in _SET + _CLEAR for c in raw.column(name).unique())


def _stated_limits(raw: Dataset, lloq: Limits, endpoints: pd.Series) -> np.ndarray:
    if isinstance(lloq, str):
        return raw.numbers(next((r for r, c in raw.renamed.items() if c.upper() == lloq.upper()), lloq))
    for limit in lloq.values() if isinstance(lloq, Mapping) else [lloq]:
        if not isinstance(limit, Real) or not np.isfinite(float(limit)):
            raise DataError(f"lloq has {limit!r}. Give a number, a number for each endpoint, or a column.")
    column = str(endpoints.name)
    labels = {cell: show(cell) for cell in endpoints.dropna().unique().tolist()}
    if not isinstance(lloq, Mapping):
        if len(labels) > 1:
            raise DataError(
                f"{raw.source} has several endpoints ({column} {', '.join(labels.values())}), and lloq is "
                f"one number. Say whose it is: lloq={{{next(iter(labels))!r}: {lloq}}}."
            )
        return np.full(raw.n_records, lloq, dtype=float)
    limits = {show(key): limit for key, limit in lloq.items()}
    for key in limits.keys() - labels.values():
        raise DataError(
            f"{raw.source}: lloq names {key}, but no sample has that {column}. "
            + (suggest(key, labels.values()) if raw.has(column) else "Give lloq as one number.")
        )
    by_cell = {cell: limits.get(label, np.nan) for cell, label in labels.items()}
    return endpoints.map(by_cell).to_numpy(dtype=float)


def _check_own_limits(
    raw: Dataset, unknown: np.ndarray, value: np.ndarray, groups: np.ndarray, measured: Any
) -> None:
    """With no limit given, a flagged sample's DV is taken for it, unless it is plainly something else."""
    raw.refuse(
        unknown & (np.nan_to_num(value) == 0),
        "DV is below the limit of quantification, but that limit is not known. " + _HOW,
    )
    first = pd.Series(np.where(unknown, value, np.nan)).groupby(groups).transform("first").to_numpy()
    lowest, count = (measured.transform(statistic).to_numpy() for statistic in ("min", "count"))
    halved = (count >= _ENOUGH_TO_SHOW_THE_LIMIT) & (lowest >= 2 * value) & (lowest <= 2.2 * value)
    raw.refuse(
        unknown & ((value != first) | halved),
        "BLQ is set and DV is {0}, which may be a reading or half the limit, rather than the limit. "
        "If DV is the limit, read with columns={{'CENS': '{1}'}}. " + _HOW.replace("Read", "If not, read"),
        *(value, raw.renamed.get("BLQ", "BLQ")),
    )
