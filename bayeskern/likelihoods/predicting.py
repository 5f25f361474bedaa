"""How any likelihood predicts, and is calibrated on held-out rows, unless it knows better."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.optimize import minimize_scalar
from scipy.special import factorial, ndtri, stdtrit

from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import NORMAL_SCORES, NORMAL_SHARES, Compound
from bayeskern.likelihoods.distributions.predictive import Predictive

if TYPE_CHECKING:
    from bayeskern.likelihoods.base import Likelihood


_HERMITE_TERMS = 8  # five digits under a log link, where the sd of f is 1


class Corrected(NamedTuple):
    """The likelihood to predict with, and variances to add to the latent functions (K × 1)."""

    likelihood: "Likelihood"
    function: np.ndarray | float = 0.0  # shared by nearby rows, and so part of the draws
    scatter: np.ndarray | float = 0.0  # new with every observation
    factor: np.ndarray | float = 1.0  # on the functions' variances, until a fit has taken it in


def student_widening(degrees: float) -> float:
    """Return the factor that makes a normal 95% interval Student's, for an estimated variance."""
    return stdtrit(max(degrees, 1), 0.975) / ndtri(0.975)


def best_between(objective: Callable[[float], float], lower: float, upper: float) -> float:
    """Return where a smooth function of one variable is highest."""
    found = minimize_scalar(
        lambda step: -objective(lower + step), bounds=(0, upper - lower), options={"xatol": 1e-3}
    )
    return lower + float(found.x)


class Predicting:
    """The part of `Likelihood` that serves a finished fit."""

    def predictive(self: Any, latent: Latent) -> Predictive:
        """Return the distribution of new observations."""
        return Compound(self, latent)

    def floored(self, latent: Latent) -> Predictive:
        """Return that distribution for a quantity that is known never to be negative."""
        return self.predictive(latent)

    def mean(self, latent: Latent) -> np.ndarray:
        """Return that distribution's mean, with no more work than it needs."""
        return self.predictive(latent).mean

    def mean_given(self: Any, f: np.ndarray) -> np.ndarray:
        """Return y's mean, or each class's probability, at draws × functions × rows of f."""
        return self.distribution(f).mean()

    def noise(self: Any, latent: Latent) -> np.ndarray:
        """Return the variance of an observation at the function's mean."""
        return self.typical().distribution(latent.mean).var()

    def covariance(
        self: Any, latent: Latent, joint: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """Return that of observations of this ``variance``, overwriting f's ``joint`` one.

        Between rows it is that of their means given f, by Mehler's series for normal values of f.
        """
        rows = np.arange(joint.shape[-1])
        if not self.is_additive:
            sd = np.sqrt(joint[:, rows, rows]) + 1e-300
            f = latent.mean + sd * NORMAL_SCORES[:, None, None]
            means = self.typical().mean_given(f)
            polynomials = hermevander(NORMAL_SCORES, _HERMITE_TERMS) * NORMAL_SHARES[:, None]
            norms = np.sqrt(factorial(range(_HERMITE_TERMS + 1)))
            terms = np.tensordot(polynomials / norms, means, (0, 0))[1:]
            terms /= np.sqrt(np.maximum(np.sum(terms**2, axis=0) / variance, 1.0))
            correlation, joint = joint / sd[:, None] / sd[..., None], 0 * joint
            for term in terms[::-1]:
                joint = correlation * (joint + term[:, None] * term[..., None])
        joint[:, rows, rows] = variance
        return joint

    def stretches(self, count: int) -> np.ndarray:
        """Return so many draws of a factor on the whole of f."""
        return np.ones(count)

    def with_stretch(self, y: np.ndarray, held_out: Latent, weights: np.ndarray) -> Self:
        """Return it with what rows that were left out say of that factor."""
        return self

    def adding_up(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> Self:
        """Return it with means that add up to y's total at the fitted rows, if it needs help."""
        return self

    def absorb(self, variance: np.ndarray) -> tuple[Self, np.ndarray | float]:
        """Take a normal term of f into the likelihood, if that is exact; return what is left."""
        return self, variance

    def calibrated(
        self: Any, y: np.ndarray, held_out: Latent, weights: np.ndarray, learns_noise: bool
    ) -> Corrected:
        """Return the one correction that best suits rows that were left out: here, a scatter."""

        def score(log_variance: float) -> float:
            latent = held_out.with_added(np.exp(log_variance))
            return self.scored(self.predictive(latent), y)[0] @ weights

        top = np.log(self.locate(y, weights, True)[1][0] ** 2) + 1
        return Corrected(self, scatter=np.exp(best_between(score, top - 16, top)))
