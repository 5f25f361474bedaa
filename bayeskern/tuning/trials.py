"""Held-out trials of one kernel, at any width and sparsity."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bayeskern.inference.evidence import Selection
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.latent import Latent
from bayeskern.model.data import TrainingData
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import run_all
from bayeskern.solvers.settings import Settings
from bayeskern.tuning.folds import Fold
from bayeskern.tuning.held_out import HeldOut, held_out_latent
from bayeskern.tuning.kernel_learning import wild_nats
from bayeskern.tuning.options import Options, Sparsity
from bayeskern.tuning.probes import Probes

# Labels say less about a width, so their scores change more slowly with it.
_WIDTH_STEP, _CLASS_WIDTH_STEP = 2**0.5, 2.0
# A fold is scored only to a nat or so, and need not settle further.
ROUGH: dict[str, Any] = {
    "tol": 0.02,
    "whole_set": 96,
    "overshoot": False,
    "max_iter": Settings.max_iter,
}
_WILD_SQUARE = 16.0  # four robust sds; the median of a squared normal score is 0.455
_SCREENING_ROWS = 250
_LEAST_EFFECTIVE_ROWS = 100
"""Weights are trimmed until a score rests on this many rows, or on half of them."""


class Candidate(NamedTuple):
    """A learnt kernel, and what stands for it in the folds: one for all, or one each."""

    kernel: Kernel | None
    fold_kernels: list[Kernel | None]
    free_widths: list[str]  # the paths of the length scales that the search may change
    optimism: float = 0.0  # nats a row that held-out rows gain from having shaped the kernel
    is_dense: bool = False  # whether its fits have a dense start


class Scores(NamedTuple):
    """A value for each held-out row."""

    pointwise: np.ndarray
    weights: np.ndarray

    @property
    def mean(self) -> float:
        return float(np.average(self.pointwise, weights=self.weights))

    @property
    def se(self) -> float:
        spread = np.average((self.pointwise - self.mean) ** 2, weights=self.weights)
        return float(np.sqrt(spread / max(len(self.weights) - 1, 1)))


class Trial(NamedTuple):
    score: Scores
    n_vectors: float
    correction: np.ndarray  # the likelihood's own
    variance: np.ndarray  # of each function at a held-out row, on average
    straying: float  # see `Probes.straying`
    dispersion: float  # the held-out residuals' variance over the likelihood's, or 1 if less
    selection: Selection  # of the first fold
    held_out: HeldOut

    def lead_over(self, other: "Trial") -> Scores:
        return self.score._replace(pointwise=self.score.pointwise - other.score.pointwise)


class _Outcome(NamedTuple):
    """Of one fold."""

    summary: np.ndarray
    likelihood: Likelihood
    n_vectors: float
    variance: np.ndarray
    straying: float
    dispersion: float
    selection: Selection


@dataclass
class Trials:
    """Runs each trial once. A step is a power of the factor between neighbouring widths."""

    options: Options
    data: TrainingData
    folds: list[Fold]
    candidate: Candidate
    probes: Probes | None = None
    done: dict[tuple[int, Sparsity], Trial] = field(default_factory=dict)
    outcomes: dict[tuple[int, Sparsity], list[_Outcome]] = field(default_factory=dict)
    start: Selection | None = None  # for every fit

    def screening(self) -> "Trials":
        """Return the trials on as few folds as show a large difference. Their fits serve here."""
        sizes = np.cumsum([np.count_nonzero(fold.test) for fold in self.folds])
        return replace(
            self, folds=self.folds[: np.searchsorted(sizes, _SCREENING_ROWS) + 1], done={}
        )

    def _factor(self, step: int) -> float:
        return (_CLASS_WIDTH_STEP if self.options.likelihood.is_separable else _WIDTH_STEP) ** step

    def widened(self, kernel: Kernel | None, step: int) -> Kernel | None:
        paths = self.candidate.free_widths
        return None if kernel is None else kernel.widened(self._factor(step), paths)

    def at(self, step: int, sparsity: Sparsity) -> Trial:
        if (step, sparsity) not in self.done:
            kernels = (self.widened(kernel, step) for kernel in self.candidate.fold_kernels)
            models = [self.options.model(self.data, kernel) for kernel in kernels]
            tasks = [
                (models[i % len(models)], fold, self._start(i, sparsity))
                for i, fold in enumerate(self.folds)
            ]
            hold_out = partial(_hold_out, self.options, sparsity, self.probes)
            outcomes = self.outcomes.setdefault((step, sparsity), [])
            outcomes += run_all(hold_out, tasks[len(outcomes) :], self.options.engine.n_jobs)
            self.done[step, sparsity] = self._score(outcomes[: len(tasks)], models[0].scale)
        return self.done[step, sparsity]

    def _start(self, fold: int, sparsity: Sparsity) -> Selection | None:
        """On wide data, a fold goes on from its own fit under the next higher penalty."""
        if not self.options.is_wide(self.data):
            return self.start
        higher = [
            key
            for key, outcomes in self.outcomes.items()
            if sparsity.penalty < key[1].penalty < np.inf and len(outcomes) > fold
        ]
        return self.outcomes[min(higher)][fold].selection if higher else None

    @cached_property
    def _held_out(self) -> tuple[TrainingData, np.ndarray]:
        """The rows and their weights, fold after fold."""
        own = HeldOut(self.folds, np.zeros(0))
        rows = replace(self.data, X=self.data.X[:, :0]).take(own.rows)  # no score reads X
        return rows, own.weights * _trimmed(self.data.weights)[own.rows]

    def _score(self, outcomes: list[_Outcome], scale: np.ndarray) -> Trial:
        rows, weights = self._held_out
        summaries, likelihoods, sizes, variances, strayings, dispersions, _ = zip(
            *outcomes, strict=True
        )
        names = self.options.likelihood.free_priors(scale)
        typical: dict[str, Any] = {
            name: np.median([getattr(own, name) for own in likelihoods], axis=0) for name in names
        }
        likelihood = replace(self.options.likelihood, **typical).given(rows.conditions)
        held_out = HeldOut(self.folds, np.concatenate(summaries, axis=-1))
        score = partial(likelihood.score, held_out.summary, rows.y, scale=scale)
        (pointwise, correction), most = score(weights), wild_nats(len(weights))
        # A wild row must not decide, by its own score or by the noise that it gives the others.
        if (is_wild := pointwise < np.median(pointwise) - most).any():
            pointwise = score(weights * ~is_wild).pointwise
            pointwise = np.maximum(pointwise, np.median(pointwise) - most)
        scores, variance = Scores(pointwise, weights), np.median(variances, axis=0)
        size, straying = float(np.mean(sizes)), float(np.mean(strayings))
        dispersion = max(float(np.median(dispersions)), 1.0)
        return Trial(
            scores,
            size,
            correction,
            variance,
            straying,
            dispersion,
            outcomes[0].selection,
            held_out,
        )

    def mean_square_scores(self, step: int, sparsity: Sparsity) -> np.ndarray:
        """Return each output's mean square of held-out residuals over their own sds."""
        self.at(step, sparsity)
        (rows, weights), outcomes = self._held_out, self.outcomes[step, sparsity]
        parts = [own.likelihood.predictive(Latent(*own.summary)) for own in outcomes]
        mean, sd = np.hstack([own.mean for own in parts]), np.hstack([own.std for own in parts])
        squares = ((rows.y - mean) / sd) ** 2
        # One fold that took its noise for signal must not set the size for all.
        most = _WILD_SQUARE * np.maximum(np.median(squares, axis=1, keepdims=True) / 0.455, 1.0)
        return np.average(np.minimum(squares, most), axis=1, weights=weights)

    def curve(self) -> dict[str, np.ndarray] | None:
        """Return a column for each thing that is known of the trials, if there were any."""
        if not self.done:
            return None
        rows = [
            (self._factor(step), *sparsity[:2], score.mean, score.se, n_vectors)
            for (step, sparsity), (score, n_vectors, *_) in sorted(self.done.items())
        ]
        names = "width_factor", "cost", "capped", "log_score", "se", "n_vectors"
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def _trimmed(weights: np.ndarray) -> np.ndarray:
    """Return the share of each row's weight that counts in a score.

    A heavy row's copies say no more about new rows than the row does.
    """
    ordered, count = np.sort(weights), min(_LEAST_EFFECTIVE_ROWS, len(weights) / 2)
    totals = np.cumsum(ordered) + ordered * np.arange(len(weights))[::-1]
    return np.minimum(ordered[totals >= count * ordered][-1] / weights, 1.0)


def _hold_out(
    options: Options,
    sparsity: Sparsity,
    probes: Probes | None,
    task: tuple[SparseModel, Fold, Selection | None],
) -> _Outcome:
    whole, (train, test), start = task
    model, data = whole.for_fold(train), whole.data
    if start is not None:
        is_seen = (train[model.home_rows[start.bases]] > 0) | model.is_on_columns
        bases, latents, precisions = (own[is_seen] for own in start[:3])
        start = start._replace(bases=bases, latents=latents, precisions=precisions)
    ascent = options.ascent(model, sparsity, start, **ROUGH)
    posterior = NormalPosterior(model, *ascent.run())
    likelihood = posterior.likelihood.given(data.conditions.take(test > 0))
    latent = held_out_latent(posterior, test)
    summary = likelihood.summarize(latent)
    # Labels have no noise to tell the function's error from.
    variance = np.zeros(1) if likelihood.is_separable else np.median(latent.variance, axis=1)
    variance = variance * (not data.n_groups)  # it is then mostly the effects'
    straying = probes.straying(posterior.latent_mean(probes.beyond)) if probes else 0.0
    dispersion = 1.0
    if not (likelihood.is_additive or likelihood.is_separable):  # its mean sets its variance
        weights = test[test > 0]
        _, gradient, curvature, _ = likelihood.expand(data.y[:, test > 0], latent.mean, weights)
        dispersion = float(np.sum(gradient**2 / weights) / (curvature.sum() or np.inf))
    parts = summary, likelihood, posterior.n_vectors, variance, straying, dispersion
    return _Outcome(*parts, ascent.selections[0]._replace(latent=None, effects=None))
