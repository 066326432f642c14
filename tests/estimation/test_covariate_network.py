"""What MMPK's covariate network finds in simulated patients, and how `covariate_effects` shows it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pysciml as ps
from pysciml.diagnostics.attribution import by_size, level_effects, numeric_curve, variance_shares
from pysciml.diagnostics.covariates import _with_interval


def hidden_effect(covariates):
    return 0.3 * covariates["X"] ** 2 + 0.5 * (covariates["GROUP"] == "b")


@pytest.fixture(scope="module")
def cohort(level_records):
    def records(n, seed):
        rng = np.random.default_rng(seed)
        covariates = {
            "X": rng.uniform(-2, 2, n),
            "GROUP": rng.choice(list("abc"), n),
            "DECOY": rng.normal(size=n),
        }
        logs = (hidden_effect(covariates) + rng.normal(0, 0.2, n))[:, None] + rng.normal(0, 0.2, (n, 3))
        covariates["DECOY"][::7] = np.nan
        return level_records(logs, **covariates)

    return records


@pytest.fixture(scope="module")
def fit(julia, level_model, cohort):
    method = ps.MMPK(covariates=["X", "GROUP", "DECOY"], epochs=10, standard_errors=None)
    return ps.fit(level_model, cohort(400, 0), method, progress=False)


@pytest.mark.filterwarnings("ignore::pysciml.ExtrapolationWarning")
def test_the_network_finds_an_effect_that_nobody_wrote_down(fit, cohort):
    unseen = ps.read_dataset(cohort(200, 1))
    error = np.log(fit.predict(unseen, "covariates")["prediction"]) - hidden_effect(unseen.observations)
    assert hidden_effect(unseen.observations).std() > 0.4
    assert np.sqrt((error**2).mean()) < 0.08
    assert fit.estimates.loc["iiv_sd(LEVEL)", "estimate"] == pytest.approx(0.2, rel=0.15)
    simulated = np.log(fit.simulate(unseen, replicates=100).groupby("observation")["individual"].median())
    assert np.corrcoef(simulated, hidden_effect(unseen.observations))[0, 1] > 0.95
    with pytest.raises(ps.DataError, match=r"subject 0\): GROUP is 'd'"):
        fit.predict(unseen.records.assign(GROUP="d"))


@pytest.mark.filterwarnings("ignore::pysciml.ExtrapolationWarning")
def test_a_missing_covariate_widens_the_interval_by_its_effect(fit, cohort, tmp_path):
    unseen = cohort(400, 2)
    lacking = unseen.assign(GROUP=unseen["GROUP"].where(unseen["ID"] < 100))
    whole, table = (
        fit.predict(unseen, "covariates"),
        ps.load(fit.save(tmp_path / "a.fit")).predict(lacking, "covariates"),
    )
    assert_allclose(table["upper"][:300], whole["upper"][:300])
    table = table[300:]
    assert table["DV"].between(table["lower"], table["upper"]).mean() == pytest.approx(0.9, abs=0.035)
    assert_allclose(np.log(table["upper"] / table["lower"]) / 3.29, np.sqrt(0.08 + 0.25 * 2 / 9), rtol=0.1)


def test_the_effects_are_the_simulated_ones(fit):
    effects = ps.covariate_effects(fit)
    # X^2 has variance 64/45 over -2 to 2, and a third of the patients are in group b.
    variances = pd.Series({"X": 0.09 * 64 / 45, "GROUP": 0.25 * 2 / 9, "DECOY": 0})
    table = effects.table.set_index("covariate")
    assert table["matters"].to_dict() == {"X": True, "GROUP": True, "DECOY": False}
    assert_allclose(table["explained"], 100 * variances / (variances.sum() + 0.04), atol=5)
    assert effects.summary["explained"]["LEVEL"] == pytest.approx(table["explained"].sum())
    curve = effects.curves.query("covariate == 'X'")
    truth = np.exp(0.3 * (curve["value"].astype(float) ** 2 - 4 / 3))
    # The two ends are single patients, where the penalty flattens the curve and the band is widest.
    assert_allclose(curve["effect"][1:-1], truth[1:-1], rtol=0.1)
    assert truth.between(curve["lower"], curve["upper"]).mean() > 0.7
    a, b, c = effects.curves.query("covariate == 'GROUP'")["effect"]
    assert_allclose([b / a, c / a], [np.exp(0.5), 1], rtol=0.08)
    assert [axes.get_xlabel() for axes in effects.plot().axes] == ["X", "GROUP"]
    assert "DECOY" not in str(effects)
    assert len(effects.plot_importance().axes[0].patches) == 3


def test_each_group_gets_its_own_curves(fit):
    curves = ps.covariate_effects(fit, by="group").curves
    assert set(curves["group"]) == {"GROUP a", "GROUP b", "GROUP c"}
    assert set(curves["covariate"]) == {"X", "DECOY"}
    with pytest.raises(ValueError, match=r"by is 'GRUOP'.*GROUP"):
        ps.covariate_effects(fit, by="GRUOP")
    with pytest.raises(ValueError, match="not one of the network's covariates"):
        ps.covariate_effects(fit, by=["GROUP"])


def test_groups_that_hold_different_values_share_an_axis(fit, cohort):
    records = cohort(40, 1)
    late = records["ID"] >= 20
    records = records.assign(
        DECOY=late.astype(int),
        X=np.where(late, 1 + records["ID"] % 2, records["ID"] % 3) / 2,
        GROUP=records["GROUP"].mask(late & (records["GROUP"] == "a"), "c"),
    )
    effects = ps.covariate_effects(fit, records, by="DECOY")
    numbers, levels = (effects.plot(covariate=name).axes[0] for name in ("X", "GROUP"))
    assert [line.get_xdata().tolist() for line in numbers.lines[:2]] == [[0, 0.5, 1], [0.5, 1]]
    assert [line.get_xdata().round().tolist() for line in levels.lines[:2]] == [[0, 1, 2], [1, 2]]
    assert [text.get_text() for text in levels.get_xticklabels()] == ["a", "b", "c"]
    assert "holds its last value" in str(ps.covariate_effects(fit, records.assign(X=9 * records["X"])))


def test_a_flag_that_is_blank_for_no_among_patients_who_mostly_have_no_sample(
    julia, level_model, level_records
):
    rng = np.random.default_rng(0)
    smokes = np.arange(600) % 2
    logs = (0.8 * smokes + rng.normal(0, 0.2, 600))[:, None] + rng.normal(0, 0.2, (600, 2))
    logs[60:] = np.nan
    records = level_records(logs, SMOKER=np.where(smokes, 1, np.nan))
    method = ps.MMPK(covariates=["SMOKER"], epochs=2, standard_errors=None)
    fit = ps.fit(level_model, records, method, progress=False)
    effects = ps.covariate_effects(fit)
    assert effects.curves["value"].tolist() == ["1", "(missing)"]
    yes, no = np.log(effects.curves["effect"])
    assert yes - no == pytest.approx(logs[1:60:2].mean() - logs[:60:2].mean(), rel=0.05)
    assert effects.plot().axes[0].get_xlabel() == "SMOKER"
    with pytest.raises(ValueError, match="only covariate"):
        ps.covariate_effects(fit, by="SMOKER")


def test_a_saved_network_shows_the_same_effects(fit, tmp_path):
    loaded = ps.load(fit.save(tmp_path / "a.fit"))
    assert ps.covariate_effects(loaded, fit.data).curves.equals(ps.covariate_effects(fit).curves)


def test_noise_covariates_do_not_soak_up_omega(julia, level_model, level_records):
    rng = np.random.default_rng(0)
    noise = {f"NOISE{i}": rng.normal(size=60) for i in range(10)}
    records = level_records(rng.normal(0, 0.3, (60, 1)) + rng.normal(0, 0.2, (60, 3)), **noise)
    plain, noisy = (
        ps.fit(
            level_model, records, ps.MMPK(covariates=names, epochs=10, standard_errors=None), progress=False
        )
        for names in ([], noise)
    )
    assert_allclose(noisy.omega, plain.omega, rtol=0.05)
    assert not ps.covariate_effects(noisy).table["matters"].any()
    with pytest.raises(ps.ModelError, match="no covariate network"):
        ps.covariate_effects(plain)


def test_an_effect_that_the_data_say_nothing_of_gets_no_shift(julia):
    model = ps.models.fluorouracil.with_values({"BSA_ON_CL": 0}, fix=["BSA_ON_CL"])
    method = ps.MMPK(covariates=["BSA", "SEX"], categorical=["SEX"], epochs=5, standard_errors=None)
    fit = ps.fit(model, ps.cohorts.fluorouracil(150, seed=1), method, progress=False)
    clearance, volume = fit.bind()[0].offsets.std(0)
    assert volume < 0.05 < clearance


def test_an_interaction_is_split_between_its_covariates():
    features = np.random.default_rng(0).normal(size=(4000, 4))
    shares = variance_shares(lambda x: (x[:, 0] * x[:, 1] + x[:, 2])[None, :, None], features, np.arange(4))
    assert_allclose(shares[0, :, 0], [0.5, 0.5, 1, 0], atol=0.08)


def test_a_curve_asks_nothing_of_patients_who_cannot_exist():
    age = np.random.default_rng(0).uniform(0, 1, 500)

    def function(x):
        return np.where(abs(x[:, 0] - x[:, 1]) < 0.1, 2 * x[:, 0], np.nan)[None, :, None]

    values, curve = numeric_curve(function, np.column_stack([age, age]), 0)
    assert_allclose(curve[0, :, 0], 2 * (values - age.mean()))


def test_levels_are_set_against_the_average_patient():
    features = np.eye(2)[[0, 0, 0, 1]]
    levels, effects = level_effects(lambda x: 4 * x[None, :, 1:], features, np.arange(2))
    assert_allclose(levels, np.eye(2))
    assert_allclose(effects.ravel(), [-1, 3])


def test_covariates_that_work_against_each_other_both_have_a_share():
    features = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 4000)
    shares = variance_shares(lambda x: (x @ [1, -0.5])[None, :, None], features, np.arange(2))
    # Their covariances with the function are 0.55 and -0.2, and its variance is 0.35.
    assert_allclose(by_size(shares)[0, :, 0], 0.35 * np.array([0.55, 0.2]) / 0.75, atol=0.02)


def test_an_earlier_format_has_fewer_members_and_so_a_larger_t():
    fit = ps.load(Path(__file__).with_name("saved") / "format1-mmpk.fit", engine="torch")
    patients = ps.cohorts.fluorouracil(40, seed=1).records
    curve = ps.covariate_effects(fit, patients).curves.query("parameter == 'CL' and covariate == 'BSA'")
    assert curve["effect"].iloc[0] < 1 < curve["effect"].iloc[-1]
    five = _with_interval("effect", np.array([0, -2, -1, 0, 1, 2.0])[:, None])
    assert five["upper"][0] == pytest.approx(2.776 * np.sqrt(4 / 5 * 10), rel=0.01)
