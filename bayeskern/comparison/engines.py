"""One estimator under several engines, on the same kernel and the same basis."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from bayeskern.comparison.predictions import final_step
from bayeskern.comparison.problem import Problem
from bayeskern.estimators.base import SparseEstimator
from bayeskern.evidence.ascent import Optimum
from bayeskern.fitting.engines import ENGINES
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.options import Options
from bayeskern.fitting.steps import run_engine
from bayeskern.inference.engine import Engine, Evidence
from bayeskern.model.priors import as_prior
from bayeskern.model.sparse import SparseModel
from bayeskern.support.parameters import check_parameters

_MOST_VECTORS = 600  # of a textbook fit that is only shown beside another


def sparse_step(estimator: Any) -> Any:
    """Return the bayeskern estimator that this is, or that ends this pipeline or fitted search."""
    step = final_step(estimator)[0]
    if not isinstance(step, SparseEstimator):
        raise TypeError(
            "This needs an RVR or another of bayeskern's Bayesian estimators, alone or at the end "
            f"of a pipeline, or a pm.Model; got {type(step).__name__}."
        )
    return step


def prepared(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **facts: Any
) -> tuple[Any, Problem]:
    """Return an unfitted copy of the estimator, with sound parameters, and its rows."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    step = sparse_step(estimator)
    if X is None or y is None:
        raise TypeError("An estimator needs X and y. Only a pm.Model holds its own data.")
    check_parameters(step)
    is_weighted = hasattr(step, "fits_") and np.any(step._sample_weight != 1)
    if is_weighted and sample_weight is None:
        raise ValueError(
            "The estimator was fitted with sample_weight, and would be refitted without. Pass the "
            "weights again, or an unfitted estimator."
        )
    for name in (name for name in getattr(step, "_given", ()) if facts.get(name) is None):
        raise ValueError(
            f"The estimator was fitted with {name}, and would be refitted without. Pass that "
            "again, or an unfitted estimator."
        )
    return clone(estimator), Problem.of(X, y, is_classifier(step), groups, sample_weight, **facts)


def as_type_ii(estimator: Any) -> Any:
    """Return an unfitted copy that stops at the type-II optimum from which its engine starts."""
    estimator = clone(estimator)
    step = sparse_step(estimator)
    prior = as_prior(step.prior)
    if not (ENGINES[step.inference].is_calibrated and prior.method):
        prior, settings = Engine().optimizer(prior)
        _set(step, inference=Evidence.name, prior=prior, width_prior=None)
        _set(step, solver=settings.method, max_iter=settings.max_iter)
    return estimator


def _set(step: Any, **values: Any) -> None:
    """Set those of these parameters that the estimator has."""
    step.set_params(**{name: value for name, value in values.items() if name in vars(step)})


def restated(fit: Fit, **changes: Any) -> tuple[Options, SparseModel, Optimum]:
    """Return a fit's changed options, their model at its kernel, and a type-II optimum of that.

    The prior is the one given, without what the search tuned in it for type-II ML.
    """
    options, data, kernel = replace(fit.options, **changes), fit.model.data, fit.model.basis.kernel
    prior = options.prior.for_likelihood(fit.model.likelihood)
    model = replace(fit.model, prior=prior, kernel_prior=options.kernel_prior(data, kernel))
    return options, *options.restated(model, fit.posterior.optimum)


def _with_fits(fitted: Any, refit: Callable[[Fit], Fit], **parameters: Any) -> Any:
    """Return a copy of an estimator, or of its pipeline, with each of its fits redone."""
    if isinstance(fitted, Pipeline):
        *leading, (name, last) = fitted.steps
        return Pipeline([*leading, (name, _with_fits(last, refit, **parameters))])
    result = copy.copy(fitted)
    result.fits_, result._derived = [refit(fit) for fit in fitted.fits_], {}
    _set(result, **parameters)
    return result


def with_engine(fitted: Any, engine: Engine, **changes: Any) -> Any:
    """Return a type-II fit, or its pipeline, with another engine run from its optimum.

    ``changes`` are to its `Options`.
    """

    def rerun(fit: Fit) -> Fit:
        options, model, start = restated(fit, engine=engine, **changes)
        return run_engine(options, fit.tuning, model, start, fit.seed)

    return _with_fits(fitted, rerun, inference=engine.name, **vars(engine), **changes)


def as_textbook(fitted: Any) -> Any:
    """Return a type-II fit, or its pipeline, as ``calibrate=False`` gives it on the same kernel."""

    def refit(fit: Fit) -> Fit:
        most = fit.options.max_vectors or (None if fit.options.kernel is None else _MOST_VECTORS)
        options = replace(fit.options, calibrate=False, max_vectors=most)
        model = replace(fit.model, prior=options.prior)
        tuning = replace(fit.tuning, penalty=0.0)
        return run_engine(options, tuning, model, options.optimum(model), fit.seed)

    return _with_fits(fitted, refit, calibrate=False)
