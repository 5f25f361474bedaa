"""Sampling a PyMC model that holds `sparse_weights`: once, or many times on changing data."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.model.transform.optimization import freeze_dims_and_data
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep

from bayeskern.graph_engines.step import CollapsedStep, GraphChain
from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.graphs.numeric import PointFunction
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
from bayeskern.inference.variables import Variables
from bayeskern.kernels.base import is_symbolic
from bayeskern.mcmc.nuts import sample_with_progress
from bayeskern.model.latent import Point
from bayeskern.runtime.progress import counted, reported
from bayeskern.support.conventions import warn
from bayeskern.support.docstrings import documented
from bayeskern.support.rows import evenly_spaced

_MONITORED = 12
_TARGET_ACCEPTANCE = 0.9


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
    draws : int
        The draws of each chain.
    tune : int, optional
        The length of the warm-up. By default 300 with `CollapsedStep`, and otherwise as in
        ``pm.sample``.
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


class GraphSampler:
    """The step methods of `bayeskern.sample`, which ``pm.sample`` would compile for every run."""

    def __init__(self, model: Any) -> None:
        check_whole_data(model)
        if not model.free_RVs:
            raise UnsupportedGraphError("The model has no free variable to sample.")
        self.model, self.start = model, model.initial_point(0)
        collapsed: list[CollapsedStep] = []
        with suppress(UnsupportedGraphError):
            collapsed.append(CollapsedStep(model=model, initial_point=self.start))
        self.updates: list[GraphChain] = collapsed[0].updates if collapsed else []
        chosen = assign_step_methods(model, collapsed)[1]
        settings = {"nuts": {"target_accept": _TARGET_ACCEPTANCE}} if pm.NUTS in chosen else {}
        others = instantiate_steppers(
            model, [], chosen, step_kwargs=settings, initial_point=self.start
        )
        # The collapsed step comes last, so that its state is that of the point.
        self.step = CompoundStep([*(others if isinstance(others, list) else [others]), *collapsed])

    def chain(self, rng: np.random.Generator, tune: int) -> Iterator[Point]:
        """Warm up on the present data, and yield draws until the next chain is begun."""
        for update in self.updates:
            update.model.forget()
        self.step.setup_chain(rng.spawn(1)[0], tune, 0)
        self.step.reset_tuning()
        point = self.start
        for _ in counted(range(tune), "Warming up"):
            point = self.step.step(point)[0]
        self.step.stop_tuning()
        for _ in count():
            point = self.step.step(point)[0]
            yield point

    def points(
        self, rng: np.random.Generator, chains: int, tune: int, draws: int
    ) -> list[list[Point]]:
        """Return chains × draws of the value variables."""
        runs = (self.chain(rng, tune) for _ in counted(range(chains), "Sampling"))
        return [list(islice(run, draws)) for run in runs]

    @cached_property
    def _derived(self) -> tuple[list[str], PointFunction]:
        named = [*self.model.free_RVs, *self.model.deterministics]
        function = PointFunction(self.model, self.model.replace_rvs_by_values(named))
        return [variable.name for variable in named], function

    def variables(self, points: list[list[Point]]) -> Variables:
        """Return the free variables and deterministics, chain × draw × each one's own shape."""
        (names, function), shape = self._derived, (len(points), len(points[0]))
        values = [function.run(*function.arguments(point)) for chain in points for point in chain]
        columns = (np.array(column) for column in zip(*values, strict=True))
        return {n: v.reshape(*shape, *v.shape[1:]) for n, v in zip(names, columns, strict=True)}
