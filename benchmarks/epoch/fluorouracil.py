"""The 5FU baseline: every sample is a subject, and the solver restarts 18 times in each batch."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

import pysciml as ps
from benchmarks.epoch.baseline import SEED, Baseline, divergence, draw

ROWS, BATCH, WIDTH = 439, 100, 64
COVARIATES = ["WT", "LBM", "FM", "BSA", "AGE", "SEX", "HT"]
INFUSION_HOURS = 24
# The authors integrate to 18/24 with rates per hour. Their slip is kept, since a full 18 h would cost more.
SPAN, INTERVALS = 18 / 24, 18


def cohort(patients: int | None) -> ps.Dataset:
    """Return virtual patients: by default, those who give the published number of rows."""
    if patients is not None:
        return ps.cohorts.fluorouracil(patients, SEED)
    data = ps.cohorts.fluorouracil(ROWS, SEED)
    last = np.flatnonzero(data.is_observation)[ROWS - 1]
    return ps.read_dataset(data.records.iloc[: last + 1])


class Fluorouracil(Baseline):
    def __init__(self, data: ps.Dataset) -> None:
        super().__init__()
        records = data.records
        records["AMT"] = records["AMT"].where(records["EVID"] == 4).ffill()
        rows = records.loc[data.is_observation, ["DV", "AMT", *COVARIATES]]
        self.inputs = torch.tensor(rows.to_numpy(float), dtype=torch.float32)
        self.encoder = nn.Sequential(
            nn.Linear(self.inputs.shape[1], WIDTH),
            nn.LayerNorm(WIDTH, elementwise_affine=False),
            nn.Softplus(),
            nn.Linear(WIDTH, WIDTH),
            nn.LayerNorm(WIDTH, elementwise_affine=False),
        )
        self.mean, self.log_variance = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1)
        self.log_clearance = nn.Parameter(torch.tensor(90.0).log())
        self.log_volume = nn.Parameter(torch.tensor(40.0).log())

    def batches(self) -> Iterable[Tensor]:
        return torch.randperm(len(self.inputs)).split(BATCH)

    def loss(self, subjects: Tensor) -> Tensor:
        inputs = self.inputs[subjects]
        observed, rate = inputs[:, 0], inputs[:, 1] / INFUSION_HOURS
        hidden = self.encoder(inputs)
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        clearance = (self.log_clearance + draw(mean, log_variance)[:, 0]).exp()
        volume = self.log_volume.exp()
        elimination = clearance / volume

        amounts = torch.zeros_like(rate)
        for span in torch.linspace(0, SPAN, INTERVALS + 1).unfold(0, 2, 1):
            amounts = self.advance(lambda amounts: rate - elimination * amounts, amounts, span)
        self._latest = (rate, elimination.detach(), amounts.detach())
        return ((observed - amounts / volume).square() / observed).mean() + divergence(mean, log_variance)

    def solve_error(self) -> float:
        rate, elimination, amounts = (tensor.double() for tensor in self._latest)
        exact = -rate / elimination * torch.expm1(-elimination * SPAN)
        return float((amounts / exact - 1).abs().max())
