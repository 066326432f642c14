"""Normalised prediction distribution errors (Brendel et al., 2006), one subject at a time."""

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri


def npde(observed: np.ndarray, simulated: np.ndarray) -> np.ndarray:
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


def impute_censored(
    rows: pd.DataFrame, simulated: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each censored value by a draw from its row's simulations beyond that limit.

    The simulations are censored and imputed too, or the observations alone would lose their correlation.
    """
    values = np.column_stack([rows["DV"], simulated])
    for side, limits in ((1, rows["lloq"].to_numpy()), (-1, rows["uloq"].to_numpy())):
        hidden = side * values < side * limits[:, None]
        hidden[:, 0] = rows["CENS"] == side
        for row in np.flatnonzero(hidden[:, 1:].any(1)):
            pool = simulated[row, hidden[row, 1:]]
            values[row, hidden[row]] = rng.choice(pool, hidden[row].sum())
    return values[:, 0], values[:, 1:]
