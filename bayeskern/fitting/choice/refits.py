"""Folds that learn the process anew, where leaving out one row at a time would flatter it."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayeskern.fitting.choice.folds import Fold, Folds
from bayeskern.fitting.choice.rounds import observations, settled
from bayeskern.fitting.choice.stages import Stage
from bayeskern.likelihoods.latent import Latent
from bayeskern.process.effort import FEWEST_ROWS
from bayeskern.runtime import run_all

_UNSEEN_WEIGHT = 1e-6  # at which a row's cavity is its prediction by the other folds


def with_judge(stage: Stage, folds: Folds) -> Stage:
    """Return the stage with a judge, if rows are dependent or the kernel could recall them."""
    data, form = stage.data, stage.options.kernel
    if form is None or stage.process is None:
        return stage
    is_dependent = folds.cv is not None or (folds.groups is not None and not data.n_groups)
    is_doubtful = data.counts.sum() >= FEWEST_ROWS and (stage.is_doubtful or not form.is_guarded)
    if not (usable := folds.of(data) if is_dependent or is_doubtful else []):
        return stage
    found = run_all(partial(_predicted, stage), usable, stage.options.engine.n_jobs)
    rows = np.hstack([np.flatnonzero(fold.test) for fold in usable])
    tested = replace(data.take(rows), weights=np.hstack([f.test[f.test > 0] for f in usable]))
    cavities = Latent(np.hstack([f.mean for f in found]), np.hstack([f.variance for f in found]))
    judge = replace(stage, data=tested, cavities=cavities).with_best_parameters()
    likelihood = judge.likelihood if stage.likelihood.has_noise else stage.likelihood
    return replace(stage, likelihood=likelihood, held_out=judge)


def _predicted(stage: Stage, fold: Fold) -> Latent:
    data, rows = stage.data, np.flatnonzero(fold.train)
    training = replace(data, weights=fold.train).take(rows)
    start = replace(stage, data=training, cavities=stage.cavities.take(rows), process=None)
    refit = settled(start, Folds())
    assert refit.process is not None
    # Its noise must dwarf the signal too.
    unseen = _UNSEEN_WEIGHT / max(1e-4 * stage.cavities.mean[0].var() / refit.process.noise[0], 1)
    data = replace(data, weights=np.maximum(fold.train, unseen * data.weights))
    whole = replace(stage, data=data, likelihood=refit.likelihood)
    sizes = (len(data.X), 1) if stage.options.is_exact(data) else stage.options.sizes(data)
    cavities = observations(whole).cavities_through(refit.process, sizes)
    return cavities.take(np.flatnonzero(fold.test))
