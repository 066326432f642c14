"""The quantified VPC of Post et al.: how the expected samples fall around the predicted median."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.bins import interval
from pysciml.diagnostics.correction import choose_bound
from pysciml.diagnostics.design import KEYS, Design, Plan, by_time, expect
from pysciml.diagnostics.results import Check
from pysciml.diagnostics.samples import Limit, Samples, Strata
from pysciml.estimation.result import Fit

_COLOURS = {
    "Observed below the predicted median": style.BLUE,
    "Observed above the predicted median": style.SKY,
    "Beyond a limit of quantification": style.ORANGE,
    "Dropout": style.PURPLE,
    "Missing at random": style.PALE,
    "Missing": style.PALE,
}
_BELOW, _ABOVE, _CENSORED, _DROPOUT, _RANDOM, _MISSING = _COLOURS
_MOST_TICKS, _TICK_CHARACTERS = 14, 36


def qvpc(
    fit: Fit,
    data: DataSource | None = None,
    *,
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
) -> "QVPC":
    """At each time, count the expected samples that are above the predicted median, below it, and missing.

    Args:
        nominal: The column of planned times. Every subject of a stratum is expected at each of its values.
        schedule: The planned times, of which each sample takes the nearest; or "rows", to expect only the
            data's own sample rows. With neither argument, `.notes` says what was assumed.

    The other arguments are as for `vpc`.
    """
    bound = choose_bound(prediction_corrected, lower_bound)
    samples = Samples(fit, data, endpoint)
    design = expect(samples, nominal, schedule, stratify, (lloq, uloq), bound, replicates, seed)
    slots = design.slots
    status, above = slots["status"], slots["above"]
    available, dropout = status == "available", status == "dropout"
    shares = pd.DataFrame(
        {
            "above": available * above,
            "below": available * (1 - above),
            "missing": ~available,
            "marker": available / 2,
            "below_limit": status == "below_limit",
            "above_limit": status == "above_limit",
            "dropout_below": dropout * (1 - above),
            "dropout_above": dropout * above,
            "random": status == "random",
            "all_below": 1 - above,
        }
    )
    keys = [slots[key] for key in KEYS]
    table = slots["predicted"].groupby(keys, observed=True).agg(expected="size", predicted="first")
    table = table.join(100 * shares.groupby(keys, observed=True).mean())
    table[["chance_lower", "chance_upper"]] = _range_by_chance(design, np.random.default_rng(seed))
    return QVPC(
        table=by_time(table),
        notes=tuple(samples.notes),
        title=f"{'Prediction-corrected ' * prediction_corrected}QVPC of {samples.patients}",
        x_label=design.x_label,
        y_labels={name: f"Expected {name} samples (%)" for name in samples.labels},
    )


def _range_by_chance(design: Design, rng: np.random.Generator) -> np.ndarray:
    """Return [time, 2]. Simulated, since one subject's samples tend to fall on one side together."""
    ranges = []
    for key, slots in design.slots.groupby(KEYS, observed=True):
        below = design.simulated_below[key]
        # Each subject who left is a toss of a coin, and the random gaps are split exactly in half.
        left = slots["subject"][slots["status"] == "dropout"].value_counts().to_numpy()
        tossed = rng.integers(2, size=(len(below), len(left))) @ left
        total = below + tossed + (slots["status"] == "random").sum() / 2
        ranges.append(100 * interval(total, 0.95, "psn")[::2] / len(slots))
    return np.array(ranges)


@dataclass(frozen=True, eq=False, repr=False)
class QVPC(Check):
    """What `qvpc` returns.

    Attributes:
        table: For each time, the number `expected` and the `predicted` median. The rest are percentages of
            that number. `above`, `below` and `missing` add up to 100, and `marker` is half of the available.
            `below_limit`, `above_limit`, `dropout_below`, `dropout_above` and `random` add up to `missing`.
            `all_below` is `below` with the missing samples that belong there; a right model gives about 50,
            and 95% of the time between `chance_lower` and `chance_upper`.
    """

    def plot(self, ax: style.Target = None, *, by_cause: bool = True) -> Figure:
        """Draw a bar for each time.

        Args:
            by_cause: Put each missing sample on its own side, so that a right model's blues meet at 50%.
                Otherwise all go on top, and under random missingness the blues meet at the marker.
        """
        panels = self.panels()
        canvas = style.Canvas(len(panels), ax, columns=2)
        for axes, (key, table) in zip(canvas.axes, panels, strict=True):
            _draw(axes, table, by_cause)
            self.name_panel(axes, key)
        return canvas.finish(self.title)


def _draw(ax: Axes, table: pd.DataFrame, by_cause: bool) -> None:
    under: list[tuple[str, pd.Series]] = []
    over = [(_MISSING, table["missing"])]
    if by_cause:
        random = table["random"] / 2
        censored = table["all_below"] - table["below"] - table["dropout_below"] - random
        under = [(_CENSORED, censored), (_DROPOUT, table["dropout_below"]), (_RANDOM, random)]
        over = [(_RANDOM, random), (_DROPOUT, table["dropout_above"])]
        over.append((_CENSORED, table["below_limit"] + table["above_limit"] - censored))
    # The bars are evenly spaced, since a design's early times crowd together.
    x, bottom = np.arange(len(table)), np.zeros(len(table))
    for name, share in [*under, (_BELOW, table["below"]), (_ABOVE, table["above"]), *over]:
        if share.max() > 1e-9:
            ax.bar(x, share, 0.85, bottom=bottom, color=_COLOURS[name], label=name)
        bottom = bottom + share.to_numpy()
    ax.axhline(50, color=style.INK, linewidth=1)
    if by_cause:
        edges = np.arange(len(table) + 1) - 0.5
        for end in ("chance_lower", "chance_upper"):
            ax.stairs(
                table[end], edges, baseline=None, color=style.INK, linestyle=":", label="95% range by chance"
            )
    marker = (table["marker"] + sum(share for _, share in under)).where(table["missing"] < 100)
    ax.plot(x, marker, "D", color=style.INK, markerfacecolor="white", label="Median of the available data")
    step, texts = -(-len(x) // _MOST_TICKS), [f"{time:g}" for time in table["time"]]
    crowded = len("".join(texts[::step])) > _TICK_CHARACTERS
    ax.set_xticks(x[::step], texts[::step], rotation=45 * crowded)
    ax.set_ylim(0, 100)
