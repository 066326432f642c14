"""Expressions as sympy, for analysis, and sympy as torch, for evaluation."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import Any

import sympy
import torch

from pysciml.errors import ModelError
from pysciml.language.expression import Expression

_TO_SYMPY: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow},
    **{"<": sympy.Lt, "<=": sympy.Le, ">": sympy.Gt, ">=": sympy.Ge, "==": sympy.Eq, "!=": sympy.Ne},
    **{"&": sympy.And, "|": sympy.Or, "not": sympy.Not, "neg": operator.neg},
    **{"exp": sympy.exp, "log": sympy.log, "sqrt": sympy.sqrt, "define": lambda x: x},
    "where": lambda condition, a, b: sympy.Piecewise((a, condition), (b, True)),
}
_TO_TORCH: dict[type, Callable[..., torch.Tensor]] = {
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Mul: lambda *factors: reduce(operator.mul, factors),
    sympy.And: lambda *conditions: reduce(operator.and_, conditions),
    sympy.Or: lambda *conditions: reduce(operator.or_, conditions),
    **{sympy.Not: operator.inv, sympy.ITE: torch.where, sympy.exp: torch.exp, sympy.log: torch.log},
    **{sympy.Lt: operator.lt, sympy.Le: operator.le, sympy.Gt: operator.gt, sympy.Ge: operator.ge},
    **{sympy.Eq: operator.eq, sympy.Ne: operator.ne},
}


def to_sympy(expression: Expression) -> sympy.Expr:
    @cache
    def convert(node: Expression) -> sympy.Basic:
        if node.operation == "number":
            return sympy.Integer(node.label) if float(node.label).is_integer() else sympy.Float(node.label)
        if node.operation == "symbol":
            return sympy.Symbol(node.label)
        return _TO_SYMPY[node.operation](*map(convert, node.operands))

    result = convert(expression)
    if result.has(sympy.zoo, sympy.nan, sympy.I):
        raise ModelError(f"'{expression}' divides by zero, or takes a root or logarithm that does not exist.")
    return result


def evaluate(expression: sympy.Basic, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """Return the expression's value, broadcast over `values`, and differentiable in them."""
    if expression.is_Symbol:
        return values[expression.name]
    if expression in (sympy.true, sympy.false):
        return torch.tensor(bool(expression))
    if expression.is_number:
        return torch.tensor(float(expression), dtype=torch.float64)
    if isinstance(expression, sympy.Piecewise):
        (branch, condition), *others = expression.args
        chosen = evaluate(condition, values)
        return torch.where(
            chosen,
            _evaluate_branch(branch, values, chosen),
            _evaluate_branch(sympy.Piecewise(*others), values, ~chosen),
        )
    operands = [evaluate(operand, values) for operand in expression.args]
    if isinstance(expression, sympy.Pow):
        base, exponent = operands
        # An empty compartment under a Hill exponent below 1 has an infinite slope but does not move.
        return (base if expression.exp.is_Integer else _held(base, base == 0)) ** exponent
    return _TO_TORCH[type(expression)](*operands)


def _held(value: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    return torch.where(where, value.detach(), value)


def _evaluate_branch(
    branch: sympy.Expr, values: Mapping[str, torch.Tensor], chosen: torch.Tensor
) -> torch.Tensor:
    """Keep a NaN in a branch that is not chosen out of the gradient."""
    return evaluate(
        branch, {symbol.name: _held(values[symbol.name], ~chosen) for symbol in branch.free_symbols}
    )
