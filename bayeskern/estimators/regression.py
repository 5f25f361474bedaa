"""Regression: one or several outputs, with a predictive sd and intervals."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, validate_data

from bayeskern.conventions import checked_prob
from bayeskern.estimators.attributes import FittedAttributes, per_fit
from bayeskern.estimators.base import SparseEstimator, is_type_ii
from bayeskern.inference.custom.family_fitting import fit_family
from bayeskern.inference.custom.predictive import (
    degrees_of_freedom,
    forecast,
    noise_scale,
    predictive_mean,
)
from bayeskern.inference.fitted import Fit, VarianceParts
from bayeskern.inference.fitting import fit
from bayeskern.inference.options import Options
from bayeskern.model.data import TrainingData
from bayeskern.runtime import run_all


def normal_interval(mean: np.ndarray, sd: np.ndarray, prob: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the central interval of normal distributions."""
    reach = ndtri(0.5 + checked_prob(prob) / 2) * sd
    return mean - reach, mean + reach


class SparseRegressor(FittedAttributes, MultiOutputMixin, RegressorMixin, SparseEstimator):
    multi_output: str

    noise_std_ = per_fit(noise_scale, stack=True)
    nu_ = per_fit(degrees_of_freedom, stack=True)

    @available_if(is_type_ii)
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to those seen so far, and optimise on from the present solution."""
        return self._commit(lambda draft: draft._learn(X, y, sample_weight, extend=True))

    def _check_training(
        self, X: Any, y: Any, reset: bool, classes: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        names = getattr(y, "columns", None)
        if not (reset and self._skips_checks(X, y, "f")):
            checks = {"dtype": np.float64, "multi_output": True, "ensure_min_samples": 1 + reset}
            X, y = validate_data(self, X, y, reset=reset, **checks)
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        if reset:
            self._y_is_vector = y.ndim == 1
            numbers = np.arange(1 if y.ndim == 1 else y.shape[1])
            is_named = names is not None and len({str(name) for name in names}) == len(numbers)
            self.output_names_ = np.array(names, dtype=str) if is_named else numbers
        return X, y.reshape(len(y), -1).astype(np.float64)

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
        n_outputs, noise = y.shape[1], _checked_noise(options.noise_std, y.shape[1])
        parts = (
            [slice(None)]
            if self.multi_output == "shared"
            else [slice(k, k + 1) for k in range(n_outputs)]
        )
        if earlier is not None and len(earlier) != len(parts):
            raise ValueError("multi_output changed since the last fit; call fit to start again.")
        is_parallel = len(parts) > 1 and options.inference == "evidence"
        feature_names = getattr(self, "feature_names_in_", None)
        jobs = [
            partial(
                fit if options.likelihood == "gaussian" else fit_family,
                replace(
                    options,
                    noise_std=None if noise is None else noise[part],
                    n_jobs=1 if is_parallel else options.n_jobs,
                ),
                TrainingData.of(X, y[:, part], weights, center=options.fit_intercept),
                seed + index,
                cv=self.cv,
                groups=groups,
                earlier=None if earlier is None else earlier[index],
                feature_names=feature_names,
                target_names=self.output_names_[part],
            )
            for index, part in enumerate(parts)
        ]
        return run_all(operator.call, jobs, options.n_jobs if is_parallel else 1)

    def _function_names(self) -> np.ndarray:
        return self.output_names_

    def _joined(self, parts: Any) -> np.ndarray:
        values = np.hstack(parts)
        return values[:, 0] if self._y_is_vector else values

    def _moments(self, X: ArrayLike) -> tuple[np.ndarray, VarianceParts]:
        rows = self._check_X(X)
        means, parts = zip(*(fit.moments(rows) for fit in self.fits_), strict=True)
        return self._joined(means), VarianceParts(*map(self._joined, zip(*parts, strict=True)))

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the predictive mean and, if asked, the sd of a new observation."""
        if return_std:
            mean, parts = self._moments(X)
            return mean, np.sqrt(sum(parts))
        rows = self._check_X(X)
        return self._joined([predictive_mean(fit, rows) for fit in self.fits_])

    def predict_interval(self, X: ArrayLike, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the central interval for a new observation."""
        ends = [law.interval(checked_prob(prob)) for law in self._laws(X)]
        if ends:
            lower, upper = (self._joined([end[i][:, None] for end in ends]) for i in (0, 1))
            return lower, upper
        mean, sd = self.predict(X, return_std=True)
        return normal_interval(mean, sd, prob)

    def _laws(self, X: ArrayLike) -> list[Any]:
        """Return each output's predictive distribution, or none if they are normal."""
        rows = self._check_X(X)
        return [forecast(fit, rows)[0] for fit in self.fits_ if fit.model.family != "gaussian"]

    def surprise(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        normal, laws = super().surprise(X, y), self._laws(X)  # which checks y's shape
        columns = np.asarray(y, dtype=np.float64).reshape(len(normal), -1).T
        tails = [law.log_tail(own)[:, None] for law, own in zip(laws, columns, strict=False)]
        return -self._joined(tails) if laws else normal

    surprise.__doc__ = SparseEstimator.surprise.__doc__

    def predict_variance(self, X: ArrayLike) -> VarianceParts:
        """Return the variance's parts: ``noise``, ``weights``, ``held_out`` and ``unfamiliar``."""
        return self._moments(X)[1]


def _checked_noise(noise_std: Any, n_outputs: int) -> np.ndarray | None:
    if noise_std is None:
        return None
    noise = np.asarray(noise_std)
    fits_shape = noise.dtype.kind in "iuf" and noise.shape in ((), (n_outputs,))
    if not (fits_shape and np.all((noise > 0) & np.isfinite(noise))):
        raise ValueError(
            f"noise_std must be None, a positive number, or one for each of the {n_outputs} "
            f"outputs; got {noise_std!r}."
        )
    return np.broadcast_to(noise.astype(float), n_outputs)
