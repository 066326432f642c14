"""Each command gives what its Python function gives."""

import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pysciml as ps
from pysciml.cli import app
from pysciml.cli.fitting import Method
from pysciml.estimation.context import Report


def test_help_imports_nothing_heavy():
    script = """
import sys
from pysciml.cli import app
for command in ["", *(each.callback.__name__ for each in app.registered_commands)]:
    app([*command.split(), "--help"], standalone_mode=False)
assert not {"torch", "pandas", "numpy", "matplotlib"} & sys.modules.keys()
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8", check=True)
    for command in ("fit", "predict", "simulate", "check", "compare", "dose", "benchmark", "setup", "doctor"):
        assert f" {command} [OPTIONS]" in output.stdout


def test_the_manuals_commands_parse():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    commands = typer.main.get_command(app).commands
    lines = re.findall(r"^pysciml (.*)", page, re.MULTILINE)
    assert lines
    for name, *arguments in map(shlex.split, lines):
        assert commands[name].make_context(name, list(arguments)).params["model"] == arguments[0]


def test_fit_saves_the_fit_without_records_and_writes_its_tables(run, fitted):
    result = run("fit model.py pk.csv --method focei --estimates e.csv --individuals i.parquet")
    assert ", converged" in result.stdout
    assert "Dataset from pk.csv: 20 subjects" in result.stderr
    assert "Warning" not in result.stderr
    loaded = ps.load("model.fit")
    assert loaded.data is None
    assert loaded.ofv == pytest.approx(fitted.ofv, abs=1e-6)
    assert_allclose(pd.read_csv("e.csv", index_col="name")["estimate"], fitted.estimates["estimate"], 1e-5)
    assert_frame_equal(pd.read_parquet("i.parquet"), fitted.individuals(), atol=1e-4)


def test_an_unconverged_fit_is_saved_says_so_gives_no_dose_and_can_go_on(run, fitted):
    result = run("fit fluorouracil pk.csv --method focei --max-rounds 0 --set CL=150 -o early.fit")
    assert "did NOT converge" in result.stderr
    assert ps.load("early.fit").model.values["CL"] == pytest.approx(150)
    assert "--accept fit" in " ".join(run("dose early.fit patient.csv --auc 20:30", 3).stdout.split())
    assert "not the measurements" not in run("fit early.fit pk.csv").stderr
    assert ps.load("model.fit").method == ps.FOCEI()
    assert ps.load("model.fit").ofv == pytest.approx(fitted.ofv, abs=0.01)


def test_the_default_method_takes_its_options_and_a_fit_can_keep_its_records(julia, run, cohort):
    run("fit fluorouracil pk.csv --covariates none --epochs 1 --seed 3 --fix CL,BSA_ON_CL --records")
    loaded = ps.load("model.fit")
    assert loaded.method == ps.MMPK(covariates=[], epochs=1, seed=3)
    assert loaded.estimates["fixed"][["CL", "BSA_ON_CL"]].all()
    run("simulate model.fit")
    assert len(pd.read_csv("simulations.csv")) == cohort.n_observations


def test_a_saved_fit_passes_on_its_method_but_for_what_is_typed(fitted):
    def going_on(saved, **typed):
        return Method(**typed).build(replace(fitted, method=saved))

    mmpk = ps.MMPK(covariates=["WT", "SEX"], categorical=["SEX"], epochs=7, standard_errors=None, seed=3)
    for method in (
        mmpk,
        ps.MMPK.as_published("sunitinib"),
        ps.SAEM(chains=2, seed=5),
        ps.FOCEI(max_rounds=2),
    ):
        assert going_on(method) == method
    assert going_on(mmpk, method="mmpk", seed=0) == replace(mmpk, seed=0)
    assert going_on(mmpk, covariates=["WT"]) == replace(mmpk, covariates=["WT"], categorical=[])
    assert going_on(mmpk, method="saem") == ps.SAEM()
    assert going_on(ps.SAEM(max_iterations=0, seed=5)) == ps.SAEM(seed=5)


def test_changing_a_saved_fits_values_keeps_its_options(run, fitted):
    options = fitted.solver_options._replace(rtol=1e-8)
    replace(fitted, method=ps.FOCEI(standard_errors=None), solver_options=options).save("drug.fit")
    assert "not the measurements" in run("fit drug.fit patient.csv --set CL=150 --max-rounds 0").stderr
    loaded = ps.load("model.fit")
    assert loaded.model.values["CL"] == pytest.approx(150)
    assert (loaded.method, loaded.solver_options) == (ps.FOCEI(standard_errors=None, max_rounds=0), options)


def test_an_interrupted_fit_replaces_nothing(run, saved, monkeypatch):
    def press_ctrl_c(report, *_):
        if report.so_far:
            raise KeyboardInterrupt

    monkeypatch.setattr(Report, "__call__", press_ctrl_c)
    run("fit fluorouracil pk.csv --method focei -o drug.fit --overwrite", 130)
    assert ps.load("drug.fit").converged
    assert ps.load("drug-2.fit").interrupted


def test_the_users_names_are_printed_as_they_are(run, fitted, cohort):
    replace(fitted, model=replace(fitted.model, name="max_dose")).save("drug.fit")
    cohort.records.assign(time_unit=1).to_csv("give max_dose", index=False)
    result = run("fit drug.fit 'give max_dose' --max-rounds 0 --standard-errors none")
    assert result.stdout.startswith("max_dose fitted by FOCE-I")
    assert not re.search("--max-dose|--time-unit", result.output)


def test_a_plain_model_is_predicted_as_its_fit_is(run, saved):
    values = ",".join(f"{name}={float(value)!r}" for name, value in saved.model.values.items())
    run(f"predict fluorouracil pk.csv --set {values} -o plain.parquet")
    assert_frame_equal(pd.read_parquet("plain.parquet"), saved.predict("pk.csv"), check_exact=True)


def test_predict_and_simulate(run, saved):
    run("predict drug.fit patient.csv --level 0.8")
    assert_frame_equal(pd.read_csv("predictions.csv"), saved.predict("patient.csv", level=0.8))
    assert "reconstruction" in run("predict drug.fit patient.csv --given all --overwrite").stderr
    assert set(pd.read_csv("predictions.csv")["given"]) == {"all"}
    run("simulate drug.fit pk.csv --replicates 3 --seed 5")
    assert_frame_equal(pd.read_csv("simulations.csv"), saved.simulate("pk.csv", replicates=3, seed=5))


def test_a_plain_model_predicts_and_simulates_at_its_stated_values(run):
    Path("design.csv").write_text("ID,TIME,AMT,DV,EVID\n1,0,100,.,1\n1,2,.,.,0\n1,8,.,.,0\n")
    spread = "iiv_sd(CL)=1e-6,iiv_sd(V)=1e-6,additive_sd(conc)=1e-6,proportional_sd(conc)=1e-6"
    for command, column in (("predict", "prediction"), ("simulate", "DV")):
        line = f"{command} one_compartment_bolus design.csv --set CL=2,V=10 --set {spread} --engine torch"
        assert "taken as they stand: CL 2, V 10" in run(f"{line} -o {command}.csv").stderr
        assert_allclose(pd.read_csv(f"{command}.csv")[column], 10 * np.exp([-0.4, -1.6]), rtol=1e-4)


def test_check_writes_the_report(run, saved):
    run("check drug.fit pk.csv --replicates 50 --x TAD")
    assert "Prediction-corrected VPC" in Path("report.html").read_text()


def test_check_writes_one_check_of_a_fit_or_of_a_plain_model(run, saved):
    expected = ps.vpc(saved, "pk.csv", prediction_corrected=True, bins=2, replicates=50, seed=4).table
    options = "--kind vpc --prediction-corrected --bins 2 --replicates 50 --seed 4"
    values = ",".join(f"{name}={float(value)!r}" for name, value in saved.model.values.items())
    for model in ("drug.fit", f"fluorouracil --set {values}"):
        run(f"check {model} pk.csv {options} --table vpc.parquet --overwrite")
        assert_frame_equal(pd.read_parquet("vpc.parquet"), expected)
    assert Path("vpc.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("matters", [True, False])
def test_check_writes_the_learned_covariate_effects(julia, run, cohort, matters):
    path = Path(__file__).parents[1] / "estimation/saved/format2-mmpk.fit"
    patients = cohort.records if matters else cohort.records.assign(BSA=1.9, SEX=1)
    patients.to_csv("pk.csv", index=False)
    expected = ps.covariate_effects(ps.load(path), "pk.csv")
    assert expected.table["matters"].any() == matters
    result = run(f"check {shlex.quote(str(path))} pk.csv --kind effects --table effects.parquet -o a.svg")
    assert result.stdout == f"{expected}\n"
    assert_frame_equal(pd.read_parquet("effects.parquet"), expected.table)
    assert ("Factor on CL" if matters else "Variance explained") in Path("a.svg").read_text()


def test_dose_gives_the_python_advice(run, saved, cohort):
    patient = ps.individualise(ps.load("drug.fit"), cohort.select([2]), covariates={"BSA": 2})
    advice = patient.dose_for(ps.AUC(20, 30), step=500, max_dose=9000)
    options = "--subject 2 --covariates BSA=2 --auc 20:30 --step 500 --max-dose 9000"
    result = run(f"dose drug.fit pk.csv {options} -o doses.csv --plot levels.svg")
    assert result.stdout.startswith(advice.headline)
    assert "research use only" in result.stdout
    assert "subject 2 of pk.csv, under drug.fit" in result.stdout
    assert pd.read_csv("doses.csv").query("advised")["dose"].tolist() == [advice.dose]
    assert "<svg" in Path("levels.svg").read_text()


def test_no_allowed_dose_in_target_is_a_failure(julia, run):
    result = run("dose fluorouracil patient.csv --auc 20: --doses '100, 200' -o doses.csv", 3)
    assert result.stdout.startswith("NO DOSE ADVISED")
    table = pd.read_csv("doses.csv")
    assert table["dose"].tolist() == [100, 200]
    assert not table["advised"].any()


def test_compare_gives_the_python_scores(julia, run, cohort):
    options = "--methods focei --splits 1 --seed 2 --workers 1 --cache none --scores scores.csv"
    assert "FOCE-I" in run(f"compare fluorouracil pk.csv {options}").stdout
    methods = {"FOCE-I": ps.FOCEI(standard_errors=None)}
    expected = ps.compare(
        ps.models.fluorouracil, cohort, methods=methods, splits=1, seed=2, workers=1, cache=None
    )
    assert_allclose(pd.read_csv("scores.csv")["mae"], expected.scores["mae"], rtol=1e-5)
    assert "FOCE-I" in Path("comparison.html").read_text()
    assert not Path("pysciml-cache").exists()


def test_benchmark_times_what_is_asked_for(run):
    run("benchmark fluorouracil patient.csv --engines torch --algorithms exact --no-gradients -o times.csv")
    table = pd.read_csv("times.csv")
    assert table[["quantity", "engine", "ran"]].to_numpy().tolist() == [["values", "torch", "exact"]]
    assert table["error"].max() < 1e-8


def test_reading_options_reach_the_reader(julia, run):
    Path("odd.txt").write_text(
        "1\t0\t4000\t200\t.\t1,9\t0\n1\t5\t.\t.\t0,7\t-99\t0\n1\t6\t.\t.\t9\tND\t1\n1\t18\t.\t.\tBLQ\t1,9\t0\n"
    )
    options = "--names ID,TIME,AMT,RATE,LEVEL,BSA,FLAG --columns DV=LEVEL,SS=None --missing -99,ND"
    run(f"predict fluorouracil odd.txt {options} --where 'FLAG == 0' --lloq 0.05 --delimiter tab --decimal ,")
    assert pd.read_csv("predictions.csv")[["TIME", "DV"]].to_numpy().tolist() == [[5, 0.7], [18, 0.05]]


def test_a_warning_is_one_plain_line(run, saved, cohort):
    cohort.select([1]).records.assign(BSA=9).to_csv("giant.csv", index=False)
    assert re.search(r"^Warning: .*BSA", run("simulate drug.fit giant.csv").stderr, re.MULTILINE)
