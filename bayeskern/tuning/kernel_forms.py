"""The learnt kernels that go forward to held-out trials."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayeskern.kernels import Kernel, Projected
from bayeskern.kernels.directions import MOST_PILOT_ROWS
from bayeskern.likelihoods import Likelihood
from bayeskern.model.data import TrainingData
from bayeskern.runtime import run_all
from bayeskern.tuning.folds import Fold
from bayeskern.tuning.kernel_learning import MOST_ROWS, Learnt, learn_both_ways, refined
from bayeskern.tuning.options import LARGE, MANY_ROWS, Options
from bayeskern.tuning.patches import patches
from bayeskern.tuning.trials import Candidate

# With fewer rows for each, widths are learnt again in every fold. A penalty for their optimism
# would swamp a true signal.
_ROWS_PER_WIDTH = 10
_HOPELESS_LOSS = 0.4  # nats a row behind the best process
# On a process's widths. Sums of a rough kernel's bases are smoother than it, but labels are steps,
# for which it comes out too narrow.
_ROUGH_FACTOR, _ROUGH_LABEL_FACTOR = 0.6, 3.0
_MOST_GUESSING_ROWS = 2_000  # enough for a first guess, such as a periodogram's peak


class Dense(NamedTuple):
    """Kernels for a dense start."""

    candidates: list[Candidate]
    detail: float = 0.0  # nats a row that a process gains by learning from neighbouring rows


class Entrants(NamedTuple):
    """The kernels worth trying, the simplest first, and how to learn any for a dense start."""

    sparse: list[Candidate]
    dense: Callable[[], Dense] | None = None


def candidates(
    options: Options, data: TrainingData, part: TrainingData, folds: list[Fold]
) -> Entrants:
    """Return the kernels to try on the folds of part of the data."""
    kernel, likelihood = options.kernel, options.likelihood
    if kernel is None:
        return Entrants([Candidate(None, [None], [])])
    trained = [part.take(np.flatnonzero(fold.train)) for fold in folds]
    forms = partial(_forms, options, data=data, trained=trained)
    learnt = learn_on_sample(likelihood, kernel, data)
    rivals = [rival for rival in options.rivals if folds and not rival.is_rough]
    # Rivals take the place of the form with pooled widths.
    sparse = [forms(rival, learn_on_sample(likelihood, rival, data), False)[0] for rival in rivals]
    sparse += forms(kernel, learnt, not rivals)
    last, local = sparse[-1], sparse[-1].kernel.stationary_part  # type: ignore[union-attr]
    if rivals and len(data.X) > LARGE and local is not None and local is not last.kernel:
        # A trend that suits the few rows it was learnt on can hold back a fit to very many.
        sparse.insert(-1, Candidate(local, [local], local.widths(), last.optimism))
    # Among several classes a dense start is pruned to what a sparse one finds, at more expense.
    is_suited = options.calibrate and options.is_sequential and likelihood.n_functions == 1
    if not (folds and is_suited and len(data.X) >= MANY_ROWS):
        return Entrants(sparse)
    return Entrants(sparse, partial(_dense_candidates, options, data, learnt))


def _dense_candidates(options: Options, data: TrainingData, learnt: Learnt) -> Dense:
    """Learn the kernel and its rough rivals at the data's own density."""
    kernel, likelihood = options.kernel, options.likelihood
    assert kernel is not None
    paths = kernel.free_parameters()
    if learnt.log_signal is None or kernel.is_supervised or any("period" in p for p in paths):
        is_rough = kernel.is_rough and not kernel.is_supervised
        return Dense([Candidate(learnt.free, [learnt.free], [], is_dense=True)] * is_rough)
    rough = [
        (rival, learn_on_sample(likelihood, rival, data))
        for rival in options.rivals
        if rival.is_rough
    ]
    pairs = [*rough, (kernel, learnt)]
    blocks = patches(likelihood, data, pairs[0][1].free)
    if not blocks[0].Y.size:
        return Dense([])
    found = [refined(own, each.free_parameters(), blocks, data.ties) for each, own in pairs]
    factor = _ROUGH_LABEL_FACTOR if likelihood.is_separable else _ROUGH_FACTOR
    least, dense = min(own.loss for own in found), []
    for (each, _), (finer, loss, _) in zip(pairs, found, strict=True):
        if loss < least + _HOPELESS_LOSS:
            finer = finer.widened(factor if each.is_rough else 1.0, _free_widths(each))
            dense.append(Candidate(finer, [finer], [], data.n_widths / len(data.X), True))
    return Dense(dense, found[-1].first_loss - least)


def _free_widths(kernel: Kernel) -> list[str]:
    return [path for path in kernel.widths() if path in kernel.free_parameters()]


def _forms(
    options: Options,
    kernel: Kernel,
    learnt: Learnt,
    with_pooled: bool,
    data: TrainingData,
    trained: list[TrainingData],
) -> list[Candidate]:
    """Return a kernel with its widths pooled, or free for each column, or both."""
    likelihood, n_jobs = options.likelihood, options.engine.n_jobs
    paths, widths = kernel.free_parameters(), _free_widths(kernel)
    n_freed = min(learnt.n_freed, data.n_widths)
    if trained and len(data.X) < _ROWS_PER_WIDTH * n_freed:
        refits = run_all(partial(learn_on_sample, likelihood, kernel), trained, n_jobs)
        pooled = Candidate(learnt.pooled, [refit.pooled for refit in refits], widths)
        free = Candidate(learnt.free, [refit.free for refit in refits], widths)
        return [pooled, free] if with_pooled else [free]

    def candidate(finished: Kernel, optimism: float = 0.0) -> Candidate:
        if not (trained and kernel.is_supervised):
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


def learn_on_sample(likelihood: Likelihood, kernel: Kernel, data: TrainingData) -> Learnt:
    """Learn a kernel from a process on some of the rows."""
    are_labels = likelihood.is_separable
    if are_labels and isinstance(kernel, Projected):  # labels would ask for too narrow a one
        guess = _initialized(likelihood, kernel, data)
        return Learnt(guess, guess)
    data = data.take(data.sample(MOST_ROWS if are_labels else _MOST_GUESSING_ROWS))
    targets = likelihood.pilot_targets(data.X, data.y, data.weights)
    return learn_both_ways(kernel, data.X, targets, data.precisions, are_labels, data.ties)


def _initialized(likelihood: Likelihood, kernel: Kernel, data: TrainingData) -> Kernel:
    data = data.take(data.sample(MOST_PILOT_ROWS))
    return kernel.initialized(data.X, likelihood.pilot_targets(data.X, data.y, data.weights))
