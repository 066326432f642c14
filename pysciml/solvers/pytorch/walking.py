"""Stepping along many chains of segments at once, each in its own lane at its own pace.

A lane here is a chain, and not a draw as in `Rows`. The lanes' amounts stay on the device along a segment.
Their clocks and step sizes are in NumPy.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pysciml.language.expression import CLOCKS, TIME
from pysciml.language.system import System
from pysciml.solvers.algorithms import Settings
from pysciml.solvers.interface import Failure
from pysciml.solvers.pytorch.fading import Fading
from pysciml.solvers.pytorch.field import Field
from pysciml.solvers.pytorch.segments import Segments
from pysciml.solvers.pytorch.stepper import ERROR_ORDER, Stepper
from pysciml.solvers.pytorch.tensors import pick, take_each

# An amount within this many atol below zero has only strayed there.
_STRAY = 100
_MAX_STEPS = 100_000
_HUGE = 1e100
# Under a clock: as shares of the time from the dose to the segment's end, and of the whole chain.
_FIRST_STEP, _LONGEST_STEP = 1e-4, 0.01
# Lanes are looked over for failures after every so many steps.
_ROUND = 25
# A lane is stiff once stability has held its step back for this many rounds, with this many steps to go.
_STIFF_ROUNDS, _STIFF_STEPS = 8, 12_000


class Walk(NamedTuple):
    """For each segment. Those after a failure hold zeros."""

    columns: torch.Tensor  # [column, state, segment] at its end, before anything is added
    failures: np.ndarray


@dataclass(eq=False)
class _Lanes:
    segment: np.ndarray
    final: np.ndarray  # the chain's last segment
    live: np.ndarray
    span: np.ndarray  # of the segment, or 0 once the chain is finished
    elapsed: np.ndarray
    step: np.ndarray
    taken: np.ndarray  # steps in this segment
    stiff_rounds: np.ndarray
    met_nan: np.ndarray  # in this round


def walk(system: System, field: Field, segments: Segments, settings: Settings) -> Walk:
    """Nothing here is differentiable: the field's columns are the derivatives."""
    with torch.inference_mode(), np.errstate(all="ignore"):
        walker = _Walker(system, field, segments, settings)
        walker.run()
    return Walk(walker.tensor(walker.columns).permute(1, 2, 0), walker.failures)


class _Walker:
    def __init__(self, system: System, field: Field, segments: Segments, settings: Settings) -> None:
        self.field, self.settings, self.floor = field, settings, -_STRAY * settings.atol
        count, lengths, values = len(segments.row), segments.lengths, segments.inputs
        self.constants = field.program.constants(values, count)
        self.off = segments.off if segments.off.any() else None
        self.dropped, self.added = ~segments.kept, segments.added.detach().contiguous().cpu().numpy()
        self.span = segments.span.detach().cpu().numpy()
        self.covered = np.cumsum(self.span)
        self.fading = Fading(field, values, self.span)
        self.limits = _step_limits(system, segments, self.span, self.fading.lifetime)
        self.weights = _weights(field, values, count)
        differs = (self.constants[:, 1:] != self.constants[:, :-1]).any(0).cpu().numpy()
        # Whether a lane may meet other constants in its next segment.
        self.changing = self.off is not None or (differs & (np.diff(segments.chain) == 0)).any()
        self.columns = np.zeros((count, field.width, field.n_states))
        self.failures = np.zeros(count, np.int64)

        final, lanes = np.cumsum(lengths) - 1, len(lengths)
        self.lanes = _Lanes(
            final + 1 - lengths,
            final,
            live=np.ones(lanes, bool),
            span=np.zeros(lanes),
            elapsed=np.zeros(lanes),
            step=np.full(lanes, np.inf),
            taken=np.zeros(lanes, np.int64),
            stiff_rounds=np.zeros(lanes, np.int64),
            met_nan=np.zeros(lanes, bool),
        )
        self._bind(*(self.constants.new_zeros(field.width, n, lanes) for n in (field.n_states, 1)))
        self._enter(np.arange(lanes), np.zeros((field.width, field.n_states, lanes)))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.field.device)

    def run(self) -> None:
        for steps in itertools.count(1):
            moved, ended = self._step()
            failed = steps % _ROUND == 0 and self._look_over(ended)
            self.stepper.accept(moved)
            self._leave(np.flatnonzero(ended))
            live = np.flatnonzero(self.lanes.live)
            if not len(live):
                return
            # Binding costs a few steps, so finished lanes idle until there are many of them.
            if failed or len(live) < 0.8 * len(moved) - 8:
                self.lanes = _Lanes(**take_each(vars(self.lanes), live))
                self._bind(pick(self.stepper.y, live, 2), pick(self.stepper.weights, live, 2))

    def _equations(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        segment = self.lanes.segment
        off = None if self.off is None else self.tensor(self.off[segment].T)
        return pick(self.constants, segment, 1), off

    def _bind(self, y: torch.Tensor, weights: torch.Tensor) -> None:
        self.stepper = Stepper(self.field, self.settings, y, weights, *self._equations())

    def _enter(self, which: np.ndarray, y: np.ndarray) -> None:
        """Start these lanes on their segments, from `y` [column, state, lane]."""
        lanes, n, at = self.lanes, self.field.n_states, self.tensor(which)
        segment = lanes.segment[which]
        if self.field.width > 1:
            weights = self.weights.take(segment, 1)
            if self.field.restarts:
                y[1:] = np.eye(len(y) - 1, n)[..., None]
                weights[1 : 1 + n] = 1 / np.maximum(abs(y[0]), 1)
            self.stepper.weights.index_copy_(2, at, self.tensor(weights[:, None]))
        if self.off is not None:
            y[:, self.off[segment].T] = 0
        self.stepper.y.index_copy_(2, at, self.tensor(y))
        lanes.span[which] = self.span[segment] * lanes.live[which]
        lanes.elapsed[which] = lanes.taken[which] = 0

    def _leave(self, which: np.ndarray) -> None:
        """Record these lanes' finished segments, apply the events there, and enter the next."""
        if not len(which):
            return
        lanes = self.lanes
        segment, y = lanes.segment[which], pick(self.stepper.y, which, 2).cpu().numpy()
        self.fading.finish(y, segment)
        amounts = y[0]
        amounts[(amounts < 0) & (amounts >= self.floor)] = 0
        self.columns[segment] = y.transpose(2, 0, 1)
        y[..., self.dropped[segment]] = 0
        amounts += self.added.take(segment, 0).T
        lanes.live[which] = going = segment < lanes.final[which]
        lanes.segment[which] = segment + going
        self._enter(which, y)
        if self.changing:
            self.stepper.slopes.load(*self._equations())

    def _step(self) -> tuple[np.ndarray, np.ndarray]:
        """Try one step in every lane. Return which may take it, and which then reach their segment's end."""
        lanes, stepper = self.lanes, self.stepper
        left = lanes.span - lanes.elapsed
        since, first, longest = self.limits.take(lanes.segment, 0).T
        step = np.minimum(lanes.step, np.maximum(np.minimum(2 * (since + lanes.elapsed), longest), first))
        last = 1.05 * step >= left
        step = np.where(last, left, step)
        ratio = stepper.attempt(lanes.elapsed, step)

        # A segment of no length is passed whatever its rates.
        empty = step == 0
        ratio[empty] = 0
        passed = ratio <= 1
        if (passed & (stepper.after[0].amin(0).cpu().numpy() < self.floor)).any():
            ratio[passed & stepper.overshoots(self.floor)] = 2**ERROR_ORDER
            passed = ratio <= 1
        lanes.elapsed += step * passed
        lanes.taken += 1
        lanes.met_nan |= ~np.isfinite(ratio)
        ended = passed & last
        proposed = step * np.fmin(np.fmax(0.9 * ratio ** (-1 / ERROR_ORDER), 0.1), 10)
        lanes.step = np.where(ended, np.maximum(lanes.step, proposed), proposed)
        return passed & ~empty, ended & lanes.live

    def _look_over(self, ended: np.ndarray) -> bool:
        """Stop the lanes that have failed, and say whether there are any."""
        lanes = self.lanes
        left = lanes.span - lanes.elapsed
        ahead = left + self.covered[lanes.final] - self.covered[lanes.segment]
        stiff = ahead > _STIFF_STEPS * lanes.step
        stiff &= stiff.any() and self.stepper.held_back()
        lanes.stiff_rounds = np.maximum(lanes.stiff_rounds + np.where(stiff, 1, -1), 0)

        stuck = lanes.step <= 1e-15 * lanes.elapsed + 1e-40 * left
        # Torch takes half a minute over the steps allowed, so a lane that is far from making it stops early.
        hopeless = (lanes.taken > _MAX_STEPS / 50) & (left > 100 * _MAX_STEPS * lanes.step)
        largest = self.stepper.y.abs().amax((0, 1)).cpu().numpy()
        faults = {
            Failure.NOT_FINITE: (stuck & lanes.met_nan) | ~(largest < _HUGE),
            Failure.STIFF: lanes.stiff_rounds >= _STIFF_ROUNDS,
            Failure.STEP_LIMIT: stuck | hopeless | (lanes.taken > _MAX_STEPS),
        }
        failures = np.select(list(faults.values()), list(faults)) * (lanes.live & ~ended)
        failed = failures != Failure.SOLVED
        self.failures[lanes.segment[failed]] = failures[failed]
        lanes.live[failed] = False
        lanes.met_nan[:] = False
        return bool(failed.any())


def _step_limits(system: System, segments: Segments, span: np.ndarray, lifetime: np.ndarray) -> np.ndarray:
    """Return [segment, 3]: the time after dose at its start, the first step after a dose, and the longest.

    Where a rate follows a clock or a fading state, a long step could pass over a brief input and see no
    error. So steps start short, and at most triple the time after dose.
    """
    since = (segments.start - segments.dosed_at).cpu().numpy()
    first, longest = lifetime, np.full_like(span, np.inf)
    if any(map(system.uses, CLOCKS)):
        first = np.minimum(first, _FIRST_STEP * (since + span))
    if system.uses(TIME):
        longest = _LONGEST_STEP * np.bincount(segments.chain, span)[segments.chain]
    return np.column_stack([since, first, longest])


def _weights(field: Field, values: Mapping[str, torch.Tensor], count: int) -> np.ndarray:
    """Return [column, segment]: what turns an error in an amount into the error allowed in a derivative."""
    weights = np.ones((field.width, count))
    for column, name in field.directions.items():
        weights[column] = 1 / values[name].detach().abs().clamp(1, _HUGE).nan_to_num(1).cpu().numpy()
    return weights
