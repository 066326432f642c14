"""Solving in PyTorch: each event is an affine map of the amounts, applied to all subjects at once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.autograd import forward_ad

from pysciml.data.schedule import Batch, partition, ragged
from pysciml.language.expression import TIME
from pysciml.language.linear import LinearSystem
from pysciml.language.symbolic import evaluate
from pysciml.solvers.interface import Failure, Input, Solution
from pysciml.solvers.pytorch.dosing import prescribe, steady_amounts
from pysciml.solvers.pytorch.events import order_events
from pysciml.solvers.pytorch.rows import Rows, apply

# Members are solved in parts of about this many matrix entries, to bound memory.
_ENTRIES_AT_ONCE = 2_000_000


class TorchEngine:
    def __init__(self, system: LinearSystem) -> None:
        self._system = system

    def solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int) -> Solution:
        repeats = np.append(0, np.cumsum(1 + batch.schedule.records["additional"], dtype=np.int64))
        events = repeats[batch.spans[:, 1]] - repeats[batch.spans[:, 0]]
        parts = [
            self._solve(
                batch.take(members), {name: source.take(members) for name, source in inputs.items()}, draws
            )
            for members in partition(events * draws * (len(self._system.states) + 1) ** 2, _ENTRIES_AT_ONCE)
        ]
        return Solution(
            torch.cat([part.predictions for part in parts]), np.concatenate([part.failures for part in parts])
        )

    def linearise(
        self, batch: Batch, inputs: Mapping[str, Input], draws: int, names: Sequence[str]
    ) -> tuple[Solution, torch.Tensor]:
        """Forward mode, with a copy of every draw for each direction."""
        directions, first, tiled = sum(inputs[name].n_directions for name in names), 0, dict(inputs)
        with torch.no_grad(), forward_ad.dual_level():
            for name, source in inputs.items():
                if source.axis != "record":
                    values = source.values.detach().expand(-1, draws, *source.values.shape[2:])
                    tiled[name] = replace(source, values=values.repeat_interleave(directions, 1))
            for name in names:
                values, count = tiled[name].values, inputs[name].n_directions
                seeds = torch.eye(directions, dtype=torch.float64)[:, first : first + count].repeat(draws, 1)
                tangent = seeds.reshape(values.shape[1:]).expand_as(values).contiguous()
                tiled[name] = replace(inputs[name], values=forward_ad.make_dual(values, tangent))
                first += count
            solution = self.solve(batch, tiled, draws * directions)
            predictions, tangent = forward_ad.unpack_dual(solution.predictions)
            jacobian = torch.zeros_like(predictions) if tangent is None else tangent
        return Solution(predictions[:, ::directions], solution.failures[:, ::directions]), jacobian.view(
            -1, draws, directions
        )

    def _solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int) -> Solution:
        rows = Rows(self._system, batch, inputs, draws)
        observed = np.flatnonzero(rows.records["endpoint"])
        predictions = torch.zeros(len(observed), dtype=torch.float64)
        if len(observed):
            amounts = _amounts_at_rows(rows)
            for number, prediction in enumerate(self._system.predictions, 1):
                which = np.flatnonzero(rows.records["endpoint"][observed] == number)
                row = observed[which]
                values = rows.inputs(row) | dict(
                    zip(self._system.states, amounts[row].unbind(1), strict=True)
                )
                values[TIME] = torch.from_numpy(rows.records["time"][row])
                own = evaluate(prediction, values).expand(len(row))
                predictions = predictions.index_copy(0, torch.from_numpy(which), own)
        rows.fail(observed, ~predictions.isfinite(), Failure.NOT_FINITE)
        predictions = predictions.masked_fill(torch.from_numpy(rows.failures[rows.job[observed], 0] != 0), 1)
        first = batch.spans[batch.owner, 2] * draws + batch.position
        layout = first[:, None] + batch.counts[batch.owner][:, None] * np.arange(draws)
        return Solution(predictions[layout], rows.failures.reshape(len(batch), draws, 2))


def _amounts_at_rows(rows: Rows) -> torch.Tensor:
    trains = prescribe(rows)
    events = order_events(rows, trains)
    off = np.roll(events.off, 1, axis=0)
    rates, production = rows.equations(events.row, off, arriving=True)
    emptied = torch.from_numpy(off)
    decay, gain = rows.flow(
        events.row, rates, (production + events.infusion).masked_fill(emptied, 0), events.span
    )

    kept = torch.ones(len(events.row), 1, dtype=torch.bool)
    kept[events.of_row[rows.restarts | (rows.records["steady"] == 1)]] = False
    decay = decay.masked_fill((~kept | emptied)[:, None, :], 0)
    gain = gain.masked_fill(~kept, 0) + events.bolus

    fresh = np.flatnonzero(rows.restarts & (rows.records["steady"] != 1))
    initial = rows.option("initial", fresh).masked_fill(torch.tensor(rows.system.starts_off), 0)
    gain = gain.index_add(0, torch.from_numpy(events.of_row[fresh]), initial)
    steady = trains.take(np.flatnonzero(rows.records["steady"][trains.row]))
    if len(steady.row):
        at = events.of_row[steady.row]
        gain = gain.index_add(0, torch.from_numpy(at), steady_amounts(rows, steady, events.off[at]))
    return _scan(decay, gain, np.bincount(rows.job[events.row]))[events.of_row]


def _scan(decay: torch.Tensor, gain: torch.Tensor, lengths: np.ndarray) -> torch.Tensor:
    """Run ``x = decay x + gain`` along every job's events. Longest first, so that finished jobs drop off the end."""
    job, step = ragged(lengths)
    order = np.lexsort((job, -lengths[job], step))
    sizes = np.bincount(step).tolist()
    x, amounts = gain.new_zeros(sizes[0], gain.shape[1]), []
    for matrix, vector in zip(decay[order].split(sizes), gain[order].split(sizes), strict=True):
        x = apply(matrix, x[: len(vector)]) + vector
        amounts.append(x)
    return torch.cat(amounts)[np.argsort(order)]
