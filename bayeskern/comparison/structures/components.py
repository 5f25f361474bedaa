"""A structure's process given the rows, and its division into components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ive

from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.expressions import Structure, Term
from bayeskern.comparison.structures.rows import Rows
from bayeskern.kernels import Kernel
from bayeskern.likelihoods.distributions.predictive import Normal
from bayeskern.process.density import SolvedProcess

_LEAST_SHARE = 0.01  # of y's variance, for the mean of a cycle to be a component of its own

type Pieces = list[tuple[Kernel, float]]
"""Kernels, each with its factor in units of the noise."""


class Component(NamedTuple):
    """A term, or both sides of a change point."""

    terms: list[Term]
    place: int | None  # of the first among the structure's terms, unless it came from a cycle
    pieces: Pieces
    values: np.ndarray  # the posterior mean at the rows, outputs × rows
    share: float = 0.0

    @property
    def inputs(self) -> list[int]:
        return sorted({j for term in self.terms for j in term.inputs})


@dataclass(frozen=True)
class AdditiveProcess:
    """Every function here has its mean over the rows removed, which the level takes up."""

    structure: Structure
    rows: Rows

    @cached_property
    def _solution(self) -> SolvedProcess:
        return StructureDensity(self.structure, self.rows).solved()[0]

    @property
    def noise_variance(self) -> np.ndarray:
        return self._solution.variances * self.rows.likelihood.scale**2

    def _covariances(self, pieces: Pieces, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those of the centred function at X with the rows, and its variances."""
        rows, precisions = self.rows.X, self.rows.likelihood.weights
        shares = precisions / precisions.sum()
        cross, variances = np.zeros((len(X), len(rows))), np.zeros(len(X))
        for kernel, size in pieces:
            across = kernel.matrix(X, rows)
            means = shares @ (across if X is rows else kernel.matrix(rows, rows))
            cross += size * (across - means)
            variances += size * (kernel.diag(X) - 2 * across @ shares + means @ shares)
        return cross, variances

    def _mean(self, cross: np.ndarray) -> np.ndarray:
        return (cross @ self._solution.coefficients * self.rows.likelihood.scale).T

    def moments(self, pieces: Pieces, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and variance of a part of the function, outputs × rows."""
        (cross, variances), solution = self._covariances(pieces, X), self._solution
        known = solve_triangular(solution.factor, cross.T, lower=True)
        variances += (cross @ solution.level) ** 2 - np.sum(known**2, axis=0)
        return self._mean(cross), np.outer(self.noise_variance, np.maximum(variances, 0.0))

    def predictive(self, X: np.ndarray) -> Normal:
        """Return the distribution of new observations, outputs × rows."""
        mean, variance = self.moments([self.structure.scaled_kernel(self.rows)], X)
        relative = self.rows.noise_factor(X) ** 2 + 1 / self.rows.likelihood.weights.sum()
        variance += np.outer(self.noise_variance, relative)
        return Normal(mean + self.rows.location[:, None], variance)

    def _component(self, terms: list[Term], place: int | None, pieces: Pieces) -> Component:
        values = self._mean(self._covariances(pieces, self.rows.X)[0])
        return Component(terms, place, pieces, values)

    def _variance(self, values: np.ndarray) -> np.ndarray:
        """Of each output, as a share of y's."""
        squares = np.average(values**2, axis=1, weights=self.rows.weights)
        return squares / self.rows.likelihood.scale**2

    def _piece(self, terms: Sequence[Term]) -> tuple[Kernel, float]:
        changes = [self.structure.changes[abs(term.side) - 1] for term in terms[:1] if term.side]
        renumbered = tuple(term._replace(side=int(np.sign(term.side))) for term in terms)
        return Structure(renumbered, tuple(changes)).scaled_kernel(self.rows)

    @cached_property
    def components(self) -> list[Component]:
        """The components, the largest first. Their shares and the noise's sum to 1.

        A periodic kernel holds a constant, so a product with it holds the other factors alone. That
        part is no cycle, and is counted with its like.
        """
        terms, found, carried = self.structure.terms, [], []
        for k in range(1, len(self.structure.changes) + 1):
            on_side = [term for term in terms if abs(term.side) == k]
            found.append(self._component(on_side, terms.index(on_side[0]), [self._piece(on_side)]))
        for place, term in enumerate(self.structure.side(0)):
            pieces, cycles = [self._piece([term])], term.of_kind("periodic")
            if 0 < len(cycles) < len(term.factors):
                factors = tuple(factor for factor in term.factors if factor not in cycles)
                rest = Term(factors, term.log_sd)
                kernel, size = self._piece([rest])
                size *= np.prod([ive(0, np.exp(-2 * cycle.values[1])) for cycle in cycles])
                carried.append((len(found), self._component([rest], None, [(kernel, size)])))
                pieces.append((kernel, -size))
            found.append(self._component([term], place, pieces))
        for source, part in carried:
            hosts = [i for i, host in enumerate(found) if _absorbs(host.terms[0], part.terms[0])]
            if not hosts and self._variance(part.values).mean() > _LEAST_SHARE:
                found.append(part)
            else:
                host = found[at := (hosts or [source])[0]]
                pieces, values = [*host.pieces, *part.pieces], host.values + part.values
                found[at] = host._replace(pieces=pieces, values=values)
        variances = [self._variance(component.values) for component in found]
        total = sum(variances) + self._solution.variances
        shares = [float(np.mean(variance / total)) for variance in variances]
        pairs = zip(found, shares, strict=True)
        found = [component._replace(share=share) for component, share in pairs]
        return sorted(found, key=lambda component: -component.share)


def _absorbs(host: Term, part: Term) -> bool:
    """Whether both are smooth or straight, and on the same inputs."""
    is_rough = any(term.of_kind("matern12") or term.of_kind("periodic") for term in (host, part))
    return not is_rough and not host.side and host.inputs == part.inputs
