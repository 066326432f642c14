"""QVPC and BVPC. At 1, 2 and 4 h the predicted medians are near 9.0, 8.1 and 6.6."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from diagnostics.studies import TIMES, bolus_fit, by_hand, censor, study, study_with_visits, visits_fit
from numpy.testing import assert_allclose

import pysciml as ps

HIGH, LOW, BLQ = 20, 3, 0.1
WORKED = censor(
    by_hand(
        [
            [HIGH, HIGH, HIGH],
            [HIGH, LOW, LOW],
            [LOW, LOW, LOW],
            [LOW, None, HIGH],  # a gap
            [np.nan, HIGH, HIGH],  # a gap, as an empty DV
            [HIGH, None, None],  # leaves from above
            [LOW, HIGH, None],  # leaves from above, though it began below
            [HIGH, LOW, None],  # leaves from below
            [LOW, BLQ, None],  # leaves from under the limit
            [LOW, LOW, BLQ],
        ],
        (1, 2, 4),
    ),
    1.0,
)


def test_qvpc_worked_by_hand():
    check = ps.qvpc(bolus_fit(), WORKED)
    expected = {
        "time": [1, 2, 4],
        "expected": [10, 10, 10],
        "above": [40, 30, 30],
        "below": [50, 40, 20],
        "missing": [10, 30, 50],
        "marker": [45, 35, 25],
        "below_limit": [0, 10, 10],
        "dropout_above": [0, 10, 20],
        "dropout_below": [0, 0, 20],
        "random": [10, 10, 0],
        "all_below": [55, 55, 50],
    }
    assert_allclose(check.table[list(expected)], pd.DataFrame(expected))
    assert_allclose(check.table["predicted"], [9.0, 8.1, 6.6], atol=0.1)
    assert "every subject is expected at each time" in check.notes[0]


def test_the_bars_hold_the_table():
    def stack(by_cause):
        (ax,) = ps.qvpc(bolus_fit(), WORKED).plot(by_cause=by_cause).axes
        bars = [(bars.get_label().split(" the")[0], round(bars[2].get_height(), 9)) for bars in ax.containers]
        return [bar for bar in bars if bar[1]], ax.lines[-1].get_ydata()[2]

    below, above = ("Observed below", 20), ("Observed above", 30)
    assert stack(False) == ([below, above, ("Missing", 50)], 25)
    censored = ("Beyond a limit of quantification", 10)
    assert stack(True) == ([censored, ("Dropout", 20), below, above, ("Dropout", 20)], 55)


def test_the_design_comes_from_a_column_or_a_schedule():
    late = WORKED.assign(NTIME=WORKED["TIME"], TIME=WORKED["TIME"] * (1 + WORKED["ID"] / 200))
    columns = ["time", "expected", "above", "below", "dropout_above", "random"]
    exact, nominal = ps.qvpc(bolus_fit(), WORKED), ps.qvpc(bolus_fit(), late, nominal="NTIME")
    assert_allclose(nominal.table[columns], exact.table[columns])
    assert nominal.notes == ()
    stated = ps.qvpc(bolus_fit(), late, schedule=[1, 2, 4, 8])
    assert_allclose(stated.table[columns][:3], exact.table[columns])
    assert list(stated.table.loc[3, ["missing", "dropout_above", "dropout_below"]]) == [100, 50, 50]
    assert "as far as 0.2 away" in stated.notes[0]
    assumed = ps.qvpc(bolus_fit(), late)
    assert "only the data's sample rows are expected" in assumed.notes[0]
    assert assumed.table["expected"].sum() == (late["AMT"] == 0).sum()
    assert list(ps.qvpc(bolus_fit(), WORKED, schedule="rows").table["expected"]) == [10, 8, 6]


def test_excluded_rows_and_unsampled_subjects_are_missing():
    data = by_hand([[HIGH, HIGH], [LOW, LOW], [LOW, HIGH], [None, None]], (1, 2))
    data = data.assign(EVID=(data["AMT"] > 0).astype(int), MDV=(data.index == 1).astype(int))
    table = ps.qvpc(bolus_fit(), data, schedule=[1, 2]).table
    assert table[["above", "below", "random"]].to_numpy().tolist() == [[0, 50, 50], [50, 25, 25]]


def test_each_stratum_and_endpoint_has_its_own_design():
    data = study_with_visits(8, doses=(50, 400))
    data = data[(data["DVID"] == 1) | (data["TIME"] == 4)]
    table = ps.qvpc(visits_fit(), data, stratify=["ARM", "OCC"], replicates=50).table
    assert table.groupby("endpoint").size().to_dict() == {"conc": 4 * len(TIMES), "effect": 4}
    assert set(table["expected"]) == {4}
    assert set(table["missing"]) == {0}


def test_a_right_model_splits_evenly_though_most_samples_are_censored():
    table = ps.qvpc(bolus_fit(), censor(study(1000), 1.6), replicates=200).table
    assert table["below_limit"].iloc[-1] > 70
    assert_allclose(table["all_below"], 50, atol=4)


def test_correction_restores_the_split_when_one_dose_has_left():
    data = study(900, doses=(50, 100, 400))
    data = data[(data["ARM"] < 400) | (data["TIME"] < 8)]
    table = ps.qvpc(bolus_fit(), data, prediction_corrected=True, replicates=200).table
    assert table["dropout_above"].iloc[-1] == pytest.approx(100 / 6, abs=3)
    assert_allclose(table["all_below"], 50, atol=4)


def test_samples_that_cannot_be_corrected_are_not_missing():
    check = ps.qvpc(bolus_fit(), study(10, doses=(100, 15)), prediction_corrected=True, lower_bound=1.0)
    assert check.table[["time", "expected", "missing"]].to_numpy().tolist() == [
        [1, 10, 0],
        [2, 10, 0],
        [4, 10, 0],
        [8, 5, 0],
        [12, 5, 0],
    ]


@pytest.mark.parametrize(("missing", "chance"), [("below", 0), ("above", 1), (0.3, 0.3), ("by_cause", 0.5)])
@pytest.mark.parametrize("level", [0.3, 0.9])
def test_bvpc_is_the_exact_bootstrap(missing, chance, level):
    values = [5, 7, 10, 14]
    data = by_hand([[value] for value in [*values, None, None]], [1])
    outcomes = pd.DataFrame(
        (
            np.median([*resample, *(14 if up else 5 for up in sides)]),
            np.prod([chance if up else 1 - chance for up in sides]),
        )
        for resample in product(values, repeat=4)
        for sides in product([False, True], repeat=2)
    )
    levels = [(1 - level) / 2, 0.5, (1 + level) / 2]
    exact = np.quantile(outcomes[0], levels, weights=outcomes[1], method="inverted_cdf")
    table = ps.bvpc(bolus_fit(), data, schedule=[1], missing=missing, level=level, replicates=100_000).table
    assert_allclose(table.loc[0, ["lower", "median", "upper"]].astype(float), exact)
    assert_allclose(table.loc[0, ["expected", "missing", "observed"]].astype(float), [6, 100 / 3, 8.5])


def test_bvpc_places_dropouts_and_censored_samples_on_their_sides():
    def band(first, second, **options):
        rows = [[LOW, value] for value in (5, 7, 10, 14)] + [[first, second]] * 2
        table = ps.bvpc(bolus_fit(), censor(by_hand(rows, (1, 2)), 1.0), **options).table
        return list(table.loc[1, ["lower", "median", "upper"]])

    below, above = band(LOW, None, missing="below"), band(LOW, None, missing="above")
    assert below != above
    assert band(LOW, None) == band(HIGH, BLQ) == band(HIGH, BLQ, missing="above") == below
    assert band(HIGH, None) == above


def test_bvpc_is_blank_from_half_missing():
    check = ps.bvpc(bolus_fit(), WORKED)
    assert list(check.table["missing"]) == [10, 30, 50]
    assert list(check.table["lower"].isna()) == list(check.table["upper"].isna()) == [False, False, True]
    assert check.notes[1].endswith("are missing: 1.")


def test_bvpc_covers_a_right_model_and_not_a_wrong_one():
    def covered(seed, **truth):
        data = study(24 * 41, seed, times=(8, 24), **truth).assign(STUDY=lambda rows: (rows["ID"] - 1) // 41)
        table = ps.bvpc(bolus_fit(), data, stratify="STUDY", replicates=300, seed=100 + seed).table
        return table["predicted"].between(table["lower"], table["upper"]).mean()

    assert np.mean([covered(seed) for seed in range(10)]) == pytest.approx(0.9, abs=0.05)
    assert covered(0, clearance=1.4) < 0.2


def test_only_resampling_the_missing_covers_a_right_model_under_censoring():
    # At 24 h this limit hides 30% of the samples. Theory then gives the published 90% band 79%.
    def covered(seed, resample_missing, **truth):
        data = censor(study(24 * 81, seed, times=[24], **truth), 0.56)
        data = data.assign(STUDY=(data["ID"] - 1) // 81)
        options = {"resample_missing": resample_missing, "replicates": 300, "seed": 100 + seed}
        table = ps.bvpc(bolus_fit(), data, stratify="STUDY", **options).table
        return table["predicted"].between(table["lower"], table["upper"]).mean()

    resampled, published = (np.mean([covered(s, r) for s in range(12)]) for r in (True, False))
    assert resampled == pytest.approx(0.9, abs=0.05)
    assert published == pytest.approx(0.79, abs=0.05)
    assert covered(0, resample_missing=True, clearance=0.7) < 0.2


def test_resampling_the_missing_is_the_exact_bootstrap():
    data = censor(by_hand([[value] for value in (5, 7, 10, BLQ, BLQ)], [1]), 1.0)
    medians = np.median(list(product([5, 7, 10, -np.inf, -np.inf], repeat=5)), axis=1)
    check = ps.bvpc(bolus_fit(), data, resample_missing=True, replicates=100_000)
    exact = np.quantile(medians, [0.05, 0.5, 0.95], method="inverted_cdf")
    assert list(check.table.loc[0, ["lower", "median", "upper"]]) == list(exact) == [-np.inf, 5, 10]
    (ax,) = check.plot().axes
    assert ax.collections[1].get_segments()[0][0, 1] == ax.get_ylim()[0]


def test_bvpc_says_when_its_band_is_too_narrow():
    few, many = (ps.bvpc(bolus_fit(), censor(study(200), limit), schedule=TIMES) for limit in (0.2, 0.7))
    assert few.notes == ()
    assert "too narrow there. Use resample_missing=True" in many.notes[0]
    assert ps.bvpc(bolus_fit(), censor(study(200), 0.7), schedule=TIMES, resample_missing=True).notes == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": 50}, "probability of above"),
        ({"missing": [0.5]}, "probability of above"),
        ({"schedule": "NTIME"}, "Give a column's name as nominal"),
        ({"schedule": []}, "1 to 200 planned times"),
        ({"nominal": "TRUE_LEVEL"}, "240 values, over the limit"),
        ({"nominal": "NTIME"}, r"row 3 \(subject 1\): NTIME is missing"),
    ],
)
def test_mistakes_name_their_remedy(options, message):
    data = study(40)
    with pytest.raises(ValueError, match=message):
        ps.bvpc(bolus_fit(), data.assign(NTIME=data["TIME"].drop(3)), **options)


def test_the_range_by_chance_counts_only_the_samples_with_a_side():
    data = by_hand([[HIGH, HIGH]] * 100 + [[None, HIGH]] * 100, (1, 2))
    (ax,) = ps.qvpc(bolus_fit(), data, replicates=20_000).plot().axes
    # Of 100 tosses, 40 to 60 are heads in 95% of trials; of 200, 86 to 114.
    assert_allclose([steps.get_data().values for steps in ax.patches[-2:]], [[45, 43], [55, 57]])


def test_the_range_by_chance_tosses_a_coin_for_each_dropout():
    data = by_hand([[HIGH, HIGH]] * 50 + [[HIGH, None]] * 50, (1, 2))
    table = ps.qvpc(bolus_fit(), data, replicates=20_000).table
    assert_allclose(table[["chance_lower", "chance_upper"]], [[40, 60]] * 2)


def test_a_subjects_repeated_samples_do_not_narrow_the_band():
    once = study(41, times=[8])
    thrice = once.loc[once.index.repeat(np.where(once["AMT"] > 0, 1, 3))].reset_index(drop=True)
    first, second = (ps.bvpc(bolus_fit(), data, replicates=20_000).table for data in (once, thrice))
    assert list(second["expected"]) == [123]
    assert_allclose(second[["lower", "median", "upper"]], first[["lower", "median", "upper"]])


def test_the_range_by_chance_allows_for_a_subjects_repeated_samples():
    # Five samples within minutes at 24 h are nearly one. Taken as independent, they would cover about 65%.
    hits = []
    for seed in range(6):
        data = study(24 * 20, seed, times=24 + np.arange(5) / 100)
        data = data.assign(STUDY=(data["ID"] - 1) // 20)
        table = ps.qvpc(
            bolus_fit(), data, schedule=[24], stratify="STUDY", replicates=400, seed=100 + seed
        ).table
        hits.append(table["all_below"].between(table["chance_lower"], table["chance_upper"]))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.04)


def test_the_bars_are_named_by_their_own_times():
    (ax,) = ps.qvpc(bolus_fit(), study(4, times=[0.25, 1008, 1012]), replicates=50).plot().axes
    assert [text.get_text() for text in ax.get_xticklabels()] == ["0.25", "1008", "1012"]
