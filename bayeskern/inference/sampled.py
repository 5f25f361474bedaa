"""The posterior as draws, which the sampling engines and VI return."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayeskern.evidence.groups import Effects
from bayeskern.inference.posterior import NormalPosterior, Posterior
from bayeskern.inference.variables import Variables, bases_of_draws
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import Basis, MeanFunction
from bayeskern.model.groups import GROUP_STD
from bayeskern.model.noise_shape import NOISE_RATIO
from bayeskern.model.sparse import SparseModel

_TYPICAL_KERNELS = 100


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
        likelihood = replace(self.model.likelihood, **draws)
        if (ratios := self.variables.get(NOISE_RATIO)) is None:
            return likelihood
        return self.model.tilted(likelihood, np.log(ratios).reshape(count, -1))

    def coefficient_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return self.averaged.reshape(*self.shape, *self.mean.shape)

    @property
    def averaged_effects(self) -> np.ndarray:
        return self.variables["group_effect"].reshape(*self.averaged.shape[:2], -1)

    @cached_property
    def effects(self) -> Effects:
        mean = self.averaged_effects.mean(axis=0)
        return Effects(mean, _root_of(self.averaged_effects), 0 * mean[..., None, None])

    @property
    def group_std(self) -> np.ndarray:
        return np.ravel(np.sqrt(np.mean(self.variables[GROUP_STD] ** 2, axis=(0, 1))))

    def effect_draws(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return self.averaged_effects.reshape(*self.shape, len(self.mean), -1)

    def paired_root(self, X: np.ndarray) -> np.ndarray:
        return _root_of(self.latent_draws(X, self.averaged))

    @property
    def weight_variances(self) -> np.ndarray:
        return self.averaged[..., 1:].var(axis=0)

    def precisions(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 1 / (self.weights**2 + self.weight_variances)

    @cached_property
    def _typical(self) -> list[np.ndarray]:
        """Runs of draws, for each of which one kernel stands."""
        count = min(_TYPICAL_KERNELS if self.model.kernel_prior else 1, len(self.averaged))
        return np.array_split(np.arange(len(self.averaged)), count)

    def typical_bases(self) -> list[Basis]:
        names, first = self.model.basis_inputs, [group[0] for group in self._typical]
        draws = {name: np.concatenate(self.variables[name]) for name in names}
        return [self.model.basis_at({name: draws[name][i] for name in names}) for i in first]

    def shared_variances(self) -> np.ndarray:
        units = self.model.unit(self.likelihood, self.model.scale[:, None])
        sds = self.variables["w_global"].reshape(len(self.averaged), -1, 1) * units
        variances = sds[..., 0] ** 2 * np.ones(len(self.mean))
        is_joint = bool(self.model.kernel_prior)  # a kernel and its amplitude go together
        return np.array(
            [variances[group[:1] if is_joint else group].mean(axis=0) for group in self._typical]
        )

    def inclusion(self) -> np.ndarray:
        if "w_included" not in self.variables:
            return super().inclusion()
        return np.mean(self.averaged[..., 1:] != 0, axis=0)

    def relevant(self) -> np.ndarray:
        """Of the columns of X, those that are more likely needed than not. Centres share that."""
        if not self.model.is_on_columns:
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
        return self.paired_root(X) if self.model.kernel_prior else super().latent_root(X)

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
        for is_in_run, basis in bases_of_draws(self.model, kernels, draws.shape[:-2]):
            used = np.flatnonzero(draws[is_in_run][..., 1:].any(axis=(0, 1)))
            weights = draws[is_in_run][..., 1 + used]
            level = draws[is_in_run][..., :1] - weights @ self.offsets[used, None]
            result[is_in_run] = MeanFunction(level, weights, basis.take(self._used[used])).at(X)
        return result


def _root_of(draws: np.ndarray) -> np.ndarray:
    """Return a root of the covariance of draws on the first axis, which becomes the last."""
    return np.moveaxis(draws - draws.mean(axis=0), 0, -1) / np.sqrt(len(draws))
