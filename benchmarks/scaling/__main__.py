"""Measure how solving scales, and print the results as Markdown."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import machine, markdown
from benchmarks.scaling import measure_part

# Each engine and algorithm, with a workload that suits it.
SOLVERS = {
    "julia-exact": "linear",
    "julia-explicit": "saturable",
    "julia-rosenbrock": "stiff",
    "julia-Rodas5P": "stiff",
    "torch-exact": "linear",
    "torch-explicit": "saturable",
}
PARTS = {
    "threads": (
        "Two threads",
        "PyTorch has one thread, and then as many as Julia, which would show a fight. The target is 1.7x.",
    ),
    "long_subject": (
        "One long subject",
        "Small subjects with one of many records, against the two solved apart. Near 1x is no slowing.",
    ),
    "growth": (
        "Growth",
        "A gradient at one size and at ten times that, in subjects or in one subject's records. 10x is "
        "linear. The memory is what the larger adds to the process's peak.",
    ),
}


def main() -> int:
    """Return 1 if threads or a long subject changed a result."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scaling",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="what to measure")
    add("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS), help="engines and algorithms")
    add("--seconds", type=float, default=0.5, help="how long to repeat each measurement")
    add("--shared", type=Path, default="../shared", help="the folder that holds the reference data")
    options = parser.parse_args()
    if not (options.shared / "benchmarks").is_dir():
        parser.error(f"{options.shared} has no benchmarks folder. Give the right one with --shared.")

    os.environ.update(JULIA_NUM_THREADS="2", PYTHON_JULIACALL_THREADS="2", OMP_NUM_THREADS="2")
    print(machine.describe(pinned=False).replace(", so XLA may use several", ""), end="\n\n", flush=True)
    identical = True
    for part in options.parts:
        rows = []
        # A process's peak memory never falls, so each solver's growth is measured in a new one.
        with ProcessPoolExecutor(
            1, get_context("spawn"), max_tasks_per_child=1 if part == "growth" else None
        ) as pool:
            for solver in options.solvers:
                job = (part, solver, SOLVERS[solver], options.shared, options.seconds)
                rows += [{"solver": solver} | row for row in pool.submit(measure_part, *job).result()]
        identical &= all(row.get("results") != "DIFFER" for row in rows)
        title, method = PARTS[part]
        print(f"## {title}\n\n{method}\n\n{markdown.table(rows)}", end="\n\n", flush=True)
    return 0 if identical else 1


if __name__ == "__main__":
    sys.exit(main())
