"""PRED, IPRED and the weighted residuals of each observation, with their tests and plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.goodness import draw_agreement
from pysciml.diagnostics.npde import npde
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import Limit, Samples
from pysciml.diagnostics.significance import against_normal
from pysciml.errors import DataError, suggest
from pysciml.estimation.cases import Cases
from pysciml.estimation.context import reproducible
from pysciml.estimation.result import Fit

KINDS = ("IWRES", "CWRES", "NPDE")
# Decorrelating a subject takes the square of this in memory, and its cube in time.
MAX_SAMPLES_EACH = 2000
# With fewer replicates for each of a subject's samples, the NPDE's variance is visibly over 1.
_REPLICATES_PER_SAMPLE = 20
_PREDICTIONS = {"PRED": "Population prediction", "IPRED": "Reconstruction (IPRED)"}


def residuals(
    fit: Fit,
    data: DataSource | None = None,
    *,
    endpoint: str | None = None,
    lloq: Limit = None,
    uloq: Limit = None,
    replicates: int = 1000,
    seed: int = 0,
) -> "ResidualTable":
    """Return PRED, IPRED, IWRES and CWRES as NONMEM defines them, and the NPDE, for each measured sample.

    The arguments are as for `vpc`. All but `data` and `endpoint` matter only to the NPDE.
    """
    samples = Samples(fit, data, endpoint)
    # A subject's samples are decorrelated together, whichever endpoint is asked for.
    rows = samples.with_limits(lloq, uloq, others=True).dropna(subset="DV")
    most = rows["subject"].value_counts().max()
    if most > MAX_SAMPLES_EACH:
        raise DataError(
            f"{samples.data.source} has a subject with {most:,} measurements, over the limit of "
            f"{MAX_SAMPLES_EACH:,} for residuals. Thin them."
        )
    if replicates <= most:
        raise ValueError(
            f"replicates is {replicates}, too few to decorrelate a subject's {most} samples. "
            f"Use about {_REPLICATES_PER_SAMPLE * most:,}."
        )
    notes = samples.notes
    if replicates < _REPLICATES_PER_SAMPLE * most:
        notes.append(
            f"A subject has {most} samples, for which {replicates:,} replicates inflate the NPDE's variance. "
            f"Use {_REPLICATES_PER_SAMPLE * most:,}."
        )
    if samples.by_encoder:
        notes.append(
            "IPRED and IWRES are the encoder's. CWRES is linearised at the fitted model's posterior mode."
        )
    if rows["CENS"][rows["endpoint"].isin(samples.labels)].any():
        notes.append(
            "Censored samples have no IWRES or CWRES, which biases the rest near the limit. Their NPDE is "
            "imputed from the simulations: judge by the NPDE."
        )
    errors = npde(rows, samples.binding.simulate(replicates, seed), np.random.default_rng(seed))
    table = samples.table.dropna(subset="DV").drop(columns="subject").assign(PRED=samples.binding.typical)
    table = table.join(_conditional_residuals(samples)).assign(NPDE=errors)
    if samples.by_encoder:
        table = table.assign(**_encoder_residuals(fit, samples))
    return ResidualTable(
        table=table,
        notes=tuple(notes),
        title=f"Residuals of {samples.patients}",
        tests=_test(table, list(samples.labels)),
        labels={name: samples.axis_label(name) for name in ("TIME", "TAD")},
        endpoints=samples.labels,
    )


def _conditional_residuals(samples: Samples) -> pd.DataFrame:
    """IPRED, IWRES and CWRES, from the model linearised at each subject's mode (Hooker et al., 2007)."""
    problem, theta, modes = samples.problem, samples.theta, samples.binding.modes
    everyone = Cases.whole(problem.schedule)
    columns = np.full((samples.data.n_observations, 3), np.nan)
    with reproducible(), torch.no_grad():
        factor = problem.cholesky(theta)[0]
        for members in problem.parts(everyone, 1):
            part = everyone.take(members)
            (predictions, _), jacobian = problem.linearise(theta, part, modes[members])
            errors, sd, slope = problem.residuals(theta, part).errors(predictions)
            jacobian, rows = slope * jacobian, part.batch.observations
            columns[rows, :2] = torch.cat([predictions, errors / sd], 1).numpy()
            # The distance from the linearised model's population mean, and what spreads it.
            distance = (errors[:, 0] + (jacobian * modes[members][part.batch.owner]).sum(1)).numpy()
            loadings, variance = (jacobian @ factor).numpy(), sd[:, 0].square().numpy()
            usable = np.flatnonzero(np.isfinite(distance))
            for own in np.split(usable, np.flatnonzero(np.diff(part.batch.owner[usable])) + 1):
                # NONMEM takes the symmetric root, where a Cholesky factor would give other numbers.
                values, vectors = np.linalg.eigh(loadings[own] @ loadings[own].T + np.diag(variance[own]))
                values = np.maximum(values, variance[own].min(initial=np.inf))
                columns[rows[own], 2] = vectors @ (vectors.T @ distance[own] / np.sqrt(values))
    return pd.DataFrame(columns, columns=["IPRED", "IWRES", "CWRES"])


def _encoder_residuals(fit: Fit, samples: Samples) -> dict[str, pd.Series]:
    """IPRED and IWRES as the method reconstructs. The mode's would hide an encoder that had failed."""
    problem, reconstructed = samples.problem, fit.predict(samples.data, "all")["prediction"]
    errors, sd, _ = problem.residuals(samples.theta, Cases.whole(problem.schedule)).errors(
        torch.tensor(reconstructed.to_numpy())[:, None]
    )
    return {"IPRED": reconstructed, "IWRES": pd.Series((errors / sd)[:, 0].numpy())}


def _test(table: pd.DataFrame, endpoints: Sequence[str]) -> pd.DataFrame:
    tests = pd.DataFrame(
        {"endpoint": name, "residual": kind} | against_normal(table[kind][table["endpoint"] == name])
        for name in endpoints
        for kind in KINDS
    )
    # The modes have used the samples, so a right model's IWRES are narrower than a standard normal.
    individual = tests["residual"] == "IWRES"
    tests["p_variance"] = tests["p_variance"].mask(individual)
    overall = (3 * tests[["p_mean", "p_variance", "p_normal"]].min(axis=1, skipna=False)).clip(upper=1)
    return tests.assign(p_overall=overall, shrinkage=100 * (1 - tests["sd"].where(individual)))


@dataclass(frozen=True, eq=False, repr=False)
class ResidualTable(Result):
    """What `residuals` returns.

    Attributes:
        table: Indexed by the row of `data.observations`. IPRED has used the value beside it: it is
            reconstruction, not prediction.
        tests: For each endpoint and residual: p values for a mean of 0, a variance of 1 and normality, their
            Bonferroni combination, and for IWRES the shrinkage in percent.
    """

    tests: pd.DataFrame
    labels: Mapping[str, str]
    endpoints: Mapping[str, str]

    def plot(
        self,
        ax: style.Target = None,
        *,
        kinds: str | Sequence[str] = KINDS,
        against: str | Sequence[str] = ("TIME", "TAD", "PRED", "normal"),
        endpoint: str | None = None,
    ) -> Figure:
        """Draw a row for each endpoint and kind of residual, and a column for what it is set against.

        Args:
            against: "normal" gives a quantile plot. For IWRES, "PRED" means IPRED, which scales its error.
                TAD is dropped from a list where it only repeats TIME.
        """
        kinds, against = (
            _choose("kinds", kinds, KINDS),
            _choose("against", against, (*self.labels, "PRED", "normal")),
        )
        since_dose = self.table["TAD"].dropna()
        if {"TIME", "TAD"} <= set(against) and np.allclose(since_dose, self.table["TIME"][since_dose.index]):
            against.remove("TAD")
        panels = [(name, kind, x) for name in self._endpoints(endpoint) for kind in kinds for x in against]
        canvas = style.Canvas(
            len(panels), ax, columns=len(against), size=(3.4, 2.5) if len(panels) > 1 else None
        )
        for axes, (name, kind, x) in zip(canvas.axes, panels, strict=True):
            self._draw(axes, name, kind, "IPRED" if (kind, x) == ("IWRES", "PRED") else x)
        return canvas.finish(self.title)

    def plot_predictions(
        self, ax: style.Target = None, *, log: bool = False, endpoint: str | None = None
    ) -> Figure:
        """Draw the observations against PRED and against IPRED. Censored samples are left out."""
        names = self._endpoints(endpoint)
        canvas = style.Canvas(2 * len(names), ax, columns=2, size=(4.2, 4.2))
        for name, left, right in zip(names, canvas.axes[::2], canvas.axes[1::2], strict=True):
            own = self.table[(self.table["endpoint"] == name) & (self.table["CENS"] == 0)]
            for axes, (column, text) in zip((left, right), _PREDICTIONS.items(), strict=True):
                draw_agreement(axes, own[column], own["DV"], own[["DV", *_PREDICTIONS]].to_numpy(), log)
                style.label(axes, f"{text} of {self.endpoints[name]}", f"Observed {self.endpoints[name]}")
        return canvas.finish(self.title.replace("Residuals of", "Observed against predicted in"))

    def _endpoints(self, endpoint: str | None) -> list[str]:
        return _choose(
            "endpoint", list(self.endpoints) if endpoint is None else endpoint, list(self.endpoints)
        )

    def _draw(self, ax: Axes, endpoint: str, kind: str, x: str) -> None:
        own = self.table[self.table["endpoint"] == endpoint].dropna(subset=kind)
        if x == "normal":
            own = own.sort_values(kind)
            position = pd.Series(stats.norm.ppf((np.arange(len(own)) + 0.5) / max(len(own), 1)), own.index)
            ax.axline((0, 0), slope=1, color=style.INK, linewidth=1)
            text = "Standard normal quantile"
        else:
            position = own[x]
            ax.axhline(0, color=style.INK, linewidth=1)
            for end in (-1.96, 1.96):
                ax.axhline(end, color=style.GREY, linestyle=":", label="95% of a standard normal")
            style.smooth(ax, position, own[kind])
            text = self.labels.get(x) or f"{_PREDICTIONS[x]} of {self.endpoints[endpoint]}"
        censored = own["CENS"] != 0
        style.dots(ax, position[~censored], own[kind][~censored], label="Observations")
        if censored.any():
            style.dots(
                ax,
                position[censored],
                own[kind][censored],
                style.ORANGE,
                marker="v",
                label="Censored, imputed",
            )
        style.label(ax, text, f"{kind} of {endpoint}")


def _choose(option: str, chosen: str | Sequence[str], known: Sequence[str]) -> list[str]:
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    for name in names or [""]:
        if name not in known:
            raise ValueError(f"{option} cannot be {name!r}. {suggest(name, known)}")
    return names
