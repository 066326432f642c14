"""Each measurement, for one engine and algorithm."""

import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import markdown
from benchmarks.solving import with_pysciml
from benchmarks.solving.workload import Cohort, Ours, Workload, make_cohort
from benchmarks.timing import Timing, in_turn, measure
from pysciml.solvers.algorithms import is_available

Row = dict[str, str]

_QUANTITIES = ("values", "gradient")


@dataclass(frozen=True)
class Contender:
    setup: Ours
    workload: Workload
    shared: Path
    seconds: float

    @property
    def subjects(self) -> int:
        """As many as make a large solve, of a tenth of a second or more."""
        if self.setup.engine == "torch" or self.setup.algorithm == "Rodas5P":
            return 1000
        return 50_000 if self.setup.algorithm == "exact" else 10_000

    @property
    def records(self) -> int:
        """Those of a long subject. Stepping in PyTorch takes most of a millisecond for each."""
        return 300 if (self.setup.engine, self.setup.algorithm) == ("torch", "explicit") else 10_000

    def cohort(self, subjects: int) -> Cohort:
        return make_cohort(self.workload, self.shared / "benchmarks" / self.workload.name, subjects, False)

    def time(
        self, cohort: Cohort, quantity: str, rows: pd.DataFrame | None = None
    ) -> tuple[Timing, np.ndarray]:
        prepare = partial(with_pysciml.prepare, cohort, self.setup, quantity, rows=rows)
        return measure(prepare, self.seconds)

    def long_records(self, subject: int, count: int) -> pd.DataFrame:
        """Return the workload's doses, a row each, and nine samples after every one."""
        number = np.arange(count)
        dosed = number % 10 == 0
        amounts = {"AMT": dosed * self.workload.dose, "DVID": np.where(dosed, np.nan, 1)}
        return pd.DataFrame({"ID": subject, "TIME": number * self.workload.interval / 10} | amounts)


def run(part: str, solver: str, workload: str, shared: Path, seconds: float) -> list[Row]:
    engine, algorithm = solver.split("-")
    if not is_available(algorithm, engine):
        return []
    torch.set_num_threads(1)
    chosen = import_module(f"benchmarks.solving.{workload}").WORKLOAD
    return _PARTS[part](Contender(Ours(solver, engine, algorithm), chosen, shared, seconds))


def _threads(contender: Contender) -> list[Row]:
    if contender.setup.engine == "torch":
        return []
    rows, cohort = [], contender.cohort(contender.subjects)
    for quantity in _QUANTITIES:
        alone, shared = (with_pysciml.prepare(cohort, contender.setup, quantity, n) for n in (1, 2))
        identical = np.array_equal(alone(), shared())
        one, two, both = in_turn([alone, shared, partial(_beside_torch, shared)], contender.seconds)
        rows.append(
            {
                "quantity": quantity,
                "subjects": f"{len(cohort):,}",
                "one thread": markdown.duration(one),
                "two": markdown.ratio(one / two),
                "two, and two of PyTorch's": markdown.ratio(one / both),
                "results": "identical" if identical else "DIFFER",
            }
        )
    return rows


def _beside_torch(call: Callable[[], object]) -> None:
    torch.set_num_threads(2)
    call()
    torch.set_num_threads(1)


def _long_subject(contender: Contender) -> list[Row]:
    small, everyone = contender.cohort(1000), contender.cohort(1001)
    last = Cohort(contender.workload, everyone.parameters[-1:], everyone.times[-1:], False)
    short, long = with_pysciml.records(small), contender.long_records(len(small), contender.records)
    mixed, rows = pd.concat([short, long], ignore_index=True), []
    for quantity in _QUANTITIES:
        jobs = ((small, short), (last, long), (everyone, mixed))
        timings, answers = zip(*(contender.time(c, quantity, rows=r) for c, r in jobs), strict=True)
        seconds = [timing.seconds for timing in timings]
        same = np.allclose(np.concatenate(answers[:2]), answers[2], rtol=1e-6)
        rows.append(
            {"quantity": quantity, "records": f"{len(long):,}"}
            | dict(zip(("1,000 small", "the long", "together"), map(markdown.duration, seconds), strict=True))
            | {
                "against apart": markdown.ratio(seconds[2] / sum(seconds[:2])),
                "results": "agree" if same else "DIFFER",
            }
        )
    return rows


def _growth(contender: Contender) -> list[Row]:
    def many(subjects: int) -> Timing:
        return contender.time(contender.cohort(subjects), "gradient")[0]

    def long(records: int) -> Timing:
        return contender.time(contender.cohort(1), "gradient", rows=contender.long_records(0, records))[0]

    records = contender.records * (1 if contender.setup.engine == "torch" else 10)
    # Compiling and loading would otherwise count as the smaller size's memory.
    many(2)
    return [_grow("records", long, records), _grow("subjects", many, 2 * contender.subjects)]


def _grow(kind: str, time: Callable[[int], Timing], size: int) -> Row:
    smaller, before = time(size // 10), _peak()
    larger = time(size)
    return {
        "larger size": f"{size:,} {kind}",
        "time": markdown.duration(larger.seconds),
        "against the smaller": markdown.ratio(larger.seconds / smaller.seconds),
        "added memory": f"{_peak() - before:,.0f} MB",
    }


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


_PARTS = {"threads": _threads, "long_subject": _long_subject, "growth": _growth}
