"""The remainder g: what the bases cannot know of the function, away from the training rows.

A sparse model's own variance falls away from the data when its kernel is local (Rasmussen and
Quiñonero-Candela, 2005). So f has one more term, a Gaussian process whose variance is zero at
every training row. It leaves the likelihood alone, and costs a fit nothing.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.batching import by_blocks
from bayeskern.kernels import Kernel
from bayeskern.kernels.base import Tensor
from bayeskern.kernels.leaf import column_spread
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import Basis
from bayeskern.model.familiarity import Cover, Extent, as_correlation
from bayeskern.model.sparse import SparseModel
from bayeskern.solvers.gaussian_process import fit_ridge

N_WAVES = 64
"""The normal variables behind each function's g. They give its correlations to about 0.1."""

_MOST_ROWS = 300  # for the process's amplitude, which needs only a digit
_LEAST_NUGGET, _MOST_NUGGET = 1e-9, 0.5  # above rounding; and so that landmarks count for something
_PROBES = 2.0 ** np.arange(-12, 0.1, 0.25)


class MeanFunction(NamedTuple):
    """A fit's mean of each latent function, level + weights · bases."""

    level: np.ndarray  # K × 1
    weights: np.ndarray
    basis: Basis

    def at(self, X: Tensor, xp: Any = np) -> Tensor:
        if not self.weights.size:
            return self.level + xp.zeros(X.shape[0])
        if xp is np:
            return self.level + self.basis.combine(self.weights, X)
        return self.level + self.weights @ self.basis.symbolic(X).T


@dataclass(frozen=True)
class Remainder:
    """g(x) = sd(x) · waves(x) · z, with z standard normal and the waves of unit length.

    The variance is what the kernel's own process leaves at x, beyond what it leaves at any training
    row and what the fit counts as noise. It is at most the likelihood's ``far_variance`` for the
    fit's mean at x, and outside the rows' extent it rises to that, whatever the kernel.
    """

    likelihood: Likelihood
    moments: tuple[np.ndarray, np.ndarray]
    mean: MeanFunction
    extent: Extent
    cover: Cover | None  # only a kernel's local part has one; a trend's uncertainty is its weight's
    amplitude: np.ndarray  # K × 1: that process's variance
    floor: np.ndarray  # K × 1: the share of it that does not count
    origin: np.ndarray
    frequencies: np.ndarray  # columns × waves / 2

    @classmethod
    def of(cls, model: SparseModel, mean: MeanFunction, extent: Extent, noise: Any) -> Self:
        """``noise`` is the variance that predictions have at every row, on the scale of f."""
        data, kernel = model.data, model.basis.kernel
        X, moments = data.X[data.centre_rows], model.bound.moments(data.y, data.weights)
        if kernel is not None and not kernel.is_symmetric:  # a Python function has no graph
            mean = mean._replace(weights=mean.weights[:, :0])
        local = None if kernel is None else as_correlation(kernel.stationary_part, X)
        cover, amplitude, floor = None, 0 * mean.level, 0 * mean.level
        if local is not None and local.is_symmetric and len(X) > 2:
            nugget, amplitude = _process_of(model)
            cover = Cover.of(X, local, float(np.clip(nugget, _LEAST_NUGGET, _MOST_NUGGET)))
            # The margin makes g exactly zero at those rows in PyTensor's arithmetic too.
            largest = 1.001 * by_blocks(cover.unexplained, X, len(cover.landmarks)).max() + 1e-9
            is_small = noise < 2 * amplitude  # else the process has nothing to add
            share = np.divide(noise, amplitude, out=np.full(is_small.shape, 2.0), where=is_small)
            floor = np.maximum(share - nugget, largest)
        directions = np.random.default_rng(0).standard_normal((X.shape[1], N_WAVES // 2))
        frequencies = directions / local_widths(local, X)[:, None]
        parts = extent, cover, amplitude, floor, X[0], frequencies
        return cls(model.likelihood, moments, mean, *parts)

    def _variance(self, X: Tensor, xp: Any) -> tuple[Tensor, Tensor]:
        """Return g's variance and the most that it could be: each functions × rows."""
        most = self.likelihood.far_variance(self.mean.at(X, xp), *self.moments, xp)
        variance = self.extent.excess(X, xp) * most
        if self.cover is not None:
            left = self.amplitude * (self.cover.unexplained(X, xp) - self.floor)
            variance = xp.clip(left, variance, most)
        return variance, most

    def declare(self, X: Tensor, basis: Any, amplitude: Tensor) -> tuple[Tensor, Tensor]:
        """Return the variance and the waves as PyTensor graphs. They need nothing but X."""
        import pytensor.tensor as pt

        return self._variance(X, pt)[0], self.waves(X, pt)

    def _by_blocks(self, X: np.ndarray) -> np.ndarray:
        width = X.shape[1] + self.mean.weights.shape[1]
        width += 0 if self.cover is None else len(self.cover.landmarks)
        return by_blocks(lambda rows: np.array(self._variance(rows, np)), X, width, axis=-1)

    def variance(self, X: np.ndarray) -> np.ndarray:
        return self._by_blocks(X)[0]

    def covariance(self, X: np.ndarray, correction: Any) -> np.ndarray:
        """Return functions × rows × rows, with the variance that type-II ML's correction adds."""
        roots = np.sqrt(self.variance(X) + correction)[..., None] * self.waves(X)
        return roots @ roots.swapaxes(1, 2)

    def draw(self, X: np.ndarray, correction: Any, z: np.ndarray, seed: int) -> np.ndarray:
        """Return ... × K × rows, given standard normal z of ... × K × `N_WAVES`."""
        return z @ self.waves(X).T * np.sqrt(self.variance(X) + correction)

    def share(self, X: np.ndarray) -> np.ndarray:
        """Return the variance as a share of the most that it could be."""
        variance, most = self._by_blocks(X)
        return variance / np.where(most > 0, most, 1.0)

    def waves(self, X: Tensor, xp: Any = np) -> Tensor:
        """Return rows × `N_WAVES`: random Fourier features, of unit length at every row."""
        phases = (X - self.origin) @ self.frequencies
        return xp.concatenate([xp.cos(phases), xp.sin(phases)], axis=1) / np.sqrt(N_WAVES / 2)


def _process_of(model: SparseModel) -> tuple[float, np.ndarray]:
    """Return the nugget and each function's amplitude for the local part of the model's kernel."""
    data, kernel = model.data.take(model.data.sample(_MOST_ROWS)), model.basis.kernel
    assert kernel is not None
    local = kernel.stationary_part
    assert local is not None
    weights, variance = np.ones(len(data.X)), float(local.diag(data.X[:1])[0])
    targets = model.likelihood.given(data.conditions).pilot_targets(data.X, data.y, weights)
    whole = kernel if kernel.is_mercer else local
    ridge, amplitude = fit_ridge(whole.matrix(data.X, data.X), targets, weights)
    return ridge / variance, amplitude[:, None] * variance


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
