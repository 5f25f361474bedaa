"""exp and log for compiled loops. The C library's cannot be vectorised, and take ten times as long.

Both are good to about 14 digits.
"""

import math

import numpy as np

from bayeskern.runtime import compiled

_LOG_TWO, _ROOT_TWO = math.log(2), math.sqrt(2)
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(11, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(17, 0, -2))
_BIAS, _FRACTION_BITS = 1023, 52  # of a double
_LARGEST = 700.0


@compiled
def exp(x: float) -> float:
    """x is cut off at ±700."""
    x = min(max(x, -_LARGEST), _LARGEST)
    twos = np.floor(x / _LOG_TWO + 0.5)
    rest, total = x - twos * _LOG_TWO, 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    return total * np.int64((np.int32(twos) + _BIAS) << _FRACTION_BITS).view(np.float64)


@compiled
def log(x: float) -> float:
    """x must be positive and finite."""
    twos = (np.float64(x * _ROOT_TWO).view(np.int64) >> _FRACTION_BITS) - _BIAS
    rest = x * np.int64((_BIAS - twos) << _FRACTION_BITS).view(np.float64)
    ratio, total = (rest - 1) / (rest + 1), 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return np.int32(twos) * _LOG_TWO + ratio * total
