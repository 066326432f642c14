"""Writing a table to a file that is safe to open in a spreadsheet."""

import re
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

# A spreadsheet that expects semicolons or tabs starts a new cell at each of them, and at each line's end.
_FORMULA_START = re.compile(r"""^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@])""")
_NEGATIVE_NUMBER = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_table(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write CSV, or Parquet if the name ends in .parquet. An index with a name becomes a column.

    In CSV, text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    table = table.reset_index(drop=not any(table.index.names))
    if Path(path).suffix.lower() == ".parquet":
        table.to_parquet(path, index=False)
        return
    columns = [_as_column(cells) for _, cells in table.items()]
    csv.write_csv(pa.table(columns, names=list(map(_as_text, table.columns))), path)


def _as_column(cells: pd.Series) -> pa.Array:
    if pd.api.types.is_numeric_dtype(cells):
        return pa.array(cells)
    position, distinct = pd.factorize(cells)
    return pa.array(map(_as_text, distinct), pa.large_string()).take(pa.array(position, mask=position < 0))


def _as_text(cell: object) -> str:
    text = str(cell)
    return text if _NEGATIVE_NUMBER.fullmatch(text) else _FORMULA_START.sub("'", text)
