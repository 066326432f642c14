"""Tsit5 along many chains of segments at once, each in its own lane with its own step.

torchode takes the steps. Its own loop would stop every lane at the first failure, and hold all at each dose.
The lanes' amounts and slopes stay on the device along a segment. Their clocks and step sizes are in NumPy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
import torchode
from torch.backends import opt_einsum
from torchode.single_step_methods.runge_kutta import ERKState

from pysciml.language.expression import CLOCKS, TIME, TIME_AFTER_DOSE
from pysciml.language.system import System
from pysciml.solvers.algorithms import Settings
from pysciml.solvers.interface import Failure
from pysciml.solvers.pytorch.field import Field
from pysciml.solvers.pytorch.segments import Segments

_METHOD = torchode.Tsit5()
# An amount within this many atol below zero has only strayed there.
_STRAY = 100
_MAX_STEPS = 100_000
_HUGE = 1e100
# Under a clock: as shares of the time from the dose to the segment's end, and of the whole chain.
_FIRST_STEP, _LONGEST_STEP = 1e-4, 0.01
# Lanes are looked over for failures after every so many steps.
_ROUND = 25
# A lane is stiff once stability has held its step back for this many rounds, with this many steps to go.
_STIFF_ROUNDS, _STIFF_STEPS = 8, 20_000


class Walk(NamedTuple):
    """For each segment. Those after a failure hold zeros."""

    columns: torch.Tensor  # [segment, state, width] at its end, before anything is added
    first_slope: torch.Tensor  # [segment, state], if there are derivatives
    last_slope: torch.Tensor
    failures: np.ndarray


@dataclass(eq=False)
class _Lanes:
    segment: np.ndarray
    final: np.ndarray  # the chain's last segment
    elapsed: np.ndarray
    step: np.ndarray
    taken: np.ndarray  # steps in this segment
    stiff_rounds: np.ndarray
    met_nan: np.ndarray  # in this round
    y: torch.Tensor  # [lane, state * width]
    weights: torch.Tensor  # [lane, width]: what turns an amount into each column's unit

    def take(self, which: np.ndarray) -> "_Lanes":
        return _Lanes(*(getattr(self, field.name)[which] for field in fields(self)))


def walk(system: System, field: Field, segments: Segments, settings: Settings) -> Walk:
    """Nothing here is differentiable: the field's columns are the derivatives."""
    walker = _Walker(system, field, segments, settings)
    # Where opt_einsum is installed, it would plan torchode's sums afresh at every step.
    with torch.inference_mode(), opt_einsum.flags(enabled=False), np.errstate(all="ignore"):
        walker.run()
    arrays = map(walker.tensor, (walker.columns, walker.first_slope, walker.last_slope))
    return Walk._make([*arrays, walker.failures])


class _Walker:
    def __init__(self, system: System, field: Field, segments: Segments, settings: Settings) -> None:
        self.field, self.rtol, self.atol = field, settings.rtol, settings.atol
        self.tableau = _METHOD.tableau.to(field.device, torch.float64, torch.float64)
        self.clocks = [clock for clock in CLOCKS if system.uses(clock)]
        count, n = len(segments.row), field.n_states
        values = {name: value.detach() for name, value in segments.inputs.items()}
        self.constants = field.program.constants(values, count)
        self.off, self.kept, self.added = segments.off, segments.kept, segments.added.detach().cpu().numpy()
        self.span = segments.span.detach().cpu().numpy()
        self.covered = np.cumsum(self.span)
        self.since = values[TIME_AFTER_DOSE].cpu().numpy()
        self.course = np.bincount(segments.chain, self.span)[segments.chain]
        self.weights = _weights(field, values, count)
        self.columns, self.failures = np.zeros((count, n, field.width)), np.zeros(count, np.int64)
        self.first_slope, self.last_slope = np.zeros((2, count, n))

        final, lanes = np.cumsum(segments.lengths) - 1, len(segments.lengths)
        self.lanes = _Lanes(
            final + 1 - segments.lengths,
            final,
            elapsed=np.zeros(lanes),
            step=np.full(lanes, np.inf),
            taken=np.zeros(lanes, np.int64),
            stiff_rounds=np.zeros(lanes, np.int64),
            met_nan=np.zeros(lanes, bool),
            y=self.constants.new_zeros(lanes, n * field.width),
            weights=self.constants.new_ones(lanes, field.width),
        )
        self._enter(np.arange(lanes), np.zeros((lanes, n)))
        self.term = torchode.ODETerm(lambda elapsed, y: self.slopes(elapsed, y), with_stats=False)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.field.device)

    def run(self) -> None:
        steps, changed = 0, True
        while len(self.lanes.segment):
            if changed:
                self._load()
            lanes, steps = self.lanes, steps + 1
            ended, stages = self._step()
            over = np.zeros(len(ended), bool) if steps % _ROUND else self._look_over(stages, ended)
            if changed := bool(ended.any() or over.any()):
                over |= ended & (lanes.segment == lanes.final)
                self._leave(np.flatnonzero(ended), over)
                self.lanes = lanes.take(~over) if over.any() else lanes

    def _enter(self, which: np.ndarray, amounts: np.ndarray) -> None:
        lanes, n = self.lanes, self.field.n_states
        segment = lanes.segment[which]
        y, at = np.zeros((len(which), n, self.field.width)), self.tensor(which)
        y[..., 0] = np.where(self.off[segment], 0, amounts)
        if self.field.width > 1:
            y[:, :, 1 : 1 + n] = np.eye(n) * ~self.off[segment, None]
            weights = self.weights[segment]
            weights[:, 1 : 1 + n] = 1 / np.maximum(abs(amounts), 1)
            lanes.weights.index_copy_(0, at, self.tensor(weights))
        lanes.y.index_copy_(0, at, self.tensor(y.reshape(len(which), n * self.field.width)))
        lanes.elapsed[which] = lanes.taken[which] = 0

    def _load(self) -> None:
        lanes = self.lanes
        constants = self.constants.index_select(1, self.tensor(lanes.segment))
        self.slopes = self.field.bind(constants, self.off[lanes.segment])
        self.slope = self.slopes(self.tensor(lanes.elapsed), lanes.y).contiguous()
        if self.field.width > 1:
            fresh = np.flatnonzero(lanes.taken == 0)
            self.first_slope[lanes.segment[fresh]] = self._fetch(self.slope, fresh)[..., 0]

    def _fetch(self, values: torch.Tensor, which: np.ndarray) -> np.ndarray:
        """Return these lanes' values as [lane, state, width]."""
        return values.index_select(0, self.tensor(which)).cpu().numpy().reshape(-1, *self.columns.shape[1:])

    def _leave(self, which: np.ndarray, over: np.ndarray) -> None:
        lanes = self.lanes
        segment = lanes.segment[which]
        columns = self._fetch(lanes.y, which)
        amounts = columns[..., 0]
        amounts[(amounts < 0) & (amounts >= -_STRAY * self.atol)] = 0
        self.columns[segment] = columns
        if self.field.width > 1:
            self.last_slope[segment] = self._fetch(self.slope, which)[..., 0]
        amounts = np.where(self.kept[segment, None], amounts, 0) + self.added[segment]
        going = ~over[which]
        lanes.segment[which[going]] += 1
        self._enter(which[going], amounts[going])

    def _step(self) -> tuple[np.ndarray, torch.Tensor]:
        """Try one step in every lane. Return which reached their segment's end, and the stages' slopes."""
        lanes = self.lanes
        left = self.span[lanes.segment] - lanes.elapsed
        step = np.minimum(lanes.step, self._longest_step())
        last = 1.05 * step >= left
        step = np.where(last, left, step)
        state = ERKState(self.tableau, self.slope)
        y, elapsed, dt = lanes.y, self.tensor(lanes.elapsed), self.tensor(step)
        result, interpolation, *_ = _METHOD.step(self.term, None, y, elapsed, dt, state, stats={}, args=None)
        ratio = (result.error_estimate.abs_().div_(self._bounds(y, result.y))).amax(1).cpu().numpy()
        after, stages = result.y, interpolation.k

        # A segment of no length is passed whatever its rates.
        empty, broken = step == 0, ~np.isfinite(ratio)
        moved = (ratio <= 1) & ~empty
        if not after[:, :: self.field.width].amin().item() >= -_STRAY * self.atol:
            ratio[moved & self._overshoots(after, lanes.elapsed + step)] = 20
            moved &= ratio <= 1
        lanes.y, self.slope = self._accept(moved, after, y), self._accept(moved, stages[-1], self.slope)
        lanes.elapsed += step * moved
        lanes.taken += 1
        lanes.met_nan |= broken & ~empty
        ended = (moved & last) | empty
        proposed = step * np.fmin(np.fmax(0.9 * ratio**-0.2, 0.1), 10)
        lanes.step = np.where(ended, np.maximum(lanes.step, proposed), proposed)
        return ended, stages

    def _accept(self, moved: np.ndarray, after: torch.Tensor, before: torch.Tensor) -> torch.Tensor:
        return after if moved.all() else torch.where(self.tensor(moved[:, None]), after, before)

    def _longest_step(self) -> np.ndarray | float:
        """Where a rate follows a clock, a long step could pass over a brief input and see no error."""
        if not self.clocks:
            return np.inf
        segment = self.lanes.segment
        shortest = _FIRST_STEP * (self.since[segment] + self.span[segment])
        longest = _LONGEST_STEP * self.course[segment] if TIME in self.clocks else np.inf
        return np.maximum(np.minimum(2 * (self.since[segment] + self.lanes.elapsed), longest), shortest)

    def _bounds(self, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        """The error allowed. A derivative may be off by as much as its effect on the amount may."""
        size = torch.maximum(before.abs(), after.abs())
        if self.field.width == 1:
            return size.mul_(self.rtol).add_(self.atol)
        size = size.view(len(size), self.field.n_states, -1).mul_(self.rtol)
        weights = self.lanes.weights[:, None]
        return torch.maximum(size, (size[..., :1] + self.atol) * weights).flatten(1)

    def _overshoots(self, after: torch.Tensor, elapsed: np.ndarray) -> np.ndarray:
        """Find steps that took an amount through zero, although nothing leaves it once it is empty.

        Saturable elimination runs at the same rate on both sides of zero, so the error estimate sees nothing.
        """
        width, floor = self.field.width, -_STRAY * self.atol
        before, amounts = self.lanes.y[:, ::width], after[:, ::width]
        crossed = (amounts < floor) & (before >= floor)
        if crossed.any():
            emptied = after.clone()
            emptied[:, ::width].masked_fill_((amounts < 0) & (before >= floor), 0)
            crossed &= self.slopes(self.tensor(elapsed), emptied)[:, ::width] >= 0
        return crossed.any(1).cpu().numpy()

    def _look_over(self, stages: torch.Tensor, ended: np.ndarray) -> np.ndarray:
        """Note the lanes that have failed, and return them."""
        lanes, weights = self.lanes, self.tableau.a
        left = self.span[lanes.segment] - lanes.elapsed
        ahead = left + self.covered[lanes.final] - self.covered[lanes.segment]
        # The last two stages are at one time, which gives the step times the fastest rate (Hairer's test).
        stages = stages / self._bounds(lanes.y, lanes.y)
        gap = torch.tensordot(weights[-1] - weights[-2], stages, 1)
        held_back = ((stages[-1] - stages[-2]).abs().amax(1) > gap.abs().amax(1)).cpu().numpy()
        stiff = held_back & (ahead > _STIFF_STEPS * lanes.step)
        lanes.stiff_rounds = np.maximum(lanes.stiff_rounds + np.where(stiff, 1, -1), 0)

        stuck = lanes.step <= 1e-15 * lanes.elapsed + 1e-40 * left
        # Torch takes a minute over the steps allowed, so a lane that is far from making it stops early.
        hopeless = (lanes.taken > _MAX_STEPS / 50) & (left > 100 * _MAX_STEPS * lanes.step)
        faults = {
            Failure.NOT_FINITE: (stuck & lanes.met_nan) | ~(lanes.y.abs().amax(1).cpu().numpy() < _HUGE),
            Failure.STIFF: lanes.stiff_rounds >= _STIFF_ROUNDS,
            Failure.STEP_LIMIT: stuck | hopeless | (lanes.taken > _MAX_STEPS),
        }
        failures = np.select(list(faults.values()), list(faults)) * ~ended
        self.failures[lanes.segment], lanes.met_nan[:] = failures, False
        return failures != Failure.SOLVED


def _weights(field: Field, values: Mapping[str, torch.Tensor], count: int) -> np.ndarray:
    weights = np.ones((count, field.width))
    for column, name in enumerate(field.directions or (), 1 + field.n_states):
        weights[:, column] = 1 / values[name].abs().clamp(1, _HUGE).nan_to_num(1).cpu().numpy()
    return weights
