"""The estimators' model: an intercept and one block of standardised bases."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.censored import for_engines
from bayeskern.likelihoods.parameters import HalfCauchy, Hyperprior
from bayeskern.model.basis import Basis
from bayeskern.model.data import TrainingData
from bayeskern.model.groups import GROUP_STD
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.latent import Block, LatentModel, Point, Terms, flattened, unflattened
from bayeskern.model.noise_shape import NOISE_RATIO
from bayeskern.model.priors import Prior
from bayeskern.solvers.active_set import LEAST_WORKING_SET, WORKING_ENTRIES
from bayeskern.solvers.design import Design, Standardized
from bayeskern.solvers.factor import LEAST_NOISE
from bayeskern.solvers.shrinkage import group_heads
from bayeskern.support.rows import evenly_spaced

MOST_STORED_ENTRIES = 2**25
"""Up to this many rows × centres, type-II ML may rank every centre in every round."""
WIDE = 1_000
"""Past this many columns of X, no step may copy them all or fit them without a penalty."""
SPARSE_CENTRES, DENSE_CENTRES = 2_000, 500
"""Default limits on the centres, for the atom's sampler and for engines that use all bases."""


@dataclass(frozen=True)
class SparseModel(LatentModel):
    """f(x) = level + Σⱼ wⱼ (φⱼ(x) − its mean over the training rows).

    The likelihood sees f plus any log exposure and group's effects. The hyperparameters are the
    likelihood's, the effects' sds and any of the kernel's, held as logarithms.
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
    group_std: Any = None  # each component's, if they are held
    is_nonnegative: bool = False  # whether new observations are, whatever the likelihood allows
    moves_noise: bool = False  # whether its points hold the ratios of any varying noise

    @property
    def bound(self) -> Likelihood:
        """The likelihood, under the distinct rows' conditions."""
        return self.likelihood.given(self.data.conditions)

    @property
    def is_conjugate(self) -> bool:
        return self.likelihood.is_conjugate and "censored" not in self.data.known

    @property
    def is_plain(self) -> bool:
        """Whether Gaussian noise is all the variance, so that its level has a closed form."""
        return self.likelihood.is_conjugate and not self.data.known

    def unit(self, likelihood: Likelihood, scale: Any) -> Any:
        """Return what the weights' prior is relative to. Error bars can leave no noise to be so."""
        return scale if "y_std" in self.data.known else likelihood.unit(scale)

    def level_sd(self, likelihood: Likelihood, scale: Any) -> Any:
        """Return the level's prior sd. Under conditions, y's mean says less of where it lies."""
        if self.data.known:
            return Likelihood.level_sd(likelihood, scale)
        return likelihood.level_sd(scale)

    @cached_property
    def log_jacobian(self) -> float:
        """What turns a density of the `Terms`' observations into one of y."""
        return float(np.sum(self.bound.transformed(self.data.y)[2] * self.data.weights))

    @property
    def n_components(self) -> int:
        """How many sds the groups' effects have."""
        return self.data.n_group_columns * (1 + len(self.data.slopes))

    @property
    def n_bases(self) -> int:
        return len(self.home_rows)

    @property
    def n_functions(self) -> int:
        """The outputs, or the functions that feed one output."""
        return len(self.scale) * self.likelihood.n_functions

    def take(self, chosen: np.ndarray) -> Self:
        """Return the model with only these bases."""
        basis, prior = self.basis.take(chosen), self.prior.take(chosen)
        return replace(self, basis=basis, home_rows=self.home_rows[chosen], prior=prior)

    @property
    def is_on_columns(self) -> bool:
        """Whether its bases are the user's columns, and not those of any kernel."""
        return self.basis.kernel is None and bool(np.all(self.home_rows[:1] < 0))

    def spread_centres(self, limit: int | None, keep: np.ndarray | None = None) -> np.ndarray:
        """Choose at most ``limit`` bases: ``keep``, and others spread evenly over the rows.

        They come in the order of the user's rows. Columns of X are all kept.
        """
        is_sparse = keep is not None and self.prior.constants(1).exclusion > 0
        affordable = max(WORKING_ENTRIES // len(self.data.X), LEAST_WORKING_SET)
        limit = limit or min(SPARSE_CENTRES if is_sparse else DENSE_CENTRES, affordable)
        chosen = np.arange(self.n_bases)
        if self.n_bases > limit and self.home_rows[0] >= 0:
            keep = chosen[:0] if keep is None else np.unique(keep)
            others = np.setdiff1d(chosen, keep)
            places = evenly_spaced(len(others), max(limit - len(keep), 0))
            chosen = np.union1d(keep, others[places])
        return chosen[np.argsort(self.basis.ranks[chosen], kind="stable")]

    def for_fold(self, weights: np.ndarray) -> Self:
        """Return the model with some rows held out. It shares any values of the bases."""
        location = self.bound.locate(self.data.y, weights, self.fit_intercept)[0]
        result = replace(self, data=replace(self.data, weights=weights), location=location)
        vars(result)["design"] = self.design
        return result

    def holding(self, likelihood: Likelihood, group_std: Any) -> Self:
        """Return the model with no hyperparameter left to learn. It shares the bases' values."""
        none = KernelPrior()
        result = replace(self, likelihood=likelihood, group_std=group_std, kernel_prior=none)
        vars(result)["design"] = self.design
        return result

    def point_of(self, likelihood: Likelihood, group_std: Any) -> Point:
        """Return the point at which the model has these parameters. It undoes `likelihood_at`."""
        values = vars(likelihood) | {GROUP_STD: group_std}
        return {
            name: np.log(np.reshape(values[name], np.shape(prior.start)) - prior.least)
            for name, prior in self._independent.items()
        }

    @cached_property
    def design(self) -> Design:
        """The candidates on the distinct rows. Columns of X are always at hand."""
        X, center = self.data.X, self.fit_intercept
        compute = partial(basis_values, self.basis, X)
        if self.basis.kernel is None:
            if self.is_on_columns and WIDE < self.n_bases == X.shape[1]:
                design = Design(compute, self.home_rows, center=center, unshifted=X.T)
            else:
                design = Design.of(self.basis.by_basis(X), self.home_rows, center=center)
            if np.all((leaders := self.prior.leaders(self.n_bases)) < 0):
                return design
            units = group_heads(leaders)
            return replace(design, group_sizes=np.bincount(units)[units])
        may_store = self.n_bases * len(X) <= MOST_STORED_ENTRIES
        rescale = not self.prior.is_whitened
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

    @property
    def noise_priors(self) -> dict[str, Hyperprior]:
        shape = self.data.noise_shape
        return {} if shape is None else {NOISE_RATIO: shape.prior}

    def tilted(self, likelihood: Any, log_ratios: np.ndarray) -> Likelihood:
        """Return the likelihood under other ratios of the noise, which lie along the last axis."""
        tilts = log_ratios - np.log(self.noise_priors[NOISE_RATIO].start)
        return replace(likelihood, noise_tilts=tilts[..., None])

    @cached_property
    def _independent(self) -> dict[str, Hyperprior]:
        priors = {} if self.is_plain else self.parameter_priors
        priors |= self.noise_priors if self.moves_noise else {}
        if self.data.n_groups and self.group_std is None:
            scales = np.full(self.n_components, self.scale[0])
            priors[GROUP_STD] = HalfCauchy(np.squeeze(scales)[()])
        return priors

    @cached_property
    def hyperpriors(self) -> dict[str, Hyperprior]:
        """Plain Gaussian noise is not among them: the solvers learn it in closed form."""
        return self._independent | self.kernel_prior.hyperpriors

    @property
    def basis_inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.kernel_prior.hyperpriors)

    def start(self) -> Point:
        return {name: np.log(p.start - p.least) for name, p in self.hyperpriors.items()}

    def reach(self, name: str) -> float:
        # Only where rows can pass for outliers must a scale fall by stages.
        is_closed = self.likelihood.is_conjugate and name not in self.basis_inputs
        is_safe = name == GROUP_STD or is_closed
        return Hyperprior.reach if is_safe else self.hyperpriors[name].reach

    def group_std_at(self, point: Point) -> np.ndarray:
        if GROUP_STD not in point:
            return np.ravel(0.0 if self.group_std is None else self.group_std)
        return np.maximum(np.exp(np.ravel(point[GROUP_STD])), LEAST_NOISE**0.5 * self.scale[0])

    def log_prior(self, point: Point, jacobian: bool) -> float:
        priors = self._independent.items()
        logs = (p.log_density(np.exp(point[n])) + jacobian * point[n] for n, p in priors)
        total = float(sum(map(np.sum, logs)))
        if self.kernel_prior:
            entries = flattened(point, self.basis_inputs)
            total += self.kernel_prior.log_density(entries) - (not jacobian) * entries.sum()
        return total

    def points(self, flat: np.ndarray) -> Point:
        """Split the last axis of an array, which holds a point's entries in order."""
        return unflattened(flat, self.start())

    def likelihood_at(self, point: Point, noise: Any) -> Likelihood:
        """Return the likelihood with its parameters set. ``noise`` is Gaussian noise's variance."""
        if self.is_plain and self.parameter_priors:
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
        conditions, groups = self.data.conditions, self.data.membership
        bound = likelihood.given(conditions)
        if NOISE_RATIO in point:
            bound = self.tilted(bound, point[NOISE_RATIO])
        terms = Terms(
            *for_engines(bound, self.data.y),
            self.data.weights,
            self.location[:, None] * ones + conditions.offset,
            np.ones((n_fixed, len(self.data.X))),
            (self.level_sd(likelihood, scale) * ones)[:, :n_fixed],
            self.with_kernel_at(point).design,
            (Block(slice(0, self.n_bases), self.prior),),
            (self.unit(likelihood, scale) * ones)[:, 0],
            shared=likelihood.n_functions == 1,
            learns_noise=self.is_plain and likelihood is not self.likelihood,
            log_jacobian=self.log_jacobian,
            keeps_units=True,
            groups=groups,
            group_sd=groups and groups.sds(self.group_std_at(point)),
        )
        return [terms]

    @property
    def vector_parameters(self) -> list[str]:
        """The likelihood's parameters that have several entries for one output."""
        priors = self.likelihood.priors(self.scale[0])
        return [name for name, prior in priors.items() if np.ndim(prior.start)]

    @property
    def lead_dims(self) -> tuple[str, ...]:
        """The dimension over outputs or classes, if there is more than one function."""
        return (self.likelihood.dimension,) if self.n_functions > 1 else ()

    def coords(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the labels of the graph's dimensions; ``prefix`` keeps submodels' bases apart."""
        names = np.arange(self.n_functions) if self.target_names is None else self.target_names
        labels = self.basis.labels(self.feature_names)
        columns = {
            f"{prefix}{name}_column": np.arange(np.size(prior.start))
            for name, prior in (self.kernel_prior.hyperpriors | self.noise_priors).items()
            if np.ndim(prior.start)
        }
        for name, prior in self.likelihood.priors(self.scale).items():
            if name in self.vector_parameters:
                columns[f"{prefix}{name}_column"] = np.arange(np.size(prior.start))
        if (groups := self.data.group_names) is not None:
            kinds = ["", *(f", slope {t + 1}" for t in range(len(self.data.slopes)))]
            columns[f"{prefix}group"] = np.strings.add(groups[:, None], kinds).ravel()
        if self.n_components > 1:
            columns[f"{prefix}{GROUP_STD}_column"] = np.arange(self.n_components)
        return {f"{prefix}basis": labels, **dict.fromkeys(self.lead_dims, names), **columns}

    @property
    def observed(self) -> np.ndarray:
        y = self.data.given_y
        return y if y.shape[1] > 1 else y[:, 0]


def basis_values(basis: Basis, X: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return basis.take(chosen).by_basis(X)
