"""Draws from a graph's prior, and their ranks among a posterior's draws."""

from typing import Any

import numpy as np

from bayeskern.inference.variables import Variables
from bayeskern.support.rows import evenly_spaced

_MOST_RANKED_DRAWS = 99
_LARGEST_COUNT = 1e6

type Ranks = tuple[dict[str, int], int]
"""The truth's rank in each quantity, and the number of draws that it is among."""


def _can_be_fitted(y: np.ndarray) -> bool:
    return bool(np.isfinite(y).all() if y.dtype.kind == "f" else y.max() <= _LARGEST_COUNT)


def prior_draws(graph: Any, count: int, rng: np.random.Generator) -> list[Variables]:
    """Draw from the graph, which shares no code with the compiled samplers.

    Wide priors on a log rate can give counts too large to compute with. Those are drawn again,
    and a choice that looks only at y leaves the ranks uniform.
    """
    import pymc as pm

    named = [*graph.free_RVs, *graph.deterministics, *graph.observed_RVs]
    draw = pm.compile([], named, random_seed=int(rng.integers(2**31)), mode="FAST_COMPILE")
    truths, failure = list[Variables](), None
    for _ in range(10 * count):
        try:
            with np.errstate(over="ignore"):
                pairs = zip(named, draw(), strict=True)
                truth = {v.name: np.asarray(drawn)[None, None] for v, drawn in pairs}
        except ValueError as error:  # NumPy refuses a rate whose counts would overflow
            failure = error
            continue
        if all(map(_can_be_fitted, (truth[rv.name] for rv in graph.observed_RVs))):
            truths.append(truth)
        if len(truths) == count:
            return truths
    raise ValueError("The prior seldom gives a y that can be fitted. Narrow it.") from failure


def ranks_of(true: Variables, drawn: Variables, count: int, rng: np.random.Generator) -> Ranks:
    """Rank among up to ``count`` draws. Neighbours are alike, and would pile ranks at both ends."""
    total = next(iter(drawn.values())).size
    kept = evenly_spaced(total, min(max(count, 1), _MOST_RANKED_DRAWS))
    ranks = {}
    for name, value in true.items():
        draws = drawn[name].ravel()[kept]
        ties = np.sum(draws == value.item())
        ranks[name] = int(np.sum(draws < value.item()) + rng.integers(ties + 1))
    return ranks, len(kept)
