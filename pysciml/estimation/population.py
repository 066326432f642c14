"""A model's population values as one unconstrained vector, theta, on which any step is valid."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pysciml.language.model import Model
from pysciml.language.residual import Fixed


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
        self._pairs = {
            (self.between_subjects.index(b), self.between_subjects.index(a)): self.names.index(
                f"corr({a},{b})"
            )
            for a, b in model.correlations
        }
        self.correlations = list(self._pairs.values())
        self._links = [LINKS[p.distribution] for p in model.parameters]
        self._links += [
            LINKS["normal" if i in self.correlations else "lognormal"]
            for i in range(len(self._links), len(values))
        ]

        natural = torch.tensor(list(values.values()), dtype=torch.float64)
        self.initial = torch.stack([link.from_value(x) for link, x in zip(self._links, natural, strict=True)])
        factor = np.linalg.cholesky(model.correlation_matrix)
        for (i, j), position in self._pairs.items():
            self.initial[position] = factor[i, j] / factor[i, i]

    @contextmanager
    def holding(self, values: Tensor) -> Iterator[None]:
        """Keep these values where they are, without calling them fixed afterwards."""
        free, self.free = self.free, self.free & ~values
        try:
            yield
        finally:
            self.free = free

    def positions(self, *names: str) -> list[int]:
        return [self.names.index(name) for name in names]

    def values(self, theta: Tensor) -> Tensor:
        """Return one theta [value] on the scale of `Model.values`."""
        values = [link.to_value(x) for link, x in zip(self._links, theta, strict=True)]
        factor = self._correlation_factor(theta[None])[0]
        for (i, j), position in self._pairs.items():
            values[position] = factor[i] @ factor[j]
        return torch.stack(values)

    def to_model(self, theta: Tensor) -> Model:
        values = zip(self.names, self.values(theta).tolist(), self.free, strict=True)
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

    def error_sds(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the constant and proportional SDs, each [member, endpoint]."""
        constant = torch.zeros(len(self.errors), len(self.model.endpoints), dtype=torch.float64)
        proportional = torch.zeros_like(constant)
        parts = [(number, part) for number, e in enumerate(self.model.endpoints) for part in e.error.sds]
        for row, (number, part) in enumerate(parts):
            (proportional if part == "proportional" else constant)[row, number] = 1
        sds = theta[:, self.errors].exp()
        return sds @ constant, sds @ proportional

    def _correlation_factor(self, theta: Tensor) -> Tensor:
        """A Cholesky factor that is valid for any theta, and keeps any pattern of zeros in Omega."""
        unit = torch.eye(len(self.iiv), dtype=torch.float64)
        if not self._pairs:
            return unit.expand(len(theta), -1, -1)
        rows: list[Tensor] = []
        for i in range(len(unit)):
            row = unit[i].expand(len(theta), -1)
            for j in range(i):
                # Without a correlation, the entry makes this row orthogonal to row j.
                entry = theta[:, self._pairs[i, j]] if (i, j) in self._pairs else -(row * rows[j]).sum(1)
                row = row + entry[:, None] * unit[j]
            rows.append(row)
        factor = torch.stack(rows, 1)
        return factor / factor.norm(dim=2, keepdim=True)
