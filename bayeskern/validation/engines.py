"""One estimator under several engines, on the same kernel and the same basis."""

import copy
from dataclasses import fields, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from bayeskern.estimators.base import SparseEstimator
from bayeskern.inference.engine import Engine, Evidence
from bayeskern.inference.engines import ENGINES
from bayeskern.model.priors import as_prior
from bayeskern.model.sparse import SparseModel
from bayeskern.parameters import check_parameters
from bayeskern.tuning.fitted import Fit
from bayeskern.tuning.fitting import run_engine
from bayeskern.tuning.options import Options
from bayeskern.validation.predictions import final_step
from bayeskern.validation.problem import Problem


def own_step(estimator: Any) -> Any:
    """Return the bayeskern estimator that this is, or that ends this pipeline or fitted search."""
    step = final_step(estimator)[0]
    if not isinstance(step, SparseEstimator):
        raise TypeError(
            "This needs an RVR, RVC, ARDRegressor or ARDClassifier, alone or at the end of a "
            f"pipeline; got {type(step).__name__}."
        )
    return step


def prepared(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> tuple[Any, Problem]:
    """Return an unfitted copy of the estimator, with sound parameters, and its rows."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    step = own_step(estimator)
    check_parameters(step)
    is_weighted = hasattr(step, "fits_") and np.any(step._sample_weight != 1)
    if is_weighted and sample_weight is None:
        raise ValueError(
            "The estimator was fitted with sample_weight, and would be refitted without. Pass the "
            "weights again, or an unfitted estimator."
        )
    return clone(estimator), Problem.of(X, y, is_classifier(step), groups, sample_weight)


def engine_of[E: Engine](step: Any, kind: type[E], **changes: Any) -> E:
    """Return an engine with the estimator's settings."""
    own = {field.name: vars(step)[field.name] for field in fields(kind) if field.name in vars(step)}
    return kind(**own | changes)


def as_type_ii(estimator: Any) -> Any:
    """Return an unfitted copy that stops at the type-II optimum from which its engine starts."""
    estimator = clone(estimator)
    step = own_step(estimator)
    prior = as_prior(step.prior)
    if not (ENGINES[step.inference].is_calibrated and prior.method):
        prior, settings = Engine().optimizer(prior)
        _set(step, inference=Evidence.name, prior=prior, width_prior=None)
        _set(step, solver=settings.method, max_iter=settings.max_iter)
    return estimator


def _set(step: Any, **values: Any) -> None:
    """Set those of these parameters that the estimator has."""
    step.set_params(**{name: value for name, value in values.items() if name in vars(step)})


def restated(fit: Fit, **changes: Any) -> tuple[Options, SparseModel]:
    """Return a fit's changed options, and their model on its bases.

    The prior is the one given, without what the search tuned in it for type-II ML.
    """
    options = replace(fit.options, **changes)
    kernel_prior = options.kernel_prior(fit.model.data, fit.model.basis.kernel)
    return options, replace(fit.model, prior=options.prior, kernel_prior=kernel_prior)


def with_engine(fitted: Any, engine: Engine, **changes: Any) -> Any:
    """Return a type-II fit, or its pipeline, with another engine run from its optimum.

    ``changes`` are to its `Options`.
    """
    if isinstance(fitted, Pipeline):
        *leading, (name, last) = fitted.steps
        return Pipeline([*leading, (name, with_engine(last, engine, **changes))])

    def rerun(fit: Fit) -> Fit:
        options, model = restated(fit, engine=engine, **changes)
        return run_engine(options, fit.tuning, model, fit.posterior.optimum, fit.seed)

    result = copy.copy(fitted)
    result.fits_, result._derived = [rerun(fit) for fit in fitted.fits_], {}
    _set(result, inference=engine.name, **vars(engine), **changes)
    return result
