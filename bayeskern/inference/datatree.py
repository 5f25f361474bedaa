"""Draws of the estimators' graphs, labelled for ArviZ, which must not cross-validate some."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayeskern.graphs.declaration import prefix_of
from bayeskern.inference.latent_at import LatentAt
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.model.groups import GROUP_STD
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import require_memory
from bayeskern.solvers.shrinkage import shared_log_density
from bayeskern.support.rows import by_blocks

MOST_POINTWISE_ENTRIES = 2**25
_MOST_WIDE_ENTRIES, _LEAST_WIDE_DRAWS = 2**22, 200

_LAST_DIMS = dict.fromkeys(["w", "w_z", "w_local", "w_included"], "basis") | {"remainder_z": "wave"}
_LAST_DIMS |= dict.fromkeys(["group_effect", "group_z"], "group")
REASON = "why_no_log_likelihood"
TYPE_II = (
    "Type-II ML tuned its precisions on every row, so leaving one out of these draws would "
    "flatter the fit. Use bayeskern.compare, which refits, or sample the model."
)


def _dims(model: SparseModel, name: str, values: np.ndarray, prefix: str) -> list[str]:
    if name in (*model.basis_inputs, *model.vector_parameters, *model.noise_priors, GROUP_STD):
        return [f"{prefix}{name}_column"][: values.ndim - 2]
    last = [prefix + _LAST_DIMS[name]] if name in _LAST_DIMS else []
    return [*model.lead_dims[: values.ndim - 2 - len(last)], *last]


def pointwise_log_likelihood(posterior: SampledPosterior, rows: np.ndarray) -> np.ndarray:
    """Return log p(yᵢ | draw) at some of the user's rows: draws × outputs × rows."""
    data, width = posterior.model.data, len(posterior.averaged) // 8

    def pointwise(rows: np.ndarray) -> np.ndarray:
        conditions = data.given_conditions.take(rows)
        latent = LatentAt(posterior, data.given_X[rows], conditions=conditions)
        likelihood = posterior.likelihood.given(conditions)
        return likelihood.log_likelihood(data.given_y[rows].T, latent.draws(np.arange(len(rows))))

    return by_blocks(pointwise, rows, 1 if posterior.model.kernel_prior else width, axis=-1)


def _top_log_priors(posterior: SampledPosterior) -> dict[str, np.ndarray]:
    """Return the log prior of each variable whose prior depends on no other.

    A prior sensitivity check raises these to a power. Doing that to the standard normal and local
    parts of the weights as well would change the model, and report a conflict that is not there.
    """
    model, variables = posterior.model, posterior.variables
    priors = model.parameter_priors | model.hyperpriors | model.noise_priors
    with np.errstate(divide="ignore"):
        items = priors.items()
        logs = {name: prior.log_density(variables[name] - prior.least) for name, prior in items}
    shared = model.prior.constants(model.n_bases)
    density = np.vectorize(partial(shared_log_density, shared._replace(slab_scale=0.0)))
    tau = variables["w_global"]
    logs["w_global"] = density(2 * np.log(tau), 0.0) + np.log(2 / tau)
    return logs


def _wide_step(parts: dict[str, SampledPosterior], n_rows: int, n_draws: int) -> int:
    """Return the thinning that keeps small the draws of far more columns than there are rows."""
    wide = [posterior for posterior in parts.values() if posterior.model.n_bases > 4 * n_rows]
    size = sum(3 * posterior.variables["w"][0, 0].size * n_draws for posterior in wide)
    return max(min(-(-size // _MOST_WIDE_ENTRIES), n_draws // _LEAST_WIDE_DRAWS), 1)


def to_datatree(parts: dict[str, SampledPosterior], loo_refusal: str | None = None) -> Any:
    """Return the ``xarray.DataTree`` of named draws of models on the same rows.

    The pointwise log likelihood is times each row's weight, and leaves out rows of weight 0. It is
    joint over the outputs. Given a reason against leave-one-out scores, ArviZ is told that instead.
    Draws are thinned where it would pass 2²⁵ numbers (270 MB), or those of wide data 2²².
    """
    from arviz_base import from_dict

    groups: dict[str, dict[str, np.ndarray]] = {
        group: {}
        for group in ("posterior", "sample_stats", "log_prior", "log_likelihood", "observed_data")
    }
    data = next(iter(parts.values())).model.data
    dims = {"X": ["row", "feature"]}
    coords: dict[str, Any] = {}
    n_observed = sum(posterior.model.observed.size for posterior in parts.values())
    n_chains, n_draws = min(posterior.shape for posterior in parts.values())
    step = -(-n_chains * n_draws * n_observed // MOST_POINTWISE_ENTRIES)
    step = max(step, _wide_step(parts, len(data.given_X), n_chains * n_draws))
    kept, rows = np.s_[:, :n_draws:step], np.arange(len(data.given_X))
    require_memory(2.0 * n_observed * n_chains * n_draws / step, "idata_", "Fit to fewer rows.")
    for part, posterior in parts.items():
        model, prefix = posterior.model, prefix_of(part)
        thinned = {n: np.ascontiguousarray(v[kept]) for n, v in posterior.variables.items()}
        posterior = replace(posterior, variables=thinned)
        coords |= model.coords(prefix)
        for name, values in posterior.variables.items():
            groups["posterior"][prefix + name] = values
            dims[prefix + name] = _dims(model, name, values, prefix)
        statistics = posterior.statistics.items()
        groups["sample_stats"] |= {prefix + name: v[kept] for name, v in statistics}
        groups["log_prior"] |= {prefix + n: v for n, v in _top_log_priors(posterior).items()}
        pointwise = (pointwise_log_likelihood(posterior, rows) * data.given_weights).swapaxes(1, 2)
        by_row = pointwise.reshape(*posterior.shape, *model.observed.shape)
        groups["log_likelihood"][f"{prefix}y"] = by_row
        groups["observed_data"][f"{prefix}y"] = model.observed
        dims[f"{prefix}y"] = ["row", "output"][: model.observed.ndim]
    groups = {name: group for name, group in groups.items() if group}
    tree = from_dict({**groups, "constant_data": {"X": data.given_X}}, dims=dims, coords=coords)
    weights = [posterior.model.data.given_weights for posterior in parts.values()]
    is_counted = np.any(weights, axis=0)
    if not is_counted.all():
        tree["log_likelihood"] = tree["log_likelihood"].isel(row=is_counted)
    if loo_refusal is None and n_observed == len(rows):
        return tree
    tree["log_density"] = each = tree["log_likelihood"].to_dataset()
    del tree["log_likelihood"]
    if loo_refusal is not None:
        return unscored(tree, loo_refusal)
    joint = sum(logs.sum(set(logs.dims) & {"output"}) for logs in each.values())
    tree["log_likelihood"] = joint.to_dataset(name="y")  # type: ignore[union-attr]
    return tree


class OptimisticScoreError(TypeError):
    """Leave-one-out scores from these draws would be better than the model deserves."""

    def __str__(self) -> str:
        # az.compare raises an error of the same class in words of its own, from the first.
        return f"{super().__str__()} {self.__cause__ or ''}".strip()


class UnscoredTree(xr.DataTree):
    """A DataTree with no ``log_likelihood``. ArviZ's own error would not give the reason."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name == "log_likelihood" and REASON in self.attrs:
            raise OptimisticScoreError(self.attrs[REASON])
        return super().__getattr__(name)


def unscored(tree: xr.DataTree, reason: str) -> UnscoredTree:
    """Return the same groups in a tree that refuses to give a log likelihood."""
    return UnscoredTree(xr.Dataset(attrs=tree.attrs | {REASON: reason}), dict(tree.children))
