"""The one look of every plot."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, SKY, GREEN, ORANGE, RED, PURPLE = "#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00", "#CC79A7"
INK, GREY, PALE = "#222222", "#777777", "#DDDDDD"

MAX_PANELS = 100
_TICK_SPACES = 5  # at most, in a small panel

# One Axes, or one for each panel.
Target = Axes | Sequence[Axes] | np.ndarray | None


class Canvas:
    """The panels of one plot, in a new figure or in the caller's axes."""

    def __init__(
        self, count: int, ax: Target, *, columns: int | None = None, size: tuple[float, float] | None = None
    ) -> None:
        if count > MAX_PANELS:
            raise ValueError(
                f"This plot would have {count} panels. Ask for a part with {MAX_PANELS} or fewer."
            )
        self._own = ax is None
        self.axes: list[Axes]
        if ax is None:
            columns = min(count, columns or (2 if count == 4 else 3))
            rows = math.ceil(count / columns)
            width, height = size or {1: (7.5, 4.2), 2: (5.4, 3.8)}.get(columns, (4.0, 3.2))
            figure = Figure(figsize=(max(width * columns, 6), height * rows + 0.9), layout="constrained")
            grid = figure.add_gridspec(rows, columns)
            self.axes = [figure.add_subplot(grid[i]) for i in range(count)]
            # Most of a figure's time goes into making ticks and measuring them, which a spine does again.
            for panel in self.axes:
                panel.spines[:].set_in_layout(False)
                if columns > 2:
                    panel.locator_params(nbins=_TICK_SPACES)
        else:
            self.axes = list(np.ravel(np.array(ax, dtype=object)))
            if len(self.axes) != count:
                raise ValueError(
                    f"This plot has {count} panels, and ax holds {len(self.axes)}. Give one Axes for each."
                )
        for panel in self.axes:
            panel.spines[["top", "right"]].set_visible(False)
            panel.tick_params(labelsize="small")

    def finish(self, title: str) -> Figure:
        """Add the legend and, unless the figure is the caller's, the title."""
        figure = self.axes[0].figure.figure
        entries: dict[str, Any] = {}
        for panel in self.axes:
            for artist, name in zip(*panel.get_legend_handles_labels(), strict=True):
                entries.setdefault(name, artist)
        width = figure.get_figwidth()
        if self._own:
            figure.suptitle(textwrap.fill(title, int(10 * width)), parse_math=False)
        if not entries:
            return figure
        look: dict[str, Any] = {"handles": entries.values(), "labels": entries, "edgecolor": "none"}
        if self._own:
            columns = max(1, int(width / (0.6 + 0.065 * max(map(len, entries)))))
            legend = figure.legend(**look, loc="outside lower center", ncols=columns, fontsize="small")
        else:
            legend = self.axes[0].legend(**look, fontsize="x-small", framealpha=0.9)
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
            text.set_parse_math(False)
            # Crowded dots are too faint to see alone.
            if handle is not None and hasattr(handle, "set_sizes"):
                handle.set(alpha=0.8, sizes=[20])
        return figure


def label(ax: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Name a panel. Names come from users' data, so a $ in one is a $."""

    def wrapped(text: str, width: int) -> str:
        return "\n".join(textwrap.fill(line, width) for line in text.splitlines())

    ax.set_xlabel(wrapped(x, 48), parse_math=False)
    ax.set_ylabel(wrapped(y, 34), parse_math=False)
    # With its height given, the layout does not measure every tick to place it.
    ax.set_title(wrapped(title, 48), parse_math=False, fontsize="medium", y=1)


def name_levels(ax: Axes, names: Sequence[str]) -> None:
    """Name the places 0, 1, ... of the x axis, slanting the names if they would run into each other."""
    texts = [textwrap.fill(name, 16) for name in names]
    widest = max((len(line) for text in texts for line in text.splitlines()), default=0)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(texts)), texts, parse_math=False, **(slant if widest * len(texts) > 32 else {}))


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def dots(ax: Axes, x: ArrayLike, y: ArrayLike, colour: str = BLUE, **options: Any) -> None:
    """Scatter points, which get smaller and fainter as they get more."""
    crowding = np.clip(np.sqrt(150 / max(np.size(x), 1)), 0.1, 1)
    look = {"s": 4 + 14 * crowding, "alpha": 0.7 * crowding, "linewidths": 0, "rasterized": True}
    ax.scatter(x, y, color=colour, **(look | options))


def rings(ax: Axes, x: ArrayLike, y: ArrayLike) -> None:
    """Ring the points that a predictive check finds outside their interval."""
    if np.size(x):
        (marks,) = ax.plot(x, y, "o", color=RED, fillstyle="none", label="Outside the interval")
        marks.set(markersize=9, markeredgewidth=1.5, clip_on=False)


def smooth(ax: Axes, x: ArrayLike, y: ArrayLike, *, log: bool = False) -> None:
    """Draw a local linear regression, if there are points enough to bear one."""
    points = np.column_stack([x, y])
    with np.errstate(invalid="ignore", divide="ignore"):
        points = np.log(points) if log else points
        across, up = points[np.isfinite(points).all(1)].T
        if len(across) >= 10 and len(np.unique(across)) >= 4:
            from statsmodels.nonparametric.smoothers_lowess import lowess  # slow to load

            # Robust iterations would hide the skew that a residual plot is there to show.
            curve = lowess(up, across, frac=2 / 3, it=0, delta=np.ptp(across) / 100)
            ax.plot(*(np.exp(curve) if log else curve).T, color=RED, linewidth=1.8, label="Smooth (lowess)")


def fit_height(ax: Axes, values: ArrayLike, log: bool) -> tuple[float, float]:
    """Set the y axis around the finite values, and return its limits, to which endless bands are cut."""
    shown = np.asarray(values, dtype=float)
    shown = shown[np.isfinite(shown)] if np.isfinite(shown).any() else np.ones(1)
    if log:
        return log_scale(ax, "y", shown)
    margin = 0.04 * np.ptp(shown) or 1
    return ax.set_ylim(shown.min() - margin, shown.max() + margin)


def log_scale(ax: Axes, which: str, values: ArrayLike) -> tuple[float, float]:
    """Make the "x" or "y" axis logarithmic, with plain numbers, and return its limits around `values`."""
    shown = np.asarray(values, dtype=float)
    shown = shown[np.isfinite(shown) & (shown > 0)]
    if not len(shown):
        raise ValueError("No value is positive, so a logarithmic axis would be empty. Use log=False.")
    low, high = shown.min() / 1.3, shown.max() * 1.3
    # Masked, or a line would plunge to a censored value as if it were a measured 0.
    getattr(ax, f"set_{which}scale")("log", nonpositive="mask")
    ax.set(**{f"{which}lim": (low, high)})
    ticks = (1,) if high > 200 * low else (1, 2, 5) if high > 6 * low else tuple(range(1, 10))
    axis: Axis = getattr(ax, f"{which}axis")
    axis.set(major_locator=LogLocator(subs=ticks), major_formatter="{x:g}", minor_formatter=NullFormatter())
    return low, high
