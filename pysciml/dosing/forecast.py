"""The patient's true levels over their record and some doses ahead."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from pysciml.data.dataset import show
from pysciml.data.schedule import ragged
from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.dosing.future import OCCASION, Future, Rows, join, take
from pysciml.dosing.targets import AUC, Target, quantity, sum_name
from pysciml.estimation.cases import Cases
from pysciml.language.model import Endpoint, Model

_POINTS_PER_DOSE, _MOST_POINTS = 200, 3000


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Result):
    """`table` has the `median`, `lower` and `upper` true level by `endpoint` and `TIME`.

    `given` is "all" over the record, where the curve has seen the samples, and "history" from the next dose.
    `elapsed` runs on where a reset takes TIME back. A target's sum is one more endpoint, as "a + b".
    """

    samples: pd.DataFrame
    level: float
    _model: Model
    _target: Target | None

    def plot(self, ax: style.Target = None) -> Figure:
        model, target = self._model, self._target
        aimed = sum_name(target.endpoints(model)) if target else None
        units = {name: summed[0].unit for name, summed in _curves(model, target).items()}
        canvas = style.Canvas(len(units), ax, columns=1, size=(8.5, 3.2))
        looks = {"all": (style.BLUE, "Given the samples"), "history": (style.ORANGE, "Forecast")}
        for panel, (endpoint, unit) in zip(canvas.axes, units.items(), strict=True):
            table, samples = (t[t["endpoint"] == endpoint] for t in (self.table, self.samples))
            for given, part in table.groupby("given"):
                colour, name = looks[str(given)]
                panel.fill_between(
                    part["elapsed"], part["lower"], part["upper"], color=colour, alpha=0.25, lw=0
                )
                panel.plot(
                    part["elapsed"],
                    part["median"],
                    color=colour,
                    lw=1,
                    label=f"{name}, {self.level:.0%} interval",
                )
            for censored, part in samples.groupby("censored"):
                marker, name = ("x", "Assay's limit") if censored else ("o", "Measured")
                panel.plot(part["elapsed"], part["DV"], marker, color=style.INK, markersize=4, label=name)
            if target and endpoint == aimed and not isinstance(target, AUC):
                for end in filter(None, (target.low, target.high)):
                    panel.axhline(end, color=style.GREEN, ls="--", lw=1, label=f"Target {target.measure}")
            style.label(panel, style.with_unit("Time", model.time_unit), style.with_unit(endpoint, unit))
        return canvas.finish(f"{self.title} (research use only)")


def forecast(
    future: Future, dose: float, level: float, target: Target | None, notes: tuple[str, ...]
) -> Forecast:
    """Solve the patient's records, then the future's doses."""
    future = replace(future, after_records=True)
    model, patient, length = future.model, future.posterior.problem, (future.repeats + 1) * future.interval
    # The last row only marks the end, which is just short of another dose.
    rows = future.rows(np.array([length]), [1])
    rows["EVID"][-1] = 2
    clock = rows["TIME"] - np.cumsum(np.diff(rows["TIME"], prepend=rows["TIME"][0]).clip(max=0))
    rows = _with_grid(rows | {"elapsed": clock}, future.interval, model)
    problem = future.bind(model, rows, np.array([dose]))
    solution = future.run(problem, Cases.whole(problem.schedule), future.effects[None])
    problem.solver.check(solution.failures[:, (future.posterior.weights > 1e-6).numpy()])
    curves, names = _curves(model, target), np.array([endpoint.name for endpoint in model.endpoints])
    sums = torch.tensor([[e in summed for e in model.endpoints] for summed in curves.values()]).double()
    by_time = solution.predictions.unflatten(0, (-1, len(names)))
    summary = torch.cat(
        [future.posterior.summarise((sums @ part).flatten(0, 1), level) for part in by_time.split(250)]
    )

    grid = problem.schedule.observed[:: len(names)].repeat(len(curves))
    table = pd.DataFrame(
        {
            "TIME": rows["TIME"][grid],
            "elapsed": rows["elapsed"][grid],
            "endpoint": np.tile(list(curves), len(by_time)),
            "given": np.where(rows[OCCASION][grid] < 0, "history", "all"),
        }
        | dict(zip(("median", "lower", "upper"), summary.numpy().T, strict=True))
    )
    observed = patient.schedule.observed
    samples = pd.DataFrame(
        {
            "elapsed": clock[observed],
            "endpoint": names[patient.schedule.endpoint],
            "DV": patient.measurements,
            "censored": patient.data.numbers("CENS", 0)[observed] != 0,
        }
    )
    every = f"every {quantity(future.interval, model.time_unit)}" if future.repeats else "once"
    title = f"Subject {show(patient.data.ids[0])}, then {quantity(dose, model.dose_unit)} {every}"
    return Forecast(table, notes, title, samples.dropna(), level, model, target)


def _curves(model: Model, target: Target | None) -> dict[str, tuple[Endpoint, ...]]:
    """Return the endpoints that each curve adds up, by its name."""
    groups = [(endpoint,) for endpoint in model.endpoints] + ([target.endpoints(model)] if target else [])
    return {sum_name(group): group for group in groups}


def _with_grid(rows: Rows, interval: float, model: Model) -> Rows:
    """Put samples between the rows, in a way that changes no prediction."""
    gaps = np.diff(rows["TIME"]).clip(min=0)
    spacing = max(interval / _POINTS_PER_DOSE, gaps.sum() / _MOST_POINTS)
    counts = np.where(gaps > 0, np.ceil(gaps / spacing).astype(int) + 1, 0)
    before, position = ragged(counts)
    after = gaps[before] * position / (counts[before] - 1)
    endpoints = len(model.endpoints)
    before, after = before.repeat(endpoints), after.repeat(endpoints)
    grid = {
        name: np.full(len(before), np.nan, column.dtype if column.dtype == object else float)
        for name, column in rows.items()
    }
    grid |= dict.fromkeys(("EVID", "AMT", "RATE", "TINF", "II", "ADDL", "SS", "CMT"), np.zeros(len(before)))
    grid |= {
        "TIME": np.minimum(rows["TIME"][before] + after, rows["TIME"][before + 1]),
        "elapsed": rows["elapsed"][before] + after,
        "DVID": np.arange(len(before)) % endpoints + 1,
        # Covariates are left empty, and so filled by the model's rule. The occasion is that of the next row.
        OCCASION: rows[OCCASION][before + (rows["EVID"][before + 1] < 3)],
    }
    return take(join(rows, grid), np.argsort(np.append(np.arange(len(gaps) + 1), before), kind="stable"))
