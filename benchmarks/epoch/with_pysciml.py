"""pysciml's epoch, from the times that a fit records, checked against the times of whole fits."""

from time import perf_counter, process_time
from typing import Literal, NamedTuple

import numpy as np

import pysciml as ps
from benchmarks.epoch.baseline import SEED
from benchmarks.timing import Timing

Drug = Literal["fluorouracil", "sunitinib"]

# A fit may stop sooner by its own rule, so the epochs that it ran are counted afterwards.
SHORT, LONG = 30, 250


class Run(NamedTuple):
    epochs: np.ndarray  # the seconds that the fit recorded for each
    wall: float
    cpu: float


def measure(drug: Drug, data: ps.Dataset) -> tuple[Timing, Run, Run]:
    """Return the timing of an epoch, and the short and the long fit behind it."""
    cold, short, long = (_fit(drug, data, epochs) for epochs in (1, SHORT, LONG))
    # A fit also ends with work that the baseline does not do, which counts here as set-up.
    setup = long.wall - long.epochs.sum()
    return Timing(setup, cold.wall, long.epochs[1:].tolist(), long.cpu / long.wall), short, long


def _fit(drug: Drug, data: ps.Dataset, epochs: int) -> Run:
    method = ps.MMPK.as_published(drug, epochs=epochs, seed=SEED)
    start, cpu = perf_counter(), process_time()
    fit = ps.fit(getattr(ps.models, drug), data, method, engine="julia", threads=1, progress=False)
    wall, cpu = perf_counter() - start, process_time() - cpu
    return Run(np.diff(fit.training["seconds"], prepend=0), wall, cpu)
