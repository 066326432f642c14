"""Goodness of fit: observed against predicted."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.samples import Samples
from pysciml.estimation.prediction import Given
from pysciml.estimation.result import Fit

_PANELS: dict[Given, str] = {
    "covariates": "Given covariates",
    "history": "Given earlier samples",
    "all": "Given all samples (reconstruction)",
}


def goodness_of_fit(
    fit: Fit,
    data: DataSource | None = None,
    *,
    log: bool = False,
    endpoint: str | None = None,
    ax: style.Target = None,
) -> Figure:
    """Plot observed against predicted values, with a row for each endpoint and a column for what was given.

    The numbers are those of `Fit.predict`.

    Args:
        data: By default, the fitted data. Censored samples are left out.
        log: Use logarithmic axes. Values that are not positive then count in the scores but are not drawn.
    """
    samples = Samples(fit, data, endpoint)
    canvas = style.Canvas(3 * len(samples.labels), ax, columns=3, size=(3.9, 4))
    measured = samples.table.index[samples.table["DV"].notna() & (samples.table["CENS"] == 0)]
    tables = [fit.predict(samples.data, given).loc[measured] for given in _PANELS]
    panels = iter(canvas.axes)
    for name, label in samples.labels.items():
        own = [table[table["endpoint"] == name] for table in tables]
        values = pd.concat(own)[["DV", "prediction"]].to_numpy()
        for title, table in zip(_PANELS.values(), own, strict=True):
            axes = next(panels)
            draw_agreement(axes, table["prediction"], table["DV"], values, log)
            error = (table["DV"] - table["prediction"]).abs().mean()
            covered = table["DV"].between(table["lower"], table["upper"]).mean()
            scores = (
                f"MAE {error:.3g}; {covered:.0%} within the 90% interval" if len(table) else "All censored"
            )
            style.label(axes, f"Predicted {label}", f"Observed {label}", f"{title}\n{scores}")
    return canvas.finish(f"{fit.method} on {samples.patients}, from {samples.data.source}")


def draw_agreement(ax: Axes, predicted: pd.Series, observed: pd.Series, span: np.ndarray, log: bool) -> None:
    """Draw the points with the line of identity and a smooth, on equal axes that hold all of `span`."""
    if not span.size:
        return
    if log:
        style.log_scale(ax, "x", span)
        limits = style.log_scale(ax, "y", span)
    else:
        limits = (min(span.min(), 0), span.max() + (0.05 * np.ptp(span) or 1))
    style.dots(ax, predicted, observed, label="Observations")
    ax.plot(limits, limits, color=style.INK, linewidth=1, label="Identity")
    style.smooth(ax, predicted, observed, log=log)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
