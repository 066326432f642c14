"""Comparisons on simulated 5FU patients: who is tested, what is scored, and that nothing leaks."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, LeavePOut

import pysciml as ps
from pysciml.baselines import Augmented, Learner
from pysciml.study.reproduction import Study, beside_paper, published_methods, write_results
from pysciml.study.scores import paired_differences
from pysciml.study.splits import make_splits

MODEL = ps.models.fluorouracil
FOCEI = ps.FOCEI(standard_errors=None)
HOSTILE = "<script>$x_{</script>"


def compare(data, methods, **options):
    return ps.compare(
        MODEL, data, methods=methods, **{"workers": 1, "cache": None, "progress": False} | options
    )


@pytest.fixture(scope="module")
def cohort(julia):
    return ps.cohorts.fluorouracil(40, seed=1)


@pytest.fixture(scope="module")
def comparison(cohort):
    methods = {
        "FOCE-I": FOCEI,
        HOSTILE: DummyRegressor(),
        "broken": Ridge(alpha=-1),
        "SVR": Learner("svr", trials=2),
    }
    return compare(cohort, methods, splits=2, population="mean")


def test_every_method_is_scored_on_the_same_held_out_samples(cohort, comparison):
    groups = comparison.predictions.groupby(["split", "method", "given"])
    assert len(groups) == 2 * (3 + 2 + 2)
    for (number, _, _), rows in groups:
        training, test = comparison.splits[number - 1]
        assert (len(training), len(test), len({*training, *test})) == (32, 8, 40)
        assert rows["DV"].tolist() == cohort.select(test).observations["DV"].tolist()


def test_scores_equal_those_of_a_fit_made_by_hand(cohort, comparison):
    training, test = map(cohort.select, comparison.splits[1])
    table = ps.fit(MODEL, training, FOCEI, progress=False).predict(test, "history")
    error = table["prediction"] - table["DV"]
    row = comparison.scores.query("method == 'FOCE-I' and given == 'history' and split == 2").iloc[0]
    assert row[["mae", "rmse", "bias", "log_error", "coverage"]].tolist() == pytest.approx(
        [
            error.abs().mean(),
            (error**2).mean() ** 0.5,
            error.mean(),
            np.log(table["prediction"] / table["DV"]).abs().median(),
            table["DV"].between(table["lower"], table["upper"]).mean(),
        ]
    )
    assert row["fit_seconds"] > 0


def test_the_mean_of_simulations_matches_its_closed_form(cohort, comparison):
    values = comparison.estimates.loc["FOCE-I", 1]
    rows = comparison.predictions.query("method == 'FOCE-I' and given == 'covariates' and split == 1")
    dose = cohort.doses.groupby("ID").first().loc[rows["ID"]]
    typical = dose["RATE"] / (values["CL"] * (1 + values["BSA_ON_CL"] * (dose["BSA"] - 1.94)))
    ratio = rows["prediction"].to_numpy() / typical.to_numpy()
    assert np.log(ratio.mean()) == pytest.approx(values["iiv_sd(CL)"] ** 2 / 2, abs=0.01)


def test_reconstruction_stands_apart(comparison):
    assert set(comparison.summary["given"]) == {"covariates", "history"}
    assert comparison.reconstruction["method"].tolist() == ["FOCE-I"]
    assert set(comparison.scores.query("given == 'all'")["kind"]) == {"reconstruction"}
    assert "all" not in set(comparison.differences()["given"])
    assert "reconstruction, not prediction" in repr(comparison)


def test_a_failing_method_is_reported_and_the_rest_go_on(comparison):
    assert comparison.failures[["method", "split"]].to_numpy().tolist() == [["broken", 1], ["broken", 2]]
    assert "broken, splits 1, 2: It failed" in repr(comparison)
    assert set(comparison.scores["method"]) == {"FOCE-I", HOSTILE, "SVR"}


class NeedsManyRows(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        if len(y) < 20:
            raise ValueError("too few rows")
        self.mean_ = y.mean()
        return self

    def predict(self, x):
        return np.full(len(x), self.mean_)


def test_a_method_gains_nothing_by_failing_on_a_split(cohort):
    methods = {"always": DummyRegressor(), "sometimes": NeedsManyRows()}
    result = compare(cohort, methods, splits=[range(1, 9), range(5, 41)])
    assert result.failures[["method", "split"]].to_numpy().tolist() == [["sometimes", 2]]
    always, sometimes = result.summary.query("given == 'covariates'")["mae"]
    assert always == pytest.approx(sometimes)
    assert "over the 1 of 2 splits" in repr(result)
    assert len(result.scores) == 6


def test_a_study_in_which_everything_fails_still_prints_and_reports(cohort, tmp_path):
    not_finite = TransformedTargetRegressor(
        func=np.abs, inverse_func=lambda y: y * np.nan, check_inverse=False
    )
    result = compare(cohort, {"NaN": not_finite}, splits=1)
    assert result.scores.empty
    assert "not finite" in repr(result)
    assert "not finite" in result.report(tmp_path / "failed.html").read_text()


def test_the_report_has_the_papers_tables_and_figures_and_keeps_labels_as_text(comparison, tmp_path):
    page = comparison.report(tmp_path / "comparison.html").read_text()
    titles = " ".join(re.findall(r"<h2.*?>(.*?)</h2>", page))
    assert re.search(
        "Table 1.*Table 2.*Table 3.*Reconstruction.*Figures 2 and 3.*Figure 4.*Figure S2", titles
    )
    assert page.count("data:image/png") == 7
    assert "40 simulated patients" in page
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_changing_test_patients_changes_nothing_that_was_fitted(cohort):
    """Patient 1 is a witness: any change in what was fitted would move the predictions for them."""
    columns = ["BSA", "WT", "AGE", "SITE"]
    learner = Learner("lightgbm", covariates=columns, select_features=True, trials=2)
    methods = {
        "FOCE-I": FOCEI,
        "MMPK": ps.MMPK(covariates=["WT"], epochs=3),
        "as published": ps.MMPK.as_published("fluorouracil", standardise=True, epochs=3),
        "augmented": Augmented(learner, patients=100),
        "ridge": Ridge(),
    }
    records = cohort.records.assign(SITE=lambda table: np.where(table["ID"] % 2, "odd", "even"))
    records.loc[records["ID"].isin([1, 20, 21]), "AGE"] = np.nan
    changed, others = records.copy(), records["ID"].between(2, 10)
    changed.loc[others, ["DV", "AMT", "RATE", "WT", "AGE", "TIME"]] *= 3
    changed.loc[others, "SITE"] = "new"
    before, after = (
        compare(each, methods, splits=[range(1, 11)], covariates=columns) for each in (records, changed)
    )

    assert after.failures.empty
    assert not np.allclose(before.scores["mae"], after.scores["mae"])
    pd.testing.assert_frame_equal(before.estimates, after.estimates, check_exact=True)
    pd.testing.assert_frame_equal(before.tuning, after.tuning, check_exact=True)
    witness = [result.predictions.query("ID == 1") for result in (before, after)]
    pd.testing.assert_frame_equal(*witness, rtol=1e-9)


def test_no_prediction_uses_the_value_that_it_is_scored_on(cohort):
    records = cohort.records
    last = records[records["MDV"] == 0].query("ID <= 10").groupby("ID").tail(1).index
    changed = records.copy()
    changed.loc[last, "DV"] *= 2
    methods = {"FOCE-I": FOCEI, "ridge": Ridge()}
    before, after = (compare(each, methods, splits=[range(1, 11)]).predictions for each in (records, changed))
    moved = (before["prediction"] != after["prediction"]).groupby(before["given"]).any()
    assert moved.to_dict() == {"all": True, "covariates": False, "history": False}


def test_a_learner_is_told_the_models_covariates_as_well(cohort):
    result = compare(cohort, {"ridge": Ridge()}, splits=1, covariates=["age"])
    assert result.tuning["features"][0][:2] == ["AGE", "BSA"]


def test_a_population_model_can_be_augmented_too(cohort):
    result = compare(cohort, {"real": FOCEI, "more": Augmented(FOCEI, patients=200)}, splits=1)
    real, more = result.estimates["CL"]
    assert more != real
    assert more == pytest.approx(real, rel=0.05)


def test_an_unconverged_source_of_virtual_patients_is_noted_for_each_method(cohort):
    method = Augmented(DummyRegressor(), by=ps.FOCEI(max_rounds=0, standard_errors=None), patients=20)
    notes = compare(cohort, {"a": method, "b": method}, splits=1).notes
    assert sum("virtual patients come from a fit that did not converge" in note for note in notes) == 2


class Scaled(ps.FOCEI):
    """Stands for code that the user redefines between studies."""

    factor = 1.0

    def estimate(self, problem, report):
        outcome = super().estimate(problem, report)
        return outcome._replace(theta=outcome.theta * Scaled.factor)


def test_a_later_study_does_not_reuse_virtual_patients(cohort, monkeypatch):
    methods = {"a": Augmented(DummyRegressor(), by=Scaled(max_rounds=0, standard_errors=None), patients=20)}
    before = compare(cohort, methods, splits=1).predictions["prediction"]
    monkeypatch.setattr(Scaled, "factor", 0.9)
    assert (compare(cohort, methods, splits=1).predictions["prediction"] != before).all()


def test_a_stopped_reproduction_leaves_no_result_in_the_way_and_labels_stay_text(cohort, tmp_path):
    studies = [Study("a", "fluorouracil", compare(cohort, {"=1+1": Ridge(alpha=-1)}, splits=1))]

    def stop(text):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_results(tmp_path, studies, stop)
    assert not list(tmp_path.iterdir())
    write_results(tmp_path, studies, print)
    assert len(list(tmp_path.iterdir())) == 3
    assert pd.read_csv(tmp_path / "simulated_beside_paper.csv")["method"].tolist() == ["'=1+1"]


def test_folds_and_the_users_own_splits(cohort):
    data = ps.read_dataset(cohort.records.assign(SET=lambda table: (table["ID"] > 38) * 1))

    def tested(splits=None, folds=None, seed=0):
        return [split.test.tolist() for split in make_splits(data, data.ids, splits, folds, seed)]

    assert [len(test) for test in tested()] == [8] * 10
    assert tested(1, seed=1) != tested(1, seed=2)
    assert sorted(np.concatenate(tested(folds=3))) == list(range(1, 41))
    assert tested(KFold(2)) == [list(range(1, 21)), list(range(21, 41))]
    assert sorted(np.concatenate(tested(GroupKFold(4)))) == list(range(1, 41))
    assert tested([[7, 3], ([1, 2, 3, 4], [9])]) == [[3, 7], [9]]
    assert tested(["SET"]) == [[39, 40]]


def test_censored_samples_are_not_scored(cohort):
    records = cohort.records.assign(CENS=lambda table: (table["DV"] < 0.6) * 1)
    result = compare(records, {"mean": DummyRegressor()}, folds=2)
    assert len(result.predictions) == 2 * (records["DV"] >= 0.6).sum()
    assert "censored samples are not scored" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": [([1, 2, 3], [3, 4])]}, "both trains and tests on subject 3"),
        ({"splits": [[99]]}, "no subject 99"),
        ({"splits": [range(1, 41)]}, "no training patient"),
        ({"splits": [1, 2]}, "a list of test IDs for each split"),
        ({"splits": 0}, "from 1 to 1,000"),
        ({"splits": LeavePOut(10)}, "from 1 to 1,000"),
        ({"folds": 41}, "from 2 to 40"),
        ({"splits": 0.2}, "whole number"),
        ({"splits": 2, "folds": 2}, "not both"),
        ({"splits": "CYCLE"}, "must be 0 .training. or 1"),
        ({"covariates": ["WTT"]}, "Did you mean 'WT'"),
        ({"endpoints": "parent"}, "no endpoint 'parent'"),
        ({"methods": {"class": ps.FOCEI}}, "is not a method"),
        ({"methods": [FOCEI]}, "maps labels to methods"),
        ({"workers": 0}, "1 or more"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(cohort, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(cohort, **{"methods": {"mean": DummyRegressor()}} | options)


def test_paired_intervals_resample_patients_and_not_rows():
    gaps = np.random.default_rng(0).normal(1, 0.2, 100)
    rows = pd.DataFrame({"ID": np.arange(100).repeat(5), "observation": range(500), "DV": 0.0})
    rows = rows.assign(endpoint="y", given="history")
    predictions = pd.concat(
        rows.assign(method=method, split=split, prediction=values)
        for split in (1, 2)
        for method, values in (("a", -2.0), ("b", 2 + gaps.repeat(5)))
    )
    row = paired_differences(predictions, "a", 0.95, 0).query("score == 'mae'").iloc[0]
    assert row["difference"] == pytest.approx(gaps.mean())
    assert row["upper"] - row["lower"] == pytest.approx(2 * 1.96 * gaps.std() / 10, rel=0.08)


def test_the_published_design_is_whole_and_the_papers_figures_stand_by_what_they_were_given(julia):
    methods = published_methods("fluorouracil", trials=1)
    assert len(methods) == 4 + 7 * 2 * 2 + 1
    chosen = {label: methods[label] for label in ("FOCE-I", "MMPK-SciML as published", "LightGBM, selected")}
    cohort = ps.cohorts.fluorouracil(seed=1)
    table = beside_paper("fluorouracil", compare(cohort, chosen, splits=1)).set_index("method")
    assert table["paper covariates MAE"].dropna().to_dict() == {"FOCE-I": 0.23, "LightGBM, selected": 0.23}
    published = table.loc["MMPK-SciML as published"]
    assert published["paper reconstruction MAE"] == 0.038
    assert published["reconstruction MAE"] < 0.4 * published["covariates MAE"]
