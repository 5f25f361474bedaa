"""A fit from a file of format 1 or 2, which predicts as the release that made it did."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayeskern.batching import by_blocks
from bayeskern.inference.posterior import LatentAt
from bayeskern.likelihoods.counts import rate_of
from bayeskern.likelihoods.latent import Latent
from bayeskern.model.familiarity import Cover, Extent
from bayeskern.model.remainder import Remainder
from bayeskern.saving.tree import Record
from bayeskern.tuning.fitted import Fit


class _Thinned(LatentAt):
    """Averages take every ``thin``-th draw of each chain."""

    thin = 1

    def draws(self, rows: np.ndarray, step: int = 1) -> np.ndarray:
        posterior: Any = self.posterior
        chains = posterior.averaged.reshape(*posterior.shape, *posterior.mean.shape)
        kept = chains[:, :: self.thin].reshape(-1, *posterior.mean.shape)
        return posterior.latent_draws(self.X[rows], kept)


@dataclass(frozen=True)
class ConvertedFit(Fit):
    """Each entry of ``conventions`` replaces one of today's ways. See docs/saving.md."""

    conventions: Record = field(kw_only=True)

    @cached_property
    def cover(self) -> Cover:
        if (own := self.conventions.get("familiarity")) is None:
            return super().cover
        return Cover(own["kernel"], own["landmarks"], own["whitener"], own["usual"])

    @cached_property
    def extent(self) -> Extent:
        if (own := self.conventions.get("familiarity")) is None:
            return super().extent
        # With no axes and a precision of zero, only each column's range counts.
        width = len(own["columns"])
        no_axes = np.zeros(width), np.zeros((width, 0)), np.zeros(1)
        return Extent(own["columns"], own["middles"], own["half_ranges"], *no_axes)

    @cached_property
    def remainder(self) -> Remainder | None:
        return None if "familiarity" in self.conventions else super().remainder

    def latent(self, X: np.ndarray) -> Any:
        latent = super().latent(X)
        if "thin" in self.conventions:
            latent = _Thinned(self.posterior, X, self._added, self._beyond_bases)
            latent.thin = self.conventions["thin"]
        return _as_gamma(latent) if self.conventions.get("gamma_rate") else latent


def _as_gamma(latent: LatentAt) -> Latent:
    """Return what counts read as a gamma rate with the draws' moments, whose mean stays put."""

    def moments(rows: np.ndarray) -> np.ndarray:
        rates = rate_of(latent.draws(rows))
        return np.array([rates.mean(axis=0), rates.var(axis=0)])

    mean, variance = by_blocks(moments, np.arange(latent.shape[1]), latent.n_draws, -1)
    return Latent(np.log(mean), variance / mean**2).with_added(latent.added)
