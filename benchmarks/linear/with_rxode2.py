"""Hands the workload to with_rxode2.R, which times itself so that starting R is not counted."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.linear import workload as w
from benchmarks.timing import Timing

# rxode2 5.0.1 crashes on 100,000 subjects with their own times in one call.
CHUNK = 1000

_CONSTANTS = ("RTOL", "ATOL", "DOSE", "INTERVAL", "N_DOSES", "KA", "QH", "QS", "V3S", "CLM", "QM", "V3M")


def versions(rscript: Sequence[str]) -> str:
    return _run(
        rscript, "-e", 'cat("R", format(getRversion()), "with rxode2", format(packageVersion("rxode2")))'
    )


def measure(
    workload: w.Workload, tuned: bool, rscript: Sequence[str], seconds: float
) -> tuple[Timing, np.ndarray]:
    request = {name: getattr(w, name) for name in _CONSTANTS} | {
        "subjects": len(workload),
        "varying": w.VARYING,
        "shared_times": workload.shared_times,
        "chunk": CHUNK,
        "tuned": tuned,
        "seconds": seconds,
    }
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "request.json").write_text(json.dumps(request))
        workload.parameters.tofile(folder / "parameters.bin")
        workload.times.tofile(folder / "times.bin")
        _run(rscript, str(Path(__file__).with_suffix(".R")), name)
        setup, first, cpu_share, *repeats = np.fromfile(folder / "timing.bin").tolist()
        values = np.fromfile(folder / "values.bin").reshape(*workload.times.shape, 2)
    return Timing(setup, first, repeats, cpu_share), values


def _run(rscript: Sequence[str], *arguments: str) -> str:
    result = subprocess.run([*rscript, *arguments], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(
            f"{result.stderr.strip()}\nR failed. --rscript needs rxode2, jsonlite and a C compiler."
        )
    return result.stdout.strip()
