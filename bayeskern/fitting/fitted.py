"""The result of a fit, and its predictions."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.fitting.options import Options
from bayeskern.fitting.reference import inducing_basis
from bayeskern.inference.latent_at import LatentAt, Recentred
from bayeskern.inference.posterior import NormalPosterior, Posterior
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Likelihood, Predictive
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.likelihoods.predicting import Corrected
from bayeskern.model.data import TrainingData
from bayeskern.model.familiarity import Cover, Extent, cover_by_distance, with_near_copies
from bayeskern.model.gradient import steps_for
from bayeskern.model.groups import along_last
from bayeskern.model.remainder import N_WAVES, Ignorance, Remainder
from bayeskern.model.sparse import SPARSE_CENTRES, SparseModel
from bayeskern.process.neighbours import KrigedPosterior
from bayeskern.support.rows import by_blocks

_MOST_JOINT_ROWS = 4_000


class VarianceParts(NamedTuple):
    """The parts that add up to the variance of a new observation."""

    noise: np.ndarray
    """That of an observation, given the function."""
    weights: np.ndarray
    """Uncertainty in the weights: for a default kernel fit, the reference process's."""
    held_out: np.ndarray
    """What a type-II fit misses beyond that: its gap from the process, or what folds show."""
    unfamiliar: np.ndarray
    """The remainder's, which grows with distance from the training inputs, and a new group's."""


@dataclass(frozen=True)
class Tuning:
    """What was learnt before type-II ML, from so many rows, and is held from there on."""

    kernel: Kernel | None
    n_rows: int
    penalty: float = 0.0  # nats for each basis
    process_kernel: Kernel | None = None  # the kernel itself, if that is a covariance
    amplitude: np.ndarray | None = None  # each output's factor on that
    set_aside: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))  # user's rows

    def serves(self, data: TrainingData) -> bool:
        """Whether it suits more rows. Tuning at each doubling is a bounded share of all work."""
        return len(data.X) < 2 * self.n_rows


@dataclass(frozen=True)
class Fit:
    """One fitted model. Only type-II ML's ``corrected`` differs from its posterior's likelihood.

    With a ``reference`` process, f has the posterior's mean and the reference's covariance, plus
    ggᵀ for the gap g between their means.
    """

    options: Options
    tuning: Tuning
    posterior: Posterior
    corrected: Corrected
    seed: int
    reference: NormalPosterior | None = None

    @property
    def model(self) -> SparseModel:
        return self.posterior.model

    def with_fields(self, **changes: Any) -> Self:
        """Return a changed copy that keeps what was computed from the rows, or read from a file."""
        result = copy.copy(self)
        vars(result).update(changes, remainder=self.remainder)
        return result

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
    def remainder(self) -> Remainder | None:
        """The textbook sparse model has none."""
        model, tuning, data = self.model, self.tuning, self.model.data
        if model.prior.is_whitened:
            bases: list[Any] = self.posterior.typical_bases()
            plain = Remainder.of(data, bases, self.posterior.shared_variances())
            return self.posterior.narrowed(plain)
        if not self.options.calibrate:
            return None
        bases, amplitudes = [], np.zeros((1, model.n_functions))
        if self.reference is not None:
            bases = [self.reference.model.basis]
        elif tuning.process_kernel is not None:  # a sampler can afford more rows
            bases = [inducing_basis(model, tuning.process_kernel, most=SPARSE_CENTRES)]
        if bases:
            amplitudes += tuning.amplitude * bases[0].size
        moments = model.bound.moments(data.y, data.weights)
        return Remainder.of(data, bases, amplitudes, self.ignorance(moments, self.extent))

    def ignorance(self, moments: tuple[np.ndarray, np.ndarray], extent: Extent) -> Ignorance:
        mean, kernel = self.posterior.mean_function, self.model.basis.kernel
        if kernel is not None and not kernel.is_symmetric:  # a Python function has no graph
            mean = mean._replace(weights=mean.weights[:, :0])
        return Ignorance(self.model.likelihood, moments, mean, extent)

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
        if self.reference and not (self.posterior.n_vectors or self.model.data.n_groups):
            return 1.0
        return 0.0 if self.local_kernel is None else self._distance(X)

    def noise_factor(self, X: np.ndarray) -> np.ndarray | None:
        shape = self.model.data.noise_shape
        return None if shape is None else shape.at(X)

    @property
    def varying(self) -> Posterior:
        """The posterior whose weights give the functions' covariance."""
        return self.reference or self.posterior

    def gap(self, X: np.ndarray) -> np.ndarray:
        """Return the reference process's mean less the fit's own: functions × rows."""
        if self.reference is None:
            return np.zeros((self.model.n_functions, len(X)))
        return self.reference.latent_mean(X) - self.posterior.latent_mean(X)

    def rough_variance(self, X: np.ndarray, factor: np.ndarray | None = None) -> Any:
        """Return the variance of f that has the remainder's correlations."""
        factor = self.noise_factor(X) if factor is None else factor
        correction = self.corrected.function * (1.0 if factor is None else factor**2)
        if self.remainder is None:
            return correction
        return correction + (self.remainder.whole if self.reference else self.remainder).variance(X)

    def _added(self, factor: np.ndarray | None, X: np.ndarray) -> np.ndarray | float:
        """The variance of f that is not the weights'."""
        return self.rough_variance(X, factor) + self.gap(X) ** 2 + self.corrected.scatter

    def latent(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> LatentAt:
        added = partial(self._added, conditions.noise_factor)
        if self.reference is None:
            return LatentAt(self.posterior, X, added, self._beyond_bases, conditions)
        deviations = LatentAt(self.reference, X, conditions=conditions)
        return Recentred(deviations, self.posterior, added, self._beyond_bases)

    def at(self, X: np.ndarray, conditions: Conditions) -> tuple[Likelihood, LatentAt]:
        """Return the likelihood and the functions at some rows, with the noise's factor there."""
        if (shape := self.model.data.noise_shape) is not None:
            conditions = replace(conditions, **shape.conditions(X))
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
        unfamiliar = latent.between + (self.remainder.variance(X) if self.remainder else 0.0)
        held_out = np.maximum(latent.added - unfamiliar, 0.0)
        sources = np.broadcast_arrays(latent.variance * 0, held_out, latent.added)
        totals = [self._predictive(likelihood, latent.with_added(v)).variance for v in sources]
        noise = np.minimum(likelihood.noise(latent), totals[0])
        return VarianceParts(*np.maximum(np.diff([noise, *totals], axis=0, prepend=0), 0))

    @cached_property
    def outliers(self) -> np.ndarray:
        """The user's rows that the likelihood treats as such."""
        if self.model.likelihood.is_conjugate or not self.model.likelihood.has_noise:
            return self.tuning.set_aside
        data, likelihood = self.model.data, self.corrected.likelihood.typical()
        if isinstance(self.posterior, KrigedPosterior):
            f = self.posterior.seen.fitted
        else:
            f = LatentAt(self.posterior, data.X, conditions=data.conditions).mean
        rows = data.sample(256)
        latent = self.latent(data.X[rows], data.conditions.take(rows))
        factor = 1.0 if data.noise_shape is None else latent.conditions.noise_factor
        error = np.median((latent.variance + latent.added) / factor**2)
        noise = np.sqrt(likelihood.latent_noise + error)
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

    def _rough_scores(self, X: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """A process's are exact where that can be afforded. The waves' are the same in any call."""
        assert self.remainder is not None
        if self.remainder.ignorance is not None or len(X) > _MOST_JOINT_ROWS:
            normals, root = self._remainder_draws(shape), self.remainder.waves(X)
        else:
            values, vectors = np.linalg.eigh(self.remainder.correlation(X))
            normals = np.random.default_rng([self.seed, 3]).standard_normal((*shape, len(X)))
            root = vectors * np.sqrt(np.maximum(values, 0.0))
        return np.tensordot(normals, root, axes=(-1, 1))  # one product, and not one for each draw

    def latent_draws(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> np.ndarray:
        """Return the functions at X, with the remainder: chain × draw × function × row."""
        varying, rng = self.varying, np.random.default_rng(self.seed)
        draws = varying.latent_draws(X, varying.coefficient_draws(self._shape, rng))
        if self.reference is not None:
            scores = np.random.default_rng([self.seed, 5]).standard_normal((*draws.shape[:-1], 1))
            draws += (scores - 1) * self.gap(X)
        if self.remainder is not None:
            draws += np.sqrt(self.rough_variance(X)) * self._rough_scores(X, draws.shape[:-1])
        if conditions.groups is not None:
            latent = LatentAt(self.posterior, X, conditions=conditions)
            known = varying.effect_draws(self._shape, np.random.default_rng(self.seed))
            known += self.posterior.effects.mean - varying.effects.mean
            size = *known.shape[:-1], latent.new.shape[1]
            new = np.random.default_rng([self.seed, 4]).standard_normal(size)
            draws += latent.of_groups(known) + along_last(latent.new, new)
        stretches = self.corrected.likelihood.stretches(draws[..., 0, 0].size)
        return stretches.reshape(*draws.shape[:2], 1, 1) * draws + conditions.offset

    @property
    def graph_parts(self) -> tuple[SparseModel, Remainder | None]:
        """What ``to_pymc`` declares."""
        return self.posterior.graph_model(self.options.engine.max_centres), self.remainder

    def graph_draws(self) -> SampledPosterior:
        """Return draws of that graph's variables; for type-II ML, at the optimum."""
        posterior, limit = self.posterior, self.options.engine.max_centres
        variables = posterior.graph_draws(limit, self.corrected.likelihood, self._shape, self.seed)
        if self.remainder is not None:
            normals = self._remainder_draws(variables["intercept"].shape)
            variables = variables | {"remainder_z": normals}
        return SampledPosterior(
            self.graph_parts[0], posterior.optimum, variables, statistics=posterior.statistics
        )
