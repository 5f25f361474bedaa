"""Classification: two or more classes, with probabilities averaged over the posterior."""

import re
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from bayeskern.encoding.cells import Cells, as_pandas
from bayeskern.estimators import conditions
from bayeskern.estimators.attributes import FittedAttributes
from bayeskern.estimators.base import Job, SparseEstimator, can_resume
from bayeskern.estimators.regression import SparseRegressor
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.steps import fit
from bayeskern.likelihoods import Categorical, Ordinal
from bayeskern.likelihoods.categorical import Classes
from bayeskern.likelihoods.ordinal import MOST_LEVELS
from bayeskern.model.data import TrainingData
from bayeskern.runtime.progress import reported_method
from bayeskern.support.conventions import check_several_classes
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import check_values, checked_weights, number, with_parameters

MOST_CLASSES = 200


@documented()
@with_parameters
class SparseClassifier(FittedAttributes, ClassifierMixin, SparseEstimator):
    """What the Bayesian classifiers share."""

    _: KW_ONLY
    class_weight: Any = None

    @documented(SparseRegressor.fit)
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The labels. For ``likelihood="ordinal"``, numbers or an ordered ``pandas.Categorical``.

        Examples
        --------
        >>> X = np.linspace(-3, 3, 40)[:, None]
        >>> model = bk.RVC("rbf").fit(X, np.where(abs(X[:, 0]) < 1.5, "in", "out"))
        >>> model.classes_.tolist()
        ['in', 'out']
        """
        return self._commit(lambda draft: draft._learn(X, y, sample_weight, groups=groups))

    @available_if(can_resume)
    @reported_method
    @documented(fit)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
    ) -> Self:
        """Add rows to those seen so far. It exists only with ``inference="evidence"``.

        Parameters
        ----------
        classes : array of shape (n_classes,), optional
            All the labels, at a first call whose y lacks some.

        Examples
        --------
        >>> import bayeskern as bk
        >>> model = bk.RVC("rbf").fit([[0.0], [0.5], [2.0], [3.0]], ["in", "in", "out", "out"])
        >>> model.partial_fit([[4.0], [4.5]], ["out", "out"]).predict([[4.2]]).tolist()
        ['out']
        """
        settings: dict[str, Any] = {"groups": groups, "extend": True, "classes": classes}
        return self._commit(lambda draft: draft._learn(X, y, sample_weight, **settings))

    def _check_training(
        self, X: Any, y: Any, reset: bool, classes: Any
    ) -> tuple[Cells, np.ndarray]:
        stated = None
        if not isinstance(y, np.ndarray):
            dtype: Any = getattr(as_pandas(y), "dtype", None)
            stated = dtype.categories if getattr(dtype, "ordered", False) else None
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
        if isinstance(given := self._given_likelihood(), Ordinal):
            earlier: Any = None if reset else self.fits_[0].model.likelihood
            labels = stated if given.order is None else given.order
            self._order = getattr(earlier, "order", None) or _order_of(self.classes_, labels)
        return cells, np.searchsorted(self.classes_, y)[:, None]

    def _fit_parts(self, job: Job) -> list[Fit]:
        options, X, y, weights, seed, groups, earlier = job
        if self.class_weight is not None:
            labels, present = self.classes_[y[:, 0]], np.unique(y)
            factors = compute_class_weight(
                self.class_weight, classes=self.classes_[present], y=labels, sample_weight=weights
            )
            places = np.searchsorted(present, y[:, 0])
            weights = weights * checked_weights(factors, len(present))[places]
        known = conditions.for_training({}, groups, y, weights, 0)
        data = TrainingData.of(X, y, weights, len(self.classes_), self._ties, *known)
        names = {"feature_names": self._encoded_names, "target_names": self.classes_}
        lender = None if earlier is None else earlier[0]
        result = fit(options, data, seed, cv=self.cv, groups=groups, earlier=lender, **names)
        self.__dict__.pop("_order", None)  # the fit's likelihood now holds it
        return [result]

    def _function_names(self) -> np.ndarray:
        n_functions = self.fits_[0].model.n_functions
        return self.classes_[-n_functions:]

    def _given_likelihood(self) -> Ordinal | None:
        if isinstance(self.likelihood, Ordinal):
            return self.likelihood
        if not (
            isinstance(self.likelihood, str)
            and self.likelihood in ("auto", "categorical", "ordinal")
        ):
            raise ValueError(
                "A classifier's likelihood is 'auto', 'categorical', 'ordinal' or an Ordinal "
                f"object; got {self.likelihood!r}."
            )
        return Ordinal() if self.likelihood == "ordinal" else None

    def _likelihood(self) -> Categorical:
        count, given = len(self.classes_), self._given_likelihood()
        if given is None:
            return Categorical(count)
        gaps = None if given.gaps is None else np.array(given.gaps, dtype=np.float64, ndmin=1)
        if gaps is not None and gaps.shape != (count - 2,):
            raise ValueError(f"{count} classes have {count - 2} gaps; got {given.gaps!r}.")
        return replace(Ordinal(count), gaps=gaps, order=vars(self).get("_order"))

    @documented(SparseRegressor.predict_distribution)
    def predict_distribution(self, X: ArrayLike, *, groups: Any = None) -> Classes:
        """Return the distribution of a new label at each row.

        Returns
        -------
        Predictive
            Its ``mean`` is `predict_proba`. Its quantiles and cdf follow the labels' order.

        Examples
        --------
        >>> model.predict_distribution([[0.0], [2.5]]).quantile(0.5).tolist()
        ['in', 'out']
        """
        probabilities = self.predict_proba(X, groups=groups)
        likelihood: Any = self.fits_[0].model.likelihood
        return Classes(probabilities, self.classes_, likelihood.ranks)

    @documented(predict_distribution)
    def predict_proba(self, X: ArrayLike, *, groups: Any = None) -> np.ndarray:
        """Return each class's probability, averaged over the posterior.

        Examples
        --------
        >>> model.predict_proba([[0.0], [1.5]]).round(1)
        array([[1. , 0. ],
               [0.6, 0.4]])
        """
        rows, cells = self._read(X)
        (given,), fit = conditions.for_prediction(self.fits_, len(rows), groups), self.fits_[0]
        probabilities = fit.mean(rows, given)
        # Where the fit saw such gaps, it has already learnt what they mean.
        if cells is not None and (is_new := self.encoder_.unforeseen(cells)).any():
            completed = self._completed(cells, is_new, lambda X, at: fit.mean(X, given.take(at)))
            probabilities[is_new.any(axis=1)] = completed.mean(axis=0)
        return probabilities

    @documented(predict_distribution)
    def predict_log_proba(self, X: ArrayLike, *, groups: Any = None) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        Examples
        --------
        >>> np.exp(model.predict_log_proba([[1.5]])).round(1)
        array([[0.6, 0.4]])
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, groups=groups))

    @documented(predict_distribution)
    def decision_function(self, X: ArrayLike, *, groups: Any = None) -> np.ndarray:
        """Return the log odds of the second class or, for more classes, log probabilities.

        Examples
        --------
        >>> model.decision_function([[0.0], [2.5]]) > 0
        array([False,  True])
        """
        logs = np.log(self.predict_proba(X, groups=groups) + 1e-300)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    @documented(predict_distribution)
    def predict(
        self, X: ArrayLike, threshold: float | None = None, *, groups: Any = None
    ) -> np.ndarray:
        """Return the most probable class.

        Parameters
        ----------
        threshold : float, optional
            With two classes, the second is given where its probability reaches this.

        Examples
        --------
        >>> model.predict([[0.0], [2.5]]).tolist()
        ['in', 'out']
        """
        probabilities = self.predict_proba(X, groups=groups)
        if threshold is None:
            return self.classes_[np.argmax(probabilities, axis=1)]
        check_values("predict", {"threshold": number(at_least=0, at_most=1)}, locals())
        if len(self.classes_) != 2:
            raise ValueError(f"threshold needs two classes, but there are {len(self.classes_)}.")
        return self.classes_[(probabilities[:, 1] >= threshold).astype(int)]


def _order_of(classes: np.ndarray, stated: Any) -> tuple[int, ...]:
    """Return the places of ordinal classes from the lowest up."""
    labels = classes.tolist()
    if len(labels) > MOST_LEVELS:
        raise ValueError(
            f"y has {len(labels)} classes, and likelihood='ordinal' takes {MOST_LEVELS}. Use a "
            "regressor."
        )
    if stated is not None:
        if missing := [label for label in labels if label not in list(stated)]:
            raise ValueError(f"The order {list(stated)} lacks y's labels {missing}.")
        return tuple(labels.index(label) for label in dict.fromkeys(stated) if label in labels)
    if not isinstance(labels[0], str) or all(len(label) == 1 for label in labels):
        return tuple(range(len(labels)))
    numbers = [float(found[0]) for label in labels if (found := re.match(r"-?\d+(\.\d+)?", label))]
    if len(set(numbers)) < len(labels):
        raise ValueError(
            f"The labels {labels} do not show their order. Give y as an ordered "
            "pandas.Categorical, or likelihood=bk.likelihoods.Ordinal(order=[lowest, ...])."
        )
    return tuple(np.argsort(numbers).tolist())
