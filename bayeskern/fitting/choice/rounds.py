"""Rounds of sites, process and parameters under one likelihood, until its score settles."""

from dataclasses import replace

import numpy as np

from bayeskern.fitting.choice.columns import on_columns
from bayeskern.fitting.choice.folds import Folds
from bayeskern.fitting.choice.stages import Stage
from bayeskern.kernels.adapters import process_form
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.process import effort
from bayeskern.process.learning import Learner
from bayeskern.process.observations import Observations
from bayeskern.process.propagation import Propagated

_SETTLED, _MOST_ROUNDS = 0.03, 8  # nats a row


def settled(stage: Stage, folds: Folds) -> Stage:
    """Return the stage that rounds lead to from this one."""
    family = stage.options.likelihood
    if stage.options.kernel is None:
        return on_columns(stage, folds)
    # One round will do if the sites are fixed, or if it moves all that they depend on.
    is_brief = has_fixed_sites(stage) or (family.is_separable and not family.priors(np.ones(1)))
    # Batches cost too many steps to learn a kernel again for other noise on the same scale.
    holds_kernel = stage.process is not None and len(stage.data.X) > effort.WHOLE_ROWS
    if _has_moving_sites(stage) and not family.is_separable and stage.process is None:
        stage = _round(stage, _held_still(stage))  # which finds the kernel's basin and the noise
        stage = _round(stage, observations(stage), is_first=True)
    for _ in range(_MOST_ROUNDS):
        before, stage = stage, _round(stage, observations(stage), holds_kernel)
        if is_brief or stage.score < before.score + _SETTLED * stage.scored[1].sum():
            break
    return stage


def _has_moving_sites(stage: Stage) -> bool:
    return "censored" in stage.data.known or not stage.likelihood.has_noise


def has_fixed_sites(stage: Stage) -> bool:
    return stage.likelihood.is_conjugate and not stage.data.known - {"groups"}


def _held_still(stage: Stage) -> Observations:
    is_known = stage.likelihood.has_noise and not stage.options.learns_noise
    return Observations(stage.data, stage.sites, stage.options.fit_intercept, is_known)


def observations(stage: Stage) -> Observations:
    """Return the rows as the process sees them."""
    if not _has_moving_sites(stage):
        return _held_still(stage)
    data, sites = stage.data, Sites(*map(np.copy, stage.sites))
    bound = stage.likelihood.given(data.conditions)
    cavities = Latent(stage.cavities.mean.copy(), stage.cavities.variance.copy())
    return Propagated(data, sites, stage.options.fit_intercept, likelihood=bound, cavities=cavities)


def _round(
    stage: Stage, observed: Observations, holds_kernel: bool = False, is_first: bool = False
) -> Stage:
    options, data = stage.options, stage.data
    assert options.kernel is not None
    kernel, form = process_form(options.kernel, data.X, observed.guides())
    if stage.process is None:
        learner, start = Learner.first(observed, form)
        mode = learner.mode(start)
    else:
        learner = Learner(observed, stage.process.kernel, form.free_parameters())
        start = learner.start_at(stage.process)
        mode = start if holds_kernel else learner.mode(start, is_first)
    is_exact = options.is_exact(data)
    process, cavities = learner.finished(mode, None if is_exact else options.sizes(data))
    stage = replace(stage, cavities=cavities, kernel=kernel or process.kernel, process=process)
    if is_exact and options.learns_noise and has_fixed_sites(stage):  # the process's own σ
        factors = stage.data.conditions.noise_factor
        usual = 1.0 if factors is None else np.median(factors**-2.0)
        sigma = np.sqrt(usual * process.noise)[:, None]
        return replace(stage, likelihood=stage.likelihood.with_noise(sigma))
    return stage.with_best_parameters()
