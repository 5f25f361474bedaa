"""Points between and beyond the rows, at which a sparse fit must keep near the process.

The rows alone leave it free there, and bases whose weights cancel on the rows do so nowhere else.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.inference.posterior import NormalPosterior, Posterior
from bayeskern.likelihoods import Gaussian
from bayeskern.model.latent import Terms
from bayeskern.model.remainder import unexplained
from bayeskern.model.sparse import SparseModel, basis_values
from bayeskern.model.whitened import WhitenedBasis

_PAIRS = 64  # on opposite sides of the rows' mean
_FARTHEST = 6.0  # times the rows' spread. Half of the probes have that spread itself
_WEIGHT = 1e-9  # so that a probe moves neither the bases' means nor the count of rows


def like_rows(X: np.ndarray, count: int) -> np.ndarray:
    """Return scaled sums of two rows, which keep the columns' means and covariance."""
    centre, pairs = X.mean(axis=0), np.random.default_rng(0).choice(X, (2, count))
    return centre + np.sum(pairs - centre, axis=0) / np.sqrt(2)


def whole_variance(process: Posterior, amplitude: Any, X: np.ndarray) -> np.ndarray:
    """Return a process's posterior variance, with what its inducing rows leave."""
    basis = process.model.basis
    assert isinstance(basis, WhitenedBasis)
    left = basis.size * np.maximum(unexplained(basis, X)[1], 0.0)
    return process.latent_moments(X)[1] + amplitude[:, None] * left


class Probes(NamedTuple):
    """The process's mean and variance at some points: functions × points."""

    X: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, process: NormalPosterior, amplitude: np.ndarray) -> Self:
        rows, kernel = process.model.data.X, process.model.basis.kernel
        assert kernel is not None
        reach = np.maximum(np.geomspace(1 / _FARTHEST, _FARTHEST, _PAIRS), 1.0)[:, None]
        steps = reach * (like_rows(rows, _PAIRS) - rows.mean(axis=0))
        X = rows.mean(axis=0) + np.vstack([steps, -steps])
        X = X[np.isfinite(kernel.diag(X))]  # a kernel may not be defined there
        return cls(X, process.latent_mean(X), whole_variance(process, amplitude, X))

    def joined(self, terms: Terms, model: SparseModel) -> Terms:
        """Return a model's Gaussian terms with the probes as further rows.

        One counts for nothing where the process is far surer than a row: the rows say the same.
        """
        noise = np.median(terms.noise_sd**2, axis=1, keepdims=True)
        variances = (self.variance + noise) ** 2 / (self.variance + 1e-300)
        X, ones = np.vstack([model.data.X, self.X]), np.ones(self.mean.shape)
        return replace(
            terms,
            likelihood=Gaussian(np.hstack([terms.noise_sd, np.sqrt(_WEIGHT * variances)])),
            y=np.hstack([terms.y, self.mean]),
            weights=np.append(terms.weights, _WEIGHT * ones[0]),
            offset=np.hstack([terms.offset + 0 * terms.y, model.location[:, None] * ones]),
            fixed=np.ones((len(terms.fixed), len(X))),
            design=replace(terms.design, compute=partial(basis_values, model.basis, X)),
        )
