"""Finding equal rows without sorting or copying them."""

import numpy as np

from bayeskern.runtime import compiled


@compiled
def _hashes(words: np.ndarray) -> np.ndarray:
    result, sign = np.empty(len(words), np.uint64), np.uint64(1 << 63)
    for i in range(len(words)):
        state = np.uint64(0)
        for word in words[i]:
            state += word if word != sign else np.uint64(0)  # −0.0 is 0.0
            for factor in (np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)):
                state = (state ^ (state >> np.uint64(33))) * factor
            state = (state ^ (state >> np.uint64(33))) + np.uint64(1)
        result[i] = state
    return result


def row_hashes(X: np.ndarray) -> np.ndarray:
    """Return a number for each row, which two different rows share one time in 2⁶⁴."""
    return _hashes(np.ascontiguousarray(X, dtype=np.float64).view(np.uint64))
