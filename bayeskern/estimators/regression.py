"""Regression: one or several outputs, with a predictive sd and intervals."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_consistent_length

from bayeskern.conventions import check_spread_request
from bayeskern.encoding import Cells
from bayeskern.estimators.attributes import FittedAttributes, fitted_likelihood, per_fit
from bayeskern.estimators.base import SparseEstimator, is_type_ii
from bayeskern.likelihoods import Likelihood, as_likelihood
from bayeskern.likelihoods.predictive import Outputs, by_row
from bayeskern.model.data import TrainingData
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported_method
from bayeskern.tuning.fitted import Fit, VarianceParts
from bayeskern.tuning.fitting import fit
from bayeskern.tuning.joint import covariance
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
    ) -> tuple[Cells, np.ndarray]:
        names, least = getattr(y, "columns", None), 1 + reset
        if reset and self._skips_checks(X, y, "f"):
            cells = Cells(X)
        elif (np.shape(y) if hasattr(y, "shape") else np.asarray(y).shape)[1:] > (1,):
            cells = self._read_training(X, "no_validation", reset, ensure_min_samples=least)[0]
            y = check_array(y, dtype=np.float64, ensure_all_finite="allow-nan", input_name="y")
            check_consistent_length(cells.values, y)
        else:
            cells, y = self._read_training(X, y, reset, multi_output=True, ensure_min_samples=least)
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        if reset:
            self._y_is_vector = y.ndim == 1
            numbers = np.arange(1 if y.ndim == 1 else y.shape[1])
            is_named = names is not None and len({str(name) for name in names}) == len(numbers)
            self.output_names_ = np.array(names, dtype=str) if is_named else numbers
        return cells, y.reshape(len(y), -1).astype(np.float64)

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
        given, is_shared = (seed, groups), self.multi_output == "shared"
        counts = np.sum(~np.isnan(y) & (weights > 0)[:, None], axis=0)
        if self._y_gaps is not None and counts.min() < 2:
            name = self.output_names_.tolist()[counts.argmin()]
            raise ValueError(f"Output {name!r} of y is missing (NaN) in all rows, or all but one.")
        if is_shared and self._y_gaps is not None:
            # Shared vectors need every target, so a gap takes a draw from that output's own fit.
            each = self._fit_outputs(options, X, y, weights, *given, None, False)
            draws = Outputs([own.predictive(X) for own in each], False).sample(1, 0)[0]
            y = np.where(self._y_gaps, draws, y)
        return self._fit_outputs(options, X, y, weights, *given, earlier, is_shared)

    def _fit_outputs(
        self,
        options: Options,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        seed: int,
        groups: Any,
        earlier: list[Fit] | None,
        is_shared: bool,
    ) -> list[Fit]:
        n_outputs, noise = y.shape[1], _checked_noise(self.noise_std, y.shape[1])
        parts = [slice(None)] if is_shared else [slice(k, k + 1) for k in range(n_outputs)]
        is_known = ~np.isnan(y)
        y = np.where(is_known, y, np.nanmin(y, axis=0))  # which a weight of 0 then hides
        if earlier is not None and len(earlier) != len(parts):
            raise ValueError("multi_output changed since the last fit; call fit to start again.")
        # Chains use the cores themselves.
        engine, is_parallel = options.engine, len(parts) > 1 and options.engine.is_calibrated
        options = replace(options, engine=replace(engine, n_jobs=1)) if is_parallel else options
        jobs = [
            partial(
                fit,
                options
                if noise is None
                else replace(options, likelihood=options.likelihood.with_noise(noise[part, None])),
                TrainingData.of(
                    X, y[:, part], weights * is_known[:, part].all(axis=1), 0, self._ties
                ),
                seed + index,
                cv=self.cv,
                groups=groups,
                earlier=None if earlier is None else earlier[index],
                feature_names=self._encoded_names,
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
        rows, fits = self._fits_at(X)
        return Outputs([fit.predictive(rows) for fit in fits], self._y_is_vector)

    def predict(self, X: ArrayLike, return_std: bool = False, return_cov: bool = False) -> Any:
        """Return the predictive mean and, if asked, the sd or the covariance of new observations.

        The covariance is rows × rows, with the noise on its diagonal. Several outputs add an axis.
        """
        if return_cov:
            rows, fits = self._fits_at(X)
            check_spread_request(return_std, return_cov, len(rows), len(self.output_names_))
            joint = np.concatenate([covariance(fit, rows) for fit in fits])
            mean = by_row([fit.mean(rows) for fit in fits], self._y_is_vector)
            return mean, joint[0] if self._y_is_vector else np.moveaxis(joint, 0, -1)
        if return_std:
            distribution = self.predict_distribution(X)
            return distribution.mean, distribution.std
        rows, fits = self._fits_at(X)
        return by_row([fit.mean(rows) for fit in fits], self._y_is_vector)

    def predict_interval(self, X: ArrayLike, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the central interval for a new observation."""
        return self.predict_distribution(X).interval(prob)

    def predict_variance(self, X: ArrayLike) -> VarianceParts:
        """Return the variance's parts: ``noise``, ``weights``, ``held_out`` and ``unfamiliar``."""
        rows, cells = self._read(X)

        def parts(fits: list[Fit]) -> VarianceParts:
            each = zip(*(fit.variance_parts(rows) for fit in fits), strict=True)
            return VarianceParts(*(by_row(part, self._y_is_vector) for part in each))

        known = parts(self.fits_)
        if cells is None:
            return known
        added = sum(parts(self._widened(cells))) - sum(known)
        return known._replace(unfamiliar=known.unfamiliar + added)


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
