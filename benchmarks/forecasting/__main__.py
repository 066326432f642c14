"""Measure default MMPK() on held-out patients, and its Omega on simulated cohorts."""

import argparse
from pathlib import Path

from benchmarks import markdown
from benchmarks.forecasting.accuracy import DATA, measure_accuracy, trial
from benchmarks.forecasting.omega import SIMULATED, measure_omega


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forecasting", description=__doc__)
    add = parser.add_argument
    add("part", choices=("accuracy", "omega"))
    add("--data", nargs="+", choices=DATA, default=DATA, help="omega takes the simulated ones")
    add("--splits", type=int, default=10)
    add("--cohorts", type=int, default=20, help="for omega")
    add("--seed", type=int, default=0, help="of the splits and the first cohort; develop on others")
    add("--workers", type=int, help="by default, one for each core")
    add("--shared", type=Path, default="../shared", help="the folder that holds data/real")
    options = parser.parse_args()
    for name in options.data:
        if options.part == "accuracy":
            how = {key: getattr(options, key) for key in ("splits", "seed", "workers")}
            rows = measure_accuracy(trial(name, options.shared, options.seed), cache=None, **how)
        elif name in SIMULATED:
            rows = measure_omega(name, range(options.seed, options.seed + options.cohorts), options.workers)
        else:
            continue
        print(markdown.table([{"data": name} | row for row in rows]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
