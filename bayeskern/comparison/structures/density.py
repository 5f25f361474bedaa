"""log p(y, θ | structure), with its gradient and its average information.

All factors but lines and windows are exponentials, so a term costs one exponential whatever its
length, and each of its derivatives is the term times a matrix that is already at hand.
"""

from collections import Counter
from math import lgamma
from typing import NamedTuple

import numpy as np

from bayeskern.comparison.structures.expressions import InputKernel, Structure, Term
from bayeskern.comparison.structures.rows import Axis, Rows
from bayeskern.kernels.changepoint import share_after
from bayeskern.kernels.families.periodogram import FEWEST_CYCLES
from bayeskern.kernels.families.radial import decay, squared_distances
from bayeskern.likelihoods.distributions.predictive import normal_log_density
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.priors import GaussianProcess
from bayeskern.process.density import SolvedProcess
from bayeskern.runtime.memory import keep_freed_memory

LOG_SIZE = float(np.log(GaussianProcess().constants(1).scale))
"""A term's sd over the noise's is half-Cauchy of this scale, as a `GPR`'s is."""
_SIZE_SD = np.pi / 2  # of that prior's logarithm
_REACH = 2.0  # the most that a logarithm moves in a step
_NORMAL, _SIZE, _ANGLE = range(3)


class ParameterPrior(NamedTuple):
    """Of one parameter. It depends on X alone."""

    mean: float
    sd: float
    low: float = -np.inf
    high: float = np.inf
    reach: float = _REACH
    shape: int = _NORMAL


def _entries(prior: KernelPrior) -> list[ParameterPrior]:
    return list(map(ParameterPrior, prior.means, prior.sds))


def factor_priors(factor: InputKernel, axis: Axis) -> list[ParameterPrior]:
    if factor.kind == "linear":
        # Uniform over any half turn, so the place where the line is zero has a Cauchy prior.
        return [ParameterPrior(factor.values[0], np.sqrt(np.pi / 2), reach=0.5, shape=_ANGLE)]
    if factor.kind == "matern12":
        # Roughness is mostly short-lived.
        return [ParameterPrior(np.log(axis.sd / 4), 1.5)]
    if factor.kind == "rbf":
        return _entries(axis.smooth_prior)
    period = _entries(axis.periodic_prior)[0]
    # A step slips a quarter of a cycle at most.
    reach = min(0.25 * np.exp(factor.values[0]) / axis.span, 0.1)
    high = np.log(axis.span) - np.log(FEWEST_CYCLES)
    # A far wider factor is nearly constant, so that a product with it passes for a sum.
    return [period._replace(high=high, reach=reach), ParameterPrior(0.0, 1.0)]


def change_priors(axis: Axis) -> list[ParameterPrior]:
    low, span = axis.low, axis.span
    location = ParameterPrior(low + span / 2, span / 3, low, low + span, span / 25)
    return [location, ParameterPrior(np.log(span / 200), 1.0)]


class Part(NamedTuple):
    """A term's matrix, core ∘ vvᵀ, with the derivatives of log core and of v by some parameters."""

    core: np.ndarray
    vector: np.ndarray
    by_core: list[tuple[int, float, np.ndarray]]
    by_vector: list[tuple[int, np.ndarray]]
    size: int  # the place of its log sd among the parameters

    def times(self, values: np.ndarray) -> np.ndarray:
        return self.vector[:, None] * (self.core @ (self.vector[:, None] * values))


class StructureEvaluation(NamedTuple):
    value: float
    solution: SolvedProcess | None
    parts: list[Part]


class StructureDensity:
    """The priors are those of `factor_priors` and `change_priors`."""

    def __init__(self, structure: Structure, rows: Rows) -> None:
        keep_freed_memory()
        self.structure, self.rows = structure, rows
        priors = [prior for _ in structure.changes for prior in change_priors(self._ordered)]
        for term in structure.terms:
            priors.append(ParameterPrior(LOG_SIZE, _SIZE_SD, shape=_SIZE))
            for factor in () if term.is_plain_line else term.factors:
                priors += factor_priors(factor, rows.axes[factor.input])
        self.mean, self.sd, self.low, self.high, self.reach, shapes = np.reshape(priors, (-1, 6)).T
        self.is_size, self.is_angle = shapes == _SIZE, shapes == _ANGLE
        # Alike factors can trade places, which gives as many equal modes.
        counts = [n for term in structure.terms for n in Counter(term.key).values()]
        self._log_modes = sum(lgamma(n + 1) for n in counts)
        self._distances: dict[tuple[int, int], np.ndarray] = {}
        self._ones = np.ones((len(rows.X), len(rows.X)))

    @property
    def _ordered(self) -> Axis:
        return self.rows.axes[self.rows.ordered or 0]

    def _distance(self, factor: InputKernel) -> np.ndarray:
        if factor.key not in self._distances:
            values = self.rows.axes[factor.input].values
            squares = squared_distances(values - values[0], values - values[0], np)
            self._distances[factor.key] = squares if factor.kind == "rbf" else np.sqrt(squares)
        return self._distances[factor.key]

    def _part(self, term: Term, point: np.ndarray, first: int, with_derivatives: bool) -> Part:
        vector, place = np.full(len(self._ones), np.exp(point[first])), first + 1
        exponents, by_core = [], []
        by_vector: list[tuple[int, np.ndarray]] = []

        def multiply(values: np.ndarray, *slopes: tuple[int, np.ndarray]) -> np.ndarray:
            by_vector[:] = [(at, slope * values) for at, slope in by_vector]
            by_vector.extend((at, slope * vector) for at, slope in slopes)
            return vector * values

        for factor in term.factors:
            axis = self.rows.axes[factor.input]
            if term.is_plain_line:
                vector = multiply(axis.z)
            elif factor.kind == "linear":
                z, cos, sin = axis.z, np.cos(point[place]), np.sin(point[place])
                vector = multiply(cos * z + sin, (place, cos - sin * z))
            elif factor.kind == "periodic":
                angle = (axis.x - axis.mean) * (2 * np.pi / np.exp(point[place]))
                cos, sin, weight = np.cos(angle), np.sin(angle), np.exp(-2 * point[place + 1])
                waves = np.array([cos, sin, self._ones[0]])
                exponents.append((weight * waves.T * [1, 1, -1]) @ waves)
                if with_derivatives:  # by the period: the angles' difference times its sine
                    left = np.array([angle * sin, -angle * cos, -sin, cos])
                    slope = left.T @ np.array([cos, sin, angle * cos, angle * sin])
                    by_core += [(place, weight, slope), (place + 1, -2.0, exponents[-1])]
            else:
                power = 2 if factor.kind == "rbf" else 1
                exponents.append(self._distance(factor) * (-np.exp(-power * point[place]) / power))
                by_core.append((place, -power, exponents[-1]))
            place += len(factor.values)
        if term.side:
            at = 2 * abs(term.side) - 2
            rate = np.sign(term.side) * np.exp(-point[at + 1])
            share = share_after(scores := (self._ordered.x - point[at]) * rate)
            slope = share * (share - 1)
            vector = multiply(share, (at, slope * rate), (at + 1, slope * scores))
        core = decay(sum(exponents[1:], exponents[0]), np) if exponents else self._ones
        return Part(core, vector, by_core, by_vector, first)

    def _offsets(self, point: np.ndarray) -> np.ndarray:
        return np.where(self.is_angle, 0.0, point - self.mean)

    def _log_prior(self, point: np.ndarray) -> float:
        offsets = self._offsets(point)
        normal = normal_log_density(offsets, 0 * offsets, self.sd)
        logs = np.where(self.is_size, -np.log(np.pi * np.cosh(offsets)), normal)
        return float(logs.sum()) + self._log_modes

    def evaluate(self, point: np.ndarray, with_derivatives: bool = True) -> StructureEvaluation:
        if np.any((point < self.low) | (point > self.high)):
            return _NOWHERE
        firsts, K = np.flatnonzero(self.is_size).tolist(), np.zeros_like(self._ones)
        with np.errstate(all="ignore"):  # a point that overflows has no density
            parts = [
                self._part(term, point, first, with_derivatives)
                for term, first in zip(self.structure.terms, firsts, strict=True)
            ]
            for part in parts:
                K += part.core * np.outer(part.vector, part.vector)
            solution = self.rows.likelihood.solve(K)
            value = -np.inf if solution is None else solution.value + self._log_prior(point)
        value -= self.rows.cost_of_noise
        return StructureEvaluation(value, solution, parts) if np.isfinite(value) else _NOWHERE

    def solved(self) -> tuple[SolvedProcess, list[Part]]:
        """Return the process of a structure that has been scored."""
        _, solution, parts = self.evaluate(self.structure.point, with_derivatives=False)
        assert solution is not None
        return solution, parts

    def __call__(self, point: np.ndarray) -> float:
        """Return the density, on the half turn around each of the structure's own angles."""
        if np.any(self.is_angle & (np.abs(point - self.mean) > np.pi / 2)):
            return -np.inf
        return self.value(point)

    def value(self, point: np.ndarray) -> float:
        return self.evaluate(point, with_derivatives=False).value

    def bounded(self, point: np.ndarray) -> np.ndarray:
        return np.clip(point, self.low, self.high)

    def derivatives(self, asked: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the value, its gradient, and the average of the observed and expected information.

        That average needs no product of two matrices (Gilmour, Thompson and Cullis, 1995). Beyond
        its bounds a parameter counts as being at them, so a climb is not turned back there.
        """
        at = self.evaluate(point := self.bounded(asked))
        if at.solution is None:
            return at.value, 0 * point, np.diag(self.sd**-2.0)
        P, scores = at.solution.precision, at.solution.scores
        # For each parameter's derivative D of K: tr(PD), and D times the scores.
        traces, products = np.zeros(len(point)), np.zeros((len(point), *scores.shape))
        for part in at.parts:
            vector, column = part.vector, part.vector[:, None]
            scaled = column * scores
            by_trace, by_score = (part.core * P) @ vector, part.core @ scaled
            for place, slope in [(part.size, vector), *part.by_vector]:
                traces[place] += 2 * slope @ by_trace
                products[place] += slope[:, None] * by_score
                products[place] += column * (part.core @ (slope[:, None] * scores))
            for place, weight, exponent in part.by_core:
                derivative = part.core * exponent
                traces[place] += weight * vector @ (derivative * P) @ vector
                products[place] += weight * column * (derivative @ scaled)
        fits, offsets = np.einsum("pio,io->po", products, scores), self._offsets(point)
        gradient = (fits.sum(axis=1) - scores.shape[1] * traces) / 2
        gradient -= np.where(self.is_size, np.tanh(offsets), offsets / self.sd**2)
        information = sum(product.T @ P @ product for product in products.T) / 2
        information -= fits @ fits.T / (2 * self.rows.likelihood.count)  # as the noise adapts
        return at.value, gradient * (point == asked), information + np.diag(self.sd**-2.0)


_NOWHERE = StructureEvaluation(-np.inf, None, [])
