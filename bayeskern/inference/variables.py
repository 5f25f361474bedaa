"""From the solvers' standardised states to the PyMC graph's variables, and on to ArviZ."""

from typing import Any

import numpy as np

from bayeskern.graphs.model import SparseModel, prefix_of
from bayeskern.inference.custom.predictive import pointwise_log_likelihood
from bayeskern.inference.posterior import Posterior, by_blocks
from bayeskern.model.priors import Prior
from bayeskern.runtime import require_memory
from bayeskern.solvers.chain import Draw
from bayeskern.solvers.evidence import Solution
from bayeskern.solvers.likelihoods import log_softmax
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE, SLAB, Shrinkage, draw_locals
from bayeskern.solvers.variational import constant_scales

type Variables = dict[str, np.ndarray]
"""Draws of each of the graph's variables, chain × draw × its own shape."""

_MOST_POINTWISE_ENTRIES = 2**25


def as_chains(draws: Draw, n_chains: int) -> Draw:
    """Split a run of independent draws into chains."""
    return Draw(*(field.reshape(n_chains, -1, *field.shape[1:]) for field in draws))


def draws_at_optimum(
    model: SparseModel, solution: Solution, count: int, rng: np.random.Generator
) -> Draw:
    """Draw the weights at a type-II optimum, which is one value of the graph's other variables."""
    mode, prior, n_latent = solution.mode, model.constants, model.likelihood.n_latent
    first, n_bases = int(model.fit_intercept), len(model.home_rows)
    normals = rng.standard_normal((count, *mode.means.shape)) * np.sqrt(mode.noise)[:, None]
    weights = np.zeros((count, len(mode.noise), n_latent, first + n_bases))
    latents = np.concatenate([np.arange(n_latent * first), solution.latents])
    places = np.concatenate([np.zeros(n_latent * first, dtype=int), first + solution.bases])
    weights[:, :, latents, places] = mode.means + normals @ mode.root().T
    log_global = -np.mean(np.log(solution.precisions)) if len(solution.bases) else 0.0
    # Only the atom can say "exactly zero"; under the lasso a pruned variance is merely tiny.
    local = np.full(
        (n_latent, n_bases), 0.0 if prior.exclusion or prior.family == RIDGE else -100.0
    )
    included = np.full(local.shape, not prior.exclusion)
    local[solution.latents, solution.bases] = -np.log(solution.precisions) - log_global
    included[solution.latents, solution.bases] = True
    flat, noise = weights.reshape(count, -1, first + n_bases), np.tile(mode.noise, (count, 1))
    return constant_scales(prior, flat, noise, local, np.full(n_latent, log_global), included)


def scale_variables(
    prior: Prior,
    constants: Shrinkage,
    local: np.ndarray,
    included: np.ndarray,
    shared: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Variables, np.ndarray]:
    """Return the hyperparameters of `sparse_weights` by suffix, and the precisions that they give.

    The collapsed sampler integrates out the share of active bases and the state of the inactive
    ones, so those are drawn here from their exact conditionals.
    """
    local = local.copy()
    local[~included] = draw_locals(constants, int(np.count_nonzero(~included)), rng)
    log_global, log_slab = shared[..., GLOBAL], shared[..., SLAB]
    hyper = {"global": np.exp(log_global / 2)}
    precisions = np.exp(-local - log_global[..., None])
    if constants.family != RIDGE:
        hyper["local"] = np.exp(prior.local_power * local)
    if constants.slab_scale:
        hyper["slab"] = np.exp(log_slab)
        precisions += np.exp(-log_slab[..., None])
    if constants.exclusion:
        n_active = included.sum(axis=-1)
        hyper["share"] = rng.beta(1 + n_active, constants.exclusion + included.shape[-1] - n_active)
        hyper["included"] = included.astype(np.int8)
    return hyper, precisions


def graph_variables(model: SparseModel, draws: Draw, rng: np.random.Generator) -> Variables:
    """Return every variable of the graph, in the user's units."""
    data, prior, first = model.data, model.constants, int(model.fit_intercept)
    included, local = draws.included[..., first:], draws.local[..., first:]
    hyper, precisions = scale_variables(model.prior, prior, local, included, draws.shared, rng)
    hyper = {f"w_{suffix}": values for suffix, values in hyper.items()}
    z = draws.weights[..., first:] * np.sqrt(precisions / draws.noise[..., None])
    inactive = np.broadcast_to(~included, z.shape)
    z[inactive] = rng.standard_normal(np.count_nonzero(inactive))
    w, offset = draws.weights[..., first:] * data.scale[:, None], np.empty(z.shape[:-1])
    for log_width in np.unique(draws.log_width):
        own = draws.log_width == log_width
        _, means, scales = model.standardized(log_width)
        w[own] /= scales
        offset[own] = w[own] @ (means + model.basis.origin)
    level = data.location + data.scale * draws.weights[..., 0] * first
    main = {"w": w, "intercept": level - offset}
    main |= model.noise_variables(np.sqrt(draws.noise) * data.scale)
    main |= {"level": level, "w_z": z} if first else {"w_z": z}
    if not model.lead_dims:
        main = {name: values[:, :, 0] for name, values in main.items()}
    if data.n_classes <= 2:
        hyper = {name: values[:, :, 0] for name, values in hyper.items()}
    return main | hyper | ({"width_factor": np.exp(draws.log_width)} if model.width_sd else {})


def _dims(model: SparseModel, name: str, values: np.ndarray, prefix: str) -> list[str]:
    per_basis = [f"{prefix}basis"] if name in ("w", "w_z", "w_local", "w_included") else []
    return [*model.lead_dims[: values.ndim - 2 - len(per_basis)], *per_basis]


def _log_likelihood(model: SparseModel, variables: Variables) -> np.ndarray:
    """Return log p(yᵢ | draw) for each of the user's rows, times the row's weight."""
    if model.family != "gaussian":
        return pointwise_log_likelihood(model, variables)
    data, posterior = model.data, Posterior.from_variables(model, variables)
    shape = variables["w"].shape[:2]

    def pointwise(rows: np.ndarray) -> np.ndarray:
        latent, y = posterior.latent_draws(data.given_X[rows]), data.given_y[rows].T
        if data.n_classes:
            density = log_softmax(latent)[:, :, y, np.arange(len(rows))]
        else:
            sigma = variables["sigma"].reshape(*shape, -1, 1)
            density = -0.5 * ((y - latent) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))
        return np.moveaxis(density * data.given_weights[rows], -1, 0)

    width = 1 if model.width_sd else int(np.prod(shape)) // 8
    values = by_blocks(pointwise, np.arange(len(data.given_X)), width)
    return np.moveaxis(values, 0, 2).reshape(*shape, *model.observed.shape)


def to_datatree(parts: dict[str, tuple[SparseModel, Variables, Variables]]) -> Any:
    """Return the ``xarray.DataTree`` of named (model, variables, sampler statistics) parts.

    Draws are thinned where the pointwise log likelihood would pass 2²⁵ numbers (270 MB).
    """
    from arviz_base import from_dict

    groups: dict[str, dict[str, np.ndarray]] = {
        group: {} for group in ("posterior", "sample_stats", "log_likelihood", "observed_data")
    }
    X = next(iter(parts.values()))[0].data.given_X
    dims = {"X": ["row", "feature"]}
    coords: dict[str, Any] = {}
    n_observed = sum(model.observed.size for model, _, _ in parts.values())
    n_chains, n_draws = min(variables["w"].shape[:2] for _, variables, _ in parts.values())
    step = -(-n_chains * n_draws * n_observed // _MOST_POINTWISE_ENTRIES)
    kept = np.s_[:, :n_draws:step]
    require_memory(2.0 * n_observed * n_chains * n_draws / step, "idata_", "Fit to fewer rows.")
    for part, (model, variables, statistics) in parts.items():
        prefix, variables = prefix_of(part), {name: v[kept] for name, v in variables.items()}
        coords |= model.coords(prefix)
        for name, values in variables.items():
            groups["posterior"][prefix + name] = values
            dims[prefix + name] = _dims(model, name, values, prefix)
        groups["sample_stats"] |= {prefix + name: v[kept] for name, v in statistics.items()}
        groups["log_likelihood"][f"{prefix}y"] = _log_likelihood(model, variables)
        groups["observed_data"][f"{prefix}y"] = model.observed
        dims[f"{prefix}y"] = ["row", "output"][: model.observed.ndim]
    groups = {name: group for name, group in groups.items() if group}
    return from_dict({**groups, "constant_data": {"X": X}}, dims=dims, coords=coords)
