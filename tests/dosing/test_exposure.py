"""Exposures against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import pysciml as ps

pytestmark = pytest.mark.filterwarnings("ignore::pysciml.dosing.advice.DosingWarning")

KA, K, V, CL, LAG = 1.5, 0.2, 20, 4, 0.7
DOSES = np.array([50, 100, 400])
TWICE_DAILY = {"TIME": 0, "AMT": 100, "II": 12, "ADDL": 2}


def medians(model, patient, target, doses=DOSES, **options):
    return ps.individualise(model, patient).dose_for(target, doses=doses, **options).alternatives["median"]


def bateman(time, interval=np.inf, ka=KA):
    """The level from a unit dose by mouth, `time` after it arrives."""
    slow, fast = (np.exp(-rate * time) / -np.expm1(-rate * interval) for rate in (K, ka))
    return ka / (V * (ka - K)) * (slow - fast)


@pytest.mark.parametrize("interval", [6, 12, 168])
def test_steady_state_by_mouth_with_a_lag(certain, records, interval):
    patient = records(TWICE_DAILY | {"II": interval})
    assert_allclose(medians(certain, patient, ps.AUC(1, 2)), DOSES / CL, rtol=1e-6)
    assert_allclose(medians(certain, patient, ps.AUC(1, 2, per=24)), DOSES / CL * 24 / interval, rtol=1e-6)
    trough = DOSES * bateman(interval - LAG, interval)
    assert_allclose(medians(certain, patient, ps.Trough(1, 2)), trough, rtol=1e-6)
    peak = DOSES * bateman(np.linspace(0, 6, 100_000), interval).max()
    assert_allclose(medians(certain, patient, ps.Peak(1, 2)), peak, rtol=1e-3)


@pytest.mark.parametrize("clearance", [4, 92])  # the second gives a half-life of 9 minutes
@pytest.mark.parametrize("duration", [0, 0.5])
def test_the_peak_of_a_lagged_bolus_or_infusion(certain, records, clearance, duration):
    patient, k = records(TWICE_DAILY | {"CMT": 2, "TINF": duration}), clearance / V
    single = -np.expm1(-k * duration) / (clearance * duration) if duration else 1 / V
    found = medians(certain.with_values({"CL": clearance}), patient, ps.Peak(1, 2))
    assert_allclose(found, DOSES * single / -np.expm1(-k * 12), rtol=1e-3)


def test_each_draw_gets_its_own_peak(certain, records):
    ka, *others, lag = certain.parameters
    model = replace(certain, parameters=(replace(ka, iiv_sd=0.8), *others, replace(lag, iiv_sd=0.6)))
    best = ps.individualise(model, records(TWICE_DAILY)).dose_for(ps.Peak(1, 9), doses=[100]).best
    rates = KA * np.exp(0.8 * norm.ppf([0.05, 0.5, 0.95]))
    peaks = 100 * bateman(np.linspace(0, 12, 100_000)[:, None], 12, rates).max(0)
    assert_allclose(best[["lower", "median", "upper"]], peaks, rtol=3e-3)


def test_a_bolus_whose_lag_varies_has_one_peak(certain, records):
    *others, lag = certain.with_values({"CL": 92}).parameters
    model = replace(certain, parameters=(*others, replace(lag, iiv_sd=0.05)))
    best = (
        ps.individualise(model, records(TWICE_DAILY | {"CMT": 2})).dose_for(ps.Peak(1, 9), doses=[100]).best
    )
    assert_allclose(best[["lower", "upper"]], 100 / V, rtol=1e-3)


def test_the_next_dose_adds_to_what_is_left(certain, records):
    patient, ages = records(TWICE_DAILY), np.array([12, 24, 36]) - LAG
    trough = DOSES * bateman(12 - LAG) + 100 * bateman(ages + 12).sum()
    assert_allclose(medians(certain, patient, ps.Trough(1, 2, at="next dose")), trough, rtol=1e-6)
    later = DOSES * bateman(12 - LAG) + 100 * bateman(ages + 16).sum()
    assert_allclose(medians(certain, patient, ps.Trough(1, 2, at="next dose"), start=40), later, rtol=1e-6)

    def area_after(time):
        return KA / (V * (KA - K)) * (np.exp(-K * time) / K - np.exp(-KA * time) / KA)

    area = DOSES * (1 / CL - area_after(12 - LAG)) + 100 * (area_after(ages) - area_after(ages + 12)).sum()
    assert_allclose(medians(certain, patient, ps.AUC(1, 2, at="next dose")), area, rtol=1e-6)


@pytest.mark.parametrize("clearance", [0.01, 92])
def test_without_an_interval_the_area_is_a_single_doses(certain, records, clearance):
    individual = ps.individualise(certain.with_values({"CL": clearance}), records({"TIME": 0, "AMT": 100}))
    advice = individual.dose_for(ps.AUC(1, 2), doses=DOSES)
    assert (advice.window, advice.interval) == ("single dose", None)
    assert_allclose(advice.alternatives["median"], DOSES / clearance, rtol=1e-4)
    with pytest.raises(ValueError, match="no dosing interval"):
        individual.dose_for(ps.Trough(1, 2))


def test_a_bolus_given_with_the_infusion_is_kept(certain, records):
    bolus, infusion = {"AMT": 30, "CMT": 2}, {"AMT": 200, "RATE": 50, "CMT": 2}
    patient = records(*(row | {"TIME": t} for t in (0, 12) for row in (bolus, infusion)))
    assert_allclose(medians(certain, patient, ps.AUC(1, 2)), (DOSES + 30) / CL, rtol=1e-4)
    at_end = 30 / V * np.exp(-4 * K) + DOSES * -np.expm1(-4 * K) / (4 * CL)
    trough = at_end * np.exp(-K * (8 - LAG)) / -np.expm1(-12 * K)
    assert_allclose(medians(certain, patient, ps.Trough(1, 2)), trough, rtol=1e-4)


@pytest.mark.parametrize(
    ("rows", "total", "interval"),
    [
        ([{"TIME": 0, "AMT": 500, "CMT": 2}, TWICE_DAILY], 1, 12),  # a loading dose is not repeated
        ([TWICE_DAILY, TWICE_DAILY | {"CMT": 2}], 2, 12),  # a dose that is split follows the candidate
        ([TWICE_DAILY, TWICE_DAILY | {"AMT": 25}], 1, 12),  # two tablets are one dose
        ([{"TIME": t, "AMT": 100} for t in (0, 8, 16, 32)], 1, 8),  # a missed dose
        ([TWICE_DAILY | {"II": 24, "TIME": t} for t in (0, 12)], 1, 12),  # morning and evening
        ([{"TIME": 0, "AMT": 100, "SS": 1, "II": 6}], 1, 6),
        ([{"TIME": 0, "AMT": 100, "II": 11.5}], 1, 11.5),
        ([{"TIME": t, "AMT": 100} for t in (0, 11.7, 24.1, 35.9)], 1, 12),  # times as they were charted
        ([{"TIME": t, "AMT": 100} for t in (8, 18, 32, 42)], 1, 12),
        ([{"TIME": t, "AMT": 100} for t in (0, 11, 22)], 1, 11),
    ],
)
def test_the_last_regimen_is_read(certain, records, rows, total, interval):
    advice = ps.individualise(certain, records(*rows)).dose_for(ps.AUC(1, 2), doses=DOSES)
    assert advice.interval == interval
    assert_allclose(advice.alternatives["median"], total * DOSES / CL, rtol=1e-4)


def test_a_first_dose_needs_only_covariates(certain, records):
    patient = records({"TIME": 0}, WT=35)
    with pytest.raises(ValueError, match="no dose to start from"):
        ps.individualise(certain, patient).dose_for(ps.AUC(1, 2))
    found = medians(certain, patient, ps.Peak(1, 2), intervals=8, duration=2, compartment="central")
    assert_allclose(found, DOSES * -np.expm1(-0.2) / 4 / -np.expm1(-0.8), rtol=1e-3)


def test_a_sum_of_endpoints(records):
    patient = records(TWICE_DAILY)  # with a weight, SEX is not needed
    spreads = {name: 1e-9 for name in ps.models.sunitinib.values if "iiv" in name}
    model, both = ps.models.sunitinib.with_values(spreads), ["parent", "metabolite"]
    area = medians(model, patient, ps.AUC(1, 2, endpoint=both), [50_000])
    assert_allclose(area, 50_000 * (1 / 33.9 + 0.21 / 16.5), rtol=1e-6)
    parts = [medians(model, patient, ps.Trough(1, 2, endpoint=name)) for name in both]
    assert_allclose(medians(model, patient, ps.Trough(1, 2, endpoint=both)), sum(parts))
    with pytest.raises(ValueError, match="several endpoints"):
        medians(model, patient, ps.Trough(50))


def test_the_forecast_is_the_sum_of_its_doses(certain, records):
    patient = records(TWICE_DAILY, {"TIME": 30, "DV": 2.5})
    table = ps.individualise(certain, patient).forecast(250, interval=8, count=2).table
    ages = (table["TIME"].to_numpy()[:, None] - [0, 12, 24, 36, 44] - LAG).clip(min=0)
    assert_allclose(table["median"], bateman(ages) @ [100, 100, 100, 250, 250], rtol=1e-6, atol=1e-12)
    assert table.groupby("given")["TIME"].agg(["min", "max"]).to_numpy().tolist() == [[0, 36], [36, 52]]
