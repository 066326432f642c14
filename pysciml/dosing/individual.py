"""`individualise`: from a fit and one patient's records to their parameters, forecast and next dose."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from pysciml.data.dataset import show
from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.dosing.advice import RESEARCH_USE, Advice, DosingWarning, wrap
from pysciml.dosing.candidates import list_candidates
from pysciml.dosing.checks import Concern, Kind, review, sort_concerns
from pysciml.dosing.choice import advise
from pysciml.dosing.forecast import Forecast, forecast
from pysciml.dosing.future import Future
from pysciml.dosing.patient import read_patient
from pysciml.dosing.posterior import Posterior
from pysciml.dosing.regimen import Course
from pysciml.dosing.targets import Target, check_positive
from pysciml.errors import ModelError, suggest
from pysciml.estimation.context import reproducible
from pysciml.estimation.population import LINKS
from pysciml.estimation.prediction import check_level
from pysciml.estimation.result import Fit
from pysciml.estimation.unfitted import as_fit
from pysciml.language.model import Model
from pysciml.limits import check_whole

_MOST_DOSES_AHEAD = 1000


def individualise(
    fit: Fit | Model,
    patient: DataSource,
    *,
    covariates: Mapping[str, float | str] | None = None,
    accept: Kind | Iterable[Kind] = (),
) -> "Individual":
    """Update a fit, or a published model, with one patient's records. For research use only.

    Args:
        patient: Their doses and samples, if any. Every recorded dose counts as given, ADDL included.
        covariates: Values that have changed since the last row, such as ``{"WT": 62}``.
        accept: The kinds of objection that you have looked into, and that are not to withhold a dose.
    """
    accepted = frozenset([accept] if isinstance(accept, str) else accept)
    for kind in accepted - set(get_args(Kind)):
        raise ValueError(f"accept cannot hold {kind!r}. {suggest(kind, get_args(Kind))}")
    fit = as_fit(fit)
    if not fit.model.random_effects:
        raise ModelError(
            f"{fit.model.name} has no random effects to individualise. Give a parameter an iiv_sd."
        )
    data = read_patient(fit, patient, covariates or {})
    with reproducible(), torch.no_grad():
        posterior = Posterior.find(fit, data)
        concerns = tuple(review(posterior))
    course = Course.read(posterior.problem.schedule, fit.model.time_unit)
    return Individual(posterior, course, concerns, accepted)


@dataclass(frozen=True, eq=False, repr=False)
class Individual:
    """What is known of one patient, given all their measurements."""

    _posterior: Posterior
    _course: Course
    _concerns: tuple[Concern, ...]
    _accepted: frozenset[str]

    @property
    def model(self) -> Model:
        return self._posterior.problem.solver.model

    @property
    def objections(self) -> tuple[str, ...]:
        """Why any dose for this patient would be withheld."""
        return tuple(sort_concerns(self._concerns, self._accepted)[0])

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(sort_concerns(self._concerns, self._accepted)[1])

    @property
    def parameters(self) -> pd.DataFrame:
        """Each parameter that varies between subjects: `typical`, and the `median` and 90% interval here.

        They are as the model declares them, before its equations apply covariates or an occasion's effect.
        """
        posterior, problem = self._posterior, self._posterior.problem
        population, rows = problem.population, {}
        centres = population.initial[population.typical] + problem.offsets[0]
        for k, parameter in enumerate(p for p in self.model.parameters if p.iiv_sd is not None):
            to_value = LINKS[parameter.distribution].to_value
            summary = posterior.summarise(to_value(centres[k] + posterior.effects[None, :, k]))[0]
            rows[parameter.name] = [float(to_value(centres[k])), *summary.tolist(), parameter.unit]
        return pd.DataFrame.from_dict(rows, "index", columns=["typical", "median", "lower", "upper", "unit"])

    def dose_for(
        self,
        target: Target,
        *,
        doses: Iterable[float] | None = None,
        step: float | None = None,
        max_dose: float | None = None,
        intervals: float | Iterable[float] | None = None,
        duration: float | None = None,
        compartment: str | int | None = None,
        start: float | None = None,
    ) -> Advice:
        """Solve every allowed regimen for this patient, and return the best. All is in the model's units.

        Args:
            doses, step: The doses that exist, or the size that they are multiples of. By default, round
                steps of about a twentieth of the last dose.
            max_dose: For one administration. Without it or `doses`, twice the last dose; or the last dose
                itself if the target has only a high end.
            intervals, duration, compartment: By default, those of the last dose.
            start: The TIME of the next dose. By default, one interval after the last.
        """
        if not isinstance(target, Target):
            raise TypeError(f"{target!r} is not a target. Pass one such as ps.AUC(20, 30).")
        target.unit_in(self.model)
        course = self._course.given(self.model, duration, compartment)
        candidates = list_candidates(course, target, doses, step, max_dose, intervals, self.model.dose_unit)
        future = Future(self._posterior, course, course.next_time(start, candidates.intervals[0]))
        with reproducible(), torch.no_grad():
            advice = advise(future, target, candidates, self._concerns, self._accepted)
        if advice.objections or advice.at_maximum:
            reasons = " ".join(advice.objections or advice.notes[:1])
            warnings.warn(f"{advice.headline}. {reasons}", DosingWarning, stacklevel=2)
        return advice

    def forecast(
        self,
        dose: float | Advice | None = None,
        *,
        interval: float | None = None,
        count: int = 3,
        level: float = 0.9,
    ) -> Forecast:
        """Return the true levels, without assay error, over the record and `count` more doses.

        Args:
            dose: An amount, or advice to follow. By default, the last dose again.
        """
        check_level(level)
        check_whole("count", count, 1, _MOST_DOSES_AHEAD)
        course, start, target = self._course, None, None
        if isinstance(dose, Advice):
            count = count if dose.window == "steady state" else 1
            course, start, target = dose._course, dose.start if dose.interval else None, dose.target
            interval, dose = interval or dose.interval, dose.dose
        dose = course.dose if dose is None else dose
        if dose is None:
            raise ValueError("The patient has no dose to repeat. Give an amount, or advice from dose_for.")
        check_positive("dose", dose)
        interval = course.interval if interval is None else interval
        if interval is None:
            # One more dose, after a gap that is long enough to show the last.
            count, interval = (
                1,
                1.5 * max(course.events[-1], np.nan_to_num(course.now - course.time, posinf=0), 1),
            )
        check_positive("interval", interval)
        future = Future(self._posterior, course, course.next_time(start, interval), interval, count - 1)
        with reproducible(), torch.no_grad():
            return forecast(future, dose, level, target, (*self.objections, *self.notes))

    def plot(self, dose: float | Advice | None = None, *, ax: style.Target = None) -> Figure:
        """Plot `forecast(dose)`."""
        return self.forecast(dose).plot(ax)

    def __repr__(self) -> str:
        problem = self._posterior.problem
        return "\n".join(
            [
                f"Subject {show(problem.data.ids[0])} under {self.model.name}, given "
                f"{int(problem.observations.measured.sum())} measurements",
                *wrap(f"  ! {objection}" for objection in self.objections),
                self.parameters.to_string(float_format="{:.4g}".format),
                *wrap([*(f"Note: {note}" for note in self.notes), RESEARCH_USE]),
            ]
        )
