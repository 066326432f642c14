"""A model's equations as the engines take them: in sympy, with their Jacobian and what kind they are."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import sympy

from pysciml.errors import ModelError
from pysciml.language.expression import CLOCKS, Expression, as_number, names_in
from pysciml.language.external import JuliaSystem
from pysciml.language.model import Compartment, Model
from pysciml.language.switches import Switch, find_jump, take_switches
from pysciml.language.symbolic import Where, differentiate, is_root, to_sympy

# What a compartment's options are when the model leaves them out. A dose that needs an absent duration
# or rate is refused when the model meets the data.
_DEFAULTS = {"initial": 0, "lag": 0, "bioavailability": 1, "duration": 1, "rate": 1}


@dataclass(frozen=True, eq=False)
class System:
    """Only `derivatives`, `jacobian` and `predictions` hold amounts or clocks."""

    inputs: tuple[str, ...]  # the parameters and covariates that the equations use
    states: tuple[str, ...]
    derivatives: list[sympy.Expr]  # zero for the states whose equations are written in Julia
    jacobian: dict[tuple[int, int], sympy.Expr]  # the entries that are not zero
    switches: list[Switch]
    options: dict[str, list[sympy.Expr]]  # by option and then compartment
    starts_off: list[bool]
    predictions: list[sympy.Expr]
    julia: JuliaSystem | None
    nonlinearity: str | None  # why the system is not ``x' = K x + b`` with constant K and b, if it is not
    jump: str | None  # a condition on amounts at which a rate jumps, which derivatives would miss

    @property
    def is_linear(self) -> bool:
        return self.nonlinearity is None

    @cached_property
    def production(self) -> list[sympy.Expr]:
        """The derivatives with every compartment empty."""
        empty = {sympy.Symbol(state): sympy.S.Zero for state in self.states}
        return [derivative.xreplace(empty) for derivative in self.derivatives]

    @cached_property
    def sinks(self) -> list[bool]:
        """Whether each state only collects (urine, an AUC), and so has no steady state."""
        hidden = self.states[: self.julia.n_states] if self.julia else ()
        read = {state for state in hidden if self.julia and state not in self.julia.sinks}
        return [state not in read and not self.uses(state) for state in self.states]

    def uses(self, name: str) -> bool:
        """Say whether a state or a clock moves the amounts."""
        return any(switch.clock == name for switch in self.switches) or any(
            derivative.has(sympy.Symbol(name)) for derivative in self.derivatives
        )


def system_of(model: Model) -> System:
    names = (*(p.name for p in model.parameters), *(c.name for c in model.covariates))
    return _analyse(names, model.compartments, tuple(e.prediction for e in model.endpoints), model.julia)


@lru_cache(maxsize=128)
def _analyse(
    names: tuple[str, ...],
    compartments: tuple[Compartment, ...],
    endpoints: tuple[Expression, ...],
    julia: JuliaSystem | None,
) -> System:
    states = [sympy.Symbol(compartment.name) for compartment in compartments]
    options = {
        option: [compartment.options.get(option, as_number(default)) for compartment in compartments]
        for option, default in _DEFAULTS.items()
    }
    used = names_in(
        *endpoints,
        *(c.derivative for c in compartments),
        *(e for es in options.values() for e in es),
        *(julia.parameters if julia else ()),
    )
    for stranger in used - {*names, *map(str, states), *CLOCKS}:
        raise ModelError(f"{stranger} belongs to another model. Declare it in this one.")

    written = [to_sympy(compartment.derivative) for compartment in compartments]
    predictions = [_clear_quotients(to_sympy(endpoint), states) for endpoint in endpoints]
    flagged, switches = take_switches(written, states)
    jump = find_jump(flagged, states)
    derivatives = [_guard_roots(_clear_quotients(rate, states), states) for rate in flagged]
    slopes = {
        (i, j): differentiate(derivative, state)
        for i, derivative in enumerate(derivatives)
        for j, state in enumerate(states)
        if derivative.has(state)
    }
    if julia:
        nonlinearity: str | None = "its equations are written in Julia"
    else:
        nonlinearity = _find_nonlinearity(compartments, written, slopes, predictions)
    return System(
        inputs=tuple(name for name in names if name in used),
        states=tuple(map(str, states)),
        derivatives=derivatives,
        jacobian={entry: slope for entry, slope in slopes.items() if slope != 0},
        switches=switches,
        options={option: list(map(to_sympy, expressions)) for option, expressions in options.items()},
        starts_off=[not compartment.on for compartment in compartments],
        predictions=predictions,
        julia=julia,
        nonlinearity=nonlinearity,
        jump=jump,
    )


def _clear_quotients(expression: sympy.Expr, states: list[sympy.Symbol]) -> sympy.Expr:
    """Write ``1 / (1 + (a / x)**h)`` as ``q / (q + 1)``, where q is ``(x / a)**h``: it has a slope at 0."""

    def inverted(part: sympy.Expr) -> sympy.Expr | None:
        """Return 1 over a part that holds amounts only below the line, or else None."""
        constant, rest = part.as_independent(*states, as_Add=False)
        base, exponent = rest.as_base_exp()
        if not rest.is_Pow or exponent.has(*states) or base.is_Add:
            return None
        if exponent.could_extract_minus_sign():
            return base**-exponent / constant if inverted(base) is None else None
        return None if (inner := inverted(base)) is None else inner**exponent / constant

    def cleared(power: sympy.Pow) -> sympy.Expr:
        constant, rest = power.base.as_independent(*states, as_Add=True)
        scale, rest = rest.as_independent(*states, as_Add=False)
        drive = inverted(rest)
        return power if drive is None else drive / (constant * drive + scale)

    return expression.replace(lambda part: part.is_Pow and part.base.is_Add and part.exp == -1, cleared)


def _guard_roots(rate: sympy.Expr, states: list[sympy.Symbol]) -> sympy.Expr:
    """Read a root's base as 0 where it is negative only since an amount is: solvers stray below zero."""
    floored = {state: Where(state < 0, sympy.S.Zero, state) for state in states}

    def guarded(root: sympy.Pow) -> sympy.Expr:
        strayed = sympy.And(root.base < 0, root.base.xreplace(floored) >= 0)
        return Where(strayed, sympy.S.Zero, root.base) ** root.exp

    return rate.replace(lambda part: is_root(part) and part.base.has(*states), guarded)


def _find_nonlinearity(
    compartments: tuple[Compartment, ...],
    rates: list[sympy.Expr],
    slopes: dict[tuple[int, int], sympy.Expr],
    predictions: list[sympy.Expr],
) -> str | None:
    states = {sympy.Symbol(compartment.name) for compartment in compartments}
    time, after_dose = map(sympy.Symbol, CLOCKS)
    for i, (compartment, rate) in enumerate(zip(compartments, rates, strict=True)):
        equation = f"d({compartment.name})/dt = {compartment.derivative}"
        if rate.has(time, after_dose):
            return f"{equation} changes with time"
        # A step has a zero slope, so conditions are checked apart.
        parts = [slope for (row, _), slope in slopes.items() if row == i]
        parts += [step.args[0] for step in rate.atoms(Where)]
        for culprit in sorted(str(symbol) for part in parts for symbol in part.free_symbols & states):
            return f"{equation} is not linear in {culprit}"
    return f"an endpoint uses {after_dose}" if any(p.has(after_dose) for p in predictions) else None
