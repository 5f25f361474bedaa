"""The search for a Gaussian process. Its marginal likelihood can be trusted to choose a kernel."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayeskern.inference.evidence import Optimum
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.calibration import Calibration, student_widening
from bayeskern.model.data import TrainingData
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import run_all
from bayeskern.tuning.folds import Fold, enough_held_out, has_rare_class, usable
from bayeskern.tuning.kernel_choice import best_kernel
from bayeskern.tuning.kernel_forms import Entrants, candidates, learn_on_sample
from bayeskern.tuning.kernel_learning import MOST_ROWS, refined
from bayeskern.tuning.options import Options, Sparsity
from bayeskern.tuning.patches import patches
from bayeskern.tuning.pilot import gaussian_pilot
from bayeskern.tuning.search import Tuning
from bayeskern.tuning.trials import Candidate, Trials

_PATCHES = 400, 300, 6  # rows in the random sample, rows in a patch, and the most patches
_MOST_WHOLE_ROWS, _MOST_EVALUATIONS = 500, 30
_FEWEST_FOLDED_ROWS = 6  # fewer leave a fold with no noise to estimate
_FEWEST_OTHERS, _MOST_OTHERS = 100, 1_000
_ROWS_PER_PARAMETER = 20  # with fewer, a learnt kernel fits its rows too well; σ and τ count too
_MOST_SEARCH_ROWS, _MOST_SEARCH_WEIGHTS, _FEWEST_SEARCH_CENTRES = 1_500, 250, 40


def tune_process(options: Options, data: TrainingData, folds: list[Fold], thrifty: bool) -> Tuning:
    """Learn what the kernel leaves out and, if asked, the calibration."""
    if options.likelihood.is_separable:
        return _tune_for_labels(options, data, folds, thrifty and not has_rare_class(data))
    pilot, pilot_data = gaussian_pilot(options, data, data.take(data.sample(MOST_ROWS)))
    forms = [form for form in (options.kernel, *options.rivals) if form is not None]
    (form, kernel), inflation = _likeliest(pilot.likelihood, forms, pilot_data), None
    is_scaled = (
        options.likelihood.is_conjugate
        and not data.known
        and options.likelihood.free_priors(np.ones(1))
    )
    if options.calibrate and options.engine.is_calibrated and is_scaled:
        inflation = _inflation(options, data, folds, form, kernel)
    return Tuning(kernel, Sparsity(), n_rows=len(data.X), inflation=inflation)


def _n_learnt(form: Kernel, kernel: Kernel) -> int:
    return sum(np.size(kernel.lookup(path)) for path in form.free_parameters())


def _likeliest(
    likelihood: Likelihood, forms: list[Kernel], data: TrainingData
) -> tuple[Kernel, Kernel]:
    """Return the form that Akaike's rule prefers, and that form finished."""
    firsts = [learn_on_sample(likelihood, form, data) for form in forms]
    if firsts[0].log_signal is None:
        return forms[0], firsts[0].free
    if len(data.X) <= min(own.n_rows for own in firsts):
        # Useless widths gain half a nat each by chance.
        kernels = [own.free if own.gain > own.n_freed / 2 else own.pooled for own in firsts]
        losses = [own.loss for own in firsts]
    else:
        is_whole = len(data.X) <= _MOST_WHOLE_ROWS
        blocks = patches(
            likelihood, data, firsts[0].free, *([len(data.X)] if is_whole else _PATCHES)
        )
        found = [
            refined(own, form.free_parameters(), blocks, data.ties, _MOST_EVALUATIONS)
            for form, own in zip(forms, firsts, strict=True)
        ]
        kernels = [own.kernel for own in found]
        losses = [own.loss * sum(block.Y.size for block in blocks) for own in found]
    best = int(np.argmin(np.round(np.add(losses, list(map(_n_learnt, forms, kernels))), 4)))
    return forms[best], kernels[best]


def _inflation(
    options: Options, data: TrainingData, folds: list[Fold], form: Kernel, kernel: Kernel
) -> np.ndarray:
    """Return a factor on all variances, for having learnt the kernel from the same rows.

    A factor, unlike an added variance, leaves the sd near zero at noise-free rows.
    """
    n_rows = max(len(data.X), round(data.weights.sum()))
    n_learnt, folds = _n_learnt(form, kernel), usable(folds, thrifty=False)
    factor = np.full(len(data.y), 1 + min(n_learnt / n_rows, 1.0))
    if folds and _FEWEST_FOLDED_ROWS <= n_rows < min(
        _ROWS_PER_PARAMETER * (n_learnt + 2), MOST_ROWS
    ):
        parts = [data.take(np.flatnonzero(fold.train)) for fold in folds]
        refits = run_all(
            partial(_likeliest, options.likelihood, [form]), parts, options.engine.n_jobs
        )
        trials = Trials(options, data, folds, Candidate(kernel, [own for _, own in refits], []))
        factor = np.maximum(trials.mean_square_scores(0, Sparsity()), 1.0)
    return factor * student_widening(n_rows - 1) ** 2


def inflated(model: SparseModel, optimum: Optimum, factor: np.ndarray) -> Optimum:
    """Return the optimum with its noise variance, and so its amplitude, times at least a factor.

    New rows are like those that are not inducing rows, which the bases fit less closely.
    """
    data = model.data
    others = np.flatnonzero(~np.isin(data.inputs, data.inputs[data.places[model.basis.indices]]))
    if len(others) >= _FEWEST_OTHERS:
        rows = others[:: len(others) // _MOST_OTHERS + 1]
        mean, variance = NormalPosterior(model, optimum).latent_moments(data.X[rows])
        # A residual's variance is the noise less the function's, as if its row were left out.
        noise = optimum.noise[:, None] / data.weights[rows]
        scores = (data.y[:, rows] - mean) ** 2 / np.maximum(noise - variance, 0.01 * noise)
        excess = scores.mean(axis=1) - 2 * scores.std(axis=1) / np.sqrt(len(rows))
        factor = np.maximum(factor, np.where(excess > 1, scores.mean(axis=1), 1.0))
    return optimum._replace(noise=optimum.noise * factor)


def _tune_for_labels(
    options: Options, data: TrainingData, folds: list[Fold], thrifty: bool
) -> Tuning:
    """A process on the labels' indicators is too narrow, so held-out rows set the widths' size."""
    rows = data.sample(_MOST_SEARCH_ROWS)
    enough = enough_held_out(options.likelihood.n_functions, data.n_widths)
    part, inner = data.take(rows), usable(folds, rows, thrifty, enough)
    entrants = candidates(options, data, part, inner)
    if not inner:
        return Tuning(entrants.sparse[0].kernel, Sparsity(), None, None, len(data.X))
    count = max(_MOST_SEARCH_WEIGHTS // options.likelihood.n_functions, _FEWEST_SEARCH_CENTRES)
    engine = replace(options.engine, max_centres=min(options.engine.max_centres or count, count))
    trials, step, _ = best_kernel(
        replace(options, engine=engine), part, inner, Entrants(entrants.sparse)
    )
    trial = trials.at(step, Sparsity())
    calibration = Calibration(trial.correction, 0 * trial.correction, len(trial.score.weights))
    kernel = trials.widened(trials.candidate.kernel, step)
    return Tuning(
        kernel, Sparsity(), calibration if options.calibrate else None, trials.curve(), len(data.X)
    )
