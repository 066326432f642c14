"""Finding the linear system ``x' = K x + b`` in a model's equations. Both engines are made from it."""

from dataclasses import dataclass
from functools import lru_cache

import sympy

from pysciml.errors import ModelError
from pysciml.language.expression import TIME, Expression, as_number, names_in
from pysciml.language.model import Compartment, Model
from pysciml.language.symbolic import Where, to_sympy

# What a compartment's options are when the model leaves them out. A dose that needs an absent duration
# or rate is refused when the model meets the data.
_DEFAULTS = {"initial": 0, "lag": 0, "bioavailability": 1, "duration": 1, "rate": 1}


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """A model's equations in sympy. Only `predictions` hold amounts or time."""

    inputs: tuple[str, ...]  # the parameters and covariates that the equations use
    states: tuple[str, ...]
    rates: dict[tuple[int, int], sympy.Expr]  # the entries of K that are not zero
    production: list[sympy.Expr]
    options: dict[str, list[sympy.Expr]]  # by option and then compartment
    starts_off: list[bool]
    predictions: list[sympy.Expr]

    @property
    def sinks(self) -> list[bool]:
        """Whether each state only collects (urine, an AUC), and so has no steady state."""
        return [all(column != state for _, column in self.rates) for state in range(len(self.states))]


def linear_system(model: Model) -> LinearSystem:
    """Return the model's linear system, or raise a ModelError that names the equation which is not linear."""
    names = (*(p.name for p in model.parameters), *(c.name for c in model.covariates))
    return _analyse(names, model.compartments, tuple(endpoint.prediction for endpoint in model.endpoints))


@lru_cache(maxsize=128)
def _analyse(
    names: tuple[str, ...], compartments: tuple[Compartment, ...], predictions: tuple[Expression, ...]
) -> LinearSystem:
    states = [sympy.Symbol(compartment.name) for compartment in compartments]
    moving = {*states, sympy.Symbol(TIME)}
    rates: dict[tuple[int, int], sympy.Expr] = {}
    production = []

    def require_constant(compartment: Compartment, *parts: sympy.Basic) -> None:
        for culprit in sorted(str(symbol) for part in parts for symbol in part.free_symbols & moving):
            reason = "changes with time" if culprit == TIME else f"is not linear in {culprit}"
            raise ModelError(
                f"d({compartment.name})/dt = {compartment.derivative} {reason}. "
                "Only linear equations with rates that are constant between records can be solved."
            )

    for i, compartment in enumerate(compartments):
        derivative = to_sympy(compartment.derivative)
        slopes = {j: derivative.diff(state) for j, state in enumerate(states) if derivative.has(state)}
        # A step has a zero slope, so conditions are checked apart.
        require_constant(compartment, *slopes.values(), *(step.args[0] for step in derivative.atoms(Where)))
        production.append(derivative.xreplace(dict.fromkeys(states, sympy.S.Zero)))
        require_constant(compartment, production[-1])
        rates |= {(i, j): slope for j, slope in slopes.items() if slope != 0}
    options = {
        option: [compartment.options.get(option, as_number(default)) for compartment in compartments]
        for option, default in _DEFAULTS.items()
    }
    used = names_in(
        *predictions, *(c.derivative for c in compartments), *(e for es in options.values() for e in es)
    )
    for stranger in used - {*names, *map(str, moving)}:
        raise ModelError(f"{stranger} belongs to another model. Declare it in this one.")
    return LinearSystem(
        inputs=tuple(name for name in names if name in used),
        states=tuple(map(str, states)),
        rates=rates,
        production=production,
        options={option: list(map(to_sympy, expressions)) for option, expressions in options.items()},
        starts_off=[not compartment.on for compartment in compartments],
        predictions=list(map(to_sympy, predictions)),
    )
