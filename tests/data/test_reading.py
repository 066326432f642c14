"""The same records give the same Dataset however they were saved, or a refusal that names the cause."""

import io
import re

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pysciml as ps

PLAIN = "ID,TIME,AMT,DV,WT\n1,0,100,.,70.5\n1,0.1,.,2.25,70.5\n2,0,50,.,61\n2,12,.,0.5,61\n"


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
    "spaces and tabs": PLAIN.replace(",", " ", 4).replace(",", "\t"),
    "tabs and spaces in the header": PLAIN.replace(",", " ", 1).replace(",", "\t"),
    "spaces between the last columns": re.sub(r",([^,]*\n)", r"  \1", PLAIN.replace("DV", "dv")).replace(
        ",", "\t"
    ),
    "spaces below a header with tabs": PLAIN.replace(",", "\t", 4).replace(",", " "),
    "aligned with tabs": PLAIN.replace(",", "\t", 4).replace(",.", "\t\t.").replace(",", "\t"),
    "old Mac line ends": PLAIN.replace("\n", "\r"),
    "Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "a sep line": "sep=|\n" + PLAIN.replace(",", "|"),
    "ragged empty cells": PLAIN.replace("70.5\n", "70.5,,\n"),
    "units in the header": PLAIN.replace("ID,TIME,AMT,DV", 'Subject,"Time\n(h)",Dose [mg],Conc (mg/L)'),
    "a row of units": PLAIN.replace("WT\n", "WT\n,(h),mg,mg/L,kg\n"),
    "CID": "C" + PLAIN + "C2,13,.,9,61\n",
    "a C before the header alone": "C " + PLAIN.replace(",", " ") + "C withdrew\n",
    "a comment with an open quote": PLAIN.replace("2.25", '"2.25"').replace("\n2,0", '\n# see,"notes\n2,0'),
    "NONMEM's repeated header": PLAIN.replace("\n2,0", "\nTABLE NO.  1\nID,TIME,AMT,DV,WT\n2,0"),
    "whole numbers with a point": PLAIN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0000E+00,"),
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


def test_spaces_in_labels_between_tabs_part_nothing(read):
    records = read("ID\tTIME\tDose group\tAMT\n1\t0\tGroup 2\t5\n").records
    assert (records["Dose group"][0], records["AMT"][0]) == ("Group 2", 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_letters_survive_each_encoding(read, encoding):
    for stated in (None, encoding.removesuffix("-sig")):
        data = read("ID\tTIME\tConc (µg/L)\nMüller €\t0.5\t1\n".encode(encoding), encoding=stated)
        assert (data.ids.tolist(), data.units) == (["Müller €"], {"DV": "µg/L"})


def test_a_stated_encoding_is_used_or_refused(read):
    content = "ID,TIME\nЖил,0\n".encode("cp1251")
    assert read(content, encoding="cp1251").ids.tolist() == ["Жил"]
    with pytest.raises(ps.DataError, match="is not in utf-8"):
        read(content, encoding="utf-8")


@pytest.mark.parametrize("option", [{"encoding": "hex"}, {"where": "(DV > 0 or AMT > 0"}])
def test_a_mistyped_option_is_named(read, option):
    with pytest.raises(ps.DataError, match=next(iter(option))):
        read(PLAIN, **option)


ADPPK = "USUBJID,AFRLT,AMT,DV,II,SS\nA,-0.5,.,{},0,0\nA,0,54,.,1,1\nA,2,.,1.4,0,0\nA,24,54,.,1,1\n"


def test_adppk_placeholders_are_no_hourly_steady_state(read):
    for before in ("0", "<0.01"):
        data = read(ADPPK.format(before))
        assert not data.records[["SS", "II"]].any(axis=None)
        assert "SS and II are not used" in repr(data)
    assert read(ADPPK.format(0).replace("AFRLT", "TIME")).doses["SS"].tolist() == [1, 1]


@pytest.mark.parametrize("before", ["0.7", "."])
def test_adppk_that_may_be_at_steady_state_must_say(read, before):
    with pytest.raises(ps.DataError, match=r"row 3.*columns={'SS': None}.*columns={'SS': 'SS'}"):
        read(ADPPK.format(before))
    assert read(ADPPK.format(before), columns={"SS": None}).doses["SS"].tolist() == [0, 0]
    frame = pd.read_csv(io.StringIO(ADPPK.format(before))).assign(TIME=lambda rows: rows["AFRLT"])
    confirmed = ps.read_dataset(frame, columns={"SS": "SS"})
    assert ps.read_dataset(confirmed.records).doses["SS"].tolist() == [1, 1]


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
    for ids in (
        ["007", "012"],
        ["1-001", "1-002"],
        ["1D2", "INF"],
        ["TABLE", "B"],
        ["90071992547409921", "90071992547409922"],
    ):
        assert read(f"ID,TIME\n{ids[0]},0\n{ids[1]},0\n").ids.tolist() == ids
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
        ("1,0,100\n1,1,0\n", "list the columns in names="),
        ("ID,HOURS\n1,0\n", "no TIME column.*columns="),
        ("ID,TIME\n", "no records below its header"),
        (b"PK\3\4\0\0", "is not text"),
        (b"ID,TIME,SITE\n1,0,\x81\x40\n", "not all in UTF-8.*encoding="),
        (b"ID,TIME,SITE\n1,0,Z\xc3\xbcrich\n2,0,Z\xfcrich\n", "not all in UTF-8"),
        ("ID\tTIME\tAMT\tDV\n1\t0\t100\t\t70\n1\t1\t\t2.5\t70\n", "row 2: it has 5 cells"),
        ("ID,TIME,AMT_MG\n1,0,1\n", "is 'AMT_MG' the AMT column"),
        ("ID,TIME,AMT,II,SS_FLAG\n1,0,1,12,1\n", "is 'SS_FLAG' the SS column"),
        ("ID,TIME,DV,DV\n1,0,1,2\n", "two columns named DV"),
        ("ID,TIME,Y,CONC\n1,0,1,2\n", "Y and CONC could both be DV"),
        ("ID,TIME,AMT,RATE_MG_H\n1,0,1,2\n", "is 'RATE_MG_H' the RATE column"),
        ("ID,Time (h),Dose (mg),Rate (mL/h)\n1,0,1,2\n", "RATE is in mL/h, with TIME in h, AMT in mg"),
        ("ID,TIME,AMT,TINF\n,h,mg,min\n1,0,1,30\n", "TINF is in min, with TIME in h"),
        ("ID,TIME,AMT,Duration\n1,0,1,30\n", "bolus, but Duration is 30"),
        ("ID,TIME,AMT,ROUTE\n1,0,1,IV\n2,0,1,PO\n", "row 3.*second route"),
        ("ID,TIME,DV,BLQ_FLAG\n1,0,0,1\n", "columns={'BLQ': 'BLQ_FLAG'}"),
        ("ID,TIME,DV,Unit\n1,0,1,mg/L\n1,1,1,ug/L\n", "row 3.*one unit"),
        ("ID,TIME\n1,0800\n1,1030\n1,1200\n", "TIME is '0800'"),
        ("ID,DATE,TIME\n1,45293,0.333\n", "fraction of a day"),
        ("ID,TIME,AMT\n1,0,TRUE\n", "AMT is 'TRUE'"),
        ("ID;TIME;DV\n1;0;<1,250\n", "DV is '<1,250'"),
        ("NOTE,ID,TIME\n#2 lost,1,0\n,1,1\n", "row 2.*a comment or a record"),
        ("1,0,5\nID,TIME,DV\n1,1,2\n", "row 1: this record is above the header"),
        ("ID,TIME\n1,0\nC1,1\n", "row 3.*commented out with C"),
        ("ID,TIME\nA1,0\na1,1\n", "row 3.*differ only in case"),
        ("ID,TIME\n7,0\n007,1\n", "row 3.*IDs 7 and 007 differ"),
        ("ID,TIME\n7,0\n#REF!,1\n", "row 3.*a spreadsheet's error"),
        ("C,ID,TIME\n.,1,0\nX,1,1\n", "row 3: C is 'X'"),
        ("ID;TIME;AMT\n1;0;1.250\n", "AMT is '1.250', whose mark"),
        ('ID,TIME,AMT\n1,0.5,"1,250"\n', "AMT is '1,250', whose mark"),
        ("ID,TIME,DV\n1,0,1\n\n1,1,2,5\n", "row 4: it has 4 cells but the header has 3"),
        ("ID,TIME,DV\n1,0\n", "row 2: it has 2 cells"),
        ('ID,TIME,NOTE\n1,0,"\n1,1,"\n1,2,x\n', "row 2.*a quote opens here"),
        ('ID,TIME,NOTE\n1,0,x\n1,1,"y\n', "row 3.*Check its quotes"),
        ("ID,TIME\n1,0\n#N/A,1\n", "row 3: ID is missing"),
        ("TIME,ID\n0,1\n#REF!,1\n", "row 3.*TIME is '#REF!'"),
        ("ID,TIME\n1.1,0\n1.10,1\n", "row 3.*IDs 1.1 and 1.10 differ as text"),
        ("ID;TIME;AMT\n1;0;1,250\n", "AMT is '1,250'"),
        ("ID;TIME;AMT\n1;0,5;1.250\n", "AMT is '1.250', whose mark may part decimals or thousands"),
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
    with pytest.raises(ps.DataError, match="sheet= does not apply"):
        read(PLAIN, sheet="PK")
    with pytest.raises(ps.DataError, match="TIME has plain numbers"):
        read(PLAIN, time_unit="min")
    with pytest.raises(ps.DataError, match="read already"):
        ps.read_dataset(read(PLAIN), missing=[-99])
    with pytest.raises(ps.DataError, match="Check the path"):
        ps.read_dataset(tmp_path / "absent.csv")
    with pytest.raises(ps.DataError, match="not dict"):
        ps.read_dataset({"ID": [1]})


def test_printing_says_how_the_file_was_understood(read):
    data = read("ID,TIME,AMT,CONC,EVID,MDV,WT\n1,0,9,.,1,1,70\n1,1,.,2,0,1,70\n#1,2\n1,3,.,.,0,0,70\n")
    assert repr(data).splitlines() == [
        "Dataset from pk.csv: 1 subject, 1 dose row, 1 observation",
        "  ID               1 subject",
        "  TIME             0 to 3",
        "  DV    from CONC  empty",
        "  AMT              9",
        "  WT    other      70",
        "  set aside, commented out: row 4",
        "  set aside, samples with MDV 1: row 3",
        "  without a DV, predicted but not fitted: row 5",
    ]


def test_selected_subjects_keep_their_order_and_line_numbers(read):
    data = read(PLAIN)
    assert data.select([2, 1]).ids.tolist() == [1, 2]
    assert data.select([2]).locate(1) == "pk.csv, row 5 (subject 2)"
    with pytest.raises(ps.DataError, match="no subject 3"):
        data.select([3])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (PLAIN.split("\n", 1)[1], {"names": ["ID", "TIME", "AMT", "DV", "WT"]}),
        ("TABLE NO.  1\n" + PLAIN.replace("\n", ",x\n"), {"names": "$INPUT ID TIME AMT LEVEL=DV WT N=DROP"}),
        (PLAIN.replace(",", " ", 2).replace(",", "\t"), {"delimiter": " "}),
        (PLAIN + "3,0,lost,.,1\n", {"where": "id != 3"}),
        (PLAIN + "3,0,5,.,1\n", {"where": lambda rows: rows["WT"] > 1}),
    ],
)
def test_options_that_lead_to_the_same_records(read, text, options):
    assert_frame_equal(read(text, **options).records, read(PLAIN).records, check_dtype=False)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("DV > 1", "row 2 .*drops all of this subject's doses"),
        ("WGT > 1", "WGT.*on the columns ID"),
        ("WT", "True or False for each row"),
        ("WT > 99", "no records remain"),
    ],
)
def test_filters_that_are_refused(read, where, message):
    with pytest.raises(ps.DataError, match=message):
        read(PLAIN, where=where)


def test_every_row_that_is_set_aside_is_listed(read):
    text = "Study\nID,TIME,DV,FLAG,EXCLF\n,h,,,\n1,0,1,0,0\n#\n1,1,2,9,0\n1,2,3,0,1\nID,TIME,DV,FLAG,EXCLF\n"
    assert dict(read(text, where="FLAG == 0").set_aside.to_numpy()) == {
        1: "above the header",
        3: "giving units",
        5: "commented out",
        6: "left out by where=",
        7: "flagged in EXCLF",
        8: "repeating the header",
    }


@pytest.mark.parametrize(
    ("cells", "options", "amount"),
    [
        ('0.5,"1,250.5"', {}, 1250.5),
        ('0.5,"1,250,000"', {}, 1250000),
        ('0,"1,250"', {"decimal": "."}, 1250),
        ('"0,5","1,250"', {}, 1.25),
        ('"0,5","1.250,5"', {}, 1250.5),
        ('"0,5","1\u00a0250,5"', {}, 1250.5),
        ("0,1.250", {"decimal": ","}, 1250),
        ("0,1.250", {}, 1.25),
        ("0,1'250", {}, 1250),
        ("\u22121,1.25D+03", {}, 1250),
    ],
)
def test_ways_to_write_a_number(read, cells, options, amount):
    assert read(f"ID,TIME,AMT\n1,{cells}\n", **options).doses["AMT"].tolist() == [amount]


def test_a_first_record_of_mostly_text_is_no_title(read):
    assert read("S1,0,BLQ,x\nS1,1,2,y\n", names="ID TIME DV NOTE", lloq=1).n_observations == 2


def test_a_role_can_be_declined_for_good(read):
    records = read("ID,TIME,AMT,SS,DUR\n1,0,9,1,3\n", columns={"SS": None, "TINF": None}).records
    again = ps.read_dataset(records).records
    assert (again["SS"][0], "TINF" in again, again["DUR (unused)"][0]) == (0, False, 3)


def test_a_frames_index_may_hold_the_ids(read):
    records = read(PLAIN).records
    assert_frame_equal(ps.read_dataset(records.set_index("ID")).records, records)


def test_labels_that_look_alike_are_one(read):
    assert read("TIME,#ID\n0,Ren\u00e9 A\n1,Rene\u0301\u00a0A\n").ids.tolist() == ["Ren\u00e9 A"]


def test_a_nonmem_tables_zero_without_a_residual_is_no_sample(read):
    data = read("TABLE NO.  1\n ID TIME DV PRED RES\n 1 1 0 5 0\n 1 2 0 4 -4\n")
    assert data.observations["TIME"].tolist() == [2]
