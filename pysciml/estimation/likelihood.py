"""The observation likelihood, with censoring, and its simulation. Every estimator uses this one."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pysciml.data.schedule import Schedule
from pysciml.language.model import Model
from pysciml.language.residual import Combined, LogNormal, Proportional

# Keeps values and gradients finite where a prediction is 0. A sample that needs it is impossible anyway.
_TINY = 1e-60
# In SDs. Beyond this a censored sample's probability is 0 or 1 anyway, and its gradient would overflow.
_FAR = 1e4
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True, eq=False)
class Observations:
    """Samples as [sample, 1] tensors, on the scale where their error is normal."""

    value: Tensor
    measured: Tensor  # false for a sample that is only to be predicted
    censored: Tensor  # 1 if the truth lies below `value`, -1 if above, else 0
    limit: Tensor  # the other end of a censored sample's interval, which may be infinite
    logarithmic: Tensor
    proportional: Tensor  # whether the error's SD grows with the prediction
    adds_sds: Tensor
    unusable: Tensor  # a value that its error model cannot give

    @classmethod
    def read(cls, model: Model, schedule: Schedule) -> "Observations":
        value, censored, limit = (
            schedule.data.numbers(name)[schedule.observed] for name in ("DV", "CENS", "LIMIT")
        )
        errors = [endpoint.error for endpoint in model.endpoints]
        kinds = [
            (isinstance(e, LogNormal), isinstance(e, Proportional), isinstance(e, Combined)) for e in errors
        ]
        logarithmic, proportional, combined = np.array(kinds)[schedule.endpoint].T
        adds_sds = np.array([isinstance(e, Combined) and e.add_sds for e in errors])[schedule.endpoint]
        censored, measured = np.nan_to_num(censored), ~np.isnan(value)
        unusable = (logarithmic & (value <= 0)) | (proportional & (value == 0))
        limit = np.where(np.isnan(limit), np.where(censored > 0, -np.inf, np.inf), limit)
        value = np.where(measured & ~unusable, value, 1)
        with np.errstate(divide="ignore"):
            value, limit = (np.where(logarithmic, np.log(x.clip(min=0)), x) for x in (value, limit))
        columns = (value, measured, censored, limit, logarithmic, proportional | combined, adds_sds, unusable)
        return cls(*(torch.from_numpy(np.ascontiguousarray(column))[:, None] for column in columns))

    def take(self, samples: np.ndarray | Tensor) -> "Observations":
        return Observations(*(getattr(self, field.name)[samples] for field in fields(self)))

    @cached_property
    def censored_rows(self) -> Tensor:
        return self.censored[:, 0].nonzero()[:, 0]

    @cached_property
    def any_logarithmic(self) -> bool:
        return bool(self.logarithmic.any())

    @cached_property
    def any_proportional(self) -> bool:
        return bool(self.proportional.any())

    @cached_property
    def any_added_sds(self) -> bool:
        return bool(self.adds_sds.any())


class Derivatives(NamedTuple):
    """Each sample's log likelihood and its derivatives, all [sample, draw]."""

    density: Tensor
    slope: Tensor  # in the prediction
    information: Tensor  # a curvature in the prediction that is never negative
    sd_slope: Tensor  # in the logarithm of the error's SD
    constant_share: Tensor  # how much of that is in the constant part's; the rest is the proportional part's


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
        centre, sd = self._centre_and_sd(predictions)
        return self._density(predictions, centre, sd, (self.samples.value - centre) / sd)

    def derivatives(self, predictions: Tensor) -> Derivatives:
        """In closed form, which costs a fifth of what autograd does."""
        samples = self.samples
        centre, sd = self._centre_and_sd(predictions)
        z, variance = (samples.value - centre) / sd, sd.square().expand_as(centre)
        density = self._density(predictions, centre, sd, z)
        constant, growth = self.constant_sd.square(), self.proportional_sd.square() * predictions
        if samples.any_added_sds:
            cross = self.constant_sd * self.proportional_sd * samples.adds_sds
            constant, growth = constant + cross * predictions.abs(), growth + cross * predictions.sign()
        # How the centre, in SDs, and the SD's logarithm move with the prediction.
        shift, growth = sd.reciprocal(), growth / variance
        if samples.any_logarithmic:
            shift = torch.where(samples.logarithmic, shift / predictions.clamp(min=_TINY), shift)
        shift_slope, sd_slope = z, z.square() - 1
        information = torch.addcmul(shift.square(), growth, growth, value=2)
        if len(rows := samples.censored_rows):
            near, far = (x.clamp(-_FAR, _FAR) for x in self._interval(centre, sd, z))
            at_near, at_far = ((-x.square() / 2 - density[rows] - _LOG_ROOT_2PI).exp() for x in (near, far))
            at_far = at_far.masked_fill(samples.limit[rows].isinf(), 0)
            pull, spread = at_near - at_far, at_near * near - at_far * far
            shift_slope = z.index_copy(0, rows, -samples.censored[rows] * pull)
            sd_slope[rows] = -spread
            along = shift[rows] + z[rows] * growth[rows]
            information[rows] = (pull.square() + spread).clamp(0, 1) * along * along
        slope = torch.addcmul(shift_slope * shift, sd_slope, growth)
        return Derivatives(density, slope, information, sd_slope, constant / variance)

    def simulate(self, predictions: Tensor, normals: Tensor) -> Tensor:
        """Return the predictions with residual error, given standard normal draws."""
        sd = self._sd(predictions)
        values = torch.addcmul(predictions, sd, normals)
        if self.samples.any_logarithmic:
            return torch.where(self.samples.logarithmic, predictions * (sd * normals).exp_(), values)
        return values

    def errors(self, predictions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """On the scale where the error is normal: each error, its SD, and the scale's slope there.

        The error is NaN for a sample that has none: one that is not measured, or is censored.
        """
        samples = self.samples
        centre, sd = self._centre_and_sd(predictions)
        errors = (samples.value - centre).masked_fill(~samples.measured | (samples.censored != 0), math.nan)
        return errors, sd.expand_as(errors), torch.where(samples.logarithmic, 1 / predictions, 1)

    def _density(self, predictions: Tensor, centre: Tensor, sd: Tensor, z: Tensor) -> Tensor:
        samples = self.samples
        # The density is that of DV itself, so that OFVs compare across error models.
        scale = -samples.value * samples.logarithmic
        density = torch.addcmul(scale - sd.log(), z, z, value=-0.5)
        if _reaches(sd, _TINY):
            density = density.masked_fill(sd <= _TINY, -math.inf)
        if samples.any_logarithmic and _reaches(predictions, 0):
            density = density.masked_fill(samples.logarithmic & (predictions <= 0), -math.inf)
        if len(rows := samples.censored_rows):
            near, far = (torch.special.log_ndtr(x.clamp(-_FAR, _FAR)) for x in self._interval(centre, sd, z))
            excluded = (far - near).clamp(max=-1e-15).masked_fill(samples.limit[rows].isinf(), -math.inf)
            density = density.index_copy(0, rows, near + torch.log1p(-excluded.exp()))
        return density

    def _interval(self, centre: Tensor, sd: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the censored samples' two ends in SDs, mirrored so that the truth lies below the first."""
        rows = self.samples.censored_rows
        side, limit = self.samples.censored[rows], self.samples.limit[rows]
        return side * z[rows], side * (limit.nan_to_num(0, 0, 0) - centre[rows]) / sd[rows]

    def _centre_and_sd(self, predictions: Tensor) -> tuple[Tensor, Tensor]:
        centre = predictions
        if self.samples.any_logarithmic:
            centre = torch.where(self.samples.logarithmic, predictions.clamp(min=1e-300).log(), predictions)
        return centre, self._sd(predictions)

    def _sd(self, predictions: Tensor) -> Tensor:
        """Return [sample, draw], or [sample, 1] if no SD depends on its prediction."""
        variance = self.constant_sd.square()
        if self.samples.any_proportional:
            proportional = self.proportional_sd * predictions
            variance = torch.addcmul(variance, proportional, proportional)
            if self.samples.any_added_sds:
                variance = variance + 2 * self.constant_sd * self.samples.adds_sds * proportional.abs()
        return (variance.clamp(min=_TINY**2 / 4) if _reaches(variance, _TINY**2) else variance).sqrt()


def _reaches(values: Tensor, floor: float) -> bool:
    """Whether any value is NaN, or at most `floor`. Few are, and looking costs a tenth of masking."""
    return values.numel() > 0 and not values.amin() > floor
