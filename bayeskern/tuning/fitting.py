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
from bayeskern.tuning.likelihood_choice import chosen, is_nonnegative, still_suits
from bayeskern.tuning.noise_refit import resumed
from bayeskern.tuning.options import Options
from bayeskern.tuning.process import inflated
from bayeskern.tuning.search import Tuning
from bayeskern.tuning.stages import Search, on_latent_scale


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
    """Fit the model. An ``earlier`` fit to the leading rows lends its choices and its optimum.

    ``fields`` are set in the model.
    """
    options.check(data)
    data = options.counted_rows(data)
    with one_blas_thread():
        model, search = options.model(data, options.kernel), Search(data, cv, groups, fields)
        if refusal := options.engine.refusal(model):
            raise ValueError(refusal)
        if (
            earlier is not None
            and earlier.tuning.serves(data)
            and still_suits(earlier, options, data)
        ):
            stage = resumed(earlier, options, data, _carried_over(earlier, model), search)
        else:
            stage = chosen(search.run(options, data, model), search)
        model = replace(stage.model, is_nonnegative=is_nonnegative(stage))
        tuning = replace(stage.tuning, held_out=None)
        return run_engine(stage.options, tuning, model, stage.optimum, seed)


def run_engine(
    options: Options, tuning: Tuning, model: SparseModel, optimum: Optimum, seed: int
) -> Fit:
    """Return the fit that the options' engine makes from a type-II optimum."""
    calibration = tuning.calibration if options.engine.is_calibrated else None
    if options.engine.is_calibrated and tuning.inflation is not None and model.is_plain:
        rows = on_latent_scale(options, model.data)[1]
        plain = replace(model, data=replace(rows, weights=rows.precisions))
        optimum = inflated(plain, optimum, tuning.inflation)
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
