"""The rows that models are judged on, and the outer folds that split them."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import indexable

from bayeskern.encoding.cells import as_pandas, collected
from bayeskern.estimators.conditions import checked, group_labels
from bayeskern.fitting.choice.folds import DEFAULT_FOLDS, make_folds
from bayeskern.model.data import TrainingData
from bayeskern.support.inputs import in_days


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Problem:
    """X stays as it was given, so that pipelines can encode it."""

    X: Any
    y: Any
    classes: np.ndarray | None  # None for regression
    groups: np.ndarray | None
    weights: np.ndarray | None  # for fitting; each held-out row is scored once
    conditions: dict[str, np.ndarray] = field(default_factory=dict)  # as the estimators take them

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        is_classification: bool,
        groups: Any = None,
        weights: Any = None,
        **facts: Any,
    ) -> Self:
        X, y, groups, weights = indexable(collected(X), as_pandas(y), groups, weights)
        weights = None if weights is None else np.asarray(weights, dtype=np.float64)
        y = y if isinstance(y, pd.DataFrame | pd.Series) else np.asarray(y)
        if y.ndim == 2 and y.shape[1] == 1:
            y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
        if len(y) < 2:
            raise ValueError(f"Held-out scores need at least two rows; there are {len(y)}.")
        if (n_missing := int(pd.isna(np.asarray(y)).sum())) and y.ndim == 1:
            raise ValueError(f"y has {n_missing:,} missing values (NaN).")
        given = checked((len(y), np.size(y) // len(y)), **facts)
        given = {name: values.reshape(y.shape) for name, values in given.items()}
        if not np.any(given.get("censored", True)):
            del given["censored"]
        if groups is not None:
            labels = group_labels(groups, len(y))
            assert labels is not None
            is_whole = np.all(labels != "")
            given["groups"] = np.asarray(groups) if is_whole else pd.factorize(labels)[0]
            groups = pd.factorize(labels)[0]
        if not is_classification:
            y = in_days(y)[0]
            check_array(y, dtype=float, ensure_2d=False, ensure_all_finite="allow-nan")
            return cls(X, y, None, groups, weights, given)
        if y.ndim > 1:
            raise ValueError(f"Classifiers take one column of labels; y has {y.shape[1]}.")
        return cls(X, y, np.unique(np.asarray(y)), groups, weights, given)

    def conditions_at(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in self.conditions.items()}

    @cached_property
    def is_complete(self) -> np.ndarray:
        """Whether each row has every target. The others are fitted, but not scored."""
        return pd.DataFrame(self.y).notna().all(axis=1).to_numpy()

    @cached_property
    def inputs(self) -> np.ndarray:
        """A number for each row, equal where the rows of X are."""
        X = as_pandas(self.X)
        if sparse.issparse(X):
            X = X @ np.random.default_rng(0).standard_normal((X.shape[1], 2))
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.reshape(X, (len(X), -1)))
        codes = [pd.factorize(column)[0] for _, column in frame.items()]
        return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(np.transpose(codes)), False))[0]

    def splits(self, cv: Any, rng: np.random.Generator) -> list[Split]:
        """Return the user's folds, or ones that keep equal inputs together and stratify classes."""
        rows, labels = np.arange(len(self.y)), np.asarray(self.y)
        if self.classes is not None:
            labels = np.searchsorted(self.classes, labels)
        if cv is None or isinstance(cv, Integral):
            count = DEFAULT_FOLDS if cv is None else int(cv)
            if count < 2:
                raise ValueError(f"cv must be at least 2 folds; got {cv}.")
            if self.groups is None:
                folds = self._deal(labels, count, rng)
                cv = [(rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds)]
            elif self.groups.max() == 0:
                raise ValueError("groups has only one value, so no group can be held out.")
            else:
                count = min(count, self.groups.max() + 1)
                is_stratified = self.classes is not None and np.bincount(labels).max() >= count
                cv = (StratifiedGroupKFold if is_stratified else GroupKFold)(count)
        pairs = check_cv(cv).split(self.X, labels, self.groups)
        splits = [Split(rows[train], rows[test]) for train, test in pairs]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise ValueError("Each fold needs rows to fit and different rows to hold out.")
        if any(np.isin(test, train).any() for train, test in splits):
            raise ValueError("A fold of cv holds out rows that it also trains on.")
        splits = [Split(train, test[self.is_complete[test]]) for train, test in splits]
        if not (splits := [split for split in splits if len(split.test)]):
            raise ValueError("No held-out row has every target. Score the targets one at a time.")
        return splits

    def _deal(self, labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return each row's fold, by the estimators' own rules but in a random order."""
        shuffled = rng.permutation(self.inputs.max() + 1)[self.inputs].astype(np.float64)
        n_classes = 0 if self.classes is None else len(self.classes)
        y = labels if n_classes else labels.astype(np.float64)
        data = TrainingData.of(shuffled[:, None], y, n_classes=n_classes)
        counts = np.array([fold.test for fold in make_folds(data, count)]).round().astype(int)
        folds = np.empty(len(labels), dtype=int)
        turns = np.tile(np.arange(len(counts)), counts.shape[1])
        folds[np.argsort(data.places, kind="stable")] = np.repeat(turns, counts.T.ravel())
        return folds

    def units(self, splits: list[Split]) -> np.ndarray:
        """Number the sets of rows that count as one independent observation in standard errors."""
        if self.groups is not None:
            return self.groups
        if any(np.isin(self.inputs[test], self.inputs[train]).any() for train, test in splits):
            return np.arange(len(self.inputs))
        return self.inputs

    def take(self, estimator: Any, rows: np.ndarray, train: np.ndarray) -> tuple[Any, Any]:
        """Return X and y at some rows; of a precomputed kernel, the training columns only."""
        X = _rows_of(self.X, rows)
        if get_tags(estimator).input_tags.pairwise:
            if np.shape(self.X)[1] != len(self.y):
                raise ValueError(
                    f"A precomputed kernel must be a square matrix; X has shape {np.shape(self.X)}."
                )
            X = (X.to_numpy() if isinstance(X, pd.DataFrame) else np.asarray(X))[:, train]
        return X, _rows_of(self.y, rows)


def _rows_of(values: Any, rows: np.ndarray) -> Any:
    if hasattr(values, "take") and not isinstance(values, np.ndarray):  # pandas and Arrow
        return values.take(rows)
    return values[rows] if hasattr(values, "shape") else [values[row] for row in rows]
