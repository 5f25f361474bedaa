"""One sweep of a prior with an atom, under a likelihood that is not Gaussian."""

from typing import NamedTuple

import numpy as np

from bayeskern.mcmc.moves.centred import update_active
from bayeskern.mcmc.moves.shear import Team, flip, relocate
from bayeskern.mcmc.moves.weights import Entries, move_weights, place_functions
from bayeskern.mcmc.sweeps.spaces import Columns
from bayeskern.mcmc.sweeps.sparse import working_set
from bayeskern.runtime import compiled
from bayeskern.solvers.exact import Exact, Form
from bayeskern.solvers.factor import Factor, Products, factorize
from bayeskern.solvers.primitives import log
from bayeskern.solvers.quadratic import Quadratic
from bayeskern.solvers.shrinkage import GLOBAL, Scales, Shrinkage, has_indicator

_PASSES = 6
_RELOCATED = 0.4  # the share of the active bases, in a pass
# The common chance has this share of the least one as its mean, and varies by about half of that.
_COMMON_SHARE, _LOT_SHAPE = 0.6, 5.0


@compiled
def _factor(team: Team, prior: Shrinkage, active: np.ndarray) -> Factor:
    precisions = np.zeros(len(team.rarity))
    for j in active:
        precisions[j] = np.exp(-team.log_variances[j])
        precisions[j] += prior.least_precision * (j >= team.n_intercepts)
    return factorize(team.data, precisions, len(precisions))


@compiled
def _move_given_weights(
    team: Team, prior: Shrinkage, active: np.ndarray, rng: np.random.Generator
) -> None:
    bases, logs = active[team.n_intercepts :], team.log_variances
    for k, shared in enumerate(team.shared):
        of_function = bases[team.entries.owners[bases] == k]
        local = logs[of_function] - shared[GLOBAL]
        update_active(prior, local, shared, team.entries.weights[of_function] ** 2, 1, rng)
        for place, j in enumerate(of_function):
            logs[j] = local[place] + shared[GLOBAL]


class _Lots(NamedTuple):
    """An inactive basis is in the working set by a lot of its own, or by its function's common one.

    A fixed common chance would pin the number of active bases, since the rest of the set must
    look like that lot's outcome. So the chance is random, and is redrawn during the sweep.
    """

    separate: np.ndarray  # each entry's chance
    common: np.ndarray  # each function's
    shapes: np.ndarray  # of that one's beta prior, functions × 2
    n_grouped: np.ndarray  # the groups that each function leaves out, which draw no lot


@compiled
def _redraw_lots(team: Team, lots: _Lots, factor: Factor, rng: np.random.Generator) -> None:
    owners, n_common = team.entries.owners, np.zeros(len(lots.common))
    for j in range(team.n_held, len(owners)):
        if factor.slots[j] < 0:
            n_common[owners[j]] += rng.random() < lots.common[owners[j]] * np.exp(team.rarity[j])
    for k, (a, b) in enumerate(lots.shapes):
        n_inactive = team.n_bases - lots.n_grouped[k] - team.counts[k]
        ins = rng.standard_gamma(a + n_common[k])
        outs = rng.standard_gamma(b + n_inactive - n_common[k])
        lots.common[k] = ins / (ins + outs)
    for j in range(len(owners)):
        team.rarity[j] = -log(lots.separate[j] + (1 - lots.separate[j]) * lots.common[owners[j]])


@compiled
def _sweep(
    form: Form,
    team: Team,
    lots: _Lots,
    prior: Shrinkage,
    active: np.ndarray,
    step: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Return the active entries, and the share of Hamiltonian moves that were accepted."""
    place_functions(form, team.entries)
    n_leaps, start = 0, len(team.rarity) + 1
    for _ in range(_PASSES):
        factor = _factor(team, prior, active)
        _redraw_lots(team, lots, factor, rng)
        flip(form, team, factor, prior, rng)
        free = factor.active[team.n_held : factor.size[0]]
        for _ in range(int(np.ceil(_RELOCATED * len(free)))):
            relocate(form, team, factor, prior, free[int(rng.random() * len(free))], rng)
        active = factor.active[: factor.size[0]]
        root = factor.rows[: len(active), start : start + len(active)].copy()
        n_leaps += move_weights(form, team.entries, active, factor.precisions, root, step, rng)
        active = np.flatnonzero(factor.slots >= 0)  # no move may depend on the order of arrival
        _move_given_weights(team, prior, active, rng)
    return active, n_leaps / _PASSES


class Function(NamedTuple):
    """One function's part in a block. Its scales and weights are changed in place."""

    columns: Columns
    unit: float
    prior: Shrinkage
    scales: Scales
    weights: np.ndarray


def _working_sets(
    functions: list[Function], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, _Lots]:
    """Return the entries' bases and functions, with those that are held first, and their lots."""
    first, leaders = int(functions[0].prior.intercept_precision > 0), functions[0].scales.leaders
    chances = np.array([function.scales.chances for function in functions])
    least = np.minimum(chances.min(axis=1, keepdims=True), 0.99)
    separate, mean = (chances - least) / (1 - least), _COMMON_SHARE * least
    shapes = _LOT_SHAPE * np.hstack([mean, 1 - mean]) / mean
    common = rng.beta(*shapes.T)
    chances = separate + (1 - separate) * common[:, None]
    pairs = zip(functions, chances, strict=True)
    workings = [working_set(function.scales._replace(chances=row), rng) for function, row in pairs]
    bases = np.concatenate(workings)
    order = np.argsort((bases >= first) * (1 + (leaders[bases] < 0)), kind="stable")
    bases, owners = bases[order], np.repeat(range(len(workings)), [*map(len, workings)])[order]
    is_leader = leaders == np.arange(len(leaders))
    n_grouped = np.array(
        [np.count_nonzero(is_leader & ~function.scales.included) for function in functions]
    )
    return bases, owners, _Lots(separate[owners, bases], common, shapes, n_grouped)


def _gram(surrogate: Quadratic, columns: np.ndarray, functions: np.ndarray) -> np.ndarray:
    """Between classes that lie well apart, few rows have any curvature."""
    rows = np.flatnonzero(surrogate.curvature.any(axis=0))
    if len(rows) > 0.8 * columns.shape[1]:
        return surrogate.gram(columns, functions)
    few = (None if part is None else part.take(rows, axis=1) for part in surrogate[1:])
    return Quadratic(0.0, *few).gram(columns.take(rows, axis=1), functions)  # type: ignore[arg-type]


def team_sweep(
    functions: list[Function],
    latent: np.ndarray,
    surrogate: Quadratic,
    places: np.ndarray,
    exact: Exact,
    step: float,
    rng: np.random.Generator,
) -> float:
    """Sweep functions whose priors are alike, and keep their ``latent`` values in step.

    ``surrogate`` is expanded at those values, and has these functions at ``places`` among all.
    Returns the share of Hamiltonian moves, of this ``step``, that were accepted.
    """
    prior, leaders = functions[0].prior, functions[0].scales.leaders
    first, is_counted = int(prior.intercept_precision > 0), has_indicator(leaders)
    bases, owners, lots = _working_sets(functions, rng)
    size, units = len(bases), np.array([function.unit for function in functions])
    columns, (logs, weights) = np.empty((size, latent.shape[1])), np.empty((2, size))
    included, parts = np.empty(size, bool), [np.flatnonzero(owners == k) for k in range(len(units))]
    for function, part in zip(functions, parts, strict=True):
        at, scales = bases[part], function.scales
        columns[part], weights[part] = function.columns[at], function.weights[at]
        included[part], logs[part] = scales.included[at], scales.local[at] + scales.shared[GLOBAL]
        logs[part[:first]] = -np.log(function.prior.intercept_precision or 1.0)
    gram = _gram(surrogate, columns, places[owners]) * np.outer(*[units[owners]] * 2)
    pulls = (columns @ surrogate.gradient[places].T)[np.arange(size), owners] * units[owners]
    counts = [np.count_nonzero(function.scales.included & is_counted) for function in functions]
    team = Team(
        Entries(columns, owners, units, weights, latent, np.zeros(1)),
        Products(gram, (pulls + gram @ weights)[None], np.zeros(1), 1.0),
        logs,
        -np.log(lots.separate + (1 - lots.separate) * lots.common[owners]),
        np.array([function.scales.shared for function in functions]),
        np.array(counts) - first,
        int(is_counted.sum()) - first,
        first * len(functions),
        int(np.count_nonzero((bases < first) | (leaders[bases] >= 0))),
    )
    given = team, lots, prior._replace(intercept_precision=0.0), np.flatnonzero(included), step
    active, acceptance = exact.run(_sweep, *given, rng)
    included[:] = False
    included[active] = True
    for function, part, shared in zip(functions, parts, team.shared, strict=True):
        at, scales = bases[part], function.scales
        scales.shared[:], scales.included[at] = shared, included[part]
        scales.local[at[first:]] = logs[part[first:]] - shared[GLOBAL]
        function.weights[at] = weights[part]
    return acceptance
