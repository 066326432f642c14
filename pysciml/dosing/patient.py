"""One patient's records: their units, and the covariates that the coming doses will meet."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.columns import ROLES, match_columns
from pysciml.data.dataset import Dataset, show
from pysciml.data.reading import DataSource, read_dataset
from pysciml.errors import DataError, suggest
from pysciml.estimation.outcome import named_covariates
from pysciml.estimation.problem import Problem
from pysciml.estimation.result import Fit
from pysciml.language.model import Model

_UNIT = re.compile(r"(mc|[kmuµμnp]?)(g|mol)(?:/(d|m|[uµμ])?l)?")
_POWERS = {"k": 3, "d": -1, "m": -3, "n": -9, "p": -12} | dict.fromkeys(("mc", "u", "µ", "μ"), -6)


def read_patient(fit: Fit, patient: DataSource, covariates: Mapping[str, float | str]) -> Dataset:
    """Return the records, with rows at their end for any covariates that have changed since."""
    data = read_dataset(patient)
    if data.n_subjects > 1:
        raise DataError(
            f"{data.source} holds {data.n_subjects} subjects. Pass one, as in data.select([{data.ids[0]}])."
        )
    _check_units(fit.model, data)
    changes = _changes(fit, data, covariates)
    value = data.numbers("DV")
    detected = data.is_observation & (value > 0) & (data.numbers("CENS", 0) <= 0)
    undosed = not (data.is_dose.any() or detected.any())
    if not (changes or undosed):
        return data
    records = data.records
    # Two rows at the last time: the first holds the old values, so that the new ones do not reach back.
    held = records.ffill().iloc[-1].drop(list(ROLES), errors="ignore").to_dict()
    held |= dict.fromkeys(("AMT", "RATE", "II", "ADDL", "SS"), 0)
    held |= {"ID": data.ids[0], "TIME": records["TIME"].iloc[-1], "EVID": 2, "MDV": 1}
    changed = held | changes
    if undosed:
        # A solver needs a dose row, and a row that only holds covariates is no sample.
        records["MDV"], changed["EVID"] = records["MDV"].mask(np.isnan(value), 1), 1
    records = pd.concat([records, pd.DataFrame([held, changed])], ignore_index=True)
    return replace(
        data, _records=records, rows=np.array([*data.rows, data.rows[-1], "after the last"], object)
    )


def covariates_used(fit: Fit) -> list[str]:
    """Return those of the equations, and then any others that a network reads."""
    names = [covariate.name for covariate in fit.model.covariates]
    names += [name for name in named_covariates(fit.method) if not match_columns(name, names)]
    return [name for name in names if name not in ROLES]


def dose_covariates(model: Model, data: Dataset) -> dict[str, float | None]:
    """Return the covariates that are named like the dose, as DOSE is, each with its ratio to AMT.

    One that repeats AMT, if in another unit, must follow each candidate. Any other has no ratio.
    """
    ratios: dict[str, float | None] = {}
    for name in (covariate.name for covariate in model.covariates if not covariate.levels):
        if name not in ROLES and re.search("DOS|AMT", name.upper()) and data.has(name):
            amounts, values = data.numbers("AMT"), data.fill(data.numbers(name), forward=True)
            given = amounts > 0
            scales = (s for s in (1, 1e-3, 1e3) if np.allclose(values[given], s * amounts[given], atol=0))
            ratios[name] = next(scales, None)
    return ratios


def learned_shift(fit: Fit, problem: Problem) -> Tensor:
    """Return [eta]: how far a covariate network moves the patient from the samples to the coming doses.

    The network reads one value of each covariate. The posterior shows the patient as they were when sampled,
    so it is moved by the network's answer to the latest values, less its mean answer to those at the samples.
    """
    data = problem.data
    names = [str(data.column(name).name) for name in covariates_used(fit) if data.has(name)]
    if all(data.column(name).nunique() <= 1 for name in names):
        return torch.zeros_like(problem.offsets[0])
    records, sampled = data.records, problem.measured_records
    moments, size = np.append(sampled, -1), data.n_records
    # A copy of the patient for each of those moments, with that moment's covariates on every row.
    copies = records.iloc[np.tile(np.arange(size), len(moments))].reset_index(drop=True)
    copies[names] = records[names].ffill().bfill().iloc[moments.repeat(size)].reset_index(drop=True)
    copies["ID"] = np.arange(len(moments)).repeat(size)
    offsets = fit.bind(replace(data, _records=copies, rows=np.tile(data.rows, len(moments))))[0].offsets
    return offsets[-1] - (offsets[:-1].mean(0) if len(sampled) else problem.offsets[0])


def _changes(fit: Fit, data: Dataset, covariates: Mapping[str, float | str]) -> dict[str, float | str]:
    """Return the new values by their column. One that would change nothing is refused."""
    used, changes = covariates_used(fit), {}
    levels = {covariate.name: covariate.levels for covariate in fit.model.covariates}
    for key, value in covariates.items():
        if not (names := match_columns(key, used)):
            raise DataError(f"{fit.model.name} does not use the covariate {key}. {suggest(key, used)}")
        name = names[0]
        column = str(data.column(name).name) if data.has(name) else name
        if column in changes:
            raise DataError(f"The new {name} has two values. Keep one.")
        if known := list(map(show, levels.get(name, ()))):
            if show(value) not in known:
                raise DataError(f"The new {name} is {value!r}. Use one of: {', '.join(known)}.")
        elif not (math.isfinite(value) if isinstance(value, Real) else name not in levels and value):
            raise DataError(f"The new {name} is {value!r}. Give a number, as in 62 or 1.85.")
        changes[column] = value
    return changes


def _check_units(model: Model, data: Dataset) -> None:
    """Refuse records whose header states a unit that is known to differ from the model's."""
    for role, units in {"AMT": [model.dose_unit], "DV": [e.unit for e in model.endpoints]}.items():
        stated, sizes = _size(data.units.get(role, "")), list(map(_size, units))
        if stated and all(sizes) and stated not in sizes:
            raise DataError(
                f"{data.source} has {role} in {data.units[role]}, but {model.name} needs "
                f"{' or '.join(dict.fromkeys(units))}. Units are not converted: convert the column."
            )


def _size(unit: str) -> tuple[str, int] | None:
    """Return an amount's or a level's base and power of ten, so that mg/L is ug/mL; or None if unknown."""
    match = _UNIT.fullmatch(unit.lower().replace(" ", ""))
    return match and (match[2], _POWERS.get(match[1], 0) - _POWERS.get(match[3], 0))
