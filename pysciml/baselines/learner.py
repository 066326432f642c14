"""`Learner`: a classical learner's options, and what it predicts once trained."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from pysciml.baselines.algorithms import ALGORITHMS, Regression, train
from pysciml.baselines.features import DOSING, Columns, Features, Table, own_covariates
from pysciml.baselines.preparation import Fold, prepare_folds, select_features, target_rows
from pysciml.baselines.tuning import Tuning, tune
from pysciml.data.columns import as_columns
from pysciml.data.reading import DataSource, read_dataset
from pysciml.errors import DataError, suggest
from pysciml.estimation.prediction import check_level, label_samples
from pysciml.language.model import Model
from pysciml.limits import check_whole

GIVEN = ("covariates", "history")
_PUBLISHED: dict[str, dict[str, Any]] = {
    "fluorouracil": {
        "covariates": ("WT", "LBM", "FM", "BSA", "AGE", "SEX", "HT"),
        "dosing": ("dose", "since_dose"),
    },
    "sunitinib": {
        "covariates": ("SEX", "AGE", "WT", "HT", "BSA", "SVEGFR2", "SVEGFR3"),
        "dosing": ("since_dose",),
    },
}


@dataclass(frozen=True)
class Learner:
    """A regression of each sample on covariates, doses and, given "history", earlier samples.

    Args:
        algorithm: "random_forest", "gradient_boosting", "xgboost", "lightgbm", "svr", "network1" or
            "network2"; or any scikit-learn regressor, which is used as it is and not tuned.
        covariates: Columns, read at each sample. By default, the model's.
        categorical: Those of `covariates` whose numbers are labels. A text column is categorical anyway.
        biomarkers: Columns measured over time. Given "history", their values at earlier visits are features.
        cycle: The column within whose values a covariate is carried forward. By default, up to a reset.
        dosing: Which features of the doses to use.
        select_features: Keep only those with an importance of 0.05 or more to XGBoost.
        trials: How many settings Optuna tries.
    """

    algorithm: Any
    _: KW_ONLY
    covariates: Sequence[str] | None = None
    categorical: Sequence[str] = ()
    biomarkers: Sequence[str] = ()
    cycle: str | None = None
    dosing: Sequence[str] = DOSING
    select_features: bool = False
    trials: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.algorithm, str):
            if self.algorithm not in ALGORITHMS:
                raise ValueError(
                    f"There is no learner {self.algorithm!r}. {suggest(self.algorithm, ALGORITHMS)}"
                )
        elif not is_regressor(self.algorithm):
            raise TypeError(f"{self.algorithm!r} is neither a learner's name nor a scikit-learn regressor.")
        check_whole("trials", self.trials, 1)
        check_whole("seed", self.seed, 0)
        for option in ("covariates", "categorical", "biomarkers", "dosing"):
            if getattr(self, option) is not None:
                object.__setattr__(self, option, as_columns(option, getattr(self, option)))
        as_columns("cycle", () if self.cycle is None else [self.cycle])
        for name in set(self.dosing) - set(DOSING):
            raise ValueError(f"dosing cannot hold {name!r}. {suggest(name, DOSING)}")
        for name in set(self.categorical) - set(self.covariates or ()):
            raise ValueError(f"{name} is in categorical but not in covariates. List it in both.")

    @staticmethod
    def as_published(algorithm: Any, preset: str, **options: Any) -> "Learner":
        """A learner on the paper's features for "fluorouracil" or "sunitinib", as the cohorts name them."""
        if preset not in _PUBLISHED:
            raise ValueError(f"There is no preset {preset!r}. {suggest(preset, _PUBLISHED)}")
        return Learner(algorithm, **(_PUBLISHED[preset] | options))

    def train(
        self,
        model: Model,
        data: DataSource,
        *,
        virtual: DataSource | None = None,
        endpoints: Sequence[str] | None = None,
        engine: str = "auto",
        workers: int | None = 1,
    ) -> "TrainedLearner":
        """Tune and fit a regression for each endpoint, with and without the history.

        Args:
            model: It says what the records mean. Its equations are not used.
            virtual: Simulated patients to train on as well. Tuning never scores them.
            endpoints: By default, all that are measured.
            workers: How many processes run the trials; None for every core.
        """
        data, names = read_dataset(data), [endpoint.name for endpoint in model.endpoints]
        columns = Columns(
            own_covariates(model, data) if self.covariates is None else self.covariates,
            *(self.categorical, self.biomarkers, self.cycle, self.dosing),
        )
        features = Features.learn(model, data, columns, engine)
        real, added = features.read(data), None if virtual is None else features.read(read_dataset(virtual))
        parts, seconds = {}, 0.0
        for name in check_endpoints(model, endpoints):
            for given in GIVEN:
                target = (names.index(name), given == "history")
                patients = len(np.unique(real.subject[target_rows(real, *target)]))
                # With too few histories to learn from, the covariates' regression serves for both.
                if patients >= 2 or (given == "covariates" and (patients or endpoints is not None)):
                    folds = prepare_folds(real, added, *target, self.seed)
                    if self.select_features:
                        folds = [select_features(fold, self.seed) for fold in folds]
                    start = perf_counter()
                    parts[name, given] = self._train_part(folds, workers)
                    seconds += perf_counter() - start
        if not parts:
            raise DataError(f"{data.source} has no measurement to learn from.")
        return TrainedLearner(self, features, parts, seconds)

    def _train_part(self, folds: Sequence[Fold], workers: int | None) -> "Part":
        *inner, whole = folds
        tuning = tune(self.algorithm, inner, self.trials, self.seed, workers)
        (regression,) = train(self.algorithm, tuning.settings, [(whole.x, whole.y)], self.seed)
        return Part(whole, regression, tuning, np.concatenate([fold.held_y for fold in inner]))

    def __str__(self) -> str:
        named = isinstance(self.algorithm, str)
        label = ALGORITHMS[self.algorithm].label if named else type(self.algorithm).__name__
        return label + ", selected" * self.select_features


class Part(NamedTuple):
    """The regression for one endpoint, with or without the history."""

    fold: Fold
    regression: Regression
    tuning: Tuning
    held_out: np.ndarray  # the measurements that the tuning predicted

    def predict(self, rows: Table, level: float) -> np.ndarray:
        """Return [row, 3]: the prediction, and an interval from the errors on held-out training patients."""
        centre = self.regression.predict(self.fold.prepare(rows))[:, None]
        ends, predicted = [(1 - level) / 2, (1 + level) / 2], self.tuning.held_out
        if (self.held_out > 0).all() and (predicted > 0).all():
            return np.hstack([centre, centre * np.quantile(self.held_out / predicted, ends)])
        return np.hstack([centre, centre + np.quantile(self.held_out - predicted, ends)])


@dataclass(frozen=True, eq=False, repr=False)
class TrainedLearner:
    """What `Learner.train` returns. `seconds` went on tuning and fitting, without the preparation."""

    learner: Learner
    features: Features
    parts: Mapping[tuple[str, str], Part]
    seconds: float

    @property
    def settings(self) -> pd.DataFrame:
        """For each endpoint and `given`: the best trial's `mse` and `settings`, and the `features` used."""
        rows = [
            {
                "endpoint": endpoint,
                "given": given,
                "mse": part.tuning.trials["mse"].min(),
                "settings": part.tuning.settings,
                "features": [
                    name for k, name in enumerate(part.fold.preparation.names) if k in part.fold.kept
                ],
            }
            for (endpoint, given), part in self.parts.items()
        ]
        return pd.DataFrame(rows)

    def predict(self, data: DataSource, given: str = "history", *, level: float = 0.9) -> pd.DataFrame:
        """As `Fit.predict`, given "covariates" or "history". An endpoint that was not learned gets NaN."""
        if given not in GIVEN:
            raise ValueError(f"A learner cannot be given {given!r}. {suggest(given, GIVEN)}")
        check_level(level)
        data = read_dataset(data)
        table = self.features.read(data)
        samples = label_samples(self.features.model, data, table.endpoint)
        values = np.full((data.n_observations, 3), np.nan)
        # The covariates' regression goes first, and stands for the samples that have no history.
        for (endpoint, knows), part in self.parts.items():
            wanted = knows == "covariates" or table.has_history & (given == "history")
            if len(rows := np.flatnonzero((samples["endpoint"] == endpoint) & wanted)):
                values[rows] = part.predict(table.take(rows), level)
        samples.insert(3, "given", given)
        return samples.join(pd.DataFrame(values, columns=["prediction", "lower", "upper"]))

    def __repr__(self) -> str:
        return f"{self.learner}\n{self.settings.to_string(index=False, max_colwidth=60)}"


def is_regressor(method: object) -> bool:
    complete = all(hasattr(method, name) for name in ("fit", "predict", "get_params"))
    if not complete or isinstance(method, type):
        return False
    return not (hasattr(method, "__sklearn_tags__") and is_classifier(method))


def check_endpoints(model: Model, endpoints: str | Sequence[str] | None) -> list[str]:
    names = [endpoint.name for endpoint in model.endpoints]
    chosen = names if endpoints is None else [endpoints] if isinstance(endpoints, str) else list(endpoints)
    for name in set(chosen) - set(names):
        raise ValueError(f"{model.name} has no endpoint {name!r}. {suggest(name, names)}")
    return [name for name in names if name in chosen]
