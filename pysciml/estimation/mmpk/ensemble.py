"""Small networks from covariates to shifts of the random effects, trained side by side."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pysciml.estimation.mmpk.adam import Adam

FOLDS = 5
_HIDDEN = 16
_RATE, _LAST_RATE = 0.02, 0.001
# In SDs of the effect. A covariate's path costs less and less beyond this, so a real effect is hardly shrunk.
_KNEE = 0.3
_PATH_COST, _WEIGHT_COST, _FILL_COST = 0.6, 0.05, 0.1


class Ensemble(nn.Module):
    """Its members are each linear plus one hidden layer. They differ in the subjects that they train on."""

    def __init__(self, members: int, n_features: int, sds: Tensor) -> None:
        super().__init__()
        self.sds = nn.Buffer(sds.detach().clone())
        self.fill = nn.Parameter(torch.zeros(members, 1, n_features))
        self.intercept = nn.Parameter(torch.zeros(members, 1, len(sds)))
        self.linear = nn.Parameter(torch.zeros(members, n_features, len(sds)))
        self.hidden = nn.Parameter(torch.randn(members, n_features, _HIDDEN) / math.sqrt(max(n_features, 1)))
        self.bias = nn.Parameter(torch.randn(members, 1, _HIDDEN))
        self.output = nn.Parameter(torch.zeros(members, _HIDDEN, len(sds)))
        self.double()

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> "Ensemble":
        members, n_features, _ = weights["linear"].shape
        ensemble = cls(members, n_features, weights["sds"])
        ensemble.load_state_dict(weights)
        return ensemble.requires_grad_(False)

    def __len__(self) -> int:
        return len(self.linear)

    def forward(self, covariates: Tensor) -> Tensor:
        """Return each member's shifts [member, subject, eta]."""
        # All members share one product, with the subjects innermost, which is over twice as fast.
        weights, missing = torch.cat([self.hidden, self.linear], 2).mT, covariates.isnan()
        sums = weights.flatten(0, 1) @ covariates.nan_to_num().T
        if missing.any():
            sums = sums.addmm((weights * self.fill).flatten(0, 1), missing.T.to(sums.dtype))
        hidden, linear = sums.unflatten(0, (len(self), -1)).split([_HIDDEN, len(self.sds)], 1)
        shifts = linear + self.output.mT @ (hidden + self.bias.mT).tanh_()
        return ((shifts + self.intercept.mT) * self.sds[:, None]).mT

    def size(self) -> Tensor:
        """Return for each member a cost that favours few covariates, acting on few parameters."""
        paths = self.linear.abs() + self.hidden.abs() @ self.output.abs()
        weights = self.hidden.square().sum((1, 2)) + self.output.square().sum((1, 2))
        return (
            _PATH_COST * torch.log1p(paths / _KNEE).sum((1, 2))
            + _WEIGHT_COST * weights
            + _FILL_COST * self.fill.square().sum((1, 2))
        )


def draw_folds(subjects: int, repeats: int = 1) -> Tensor:
    """Return [member, subject]: whom each member never sees. In each repeat, one member misses a subject."""
    folds = torch.stack([torch.randperm(subjects) % FOLDS for _ in range(repeats)])
    return (folds[:, None] == torch.arange(FOLDS)[:, None]).flatten(0, 1)


def unseen(shifts: Tensor, held_out: Tensor) -> Tensor:
    """Return [subject, eta]: the average shift by the members that never saw each subject."""
    return (shifts * held_out[..., None]).sum(0) / held_out.sum(0)[:, None]


@torch.enable_grad()
def train_ensemble(
    covariates: Tensor,
    sds: Tensor,
    penalties: Tensor,
    loss: Callable[[Tensor, int], Tensor],
    *,
    n_sampled: int,
    steps: int,
) -> Ensemble:
    """Return a member for each penalty. `loss` takes their shifts, in single precision, and the step."""
    ensemble, inputs = Ensemble(len(penalties), covariates.shape[1], sds).float(), covariates.float()
    # The pull of pure noise on a weight grows with the square root of the number of subjects in the loss.
    penalties = penalties.float() * math.sqrt(n_sampled)
    optimiser = Adam(ensemble.parameters(), _RATE)
    for step in range(steps):
        optimiser.rate = _LAST_RATE + (_RATE - _LAST_RATE) * (1 + math.cos(math.pi * step / steps)) / 2
        # An interaction has no gradient at the start, so the penalty waits for it to form.
        ramp = min(1, 4 * (step + 1) / steps)
        optimiser.zero_grad()
        (loss(ensemble(inputs), step) + ramp * penalties @ ensemble.size()).backward()
        optimiser.step()
    return ensemble.double().requires_grad_(False)
