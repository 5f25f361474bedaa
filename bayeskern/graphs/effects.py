"""Rewriting the latent variables of a predictor in terms of independent normals.

A jointly normal variable is exactly linear in those. Any other is its quantile function of one,
and the tangent at an anchor stands in for that. With the anchor at the posterior mode, integrating
the normals out is Laplace's method with the Gauss-Newton Hessian. It needs no smooth or concave
density, stays within the support, and is exact as the variable's scale goes to zero.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.util import UNSET
from pytensor.compile.ops import view_op
from pytensor.gradient import jacobian
from pytensor.graph.traversal import ancestors

from bayeskern.graphs.linear import evaluated, sources, substitute
from bayeskern.graphs.structure import MOST_INTEGRATED, find_blocks, find_predictor, group_blocks
from bayeskern.kernels.base import Tensor
from bayeskern.model.latent import Point

NORMALS, ANCHOR = "__normals", "__anchor"
"""What the names of the new variables add to that of the one which they stand for."""
FLAT_SD = 1e30
"""That of the normal which stands for a flat prior."""
FURTHEST_ANCHOR = 6.0
"""Beyond this many sds, a probability is too near 1 for quantile functions."""

_LOCATED = pm.Normal | pm.MvNormal | pm.Laplace | pm.Logistic | pm.Cauchy | pm.Gumbel | pm.Moyal
_JOINTLY_NORMAL = pm.AR | pm.MatrixNormal | pm.KroneckerNormal | pm.CAR | pm.ICAR


def without_location(rv: Tensor) -> tuple[Tensor, Tensor]:
    """Return a variable's location, or 0 if it has none, and its distribution around 0."""
    node = rv.owner
    if not isinstance(node.op, _LOCATED | pm.StudentT):
        return pt.zeros(()), rv
    inputs, place = list(node.inputs), 3 if isinstance(node.op, pm.StudentT) else 2
    inputs[place] = pt.zeros_like(inputs[place])
    return node.inputs[place], node.op.make_node(*inputs).default_output()


class _Standardizer:
    """Writes distributions in terms of the entries ``at`` of one array of normals."""

    def __init__(self, model: Any, shape: tuple[int, ...]) -> None:
        self.named, self.sds = model.basic_RVs, np.ones(shape)
        self.normals, self.anchor = pt.tensor(shape=shape), pt.tensor(shape=shape)

    def value(self, rv: Tensor, at: np.ndarray) -> Tensor:
        """Raises NotImplementedError for a distribution that has no such form."""
        node, op, z = rv.owner, rv.owner.op, self.normals.ravel()[at]
        if isinstance(op, pm.Flat):
            self.sds.flat[at] = FLAT_SD
            return z
        if isinstance(op, pm.Normal):
            mu, sigma = op.dist_params(node)
            return mu + sigma * z
        if isinstance(op, pm.MvNormal):
            mu, covariance = op.dist_params(node)
            return mu + (z[..., None, :] @ pt.linalg.cholesky(covariance).mT)[..., 0, :]
        if isinstance(op, pm.ZeroSumNormal):
            for axis in range(-op.ndim_supp, 0):
                z = z - z.sum(axis, keepdims=True) / at.shape[axis]
            return op.dist_params(node)[0] * z
        if isinstance(op, pm.RandomWalk):
            by_time = np.split(np.moveaxis(at, -op.ndim_supp, 0), [1])
            steps = pt.concatenate(list(map(self.value, node.inputs[:2], by_time)))
            return pt.moveaxis(steps.cumsum(axis=0), 0, -op.ndim_supp)
        if isinstance(op, _JOINTLY_NORMAL):
            return self._from_precision(rv, z, at.shape)
        if op.ndim_supp or isinstance(op, pm.Censored):
            raise NotImplementedError
        (location, centred), anchor = without_location(rv), self.anchor.ravel()[at]
        quantile = evaluated(pm.icdf, centred, pt.erfc(-anchor / np.sqrt(2)) / 2, self.named)
        log_density = evaluated(pm.logp, centred, quantile, self.named)
        derivative = pt.exp(-(anchor**2) / 2 - log_density) / np.sqrt(2 * np.pi)
        return location + quantile + derivative * (z - anchor)

    def _from_precision(self, rv: Tensor, z: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Read a normal's mean and precision off the derivatives of its log density."""
        is_series = isinstance(rv.owner.op, pm.AR)
        if is_series and not isinstance(rv.owner.inputs[2].owner.op, pm.Normal | pm.MvNormal):
            raise NotImplementedError
        x = pt.tensor(shape=(size := int(np.prod(shape)),))
        gradient = pt.grad(evaluated(pm.logp, rv, x.reshape(shape), self.named).sum(), x)
        derivatives = gradient, jacobian(gradient, x, vectorize=True)
        held = {v: v for v in self.named} | {x: pt.zeros(size)}
        gradient, hessian = substitute(derivatives, held)
        root = pt.linalg.solve_triangular(pt.linalg.cholesky(-hessian), pt.eye(size), lower=True)
        return ((root @ gradient + z.ravel()) @ root).reshape(shape)


def _default_transform(rv: Tensor) -> Any:
    """Return the transform that PyMC gives a variable unless it is told otherwise."""
    scratch = pm.Model(model=None)
    scratch.create_value_var(rv, default_transform=UNSET, transform=UNSET)
    return scratch.rvs_to_transforms[rv]


def _standardized(model: Any, rv: Tensor, shape: tuple[int, ...], lead: tuple[int, ...]) -> Any:
    """Return the model with a variable made a deterministic of normals, or None if it cannot be.

    ``lead`` holds the number of functions, if there are several. The new model shares the data.
    """
    op, transform = rv.owner.op, model.rvs_to_transforms[rv]
    is_usual = transform is None or type(transform) is type(_default_transform(rv))
    is_by_rows = shape[: len(lead)] == lead
    if not (is_usual and (is_by_rows or shape[-1:] == lead)) or np.prod(shape) > MOST_INTEGRATED:
        return None
    is_plain = isinstance(op, pm.Normal) and is_by_rows
    if is_plain and sources([without_location(rv)[0]]).isdisjoint(model.free_RVs):
        return None  # it is integrated out as it is
    places = np.arange(int(np.prod(shape))).reshape(*lead, -1)
    at = places if is_by_rows else places.T
    standardizer = _Standardizer(model, places.shape)
    try:
        value = standardizer.value(rv, at.reshape(shape))
    except NotImplementedError:
        return None
    with pm.Model(model=None, check_bounds=model.check_bounds) as result:
        new = {standardizer.normals: pm.Normal(rv.name + NORMALS, 0.0, standardizer.sds)}
        if standardizer.anchor in ancestors([value]):
            new[standardizer.anchor] = pm.Flat(rv.name + ANCHOR, shape=places.shape)
    held = {v: v for v in model.basic_RVs}
    value = view_op(pt.specify_shape(substitute([value], held | new)[0], shape))
    olds = list(model.named_vars.values())
    rebuilt = dict(zip(olds, substitute(olds, {rv: value}), strict=True))
    for old, variable in rebuilt.items():
        variable.name, result.named_vars[old.name] = old.name, variable
    for group in ("free_RVs", "observed_RVs", "potentials", "deterministics"):
        getattr(result, group).extend([rebuilt[v] for v in getattr(model, group) if v is not rv])
    result.deterministics.append(value)
    for old in (v for v in model.basic_RVs if v is not rv):
        result.rvs_to_values[rebuilt[old]] = model.rvs_to_values[old]
        result.values_to_rvs[model.rvs_to_values[old]] = rebuilt[old]
        result.rvs_to_transforms[rebuilt[old]] = model.rvs_to_transforms[old]
    return result


def with_normal_effects(model: Any, start: Point, shapes: dict[str, tuple]) -> tuple[Any, Point]:
    """Return the model with every effect that can be so rewritten, and its start.

    Rewriting one brings its location into the predictor, so a hierarchy unwinds level by level.
    """
    for group in group_blocks(model, find_blocks(model)):
        lead = shapes[group[0].variables["z"].name][:-1]
        for rv in find_predictor(model, group, shapes).effects:
            if (rewritten := _standardized(model, rv, shapes[rv.name], lead)) is not None:
                new = {v.name: v.type.shape for v in rewritten.free_RVs if v.name not in shapes}
                start = start | {name: np.zeros(shape) for name, shape in new.items()}
                return with_normal_effects(rewritten, start, shapes | new)
    return model, start
