"""Delimited text as a table of cells, indexed by line number."""

import csv
import io
import re
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pysciml.errors import DataError

_DELIMITERS = ",;\t "
_LINES_ABOVE_HEADER = 100
_DECIMAL_COMMA = r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+"
# A spreadsheet's #N/A, #REF! or #DIV/0! is a broken cell of a real record.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")


class Table(NamedTuple):
    cells: pd.DataFrame
    comments: tuple[Hashable, ...]  # the rows that were commented out
    decimal_comma: bool = False

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Table":
        cells = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
        if not _has_comment_column(list(cells.columns)):
            return cls(cells, ())
        commented = np.array([_is_marked(str(cell)) for cell in cells.iloc[:, 0]], dtype=bool)
        return cls(cells[~commented], tuple(cells.index[commented]))


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table:
    """Return the cells below the first line that `is_header` accepts."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path.name} is not UTF-8 text. "
            "Save it as 'CSV UTF-8', or read it with pandas and pass the frame."
        ) from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        above, delimiter, names = _find_header(lines, is_header)
    except csv.Error as error:
        raise DataError(f"{path.name} is not a delimited table ({error}). Save it as CSV.") from error
    if not is_header(names):
        # The caller then names the column that the first line lacks.
        return Table(pd.DataFrame(columns=names), ())
    body = "\n".join(lines[above + 1 :])
    cells, comments = _read_body(path.name, body, delimiter, names, above + 1)
    return Table(cells, comments, delimiter != "," and "," in body and _has_decimal_commas(cells))


def _has_comment_column(names: list[str]) -> bool:
    return names[:1] in (["C"], ["c"])


def _is_marked(cell: str) -> bool:
    return cell.lstrip().startswith(("C", "c"))


def _tidy(text: str, delimiter: str) -> str:
    """Where spaces part the cells, tabs do too, and those that end a line start no cell."""
    if delimiter != " ":
        return text
    return "\n".join(line.rstrip() for line in text.replace("\t", " ").split("\n"))


def _find_header(lines: list[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]]:
    def split(line: str, delimiter: str) -> list[str]:
        line = _tidy(line.lstrip(" ").lstrip("#"), delimiter)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]

    # A title may use the words "id" and "time", so a header split by spaces comes last.
    for delimiter in _DELIMITERS:
        for number, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
            if is_header(split(line, delimiter)):
                return number, delimiter, split(line, delimiter)
    delimiter = max(_DELIMITERS, key=lines[0].count)
    return 0, delimiter, split(lines[0], delimiter)


def _split_rows(source: str, body: str, delimiter: str, above: int) -> Iterator[tuple[int, bool, list[str]]]:
    """Yield each row's first line, whether it spans several, and its cells."""
    text = io.StringIO(_tidy(body, delimiter))
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            yield above + done + 1, reader.line_num > done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{source}, row {above + done + 1}: its cells cannot be told apart ({error}). Check its quotes."
        ) from error


def _read_body(
    source: str, body: str, delimiter: str, names: list[str], above: int
) -> tuple[pd.DataFrame, tuple[int, ...]]:
    while not names[-1]:
        names = names[:-1]
    width, has_comment_column = len(names), _has_comment_column(names)
    flat: list[str] = []
    numbers, comments = [], []
    for number, wraps, cells in _split_rows(source, body, delimiter, above):
        if not "".join(cells).strip():
            continue
        if wraps and any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in cells):
            raise DataError(
                f"{source}, row {number}: a quote opens here and swallows the next row. Close or remove it."
            )
        if _COMMENT.match(cells[0]) or (has_comment_column and _is_marked(cells[0])):
            comments.append(number)
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise DataError(
                f"{source}, row {number}: it has {len(cells)} cells but the header has {width}. Give every "
                "column a name and a cell ('.' if empty), or start the row with # if it is a note."
            )
        flat += cells[:width]
        numbers.append(number)
    grid = np.array(flat, dtype=object).reshape(-1, width)
    return pd.DataFrame(grid, index=numbers, columns=names, dtype=object), tuple(comments)


def _has_decimal_commas(table: pd.DataFrame) -> bool:
    """1,234 alone proves nothing: it stays text, and is refused where a number is needed."""
    cells = pd.Series(pd.unique(table.to_numpy().ravel()), dtype=str).str.strip()
    return bool((cells.str.fullmatch(_DECIMAL_COMMA) & ~cells.str.fullmatch(_THOUSANDS)).any())
