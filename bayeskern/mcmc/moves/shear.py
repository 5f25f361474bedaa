"""Births, deaths and relocations of bases under any likelihood.

Under a Gaussian surrogate, a basis with weight u and the others less u times its regression on
them are independent. So a basis enters or leaves by that shear, whose Jacobian is 1, and which
hardly moves the function where the data bind it. A move that the surrogate accepts, at little
cost, is then put to the exact likelihood (delayed acceptance: Christen and Fox, 2005).

Functions that interact, as rival classes do, move together as a team: each makes up for a change
in another, and a basis may pass between them.
"""

from typing import NamedTuple

import numpy as np

from bayeskern.mcmc.moves.weights import Entries, prior_gain, tries
from bayeskern.mcmc.sweeps.sparse import birth_log_odds, draw_place
from bayeskern.runtime import compiled
from bayeskern.solvers.exact import Form
from bayeskern.solvers.factor import (
    Factor,
    Products,
    add,
    combine_rows,
    contribution,
    delete,
    scores,
)
from bayeskern.solvers.shrinkage import GLOBAL, Shrinkage, draw_local, local_log_density

_MOST_GAIN, _PRIOR_SHARE = 3.0, 0.15  # see `flip`


class Team(NamedTuple):
    """The entries in a sweep. Intercepts come first, then groups of bases; both stay active."""

    entries: Entries
    data: Products  # the surrogate's
    log_variances: np.ndarray  # log τ²ξ
    rarity: np.ndarray
    shared: np.ndarray  # each function's, as in `Scales`
    counts: np.ndarray  # of each function's active bases, with a group as one
    n_bases: int
    n_intercepts: int
    n_held: int


@compiled
def _direction(factor: Factor, entry: int, out: np.ndarray) -> None:
    """Fill in how the weights change with one of them: those of the slots, then any new one."""
    size, start = factor.size[0], len(factor.slots) + 1
    slot, column = factor.slots[entry], factor.direction[:size]
    for r in range(size):
        column[r] = factor.rows[r, entry if slot < 0 else start + slot]
    out[:] = 0.0
    for r in range(size):
        amount, row = column[r], factor.rows[r, start:]
        for place in range(size):
            out[place] += amount * row[place]
    scale = -1.0 if slot < 0 else 1 / out[slot]
    for place in range(size):
        out[place] *= scale
    if slot < 0:
        out[size], factor.active[size] = 1.0, entry


@compiled
def _conditional(team: Team, factor: Factor, entry: int, precision: float) -> tuple[float, float]:
    """Return the mean and the variance of a weight under the surrogate."""
    if factor.slots[entry] >= 0:
        column = len(factor.slots) + 1 + factor.slots[entry]
        return factor.cross[0, column], factor.norms[column]
    variance = 1 / (precision + max(team.data.gram[entry, entry] - factor.norms[entry], 0.0))
    return variance * (team.data.projections[0, entry] - factor.cross[0, entry]), variance


@compiled
def flip(
    form: Form, team: Team, factor: Factor, prior: Shrinkage, rng: np.random.Generator
) -> None:
    """Propose for each basis in turn its birth, with a scale from the prior, or its death.

    The surrogate can promise far too much, as of a basis that would fit one odd row. So its
    verdict is capped, and some weights come from the prior.
    """
    entries, logs, precisions = team.entries, team.log_variances, factor.precisions
    sparsity, quality, change = np.empty(len(logs)), np.empty(len(logs)), np.empty(len(logs))
    scores(factor, team.data, np.ones(1), sparsity, quality)
    for j in range(team.n_held, len(logs)):
        is_active, owner = factor.slots[j] >= 0, entries.owners[j]
        if not is_active:
            logs[j] = draw_local(prior, rng) + team.shared[owner, GLOBAL]
        precision, sign = np.exp(-logs[j]) + prior.least_precision, 1 - 2 * is_active
        gain = min(contribution(1 / precision, sparsity[j], quality[j], 1), _MOST_GAIN)
        n_others = team.counts[owner] - is_active
        log_odds = team.rarity[j] + birth_log_odds(prior, team.n_bases, n_others)
        if not sign * (gain + log_odds) > -rng.standard_exponential():
            continue
        (mean, variance), weight = _conditional(team, factor, j, precision), entries.weights[j]
        if not is_active:
            weight = rng.standard_normal()
            is_broad = rng.random() < _PRIOR_SHARE
            weight = weight / np.sqrt(precision) if is_broad else mean + weight * np.sqrt(variance)
        proposal = np.logaddexp(
            np.log(_PRIOR_SHARE) - 0.5 * precision * weight**2,
            np.log1p(-_PRIOR_SHARE)
            - 0.5 * ((weight - mean) ** 2 / variance + np.log(precision * variance)),
        )
        size = factor.size[0] + 1 - is_active
        chosen, moved = factor.active[:size], change[:size]
        _direction(factor, j, moved)
        moved *= sign * weight
        precisions[j] = precision
        log_odds = prior_gain(entries.weights, chosen, moved, precisions) - sign * (proposal + gain)
        precisions[j] *= is_active
        if tries(form, entries, chosen, moved, log_odds, rng):
            team.counts[owner] += sign
            if is_active:
                delete(factor, j)
                entries.weights[j] = 0.0
            else:
                add(factor, team.data, j, precision)
            scores(factor, team.data, np.ones(1), sparsity, quality)


@compiled
def relocate(
    form: Form, team: Team, factor: Factor, prior: Shrinkage, old: int, rng: np.random.Generator
) -> None:
    """Move an active basis to where the surrogate says, with its variance and its score."""
    entries, logs = team.entries, team.log_variances
    size, n_entries = factor.size[0], len(factor.slots)
    slot, precision, owners = factor.slots[old], factor.precisions[old], entries.owners
    mean, variance = _conditional(team, factor, old, precision)
    # What each basis would be worth with the old one out; the factor changes only on success.
    links, sparsity, pulls = factor.image[:n_entries], np.empty(n_entries), np.empty(n_entries)
    for r in range(size):
        factor.direction[r] = factor.rows[r, n_entries + 1 + slot]
    combine_rows(factor.rows, factor.direction[:size], links)
    for j in range(n_entries):
        sparsity[j] = team.data.gram[j, j] - factor.norms[j] + links[j] ** 2 / variance
        pulls[j] = team.data.projections[0, j] - factor.cross[0, j] + links[j] * mean / variance
    sparsity[old], pulls[old] = 1 / variance - precision, mean / variance
    odds, log_odds, quality = np.empty(len(team.counts)), np.empty(n_entries), np.empty(n_entries)
    for k in range(len(odds)):  # each function has its own prior odds
        odds[k] = birth_log_odds(prior, team.n_bases, team.counts[k] - (k == owners[old]))
        odds[k] += local_log_density(prior, logs[old] - team.shared[k, GLOBAL])
    for j in range(n_entries):
        log_odds[j], quality[j] = team.rarity[j] + odds[owners[j]], pulls[j] ** 2
    factor.slots[old] = -1
    new = draw_place(factor, 1 / precision, sparsity, quality, log_odds, rng)
    factor.slots[old] = slot
    if new == old:
        return
    new_variance = 1 / (precision + max(sparsity[new], 0.0))
    new_mean = new_variance * pulls[new]
    # The score's sign follows the mean's, so that a move to a near twin changes nothing.
    ratio = np.copysign(np.sqrt(new_variance / variance), mean * new_mean)
    weight = new_mean + ratio * (entries.weights[old] - mean)
    change, leaving = np.empty(size + 1), np.empty(size)
    _direction(factor, old, leaving)
    _direction(factor, new, change)
    change *= weight
    amount = entries.weights[old] + change[slot]
    for place in range(size):
        change[place] -= amount * leaving[place]
    chosen, factor.precisions[new] = factor.active[: size + 1], precision
    gain = prior_gain(entries.weights, chosen, change, factor.precisions)
    gain -= 0.5 * (new_mean**2 / new_variance - mean**2 / variance)
    factor.precisions[new] = 0.0
    if tries(form, entries, chosen, change, gain, rng):
        delete(factor, old)
        add(factor, team.data, new, precision)
        entries.weights[old], logs[new] = 0.0, logs[old]
        team.counts[owners[old]] -= 1
        team.counts[owners[new]] += 1
