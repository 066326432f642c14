"""The amounts that one dosing cycle leaves unchanged, and their derivatives.

Only the cycles are solved on the device. The search is on the CPU, since it branches on eigenvalues.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from pysciml.solvers.algorithms import Settings
from pysciml.solvers.interface import Failure

# For some of the problems and their amounts: the amounts a cycle later, their Jacobian, and any Failure.
Cycle = Callable[[np.ndarray, torch.Tensor], tuple[torch.Tensor, torch.Tensor, np.ndarray]]

# Newton's method looks this many cycles ahead. Short of infinity, a conserved total is not singular.
_HORIZON = 1e8
_MAX_TRIALS = 50


class FixedPoint(NamedTuple):
    amounts: torch.Tensor  # [problem, state]
    jacobian: torch.Tensor  # of the cycle there
    failures: np.ndarray

    def follow(self, pushed: torch.Tensor, baseline: torch.Tensor) -> torch.Tensor:
        """Return the change in the amounts, given those in one cycle's result and in the baseline.

        This is the implicit function theorem, except that a conserved total follows the baseline.
        """
        summed = _sum_of_powers(self.jacobian * (1 - 1 / _HORIZON)).to(pushed.device)
        response, remembered = summed * (1 - 1 / _HORIZON), summed / _HORIZON
        for _ in range(5):  # 32 horizons on end forget even the slowest baseline that can settle
            response, remembered = response + remembered @ response, remembered @ remembered
        return _apply(response, pushed) + _apply(remembered, baseline)


def find_fixed_point(cycle: Cycle, baseline: torch.Tensor, settings: Settings) -> FixedPoint:
    """Each trial linearises the cycle and looks ten times as far ahead, until that is Newton's method.

    So the amounts follow a run-in from the baseline, and settle where it would, not at some other root.
    """
    rtol, atol, (count, n) = settings.rtol, settings.atol, baseline.shape
    failures = np.full(count, Failure.NO_STEADY_STATE)
    found = FixedPoint(torch.zeros_like(baseline), baseline.new_zeros(count, n, n), failures)
    unsettled, ahead = np.arange(count), baseline.new_full((count,), 10)
    x, last_result, last_gain = baseline, baseline, torch.zeros_like(baseline)
    for trial in range(_MAX_TRIALS):
        result, jacobian, faults = cycle(unsettled, x)
        broken, gain = torch.from_numpy(faults != Failure.SOLVED), result - x
        # While the amounts multiply, look no further than they take to double.
        growth = torch.linalg.eigvals(jacobian.nan_to_num(0, 0, 0)).abs().amax(1)
        step, newton = (
            _apply(_sum_of_powers(jacobian * (growth**-2).clamp(max=1 - 1 / cycles)[:, None, None]), gain)
            for cycles in (ahead, torch.full_like(ahead, _HORIZON))
        )

        # The last step is taken too, and squares the error.
        small = (gain.abs() <= rtol * x.abs() + atol) & (newton.abs() <= max(rtol, 1e-6) * x.abs() + atol)
        settled = small.all(1) & ~broken
        # Amounts swing away from an unstable point, unless it is the empty state that nothing disturbs.
        empty = (x == 0) & (result == 0)
        live = jacobian.nan_to_num(0, 0, 0).masked_fill(empty[:, None] | empty[..., None], 0)
        stable = settled & (torch.linalg.eigvals(live).abs().amax(1) < 1 + 1e-6)
        done = unsettled[stable.numpy()]
        found.amounts[done], found.jacobian[done] = (x + newton)[stable], jacobian[stable]
        failures[done] = Failure.SOLVED

        # Saturated: however much there is already, each cycle adds the same.
        level = ((gain - last_gain).abs() <= 1e-3 * gain.abs()) & (gain.abs() > 1e-12 * x.abs() + atol)
        saturated = (level & (newton.abs() > 0.1 * x.abs())).any(1) & (ahead == _HORIZON) & ~broken
        # A broken cycle is tried again from the last one's result. Only there does it fail the job.
        lost = broken & (x == last_result).all(1)
        # An overflow after the first trial is growth without bound, as already noted.
        reported = lost.numpy() & ((faults != Failure.NOT_FINITE) | (trial == 0))
        failures[unsettled[reported]] = faults[reported]

        overshot = (x + step < 0) & (x >= 0) & (result >= 0)
        too_far = broken | (overshot & (x + step < -atol)).any(1)
        ahead = torch.where(too_far, ahead / 3, 10 * ahead).clamp(1, _HORIZON)
        last_result = torch.where(broken[:, None], last_result, result)
        x = torch.where(broken[:, None], last_result, torch.where(overshot, result / 10, x + step))
        going = ~(settled | saturated | lost)
        unsettled = unsettled[going.numpy()]
        x, last_result, last_gain, ahead = x[going], last_result[going], gain[going], ahead[going]
        if not len(unsettled):
            break
    return found


def _apply(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return (matrix @ vector[..., None])[..., 0]


def _sum_of_powers(matrices: torch.Tensor) -> torch.Tensor:
    return torch.linalg.inv_ex(torch.eye(matrices.shape[-1], dtype=torch.float64) - matrices).inverse
