"""The benchmark of a user's model: its errors, what it leaves out, and its advice. No time is asserted."""

import numpy as np
import pandas as pd
import pytest

import pysciml as ps
from pysciml.solvers.algorithms import ALGORITHMS
from pysciml.study.benchmark import benchmark
from pysciml.study.benchmark_result import Benchmark

SATURABLE = ps.models.michaelis_menten
DATA = ps.design(ps.Regimen(200, interval=24, doses=2), [1, 4, 12, 30], subjects=5)
QUICK = {
    "engines": "julia",
    "algorithms": ["exact", "explicit", "auto"],
    "time_limit": 600,
    "progress": False,
}


@pytest.fixture(scope="module")
def result(julia):
    return benchmark(SATURABLE, DATA, **QUICK)


def test_errors_fall_with_the_tolerance(result):
    assert set(result.table["quantity"]) == {"values", "gradient"}
    assert set(result.table["ran"]) == {"explicit"}
    for _, rows in result.table.groupby(["quantity", "algorithm"]):
        assert rows["rtol"].tolist() == [1e-4, 1e-6, 1e-8]
        assert rows["error"].is_monotonic_decreasing
        assert rows["error"].between(rows["rtol"] / 1000, rows["rtol"] * 100).all()


def test_an_algorithm_that_does_not_apply_is_listed_with_the_reason(result):
    assert result.left_out["algorithm"].tolist() == ["exact"]
    assert "left out for julia exact: The model has no exact solution" in repr(result)


def test_the_best_options_make_a_solver_that_is_as_accurate_as_asked(result):
    best = ps.Solver(SATURABLE, DATA, **result.best("gradient"))
    np.testing.assert_allclose(best(), ps.Solver(SATURABLE, DATA, rtol=1e-11, atol=1e-14)(), rtol=1e-4)


def test_the_plot_shows_every_row(result):
    panels = result.plot().axes
    drawn = [line.get_xydata() for panel in panels for line in panel.lines if "julia" in line.get_label()]
    np.testing.assert_allclose(np.concatenate(drawn), result.table[["error", "seconds"]] * [1, 1000])


def test_the_seed_decides_the_subjects(result):
    options = QUICK | {"algorithms": "explicit", "tolerances": [1e-4], "gradients": False}
    same, other = (benchmark(SATURABLE, DATA, seed=seed, **options).table["error"].item() for seed in (0, 1))
    assert same == result.table["error"][0] != other


def test_a_linear_model_is_judged_by_its_closed_form():
    model = ps.models.compartmental(1, iiv=[], CL=3, V=10)
    times = np.array([1.0, 4, 12])
    data = ps.design(ps.Regimen(100), times)
    options = {"engines": "torch", "tolerances": [1e-3], "gradients": False, "time_limit": 600}
    result = benchmark(model, data, progress=False, **options)

    clearance, volume = model.values["CL"], model.values["V"]
    truth = 100 / volume * np.exp(-clearance / volume * times)
    loose = ps.Solver(model, data, engine="torch", algorithm="explicit", rtol=1e-3, atol=1e-6)().numpy()
    errors = result.table.set_index("algorithm")["error"]
    assert errors["explicit"] == pytest.approx(np.abs(loose / truth - 1).max(), rel=1e-3)
    assert errors["exact"] < 1e-12
    assert sorted([*errors.index, *result.left_out["algorithm"]]) == sorted(ALGORITHMS)


def test_a_contender_over_the_time_limit_gets_no_more_of_the_data(julia):
    with pytest.raises(ps.SolveError, match=r"explicit.*Stopped after .* for 1 of 20 observations"):
        benchmark(SATURABLE, DATA, **QUICK | {"algorithms": "explicit", "time_limit": 1e-9})


def test_a_subject_without_a_solution_is_named(julia):
    saturating = ps.design(ps.Regimen(1e5, interval=24, steady_state=True), [1, 4])
    with pytest.raises(ps.SolveError, match=r"subject 1.*no steady state"):
        benchmark(SATURABLE, saturating, **QUICK)


def advise(*rows):
    table = pd.DataFrame(rows, columns=["algorithm", "ran", "rtol", "seconds", "error"])
    return Benchmark(table.assign(quantity="values", engine="julia"), (), "", pd.DataFrame(), 1e-4).advice[0]


def test_the_advice_is_the_fastest_accurate_setting_and_names_the_lanes_gain():
    text = advise(
        ("rosenbrock", "rosenbrock", 1e-4, 0.5, 1e-3),
        ("rosenbrock", "rosenbrock", 1e-6, 1.0, 1e-5),
        ("Rodas5P", "Rodas5P", 1e-6, 4.0, 1e-5),
        ("auto", "Rodas5P", 1e-6, 5.0, 1e-5),
    )
    assert "algorithm='rosenbrock', rtol=1e-06, atol=1e-09" in text
    assert "5.0 times as fast as the default" in text
    assert "4.0 times as fast as DifferentialEquations.jl's" in text


def test_the_default_is_kept_unless_it_is_inaccurate_or_clearly_slower():
    other = ("rosenbrock", "rosenbrock", 1e-6, 1.0, 1e-5)
    assert "keep the default" in advise(other, ("auto", "explicit", 1e-6, 1.1, 1e-5))
    assert "algorithm='rosenbrock'" in advise(other, ("auto", "explicit", 1e-6, 0.1, 1e-3))
    assert "no setting was within" in advise(("auto", "explicit", 1e-6, 0.1, np.nan))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithms": ["rosenbrok"]}, "Did you mean 'rosenbrock'"),
        ({"engines": []}, "Choose from: julia, torch"),
        ({"tolerances": [0]}, "tolerances is"),
        ({"time_limit": float("nan")}, "time_limit is"),
        ({"seed": -1}, "seed is"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        benchmark(SATURABLE, DATA, **options)
