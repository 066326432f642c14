"""A Dataset's sunitinib patients, as the baseline reads them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import pysciml as ps

STATIC = ["SEX", "AGE", "WT", "HT", "BSA"]
BIOMARKERS = ["SVEGFR2", "SVEGFR3"]


class Patient(NamedTuple):
    static: np.ndarray  # in the order of STATIC
    dose_times: np.ndarray
    doses: np.ndarray
    visit_times: np.ndarray
    # [visit, feature]: parent, metabolite, BIOMARKERS, dose since the last visit, hours since the last dose
    visits: np.ndarray


def read_patients(data: ps.Dataset) -> list[Patient]:
    doses, observations = data.doses, data.observations
    return [_patient(doses[doses["ID"] == id_], observations[observations["ID"] == id_]) for id_ in data.ids]


def _patient(doses: pd.DataFrame, observations: pd.DataFrame) -> Patient:
    trains = doses.reindex(columns=["TIME", "AMT", "II", "ADDL"]).fillna(0).to_numpy(float)
    dose_times, amounts = np.array(
        [
            (time + k * interval, amount)
            for time, amount, interval, more in trains
            for k in range(int(more) + 1)
        ]
    ).T
    analytes = observations.pivot(index="TIME", columns="DVID", values="DV").reindex(columns=[1, 2])
    times = analytes.index.to_numpy(float)
    # Strictly earlier, since a sample at the time of a dose is read before it.
    given = dose_times < times[:, None]
    visits = np.column_stack(
        [
            analytes,
            observations.groupby("TIME")[BIOMARKERS].first(),
            np.diff(given @ amounts, prepend=0),
            times - (given * dose_times).max(axis=1),
        ]
    )
    return Patient(observations[STATIC].iloc[0].to_numpy(float), dose_times, amounts, times, visits)
