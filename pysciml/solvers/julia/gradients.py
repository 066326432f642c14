"""From Julia's forward-mode derivatives to the gradient of weighted predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import csr_array

from pysciml.data.schedule import Batch
from pysciml.solvers.interface import Engine, Input
from pysciml.solvers.julia.calling import WIDTHS

_WIDTH = WIDTHS[-1]


def contract(batch: Batch, jacobian: torch.Tensor, cotangent: torch.Tensor) -> torch.Tensor:
    """Return the vector-Jacobian product for each [member, draw, direction]."""
    n, draws, directions = jacobian.shape
    # One sparse product weights and sums in a single pass. Its rows are in the order [draw, member].
    places = np.arange(n * draws).reshape(n, draws).T.ravel()
    starts = (batch.spans[:, 2] + n * np.arange(draws)[:, None]).ravel()
    entries = (cotangent.numpy().T.ravel(), places, np.append(starts, n * draws))
    totals = csr_array(entries, (len(starts), n * draws)) @ jacobian.numpy().reshape(n * draws, directions)
    return torch.from_numpy(totals.reshape(draws, len(batch), directions).swapaxes(0, 1))


@dataclass(frozen=True)
class ByRecord:
    """The gradient in an input that has a value for each record."""

    batch: Batch
    inputs: Mapping[str, Input]
    name: str
    cotangent: torch.Tensor  # [prediction, draw]

    @property
    def lengths(self) -> np.ndarray:
        return self.batch.spans[:, 1] - self.batch.spans[:, 0]

    def take(self, members: np.ndarray) -> "ByRecord":
        inputs = {name: source.take(members) for name, source in self.inputs.items()}
        return ByRecord(
            self.batch.take(members), inputs, self.name, self.cotangent[members[self.batch.owner]]
        )

    def in_passes(self, engine: Engine) -> torch.Tensor:
        """Differentiate in a few records of every subject at a time. Time grows as their number squared."""
        groups = np.full(len(self.batch.schedule.records), -1)
        gradient, part = torch.zeros(len(groups), dtype=torch.float64), self
        for start in range(0, self.lengths.max(initial=0), _WIDTH):
            if not (reached := part.lengths > start).all():
                part = part.take(reached)
            records = part.batch.spans[:, :1] + start + np.arange(_WIDTH)
            member, column = np.nonzero(records < part.batch.spans[:, 1:2])
            moved = records[member, column]
            groups[moved] = column
            seeded = {**part.inputs, self.name: replace(self.inputs[self.name], groups=groups)}
            jacobian = engine.linearise(part.batch, seeded, self.cotangent.shape[1], [self.name])[1]
            totals = contract(part.batch, jacobian, part.cotangent)
            gradient.index_add_(0, torch.from_numpy(moved), totals.sum(1)[member, column])
            groups[moved] = -1
        return gradient

    @torch.enable_grad()
    def in_reverse(self, engine: Engine) -> torch.Tensor | None:
        """Differentiate by autograd, in time that grows as the records do. None if `engine` fails."""
        inputs = {
            name: replace(source, values=source.values.detach()) for name, source in self.inputs.items()
        }
        values = inputs[self.name].values.requires_grad_()
        solution = engine.solve(self.batch, inputs, self.cotangent.shape[1])
        if solution.failed.any() or not solution.predictions.requires_grad:
            return None
        return torch.autograd.grad(solution.predictions, values, self.cotangent)[0]
