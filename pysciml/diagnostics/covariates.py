"""What MMPK-SciML's covariate network has learned."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pysciml.data.columns import match_columns
from pysciml.data.dataset import show
from pysciml.data.reading import DataSource
from pysciml.diagnostics import style
from pysciml.diagnostics.attribution import Function, level_effects, numeric_curve, variance_shares
from pysciml.diagnostics.results import Result
from pysciml.errors import DataError, ModelError, suggest
from pysciml.estimation.context import reproducible
from pysciml.estimation.mmpk.ensemble import FOLDS
from pysciml.estimation.mmpk.features import Covariates
from pysciml.estimation.mmpk.refined import RefinedPredictor
from pysciml.estimation.result import Fit

_LEAST_SHARE = 1  # in percent
FEWEST_PATIENTS = 10
_FEW_NUMBERS, _MOST_DRAWN = 4, 24
_REACH = 2.1  # Student's t for 95%, on the 16 degrees of freedom of four repeats of five folds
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
    if by is not None and not match_columns(by, names):
        raise ValueError(f"by is {by!r}, which the network does not read. {suggest(by, names)}")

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
    table = _with_interval("explained", shares.mT.reshape(len(shares), -1), 0).set_index(index).reset_index()
    table["matters"] = (table["lower"] > 0) & (table["explained"] >= _LEAST_SHARE)
    order = np.lexsort((-table["explained"], pd.factorize(table["parameter"])[0]))
    summary = _with_interval("explained", shares.sum(1), 0).assign(
        sd_without=np.sqrt(left + variances[0].sum(0)), sd_with=np.sqrt(left)
    )
    distributions = {p.name: p.distribution for p in fit.model.parameters}
    ratios = curves["parameter"].map(distributions) != "normal"
    curves.loc[ratios, ["effect", "lower", "upper"]] = np.exp(
        curves.loc[ratios, ["effect", "lower", "upper"]]
    )
    return CovariateEffects(
        table=table.iloc[order].reset_index(drop=True),
        notes=(_NOTE if ensemble is not None else "No covariate helped held-out patients, so none is used.",),
        title=f"What the covariate network of {fit.model.name} learned",
        summary=summary.set_index(pd.Index(parameters, name="parameter")),
        curves=curves,
        scales={name: _SCALES[distributions[name]].format(name) for name in parameters},
    )


def _with_interval(name: str, versions: np.ndarray, least: float = -np.inf) -> pd.DataFrame:
    """Each member missed one fold of the patients, so their spread gives the jackknife's standard error."""
    value, reach = versions[0], _REACH * np.sqrt((FOLDS - 1) * versions[1:].var(0))
    return pd.DataFrame({name: value, "lower": value - reach, "upper": value + reach}).clip(lower=least)


def _curves(
    shifts: Function, covariates: Covariates, features: np.ndarray, parameters: list[str], by: str | None
) -> Iterator[pd.DataFrame]:
    owners = np.array(covariates.columns)
    for group, members in _groups(covariates, features, by):
        for name, levels in covariates.levels.items():
            columns = np.flatnonzero(owners == name)
            own = features[members & ~np.isnan(features[:, columns[0]])]
            if len(np.unique(own[:, columns], axis=0)) < 2 or match_columns(by or "", [name]):
                continue
            values, effects = (
                (np.array([show(level) for level in levels], object), level_effects(shifts, own, columns))
                if levels
                else numeric_curve(shifts, own, columns[0])
            )
            for number, parameter in enumerate(parameters):
                place = {"parameter": parameter, "covariate": name, "group": group, "value": values}
                yield pd.DataFrame(place).join(_with_interval("effect", effects[..., number]))
    yield pd.DataFrame(columns=["parameter", "covariate", "group"]).assign(effect=0.0, lower=0.0, upper=0.0)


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
    return [
        (f"{name} up to {middle:.3g}", own[:, 0] <= middle),
        (f"{name} over {middle:.3g}", own[:, 0] > middle),
    ]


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
                "No covariate clearly matters. To draw some anyway, give parameter or covariate."
            )
        canvas = style.Canvas(len(rows), ax, columns=3 if len(rows) <= 9 else 4, size=(3.6, 2.8))
        curves, groups = self.curves.groupby(["parameter", "covariate"]), list(self.curves["group"].unique())
        for axes, (name, column, explained) in zip(canvas.axes, rows.iloc[:, :3].to_numpy(), strict=True):
            for group, curve in curves.get_group((name, column)).groupby("group", sort=False):
                _draw_curve(axes, curve, groups.index(group), len(groups))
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
        canvas = style.Canvas(
            len(self.summary), ax, size=(3.8, 1.4 + 0.22 * self.table["covariate"].nunique())
        )
        for axes, (name, own) in zip(canvas.axes, self.table.groupby("parameter", sort=False), strict=True):
            places = -np.arange(len(own))
            axes.barh(places, own["explained"], color=np.where(own["matters"], style.SKY, style.PALE))
            axes.hlines(places, own["lower"], own["upper"], color=style.INK, label="95% interval")
            axes.set_yticks(places, own["covariate"], parse_math=False)
            axes.set_xlim(0, max(10, 1.05 * self.table["upper"].max()))
            total = self.summary["explained"][name]
            style.label(axes, "Variance explained (%)", "", f"{name}: {total:.0f}% in all")
        return canvas.finish(self.title)


def _draw_curve(ax: Axes, curve: pd.DataFrame, number: int, groups: int) -> None:
    colour, values = _COLOURS[number % len(_COLOURS)], curve["value"]
    label = (
        f"{curve['group'].iloc[0]}, with its 95% interval" if groups > 1 else "Effect, with its 95% interval"
    )
    if isinstance(values.iloc[0], str) or len(values) <= 2:
        places = np.arange(len(values)) + 0.5 * ((number + 0.5) / groups - 0.5)
        ax.vlines(places, curve["lower"], curve["upper"], color=colour)
        ax.plot(places, curve["effect"], "o", color=colour, label=label)
        ax.set_xticks(range(len(values)), map(show, values), parse_math=False)
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        values = values.astype(float)
        ax.fill_between(values, curve["lower"], curve["upper"], color=colour, alpha=0.2, linewidth=0)
        # The dots are at quantiles, so they show where the patients are.
        ax.plot(values, curve["effect"], ".-", color=colour, markersize=4, label=label)
