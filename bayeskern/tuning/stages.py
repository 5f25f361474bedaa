"""The search and the type-II optimum under one likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bayeskern.inference.evidence import Optimum, Selection
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.model.data import TrainingData
from bayeskern.model.sparse import SparseModel
from bayeskern.tuning.folds import Fold, make_folds
from bayeskern.tuning.options import LARGE, Options, Sparsity
from bayeskern.tuning.pilot import held_for_search
from bayeskern.tuning.process import tune_process
from bayeskern.tuning.search import Tuning, tune
from bayeskern.tuning.trials import Candidate, Trials


@dataclass(frozen=True)
class Stage:
    """A model at its optimum, from which any engine can go on."""

    options: Options
    tuning: Tuning
    model: SparseModel
    optimum: Optimum
    selection: Selection

    @cached_property
    def posterior(self) -> NormalPosterior:
        return NormalPosterior(self.model, self.optimum)


def on_latent_scale(options: Options, data: TrainingData) -> tuple[Options, TrainingData]:
    """Return the same problem with y transformed as its likelihood allows."""
    likelihood, y, _ = options.likelihood.transformed(data.given_y)
    if likelihood is options.likelihood:
        return options, data
    return replace(options, likelihood=likelihood), replace(data, given_y=y)


@dataclass(frozen=True)
class Search:
    """Fits models to the same rows, on the same folds. ``fields`` are set in each."""

    data: TrainingData
    cv: Any
    groups: Any
    fields: dict[str, Any]

    @cached_property
    def folds(self) -> list[Fold]:
        return make_folds(self.data, self.cv, self.groups)

    def run(self, options: Options, data: TrainingData, model: SparseModel | None = None) -> Stage:
        """``model`` is the one on the options' own kernel, if it is at hand."""
        tuning = Tuning(options.kernel, Sparsity(), n_rows=len(data.X))
        if options.needs_search:
            plain, rows = on_latent_scale(options, data)
            search = tune_process if options.prior.is_whitened else tune
            tuning = search(held_for_search(plain, rows), rows, self.folds, thrifty=self.cv is None)
        model = model if tuning.kernel is options.kernel else None
        return self.optimize(options, data, tuning, tuning.start, self._is_covered(data), model)

    def _is_covered(self, data: TrainingData) -> bool:
        """A random fold of many rows has centres wherever they are needed; a group may not."""
        return self.cv is None and self.groups is None and len(data.X) > LARGE

    def optimize(
        self,
        options: Options,
        data: TrainingData,
        tuning: Tuning,
        start: Selection | None,
        keeps_bases: bool = False,
        model: SparseModel | None = None,
    ) -> Stage:
        """Return the optimum under a finished tuning, from a start if one can serve."""
        model = replace(model or options.model(data, tuning.kernel), **self.fields)
        ascent = options.ascent(model, tuning.sparsity, start, keeps_bases)
        (optimum,) = ascent.run()
        if options.engine.is_calibrated:
            model = replace(model, prior=ascent.model.prior)  # type: ignore[attr-defined]
        return Stage(options, tuning, model, optimum, ascent.selections[0])

    def again(self, stage: Stage, options: Options, data: TrainingData) -> Stage:
        """Refit rows that are weighted anew, under a stage's tuning and from its optimum."""
        start = stage.selection._replace(latent=None)
        keeps_bases = self._is_covered(data) or stage.tuning.sparsity.dense
        return self.optimize(options, data, stage.tuning, start, keeps_bases)

    def on_kernel_of(self, stage: Stage, options: Options, data: TrainingData) -> Stage:
        """Fit a transform of y under a stage's kernel and sparsity, on the same folds."""
        tuning, (plain, rows) = stage.tuning, on_latent_scale(options, data)
        if tuning.held_out is None:
            return self.optimize(options, data, tuning, None)
        kernel, sparsity, folds = tuning.kernel, tuning.sparsity, tuning.held_out.folds
        candidate = Candidate(kernel, [kernel], [], is_dense=sparsity.dense)
        # The start has seen all rows but those of the first fold.
        start = tuning.start if len(folds) == 1 else None
        trials = Trials(plain, rows, folds, candidate, start=start)
        trial = trials.at(0, sparsity)
        assert tuning.calibration is not None
        tuning = replace(
            tuning,
            calibration=tuning.calibration._replace(correction=trial.correction),
            start=None if tuning.start is None else trial.selection,
            held_out=trial.held_out,
        )
        return self.optimize(options, data, tuning, tuning.start, self._is_covered(data))
