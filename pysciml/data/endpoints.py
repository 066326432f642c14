"""What tells samples of different endpoints apart, before there is a model to name them."""

import numpy as np
import pandas as pd

from pysciml.data.dataset import Dataset


def has_dvids(data: Dataset, samples: np.ndarray) -> bool:
    """Say whether DVID picks these samples' endpoints. One that is 0 or missing on them all does not."""
    return data.has("DVID") and bool((pd.factorize(data.column("DVID").to_numpy()[samples])[1] != 0).any())


def endpoint_labels(data: Dataset, samples: np.ndarray) -> pd.Series:
    """Return each record's DVID or else its CMT, under that name. All but the `samples` have none."""
    if data.has("CMT") and not has_dvids(data, samples):
        # A minus sign only empties the compartment after the sample.
        labels = pd.Series(split_sign(data)[0], name="CMT").where(data.column("CMT").notna())
    else:
        labels = data.column("DVID") if data.has("DVID") else pd.Series(np.ones(data.n_records), name="DVID")
    return labels.where(samples)


def split_sign(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return CMT without its minus sign (0 where missing), and where it had one."""
    position, distinct = pd.factorize(data.column("CMT").to_numpy() if data.has("CMT") else data.subject * 0)
    # A missing cell's position is -1.
    cells = np.array([*distinct.tolist(), 0], object if distinct.dtype == object else None)
    unsigned = np.array([c.removeprefix("-") if isinstance(c, str) else abs(c) for c in cells], cells.dtype)
    return unsigned[position], (unsigned != cells)[position]
