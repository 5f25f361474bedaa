"""Sampling a PyMC model that holds `sparse_weights`."""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.model.transform.optimization import freeze_dims_and_data

from bayeskern.graph_engines.step import CollapsedStep
from bayeskern.graphs.errors import UnsupportedGraphError
from bayeskern.graphs.reading import as_model
from bayeskern.graphs.refusals import check_whole_data
from bayeskern.graphs.structure import find_blocks, row_counts
from bayeskern.inference.datatree import MOST_POINTWISE_ENTRIES
from bayeskern.inference.diagnostics import (
    SamplingWarning,
    convergence,
    has_converged,
    least_agreed,
    warn_unless_converged,
)
from bayeskern.kernels.base import is_symbolic
from bayeskern.mcmc.nuts import sample_with_progress
from bayeskern.runtime.progress import reported
from bayeskern.support.conventions import warn
from bayeskern.support.docstrings import documented
from bayeskern.support.subsets import evenly_spaced

_MONITORED = 12


@reported
@documented()
def sample(
    model: Any = None,
    *,
    draws: int = 1_000,
    tune: int | None = None,
    chains: int = 4,
    random_seed: Any = None,
    **settings: Any,
) -> Any:
    """Sample a PyMC model, with `CollapsedStep` wherever it applies and NUTS on the rest.

    It applies to `sparse_weights` that reach the data through a linear predictor, under any smooth
    likelihood of single rows. Any other model goes to ``pm.sample`` as it is.

    Parameters
    ----------
    model : pm.Model, optional
        By default the one in context.
    draws : int, default=1000
        The draws of each chain.
    tune : int, optional
        The length of the warm-up. By default 300 with `CollapsedStep`, and otherwise as in
        ``pm.sample``.
    chains : int, default=4
        The number of chains.
    random_seed : int or Generator, optional
        Seeds the chains.
    **settings : dict
        Passed to ``pm.sample``.

    Returns
    -------
    xarray.DataTree
        As from ``pm.sample``, with ``log_likelihood`` unless that would pass 270 MB. It is times
        any `row_weights`, and leaves out rows of weight 0. The ``attrs`` hold the ``sampler`` that
        ran, ``r_hat``, ``ess`` and ``divergences``.

    Warns
    -----
    SamplingWarning
        If the chains disagree on the other variables or on the fit to a dozen rows. Single weights
        are not watched: near-duplicate bases trade theirs without changing the fit.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     w = bk.sparse_weights("w", basis=X)
    ...     observed = pm.Normal("y", X @ w, 0.5, observed=y)
    >>> draws = bk.sample(model, chains=2, cores=1, random_seed=0, progressbar=False)
    >>> abs(draws["posterior"]["w"].mean(["chain", "draw"]).values) > 1
    array([ True, False, False])
    """
    model, rng = as_model(model), np.random.default_rng(random_seed)
    tree, frozen = _draw(model, rng, draws=draws, tune=tune, chains=chains, **settings)
    try:
        diagnostics, watched = _diagnose(tree, frozen)
    except (Exception, KeyboardInterrupt) as error:  # the draws may have taken hours
        warn(f"The draws were kept, but their checks stopped at {error!r}.", SamplingWarning)
        return tree
    if has_converged(diagnostics):
        return tree
    advice = f"{least_agreed(watched)} Raise tune and draws."
    atoms = [name for name in _block_names(model) if name.endswith("_included")]
    if atoms and "collapsed" not in tree.attrs["sampler"]:
        advice = (
            f"NUTS cannot move '{atoms[0]}': give its weights prior='horseshoe' in place of 'ard'."
        )
    warn_unless_converged(diagnostics, advice)
    return tree


def _block_names(model: Any) -> list[str]:
    try:
        return [v.name for block in find_blocks(model) for v in block.variables.values()]
    except UnsupportedGraphError:
        return []


def frozen_copy(model: Any) -> Any:
    """Return the model with its data as constants, so that a kernel matrix is computed once."""
    given = dict(model.rvs_to_initial_values)
    try:
        if symbolic := [rv for rv, value in given.items() if is_symbolic(value)]:
            start = make_initial_point_fn(model=model, return_transformed=False)(0)
            model.rvs_to_initial_values.update({rv: start[rv.name] for rv in symbolic})
        return freeze_dims_and_data(model)  # it copies only initial values that are numbers
    finally:
        model.rvs_to_initial_values.update(given)


def log_likelihood(tree: Any, model: Any) -> xr.Dataset:
    """Return the log density of each observation at each draw, whatever its row's weight."""
    copy = frozen_copy(model)
    copy.rvs_to_initial_values.update(dict.fromkeys(copy.free_RVs))  # PyMC refuses any here
    return pm.compute_log_likelihood(
        tree, model=copy, extend_inferencedata=False, progressbar=False
    )


def _weighted(pointwise: xr.Dataset, model: Any) -> xr.Dataset:
    """Multiply by the rows' weights, and leave out those that are held out."""
    arrays = {}
    for rv in model.observed_RVs:
        values = pointwise[rv.name]
        counts = row_counts(model.potentials, rv).eval(mode="FAST_COMPILE")
        counts = np.broadcast_to(counts, values.shape[2:])
        values = values.where(np.broadcast_to(counts > 0, values.shape), 0.0) * counts
        if counts.ndim and not counts.all():
            rows = values.dims[2]
            values = values.isel({rows: counts.reshape(len(counts), -1).any(axis=1)})
            if sum(rows in other.dims for other in pointwise.values()) > 1:
                values = values.rename({rows: f"{rv.name}_{rows}"})  # the others keep theirs
        arrays[rv.name] = values
    return xr.Dataset(arrays, attrs=pointwise.attrs)


def _draw(model: Any, rng: np.random.Generator, **settings: Any) -> tuple[Any, Any]:
    """Return what ``pm.sample`` gives, and the copy of the model that it sampled."""
    if not settings.get("return_inferencedata", True):
        raise TypeError("sample always returns a DataTree; drop return_inferencedata.")
    if "step" in settings:
        raise TypeError(
            "sample chooses the step methods. To choose them, pass CollapsedStep to pm.sample."
        )
    check_whole_data(model)
    frozen = frozen_copy(model)
    with suppress(UnsupportedGraphError):
        settings["step"] = CollapsedStep(model=frozen)
    rest = [v for v in frozen.value_vars if v not in getattr(settings.get("step"), "vars", ())]
    kinds = {"nuts" if value.dtype.startswith("float") else "metropolis" for value in rest}
    sampler = " + ".join(["collapsed"] * ("step" in settings) + sorted(kinds, reverse=True))
    if "step" in settings:
        if settings["tune"] is None:
            settings["tune"] = CollapsedStep.default_tune_steps
        settings["total"] = settings["chains"] * (settings["tune"] + settings["draws"])
    usual = 0.9 if "step" in settings else 0.95  # NUTS on shrinkage priors needs small steps
    nuts = {"target_accept": settings.pop("target_accept", usual)} | settings.pop("nuts", {})
    if "nuts" in kinds:  # otherwise PyMC refuses its settings
        settings["nuts"] = nuts
    settings.setdefault("compute_convergence_checks", False)
    # The log likelihood is added later, where its failure cannot lose the draws.
    settings["idata_kwargs"] = dict(settings.get("idata_kwargs") or {})
    settings["idata_kwargs"].pop("log_likelihood", None)
    tree = sample_with_progress(model=frozen, random_seed=rng, **settings)
    tree.attrs["sampler"] = sampler
    return tree, frozen


def _diagnose(tree: Any, model: Any) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Return the diagnostics, and the draws that they rest on."""
    posterior, hidden = tree["posterior"].to_dataset(), _block_names(model)
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    names = [rv.name for rv in model.free_RVs if rv.name in posterior]
    watched = {f"'{name}'": posterior[name].values for name in names if name not in hidden}
    if model.observed_RVs and len(names) == len(model.free_RVs):
        n_observed = sum(values.size for values in tree["observed_data"].data_vars.values())
        step = -(-shape[0] * shape[1] * n_observed // MOST_POINTWISE_ENTRIES)
        thinned = tree.isel(draw=slice(None, None, step), missing_dims="ignore")
        pointwise = _weighted(log_likelihood(thinned, model), model)
        if step == 1:
            tree["log_likelihood"] = pointwise
        watched = {name: values[:, ::step] for name, values in watched.items()}
        watched |= {
            f"the fit to '{name}'": logs.values for name, logs in pointwise.data_vars.items()
        }
    else:
        watched |= {f"'{name}'": posterior[name].values for name in names if name in hidden}
    for name, values in (watched or {"": np.zeros(shape)}).items():
        flat = values.reshape(*values.shape[:2], -1)
        watched[name] = flat[..., np.unique(evenly_spaced(flat.shape[2], _MONITORED))]
    statistics = tree["sample_stats"]
    diagnostics = convergence(np.concatenate(list(watched.values()), axis=2))
    diagnostics["divergences"] = (
        float(statistics["diverging"].sum()) if "diverging" in statistics else 0.0
    )
    tree.attrs |= diagnostics
    return diagnostics, watched
