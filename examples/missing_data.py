"""Two simulated studies after Post et al.: a right model fails the plain VPC, but not the QVPC or BVPC.

    python examples/missing_data.py [folder]

In the first, 20 subjects lose their low concentrations to the assay's limit. In the second, 1,204 subjects
tend to leave when their glucose is high. Either way those who remain are no longer a fair sample.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import pysciml as ps

HOURS = [1, 2, 4, 8, 12, 16, 20, 24, 30, 36]
WEEKS = [0, 8, 16, 24, 32, 40, 52]
LLOQ = 1.0


@ps.model
def drug(m):
    m.units(time="h", dose="mg")
    clearance, volume = m.parameter("CL", 1.0, iiv_sd=0.4), m.parameter("V", 10.0, iiv_sd=0.2)
    central = m.compartment("central")
    m.ode(central, -clearance / volume * central)
    m.observe("concentration", central / volume, ps.LogNormal(0.15), unit="mg/L")


@ps.model
def disease(m):
    m.units(time="weeks")
    baseline = m.parameter("BASELINE", 10.0, iiv_sd=0.2)
    treated = baseline * m.parameter("RESPONSE", 0.8, iiv_sd=0.1)
    glucose = m.compartment("level", initial=baseline)
    m.ode(glucose, m.parameter("RATE", 0.15) * (treated - glucose))
    m.observe("glucose", glucose, ps.LogNormal(0.04), unit="mmol/L")


def simulate(model, n, times, dose, rng):
    """Return the complete records of n simulated subjects."""
    one = pd.DataFrame({"TIME": [0, *times], "AMT": [dose] + [0] * len(times)}).iloc[0 if dose else 1 :]
    records = pd.DataFrame({"ID": range(1, n + 1), "SIMULATED": 1}).merge(one, how="cross")
    values = model.values
    own = {
        name: values[name] * rng.lognormal(0, values[f"iiv_sd({name})"], n) for name in model.random_effects
    }
    truth = ps.Solver(model, records)(own).numpy()
    records.loc[records["AMT"] == 0, "DV"] = truth * rng.lognormal(0, model.endpoints[0].error.sd, len(truth))
    return records


def quantification_limit():
    """Return the model, the records, the records as a plain VPC sees them, and the planned times."""
    records = simulate(drug, 20, HOURS, 100, np.random.default_rng(1))
    low = records["DV"] < LLOQ
    return drug, records.assign(DV=records["DV"].clip(lower=LLOQ), CENS=low.astype(int)), records[~low], HOURS


def informative_dropout():
    rng = np.random.default_rng(2)
    records = simulate(disease, 1204, WEEKS, 0, rng)
    leaves = (records["TIME"] >= 16) & (records["DV"] > 9) & (rng.random(len(records)) < 0.35)
    has_left = leaves.groupby(records["ID"]).cumsum() > leaves
    missed = (rng.random(len(records)) < 0.03) & records["TIME"].between(8, 40)
    kept = records[~has_left & ~missed]
    return disease, kept, kept, WEEKS


def check(fit, measured, times):
    """Return the plain VPC of the measured samples, and the two checks that count the missing ones too."""
    return ps.vpc(fit, measured, bins="TIME"), ps.qvpc(fit, schedule=times), ps.bvpc(fit, schedule=times)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for study in (quantification_limit, informative_dropout):
        model, records, measured, times = study()
        plain, shares, band = check(ps.fit(model, records, ps.MMPK()), measured, times)
        print(plain, shares, band, sep="\n\n", end="\n\n")
        figure = Figure(figsize=(17, 5.5), layout="constrained")
        for ax, result in zip(figure.subplots(1, 3), (plain, shares, band), strict=True):
            result.plot(ax, **({"log": True} if model is drug and result is not shares else {}))
            ax.set_title(result.title)
        figure.savefig(folder / f"simulated_{study.__name__}.png", dpi=120)
    print(f"The plots are in {folder}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
