"""Bringing a fit that was saved in an earlier format up to the present one."""

from torch import Tensor

from pysciml.estimation.saving.models import Plain

FORMAT = 2


def migrate(plain: Plain, tensors: dict[str, Tensor]) -> tuple[Plain, dict[str, Tensor]]:
    if plain["format"] < 2 and plain["networks"]["kind"] == "refined":
        plain["method"]["options"]["calibrate"] = False
        # Format 1 has covariate networks for every penalty that was tried, and their centres apart.
        if (penalty := plain["networks"].pop("penalty")) is not None:
            for name in ("fill", "linear", "hidden", "bias", "output"):
                tensors[f"prior.{name}"] = tensors[f"prior.{name}"][penalty]
            tensors["prior.intercept"] = -tensors.pop("prior_centre") / tensors["prior.sds"]
    return plain, tensors
