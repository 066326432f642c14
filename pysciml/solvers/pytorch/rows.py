"""A batch laid out flat: one row for each record of each job."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import sympy
import torch
from numpy.typing import ArrayLike

from pysciml.data.schedule import Batch, ragged
from pysciml.language.system import System
from pysciml.solvers.algorithms import Settings
from pysciml.solvers.interface import Failure, Input, Variation
from pysciml.solvers.pytorch.expressions import stack, symbols_in
from pysciml.solvers.pytorch.tensors import pick, varies

_DOSING = ("lag", "bioavailability", "duration", "rate")


class Rows:
    """Evaluates the model at any rows, and notes what fails.

    In exact propagation, draws that are dosed alike share their events: a job is then a member, with a lane
    for each draw. Otherwise a job is a member's draw, with one lane. What the records say, and every index,
    stays in NumPy. Whatever depends on the inputs is on `device`.

    Attributes:
        first_order: Whether gradients will be differentiated in their cotangent, and in nothing else.
        dosing: Every compartment's lag, then every bioavailability, duration and rate.
        constant: The inputs that hold for all of a job's rows.
        carried: The inputs whose value at a row acts after it.
    """

    def __init__(
        self,
        system: System,
        settings: Settings,
        batch: Batch,
        inputs: Mapping[str, Input],
        draws: int,
        device: torch.device,
        *,
        first_order: bool,
    ) -> None:
        self.system, self.settings, self.schedule = system, settings, batch.schedule
        self.device, self.first_order = device, first_order
        self.dosing = [each for option in _DOSING for each in system.options[option]]
        self.dosing_inputs = [inputs[name].values for name in symbols_in(*self.dosing)]
        alike = not any(varies(values) or values.shape[1:2] > (1,) for values in self.dosing_inputs)
        self.lanes = draws if alike and settings.algorithm == "exact" else 1
        self._members, self._jobs_each = len(batch), draws // self.lanes
        first, stop, _ = np.repeat(batch.spans, self._jobs_each, axis=0).T
        self.job, position = ragged(stop - first)
        self.record = first[self.job] + position
        self.records = batch.schedule.records.take(self.record)
        self.restarts = (position == 0) | self.records["reset"]
        self.failures = np.zeros((len(first), self.lanes, 2), np.int64)
        self._inputs = {name: self._lay_out(inputs[name]) for name in system.inputs}
        self.constant = {name for name in system.inputs if inputs[name].axis == "member"}
        self.carried = {name for name in system.inputs if inputs[name].variation == Variation.PREVIOUS_VALUE}

    def _lay_out(self, source: Input) -> tuple[torch.Tensor, np.ndarray]:
        """Return the values as [entry, lane or 1], and each row's entry."""
        values, jobs = source.values, np.arange(len(self.failures))
        if source.axis == "record":
            values, entry, jobs = pick(values, self.record)[:, None], np.arange(len(self.job)), self.job
            if not varies(values):
                # A run of equal values is one entry, so that its rows share their equations.
                same = (values[1:, 0] == values[:-1, 0]).cpu().numpy()
                entry[1:] = np.maximum.accumulate(entry[1:] * ~same)
        else:
            if self._jobs_each > 1 or len(values) < self._members:
                draws = self._jobs_each if self.lanes == 1 else values.shape[1]
                values = values.expand(self._members, draws, *values.shape[2:])
                values = values.reshape(len(jobs), draws // self._jobs_each, *values.shape[2:])
            entry = self.job
            if source.axis == "occasion" and source.groups is not None:
                occasions = values.shape[2]
                entry = entry * occasions + source.groups[self.record]
                values, jobs = values.mT.flatten(0, 1), jobs.repeat(occasions)
        if values.requires_grad and torch.is_grad_enabled():
            # Draws share nothing, so a failed one's NaN goes no further than its own inputs.
            values, failures, device = values.expand(-1, self.lanes), self.failures[..., 0], self.device
            values.register_hook(
                lambda g: (
                    g.masked_fill(torch.from_numpy(failures[jobs] != 0).to(device), 0)
                    if g is not None and failures.any()
                    else g
                )
            )
        return values, entry

    def tensor(self, array: ArrayLike) -> torch.Tensor:
        return torch.from_numpy(np.asarray(array)).to(self.device)

    def entries(self, name: str, rows: np.ndarray, *, arriving: bool = False) -> np.ndarray:
        """Number an input's values at the rows or, if `arriving`, on the way to them."""
        carried = arriving and name in self.carried
        return self._inputs[name][1][rows - ~self.restarts[rows] if carried else rows]

    def inputs(
        self, expressions: Iterable[sympy.Expr], rows: np.ndarray, *, arriving: bool = False
    ) -> dict[str, torch.Tensor]:
        """Return the inputs that the expressions use, as [row, lane or 1]."""
        return {
            name: pick(self._inputs[name][0], self.entries(name, rows, arriving=arriving))
            for name in symbols_in(*expressions)
            if name in self._inputs
        }

    def evaluate(
        self, expressions: Sequence[sympy.Expr], rows: np.ndarray, *, arriving: bool = False
    ) -> torch.Tensor:
        """Return [expression, row, lane or 1]."""
        values = self.inputs(expressions, rows, arriving=arriving)
        lanes = max((value.shape[1] for value in values.values()), default=1)
        return stack(expressions, values, (len(rows), lanes), self.device)

    def fail(self, rows: np.ndarray, where: torch.Tensor | np.ndarray, failure: Failure) -> None:
        """Note a failure `where` [row] or [row, lane], unless that draw has failed at or before the row."""
        where = where.cpu().numpy() if isinstance(where, torch.Tensor) else where
        if not where.any():
            return
        at, lane = np.broadcast_to(where.reshape(len(rows), -1), (len(rows), self.lanes)).nonzero()
        job, record = self.job[rows[at]], self.record[rows[at]]
        known, since = self.failures.transpose(2, 0, 1)
        new = (known[job, lane] == Failure.SOLVED) | (record < since[job, lane])
        cells = job[new], lane[new]
        known[cells], since[cells] = failure, record[new]
        np.minimum.at(since, cells, record[new])

    def finite(self, rows: np.ndarray, values: torch.Tensor) -> torch.Tensor:
        """Fail wherever any of the values [any, row, lane] is not finite, and return them with 0 there."""
        # A sum is far quicker than a test of each value, and nearly always settles it.
        if math.isfinite(values.detach().sum()):
            return values
        broken = ~values.isfinite().all(0)
        self.fail(rows, broken, Failure.NOT_FINITE)
        return values.masked_fill(broken, 0)

    def fail_as(self, rows: np.ndarray, failures: np.ndarray) -> None:
        """As `fail`, with each row's own failure, if any."""
        for failure in np.unique(failures[failures != Failure.SOLVED]):
            self.fail(rows, failures == failure, Failure(failure))
