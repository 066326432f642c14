"""Solving in PyTorch: all subjects at once, by the matrix exponential or by explicit steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module

import numpy as np
import torch
from torch.autograd import grad

from pysciml.data.schedule import Batch, partition, ragged
from pysciml.language.expression import CLOCKS, TIME
from pysciml.language.system import System
from pysciml.solvers.algorithms import Settings
from pysciml.solvers.interface import Failure, Input, Solution
from pysciml.solvers.pytorch.dosing import Trains, prescribe
from pysciml.solvers.pytorch.events import Events, order_events
from pysciml.solvers.pytorch.expressions import stack, symbols_in
from pysciml.solvers.pytorch.rows import Rows
from pysciml.solvers.pytorch.tensors import pick

# Members are solved in parts of about this many numbers, to bound memory. Stepping keeps no graph, and
# costs nearly as much for a small part as for a large one.
_ENTRIES_AT_ONCE = {"exact": 2_000_000, "explicit": 12_000_000}

Inputs = Mapping[str, Input]


class TorchEngine:
    """Its inputs and its results are on `device`."""

    def __init__(self, system: System, settings: Settings, device: torch.device) -> None:
        self._system, self._settings, self._device = system, settings, device
        self.algorithm, self.remark = settings.algorithm, ""
        self._planned: tuple[Batch, Trains, Events] | None = None

    def solve(self, batch: Batch, inputs: Inputs, draws: int) -> Solution:
        parts = self._parts(batch, inputs, draws)
        return _join([self._solve(*part, draws, first_order=False) for part in parts])

    def linearise(
        self, batch: Batch, inputs: Inputs, draws: int, names: Sequence[str]
    ) -> tuple[Solution, torch.Tensor]:
        inputs = {name: replace(source, values=source.values.detach()) for name, source in inputs.items()}
        parts = [self._linearise(*part, draws, names) for part in self._parts(batch, inputs, draws)]
        return _join([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    def _parts(self, batch: Batch, inputs: Inputs, draws: int) -> Iterator[tuple[Batch, Inputs]]:
        """A batch that needs no splitting is passed on itself, so that `_plan` knows it again."""
        first, stop, _ = batch.spans.T
        member, position = ragged(stop - first)
        repeats = 1.0 + batch.schedule.records["additional"][first[member] + position]
        events = np.bincount(member, repeats, len(batch)).astype(np.int64)
        size = len(self._system.states) + 1
        size *= size + (0 if self.algorithm == "exact" else len(self._system.inputs))
        parts = partition(events * draws * size, _ENTRIES_AT_ONCE[self.algorithm])
        if len(parts) == 1:
            yield batch, inputs
            return
        for members in parts:
            yield batch.take(members), {name: source.take(members) for name, source in inputs.items()}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _linearise(
        self, batch: Batch, inputs: Inputs, draws: int, names: Sequence[str]
    ) -> tuple[Solution, torch.Tensor]:
        """A gradient is linear in its cotangent, so differentiating it there gives the Jacobian's columns.

        PyTorch's forward mode takes many times an operation's own time wherever one operand is constant.
        """
        leaves = [inputs[name].values.clone().requires_grad_() for name in names]
        moved = {name: replace(inputs[name], values=leaf) for name, leaf in zip(names, leaves, strict=True)}
        predictions, failures = self._solve(batch, {**inputs, **moved}, draws, first_order=True)
        directions = [(k, seed) for k, name in enumerate(names) for seed in _seeds(inputs[name])]
        jacobian = predictions.new_zeros(*predictions.shape, len(directions))
        if predictions.requires_grad:
            cotangent = torch.zeros_like(predictions, requires_grad=True)
            gradients = grad(predictions, leaves, cotangent, create_graph=True, allow_unused=True)
            for column, (k, seed) in enumerate(directions):
                if gradients[k] is not None:
                    jacobian[..., column] = grad(gradients[k], cotangent, seed, retain_graph=True)[0]
        return Solution(predictions.detach(), failures), jacobian

    def _solve(self, batch: Batch, inputs: Inputs, draws: int, *, first_order: bool) -> Solution:
        if not batch.counts.any():
            nothing = torch.zeros(0, draws, dtype=torch.float64, device=self._device)
            return Solution(nothing, np.zeros((len(batch), draws, 2), np.int64))
        rows = Rows(self._system, self._settings, batch, inputs, draws, self._device, first_order=first_order)
        trains, events = self._plan(batch, rows)
        predictions = _predict(rows, events, _amounts_after_rows(rows, trains, events))
        if rows.lanes < draws:
            first = batch.spans[batch.owner, 2] * draws + batch.position
            layout = first[:, None] + batch.counts[batch.owner][:, None] * np.arange(draws)
            predictions = pick(predictions, layout.ravel()).view(-1, draws)
        failures = rows.failures.reshape(len(batch), draws, 2)
        failed = rows.tensor((failures[..., 0] != Failure.SOLVED)[batch.owner])
        return Solution(predictions.masked_fill(failed, 1), failures)

    def _plan(self, batch: Batch, rows: Rows) -> tuple[Trains, Events]:
        """Where no input moves a dose, the latest batch's events serve for it again."""
        planned = self._planned
        if planned and planned[0] is batch and len(planned[2].of_row) == len(rows.job):
            return planned[1:]
        trains = prescribe(rows)
        events = order_events(rows, trains)
        # Autograd could not use tensors made in inference mode.
        if not (rows.dosing_inputs or rows.failures.any() or trains.time.is_inference()):
            self._planned = batch, trains, events
        return trains, events


def _join(parts: list[Solution]) -> Solution:
    predictions, failures = zip(*parts, strict=True)
    return Solution(torch.cat(predictions), np.concatenate(failures))


def _seeds(source: Input) -> list[torch.Tensor]:
    """For each of an input's directions, ones at the values that it moves."""
    values = source.values
    groups = {"member": 0, "occasion": np.arange(values.shape[-1]), "record": source.groups}[source.axis]
    return [
        torch.as_tensor(groups == direction).to(values).expand_as(values)
        for direction in range(source.n_directions)
    ]


def _amounts_after_rows(rows: Rows, trains: Trains, events: Events) -> torch.Tensor:
    """Return [state, row, lane]."""
    # Imported only when needed, since SciPy's integrators are slow to load.
    algorithm = import_module(".exact" if rows.settings.algorithm == "exact" else ".stepped", __package__)
    added = events.bolus.T[..., None]

    def add(row: np.ndarray, amounts: torch.Tensor) -> torch.Tensor:
        lanes = max(added.shape[2], amounts.shape[2])
        total, amounts = added.expand(-1, -1, lanes), amounts.expand(-1, -1, lanes)
        return total.index_add(1, rows.tensor(events.of_row[row]), amounts)

    if any(initial := rows.system.options["initial"]):
        fresh = np.flatnonzero(rows.restarts & (rows.records["steady"] != 1))
        starts_off = rows.tensor(rows.system.starts_off)[:, None, None]
        added = add(fresh, rows.evaluate(initial, fresh).masked_fill(starts_off, 0))
    if (is_steady := rows.records["steady"][trains.row]).any():
        steady = trains.take(np.flatnonzero(is_steady))
        rows.fail(steady.row, np.array(rows.system.sinks)[steady.compartment], Failure.NO_STEADY_STATE)
        added = add(steady.row, algorithm.steady_amounts(rows, steady, events.off[events.of_row[steady.row]]))
    return rows.finite(np.arange(len(rows.job)), algorithm.propagate(rows, events, added))


def _predict(rows: Rows, events: Events, amounts: torch.Tensor) -> torch.Tensor:
    """Return [observed row, lane]."""
    system, endpoint = rows.system, rows.records["endpoint"]
    chosen, parts = [np.flatnonzero(endpoint == k + 1) for k in range(len(system.predictions))], []
    for prediction, row in zip(system.predictions, chosen, strict=True):
        values = rows.inputs([prediction], row)
        for name in symbols_in(prediction):
            if name in system.states:
                values[name] = pick(amounts[system.states.index(name)], row)
            elif name in CLOCKS:
                origin = 0 if name == TIME else pick(events.dosed_at, events.of_row[row])
                values[name] = (rows.tensor(rows.records["time"][row]) - origin)[:, None]
        parts.append(rows.finite(row, stack([prediction], values, (len(row), rows.lanes), rows.device))[0])
    return parts[0] if len(parts) == 1 else pick(torch.cat(parts), np.argsort(np.concatenate(chosen)))
