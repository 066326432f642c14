"""What DifferentialEquations.jl offers the Julia engine, and whether its packages are installed."""

import json
import re
import tomllib
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pysciml.solvers.julia import installation

_JULIAPKG = Path(__file__).parents[2] / "juliapkg.json"
_parse = lru_cache(4)(tomllib.loads)


class Algorithm(NamedTuple):
    call: str  # in Julia
    packages: tuple[str, ...]


ALGORITHMS = {
    "Rodas5P": Algorithm("Rodas5P()", ("OrdinaryDiffEqRosenbrock",)),
    "FBDF": Algorithm("FBDF()", ("OrdinaryDiffEqBDF",)),
    "Tsit5": Algorithm("Tsit5()", ("OrdinaryDiffEqTsit5",)),
    "AutoTsit5": Algorithm("AutoTsit5(Rodas5P())", ("OrdinaryDiffEqTsit5", "OrdinaryDiffEqRosenbrock")),
}
# With an algorithm's own packages, these load the extensions in julia/ext.
_STEPPING = ("ForwardDiff", "OrdinaryDiffEqRosenbrock", "StaticArrays")
_ADJOINTS = ("SciMLSensitivity", "OrdinaryDiffEqTsit5")


def packages(algorithm: str, adjoint: bool = False) -> list[str]:
    """Return the Julia packages that a kernel loads."""
    return sorted({*_STEPPING, *ALGORITHMS[algorithm].packages, *(_ADJOINTS if adjoint else ())})


PACKAGES = sorted({name for algorithm in ALGORITHMS for name in packages(algorithm, adjoint=True)})

_SOLVER = """\
using PySciML, {packages}
const Extension = Base.get_extension(PySciML, :PySciMLDiffEqExt)
Extension.@compile_workload Extension.rehearse({call}, PySciML.Dual{{{width}}}, {states})"""


def shared_source(algorithm: str, states: int, width: int) -> str:
    """Return the body of a module that precompiles an algorithm's gradient for every model of this size.

    It is empty for values, and for the core's algorithms, which are compiled with each model.
    """
    if algorithm not in ALGORITHMS or not width:
        return ""
    names = ", ".join(packages(algorithm))
    return _SOLVER.format(packages=names, call=ALGORITHMS[algorithm].call, width=width, states=states)


def missing(needed: Collection[str] = PACKAGES) -> str | None:
    """Say why these Julia packages cannot be used and what to do, or None. This starts nothing."""
    project = installation.project()
    if project is None:
        return (
            "DifferentialEquations.jl is not installed. Run `pysciml setup` where Julia's package server, "
            "or a mirror named by JULIA_PKG_SERVER, can be reached."
        )
    text, manifests = installation.read_project(project)
    declared = _parse(text).get("deps", {})
    faults = [f"lacks {name}" for name in needed if name not in declared] or list(_unfit(manifests))
    if not faults:
        return None
    remedy = "Mend it with Pkg" if installation.requested() else "Run `pysciml setup` again"
    return f"The Julia environment {project} {', '.join(faults)}. {remedy}."


def _unfit(manifests: list[str]) -> Iterator[str]:
    """Pkg holds only juliapkg's environment to these versions, and a user may bring their own."""
    for name, wanted in json.loads(_JULIAPKG.read_text(encoding="utf-8"))["packages"].items():
        oldest = _numbers(wanted["version"])
        for manifest in manifests:
            for entry in _parse(manifest).get("deps", {}).get(name, []):
                if not oldest <= _numbers(entry["version"]) < [oldest[0] + 1]:
                    yield f"has {name} {entry['version']} where {wanted['version']} is needed"


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))
