"""Time every job through Python and the command line, cold and warm, with its peak memory, beside nlmixr2."""

import argparse
import shlex
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import machine, markdown
from benchmarks.everything.jobs import COMMANDS
from benchmarks.processes import PYSCIML, run
from pysciml.solvers.julia import sciml

_HERE = Path(__file__).parent
_PEER_JOBS = ("solve", "focei", "saem", "simulate", "vpc", "pcvpc")
_NO_ENGINE = ("read", "save", "load")
_STUDY_LIMIT = 3600  # seconds


def main() -> None:
    options = _read_options()
    machine.use_one_core()
    stiff = "the Rosenbrock lanes" if sciml.missing(sciml.packages("Rodas5P")) else "DifferentialEquations.jl"
    print(
        "A cell has the time from a fresh process's start to its result, then that of a repeat in the same "
        "process, then the peak memory. All run on one core, and pysciml has seen the model before. "
        f"The stiff model is solved by {stiff}; the PyTorch engine refuses it.\n"
    )
    for model, subjects in product(options.models, options.subjects):
        with TemporaryDirectory() as folder:
            study = [sys.executable, "-m", "benchmarks.everything.study", model, str(subjects)]
            run(study, Path(folder), _STUDY_LIMIT, repeats=False)
            rows = []
            for job in options.jobs:
                rows.append(_measure(job, model, Path(folder), options))
                print(*rows[-1].values(), sep=" | ", file=sys.stderr, flush=True)
        print(f"## {model}, {subjects:,} simulated subjects\n\n{markdown.table(rows)}\n", flush=True)


def _measure(job: str, model: str, folder: Path, options: argparse.Namespace) -> dict[str, str]:
    row, seconds, limit = {"job": job}, str(options.seconds), options.limit
    engines = [engine for engine in options.engines if (engine, model) != ("torch", "stiff")]
    for engine in engines[: 1 if job in _NO_ENGINE else None]:
        if "python" in options.interfaces:
            script = [sys.executable, "-m", "benchmarks.everything.jobs", job, model, engine, seconds]
            row[f"Python, {engine}"] = run(script, folder, limit).cells(limit)
        if "command" in options.interfaces and (line := COMMANDS[job]):
            words = [word.format(model=f"{_HERE / 'models.py'}:{model}") for word in shlex.split(line)]
            cost = run([PYSCIML, *words, "--engine", engine, "--overwrite"], folder, limit, repeats=False)
            row[f"command, {engine}"] = cost.cells(limit, with_warm=False)
    if options.rscript and job in _PEER_JOBS:
        script = [*options.rscript, str(_HERE / "with_nlmixr2.R"), job, model, seconds]
        row["nlmixr2 or rxode2"] = run(script, folder, limit).cells(limit)
    return row


def _read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everything", description=__doc__)
    choices = {
        "jobs": list(COMMANDS),
        "models": ["linear", "nonlinear", "stiff"],
        "engines": ["julia", "torch"],
        "interfaces": ["python", "command"],
    }
    for name, each in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=each, default=each)
    parser.add_argument("--subjects", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to repeat each job")
    parser.add_argument("--limit", type=float, default=300, help="the seconds after which a job is stopped")
    parser.add_argument("--rscript", type=shlex.split, help="the command that runs an R with nlmixr2")
    return parser.parse_args()


if __name__ == "__main__":
    main()
