"""The process at any size: inducing rows for the whole, and neighbours for what they leave.

This is Vecchia's approximation to the residual process (Gyger, Furrer and Sigrist, 2025). A
training row is conditioned on its block, and a new row on the training rows nearest to it.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from bayeskern.evidence.ascent import Optimum
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.likelihoods.conditions import Latent
from bayeskern.model.groups import sparse_rows
from bayeskern.model.remainder import Remainder
from bayeskern.model.sparse import SparseModel
from bayeskern.model.whitened import WhitenedBasis
from bayeskern.process import effort
from bayeskern.process.inducing import Inducing, Nearness, left_by
from bayeskern.runtime import run_all
from bayeskern.support.rows import by_blocks

_BATCH_ROWS = 1_000  # new rows, whose neighbours' bases then take 200 MB at most
_MOST_JOINT_NEIGHBOURS = 16_000  # between which the kernel takes two seconds


class Seen(NamedTuple):
    """The training rows' sites, as functions × rows."""

    targets: np.ndarray  # less any exposure and group's effect
    noise: np.ndarray  # over the variance of the bases' weights
    fitted: np.ndarray  # f at those rows, with any exposure and group's effect
    n_neighbours: int


def optimum_by_blocks(
    model: SparseModel, seen: Seen, variances: np.ndarray, level_sds: np.ndarray, n_jobs: int | None
) -> Optimum:
    """Return the posterior of the level and the weights, which have these variances a priori."""
    data, n_bases, n_fixed = model.data, model.n_bases, int(model.fit_intercept)
    basis: Any = model.basis
    targets = seen.targets - model.location[:, None]

    def summed(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        inducing = Inducing(basis, data.X[rows], seen.n_neighbours)
        each = map(inducing.moments, targets[:, None, rows], seen.noise[:, rows])
        return data.weights[rows] @ inducing.values, *map(np.array, zip(*each, strict=True))

    parts = run_all(summed, Nearness(basis.kernel, data.X).blocks(effort.PROCESS_ROWS), n_jobs)
    sums, products, log_determinants = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
    means = n_fixed * sums / data.weights.sum()
    centring = np.eye(n_bases + 2)
    centring[1:-1, 0] = -means
    products = (centring @ products @ centring.T)[:, 1 - n_fixed :, 1 - n_fixed :]
    weights, roots, log_evidence = [], [], 0.0
    for k, variance in enumerate(variances):
        prior = np.append(variance / level_sds[k] ** 2, np.ones(n_bases))
        precision = products[k, :-1, :-1] + np.diag(prior)
        factor = cholesky(precision + np.diag(1e-13 * precision.diagonal()))
        weights.append(cho_solve((factor, False), products[k, :-1, -1]))
        roots.append(solve_triangular(factor, np.eye(len(factor))))
        misfit = (products[k, -1, -1] - weights[-1] @ products[k, :-1, -1]) / variance
        log_determinant = log_determinants[k] + np.log(factor.diagonal() ** 2 / prior).sum()
        log_evidence -= (misfit + log_determinant + len(data.X) * np.log(2 * np.pi * variance)) / 2
    bases, ones = np.arange(n_bases), np.ones(n_bases)
    posterior = np.array(weights), np.array(roots), variances
    log = np.zeros((0, 4))
    return Optimum(bases, 0 * bases, ones, means, ones, *posterior, {}, log_evidence, log, True)


class _Kriged(NamedTuple):
    """At each new row, f is ``shift`` + features · coefficients + an error of this variance."""

    neighbours: np.ndarray  # rows × neighbours
    shares: np.ndarray  # functions × rows × neighbours: the kriging weights
    features: np.ndarray
    shift: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class KrigedPosterior(NormalPosterior):
    """Given the weights, a function is also drawn towards its residuals at the nearest rows."""

    seen: Seen = field(kw_only=True)
    n_jobs: int | None = field(default=1, kw_only=True)
    is_paired: bool = field(default=False, kw_only=True)

    @cached_property
    def _nearness(self) -> Nearness:
        return Nearness(self._whitened.kernel, self.model.data.X)

    @property
    def _whitened(self) -> WhitenedBasis:
        assert isinstance(self.model.basis, WhitenedBasis)
        return self.model.basis

    @cached_property
    def without_neighbours(self) -> NormalPosterior:
        return NormalPosterior(self.model, self.optimum)

    def narrowed(self, remainder: Remainder) -> Remainder:
        return KrigedRemainder(**vars(remainder), posterior=self)

    def for_differences(self) -> Self:
        """A change of neighbours within a small step would pass for a steep slope."""
        paired = replace(self, is_paired=True)
        vars(paired)["_nearness"] = self._nearness
        return paired

    def _neighbours(self, X: np.ndarray) -> np.ndarray:
        if not self.is_paired:
            return self._nearness.nearest(X, self.seen.n_neighbours)
        middles = (X[::2] + X[1::2]) / 2
        return self._nearness.nearest(middles, self.seen.n_neighbours).repeat(2, axis=0)

    def left_out(self, rows: np.ndarray) -> Latent:
        """Return f at some training rows from their neighbours. The weights have seen them."""
        X = self.model.data.X[rows]
        near = self._nearness.nearest(X, self.seen.n_neighbours + 1)
        others = np.argsort(near == rows[:, None], axis=1, kind="stable")[:, :-1]
        mean, weights, error = self._summary(self._kriged(X, np.take_along_axis(near, others, 1)))
        return Latent(mean, weights + self.shared_variances().T * error)

    def _kriged(self, X: np.ndarray, neighbours: np.ndarray) -> _Kriged:
        basis, (targets, noise, *_) = self._whitened, self.seen
        used, places = np.unique(neighbours, return_inverse=True)
        points = np.vstack([self.model.data.X[used], X])
        values = np.ascontiguousarray(basis.values(points))
        shares, variance = np.empty((len(noise), *places.shape)), np.empty((len(noise), len(X)))
        for row, near in enumerate(places):
            both = np.append(near, len(used) + row)
            left = left_by(basis, points[both], values[both])
            for k, diagonal in enumerate(noise[:, neighbours[row]]):
                shares[k, row] = lapack.dposv(left[:-1, :-1] + np.diag(diagonal), left[-1, :-1])[1]
            variance[:, row] = left[-1, -1] - shares[:, row] @ left[-1, :-1]
        columns = np.column_stack([np.ones(len(values)), values - self.offsets])
        near, new = np.split(columns, [len(used)])
        features = [new - sparse_rows(each, places, len(used)) @ near for each in shares]
        shift = np.vecdot(shares, targets[:, neighbours])
        return _Kriged(neighbours, shares, np.array(features), shift, np.maximum(variance, 0.0))

    def _by_batches(self, function: Any, X: np.ndarray, axis: int) -> np.ndarray:
        size = 2 * (_BATCH_ROWS // len(self.mean) // 2 + 1)
        batches = np.split(X, np.arange(size, len(X), size))

        def of_batch(rows: np.ndarray) -> np.ndarray:
            return function(self._kriged(rows, self._neighbours(rows)))

        return np.concatenate(run_all(of_batch, batches, self.n_jobs), axis)

    def _summary(self, found: _Kriged) -> np.ndarray:
        mean = found.shift + np.vecdot(found.features, self.mean[:, None])
        return np.array([mean, np.sum((found.features @ self.spread) ** 2, -1), found.variance])

    def summary(self, X: np.ndarray) -> np.ndarray:
        """Return the mean, the weights' variance and the error's. A prediction asks for all."""
        rows, summary = vars(self).get("_last", (None, None))
        if not np.array_equal(rows, X):
            summary = self._by_batches(self._summary, X, axis=-1)
            vars(self)["_last"] = X.copy(), summary
        return summary.copy()

    def latent_mean(self, X: np.ndarray) -> np.ndarray:
        return self.summary(X)[0]

    def latent_moments(self, X: np.ndarray) -> np.ndarray:
        return self.summary(X)[:2]

    def latent_root(self, X: np.ndarray) -> np.ndarray:
        return self._by_batches(lambda found: found.features @ self.spread, X, axis=1)

    def latent_draws(self, X: np.ndarray, coefficients: np.ndarray, step: int = 1) -> np.ndarray:
        def draws(found: _Kriged) -> np.ndarray:
            chosen = coefficients[::step]
            change = np.einsum("...km,knm->...kn", chosen, found.features, optimize=True)
            return found.shift + change

        return self._by_batches(draws, X, axis=-1)

    def error_covariance(self, X: np.ndarray) -> np.ndarray | None:
        """Return that of the first function's errors, unless the neighbours are too many."""
        basis, neighbours = self._whitened, self._neighbours(X)
        used, places = np.unique(neighbours, return_inverse=True)
        if len(used) > _MOST_JOINT_NEIGHBOURS:
            return None
        shares = self._by_batches(lambda found: found.shares[0], X, axis=0)
        shares = sparse_rows(shares, places, len(used))
        errors = sparse.hstack([-shares, sparse.eye_array(len(X))], format="csr")
        points = np.vstack([self.model.data.X[used], X])

        def with_errors(rows: np.ndarray) -> np.ndarray:
            return errors @ basis.kernel.matrix(points, rows)

        across = by_blocks(with_errors, points, len(points), axis=1, least=256)
        values = errors @ basis.values(points)
        noise = (shares * self.seen.noise[0, used]) @ shares.T
        return errors @ across.T / basis.size - values @ values.T + noise


@dataclass(frozen=True)
class KrigedRemainder(Remainder):
    """What the neighbours leave. The graph's is still all that the inducing rows leave."""

    posterior: KrigedPosterior = field(kw_only=True)

    def variance(self, X: np.ndarray) -> np.ndarray:
        return self.amplitudes.T * self.posterior.summary(X)[2]

    def covariance(self, X: np.ndarray) -> np.ndarray:
        found = self.posterior.error_covariance(X)
        return super().covariance(X) if found is None else found
