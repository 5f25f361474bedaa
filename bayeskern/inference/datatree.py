"""Draws of the estimators' graphs, labelled for ArviZ."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeskern.batching import by_blocks
from bayeskern.graphs.declaration import prefix_of
from bayeskern.inference.posterior import SampledPosterior
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import require_memory

MOST_POINTWISE_ENTRIES = 2**25

_LAST_DIMS = dict.fromkeys(["w", "w_z", "w_local", "w_included"], "basis") | {"remainder_z": "wave"}


def _dims(model: SparseModel, name: str, values: np.ndarray, prefix: str) -> list[str]:
    if name in model.basis_inputs:
        return [f"{prefix}{name}_column"][: values.ndim - 2]
    last = [prefix + _LAST_DIMS[name]] if name in _LAST_DIMS else []
    return [*model.lead_dims[: values.ndim - 2 - len(last)], *last]


def pointwise_log_likelihood(posterior: SampledPosterior, rows: np.ndarray) -> np.ndarray:
    """Return log p(yᵢ | draw) at some of the user's rows: draws × outputs × rows."""
    data, width = posterior.model.data, len(posterior.averaged) // 8

    def pointwise(rows: np.ndarray) -> np.ndarray:
        latent = posterior.latent_draws(data.given_X[rows], posterior.averaged)
        return posterior.likelihood.log_density(data.given_y[rows].T, latent)

    return by_blocks(pointwise, rows, 1 if posterior.model.kernel_prior else width, axis=-1)


def to_datatree(parts: dict[str, SampledPosterior], loo_refusal: str | None = None) -> Any:
    """Return the ``xarray.DataTree`` of named draws of models on the same rows.

    The pointwise log likelihood is times each row's weight, and leaves out rows of weight 0. It is
    joint over the outputs. Given a reason against leave-one-out scores, ArviZ is told that instead.
    Draws are thinned where it would pass 2²⁵ numbers (270 MB).
    """
    from arviz_base import from_dict

    from bayeskern.inference.unscored import unscored

    groups: dict[str, dict[str, np.ndarray]] = {
        group: {} for group in ("posterior", "sample_stats", "log_likelihood", "observed_data")
    }
    data = next(iter(parts.values())).model.data
    dims = {"X": ["row", "feature"]}
    coords: dict[str, Any] = {}
    n_observed = sum(posterior.model.observed.size for posterior in parts.values())
    n_chains, n_draws = min(posterior.shape for posterior in parts.values())
    step = -(-n_chains * n_draws * n_observed // MOST_POINTWISE_ENTRIES)
    kept, rows = np.s_[:, :n_draws:step], np.arange(len(data.given_X))
    require_memory(2.0 * n_observed * n_chains * n_draws / step, "idata_", "Fit to fewer rows.")
    for part, posterior in parts.items():
        model, prefix = posterior.model, prefix_of(part)
        posterior = replace(
            posterior, variables={n: v[kept] for n, v in posterior.variables.items()}
        )
        coords |= model.coords(prefix)
        for name, values in posterior.variables.items():
            groups["posterior"][prefix + name] = values
            dims[prefix + name] = _dims(model, name, values, prefix)
        groups["sample_stats"] |= {
            prefix + name: v[kept] for name, v in posterior.statistics.items()
        }
        pointwise = (pointwise_log_likelihood(posterior, rows) * data.given_weights).swapaxes(1, 2)
        groups["log_likelihood"][f"{prefix}y"] = pointwise.reshape(
            *posterior.shape, *model.observed.shape
        )
        groups["observed_data"][f"{prefix}y"] = model.observed
        dims[f"{prefix}y"] = ["row", "output"][: model.observed.ndim]
    groups = {name: group for name, group in groups.items() if group}
    tree = from_dict({**groups, "constant_data": {"X": data.given_X}}, dims=dims, coords=coords)
    is_counted = np.any([own.model.data.given_weights for own in parts.values()], axis=0)
    if not is_counted.all():
        tree["log_likelihood"] = tree["log_likelihood"].isel(row=is_counted)
    if loo_refusal is None and n_observed == len(rows):
        return tree
    tree["log_density"] = each = tree["log_likelihood"].to_dataset()
    del tree["log_likelihood"]
    if loo_refusal is not None:
        return unscored(tree, loo_refusal)
    joint = sum(own.sum(set(own.dims) & {"output"}) for own in each.values())
    tree["log_likelihood"] = joint.to_dataset(name="y")  # type: ignore[union-attr]
    return tree
