"""Normalised prediction distribution errors (Brendel et al., 2006), one subject at a time."""

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri

from pysciml.estimation.context import reproducible


def npde(rows: pd.DataFrame, simulated: np.ndarray, rng: np.random.Generator) -> pd.Series:
    """Return the error of each row of `Samples.with_limits`, whose index is its row of `simulated`."""
    observations, errors = rows.index.to_numpy(), np.empty(len(rows))
    columns = rows[["DV", "CENS", "lloq", "uloq"]].to_numpy(float)
    # On one thread: handing such small matrices to several costs many times the work.
    with reproducible():
        for own in rows.groupby("subject").indices.values():
            errors[own] = _of_subject(*_impute_censored(columns[own], simulated[observations[own]], rng))
    return pd.Series(errors, rows.index)


def _of_subject(observed: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """Return the errors of one subject's samples, given their simulations [sample, replicate].

    A sample whose simulations do not vary has none, and is NaN.
    """
    errors, replicates = np.full(len(observed), np.nan), simulated.shape[1]
    varies = np.ptp(simulated, axis=1) > 0
    mean = simulated[varies].mean(1, keepdims=True)
    centred = np.column_stack([observed, simulated])[varies] - mean
    # The covariance's Cholesky factor, but for scale. QR finds it without squaring the condition number.
    columns = torch.from_numpy(centred)
    factor = torch.linalg.qr(columns[:, 1:].T, mode="r").R.T
    whitened = torch.linalg.solve_triangular(factor * factor.diagonal().sign(), columns, upper=False).numpy()
    ranks = (whitened[:, 1:] < whitened[:, :1]).mean(1)
    errors[varies] = ndtri(ranks.clip(0.5 / replicates, 1 - 0.5 / replicates))
    return errors


def _impute_censored(
    columns: np.ndarray, simulated: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each censored value by a draw from its row's simulations beyond that limit.

    The simulations are censored and imputed too, or the observations alone would lose their correlation.
    """
    observed, sides, lloq, uloq = columns.T
    values = np.column_stack([observed, simulated])
    for side, limits in ((1, lloq), (-1, uloq)):
        hidden = side * values < side * limits[:, None]
        hidden[:, 0] = sides == side
        for row in np.flatnonzero(hidden[:, 1:].any(1)):
            pool = simulated[row, hidden[row, 1:]]
            values[row, hidden[row]] = rng.choice(pool, hidden[row].sum())
    return values[:, 0], values[:, 1:]
