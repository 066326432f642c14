"""Delimited text as a table: where its header is, and each row's cells."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pysciml.data.table import (
    ROWS_ABOVE_HEADER,
    Layout,
    Table,
    check_length,
    find_start,
    from_rows,
    gather,
    rank_header,
)
from pysciml.data.text import decode, find_delimiter
from pysciml.errors import DataError

_LONGEST_HEADER = 20_000


def read_text(path: Path, layout: Layout) -> Table:
    text = decode(path.name, path.read_bytes(), layout.encoding)
    check_length(path.name, text.count("\n") - ROWS_ABOVE_HEADER)
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
    del text

    top = [line[:_LONGEST_HEADER] for line in lines[:ROWS_ABOVE_HEADER].to_pylist()]
    delimiters = [layout.delimiter or find_delimiter(top[i : i + 30], layout.names) for i in range(len(top))]
    # A header may run over several lines, inside quotes.
    head, spans = zip(*(_first_row(top[i : i + 30], d) for i, d in enumerate(delimiters)), strict=True)
    # A title may use the words "id" and "time", so a line of words yields to a delimited one.
    start = find_start(head, layout, [delimiter == " " for delimiter in delimiters])
    header, delimiter = layout.names or head[start], delimiters[start]
    if layout.names is None and not rank_header(header, layout.chosen)[0]:
        return from_rows(path.name, (), header, gather(iter(())), np.arange(0))
    skipped = start if layout.names else start + spans[start]
    rows, numbers = _split(path.name, lines[skipped:], delimiter, skipped, len(header))
    return replace(from_rows(path.name, head[:start], header, rows, numbers), delimiter=delimiter)


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool) -> Any:
    """Where spaces part the cells, tabs do too, and those that end a line start no cell."""
    tidy = (line.replace("\t", " ").strip() for line in lines) if delimiter == " " else lines
    return csv.reader(
        (f"{line}\n" for line in tidy), delimiter=delimiter, skipinitialspace=True, strict=strict
    )


def _first_row(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    reader = _reader([lines[0].lstrip("#@ "), *lines[1:]], delimiter, strict=False)
    cells = next(reader) or [""]
    return ["#" * lines[0].lstrip().startswith("#") + cells[0], *cells[1:]], reader.line_num


def _split(
    source: str, lines: pa.Array, delimiter: str, above: int, width: int
) -> tuple[pa.Array, np.ndarray]:
    """Return each row's cells, and its first line."""
    if not pc.any(pc.match_substring(lines, '"')).as_py():
        rows = (
            pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
            if delimiter == " "
            else pc.split_pattern(lines, delimiter)
        )
        return rows, above + 1 + np.arange(len(rows))
    # A comment's quotes need not pair up.
    text = (line.replace('"', "") if line[:1] == "#" else line for line in lines.to_pylist())
    reader, numbers = _reader(text, delimiter, strict=True), [above + 1]

    def parse() -> Iterator[list[str]]:
        for cells in reader:
            wraps = above + reader.line_num > numbers[-1]
            if wraps and any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in cells):
                raise csv.Error("a quote opens here and swallows the next row")
            numbers.append(above + reader.line_num + 1)
            yield cells or [""]

    try:
        return gather(parse()), np.array(numbers[:-1])
    except csv.Error as error:
        raise DataError(
            f"{source}, row {numbers[-1]}: its cells cannot be told apart ({error}). Check its quotes."
        ) from error
