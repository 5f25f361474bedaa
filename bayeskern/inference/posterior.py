"""The weights' posterior in the user's units, and the predictions that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from bayeskern.graphs.model import SparseModel
from bayeskern.model.basis import Basis
from bayeskern.solvers.evidence import Solution
from bayeskern.solvers.likelihoods import log_softmax

_BLOCK_ENTRIES = 2**18
_CLASS_DRAWS = 256
# Σ shareᵢ Φ(slopeᵢ x) is within 1e-5 of the logistic function, and averages in closed form.
_PROBIT_SHARES = np.array([0.109752, 0.460519, 0.369847, 0.059882])
_PROBIT_SLOPES = np.array([1.019102, 0.695803, 0.473533, 0.320484])


def by_blocks(
    function: Callable[[np.ndarray], np.ndarray], X: np.ndarray, width: int
) -> np.ndarray:
    """Apply a function to blocks of rows, each of which costs ``width`` numbers of memory."""
    step = max(_BLOCK_ENTRIES // max(width, 1), 32)
    if len(X) <= step:
        return function(X)
    return np.concatenate([function(X[start : start + step]) for start in range(0, len(X), step)])


@dataclass(frozen=True)
class Posterior:
    """K functions, level + Σⱼ wⱼ (φⱼ(x) − offsetⱼ), with the level as coefficient 0.

    It is Gaussian, with coefficients mean + root · ε, or else held as draws.
    """

    basis: Basis
    offsets: np.ndarray
    mean: np.ndarray  # K × (1 + M)
    noise: np.ndarray  # K variances; empty for classes
    root: np.ndarray | None = None  # K × (1 + M) × R. Classes share ε; outputs do not
    draws: np.ndarray | None = None  # chain × draw × K × (1 + M)
    width_factors: np.ndarray | None = None  # chain × draw, where the widths were sampled

    @classmethod
    def at_optimum(cls, model: SparseModel, solution: Solution) -> Self:
        """Return the Gaussian posterior of a type-II solution."""
        data, mode = model.data, solution.mode
        bases, firsts, places = kept_bases(model, solution)
        n_latent = 1 if data.n_classes <= 2 else data.n_classes
        n_fixed = n_latent * model.fit_intercept
        latents = np.concatenate([np.arange(n_fixed), solution.latents])
        places = np.concatenate([np.zeros(n_fixed, dtype=int), 1 + places])
        units = np.concatenate([np.ones(n_fixed), 1 / solution.scales])
        placed = np.zeros((len(mode.means), n_latent, 1 + len(bases)))
        placed[:, latents, places] = mode.means * units * data.scale[:, None]
        mean = placed.reshape(-1, 1 + len(bases))
        mean[:, 0] += data.location
        root = np.zeros((n_latent, 1 + len(bases), len(units)))
        root[latents, places] = mode.root() * units[:, None]
        noise = mode.noise * data.scale**2
        root = root * np.sqrt(noise)[:, None, None]
        noise = noise[:0] if data.n_classes else noise
        return cls(model.basis.take(bases), solution.means[firsts], mean, noise, root)

    @classmethod
    def from_variables(cls, model: SparseModel, variables: dict[str, np.ndarray]) -> Self:
        """Return the posterior of draws of the graph's variables."""
        shape = (*variables["w"].shape[:2], -1)
        w = variables["w"].reshape(*shape, len(model.home_rows))
        used = np.flatnonzero(w.any(axis=(0, 1, 2)))
        model, w = model.take(used), w[..., used]
        offsets = model.standardized().means
        level = variables["intercept"].reshape(shape) + w @ (offsets + model.basis.origin)
        draws = np.concatenate([level[..., None], w], axis=-1)
        noise = np.zeros(0)
        if not model.data.n_classes:
            noise = np.mean(variables["sigma"].reshape(shape) ** 2, axis=(0, 1))
        mean = draws.mean(axis=(0, 1))
        return cls(model.basis, offsets, mean, noise, None, draws, variables.get("width_factor"))

    @property
    def weights(self) -> np.ndarray:
        return self.mean[:, 1:]

    @property
    def intercept(self) -> np.ndarray:
        return self.mean[:, 0] - self.weights @ (self.offsets + self.basis.origin)

    @cached_property
    def spread(self) -> np.ndarray:
        """For each function, a matrix S with SSᵀ the covariance of its coefficients."""
        if self.root is not None:
            return self.root
        assert self.draws is not None
        flat = self.draws.reshape(-1, *self.mean.shape)
        deviations = (flat - self.mean).transpose(1, 0, 2) / np.sqrt(max(len(flat) - 1, 1))
        if len(flat) > self.mean.shape[1]:
            deviations = np.linalg.qr(deviations, mode="r")
        return deviations.transpose(0, 2, 1)

    def features(self, X: np.ndarray) -> np.ndarray:
        """Return what the coefficients multiply: rows × (1 + M)."""
        result = np.ones((len(X), 1 + len(self.offsets)))
        np.subtract(self.basis.values(X), self.offsets, out=result[:, 1:])
        return result

    def latent_mean(self, X: np.ndarray) -> np.ndarray:
        """Return the functions' means, rows × K."""
        if self.width_factors is not None:
            return self.latent_moments(X)[0]
        weights = self.weights.T
        level = self.mean[:, 0] - self.offsets @ weights
        return by_blocks(lambda rows: self.basis.values(rows) @ weights + level, X, len(weights))

    def latent_moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the functions' means and variances, each rows × K."""

        def moments(rows: np.ndarray) -> np.ndarray:
            if self.width_factors is not None:
                draws = self.latent_draws(rows)
                return np.stack([draws.mean(axis=(0, 1)).T, draws.var(axis=(0, 1)).T], axis=1)
            features = self.features(rows)
            variance = np.sum((features @ self.spread) ** 2, axis=-1).T
            return np.stack([features @ self.mean.T, variance], axis=1)

        both = by_blocks(moments, X, self.mean.size)
        return both[:, 0], both[:, 1]

    def coefficient_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Return the stored draws or, from a Gaussian posterior, chain × draw new ones."""
        if self.draws is not None:
            return self.draws
        n_streams = max(len(self.noise), 1)
        normals = rng.standard_normal((n_streams, self.spread.shape[-1], np.prod(shape)))
        return (self.mean + (self.spread @ normals).transpose(2, 0, 1)).reshape(
            *shape, *self.mean.shape
        )

    def latent_draws(self, X: np.ndarray, coefficients: np.ndarray | None = None) -> np.ndarray:
        """Return the functions for each draw of the coefficients, ... × K × rows."""
        draws = self.draws if coefficients is None else coefficients
        assert draws is not None
        if self.width_factors is None:
            return np.tensordot(draws, self.features(X), axes=(-1, 1))
        result = np.empty((*draws.shape[:-1], len(X)))
        for factor in np.unique(self.width_factors):
            own = self.width_factors == factor
            used = np.flatnonzero(draws[own][..., 1:].any(axis=(0, 1)))
            values = self.basis.take(used).widened(factor).values(X) - self.offsets[used]
            result[own] = draws[own][..., :1] + draws[own][..., 1 + used] @ values.T
        return result

    @cached_property
    def _class_coefficients(self) -> np.ndarray:
        if self.draws is not None:
            step = 1 if self.width_factors is not None else self.draws[..., 0, 0].size // 1024 + 1
            return self.draws[:, ::step]
        half = self.coefficient_draws((1, _CLASS_DRAWS // 2), np.random.default_rng(0))
        return np.concatenate([half, 2 * self.mean - half])

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """Return class probabilities averaged over the posterior, rows × classes."""
        if self.draws is None and len(self.mean) == 1:
            mean, variance = self.latent_moments(X)
            scores = mean / np.sqrt(variance + _PROBIT_SLOPES**-2)
            return np.column_stack([ndtr(-scores) @ _PROBIT_SHARES, ndtr(scores) @ _PROBIT_SHARES])
        coefficients = self._class_coefficients

        def average(rows: np.ndarray) -> np.ndarray:
            return np.exp(log_softmax(self.latent_draws(rows, coefficients))).mean(axis=(0, 1)).T

        return by_blocks(average, X, coefficients[..., 0].size)


def kept_bases(model: SparseModel, solution: Solution) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a solution's distinct bases in the order of the user's rows or columns.

    Also a weight of the solution that uses each, and each weight's place among them.
    """
    keys = model.basis.indices[solution.bases] * len(model.home_rows) + solution.bases
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return solution.bases[firsts], firsts, places
