"""Moves on some weights that the exact likelihood judges. An entry is one basis of one function."""

from typing import NamedTuple

import numpy as np

from bayeskern.runtime import compiled
from bayeskern.solvers.exact import Form, evaluate
from bayeskern.solvers.factor import combine_rows

FIRST_STEP, TARGET_ACCEPTANCE = 0.3, 0.4  # of any Metropolis move

# A normal posterior needs a quarter turn of 1.6, but a one-sided bound leaves a wider one.
_TRAJECTORY, _MOST_LEAPFROGS = 4.0, 32


class Entries(NamedTuple):
    """Each move keeps the last three in step."""

    columns: np.ndarray  # entries × N
    owners: np.ndarray  # the function that each feeds
    units: np.ndarray  # what each function multiplies its weights by
    weights: np.ndarray
    latent: np.ndarray  # the functions at the rows
    log_likelihood: np.ndarray  # one entry


@compiled
def place_functions(form: Form, entries: Entries) -> float:
    """Set the form's values to the present functions, and return their log likelihood."""
    _copy(form.values, entries.latent)
    entries.log_likelihood[0] = evaluate(form, False)
    return entries.log_likelihood[0]


@compiled
def _copy(to: np.ndarray, values: np.ndarray) -> None:
    for k in range(len(to)):
        for i in range(to.shape[1]):
            to[k, i] = values[k, i]


@compiled
def _move_functions(
    values: np.ndarray, entries: Entries, chosen: np.ndarray, change: np.ndarray
) -> None:
    columns = entries.columns
    places, amounts = np.empty(len(chosen), np.int64), np.empty(len(chosen))
    for k in range(len(values)):
        count, out = 0, values[k]
        for place, j in enumerate(chosen):
            if entries.owners[j] == k and change[place]:
                places[count], amounts[count] = j, entries.units[k] * change[place]
                count += 1
        for r in range(0, count - 3, 4):  # four columns a pass, to store less often
            a, b, c, d = amounts[r], amounts[r + 1], amounts[r + 2], amounts[r + 3]
            p, q, s, t = places[r], places[r + 1], places[r + 2], places[r + 3]
            for i in range(len(out)):
                pair = a * columns[p, i] + b * columns[q, i]
                out[i] += pair + c * columns[s, i] + d * columns[t, i]
        for r in range(count - count % 4, count):
            a, p = amounts[r], places[r]
            for i in range(len(out)):
                out[i] += a * columns[p, i]


@compiled
def _keep_if_likely(
    form: Form,
    entries: Entries,
    chosen: np.ndarray,
    change: np.ndarray,
    log_likelihood: float,
    log_odds: float,
    rng: np.random.Generator,
) -> bool:
    log_ratio = log_likelihood - entries.log_likelihood[0] + log_odds
    if not np.inf > log_ratio > -rng.standard_exponential():
        return False
    entries.log_likelihood[0] = log_likelihood
    _copy(entries.latent, form.values)
    for place, j in enumerate(chosen):
        entries.weights[j] += change[place]
    return True


@compiled
def tries(
    form: Form,
    entries: Entries,
    chosen: np.ndarray,
    change: np.ndarray,
    log_odds: float,
    rng: np.random.Generator,
) -> bool:
    """Make a Metropolis step on the chosen weights. ``log_odds`` is all but the likelihood's."""
    _copy(form.values, entries.latent)
    _move_functions(form.values, entries, chosen, change)
    return _keep_if_likely(form, entries, chosen, change, evaluate(form, False), log_odds, rng)


@compiled
def prior_gain(
    weights: np.ndarray, chosen: np.ndarray, change: np.ndarray, precisions: np.ndarray
) -> float:
    """Return what a change adds to the exponent of the weights' normal prior."""
    gain = 0.0
    for place, j in enumerate(chosen):
        gain -= precisions[j] * change[place] * (weights[j] + 0.5 * change[place])
    return gain


@compiled
def move_weights(
    form: Form,
    entries: Entries,
    chosen: np.ndarray,
    precisions: np.ndarray,
    root: np.ndarray,
    step: float,
    rng: np.random.Generator,
) -> bool:
    """Make a Hamiltonian move whose inverse mass matrix is rootᵀ · root."""
    size, step = len(chosen), step * (0.4 + 0.6 * rng.random())
    n_steps = min(int(_TRAJECTORY * (0.25 + 0.75 * rng.random()) / step) + 1, _MOST_LEAPFROGS)
    momentum, velocity = np.empty(size), np.empty(size)
    pulls, change = np.empty(size), np.zeros(size)
    log_odds = log_likelihood = 0.0
    for r in range(size):
        momentum[r] = rng.standard_normal()
        log_odds += 0.5 * momentum[r] ** 2
    _copy(form.values, entries.latent)
    for index in range(n_steps + 1):
        log_likelihood = evaluate(form, True)
        for place, j in enumerate(chosen):
            owner, pull = entries.owners[j], 0.0
            for i in range(form.values.shape[1]):
                pull += entries.columns[j, i] * form.gradient[owner, i]
            weight = entries.weights[j] + change[place]
            pulls[place] = entries.units[owner] * pull - precisions[j] * weight
        kick = step if 0 < index < n_steps else step / 2
        for r in range(size):
            force = 0.0
            for place in range(size):
                force += root[r, place] * pulls[place]
            momentum[r] += kick * force
        if index < n_steps:
            combine_rows(root, momentum, velocity)
            for place in range(size):
                velocity[place] *= step
                change[place] += velocity[place]
            _move_functions(form.values, entries, chosen, velocity)
    log_odds += prior_gain(entries.weights, chosen, change, precisions)
    for r in range(size):
        log_odds -= 0.5 * momentum[r] ** 2
    return _keep_if_likely(form, entries, chosen, change, log_likelihood, log_odds, rng)
