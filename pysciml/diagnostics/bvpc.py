"""The bootstrap VPC of Post et al.: where the data's median could lie, given what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.bins import interval
from pysciml.diagnostics.correction import choose_bound
from pysciml.diagnostics.design import KEYS, Plan, by_time, expect
from pysciml.diagnostics.results import Check
from pysciml.diagnostics.samples import Limit, Samples, check_level
from pysciml.estimation.result import Fit

_CHANCES = {"by_cause": None, "below": 0.0, "above": 1.0}
_MANY_PLACED = 0.2


def bvpc(
    fit: Fit,
    data: DataSource | None = None,
    *,
    missing: Literal["by_cause", "below", "above"] | float = "by_cause",
    level: float = 0.9,
    nominal: str | None = None,
    schedule: Plan = None,
    prediction_corrected: bool = False,
    stratify: str | Sequence[str] = (),
    endpoint: str | None = None,
    lloq: Limit = None,
    uloq: Limit = None,
    lower_bound: float = 0.0,
    replicates: int = 1000,
    seed: int = 0,
) -> "BVPC":
    """At each time, bootstrap the median of the expected samples, to set beside the predicted median.

    Args:
        missing: Where missing samples lie: "below", "above", or the probability of above. With "by_cause", a
            dropout keeps the side of its last sample and the rest have even chances. Censored samples always
            keep their own side.
        level: The probability of the band.
        replicates: The number of simulations, and of resamples.

    The other arguments are as for `qvpc`.
    """
    if missing not in _CHANCES and not (isinstance(missing, Real) and 0 <= float(missing) <= 1):
        raise ValueError(
            f"missing is {missing!r}. Use 'by_cause', 'below', 'above', or a probability of above."
        )
    chance = _CHANCES[missing] if isinstance(missing, str) else missing
    check_level(level)
    bound = choose_bound(prediction_corrected, lower_bound)
    samples = Samples(fit, data, endpoint)
    slots, x_label = expect(samples, nominal, schedule, stratify, (lloq, uloq), bound, replicates, seed)
    if chance is not None:
        slots = slots.assign(above=slots["above"].mask(slots["value"].isna(), chance))
    rng = np.random.default_rng(seed)
    table = slots.groupby(KEYS, observed=True).apply(_bootstrap, rng, replicates, level, include_groups=False)
    if blank := int(table["median"].isna().sum()):
        samples.notes.append(
            f"Times without a band, because half or more of their samples are missing: {blank}."
        )
    placed = slots["above"].isin((0, 1)) & (slots["status"] != "available")
    if (
        placed.groupby([slots[key] for key in KEYS], observed=True).mean()[table["median"].notna()].max()
        > _MANY_PLACED
    ):
        samples.notes.append(
            f"At some times over {_MANY_PLACED:.0%} of the samples are placed on a side. The method does not "
            "resample their number, so the band is too narrow there."
        )
    corrected = "Prediction-corrected " * prediction_corrected
    return BVPC(
        table=by_time(pd.DataFrame(table)).astype({"expected": int}),
        notes=tuple(samples.notes),
        title=f"{corrected}BVPC of {samples.patients}",
        x_label=x_label,
        y_labels={name: corrected + label for name, label in samples.labels.items()},
        level=level,
    )


def _bootstrap(slots: pd.DataFrame, rng: np.random.Generator, resamples: int, level: float) -> pd.Series:
    is_available = slots["status"] == "available"
    values, absent = slots["value"][is_available].to_numpy(), slots[~is_available]
    observed, band = np.median(values) if len(values) else np.nan, np.full(3, np.nan)
    if len(absent) < len(values):
        # The data's median is wanted here, so a limit beyond it settles the side whatever the model says.
        chances = absent["above"].mask((absent["status"] == "below_limit") & (absent["value"] <= observed), 0)
        chances = chances.mask((absent["status"] == "above_limit") & (absent["value"] >= observed), 1)
        # A side is drawn for each sample and resample, so that the band carries the doubt about sides.
        above = rng.random((resamples, len(absent))) < chances.to_numpy()
        completed = [
            rng.choice(values, (resamples, len(values))),
            np.where(above, values.max(), values.min()),
        ]
        band = interval(np.median(np.hstack(completed), axis=1), level)
    return pd.Series(
        [len(slots), 100 * len(absent) / len(slots), slots["predicted"].iloc[0], observed, *band],
        ["expected", "missing", "predicted", "observed", "lower", "median", "upper"],
    )


@dataclass(frozen=True, eq=False, repr=False)
class BVPC(Check):
    """What `bvpc` returns.

    Attributes:
        table: For each time, the number `expected`, the percentage `missing`, the `predicted` median, the
            `observed` median of the available samples, and the `lower` end, `median` and `upper` end of the
            bootstrapped ones. Those three are NaN where half or more are missing.
    """

    level: float

    def plot(self, ax: style.Target = None, *, log: bool = False) -> Figure:
        """Draw the band with the predicted median, which a right model keeps inside it."""
        panels = self.panels()
        canvas = style.Canvas(len(panels), ax, columns=2)
        for axes, (key, table) in zip(canvas.axes, panels, strict=True):
            self._draw(axes, table)
            if log:
                style.log_scale(axes, "y", table[["predicted", "observed", "lower", "upper"]])
            self.name_panel(axes, key)
        return canvas.finish(self.title)

    def _draw(self, ax: Axes, table: pd.DataFrame) -> None:
        time, lower, upper, predicted = (table[name] for name in ("time", "lower", "upper", "predicted"))
        label = f"Bootstrapped median ({100 * self.level:g}% interval)"
        ax.fill_between(time, lower, upper, color=style.SKY, alpha=0.4, linewidth=0, label=label)
        # A time between two blank ones has no width to fill.
        ax.vlines(time, lower, upper, color=style.SKY)
        ax.plot(time, table["median"], color=style.BLUE, linewidth=1)
        ax.plot(time, predicted, ".-", color=style.INK, linewidth=1.3, label="Predicted median")
        ax.plot(time, table["observed"], "x", color=style.GREY, label="Median of the available data")
        outside = (predicted < lower) | (predicted > upper)
        style.rings(ax, time[outside], predicted[outside])
        if lower.isna().any():
            blank = time[lower.isna()]
            (marks,) = ax.plot(blank, np.full(len(blank), 0.03), "^", transform=ax.get_xaxis_transform())
            marks.set(color=style.PURPLE, label="No band: half or more are missing")
