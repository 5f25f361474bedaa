"""The one model that every engine fits: y ~ Likelihood(offset + fixed · β + Σ blocks Φw).

Estimators build it from their settings, and a user's PyMC graph is compiled to it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.likelihoods import Likelihood
from bayeskern.model.groups import Membership
from bayeskern.model.priors import Prior
from bayeskern.solvers.design import Design

type Point = dict[str, np.ndarray]
"""Values of the hyperparameters, on an unbounded scale."""


def flattened(point: Point, like: Iterable[str]) -> np.ndarray:
    """Return a point's entries end to end, in the order of some names."""
    return np.concatenate([np.zeros(0), *(np.ravel(point[name]) for name in like)])


def unflattened(vectors: np.ndarray, like: Point) -> Point:
    """Undo `flattened` along the last axis."""
    edges = np.cumsum([np.size(value) for value in like.values()], dtype=int)
    parts = zip(like.items(), np.split(vectors, edges, axis=-1), strict=False)
    lead = vectors.shape[:-1]
    return {name: part.reshape(lead + np.shape(value)) for (name, value), part in parts}


class Block(NamedTuple):
    """Some of the bases, and the prior of their weights."""

    span: slice
    prior: Prior


@dataclass(frozen=True)
class Terms:
    """A linear predictor of K functions at N rows, and its likelihood, at one point.

    The weight of a basis from ``design`` has prior sd unit · ratio · τ√ξ.
    """

    likelihood: Likelihood  # with every parameter set
    y: np.ndarray
    weights: np.ndarray  # N: how many times each row counts
    offset: np.ndarray  # K × N, or K × 1
    fixed: np.ndarray  # F × N: columns of mean square 1 whose coefficients are normal
    fixed_sds: np.ndarray  # K × F
    design: Design
    blocks: tuple[Block, ...]
    units: np.ndarray  # K
    ratios: np.ndarray | None = None  # K × P, where the functions' priors are not proportional
    shared: bool = False  # whether the functions share τ and ξ, and so their active bases
    learns_noise: bool = False  # whether solvers learn a factor on the Gaussian noise and all sds
    log_jacobian: float = 0.0  # what turns a density of ``y`` into one of the user's values
    keeps_units: bool = False  # whether an optimum must be in ``units``, whatever the rows' noise
    groups: Membership | None = None  # each has normal effects in each function
    group_sd: Any = 0.0  # of each effect

    def with_group_columns(self) -> Self:
        """Return the same predictor, with the groups' effects as further fixed columns."""
        if self.groups is None:
            return self
        sds = np.hstack([self.fixed_sds, np.tile(self.group_sd, (len(self.fixed_sds), 1))])
        fixed = np.vstack([self.fixed, self.groups.design.T.toarray()])
        return replace(self, fixed=fixed, fixed_sds=sds, groups=None)

    @property
    def noise_sd(self) -> np.ndarray:
        """K × N, under a conjugate likelihood."""
        return np.broadcast_to(self.likelihood.unit(1.0), self.y.shape)


class LatentModel:
    """Predictors, which depend on a few hyperparameters such as a noise level or a width."""

    basis_inputs: tuple[str, ...] = ()
    """The hyperparameters that shape the bases."""

    def start(self) -> Point:
        """Return the point from which the engines set out."""
        raise NotImplementedError

    def reach(self, name: str) -> float:
        """Return how far type-II ML may move a hyperparameter between choices of the bases."""
        raise NotImplementedError

    def at(self, point: Point) -> list[Terms]:
        """Return each predictor."""
        raise NotImplementedError

    def log_prior(self, point: Point, jacobian: bool) -> float:
        """Return the log density of all that is outside the predictors.

        Type-II ML takes it without Jacobians, so that a flat prior gives maximum likelihood.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Held(LatentModel):
    """One predictor, with no hyperparameter left to move."""

    terms: Terms

    def start(self) -> Point:
        return {}

    def at(self, point: Point) -> list[Terms]:
        return [self.terms]

    def log_prior(self, point: Point, jacobian: bool) -> float:
        return 0.0
