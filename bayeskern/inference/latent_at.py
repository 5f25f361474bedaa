"""A posterior's functions at some rows, with the rows' exposures and groups."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bayeskern.inference.posterior import Posterior
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions, Latent
from bayeskern.model.groups import Membership, along_last, block_diagonal
from bayeskern.support.rows import by_blocks

_MOST_KEPT_VALUES = 50_000  # functions × rows, whose draws then take 200 MB


def _nothing(X: np.ndarray) -> float:
    return 0.0


class LatentAt(Latent):
    """Each part is computed only if it is asked for. A row with no group is in a new one."""

    def __init__(
        self,
        posterior: Posterior,
        X: np.ndarray,
        added: Callable[[np.ndarray], Any] = _nothing,
        unfamiliarity: Callable[[np.ndarray], Any] = _nothing,
        conditions: Conditions = NO_CONDITIONS,
    ) -> None:
        self.posterior, self.X, self.is_normal = posterior, X, posterior.is_normal
        self._added, self._unfamiliarity, self.conditions = added, unfamiliarity, conditions
        self._kept: dict[int, np.ndarray] = {}
        self.known: Any = None  # rows × the effects that the fit has learnt, if any row has one
        self.new: Any = None  # rows × those of new groups, each times its prior sd
        if (data := posterior.model.data).n_groups:
            groups = conditions.groups
            if groups is None:
                groups = data.n_groups + np.arange(len(X) * data.n_group_columns)
            members = Membership.of(groups, max(groups.max() + 1, data.n_groups), X, data.slopes)
            size = posterior.effects.mean.shape[1]
            self.known = members.design[:, :size] if groups.min() < data.n_groups else None
            self.new = (members.design * members.sds(posterior.group_std)).tocsr()[:, size:]
            self.between = (self.new**2).sum(axis=1)[None]

    def of_groups(self, effects: np.ndarray, rows: Any = slice(None)) -> Any:
        """Turn a last axis over the learnt effects into their total at some rows."""
        return 0.0 if self.known is None else along_last(self.known[rows], effects)

    def _shifted(self, mean: np.ndarray) -> np.ndarray:
        if self.known is not None:
            mean = mean + self.of_groups(self.posterior.effects.mean)
        return mean + self.conditions.offset

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._shifted(self.posterior.latent_mean(self.X))

    def root(self, rows: Any = slice(None)) -> np.ndarray:
        """Return K × rows × any: a root of the covariance, but for the groups' own variances."""
        if self.known is None:
            return self.posterior.latent_root(self.X[rows])
        effects = self.of_groups(self.posterior.effects.root.swapaxes(1, 2), rows)
        return self.posterior.paired_root(self.X[rows]) + effects.swapaxes(1, 2)

    def conditional_roots(self) -> list[Any]:
        """Return for each function a sparse root of the known groups' covariance, given f's."""
        if self.known is None:
            return []
        return [self.known @ block_diagonal(each).tocsr() for each in self.posterior.effects.spread]

    @cached_property
    def variance(self) -> np.ndarray:  # type: ignore[override]
        if self.known is not None:
            conditional = np.array([(root**2).sum(axis=1) for root in self.conditional_roots()])
            return conditional + by_blocks(
                lambda rows: np.sum(self.root(rows) ** 2, axis=-1),
                np.arange(len(self.X)),
                self.posterior.effects.root[:, 0].size,
                axis=-1,
            )
        mean, variance = self.posterior.latent_moments(self.X)
        vars(self).setdefault("mean", self._shifted(mean))
        return variance

    @cached_property
    def added(self) -> Any:  # type: ignore[override]
        return self._added(self.X) + self.between

    @cached_property
    def unfamiliarity(self) -> Any:  # type: ignore[override]
        return self._unfamiliarity(self.X)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.posterior.mean), len(self.X)

    @property
    def n_draws(self) -> int:
        return len(self.posterior.averaged)

    def draws(self, rows: np.ndarray, step: int = 1) -> np.ndarray:
        draws = self._function_draws(rows, step)
        if self.known is not None:
            draws = draws + self.of_groups(self.posterior.averaged_effects[::step], rows)
        return draws if self.conditions.exposure is None else draws + self.conditions.offset[rows]

    def _function_draws(self, rows: np.ndarray, step: int) -> np.ndarray:
        posterior = self.posterior
        if not posterior.model.kernel_prior or np.prod(self.shape) > _MOST_KEPT_VALUES:
            return posterior.latent_draws(self.X[rows], posterior.averaged, step)
        if step not in self._kept:  # each draw has a kernel of its own, and quantiles ask often
            self._kept[step] = posterior.latent_draws(self.X, posterior.averaged, step)
        return self._kept[step][..., rows]


class Recentred(LatentAt):
    """One posterior's mean, with the deviations of another's functions from their own."""

    def __init__(
        self,
        deviations: LatentAt,
        posterior: Posterior,
        added: Callable[[np.ndarray], Any],
        unfamiliarity: Callable[[np.ndarray], Any],
    ) -> None:
        super().__init__(posterior, deviations.X, added, unfamiliarity, deviations.conditions)
        self.deviations = deviations

    def root(self, rows: Any = slice(None)) -> np.ndarray:
        return self.deviations.root(rows)

    def conditional_roots(self) -> list[Any]:
        return self.deviations.conditional_roots()

    @property
    def variance(self) -> np.ndarray:  # type: ignore[override]
        return self.deviations.variance

    def draws(self, rows: np.ndarray, step: int = 1) -> np.ndarray:
        return self.deviations.draws(rows, step) + (self.mean - self.deviations.mean)[:, rows]
