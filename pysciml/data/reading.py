"""From a file or a frame to a Dataset: which column is which, and which cells are numbers."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from pysciml.data.dataset import ROLES, Dataset, match_columns
from pysciml.data.table import read_table
from pysciml.data.validation import complete_records
from pysciml.errors import DataError, suggest

DataSource = Dataset | pd.DataFrame | str | PathLike[str]

# Used only where no column has the role's own name.
_ALIASES = {
    "DV": ("OBS", "Y", "CONC"),
    "AMT": ("AMOUNT",),
    "DVID": ("YTYPE", "OBSID"),
    "TINF": ("DUR",),
    "BLQ": ("BQL",),
}
_MISSING = ("", ".", "NA", "N/A", "#N/A", "NAN", "NULL")


def read_dataset(
    source: DataSource, *, columns: Mapping[str, str] | None = None, missing: Collection[float | str] = ()
) -> Dataset:
    """Read and validate records in NONMEM's format.

    Args:
        source: A delimited text file or a frame. A Dataset is returned as it is.
        columns: The column that plays each role, where its name differs: ``{"DV": "CONC"}``.
        missing: Codes that mean "missing", such as -99, beside ".", NA and empty cells.

    Raises:
        DataError: Naming the row, subject, column and remedy.
    """
    if isinstance(source, Dataset):
        if columns or missing:
            raise DataError("This Dataset has been read already. Pass its .records to read them another way.")
        return source
    chosen = {role.upper(): column for role, column in (columns or {}).items()}
    for role in chosen.keys() - set(ROLES):
        raise DataError(
            f"columns maps a role to your column, as in {{'DV': 'CONC'}}; {role!r} is no role. {suggest(role, ROLES)}"
        )
    comments: list[int] = []
    if isinstance(source, pd.DataFrame):
        name, table, decimal_comma = "data frame", source.rename(columns=lambda c: str(c).strip()), False
    else:
        needed = {chosen.get(role, role).upper() for role in ("ID", "TIME")}
        name = Path(source).name
        table, comments, decimal_comma = read_table(
            Path(source), lambda cells: needed <= set(map(str.upper, cells))
        )
    table = _name_roles(name, table.loc[:, table.columns != ""], chosen)
    if table.empty:
        raise DataError(f"{name} has no records below its header.")
    records = pd.DataFrame({column: _parse(table[column], missing, decimal_comma) for column in table})
    if (
        records["ID"].nunique()
        < table["ID"][records["ID"].notna().to_numpy()].astype(str).str.strip().nunique()
    ):
        raise DataError(
            f"{name}: some IDs differ as text but are one number, as 1.1 and 1.10 are. Give each subject one ID of its own."
        )
    raw = Dataset(records, name, table.index.to_numpy(), tuple(comments))
    return Dataset(complete_records(raw), name, raw.rows, raw.comments)


def _name_roles(source: str, table: pd.DataFrame, chosen: dict[str, str]) -> pd.DataFrame:
    """Return `table` with each role's column under NONMEM's name."""
    names = list(table.columns)
    for name in table.columns[table.columns.duplicated()]:
        raise DataError(f"{source} has two columns named {name}. Rename or remove one.")
    free = [name for name in names if name.upper() not in {column.upper() for column in chosen.values()}]
    found = {}
    for role in ROLES:
        if role in chosen:
            matches = match_columns(chosen[role], names)
            if not matches:
                raise DataError(
                    f"{source} has no column {chosen[role]!r} for {role}. {suggest(chosen[role], names)}"
                )
        else:
            aliases = [name for alias in _ALIASES.get(role, ()) for name in match_columns(alias, free)]
            matches = match_columns(role, free) or aliases
        if len(matches) > 1:
            raise DataError(
                f"{source}: {' and '.join(matches)} could both be {role}. Choose with columns={{{role!r}: {matches[0]!r}}}."
            )
        if matches:
            found[role] = matches[0]
        elif role in ("ID", "TIME"):
            raise DataError(
                f"{source} has no {role} column among {', '.join(names[:30])}. Name it with columns={{{role!r}: ...}}."
            )
    for name in names:
        if name.upper() in ("DATE", "DAT1", "DAT2", "DAT3"):
            raise DataError(
                f"{source}: dates ({name}) are not read. Give elapsed time in TIME, and remove {name}."
            )
    others = {
        f"{name} (unused)" if name in found else name: name for name in names if name not in found.values()
    }
    return pd.DataFrame({new: table[old].array for new, old in (found | others).items()}, index=table.index)


def _parse(cells: pd.Series, missing: Collection[float | str], decimal_comma: bool) -> np.ndarray:
    """Return numbers if every cell is one. Otherwise return objects: numbers, text and NaN."""
    if cells.dtype.kind in "iub" and not cells.hasnans and not cells.isin(missing).any():
        return cells.to_numpy(dtype=np.int64, copy=True)
    if cells.dtype.kind in "iubf":
        values = cells.to_numpy(dtype=float, na_value=np.nan)
        return np.where(cells.isin(missing), np.nan, values)
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    text = pd.Series([str(cell).strip() for cell in distinct], dtype=object)
    numbers = pd.to_numeric(
        text.str.translate(str.maketrans(",.", ".,")) if decimal_comma else text, errors="coerce"
    )
    absent = pd.isna(distinct) | text.str.upper().isin(_MISSING) | text.isin(missing) | numbers.isin(missing)
    if (numbers.isna() & ~absent).any():
        numbers = numbers.astype(object).where(numbers.notna(), text)
    return (numbers.mask(absent) if absent.any() else numbers).to_numpy()[codes]
