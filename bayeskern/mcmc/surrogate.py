"""A Gaussian stand-in for a likelihood, which shapes the sampler's moves but never judges them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayeskern.mcmc.target import Target
from bayeskern.model.latent import Point, flattened
from bayeskern.solvers.quadratic import Quadratic

# A row's precision beside the mean: its target must stay finite.
_LEAST_PRECISION = 1e-6
_LOOSENESS = (0.05, 0.6, 6.0)
_NEGLIGIBLE = 0.01  # a row's curvature beside the mean; without it, Gram matrices cost less


# A surrogate's K × N arrays, which can be averaged over states. Those from _LATENT on are times
# the curvature, or the slopes, so that a row is fitted where it bears on the function.
_MARGIN, _SQUARE = range(2)  # how far a row is from the nearest other class, and that squared
_GRADIENT, _CURVATURE = range(2, 4)  # where functions interact, the trace of each row's Hessian
_LATENT, _SHARES, _PARAMETERS = range(4, 7)
_SLOPES = 7  # from here on, the gradient's derivative by each of the likelihood's parameters
_DIFFERENCE = 1e-4


def _moved_gradients(
    target: Target, names: Sequence[str], latent: np.ndarray
) -> Iterator[np.ndarray]:
    for name in names:
        value = np.asarray(target.point[name])
        for step in _DIFFERENCE * np.eye(value.size):
            (terms,) = target.model.at(target.point | {name: value + step.reshape(value.shape)})
            yield terms.likelihood.expand(terms.y, latent, terms.weights).gradient


@dataclass(frozen=True, eq=False)
class Surrogate:
    """Its gradient is linear in the parameters ``names``, which move f as cutpoints do."""

    sums: np.ndarray
    names: tuple[str, ...] = ()

    @classmethod
    def at(cls, target: Target, latent: np.ndarray, names: tuple[str, ...] = ()) -> Self:
        """Return the Gaussian that matches the likelihood at these values, row by row."""
        terms = target.terms
        _, gradient, curvature, shares = terms.likelihood.expand(terms.y, latent, terms.weights)
        margin, zero = latent - terms.offset, np.zeros(latent.shape)
        if shares is not None:
            curvature = np.sum(curvature * (1 - shares), axis=0) + zero
            margin = np.diff(np.sort(latent, axis=0)[-2:], axis=0) + zero
        curvature = curvature + _LEAST_PRECISION * curvature.mean() * (terms.weights > 0)
        slopes = [
            (moved - gradient) / _DIFFERENCE for moved in _moved_gradients(target, names, latent)
        ]
        parameters = sum(map(np.multiply, slopes, flattened(target.point, names)), zero)
        weighted = curvature * latent, zero if shares is None else curvature * shares, parameters
        return cls(np.array([margin, margin**2, gradient, curvature, *weighted, *slopes]), names)

    @property
    def has_rivals(self) -> bool:
        return bool(self.sums[_SHARES].any())

    @cached_property
    def loosened(self) -> list[Self]:
        """Versions that trust less the rows that stray further than their curvature allows.

        A label bounds f on one side only. A basis that carries its row far to the other side must
        be free to come and go without the other bases' making up for it.
        """
        margin, square, curvature = self.sums[[_MARGIN, _SQUARE, _CURVATURE]]
        excess, versions = curvature * np.maximum(square - margin**2, 0.0), []
        for looseness in _LOOSENESS:
            trust = 1 / (1 + looseness * excess)
            sizes, sums = (trust * curvature).max(axis=0), self.sums.copy()
            sums[_GRADIENT:] *= trust * (sizes > _NEGLIGIBLE * sizes.mean())
            versions.append(replace(self, sums=sums))
        return versions

    @cached_property
    def _centred(self) -> tuple[Quadratic, np.ndarray]:
        gradient, curvature, latent, shares = self.sums[_GRADIENT:_PARAMETERS]
        total = curvature + 1e-300
        if not self.has_rivals:
            return Quadratic(0.0, gradient, curvature), latent / total
        shares = shares / total
        curvature = curvature * shares / (_LEAST_PRECISION + 1 - np.sum(shares**2, axis=0))
        return Quadratic(0.0, gradient, curvature, shares), latent / total

    def near(
        self, latent: np.ndarray | None, power: float, point: Point
    ) -> tuple[Quadratic, np.ndarray]:
        """Return it expanded at some values of the functions or at its centre, and those values.

        An empty ``point`` leaves the parameters at their mean.
        """
        (_, gradient, curvature, shares), centre = self._centred
        if self.names and point:
            slopes = np.tensordot(flattened(point, self.names), self.sums[_SLOPES:], 1)
            gradient = gradient + slopes - self.sums[_PARAMETERS]
        tempered = Quadratic(0.0, power * gradient, power * curvature, shares)
        if latent is None:
            return tempered, centre
        gradient = tempered.gradient - tempered.couple(tempered.curvature * (latent - centre))
        return tempered._replace(gradient=gradient), latent
