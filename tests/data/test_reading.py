"""The same records give the same Dataset however they were saved, or a refusal that names the cause."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pysciml as ps

PLAIN = "ID,TIME,AMT,DV,WT\n1,0,100,.,70.5\n1,0.1,.,2.25,70.5\n2,0,50,.,61\n2,12,.,0.5,61\n"


@pytest.fixture
def read(tmp_path):
    def save_and_read(text, **options):
        (tmp_path / "pk.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ps.read_dataset(tmp_path / "pk.csv", **options)

    return save_and_read


def test_a_plain_file(read):
    data = read(PLAIN)
    assert (data.n_subjects, data.n_records, data.n_observations) == (2, 4, 2)
    assert data.doses[["ID", "TIME", "AMT", "EVID", "MDV"]].to_numpy().tolist() == [
        [1, 0, 100, 1, 1],
        [2, 0, 50, 1, 1],
    ]
    assert data.observations[["TIME", "DV", "WT"]].to_numpy().tolist() == [[0.1, 2.25, 70.5], [12, 0.5, 61]]


SAVED_AS = {
    "byte-order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned with spaces": "  " + PLAIN.replace(",", "   ").replace("\n", " \n  "),
    "spaces and tabs": PLAIN.replace(",", " ", 2).replace(",", "\t"),
    "decimal commas": PLAIN.replace(",", ";").replace(";.;", ";;").replace(".", ","),
    "padded": PLAIN.replace(",", " , "),
    "quoted": '"' + PLAIN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "NA": PLAIN.replace(",.,", ",NA,"),
    "titles": "Study 7: id and time\n\n#" + PLAIN,
    "empty rows and columns": PLAIN.replace("\n", ",,\n,,,,,,\n\n"),
    "comments": PLAIN.replace("\n2,0", "\n# withdrew\n#1,5,.,9,70\n2,0"),
    "everyday headers": PLAIN.replace("ID,TIME,AMT,DV", "Id,time,Dose,conc"),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_other_ways_to_save_it(read, style):
    assert_frame_equal(read(SAVED_AS[style]).records, read(PLAIN).records)


@pytest.mark.parametrize("dtype", [float, "float32", "Float64", object, "category", "string"])
def test_a_frame_reads_as_its_file_does(read, dtype):
    frame = pd.read_csv(io.StringIO(PLAIN), na_values=".").astype(dtype).set_axis([9, 9, 3, 1])
    before = frame.copy()
    assert_frame_equal(
        ps.read_dataset(frame).records, read(PLAIN).records, check_dtype=False, check_exact=True
    )
    assert_frame_equal(frame, before)


def test_records_read_again_are_the_same(read):
    data = read(
        "id,time,amount,dur,y,mdv,BQL\nA,0,9,2,.,1,0\nA,1,.,.,3,0,1\nA,2,.,.,.,1,0\n", columns={"CENS": "BQL"}
    )
    assert_frame_equal(ps.read_dataset(data.records).records, data.records)
    assert ps.read_dataset(data) is data


def test_a_c_column_comments_rows_out_of_files_and_frames(read):
    text = "C,ID,TIME,DV\n.,1,0,1\nC,1,1,99\n.,1,2,3\n"
    for data, row in ((read(text), 3), (ps.read_dataset(pd.read_csv(io.StringIO(text))), 1)):
        assert (data.observations["DV"].tolist(), data.comments) == ([1, 3], (row,))


def test_a_chosen_column_replaces_the_one_with_the_roles_name(read):
    records = read("ID,TIME,DV,LNDV\n1,0,1,0\n", columns={"dv": "lndv"}).records
    assert (records["DV"][0], records["DV (unused)"][0]) == (0, 1)


def test_dur_beside_rate_stays_a_covariate(read):
    records = read("ID,TIME,AMT,RATE,DUR\n1,0,9,-2,3\n").records
    assert (records["RATE"][0], records["DUR"][0], "TINF" in records) == (-2, 3, False)


def test_text_ids_keep_their_spelling(read):
    assert read("ID,TIME\n007,0\n1E3,0\nA1,0\n").ids.tolist() == ["007", "1E3", "A1"]


@pytest.mark.parametrize("codes", [[99, -1, "ND"], ["99", "-1", "ND"]])
def test_missing_codes_spare_values_that_events_could_really_have(read, codes):
    records = read("ID,TIME,AMT,RATE,DV,WT\n99,99,99,-1,ND,99\n99,100,.,.,-1,70\n", missing=codes).records
    assert records.loc[0, ["ID", "TIME", "AMT", "RATE"]].tolist() == [99, 99, 99, -1]
    assert records[["DV", "WT"]].isna().to_numpy().tolist() == [[True, True], [True, False]]


def test_minus_99_can_be_missing_anywhere(read):
    assert_frame_equal(read(PLAIN.replace(",.,", ",-99,"), missing=-99).records, read(PLAIN).records)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no ID column among: none"),
        ("1,0,100\n1,1,0\n", "Add a header row"),
        ("ID,HOURS\n1,0\n", "no TIME column.*columns="),
        ("ID,TIME\n", "no records below its header"),
        (PLAIN.encode("utf-16"), "not UTF-8 text. Save it as"),
        ("ID,TIME,DV,DV\n1,0,1,2\n", "two columns named DV"),
        ("ID,TIME,Y,CONC\n1,0,1,2\n", "Y and CONC could both be DV"),
        ("ID,TIME,AMT,Rate (mg/h)\n1,0,1,2\n", r"columns=\{'RATE': 'Rate \(mg/h\)'\}"),
        ("ID,DATE,TIME\n1,1/2/2024,8\n", "dates .DATE. are not read"),
        ("ID,TIME,DV\n1,0,1\n\n1,1,2,5\n", "row 4: it has 4 cells but the header has 3"),
        ("ID,TIME,DV\n1,0\n", "row 2: it has 2 cells"),
        ('ID,TIME,NOTE\n1,0,"\n1,1,"\n1,2,x\n', "row 2: a quote opens here"),
        ('ID,TIME,NOTE\n1,0,x\n1,1,"y\n', "row 3.*Check its quotes"),
        ("ID,TIME\n1,0\n#N/A,1\n", "row 3: ID is missing"),
        ("TIME,ID\n0,1\n#REF!,1\n", "row 3.*TIME is '#REF!'"),
        ("ID,TIME\n1.1,0\n1.10,1\n", "row 3.*IDs 1.1 and 1.10 differ as text"),
        ("ID;TIME;AMT\n1;0;1,250\n", "AMT is '1,250'"),
        ("ID;TIME;AMT\n1;0,5;1.250\n", "AMT is '1.250', but other cells have decimal commas"),
        ("ID,TIME,DV\n1,1,2\n1,2,3\nTotal,3,5\n", "row 4.*summary row"),
        ("ID,TIME,DOSE,DV\n1,0,5,.\n1,1,5,2\n", "row 3.*both AMT and DV.*AMT is your column DOSE"),
    ],
)
def test_files_that_are_refused(read, text, message):
    with pytest.raises(ps.DataError, match=rf"^pk\.csv.*{message}"):
        read(text)


def test_wrong_arguments(read, tmp_path):
    with pytest.raises(ps.DataError, match="'CONC' is no role"):
        read(PLAIN, columns={"CONC": "DV"})
    with pytest.raises(ps.DataError, match=r"no column 'WGT' for DV. Did you mean 'WT'"):
        read(PLAIN, columns={"DV": "WGT"})
    with pytest.raises(ps.DataError, match="read already"):
        ps.read_dataset(read(PLAIN), missing=[-99])
    with pytest.raises(ps.DataError, match="Check the path"):
        ps.read_dataset(tmp_path / "absent.csv")
    with pytest.raises(ps.DataError, match="not dict"):
        ps.read_dataset({"ID": [1]})


def test_printing_says_how_the_file_was_understood(read):
    data = read("ID,TIME,AMT,CONC,EVID,MDV,WT\n1,0,9,.,1,1,70\n1,1,.,2,0,1,70\n#1,2\n1,3,.,.,0,0,70\n")
    assert repr(data).splitlines() == [
        "Dataset from pk.csv: 1 subjects, 1 dose rows, 1 observations",
        "  other columns: WT",
        "  columns taken: CONC as DV",
        "  observations without a DV, predicted but not fitted: 1",
        "  sample rows with MDV 1, neither predicted nor fitted: 1",
        "  rows commented out: 1",
    ]


def test_selected_subjects_keep_their_order_and_line_numbers(read):
    data = read(PLAIN)
    assert data.select([2, 1]).ids.tolist() == [1, 2]
    assert data.select([2]).locate(1) == "pk.csv, row 5 (subject 2)"
    with pytest.raises(ps.DataError, match="no subject 3"):
        data.select([3])


@pytest.mark.parametrize(
    "name",
    ["phenobarbital_semicolon.csv", "theophylline_tabs.txt", "colistin_addl_rate.csv", "nonmem_sdtab1"],
)
def test_public_files_as_people_saved_them(shared, name):
    expected = json.loads((shared / "data/messy/expected.json").read_text())[name]
    data = ps.read_dataset(
        shared / "data/messy" / name, columns={"CENS": "BQL"} if "colistin" in name else None
    )
    counts = [data.n_subjects, len(data.doses), data.n_observations]
    assert counts == [expected[key] for key in ("subjects", "doses", "observations")]
    sums = [data.doses["AMT"].sum(), np.sum(data.observations["DV"])]
    assert_allclose(sums, [expected["sum_amt"], expected["sum_dv"]], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("theopp_no_header.txt", "Add a header row"),
        ("monolix_cens_limit_bom.csv", "TIME goes back"),
        ("hash_header_dates.csv", "TIME is '12:18'"),
        ("xgxr_text_columns_blq.csv", "AMT is 30 but EVID is 0"),
        ("nonmem_simulation.tab", "row 73"),
        ("fluorouracil_wide.xlsx", "not UTF-8 text"),
        ("adppk.xpt", "not UTF-8 text"),
    ],
)
def test_public_files_that_are_refused(shared, name, cause):
    with pytest.raises(ps.DataError, match=cause):
        ps.read_dataset(shared / "data/messy" / name)
