"""The held-out search from start to finish: the kernel, the sparsity, then the calibration."""

from dataclasses import dataclass, replace

import numpy as np

from bayeskern.inference.evidence import Selection
from bayeskern.kernels import Kernel
from bayeskern.likelihoods.calibration import Calibration
from bayeskern.model.data import TrainingData
from bayeskern.tuning.calibration import calibrate
from bayeskern.tuning.folds import Fold, enough_held_out, has_rare_class, usable
from bayeskern.tuning.held_out import HeldOut
from bayeskern.tuning.kernel_choice import best_kernel, first_sparsity, is_far_behind, merit
from bayeskern.tuning.kernel_forms import candidates
from bayeskern.tuning.options import LARGE, Options, Sparsity
from bayeskern.tuning.pilot import gaussian_pilot, with_parameters_held
from bayeskern.tuning.probes import Probes
from bayeskern.tuning.trials import Candidate, Trial, Trials

_MOST_SEARCH_ROWS = 5_000  # where one fold of them serves; so that the search stops growing
_SAFE_STEP = -4  # at a quarter of the process's width, weights have no need to cancel
_PENALTIES = 1.5, 4.5  # nats for each basis. The higher is about what the best useless basis gains
_WIDE_STEP = 3.0  # nats, which let in twenty times as many useless columns
_CHANCE_LEAD = 4.0  # nats, which the best trial on pure noise reaches about one time in twenty-five
_FEWEST_ROWS_TO_JUDGE = 15  # on fewer, a fold loses bases that all the rows would determine
_EMPTY = Sparsity(np.inf)


@dataclass(frozen=True)
class Tuning:
    """The search's outcome. ``curve`` has an entry in each of its arrays for every trial."""

    kernel: Kernel | None
    sparsity: Sparsity
    calibration: Calibration | None = None
    curve: dict[str, np.ndarray] | None = None
    n_rows: int = 0
    start: Selection | None = None  # a fold's optimum, from which a long fit can go on
    held_out: HeldOut | None = None  # under these choices, until the likelihood has been chosen
    inflation: np.ndarray | None = None  # a process's factor on all variances, for each output

    def serves(self, data: TrainingData) -> bool:
        """Whether it suits more rows. Tuning at each doubling is a bounded share of all work."""
        return len(data.X) < 2 * self.n_rows


def tune(options: Options, data: TrainingData, folds: list[Fold], thrifty: bool) -> Tuning:
    """Learn what the kernel leaves out and, if asked, the sparsity and the calibration."""
    thrifty &= not has_rare_class(data)
    rows, inner = _search_rows(options, data, folds, thrifty)
    part = data.take(rows)
    pilot, pilot_data = gaussian_pilot(options, data, part)
    entrants = candidates(pilot, pilot_data, pilot_data.take(rows), inner)
    if not inner:
        return _without_folds(options, data, entrants.sparse[0].kernel)

    piloted, step, probes = best_kernel(pilot, pilot_data.take(rows), inner, entrants)
    trials, candidate = piloted, piloted.candidate
    if pilot is not options and options.calibrate:
        held = with_parameters_held(options, part, piloted.widened(candidate.kernel, step))
        trials = Trials(held, part, inner, candidate)
    sparsity = _best_sparsity(trials, step)
    if probes is not None and candidate.free_widths:
        most = (trials.options if len(data.X) > LARGE else options).max_vectors
        whole = replace(trials, options=replace(options, max_vectors=most), data=part)
        step = _narrowed_for_gaps(whole, step, sparsity, probes)
    kernel = trials.widened(candidate.kernel, step)
    if not options.calibrate:
        return Tuning(kernel, sparsity, None, piloted.curve(), len(data.X))

    trial, unbounded = (
        trials.at(step, sparsity),
        replace(trials.options, max_vectors=options.max_vectors),
    )
    if len(rows) < len(data.X):
        final = Candidate(kernel, [kernel], [], is_dense=candidate.is_dense)
        judge = Trials(unbounded, data, usable(folds, thrifty=thrifty), final)
        chosen, verdict = _on_all_rows(judge, sparsity, trial, rows[part.centre_rows])
    else:
        chosen, verdict = sparsity, _without_bound(trials, unbounded, step, sparsity)
    calibration = calibrate(replace(trials, options=options), kernel, sparsity, trial, verdict)
    is_long = chosen.dense or len(data.X) > LARGE or options.is_wide(data)
    start = verdict.selection if is_long else None
    return Tuning(
        kernel, chosen, calibration, piloted.curve(), len(data.X), start, verdict.held_out
    )


def _search_rows(
    options: Options, data: TrainingData, folds: list[Fold], thrifty: bool
) -> tuple[np.ndarray, list[Fold]]:
    """Return the rows that the search runs on, and its folds of them."""
    rows = data.sample(_MOST_SEARCH_ROWS if thrifty and options.calibrate else LARGE)
    n_widths = 1 if options.kernel is None and not options.is_wide(data) else data.n_widths
    enough = enough_held_out(options.likelihood.n_functions, n_widths)
    return rows, usable(folds, rows, thrifty, enough)


def _without_folds(options: Options, data: TrainingData, kernel: Kernel | None) -> Tuning:
    """Where no row can be held out, nothing shows the error to be less than y's own spread."""
    scale = options.likelihood.locate(data.y, data.weights, options.fit_intercept)[1]
    unknown = Calibration(scale**2, 0 * scale, 1) if options.calibrate else None
    return Tuning(kernel, Sparsity(), unknown, None, len(data.X))


def _without_bound(trials: Trials, unbounded: Options, step: int, sparsity: Sparsity) -> Trial:
    """Return a trial, run again if the search's own bound on the vectors held it back."""
    trial, bound = trials.at(step, sparsity), trials.options.max_vectors
    if bound == unbounded.max_vectors or trial.n_vectors <= 0.9 * (bound or np.inf):
        return trial
    return Trials(unbounded, trials.data, trials.folds, trials.candidate).at(step, sparsity)


def _on_all_rows(
    judge: Trials, sparsity: Sparsity, trial: Trial, centre_rows: np.ndarray
) -> tuple[Sparsity, Trial]:
    """Carry a sample's sparsity and trial over to all rows, of which its centres are these."""
    if sparsity.dense and not judge.options.union:  # the sample's vectors spare a first batch
        bases = judge.data.inputs[centre_rows[trial.selection.bases]]
        judge.start = trial.selection._replace(bases=bases)
    if sparsity == _EMPTY:  # a sample can miss a faint signal or a rare class
        sparsity = _best_sparsity(judge, 0)
    # Among very many rows, hundreds of bases each gain a nat and no accuracy.
    least = 0.0 if sparsity.dense else float(np.log10(len(judge.data.X) / LARGE))
    sparsity = sparsity._replace(penalty=max(sparsity.penalty, least))
    return sparsity, judge.at(0, sparsity)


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
    options, best = trials.options, first_sparsity(trials)
    may_penalize = options.calibrate and options.is_sequential
    if not may_penalize or trials.data.weights.sum() < _FEWEST_ROWS_TO_JUDGE:
        return best
    # Under too narrow a likelihood, useless bases gain that many times more.
    dispersion = trials.at(step, best).dispersion
    if options.is_wide(trials.data):
        best = _lowered(trials, best._replace(penalty=best.penalty * max(dispersion / 1.5, 1.0)))
        return best if _beats_chance(trials, step, best) else _EMPTY
    # A useless column is a false finding, but a spare kernel basis does little harm.
    n_se = 0.0 if options.kernel is None else 1 / dispersion
    for penalty in _PENALTIES if not best.dense or dispersion > 2 else ():
        higher = best._replace(penalty=penalty * dispersion)
        present, trial = trials.at(step, best), trials.at(step, higher)
        gain = merit(trials, trial) - merit(trials, present)
        if gain + 1e-9 >= n_se * trial.lead_over(present).se:
            best = higher
        elif is_far_behind(trial, present) or (n_se and gain < 0):
            break
    return best if _beats_chance(trials, step, best) else _EMPTY


def _lowered(trials: Trials, best: Sparsity) -> Sparsity:
    """Lower the penalty until the columns that this lets in do not pay. Low ones cost the most."""
    lower = best
    while lower.penalty:
        lower = lower._replace(penalty=max(lower.penalty - _WIDE_STEP, 0.0))
        present, trial = trials.at(0, best), trials.at(0, lower)
        if merit(trials, trial) > merit(trials, present):
            best = lower
        elif trial.n_vectors >= present.n_vectors + 1:
            break
    return best


def _beats_chance(trials: Trials, step: int, sparsity: Sparsity) -> bool:
    """Whether a trial leads the empty model by more than the best of many does on pure noise."""
    lead = trials.at(step, sparsity).lead_over(trials.at(step, _EMPTY))
    n_rows = lead.weights.sum()
    nats = min(_CHANCE_LEAD, np.log(n_rows))  # very few rows could never earn it all
    return lead.mean > max(nats / n_rows, lead.se) + trials.candidate.optimism
