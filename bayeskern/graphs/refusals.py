"""Graphs that would give a wrong answer, each refused with its variable and its cause."""

import math
from collections.abc import Collection
from typing import Any

import pymc as pm
import pytensor.scalar as ps
from pymc.data import MinibatchOp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.math import Dot

from bayeskern.graphs.blocks import UnsupportedGraphError, refuse_named_dims
from bayeskern.graphs.effects import NORMALS, without_location
from bayeskern.graphs.linear import linear_parts, operation_of, sources
from bayeskern.graphs.numeric import NumericPredictor
from bayeskern.graphs.structure import MOST_INTEGRATED, inputs_of, is_signed
from bayeskern.kernels.base import Tensor


def check_whole_data(model: Any) -> None:
    """Refuse minibatches, whose density changes at every evaluation."""
    for term in (*model.basic_RVs, *model.potentials):
        made = ancestors([term, model.rvs_to_values.get(term, term)])
        if any(
            isinstance(v.owner and v.owner.op, MinibatchOp | MinibatchRandomVariable) for v in made
        ):
            raise UnsupportedGraphError(
                f"'{term.name}' uses pm.Minibatch or total_size, but the evidence and the sampler "
                "need all of the rows at once. Give the whole arrays."
            )


def check_plain_tensors(model: Any) -> None:
    """Refuse ``pymc.dims``, in whose operations linearity cannot be followed."""
    for term in (*model.basic_RVs, *model.potentials):
        for variable in ancestors([term]):
            refuse_named_dims(variable, f"'{term.name}'")


def check_priors(predictor: NumericPredictor) -> None:
    """Refuse priors that have no type-II optimum that the optimiser can find."""
    priors = [block.prior for block in predictor.blocks]
    is_apart = predictor.lead and not predictor.shared and predictor.family != "softmax"
    is_many = len(priors) > 1 or is_apart
    for block, prior in zip(predictor.blocks, priors, strict=True):
        if prior.method is None:
            raise UnsupportedGraphError(
                f"Type-II ML cannot fit the {prior.name} prior of '{block.name}'. It fits "
                "'ard', 'lasso' and 'ridge'; bayeskern.sample fits every prior."
            )
        first = priors[0]
        is_alike = prior.penalty == first.penalty and prior.max_variance == first.max_variance
        is_ridge = prior.method == first.method == "shared" and predictor.n_functions == 1
        is_ard = prior.name == first.name == "ard"
        if is_many and not (is_alike and (is_ard or is_ridge)):
            raise UnsupportedGraphError(
                f"'{block.name}' has the {prior.name} prior, but type-II ML fits several sets of "
                "weights in one predictor only if all are 'ard', with one penalty and one bound, "
                "or all are 'ridge' and feed one function."
            )


def check_integrated(predictor: NumericPredictor, parameters: list[Tensor]) -> None:
    """Refuse effects that are left among the parameters. Only a single number may be."""
    model, parts = predictor.model, predictor.predictor
    leaves = [*(block.weights for block in parts.blocks), *parts.normals]
    reached = sources([parts.latent], [*model.basic_RVs, *leaves])
    for rv in sorted(parameters, key=lambda rv: not is_signed(model, rv)):
        size, name = math.prod(predictor.shapes[rv.name]), rv.name.removesuffix(NORMALS)
        if (size == 1 and name == rv.name) or rv not in reached:
            continue
        if linear_parts([parts.latent], {v: v for v in (*leaves, rv)})[parts.latent] is None:
            continue
        if rv not in parts.effects:
            cause = "it is also used outside that predictor"
        elif size + predictor.n_coefficients > MOST_INTEGRATED:
            cause = f"it brings such numbers to more than {MOST_INTEGRATED:,}"
        elif predictor.lead:
            cause = "it must be normal or have a quantile function, with a row for each function"
        else:
            cause = "its prior, with any transform, is not normal and has no quantile function"
        raise UnsupportedGraphError(
            f"'{name}' enters the predictor of {predictor.label} linearly, but cannot be "
            f"integrated out: {cause}. Use bayeskern.sample."
        )


def check_scales(
    model: Any, parameters: list[Tensor], sizes: dict[str, int], shaping: Collection[str]
) -> None:
    """Refuse to maximise a variable together with its scale, which would then go to zero.

    ``shaping`` names the value variables of the bases, such as directions beside their width.
    """
    others = [term for term in (*model.basic_RVs, *model.potentials) if term not in parameters]
    informed = set().union(*(inputs_of(model, term) for term in others))
    for rv in parameters:
        centred, size = without_location(rv)[1], sizes[rv.name]
        inputs = centred.owner.inputs[-1 if isinstance(rv.owner.op, pm.LogNormal) else 0 :]
        reached, signed = sources(inputs, model.basic_RVs), is_signed(model, rv)
        if signed and size > 1 and model.rvs_to_values[rv].name not in shaping:
            reached |= sources(_factors(others, rv), model.basic_RVs)
        for scale in (v for v in parameters if v in reached and v is not rv):
            # One scale may be relative to another that the data pin down, such as the noise.
            if signed or scale not in informed or size > sizes[scale.name]:
                raise UnsupportedGraphError(
                    f"'{rv.name}' cannot be integrated out, since it does not reach the data "
                    "through the weights' linear predictor alone, and maximising it together with "
                    f"its scale '{scale.name}' would be wrong. Fix that scale, or use "
                    "bayeskern.sample."
                )


def _factors(terms: list[Tensor], rv: Tensor) -> list[Tensor]:
    """Return what multiplies a variable before anything is added to it."""
    affine, multiples, factors = linear_parts(terms, {rv: rv}), {rv}, []
    for node in toposort(terms, blockers=[rv]):
        operation, output = operation_of(node), node.outputs[0]
        is_linear = affine.get(output) is not None and not isinstance(operation, ps.Add | ps.Sub)
        if is_linear and not multiples.isdisjoint(node.inputs):
            multiples.add(output)
            if isinstance(operation, ps.Mul | ps.TrueDiv | Dot):
                factors += [v for v in node.inputs if v not in multiples]
    return factors
