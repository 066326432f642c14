"""The bootstrap VPC of Post et al.: where the data's median could lie, given what is missing."""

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
from pysciml.diagnostics.samples import Limit, Samples, Strata
from pysciml.estimation.prediction import check_level
from pysciml.estimation.result import Fit

_CHANCES = {"by_cause": None, "below": 0.0, "above": 1.0}
# With this share on one side, the published 90% band covers 88%.
_MANY_PLACED = 0.1


def bvpc(
    fit: Fit,
    data: DataSource | None = None,
    *,
    missing: Literal["by_cause", "below", "above"] | float = "by_cause",
    resample_missing: bool = False,
    level: float = 0.9,
    nominal: str | None = None,
    schedule: Plan = None,
    prediction_corrected: bool = False,
    stratify: Strata = None,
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
        resample_missing: Resample the missing samples along with the rest. The published method holds their
            number fixed, which makes its band too narrow where many are placed on a side.
        level: The probability of the band.
        replicates: The number of simulations, and of resamples.

    The other arguments are as for `qvpc`.
    """
    if not (0 <= float(missing) <= 1 if isinstance(missing, Real) else str(missing) in _CHANCES):
        raise ValueError(
            f"missing is {missing!r}. Use 'by_cause', 'below', 'above', or a probability of above."
        )
    chance = _CHANCES[missing] if isinstance(missing, str) else missing
    check_level(level)
    bound = choose_bound(prediction_corrected, lower_bound)
    samples = Samples(fit, data, endpoint)
    slots, _, x_label = expect(samples, nominal, schedule, stratify, (lloq, uloq), bound, replicates, seed)
    if chance is not None:
        slots = slots.assign(above=slots["above"].mask(slots["value"].isna(), chance))
    rng = np.random.default_rng(seed)
    table = slots.groupby(KEYS, observed=True).apply(
        _bootstrap, rng, replicates, level, resample_missing, include_groups=False
    )
    if blank := int(table["median"].isna().sum()):
        samples.notes.append(
            f"Times without a band, because half or more of their samples are missing: {blank}."
        )
    placed = slots["above"].isin((0, 1)) & (slots["status"] != "available")
    shares = placed.groupby([slots[key] for key in KEYS], observed=True).mean()
    if not resample_missing and shares[table["median"].notna()].max() > _MANY_PLACED:
        samples.notes.append(
            f"At some times over {_MANY_PLACED:.0%} of the samples are placed on a side. The published "
            "method holds their number fixed, so the band is too narrow there. Use resample_missing=True."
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


def _bootstrap(
    slots: pd.DataFrame, rng: np.random.Generator, resamples: int, level: float, resample_missing: bool
) -> pd.Series:
    slots = slots.sort_values("value", kind="stable")
    is_available = (slots["status"] == "available").to_numpy()
    values, absent = slots["value"][is_available].to_numpy(), slots[~is_available]
    observed, band = np.median(values) if len(values) else np.nan, np.full(3, np.nan)
    if len(absent) < len(values):
        # The data's median is wanted here, so a limit beyond it settles the side whatever the model says.
        chances = absent["above"].mask((absent["status"] == "below_limit") & (absent["value"] <= observed), 0)
        chances = chances.mask((absent["status"] == "above_limit") & (absent["value"] >= observed), 1)
        resampled = is_available | resample_missing
        copies = np.ones((resamples, len(slots)), int)
        copies[:, resampled] = _resample_subjects(slots["subject"][resampled], rng, resamples)
        # A side is drawn for each sample and resample, so that the band carries the doubt about sides.
        above = rng.binomial(copies[:, ~is_available], chances.to_numpy()).sum(1)
        below = copies[:, ~is_available].sum(1) - above
        medians = _medians(np.r_[-np.inf, values, np.inf], np.c_[below, copies[:, is_available], above])
        # A resample of missing samples alone, half on each side, points neither way.
        band = interval(np.where(np.isnan(medians), observed, medians), level)
    return pd.Series(
        [len(slots), 100 * len(absent) / len(slots), slots["predicted"].iloc[0], observed, *band],
        ["expected", "missing", "predicted", "observed", "lower", "median", "upper"],
    )


def _resample_subjects(subjects: pd.Series, rng: np.random.Generator, resamples: int) -> np.ndarray:
    """Return [resample, sample]: how often each is drawn. A subject's samples are alike, so go together."""
    owner, distinct = subjects.factorize()
    return rng.multinomial(len(distinct), np.full(len(distinct), 1 / len(distinct)), resamples)[:, owner]


def _medians(ordered: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Return each resample's median, from its number of `copies` [resample, value] of each value."""
    ranks = copies.cumsum(1)
    total = ranks[:, -1:]
    low, high = (ordered[(ranks <= middle).sum(1)] for middle in ((total - 1) // 2, total // 2))
    with np.errstate(invalid="ignore"):
        return (low + high) / 2


@dataclass(frozen=True, eq=False, repr=False)
class BVPC(Check):
    """What `bvpc` returns.

    Attributes:
        table: For each time, the number `expected`, the percentage `missing`, the `predicted` median, the
            `observed` median of the available samples, and the `lower` end, `median` and `upper` end of the
            bootstrapped ones. Those three are NaN where half or more are missing, and -inf or inf where they
            fall among the missing samples.
    """

    level: float

    def plot(self, ax: style.Target = None, *, log: bool = False) -> Figure:
        """Draw the band with the predicted median, which a right model keeps inside it."""
        panels = self.panels()
        canvas = style.Canvas(len(panels), ax, columns=2)
        for axes, (key, table) in zip(canvas.axes, panels, strict=True):
            self._draw(axes, table, log)
            self.name_panel(axes, key)
        return canvas.finish(self.title)

    def _draw(self, ax: Axes, table: pd.DataFrame, log: bool) -> None:
        limits = style.fit_height(ax, table[["predicted", "observed", "lower", "upper"]], log)
        time, predicted = table["time"], table["predicted"]
        lower, upper = table["lower"].clip(*limits), table["upper"].clip(*limits)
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
