"""Geometry in feature space, from kernel matrices alone.

Throughout, ``K`` is the kernel matrix of ℓ training rows, ``K_new`` is ``k(X_new, X)``, and
``diagonal`` is ``k.diag(X_new)``. The centroid is the mean of the training rows' images φ(xᵢ).
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf

from bayeskern.support.docstrings import documented


def is_positive_semidefinite(K: ArrayLike, tol: float | None = None) -> bool:
    """Whether a square matrix is finite, symmetric and free of negative eigenvalues.

    Parameters
    ----------
    K : array of shape (ℓ, ℓ)
        A kernel matrix.
    tol : float, optional
        Eigenvalues down to −tol·ℓ·max|K| count as zero, which allows each entry an error of
        tol·max|K|. The default is 100 times the precision of K's floating-point type.

    Returns
    -------
    bool
        True if it is all three.

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.kernels.is_positive_semidefinite([[1.0, 2.0], [2.0, 1.0]])
    False
    """
    given = np.asarray(K)
    if tol is None:
        tol = 100 * float(np.finfo(given.dtype if given.dtype.kind == "f" else float).eps)
    if not np.isfinite(given).all():
        return False
    matrix = _square(given)
    size = np.abs(matrix).max()
    if size == 0:
        return True
    matrix = matrix / size
    if np.abs(matrix - matrix.T).max() > 2 * tol:
        return False
    # A Cholesky factor exists just when no eigenvalue is below the shift, at a tenth of their cost.
    matrix.flat[:: len(matrix) + 1] += tol * len(matrix)
    return dpotrf(matrix.T, overwrite_a=True, clean=False)[1] == 0


def norms(K: ArrayLike) -> np.ndarray:
    """Return ‖φ(xᵢ)‖ for each row.

    Parameters
    ----------
    K : array of shape (ℓ, ℓ)
        The kernel matrix of the training rows.

    Returns
    -------
    ndarray of shape (ℓ,)
        The lengths in feature space.

    Examples
    --------
    >>> import bayeskern as bk
    >>> K = bk.kernels.Linear(1.0)([[3.0, 0.0], [3.0, 8.0]])
    >>> bk.kernels.geometry.norms(K).round(2)
    array([3.  , 8.54])
    """
    return _root(np.diagonal(_square(K)))


@documented(norms)
def combination_norm(K: ArrayLike, coefficients: ArrayLike) -> float:
    """Return ‖Σ aᵢφ(xᵢ)‖ for coefficients a.

    Parameters
    ----------
    coefficients : array of shape (ℓ,)
        An aᵢ for each training row.

    Returns
    -------
    float
        The length in feature space.

    Examples
    --------
    >>> bk.kernels.geometry.combination_norm(K, [1, -1])
    8.0
    """
    matrix = _square(K)
    a = _vector(coefficients, len(matrix), "coefficients")
    return float(_root(a @ matrix @ a))


@documented(norms)
def distances(
    K: ArrayLike, K_new: ArrayLike | None = None, diagonal: ArrayLike | None = None
) -> np.ndarray:
    """Return ‖φ(x) − φ(xⱼ)‖, from each new row (or each training row) to each training row.

    Parameters
    ----------
    K_new : array of shape (n_new, ℓ), optional
        ``k(X_new, X)``. By default the training rows stand for the new ones.
    diagonal : array of shape (n_new,), optional
        ``k.diag(X_new)``, which goes with ``K_new``.

    Returns
    -------
    ndarray of shape (n_new, ℓ)
        The distances in feature space.

    Examples
    --------
    >>> bk.kernels.geometry.distances(K)
    array([[0., 8.],
           [8., 0.]])
    """
    matrix = _square(K)
    cross, self_products = _points(matrix, K_new, diagonal)
    return _root(self_products[:, None] - 2 * cross + np.diagonal(matrix))


@documented(norms)
def centroid_norm(K: ArrayLike) -> float:
    """Return the centroid's distance from the origin.

    Returns
    -------
    float
        The length of the mean of the φ(xᵢ).

    Examples
    --------
    >>> bk.kernels.geometry.centroid_norm(K)
    5.0
    """
    return float(_root(_square(K).mean()))


@documented(distances)
def centroid_distances(
    K: ArrayLike, K_new: ArrayLike | None = None, diagonal: ArrayLike | None = None
) -> np.ndarray:
    """Return the distance from each new row (or each training row) to the centroid.

    Returns
    -------
    ndarray of shape (n_new,)
        The distances in feature space.

    Examples
    --------
    >>> bk.kernels.geometry.centroid_distances(K)
    array([4., 4.])
    """
    matrix = _square(K)
    cross, self_products = _points(matrix, K_new, diagonal)
    return _root(self_products - 2 * cross.mean(axis=1) + matrix.mean())


@documented(norms)
def total_variance(K: ArrayLike) -> float:
    """Return the training rows' mean squared distance from the centroid.

    Returns
    -------
    float
        The sum of the variances along all directions of feature space.

    Examples
    --------
    >>> bk.kernels.geometry.total_variance(K)
    16.0
    """
    return float(np.mean(centroid_distances(K) ** 2))


@documented(distances)
def center(K: ArrayLike, K_new: ArrayLike | None = None) -> np.ndarray:
    """Return ``K_new`` (or K) as it would be with the origin moved to the centroid.

    Returns
    -------
    ndarray of shape (n_new, ℓ)
        The centred inner products.

    Examples
    --------
    >>> bk.kernels.geometry.center(K)
    array([[ 16., -16.],
           [-16.,  16.]])
    """
    matrix = _square(K)
    cross = matrix if K_new is None else _cross(K_new, len(matrix))
    return cross - cross.mean(axis=1, keepdims=True) - matrix.mean(axis=0) + matrix.mean()


@documented(distances)
def normalize(
    K: ArrayLike, K_new: ArrayLike | None = None, diagonal: ArrayLike | None = None
) -> np.ndarray:
    """Return ``K_new`` (or K) as cosines of angles; a point at the origin gets zeros.

    Returns
    -------
    ndarray of shape (n_new, ℓ)
        The cosines.

    Examples
    --------
    >>> bk.kernels.geometry.normalize(K).round(2)
    array([[1.  , 0.35],
           [0.35, 1.  ]])
    """
    matrix = _square(K)
    cross, self_products = _points(matrix, K_new, diagonal)
    lengths = np.outer(_root(self_products), norms(matrix))
    return np.divide(cross, lengths, out=np.zeros_like(lengths), where=lengths > 0)


@documented(combination_norm)
def projection_variance(K: ArrayLike, coefficients: ArrayLike) -> float:
    """Return the variance of the training rows along the unit vector in direction Σ aᵢφ(xᵢ).

    Returns
    -------
    float
        The variance, with divisor ℓ.

    Examples
    --------
    >>> bk.kernels.geometry.projection_variance(K, [1, -1])
    16.0
    """
    length = combination_norm(K, coefficients)
    if length == 0:
        raise ValueError("These coefficients combine to the zero vector, which has no direction.")
    return float(np.var(_square(K) @ np.asarray(coefficients, dtype=np.float64) / length))


def _root(squares: ArrayLike) -> np.ndarray:
    """Square roots of values that rounding may have taken just below zero."""
    return np.sqrt(np.maximum(squares, 0.0))


def _square(K: ArrayLike) -> np.ndarray:
    matrix = np.asarray_chkfinite(K, dtype=np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"K must be a square matrix with rows; got shape {matrix.shape}.")
    return matrix


def _cross(K_new: ArrayLike, n_rows: int) -> np.ndarray:
    cross = np.asarray_chkfinite(K_new, dtype=np.float64)
    if cross.ndim != 2 or cross.shape[1] != n_rows:
        raise ValueError(
            f"K_new must be k(X_new, X), with a column for each of the {n_rows} training rows; "
            f"got shape {cross.shape}."
        )
    return cross


def _vector(values: ArrayLike, length: int, name: str) -> np.ndarray:
    vector = np.asarray_chkfinite(values, dtype=np.float64)
    if vector.shape != (length,):
        raise ValueError(f"{name} must hold {length} values, one a row; got shape {vector.shape}.")
    return vector


def _points(
    K: np.ndarray, K_new: ArrayLike | None, diagonal: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """The inner products of the rows in question with the training rows, and with themselves."""
    if K_new is None and diagonal is None:
        return K, np.diagonal(K)
    if K_new is None or diagonal is None:
        raise ValueError("New rows need both K_new = k(X_new, X) and diagonal = k.diag(X_new).")
    cross = _cross(K_new, len(K))
    return cross, _vector(diagonal, len(cross), "diagonal")
