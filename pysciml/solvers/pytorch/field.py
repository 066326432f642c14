"""The right-hand side that is stepped: the model's equations and, for derivatives, their sensitivities'."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import sympy
import torch

from pysciml.language.expression import CLOCKS
from pysciml.language.symbolic import differentiate
from pysciml.language.system import System
from pysciml.solvers.pytorch.program import Program

Slopes = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_ELAPSED = sympy.Dummy("elapsed")
_slope = lru_cache(maxsize=4096)(differentiate)


def inflow_name(state: int) -> str:
    """The name of a compartment's infusion rate among the inputs, which none of a model's can be."""
    return f"\0inflow{state}"


def flag_name(switch: int) -> str:
    return f"\0flag{switch}"


class Field:
    """Each state has `width` columns: its amount and, unless `directions` is None, its derivatives.

    Those are in each starting amount, and then in each direction. A clock's value is that at the start.
    """

    def __init__(
        self,
        system: System,
        infused: tuple[int, ...],
        directions: tuple[str, ...] | None,
        device: torch.device,
    ) -> None:
        states = list(map(sympy.Symbol, system.states))
        self.n_states, self.directions, self.device = len(states), directions, device
        self.width = 1 if directions is None else 1 + len(states) + len(directions)
        inflows = {sympy.Symbol(inflow_name(i)): i for i in infused}
        terms = dict(zip(range(0, len(states) * self.width, self.width), system.derivatives, strict=True))
        for inflow, i in inflows.items():
            terms[i * self.width] += inflow
        for column, symbol in enumerate(map(sympy.Symbol, directions or ()), 1 + len(states)):
            for i, rate in enumerate(system.derivatives):
                if rate.has(symbol) or inflows.get(symbol) == i:
                    terms[i * self.width + column] = (
                        sympy.S.One if symbol in inflows else _slope(rate, symbol)
                    )
        jacobian = {} if directions is None else system.jacobian
        self._cells, self._entries = torch.tensor(list(terms), device=device), list(jacobian)

        renamed = {clock: clock + _ELAPSED for clock in map(sympy.Symbol, CLOCKS)}
        renamed |= {switch.flag: sympy.Symbol(flag_name(k)) for k, switch in enumerate(system.switches)}
        expressions = [term.xreplace(renamed) for term in (*terms.values(), *jacobian.values())]
        self.program = Program(expressions, [*states, _ELAPSED], device)

    def bind(self, constants: torch.Tensor, off: np.ndarray) -> Slopes:
        """Return the slopes [lane, state * width] as a function of the time elapsed and those columns."""
        run, n, width = self.program.bind(constants), self.n_states, self.width
        still = torch.from_numpy(off.repeat(width, 1)).to(self.device) if off.any() else None

        def slopes(elapsed: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            if width == 1:
                result = torch.stack(run((*y.unbind(1), elapsed)), 1)
            else:
                # With the lanes last, every operation runs along contiguous memory.
                columns = y.T.contiguous().view(n, width, -1)
                values = run((*columns[:, 0].unbind(), elapsed))
                total = torch.zeros_like(columns)
                sums, sensitivities = total[:, 1:].unbind(), columns[:, 1:].unbind()
                for (i, j), entry in zip(self._entries, values[len(self._cells) :], strict=True):
                    sums[i].addcmul_(sensitivities[j], entry)
                terms = torch.stack(values[: len(self._cells)])
                result = total.view(n * width, -1).index_add_(0, self._cells, terms).T
            return result if still is None else result.masked_fill_(still, 0)

        return slopes


field_of = lru_cache(maxsize=64)(Field)
