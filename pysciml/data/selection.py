"""Which rows are kept, and whose they are."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd

from pysciml.data.censoring import flags
from pysciml.data.dataset import Dataset, show
from pysciml.errors import DataError
from pysciml.limits import MAX_SUBJECTS

Condition = str | Callable[[pd.DataFrame], Any] | None

_SUMMARIES = ("TOTAL", "GRAND TOTAL", "SUM", "MEAN", "AVERAGE", "MEDIAN")
_REPLICATE = "REPLICATE"


def check_ids(raw: Dataset, cells: pd.Series) -> None:
    """Refuse IDs that may not mean what they seem to. `cells` has them as they were typed."""
    if raw.subject.max() >= MAX_SUBJECTS:
        raise DataError(
            f"{raw.source} has {raw.subject.max() + 1:,} subjects, over the limit of {MAX_SUBJECTS:,}. "
            "Split it."
        )
    if cells.dtype.kind in "iuf":
        return
    position, distinct = pd.factorize(cells, use_na_sentinel=False)
    # Plain numbers, each typed one way, can have none of the faults below.
    if raw.column("ID").dtype.kind in "iuf" and len(distinct) == raw.subject.max() + 1:
        return
    typed = pd.Series([show(cell).strip() for cell in distinct.tolist()], dtype=object)
    present = raw.subject >= 0

    def refuse(wrong: pd.Series, message: str, *details: pd.Series) -> None:
        if wrong.any():
            raw.refuse(
                wrong.to_numpy()[position] & present, message, *(d.to_numpy()[position] for d in details)
            )

    refuse(
        typed.str.upper().isin(_SUMMARIES),
        "this looks like a spreadsheet's summary row. Remove it, or give the subject another ID.",
    )
    refuse(typed.str.match("#"), "ID is {0}, a spreadsheet's error. Correct the cell.", typed)
    numbers = pd.to_numeric(typed.where(typed.str.len() < 16), errors="coerce")
    first = typed.groupby(numbers).transform("first")
    refuse(
        numbers.notna() & (typed != first),
        "the IDs {0} and {1} differ as text but are one number. Give each subject one ID of its own.",
        *(first, typed),
    )
    first = typed.groupby(typed.str.upper()).transform("first")
    refuse(
        typed != first, "the IDs {0} and {1} differ only in case. Spell each subject's one way.", first, typed
    )
    if numbers.notna().any():
        unmarked = pd.to_numeric(typed.str.extract(r"^[Cc] ?(\d+)$")[0])
        refuse(
            unmarked.isin(numbers.dropna()),
            "ID is {0}, which may be a row commented out with C. Start such a row with #, or change the ID.",
            typed,
        )


def number_replicates(raw: Dataset, headers: Sequence[Hashable]) -> Dataset:
    """Count NONMEM's simulations, each of which starts again under a new header, in a column."""
    if not headers or raw.has(_REPLICATE):
        return raw
    starts = np.isin(np.arange(raw.n_records), np.searchsorted(raw.rows, np.array(headers)))
    starts &= (raw.subject == 0) & (raw.column("TIME") == raw.column("TIME").iloc[0]).to_numpy()
    if not starts[1:].any():
        return raw
    return replace(raw, _records=raw._records.assign(**{_REPLICATE: 1 + np.cumsum(starts) - starts[0]}))


def select_rows(raw: Dataset, where: Condition) -> Dataset:
    """Return the rows that are not flagged for exclusion, and meet the caller's condition."""
    if raw.has("EXCLUDE"):
        raw = _keep(raw, ~flags(raw, "EXCLUDE"), f"flagged in {raw.renamed.get('EXCLUDE', 'EXCLUDE')}")
        raw = replace(raw, _records=raw._records.drop(columns="EXCLUDE"))
    if where is not None:
        raw = _keep(raw, _evaluate(raw, where), "left out by where=")
    if _REPLICATE in raw._records and raw.column(_REPLICATE).nunique() > 1:
        raw.refuse(
            (np.diff(raw.subject, prepend=0) < 0) & (raw.column(_REPLICATE).diff() != 0).to_numpy(),
            "the subjects start again, since the table holds {0} replicates. "
            'Read one at a time, with where="REPLICATE == 1".',
            raw.column(_REPLICATE).nunique(),
        )
    return raw


def _evaluate(raw: Dataset, where: str | Callable[[pd.DataFrame], Any]) -> np.ndarray:
    own_names = {column: raw.column(role) for role, column in raw.renamed.items() if raw.has(role)}
    frame = raw.records.assign(**{name: c for name, c in own_names.items() if name not in raw._records})
    if callable(where):
        keep = np.asarray(where(frame))
    else:
        lower = {str(name).lower(): cells for name, cells in frame.items()}
        try:
            keep = np.asarray(frame.eval(where, resolvers=[lower], local_dict={}, global_dict={}))
        except (
            AttributeError,
            KeyError,
            NameError,
            NotImplementedError,
            SyntaxError,
            TokenError,
            TypeError,
            ValueError,
        ) as error:
            raise DataError(
                f"{raw.source}: where={where!r} failed ({error}). Write it as a pandas query, such as "
                f'"FLAG == 0 and TIME < 48", on the columns {", ".join(frame.columns)}.'
            ) from error
    if keep.dtype != bool or keep.shape != (raw.n_records,):
        raise DataError(f'{raw.source}: where must give True or False for each row, as "FLAG == 0" does.')
    # "DV > 0" is false on dose rows, whose DV is missing.
    if raw.has("AMT"):
        dose = (pd.to_numeric(raw.column("AMT"), errors="coerce") > 0).to_numpy()
        raw.refuse(
            dose & np.isin(raw.subject, raw.subject[keep]) & ~np.isin(raw.subject, raw.subject[keep & dose]),
            "where= drops all of this subject's doses but keeps other rows. Keep the doses, by adding "
            '"or AMT > 0".',
        )
    return keep


def _keep(raw: Dataset, keep: np.ndarray, reason: str) -> Dataset:
    if not keep.any():
        raise DataError(f"{raw.source}: every row is {reason}, so no records remain.")
    return replace(
        raw,
        _records=raw._records[keep].reset_index(drop=True).infer_objects(),
        rows=raw.rows[keep],
        omitted={**raw.omitted, reason: tuple(raw.rows[~keep].tolist())},
    )
