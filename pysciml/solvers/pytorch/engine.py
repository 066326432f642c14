"""Solving in PyTorch: all subjects at once, by the matrix exponential or by explicit steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module

import numpy as np
import torch
from torch.autograd import forward_ad

from pysciml.data.schedule import Batch, partition, ragged
from pysciml.language.expression import TIME, TIME_AFTER_DOSE
from pysciml.language.symbolic import evaluate
from pysciml.language.system import System
from pysciml.solvers.algorithms import Settings
from pysciml.solvers.interface import Failure, Input, Solution
from pysciml.solvers.pytorch.dosing import Trains, prescribe
from pysciml.solvers.pytorch.events import Events, order_events
from pysciml.solvers.pytorch.rows import Rows

# Members are solved in parts of about this many numbers, to bound memory. Stepping keeps no graph, and
# costs nearly as much for a small part as for a large one.
_ENTRIES_AT_ONCE = {"exact": 2_000_000, "explicit": 20_000_000}


class TorchEngine:
    """Its inputs and its results are on `device`."""

    def __init__(self, system: System, settings: Settings, device: torch.device) -> None:
        self._system, self._settings, self._device = system, settings, device
        self.algorithm, self.remark = settings.algorithm, ""

    def solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int, copies: int = 1) -> Solution:
        first, stop, _ = batch.spans.T
        member, position = ragged(stop - first)
        repeats = 1.0 + batch.schedule.records["additional"][first[member] + position]
        events = np.bincount(member, repeats, len(batch)).astype(np.int64)
        size = len(self._system.states) + 1
        size *= size + (0 if self.algorithm == "exact" else len(self._system.inputs))
        parts = [
            self._solve(
                batch.take(members),
                {name: source.take(members) for name, source in inputs.items()},
                draws,
                copies,
            )
            for members in partition(events * draws * size, _ENTRIES_AT_ONCE[self.algorithm])
        ]
        return Solution(
            torch.cat([part.predictions for part in parts]), np.concatenate([part.failures for part in parts])
        )

    def linearise(
        self, batch: Batch, inputs: Mapping[str, Input], draws: int, names: Sequence[str]
    ) -> tuple[Solution, torch.Tensor]:
        """Forward mode, with a copy of every draw for each direction."""
        directions = sum(inputs[name].n_directions for name in names)
        copies, first = max(directions, 1), 0
        with torch.no_grad(), forward_ad.dual_level():
            tiled = {name: _tile(source, draws, copies) for name, source in inputs.items()}
            for name in names:
                tiled[name] = _seed(tiled[name], draws, copies, first)
                first += inputs[name].n_directions
            solution = self.solve(batch, tiled, draws * copies, copies)
            predictions, tangent = forward_ad.unpack_dual(solution.predictions)
            jacobian = torch.zeros_like(predictions) if tangent is None else tangent
        plain = Solution(predictions[:, ::copies].contiguous(), solution.failures[:, ::copies].copy())
        return plain, jacobian.reshape(len(predictions), draws, copies)[..., :directions]

    def _solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int, copies: int) -> Solution:
        rows = Rows(self._system, self._settings, batch, inputs, draws, copies, self._device)
        observed = np.flatnonzero(rows.records["endpoint"])
        predictions = torch.zeros(len(observed), dtype=torch.float64, device=self._device)
        if len(observed):
            trains = prescribe(rows)
            events = order_events(rows, trains)
            amounts = _amounts_after_events(rows, trains, events)[events.of_row]
            rows.fail(np.arange(len(amounts)), ~amounts.isfinite().all(1), Failure.NOT_FINITE)
            for number, prediction in enumerate(self._system.predictions, 1):
                which = np.flatnonzero(rows.records["endpoint"][observed] == number)
                row = observed[which]
                values = rows.inputs(row) | dict(
                    zip(self._system.states, amounts[row].unbind(1), strict=True)
                )
                values[TIME] = rows.tensor(rows.records["time"][row])
                values[TIME_AFTER_DOSE] = values[TIME] - events.dosed_at[events.of_row[row]]
                own = evaluate(prediction, values, self._device).expand(len(row))
                predictions = predictions.index_copy(0, rows.tensor(which), own)
        rows.fail(observed, ~predictions.isfinite(), Failure.NOT_FINITE)
        predictions = predictions.masked_fill(rows.tensor(rows.failures[rows.job[observed], 0] != 0), 1)
        first = batch.spans[batch.owner, 2] * draws + batch.position
        layout = first[:, None] + batch.counts[batch.owner][:, None] * np.arange(draws)
        return Solution(predictions[layout], rows.failures.reshape(len(batch), draws, 2))


def _tile(source: Input, draws: int, copies: int) -> Input:
    values = source.values.detach()
    if source.axis != "record":
        values = values.expand(-1, draws, *values.shape[2:]).repeat_interleave(copies, 1)
    return replace(source, values=values)


def _seed(source: Input, draws: int, copies: int, first: int) -> Input:
    """Give each copy of a tiled input a derivative of 1 in its own direction, counted from `first`."""
    values, direction = source.values, np.tile(np.arange(copies), draws) - first
    if source.axis == "member":
        seeds = direction == 0
    elif source.axis == "occasion":
        seeds = direction[:, None] == np.arange(source.n_directions)
    elif source.groups is None:
        return source
    else:
        values = values[:, None].repeat(1, draws * copies)
        seeds = (source.groups[:, None] == direction) & (direction >= 0)
    tangent = torch.from_numpy(seeds).to(values).expand_as(values).contiguous()
    return replace(source, values=forward_ad.make_dual(values, tangent))


def _amounts_after_events(rows: Rows, trains: Trains, events: Events) -> torch.Tensor:
    # Imported only when needed, since torchode is slow to load.
    algorithm = import_module(".exact" if rows.settings.algorithm == "exact" else ".stepped", __package__)
    fresh = np.flatnonzero(rows.restarts & (rows.records["steady"] != 1))
    initial = rows.option("initial", fresh).masked_fill(rows.tensor(rows.system.starts_off), 0)
    added = events.bolus.index_add(0, rows.tensor(events.of_row[fresh]), initial)
    steady = trains.take(np.flatnonzero(rows.records["steady"][trains.row]))
    if len(steady.row):
        rows.fail(steady.row, np.array(rows.system.sinks)[steady.compartment], Failure.NO_STEADY_STATE)
        at = events.of_row[steady.row]
        added = added.index_add(0, rows.tensor(at), algorithm.steady_amounts(rows, steady, events.off[at]))
    return algorithm.propagate(rows, events, added)
