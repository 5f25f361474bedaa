"""Regression: one or several outputs, with a predictive sd and intervals."""

import operator
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from bayeskern.encoding import Cells
from bayeskern.estimators import conditions
from bayeskern.estimators.attributes import FittedAttributes, fitted_likelihood, one_or_all, per_fit
from bayeskern.estimators.base import Job, SparseEstimator, can_resume
from bayeskern.estimators.predicting import RegressionMethods
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.steps import fit
from bayeskern.likelihoods import Binomial, Gaussian, Likelihood, Poisson, as_likelihood
from bayeskern.likelihoods.distributions.predictive import Outputs
from bayeskern.model.data import TrainingData
from bayeskern.runtime.jobs import run_jobs
from bayeskern.runtime.progress import reported_method
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import column_labels, in_days
from bayeskern.support.parameters import with_parameters

_NEGLIGIBLE = 1e-6


def _noise_std(fit: Fit) -> Any:
    """The noise's sd or Student-t's scale. If that varies, its root mean square over the rows.

    Under the log-normal it is that of log y, and under counts that were chosen, a usual count's.
    """
    likelihood = fitted_likelihood(fit)
    if fit.options.chooses_likelihood and not likelihood.has_noise:
        return float(likelihood.distribution(fit.model.location[0]).std())
    if not hasattr(likelihood, "sigma"):
        raise AttributeError(f"noise_std_ does not exist for likelihood={likelihood.name!r}.")
    return likelihood.sigma


@documented()
@with_parameters
class SparseRegressor(
    FittedAttributes, RegressionMethods, MultiOutputMixin, RegressorMixin, SparseEstimator
):
    """What the Bayesian regressors share."""

    _: KW_ONLY
    noise: str = "auto"
    noise_std: Any = None
    multi_output: str = "independent"

    noise_std_ = per_fit(_noise_std, stack=True)
    outliers_ = per_fit(lambda fit: fit.outliers)
    outliers_.__doc__ = "The training rows that are set aside as outliers, counting from 0."

    @property
    def nu_(self) -> Any:
        """The degrees of freedom of Student-t noise; infinite for outputs that have other noise."""
        check_is_fitted(self)
        each = [fitted_likelihood(fit) for fit in self.fits_]
        if not any(hasattr(family, "nu") for family in each):
            raise AttributeError(f"nu_ does not exist for likelihood={each[0].name!r}.")
        return one_or_all(np.array([getattr(family, "nu", np.inf) for family in each]))

    @documented()
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        *,
        y_std: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
            It may hold text, categories, booleans, dates and missing cells.
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            The targets. Among several, a missing value costs only its own output the row.
        sample_weight : array of shape (n_samples,), optional
            How many times each row counts. Weights that average below 1 are scaled to average 1.
        groups : array of shape (n_samples,) or (n_samples, n_groupings), optional
            Each group has a random intercept, and a slope or a curve where the data call for it.
            Several columns may be nested or crossed.
        y_std : float or array shaped like y, optional
            The known sd of each y's measurement error. Any further noise is learnt.
        censored : array shaped like y, optional
            True where the real value is higher than y, and −1 where it is lower.
        exposure : float or array of shape (n_samples,), optional
            The time, area or population over which each count was taken.
        trials : int or array of shape (n_samples,), optional
            The trials of which y counts the successes. It implies ``likelihood="binomial"``.

        Examples
        --------
        >>> X, y = bk.datasets.make_sinc(60, random_state=0)
        >>> model = bk.RVR("rbf").fit(X, np.minimum(y, 0.8), censored=y > 0.8)
        >>> model.predict([[0.0]]) > 0.8
        array([ True])
        """
        facts = conditions.among(locals())
        return self._commit(lambda draft: draft._learn(X, y, sample_weight, groups=groups, **facts))

    @available_if(can_resume)
    @reported_method
    @documented(fit)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        *,
        y_std: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Add rows to those seen so far, and optimise on from the present solution.

        It exists only with ``inference="evidence"``.

        Examples
        --------
        >>> import bayeskern as bk
        >>> X, y = bk.datasets.make_sinc(60, random_state=0)
        >>> model = bk.RVR("rbf").fit(X[:40], y[:40]).partial_fit(X[40:], y[40:])
        >>> model.predict([[0.0]]).round(1)
        array([1.1])
        """
        facts = conditions.among(locals())
        return self._commit(
            lambda draft: draft._learn(X, y, sample_weight, groups=groups, extend=True, **facts)
        )

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.likelihood, str) and self.likelihood == "auto"

    @property
    def _chooses_likelihood(self) -> bool:
        """A given noise level, or vectors that outputs share, presume Gaussian noise."""
        is_shared = self.multi_output == "shared" and len(getattr(self, "output_names_", ())) > 1
        has_trials = "trials" in getattr(self, "_given", ())
        is_implied = is_shared or self.noise_std is not None or has_trials
        return self._is_auto and self.calibrate and not is_implied

    def _likelihood(self) -> Likelihood:
        if self._is_auto:
            given = getattr(self, "_given", ())
            if "trials" in given:
                return Binomial()
            return Poisson() if "exposure" in given else Gaussian()
        return as_likelihood(self.likelihood)

    def _check_training(
        self, X: Any, y: Any, reset: bool, classes: Any
    ) -> tuple[Cells, np.ndarray]:
        names, least, y = column_labels(y), 1 + reset, in_days(y)[0]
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

    def _fit_parts(self, job: Job) -> list[Fit]:
        X, y, weights, is_shared = job.X, job.y, job.weights, self.multi_output == "shared"
        if "trials" in self._given:  # a row of none says nothing
            weights = weights * np.any(self._given["trials"] > 0, axis=1)
            if not weights.any():
                raise ValueError("trials is 0 in every row, which leaves nothing to fit.")
        counts = np.sum(~np.isnan(y) & (weights > 0)[:, None], axis=0)
        if self._y_gaps is not None and counts.min() < 2:
            name = self.output_names_.tolist()[counts.argmin()]
            raise ValueError(f"Output {name!r} of y is missing (NaN) in all rows, or all but one.")
        if is_shared and self._y_gaps is not None:
            # Shared vectors need every target, so a gap takes a draw from that output's own fit.
            each = self._fit_outputs(job._replace(weights=weights, earlier=None), False)
            draws = Outputs([single.predictive(X) for single in each], False).sample(1, 0)[0]
            y = np.where(self._y_gaps, draws, y)
        return self._fit_outputs(job._replace(y=y, weights=weights), is_shared)

    def _fit_outputs(self, job: Job, is_shared: bool) -> list[Fit]:
        options, X, y, weights, seed, groups, earlier = job
        n_outputs = y.shape[1]
        noise = _checked_noise(self.noise_std, n_outputs, self._given.get("y_std"))
        parts = [slice(None)] if is_shared else [slice(k, k + 1) for k in range(n_outputs)]
        is_known = ~np.isnan(y)
        y = np.where(is_known, y, np.nanmin(y, axis=0))  # which a weight of 0 then hides
        if earlier is not None and len(earlier) != len(parts):
            raise ValueError("multi_output changed since the last fit; call fit to start again.")
        # Chains use the cores themselves.
        engine, is_parallel = options.engine, len(parts) > 1 and options.engine.is_calibrated
        options = replace(options, engine=replace(engine, n_jobs=1)) if is_parallel else options

        def data(part: slice) -> TrainingData:
            counted = weights * is_known[:, part].all(axis=1)
            first = part.start or 0
            known = conditions.for_training(self._given, groups, y[:, part], counted, first)
            rows = TrainingData.of(X, y[:, part], counted, 0, self._ties, *known)
            if self._cells is None:
                return rows
            return replace(rows, has_gap=np.isnan(self._cells.values).any(axis=1))

        jobs = []
        common = partial(fit, cv=self.cv, groups=groups, feature_names=self._encoded_names)
        for k, part in enumerate(parts):
            if noise is not None:
                likelihood = options.likelihood.with_noise(noise[part, None])
                options = replace(options, likelihood=likelihood)
            known = {"earlier": earlier and earlier[k], "target_names": self.output_names_[part]}
            jobs.append(partial(common, options, data(part), seed + k, **known))
        if len(jobs) == 1:
            return [jobs[0]()]
        return run_jobs(operator.call, jobs, "Outputs", engine.n_jobs if is_parallel else 1, None)

    def _function_names(self) -> np.ndarray:
        return self.output_names_


def _checked_noise(noise_std: Any, n_outputs: int, y_std: np.ndarray | None) -> np.ndarray | None:
    if noise_std is None:
        return None
    noise = np.asarray(noise_std)
    fits_shape = noise.dtype.kind in "iuf" and noise.shape in ((), (n_outputs,))
    if fits_shape and y_std is not None:  # 0 then says that the error bars are all the noise
        noise = np.where(noise == 0, _NEGLIGIBLE * y_std.mean(axis=0), noise)
    if not (fits_shape and np.all((noise > 0) & np.isfinite(noise))):
        raise ValueError(
            f"noise_std must be None, a positive number, or one for each of the {n_outputs} "
            f"outputs; got {noise_std!r}."
        )
    return np.broadcast_to(noise.astype(float), n_outputs)
