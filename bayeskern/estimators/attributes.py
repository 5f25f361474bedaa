"""The fitted attributes, in the units of the user's data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from bayeskern.inference.fitted import Fit
from bayeskern.inference.posterior import kept_bases
from bayeskern.model.priors import ARD
from bayeskern.solvers.greedy import ACTION, ACTIONS, BASIS, GAIN, SIZE


def per_fit(read: Callable[[Fit], Any], *, stack: bool = False) -> Any:
    """Make a property of a fit. Independent outputs give a list, or an array if ``stack``."""

    def getter(estimator: Any) -> Any:
        check_is_fitted(estimator)
        values = [read(fit) for fit in estimator.fits_]
        if len(values) == 1:
            return values[0]
        return np.array(values) if stack else values

    return property(getter, doc=read.__doc__)


def one_or_all(values: np.ndarray) -> Any:
    """Drop the leading axis over functions where there is only one."""
    return values[0] if len(values) == 1 else values


def weight_variances(fit: Fit) -> np.ndarray:
    """The posterior variance of each weight, functions × bases."""
    posterior = fit.posterior
    if posterior.draws is not None:
        return posterior.draws[..., 1:].var(axis=(0, 1))
    return np.sum(posterior.spread[:, 1:] ** 2, axis=-1)


def inclusion(fit: Fit) -> np.ndarray:
    """The probability that each basis of the posterior is needed, functions × bases.

    It is exact where the atom was sampled. Otherwise it follows from the weight's z-score by
    Schwarz's approximation, a Bayes factor of exp(z²/2)/√N, and the atom's default prior odds.
    """
    posterior = fit.posterior
    if posterior.draws is not None and fit.model.prior.constants(1).exclusion:
        return np.mean(posterior.draws[..., 1:] != 0, axis=(0, 1))
    variances = weight_variances(fit)
    scores = posterior.weights**2 / np.where(variances > 0, variances, 1.0)
    log_odds = (scores - np.log(fit.model.data.weights.sum())) / 2
    log_odds -= np.log(ARD().constants(len(fit.model.home_rows)).exclusion)
    return expit(log_odds) * (variances > 0)


def kept(fit: Fit) -> np.ndarray:
    """Which of the posterior's bases count as relevant: all, except for sampled columns of X."""
    if fit.variables is None or fit.options.kernel is not None:
        return np.arange(len(fit.posterior.offsets))
    return np.flatnonzero(inclusion(fit).max(axis=0) > 0.5)


def _relevance(fit: Fit) -> np.ndarray:
    """The indices of the training rows, or for ARD the columns, that the model keeps."""
    return fit.posterior.basis.indices[kept(fit)]


def _n_vectors(fit: Fit) -> float:
    """How many bases the model keeps; under the sampled atom, the posterior mean."""
    if fit.variables is not None and "w_included" in fit.variables:
        included = fit.variables["w_included"]
        return float(
            included.reshape(*included.shape[:2], -1, included.shape[-1]).any(axis=2).sum(-1).mean()
        )
    return len(fit.posterior.offsets)


def _alpha(fit: Fit) -> np.ndarray:
    """The precisions of the kept weights; for sampled fits, 1/E[w²]."""
    posterior, solution = fit.posterior, fit.solution
    if fit.variables is not None:
        with np.errstate(divide="ignore"):
            return one_or_all(1 / (posterior.weights**2 + weight_variances(fit))[:, kept(fit)])
    result = np.full((fit.model.likelihood.n_latent, len(posterior.offsets)), np.inf)
    result[solution.latents, kept_bases(fit.model, solution)[2]] = (
        solution.precisions * solution.scales**2
    )
    return one_or_all(result / posterior.noise[:, None] if len(posterior.noise) else result)


def _covariance(fit: Fit) -> np.ndarray:
    """The posterior covariance of the kept weights, for each output or class."""
    spread = fit.posterior.spread[:, 1 + kept(fit)]
    return one_or_all(spread @ spread.transpose(0, 2, 1))


def _history(fit: Fit) -> Any:
    """A DataFrame of the type-II optimiser's steps: action, index, n_vectors and log_evidence."""
    import pandas as pd

    log = fit.solution.log
    bases = log[:, BASIS].astype(int)
    steps = {
        "action": np.array(ACTIONS)[log[:, ACTION].astype(int)],
        "index": np.where(bases < 0, -1, fit.model.basis.indices[bases]),
        "n_vectors": log[:, SIZE].astype(int),
        "log_evidence": log[:, GAIN] - fit.model.data.log_jacobian,
    }
    return pd.DataFrame(steps).rename_axis("step")


def _search(fit: Fit) -> Any:
    """A DataFrame of the held-out search's trials, or None if there was no search."""
    import pandas as pd

    return None if fit.tuning.curve is None else pd.DataFrame(fit.tuning.curve)


class FittedAttributes:
    """With independent outputs, each attribute has an entry for each output."""

    fits_: list[Fit]

    relevance_ = per_fit(_relevance)
    n_vectors_ = per_fit(_n_vectors, stack=True)
    alpha_ = per_fit(_alpha)
    covariance_ = per_fit(_covariance)
    history_ = per_fit(_history)
    search_ = per_fit(_search)
    intercept_ = per_fit(lambda fit: one_or_all(fit.posterior.intercept), stack=True)
    log_evidence_ = per_fit(lambda fit: fit.log_evidence, stack=True)
    diagnostics_ = per_fit(lambda fit: fit.diagnostics)
    elbo_trace_ = per_fit(lambda fit: fit.elbo)

    @property
    def prior_(self) -> Any:
        """The prior that was fitted."""
        check_is_fitted(self)
        return self.fits_[0].model.prior

    @property
    def n_iter_(self) -> int:
        """The type-II optimiser's steps, counting the last look that found nothing to gain."""
        check_is_fitted(self)
        return max(len(fit.solution.log) + fit.solution.converged for fit in self.fits_)
