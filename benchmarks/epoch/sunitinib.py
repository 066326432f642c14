"""The sunitinib baseline: the solver restarts at every dose or sample of any patient in the batch."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import pysciml as ps
from benchmarks.epoch.baseline import SEED, Baseline, divergence, draw
from benchmarks.epoch.sunitinib_encoder import Encoder
from benchmarks.epoch.sunitinib_patients import STATIC, Patient, read_patients

PATIENTS, BATCH, KL_WEIGHT, FLOOR = 38, 20, 10, 0.001
INITIAL = {"KA": 0.34, "CLS": 35.7, "V2S": 1360, "QS": 0.5, "CLM": 17.1, "V2M": 635, "QM": 20.1, "V3M": 388}
FIXED = {"QH": 80.0, "V3S": 588.0, "FM": 0.21}
VARYING = ("CLS", "V2S", "V2M", "FM")
FLOWS, VOLUMES = ("CLS", "QS", "CLM", "QM", "QH"), ("V2S", "V3S", "V2M", "V3M")
# An untrained encoder turns raw inputs into etas so wild that the equations become stiff. Scaling them down
# keeps the parameters realistic, so that the epoch costs what one does later in training.
OUTPUT_SCALE, ETA_SCALE = 0.01, 0.3


def cohort(patients: int | None) -> ps.Dataset:
    return ps.cohorts.sunitinib(patients or PATIENTS, SEED)


class Sunitinib(Baseline):
    weight_decay = 0.01

    def __init__(self, data: ps.Dataset) -> None:
        super().__init__()
        self.data, self.patients = data, read_patients(data)
        self.static = _padded([patient.static for patient in self.patients])
        self.visits = _padded([patient.visits for patient in self.patients])
        self.gaps = _padded([np.diff(p.visit_times, prepend=p.visit_times[0]) for p in self.patients])
        self.encoder = Encoder(self.static[:BATCH], self.visits[:BATCH])
        self.log_typical = nn.Parameter(torch.tensor(list(INITIAL.values())).log())

    def batches(self) -> Iterable[Tensor]:
        return torch.arange(len(self.patients)).split(BATCH)

    def loss(self, subjects: Tensor) -> Tensor:
        outputs = self.encoder(self.static[subjects], self.visits[subjects], self.gaps[subjects])
        mean, log_variance = (OUTPUT_SCALE * output for output in outputs)
        values = dict(zip(INITIAL, self.log_typical.exp(), strict=True))
        values |= {name: torch.tensor(value) for name, value in FIXED.items()}
        for name, eta in zip(VARYING, draw(mean, log_variance).unbind(1), strict=True):
            values[name] = values[name] * (ETA_SCALE * eta).exp()
        values["WT"] = self.encoder.fill_static(self.static[subjects])[:, STATIC.index("WT")]

        patients = [self.patients[subject] for subject in subjects]
        predicted = self._predict(patients, values)
        self._latest = (subjects, values, predicted.detach())
        observed = torch.tensor(np.concatenate([p.visits[:, 0] for p in patients]), dtype=torch.float32)
        measured = ~observed.isnan()
        misfit = (observed[measured] - predicted[measured]).square() / (observed[measured] + FLOOR)
        return misfit.sum() / len(patients) + KL_WEIGHT * divergence(mean, log_variance)

    def solve_error(self) -> float:
        """pysciml gives the exact solution, which also shows that both read the same doses and times."""
        subjects, values, predicted = self._latest
        data = self.data.select(self.data.ids[subjects.numpy()])
        with torch.no_grad():
            exact = ps.Solver(ps.models.sunitinib, data, engine="torch")(values)
        return float((predicted / exact[data.observations["DVID"].to_numpy() == 1] - 1).abs().max())

    def _predict(self, patients: list[Patient], values: dict[str, Tensor]) -> Tensor:
        """Return the parent's concentration at every visit, patient after patient."""
        size = values["WT"] / 70
        individual = values | {name: values[name] * size**0.75 for name in FLOWS}
        individual |= {name: values[name] * size for name in VOLUMES}

        events = np.unique(np.concatenate([t for p in patients for t in (p.dose_times, p.visit_times)]))
        events = events[events <= max(patient.visit_times[-1] for patient in patients)]
        doses = torch.zeros(len(events), len(patients), 5)
        for member, patient in enumerate(patients):
            doses[:, member, 0] = torch.from_numpy((events[:, None] == patient.dose_times) @ patient.doses)

        amounts = torch.zeros(len(patients), 5)
        central = [amounts[:, 1]]
        for dose, span in zip(doses[:-1], torch.from_numpy(events).unfold(0, 2, 1), strict=True):
            amounts = self.advance(partial(_equations, individual), amounts + dose, span)
            central.append(amounts[:, 1])
        curves = (torch.stack(central) / individual["V2S"]).T
        return torch.cat(
            [curve[events.searchsorted(p.visit_times)] for curve, p in zip(curves, patients, strict=True)]
        )


def _equations(p: dict[str, Tensor], amounts: Tensor) -> Tensor:
    depot, central, peripheral, metabolite, metabolite_peripheral = amounts.unbind(1)
    absorbed, in_plasma, metabolite_in_plasma = p["KA"] * depot, central / p["V2S"], metabolite / p["V2M"]
    liver = (absorbed + p["QH"] * in_plasma) / (p["QH"] + p["CLS"])
    exchange = p["QS"] * (in_plasma - peripheral / p["V3S"])
    metabolite_exchange = p["QM"] * (metabolite_in_plasma - metabolite_peripheral / p["V3M"])
    rates = (
        -absorbed,
        p["QH"] * (liver - in_plasma) - exchange,
        exchange,
        p["FM"] * p["CLS"] * liver - p["CLM"] * metabolite_in_plasma - metabolite_exchange,
        metabolite_exchange,
    )
    return torch.stack(rates, dim=1)


def _padded(arrays: list[np.ndarray]) -> Tensor:
    return pad_sequence([torch.tensor(array, dtype=torch.float32) for array in arrays], batch_first=True)
