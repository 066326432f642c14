"""A batch laid out flat: one row for each record of each member and draw."""

from collections.abc import Iterable, Mapping

import numpy as np
import sympy
import torch
from numpy.typing import ArrayLike

from pysciml.data.schedule import Batch, ragged
from pysciml.language.symbolic import evaluate
from pysciml.language.system import System
from pysciml.solvers.algorithms import Settings
from pysciml.solvers.interface import Failure, Input, Variation


class Rows:
    """Evaluates the model at any rows, and notes which jobs (a member and a draw) fail.

    Each run of `copies` draws has the same values, and derivatives in different directions. What the records
    say, and every index, stays in NumPy. Whatever depends on the inputs is on `device`.
    """

    def __init__(
        self,
        system: System,
        settings: Settings,
        batch: Batch,
        inputs: Mapping[str, Input],
        draws: int,
        copies: int,
        device: torch.device,
    ) -> None:
        self.settings, self.copies, self.device = settings, copies, device
        self.system, self.schedule, self._draws = system, batch.schedule, draws
        first, stop, _ = np.repeat(batch.spans, draws, axis=0).T
        self.job, position = ragged(stop - first)
        self.record = first[self.job] + position
        self.records = batch.schedule.records[self.record]
        self.restarts = (position == 0) | self.records["reset"]
        self.failures = np.zeros((len(first), 2), np.int64)
        self._inputs = {name: self._by_row(inputs[name]) for name in system.inputs}
        self.carried = {name for name in system.inputs if inputs[name].variation == Variation.PREVIOUS_VALUE}

    def _by_row(self, source: Input) -> torch.Tensor:
        member, draw = np.divmod(self.job, self._draws)
        # While linearising, values by record have a draw axis too.
        values = source.values[:, None] if source.values.dim() == 1 else source.values
        first = self.record if source.axis == "record" else member % len(values)
        values = values[first, draw % values.shape[1]]
        if source.axis == "occasion" and source.groups is not None:
            values = values[np.arange(len(values)), source.groups[self.record]]
        if values.requires_grad:
            # Jobs share nothing, so a failed one's NaN goes no further than its own inputs.
            failures, job, device = self.failures, self.job, self.device
            values.register_hook(
                lambda g: (
                    g if g is None else g.masked_fill(torch.from_numpy(failures[job, 0] != 0).to(device), 0)
                )
            )
        return values

    def tensor(self, array: ArrayLike) -> torch.Tensor:
        return torch.from_numpy(np.asarray(array)).to(self.device)

    def inputs(self, rows: np.ndarray, *, arriving: bool = False) -> dict[str, torch.Tensor]:
        """Return the inputs at the rows or, if `arriving`, on the way to them."""
        before = rows - (arriving & ~self.restarts[rows])
        return {
            name: values[before if name in self.carried else rows] for name, values in self._inputs.items()
        }

    def option(self, name: str, rows: np.ndarray) -> torch.Tensor:
        """Return each compartment's initial amount, lag or the like, as [row, state]."""
        return stack(self.system.options[name], self.inputs(rows), len(rows), self.device)

    def fail(self, rows: np.ndarray, where: torch.Tensor | np.ndarray, failure: Failure) -> None:
        """Note a failure at these rows, unless their jobs have failed at or before them."""
        for row in np.unique(rows[where.cpu().numpy() if isinstance(where, torch.Tensor) else where]):
            known, record = self.failures[self.job[row]]
            if known == Failure.SOLVED or self.record[row] < record:
                self.failures[self.job[row]] = failure, self.record[row]

    def fail_as(self, rows: np.ndarray, failures: np.ndarray) -> None:
        """As `fail`, with each row's own failure, if any."""
        for failure in np.unique(failures[failures != Failure.SOLVED]):
            self.fail(rows, failures == failure, Failure(failure))


def stack(
    expressions: Iterable[sympy.Expr], values: Mapping[str, torch.Tensor], count: int, device: torch.device
) -> torch.Tensor:
    return torch.stack([evaluate(expression, values, device).expand(count) for expression in expressions], 1)


def not_negative(span: torch.Tensor) -> torch.Tensor:
    """Events that tie can leave a span just under zero; its derivatives still count."""
    return span - span.detach().clamp(max=0)


def apply(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return (matrix @ vector[..., None])[..., 0]


def scan(decay: torch.Tensor, gain: torch.Tensor, lengths: np.ndarray) -> torch.Tensor:
    """Run ``x = decay x + gain`` along chains of these lengths, where x is a matrix that starts at 0."""
    chain, step = ragged(lengths)
    # Longest first, so that finished chains drop off the end.
    order = np.lexsort((chain, -lengths[chain], step))
    sizes = np.bincount(step).tolist()
    x, amounts = gain.new_zeros(sizes[0], *gain.shape[1:]), []
    for matrix, vector in zip(decay[order].split(sizes), gain[order].split(sizes), strict=True):
        x = torch.baddbmm(vector, matrix, x[: len(vector)])
        amounts.append(x)
    return torch.cat(amounts)[np.argsort(order)]
