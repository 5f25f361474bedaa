"""Choosing among learnt kernels, and a factor on their widths, by held-out score."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from bayeskern.model.data import TrainingData
from bayeskern.tuning.folds import Fold
from bayeskern.tuning.kernel_forms import Dense, Entrants
from bayeskern.tuning.options import LARGE, MANY_ROWS, Options, Sparsity
from bayeskern.tuning.probes import Probes
from bayeskern.tuning.trials import Trial, Trials

_MOST_WIDTHS = 12  # scores can rise for ever, towards a polynomial or a lookup table
_LEAST_RISE = 0.5  # nats. On a plateau, ever wider kernels are ever more confident when wrong
_NEIGHBOURS_SHARE = 0.2  # of a width's score, for each: greedy fits make the curve rough
# A penalty, since narrower kernels often score slightly better with several times the vectors.
_NATS_PER_VECTOR = 0.15
_STRAYING_PENALTY = 0.1  # nats a row: enough to decide between close scores, and no more
# A process learns too narrow a kernel from labels, so each of so many wider steps gets a nat.
_LABEL_STEPS = 2
# No other width or penalty makes up so many standard errors and so many nats a row.
_HOPELESS_SE, _HOPELESS_NATS = 4.0, 0.1
# With no penalty, near copies of a basis would pile up to get round the cap.
_CAPPED = Sparsity(0.1, capped=True)
_DENSE = Sparsity(0.5, dense=True)  # a fifth fewer vectors than with no penalty, for 1% more error
# A dense start is tried if a sparse fit needs so many vectors, or neighbours show so much detail.
_VECTORS_FOR_DENSE, _DETAIL_FOR_DENSE = 40, 0.03
_MOST_RIVAL_VECTORS = 150  # for a sparse fit in the search, when a dense one could take its place
# A dense fit's lead that no other width of a sparse one makes up.
_CLEAR_SE, _CLEAR_NATS = 2.0, 0.08


def best_kernel(
    options: Options, data: TrainingData, folds: list[Fold], entrants: Entrants
) -> tuple[Trials, int, Probes | None]:
    """Return the best candidate's trials, its best step in width, and any probes of the data."""
    is_probed = entrants.sparse[0].free_widths and not options.likelihood.is_separable
    probes, bounded = Probes(data) if is_probed else None, options
    if entrants.dense:
        bounded = replace(
            options, max_vectors=min(options.max_vectors or 2**31, _MOST_RIVAL_VECTORS)
        )
    sparse = [Trials(bounded, data, folds, each, probes) for each in entrants.sparse]
    if len(data.X) < MANY_ROWS:
        return *_best_of(_in_reach(sparse)), probes
    # Among many rows, a fold or two show any difference between kernels that matters.
    screens = [each.screening() for each in sparse]
    first, dense = _leader(screens), entrants.dense and cache(entrants.dense)
    if options.has_many_functions:
        screens = [first]
    if (rival := _dense_rival(options, first, 0, dense)) is not None:
        lead = _first_trial(rival).lead_over(_first_trial(first))
        if lead.mean > max(_CLEAR_SE * lead.se, _CLEAR_NATS):
            return replace(rival, folds=folds, done={}), 0, probes
    leader, step = _best_of(_in_reach(screens))
    # A fit that stalled at the first width shows its need of vectors only at a narrower one.
    rival, finalists = rival or _dense_rival(options, leader, step, dense), [leader]
    if rival is not None and _best_width(rival)[1] > _best_width(leader)[1]:
        finalists.append(rival)
    return *_best_of([replace(each, folds=folds, done={}) for each in finalists]), probes


def _dense_rival(
    options: Options, leader: Trials, step: int, learn: Callable[[], Dense] | None
) -> Trials | None:
    """Return the best dense start on the leader's folds, if there is reason to try one."""
    kernel = leader.candidate.kernel
    if learn is None or kernel is None:
        return None
    n_vectors = leader.at(step, first_sparsity(leader)).n_vectors
    is_needed = kernel.is_rough or n_vectors >= _VECTORS_FOR_DENSE
    if not (is_needed or len(leader.data.X) >= LARGE):
        return None
    dense, detail = learn()
    if not (dense and (is_needed or detail > _DETAIL_FOR_DENSE)):
        return None
    return _leader([Trials(options, leader.data, leader.folds, each) for each in dense])


def _best_of(searches: list[Trials]) -> tuple[Trials, int]:
    results = [(trials, *_best_width(trials)) for trials in searches]
    return max(results, key=lambda best: round(best[2], 6))[:2]


def first_sparsity(trials: Trials) -> Sparsity:
    options = trials.options
    has_cap = options.calibrate and options.is_sequential and options.kernel is not None
    if has_cap and options.likelihood.is_separable:
        return _CAPPED._replace(dense=trials.candidate.is_dense)
    return _DENSE if trials.candidate.is_dense else options.first_sparsity(trials.data)


def _first_trial(trials: Trials) -> Trial:
    return trials.at(0, first_sparsity(trials))


def _leader(searches: list[Trials]) -> Trials:
    return max(searches, key=lambda trials: round(merit(trials, _first_trial(trials)), 6))


def merit(trials: Trials, trial: Trial) -> float:
    """Return the held-out score, less what held-out rows cannot show."""
    n_values = len(trials.data.X) * trials.options.likelihood.n_functions
    n_vectors = 0.0 if trials.options.prior.is_whitened else trial.n_vectors
    penalty = _NATS_PER_VECTOR * n_vectors / n_values + _STRAYING_PENALTY * trial.straying
    return trial.score.mean - trials.candidate.optimism - penalty


def is_far_behind(trial: Trial, leader: Trial) -> bool:
    lead = leader.lead_over(trial)
    return lead.mean > max(_HOPELESS_SE * lead.se, _HOPELESS_NATS)


def _in_reach(searches: list[Trials]) -> list[Trials]:
    """Drop the kernels that one trial shows to be hopeless at any width."""
    leader = _first_trial(_leader(searches))
    return [trials for trials in searches if not is_far_behind(_first_trial(trials), leader)]


def _best_width(trials: Trials) -> tuple[int, float]:
    """Return the best step in width, and its merit."""
    sparsity, are_labels = first_sparsity(trials), trials.options.likelihood.is_separable
    if not trials.candidate.free_widths:
        return 0, merit(trials, trials.at(0, sparsity))
    steps = [*range(_LABEL_STEPS + 1)] if are_labels else [-1, 0, 1]
    shares = np.array([1, -2, 1]) * _NEIGHBOURS_SHARE
    while True:
        merits = np.array([merit(trials, trials.at(step, sparsity)) for step in steps])
        if are_labels:
            merits += np.minimum(steps, _LABEL_STEPS) / trials.data.weights.sum()
        smoothed = merits + np.convolve(np.pad(merits, 1, mode="edge"), shares, mode="valid")
        # Rounding lets ties fall the same way in any units: to the wider kernel.
        best = len(steps) - 1 - int(np.argmax(np.round(smoothed, 6)[::-1]))
        rise = (merits[best] - merits[1 if best == 0 else -2]) * len(trials.data.X)
        if 0 < best < len(steps) - 1 or len(steps) == _MOST_WIDTHS or rise < _LEAST_RISE:
            return steps[best], smoothed[best]
        steps = [steps[0] - 1, *steps] if best == 0 else [*steps, steps[-1] + 1]
