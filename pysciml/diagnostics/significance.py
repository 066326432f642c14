"""Tests of values that a right model makes normal."""

import numpy as np
import pandas as pd
from scipy import stats

# Shapiro and Wilk's p value is not accurate beyond this.
_SHAPIRO_LIMIT = 5000


def against_normal(values: pd.Series) -> dict[str, float]:
    """Describe the values, with p values for a mean of 0, a variance of 1, and a normal shape."""
    values = values.dropna()
    n, p = len(values), [np.nan] * 3
    if n >= 3 and values.std() > 0:
        squares = (n - 1) * values.std() ** 2
        p = [
            float(stats.ttest_1samp(values.to_numpy(float), 0).pvalue),
            2 * min(stats.chi2.cdf(squares, n - 1), stats.chi2.sf(squares, n - 1)),
            (stats.shapiro(values) if n <= _SHAPIRO_LIMIT else stats.normaltest(values)).pvalue,
        ]
    summary = {"n": n, "mean": values.mean(), "sd": values.std()}
    return summary | dict(zip(("p_mean", "p_variance", "p_normal"), p, strict=True))
