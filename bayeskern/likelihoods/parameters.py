"""Priors on a likelihood's own positive parameters, such as a noise level or a dispersion."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm


class Hyperprior:
    """The prior of a parameter that is ``least`` plus a positive excess."""

    family: ClassVar[str]
    least = 0.0
    start: Any
    """The value from which the engines set out."""
    reach = 3.0
    """How far type-II ML may move the excess's logarithm before it chooses the bases again."""

    def log_density(self, excess: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def declare(self, name: str, **size: Any) -> Any:
        """Add the excess to the PyMC model in context."""
        raise NotImplementedError


@documented()
@dataclass(frozen=True)
class HalfCauchy(Hyperprior):
    """A half-Cauchy prior for a likelihood's scale parameter.

    Parameters
    ----------
    scale : float or array of shape (n_outputs,)
        Its median, from which the engines set out.

    Examples
    --------
    >>> bk.likelihoods.HalfCauchy(1.0).log_density(np.array([1.0])).round(2)
    array([-1.14])
    """

    family = "half-Cauchy"

    scale: Any

    # A noise level falls by stages, so that a feature is fitted before it can pass for outliers.
    reach = 1.0

    @property
    def start(self) -> Any:
        return self.scale

    def log_density(self, excess: np.ndarray) -> np.ndarray:
        return np.log(2 / (np.pi * self.scale)) - np.log1p((excess / self.scale) ** 2)

    def declare(self, name: str, **size: Any) -> Any:
        return pm.HalfCauchy(name, self.scale, **size)


@documented()
@dataclass(frozen=True)
class Gamma(Hyperprior):
    """A prior for a likelihood's parameter: ``least`` plus a gamma variable.

    Parameters
    ----------
    shape : float
        The gamma distribution's shape.
    rate : float
        Its rate.
    start : float, default=1.0
        The value from which the engines set out.
    least : float, default=0.0
        The parameter's lower bound.

    Examples
    --------
    >>> bk.likelihoods.Gamma(1.0, 1.0).log_density(np.array([2.0]))
    array([-2.])
    """

    family = "gamma"

    shape: float
    rate: float
    start: float = 1.0
    least: float = 0.0

    def log_density(self, excess: np.ndarray) -> np.ndarray:
        constant = self.shape * np.log(self.rate) - gammaln(self.shape)
        return constant + (self.shape - 1) * np.log(excess) - self.rate * excess

    def declare(self, name: str, **size: Any) -> Any:
        return pm.Gamma(name, self.shape, self.rate, **size)


@dataclass(frozen=True)
class LogNormalPrior(Hyperprior):
    """For a number or an array, whose logarithms are independent and have this sd."""

    family = "log-normal"

    sd: float
    median: Any = 1.0
    start: Any = 1.0

    def log_density(self, excess: np.ndarray) -> np.ndarray:
        scores = np.log(excess / self.median) / self.sd
        return -0.5 * scores**2 - np.log(excess * self.sd * np.sqrt(2 * np.pi))

    def declare(self, name: str, **size: Any) -> Any:
        return pm.LogNormal(name, np.log(self.median), self.sd, **size)
