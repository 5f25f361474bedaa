"""Pólya-Gamma draws, which make a logistic likelihood Gaussian (Polson et al., 2013)."""

import math

import numpy as np

from bayeskern.runtime import compiled

_LARGEST_EXACT_COUNT = 20
_TERMS = 12
# Where the two series for the Jacobi density meet, and their first term's mass below that point.
_JOIN = 2 / math.pi
_LEVY_MASS = 2 * math.erfc(1 / math.sqrt(2 * _JOIN))
# Past this tilt, the inverse Gaussian is the smaller envelope.
_LARGE_TILT = math.log(2 / _LEVY_MASS)


@compiled
def draw_polya_gamma(
    counts: np.ndarray, logits: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw PG(count, logit) for each row.

    A small whole count is a sum of exact draws. The rest come from the defining series.
    """
    result = np.zeros(len(counts))
    for i in range(len(counts)):
        count, size = counts[i], abs(logits[i])
        if not size < 1e50:  # the draw is its mean; and NaN would never be accepted
            result[i] = count / (2 * size)
        elif count <= _LARGEST_EXACT_COUNT and count == int(count):
            result[i] = _jacobi_sum(int(count), size / 2, rng) / 4
        else:
            result[i] = _from_series(count, size, rng)
    return result


@compiled
def _jacobi_sum(count: int, tilt: float, rng: np.random.Generator) -> float:
    """Add draws of the Jacobi distribution times exp(−tilt²x/2), by Devroye's (2009) method.

    The envelope is exponential above the join. Below it, it is a Lévy density without the tilt or
    an inverse Gaussian without the cut, so that its mass needs no normal integral.
    """
    rate = math.pi**2 / 8 + tilt**2 / 2
    is_large = tilt > _LARGE_TILT
    odds = math.pi / (2 * _LEVY_MASS * rate) * math.exp(max(tilt - _LARGE_TILT, 0) - rate * _JOIN)
    total = 0.0
    while count > 0:
        if rng.random() * (1 + odds) < odds:
            x = _JOIN + rng.standard_exponential() / rate
        elif is_large:
            x = _inverse_gaussian(1 / tilt, rng) / tilt
            if x > _JOIN:
                continue
        else:
            excess = rng.standard_exponential()
            while _JOIN * excess**2 > 2 * rng.standard_exponential():
                excess = rng.standard_exponential()
            x = _JOIN / (1 + _JOIN * excess) ** 2
            if tilt**2 * x > 2 * rng.standard_exponential():
                continue
        if _is_under_series(x, rng.random()):
            total += x
            count -= 1
    return total


@compiled
def _is_under_series(x: float, uniform: float) -> bool:
    """Compare with the density over its first term, whose partial sums bracket it in turn."""
    if uniform < 1 - 3 * math.exp(-2 * math.pi):  # the least that the ratio can be
        return True
    decay = 2 / x if x <= _JOIN else math.pi**2 * x / 2
    bound, n = 1.0, 1
    while True:
        bound -= (2 * n + 1) * math.exp(-n * (n + 1) * decay)
        if uniform <= bound:
            return True
        bound += (2 * n + 3) * math.exp(-(n + 1) * (n + 2) * decay)
        if uniform > bound:
            return False
        n += 2


@compiled
def _inverse_gaussian(variance: float, rng: np.random.Generator) -> float:
    """Draw with mean 1, in a form that does not cancel when the variance is large."""
    excess = variance * rng.standard_normal() ** 2 / 2
    ratio = 1 + excess + math.sqrt(excess * (2 + excess))
    return 1 / ratio if rng.random() * (1 + ratio) < ratio else ratio


@compiled
def _from_series(count: float, size: float, rng: np.random.Generator) -> float:
    """The first terms of the sum of gammas, and an inverse Gaussian with the moments of the rest.

    That is the rest's own limit for large logits. A gamma would be far too often near zero.
    """
    size = max(size, 1e-2)
    tanh = math.tanh(size / 2)
    head, mean = 0.0, tanh / (2 * size)
    variance = (2 * tanh - size * (1 - tanh**2)) / (4 * size**3)
    for k in range(_TERMS):
        term = 1 / (2 * math.pi**2 * (k + 0.5) ** 2 + size**2 / 2)
        head += term * rng.standard_gamma(count)
        mean -= term
        variance -= term**2
    return head + count * mean * _inverse_gaussian(variance / (count * mean**2), rng)
