"""Each contradiction in the records is refused with its row, subject, column and remedy."""

import numpy as np
import pandas as pd
import pytest

import pysciml as ps
from pysciml import limits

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
        ({"DV": "lost"}, "DV is 'lost'", "'.' if it is missing"),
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
        (DOSE | {"SS": 1, "II": 1e-300}, "II is 1e-300", "time between doses"),
        (DOSE | {"ADDL": 9, "II": 1e308}, "II is 1e+308", "time between doses"),
        (DOSE | {"ADDL": -1}, "ADDL is -1", "0 or more"),
        ({"AMT": 100, "EVID": 0, "DV": 2, "TIME": 60}, "AMT is 100 but EVID is 0", "EVID 1 or 4"),
        ({"DV": 1, "ALQFN": 1}, "ALQFN is set", ">500"),
        ({"DV": 1, "CENS": 2}, "CENS is 2", "(-1, 0, 1)"),
        ({"CENS": -1}, "CENS is set but DV is missing", "limit in DV"),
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


@pytest.mark.parametrize("no_help", [{}, {"DVID": 0}, {"CMT": [2, -2]}])
def test_a_second_analyte_needs_dvid(no_help):
    with pytest.raises(ps.DataError, match=r"row 1 .*columns={'DVID': 'PARAMCD'}"):
        ps.read_dataset(pd.DataFrame({"ID": 1, "TIME": 1, "DV": 2, "PARAMCD": ["DRUG", "METAB"], **no_help}))


def test_an_amount_that_is_filled_down_gives_no_further_dose():
    data = ps.read_dataset(pd.DataFrame({"ID": 1, "TIME": [0, 1, 2], "EVID": [1, 0, 0], "DOSE": 50}))
    assert data.records["AMT"].tolist() == [50, 0, 0]
    assert "AMT is not a dose on 2 samples" in repr(data)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (lambda: pd.DataFrame(index=range(limits.MAX_ROWS + 1)), "20,000,001 rows"),
        (lambda: pd.DataFrame({"ID": range(limits.MAX_SUBJECTS + 1), "TIME": 0}), "1,000,001 subjects"),
        (lambda: pd.DataFrame({"ID": range(1001), "TIME": 0, "AMT": 1, "II": 1, "ADDL": 10**6}), "with ADDL"),
        (lambda: pd.DataFrame({"ID": 1, "TIME": range(101), "AMT": 1, "II": 1, "ADDL": 100}), "101 rows"),
    ],
)
def test_limits(frame, message):
    with pytest.raises(ps.DataError, match=f"{message}.*over the limit"):
        ps.read_dataset(frame())


@pytest.mark.parametrize(
    ("values", "refused"),
    [
        ([70, 81, -99], True),
        ([70, 81, 999], True),
        ([70, 81, -1], True),
        ([0, 1, 99], True),
        ([0, 1, -9], True),
        ([70, 81, 99], False),
        ([1200, 850, 999], False),
        ([1, 1, -1], False),
        ([-3.5, 2, -9], False),
    ],
)
def test_codes_for_missing_are_told_from_real_covariates(values, refused):
    frame = pd.DataFrame({"ID": [1, 2, 3], "TIME": 0, "X": values})
    if refused:
        with pytest.raises(ps.DataError, match=rf"row 2 .*missing=\[{values[2]}\]"):
            ps.read_dataset(frame).measurements("X")
    else:
        assert ps.read_dataset(frame).measurements("X").tolist() == values


def by_endpoint(*rows):
    return pd.DataFrame([(1, *row) for row in rows], columns=["ID", "TIME", "AMT", "DVID"])


def test_endpoints_listed_one_after_another_are_merged_with_troughs_kept():
    rows = [(0, 0, "a"), (0, 9, None), (2, 0, "a"), (0, 0, "b"), (1, 0, "b"), (2, 0, "b")]
    assert ps.read_dataset(by_endpoint(*rows)).rows.tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, 9, None), (2, 0, "a"), (0, 0, "b")], "row 2 .*before the dose"),
        ([(0, 9, None), (2, 0, "a"), (3, 0, "b"), (1, 0, "b")], "row 3 .*TIME goes back"),
        ([(0, 9, None), (4, 0, "a"), (1, 0, "b"), (2, 9, None)], "row 2 .*TIME goes back"),
        ([(5, 9, None), (1, 0, "a")], "row 1 .*TIME goes back"),
    ],
)
def test_other_orders_are_not_guessed(rows, message):
    with pytest.raises(ps.DataError, match=message):
        ps.read_dataset(by_endpoint(*rows))
