"""The published sunitinib encoder: a static branch, and a time-aware LSTM over the visits."""

import math

import torch
from torch import Tensor, nn

STATIC_WIDTH, WIDTH, N_ETAS = 8, 64, 4


class Encoder(nn.Module):
    """Built from `static` [patient, feature] and `visits` [patient, visit, feature], NaN where missing."""

    def __init__(self, static: Tensor, visits: Tensor) -> None:
        super().__init__()
        self.static_fill = nn.Parameter(static.nanmean(dim=0).nan_to_num())
        by_visit, overall = visits.nanmean(dim=0), visits.nanmean(dim=(0, 1))
        self.visit_fill = nn.Parameter(torch.where(by_visit.isnan(), overall, by_visit).nan_to_num())
        self.static = nn.Linear(static.shape[1], STATIC_WIDTH)
        self.short_term = nn.Linear(WIDTH, WIDTH)
        self.gates = nn.Linear(visits.shape[2] + WIDTH, 4 * WIDTH)
        self.mean = nn.Linear(STATIC_WIDTH + WIDTH, N_ETAS)
        self.log_variance = nn.Linear(STATIC_WIDTH + WIDTH, N_ETAS)

    def fill_static(self, static: Tensor) -> Tensor:
        return torch.where(static.isnan(), self.static_fill, static)

    def forward(self, static: Tensor, visits: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the etas' means and log variances. `gaps` holds the hours since each previous visit."""
        visits = torch.where(visits.isnan(), self.visit_fill, visits)
        hidden = cell = torch.zeros(len(static), WIDTH)
        for visit in reversed(range(visits.shape[1])):
            recent = self.short_term(hidden).tanh()
            discounted = hidden - recent + recent / (math.e + gaps[:, visit, None]).log()
            gates = self.gates(torch.cat([visits[:, visit], discounted], dim=1))
            enter, forget, leave, candidate = gates.chunk(4, dim=1)
            cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
            hidden = leave.sigmoid() * cell.tanh()
        joined = torch.cat([self.static(self.fill_static(static)), hidden], dim=1)
        return self.mean(joined), self.log_variance(joined)
