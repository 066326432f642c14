"""Adam by PyTorch's function. Its optimiser classes import the compiler, which takes a second."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """`squares` is each parameter's running mean of its squared gradient."""

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, *, memory: float = 0.999, decay: float = 0.0
    ) -> None:
        self.parameters, self.rate, self._memory, self._decay = list(parameters), rate, memory, decay
        self._means, self.squares = ([torch.zeros_like(p) for p in self.parameters] for _ in range(2))
        self._steps = [p.new_zeros((), dtype=torch.float32) for p in self.parameters]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        states = zip(self.parameters, self._means, self.squares, self._steps, strict=True)
        if used := [(p, p.grad, *state) for p, *state in states if p.grad is not None]:
            parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
            adam(
                *(parameters, gradients, means, squares, [], steps),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=self._memory,
                lr=self.rate,
                weight_decay=self._decay,
                eps=1e-8,
                maximize=False,
            )
