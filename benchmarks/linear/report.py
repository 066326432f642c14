"""Runs every contender on the linear workload, and tabulates the results."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import markdown
from benchmarks.linear import accuracy, with_pysciml, with_rxode2
from benchmarks.linear.workload import ATOL, RTOL, Workload, make_workload
from benchmarks.timing import Timing, measure

TARGETS = {"values": 50, "gradient": 75}
TARGET_SUBJECTS = 1000
# Beyond this, the slower contenders would take minutes.
MOST_FOR_SLOW = 10_000

JULIA, TORCH = "pysciml, Julia", "pysciml, PyTorch"

Contender = Callable[[Workload], tuple[Timing, np.ndarray]]


class Peer(NamedTuple):
    name: str
    description: str
    measure: Callable[..., tuple[Timing, np.ndarray]]


class Result(NamedTuple):
    timing: Timing
    error: float

    @property
    def accurate(self) -> bool:
        return self.error <= accuracy.LIMIT


def compare_solvers(
    quantity: str,
    shared: Path,
    sizes: Sequence[int],
    samplings: Sequence[str],
    rscript: Sequence[str],
    seconds: float,
) -> markdown.Section:
    """Compare "values" with rxode2 or "gradient" with diffrax."""
    folder = shared / "benchmarks/linear"
    peer = _rxode2(rscript, seconds) if quantity == "values" else _diffrax(seconds)
    tuned, plain = f"{peer.name}, tuned", f"{peer.name}, plain"
    contenders: dict[str, Contender] = {
        JULIA: lambda workload: measure(partial(with_pysciml.prepare, workload, quantity, "julia"), seconds),
        TORCH: lambda workload: measure(partial(with_pysciml.prepare, workload, quantity, "torch"), seconds),
        tuned: partial(peer.measure, tuned=True),
        plain: partial(peer.measure, tuned=False),
    }

    on_file = accuracy.read_reference(folder, quantity)
    exact = accuracy.solve_exactly(make_workload(folder, len(on_file), True), quantity, len(on_file))
    exact_error = accuracy.largest_error(exact, on_file)
    accurate = exact_error <= accuracy.LIMIT

    summary, details = [], []
    for subjects, sampling in product(sizes, samplings):
        workload = make_workload(folder, subjects, sampling == "shared")
        reference = (
            on_file if workload.shared_times else accuracy.solve_exactly(workload, quantity, len(on_file))
        )
        results = {}
        for name in contenders if subjects <= MOST_FOR_SLOW else (JULIA, tuned):
            logging.getLogger("benchmarks").info(f"{quantity}, {subjects:,} subjects, {sampling}: {name}")
            timing, answer = contenders[name](workload)
            results[name] = Result(timing, accuracy.largest_error(answer, reference))
        case = {"subjects": f"{subjects:,}", "times": sampling}
        target = TARGETS[quantity] if subjects == TARGET_SUBJECTS and workload.shared_times else None
        summary.append(case | _ratios(results, tuned, plain, target))
        details += [case | {"contender": name} | _details(results.get(name)) for name in contenders]
        accurate &= all(result.accurate for result in results.values())

    paragraphs = [
        f"## Linear workload: {quantity}",
        f"float64, rtol {RTOL:g}, atol {ATOL:g}. {peer.description}",
        "How many times faster pysciml is. The target is judged against the peer's faster set-up.",
        markdown.table(summary),
        markdown.table(details),
        f"The error is the largest relative one in the first {len(on_file)} subjects: against the reference "
        "files for shared times, and for drawn times against SciPy's matrix exponential, which is within "
        f"{markdown.error(exact_error, accuracy.LIMIT)} of the files. Compiling falls in the set-up for "
        "rxode2, and otherwise in the first call that needs it. The PyTorch engine and the plain set-up are "
        f"left out above {MOST_FOR_SLOW:,} subjects.",
    ]
    return markdown.Section("\n\n".join(paragraphs), accurate)


def _rxode2(rscript: Sequence[str], seconds: float) -> Peer:
    description = (
        f"{with_rxode2.versions(rscript)}, {with_rxode2.CHUNK:,} subjects at a time. Plain: dop853, rate "
        "constants worked out once a subject, a bare matrix as output. Tuned: also records translated "
        "beforehand, and a first step chosen for this workload."
    )
    return Peer("rxode2", description, partial(with_rxode2.measure, rscript=rscript, seconds=seconds))


def _diffrax(seconds: float) -> Peer:
    # Imported here, so that the other parts run without JAX.
    from benchmarks.linear import with_diffrax

    description = (
        "The gradient is of each subject's sum of squared log predictions. diffrax runs under jit and vmap, "
        f"in reverse mode, piece by piece between events, {with_diffrax.CHUNK:,} subjects at a time. Plain: "
        "Tsit5 on an array. Tuned: Dopri8 on a tuple of scalars, and a first step chosen for this workload."
    )
    return Peer(
        "diffrax",
        description,
        lambda workload, tuned: measure(partial(with_diffrax.prepare, workload, tuned), seconds),
    )


def _ratios(results: dict[str, Result], tuned: str, plain: str, target: int | None) -> dict[str, str]:
    def speed_up(ours: str, theirs: str) -> float:
        return results[theirs].timing.seconds / results[ours].timing.seconds

    cells = {
        f"{ours.removeprefix('pysciml, ')} against {theirs}": (
            markdown.ratio(speed_up(ours, theirs)) if {ours, theirs} <= results.keys() else "left out"
        )
        for ours, theirs in ((TORCH, tuned), (JULIA, plain), (JULIA, tuned))
    }
    if target is None:
        return cells | {"target": ""}
    faster = min(results[tuned].timing, results[plain].timing, key=lambda timing: timing.seconds)
    accurate = all(results[name].accurate for name in (JULIA, tuned, plain))
    return cells | {"target": markdown.verdict(results[JULIA].timing, faster, target, accurate)}


def _details(result: Result | None) -> dict[str, str]:
    if result is None:
        return {"time": "left out"}
    return markdown.timing_cells(result.timing) | {"error": markdown.error(result.error, accuracy.LIMIT)}
