"""A system as the source of a Julia module. julia/src/model.jl says what each method means."""

from collections.abc import Iterable
from functools import lru_cache

import sympy

from pysciml.language.expression import CLOCKS, TIME
from pysciml.language.external import JuliaSystem
from pysciml.language.symbolic import differentiate, to_sympy
from pysciml.language.system import System
from pysciml.solvers.julia import sciml
from pysciml.solvers.julia.printing import Printer, as_block, as_string, as_tuple, assignments, returning

_METHODS = {"exact": "Propagation()", "explicit": "Explicit()", "rosenbrock": "Rosenbrock()"}

_MODULE = """\
using {packages}
using PySciML: Batch, Dual, Explicit, Kernel, Propagation, Rosenbrock, solve!, try_solve!
using PySciML: exponential, hyperbolic_tangent, logarithm, power, select, softplus

const Scalar = {number_type}
{equations}
PySciML.sizes(::Equations) = ({n_inputs}, {n_constants})
PySciML.starts_off(::Equations) = {starts_off}
PySciML.sinks(::Equations) = {sinks}
{methods}
kernel(model) = Kernel{{Scalar}}(model, {method})
{solve}
solve(batch::Ptr{{Batch}}) = try_solve!(solve, batch)
entry_point() = @cfunction(solve, Bool, (Ptr{{Batch}},))
precompile(solve, (Ptr{{Batch}},))
precompile(entry_point, ())
"""
_FIXED = "const KERNEL = kernel(Equations({function}))\nsolve(batch::Batch) = solve!(KERNEL, batch)"
_REHEARSAL = """
const Extension = Base.get_extension(PySciML, :PySciMLDiffEqExt)
Extension.@compile_workload PySciML.rehearse(KERNEL)"""
_HANDED = """\
const KERNELS = IdDict()
solve(batch::Batch) = PySciML.solve_handed!(kernel ∘ Equations, KERNELS, batch)"""


@lru_cache(maxsize=128)
def kernel_source(system: System, algorithm: str, width: int, adjoint: bool = False) -> str:
    """Return the body of a Julia module that solves `system`, with `width` derivatives at a time."""
    printer, solve = Printer(system), _FIXED.format(function="")
    if system.julia:
        equations = _function_model(system, system.julia, printer)
        solve = _FIXED.format(function="FUNCTION") if system.julia.source is not None else _HANDED
    elif algorithm == "exact":
        equations = _linear_model(system, printer)
    else:
        equations = _symbolic_model(system, printer, stiff=algorithm != "explicit", adjoint=adjoint)
    packages = ["PySciML"]
    if algorithm in sciml.ALGORITHMS:
        packages += sciml.packages(algorithm, adjoint)
        call = sciml.ALGORITHMS[algorithm].call
        method = f"PySciML.Adjoint({call})" if adjoint else call
        # Forward mode's solver is rehearsed in `sciml.shared_source`.
        solve += _REHEARSAL if (adjoint or not width) and solve != _HANDED else ""
    else:
        method = _METHODS[algorithm]
    dosing = zip(
        *(system.options[name] for name in ("lag", "bioavailability", "duration", "rate")), strict=True
    )
    methods = [
        _method("initial", "", printer.values(system.options["initial"])),
        _method("dosing", ", which", _switch(map(printer.values, dosing))),
        _method("observe", ", x, clock, which", _switch(map(printer.value, system.predictions))),
    ]
    if system.is_linear:
        methods.append(_method("production", "", printer.values(system.production)))
    methods.append(
        "@noinline PySciML.constants!(q::Vector{T}, ::Equations, p) where {T} = @inbounds begin\n"
        f"{printer.constants_block()}\n    nothing\nend"
    )
    return _MODULE.format(
        packages=", ".join(packages),
        number_type=f"Dual{{{width}}}" if width else "Float64",
        equations=equations,
        n_inputs=len(system.inputs),
        n_constants=len(printer.constants),
        starts_off=_flags(system.starts_off),
        sinks=_flags(system.sinks),
        methods="\n".join(methods),
        method=method,
        solve=solve,
    )


def _linear_model(system: System, printer: Printer) -> str:
    pattern = as_tuple(f"({i + 1}, {j + 1})" for i, j in system.jacobian)
    return "\n".join(
        [
            f"struct Equations <: PySciML.LinearModel{{{len(system.states)},{pattern}}} end",
            _method("rate_matrix!", "", _matrix(system, printer), first="J, "),
        ]
    )


def _symbolic_model(system: System, printer: Printer, *, stiff: bool, adjoint: bool) -> str:
    lines = [
        f"struct Equations <: PySciML.SymbolicModel{{{len(system.states)}}} end",
        _rates(system, printer),
    ]
    if adjoint:
        lines += _pullbacks(system, printer)
    if stiff:
        drift = [sum(differentiate(rate, sympy.Symbol(c)) for c in CLOCKS) for rate in system.derivatives]
        lines.append(_method("jacobian!", ", x, clock", _matrix(system, printer), first="J, "))
        lines.append(_method("drift", ", x, clock", returning(list(map(printer.hoisted, drift)))))
    return "\n".join([*lines, *_segment(system, printer)])


def _rates(system: System, printer: Printer) -> str:
    return _method("rates", ", x, clock", returning(list(map(printer.hoisted, system.derivatives))))


def _segment(system: System, printer: Printer) -> list[str]:
    """Return what a segment must know. The rates' constants have all been placed by now."""
    clocks = as_tuple(str(CLOCKS.index(switch.clock) + 1) for switch in system.switches)
    return [
        f"PySciML.rate_constants(::Equations) = {len(printer.constants)}",
        f"PySciML.is_timed(::Equations) = {str(bool(system.julia) or any(map(system.uses, CLOCKS))).lower()}",
        f"PySciML.reads_time(::Equations) = {str(bool(system.julia) or system.uses(TIME)).lower()}",
        f"PySciML.switch_clocks(::Equations) = {clocks}",
        _method("switch_moments", "", printer.values(switch.moment for switch in system.switches)),
    ]


def _pullbacks(system: System, printer: Printer) -> list[str]:
    """Return the vector-Jacobian products of the rates, as in julia/src/extensions.jl."""
    rates = {sympy.Symbol(f"λ[{i}]"): printer.hoisted(rate) for i, rate in enumerate(system.derivatives, 1)}

    def pull(array: str, count: int) -> list[sympy.Expr]:
        symbols = [sympy.Symbol(f"{array}[{j}]") for j in range(1, count + 1)]
        return [sympy.Add(*(w * differentiate(rate, s) for w, rate in rates.items())) for s in symbols]

    count = len(printer.constants)
    targets = [*(f"out[{j}]" for j in range(1, count + 1)), "time", "after_dose"]
    constants = assignments(targets, pull("q", count) + pull("clock", len(CLOCKS)))
    return [
        _method("pull_amounts", ", x, clock, λ", returning(pull("x", len(rates)))),
        _method("pull_constants!", ", x, clock, λ", f"{constants}\n    (time, after_dose)", first="out, "),
    ]


def _function_model(system: System, julia: JuliaSystem, printer: Printer) -> str:
    for parameter in julia.parameters:
        printer.add_constant(to_sympy(parameter))
    lines = [
        f"struct Equations{{F}} <: PySciML.FunctionModel{{{len(system.states)}}}\n    f!::F\nend",
        f"PySciML.arguments(::Equations) = ({julia.n_states}, {len(julia.parameters)})",
        _rates(system, printer),
        *_segment(system, printer),
    ]
    if julia.source is not None:
        lines += [
            "module Modeller end",
            f"include_string(Modeller, {as_string(julia.source)}, {as_string(julia.file)})",
            f"const NAME = Symbol({as_string(julia.function)})",
            f'isdefined(Modeller, NAME) || error({as_string(julia.file)}, " defines no function ", NAME)',
            "const FUNCTION = getglobal(Modeller, NAME)",
        ]
    return "\n".join(lines)


def _matrix(system: System, printer: Printer) -> str:
    entries = [f"J[{j * len(system.states) + i + 1}]" for i, j in system.jacobian]
    return f"{assignments(entries, list(map(printer.hoisted, system.jacobian.values())))}\n    nothing"


def _method(name: str, rest: str, body: str, first: str = "") -> str:
    signature = f"PySciML.{name}({first}::Equations, q::AbstractVector{{T}}{rest}) where {{T}}"
    return f"@inline {signature} = @inbounds begin\n{body}\nend"


def _flags(flags: Iterable[bool]) -> str:
    return as_tuple(str(flag).lower() for flag in flags)


def _switch(cases: Iterable[str]) -> str:
    *others, last = cases
    return as_block([*(f"which == {i} && return {case}" for i, case in enumerate(others, 1)), last])
