"""The published training loop, written from its description, for either drug."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torchdiffeq import odeint

SEED = 2


class Baseline(nn.Module):
    """An encoder and its equations, in float32 as published."""

    weight_decay = 0.0

    def __init__(self) -> None:
        super().__init__()
        self.solves = self.evaluations = 0  # in the latest epoch

    def batches(self) -> Iterable[Tensor]:
        """Return the subjects of each batch of an epoch."""
        raise NotImplementedError

    def loss(self, subjects: Tensor) -> Tensor:
        raise NotImplementedError

    def solve_error(self) -> float:
        """Return the largest error in the latest batch's predictions, relative to the exact solution."""
        raise NotImplementedError

    def advance(self, equations: Callable[[Tensor], Tensor], amounts: Tensor, span: Tensor) -> Tensor:
        """Start the solver afresh and run it over `span`. Gradients flow through its steps."""

        def counted(_: Tensor, amounts: Tensor) -> Tensor:
            self.evaluations += 1
            return equations(amounts)

        self.solves += 1
        return odeint(counted, amounts, span, method="dopri5", rtol=1e-7, atol=1e-8)[-1]

    def trainer(self) -> Callable[[], "Baseline"]:
        """Return a function that trains for one more epoch, and gives this baseline back."""
        optimiser = torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=self.weight_decay)

        def epoch() -> Baseline:
            self.solves = self.evaluations = 0
            for subjects in self.batches():
                optimiser.zero_grad()
                self.loss(subjects).backward()
                optimiser.step()
            return self

        return epoch


def draw(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + (log_variance / 2).exp() * torch.randn_like(mean)


def divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return the KL divergence from a standard normal, summed over etas and averaged over subjects."""
    return (log_variance.exp() + mean.square() - 1 - log_variance).sum(dim=1).mean() / 2
