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


def level_effects(function: Function, features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return [version, level, output] for a covariate with these indicator columns. It averages 0."""
    means = []
    for indicators in np.eye(len(columns)):
        changed = features.copy()
        changed[:, columns] = indicators
        means.append(function(changed).mean(1))
    effects = np.stack(means, 1)
    return effects - (features[:, columns].mean(0) @ effects)[:, None]
