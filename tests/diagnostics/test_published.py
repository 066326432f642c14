"""Diagnostics of `MMPK.as_published`, on new patients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pysciml as ps


@pytest.fixture(scope="module", params=["fluorouracil", "sunitinib"])
def case(request):
    model, cohort = getattr(ps.models, request.param), getattr(ps.cohorts, request.param)
    method = ps.MMPK.as_published(request.param, epochs=3, standardise=True)
    return ps.fit(model, cohort(6, seed=1), method, progress=False), cohort(3, seed=2)


def test_individual_predictions_are_the_encoders(case):
    fit, data = case
    table = ps.residuals(fit, data).table
    assert_allclose(table["IPRED"], fit.predict(data, "all")["prediction"][table.index])
    assert_allclose(table["PRED"], fit.predict(data, "covariates")["prediction"][table.index])
    for endpoint in fit.model.endpoints:
        own = table[table["endpoint"] == endpoint.name]
        ratio = own["DV"] / own["IPRED"]
        error = np.log(ratio) if isinstance(endpoint.error, ps.LogNormal) else ratio - 1
        assert_allclose(own["IWRES"], error / endpoint.error.sd)


def test_what_is_not_the_encoders_says_so(case):
    fit, data = case
    assert "not the encoder's" in ps.random_effects(fit, data).title
    profiles = ps.individual_profiles(fit, data)
    if fit.method.preset == "fluorouracil":
        assert "not the encoder's" in profiles.title
    else:
        expected = fit.predict(data, "all").dropna(subset="DV")["prediction"]
        assert_allclose(profiles.table.dropna(subset="DV")["prediction"], expected, rtol=1e-6)


def test_the_vpc_simulates_as_the_fit_does(case):
    fit, data = case
    table = ps.vpc(fit, data, bins=1, percentiles=[50], replicates=51).table
    medians = fit.simulate(data, replicates=51).groupby(["endpoint", "replicate"])["DV"].median()
    assert_allclose(table["median"], medians.groupby("endpoint").median()[table["endpoint"]])
