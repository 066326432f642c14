"""The measured profiles, before there is a model."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pysciml.data.dataset import Dataset, show
from pysciml.data.endpoints import endpoint_labels
from pysciml.errors import DataError

_MEASURED, _CENSORED, _DOSE = "#0072B2", "#D55E00", "#777777"
_MOST_PANELS = 36


def plot_profiles(data: Dataset, by: str | None, log: bool) -> Figure:
    """Draw a line for each subject and period, in a panel for each endpoint and value of `by`."""
    time, value, censored = data.numbers("TIME"), data.numbers("DV"), data.numbers("CENS", 0) != 0
    measured = data.is_observation & ~np.isnan(value)
    drawn = measured & (value > 0) if log else measured
    if not drawn.any():
        raise DataError(f"{data.source} has no {'positive ' * log}measurements to plot.")
    labels = endpoint_labels(data, measured)
    endpoint = [labels] if labels.nunique() > 1 else []
    groups = [*endpoint, data.column(by)] if by else endpoint
    rows = pd.Series(np.arange(data.n_records))[drawn]
    panels = list(rows.groupby([cells[drawn] for cells in groups], dropna=False)) if groups else [((), rows)]
    if len(panels) > _MOST_PANELS:
        raise DataError(
            f"This plot would have {len(panels)} panels, and {_MOST_PANELS} is the most. "
            "Select fewer subjects first, or group by a column with fewer values."
        )

    columns = min(len(panels), 3 if len(panels) <= 9 else 4)
    lines = math.ceil(len(panels) / columns)
    size = (7.5, 4.6) if len(panels) == 1 else (3.8 * columns, 2.8 * lines + 1)
    figure = Figure(figsize=size, layout="constrained")
    first: dict[tuple, Axes] = {}
    for number, (key, members) in enumerate(panels, 1):
        # Panels of one endpoint share a scale, so that groups can be compared by eye.
        scale = key[: len(endpoint)]
        axes = figure.add_subplot(lines, columns, number, sharey=first.get(scale))
        first.setdefault(scale, axes)
        here = members.to_numpy()
        plain, limits = here[~censored[here]], here[censored[here]]
        points = np.column_stack([time[plain], value[plain]])
        profiles = np.split(points, np.flatnonzero(np.diff(data.period[plain])) + 1)
        alpha = float(np.clip(3 / math.sqrt(len(profiles)), 0.05, 0.8))
        axes.add_collection(LineCollection(profiles, color=_MEASURED, alpha=alpha, linewidth=0.8))
        axes.plot(*points.T, ".", color=_MEASURED, alpha=alpha, markersize=4, label="measured")
        if len(limits):
            axes.plot(time[limits], value[limits], "x", color=_CENSORED, label="censored, at its limit")
        given = np.unique(time[data.is_dose & np.isin(data.subject, data.subject[here])])
        if len(given):
            height, along_axis = np.full(len(given), 0.015), axes.get_xaxis_transform()
            axes.plot(given, height, "|", color=_DOSE, transform=along_axis, label="dose row")
        axes.set_yscale("log" if log else "linear")
        axes.spines[["top", "right"]].set_visible(False)
        title = ", ".join(f"{cells.name} {show(level)}" for cells, level in zip(groups, key, strict=True))
        axes.set_title(title, fontsize="medium", parse_math=False)
        for name, label in (("TIME", axes.set_xlabel), ("DV", axes.set_ylabel)):
            label(name + (f" ({data.units[name]})" if name in data.units else ""), parse_math=False)

    hidden = int((measured & ~drawn).sum())
    figure.suptitle(data.source + f"\n{hidden} at or below 0 are not shown" * bool(hidden), parse_math=False)
    entries = {n: h for axes in figure.axes for h, n in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=3, edgecolor="none")
    return figure
