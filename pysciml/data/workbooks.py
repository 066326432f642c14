"""A spreadsheet as a table: which sheet holds the records, and its cells as they would be typed."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook

from pysciml.data.table import ROWS_ABOVE_HEADER, Layout, Table, find_start, from_rows, gather, rank_header
from pysciml.errors import DataError, suggest


def read_workbook(path: Path, layout: Layout) -> Table:
    with CalamineWorkbook.from_path(path) as book:
        if layout.sheet is not None and layout.sheet not in book.sheet_names:
            raise DataError(
                f"{path.name} has no sheet {layout.sheet!r}. {suggest(layout.sheet, book.sheet_names)}"
            )
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
            for name in book.sheet_names
            if layout.sheet in (None, name)
        }
    mark = layout.decimal or "."
    heads = {
        name: [_as_text(row, mark) for row in rows[:ROWS_ABOVE_HEADER]]
        for name, rows in sheets.items()
        if rows
    }
    if not heads:
        raise DataError(f"{path.name} has no cells{f' on {layout.sheet}' if layout.sheet else ''}.")
    starts = {name: find_start(head, layout) for name, head in heads.items()}
    ranks = {name: rank_header(layout.names or heads[name][i], layout.chosen) for name, i in starts.items()}
    tables = [name for name, rank in ranks.items() if rank[0]]
    if len(tables) > 1:
        raise DataError(
            f"{path.name} has records on the sheets {', '.join(map(repr, tables))}. "
            f"Choose one with sheet={tables[0]!r}."
        )
    name = max(ranks, key=ranks.__getitem__)
    head, start = heads[name], starts[name]
    skipped = start if layout.names else start + 1
    body = sheets[name][skipped:] if tables else []
    rows = gather(_as_text(row, mark) for row in _restore_midnights(body))
    source = path.name if len(heads) == 1 else f"{path.name}, sheet {name}"
    numbers = skipped + 1 + np.arange(len(rows))
    table = from_rows(source, head[:start], layout.names or head[start], rows, numbers)
    others = ", ".join(other for other in heads if other != name)
    return replace(table, delimiter="\t", notes=(f"sheets not read: {others}",) if others else ())


def _restore_midnights(rows: list[list]) -> list[list]:
    """Among date-times, the library hands back a midnight as a bare date."""
    timed = {i for row in rows for i, cell in enumerate(row) if type(cell) is datetime.datetime}
    for row in rows:
        for i in timed:
            if type(row[i]) is datetime.date:
                row[i] = datetime.datetime.combine(row[i], datetime.time())
    return rows


def _as_text(row: Sequence[object], mark: str) -> list[str]:
    """Return cells as they would be typed, so that a sheet and its CSV are read by the same rules."""
    return [cell if isinstance(cell, str) else _typed(cell, mark) for cell in row]


def _typed(cell: object, mark: str) -> str:
    if isinstance(cell, float):
        # Fifteen digits are what Excel shows: a formula's 0.30000000000000004 must tie with a typed 0.3.
        text = f"{cell:.15g}".replace(".", mark)
        # A fourth decimal shows that this mark parts no thousands.
        return text + "0" * (text[-4:-3] == mark and "e" not in text)
    if isinstance(cell, datetime.date) and cell < type(cell)(1900, 3, 1):
        # A time cell past 24:00 is stored as a date at the start of Excel's calendar.
        cell = cell - type(cell)(1899, 12, 31)
    elif isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    if isinstance(cell, datetime.timedelta):
        seconds = round(cell.total_seconds())
        minutes, second = divmod(abs(seconds), 60)
        return f"{'-' * (seconds < 0)}{minutes // 60:02}:{minutes % 60:02}:{second:02}"
    return str(pd.Timestamp(cell).round("s")) if isinstance(cell, datetime.datetime) else str(cell)
