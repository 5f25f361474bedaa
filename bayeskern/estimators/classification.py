"""Classification: two or more classes, with probabilities averaged over the posterior."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from bayeskern.conventions import check_several_classes
from bayeskern.encoding import Cells
from bayeskern.estimators.attributes import FittedAttributes
from bayeskern.estimators.base import SparseEstimator, is_type_ii
from bayeskern.likelihoods import Categorical
from bayeskern.likelihoods.categorical import Classes
from bayeskern.model.data import TrainingData
from bayeskern.parameters import check_values, number
from bayeskern.runtime.progress import reported_method
from bayeskern.tuning.fitted import Fit
from bayeskern.tuning.fitting import fit
from bayeskern.tuning.options import Options

MOST_CLASSES = 200


class SparseClassifier(FittedAttributes, ClassifierMixin, SparseEstimator):
    @available_if(is_type_ii)
    @reported_method
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
    ) -> Self:
        """Add rows to those seen so far. The first call names ``classes`` if y lacks some."""
        return self._commit(
            lambda draft: draft._learn(
                X, y, sample_weight, groups=groups, extend=True, classes=classes
            )
        )

    def _check_training(
        self, X: Any, y: Any, reset: bool, classes: Any
    ) -> tuple[Cells, np.ndarray]:
        if reset and self._skips_checks(X, y, "biu"):
            cells = Cells(X)
        else:
            cells, y = self._read_training(X, y, reset)
            check_classification_targets(y)
        if reset:
            self.classes_ = np.unique(y if classes is None else classes)
        check_several_classes(self.classes_)
        if len(self.classes_) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_):,} classes, and the limit is {MOST_CLASSES}. If it "
                "is a measurement, use a regressor."
            )
        if unknown := set(np.unique(y).tolist()) - set(self.classes_.tolist()):
            raise ValueError(
                f"y has labels {sorted(unknown)} beyond the classes {self.classes_.tolist()}. Name "
                "all classes in the first call of partial_fit."
            )
        return cells, np.searchsorted(self.classes_, y)[:, None]

    def _fit_parts(
        self,
        options: Options,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        seed: int,
        groups: Any,
        earlier: list[Fit] | None,
    ) -> list[Fit]:
        result = fit(
            options,
            TrainingData.of(X, y, weights, len(self.classes_), self._ties),
            seed,
            cv=self.cv,
            groups=groups,
            earlier=None if earlier is None else earlier[0],
            feature_names=self._encoded_names,
            target_names=self.classes_,
        )
        return [result]

    def _function_names(self) -> np.ndarray:
        return self.classes_ if len(self.classes_) > 2 else self.classes_[1:]

    def _likelihood(self) -> Categorical:
        return Categorical(len(self.classes_))

    def predict_distribution(self, X: ArrayLike) -> Classes:
        return Classes(self.predict_proba(X), self.classes_)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return each class's probability, rows × classes."""
        rows, cells = self._read(X)
        probabilities = self.fits_[0].mean(rows)
        # Where the fit saw such gaps, it has already learnt what they mean.
        if cells is not None and (is_new := self.encoder_.unforeseen(cells)).any():
            completed = self._completed(cells, is_new, self.fits_[0].mean)
            probabilities[is_new.any(axis=1)] = completed.mean(axis=0)
        return probabilities

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the log odds of the second class or, for more classes, log probabilities."""
        logs = np.log(self.predict_proba(X) + 1e-300)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def predict(self, X: ArrayLike, threshold: float | None = None) -> np.ndarray:
        """Return the most probable class.

        With a ``threshold``, the second of two classes is given where its probability reaches it.
        """
        probabilities = self.predict_proba(X)
        if threshold is None:
            return self.classes_[np.argmax(probabilities, axis=1)]
        check_values("predict", {"threshold": number(at_least=0, at_most=1)}, locals())
        if len(self.classes_) != 2:
            raise ValueError(f"threshold needs two classes, but there are {len(self.classes_)}.")
        return self.classes_[(probabilities[:, 1] >= threshold).astype(int)]
