"""What a method learned beyond the population values, as plain data and named tensors."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from pysciml.errors import SavedFitError
from pysciml.estimation.mmpk.amortised import Encoder
from pysciml.estimation.mmpk.calibration import Corrections
from pysciml.estimation.mmpk.encoders import SampleEncoder
from pysciml.estimation.mmpk.ensemble import Ensemble
from pysciml.estimation.mmpk.features import Covariates, Scaler
from pysciml.estimation.mmpk.published import PublishedEncoder
from pysciml.estimation.mmpk.refined import RefinedNetworks
from pysciml.estimation.mmpk.subjects import Reading, patient_encoder
from pysciml.estimation.prediction import PosteriorPredictor, Predictor
from pysciml.estimation.problem import Problem
from pysciml.estimation.saving.models import Plain
from pysciml.language.model import Model

Learned = Callable[[Problem], Predictor]
Tensors = dict[str, Tensor]


def write_networks(learned: Learned) -> tuple[Plain, Tensors]:
    if learned is PosteriorPredictor:
        return {"kind": "none"}, {}
    if isinstance(learned, RefinedNetworks):
        encoder, prior, corrections = learned.encoder, learned.prior, learned.corrections
        plain: Plain = {
            "kind": "refined",
            "covariates": encoder.covariates.levels,
            "biomarkers": encoder.biomarkers,
        }
        tensors = _named(encoder=encoder, prior=prior, correction=corrections and corrections.ensemble)
        others = {"gap_costs": learned.gap_costs, "levels": corrections.levels if corrections else None}
        return plain, tensors | {name: x for name, x in others.items() if x is not None}
    if isinstance(learned, PublishedEncoder):
        reading = learned.reading
        plain = {
            "kind": "published",
            "covariates": reading.covariates.levels,
            "biomarkers": reading.biomarkers,
        }
        plain |= {"standardise": reading.standardise, "scalers": list(reading.scalers), "etas": learned.etas}
        tensors = _named(encoder=learned.network, scalers=nn.ModuleDict(reading.scalers))
        return plain | {"per_sample": isinstance(learned.network, SampleEncoder)}, tensors | {
            "mean": learned.mean
        }
    raise SavedFitError("Only a fit by FOCEI, SAEM or MMPK can be saved.")


def read_networks(plain: Plain, tensors: Tensors, model: Model) -> Learned:
    if plain["kind"] == "none":
        return PosteriorPredictor
    covariates = Covariates({name: tuple(levels) for name, levels in plain["covariates"].items()})
    biomarkers, n_etas = tuple(plain["biomarkers"]), len(model.random_effects)
    # Layers draw their first weights as they are made, which must not move the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        if plain["kind"] == "published":
            return _read_published(plain, tensors, Reading(covariates, biomarkers, plain["standardise"]))
        encoder = Encoder(covariates, biomarkers, len(model.endpoints), n_etas)
        encoder.load_state_dict(_under("encoder", tensors))
        prior, correction = (
            Ensemble.from_weights(weights) if (weights := _under(name, tensors)) else None
            for name in ("prior", "correction")
        )
        corrections = Corrections(correction, tensors["levels"]) if "levels" in tensors else None
        return RefinedNetworks(encoder, prior, tensors.get("gap_costs"), corrections)


def _read_published(plain: Plain, tensors: Tensors, reading: Reading) -> PublishedEncoder:
    for kind in plain["scalers"]:
        state = _under(f"scalers.{kind}", tensors)
        reading.scalers[kind] = Scaler.blank(len(state["low"]))
        reading.scalers[kind].load_state_dict(state)
    state, etas = _under("encoder", tensors), plain["etas"]
    network: nn.Module = (
        SampleEncoder(state["fill"], len(etas)).double()
        if plain["per_sample"]
        else patient_encoder(state["static_fill"], state["visits.fill"], len(etas))
    )
    network.load_state_dict(state)
    return PublishedEncoder(reading, network, etas, tensors["mean"])


def _named(**modules: nn.Module | None) -> Tensors:
    return nn.ModuleDict({name: each for name, each in modules.items() if each is not None}).state_dict()


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {
        name.removeprefix(f"{prefix}."): x for name, x in tensors.items() if name.startswith(f"{prefix}.")
    }
