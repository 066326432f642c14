"""One step of Dormand and Prince's eighth-order method in every lane, each with its own step size.

A tensor operation costs about as much for a hundred lanes as for one. So the order is high, which needs the
fewest operations, and they are all bound to their memory beforehand.
"""

from functools import partial

import numpy as np
import torch
from scipy.integrate import DOP853

from pysciml.solvers.algorithms import Settings
from pysciml.solvers.pytorch.field import Field, Slopes
from pysciml.solvers.pytorch.program import Call

# The error estimate grows as this power of the step.
ERROR_ORDER = 6
_STAGES = DOP853.n_stages
# Each row weighs the start and the stages: for each stage's point, the result, and the fifth-order error.
# Hairer's discount on that error is left out: as saturation ends, it passes steps that are wrong by half.
_TABLEAU = np.vstack([DOP853.A, DOP853.B, DOP853.E5[:_STAGES]])
_TABLEAU = np.column_stack([np.arange(len(_TABLEAU)) <= _STAGES, _TABLEAU])


class Stepper:
    """Steps from `y` to `after`, which are [column, state, lane].

    `weights` [column, 1, lane] turn an amount into each column's unit. `off` is [state, lane], or None.
    """

    def __init__(
        self,
        field: Field,
        settings: Settings,
        y: torch.Tensor,
        weights: torch.Tensor,
        constants: torch.Tensor,
        off: torch.Tensor | None,
    ) -> None:
        self._rtol, self._atol, self.weights = settings.rtol, settings.atol, weights
        self.slopes = slopes = Slopes(field, constants, off)
        self._stages, results = y.new_empty(1 + _STAGES, *y.shape), y.new_empty(2, *y.shape)
        self.y, self.after, self._error = self._stages[0].copy_(y), results[0], results[1]
        self._elapsed, self._step = y.new_empty(2, y.shape[2])

        tableau, stages = torch.from_numpy(_TABLEAU).to(y.device), self._stages.flatten(1)
        self._calls: list[Call] = []
        for stage, share in enumerate(DOP853.C.tolist(), 1):
            row = tableau[stage - 1 : stage, :stage]
            to_point = partial(torch.mm, row, stages[:stage], out=slopes.point.view(1, -1))
            tick = partial(torch.add, self._elapsed, self._step, alpha=share, out=slopes.elapsed)
            keep = partial(torch.mul, slopes.result, self._step, out=self._stages[stage])
            self._calls += [to_point, *[tick] * field.has_clock, *slopes.calls, keep]
        self._to_last_stage = to_point
        self._calls += [partial(torch.mm, tableau[_STAGES:], stages, out=results.flatten(1))]

    def attempt(self, elapsed: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return each lane's error, as a share of that allowed."""
        self._elapsed.copy_(torch.from_numpy(elapsed))
        self._step.copy_(torch.from_numpy(step))
        for call in self._calls:
            call()
        return self._error.abs_().div_(self._bounds(self.after)).amax((0, 1)).cpu().numpy()

    def accept(self, moved: np.ndarray) -> None:
        torch.where(torch.from_numpy(moved).to(self.y.device), self.after, self.y, out=self.y)

    def overshoots(self, floor: float) -> np.ndarray:
        """Find steps that took an amount through zero, although nothing leaves it once it is empty.

        Saturable elimination runs at the same rate on both sides of zero, so the error estimate sees nothing.
        """
        before, amounts = self.y[0], self.after[0]
        crossed = (amounts < floor) & (before >= floor)
        if crossed.any():
            emptied = self.after.clone()
            emptied[0].masked_fill_((amounts < 0) & (before >= floor), 0)
            crossed &= self.slopes(self._elapsed + self._step, emptied)[0] >= 0
        return crossed.any(0).cpu().numpy()

    def held_back(self) -> np.ndarray:
        """Find steps over half as long as stability allows.

        The last stage and the result are at one time, which gives the step times the fastest rate (Hairer).
        """
        bounds = self._bounds(self.y)
        gap = self.after - self._to_last_stage().view_as(self.after)
        change = self.slopes(self._elapsed + self._step, self.after) * self._step - self._stages[-1]
        return ((change / bounds).abs().amax((0, 1)) > 3 * (gap / bounds).abs().amax((0, 1))).cpu().numpy()

    def _bounds(self, after: torch.Tensor) -> torch.Tensor:
        """The error allowed. A derivative may be off by as much as its effect on the amount may."""
        size = torch.maximum(self.y.abs(), after.abs()).mul_(self._rtol)
        if len(size) == 1:
            return size.add_(self._atol)
        return torch.maximum(size, (size[0] + self._atol) * self.weights)
