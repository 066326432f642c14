"""MMPK's forecasts where the simulated patients do not follow the model."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pysciml as ps
from pysciml.estimation.context import Report

METHOD = {"covariates": [], "epochs": 2, "standard_errors": None}


@pytest.fixture(scope="module")
def skewed(level_records):
    """The median log value is 0 and the mean far above it, and a few samples are wild."""

    def records(n, seed):
        rng = np.random.default_rng(seed)
        etas = 0.6 * (rng.exponential(size=(n, 1)) - np.log(2))
        return level_records(etas + rng.normal(size=(n, 4)) * rng.choice([0.05, 0.8], (n, 4), p=[0.95, 0.05]))

    return records


@pytest.fixture(scope="module")
def fits(julia, level_model, skewed):
    methods = [ps.MMPK(calibrate=calibrate, **METHOD) for calibrate in (True, False)]
    return [ps.fit(level_model, skewed(600, 0), method, progress=False) for method in methods]


def coverage(table):
    return table["DV"].between(table["lower"], table["upper"]).mean()


def test_the_median_and_the_intervals_become_the_patients_own(fits, skewed):
    unseen = skewed(400, 1)
    calibrated, plain = (fit.predict(unseen, "covariates") for fit in fits)
    assert abs(np.log(calibrated["prediction"][0])) < 0.06 < 0.12 < np.log(plain["prediction"][0])
    assert coverage(calibrated) == pytest.approx(0.9, abs=0.03)
    calibrated_later, plain_later = (fit.predict(unseen, level=0.8).query("TIME > 1") for fit in fits)
    assert abs(coverage(calibrated_later) - 0.8) < 0.04 < 0.1 < coverage(plain_later) - 0.8
    assert calibrated_later["prediction"].equals(plain_later["prediction"])
    assert "Held-out subjects show a misfit" in str(fits[0])


def test_a_first_sample_is_forecast_as_given_covariates(fits, skewed):
    history, covariates = (fits[0].predict(skewed(3, 1), given) for given in ("history", "covariates"))
    assert_frame_equal(*(table.query("TIME == 1").drop(columns="given") for table in (history, covariates)))


def test_the_model_itself_is_left_alone(fits, skewed):
    few = skewed(3, 1)
    assert_frame_equal(*(fit.estimates for fit in fits))
    assert_frame_equal(*(fit.simulate(few) for fit in fits))
    assert_frame_equal(*(fit.predict(few, "all") for fit in fits))


def test_a_saved_fit_stays_calibrated(fits, skewed, tmp_path):
    loaded = ps.load(fits[0].save(tmp_path / "a.fit"))
    assert_frame_equal(loaded.predict(skewed(3, 1)), fits[0].predict(skewed(3, 1)), check_exact=True)


def test_a_right_model_is_not_corrected(julia, level_model, level_records):
    rng = np.random.default_rng(0)
    records = level_records(rng.normal(0, 0.4, (300, 1)) + rng.normal(0, 0.2, (300, 3)))
    assert ps.fit(level_model, records, ps.MMPK(**METHOD), progress=False).bind()[1].calibration is None


def test_zeros_before_the_dose_do_not_narrow_the_other_intervals(julia, level_records):
    @ps.model
    def level(m):
        amount = m.compartment("amount")
        m.ode(amount, 0)
        m.observe("y", amount * m.parameter("LEVEL", 2.0, iiv_sd=0.5), ps.Combined(0.02, 0.2))

    rng = np.random.default_rng(0)
    values = rng.lognormal(0.7, 0.3, (300, 1)) * rng.normal(1, 0.2, (300, 2)) + rng.normal(0, 0.02, (300, 2))
    records = level_records(np.log(values))
    zeros = [records.query("TIME == 0").assign(TIME=time, AMT=0, DV=0.0) for time in (-2, -1)]
    records = pd.concat([*zeros, records]).sort_values(["ID", "TIME"], ignore_index=True)
    fit = ps.fit(level.with_values(fix=["additive_sd(y)"]), records, ps.MMPK(**METHOD), progress=False)
    table = fit.predict(given="covariates", level=0.5).query("TIME > 0")
    assert coverage(table) == pytest.approx(0.5, abs=0.06)


def test_ctrl_c_while_calibrating_keeps_the_standard_errors(julia, level_model, skewed, monkeypatch):
    def press_ctrl_c(_, stage, figures):
        if stage.startswith("Calibrating"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Report, "__call__", press_ctrl_c)
    fit = ps.fit(level_model, skewed(100, 0), ps.MMPK(covariates=[], epochs=2), progress=False)
    assert fit.interrupted
    sd = fit.estimates.loc["iiv_sd(LEVEL)", "estimate"]
    assert fit.estimates.loc["LEVEL", "rse"] == pytest.approx(100 * sd / np.sqrt(100), rel=0.1)


def test_censored_samples_do_not_pass_for_a_misfit(julia, level_model, level_records):
    rng = np.random.default_rng(0)
    records = level_records(rng.normal(0, 0.4, (300, 1)) + rng.normal(0, 0.2, (300, 3)))
    records = records.assign(CENS=(records["DV"] < 0.8).astype(int), DV=records["DV"].clip(lower=0.8))
    assert ps.fit(level_model, records, ps.MMPK(**METHOD), progress=False).bind()[1].calibration is None
