"""One estimator under several engines, on the same kernel and the same basis."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from bayeskern.estimators.base import SparseEstimator
from bayeskern.inference.posterior import Posterior
from bayeskern.inference.vi import coordinate_ascent
from bayeskern.model.priors import ARD, Lasso, Ridge, as_prior
from bayeskern.parameters import check_parameters
from bayeskern.tuning.fitted import Fit, sampled_part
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


def require_collapsed(step: Any, job: str) -> None:
    """Refuse a likelihood that the collapsed sampler would silently take for a Gaussian."""
    if (likelihood := getattr(step, "likelihood", "gaussian")) != "gaussian":
        raise ValueError(
            f"{job} covers Gaussian regression and classes, not likelihood={likelihood!r}."
        )


def prepared(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> tuple[Any, Problem]:
    """Return an unfitted copy of the estimator, with sound parameters, and its rows."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    step = own_step(estimator)
    check_parameters(step)
    is_weighted = hasattr(step, "fits_") and np.any(step.fits_[0].model.data.given_weights != 1)
    if is_weighted and sample_weight is None:
        raise ValueError(
            "The estimator was fitted with sample_weight, and would be refitted without. Pass the "
            "weights again, or an unfitted estimator."
        )
    return clone(estimator), Problem.of(X, y, is_classifier(step), groups, sample_weight)


def as_type_ii(estimator: Any) -> Any:
    """Return an unfitted copy that stops at the type-II optimum from which its engine starts."""
    estimator = clone(estimator)
    step = own_step(estimator)
    prior = as_prior(step.prior)
    if step.inference != "evidence" or not isinstance(prior, ARD | Lasso | Ridge):
        defaults = type(step)().get_params()
        names = {"inference", "solver", "max_iter", "width_prior"} & set(defaults)
        step.set_params(**{name: defaults[name] for name in names})
        if not isinstance(prior, ARD):
            step.set_params(prior="ard")
    return estimator


def with_engine(fitted: Any, **changes: Any) -> Any:
    """Return a type-II fit, or its pipeline, with another engine run from its optimum.

    ``changes`` are to its `Options`.
    """
    if isinstance(fitted, Pipeline):
        *leading, (name, last) = fitted.steps
        return Pipeline([*leading, (name, with_engine(last, **changes))])

    def rerun(fit: Fit) -> Fit:
        options = replace(fit.options, **changes)
        model = replace(fit.model, width_sd=float(options.width_prior or 0.0))
        if options.inference == "vi" and options.vi_method == "coordinate":
            return _ascended(fit, options)
        return run_engine(options, model, fit.tuning, fit.solution, fit.seed)

    result = copy.copy(fitted)
    result.fits_, result._derived = [rerun(fit) for fit in fitted.fits_], {}
    return result.set_params(**{name: v for name, v in changes.items() if hasattr(fitted, name)})


def _ascended(fit: Fit, options: Options) -> Fit:
    """Run coordinate ascent without its own check by sampling, which costs ten times as much."""
    model = replace(fit.model, prior=options.prior.continuous())
    model, start = sampled_part(model, fit.solution, options.max_centres)
    variables, elbo, _ = coordinate_ascent(model, start, options, np.random.default_rng(fit.seed))
    posterior = Posterior.from_variables(model, variables)
    return Fit(options, model, fit.tuning, start, posterior, fit.seed, variables, elbo=elbo)
