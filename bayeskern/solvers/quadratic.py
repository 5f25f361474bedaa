"""Likelihoods as the solvers see them: a quadratic in the latent functions, exact or local.

Latent values are arrays of L functions × N rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bayeskern.solvers.factor import Products

_BLOCK_ENTRIES = 2**21


class Quadratic(NamedTuple):
    """A log likelihood near some latent values: its value, gradient and negative Hessian.

    At each row the negative Hessian is diag(curvature) − shares · curvatureᵀ. Only the
    multinomial has shares; curvature is never negative.
    """

    value: float
    gradient: np.ndarray
    curvature: np.ndarray
    shares: np.ndarray | None = None

    @classmethod
    def concave(cls, value: float, gradient: np.ndarray, curvature: np.ndarray) -> "Quadratic":
        """Return a quadratic that Newton's method can use, whatever the likelihood's shape.

        Where a log likelihood is convex, as Student-t is at outliers, the curvature's size stands
        in for it. Zero would tell the optimiser that an outlier can be fitted for free. Values
        that are not finite make the point impossible, so that the search steps back.
        """
        if not np.isfinite(value + gradient.sum() + curvature.sum()):
            return cls(-np.inf, np.zeros(gradient.shape), np.zeros(gradient.shape))
        return cls(float(value), gradient, np.abs(curvature))

    def couple(self, values: np.ndarray) -> np.ndarray:
        """Turn diag(curvature) · x into the Hessian's product with x."""
        if self.shares is None:
            return values
        return values - self.shares * values.sum(axis=-2, keepdims=True)

    def gram(self, columns: np.ndarray, latents: np.ndarray) -> np.ndarray:
        """Return ΦᵀHΦ for bases that each feed one latent function."""
        if self.shares is None and len(self.curvature) == 1:
            return weighted_gram(columns, self.curvature[0])
        result = np.zeros((len(columns), len(columns)))
        if self.shares is not None:
            result -= weighted_gram(columns * self.shares[latents], self.curvature.sum(axis=0))
        order = np.argsort(latents, kind="stable")
        for of_function in np.split(order, np.flatnonzero(np.diff(latents[order])) + 1)[
            : len(order)
        ]:
            block = columns[of_function]
            weighted = block * self.curvature[latents[of_function[0]]]
            result[of_function[:, None], of_function] += weighted @ block.T
        return result


def weighted_gram(
    columns: np.ndarray, weights: np.ndarray, known: np.ndarray | None = None
) -> np.ndarray:
    """Return columns · diag(weights) · columnsᵀ, without a second copy of large inputs.

    ``known`` is its leading block, if that is at hand.
    """
    size = 0 if known is None else len(known)
    old, new = columns[:size], columns[size:]
    step = max(_BLOCK_ENTRIES // max(len(new), 1), 1)
    root, result = np.sqrt(weights), np.zeros((len(columns), len(columns)))
    for start in range(0, len(weights), step):
        rows = slice(start, start + step)
        block = new[:, rows] * root[rows]
        result[size:, size:] += block @ block.T
        if size:
            block *= root[rows]
            result[size:, :size] += block @ old[:, rows].T
    if size:
        result[:size, :size], result[:size, size:] = known, result[size:, :size].T
    return result


class LocalLikelihood(Protocol):
    """A likelihood that Laplace's approximation can handle."""

    @property
    def n_latent(self) -> int:
        """The number of latent functions, each with its own weights."""

    @property
    def weights(self) -> np.ndarray:
        """How many times each row counts; 0 holds it out."""

    def expand(self, latent: np.ndarray) -> Quadratic:
        """Return the quadratic approximation at these latent values."""


@dataclass(frozen=True)
class LeastSquares:
    """K targets with Gaussian noise, each of its own size, that share bases and precisions."""

    targets: np.ndarray  # K × N
    weights: np.ndarray
    noise: np.ndarray  # K variances; 0 where learnt
    row_counts: np.ndarray | None = None  # where the weights are not those

    n_latent = 1

    def products(self, columns: np.ndarray, known: np.ndarray | None = None) -> Products:
        weighted = self.targets * self.weights
        totals = np.sum(weighted * self.targets, axis=1)
        gram = weighted_gram(columns, self.weights, known)
        return Products(gram, weighted @ columns.T, totals, float(self.counts.sum()))

    @property
    def counts(self) -> np.ndarray:
        return self.weights if self.row_counts is None else self.row_counts


def with_reference_class(latent: np.ndarray) -> np.ndarray:
    """Return a logit for every class: a single logit is class 1's, against 0 for class 0."""
    if latent.shape[-2] > 1:
        return latent
    return np.concatenate([np.zeros_like(latent), latent], axis=-2)


def log_softmax(latent: np.ndarray) -> np.ndarray:
    """Return the log probability of every class, along the second-last axis."""
    logits = with_reference_class(latent)
    shifted = logits - logits.max(axis=-2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-2, keepdims=True))
