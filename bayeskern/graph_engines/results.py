"""Draws of all of a graph's variables, at a type-II optimum or sampled, labelled for ArviZ."""

from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from bayeskern.evidence.ascent import Optimum
from bayeskern.graphs.compiled import GraphModel, WeightLayout
from bayeskern.graphs.numeric import NumericPredictor
from bayeskern.graphs.reading import EvidenceGraph
from bayeskern.inference.datatree import TYPE_II, unscored
from bayeskern.inference.variables import Variables, chosen_share, scale_variables, scales_of
from bayeskern.runtime import require_memory


def _draw_predictor(
    predictor: NumericPredictor,
    layout: WeightLayout,
    optimum: Optimum,
    count: int,
    rng: np.random.Generator,
) -> tuple[Variables, Variables, Variables]:
    """Return the weights (the mode, then ``count`` draws), their scales, and their precisions."""
    parts, shapes, n_fixed = layout.parts, predictor.shapes, len(layout.fixed)
    normals = rng.standard_normal((1 + count, *optimum.weights.shape))
    standard = rng.standard_normal((1 + count, *parts.sds.shape))
    normals[0] = standard[0] = 0.0
    sds = np.sqrt(optimum.noise)[:, None]
    # From weights of the optimiser's standardised columns to those of the graph's own.
    n_leading = normals.shape[-1] - len(optimum.bases)
    factors = np.append(np.ones(n_leading), layout.sizes[optimum.bases] / optimum.scales)
    values = (optimum.weights + optimum.deviations(normals)) * factors
    placed = optimum.placed(values, *parts.scales.shape)
    coefficients = parts.means + parts.sds * standard
    deviations = placed[..., :n_fixed] / layout.fixed_sizes
    coefficients[..., layout.fixed] = parts.means[:, layout.fixed] + deviations
    prior_sds = sds * np.pad(optimum.precisions**-0.5, (n_leading, 0)) * factors
    prior_sds = optimum.placed(prior_sds, *parts.scales.shape)[:, n_fixed:]
    drawn, constant, precisions = predictor.split_coefficients(coefficients), {}, {}
    for block, span in zip(predictor.blocks, predictor.spans, strict=True):
        weights, shape = placed[..., n_fixed:][..., span], shapes[block.name]
        spread = prior_sds[:, span]
        drawn[block.name] = weights.reshape(-1, *shape)
        standardized = weights / np.where(spread, spread, 1.0)
        drawn[block.variables["z"].name] = standardized.reshape(-1, *shape)
        ratios = spread / np.where(spread, parts.scales[:, span], 1.0)
        variances = ratios[: 1 if block.shared else None] ** 2
        scales = scale_variables(block.prior, *scales_of(block.prior, variances), rng)[0]
        scales.get("share", np.zeros(0))[:] = chosen_share(block.prior)
        for suffix, value in scales.items():
            name = block.variables[suffix].name
            constant[name] = value.reshape(shapes[name])
        precisions[block.name] = (spread**-2.0).reshape(shape)
    return drawn, constant, precisions


def optimum_tree(
    graph: EvidenceGraph,
    compiled: GraphModel,
    optima: list[Optimum],
    shape: tuple[int, int],
    attrs: dict[str, Any],
    rng: np.random.Generator,
) -> xr.DataTree:
    """Return the DataTree of `maximize_evidence`, with chains × draws of this shape."""
    model, count, point = graph.declared, shape[0] * shape[1], optima[0].point | compiled.anchors
    n_weights = sum(predictor.parts(point).scales.size for predictor in graph.predictors)
    require_memory(3.0 * count * n_weights, f"Draws of {n_weights:,} weights", "Lower draws.")
    drawn: Variables = {}
    constant: Variables = {}
    precisions: Variables = {}
    for index, (predictor, found) in enumerate(zip(graph.predictors, optima, strict=True)):
        parts = _draw_predictor(predictor, compiled.layout(index, point), found, count, rng)
        for gathered, part in zip((drawn, constant, precisions), parts, strict=True):
            gathered |= part
    names, leaves, varies, function = graph.derived
    repeated = {name: np.broadcast_to(v, (1 + count, *v.shape)) for name, v in constant.items()}
    batches = [np.require((drawn | repeated)[v.name], v.dtype, ["C", "W"]) for v in leaves]
    outputs = function.run(*batches, *function.arguments(point)) if names else []
    for name, is_drawn, values in zip(names, varies, outputs, strict=True):
        (drawn if is_drawn else constant)[name] = np.asarray(values)
    drawn = {name: values for name, values in drawn.items() if name in model.named_vars}
    posterior = {name: v[1:].reshape(*shape, *v.shape[1:]) for name, v in drawn.items()}
    posterior |= {name: np.broadcast_to(v, (*shape, *v.shape)) for name, v in constant.items()}
    optimum = {name: values[0] for name, values in drawn.items()} | constant
    labeller = _Labeller(model, shape)
    groups = {
        "posterior": labeller.dataset(posterior, ("chain", "draw")),
        "optimum": labeller.dataset(optimum, extra=precisions),
    }
    return unscored(labeller.tree(groups, attrs), TYPE_II)


def constant_data(model: Any) -> xr.Dataset:
    """Return the present values of a model's ``pm.Data``."""
    return _Labeller(model, (0, 0)).dataset(find_constants(model))


def sampled_tree(
    model: Any, draws: Variables, pointwise: Variables, attrs: dict[str, Any]
) -> xr.DataTree:
    """Return the DataTree of chain × draw values of a model's variables and log likelihoods."""
    labeller = _Labeller(model, next(iter(draws.values())).shape[:2])
    groups = {
        "posterior": labeller.dataset(draws, ("chain", "draw")),
        "log_likelihood": labeller.dataset(pointwise, ("chain", "draw")),
    }
    return labeller.tree(groups, attrs)


class _Labeller:
    """Gives arrays a model's dims and coords. ArviZ's converter would take longer than the fit."""

    def __init__(self, model: Any, shape: tuple[int, ...]) -> None:
        self.model = model
        self.labels = {**model.coords, "chain": range(shape[0]), "draw": range(shape[1])}
        self.indexes: dict[str, xr.Coordinates] = {}

    def tree(self, groups: dict[str, xr.Dataset], attrs: dict[str, Any]) -> xr.DataTree:
        """Return the tree of these groups and of the model's data."""
        observed = self.dataset(find_observations(self.model))
        groups = groups | {"observed_data": observed, "constant_data": constant_data(self.model)}
        children = {name: xr.DataTree(group) for name, group in groups.items() if len(group)}
        return xr.DataTree(xr.Dataset(attrs=attrs), children)

    def _dims(self, name: str, ndim: int) -> tuple[str, ...]:
        declared = self.model.named_vars_to_dims.get(name) or (None,) * ndim
        return tuple(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared))

    def dataset(
        self, arrays: Variables, lead: tuple[str, ...] = (), extra: Variables | None = None
    ) -> xr.Dataset:
        variables = {
            name: xr.Variable((*lead, *self._dims(name, v.ndim - len(lead))), v, fastpath=True)
            for name, v in ((name, np.asarray(values)) for name, values in arrays.items())
        }
        for name, values in (extra or {}).items():
            variables[f"{name}_precision"] = xr.Variable(variables[name].dims, values)
        sizes = {dim: n for variable in variables.values() for dim, n in variable.sizes.items()}
        for dim, size in sizes.items():
            if dim not in self.indexes:
                labels = self.labels.get(dim)
                values = np.arange(size) if labels is None else np.asarray(labels)
                self.indexes[dim] = xr.Coordinates({dim: values})
        coords = xr.Coordinates(
            {dim: self.indexes[dim].variables[dim] for dim in sizes},
            {dim: self.indexes[dim].xindexes[dim] for dim in sizes},
        )
        return xr.Dataset(variables, coords)
