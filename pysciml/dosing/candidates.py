"""The doses and intervals that are allowed."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np

from pysciml.dosing.regimen import Course
from pysciml.dosing.targets import Target, check_positive, quantity

MAX_CANDIDATES = 500


class Candidates(NamedTuple):
    doses: np.ndarray
    beyond: float  # the next dose up, which shows whether a higher one than is allowed would do better
    intervals: list[float]  # [0] if none is known
    assumed: list[str]  # the arguments that took a default from the patient's records


def list_candidates(
    course: Course,
    target: Target,
    doses: Iterable[float] | None,
    step: float | None,
    max_dose: float | None,
    intervals: float | Iterable[float] | None,
    unit: str,
) -> Candidates:
    for name, value in (("step", step), ("max_dose", max_dose)):
        if value is not None:
            check_positive(name, value)
    assumed = ["intervals"] * (intervals is None)
    if doses is None:
        assumed += ["step"] * (step is None) + ["max_dose"] * (max_dose is None)
        # A ceiling alone is no reason to raise a dose.
        max_dose = max_dose or (course.dose or 0) * (2 if target.low else 1)
        listed = _multiples(course.dose, step, max_dose, unit)
    elif step is None:
        listed = _positive_numbers("doses", doses)
    else:
        raise ValueError("Give doses or step, not both.")
    allowed = listed <= (max_dose or math.inf)
    if not allowed.any():
        raise ValueError(
            f"The smallest dose, {quantity(listed[0], unit)}, is over the maximum of "
            f"{quantity(max_dose or 0, unit)}. Check their unit, or give another max_dose."
        )
    spacings = (
        [course.interval or 0] if intervals is None else _positive_numbers("intervals", intervals).tolist()
    )
    if allowed.sum() * len(spacings) > MAX_CANDIDATES:
        raise ValueError(f"These doses and intervals make over {MAX_CANDIDATES} regimens. Give fewer.")
    beyond = 1.05 * listed[-1] if allowed.all() else listed[~allowed][0]
    return Candidates(listed[allowed], float(beyond), spacings, assumed)


def _positive_numbers(name: str, values: float | Iterable[float]) -> np.ndarray:
    listed = [values] if isinstance(values, Real | str) else list(values)  # type: ignore[arg-type]
    if not 0 < len(listed) <= MAX_CANDIDATES:
        raise ValueError(f"{name} holds {len(listed)} values. Give 1 to {MAX_CANDIDATES}.")
    for value in listed:
        check_positive(f"One of the {name}", value)
    return np.unique(np.array(listed, float))


def _multiples(last: float | None, step: float | None, maximum: float, unit: str) -> np.ndarray:
    """Return the multiples of the step, to past the maximum. Without a step, the last dose is one of them."""
    if not maximum:
        raise ValueError(
            "The patient has no dose to start from. Give doses=[...] or max_dose, and how they are given: "
            "intervals, duration and compartment. For a constant infusion, make duration the interval."
        )
    size = step or _round(np.clip((last or math.inf) / 20, maximum / 80, maximum / 20))
    if maximum / size > MAX_CANDIDATES:
        raise ValueError(
            f"Steps of {quantity(size, unit)} up to {quantity(maximum, unit)} make over "
            f"{MAX_CANDIDATES} doses. Check the unit of step, or give doses=[...]."
        )
    counts = np.arange(1, int(maximum / size) + 3)
    if step:
        return np.array([float(f"{size * count:.12g}") for count in counts])
    # The lowest steps are split, since a maintenance dose can be a small share of a loading dose.
    counts = np.append(counts, np.arange(1, 15) / 5)
    return np.unique([float(f"{size * count:.12g}") for count in counts] + ([last] if last else []))


def _round(size: float) -> float:
    steps = 10.0 ** math.floor(math.log10(size)) * np.array([1, 2, 2.5, 5, 10])
    return float(steps[np.abs(np.log(steps / size)).argmin()])
