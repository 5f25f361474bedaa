"""One fit from start to finish: the search, type-II ML, then the engine that was asked for."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.inference.evidence import Optimum, Selection
from bayeskern.likelihoods.calibration import Corrected
from bayeskern.model.data import TrainingData
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import one_blas_thread
from bayeskern.tuning.fitted import Fit
from bayeskern.tuning.folds import make_folds
from bayeskern.tuning.options import LARGE, Options, Sparsity
from bayeskern.tuning.process import inflated, tune_process
from bayeskern.tuning.search import Tuning, tune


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
    """Fit the model. An ``earlier`` fit to the leading rows lends its tuning and its optimum.

    ``fields`` are set in the model.
    """
    options.likelihood.check(data.given_y.T)
    is_process = options.prior.is_whitened
    if is_process and options.calibrate and options.likelihood.is_additive:
        data = data.without_copies()
    with one_blas_thread():
        model = options.model(data, options.kernel)
        if refusal := options.engine.refusal(model):
            raise ValueError(refusal)
        if earlier is not None and not earlier.tuning.serves(data):
            earlier = None
        tuning = Tuning(options.kernel, Sparsity(), n_rows=len(data.X))
        if earlier is not None:
            tuning = earlier.tuning
        elif options.needs_search:
            search = tune_process if is_process else tune
            tuning = search(options, data, make_folds(data, cv, groups), thrifty=cv is None)
        if tuning.kernel is not options.kernel:
            model = options.model(data, tuning.kernel)
        model = replace(model, **fields)
        ascent = options.ascent(model, tuning.sparsity)
        # A likelihood with parameters of its own has to find them again by stages.
        if earlier is not None and not (ascent.template or is_process):
            ascent.selections[0] = _carried_over(earlier, model)
        elif earlier is None and tuning.start is not None and not ascent.template:
            ascent.selections[0] = tuning.start
            # A random fold of many rows has centres wherever they are needed; a group may not.
            is_covered = cv is None and groups is None and len(data.X) > LARGE
            ascent.settings = replace(ascent.settings, renews=not is_covered)
        (optimum,) = ascent.run(ascent.template)
        if options.engine.is_calibrated:
            model = replace(model, prior=ascent.model.prior)  # type: ignore[attr-defined]
        return run_engine(options, tuning, model, optimum, seed)


def run_engine(
    options: Options, tuning: Tuning, model: SparseModel, optimum: Optimum, seed: int
) -> Fit:
    """Return the fit that the options' engine makes from a type-II optimum."""
    calibration = tuning.calibration if options.engine.is_calibrated else None
    if calibration is not None and model.prior.is_whitened and model.likelihood.is_conjugate:
        optimum, calibration = inflated(model, optimum, calibration), None
    posterior = options.engine.run(model, optimum, np.random.default_rng(seed))
    likelihood, data = posterior.likelihood, model.data
    corrected = Corrected(likelihood)
    if calibration is not None:
        corrected = likelihood.corrected(model.likelihood, calibration, data.y, data.weights)
    return Fit(options, tuning, posterior, corrected, seed)


def _carried_over(earlier: Fit, model: SparseModel) -> Selection:
    """Return an earlier optimum in terms of a model with more rows."""
    (bases, latents, precisions), data = earlier.posterior.optimum[:3], model.data
    if model.home_rows[0] < 0:
        return Selection(bases, latents, precisions)
    old = earlier.model.basis.take(bases)
    places = data.places[old.indices]
    bases = data.inputs[places] + (0 if old.terms is None else old.terms * (data.inputs.max() + 1))
    is_kept = places >= 0  # a row may have turned out to be wild
    return Selection(bases[is_kept], latents[is_kept], precisions[is_kept])
