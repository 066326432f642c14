"""`device=`: the CPU's answers on CUDA where there is one, and on a stand-in that only checks placement."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from solvers.second_device import operations, second_device
from solvers.support import DEPOT, body, dose, samples, table

import pysciml as ps
from pysciml.estimation.context import Report
from pysciml.estimation.problem import Problem
from pysciml.solvers.interface import Failure, Input, Variation

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
FRAME = table(
    *(dose(0, SS=1, II=1, RATE=-2, OCC=1), samples(0.3), dose(0.5, SS=2, II=1, OCC=2), samples(0.8)),
    *(dose(0, ID=2, CMT=DEPOT, II=0.2, ADDL=1, OCC=1), {"ID": 2, "TIME": 0.3, "EVID": 2, "CMT": -DEPOT}),
    samples(0.5, ID=2),
)


@ps.model
def switched(m):
    """Saturable elimination that doubles after a while, and a share that steps up at 49 kg."""
    amount = m.compartment("amount", bioavailability=ps.where(m.covariate("WT") / 49 >= 1, 1, 0.5))
    faster = ps.where(m.time_after_dose > m.parameter("START", 0.5), 2, 1) * (1 + m.time / 10)
    m.ode(amount, -faster * m.parameter("VMAX", 20) * amount / (1 + amount))
    m.observe("amount", amount, ps.Additive(1))


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    if request.param == "cuda":
        yield torch.device("cuda", torch.cuda.current_device())
    else:
        with second_device() as stand_in:
            yield stand_in


def assert_same(model, frame, values, device, **options):
    """The first value comes from the device, and the others from the CPU."""
    results = []
    for place in (torch.device("cpu"), device):
        given = [torch.tensor(value, dtype=torch.float64) for value in values.values()]
        given = [x.requires_grad_() for x in (given[0].to(place), *given[1:])]
        solver = ps.Solver(model, frame, engine="torch", device=place, **options)
        predictions = solver(dict(zip(values, given, strict=True)))
        gradients = torch.autograd.grad(predictions.square().sum(), given)
        assert [x.device for x in (predictions, *gradients)] == [place, *(x.device for x in given)]
        results.append([x.detach().cpu() for x in (predictions, *gradients)])
    for expected, actual in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-8, equal_nan=False)


@pytest.mark.parametrize("algorithm", ["exact", "explicit"])
def test_predictions_and_gradients_are_the_cpus(device, algorithm):
    values = {"K": [0.5, 0.3], "LAG": 0.1, "D": 0.4, "F": np.linspace(0.5, 1, len(FRAME))}
    assert_same(body, FRAME, values, device, algorithm=algorithm, rtol=1e-3)


def test_so_are_those_through_clocks_thresholds_and_an_emptied_compartment(device):
    frame = table(dose(0, 20), samples(0.2, 2)).assign(WT=49)
    assert_same(switched, frame, {"VMAX": 20, "START": 0.5}, device, rtol=1e-2, atol=1e-3)


def test_estimators_get_jacobians_and_failures_on_the_cpu(device):
    results = []
    for place in ("cpu", device):
        solver = ps.Solver(replace(body, occasions="OCC"), FRAME, engine="torch", device=place)
        rates = torch.tensor([[[0.5, 0.3]]], dtype=torch.float64)
        inputs = {
            "K": Input(rates, "occasion", Variation.NEXT_VALUE, solver.occasions),
            "LAG": Input(torch.tensor([[0.1, -1]], dtype=torch.float64)),
        }
        solution, jacobian = solver.linearise(solver.batch, inputs, ["K", "LAG", "F"], 2)
        assert_array_equal(solution.failures[..., 0], [[Failure.SOLVED, Failure.NEGATIVE_LAG]] * 2)
        results.append(torch.cat([solution.predictions[..., None], jacobian], 2).numpy())
    assert_allclose(*results, rtol=1e-10, atol=1e-10, equal_nan=False)


def test_a_device_chooses_the_pytorch_engine_and_julia_refuses_one(device):
    assert ps.Solver(body, FRAME, device=device).engine == "torch"
    with pytest.raises(ValueError, match=r"Julia engine solves on the CPU.*engine='torch'"):
        ps.Solver(body, FRAME, engine="julia", device=device)
    with pytest.raises(ValueError, match=r"Nothing would run on .* FOCE-I has no encoder"):
        ps.fit(*cohort(), ps.FOCEI(), engine="julia", device=device)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gpu", "no device 'gpu'. Use 'cpu', 'cuda'"),
        ("cuda:99", "on device 'cuda:99' here"),
        ("meta", "'meta'"),
    ],
)
def test_an_absent_device_is_refused_before_the_data_is_read(name, message):
    with pytest.raises(ValueError, match=message):
        ps.Solver(body, "absent.csv", device=name)
    with pytest.raises(ValueError, match=message):
        ps.fit(body, "absent.csv", ps.MMPK(), device=name)


@cache
def cohort():
    """Simulated patients, one of them without a weight."""
    rng, times = np.random.default_rng(0), np.array([1.0, 6.0])
    rows = []
    for subject, weight in enumerate([np.nan, 60, 70, 80, 90, 75]):
        levels = 10 * np.exp(-0.1 * rng.lognormal(0, 0.3) * times) * rng.lognormal(0, 0.1, 2)
        own = [dose(0), *({"TIME": t, "EVID": 0, "DV": dv} for t, dv in zip(times, levels, strict=True))]
        rows += [row | {"ID": subject, "WT": weight} for row in own]
    return weighed, pd.DataFrame(rows)


@ps.model
def weighed(m):
    clearance = m.parameter("CL", 1, iiv_sd=0.3) * m.covariate("WT", missing=70) / 70
    amount = m.compartment("amount")
    m.ode(amount, -clearance / 10 * amount)
    m.observe("level", amount / 10, ps.Proportional(0.1))


ENCODERS = [
    ps.MMPK(epochs=2, standard_errors=None, calibrate=False),
    *(
        ps.MMPK.as_published(name, covariates=["WT"], biomarkers=[], epochs=2)
        for name in ("fluorouracil", "sunitinib")
    ),
]


@pytest.mark.parametrize(("method", "engine"), list(zip(ENCODERS, ("julia", "torch", "torch"), strict=True)))
def test_a_fit_is_the_cpus_and_needs_no_device_afterwards(request, device, method, engine, tmp_path):
    if engine == "julia":
        request.getfixturevalue("julia")
    model, data = cohort()
    expected, actual = (
        ps.fit(model, data, method, engine=engine, device=d, progress=False) for d in ("cpu", device)
    )
    if device.type != "cuda":
        assert operations["_fused_adam_"]
        assert bool(operations["exp2_"]) == (engine == "torch")
    assert_allclose(actual.training["loss"], expected.training["loss"], rtol=1e-6)
    assert_allclose(actual.estimates["estimate"], expected.estimates["estimate"], rtol=1e-4)

    operations.clear()
    few = data[data["ID"] < 2]
    predictions = actual.predict(few)
    pd.testing.assert_frame_equal(ps.load(actual.save(tmp_path / "drug.fit")).predict(few), predictions)
    assert not operations


def test_an_interrupted_encoder_comes_back_to_the_cpu(device):
    class Interrupting(Report):
        def __call__(self, stage, figures):
            if figures.startswith("epoch"):
                raise KeyboardInterrupt

    problem = Problem(ps.Solver(*cohort(), engine="torch"), device)
    outcome = ENCODERS[0].estimate(problem, Interrupting())
    assert all(weight.is_cpu for weight in outcome.predictor.encoder.state_dict().values())


def test_the_stand_in_refuses_what_cuda_would():
    with second_device() as stand_in:
        here, there = torch.ones(2), torch.ones(2, device=stand_in)
        for mixed in (lambda: here + there, lambda: torch.cat([here, there]), lambda: here[there > 0]):
            with pytest.raises(RuntimeError, match="one device"):
                mixed()
        with pytest.raises(RuntimeError, match="numpy"):
            there.numpy()
