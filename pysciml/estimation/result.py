"""The Fit: what every method returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from pysciml.data.dataset import Dataset
from pysciml.data.reading import DataSource
from pysciml.errors import DataError
from pysciml.estimation import forecasting, simulation
from pysciml.estimation.cohort import Cohort
from pysciml.estimation.context import reproducible
from pysciml.estimation.individuals import tabulate_individuals
from pysciml.estimation.prediction import Given, Predictor
from pysciml.estimation.problem import Problem
from pysciml.estimation.table import condition_number, format_estimates
from pysciml.language.model import Model
from pysciml.solvers.algorithms import ATOL, RTOL
from pysciml.solvers.device import CPU
from pysciml.solvers.solver import Solver


class SolverOptions(NamedTuple):
    """How a fit solved its equations, and so how its predictions do."""

    engine: str = "auto"
    algorithm: str = "auto"
    rtol: float = RTOL
    atol: float = ATOL
    threads: int | None = None

    def solver(self, model: Model, data: DataSource, device: torch.device = CPU) -> Solver:
        return Solver(model, data, device=device, **self._asdict())


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model.

    Attributes:
        model: The model at its estimates. A covariate network's effects are not in it.
        data: The fitted records, or None in a fit that was saved without them.
        estimates: By name: `estimate`, `se`, `rse`, the 95% interval's `lower` and `upper`, `cv`,
            `shrinkage`, `fixed` and `unit`. RSE, CV and shrinkage are in percent.
        covariance: Of the estimates that have a standard error.
        ofv: -2 log likelihood, without n log(2 pi) as in NONMEM. FOCE-I gives its own approximation. The
            others' is by importance sampling, MMPK's with each subject under a network that never saw them.
        pareto_k: By subject. Over 0.7, that subject's share of a sampled OFV is unreliable. NaN for FOCE-I.
        interrupted: Whether Ctrl-C ended the fit. A loop over fits should then stop too.
        training: A row for each epoch of MMPK's encoder, step of FOCE-I or iteration of SAEM.
        notes: What to know before trusting the numbers.
    """

    model: Model
    data: Dataset | None
    cohort: Cohort
    method: object
    estimates: pd.DataFrame
    covariance: pd.DataFrame
    ofv: float
    pareto_k: pd.Series
    converged: bool
    interrupted: bool
    training: pd.DataFrame
    notes: tuple[str, ...]
    solver_options: SolverOptions
    _predictor: Callable[[Problem], Predictor]

    @property
    def engine(self) -> str:
        return self.solver_options.engine

    @property
    def threads(self) -> int | None:
        return self.solver_options.threads

    @property
    def n_estimated(self) -> int:
        """How many population values were estimated. A covariate network's weights are not counted."""
        return int((~self.estimates["fixed"]).sum())

    @property
    def n_measurements(self) -> int:
        return self.cohort.n_measurements

    @property
    def aic(self) -> float:
        """The OFV plus 2 for each estimated value."""
        return self.ofv + 2 * self.n_estimated

    @property
    def bic(self) -> float:
        """The OFV plus the logarithm of the number of measurements for each estimated value."""
        return self.ofv + math.log(self.n_measurements) * self.n_estimated

    @property
    def condition_number(self) -> float:
        """Of the estimates' correlation matrix. Over 1,000, some can stand in for each other."""
        return condition_number(self.covariance)

    @property
    def omega(self) -> pd.DataFrame:
        """The covariance of the random effects between subjects."""
        names = self.model.random_effects
        sds = np.array([self.model.values[f"iiv_sd({name})"] for name in names])
        return pd.DataFrame(self.model.correlation_matrix * np.outer(sds, sds), names, names)

    def predict(
        self, data: DataSource | None = None, given: Given = "history", *, level: float = 0.9
    ) -> pd.DataFrame:
        """Return a row for each observation, with the predictive median and interval of its measured value.

        Args:
            data: By default, the fitted data. Leave DV empty on a row to forecast it.
            given: "covariates" uses no measurement of the patient, and "history" only earlier ones.
                "all" uses every one, the predicted one included: that is reconstruction, not prediction.
        """
        with reproducible(), torch.no_grad():
            problem, predictor = self._bind_new(data)
            groups = problem.by_occasions()
            if not groups:
                return forecasting.predict(problem, predictor, given, level)
            tables = [
                forecasting.predict(*self.bind(problem.data.select(ids)), given, level).set_axis(rows)
                for ids, rows in groups
            ]
            return pd.concat(tables).sort_index()

    def individuals(self, data: DataSource | None = None) -> pd.DataFrame:
        """Return each patient's most probable (MAP) parameters, given all their measurements.

        There is a row for each patient, or each occasion if a parameter varies between them. Parameters are
        as declared, before the equations apply covariates. `sd(eta(...))` is the posterior's SD.

        Args:
            data: Any patients; by default, the fitted ones. The population values stay as they are.
        """
        with reproducible(), torch.no_grad():
            return tabulate_individuals(self._bind_new(data)[0])

    def simulate(self, data: DataSource | None = None, *, replicates: int = 1, seed: int = 0) -> pd.DataFrame:
        """Return new, simulated patients with the doses, sample times and covariates of `data`.

        `individual` is without residual error, `DV` is with it, and `observation` is the row in
        `data.observations`.
        """
        with reproducible(), torch.no_grad():
            return simulation.simulate(*self._bind_new(data), replicates, seed)

    def save(self, path: str | PathLike[str], *, records: bool = False, overwrite: bool = False) -> Path:
        """Write one file, which `load` reads back. It replaces an earlier saved fit of that name.

        Args:
            records: Whether to include the patients' records.
            overwrite: Whether to replace a file of any other kind too.
        """
        # Imported here, since saving needs every method and each of those needs Fit.
        from pysciml.estimation.saving.fits import save

        return save(self, path, records=records, overwrite=overwrite)

    def own_data(self) -> Dataset:
        if self.data is None:
            raise DataError("This fit was saved without its patients' records. Give the patients with data=.")
        return self.data

    def bind(self, data: DataSource | None = None) -> tuple[Problem, Predictor]:
        """For diagnostics: the fitted model joined to `data`. The estimates are its initial theta."""
        data = self.own_data() if data is None else data
        problem = Problem(self.solver_options.solver(self.model, data))
        return problem, self._predictor(problem)

    def _bind_new(self, data: DataSource | None) -> tuple[Problem, Predictor]:
        problem, predictor = self.bind(data)
        self.cohort.warn_of_extrapolation(problem.data)
        return problem, predictor

    def summary(self) -> list[str]:
        """Return the lines above the table: what was fitted to what, and how well."""
        figures = {"OFV": self.ofv, "AIC": self.aic, "BIC": self.bic}
        shown = [f"{name} {value:.2f}" for name, value in figures.items() if not math.isnan(value)]
        shown += (
            [] if math.isnan(self.condition_number) else [f"condition number {self.condition_number:,.0f}"]
        )
        return [
            f"{self.model.name} fitted by {self.method} on the {self.engine} engine",
            f"{self.cohort.source}: {self.cohort.n_subjects} subjects, {self.n_measurements} measurements",
            ", ".join([*shown, "converged" if self.converged else "NOT converged"]),
        ]

    def __repr__(self) -> str:
        table = [line.rstrip() for line in format_estimates(self.estimates).to_string().splitlines()]
        return "\n".join([*self.summary(), *table, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        title, *lines = map(escape, self.summary())
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        table = format_estimates(self.estimates).to_html()
        return f"<p><b>{title}</b><br>{'<br>'.join(lines)}</p>{table}<ul>{notes}</ul>"
