"""A mixture of fitted models' predictive distributions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

from bayeskern.display import Displayed, Section, format_number
from bayeskern.likelihoods.categorical import Classes
from bayeskern.likelihoods.predictive import Mixture
from bayeskern.validation.predictions import predictive


@dataclass(frozen=True, repr=False)
class _Average(Displayed):
    models: dict[Any, Any]
    weights: dict[Any, float]

    def _sections(self) -> list[Section]:
        weights = {str(name): format_number(own) for name, own in self.weights.items()}
        return [f"{type(self).__name__}, with these weights:", weights]


@dataclass(frozen=True, repr=False)
class AveragedRegressor(_Average):
    """Fitted regressors, mixed by weights that sum to 1."""

    def predict_distribution(self, X: Any) -> Mixture:
        """Return the mixture of the models' predictive distributions."""
        parts: list[Any] = [predictive(self.models[name], X)[1] for name in self.weights]
        return Mixture(parts, np.array(list(self.weights.values())))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mixture's mean and, if asked, its sd, which counts how the models differ."""
        mixture = self.predict_distribution(X)
        return (mixture.mean, mixture.std) if return_std else mixture.mean

    def predict_interval(self, X: Any, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the mixture's central interval."""
        return self.predict_distribution(X).interval(prob)

    def __sklearn_tags__(self) -> Tags:
        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())


@dataclass(frozen=True, repr=False)
class AveragedClassifier(_Average):
    """Fitted classifiers, mixed by weights that sum to 1."""

    classes_: np.ndarray

    def predict_distribution(self, X: Any) -> Classes:
        """Return the distribution of the label at each row."""
        return Classes(self.predict_proba(X), self.classes_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, rows × classes."""
        parts = [self.models[name].predict_proba(X) for name in self.weights]
        return np.average(parts, axis=0, weights=list(self.weights.values()))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def __sklearn_tags__(self) -> Tags:
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())
