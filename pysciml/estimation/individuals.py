"""Each subject's most probable parameters (MAP estimates), and their shrinkage."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.population import LINKS
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import Gaussian


def find_modes(problem: Problem) -> Gaussian:
    """Return each subject's mode given all their samples, and the curvature there, at the model's values."""
    everyone, theta = Cases.whole(problem.schedule), problem.population.initial
    problem.check_evidence(everyone)
    typical = theta.new_zeros(len(everyone), problem.n_effects)
    return find_posteriors(problem, theta[None], everyone, typical, matches=0, tolerance=1e-12)


def sampled_occasions(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the subject and the occasion of each occasion that has a measurement."""
    records = problem.measured_records
    subject, occasion = np.unique([problem.data.subject[records], problem.solver.occasions[records]], axis=1)
    return subject, occasion


def shrinkage(problem: Problem, theta: Tensor, modes: Tensor) -> np.ndarray:
    """Return it in percent for each SD in theta, on the SD scale as NONMEM's ETASHRINKSD and EPSSHRINKSD."""
    population, everyone = problem.population, Cases.whole(problem.schedule)
    subject, occasion = sampled_occasions(problem)
    kappas = modes[:, problem.n_etas :].reshape(len(modes), max(problem.n_occasions, 1), len(population.iov))
    effects = [
        *modes[np.unique(subject), : problem.n_etas].T,
        *(kappas[subject, occasion].T if population.iov else ()),
    ]
    standardised = {
        i: own / theta[i].exp() for i, own in zip(population.iiv + population.iov, effects, strict=True)
    }
    predictions = problem.solve(theta[None], everyone, modes[:, None]).predictions
    errors, sd, _ = problem.residuals(theta[None], everyone).errors(predictions)
    counted = (sum(problem.error_parts(everyone)) > 0) & errors.isfinite()
    standardised |= {i: (errors / sd)[own, 0] for i, own in zip(population.errors, counted.T, strict=True)}
    result = np.full(len(theta), np.nan)
    for position, values in standardised.items():
        if len(values) > 1:
            result[position] = 100 * (1 - values.std())
    return result


def tabulate_individuals(problem: Problem) -> pd.DataFrame:
    """Return `Fit.individuals`."""
    population, theta = problem.population, problem.population.initial
    modes, precision = find_modes(problem)
    sds = torch.linalg.inv(precision).diagonal(dim1=1, dim2=2).sqrt()
    data, by_occasion = problem.data, bool(problem.n_occasions)
    occasions = problem.solver.occasions * by_occasion
    (subject, occasion), row_of_record = np.unique([data.subject, occasions], axis=1, return_inverse=True)
    table = {"ID": data.ids[subject]} | ({"occasion": occasion + 1} if by_occasion else {})
    table["measurements"] = np.bincount(row_of_record[problem.measured_records], minlength=len(subject))
    inputs = problem.inputs(theta[None], np.arange(len(modes)), modes[:, None])
    for parameter, typical in zip(population.model.parameters, theta, strict=False):
        values = (
            inputs[parameter.name].values
            if parameter.sds
            else LINKS[parameter.distribution].to_value(typical)
        )
        values = torch.atleast_3d(values).expand(len(modes), 1, max(problem.n_occasions, 1))
        table[parameter.name] = values[subject, 0, occasion].numpy()
    for k, name in enumerate(population.between_subjects):
        table |= {f"eta({name})": modes[subject, k].numpy(), f"sd(eta({name}))": sds[subject, k].numpy()}
    return pd.DataFrame(table)
