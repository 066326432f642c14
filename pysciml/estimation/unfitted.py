"""A plain model as a Fit, so that it predicts, simulates and doses at the values that it states."""

import math

import pandas as pd

from pysciml import models
from pysciml.estimation.cohort import Cohort
from pysciml.estimation.prediction import PosteriorPredictor
from pysciml.estimation.result import Fit, SolverOptions
from pysciml.language.model import Model

# The covariates and doses behind each published model (Valderrama et al., Table 1 and Methods). The key is
# the equations, which `with_values` keeps.
_SUNITINIB = ({"WT": (57.0, 106.0)}, (37_500.0, 50_000.0))
_PUBLISHED = {
    models.fluorouracil.compartments: ({"BSA": (1.35, 2.85)}, (2700.0, 5720.0)),
    models.sunitinib.compartments: _SUNITINIB,
    models.sunitinib_biomarkers.compartments: _SUNITINIB,
}


def as_fit(source: Fit | Model, engine: str | None = None) -> Fit:
    """Return a Fit as it is, and a model as one whose `method` is None."""
    if isinstance(source, Fit):
        return source
    if not isinstance(source, Model):
        raise TypeError(f"{source!r} is neither a Fit nor a Model. Pass one, such as ps.models.fluorouracil.")
    ranges, doses = _PUBLISHED.get(source.compartments, ({}, None))
    return Fit(
        model=source,
        data=None,
        cohort=Cohort(source.name, n_subjects=0, n_measurements=0, evidence="", ranges=ranges, doses=doses),
        method=None,
        estimates=pd.DataFrame(),
        covariance=pd.DataFrame(),
        ofv=math.nan,
        pareto_k=pd.Series(),
        converged=False,
        interrupted=False,
        training=pd.DataFrame(),
        notes=(),
        solver_options=SolverOptions(engine or "auto"),
        _predictor=PosteriorPredictor,
    )
