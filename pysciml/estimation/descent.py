"""Minimising the OFV: Fisher scoring, corrected by secants, within a trust region.

The expected information gives the curvature's scale at once, so a fit takes about a dozen steps where a
quasi-Newton method that began from nothing would take several times as many.
"""

from collections import deque
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pysciml.estimation.problem import Problem

# In natural steps. No step is longer: a variance sent far towards 0 would have no gradient to return by.
_WIDEST, _NARROWEST = 1.0, 1e-6
# Added to the curvature, per natural step. The least holds still a value that the data say nothing of.
_DAMPINGS = 0.03 * 2.0 ** np.arange(80)
_SECANTS = 8


class Point(Protocol):
    @property
    def theta(self) -> Tensor: ...

    @property
    def log_likelihood(self) -> float:
        """Minus infinity where it, or its gradient, cannot be found."""

    @property
    def scores(self) -> Tensor:
        """Each subject's gradient, as [subject, value]."""

    @property
    def information(self) -> Tensor:
        """The expected one, as [value, value]."""


class Landscape(Protocol):
    """A log likelihood that can be evaluated near a `centre`, which a search may move."""

    problem: Problem
    centre: Any  # a Point, of the kind that `at` returns

    def at(self, theta: Tensor) -> Point: ...


class _Secant(NamedTuple):
    step: np.ndarray
    change: np.ndarray  # of the gradient


class Descent:
    """Moves a landscape's centre. `promised` is the gain in OFV that the gradient there still promises."""

    def __init__(self, landscape: Landscape, steps: Tensor) -> None:
        self._landscape = landscape
        self._basis = torch.diag(steps)[:, landscape.problem.population.free]
        self._secants: deque[_Secant] = deque(maxlen=max(_SECANTS, self._basis.shape[1]))
        self._radius = _WIDEST
        self.promised = np.inf

    def restart(self) -> None:
        """Forget the path, as when the objective has jumped."""
        self._secants.clear()
        self.widen()

    def widen(self) -> None:
        """Allow the longest step again."""
        self._radius = _WIDEST

    def step(self, tolerance: float) -> bool:
        """Lower the objective. Return False if that promises under `tolerance`, or cannot be done."""
        landscape, centre = self._landscape, self._landscape.centre
        gradient = self._gradient(centre)
        while self._radius > _NARROWEST:
            values, axes = np.linalg.eigh(self._curvature(centre))
            values, along = values.clip(min=0), gradient @ axes
            candidates = along / (values + _DAMPINGS[:, None])
            self.promised = float(candidates[0] @ along)
            if self.promised < tolerance:
                return False
            chosen = candidates[
                (np.abs(candidates @ axes.T).max(1) > self._radius).sum().clip(max=len(candidates) - 1)
            ]
            step, expected = axes @ chosen, chosen @ (along - values * chosen / 2)
            point = landscape.at(centre.theta + self._basis @ torch.from_numpy(step))
            gain, length = point.log_likelihood - centre.log_likelihood, np.abs(step).max()
            if gain < expected / 4:
                self._radius = length / (2 if gain > 0 else 4)
            elif gain > expected * 3 / 4:
                self._radius = min(max(self._radius, 3 * length), _WIDEST)
            if gain > 0:
                self._secants.append(_Secant(step, gradient - self._gradient(point)))
                landscape.centre = point
                return True
            if 2 * expected < tolerance:
                break
        return False

    def _gradient(self, point: Point) -> np.ndarray:
        return (point.scores.sum(0) @ self._basis).numpy()

    def _curvature(self, point: Point) -> np.ndarray:
        """The information here, with the BFGS update of each recent step."""
        matrix = (self._basis.T @ point.information @ self._basis).nan_to_num(0, 0, 0).numpy()
        for step, change in self._secants:
            expected = matrix @ step
            seen, assumed = step @ change, step @ expected
            if assumed > 0:
                # Powell's damping keeps the matrix positive definite where the objective is not convex.
                share = 1 if seen > assumed / 5 else 0.8 * assumed / (assumed - seen)
                mixed = share * change + (1 - share) * expected
                matrix += np.outer(mixed, mixed) / (step @ mixed) - np.outer(expected, expected) / assumed
        return matrix
