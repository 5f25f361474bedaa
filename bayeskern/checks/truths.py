"""Draws from a graph's prior, and their ranks among the draws of its posterior."""

from typing import Any

import numpy as np
import pytensor
from pymc.backends.arviz import find_observations

from bayeskern.comparison.graph_folds import ObservedVariables
from bayeskern.graph_engines.marginal import check_proper, is_ordered
from bayeskern.graph_engines.sampling import GraphSampler, frozen_copy
from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.graphs.structure import find_blocks, quoted
from bayeskern.inference.variables import Variables
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.jobs import run_jobs
from bayeskern.support.lazy import pm
from bayeskern.support.parameters import check_counts
from bayeskern.support.rows import evenly_spaced

_MOST_RANKED_DRAWS = 99
_LARGEST_COUNT = 1e6

type Ranks = tuple[dict[str, int], int]
"""The truth's rank in each quantity, and the number of draws that it is among."""
_DRAWS, _TUNE, _THINNING = 300, 150, 6
_PROBED_ENTRIES = 3


def _can_be_fitted(y: np.ndarray) -> bool:
    return bool(np.isfinite(y).all() if y.dtype.kind == "f" else y.max() <= _LARGEST_COUNT)


def prior_draws(graph: Any, count: int, rng: np.random.Generator) -> list[Variables]:
    """Draw from the graph, which shares no code with the compiled samplers.

    Wide priors on a log rate can give counts too large to compute with. Those are drawn again,
    and a choice that looks only at y leaves the ranks uniform.
    """
    named = [*graph.free_RVs, *graph.deterministics, *graph.observed_RVs]
    draw = pm.compile([], named, random_seed=int(rng.integers(2**31)), mode="FAST_COMPILE")
    truths, failure = list[Variables](), None
    for _ in range(10 * count):
        try:
            with np.errstate(over="ignore"):
                pairs = zip(named, draw(), strict=True)
                truth = {v.name: np.asarray(drawn)[None, None] for v, drawn in pairs}
        except ValueError as error:  # NumPy refuses a rate whose counts would overflow
            failure = error
            continue
        if all(map(_can_be_fitted, (truth[rv.name] for rv in graph.observed_RVs))):
            truths.append(truth)
        if len(truths) == count:
            return truths
    raise ValueError("The prior seldom gives a y that can be fitted. Narrow it.") from failure


def ranks_of(true: Variables, drawn: Variables, count: int, rng: np.random.Generator) -> Ranks:
    """Rank among up to ``count`` draws. Neighbours are alike, and would pile ranks at both ends."""
    total = next(iter(drawn.values())).size
    kept = evenly_spaced(total, min(max(count, 1), _MOST_RANKED_DRAWS))
    ranks = {}
    for name, value in true.items():
        draws = drawn[name].ravel()[kept]
        ties = np.sum(draws == value.item())
        ranks[name] = int(np.sum(draws < value.item()) + rng.integers(ties + 1))
    return ranks, len(kept)


def simulate(
    model: Any,
    count: int,
    draws: int | None,
    tune: int | None,
    rng: np.random.Generator,
    progressbar: bool | None,
) -> tuple[list[Ranks], dict[str, str]]:
    """Return each simulation's ranks. One compiled sampler serves them all, in turn."""
    n_draws, n_tune = _DRAWS if draws is None else draws, _TUNE if tune is None else tune
    check_counts(_THINNING, draws=n_draws, tune=n_tune)
    check_proper(model)
    if undrawn := [*model.potentials, *(rv for rv in model.free_RVs if is_ordered(model, rv))]:
        raise UnsupportedGraphError(
            f"{quoted(undrawn)} is a potential or is ordered by a transform. Draws from the prior "
            "ignore both, so they would not come from the model that is sampled."
        )
    truths, graph = prior_draws(model, count, rng), frozen_copy(model)
    data = {}
    for name, values in find_observations(model).items():
        rv = graph[name]
        data[name] = pytensor.shared(values.astype(rv.dtype), name, shape=values.shape)
        del graph.values_to_rvs[graph.rvs_to_values[rv]]
        graph.rvs_to_values[rv], graph.values_to_rvs[data[name]] = data[name], rv
    sampler, observations = GraphSampler(graph), ObservedVariables(graph)

    def quantities(variables: Variables) -> Variables:
        densities = observations(variables, rng)[0]
        total = sum(density.reshape(*density.shape[:2], -1).sum(axis=-1) for density in densities)
        return {"log likelihood": np.asarray(total), **_quantities(model, variables)}

    def rank(truth: Variables) -> Ranks:
        for name, shared in data.items():
            shared.set_value(truth[name][0, 0])
        drawn = sampler.variables(sampler.points(rng, 1, n_tune, n_draws))
        return ranks_of(quantities(truth), quantities(drawn), n_draws // _THINNING, rng)

    with one_blas_thread():
        results = run_jobs(rank, truths, "Simulating", 1, progressbar)
    priors = dict.fromkeys(block.prior.name for block in find_blocks(model))
    return results, {"prior": ", ".join(priors) or "the graph's", "inference": "sample"}


def _quantities(model: Any, variables: Variables) -> Variables:
    """Return a few entries of each variable; of sparse weights, what ignores the bases' order."""

    def flat(name: str) -> np.ndarray:
        return variables[name].reshape(*variables[name].shape[:2], -1)

    result, hidden = {}, set()
    for block in find_blocks(model):
        names = {suffix: variable.name for suffix, variable in block.variables.items()}
        hidden |= {name for suffix, name in names.items() if suffix not in ("global", "slab")}
        result[f"largest of {block.name}"] = np.abs(flat(block.name)).max(axis=-1)
        if "included" in names:
            result[f"active in {block.name}"] = flat(names["included"]).sum(axis=-1)
    for name in (rv.name for rv in model.free_RVs if rv.name not in hidden):
        size = (values := flat(name)).shape[-1]
        for k in np.unique(evenly_spaced(size, _PROBED_ENTRIES)):
            result[name + f"[{k}]" * (size > 1)] = values[..., k]
    return result
