"""Each contradiction in the records is refused with its row, subject, column and remedy."""

import numpy as np
import pandas as pd
import pytest

import pysciml as ps

DOSE = {"EVID": 1, "AMT": 100}


def with_row(cells):
    rows = [{"ID": 3, "TIME": 0, **DOSE}, {"ID": 17, "TIME": 48, **DOSE}, {"ID": 17, "TIME": 48, **cells}]
    return pd.DataFrame(rows, index=[210, 211, 212])


@pytest.mark.parametrize(
    ("cells", "cause", "remedy"),
    [
        ({"TIME": 24}, "TIME goes back from 48 to 24", "EVID 4"),
        ({"TIME": None}, "TIME is missing", "Give every row"),
        ({"TIME": "8:30"}, "TIME is '8:30'", "elapsed time"),
        ({"TIME": np.inf}, "TIME is 'inf'", "elapsed time"),
        ({"DV": "<0.05"}, "DV is '<0.05'", "CENS 1"),
        ({"DV": -99}, "DV is -99", "missing=[-99]"),
        ({"AMT": -1}, "AMT is -1", "0 or more"),
        ({"AMT": 5, "DV": 2}, "both AMT and DV", "Split it"),
        ({"AMT": 5, "EVID": 0}, "AMT is 5 but EVID is 0", "EVID 1 or 4"),
        ({"EVID": 1}, "AMT is missing", "0 for placebo"),
        ({"EVID": 101}, "EVID is 101", "(0, 1, 2, 3, 4)"),
        ({"MDV": 2}, "MDV is 2", "(0, 1)"),
        (DOSE | {"MDV": 0, "DV": 2}, "MDV is 0 but EVID is 1", "row of its own"),
        (DOSE | {"RATE": -3}, "RATE is -3", "positive rate"),
        (DOSE | {"RATE": 1e300}, "RATE is 1e+300", "RATE 0"),
        (DOSE | {"RATE": 5, "AMT": 0}, "RATE is 5 but AMT is 0", "Give the amount"),
        (DOSE | {"RATE": 5, "TINF": 1}, "RATE is 5 and TINF is 1", "Correct one"),
        (DOSE | {"TINF": 1e-300}, "TINF is 1e-300", "Use 0"),
        (DOSE | {"RATE": 0, "DUR": 2}, "DUR is 2", "columns={'TINF': 'DUR'}"),
        (DOSE | {"II": -1}, "II is -1", "0 or more"),
        (DOSE | {"ADDL": 2}, "ADDL is 2 but II is 0", "time between doses"),
        (DOSE | {"ADDL": 1.5, "II": 1}, "ADDL is 1.5", "whole number"),
        (DOSE | {"ADDL": 1e9, "II": 1}, "over the limit of 1,000,000", "SS 1"),
        (DOSE | {"SS": 3}, "SS is 3", "(0, 1, 2)"),
        (DOSE | {"SS": 1}, "SS is 1 but II is 0", "time between doses"),
        (DOSE | {"SS": 1, "AMT": 0, "RATE": -2}, "RATE is -2", "Give its rate"),
        ({"DV": 1, "BQL": 1}, "BLQ is set", "columns={'CENS': 'BQL'}"),
        ({"DV": 1, "CENS": 2}, "CENS is 2", "(-1, 0, 1)"),
        ({"CENS": 1}, "CENS is set but DV is missing", "limit in DV"),
        ({"DV": 1, "CENS": 1, "LIMIT": 2}, "LIMIT is 2 and DV is 1", "lies below"),
    ],
)
def test_contradictions(cells, cause, remedy):
    with pytest.raises(ps.DataError, match=r"^data frame, row 212 \(subject 17\): ") as refusal:
        ps.read_dataset(with_row(cells))
    assert cause in str(refusal.value)
    assert remedy in str(refusal.value)


def test_a_subjects_rows_stay_together():
    with pytest.raises(ps.DataError, match=r"row 212 \(subject 3\): this ID comes back"):
        ps.read_dataset(with_row({"ID": 3}))


def test_a_second_route_needs_cmt():
    with pytest.raises(ps.DataError, match=r"row 212 \(subject 17\): ADM gives a second route"):
        ps.read_dataset(with_row(DOSE).assign(ADM=[1, 1, 2]))


@pytest.mark.parametrize(
    ("cells", "evid", "mdv"),
    [
        ({"DV": -2}, 0, 0),
        ({}, 0, 0),
        ({"DV": 2, "MDV": 1}, 2, 1),
        ({"AMT": 5, "DV": 0}, 1, 1),
        ({"AMT": 0, "RATE": 5, "SS": 1}, 1, 1),
        ({"EVID": 3, "TIME": -5}, 3, 1),
    ],
)
def test_what_a_row_is_taken_for(cells, evid, mdv):
    assert ps.read_dataset(with_row(cells)).records.loc[2, ["EVID", "MDV"]].tolist() == [evid, mdv]


def test_censoring_counts_only_on_observations():
    assert ps.read_dataset(with_row({"DV": 1}).assign(CENS=1)).records["CENS"].tolist() == [0, 0, 1]
