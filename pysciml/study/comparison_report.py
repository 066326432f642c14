"""A comparison's report: the paper's tables and figures, for any data."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import pysciml
from pysciml.baselines.features import own_covariates
from pysciml.estimation.outcome import named_covariates
from pysciml.language.residual import Fixed
from pysciml.study import comparison_figures as figures
from pysciml.study.page import Section, as_cell, describe_values, write_page

if TYPE_CHECKING:
    from pysciml.study.results import Comparison


def write_report(comparison: "Comparison", path: Path, reference: str | None, log: bool) -> Path:
    sections = [*_tables(comparison, reference), *_figures(comparison, log), _methods(comparison)]
    return write_page(
        path, "comparison.html", comparison=comparison, sections=sections, version=pysciml.__version__
    )


def _tables(comparison: "Comparison", reference: str | None) -> Iterator[Section]:
    yield Section(
        "Table 1. Patients",
        "Each patient's first recorded value: the median and range, or the count at each level.",
        tables={"": _describe_patients(comparison)},
    )
    if not comparison.estimates.empty:
        yield Section(
            "Table 2. Population values",
            "Mean ± SD over the splits. Variabilities and errors are standard deviations.",
            notes=list_notes(comparison.outcomes("notes")),
            tables={"": _describe_estimates(comparison)},
        )
    if comparison.predictions.empty:
        return
    centre = "the mean of 1,000 simulations" if comparison.settings.population == "mean" else "its median"
    yield Section(
        "Table 3. Errors in held-out patients",
        "Means over the splits, ± their SD, on the same samples for every method. Bias is predicted minus "
        "observed; the log error is the median absolute log of their ratio; coverage is that of the 90% "
        f"interval. Given covariates, a population model predicts {centre}. Learners are trained for the "
        "RMSE, and a median suits the MAE, so read both.",
        tables=_describe_scores(comparison, comparison.summary),
    )
    if not (differences := comparison.differences(reference)).empty:
        yield Section(
            "Paired differences",
            f"Each method's error minus that of {differences['reference'].iloc[0]}, so under 0 is better. "
            "Samples are pooled over the splits, so this is near the difference in Table 3 but not equal. "
            "The 95% intervals resample the test patients. They leave out the variation between training "
            "sets, and are not adjusted for their number.",
            [figures.plot_differences(comparison, differences)],
            tables={"Differences": differences.drop(columns="reference")},
        )
    if not comparison.reconstruction.empty:
        yield Section(
            "Reconstruction",
            "Here each method has been given the very value that it is scored on. That shows how closely it "
            "can follow a sample, not how well it predicts one. Do not set these beside Table 3.",
            tables=_describe_scores(comparison, comparison.reconstruction),
        )


def _figures(comparison: "Comparison", log: bool) -> Iterator[Section]:
    if not comparison.predictions.empty:
        yield Section(
            "Figures 2 and 3. Observed against predicted",
            "The test patients of all splits. A sample appears once for each split that held it out.",
            list(figures.plot_agreement(comparison, log)),
        )
    if checks := figures.read_checks(comparison):
        yield Section(
            "Figure 4. Prediction-corrected VPC",
            "The first split's test patients, against 1,000 simulations of them with residual error.",
            [figures.plot_checks(checks, log)],
            list(dict.fromkeys(note for check in checks.values() for note in check.notes)),
        )
    if comparison.outcomes("etas"):
        yield Section(
            "Figure S2. Random effects",
            "The test patients' most probable etas under each fitted model, given all their samples, from "
            "all splits. Sparse samples shrink them, so they may be narrower than the model's distribution. "
            "They are the model's posterior modes, even for a method that predicts with an encoder.",
            list(figures.plot_etas(comparison)),
        )


def _methods(comparison: "Comparison") -> Section:
    options = pd.DataFrame(
        {"method": list(comparison.methods), "options": map(repr, comparison.methods.values())}
    )
    sizes = [
        (number, len(split.training), len(split.test)) for number, split in enumerate(comparison.splits, 1)
    ]
    tuning = comparison.tuning
    tuning["features"] = tuning["features"].map(", ".join)
    tuning["settings"] = [
        ", ".join(f"{k} {as_cell(v)}" for k, v in each.items()) for each in tuning["settings"]
    ]
    return Section(
        "Methods and splits",
        "What ran, and what each learner's tuning chose.",
        tables={
            "Options": options,
            "Patients in each split": pd.DataFrame(sizes, columns=["split", "training", "test"]),
            "Settings and features": tuning,
            "Failures": comparison.failures,
        },
    )


def _describe_patients(comparison: "Comparison") -> pd.DataFrame:
    data = comparison.data
    names = own_covariates(comparison.settings.model, data)
    for method in comparison.methods.values():
        names += named_covariates(getattr(method, "method", method))
    columns = {str(data.column(name).name): data.column(name).groupby(data.subject).first() for name in names}
    columns["first dose"] = data.doses.groupby("ID")["AMT"].first()
    measured = data.observations.dropna(subset="DV")
    columns["samples per patient"] = measured.groupby("ID").size()
    rows = [("patients", f"{data.n_subjects:,}", 0), ("samples", f"{len(measured):,}", 0)]
    rows += [(name, describe_values(values), int(values.isna().sum())) for name, values in columns.items()]
    return pd.DataFrame(rows, columns=["characteristic", "value", "missing"])


def _describe_estimates(comparison: "Comparison") -> pd.DataFrame:
    model = comparison.settings.model
    weights = set(model.network_weights)
    initial = {name: value for name, value in model.values.items() if name not in weights}
    table = {"name": list(initial), "initial": [float(value) for value in initial.values()]}
    columns = {
        method: [
            "fixed" if isinstance(value, Fixed) else mean_and_sd(own[name].mean(), own[name].std())
            for name, value in initial.items()
        ]
        for method, own in comparison.estimates.groupby("method", sort=False)
    }
    return pd.concat([pd.DataFrame(table), pd.DataFrame(columns)], axis=1)


def _describe_scores(comparison: "Comparison", summary: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {
        f"{figures.name_endpoint(comparison, str(endpoint))}. {figures.HEADINGS[str(given)]}": pd.DataFrame(
            {
                "method": own["method"],
                "splits": own["splits"],
                "MAE": list(map(mean_and_sd, own["mae"], own["mae_sd"])),
                "RMSE": list(map(mean_and_sd, own["rmse"], own["rmse_sd"])),
                "bias": own["bias"].map(_digits),
                "log error": own["log_error"].map(_digits),
                "coverage": own["coverage"].map("{:.0%}".format),
                "fit (s)": own["fit_seconds"].map(_digits),
            }
        )
        for (endpoint, given), own in summary.groupby(["endpoint", "given"], sort=False)
    }


def list_notes(notes: Mapping[tuple[str, int], Sequence[str]]) -> list[str]:
    """Return each method's distinct notes, with the splits that gave them."""
    splits: dict[tuple[str, str], list[str]] = {}
    for (method, split), own in notes.items():
        for note in own:
            splits.setdefault((method, note), []).append(str(split))
    return [
        f"{method}, split{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {note}"
        for (method, note), numbers in splits.items()
    ]


def mean_and_sd(mean: float, sd: float) -> str:
    return _digits(mean) + ("" if np.isnan(sd) else f" ± {_digits(sd, 2)}")


def _digits(value: float, count: int = 3) -> str:
    return f"{float(f'{value:.{count}g}'):g}"
