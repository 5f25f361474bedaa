"""A PyMC model read once for an engine: its predictors, its other parameters, their density."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.transforms import LogTransform
from pytensor.graph.replace import vectorize_graph

from bayeskern.graphs import refusals
from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.graphs.compiled import GraphModel
from bayeskern.graphs.effects import ANCHOR, FURTHEST_ANCHOR, NORMALS, with_normal_effects
from bayeskern.graphs.linear import sources, substitute
from bayeskern.graphs.numeric import NumericPredictor, PointFunction
from bayeskern.graphs.structure import find_blocks, group_blocks, shapes_of

MOST_PARAMETERS = 100
"""The most numbers that are optimised beside the precisions."""


def as_model(model: Any) -> Any:
    """Return the model given, or the one in context."""
    if model is not None and not isinstance(model, pm.Model):
        raise TypeError(
            f"Expected a pm.Model, not {type(model).__name__}. Estimators have to_pymc()."
        )
    return pm.modelcontext(model)


def owned(predictor: NumericPredictor) -> list[Any]:
    """Return the free variables that a predictor integrates out or prunes."""
    blocks = [variable for block in predictor.blocks for variable in block.variables.values()]
    return [*blocks, *predictor.predictor.normals]


def density_of(model: Any, terms: list[Any], jacobian: bool) -> Any:
    """Return the summed log density of some terms, as a tensor of value variables."""
    return model.logp(terms, jacobian=jacobian) if terms else pt.zeros((), "float64")


class EvidenceGraph:
    """All that type-II ML needs of a model. Its functions compile on first use."""

    def __init__(self, model: Any) -> None:
        refusals.check_whole_data(model)
        refusals.check_plain_tensors(model)
        if not find_blocks(model):
            raise UnsupportedGraphError(
                "The model has no sparse weights to optimise. Declare them with "
                "bayeskern.sparse_weights."
            )
        self.declared, self._initial = model, make_initial_point_fn(model=model)
        start = self._initial(0)
        shapes = shapes_of(model, start)
        model, start = with_normal_effects(model, start, shapes)
        self.model, groups = model, group_blocks(model, find_blocks(model))
        self.predictors = [NumericPredictor(model, group, start) for group in groups]
        self.anchors = {name: value for name, value in start.items() if name.endswith(ANCHOR)}
        taken = [variable for predictor in self.predictors for variable in owned(predictor)]
        self.parameters = [
            rv for rv in model.free_RVs if rv not in taken and rv.name not in self.anchors
        ]
        for predictor in self.predictors:
            refusals.check_priors(predictor)
            refusals.check_integrated(predictor, self.parameters)
        declared = [self.declared[rv.name] for rv in self.parameters]
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        shaping = [name for predictor in self.predictors for name in predictor.basis_inputs]
        refusals.check_scales(self.declared, declared, sizes, shaping)
        self.shapes = {
            (name := model.rvs_to_values[rv].name): start[name].shape for rv in self.parameters
        }
        self._check_parameters()
        fitted = [term for predictor in self.predictors for term in predictor.predictor.terms]
        data = [term for term in (*model.observed_RVs, *model.potentials) if term not in fitted]
        # Without Jacobians, as in pm.find_MAP: a flat prior then gives maximum likelihood.
        densities = [density_of(model, terms, False) for terms in (self.parameters, data)]
        self.densities = PointFunction(model, densities)

    @classmethod
    def of(cls, model: Any) -> "EvidenceGraph":
        """Return the model's reading, which is kept until a variable is added or changes shape."""
        lengths = [*model.data_vars, *model.dim_lengths.values()]
        key = (
            id(model),
            list(model.named_vars),
            [v.get_value(borrow=True).shape for v in lengths if hasattr(v, "get_value")],
            [int(v.get_value()) for v in model.dim_lengths.values() if hasattr(v, "get_value")],
        )
        kept = vars(model).get("_bayeskern_reading")
        if kept is None or kept.key != key:
            kept = vars(model)["_bayeskern_reading"] = _Kept(key, cls(model))
        return kept.graph

    def _check_parameters(self) -> None:
        total = 0
        for rv, shape in zip(self.parameters, self.shapes.values(), strict=True):
            total += int(np.prod(shape))
            if not rv.dtype.startswith("float"):
                raise UnsupportedGraphError(
                    f"'{rv.name}' is discrete, so it cannot be optimised. Sum it out, or use "
                    "bayeskern.sample."
                )
            if total > MOST_PARAMETERS:
                raise UnsupportedGraphError(
                    f"'{rv.name}' brings the parameters that cannot be integrated out to "
                    f"{total}; the limit is {MOST_PARAMETERS}. Use bayeskern.sample."
                )

    def compiled(self) -> GraphModel:
        """Return the model for the engine, at the graph's present data and initial values."""
        point = self._initial(0)
        values = {name: point[name] for name in self.shapes}
        model = GraphModel(self.predictors, values, self.densities)
        model.anchors = self.anchors
        if not np.isfinite(model.log_prior(point, False)):
            self.declared.check_start_vals(point)  # PyMC's error names the variable
            raise UnsupportedGraphError("The model's log density is not finite at its start.")
        return model

    def noise_name(self, predictor: NumericPredictor) -> str | None:
        """Return the value variable that is the logarithm of each function's noise, if any is."""
        rv, model = predictor.noise, self.model
        if rv not in self.parameters or not isinstance(model.rvs_to_transforms[rv], LogTransform):
            return None
        name = model.rvs_to_values[rv].name
        is_private = all(name not in p.inputs for p in self.predictors if p is not predictor)
        fits = self.shapes[name] == predictor.lead and name not in predictor.basis_inputs
        return name if is_private and fits else None

    @cached_property
    def derived(self) -> tuple[list[str], list[Any], list[bool], PointFunction]:
        """The names of the parameters and deterministics, and a function of draws that gives them.

        Also the weights and coefficients whose draws it takes, and which results vary with them.
        """
        model = self.model
        blocks = [block for predictor in self.predictors for block in predictor.blocks]
        integrated = [variable for predictor in self.predictors for variable in owned(predictor)]
        weights = [block.weights for block in blocks]
        wanted = [*self.parameters, *(v for v in model.deterministics if v not in weights)]
        reached = sources(wanted, [*model.basic_RVs, *weights])
        leaves = [leaf for leaf in (*weights, *integrated) if leaf in reached]
        stand_ins = {leaf: leaf.type() for leaf in leaves}
        shapes = {name: shape for p in self.predictors for name, shape in p.shapes.items()}
        unused = {v: pt.zeros(shapes[v.name], v.dtype) for v in (*weights, *integrated)}
        mapping = {rv: rv for rv in model.basic_RVs} | unused | stand_ins
        for name in self.anchors:  # each draw goes through the quantile function, not its tangent
            normals = stand_ins[model[name.removesuffix(ANCHOR) + NORMALS]]
            mapping[model[name]] = pt.clip(normals, -FURTHEST_ANCHOR, FURTHEST_ANCHOR)
        outputs = model.replace_rvs_by_values(substitute(wanted, mapping))
        batches = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in leaves]
        if leaves:
            outputs = vectorize_graph(outputs, dict(zip(stand_ins.values(), batches, strict=True)))
        varies = [new.type.ndim > old.type.ndim for new, old in zip(outputs, wanted, strict=True)]
        return [v.name for v in wanted], leaves, varies, PointFunction(model, outputs, batches)


class _Kept:
    """A reading that travels with its model, but is left out when the model is pickled."""

    def __init__(self, key: Any = None, graph: Any = None) -> None:
        self.key, self.graph = key, graph

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Kept, ()
