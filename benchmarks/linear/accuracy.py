"""The right answers: the reference files, and matrix exponentials for the times that they do not cover."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import expm

from benchmarks.linear import workload as w

# A hundred times rtol, since a solver controls only the error of each step.
LIMIT = 1e-4


def read_reference(folder: Path, quantity: str) -> np.ndarray:
    """Return "values" as [subject, sample, analyte] or "gradient" as [subject, parameter]."""
    if quantity == "gradient":
        return pd.read_csv(folder / "reference_grad.csv")[[f"d_{name}" for name in w.VARYING]].to_numpy()
    values = pd.read_csv(folder / "reference.csv")[["parent", "metabolite"]].to_numpy()
    return values.reshape(-1, len(w.SAMPLE_TIMES), 2)


def solve_exactly(workload: w.Workload, quantity: str, subjects: int) -> np.ndarray:
    """Return what `read_reference` does, for the first subjects of any workload."""
    solve = _gradient if quantity == "gradient" else _values
    return np.array(list(map(solve, workload.parameters[:subjects], workload.times[:subjects])))


def largest_error(answer: np.ndarray, reference: np.ndarray) -> float:
    """Return the largest relative error in the subjects that both have, or infinity if any subject failed."""
    if not np.isfinite(answer).all():
        return np.inf
    return float(np.abs(answer[: len(reference)] / reference[: len(answer)] - 1).max())


def _values(parameters: np.ndarray, times: np.ndarray) -> np.ndarray:
    clearance, volume, fraction, metabolite_volume = parameters
    extraction = clearance / (w.QH + clearance)
    formed = fraction * extraction
    rates = np.array(
        [
            [-w.KA, 0, 0, 0, 0],
            [(1 - extraction) * w.KA, -(w.QH * extraction + w.QS) / volume, w.QS / w.V3S, 0, 0],
            [0, w.QS / volume, -w.QS / w.V3S, 0, 0],
            [formed * w.KA, formed * w.QH / volume, 0, -(w.CLM + w.QM) / metabolite_volume, w.QM / w.V3M],
            [0, 0, 0, w.QM / metabolite_volume, -w.QM / w.V3M],
        ]
    )
    # A dose that is still to come has an age of zero, and so is all in the depot, which is not observed.
    ages = np.maximum(times[:, None] - w.INTERVAL * np.arange(w.N_DOSES), 0)
    amounts = w.DOSE * expm(ages[..., None, None] * rates)[..., 0].sum(axis=1)
    return amounts[:, [1, 3]] / [volume, metabolite_volume]


def _gradient(parameters: np.ndarray, times: np.ndarray) -> np.ndarray:
    # An imaginary step gives a derivative without the cancellation of a finite difference.
    step = 1e-20
    shifted = parameters + 1j * step * np.eye(len(parameters))
    return np.array([np.sum(np.log(_values(point, times)) ** 2).imag for point in shifted]) / step
