"""The two cohorts. Medians and ranges follow the paper's Table 1; spreads and sample times are assumed."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from pysciml import models
from pysciml.cohorts.sampling import as_dataset, check_size, draw_bodies, draw_parameters, measure, solve
from pysciml.data.dataset import Dataset
from pysciml.data.schedule import ragged

_VISIT_DAYS = np.array([1, 6, 14, 21, 28, 35, 49, 64, 70, 90])
_BIOMARKER_STEP = 12  # hours
# Baseline (pg/mL), effect, turnover (1/h) and proportional error,
# then the covariance of log baseline and log effect.
_BIOMARKERS = {
    "SVEGFR2": (9000, 2.26, 0.00434, 0.121, [[0.04, 0], [0, 1e-12]]),
    "SVEGFR3": (63500, 1.74, 0.00535, 0.15, [[0.167, 0.124], [0.124, 0.258]]),
}


def fluorouracil(n: int = 157, seed: int = 0) -> Dataset:
    """Simulate patients from `models.fluorouracil`: weekly 24 h infusions, each sampled once near 18 h.

    Covariates: SEX (1 for men), AGE, WT, HT, BSA, lean body mass LBM and fat mass FM.
    """
    check_size(n)
    rng = np.random.default_rng(seed)
    men = rng.random(n) < 97 / 157
    patients = draw_bodies(rng, men, np.where(men, 83, 69), np.where(men, 178, 165), np.where(men, 0.18, 0.2))
    weight, height = patients["WT"], patients["HT"]
    # Du Bois' surface area, and Hume's lean mass.
    surface = (0.007184 * height**0.725 * weight**0.425).clip(1.35, 2.85).round(2)
    lean = np.where(
        men, 0.3281 * weight + 0.33929 * height - 29.5336, 0.29569 * weight + 0.41813 * height - 43.2933
    )
    lean = np.minimum(lean, 0.92 * weight).round(1)
    patients = patients.assign(
        AGE=rng.normal(64, 10, n).clip(35, 83).round(), BSA=surface, LBM=lean, FM=(weight - lean).round(1)
    )
    dose = (surface * np.where(rng.random(n) < 48 / 157, 2600, 2000)).clip(2700, 5720).round(-1).to_numpy()

    patient, cycle = ragged(1 + rng.poisson(2.5, n))
    cycles = patients.iloc[patient].assign(CYCLE=cycle + 1, DVID=1)
    infusions = cycles.assign(TIME=168.0 * cycle, EVID=4, AMT=dose[patient], RATE=dose[patient] / 24)
    samples = cycles.assign(
        TIME=168 * cycle + (17 + rng.gamma(2, 0.7, len(cycle))).clip(max=23.5).round(1), EVID=0
    )
    design = pd.concat([infusions, samples]).sort_values(["ID", "TIME"]).reset_index(drop=True)
    truth = solve(models.fluorouracil, design, draw_parameters(rng, models.fluorouracil, n))
    return as_dataset(measure(rng, models.fluorouracil, design, truth, limit=0.052), "5FU", seed)


def sunitinib(n: int = 47, seed: int = 0) -> Dataset:
    """Simulate patients from `models.sunitinib`: daily doses, four weeks in every six, and 4 to 9 visits.

    DVID 1 is the parent and 2 the metabolite. Covariates: STUDY (renal or colorectal), SEX (1 for men),
    AGE, WT, HT and BSA, and at visits the biomarkers SVEGFR2 and SVEGFR3. Some weights, heights and
    biomarkers are missing.
    """
    check_size(n)
    rng = np.random.default_rng(seed)
    renal = np.arange(n) < round(n * 26 / 47)
    men = rng.random(n) < np.where(renal, 25 / 26, 12 / 21)
    patients = draw_bodies(
        rng, men, np.where(men, np.where(renal, 83, 79), 67), np.where(men, 179, 164), np.full(n, 0.14)
    )
    age = np.where(renal, rng.normal(64, 8, n).clip(43, 75), rng.normal(61, 12, n).clip(33, 85)).round()
    patients = patients.assign(WT=patients["WT"].clip(57, 106), HT=patients["HT"].clip(149, 186), AGE=age)
    patients["BSA"] = np.sqrt(patients["WT"] * patients["HT"] / 3600).round(2)  # Mosteller
    patients["STUDY"] = np.where(renal, "renal", "colorectal")
    dose = np.where(renal & (rng.random(n) < 0.8), 50000, 37500)
    courses = pd.concat(
        [patients.assign(TIME=24.0 * day, EVID=1, AMT=dose, II=24, ADDL=27, CMT=1) for day in (0, 42, 84)]
    )

    attended = rng.random((n, len(_VISIT_DAYS))).argsort(1) < rng.integers(4, 10, (n, 1))
    patient, visit = np.nonzero(attended)
    times = 24 * (_VISIT_DAYS[visit] - 1) + rng.uniform(2, 23.5, len(visit)).round(1)
    parameters = draw_parameters(rng, models.sunitinib, n)
    grid = np.arange(0, 24 * _VISIT_DAYS[-1], _BIOMARKER_STEP) + _BIOMARKER_STEP / 2
    dense = _with_samples(
        courses, patients.loc[patients.index.repeat(len(grid))].assign(TIME=np.tile(grid, n))
    )
    exposure = solve(models.sunitinib, dense, parameters).reshape(n, len(grid), 2)
    design = _with_samples(
        courses, patients.iloc[patient].assign(TIME=times, **_biomarkers(rng, exposure, patient, times))
    )
    records = measure(rng, models.sunitinib, design, solve(models.sunitinib, design, parameters), limit=0.06)
    for column in ("WT", "HT"):
        records.loc[(rng.random(n) < 0.05)[records["ID"] - 1], [column, "BSA"]] = np.nan
    return as_dataset(records, "sunitinib", seed)


def _with_samples(courses: pd.DataFrame, visits: pd.DataFrame) -> pd.DataFrame:
    samples = [visits.assign(EVID=0, DVID=dvid, CMT=dvid + 1) for dvid in (1, 2)]
    design = pd.concat([courses.assign(DVID=0), *samples]).sort_values(["ID", "TIME", "DVID"])
    return design.reset_index(drop=True)


def _biomarkers(
    rng: np.random.Generator, exposure: np.ndarray, patient: np.ndarray, times: np.ndarray
) -> dict[str, np.ndarray]:
    """Turnover that the unbound drug inhibits. It is slow, so each step holds the drug at its midpoint."""
    unbound = exposure @ [0.05, 0.10]
    inhibition = unbound / (4 + unbound)
    columns = {}
    for name, (baseline, effect, turnover, error, covariance) in _BIOMARKERS.items():
        own = np.exp(
            rng.multivariate_normal(np.log([baseline, effect]), covariance, len(exposure), method="cholesky")
        )
        kept = np.exp(-turnover * _BIOMARKER_STEP)
        fall = lfilter([0, 1 - kept], [1, -kept], 1 - 1 / (1 + own[:, 1:] * inhibition))
        step = np.minimum((times / _BIOMARKER_STEP).round().astype(int), fall.shape[1] - 1)
        values = own[patient, 0] * (1 - fall[patient, step]) * (1 + error * rng.standard_normal(len(times)))
        columns[name] = np.where(rng.random(len(times)) < 0.08, np.nan, values.round())
    return columns
