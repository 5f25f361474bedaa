"""The result of a fit, and its predictions."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bayeskern.batching import by_blocks
from bayeskern.inference.latent_at import LatentAt
from bayeskern.inference.posterior import Posterior
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Likelihood, Predictive
from bayeskern.likelihoods.calibration import Corrected
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.model.familiarity import Cover, Extent, cover_by_distance, with_near_copies
from bayeskern.model.gradient import steps_for
from bayeskern.model.process_remainder import AnyRemainder, ProcessRemainder
from bayeskern.model.remainder import N_WAVES, Remainder
from bayeskern.model.sparse import SparseModel
from bayeskern.tuning.options import Options
from bayeskern.tuning.search import Tuning


class VarianceParts(NamedTuple):
    """The parts that add up to the variance of a new observation."""

    noise: np.ndarray
    """That of an observation, given the function."""
    weights: np.ndarray
    """Uncertainty in the weights."""
    held_out: np.ndarray
    """What held-out rows showed a type-II fit to miss, beyond its noise."""
    unfamiliar: np.ndarray
    """The remainder's, which grows with distance from the training inputs, and a new group's."""


@dataclass(frozen=True)
class Fit:
    """One fitted model. Only type-II ML's ``corrected`` differs from its posterior's likelihood."""

    options: Options
    tuning: Tuning
    posterior: Posterior
    corrected: Corrected
    seed: int

    @property
    def model(self) -> SparseModel:
        return self.posterior.model

    @property
    def local_kernel(self) -> Kernel | None:
        """The part of the kernel that knows only the distance between rows."""
        kernel = self.model.basis.kernel
        return None if kernel is None else kernel.stationary_part

    @cached_property
    def extent(self) -> Extent:
        """That of the columns which the fit reads, and of those that move with them."""
        basis, X = self.posterior.basis, self.model.data.X
        columns = np.arange(X.shape[1])
        if basis.kernel is None:
            columns = with_near_copies(X, basis.indices)
        # A narrow kernel's values have no usual range.
        return Extent.of(X, columns[:0] if self.options.is_precomputed else columns)

    @cached_property
    def cover(self) -> Cover:
        data = self.model.data
        return cover_by_distance(data.X[data.centre_rows], self.local_kernel)

    @cached_property
    def remainder(self) -> AnyRemainder | None:
        """The textbook sparse model has none."""
        if self.model.prior.is_whitened:
            bases: list[Any] = self.posterior.typical_bases()
            return ProcessRemainder.of(self.model, bases, self.posterior.shared_variances())
        if not self.options.calibrate:
            return None
        likelihood, function, scatter = self.corrected
        factor = self.model.data.conditions.noise_factor
        usual = 1.0 if factor is None else np.median(factor) ** 2
        noise = usual * (likelihood.typical().latent_noise + function) + scatter
        return Remainder.of(self.model, self.posterior.mean_function, self.extent, noise)

    @cached_property
    def gradient_steps(self) -> np.ndarray:
        return steps_for(self.tuning.kernel, self.model.data.X)

    def _distance(self, X: np.ndarray) -> np.ndarray:
        def block(rows: np.ndarray) -> np.ndarray:
            return np.maximum(self.cover.excess(rows) ** 2, self.extent.excess(rows))

        return by_blocks(block, X, X.shape[1] + len(self.cover.landmarks))

    def unfamiliarity(self, X: np.ndarray) -> np.ndarray:
        """Return 0 for rows like the training rows, rising to 1 far from all of them."""
        if self.remainder is None:
            return self._distance(X)
        # A wide kernel's weights cancel on the data and nowhere else, so a small step can matter.
        return np.maximum(self._distance(X), self.remainder.share(X).max(axis=0))

    def _beyond_bases(self, X: np.ndarray) -> np.ndarray | float:
        return 0.0 if self.local_kernel is None else self._distance(X)

    def noise_factor(self, X: np.ndarray) -> np.ndarray | None:
        shape = self.model.data.noise_shape
        return None if shape is None else shape.at(X)

    def correction(self, X: np.ndarray, factor: np.ndarray | None = None) -> Any:
        """Return the variance that type-II ML's correction adds to f. It follows the noise's."""
        factor = self.noise_factor(X) if factor is None else factor
        return self.corrected.function * (1.0 if factor is None else factor**2)

    def _added(self, factor: np.ndarray | None, X: np.ndarray) -> np.ndarray | float:
        """The variance of f that is not the weights'."""
        remainder = 0.0 if self.remainder is None else self.remainder.variance(X)
        return remainder + self.correction(X, factor) + self.corrected.scatter

    def latent(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> LatentAt:
        added = partial(self._added, conditions.noise_factor)
        return LatentAt(self.posterior, X, added, self._beyond_bases, conditions)

    def at(self, X: np.ndarray, conditions: Conditions) -> tuple[Likelihood, LatentAt]:
        """Return the likelihood and the functions at some rows, with the noise's factor there."""
        if (factor := self.noise_factor(X)) is not None:
            conditions = replace(conditions, noise_factor=factor)
        return self.corrected.likelihood.given(conditions), self.latent(X, conditions)

    def _predictive(self, likelihood: Likelihood, latent: LatentAt) -> Predictive:
        return (likelihood.floored if self.model.is_nonnegative else likelihood.predictive)(latent)

    def predictive(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> Predictive:
        """Return the distribution of new observations: outputs × rows, or `Classes`."""
        return self._predictive(*self.at(X, conditions))

    def mean(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> np.ndarray:
        if self.model.is_nonnegative:
            return self.predictive(X, conditions).mean
        if self.model.likelihood.is_additive:  # which needs no noise
            return self.latent(X, conditions).mean
        likelihood, latent = self.at(X, conditions)
        return likelihood.mean(latent)

    def variance_parts(
        self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS
    ) -> VarianceParts:
        """Return what each source adds to the variance, in turn."""
        likelihood, latent = self.at(X, conditions)
        held_out = self.correction(X, latent.conditions.noise_factor) + self.corrected.scatter
        sources = np.broadcast_arrays(latent.variance * 0, held_out, latent.added)
        totals = [self._predictive(likelihood, latent.with_added(v)).variance for v in sources]
        noise = np.minimum(likelihood.noise(latent), totals[0])
        return VarianceParts(*np.maximum(np.diff([noise, *totals], axis=0, prepend=0), 0))

    @cached_property
    def outliers(self) -> np.ndarray:
        """The user's rows that the likelihood treats as such."""
        if self.model.likelihood.is_conjugate or not self.model.likelihood.has_noise:
            return np.zeros(0, dtype=int)
        data, likelihood = self.model.data, self.corrected.likelihood.typical()
        noise = np.sqrt(likelihood.latent_noise + self.corrected.function)
        f = LatentAt(self.posterior, data.X, conditions=data.conditions).mean
        is_far = likelihood.with_noise(noise).given(data.conditions).outlying(data.y, f)[0]
        return np.flatnonzero(is_far[data.places] & (data.places >= 0))

    def lasting_share(self, X: np.ndarray) -> np.ndarray:
        """Return the share of what `Predictive.draw` scores that stays with a forecast's path."""
        parts = self.variance_parts(X)
        is_normal = self.posterior.is_normal and self.model.likelihood.is_conjugate
        scored = sum(parts) if is_normal else sum(parts[1:])  # else the noise is drawn apart
        return (parts.weights + parts.held_out) / np.where(scored > 0, scored, 1.0)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.options.engine.chains, self.options.engine.draws

    def _remainder_draws(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.random.default_rng([self.seed, 1]).standard_normal((*shape, N_WAVES))

    def latent_draws(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> np.ndarray:
        """Return the functions at X, with the remainder: chain × draw × function × row."""
        coefficients = self.posterior.coefficient_draws(
            self._shape, np.random.default_rng(self.seed)
        )
        draws = self.posterior.latent_draws(X, coefficients)
        if self.remainder is not None:
            z = self._remainder_draws(draws.shape[:-1])
            draws += self.remainder.draw(X, self.correction(X), z, self.seed)
        if (groups := conditions.groups) is not None:
            known = self.posterior.effect_draws(self._shape, np.random.default_rng(self.seed))
            size = *known.shape[:-1], max(groups.max() + 1 - known.shape[-1], 0)
            new = np.random.default_rng([self.seed, 4]).normal(0, self.posterior.group_std, size)
            draws += np.concatenate([known, new], axis=-1)[..., groups]
        return draws + conditions.offset

    @property
    def graph_parts(self) -> tuple[SparseModel, AnyRemainder | None]:
        """What ``to_pymc`` declares."""
        return self.posterior.graph_model(self.options.engine.max_centres), self.remainder

    def graph_draws(self) -> SampledPosterior:
        """Return draws of that graph's variables; for type-II ML, at the optimum."""
        posterior, limit = self.posterior, self.options.engine.max_centres
        variables = posterior.graph_draws(limit, self.corrected.likelihood, self._shape, self.seed)
        if self.remainder is not None:
            variables = variables | {
                "remainder_z": self._remainder_draws(variables["intercept"].shape)
            }
        return SampledPosterior(
            self.graph_parts[0], posterior.optimum, variables, statistics=posterior.statistics
        )
