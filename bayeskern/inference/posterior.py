"""The posterior of the estimators' model, in the user's units: what every engine returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from bayeskern.batching import by_blocks
from bayeskern.inference.evidence import Optimum
from bayeskern.inference.variables import (
    Variables,
    bases_of_draws,
    restricted,
    variables_at_optimum,
)
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.latent import Latent
from bayeskern.model.basis import Basis
from bayeskern.model.priors import ARD
from bayeskern.model.remainder import MeanFunction
from bayeskern.model.sparse import SparseModel

_NORMAL_DRAWS = 256  # for averages that have no closed form
_TYPICAL_KERNELS = 100
_MOST_KEPT_VALUES = 50_000  # functions × rows, whose draws then take 200 MB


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

    def weight_interval(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        reach = ndtri(0.5 + prob / 2) * np.sqrt(self.weight_variances)
        return self.weights - reach, self.weights + reach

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

    @cached_property
    def _kept(self) -> tuple[np.ndarray, Optimum]:
        """A weight of each distinct basis, in the user's order, and the optimum over those."""
        optimum = self.optimum
        keys = self.model.basis.indices[optimum.bases] * self.model.n_bases + optimum.bases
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
        roots = self.optimum.root.T[:, None] * np.sqrt(self.optimum.noise)[:, None]
        return np.ascontiguousarray(np.moveaxis(self._placed(roots), 0, -1))

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood_at(self.optimum.point, self.optimum.noise)

    def coefficient_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        # Classes share their normal variables; outputs do not.
        root, noise = self.optimum.root, self.optimum.noise
        normals = rng.standard_normal((len(noise), root.shape[1], np.prod(shape)))
        deviations = np.sqrt(noise)[:, None, None] * (root @ normals)
        draws = self.mean + self._placed(deviations.transpose(2, 0, 1))
        return draws.reshape(*shape, *self.mean.shape)

    @cached_property
    def averaged(self) -> np.ndarray:
        half = self.coefficient_draws((1, _NORMAL_DRAWS // 2), np.random.default_rng(0))[0]
        return np.concatenate([half, 2 * self.mean - half])

    def precisions(self) -> np.ndarray:
        firsts, optimum = self._kept
        result = np.full((self.model.likelihood.n_functions, len(firsts)), np.inf)
        result[optimum.latents, optimum.bases] = optimum.precisions * optimum.scales**2
        return result / optimum.noise[:, None]

    def graph_model(self, max_centres: int | None) -> SparseModel:
        return restricted(self.model, self.optimum, max_centres)[0]

    def graph_draws(
        self, max_centres: int | None, likelihood: Likelihood, shape: tuple[int, int], seed: int
    ) -> Variables:
        model, optimum = restricted(self.model, self.optimum, max_centres)
        return variables_at_optimum(model, optimum, likelihood, shape, np.random.default_rng(seed))


@dataclass(frozen=True)
class SampledPosterior(Posterior):
    """Draws of the graph's variables, chain × draw × each one's own shape."""

    variables: Variables

    is_normal = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.variables["w"].shape[:2]

    @cached_property
    def _used(self) -> np.ndarray:
        return np.flatnonzero(self.variables["w"].reshape(-1, self.model.n_bases).any(axis=0))

    @cached_property
    def basis(self) -> Basis:
        return self.model.basis.take(self._used)

    @cached_property
    def offsets(self) -> np.ndarray:
        return self.model.take(self._used).standardized().means

    @cached_property
    def averaged(self) -> np.ndarray:
        model = self.model
        w = self.variables["w"].reshape(-1, model.n_functions, model.n_bases)[..., self._used]
        intercept = self.variables["intercept"].reshape(w.shape[:2])
        level = intercept + w @ (self.offsets + self.basis.origin)
        return np.concatenate([level[..., None], w], axis=-1)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.averaged.mean(axis=0)

    @cached_property
    def spread(self) -> np.ndarray:
        count = len(self.averaged)
        deviations = (self.averaged - self.mean).transpose(1, 0, 2) / np.sqrt(max(count - 1, 1))
        if count > self.mean.shape[1]:
            deviations = np.linalg.qr(deviations, mode="r")
        return deviations.transpose(0, 2, 1)

    @cached_property
    def likelihood(self) -> Likelihood:
        names, count = self.model.parameter_priors, np.prod(self.shape)
        draws: dict[str, Any] = {name: self.variables[name].reshape(count, -1, 1) for name in names}
        return replace(self.model.likelihood, **draws)

    def coefficient_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return self.averaged.reshape(*self.shape, *self.mean.shape)

    @property
    def weight_variances(self) -> np.ndarray:
        return self.averaged[..., 1:].var(axis=0)

    def weight_interval(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.quantile(self.averaged[..., 1:], [0.5 - prob / 2, 0.5 + prob / 2], axis=0)
        return lower, upper

    def precisions(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 1 / (self.weights**2 + self.weight_variances)

    @cached_property
    def _typical(self) -> list[np.ndarray]:
        """Runs of draws, for each of which one kernel stands."""
        count = min(_TYPICAL_KERNELS if self.model.kernel_prior else 1, len(self.averaged))
        return np.array_split(np.arange(len(self.averaged)), count)

    def typical_bases(self) -> list[Basis]:
        names, first = self.model.basis_inputs, [own[0] for own in self._typical]
        draws = {name: np.concatenate(self.variables[name]) for name in names}
        return [self.model.basis_at({name: draws[name][i] for name in names}) for i in first]

    def shared_variances(self) -> np.ndarray:
        units = self.likelihood.unit(self.model.scale[:, None])
        sds = self.variables["w_global"].reshape(len(self.averaged), -1, 1) * units
        variances = sds[..., 0] ** 2 * np.ones(len(self.mean))
        is_joint = bool(self.model.kernel_prior)  # a kernel and its amplitude go together
        return np.array(
            [variances[own[:1] if is_joint else own].mean(axis=0) for own in self._typical]
        )

    def inclusion(self) -> np.ndarray:
        if "w_included" not in self.variables:
            return super().inclusion()
        return np.mean(self.averaged[..., 1:] != 0, axis=0)

    def relevant(self) -> np.ndarray:
        """Of the columns of X, those that are more likely needed than not. Centres share that."""
        if self.model.basis.kernel is not None or self.model.home_rows[0] >= 0:
            return super().relevant()
        return np.flatnonzero(self.inclusion().max(axis=0) > 0.5)

    @property
    def n_vectors(self) -> float:
        if "w_included" not in self.variables:
            return super().n_vectors
        return float(self.averaged[..., 1:].any(axis=1).sum(axis=-1).mean())

    def graph_model(self, max_centres: int | None) -> SparseModel:
        return self.model

    def graph_draws(
        self, max_centres: int | None, likelihood: Likelihood, shape: tuple[int, int], seed: int
    ) -> Variables:
        return self.variables

    @cached_property
    def mean_function(self) -> MeanFunction:
        if self.model.kernel_prior:  # the weights of different kernels have no useful mean
            return NormalPosterior(self.model, self.optimum).mean_function
        return super().mean_function

    def latent_mean(self, X: np.ndarray) -> np.ndarray:
        return self.latent_moments(X)[0] if self.model.kernel_prior else super().latent_mean(X)

    def latent_root(self, X: np.ndarray) -> np.ndarray:
        if not self.model.kernel_prior:
            return super().latent_root(X)
        draws = np.moveaxis(self.latent_draws(X, self.averaged), 0, -1)
        return (draws - draws.mean(axis=-1, keepdims=True)) / np.sqrt(draws.shape[-1])

    def _moments(self, X: np.ndarray) -> np.ndarray:
        if not self.model.kernel_prior:
            return super()._moments(X)
        draws = self.latent_draws(X, self.averaged)
        return np.array([draws.mean(axis=0), draws.var(axis=0)])

    def latent_draws(self, X: np.ndarray, coefficients: np.ndarray, step: int = 1) -> np.ndarray:
        if not self.model.kernel_prior:
            return super().latent_draws(X, coefficients, step)
        draws, leading = coefficients[::step], coefficients.shape[:-2]
        kernels = {
            name: np.reshape(self.variables[name], (*leading, *np.shape(prior.median)))[::step]
            for name, prior in self.model.kernel_prior.hyperpriors.items()
        }
        result = np.empty((*draws.shape[:-1], len(X)))
        for own, basis in bases_of_draws(self.model, kernels, draws.shape[:-2]):
            used = np.flatnonzero(draws[own][..., 1:].any(axis=(0, 1)))
            weights = draws[own][..., 1 + used]
            level = draws[own][..., :1] - weights @ self.offsets[used, None]
            result[own] = MeanFunction(level, weights, basis.take(self._used[used])).at(X)
        return result


def _nothing(X: np.ndarray) -> float:
    return 0.0


class LatentAt(Latent):
    """A posterior's functions at some rows. Each part is computed only if it is asked for."""

    def __init__(
        self,
        posterior: Posterior,
        X: np.ndarray,
        added: Callable[[np.ndarray], Any] = _nothing,
        unfamiliarity: Callable[[np.ndarray], Any] = _nothing,
    ) -> None:
        self.posterior, self.X, self.is_normal = posterior, X, posterior.is_normal
        self._added, self._unfamiliarity = added, unfamiliarity
        self._kept: dict[int, np.ndarray] = {}

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self.posterior.latent_mean(self.X)

    @cached_property
    def variance(self) -> np.ndarray:  # type: ignore[override]
        mean, variance = self.posterior.latent_moments(self.X)
        vars(self).setdefault("mean", mean)
        return variance

    @cached_property
    def added(self) -> Any:  # type: ignore[override]
        return self._added(self.X)

    @cached_property
    def unfamiliarity(self) -> Any:  # type: ignore[override]
        return self._unfamiliarity(self.X)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.posterior.mean), len(self.X)

    @property
    def n_draws(self) -> int:
        return len(self.posterior.averaged)

    def draws(self, rows: np.ndarray, step: int = 1) -> np.ndarray:
        posterior = self.posterior
        if not posterior.model.kernel_prior or np.prod(self.shape) > _MOST_KEPT_VALUES:
            return posterior.latent_draws(self.X[rows], posterior.averaged, step)
        if step not in self._kept:  # each draw has a kernel of its own, and quantiles ask often
            self._kept[step] = posterior.latent_draws(self.X, posterior.averaged, step)
        return self._kept[step][..., rows]
