"""What a fit says of several rows together: their covariance, and so its gradient's."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.model.gradient import difference_variances, gradient
from bayeskern.support.batching import by_blocks


def _added_covariance(fit: Fit, X: np.ndarray) -> np.ndarray:
    assert fit.remainder is not None
    sds, gap = np.sqrt(fit.rough_variance(X))[..., None], fit.gap(X)[..., None]
    return sds * fit.remainder.correlation(X) * sds.swapaxes(1, 2) + gap * gap.swapaxes(1, 2)


def covariance(fit: Fit, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> np.ndarray:
    """Return that of new observations: outputs × rows × rows."""
    likelihood, latent = fit.at(X, conditions)
    root = latent.root()
    joint = root @ root.swapaxes(1, 2)
    if fit.remainder is not None:
        joint += _added_covariance(fit, X)
    if fit.model.data.n_groups:
        joint += (latent.new @ latent.new.T).toarray()
        for function, root in zip(joint, latent.conditional_roots(), strict=False):
            function += (root @ root.T).toarray()
    return likelihood.covariance(latent, joint, fit.predictive(X, conditions).variance)


def _difference_variances(fit: Fit, pairs: np.ndarray) -> np.ndarray:
    def from_weights(block: np.ndarray) -> np.ndarray:
        root = fit.varying.latent_root(block.reshape(-1, pairs.shape[1]))
        return np.sum((root[:, 1::2] - root[:, ::2]) ** 2, axis=-1)

    blocks = pairs.reshape(-1, 2, pairs.shape[1])
    result = by_blocks(from_weights, blocks, fit.varying.mean.size, axis=-1)
    if fit.remainder is not None:
        result += difference_variances(partial(_added_covariance, fit), pairs)
    return result


def latent_gradient(fit: Fit, X: np.ndarray, with_std: bool, varies: np.ndarray) -> np.ndarray:
    """Return ∂f/∂x along the columns that can vary, and if asked its sd: K × rows × columns."""
    steps = fit.gradient_steps * varies
    if (posterior := fit.posterior.for_differences()) is not fit.posterior:
        fit = replace(fit, posterior=posterior)
    variances = partial(_difference_variances, fit) if with_std else None
    return gradient(fit.posterior.latent_mean, variances, X, steps)
