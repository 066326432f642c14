"""What MMPK-SciML's covariate network has learned."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import stdtrit

from pysciml.data.columns import match_columns
from pysciml.data.dataset import Dataset, show
from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.attribution import Function, by_size, level_effects, numeric_curve, variance_shares
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import check_fit
from pysciml.errors import DataError, ModelError, suggest
from pysciml.estimation.context import reproducible
from pysciml.estimation.mmpk.ensemble import FOLDS
from pysciml.estimation.mmpk.features import Covariates
from pysciml.estimation.mmpk.refined import RefinedNetworks, RefinedPredictor
from pysciml.estimation.result import Fit

_LEAST_SHARE = 1  # in percent
FEWEST_PATIENTS = 10
_FEW_NUMBERS, _MOST_DRAWN = 4, 24
_MISSING = "(missing)"
_SCALES = {"lognormal": "Factor on {}", "logitnormal": "Factor on the odds of {}", "normal": "Change in {}"}
_COLOURS = (style.BLUE, style.RED, style.GREEN, style.PURPLE, style.ORANGE, style.SKY)
_NOTE = (
    "These effects come on top of those in the equations. Covariates that go together, such as weight and "
    "height, share an effect arbitrarily. An association is not a cause."
)


def covariate_effects(
    fit: Fit, data: DataSource | None = None, *, by: str | None = None
) -> "CovariateEffects":
    """Return which covariates move each parameter, how, and how much of its variability they explain.

    Args:
        data: The patients over whose covariates to look; by default, the fitted ones.
        by: One of the network's covariates. Each of its levels, or its lower and upper half, then gets
            curves of its own, which shows an interaction.
    """
    check_fit(fit)
    problem, predictor = fit.bind(data)
    if not isinstance(predictor, RefinedPredictor) or not predictor.networks.encoder.covariates.levels:
        raise ModelError(
            "This fit has no covariate network. Fit with ps.MMPK(covariates=[...]), or look for trends with "
            "ps.random_effects(fit).plot_covariates()."
        )
    if problem.data.n_subjects < FEWEST_PATIENTS:
        raise DataError(f"{problem.data.source} has under {FEWEST_PATIENTS} patients. Give a whole cohort.")
    encoder, ensemble = predictor.networks.encoder, predictor.networks.prior
    covariates, parameters = encoder.covariates, fit.model.random_effects
    names, features = list(covariates.levels), covariates.baseline(problem.data).numpy()
    if by is not None and not (isinstance(by, str) and match_columns(by, names)):
        raise ValueError(f"by is {by!r}, which is not one of the network's covariates. {suggest(by, names)}")
    if by is not None and len(names) == 1:
        raise ValueError(f"{names[0]} is the network's only covariate, so it has no interaction. Drop by.")

    def shifts(values: np.ndarray) -> np.ndarray:
        """The first version is the network itself, and the others are its members."""
        if ensemble is None:
            return np.zeros((2, len(values), len(parameters)))
        each = ensemble(encoder.scale_static(torch.from_numpy(values)))
        return torch.cat([each.mean(0, keepdim=True), each]).numpy()

    with reproducible(), torch.no_grad():
        variances = variance_shares(shifts, features, pd.factorize(pd.Index(covariates.columns))[0])
        curves = pd.concat(_curves(shifts, covariates, features, parameters, by), ignore_index=True)
    left = np.diag(fit.omega)
    shares = 100 * variances / (left + variances.sum(1, keepdims=True))
    index = pd.MultiIndex.from_product([parameters, names], names=["parameter", "covariate"])
    table = _explained(by_size(shares).mT.reshape(len(shares), -1)).set_index(index).reset_index()
    table["matters"] = (table["lower"] > 0) & (table["explained"] >= _LEAST_SHARE)
    order = np.lexsort((-table["explained"], pd.factorize(table["parameter"])[0]))
    summary = _explained(shares.sum(1)).assign(
        sd_without=np.sqrt(left + variances[0].sum(0)), sd_with=np.sqrt(left)
    )
    distributions = {p.name: p.distribution for p in fit.model.parameters}
    ratios = curves["parameter"].map(distributions) != "normal"
    curves.loc[ratios, ["effect", "lower", "upper"]] = np.exp(
        curves.loc[ratios, ["effect", "lower", "upper"]]
    )
    return CovariateEffects(
        table=table.iloc[order].reset_index(drop=True),
        notes=tuple(_notes(fit, predictor.networks, problem.data)),
        title=f"What the covariate network of {fit.model.name} learned",
        summary=summary.set_index(pd.Index(parameters, name="parameter")),
        curves=curves,
        scales={name: _SCALES[distributions[name]].format(name) for name in parameters},
    )


def _notes(fit: Fit, networks: RefinedNetworks, data: Dataset) -> Iterator[str]:
    if networks.prior is None:
        yield "The fit kept no covariate network, so no covariate has an effect here. See fit.notes."
    else:
        yield _NOTE
        for name in networks.encoder.covariates.levels:
            if departure := fit.cohort.departure(data, name):
                yield f"{departure.text} There the network only holds its last value."
    if networks.corrections and networks.corrections.ensemble:
        yield "For a patient with no measurement, fit.predict adds a correction that is not shown here."


def _with_interval(name: str, versions: np.ndarray) -> pd.DataFrame:
    """Each member missed one fold of the patients, so their spread gives the jackknife's standard error."""
    value, members = versions[0], versions[1:]
    freedom = (FOLDS - 1) * max(len(members) // FOLDS, 1)
    reach = round(stdtrit(freedom, 0.975), 1) * np.sqrt((FOLDS - 1) * members.var(0))
    return pd.DataFrame({name: value, "lower": value - reach, "upper": value + reach})


def _explained(percentages: np.ndarray) -> pd.DataFrame:
    return _with_interval("explained", percentages).clip(0, 100)


def _curves(
    shifts: Function, covariates: Covariates, features: np.ndarray, parameters: list[str], by: str | None
) -> Iterator[pd.DataFrame]:
    owners = np.array(covariates.columns)
    for group, members in _groups(covariates, features, by):
        for name, levels in covariates.levels.items():
            columns = np.flatnonzero(owners == name)
            # A column of 1 or nothing can still have an effect, by being missing.
            labels = levels or pd.Series(features[:, columns[0]]).dropna().unique().tolist()
            by_level = bool(levels) or len(labels) == 1
            own = features[members & (by_level | ~np.isnan(features[:, columns[0]]))]
            if len(pd.DataFrame(own[:, columns]).drop_duplicates()) < 2 or match_columns(by or "", [name]):
                continue
            if by_level:
                cells, effects = level_effects(shifts, own, columns)
                values = np.array(
                    [_MISSING if np.isnan(c[0]) else show(labels[c.argmax()]) for c in cells], object
                )
            else:
                values, effects = numeric_curve(shifts, own, columns[0])
            for number, parameter in enumerate(parameters):
                place = {"parameter": parameter, "covariate": name, "group": group, "value": values}
                yield pd.DataFrame(place).join(_with_interval("effect", effects[..., number]))
    numbers = dict.fromkeys(("value", "effect", "lower", "upper"), 0.0)
    yield pd.DataFrame(columns=["parameter", "covariate", "group"]).assign(**numbers)


def _groups(covariates: Covariates, features: np.ndarray, by: str | None) -> list[tuple[str, np.ndarray]]:
    if by is None:
        return [("all", np.ones(len(features), bool))]
    (name,) = match_columns(by, covariates.levels)
    own = features[:, np.array(covariates.columns) == name]
    if levels := covariates.levels[name]:
        return [(f"{name} {show(level)}", own[:, i] == 1) for i, level in enumerate(levels)]
    values = pd.Series(own[:, 0])
    if values.nunique() <= _FEW_NUMBERS:
        return [(f"{name} {show(value)}", own[:, 0] == value) for value in np.unique(values.dropna())]
    middle = values.median()
    text = show(float(f"{middle:.3g}"))
    return [(f"{name} up to {text}", own[:, 0] <= middle), (f"{name} over {text}", own[:, 0] > middle)]


@dataclass(frozen=True, eq=False, repr=False)
class CovariateEffects(Result):
    """What `covariate_effects` returns. `lower` and `upper` are always the ends of a 95% interval.

    Attributes:
        table: For each parameter and covariate, the percentage of the variance between patients that is
            `explained`. It `matters` if that is 1 or more, with an interval above 0.
        summary: By parameter: all that is `explained`, and the SD between patients without and with it.
        curves: The `effect` at each `value` of a covariate, against the average patient of the `group`.
        scales: What each parameter's effect is: a factor, or for a normal parameter a difference.
    """

    summary: pd.DataFrame
    curves: pd.DataFrame
    scales: Mapping[str, str]

    def __repr__(self) -> str:
        found = self.table[self.table["matters"]].drop(columns="matters").round(1)
        lines = [
            f"{self.title}, in percent of the variance between patients",
            self.summary.round(1).assign(**self.summary.filter(like="sd").round(3)).to_string(),
        ]
        lines.append(found.to_string(index=False) if len(found) else "No single covariate clearly matters.")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def plot(
        self, ax: style.Target = None, *, parameter: str | None = None, covariate: str | None = None
    ) -> Figure:
        """Draw the curves that matter, the 24 largest at most, or else all of a parameter or covariate."""
        rows = self.table.merge(self.curves[["parameter", "covariate"]].drop_duplicates())
        for column, name in {"parameter": parameter, "covariate": covariate}.items():
            if name is not None and name not in set(rows[column]):
                raise ValueError(f"There is no curve of {name!r}. {suggest(name, rows[column].unique())}")
            rows = rows if name is None else rows[rows[column] == name]
        if parameter is None and covariate is None:
            rows = rows[rows["matters"]].nlargest(_MOST_DRAWN, "explained").sort_index()
        if rows.empty:
            raise ValueError(
                "No covariate with a curve clearly matters. To draw some anyway, give parameter or covariate."
            )
        canvas = style.Canvas(len(rows), ax, columns=3 if len(rows) <= 9 else 4, size=(3.6, 2.8))
        curves, groups = self.curves.groupby(["parameter", "covariate"]), list(self.curves["group"].unique())
        for axes, (name, column, explained) in zip(canvas.axes, rows.iloc[:, :3].to_numpy(), strict=True):
            _draw_curves(axes, curves.get_group((name, column)), groups)
            axes.axhline(self.scales[name].startswith("Factor"), color=style.GREY, linewidth=1)
            style.label(axes, column, self.scales[name], f"Explains {explained:.0f}% of the variance")
        # On a scale of its own, a flat curve would look like an effect.
        for places in rows.groupby("parameter").indices.values():
            limits = np.array([canvas.axes[i].get_ylim() for i in places])
            for i in places:
                canvas.axes[i].set_ylim(limits.min(), limits.max())
        return canvas.finish(self.title)

    def plot_importance(self, ax: style.Target = None) -> Figure:
        """Draw how much of each parameter's variance each covariate explains."""
        texts = {name: textwrap.fill(name, 28) for name in self.table["covariate"]}
        lines = max(len(text.splitlines()) for text in texts.values())
        canvas = style.Canvas(len(self.summary), ax, size=(3.8, 1.4 + (0.07 + 0.15 * lines) * len(texts)))
        for axes, (name, own) in zip(canvas.axes, self.table.groupby("parameter", sort=False), strict=True):
            places = -np.arange(len(own))
            axes.barh(places, own["explained"], color=np.where(own["matters"], style.SKY, style.PALE))
            axes.hlines(places, own["lower"], own["upper"], color=style.INK, label="95% interval")
            axes.set_yticks(places, own["covariate"].map(texts), parse_math=False)
            axes.set_xlim(0, max(10, 1.05 * self.table["upper"].max()))
            total = self.summary["explained"][name]
            style.label(axes, "Variance explained (%)", "", f"{name}: {total:.0f}% in all")
        return canvas.finish(self.title)


def _draw_curves(ax: Axes, curves: pd.DataFrame, groups: list[str]) -> None:
    """Draw one parameter against one covariate, for each group."""
    levels = curves["value"].unique().tolist()
    by_level = isinstance(levels[0], str) or len(levels) <= 2
    for number, group in enumerate(groups):
        curve, colour = curves[curves["group"] == group], _COLOURS[number % len(_COLOURS)]
        label = f"{'Effect' if group == 'all' else group}, with its 95% interval"
        if by_level:
            places = pd.Index(levels).get_indexer(curve["value"]) + 0.5 * ((number + 0.5) / len(groups) - 0.5)
            ax.vlines(places, curve["lower"], curve["upper"], color=colour)
            ax.plot(places, curve["effect"], "o", color=colour, label=label)
        else:
            values = curve["value"].astype(float)
            ax.fill_between(values, curve["lower"], curve["upper"], color=colour, alpha=0.2, linewidth=0)
            # The dots are at quantiles, so they show where the patients are.
            ax.plot(values, curve["effect"], ".-", color=colour, markersize=4, label=label)
    if by_level:
        style.name_levels(ax, list(map(show, levels)))
        ax.set_xlim(-0.5, len(levels) - 0.5)
