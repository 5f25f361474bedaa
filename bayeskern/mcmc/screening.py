"""Choosing, among very many columns, those that the sampler needs to see.

The others are held at zero and still count in the prior odds. After a short run, all columns are
scored against its draws, and if any that was left out has a fair chance, the choice is made again.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from bayeskern.evidence.ascent import Ascent, Optimum
from bayeskern.mcmc.short_run import expanded, short_run
from bayeskern.model.groups import along_last
from bayeskern.model.latent import Terms
from bayeskern.model.priors import ARD
from bayeskern.model.sparse import SparseModel
from bayeskern.solvers.active_set import Settings
from bayeskern.solvers.design import column_moments
from bayeskern.solvers.greedy import BASIS
from bayeskern.solvers.shrinkage import group_heads, has_indicator

_MOST_ROUNDS, _STATES = 4, 4
_MOST_AT_START = 40  # columns of an optimum; with more, it may have fitted the noise
# What the columns left out may hold: the chance of any one, and that of all stand-ins together.
_MOST_CHANCE, _MOST_NEAR = 0.1, 0.04
_MARGIN = 8.0  # by which a screen is first made safer than that
_MOST_EXCHANGED = 48  # of a set's columns, the strongest
_LEAST_CORRELATION = 0.5  # of a column that could stand in for another
_LEAST_SIGNAL = 9.0  # a typical weight's variance over its sampling variance


class Sketch(NamedTuple):
    """The products of P columns, each of unit length, with U of them and with K targets."""

    columns: np.ndarray  # U, sorted
    cross: np.ndarray  # U × P
    norms: np.ndarray  # P; below 1 where the groups' intercepts take a part
    projections: np.ndarray  # K × P
    totals: np.ndarray | None  # K sums of squares, if the noise is learnt
    n_rows: float


class ScreenSize(NamedTuple):
    """How many columns to keep."""

    least: int
    per_active: int
    most: int


def may_screen(model: SparseModel) -> bool:
    return model.is_on_columns and isinstance(model.prior, ARD) and not model.prior.left_out


def _sketcher(
    model: SparseModel, terms: Terms, curvature: np.ndarray, pull: np.ndarray
) -> Callable[[np.ndarray], Sketch]:
    """Return what sketches Gaussian rows of some functions, with all intercepts integrated out."""
    X, groups = model.data.X, terms.groups
    means, variances = column_moments(X, curvature)
    means, variances = (means, variances) if model.fit_intercept else (0, variances + means**2)
    lengths = np.sqrt(np.where(variances > 0, variances * curvature.sum(), np.inf))
    norms = np.isfinite(lengths).astype(float)
    if groups is not None:
        root = groups.posterior_root(curvature, terms.group_sd)
        pulled = root.T * curvature
        norms -= np.sum((pulled @ X - np.outer(pulled.sum(axis=1), means)) ** 2, 0) / lengths**2

    def weighted(values: np.ndarray) -> np.ndarray:
        if groups is not None:
            values = values - along_last(root, along_last(pulled, values))
        return curvature * values

    level = weighted(np.ones(len(X)))

    def centred(pulls: np.ndarray) -> np.ndarray:
        return pulls - model.fit_intercept * np.outer(pulls.sum(axis=1), level / level.sum())

    pull = centred(pull)
    squares = np.sum(pull**2 / curvature, axis=1) if terms.learns_noise else None

    def sketch(columns: np.ndarray) -> Sketch:
        chosen = ((X[:, columns] - X[0, columns] * model.fit_intercept) / lengths[columns]).T
        products = np.vstack([pull, centred(weighted(chosen)) if len(columns) else chosen]) @ X
        products /= lengths
        parts = products[len(pull) :], norms, products[: len(pull)], squares
        return Sketch(columns, *parts, float(terms.weights.sum()))

    return sketch


def _scorer(model: SparseModel, start: Optimum) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from states × functions × columns of indicators to `chances`."""
    (terms,), exclusion = model.at(start.point), model.prior.constants(model.n_bases).exclusion
    quadratic, part = expanded(terms, start)
    pull = quadratic.gradient + quadratic.couple(quadratic.curvature * part)
    curvature = quadratic.curvature * (1 if quadratic.shares is None else 1 - quadratic.shares)
    curvature = curvature + 1e-9 * curvature.mean(axis=1, keepdims=True) + 1e-300
    if quadratic.shares is not None:  # each function's own rows, with the others held
        pull = quadratic.gradient + curvature * part
    sketchers = []
    for k in range(1 if terms.shared else len(pull)):
        outputs = slice(None) if terms.shared else slice(k, k + 1)
        units = terms.units[outputs, None]
        precisions = curvature[k] * units[0] ** 2
        sketchers.append(_sketcher(model, terms, precisions, pull[outputs] * units))
    units = group_heads(model.prior.leaders(model.n_bases))
    n_followers = np.bincount(units)[units] - 1

    def score(states: np.ndarray) -> np.ndarray:
        best = np.zeros((2, model.n_bases))
        for k, sketcher in enumerate(sketchers):
            sketch = sketcher(np.flatnonzero(states[:, k].any(axis=0)))
            each = [chances(sketch, np.flatnonzero(state), exclusion) for state in states[:, k]]
            best = np.maximum(best, np.mean(each, axis=0))
        if n_followers.any():  # a group's columns add their evidence, and pay the odds once
            odds = logit(np.clip(best[0], 1e-300, 1 - 1e-12))
            joint = np.bincount(units, odds)[units] + n_followers * np.log(exclusion + len(units))
            best[0] = np.maximum(best[0], expit(joint))
        return best

    return score


def _narrowed(model: SparseModel, start: Optimum, kept: np.ndarray) -> tuple[SparseModel, Optimum]:
    part, leaders = model.take(kept), model.prior.leaders(model.n_bases)
    n_out = int(np.delete(has_indicator(leaders), kept).sum())
    history = start.history.copy()
    history[:, BASIS] = -1
    moved = start._replace(bases=np.searchsorted(kept, start.bases), history=history)
    prior: Any = part.prior
    return replace(part, prior=replace(prior, left_out=n_out or None)), moved


def screened(
    model: SparseModel, start: Optimum, rng: np.random.Generator, screen: ScreenSize
) -> tuple[SparseModel, Optimum, Iterator[np.ndarray]]:
    """Return the model on the columns that hold most of the posterior, a start, and a run there."""
    size, units = model.n_bases, group_heads(model.prior.leaders(model.n_bases))
    if len(np.unique(units[start.bases])) > _MOST_AT_START:
        strict = replace(model.prior, penalty=np.log(model.prior.constants(size).exclusion))
        ascent = Ascent(replace(model, prior=strict), Settings(tol=0.02, add_blocks=False))
        (start,) = ascent.run()
    score, states = _scorer(model, start), np.zeros((1, model.n_functions, size), dtype=bool)
    states[0, start.latents, start.bases] = True
    is_kept = states.any(axis=(0, 1))
    for index in range(_MOST_ROUNDS):
        total, near = score(states)
        n_active = int(states.any(axis=1).sum(axis=1).mean())
        count = min(screen.least + screen.per_active * n_active, screen.most)
        is_safe = total[~is_kept].max(initial=0) < _MOST_CHANCE and near @ ~is_kept < _MOST_NEAR
        if index and is_safe and is_kept.sum() >= min(0.7 * count, size):
            break
        order = np.argsort(-near, kind="stable")
        is_needed = np.cumsum(near[order][::-1])[::-1] > _MOST_NEAR / _MARGIN
        is_kept[order[is_needed][: screen.most]] = True
        is_kept[np.argsort(-total, kind="stable")[:count]] = True
        is_kept = np.isin(units, units[is_kept])
        narrowed = _narrowed(model, start, np.flatnonzero(is_kept))
        run = short_run(*narrowed, rng)
        if is_kept.all() or index == _MOST_ROUNDS - 1:
            break
        draws = next(run)
        states = np.zeros((_STATES, *states.shape[1:]), dtype=bool)
        states[..., is_kept] = draws[len(draws) // _STATES - 1 :: len(draws) // _STATES] != 0
    return *narrowed, run


def chances(sketch: Sketch, active: np.ndarray, exclusion: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's chance of joining an active set or of replacing one of its columns.

    Also return the part of that which is the chance of replacing a correlated one. All weights
    have one prior variance here, which is enough to choose the columns that a sampler should see.
    """
    cross, targets = sketch.cross[np.searchsorted(sketch.columns, active)], sketch.projections
    gram, variance, noise = cross[:, active], sketch.n_rows, np.ones(len(targets))
    for _ in range(3):
        covariance = np.linalg.inv(gram + np.eye(len(active)) / variance)
        means = targets[:, active] @ covariance
        if sketch.totals is not None:
            misfit = sketch.totals - np.sum(means * targets[:, active], axis=1)
            noise = np.maximum(misfit, 1e-12 * sketch.totals + 1e-300) / sketch.n_rows
        strengths = (1 / noise) @ means**2 / len(noise)
        used, variance = variance, max(strengths.sum() / max(len(active), 1), _LEAST_SIGNAL)
    slopes = covariance @ cross
    sparsity = sketch.norms - np.einsum("ij,ij->j", slopes, cross)
    quality, norms = targets - means @ cross, sketch.norms
    prior = np.log((1 + len(active)) / (exclusion + len(norms)))

    def log_odds(sparsity: np.ndarray, quality: np.ndarray) -> np.ndarray:
        spread = 1 + used * np.maximum(sparsity, 0.0)
        fit = used * ((1 / noise) @ quality**2) / spread
        return prior + (fit - len(noise) * np.log(spread)) / 2

    total, near = expit(log_odds(sparsity, quality)), np.zeros(len(norms))
    for a in np.argsort(-strengths)[:_MOST_EXCHANGED]:
        lifted = slopes[a] / covariance[a, a]
        logs = log_odds(sparsity + lifted * slopes[a], quality + np.outer(means[:, a], lifted))
        logs[np.delete(active, a)] = -np.inf
        shares = np.exp(logs - (highest := max(logs.max(), 0.0)))
        shares /= shares.sum() + np.exp(-highest)
        is_near = cross[a] ** 2 > _LEAST_CORRELATION**2 * norms * norms[active[a]]
        total, near = np.maximum(total, shares), near + shares * is_near
    return total, near
