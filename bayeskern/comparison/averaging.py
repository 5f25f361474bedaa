"""A mixture of fitted models' predictive distributions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

from bayeskern.comparison.predictions import predictive
from bayeskern.likelihoods.categorical import Classes
from bayeskern.likelihoods.distributions.predictive import Mixture
from bayeskern.support.display import Displayed, Section, format_number
from bayeskern.support.docstrings import documented


@dataclass(frozen=True, repr=False)
class _Average(Displayed):
    """What the two averages share.

    Attributes
    ----------
    models : dict
        The fitted models, by name.
    weights : dict
        Each one's weight.
    """

    models: dict[Any, Any]
    weights: dict[Any, float]

    def _sections(self) -> list[Section]:
        weights = {str(name): format_number(weight) for name, weight in self.weights.items()}
        return [f"{type(self).__name__}, with these weights:", weights]


@documented()
@dataclass(frozen=True, repr=False)
class AveragedRegressor(_Average):
    """Fitted regressors, mixed by weights that sum to 1, from `Comparison.average`.

    Attributes
    ----------
    models, weights

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> result = bk.compare({"curve": bk.RVR("rbf"), "line": bk.RVR("linear")}, X, y)
    >>> round(result.average().weights["curve"], 1)
    1.0
    """

    @documented()
    def predict_distribution(self, X: Any) -> Mixture:
        """Return the mixture of the models' predictive distributions.

        Returns
        -------
        Predictive
            Of a new observation at each row.

        Examples
        --------
        >>> result.average().predict_distribution([[0.0]]).quantile(0.5).round(1)
        array([1.1])
        """
        parts: list[Any] = [predictive(self.models[name], X)[1] for name in self.weights]
        return Mixture(parts, np.array(list(self.weights.values())))

    @documented()
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mixture's mean and, if asked, its sd, which counts how the models differ.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The weighted mean of the models' predictions.
        sd : ndarray
            Of the same shape, if asked for.

        Examples
        --------
        >>> result.average().predict([[0.0]]).round(1)
        array([1.1])
        """
        mixture = self.predict_distribution(X)
        return (mixture.mean, mixture.std) if return_std else mixture.mean

    @documented()
    def predict_interval(self, X: Any, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the mixture's central interval.

        Examples
        --------
        >>> np.round(result.average().predict_interval([[0.0]], 0.5), 1)
        array([[1. ],
               [1.2]])
        """
        return self.predict_distribution(X).interval(prob)

    def __sklearn_tags__(self) -> Tags:
        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())


@documented()
@dataclass(frozen=True, repr=False)
class AveragedClassifier(_Average):
    """Fitted classifiers, mixed by weights that sum to 1, from `Comparison.average`.

    Attributes
    ----------
    models, weights
    classes_

    Examples
    --------
    >>> X = np.linspace(-3, 3, 40)[:, None]
    >>> average = bk.compare(["rbf", "linear"], X, abs(X[:, 0]) < 1.5, cv=2).average()
    >>> average.classes_
    array([False,  True])
    """

    classes_: np.ndarray

    @documented()
    def predict_distribution(self, X: Any) -> Classes:
        """Return the distribution of the label at each row.

        Returns
        -------
        Predictive
            Its ``mean`` is `predict_proba`.

        Examples
        --------
        >>> average.predict_distribution([[0.0]]).quantile(0.5)
        array([ True])
        """
        return Classes(self.predict_proba(X), self.classes_)

    @documented()
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the weighted mean of the models' probabilities.

        Examples
        --------
        >>> average.predict_proba([[0.0]]).round()
        array([[0., 1.]])
        """
        parts = [self.models[name].predict_proba(X) for name in self.weights]
        return np.average(parts, axis=0, weights=list(self.weights.values()))

    @documented()
    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class.

        Examples
        --------
        >>> average.predict([[0.0], [2.5]])
        array([ True, False])
        """
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def __sklearn_tags__(self) -> Tags:
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())
