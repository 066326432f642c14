"""Prediction correction (Bergstrand et al., AAPS J 2011), for every predictive check."""

import numpy as np
import pandas as pd


def correctable(table: pd.DataFrame, lower_bound: float, notes: list[str]) -> pd.Series:
    """Return which rows have a PRED above the bound, and note how many measurements do not."""
    if not np.isfinite(lower_bound):
        raise ValueError(f"lower_bound is {lower_bound}. Give the least value that the endpoint can take.")
    height = table["PRED"] - lower_bound
    # Rounding can leave a trace where the answer is the bound, and dividing by it would swamp a bin.
    above = height > 1e-12 * height.abs().groupby(table["endpoint"]).transform("max")
    if count := int((~above & table["DV"].notna()).sum()):
        notes.append(
            f"Samples left out because PRED is at or under the lower bound of {lower_bound:g}, where the "
            f"correction is undefined: {count:,}."
        )
    return above


def correct(values: np.ndarray, rows: pd.DataFrame, lower_bound: float | None) -> np.ndarray:
    """Scale one bin's values [..., sample] to its median PRED. Without a bound, return them as they are."""
    if lower_bound is None:
        return values
    height = rows["PRED"].to_numpy() - lower_bound
    return lower_bound + (values - lower_bound) * (np.median(height) / height)


def choose_bound(prediction_corrected: bool, lower_bound: float) -> float | None:
    if lower_bound and not prediction_corrected:
        raise ValueError("lower_bound belongs to the correction. Add prediction_corrected=True, or use lloq.")
    return lower_bound if prediction_corrected else None
