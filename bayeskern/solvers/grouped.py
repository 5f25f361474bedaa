"""Groups of bases that enter and leave together, for type-II ML and for the sampler."""

from collections.abc import Callable, Iterator

import numpy as np

from bayeskern.solvers.active_set import Settings
from bayeskern.solvers.factor import LEAST_PRECISION, Products
from bayeskern.solvers.shrinkage import Scales, Shrinkage, draw_locals, group_heads, set_log_odds

MOST_TRIED = 1_000
"""Past this many bases in groups, type-II ML tries only groups of which one basis got in alone."""

_PASSES = 2
_RATIOS = np.geomspace(1e-2, 1 / LEAST_PRECISION, 150)  # of a prior's variance to the data's
_MOST_MOVES = 24  # in a sweep
_RIVALS, _LEAST_LIKENESS = 2, 0.25


def together(included: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    """Return indicators, along the last axis, in which a group is in if any of its bases was."""
    result = included.copy()
    for leader in np.unique(leaders[leaders >= 0]):
        in_group = leaders == leader
        result[..., in_group] = included[..., in_group].any(axis=-1, keepdims=True)
    return result


def group_precisions(
    data: Products,
    precisions: np.ndarray,
    groups: list[np.ndarray],
    noise: np.ndarray,
    settings: Settings,
) -> np.ndarray:
    """Give each group in turn the one precision that maximises the evidence, or 0 to drop it."""
    precisions, norms = precisions.copy(), data.gram.diagonal() + 1e-300
    groups = [group for group in groups if len(group)]
    for group in groups:  # all start in, so that one inverse serves for every change
        precisions[group] = np.where(precisions[group] > 0, precisions[group], norms[group].mean())
    covariance = np.linalg.inv(data.gram + np.diag(precisions))
    means = data.projections @ covariance
    for _ in range(_PASSES):
        for group in (group for group in groups if precisions[group[0]]):
            inverse = np.linalg.inv(covariance[np.ix_(group, group)])
            given_others = inverse - np.diag(precisions[group])
            sparsity, axes = np.linalg.eigh(given_others)
            quality = (means[:, group] @ inverse @ axes).T ** 2 @ (1 / noise)
            variances = np.minimum(_RATIOS / norms[group].max(), settings.max_variance)
            spreads = 1 + np.outer(variances, np.maximum(sparsity, 0.0))
            gains = variances * (quality / spreads).sum(axis=1)
            gains = (gains - len(noise) * np.log(spreads).sum(axis=1)) / 2
            is_in = gains.max() > settings.penalty
            precisions[group] = is_in / variances[gains.argmax()]
            # The others' distribution given this group's weights stays as it was.
            slopes, change = covariance[:, group] @ inverse, -covariance[np.ix_(group, group)]
            moved = -means[:, group]
            if is_in:
                block = np.linalg.inv(given_others + np.diag(precisions[group]))
                change, moved = change + block, moved + means[:, group] @ inverse @ block
            covariance += slopes @ change @ slopes.T
            means += moved @ slopes.T
    return precisions


class GroupMoves:
    """A group's birth or death, and its exchange with the columns or groups most like it."""

    def __init__(self, leaders: np.ndarray, columns: np.ndarray) -> None:
        units, sizes = group_heads(leaders), np.einsum("ij,ij->i", columns, columns) + 1e-300
        self.moves: list[list[np.ndarray]] = []
        for leader in np.unique(leaders[leaders >= 0]):
            members = np.flatnonzero(leaders == leader)
            likeness = (1 / sizes[members]) @ (columns[members] @ columns.T) ** 2 / sizes
            likeness[members] = 0.0
            order = np.argsort(-likeness, kind="stable")
            rivals = list(dict.fromkeys(units[order[likeness[order] > _LEAST_LIKENESS]]))
            swaps = ([members, np.flatnonzero(units == u)] for u in rivals[:_RIVALS])
            self.moves += [[members], *swaps]

    def propose(
        self, prior: Shrinkage, present: Callable[[], Scales], rng: np.random.Generator
    ) -> Iterator[tuple[Scales, float]]:
        """Yield other scales, with the log of their prior and proposal odds."""
        for index in rng.permutation(len(self.moves))[:_MOST_MOVES]:
            parts, scales = self.moves[index], present()
            if len(parts) == 2 and scales.included[parts[0][0]] == scales.included[parts[1][0]]:
                continue
            trial = scales._replace(local=scales.local.copy(), included=scales.included.copy())
            for part in parts:
                trial.local[part] = draw_locals(prior, len(part), rng)
                trial.included[part] = ~scales.included[part]
            yield trial, set_log_odds(prior, scales, trial)
