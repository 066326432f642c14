import numpy as np
import pandas as pd
import pytest
from diagnostics.studies import TIMES, bolus_fit, by_hand, censor, study, study_with_visits, visits_fit
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pysciml as ps
from pysciml.diagnostics.bins import assign_bins, quantiles


def inside(table):
    return table["observed"].between(table["lower"], table["upper"])


def test_table_is_the_percentiles_of_fit_simulate():
    fit, data = bolus_fit(), study(30)
    table = ps.vpc(fit, data, replicates=200, seed=3, level=0.8).table
    simulated = fit.simulate(data, replicates=200, seed=3)
    each = simulated.groupby(["TIME", "replicate"])["DV"].quantile([0.05, 0.5, 0.95])
    band = each.groupby(level=[0, 2]).quantile([0.1, 0.5, 0.9]).unstack()
    assert_allclose(table[["lower", "median", "upper"]], band)
    assert_allclose(table["observed"], data.dropna().groupby("TIME")["DV"].quantile([0.05, 0.5, 0.95]))


def test_bands_include_residual_error():
    # At once after the dose, log DV is normal with the volume's variance and the error's.
    table = ps.vpc(bolus_fit(), study(1000, times=[1e-6]), replicates=200).table
    assert_allclose(
        table["median"], 10 * np.exp(np.array([-1.645, 0, 1.645]) * np.hypot(0.2, 0.15)), rtol=0.005
    )


@pytest.mark.parametrize("corrected", [False, True])
def test_a_right_model_covers_at_the_nominal_rate(corrected):
    # Each stratum is a study of its own: 96 studies, whose 18 checks each are worth about 5 independent ones.
    hits = []
    for seed in range(4):
        data = study(24 * 20, seed, doses=(50, 100, 400)).assign(STUDY=lambda rows: (rows["ID"] - 1) // 20)
        options = {"prediction_corrected": corrected, "level": 0.8, "replicates": 400, "seed": 100 + seed}
        hits.append(inside(ps.vpc(bolus_fit(), data, stratify="STUDY", **options).table))
    assert np.mean(hits) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("truth", [{"clearance": 1.4}, {"cl_sd": 0.7}])
def test_a_wrong_model_does_not_cover(truth):
    data = study(200, doses=(50, 100, 400), **truth)
    assert inside(ps.vpc(bolus_fit(), data, prediction_corrected=True).table).mean() < 0.6


def test_correction_worked_by_hand():
    data = by_hand([[4], [30], [33]], [10 * np.log(2)]).assign(AMT=[100, 0, 200, 0, 600, 0])
    # PRED is 5, 10 and 30.
    plain, bounded = (ps.vpc(bolus_fit(), data, prediction_corrected=True, lower_bound=b) for b in (0, 2))
    assert_allclose(plain.points["y"], [8, 30, 11])
    assert_allclose(bounded.points["y"], [2 + 2 * 8 / 3, 30, 2 + 31 * 8 / 28])


def test_rows_at_the_bound_are_left_out_and_counted():
    check = ps.vpc(bolus_fit(), study(10), prediction_corrected=True, lower_bound=1.0, replicates=50)
    assert list(check.table["x"].unique()) == [1, 2, 4, 8, 12]
    assert check.notes == (
        "Samples left out because PRED is at or under the lower bound of 1, where the correction is "
        "undefined: 10.",
    )


def test_censoring_hides_only_what_is_under_the_limit():
    data = study(101)
    full, check = (ps.vpc(bolus_fit(), d, replicates=200) for d in (data, censor(data, 1.0)))
    expected = full.table["observed"].where(full.table["observed"] >= 1, -np.inf)
    assert_allclose(check.table["observed"], expected)
    assert np.isneginf(check.table["median"].iloc[-3])
    clear = full.table["lower"] > 1.2
    assert_frame_equal(check.table[clear], full.table[clear])
    assert_allclose(check.censored["observed"], 100 * (data.dropna()["DV"] < 1).groupby(data["TIME"]).mean())
    assert_frame_equal(ps.vpc(bolus_fit(), data, lloq=1.0, replicates=200).table, check.table)


def test_an_upper_limit():
    data = study(101)
    high = data["DV"] > 9
    check = ps.vpc(bolus_fit(), data.assign(DV=data["DV"].clip(upper=9), CENS=-high.astype(int)))
    assert set(check.censored["side"]) == {"above"}
    assert check.censored["observed"][0] == pytest.approx(100 * high[data["TIME"] == 1].mean())
    assert check.table["observed"][2] == check.table["median"][2] == np.inf


def test_several_limits_take_the_highest_unless_a_column_gives_them():
    data = study(100).assign(LLOQ=lambda rows: np.where(rows["ID"] % 2, 1.0, 2.0))
    reported, last = censor(data, data["LLOQ"]), data[data["TIME"] == 24]
    pooled, own = (ps.vpc(bolus_fit(), reported, lloq=lloq, replicates=50) for lloq in (None, "LLOQ"))
    assert "2 is applied to every sample" in pooled.notes[0]
    assert pooled.censored["observed"].iloc[-1] == pytest.approx((last["DV"] < 2).sum())
    assert own.censored["observed"].iloc[-1] == pytest.approx((last["DV"] < last["LLOQ"]).sum())
    with pytest.raises(ps.DataError, match="censored at 2, which lloq takes to be measurable"):
        ps.vpc(bolus_fit(), reported, lloq=1.0)


def test_correction_with_censoring_and_occasions():
    def check(seed, **truth):
        data = censor(study_with_visits(300, seed, doses=(50, 100, 400), **truth), 1.5)
        return data, ps.vpc(visits_fit(), data, prediction_corrected=True, stratify="OCC", replicates=300)

    data, right = check(0)
    assert set(right.censored["endpoint"]) == {"conc"}
    # Censoring is decided before the correction, which moves many values across the limit.
    conc = data[(data["DVID"] == 1) & (data["EVID"] == 0)]
    assert_allclose(right.censored["observed"], 100 * conc.groupby(["OCC", "TIME"])["CENS"].mean())
    checks = [right, check(1)[1], check(2)[1]]
    assert np.mean([inside(c.table) for c in checks]) > 0.9
    assert np.mean([inside(c.censored) for c in checks]) > 0.85
    wrong = check(0, iov_sd=0.0)[1].table
    assert inside(wrong[(wrong["x"] >= 8) & (wrong["percentile"] == 95)]).mean() < 0.5


def test_time_after_dose_counts_additional_doses_and_leaves_out_earlier_samples():
    rows = {"TIME": [-1, 0, 0.1, 12.1, 24.1, 30], "AMT": [0, 100, 0, 0, 0, 0], "DV": [1, np.nan, 9, 9, 9, 9]}
    rows |= {"II": [0, 12, 0, 0, 0, 0], "ADDL": [0, 2, 0, 0, 0, 0]}
    data = pd.concat([pd.DataFrame(rows).assign(ID=i) for i in range(12)], ignore_index=True)
    check = ps.vpc(bolus_fit(), data, x="TAD", percentiles=[50], replicates=50)
    assert check.table[["x", "n"]].to_numpy().tolist() == [[0.1, 36], [6, 12]]
    assert check.notes == ("Samples left out because they have no TAD: 12.",)


def test_any_column_serves_as_axis_bins_or_strata():
    data = study(12, doses=(50, 100)).assign(SITE=lambda rows: np.where(rows["ID"] < 5, "a", None))
    # Recorded on the first row only, as baseline covariates often are.
    data[["ARM", "SITE"]] = data[["ARM", "SITE"]].where(data["AMT"] > 0)
    table = ps.vpc(bolus_fit(), data, x="ARM", bins="ARM", stratify="SITE", percentiles=[50]).table
    expected = [
        ["SITE = a", 50, 12],
        ["SITE = a", 100, 12],
        ["SITE = missing", 50, 24],
        ["SITE = missing", 100, 24],
    ]
    assert table[["stratum", "x", "n"]].to_numpy().tolist() == expected


def test_given_edges_close_on_the_right_and_count_the_rest():
    check = ps.vpc(bolus_fit(), study(10), bins=[1, 4, 12], percentiles=[50], replicates=50)
    assert check.table[["x_min", "x_max", "n"]].to_numpy().tolist() == [[1, 4, 30], [8, 12, 20]]
    assert check.notes == ("Samples left out because they lie outside the bins: 10.",)


def test_automatic_bins_share_scattered_times_evenly():
    sizes = np.bincount(assign_bins(np.random.default_rng(0).exponential(5, 2400)))
    assert len(sizes) == 12
    assert 100 < sizes.min() <= sizes.max() < 350


@pytest.mark.parametrize("subjects", [6, 1000])
def test_automatic_bins_keep_visits_whole(subjects):
    planned = np.repeat(TIMES, subjects)
    jittered = planned + np.random.default_rng(0).uniform(-0.1, 0.1, len(planned))
    assert list(assign_bins(jittered, 6)) == list(assign_bins(planned)) == list(np.repeat(range(6), subjects))
    assert list(assign_bins(jittered)) == list(assign_bins(planned))
    assert assign_bins(np.append(planned, 23))[-1] == 5
    assert list(assign_bins(np.ones(5))) == [0] * 5
    assert list(assign_bins(np.ones(1))) == [0]


def test_automatic_bins_do_not_split_a_visit_at_a_chance_gap():
    halves = np.array([0, 0, 0, 0.01, 0.02, 0.02, 0.07, 0.08, 0.08, 0.08, 0.1, 0.13])
    tight = np.linspace(0, 0.1, 12)
    assert list(np.bincount(assign_bins(np.r_[0.25 + tight, 0.5 + halves, 1 + tight, 2 + tight]))) == [12] * 4
    cycles = ps.cohorts.fluorouracil(40, seed=1).observations["TIME"].to_numpy()
    assert list(np.bincount(assign_bins(cycles))) == list(
        np.bincount((cycles // 168).astype(int).clip(max=4))
    )


@pytest.mark.parametrize(("late", "expected"), [(6, [12]), (30, [30, 30])])
def test_automatic_bins_do_not_hide_late_visits_in_an_earlier_one(late, expected):
    planned = np.r_[np.repeat(TIMES, 400), np.repeat([36, 48], late)]
    bins = assign_bins(planned + np.random.default_rng(0).uniform(-0.1, 0.1, len(planned)))
    assert list(np.bincount(bins)) == [400] * 6 + expected


def test_bins_from_labels_or_a_series_of_edges():
    data = study(10).assign(VISIT=lambda rows: np.where(rows["TIME"] < 5, "peak", "late"))
    for bins in ("VISIT", pd.Series([0, 5, 30])):
        table = ps.vpc(bolus_fit(), data, bins=bins, stratify=None, percentiles=[50], replicates=50).table
        assert table[["x_min", "x_max", "n"]].to_numpy().tolist() == [[1, 4, 30], [8, 24, 30]]


@pytest.mark.parametrize("rule", ["linear", "hazen"])
def test_quantile_rules_are_numpys(rule):
    values, levels = np.random.default_rng(0).random((4, 13)), [0.01, 0.25, 0.5, 0.9, 0.999]
    assert_allclose(quantiles(values, levels, rule), np.quantile(values, levels, axis=1, method=rule).T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "TIEM"}, "Did you mean 'TIME'"),
        ({"x": "DV"}, "by their outcome"),
        ({"stratify": "TRUE_CL"}, "30 strata, over the limit of 24"),
        ({"bins": [4, 2]}, "rising edges"),
        ({"bins": 0}, "a number of bins"),
        ({"bins": [100, 200]}, "No sample is left"),
        ({"percentiles": (0.05, 0.5, 0.95)}, "in percent"),
        ({"level": 95}, "such as 0.9"),
        ({"quantile_rule": "PsN"}, "Did you mean 'psn'"),
        ({"endpoint": "con"}, "Did you mean 'conc'"),
        ({"lower_bound": 1}, "prediction_corrected=True"),
        ({"prediction_corrected": True, "lower_bound": 100}, "No sample is left"),
        ({"lloq": 5, "uloq": 2}, "not below uloq"),
        ({"replicates": 10**7}, "limit of 200,000,000 values"),
        ({"replicates": 5}, "Use 20 to"),
    ],
)
def test_mistakes_name_their_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        ps.vpc(bolus_fit(), study(30), **options)


def test_one_limit_is_not_taken_for_two_endpoints():
    with pytest.raises(ValueError, match="Say which endpoint"):
        ps.vpc(visits_fit(), lloq=1)
    assert set(ps.vpc(visits_fit(), lloq={"conc": 1}, replicates=50).censored["endpoint"]) == {"conc"}
