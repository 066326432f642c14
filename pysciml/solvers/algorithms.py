"""Which algorithm solves a system, how closely, and how it is differentiated."""

from dataclasses import dataclass

from pysciml.errors import JuliaError, ModelError, suggest
from pysciml.language.system import System
from pysciml.solvers.julia import sciml

_OWN = ("exact", "explicit", "rosenbrock")
_TORCH = ("auto", "exact", "explicit")
ALGORITHMS = ("auto", *_OWN, *sciml.ALGORITHMS)
SENSITIVITIES = ("auto", "forward", "adjoint")

RTOL, ATOL = 1e-6, 1e-9  # the defaults
# Forward mode costs a solve for every eight inputs, and an adjoint the same for any number.
MANY_INPUTS = 25


@dataclass(frozen=True)
class Settings:
    """`algorithm` takes every subject first. Those that prove stiff go to `fallback`, if there is one.

    If there is an `adjoint` algorithm, it takes over when at least `adjoint_from` inputs need gradients.
    """

    algorithm: str
    fallback: str | None
    rtol: float
    atol: float
    adjoint: str | None = None
    adjoint_from: int = MANY_INPUTS


def choose_settings(
    system: System, engine: str, algorithm: str, sensitivity: str, rtol: float, atol: float
) -> Settings:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"There is no algorithm {algorithm!r}. {suggest(algorithm, ALGORITHMS)}")
    if sensitivity not in SENSITIVITIES:
        raise ValueError(f"There is no sensitivity {sensitivity!r}. {suggest(sensitivity, SENSITIVITIES)}")
    if algorithm == "exact" and not system.is_linear:
        raise ModelError(f"The model has no exact solution: {system.nonlinearity}. Use algorithm='auto'.")
    if engine == "torch" and algorithm not in _TORCH:
        raise ValueError(f"The PyTorch engine has no algorithm {algorithm!r}. Use engine='julia'.")
    if engine == "torch" and system.julia:
        raise ModelError("The equations are written in Julia. Run `pysciml setup`, and use engine='julia'.")
    if algorithm in sciml.ALGORITHMS and (reason := sciml.missing(sciml.packages(algorithm))):
        raise JuliaError(f"{algorithm} cannot run. {reason} Or use algorithm='auto'.")

    adjoint = _choose_adjoint(system, engine, algorithm, sensitivity)
    fallback = None
    if algorithm == "auto" and engine == "julia" and not system.is_linear:
        fallback = "rosenbrock" if sciml.missing(sciml.packages("Rodas5P")) else "Rodas5P"
    if algorithm == "auto":
        algorithm = "exact" if system.is_linear else "explicit"
    exact = algorithm == "exact" and adjoint is None
    if not (0 < rtol < 1 and (0 < atol < float("inf") or (atol == 0 and exact))):
        raise ValueError("rtol must be positive and under 1, and atol positive.")
    return Settings(algorithm, fallback, rtol, atol, adjoint, 1 if sensitivity == "adjoint" else MANY_INPUTS)


def _choose_adjoint(system: System, engine: str, algorithm: str, sensitivity: str) -> str | None:
    if engine == "torch" or algorithm in _OWN:
        if sensitivity == "adjoint":
            names = ", ".join(sciml.ALGORITHMS)
            raise ValueError(f"Adjoints need engine='julia', and algorithm='auto' or one of {names}.")
        return None
    if system.julia and system.julia.n_states < len(system.states):
        if sensitivity == "adjoint":
            raise ValueError("Adjoints need all the equations in Julia, or none. Use sensitivity='auto'.")
        return None
    if sensitivity == "forward" or (sensitivity == algorithm == "auto" and system.is_linear):
        return None
    adjoint = "AutoTsit5" if algorithm == "auto" else algorithm
    reason = sciml.missing(sciml.packages(adjoint, adjoint=True))
    if reason and sensitivity == "adjoint":
        raise JuliaError(f"Adjoints cannot run. {reason} Or use sensitivity='auto'.")
    return None if reason else adjoint


def is_available(algorithm: str, engine: str) -> bool:
    if engine == "julia" and algorithm in sciml.ALGORITHMS:
        return sciml.missing(sciml.packages(algorithm)) is None
    return algorithm in (ALGORITHMS if engine == "julia" else _TORCH)
