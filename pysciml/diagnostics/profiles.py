"""Each subject's curve through their own samples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pysciml.data.columns import ROLES
from pysciml.data.dataset import Dataset, show
from pysciml.data.reading import DataSource, read_dataset
from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import Samples, spread_evenly
from pysciml.estimation.context import reproducible
from pysciml.estimation.forecasting import predict
from pysciml.estimation.prediction import PosteriorPredictor
from pysciml.estimation.result import Fit

_DEFAULT_SUBJECTS = 12
_PERIOD_COLOURS = (style.BLUE, style.ORANGE, style.PURPLE, style.GREEN, style.GREY)
_MARKS = {0: ("o", "Observations"), 1: ("v", "Below this limit"), -1: ("^", "Above this limit")}
_FEWEST_POINTS, _POINTS_PER_DOSE, _MOST_POINTS = 150, 12, 1500


def individual_profiles(
    fit: Fit,
    data: DataSource | None = None,
    *,
    ids: Iterable[object] | None = None,
    endpoint: str | None = None,
    level: float = 0.9,
) -> "Profiles":
    """Reconstruct subjects' curves from all of their samples, up to the last sample row.

    Args:
        ids: By default 12 subjects, spread evenly through the data.
        level: The probability of the interval, which is for a measurement and so includes residual error.
    """
    everyone = Samples(fit, data, endpoint)
    if ids is None:
        ids = spread_evenly(np.asarray(everyone.table.dropna(subset="DV")["ID"].unique()), _DEFAULT_SUBJECTS)
    chosen = everyone.data.select([ids] if np.isscalar(ids) else ids)
    if chosen.n_subjects > style.MAX_PANELS:
        raise ValueError(
            f"ids names {chosen.n_subjects:,} subjects. Ask for {style.MAX_PANELS} or fewer at a time."
        )
    dense = Samples(fit, _with_grid(Samples(fit, chosen, endpoint)), endpoint)
    by_visit = dense.predictor.by_visit
    notes = [
        "The encoder gives each sample etas of its own, which make no curve. These are the fitted model's "
        "posterior curves; the encoder's values are IPRED in ps.residuals."
    ] * by_visit
    with reproducible(), torch.no_grad():
        table = predict(
            dense.problem, PosteriorPredictor(dense.problem) if by_visit else dense.predictor, "all", level
        )
    records, period = dense.data.records, dense.data.period
    period = period - period[dense.data.first_record][dense.data.subject] + 1
    table.insert(1, "period", period[dense.records])
    given = (records["TIME"] - dense.problem.schedule.dose_history["since_dose"]).round(9)
    doses = pd.DataFrame({"ID": records["ID"], "period": period, "TIME": given}).dropna().drop_duplicates()
    return Profiles(
        table=table.assign(CENS=dense.table["CENS"], PRED=dense.binding.typical)
        .loc[dense.table.index]
        .reset_index(drop=True),
        notes=tuple(notes),
        title=f"Individual profiles: {chosen.n_subjects} of {everyone.patients}"
        + ", not the encoder's" * by_visit,
        doses=doses.reset_index(drop=True),
        level=level,
        x_label=everyone.axis_label("TIME"),
        y_labels=everyone.labels,
    )


def _with_grid(samples: Samples) -> Dataset:
    """Return the records with unmeasured samples between them, which change no other prediction."""
    data, schedule = samples.data, samples.problem.schedule
    records, time = data.records, schedule.records["time"]
    names = np.array([None, *(e.name for e in samples.model.endpoints)], dtype=object)
    records["DVID"] = names[schedule.records["endpoint"]]
    # A row moves the amounts up to it, so a new one copies the row after it. Blanks are filled from before.
    carried = [
        data.column(c.name).name for c in samples.model.covariates if c.carry_forward and data.has(c.name)
    ]
    kept = [name for name in records if name == "ID" or name not in (*ROLES, *carried)]
    parts = [records]
    for period, own in samples.table.groupby(data.period[samples.records[samples.table.index]]):
        rows = np.flatnonzero(data.period == period)
        n_doses = (schedule.records["dose"][rows] + schedule.records["additional"][rows]).sum()
        count = np.clip(_POINTS_PER_DOSE * n_doses, _FEWEST_POINTS, _MOST_POINTS)
        # Each record's own time gives the corner at a dose, and the points just after it the peak.
        even = np.linspace(time[rows[0]], own["TIME"].max(), count)
        doses = time[rows][schedule.records["dose"][rows]]
        grid = np.unique(np.concatenate([even, doses, doses + (even[1] - even[0]) / 20]))
        grid = grid[(grid > even[0]) & (grid < even[-1])]
        following = records[kept].iloc[rows[np.searchsorted(time[rows], grid)]]
        parts += [following.assign(TIME=grid, EVID=0, MDV=0, DVID=name) for name in own["endpoint"].unique()]
    # The index is the record that each row is, or comes before.
    merged = pd.concat([*parts[1:], records]).rename_axis("record")
    order = np.lexsort(np.stack([merged["TIME"].to_numpy(), merged.index.to_numpy()]))
    return replace(read_dataset(merged.iloc[order].reset_index(drop=True)), source=data.source)


@dataclass(frozen=True, eq=False, repr=False)
class Profiles(Result):
    """What `individual_profiles` returns.

    Attributes:
        table: The columns of `Fit.predict` given "all", on a fine grid, with PRED. DV is set on the samples.
            `period` counts the stretches between resets.
        doses: When each dose was given.
    """

    doses: pd.DataFrame
    level: float
    x_label: str
    y_labels: Mapping[str, str]

    def plot(self, ax: style.Target = None, *, log: bool = False) -> Figure:
        """Draw a panel for each subject and endpoint. Periods whose time restarts lie over each other,
        each in a colour of its own.
        """
        panels = self.table.groupby(["ID", "endpoint"], sort=False)
        size = (3.1, 2.4) if panels.ngroups > 2 else None
        canvas = style.Canvas(panels.ngroups, ax, columns=3 if panels.ngroups in (5, 6, 9) else 4, size=size)
        for axes, ((subject, endpoint), table) in zip(canvas.axes, panels, strict=True):
            # A band with no lower end on a logarithmic axis would vanish.
            shown = table.assign(lower=table["lower"].clip(lower=1e-100)) if log else table
            self._draw(axes, shown, self.doses["TIME"][self.doses["ID"] == subject])
            if log:
                # The curves start from 0, which would stretch the axis over decades that hold no sample.
                sampled = table.dropna(subset="DV")[["DV", "prediction", "PRED"]].to_numpy()
                style.log_scale(axes, "y", np.append(sampled, table[["upper", "PRED"]].max()))
            style.label(axes, self.x_label, self.y_labels[str(endpoint)], f"ID {show(subject)}")
        return canvas.finish(self.title)

    def _draw(self, ax: Axes, table: pd.DataFrame, doses: pd.Series) -> None:
        periods = [own for _, own in table.groupby("period")]
        restarts = not table["TIME"].is_monotonic_increasing
        for own, colour in zip(periods, cycle(_PERIOD_COLOURS if restarts else [style.BLUE]), strict=False):
            self._draw_period(ax, own, colour, *((colour, colour) if restarts else (style.RED, style.INK)))
        doses = doses[doses <= table["TIME"].max()]
        if len(doses):
            (ticks,) = ax.plot(doses, np.full(len(doses), 0.03), "|", transform=ax.get_xaxis_transform())
            ticks.set(color=style.GREEN, markersize=9, markeredgewidth=1.5, label="Doses")

    def _draw_period(self, ax: Axes, table: pd.DataFrame, colour: str, typical: str, ink: str) -> None:
        time, band = table["TIME"], f"{100 * self.level:g}% interval of a measurement"
        ax.fill_between(
            time, table["lower"], table["upper"], color=colour, alpha=0.2, linewidth=0, label=band
        )
        ax.plot(time, table["prediction"], color=colour, label="Reconstruction, given all samples")
        ax.plot(time, table["PRED"], "--", color=typical, linewidth=1, label="Population prediction")
        for side, (marker, text) in _MARKS.items():
            own = table[table["DV"].notna() & (table["CENS"] == side)]
            if len(own):
                fill = "none" if side else "full"
                ax.plot(own["TIME"], own["DV"], marker, color=ink, markersize=4, fillstyle=fill, label=text)
