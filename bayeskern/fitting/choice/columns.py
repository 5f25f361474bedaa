"""ARD on the columns of X. It needs no process: folds choose its penalty for each column."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayeskern.fitting.choice.folds import Fold, Folds
from bayeskern.fitting.choice.stages import Stage, lead
from bayeskern.fitting.options import Options
from bayeskern.fitting.type_ii import latent_at_rows, left_out, telling_variance
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.noise import outlier_sds
from bayeskern.model.sparse import SparseModel
from bayeskern.process.effort import FEWEST_ROWS
from bayeskern.runtime import run_all
from bayeskern.solvers.active_set import Settings

_PENALTIES = 1.5, 4.5  # nats. The higher is about what the best useless column gains
_WIDE_STEP = 3.0  # nats, which let in twenty times as many useless columns
_NATS_PER_COLUMN = 0.15  # so that a tie goes to the sparser fit
_CHANCE_LEAD = 4.0  # nats, which the best penalty on pure noise reaches one time in twenty-five
_ROUGH_TOL = 0.02  # a fold is scored only to a nat or so


class HeldOut(NamedTuple):
    """The rows that some folds hold out, fold after fold, with their fits' predictions."""

    rows: np.ndarray
    weights: np.ndarray
    latent: Latent
    n_vectors: float


def _predicted(options: Options, model: SparseModel, penalty: float, fold: Fold) -> HeldOut:
    model, rows = model.for_fold(fold.train), np.flatnonzero(fold.test)
    optimum = options.optimum(model, penalty, tol=_ROUGH_TOL, max_iter=Settings.max_iter)
    latent = latent_at_rows(NormalPosterior(model, optimum), rows)
    found = Latent(latent.mean, telling_variance(latent))
    return HeldOut(rows, fold.test[rows], found, len(optimum.bases))


def _held_out(options: Options, model: SparseModel, penalty: float, folds: list[Fold]) -> HeldOut:
    found = run_all(partial(_predicted, options, model, penalty), folds, options.engine.n_jobs)
    rows, weights, latents, sizes = zip(*found, strict=True)
    means, variances = zip(*((each.mean, each.variance) for each in latents), strict=True)
    latent = Latent(np.hstack(means), np.hstack(variances))
    return HeldOut(np.hstack(rows), np.hstack(weights), latent, float(np.mean(sizes)))


class _Penalties:
    """Held-out scores at any penalty, each found once."""

    def __init__(self, stage: Stage, model: SparseModel, folds: list[Fold]) -> None:
        self.stage, self.model, self.folds = stage, model, folds
        self.found: dict[float, tuple[HeldOut, np.ndarray]] = {}

    @cached_property
    def _held(self) -> SparseModel:
        """Folds hold the likelihood's parameters, at those of a fit too sparse to flatter them."""
        model, options = self.model, self.stage.options
        if not model.hyperpriors:
            return model
        penalty = max(options.first_penalty(model.data), _PENALTIES[-1])
        posterior = NormalPosterior(model, options.optimum(model, penalty))
        return model.holding(posterior.likelihood, posterior.group_std)

    def at(self, penalty: float) -> tuple[HeldOut, np.ndarray]:
        if penalty not in self.found:
            held = _held_out(self.stage.options, self._held, penalty, self.folds)
            data = replace(self.model.data, X=self.model.data.X[:, :0])  # no score reads X
            part = replace(self.stage, data=data.take(held.rows), cavities=held.latent)
            scores = part.with_best_parameters().log_scores(np.arange(len(held.rows)))
            least = np.median(scores) - outlier_sds(len(scores)) ** 2 / 2  # lest one row decide
            self.found[penalty] = held, np.maximum(scores, least)
        return self.found[penalty]

    def lead(self, penalty: float, other: float) -> tuple[float, float]:
        (held, scores), (rival, rival_scores) = self.at(penalty), self.at(other)
        gain, se = lead(scores - rival_scores, held.weights)
        share = len(held.rows) / len(self.model.data.X)
        return gain - _NATS_PER_COLUMN * share * (held.n_vectors - rival.n_vectors), se

    def _dispersion(self, penalty: float) -> float:
        """Under too narrow a likelihood of counts, useless columns gain this many times more."""
        likelihood, data, held = self._held.likelihood, self.model.data, self.at(penalty)[0]
        if likelihood.has_noise or likelihood.is_separable:
            return 1.0
        bound = likelihood.given(data.conditions.take(held.rows))
        slope, curvature = bound.likelihood_derivatives(data.y[:, held.rows], held.latent.mean)
        return max(float(np.sum(slope**2) / np.sum(curvature)), 1.0)

    def best(self) -> float:
        """Return the penalty that predicts best, which is infinite unless it beats chance."""
        options, data = self.stage.options, self.model.data
        best = options.first_penalty(data)
        dispersion = self._dispersion(best)
        if options.is_wide(data):  # where low penalties cost the most, and so come last
            lower = best = best * max(dispersion / 1.5, 1.0)
            while lower:
                lower = max(lower - _WIDE_STEP, 0.0)
                if self.lead(lower, best)[0] > 0:
                    best = lower
                elif self.at(lower)[0].n_vectors >= self.at(best)[0].n_vectors + 1:
                    break
        else:
            for higher in np.multiply(_PENALTIES, dispersion).tolist():
                best = higher if self.lead(higher, best)[0] > -1e-6 else best
        gain, se = self.lead(best, np.inf)
        chance = min(_CHANCE_LEAD, np.log(data.weights.sum()))  # few rows could never earn it all
        return best if gain > max(chance, se) else np.inf


def on_columns(stage: Stage, folds: Folds) -> Stage:
    """Return the stage with its type-II fit, and with cavities from folds where there are any."""
    options, data = stage.options, stage.data
    model, penalty = options.model(data, None), options.first_penalty(data)
    penalties = _Penalties(stage, model, folds.of(data) if options.calibrate else [])
    if penalties.folds and options.is_sequential and data.weights.sum() >= FEWEST_ROWS:
        penalty = penalties.best()
    optimum = options.optimum(model, penalty)
    if options.engine.is_calibrated:
        model = replace(model, prior=options.optimizer(model, penalty)[0].prior)
    posterior = NormalPosterior(model, optimum)
    cavities = left_out(posterior)
    if penalties.folds and not data.n_groups:  # whose effects a fold would count as noise
        held = penalties.at(penalty)[0]
        cavities.mean[:, held.rows] = held.latent.mean
        cavities.variance[:, held.rows] = held.latent.variance
    stage = replace(stage, likelihood=posterior.likelihood, posterior=posterior, penalty=penalty)
    return replace(stage, cavities=cavities).with_best_parameters()
