"""What only the PyTorch engine does: its compiled expressions, its refusal of stiff jobs, and its cost."""

import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose
from solvers.support import DEPOT, body, dose, left, samples, table
from torch.utils._python_dispatch import TorchDispatchMode

import pysciml as ps
from pysciml.language.symbolic import Softplus, Where, evaluate
from pysciml.solvers.interface import Failure, Input
from pysciml.solvers.pytorch.program import Program

x, y, p, q = sympy.symbols("x y p q")
EXPRESSIONS = [
    *(x, p, sympy.S.Zero, -x, x**2, x**3, 1 / x, p / x**2, x * y / 49, x / (x + p) / y, 2 * (x + y) / q),
    p * x - q * x * y + y / (p + y) - 3 + sympy.exp(-p * x) + p**y + x**q + sympy.sqrt(x * p),
    Softplus(p + q * sympy.tanh(p * x + q) + sympy.log(y)) * x,
    Where(p > 1, x, y) + Where((x > 1) & (q < 1), x * y, p) + Where((x <= y) | sympy.Eq(p, q), 1, -y),
    Where(x > 1, sympy.log(x - 1), Where(p > 1, sympy.sqrt(p - 1), 0)),
]


def test_a_program_gives_its_expressions_values():
    draws = torch.from_numpy(np.random.default_rng(0).uniform(0.2, 2, (4, 50)))
    values, program = dict(zip("xypq", draws, strict=True)), Program(EXPRESSIONS, [x, y], draws.device)
    results = draws.new_zeros(len(EXPRESSIONS), 50).unbind()
    seldom, always = program.bind(program.constants(values, 50), [values["x"], values["y"]], results)
    for call in seldom + always:
        call()
    for expression, result in zip(EXPRESSIONS, results, strict=True):
        assert_allclose(result, evaluate(expression, values).expand(50), rtol=1e-12, equal_nan=False)


def stepper(*rows):
    return ps.Solver(body, table(*rows), engine="torch", algorithm="explicit")


def test_a_stiff_subject_is_refused_with_the_remedy():
    with pytest.raises(ps.SolveError, match=r"row 1 \(subject 1\): by TIME 24.*stiff.*engine='julia'"):
        stepper(dose(0, CMT=DEPOT), samples(24))({"KA": 1e6})


def test_a_stiff_draw_leaves_the_others_clean():
    solver = stepper(dose(0), samples(24))
    exchange = torch.tensor([[0, 1e6]], dtype=torch.float64)
    k = torch.tensor([[0.1]], dtype=torch.float64, requires_grad=True)
    solution = solver.solve(solver.batch, {"K": Input(k), "K12": Input(exchange), "K21": Input(exchange)}, 2)
    solution.predictions.sum().backward()
    assert solution.failures[0, :, 0].tolist() == [Failure.SOLVED, Failure.STIFF]
    assert_allclose(
        [solution.predictions[0, 0].item(), k.grad.item()], left(100, 24) * np.array([1, -24]), rtol=1e-5
    )


def test_mild_stiffness_is_solved():
    predictions = stepper(dose(0, CMT=DEPOT), samples(24))({"KA": 50})
    assert_allclose(predictions, left(100, [24]) * 50 / 49.9, rtol=1e-5)


class Tally(TorchDispatchMode):
    """Counts the numbers that PyTorch writes, which bounds time and memory and needs no clock."""

    numbers = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not operation.is_view:
            self.numbers += result.numel()
        return result


@pytest.mark.parametrize("algorithm", ["exact", "explicit"])
def test_work_is_the_sum_of_the_subjects_own(algorithm):
    def work(short, records):
        rows = [[dose(0, ID=i), *samples(0.01, ID=i)] for i in range(short)]
        rows += [[dose(0, ID=-1), *samples(*np.arange(1, records) / 100, ID=-1)]] if records else []
        solver = ps.Solver(body, table(*rows), engine="torch", algorithm=algorithm)
        with Tally() as tally:
            solver({"K": torch.tensor(0.1, requires_grad=True)}).sum().backward()
        return tally.numbers

    short, long = work(100, 0), work(0, 20)
    assert work(400, 80) < 1.1 * 4 * (short + long)


def test_second_derivatives_are_refused_rather_than_wrong():
    k = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    loss = stepper(dose(0), samples(1))({"K": k}).square().sum()
    (gradient,) = torch.autograd.grad(loss, k, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.backward()
