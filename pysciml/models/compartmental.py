"""Models of one to three compartments with the usual routes in."""

from collections.abc import Iterable
from typing import Literal, get_args

from pysciml.errors import ModelError, suggest
from pysciml.language.builder import ModelBuilder, model
from pysciml.language.expression import Expression
from pysciml.language.model import Model
from pysciml.language.residual import Combined, ErrorModel
from pysciml.limits import check_whole

Absorption = Literal["bolus", "infusion", "first_order", "zero_order", "transit"]

_STARTING_IIV_SD = 0.3
_STARTING_ERROR = Combined(additive=0.1, proportional=0.2)


def compartmental(
    compartments: int = 1,
    absorption: Absorption = "bolus",
    *,
    lag: bool = False,
    transits: int = 3,
    weight: str | None = None,
    iiv: Iterable[str] | None = None,
    error: ErrorModel = _STARTING_ERROR,
    **initial: float,
) -> Model:
    """Return a model with clearance CL, volume V, and Q2, V2, Q3, V3 for the peripheral compartments.

    Args:
        absorption: "bolus" and "infusion" are one model, since each dose's RATE decides. "first_order" adds
            KA, "zero_order" DURATION, and "transit" KA and MTT, the mean time through `transits`
            compartments.
        lag: Whether to add a lag time, TLAG.
        weight: A column in kg. Flows then scale with ``(weight / 70)^0.75``, and volumes in proportion.
        iiv: The parameters that vary between subjects; by default, all.
        initial: Every parameter's initial value, as in ``CL=0.15, V=8, KA=1``.
    """
    if not isinstance(compartments, int) or compartments not in (1, 2, 3):
        raise ModelError(
            f"compartments is {compartments!r}. Use 1, 2 or 3, or write the model with @ps.model."
        )
    if absorption not in get_args(Absorption):
        raise ModelError(
            f"There is no absorption {absorption!r}. {suggest(absorption, get_args(Absorption))}"
        )
    check_whole("transits", transits, 1, error=ModelError)
    names = ["CL", "V", "Q2", "V2", "Q3", "V3"][: 2 * compartments]
    names += {"first_order": ["KA"], "zero_order": ["DURATION"], "transit": ["KA", "MTT"]}.get(absorption, [])
    names += ["TLAG"] * lag
    if initial.keys() != set(names):
        raise ModelError(
            f"Give initial values for exactly these: {', '.join(f'{name}=...' for name in names)}."
        )
    varying = set(names if iiv is None else [iiv] if isinstance(iiv, str) else iiv)
    for name in varying - set(names):
        raise ModelError(f"iiv names {name!r}, which this model does not have. {suggest(name, names)}")

    def build(m: ModelBuilder) -> None:
        p = {n: m.parameter(n, initial[n], iiv_sd=_STARTING_IIV_SD if n in varying else None) for n in names}
        if weight is not None:
            size = m.define("size", m.covariate(weight) / 70)
            for name in names[: 2 * compartments]:
                p[name] = m.define(f"{name}_scaled", p[name] * (size if name.startswith("V") else size**0.75))
        central, inflow = _absorb(m, p, absorption, transits)
        change = -p["CL"] / p["V"] * central if inflow is None else inflow - p["CL"] / p["V"] * central
        for number in range(2, compartments + 1):
            peripheral = m.compartment(f"peripheral{number}")
            exchange = p[f"Q{number}"] * (central / p["V"] - peripheral / p[f"V{number}"])
            m.ode(peripheral, exchange)
            change = change - exchange
        m.ode(central, change)
        m.observe("conc", central / p["V"], error)

    return model(build, name=f"{('one', 'two', 'three')[compartments - 1]}_compartment_{absorption}")


def _absorb(
    m: ModelBuilder, p: dict[str, Expression], absorption: Absorption, transits: int
) -> tuple[Expression, Expression | None]:
    """Return the central compartment and its inflow. As in NONMEM, a depot is CMT 1 and the centre CMT 2."""
    if "KA" not in p:
        lag, duration = p.get("TLAG"), p.get("DURATION")
        return m.compartment("central", lag=lag, duration=duration, zero_order=duration is not None), None
    chain = [m.compartment("depot", lag=p.get("TLAG"))]
    central = m.compartment("central")
    rates = [p["KA"]]
    if absorption == "transit":
        chain += [m.compartment(f"transit{number}") for number in range(2, transits + 1)]
        chain.append(m.compartment("gut"))
        rates = [m.define("ktr", transits / p["MTT"])] * transits + rates
    inflow = None
    for amount, rate in zip(chain, rates, strict=True):
        m.ode(amount, -rate * amount if inflow is None else inflow - rate * amount)
        inflow = rate * amount
    return central, inflow
