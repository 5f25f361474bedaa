"""The fitted attributes, in the units of the user's data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayeskern.fitting.fitted import Fit
from bayeskern.likelihoods import Likelihood
from bayeskern.solvers.greedy import ACTION, ACTIONS, BASIS, GAIN, SIZE
from bayeskern.support.lazy import pd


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


def _relevance(fit: Fit) -> np.ndarray:
    """The indices of the training rows, or for ARD the columns, that the model keeps."""
    return fit.posterior.basis.indices[fit.posterior.relevant()]


def _alpha(fit: Fit) -> np.ndarray:
    """The precisions of the kept weights; for sampled fits, 1/E[w²]."""
    return one_or_all(fit.posterior.precisions()[:, fit.posterior.relevant()])


def _covariance(fit: Fit) -> np.ndarray:
    """The posterior covariance of the kept weights, for each output or class."""
    spread = fit.posterior.spread[:, 1 + fit.posterior.relevant()]
    return one_or_all(spread @ spread.transpose(0, 2, 1))


def fitted_likelihood(fit: Fit) -> Likelihood:
    """The likelihood that predictions use, with its parameters' fitted values."""
    likelihood = fit.corrected.likelihood.typical()
    names = likelihood.priors(fit.model.scale)
    likelihood = replace(likelihood, **{n: np.squeeze(getattr(likelihood, n))[()] for n in names})
    return likelihood.described(fit.model.data.noise_shape is not None, fit.outliers)


def _group_std(fit: Fit) -> Any:
    """The sd of the groups' intercepts under each column of labels; 0 without them."""
    data = fit.model.data
    return one_or_all(fit.posterior.group_std[:: 1 + len(data.slopes)]) if data.n_groups else 0.0


def _group_effects(fit: Fit) -> Any:
    """A DataFrame of each group's ``effect``, its ``sd`` and any slopes, by its label as text."""
    model, data = fit.model, fit.model.data
    if not data.n_groups:
        raise AttributeError("group_effects_ needs a fit with groups, within which y varies.")
    effects, index = fit.posterior.effects, pd.Index(data.group_names, name="group")
    if model.lead_dims:
        index = pd.MultiIndex.from_product([model.target_names, index], names=["class", "group"])
    means, sds = (values.reshape(len(index), -1).T for values in (effects.mean, effects.sds))
    columns = {"effect": means[0], "sd": sds[0]}
    for slope, mean in zip(data.slopes, means[1:], strict=True):
        columns[slope.label(model.feature_names)] = mean / slope.scale
    return pd.DataFrame(columns, index)


def _history(fit: Fit) -> Any:
    """A DataFrame of the type-II optimiser's steps: action, index, n_vectors and log_evidence."""
    log = fit.posterior.optimum.history
    bases = log[:, BASIS].astype(int)
    steps = {
        "action": np.array(ACTIONS)[log[:, ACTION].astype(int)],
        "index": np.where(bases < 0, -1, fit.model.basis.indices[bases]),
        "n_vectors": log[:, SIZE].astype(int),
        "log_evidence": log[:, GAIN],
    }
    return pd.DataFrame(steps).rename_axis("step")


class FittedAttributes:
    """With independent outputs, each attribute has an entry for each output."""

    fits_: list[Fit]

    relevance_ = per_fit(_relevance)
    n_vectors_ = per_fit(lambda fit: fit.posterior.n_vectors, stack=True)
    alpha_ = per_fit(_alpha)
    covariance_ = per_fit(_covariance)
    history_ = per_fit(_history)
    intercept_ = per_fit(lambda fit: one_or_all(fit.posterior.intercept), stack=True)
    log_evidence_ = per_fit(lambda fit: fit.posterior.log_evidence, stack=True)
    diagnostics_ = per_fit(lambda fit: fit.posterior.diagnostics)
    elbo_trace_ = per_fit(lambda fit: fit.posterior.elbo)
    likelihood_ = per_fit(fitted_likelihood)
    group_std_ = per_fit(_group_std, stack=True)
    group_effects_ = per_fit(_group_effects)

    @property
    def prior_(self) -> Any:
        """The prior that was fitted."""
        check_is_fitted(self)
        return self.fits_[0].model.prior

    @property
    def n_iter_(self) -> int:
        """The type-II optimiser's steps, counting the last look that found nothing to gain."""
        check_is_fitted(self)
        optima = [fit.posterior.optimum for fit in self.fits_]
        return max(len(optimum.history) + optimum.converged for optimum in optima)
