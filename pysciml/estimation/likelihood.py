"""The observation likelihood, with censoring, and its simulation. Every estimator uses this one."""

import math
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from pysciml.data.schedule import Schedule
from pysciml.language.model import Model
from pysciml.language.residual import Combined, LogNormal, Proportional

# Keeps values and gradients finite where a prediction is 0. A sample that needs it is impossible anyway.
_TINY = 1e-60


@dataclass(frozen=True, eq=False)
class Observations:
    """Samples as [sample, 1] tensors, on the scale where their error is normal."""

    value: Tensor
    measured: Tensor  # false for a sample that is only to be predicted
    censored: Tensor  # 1 if the truth lies below `value`, -1 if above, else 0
    limit: Tensor  # the other end of a censored sample's interval, which may be infinite
    logarithmic: Tensor
    adds_sds: Tensor
    unusable: Tensor  # a value that its error model cannot give

    @classmethod
    def read(cls, model: Model, schedule: Schedule) -> "Observations":
        value, censored, limit = (
            schedule.data.numbers(name)[schedule.observed] for name in ("DV", "CENS", "LIMIT")
        )
        errors = [endpoint.error for endpoint in model.endpoints]
        logarithmic, proportional, adds_sds = np.array(
            [
                (isinstance(e, LogNormal), isinstance(e, Proportional), isinstance(e, Combined) and e.add_sds)
                for e in errors
            ]
        )[schedule.endpoint].T
        censored, measured = np.nan_to_num(censored), ~np.isnan(value)
        unusable = (logarithmic & (value <= 0)) | (proportional & (value == 0))
        limit = np.where(np.isnan(limit), np.where(censored > 0, -np.inf, np.inf), limit)
        value = np.where(measured & ~unusable, value, 1)
        with np.errstate(divide="ignore"):
            value, limit = (np.where(logarithmic, np.log(x.clip(min=0)), x) for x in (value, limit))
        columns = (value, measured, censored, limit, logarithmic, adds_sds, unusable)
        return cls(*(torch.from_numpy(np.ascontiguousarray(column))[:, None] for column in columns))

    def take(self, samples: np.ndarray | Tensor) -> "Observations":
        return Observations(*(getattr(self, field.name)[samples] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Residuals:
    """The error model of some samples. The SDs are [sample, 1], and predictions [sample, draw]."""

    samples: Observations
    constant_sd: Tensor
    proportional_sd: Tensor

    def take(self, samples: np.ndarray) -> "Residuals":
        return Residuals(self.samples.take(samples), self.constant_sd[samples], self.proportional_sd[samples])

    def log_likelihood(self, predictions: Tensor) -> Tensor:
        """Return each sample's log density, without log(2 pi) / 2, or its log probability if censored."""
        samples = self.samples
        centre, sd = self._centre_and_sd(predictions)
        z = (samples.value - centre) / sd
        # The density is that of DV itself, so that OFVs compare across error models.
        density = -0.5 * z.square() - sd.log() - samples.value * samples.logarithmic
        impossible = (sd <= _TINY) | (samples.logarithmic & (predictions <= 0))
        density = density.masked_fill(impossible, -math.inf)
        rows = samples.censored[:, 0].nonzero()[:, 0]
        if len(rows):
            side, limit = samples.censored[rows], samples.limit[rows]
            near = _log_cdf(side * z[rows])
            far = _log_cdf(side * (limit.nan_to_num(0, 0, 0) - centre[rows]) / sd[rows])
            excluded = (far - near).clamp(max=-1e-15).masked_fill(limit.isinf(), -math.inf)
            density = density.index_copy(0, rows, near + torch.log1p(-excluded.exp()))
        return density

    def slope_and_information(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log likelihood's slope in each prediction, and a curvature that is never negative."""
        censored = self.samples.censored != 0
        with torch.enable_grad():
            f = predictions.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.log_likelihood(f).sum(), f, create_graph=bool(censored.any()))
            centre, sd = self._centre_and_sd(f)
            centre_slope, sd_slope = (
                torch.autograd.grad(x.sum(), f, retain_graph=True)[0] for x in (centre, sd)
            )
            information = (centre_slope.square() + 2 * sd_slope.square()) / sd.square()
            if censored.any():
                observed = -torch.autograd.grad(slope.sum(), f)[0].nan_to_num(0, 0, 0)
                information = torch.where(censored, observed.clamp(min=0), information)
        return slope.detach(), information.detach()

    def simulate(self, predictions: Tensor, normals: Tensor) -> Tensor:
        """Return the predictions with residual error, given standard normal draws."""
        sd = self._centre_and_sd(predictions)[1]
        return torch.where(
            self.samples.logarithmic, predictions * (sd * normals).exp(), predictions + sd * normals
        )

    def errors(self, predictions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """On the scale where the error is normal: each error, its SD, and the scale's slope there.

        The error is NaN for a sample that has none: one that is not measured, or is censored.
        """
        samples = self.samples
        centre, sd = self._centre_and_sd(predictions)
        errors = (samples.value - centre).masked_fill(~samples.measured | (samples.censored != 0), math.nan)
        return errors, sd, torch.where(samples.logarithmic, 1 / predictions, 1)

    def _centre_and_sd(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        centre, proportional = predictions, self.proportional_sd * predictions
        if self.samples.logarithmic.any():
            centre = torch.where(self.samples.logarithmic, predictions.clamp(min=1e-300).log(), predictions)
        variance = self.constant_sd.square() + proportional.square()
        if self.samples.adds_sds.any():
            variance = variance + 2 * self.constant_sd * self.samples.adds_sds * proportional.abs()
        return centre, variance.clamp(min=_TINY**2 / 4).sqrt()


def _log_cdf(z: Tensor) -> Tensor:
    # Beyond this the probability is 0 or 1 anyway, and the gradient would overflow.
    return torch.special.log_ndtr(z.clamp(-1e4, 1e4))
