"""What every method's predictions promise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pysciml as ps
from pysciml.estimation.unfitted import as_fit

NUMBERS = ["prediction", "lower", "upper"]


@pytest.fixture(
    params=["fluorouracil_fit", "sunitinib_fit", "published_fluorouracil_fit", "published_sunitinib_fit"]
)
def fit(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def patients(fit):
    return fit.data.select(fit.data.ids[:6])


def test_a_sample_never_changes_its_own_prediction_or_an_earlier_one(fit, patients):
    before = {given: fit.predict(patients, given) for given in ("covariates", "history", "all")}
    subject, time = patients.observations["ID"], patients.observations["TIME"]
    for sample in np.random.default_rng(0).choice(len(time), 4, replace=False):
        records = patients.records
        changed = [column for column in ("DV", "SVEGFR2", "SVEGFR3") if column in records]
        records.loc[np.flatnonzero(patients.is_observation)[sample], changed] *= 1.7
        moved = {
            given: ~np.isclose(fit.predict(records, given)[NUMBERS], table[NUMBERS], rtol=1e-12, atol=0).all(
                1
            )
            for given, table in before.items()
        }
        assert not moved["covariates"].any()
        assert not moved["history"][(subject != subject[sample]) | (time <= time[sample])].any()
        # The published sunitinib encoder's raw inputs saturate its gates, so it may not notice the change.
        if "published for sunitinib" not in str(fit.method):
            assert moved["history"][(subject == subject[sample]) & (time > time[sample])].all()
            assert moved["all"][sample]


def test_the_same_call_gives_the_same_numbers_whoever_else_is_in_the_file(fit, patients):
    table = fit.predict(patients)
    assert table.equals(fit.predict(patients, given="history"))
    last = patients.ids[-1]
    assert_allclose(
        fit.predict(patients.select([last]))[NUMBERS], table[table["ID"] == last][NUMBERS], rtol=1e-6
    )


def test_patients_without_measurements_are_forecast_from_covariates(fit, patients):
    expected = fit.predict(patients, "covariates")[NUMBERS]
    for given in ("history", "all"):
        assert_allclose(fit.predict(patients.records.assign(DV=np.nan), given)[NUMBERS], expected, rtol=1e-6)


def test_a_row_without_dv_is_forecast_from_the_samples_before_it(fit, patients):
    records, observations = patients.records, patients.observations
    last = records["TIME"] == records["ID"].map(observations.groupby("ID")["TIME"].max())
    forecast = fit.predict(records.assign(DV=records["DV"].mask(last)))
    assert_allclose(forecast[NUMBERS], fit.predict(patients)[NUMBERS], rtol=1e-6)


def test_a_grid_of_forecasts_changes_no_other_prediction(fluorouracil_fit):
    records = fluorouracil_fit.data.select(range(1, 5)).records
    samples = records[records["EVID"] == 0]
    grid = [samples.assign(TIME=samples["TIME"] + shift, DV=np.nan) for shift in (-10, -1, 0.2)]
    table = fluorouracil_fit.predict(pd.concat([records, *grid]).sort_values(["ID", "TIME"]))
    expected = fluorouracil_fit.predict(records)[NUMBERS].to_numpy()
    forecasts = table[NUMBERS].to_numpy().reshape(-1, 4, 3)
    assert_allclose(forecasts[:, 2], expected, rtol=1e-6)
    # At steady state, only the history tells the times apart.
    assert_allclose(forecasts[:, 1], expected, rtol=1e-4)
    assert not np.isclose(forecasts[:, 3, 0], expected[:, 0], rtol=1e-4).any()


def test_simulation_gives_each_endpoint_its_own_analyte_with_error(fit):
    table = fit.simulate(replicates=30)
    assert_array_equal(table["ID"], np.tile(fit.data.observations["ID"], 30))
    typical = ps.Solver(fit.model, fit.data)().numpy()[table["observation"]]
    assert_allclose(np.log(table["individual"] / typical).groupby(table["endpoint"]).median(), 0, atol=0.5)
    assert (table["DV"] != table["individual"]).all()


def test_history_follows_resets_rather_than_the_clock(fluorouracil_fit):
    records = fluorouracil_fit.data.select(range(1, 8)).records
    restarted = records.assign(TIME=records["TIME"] % 168)
    assert_allclose(
        fluorouracil_fit.predict(restarted)[NUMBERS], fluorouracil_fit.predict(records)[NUMBERS], rtol=1e-6
    )


@pytest.mark.parametrize("drug", ["fluorouracil", "sunitinib"])
def test_intervals_cover_patients_simulated_from_the_fit_and_history_helps(request, drug):
    fit = request.getfixturevalue(f"{drug}_fit")
    design = getattr(ps.cohorts, drug)({"fluorouracil": 1000, "sunitinib": 150}[drug], seed=5)
    unseen = design.records
    unseen.loc[design.is_observation, "DV"] = fit.simulate(design)["DV"].to_numpy()
    tables = pd.concat([fit.predict(unseen, given) for given in ("covariates", "history")])
    covered = tables["DV"].between(tables["lower"], tables["upper"]).groupby(tables["given"]).mean()
    assert_allclose(covered, 0.9, atol=0.025)
    error = np.log(tables["DV"] / tables["prediction"]).abs().groupby(tables["given"]).mean()
    assert error["history"] < 0.95 * error["covariates"]


def test_goodness_of_fit_scores_each_given_apart(fluorouracil_fit):
    scores = ps.goodness_of_fit(fluorouracil_fit).table.set_index("given")
    history = fluorouracil_fit.predict(given="history")
    assert scores.loc["history", "mae"] == pytest.approx((history["DV"] - history["prediction"]).abs().mean())
    assert scores.loc["all", "mae"] < scores.loc["history", "mae"] < scores.loc["covariates", "mae"]


def test_a_long_history_gives_the_closed_form_in_linear_time(julia, level_model, level_records, monkeypatch):
    logs = np.log(2) + 0.4 + 0.5 * np.random.default_rng(0).standard_normal((2, 300))
    logs[1, 290:] += 2  # which no earlier draws can follow
    solved, solve = [], ps.Solver.solve

    def counted(solver, batch, inputs, draws=1):
        solved.append(batch.counts.sum() * draws)
        return solve(solver, batch, inputs, draws)

    monkeypatch.setattr(ps.Solver, "solve", counted)
    table = as_fit(level_model).predict(level_records(logs))
    # The two SDs are equal, so the prior counts as one sample.
    counts = np.arange(1, 301)
    means, sds = (np.log(2) + logs.cumsum(1) - logs) / counts, 0.5 * np.sqrt(1 + 1 / counts)
    errors = (np.log(table[NUMBERS]).to_numpy().reshape(2, -1, 3) - means[..., None]) / sds[:, None]
    assert_allclose(errors, np.broadcast_to([0, -1.645, 1.645], errors.shape), atol=0.05)
    assert sum(solved) < 0.06 * 1024 * 2 * counts.sum()
