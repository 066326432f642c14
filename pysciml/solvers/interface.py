"""What goes into an engine and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch

from pysciml.data.schedule import Batch


class Variation(IntEnum):
    """Which record's value moves the amounts from one record to the next."""

    CONSTANT = 0
    NEXT_VALUE = 1
    PREVIOUS_VALUE = 2


@dataclass(frozen=True, eq=False)
class Input:
    """A parameter's or covariate's values, in float64.

    By `axis`, `values` is [member, draw], [member, draw, occasion] or [record]. A member or draw axis
    may have length 1. `groups` gives each record's occasion, or its column in the Jacobian (-1 for none).
    """

    values: torch.Tensor
    axis: Literal["member", "occasion", "record"] = "member"
    variation: Variation = Variation.CONSTANT
    groups: np.ndarray | None = None

    @property
    def n_directions(self) -> int:
        if self.axis == "record":
            return 0 if self.groups is None else int(self.groups.max()) + 1
        return self.values.shape[2] if self.axis == "occasion" else 1

    def take(self, members: np.ndarray) -> "Input":
        shared = self.axis == "record" or len(self.values) == 1
        return self if shared else replace(self, values=self.values[members])


class Failure(IntEnum):
    """Why a solve stopped. The order is that of `Failure` in julia/src/records.jl."""

    SOLVED = 0
    NOT_FINITE = 1
    NEGATIVE_LAG = 2
    NEGATIVE_BIOAVAILABILITY = 3
    BAD_INFUSION = 4
    NO_STEADY_STATE = 5
    TOO_FAST = 6


FAILURE_MESSAGES = {
    Failure.NOT_FINITE: "the equations give NaN or infinity. Look for a division by zero, or a logarithm or root of "
    "a number that is not positive, at this subject's parameters and covariates.",
    Failure.NEGATIVE_LAG: "the lag is negative. Use an expression that stays at 0 or above.",
    Failure.NEGATIVE_BIOAVAILABILITY: "the bioavailability is negative. Use an expression that stays at 0 or above.",
    Failure.BAD_INFUSION: "the modelled duration or rate is not positive. Use an expression that stays above 0.",
    Failure.NO_STEADY_STATE: "the amounts grow without bound, so there is no steady state. Check the elimination, "
    "or give the doses with ADDL.",
    Failure.TOO_FAST: "a rate constant times the time since the last event is over 1e10, too large to solve "
    "accurately. Check the parameters and the time unit.",
}


class Solution(NamedTuple):
    """Where a member's draw failed, its predictions are 1 and its derivatives 0."""

    predictions: torch.Tensor  # [prediction, draw]
    failures: np.ndarray  # [member, draw, (Failure, record)]

    @property
    def failed(self) -> torch.Tensor:
        return torch.from_numpy(self.failures[..., 0] != Failure.SOLVED)


class Engine(Protocol):
    def solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int) -> Solution:
        """Return predictions that autograd can differentiate."""

    def linearise(
        self, batch: Batch, inputs: Mapping[str, Input], draws: int, names: Sequence[str]
    ) -> tuple[Solution, torch.Tensor]:
        """Return plain predictions, and their Jacobian [prediction, draw, direction] in the named inputs."""
