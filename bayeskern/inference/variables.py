"""From the solvers' standardised states to the variables of the PyMC graph."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from bayeskern.evidence.ascent import Optimum
from bayeskern.likelihoods import Likelihood
from bayeskern.model.basis import Basis
from bayeskern.model.groups import GROUP_STD
from bayeskern.model.priors import Prior
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime.progress import counted
from bayeskern.solvers.greedy import BASIS
from bayeskern.solvers.grouped import together
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, SLAB, draw_locals, has_indicator

type Variables = dict[str, np.ndarray]
"""Draws of each of the graph's variables, chain × draw × its own shape."""

# Only the atom can say "exactly zero"; under the lasso a pruned variance is merely tiny.
_PRUNED_LOG_VARIANCE = -100.0


class Draw(NamedTuple):
    """One state of a model with one block, or many stacked along leading axes."""

    weights: np.ndarray  # functions × (intercept + bases), in the units of f
    noise: np.ndarray  # what multiplies the prior variances, for each output
    local: np.ndarray  # groups × (intercept + bases)
    included: np.ndarray
    shared: np.ndarray  # groups × 2
    hyper: np.ndarray  # the point's entries, flattened in order
    log_density: np.ndarray = np.zeros(0)  # of the data and the scales, up to a constant
    fit: np.ndarray = np.zeros(0)  # at the watched rows: f or, if that can run away, p(y | f)


def restricted(
    model: SparseModel, optimum: Optimum, limit: int | None
) -> tuple[SparseModel, Optimum]:
    """Return the model on the bases that sampling can afford, and the optimum renumbered."""
    chosen = model.spread_centres(limit, optimum.bases)
    places = np.full(model.n_bases + 1, -1)
    places[chosen] = np.arange(len(chosen))
    history = optimum.history.copy()
    history[:, BASIS] = places[history[:, BASIS].astype(int)]
    return model.take(chosen), optimum._replace(bases=places[optimum.bases], history=history)


def scales_of(prior: Prior, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return local scales, inclusions and shared scales that give groups × bases these τ²ξ."""
    constants, is_active = prior.constants(variances.shape[1]), variances > 0
    precisions = 1 / np.where(is_active, variances, 1.0)
    logs = -np.log(np.maximum(precisions - constants.least_precision, 1e-12 * precisions))
    log_global = np.sum(logs * is_active, axis=1) / np.maximum(is_active.sum(axis=1), 1)
    local = np.where(is_active, logs - log_global[:, None], _PRUNED_LOG_VARIANCE)
    shared = np.column_stack([log_global, 0 * log_global])
    return local * (constants.family != RIDGE), is_active | (not constants.exclusion), shared


def scale_variables(
    prior: Prior,
    local: np.ndarray,
    included: np.ndarray,
    shared: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Variables, np.ndarray]:
    """Return the hyperparameters of `sparse_weights` by suffix, and the precisions that they give.

    The collapsed sampler integrates out the share of active bases and the state of the inactive
    ones, so those are drawn here from their exact conditionals.
    """
    local, constants = local.copy(), prior.constants(local.shape[-1])
    local[~included] = draw_locals(constants, int(np.count_nonzero(~included)), rng)
    log_global, log_slab = shared[..., GLOBAL], shared[..., SLAB]
    np.maximum(local, -600.0 - log_global[..., None], out=local)  # as `variances` has it
    hyper = {"global": np.exp(log_global / 2)}
    precisions = np.exp(-local - log_global[..., None]) + constants.least_precision
    if constants.family != RIDGE:
        hyper["local"] = np.exp(prior.local_power * local)
    if constants.slab_scale:
        hyper["slab"] = np.exp(log_slab)
        precisions += np.exp(-log_slab[..., None])
    if constants.exclusion:
        leaders = prior.leaders(included.shape[-1])
        included, is_counted = together(included, leaders), has_indicator(leaders)
        n_active = included.sum(axis=-1, where=is_counted)
        hyper["share"] = rng.beta(1 + n_active, constants.exclusion + is_counted.sum() - n_active)
        hyper["included"] = included.astype(np.int8)
    return hyper, precisions


def chosen_share(prior: Prior) -> float:
    """Return the share of active bases that type-II ML's penalty stands for."""
    return float(expit(-min(prior.penalty, 30.0)))


def with_constant_scales(
    weights: np.ndarray, noise: np.ndarray, scales: tuple[np.ndarray, ...], hyper: Any
) -> Draw:
    """Return chain × draw states that differ only in their weights and noise."""
    local, included, shared = scales
    padding = (0, 0), (weights.shape[-1] - local.shape[-1], 0)
    held = np.pad(local, padding), np.pad(included, padding, constant_values=True), shared, hyper
    repeated = (np.broadcast_to(v, (*noise.shape[:2], *np.shape(v))) for v in held)
    return Draw(weights, noise, *repeated)


def variables_at_optimum(
    model: SparseModel,
    optimum: Optimum,
    likelihood: Likelihood,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> Variables:
    """Draw the weights at a type-II optimum, which is one value of the graph's other variables.

    The likelihood's parameters are those of ``likelihood``, which may have been corrected.
    """
    normals = rng.standard_normal((*shape, *optimum.weights.shape))
    weights = optimum.weights + optimum.deviations(normals)
    variances = np.zeros((model.likelihood.n_functions, model.n_bases))
    variances[optimum.functions, optimum.bases] = 1 / optimum.precisions
    hyper = [
        optimum.point[name] if name == GROUP_STD else np.log(getattr(likelihood, name) - p.least)
        for name, p in model.hyperpriors.items()
    ]
    placed = optimum.placed(weights, model.n_functions, model.n_bases)
    if optimum.effects is not None:
        first, effects = int(model.fit_intercept), optimum.effects.draws(normals, rng)
        placed = np.concatenate([placed[..., :first], effects, placed[..., first:]], axis=-1)
    noise = np.ones((*shape, 1)) * np.ravel(model.unit(likelihood, model.scale[:, None])) ** 2
    point = np.concatenate([[], *map(np.ravel, hyper)])
    draws = with_constant_scales(placed, noise, scales_of(model.prior, variances), point)
    variables = graph_variables(model, draws, rng)
    if "w_share" in variables:
        variables["w_share"][...] = chosen_share(model.prior)
    return variables


def bases_of_draws(
    model: SparseModel, variables: Variables, shape: tuple[int, ...]
) -> Iterator[tuple[np.ndarray, Basis]]:
    """Yield each run of draws that share a kernel, as a mask of this shape, with its bases."""
    flat = [variables[name].reshape(np.prod(shape), -1) for name in model.basis_inputs]
    values = np.hstack([np.zeros((np.prod(shape), 0)), *flat])
    runs = np.cumsum(np.append(False, np.diff(values, axis=0).any(axis=1))).reshape(shape)
    for run in counted(range(runs.max() + 1), "Kernels"):
        is_in_run = runs == run
        point = {name: variables[name][is_in_run][0] for name in model.basis_inputs}
        yield is_in_run, model.basis_at(point)


def graph_variables(model: SparseModel, draws: Draw, rng: np.random.Generator) -> Variables:
    """Return every variable of the graph but the remainder's, in the user's units."""
    first, shape = int(model.fit_intercept), draws.noise.shape[:2]
    bases = np.s_[..., -model.n_bases :]
    included, local = draws.included[bases], draws.local[bases]
    scales, precisions = scale_variables(model.prior, local, included, draws.shared, rng)
    w = draws.weights[bases].copy()
    z = w * np.sqrt(precisions / draws.noise[..., None])
    inactive = np.broadcast_to(~included, z.shape)
    z[inactive] = rng.standard_normal(np.count_nonzero(inactive))
    point, offset = model.points(draws.hyper), np.empty(z.shape[:-1])
    kernel_draws = {name: np.exp(point[name]) for name in model.basis_inputs}
    for is_in_run, basis in bases_of_draws(model, kernel_draws, shape):
        _, means, sizes = replace(model, basis=basis).standardized()
        w[is_in_run] /= sizes
        offset[is_in_run] = w[is_in_run] @ (means + model.basis.origin)
    level = model.location + draws.weights[..., 0] * first
    main = {"w": w, "intercept": level - offset, "w_z": z} | ({"level": level} if first else {})
    likelihood = model.likelihood_at(point, draws.noise)
    others = kernel_draws
    for name, prior in model.noise_priors.items():
        others[name] = np.exp(point[name]) if name in point else np.tile(prior.start, (*shape, 1))
    if (groups := model.data.membership) is not None:
        others[GROUP_STD] = np.exp(point[GROUP_STD])
        main["group_effect"] = draws.weights[..., first : -model.n_bases]
        sds = others[GROUP_STD].reshape(*shape, 1, -1)[..., groups.components]
        main["group_z"] = main["group_effect"] / sds
    for name, prior in likelihood.priors(model.scale).items():
        if name in model.vector_parameters:
            others[name] = getattr(likelihood, name) * np.ones((*shape, 1))
            continue
        wanted = (*shape, -1) if name in model.parameter_priors else -1
        values = np.reshape(getattr(likelihood, name), wanted)
        main[name] = values * np.ones((*shape, len(model.scale)))
        if prior.least and name in point:
            main[f"{name}_excess"] = np.exp(point[name])[..., None]
    if not model.lead_dims:
        main = {name: values[:, :, 0] for name, values in main.items()}
    for suffix, values in scales.items():
        main[f"w_{suffix}"] = values if model.likelihood.n_functions > 1 else values[:, :, 0]
    return main | others
