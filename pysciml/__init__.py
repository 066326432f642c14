"""Population pharmacokinetics with scientific machine learning, accelerated by Julia."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pysciml import cohorts, models
    from pysciml.data.dataset import Dataset
    from pysciml.data.reading import read_dataset
    from pysciml.diagnostics.goodness import goodness_of_fit
    from pysciml.errors import DataError, JuliaError, ModelError, PyscimlError, SolveError
    from pysciml.estimation.fitting import fit
    from pysciml.estimation.mmpk.options import MMPK
    from pysciml.estimation.result import Fit
    from pysciml.language.builder import model
    from pysciml.language.expression import exp, log, sqrt, where
    from pysciml.language.model import Model
    from pysciml.language.residual import Additive, Combined, Fixed, LogNormal, Proportional
    from pysciml.solvers.solver import Solver

__version__ = "0.1.0"

# Names load on first use, so that `import pysciml` and `pysciml --help` do not wait for PyTorch.
_HOMES = {
    "data.dataset": ("Dataset",),
    "data.reading": ("read_dataset",),
    "diagnostics.goodness": ("goodness_of_fit",),
    "errors": ("DataError", "JuliaError", "ModelError", "PyscimlError", "SolveError"),
    "estimation.fitting": ("fit",),
    "estimation.mmpk.options": ("MMPK",),
    "estimation.result": ("Fit",),
    "language.builder": ("model",),
    "language.expression": ("exp", "log", "sqrt", "where"),
    "language.model": ("Model",),
    "language.residual": ("Additive", "Combined", "Fixed", "LogNormal", "Proportional"),
    "solvers.solver": ("Solver",),
}
__all__ = ["cohorts", "models", *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> object:
    if name in ("cohorts", "models"):
        return import_module(f"pysciml.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"pysciml.{home}"), name)
    raise AttributeError(f"module 'pysciml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
