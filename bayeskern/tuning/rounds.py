"""Rounds of sites, process and parameters under one likelihood, until its score settles."""

from dataclasses import replace

import numpy as np

from bayeskern.kernels.squared import process_form
from bayeskern.likelihoods.latent import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.process import effort
from bayeskern.process.labels import Labels
from bayeskern.process.learning import Learner
from bayeskern.process.observations import Observations
from bayeskern.tuning.columns import on_columns
from bayeskern.tuning.folds import Folds
from bayeskern.tuning.stages import Stage

_SETTLED, _MOST_ROUNDS = 0.03, 8  # nats a row


def settled(stage: Stage, folds: Folds) -> Stage:
    """Return the stage that rounds lead to from this one."""
    family = stage.options.likelihood
    if stage.options.kernel is None:
        return on_columns(stage, folds)
    # One round will do if the sites are fixed, or if it moves all that they depend on.
    is_brief = _has_fixed_sites(stage) or (family.is_separable and not family.priors(np.ones(1)))
    # Batches cost too many steps to learn a kernel again for other noise on the same scale.
    holds_kernel = stage.process is not None and len(stage.data.X) > effort.WHOLE_ROWS
    for _ in range(_MOST_ROUNDS):
        before, stage = stage, _round(stage, holds_kernel)
        if is_brief or stage.score < before.score + _SETTLED * stage.scored[1].sum():
            break
    return stage


def _has_fixed_sites(stage: Stage) -> bool:
    return stage.likelihood.is_conjugate and not stage.data.known - {"groups"}


def _observed(stage: Stage) -> Observations:
    options, likelihood, cavities = stage.options, stage.likelihood, stage.cavities
    if not likelihood.is_separable:
        is_known = likelihood.has_noise and not options.learns_noise
        return Observations(stage.data, stage.sites, options.fit_intercept, is_known)
    return Labels(
        stage.data,
        Sites(*map(np.copy, stage.sites)),
        options.fit_intercept,
        likelihood=likelihood,
        cavities=Latent(cavities.mean.copy(), cavities.variance.copy()),
    )


def _round(stage: Stage, holds_kernel: bool) -> Stage:
    options, data, observed = stage.options, stage.data, _observed(stage)
    assert options.kernel is not None
    kernel, form = process_form(options.kernel, data.X, observed.guides())
    if stage.process is None:
        learner, start = Learner.first(observed, form)
        mode = learner.mode(start)
    else:
        learner = Learner(observed, stage.process.kernel, form.free_parameters())
        start = learner.start_at(stage.process)
        mode = start if holds_kernel else learner.mode(start, is_first=False)
    is_exact, n_functions = options.is_exact(data), stage.likelihood.n_functions
    process, cavities = learner.finished(
        mode, None if is_exact else effort.inducing_rows(n_functions)
    )
    stage = replace(stage, cavities=cavities, kernel=kernel or process.kernel, process=process)
    if is_exact and options.learns_noise and _has_fixed_sites(stage):  # the process's own σ
        factors = stage.data.conditions.noise_factor
        usual = 1.0 if factors is None else np.median(factors**-2.0)
        sigma = np.sqrt(usual * process.noise)[:, None]
        return replace(stage, likelihood=stage.likelihood.with_noise(sigma))
    return stage.with_best_parameters()
