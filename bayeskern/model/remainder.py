"""The remainder g: what the bases cannot know of the function, away from the training rows.

A sum of local bases grows surer away from the data (Rasmussen and Quiñonero-Candela, 2005). So f
has one more term: the reference process, given its values at inducing rows. Its variance is zero at
every training row, so it leaves the likelihood alone and costs a fit nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.kernels.base import Tensor
from bayeskern.kernels.leaf import column_spread
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import MeanFunction
from bayeskern.model.data import TrainingData
from bayeskern.model.familiarity import Extent
from bayeskern.model.whitened import BLOCK_ROWS, JITTER, WhitenedBasis
from bayeskern.support.lazy import pt
from bayeskern.support.rows import by_blocks

N_WAVES = 64
"""The normal variables behind each function's g. They give its correlations to about 0.1."""

_MOST_FLOOR_ROWS = 2_000  # for a process, whose bases cost the square of their number
_HIGHEST_FLOOR = 0.9  # so that a lone outlying row cannot remove the remainder everywhere
_PROBES = 2.0 ** np.arange(-12, 0.1, 0.25)


class Ignorance(NamedTuple):
    """The error of a fit's mean where the data say nothing, as outside the rows' extent."""

    likelihood: Likelihood
    moments: tuple[np.ndarray, np.ndarray]
    mean: MeanFunction
    extent: Extent

    def variance(self, X: Tensor, xp: Any = np) -> Tensor:
        return self.likelihood.far_variance(self.mean.at(X, xp), *self.moments, xp)


def unexplained(basis: WhitenedBasis, X: np.ndarray) -> np.ndarray:
    """Return the process's variance at each row, and what the bases leave of it."""

    def block(rows: np.ndarray) -> np.ndarray:
        prior = basis.kernel.diag(rows) / basis.size
        return np.array([prior, prior - np.sum(basis.by_basis(rows) ** 2, axis=0)])

    return by_blocks(block, X, len(basis.rows), axis=-1, least=BLOCK_ROWS)


def _diagonal(basis: WhitenedBasis, X: Tensor) -> Tensor:
    """Return the graph of the kernel's variance at each row, without the rows × rows."""

    def variance(row: Tensor) -> Tensor:
        return basis.kernel.symbolic(row[None], row[None], basis.centres.shape[1])[0, 0]

    return pt.vectorize(variance, signature="(d)->()")(X)


@dataclass(frozen=True)
class Remainder:
    """g has covariance amplitude · (κ(x, x′) − φ(x) · φ(x′)), averaged over any sampled kernels.

    Where some training rows are not inducing rows, the noise has taken up what the bases miss at
    them. So g has only the variance beyond the largest such share, its ``floor``. A sparse model's
    is at most its ``ignorance``, and outside the rows' extent it rises to that under any kernel.
    """

    bases: list[WhitenedBasis]  # under each typical draw of the kernel; none for the columns of X
    amplitudes: np.ndarray  # draws × K
    floor: Any  # a number, or K × 1
    origin: np.ndarray
    frequencies: np.ndarray  # columns × waves / 2
    ignorance: Ignorance | None = None

    @classmethod
    def of(
        cls,
        data: TrainingData,
        bases: list[WhitenedBasis],
        amplitudes: np.ndarray,
        ignorance: Ignorance | None = None,
    ) -> Self:
        rng, kernel, floor = np.random.default_rng(0), None, 0.0
        for basis in bases:
            others = np.setdiff1d(data.inputs, data.inputs[data.places[basis.rows]])
            step = 1 if ignorance else len(others) // _MOST_FLOOR_ROWS + 1
            rows, kernel = data.centre_rows[others[::step]], basis.kernel
            if len(rows):
                prior, left = unexplained(basis, data.X[rows])
                floor = max(floor, np.max(left / (prior + JITTER)))
        directions = rng.standard_normal((data.X.shape[1], N_WAVES // 2))
        if kernel is not None and kernel.is_rough:  # whose spectrum has a Cauchy's tails
            directions /= np.abs(rng.standard_normal(N_WAVES // 2))
        frequencies = directions / local_widths(kernel and kernel.stationary_part, data.X)[:, None]
        # The margin makes g exactly zero at the training rows in PyTensor's arithmetic too.
        floor = min(1.001 * floor + 2 * JITTER, _HIGHEST_FLOOR)
        return cls(bases, amplitudes, floor, data.X[0], frequencies, ignorance)

    @property
    def whole(self) -> Self:
        """The same with no floor: all that the bases leave of the process."""
        return replace(self, floor=0.0)

    def _beyond_floor(self, prior: Tensor, left: Tensor, xp: Any = np) -> Tensor:
        return xp.maximum(left - self.floor * prior - JITTER, 0.0) / (1 - self.floor)

    def _bounded(self, variance: Tensor, X: Tensor, xp: Any = np) -> Tensor:
        if self.ignorance is None:
            return variance
        most = self.ignorance.variance(X, xp)
        return xp.clip(variance, self.ignorance.extent.excess(X, xp) * most, most)

    def variance(self, X: np.ndarray) -> np.ndarray:
        """Return functions × rows."""

        def block(rows: np.ndarray) -> np.ndarray:
            total = np.zeros((self.amplitudes.shape[1], len(rows)))
            for basis, amplitudes in zip(self.bases, self.amplitudes, strict=False):
                total += amplitudes[:, None] * self._beyond_floor(*unexplained(basis, rows))
            return self._bounded(total / len(self.amplitudes), rows)

        return by_blocks(block, X, X.shape[1] + BLOCK_ROWS, axis=-1, least=BLOCK_ROWS)

    def share(self, X: np.ndarray) -> np.ndarray:
        """Return the variance as a share of the most that it could be."""
        if self.ignorance is not None:
            most = by_blocks(self.ignorance.variance, X, BLOCK_ROWS, axis=-1)
        else:
            basis = self.bases[0]
            most = self.amplitudes.mean(axis=0)[:, None] * basis.kernel.diag(X) / basis.size
        return np.minimum(self.variance(X) / np.where(most > 0, most, 1.0), 1.0)

    def covariance(self, X: np.ndarray) -> np.ndarray:
        """Return a process's g's between rows, up to a factor."""
        total = np.zeros((len(X), len(X)))
        for basis in self.bases:
            values = basis.by_basis(X)
            total += basis.kernel.matrix(X, X) / basis.size - values.T @ values
        return total

    def correlation(self, X: np.ndarray) -> np.ndarray:
        """Return that of g between rows: the waves', for a sparse model or where g is nothing."""
        waves = self.waves(X)
        if self.ignorance is not None:
            return waves @ waves.T
        total = JITTER * waves @ waves.T + self.covariance(X)
        sds = np.sqrt(np.maximum(total.diagonal(), JITTER))
        np.fill_diagonal(total, sds**2)
        return total / sds / sds[:, None]

    def declare(self, X: Tensor, basis: Any, amplitude: Tensor) -> tuple[Tensor, Tensor]:
        """Return the variance, functions × rows, and the waves, as PyTensor graphs.

        Where the model is itself a process, they follow the graph's ``basis`` and ``amplitude``.
        """
        variance = pt.zeros((self.amplitudes.shape[1], X.shape[0]))
        if not isinstance(basis, WhitenedBasis):
            basis, amplitude = next(iter(self.bases), None), self.amplitudes[0]
        if basis is not None and basis.kernel.is_symmetric:  # a Python function has no graph
            values, size = basis.symbolic_parts(X)
            prior = 1.0
            if not basis.kernel.is_stationary:
                prior = _diagonal(basis, X) / size
            left = self._beyond_floor(prior, prior - pt.sum(values**2, axis=1), pt)
            variance = pt.reshape(amplitude, (-1, 1)) * left
        return self._bounded(variance, X, pt), self.waves(X, pt)

    def _plain_waves(self, X: Tensor, xp: Any) -> Tensor:
        phases = (X - self.origin) @ self.frequencies
        return xp.concatenate([xp.cos(phases), xp.sin(phases)], axis=1)

    @cached_property
    def _wave_weights(self) -> np.ndarray:
        basis = self.bases[0]
        return basis.size * basis.whiten(self._plain_waves(basis.centres, np))

    def waves(self, X: Tensor, xp: Any = np) -> Tensor:
        """Return rows × `N_WAVES`, of unit length: what the bases miss of random Fourier features.

        They give g roughly the right correlations, with the same variables for any rows.
        """
        missed = self._plain_waves(X, xp)
        if self.ignorance is None and self.bases[0].kernel.is_symmetric:
            values = self.bases[0].values(X) if xp is np else self.bases[0].symbolic(X)
            missed = missed - values @ self._wave_weights
        return missed / xp.sqrt(xp.sum(missed**2, axis=1, keepdims=True) + 1e-300)


def local_widths(local: Kernel | None, X: np.ndarray) -> np.ndarray:
    """Return the distance along each column at which a correlation falls as an RBF's does at 1.

    It is at most the rows' typical distance, since what a wide kernel misses is not wide.
    """
    spreads = column_spread(X) * np.sqrt(X.shape[1])
    # Among very many columns, that bound always decides.
    if local is None or not local.is_stationary or X.shape[1] > 200:
        return spreads
    steps = np.diag(spreads)[:, None, :] * _PROBES[:, None]
    values = local.matrix(X[0] + steps.reshape(-1, X.shape[1]), X[:1]).reshape(len(steps), -1)
    level = np.exp(-0.5) * local.diag(X[:1])[0]
    is_past = np.column_stack([values[:, :-1] < level, np.ones(len(steps), dtype=bool)])
    return spreads * _PROBES[is_past.argmax(axis=1)]
