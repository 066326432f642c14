"""From a file or a frame to a Dataset."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from pysciml.data.adppk import without_placeholders
from pysciml.data.cells import Notation, decimal_mark
from pysciml.data.censoring import Limits
from pysciml.data.clock import DATE_ORDERS, SECONDS, elapse
from pysciml.data.columns import (
    QUANTITIES,
    ROLES,
    Choices,
    check_choices,
    check_units,
    find_columns,
    header_unit,
    roles_named,
)
from pysciml.data.columns import time_unit as spell_time_unit
from pysciml.data.dataset import Dataset
from pysciml.data.files import read_table
from pysciml.data.ordering import in_time_order
from pysciml.data.selection import Condition, check_ids, number_replicates, select_rows
from pysciml.data.table import COMMENTED, REPEATED_HEADER, Layout, Table, from_frame
from pysciml.data.validation import complete_records
from pysciml.errors import DataError

DataSource = Dataset | pd.DataFrame | str | PathLike[str]

_DROPPED = "(dropped)"


def read_dataset(
    source: DataSource,
    *,
    columns: Choices | None = None,
    missing: Collection[float | str] = (),
    where: Condition = None,
    lloq: Limits = None,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    time_unit: str | None = None,
) -> Dataset:
    """Read and validate records in NONMEM's, Monolix's or CDISC ADPPK's layout.

    Args:
        source: A text, spreadsheet, Parquet or SAS file, or a frame. A Dataset is returned as it is.
        columns: The column that plays each role, where its name differs: ``{"DV": "CONC"}``.
            None says that no column plays it.
        missing: Codes that mean "missing", such as -99, beside ".", NA and empty cells. A number above -99
            counts only where it cannot be a real ID, time or dose.
        where: The rows to keep: a pandas query such as ``"FLAG == 0"``, or a function of the frame.
        lloq: The lower limit of quantification: a number, a mapping from each endpoint's DVID to its limit,
            or a column's name. Samples below it are censored.
        names: The columns of a file without a header, as a list or as in NONMEM's $INPUT.
        sheet: The sheet to read, where several hold records.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        delimiter: What parts a text file's cells, if its header misleads.
        decimal: The file's decimal mark, "." or ",". The other then parts thousands.
        date_order: "DMY", "MDY", "YMD" or "YDM", where the dates do not show it.
        time_unit: The unit that dates and clock times become: "s", "min", "h" (the default), "day" or "week".

    Raises:
        DataError: Naming the row, subject, column and remedy.
    """
    codes: list[float | str] = [missing] if isinstance(missing, str | int | float) else list(missing)
    if isinstance(source, Dataset):
        options = (where, lloq, names, sheet, encoding, delimiter, decimal, date_order, time_unit)
        if columns or codes or any(option is not None for option in options):
            raise DataError("This Dataset has been read already. Pass its .records to read them another way.")
        return source
    _check_option("decimal", decimal, (".", ","))
    _check_option("delimiter", delimiter, tuple(",;\t| "))
    _check_option("date_order", date_order, DATE_ORDERS)
    _check_option("time_unit", time_unit, tuple(SECONDS))
    chosen = check_choices(columns or {})
    table = _open(source, Layout(chosen, _input_names(names), sheet, _codec(encoding), delimiter, decimal))

    table = _named_columns(table)
    found = find_columns(table.source, list(table.cells.columns), chosen)
    table, units = _take_units(table, found)
    if table.cells.empty:
        commented = " Every row is commented out." * (COMMENTED in table.omitted)
        raise DataError(f"{table.source} has no records below its header.{commented}")
    notation = Notation(
        codes, decimal or _decimal_mark(table, found), bool(decimal), not isinstance(source, pd.DataFrame)
    )
    raw = Dataset(
        pd.DataFrame({new: notation.parse(table.cells[old], new) for new, old in found.items()}, copy=False),
        table.source,
        table.cells.index.to_numpy(),
        table.omitted.get(COMMENTED, ()),
        {role: column for role, column in found.items() if role in ROLES and column.upper() != role},
        {reason: rows for reason, rows in table.omitted.items() if reason != COMMENTED},
        table.notes,
        units,
    )
    check_ids(raw, table.cells[found["ID"]])
    raw = select_rows(number_replicates(raw, table.omitted.get(REPEATED_HEADER, ())), where)
    raw = elapse(raw, chosen, date_order, time_unit, from_file=notation.from_file)
    if time_unit and spell_time_unit(raw.units.get("TIME", "")) != time_unit:
        raise DataError(
            f"{raw.source}: time_unit= converts dates and clock times, but TIME has plain numbers."
        )
    check_units(raw.source, raw.units, found, chosen)
    return without_placeholders(in_time_order(complete_records(raw, notation, lloq)), chosen)


def _check_option(name: str, value: object, allowed: tuple[str, ...]) -> None:
    if value is not None and value not in allowed:
        raise DataError(f"{name} is {value!r}. Use one of: {', '.join(map(repr, allowed))}.")


def _codec(encoding: str | None) -> str | None:
    try:
        "ID".encode(encoding or "utf-8")
    except LookupError as error:
        raise DataError(f"encoding is {encoding!r}. Use one of Python's, such as 'cp1251'.") from error
    return encoding


def _input_names(names: Sequence[str] | None) -> list[str] | None:
    """Return the names, with $INPUT's CONC=DV as DV, and its dropped columns unnamed."""
    if names is None:
        return None
    items = re.findall(r"[^\s,]+", names.removeprefix("$INPUT")) if isinstance(names, str) else list(names)
    if not items:
        raise DataError("names is empty. List the file's columns, in order.")

    def name(item: str) -> str:
        sides = item.split("=")
        roles = [side for side in sides if roles_named([side], {})]
        if {"DROP", "SKIP"} & {side.upper() for side in sides} and roles_named(roles, {}) != {"DATE"}:
            return _DROPPED
        return next((side for side in [*(s for s in sides if s.upper() in ROLES), *roles]), sides[0])

    return [name(str(item)) for item in items]


def _open(source: DataSource, layout: Layout) -> Table:
    if isinstance(source, pd.DataFrame):
        layout.allow("data frame")
        return from_frame("data frame", source)
    if not isinstance(source, str | PathLike):
        raise DataError(f"Data must be a file's path or a pandas DataFrame, not {type(source).__name__}.")
    return read_table(Path(source).expanduser(), layout)


def _named_columns(table: Table) -> Table:
    names = table.cells.columns
    if names.is_unique and "" not in names and _DROPPED not in names:
        return table
    cells = table.cells.loc[:, ~names.isin(["", _DROPPED])]
    for column in cells.columns[cells.columns.duplicated()]:
        raise DataError(f"{table.source} has two columns named {column}. Rename or remove one.")
    unnamed = [str(i) for i, (name, c) in enumerate(table.cells.items(), 1) if not name and c.ne("").any()]
    notes = (f"columns without a name, not read: {', '.join(unnamed)}",) if unnamed else ()
    return replace(table, cells=cells, notes=table.notes + notes)


def _take_units(table: Table, found: dict[str, str]) -> tuple[Table, dict[str, str]]:
    """Return the table without a row of units, and the units that it or the header gives."""
    units = {role: header_unit(column) for role, column in found.items() if role in ROLES}
    if len(table.cells):
        first = {role: str(table.cells[found[role]].iloc[0]) for role in units}
        labelled = spell_time_unit(first["TIME"]) or {first["ID"], first["TIME"]} <= {"", "-"}
        if labelled and not any(re.match(r"[-+.]?\d", cell) for cell in first.values()):
            units = {role: first[role].strip("()[]-. ") or unit for role, unit in units.items()}
            table = table.without(np.arange(len(table.cells)) == 0, "giving units")
    return table, {role: units[role] for role in QUANTITIES if units.get(role, "") not in ("", "nan")}


def _decimal_mark(table: Table, found: dict[str, str]) -> str | None:
    if not table.delimiter:
        return "."
    # Where commas part the cells, a note such as "1,2" is likelier than a decimal comma.
    roles = [role for role in QUANTITIES if role in found]
    others = [] if table.delimiter == "," else [name for name in found if name not in ROLES]
    mark = decimal_mark(table.cells[found[name]] for name in roles + others)
    return mark or (None if table.delimiter in ";\t" else ".")
