"""The joint density of a series and its kernel's parameters, with the states integrated out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayeskern.forecasting.series.kalman import Filtered, StateSpace, Steps, run_filter
from bayeskern.forecasting.series.kernel import SeriesKernel
from bayeskern.inference.importance import Laplace
from bayeskern.likelihoods.distributions.predictive import normal_log_density
from bayeskern.process.optimizers import climb_informed

_DIFFERENCE = 1e-3
_MOST_EVALUATIONS, _REACH = 100, 2.0
_LEAST_VARIANCE = 1e-14  # of a series that is scaled to about 1, so that an exact one has a density
_LINK_VARIANCE = 0.15**2  # what a size of 1 stands for where the noise is known


class SeriesEvaluation(NamedTuple):
    """The last axis holds the points."""

    log_density: np.ndarray
    errors: np.ndarray  # of the scored steps, each predicted from those before it
    variances: np.ndarray  # of those errors
    scale: np.ndarray  # the likeliest factor on every variance of the system
    filtered: Filtered


@dataclass(frozen=True)
class SeriesDensity:
    """Without known noise, only ratios of sizes count: their common scale is integrated out."""

    kernel: SeriesKernel
    data: Steps
    offset: float = 0.0  # what turns the density of ``data`` into that of the user's values

    @property
    def is_scale_free(self) -> bool:
        return not self.data.known_noise.any()

    def system(self, points: np.ndarray) -> StateSpace:
        system = self.kernel.system(points)
        if self.is_scale_free:
            return system
        return system._replace(
            variance=_LINK_VARIANCE * system.variance,
            innovation=_LINK_VARIANCE * system.innovation,
            noise=0 * system.noise,
        )

    def evaluate(self, points: np.ndarray) -> SeriesEvaluation:
        filtered, is_scored = run_filter(self.system(points), self.data), self.data.is_scored
        errors = self.data.y[is_scored, None] - filtered.predicted[is_scored]
        variances, half = filtered.variance[is_scored], len(errors) / 2
        mean, sd = self.kernel.prior
        with np.errstate(all="ignore"):
            squares = np.sum((errors**2 + _LEAST_VARIANCE) / variances, axis=0)
            value = self.offset - np.log(2 * np.pi * variances).sum(axis=0) / 2
            if self.is_scale_free:
                value += gammaln(half) - half * np.log(squares / 2) - np.log(10.0)
                scale = squares / (2 * half)
            else:
                value, scale = value - squares / 2, np.ones(len(points))
        value += normal_log_density(points, mean, sd).sum(axis=1)
        value[~np.isfinite(value)] = -np.inf
        return SeriesEvaluation(value, errors, variances * scale, scale, filtered)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate(points).log_density

    def _derivatives(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log density, its gradient and Fisher's information, from one filter pass.

        The prediction errors at neighbouring points give the information (Harvey, 1989).
        """
        around = np.vstack([0 * point, _DIFFERENCE * np.eye(len(point))])
        values, errors, variances, *_ = self.evaluate(point + around)
        information = np.diag(self.kernel.prior[1] ** -2.0)
        if not np.isfinite(values).all():
            return -np.inf, 0 * point, information
        by_variance = np.log(variances[:, 1:] / variances[:, :1]) / np.sqrt(2)
        by_mean = (errors[:, 1:] - errors[:, :1]) / np.sqrt(variances[:, :1])
        changes = np.vstack([by_variance, by_mean]) / _DIFFERENCE
        return values[0], (values[1:] - values[0]) / _DIFFERENCE, information + changes.T @ changes

    def mode(self, start: np.ndarray | None = None) -> Laplace:
        """Climb from the better of ``start`` and the prior's mean, for Laplace's approximation."""
        point, sds = self.kernel.prior
        if start is not None:
            point = (starts := np.array([point, start]))[self(starts).argmax()]
        return climb_informed(self._derivatives, point, sds, _REACH, _MOST_EVALUATIONS)[0]
