"""Simulated cohorts of an oral drug whose covariate effects are in no fitted model's equations."""

import numpy as np
import pandas as pd
from scipy.special import expit

import pysciml as ps
from pysciml.language.builder import ModelBuilder

COVARIATES = ["WT", "AGE", "SEX", "CRCL", "GENOTYPE", "ALB", "HT", "ALT", "BILI", "SMOKER"]
_SAMPLING_WINDOWS = np.array([[0.5, 2], [2, 6], [8, 24], [96.5, 100], [104, 130]])


@ps.model
def true_model(m: ModelBuilder) -> None:
    """It reads each patient's true effects from two columns."""
    ka = m.parameter("KA", 1.0, iiv_sd=0.4)
    cl = m.parameter("CL", 4.0, iiv_sd=0.25) * m.covariate("TRUE_CL")
    v = m.parameter("V", 60.0, iiv_sd=0.2) * m.covariate("TRUE_V")
    depot, central = m.compartment("depot"), m.compartment("central")
    m.ode(depot, -ka * depot)
    m.ode(central, ka * depot - cl / v * central)
    m.observe("conc", central / v, ps.LogNormal(0.15))


PLAIN_MODEL = ps.models.compartmental(1, "first_order", KA=1.5, CL=3, V=40, error=ps.LogNormal(0.3))


def _renal(p: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """A saturating effect, a threshold in women alone, and a genotype. Five covariates are decoys."""
    clearance = 2 * p.CRCL**2 / (60**2 + p.CRCL**2) * p.GENOTYPE.map({"poor": 0.55, "normal": 1, "fast": 1.3})
    clearance *= np.exp(-0.025 * (p.AGE - 55).clip(lower=0) * (p.SEX == 0))
    return clearance, p.WT / 75 * 1.2 ** (p.SEX == 0)


def _hepatic(p: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """A peak in age, a product of two covariates, and a step. Six covariates are decoys."""
    albumin = (p.ALB - 40) / 5
    clearance = np.exp(-0.5 * ((p.AGE - 45) / 30) ** 2 - 0.6 * albumin * np.log(p.WT / 75))
    return clearance * 1.4**p.SMOKER, (p.WT / 75) ** 0.8 * (1.5 - 0.5 * expit(3 * (albumin + 0.5)))


EFFECTS = {"renal": _renal, "hepatic": _hepatic}


def cohort(effects: str, n: int = 500, seed: int = 0) -> pd.DataFrame:
    """Five daily doses, and five samples at times of each patient's own."""
    rng = np.random.default_rng(seed)
    men, age, build = rng.random(n) < 0.5, rng.uniform(18, 88, n), rng.normal(size=n)
    patients = pd.DataFrame(
        {
            "ID": np.arange(1, n + 1),
            "SEX": men.astype(int),
            "AGE": age,
            "WT": np.where(men, 82, 68) * np.exp(0.22 * build),
            "HT": np.where(men, 178, 165) + 3 * build + rng.normal(0, 6, n),
            "CRCL": (150 - age) * rng.lognormal(-0.2, 0.4, n),
            "GENOTYPE": rng.choice(["poor", "normal", "fast"], n, p=[0.15, 0.65, 0.2]),
            "ALB": rng.normal(40, 5, n),
            "ALT": rng.lognormal(3.2, 0.5, n),
            "BILI": rng.lognormal(2.2, 0.4, n),
            "SMOKER": (rng.random(n) < 0.25).astype(int),
        }
    )
    patients["TRUE_CL"], patients["TRUE_V"] = EFFECTS[effects](patients)
    doses = patients.assign(TIME=0.0, EVID=1, AMT=200, II=24, ADDL=4)
    samples = [patients.assign(TIME=rng.uniform(*window, n), EVID=0) for window in _SAMPLING_WINDOWS]
    records = pd.concat([doses, *samples]).sort_values(["ID", "TIME"], ignore_index=True)
    values = true_model.values
    own = {name: values[name] * rng.lognormal(0, values[f"iiv_sd({name})"], n) for name in ("KA", "CL", "V")}
    truth = ps.Solver(true_model, records.assign(DV=np.nan, MDV=records["EVID"]))(own).numpy()
    records.loc[records["EVID"] == 0, "DV"] = truth * rng.lognormal(
        0, values["lognormal_sd(conc)"], len(truth)
    )
    return records
