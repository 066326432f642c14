"""No text in an exported table can become a spreadsheet's formula."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pysciml.tables import write_table

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\tA1", "\rA1", " =1+1", "-2+A1", "-"]


def rows(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_cells_headers_and_the_index_stay_text(tmp_path, dtype):
    table = pd.DataFrame({"=a": pd.Series(FORMULAS, dtype=dtype)}).set_axis(pd.Index(FORMULAS, name="@b"))
    before = table.copy()
    write_table(table, tmp_path / "t.csv")
    assert rows(tmp_path / "t.csv") == [["'@b", "'=a"], *([f"'{cell}"] * 2 for cell in FORMULAS)]
    assert_frame_equal(table, before)


def test_numbers_and_plain_text_are_unchanged(tmp_path):
    cells = ["-3", "-1.5e-3", -2.5, "a-b=c", "é, ü", None, "=x"]
    write_table(pd.DataFrame({"mixed": cells, "number": -0.1}), tmp_path / "t.csv")
    expected = ["-3", "-1.5e-3", "-2.5", "a-b=c", "é, ü", "", "'=x"]
    assert rows(tmp_path / "t.csv")[1:] == [[cell, "-0.1"] for cell in expected]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_formula_appears_whichever_delimiter_a_spreadsheet_expects(tmp_path, delimiter):
    cells = ["a;=1", "a\t=1", "a\n=1", "a\r=1", 'a;"=1', "a,=1", "\t=1"]
    write_table(pd.DataFrame({"n": 1, "text": cells}), tmp_path / "t.csv")
    assert not [cell for row in rows(tmp_path / "t.csv", delimiter) for cell in row if cell.startswith("=")]


def test_numbers_come_back_to_the_last_digit(tmp_path):
    values = [0.1 + 0.2, -1e-300, 2.0**70, np.nan, -np.inf]
    table = pd.DataFrame({"float": values, "whole": 2**62 + 1, "flag": np.isnan(values)})
    write_table(table, tmp_path / "t.csv")
    assert_frame_equal(pd.read_csv(tmp_path / "t.csv", engine="pyarrow"), table, check_exact=True)


def test_parquet_is_unchanged(tmp_path):
    table = pd.DataFrame({"=a": FORMULAS})
    write_table(table, tmp_path / "t.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), table)


def test_text_from_the_data_and_the_model_stays_text(run):
    Path("odd.csv").write_text("ID,TIME,AMT,DV\n=1+1,-2,100,.\n=1+1,-1,.,5\n")
    Path("odd.py").write_text(
        "import pysciml as ps\n@ps.model\ndef odd(m):\n    central = m.compartment('central')\n"
        "    m.ode(central, -m.parameter('K', 1, iiv_sd=0.1) * central)\n"
        "    m.observe('@conc', central, ps.Additive(1))\n"
    )
    run("predict odd.py odd.csv --engine torch --given covariates")
    assert rows("predictions.csv")[1][:3] == ["'=1+1", "-1", "'@conc"]
