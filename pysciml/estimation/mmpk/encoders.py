"""The encoders' layers: from covariates and visits to the mean and log variance of the random effects.

An encoder takes a batch from the CPU and returns its results there, wherever its weights are.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from pysciml.data.schedule import ragged


@contextmanager
def on_device(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Train there, and bring the weights back however that ends, since a Fit holds only CPU tensors."""
    try:
        network.to(device)
        yield
    finally:
        network.cpu()


def fill_in(values: Tensor, fill: Tensor) -> Tensor:
    """Put learned values in the place of missing ones. The result is on the device of `fill`."""
    values = values.to(fill.device)
    return torch.where(values.isnan(), fill, values)


def affine(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that may have no inputs, for a model without covariates."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return nn.Linear(inputs, outputs)


def silenced(layer: nn.Linear) -> nn.Linear:
    """Start a head at zero, so that training starts from the model's initial values."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class TimeLSTM(nn.Module):
    """An LSTM whose memory fades with the time between visits, by ``1 / log(e + gap)``.

    Baytas et al. (2017) fade the cell state and read forwards. MMPK-SciML `as_published` fades the hidden
    state and reads from the last visit to the first.
    """

    def __init__(self, fill: Tensor, width: int, *, as_published: bool) -> None:
        """`fill` [visit number, feature] starts the learned fill-in. Its last row serves later visits."""
        super().__init__()
        self.fill = nn.Parameter(fill)
        self.cell = nn.LSTMCell(fill.shape[1], width)
        self.short_term = nn.Linear(width, width)
        self.as_published = as_published

    def forward(self, features: Tensor, gaps: Tensor, first: np.ndarray, counts: np.ndarray) -> Tensor:
        """Return the final hidden state of each sequence of `counts` visits from `first`.

        The longest come first and each drops out as it ends, so there is no padding to read.
        """
        hidden = memory = self.fill.new_zeros(len(counts), self.cell.hidden_size)
        if not counts.any():
            return hidden
        sequence, step = ragged(counts)
        order = np.lexsort((sequence, -counts[sequence], step))
        number = (counts[sequence] - 1 - step if self.as_published else step)[order]
        visit, sizes = first[sequence[order]] + number, np.bincount(step).tolist()
        inputs = fill_in(features[visit], self.fill[np.minimum(number, len(self.fill) - 1)])
        fading = 1 / torch.log(math.e + gaps[visit, None].to(inputs.device)) - 1

        finished = []
        for x, fade in zip(inputs.split(sizes), fading.split(sizes), strict=True):
            if len(x) < len(hidden):
                finished.append(hidden[len(x) :])
                hidden, memory = hidden[: len(x)], memory[: len(x)]
            if self.as_published:
                hidden = torch.addcmul(hidden, fade, self.short_term(hidden).tanh())
            else:
                memory = torch.addcmul(memory, fade, self.short_term(memory).tanh())
            hidden, memory = self.cell(x, (hidden, memory))
        return torch.cat([hidden, *reversed(finished)])[np.argsort(np.argsort(-counts, kind="stable"))]


class PatientEncoder(nn.Module):
    """A static branch and a Time-LSTM, joined by a projection."""

    def __init__(
        self, static_fill: Tensor, static: nn.Module, visits: TimeLSTM, projection: nn.Module
    ) -> None:
        super().__init__()
        self.static_fill = nn.Parameter(static_fill)
        self.static, self.visits, self.projection = static, visits, projection

    def forward(
        self, covariates: Tensor, features: Tensor, gaps: Tensor, first: np.ndarray, counts: np.ndarray
    ) -> tuple[Tensor, ...]:
        static = self.static(fill_in(covariates, self.static_fill))
        joined = torch.cat([static, self.visits(features, gaps, first, counts)], 1)
        return self.projection(joined).cpu().chunk(2, 1)


class SampleEncoder(nn.Module):
    """The published 5FU encoder: two normalised blocks over one sample and its covariates."""

    def __init__(self, fill: Tensor, n_etas: int, width: int = 64) -> None:
        super().__init__()
        self.fill = nn.Parameter(fill)
        self.layers = nn.Sequential(
            nn.Linear(len(fill), width),
            nn.LayerNorm(width, elementwise_affine=False),
            nn.Softplus(),
            nn.Linear(width, width),
            nn.LayerNorm(width, elementwise_affine=False),
            nn.Linear(width, 2 * n_etas),
        )

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.layers(fill_in(features, self.fill)).cpu().chunk(2, 1)
