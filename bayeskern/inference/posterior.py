"""The posterior of the estimators' model, in the user's units: what every engine returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from bayeskern.evidence.ascent import Optimum
from bayeskern.evidence.groups import Effects
from bayeskern.inference.variables import Variables, restricted, variables_at_optimum
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import Basis, MeanFunction
from bayeskern.model.priors import ARD
from bayeskern.model.remainder import Remainder
from bayeskern.model.sparse import SparseModel
from bayeskern.support.rows import by_blocks


@dataclass(frozen=True)
class Posterior:
    """K functions, level + Σⱼ wⱼ (φⱼ(x) − offsetⱼ), over the M bases that any of them uses.

    The level is coefficient 0. For the sampling engines, ``optimum`` is where they started.
    """

    model: SparseModel
    optimum: Optimum
    statistics: Variables = field(default_factory=dict, kw_only=True)
    diagnostics: dict[str, float] = field(default_factory=dict, kw_only=True)
    elbo: np.ndarray | None = field(default=None, kw_only=True)

    is_normal = True

    @property
    def log_evidence(self) -> float:
        """Only type-II ML has a maximised one."""
        return self.optimum.log_evidence if self.is_normal else np.nan

    @property
    def basis(self) -> Basis:
        raise NotImplementedError

    @property
    def offsets(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def mean(self) -> np.ndarray:
        """K × (1 + M)."""
        raise NotImplementedError

    @property
    def spread(self) -> np.ndarray:
        """For each function, a matrix S with SSᵀ the covariance of its coefficients."""
        raise NotImplementedError

    @property
    def likelihood(self) -> Likelihood:
        """With its parameters' values, or their draws."""
        raise NotImplementedError

    @property
    def averaged(self) -> np.ndarray:
        """The draws of the coefficients that predictions average over: S × K × (1 + M)."""
        raise NotImplementedError

    def coefficient_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Return the stored draws or, if there are none, chain × draw new ones."""
        raise NotImplementedError

    @property
    def effects(self) -> Effects:
        """The groups' effects, if there are groups. Their root goes with `paired_root`."""
        raise NotImplementedError

    @property
    def group_std(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def averaged_effects(self) -> np.ndarray:
        """Those that go with `averaged`: S × K × effects."""
        raise NotImplementedError

    def effect_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Return those that go with `coefficient_draws` from a generator in the same state."""
        raise NotImplementedError

    def paired_root(self, X: np.ndarray) -> np.ndarray:
        return self.latent_root(X)

    @property
    def without_neighbours(self) -> "Posterior":
        """What the bases alone say of f, which is quick to ask at many rows."""
        return self

    def narrowed(self, remainder: Remainder) -> Remainder:
        """Return what it leaves of all that its bases leave."""
        return remainder

    def for_differences(self) -> Self:
        """Return the posterior to use on rows that come in close pairs."""
        return self

    def precisions(self) -> np.ndarray:
        """Return each weight's prior precision, or what stands for it: K × M."""
        raise NotImplementedError

    def typical_bases(self) -> list[Basis]:
        """Return all the model's bases, under some draws of the kernel if that is sampled."""
        return [self.model.basis]

    def shared_variances(self) -> np.ndarray:
        """Return the prior variance that all weights share, with each of those: draws × K."""
        return np.max(1 / self.precisions(), axis=1, initial=0.0) * np.ones((1, len(self.mean)))

    def graph_model(self, max_centres: int | None) -> SparseModel:
        """Return the model on the bases that its PyMC graph holds."""
        raise NotImplementedError

    def graph_draws(
        self, max_centres: int | None, likelihood: Likelihood, shape: tuple[int, int], seed: int
    ) -> Variables:
        """Return draws of that graph's variables, given the likelihood that predictions use."""
        raise NotImplementedError

    @property
    def weights(self) -> np.ndarray:
        return self.mean[:, 1:]

    @property
    def intercept(self) -> np.ndarray:
        return self.mean[:, 0] - self.weights @ (self.offsets + self.basis.origin)

    @property
    def weight_variances(self) -> np.ndarray:
        return np.sum(self.spread[:, 1:] ** 2, axis=-1)

    def inclusion(self) -> np.ndarray:
        """Return the probability that each basis is needed, K × M.

        It is exact where the atom was sampled. Otherwise it follows from the weight's z-score by
        Schwarz's approximation, a Bayes factor of exp(z²/2)/√N, and the atom's default prior odds.
        """
        variances = self.weight_variances
        scores = self.weights**2 / np.where(variances > 0, variances, 1.0)
        log_odds = (scores - np.log(self.model.data.weights.sum())) / 2
        log_odds -= np.log(ARD().constants(self.model.n_bases).exclusion)
        return expit(log_odds) * (variances > 0)

    def relevant(self) -> np.ndarray:
        """Return the places of the bases that count as kept."""
        return np.arange(len(self.offsets))

    @property
    def n_vectors(self) -> float:
        return len(self.offsets)

    def features(self, X: np.ndarray) -> np.ndarray:
        """Return what the coefficients multiply: rows × (1 + M)."""
        result = np.ones((len(X), 1 + len(self.offsets)))
        np.subtract(self.basis.values(X), self.offsets, out=result[:, 1:])
        return result

    @cached_property
    def mean_function(self) -> MeanFunction:
        level = self.mean[:, :1] - (self.weights @ self.offsets)[:, None]
        return MeanFunction(level, self.weights, self.basis)

    def latent_mean(self, X: np.ndarray) -> np.ndarray:
        """Return the functions' means, K × rows."""
        return by_blocks(self.mean_function.at, X, len(self.offsets), 1, least=256)

    def latent_root(self, X: np.ndarray) -> np.ndarray:
        """Return for each function a matrix R, with RRᵀ its covariance between the rows."""
        return self.features(X) @ self.spread

    def _moments(self, X: np.ndarray) -> np.ndarray:
        features = self.features(X)
        return np.array([self.mean @ features.T, np.sum((features @ self.spread) ** 2, axis=-1)])

    def latent_moments(self, X: np.ndarray) -> np.ndarray:
        """Return the functions' means and their variances, each K × rows."""
        return by_blocks(self._moments, X, self.mean.size, axis=-1, least=256)

    def latent_draws(self, X: np.ndarray, coefficients: np.ndarray, step: int = 1) -> np.ndarray:
        """Return the functions for every ``step``-th draw of the coefficients, ... × K × rows."""
        return np.tensordot(coefficients[::step], self.features(X), axes=(-1, 1))


@dataclass(frozen=True)
class NormalPosterior(Posterior):
    """The weights' posterior at a type-II optimum."""

    n_averaged = 256  # draws, for averages that have no closed form

    @cached_property
    def _kept(self) -> tuple[np.ndarray, Optimum]:
        """A weight of each distinct basis, in the user's order, and the optimum over those."""
        optimum = self.optimum
        keys = self.model.basis.ranks[optimum.bases] * self.model.n_bases + optimum.bases
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return firsts, optimum._replace(bases=places)

    def _placed(self, values: np.ndarray) -> np.ndarray:
        """From the optimum's standardised weights to ... × K × (1 + M) coefficients."""
        firsts, optimum = self._kept
        n_fixed = values.shape[-1] - len(optimum.scales)
        values = values / np.concatenate([np.ones(n_fixed), optimum.scales])
        placed = optimum.placed(values, self.model.n_functions, len(firsts))
        return placed if n_fixed else np.insert(placed, 0, 0.0, axis=-1)

    @cached_property
    def basis(self) -> Basis:
        return self.model.basis.take(self.optimum.bases[self._kept[0]])

    @cached_property
    def offsets(self) -> np.ndarray:
        return self.optimum.means[self._kept[0]]

    @cached_property
    def mean(self) -> np.ndarray:
        mean = self._placed(self.optimum.weights)
        mean[:, 0] += self.model.location
        return mean

    @cached_property
    def spread(self) -> np.ndarray:
        root, noise = self.optimum.root, self.optimum.noise
        roots = np.moveaxis(root * np.sqrt(noise)[:, None, None], -1, 0)
        return np.ascontiguousarray(np.moveaxis(self._placed(roots), 0, -1))

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood_at(self.optimum.point, self.optimum.noise)

    def _normals(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        normals = rng.standard_normal((*self.optimum.weights.shape, *shape))
        return np.moveaxis(normals, (0, 1), (2, 3))

    def coefficient_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return self.mean + self._placed(self.optimum.deviations(self._normals(shape, rng)))

    @cached_property
    def averaged(self) -> np.ndarray:
        half = self.coefficient_draws((1, self.n_averaged // 2), np.random.default_rng(0))[0]
        return np.concatenate([half, 2 * self.mean - half])

    @property
    def effects(self) -> Effects:
        assert self.optimum.effects is not None
        return self.optimum.effects

    @property
    def group_std(self) -> np.ndarray:
        return self.model.group_std_at(self.optimum.point)

    def effect_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return self.effects.draws(self._normals(shape, rng), rng)

    @cached_property
    def averaged_effects(self) -> np.ndarray:
        half = self.effect_draws((1, self.n_averaged // 2), np.random.default_rng(0))[0]
        return np.concatenate([half, 2 * self.effects.mean - half])

    def precisions(self) -> np.ndarray:
        firsts, optimum = self._kept
        result = np.full((self.model.likelihood.n_functions, len(firsts)), np.inf)
        result[optimum.functions, optimum.bases] = optimum.precisions * optimum.scales**2
        return result / optimum.noise[:, None]

    def graph_model(self, max_centres: int | None) -> SparseModel:
        return restricted(self.model, self.optimum, max_centres)[0]

    def graph_draws(
        self, max_centres: int | None, likelihood: Likelihood, shape: tuple[int, int], seed: int
    ) -> Variables:
        model, optimum = restricted(self.model, self.optimum, max_centres)
        return variables_at_optimum(model, optimum, likelihood, shape, np.random.default_rng(seed))
