"""One fit from start to finish: the reference process, type-II ML, then the engine asked for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayeskern.evidence.ascent import Optimum, Selection
from bayeskern.fitting import kernel_fit
from bayeskern.fitting.calibration import allowance, calibrated, calibrated_on_columns
from bayeskern.fitting.choice import likelihood
from bayeskern.fitting.choice.folds import Fold, Folds
from bayeskern.fitting.choice.rounds import observations, settled
from bayeskern.fitting.choice.stages import Stage
from bayeskern.fitting.fitted import Fit, Tuning
from bayeskern.fitting.options import Options
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.predicting import Corrected
from bayeskern.model.data import TrainingData
from bayeskern.model.sparse import SparseModel
from bayeskern.process.effort import FEWEST_ROWS, PROCESS_ROWS
from bayeskern.runtime import one_blas_thread, run_all

_UNSEEN_WEIGHT = 1e-6  # at which a row's cavity is its prediction by the other folds


def fit(
    options: Options,
    data: TrainingData,
    seed: int,
    *,
    cv: Any = None,
    groups: Any = None,
    earlier: Fit | None = None,
    **fields: Any,
) -> Fit:
    """Fit the model. An ``earlier`` fit to the leading rows lends its kernel and its optimum.

    ``fields`` are set in the model.
    """
    options.check(data)
    data = options.counted_rows(data)
    with one_blas_thread():
        model = options.model(data, options.kernel)
        if refusal := options.engine.refusal(model):
            raise ValueError(refusal)
        lender = earlier if earlier is not None and earlier.tuning.serves(data) else None
        job = _Job(Folds(cv, groups), seed, fields, lender)
        if lender is not None:
            options = replace(options, kernel=lender.tuning.kernel, has_default_trend=False)
        result = job.default(options, data) if options.calibrate else job.textbook(options, model)
    if lender is None:
        return result
    tuning = replace(result.tuning, n_rows=lender.tuning.n_rows)
    lent = replace(result.options, kernel=lender.options.kernel)
    return replace(result, options=lent, tuning=tuning)


@dataclass(frozen=True)
class _Job:
    folds: Folds
    seed: int
    fields: dict[str, Any]
    lender: Fit | None

    def textbook(self, options: Options, model: SparseModel) -> Fit:
        """The process gives only the kernel, and any shape of the noise that is asked for."""
        data, kernel = model.data, options.kernel
        if options.noise == "varying" or (kernel is not None and kernel.is_unfinished):
            stage = self._chosen(options, data.without_copies())[0]
            kernel, data = stage.kernel, data.with_noise(stage.data.noise_shape)
            model = options.model(data, kernel)
        model = replace(model, **self.fields)
        optimum = options.optimum(model, start=self._start(model))
        return run_engine(options, Tuning(kernel, len(data.X)), model, optimum, self.seed)

    def default(self, options: Options, data: TrainingData) -> Fit:
        stage, rows = self._chosen(options, data)
        if len(outliers := likelihood.impossible_counts(stage)):
            data = data.without(outliers)
            stage, rows = self._chosen(options, data)
        posterior, is_whole = stage.posterior, len(rows) == len(data.X)
        if posterior is None:
            stage = kernel_fit.with_penalty(with_judge(stage, self.folds))
            stage = replace(stage, kernel=stage.options.basis_kernel(stage.kernel))
            is_lent = self.lender and is_whole
            start = self._start(options.model(data, stage.kernel)) if is_lent else None
            solved = kernel_fit.solved(stage, start)
            if not is_whole:
                stage, solved = kernel_fit.extended(stage, solved, data, rows)
            posterior = solved.posterior
        is_nonnegative = likelihood.is_nonnegative(stage)
        model = replace(posterior.model, is_nonnegative=is_nonnegative, **self.fields)
        kernel, amplitude = (None, None) if stage.process is None else stage.process[:2]
        if amplitude is not None and not (options.engine.is_calibrated or options.sample_kernel):
            amplitude = amplitude * allowance(stage.n_parameters, data)  # the remainder's
        tuning = Tuning(stage.kernel, len(data.X), stage.penalty, kernel, amplitude, outliers)
        result = run_engine(stage.options, tuning, model, posterior.optimum, self.seed)
        if not options.engine.is_calibrated:
            return result
        result = replace(result, posterior=replace(posterior, model=model))  # with any neighbours
        if stage.process is None:
            return calibrated_on_columns(result, stage)
        return calibrated(result, stage, solved)

    def _chosen(self, options: Options, data: TrainingData) -> tuple[Stage, np.ndarray]:
        """Return the settled stage, and which of the rows it saw."""
        rows = data.sample(len(data.X) if options.kernel is None else PROCESS_ROWS)
        return likelihood.chosen(Stage.first(options, data.take(rows)), self.folds), rows

    def _start(self, model: SparseModel) -> Selection | None:
        return None if self.lender is None else _carried_over(self.lender, model)


def run_engine(
    options: Options, tuning: Tuning, model: SparseModel, optimum: Optimum, seed: int
) -> Fit:
    """Return the fit that the options' engine makes from a type-II optimum."""
    posterior = options.engine.run(model, optimum, np.random.default_rng(seed))
    return Fit(options, tuning, posterior, Corrected(posterior.likelihood), seed)


def _carried_over(earlier: Fit, model: SparseModel) -> Selection:
    """Return an earlier optimum in terms of a model with more rows."""
    (bases, latents, precisions), data = earlier.posterior.optimum[:3], model.data
    if model.home_rows[0] < 0:
        return Selection(bases, latents, precisions)
    old = earlier.model.basis.take(bases)
    places = data.places[old.indices]
    bases = data.inputs[places] + (0 if old.terms is None else old.terms * (data.inputs.max() + 1))
    is_kept = places >= 0  # a row may have turned out to be an outlier
    return Selection(bases[is_kept], latents[is_kept], precisions[is_kept])


def with_judge(stage: Stage, folds: Folds) -> Stage:
    """Return the stage with a judge, if rows are dependent or the kernel could recall them."""
    data, form = stage.data, stage.options.kernel
    if form is None or stage.process is None:
        return stage
    is_dependent = folds.cv is not None or (folds.groups is not None and not data.n_groups)
    is_doubtful = data.counts.sum() >= FEWEST_ROWS and (stage.is_doubtful or not form.is_guarded)
    if not (usable := folds.of(data) if is_dependent or is_doubtful else []):
        return stage
    found = run_all(partial(_predicted, stage), usable, stage.options.engine.n_jobs)
    rows = np.hstack([np.flatnonzero(fold.test) for fold in usable])
    tested = replace(data.take(rows), weights=np.hstack([f.test[f.test > 0] for f in usable]))
    cavities = Latent(np.hstack([f.mean for f in found]), np.hstack([f.variance for f in found]))
    judge = replace(stage, data=tested, cavities=cavities).with_best_parameters()
    likelihood = judge.likelihood if stage.likelihood.has_noise else stage.likelihood
    return replace(stage, likelihood=likelihood, held_out=judge)


def _predicted(stage: Stage, fold: Fold) -> Latent:
    data, rows = stage.data, np.flatnonzero(fold.train)
    training = replace(data, weights=fold.train).take(rows)
    start = replace(stage, data=training, cavities=stage.cavities.take(rows), process=None)
    refit = settled(start, Folds())
    assert refit.process is not None
    # Its noise must dwarf the signal too.
    unseen = _UNSEEN_WEIGHT / max(1e-4 * stage.cavities.mean[0].var() / refit.process.noise[0], 1)
    data = replace(data, weights=np.maximum(fold.train, unseen * data.weights))
    whole = replace(stage, data=data, likelihood=refit.likelihood)
    sizes = (len(data.X), 1) if stage.options.is_exact(data) else stage.options.sizes(data)
    cavities = observations(whole).cavities_through(refit.process, sizes)
    return cavities.take(np.flatnonzero(fold.test))
