"""What a user types, each in a process of its own."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pysciml as ps
from benchmarks import markdown
from benchmarks.fitting.studies import METHODS, STUDIES
from benchmarks.timing import Timing
from pysciml.solvers.julia import installation

_PYSCIML = [sys.executable, "-c", "from pysciml.cli import app; app()"]
_HERE = Path(__file__).parent
_MODEL = "from benchmarks.fitting.studies import STUDIES\nmodel = STUDIES[{study!r}].model\n"
_SCRIPT = """
import pysciml as ps
fit = ps.fit(model, {data!r}, ps.{method})
print(fit, fit.individuals())
"""
# The most of nlmixr2's time that a fit may take.
_SHARES = {"never seen": 1.0, "seen": 0.5}


def compare_fits(
    studies: Sequence[str], methods: Sequence[str], shared: Path, subjects: int, rscript: Sequence[str]
) -> str:
    rows = []
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for study in studies:
            whole = ps.read_dataset(shared / "data/fits" / STUDIES[study].file)
            data = whole.select(whole.ids[:subjects])
            for method in methods:
                logging.getLogger("benchmarks").info("%s on %s", METHODS[method], study)
                label = {"data": f"{study}, {data.n_subjects} subjects", "method": method}
                rows += [label | row for row in _compare(study, method, data, rscript, folder)]
        saved, figure = folder / "model.fit", folder / "vpc.png"
        commands = {
            "`import pysciml`": [sys.executable, "-c", "import pysciml"],
            "`pysciml --help`": [*_PYSCIML, "--help"],
            "`pysciml check --kind vpc`": [
                *_PYSCIML,
                "check",
                saved,
                "--kind=vpc",
                "-o",
                figure,
                "--overwrite",
            ],
        }
        others = [{"command": name} | _cells(_time(command, 3)) for name, command in commands.items()]
    paragraphs = [
        "## Fits",
        "Each process loads, compiles what it must, fits with standard errors and each subject's parameters, "
        "and exits. nlmixr2 compiles its model in every process.",
        markdown.table(rows),
        "## Other commands",
        "The import's target is 0.5 s. The check is of the last fit above.",
        markdown.table(others),
    ]
    return "\n\n".join(paragraphs)


def _compare(
    study: str, method: str, data: ps.Dataset, rscript: Sequence[str], folder: Path
) -> list[dict[str, str]]:
    model, records, source = STUDIES[study].model, folder / "records.csv", folder / "model.py"
    names = [parameter.name for parameter in model.parameters]
    request = {"study": study, "method": method, "parameters": names, "values": model.values}
    (folder / "request.json").write_text(json.dumps(request))
    table = data.records[["ID", "TIME", "AMT", "DV"]].fillna(0)
    table.assign(EVID=1 - data.is_observation).to_csv(records, index=False)
    source.write_text(_MODEL.format(study=study))
    script = source.read_text() + _SCRIPT.format(data=str(records), method=f"{method.upper()}()")
    outputs = ["-o", folder / "model.fit", "--individuals", folder / "each.csv", "--records", "--overwrite"]
    ways = {
        "Python": [sys.executable, "-c", script],
        "`pysciml fit`": [*_PYSCIML, "fit", source, records, "--method", method, *outputs],
    }
    theirs = _time([*rscript, _HERE / "fit_once.R", folder, _HERE.parent / "fitting/with_nlmixr2.R"])
    rows = [{"by": "nlmixr2", "model": ""} | _cells(theirs)]
    for way, command in ways.items():
        _forget_kernels()
        for state, share in _SHARES.items():
            ours = _time(command)
            rows.append(
                {"by": way, "model": state}
                | _cells(ours)
                | {
                    "against nlmixr2": markdown.ratio(theirs.seconds / ours.seconds),
                    "target": markdown.verdict(ours, theirs, 1 / share, accurate=True),
                }
            )
    return rows


def _forget_kernels() -> None:
    """Leave the cache of `empty_kernel_cache` as it began."""
    for path in list(installation.home().rglob("Kernel_*")):
        path.unlink()


def _time(command: Sequence[str | Path], repeats: int = 1) -> Timing:
    times, before = [], os.times()
    for _ in range(repeats):
        start = perf_counter()
        result = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(_HERE.parents[1])}
        )
        times.append(perf_counter() - start)
        if result.returncode:
            raise SystemExit(f"{result.stderr.strip()}\n{command[0]} failed.")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Timing(0, times[0], times, cpu / sum(times))


def _cells(timing: Timing) -> dict[str, str]:
    return {
        name: cell for name, cell in markdown.timing_cells(timing).items() if name in ("time", "CPU/wall")
    }
