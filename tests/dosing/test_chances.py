"""Posteriors, chances and choices against closed forms and quadrature."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import pysciml as ps
from pysciml.estimation.prediction import PosteriorPredictor

DAILY = {"TIME": 0, "AMT": 100, "II": 24, "ADDL": 0, "SS": 1}


def level(time):
    slow, fast = (np.exp(-rate * (time - 0.7)) / -np.expm1(-rate * 24) for rate in (0.2, 1.5))
    return 100 * 1.5 / (20 * 1.3) * (slow - fast)


@pytest.fixture
def doubled(oral, records):
    """With two samples at twice the typical level, log F is normal: return its mean and SD next time."""
    patient = records(DAILY, *({"TIME": t, "DV": 2 * level(t)} for t in (3, 8)))
    gain = 0.4**2 / (0.4**2 + 0.25**2 + 0.2**2 / 2)
    return ps.individualise(oral, patient), gain * np.log(2), np.sqrt(0.4**2 * (1 - gain) + 0.25**2)


def test_chances_count_a_new_occasion_but_no_assay_error(doubled):
    individual, mean, sd = doubled
    advice = individual.dose_for(ps.AUC(20, 40), step=10)
    table = advice.alternatives
    under, below = (norm.cdf(np.log(end * 4 / table["dose"]), mean, sd) for end in (20, 40))
    assert_allclose(table[["under", "within", "over"]].T, [under, below - under, 1 - below], atol=0.015)
    assert advice.dose == table["dose"][np.argmax(below - under)] == 70
    assert_allclose(individual.parameters.loc["F", "median"], np.exp(mean), rtol=0.01)


def test_a_one_sided_target_takes_no_more_drug_than_it_needs(doubled):
    individual, mean, sd = doubled
    for chance in (0.5, 0.8, 0.95):
        least, most = (80 / np.exp(mean + side * sd * norm.ppf(chance)) for side in (-1, 1))
        assert individual.dose_for(ps.AUC(20, chance=chance), step=1).dose == pytest.approx(least, abs=1.5)
        assert individual.dose_for(ps.AUC(high=20, chance=chance), step=1).dose == pytest.approx(
            most, abs=1.5
        )


def test_the_past_keeps_its_own_occasion(oral, records):
    """So little is cleared that nearly all of the next trough is the old dose, whose F was measured."""
    model = oral.with_values({"CL": 1e-6, "lognormal_sd(conc)": 0.01})
    patient = records({"TIME": 0, "AMT": 100}, {"TIME": 20, "DV": 8})
    advice = ps.individualise(model, patient).dose_for(
        ps.Trough(7, 9, at="next dose"), doses=[1e-3, 100], intervals=24
    )
    assert_allclose(advice.best[["lower", "upper"]], 8 * np.exp([-0.0164, 0.0164]), rtol=2e-3)


def test_intervals_are_chosen_too(certain, records):
    individual = ps.individualise(certain, records(DAILY))
    advice = individual.dose_for(ps.AUC(70, 80, per=24), doses=[100, 200], intervals=[8, 12, 24])
    assert (advice.dose, advice.interval, len(advice.alternatives)) == (100, 8, 6)
    assert "100 mg every 8 h" in str(advice)
    with pytest.raises(ValueError, match="per=24"):
        individual.dose_for(ps.AUC(70, 80), intervals=[8, 12])


def test_fluorouracil_agrees_with_quadrature(cycles):
    levels = [0.55, 0.7, 0.5]
    individual = ps.individualise(ps.models.fluorouracil, cycles(*levels))
    advice = individual.dose_for(ps.AUC(20, 30))
    eta = np.linspace(-1.5, 1.5, 20_001)
    clearance = 219.584 * np.exp(eta)
    plateau = 4000 / 24 / clearance
    weights = norm.pdf(eta, 0, 0.0602172**0.5) * norm.pdf(np.c_[levels], plateau, 0.217849 * plateau).prod(0)
    areas = advice.alternatives[["dose"]].to_numpy() / clearance
    within = ((areas >= 20) & (areas <= 30)) @ weights / weights.sum()
    assert_allclose(advice.alternatives["within"], within, atol=0.01)
    assert within[advice.best.name] > within.max() - 0.01
    assert (advice.window, advice.interval, advice.start) == ("steady state", 168, 504)
    assert advice.under + advice.within + advice.over == pytest.approx(1)
    assert "For research use only" in str(advice)

    again = ps.individualise(ps.models.fluorouracil, ps.read_dataset(cycles(*levels))).dose_for(
        ps.AUC(20, 30)
    )
    pd.testing.assert_frame_equal(advice.alternatives, again.alternatives, check_exact=True)
    for figure in (advice.plot(), individual.plot(advice)):
        assert f"{advice.dose:.0f} mg" in figure.get_suptitle()


def test_a_changed_covariate_moves_the_forecast_but_not_the_past(cycles):
    patient = cycles(0.6, 0.7)
    patient.loc[1:, "BSA"] = np.nan
    before = ps.individualise(ps.models.fluorouracil, patient)
    after = ps.individualise(ps.models.fluorouracil, patient, covariates={"bsa": 1.7})
    pd.testing.assert_frame_equal(before.parameters, after.parameters)
    old, new = (i.dose_for(ps.AUC(20, 30), step=100).alternatives["median"] for i in (before, after))
    assert_allclose(old / new, 1 + 0.852026 * (1.7 - 1.94))
    assert any("BSA 1.7 (1.94 at the last sample)" in note for note in after.notes)


@pytest.mark.filterwarnings("ignore::pysciml.dosing.advice.DosingWarning")
def test_a_covariate_that_repeats_the_dose_follows_each_candidate(make_oral, records):
    individual = ps.individualise(make_oral("DOSE"), records(DAILY, DOSE=100))
    table = individual.dose_for(ps.AUC(1, 2), doses=[70, 140]).alternatives
    assert_allclose(table["median"], 70 / 4, rtol=1e-3)


def test_a_learned_covariate_effect_reaches_the_dose(cycles):
    """A predictor that shifts typical values, as MMPK's network does, is a model with another clearance."""

    def shifted(problem):
        problem.offsets[:, 0] = np.log(0.7)
        return PosteriorPredictor(problem)

    fit = ps.fit(ps.models.fluorouracil, ps.cohorts.fluorouracil(20, seed=1), ps.FOCEI(), progress=False)
    sources = replace(fit, _predictor=shifted), fit.model.with_values({"CL": 0.7 * fit.model.values["CL"]})
    learned, written = (ps.individualise(source, cycles(0.9, 1.1)) for source in sources)
    pd.testing.assert_frame_equal(learned.parameters, written.parameters)
    pd.testing.assert_frame_equal(*(i.dose_for(ps.AUC(20, 30)).alternatives for i in (learned, written)))
