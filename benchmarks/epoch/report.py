"""Runs pysciml and the torchdiffeq baseline on the same patients, and tabulates the results."""

import logging
from collections.abc import Callable

import torch

from benchmarks import markdown
from benchmarks.epoch import fluorouracil, sunitinib, with_pysciml
from benchmarks.epoch.baseline import SEED, Baseline
from benchmarks.timing import measure

DRUGS = {
    "fluorouracil": (fluorouracil.cohort, fluorouracil.Fluorouracil, 50),
    "sunitinib": (sunitinib.cohort, sunitinib.Sunitinib, 1000),
}
# Loose enough for float32 through hundreds of restarts, and far too tight for a missed dose.
ERROR_LIMIT = 1e-3


def compare_epochs(drug: with_pysciml.Drug, patients: int | None, seconds: float) -> markdown.Section:
    """Compare on the published size, or on `patients` of them with no target."""
    cohort, make_baseline, target = DRUGS[drug]
    data, log = cohort(patients), logging.getLogger("benchmarks")

    log.info(f"{drug} epoch: pysciml")
    ours, short, long = with_pysciml.measure(drug, data)

    def prepare() -> Callable[[], Baseline]:
        torch.manual_seed(SEED)
        return make_baseline(data).trainer()

    log.info(f"{drug} epoch: torchdiffeq")
    try:
        theirs, baseline = measure(prepare, seconds)
    except AssertionError as failure:  # how torchdiffeq reports a step that it cannot take
        raise SystemExit(f"The {drug} baseline diverged ({failure}). Use more --patients.") from failure
    error = baseline.solve_error()
    accurate = error <= ERROR_LIMIT

    speed_up = theirs.seconds / ours.seconds
    summary = {
        "patients": f"{data.n_subjects:,}",
        "observations": f"{data.n_observations:,}",
        "pysciml against torchdiffeq": markdown.ratio(speed_up),
        "target": markdown.verdict(ours, theirs, target, accurate) if patients is None else "",
    }
    timings = {"pysciml, Julia": ours, "torchdiffeq": theirs}
    paragraphs = [
        f"## A published-settings epoch: {drug}",
        "Simulated patients. pysciml solves exactly, in float64; the baseline runs dopri5 at rtol 1e-7, in "
        "float32. For pysciml, the set-up is all of a fit but its epochs, and the first call is a whole fit "
        "of one epoch, with compiling.",
        markdown.table([summary]),
        markdown.table([{"contender": name} | markdown.timing_cells(t) for name, t in timings.items()]),
        f"The baseline's last epoch made {baseline.solves:,} solves and {baseline.evaluations:,} evaluations "
        f"of the equations. The relative error of its last batch was {markdown.error(error, ERROR_LIMIT)}.",
        _cross_check(short, long, theirs.seconds),
    ]
    return markdown.Section("\n\n".join(paragraphs), accurate)


def _cross_check(short: with_pysciml.Run, long: with_pysciml.Run, baseline_seconds: float) -> str:
    fits = (
        f"pysciml's times are those that its fit records. Timed from outside, whole fits of "
        f"{len(short.epochs)} and {len(long.epochs)} epochs took {markdown.duration(short.wall)} and "
        f"{markdown.duration(long.wall)}"
    )
    if long.wall <= short.wall or len(long.epochs) <= len(short.epochs):
        return f"{fits}, which gives no time for an epoch. Run it again on a quiet machine."
    outside = (long.wall - short.wall) / (len(long.epochs) - len(short.epochs))
    return (
        f"{fits}: {markdown.duration(outside)} for each further epoch, against a recorded mean of "
        f"{markdown.duration(long.epochs[len(short.epochs) :].mean())}. "
        f"By that clock the ratio is {markdown.ratio(baseline_seconds / outside)}."
    )
