"""The right-hand side that is stepped: the model's equations and, for derivatives, their sensitivities'."""

from functools import lru_cache, partial

import sympy
import torch

from pysciml.language.expression import CLOCKS
from pysciml.language.symbolic import differentiate
from pysciml.language.system import System
from pysciml.solvers.pytorch.program import Program

_ELAPSED = sympy.Dummy("elapsed")
slope = lru_cache(maxsize=4096)(differentiate)


def inflow_name(state: int) -> str:
    """The name of a compartment's infusion rate among the inputs, which none of a model's can be."""
    return f"\0inflow{state}"


def flag_name(switch: int) -> str:
    return f"\0flag{switch}"


class Field:
    """Each state has `width` columns: its amount, and then its derivatives.

    With `restarts`, those begin anew in every segment, and the first are in each starting amount. The rest
    are in the directions. A clock's value is that at the segment's start, and so is a `fading` state's.
    """

    def __init__(
        self,
        system: System,
        infused: tuple[int, ...],
        directions: tuple[str, ...],
        restarts: bool,
        fading: tuple[tuple[int, sympy.Expr], ...],
        device: torch.device,
    ) -> None:
        states = list(map(sympy.Symbol, system.states))
        self.n_states, self.restarts, self.device = len(states), restarts, device
        self.directions = dict(enumerate(directions, 1 + restarts * len(states)))  # by column
        self.width = 1 + restarts * len(states) + len(directions)
        self.fading = dict(fading)
        factors = {i: sympy.exp(rate * _ELAPSED) for i, rate in fading}
        faded = {states[i]: states[i] * factor for i, factor in factors.items()}
        rates = {i: rate.xreplace(faded) for i, rate in enumerate(system.derivatives) if i not in factors}
        for i in infused:
            rates[i] += sympy.Symbol(inflow_name(i))
        terms = {(0, i): rate for i, rate in rates.items()}
        for column, name in self.directions.items():
            symbol = sympy.Symbol(name)
            terms |= {(column, i): slope(rate, symbol) for i, rate in rates.items() if rate.has(symbol)}
        jacobian = {
            (i, j): entry.xreplace(faded) * factors.get(j, 1)
            for (i, j), entry in system.jacobian.items()
            if i in rates and self.width > 1
        }
        self.cells, self.entries = list(terms), list(jacobian)

        renamed = {clock: clock + _ELAPSED for clock in map(sympy.Symbol, CLOCKS)}
        renamed |= {switch.flag: sympy.Symbol(flag_name(k)) for k, switch in enumerate(system.switches)}
        expressions = [term.xreplace(renamed) for term in (*terms.values(), *jacobian.values())]
        self.has_clock = any(expression.has(_ELAPSED) for expression in expressions)
        self.program = Program(expressions, [*states, _ELAPSED], device)


class Slopes:
    """A field in memory of its own. Its `calls` write the slopes at `point` and `elapsed` into `result`.

    Those are [column, state, lane]. The constants are the program's, and `off` is [state, lane] or None.
    """

    def __init__(self, field: Field, constants: torch.Tensor, off: torch.Tensor | None) -> None:
        n, count, self._constants, self._off = field.n_states, constants.shape[1], constants, off
        self.point, self.result, forcing = constants.new_zeros(3, field.width, n, count)
        self.elapsed = constants.new_zeros(count)
        jacobian = constants.new_zeros(n if field.width > 1 else 0, n, count)  # by source
        outputs = [(forcing if column else self.result)[column, i] for column, i in field.cells]
        outputs += [jacobian[j, i] for i, j in field.entries]
        self._seldom, self.calls = field.program.bind(constants, [*self.point[0], self.elapsed], outputs)
        for j, slopes in enumerate(jacobian):
            # The first sum starts from the forcing. The others pass over the states that j does not reach.
            reached = [i for i, source in field.entries if source == j] if j else [0, n - 1]
            if reached:
                band = slice(min(reached), max(reached) + 1)
                total, moved = self.result[1:, band], self.point[1:, j, None]
                self.calls.append(
                    partial(torch.addcmul, total if j else forcing[1:], slopes[band], moved, out=total)
                )
        if off is not None:
            self.calls.append(partial(self.result.masked_fill_, off, 0))
        self.load(constants, off)

    def load(self, constants: torch.Tensor, off: torch.Tensor | None) -> None:
        self._constants.copy_(constants)
        if self._off is not None and off is not None:
            self._off.copy_(off)
        for call in self._seldom:
            call()

    def __call__(self, elapsed: torch.Tensor, point: torch.Tensor) -> torch.Tensor:
        self.elapsed.copy_(elapsed)
        self.point.copy_(point)
        for call in self.calls:
            call()
        return self.result


field_of = lru_cache(maxsize=64)(Field)
