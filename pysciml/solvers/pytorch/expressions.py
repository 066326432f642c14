"""Lists of sympy expressions as stacked tensors, which autograd can differentiate."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import sympy
import torch

from pysciml.language.symbolic import Where, evaluate


@lru_cache(maxsize=1024)
def symbols_in(*expressions: sympy.Expr) -> tuple[str, ...]:
    return tuple(sorted({symbol.name for expression in expressions for symbol in expression.free_symbols}))


def stack(
    expressions: Sequence[sympy.Expr],
    values: Mapping[str, torch.Tensor],
    shape: tuple[int, ...],
    device: torch.device,
) -> torch.Tensor:
    shared, expressions = _share(*expressions)
    values = dict(values)
    for symbol, part in shared:
        values[symbol.name] = evaluate(part, values, device)
    results = {each: evaluate(each, values, device).expand(shape) for each in dict.fromkeys(expressions)}
    return torch.stack([results[each] for each in expressions])


@lru_cache(maxsize=256)
def _share(*expressions: sympy.Expr) -> tuple[list[tuple[sympy.Symbol, sympy.Expr]], list[sympy.Expr]]:
    """Set common parts apart, unless there is a branch, which must keep its NaN to itself."""
    if any(expression.has(Where) for expression in expressions):
        return [], list(expressions)
    return sympy.cse(expressions, sympy.numbered_symbols("\0shared"), order="none")
