"""Following values through a PyTensor graph, and telling where it is linear in them."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from bayeskern.kernels.base import Tensor

_VIEWS = (ViewOp, DimShuffle, SpecifyShape)
_LINEAR_IN_FIRST = (
    *_VIEWS,
    Sum,
    Reshape,
    basic.Alloc,
    subtensor.Subtensor,
    subtensor.AdvancedSubtensor,
)


def substitute(outputs: Sequence[Tensor], mapping: dict[Tensor, Tensor]) -> list[Tensor]:
    """Rebuild the graph with variables replaced, leaving alone all that lies behind them."""
    rebuilt = dict(mapping)
    for node in toposort(outputs, blockers=list(mapping)):
        inputs = [rebuilt.get(v, v) for v in node.inputs]
        if any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
            clone = node.clone_with_new_inputs(inputs, strict=False)
            for old, new in zip(node.outputs, clone.outputs, strict=True):
                rebuilt.setdefault(old, new)
    return [rebuilt.get(output, output) for output in outputs]


def operation_of(node: Apply) -> object:
    """The operation without its broadcasting. A sum has a scalar operation too, but is itself."""
    if isinstance(node.op, pt.elemwise.Elemwise):
        return node.op.scalar_op
    return getattr(node.op, "core_op", node.op)


def _value_inputs(node: Apply) -> list[Tensor]:
    """The inputs whose values matter, not their shapes alone."""
    if isinstance(node.op, Shape | Shape_i):
        return []
    return node.inputs[1:] if isinstance(operation_of(node), ps.Second) else node.inputs


def sources(outputs: Iterable[Tensor], blockers: Collection[Tensor] = ()) -> set[Tensor]:
    """Return the variables whose values reach the outputs, looking no further than blockers."""
    blocked = set(blockers)

    def parents(variable: Tensor) -> list[Tensor]:
        return [] if variable in blocked or not variable.owner else _value_inputs(variable.owner)

    return set(walk(outputs, parents))


def parameters_of(rv: Tensor, named: Collection[Tensor]) -> list[Tensor]:
    """Return the tensors that a distribution takes, looking inside those that it is built from."""
    found = []
    for parent in rv.owner.inputs:
        if parent not in named and isinstance(getattr(parent.owner, "op", None), RNGConsumerOp):
            found += parameters_of(parent, named)
        elif isinstance(parent, pt.TensorVariable) and parent.owner:
            found.append(parent)
    return found


def evaluated(
    function: Callable[..., Tensor], rv: Tensor, value: Tensor, named: Collection[Tensor]
) -> Tensor:
    """Return ``pm.logp`` or ``pm.icdf`` of a distribution, in terms of the model's own variables.

    They may copy the graph behind a variable, and the copies would belong to no model.
    """
    # Sizes stay as they are, or a distribution within another would lose its static shape.
    held = [v for v in parameters_of(rv, named) if v.dtype.startswith("float")]
    parents = {v: v.type() for v in (*held, *named) if v is not rv}
    result = function(substitute([rv], parents)[0], given := value.type(), warn_rvs=False)
    return substitute([result], {new: old for old, new in parents.items()} | {given: value})[0]


def note_of(variable: Tensor) -> object:
    """Return what one of the building blocks noted on the operation that made a variable."""
    owner = unwrapped(variable).owner
    return owner and getattr(owner.op, "bayeskern_note", None)


def unwrapped(variable: Tensor) -> Tensor:
    """Return what a variable is a renamed, padded or transposed view of."""
    while variable.owner and isinstance(variable.owner.op, _VIEWS):
        variable = variable.owner.inputs[0]
    return variable


def _linear_places(node: Apply, varying: list[int]) -> Sequence[int]:
    """Return inputs that the node is jointly linear in, holding its other inputs fixed."""
    operation = operation_of(node)
    if isinstance(operation, ps.Add | ps.Sub | ps.Neg | ps.Identity | basic.MakeVector):
        return range(len(node.inputs))
    if isinstance(operation, basic.Join):
        return [i for i, v in enumerate(node.inputs) if v.type.ndim == node.outputs[0].type.ndim]
    if isinstance(operation, ps.Switch | ps.Second):
        return range(1, len(node.inputs))
    if isinstance(operation, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor):
        return [0, 1]
    if isinstance(operation, ps.Mul | Dot):
        return varying[:1]
    is_running_sum = isinstance(operation, CumOp) and operation.mode == "add"
    is_widening = isinstance(operation, ps.Cast) and node.outputs[0].dtype == "float64"
    if is_running_sum or is_widening or isinstance(operation, (ps.TrueDiv, *_LINEAR_IN_FIRST)):
        return [0]
    return []


def linear_parts(
    outputs: Sequence[Tensor], leaves: dict[Tensor, Tensor]
) -> dict[Tensor, Tensor | None]:
    """Map each variable that the leaves reach, in graph order, to its linear part.

    That is the variable less its constant, with each leaf replaced by the value given for it.
    It is None where the variable is not affine in the leaves.
    """
    parts: dict[Tensor, Tensor | None] = dict(leaves)
    for node in toposort(outputs, blockers=list(leaves)):
        used = _value_inputs(node)
        varying = [i for i, v in enumerate(node.inputs) if v in parts and v in used]
        if not varying:
            continue
        places = _linear_places(node, varying)
        if any(i not in places or parts[node.inputs[i]] is None for i in varying):
            parts |= dict.fromkeys(node.outputs)
            continue
        inputs = [
            parts[v] if i in varying else pt.zeros_like(v) if i in places else v
            for i, v in enumerate(node.inputs)
        ]
        parts[node.outputs[0]] = node.op.make_node(*inputs).outputs[0]
    return parts


def constant_part(output: Tensor, leaves: Sequence[Tensor]) -> Tensor:
    """Return an affine output with zeros for its products of a matrix and a leaf.

    Setting the leaves to zero would give the same values, but still compute those matrices.
    """
    views = [unwrapped(leaf) for leaf in leaves]
    products = [
        node.outputs[0]
        for node in toposort([output], blockers=leaves)
        if isinstance(operation_of(node), Dot) and any(unwrapped(v) in views for v in node.inputs)
    ]
    return substitute([output], {v: pt.zeros(v.shape, v.dtype) for v in products})[0]


def columns_of(output: Tensor, leaf: Tensor, leaf_shape: tuple[int, ...], count: int) -> Tensor:
    """Return an affine output's response to each of ``count`` unit weights, on a new first axis.

    If the leaf holds several rows of ``count`` weights, the same unit is set in every row.
    """
    start, units = leaf, pt.eye(count, dtype="float64")
    if count != math.prod(leaf_shape):
        units = pt.broadcast_to(units[:, None], (count, leaf_shape[0], count))
    units = units.reshape((count, *leaf_shape))
    # The usual case, basis @ weights, needs no product with an identity matrix.
    for node in toposort([output], blockers=[leaf]) if leaf_shape[-1:] == (count,) else ():
        if not isinstance(operation_of(node), Dot) or node.outputs[0].type.ndim != 2:
            continue
        left, right = node.inputs
        on_right = unwrapped(right) is unwrapped(leaf)
        if (on_right or unwrapped(left) is unwrapped(leaf)) and _contracts(node, leaf, on_right):
            product = node.outputs[0]
            if leaf not in sources([output], [product]):
                start = product
                units = left.T[:, :, None] if on_right else right[:, None, :]
                units = pt.broadcast_to(units, (count, *product.shape)).astype("float64")
    probe = start.type()
    return vectorize_graph(linear_parts([output], {start: probe})[output], {probe: units})


def _contracts(node: Apply, leaf: Tensor, on_right: bool) -> bool:
    """Whether a matrix product with a view of the leaf sums over the leaf's last axis."""
    variable, axis = node.inputs[on_right], 1 - on_right
    while variable is not leaf:
        if not (variable.owner and isinstance(variable.owner.op, _VIEWS)):
            return False
        if isinstance(variable.owner.op, DimShuffle):
            axis = variable.owner.op.new_order[axis]
            if axis == "x":
                return False
        variable = variable.owner.inputs[0]
    return axis == leaf.type.ndim - 1
