"""A graph's predictors as compiled functions of a point: a dict of PyMC's value variables.

Arrays follow the solvers: K functions × N rows, and one basis per row of a matrix.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad, rvs_in_graph
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import ancestors

from bayeskern.graphs import linear, structure
from bayeskern.graphs.blocks import KernelNote, UnsupportedGraphError
from bayeskern.kernels.base import Tensor
from bayeskern.model.latent import Point


class PointFunction:
    """Tensors of value variables, compiled on first use. It remembers its last two results."""

    def __init__(
        self, model: Any, outputs: list[Tensor], extra: Sequence[Tensor] = (), mode: Any = None
    ) -> None:
        used = set(ancestors(outputs))
        self.inputs = [value for value in model.value_vars if value in used]
        self.names = [value.name for value in self.inputs]
        if strays := rvs_in_graph(outputs):
            raise UnsupportedGraphError(
                f"The graph holds a random {next(iter(strays)).owner.op.name} that is not one of "
                "the model's variables. Give it a name in the model."
            )
        self.outputs, self.extra, self.mode = outputs, extra, mode
        self.recent: dict[bytes, Any] = {}

    @cached_property
    def function(self) -> Any:
        inputs = [*self.extra, *self.inputs]
        function = pm.compile(inputs, self.outputs, on_unused_input="ignore", mode=self.mode)
        function.trust_input = True
        return function

    def arguments(self, point: Point) -> list[np.ndarray]:
        return [np.asarray(point[v.name], dtype=v.dtype, order="C") for v in self.inputs]

    def run(self, *arguments: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return self.function(*arguments)

    def __call__(self, point: Point, finish: Any = list) -> Any:
        arguments = self.arguments(point)
        key = b"".join(argument.tobytes() for argument in arguments)
        result = self.recent.pop(key) if key in self.recent else finish(self.run(*arguments))
        self.recent = {**dict(list(self.recent.items())[-1:]), key: result}
        return result


class Parts(NamedTuple):
    """All of a predictor but its bases. F normal coefficients come beside P sparse weights."""

    offset: np.ndarray  # K × N: the predictor with no weights, and coefficients at their means
    scales: np.ndarray  # K × P: the ``scale`` of each sparse weight
    fixed: np.ndarray  # F × N: the coefficients' columns
    gains: np.ndarray  # K × F: what each function multiplies those by
    means: np.ndarray  # K × F: their priors
    sds: np.ndarray
    observed: np.ndarray = np.zeros(0)  # K × N, or 1 × N labels; the rest is for known families
    counts: np.ndarray = np.zeros(0)  # N
    sigma: np.ndarray = np.zeros(0)  # K × N
    nu: np.ndarray = np.zeros(0)

    @property
    def counted(self) -> np.ndarray | slice:
        """The rows that are not known to be held out."""
        return slice(None) if self.counts.all() else self.counts > 0

    @property
    def reaches_data(self) -> np.ndarray:
        """Whether each coefficient does. The others keep their prior."""
        return self.fixed[:, self.counted].any(axis=1) & self.sds.all(axis=0)


class NumericPredictor:
    """offset + coefficients · fixed + weights · bases, and the likelihood that it feeds."""

    def __init__(self, model: Any, blocks: list[structure.WeightBlock], start: Point) -> None:
        self.model, self.blocks, self.start = model, blocks, start
        self.shapes = structure.shapes_of(model, start)
        self.shapes |= {block.name: self.shapes[block.variables["z"].name] for block in blocks}
        predictor = structure.find_predictor(model, blocks, self.shapes)
        self.label, self.shared = predictor.label, blocks[0].shared
        leads = {(self.shapes[block.name][:-1], block.shared) for block in blocks}
        self.lead = self.shapes[blocks[0].name][:-1]
        if len(leads) > 1 or len(self.lead) > 1:
            raise UnsupportedGraphError(
                f"{self.label} must be vectors, or matrices of functions × bases that agree in "
                "their functions and in `shared`."
            )
        self.n_functions = math.prod(self.lead)
        edges = np.cumsum([0, *(self.shapes[block.name][-1] for block in blocks)])
        self.spans = [slice(*edges[i : i + 2]) for i in range(len(blocks))]
        if self.lead:
            fitting = [rv for rv in predictor.normals if self.shapes[rv.name][:1] == self.lead]
            predictor = replace(predictor, normals=fitting)
        self._build(predictor)
        if self.lead and self._flaw() and predictor.normals:
            sound = []  # the others become ordinary parameters
            for rv in predictor.normals:
                self._build(replace(predictor, normals=[rv]))
                sound += [] if self._flaw() else [rv]
            self._build(replace(predictor, normals=sound))
        if self.lead and (flaw := self._flaw()):
            raise UnsupportedGraphError(flaw)

    def _of_values(self, outputs: list[Tensor], keep: Tensor = None) -> list[Tensor]:
        """Put the outputs in terms of value variables, with the weights at their prior means."""
        nothing = {b.weights: pt.zeros(self.shapes[b.name], "float64") for b in self.blocks}
        for rv in self.predictor.normals:
            nothing[rv] = pt.broadcast_to(_normal_params(rv)[0], self.shapes[rv.name]) + 0.0
        rvs = [rv for rv in self.model.basic_RVs if rv is not keep]
        values = dict(zip(rvs, self.model.replace_rvs_by_values(rvs), strict=True))
        frozen = linear.substitute(outputs, {rv: rv for rv in rvs} | nothing)
        return linear.substitute(frozen, values)

    def _build(self, predictor: structure.Predictor) -> None:
        model, latent, n_functions = self.model, predictor.latent, self.n_functions
        self.predictor = predictor
        self.family, known = structure.family_of(model, predictor)
        shaped = self._of_values([latent, *known[:1]])
        sizes = PointFunction(model, [v.shape for v in shaped], mode="FAST_COMPILE")(self.start)
        self.shape, *observed_shape = (tuple(size) for size in sizes)
        if self.lead and (len(self.shape) != 2 or self.shape[1] != n_functions):
            raise UnsupportedGraphError(
                f"{self.label} holds {n_functions} functions, so their predictor must be a matrix "
                f"of rows × functions, such as basis @ weights.T; its shape is {self.shape}."
            )
        is_softmax = self.family == "softmax"
        expected = self.shape[:1] if is_softmax and self.lead else self.shape
        n_usual = {"softmax": max(n_functions, 3), "logistic": 1}.get(self.family, n_functions)
        if observed_shape != [expected] or n_functions != n_usual:
            self.family, known = "", []
        self.n_rows = math.prod(self.shape) // n_functions

        def columns(leaf: Tensor) -> Tensor:
            shape = self.shapes[leaf.name]
            count = math.prod(shape) // n_functions
            response = linear.columns_of(latent, leaf, shape, count)
            return response if self.lead else response.reshape((count, -1))[:, :, None]

        def by_function(value: Tensor, leaf: Tensor) -> Tensor:
            return pt.broadcast_to(value, self.shapes[leaf.name]).reshape((n_functions, -1))

        def joined(parts: list[Tensor]) -> Tensor:
            return pt.concatenate(parts or [pt.zeros((n_functions, 0))], axis=1)

        normals = predictor.normals
        bases = pt.concatenate([columns(block.weights)[:, :, 0] for block in self.blocks])
        offset = linear.constant_part(latent, [block.weights for block in self.blocks])
        fixed = pt.concatenate([*map(columns, normals), pt.zeros((0, self.n_rows, n_functions))])
        terms = [
            joined([by_function(b.scale, b.weights) for b in self.blocks]),
            *(joined([by_function(_normal_params(rv)[i], rv) for rv in normals]) for i in (0, 1)),
        ]
        self._bases = PointFunction(model, self._of_values([bases]))
        # Apart, since these are costly and seldom change with the noise.
        self._columns = PointFunction(model, self._of_values([offset, fixed]))
        if not self._columns.inputs:
            self._columns.mode = "FAST_COMPILE"  # it runs once
        self._parts = PointFunction(model, self._of_values([*terms, *known]))
        self.noise = linear.unwrapped(known[2]) if self.family == "normal" else None

    def by_function(self, values: np.ndarray) -> np.ndarray:
        """Arrange values that broadcast to the predictor's shape as K × N."""
        if values.shape != self.shape:
            values = np.broadcast_to(values, self.shape)
        return np.ascontiguousarray(values.reshape(-1, self.n_functions).T, dtype=float)

    def split_coefficients(self, coefficients: np.ndarray) -> dict[str, np.ndarray]:
        """Return the normal variables by name, given ... × K × F values."""
        shapes = {rv.name: self.shapes[rv.name] for rv in self.predictor.normals}
        sizes = [math.prod(shape) // self.n_functions for shape in shapes.values()]
        edges = np.cumsum(sizes, dtype=int)
        parts = zip(shapes.items(), np.split(coefficients, edges, axis=-1), strict=False)
        return {name: v.reshape((*v.shape[:-2], *shape)) for (name, shape), v in parts}

    @property
    def n_coefficients(self) -> int:
        return sum(math.prod(self.shapes[rv.name]) for rv in self.predictor.normals)

    @property
    def basis_inputs(self) -> list[str]:
        """The value variables that the bases depend on."""
        return self._bases.names

    @cached_property
    def inputs(self) -> list[str]:
        """The value variables that the bases or the terms depend on."""
        return list(dict.fromkeys(self._bases.names + self._columns.names + self._parts.names))

    @cached_property
    def _kernel_notes(self) -> list[KernelNote]:
        weights = [block.weights for block in self.blocks]
        made = linear.sources([self.predictor.latent], [*self.model.basic_RVs, *weights])
        notes = {
            id(note): note for note in map(linear.note_of, made) if isinstance(note, KernelNote)
        }
        return list(notes.values())

    @property
    def has_kernel(self) -> bool:
        return bool(self._kernel_notes)

    @cached_property
    def note(self) -> KernelNote:
        """That of the bases, if they are plainly one kernel's; otherwise one that knows nothing."""
        count, notes = self.spans[-1].stop, self._kernel_notes
        rows = notes[0].home_rows if len(notes) == 1 else np.zeros(0)
        if len(rows) == count and rows.max() < self.n_rows:
            return notes[0]
        return KernelNote(np.full(count, -1), None)

    def forget(self) -> None:
        """Drop remembered results: they are large, and ``pm.Data`` may change."""
        self._bases.recent, self._columns.recent, self._parts.recent = {}, {}, {}

    def bases(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Return the sparse weights' bases, P × N, and the root mean square of each."""
        return self._bases(
            point, lambda found: (np.ascontiguousarray(found[0]), np.mean(found[0] ** 2, 1) ** 0.5)
        )

    def parts(self, point: Point) -> Parts:
        return self._parts(point, self._arranged)._replace(**self._columns(point, self._factored))

    def _factored(self, outputs: list[np.ndarray]) -> Point:
        """Write each function's columns as multiples of the first's. `_flaw` checks that."""
        offset, responses = outputs
        fixed = np.ascontiguousarray(responses[:, :, 0], dtype=float)
        products = np.einsum("fn,fnk->kf", fixed, responses)
        gains = np.divide(products, products[0], out=np.ones(products.shape), where=products != 0)
        return {"offset": self.by_function(offset), "fixed": fixed, "gains": gains}

    def _arranged(self, outputs: list[np.ndarray]) -> Parts:
        scales, means, sds = (np.asarray(v, dtype=float) for v in outputs[:3])
        terms = Parts(np.zeros(0), scales, np.zeros(0), np.zeros(0), means, sds)
        if not self.family:
            return terms
        observed, counts, *others = outputs[3:]
        if self.family == "softmax":
            return terms._replace(observed=observed[None], counts=counts * np.ones(self.n_rows))
        observed, counts, *others = map(self.by_function, (observed, counts, *others))
        return Parts(*terms[:6], observed, counts[0], *others)

    def _flaw(self) -> str:
        """Check at a random point that several functions fit the solvers' layout."""
        rng, leaves = np.random.default_rng(0), [b.weights for b in self.blocks]
        point = {
            name: value + rng.normal(0, 0.3, value.shape) if value.dtype.kind == "f" else value
            for name, value in self.start.items()
        }
        terms, leaves = self.parts(point), [*self.predictor.normals, *leaves]
        drawn = {leaf: rng.standard_normal(self.shapes[leaf.name]) for leaf in leaves}
        constants = {k: pt.constant(v) for k, v in drawn.items()}
        parts = linear.linear_parts([self.predictor.latent], constants)
        graph = self._of_values([parts[self.predictor.latent]])
        actual = PointFunction(self.model, graph, mode="FAST_COMPILE")(point)[0].T
        weights = np.hstack([values.reshape(self.n_functions, -1) for values in drawn.values()])
        weights[:, : len(terms.fixed)] *= terms.gains
        expected = weights @ np.vstack([terms.fixed, self.bases(point)[0]])
        errors = (actual - expected)[:, terms.counted]
        if not np.allclose(errors, 0, atol=1e-8 * np.abs(actual).max()):
            return f"Each row of {self.label} must feed its own function, on the same bases."
        if not self.shared:
            return ""
        if self.family != "normal":
            return f"With shared=True, {self.label} must be the mean of a normal variable."
        sds = np.abs(terms.sds * terms.gains)[:, terms.reaches_data]
        ratios = np.hstack([terms.scales, sds, terms.sigma]) / terms.sigma[:, :1]
        if not np.allclose(ratios, ratios[0], rtol=1e-9, atol=0):
            return (
                f"With shared=True, the scale of {self.label} must be proportional to each "
                "output's noise: pass scale=sigma[:, None]."
            )
        return ""

    @cached_property
    def derivatives(self) -> PointFunction:
        """The log likelihood, its gradient and its curvature, as a function of the predictor."""
        model, latent = self.model, self.predictor.latent
        eta = latent.type("eta")
        densities = []
        for term in self.predictor.terms:
            held = {rv: rv for rv in model.basic_RVs if rv is not term}
            (density,) = self._of_values(linear.substitute([term], held | {latent: eta}), keep=term)
            if term in model.observed_RVs:
                density = pm.logp(density, model.rvs_to_values[term], warn_rvs=False)
            densities.append(density.sum())
        total = rewrite_pregrad(sum(densities))
        try:
            gradient = pt.grad(total, eta, disconnected_inputs="ignore")
            curvature = -pt.grad(gradient.sum(), eta, disconnected_inputs="ignore")
        except (NullTypeGradError, NotImplementedError) as error:
            raise UnsupportedGraphError(
                f"PyTensor cannot differentiate {structure.quoted(self.predictor.terms)} twice by "
                f"the predictor of {self.label}."
            ) from error
        return PointFunction(model, [total, gradient, curvature], [eta])


def _normal_params(rv: Tensor) -> Sequence[Tensor]:
    return rv.owner.op.dist_params(rv.owner)
