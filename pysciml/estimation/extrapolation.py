"""Saying when a new patient is unlike every fitted one."""

import warnings
from collections.abc import Iterable

import pandas as pd

from pysciml.data.dataset import Dataset, show
from pysciml.errors import ExtrapolationWarning

# As a share of the fitted range. Some of any new cohort lie just outside it.
_MARGIN = 0.5


def warn_of_extrapolation(fitted: Dataset, data: Dataset, columns: Iterable[str]) -> None:
    for name in {column.upper(): column for column in columns}.values():
        if not (fitted.has(name) and data.has(name)):
            continue
        known, values = (pd.to_numeric(records.column(name), errors="coerce") for records in (fitted, data))
        low, high = known.min(), known.max()
        margin = _MARGIN * (high - low)
        far = ((values < low - margin) | (values > high + margin)).to_numpy()
        if far.any():
            record = int(far.argmax())
            warnings.warn(
                f"{data.locate(record)}: {name} is {show(values.iloc[record])}, far outside the fitted "
                f"{show(low)} to {show(high)}. Check its unit, and treat this prediction with caution.",
                ExtrapolationWarning,
                stacklevel=4,
            )
