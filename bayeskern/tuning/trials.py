"""Held-out trials of one kernel, at any width and restraint."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayeskern.graphs.model import SparseModel
from bayeskern.inference.building import build_model, design_for
from bayeskern.inference.guards import guarded
from bayeskern.inference.options import Options
from bayeskern.inference.posterior import Posterior
from bayeskern.kernels import Kernel
from bayeskern.model.data import TrainingData
from bayeskern.runtime import run_all
from bayeskern.solvers.design import Design
from bayeskern.solvers.evidence import Settings, maximize
from bayeskern.tuning.calibration import Score, score_classes, score_regression
from bayeskern.tuning.folds import Fold

_WIDTH_STEP, _CLASS_WIDTH_STEP = 2**0.5, 2.0
_FOLD_TOL = 0.02


class Candidate(NamedTuple):
    """A learnt kernel, and what stands for it in the folds: one for all, or one each."""

    kernel: Kernel | None
    fold_kernels: list[Kernel | None]
    free_widths: list[str]  # the paths of the length scales that the search may change
    flattery: float = 0.0  # nats a row that held-out rows gain from having shaped the kernel


class Restraint(NamedTuple):
    """See `guarded`."""

    cost: float
    capped: bool = False


class Trial(NamedTuple):
    score: Score
    n_vectors: float

    def lead_over(self, other: "Trial") -> Score:
        return self.score._replace(pointwise=self.score.pointwise - other.score.pointwise)


@dataclass
class Trials:
    """Runs each trial once. A step is a power of the factor between neighbouring widths."""

    options: Options
    data: TrainingData
    folds: list[Fold]
    candidate: Candidate
    done: dict[tuple[int, Restraint], Trial] = field(default_factory=dict)

    def _factor(self, step: int) -> float:
        return (_CLASS_WIDTH_STEP if self.data.n_classes else _WIDTH_STEP) ** step

    def widened(self, kernel: Kernel | None, step: int) -> Kernel | None:
        paths = self.candidate.free_widths
        return None if kernel is None else kernel.widened(self._factor(step), paths)

    def at(self, step: int, restraint: Restraint) -> Trial:
        if (step, restraint) not in self.done:
            options = self.options
            models = [
                build_model(options, self.data, self.widened(kernel, step))
                for kernel in self.candidate.fold_kernels
            ]
            shared = design_for(models[0], options) if len(models) == 1 else None
            tasks = [(models[i % len(models)], shared, fold) for i, fold in enumerate(self.folds)]
            outcomes = run_all(partial(_hold_out, options, restraint), tasks, options.n_jobs)
            self.done[step, restraint] = self._score(outcomes)
        return self.done[step, restraint]

    def _score(self, outcomes: list[tuple[np.ndarray, int]]) -> Trial:
        data = self.data
        predictions, sizes = zip(*outcomes, strict=True)
        rows = np.concatenate([np.flatnonzero(fold.test) for fold in self.folds])
        weights = np.concatenate([fold.test[fold.test > 0] for fold in self.folds])
        predicted = np.concatenate(predictions)
        if data.n_classes:
            score = score_classes(predicted, data.y[0, rows], weights, data.base_rates)
        else:
            residuals = (data.given_y[data.rows[rows]] - predicted[:, 0]) / data.scale
            score = score_regression(residuals.T, (predicted[:, 1] / data.scale**2).T, weights)
        return Trial(score, float(np.mean(sizes)))

    def curve(self) -> dict[str, np.ndarray]:
        """Return a column for each thing that is known of the trials, in y's units."""
        jacobian = np.log(self.data.scale).sum()
        rows = [
            (self._factor(step), *restraint, score.mean - jacobian, score.se, n_vectors)
            for (step, restraint), (score, n_vectors) in sorted(self.done.items())
        ]
        names = "width_factor", "cost", "capped", "log_score", "se", "n_vectors"
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def _hold_out(
    options: Options, restraint: Restraint, task: tuple[SparseModel, Design | None, Fold]
) -> tuple[np.ndarray, int]:
    """Fit a fold. Return held-out probabilities, or means and variances, and the model's size."""
    model, design, fold = task
    design = design or design_for(model, options)
    data = replace(model.data, weights=fold.train)
    if model.fit_intercept and not data.n_classes:
        data = replace(
            data, location=data.location + data.scale * (data.y @ fold.train) / fold.train.sum()
        )
    model, n_rows = replace(model, data=data), int(np.count_nonzero(fold.train))
    settings = guarded(options, model, restraint.cost, n_rows, restraint.capped)
    settings = replace(
        settings, tol=_FOLD_TOL, whole_set=96, overshoot=False, max_iter=Settings.max_iter
    )
    posterior = Posterior.at_optimum(model, maximize(design, model.likelihood, settings))
    X, size = data.X[fold.test > 0], len(posterior.offsets)
    if data.n_classes:
        return posterior.probabilities(X), size
    return np.stack(posterior.latent_moments(X), axis=1), size
