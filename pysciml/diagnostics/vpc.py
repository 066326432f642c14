"""The visual predictive check, plain and prediction-corrected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.bins import (
    Bins,
    QuantileRule,
    assign_bins,
    check_bins,
    check_rule,
    interval,
    quantiles,
)
from pysciml.diagnostics.correction import choose_bound, correct, correctable
from pysciml.diagnostics.results import Check
from pysciml.diagnostics.samples import Limit, Samples, Strata
from pysciml.errors import DataError
from pysciml.estimation.prediction import check_level
from pysciml.estimation.result import Fit

_BAND = ["lower", "median", "upper"]
_SIDES = {1: "below", -1: "above"}


def vpc(
    fit: Fit,
    data: DataSource | None = None,
    *,
    prediction_corrected: bool = False,
    x: str = "TIME",
    bins: Bins = "auto",
    stratify: Strata = None,
    endpoint: str | None = None,
    percentiles: Sequence[float] = (5, 50, 95),
    level: float = 0.95,
    lloq: Limit = None,
    uloq: Limit = None,
    lower_bound: float = 0.0,
    quantile_rule: QuantileRule = "linear",
    replicates: int = 1000,
    seed: int = 0,
) -> "VPC":
    """Compare the observed percentiles in each bin with those of simulated repeats of the study.

    Args:
        data: By default, the fitted data.
        x: "TIME", "TAD" (time after dose), "PRED", or any numeric column.
        bins: "auto", a number of bins, their edges, or a column whose values are the bins.
        stratify: Columns whose values each get a panel.
        level: The probability of the interval around each percentile.
        lloq, uloq: Limits of quantification: a number, one for each endpoint's name, or a column. By default,
            those of the censored rows.
        lower_bound: The least value that the endpoint can take, for the correction.
        quantile_rule: "linear" as in tidyvpc, "hazen" as in Monolix, or "psn".
    """
    check_bins(bins)
    check_rule(quantile_rule)
    check_level(level)
    percentiles = np.unique(percentiles).tolist()
    if not percentiles or not all(0 < p < 100 for p in percentiles) or max(percentiles) < 1:
        raise ValueError(f"percentiles is {percentiles}. Give them in percent, such as (5, 50, 95).")
    bound = choose_bound(prediction_corrected, lower_bound)
    samples = Samples(fit, data, endpoint)
    notes = samples.notes
    rows = samples.with_limits(lloq, uloq).dropna(subset="DV")
    rows = rows.assign(
        endpoint=pd.Categorical(rows["endpoint"], list(samples.labels)),
        stratum=samples.strata(stratify)[samples.records[rows.index]],
        x=samples.numbers(x),
    )
    if bound is not None:
        rows = rows.assign(PRED=samples.binding.typical)
        rows = rows[correctable(rows, bound, notes)]
    rows = _leave_out(rows, rows["x"].isna(), f"they have no {x}", notes)
    if isinstance(bins, str) and bins != "auto":
        rows = rows.assign(bin=samples.groups(bins))
        rows = _leave_out(rows, rows["bin"].isna(), f"they have no {bins}", notes)
    else:
        by_panel = rows.groupby(["endpoint", "stratum"], observed=True)["x"]
        rows = rows.assign(bin=by_panel.transform(lambda values: assign_bins(values.to_numpy(), bins)))
        rows = _leave_out(rows, rows["bin"] < 0, "they lie outside the bins", notes)

    table, censored, points = summarise(
        rows, samples.binding.simulate(replicates, seed), percentiles, level, quantile_rule, bound
    )
    corrected = "Prediction-corrected " * prediction_corrected
    return VPC(
        table=table,
        notes=tuple(notes),
        title=f"{corrected}VPC of {samples.patients}, {replicates:,} replicates",
        x_label=samples.axis_label(x),
        y_labels={name: corrected + label for name, label in samples.labels.items()},
        censored=censored,
        points=points,
        level=level,
    )


def _leave_out(rows: pd.DataFrame, unusable: pd.Series, reason: str, notes: list[str]) -> pd.DataFrame:
    if unusable.any():
        notes.append(f"Samples left out because {reason}: {unusable.sum():,}.")
    if unusable.all():
        raise DataError(f"No sample is left to check. {' '.join(notes)} Choose another x, bins or bound.")
    return rows[~unusable]


def summarise(
    rows: pd.DataFrame,
    simulated: np.ndarray,
    percentiles: Sequence[float],
    level: float,
    rule: QuantileRule,
    lower_bound: float | None,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the percentiles of each bin, its censored shares, and the observations as they are compared.

    Args:
        rows: With endpoint, stratum, bin, x, DV, CENS, lloq, uloq and, to correct, PRED. The index gives
            each one's row of `simulated` [observation, replicate].
    """
    table, censored, points = [], [], []
    limited = (rows[["lloq", "uloq"]].abs() < np.inf).groupby(rows["endpoint"], observed=True).any()
    for (endpoint, stratum, _), own in rows.groupby(["endpoint", "stratum", "bin"], observed=True):
        x = own["x"].to_numpy()
        key = (endpoint, stratum, x.min(), x.max(), np.median(x), len(x))
        # The observations go first, so that one treatment serves them and the replicates.
        values = np.vstack([own["DV"].to_numpy(), simulated[own.index].T])
        beyond = {1: values < own["lloq"].to_numpy(), -1: values > own["uloq"].to_numpy()}
        values = correct(values, own, lower_bound)
        for (side, hidden), has_limit in zip(beyond.items(), limited.loc[str(endpoint)], strict=True):
            hidden[0] = own["CENS"] == side
            values[hidden] = -side * np.inf
            if has_limit:
                share = 100 * hidden.mean(1)
                censored.append((*key, _SIDES[side], share[0], *interval(share[1:], level, rule)))
        found = quantiles(values, np.divide(percentiles, 100), rule).T
        for percentile, each in zip(percentiles, found, strict=True):
            table.append((*key, percentile, each[0], *interval(each[1:], level, rule)))
        limits = {} if lower_bound is not None else {"lloq": own["lloq"], "uloq": own["uloq"]}
        points.append(own[["endpoint", "stratum", "x"]].assign(y=values[0].copy(), **limits))
    keys = ["endpoint", "stratum", "x_min", "x_max", "x", "n"]
    return (
        pd.DataFrame(table, columns=[*keys, "percentile", "observed", *_BAND]),
        pd.DataFrame(censored, columns=[*keys, "side", "observed", *_BAND]),
        pd.concat(points).sort_index(),
    )


@dataclass(frozen=True, eq=False, repr=False)
class VPC(Check):
    """What `vpc` returns.

    Attributes:
        table: For each bin and percentile, its `observed` value, and the `lower` end, `median` and `upper`
            end of its simulated ones. A percentile that lies among censored values is -inf or inf.
        censored: The same for the percentage of each bin that is beyond a limit.
        points: The observations, corrected if the check is.
    """

    censored: pd.DataFrame
    points: pd.DataFrame
    level: float

    def plot(
        self, ax: style.Target = None, *, log: bool = False, log_x: bool = False, points: bool = True
    ) -> Figure:
        """Draw a panel for each endpoint and stratum, and after it one for any censored share."""
        panels = [
            (key, part)
            for key, table in self.panels()
            for part in (table, _of_panel(self.censored, key))
            if len(part)
        ]
        canvas = style.Canvas(len(panels), ax, columns=2 if len(self.censored) else None)
        for axes, (key, part) in zip(canvas.axes, panels, strict=True):
            if "side" in part:
                self._draw_censored(axes, part)
                style.label(axes, self.x_label, f"Censored {key[0]} (%)", key[1])
            else:
                self._draw_percentiles(axes, part, _of_panel(self.points, key), log, points)
                self.name_panel(axes, key)
            if log_x:
                style.log_scale(axes, "x", part[["x_min", "x", "x_max"]])
        return canvas.finish(self.title)

    def _draw_percentiles(
        self, ax: Axes, table: pd.DataFrame, samples: pd.DataFrame, log: bool, points: bool
    ) -> None:
        shown = table[["observed", *_BAND]].to_numpy().ravel()
        if points:
            style.dots(ax, samples["x"], samples["y"], style.GREY, label="Observations")
            shown = np.append(shown, samples["y"])
        for limit in samples.filter(["lloq", "uloq"]).melt()["value"].unique():
            if np.isfinite(limit):
                ax.axhline(limit, color=style.GREEN, linestyle=":", label="Limit of quantification")
                shown = np.append(shown, limit)
        limits = style.fit_height(ax, shown, log)
        outer = " and ".join(f"{p:g}" for p in table["percentile"].unique() if p != 50)
        for percentile, own in table.groupby("percentile"):
            look = (
                ("median", style.ORANGE, "-")
                if percentile == 50
                else (f"percentiles {outer}", style.SKY, "--")
            )
            self._draw_band(ax, own, limits, *look)
        # The lines join the bins' medians, which says nothing of how far each bin reaches.
        wide = table[table["x_max"] > table["x_min"]].drop_duplicates(["x_min", "x_max"])
        for extent in wide[["x_min", "x_max"]].to_numpy():
            (bar,) = ax.plot(extent, [1, 1], "|-", transform=ax.get_xaxis_transform(), clip_on=False)
            bar.set(color=style.GREY, linewidth=1, label="Bins")

    def _draw_censored(self, ax: Axes, table: pd.DataFrame) -> None:
        looks: Mapping[object, tuple[str, str]] = {"below": (style.GREEN, "-."), "above": (style.PURPLE, ":")}
        for side, own in table.groupby("side"):
            self._draw_band(ax, own, (0, 100), f"share {side} the limit", *looks[side])

    def _draw_band(
        self, ax: Axes, table: pd.DataFrame, limits: tuple[float, float], name: str, colour: str, dashes: str
    ) -> None:
        table = table.sort_values("x")
        x, observed, band = table["x"].to_numpy(), table["observed"], table[_BAND].to_numpy()
        reach = x
        if len(x) == 1:
            # A lone bin has no neighbour to join, and may have no width.
            half = (table["x_max"] - table["x_min"]).item() / 2 or 0.5
            reach, band = x + np.array([-half, half]), band.repeat(2, 0)
        lower, _, upper = band.clip(*limits).T
        label = f"Simulated {name} ({100 * self.level:g}% interval)"
        ax.fill_between(reach, lower, upper, color=colour, alpha=0.4, linewidth=0, label=label)
        ax.plot(reach, band[:, 1], color=colour, linewidth=1)
        ax.plot(x, observed, dashes, color=style.INK, marker=".", linewidth=1.3, label=f"Observed {name}")
        outside = ((observed < table["lower"]) | (observed > table["upper"])).to_numpy()
        style.rings(ax, x[outside], observed[outside].clip(*limits))


def _of_panel(table: pd.DataFrame, key: tuple[str, str]) -> pd.DataFrame:
    return table[(table["endpoint"] == key[0]) & (table["stratum"] == key[1])]
