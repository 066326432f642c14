"""Compartments that only empty, at a constant rate, as most depots do.

Following one down to atol would take most of the steps. So the stepper holds its amount at the segment's
start, the other equations read that times ``exp(rate * elapsed)``, and the segment's end applies the factor.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import sympy
import torch

from pysciml.language.symbolic import Where
from pysciml.language.system import System
from pysciml.solvers.pytorch.expressions import stack, symbols_in
from pysciml.solvers.pytorch.field import Field, slope


@lru_cache(maxsize=64)
def fading_rates(system: System, infused: tuple[int, ...]) -> tuple[tuple[int, sympy.Expr], ...]:
    """Return each such state with its rate, which is negative for a loss.

    Every equation must be linear in it, or one might not survive its underflow.
    """
    # A step has a zero slope, so conditions are checked apart.
    conditions = [step.args[0] for rate in system.derivatives for step in rate.atoms(Where)]
    return tuple(
        (i, system.jacobian[i, i])
        for i, state in enumerate(system.states)
        if i not in infused
        and (i, i) in system.jacobian
        and system.production[i] == 0
        and set(symbols_in(system.derivatives[i])) - set(system.inputs) == {state}
        and state
        not in symbols_in(*conditions, *(entry for (_, j), entry in system.jacobian.items() if j == i))
    )


class Fading:
    """What becomes of the field's fading states over each segment.

    Attributes:
        lifetime: For each segment, the time in which the fastest of them changes by a factor of e.
    """

    def __init__(self, field: Field, values: Mapping[str, torch.Tensor], span: np.ndarray) -> None:
        def by_segment(expression: sympy.Expr) -> np.ndarray:
            return stack([expression], values, span.shape, field.device)[0].cpu().numpy()

        self.lifetime = np.full(len(span), np.inf)
        self._factors, self._slopes = {}, {}
        for i, expression in field.fading.items():
            rate = np.where(span > 0, by_segment(expression), 0)
            self.lifetime = np.minimum(self.lifetime, np.where(np.isfinite(rate), 1 / abs(rate), np.inf))
            self._factors[i] = np.exp(rate * span)
            for column, name in field.directions.items():
                if name in symbols_in(expression):
                    change = by_segment(slope(expression, sympy.Symbol(name)))
                    self._slopes[column, i] = np.where(span > 0, change * span, 0)

    def finish(self, y: np.ndarray, segment: np.ndarray) -> None:
        """Bring `y` [column, state, lane] to the end of each lane's segment."""
        for (column, i), slopes in self._slopes.items():
            y[column, i] += y[0, i] * slopes[segment]
        for i, factors in self._factors.items():
            y[:, i] *= factors[segment]
