"""Arithmetic on model quantities, recorded as a tree that prints as it was typed."""

import math
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, NoReturn, TypeAlias

from pysciml.errors import ModelError, suggest

Operand: TypeAlias = "Expression | float"

TIME, TIME_AFTER_DOSE = CLOCKS = ("time", "time_after_dose")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BY_PRECEDENCE = (COMPARISONS, ("|",), ("&",), ("+", "-"), ("*", "/", "neg"), ("^",))
_PRECEDENCE = {operation: rank for rank, group in enumerate(_BY_PRECEDENCE) for operation in group}


def _operator(symbol: str, *, reflected: bool = False) -> Any:
    def apply(self: "Expression", other: Operand) -> "Expression":
        convert = as_condition if symbol in "&|" else as_number
        operands = (convert(self), convert(other))
        return Expression(symbol, operands[::-1] if reflected else operands)

    return apply


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """An `operation` on `operands`. A "number" or a "symbol" has only a `label`; a "define" has both.

    It wraps sympy rather than being sympy, where ``sex == 1`` would silently be False.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    label: str | float = ""
    levels: tuple[str | float, ...] = ()  # of a categorical covariate, whose value is a position in them

    __array_ufunc__ = None
    __hash__ = object.__hash__
    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __pow__, __rpow__ = _operator("^"), _operator("^", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __and__, __or__ = _operator("&"), _operator("|")

    def __eq__(self, other: "Operand | str") -> "Expression":  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: "Operand | str") -> "Expression":  # type: ignore[override]
        return self._compare("!=", other)

    def _compare(self, symbol: str, other: "Operand | str") -> "Expression":
        if not self.levels:
            if isinstance(other, str):
                raise ModelError(
                    f"{self} is compared with text. List its levels: m.covariate(..., levels=[...])."
                )
            return Expression(symbol, (as_number(self), as_number(other)))
        return Expression(symbol, (self, as_level(other, self.levels, str(self))))

    def __neg__(self) -> "Expression":
        return Expression("neg", (as_number(self),))

    def __pos__(self) -> "Expression":
        return as_number(self)

    def __invert__(self) -> "Expression":
        return Expression("not", (as_condition(self),))

    def __abs__(self) -> "Expression":
        return where(self < 0, -self, self)

    def __bool__(self) -> NoReturn:
        raise ModelError(
            f"Python's if, and, or, min and max cannot decide '{self}', since a model is traced before it "
            "has data. Use ps.where(condition, a, b), and join conditions with & and |."
        )

    def __float__(self) -> NoReturn:
        raise ModelError(f"'{self}' has no value while the model is traced. Use ps.exp, ps.log and ps.sqrt.")

    @property
    def is_condition(self) -> bool:
        return self.operation in (*COMPARISONS, "&", "|", "not")

    def __repr__(self) -> str:
        if self.operation == "number":
            return f"{self.label:.12g}"
        if self.operation in ("symbol", "define"):
            return str(self.label)
        if self.operation not in _PRECEDENCE:
            return f"{self.operation}({', '.join(map(str, self.operands))})"
        rank = _PRECEDENCE[self.operation]
        if self.operation == "neg":
            return "-" + self.operands[0]._bracket_under(rank)
        left = self.operands[0]._bracket_under(rank + (self.operation == "^"))
        right = self.operands[1]._bracket_under(rank + (self.operation in "-/^"))
        return f"{left}^{right}" if self.operation == "^" else f"{left} {self.operation} {right}"

    def _bracket_under(self, rank: int) -> str:
        operation = "neg" if self.operation == "number" and float(self.label) < 0 else self.operation
        return f"({self})" if _PRECEDENCE.get(operation, rank) < rank else str(self)


def as_number(operand: Operand) -> Expression:
    """Return `operand` as an expression with a numeric value. A condition counts as 1 or 0."""
    if isinstance(operand, Expression):
        if operand.levels:
            raise ModelError(
                f"{operand} is categorical. Compare it with a level: {operand} == {operand.levels[0]!r}."
            )
        return where(operand, 1, 0) if operand.is_condition else operand
    if not isinstance(operand, Real) or not math.isfinite(operand):
        raise ModelError(f"Equations take finite numbers and model quantities, not {operand!r}.")
    return Expression("number", label=float(operand))


def as_level(level: "Operand | str | None", levels: tuple[str | float, ...], column: str) -> Expression:
    """Return a categorical covariate's level, which prints as itself and counts as its position."""
    if isinstance(level, Expression) or level not in levels:
        raise ModelError(f"{level!r} is not a level of {column}. {suggest(level, levels)}")
    return Expression("define", (as_number(levels.index(level)),), repr(level))


def as_condition(operand: Operand) -> Expression:
    if not isinstance(operand, Expression) or not operand.is_condition:
        raise ModelError(f"'{operand}' is not a condition. Write a comparison in brackets, as in (age > 65).")
    return operand


def names_in(*expressions: Expression) -> set[str]:
    """Return the names of the parameters, covariates, compartments and clocks that the expressions use."""

    @cache
    def collect(node: Expression) -> set[str]:
        return {str(node.label)} if node.operation == "symbol" else set().union(*map(collect, node.operands))

    return set().union(*map(collect, expressions))


def where(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    """Choose between two expressions."""
    return Expression("where", (as_condition(condition), as_number(if_true), as_number(if_false)))


def exp(x: Operand) -> Expression:
    return Expression("exp", (as_number(x),))


def log(x: Operand) -> Expression:
    """The natural logarithm."""
    return Expression("log", (as_number(x),))


def positive(x: Operand) -> Expression:
    """`x`, with no solution for a subject in whom it is 0 or less: for a linear effect on a clearance."""
    return Expression("positive", (as_number(x),))


def sqrt(x: Operand) -> Expression:
    return Expression("sqrt", (as_number(x),))


def tanh(x: Operand) -> Expression:
    return Expression("tanh", (as_number(x),))
