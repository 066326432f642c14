from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import pysciml as ps
from pysciml.estimation.cases import Cases
from pysciml.estimation.population import Population
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import pareto_k, weighted_quantiles

F = 2.0


@pytest.mark.parametrize(
    ("error", "distribution"),
    [
        (ps.Additive(0.3), stats.norm(F, 0.3)),
        (ps.Proportional(0.2), stats.norm(F, 0.2 * F)),
        (ps.Combined(0.3, 0.2), stats.norm(F, np.hypot(0.3, 0.2 * F))),
        (ps.Combined(0.3, 0.2, add_sds=True), stats.norm(F, 0.3 + 0.2 * F)),
        (ps.LogNormal(0.3), stats.lognorm(0.3, scale=F)),
    ],
)
def test_densities_and_censoring_match_scipy(error, distribution):
    samples = {"DV": [2.4, 1.5, 1.5, 2.5, 2.5], "CENS": [0, 1, 1, -1, -1], "LIMIT": [None, None, 1, None, 3]}
    records = pd.concat([pd.DataFrame({"AMT": [1]}), pd.DataFrame(samples)]).assign(ID=1, TIME=0)
    problem = Problem(ps.Solver(ps.models.compartmental(CL=1, V=1, error=error), records, engine="torch"))
    residuals = problem.residuals(problem.population.initial[None], Cases.whole(problem.schedule))
    predictions = torch.full((5, 1), F, dtype=torch.float64, requires_grad=True)
    cdf = distribution.cdf
    expected = [
        distribution.pdf(2.4) * np.sqrt(2 * np.pi),
        cdf(1.5),
        cdf(1.5) - cdf(1),
        1 - cdf(2.5),
        cdf(3) - cdf(2.5),
    ]
    assert_allclose(residuals.log_likelihood(predictions).detach()[:, 0], np.log(expected), rtol=1e-10)
    assert torch.autograd.gradcheck(residuals.log_likelihood, predictions)
    (slope,) = torch.autograd.grad(residuals.log_likelihood(predictions).sum(), predictions)
    assert_allclose(residuals.derivatives(predictions.detach()).slope, slope, rtol=1e-9)
    simulated = residuals.simulate(predictions.detach(), torch.tensor([[stats.norm.ppf(0.9)]]))
    assert_allclose(simulated, distribution.ppf(0.9))


@pytest.mark.parametrize(
    "pairs", [["AB", "BC", "CD"], ["ABCD"], ["AB", "AC", "AD"], ["AB", "BC", "CD", "AD"]]
)
def test_omega_is_positive_definite_with_its_zeros_for_any_theta(pairs):
    @ps.model
    def model(m):
        total = sum(m.parameter(name, 1, iiv_sd=0.3) for name in "ABCD")
        for block in pairs:
            m.correlate(*block, initial=0.25)
        amount = m.compartment("amount")
        m.ode(amount, -total * amount)
        m.observe("y", amount, ps.Additive(1))

    population = Population(model)
    assert_allclose(population.values(population.initial[None])[0], list(model.values.values()))
    thetas = torch.tensor(np.random.default_rng(0).normal(0, 1.5, (50, len(population.names))))
    factors = population.cholesky(thetas, 0)
    omegas = (factors @ factors.mT).numpy()
    assert np.linalg.eigvalsh(omegas).min() > 0
    assert_allclose(omegas[:, model.correlation_matrix == 0], 0, atol=1e-12)
    sds = np.sqrt(omegas[0].diagonal())
    assert_allclose(
        population.to_model(thetas[0]).correlation_matrix * np.outer(sds, sds), omegas[0], atol=1e-12
    )


@pytest.mark.parametrize(
    "fixed", [["corr(CL,V)"], ["corr(V,Q2)"], ["corr(CL,V)", "corr(V,Q2)", "corr(CL,V2)"]]
)
def test_a_fixed_correlation_holds_for_any_theta(fixed):
    model = ps.models.compartmental(2, CL=1, V=1, Q2=1, V2=1)
    model = replace(model, correlations=dict.fromkeys(combinations(model.random_effects, 2), 0.7))
    population = Population(model.with_values(fix=fixed))
    assert_allclose(population.values(population.initial[None])[0], list(model.values.values()))
    values = population.values(torch.tensor(np.random.default_rng(0).normal(0, 1.5, (50, len(model.values)))))
    assert_allclose(values[:, population.positions(*fixed)], 0.7)
    assert values.isfinite().all()


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_pareto_k_finds_the_shape_of_a_known_tail(shape):
    weights = stats.genpareto(shape).rvs((100, 4096), random_state=0)
    assert pareto_k(torch.tensor(weights).log()).mean() == pytest.approx(shape, abs=0.04)


def test_weighted_quantiles_of_a_tilted_sample():
    values = torch.linspace(-8, 8, 4001, dtype=torch.float64).flip(0)[None]
    levels = torch.tensor([0.05, 0.5, 0.95], dtype=torch.float64)
    quantiles = weighted_quantiles(values, (-((values - 1) ** 2) / 2).softmax(1), levels)
    assert_allclose(quantiles[0], stats.norm(1).ppf(levels), atol=1e-4)
