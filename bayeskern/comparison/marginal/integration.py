"""The marginal likelihood of an estimator's model, with nothing in it that y has tuned."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import issparse
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from bayeskern.comparison.engines import as_type_ii, restated, sparse_step
from bayeskern.comparison.marginal.result import FACTORS, MarginalLikelihood
from bayeskern.comparison.problem import Problem
from bayeskern.comparison.refitting import fit_rows, repeatable
from bayeskern.evidence.ascent import Optimum
from bayeskern.fitting.choice.varying_noise import MOST_COLUMNS
from bayeskern.fitting.engines import ENGINES
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.process_options import options_for
from bayeskern.graphs.declaration import to_pymc
from bayeskern.inference.engine import Engine
from bayeskern.inference.importance import log_mean_exp
from bayeskern.kernels import Kernel
from bayeskern.likelihoods.parameters import HalfCauchy
from bayeskern.mcmc.annealing import anneal
from bayeskern.mcmc.bridging import ChainExplorer, Estimate
from bayeskern.mcmc.engine import CollapsedSampler
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.model.priors import Prior, as_prior
from bayeskern.model.sparse import SparseModel
from bayeskern.process import marginal
from bayeskern.runtime import one_blas_thread, require_memory
from bayeskern.runtime.jobs import run_jobs
from bayeskern.support.lazy import pm

SEARCHED = "the settings that a search chose by their fit to y"

_SMC_CHAINS = 4
_WIDEST_SMC_SPREAD, _MOST_SMC_WEIGHTS = 0.5, 12
_FURTHEST_START = 2.0  # prior sds above the median. A learnt width can be all but infinite
_HIGHEST_SE = 0.3  # of importance sampling, which then has about ten effective draws


@dataclass(frozen=True)
class Effort:
    """See `marginal_likelihood`. ``particles`` asks for SMC."""

    tolerance: float = 0.2
    max_sweeps: int = 200_000
    particles: int | None = None
    n_jobs: int | None = None
    progressbar: bool | None = None
    factors: tuple[float, ...] = FACTORS


def of_estimator(
    estimator: Any,
    problem: Problem,
    rng: np.random.Generator,
    effort: Effort,
    width_prior: float | None = None,
) -> MarginalLikelihood:
    """Integrate the model that an estimator names. Its type-II fits only give chains a start."""
    step, rows = sparse_step(estimator), np.arange(len(problem.y))
    template = repeatable(as_type_ii(estimator), rng)
    if as_prior(step.prior).is_whitened:  # or copies of a row would count once, unlike a rival's
        # The textbook fit would choose neither a likelihood nor varying noise.
        has_choice = step._chooses_likelihood or getattr(step, "noise", None) == "auto"
        chosen = sparse_step(fit_rows(template, problem, rows)).fits_ if has_choice else []
        if step._chooses_likelihood and len({f.options.likelihood.name for f in chosen}) == 1:
            sparse_step(template).set_params(likelihood=chosen[0].options.likelihood.name)
        if any(fit.model.noise_priors for fit in chosen):
            sparse_step(template).set_params(noise="varying")
        sparse_step(template).set_params(calibrate=False)
    if getattr(step, "kernel", "") is None:
        # The default's ridge column is fitted to y, and has no prior to integrate over.
        kernels = options_for(as_prior(step.prior)).default_kernels(step.calibrate, is_sampled=True)
        sparse_step(template).set_params(**kernels)
    fitted = fit_rows(template, problem, rows)
    settings = ENGINES[step.inference].of(vars(step)), as_prior(step.prior)
    factor = width_prior or getattr(step, "width_prior", None)
    fits = sparse_step(fitted).fits_
    effort = replace(effort, tolerance=effort.tolerance / len(fits) ** 0.5)
    parts = [of_fit(fit, *settings, factor, rng, effort) for fit in fits]
    result = MarginalLikelihood.product(parts)
    return tuned_to(result, *tuned_columns(template, fitted, problem, rng))


def tuned_to(result: MarginalLikelihood, *conditions: str) -> MarginalLikelihood:
    """Mark a result as conditional on things that y has tuned, if there are any."""
    is_tuned = result.is_tuned or bool(conditions)
    return replace(result, conditional_on=[*conditions, *result.conditional_on], is_tuned=is_tuned)


def tuned_columns(
    template: Any, fitted: Any, problem: Problem, rng: np.random.Generator
) -> list[str]:
    """Name what made the model's columns with the help of y."""
    conditions, encoder = [], sparse_step(fitted)._encoder
    if _front_reads_y(template, fitted, problem, rng):
        conditions.append("the pipeline's earlier steps, which were fitted to y")
    if encoder is not None and any(
        not np.isin(category.values[: len(category.labels)], (0, 1)).all()
        for category in encoder.categories.values()
    ):
        conditions.append("the encoding of a category with many levels by their effects on y")
    return conditions


def _front_reads_y(template: Any, fitted: Any, problem: Problem, rng: np.random.Generator) -> bool:
    """Whether a pipeline's earlier steps would give other columns if y were shuffled."""
    while isinstance(template, Pipeline) and len(template) == 1:
        template, fitted = template[-1], fitted[-1]
    if not isinstance(template, Pipeline):
        return False
    y = np.asarray(problem.y)
    shuffled = rng.permutation(y)
    found = (clone(template[:-1]).fit_transform(problem.X, targets) for targets in (y, shuffled))
    first, second = (table.toarray() if issparse(table) else np.asarray(table) for table in found)
    if not np.array_equal(first, second):
        return True
    inner = replace(problem, X=fitted[:-1].transform(problem.X))
    return _front_reads_y(template[-1], fitted[-1], inner, rng)


def of_fit(
    fit: Fit,
    engine: Engine,
    prior: Prior,
    width_prior: float | None,
    rng: np.random.Generator,
    effort: Effort,
) -> MarginalLikelihood:
    """Integrate the model that an engine would sample, and every learnt parameter of its kernel."""
    # The options refuse a prior on widths that the kernel does not have.
    options = replace(fit.options, width_prior=width_prior, sample_kernel=False)
    form = None if fit.model.basis.kernel is None else options.kernel
    is_supervised = form is not None and form.is_supervised
    model = replace(fit.model, prior=prior.for_likelihood(fit.model.likelihood))
    start = fit.posterior.optimum
    kernel_prior = _kernel_prior(model, form, width_prior)
    if not is_exact_process(model, engine.max_centres):
        with one_blas_thread():
            if prior.is_whitened:
                sampler = CollapsedSampler(max_centres=engine.max_centres)
                is_free = not (is_supervised or width_prior)
                varied = {"sample_kernel": is_free, "width_prior": width_prior}
                _, model, start = restated(fit, engine=sampler, **varied)
            # Centres are thinned with no regard to the vectors that type-II ML kept.
            part = engine.prepared(model, start._replace(bases=start.bases[:0]))[0]
            if part.n_bases < model.n_bases:
                model, start = part, fit.options.optimum(part, fit.tuning.penalty)
            else:
                model, start = engine.prepared(model, start)
    tuned = ["the kernel's projection or change point, which was learnt from y"] * is_supervised
    if (data := model.data).noise_shape is not None:
        if data.X.shape[1] <= MOST_COLUMNS:
            data = data.with_noise(NoiseShape.even(data.X).normalized(data.X, data.weights))
        else:
            tuned.append("where the noise rises or falls, which was learnt from y")
    model = replace(model, data=data, kernel_prior=kernel_prior, moves_noise=True)
    return tuned_to(of_model(model, start, engine.max_centres, rng, effort), *tuned)


def _kernel_prior(
    model: SparseModel, form: Kernel | None, width_prior: float | None
) -> KernelPrior:
    factor, learnt = KernelPrior.on_factor(width_prior), model.basis.kernel
    if form is None or learnt is None or not form.free_parameters():
        return factor
    prior = KernelPrior.on_parameters(form.free_parameters(), learnt, model.data.X)
    hyperpriors = {
        name: replace(p, start=np.minimum(p.start, p.median * np.exp(_FURTHEST_START * p.sd)))
        for name, p in prior.hyperpriors.items()
    }
    return replace(prior, hyperpriors=hyperpriors | factor.hyperpriors)


def of_model(
    model: SparseModel,
    start: Optimum,
    max_centres: int | None,
    rng: np.random.Generator,
    effort: Effort,
) -> MarginalLikelihood:
    """Integrate a model as it stands, from a type-II optimum of it."""
    size = 4.0 * model.n_bases * len(model.data.X)
    require_memory(size, f"Annealing {model.n_bases:,} bases", "Lower max_centres.")
    described = _described(model)
    if effort.particles is not None:
        n_weights = model.n_bases * model.n_functions
        return by_smc(to_pymc({"": (model, None)}), n_weights, rng, effort, **described)
    if is_exact_process(model, max_centres):
        with one_blas_thread():
            found, changes = by_importance(model, rng, effort.tolerance, effort.factors)
        return MarginalLikelihood.of(found, changes, effort.tolerance, **described)
    run = partial(
        run_jobs, description="Annealing", n_jobs=effort.n_jobs, progressbar=effort.progressbar
    )
    with one_blas_thread():
        explorer = ChainExplorer(model, start, rng, run)
        found = anneal(explorer, rng, effort.tolerance, effort.max_sweeps, run)
        changes = {}
        for factor in effort.factors:
            other = replace(model, kernel_prior=model.kernel_prior.scaled(factor))
            changes[factor] = explorer.sensitivity(factor, other if model.kernel_prior else None)
    return MarginalLikelihood.of(found, changes, effort.tolerance, **described)


def _described(model: SparseModel) -> dict[str, Any]:
    stated = [f"the {model.likelihood.name} likelihood", f"the {model.prior.name} prior"]
    noise: Any = model.noise_priors
    for name, prior in (model.kernel_prior.hyperpriors | noise).items():
        median = np.array2string(np.squeeze(prior.median), precision=3, threshold=6)
        stated.append(f"{name} log-normal, with median {median} and log sd {prior.sd:.2g}")
    is_placed = not model.data.n_classes and (model.fit_intercept or model.parameter_priors)
    placement = ["y's mean and sd, which place the priors of the level and the noise"]
    found = {"conditional_on": placement * bool(is_placed), "prior": model.prior, "stated": stated}
    return found | {"n_rows": float(model.data.weights.sum())}


def by_smc(
    graph: Any, n_weights: int, rng: np.random.Generator, effort: Effort, **described: Any
) -> MarginalLikelihood:
    """Return ``pm.sample_smc``'s estimate, which shares no code with annealing."""
    runs = {"chains": _SMC_CHAINS, "cores": effective_n_jobs(effort.n_jobs)}
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    seed = int(rng.integers(2**31))
    tree = pm.sample_smc(effort.particles, model=graph, random_seed=seed, **runs, **quiet)
    stages = tree.sample_stats["log_marginal_likelihood"].values.reshape(_SMC_CHAINS, -1)
    padded = [np.hstack(list(chain)).astype(np.float64) for chain in stages]
    chains = np.array([values[~np.isnan(values)][-1] for values in padded])
    log_z, spread = log_mean_exp(chains), chains.std(ddof=1)
    found, doubt = Estimate(log_z, spread / _SMC_CHAINS**0.5, chains.min(), chains.max()), None
    if n_weights > _MOST_SMC_WEIGHTS:
        doubt = (
            f"with more than {_MOST_SMC_WEIGHTS} weights SMC's chains can agree on a value that "
            "is far too low. Use method='annealing'."
        )
    elif spread > _WIDEST_SMC_SPREAD:
        doubt = (
            f"SMC's chains range from {found.lower:.1f} to {found.upper:.1f}, and may all be too "
            "low. Raise particles, or use method='annealing'."
        )
    return replace(MarginalLikelihood.of(found, {}, np.inf, **described), doubt=doubt)


def of_graph(
    model: Any, rng: np.random.Generator, effort: Effort, sampler: Any = None
) -> MarginalLikelihood:
    """Integrate a ``pm.Model``. ``sampler`` is its `GraphSampler`, if one is compiled already."""
    from bayeskern.graph_engines import marginal as graph_marginal

    described: dict[str, Any] = {"n_rows": graph_marginal.total_weight(model)}
    if effort.particles is not None:
        graph_marginal.check_proper(model)
        return by_smc(model, graph_marginal.count_weights(model), rng, effort, **described)
    with one_blas_thread():
        found = graph_marginal.estimate(
            model, sampler, rng, effort.tolerance, effort.max_sweeps, effort.factors
        )
    return MarginalLikelihood.of(*found, effort.tolerance, **described)


def is_exact_process(model: SparseModel, max_centres: int | None) -> bool:
    """Whether its weights integrate out exactly, with every row an inducing row."""
    is_whole = (max_centres or np.inf) >= len(model.data.centre_rows)
    is_affordable = len(model.data.X) <= marginal.MOST_ROWS
    is_normal = model.is_plain and model.likelihood.is_additive and model.data.noise_shape is None
    return model.prior.is_whitened and is_normal and is_whole and is_affordable


def _log_prior(model: SparseModel, points: np.ndarray) -> np.ndarray:
    """Of the logarithms of the kernel's variables and of τ, but for τ's Jacobian."""
    total = HalfCauchy(model.prior.constants(1).scale).log_density(np.exp(points[:, -1]))
    return total + model.kernel_prior.log_density(points[:, :-1])


def by_importance(
    model: SparseModel, rng: np.random.Generator, tolerance: float, factors: tuple[float, ...]
) -> tuple[Estimate, dict[float, float]]:
    """Return log Z, and its change when the priors' scales are times each factor."""
    found, changes = marginal.log_marginal_likelihood(model, rng, tolerance), {}
    points, shares = found.points[found.shares > 0], found.shares[found.shares > 0]
    for factor in factors:
        prior = replace(model.prior, scale=factor * model.prior.constants(1).scale)
        other = replace(model, prior=prior, kernel_prior=model.kernel_prior.scaled(factor))
        logs = np.log(shares) + _log_prior(other, points) - _log_prior(model, points)
        changes[factor] = float(logsumexp(logs))
        if np.linalg.norm(softmax(logs)) > _HIGHEST_SE:  # these draws cannot stand for its own
            again = marginal.log_marginal_likelihood(other, rng, _HIGHEST_SE)
            changes[factor] = again.log_z - found.log_z
    return Estimate(found.log_z, found.se, np.nan, np.nan, found.se <= _HIGHEST_SE), changes
