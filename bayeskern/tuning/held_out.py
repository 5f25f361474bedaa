"""A fit's functions at rows that it was not given."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayeskern.inference.evidence import Problem, Selection
from bayeskern.inference.groups import Marginal
from bayeskern.inference.latent_at import LatentAt
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.likelihoods.censored import for_engines
from bayeskern.likelihoods.latent import Latent
from bayeskern.model.basis import ColumnBasis
from bayeskern.model.groups import Membership
from bayeskern.model.sparse import WIDE
from bayeskern.tuning.folds import Fold

_LEAST_FREEDOM = 1e-9  # one less a row's leverage
_LEAST_NOISE_SD = 1e-3  # of y's


class HeldOut(NamedTuple):
    """What the likelihood's ``summarize`` gave for the rows that some folds held out."""

    folds: list[Fold]
    summary: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([np.flatnonzero(fold.test) for fold in self.folds])

    @property
    def weights(self) -> np.ndarray:
        return np.concatenate([fold.test[fold.test > 0] for fold in self.folds])


def latent_at_rows(posterior: NormalPosterior, rows: np.ndarray) -> LatentAt:
    model, data = posterior.model, posterior.model.data
    conditions = data.conditions.take(rows)
    if not (model.is_on_columns and model.n_bases > WIDE):
        return LatentAt(posterior, data.X[rows], conditions=conditions)
    used = posterior.basis.indices  # copying the other columns would cost more than the fit
    basis = ColumnBasis(np.searchsorted(used, model.basis.indices), np.asarray(model.basis.origin))
    narrow = replace(posterior, model=replace(model, basis=basis))
    return LatentAt(narrow, data.X[np.ix_(rows, used)], conditions=conditions)


def held_out_latent(posterior: NormalPosterior, test: np.ndarray) -> Latent:
    """Return the functions at a fold's rows, each given the earlier rows of its group.

    The scores then sum to each group's joint density, which tells the noise from the effects.
    """
    data, rows = posterior.model.data, np.flatnonzero(test)
    latent = latent_at_rows(posterior, rows)
    if not data.n_groups or posterior.likelihood.is_separable:
        return latent
    groups, own = Membership(latent.conditions.groups, data.n_groups), posterior.effects.variance
    likelihood, y = for_engines(posterior.likelihood.given(latent.conditions), data.y[:, rows])
    expand = partial(likelihood.expand, y, weights=test[rows])
    marginal = Marginal(expand, test[rows], groups, own[0], 0 * own)
    _, (gradient,), (curvature,), _ = marginal.expand(latent.mean)
    pull = gradient + curvature * marginal.modes[0, groups.index]
    variance, (root,) = (
        1 / (1 / own[0, groups.index] + groups.sums_before(curvature)),
        latent.root(),
    )
    root = root - variance[:, None] * groups.sums_before(curvature[:, None] * root)
    mean = latent.mean + variance * groups.sums_before(pull)
    return Latent(mean, (variance + np.sum(root**2, axis=1))[None])


def _with_some_noise(posterior: NormalPosterior) -> NormalPosterior:
    """Where a fit interpolates, what leaving a row out would change is lost in rounding."""
    model, optimum = posterior.model, posterior.optimum
    least = _LEAST_NOISE_SD * model.scale[:, None]
    if not model.is_plain or optimum.noise[0] >= least.item() ** 2:
        return posterior
    model = replace(model, likelihood=model.likelihood.with_noise(least))
    # A level that is known to within so little noise would give away the row left out.
    (terms,) = model.at(optimum.point)
    problem = Problem(replace(terms, fixed_sds=terms.fixed_sds / _LEAST_NOISE_SD))
    mode = problem.condition(Selection(*optimum[:3], optimum.noise[0])).mode
    moved = optimum._replace(weights=mode.means * least, root=mode.root(), noise=least[0] ** 2)
    return NormalPosterior(model, moved)


def leave_one_out(posterior: NormalPosterior, rows: np.ndarray) -> np.ndarray:
    """Return the functions' means and variances at rows left out in turn, with the prior held."""
    posterior = _with_some_noise(posterior)
    data, latent = posterior.model.data, latent_at_rows(posterior, rows)
    variance, weights = latent.variance, data.weights[rows]
    likelihood, y = for_engines(posterior.likelihood.given(latent.conditions), data.y[:, rows])
    _, gradient, curvature, _ = likelihood.expand(y, latent.mean, weights)
    variance = variance / np.maximum(1 - curvature * variance, _LEAST_FREEDOM)
    return np.array([latent.mean - variance * gradient, variance])
