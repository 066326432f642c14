"""A model's population values as one unconstrained vector, theta, on which any step is valid."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pysciml.language.model import Model
from pysciml.language.residual import Fixed

_NUDGE = 1e-5


class Link(NamedTuple):
    """Between a value and the scale on which it is normal. `slope` is the derivative, given the value."""

    to_value: Callable[[Tensor], Tensor]
    from_value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


LINKS = {
    "lognormal": Link(torch.exp, torch.log, lambda value: value),
    "logitnormal": Link(torch.sigmoid, torch.logit, lambda value: value * (1 - value)),
    "normal": Link(lambda x: x, lambda x: x, torch.ones_like),
}


WEIGHT_SD = 2.0


class Population:
    """Theta follows `Model.values`. Methods take it as [member, value], where one row may serve all."""

    def __init__(self, model: Model) -> None:
        self.model = model
        values = model.values
        self.names = list(values)
        self.free = torch.tensor([not isinstance(value, Fixed) for value in values.values()])
        self.between_subjects = model.random_effects
        self.between_occasions = [p.name for p in model.parameters if p.iov_sd is not None]
        self.typical = self.positions(*self.between_subjects)
        self.iiv = self.positions(*(f"iiv_sd({name})" for name in self.between_subjects))
        self.iov = self.positions(*(f"iov_sd({name})" for name in self.between_occasions))
        self.errors = self.positions(
            *(f"{part}_sd({e.name})" for e in model.endpoints for part in e.error.sds)
        )
        # The precision of a normal prior about 0. Without it a network's weights have no best values.
        self.decay = torch.zeros(len(values), dtype=torch.float64)
        self.decay[self.positions(*(w for n in model.networks for w in n.shaping_weights))] = WEIGHT_SD**-2
        self.decay *= self.free
        self._pairs = {
            (self.between_subjects.index(b), self.between_subjects.index(a)): self.names.index(
                f"corr({a},{b})"
            )
            for a, b in model.correlations
        }
        self.correlations = list(self._pairs.values())
        self.omega = self.iiv + self.iov + self.correlations
        self._fixed_rows = {i for (i, _), position in self._pairs.items() if not self.free[position]}
        self._pairs_to_fit = {pair: position for pair, position in self._pairs.items() if self.free[position]}
        # [endpoint, error]: which error is each endpoint's constant part, and which its proportional part.
        parts = [(number, part) for number, e in enumerate(model.endpoints) for part in e.error.sds]
        self.constant, self.proportional = torch.zeros(2, len(model.endpoints), len(parts)).double()
        for error, (number, part) in enumerate(parts):
            (self.proportional if part == "proportional" else self.constant)[number, error] = 1
        self.links = [LINKS[p.distribution] for p in model.parameters]
        self.links += [
            LINKS["normal" if i in self.correlations else "lognormal"]
            for i in range(len(self.links), len(values))
        ]

        natural = torch.tensor(list(values.values()), dtype=torch.float64)
        self.initial = torch.stack([link.from_value(x) for link, x in zip(self.links, natural, strict=True)])
        factor = torch.from_numpy(np.linalg.cholesky(model.correlation_matrix))
        for (i, j), position in self._pairs_to_fit.items():
            row = factor[i] - self._fixed_part(i, factor[None])[0] if i in self._fixed_rows else factor[i]
            self.initial[position] = row[j] / row[i]

    @contextmanager
    def holding(self, values: Tensor) -> Iterator[None]:
        """Keep these values where they are, without calling them fixed afterwards."""
        free, self.free = self.free, self.free & ~values
        try:
            yield
        finally:
            self.free = free

    @contextmanager
    def placed(self, theta: Tensor) -> Iterator[None]:
        """Take theta for the model's own values, at which predictions are made."""
        initial, self.initial = self.initial, theta
        try:
            yield
        finally:
            self.initial = initial

    def penalty(self, theta: Tensor) -> Tensor:
        """Return what the weights' prior takes from the log likelihood. Its gradient is decay * theta."""
        return (self.decay * theta.square()).sum() / 2

    def positions(self, *names: str) -> list[int]:
        return [self.names.index(name) for name in names]

    def values(self, theta: Tensor) -> Tensor:
        """Return theta [member, value] on the scale of `Model.values`."""
        values = [link.to_value(x) for link, x in zip(self.links, theta.unbind(1), strict=True)]
        factor = self._correlation_factor(theta)
        for (i, j), position in self._pairs.items():
            values[position] = (factor[:, i] * factor[:, j]).sum(1)
        return torch.stack(values, 1)

    def to_model(self, theta: Tensor) -> Model:
        values = zip(self.names, self.values(theta[None])[0].tolist(), self.free, strict=True)
        return self.model.with_values({name: value for name, value, free in values if free})

    def cholesky(self, theta: Tensor, occasions: int) -> Tensor:
        """Return the factor of the random effects' covariance: Omega's, then each occasion's diagonal."""
        between = theta[:, self.iiv, None].exp() * self._correlation_factor(theta)
        if not self.iov:
            return between
        within = torch.diag_embed(theta[:, self.iov].exp().repeat(1, occasions))
        n, extra = len(self.iiv), within.shape[1]
        return torch.nn.functional.pad(between, (0, extra, 0, extra)) + torch.nn.functional.pad(
            within, (n, 0, n, 0)
        )

    def cholesky_and_slopes(self, theta: Tensor, occasions: int) -> tuple[Tensor, Tensor]:
        """At one theta, return `cholesky` and its derivative in each of the values in `omega`."""
        nudges = _NUDGE * torch.eye(len(theta), dtype=torch.float64)[self.omega]
        factors = self.cholesky(torch.cat([theta[None], theta + nudges, theta - nudges]), occasions)
        above, below = factors[1:].chunk(2)
        return factors[0], (above - below) / (2 * _NUDGE)

    def error_sds(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the constant and proportional SDs, each [member, endpoint]."""
        sds = theta[:, len(self.names) - len(self.errors) :].exp()
        return sds @ self.constant.T, sds @ self.proportional.T

    def _correlation_factor(self, theta: Tensor) -> Tensor:
        """A Cholesky factor that keeps any pattern of zeros and fixed correlations in Omega.

        It is valid for any theta, unless two fixed correlations of one effect limit a third. Beyond that
        limit it is NaN, which makes a step there impossible.
        """
        unit = torch.eye(len(self.iiv), dtype=torch.float64)
        if not self._pairs:
            return unit.expand(len(theta), -1, -1)
        factor = theta.new_zeros(len(theta), 0, len(unit))
        for i in range(len(unit)):
            row = unit[i].expand(len(theta), -1)
            for j in range(i):
                if (i, j) in self._pairs_to_fit:
                    entry = theta[:, self._pairs_to_fit[i, j]]
                else:  # orthogonal to row j
                    entry = -(row * factor[:, j]).sum(1) / factor[:, j, j]
                row = row + entry[:, None] * unit[j]
            row = row / row.norm(dim=1, keepdim=True)
            if i in self._fixed_rows:
                fixed = self._fixed_part(i, factor)
                row = fixed + (1 - fixed.square().sum(1, keepdim=True)).sqrt() * row
            factor = torch.cat([factor, row[:, None]], 1)
        return factor

    def _fixed_part(self, i: int, factor: Tensor) -> Tensor:
        """Return the shortest row with effect i's fixed correlations to the earlier rows of `factor`."""
        others = [j for j in range(i) if (i, j) not in self._pairs_to_fit]
        rows, correlations = factor[:, others], torch.from_numpy(self.model.correlation_matrix[i, others])
        return (rows.mT @ torch.linalg.solve_ex(rows @ rows.mT, correlations[None, :, None])[0])[..., 0]
