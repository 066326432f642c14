"""The table of estimates, and the form in which it is shown."""

import math

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit
from torch import Tensor

from pysciml.estimation.population import Link, Population
from pysciml.estimation.uncertainty import Uncertainty

_CORRELATION = Link(torch.tanh, torch.atanh, lambda value: 1 - value.square())


def natural_covariance(population: Population, theta: Tensor, uncertainty: Uncertainty) -> pd.DataFrame:
    """Return the covariance of the estimates that have one, on their own scale by the delta method."""
    copies = theta.repeat(len(theta), 1).requires_grad_()
    (jacobian,) = torch.autograd.grad(population.values(copies).trace(), copies)
    covariance = (jacobian @ uncertainty.covariance @ jacobian.T).numpy()
    known = (population.free & ~uncertainty.unidentified).numpy() & np.isfinite(covariance.diagonal())
    names = pd.Index(population.names, name="name")[known]
    return pd.DataFrame(covariance[np.ix_(known, known)], names, names)


def tabulate_estimates(
    population: Population,
    theta: Tensor,
    covariance: pd.DataFrame,
    uncertainty: Uncertainty,
    shrinkage: np.ndarray,
    subjects: int,
) -> pd.DataFrame:
    """Return `Fit.estimates`."""
    model, names = population.to_model(theta), pd.Index(population.names, name="name")
    estimate, se = np.array(list(model.values.values()), float), _errors(population, covariance)
    lower, upper = _intervals(population, theta, estimate, se, uncertainty, subjects)

    of_logs = {
        f"{kind}({p.name})" for p in model.parameters if p.distribution == "lognormal" for kind in p.sds
    }
    of_logs |= {f"lognormal_sd({endpoint.name})" for endpoint in model.endpoints}
    cv = {name: math.sqrt(math.expm1(min(model.values[name], 25) ** 2)) for name in of_logs & set(names)}
    cv |= {f"proportional_sd({e.name})": e.error.sds.get("proportional", math.nan) for e in model.endpoints}
    units = {parameter.name: parameter.unit for parameter in model.parameters}
    units |= {f"additive_sd({endpoint.name})": endpoint.unit for endpoint in model.endpoints}
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "estimate": estimate,
            "se": se,
            "rse": 100 * se / abs(estimate),
            "lower": lower,
            "upper": upper,
        }
    return pd.DataFrame(
        {
            **columns,
            "cv": [100 * cv.get(name, math.nan) for name in names],
            "shrinkage": shrinkage,
            "fixed": (~population.free).numpy(),
            "unit": [units.get(name, "") for name in names],
        },
        names,
    )


def _errors(population: Population, covariance: pd.DataFrame) -> np.ndarray:
    return pd.Series(np.sqrt(np.diag(covariance)), covariance.index).reindex(population.names).to_numpy()


def _intervals(
    population: Population,
    theta: Tensor,
    estimate: np.ndarray,
    se: np.ndarray,
    uncertainty: Uncertainty,
    subjects: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of intervals that hold what either the standard error or the likelihood allows."""
    # What is known of the population comes from its subjects, so few of them widen the interval.
    most = max(subjects - 1, 1)
    reach = stdtrit(np.clip(np.asarray(uncertainty.degrees), 1, most), 0.975) * se
    # The fit has drawn each subject's score towards 0, so with few subjects a sandwich is often too small.
    if uncertainty.by_hessian is not None:
        other = natural_covariance(population, theta, uncertainty._replace(covariance=uncertainty.by_hessian))
        reach = np.maximum(reach, stdtrit(most, 0.975) * _errors(population, other))
    # Each is taken on a scale where its value has no bounds.
    links = [
        _CORRELATION if i in population.correlations else link for i, link in enumerate(population.links)
    ]
    ends = [
        link.to_value(link.from_value(value) + both / link.slope(value))
        for link, value, both in zip(
            links, torch.from_numpy(estimate), torch.from_numpy(np.outer(reach, [-1, 1])), strict=True
        )
    ]
    plausible = population.values(torch.stack([theta, *(point.theta for point in uncertainty.plausible)]))
    # A value without a standard error keeps its NaN.
    lower, upper = torch.cat([torch.stack(ends, 1), plausible]).aminmax(dim=0)
    return lower.numpy(), upper.numpy()


def condition_number(covariance: pd.DataFrame) -> float:
    """The ratio of the largest to the least eigenvalue of the estimates' correlation matrix."""
    sds = np.sqrt(np.diag(covariance))
    if covariance.empty or not sds.all():
        return math.nan
    return float(np.linalg.cond(covariance.to_numpy() / np.outer(sds, sds)))


def format_estimates(estimates: pd.DataFrame) -> pd.DataFrame:
    """Return the table as text, without the columns that are empty."""

    def cell(value: float, digits: int) -> str:
        return "" if math.isnan(value) else f"{float(f'{value:.{digits}g}'):g}"

    rows = [
        {
            "estimate": cell(row["estimate"], 4),
            "unit": row["unit"],
            "SE": "fixed" if row["fixed"] else cell(row["se"], 2) or "-",
            "RSE %": cell(row["rse"], 2),
            "95% interval": ""
            if math.isnan(row["se"])
            else f"{cell(row['lower'], 3)} to {cell(row['upper'], 3)}",
            "CV %": cell(row["cv"], 3),
            "shrinkage %": "" if math.isnan(row["shrinkage"]) else str(round(row["shrinkage"])),
        }
        for row in estimates.to_dict("records")
    ]
    table = pd.DataFrame(rows, list(estimates.index))
    return table.loc[:, table.ne("").any()]
