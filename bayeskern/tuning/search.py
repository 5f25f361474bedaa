"""Choosing the kernel, its overall width and the sparsity by held-out score."""

from dataclasses import dataclass, replace

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.calibration import Calibration
from bayeskern.model.data import TrainingData
from bayeskern.tuning.calibration import calibrate
from bayeskern.tuning.folds import Fold, has_rare_class, usable
from bayeskern.tuning.kernel_forms import candidates
from bayeskern.tuning.options import Options, Sparsity
from bayeskern.tuning.pilot import gaussian_pilot, with_parameters_held
from bayeskern.tuning.probes import Probes
from bayeskern.tuning.trials import Candidate, Trial, Trials

_MOST_SEARCH_ROWS = 2_000  # so that the search's cost stops growing
_MOST_WIDTHS = 12  # scores can rise for ever, towards a polynomial or a lookup table
_LEAST_RISE = 0.5  # nats. On a plateau, ever wider kernels are ever more confident when wrong
_NEIGHBOURS_SHARE = 0.2  # of a width's score, for each: greedy fits make the curve rough
# Narrower kernels often score a shade better with several times the vectors.
_NATS_PER_VECTOR = 0.15
_STRAYING_PENALTY = 0.1  # nats a row: enough to decide between close scores, and no more
# A Gaussian process is too narrow on labels, so each of the first steps wider has a nat's start.
_LABEL_STEPS = 2
_SAFE_STEP = -4  # at a quarter of the process's width, weights have no need to cancel
# No other width or penalty makes up so many standard errors and so many nats a row.
_HOPELESS_SE, _HOPELESS_NATS = 4.0, 0.1
_PENALTIES = 1.5, 4.5  # nats for each basis. The higher is about what the best useless basis gains
_CHANCE_LEAD = 4.0  # nats, which the best trial on pure noise reaches about one time in twenty-five
_FEWEST_ROWS_TO_JUDGE = 15  # on fewer, a fold loses bases that all the rows would determine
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
    thrifty &= not has_rare_class(data)
    part, inner = data.take(rows), usable(folds, rows, thrifty)
    pilot, pilot_data = gaussian_pilot(options, data, part)
    entrants = candidates(pilot, pilot_data, pilot_data.take(rows), inner)
    if not inner:
        scale = options.likelihood.locate(data.y, data.weights, options.fit_intercept)[1]
        unknown = Calibration(scale**2, 0 * scale, 1) if options.calibrate else None
        return Tuning(entrants[0].kernel, Sparsity(), unknown, None, len(data.X))
    piloted, step, probes = _best_kernel(pilot, pilot_data.take(rows), inner, entrants)
    trials, candidate = piloted, piloted.candidate
    if pilot is not options and options.calibrate:
        held = with_parameters_held(options, part, piloted.widened(candidate.kernel, step))
        trials = Trials(held, part, inner, candidate)
    sparsity = _best_sparsity(trials, step)
    if probes is not None:
        step = _narrowed_for_gaps(
            replace(trials, options=options, data=part), step, sparsity, probes
        )
    kernel, calibration = trials.widened(candidate.kernel, step), None
    if options.calibrate:
        judge, chosen = trials, (sparsity, trials.at(step, sparsity))
        if len(rows) < len(data.X):
            whole = usable(folds, thrifty=thrifty)
            judge, step = Trials(trials.options, data, whole, Candidate(kernel, [kernel], [])), 0
            if sparsity == _EMPTY:  # a sample can miss a faint signal or a rare class
                sparsity = _best_sparsity(judge, step)
            # Among very many rows, hundreds of bases each gain a nat and no accuracy.
            least = float(np.log10(len(data.X) / len(rows)))
            sparsity = sparsity._replace(penalty=max(sparsity.penalty, least))
        calibration = calibrate(
            replace(trials, options=options), kernel, *chosen, judge.at(step, sparsity)
        )
    return Tuning(kernel, sparsity, calibration, piloted.curve(), len(data.X))


def _best_kernel(
    options: Options, data: TrainingData, folds: list[Fold], entrants: list[Candidate]
) -> tuple[Trials, int, Probes | None]:
    """Return the best candidate's trials, its best step in width, and any probes of the data."""
    is_probed = entrants[0].free_widths and not options.likelihood.is_separable
    probes = Probes(data) if is_probed else None
    searches = [Trials(options, data, folds, candidate, probes) for candidate in entrants]
    trials, step, _ = max(
        ((trials, *_best_width(trials)) for trials in _in_reach(searches)),
        key=lambda best: round(best[2], 6),
    )
    return trials, step, probes


def _first_sparsity(trials: Trials) -> Sparsity:
    options = trials.options
    has_cap = options.calibrate and options.is_sequential and options.kernel is not None
    return _CAPPED if has_cap and options.likelihood.is_separable else Sparsity()


def _merit(trials: Trials, trial: Trial) -> float:
    """Return the held-out score, less what held-out rows cannot show."""
    n_values = len(trials.data.X) * trials.options.likelihood.n_functions
    penalty = _NATS_PER_VECTOR * trial.n_vectors / n_values + _STRAYING_PENALTY * trial.straying
    return trial.score.mean - trials.candidate.optimism - penalty


def _is_far_behind(trial: Trial, leader: Trial) -> bool:
    lead = leader.lead_over(trial)
    return lead.mean > max(_HOPELESS_SE * lead.se, _HOPELESS_NATS)


def _in_reach(searches: list[Trials]) -> list[Trials]:
    """Drop the kernels that one trial shows to be hopeless at any width."""
    pairs = [(each, each.at(0, _first_sparsity(each))) for each in searches]
    leader = max(pairs, key=lambda pair: _merit(*pair))[1]
    return [trials for trials, first in pairs if not _is_far_behind(first, leader)]


def _best_width(trials: Trials) -> tuple[int, float]:
    """Return the best step in width, and its merit."""
    sparsity, are_labels = _first_sparsity(trials), trials.options.likelihood.is_separable
    if not trials.candidate.free_widths:
        return 0, _merit(trials, trials.at(0, sparsity))
    steps = [*range(_LABEL_STEPS + 1)] if are_labels else [-1, 0, 1]
    shares = np.array([1, -2, 1]) * _NEIGHBOURS_SHARE
    while True:
        merits = np.array([_merit(trials, trials.at(step, sparsity)) for step in steps])
        if are_labels:
            merits += np.minimum(steps, _LABEL_STEPS) / trials.data.weights.sum()
        smoothed = merits + np.convolve(np.pad(merits, 1, mode="edge"), shares, mode="valid")
        # Rounding lets ties fall the same way in any units: to the wider kernel.
        best = len(steps) - 1 - int(np.argmax(np.round(smoothed, 6)[::-1]))
        rise = (merits[best] - merits[1 if best == 0 else -2]) * len(trials.data.X)
        if 0 < best < len(steps) - 1 or len(steps) == _MOST_WIDTHS or rise < _LEAST_RISE:
            return steps[best], smoothed[best]
        steps = [steps[0] - 1, *steps] if best == 0 else [*steps, steps[-1] + 1]


def _narrowed_for_gaps(trials: Trials, step: int, sparsity: Sparsity, probes: Probes) -> int:
    """Narrow the kernel until the fit stays within the targets' range in gaps between the rows.

    It takes the fit to all rows: there, fits that differ by a few rows can differ wildly.
    """
    options, kernel = trials.options, trials.candidate.kernel
    assert kernel is not None
    gaps = probes.in_gaps(kernel)
    while step > _SAFE_STEP and len(gaps):
        posterior = options.posterior(trials.data, trials.widened(kernel, step), sparsity)
        if probes.are_in_range(posterior.latent_mean(gaps)):
            break
        step -= 1
    return step


def _best_sparsity(trials: Trials, step: int) -> Sparsity:
    """Raise the penalty while that pays, and keep no basis unless the fit beats chance."""
    options, best = trials.options, _first_sparsity(trials)
    may_penalize = options.calibrate and options.is_sequential
    if not may_penalize or trials.data.weights.sum() < _FEWEST_ROWS_TO_JUDGE:
        return best
    # Under too narrow a likelihood, useless bases gain that many times more.
    dispersion = trials.at(step, best).dispersion
    # A useless column is a false finding, but a spare kernel basis does little harm.
    n_se = 0.0 if options.kernel is None else 1 / dispersion
    for penalty in _PENALTIES:
        higher = best._replace(penalty=penalty * dispersion)
        present, trial = trials.at(step, best), trials.at(step, higher)
        gain = _merit(trials, trial) - _merit(trials, present)
        if gain + 1e-9 >= n_se * trial.lead_over(present).se:
            best = higher
        elif _is_far_behind(trial, present) or (n_se and gain < 0):
            break
    return best if _beats_chance(trials, step, best) else _EMPTY


def _beats_chance(trials: Trials, step: int, sparsity: Sparsity) -> bool:
    """Whether a trial leads the empty model by more than the best of many does on pure noise."""
    lead = trials.at(step, sparsity).lead_over(trials.at(step, _EMPTY))
    n_rows = lead.weights.sum()
    nats = min(_CHANCE_LEAD, np.log(n_rows))  # very few rows could never earn it all
    return lead.mean > max(nats / n_rows, lead.se) + trials.candidate.optimism
