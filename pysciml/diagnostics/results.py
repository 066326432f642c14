"""What the results of all diagnostics have in common."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes

from pysciml.diagnostics import style


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A diagnostic's numbers, and `notes` on what it assumed or left out."""

    table: pd.DataFrame
    notes: tuple[str, ...]
    title: str

    def __repr__(self) -> str:
        table = self.table.to_string(index=False, max_rows=40, float_format="{:.4g}".format)
        return "\n".join([self.title, table, *(f"Note: {note}" for note in self.notes)])


@dataclass(frozen=True, eq=False, repr=False)
class Check(Result):
    """A predictive check, which has a panel for each endpoint and stratum."""

    x_label: str
    y_labels: Mapping[str, str]

    def panels(self) -> list[tuple[tuple[str, str], pd.DataFrame]]:
        groups = self.table.groupby(["endpoint", "stratum"], sort=False)
        return [((str(endpoint), str(stratum)), table) for (endpoint, stratum), table in groups]

    def name_panel(self, ax: Axes, key: tuple[str, str]) -> None:
        style.label(ax, self.x_label, self.y_labels[key[0]], key[1])
