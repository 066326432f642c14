"""What a user types, each in a process of its own."""

import json
import logging
import sys
from collections.abc import Sequence
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import pysciml as ps
from benchmarks import markdown
from benchmarks.fitting.studies import METHODS, STUDIES
from benchmarks.processes import PYSCIML, run
from benchmarks.timing import Timing
from pysciml.solvers.julia import installation

_HERE = Path(__file__).parent
_MODEL = "from benchmarks.fitting.studies import STUDIES\nmodel = STUDIES[{study!r}].model\n"
_SCRIPT = """
import pysciml as ps
fit = ps.fit(model, {data!r}, ps.{method})
print(fit, fit.individuals())
"""
# The most of nlmixr2's time that a fit may take.
_SHARES = {"never seen": 1.0, "seen": 0.5}
_LIMIT = 600  # seconds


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
        commands = {
            "`import pysciml`": [sys.executable, "-c", "import pysciml"],
            "`pysciml --help`": [PYSCIML, "--help"],
        }
        others = [{"command": name} | _cells(_time(command, folder, 3)) for name, command in commands.items()]
    paragraphs = [
        "## Fits",
        "Each process loads, compiles what it must, fits with standard errors and each subject's parameters, "
        "and exits. nlmixr2 compiles its model in every process.",
        markdown.table(rows),
        "## Other commands",
        "The import's target is 0.5 s.",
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
    outputs = ["-o", folder / "model.fit", "--individuals", folder / "each.csv", "--overwrite"]
    ways = {
        "Python": [sys.executable, "-c", script],
        "`pysciml fit`": [PYSCIML, "fit", source, records, "--method", method, *outputs],
    }
    theirs = _time([*rscript, _HERE / "fit_once.R", folder, _HERE.parent / "fitting/with_nlmixr2.R"], folder)
    rows = [{"by": "nlmixr2", "model": ""} | _cells(theirs)]
    for way, command in ways.items():
        _forget_kernels()
        for state, share in _SHARES.items():
            ours = _time(command, folder)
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


def _time(command: Sequence[str | Path], folder: Path, repeats: int = 1) -> Timing:
    costs = [run(command, folder, _LIMIT, repeats=False) for _ in range(repeats)]
    times = [cost.cold or inf for cost in costs]
    return Timing(0, times[0], times, min(cost.cpu_share for cost in costs))


def _cells(timing: Timing) -> dict[str, str]:
    return {
        name: cell for name, cell in markdown.timing_cells(timing).items() if name in ("time", "CPU/wall")
    }
