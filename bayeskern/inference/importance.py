"""Integrating over a few parameters: Laplace's method, and importance sampling that corrects it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp, softmax

from bayeskern.runtime.progress import counted

BATCH = 250
_MOST_BATCHES, _FEWEST_EFFECTIVE = 40, 50
_DEGREES = 5.0  # of the proposals, so that their tails are heavier than the posterior's


def log_mean_exp(logs: ArrayLike) -> Any:
    """Return the log of the mean, along the first axis, of the values with these logarithms."""
    return logsumexp(logs, axis=0) - np.log(np.shape(logs)[0])


class Laplace(NamedTuple):
    """The normal approximation to a density at its mode, and the log of its integral."""

    point: np.ndarray
    covariance: np.ndarray
    log_z: float

    @classmethod
    def within_prior(
        cls, point: np.ndarray, log_density: float, information: np.ndarray, prior_sds: np.ndarray
    ) -> Self:
        """Return the approximation in which no direction is wider than the prior."""
        values, axes = np.linalg.eigh(information * np.outer(prior_sds, prior_sds))
        values, axes = np.maximum(values, 1.0), axes * prior_sds[:, None]
        log_volume = np.sum(np.log(2 * np.pi / values) / 2 + np.log(prior_sds))
        return cls(point, axes / values @ axes.T, float(log_density + log_volume))


class MultivariateT(NamedTuple):
    """Student's distribution of vectors, which may be empty. ``root`` is a Cholesky factor."""

    centre: np.ndarray
    root: np.ndarray
    degrees: float

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        radii = np.sqrt(self.degrees / rng.chisquare(self.degrees, (count, 1)))
        return self.centre + radii * rng.standard_normal((count, len(self.centre))) @ self.root.T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        nu, size = self.degrees, len(self.centre)
        squares = np.sum(np.linalg.solve(self.root, (points - self.centre).T) ** 2, axis=0)
        constant = gammaln((nu + size) / 2) - gammaln(nu / 2)
        constant -= size * np.log(nu * np.pi) / 2 + np.log(self.root.diagonal()).sum()
        return constant - (nu + size) / 2 * np.log1p(squares / nu)


class WeightedDraws(NamedTuple):
    """Draws with weights that sum to 1, and the log integral that they estimate."""

    log_z: float
    se: float
    points: np.ndarray
    shares: np.ndarray


def importance_sample(
    density: Callable[[np.ndarray], Any],
    modes: list[Laplace],
    rng: np.random.Generator,
    tolerance: float = 0.1,
    batch: int = BATCH,
    most_batches: int = _MOST_BATCHES,
    is_vectorized: bool = False,
) -> WeightedDraws:
    """Draw from Student-t proposals until the standard error is within a tolerance.

    The first lie at the modes, and each later one follows the weighted draws so far. A draw is
    weighed against their mixture (Cornuet and others, 2012), so that no one proposal's tail rules.
    A density that ``is_vectorized`` takes a whole batch of points.
    """
    size, proposals = len(modes[0].point), []
    points, values, by_proposal = np.zeros((0, size)), np.zeros(0), np.zeros((0, 0))
    coming = [(mode.point, mode.covariance) for mode in modes]
    for _ in counted(range(most_batches), "Importance sampling"):
        centre, covariance = coming.pop(0)
        proposals.append(latest := MultivariateT(centre, np.linalg.cholesky(covariance), _DEGREES))
        new = latest.draw(batch, rng)
        earlier = np.vstack([by_proposal, latest.log_density(points)])
        by_proposal = np.hstack([earlier, [proposal.log_density(new) for proposal in proposals]])
        found = density(new) if is_vectorized else list(map(density, new))
        points, values = np.vstack([points, new]), np.append(values, found)
        logs = values - log_mean_exp(by_proposal)
        shares = softmax(logs)
        se = float(np.sqrt(max(np.sum(shares**2) - 1 / len(shares), 0.0)))
        if coming:
            continue
        if len(proposals) > len(modes) and se <= min(tolerance, _FEWEST_EFFECTIVE**-0.5):
            break
        # With few effective draws, their moments are blended with the last proposal's.
        trust = 1 / (1 + size * np.sum(shares**2))
        mean = centre + trust * (shares @ points - centre)
        spread = (points - mean).T * shares @ (points - mean)
        coming.append((mean, trust * spread + (1 - trust) * covariance))
    return WeightedDraws(float(log_mean_exp(logs)), se, points, shares)
