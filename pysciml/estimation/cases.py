"""Subjects, with how many of their samples are known."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pysciml.data.schedule import Batch, Schedule
from pysciml.estimation.likelihood import Observations


class Gathered(NamedTuple):
    """Some cases' samples, gathered once, since an estimator returns to them at every step."""

    observations: Observations
    endpoint: Tensor
    is_evidence: Tensor
    ignored: Tensor | None  # the opposite, if there is any such sample
    error_parts: tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Cases:
    """Subjects with what is known of them: of a member's samples, only the first `known` are evidence."""

    batch: Batch
    known: np.ndarray
    gathered: dict[Observations, Gathered] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def whole(cls, schedule: Schedule) -> "Cases":
        return cls(Batch.whole(schedule), schedule.observation_counts)

    def __len__(self) -> int:
        return len(self.known)

    def take(self, members: np.ndarray) -> "Cases":
        return Cases(self.batch.take(members), self.known[members])

    @cached_property
    def evidence(self) -> "Cases":
        """The same cases, solved no further than their evidence."""
        return Cases(Batch(self.batch.schedule, self.batch.subjects, self.known), self.known)

    @cached_property
    def owner(self) -> Tensor:
        return torch.from_numpy(self.batch.owner)

    def total(self, values: Tensor) -> Tensor:
        """Sum [prediction, ...] over each member's predictions."""
        return values.new_zeros(len(self), *values.shape[1:]).index_add_(0, self.owner, values)
