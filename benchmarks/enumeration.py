"""Inclusion probabilities under the default prior, by visiting every subset of the columns."""

import itertools

import numpy as np
from scipy import stats
from scipy.special import betaln, logsumexp, softmax


def enumerated(X, y, units=None, count=300):
    """Return each unit's probability. A unit is a list of columns, by default one each."""
    (n_rows, n_columns), rng = X.shape, np.random.default_rng(0)
    units = units or [[j] for j in range(n_columns)]
    Z, target = stats.zscore(X), stats.zscore(y)
    for own in units:
        Z[:, own] /= np.sqrt(len(own))
    gram, pull = Z.T @ Z, Z.T @ target
    # The half-Cauchy noise is integrated on a grid, and so is τ. The local scales are drawn.
    misfits, sigmas = np.geomspace(1e-3, 1.01, 2000) * n_rows, np.geomspace(0.01, 5, 600)[:, None]
    logs = (1 - n_rows) * np.log(sigmas) - misfits / (2 * sigmas**2) - np.log1p(sigmas**2)
    over_noise, taus = logsumexp(logs, axis=0), np.geomspace(2e-3, 30, count)
    tau_logs = np.log(taus / (1 + taus**2))
    subsets, levels = np.array(list(itertools.product([0, 1], repeat=len(units)))), []
    for subset in subsets:
        at = [j for own, is_in in zip(units, subset, strict=True) if is_in for j in own]
        sds = taus[:, None] / np.sqrt(rng.gamma(2, 1 / 2, (count, len(at))))
        matrices = np.eye(len(at)) + sds[:, :, None] * gram[np.ix_(at, at)] * sds[:, None, :]
        scaled = sds * pull[at]
        misfit = n_rows - np.sum(scaled * np.linalg.solve(matrices, scaled[..., None])[..., 0], 1)
        each = np.interp(misfit, misfits, over_noise) - 0.5 * np.linalg.slogdet(matrices)[1]
        n_in, exclusion = subset.sum(), max(len(units) / 5, 1)
        levels.append(logsumexp(each + tau_logs) + betaln(1 + n_in, exclusion + len(units) - n_in))
    return softmax(levels) @ subsets
