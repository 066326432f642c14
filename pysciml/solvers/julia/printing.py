"""A system's expressions as Julia. Only positions and numbers go into it, never a name of the user's."""

from collections.abc import Iterable, Sequence

import sympy

from pysciml.language.expression import CLOCKS
from pysciml.language.symbolic import Softplus, Where, as_quotient
from pysciml.language.system import System

_INFIX = {sympy.Mul: "*", sympy.And: "&", sympy.Or: "|"}
_CALLS = {
    sympy.exp: "exponential",
    sympy.log: "logarithm",
    sympy.tanh: "hyperbolic_tangent",
    Softplus: "softplus",
    sympy.Not: "!",
}
_LARGEST_PRODUCT = 4


class Printer:
    """Writes code in a number type `T`, of amounts `x`, clocks `clock` and constants `q`.

    With positional names, models that differ only in their names share one cached kernel.
    """

    def __init__(self, system: System) -> None:
        clocks = [*map(sympy.Symbol, CLOCKS), *(switch.flag for switch in system.switches)]
        self._moving = _numbered("x", map(sympy.Symbol, system.states)) | _numbered("clock", clocks)
        self._renamed = self._moving | _numbered("p", map(sympy.Symbol, system.inputs))
        self.constants: list[sympy.Expr] = []
        self._known: dict[sympy.Basic, sympy.Symbol] = {}

    def hoisted(self, expression: sympy.Expr) -> sympy.Expr:
        """Return the expression in positional names, with what needs no amount or clock as a constant."""
        return self._hoist(expression.xreplace(self._renamed))

    def add_constant(self, expression: sympy.Expr) -> sympy.Symbol:
        """Give an expression the next place in `q`, whether or not it has one."""
        return self._append(expression.xreplace(self._renamed))

    def value(self, expression: sympy.Expr) -> str:
        return _typed(self.hoisted(expression))

    def values(self, expressions: Iterable[sympy.Expr]) -> str:
        return as_tuple(map(self.value, expressions))

    def constants_block(self) -> str:
        return assignments([f"q[{i}]" for i in range(1, len(self.constants) + 1)], self.constants)

    def _append(self, renamed: sympy.Expr) -> sympy.Symbol:
        self.constants.append(renamed)
        return sympy.Symbol(f"q[{len(self.constants)}]")

    def _hoist(self, expression: sympy.Basic) -> sympy.Basic:
        moving = self._moving.values()
        if not expression.free_symbols or expression in moving:
            return expression
        if isinstance(expression, sympy.Expr) and not expression.has(*moving):
            # A flow leaves one compartment and enters another. With one constant, it is worked out once.
            if expression.is_Mul and expression.could_extract_minus_sign():
                return -self._hoist(-expression)
            if expression not in self._known:
                self._known[expression] = self._append(expression)
            return self._known[expression]
        if expression.is_Add or expression.is_Mul:
            still, rest = expression.as_independent(*moving, as_Add=expression.is_Add)
            return expression.func(self._hoist(still), *map(self._hoist, expression.func.make_args(rest)))
        return expression.func(*map(self._hoist, expression.args))


def assignments(targets: Sequence[str], expressions: Sequence[sympy.Expr]) -> str:
    """Return lines that set each target, and work out once what they share."""
    shared, reduced = sympy.cse(list(expressions), sympy.numbered_symbols("c"))
    lines = [f"{name} = {_print(part)}" for name, part in shared]
    return as_block([*lines, *(f"{name} = {_typed(e)}" for name, e in zip(targets, reduced, strict=True))])


def returning(expressions: Sequence[sympy.Expr]) -> str:
    """Return lines whose value is the tuple of the expressions."""
    names = [f"r{i}" for i in range(len(expressions))]
    return f"{assignments(names, expressions)}\n    {as_tuple(names)}"


def as_tuple(items: Iterable[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items).rstrip() + ")"


def as_block(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def as_string(text: str) -> str:
    """Return a Julia string literal in which no character of `text` can be read as code."""
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'


def _numbered(array: str, symbols: Iterable[sympy.Symbol]) -> dict[sympy.Symbol, sympy.Symbol]:
    return {symbol: sympy.Symbol(f"{array}[{i}]") for i, symbol in enumerate(symbols, 1)}


def _typed(expression: sympy.Basic) -> str:
    return f"T({_print(expression)})"


def _is_negated(term: sympy.Expr) -> bool:
    return bool(term.is_Mul and term.as_coeff_Mul()[0].is_negative)


def _print(expression: sympy.Basic) -> str:
    if expression.is_Symbol:
        return str(expression.name)
    if expression.is_number:
        return f"({float(expression)!r})".replace("inf", "Inf")
    if isinstance(expression, Where):
        condition, if_true, if_false = expression.args
        return f"select({_print(condition)}, {_typed(if_true)}, {_typed(if_false)})"
    if expression.is_Mul or expression.is_Pow:
        above, below = as_quotient(expression)
        if below:
            return "(T({}) / T({}))".format(*(" * ".join(map(_print, side)) for side in (above, below)))
    if expression.is_Relational:
        return f"({_typed(expression.lhs)} {expression.rel_op} {_typed(expression.rhs)})"
    if expression.is_Add:
        first, *rest = sorted(expression.args, key=_is_negated)
        terms = (f" - {_print(-term)}" if _is_negated(term) else f" + {_print(term)}" for term in rest)
        return f"({_print(first)}{''.join(terms)})"
    operands = list(map(_print, expression.args))
    if expression.is_Pow:
        if expression.exp.is_Integer and expression.exp <= _LARGEST_PRODUCT:
            return f"(let b = {operands[0]}; {' * '.join('b' * int(expression.exp))} end)"
        return f"power({_typed(expression.base)}, {operands[1]})"
    if type(expression) in _CALLS:
        return f"{_CALLS[type(expression)]}({operands[0]})"
    return "(" + f" {_INFIX[type(expression)]} ".join(operands) + ")"
