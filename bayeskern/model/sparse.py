"""The estimators' model: an intercept and one block of standardised bases."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.parameters import Hyperprior
from bayeskern.model.basis import Basis
from bayeskern.model.data import TrainingData
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.latent import Block, LatentModel, Point, Terms
from bayeskern.model.priors import Prior
from bayeskern.solvers.design import Design, Standardized
from bayeskern.solvers.factor import LEAST_NOISE
from bayeskern.solvers.settings import LEAST_WORKING_SET, WORKING_ENTRIES

MOST_STORED_ENTRIES = 2**25
"""Up to this many rows × centres, type-II ML may rank every centre in every round."""
SPARSE_CENTRES, DENSE_CENTRES = 2_000, 500
"""Default limits on the centres, for the atom's sampler and for engines that use all bases."""


@dataclass(frozen=True)
class SparseModel(LatentModel):
    """f(x) = level + Σⱼ wⱼ (φⱼ(x) − its mean over the training rows).

    Its hyperparameters are the likelihood's and any of the kernel's, held as logarithms.
    """

    data: TrainingData
    likelihood: Likelihood
    basis: Basis
    home_rows: np.ndarray  # the distinct row that each basis is centred on, or -1
    prior: Prior
    location: np.ndarray  # of each output's f, which with its scale places the priors
    scale: np.ndarray
    fit_intercept: bool = True
    kernel_prior: KernelPrior = field(default_factory=KernelPrior)
    feature_names: np.ndarray | None = None
    target_names: np.ndarray | None = None  # of outputs or classes

    @property
    def n_bases(self) -> int:
        return len(self.home_rows)

    @property
    def n_functions(self) -> int:
        """The outputs, or the functions that feed one output."""
        return len(self.scale) * self.likelihood.n_functions

    def take(self, chosen: np.ndarray) -> Self:
        """Return the model with only these bases."""
        return replace(self, basis=self.basis.take(chosen), home_rows=self.home_rows[chosen])

    def spread_centres(self, limit: int | None, keep: np.ndarray | None = None) -> np.ndarray:
        """Choose at most ``limit`` bases: ``keep``, and others spread evenly over the rows.

        They come in the order of the user's rows. The columns of X are never thinned.
        """
        is_sparse = keep is not None and self.prior.constants(1).exclusion > 0
        affordable = max(WORKING_ENTRIES // len(self.data.X), LEAST_WORKING_SET)
        limit = limit or min(SPARSE_CENTRES if is_sparse else DENSE_CENTRES, affordable)
        chosen = np.arange(self.n_bases)
        if self.n_bases > limit and self.home_rows[0] >= 0:
            keep = chosen[:0] if keep is None else np.unique(keep)
            others = np.setdiff1d(chosen, keep)
            places = np.linspace(0, len(others) - 1, max(limit - len(keep), 0)).astype(int)
            chosen = np.union1d(keep, others[places])
        return chosen[np.argsort(self.basis.indices[chosen], kind="stable")]

    def for_fold(self, weights: np.ndarray) -> Self:
        """Return the model with some rows held out. It shares any values of the bases."""
        location = self.likelihood.locate(self.data.y, weights, self.fit_intercept)[0]
        data = replace(self.data, weights=weights)
        result = replace(self, data=data, location=location)
        vars(result)["design"] = self.design
        return result

    @cached_property
    def design(self) -> Design:
        """The candidates on the distinct rows. Columns of X are always stored."""
        X, center = self.data.X, self.fit_intercept
        if self.basis.kernel is None:
            return Design.of(self.basis.by_basis(X), self.home_rows, center=center)
        may_store = self.n_bases * len(X) <= MOST_STORED_ENTRIES
        rescale = not self.prior.is_whitened
        compute = partial(_values, self.basis, X)
        return Design(compute, self.home_rows, may_store=may_store, center=center, rescale=rescale)

    def basis_at(self, values: dict[str, Any]) -> Basis:
        """Return the bases at values of the kernel's variables, which may be symbolic."""
        if self.basis.kernel is None or not self.kernel_prior:
            return self.basis
        return replace(self.basis, kernel=self.kernel_prior.applied(self.basis.kernel, values))

    def with_kernel_at(self, point: Point) -> Self:
        """Return the model with its kernel held where a point puts it."""
        if not self.kernel_prior:
            return self
        basis = self.basis_at({name: np.exp(point[name]) for name in self.basis_inputs})
        return replace(self, basis=basis, kernel_prior=KernelPrior())

    def standardized(self) -> Standardized:
        """Return all bases, standardised."""
        return replace(self).design.standardized(np.arange(self.n_bases), self.data.weights)

    @property
    def parameter_priors(self) -> dict[str, Hyperprior]:
        """The priors of the likelihood's parameters that are learnt."""
        return self.likelihood.free_priors(self.scale if len(self.scale) > 1 else self.scale[0])

    @cached_property
    def hyperpriors(self) -> dict[str, Hyperprior]:
        """Gaussian noise is not among them: the solvers learn it in closed form."""
        priors = {} if self.likelihood.is_conjugate else self.parameter_priors
        return priors | self.kernel_prior.hyperpriors

    @property
    def basis_inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.kernel_prior.hyperpriors)

    def start(self) -> Point:
        return {name: np.log(p.start - p.least) for name, p in self.hyperpriors.items()}

    def draw(self, rng: np.random.Generator) -> Point:
        """Return a point from the prior."""
        return {name: np.log(prior.draw(rng)) for name, prior in self.hyperpriors.items()}

    def reach(self, name: str) -> float:
        return self.hyperpriors[name].reach

    def log_prior(self, point: Point, jacobian: bool) -> float:
        priors = self.hyperpriors.items()
        logs = (p.log_density(np.exp(point[n])) + jacobian * point[n] for n, p in priors)
        return float(sum(map(np.sum, logs)))

    def points(self, flat: np.ndarray) -> Point:
        """Split the last axis of an array, which holds a point's entries in order."""
        shapes = {name: np.shape(value) for name, value in self.start().items()}
        parts = np.split(
            flat, np.cumsum([math.prod(own) for own in shapes.values()], dtype=int), -1
        )
        pairs = zip(shapes.items(), parts, strict=False)
        return {name: part.reshape(*flat.shape[:-1], *own) for (name, own), part in pairs}

    def likelihood_at(self, point: Point, noise: Any) -> Likelihood:
        """Return the likelihood with its parameters set. ``noise`` is Gaussian noise's variance."""
        if self.likelihood.is_conjugate and self.parameter_priors:
            return self.likelihood.with_noise(np.sqrt(noise)[..., None])
        # An exact fit would send a noise level to zero. It stops where Gaussian noise does.
        values: dict[str, Any] = {
            name: prior.least + np.maximum(np.exp(point[name]), LEAST_NOISE**0.5 * prior.start)
            for name, prior in self.parameter_priors.items()
        }
        return replace(self.likelihood, **values) if values else self.likelihood

    def at(self, point: Point) -> list[Terms]:
        likelihood, ones = self.likelihood_at(point, self.scale**2), np.ones((self.n_functions, 1))
        n_fixed, scale = int(self.fit_intercept), self.scale[:, None]
        terms = Terms(
            likelihood,
            self.data.y,
            self.data.weights,
            self.location[:, None] * ones,
            np.ones((n_fixed, len(self.data.X))),
            (likelihood.level_sd(scale) * ones)[:, :n_fixed],
            self.with_kernel_at(point).design,
            (Block(slice(0, self.n_bases), self.prior),),
            (likelihood.unit(scale) * ones)[:, 0],
            shared=likelihood.n_functions == 1,
            learns_noise=likelihood.is_conjugate and likelihood is not self.likelihood,
        )
        return [terms]

    @property
    def lead_dims(self) -> tuple[str, ...]:
        """The dimension over outputs or classes, if there is more than one function."""
        return (self.likelihood.dimension,) if self.n_functions > 1 else ()

    def coords(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the labels of the graph's dimensions; ``prefix`` keeps submodels' bases apart."""
        names = np.arange(self.n_functions) if self.target_names is None else self.target_names
        labels = self.basis.labels(self.feature_names)
        columns = {
            f"{prefix}{name}_column": np.arange(np.size(prior.median))
            for name, prior in self.kernel_prior.hyperpriors.items()
            if np.ndim(prior.median)
        }
        return {f"{prefix}basis": labels, **dict.fromkeys(self.lead_dims, names), **columns}

    @property
    def observed(self) -> np.ndarray:
        y = self.data.given_y
        return y if y.shape[1] > 1 else y[:, 0]


def _values(basis: Basis, X: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return basis.take(chosen).by_basis(X)
