"""Kernel ridge regression: the dense counterpart of the relevance vector machine."""

from dataclasses import KW_ONLY
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from bayeskern.classical.base import Gram, KernelMethod, cross, finite, folds, merged
from bayeskern.classical.bounds import Bound, check_gamma, ramp_terms
from bayeskern.kernels import Kernel, Precomputed
from bayeskern.likelihoods.distributions.predictive import Normal, Outputs
from bayeskern.model.gradient import difference_variances, gradient, steps_for
from bayeskern.process.learning import learn_kernel
from bayeskern.runtime import require_memory
from bayeskern.runtime.threads import interruptible
from bayeskern.solvers.gaussian_process import Spectrum
from bayeskern.support.conventions import check_spread_request
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import with_parameters

_MOST_ROWS = 20_000
_BATCH_ROWS = 512
_CALIBRATION_ROWS = 500
_ROWS_PER_PARAMETER = 20


class _Student(Normal):
    """A normal distribution whose sd is an estimate. ``std`` is that estimate, the t's scale."""

    def __init__(self, mean: np.ndarray, variance: np.ndarray, df: int) -> None:
        super().__init__(mean, variance)
        self.standard = stats.t(df)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.standard.cdf(self._scores(y))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.standard.logpdf(self._scores(y)) - np.log(self.std + 1e-300)

    def log_tail(self, y: np.ndarray) -> np.ndarray:
        return np.log(2) + self.standard.logsf(np.abs(self._scores(y)))

    def quantile(self, level: float) -> np.ndarray:
        return self.mean + self.standard.ppf(level) * self.std

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.standard.ppf(stats.norm.cdf(scores)) * self.std


@documented()
@with_parameters
class KernelRidge(MultiOutputMixin, RegressorMixin, KernelMethod):
    """Ridge regression in feature space, a = (K + λI)⁻¹(y − b), with error bars.

    Its predictions are the mean of a Gaussian process with covariance σ²K/λ and noise σ², which
    supplies the evidence and the error bars. Time is cubic in the rows, of which it takes 20,000.

    Parameters
    ----------
    kernel : Kernel, str or callable, optional
        A Mercer kernel; ``RBF()`` by default. Parameters left out are learnt.
    alpha : {"evidence", "loo"} or float, default='evidence'
        The penalty λ, or how to choose it: by the marginal likelihood, or by the leave-one-out
        squared error in closed form.
    fit_intercept : bool, default=True
        Whether to fit a constant b, which is not penalised.
    calibrate : bool, default=True
        A kernel learnt from fewer than 20 rows a parameter fits them too well. In that case, add
        to the error bars the variance that five-fold cross-validation shows them to lack.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_outputs,)
        The penalty λ; one for each target if y is a matrix, as for the next three.
    intercept_ : float or ndarray of shape (n_outputs,)
        The constant b.
    noise_std_ : float or ndarray of shape (n_outputs,)
        The noise's sd σ.
    missing_variance_ : float or ndarray of shape (n_outputs,)
        What ``calibrate`` added to each prediction's variance.
    dual_coef_ : ndarray shaped like y
        The weights a.
    loo_residuals_ : ndarray shaped like y
        Each y less its prediction from the other rows, at the same kernel and penalty.
    log_evidence_ : float
        log N(y; 0, σ²(I + K/λ)), summed over targets. An intercept is integrated out under a normal
        prior with y's mean and variance.
    kernel_, n_vectors_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = bk.KernelRidge().fit(*bk.datasets.make_sinc(60, random_state=0))
    >>> model.predict([[0.0], [5.0]]).round(1), round(float(model.noise_std_), 1)
    (array([ 1.1, -0.1]), 0.1)
    """

    kernel: Any = None
    alpha: str | float = "evidence"
    _: KW_ONLY
    fit_intercept: bool = True
    calibrate: bool = True

    def _fit(self, X: ArrayLike, y: ArrayLike | None) -> None:
        is_given = isinstance(self.alpha, Real) and 0 < float(self.alpha) < np.inf
        if not (is_given or (isinstance(self.alpha, str) and self.alpha in ("evidence", "loo"))):
            raise ValueError(
                f"alpha must be 'evidence', 'loo' or a positive number; got {self.alpha!r}."
            )
        rows, targets = self._training(
            X, y, y_numeric=True, multi_output=True, ensure_min_samples=2
        )
        way_out = "GPR and RVR fit the same kernels to far more rows."
        if len(rows) > _MOST_ROWS:
            raise ValueError(f"KernelRidge takes {_MOST_ROWS:,} rows, not {len(rows):,}. {way_out}")
        require_memory(6 * len(rows) ** 2, f"KernelRidge on {len(rows):,} rows", way_out)

        self._is_flat = targets.ndim == 1
        Y = np.asarray_chkfinite(targets, dtype=np.float64).reshape(len(rows), -1)
        gram = self._gram(rows, Y, movable=self.fit_intercept)
        self._spectrum = interruptible(
            5 * len(gram) ** 3,
            lambda: Spectrum(gram.block(np.arange(len(gram))), self.fit_intercept),
        )
        self._solve(gram, Y)
        self.missing_variance_ = self._shaped(self._missing_variance(gram, Y))

    def _completed(self, kernel: Kernel, X: np.ndarray, y: np.ndarray | None) -> Kernel:
        with np.errstate(over="ignore", invalid="ignore"):  # the search rejects such widths
            return learn_kernel(kernel, X, np.asarray(y))

    def _missing_variance(self, gram: Gram, Y: np.ndarray) -> np.ndarray:
        """What held-out errors show the error bars to lack, when the kernel is learnt each time."""
        kernel = self._unfitted_kernel()
        n_learnt = sum(np.size(self.kernel_.lookup(path)) for path in kernel.free_parameters())
        if not self.calibrate or len(Y) < 3 or len(Y) >= _ROWS_PER_PARAMETER * n_learnt:
            return np.zeros(Y.shape[1])
        chosen = gram.sample(_CALIBRATION_ROWS)
        X, Y = gram.X[chosen], Y[chosen]
        means, sds = np.empty((2, *Y.shape))
        model = KernelRidge(kernel, self.alpha, fit_intercept=self.fit_intercept, calibrate=False)
        for kept, held in folds(len(X)):
            means[held], sds[held] = model.fit(X[kept], Y[kept]).predict(X[held], return_std=True)
        claimed = np.mean(sds**2, axis=0)
        if len(chosen) == len(gram):
            # This fit may have fallen for a pattern that the folds' fits did not.
            left_out = [self._spectrum.loo_variances(penalty).mean() for penalty in self._penalties]
            claimed = np.minimum(claimed, self._amplitudes * left_out)
        return np.maximum(np.mean((Y - means) ** 2, axis=0) - claimed, 0)

    def _solve(self, gram: Gram, Y: np.ndarray) -> None:
        spectrum = self._spectrum
        means = Y[0] + (Y - Y[0]).mean(axis=0) if self.fit_intercept else np.zeros(Y.shape[1])
        columns = (Y - means).T
        if isinstance(self.alpha, str):
            self._penalties = np.array([spectrum.best_ridge(y, self.alpha) for y in columns])
        else:
            self._penalties = np.full(len(columns), float(self.alpha))
        fits = list(zip(columns, self._penalties, strict=True))
        # A constant y leaves only its own rounding error as noise.
        sizes = np.abs(Y).max(axis=0)
        least = (np.finfo(float).eps * np.where(sizes > 0, sizes, 1.0)) ** 2 / self._penalties
        amplitudes = [spectrum.profile(y[:, None]).amplitudes(ridge)[0] for y, ridge in fits]
        self._amplitudes = np.maximum(amplitudes, least)
        self._spreads = columns.std(axis=1)
        self._keep(gram, np.column_stack([spectrum.coefficients(*fit) for fit in fits]))
        self._intercepts = means - self.fit_intercept * spectrum.row_means @ self._coefficients

        self.alpha_ = self._shaped(self._penalties)
        self.dual_coef_ = self._shaped(self._coefficients)
        self.intercept_ = self._shaped(self._intercepts)
        self.noise_std_ = self._shaped(np.sqrt(self._amplitudes * self._penalties))
        residuals = [spectrum.loo_residuals(*fit) for fit in fits]
        self.loo_residuals_ = self._shaped(np.column_stack(residuals))
        logs = map(spectrum.log_evidence, columns, self._penalties, self._amplitudes)
        self.log_evidence_ = sum(logs)

    def _restore(self, kept: np.ndarray, X: np.ndarray, y: Any) -> None:
        residuals = y - self._shaped(self._expand(X) + self._intercepts)
        self.loo_residuals_ = merged(kept, self.loo_residuals_, residuals)
        self.dual_coef_ = merged(kept, self.dual_coef_, 0.0)

    def _shaped(self, values: np.ndarray) -> Any:
        """Drop the axis of targets if y had none."""
        return values.T[0] if self._is_flat else values

    @documented()
    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        diagonal: ArrayLike | None = None,
    ) -> Any:
        """Return the predicted mean and, if asked, the sd or the covariance of new observations.

        Parameters
        ----------
        return_cov : bool, default=False
            Whether to return the covariance instead.
        diagonal : array of shape (n_samples,), optional
            κ(x, x) for the new rows. Only error bars under a precomputed kernel whose diagonal
            varies need it.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Several outputs add a last axis, here and below.
        spread : ndarray of shape (n_samples,) or (n_samples, n_samples)
            The sd or the covariance, if one was asked for.

        Examples
        --------
        >>> np.round(model.predict([[0.0]], return_std=True), 1)
        array([[1.1],
               [0.1]])
        """
        rows = self._rows(X)
        check_spread_request(return_std, return_cov, len(rows), len(self._penalties))
        mean = self._shaped(self._expand(rows) + self._intercepts)
        if return_cov:
            joint = self._latent_covariance(rows)
            noise = self._amplitudes * self._penalties + self.missing_variance_
            joint[:, *np.diag_indices(len(rows))] += noise[:, None]
            return mean, joint[0] if self._is_flat else np.moveaxis(joint, 0, -1)
        if not return_std:
            return mean
        self_products = self._self_products(rows, diagonal)
        variances = []
        for batch in gen_batches(len(rows), _BATCH_ROWS):
            K = finite(cross(self.kernel_, rows[batch], self._centres))
            variances.append(self._spectrum.variances(K, self_products[batch], self._penalties))
        sds = np.sqrt(np.vstack(variances) * self._amplitudes + self.missing_variance_)
        return mean, self._shaped(sds)

    def _latent_covariance(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.kernel_, Precomputed):
            raise ValueError("A precomputed kernel does not give the new rows' own covariance.")
        sides = (self._centres, rows)
        across, among_new = (finite(self.kernel_.matrix(rows, each)) for each in sides)
        joint = self._spectrum.covariances(across, among_new, self._penalties)
        return self._amplitudes[:, None, None] * joint

    @documented()
    def predict_gradient(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return ∂f/∂x at each row.

        Parameters
        ----------
        return_std : bool, default=False
            Whether to return its posterior sd too.

        Returns
        -------
        gradient : ndarray of shape (n_samples, n_features)
            Several outputs add a last axis.
        sd : ndarray
            Of the same shape, if asked for.

        Examples
        --------
        >>> model.predict_gradient([[-2.0], [2.0]]).round(1)
        array([[ 0.5],
               [-0.5]])
        """
        rows = self._rows(X)
        steps = steps_for(self.kernel_, self._centres)
        variances = partial(difference_variances, self._latent_covariance) if return_std else None
        parts = gradient(lambda pairs: self._expand(pairs).T, variances, rows, steps)
        parts = parts[:, 0] if self._is_flat else np.moveaxis(parts, 1, -1)
        return tuple(parts) if return_std else parts[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @documented(predict)
    def predict_distribution(self, X: ArrayLike, *, diagonal: ArrayLike | None = None) -> Outputs:
        """Return the distribution of a new observation at each row.

        Returns
        -------
        Predictive
            Student's, which allows for σ being estimated, with `predict`'s sd as its scale.

        Examples
        --------
        >>> model.predict_distribution([[0.0], [5.0]]).cdf(0.5).round(2)
        array([0., 1.])
        """
        moments = self.predict(X, return_std=True, diagonal=diagonal)
        mean, sd = (np.atleast_2d(values.T) for values in moments)
        return Outputs([_Student(mean, sd**2, len(self._spectrum.values))], self._is_flat)

    @documented(predict)
    def predict_interval(
        self, X: ArrayLike, prob: float = 0.95, *, diagonal: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of a central interval for a new observation.

        Examples
        --------
        >>> np.round(model.predict_interval([[0.0]]), 1)
        array([[0.9],
               [1.3]])
        """
        return self.predict_distribution(X, diagonal=diagonal).interval(prob)

    @documented()
    def generalization_bound(self, delta: float = 0.05, gamma: float | None = None) -> Bound:
        """Bound the chance that a prediction is wrong by more than γ, with no Gaussian assumption.

        The bound is that of `MarginClassifier`, for the loss min(|error|/γ, 1): its mean on the
        training rows + 4‖w‖√tr(K)/(γℓ) + 3√(ln(2/δ)/2ℓ).

        Parameters
        ----------
        gamma : float, optional
            In the units of y; its standard deviation by default.

        Examples
        --------
        >>> model.generalization_bound(gamma=1.0).vacuous
        True
        """
        check_is_fitted(self)
        check_gamma(gamma)
        if len(self._penalties) > 1:
            raise ValueError("The bound is for one target; fit each target by itself.")
        a, penalty = self._coefficients[:, 0], self._penalties[0]
        allowance = float(self._spreads[0]) if gamma is None else gamma
        slack = np.minimum(np.abs(penalty * a), allowance).sum()  # the residuals are λa
        square_norm = (a @ self._spectrum.vectors) ** 2 @ self._spectrum.values
        capacity = 4 * np.sqrt(square_norm * self._diagonal.sum())
        terms = ramp_terms(slack, capacity, allowance, len(a), delta)
        return Bound(f"|error| > {allowance:.3g}", terms, delta)
