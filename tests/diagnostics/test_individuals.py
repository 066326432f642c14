"""Residuals, random effects and profiles."""

import numpy as np
import pandas as pd
import pytest
from diagnostics.studies import at_values, bolus_fit, by_hand, censor, study, study_with_visits, visits_fit
from numpy.testing import assert_allclose
from scipy import stats

import pysciml as ps


def test_lognormal_residuals_worked_by_hand():
    # At once after the dose, log DV = log 10 - eta + error, which is linear.
    table = ps.residuals(bolus_fit(), by_hand([[10 * np.exp(0.5)]], [1e-9]), replicates=20_000).table
    share = 0.2**2 / (0.2**2 + 0.15**2)
    expected = [10, 10 * np.exp(0.5 * share), 0.5 * (1 - share) / 0.15, 2]
    assert_allclose(table.loc[0, ["PRED", "IPRED", "IWRES", "CWRES"]].astype(float), expected, rtol=1e-6)
    assert table["NPDE"][0] == pytest.approx(2, abs=0.05)


def test_a_right_model_has_standard_normal_residuals_with_occasions_and_two_endpoints():
    tests = ps.residuals(visits_fit(), study_with_visits(200)).tests.set_index("residual")
    assert_allclose(tests.loc["NPDE", ["mean", "sd"]], [[0, 1]] * 2, atol=0.05)
    assert_allclose(tests.loc["CWRES", "sd"], 1, atol=0.05)
    assert (tests.loc["IWRES", "shrinkage"] > 0).all()


def test_the_tests_pass_a_right_model_and_fail_a_wrong_one():
    right, wrong = (ps.residuals(bolus_fit(), study(100, clearance=cl)) for cl in (1, 1.4))
    row, errors = right.tests.iloc[2], right.table["NPDE"]
    assert row["p_overall"] > 0.05
    assert row["p_mean"] == pytest.approx(2 * stats.t.sf(abs(errors.mean() / errors.sem()), 599))
    assert row["p_variance"] == pytest.approx(
        2 * stats.norm.sf(abs(errors.std() - 1) * np.sqrt(2 * 599)), abs=0.03
    )
    assert (wrong.tests["p_overall"][1:] < 1e-6).all()


def test_censored_samples_have_only_an_imputed_npde():
    result = ps.residuals(bolus_fit(), censor(study(500), 2.5))
    censored = result.table["CENS"] == 1
    assert censored.mean() > 0.2
    assert result.table[["IWRES", "CWRES"]].isna().eq(censored, axis=0).all(axis=None)
    late = result.table["NPDE"][result.table["TIME"] >= 12]
    assert_allclose([late.mean(), late.std()], [0, 1], atol=0.08)
    assert "judge by the NPDE" in result.notes[0]


def test_unmeasured_rows_and_subjects_change_nothing():
    full = ps.residuals(bolus_fit(), by_hand([[9, 7]], (1, 4))).table
    data = by_hand([[None] * 3, [9, np.nan, 7], [np.nan] * 3], (1, 2, 4))
    table = ps.residuals(bolus_fit(), data).table
    assert list(table.index) == [0, 2]
    assert_allclose(table[["IPRED", "CWRES"]], full[["IPRED", "CWRES"]], rtol=1e-5)
    assert list(ps.random_effects(bolus_fit(), data).table["ID"]) == [2]


def test_one_endpoint_keeps_the_residuals_that_it_has_among_all():
    data = censor(study_with_visits(4), 1.5)
    both, one = (ps.residuals(visits_fit(), data, endpoint=name) for name in (None, "effect"))
    pd.testing.assert_frame_equal(one.table, both.table.query("endpoint == 'effect'"))
    assert set(one.tests["endpoint"]) == {"effect"}


def test_limits_on_samples_for_each_subject():
    with pytest.raises(ValueError, match="Use about 600"):
        ps.residuals(bolus_fit(), study(2, times=np.arange(1, 31)), replicates=30)
    with pytest.raises(ps.DataError, match="over the limit of 2,000"):
        ps.residuals(bolus_fit(), study(1, times=np.linspace(1, 9, 2001)))
    with pytest.raises(ps.DataError, match="no measurement"):
        ps.residuals(bolus_fit(), study(2).assign(DV=np.nan))


def test_effects_find_the_covariates_that_matter():
    data = study(200)
    data = data.assign(GROUP=np.where(data["TRUE_CL"] > 1, "fast", "slow"), AGE=20 + data["ID"] * 37 % 50)
    effects = ps.random_effects(bolus_fit(), data)
    trends = effects.trends.set_index(["effect", "covariate"])
    assert list(effects.covariates) == ["TRUE_CL", "GROUP", "AGE"]
    assert trends.loc[("eta(CL)", "TRUE_CL"), "spearman"] > 0.95
    assert trends.loc[("eta(CL)", "GROUP"), "p"] < 1e-20
    ranks = effects.table["eta(CL)"].rank(), data.groupby("ID")["AGE"].first().rank()
    assert trends.loc[("eta(CL)", "AGE"), "spearman"] == pytest.approx(np.corrcoef(*ranks)[0, 1])
    assert effects.notes == ()
    assert "Shrinkage is over 30% in eta(CL)" in ps.random_effects(bolus_fit(), study(50, times=[1])).notes[0]


def test_effects_of_occasions():
    data = study_with_visits(60)
    effects = ps.random_effects(visits_fit(), data[(data["ID"] > 1) | (data["OCC"] == 1)])
    both = effects.by_occasion.merge(effects.table, on="ID")
    truth = np.log(data.groupby(["ID", "OCC"])["TRUE_CL"].first().drop((1, 2)))
    assert np.abs(both["eta(CL)"] + both["kappa(CL)"] - truth.to_numpy()).mean() < 0.07
    assert list(effects.summary["model_sd"]) == [0.3, 0.2, 0.4]


def test_profiles_follow_every_dose():
    data = pd.DataFrame({"ID": "a", "TIME": [0, 5, 40], "AMT": [100, 0, 0], "DV": [np.nan, 6, 9]})
    data = data.assign(II=[12, 0, 0], ADDL=[2, 0, 0])
    profiles = ps.individual_profiles(bolus_fit(), data)
    table = profiles.table
    assert list(profiles.doses["TIME"]) == [0, 12, 24]
    since = table["TIME"].to_numpy()[:, None] - [0, 12, 24]
    assert_allclose(table["PRED"], (10 * np.exp(-0.1 * since) * (since >= 0)).sum(1))
    columns = ["DV", "prediction", "lower", "upper"]
    assert_allclose(table.dropna()[columns], bolus_fit().predict(data, "all")[columns], rtol=0.01)


def test_the_grid_changes_no_prediction():
    @ps.model
    def changing(m):
        m.occasions("OCC")
        cl = m.parameter("CL", 1.0, iiv_sd=0.3, iov_sd=0.3) * m.covariate("CRCL", carry_forward=True)
        central = m.compartment("central")
        m.ode(central, -cl * m.covariate("WT") / 10 * central)
        m.observe("conc", central / 10, ps.Proportional(0.1))

    one = pd.DataFrame(
        {
            "TIME": [0, 4, 12, 12, 20, 0, 6],
            "EVID": [1, 0, 0, 1, 0, 4, 0],
            "AMT": [100, 0, 0, 100, 0, 50, 0],
            "DV": [np.nan, 6, 1.5, np.nan, 7, np.nan, 2],
            "CRCL": [1, 2, np.nan, 0.5, 3, 1, 1],
            "WT": [1, np.nan, 0.8, 2, 1.3, 1, 1.5],
            "OCC": [1, 1, 1, 1, 2, 3, 3],
        }
    )
    fit = at_values(changing, pd.concat([one.assign(ID=1), one.assign(ID=2)]), engine="torch")
    table = ps.individual_profiles(fit, ids=[2]).table.dropna()
    assert list(table["period"]) == [1, 1, 1, 2]
    assert_allclose(table["PRED"], ps.residuals(fit, replicates=100).table["PRED"][4:], rtol=1e-10)
    assert_allclose(table["prediction"], fit.predict(given="all")["prediction"][4:], rtol=0.01)
