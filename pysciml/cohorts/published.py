"""The two cohorts. Medians and ranges follow the paper's Table 1; spreads and sample times are assumed."""

import numpy as np
import pandas as pd

from pysciml import models
from pysciml.cohorts.sampling import as_dataset, draw_bodies, draw_parameters, measure, solve
from pysciml.data.dataset import Dataset
from pysciml.data.schedule import ragged
from pysciml.limits import MAX_SUBJECTS, check_whole

_VISIT_DAYS = np.array([1, 6, 14, 21, 28, 35, 49, 64, 70, 90])


def fluorouracil(n: int = 157, seed: int = 0) -> Dataset:
    """Simulate patients from `models.fluorouracil`: weekly 24 h infusions, each sampled once near 18 h.

    Covariates: SEX (1 for men), AGE, WT, HT, BSA, lean body mass LBM and fat mass FM.
    """
    check_whole("n", n, 1, MAX_SUBJECTS)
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
    check_whole("n", n, 1, MAX_SUBJECTS)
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
    visits = patients.iloc[patient].assign(TIME=times)
    design = _with_samples(courses, visits.assign(**_biomarkers(rng, courses, visits, parameters)), (1, 2))
    records = measure(rng, models.sunitinib, design, solve(models.sunitinib, design, parameters), limit=0.06)
    for column in ("WT", "HT"):
        records.loc[(rng.random(n) < 0.05)[records["ID"] - 1], [column, "BSA"]] = np.nan
    return as_dataset(records, "sunitinib", seed)


def _with_samples(courses: pd.DataFrame, visits: pd.DataFrame, dvids: tuple[int, ...]) -> pd.DataFrame:
    samples = [visits.assign(EVID=0, DVID=dvid, CMT=dvid + 1) for dvid in dvids]
    design = pd.concat([courses.assign(DVID=0), *samples]).sort_values(["ID", "TIME", "DVID"])
    return design.reset_index(drop=True)


def _biomarkers(
    rng: np.random.Generator, courses: pd.DataFrame, visits: pd.DataFrame, kinetics: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return each visit's measured receptors, from `models.sunitinib_biomarkers`. Some are missing."""
    model, parameters, errors = models.sunitinib_biomarkers, dict(kinetics), {}
    for number in (2, 3):
        parameters |= draw_parameters(
            rng, model, courses["ID"].nunique(), [f"BASE{number}", f"ALPHA{number}"]
        )
        noise = model.values[f"proportional_sd(SVEGFR{number})"] * rng.standard_normal(len(visits))
        errors[f"SVEGFR{number}"] = np.where(rng.random(len(visits)) < 0.08, np.nan, 1 + noise)
    truth = solve(model, _with_samples(courses, visits, (3, 4)), parameters).reshape(-1, 2).T
    return {name: (level * error).round() for (name, error), level in zip(errors.items(), truth, strict=True)}
