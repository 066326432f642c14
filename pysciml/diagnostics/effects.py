"""The subjects' random effects: their distributions, correlations, and trends with covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from pysciml.data.columns import ROLES
from pysciml.data.dataset import show
from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import Samples
from pysciml.diagnostics.significance import against_normal
from pysciml.estimation.individuals import sampled_occasions
from pysciml.estimation.result import Fit

# In percent. Above it, plots of the modes hide real trends and show false ones (Savic and Karlsson, 2009).
_HIGH_SHRINKAGE = 30
_MOST_COVARIATES, _MOST_LEVELS, _FEW_NUMBERS = 8, 12, 4


def random_effects(
    fit: Fit, data: DataSource | None = None, *, covariates: str | Sequence[str] | None = None
) -> "RandomEffects":
    """Return the most probable random effects of each subject who has a measurement.

    Args:
        covariates: Columns to set them against, each at the subject's first recorded value. By default the
            model's own and then those that are constant within subjects, up to 8.
    """
    samples = Samples(fit, data)
    problem, measured = samples.problem, samples.table.dropna(subset="DV")
    columns, notes = read_covariates(samples, covariates), samples.notes
    subjects, modes = measured["subject"].unique(), samples.binding.modes.numpy()
    ids = pd.Index(samples.data.ids, name="ID")
    table = pd.DataFrame(modes[:, : problem.n_etas], ids, [f"eta({n})" for n in fit.model.random_effects])
    table, columns = table.iloc[subjects], columns.set_index(ids).iloc[subjects]

    names = problem.population.between_occasions
    kappas = modes[:, problem.n_etas :].reshape(len(ids), problem.n_occasions, len(names))
    subject, occasion = (cells if names else cells[:0] for cells in sampled_occasions(problem))
    index = pd.MultiIndex.from_arrays([ids[subject], occasion + 1], names=["ID", "occasion"])
    by_occasion = pd.DataFrame(kappas[subject, occasion], index, [f"kappa({name})" for name in names])

    values = fit.model.values
    sds = [values[f"iiv_sd({n})"] for n in fit.model.random_effects] + [values[f"iov_sd({n})"] for n in names]
    summary = pd.DataFrame(
        {"effect": name} | against_normal(own) for name, own in [*table.items(), *by_occasion.items()]
    ).drop(columns="p_variance")
    summary = summary.assign(model_sd=np.array(sds, float), shrinkage=100 * (1 - summary["sd"] / sds))
    if shrunk := ", ".join(summary["effect"][summary["shrinkage"] > _HIGH_SHRINKAGE]):
        notes.append(
            f"Shrinkage is over {_HIGH_SHRINKAGE}% in {shrunk}. Plots can hide trends or show false ones."
        )
    if samples.by_encoder:
        notes.append("These are the fitted model's posterior modes, not the etas that the encoder gives.")
    if problem.offsets.any():
        notes.append("The random effects are what is left after the covariate network's shifts.")
    return RandomEffects(
        table=table.reset_index(),
        notes=tuple(notes),
        title=f"Random effects of {samples.patients}" + ", not the encoder's" * samples.by_encoder,
        by_occasion=by_occasion.reset_index(),
        summary=summary,
        correlations=table.corr(),
        covariates=columns,
        trends=pd.DataFrame(
            [(e, c, *_trend(table[e], columns[c])) for e, c in product(table.columns, columns.columns)],
            columns=["effect", "covariate", "spearman", "p"],
        ),
    )


def read_covariates(samples: Samples, chosen: str | Sequence[str] | None) -> pd.DataFrame:
    """Return [subject, covariate], with a categorical type for labels."""
    data, own = samples.data, {c.name: c for c in samples.model.covariates}
    if chosen is None:
        others = data.records.drop(columns=list(ROLES), errors="ignore")
        constant = others.columns[others.groupby(data.subject).nunique().max() <= 1]
        names = [*filter(data.has, own), *constant]
    else:
        names = [chosen] if isinstance(chosen, str) else list(chosen)
    columns = {}
    for name in names:
        cells = data.column(name)
        values = cells.groupby(data.subject).first()
        if (
            values.dtype.kind not in "iuf"
            or values.nunique() <= _FEW_NUMBERS
            or (name in own and own[name].levels)
        ):
            levels = values.dropna().unique().tolist()
            levels.sort(key=lambda level: (isinstance(level, str), level))
            values = pd.Series(pd.Categorical(values, levels))
        elif chosen is not None:
            data.measurements(name)
        crowded = values.dtype == "category" and values.nunique() > _MOST_LEVELS
        if crowded and chosen is not None:
            raise ValueError(
                f"{name} has {values.nunique()} labels, over the limit of {_MOST_LEVELS}. Group them."
            )
        if chosen is not None or (values.nunique() > 1 and not crowded):
            columns[str(cells.name)] = values
    if chosen is None and (rest := list(columns)[_MOST_COVARIATES:]):
        samples.notes.append(f"Not set against the effects: {', '.join(rest)}. Name them in covariates.")
        columns = {name: values for name, values in columns.items() if name not in rest}
    return pd.DataFrame(columns, pd.RangeIndex(data.n_subjects))


def _trend(effect: pd.Series, covariate: pd.Series) -> tuple[float, float]:
    """Return Spearman's correlation and its p value, or for labels the Kruskal-Wallis p value alone."""
    effect, covariate = effect[covariate.notna()], covariate.dropna()
    if len(effect) < 3 or min(effect.nunique(), covariate.nunique()) < 2:
        return np.nan, np.nan
    if covariate.dtype == "category":
        return np.nan, stats.kruskal(*(own for _, own in effect.groupby(covariate, observed=True))).pvalue
    result = stats.spearmanr(covariate, effect)
    return float(result.statistic), float(result.pvalue)


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Result):
    """What `random_effects` returns. Effects are on the scale where they are normal.

    Attributes:
        table: ID and each eta.
        by_occasion: ID, the occasion's position from 1, and each effect that varies between occasions.
        summary: Each effect's mean and SD with their tests, the model's SD, and the shrinkage in percent.
        correlations: Pearson's, between the etas.
        trends: For each eta and covariate, a rank test. The p values are not adjusted for their number.
    """

    by_occasion: pd.DataFrame
    summary: pd.DataFrame
    correlations: pd.DataFrame
    covariates: pd.DataFrame
    trends: pd.DataFrame

    def plot(self, ax: style.Target = None) -> Figure:
        """Draw each effect's histogram under the model's distribution."""
        canvas = style.Canvas(len(self.summary), ax, size=(3.6, 2.8))
        for axes, (_, row) in zip(canvas.axes, self.summary.iterrows(), strict=True):
            values = (self.table if row["effect"] in self.table else self.by_occasion)[row["effect"]]
            reach = max(3.2 * row["model_sd"], 1.05 * values.abs().max())
            bins = int(np.clip(2 * np.sqrt(len(values)), 9, 41)) | 1
            axes.hist(values, bins, range=(-reach, reach), density=True, color=style.SKY, label="Modes")
            x = np.linspace(-reach, reach, 200)
            axes.plot(
                x, stats.norm.pdf(x, 0, row["model_sd"]), color=style.INK, label="The model's distribution"
            )
            shrinkage = f"Shrinkage {row['shrinkage']:.0f}%" if len(values) > 1 else ""
            style.label(axes, row["effect"], "Density", shrinkage)
        return canvas.finish(self.title)

    def plot_correlations(self, ax: style.Target = None) -> Figure:
        """Draw each pair of etas."""
        pairs = list(combinations(self.correlations.columns, 2))
        if not pairs:
            raise ValueError("The model has one eta, so there is no pair to plot. Use .plot().")
        canvas = style.Canvas(len(pairs), ax, columns=3 if len(pairs) <= 9 else 5, size=(3.2, 2.8))
        for axes, (a, b) in zip(canvas.axes, pairs, strict=True):
            _scatter(axes, self.table[a], self.table[b])
            style.label(axes, a, b, f"Correlation {self.correlations[a][b]:.2f}")
        return canvas.finish(self.title)

    def plot_covariates(self, ax: style.Target = None) -> Figure:
        """Draw each eta against each covariate."""
        if self.trends.empty:
            raise ValueError("There is no covariate to plot. Name columns with covariates=[...].")
        count = self.covariates.shape[1]
        canvas = style.Canvas(len(self.trends), ax, columns=count if count <= 5 else 4, size=(3, 2.5))
        for axes, (effect, name, _, p) in zip(canvas.axes, self.trends.to_numpy(), strict=True):
            values, covariate = self.table[str(effect)], self.covariates[str(name)].reset_index(drop=True)
            if covariate.dtype == "category":
                _boxes(axes, covariate, values)
            else:
                _scatter(axes, covariate, values)
            style.label(
                axes, name, effect, "" if np.isnan(p) else "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
            )
        return canvas.finish(self.title)


def _scatter(ax: Axes, x: pd.Series, effect: pd.Series) -> None:
    ax.axhline(0, color=style.GREY, linewidth=1)
    style.dots(ax, x, effect, label="Modes")
    style.smooth(ax, x, effect)


def _boxes(ax: Axes, labels: pd.Series, effect: pd.Series) -> None:
    levels, codes = labels.cat.categories, labels.cat.codes.where(labels.notna())
    ax.axhline(0, color=style.GREY, linewidth=1)
    style.dots(ax, codes + np.random.default_rng(0).uniform(-0.2, 0.2, len(codes)), effect, label="Modes")
    if len(levels):
        groups = [effect[labels == level] for level in levels]
        ax.boxplot(
            groups,
            positions=range(len(levels)),
            widths=0.6,
            showfliers=False,
            medianprops={"color": style.RED},
        )
    style.name_levels(ax, list(map(show, levels)))
