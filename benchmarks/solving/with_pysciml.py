"""A workload through the public Solver."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

import pysciml as ps
from benchmarks.solving.workload import ATOL, RTOL, Cohort, Ours


class Unavailable(Exception):
    """Says why a contender is left out."""


def prepare(
    cohort: Cohort, setup: Ours, quantity: str, threads: int = 1, rows: pd.DataFrame | None = None
) -> Callable[[], np.ndarray]:
    """Return what gives the values or the gradient. `rows` stand in for the cohort's own records."""
    options = {"engine": setup.engine, "algorithm": setup.algorithm, "rtol": RTOL, "atol": ATOL}
    data = ps.read_dataset(records(cohort) if rows is None else rows)
    try:
        solver = ps.Solver(cohort.workload.model, data, threads=threads, **options)
    except (ValueError, ps.JuliaError) as refusal:
        raise Unavailable(str(refusal)) from refusal
    columns = [torch.tensor(column, requires_grad=quantity == "gradient") for column in cohort.parameters.T]
    parameters = dict(zip(cohort.workload.varying, columns, strict=True))

    def values() -> np.ndarray:
        predictions = solver(parameters).numpy()
        return predictions.reshape(*cohort.times.shape, -1) if rows is None else predictions

    def gradient() -> np.ndarray:
        loss = solver(parameters).log().square().sum()
        return torch.stack(torch.autograd.grad(loss, columns), dim=1).numpy()

    return gradient if quantity == "gradient" else values


def records(cohort: Cohort) -> pd.DataFrame:
    workload, (subjects, samples) = cohort.workload, cohort.times.shape
    endpoints = len(workload.endpoints)
    regimen = {"TIME": 0.0, "AMT": workload.dose, "II": workload.interval, "ADDL": workload.n_doses - 1}
    doses = pd.DataFrame({"ID": np.arange(subjects)} | regimen)
    observations = pd.DataFrame(
        {
            "ID": np.arange(subjects).repeat(endpoints * samples),
            "TIME": cohort.times.repeat(endpoints),
            "DVID": np.tile(np.arange(endpoints) + 1, subjects * samples),
        }
    )
    return pd.concat([doses, observations]).sort_values("ID", kind="stable", ignore_index=True)
