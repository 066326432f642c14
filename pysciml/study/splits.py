"""Which patients are held out, in each split."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, ShuffleSplit

from pysciml.data.dataset import Dataset, show
from pysciml.errors import DataError
from pysciml.limits import check_whole

MAX_SPLITS = 1000
_TEST_SHARE = 0.2


class Split(NamedTuple):
    """IDs, in file order."""

    training: np.ndarray
    test: np.ndarray


def make_splits(data: Dataset, scored: np.ndarray, splits: Any, folds: int | None, seed: int) -> list[Split]:
    """Return the splits that `compare` was asked for. Only patients in `scored`, who have a sample to score,
    are drawn for testing.
    """
    if len(scored) < 4:
        raise DataError(f"{data.source} has {len(scored)} patients with measurements. A comparison needs 4.")
    if folds is not None:
        if splits is not None:
            raise ValueError("Give splits or folds, not both.")
        check_whole("folds", folds, 2, min(len(scored), MAX_SPLITS))
        splits = KFold(folds, shuffle=True, random_state=seed)
    elif splits is None or isinstance(splits, Integral | float):
        check_whole("splits", 10 if splits is None else splits, 1, MAX_SPLITS)
        splits = ShuffleSplit(splits or 10, test_size=_TEST_SHARE, random_state=seed)

    pairs: list[tuple[Iterable[object], Iterable[object]]]
    if hasattr(splits, "get_n_splits"):
        unscored = data.ids[~pd.Index(data.ids).isin(scored)]
        # Each patient is one item here, and so a group of their own for a splitter such as GroupKFold.
        groups = {"groups": np.arange(len(scored))} if hasattr(splits, "set_split_request") else {}
        check_whole("The number of splits", splits.get_n_splits(scored, **groups), 1, MAX_SPLITS)
        pairs = [
            ([*scored[training], *unscored], scored[test])
            for training, test in splits.split(scored, **groups)
        ]
    else:
        pairs = [_read_split(data, each) for each in ([splits] if isinstance(splits, str) else splits)]
    if not pairs:
        raise ValueError("splits is empty. Give a number, or a list with each split's test IDs.")
    return [_check_split(data, scored, number, *pair) for number, pair in enumerate(pairs, 1)]


def _read_split(data: Dataset, split: Any) -> tuple[Iterable[object], Iterable[object]]:
    if isinstance(split, str):
        flags = pd.Series(data.numbers(split))
        first = flags.groupby(data.subject).transform("first")
        data.refuse(
            (~first.isin((0, 1)) | (flags.notna() & (flags != first))).to_numpy(),
            "{0} must be 0 (training) or 1 (test), and the same on all of a patient's rows.",
            split,
        )
        split = data.ids[first.to_numpy()[data.first_record] == 1]
    if not isinstance(split, Iterable):
        raise ValueError(f"splits holds {split!r}. Give a list of test IDs for each split: [[1, 2], [3, 4]].")
    split = list(split)
    if len(split) == 2 and all(map(pd.api.types.is_list_like, split)):
        return split[0], split[1]
    return data.ids[~pd.Index(data.ids).isin(split)], split


def _check_split(
    data: Dataset, scored: np.ndarray, number: int, training: Iterable[object], test: Iterable[object]
) -> Split:
    sides = {"training": list(training), "test": list(test)}
    for both in set(sides["training"]) & set(sides["test"]):
        raise DataError(
            f"Split {number} both trains and tests on subject {show(both)}. Keep each on one side."
        )
    split = Split(*(data.select(ids).ids if ids else data.ids[:0] for ids in sides.values()))
    for side, ids in zip(sides, split, strict=True):
        if not pd.Index(ids).isin(scored).any():
            raise DataError(
                f"Split {number} has no {side} patient with a measurement. Move some to that side."
            )
    return split
