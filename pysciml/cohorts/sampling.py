"""Drawing virtual patients' bodies and measurements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pysciml.data.dataset import Dataset
from pysciml.data.reading import read_dataset
from pysciml.language.model import Model
from pysciml.language.residual import LogNormal
from pysciml.solvers.solver import Solver


def draw_bodies(
    rng: np.random.Generator, men: np.ndarray, weight: np.ndarray, height: np.ndarray, spread: np.ndarray
) -> pd.DataFrame:
    """Return SEX (1 for men), and log-normal, correlated WT (kg) and HT (cm) around these medians."""
    z = rng.multivariate_normal([0, 0], [[1, 0.45], [0.45, 1]], len(men), method="cholesky")
    return pd.DataFrame(
        {
            "ID": np.arange(1, len(men) + 1),
            "SEX": men.astype(int),
            "WT": (weight * np.exp(spread * z[:, 0])).round(1),
            "HT": (height * np.exp(0.04 * z[:, 1])).round(),
        }
    )


def draw_parameters(
    rng: np.random.Generator, model: Model, n: int, names: Sequence[str] | None = None
) -> dict[str, np.ndarray]:
    """Return n patients' values of log-normal parameters: by default, of all the model's that vary."""
    names, values = names or model.random_effects, model.values
    varying = [name for name in names if name in model.random_effects]
    here, there = ([order.index(name) for name in varying] for order in (names, model.random_effects))
    correlations = np.eye(len(names))
    correlations[np.ix_(here, here)] = model.correlation_matrix[np.ix_(there, there)]
    z = rng.multivariate_normal(np.zeros(len(names)), correlations, n, method="cholesky")
    return {
        name: values[name] * np.exp(values.get(f"iiv_sd({name})", 0) * z[:, k])
        for k, name in enumerate(names)
    }


def solve(model: Model, design: pd.DataFrame, parameters: dict[str, np.ndarray]) -> np.ndarray:
    # One engine, so that a seed gives the same cohort whether or not Julia is set up.
    with torch.no_grad():
        return Solver(model, design, engine="torch")(parameters).numpy()


def measure(
    rng: np.random.Generator, model: Model, design: pd.DataFrame, truth: np.ndarray, limit: float
) -> pd.DataFrame:
    """Return the design with noisy DVs. As in the paper, those under the assay's limit are excluded."""
    samples = design["EVID"] == 0
    errors = [model.endpoints[dvid - 1].error for dvid in design.loc[samples, "DVID"]]
    noise = rng.standard_normal(len(truth)) * [sum(error.sds.values()) for error in errors]
    values = truth * np.where([isinstance(error, LogNormal) for error in errors], np.exp(noise), 1 + noise)
    records = design.assign(DV=np.nan, MDV=1)
    records.loc[samples, "DV"] = [float(f"{value:.4g}") if value >= limit else np.nan for value in values]
    return records.assign(MDV=records["DV"].isna().astype(int))


def as_dataset(records: pd.DataFrame, drug: str, seed: int) -> Dataset:
    """Label the records as simulated, in the Dataset's name and in a column that survives saving."""
    return replace(read_dataset(records.assign(SIMULATED=1)), source=f"simulated {drug} cohort (seed {seed})")
