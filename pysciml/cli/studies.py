"""`compare` and `benchmark`, and the two ready-made studies, `demo` and `reproduce`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pysciml as ps
from pysciml.cli import options
from pysciml.cli.fitting import ESTIMATORS
from pysciml.cli.messages import NO_ANSWER, Refusal, remark, say
from pysciml.cli.options import Data, Overwrite, Seed, Solving, Threads, Workers, chosen, option
from pysciml.cli.outputs import FIGURE, PAGE, TABLE, Outputs, prepare_folder
from pysciml.cli.parsing import Many, items, numbers
from pysciml.cli.reading import Reading
from pysciml.cli.sources import Source, model_of
from pysciml.errors import suggest

_DESIGN = "The comparison"
_METHODS = ("focei", "saem", "mmpk", "lightgbm", "random_forest")
_SIMULATED_RESULTS = "simulated_*"


def compare(
    *,
    source: Source,
    data: Data,
    output: Annotated[Path, options.output("The report.")] = Path("comparison.html"),
    scores: Annotated[Path | None, option("PATH", "A table of the scores in each split.")] = None,
    overwrite: Overwrite = False,
    methods: Annotated[Many, option("NAME,...", f"By default, {', '.join(_METHODS)}.", _DESIGN)] = None,
    splits: Annotated[int | None, option("N", "80/20 splits; by default, 10.", _DESIGN)] = None,
    folds: Annotated[int | None, option("N", "Or test each patient once, in N folds.", _DESIGN)] = None,
    covariates: Annotated[Many, option("COLUMN,...", "For mmpk and the learners.", _DESIGN)] = None,
    endpoints: Annotated[Many, option("NAME,...", "Those to score; by default, all.", _DESIGN)] = None,
    trials: Annotated[int | None, option("N", "Settings that each learner tries.", _DESIGN)] = None,
    seed: Seed = 0,
    workers: Workers = None,
    cache: Annotated[
        str | None, option("FOLDER", "For finished jobs, or none. By default, pysciml-cache.")
    ] = None,
    reading: Reading,
    solving: Solving,
) -> None:
    """Train several methods, and score them on held-out patients. Run it again to resume."""
    outputs = Outputs((output, PAGE), (scores, TABLE), inputs=[source.file, data], overwrite=overwrite)
    contenders = [_method(name, seed, trials) for name in items(methods) or _METHODS]
    comparison = ps.compare(
        model_of(source.to_start_from(engine=solving.engine)),
        reading.read(data),
        methods={str(method): method for method in contenders},
        splits=splits,
        folds=folds,
        covariates=items(covariates),
        endpoints=items(endpoints),
        seed=seed,
        workers=workers,
        **chosen(**vars(solving)) | ({"cache": None} if cache == "none" else chosen(cache=cache)),
    )
    outputs.table(scores, lambda: comparison.scores)
    outputs.write(output, comparison.report)
    say(comparison, comparison.notes)
    if failed := len(comparison.failures):
        remark(f"Warning: {failed} of the jobs failed, and have no scores. The notes say why.")
        raise typer.Exit(NO_ANSWER)


def _method(name: str, seed: int, trials: int | None) -> Any:
    if name in ESTIMATORS:
        # Nothing in FOCE-I is random.
        seeded = {} if name == "focei" else {"seed": seed}
        return getattr(ps, ESTIMATORS[name])(standard_errors=None, **seeded)
    if name not in ps.baselines.ALGORITHMS:
        known = [*ESTIMATORS, *ps.baselines.ALGORITHMS]
        raise Refusal(f"There is no method {name!r}. {suggest(name, known)}")
    return ps.baselines.Learner(name, seed=seed, **chosen(trials=trials))


def benchmark(
    *,
    source: Source,
    data: Data,
    output: Annotated[Path | None, options.output("A table of the times and errors.")] = None,
    plot: Annotated[Path | None, option("PATH", "A figure of time against error.")] = None,
    overwrite: Overwrite = False,
    engines: Annotated[Many, option("NAME,...", "By default, all.", "Solving")] = None,
    algorithms: Annotated[Many, option("NAME,...", "By default, all.", "Solving")] = None,
    tolerances: Annotated[Many, option("RTOL,...", "As in 1e-4,1e-6.", "Solving")] = None,
    threads: Threads = None,
    gradients: Annotated[bool, typer.Option(help="Time the gradient as well as the values.")] = True,
    accuracy: Annotated[float | None, option("X", "The largest error of a setting that is advised.")] = None,
    time_limit: Annotated[float | None, option("SECONDS", "A slower solve ends a contender's run.")] = None,
    seed: Seed = 0,
    reading: Reading,
) -> None:
    """Time a model on each engine and algorithm, and say which to use."""
    outputs = Outputs((output, TABLE), (plot, FIGURE), inputs=[source.file, data], overwrite=overwrite)
    settings = chosen(
        engines=items(engines),
        algorithms=items(algorithms),
        tolerances=numbers("tolerances", tolerances),
        accuracy=accuracy,
        time_limit=time_limit,
    )
    model, records = model_of(source.to_start_from()), reading.read(data)
    result = ps.benchmark(model, records, gradients=gradients, threads=threads, seed=seed, **settings)
    outputs.table(output, lambda: result.table)
    outputs.figure(plot, result.plot)
    say(result, [*result.notes, *result.advice])


def demo(
    output: Annotated[Path, options.output("The folder for the results.")] = Path("demo"),
    overwrite: Overwrite = False,
) -> None:
    """Train on two simulated cohorts, and write estimates and goodness-of-fit plots."""
    folder = prepare_folder(output, _SIMULATED_RESULTS, overwrite)

    from pysciml.demo import run

    run(folder)


def reproduce(
    output: Annotated[Path, options.output("The folder for the results.")] = Path("study"),
    overwrite: Overwrite = False,
    profile: Annotated[
        Literal["quick", "full"], typer.Option(help="quick takes minutes; full has 10 splits and 100 trials.")
    ] = "quick",
    workers: Workers = None,
) -> None:
    """Run the paper's comparison on two simulated cohorts. Run it again to resume."""
    folder = prepare_folder(output, _SIMULATED_RESULTS, overwrite)

    from pysciml.study import reproduction

    reproduction.reproduce(folder, reproduction.PROFILES[profile], workers)
