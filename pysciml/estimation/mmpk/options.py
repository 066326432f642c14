"""The two forms of MMPK-SciML, as options to `fit`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from pysciml.data.columns import as_columns
from pysciml.errors import suggest
from pysciml.estimation.context import Report
from pysciml.estimation.mmpk import published, refined
from pysciml.estimation.outcome import Outcome
from pysciml.estimation.problem import Problem
from pysciml.estimation.uncertainty import StandardErrors, check_kind
from pysciml.limits import check_whole


@dataclass(frozen=True, kw_only=True)
class MMPK:
    """MMPK-SciML with the model's own likelihood, a learned Omega, and a covariate network in the prior.

    Args:
        covariates: The columns that the networks see, each at the subject's first recorded value. By default,
            those in the model's equations. Missing values get a learned fill-in.
        categorical: Those of `covariates` whose numbers are labels. A text column is categorical anyway.
        biomarkers: Columns measured over time, which the encoder reads at each visit.
        epochs: The most passes of the encoder over the data; held-out subjects usually stop it sooner.
        standard_errors: "hessian", "sandwich" or "score", of the importance-sampled likelihood, or None.
        calibrate: Whether `Fit.predict` corrects for a misfit that held-out subjects clearly show.
    """

    covariates: Sequence[str] | None = None
    categorical: Sequence[str] = ()
    biomarkers: Sequence[str] = ()
    epochs: int = 300
    standard_errors: StandardErrors | None = "hessian"
    calibrate: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        _check_options(self)
        check_kind(self.standard_errors)
        for name in set(self.categorical) - set(self.covariates or ()):
            raise ValueError(f"{name} is in categorical but not in covariates. List it in both.")

    @staticmethod
    def as_published(
        preset: str,
        *,
        covariates: Sequence[str] | None = None,
        biomarkers: Sequence[str] | None = None,
        fit_weight: float = 1.0,
        standardise: bool = False,
        epochs: int = 250,
        seed: int = 2,
    ) -> "PublishedMMPK":
        """The paper's encoder, weighted loss and optimiser for "fluorouracil" or "sunitinib".

        The defaults are those of the authors' code; the settings behind the paper's tables are not public.

        Args:
            covariates, biomarkers: By default the published inputs, under the virtual cohorts' column names.
            fit_weight: The weight of the squared errors against the KL term.
            standardise: Whether to scale the encoder's inputs.
        """
        if preset not in published.PRESETS:
            raise ValueError(f"There is no preset {preset!r}. {suggest(preset, published.PRESETS)}")
        settings = published.PRESETS[preset]
        if biomarkers and settings.per_sample:
            raise ValueError(f"The {preset} encoder reads one sample at a time, and so takes no biomarkers.")
        return PublishedMMPK(
            preset=preset,
            covariates=settings.covariates if covariates is None else covariates,
            biomarkers=settings.biomarkers if biomarkers is None else biomarkers,
            fit_weight=fit_weight,
            standardise=standardise,
            epochs=epochs,
            seed=seed,
        )

    def estimate(self, problem: Problem, report: Report) -> Outcome:
        return refined.estimate(problem, self, report)

    def __str__(self) -> str:
        return "MMPK-SciML"


@dataclass(frozen=True, kw_only=True)
class PublishedMMPK:
    """What `MMPK.as_published` returns."""

    preset: str
    covariates: Sequence[str]
    biomarkers: Sequence[str]
    fit_weight: float
    standardise: bool
    epochs: int
    seed: int

    def __post_init__(self) -> None:
        _check_options(self)
        if not 0 < self.fit_weight < math.inf:
            raise ValueError(f"fit_weight is {self.fit_weight!r}. Use a positive number.")

    def estimate(self, problem: Problem, report: Report) -> Outcome:
        settings = replace(
            published.PRESETS[self.preset],
            covariates=self.covariates,
            biomarkers=self.biomarkers,
            fit_weight=self.fit_weight,
            standardise=self.standardise,
        )
        return published.estimate(problem, settings, self.epochs, report)

    def __str__(self) -> str:
        return f"MMPK-SciML as published for {self.preset}"


def _check_options(options: MMPK | PublishedMMPK) -> None:
    check_whole("epochs", options.epochs, 1)
    check_whole("seed", options.seed)
    for field in fields(options):
        columns = getattr(options, field.name)
        if field.name in ("covariates", "categorical", "biomarkers") and columns is not None:
            object.__setattr__(options, field.name, as_columns(field.name, columns))
