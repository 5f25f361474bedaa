"""A Gaussian stand-in for a likelihood, which shapes the sampler's moves but never judges them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayeskern.model.latent import Terms
from bayeskern.solvers.quadratic import Quadratic

# A row's precision beside the mean: its target must stay finite.
_LEAST_PRECISION = 1e-6
_LOOSENESS = (0.03, 0.4, 3.0)
_NEGLIGIBLE = 0.01  # a row's curvature beside the mean; without it, Gram matrices cost less


@dataclass(frozen=True, eq=False)
class Surrogate:
    """K × N arrays that can be averaged over states, stacked as ``sums``.

    They are the gradient; the curvature, or the trace of each row's Hessian where the functions
    interact; that times f, and times the shares of `Quadratic`, so that a row is fitted where it
    bears on the function; and the row's margin and its square.
    """

    sums: np.ndarray

    @classmethod
    def at(cls, terms: Terms, latent: np.ndarray) -> Self:
        """Return the Gaussian that matches the likelihood at these values, row by row."""
        _, gradient, curvature, shares = terms.likelihood.expand(terms.y, latent, terms.weights)
        margin, zero = latent - terms.offset, np.zeros(latent.shape)
        if shares is not None:
            curvature = np.sum(curvature * (1 - shares), axis=0) + zero
            margin = np.diff(np.sort(latent, axis=0)[-2:], axis=0) + zero
        curvature = curvature + _LEAST_PRECISION * curvature.mean() * (terms.weights > 0)
        weighted = curvature * latent, zero if shares is None else curvature * shares
        return cls(np.array([gradient, curvature, *weighted, margin, margin**2]))

    @property
    def has_rivals(self) -> bool:
        return bool(self.sums[3].any())

    @cached_property
    def loosened(self) -> list[Self]:
        """Versions that trust less the rows that stray further than their curvature allows.

        A label bounds f on one side only. A basis that carries its row far to the other side must
        be free to come and go without the other bases' making up for it.
        """
        _, curvature, _, _, margin, square = self.sums
        excess, versions = curvature * np.maximum(square - margin**2, 0.0), []
        for looseness in _LOOSENESS:
            trust = 1 / (1 + looseness * excess)
            sizes, sums = (trust * curvature).max(axis=0), self.sums.copy()
            sums[:4] *= trust * (sizes > _NEGLIGIBLE * sizes.mean())
            versions.append(type(self)(sums))
        return versions

    @cached_property
    def _centred(self) -> tuple[Quadratic, np.ndarray]:
        gradient, curvature, latent, shares = self.sums[:4]
        total = curvature + 1e-300
        if not self.has_rivals:
            return Quadratic(0.0, gradient, curvature), latent / total
        shares = shares / total
        curvature = curvature * shares / (_LEAST_PRECISION + 1 - np.sum(shares**2, axis=0))
        return Quadratic(0.0, gradient, curvature, shares), latent / total

    def near(self, latent: np.ndarray | None, power: float = 1.0) -> tuple[Quadratic, np.ndarray]:
        """Return it expanded at some values of the functions or at its centre, and those values."""
        own, centre = self._centred
        if power != 1:
            own = own._replace(gradient=power * own.gradient, curvature=power * own.curvature)
        if latent is None:
            return own, centre
        gradient = own.gradient - own.couple(own.curvature * (latent - centre))
        return own._replace(gradient=gradient), latent

    def under(self, terms: Terms) -> Self:
        """Return it with the gradient of another likelihood, at the same centre."""
        sums = self.sums.copy()
        sums[0] = terms.likelihood.expand(terms.y, self._centred[1], terms.weights).gradient
        return type(self)(sums)
