"""Profiles on a simulated sunitinib cohort whose likelihood has two maxima in QM, and a shoulder in QS."""

import numpy as np
import pytest
from scipy import stats

import pysciml as ps
from pysciml.demo import INITIAL_VALUES

pytestmark = pytest.mark.usefixtures("julia")


@pytest.fixture(scope="module")
def data(julia):
    return ps.cohorts.sunitinib(seed=1018)


def fit(model, data, **options):
    return ps.fit(model, data, ps.FOCEI(**options), progress=False)


@pytest.fixture(scope="module")
def local(data):
    return fit(ps.models.sunitinib.with_values(INITIAL_VALUES["sunitinib"]), data, standard_errors=None)


@pytest.fixture(scope="module")
def best(local, data):
    return fit(local, data)


def test_the_search_goes_on_to_a_maximum_that_a_profile_finds(local, best, data):
    from_truth = fit(ps.models.sunitinib, data, standard_errors=None)
    assert local.ofv > from_truth.ofv + 4
    assert best.ofv == pytest.approx(from_truth.ofv, abs=0.02)
    assert best.converged
    assert "only local" not in str(best)


def test_a_maximum_that_is_not_searched_for_is_named(local, data):
    assert "This optimum is only local" in str(fit(local, data, max_rounds=0))


def test_an_interval_ends_where_the_likelihood_ratio_rejects(best, data):
    row = best.estimates.loc["QM"]
    assert row["upper"] > 1.1 * row["estimate"] * np.exp(2 * row["rse"] / 100)
    held = fit(best.model.with_values({"QM": ps.Fixed(row["upper"])}), data, standard_errors=None)
    assert held.ofv - best.ofv == pytest.approx(stats.f.ppf(0.95, 1, data.n_subjects - 1), abs=0.4)


def test_an_interval_is_open_where_the_compartment_can_go(best, data):
    without = fit(best.model.with_values({"QS": ps.Fixed(1e-6)}), data, standard_errors=None)
    assert ps.likelihood_ratio(without, best).p > 0.05
    assert best.estimates["lower"]["QS"] == 0
