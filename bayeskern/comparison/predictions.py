"""What any scikit-learn estimator predicts, in one form, beside what was observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_consistent_length

from bayeskern.comparison import scores
from bayeskern.likelihoods.censored import concordance
from bayeskern.likelihoods.distributions.predictive import Normal, Outputs, Predictive
from bayeskern.support.conventions import central_levels
from bayeskern.support.display import Displayed, Section
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import column_labels, in_days

# A model that rules the truth out scores very badly, but not −∞, which would have no error bar.
_LEAST_PROBABILITY, _LEAST_RELATIVE_SD = 1e-15, 1e-12
_PER_ROW = ("observed", "predicted", "sd", "probabilities", "log_density", "censored")


def final_step(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the estimator inside fitted pipelines and searches, and X as it reaches it."""
    if isinstance(estimator, Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return final_step(estimator[-1], X)
    if hasattr(estimator, "best_estimator_"):
        return final_step(estimator.best_estimator_, X)
    return estimator, X


def _taken(method: Callable[..., Any], conditions: dict[str, Any]) -> dict[str, Any]:
    known = signature(method).parameters
    return {name: value for name, value in conditions.items() if name in known}


def predictive(regressor: Any, X: Any, **conditions: Any) -> tuple[np.ndarray, Predictive | None]:
    """Return the mean, rows × outputs, and the predictive distribution if there is one.

    Another library's regressor is taken to predict a normal distribution, if it gives an sd.
    """
    regressor, X = final_step(regressor, X)
    if isinstance(regressor, MultiOutputRegressor):
        means, each = zip(*(predictive(part, X) for part in regressor.estimators_), strict=True)
        parts = [part for outputs in each if outputs is not None for part in outputs.parts]
        return np.hstack(means), Outputs(parts, len(parts) == 1) if parts else None
    if isinstance(regressor, TransformedTargetRegressor):
        given = _taken(regressor.regressor_.predict, conditions | {"y_std": None})
        return _as_columns(regressor.predict(X, **given)), None
    if hasattr(regressor, "predict_distribution"):
        taken = _taken(regressor.predict_distribution, conditions)
        distribution = regressor.predict_distribution(X, **taken)
        if isinstance(distribution, Predictive):
            return _as_columns(distribution.mean), distribution
    if "return_std" not in signature(regressor.predict).parameters:
        return _as_columns(regressor.predict(X)), None
    mean, sd = (_as_columns(part) for part in regressor.predict(X, return_std=True))
    return mean, Outputs([Normal(mean.T, sd.T**2)], mean.shape[1] == 1)


def _as_columns(values: Any) -> np.ndarray:
    values = np.asarray(values, dtype=np.float64)
    if not np.isfinite(values).all():
        raise ValueError("The model's predictions are not all finite.")
    return values.reshape(len(values), -1)


def output_names(y: Any) -> np.ndarray:
    """Return the names of y's columns: its own, or else "y" or numbers."""
    if hasattr(y, "columns"):
        return np.asarray(column_labels(y))
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return np.arange(np.shape(y)[1])
    return np.array([str(getattr(y, "name", None) or "y")])


@documented()
@dataclass(frozen=True, repr=False)
class Predictions(Displayed):
    """Predictions beside observations, as in a comparison's ``held_out``.

    What the model cannot give is None.

    Attributes
    ----------
    observed, predicted : array
        Rows × outputs for regression, and a label for each row for classes.
    log_density : array, rows × outputs
        Of each observation. Classes have one column.
    outputs, classes : array
        The names of the outputs, and the labels that the probabilities' columns stand for.
    distributions : list
        The predictive distribution of each run of rows, such as a fold. Without them the
        predictions are normal.
    sd : array, rows × outputs
        The predictive standard deviation.
    probabilities : array, rows × classes
        Those of the classes.
    censored : array, rows × outputs
        If any row is, 1 where the real value is higher than ``observed``, and −1 where it is lower.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> result = bk.compare({"curve": bk.RVR("rbf"), "line": bk.RVR("linear")}, X, y)
    >>> result.held_out["curve"].predicted.shape
    (60, 1)
    """

    observed: np.ndarray
    predicted: np.ndarray
    outputs: np.ndarray
    sd: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    log_density: np.ndarray | None = None
    classes: np.ndarray | None = None
    distributions: Sequence[Predictive] = ()
    censored: np.ndarray | None = None
    _columns: Any = Ellipsis  # the outputs of the distributions that are meant

    @classmethod
    def of(
        cls, estimator: Any, X: Any, y: Any, classes: np.ndarray | None = None, **conditions: Any
    ) -> Self:
        """Ask a fitted estimator, under the ``conditions`` of its ``fit``.

        ``classes`` may name more labels than it has seen.
        """
        check_consistent_length(X, y)
        outputs = output_names(y)
        if is_classifier(estimator):
            labels = np.ravel(np.asarray(y))
            return cls._of_classifier(estimator, X, labels, outputs, classes, conditions)
        mean, distribution = predictive(estimator, X, **conditions)
        y = np.asarray(in_days(y)[0], dtype=np.float64).reshape(len(mean), -1)
        if y.shape != mean.shape:
            raise ValueError(f"y has {y.shape[1]} outputs; the model predicts {mean.shape[1]}.")
        if (sides := conditions.get("censored")) is not None:
            sides = np.reshape(sides, y.shape).astype(float)
        result = cls(y, mean, outputs, censored=sides)
        if distribution is None:
            return result
        sd = np.maximum(_as_columns(distribution.std), _LEAST_RELATIVE_SD * abs(y - mean) + 1e-300)
        shape = distribution.mean.shape
        sides = None if sides is None else sides.reshape(shape)
        log_density = distribution.log_score(y.reshape(shape), sides).reshape(y.shape)
        log_density = np.maximum(log_density, -0.5 / _LEAST_RELATIVE_SD**2)
        return replace(result, sd=sd, log_density=log_density, distributions=[distribution])

    @classmethod
    def _of_classifier(
        cls,
        classifier: Any,
        X: Any,
        y: np.ndarray,
        outputs: np.ndarray,
        classes: np.ndarray | None,
        conditions: dict[str, Any],
    ) -> Self:
        if classes is None:
            if not np.isin(y, classifier.classes_).any():
                raise ValueError(f"y has none of the model's classes, {classifier.classes_}.")
            classes = np.union1d(classifier.classes_, y)
        classifier, X = final_step(classifier, X)
        given = _taken(classifier.predict, conditions)
        result = cls(y, np.ravel(classifier.predict(X, **given)), outputs, classes=classes)
        if not hasattr(classifier, "predict_proba"):
            return result
        probabilities = np.zeros((len(y), len(classes)))
        known = np.searchsorted(classes, classifier.classes_)
        probabilities[:, known] = _as_columns(classifier.predict_proba(X, **given))
        chances = probabilities[y[:, None] == classes][:, None]
        log_density = np.log(np.maximum(chances, _LEAST_PROBABILITY))
        return replace(result, probabilities=probabilities, log_density=log_density)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of several folds, one after another."""
        fields = {name: [getattr(part, name) for part in parts] for name in _PER_ROW}
        joined: dict[str, Any] = {
            name: None if any(value is None for value in values) else np.concatenate(values)
            for name, values in fields.items()
        }
        runs = [run for part in parts for run in part.distributions]
        return replace(parts[0], distributions=runs, **joined)

    def _sections(self) -> list[Section]:
        return [f"Predictions of {len(self.observed):,} rows.", self.scores()]

    def output(self, k: int) -> Self:
        """Return the predictions of the output at this position alone.

        Parameters
        ----------
        k : int
            The position among ``outputs``.

        Returns
        -------
        Predictions
            For classes, the same object.

        Examples
        --------
        >>> result.held_out["curve"].output(0).outputs.tolist()
        ['y']
        """
        if self.classes is not None:
            return self
        parts = {name: getattr(self, name) for name in _PER_ROW}
        selected = {name: values[:, [k]] for name, values in parts.items() if values is not None}
        columns = [k] if self._columns is Ellipsis else self._columns
        return replace(self, outputs=self.outputs[[k]], _columns=columns, **selected)

    def _ask(self, question: Callable[[Predictive, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return question(distribution, observations) as rows × outputs."""
        if self.sd is None:
            raise ValueError("This model gives no predictive sd, and so no intervals.")
        if not self.distributions:
            return question(Normal(self.predicted, self.sd**2), self.observed)
        answers = []
        edges = np.cumsum([len(run.mean) for run in self.distributions[:-1]], dtype=int)
        for run, y in zip(self.distributions, np.split(self.observed, edges), strict=True):
            y = np.broadcast_to(y, (len(y), run.mean[0].size))
            answers.append(question(run, y.reshape(run.mean.shape)).reshape(y.shape))
        return np.concatenate(answers)[:, self._columns]

    @property
    def is_discrete(self) -> np.ndarray:
        """Whether each output is predicted as a count, in any fold."""
        runs = [run for run in self.distributions if isinstance(run, Outputs)]
        each = [[part.is_discrete for part in run.parts for _ in part.mean] for run in runs]
        return np.any(each, axis=0)[self._columns] if each else np.zeros(len(self.outputs), bool)

    def by_probabilities(self, is_counted: np.ndarray) -> Self:
        """Score these outputs by the probability of each whole number, as counts are scored."""
        if self.log_density is None or self.sd is None or not is_counted.any():
            return self
        is_counted = is_counted & np.all(self.observed == np.round(self.observed), axis=0)
        is_discrete = self._ask(lambda run, y: np.full(y.shape, run.is_discrete))
        masses = self._ask(lambda run, y: run.log_mass(y))
        log_density = np.where(is_counted & ~is_discrete, masses, self.log_density)
        return replace(self, log_density=log_density)

    @documented()
    def interval(self, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the central intervals.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples, n_outputs)
            The ends at each row.

        Examples
        --------
        >>> lower, upper = result.held_out["curve"].interval(0.9)
        >>> round(float(np.median(upper - lower)), 1)
        0.4
        """
        known = vars(self).setdefault("_intervals", {})  # a mixture's quantiles are slow to find
        lower, upper = central_levels(prob)
        if prob not in known:
            known[prob] = (
                self._ask(lambda run, y: run.quantile(lower)),
                self._ask(lambda run, y: run.quantile(upper)),
            )
        return known[prob][0].copy(), known[prob][1].copy()

    def covering_prob(self) -> np.ndarray:
        """Return the probability of the narrowest central interval that holds each observation."""
        needed = -np.expm1(self._ask(lambda run, y: run.log_tail(y)))
        if self.censored is None:
            return needed
        return needed * (self.censored * (self.levels() - 0.5) >= 0)  # else the median is allowed

    def levels(self) -> np.ndarray:
        """Return the probability of a value of at most each observation or limit."""
        return self._ask(lambda run, y: run.cdf(y))

    def covered(self, prob: float = 0.95) -> np.ndarray:
        """Return whether each interval holds its observation, or any value that a limit allows."""
        (lower, upper), sides = self.interval(prob), 0 if self.censored is None else self.censored
        return ((lower <= self.observed) | (sides > 0)) & ((self.observed <= upper) | (sides < 0))

    @documented()
    def scores(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the table that `bayeskern.metrics.report` describes.

        Returns
        -------
        DataFrame
            A row for each output.

        Examples
        --------
        >>> result.held_out["curve"].scores()[["rmse", "mae"]].round(1)
                rmse  mae
        output
        y        0.1  0.1
        """
        y, predicted = self.observed, self.predicted
        if self.classes is not None:
            columns: dict[str, Any] = {"accuracy": np.mean(y == predicted), "brier": np.nan}
            if self.probabilities is not None:
                errors = self.probabilities - (y[:, None] == self.classes)
                halving = 2 if len(self.classes) == 2 else 1  # as scikit-learn's has
                columns["brier"] = np.mean(np.sum(errors**2, axis=1)) / halving
        elif self.censored is not None:
            each = zip(y.T, self.censored.T, predicted.T, strict=True)
            columns = {"concordance": [concordance(*output, np.ones(len(y))) for output in each]}
        else:
            columns = {
                name: getattr(scores, name)(y, predicted) for name in ("rmse", "mae", "mape")
            }
            columns |= dict.fromkeys(["coverage", "interval_width"], np.nan)
            if self.sd is not None:
                ends = self.interval(prob)
                columns["coverage"] = scores.coverage(y, *ends)
                columns["interval_width"] = scores.interval_width(*ends)
        columns["log_score"] = np.nan if self.log_density is None else self.log_density.mean(axis=0)
        return pd.DataFrame(columns, pd.Index(self.outputs, name="output"))
