"""What every contender is asked to solve."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

RTOL, ATOL = 1e-6, 1e-9
DOSE, INTERVAL, N_DOSES = 50.0, 24.0, 28
SAMPLE_TIMES = np.array([6.0, 30, 170, 340, 500, 660, 800, 1000])
VARYING = ("CL", "V2", "FM", "V2M")
KA, QH, QS, V3S, CLM, QM, V3M = 0.13, 80.0, 0.37, 588.0, 16.5, 2.75, 592.0


@dataclass(frozen=True, eq=False)
class Workload:
    parameters: np.ndarray  # [subject, VARYING]
    times: np.ndarray  # [subject, sample], rising
    shared_times: bool  # a contender may take advantage of this

    def __len__(self) -> int:
        return len(self.parameters)


def make_workload(folder: Path, subjects: int, shared_times: bool) -> Workload:
    """Take the subjects of params.csv, and draw any more from the same distribution."""
    given = pd.read_csv(folder / "params.csv")[list(VARYING)].to_numpy()
    shape = (max(subjects - len(given), 0), len(VARYING))
    more = np.random.default_rng(1).lognormal(np.log(given).mean(axis=0), 0.3, shape)
    times = np.tile(SAMPLE_TIMES, (subjects, 1))
    if not shared_times:
        # Wide enough that the later samples fall anywhere in a dosing interval, and on different days.
        times = np.sort(times * np.random.default_rng(2).uniform(0.9, 1.1, times.shape))
    return Workload(np.concatenate([given[:subjects], more]), times, shared_times)
