"""Bad input gets one message, in the command line's terms, and changes no file."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import typer

import pysciml as ps
from pysciml.cli import app
from pysciml.cli.messages import KEYWORDS, Refusal, as_options
from pysciml.cli.outputs import TABLE, Outputs
from pysciml.cli.parsing import numbers

COMMANDS = {
    "fit": "out.fit",
    "predict": "out.csv",
    "simulate": "out.csv",
    "check": "out.html",
    "compare": "out.html",
    "dose --auc 20:30": "out.csv",
    "benchmark": "out.csv",
}


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_paths_are_checked_before_anything_is_read(refuse, command, name):
    Path("model.py").write_text("1 / 0")
    line = f"{command} model.py pk.csv -o"
    assert "There is no folder nowhere" in refuse(f"{line} nowhere/{name}")
    assert "There is no folder pk.csv" in refuse(f"{line} pk.csv/{name}")
    assert "End its name in" in refuse(f"{line} out.docx")
    assert "is not a file" in refuse(f"{line} . --overwrite")
    Path(name).write_text("earlier results")
    assert "Add --overwrite" in refuse(f"{line} {name}")
    assert "There is no file absent.py" in refuse(f"{command} absent.py pk.csv")
    assert "There is no file absent.csv" in refuse(f"{command} model.py absent.csv")


def test_a_wrong_path_is_refused_before_pytorch_loads(folder):
    wrong = (
        "absent.fit pk.csv",
        "fluorouracl pk.csv",
        "fluorouracil absent.csv",
        "model.py pk.csv -o pk.csv",
    )
    script = f"""
import sys
from pysciml.cli import app
for line in {[f"{command} {paths}" for command in COMMANDS for paths in wrong]}:
    assert app(line.split(), standalone_mode=False) == 1
assert not {{"torch", "pandas"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_an_input_is_never_overwritten_under_any_name(refuse, folder, command):
    os.symlink("pk.csv", "link.csv")
    os.link("pk.csv", "twin.csv")
    for name in ("pk.csv", folder / "pk.csv", "link.csv", "twin.csv", "model.py"):
        assert "is an input" in refuse(f"{command} model.py:drug pk.csv --overwrite -o {name}")


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() == 0, reason="root may write anywhere")
def test_a_folder_that_cannot_be_written(refuse):
    Path("locked").mkdir(mode=0o500)
    assert "cannot be written" in refuse("fit fluorouracil pk.csv -o locked/out.fit")


@pytest.mark.parametrize("command", ["demo", "reproduce"])
def test_the_ready_made_studies_keep_earlier_results(refuse, command):
    Path("simulated_fluorouracil_estimates.csv").write_text("earlier results")
    assert "Add --overwrite" in refuse(f"{command} -o .")
    assert "cannot be made" in refuse(f"{command} -o pk.csv")


def test_a_file_that_appears_during_the_work_is_kept_and_so_is_the_result(folder):
    outputs = Outputs((Path("out.csv"), TABLE), inputs=[], overwrite=False)
    Path("out.csv").write_text("theirs")
    outputs.write(Path("out.csv"), lambda draft: draft.write_text("ours"))
    assert [Path(name).read_text() for name in ("out.csv", "out-2.csv")] == ["theirs", "ours"]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize(("old", "new"), [(0o600, 0o644), (0o644, 0o600)])
def test_a_replaced_file_gains_no_readers(folder, old, new):
    path = Path("out.csv")
    path.touch(old)
    Outputs((path, TABLE), inputs=[], overwrite=True).write(path, lambda draft: draft.touch(new))
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failure_while_writing_keeps_the_earlier_file(refuse, saved):
    Path("report.html").write_text("earlier results")
    assert "NOPE" in refuse("check drug.fit pk.csv --stratify NOPE --overwrite")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit fluorouracl pk.csv", "Did you mean 'fluorouracil'?"),
        ("fit absent.fit pk.csv", "neither a library model nor a file"),
        ("fit pk.csv model.py", "Name MODEL first"),
        ("fit fluorouracil model.py", "Name MODEL first"),
        ("fit fluorouracil pk.csv --lloq 0,05", "--lloq has '0,05' where a number"),
        ("fit fluorouracil pk.csv --missing 9,999", "part of a number"),
        ("check fluorouracil pk.csv --bins 1,500", "part of a number"),
        ("dose fluorouracil patient.csv --auc 20:30 --doses 1,500", "part of a number"),
        ("dose fluorouracil patient.csv --auc 20:30 --chance 0.95", "with one end"),
        ("dose fluorouracil patient.csv --auc 20:30 --covariates BSA=1,9", "BSA is '1,9'. Give a number"),
        ("dose fluorouracil patient.csv --auc 20:30 --covariates BSA=2,bsa=1.5", "two values"),
        ("dose fluorouracil patient.csv --auc 20:30 --covariates WT=50", "does not use"),
        ("fit model.py:drugs pk.csv", "Did you mean 'drug'?"),
        ("fit one_compartment_first_order pk.csv --set CL=1", "CL=..., V=..., KA=..."),
        ("fit fluorouracil pk.csv --set CLL=3", "Did you mean 'CL'?"),
        ("fit fluorouracil pk.csv --set CL=0,5", "'0,5' where a number is needed"),
        ("fit fluorouracil pk.csv --set CL=nan", "where a number is needed"),
        ("fit fluorouracil pk.csv --set CL=-1", "CL is -1.0, but a lognormal parameter"),
        ("fit fluorouracil pk.csv --set CL=1 --set CL=2", "two values"),
        ("fit fluorouracil pk.csv --columns DV", "NAME=VALUE"),
        ("fit fluorouracil pk.csv --method focei --epochs 3", "--epochs does not apply to --method focei"),
        ("fit fluorouracil pk.csv --epochs -1", "epochs is -1"),
        ("fit fluorouracil pk.csv --covariates WTT", "Did you mean 'WT'?"),
        ("fit fluorouracil pk.csv --algorithm fast", "no algorithm 'fast'"),
        ("fit fluorouracil pk.csv --where 'WT >'", "--where 'WT >' failed"),
        ("fit fluorouracil pk.csv --estimates a.csv --individuals ./a.csv", "two results"),
        ("predict fluorouracil", "Name a data file"),
        ("predict fluorouracil pk.csv --level 90", "such as 0.9"),
        ("simulate fluorouracil pk.csv --replicates 999999999", "limit"),
        ("check fluorouracil pk.csv --table t.csv", "--kind vpc"),
        ("check fluorouracil pk.csv --kind qvpc --bins 3", "--bins does not apply to --kind qvpc"),
        ("check fluorouracil pk.csv --kind effects", "no covariate network. Fit with --method mmpk"),
        ("compare fluorouracil pk.csv --methods focei,xgbost", "Did you mean 'xgboost'?"),
        ("compare fluorouracil pk.csv --splits 2 --folds 2", "not both"),
        ("benchmark fluorouracil pk.csv --engines jax", "no engine 'jax'"),
        ("dose fluorouracil patient.csv", "Give one target"),
        ("dose fluorouracil patient.csv --auc 20:30 --peak :9", "Give one target"),
        ("dose fluorouracil patient.csv --auc 25", "20:30 for a range"),
        ("dose fluorouracil patient.csv --auc 30:20", "lower end first"),
        ("dose fluorouracil patient.csv --trough 1: --per 24", "--per does not apply to --trough"),
        ("dose fluorouracil patient.csv --auc 20:30 --unit 'ug h/L'", "Nothing is converted"),
        ("dose fluorouracil pk.csv --auc 20:30", "Choose one with --subject"),
        ("dose fluorouracil pk.csv --auc 20:30 --subject 21", "no subject '21'"),
        ("dose one_compartment_bolus patient.csv --set CL=200,V=40 --auc 20:30", "--set iiv_sd(CL)"),
        ("dose michaelis_menten patient.csv --auc 20:30", "belong to no drug"),
        ("dose turnover_inhibits_loss patient.csv --auc 20:30", "belong to no drug"),
    ],
)
def test_bad_input(refuse, line, message):
    assert message in refuse(line)


@pytest.mark.parametrize("text", ["1,500", "37,500", "1,500.5", "1,000,2,000", "750,1,500", "12,5", "0,05"])
def test_a_comma_that_may_be_part_of_a_number_is_refused(text):
    with pytest.raises(Refusal, match="part of a number"):
        numbers("doses", [text])


def test_a_plain_list_of_numbers_is_read():
    typed = ["250,500,1000", "250, 500", "12.5,25", "1e-4,1e-6", "0,100", "8,12", "500"]
    assert numbers("doses", typed) == [250, 500, 1000, 250, 500, 12.5, 25, 1e-4, 1e-6, 0, 100, 8, 12, 500]


@pytest.mark.parametrize("option", ["--max-dose", "--subject", "--where", "--output"])
def test_a_second_value_does_not_replace_the_first(run, option):
    result = run(f"dose fluorouracil pk.csv --auc 20:30 {option} 1 {option}=2", 2)
    assert f"{option} takes one value" in result.stderr


def test_bad_uses_of_a_saved_fit(refuse, saved):
    assert "--records" in refuse("check drug.fit")
    assert "--set does not change" in refuse("predict drug.fit pk.csv --set CL=1")
    assert "is an input" in refuse("fit drug.fit pk.csv -o drug.fit --overwrite")
    saved.save("whole.fit", records=True)
    assert "--where is for reading" in refuse("predict whole.fit --where 'ID == 1'")
    Path("cut.fit").write_bytes(Path("drug.fit").read_bytes()[:200])
    assert "cut.fit" in refuse("predict cut.fit pk.csv")


@pytest.mark.parametrize("command", COMMANDS)
def test_julia_source_in_a_fit_needs_leave(refuse, fitted, command):
    Path("mine.jl").write_text("f!(du, u, p, t) = du[1] = -p[1] * u[1]")

    @ps.model
    def mine(m):
        central = m.compartment("central")
        m.julia_ode("mine.jl", "f!", states=[central], parameters=[m.parameter("K", 1, iiv_sd=0.1)])
        m.observe("conc", central, ps.Additive(1))

    replace(fitted, model=mine).save("mine.saved")
    Path("empty.csv").touch()
    assert "with --allow-julia" in refuse(f"{command} mine.saved empty.csv")
    assert "empty.csv has no ID column" in refuse(f"{command} mine.saved empty.csv --allow-julia")


@pytest.mark.parametrize("option", ["--method foce", "--seed -1", "--threads 0", "--rtol small", "--fast"])
def test_a_misspelled_option_is_named(run, option):
    assert option.split()[0] in run(f"fit fluorouracil pk.csv {option}", 2).stderr


HEAD = "import pysciml as ps\n\n@ps.model\ndef drug(m):\n    central = m.compartment('central')\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (HEAD + "    m.ode(central, -k * central)\n", "model.py, line 6: NameError: name 'k'"),
        (HEAD + "    m.ode(central, (1\n", "model.py, line 6: '(' was never closed"),
        (HEAD + "    m.compartment('central')\n", "model.py, line 6: The name 'central' is taken"),
        (HEAD, "model.py, line 3: drug needs at least one"),
        ("import sys\nsys.exit(0)\n", "model.py, line 2: SystemExit"),
        ("def drug(m):\n    pass\n", "Put @ps.model above"),
        ("from pysciml.models import fluorouracil, sunitinib\n", "as in model.py:sunitinib"),
        ("\0", "model.py"),
    ],
)
def test_a_mistake_in_a_model_file_has_its_line(refuse, source, message):
    Path("model.py").write_text(source)
    assert message in refuse("fit model.py pk.csv")


def test_a_model_file_imports_its_neighbours_and_is_not_main(julia, run):
    Path("models").mkdir()
    Path("models/shared_values.py").write_text("CLEARANCE = 123\n")
    Path("models/both.py").write_text(
        "from shared_values import CLEARANCE\nfrom pysciml.models import fluorouracil\n"
        "slow = fluorouracil.with_values({'CL': CLEARANCE})\nif __name__ == '__main__':\n    1 / 0\n"
    )
    assert "CL 123," in run("simulate models/both.py:slow patient.csv").stderr


def test_the_readers_remedy_is_an_option_that_works(julia, run, refuse, cohort):
    records = cohort.select([1]).records
    records.loc[records.index[-1], "BSA"] = -99
    records.to_csv("coded.csv", index=False)
    assert "--missing -99" in refuse("predict fluorouracil coded.csv")
    run("predict fluorouracil coded.csv --missing -99")


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("read with columns={'DV': 'Level (mg/L)'}.", "read with --columns 'DV=Level (mg/L)'."),
        ("with columns={'DATE': None}. Or", "with --columns DATE=None. Or"),
        ("with columns={'AMT': ...}.", "with --columns AMT=...."),
        ("lloq=0.05, or lloq={endpoint: limit} for", "--lloq 0.05, or --lloq endpoint=limit for"),
        ("with sheet='a; echo $HOME'.", "with --sheet 'a; echo $HOME'."),
        ("in names=; or give delimiter=.", "in --names; or give --delimiter."),
        ("Lower max_dose, or use at='next dose'.", "Lower --max-dose, or use --at 'next dose'."),
        ("The data do not determine CL, max_dose.", "The data do not determine CL, max_dose."),
        ("pk.csv, row 2: time_unit is 'x'", "pk.csv, row 2: time_unit is 'x'"),
        ("Pass allow_julia=True. Use log=False.", "Pass --allow-julia. Use --no-log."),
        ("max_dose.csv, row 2 at data/date_order/", "max_dose.csv, row 2 at data/date_order/"),
        ("give m.covariate a missing= value.", "give m.covariate a missing= value."),
    ],
)
def test_remedies_are_spelled_as_options(python, shell):
    assert as_options(python) == shell


def test_every_keyword_that_is_respelled_is_an_option():
    commands = typer.main.get_command(app).commands.values()
    assert set(KEYWORDS) <= {parameter.name for command in commands for parameter in command.params}
