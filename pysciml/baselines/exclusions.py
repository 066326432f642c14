"""The paper's exclusion rules, as filters that say what they removed."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd

from pysciml.baselines.dosing import as_one_compartment, describe_doses
from pysciml.data.dataset import Dataset, show
from pysciml.data.endpoints import endpoint_labels
from pysciml.data.reading import DataSource, read_dataset
from pysciml.errors import DataError


@dataclass(frozen=True, eq=False, repr=False)
class Exclusion:
    """`data` has MDV 1 on the samples in `removed`, which gives each one's row, ID, TIME and DV."""

    data: Dataset
    removed: pd.DataFrame
    summary: str

    def __repr__(self) -> str:
        rows = [self.removed.to_string(index=False, max_rows=20)] if len(self.removed) else []
        return "\n".join([self.summary, *rows])


def exclude_below_limit(data: DataSource, limit: float, *, dvid: int | str | None = None) -> Exclusion:
    """Leave out the samples under `limit`, and those censored from below. The paper's is 0.052 mg/L for 5FU.

    Args:
        dvid: The endpoint that the limit is for, where the data have several.
    """
    data = read_dataset(data)
    values = _measurements(data, dvid, limit)
    censored = data.numbers("CENS", 0)[data.is_observation] == 1
    return _exclude(data, values, (values < limit) | censored, f"are below the limit of {show(limit)}")


def exclude_high_clearance(
    data: DataSource, limit: float = 1478, *, dvid: int | str | None = None
) -> Exclusion:
    """Leave out the samples whose steady-state clearance, the infusion's rate over DV, is above `limit`.

    Only samples taken during an infusion are judged. The default is the paper's for 5FU, in L/h.
    """
    data = read_dataset(data)
    values = _measurements(data, dvid, limit)
    doses = describe_doses(as_one_compartment(data, "torch").schedule)
    constant = doses["dose"] == 0
    infusing = (doses["rate"] > 0) & (
        constant | (doses["since_dose"] * doses["rate"] <= 1.000001 * doses["dose"])
    )
    values = np.where(infusing & (constant | (doses["since_dose"] > 0)), values, np.nan)
    if np.isnan(values).all():
        raise DataError(f"{data.source} has no sample during an infusion, so this rule does not apply to it.")
    high = doses["rate"].to_numpy() > limit * values
    return _exclude(data, values, high, f"taken during an infusion imply a clearance above {show(limit)}")


def _measurements(data: Dataset, dvid: int | str | None, limit: float) -> np.ndarray:
    """Return each observation's DV, or NaN if it is of another endpoint."""
    if not isinstance(limit, Real) or not math.isfinite(limit):
        raise ValueError(f"limit is {limit!r}. Give a finite number.")
    values = data.numbers("DV")[data.is_observation]
    labels = endpoint_labels(data, data.is_observation)[data.is_observation]
    kinds = labels.dropna().unique().tolist()
    if dvid is None and len(kinds) <= 1:
        return values
    if dvid not in kinds:
        raise DataError(
            f"{data.source} has samples with {labels.name} {', '.join(map(show, kinds)) or 'missing'}. "
            "Say which the limit is for, with dvid=."
        )
    return np.where(labels == dvid, values, np.nan)


def _exclude(data: Dataset, values: np.ndarray, broken: np.ndarray, reason: str) -> Exclusion:
    judged, records = ~np.isnan(values), data.records
    rows = np.flatnonzero(data.is_observation)[judged & broken]
    removed = records.loc[rows, ["ID", "TIME", "DV"]].reset_index(drop=True)
    removed.insert(0, "row", data.rows[rows])
    records.loc[rows, "MDV"] = 1
    summary = f"{len(rows):,} of {judged.sum():,} samples {reason}, and are left out."
    return Exclusion(replace(data, _records=records), removed, summary)
