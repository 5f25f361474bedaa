"""What compiled loops call: exp and log that vectorise, and SciPy's own routines.

The C library's exp and log take ten times as long. Ours are good to about 14 digits.

numba offers only the general products, which take twice the work or more. Arrays here are
C-contiguous, so Fortran sees their transposes, and a lower triangle as an upper one.
"""

import math
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address
from scipy.special import cython_special

from bayeskern.runtime import compiled

_LOG_TWO, _ROOT_TWO = math.log(2), math.sqrt(2)
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(11, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(17, 0, -2))
_BIAS, _FRACTION_BITS = 1023, 52  # of a double
_LARGEST = 700.0
_UPPER, _LEFT, _PLAIN, _TRANSPOSED = b"ULNT"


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


def _linked(module: str, name: str, signature: Any) -> types.ExternalFunction:
    """Link by name, since code that holds an address cannot be cached."""
    add_symbol(f"bayeskern_{name}", get_cython_function_address(f"scipy.{module}", name))
    return types.ExternalFunction(f"bayeskern_{name}", signature)


_syrk = _linked("linalg.cython_blas", "dsyrk", types.void(*[types.voidptr] * 10))
_trsm = _linked("linalg.cython_blas", "dtrsm", types.void(*[types.voidptr] * 11))
_potri = _linked("linalg.cython_lapack", "dpotri", types.void(*[types.voidptr] * 5))
_potrf = _linked("linalg.cython_lapack", "dpotrf", types.void(*[types.voidptr] * 5))
student_cdf = _linked(
    "special.cython_special",
    min(name for name in cython_special.__pyx_capi__ if name.endswith("stdtr")),  # of doubles
    types.double(types.double, types.double, types.intc),
)


@compiled
def self_product(matrix: np.ndarray, of_rows: bool) -> np.ndarray:
    """Return the inner products of a matrix's rows, or of its columns."""
    size, length = matrix.shape if of_rows else matrix.shape[::-1]
    result = np.zeros((size, size))
    if size and length:
        flags = np.array([_UPPER, _TRANSPOSED if of_rows else _PLAIN], np.uint8)
        sizes, factors = np.array([size, length, matrix.shape[1]], np.int32), np.array([1.0, 0.0])
        _syrk(
            flags.ctypes, flags[1:].ctypes, sizes.ctypes, sizes[1:].ctypes, factors.ctypes,
            matrix.ctypes, sizes[2:].ctypes, factors[1:].ctypes, result.ctypes, sizes.ctypes,
        )  # fmt: skip
    for i in range(size):
        for j in range(i):
            result[j, i] = result[i, j]
    return result


@compiled
def factor_in_place(matrix: np.ndarray) -> None:
    """Replace a lower triangle by the Cholesky factor. The upper triangle is left alone."""
    if len(matrix):
        flags, sizes = np.array([_UPPER], np.uint8), np.array([len(matrix), 0], np.int32)
        _potrf(flags.ctypes, sizes.ctypes, matrix.ctypes, sizes.ctypes, sizes[1:].ctypes)
        if sizes[1]:
            raise np.linalg.LinAlgError("Matrix is not positive definite.")


@compiled
def invert_in_place(cholesky: np.ndarray) -> None:
    """Replace a Cholesky factor by the inverse of its matrix."""
    if len(cholesky):
        flags, sizes = np.array([_UPPER], np.uint8), np.array([len(cholesky), 0], np.int32)
        _potri(flags.ctypes, sizes.ctypes, cholesky.ctypes, sizes.ctypes, sizes[1:].ctypes)
    for i in range(len(cholesky)):
        for j in range(i):
            cholesky[j, i] = cholesky[i, j]


@compiled
def whiten_in_place(cholesky: np.ndarray, vectors: np.ndarray) -> None:
    """Replace each row v by L⁻¹v."""
    if vectors.size:
        flags = np.array([_LEFT, _UPPER, _TRANSPOSED, _PLAIN], np.uint8)
        sizes, one = np.array([len(cholesky), len(vectors)], np.int32), np.ones(1)
        _trsm(
            flags.ctypes, flags[1:].ctypes, flags[2:].ctypes, flags[3:].ctypes, sizes.ctypes,
            sizes[1:].ctypes, one.ctypes, cholesky.ctypes, sizes.ctypes, vectors.ctypes,
            sizes.ctypes,
        )  # fmt: skip
