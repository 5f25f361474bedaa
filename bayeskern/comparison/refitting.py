"""From the models that a user lists to named estimators, and their fits fold by fold."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from bayeskern.comparison.predictions import Predictions, final_step
from bayeskern.comparison.problem import Problem, Split
from bayeskern.encoding.cells import as_pandas
from bayeskern.encoding.encoder import holding_out
from bayeskern.estimators import RVC, RVR
from bayeskern.support.inputs import in_days

_MOST_INTEGER_CLASSES, _LEAST_ROWS_PER_CLASS = 10, 5


def repeatable(estimator: Any, rng: np.random.Generator) -> Any:
    """Return an unfitted copy with a seed wherever it had none, and no bars of its own."""
    estimator, seed = clone(estimator), int(rng.integers(2**31))
    unset = {"random_state": seed, "progressbar": False}
    changes = {
        path: unset[name]
        for path, value in estimator.get_params().items()
        if value is None and (name := path.rpartition("__")[2]) in unset
    }
    return estimator.set_params(**changes)


def is_graph(model: Any) -> bool:
    """Whether this is a ``pm.Model``. Asking PyMC would import it."""
    return hasattr(model, "free_RVs")


def refuse_data(**arguments: Any) -> None:
    """Raise ``TypeError`` if any of these was given beside a ``pm.Model``."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise TypeError(
            f"A pm.Model holds its own data and priors: give it no {' or '.join(given)}."
        )


def named(models: Any) -> dict[Any, Any]:
    """Return the models by name. Those of a list are named as they print."""
    if isinstance(models, str) or hasattr(models, "fit") or callable(models) or is_graph(models):
        models = [models]
    if not isinstance(models, Mapping):
        listed, models, seen = list(models), {}, Counter[str]()
        for model in listed:
            name = model if isinstance(model, str) else " ".join(repr(model).split())
            name = (model.name or "pm.Model") if is_graph(model) else name
            seen[name] += 1
            models[name if seen[name] == 1 else f"{name} ({seen[name]})"] = model
    if not models:
        raise ValueError("There are no models to compare.")
    for name, model in models.items():
        if isinstance(model, type):
            raise ValueError(f"Model {name!r} must be an instance: write {model.__name__}().")
    return dict(models)


def is_classification(models: dict[Any, Any], y: Any, task: str | None) -> bool:
    """Tell the task from ``task``, else from the estimators, else from y."""
    if task not in (None, "regression", "classification"):
        raise ValueError(f"task must be 'regression', 'classification' or None; got {task!r}.")
    tagged = [model for model in models.values() if hasattr(model, "__sklearn_tags__")]
    kinds = {is_classifier(m) for m in tagged if is_classifier(m) or is_regressor(m)}
    if task is not None:
        kinds.add(task == "classification")
    if len(kinds) > 1:
        raise ValueError("Regression and classification cannot be mixed in one comparison.")
    if kinds:
        return kinds.pop()
    frame = pd.DataFrame(in_days(as_pandas(y))[0]).infer_objects()
    if frame.shape[1] > 1:
        return False
    column = frame.iloc[:, 0]
    if column.dtype.kind not in "iuf" or column.isin([0, 1]).all():
        return True
    most = min(_MOST_INTEGER_CLASSES, len(column) // _LEAST_ROWS_PER_CLASS)
    return column.dtype.kind in "iu" and column.nunique() <= most


def as_estimator(model: Any, problem: Problem) -> Any:
    """Put a bare kernel in an RVM, and give a one-output regressor a copy for each output."""
    if not hasattr(model, "fit"):
        return (RVR if problem.classes is None else RVC)(model)
    if problem.y.ndim > 1:
        inner = model
        while isinstance(inner, Pipeline) or hasattr(inner, "refit"):
            inner = inner[-1] if isinstance(inner, Pipeline) else inner.estimator
        if not get_tags(inner).target_tags.multi_output:
            return _EachOutput(model)
    return model


class _EachOutput(MultiOutputRegressor):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = get_tags(self.estimator).input_tags.pairwise
        return tags


def _argument(estimator: Any, name: str) -> str | None:
    """The keyword that takes an argument to the last step's ``fit``, if it has one so named."""
    if isinstance(estimator, Pipeline):
        inner = _argument(estimator[-1], name)
        return inner and f"{estimator.steps[-1][0]}__{inner}"
    if isinstance(estimator, TransformedTargetRegressor):  # where error bars have other units
        regressor = estimator.regressor or LinearRegression()
        return None if name == "y_std" else _argument(regressor, name)
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a search
        return name if name == "groups" else _argument(estimator.estimator, name)
    return name if has_fit_parameter(estimator, name) else None


def _unset(routing: Any, method: str = "fit") -> set[str]:
    """Return the metadata that some part takes, but has neither requested nor declined."""
    if isinstance(routing, MetadataRequest):
        return {name for name, alias in getattr(routing, method).requests.items() if alias is None}
    calls = [(part.router, call) for _, part in routing for call in part.mapping]
    return set().union(*(_unset(to, call.callee) for to, call in calls if call.caller == method))


def _requested(estimator: Any, given: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """Return what metadata routing asks for, or None if it is off or leaves a request unset."""
    if not (given and get_config()["enable_metadata_routing"]):
        return None
    last = estimator
    while isinstance(last, Pipeline):
        last = last[-1]
    try:
        unset = _unset(get_routing_for_object(last)) & given.keys()
        if requests := {name: True for name in unset if has_fit_parameter(last, name)}:
            last.set_fit_request(**requests)
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # an estimator that cannot route
        return None
    if _unset(routing) & given.keys():
        return None
    wanted = routing.consumes("fit", list(given))
    return {n: given[n] for n in given if n in wanted or has_fit_parameter(estimator, n)}


def fit_rows(estimator: Any, problem: Problem, rows: np.ndarray) -> Any:
    """Return a copy of the estimator, tuned and fitted on these rows alone."""
    given = problem.conditions_at(rows)
    if problem.groups is not None and not np.ptp(problem.groups[rows]):
        del given["groups"]
    if problem.weights is not None:
        given["sample_weight"] = problem.weights[rows]
    estimator = clone(estimator)
    X, y = problem.take(estimator, rows, rows)
    if (extra := _requested(estimator, given)) is not None:
        estimator.fit(X, y, **extra)
        return estimator
    extra = {keyword: given[name] for name in given if (keyword := _argument(estimator, name))}
    with config_context(enable_metadata_routing=False if given else None):
        estimator.fit(X, y, **extra)
    return estimator


def predictions_of(fitted: Any, problem: Problem, split: Split) -> Predictions:
    """Return a fit's predictions of a fold's held-out rows."""
    X, y = problem.take(fitted, split.test, split.train)
    with holding_out():
        return Predictions.of(fitted, X, y, problem.classes, **problem.conditions_at(split.test))


class Outcome(NamedTuple):
    """A fit to all rows, the predictions of a fold, or the error that stopped either."""

    value: Any
    seconds: float
    error: Exception | None = None


def outcome_of(task: Callable[..., Any], *arguments: Any) -> Outcome:
    """Run and time one candidate's task."""
    started = time.perf_counter()
    try:
        value = task(*arguments)
    except Exception as error:  # whatever one candidate raises, the others go on
        return Outcome(None, np.nan, error)
    return Outcome(value, time.perf_counter() - started)


def describe(fitted: Any) -> dict[str, float]:
    """Return the maximised log evidence and the number of vectors, over all outputs."""
    model = final_step(fitted)[0]
    if isinstance(model, MultiOutputRegressor):
        return dict(pd.DataFrame(map(describe, model.estimators_)).sum(skipna=False))
    vectors = getattr(model, "n_vectors_", np.nan)
    if hasattr(model, "support_"):
        vectors = len(model.support_)
    evidence = getattr(model, "log_evidence_", np.nan)
    return {"log_evidence": float(np.sum(evidence)), "vectors": float(np.sum(vectors))}


def message_of(error: Exception) -> str:
    """Return an error as one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())
