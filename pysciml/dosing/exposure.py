"""The AUC, trough or peak of each candidate dose, for each draw of the patient."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pysciml.dosing.future import Future
from pysciml.dosing.targets import AUC, Target, Trough, Window
from pysciml.errors import SolveError
from pysciml.language.expression import TIME
from pysciml.language.model import Endpoint

# Relative errors: of a curve that is taken to have settled, and of a peak.
_SETTLED, _PEAK_ERROR = 1e-4, 1e-3
# Where to look for a peak after a dose starts or ends, as shares of the window.
_AFTER_EVENT = np.concatenate([[-1e-6, 0, 1e-5, 1e-4], np.geomspace(5e-4, 0.5, 20)])
_MAX_REFINEMENTS = 14


def exposures(future: Future, target: Target, window: Window, doses: np.ndarray) -> Tensor:
    """Return [dose, draw]. It is NaN where the equations fail, as when a dose saturates elimination."""
    endpoints = target.endpoints(future.model)
    begin, length = 0.0, future.interval
    if window == "next dose":
        future = replace(future, after_records=True)
    elif window == "single dose":
        length = length if isinstance(target, Trough) else _washout(future, doses[-1:], endpoints)
    elif future.posterior.problem.solver.system.uses(TIME):
        raise ValueError(
            f"The equations of {future.model.name} change with m.time, so no two intervals are alike. "
            "Give the target at='next dose'."
        )
    elif len(future.course.parts) == 1:
        future = replace(future, steady=True)
    else:
        # Steady states of the parts add up only if the kinetics are linear, so they are run in together.
        future = replace(future, repeats=_run_in(future, doses[-1:], endpoints))
        begin = future.repeats * future.interval

    if isinstance(target, AUC):
        areas = future.solve(doses, np.array([begin, begin + length]), endpoints, area=True)
        return (areas[:, 1] - areas[:, 0]) * (target.per / future.interval if target.per else 1)
    if isinstance(target, Trough):
        return future.solve(doses, np.array([begin + length]), endpoints)[:, 0]
    times = _peak_times(future, doses, endpoints, begin, length)
    return future.solve(doses, times, endpoints, highest=True)[:, 0]


def _washout(future: Future, dose: np.ndarray, endpoints: tuple[Endpoint, ...]) -> float:
    """Return a time by which a single dose has given all its area."""
    span = 2 * max(future.course.events[-1], 1)

    def areas(scale: int) -> Tensor:
        return future.solve(dose, span * scale * np.array([1, 2]), endpoints, area=True)

    problem = "The area after a single dose keeps growing, as with an endogenous level. Give intervals=[...]"
    return 2 * span * _settling_scale(future, areas, f"{problem}, and a target at steady state.")


def _run_in(future: Future, dose: np.ndarray, endpoints: tuple[Endpoint, ...]) -> int:
    """Return a number of repeats that reaches steady state."""
    # Away from the dose times, where rounding would decide which side of a bolus is seen.
    phases = future.interval * np.geomspace(0.0013, 0.97, 8)

    def levels(scale: int) -> Tensor:
        times = np.add.outer(future.interval * scale * np.array([1, 2]), phases).ravel()
        return replace(future, repeats=2 * scale).solve(dose, times, endpoints)

    problem = "The highest dose reaches no steady state. Lower max_dose, or give the target at='next dose'."
    return 2 * _settling_scale(future, levels, problem)


def _settling_scale(future: Future, probe: Callable[[int], Tensor], problem: str) -> int:
    """Return the first scale at which the earlier and later halves of `probe`'s times agree."""
    for scale in (4**power for power in range(8)):
        earlier, later = probe(scale)[0].chunk(2)
        moving = (later - earlier).abs().amax(0) >= _SETTLED * later.abs().amax(0)
        if future.posterior.weights[moving].sum() < 0.002:
            return scale
    raise SolveError(problem)


def _peak_times(
    future: Future, doses: np.ndarray, endpoints: tuple[Endpoint, ...], begin: float, length: float
) -> np.ndarray:
    """Return a few times, such that one is at the peak for any dose and draw.

    They are found on a sample of the pairs, in which every dose and every draw takes part.
    """
    count = len(future.effects)
    each = math.ceil(count / len(doses))
    draws = (torch.arange(len(doses) * each) % count).view(len(doses), each)
    events = future.course.events % length
    fresh = np.append(
        np.add.outer(events, length * _AFTER_EVENT), length * np.append(np.linspace(0, 1, 17), 1 - 1e-5)
    )
    fresh = np.unique(begin + fresh.clip(0, length))
    times, levels = np.empty(0), np.empty((0, draws.numel()))
    for _ in range(_MAX_REFINEMENTS):
        solved = future.solve(doses, fresh, endpoints, draws=draws).nan_to_num(0).transpose(0, 1).flatten(1)
        times, order = np.unique(np.append(times, fresh), return_index=True)
        levels = np.vstack([levels, solved.numpy()])[order]
        peaks = levels.max(0)
        allowed = _PEAK_ERROR / 2 * np.abs(peaks)
        cells = np.flatnonzero((_ceilings(times, levels) > peaks + allowed).any(1))
        if not len(cells):
            break
        fresh = (times[cells, None] + np.diff(times)[cells, None] * [0.25, 0.5, 0.75]).ravel()
    else:
        raise SolveError("The peak is too narrow to find. Check the time unit, the lag and the half-life.")

    tops = np.unique(levels.argmax(0))
    times, serves, kept = times[tops], levels[tops] >= peaks - allowed, []
    while serves.size:
        kept.append(serves.sum(1).argmax())
        serves = serves[:, ~serves[kept[-1]]]
    return times[np.sort(kept)]


def _ceilings(times: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return how high each curve [time, pair] may get between two times, from the chords on each side."""
    widths, rises = np.diff(times)[:, None], np.diff(levels, axis=0)
    slopes = np.pad(rises / widths, ((1, 1), (0, 0)))
    from_left = levels[:-1] + slopes[:-2].clip(min=0) * widths
    from_right = levels[1:] - slopes[2:].clip(max=0) * widths
    # A rise may hold a bolus, of which the chord before it knows nothing. A fall may hold the end of an
    # infusion, after which the chord is too flat to show it.
    return np.where(rises > 0, from_right, np.minimum(from_left, np.maximum(from_right, levels[:-1] - rises)))
