"""Relevance vector machines: kernel functions centred on the training rows are the basis."""

import copy
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeskern import kernels
from bayeskern.estimators.attributes import one_or_all, per_fit
from bayeskern.estimators.classification import SparseClassifier
from bayeskern.estimators.regression import SparseRegressor
from bayeskern.fitting.engines import ENGINES
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.joint import latent_gradient
from bayeskern.fitting.process_options import options_for
from bayeskern.kernels import Kernel, Linear, Precomputed
from bayeskern.kernels.adapters import is_precomputed
from bayeskern.kernels.ties import on_encoded
from bayeskern.model.priors import as_prior
from bayeskern.runtime.progress import reported_method
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import with_parameters


def _vectors(fit: Fit) -> np.ndarray:
    """The encoded training rows that the model keeps."""
    basis = fit.posterior.basis
    return fit.model.data.given_X[basis.indices] if basis.kernel is None else basis.centres


def _slopes(fit: Fit) -> np.ndarray:
    """The slope along each column of X, for a linear kernel."""
    kernel, posterior = fit.tuning.kernel, fit.posterior
    if not isinstance(kernel, Linear):
        raise AttributeError("coef_ exists only for a linear kernel; see dual_coef_.")
    return one_or_all(kernel.slopes(_vectors(fit), posterior.basis.dual(posterior.weights)))


def _relevance_terms(fit: Fit) -> np.ndarray:
    """With ``union=True``, the place in ``kernel_.terms()`` of each vector's kernel."""
    basis = fit.posterior.basis
    return np.zeros(len(basis.indices), dtype=int) if basis.terms is None else basis.terms


@with_parameters
class KernelMachine:
    kernel: Any = None
    _: KW_ONLY
    sample_kernel: bool = False
    max_centres: int | None = None

    kernel_ = per_fit(lambda fit: fit.tuning.kernel)
    relevance_vectors_ = per_fit(_vectors)
    relevance_terms_ = per_fit(_relevance_terms)
    dual_coef_ = per_fit(lambda fit: one_or_all(fit.posterior.basis.dual(fit.posterior.weights)))
    inclusion_probability_ = per_fit(lambda fit: one_or_all(fit.posterior.inclusion()))
    coef_ = per_fit(_slopes, stack=True)

    @reported_method
    @documented()
    def predict_gradient(self: Any, X: ArrayLike, return_std: bool = False) -> Any:
        """Return ∂f/∂x at each row, for the latent function f of `predict_draws`.

        Parameters
        ----------
        return_std : bool, default=False
            Whether to return its posterior sd too.

        Returns
        -------
        gradient : ndarray of shape (n_samples, n_features)
            Several outputs, or three or more classes, add an axis. A time's is for each day, and a
            category's is NaN. A rough kernel's functions have corners, so theirs is the slope over
            a thousandth of the kernel's width.
        sd : ndarray
            Of the same shape, if asked for.

        Examples
        --------
        >>> import bayeskern as bk
        >>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
        >>> np.sign(model.predict_gradient([[-2.0], [2.0]]))
        array([[ 1.],
               [-1.]])
        """
        rows, n_inputs = self._check_X(X), self.n_features_in_
        varies = np.arange(rows.shape[1]) < n_inputs
        varies[list(self._encoder.categories if self._encoder else ())] = False
        parts = [latent_gradient(fit, rows, return_std, varies) for fit in self.fits_]
        joined = np.concatenate(parts, axis=1)[..., :n_inputs]
        is_single = joined.shape[1] == 1 and getattr(self, "_y_is_vector", True)
        result = joined[:, 0] if is_single else np.moveaxis(joined, 1, -1)
        return tuple(result) if return_std else result[0]

    def _kernels(self: Any, X: np.ndarray) -> dict[str, Any]:
        if self.kernel is not None:
            return {"kernel": self._given_kernel(X)}
        is_sampled = not ENGINES[self.inference].is_calibrated
        found = options_for(as_prior(self.prior)).default_kernels(self.calibrate, is_sampled)
        return found | {"has_default_trend": len(found["kernel"].terms()) > 1}

    def _given_kernel(self: Any, X: np.ndarray) -> Kernel:
        kernel = kernels.as_kernel(self.kernel)
        if kernel.is_symmetric:  # a later change to the user's object must not reach this fit
            kernel = copy.deepcopy(kernel)
        kernel = kernel.with_column_names(getattr(self, "feature_names_in_", None))
        if self._encoder is not None and kernel.is_symmetric:
            kernel = on_encoded(kernel, self._encoder.sources, self._encoder.ties)
        kernel.validate(X.shape[1])
        if isinstance(kernel, Precomputed) and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"A precomputed kernel must be a square matrix; X has shape {X.shape}."
            )
        return kernel

    @property
    def _is_pairwise(self) -> bool:
        return is_precomputed(self.kernel)


@with_parameters
class _RelevanceVectorMachine(KernelMachine):
    _: KW_ONLY
    union: bool = False
    width_prior: float | None = None
    max_vectors: int | None = None
    solver: str = "sequential"


@documented()
@with_parameters
class RVR(_RelevanceVectorMachine, SparseRegressor):
    """Relevance vector regression, with one output or several.

    Parameters
    ----------
    kernel : Kernel, str or callable, optional
        By default ``Augmented(Warped(RBF() + Laplacian())) + Linear()``, which samplers take as
        a union without `Augmented`; with ``calibrate=False``, ``RationalQuadratic()``. Parameters
        that it leaves out are learnt. Names and formulas such as ``"rbf + linear"``,
        ``"precomputed"``, and scikit-learn's and PyMC's kernels work too.
    likelihood : str or Likelihood, default='auto'
        ``"gaussian"``, ``"student_t"``, ``"lognormal"``, ``"poisson"``, ``"negative_binomial"``,
        ``"beta"`` or ``"binomial"``. ``"auto"`` is the first, unless rows left out in turn clearly
        prefer another.
    noise : {"auto", "constant", "varying"}, default='auto'
        Whether the noise's scale depends on the input. ``"auto"`` leaves it to the residuals.
    prior : str or Prior, default='ard'
        ``"ard"``, ``"student_t"``, ``"horseshoe"``, ``"regularized_horseshoe"``, ``"r2d2"``,
        ``"lasso"``, ``"ridge"``, or an object from `bayeskern.priors`. ``"gp"`` gives the model of
        `GPR`.
    inference : {"evidence", "mcmc", "nuts", "vi"}, default='evidence'
        Type-II ML, the collapsed sampler, ``pm.sample``, or variational inference.
    calibrate : bool, default=True
        Whether the model has a remainder, and type-II ML takes its noise and its error bars from a
        reference Gaussian process. ``False`` gives the textbook fit, on that process's kernel.
    fit_intercept : bool, default=True
        Whether the function has a constant term.
    noise_std : float or array of shape (n_outputs,), optional
        Fixes the noise, for all outputs or for each. Beside ``y_std`` it may be 0.
    multi_output : {"independent", "shared"}, default='independent'
        A model for each output, or one set of vectors for all with a noise level for each.
    union : bool, default=False
        Whether each term of a sum of kernels is a dictionary of its own to choose from.
    sample_kernel : bool, default=False
        Whether the sampling engines and VI treat each parameter that the kernel leaves out as a
        variable, under a log-normal prior that depends on X alone. Otherwise they hold it.
    width_prior : float, optional
        Samples only one factor on the learnt widths: the sd of a normal prior on its logarithm.
    max_vectors : int, optional
        The most vectors that type-II ML keeps, under ``"ard"`` or ``"lasso"``. By default about
        600, or with ``calibrate=False`` as many as fit in memory.
    max_centres : int, optional
        The most centres for sampling, the graph and dense fits. By default 2,000 for ``"ard"``
        and 500 for other priors. The relevance vectors of type-II ML are always among them.
    cv : int or splitter, optional
        Folds that set type-II ML's error bars, for rows that are not independent. By default rows
        are left out one at a time, and five folds judge only a doubtful fit.
    solver : {"sequential", "reestimate"}, default='sequential'
        Type-II ML by single steps, or by the classic loop α ← γ/m².
    max_iter : int, default=100000
        The most steps of type-II ML or VI.
    tol : float, default=0.001
        The least gain in log evidence, in nats, that is worth a step.
    draws : int, default=500
        The posterior draws of each chain.
    tune : int, optional
        Warm-up length: by default 200 for ``"mcmc"`` and 600 for ``"nuts"``.
    thin : int, optional
        Sweeps for each draw of ``"mcmc"``. By default it doubles, up to 64, until chains agree.
    vi_method : {"auto", "coordinate", "advi", "fullrank_advi"}, default='auto'
        ``"auto"`` is coordinate ascent where the model allows it, and otherwise ADVI.
    random_state : int or Generator, optional
        Seeds the draws. Type-II ML is deterministic without it.
    n_jobs : int, optional
        Workers for folds, outputs and chains. By default, chains alone use all cores.

    Attributes
    ----------
    relevance_ : ndarray of shape (n_vectors,)
        The positions of the training rows that the model keeps; for draws, that any draw uses. With
        independent outputs, this and most other attributes have an entry for each output.
    relevance_vectors_ : ndarray of shape (n_vectors, n_encoded)
        Those rows, encoded.
    relevance_terms_ : ndarray of shape (n_vectors,)
        With ``union=True``, the place in ``kernel_.terms()`` of each vector's kernel.
    n_vectors_ : int or float
        How many bases the model keeps; for draws, the mean over them.
    dual_coef_ : ndarray of shape (n_vectors,)
        The posterior mean of each kernel function's weight. Three or more classes, or outputs that
        share their vectors, have a row each.
    coef_ : ndarray of shape (n_encoded,)
        For a linear kernel only, the slope along each encoded column.
    intercept_ : float or ndarray
        The constant term, for each output or class if there are several.
    alpha_ : ndarray of shape (n_vectors,)
        The kept weights' prior precisions; for draws, 1/E[w²].
    covariance_ : ndarray of shape (n_vectors, n_vectors)
        The kept weights' posterior covariance.
    inclusion_probability_ : ndarray of shape (n_vectors,)
        The probability that each basis is needed: from the collapsed sampler's draws, or else
        approximated from its weight's z-score.
    kernel_ : Kernel
        The kernel, with its learnt parameters.
    prior_ : Prior
        The prior that was fitted.
    likelihood_ : Likelihood
        The likelihood that predictions use, with its fitted parameters.
    noise_std_ : float or ndarray of shape (n_outputs,)
        The noise's sd, or Student-t's scale. If it varies, its root mean square over the rows.
    nu_ : float
        The degrees of freedom of Student-t noise, if that was fitted.
    outliers_ : ndarray of int
        The training rows that Student-t noise sets aside, or ``"auto"`` as impossible counts.
    group_std_ : float or ndarray
        The sd of the groups' random intercepts, for each column of groups; 0 without any.
    group_effects_ : DataFrame
        After a fit with groups, each one's ``effect``, its ``sd``, and any slopes.
    log_evidence_ : float
        The maximised log density of y, with every constant: approximate unless the noise is
        Gaussian. NaN for other engines than type-II ML.
    history_ : DataFrame
        The type-II optimiser's steps.
    n_iter_ : int
        The number of the type-II optimiser's steps.
    idata_ : xarray.DataTree
        Draws of the variables of `to_pymc`, with the pointwise log likelihood.
    diagnostics_ : dict
        R-hat and ESS of the noise and the predictions, or VI's distance from an exact run.
    elbo_trace_ : ndarray
        The ELBO after each step of VI.
    encoder_ : Encoder
        How the columns of X become the encoded columns of ``kernel_`` and ``coef_``.
    output_names_ : ndarray of shape (n_outputs,)
        The names of y's columns, or else their positions.
    n_features_in_ : int
        The number of X's columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    References
    ----------
    Tipping (2001). Sparse Bayesian learning and the relevance vector machine. *Journal of Machine
    Learning Research* 1, 211–244.

    Tipping and Faul (2003). Fast marginal likelihood maximisation for sparse Bayesian models.
    *AISTATS*.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(100, noise=0.1, random_state=0)
    >>> model = bk.RVR().fit(X, y)
    >>> mean, sd = model.predict([[0.0], [5.0]], return_std=True)
    >>> mean.round(1), sd.round(1)
    (array([ 1. , -0.2]), array([0.1, 0.1]))
    >>> model.n_vectors_ < 10
    True
    """


@documented(RVR)
@with_parameters
class RVC(_RelevanceVectorMachine, SparseClassifier):
    """Relevance vector classification: logistic for two classes, multinomial for more.

    With three or more classes each has its own weights, and so a row in their attributes.

    Parameters
    ----------
    likelihood : {"auto", "categorical", "ordinal"} or Ordinal, default='auto'
        ``"auto"`` is categorical. ``"ordinal"`` is for classes in an order, which share one
        function.
    class_weight : dict or "balanced", optional
        A factor on the rows of each class, as in scikit-learn. Probabilities are then those of a
        population with the weighted shares.

    Attributes
    ----------
    classes_
    relevance_, relevance_vectors_, relevance_terms_, n_vectors_, dual_coef_, coef_, intercept_
    alpha_, covariance_, inclusion_probability_, kernel_, prior_, likelihood_, group_std_
    group_effects_, log_evidence_, history_, n_iter_, idata_, diagnostics_, elbo_trace_
    encoder_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X, y = bk.datasets.load_penguins(return_X_y=True)
    >>> model = bk.RVC("rbf").fit(X[::4], y[::4])
    >>> model.predict(X[[1, 201, 301]]), y[[1, 201, 301]]
    (array([0, 2, 1]), array([0, 2, 1]))
    """
