"""From a file or a frame to a Dataset: which rows are records, and which cells are numbers."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from pysciml.data.columns import ROLES, check_choices, find_roles
from pysciml.data.dataset import Dataset
from pysciml.data.table import Table, read_table
from pysciml.data.validation import complete_records
from pysciml.errors import DataError

DataSource = Dataset | pd.DataFrame | str | PathLike[str]

_MISSING = ("", ".", "NA", "N/A", "#N/A", "NAN", "NULL")
_SUMMARIES = ("TOTAL", "GRAND TOTAL", "SUM", "MEAN", "AVERAGE", "MEDIAN")
# A code above this, such as 99 or -1, could be a real ID, time, amount or rate.
_HIGHEST_CODE_IN_EVENTS = -99


def read_dataset(
    source: DataSource, *, columns: Mapping[str, str] | None = None, missing: Collection[float | str] = ()
) -> Dataset:
    """Read and validate records in NONMEM's format.

    Args:
        source: A delimited text file or a frame. A Dataset is returned as it is.
        columns: The column that plays each role, where its name differs: ``{"DV": "CONC"}``.
        missing: Codes that mean "missing", such as -99, beside ".", NA and empty cells. A number above -99
            counts only in DV, LIMIT and covariates.

    Raises:
        DataError: Naming the row, subject, column and remedy.
    """
    if isinstance(source, Dataset):
        if columns or missing:
            raise DataError("This Dataset has been read already. Pass its .records to read them another way.")
        return source
    chosen = check_choices(columns or {})
    name, table = _open(source, {chosen.get(role, role).upper() for role in ("ID", "TIME")})
    cells = table.cells.loc[:, table.cells.columns != ""]
    for column in cells.columns[cells.columns.duplicated()]:
        raise DataError(f"{name} has two columns named {column}. Rename or remove one.")
    roles = find_roles(name, list(cells.columns), chosen)
    if cells.empty:
        raise DataError(f"{name} has no records below its header.")

    others = {f"{c} (unused)" if c in ROLES else c: c for c in cells.columns if c not in roles.values()}
    codes: list[float | str] = [missing] if isinstance(missing, str | int | float) else list(missing)
    records = pd.DataFrame(
        {new: _parse(cells[old], new, codes, table.decimal_comma) for new, old in (roles | others).items()}
    )
    renamed = {role: column for role, column in roles.items() if column.upper() != role}
    raw = Dataset(records, name, cells.index.to_numpy(), table.comments, renamed)
    _check_ids(raw, cells[roles["ID"]])
    return replace(raw, _records=complete_records(raw))


def _open(source: DataSource, needed: set[str]) -> tuple[str, Table]:
    if isinstance(source, pd.DataFrame):
        return "data frame", Table.from_frame(source)
    if not isinstance(source, str | PathLike):
        raise DataError(f"Data must be a file's path or a pandas DataFrame, not {type(source).__name__}.")
    return Path(source).name, read_table(Path(source), lambda cells: needed <= set(map(str.upper, cells)))


def _check_ids(raw: Dataset, cells: pd.Series) -> None:
    typed = cells.astype(str).str.strip().to_numpy()
    first = pd.Series(typed).groupby(raw.subject).transform("first").to_numpy()
    raw.refuse(
        (raw.subject >= 0) & (typed != first),
        "the IDs {0} and {1} differ as text but are one number. Give each subject one ID of its own.",
        *(first, typed),
    )
    raw.refuse(
        pd.Series(typed).isin([c for c in pd.unique(typed) if str(c).upper() in _SUMMARIES]).to_numpy(),
        "this looks like a spreadsheet's summary row. Remove it, or give the subject another ID.",
    )


def _parse(cells: pd.Series, column: str, missing: list[float | str], decimal_comma: bool) -> np.ndarray:
    """Return numbers if every cell is one. Otherwise return objects: numbers, text and NaN."""
    codes = pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce").astype(float)
    words = [word for word, code in zip(missing, codes, strict=True) if np.isnan(code)]
    if column in ROLES and column not in ("DV", "LIMIT"):
        codes = codes[codes <= _HIGHEST_CODE_IN_EVENTS]
    codes = codes.dropna()

    if cells.dtype.kind in "iub" and not cells.hasnans and not cells.isin(codes).any():
        return cells.to_numpy(dtype=np.int64, copy=True)
    # Single precision goes through text, where 0.1 stays 0.1 and so still ties with other times.
    if cells.dtype.kind in "iubf" and str(cells.dtype).lower() != "float32":
        return np.where(cells.isin(codes), np.nan, cells.to_numpy(dtype=float, na_value=np.nan))
    position, distinct = pd.factorize(cells.astype(str), use_na_sentinel=False)
    text = pd.Series([str(cell).strip() for cell in distinct.tolist()], dtype=object)
    plain = text.str.translate(str.maketrans(",.", ".,")) if decimal_comma else text
    numbers = pd.to_numeric(plain, errors="coerce")
    absent = text.str.upper().isin(_MISSING) | text.isin(words) | numbers.isin(codes)
    absent.iloc[position[cells.isna().to_numpy()]] = True
    if (numbers.isna() & ~absent).any():
        # Among IDs such as 01A, 007 is a label too.
        numbers = text if column == "ID" else numbers.astype(object).where(numbers.notna(), text)
    return (numbers.mask(absent) if absent.any() else numbers).to_numpy()[position]
