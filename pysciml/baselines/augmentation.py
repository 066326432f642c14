"""Virtual patients who are like a training set, and the methods that train on them too."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pysciml.baselines.features import own_covariates
from pysciml.baselines.learner import Learner, is_regressor
from pysciml.data.columns import ROLES, as_columns
from pysciml.data.dataset import Dataset
from pysciml.data.reading import DataSource, read_dataset
from pysciml.data.schedule import ragged
from pysciml.estimation import prediction, simulation
from pysciml.estimation.context import reproducible
from pysciml.estimation.focei.options import FOCEI
from pysciml.estimation.problem import Problem
from pysciml.language.model import Model
from pysciml.limits import check_whole
from pysciml.solvers.solver import Solver

MAX_PATIENTS = 100_000
# The share of a covariate's SD that is drawn afresh. It is small, since doses often follow body size.
_FRESH = 0.3
_MOST_LABELS = 10
_QUICK_FOCEI = FOCEI(standard_errors=None)


@dataclass(frozen=True)
class Augmented:
    """For `compare`: a method that trains on virtual patients as well as the real ones.

    Args:
        method: A Learner, a scikit-learn regressor, or a method of `fit`.
        by: The method whose fit to the training patients the virtual ones are simulated from.
    """

    method: Any
    _: KW_ONLY
    by: Any = _QUICK_FOCEI
    patients: int = 1000

    def __post_init__(self) -> None:
        if not (isinstance(self.method, Learner) or is_regressor(self.method) or is_estimator(self.method)):
            raise TypeError(f"{self.method!r} cannot be augmented. Pass one such as Learner('lightgbm').")
        if not is_estimator(self.by):
            raise TypeError(f"by is {self.by!r}. Pass a method of ps.fit, such as ps.FOCEI().")
        check_whole("patients", self.patients, 1, MAX_PATIENTS)

    def __str__(self) -> str:
        return f"{self.method}, augmented"


def is_estimator(method: object) -> bool:
    return hasattr(method, "estimate") and not isinstance(method, type)


def virtual_patients(
    model: Model,
    data: DataSource,
    n: int = 1000,
    *,
    covariates: Sequence[str] = (),
    seed: int = 0,
    engine: str = "auto",
) -> Dataset:
    """Simulate patients from a model at its values, such as `fit.model`, with variability and residual error.

    Each takes the doses, sample times and labels of a patient in `data`, so they are not anonymous.

    Args:
        covariates: Columns to draw besides the model's own. The continuous ones move from that patient's
            values in a way that keeps their means, SDs, correlations and ranges.
    """
    check_whole("n", n, 1, MAX_PATIENTS)
    data, rng = read_dataset(data), np.random.default_rng(seed)
    donors = np.resize(rng.permutation(data.n_subjects), n)
    records = repeat_patients(data, donors).drop(columns=["CENS", "LIMIT"], errors="ignore")
    own = own_covariates(model, data)
    labels = {
        name.upper() for name in [model.occasions, *(c.name for c in model.covariates if c.levels)] if name
    }
    names = dict.fromkeys(
        str(data.column(name).name) for name in [*own, *as_columns("covariates", covariates)]
    )
    drawn = _draw_covariates(
        data, [name for name in names if name.upper() not in labels], donors, records, rng
    )
    records[drawn.columns] = drawn
    design = read_dataset(records.assign(DV=np.nan))
    problem = Problem(Solver(model, design, engine=engine, threads=1))
    with reproducible(), torch.no_grad():
        values = simulation.simulate(problem, prediction.PosteriorPredictor(problem), 1, seed)[
            "DV"
        ].to_numpy()
    # Residual error can give a negative concentration, which the real assay never did.
    measured = pd.Series(records["DV"].to_numpy()[design.is_observation])
    lowest = measured.groupby(problem.schedule.endpoint).transform("min").to_numpy()
    values = np.where((lowest >= 0) & (values <= 0), lowest, values)
    records["DV"] = np.nan
    records.loc[design.is_observation, "DV"] = np.where(measured.isna(), np.nan, values)
    return replace(read_dataset(records.assign(SIMULATED=1)), source=f"virtual patients like {data.source}")


def repeat_patients(data: Dataset, subjects: np.ndarray) -> pd.DataFrame:
    """Return the records of these subjects, counted from 0, with a new ID from 1 for each appearance."""
    copy, position = ragged(np.diff(data.first_record, append=data.n_records)[subjects])
    records = data.records.iloc[data.first_record[subjects][copy] + position]
    return records.assign(ID=copy + 1).reset_index(drop=True)


def _draw_covariates(
    data: Dataset, names: Sequence[str], donors: np.ndarray, records: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """A smoothed bootstrap, shrunk to keep the covariance. Positive values move on the log scale."""
    known = data.records[[name for name in names if name not in ROLES]].select_dtypes("number")
    known = known.loc[:, known.nunique() > _MOST_LABELS].astype(float)
    positive = known.min() > 0

    def on_scale(table: pd.DataFrame) -> pd.DataFrame:
        return table.astype(float).apply(lambda cells: np.log(cells) if positive[cells.name] else cells)

    means = on_scale(known).groupby(data.subject).mean()
    deviations = (means - means.mean()).fillna(0).to_numpy()
    # A random blend of the patients has their covariance, even where that is singular.
    blend = rng.standard_normal((len(donors), min(deviations.shape))) @ np.linalg.qr(deviations, "r")
    shifts = (np.sqrt(1 - _FRESH**2) - 1) * deviations[donors] + _FRESH * blend / np.sqrt(len(deviations))
    moved = on_scale(records[known.columns]) + shifts[records["ID"].to_numpy() - 1]
    moved.loc[:, positive] = np.exp(moved.loc[:, positive])
    return moved.clip(known.min(), known.max(), axis=1)
