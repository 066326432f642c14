"""The `m` that a model function is called with, and the decorator that calls it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

from pysciml.data.columns import MEASUREMENT_COLUMNS
from pysciml.errors import ModelError, suggest
from pysciml.language.expression import (
    CLOCKS,
    TIME,
    TIME_AFTER_DOSE,
    Expression,
    Operand,
    as_level,
    as_number,
    names_in,
)
from pysciml.language.external import JuliaSystem, read_system
from pysciml.language.model import Compartment, Covariate, Distribution, Endpoint, Model, Parameter
from pysciml.language.network import Network
from pysciml.language.residual import ErrorModel, Fixed
from pysciml.limits import MAX_STATES


class ModelBuilder:
    """Collects a model's parts as its function runs."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._symbols = {clock: Expression("symbol", label=clock) for clock in CLOCKS}
        self._parameters: dict[str, Parameter] = {}
        self._correlations: dict[tuple[str, str], float] = {}
        self._covariates: dict[str, Covariate] = {}
        self._definitions: list[Expression] = []
        self._compartments: dict[str, Compartment] = {}
        self._derivatives: dict[str, Expression] = {}
        self._endpoints: dict[str, Endpoint] = {}
        self._occasions: str | None = None
        self._units = ("", "")
        self._networks: list[Network] = []
        self._julia: JuliaSystem | None = None

    @property
    def time(self) -> Expression:
        """The data's TIME."""
        return self._symbols[TIME]

    @property
    def time_after_dose(self) -> Expression:
        """The time since the latest dose arrived, after its lag, or else since the first row or reset."""
        return self._symbols[TIME_AFTER_DOSE]

    def units(self, *, time: str = "", dose: str = "") -> None:
        """Name the units of TIME and AMT. Units are labels: nothing is converted."""
        self._units = (time, dose)

    def parameter(
        self,
        name: str,
        initial: float,
        *,
        iiv_sd: float | None = None,
        iov_sd: float | None = None,
        fixed: bool = False,
        distribution: Distribution = "lognormal",
        unit: str = "",
    ) -> Expression:
        """Declare a parameter and return its individual value.

        The SDs, between subjects and between occasions, are on the scale where `distribution` is normal.
        `fixed` fixes the typical value; wrap an SD in `Fixed` to fix that.
        """
        symbol = self._declare(name)
        parameter = Parameter(name, initial, distribution, iiv_sd, iov_sd, unit)
        self._parameters[name] = replace(parameter, value=Fixed(initial)) if fixed else parameter
        return symbol

    def coefficient(self, name: str, initial: float, *, fixed: bool = False, unit: str = "") -> Expression:
        """Declare an effect of either sign that all subjects share."""
        return self.parameter(name, initial, fixed=fixed, distribution="normal", unit=unit)

    def covariate(
        self,
        column: str,
        *,
        levels: Sequence[str | float] = (),
        carry_forward: bool = False,
        missing: "Operand | str | None" = None,
    ) -> Expression:
        """Return a data column.

        Args:
            levels: The values of a categorical column, which equations then compare it with.
            carry_forward: Use a row's value after it, rather than on the way to it as NONMEM does.
            missing: The value for a subject who has none: a number, a level, or an expression of covariates.
        """
        levels = tuple(levels)
        if str(column).upper() in MEASUREMENT_COLUMNS:
            raise ModelError(
                f"{column.upper()} cannot be a covariate, or a prediction would see its own measurement. "
                "Copy what you need, such as a baseline, into a column of its own."
            )
        if column in self._covariates:
            if levels or carry_forward or missing is not None:
                raise ModelError(f"Covariate {column} is declared twice. Give its options the first time.")
            return self._symbols[column]
        if isinstance(missing, str) or (levels and missing is not None):
            missing = as_level(missing, levels, column)
        fill = None if missing is None else as_number(missing)
        if fill is not None and names_in(fill) - self._covariates.keys():
            raise ModelError(f"The missing value of {column} can use only numbers and other covariates.")
        symbol = self._declare(column, levels)
        self._covariates[column] = Covariate(column, levels, carry_forward, fill)
        return symbol

    def correlate(self, *names: str, initial: float = 0.0) -> None:
        """Estimate the correlations of these parameters' random effects. Overlapping pairs give a band."""
        varying = [name for name, parameter in self._parameters.items() if parameter.iiv_sd is not None]
        for name in names:
            if not isinstance(name, str) or name not in varying:
                raise ModelError(
                    f"m.correlate takes names of parameters with an iiv_sd. {suggest(name, varying)}"
                )
        if len(set(names)) < 2:
            raise ModelError("m.correlate needs two or more different parameters.")
        self._correlations |= dict.fromkeys(combinations(sorted(set(names), key=varying.index), 2), initial)

    def occasions(self, column: str) -> None:
        """Name the column whose values tell a subject's occasions apart."""
        self._occasions = column

    def define(self, name: str, expression: Operand) -> Expression:
        """Name an expression, so that the printed equations stay short."""
        self._declare(name)
        self._definitions.append(Expression("define", (as_number(expression),), name))
        return self._definitions[-1]

    def network(
        self,
        name: str,
        inputs: Sequence[Operand],
        *,
        hidden: int | Sequence[int] = 6,
        positive: bool = True,
        initial: float = 1.0,
        seed: int = 0,
    ) -> Expression:
        """Return the output of a small neural network, whose weights are estimated with the parameters.

        Args:
            inputs: Any expressions, best scaled to about 1.
            hidden: The number of tanh units in each hidden layer.
            positive: Whether the output passes through a softplus, as a rate constant should.
            initial: About what the output is before training.
        """
        self._declare(name)
        given = inputs if isinstance(inputs, Sequence) else [inputs]
        layers = tuple(hidden) if isinstance(hidden, Sequence) else (hidden,)
        network = Network(name, tuple(map(as_number, given)), layers, positive)
        for weight, value in zip(network.weights, network.starting_weights(initial, seed), strict=True):
            self.coefficient(weight, value)
        self._networks.append(network)
        return network.output

    def compartment(
        self,
        name: str,
        *,
        initial: "Operand | None" = None,
        lag: "Operand | None" = None,
        bioavailability: "Operand | None" = None,
        duration: "Operand | None" = None,
        rate: "Operand | None" = None,
        zero_order: bool = False,
        on: bool = True,
    ) -> Expression:
        """Declare a compartment and return its amount. CMT counts compartments from 1 in this order.

        Args:
            duration: Of doses with RATE -2 and, if `zero_order`, of those without a RATE too.
            rate: Of doses with RATE -1.
            on: If false it stays empty until a dose or an EVID 2 row with its CMT turns it on.
        """
        if len(self._compartments) == MAX_STATES:
            raise ModelError(f"A model can have at most {MAX_STATES} compartments.")
        given = {"initial": initial, "lag": lag, "bioavailability": bioavailability}
        given |= {"duration": duration, "rate": rate}
        options = {option: as_number(value) for option, value in given.items() if value is not None}
        for option, expression in options.items():
            self._require_constant(f"The {option} of {name}", expression)
        symbol = self._declare(name)
        self._compartments[name] = Compartment(name, as_number(0), options, zero_order, on)
        return symbol

    def ode(self, state: Expression, rate: Operand) -> None:
        """Give the rate of change of a compartment's amount, without its doses."""
        if not isinstance(state, Expression) or str(state) not in self._compartments:
            raise ModelError(f"m.ode takes what m.compartment returned, not {state!r}.")
        if str(state) in self._derivatives:
            raise ModelError(f"Compartment {state} has two equations. Add their terms in one m.ode.")
        self._derivatives[str(state)] = as_number(rate)

    def julia_ode(
        self,
        system: object,
        function: str = "f!",
        *,
        states: Sequence[Expression],
        parameters: Sequence[Operand] = (),
        sinks: Sequence[Expression] = (),
    ) -> None:
        """Take the first compartments' equations from a Julia function ``f!(du, u, p, t)``.

        Args:
            system: The path of a .jl file that defines `function`, or a juliacall function.
            states, parameters: What `u` and `p` hold. `states` are the first compartments, in their order.
            sinks: The states that only collect, such as an AUC, and so are left out of a steady state.
        """
        names = list(map(str, states))
        if not names or names != list(self._compartments)[: len(names)] or {*map(str, sinks)} - {*names}:
            raise ModelError(
                "The states of m.julia_ode are the model's first compartments, in the order declared "
                f"({', '.join(self._compartments)}), and its sinks are among them."
            )
        arguments = tuple(map(as_number, parameters))
        self._require_constant("The parameters of m.julia_ode", *arguments)
        self._julia = read_system(system, function, len(names), arguments, tuple(map(str, sinks)))
        for number, state in enumerate(states, 1):
            self.ode(state, Expression("define", (as_number(0),), f"du[{number}]"))

    def observe(
        self,
        name: str,
        expression: Operand,
        error: ErrorModel,
        *,
        dvid: int | str | None = None,
        cmt: int | str | None = None,
        unit: str = "",
    ) -> None:
        """Declare an endpoint.

        DVID picks it by `name`, or by `dvid`, which defaults to its position from 1. In data without
        DVID, CMT picks it by `name` or `cmt`.
        """
        _check_name(name)
        dvid = len(self._endpoints) + 1 if dvid is None else dvid
        for other in self._endpoints.values():
            if {other.name, other.dvid} & {name, dvid} or {other.name, other.cmt} & ({name, cmt} - {None}):
                raise ModelError(
                    f"Endpoints {other.name} and {name} share a name, dvid or cmt. Give each its own."
                )
        self._endpoints[name] = Endpoint(name, as_number(expression), error, dvid, cmt, unit)

    def _require_constant(self, what: str, *expressions: Expression) -> None:
        if names_in(*expressions) & {*CLOCKS, *self._compartments}:
            raise ModelError(f"{what} can use parameters and covariates, but not amounts or time.")

    def _declare(self, name: str, levels: tuple[str | float, ...] = ()) -> Expression:
        _check_name(name)
        if name in self._symbols:
            raise ModelError(f"The name {name!r} is taken in {self._name}. Give each quantity its own.")
        self._symbols[name] = Expression("symbol", label=name, levels=levels)
        return self._symbols[name]

    def _finish(self) -> Model:
        if not self._compartments or not self._endpoints:
            raise ModelError(f"{self._name} needs at least one m.compartment and one m.observe.")
        for name in self._compartments.keys() - self._derivatives.keys():
            raise ModelError(f"Compartment {name} has no equation. Add m.ode({name}, ...).")
        return Model(
            self._name,
            tuple(self._parameters.values()),
            self._correlations,
            tuple(self._covariates.values()),
            tuple(self._definitions),
            tuple(replace(c, derivative=self._derivatives[c.name]) for c in self._compartments.values()),
            tuple(self._endpoints.values()),
            self._occasions,
            *self._units,
            tuple(self._networks),
            self._julia,
        )


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise ModelError(f"A name must be text, not {name!r}.")


def model(function: Callable[[ModelBuilder], None], *, name: str | None = None) -> Model:
    """Run a model function once and return the Model that it describes."""
    builder = ModelBuilder(name or function.__name__)
    function(builder)
    return builder._finish()
