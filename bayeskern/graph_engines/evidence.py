"""Type-II maximum likelihood for a PyMC model that holds `sparse_weights`."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayeskern.evidence.ascent import Ascent, EvidenceProblem, Optimum, Selection, alternate
from bayeskern.graph_engines.results import optimum_tree
from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.graphs.compiled import GraphModel, check_likelihood, check_numbers, flat_constant
from bayeskern.graphs.effects import ANCHOR, FURTHEST_ANCHOR, NORMALS
from bayeskern.graphs.reading import EvidenceGraph, as_model
from bayeskern.graphs.structure import quoted
from bayeskern.model.latent import Point, Terms, flattened, unflattened
from bayeskern.runtime import one_blas_thread
from bayeskern.runtime.progress import reported
from bayeskern.solvers.active_set import Settings
from bayeskern.support.conventions import warn
from bayeskern.support.docstrings import documented
from bayeskern.support.parameters import check_counts

_DENSE_BASES = 150
_WIDTH_SCAN = np.log(2.5) * np.array([0, 1, -1, -2, -3, -4])
_ROUGH_TOL = 0.1
_MOST_ROUGH_ROUNDS = 12
_ANCHOR_TOL, _MOST_ANCHOR_STEPS = 3e-6, 50  # tight enough that the evidence can be differenced


@reported
@documented()
def maximize_evidence(
    model: Any = None,
    *,
    draws: int = 500,
    chains: int = 2,
    max_iter: int = Settings.max_iter,
    tol: float = Settings.tol,
    random_seed: Any = None,
) -> Any:
    """Fit a PyMC model that holds `sparse_weights` by type-II maximum likelihood.

    The sparse weights, and the variables that enter their predictor linearly, are integrated out:
    exactly where all is normal, and otherwise by Laplace's method. The weights' precisions
    maximise the evidence. Every other variable maximises the evidence times its own prior.

    Parameters
    ----------
    model : pm.Model, optional
        By default the one in context. Its compiled functions are kept for later calls.
    draws : int, default=500
        For each chain, the independent draws from the weights' posterior at the optimum.
    max_iter : int, default=100000
        The most steps in each run of the sequential optimiser.
    tol : float, default=0.001
        The least gain in log evidence, in nats, that is worth a step.
    random_seed : int or Generator, optional
        Seeds the draws. The optimum is deterministic without it.

    Returns
    -------
    xarray.DataTree
        ``attrs["log_evidence"]`` is the log density of the data at the optimum. ``posterior``
        holds draws of every variable, for ``pm.sample_posterior_predictive`` and ArviZ.
        ``optimum`` holds each at the mode, and the precisions as ``w_precision`` for weights ``w``.

    Raises
    ------
    UnsupportedGraphError
        If the graph has no such optimum. The message names the variable and the reason.

    References
    ----------
    Tipping and Faul (2003). Fast marginal likelihood maximisation for sparse Bayesian models.
    *AISTATS*.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     w = bk.sparse_weights("w", basis=X)
    ...     observed = pm.Normal("y", X @ w, 0.5, observed=y)
    >>> bk.maximize_evidence(model)["optimum"]["w"].values.round(1)
    array([2. , 0. , 0.1])
    """
    check_counts(1, draws=draws, chains=chains, max_iter=max_iter)
    if not (isinstance(tol, Real) and 0 < tol < np.inf):
        raise ValueError(f"tol must be positive; got {tol!r}.")
    graph, rng = EvidenceGraph.of(as_model(model)), np.random.default_rng(random_seed)
    compiled = graph.compiled()
    has_kernel = any(predictor.has_kernel for predictor in graph.predictors)
    settings = Settings(max_iter=max_iter, tol=tol, overshoot=has_kernel)
    try:
        with one_blas_thread(), np.errstate(all="ignore"):
            optima, log_evidence = _GraphAscent(graph, compiled, settings).optimize()
            attrs = {"log_evidence": float(log_evidence), "converged": int(optima[0].converged)}
            tree = optimum_tree(graph, compiled, optima, (chains, draws), attrs, rng)
    finally:
        compiled.forget()
    if not attrs["converged"]:
        warn("Type-II ML had not converged. Raise max_iter or tol.", ConvergenceWarning)
    return tree


class _GraphAscent(Ascent):
    """Finds a sound start first, since a graph's own may be far from its data."""

    model: GraphModel

    def __init__(self, graph: EvidenceGraph, model: GraphModel, settings: Settings) -> None:
        super().__init__(model, settings)
        self.graph = graph
        for index, predictor in enumerate(model.predictors):
            if predictor.note.order is not None:
                model.orders[index] = predictor.note.order

    def optimize(self) -> tuple[list[Optimum], float]:
        """Return each predictor's optimum, and the log density of all the data there."""
        model, point, constant = self.model, self.template, 0.0
        for index, predictor in enumerate(model.predictors):
            check_numbers(predictor, point | model.anchors)
            layout = model.layout(index, point)
            check_likelihood(predictor, layout.terms)
            constant += flat_constant(predictor, layout.parts)
        if model.basis_inputs:
            point = self._shape_bases(self._roughly(point, model.basis_inputs))
        optima = self.run(self._first_selection(point))
        for predictor, (_, solution) in zip(model.predictors, self.solved, strict=True):
            if not (np.isfinite(solution.mode.log_evidence) and solution.mode.decrement < 1e-2):
                raise UnsupportedGraphError(
                    f"No mode was found for {predictor.label}: near it, the log density of "
                    f"{quoted(predictor.predictor.terms)} is not smooth, or not finite. For binary "
                    "data, give logit_p in place of p."
                )
        pairs = zip(optima, model.orders, strict=True)
        optima = [optimum._replace(bases=order[optimum.bases]) for optimum, order in pairs]
        constant += self.graph.densities(optima[0].point)[1]
        return optima, constant + sum(optimum.log_evidence for optimum in optima)

    def select(self, point: Point) -> bool:
        if self.model.anchors:  # the bases and the mode each move the other
            self._anchor_at_mode(point)
            super().select(point)
            self._anchor_at_mode(point)
        return super().select(point)

    def objective(self, point: Point) -> float:
        kept = self.model.anchors
        try:
            if kept:
                self._anchor_at_mode(point)
            return super().objective(point)
        except np.linalg.LinAlgError:
            return -np.inf
        finally:
            self.model.anchors = kept  # so that one trial does not affect the next

    def _anchor_at_mode(self, point: Point) -> None:
        """Move the anchors by Gauss-Newton steps, at Barzilai and Borwein's rate."""
        model, rate, earlier = self.model, 1.0, None
        anchors = flattened(model.anchors, model.anchors)
        for _ in range(_MOST_ANCHOR_STEPS):
            modes = self._coefficients(point)
            at_mode = [modes[name.removesuffix(ANCHOR) + NORMALS].ravel() for name in model.anchors]
            gap = np.clip(np.concatenate(at_mode), -FURTHEST_ANCHOR, FURTHEST_ANCHOR) - anchors
            if not np.abs(gap).max() > _ANCHOR_TOL:
                return
            if earlier is not None:
                moved, change = anchors - earlier[0], earlier[1] - gap
                rate = min(abs(moved @ change) / (change @ change + 1e-300), 3.0)
            earlier, step = (anchors, gap), np.clip(rate * gap, -1.0, 1.0)
            anchors = np.clip(anchors + step, -FURTHEST_ANCHOR, FURTHEST_ANCHOR)
            model.anchors = unflattened(anchors, model.anchors)

    def _coefficients(self, point: Point) -> Point:
        """Return the mode of each normal variable less its prior mean."""
        modes: Point = {}
        for index, predictor in enumerate(self.model.predictors):
            layout = self.model.layout(index, point)
            problem, values = EvidenceProblem(layout.terms), np.zeros(layout.parts.sds.shape)
            weights = problem.condition(self.selections.get(index)).mode.means
            weights = weights[:, : len(problem.fixed.latents)] * problem.units[:, None]
            values[:, layout.fixed] = weights.reshape(len(values), -1) / layout.fixed_sizes
            modes |= predictor.split_coefficients(values)
        return modes

    def _places(self, names: Any) -> np.ndarray:
        """Return which entries of the vector belong to these hyperparameters."""
        return self.vector({n: np.full(v.shape, n in names) for n, v in self.template.items()}) > 0

    def _roughly(self, point: Point, held: Any) -> Point:
        """Optimise all but some hyperparameters, with the active sets as they are."""
        vector, free = self.vector(point), ~self._places(held)

        def joined(entries: np.ndarray) -> Point:
            result = vector.copy()
            result[free] = entries
            return self.point(result)

        return joined(_climb(lambda x: self.objective(joined(x)), vector[free], self.reach[free]))

    def _shape_bases(self, point: Point) -> Point:
        """Choose kernel widths under one precision for each block, as for a Gaussian process.

        With a precision for every basis, the evidence is highest for narrow kernels that
        interpolate the noise. From this start, the joint search stays in the sound basin.
        """
        dense, n = [_spread_evenly(terms) for terms in self.model.at(point)], len(self.reach)
        edges = n + np.cumsum([0, *(len(p.blocks) for p in self.model.predictors)])

        def objective(extended: np.ndarray) -> float:
            for index, (selection, blocks) in enumerate(dense):
                precisions = selection.precisions * np.exp(-2 * extended[edges[index] + blocks])
                self.selections[index] = selection._replace(precisions=precisions)
            return self.objective(self.point(extended[:n]))

        reach = np.concatenate([self.reach, np.full(edges[-1] - n, 3.0)])
        extended = np.pad(self.vector(point), (0, edges[-1] - n))
        # Too wide a start explains everything as noise, and stays. So try each width's basins.
        for name in self.model.basis_inputs:
            is_scanned = np.pad(self._places([name]), (0, edges[-1] - n)) & np.isfinite(reach)
            extended = max((extended + shift * is_scanned for shift in _WIDTH_SCAN), key=objective)
        point, self.selections = self.point(_climb(objective, extended, reach)[:n]), {}
        return point

    def _first_selection(self, point: Point) -> Point:
        """Start from the noise that no bases would leave, or profile it out where that is exact."""
        point, profiled = dict(point), []
        for index, predictor in enumerate(self.model.predictors):
            name = self.graph.noise_name(predictor)
            if name and (predictor.shared or predictor.n_functions == 1):
                profiled.append(name)
                point[name] = self._profile_noise(index, point, name)
        if len(profiled) == len(self.model.predictors) or self.model.basis_inputs:
            return point
        return self._roughly(point, profiled)

    def _profile_noise(self, index: int, point: Point, name: str) -> np.ndarray:
        """Optimise the precisions and the noise at once; return its log, the variable ``name``."""
        terms, shape = self.model.layout(index, point).terms, point[name].shape
        residuals = terms.y - terms.offset
        spread = residuals.std(axis=1) if len(terms.fixed) else np.mean(residuals**2, axis=1) ** 0.5
        first = np.log(np.where(spread > 0, spread, terms.noise_sd[:, 0])).reshape(shape)
        terms = self.model.layout(index, point | {name: first}).terms
        problem = EvidenceProblem(replace(terms, learns_noise=True))
        solution = problem.maximize(self.settings, None)
        self.selections[index] = problem.selection(solution)
        return np.asarray(first + np.log(solution.mode.noise).reshape(shape) / 2)


def _spread_evenly(terms: Terms) -> tuple[Selection, np.ndarray]:
    """Return bases from all over each block, and the block of each."""
    problem, spans = EvidenceProblem(terms), [block.span for block in terms.blocks]
    n_latent = problem.likelihood.n_latent
    count = max(_DENSE_BASES // len(spans) // n_latent, 20)
    chosen = [np.unique(np.linspace(s.start, s.stop - 1, count).astype(int)) for s in spans]
    bases = np.tile(np.concatenate(chosen), n_latent)
    latents = np.repeat(np.arange(n_latent), len(bases) // n_latent)
    blocks = np.searchsorted([span.stop for span in spans], bases, side="right")
    # Together they start with as much variance as there is in the pseudo-data.
    empty = problem.condition(None)
    _, gradient, curvature, _ = empty.mode.quadratic
    variance = np.mean(gradient**2) / np.mean(curvature**2)
    sizes = np.mean(problem.design.standardized(bases, terms.weights).columns ** 2, axis=1)
    precisions = (np.bincount(blocks, sizes) + 1e-300)[blocks] / variance
    selection = problem.selection(empty)
    return selection._replace(bases=bases, latents=latents, precisions=precisions), blocks


def _climb(objective: Any, start: np.ndarray, reach: np.ndarray) -> np.ndarray:
    return alternate(lambda _: True, objective, start, reach, _ROUGH_TOL, _MOST_ROUGH_ROUNDS)[0]
