"""A fit's report: one HTML file that needs nothing else."""

import platform
from collections.abc import Iterator
from datetime import date
from importlib.metadata import version
from math import comb
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

import pysciml
from pysciml.data.reading import DataSource
from pysciml.diagnostics.bins import Bins
from pysciml.diagnostics.bvpc import bvpc
from pysciml.diagnostics.covariates import FEWEST_PATIENTS, covariate_effects
from pysciml.diagnostics.design import Plan
from pysciml.diagnostics.effects import random_effects, read_covariates
from pysciml.diagnostics.goodness import goodness_of_fit
from pysciml.diagnostics.profiles import individual_profiles
from pysciml.diagnostics.qvpc import qvpc
from pysciml.diagnostics.residuals import residuals
from pysciml.diagnostics.samples import Limit, Samples, Strata
from pysciml.diagnostics.style import MAX_PANELS
from pysciml.diagnostics.training import training_curves
from pysciml.diagnostics.vpc import vpc
from pysciml.estimation.result import Fit
from pysciml.estimation.simulation import check_replicates
from pysciml.estimation.table import format_estimates
from pysciml.solvers.julia import installation
from pysciml.study.page import Section, check_path, describe_values, write_page

_LIBRARIES = ("numpy", "pandas", "scipy", "statsmodels", "torch", "matplotlib")


def report(
    fit: Fit,
    path: str | PathLike[str],
    data: DataSource | None = None,
    *,
    log: bool = False,
    x: str = "TIME",
    bins: Bins = "auto",
    stratify: Strata = None,
    nominal: str | None = None,
    schedule: Plan = None,
    lloq: Limit = None,
    uloq: Limit = None,
    replicates: int = 1000,
    seed: int = 0,
) -> Path:
    """Write the equations, data summary, estimates, warnings and diagnostics to one HTML file.

    It shows individual patients' IDs and measurements, so share it as you would the data.

    Args:
        data: By default, the fitted data.
        log: Use logarithmic axes for the endpoints.

    The other arguments are as for `vpc` and `qvpc`.
    """
    path = check_path(path)
    samples = Samples(fit, data)
    check_replicates(samples.problem, replicates)
    shared: dict[str, Any] = {"lloq": lloq, "uloq": uloq, "replicates": replicates, "seed": seed}
    checks = shared | {"data": samples.data, "stratify": stratify}
    # The correction divides by the prediction, so it has no meaning for an endpoint such as a change.
    corrected = bool((samples.binding.typical[samples.table.index] > -1e-9).all())
    with samples.binding.sharing():
        sections = [
            *_visual_checks(fit, log, corrected, x=x, bins=bins, **checks),
            _missing_data_checks(
                fit, log, prediction_corrected=corrected, nominal=nominal, schedule=schedule, **checks
            ),
            *_individual_checks(fit, samples, log, **shared),
            *_learned_effects(fit, samples),
            *_training(fit),
        ]
    return write_page(
        path,
        "report.html",
        fit=fit,
        samples=samples,
        fitted=samples.data is fit.data,
        warnings=["The fit did not converge."] * (not fit.converged) + list(fit.notes),
        estimates=format_estimates(fit.estimates).reset_index(names="name"),
        endpoints=_describe_endpoints(samples),
        covariates=_describe_covariates(samples),
        sections=sections,
        provenance=_provenance(fit, replicates, seed),
    )


def _visual_checks(fit: Fit, log: bool, correctable: bool, **options: Any) -> Iterator[Section]:
    guides = {
        "VPC": "Each observed percentile should mostly lie in the band of its simulated ones. By chance, "
        "about 1 in 20 does not.",
        "Prediction-corrected VPC": "Values are scaled to their bin's median population prediction, which "
        "removes the spread due to doses, covariates and times. Prefer it where those differ.",
    }
    for corrected, (title, guide) in enumerate(guides.items()):
        if corrected and not correctable:
            yield Section(title, "Not drawn: some predictions are negative. Use ps.vpc with a lower_bound.")
            continue
        check = vpc(fit, prediction_corrected=bool(corrected), **options)
        tables = {"Percentiles": check.table, "Censored shares (%)": check.censored}
        yield Section(title, guide, [check.plot(log=log)], check.notes, tables)


def _missing_data_checks(fit: Fit, log: bool, **options: Any) -> Section:
    shares, band = qvpc(fit, **options), bvpc(fit, resample_missing=True, **options)
    return Section(
        "Quantified and bootstrap VPC",
        "These count the samples that are missing, each on the side where it belongs. Under a right model "
        "the two blues meet near 50%, and the predicted median mostly lies in the band. Unlike the "
        "published band, this one resamples the missing samples too, or it would be too narrow.",
        [shares.plot(), band.plot(log=log)],
        band.notes,
        {"Shares (%)": shares.table, "Medians": band.table},
    )


def _individual_checks(fit: Fit, samples: Samples, log: bool, **options: Any) -> Iterator[Section]:
    data, errors = samples.data, residuals(fit, samples.data, **options)
    yield Section(
        "Observed against predicted",
        "A reconstruction has used the value beside it, so it flatters the model. The other panels have not. "
        "The second plot has the medians that fit.predict gives.",
        [errors.plot_predictions(log=log), goodness_of_fit(fit, data).plot(log=log)],
    )
    yield Section(
        "Residuals",
        "CWRES and NPDE should be standard normal, with no trend. With many samples the tests flag "
        "departures too small to matter, so judge by the plots too.",
        [errors.plot(endpoint=name) for name in samples.labels],
        errors.notes,
        {"Tests": errors.tests},
    )
    profiles = [individual_profiles(fit, data, endpoint=name) for name in samples.labels]
    yield Section(
        "Individual profiles",
        "The subjects are spread evenly through the data, not chosen for their fit.",
        [each.plot(log=log) for each in profiles],
        profiles[0].notes,
    )
    effects = random_effects(fit, data)
    n_etas = len(effects.correlations)
    panels = {
        effects.plot: 1,
        effects.plot_correlations: comb(n_etas, 2),
        effects.plot_covariates: len(effects.trends),
    }
    crowded = [f"Plots of over {MAX_PANELS} panels are left out."] * (max(panels.values()) > MAX_PANELS)
    yield Section(
        "Random effects",
        "A trend with a covariate suggests an effect that the model lacks. The p values are not adjusted for "
        "their number.",
        [plot() for plot, count in panels.items() if 0 < count <= MAX_PANELS],
        [*effects.notes, *crowded],
        {"Distributions": effects.summary, "Trends with covariates": effects.trends},
    )


def _learned_effects(fit: Fit, samples: Samples) -> Iterator[Section]:
    if samples.problem.offsets.any() and samples.data.n_subjects >= FEWEST_PATIENTS:
        effects = covariate_effects(fit, samples.data)
        yield Section(
            "Learned covariate effects",
            "Each curve is against the average patient. Its dots show where the patients are.",
            [effects.plot_importance(), *([effects.plot()] if effects.table["matters"].any() else [])],
            effects.notes,
            {"Variance explained (%)": effects.summary.reset_index(), "By covariate (%)": effects.table},
        )


def _training(fit: Fit) -> Iterator[Section]:
    if len(fit.training) > 1:
        yield Section(
            "Training", "The figures that the method recorded as it ran.", [training_curves(fit).plot()]
        )


def _describe_endpoints(samples: Samples) -> pd.DataFrame:
    rows = samples.table.dropna(subset="DV")
    rows = rows.assign(
        endpoint=rows["endpoint"].map(samples.labels), value=rows["DV"].where(rows["CENS"] == 0)
    )
    return rows.groupby("endpoint", sort=False, as_index=False).agg(
        subjects=("ID", "nunique"),
        samples=("DV", "size"),
        censored=("CENS", lambda sides: (sides != 0).sum()),
        **{
            f"{name} {end}": (column, end)
            for name, column in (("time", "TIME"), ("value", "value"))
            for end in ("min", "median", "max")
        },
    )


def _describe_covariates(samples: Samples) -> pd.DataFrame:
    rows = [(name, describe_values(x), x.isna().sum()) for name, x in read_covariates(samples, None).items()]
    return pd.DataFrame(rows, columns=["covariate", "median (range), or subjects by level", "missing"])


def _provenance(fit: Fit, replicates: int, seed: int) -> dict[str, object]:
    versions = {"pysciml": pysciml.__version__, "Python": platform.python_version()}
    if fit.engine == "julia":
        versions["Julia"] = installation.current().version
    versions |= {name: version(name) for name in _LIBRARIES}
    return {
        "Method": repr(fit.method),
        "Seed of the fit": getattr(fit.method, "seed", "none"),
        "Seed of the simulations": seed,
        "Replicates": f"{replicates:,}",
        "Engine": fit.summary()[0],
        "Written with": ", ".join(f"{name} {number}" for name, number in versions.items()),
        "Written on": date.today().isoformat(),
    }
