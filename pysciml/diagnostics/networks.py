"""What a neural term in the equations has learned."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from pysciml.data.dataset import Dataset
from pysciml.data.reading import DataSource, read_dataset
from pysciml.data.schedule import ragged
from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import check_fit
from pysciml.errors import ModelError, suggest
from pysciml.estimation.result import Fit
from pysciml.language.expression import Expression, as_number
from pysciml.language.model import Endpoint
from pysciml.language.residual import Additive

_SUBJECTS = 12
_POINTS = 300  # for each subject
_INFORMED, _LEAST_LEVERAGE = "informed", 0.02


def learned_term(fit: Fit, name: str | None = None, *, data: DataSource | None = None) -> "LearnedTerm":
    """Return a network's output beside its inputs, along the time courses of some of the subjects.

    The courses are at the typical parameters, and so cover only the inputs that such patients reach.

    Args:
        name: The network, if the model has several.
        data: By default, the fitted data.
    """
    check_fit(fit)
    networks = {network.name: network for network in fit.model.networks}
    if not networks:
        raise ModelError(f"{fit.model.name} has no m.network in its equations.")
    if name is None and len(networks) == 1:
        (name,) = networks
    if name not in networks:
        raise ModelError(f"Name one of the model's networks. {suggest(name, networks)}")
    network = networks[name]
    shown = dict(zip(map(str, network.inputs), network.inputs, strict=True)) | {name: network.output}
    changes = (abs(_raised(c.derivative, network.output) - c.derivative) for c in fit.model.compartments)
    shown[_INFORMED] = sum(changes, as_number(0))
    endpoints = [Endpoint(f"y{i}", e, Additive(1), i, None, "") for i, e in enumerate(shown.values(), 1)]
    courses = _densely_sampled(fit.own_data() if data is None else read_dataset(data), len(endpoints))
    solver = fit.solver_options.solver(replace(fit.model, endpoints=tuple(endpoints)), courses)
    with torch.no_grad():
        values = pd.DataFrame(solver().numpy().reshape(-1, len(shown)), columns=list(shown))
    places = solver.data.observations[["ID", "TIME"]].iloc[:: len(shown)].reset_index(drop=True)
    leverage = values[_INFORMED]
    values[_INFORMED] = leverage >= _LEAST_LEVERAGE * leverage.groupby(places["ID"]).transform("max")
    note = (
        f"Where `{_INFORMED}` is false, the output has under {_LEAST_LEVERAGE:.0%} of its greatest effect on "
        "the rates, as when its compartment is empty. The data say little of it there, so it is not drawn."
    )
    return LearnedTerm(pd.concat([places, values], axis=1), (note,), f"What the network {name} learned")


def _raised(expression: Expression, output: Expression) -> Expression:
    """Return the expression with the network's output higher by 1."""

    @cache
    def visit(node: Expression) -> Expression:
        if node.operation == "define" and node.label == output.label:
            return node + 1
        return replace(node, operands=tuple(map(visit, node.operands)))

    return visit(expression)


def _densely_sampled(data: Dataset, endpoints: int) -> pd.DataFrame:
    """Return a few subjects' records, with samples of every endpoint spread between their rows."""
    data = data.select(data.ids[np.unique(np.linspace(0, data.n_subjects - 1, _SUBJECTS).astype(int))])
    records = data.records.drop(columns=["DV", "CENS", "LIMIT"], errors="ignore")
    time = records["TIME"].to_numpy()
    gap = np.where(np.diff(data.period, prepend=-1) == 0, np.diff(time, prepend=0), 0)
    # Half by time and half by row, since the rows crowd where things happen.
    share = sum(w / np.maximum(np.bincount(data.subject, w), 1e-300)[data.subject] for w in (gap, gap > 0))
    counts = np.ceil(share * _POINTS / 2).astype(int)
    row, position = ragged(counts)
    fraction = (position + 0.5) / counts[row]
    extra = records[["ID"]].iloc[row].assign(TIME=time[row] - (1 - fraction) * gap[row], EVID=0, MDV=0)
    extra = extra.iloc[np.arange(len(row)).repeat(endpoints)]
    extra["DVID"] = np.tile(np.arange(1, endpoints + 1), len(row))
    # The added rows have no covariates, so they take them from the rows around as the solver would.
    kept = records.assign(MDV=1, DVID=0)
    order = np.argsort(np.concatenate([row.repeat(endpoints), np.arange(len(time))]), kind="stable")
    return pd.concat([extra, kept], ignore_index=True).iloc[order]


@dataclass(frozen=True, eq=False, repr=False)
class LearnedTerm(Result):
    """What `learned_term` returns. After ID and TIME, the table has each input, the output and `informed`."""

    def plot(self, ax: style.Target = None) -> Figure:
        """Draw the output against each input."""
        table = self.table[self.table[_INFORMED]]
        *inputs, output = range(2, table.shape[1] - 1)
        canvas = style.Canvas(len(inputs), ax)
        for axes, column in zip(canvas.axes, inputs, strict=True):
            across, up = table.iloc[:, column], table.iloc[:, output]
            if len(inputs) == 1:
                order = np.argsort(across.to_numpy())
                axes.plot(across.iloc[order], up.iloc[order], color=style.BLUE)
            else:
                style.dots(axes, across, up)
            style.label(axes, str(across.name), str(up.name))
        return canvas.finish(self.title)
