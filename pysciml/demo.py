"""`pysciml demo`: MMPK-SciML on both virtual cohorts."""

from pathlib import Path

import pandas as pd

from pysciml import cohorts, models
from pysciml.diagnostics.goodness import goodness_of_fit
from pysciml.estimation.fitting import fit
from pysciml.estimation.mmpk.options import MMPK
from pysciml.tables import write_table

# Training starts from the paper's own initial values, not from the truth that the patients were drawn from.
INITIAL_VALUES = {
    "fluorouracil": {
        "CL": 209,
        "BSA_ON_CL": 0.681,
        "iiv_sd(CL)": 0.4,
        "proportional_sd(fluorouracil)": 0.375,
    },
    "sunitinib": {
        **{"KA": 0.34, "CLS": 35.7, "V2S": 1360, "QS": 0.371},
        **{"CLM": 17.1, "V2M": 635, "QM": 20.1, "V3M": 388},
        **{"iiv_sd(V2S)": 0.57, "iiv_sd(V2M)": 0.76, "iiv_sd(CLS)": 0.45, "iiv_sd(FM)": 0.45},
        **{"corr(V2S,V2M)": 0.12, "corr(V2M,CLS)": 0.15, "corr(CLS,FM)": 0.25},
        **{"lognormal_sd(parent)": 0.06, "lognormal_sd(metabolite)": 0.03},
    },
}


def run(output: Path) -> None:
    """Fit each virtual cohort, forecast a second one, and write estimates and plots into `output`."""
    output.mkdir(parents=True, exist_ok=True)
    for drug, initial in INITIAL_VALUES.items():
        truth, cohort = getattr(models, drug), getattr(cohorts, drug)
        training, unseen = cohort(seed=1), cohort(seed=2)
        inputs = MMPK.as_published(drug)
        method = MMPK(covariates=inputs.covariates, biomarkers=inputs.biomarkers, seed=1)
        result = fit(truth.with_values(initial), training, method)
        print(f"{result}\n")
        estimates = result.estimates.assign(truth=pd.Series(truth.values))
        write_table(estimates, output / f"simulated_{drug}_estimates.csv")
        figure = goodness_of_fit(result, unseen).plot(log=True)
        figure.savefig(output / f"simulated_{drug}_fit.png", dpi=130)
    print(f"The estimates, and plots for simulated patients that training never saw, are in {output}.")
