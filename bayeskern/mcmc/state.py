"""The state of one chain, and the Gaussian stand-in that shapes its moves but never judges them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayeskern.evidence.ascent import Optimum
from bayeskern.likelihoods.base import PseudoData
from bayeskern.mcmc.moves.coupling import Conditional
from bayeskern.mcmc.sweeps.spaces import DenseSpace, GaussianRows, Space
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import Point, flattened
from bayeskern.solvers.grouped import together
from bayeskern.solvers.quadratic import Quadratic
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, draw_scales, variances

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
_FIRST_SURROGATES = 10  # later ones come less often, since each must be factorised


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
        gradients = _moved_gradients(target, names, latent)
        slopes = [(moved - gradient) / _DIFFERENCE for moved in gradients]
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


class State:
    """Hyperparameters, scales and weights. The last two start as a draw from the prior.

    The ``surrogate`` shapes proposals, and follows the states ever more slowly. ``power`` tempers
    the likelihood, and step sizes learn at the rate ``adaptation``.
    """

    power, adaptation, n_adapted = 1.0, 0.0, 0
    parameters: tuple[str, ...] = ()  # the entries of the point that the surrogate follows

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng, terms = target, rng, target.terms
        self.scales = []
        for group, priors in zip(target.groups, target.priors, strict=True):
            noise = np.full(group.stop - group.start, float(not terms.learns_noise))
            pairs = zip(priors, target.leaders, strict=True)
            self.scales.append([draw_scales(p, len(at), noise, rng, at) for p, at in pairs])
        spreads = [np.outer(self.noise(g), self.variances(g)) for g in range(len(self.scales))]
        self.weights = rng.normal(0.0, np.sqrt(np.concatenate(spreads)))
        self.surrogate = Surrogate.at(target, terms.offset + np.zeros(len(terms.weights)))
        self.average, self._n_averaged = self.surrogate, 0
        self._spaces: tuple[Surrogate, dict[Any, tuple[Space, Space]]] = self.surrogate, {}

    def noise(self, group: int) -> np.ndarray:
        return self.scales[group][0].noise

    def variances(self, group: int, target: Target | None = None) -> np.ndarray:
        """Return the prior variance of each weight, relative to the noise; 0 if excluded."""
        target = target or self.target
        parts = [target.fixed_variances[target.groups[group].start]]
        for prior, scales in zip(target.priors[group], self.scales[group], strict=True):
            prior_variances = variances(prior, scales.local, scales.shared) * scales.included
            parts.append(prior_variances[target.first :])
        return np.concatenate(parts)

    def adapt(self, latent: np.ndarray) -> None:
        """Add a state to the ``average`` surrogate, which soon forgets the earliest ones."""
        latest = Surrogate.at(self.target, latent, self.parameters)
        if self._n_averaged:
            sums, rate = self.average.sums, 4 / (self._n_averaged + 4)
            latest = replace(latest, sums=sums + rate * (latest.sums - sums))
        self.average, self._n_averaged = latest, self._n_averaged + 1
        if self._n_averaged < _FIRST_SURROGATES:
            self.surrogate = latest

    def loosened(self) -> Surrogate:
        """Return one of the surrogate's versions, by lot."""
        versions = self.surrogate.loosened
        return versions[int(self.rng.random() * len(versions))]

    def surrogate_rows(
        self,
        group: int,
        power: float,
        target: Target | None = None,
        latent: np.ndarray | None = None,
        surrogate: Surrogate | None = None,
    ) -> GaussianRows:
        """Return the surrogate for a group, or a conjugate likelihood itself, to a power.

        A move that holds the other functions may give their ``latent`` values, for a closer fit.
        """
        target = target or self.target
        if target.rows:
            return target.rows[group] if power == 1 else target.rows[group].tempered(power)
        near = (surrogate or self.surrogate).near(latent, power, target.point)
        (_, gradient, curvature, shares), values = near
        precision = curvature[group] * (1 if shares is None else 1 + 1e-9 - shares[group])
        pseudo_data = PseudoData(precision, gradient[group] + precision * values[group])
        weights, pull, _, n_rows = target.rows_of(pseudo_data, group)
        return GaussianRows(weights, pull, np.sum(pull**2 / (weights + 1e-300), axis=1), n_rows)

    def space(
        self,
        group: int,
        block: int,
        target: Target | None = None,
        surrogate: Surrogate | None = None,
    ) -> Space:
        """Return a block's bases, prepared for `surrogate_rows` where that repays the work."""
        target, surrogate = target or self.target, surrogate or self.surrogate
        shared = target.space(group, block)
        if target.rows or not isinstance(shared, DenseSpace):
            return shared
        if self._spaces[0] is not self.surrogate:
            self._spaces = self.surrogate, {}
        kept = self._spaces[1].get(key := (group, block, surrogate))
        if kept is None or kept[0] is not shared:
            for_group = shared.under(self.surrogate_rows(group, 1.0, target, surrogate=surrogate))
            kept = self._spaces[1][key] = shared, for_group
        return kept[1]

    def conditional(
        self,
        group: int,
        rows: GaussianRows,
        target: Target | None = None,
        surrogate: Surrogate | None = None,
    ) -> Conditional:
        """Return the posterior of all of a group's weights, given Gaussian rows."""
        target = target or self.target
        # Other bases than the present ones are only on trial, and not worth a decomposition.
        is_trial = target.columns(group) is not self.target.columns(group)
        has_space = target.is_simple and not (is_trial and target.priors[group][0].family != RIDGE)
        space = self.space(group, 0, target, surrogate) if has_space else None
        variance = self.variances(group, target)
        return Conditional(target.columns(group), rows, variance, self.noise(group), space)

    def redraw(self, group: int, rows: GaussianRows) -> None:
        """Draw all of a group's weights at once."""
        posterior = self.conditional(group, rows)
        drawn = posterior.draw(posterior.factorize(), posterior.noise, self.rng)
        self.weights[self.target.groups[group]] = drawn

    def start_near(self, optimum: Optimum, kept: float = 0.7) -> None:
        """Move to the type-II optimum of a model with one block, with a share of its bases."""
        target, rng, first = self.target, self.rng, self.target.first
        for group, ((scales,), (prior,)) in enumerate(zip(self.scales, target.priors, strict=True)):
            is_kept = (optimum.latents == group) & (rng.random(len(optimum.bases)) < kept)
            bases = first + optimum.bases[is_kept]
            log_variances = -np.log(optimum.precisions[is_kept])
            typical = np.median(log_variances) if is_kept.any() else 0.0
            if prior.exclusion:
                scales.included[first:] = False
                scales.included[bases] = True
                scales.included[:] = together(scales.included, scales.leaders)
            else:
                typical += np.log((is_kept.sum() + 1) / len(scales.local))
            scales.shared[:] = typical + rng.standard_normal(), log_variances.max(initial=0.0)
            if prior.family != RIDGE:
                scales.local[bases] = log_variances - scales.shared[GLOBAL]
            if target.terms.learns_noise:
                scales.noise[:] = optimum.noise / target.terms.units**2 * np.exp(rng.random())
        n_bases = self.weights.shape[1] - target.n_fixed
        placed = optimum.placed(optimum.weights, len(self.weights), n_bases)
        if optimum.effects is not None:
            placed = np.hstack([placed[:, :-n_bases], optimum.effects.mean, placed[:, -n_bases:]])
        usual = self.surrogate
        self.surrogate = Surrogate.at(target, target.latent(placed / target.terms.units[:, None]))
        for group in range(len(self.scales)):
            self.redraw(group, self.surrogate_rows(group, 1.0))
        self.surrogate = usual
