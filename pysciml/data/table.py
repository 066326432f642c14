"""Delimited text as a table of cells, indexed by line number."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from pysciml.errors import DataError

_DELIMITERS = ",;\t "
_LINES_ABOVE_HEADER = 100
_DECIMAL_COMMA = r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+"


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[pd.DataFrame, list[int], bool]:
    """Return the cells below the header, the commented lines, and whether decimals are commas."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8', or read it with pandas and pass the frame."
        ) from error
    lines = text.split("\n")
    try:
        above, delimiter, names = _find_header(lines, is_header)
        body = "\n".join(lines[above + 1 :])
        table, comments = _read_body(path.name, body, delimiter, names, above + 1)
    except csv.Error as error:
        raise DataError(f"{path.name} is not a delimited table ({error}). Check its quotes.") from error
    return table, comments, delimiter != "," and "," in body and _has_decimal_commas(table)


def _reader(text: str, delimiter: str) -> "csv._reader":  # type: ignore[name-defined]
    if delimiter == " ":
        text = re.sub(r" +$", "", text.replace("\t", " "), flags=re.MULTILINE)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)


def _find_header(lines: list[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]]:
    def split(line: str, delimiter: str) -> list[str]:
        cells = next(
            csv.reader([line.lstrip("#").strip(" ")], delimiter=delimiter, skipinitialspace=True), []
        )
        return [cell.strip() for cell in cells]

    # A title may use the words "id" and "time", so a header split by spaces comes last.
    for delimiter in _DELIMITERS:
        for number, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
            if is_header(split(line, delimiter)):
                return number, delimiter, split(line, delimiter)
    # The caller then names the column that the first line lacks.
    delimiter = max(_DELIMITERS, key=lines[0].count)
    return 0, delimiter, split(lines[0], delimiter)


def _read_body(
    source: str, body: str, delimiter: str, names: list[str], above: int
) -> tuple[pd.DataFrame, list[int]]:
    while names and not names[-1]:
        names = names[:-1]
    has_comment_column = names[:1] in (["C"], ["c"])
    reader = _reader(body, delimiter)
    rows, numbers, comments = [], [], []
    for cells in reader:
        if not "".join(cells).strip():
            continue
        number = above + reader.line_num
        if cells[0].startswith("#") or (has_comment_column and cells[0].upper().startswith("C")):
            comments.append(number)
            continue
        if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
            raise DataError(
                f"{source}, row {number}: it has {len(cells)} cells but the header has {len(names)}. "
                "Give every column a name and a cell ('.' if empty), or start the row with # if it is a note."
            )
        rows.append(cells[: len(names)])
        numbers.append(number)
    return pd.DataFrame(rows, index=numbers, columns=names, dtype=object), comments


def _has_decimal_commas(table: pd.DataFrame) -> bool:
    """1,234 alone proves nothing: it stays text, and is refused where a number is needed."""
    cells = pd.Series(pd.unique(table.to_numpy().ravel()), dtype=str).str.strip()
    return bool((cells.str.fullmatch(_DECIMAL_COMMA) & ~cells.str.fullmatch(_THOUSANDS)).any())
