"""Goodness of fit: observed against predicted."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import Samples
from pysciml.estimation.prediction import Given
from pysciml.estimation.result import Fit

_PANELS: dict[Given, str] = {
    "covariates": "Given covariates",
    "history": "Given earlier samples",
    "all": "Given all samples (reconstruction)",
}


def goodness_of_fit(
    fit: Fit, data: DataSource | None = None, *, endpoint: str | None = None
) -> "GoodnessOfFit":
    """Score `Fit.predict` against the measurements, for each endpoint and each thing that it can be given."""
    samples = Samples(fit, data, endpoint)
    measured = samples.table.index[samples.table["DV"].notna() & (samples.table["CENS"] == 0)]
    predictions = pd.concat([fit.predict(samples.data, given).loc[measured] for given in _PANELS])
    scores = []
    for name, given in product(samples.labels, _PANELS):
        own = predictions[(predictions["endpoint"] == name) & (predictions["given"] == given)]
        covered = own["DV"].between(own["lower"], own["upper"]).mean()
        scores.append((name, given, len(own), (own["DV"] - own["prediction"]).abs().mean(), covered))
    table = pd.DataFrame(scores, columns=["endpoint", "given", "n", "mae", "covered"])
    notes = ['Given "all", a prediction has used the value that it is scored on: that is reconstruction.']
    if censored := int((samples.table["CENS"] != 0).sum()):
        notes.append(f"{censored} censored samples are left out.")
    title = f"{fit.method} on {samples.patients}, from {samples.data.source}"
    return GoodnessOfFit(table, tuple(notes), title, predictions, samples.labels)


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Result):
    """What `goodness_of_fit` returns. `covered` is the share within the 90% interval."""

    predictions: pd.DataFrame
    labels: Mapping[str, str]

    def plot(self, ax: style.Target = None, *, log: bool = False) -> Figure:
        """Draw observed against predicted. `log` axes leave out values that are not positive."""
        canvas = style.Canvas(len(self.table), ax, columns=3, size=(3.9, 4))
        for axes, (name, given, n, mae, covered) in zip(canvas.axes, self.table.to_numpy(), strict=True):
            rows = self.predictions[self.predictions["endpoint"] == name]
            own = rows[rows["given"] == given]
            draw_agreement(axes, own["prediction"], own["DV"], rows[["DV", "prediction"]].to_numpy(), log)
            scores = f"MAE {mae:.3g}; {covered:.0%} within the 90% interval" if n else "All censored"
            label = self.labels[name]
            style.label(axes, f"Predicted {label}", f"Observed {label}", f"{_PANELS[given]}\n{scores}")
        return canvas.finish(self.title)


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
