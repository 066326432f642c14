"""Bins along an axis, and the percentiles within one."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from pysciml.errors import suggest

# "auto", a number of bins, their edges, or a column whose values are the bins.
Bins = str | int | Sequence[float] | np.ndarray
QuantileRule = Literal["linear", "hazen", "psn"]

# Up to this many distinct values are taken to be a design's own.
_DESIGN_POINTS = 20
_MOST_BINS, _SMALL_BIN = 12, 10
# How far a cut may move to fall in a gap, as a share of a bin's samples.
_SLACK = 0.2
# A gap of this share of the axis always parts two bins, or a few late visits would hide in an earlier one.
_WIDE_GAP = 0.1


def check_bins(bins: Bins) -> None:
    if isinstance(bins, str) or (isinstance(bins, int | np.integer) and bins >= 1):
        return
    edges = np.asarray(bins)
    if edges.ndim != 1 or edges.dtype.kind not in "iuf" or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(
            f"bins is {bins!r}. Give 'auto', a number of bins, two or more rising edges, or a column's name."
        )


def assign_bins(x: np.ndarray, bins: Bins = "auto") -> np.ndarray:
    """Return each value's bin, or -1 outside given edges. A value on an edge joins the lower bin."""
    if isinstance(bins, str):
        cuts = _automatic_cuts(x)
    elif isinstance(bins, int | np.integer):
        cuts = _even_cuts(x, int(bins))
    else:
        edges = np.asarray(bins)
        return np.where((x < edges[0]) | (x > edges[-1]), -1, np.searchsorted(edges[1:-1], x))
    return np.searchsorted(cuts, x)


def _automatic_cuts(x: np.ndarray) -> np.ndarray:
    """Give each visit a bin, cut scattered times evenly, and merge the bins that are too small."""
    values, counts = np.unique(x, return_counts=True)
    found = values[:-1] if len(values) <= _DESIGN_POINTS and counts.max() >= 3 else _visit_cuts(x)
    cuts = list(np.union1d(found, values[:-1][np.diff(values) > _WIDE_GAP * np.ptp(values)]))
    sizes = list(np.bincount(np.searchsorted(cuts, x)))
    gaps = list(np.diff(values)[np.searchsorted(values, cuts)])
    largest = max(sizes)
    while min(sizes) < _SMALL_BIN and 2 * min(sizes) <= largest:
        small = int(np.argmin(sizes))
        # Ward's cost: of two neighbours equally far away, the smaller is the one to join.
        costs = {
            k: gaps[k] ** 2 / (1 / sizes[k] + 1 / sizes[k + 1])
            for k in (small - 1, small)
            if 0 <= k < len(gaps)
        }
        left = min(costs, key=costs.__getitem__)
        sizes[left : left + 2] = [sizes[left] + sizes[left + 1]]
        del cuts[left], gaps[left]
    return np.array(cuts)


def _visit_ends(x: np.ndarray) -> np.ndarray:
    """Return the position in sorted `x` of the last sample of each visit but the last."""
    # A gap parts two visits if it is wider than the run of samples on either side of it.
    run, last = max(3, len(x) // 50), np.arange(len(x) - 1)
    before, after = x[last] - x[(last - run).clip(0)], x[(last + 1 + run).clip(max=len(x) - 1)] - x[last + 1]
    ends = np.flatnonzero(np.diff(x) > np.maximum(before, after).clip(max=_WIDE_GAP * np.ptp(x)))
    # Chance and rounded times leave such gaps within a visit too, but those are narrow beside its spread.
    while len(ends):
        spreads = x[np.append(ends, -1)] - x[np.append(0, ends + 1)]
        narrowness = np.minimum(spreads[:-1], spreads[1:]) / (x[ends + 1] - x[ends])
        if narrowness.max() < 1:
            break
        ends = np.delete(ends, narrowness.argmax())
    return ends


def _visit_cuts(x: np.ndarray) -> np.ndarray:
    x, count = np.sort(x), int(np.clip(np.sqrt(len(x)) / 1.3, 1, _MOST_BINS))
    ends = _visit_ends(x)
    if len(ends) >= _DESIGN_POINTS:
        return _even_cuts(x, count)
    cuts, gaps = [x[ends]], np.array([np.nan, *np.diff(x)[ends], np.nan])
    for stretch, gap in zip(np.split(x, ends + 1), np.fmin(gaps[:-1], gaps[1:]), strict=True):
        if not np.ptp(stretch) <= gap:
            cuts.append(_even_cuts(stretch, max(1, round(count * len(stretch) / len(x)))))
    return np.sort(np.concatenate(cuts))


def _even_cuts(x: np.ndarray, count: int) -> np.ndarray:
    """Cut into about equal counts, each time at the widest gap nearby, so that a visit stays in one bin."""
    values, counts = np.unique(x, return_counts=True)
    if len(values) <= count:
        return values[:-1]
    below, gaps, size = np.cumsum(counts)[:-1], np.diff(values), len(x) / count
    chosen = []
    for target in size * np.arange(1, count):
        distance = np.abs(below - target)
        near = np.flatnonzero(distance <= max(_SLACK * size, distance.min()))
        widest = near[np.isclose(gaps[near], gaps[near].max(), rtol=1e-6, atol=0)]
        chosen.append(widest[distance[widest].argmin()])
    return values[np.unique(np.array(chosen, dtype=int))]


def check_rule(rule: QuantileRule) -> None:
    if rule not in get_args(QuantileRule):
        raise ValueError(f"There is no quantile_rule {rule!r}. {suggest(rule, get_args(QuantileRule))}")


def quantiles(values: np.ndarray, levels: ArrayLike, rule: QuantileRule = "linear") -> np.ndarray:
    """Return [..., level] over the last axis.

    Censored values are infinite, and so is a quantile that rests on one. NumPy's would be NaN.
    """
    levels, n = np.asarray(levels, dtype=float), values.shape[-1]
    # Rounded, so that a level which falls on a value takes nothing from its neighbour.
    position = (levels * n - 0.5 if rule == "hazen" else levels * (n - 1)).clip(0, n - 1).round(10)
    if rule == "psn":
        position = np.where(levels == 0.5, position, np.floor(position + 0.5))
    ordered = np.sort(values)
    low, high = (ordered[..., step(position).astype(int)] for step in (np.floor, np.ceil))
    share = position % 1
    with np.errstate(invalid="ignore"):
        return np.where(low == high, low, (1 - share) * low + share * high)


def interval(values: np.ndarray, level: float, rule: QuantileRule = "linear") -> np.ndarray:
    """Return [..., 3]: the lower end, the median and the upper end of the last axis's central interval."""
    return quantiles(values, [(1 - level) / 2, 0.5, (1 + level) / 2], rule)
