"""A Gaussian process in time whose kernel is a sum of Markov kernels, at linear cost.

An observation is design[t] · state[t] plus noise. At each step every state decays and takes an
innovation, and the first, the level, also gains the ``n_slopes`` states after it. The level is
diffuse at a break: it takes whatever value the observation there needs (Durbin and Koopman, 2012).
The last axis of every array holds values of the hyperparameters, which are filtered side by side.
"""

from typing import NamedTuple

import numpy as np

from bayeskern.runtime import compiled
from bayeskern.runtime.threads import interruptible

_LANES = 16  # the compiled loops take so many at once, and any remainder one by one
_CACHED = 2**15  # floats


class StateSpace(NamedTuple):
    """The first three are states × lanes."""

    variance: np.ndarray  # at the first step
    innovation: np.ndarray  # the variance added at each step
    decay: np.ndarray
    noise: np.ndarray  # a variance for each lane
    n_slopes: int

    def take(self, lanes: np.ndarray) -> "StateSpace":
        variance, innovation, decay, noise = (np.take(field, lanes, -1) for field in self[:4])
        return StateSpace(variance, innovation, decay, noise, self.n_slopes)


class Steps(NamedTuple):
    """One row a step. The first value must be known, and be a break."""

    design: np.ndarray
    y: np.ndarray  # NaN in a gap
    known_noise: np.ndarray  # a variance, beside the system's own
    is_break: np.ndarray

    @property
    def is_scored(self) -> np.ndarray:
        return ~(np.isnan(self.y) | self.is_break)


class Filtered(NamedTuple):
    """Each step's prediction from those before it, and the state one step after the last."""

    predicted: np.ndarray
    variance: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray  # its upper triangle


class Smoothed(NamedTuple):
    """What all the observations say of each step. Scores are standard normal under the model."""

    states: np.ndarray  # steps × states
    outlier_scores: np.ndarray
    break_scores: np.ndarray


def run_filter(system: StateSpace, data: Steps) -> Filtered:
    size, count = system.decay.shape
    width = _LANES * int(np.clip(_CACHED // (_LANES * size**2), 1, 8))
    parts = []
    for first in range(0, count, width):
        used = min(width, count - first)
        lanes = first + np.arange(used + -used % _LANES) % used
        work = 2.0 * len(data.y) * size**2 * len(lanes)
        found = interruptible(work, _filter, system.take(lanes), data, np.empty((0, size)))
        parts.append([field[..., :used] for field in found])
    return Filtered(*(np.concatenate(pieces, axis=-1) for pieces in zip(*parts, strict=True)))


def run_smoother(system: StateSpace, data: Steps) -> Smoothed:
    """Smooth under the first lane's hyperparameters."""
    first_lane, gains = system.take(np.zeros(1, int)), np.zeros(data.design.shape)
    predicted, variance, _, _ = _filter(first_lane, data, gains)
    return Smoothed(*_smooth(first_lane, data, data.y - predicted[:, 0], variance.ravel(), gains))


@compiled
def _filter(
    system: StateSpace, data: Steps, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first lane's gains are written to ``gains``, if it has rows."""
    start, innovation, decay, noise, n_slopes = system
    design, y, known_noise, is_break = data
    size, lanes = decay.shape
    predicted, variance = np.zeros((len(y), lanes)), np.zeros((len(y), lanes))
    mean, P = np.zeros((size, lanes)), np.zeros((size, size, lanes))
    Pz, gain = np.zeros((size, lanes)), np.zeros((size, lanes))
    for i in range(size):
        for b in range(lanes):
            P[i, i, b] = start[i, b]
    for t in range(len(y)):
        z, value, F, guess = design[t], y[t], variance[t], predicted[t]
        for i in range(size):
            total = Pz[i]
            for b in range(lanes):
                total[b] = 0.0
            for j in range(size):
                weight = z[j]
                if weight != 0:
                    row = P[min(i, j), max(i, j)]
                    for b in range(lanes):
                        total[b] += weight * row[b]
            weight = z[i]
            for b in range(lanes):
                F[b] += weight * total[b]
                guess[b] += weight * mean[i, b]
        for b in range(lanes):
            F[b] += noise[b] + known_noise[t]
        if is_break[t]:
            for b in range(lanes):
                mean[0, b] += value - guess[b]
                P[0, 0, b] += F[b] - Pz[0, b]
                for j in range(size):
                    P[0, j, b] -= Pz[j, b]
            if len(gains):
                gains[t, 0] = 1.0
        elif not np.isnan(value):
            for i in range(size):
                gain_row, state = gain[i], mean[i]
                for b in range(lanes):
                    gain_row[b] = Pz[i, b] / F[b]
                for b in range(lanes):
                    state[b] += gain_row[b] * (value - guess[b])
                for j in range(i, size):
                    row, other = P[i, j], Pz[j]
                    for b in range(lanes):
                        row[b] -= gain_row[b] * other[b]
                if len(gains):
                    gains[t, i] = gain_row[0]
        _advance(mean, P, innovation, decay, n_slopes)
    return predicted, variance, mean, P


@compiled
def _advance(
    mean: np.ndarray, P: np.ndarray, innovation: np.ndarray, decay: np.ndarray, n_slopes: int
) -> None:
    size, lanes = decay.shape
    for k in range(1, n_slopes + 1):
        for b in range(lanes):
            mean[0, b] += mean[k, b]
            P[0, 0, b] += 2 * P[0, k, b] + P[k, k, b]
        for j in range(1, size):
            row, other = P[0, j], P[min(k, j), max(k, j)]
            for b in range(lanes):
                row[b] += other[b]
    for i in range(size):
        decays = decay[i]
        if decays[0] != 1:  # a state decays in every lane or in none
            for b in range(lanes):
                mean[i, b] *= decays[b]
                P[i, i, b] *= decays[b]
            for j in range(size):
                row = P[min(i, j), max(i, j)]
                for b in range(lanes):
                    row[b] *= decays[b]
        for b in range(lanes):
            P[i, i, b] += innovation[i, b]


@compiled
def _smooth(
    system: StateSpace, data: Steps, errors: np.ndarray, spreads: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The disturbance smoother, with the shock statistics of de Jong and Penzer (1998)."""
    start, innovation = system.variance.ravel(), system.innovation.ravel()
    design, y, known_noise, is_break = data
    decay, noise, n_slopes = system.decay.ravel(), known_noise + system.noise[0], system.n_slopes
    count, size = design.shape
    r, N, NK = np.zeros((count + 1, size)), np.zeros((size, size)), np.zeros(size)
    pulls, outliers, breaks = np.zeros(count), np.zeros(count), np.zeros(count)
    for t in range(count - 1, -1, -1):
        for i in range(size):
            r[t, i] = decay[i] * r[t + 1, i]
            for j in range(size):
                N[i, j] *= decay[i] * decay[j]
        for k in range(1, n_slopes + 1):
            r[t, k] += r[t, 0]
            for j in range(size):
                N[k, j] += N[0, j]
            for j in range(size):
                N[j, k] += N[j, 0]
        if np.isnan(y[t]):
            continue
        z, K = design[t], gains[t]
        precision = 0.0 if is_break[t] else 1 / spreads[t]
        pull = precision * errors[t]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += N[i, j] * K[j]
            NK[i] = total
            precision += K[i] * total
            pull -= K[i] * r[t, i]
        for i in range(size):
            r[t, i] += z[i] * pull
            for j in range(size):
                N[i, j] += z[i] * (z[j] * precision - NK[j]) - NK[i] * z[j]
        pulls[t] = pull
        if precision > 0 and not is_break[t]:
            outliers[t], breaks[t] = pull / np.sqrt(precision), r[t, 0] / np.sqrt(N[0, 0])
    states, state = np.zeros((count, size)), start * r[0]
    for t in range(count):
        if is_break[t]:
            state[0] += y[t] - noise[t] * pulls[t] - np.sum(design[t] * state)
        for i in range(size):
            states[t, i] = state[i]
            state[i] = decay[i] * state[i] + innovation[i] * r[t + 1, i]
        for k in range(1, n_slopes + 1):
            state[0] += states[t, k]
    return states, outliers, breaks
