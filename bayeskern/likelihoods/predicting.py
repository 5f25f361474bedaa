"""How any likelihood predicts, and is calibrated on held-out rows, unless it knows better."""

from typing import Any, Self

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import factorial

from bayeskern.likelihoods.calibration import Corrected, best_between
from bayeskern.likelihoods.distributions.compound import NORMAL_SCORES, NORMAL_SHARES, Compound
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.latent import Latent

_HERMITE_TERMS = 8  # five digits under a log link, where the sd of f is 1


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
            terms = np.tensordot(
                polynomials / np.sqrt(factorial(range(_HERMITE_TERMS + 1))), means, (0, 0)
            )[1:]
            terms /= np.sqrt(np.maximum(np.sum(terms**2, axis=0) / variance, 1.0))
            correlation, joint = joint / sd[:, None] / sd[..., None], 0 * joint
            for term in terms[::-1]:
                joint = correlation * (joint + term[:, None] * term[..., None])
        joint[:, rows, rows] = variance
        return joint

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
