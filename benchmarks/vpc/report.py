"""Times warfarin's VPC in pysciml and nlmixr2, and weighs propofol's."""

import json
import logging
import re
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

import pysciml as ps
from benchmarks import markdown
from benchmarks.timing import Timing, measure

REPLICATES, TARGET, MEMORY_LIMIT = 1000, 10, 2e9
# No sample lies on an edge, since the two programs close their bins on different sides.
EDGES = [0, 2.5, 7, 18, 30, 42, 60, 84, 108, 130]
# The two draw different random numbers, which moves a band's centre by about 2% of its width.
ERROR_LIMIT = 0.1

# NONMEM's estimates.
WARFARIN = ps.models.compartmental(
    1, "first_order", KA=0.566, CL=0.134, V=7.83, error=ps.Combined(0.722, 0.117)
).with_values({"iiv_sd(KA)": 0.689, "iiv_sd(CL)": 0.281, "iiv_sd(V)": 0.220})
# Near Eleveld's adult values. Memory depends on the model's size and not on its values.
PROPOFOL = ps.models.compartmental(3, "infusion", weight="WGT", CL=1.8, V=6.3, Q2=1.8, V2=25, Q3=1.1, V3=270)

_STATUS = Path("/proc/self/status")


def compare_vpcs(shared: Path, rscript: Sequence[str], seconds: float) -> markdown.Section:
    log, records = logging.getLogger("benchmarks"), shared / "data/fits/warfarin_nonmem/data.csv"

    def prepare() -> Callable[[], pd.DataFrame]:
        fit = _at_values(WARFARIN, ps.read_dataset(records))
        return lambda: ps.vpc(fit, bins=EDGES, replicates=REPLICATES).table

    log.info("warfarin VPC: pysciml")
    ours, table = measure(prepare, seconds)
    log.info("warfarin VPC: nlmixr2")
    peer = _run_nlmixr2(records, rscript, seconds)
    theirs = Timing(**peer["timing"])
    error = ((table["median"] - np.ravel(peer["medians"])).abs() / (table["upper"] - table["lower"])).max()
    accurate = bool(error <= ERROR_LIMIT)
    summary = {
        "pysciml against nlmixr2": markdown.ratio(theirs.seconds / ours.seconds),
        "target": markdown.verdict(ours, theirs, TARGET, accurate),
        "largest difference, in band widths": markdown.error(error, ERROR_LIMIT),
    }
    timings = {"pysciml, Julia": ours, f"nlmixr2 {peer['version']}": theirs}

    log.info("propofol VPC: pysciml")
    # A process of its own, so that the peak is not that of an earlier part.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        memory = pool.submit(_weigh_propofol, shared / "data/real/propofol/propofol.csv").result()
    paragraphs = [
        f"## A VPC of {REPLICATES:,} replicates",
        "Warfarin, at the same values and in the same bins. Each time is for simulating and tabulating, "
        "without drawing. The set-up is a fit with the population values held.",
        markdown.table([summary]),
        markdown.table([{"contender": name} | markdown.timing_cells(t) for name, t in timings.items()]),
        "Propofol, prediction-corrected and drawn. The peak is the whole process's, with PyTorch and Julia.",
        markdown.table([memory]),
    ]
    return markdown.Section("\n\n".join(paragraphs), accurate)


def _at_values(model: ps.Model, data: ps.Dataset) -> ps.Fit:
    method = ps.MMPK(covariates=[], epochs=1)
    return ps.fit(model.with_values(fix=model.values), data, method, engine="julia", progress=False)


def _run_nlmixr2(records: Path, rscript: Sequence[str], seconds: float) -> dict:
    request = {
        "records": str(records.resolve()),
        "replicates": REPLICATES,
        "edges": EDGES,
        "seconds": seconds,
    }
    with TemporaryDirectory() as folder:
        Path(folder, "request.json").write_text(json.dumps(request | WARFARIN.values))
        script = Path(__file__).with_name("with_nlmixr2.R")
        result = subprocess.run([*rscript, script, folder], capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"{result.stderr.strip()}\nR failed. --rscript needs nlmixr2, vpc and jsonlite.")
        return json.loads(Path(folder, "result.json").read_text())


def _weigh_propofol(records: Path) -> dict[str, str]:
    data = ps.read_dataset(records)
    fit = _at_values(PROPOFOL, data.select(data.ids[:4]))
    start = perf_counter()
    ps.vpc(fit, data, prediction_corrected=True, replicates=REPLICATES).plot(
        log=True
    ).draw_without_rendering()
    row = {
        "patients": f"{data.n_subjects:,}",
        "observations": f"{data.n_observations:,}",
        "time": markdown.duration(perf_counter() - start),
    }
    # getrusage would count the parent's peak too.
    if not _STATUS.exists():
        return row | {"peak memory": "measured on Linux only"}
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", _STATUS.read_text())[0])
    outcome = "met" if peak < MEMORY_LIMIT else "missed"
    return row | {"peak memory": f"{peak / 1e9:.2f} GB", "target": f"{MEMORY_LIMIT / 1e9:g} GB: {outcome}"}
