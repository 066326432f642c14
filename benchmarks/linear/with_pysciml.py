"""The workload through the public Solver."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch

import pysciml as ps
from benchmarks.linear import workload as w
from pysciml.language.builder import ModelBuilder


# Not the library's model, which has allometry and eleven parameters: the peers' models have neither.
@ps.model
def sunitinib(m: ModelBuilder) -> None:
    clearance, volume, fraction, metabolite_volume = (m.parameter(name, 1.0) for name in w.VARYING)
    depot, central, peripheral, metabolite, metabolite_peripheral = map(
        m.compartment, ("depot", "central", "peripheral", "metabolite_central", "metabolite_peripheral")
    )
    liver = (w.KA * depot + w.QH * central / volume) / (w.QH + clearance)
    exchange = w.QS * (central / volume - peripheral / w.V3S)
    metabolite_exchange = w.QM * (metabolite / metabolite_volume - metabolite_peripheral / w.V3M)
    formed = fraction * clearance * liver
    m.ode(depot, -w.KA * depot)
    m.ode(central, w.QH * (liver - central / volume) - exchange)
    m.ode(peripheral, exchange)
    m.ode(metabolite, formed - w.CLM * metabolite / metabolite_volume - metabolite_exchange)
    m.ode(metabolite_peripheral, metabolite_exchange)
    m.observe("parent", central / volume, ps.LogNormal(0.3))
    m.observe("metabolite", metabolite / metabolite_volume, ps.LogNormal(0.3))


def prepare(workload: w.Workload, quantity: str, engine: str) -> Callable[[], np.ndarray]:
    solver = ps.Solver(sunitinib, _records(workload), engine=engine, rtol=w.RTOL, atol=w.ATOL, threads=1)
    columns = [torch.tensor(column, requires_grad=quantity == "gradient") for column in workload.parameters.T]
    parameters = dict(zip(w.VARYING, columns, strict=True))

    def values() -> np.ndarray:
        return solver(parameters).numpy().reshape(len(workload), -1, 2)

    def gradient() -> np.ndarray:
        loss = solver(parameters).log().square().sum()
        return torch.stack(torch.autograd.grad(loss, columns), dim=1).numpy()

    return gradient if quantity == "gradient" else values


def _records(workload: w.Workload) -> pd.DataFrame:
    subjects, samples = workload.times.shape
    doses = pd.DataFrame(
        {"ID": np.arange(subjects), "TIME": 0.0, "AMT": w.DOSE, "II": w.INTERVAL, "ADDL": w.N_DOSES - 1}
    )
    observations = pd.DataFrame(
        {
            "ID": np.arange(subjects).repeat(2 * samples),
            "TIME": workload.times.repeat(2),
            "DVID": np.tile([1, 2], subjects * samples),
        }
    )
    return pd.concat([doses, observations]).sort_values("ID", kind="stable", ignore_index=True)
