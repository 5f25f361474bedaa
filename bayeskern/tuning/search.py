"""Choosing the kernel, its overall width and the sparsity by held-out score."""

from dataclasses import dataclass

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.calibration import Calibration
from bayeskern.model.data import TrainingData
from bayeskern.tuning.calibration import calibrate
from bayeskern.tuning.folds import Fold, usable
from bayeskern.tuning.kernel_forms import candidates
from bayeskern.tuning.options import Options, Sparsity
from bayeskern.tuning.trials import Candidate, Trial, Trials

_MOST_SEARCH_ROWS = 2_000
_FIRST_STEPS = (-1, 0, 1)
# Narrower kernels often score a shade better with several times the vectors.
_NATS_PER_VECTOR = {0: 0.2, 2: 0.08}  # by the number of classes
_MOST_WIDTHS = 12
_LEAST_LEAD = 2.5  # nats
_HOPELESS_SE, _HOPELESS_NATS_A_ROW = 4.0, 0.1
_FEW_OF_A_CLASS = 200
_FEWEST_ROWS_TO_JUDGE = 15
_ROWS_TO_PAY_FOR_TRIALS = 60
# With no penalty, near copies of a basis would pile up to get round the cap.
_CAPPED = Sparsity(0.1, capped=True)
_EMPTY = Sparsity(np.inf)


@dataclass(frozen=True)
class Tuning:
    """The search's outcome. ``curve`` has an entry in each of its arrays for every trial."""

    kernel: Kernel | None
    sparsity: Sparsity
    calibration: Calibration | None = None
    curve: dict[str, np.ndarray] | None = None
    n_rows: int = 0

    def serves(self, data: TrainingData) -> bool:
        """Whether it suits more rows. Tuning at each doubling is a bounded share of all work."""
        return len(data.X) < 2 * self.n_rows


def tune(options: Options, data: TrainingData, folds: list[Fold], thrifty: bool) -> Tuning:
    """Learn what the kernel leaves out and, if asked, the sparsity and the calibration."""
    rows = data.sample(_MOST_SEARCH_ROWS)
    if data.n_classes:  # every row of a rare class is needed
        thrifty &= bool(data.base_rates.min() * len(data.X) > _FEW_OF_A_CLASS)
    part, inner = data.take(rows), usable(folds, rows, thrifty)
    entrants = candidates(options, data, part, inner)
    if not inner:
        scale = options.likelihood.locate(data.y, data.weights, options.fit_intercept)[1]
        unknown = Calibration(scale**2, 0 * scale, 1) if options.calibrate else None
        return Tuning(entrants[0].kernel, Sparsity(), unknown, None, len(data.X))
    searches = [Trials(options, part, inner, candidate) for candidate in entrants]
    trials, step, _ = max(
        ((trials, *_best_width(trials)) for trials in _in_reach(searches)),
        key=lambda best: round(best[2], 6),
    )
    sparsity = _best_sparsity(trials, step, sum(len(search.done) for search in searches))
    kernel, calibration = trials.widened(trials.candidate.kernel, step), None
    if options.calibrate:
        judge, chosen = trials, (sparsity, trials.at(step, sparsity))
        if len(rows) < len(data.X):
            whole = usable(folds, thrifty=thrifty)
            judge, step = Trials(options, data, whole, Candidate(kernel, [kernel], [])), 0
            if sparsity == _EMPTY:  # a sample can miss a faint signal or a rare class
                sparsity = _best_sparsity(judge, step)
            # Among very many rows, hundreds of bases each gain a nat and no accuracy.
            least = float(np.log10(len(data.X) / len(rows)))
            sparsity = sparsity._replace(penalty=max(sparsity.penalty, least))
        calibration = calibrate(trials, kernel, *chosen, judge.at(step, sparsity))
    return Tuning(kernel, sparsity, calibration, trials.curve(), len(data.X))


def _first_sparsity(trials: Trials) -> Sparsity:
    options = trials.options
    has_cap = options.calibrate and options.is_sequential and options.kernel is not None
    return _CAPPED if has_cap and trials.data.n_classes else Sparsity(0.0)


def _merit(trials: Trials, trial: Trial) -> float:
    data = trials.data
    penalty = _NATS_PER_VECTOR.get(data.n_classes, 0.0) * trial.n_vectors / len(data.X)
    return trial.score.mean - trials.candidate.optimism - penalty


def _is_far_behind(trial: Trial, leader: Trial) -> bool:
    lead = leader.lead_over(trial)
    return lead.mean > max(_HOPELESS_SE * lead.se, _HOPELESS_NATS_A_ROW)


def _in_reach(searches: list[Trials]) -> list[Trials]:
    """Drop the regression kernels that one trial shows to be hopeless at any width."""
    if len(searches) == 1 or searches[0].data.n_classes:  # labels give no good first width
        return searches
    firsts = [trials.at(0, _first_sparsity(trials)) for trials in searches]
    pairs = list(zip(searches, firsts, strict=True))
    leader = max(pairs, key=lambda pair: _merit(*pair))[1]
    return [trials for trials, first in pairs if not _is_far_behind(first, leader)]


def _width_credit(steps: np.ndarray, n_classes: int) -> np.ndarray:
    """A log prior on the width, which decides where held-out scores are close.

    The Gaussian process is a good guide for regression, but too narrow on class labels.
    """
    return np.minimum(steps, 2) if n_classes else -0.5 * (steps + 0.5) ** 2


def _best_width(trials: Trials) -> tuple[int, float]:
    """Return the best step in width, and its held-out score."""
    data, sparsity = trials.data, _first_sparsity(trials)
    if not trials.candidate.free_widths:
        return 0, _merit(trials, trials.at(0, sparsity))
    steps = [step + bool(data.n_classes) for step in _FIRST_STEPS]
    while True:
        scores = np.array([_merit(trials, trials.at(step, sparsity)) for step in steps])
        scores += _width_credit(np.array(steps), data.n_classes) / data.weights.sum()
        # Greedy fits make the curve rough, so neighbours have a say.
        padded = np.concatenate([scores[:1], scores, scores[-1:]])
        smoothed = np.convolve(padded, [0.2, 0.6, 0.2], mode="valid")
        best = len(steps) - 1 - int(np.argmax(np.round(smoothed, 6)[::-1]))
        neighbour = 1 if best == 0 else -2
        still_rising = (scores[best] - scores[neighbour]) * len(data.X) > 0.5
        if 0 < best < len(steps) - 1 or len(steps) == _MOST_WIDTHS or not still_rising:
            return steps[best], smoothed[best]
        steps = [steps[0] - 1, *steps] if best == 0 else [*steps, steps[-1] + 1]


def _higher_penalties(trials: Trials) -> list[float]:
    """Nats for each basis. The highest is about what the best useless one gains."""
    if trials.options.kernel is None:
        return [1.0, 2.0, max(float(np.log(trials.data.X.shape[1])), 2.0) + 1.0]
    return [1.5, max(float(np.log(len(trials.data.X))), 2.5)]


def _best_sparsity(trials: Trials, step: int, n_tried: int = 1) -> Sparsity:
    """Raise the penalty if held-out rows score no worse or, for kernels, clearly better."""
    options, data, best = trials.options, trials.data, _first_sparsity(trials)
    may_penalize = options.calibrate and options.is_sequential
    if not may_penalize or data.weights.sum() < _FEWEST_ROWS_TO_JUDGE:
        return best

    def beats(rival: Sparsity, n_se: float) -> bool:
        present, trial = trials.at(step, best), trials.at(step, rival)
        margin = n_se * trial.lead_over(present).se
        return _merit(trials, trial) - _merit(trials, present) + 1e-9 >= margin

    if best.capped and data.n_classes == 2 and beats(Sparsity(0.0), 0.0):
        best = Sparsity(0.0)
    n_se = 0.0 if options.kernel is None else 1.0
    for penalty in _higher_penalties(trials):
        higher = best._replace(penalty=penalty)
        if beats(higher, n_se):
            best = higher
        elif _is_far_behind(trials.at(step, higher), trials.at(step, best)):
            break
    return best if _beats_chance(trials, trials.at(step, best), step, n_tried) else _EMPTY


def _beats_chance(trials: Trials, trial: Trial, step: int, n_tried: int) -> bool:
    """Whether a trial leads the empty model by more than the best of many does on pure noise."""
    lead, nats = trial.lead_over(trials.at(step, _EMPTY)), _LEAST_LEAD
    n_rows = lead.weights.sum()
    if trials.data.n_classes and trials.options.kernel is not None:
        # Labels clump by chance at one width or another. Very few rows could never pay for that.
        nats += np.log(n_tried) * min(n_rows / _ROWS_TO_PAY_FOR_TRIALS, 1.0)
    return lead.mean > max(nats / n_rows, lead.se) + trials.candidate.optimism
