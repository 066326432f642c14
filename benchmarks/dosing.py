"""Dose advice: its time for one patient, and a virtual 5FU monitoring trial in simulated patients."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import norm

import pysciml as ps
from benchmarks import machine, markdown, timing
from pysciml.demo import INITIAL_VALUES
from pysciml.dosing.advice import DosingWarning

TRUTH = ps.models.fluorouracil.values
ERROR = TRUTH["proportional_sd(fluorouracil)"]
CYCLES, LOW, HIGH, SAMPLE_TIME = 4, 20, 30, 18
# Every arm that adjusts chooses among these, in mg.
DOSES = np.arange(200, 12_001, 200)
KALDATE_SLOPE = 0.02063  # mg h/L for each mg/m2
COVARIATES = ["WT", "AGE", "SEX"]


@dataclass(frozen=True)
class Patients:
    """Simulated in closed form, without pysciml's solvers. Every arm meets the same patients and errors."""

    bodies: pd.DataFrame  # with the first cycle's AMT, by BSA
    typical: np.ndarray  # [patient]: clearance from BSA alone
    clearance: np.ndarray  # [patient, cycle]
    level_per_mg: np.ndarray  # [patient, cycle]: as measured
    iov_sd: float

    @classmethod
    def draw(cls, n: int, seed: int, iov_sd: float) -> "Patients":
        bodies = ps.cohorts.fluorouracil(n, seed).doses.groupby("ID")[["AMT", "BSA", *COVARIATES]].first()
        rng = np.random.default_rng([seed, 1])
        typical = TRUTH["CL"] * (1 + TRUTH["BSA_ON_CL"] * (bodies["BSA"].to_numpy() - 1.94))
        effects = rng.normal(0, TRUTH["iiv_sd(CL)"], (n, 1)) + rng.normal(0, iov_sd, (n, CYCLES))
        clearance = typical[:, None] * np.exp(effects)
        volume = TRUTH["V"] * np.exp(rng.normal(0, TRUTH["iiv_sd(V)"], (n, 1)))
        level = -np.expm1(-clearance / volume * SAMPLE_TIME) / (24 * clearance)
        return cls(bodies, typical, clearance, level * rng.normal(1, ERROR, (n, CYCLES)), iov_sd)

    def records(self, doses: np.ndarray, levels: np.ndarray) -> pd.DataFrame:
        n, cycles = doses.shape
        cycle = np.tile(np.arange(cycles), n)
        rows = self.bodies.loc[self.bodies.index.repeat(cycles)].reset_index().assign(CYCLE=cycle)
        infusions = rows.assign(TIME=168 * cycle, EVID=4, AMT=doses.ravel(), RATE=doses.ravel() / 24)
        samples = rows.assign(TIME=168 * cycle + SAMPLE_TIME, EVID=0, AMT=0, DV=levels.ravel())
        return pd.concat([infusions, samples]).sort_values(["ID", "TIME"], ignore_index=True)


# From the doses and levels so far, [patient, cycle], to each patient's next dose. NaN repeats the last.
Rule = Callable[[Patients, np.ndarray, np.ndarray], np.ndarray]


def by_surface(patients: Patients, doses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return doses[:, -1]


def by_linear_rule(patients: Patients, doses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """If the measured AUC is outside the range, aim at its middle."""
    area = 24 * levels[:, -1]
    wanted = doses[:, -1] + patients.bodies["BSA"].to_numpy() * ((LOW + HIGH) / 2 - area) / KALDATE_SLOPE
    nearest = DOSES[np.abs(wanted[:, None] - DOSES).argmin(1)]
    return np.where((area >= LOW) & (area <= HIGH), doses[:, -1], nearest)


def by_true_model(patients: Patients, doses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The dose likeliest to be in range, by quadrature. The sample is on the plateau, where V has no part."""
    eta = TRUTH["iiv_sd(CL)"] * np.linspace(-6, 6, 1201)
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(21 if patients.iov_sd else 1)
    chosen = []
    for typical, given, measured in zip(patients.typical, doses, levels, strict=True):
        plateau = given[:, None, None] / (24 * typical * np.exp(eta[:, None] + patients.iov_sd * nodes))
        likelihood = (norm.pdf(measured[:, None, None], plateau, ERROR * plateau) @ node_weights).prod(0)
        posterior = likelihood * norm.pdf(eta, 0, TRUTH["iiv_sd(CL)"])
        log_area = np.log(DOSES[:, None] / typical) - eta
        below = [norm.cdf(np.log(end), log_area, patients.iov_sd or 1e-9) for end in (LOW, HIGH)]
        chosen.append(DOSES[((below[1] - below[0]) @ posterior).argmax()])
    return np.array(chosen)


def by_advice(fit: ps.Fit, patients: Patients, doses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    advice = (
        ps.individualise(fit, records).dose_for(ps.AUC(LOW, HIGH), doses=DOSES, intervals=168)
        for _, records in patients.records(doses, levels).groupby("ID")
    )
    return np.array([each.dose if each.advised else np.nan for each in advice])


def treat(patients: Patients, rule: Rule) -> tuple[np.ndarray, int]:
    """Return the doses [patient, cycle], and how many times the rule gave none."""
    doses, withheld = patients.bodies[["AMT"]].to_numpy(), 0
    for cycle in range(1, CYCLES):
        chosen = rule(patients, doses, doses * patients.level_per_mg[:, :cycle])
        doses = np.column_stack([doses, np.where(np.isnan(chosen), doses[:, -1], chosen)])
        withheld += int(np.isnan(chosen).sum())
    return doses, withheld


def train(seed: int, iov_sd: float) -> ps.Fit:
    """Fit default MMPK, from wrong initial values, to 157 other patients who were dosed by BSA."""
    model = ps.models.fluorouracil.with_values(INITIAL_VALUES["fluorouracil"])
    if iov_sd:
        clearance, *others = model.parameters
        model = replace(model, parameters=(replace(clearance, iov_sd=0.3), *others), occasions="CYCLE")
    patients = Patients.draw(157, seed, iov_sd)
    doses, _ = treat(patients, by_surface)
    records = patients.records(doses, doses * patients.level_per_mg)
    return ps.fit(model, records, ps.MMPK(covariates=COVARIATES), progress=False)


def trial(fits: int, size: int, iov_sd: float) -> str:
    areas: dict[str, list[np.ndarray]] = {}
    withheld = 0
    for seed in range(fits):
        patients = Patients.draw(size, 1000 + seed, iov_sd)
        rules: dict[str, Rule] = {"BSA": by_surface, "linear rule": by_linear_rule}
        rules |= {"pysciml": partial(by_advice, train(seed, iov_sd)), "true model": by_true_model}
        for name, rule in rules.items():
            doses, refusals = treat(patients, rule)
            areas.setdefault(name, []).append(doses / patients.clearance)
            withheld += refusals
    rows, shares = [], {}
    for name, parts in areas.items():
        area = np.vstack(parts)
        within = (area >= LOW) & (area <= HIGH)
        shares[name] = 100 * within[:, 1:].mean(1)
        rows.append(
            {"dosing": name}
            | {f"cycle {cycle}": f"{share:.1%}" for cycle, share in enumerate(within.mean(0), 1)}
            | {
                "cycles 2-4": f"{within[:, 1:].mean():.1%}",
                "over 30, cycles 2-4": f"{(area[:, 1:] > HIGH).mean():.1%}",
            }
        )
    gap = shares["pysciml"] - shares["true model"]
    margin = 1.96 * gap.std(ddof=1) / len(gap) ** 0.5
    return (
        f"## Share in target, with a between-occasion SD of {iov_sd}\n\n{markdown.table(rows)}\n\n"
        f"{len(gap):,} simulated patients, over {fits} fits. In cycles 2-4, pysciml less the true model is "
        f"{gap.mean():+.1f} points (95% interval over patients +-{margin:.1f}). "
        f"Within 2 points: {'met' if gap.mean() >= -2 else 'missed'}. "
        f"Advice was withheld {withheld} times in {len(gap) * (CYCLES - 1):,}; the last dose was repeated."
    )


def speed(seconds: float) -> str:
    """From a data frame to advice: reading, the posterior, the checks and every candidate."""
    pinned = machine.use_one_core()
    infused = ps.cohorts.fluorouracil(10, seed=1).select([1]).records
    oral = ps.cohorts.sunitinib(4, seed=1).select([2]).records
    both, fluorouracil, sunitinib = ["parent", "metabolite"], ps.models.fluorouracil, ps.models.sunitinib
    lagged = ps.models.compartmental(1, "first_order", lag=True, CL=0.15, V=8, KA=1, TLAG=0.5)
    daily = pd.DataFrame(
        {"ID": 1, "TIME": [0, 47], "AMT": [5, 0], "II": [24, 0], "ADDL": [1, 0], "DV": [np.nan, 0.7]}
    )
    saturable = ps.models.michaelis_menten
    twice_daily = daily.assign(AMT=[150, 0], II=[12, 0], ADDL=[3, 0], DV=[np.nan, 2.5])
    jobs = {
        "5FU AUC, published model": (fluorouracil, infused, ps.AUC(LOW, HIGH), None),
        "5FU AUC, MMPK fit": (train(0, 0), infused, ps.AUC(LOW, HIGH), None),
        "5FU AUC, first cycle": (fluorouracil, infused[:2], ps.AUC(LOW, HIGH), None),
        "5FU peak": (fluorouracil, infused, ps.Peak(0.8, 1.2), None),
        "sunitinib trough": (sunitinib, oral, ps.Trough(50, endpoint=both), 12_500),
        "sunitinib trough, next dose": (
            sunitinib,
            oral,
            ps.Trough(50, endpoint=both, at="next dose"),
            12_500,
        ),
        "sunitinib AUC": (sunitinib, oral, ps.AUC(1200, 2150, endpoint=both), 12_500),
        "sunitinib peak": (sunitinib, oral, ps.Peak(60, 100, endpoint=both), 12_500),
        "oral peak, with a lag and KA that vary": (lagged, daily, ps.Peak(1, 2), None),
        "saturable trough, next dose": (saturable, twice_daily, ps.Trough(3, 6, at="next dose"), 50),
        "saturable trough": (saturable, twice_daily, ps.Trough(3, 15), 50),
    }

    def advise(fit, patient, target, step):
        return ps.individualise(fit, patient).dose_for(target, step=step)

    rows = []
    for name, job in jobs.items():
        times, advice = timing.measure(lambda job=job: partial(advise, *job), seconds)
        rows.append(
            {"advice": name, "samples": str(job[1]["DV"].count()), "doses": str(len(advice.alternatives))}
            | markdown.timing_cells(times)
            | {"under 100 ms": "met" if times.seconds < 0.1 else "missed"}
        )
    return f"{machine.describe(pinned)}\n\n## Advice for one simulated patient\n\n{markdown.table(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dosing", description=__doc__)
    parser.add_argument("part", choices=("speed", "trial"))
    parser.add_argument("--seconds", type=float, default=2, help="how long to repeat each advice")
    parser.add_argument("--fits", type=int, default=5, help="training cohorts, each with its own patients")
    parser.add_argument("--patients", type=int, default=200, help="how many each fit doses")
    parser.add_argument("--iov-sd", type=float, default=0, help="of log clearance, between cycles")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DosingWarning)
    is_trial = options.part == "trial"
    print(trial(options.fits, options.patients, options.iov_sd) if is_trial else speed(options.seconds))


if __name__ == "__main__":
    main()
