"""What a Model prints: its values, and its equations as they were typed."""

from typing import TYPE_CHECKING

from pysciml.language.external import JuliaSystem
from pysciml.language.residual import Combined, Fixed

if TYPE_CHECKING:
    from pysciml.language.model import Compartment, Covariate, Endpoint, Model, Parameter


def summarise(model: "Model") -> str:
    units = [
        f"{what} in {unit}" for what, unit in (("time", model.time_unit), ("doses", model.dose_unit)) if unit
    ]
    weights = set(model.network_weights)
    sections = {
        "Parameters": [_describe_parameter(p) for p in model.parameters if p.name not in weights]
        + [f"corr({a},{b}) = {_describe_value(r)}" for (a, b), r in model.correlations.items()],
        "Covariates": [_describe_covariate(covariate) for covariate in model.covariates]
        + ([f"{model.occasions} marks occasions"] if model.occasions else []),
        "Definitions": [f"{definition} = {definition.operands[0]}" for definition in model.definitions],
        "Networks": [f"{n.output}: hidden units {list(n.hidden)}, {n.size} weights" for n in model.networks],
        "Julia": [_describe_julia(model.julia)] if model.julia else [],
        "Compartments": [f"{i}: {_describe_compartment(c)}" for i, c in enumerate(model.compartments, 1)],
        "Endpoints": [f"{e.dvid}: {_describe_endpoint(e)}" for e in model.endpoints],
    }
    lines = [f"Model {model.name}" + (f" ({', '.join(units)})" if units else "")]
    for title, entries in sections.items():
        lines += [title, *(f"  {entry}" for entry in entries)] if entries else []
    return "\n".join(lines)


def _describe_value(value: float, unit: str = "") -> str:
    return f"{value:.6g} {unit}".rstrip() + (" (fixed)" if isinstance(value, Fixed) else "")


def _describe_parameter(parameter: "Parameter") -> str:
    spread = [f"{kind} {_describe_value(sd)}" for kind, sd in parameter.sds.items()]
    value = f"{parameter.name} = {_describe_value(parameter.value, parameter.unit)}"
    return ", ".join([value, parameter.distribution, *spread]) if spread else value


def _describe_covariate(covariate: "Covariate") -> str:
    notes = [f"one of {list(covariate.levels)}"] if covariate.levels else []
    notes += ["carried forward"] if covariate.carry_forward else []
    notes += [f"{covariate.missing} if missing"] if covariate.missing is not None else []
    return ", ".join([covariate.name, *notes])


def _describe_julia(system: JuliaSystem) -> str:
    origin = f" from {system.file}" if system.file else ""
    return f"{system.function}(du, u, p, t){origin}, with p = {list(system.parameters)}"


def _describe_compartment(compartment: "Compartment") -> str:
    notes = [f"{option} = {expression}" for option, expression in compartment.options.items()]
    notes += ["zero order"] * compartment.zero_order + ["starts off"] * (not compartment.on)
    return f"d({compartment.name})/dt = {compartment.derivative}" + (
        f"    [{', '.join(notes)}]" if notes else ""
    )


def _describe_endpoint(endpoint: "Endpoint") -> str:
    adds_sds = isinstance(endpoint.error, Combined) and endpoint.error.add_sds
    error = (" plus " if adds_sds else " and ").join(
        f"{part} {_describe_value(sd)}" for part, sd in endpoint.error.sds.items()
    )
    unit = f" in {endpoint.unit}" if endpoint.unit else ""
    cmt = "" if endpoint.cmt is None else f"CMT {endpoint.cmt}, "
    return f"{endpoint.name} = {endpoint.prediction}{unit}    [{cmt}error SD: {error}]"
