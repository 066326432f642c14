"""What a dose is to achieve: a range for the true exposure, without assay error."""

import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import ClassVar, Literal, get_args

from pysciml.errors import suggest
from pysciml.language.model import Endpoint, Model

Window = Literal["steady state", "next dose", "single dose"]


def check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} is {value!r}. Give a positive number, in the model's units.")


def quantity(value: float, unit: str, digits: int = 6) -> str:
    """Return a number with its unit, never with an exponent that a reader of doses could miss."""
    return f"{float(f'{value:.{digits}g}'):.12g} {unit}".rstrip()


def sum_name(endpoints: Sequence[Endpoint]) -> str:
    return " + ".join(endpoint.name for endpoint in endpoints)


@dataclass(frozen=True)
class Target:
    """A range, in the model's units. Leave out one end for "at least" or "at most".

    Attributes:
        endpoint: A name, or several whose sum is meant. A model with one endpoint needs none.
        at: "steady state" is one interval of the regimen repeated for ever. "next dose" is the interval
            after the next dose, with what is left of earlier ones. "single dose" is one dose into a body
            without drug. The default is steady state or, for an AUC when no interval is known, a single dose.
        chance: For a range with one end, how likely it must be to be met: 0.8 by default.
        unit: If given, it must be the model's. Nothing is converted.
    """

    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    endpoint: str | Sequence[str] | None = None
    at: Window | None = None
    chance: float | None = None
    unit: str | None = None

    measure: ClassVar[str]

    def __post_init__(self) -> None:
        for name, end in (("low", self.low), ("high", self.high)):
            if end is not None:
                check_positive(f"The target's {name} end (None if it has none)", end)
        if self.low is None and self.high is None:
            raise ValueError("A target needs a low end, a high end or both, as in ps.AUC(20, 30).")
        if self.bounds[0] >= self.bounds[1]:
            raise ValueError(f"The target runs from {self.low} to {self.high}. Give the lower end first.")
        if self.at not in (None, *get_args(Window)):
            raise ValueError(f"at cannot be {self.at!r}. {suggest(self.at, get_args(Window))}")
        if self.low and self.high and self.chance is not None:
            raise ValueError(
                "A chance is for a target with one end. A range gets the dose likeliest to be in it."
            )
        if not 0.5 <= self.least_chance < 1:
            raise ValueError(f"chance is {self.chance}. Give a probability from 0.5 to under 1, such as 0.9.")

    @property
    def least_chance(self) -> float:
        return 0.8 if self.chance is None else self.chance

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low or -math.inf, self.high or math.inf

    def endpoints(self, model: Model) -> tuple[Endpoint, ...]:
        """Return the endpoints to add up, after checking their units."""
        known = {endpoint.name: endpoint for endpoint in model.endpoints}
        if not self.endpoint and len(known) > 1:
            raise ValueError(
                f"{model.name} has several endpoints. Give the target one, or several to add up: "
                f"endpoint={list(known)}."
            )
        names = [self.endpoint] if isinstance(self.endpoint, str) else list(self.endpoint or known)
        for name in names:
            if name not in known:
                raise ValueError(f"{model.name} has no endpoint {name!r}. {suggest(name, known)}")
        if len(set(names)) < len(names):
            raise ValueError(f"The target's endpoints are {names}. Name each once.")
        if len({known[name].unit for name in names}) > 1:
            units = " and ".join(f"{name} in {known[name].unit or 'no unit'}" for name in names)
            raise ValueError(f"The target adds {units}. Give them one unit in the model.")
        return tuple(known[name] for name in names)

    def unit_in(self, model: Model) -> str:
        unit = self._unit(self.endpoints(model)[0].unit, model.time_unit)
        if self.unit is not None and _plain(self.unit) != _plain(unit):
            raise ValueError(
                f"The target is in {self.unit}, but {model.name} gives {unit or 'no unit'}. "
                "Nothing is converted: give the target in the model's unit."
            )
        return unit

    def describe(self, model: Model) -> str:
        names, unit = sum_name(self.endpoints(model)), self.unit_in(model)
        if self.low and self.high:
            ends = f"{quantity(self.low, '')} to {quantity(self.high, unit)}"
        else:
            ends = f"at {'least' if self.low else 'most'} {quantity(self.low or self.bounds[1], unit)}"
        return f"{self.measure} of {names} {ends}"

    def _unit(self, level: str, time: str) -> str:
        return level


@dataclass(frozen=True)
class AUC(Target):
    """The area under the curve over one dosing interval, or over all time after a single dose.

    Attributes:
        per: Scale the interval's area to this length of time, as for an AUC per 24 h.
    """

    _: KW_ONLY
    per: float | None = None

    measure: ClassVar = "AUC"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per is not None:
            check_positive("per", self.per)

    def describe(self, model: Model) -> str:
        return super().describe(model) + (f" per {quantity(self.per, model.time_unit)}" if self.per else "")

    def _unit(self, level: str, time: str) -> str:
        above, line, below = level.partition("/")
        return f"{above} {time}{line}{below}" if level and time else ""


class Trough(Target):
    """The level at the end of a dosing interval, just before another dose."""

    measure = "trough"


class Peak(Target):
    """The highest level in a dosing interval, whenever it comes."""

    measure = "peak"


def _plain(unit: str) -> str:
    return re.sub(r"[\s*.·]", "", unit)
