"""Inner cross-validation folds, as weights on the distinct rows."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bayeskern.model.data import TrainingData
from bayeskern.subsets import dealt

DEFAULT_FOLDS = 5

_ENOUGH_HELD_OUT = 900  # rows, which give the noise's sd to 2%
_FEWEST_HELD_OUT, _MANY_FUNCTIONS, _MANY_COLUMNS = 300, 10, 150
_FEW_OF_A_CLASS = 200  # with no more than these, a score needs them all
_RARE_SHARE = 0.2  # of an even share
# So few distinct inputs, with so many rows each, are the levels of a design.
_MOST_LEVELS, _LEAST_REPLICATES = 32, 4


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def make_folds(data: TrainingData, cv: Any = None, groups: Any = None) -> list[Fold]:
    """Return the user's folds, or ones that keep equal inputs together and stratify classes."""
    is_count = cv is None or isinstance(cv, Integral)
    if is_count and groups is None:
        split = _split_replicates if _is_replicated(data) else _split_inputs
        return [Fold(data.weights - test, test) for test in split(data, int(cv or DEFAULT_FOLDS))]
    from sklearn.model_selection import GroupKFold, check_cv  # slow to import

    if is_count:
        cv = GroupKFold(min(cv or DEFAULT_FOLDS, len(np.unique(groups))))

    def weigh(rows: np.ndarray) -> np.ndarray:
        rows = np.arange(len(data.places))[rows]
        rows = rows[data.places[rows] >= 0]
        return np.bincount(data.places[rows], data.given_weights[rows], len(data.weights))

    splitter = check_cv(cv, classifier=bool(data.n_classes))
    splits = splitter.split(data.given_X, data.given_y[:, 0], groups)
    return [Fold(weigh(train), weigh(test)) for train, test in splits]


def usable(
    folds: list[Fold],
    rows: np.ndarray | slice = slice(None),
    thrifty: bool = True,
    enough: float = _ENOUGH_HELD_OUT,
) -> list[Fold]:
    """Restrict folds to some rows and drop empty ones. Thrift stops at enough held-out rows."""
    kept: list[Fold] = []
    for fold in reversed(folds):  # in time order, the last fold is the most like the final fit
        if fold.train[rows].any() and fold.test[rows].any():
            kept.append(Fold(fold.train[rows], fold.test[rows]))
        if thrifty and sum(np.count_nonzero(fold.test) for fold in kept) >= enough:
            break
    return kept


def enough_held_out(n_functions: int, n_columns: int) -> float:
    """Return how many rows a search holds out: fewer, where each fold costs many times more."""
    share = min(1.0, _MANY_FUNCTIONS / n_functions, _MANY_COLUMNS / n_columns)
    return max(share * _ENOUGH_HELD_OUT, _FEWEST_HELD_OUT)


def has_rare_class(data: TrainingData) -> bool:
    """Whether some label is too rare for any fold to be spared."""
    if not data.n_classes:
        return False
    share = data.base_rates.min()
    return bool(share * len(data.X) <= _FEW_OF_A_CLASS and share * data.n_classes < _RARE_SHARE)


def _is_replicated(data: TrainingData) -> bool:
    """Whether X is a few levels, each measured many times, so that new rows will repeat them."""
    n_levels = data.inputs.max() + 1
    disagree = len(data.inputs) > n_levels or (data.n_classes and n_levels <= 2 * data.n_classes)
    return bool(
        disagree and n_levels <= _MOST_LEVELS and data.weights.sum() >= _LEAST_REPLICATES * n_levels
    )


def _split_inputs(data: TrainingData, count: int) -> list[np.ndarray]:
    firsts = data.centre_rows
    assignment = dealt(data.y[0, firsts] if data.n_classes else firsts, count)[data.inputs]
    return [data.weights * (assignment == fold) for fold in range(count)]


def _split_replicates(data: TrainingData, count: int) -> list[np.ndarray]:
    """Deal the units of weight to the folds in turn."""
    edges = np.concatenate([[0.0], np.cumsum(data.weights)])
    dealt = [np.diff(np.floor((edges + fold) / count)) for fold in range(count)]
    return [np.minimum(test, data.weights) for test in dealt]
