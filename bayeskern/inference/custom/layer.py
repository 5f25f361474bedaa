"""Type-II ML for one predictor of a graph, at given values of the graph's other parameters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayeskern.graphs.errors import UnsupportedGraphError
from bayeskern.graphs.families import upright
from bayeskern.graphs.numeric import NumericPredictor, Point, Terms
from bayeskern.graphs.structure import quoted
from bayeskern.inference.custom.local import Anchored, Columns, DeclaredDesign, Integrated, Shifted
from bayeskern.model.priors import ARD, Lasso, Ridge
from bayeskern.solvers.evidence import Settings, maximize
from bayeskern.solvers.likelihoods import Categorical, Gaussian, LocalLikelihood, Quadratic
from bayeskern.solvers.mode import Mode, evaluate, project

_DENSE_BASES = 150


class Active(NamedTuple):
    """The weights that are not zero. Each has prior sd spread × its ``scale`` in the graph."""

    bases: np.ndarray
    latents: np.ndarray
    spreads: np.ndarray


def check_priors(predictor: NumericPredictor) -> None:
    """Refuse priors that have no type-II optimum that the optimiser can find."""
    for block in predictor.blocks:
        if not isinstance(block.prior, ARD | Lasso | Ridge):
            raise UnsupportedGraphError(
                f"Type-II ML cannot fit the {block.prior.name} prior of '{block.name}'. It fits "
                "'ard', 'lasso' and 'ridge'; bayeskern.sample fits every prior."
            )
        is_many = predictor.lead and not predictor.shared and predictor.family != "softmax"
        if (len(predictor.blocks) > 1 or is_many) and not isinstance(block.prior, ARD):
            raise UnsupportedGraphError(
                f"'{block.name}' has the {block.prior.name} prior, but type-II ML fits several "
                "sets of weights in one predictor under 'ard' alone."
            )


def _has_level_alone(terms: Terms) -> bool:
    """Whether the normal coefficients are at most an intercept, which the optimiser has."""
    fixed = terms.fixed
    return not len(fixed) or bool(len(fixed) == 1 and np.all(fixed == fixed[0, 0]) and fixed[0, 0])


class Layer:
    """A predictor's active set, the evidence that it gives, and the step that improves it."""

    def __init__(self, predictor: NumericPredictor, settings: Settings) -> None:
        prior = predictor.blocks[0].prior
        method = "tied" if isinstance(prior, Ridge) else "sequential"
        self.predictor = predictor
        self.settings = replace(settings, method=method, lasso=isinstance(prior, Lasso))  # type: ignore[arg-type]
        self.settings = replace(self.settings, overshoot=predictor.has_kernel)
        self.adopt(Active(np.zeros(0, int), np.zeros(0, int), np.zeros(0)))
        self.selected: bytes | None = None
        self.converged = True

    def adopt(self, active: Active, start: np.ndarray | None = None) -> None:
        self.active, self.start = active, start
        self._last: tuple[bytes, Mode] | None = None

    def likelihood(self, point: Point) -> Shifted:
        predictor, terms = self.predictor, self.predictor.terms(point)
        if predictor.family == "softmax":
            labels = terms.observed[0].astype(int)
            at = Categorical(labels, terms.counts, predictor.n_functions).expand
            return Shifted(at, terms.offset, terms.counts)
        if predictor.family == "normal":
            precision = terms.counts / terms.sigma**2
            constant = -np.sum(terms.counts * np.log(np.sqrt(2 * np.pi) * terms.sigma))

            def normal(residual: np.ndarray) -> Quadratic:
                slope = -precision * residual
                return upright(constant + 0.5 * np.vdot(slope, residual), slope, precision)

            return Shifted(normal, terms.offset - terms.observed, terms.counts)
        function = predictor.derivatives
        arguments = function.arguments(point)

        def declared(latent: np.ndarray) -> Quadratic:
            eta = np.ascontiguousarray(latent.T).reshape(predictor.shape)
            value, slope, curvature = function.run(eta, *arguments)
            return upright(
                float(value), predictor.by_function(slope), predictor.by_function(curvature)
            )

        weights = terms.counts if predictor.family else np.ones(predictor.n_rows)
        return Shifted(declared, terms.offset, weights)

    def _fixed(self, terms: Terms) -> Columns:
        values = (terms.sds[:, :, None] * terms.fixed).reshape(-1, terms.fixed.shape[1])
        return Columns(values, np.repeat(np.arange(len(terms.sds)), len(terms.fixed)))

    def sds(self, point: Point) -> np.ndarray:
        """Return the prior sd of each active weight."""
        bases, latents, spreads = self.active
        return spreads * self.predictor.terms(point).scales[latents, bases]

    def columns(self, point: Point) -> Columns:
        """Return the normal coefficients' columns, then the active bases."""
        fixed, (bases, latents, _) = self._fixed(self.predictor.terms(point)), self.active
        if not len(bases):
            return fixed
        values = self.predictor.bases(point)[bases] * self.sds(point)[:, None]
        return Columns(np.vstack([fixed.values, values]), np.concatenate([fixed.latents, latents]))

    def _key(self, point: Point) -> bytes:
        predictor = self.predictor
        names = predictor.inputs
        if predictor.family not in ("normal", "softmax"):
            names = names + predictor.derivatives.names
        return b"".join(point[name].tobytes() for name in names)

    def mode(self, point: Point) -> Mode:
        """Return the weights' posterior, in units of their prior sd, and the evidence."""
        key = self._key(point)
        if self._last is None or self._last[0] != key:
            mode = self.columns(point).mode(self.likelihood(point), self.start)
            self._last = key, mode
            if self.start is None and np.isfinite(mode.log_evidence):
                self.start = mode.means[0]
        return self._last[1]

    def spread_evenly(self, point: Point) -> np.ndarray:
        """Activate bases from all over each block, and return the block of each."""
        predictor, spans = self.predictor, self.predictor.spans
        count = max(_DENSE_BASES // len(spans) // predictor.n_functions, 20)
        chosen = [np.unique(np.linspace(s.start, s.stop - 1, count).astype(int)) for s in spans]
        bases = np.tile(np.concatenate(chosen), predictor.n_functions)
        latents = np.repeat(np.arange(predictor.n_functions), len(bases) // predictor.n_functions)
        # Together they start with as much variance as there is in the pseudo-data.
        quadratic = self.mode(point).quadratic
        variance = np.sum(quadratic.slope**2) / np.sum(quadratic.curvature**2)
        self.adopt(Active(bases, latents, np.ones(len(bases))))
        sizes = np.mean(self.columns(point).values[-len(bases) :] ** 2, axis=1)
        blocks = np.searchsorted([span.stop for span in spans], bases, side="right")
        totals = np.bincount(blocks, sizes) + 1e-300
        self.adopt(Active(bases, latents, np.sqrt(variance / totals)[blocks]))
        return blocks

    def select(self, point: Point) -> bool:
        """Optimise the precisions, on from the present ones. Return whether that converged."""
        if self.selected != self._key(point):
            if self.is_plain_gaussian(point):
                self._select_gaussian(point, learn_noise=False)
            else:
                self._select_local(point)
            self.selected = self._key(point)
        return self.converged

    def is_plain_gaussian(self, point: Point) -> bool:
        """Whether the optimiser's exact route applies."""
        predictor = self.predictor
        is_one = predictor.shared or predictor.n_functions == 1
        return predictor.family == "normal" and is_one and _has_level_alone(predictor.terms(point))

    def profile_noise(self, point: Point, name: str) -> np.ndarray:
        """Optimise the precisions and the noise at once; return its log, the variable ``name``."""
        terms, shape = self.predictor.terms(point), point[name].shape
        residuals = terms.observed - terms.offset
        spread = residuals.std(axis=1) if len(terms.fixed) else np.mean(residuals**2, axis=1) ** 0.5
        first = point | {
            name: np.log(np.where(spread > 0, spread, terms.sigma[:, 0])).reshape(shape)
        }
        factors = self._select_gaussian(first, learn_noise=True)
        last = point | {name: np.asarray(first[name] + np.log(factors).reshape(shape))}
        sds = self.sds(first) * factors[self.active.latents]
        self.adopt(self.active._replace(spreads=self.active.spreads * sds / self.sds(last)))
        # The profile held the intercept's prior in proportion to the noise, as the graph may.
        level_sds = self.predictor.terms(first).sds * factors[:, None]
        if np.allclose(level_sds, self.predictor.terms(last).sds, rtol=1e-6, atol=0):
            self.selected = self._key(last)
        return last[name]

    def _maximize(
        self,
        point: Point,
        likelihood: Gaussian | LocalLikelihood,
        sizes: np.ndarray,
        level_sd: float,
        start: Active,
    ) -> tuple[Active, Mode]:
        """Run the optimiser on the bases times ``sizes``; spreads are then relative to those."""
        stored = self.predictor.bases(point)
        homes, is_ard = self.predictor.home_rows, isinstance(self.predictor.blocks[0].prior, ARD)
        design = DeclaredDesign(stored.__getitem__, homes, stored, sizes, is_ard)
        settings = replace(self.settings, intercept_precision=level_sd**-2 if level_sd else 0.0)
        warm = None
        if len(start.bases):
            scales = design.standardized(start.bases, likelihood.weights, False).scales
            warm = start.bases, start.latents, (start.spreads * scales) ** -2
        solution = maximize(design, likelihood, settings, warm)
        self.converged = solution.converged
        spreads = solution.precisions**-0.5 / solution.scales
        # The sparse weights come last. They are returned in units of their prior sd.
        means = solution.mode.means.copy()
        means[:, means.shape[1] - len(spreads) :] *= np.sqrt(solution.precisions)
        return Active(solution.bases, solution.latents, spreads), solution.mode._replace(
            means=means
        )

    def _select_gaussian(self, point: Point, learn_noise: bool) -> np.ndarray:
        """Run the exact optimiser. Return the factor that it puts on each function's noise."""
        terms = self.predictor.terms(point)
        units, residuals = terms.sigma.max(axis=1), terms.observed - terms.offset
        weights = terms.counts * (units[0] / terms.sigma[0]) ** 2
        sizes = terms.scales[0] / units[0]
        level_sd = abs(terms.sds[0] @ terms.fixed[:, 0]) / units[0]
        noise = np.full(len(units), 0.0 if learn_noise else 1.0)
        likelihood = Gaussian(residuals / units[:, None], weights, noise)
        own = self.active.latents == 0
        start = Active(*(field[own] for field in self.active))
        active, mode = self._maximize(point, likelihood, sizes, level_sd, start)
        bases, spreads = (np.tile(field, len(units)) for field in (active.bases, active.spreads))
        self.adopt(Active(bases, np.repeat(np.arange(len(units)), len(active.bases)), spreads))
        return np.sqrt(mode.noise)

    def _select_local(self, point: Point) -> None:
        terms, before, previous = self.predictor.terms(point), self.mode(point), self.active
        fixed, likelihood = self._fixed(terms), self.likelihood(point)
        n_fixed, level_sd = len(fixed.latents), 0.0
        local: LocalLikelihood = likelihood
        if n_fixed and _has_level_alone(terms) and np.all(terms.sds == terms.sds[0]):
            level_sd = abs(fixed.values[0, 0])
        elif n_fixed:
            local = Integrated(likelihood, fixed, before.means[0, :n_fixed])
        if len(previous.bases):
            integrated = before.means[0, :n_fixed] * (not level_sd)
            local = Anchored(local, before.latent - evaluate(integrated, *fixed, len(terms.sds)))
        sizes = terms.scales.max(axis=0)
        ratios = terms.scales / np.where(sizes, sizes, 1.0)
        start = previous._replace(
            spreads=previous.spreads * ratios[previous.latents, previous.bases]
        )
        active, mode = self._maximize(point, local, sizes, level_sd, start)
        weights = mode.means[0, len(mode.means[0]) - len(active.bases) :]
        if level_sd:
            leading = mode.means[0, :n_fixed] / abs(level_sd) * np.sign(fixed.values[0, 0])
        else:
            leading = mode.quadratic.inner.means[0] if n_fixed else np.zeros(0)  # type: ignore[attr-defined]
        spreads = active.spreads / ratios[active.latents, active.bases]
        self.adopt(active._replace(spreads=spreads), np.concatenate([leading, weights]))
        is_pure = self.settings.method == "sequential" and not self.settings.lasso
        # The optimiser starts each mode search afresh, and may find a lower mode than we had.
        if is_pure and not self.mode(point).log_evidence >= before.log_evidence:
            self.adopt(previous, before.means[0])

    def check_likelihood(self, point: Point) -> None:
        """Refuse a likelihood that has no value, no curvature, or rows that interact."""
        predictor, likelihood = self.predictor, self.likelihood(point)
        names, terms = quoted(predictor.predictor.terms), predictor.terms(point)
        if not all(np.isfinite(part).all() for part in (*terms, predictor.bases(point))):
            raise UnsupportedGraphError(
                f"The predictor of {predictor.label}, or {names}, holds NaN or infinity."
            )
        if (terms.scales < 0).any() or (terms.counts < 0).any():
            raise UnsupportedGraphError(
                f"The scale of {predictor.label}, and any row weights, must not be negative."
            )
        if not np.isfinite(likelihood.expand(0 * terms.offset).value):
            raise UnsupportedGraphError(
                f"The log density of {names} or its derivatives are not finite where "
                f"{predictor.label} is zero. Check the observed values, and use a link function "
                "that suits every value of the predictor."
            )
        if predictor.family:
            return
        function = predictor.derivatives
        arguments, rng = function.arguments(point), np.random.default_rng(0)
        eta = np.ascontiguousarray((terms.offset + self.mode(point).latent).T).reshape(
            predictor.shape
        )
        _, slope, curvature = function.run(eta, *arguments)
        if not curvature.any():
            raise UnsupportedGraphError(
                f"The log density of {names} has no curvature in the predictor of "
                f"{predictor.label}, so Laplace's approximation does not exist."
            )
        # Moving half of the rows must leave the slope at the others as it was.
        for _ in range(8):
            moved = rng.random(eta.shape) < 0.5
            step = 0.01 * moved * rng.standard_normal(eta.shape) / np.abs(curvature).max() ** 0.5
            change = function.run(eta + step, *arguments)[1] - slope
            if np.any(np.abs(change[~moved]) > 1e-6 * np.abs(change).max()):
                raise UnsupportedGraphError(
                    f"The log density of {names} is not a sum of one term for each value of a "
                    f"linear predictor, such as basis @ weights: its rows interact, or "
                    f"{predictor.label} is not used linearly, or feeds more than one predictor."
                )

    def check_mode(self, point: Point) -> None:
        """Refuse to report a point where Newton's method stalled short of the mode."""
        mode, predictor = self.mode(point), self.predictor
        gradient = project(mode.quadratic.slope, *self.columns(point)) - mode.means[0]
        if not (np.isfinite(mode.log_evidence) and gradient @ mode.solve(gradient) < 1e-2):
            raise UnsupportedGraphError(
                f"No mode was found for {predictor.label}: near it, the log density of "
                f"{quoted(predictor.predictor.terms)} is not smooth, or not finite. For binary "
                "data, give logit_p in place of p."
            )
