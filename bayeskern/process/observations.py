"""Training rows as the process sees them: Gaussian sites, whose variances it may scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from bayeskern.kernels import Kernel
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.model.data import TrainingData
from bayeskern.model.groups import Membership
from bayeskern.process.density import Batch, ProcessLikelihood, SolvedProcess
from bayeskern.process.inducing import ScaledProcess

_ALL = np.s_[:]
_LEVEL_SD = 10.0  # times the targets' own, and so as good as flat


class Process(NamedTuple):
    """Each output's f has the covariance amplitude · kernel, and groups' effects have sds."""

    kernel: Kernel
    amplitude: np.ndarray
    group_std: np.ndarray
    noise: np.ndarray  # the variance that it gives the usual site
    error: np.ndarray  # its mean square error at such a site, from the other rows of a batch


@dataclass(frozen=True)
class Observations:
    """Sites whose variances are known up to one factor, unless that ``is_known`` to be 1."""

    is_propagated: ClassVar[bool] = False

    data: TrainingData
    sites: Sites
    has_level: bool = True
    is_known: bool = False

    @cached_property
    def unit(self) -> float:
        """The usual site's variance, to which the process's own are relative."""
        return 1 / float(np.median(self.sites.precisions[0]))

    @cached_property
    def _relative(self) -> np.ndarray:
        return self.unit * self.sites.precisions[0]

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._relative * self.data.weights

    @cached_property
    def _targets(self) -> np.ndarray:
        return self.sites.targets - self.data.conditions.offset

    def _centred(self, rows: np.ndarray | slice) -> np.ndarray:
        targets = self._targets[:, rows]
        if not self.has_level:
            return targets
        targets = targets - targets[:, :1]
        return targets - np.average(targets, axis=1, weights=self._weights[rows], keepdims=True)

    @cached_property
    def _scale(self) -> np.ndarray:
        spread = np.sqrt(np.average(self._centred(_ALL) ** 2, axis=1, weights=self._weights))
        return np.where(spread > 0, spread, np.sqrt(self.unit))

    def guides(self) -> np.ndarray:
        """Return rows × functions of values for first guesses, with weak sites drawn in."""
        return (np.minimum(self._relative, 1.0) * self._centred(_ALL)).T

    def groups(self, rows: np.ndarray) -> Membership | None:
        return self.data.membership and self.data.membership.take(rows)

    def batch(self, rows: np.ndarray, rng: np.random.Generator | None = None) -> Batch:
        """Return some rows. A generator allows a cheaper batch, whose gradient is random."""
        likelihood = ProcessLikelihood(
            self._centred(rows).T / self._scale,
            self._scale,
            self._weights[rows],
            self.has_level,
            np.sqrt(self.unit) / self._scale if self.is_known else None,
            n_observations=max(self.data.weights[rows].sum() - self.has_level, 1.0),
        )
        return Batch(self.data.X[rows], likelihood, self.groups(rows))

    def summary(
        self, solutions: list[SolvedProcess], rows: np.ndarray
    ) -> tuple[Latent, np.ndarray, np.ndarray]:
        """Return a solved batch's cavities, and the `Process`'s noise and error by that batch."""
        scale, noise = self._scale[:, None], solutions[0].variances * self._scale**2
        residuals, variances = solutions[0].left_out(1 / self._weights[rows])
        cavities = self._cavities(scale * residuals, scale**2 * variances, noise, rows)
        squares = (self.sites.targets[:, rows] - cavities.mean) ** 2
        return cavities, noise, squares @ self._weights[rows] / self.data.weights[rows].sum()

    def cavities_through(self, process: Process, sizes: tuple[int, int]) -> Latent:
        """Return every row's cavity, under so many inducing rows and rows in a block."""
        level = self.has_level * (_LEVEL_SD * self._scale[0]) ** 2
        inducing = ScaledProcess(self.data, sizes, *process[:3], level)
        noise = process.noise
        residuals, variances = inducing.left_out(self._centred(_ALL), noise[0] / self._weights)
        return self._cavities(residuals, variances * noise[:, None] / noise[0], noise, _ALL)

    def _cavities(
        self,
        residuals: np.ndarray,
        variances: np.ndarray,
        noise: np.ndarray,
        rows: np.ndarray | slice,
    ) -> Latent:
        """Each row was left out whole, so its other observations come back in."""
        sites = Sites(self.sites.targets[:, rows], self._relative[rows] / noise[:, None])
        belief = Latent(sites.targets - residuals, variances)
        return sites.observed_by(belief, self.data.others[rows])
