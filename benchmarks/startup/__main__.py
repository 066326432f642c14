"""Time fresh processes on one core, from their start to their exit, and print the results as Markdown."""

import argparse
import logging
import shlex
import shutil
from pathlib import Path

from benchmarks import machine


def main() -> None:
    progress = logging.getLogger("benchmarks")
    progress.addHandler(logging.StreamHandler())
    progress.setLevel(logging.INFO)
    pinned = machine.use_one_core()

    from benchmarks.fitting.studies import METHODS, STUDIES
    from benchmarks.kernels import empty_kernel_cache
    from benchmarks.startup import fits

    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.startup",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--data", nargs="+", choices=STUDIES, default=["theophylline", "michaelis_menten"], help="to fit")
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="the estimators")
    add("--subjects", type=int, default=12, help="the most of each dataset; few leave mostly start-up")
    add("--rscript", type=shlex.split, default="Rscript", help="the command that runs an R with nlmixr2")
    add("--shared", type=Path, default="../shared", help="the folder that holds data/fits")
    options = parser.parse_args()
    if options.subjects < 2:
        parser.error("--subjects must be 2 or more.")
    if not (options.rscript and shutil.which(options.rscript[0])):
        parser.error("The peer is R with nlmixr2. Give it with --rscript.")
    if not (options.shared / "data").is_dir():
        parser.error(f"{options.shared} has no data folder. Give the right one with --shared.")

    print(machine.describe(pinned).rpartition("\n\n")[0], end="\n\n", flush=True)
    with empty_kernel_cache():
        how = (options.shared, options.subjects, options.rscript)
        print(fits.compare_fits(options.data, options.methods, *how), flush=True)


if __name__ == "__main__":
    main()
