"""Dose rows with their own lag and bioavailability."""

from dataclasses import dataclass

import numpy as np
import torch

from pysciml.data.schedule import TIE
from pysciml.solvers.interface import Failure
from pysciml.solvers.pytorch.rows import Rows
from pysciml.solvers.pytorch.tensors import not_negative, pick, take_each

# An infusion this short, relative to its start time, would lose its amount to rounding: it is a bolus.
_SHORTEST_INFUSION = 1e-11
# The most earlier doses that a steady state may leave in their lag or still infusing.
_MAX_CYCLES_PENDING = 1000


@dataclass(frozen=True, eq=False)
class Trains:
    """One entry for each dose row. Dose k arrives at ``start + k * interval``, for k up to `last`."""

    row: np.ndarray
    compartment: np.ndarray  # from 0
    last: np.ndarray
    time: torch.Tensor  # of the row
    start: torch.Tensor
    interval: torch.Tensor
    amount: torch.Tensor
    duration: torch.Tensor  # 0 for a bolus
    rate: torch.Tensor

    def take(self, which: np.ndarray) -> "Trains":
        return Trains(**take_each(vars(self), which))

    @property
    def slack(self) -> torch.Tensor:
        """How far rounding may have moved `start`."""
        return TIE * (self.time.abs() + self.start.detach() - self.time)

    @property
    def latest(self) -> torch.Tensor:
        """At steady state, the last dose to have arrived by the row's time."""
        lag = self.start.detach() - self.time - self.slack
        return -(lag.clamp(min=0) / self.interval).ceil()

    @property
    def overlap(self) -> torch.Tensor:
        """At steady state, how many earlier infusions still run when a dose arrives."""
        return ((self.duration.detach() / self.interval).ceil() - 1).clamp(min=0)

    @property
    def first_end(self) -> torch.Tensor:
        """At steady state, how long after a dose arrives the oldest infusion ends."""
        return self.duration - self.overlap * self.interval

    @property
    def since(self) -> torch.Tensor:
        """At steady state, the time from the latest dose's arrival to the row."""
        return not_negative(self.time - (self.start + self.latest * self.interval))

    @property
    def bolus(self) -> torch.Tensor:
        return self.amount.masked_fill(self.duration > 0, 0)

    @property
    def infused(self) -> np.ndarray:
        """The compartments that any train infuses."""
        return np.unique(self.compartment[(self.duration > 0).cpu().numpy()])

    def target(self, n_states: int) -> torch.Tensor:
        """Return [state, train], with 1 in the compartment dosed."""
        return torch.eye(n_states, dtype=torch.float64, device=self.time.device)[:, self.compartment]


def prescribe(rows: Rows) -> Trains:
    """Return the dose rows' trains. A dose that cannot be given fails its job."""
    row = np.flatnonzero(rows.records["dose"])
    records = rows.records.take(row)
    compartment = records["compartment"].astype(np.int64) - 1
    time, given, coded, timed, interval = (
        rows.tensor(records[field].copy()) for field in ("time", "amount", "rate", "duration", "interval")
    )
    options = rows.evaluate(rows.dosing, row)
    dosed = compartment * len(row) + np.arange(len(row))
    lag, bioavailability, duration, rate = pick(
        options.view(4, len(rows.system.states) * len(row)), dosed, 1
    ).unbind()
    duration = torch.where(coded == -2, duration.where(timed == 0, timed), 1)
    rate = torch.where(coded == -1, rate, coded.where(coded > 0, 1))
    faults = {
        Failure.NOT_FINITE: ~(lag + bioavailability + duration + rate).isfinite(),
        Failure.NEGATIVE_LAG: lag < 0,
        Failure.NEGATIVE_BIOAVAILABILITY: bioavailability < 0,
        Failure.BAD_INFUSION: (duration <= 0) | (rate <= 0),
    }

    # A constant infusion is back-to-back infusions of any length, of which the last ends at the row.
    steady = rows.tensor(records["steady"] > 0)
    endless = steady & (interval == 0)
    last = np.where(endless.cpu().numpy(), -1, records["additional"])
    start = time + lag.masked_fill(endless, 0)
    interval = interval.masked_fill(interval == 0, 1)
    amount = torch.where(endless, rate, bioavailability * given)
    duration, rate = (
        torch.where(coded == -2, duration, amount / rate),
        torch.where(coded == -2, amount / duration, rate),
    )
    too_short = duration <= _SHORTEST_INFUSION * (start.abs() + rows.tensor(last) * interval)
    bolus = (coded == 0) | (too_short & ~endless)
    duration, rate = duration.masked_fill(bolus, 0), rate.masked_fill(bolus, 0)
    faults[Failure.TOO_MANY_CYCLES] = steady & (start - time + duration > _MAX_CYCLES_PENDING * interval)
    trains = Trains(row, compartment, last, time, start, interval, amount, duration, rate)
    broken = torch.stack(list(faults.values())).cpu().numpy()
    if not broken.any():
        return trains
    for failure, where in zip(faults, broken, strict=True):
        rows.fail(row, where, failure)
    return trains.take(np.flatnonzero(~broken.any(0)))
