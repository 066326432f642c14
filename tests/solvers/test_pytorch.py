"""What only the PyTorch engine does: its compiled expressions, its short cuts, its refusals and its cost."""

import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose
from solvers.support import DEPOT, Method, body, by_record, dose, left, random_records, samples, table
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import pysciml as ps
from pysciml.language.symbolic import Softplus, Where, evaluate
from pysciml.solvers.interface import Failure, Input, Variation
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


@pytest.mark.parametrize("power", [1, 2])
def test_second_derivatives_are_refused_rather_than_wrong(power):
    k = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    predictions = stepper(dose(0), samples(1))({"K": k.exp()})
    loss = predictions.sum() if power == 1 else predictions.square().sum()
    (gradient,) = torch.autograd.grad(loss, k, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.backward()


def test_exact_propagation_has_second_derivatives():
    frame = table(dose(0, CMT=DEPOT, II=2, ADDL=3), dose(1, RATE=-2), samples(2.5, 9))
    solver, point = ps.Solver(body, frame, engine="torch"), {"K": 0.5, "KA": 0.5, "LAG": 0.2, "D": 0.7}
    tensors = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in point.values()]
    assert torch.autograd.gradgradcheck(lambda *given: solver(dict(zip(point, given, strict=True))), tensors)


def test_draws_that_share_their_events_are_each_solved_as_if_alone():
    frame, rng = random_records(4, 12), np.random.default_rng(4)
    solver = ps.Solver(body, frame, engine="torch")
    shared = {
        name: Input(torch.tensor(x), "record", Variation.NEXT_VALUE) for name, x in by_record(frame).items()
    }
    drawn = {name: torch.from_numpy(rng.uniform(0.3, 1, (12, 3))) for name in ("K", "KIN", "A0")}
    drawn["K"][::4, 1], drawn["KIN"][::7, 2] = np.nan, np.inf

    def solve(draws):
        given = {name: Input(values[:, draws].clone().requires_grad_()) for name, values in drawn.items()}
        count = given["K"].values.shape[1]
        predictions, failures = solver.solve(solver.batch, shared | given, count)
        gradients = torch.autograd.grad(predictions.sin().sum(), [x.values for x in given.values()])
        jacobian = solver.linearise(solver.batch, shared | given, list(drawn), count)[1]
        return predictions.detach(), failures, jacobian, *gradients

    alone = zip(*(solve([draw]) for draw in range(3)), strict=True)
    for together, apart in zip(solve([0, 1, 2]), alone, strict=True):
        assert_allclose(together, np.concatenate(apart, 1), rtol=1e-10, atol=1e-10, equal_nan=False)


def test_events_that_are_kept_serve_any_values_draws_and_mode():
    model = ps.models.compartmental(1, CL=0.1, V=1)
    solver = ps.Solver(model, table(dose(0), samples(1, 5)), engine="torch")
    with torch.inference_mode():
        assert_allclose(solver(), left(100, [1, 5]), rtol=1e-12)
        slopes = solver.linearise(solver.batch, {}, ["CL"])[1]
    assert_allclose(slopes[:, 0, 0], left(100, [1, 5]) * [-1, -5], rtol=1e-12)
    for rates in ([0.2], [0.3, 0.4], [0.5]):
        clearance = torch.tensor([rates], dtype=torch.float64, requires_grad=True)
        predictions = solver.solve(solver.batch, {"CL": Input(clearance)}, len(rates)).predictions
        assert_allclose(predictions.detach(), left(100, [[1], [5]], np.array(rates)), rtol=1e-12)


ORAL = ps.models.compartmental(1, "first_order", lag=True, CL=0.1, V=1, KA=1, TLAG=0.3)


@pytest.mark.parametrize("names", [["KA", "CL"], ["KA", "TLAG"]])
@pytest.mark.parametrize("by", ["subject", "record"])
def test_a_depot_that_is_not_stepped_gives_the_exact_answers(names, by):
    frame = table(
        *(
            dose(0, II=3, ADDL=1, SS=1),
            samples(1, 4),
            {"TIME": 4.5, "EVID": 2, "CMT": -1},
            dose(6),
            samples(7),
        ),
        *(dose(0, ID=2), samples(0.5, ID=2), dose(1, ID=2, EVID=4), samples(2, 300, ID=2)),
    ).assign(DVID=1)
    results, stepped = [], Method("torch", "explicit")
    for method in (stepped, Method("torch", "exact")):
        # Without SS, derivatives run on across the events.
        for rows in (frame, frame.drop(columns="SS")):
            spread = torch.linspace(1, 1.3, 2 if by == "subject" else len(frame), dtype=torch.float64)
            values = {name: (ORAL.values[name] * spread).requires_grad_() for name in names}
            predictions = method.solver(ORAL, rows)(values)
            gradients = torch.autograd.grad(predictions.square().sum(), list(values.values()))
            results.append(torch.cat([predictions.detach(), *gradients]))
    stepped.check(torch.cat(results[:2]), torch.cat(results[2:]))


def test_fast_absorption_from_such_a_depot_is_not_stiff():
    solver = ps.Solver(ORAL, table(dose(0), samples(24.3)), engine="torch", algorithm="explicit")
    assert_allclose(solver({"KA": 1e6}), left(100, [24]), rtol=1e-5)


@pytest.mark.parametrize("algorithm", ["exact", "explicit"])
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_reaches_the_equations(algorithm):
    solver = ps.Solver(body, table(dose(0), samples(5)), engine="torch", algorithm=algorithm)
    with forward_ad.dual_level():
        k = forward_ad.make_dual(*torch.tensor([0.1, 1], dtype=torch.float64).unbind())
        assert_allclose(forward_ad.unpack_dual(solver({"K": k})).tangent, -5 * left(100, [5]), rtol=1e-5)


@pytest.mark.parametrize("name", ["LAG", "D"])
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_reaches_the_times_of_doses(name):
    frame, tangents = table(dose(0, RATE=-2, II=6, SS=1), samples(1, 5)), []
    for method in (stepped := Method("torch", "explicit"), Method("torch", "exact")):
        with forward_ad.dual_level():
            value = forward_ad.make_dual(*torch.tensor([0.7, 1], dtype=torch.float64).unbind())
            tangents.append(forward_ad.unpack_dual(method.solver(body, frame)({name: value})).tangent)
    assert tangents[1].all()
    stepped.check(*tangents)


def test_a_gradient_is_differentiable_in_a_cotangent_of_zero():
    solver = ps.Solver(body, table(dose(0), samples(5)), engine="torch")
    k, tiny = torch.tensor([0.1, 1e-25], dtype=torch.float64)
    tangent = torch.autograd.functional.jvp(lambda k: solver({"K": k}), k, tiny)[1]
    assert_allclose(tangent, -5e-25 * left(100, [5]), rtol=1e-12)


def test_a_rate_that_divides_by_a_vanishing_amount_keeps_its_derivative():
    @ps.model
    def driven(m):
        drug, effect = m.compartment("drug"), m.compartment("effect")
        m.ode(drug, -m.parameter("K", 2) * drug)
        m.ode(effect, 1 / (1 + 3 / drug))
        m.observe("effect", effect, ps.Additive(1))

    solver = ps.Solver(driven, table(dose(0), samples(400)), engine="torch")
    assert_allclose(solver.linearise(solver.batch, {}, ["K"])[1], -np.log1p(100 / 3) / 4, rtol=1e-5)
