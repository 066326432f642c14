"""What a Fit reports, MAP estimates, one fit starting another, and the likelihood ratio."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pysciml as ps

pytestmark = pytest.mark.usefixtures("julia")


def fit(model, data, method=None, **options):
    return ps.fit(model, data, method or ps.FOCEI(standard_errors="hessian"), progress=False, **options)


@pytest.fixture(scope="module")
def result(julia, level_model, level_records, logs):
    return fit(level_model, level_records(logs))


def test_intervals_cv_and_shrinkage_have_their_closed_forms(result, logs):
    (subjects, samples), means, table = logs.shape, logs.mean(1), result.estimates
    _, between, within = table["estimate"]
    interval = stats.t.interval(0.95, subjects - 1, means.mean(), means.std() / subjects**0.5)
    assert_allclose(table.loc["LEVEL", ["lower", "upper"]].astype(float), np.exp(interval), rtol=1e-4)
    assert_allclose(
        table["cv"],
        [np.nan, *(100 * stats.lognorm(s).std() / stats.lognorm(s).mean() for s in (between, within))],
    )
    etas = (means - means.mean()) * between**2 / (between**2 + within**2 / samples)
    errors = logs - means.mean() - etas[:, None]
    expected = [np.nan, 100 * (1 - etas.std(ddof=1) / between), 100 * (1 - errors.std(ddof=1) / within)]
    assert_allclose(table["shrinkage"], expected, atol=0.01)


@pytest.mark.parametrize("method", [ps.FOCEI(standard_errors="hessian"), ps.SAEM()], ids=str)
def test_a_weak_values_interval_reaches_as_far_as_its_likelihood(level_model, level_records, logs, method):
    """The likelihood is quadratic in LEVEL itself, and so flat towards 0 in its logarithm."""
    endpoint = replace(level_model.endpoints[0], error=ps.Additive(ps.Fixed(3)))
    model = replace(level_model, endpoints=(endpoint,)).with_values({"iiv_sd(LEVEL)": ps.Fixed(1e-4)})
    records, error = level_records(logs), 3 / logs.size**0.5
    for mean in (0.5, 0.25):
        table = fit(model, records.assign(DV=records["DV"] - records["DV"].mean() + mean), method).estimates
        exact = stats.t.ppf(0.025, len(logs) - 1, mean, error)
        assert table["lower"]["LEVEL"] == pytest.approx(max(exact, 0), abs=0.1 * error)


def test_a_sandwich_that_one_subject_carries_has_few_degrees_of_freedom(level_model, level_records, logs):
    model = level_model.with_values(fix=["iiv_sd(LEVEL)", "lognormal_sd(y)"])
    logs = np.vstack([logs[0] + 4, logs[1:]])
    means = logs.mean(1)
    squares = (means - means.mean()) ** 2
    degrees = 2 * squares.sum() ** 2 / (len(means) * squares.var(ddof=1))
    assert degrees < 10
    interval = stats.t.interval(0.95, degrees, means.mean(), means.std() / len(means) ** 0.5)
    table = fit(model, level_records(logs), ps.FOCEI()).estimates
    assert_allclose(table.loc["LEVEL", ["lower", "upper"]].astype(float), np.exp(interval), rtol=1e-3)


def test_a_sandwich_under_the_hessians_error_does_not_narrow_the_interval(level_model, level_records, logs):
    model = level_model.with_values({"iiv_sd(LEVEL)": ps.Fixed(1), "lognormal_sd(y)": ps.Fixed(0.2)})
    (subjects, samples), means = logs.shape, logs.mean(1)
    row = fit(model, level_records(logs), ps.FOCEI()).estimates.loc["LEVEL"]
    assert row["rse"] == pytest.approx(100 * means.std() / subjects**0.5, rel=1e-3)
    interval = stats.t.interval(0.95, subjects - 1, means.mean(), ((1 + 0.2**2 / samples) / subjects) ** 0.5)
    assert_allclose(row[["lower", "upper"]].astype(float), np.exp(interval), rtol=1e-3)


def test_information_criteria_and_the_condition_number(result, logs):
    assert (result.aic - result.ofv, result.bic - result.ofv) == pytest.approx((6, 3 * np.log(logs.size)))
    # The mean is independent of the two SDs.
    correlation = abs(result.covariance.iloc[1, 2]) / result.estimates["se"][1:].prod()
    assert result.condition_number == pytest.approx((1 + correlation) / (1 - correlation), rel=1e-3)


def test_the_printed_and_notebook_tables_show_the_same(result):
    marked = replace(result, notes=("<script>",))
    for text in (str(marked), marked._repr_html_()):
        for expected in (
            "RSE %",
            "95% interval",
            "CV %",
            "shrinkage %",
            "iiv_sd(LEVEL)",
            f"AIC {result.aic:.2f}",
        ):
            assert expected in text
    assert "<script>" not in marked._repr_html_()


def test_map_estimates_of_new_patients_are_the_conjugate_posterior(result, level_records):
    level, between, within = result.estimates["estimate"]
    table = result.individuals(level_records(np.array([[2.0, 2.2], [0.5, np.nan], [np.nan, np.nan]])))
    precision = between**-2 + np.array([2, 1, 0]) / within**2
    etas = np.array([2 * (2.1 - np.log(level)), 0.5 - np.log(level), 0]) / within**2 / precision
    assert list(table["measurements"]) == [2, 1, 0]
    assert_allclose(
        table[["LEVEL", "eta(LEVEL)", "sd(eta(LEVEL))"]].T,
        [level * np.exp(etas), etas, precision**-0.5],
        atol=1e-6,
    )


def test_a_fit_starts_another_and_passes_on_its_solver(result, level_model):
    first = fit(level_model, result.data, algorithm="explicit", rtol=1e-8)
    second = fit(first, result.data)
    assert second.training["ofv"][0] == pytest.approx(result.ofv, abs=1e-4)
    assert second.solver_options == first.solver_options
    solver = second.bind()[0].solver
    solver()
    assert solver.algorithm == "explicit"


def test_a_flag_or_a_limit_censors_as_cens_does(level_model, level_records, logs):
    records = level_records(logs)
    below = records["DV"] < 2
    marked = records.assign(DV=records["DV"].mask(below, 2), CENS=below.astype(int))
    flagged = ps.read_dataset(records.assign(DV=records["DV"].mask(below), BLQ=below.astype(int)), lloq=2)
    plain, *censored = (
        fit(level_model, data, ps.FOCEI(max_rounds=0, standard_errors=None)).ofv
        for data in (records, marked, flagged, ps.read_dataset(records, lloq={1: 2}))
    )
    assert_allclose(censored, censored[0])
    assert abs(plain - censored[0]) > 10


def test_a_volume_seen_only_at_steady_state_is_undetermined(fluorouracil_cohort):
    model = ps.models.fluorouracil.with_values({"V": 5, "iiv_sd(V)": 0.1}, free=["V"])
    for method in (ps.FOCEI(), ps.SAEM()):
        assert "The data do not determine V:" in str(fit(model, fluorouracil_cohort, method))


def test_the_likelihood_ratio_of_a_mean_is_that_of_normal_theory(result, level_model, logs):
    null = fit(level_model.with_values({"LEVEL": 2.5}, fix=["LEVEL"]), result.data)
    means = logs.mean(1)
    drop = len(logs) * np.log(np.mean((means - np.log(2.5)) ** 2) / means.var())
    for pair in ((null, result), (result, null)):
        test = ps.likelihood_ratio(*pair)
        assert (test.drop, test.df, test.p) == pytest.approx((drop, 1, stats.chi2.sf(drop, 1)), rel=1e-3)
    assert "did not converge" in str(ps.likelihood_ratio(replace(null, converged=False), result))


def test_an_added_sd_halves_p(result, level_model):
    (endpoint,) = level_model.endpoints
    fits = [
        fit(replace(level_model, endpoints=(replace(endpoint, error=error),)), result.data)
        for error in (ps.Additive(0.5), ps.Combined(0.5, 0.1))
    ]
    test = ps.likelihood_ratio(*fits)
    assert test.p == pytest.approx(stats.chi2.sf(test.drop, 1) / 2, abs=0)


def test_fits_that_cannot_be_compared_are_refused(result, level_model, level_records, logs):
    null = level_model.with_values(fix=["LEVEL"])
    others = {
        "different measurements": fit(null, level_records(logs[1:])),
        "different kinds of OFV": fit(null, result.data, ps.SAEM(standard_errors=None)),
        "Compare their AIC": result,
        "interrupted": replace(result, interrupted=True),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            ps.likelihood_ratio(result, other)
