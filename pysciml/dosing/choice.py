"""Choosing among the allowed regimens."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from pysciml.data.dataset import show
from pysciml.dosing.advice import Advice
from pysciml.dosing.candidates import Candidates
from pysciml.dosing.checks import Concern, sort_concerns
from pysciml.dosing.exposure import exposures
from pysciml.dosing.future import Future
from pysciml.dosing.posterior import Posterior
from pysciml.dosing.regimen import hours_in
from pysciml.dosing.targets import AUC, Target, Trough, Window, quantity
from pysciml.language.model import Model

# Chances this close are equal, as far as the draws can tell.
_TIED = 0.01


def advise(
    future: Future,
    target: Target,
    candidates: Candidates,
    concerns: Iterable[Concern],
    accepted: frozenset[str],
) -> Advice:
    model, window = future.model, _window(target, candidates.intervals)
    tried, tables = np.append(candidates.doses, candidates.beyond), []
    for interval in candidates.intervals:
        solved = exposures(replace(future, interval=interval), target, window, tried)
        regimens = {"dose": tried, "interval": interval or math.nan}
        tables.append(pd.DataFrame(regimens | _tabulate(future.posterior, target, solved)))
    everything = pd.concat(tables, ignore_index=True)
    table = everything[everything["dose"] < candidates.beyond].reset_index(drop=True)
    row, reached = _choose(table, target)
    at_maximum = bool(everything["dose"][_choose(everything, target)[0]] == candidates.beyond)

    own = _review(future, target, window, candidates, table.iloc[row], reached)
    objections, notes = sort_concerns([*concerns, *own], accepted)
    if at_maximum:
        default = ", a default taken from the last dose: give max_dose" * ("max_dose" in candidates.assumed)
        highest = quantity(candidates.doses[-1], model.dose_unit)
        limit = f"A higher dose would do better, but {highest} is the highest allowed{default}."
        (notes if reached else objections).insert(0, limit)
    if not reached:
        objections.insert(0, _shortfall(target, model, table))
    table = table.drop(columns="unsolved")
    return Advice(
        *(target, window, future.start, table, table.iloc[row], reached, at_maximum),
        *(tuple(objections), tuple(notes), model, future.course),
    )


def _window(target: Target, intervals: list[float]) -> Window:
    whole = isinstance(target, AUC) and target.per is None
    window = target.at or ("single dose" if whole and not intervals[0] else "steady state")
    if window == "single dose" and isinstance(target, AUC) and target.per:
        raise ValueError("A single dose's AUC is over all time. Leave out per, or use at='next dose'.")
    if not intervals[0] and (window != "single dose" or isinstance(target, Trough)):
        raise ValueError("The patient's records show no dosing interval. Give one, as in intervals=[24].")
    if window != "steady state" and len(intervals) > 1 and not isinstance(target, Trough):
        raise ValueError(
            f"Intervals can be compared for a trough, or at steady state, but not at={window!r}."
        )
    if whole and len(intervals) > 1:
        raise ValueError("AUCs over different intervals do not compare. Give a length, as in per=24.")
    return window


def _tabulate(posterior: Posterior, target: Target, exposures: Tensor) -> dict[str, np.ndarray]:
    """Return each dose's chances, median and 90% interval. An unsolved draw counts as over any target."""
    (low, high), unsolved = target.bounds, exposures.isnan()
    under, over = exposures < low, (exposures > high) | unsolved
    masks = {"under": under, "within": ~(under | over), "over": over, "unsolved": unsolved}
    columns = {name: (mask.double() @ posterior.weights).clamp(max=1).numpy() for name, mask in masks.items()}
    summary = posterior.summarise(exposures.masked_fill(unsolved, 1e300)).numpy()
    summary[summary > 1e100] = math.inf
    return columns | dict(zip(("median", "lower", "upper"), summary.T, strict=True))


def _choose(table: pd.DataFrame, target: Target) -> tuple[int, bool]:
    """Return the best row, and whether it reaches the target."""
    within, median, (low, high) = (table["within"].to_numpy(), table["median"].to_numpy(), target.bounds)
    two_sided = bool(target.low and target.high)
    reaches = (median >= low) & (median <= high) if two_sided else within >= target.least_chance
    if two_sided or not reaches.any():
        pool = reaches if reaches.any() else np.ones(len(table), bool)
        pool = pool & (within >= within[pool].max() - _TIED)
        middle = math.sqrt((target.low or high) * (target.high or low))
        cost = np.abs(np.log(median.clip(1e-300, 1e300) / middle))
    else:
        # The chance of a one-sided target is highest at an extreme dose, so go only as far as it needs.
        intervals = table["interval"].fillna(1).to_numpy()
        rate, rises = table["dose"].to_numpy() / intervals, median[intervals == intervals[0]][-1] >= median[0]
        pool, cost = reaches, rate if rises == bool(target.low) else -rate
    return int(np.flatnonzero(pool)[cost[pool].argmin()]), bool(reaches.any())


def _shortfall(target: Target, model: Model, table: pd.DataFrame) -> str:
    least, most = table["median"].min(), table["median"].max()
    span = f"{quantity(least, '', 3)} to {quantity(most, target.unit_in(model), 3)}"
    fault = (
        "is in the target"
        if target.low and target.high
        else f"has a {target.least_chance:.0%} chance of the target"
    )
    return f"The allowed doses give a median {target.measure} from {span}, and none {fault}."


def _review(
    future: Future, target: Target, window: Window, candidates: Candidates, best: pd.Series, reached: bool
) -> Iterator[Concern]:
    model, gaps, end = future.model, future.course.gaps, target.low or target.bounds[1]
    # In the wrong unit, a one-sided target is met by every dose.
    smallest = "step" in candidates.assumed and best["dose"] == candidates.doses[0]
    distant = not end / 10 < best["median"] < 10 * end
    if reached and not (target.low and target.high) and (smallest or distant):
        yield Concern(
            "target",
            f"The target's {quantity(end, target.unit_in(model))} is out of scale with these doses: "
            f"{quantity(best['dose'], model.dose_unit)} gives {quantity(best['median'], '', 3)}. "
            "Check its unit.",
        )
    course, interval, day = future.course, best["interval"], 24 / hours_in(model.time_unit)
    least, most = future.posterior.fit.cohort.doses or (0, math.inf)
    notes = {
        f"The dose is outside the fitted {quantity(least, '')} to {quantity(most, model.dose_unit)}, "
        "so the model is extrapolated.": reached and not least <= best["dose"] <= most,
        f"The AUC is over {quantity(interval, model.time_unit)}, not a day. For a daily one, give the target "
        f"per={day:g}.": (
            isinstance(target, AUC) and not target.per and window != "single dose" and interval < day
        ),
        f"The last dose is at TIME {show(course.time)}, and any that were due since count as missed. "
        "If they were taken, add them: SS does not repeat a dose after its row.": (
            math.isfinite(course.time) and course.now > course.time + 1.5 * (course.interval or math.inf)
        ),
        "No earlier dose shows the route. Give duration and compartment if the one used is not meant.": (
            course.dose is None
        ),
        "Each infusion is still running when the next begins.": course.events[-1] > 1.05 * interval,
        "The dose is under a fifth of the last one. Unless that was a loading dose, check the target.": (
            reached and best["dose"] < (course.dose or 0) / 5
        ),
        "The records show no interval. Repeated doses may add up to more: give intervals.": (
            window == "single dose" and target.at is None
        ),
        "The dose is for once. Repeating it gives another exposure.": window == "next dose",
        f"The last doses were {', '.join(quantity(gap, model.time_unit) for gap in gaps)} apart. "
        "Give intervals if the one used is not the regimen's.": (
            "intervals" in candidates.assumed and bool(gaps) and max(gaps) > 1.25 * min(gaps)
        ),
        "The dose steps are a default. Give step or doses for those that exist.": "step"
        in candidates.assumed,
        f"{best['unsolved']:.1%} of draws have no solution, as when elimination saturates. "
        "They count as over the target.": best["unsolved"] > 0.001,
        "The coming doses are a new occasion, whose variability is counted.": (
            future.posterior.problem.n_occasions > 0
        ),
    }
    yield from (Concern(None, text) for text, applies in notes.items() if applies)
