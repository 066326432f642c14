"""Following the profile likelihood of each weakly informed parameter, out to where it is rejected.

Such a likelihood can have a long shoulder or a second maximum, which nothing measured at the estimate shows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import scipy
import torch
from scipy.special import stdtrit
from torch import Tensor

from pysciml.estimation.descent import Descent, Landscape, Point
from pysciml.estimation.population import Population

# In natural steps. With a smaller standard error, a likelihood is near enough to quadratic.
NEAR_QUADRATIC = 0.2
_LONGEST_STEP = 1.2
_OPEN = 5  # natural steps beyond a quadratic's end, or a factor of 150: a profile still low there has no end
_TOLERANCE = 0.1  # in OFV, which near an end is a fortieth of a standard error
_OVERSHOOT = 1.1  # so that a step passes the end, which is then interpolated
_MOST_POINTS, _MOST_STEPS = 12, 8


class Terrain(Landscape, Protocol):
    def move_to(self, theta: Tensor) -> None:
        """Make theta the centre, though it is further away than `at` is meant for."""


class Plausible(NamedTuple):
    """A theta that the likelihood does not reject, and so one that every value's interval should hold."""

    theta: Tensor
    rise: float  # in OFV, from the estimates


def weak_parameters(population: Population, inverse: Tensor, steps: Tensor) -> list[int]:
    model = population.model
    return [
        i
        for i, parameter in enumerate(model.parameters)
        if inverse[i, i] > (NEAR_QUADRATIC * steps[i]) ** 2 and parameter.name not in model.network_weights
    ]


class Profiles:
    """The profiles that start at a terrain's centre, where `inverse` is that of the information."""

    def __init__(self, terrain: Terrain, steps: Tensor, inverse: Tensor) -> None:
        self._terrain, self._steps, self._inverse, self._start = terrain, steps, inverse, terrain.centre
        scores = self._start.scores
        # A sampled likelihood has its maximum a little way from the estimates.
        self._top = self._start.log_likelihood + float(scores.sum(0) @ inverse @ scores.sum(0)) / 2
        self._limit = float(stdtrit(max(int(scores.any(1).sum()) - 1, 1), 0.975)) ** 2

    def trace(self, index: int, side: int) -> Iterator[Plausible]:
        """Move one value down (-1) or up (1) and fit the others, until the OFV has risen by the limit."""
        terrain, steps, limit, inside = self._terrain, self._steps, self._limit, self._start
        traced = torch.arange(len(steps)) == index
        with terrain.problem.population.holding(traced):
            descent = Descent(terrain, steps)
        direction = side * self._inverse[index] / self._inverse[index, index]
        length = math.sqrt(limit * self._inverse[index, index])
        furthest, longest = length + _OPEN * float(steps[index]), _LONGEST_STEP * float(steps[index])
        for _ in range(_MOST_POINTS):
            length, terrain.centre = min(length, longest), inside
            change = (length * direction).clamp(-_LONGEST_STEP * steps, _LONGEST_STEP * steps)
            terrain.move_to(inside.theta + change)
            if not math.isfinite(terrain.centre.log_likelihood):
                longest = length / 4
                continue
            point = self._refit(descent)
            if (rise := self._rise(point)) > limit:
                yield Plausible(self._crossing(inside, point), limit)
                return
            yield Plausible(point.theta, rise)
            if rise > limit - _TOLERANCE:
                return
            if abs(point.theta[index] - self._start.theta[index]) > furthest:
                yield Plausible(point.theta.masked_fill(traced, side * math.inf), limit)
                return
            direction, inside = (point.theta - inside.theta) / length, point
            slope = _slope(point, direction)
            length = _OVERSHOOT * (limit - rise) / slope if slope > 0 else longest

    def _refit(self, descent: Descent) -> Point:
        """Fit the other values, only roughly where the OFV is far from the limit."""
        descent.widen()
        for _ in range(_MOST_STEPS):
            if not descent.step(max(_TOLERANCE, abs(self._rise(self._terrain.centre) - self._limit) / 4)):
                break
        return self._terrain.centre

    def _rise(self, point: Point) -> float:
        return 2 * (self._top - point.log_likelihood)

    def _crossing(self, inside: Point, outside: Point) -> Tensor:
        """Return where the OFV reaches the limit between two points, by the cubic through them."""
        chord, points = outside.theta - inside.theta, (inside, outside)
        cubic = scipy.interpolate.CubicHermiteSpline(
            [0, 1], list(map(self._rise, points)), [_slope(p, chord) for p in points]
        )
        return inside.theta + float(np.max(cubic.solve(self._limit, extrapolate=False), initial=0)) * chord


def _slope(point: Point, direction: Tensor) -> float:
    """Of the OFV."""
    return -2 * float(point.scores.sum(0) @ direction)
