import numpy as np
import pytest

import pysciml as ps


@pytest.fixture
def records():
    return ps.cohorts.fluorouracil(5, seed=0).records


def fit(records, method=None, model=ps.models.fluorouracil):
    return ps.fit(model, records, method or ps.MMPK(epochs=1), engine="torch", progress=False)


@pytest.mark.parametrize(
    ("column", "value", "method", "message"),
    [
        ("DV", 0, ps.MMPK(), "DV is 0, which a proportional or log-normal error cannot give"),
        ("TIME", 0, ps.MMPK(), "where the model predicts 0"),
        ("DV", -0.1, ps.MMPK.as_published("fluorouracil"), "the published loss divides by it"),
        ("AGE", "6O", ps.MMPK(covariates=["AGE"]), "AGE is '6O'"),
        ("AGE", -99, ps.MMPK(covariates=["AGE"]), "looks like a code for 'missing'"),
    ],
)
def test_a_bad_cell_is_named(records, column, value, method, message):
    records[column] = records[column].astype(object)
    records.loc[1, column] = value
    with pytest.raises(ps.DataError, match=rf"row 1 \(subject 1\): .*{message}"):
        fit(records, method)


def test_data_that_cannot_be_fitted(records):
    with pytest.raises(ps.DataError, match="no measurement to fit"):
        fit(records.assign(DV=np.nan))
    with pytest.raises(ps.DataError, match="one subject with measurements"):
        fit(records[records["ID"] == 1])
    with pytest.raises(ps.DataError, match="Did you mean 'AGE'"):
        fit(records, ps.MMPK(covariates=["AGES"]))


def test_initial_values_that_cannot_be_solved(records):
    @ps.model
    def negative_lag(m):
        central = m.compartment("central", lag=m.coefficient("LAG", -1))
        m.ode(central, -m.parameter("K", 1, iiv_sd=0.3) * central)
        m.observe("conc", central, ps.Additive(1))

    for method in (ps.MMPK(), ps.MMPK.as_published("fluorouracil")):
        with pytest.raises(ps.SolveError, match=r"subject 1\).*the lag is negative"):
            fit(records, method, negative_lag)


def test_a_model_needs_a_random_effect(records):
    with pytest.raises(ps.ModelError, match="no random effects"):
        fit(records, model=ps.models.compartmental(CL=200, V=40, iiv=[]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ps.MMPK(covariates=["dv"]), "cannot hold 'dv'"),
        (lambda: ps.MMPK(biomarkers=["CENS"]), "cannot hold 'CENS'"),
        (lambda: ps.MMPK(categorical=["RACE"]), "not in covariates"),
        (lambda: ps.MMPK(epochs=0), "epochs is 0"),
        (lambda: ps.MMPK(seed=None), "seed is None"),
        (lambda: ps.MMPK.as_published("sunitnib"), "Did you mean 'sunitinib'"),
        (lambda: ps.MMPK.as_published("fluorouracil", biomarkers=["WBC"]), "takes no biomarkers"),
        (lambda: ps.MMPK.as_published("fluorouracil", fit_weight=0), "fit_weight is 0"),
    ],
)
def test_options_are_checked_when_built(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_bad_requests_to_a_fit(fluorouracil_fit, records):
    with pytest.raises(ValueError, match="Did you mean 'history'"):
        fluorouracil_fit.predict(given="hystory")
    with pytest.raises(ValueError, match="level is 90"):
        fluorouracil_fit.predict(level=90)
    with pytest.raises(ps.DataError, match="no sample rows"):
        fluorouracil_fit.predict(records.assign(MDV=1))
    with pytest.raises(ValueError, match="limit"):
        fluorouracil_fit.simulate(replicates=10**9)
