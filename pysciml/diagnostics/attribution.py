"""Taking a function of covariates apart: each covariate's share of its variance, and its curve."""

from collections.abc import Callable

import numpy as np

# From features [patient, feature] to values [version, patient, output].
Function = Callable[[np.ndarray], np.ndarray]

_PAIRS, _BINS = 8000, 30


def variance_shares(function: Function, features: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return [version, covariate, output], which sums over the covariates to the function's variance.

    One patient becomes another, a covariate at a time and in a random order, as for Shapley values. So an
    interaction is split between its covariates. `owners` numbers each feature's covariate.
    """
    rng, count = np.random.default_rng(0), owners.max() + 1
    start, end = (features[rng.permutation(np.resize(rng.permutation(len(features)), _PAIRS))] for _ in "ab")
    turns = rng.random((_PAIRS, count)).argsort(1)
    before = function(start)
    change, shares = function(end) - before, 0
    for turn in range(count):
        after = function(np.where(turns[:, owners] <= turn, end, start))
        shares += (turns == turn).T @ ((after - before) * change) / (2 * _PAIRS)
        before = after
    return np.asarray(shares)


def by_size(shares: np.ndarray) -> np.ndarray:
    """Return `variance_shares` as positive parts of the same whole, by the signs of the first version.

    A covariate that works against a correlated one, as height may against weight, has a negative share, and
    leaves the other with more than the whole. Yet the function needs both.
    """
    sizes = np.abs(shares[0]).sum(0)
    return shares * np.sign(shares[0]) * shares[0].sum(0) / np.where(sizes > 0, sizes, 1)


def numeric_curve(function: Function, features: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return values of one feature, and its effect there [version, value, output], which averages 0.

    These are accumulated local effects (Apley and Zhu 2020, doi:10.1111/rssb.12377). Each patient is moved
    only across their own bin, so no neonate is given an adult's weight.
    """
    values = features[:, column]
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _BINS + 1), method="nearest"))
    bins = np.searchsorted(edges, values).clip(min=1)
    chosen = np.arange(features.shape[1]) == column
    low, high = (function(np.where(chosen, edges[ends, None], features)) for ends in (bins - 1, bins))
    members = bins == np.arange(len(edges))[:, None]
    curve = (members / members.sum(1, keepdims=True).clip(min=1) @ (high - low)).cumsum(1)
    nearness = np.array([np.interp(values, edges, unit).mean() for unit in np.eye(len(edges))])
    return edges, curve - (nearness @ curve)[:, None]


def level_effects(
    function: Function, features: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels [level, column] that patients have, and their effects [version, level, output].

    The effects average 0. A missing value is a level too, and the last.
    """
    cells = features[:, columns]
    _, first, counts = np.unique(
        np.nan_to_num(-cells, nan=np.inf), return_index=True, return_counts=True, axis=0
    )
    means = []
    for level in cells[first]:
        changed = features.copy()
        changed[:, columns] = level
        means.append(function(changed).mean(1))
    effects = np.stack(means, 1)
    return cells[first], effects - (counts / len(features) @ effects)[:, None]
