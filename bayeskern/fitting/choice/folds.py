"""Inner cross-validation folds, as weights on the distinct rows."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bayeskern.model.data import TrainingData
from bayeskern.support.rows import dealt

DEFAULT_FOLDS = 5

_ENOUGH_HELD_OUT = 900  # rows, which give the noise's sd to 2%
_FEW_OF_A_CLASS = 50  # among those rows; a rarer class needs every fold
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


@dataclass(frozen=True)
class Folds:
    """An estimator's ``cv`` and ``groups``."""

    cv: Any = None
    groups: Any = None

    def of(self, data: TrainingData) -> list[Fold]:
        """Return the folds that hold rows out. Those of our own stop once they hold enough."""
        kept: list[Fold] = []
        is_rare = data.n_classes and data.base_rates.min() * _ENOUGH_HELD_OUT < _FEW_OF_A_CLASS
        # In time order, the last fold is the most like the final fit.
        for fold in reversed(make_folds(data, self.cv, self.groups)):
            kept += [fold] * bool(fold.train.any() and fold.test.any())
            n_held_out = sum(np.count_nonzero(each.test) for each in kept)
            if self.cv is None and not is_rare and n_held_out >= _ENOUGH_HELD_OUT:
                break
        return kept


def _is_replicated(data: TrainingData) -> bool:
    """Whether X is a few levels, each measured many times, so that new rows will repeat them."""
    n_levels = data.inputs.max() + 1
    disagree = len(data.inputs) > n_levels or (data.n_classes and n_levels <= 2 * data.n_classes)
    is_replicated = data.weights.sum() >= _LEAST_REPLICATES * n_levels
    return bool(disagree and n_levels <= _MOST_LEVELS and is_replicated)


def _split_inputs(data: TrainingData, count: int) -> list[np.ndarray]:
    firsts = data.centre_rows
    assignment = dealt(data.y[0, firsts] if data.n_classes else firsts, count)[data.inputs]
    return [data.weights * (assignment == fold) for fold in range(count)]


def _split_replicates(data: TrainingData, count: int) -> list[np.ndarray]:
    """Deal the units of weight to the folds in turn."""
    edges = np.concatenate([[0.0], np.cumsum(data.weights)])
    dealt = [np.diff(np.floor((edges + fold) / count)) for fold in range(count)]
    return [np.minimum(test, data.weights) for test in dealt]
