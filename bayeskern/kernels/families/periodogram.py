"""First guesses of a period: a periodogram proposes, and a Gaussian process judges.

Frequencies are in cycles over the span of the times. Their prior is uniform in the logarithm, which
pays for the many chances at high frequencies, and prefers the lowest of equal aliases.
"""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.fft import next_fast_len, rfft
from scipy.optimize import minimize_scalar
from scipy.special import ive

from bayeskern.kernels.leaf import standard_targets
from bayeskern.solvers.gaussian_process import LowRank
from bayeskern.support.rows import fixed_sample

_FEWEST_TIMES = 8  # a trend, a wave and its frequency take six
_TREND_TERMS = 3  # a quadratic: more would absorb a period that is seen only twice
_DRIFT_TERMS = 12  # follows a level that wanders up and down three times
FEWEST_CYCLES = 1.5
"""In the span of the rows. A longer period would be one more name for a smooth function."""
# Uneven times have no Nyquist limit, so cost sets one: so many cycles in a typical gap, in a range.
_CYCLES_PER_GAP, _HIGHEST_CYCLES = 4, (2**13, 2**16)
_CLOSE_GAPS = 0.1  # a quantile
_STEPS_PER_PEAK = 6  # a peak is about a cycle wide
_REACH = 1 / 3  # frequencies this close are on the same peak
_LATTICE_TOLERANCE = 1e-3  # of a gap: allows for times that were stored rounded
_BINS_PER_CYCLE = 6  # rounding times to bins costs the fastest wave a tenth of its power
_N_PEAKS = 8  # seasons split a peak into several of nearly equal height
_OVERTONES = np.arange(1, 5)  # the strongest wave need not be the fundamental
_N_REFINED, _MOST_JUDGED_ROWS = 3, 1_000  # these bound the cost
_HARMONICS = np.arange(1, 13)  # enough for the narrowest of the length scales
# Each harmonic's standard deviation under `Periodic`, for a sine, a lopsided wave and a pulse.
_SHAPES = np.sqrt(ive(_HARMONICS, np.array([[4.0], [1.0], [0.25]]) ** -2))
_LUCK = 15.0  # nats: about the most that twice its period gains on a square wave
_RIDGES = np.logspace(-8, 2, 21)  # from no noise to no signal


def likeliest_period(x: np.ndarray, y: np.ndarray | None) -> float:
    """Return the period in x of y less its trend, or twice x's span if there is no telling."""
    return next(plausible_periods(x, y))


def plausible_periods(x: np.ndarray, y: np.ndarray | None) -> Iterator[float]:
    """Yield the likeliest period, then those that are likely if the wave drifts or is aliased.

    Only a whole kernel can choose among them, since its other parts may explain the drift.
    """
    times = np.unique(x)
    span = float(times[-1] - times[0])
    Y = np.zeros(0) if y is None else standard_targets(y.reshape(len(x), -1))
    if not Y.size or len(times) < _FEWEST_TIMES:
        yield 2 * span or 1.0
        return
    position, gaps = (x - times[0]) / span, np.diff(times) / span
    nyquist = _nyquist(gaps)
    highest = min(np.clip(_CYCLES_PER_GAP / np.median(gaps), *_HIGHEST_CYCLES), nyquist)
    peaks = _peaks(position, Y, highest)
    # With aliased harmonics, a weekly pattern in daily data passes as well for one of 7/2 days.
    found = [_likeliest(position, Y, peaks, highest, cutoff=nyquist)]
    yield span / found[0]
    n_terms = min(_DRIFT_TERMS, len(times) // 2)
    drift = _trend(position, n_terms)
    fast_peaks = _peaks(position, Y - drift @ (drift.T @ Y), highest)
    for cycles in (_likeliest(position, Y, fast_peaks, highest, n_terms), peaks[0]):
        if np.min(np.abs(np.subtract(found, cycles))) > _REACH:
            found.append(cycles)
            yield span / cycles


def peak_periods(x: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the periods of the highest peaks, down to twice the closer gaps, without judging."""
    times = np.unique(x)
    span, Y = times[-1] - times[0], standard_targets(Y)
    if not Y.size or len(times) < _FEWEST_TIMES:
        return np.zeros(0)
    highest = min(span / np.quantile(np.diff(times), _CLOSE_GAPS) / 2, _HIGHEST_CYCLES[0])
    return span / _peaks((x - times[0]) / span, Y, max(highest, 2 * FEWEST_CYCLES))


def _nyquist(gaps: np.ndarray) -> float:
    """Return the frequency above which all are aliases. Only times on a lattice have one."""
    multiples = gaps / gaps.min()
    is_lattice = np.allclose(multiples, np.round(multiples), rtol=0, atol=_LATTICE_TOLERANCE)
    return 0.5 / gaps.min() if is_lattice else np.inf


def _trend(position: np.ndarray, n_terms: int = _TREND_TERMS) -> np.ndarray:
    """Return orthonormal polynomials as columns, the constant first."""
    return np.linalg.qr(legvander(2 * position - 1, n_terms - 1))[0]


def _peaks(position: np.ndarray, Y: np.ndarray, highest: float) -> np.ndarray:
    """Return the highest peaks of the Lomb-Scargle periodogram, with the trend fitted too."""
    n_bins, trend = next_fast_len(int(_BINS_PER_CYCLE * highest), real=True), _trend(position)
    bins = np.rint(position * n_bins).astype(int)
    steps = np.arange(round(FEWEST_CYCLES * _STEPS_PER_PEAK), round(highest * _STEPS_PER_PEAK) + 1)

    def transform(values: np.ndarray) -> np.ndarray:
        return rfft(np.bincount(bins, values), n_bins * _STEPS_PER_PEAK)

    # The normal equations of e = exp(iωx) less its trend: Σ|e|² and Σe².
    window = transform(np.ones(len(Y)))
    along = np.array([window[steps] / np.sqrt(len(Y)), *(transform(q)[steps] for q in trend.T[1:])])
    # One row's worth of shrinkage, since times can all fall where a wave is zero.
    size = len(Y) + 1 - np.sum(np.abs(along) ** 2, axis=0)
    skew = window[2 * steps] - np.sum(along**2, axis=0)
    scores = -np.log(steps)
    for residual in standard_targets(Y - trend @ (trend.T @ Y)).T:
        wave = transform(residual)[steps]
        explained = 2 * (size * np.abs(wave) ** 2 - np.real(skew.conj() * wave**2))
        scores -= len(Y) / 2 * np.log1p(-explained / (size**2 - np.abs(skew) ** 2) / len(Y))
    padded = np.pad(scores, 1, constant_values=-np.inf)
    peaks = np.flatnonzero((scores > padded[:-2]) & (scores >= padded[2:]))
    return steps[peaks[np.argsort(-scores[peaks])[:_N_PEAKS]]] / _STEPS_PER_PEAK


def _likeliest(
    position: np.ndarray,
    Y: np.ndarray,
    peaks: np.ndarray,
    highest: float,
    n_terms: int = _TREND_TERMS,
    cutoff: float = np.inf,
) -> float:
    """Return the best fundamental of any peak, for a process with no harmonic above a cutoff."""
    rows = fixed_sample(len(Y), _MOST_JUDGED_ROWS)
    position, trend = position[rows], _trend(position[rows], n_terms)
    residuals = Y[rows] - trend @ (trend.T @ Y[rows])

    def loss(cycles: float, shapes: np.ndarray = _SHAPES) -> float:
        first = np.exp(2j * np.pi * cycles * position)
        waves = np.cumprod(np.tile(first[:, None], len(_HARMONICS)), axis=1).view(float)
        waves -= trend @ (trend.T @ waves)
        shapes = shapes * (cycles * _HARMONICS <= cutoff + _REACH)
        profiles = (LowRank(waves * shape.repeat(2)).profile(residuals) for shape in shapes)
        losses = [each._replace(n_rows=len(rows) - n_terms).losses(_RIDGES) for each in profiles]
        return float(np.min(losses) + np.log(cycles))

    def refined(cycles: float) -> tuple[float, float]:
        found = minimize_scalar(lambda shift: loss(cycles + shift), bounds=(-_REACH, _REACH))
        return min((found.fun, cycles + found.x), (loss(cycles), cycles))

    candidates = np.unique(peaks[:, None] / _OVERTONES)
    ranked = sorted(candidates[candidates >= FEWEST_CYCLES], key=loss)
    least, best = min(map(refined, ranked[:_N_REFINED]))
    # A multiple of the period forgives a rough frequency, and gains by luck at a wave's jumps.
    overtones = best * _OVERTONES[1:]
    for value, cycles in sorted(map(refined, overtones[overtones <= highest])):
        is_smoother = loss(cycles, _SHAPES[:-1]) < loss(best, _SHAPES[:-1])
        if value < least + _LUCK * is_smoother:
            return cycles
    return best
