"""The learnt kernels that go forward to held-out trials."""

from functools import partial

import numpy as np

from bayeskern.kernels import Kernel, Projected
from bayeskern.kernels.directions import MOST_PILOT_ROWS
from bayeskern.likelihoods import Likelihood
from bayeskern.model.data import TrainingData
from bayeskern.runtime import run_all
from bayeskern.tuning.folds import Fold
from bayeskern.tuning.kernel_learning import MOST_ROWS, Learnt, learn_both_ways
from bayeskern.tuning.options import Options
from bayeskern.tuning.trials import Candidate

# With fewer rows for each, widths are learnt again in every fold. A penalty for their optimism
# would swamp a true signal.
_ROWS_PER_WIDTH = 10
_MOST_GUESSING_ROWS = 2_000  # enough for a first guess, such as a periodogram's peak


def candidates(
    options: Options, data: TrainingData, part: TrainingData, folds: list[Fold]
) -> list[Candidate]:
    """Return the kernels worth trying on the folds of part of the data, the simplest first."""
    if options.kernel is None:
        return [Candidate(None, [None], [])]
    trained = [part.take(np.flatnonzero(fold.train)) for fold in folds]
    forms = partial(_forms, options, data=data, trained=trained)
    if not (options.rivals and folds):
        return forms(options.kernel, with_pooled=True)
    rivals = list(options.rivals)
    local = options.kernel.stationary_part
    if len(part.X) < len(data.X) and local is not None and local is not options.kernel:
        # A trend that suits the few rows it was learnt on can hold back a fit to very many.
        rivals.append(local)
    # Rivals take the place of the form with pooled widths.
    return [forms(kernel, with_pooled=False)[0] for kernel in [*rivals, options.kernel]]


def _forms(
    options: Options,
    kernel: Kernel,
    data: TrainingData,
    trained: list[TrainingData],
    with_pooled: bool,
) -> list[Candidate]:
    """Return a kernel with its widths pooled, or free for each column, or both."""
    likelihood, n_jobs = options.likelihood, options.engine.n_jobs
    learnt, paths = _learn(likelihood, kernel, data), kernel.free_parameters()
    widths = [path for path in kernel.widths() if path in paths]
    n_freed = min(learnt.n_freed, data.X.shape[1])
    if trained and len(data.X) < _ROWS_PER_WIDTH * n_freed:
        refits = run_all(partial(_learn, likelihood, kernel), trained, n_jobs)
        pooled = Candidate(learnt.pooled, [refit.pooled for refit in refits], widths)
        free = Candidate(learnt.free, [refit.free for refit in refits], widths)
        return [pooled, free] if with_pooled else [free]

    def candidate(finished: Kernel, optimism: float = 0.0) -> Candidate:
        if not (trained and kernel.awaits_data):
            return Candidate(finished, [finished], widths, optimism)
        # A projection has too many entries to be trusted with held-out rows.
        partly = kernel.replace(**{path: finished.lookup(path) for path in paths})
        each = run_all(partial(_initialized, likelihood, partly), trained, n_jobs)
        return Candidate(finished, [*each], widths, optimism)

    if not n_freed or learnt.gain < n_freed / 2:  # what useless widths gain by chance
        return [candidate(learnt.pooled)]
    # Each width learnt on the held-out rows raises their total score by about a nat.
    free = candidate(learnt.free, n_freed / len(data.X))
    return [candidate(learnt.pooled), free] if with_pooled else [free]


def _learn(likelihood: Likelihood, kernel: Kernel, data: TrainingData) -> Learnt:
    are_labels = likelihood.is_separable
    if are_labels and isinstance(kernel, Projected):  # labels would ask for too narrow a one
        guess = _initialized(likelihood, kernel, data)
        return Learnt(guess, guess)
    data = data.take(data.sample(MOST_ROWS if are_labels else _MOST_GUESSING_ROWS))
    targets = likelihood.pilot_targets(data.X, data.y, data.weights)
    return learn_both_ways(kernel, data.X, targets, data.weights, are_labels)


def _initialized(likelihood: Likelihood, kernel: Kernel, data: TrainingData) -> Kernel:
    data = data.take(data.sample(MOST_PILOT_ROWS))
    return kernel.initialized(data.X, likelihood.pilot_targets(data.X, data.y, data.weights))
