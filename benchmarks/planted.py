"""Data with a known structure, for the search over kernels."""

import numpy as np


def _draw(rng, x, width, is_rough=False):
    """A process's draw, scaled to an sd of 1."""
    distances = np.abs(x[:, None] - x) / width
    K = np.exp(-distances if is_rough else -(distances**2) / 2)
    f = np.linalg.cholesky(K + 1e-8 * np.eye(len(x))) @ rng.standard_normal(len(x))
    return f / f.std()


def _wave(rng, x):
    angle = 2 * np.pi * x / rng.uniform(0.8, 1.6) + rng.uniform(0, 6)
    return np.sin(angle) + 0.4 * np.sin(2 * angle + 1)


SERIES = {
    "linear": lambda rng, x: 0.3 * x,
    "rbf": lambda rng, x: _draw(rng, x, 0.7),
    "matern12": lambda rng, x: _draw(rng, x, 2.0, is_rough=True),
    "periodic": _wave,
    "linear + periodic": lambda rng, x: 0.3 * x + _wave(rng, x),
    "rbf + periodic": lambda rng, x: _draw(rng, x, 1.5) + _wave(rng, x),
    "linear*periodic": lambda rng, x: 0.2 * (x + 1) * _wave(rng, x),
    "changepoint(constant, periodic)": lambda rng, x: (x > rng.uniform(3, 5)) * _wave(rng, x),
    "constant": lambda rng, x: 0 * x,
}
TABLES = {
    "linear(columns=[2]) + rbf(columns=[0, 1])": lambda rng, X: (
        np.sin(1.5 * X[:, 0] * X[:, 1]) + 0.5 * X[:, 2]
    ),
}


def planted(formula, seed, n_rows=200, noise=0.2):
    """Return X and y. A series has even times for even seeds, and a table has five columns."""
    rng = np.random.default_rng(seed)
    if formula in TABLES:
        X = rng.uniform(-1.5, 1.5, (n_rows, 5))
        return X, TABLES[formula](rng, X) + noise * rng.standard_normal(n_rows)
    x = np.sort(rng.uniform(0, 10, n_rows)) if seed % 2 else np.linspace(0, 10, n_rows)
    return x[:, None], SERIES[formula](rng, x) + noise * rng.standard_normal(n_rows)
