"""What estimators ask of a Solver: draws, any choice of subjects, occasions and Jacobians."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from solvers.reference import reference
from solvers.support import DEPOT, body, dose, samples, table

import pysciml as ps
from pysciml.data.schedule import Batch
from pysciml.solvers.interface import Input, Variation

FRAME = table(
    *(
        dose(0, SS=1, II=6, OCC="b"),
        samples(1, 3),
        dose(6, RATE=-2, OCC="a"),
        samples(7),
        samples(9, OCC="b"),
    ),
    dose(0, ID=2, OCC="a"),
    *(dose(0, ID=3, CMT=DEPOT, OCC="c"), samples(2, 5, ID=3)),
)


@pytest.fixture
def solver(method):
    return method.solver(replace(body, occasions="OCC"), FRAME)


@pytest.fixture
def propagator(method, solver):
    """An exact solver, since differences of adaptive solves are noisy."""
    return solver if method.is_exact else ps.Solver(solver.model, FRAME, engine="torch")


@pytest.fixture
def batch(solver):
    return Batch(solver.schedule, np.array([2, 0, 1, 0, 0]), np.array([2, 4, 0, 1, 0]))


def draw(*shape):
    return 0.2 + 0.5 * torch.rand(
        shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))
    )


def varied_inputs(solver):
    return {
        "K": Input(draw(5, 3, 2), "occasion", Variation.NEXT_VALUE, solver.occasions),
        "F": Input(draw(3, 5).T),
        "LAG": Input(draw(1, 3)),
        "KA": Input(draw(5, 1)),
    }


def test_occasions_count_from_0_in_each_subject(solver):
    assert_array_equal(solver.occasions, [0, 0, 0, 1, 1, 0, 0, 0, 0, 0])


def test_every_member_and_draw_is_its_own_solve(method, solver, batch):
    inputs = varied_inputs(solver)
    predictions = solver.solve(batch, inputs, 3).predictions
    assert predictions.shape == (7, 3)
    for member, number in np.ndindex(5, 3):
        frame = FRAME.assign(K=inputs["K"].values[member, number, solver.occasions].numpy())
        frame = frame.assign(
            **{n: float(inputs[n].values.expand(5, 3)[member, number]) for n in ("F", "LAG", "KA")}
        )
        own = batch.owner == member
        method.check(predictions[own, number], reference(frame)[batch.observations[own]], rtol=1e-9)


def test_an_input_by_occasion_always_varies(solver, batch):
    source = varied_inputs(solver)["K"]
    unmarked = Input(source.values, "occasion", groups=source.groups)
    assert torch.equal(*(solver.solve(batch, {"K": k}, 3).predictions for k in (source, unmarked)))


def test_gradients_over_draws_and_occasions(method, solver, propagator, batch):
    inputs = varied_inputs(solver)
    tensors = tuple(source.values.requires_grad_() for source in inputs.values())

    def solve(solver, *tensors):
        given = {n: replace(inputs[n], values=tensor) for n, tensor in zip(inputs, tensors, strict=True)}
        return solver.solve(batch, given, 3).predictions

    assert torch.autograd.gradcheck(partial(solve, propagator), tensors, fast_mode=True)
    gradients = [
        torch.autograd.grad(solve(each, *tensors), tensors, draw(7, 3)) for each in (solver, propagator)
    ]
    for actual, expected in zip(*gradients, strict=True):
        method.check(actual, expected, rtol=1e-12, unit=100)


def test_linearise_against_finite_differences(method, solver, propagator, batch):
    groups = np.array([0, 1, -1, 1, 2, 3, 0, 0, 4, 1])
    inputs = varied_inputs(solver) | {"K12": Input(draw(10), "record", Variation.NEXT_VALUE, groups)}
    solution, jacobian = solver.linearise(batch, inputs, ["LAG", "K", "K12", "F"], 3)
    steps = [("LAG", 1.0), *(("K", row) for row in torch.eye(2, dtype=torch.float64))]
    steps += [*(("K12", torch.tensor(groups == group).double()) for group in range(5)), ("F", 1.0)]

    def moved(name, step):
        return propagator.solve(
            batch, inputs | {name: replace(inputs[name], values=inputs[name].values + step)}, 3
        )[0]

    differences = [(moved(name, 1e-6 * step) - moved(name, -1e-6 * step)) / 2e-6 for name, step in steps]
    method.check(jacobian, torch.stack(differences, 2), rtol=1e-6, atol=1e-6)
    method.check(solution.predictions, moved("F", 0), rtol=1e-12)


def test_linearise_in_no_direction(method, solver, batch):
    solution, jacobian = solver.linearise(batch, {}, [], 2)
    assert jacobian.shape == (7, 2, 0)
    method.check(solution.predictions, solver.solve(batch, {}, 2).predictions, rtol=1e-12)


@pytest.mark.parametrize("members", [[], [2, 4]])
def test_a_batch_with_nothing_to_predict(solver, batch, members):
    solution = solver.solve(batch.take(np.array(members, int)), {}, 2)
    assert solution.predictions.shape == (0, 2)
    assert solution.failed.tolist() == [[False, False]] * len(members)


@pytest.mark.parametrize(
    ("name", "bad"),
    [("K", np.nan), ("K", -0.3), ("K", np.inf), ("K", 1e200), ("LAG", np.nan), ("LAG", 1e30), ("F", -1)],
)
def test_a_failed_draw_leaves_the_others_clean(method, name, bad):
    if bad == 1e200 and method.algorithm not in ("exact", "explicit", "Tsit5"):
        pytest.skip("a stiff solver may rightly find that nothing is left")
    # Two solves are compared with each other, which holds at any tolerance.
    solver = method.solver(body, FRAME, rtol=1e-3, atol=1e-4)

    def run(value, weight):
        own, shared, by_row = draw(3, 2), draw(1, 1).requires_grad_(), draw(10).requires_grad_()
        own[0, 1] = value
        inputs = {name: Input(own.requires_grad_()), "D": Input(shared)}
        inputs |= {"WT": Input(100 * by_row, "record", Variation.NEXT_VALUE)}
        solution = solver.solve(solver.batch, inputs, 2)
        weights = torch.ones(6, 2)
        weights[:4, 1] = weight
        (weights * solution.predictions).sum().backward()
        linear, jacobian = solver.linearise(solver.batch, inputs, [name], 2)
        assert torch.equal(linear.failed, solution.failed)
        return solution, [own.grad, shared.grad, by_row.grad, jacobian[..., 0] * weights]

    (failed, gradients), (clean, expected) = run(bad, 1), run(0.5, 0)
    assert failed.failed.nonzero().tolist() == [[0, 1]]
    predictions = clean.predictions.detach().clone()
    predictions[:4, 1] = 1
    for actual, wanted in zip(
        [failed.predictions.detach(), *gradients], [predictions, *expected], strict=True
    ):
        assert_allclose(actual, wanted, rtol=1e-10, equal_nan=False)


@pytest.mark.parametrize(
    "source",
    [
        Input(torch.ones(5, 3)),
        Input(draw(4, 3)),
        Input(draw(5, 2)),
        Input(draw(9), "record"),
        Input(draw(5, 3, 2), "occasion", groups=np.arange(10)),
    ],
)
def test_inputs_that_do_not_fit_are_refused_before_memory_is_read(solver, batch, source):
    with pytest.raises(ValueError, match="does not fit 5 members"):
        solver.solve(batch, {"K": source}, 3)
