"""The estimator's own fit on the reference process's kernel: sparse, or the process itself."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.evidence.ascent import Selection
from bayeskern.fitting.choice.rounds import has_fixed_sites, observations
from bayeskern.fitting.choice.stages import CHANCE_LEAD, Stage
from bayeskern.fitting.process_options import ProcessOptions
from bayeskern.fitting.reference import inducing_basis, process_on
from bayeskern.fitting.type_ii import (
    Noise,
    Probes,
    Solved,
    conditioned,
    group_part,
    latent_at_rows,
    maximized,
    whole_variance,
)
from bayeskern.inference.latent_at import LatentAt
from bayeskern.inference.posterior import NormalPosterior, Posterior
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.model.data import TrainingData
from bayeskern.model.remainder import unexplained
from bayeskern.model.sparse import SparseModel
from bayeskern.process import effort
from bayeskern.process.inducing import Nearness
from bayeskern.process.neighbours import KrigedPosterior, Seen, optimum_by_blocks
from bayeskern.runtime import run_all
from bayeskern.support.rows import fixed_sample

_ROWS_TO_LEARN_NOISE = 2_000  # several for each vector, so that a fit cannot take it all for signal
# The process's mean as a target has a multiple of a weak site's precision.
_SITE_MULTIPLE, _SUREST_LABEL = 16.0, 0.25
_FINE_TOL = 0.02  # for the few rounds that a fit to all of many rows can afford


def site_noise(stage: Stage) -> Noise:
    return Noise(stage.likelihood, stage.sites, stage.group_std)


def with_penalty(stage: Stage) -> Stage:
    """Return the stage with an infinite penalty, and so no basis, unless f beats a constant."""
    may_judge = stage.options.is_sequential and stage.data.counts.sum() >= effort.FEWEST_ROWS
    if may_judge and stage.judge.lead < CHANCE_LEAD:
        return replace(stage, penalty=np.inf)
    return stage


def _held_noise(stage: Stage, model: SparseModel) -> Noise:
    """Return the sites with the variance of the process's error where each is left out."""
    options, noise, process = stage.options, site_noise(stage), stage.process
    assert process is not None
    if not options.learns_noise:
        return noise
    judge, precisions = stage.judge, noise.sites.precisions
    error = np.mean(judge.cavities.variance, axis=1, keepdims=True)
    expected = 1 / judge.sites.precisions + error
    squares = (judge.sites.targets - judge.cavities.mean) ** 2 / expected
    factors = np.average(squares, axis=1, weights=judge.data.weights)
    variances = 1 / precisions + error
    if judge is stage and not options.is_exact(stage.data):
        # Patches show detail that inducing rows miss.
        factors = np.minimum(factors, process.error / np.median(variances, axis=1))
    return noise.with_variances(model, np.maximum(factors, 1e-12)[:, None] * variances)


def _process_posterior(stage: Stage, model: SparseModel) -> NormalPosterior:
    """Return the process on as many rows as the sparse fit needs it for."""
    data, process = stage.data, stage.process
    assert process is not None
    rows = data.sample(effort.exact_rows(1) if stage.likelihood.has_noise else len(data.X))
    part, noise = replace(model, data=data.take(rows)), site_noise(stage)
    noise = noise._replace(sites=noise.sites.take(rows))
    return process_on(part, inducing_basis(part, process.kernel), noise, process)


def _process_as_targets(stage: Stage, posterior: NormalPosterior) -> Noise:
    """Return the process's logits or log rates as the sites.

    Those of labels and of zeros say little of a row that is far on its right side, so a few huge
    weights would do for them.
    """
    noise, mean = site_noise(stage), latent_at_rows(posterior, np.arange(len(stage.data.X))).mean
    precisions = noise.sites.precisions
    precisions = np.maximum(precisions, _SITE_MULTIPLE * np.minimum(precisions, _SUREST_LABEL))
    return noise._replace(sites=Sites(mean, precisions))


def _emphasized(noise: Noise, data: TrainingData) -> Noise:
    """A heavy row draws the mean towards it, though it says no more than others of the noise."""
    emphasis = 1.0 if data.emphasis is None else data.emphasis[data.rows]
    return noise._replace(sites=Sites(noise.sites.targets, noise.sites.precisions * emphasis))


def solved(stage: Stage, start: Selection | None = None, **changes: float) -> Solved:
    """Return the type-II fit to a stage's rows."""
    options, data, process = stage.options, stage.data, stage.process
    assert process is not None
    model = options.model(data, stage.kernel)
    if options.is_process:
        noise = site_noise(stage)
        if options.learns_noise and not options.is_exact(data):  # the likelihood's has any misfit
            precisions = noise.sites.precisions
            relative = np.median(precisions, axis=1, keepdims=True) / precisions
            noise = noise.with_variances(model, process.noise[:, None] * relative)
        return process_fit(stage, model, _emphasized(noise, data))
    dense = _process_posterior(stage, model)
    if stage.likelihood.has_noise:
        noise = _held_noise(stage, model)
    elif stage.penalty == np.inf:
        noise = site_noise(stage.with_level_alone())
    else:
        noise = _process_as_targets(stage, dense)
    is_tall = len(data.X) > _ROWS_TO_LEARN_NOISE
    learns_factor = options.learns_noise and is_tall and not data.n_groups
    # A user's function may not be defined at a probe, and a probe has no group.
    is_plain = stage.kernel is process.kernel and process.kernel.is_symmetric
    # A probability cannot run away, and the empty model cannot follow.
    may_stray = not stage.likelihood.is_separable and stage.penalty < np.inf
    may_probe = is_plain and may_stray and not data.n_groups
    probes = Probes.of(dense, process.amplitude) if may_probe else None
    noise = _emphasized(noise, data)
    fit = maximized(options, model, noise, stage.penalty, start, learns_factor, probes, **changes)
    return fit._replace(process=dense)


def extended(
    stage: Stage, fit: Solved, data: TrainingData, rows: np.ndarray
) -> tuple[Stage, Solved]:
    """Go on from a fit to some of the data's rows to all of them. It gives their cavities."""
    sample = stage.data
    data = replace(data.with_noise(sample.noise_shape), slopes=sample.slopes)
    if stage.options.is_process:
        fit = solved(at_all_rows(stage, fit.posterior, data))
        return with_dense_judge(stage, fit), fit
    mean = LatentAt(fit.posterior, data.X, conditions=data.conditions).mean
    variance = np.mean(stage.cavities.variance, axis=1, keepdims=True) * np.ones(mean.shape)
    latent = Latent(mean, variance)
    stage, optimum = replace(stage, data=data, cavities=latent), fit.posterior.optimum
    if not stage.options.is_sequential:
        return stage, solved(stage)
    terms, centres = np.divmod(optimum.bases, len(sample.centre_rows))
    bases = terms * len(data.centre_rows) + data.inputs[rows[sample.centre_rows[centres]]]
    start = Selection(bases, optimum.latents, optimum.precisions)
    return stage, solved(stage, start, tol=_FINE_TOL)


def process_fit(stage: Stage, model: SparseModel, noise: Noise) -> Solved:
    """Return the process's posterior under the sites."""
    data, process, options = stage.data, stage.process, stage.options
    assert process is not None
    assert isinstance(options, ProcessOptions)
    if len(data.centre_rows) <= options.most_inducing_rows(data):
        posterior = conditioned(model, noise, process.amplitude)
        return Solved(posterior, noise, latent_at_rows(posterior, np.arange(len(data.X))).mean)
    basis: Any = model.basis
    (targets, precisions), weights, n_jobs = noise.sites, data.weights, options.engine.n_jobs
    variances = process.amplitude * basis.size * np.ones(model.n_functions)
    relative = 1 / (precisions * weights * variances[:, None])
    f = noise.sites.observed_by(stage.cavities, weights - data.others).mean
    seen = Seen(targets - data.conditions.offset, relative, f, effort.NEIGHBOURS)
    if data.n_groups:
        left = variances[:, None] * np.maximum(unexplained(basis, data.X)[1], 0.0)
        wider = noise._replace(sites=Sites(targets, 1 / (1 / precisions + weights * left)))
        optimum = conditioned(model, wider, process.amplitude).optimum
        seen = seen._replace(targets=seen.targets - group_part(model, optimum))
    else:
        optimum = optimum_by_blocks(model, seen, variances, noise.terms(model).fixed_sds, n_jobs)
        # A row of weight w is w observations, and not one of w times the precision.
        repeats = (weights - 1) * np.log(precisions / (2 * np.pi)) - np.log(weights)
        log_evidence = optimum.log_evidence + repeats.sum() / 2
        log_evidence += model.log_jacobian * model.is_conjugate
        optimum = noise.posterior(model, optimum._replace(log_evidence=log_evidence), f).optimum
    return Solved(KrigedPosterior(model, optimum, seen=seen, n_jobs=n_jobs), noise, f)


def at_all_rows(stage: Stage, fit: Posterior, data: TrainingData) -> Stage:
    """Return a sample's stage on all the rows. Each part of them finds its own cavities."""
    process, plain = stage.process, fit.without_neighbours
    assert process is not None
    shape = len(stage.cavities.mean), len(data.X)
    whole = replace(stage, data=data, cavities=Latent(np.zeros(shape), np.ones(shape)))
    if has_fixed_sites(stage):
        return whole
    error = whole_variance(plain, process.amplitude, data.X[data.sample(effort.SCORED_ROWS)])

    def refine(rows: np.ndarray) -> Latent:
        part = data.take(rows)
        mean = LatentAt(plain, part.X, conditions=part.conditions).mean
        start = Latent(mean, error.mean(axis=1, keepdims=True) * np.ones(mean.shape))
        observed = observations(replace(stage, data=part, cavities=start))
        return observed.cavities_through(process, stage.options.sizes(data))

    parts = Nearness(process.kernel, data.X).blocks(effort.PROCESS_ROWS)
    for rows, found in zip(parts, run_all(refine, parts, stage.options.engine.n_jobs), strict=True):
        whole.cavities.mean[:, rows], whole.cavities.variance[:, rows] = found.mean, found.variance
    return whole


def with_dense_judge(stage: Stage, fit: Solved) -> Stage:
    """Return a sample's stage, judged among all the rows, whose neighbours are nearer."""
    posterior, data = fit.posterior, fit.posterior.model.data
    if stage.held_out or not isinstance(posterior, KrigedPosterior):
        return stage
    rows = fixed_sample(len(data.X), effort.JUDGED_ROWS)
    found, sites = posterior.left_out(rows), fit.noise.sites.take(rows)
    known = (fit.noise.sites.targets - posterior.seen.targets)[:, rows]  # exposures and groups
    cavities = sites.observed_by(Latent(found.mean + known, found.variance), data.others[rows])
    judge = replace(stage, data=data.take(rows), cavities=cavities)
    return replace(stage, held_out=judge.with_best_parameters())
