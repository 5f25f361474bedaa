"""What the other columns say about a missing number, and the residuals about what it costs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from bayeskern.support.rows import row_hashes

N_COMPLETIONS = 16
"""How many plausible values stand for an unknown cell."""

_MOST_ROWS, _MOST_AXES, _ROUNDS = 2_000, 32, 3
_LEAST_ROWS = 20
_PRIOR_ROWS = 100  # with so many, the residuals may take a quarter off the spread
_SCALES = np.append(np.linspace(0, 1, 21), 1 + np.logspace(-2, 2, 41))
_LEAST_FACTOR = 0.2
_TAIL = 0.95  # the usual interval's, since what a gap hides is seldom normal
_WORTH_A_FIT = 0.6  # complete rows' share of the variance, below which their intervals cover 99%


def shares(column: int) -> np.ndarray:
    """Return evenly spread levels in (0, 1), in an order of the column's own."""
    return (np.random.default_rng(column).permutation(N_COMPLETIONS) + 0.5) / N_COMPLETIONS


def principal_precisions(
    rows: np.ndarray, most: int, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return centred rows' leading axes as columns, and the precision along each and across all."""
    _, sizes, axes = np.linalg.svd(rows, full_matrices=False)
    variances, count = sizes**2 / len(rows), min(len(sizes), most)
    across = variances[count:].sum() / max(rows.shape[1] - count, 1)
    return np.ascontiguousarray(axes[:count].T), 1 / (np.append(variances[:count], across) + ridge)


@dataclass(frozen=True)
class Imputer:
    """A normal distribution of the columns, with a few principal axes, cut to their ranges."""

    means: np.ndarray
    sds: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    axes: np.ndarray  # columns × axes, of the standardised columns
    precisions: np.ndarray  # along each axis, and then across them all

    @classmethod
    def of(cls, X: np.ndarray) -> Self:
        """Fit it to rows with gaps by stochastic EM. Their order and repeats do not matter."""
        X = X[np.unique(row_hashes(X), return_index=True)[1]]
        X = np.where(np.isnan(X).all(axis=0), 0.0, X)
        means, sds = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
        ranges = means, np.where(sds > 0, sds, 1.0), np.nanmin(X, axis=0), np.nanmax(X, axis=0)
        X, rng = X[:_MOST_ROWS], np.random.default_rng(0)
        result = cls(*ranges, np.zeros((X.shape[1], 0)), np.ones(1))
        # Few rows overstate how well the columns foretell each other.
        ridge = min(X.shape[1] / (2 * len(X)), 1.0)
        for _ in range(_ROUNDS if np.isnan(X).any() else 1):
            standard = (X - means) / result.sds
            for rows, columns, mean, root in result._conditionals(X):
                standard[np.ix_(rows, columns)] = mean + rng.standard_normal(mean.shape) @ root.T
            result = cls(*ranges, *principal_precisions(standard, _MOST_AXES, ridge))
        return result

    def _conditionals(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each pattern's rows and missing columns, with their standard mean and root."""
        is_missing = np.isnan(X)
        incomplete = np.flatnonzero(is_missing.any(axis=1))
        if not len(incomplete):
            return
        known = np.nan_to_num(np.clip(X[incomplete], self.lows, self.highs) - self.means) / self.sds
        stretched = self.axes * (self.precisions[:-1] - self.precisions[-1])
        scores = known @ self.axes
        patterns = row_hashes(is_missing[incomplete])
        order = np.argsort(patterns, kind="stable")
        for alike in np.split(order, np.unique(patterns[order], return_index=True)[1][1:]):
            columns = np.flatnonzero(is_missing[incomplete[alike[0]]])
            precision = stretched[columns] @ self.axes[columns].T
            covariance = np.linalg.inv(precision + self.precisions[-1] * np.eye(len(columns)))
            mean = -scores[alike] @ stretched[columns].T @ covariance
            yield incomplete[alike], columns, mean, np.linalg.cholesky(covariance)

    def _in_units(self, standard: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = self.means[columns] + self.sds[columns] * standard
        return np.clip(values, self.lows[columns], self.highs[columns])

    def filled(self, X: np.ndarray) -> np.ndarray:
        """Return X with each gap at its expected value."""
        result = X.copy()
        for rows, columns, mean, _ in self._conditionals(X):
            result[np.ix_(rows, columns)] = self._in_units(mean, columns)
        return result

    def completions(self, X: np.ndarray) -> np.ndarray:
        """Return `N_COMPLETIONS` copies of X, each with plausible values in the gaps."""
        result = np.repeat(X[None], N_COMPLETIONS, axis=0)
        normals = np.zeros((X.shape[1], N_COMPLETIONS))
        for column in np.flatnonzero(np.isnan(X).any(axis=0)).tolist():
            normals[column] = ndtri(shares(column))
            normals[column] /= normals[column].std()
        for rows, columns, mean, root in self._conditionals(X):
            drawn = mean + (root @ normals[columns]).T[:, None]
            result[:, rows[:, None], columns] = self._in_units(drawn, columns)
        return result


class Misses(NamedTuple):
    """Of one function at some training rows."""

    has_gap: np.ndarray
    weights: np.ndarray
    squares: np.ndarray  # of the residuals, each as if its row were left out
    variances: np.ndarray  # that the fit predicts, knowing nothing of the gaps
    spreads: np.ndarray  # the function's variance over what the gaps might hold
    noise_varies: bool = False  # so that it may hold all of that already

    def _can_judge(self, rows: np.ndarray) -> bool:
        is_finite = np.all(np.isfinite(self.variances) & (self.variances > 0))
        return bool(rows.sum() >= _LEAST_ROWS and is_finite)

    def complete_noise(self) -> float:
        """Return the complete rows' variance if it is far below the fit's, or else infinity."""
        if not self._can_judge(complete := ~self.has_gap):
            return np.inf
        ratios = self.squares / self.variances
        mean_ratio = np.average(ratios[complete], weights=self.weights[complete])
        usual = np.average(ratios, weights=self.weights)
        is_close = 0 < mean_ratio < _WORTH_A_FIT * usual
        return mean_ratio / usual * np.median(self.variances) if is_close else np.inf

    def scale(self) -> tuple[float, float]:
        """Return the least factor on the spread, and term, at which gaps miss as other rows do.

        The noise already holds part of the spread, and such rows may be noisier in other ways.
        """
        if not self._can_judge(self.has_gap):
            return 1.0, 0.0
        factors, terms = np.minimum(_SCALES, 1), np.maximum(_SCALES - 1, 0) * self.variances.mean()
        totals = self.variances + factors[:, None] * self.spreads + terms[:, None]
        tails = np.quantile((self.squares / totals)[:, self.has_gap], _TAIL, axis=1)
        ratios = self.squares / self.variances
        usual = np.quantile(ratios, _TAIL, weights=self.weights, method="inverted_cdf")
        count, held = self.has_gap.sum(), np.average(self.has_gap, weights=self.weights)
        plausible = max((1 - held) * (1 - count / (count + _PRIOR_ROWS) / 2), _LEAST_FACTOR)
        is_plausible = (factors > plausible - 1e-9) | self.noise_varies
        least = np.append(((tails <= usual) & is_plausible)[:-1], True).argmax()
        return factors[least], terms[least]
