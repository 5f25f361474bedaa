"""Generated data."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


def make_sinc(
    n_samples: int = 100,
    noise: float = 0.1,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw x uniformly from [-10, 10], and y = sin(x)/x plus Gaussian noise.

    Parameters
    ----------
    n_samples : int, default=100
        The number of rows.
    noise : float, default=0.1
        The standard deviation of the noise.
    random_state : int, Generator or RandomState, optional
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
        The inputs.
    y : ndarray of shape (n_samples,)
        The targets.

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = bk.datasets.make_sinc(50, random_state=0)
    >>> X.shape, y.shape
    ((50, 1), (50,))
    """
    import numpy as np  # Imported here so that listing the examples stays instant.

    if n_samples < 1:
        raise ValueError(f"n_samples must be at least 1, got {n_samples}.")
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a finite standard deviation, 0 or more; got {noise}.")
    rng = np.random.default_rng(random_state)
    x = rng.uniform(-10, 10, n_samples)
    return x[:, None], np.sinc(x / np.pi) + rng.normal(0, noise, n_samples)
