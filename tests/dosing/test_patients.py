"""Records as they come from a clinic: changing covariates, units, gaps, and unusual patients."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import pysciml as ps
from pysciml.estimation.prediction import PosteriorPredictor
from pysciml.estimation.unfitted import as_fit

pytestmark = pytest.mark.filterwarnings("ignore::pysciml.dosing.advice.DosingWarning")

DOSES = np.array([50, 100, 400])
TWICE_DAILY = {"TIME": 0, "AMT": 100, "II": 12, "ADDL": 2}


def level(time, k=0.2):
    """From a unit dose of the oral model."""
    return 1.5 / (20 * (1.5 - k)) * (np.exp(-k * (time - 0.7)) - np.exp(-1.5 * (time - 0.7)))


def said(result):
    return " ".join([*result.objections, *result.notes])


@pytest.fixture
def learned(certain):
    """A fit whose bioavailability is the first ALB over 40, read as a covariate network reads it."""

    def bind(problem):
        first = problem.data.records.groupby("ID")["ALB"].first().fillna(40)
        problem.offsets.numpy()[:, 0] = np.log(first / 40)
        return PosteriorPredictor(problem)

    return replace(as_fit(certain), method=ps.MMPK(covariates=["ALB"]), converged=True, _predictor=bind)


def test_missed_doses_a_censored_sample_and_two_occasions(oral, records):
    """Against quadrature over each occasion's log F, of which the next one's is a normal regression."""
    patient = records(
        *({"TIME": 0, "AMT": 100}, {"TIME": 3, "DV": 4.5}, {"TIME": 12, "AMT": 100}),
        *({"TIME": 48, "AMT": 100}, {"TIME": 59, "DV": 0.8, "CENS": 1}, {"TIME": 60, "AMT": 100}),
        OCC=[1, 1, 1, 2, 2, 2],
    )
    advice = ps.individualise(oral, patient).dose_for(ps.Trough(0.5, 1, at="next dose"), doses=DOSES)

    first, second = (x.ravel() for x in np.meshgrid(*[np.linspace(-2, 2, 201)] * 2))
    precision = np.linalg.inv(0.4**2 + 0.25**2 * np.eye(2))
    weights = np.exp(-0.5 * np.einsum("in,ij,jn->n", [first, second], precision, [first, second]))
    weights *= norm.pdf(np.log(4.5), np.log(100 * level(3)) + first, 0.2)
    weights *= norm.cdf(np.log(0.8), np.log(100 * level(11)) + second, 0.2)
    gain = 0.4**2 * precision.sum(0)
    mean, sd = gain @ [first, second], np.sqrt(0.4**2 * (1 - gain.sum()) + 0.25**2)
    left = 100 * np.exp(second) * (level(36) + level(24))
    for end, found in ((0.5, advice.alternatives["under"]), (1, 1 - advice.alternatives["over"])):
        below = norm.cdf(np.log((end - left).clip(min=1e-9) / level(12) / DOSES[:, None]), mean, sd)
        assert_allclose(found, below @ weights / weights.sum(), atol=0.015)


def test_a_changed_covariate_reaches_the_coming_doses_through_a_network(learned, records):
    individual = ps.individualise(learned, records(TWICE_DAILY, ALB=40), covariates={"ALB": 20})
    area = individual.dose_for(ps.AUC(1, 2), doses=DOSES).alternatives["median"]
    assert_allclose(area, DOSES / 2 / 4, rtol=1e-6)
    trough = individual.dose_for(ps.Trough(1, 2, at="next dose"), doses=DOSES).alternatives["median"]
    assert_allclose(trough, DOSES / 2 * level(12) + 100 * level(np.array([24, 36, 48])).sum(), rtol=1e-6)
    assert_allclose(individual.forecast(100, count=1).table["median"].iloc[-1], trough[1], rtol=1e-6)


def test_a_change_that_the_samples_have_shown_is_not_counted_twice(learned, records):
    fit = replace(learned, model=learned.model.with_values({"iiv_sd(F)": 1, "lognormal_sd(conc)": 0.01}))
    patient = records({"TIME": 0, "AMT": 100}, {"TIME": 3, "DV": 50 * level(3)}, ALB=[40, 20])
    advice = ps.individualise(fit, patient).dose_for(ps.AUC(1, 2), doses=DOSES, intervals=12)
    assert_allclose(advice.alternatives["median"], DOSES / 2 / 4, rtol=1e-3)


def test_a_network_does_not_guess_a_missing_covariate_unasked(learned, records):
    [objection] = ps.individualise(learned, records(TWICE_DAILY, ALB=np.nan)).objections
    assert "ALB is missing" in objection


def test_a_covariate_far_below_a_wide_range(learned, records):
    fit = replace(learned, cohort=replace(learned.cohort, ranges={"ALB": (20, 140)}))
    assert not ps.individualise(fit, records(TWICE_DAILY, ALB=15)).objections
    assert "ALB is 5, far outside" in ps.individualise(fit, records(TWICE_DAILY, ALB=5)).objections[0]


def test_a_covariate_may_be_given_without_its_column(certain, records):
    individual = ps.individualise(certain, records(TWICE_DAILY).drop(columns="WT"), covariates={"wt": 35})
    assert_allclose(individual.dose_for(ps.AUC(1, 2), doses=DOSES).alternatives["median"], DOSES / 2)
    assert "oral is not a fit" in said(individual)
    assert "The coming doses use WT 35." in individual.notes


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ({"WT": 50}, "does not use"),
        ({"AMT": 50}, "does not use"),
        ({"BSA": np.nan}, "Give a number"),
        ({"BSA": None}, "Give a number"),
        ({"BSA": 2, "bsa": 1.5}, "two values"),
    ],
)
def test_a_new_covariate_that_would_change_nothing_is_refused(cycles, covariates, message):
    with pytest.raises(ps.DataError, match=message):
        ps.individualise(ps.models.fluorouracil, cycles(0.7).assign(WT=80), covariates=covariates)


def test_a_changed_covariate_is_one_of_its_levels_or_labels(records):
    @ps.model
    def drug(m):
        central, sex = m.compartment("central"), m.covariate("SEX", levels=["F", "M"])
        m.ode(central, -m.parameter("K", 1, iiv_sd=0.1) * ps.where(sex == "F", 1, 2) * central)
        m.observe("conc", central, ps.Additive(1))

    fit = replace(as_fit(drug), method=ps.MMPK(covariates=["SITE", "WT"]))
    patient = records(TWICE_DAILY, SEX="M", SITE="north")
    individual = ps.individualise(fit, patient, covariates={"sex": "F", "SITE": "south", "WT": 60})
    assert "The coming doses use SEX F, SITE south, WT 60." in individual.notes
    with pytest.raises(ps.DataError, match="one of: F, M"):
        ps.individualise(fit, patient, covariates={"SEX": 1})


def test_a_published_model_knows_its_patients(records):
    model, daily = ps.models.sunitinib.with_values({"CLS": 30}), TWICE_DAILY | {"AMT": 50_000, "II": 24}
    assert not ps.individualise(model, records(daily)).objections
    [in_pounds] = ps.individualise(model, records(daily, WT=176)).objections
    assert "WT is 176, far outside the fitted 57 to 106" in in_pounds
    [in_milligrams] = ps.individualise(model, records(daily | {"AMT": 50})).objections
    assert "AMT is 50 ug" in in_milligrams


def test_a_stated_unit_must_be_the_models(cycles):
    def individualise(column, unit):
        patient = cycles(0.7).drop(columns="RATE").assign(TINF=[24, 0])
        return ps.individualise(
            ps.models.fluorouracil, patient.rename(columns={column: f"{column} ({unit})"})
        )

    for column, unit in (("DV", "ng/mL"), ("DV", "umol/L"), ("AMT", "g")):
        with pytest.raises(ps.DataError, match=f"has {column} in {unit}"):
            individualise(column, unit)
    assert individualise("DV", "mcg/ml").parameters.equals(individualise("AMT", "mg").parameters)


def test_a_covariate_named_like_the_dose(make_oral, records):
    model = make_oral("DOSE")
    in_grams = ps.individualise(model, records(TWICE_DAILY, DOSE=0.1)).dose_for(ps.AUC(1, 2), doses=DOSES)
    assert_allclose(in_grams.alternatives["median"], 70_000 / 4, rtol=5e-3)
    [objection] = ps.individualise(model, records(TWICE_DAILY, DOSE=200)).objections
    assert "would stay at 200" in objection


def test_another_route(certain, records):
    infused = ps.individualise(certain, records(TWICE_DAILY | {"CMT": 2, "TINF": 1}))
    with pytest.raises(ValueError, match="was an infusion"):
        infused.dose_for(ps.Peak(1, 9), compartment="depot")
    assert "all at once into depot" in str(infused.dose_for(ps.Peak(1, 9), compartment="depot", duration=0))

    by_mouth = ps.individualise(certain.with_values({"F": 0.5}), records(TWICE_DAILY))
    peak = by_mouth.dose_for(ps.Peak(1, 9), doses=DOSES, compartment="central", duration=2).alternatives
    assert_allclose(peak["median"], DOSES / 2 * -np.expm1(-0.4) / 8 / -np.expm1(-2.4), rtol=1e-3)


def test_a_sample_before_any_dose(certain, records):
    individual = ps.individualise(certain, records({"TIME": 0, "DV": 0.1, "CENS": 1}))
    advice = individual.dose_for(ps.AUC(20, 30), doses=DOSES)
    assert advice.dose == 100
    assert "No earlier dose shows the route" in said(advice)


def test_what_is_easily_misread_is_said(certain, records):
    patient = records({"TIME": 0, "AMT": 100, "SS": 1, "II": 12}, {"TIME": 30, "EVID": 2})
    individual = ps.individualise(certain, patient)
    assert "count as missed" in said(individual.dose_for(ps.AUC(20, 30)))
    assert "not a day" in said(individual.dose_for(ps.AUC(20, 30)))
    assert "not a day" not in said(individual.dose_for(ps.AUC(40, 60, per=24)))


def test_equations_that_change_with_time_have_no_steady_state(records):
    @ps.model
    def induced(m):
        central = m.compartment("central")
        m.ode(central, -m.parameter("K", 0.1, iiv_sd=0.3) * (2 - ps.exp(-m.time / 100)) * central)
        m.observe("amount", central, ps.LogNormal(0.2))

    with pytest.raises(ValueError, match="at='next dose'"):
        ps.individualise(induced, records(TWICE_DAILY)).dose_for(ps.Trough(1, 2))


def test_a_forecast_shows_the_targets_sum(records):
    spreads = {name: 1e-9 for name in ps.models.sunitinib.values if "iiv" in name}
    patient = records(TWICE_DAILY | {"AMT": 50_000, "II": 24})
    individual = ps.individualise(ps.models.sunitinib.with_values(spreads), patient)
    advice = individual.dose_for(ps.Trough(50, endpoint=["parent", "metabolite"]), step=12_500)
    forecast = individual.forecast(advice, count=1)
    parent, metabolite, both = (
        t["median"].to_numpy() for _, t in forecast.table.groupby("endpoint", sort=False)
    )
    assert_allclose(both, parent + metabolite, rtol=1e-6)
    assert forecast.plot().axes[2].get_ylabel() == "parent + metabolite (ng/mL)"
