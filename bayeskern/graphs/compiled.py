"""A user's PyMC graph as the model that the engines fit."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.graphs.effects import FLAT_SD, NORMALS
from bayeskern.graphs.numeric import NumericPredictor, Parts, PointFunction
from bayeskern.graphs.structure import quoted
from bayeskern.likelihoods import Categorical, Gaussian, Likelihood, StudentT
from bayeskern.model.latent import Block, LatentModel, Point, Terms
from bayeskern.solvers.design import Design
from bayeskern.solvers.exact import CalledBack, Exact
from bayeskern.solvers.quadratic import Quadratic

_TRANSFORMED_REACH = 3.0


@dataclass(frozen=True)
class Declared(Likelihood):
    """A likelihood known only by its graph, which holds the data and any row weights too."""

    predictor: NumericPredictor
    arguments: list[np.ndarray]

    def run(self, f: np.ndarray) -> list[np.ndarray]:
        """Return the log density, its gradient and its curvature, in the graph's own layout."""
        eta = np.ascontiguousarray(f.T).reshape(self.predictor.shape)
        return self.predictor.derivatives.run(eta, *self.arguments)

    def expand(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> Quadratic:
        value, *derivatives = self.run(f)
        return Quadratic.concave(float(value), *map(self.predictor.by_function, derivatives))

    def total(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> float:
        value = float(self.run(f)[0])
        return value if value < np.inf else -np.inf

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        """A sweep makes dozens of calls, each of which would cost more than its arithmetic."""
        if len(f) > 1:
            return super().given_others(y, f, weights, functions)
        function, shape = self.predictor.derivatives.function, self.predictor.shape

        def expand(values: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient, _ = function(values.reshape(shape), *self.arguments)
            return value, gradient.ravel()

        return CalledBack(f.shape, lambda values: expand(values)[0], expand)


class WeightLayout(NamedTuple):
    """How a predictor's `Terms` relate to the graph's own weights and coefficients."""

    parts: Parts
    terms: Terms
    sizes: np.ndarray  # what the design has multiplied each basis by
    fixed: np.ndarray  # the coefficients that reach the data
    fixed_sizes: np.ndarray  # K × those: what their columns have been divided by


class GraphModel(LatentModel):
    """Some predictors of a graph. ``density`` is that of the graph's other terms."""

    def __init__(
        self, predictors: list[NumericPredictor], start: Point, density: PointFunction
    ) -> None:
        self.predictors, self._start, self.density = predictors, start, density
        self.basis_inputs = tuple(dict.fromkeys(n for p in predictors for n in p.basis_inputs))
        graph = predictors[0].model
        self._untransformed = {rv.name for rv in graph.free_RVs if not graph.rvs_to_transforms[rv]}
        # The graph's own number for each basis of a design. Only type-II ML reorders them.
        self.orders = [np.arange(p.spans[-1].stop) for p in predictors]
        self.anchors: Point = {}  # where priors that are not normal are approximated
        self._layouts: dict[tuple[int, bytes], WeightLayout] = {}
        self._designs: dict[int, list[tuple[np.ndarray, np.ndarray, Design]]] = {}

    def start(self) -> Point:
        return self._start

    def reach(self, name: str) -> float:
        return np.inf if name in self._untransformed else _TRANSFORMED_REACH

    def log_prior(self, point: Point, jacobian: bool) -> float:
        """The density was compiled with Jacobians or without, as its engine needs."""
        return float(sum(self.density(point)))

    def at(self, point: Point) -> list[Terms]:
        return [self.layout(index, point).terms for index in range(len(self.predictors))]

    def layout(self, index: int, point: Point) -> WeightLayout:
        """Return a predictor at a point. A chain asks for each of its points several times."""
        predictor, point = self.predictors[index], point | self.anchors
        names = predictor.inputs + ([] if predictor.family else predictor.derivatives.names)
        key = index, b"".join(np.asarray(point[name]).tobytes() for name in names)
        result = self._layouts.pop(key, None) or self._lay_out(index, point)
        self._layouts = {**dict(list(self._layouts.items())[-1:]), key: result}
        return result

    def _lay_out(self, index: int, point: Point) -> WeightLayout:
        predictor = self.predictors[index]
        parts, (bases, spreads) = predictor.parts(point), predictor.bases(point)
        units = np.max(np.abs(parts.scales) * spreads, axis=1) + 1e-150
        relative = parts.scales / units[:, None]
        sizes = relative[np.abs(relative).argmax(axis=0), np.arange(len(bases))]
        ratios = np.divide(relative, sizes, out=np.ones(relative.shape), where=sizes != 0)
        fixed = np.flatnonzero(parts.reaches_data)
        norms = np.sqrt(np.mean(parts.fixed[fixed] ** 2, axis=1))
        fixed_sizes = norms * parts.gains[:, fixed]
        terms = Terms(
            *_likelihood(predictor, parts, point),
            parts.offset,
            parts.fixed[fixed] / norms[:, None],
            np.abs(parts.sds[:, fixed] * fixed_sizes),
            self._design(index, bases, relative, sizes),
            tuple(
                Block(span, b.prior)
                for span, b in zip(predictor.spans, predictor.blocks, strict=True)
            ),
            units,
            None if np.abs(ratios - 1).max() < 1e-9 else ratios,
            predictor.shared,
        )
        return WeightLayout(parts, terms, sizes, fixed, fixed_sizes)

    def _design(
        self, index: int, bases: np.ndarray, relative: np.ndarray, sizes: np.ndarray
    ) -> Design:
        """Return the same object while nothing has changed, so that the sweeps keep their work."""
        kept = self._designs.setdefault(index, [])
        for place, (old_bases, old_relative, _) in enumerate(kept):
            if old_bases is bases and np.all(abs(old_relative - relative) <= 1e-12 * abs(relative)):
                kept.append(kept.pop(place))
                return kept[-1][2]
        order, home_rows = self.orders[index], self.predictors[index].note.home_rows
        design = Design.of((bases * sizes[:, None])[order], home_rows[order], rescale=False)
        kept[:] = [*kept[-1:], (bases, relative, design)]
        return design

    def forget(self) -> None:
        """Drop remembered results: they are large, and ``pm.Data`` may change."""
        self._layouts, self._designs, self.density.recent = {}, {}, {}
        for predictor in self.predictors:
            predictor.forget()


def _likelihood(
    predictor: NumericPredictor, parts: Parts, point: Point
) -> tuple[Likelihood, np.ndarray, np.ndarray]:
    """Return the likelihood, the observations and the rows' weights."""
    if not predictor.family:
        declared = Declared(predictor, predictor.derivatives.arguments(point))
        return declared, parts.offset, np.ones(predictor.n_rows)
    if predictor.family in ("logistic", "softmax"):
        return Categorical(max(predictor.n_functions, 2)), parts.observed.astype(int), parts.counts
    is_normal = predictor.family == "normal"
    noise = Gaussian(parts.sigma) if is_normal else StudentT(parts.sigma, parts.nu)
    return noise, parts.observed, parts.counts


def check_numbers(predictor: NumericPredictor, point: Point) -> None:
    """Refuse a predictor whose parts are not finite, or have the wrong sign."""
    parts = predictor.parts(point)
    if not all(np.isfinite(part).all() for part in (*parts, *predictor.bases(point))):
        raise UnsupportedGraphError(
            f"The predictor of {predictor.label}, or {quoted(predictor.predictor.terms)}, holds "
            "NaN or infinity."
        )
    if (parts.scales < 0).any() or (parts.counts < 0).any():
        raise UnsupportedGraphError(
            f"The scale of {predictor.label}, and any row weights, must not be negative."
        )


def check_likelihood(predictor: NumericPredictor, terms: Terms) -> None:
    """Refuse a likelihood that has no value, no curvature, or rows that interact."""
    names, likelihood = quoted(predictor.predictor.terms), terms.likelihood
    if not np.isfinite(likelihood.expand(terms.y, terms.offset, terms.weights).value):
        raise UnsupportedGraphError(
            f"The log density of {names} or its derivatives are not finite where "
            f"{predictor.label} is zero. Check the observed values, and use a link function "
            "that suits every value of the predictor."
        )
    if not isinstance(likelihood, Declared):
        return
    _, gradient, curvature = likelihood.run(terms.offset)
    # Moving half of the rows must leave the gradient at the others as it was.
    rng: Any = np.random.default_rng(0)
    size = max(np.abs(curvature).max() ** 0.5, np.abs(gradient).mean()) or 1.0
    for _ in range(8):
        moved = rng.random(terms.offset.shape) < 0.5
        step = 0.01 * moved * rng.standard_normal(moved.shape) / size
        change = predictor.by_function(likelihood.run(terms.offset + step)[1] - gradient)
        if np.any(np.abs(change[~moved]) > 1e-6 * np.abs(change).max()):
            raise UnsupportedGraphError(
                f"The log density of {names} is not a sum of one term for each value of a "
                "linear predictor, such as basis @ weights: its rows interact, as in a "
                f"multivariate normal or a Cox partial likelihood, or {predictor.label} is not "
                "used linearly, or feeds more than one predictor."
            )
    if not curvature.any():
        raise UnsupportedGraphError(
            f"The log density of {names} has no curvature in the predictor of "
            f"{predictor.label}, so Laplace's approximation does not exist."
        )


def flat_constant(predictor: NumericPredictor, parts: Parts) -> float:
    """Return what flat priors add to the log evidence of their wide normals."""
    is_flat = parts.sds == FLAT_SD
    sizes = np.linalg.norm(columns := parts.fixed[:, parts.counted], axis=1, keepdims=True)
    columns = columns / np.where(sizes, sizes, 1.0)
    is_free = any(
        flat.any() and np.linalg.matrix_rank(columns[flat]) < flat.sum() for flat in is_flat
    )
    if is_free or (predictor.family == "softmax" and is_flat.all(axis=0).any()):
        by_name = predictor.split_coefficients(is_flat).items()
        names = sorted(name.removesuffix(NORMALS) for name, flat in by_name if flat.any())
        raise UnsupportedGraphError(
            f"The data do not determine {quoted(names)}, so a flat prior leaves no posterior. "
            "Give a proper one."
        )
    return float(is_flat.sum() * np.log(FLAT_SD * np.sqrt(2 * np.pi)))
