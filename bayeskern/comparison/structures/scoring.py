"""A structure's score, by Laplace's method, and cheap guesses at what it has missed.

Each guess is a few features. With the structure's parameters held, what they add to the log
marginal likelihood is exact, and needs no new factorisation.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.expressions import Structure
from bayeskern.comparison.structures.rows import Axis, Rows
from bayeskern.kernels.families.periodogram import FEWEST_CYCLES, peak_periods
from bayeskern.likelihoods.noise import outlier_sds
from bayeskern.process.optimizers import climb_informed

MOST_EVALUATIONS = 25
_GAIN_MARGIN = 4.0  # far from the mode, Newton's model promises too little
_MOST_OUTLYING = 0.03  # of the rows; more are a feature of the data
_N_FEATURES, _N_PAIRED = 6, 3  # of an input alone, and in a pair
_MOST_PAIRED, _MOST_CYCLIC = 50, 25  # inputs
_N_PEAKS, _OVERTONES, _HARMONICS = 4, np.arange(1, 5), np.arange(1, 5)
_MOST_PLACES = 240


class Scored(NamedTuple):
    """A structure at the best values found."""

    structure: Structure
    log_z: float
    log_prior: float
    covariance: np.ndarray  # of its point
    gain: float = 0.0  # that one more step promises; 0 once the climb is over
    se: float = np.nan  # of log_z, if importance sampling has corrected it

    @property
    def score(self) -> float:
        """The log posterior probability, up to a constant."""
        return self.log_z + self.log_prior

    @property
    def best_case(self) -> float:
        """The most that the score is likely to reach."""
        return self.score + _GAIN_MARGIN * self.gain


def climb(
    starts: Sequence[Structure], rows: Rows, most_evaluations: int = MOST_EVALUATIONS
) -> Scored:
    """Climb from the best of some values of one structure."""
    density = StructureDensity(starts[0], rows)
    points = [density.bounded(start.point) for start in starts]
    point = max(points, key=density.value) if len(points) > 1 else points[0]
    mode, gain = climb_informed(
        density.derivatives, point, density.sd, density.reach, most_evaluations
    )
    structure = starts[0].at(density.bounded(mode.point))
    return Scored(structure, mode.log_z, structure.log_prior(rows), mode.covariance, gain)


def without_outliers(structure: Structure, rows: Rows) -> Rows:
    """Drop, one by one, the rows that a structure cannot predict from the others."""
    for _ in range(0 if rows.are_labels else round(_MOST_OUTLYING * len(rows.X))):
        solution = StructureDensity(structure, rows).evaluate(structure.point, False).solution
        if solution is None:
            break
        squares = np.max(solution.scores**2, axis=1) / solution.precision.diagonal()
        if not squares.max() > outlier_sds(len(squares)) ** 2:
            break
        # An input's only other value would go with its row, and the structure may rest on it.
        fewer = rows.without([rows.sources[squares.argmax()]])
        if [axis.kinds for axis in fewer.axes] != [axis.kinds for axis in rows.axes]:
            break
        rows = fewer
    return rows


def _features(axis: Axis) -> np.ndarray:
    """Return rows × features: cosines of an input's ranks, or a category's leading contrasts."""
    if axis.values.shape[1] > 1:
        vectors, sizes, _ = np.linalg.svd(axis.values - axis.values.mean(axis=0), False)
        vectors = (vectors * sizes / sizes[0] * np.sqrt(len(vectors)))[:, :_N_FEATURES]
        return np.pad(vectors, ((0, 0), (0, _N_FEATURES - vectors.shape[1])))
    ranks = (np.unique(axis.x, return_inverse=True)[1] + 0.5) / axis.n_values
    orders = np.arange(1, _N_FEATURES)
    return np.column_stack([axis.z, np.cos(np.pi * ranks[:, None] * (orders + 1)) / orders])


class ResidualScreen:
    def __init__(self, structure: Structure, rows: Rows) -> None:
        self.structure, self.rows = structure, rows
        solution, parts = StructureDensity(structure, rows).solved()
        self.solution = solution
        self.residuals = solution.coefficients / rows.likelihood.weights[:, None]
        self.components = [part.times(solution.coefficients) for part in parts]

    def gains(self, features: np.ndarray) -> np.ndarray:
        """Return the nats that each set of features gains, for rows × sets × features."""
        scores, count = self.solution.scores, self.rows.likelihood.count
        weighted = self.solution.precision @ features.reshape(len(features), -1)
        sets = features.transpose(1, 2, 0)
        gram = sets @ weighted.reshape(features.shape).swapaxes(0, 1) + np.eye(sets.shape[1])
        fits = sets @ scores
        shares = np.sum(fits * np.linalg.solve(gram, fits), axis=1) / count
        gains = -count * np.log1p(-np.minimum(shares, 1 - 1e-9)).sum(axis=1)
        return (gains - scores.shape[1] * np.linalg.slogdet(gram)[1]) / 2

    @cached_property
    def _bases(self) -> dict[int, np.ndarray]:
        return {j: _features(self.rows.axes[j]) for j in self.rows.usable}

    @cached_property
    def inputs(self) -> list[int]:
        """The inputs, by what each would gain alone."""
        usable, features = self.rows.usable, np.stack(list(self._bases.values()), axis=1)
        gains = np.maximum(self.gains(features), self.gains(features[..., :1]))
        return [usable[at] for at in np.argsort(-gains, kind="stable")]

    def _leading(self, count: int) -> list[int]:
        used = [j for term in self.structure.terms for j in term.inputs]
        return sorted(list(dict.fromkeys(used + self.inputs))[:count])

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Pairs of inputs, by what their interaction would gain."""
        pairs = list(combinations(self._leading(_MOST_PAIRED), 2))
        if not pairs:
            return []
        left, right = (
            np.stack([self._bases[j][:, :_N_PAIRED] for j in side], axis=1)
            for side in zip(*pairs, strict=True)
        )
        features = (left[..., None] * right[..., None, :]).reshape(*left.shape[:2], -1)
        gains = np.maximum(self.gains(features), self.gains(features[..., :1]))
        return [pairs[at] for at in np.argsort(-gains, kind="stable")]

    def _cycle(self, j: int) -> list[tuple[float, int, float]]:
        """Return the gain, the input and the best fundamental of each periodogram."""
        axis, found = self.rows.axes[j], []
        for values in (self.residuals, self.rows.likelihood.residuals)[: 1 + bool(self.components)]:
            periods = np.outer(peak_periods(axis.x, values)[:_N_PEAKS], _OVERTONES).ravel()
            if not len(periods := periods[periods * FEWEST_CYCLES <= axis.span * (1 + 1e-9)]):
                continue
            angles = np.multiply.outer((axis.x - axis.mean)[:, None] / periods, _HARMONICS)
            waves = np.exp(2j * np.pi * angles) / _HARMONICS
            # A short period is one of many that could have been chosen.
            gains = self.gains(waves.view(float)) + np.log(periods / axis.span)
            found.append((float(gains.max()), j, float(periods[gains.argmax()])))
        return found

    @cached_property
    def cycles(self) -> list[tuple[int, float]]:
        """Inputs with a period that the structure lacks, the most promising first."""
        able = [j for j in self._leading(_MOST_CYCLIC) if "periodic" in self.rows.axes[j].kinds]
        result: list[tuple[int, float]] = []
        found = [cycle for j in able for cycle in self._cycle(j)]
        for _, j, period in sorted(found, reverse=True):
            span = self.rows.axes[j].span
            if not any(j == i and abs(span / period - span / p) < 0.5 for i, p in result):
                result.append((j, period))
        return result

    def term_period(self, place: int, j: int) -> list[float]:
        """Return the period, if any, of what a term and the noise hold between them."""
        term, x = self.structure.terms[place], self.rows.axes[j].x
        held, inside = self.components[place] + self.residuals, np.ones(len(x), dtype=bool)
        if term.side:
            location = self.structure.changes[abs(term.side) - 1].location
            inside = np.sign(term.side) * (self._ordered.x - location) > 0
        return peak_periods(x[inside], held[inside])[:1].tolist() if inside.any() else []

    @property
    def _ordered(self) -> Axis:
        return self.rows.axes[self.rows.ordered or 0]

    @cached_property
    def _places(self) -> np.ndarray:
        values = np.unique(self._ordered.x)
        middles = (values[1:] + values[:-1]) / 2
        return middles[1 : -1 : len(middles) // _MOST_PLACES + 1]

    @cached_property
    def breaks(self) -> tuple[float, float]:
        """The likeliest locations of a step and of a bend."""
        offsets = (self._ordered.x[:, None] - self._places) / self._ordered.sd
        step, bend = (offsets > 0) * 1.0, np.maximum(offsets, 0)
        first, second = (self._places[self.gains(3 * f[..., None]).argmax()] for f in (step, bend))
        return float(first), float(second)

    def shift(self, values: np.ndarray) -> float:
        """Return the likeliest location of a change in the size of these values."""
        order = np.argsort(self._ordered.x)
        squares = np.cumsum(np.sum(values[order] ** 2, axis=1) + 1e-12)
        before = np.searchsorted(self._ordered.x[order], self._places)
        after, left = len(order) - before, squares[before - 1]
        # A mean row on each side keeps a few small values from passing for a regime.
        usual = squares[-1] / len(order)
        losses = before * np.log((left + usual) / (before + 1))
        losses += after * np.log((squares[-1] - left + usual) / (after + 1))
        return float(self._places[losses.argmin()])

    def shifts(self, place: int) -> list[float]:
        """Return where a term's size, or its roughness, seems to change."""
        order, held = np.argsort(self._ordered.x), self.components[place]
        steps = np.empty_like(held)
        steps[order] = np.diff(held[order], axis=0, prepend=held[order[:1]])
        sizes = self.residuals, held - np.median(held, axis=0), steps
        return list(dict.fromkeys([*map(self.shift, sizes), *self.breaks]))
