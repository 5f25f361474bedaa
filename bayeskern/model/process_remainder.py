"""The remainder of a Gaussian process: the process itself, given its values at inducing rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayeskern.batching import by_blocks
from bayeskern.kernels.base import Tensor
from bayeskern.model.remainder import N_WAVES, Remainder, local_widths
from bayeskern.model.sparse import SparseModel
from bayeskern.model.whitened import BLOCK_ROWS, JITTER, WhitenedBasis

_MOST_FLOOR_ROWS, _MOST_JOINT_ROWS = 2_000, 4_000
_HIGHEST_FLOOR = 0.9  # so that a lone outlying row cannot remove the remainder everywhere


def _unexplained(basis: WhitenedBasis, X: np.ndarray) -> np.ndarray:
    """Return the process's variance at each row, and what the bases leave of it."""

    def block(rows: np.ndarray) -> np.ndarray:
        prior = basis.kernel.diag(rows) / basis.size
        return np.array([prior, prior - np.sum(basis.by_basis(rows) ** 2, axis=0)])

    return by_blocks(block, X, len(basis.rows), axis=-1, least=BLOCK_ROWS)


@dataclass(frozen=True)
class ProcessRemainder:
    """g has covariance amplitude · (κ(x, x′) − φ(x) · φ(x′)), averaged over any sampled kernels.

    Where some training rows are not inducing rows, the noise has taken up what the bases miss at
    them. So g has only the variance beyond the largest such share, its ``floor``.
    """

    basis: WhitenedBasis  # at the learnt kernel
    bases: list[WhitenedBasis]  # under each typical draw of the kernel
    amplitudes: np.ndarray  # draws × K
    floor: float
    frequencies: np.ndarray  # columns × waves / 2

    @classmethod
    def of(cls, model: SparseModel, bases: list[WhitenedBasis], amplitudes: np.ndarray) -> Self:
        basis, data = model.basis, model.data
        assert isinstance(basis, WhitenedBasis)
        others = np.setdiff1d(data.inputs, data.inputs[data.places[basis.rows]])
        X, floor = data.X[data.centre_rows[others[:: len(others) // _MOST_FLOOR_ROWS + 1]]], 0.0
        for prior, left in (_unexplained(own, X) for own in bases if len(X)):
            floor = max(floor, np.max(left / (prior + JITTER)))
        rng = np.random.default_rng(0)
        directions = rng.standard_normal((X.shape[1], N_WAVES // 2))
        if basis.kernel.is_rough:  # whose spectrum has a Cauchy's tails
            directions /= np.abs(rng.standard_normal(N_WAVES // 2))
        frequencies = directions / local_widths(basis.kernel, data.X)[:, None]
        # The margin makes g exactly zero at the training rows in PyTensor's arithmetic too.
        floor = min(1.001 * floor + 2 * JITTER, _HIGHEST_FLOOR)
        return cls(basis, bases, amplitudes, floor, frequencies)

    def _beyond_floor(self, prior: Tensor, left: Tensor, xp: Any = np) -> Tensor:
        return xp.maximum(left - self.floor * prior - JITTER, 0.0) / (1 - self.floor)

    def _averaged(self, values: list[np.ndarray]) -> np.ndarray:
        return np.tensordot(self.amplitudes, values, axes=(0, 0)) / len(values)

    def variance(self, X: np.ndarray) -> np.ndarray:
        return self._averaged([self._beyond_floor(*_unexplained(own, X)) for own in self.bases])

    def share(self, X: np.ndarray) -> np.ndarray:
        """Return the variance as a share of the process's own."""
        prior, left = _unexplained(self.basis, X)
        return np.minimum(self._beyond_floor(prior, left) / (prior + JITTER), 1.0)[None]

    def covariance(self, X: np.ndarray, correction: Any) -> np.ndarray:
        """Return functions × rows × rows. A process's correction is in its amplitude."""
        total = np.zeros((self.amplitudes.shape[1], len(X), len(X)))
        for basis, amplitudes in zip(self.bases, self.amplitudes, strict=True):
            values, prior = basis.by_basis(X), basis.kernel.matrix(X, X) / basis.size
            left = prior - values.T @ values
            kept = self._beyond_floor(prior.diagonal(), left.diagonal())
            factors = np.sqrt(kept / np.maximum(left.diagonal(), JITTER))
            total += np.multiply.outer(
                amplitudes / len(self.bases), factors * left * factors[:, None]
            )
        return total

    def draw(self, X: np.ndarray, correction: Any, z: np.ndarray, seed: int) -> np.ndarray:
        """Return ... × K × rows, exactly where that can be afforded, and else from the waves' z."""
        if len(X) > _MOST_JOINT_ROWS:
            return z @ self.waves(X).T * np.sqrt(self.variance(X))
        normals = np.random.default_rng([seed, 3]).standard_normal((len(X), *z.shape[:-1]))
        values, vectors = np.linalg.eigh(self.covariance(X, correction))
        roots = vectors * np.sqrt(np.maximum(values, 0.0))[:, None]
        return np.stack(
            [np.moveaxis(normals[..., k], 0, -1) @ root.T for k, root in enumerate(roots)], axis=-2
        )

    def declare(self, X: Tensor, basis: Any, amplitude: Tensor) -> tuple[Tensor, Tensor]:
        """Return the variance, functions × rows, and the waves, under the graph's own kernel."""
        import pytensor.tensor as pt

        if not basis.kernel.is_symmetric:  # a Python function has no graph, and no new rows
            return pt.zeros((self.amplitudes.shape[1], X.shape[0])), pt.zeros((X.shape[0], N_WAVES))
        values, size = basis.symbolic_parts(X)
        # A stationary kernel's variance is the same at every row, which spares the rows × rows.
        prior = (
            1.0
            if basis.kernel.is_stationary
            else pt.diagonal(basis.kernel.symbolic(X, X, basis.centres.shape[1])) / size
        )
        left = self._beyond_floor(prior, prior - pt.sum(values**2, axis=1), pt)
        return pt.reshape(amplitude, (-1, 1)) * left, self.waves(X, pt)

    def _plain_waves(self, X: Tensor, xp: Any) -> Tensor:
        phases = (X - self.basis.centres[0]) @ self.frequencies
        return xp.concatenate([xp.cos(phases), xp.sin(phases)], axis=1)

    @cached_property
    def _wave_weights(self) -> np.ndarray:
        return self.basis.size * self.basis.whiten(self._plain_waves(self.basis.centres, np))

    def waves(self, X: Tensor, xp: Any = np) -> Tensor:
        """Return rows × `N_WAVES`, of unit length: what the bases miss of random Fourier features.

        They give g roughly the right correlations, with the same variables for any rows.
        """
        values = self.basis.values(X) if xp is np else self.basis.symbolic(X)
        missed = self._plain_waves(X, xp) - values @ self._wave_weights
        return missed / xp.sqrt(xp.sum(missed**2, axis=1, keepdims=True) + 1e-300)


type AnyRemainder = Remainder | ProcessRemainder
