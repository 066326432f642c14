"""What `benchmark` returns: the times, their plot, and the advice that follows from them."""

from dataclasses import dataclass
from itertools import cycle
from operator import attrgetter
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.solvers.algorithms import ATOL, RTOL

ATOL_OVER_RTOL = ATOL / RTOL
# A smaller gain is within the noise of timing, and no reason to leave the default.
_WORTH_CHANGING = 1.3


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(Result):
    """`table` has a row for each setting that ran, and `left_out` says why the others did not."""

    left_out: pd.DataFrame
    accuracy: float

    def best(self, quantity: str = "values") -> dict[str, Any]:
        """Return Solver's options for the fastest setting that was accurate, for "values" or "gradient"."""
        if (row := self._fastest(quantity)) is None:
            raise ValueError(f"No {quantity!r} was within {self.accuracy:g}. Try tighter tolerances.")
        tolerances = {"rtol": float(row.rtol), "atol": float(f"{row.rtol * ATOL_OVER_RTOL:.12g}")}
        return {"engine": row.engine, "algorithm": row.algorithm} | (tolerances if row.rtol > 0 else {})

    @property
    def advice(self) -> list[str]:
        return [f"{q.capitalize()}: {self._advise(q)}" for q in self.table["quantity"].unique()]

    def plot(self, ax: style.Target = None) -> Figure:
        """Draw time against error, with a point for each tolerance. Lower and further left is better."""
        table = self.table.assign(ms=1000 * self.table["seconds"], error=self.table["error"].clip(1e-16))
        names = table["engine"] + " " + table["algorithm"]
        colours = cycle([style.BLUE, style.ORANGE, style.GREEN, style.RED, style.PURPLE, style.SKY])
        looks = {n: {"color": c, "marker": m} for n, c, m in zip(names.unique(), colours, cycle("osD^vP*"))}
        panels = table.groupby("quantity", sort=False)
        canvas = style.Canvas(len(panels), ax)
        for panel, (quantity, rows) in zip(canvas.axes, panels, strict=True):
            for name, line in rows.groupby(names, sort=False):
                # The default repeats another's points, so it rings them.
                ring = {"color": style.INK, "marker": "o", "ms": 11, "fillstyle": "none", "ls": "none"}
                look = ring if line["algorithm"].iloc[0] == "auto" else looks[name]
                panel.plot(line["error"], line["ms"], label=name, **look)
            panel.axvline(self.accuracy, color=style.GREY, linestyle=":", label="Accuracy asked for")
            style.log_scale(panel, "x", [rows["error"].min() / 2, 2 * max(self.accuracy, *rows["error"])])
            style.log_scale(panel, "y", rows["ms"])
            panel.xaxis.set_major_formatter("{x:.0e}")
            style.label(panel, "Largest relative error", "Time of one solve (ms)", str(quantity).capitalize())
        return canvas.finish(self.title)

    def __repr__(self) -> str:
        formats: Any = {"rtol": "{:g}".format, "error": "{:.0e}".format}
        table = self.table.to_string(index=False, na_rep="", float_format="{:.3g}".format, formatters=formats)
        return "\n".join([self.title, table, *(f"Note: {note}" for note in self.notes), "", *self.advice])

    def _fastest(self, quantity: str, among: str = "seconds > 0") -> Any:
        rows = self.table[(self.table["quantity"] == quantity) & (self.table["error"] <= self.accuracy)]
        return min(rows.query(among).itertuples(), key=attrgetter("seconds"), default=None)

    def _advise(self, quantity: str) -> str:
        if (best := self._fastest(quantity)) is None:
            return f"no setting was within {self.accuracy:g}. Try tighter tolerances."
        default = self._fastest(quantity, f"algorithm == 'auto' and (rtol == {RTOL} or ran == 'exact')")
        is_default = default and (best.engine, best.ran) == (default.engine, default.ran)
        is_default = is_default and (best.rtol == default.rtol or best.ran == "exact")
        if is_default or (default and default.seconds < _WORTH_CHANGING * best.seconds):
            text = f"keep the default, which runs {default.ran} on the {default.engine} engine."
        else:
            options = ", ".join(f"{name}={value!r}" for name, value in self.best(quantity).items())
            gain = f", {default.seconds / best.seconds:.1f} times as fast as the default" if default else ""
            text = f"use {options}, the fastest within {self.accuracy:g}{gain}."
        lanes, library = (self._fastest(quantity, f"algorithm == {a!r}") for a in ("rosenbrock", "Rodas5P"))
        is_stiff = self.table.query("algorithm == 'auto'")["ran"].str.contains("Rodas5P").any()
        if is_stiff and lanes and library and lanes.seconds < library.seconds:
            text += (
                f" The lane kernel, 'rosenbrock', is {library.seconds / lanes.seconds:.1f} times as fast as "
                "DifferentialEquations.jl's Rodas5P, which is the default for stiff equations."
            )
        return text
