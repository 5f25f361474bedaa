"""Fits from files of earlier formats, which predict as the releases that made them did."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayeskern.fitting.fitted import Fit, VarianceParts
from bayeskern.inference.latent_at import LatentAt
from bayeskern.likelihoods import Likelihood, Predictive
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions, Latent
from bayeskern.likelihoods.counts import rate_of
from bayeskern.model.whitened import WhitenedBasis
from bayeskern.saving.tree import Record
from bayeskern.support.rows import by_blocks


@dataclass(frozen=True)
class Format3Fit(Fit):
    """It has what little of format 3's formulas cannot be put as data."""

    conventions: Record = field(kw_only=True)

    def at(self, X: np.ndarray, conditions: Conditions) -> tuple[Likelihood, LatentAt]:
        """A corrected classifier turns to the base rates, in place of the remainder."""
        likelihood, latent = super().at(X, conditions)
        if getattr(likelihood, "counts", None) is not None:
            latent = latent.with_added(latent.between)
        return likelihood, latent

    def unfamiliarity(self, X: np.ndarray) -> np.ndarray:
        """A process is judged at its learnt kernel, and not at the draws."""
        if self.remainder is None or not isinstance(self.model.basis, WhitenedBasis):
            return super().unfamiliarity(X)
        learnt = replace(self.remainder, bases=[self.model.basis], amplitudes=np.ones((1, 1)))
        return np.maximum(self._distance(X), learnt.share(X)[0])


class _Thinned(LatentAt):
    """Averages take every ``thin``-th draw of each chain."""

    thin = 1

    def draws(self, rows: np.ndarray, step: int = 1) -> np.ndarray:
        posterior: Any = self.posterior
        chains = posterior.averaged.reshape(*posterior.shape, *posterior.mean.shape)
        kept = chains[:, :: self.thin].reshape(-1, *posterior.mean.shape)
        return posterior.latent_draws(self.X[rows], kept)


def _excess(cover: Record, X: np.ndarray) -> np.ndarray:
    """Return the share of a process's variance that its landmarks leave, beyond the usual one."""
    explained = np.sum((cover["kernel"].matrix(X, cover["landmarks"]) @ cover["whitener"]) ** 2, 1)
    return np.clip(1 - explained / (1 - cover["usual"]), 0.0, 1.0)


@dataclass(frozen=True)
class ConvertedFit(Fit):
    """Of format 1 or 2. It has no remainder: ``conventions`` say what happens far from the data.

    The formulas here are part of the format, and do not follow those of new fits.
    """

    conventions: Record = field(kw_only=True)

    @cached_property
    def remainder(self) -> None:
        return None

    def unfamiliarity(self, X: np.ndarray) -> np.ndarray:
        record = self.conventions["familiarity"]

        def block(rows: np.ndarray) -> np.ndarray:
            offsets = np.abs(rows[:, record["columns"]] - record["middles"]) / record["half_ranges"]
            beyond = np.interp(offsets.max(axis=1, initial=0.0), [3.0, 5.0], [0.0, 1.0])
            share = np.maximum(_excess(record["coarse"], rows), beyond) ** 2
            if (fine := record["fine"]) is None:
                return share
            return np.clip(fine["amplitude"] * _excess(fine, rows), share, 1.0)

        return by_blocks(block, X, X.shape[1] + len(record["coarse"]["landmarks"]))

    def latent(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> LatentAt:
        for name in conditions.known:
            raise ValueError(f"A model from a file of format 1 or 2 takes no {name}. Fit it again.")

        def beyond_bases(rows: np.ndarray) -> np.ndarray | float:
            return self.unfamiliarity(rows) if self.conventions["is_local"] else 0.0

        if self.conventions["thin"] is None:
            return LatentAt(self.posterior, X, unfamiliarity=beyond_bases)
        latent = _Thinned(self.posterior, X, unfamiliarity=beyond_bases)
        latent.thin = self.conventions["thin"]
        return latent

    def _regression(
        self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS
    ) -> tuple[Likelihood, Latent, VarianceParts]:
        """Every engine's posterior is read as a normal function, or as a gamma rate."""
        self.latent(X, conditions)  # which refuses any
        far, scatter = self.conventions["far"], self.corrected.scatter
        fitted: Any = self.corrected.likelihood.typical()
        is_rate = far["is_rate"]
        mean, weights = self._rate_moments(X) if is_rate else self.posterior.latent_moments(X)
        drift = self.conventions["is_local"] * (mean - far["centre"]) ** 2
        share = self.unfamiliarity(X)
        unfamiliar = share * far["sd"] ** 2 + share ** far["drift_power"] * drift
        if far["is_rate"]:
            parts = VarianceParts(mean, weights, mean**2 * np.expm1(scatter), unfamiliar)
            return fitted, Latent(np.log(mean), sum(parts[1:]) / mean**2), parts
        latent = Latent(mean, weights + unfamiliar)
        widened = fitted.with_noise(np.sqrt(fitted.sigma**2 + scatter))
        noise = fitted.noise(latent)
        held_out = np.maximum(widened.noise(latent) - noise, 0)
        parts = VarianceParts(noise, weights, held_out, unfamiliar)
        return widened, latent, parts

    def _rate_moments(self, X: np.ndarray) -> np.ndarray:
        latent = self.latent(X)
        if latent.is_normal:
            return np.array([rate_of(latent.mean), rate_of(latent.mean) ** 2 * latent.variance])

        def moments(rows: np.ndarray) -> np.ndarray:
            rates = rate_of(latent.draws(rows))
            return np.array([rates.mean(axis=0), rates.var(axis=0)])

        return by_blocks(moments, np.arange(len(X)), latent.n_draws, -1)

    def predictive(self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS) -> Predictive:
        if self.conventions["far"] is None:
            return super().predictive(X, conditions)
        likelihood, latent, _ = self._regression(X, conditions)
        return likelihood.predictive(latent)

    def variance_parts(
        self, X: np.ndarray, conditions: Conditions = NO_CONDITIONS
    ) -> VarianceParts:
        return self._regression(X, conditions)[2]

    def lasting_share(self, X: np.ndarray) -> np.ndarray:
        """Only the weights' uncertainty lasts, out of what a draw's normal score stands for."""
        likelihood, latent, parts = self._regression(X)
        scored = latent.variance
        if likelihood.is_conjugate or self.conventions["far"]["is_rate"]:
            scored = sum(parts[1:], parts.noise * likelihood.is_conjugate)
        return np.minimum(parts.weights / (scored + 1e-300), 1)
