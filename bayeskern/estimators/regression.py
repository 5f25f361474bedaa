"""Regression: one or several outputs, with a predictive sd and intervals."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array

from bayeskern.estimators.attributes import FittedAttributes, fitted_likelihood, per_fit
from bayeskern.estimators.base import SparseEstimator, is_type_ii
from bayeskern.inputs import validated
from bayeskern.likelihoods import Likelihood, as_likelihood
from bayeskern.likelihoods.predictive import Outputs, by_row
from bayeskern.model.data import TrainingData
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported_method
from bayeskern.tuning.fitted import Fit, VarianceParts
from bayeskern.tuning.fitting import fit
from bayeskern.tuning.options import Options


def _parameter(name: str, attribute: str, fit: Fit) -> Any:
    likelihood = fitted_likelihood(fit)
    if not hasattr(likelihood, name):
        raise AttributeError(f"{attribute} does not exist for likelihood={likelihood.name!r}.")
    return getattr(likelihood, name)


class SparseRegressor(FittedAttributes, MultiOutputMixin, RegressorMixin, SparseEstimator):
    likelihood: str | Likelihood
    multi_output: str
    noise_std: Any

    noise_std_ = per_fit(partial(_parameter, "sigma", "noise_std_"), stack=True)
    noise_std_.__doc__ = "The noise's sd or, for Student-t noise, its scale."
    nu_ = per_fit(partial(_parameter, "nu", "nu_"), stack=True)
    nu_.__doc__ = "The degrees of freedom of Student-t noise."

    @available_if(is_type_ii)
    @reported_method
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Add rows to those seen so far, and optimise on from the present solution."""
        return self._commit(
            lambda draft: draft._learn(X, y, sample_weight, groups=groups, extend=True)
        )

    def _likelihood(self) -> Likelihood:
        return as_likelihood(self.likelihood)

    def _check_training(
        self, X: Any, y: Any, reset: bool, classes: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        names = getattr(y, "columns", None)
        if not (reset and self._skips_checks(X, y, "f")):
            checks = {"multi_output": True, "ensure_min_samples": 1 + reset}
            X, y = validated(self, X, y, reset=reset, **checks)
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
        n_outputs, noise = y.shape[1], _checked_noise(self.noise_std, y.shape[1])
        parts = (
            [slice(None)]
            if self.multi_output == "shared"
            else [slice(k, k + 1) for k in range(n_outputs)]
        )
        if earlier is not None and len(earlier) != len(parts):
            raise ValueError("multi_output changed since the last fit; call fit to start again.")
        # Chains use the cores themselves.
        engine, is_parallel = options.engine, len(parts) > 1 and options.engine.is_calibrated
        options = replace(options, engine=replace(engine, n_jobs=1)) if is_parallel else options
        feature_names = getattr(self, "feature_names_in_", None)
        jobs = [
            partial(
                fit,
                options
                if noise is None
                else replace(options, likelihood=options.likelihood.with_noise(noise[part, None])),
                TrainingData.of(X, y[:, part], weights),
                seed + index,
                cv=self.cv,
                groups=groups,
                earlier=None if earlier is None else earlier[index],
                feature_names=feature_names,
                target_names=self.output_names_[part],
            )
            for index, part in enumerate(parts)
        ]
        if len(jobs) == 1:
            return [jobs[0]()]
        return run_jobs(operator.call, jobs, "Outputs", engine.n_jobs if is_parallel else 1, None)

    def _function_names(self) -> np.ndarray:
        return self.output_names_

    def predict_distribution(self, X: ArrayLike) -> Outputs:
        rows = self._check_X(X)
        return Outputs([fit.predictive(rows) for fit in self.fits_], self._y_is_vector)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the predictive mean and, if asked, the sd of a new observation."""
        if return_std:
            distribution = self.predict_distribution(X)
            return distribution.mean, distribution.std
        rows = self._check_X(X)
        return by_row([fit.mean(rows) for fit in self.fits_], self._y_is_vector)

    def predict_interval(self, X: ArrayLike, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the central interval for a new observation."""
        return self.predict_distribution(X).interval(prob)

    def predict_variance(self, X: ArrayLike) -> VarianceParts:
        """Return the variance's parts: ``noise``, ``weights``, ``held_out`` and ``unfamiliar``."""
        rows = self._check_X(X)
        parts = zip(*(fit.variance_parts(rows) for fit in self.fits_), strict=True)
        return VarianceParts(*(by_row(part, self._y_is_vector) for part in parts))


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
