"""Whether `ps.covariate_effects` names the right covariates, and whether its bands hold the true curves."""

import numpy as np
import pandas as pd

import pysciml as ps
from benchmarks.forecasting import hidden
from pysciml.diagnostics.attribution import numeric_curve, variance_shares


def judge_effects(fit: ps.Fit, name: str) -> dict[str, tuple[int, int]]:
    """Return each figure's count and its total, for a fit to a cohort with these hidden effects."""
    patients = fit.own_data().records.groupby("ID")[hidden.COVARIATES].first()
    codes, genotypes = pd.factorize(patients["GENOTYPE"])
    features = patients.assign(GENOTYPE=codes).to_numpy(float)

    def truth(values: np.ndarray) -> np.ndarray:
        changed = pd.DataFrame(values, columns=hidden.COVARIATES)
        changed["GENOTYPE"] = genotypes[changed["GENOTYPE"].astype(int)]
        return np.log(np.column_stack([*hidden.EFFECTS[name](changed), np.ones(len(values))]))[None]

    shares = variance_shares(truth, features, np.arange(features.shape[1]))[0]
    real = pd.DataFrame(shares != 0, hidden.COVARIATES, ["CL", "V", "KA"]).unstack()
    effects = ps.covariate_effects(fit)
    matters = effects.table.set_index(["parameter", "covariate"])["matters"]
    real, held = real.reindex(matters.index, fill_value=False), []
    for key, curve in effects.curves.groupby(["parameter", "covariate"]):
        parameter, covariate = key
        if matters.get(key) and covariate != "GENOTYPE":
            factors = 1.0  # for a covariate of noise
            if covariate in hidden.COVARIATES:
                true = numeric_curve(truth, features, hidden.COVARIATES.index(covariate))[1]
                factors = np.exp(true[0, :, ["CL", "V", "KA"].index(parameter)])
            held += list((curve["lower"] <= factors) & (factors <= curve["upper"]))
    return {
        "real effects said to matter": (int((matters & real).sum()), int(real.sum())),
        "others said to matter": (int((matters & ~real).sum()), int((~real).sum())),
        "points where the band holds the true curve": (sum(held), len(held)),
    }
