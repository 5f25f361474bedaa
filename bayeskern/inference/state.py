"""The state of one chain of the collapsed sampler."""

from typing import NamedTuple

import numpy as np

from bayeskern.inference.evidence import Optimum
from bayeskern.inference.target import Target
from bayeskern.likelihoods.base import PseudoData
from bayeskern.solvers.coupling import Conditional
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, draw_scales, variances
from bayeskern.solvers.spaces import Rows

# A row's precision in the surrogate, beside the mean: its target must stay finite.
_LEAST_PRECISION = 1e-6
_KEPT_AT_START = 0.7  # of the optimum's bases, so that chains start apart


class Draw(NamedTuple):
    """One state of a model with one block, or many stacked along leading axes."""

    weights: np.ndarray  # functions × (intercept + bases), in the units of f
    noise: np.ndarray  # what multiplies the prior variances, for each output
    local: np.ndarray  # groups × (intercept + bases)
    included: np.ndarray
    shared: np.ndarray  # groups × 2
    hyper: np.ndarray  # the point's values


class State:
    """Hyperparameters, scales and weights. The last two start as a draw from the prior.

    ``surrogate`` is a Gaussian stand-in for the likelihood, which shapes proposals. Only warm-up
    changes it.
    """

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng, terms = target, rng, target.terms
        self.scales = []
        for group, priors in zip(target.groups, target.priors, strict=True):
            noise = np.full(group.stop - group.start, float(not terms.learns_noise))
            own = zip(priors, target.places, strict=True)
            self.scales.append([draw_scales(prior, len(at), noise, rng) for prior, at in own])
        spreads = [np.outer(self.noise(g), self.variances(g)) for g in range(len(self.scales))]
        self.weights = rng.normal(0.0, np.sqrt(np.concatenate(spreads)))
        self.surrogate = self.expansion(terms.offset + np.zeros(len(terms.weights)))
        self.has_adapted = False

    def noise(self, group: int) -> np.ndarray:
        return self.scales[group][0].noise

    def variances(self, group: int, target: Target | None = None) -> np.ndarray:
        """Return the prior variance of each weight, relative to the noise; 0 if excluded."""
        target = target or self.target
        parts = [target.fixed_variances[target.groups[group].start]]
        for prior, scales in zip(target.priors[group], self.scales[group], strict=True):
            own = variances(prior, scales.local, scales.shared) * scales.included
            parts.append(own[target.first :])
        return np.concatenate(parts)

    def expansion(self, latent: np.ndarray) -> PseudoData:
        """Return the Gaussian that matches the likelihood at these values, row by row."""
        terms = self.target.terms
        _, gradient, precision, shares = terms.likelihood.expand(terms.y, latent, terms.weights)
        precision = precision if shares is None else precision * (1 - shares)
        precision = precision + _LEAST_PRECISION * precision.mean() * (terms.weights > 0)
        return PseudoData(precision, gradient + precision * latent)

    def adapt(self, latent: np.ndarray, adaptation: float) -> None:
        """Move the surrogate towards its mean over the posterior."""
        rate, self.has_adapted = min(adaptation / 2, 1) if self.has_adapted else 1.0, True
        pairs = zip(self.surrogate, self.expansion(latent), strict=True)
        self.surrogate = PseudoData(*(old + rate * (new - old) for old, new in pairs))

    def surrogate_rows(self, group: int, power: float, target: Target | None = None) -> Rows:
        """Return the surrogate for a group, or a conjugate likelihood itself, to a power."""
        target = target or self.target
        if target.rows:
            return target.rows[group].tempered(power)
        own = PseudoData(*(power * field[group] for field in self.surrogate))
        weights, pull, _, n_rows = target.rows_of(own, group)
        return Rows(weights, pull, np.sum(pull**2 / (weights + 1e-300), axis=1), n_rows)

    def conditional(
        self, group: int, rows: Rows, target: Target | None = None, by_space: bool = True
    ) -> Conditional:
        """Return the posterior of all of a group's weights, given Gaussian rows."""
        target = target or self.target
        space = target.space(group, 0) if target.is_simple and by_space else None
        variance = self.variances(group, target)
        return Conditional(target.columns(group), rows, variance, self.noise(group), space)

    def redraw(self, group: int, rows: Rows) -> None:
        """Draw all of a group's weights at once."""
        posterior = self.conditional(group, rows)
        drawn = posterior.draw(posterior.factorize(), posterior.noise, self.rng)
        self.weights[self.target.groups[group]] = drawn

    def start_near(self, optimum: Optimum) -> None:
        """Move to the type-II optimum of a model with one block, with some of its bases dropped."""
        target, rng, first = self.target, self.rng, self.target.first
        for group, ((scales,), (prior,)) in enumerate(zip(self.scales, target.priors, strict=True)):
            own = (optimum.latents == group) & (rng.random(len(optimum.bases)) < _KEPT_AT_START)
            bases, log_variances = first + optimum.bases[own], -np.log(optimum.precisions[own])
            typical = np.median(log_variances) if own.any() else 0.0
            if prior.exclusion:
                scales.included[first:] = False
                scales.included[bases] = True
            else:
                typical += np.log((own.sum() + 1) / len(scales.local))
            scales.shared[:] = typical + rng.standard_normal(), log_variances.max(initial=0.0)
            if prior.family != RIDGE:
                scales.local[bases] = log_variances - scales.shared[GLOBAL]
            if target.terms.learns_noise:
                scales.noise[:] = optimum.noise / target.terms.units**2 * np.exp(rng.random())
        placed = optimum.placed(optimum.weights, len(self.weights), self.weights.shape[1] - first)
        usual = self.surrogate
        self.surrogate = self.expansion(target.latent(placed / target.terms.units[:, None]))
        for group in range(len(self.scales)):
            self.redraw(group, self.surrogate_rows(group, 1.0))
        self.surrogate = usual
