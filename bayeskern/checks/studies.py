"""Method studies: coverage, and error and sparsity against the rows and the kernel's width."""

import time
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from bayeskern import metrics
from bayeskern.comparison import refitting
from bayeskern.comparison.comparing import compare
from bayeskern.comparison.engines import as_type_ii, prepared, sparse_step
from bayeskern.comparison.predictions import Predictions, final_step
from bayeskern.comparison.problem import Problem, Split
from bayeskern.comparison.refitting import repeatable
from bayeskern.kernels import RationalQuadratic, as_kernel
from bayeskern.runtime.jobs import Checkpoints, Folder, run_jobs
from bayeskern.runtime.progress import reported
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import xr
from bayeskern.support.parameters import check_counts

_PROBS = (0.5, 0.8, 0.9, 0.95, 0.99)
_LIMITS = 5, 15, 50, 150, 500
_FACTORS = tuple(2.0 ** np.arange(-4, 2.5, 0.5))


@reported
@documented()
def coverage_study(
    models: Any,
    data: Any,
    n_train: int = 100,
    *,
    probs: Sequence[float] = _PROBS,
    n_test: int = 500,
    n_repeats: int = 20,
    folder: Folder | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> "xr.Dataset":
    """Measure how often regressors' intervals cover new rows, over many training sets.

    Parameters
    ----------
    models : estimator, dict or list
        As for `compare`. All see the same rows.
    data : callable or (X, y)
        ``data(n, random_state=seed)`` returns n new rows as ``(X, y)``, as `make_sinc` does. From
        a fixed set, each repeat holds out a fifth and draws its training rows from the rest.
        Where the true mean of y is known, either may be ``(X, y, f)``.
    n_train : int, default=100
        The training rows of each repeat.
    probs : sequence of float, default=(0.5, 0.8, 0.9, 0.95, 0.99)
        The intervals' nominal probabilities.
    n_test : int, default=500
        The test rows of each repeat.
    n_repeats : int, default=20
        The number of training sets.
    folder : path, optional
        Keeps each fit's scores as it ends. A later call does only the fits that are not there.
    random_state : int or Generator, default=0
        Seeds the rows, and each model that has no seed of its own.

    Returns
    -------
    xarray.Dataset
        ``coverage`` and ``interval_width`` (model × repeat × prob), averaged over any outputs,
        with ``vectors``, ``log_evidence``, ``seconds`` and any ``error`` of each fit. Given f,
        ``band_coverage`` is that of `predict_band`, or NaN for a model that has none.

    Examples
    --------
    >>> study = bk.coverage_study(bk.RVR("rbf"), bk.datasets.make_sinc, 50, n_repeats=3)
    >>> round(float(study["coverage"].sel(prob=0.9).mean()), 1)
    0.9
    """
    levels = np.atleast_1d(np.asarray(probs, dtype=np.float64))
    if not (levels.size and np.all((levels > 0) & (levels < 1))):
        raise ValueError(f"probs must lie between 0 and 1; got {probs!r}.")
    running = folder, n_jobs, progressbar
    design = [n_train], n_test, n_repeats, np.random.default_rng(random_state)
    study = _study(models, data, *design, levels, running, "regression")
    return study.isel(n_train=0).assign_coords(prob=levels)


@reported
@documented(compare, coverage_study)
def size_curve(
    models: Any,
    data: Any,
    sizes: Sequence[int] = (25, 50, 100, 200, 400),
    *,
    n_test: int = 500,
    n_repeats: int = 10,
    task: str | None = None,
    folder: Folder | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progressbar: bool | None = None,
) -> "xr.Dataset":
    """Measure error and sparsity against the number of training rows.

    Within a repeat, each training set holds the smaller ones, and all share their test rows.

    Parameters
    ----------
    sizes : sequence of int, default=(25, 50, 100, 200, 400)
        The numbers of training rows.

    Returns
    -------
    xarray.Dataset
        The columns of `bayeskern.metrics.report`, averaged over any outputs, with ``vectors``,
        ``log_evidence``, ``seconds`` and ``error``: each model × n_train × repeat.

    Examples
    --------
    >>> curve = bk.size_curve(bk.RVR("rbf"), bk.datasets.make_sinc, (15, 60), n_repeats=2)
    >>> curve["rmse"].mean("repeat").diff("n_train").item() < 0
    True
    """
    running = folder, n_jobs, progressbar
    design = sorted(set(sizes)), n_test, n_repeats, np.random.default_rng(random_state)
    return _study(models, data, *design, None, running, task)


def _intervals(probs: np.ndarray, predictions: Predictions) -> dict[str, Any]:
    intervals = [predictions.interval(prob) for prob in probs]
    return {
        "coverage": [np.mean(metrics.coverage(predictions.observed, *ends)) for ends in intervals],
        "interval_width": [np.mean(metrics.interval_width(*ends)) for ends in intervals],
    }


def _band_coverage(probs: np.ndarray, fitted: Any, X: Any, f: np.ndarray) -> list[float]:
    model, X = final_step(fitted, X)
    if not hasattr(model, "predict_band"):
        return [np.nan] * len(probs)
    return [np.mean(metrics.coverage(f, *model.predict_band(X, prob))) for prob in probs]


def _trial(probs: np.ndarray | None, job: tuple[Any, Problem, Split, Any]) -> dict[str, Any]:
    """Fit, and measure the intervals of these probabilities or, without any, the usual scores."""
    estimator, problem, split, f = job
    try:
        started = time.perf_counter()
        fitted = refitting.fit_rows(estimator, problem, split.train)
        record: dict[str, Any] = {"seconds": time.perf_counter() - started}
        predictions = refitting.predictions_of(fitted, problem, split)
        record |= refitting.describe(fitted)
        if probs is None:
            return dict(predictions.scores().mean()) | record
        if f is not None:
            X = problem.take(fitted, split.test, split.train)[0]
            record["band_coverage"] = _band_coverage(probs, fitted, X, f[split.test])
        return _intervals(probs, predictions) | record
    except Exception as error:  # one failed fit must not lose a long study
        return {"error": refitting.message_of(error)}


def _study(
    models: Any,
    data: Any,
    sizes: list[int],
    n_test: int,
    n_repeats: int,
    rng: np.random.Generator,
    probs: np.ndarray | None,
    running: tuple[Folder | None, int | None, bool | None],
    task: str | None,
) -> "xr.Dataset":
    check_counts(1, n_test=n_test, n_repeats=n_repeats, **{"The number of sizes": len(sizes)})
    for size in sizes:
        check_counts(2, **{"The number of training rows": size})
    if not callable(data) and not (isinstance(data, tuple | list) and len(data) in (2, 3)):
        raise ValueError("data must be a function data(n, random_state=seed), or a pair (X, y).")
    models, jobs, problem = refitting.named(models), [], None
    for stream in rng.spawn(n_repeats):
        if callable(data) or problem is None:
            seed = int(stream.integers(2**31))
            X, y, *truth = data(sizes[-1] + n_test, random_state=seed) if callable(data) else data
            f = np.asarray(truth[0], dtype=np.float64) if truth else None
            if f is not None and f.shape != np.shape(y):
                raise ValueError(f"f must have y's shape, {np.shape(y)}; it has {f.shape}.")
            problem = Problem.of(X, y, refitting.is_classification(models, y, task))
        if callable(data):  # shuffled, in case the rows come sorted
            test, pool = np.split(stream.permutation(len(problem.y)), [n_test])
        else:
            pool, test = map(stream.permutation, problem.splits(None, stream)[0])
        if len(pool) < sizes[-1]:
            raise ValueError(
                f"{sizes[-1]:,} training rows are asked for, and {len(pool):,} remain beside the "
                "test rows."
            )
        for model in models.values():
            estimator = repeatable(refitting.as_estimator(model, problem), stream)
            jobs += [(estimator, problem, Split(pool[:size], test[:n_test]), f) for size in sizes]
    folder, n_jobs, progressbar = running
    # A fit may have failed for want of memory, so a later call tries it again.
    kept = None if folder is None else Checkpoints(folder, is_final=lambda fit: "error" not in fit)
    records = run_jobs(partial(_trial, probs), jobs, "Studying", n_jobs, progressbar, kept)
    sound = next((record for record in records if "error" not in record), None)
    if sound is None:
        raise ValueError(f"No model could be scored. {records[0]['error']}")
    blank = {name: np.full(np.shape(value), np.nan) for name, value in sound.items()}
    variables = {}
    for name, empty in (blank | {"error": np.array("")}).items():
        values = np.array([record.get(name, empty) for record in records])
        values = values.reshape(n_repeats, len(models), len(sizes), *empty.shape)
        variables[name] = ("repeat", "model", "n_train", "prob")[: values.ndim], values
    coords = {"model": [str(name) for name in models], "n_train": sizes}
    return xr.Dataset(variables, coords).transpose("model", "n_train", "repeat", ...)


@reported
@documented()
def width_curve(
    estimator: Any,
    X: Any,
    y: Any,
    widths: Sequence[float] | None = None,
    *,
    factors: Sequence[float] | None = None,
    **settings: Any,
) -> "xr.Dataset":
    """Measure held-out score, maximised evidence and sparsity against the kernel's width.

    Parameters
    ----------
    estimator : RVR, RVC or a pipeline that ends in one
        With no kernel of its own, it takes ``RationalQuadratic()``.
    widths : sequence of float, optional
        Values for every length scale of the kernel, in the units of X.
    factors : sequence of float, optional
        Instead, multiples of the length scales that the estimator has or learns from all rows.
        By default from 1/16 to 4.
    **settings : dict
        Go to `compare`: ``cv``, ``groups``, ``marginal_likelihood``, ``n_jobs`` and the rest.

    Returns
    -------
    xarray.Dataset
        The columns of `compare`'s table, along ``width`` or ``width_factor``.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> curve = bk.width_curve(bk.RVR("rbf"), X, y, widths=[0.1, 2.5, 50.0])
    >>> float(curve["log_score"].idxmax())
    2.5
    """
    if widths is not None and factors is not None:
        raise ValueError("Give widths or factors, not both.")
    given = next(values for values in (widths, factors, _FACTORS) if values is not None)
    values = np.unique(np.asarray(given, dtype=np.float64))
    if not (values.size and np.all((values > 0) & np.isfinite(values))):
        raise ValueError(f"Widths and factors must be positive and finite; got {given!r}.")
    estimator, problem = prepared(estimator, X, y, groups=settings.get("groups"))
    step = sparse_step(estimator)
    kernel = None
    if hasattr(step, "kernel"):
        kernel = RationalQuadratic() if step.kernel is None else as_kernel(step.kernel)
    if kernel is None or not kernel.widths():
        raise ValueError("width_curve needs an RVR or RVC whose kernel has a length scale.")
    if widths is None and kernel.free_parameters():
        step.kernel = kernel
        fitted = refitting.fit_rows(as_type_ii(estimator), problem, np.arange(len(problem.y)))
        kernel = _typical([fit.tuning.kernel for fit in sparse_step(fitted).fits_])
    models = {float(value): clone(estimator) for value in values}
    for value, model in models.items():
        fixed = dict.fromkeys(kernel.widths(), value)
        widened = kernel.widened(value) if widths is None else kernel.replace(**fixed)
        sparse_step(model).kernel = widened
    return _curve(models, "width_factor" if widths is None else "width", X, y, settings)


@reported
@documented()
def sparsity_curve(
    estimator: Any, X: Any, y: Any, max_vectors: Sequence[int] = _LIMITS, **settings: Any
) -> "xr.Dataset":
    """Measure the held-out score that more vectors buy.

    Parameters
    ----------
    estimator : RVR, RVC or a pipeline that ends in one
        It is copied for each limit.
    max_vectors : sequence of int, default=(5, 15, 50, 150, 500)
        The limits to try.
    **settings : dict
        Go to `compare`: ``cv``, ``groups``, ``n_jobs`` and the rest.

    Returns
    -------
    xarray.Dataset
        The columns of `compare`'s table, along ``max_vectors``.

    Examples
    --------
    >>> X, y = bk.datasets.make_sinc(60, random_state=0)
    >>> bk.sparsity_curve(bk.RVR("rbf(2.5)"), X, y, [1, 3])["vectors"].values
    array([1., 3.])
    """
    if not (len(max_vectors) and all(isinstance(n, Integral) and n > 0 for n in max_vectors)):
        raise ValueError(f"max_vectors must hold whole numbers from 1 up; got {max_vectors!r}.")
    if not hasattr(sparse_step(estimator), "max_vectors"):
        raise ValueError("sparsity_curve needs an RVR or RVC.")
    models = {int(limit): clone(estimator) for limit in max_vectors}
    for limit, model in models.items():
        sparse_step(model).max_vectors = limit
    return _curve(models, "max_vectors", X, y, settings)


def _curve(models: dict[Any, Any], dim: str, X: Any, y: Any, settings: Any) -> "xr.Dataset":
    table = compare(models, X, y, **settings).table.sort_index()
    table = table.assign(error=table["error"].fillna("").astype(object))
    return table.rename_axis(dim).to_xarray()


def _typical(kernels: list[Any]) -> Any:
    """Return one kernel for independent outputs, with the geometric mean of their widths."""
    paths = kernels[0].widths()
    logs = {path: [np.log(kernel.lookup(path)) for kernel in kernels] for path in paths}
    means = {path: np.exp(np.mean(widths, axis=0)) for path, widths in logs.items()}
    return kernels[0].replace(**means)
