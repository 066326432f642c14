"""The options of `read_dataset`, which every command that reads records takes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pysciml as ps
from pysciml.cli import options
from pysciml.cli.messages import Refusal, flag, say
from pysciml.cli.options import chosen
from pysciml.cli.parsing import Many, check_ungrouped, items, number, number_or_text, pairs

_PANEL = "Reading the data"
_DELIMITERS = {"tab": "\t", "space": " "}


def _option(metavar: str, text: str) -> Any:
    return options.option(metavar, text, _PANEL)


@dataclass(frozen=True)
class Reading:
    columns: Annotated[Many, _option("ROLE=COLUMN,...", "As in DV=Level. SS=None: no column is SS.")] = None
    missing: Annotated[Many, _option("CODE,...", "More codes for a missing value, as in -99,ND.")] = None
    where: Annotated[str | None, _option("QUERY", 'The rows to keep, as in "FLAG == 0".')] = None
    lloq: Annotated[
        Many, _option("LIMIT", "The limit of quantification: a number, a column, or ENDPOINT=NUMBER,...")
    ] = None
    names: Annotated[str | None, _option("COLUMN,...", "The columns of a file without a header.")] = None
    sheet: Annotated[str | None, _option("NAME", "The sheet, where several hold records.")] = None
    encoding: Annotated[str | None, _option("NAME", "A text file's encoding, as in cp1251.")] = None
    delimiter: Annotated[str | None, _option("MARK", "A comma, semicolon or bar, or tab or space.")] = None
    decimal: Annotated[str | None, _option("MARK", "The decimal mark: a point or a comma.")] = None
    date_order: Annotated[
        Literal["DMY", "MDY", "YMD", "YDM"] | None, _option("ORDER", "DMY, MDY, YMD or YDM.")
    ] = None
    time_unit: Annotated[
        Literal["s", "min", "h", "day", "week"] | None,
        _option("UNIT", "What dates and clock times become: s, min, h, day or week."),
    ] = None

    def read(self, path: Path) -> "ps.Dataset":
        """Return the records, after showing how each column was understood and which rows were set aside."""
        if path.suffix.lower() in (".py", ".fit"):
            raise Refusal(f"{path} is a model or a fit, where DATA is needed. Name MODEL first, then DATA.")
        check_ungrouped("missing", self.missing)
        columns = pairs("columns", self.columns)
        parsed = {
            "columns": {role: None if name == "None" else name for role, name in columns.items()},
            "missing": items(self.missing),
            "lloq": self._limits(),
            "delimiter": _DELIMITERS.get(self.delimiter or "", self.delimiter),
        }
        data = ps.read_dataset(path, **chosen(**vars(self) | parsed))
        say(f"{data}\n", ["lloq='LLOQ'", *data.notes], err=True)
        return data

    def read_or_recall(self, path: Path | None, source: "ps.Fit | ps.Model") -> "ps.Dataset":
        """Return the records in `path` or, without one, those that were saved with the fit."""
        if path is not None:
            return self.read(path)
        if not isinstance(source, ps.Fit) or source.data is None:
            raise Refusal("Name a data file too. Only a fit that was saved with --records has its own.")
        for name in chosen(**vars(self)):
            raise Refusal(f"{flag(name)} is for reading a data file. Name one, or leave the option out.")
        return source.data

    def _limits(self) -> float | str | dict[str, float] | None:
        if not self.lloq:
            return None
        if len(self.lloq) == 1 and "=" not in self.lloq[0]:
            [text] = self.lloq
            return number("lloq", text) if re.fullmatch(r"[\d.,]+", text) else number_or_text(text)
        return {endpoint: number("lloq", limit) for endpoint, limit in pairs("lloq", self.lloq).items()}
