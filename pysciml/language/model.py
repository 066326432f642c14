"""A model as plain, immutable data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

import numpy as np

from pysciml.errors import ModelError, suggest
from pysciml.language.expression import Expression
from pysciml.language.external import JuliaSystem
from pysciml.language.network import Network
from pysciml.language.residual import ErrorModel, Fixed, check_sd
from pysciml.language.summary import summarise

Distribution = Literal["lognormal", "logitnormal", "normal"]
_RANGES = {"lognormal": (0, math.inf), "logitnormal": (0, 1), "normal": (-math.inf, math.inf)}


@dataclass(frozen=True)
class Parameter:
    """A typical value. A coefficient is a normal parameter without variability."""

    name: str
    value: float
    distribution: Distribution
    iiv_sd: float | None = None
    iov_sd: float | None = None
    unit: str = ""

    def __post_init__(self) -> None:
        if self.distribution not in _RANGES:
            raise ModelError(
                f"{self.name} has no distribution {self.distribution!r}. "
                + suggest(self.distribution, _RANGES)
            )
        low, high = _RANGES[self.distribution]
        if not isinstance(self.value, Real) or not low < self.value < high:
            raise ModelError(
                f"{self.name} is {self.value!r}, but a {self.distribution} parameter is a number between "
                f"{low} and {high}, both excluded. Correct it, or use m.coefficient or another distribution."
            )
        for kind, sd in self.sds.items():
            check_sd(f"{kind}({self.name})", sd)

    @property
    def sds(self) -> dict[str, float]:
        return {kind: sd for kind, sd in (("iiv_sd", self.iiv_sd), ("iov_sd", self.iov_sd)) if sd is not None}


@dataclass(frozen=True, eq=False)
class Covariate:
    name: str
    levels: tuple[str | float, ...]
    carry_forward: bool
    missing: Expression | None

    def __post_init__(self) -> None:
        if len(set(self.levels)) < len(self.levels):
            raise ModelError(f"The levels of {self.name} repeat. List each once.")


@dataclass(frozen=True, eq=False)
class Compartment:
    name: str
    derivative: Expression
    options: Mapping[str, Expression]  # any of initial, lag, bioavailability, duration and rate
    zero_order: bool
    on: bool

    def __post_init__(self) -> None:
        if self.zero_order and "duration" not in self.options:
            raise ModelError(f"Compartment {self.name} is zero_order, so it needs a duration.")


@dataclass(frozen=True, eq=False)
class Endpoint:
    name: str
    prediction: Expression
    error: ErrorModel
    dvid: int | str
    cmt: int | str | None
    unit: str

    def __post_init__(self) -> None:
        if not isinstance(self.error, ErrorModel):
            raise ModelError(
                f"The error of {self.name} must be ps.Additive, ps.Proportional, ps.Combined or ps.LogNormal."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `@ps.model` returns. Printing it shows its equations."""

    name: str
    parameters: tuple[Parameter, ...]
    correlations: Mapping[tuple[str, str], float]
    covariates: tuple[Covariate, ...]
    definitions: tuple[Expression, ...]
    compartments: tuple[Compartment, ...]
    endpoints: tuple[Endpoint, ...]
    occasions: str | None
    time_unit: str
    dose_unit: str
    networks: tuple[Network, ...] = ()
    julia: JuliaSystem | None = None

    def __post_init__(self) -> None:
        for parameter in self.parameters:
            if parameter.iov_sd is not None and self.occasions is None:
                raise ModelError(
                    f"{parameter.name} has an iov_sd. Say what an occasion is with m.occasions(column)."
                )
        for (a, b), correlation in self.correlations.items():
            if not isinstance(correlation, Real) or not -1 < float(correlation) < 1:
                raise ModelError(f"corr({a},{b}) is {correlation!r}. Use a number between -1 and 1.")
        if self.correlations and not np.linalg.eigvalsh(self.correlation_matrix).min() > 0:
            raise ModelError(
                f"The correlations of {self.name} do not give a positive definite Omega. Use smaller ones."
            )

    @property
    def random_effects(self) -> list[str]:
        """The parameters that vary between subjects, in Omega's order."""
        return [parameter.name for parameter in self.parameters if parameter.iiv_sd is not None]

    @property
    def network_weights(self) -> list[str]:
        """The coefficients that are weights of a neural term."""
        return [name for network in self.networks for name in network.weights]

    @property
    def correlation_matrix(self) -> np.ndarray:
        matrix = np.eye(len(self.random_effects))
        for pair, correlation in self.correlations.items():
            i, j = map(self.random_effects.index, pair)
            matrix[i, j] = matrix[j, i] = correlation
        return matrix

    @property
    def values(self) -> dict[str, float]:
        """Every population value, named as in `Fit.estimates`. A fixed one is a `Fixed`."""
        values = {parameter.name: parameter.value for parameter in self.parameters}
        for kind in ("iiv_sd", "iov_sd"):
            values |= {f"{kind}({p.name})": p.sds[kind] for p in self.parameters if kind in p.sds}
        values |= {f"corr({a},{b})": correlation for (a, b), correlation in self.correlations.items()}
        return values | {
            f"{part}_sd({e.name})": sd for e in self.endpoints for part, sd in e.error.sds.items()
        }

    def with_values(
        self, values: Mapping[str, float] | None = None, *, fix: Iterable[str] = (), free: Iterable[str] = ()
    ) -> "Model":
        """Return a copy with other `values`, the names in `fix` fixed, and those in `free` estimated."""
        new, given = self.values, dict(values or {})
        fix, free = ({names} if isinstance(names, str) else set(names) for names in (fix, free))
        for name in (given.keys() | fix | free) - new.keys():
            raise ModelError(f"{self.name} has no value named {name!r}. {suggest(name, new)}")
        for name in fix & free:
            raise ModelError(f"{name} is in both fix and free. Keep it in one.")
        for name, old in new.items():
            value = given.get(name, old)
            fixed = (name in fix or isinstance(old, Fixed) or isinstance(value, Fixed)) and name not in free
            new[name] = Fixed(value) if fixed else float(value)

        def error(endpoint: Endpoint) -> ErrorModel:
            sds = {field: new[f"{part}_sd({endpoint.name})"] for part, field in endpoint.error.parts.items()}
            return replace(endpoint.error, **sds)

        return replace(
            self,
            parameters=tuple(
                replace(
                    p,
                    value=new[p.name],
                    iiv_sd=new.get(f"iiv_sd({p.name})"),
                    iov_sd=new.get(f"iov_sd({p.name})"),
                )
                for p in self.parameters
            ),
            correlations={(a, b): new[f"corr({a},{b})"] for a, b in self.correlations},
            endpoints=tuple(replace(endpoint, error=error(endpoint)) for endpoint in self.endpoints),
        )

    def __repr__(self) -> str:
        return summarise(self)
