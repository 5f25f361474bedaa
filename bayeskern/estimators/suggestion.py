"""Active learning: which candidates to label next."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeskern.fitting.fitted import Fit
from bayeskern.kernels import Kernel, Linear
from bayeskern.kernels.leaf import column_spread
from bayeskern.runtime import one_blas_thread, require_memory
from bayeskern.runtime.progress import Reporting
from bayeskern.solvers.gaussian_process import LowRank, choose_landmarks
from bayeskern.support.rows import by_blocks, fixed_sample

# These four bound the time and the memory of a call.
_MOST_CANDIDATES, _MOST_TRAINING_ROWS, _MOST_FEATURES, _LANDMARK_ROWS = 20_000, 20_000, 300, 2_000
_NUGGET = 1e-9  # of the kernel's size: a hundredth of the least ridge
_RIDGES = np.logspace(-0.5, -7, 27)  # some signal is assumed, or no label would be worth having
_LOGIT_VARIANCE = 16.0  # lets probabilities reach from 2% to 98% within one standard deviation


class Suggestion(Reporting):
    """A mixin for the sparse estimators."""

    def suggest(self: Any, candidates: ArrayLike, n: int = 1) -> np.ndarray:
        """Choose the candidates that are best to label next.

        Each is the one that most lowers the variance over all the candidates, given the training
        rows and the earlier choices. So the batch spreads out, and passes over lone outliers.

        Parameters
        ----------
        candidates : array or DataFrame of shape (n_candidates, n_features)
            Rows without labels. Of more than 20,000, a fixed random sample is considered.
        n : int, default=1
            How many to choose.

        Returns
        -------
        ndarray of shape (n,)
            Their positions, best first.

        Examples
        --------
        >>> import bayeskern as bk
        >>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
        >>> model.suggest([[0.0], [5.0], [14.0]])
        array([2])
        """
        pool = self._check_X(candidates)
        if not isinstance(n, Integral) or not 1 <= n <= len(pool):
            raise ValueError(f"n must be from 1 to the {len(pool):,} candidates; got {n!r}.")
        considered = _sample(len(pool), max(_MOST_CANDIDATES, 2 * n))
        size = 2.0 * len(considered) * _MOST_FEATURES * (len(self.fits_) + 1)
        require_memory(size, "Choosing among the candidates", "Offer fewer at a time.")
        with one_blas_thread():
            pools = [_Pool(fit, pool[considered]) for fit in self.fits_]
            chosen: list[int] = []
            for _ in range(n):
                gains = np.sum([each.gains() for each in pools], axis=0)
                gains[chosen] = -np.inf
                chosen.append(int(np.argmax(gains)))
                for each in pools:
                    each.observe(chosen[-1])
        return considered[chosen]


def _sample(count: int, limit: int) -> np.ndarray:
    return np.sort(fixed_sample(count, limit))


class _Pool:
    """The candidates' variances under a dense Gaussian process with the fitted kernel.

    The sparse model's own variance is a poor guide: where it has no basis, it has no uncertainty.
    """

    def __init__(self, fit: Fit, pool: np.ndarray) -> None:
        data = fit.model.data
        rows = _sample(len(data.X), _MOST_TRAINING_ROWS)
        X, weights = data.X[rows], data.weights[rows] * len(data.X) / len(rows)
        features = _features(fit, np.vstack([X, pool]))
        known, unknown = features[: len(X)], features[len(X) :]
        self.noise = importance = np.ones(len(pool))
        if data.n_classes:
            # Laplace's approximation: labels tell most, and matter most, where they are uncertain.
            weights, variance = weights * _label_variance(fit, X), _label_variance(fit, pool)
            self.noise, importance = 1 / variance, variance**2
        roots = np.sqrt(weights)[:, None]
        process, ridge = LowRank(known * roots), 1 / _LOGIT_VARIANCE
        if not data.n_classes:
            targets = (fit.model.bound.link(data.y).T - fit.model.location) / fit.model.scale
            ridge = _RIDGES[np.argmin(process.profile(targets[rows] * roots).losses(_RIDGES))]
        # In these coordinates the weights' covariance starts as the identity.
        self.pool, self.covariance = unknown @ process.root(ridge), np.eye(known.shape[1])
        self.use = (self.pool.T * importance) @ self.pool
        self.variances = np.sum(self.pool**2, axis=1)
        self.reach = np.sum((self.pool @ self.use) * self.pool, axis=1)
        self.total = np.trace(self.use)

    def gains(self) -> np.ndarray:
        """The share of the pool's variance that each candidate's label would remove."""
        return self.reach / (self.noise + self.variances) / self.total

    def observe(self, chosen: int) -> None:
        step = self.covariance @ self.pool[chosen]
        step /= np.sqrt(self.noise[chosen] + self.variances[chosen])
        used = self.use @ step
        along, across = (self.pool @ np.column_stack([step, self.covariance @ used])).T
        self.variances = np.maximum(self.variances - along**2, 0)
        self.reach += along * (along * (step @ used) - 2 * across)
        self.covariance -= np.outer(step, step)


def _label_variance(fit: Fit, X: np.ndarray) -> np.ndarray:
    """p(1 − p) for two classes, and its like for more."""
    return np.maximum((1 - np.sum(fit.mean(X) ** 2, axis=1)) / 2, 1e-4)


def _features(fit: Fit, X: np.ndarray) -> np.ndarray:
    """Return rows whose inner products approximate the kernel, at mean square 1, plus 1."""
    kernel: Kernel | None = fit.model.basis.kernel
    if kernel is None:
        X, kernel = (X - X.mean(axis=0)) / column_spread(X), Linear(1.0)
    elif not (kernel.is_mercer and kernel.is_symmetric):
        kernel = fit.cover.kernel
    rows = X[_sample(len(X), _LANDMARK_ROWS)]
    gram = kernel.matrix(rows, rows)
    size = np.mean(np.diagonal(gram)) or 1.0
    chosen, whitener, _ = choose_landmarks(
        gram.__getitem__, gram.diagonal(), _MOST_FEATURES, _NUGGET * size, digits=15
    )
    landmarks, whitener = rows[chosen], whitener / np.sqrt(size)
    if not len(chosen):
        return np.ones((len(X), 1))
    features = by_blocks(lambda block: kernel.matrix(block, landmarks) @ whitener, X, len(chosen))
    return np.column_stack([np.ones(len(X)), features])
