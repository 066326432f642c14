"""Each way to say "below the limit" arrives as CENS, with the limit in DV."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pysciml as ps


def samples(options=None, **columns):
    data = ps.read_dataset(pd.DataFrame({"ID": 1, "TIME": 1, **columns}), **options or {})
    assert_frame_equal(ps.read_dataset(data.records).records, data.records)
    return data.observations[["DV", "CENS"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"DV": [2, "<0.05"]},
        {"DV": [2, "BLQ (<= 0.05)"]},
        {"DV": [2, "bql"], "options": {"lloq": 0.05}},
        {"DV": [2, "<LLOQ"], "LLOQ": 0.05},
        {"DV": [2, 0.01], "options": {"lloq": 0.05}},
        {"DV": [2, 0.01], "ASSAY": [1, 0.05], "options": {"lloq": "ASSAY"}},
        {"DV": [2, 0.05], "BLQ": [0, 1]},
        {"DV": [2, None], "BLQFL": ["N", "Y"], "ALLOQ": 0.05},
        {"DV": [2, 0.025], "BQL": [False, True], "options": {"lloq": 0.05}},
        {"DV": [2, 0], "CENS": [0, 1], "LLOQ": 0.05},
    ],
)
def test_one_meaning(columns):
    assert samples(**columns) == [[2, 0], [0.05, 1]]


def test_text_keeps_its_own_side_and_limit(read):
    data = read("ID;TIME;DV\n1;1;<0,05\n1;2;>500\n1;3;0,1\n", lloq=0.1)
    assert data.observations[["DV", "CENS"]].to_numpy().tolist() == [[0.05, 1], [500, -1], [0.1, 0]]


def test_a_limit_for_each_endpoint():
    found = samples(
        {"lloq": {"drug": 1, "metabolite": 5}}, DV=[2, 2, -3], DVID=["drug", "metabolite", "effect"]
    )
    assert found == [[2, 0], [5, 1], [-3, 0]]


@pytest.mark.parametrize("dvid", [{}, {"DVID": 0}, {"DVID": np.nan}])
def test_cmt_tells_the_endpoints_apart_where_dvid_does_not_and_whatever_its_sign(dvid):
    columns = {"DV": [2, 2, 2], "CMT": [1, 3, -3], **dvid}
    assert samples({"lloq": {1: 1, 3: 5}}, **columns) == [[2, 0], [5, 1], [5, 1]]
    with pytest.raises(ps.DataError, match=r"several endpoints \(CMT 1, 3\)"):
        samples({"lloq": 5}, **columns)


def test_marks_count_on_observations_only():
    data = ps.read_dataset(
        pd.DataFrame(
            {"ID": 1, "TIME": 0, "EVID": [1, 0], "AMT": [5, 0], "MDV": 1, "DV": "BLQ", "BLQ": [7, 1]}
        )
    )
    assert not data.numbers("CENS", 0).any()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"DV": [2, "BLQ"]}, "row 1 .*limit is not known. Read with lloq=0.05"),
        ({"DV": [2, 0], "BLQ": [0, 1]}, "row 1 .*limit is not known"),
        ({"DV": [0.03, 0.04], "BQL": 1}, "may be a reading.*columns={'CENS': 'BQL'}"),
        ({"DV": [0.05, *np.linspace(0.102, 9, 30)], "BLQ": [1] + [0] * 30}, "half the limit"),
        ({"DV": [-1, "BLQ"], "LLOQ": 0.05}, "another scale"),
        ({"DV": [2, ">9"], "BLQ": [0, 1]}, "both below and above"),
        ({"DV": [2, 1], "BLQ": [0, 2]}, "BLQ is 2"),
        ({"DV": [2, "<low"]}, "DV is '<low'"),
        ({"DV": [2, "BLQ"], "AMT": [0, 5]}, "both AMT and DV"),
        ({"DV": [2, 3], "DVID": [1, 2], "options": {"lloq": 1}}, "several endpoints"),
        ({"DV": [2, 3], "DVID": [1, 2], "options": {"lloq": {3: 1}}}, "no sample has that DVID"),
        ({"DV": [2, 3], "options": {"lloq": np.nan}}, "lloq has nan"),
    ],
)
def test_refusals(columns, message):
    with pytest.raises(ps.DataError, match=message):
        samples(**columns)
