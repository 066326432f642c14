"""Goodness of fit: observed against predicted."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pysciml.data.reading import DataSource, read_dataset
from pysciml.estimation.prediction import Given
from pysciml.estimation.result import Fit

# The colours are Okabe and Ito's, which stay apart for colour-blind readers.
_PANELS: dict[Given, tuple[str, str]] = {
    "covariates": ("Given covariates", "#0072B2"),
    "history": ("Given earlier samples", "#009E73"),
    "all": ("Given all samples (reconstruction)", "#D55E00"),
}


def goodness_of_fit(fit: Fit, data: DataSource | None = None, *, log: bool = False) -> Figure:
    """Plot observed against predicted values, with a row for each endpoint and a column for what was given.

    Args:
        data: By default, the fitted data. Censored samples are left out.
        log: Use logarithmic axes. Values that are not positive then count in the scores but are not drawn.
    """
    data = fit.data if data is None else read_dataset(data)
    measured = ~np.isnan(data.numbers("DV")) & (data.numbers("CENS", 0) == 0)
    tables = {given: fit.predict(data, given)[measured[data.is_observation]] for given in _PANELS}
    endpoints = [e for e in fit.model.endpoints if (tables["all"]["endpoint"] == e.name).any()]
    if not endpoints:
        raise ValueError(f"{data.source} has no measurements to plot.")
    figure = Figure(figsize=(11.5, 0.4 + 4 * len(endpoints)), layout="constrained")
    for endpoint, row in zip(endpoints, figure.subplots(len(endpoints), 3, squeeze=False), strict=True):
        own = {given: table[table["endpoint"] == endpoint.name] for given, table in tables.items()}
        values = pd.concat(own.values())[["DV", "prediction"]].to_numpy()
        name = endpoint.name + (f" ({endpoint.unit})" if endpoint.unit else "")
        for ax, (given, table) in zip(row, own.items(), strict=True):
            _panel(ax, table, *_PANELS[given])
            _square_axes(ax, values, log)
            ax.set_xlabel(f"Predicted {name}", parse_math=False)
        row[0].set_ylabel(f"Observed {name}", parse_math=False)
    patients = "the fitted patients" if data is fit.data else "patients"
    figure.suptitle(f"{fit.method} on {patients} of {data.source}", parse_math=False)
    return figure


def _panel(ax: Axes, table: pd.DataFrame, title: str, colour: str) -> None:
    crowding = np.clip(np.sqrt(150 / len(table)), 0.1, 1)
    ax.scatter(
        table["prediction"],
        table["DV"],
        s=6 + 14 * crowding,
        alpha=0.8 * crowding,
        color=colour,
        linewidths=0,
    )
    error = (table["DV"] - table["prediction"]).abs().mean()
    covered = table["DV"].between(table["lower"], table["upper"]).mean()
    ax.set_title(f"{title}\nMAE {error:.3g}; {covered:.0%} within the 90% interval", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)


def _square_axes(ax: Axes, values: np.ndarray, log: bool) -> None:
    if log:
        limits = (values[values > 0].min() / 1.3, values.max() * 1.3)
        ax.loglog()
        ticks = (1,) if limits[1] > 200 * limits[0] else (1, 2, 5)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set(
                major_locator=LogLocator(subs=ticks), major_formatter="{x:g}", minor_formatter=NullFormatter()
            )
    else:
        limits = (min(values.min(), 0), values.max() + 0.05 * np.ptp(values))
    ax.plot(limits, limits, color="0.3", linewidth=1)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
