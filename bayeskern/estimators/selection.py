"""Which columns a linear model needs: draws that allow for the selection, and credible sets."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayeskern.fitting.fitted import Fit
from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.mcmc.screening import ScreenSize, may_screen, screened
from bayeskern.mcmc.short_run import error_of_inclusion, short_run
from bayeskern.model.priors import Prior
from bayeskern.runtime import one_blas_thread
from bayeskern.solvers.quadratic import weighted_gram
from bayeskern.solvers.shrinkage import RIDGE
from bayeskern.support.conventions import warn
from bayeskern.support.rows import evenly_spaced

_SCREEN = ScreenSize(least=128, per_active=12, most=2_000)
_MOST_COMPARED = 600  # columns, the most probable, whose correlations are kept
_UNSETTLED = 0.12  # an inclusion probability's standard error


class ColumnDraws(NamedTuple):
    """Draws of the coefficients of the encoded columns that any draw uses, likeliest first."""

    columns: np.ndarray
    weights: np.ndarray  # draws × functions × those columns
    correlations: np.ndarray  # among the first of them, under a prior with an atom
    centre: np.ndarray | None  # of all the columns, where the level is independent of the slopes


@dataclass(frozen=True)
class AveragedPosterior(NormalPosterior):
    """A fit's own level, with slopes that allow for which columns are in."""

    slopes: ColumnDraws = field(kw_only=True)

    is_normal = False
    n_averaged = 2_000

    def _rises(self, weights: np.ndarray, X: np.ndarray) -> np.ndarray:
        columns, *_, centre = self.slopes
        return weights @ (X[:, columns] - centre[columns]).T  # type: ignore[index]

    def latent_mean(self, X: np.ndarray) -> np.ndarray:
        level = super().latent_mean(np.array([self.slopes.centre]))
        return level + self._rises(self.slopes.weights.mean(axis=0), X)

    def latent_draws(self, X: np.ndarray, coefficients: np.ndarray, step: int = 1) -> np.ndarray:
        levels = super().latent_draws(np.array([self.slopes.centre]), coefficients, step)
        places = evenly_spaced(len(self.slopes.weights), levels[..., 0, 0].size)
        return levels + self._rises(self.slopes.weights[places.reshape(levels.shape[:-2])], X)


def averaged_over_selections(fit: Fit, slopes: ColumnDraws) -> Fit:
    """Return the fit whose draws of f have these slopes, in place of the folds' correction."""
    posterior = AveragedPosterior(fit.model, fit.posterior.optimum, slopes=slopes)
    return fit.with_fields(posterior=posterior, corrected=fit.corrected._replace(function=0.0))


def has_atom(prior: Prior) -> bool:
    return bool(prior.constants(1).exclusion)


def needs_chain(fit: Fit) -> bool:
    """Whether the fit's own posterior leaves out the uncertainty of which columns matter."""
    prior, engine = fit.options.prior, fit.options.engine
    is_sampled = engine.is_exact and has_atom(prior) == has_atom(fit.model.prior)
    return not is_sampled and prior.family != RIDGE


def _from_chain(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Sample the user's prior, whatever the engine put in its place. The seed is fixed."""
    model, start, rng = fit.model, fit.posterior.optimum, np.random.default_rng(0)
    if has_atom(fit.options.prior):
        model = replace(model, prior=fit.options.model(model.data, None).prior)
    if may_screen(model) and model.n_bases > 2 * _SCREEN.least:
        model, _, run = screened(model, start, rng, _SCREEN)
    else:
        run = short_run(model, start, rng)
    *_, weights = run
    if (error := error_of_inclusion(weights)) > _UNSETTLED:
        warn(
            f"The short run behind the summary has not settled: an inclusion probability has a "
            f"standard error of {error:.2f}. Use inference='mcmc', which runs for longer.",
            SamplingWarning,
        )
    return model.basis.indices, weights / model.standardized().scales


def column_draws(fit: Fit) -> ColumnDraws:
    data = fit.model.data
    centre = data.weights @ data.X / data.weights.sum() * fit.options.fit_intercept
    with one_blas_thread():
        if needs_chain(fit):
            columns, weights = _from_chain(fit)
        else:
            columns, weights = fit.posterior.basis.indices, fit.posterior.averaged[..., 1:]
        if not has_atom(fit.options.prior):
            return ColumnDraws(columns, weights, np.zeros((0, 0)), centre)
        counts = weights.any(axis=1).sum(axis=0)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        values = data.X[:, columns[order[:_MOST_COMPARED]]]
        gram = weighted_gram((values - np.average(values, 0, data.weights)).T, data.weights)
    lengths = np.sqrt(gram.diagonal()) + 1e-150
    correlations = (gram / lengths / lengths[:, None]).astype(np.float32)
    return ColumnDraws(columns[order], weights.take(order, axis=-1), correlations, centre)


def merged(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct labels of the last axis, and the largest of the values under each."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return distinct, np.maximum.reduceat(values[..., order], starts, axis=-1)


def credible_sets(
    included: np.ndarray, likeness: np.ndarray, prob: float, min_purity: float
) -> list[tuple[list[int], float, float]]:
    """Return disjoint sets of columns with their probabilities and purities, given indicators.

    A set grows from the likeliest column left, each time by the one that is in most of the draws
    which the set has missed. So its columns are those that take each other's place.
    """
    is_free, found = np.ones(included.shape[1], dtype=bool), []
    for seed in np.argsort(-included.sum(axis=0), kind="stable").tolist():
        members, is_missed = [seed], ~included[:, seed]
        is_open = is_free & (likeness[seed] >= min_purity)
        if not is_free[seed] or included[:, is_open].any(axis=1).mean() < prob:
            continue
        while 1 - is_missed.mean() < prob:
            (others,) = is_open.nonzero()
            gains = included[is_missed][:, others].sum(axis=0)
            if not gains.any():
                break
            members.append(best := int(others[gains.argmax()]))
            is_missed = is_missed & ~included[:, best]
            is_open &= likeness[best] >= min_purity
        else:
            is_free[members] = False
            purity = float(likeness[np.ix_(members, members)].min())
            found.append((members, float(1 - is_missed.mean()), purity))
    return found
