"""Gaussian processes: the relevance vector machines' model, under a dense prior."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from bayeskern.estimators.attributes import one_or_all, per_fit
from bayeskern.estimators.classification import SparseClassifier
from bayeskern.estimators.regression import SparseRegressor
from bayeskern.estimators.rvm import RVC, RVR, KernelMachine
from bayeskern.model.priors import GaussianProcess, Prior, as_prior
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import with_parameters


@with_parameters
class _Process(KernelMachine):
    _: KW_ONLY
    prior: str | Prior = "gp"
    sample_kernel: bool = True

    signal_std_ = per_fit(
        lambda fit: one_or_all(np.sqrt(fit.posterior.shared_variances().mean(axis=0))), stack=True
    )

    def _kernels(self, X: np.ndarray) -> dict[str, Any]:
        if not isinstance(as_prior(self.prior), GaussianProcess):
            raise ValueError(
                f"{type(self).__name__} takes prior='gp' or a GaussianProcess object; got "
                f"{self.prior!r}. RVR and RVC take the others."
            )
        return super()._kernels(X)


@documented(RVR)
@with_parameters
class GPR(_Process, SparseRegressor):
    """Gaussian-process regression, with one output or several.

    It is exact up to 1,000 distinct rows. Beyond, inducing rows carry the whole function, and a
    row's 64 nearest neighbours what they leave. The sampling engines use 500 inducing rows alone.

    Parameters
    ----------
    kernel : Kernel, str or callable, optional
        A positive semi-definite one. By default that of `RVR`. Parameters that it leaves out are
        learnt, and so is its overall size.
    prior : "gp" or GaussianProcess, default='gp'
        The prior of the process's overall size.
    calibrate : bool, default=True
        Whether type-II ML widens its error bars for having learnt the kernel from the same rows,
        and exact copies of a row count once. ``False`` gives the textbook fit.
    sample_kernel : bool, default=True
        Whether the sampling engines and VI treat the kernel's parameters as variables.
    max_centres : int, optional
        The most inducing rows.

    Attributes
    ----------
    signal_std_ : float or ndarray
        The process's prior sd, at the training row where it is largest.
    relevance_ : ndarray of shape (n_vectors,)
        The positions of the inducing rows among the training rows.
    relevance_vectors_, relevance_terms_, n_vectors_, dual_coef_, coef_, intercept_, alpha_
    covariance_, inclusion_probability_, kernel_, prior_, likelihood_, noise_std_, nu_, outliers_
    group_std_, group_effects_, log_evidence_, history_, n_iter_, idata_, diagnostics_
    elbo_trace_, encoder_, output_names_, n_features_in_, feature_names_in_

    References
    ----------
    Rasmussen and Williams (2006). *Gaussian Processes for Machine Learning*, chapters 2, 5 and 8.
    MIT Press.

    Examples
    --------
    >>> X = np.linspace(0, 6, 15)[:, None]
    >>> model = bk.GPR().fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(2), model.predict_gradient([[np.pi]]).round(2)
    (array([1.]), array([[-1.]]))
    """


@documented(RVC, GPR)
@with_parameters
class GPC(_Process, SparseClassifier):
    """Gaussian-process classification: logistic for two classes, multinomial for more.

    Type-II ML uses expectation propagation. As for `GPR`, many rows are seen through inducing rows
    and neighbours.

    Parameters
    ----------
    likelihood : {"auto", "categorical", "ordinal"} or Ordinal, default='auto'
        ``"auto"`` is categorical. ``"ordinal"`` is for classes in an order.
    calibrate : bool, default=True
        Whether rows left out in turn set an exponent on type-II ML's probabilities. ``False`` gives
        the textbook fit, by Laplace's method.

    Attributes
    ----------
    classes_, signal_std_, relevance_, relevance_vectors_, relevance_terms_, n_vectors_, dual_coef_
    coef_, intercept_, alpha_, covariance_, inclusion_probability_, kernel_, prior_, likelihood_
    group_std_, group_effects_, log_evidence_, history_, n_iter_, idata_, diagnostics_
    elbo_trace_, encoder_, n_features_in_, feature_names_in_

    References
    ----------
    Rasmussen and Williams (2006). *Gaussian Processes for Machine Learning*, chapter 3. MIT Press.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 40)[:, None]
    >>> bk.GPC().fit(X, np.abs(X[:, 0]) < 1.5).predict([[0.0], [2.5]])
    array([ True, False])
    """
