"""Times a user's own model and data on every engine and algorithm, and says which to use."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from rich.console import Console
from rich.progress import track

from pysciml.data.reading import DataSource
from pysciml.data.schedule import Batch
from pysciml.diagnostics.samples import describe_patients
from pysciml.errors import DataError, PyscimlError, SolveError, suggest
from pysciml.estimation.population import LINKS
from pysciml.estimation.problem import Problem
from pysciml.language.model import Model
from pysciml.limits import check_whole
from pysciml.solvers.algorithms import ALGORITHMS, RTOL
from pysciml.solvers.solver import Solver
from pysciml.study.benchmark_result import ATOL_OVER_RTOL, Benchmark

ENGINES = ("julia", "torch")
TIGHTEST_RTOL = 1e-10
# A number below this share of the largest of its kind has its error measured against that share.
_FLOOR = 1e-4
# A solve cannot be timed without running it, so each trial is only so many times the one before.
_GROWTH = 4
_REPEAT_SECONDS = 0.2


def benchmark(
    model: Model,
    data: DataSource,
    *,
    engines: Sequence[str] = ENGINES,
    algorithms: Sequence[str] = ALGORITHMS,
    tolerances: Sequence[float] = (1e-4, RTOL, 1e-8),
    gradients: bool = True,
    accuracy: float = 1e-4,
    time_limit: float = 3.0,
    threads: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Benchmark:
    """Time predictions and their gradients, at individual parameters drawn from the model's Omega.

    Args:
        tolerances: Values of `rtol`. Each has an `atol` a thousand times smaller.
        accuracy: The largest relative error that the recommended setting may have.
        time_limit: A contender is given no larger job once one solve has taken this many seconds.
    """
    engines, algorithms = _known("engine", engines, ENGINES), _known("algorithm", algorithms, ALGORITHMS)
    rtols = np.unique(np.array(tolerances, float))[::-1].tolist()
    if not rtols or not all(TIGHTEST_RTOL <= rtol < 1 for rtol in rtols):
        raise ValueError(f"tolerances is {tolerances!r}. Give numbers from {TIGHTEST_RTOL:g} to under 1.")
    for name, value in (("accuracy", accuracy), ("time_limit", time_limit)):
        if not isinstance(value, Real) or not float(value) > 0:
            raise ValueError(f"{name} is {value!r}. Use a number above 0.")
    check_whole("seed", seed, 0)
    tight = min(TIGHTEST_RTOL, rtols[-1] / 100)
    job = _Job(Solver(model, data, threads=threads), seed, threads)

    # "auto" runs the others' kernels, so it comes last and leaves each its own compiling.
    contenders = [pair for pair in product(engines, algorithms) if pair[1] != "auto"]
    if "auto" in algorithms:
        contenders.append((job.default.engine if job.default.engine in engines else engines[0], "auto"))
    # A bar that redrew itself would take time from the solves.
    bar: dict[str, Any] = {"auto_refresh": False, "transient": True, "disable": not progress}
    bar["console"] = Console(stderr=True)
    rows, left_out = [], []
    for quantity in ("values", "gradient") if gradients and job.inputs else ("values",):
        trials: list[dict[str, Any]] = []
        for engine, algorithm in track(contenders, f"Timing the {quantity}", **bar):
            labels = {"quantity": quantity, "engine": engine, "algorithm": algorithm}
            try:
                for trial in _time(job, quantity, engine, algorithm, rtols, time_limit):
                    trials.append(labels | trial)
            except (PyscimlError, ValueError, TimeoutError) as reason:
                left_out.append(labels | {"reason": str(reason)})
        contenders = list(dict.fromkeys((trial["engine"], trial["algorithm"]) for trial in trials))
        if trials:
            rows += job.score(quantity, trials, tight)
        elif quantity == "values":
            reasons = _explain(pd.DataFrame(left_out))
            raise SolveError("\n".join([f"Nothing solved {model.name} at the drawn parameters.", *reasons]))

    omitted = pd.DataFrame(left_out, columns=["quantity", "engine", "algorithm", "reason"])
    truth = "the exact solution" if job.default.system.is_linear else f"a solution at rtol {tight:g}"
    notes = (f"Errors are the largest relative ones, against {truth}.", *_explain(omitted))
    title = f"Solving {model.name} for {describe_patients(job.default.data, fitted=False)}"
    return Benchmark(pd.DataFrame(rows), notes, title, omitted, accuracy)


class _Job:
    """What every contender is asked for. The gradient is in each parameter that is estimated or varies."""

    def __init__(self, default: Solver, seed: int, threads: int | None) -> None:
        self.default, self.threads, data = default, threads, default.data
        if not data.n_observations:
            raise DataError(f"{data.source} has no observation rows, so there is nothing to solve. Add some.")
        problem = Problem(default)
        theta = problem.population.initial[None]
        normals = np.random.default_rng(seed).standard_normal((data.n_subjects, 1, problem.n_effects))
        effects = torch.from_numpy(normals) @ problem.cholesky(theta).mT
        inputs = problem.inputs(theta, np.arange(data.n_subjects), effects)
        self.inputs = {name: source for name, source in inputs.items() if name in default.system.inputs}
        # What each prediction's error is measured against, once the values are known.
        self.scales = np.ones(data.n_observations)

    def solver(self, engine: str, algorithm: str, rtol: float) -> Solver:
        model, data, atol = self.default.model, self.default.data, rtol * ATOL_OVER_RTOL
        return Solver(
            model, data, engine=engine, algorithm=algorithm, rtol=rtol, atol=atol, threads=self.threads
        )

    def prepare(self, solver: Solver, batch: Batch, quantity: str) -> Callable[[], Sequence[torch.Tensor]]:
        inputs = {name: source.take(batch.subjects) for name, source in self.inputs.items()}
        for name, source in inputs.items():
            inputs[name] = replace(
                source, values=source.values.detach().requires_grad_(quantity == "gradient")
            )
        leaves = [source.values for source in inputs.values()]
        # These make it the gradient of the sum of the log predictions, in which every endpoint counts alike.
        weights = torch.from_numpy(1 / self.scales[batch.observations, None])

        @torch.enable_grad()
        def call() -> Sequence[torch.Tensor]:
            solution = solver.solve(batch, inputs)
            solver.check(solution.failures)
            if quantity == "values":
                return [solution.predictions]
            if not solution.predictions.requires_grad:  # the first samples may depend on no parameter
                return list(map(torch.zeros_like, leaves))
            return torch.autograd.grad(solution.predictions, leaves, weights, materialize_grads=True)

        return call

    def score(self, quantity: str, trials: list[dict[str, Any]], rtol: float) -> list[dict[str, Any]]:
        """Replace each trial's answer by its error."""
        # Stiffness shows at the default tolerance. At a tight one, "auto" would crawl on in explicit steps.
        self.prepare(self.default, self.default.batch, "values")()
        tight = self.solver(self.default.engine, self.default.algorithm.rpartition("+")[2], rtol)
        truth = self.prepare(tight, tight.batch, quantity)()
        if quantity == "values":
            sizes = pd.Series(truth[0].abs().numpy().ravel())
            largest = sizes.groupby(self.default.schedule.endpoint).transform("max")
            self.scales = sizes.clip(_FLOOR * largest).replace(0, 1).to_numpy()
            weights = [torch.from_numpy(1 / self.scales[:, None])]
        else:
            # On the scale where a parameter is normal, its unit does not matter.
            links = {p.name: LINKS[p.distribution] for p in self.default.model.parameters}
            slopes = [links[name].slope(source.values) for name, source in self.inputs.items()]
            peaks = [float((part * slope).abs().max()) for part, slope in zip(truth, slopes, strict=True)]
            floor = _FLOOR * max(peaks) or 1
            weights = [slope / max(peak, floor) for slope, peak in zip(slopes, peaks, strict=True)]
        for trial in trials:
            parts = zip(trial.pop("answer"), truth, weights, strict=True)
            trial["error"] = float(np.max([((x - right) * weight).abs().max() for x, right, weight in parts]))
        return trials


def _time(
    job: _Job, quantity: str, engine: str, algorithm: str, rtols: Sequence[float], limit: float
) -> Iterator[dict[str, Any]]:
    """Solve ever more of the data at the loosest tolerance, and then all of it at each tighter one."""
    first_calls: dict[str, float] = {}
    whole, seconds, done = job.default.batch, 0.0, ""
    for rtol in rtols:
        solver = job.solver(engine, algorithm, rtol)
        for batch in [*_beginnings(whole), whole] if rtol == rtols[0] else [whole]:
            if seconds > limit:
                raise TimeoutError(f"Stopped after {seconds:.2g} s for {done}. Raise time_limit to go on.")
            call = job.prepare(solver, batch, quantity)
            times: list[float] = []
            while not times or (batch is whole and sum(times) < _REPEAT_SECONDS):
                start = perf_counter()
                answer = call()
                times.append(perf_counter() - start)
                # An algorithm compiles when it is first needed, which with "auto" can be at any point.
                if solver.algorithm not in first_calls:
                    first_calls[solver.algorithm] = times.pop()
            # Other work on the machine only ever adds time.
            seconds = min(times)
            share = "all" if batch is whole else f"{batch.counts.sum():,} of"
            done = f"{share} {whole.counts.sum():,} observations at rtol {rtol:g}"
        exact = solver.algorithm == "exact"
        timing = {"seconds": seconds, "first_call": sum(first_calls.values()), "answer": answer}
        yield {"ran": solver.algorithm, "rtol": np.nan if exact else rtol} | timing
        if exact:
            return


def _beginnings(whole: Batch) -> Iterator[Batch]:
    """Yield the first observation alone, and then ever more of them."""
    before, size = np.cumsum(whole.counts) - whole.counts, 1
    while size < whole.counts.sum():
        counts = np.clip(size - before, 0, whole.counts)
        yield Batch(whole.schedule, whole.subjects[counts > 0], counts[counts > 0])
        size *= _GROWTH


def _known(kind: str, names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    chosen = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in chosen or [""]:
        if name not in known:
            raise ValueError(f"There is no {kind} {name!r}. {suggest(name, known)}")
    return chosen


def _explain(left_out: pd.DataFrame) -> list[str]:
    """Give each reason once, with all that it stopped."""
    names = left_out["engine"] + " " + left_out["algorithm"]
    groups = names.groupby([left_out["quantity"], left_out["reason"]], sort=False)
    return [f"{str(what).capitalize()} left out for {', '.join(who)}: {why}" for (what, why), who in groups]
