"""Rows of cells as a table: which row is the header, and which rows are records."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pysciml.data.cells import matching
from pysciml.data.columns import Choices, bare, roles_named
from pysciml.errors import DataError
from pysciml.limits import MAX_ROWS

ROWS_ABOVE_HEADER = 100
COMMENTED = "commented out"
REPEATED_HEADER = "repeating the header"
# A spreadsheet's #N/A, #REF! or #DIV/0!, in any language, is a broken cell of a real record.
_BROKEN_CELL = r"^#(N/?[A-Z]|[^\s!?]+[!?])$"
_ROWS = pa.large_list(pa.large_string())
_VALUE = re.compile(r"[-+]?\.?\d[\d.,:/eE+-]*|\.")


@dataclass(frozen=True)
class Layout:
    """What the caller said about a file."""

    chosen: Choices
    names: Sequence[str] | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None

    def allow(self, source: str, *options: str) -> None:
        for option in ("names", "sheet", "encoding", "delimiter", "decimal"):
            if getattr(self, option) is not None and option not in options:
                raise DataError(f"{source}: {option}= does not apply to this kind of data. Leave it out.")


@dataclass(frozen=True)
class Table:
    """Cells, indexed by their row in the file or their label in the frame."""

    source: str
    cells: pd.DataFrame
    omitted: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)  # rows, by the reason
    notes: tuple[str, ...] = ()
    delimiter: str = ""  # none where the cells have types of their own

    def without(self, rows: np.ndarray, reason: str) -> "Table":
        if not rows.any():
            return self
        omitted = {reason: (*self.omitted.get(reason, ()), *self.cells.index[rows].tolist())}
        return replace(self, cells=self.cells[~rows], omitted={**self.omitted, **omitted})


def check_length(source: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise DataError(f"{source} has {rows:,} rows, over the limit of {MAX_ROWS:,}. Split it by subject.")


def from_frame(source: str, frame: pd.DataFrame) -> Table:
    check_length(source, len(frame))
    levels = [n for n in frame.index.names if roles_named([str(n)], {}) and n not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    table = Table(source, frame.set_axis([_tidy(str(name)) for name in frame.columns], axis=1))
    if len(frame) and len(frame.columns) and frame.iloc[:, 0].hasnans:
        table = replace(table, cells=table.cells.dropna(how="all"))
    return _without_marked(table)


def rank_header(cells: Sequence[str], chosen: Choices) -> tuple[bool, int]:
    """Return whether a row names both ID and TIME, and how many roles it names."""
    roles = roles_named(_header(cells), chosen)
    return {"ID", "TIME"} <= roles, len(roles)


def _holds_values(cells: Sequence[str], width: int = 0) -> bool:
    """Tell a record from a title, a comment or a header. With exactly `width` cells, one number will do."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    values = sum(bool(_VALUE.fullmatch(cell)) for cell in filled)
    enough = 1 if len(cells) == width else 2
    return values >= enough and not filled[0].startswith(("#", "C ", "TABLE"))


def find_start(head: Sequence[Sequence[str]], layout: Layout, titles: Sequence[bool] = ()) -> int:
    """Return the header's position or, where the names are given, the first record's."""
    if layout.names is not None:
        return next((i for i, cells in enumerate(head) if _holds_values(cells, len(layout.names))), 0)
    ranks = [rank_header(cells, layout.chosen) for cells in head]
    return max(
        range(len(head)), key=lambda i: (ranks[i][0], not (titles and titles[i]), ranks[i][1]), default=0
    )


def gather(rows: Iterator[list[str]]) -> pa.Array:
    # A few at a time, since millions of live Python lists cost memory and the collector's time.
    chunks = [pa.array(chunk, _ROWS) for chunk in iter(lambda: list(islice(rows, 500)), [])]
    return pa.chunked_array(chunks, _ROWS).combine_chunks()


def from_rows(
    source: str, above: Sequence[Sequence[str]], header: Sequence[str], rows: pa.Array, numbers: np.ndarray
) -> Table:
    """Return the records among `rows`, which are lists of text with these row `numbers`."""
    names = _header(header)
    for number, cells in enumerate(above, 1):
        if len(cells) >= len(names) > 1 and _holds_values(cells) and _VALUE.fullmatch(cells[1].strip()):
            raise DataError(
                f"{source}, row {number}: this record is above the header. "
                "Move the header to the top, or start the row with # if it is a note."
            )
    flat, offsets = pc.utf8_trim_whitespace(rows.values), rows.offsets.to_numpy()
    starts, lengths = offsets[:-1], np.diff(offsets)
    # How many cells with text come before each. Only equality is asked of it, so it may wrap round.
    filled = np.zeros(len(flat) + 1, np.uint32)
    np.minimum(pc.binary_length(flat).to_numpy(), 1, out=filled[1:], casting="unsafe")
    np.cumsum(filled, out=filled)
    empty = filled[offsets[1:]] == filled[starts]

    first = flat.take(starts)
    commented = matching(first, "^#") & ~matching(first, _BROKEN_CELL)
    second = flat.take(starts + (lengths > 1))
    titles = matching(first, "^TABLE NO") | (matching(first, "^TABLE$") & matching(second, r"^NO\.$"))
    if names and names[0].upper() != "C" and not roles_named(names[:1], {}):
        # A first column of free text, such as "#2 lost", may start a real record.
        labels = pc.utf8_ltrim(first, "# ")
        known = pc.is_in(labels, first.filter(~commented)).to_numpy(zero_copy_only=False)
        doubtful = commented & (lengths == len(names)) & ~known & ~matching(labels, r"^[\d.]*$")
        for row in np.flatnonzero(doubtful & matching(second, r"^\d"))[:1]:
            raise DataError(
                f"{source}, row {numbers[row]}: {names[0]} is {first[row].as_py()!r}, so the row may be a "
                "comment or a record. Remove the row, or its #."
            )
    marks = matching(first, r"^[Cc]")
    if _header(header[:1]) == ["ID"] and header[0].startswith("C"):
        # Under CID a C starts a comment, unless the IDs are text themselves.
        commented |= marks & matching(first, r"^[\d.]+$")[~(marks | empty | commented)].all()
    elif names[:1] in (["C"], ["c"]):
        commented |= marks
        if (lengths[~(empty | commented)] == len(names) - 1).all():
            names = names[1:]  # the C only hides the header from NONMEM

    keep, width = ~(empty | commented | titles), len(names)
    wrong = keep & ((lengths < width) | (filled[offsets[1:]] != filled[starts + np.minimum(lengths, width)]))
    for row in np.flatnonzero(wrong)[:1]:
        raise DataError(
            f"{source}, row {numbers[row]}: it has {lengths[row]} cells but the header has {width}. Give "
            "every column a name and a cell ('.' if empty), or start the row with # if it is a note."
        )
    columns = {i: pd.arrays.ArrowExtensionArray(flat.take(starts[keep] + i)) for i in range(width)}
    frame = pd.DataFrame(columns, index=numbers[keep]).set_axis(names, axis=1)
    omitted = {
        "above the header": [number for number, cells in enumerate(above, 1) if "".join(cells).strip()],
        COMMENTED: numbers[commented].tolist(),
        "titles of further tables": numbers[titles].tolist(),
    }
    table = Table(source, frame, {reason: tuple(found) for reason, found in omitted.items() if found})
    repeats = np.full(len(frame), any(names))
    for name, column in zip(names, columns.values(), strict=True):
        if name and repeats.any():
            repeats &= np.asarray(column == name, dtype=bool)
    return _without_marked(table.without(repeats, REPEATED_HEADER))


def _tidy(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").split())


def _header(cells: Sequence[str]) -> list[str]:
    """Return the names, without the mark that hides a header from NONMEM, or empty ones at the end."""
    names = [_tidy(cell) for cell in cells]
    if names:
        names[0] = names[0].lstrip("#@ ")
        if bare(names[0]) == "CID" and "ID" not in roles_named(names, {}):
            names[0] = "ID"
    while names and not names[-1]:
        names.pop()
    return names


def _without_marked(table: Table) -> Table:
    """Set aside the rows that are marked in a column named C."""
    for position in np.flatnonzero(table.cells.columns.isin(["C", "c"]))[:1]:
        cells = table.cells.iloc[:, position].astype(str).fillna("").str.strip()
        marked = cells.str.match("[Cc]").to_numpy(dtype=bool)
        other = ~marked & cells.str.match(r"(?i)[a-z]").to_numpy(dtype=bool)
        other &= ~cells.str.upper().isin(["NA", "NAN", "NONE"]).to_numpy()
        if position == 0 and other.any():
            raise DataError(
                f"{table.source}, row {cells.index[other][0]}: C is {cells[other].iloc[0]!r}. "
                "Type C to comment the row out, or clear the cell to keep it."
            )
        if not other.any():
            return table.without(marked, COMMENTED)
    return table
