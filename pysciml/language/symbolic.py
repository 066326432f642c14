"""Expressions as sympy, for analysis, and sympy as torch, for evaluation."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import Any

import sympy
import torch

from pysciml.errors import ModelError
from pysciml.language.expression import Expression


class Where(sympy.Function):
    """``Where(condition, if_true, if_false)``.

    sympy's Piecewise reasons about its conditions, which fails on some, and pushes powers into branches
    that are never chosen.
    """

    is_commutative = True

    @classmethod
    def eval(cls, condition: sympy.Basic, if_true: sympy.Expr, if_false: sympy.Expr) -> sympy.Expr | None:
        if condition is sympy.true or if_true == if_false:
            return if_true
        return if_false if condition is sympy.false else None

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        condition, if_true, if_false = self.args
        return Where(condition, if_true.diff(symbol), if_false.diff(symbol))


class Softplus(sympy.Function):
    """``log(1 + exp(x))``, which does not overflow."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return (1 + sympy.tanh(self.args[0] / 2)) / 2


class _Root(sympy.Function):
    """A power whose derivatives are finite at 0, where sympy's own are 0 / 0."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        base, exponent = self.args
        if argindex == 2:
            return Where(base > 0, self * sympy.log(base), sympy.S.Zero)
        return Where(sympy.Eq(base, 0), Where(sympy.Eq(exponent, 1), 1, 0), exponent * self / base)


def is_root(expression: sympy.Basic) -> bool:
    """Say whether this is a power that may not exist below 0."""
    return bool(expression.is_Pow and not expression.exp.is_Integer and expression.base.free_symbols)


def differentiate(expression: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr:
    """As in the engines, an empty compartment under a root has a slope of 0."""
    rooted = expression.replace(
        lambda part: is_root(part) and part.has(symbol), lambda root: _Root(*root.args)
    )
    return rooted.diff(symbol).replace(_Root, sympy.Pow)


_TO_SYMPY: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow},
    **{"<": sympy.Lt, "<=": sympy.Le, ">": sympy.Gt, ">=": sympy.Ge, "==": sympy.Eq, "!=": sympy.Ne},
    **{"&": sympy.And, "|": sympy.Or, "not": sympy.Not, "neg": operator.neg},
    **{"exp": sympy.exp, "log": sympy.log, "sqrt": sympy.sqrt, "where": Where, "define": lambda x: x},
    **{"tanh": sympy.tanh, "softplus": Softplus},
    "positive": lambda x: Where(x > 0, x, sympy.log(x)),
}
TO_TORCH: dict[type, Callable[..., torch.Tensor]] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.And: lambda *conditions: reduce(operator.and_, conditions),
    sympy.Or: lambda *conditions: reduce(operator.or_, conditions),
    sympy.Not: torch.logical_not,
    sympy.exp: torch.exp,
    sympy.log: torch.log,
    sympy.tanh: torch.tanh,
    Softplus: lambda x: torch.logaddexp(x, torch.zeros_like(x)),
    sympy.Lt: torch.lt,
    sympy.Le: torch.le,
    sympy.Gt: torch.gt,
    sympy.Ge: torch.ge,
    sympy.Eq: torch.eq,
    sympy.Ne: torch.ne,
}


def to_sympy(expression: Expression) -> sympy.Expr:
    @cache
    def convert(node: Expression) -> sympy.Basic:
        if node.operation == "number":
            return sympy.Integer(node.label) if float(node.label).is_integer() else sympy.Float(node.label)
        if node.operation == "symbol":
            return sympy.Symbol(node.label)
        operands = list(map(convert, node.operands))
        by_zero = node.operation == "/" and operands[1].is_zero
        result = sympy.zoo if by_zero else _TO_SYMPY[node.operation](*operands)
        if result.has(sympy.zoo, sympy.nan, sympy.I) or (result.is_number and not result.is_real):
            raise ModelError(f"'{node}' divides by zero, or takes a root or logarithm that does not exist.")
        return result

    return convert(expression)


def as_quotient(product: sympy.Expr) -> tuple[list[sympy.Expr], list[sympy.Expr]]:
    """Return the factors above and below the line.

    sympy holds ``x / 49`` as ``x * (1/49)``, which rounds to under 1 at 49 and so misses a threshold.
    """
    above, below = [], []
    for factor in sympy.Mul.make_args(product):
        if factor.is_Rational:
            above += [sympy.Integer(factor.p)] * (factor.p != 1)
            below += [sympy.Integer(factor.q)] * (factor.q != 1)
        elif factor.is_Pow and factor.exp.is_Integer and factor.exp < 0:
            below.append(factor.base**-factor.exp)
        else:
            above.append(factor)
    return above or [sympy.S.One], below


def evaluate(
    expression: sympy.Basic, values: Mapping[str, torch.Tensor], device: torch.device | None = None
) -> torch.Tensor:
    """Return the expression's value, broadcast over `values`, and differentiable in them.

    Its numbers are made on `device`, since CUDA divides by a CPU number through the rounded reciprocal.
    """
    if expression.is_Symbol:
        return values[expression.name]
    if expression.is_number:
        return torch.full((), float(expression), dtype=torch.float64, device=device)
    if isinstance(expression, Where):
        condition, if_true, if_false = expression.args
        chosen = evaluate(condition, values, device)
        return torch.where(
            chosen, _evaluate_branch(if_true, values, chosen), _evaluate_branch(if_false, values, ~chosen)
        )
    if expression.is_Mul or (expression.is_Pow and as_quotient(expression)[1]):
        above, below = (
            [evaluate(factor, values, device) for factor in side] for side in as_quotient(expression)
        )
        product = reduce(operator.mul, above)
        return product / reduce(operator.mul, below) if below else product
    operands = [evaluate(operand, values, device) for operand in expression.args]
    if expression.is_Pow:
        base, exponent = operands
        # An empty compartment under a Hill exponent below 1 has an infinite slope but does not move.
        still = (base == 0) & (exponent < 1)
        return torch.where(still, base.detach() ** exponent.detach(), base.where(~still, 1) ** exponent)
    return TO_TORCH[type(expression)](*operands)


def _held(value: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    return torch.where(where, value.detach(), value)


def _evaluate_branch(
    branch: sympy.Expr, values: Mapping[str, torch.Tensor], chosen: torch.Tensor
) -> torch.Tensor:
    """Keep a NaN in a branch that is not chosen out of the gradient."""
    held = {symbol.name: _held(values[symbol.name], ~chosen) for symbol in branch.free_symbols}
    return evaluate(branch, held, chosen.device)
