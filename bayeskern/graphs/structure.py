"""Finding the sparse linear predictors in a PyMC graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit, softmax

from bayeskern.graphs.blocks import SparseNote, UnsupportedGraphError
from bayeskern.graphs.linear import linear_parts, note_of, sources, substitute, unwrapped
from bayeskern.kernels.base import Tensor
from bayeskern.model.priors import Prior
from bayeskern.solvers.shrinkage import RIDGE

MOST_INTEGRATED = 2_000
"""The most ordinary normal coefficients that are integrated out beside the sparse weights."""


@dataclass(frozen=True, eq=False)
class WeightBlock:
    """One call of `sparse_weights`."""

    name: str
    prior: Prior
    shared: bool
    weights: Tensor
    scale: Tensor
    variables: dict[str, Tensor]  # the free variables, by suffix


@dataclass(frozen=True, eq=False)
class Predictor:
    """A tensor that is affine in some weights, and is their only route to the data."""

    latent: Tensor
    blocks: list[WeightBlock]
    effects: list[Tensor]  # the other variables that it is linear in, and is the only route of
    normals: list[Tensor]  # those of them that are independent normals, to be integrated out
    terms: list[Tensor]  # the observed variables and potentials that it feeds

    @property
    def label(self) -> str:
        return quoted([block.name for block in self.blocks])


def quoted(items: Sequence[Any]) -> str:
    """Return the names of variables, for a message."""
    return " and ".join(f"'{getattr(item, 'name', item)}'" for item in items)


def inputs_of(model: Any, term: Tensor, blockers: Sequence[Tensor] = ()) -> set[Tensor]:
    """Return what the density of a random variable, or a potential, is directly a function of."""
    start = [term] if term in model.potentials else term.owner.inputs
    return sources(start, [*model.basic_RVs, *blockers])


def find_blocks(model: Any) -> list[WeightBlock]:
    """Return the model's blocks of sparse weights."""
    blocks = []
    for key, weights in model.named_vars.items():
        note = note_of(weights)
        if not isinstance(note, SparseNote) or note.name != key:
            continue
        name, prior, shared = note
        constants = prior.constants(1)
        suffixes = ["z", "global", *["local"] * (constants.family != RIDGE)]
        suffixes += ["slab"] * bool(constants.slab_scale)
        suffixes += ["share", "included"] * bool(constants.exclusion)
        variables = {suffix: model.named_vars.get(f"{name}_{suffix}") for suffix in suffixes}
        for suffix, variable in variables.items():
            if variable not in model.free_RVs:
                raise UnsupportedGraphError(
                    f"'{name}_{suffix}' is no longer a free variable, so '{name}' has lost the "
                    "prior that sparse_weights gave it."
                )
        scale = unwrapped(weights).owner.inputs[1]
        blocks.append(WeightBlock(name, prior, shared, weights, scale, variables))
    return blocks


def ordinary_names(model: Any) -> list[str]:
    """Return the names of the free variables that belong to no block."""
    taken = {v.name for block in find_blocks(model) for v in block.variables.values()}
    return [rv.name for rv in model.free_RVs if rv.name not in taken]


def group_blocks(model: Any, blocks: list[WeightBlock]) -> list[list[WeightBlock]]:
    """Put together the blocks that feed the same observed variable or potential."""
    groups = [[block] for block in blocks]
    for term in (*model.observed_RVs, *model.potentials):
        reached = inputs_of(model, term)
        joined = [group for group in groups if any(b.variables["z"] in reached for b in group)]
        if joined:
            merged = [block for block in blocks if any(block in group for group in joined)]
            groups = [*(group for group in groups if group not in joined), merged]
    return groups


def find_predictor(model: Any, blocks: list[WeightBlock], shapes: dict[str, tuple]) -> Predictor:
    """Return the predictor of these blocks, or raise an error that says why there is none."""
    weights, label = [block.weights for block in blocks], quoted(blocks)
    in_blocks = [variable for block in blocks for variable in block.variables.values()]
    others = [v for v in (*model.basic_RVs, *model.potentials) if v not in in_blocks]
    _check_isolated(model, blocks, others)
    terms = [term for term in others if not inputs_of(model, term, weights).isdisjoint(weights)]
    if hidden := [term for term in terms if term in model.free_RVs]:
        raise UnsupportedGraphError(
            f"{quoted(hidden)} is unobserved and depends on {label}. The weights must feed "
            "observed variables directly; drop rows whose target is missing."
        )
    if not terms:
        raise UnsupportedGraphError(f"{label} feeds no observed variable or potential.")

    def is_only_route(latent: Tensor, leaves: list[Tensor]) -> bool:
        reached = (inputs_of(model, term, [latent]) for term in others if term not in leaves)
        return all(inputs.isdisjoint(leaves) for inputs in reached)

    parts = linear_parts(terms, {w: w for w in weights})
    affine = [v for v, part in parts.items() if part is not None and v.type.ndim and v not in terms]
    routes = [v for v in reversed(affine) if is_only_route(v, weights)]
    # A likelihood may spread each row's value along an axis of its own, as over cutpoints.
    axes = [v.ndim - v.owner.op.ndim_supp for v in terms if v in model.observed_RVs]
    most = max(axes, default=np.inf) + weights[0].ndim - 1
    fitting = [v for v in routes if v.ndim <= most and unwrapped(v) not in map(unwrapped, weights)]
    latent = next(iter(fitting + routes), None)
    if latent is None:
        raise UnsupportedGraphError(
            f"{label} must reach {quoted(terms)} through one linear predictor, such as "
            "basis @ weights + offset. Here they pass through a nonlinear step first, or feed "
            "more than one predictor."
        )
    taken = {v for block in find_blocks(model) for v in block.variables.values()}
    taken |= sources([block.scale for block in blocks])
    reached = sources([latent], [*model.basic_RVs, *weights]) - taken
    candidates = [rv for rv in model.free_RVs if rv in reached and rv.dtype.startswith("float")]
    # Of two variables that multiply each other, the one that comes later here is the scale.
    candidates.sort(
        key=lambda rv: (is_signed(model, rv), np.prod(shapes[rv.name]), _is_plain(model, rv)),
        reverse=True,
    )
    effects: list[Tensor] = []
    normals, room = [], MOST_INTEGRATED
    for rv in candidates:
        leaves = {leaf: leaf for leaf in (*weights, *effects, rv)}
        if is_only_route(latent, [rv]) and linear_parts([latent], leaves)[latent] is not None:
            effects.append(rv)
            if _is_plain(model, rv) and np.prod(shapes[rv.name]) <= room:
                normals.append(rv)
                room -= np.prod(shapes[rv.name])
    # The sampler sweeps the first of them with the weights, which suits an intercept.
    normals.sort(key=lambda rv: np.prod(shapes[rv.name]))
    return Predictor(latent, blocks, effects, normals, terms)


def _is_plain(model: Any, rv: Tensor) -> bool:
    return isinstance(rv.owner.op, pm.Normal) and model.rvs_to_transforms[rv] is None


def is_signed(model: Any, rv: Tensor) -> bool:
    """Whether a free variable takes either sign, as an effect does and a scale does not."""
    return model.rvs_to_transforms[rv] is None or isinstance(rv.owner.op, pm.ZeroSumNormal)


def shapes_of(model: Any, start: dict[str, np.ndarray]) -> dict[str, tuple]:
    """Return the shape of each free variable, which a transform may not keep."""
    shapes = {rv.name: start[model.rvs_to_values[rv].name].shape for rv in model.free_RVs}
    for rv in model.free_RVs:
        if model.rvs_to_transforms[rv] is not None and rv.owner.op.ndim_supp:
            given = {v: pt.constant(start[v.name]) for v in model.value_vars}
            (value,) = substitute(model.replace_rvs_by_values([rv]), given)
            shapes[rv.name] = value.eval(mode="FAST_COMPILE").shape
    return shapes


def row_counts(potentials: Sequence[Tensor], rv: Tensor) -> Tensor:
    """Return how many times `row_weights` makes each row of an observed variable count."""
    extras = (unwrapped(p).owner.inputs[0] for p in potentials if note_of(p) == rv.name)
    return 1.0 + sum(extras, pt.zeros(()))


def _check_isolated(model: Any, blocks: list[WeightBlock], others: list[Tensor]) -> None:
    """A block's hyperparameters must serve its weights alone, and its scale be free of them."""
    weights = [block.weights for block in blocks]
    in_blocks = [variable for block in blocks for variable in block.variables.values()]
    uses = [(term.name, inputs_of(model, term, weights)) for term in others]
    uses += [(block.name, sources([block.scale])) for block in blocks]
    for user, reached in uses:
        if leaked := [variable for variable in in_blocks if variable in reached]:
            raise UnsupportedGraphError(
                f"'{user}' uses '{leaked[0].name}', which must belong to its own weights alone."
            )


def family_of(model: Any, predictor: Predictor) -> tuple[str, list[Tensor]]:
    """Name a likelihood that the engines know in closed form, or return "".

    With it come the observations, how often each row counts, and the family's other parameters.
    """
    latent, (rv, *extras) = predictor.latent, predictor.terms
    if rv in model.potentials or any(note_of(p) != rv.name for p in extras):
        return "", []
    data, op = [model.rvs_to_values[rv], row_counts(extras, rv)], rv.owner.op
    if isinstance(op, pm.Normal | pm.StudentT):
        *nu, mu, sigma = op.dist_params(rv.owner)
        if mu is latent and latent not in sources([sigma, *nu]):
            return "student_t" if nu else "normal", [*data, sigma, *nu]
    if isinstance(op, pm.Bernoulli | pm.Categorical):
        (p,) = op.dist_params(rv.owner)
        is_binary = isinstance(op, pm.Bernoulli)
        if _is_link(p, latent, expit if is_binary else lambda x: softmax(x, axis=-1)):
            return "logistic" if is_binary else "softmax", data
    return "", []


def _is_link(output: Tensor, latent: Tensor, link: Any) -> bool:
    """Whether the output is this function of the latent values, and of nothing else."""
    inputs = [v for v in sources([output], [latent]) if v.owner is None and v is not latent]
    if any(not isinstance(v, pt.TensorConstant) or v.data.size > 1 for v in inputs):
        return False
    shape = [length or 7 + axis for axis, length in enumerate(latent.type.shape)]
    values = np.random.default_rng(0).normal(0, 8, shape)
    result = substitute([output], {latent: pt.constant(values)})[0].eval(mode="FAST_COMPILE")
    return result.shape == values.shape and np.allclose(result, link(values), rtol=1e-9, atol=0)
