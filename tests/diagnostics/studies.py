"""Simulated studies, from closed forms that share no code with the package."""

from functools import cache

import numpy as np
import pandas as pd

import pysciml as ps

TIMES = (1, 2, 4, 8, 12, 24)


@ps.model
def bolus(m):
    m.units(time="h", dose="mg")
    cl = m.parameter("CL", 1.0, iiv_sd=0.3, unit="L/h")
    v = m.parameter("V", 10.0, iiv_sd=0.2, unit="L")
    central = m.compartment("central")
    m.ode(central, -cl / v * central)
    m.observe("conc", central / v, ps.LogNormal(0.15), unit="mg/L")


@ps.model
def visits(m):
    """The same drug with a clearance that varies between occasions, and an effect as a second endpoint."""
    m.occasions("OCC")
    cl = m.parameter("CL", 1.0, iiv_sd=0.3, iov_sd=0.4)
    v = m.parameter("V", 10.0, iiv_sd=0.2)
    central = m.compartment("central")
    m.ode(central, -cl / v * central)
    m.observe("conc", central / v, ps.LogNormal(0.15))
    m.observe("effect", 100 - 5 * central / v, ps.Additive(3.0))


def at_values(model, data, values=None, **options):
    """Return a Fit that holds the model's values, or these, as they are."""
    fixed = model.with_values(values, fix=[name for name in model.values if not name.startswith("corr(")])
    return ps.fit(fixed, data, ps.MMPK(covariates=[], epochs=1), progress=False, **options)


@cache
def bolus_fit(**values):
    return at_values(bolus, study(6), values)


@cache
def visits_fit():
    return at_values(visits, study_with_visits(6))


def study(n, seed=0, *, times=TIMES, doses=(100,), clearance=1.0, cl_sd=0.3, iov_sd=0.0, occasion_seed=0):
    """One bolus each, with the doses taken in turn. TRUE_CL is the subject's own clearance."""
    rng, own = np.random.default_rng(seed), np.random.default_rng([seed, occasion_seed, 1])
    cl = clearance * np.exp(cl_sd * rng.standard_normal((n, 1)) + iov_sd * own.standard_normal((n, 1)))
    v = 10 * np.exp(0.2 * rng.standard_normal((n, 1)))
    dose, time = np.resize(doses, (n, 1)), np.array([0, *times], float)
    level = dose / v * np.exp(-cl / v * time)
    columns = {
        "ID": np.arange(1, n + 1)[:, None],
        "TIME": time,
        "AMT": dose * (np.arange(len(time)) == 0),
        "DV": level * np.exp(0.15 * own.standard_normal(level.shape)),
        "ARM": dose,
        "TRUE_CL": cl,
        "TRUE_LEVEL": level,
    }
    records = pd.DataFrame({k: np.broadcast_to(x, level.shape).ravel() for k, x in columns.items()})
    return records.assign(DV=records["DV"].where(records["AMT"] == 0), SIMULATED=1)


def study_with_visits(n, seed=0, *, iov_sd=0.4, **options):
    """Two occasions, each after a reset, with both endpoints at every time."""
    parts = [study(n, seed, iov_sd=iov_sd, occasion_seed=k, **options).assign(OCC=k) for k in (1, 2)]
    conc = pd.concat(parts).assign(DVID=1, EVID=lambda rows: 4 * (rows["AMT"] > 0))
    effect = conc[conc["EVID"] == 0].assign(DVID=2)
    noise = np.random.default_rng([seed, 2]).normal(0, 3, len(effect))
    records = pd.concat([conc, effect.assign(DV=100 - 5 * effect["TRUE_LEVEL"].to_numpy() + noise)])
    return records.sort_values(["ID", "OCC", "TIME", "DVID"]).reset_index(drop=True)


def censor(records, limit):
    """Report concentrations under the limit as the limit, with CENS 1."""
    low = (records["DV"] < limit) & (records.get("DVID", 1) == 1)
    return records.assign(DV=records["DV"].mask(low, limit), CENS=low.astype(int))


def by_hand(values, times, dose=100):
    """Records from a row of values for each subject. None leaves the row out."""
    rows = []
    for subject, own in enumerate(values, 1):
        rows.append((subject, 0, dose, np.nan))
        rows += [(subject, t, 0, value) for t, value in zip(times, own, strict=True) if value is not None]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"])
