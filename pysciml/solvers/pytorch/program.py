"""Expressions as a flat list of torch operations, for evaluating thousands of times without autograd."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import sympy
import torch

from pysciml.language.symbolic import TO_TORCH, Softplus, Where, as_quotient
from pysciml.solvers.pytorch.expressions import stack

Operation = Callable[..., torch.Tensor]
Call = Callable[[], torch.Tensor]

_OPERATIONS: dict[type, Operation] = TO_TORCH | {Where: torch.where, sympy.Pow: torch.pow}
_JOINS: dict[type, Operation] = {sympy.And: torch.logical_and, sympy.Or: torch.logical_or}
_FUSED: dict[Operation, Operation] = {torch.mul: torch.addcmul, torch.div: torch.addcdiv}


class Program:
    """Each shared part is evaluated once, and whatever is free of the `moving` symbols is set apart."""

    def __init__(
        self, expressions: Sequence[sympy.Expr], moving: Sequence[sympy.Symbol], device: torch.device
    ) -> None:
        self._moving, self._device = list(moving), device
        self._slots: dict[sympy.Basic, int] = {symbol: slot for slot, symbol in enumerate(moving)}
        self._size = len(moving)
        self._constants: dict[int, sympy.Expr] = {}
        self._steps: list[tuple[int, Operation, tuple[int, ...]]] = []
        self._outputs = list(map(self._slot, expressions))

    def constants(self, values: Mapping[str, torch.Tensor], count: int) -> torch.Tensor:
        """Return the parts that do not move, as [constant, count]."""
        if not self._constants:
            return torch.zeros(0, count, dtype=torch.float64, device=self._device)
        return stack(list(self._constants.values()), values, (count,), self._device)

    def bind(
        self, constants: torch.Tensor, moving: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
    ) -> tuple[list[Call], list[Call]]:
        """Return the calls that fill the outputs: once the constants have changed, and once anything has."""
        slots = dict(enumerate(moving)) | dict(zip(self._constants, constants.unbind(), strict=True))
        homes = dict(zip(self._outputs, outputs, strict=True))
        seldom: list[Call] = []
        always: list[Call] = []
        for slot, operation, operands in self._steps:
            call = partial(operation, *(slots[operand] for operand in operands))
            slots[slot] = homes[slot] if slot in homes else call()
            always.append(partial(call, out=slots[slot]))
        for slot, output in zip(self._outputs, outputs, strict=True):
            if slots[slot] is not output:
                (seldom if slot in self._constants else always).append(partial(output.copy_, slots[slot]))
        return seldom, always

    def _slot(self, part: sympy.Basic) -> int:
        if part not in self._slots:
            self._slots[part] = self._translate(part)
        return self._slots[part]

    def _translate(self, part: sympy.Basic) -> int:
        if not part.has(*self._moving):
            if not isinstance(part, sympy.Expr):
                return self._emit(torch.ne, self._slot(Where(part, 1, 0)), self._slot(sympy.S.Zero))
            self._constants[self._size] = part
            self._size += 1
            return self._size - 1
        if part.is_Add:
            constant, rest = part.as_independent(*self._moving, as_Add=True)
            terms = sorted(sympy.Add.make_args(rest), key=_is_product)
            total = self._slot(terms.pop(0) if constant == 0 else constant)
            for term in terms:
                if _is_product(term):
                    operation, *operands = self._halves(term)
                    total = self._emit(_FUSED[operation], total, *operands)
                else:
                    total = self._emit(torch.add, total, self._slot(term))
            return total
        if _is_product(part):
            return self._emit(*self._halves(part))
        operands = list(map(self._slot, part.args))
        if isinstance(part, Softplus):
            return self._emit(torch.logaddexp, *operands, self._slot(sympy.S.Zero))
        if type(part) in _JOINS:
            return reduce(partial(self._emit, _JOINS[type(part)]), operands)
        return self._emit(_OPERATIONS[type(part)], *operands)

    def _halves(self, product: sympy.Expr) -> tuple[Operation, int, int]:
        constant, rest = product.as_independent(*self._moving, as_Add=False)
        above, below = as_quotient(rest)
        if constant != 1 and above != [1]:
            return torch.mul, self._slot(constant), self._slot(rest)
        if below:
            return torch.div, self._slot(sympy.Mul(constant, *above)), self._slot(sympy.Mul(*below))
        first, second = rest.as_two_terms() if rest.is_Mul else (rest.base, rest.base)
        return torch.mul, self._slot(first), self._slot(second)

    def _emit(self, operation: Operation, *operands: int) -> int:
        self._steps.append((self._size, operation, operands))
        self._size += 1
        return self._size - 1


def _is_product(part: sympy.Basic) -> bool:
    return bool(part.is_Mul or (part.is_Pow and part.exp.is_Integer and (part.exp < 0 or part.exp == 2)))
