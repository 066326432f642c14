"""Regimens and sampling designs, for simulating without a hand-made table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pysciml.data.columns import ROLES, match_columns
from pysciml.data.dataset import Dataset
from pysciml.data.reading import read_dataset
from pysciml.data.schedule import TIE
from pysciml.errors import DataError, suggest
from pysciml.limits import MAX_ADDL, MAX_ROWS, MAX_SUBJECTS, check_whole

_PER = "(per)"  # a working column: the covariate that multiplies each dose


@dataclass(frozen=True)
class Regimen:
    """Equal doses at equal intervals: ``Regimen(100, interval=12, doses=14)``.

    Args:
        amount: Each dose.
        interval: The time from one dose to the next.
        doses: How many are given.
        start: The time of the first.
        duration: Each dose's infusion time.
        rate: Its infusion rate instead; -1 and -2 take the model's rate and duration.
        compartment: The name or number of the compartment that is dosed.
        steady_state: Whether the same doses were also given for ever before `start`.
        per: A covariate that multiplies `amount` and `rate`, such as "WT" for mg/kg.
    """

    amount: float
    _: KW_ONLY
    interval: float | None = None
    doses: int = 1
    start: float = 0.0
    duration: float | None = None
    rate: float | None = None
    compartment: str | int = 1
    steady_state: bool = False
    per: str | None = None

    def __post_init__(self) -> None:
        check_whole("Regimen: doses", self.doses, 1, MAX_ADDL, DataError)
        for name, allowed, wanted in (
            ("amount", lambda x: x >= 0, "a number, 0 or more"),
            ("start", lambda x: True, "a number"),
            ("interval", lambda x: x > 0, "a number above 0"),
            ("duration", lambda x: x > 0, "a number above 0, or left out for a bolus"),
            ("rate", lambda x: x > 0 or x in (-1, -2), "a number above 0, -1 or -2"),
        ):
            value = getattr(self, name)
            if value is None and name not in ("amount", "start"):
                continue
            if not (isinstance(value, Real) and math.isfinite(value) and allowed(value)):
                raise DataError(f"Regimen: {name} is {value!r}. It must be {wanted}.")
        if self.interval is None and (self.doses > 1 or self.steady_state):
            raise DataError("Regimen: repeated doses need the time between them. Give interval=.")
        if self.interval is not None and self.doses == 1 and not self.steady_state:
            raise DataError("Regimen: interval is given for one dose. Add doses=, or steady_state=True.")
        if self.duration is not None and self.rate is not None:
            raise DataError("Regimen: give an infusion's duration or its rate, not both.")


Dosing = Regimen | Sequence[Regimen]


def design(
    dosing: Dosing | Mapping[str, Dosing],
    times: ArrayLike | Mapping[Any, ArrayLike],
    *,
    covariates: pd.DataFrame | Mapping[str, Any] | None = None,
    subjects: int | None = None,
) -> Dataset:
    """Return a Dataset of doses and unmeasured samples. A sample at a dose's time is taken before the dose.

    Args:
        dosing: A regimen, or several that each subject is given. A mapping names arms, which go in the
            column ARM; every arm gets its own copy of the subjects.
        times: The sampling times, or a mapping from each endpoint's name or number to its times.
        covariates: A frame with a row for each subject, or a mapping of names to one value or to one for each
            subject. An ID among them is kept, unless there are several arms.
        subjects: The number of subjects in an arm, where `covariates` does not say. The default is one.
    """
    people, samples = _subjects(covariates, subjects), _samples(times)
    arms = dosing if isinstance(dosing, Mapping) else {"": dosing}
    courses = {arm: _course(regimens, samples) for arm, regimens in arms.items()}
    check_whole("The design's number of subjects", len(people) * len(courses), 1, MAX_SUBJECTS, DataError)
    check_whole(
        "The design's number of rows", len(people) * sum(map(len, courses.values())), 1, MAX_ROWS, DataError
    )
    parts = []
    for number, (arm, course) in enumerate(courses.items()):
        members = people.assign(ARM=arm) if isinstance(dosing, Mapping) else people
        if len(courses) > 1 or "ID" not in people:
            members = members.assign(ID=np.arange(len(people)) + number * len(people) + 1)
        parts.append(members.merge(course, how="cross"))
    records = _scale(pd.concat(parts, ignore_index=True), list(people.columns))
    return replace(read_dataset(records), source="design")


def _subjects(covariates: pd.DataFrame | Mapping[str, Any] | None, subjects: int | None) -> pd.DataFrame:
    given = {} if covariates is None else dict(covariates.items())
    sizes = {len(values) for values in given.values() if np.ndim(values)}
    if subjects is not None:
        check_whole("subjects", subjects, 1, MAX_SUBJECTS, DataError)
        sizes.add(subjects)
    if len(sizes) > 1:
        raise DataError(
            f"The design has {' or '.join(map(str, sorted(sizes)))} subjects. "
            "Give each covariate one value, or one for each subject."
        )
    columns = {
        "ID" if str(name).upper() == "ID" else str(name): np.asarray(values) if np.ndim(values) else values
        for name, values in given.items()
    }
    for name in columns:
        if name != "ID" and name.upper() in ROLES:
            raise DataError(f"{name} is no covariate: the design writes that column. Leave it out.")
    people = pd.DataFrame(columns, index=pd.RangeIndex(sizes.pop() if sizes else 1))
    if "ID" in people and not people["ID"].is_unique:
        raise DataError("An ID is repeated in covariates. Give one row for each subject.")
    return people


def _samples(times: ArrayLike | Mapping[Any, ArrayLike]) -> pd.DataFrame:
    parts = []
    for endpoint, values in (times if isinstance(times, Mapping) else {None: times}).items():
        cells = pd.Series(np.ravel(values))
        if cells.empty or cells.dtype.kind not in "iuf" or not np.isfinite(cells).all():
            raise DataError("The sampling times must be one or more finite numbers.")
        part = pd.DataFrame({"TIME": cells.astype(float), "DV": np.nan, "EVID": 0})
        parts.append(part if endpoint is None else part.assign(DVID=endpoint))
    if not parts:
        raise DataError("The design has no sampling times. Give some for an endpoint.")
    return pd.concat(parts, ignore_index=True)


def _course(dosing: Dosing, samples: pd.DataFrame) -> pd.DataFrame:
    """Return one subject's rows, in order."""
    regimens = dosing if isinstance(dosing, list | tuple) else [dosing]
    for regimen in regimens:
        if not isinstance(regimen, Regimen):
            raise DataError(f"Dosing is a ps.Regimen or a list of them, not {type(regimen).__name__}.")
    sampled = np.unique(samples["TIME"])
    doses = [_dose_rows(regimen, sampled) for regimen in regimens if isinstance(regimen, Regimen)]
    course = pd.concat([samples, *doses]).sort_values("TIME", kind="stable", ignore_index=True)
    if doses:
        # SS 1 would wipe out the other regimens' earlier doses.
        course.loc[(course["SS"] == 1) & (course["EVID"].cumsum() > 1), "SS"] = 2
    return course


def _dose_rows(regimen: Regimen, sampled: np.ndarray) -> pd.DataFrame:
    start, interval = regimen.start, regimen.interval or 0.0
    first = 0
    if regimen.steady_state and sampled[0] <= start:
        # A sample above the steady-state row would find no drug, so that row goes whole intervals earlier.
        first = -math.floor((start - sampled[0]) / interval + 1e-9) - 1
    # An ADDL dose comes before a sample at its time, so each dose that meets a sample starts a new row.
    nearest = np.round((sampled - start) / (interval or 1.0))
    meets = np.abs(start + nearest * interval - sampled) <= TIE * (np.abs(sampled) + abs(start))
    meets &= (nearest >= first) & (nearest < regimen.doses)
    starts = {first: start + first * interval} | dict(zip(nearest[meets], sampled[meets], strict=True))
    additional = np.diff([*starts, regimen.doses]) - 1
    steady = (np.arange(len(starts)) == 0) & regimen.steady_state
    rows = pd.DataFrame({"TIME": starts.values(), "ADDL": additional, "SS": steady.astype(int)})
    rows = rows.assign(EVID=1, AMT=float(regimen.amount), II=np.where(steady | (additional > 0), interval, 0))
    rows = rows.assign(CMT=regimen.compartment, RATE=float(regimen.rate or 0) if regimen.amount else 0.0)
    optional = {"TINF": regimen.duration, _PER: regimen.per}
    return rows.assign(**{name: value for name, value in optional.items() if value is not None})


def _scale(records: pd.DataFrame, covariates: list[str]) -> pd.DataFrame:
    """Multiply doses that are given per unit of a covariate."""
    if _PER not in records:
        return records
    per = records.pop(_PER)
    for name in per.dropna().unique():
        matches = match_columns(name, covariates)
        if not matches:
            raise DataError(f"A regimen is per {name}, which is no covariate. {suggest(name, covariates)}")
        size = pd.to_numeric(records[matches[0]], errors="coerce").where(per == name, 1.0)
        if not (size > 0).all():
            raise DataError(f"A regimen is per {name}, so every subject needs a number above 0 for it.")
        records["AMT"] *= size
        records["RATE"] *= size.where(records["RATE"] > 0, 1.0)
    return records
