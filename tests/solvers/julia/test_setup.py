import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pysciml.cli import app
from pysciml.errors import JuliaError
from pysciml.solvers.julia import installation, runtime


def test_importing_loads_nothing_heavy_and_leaves_the_garbage_collector_as_it_was(fresh):
    fresh("""
        import gc, threading
        import pysciml as ps
        assert not {"numpy", "torch", "juliacall", "xgboost", "lightgbm"} & set(sys.modules)
        assert not any(name.startswith("pysciml.") for name in sys.modules)

        ps.Model
        assert gc.isenabled() and not gc.get_freeze_count()
        gc.disable()
        ps.Additive
        assert not gc.isenabled()

        ps.fit, ps.FOCEI, ps.SAEM, ps.read_dataset
        slow = {"scipy.stats", "scipy.optimize", "matplotlib", "statsmodels", "sklearn", "torch._dynamo"}
        assert not (slow | {"juliacall", "xgboost", "lightgbm"}) & set(sys.modules)
        assert threading.active_count() == 1
    """)


def test_help_does_not_import_torch(fresh):
    output = fresh("""
        from pysciml.cli import app
        app(["--help"], standalone_mode=False)
        assert "torch" not in sys.modules
    """)
    assert all(command in output for command in ["setup", "doctor", "demo"])


def test_doctor_without_julia_fails_with_the_remedy(empty_home):
    assert not runtime.is_set_up()
    result = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "Run `pysciml setup`" in result.output
    assert not empty_home.exists()


def test_offline_setup_uses_the_julia_on_path_and_says_what_is_missing(julia, empty_home, fresh):
    stale = empty_home / "cache" / "stale"
    stale.mkdir(parents=True)
    os.utime(stale, (0, 0))
    output = fresh(
        "from pysciml.cli import app; app(['setup'])",
        PATH=f"{Path(julia.executable).parent}{os.pathsep}{os.environ['PATH']}",
        PYTHON_JULIAPKG_OFFLINE="yes",
    )
    assert installation.recorded() == replace(julia, project=None)
    assert "DifferentialEquations.jl is not installed" in output
    assert "the core's Rosenbrock method" in output
    assert output.endswith("ready")
    assert not stale.exists()


def test_a_julia_that_was_removed_is_not_set_up(julia, empty_home):
    empty_home.mkdir()
    installation.record(replace(julia, library=str(empty_home / "gone")))
    assert not runtime.is_set_up()


def test_a_damaged_record_is_not_set_up(empty_home):
    empty_home.mkdir()
    (empty_home / "julia.json").write_text("{")
    assert not runtime.is_set_up()


def test_a_program_that_is_not_julia_is_named(empty_home, monkeypatch):
    monkeypatch.setenv("PYTHON_JULIACALL_EXE", sys.executable)
    monkeypatch.setenv("PYTHON_JULIACALL_PROJECT", str(empty_home))
    with pytest.raises(JuliaError, match="does not run as Julia"):
        installation.current()


def test_a_read_only_environment_keeps_its_julia_and_compiles_elsewhere(
    julia, empty_home, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYSCIML_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    (tmp_path / "pysciml").mkdir()
    installation.record(julia)
    # Root may write anywhere, so the answer that a user would get is supplied.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert installation.home().is_relative_to(tmp_path / "user")
    assert installation.recorded() == julia
