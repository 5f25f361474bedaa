"""What a fit's residuals say about the variance that gaps add."""

from typing import NamedTuple

import numpy as np

_LEAST_ROWS = 20
_PRIOR_ROWS = 100  # with so many, the residuals may take a quarter off the spread
_SCALES = np.append(np.linspace(0, 1, 21), 1 + np.logspace(-2, 2, 41))
_LEAST_FACTOR = 0.2
_TAIL = 0.95  # the usual interval's, since what a gap hides is seldom normal
_WORTH_A_FIT = 0.6  # complete rows' share of the variance, below which their intervals cover 99%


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
        return (
            mean_ratio / usual * np.median(self.variances)
            if 0 < mean_ratio < _WORTH_A_FIT * usual
            else np.inf
        )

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
