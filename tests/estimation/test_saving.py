"""Saved fits come back whole, hold no patient unless asked, and refuse what is damaged or unsafe."""

import hashlib
import json
import struct
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pysciml as ps
from pysciml.estimation.cohort import Cohort
from pysciml.estimation.saving.models import read_model, write_model
from pysciml.language.system import system_of
from pysciml.solvers.julia.codegen import kernel_source

KEPT = Path(__file__).with_name("saved")


@pytest.fixture(scope="module")
def focei_fit(julia, fluorouracil_cohort):
    records = fluorouracil_cohort.records
    named = records.assign(ID="patient no " + records["ID"].astype(str), SITE="Leer")
    return ps.fit(ps.models.fluorouracil, named, ps.FOCEI(), progress=False)


@pytest.fixture
def saved(focei_fit, tmp_path):
    return focei_fit.save(tmp_path / "5fu.fit")


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        plain, weights = json.loads(archive.read("fit.json")), archive.read("weights.safetensors")
    change(plain)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("fit.json", json.dumps(plain))
        archive.writestr("weights.safetensors", weights)


@pytest.mark.parametrize(
    "name",
    [
        "focei_fit",
        "fluorouracil_fit",
        "sunitinib_fit",
        "published_fluorouracil_fit",
        "published_sunitinib_fit",
    ],
)
def test_a_fit_comes_back_whole(request, tmp_path, name):
    fit = request.getfixturevalue(name)
    state = torch.get_rng_state()
    # Twice, since a loaded fit must be as good to save.
    loaded = ps.load(
        ps.load(fit.save(tmp_path / "a.fit", records=True)).save(tmp_path / "b.fit", records=True)
    )
    assert torch.equal(state, torch.get_rng_state())
    assert (repr(loaded), repr(loaded.model), loaded.method) == (repr(fit), repr(fit.model), fit.method)
    for table in ("estimates", "covariance", "training"):
        assert_frame_equal(
            getattr(loaded, table),
            getattr(fit, table),
            check_exact=True,
            check_column_type=False,
            check_index_type=False,
        )
    assert_frame_equal(loaded.data.records, fit.data.records)
    assert loaded.pareto_k.equals(fit.pareto_k)
    few = fit.data.select(fit.data.ids[:3])
    assert_frame_equal(loaded.predict(few), fit.predict(few), check_exact=True)
    assert_frame_equal(loaded.simulate(few), fit.simulate(few), check_exact=True)


def test_a_fresh_process_on_the_other_engine_predicts_alike(fluorouracil_fit, tmp_path):
    fluorouracil_fit.save(tmp_path / "a.fit")
    script = (
        "import pysciml as ps; fit = ps.load('a.fit', engine='torch'); assert fit.engine == 'torch';"
        "fit.predict(ps.cohorts.fluorouracil(3, seed=9)).to_csv('a.csv')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = fluorouracil_fit.predict(ps.cohorts.fluorouracil(3, seed=9))
    columns = ["prediction", "lower", "upper"]
    assert_allclose(pd.read_csv(tmp_path / "a.csv")[columns], expected[columns], rtol=1e-8)


@pytest.mark.parametrize("name", sorted(path.stem for path in KEPT.glob("*.fit")))
def test_every_released_format_still_opens(name):
    fit, expected = (
        ps.load(KEPT / f"{name}.fit", engine="torch"),
        json.loads((KEPT / f"{name}.json").read_text()),
    )
    assert (fit.ofv, fit.estimates["estimate"].to_dict()) == (expected["ofv"], expected["estimates"])
    assert fit.model.values == expected["estimates"]
    # A median of draws may move by their Monte Carlo error when the sampler changes.
    table = fit.predict(pd.DataFrame(expected["patients"]))
    assert_allclose(table["prediction"], expected["predictions"], rtol=0.01)
    if "upper" in expected:
        assert_allclose(table["upper"], expected["upper"], rtol=0.03)


def test_patients_are_left_out_unless_asked_for(focei_fit, tmp_path):
    first = focei_fit.data.ids[10]
    notes = (f"It is not smooth for subject {first} and 2 more, as", f"Subjects? subject {first} is flat.")
    shapes = pd.Series(np.arange(len(focei_fit.pareto_k), 0, -1.0), focei_fit.pareto_k.index)
    cohort = replace(focei_fit.cohort, source="/ward/Leer/pk.csv")
    private = replace(focei_fit, notes=notes, cohort=cohort, pareto_k=shapes)
    text = zipfile.ZipFile(private.save(tmp_path / "a.fit")).read("fit.json").decode()
    assert "patient no" not in text
    assert "Leer" not in text
    loaded = ps.load(tmp_path / "a.fit")
    assert loaded.notes == (
        "It is not smooth for one subject and 2 more, as",
        "Subjects? one subject is flat.",
    )
    assert loaded.pareto_k.is_monotonic_increasing
    assert private.save(tmp_path / "a.fit", records=True).stat().st_mode & 0o077 == 0


def test_records_come_back_as_they_were_understood(focei_fit, tmp_path):
    (tmp_path / "pk.csv").write_text(
        "Study 7\nSubject;Date;Time;Dose (mg);Conc;BSA;Note;FLAG\n007;30.01.2024;08:00;100;;1,9;x;0\n"
        "007;30.01.2024;10:15;;8,1;1,9;2;0\n#007;\n007;31.01.2024;07:45;;<0,05;1,9;;0\n"
        "007;31.01.2024;09:00;;1;1,9;;1\n"
    )
    data = ps.read_dataset(tmp_path / "pk.csv", where="FLAG == 0", time_unit="min")
    fit = replace(focei_fit, data=data, pareto_k=focei_fit.pareto_k[:1])
    fit = replace(fit, cohort=replace(fit.cohort, source=data.source))
    loaded = ps.load(fit.save(tmp_path / "a.fit", records=True)).data
    assert_frame_equal(loaded.records, data.records, check_exact=True)
    assert (repr(loaded), loaded.units, loaded.locate(2)) == (repr(data), data.units, data.locate(2))


def test_a_fit_keeps_saying_what_made_it(saved):
    rewrite(saved, lambda plain: plain.update(fitted_by="0.0.1"))
    moved = ps.load(saved, engine="torch")
    assert moved.summary()[0].endswith("julia engine of pysciml 0.0.1, and solved here on the torch engine")
    assert ps.load(moved.save(saved)).summary()[0].endswith("julia engine of pysciml 0.0.1")


def test_the_digest_of_measurements_never_changes():
    # A saved fit is compared with a new one by it.
    rows = {"ID": 1, "TIME": [0, 1, 2], "DV": [2.0, -0.0, 1.0], "CENS": [0, 0, 1], "LIMIT": 0}
    expected = struct.pack("<9d", 0, 0, np.inf, 1, 1, 0, 2, 0, np.inf)
    assert Cohort.of(ps.read_dataset(pd.DataFrame(rows)), ()).evidence == hashlib.sha256(expected).hexdigest()


def test_without_records_it_asks_for_data_and_still_knows_their_ranges(focei_fit, saved, tmp_path):
    fit, few = ps.load(saved), focei_fit.data.select(focei_fit.data.ids[:12])
    assert fit.data is None
    assert fit.bic == focei_fit.bic
    for job in (fit.predict, fit.simulate, lambda: ps.vpc(fit), lambda: ps.bootstrap(fit)):
        with pytest.raises(ps.DataError, match=r"without its patients' records.*data="):
            job()
    assert_frame_equal(*(ps.vpc(each, data=few, replicates=50).table for each in (fit, focei_fit)))
    with pytest.warns(ps.ExtrapolationWarning, match="BSA is 19"):
        fit.predict(few.records.assign(BSA=19))


def test_no_flipped_byte_or_cut_gives_another_fit(focei_fit, saved):
    whole = saved.read_bytes()
    rng = np.random.default_rng(0)
    places = [*rng.integers(len(whole), size=40), *range(len(whole) - 200, len(whole), 3)]
    damaged = [whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] for at in places]
    refused = 0
    for content in [b"", b"ID,TIME\n", whole[:100], whole[:-1], *damaged]:
        saved.write_bytes(content)
        try:
            assert repr(ps.load(saved)) == repr(focei_fit)
        except ps.SavedFitError as error:
            refused += "5fu.fit is damaged" in str(error)
    assert refused >= 40


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plain: plain.update(format=99, pysciml="9.0"), r"format 99, from pysciml 9.0.*Upgrade"),
        (lambda plain: plain.pop("estimates"), "damaged.*estimates"),
        (lambda plain: plain["model"]["nodes"].append(["system", [], "ls", []]), "damaged"),
        (lambda plain: plain["model"]["nodes"].append(["number", [], "exit()", []]), "damaged"),
    ],
)
def test_a_newer_or_malformed_file(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(ps.SavedFitError, match=message):
        ps.load(saved)


def test_julia_source_needs_the_callers_leave(saved):
    julia = {
        "function": "f!",
        "n_states": 1,
        "sinks": [],
        "source": "exit(3)",
        "file": "mine.jl",
        "parameters": [],
    }
    rewrite(saved, lambda plain: plain["model"].update(julia=julia))
    with pytest.raises(ps.SavedFitError, match=r"carries Julia source \(mine.jl\).*allow_julia=True"):
        ps.load(saved)
    assert ps.load(saved, allow_julia=True).model.julia.source == "exit(3)"


def test_saving_replaces_only_a_fit_and_only_whole(focei_fit, saved, monkeypatch):
    records = saved.with_name("pk.csv")
    records.write_text("ID,TIME\n")
    with pytest.raises(FileExistsError, match="not a saved fit"):
        focei_fit.save(records)
    with zipfile.ZipFile(other := saved.with_name("other.zip"), "w") as archive:
        archive.writestr("fit.json", "{}")
    with pytest.raises(FileExistsError, match="not a saved fit"):
        focei_fit.save(other)
    with pytest.raises(ps.SavedFitError, match="not a fit that pysciml saved"):
        ps.load(other)
    other.unlink()
    before = saved.read_bytes()

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        focei_fit.save(saved, records=True)
    assert (saved.read_bytes(), records.read_text()) == (before, "ID,TIME\n")
    assert sorted(saved.parent.iterdir()) == [saved, records]


@ps.model
def everything(m):
    m.units(time="h", dose="mg")
    m.occasions("OCC")
    sex = m.covariate("SEX", levels=["F", "M"], missing="F", carry_forward=True)
    k = m.parameter("K", 0.1, iiv_sd=ps.Fixed(0.3), iov_sd=0.1) * ps.where((sex == "M") & ~(m.time > 2), 2, 1)
    share = m.parameter("F", 0.5, iiv_sd=0.4, distribution="logitnormal", fixed=True)
    m.correlate("K", "F", initial=ps.Fixed(0.2))
    amount = m.compartment("amount", bioavailability=share, duration=2, zero_order=True, on=False)
    m.ode(
        amount, -m.define("rate", k * m.network("net", [m.time_after_dose, amount], hidden=(2, 2))) * amount
    )
    m.observe("y", ps.sqrt(abs(amount)), ps.Combined(ps.Fixed(1), 0.1, add_sds=True), dvid="blood", cmt=4)


@pytest.mark.parametrize("model", [everything, ps.models.sunitinib_biomarkers])
def test_every_part_of_a_model_is_kept(model):
    loaded = read_model(json.loads(json.dumps(write_model(model))))
    assert (repr(loaded), repr(loaded.values)) == (repr(model), repr(model.with_values().values))
    assert kernel_source(system_of(loaded), "explicit", 0) == kernel_source(system_of(model), "explicit", 0)
