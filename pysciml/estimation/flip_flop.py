"""Flip-flop: absorption and elimination can exchange their rates and leave a linear model's curve as it was.

Each side is then a local optimum, and only the pattern of variability tells them apart. That is weak
evidence: theophylline's OFV is lower by 6.5 with a volume of 1.7 L. So absorption is taken to be the faster,
unless the initial values say otherwise.
"""

import numpy as np
import scipy
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.problem import Problem
from pysciml.language.model import Model
from pysciml.language.symbolic import evaluate
from pysciml.language.system import System
from pysciml.solvers.binding import bind_covariate

# The root mean square misfit, in log rates and in shares of the curve's size, that still counts as a mirror.
_ALIKE = 0.1
_WIDEST_SD = 0.3
_NEAR = np.log(3)
_SUBJECTS = 200  # whose typical curves the mirror must keep


def is_flip_flop(problem: Problem, theta: Tensor) -> bool:
    """Whether a typical subject absorbs more slowly than they eliminate."""
    absorption, elimination = _log_rates(problem, theta)
    return bool(absorption < elimination)


def is_intended(problem: Problem, theta: Tensor) -> bool:
    """Whether the initial values were flip-flop too, and so near to theta's rates as to be meant."""
    initial = problem.population.initial
    distance = np.abs(_log_rates(problem, theta) - _log_rates(problem, initial)).max()
    return is_flip_flop(problem, initial) and bool(distance < _NEAR)


def mirrored(problem: Problem, theta: Tensor, steps: Tensor) -> Model | None:
    """Return the model with the two rates exchanged, if its free parameters then keep the curve."""
    population = problem.population
    moving = np.flatnonzero(population.free[: len(population.model.parameters)])
    sampled = np.flatnonzero(problem.schedule.observation_counts)
    cases = Cases.whole(problem.schedule).take(sampled[:: 1 + len(sampled) // _SUBJECTS])
    curve, rates = problem.solve_typical(theta[None], cases).predictions, _log_rates(problem, theta)

    def moved(change: np.ndarray) -> Tensor:
        other = theta.clone()
        other[moving] += steps[moving] * torch.from_numpy(change)
        return other

    def misfit(change: np.ndarray) -> np.ndarray:
        other = moved(change)
        shape = (problem.solve_typical(other[None], cases).predictions - curve)[:, 0] / curve.norm()
        return np.nan_to_num(np.append(_log_rates(problem, other) - rates[::-1], shape), nan=1e3)

    if not len(moving):
        return None
    found = scipy.optimize.least_squares(misfit, np.zeros(len(moving)), bounds=(-15, 15), max_nfev=50)
    if not np.linalg.norm(found.fun) < _ALIKE:
        return None
    # The variabilities were fitted to the other side, so they start afresh. Wide ones would let subjects
    # settle on different sides.
    start = population.initial.clone()
    start[moving] = moved(found.x)[moving]
    start[population.iiv] = start[population.iiv].minimum((_WIDEST_SD * steps[population.typical]).log())
    return population.to_model(start)


def _log_rates(problem: Problem, theta: Tensor) -> np.ndarray:
    """Return the slowest rate of absorption and of disposition, or NaN if the model has no such pair."""
    model, system, population = problem.solver.model, problem.solver.system, problem.population
    groups = _compartments(system)
    if not (system.is_linear and groups[1].any()):
        return np.full(2, np.nan)
    rates = system.jacobian
    values = dict(zip(population.names, population.values(theta[None])[0], strict=True))
    for name in {symbol.name for rate in rates.values() for symbol in rate.free_symbols} - values.keys():
        values[name] = bind_covariate(model, problem.data, name).values.median()
    matrix = np.zeros((len(model.compartments),) * 2)
    for cell, rate in rates.items():
        matrix[cell] = evaluate(rate, values)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.log(
            [-np.linalg.eigvals(np.nan_to_num(matrix[np.ix_(own, own)])).real.max() for own in groups]
        )


def _compartments(system: System) -> tuple[np.ndarray, np.ndarray]:
    """Return which compartments lie unseen on the way in, and which hold the drug after that."""
    feeds = np.eye(len(system.states), dtype=bool)
    for target, source in system.jacobian:
        feeds[source, target] = True
    reaches = np.linalg.matrix_power(feeds, len(feeds))
    seen = np.isin(
        system.states, [symbol.name for each in system.predictions for symbol in each.free_symbols]
    )
    absorption = reaches[:, seen].any(1) & ~reaches[seen].any(0)
    entry = feeds[absorption].any(0) & ~absorption
    return np.asarray(absorption), np.asarray(reaches[entry].any(0) & reaches[:, entry].any(1))
