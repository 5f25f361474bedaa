"""The reference process as the fit itself: exact on few rows, and with neighbours on many."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.fitting.choice.rounds import has_fixed_sites, observations
from bayeskern.fitting.choice.stages import Stage
from bayeskern.fitting.probes import whole_variance
from bayeskern.fitting.type_ii import Noise, Solved, conditioned, group_part, latent_at_rows
from bayeskern.inference.latent_at import LatentAt
from bayeskern.inference.posterior import Posterior
from bayeskern.likelihoods.latent import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.model.data import TrainingData
from bayeskern.model.remainder import unexplained
from bayeskern.model.sparse import SparseModel
from bayeskern.process.effort import JUDGED_ROWS, NEIGHBOURS, PROCESS_ROWS, SCORED_ROWS
from bayeskern.process.nearness import Nearness
from bayeskern.process.neighbours import KrigedPosterior, Seen, optimum_by_blocks
from bayeskern.runtime import run_all
from bayeskern.support.subsets import fixed_sample


def process_fit(stage: Stage, model: SparseModel, noise: Noise) -> Solved:
    """Return the process's posterior under the sites."""
    data, process, n_jobs = stage.data, stage.process, stage.options.engine.n_jobs
    assert process is not None
    if len(data.centre_rows) <= stage.options.most_inducing_rows(data):
        posterior = conditioned(model, noise, process.amplitude)
        return Solved(posterior, noise, latent_at_rows(posterior, np.arange(len(data.X))).mean)
    basis: Any = model.basis
    (targets, precisions), weights = noise.sites, data.weights
    variances = process.amplitude * basis.size * np.ones(model.n_functions)
    relative = 1 / (precisions * weights * variances[:, None])
    f = noise.sites.observed_by(stage.cavities, weights - data.others).mean
    seen = Seen(targets - data.conditions.offset, relative, f, NEIGHBOURS)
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
    error = whole_variance(plain, process.amplitude, data.X[data.sample(SCORED_ROWS)])

    def refine(rows: np.ndarray) -> Latent:
        part = data.take(rows)
        mean = LatentAt(plain, part.X, conditions=part.conditions).mean
        start = Latent(mean, error.mean(axis=1, keepdims=True) * np.ones(mean.shape))
        observed = observations(replace(stage, data=part, cavities=start))
        return observed.cavities_through(process, stage.options.sizes(data))

    parts = Nearness(process.kernel, data.X).blocks(PROCESS_ROWS)
    for rows, found in zip(parts, run_all(refine, parts, stage.options.engine.n_jobs), strict=True):
        whole.cavities.mean[:, rows], whole.cavities.variance[:, rows] = found.mean, found.variance
    return whole


def with_dense_judge(stage: Stage, fit: Solved) -> Stage:
    """Return a sample's stage, judged among all the rows, whose neighbours are nearer."""
    posterior, data = fit.posterior, fit.posterior.model.data
    if stage.held_out or not isinstance(posterior, KrigedPosterior):
        return stage
    rows = fixed_sample(len(data.X), JUDGED_ROWS)
    found, sites = posterior.left_out(rows), fit.noise.sites.take(rows)
    known = (fit.noise.sites.targets - posterior.seen.targets)[:, rows]  # exposures and groups
    cavities = sites.observed_by(Latent(found.mean + known, found.variance), data.others[rows])
    judge = replace(stage, data=data.take(rows), cavities=cavities)
    return replace(stage, held_out=judge.with_best_parameters())
