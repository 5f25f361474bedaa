"""What the linear projections share: centring, principal axes, signs and `transform`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse.linalg import splu
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from bayeskern.runtime.progress import Reporting
from bayeskern.runtime.threads import interruptible
from bayeskern.support.conventions import check_several_classes, drafting, warn
from bayeskern.support.display import DisplayedEstimator
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import validated
from bayeskern.support.parameters import check_parameters

_BLOCK = 64


def guarded_fit(fit: Callable) -> Callable:
    """Check the parameters, and leave an earlier fit usable if this one fails."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        check_parameters(self)
        with drafting(self) as draft:
            fit(draft, *args, **kwargs)
        return self

    return guarded


def warn_unconverged(state: str, max_iter: int, steps: str = "iterations") -> None:
    warn(f"{state} after max_iter={max_iter} {steps}.", ConvergenceWarning)


def encode_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each label's place among them."""
    check_classification_targets(labels)
    classes, numbers = np.unique(labels, return_inverse=True)
    check_several_classes(classes)
    return classes, numbers


def check_semidefinite(matrix: Any, name: str) -> None:
    """Refuse a dense or sparse matrix that is not positive semi-definite, up to rounding."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, but has shape {matrix.shape}.")
    rounding = 1e-6 * abs(matrix).max()
    if abs(matrix - matrix.T).max() > rounding:
        raise ValueError(f"{name} is not symmetric.")
    shifted = matrix + (rounding or 1.0) * sparse.eye_array(matrix.shape[0])
    if sparse.issparse(matrix):
        # Without pivoting, U's diagonal has the signs of the eigenvalues.
        factors = splu(sparse.csc_array(shifted), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
        indefinite = factors.U.diagonal().min() < 0
    else:
        indefinite = linalg.lapack.dpotrf(shifted)[1] != 0
    if indefinite:
        raise ValueError(f"{name} is not positive semi-definite: it has a negative eigenvalue.")


def centre(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centred rows and their mean. Constant columns become exactly zero."""
    centred = X - X[0]
    offset = centred.mean(axis=0)
    centred -= offset
    return centred, X[0] + offset


def column_norms(X: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", X, X))


def unit_columns(X: np.ndarray) -> np.ndarray:
    """Scale each column to unit norm, leaving a column of zeros as it is."""
    norms = column_norms(X)
    return X / np.where(norms > 0, norms, 1.0)


def leading_signs(columns: np.ndarray) -> np.ndarray:
    """Return the signs that make each column's largest entry positive."""
    largest = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)


def svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the thin singular value decomposition."""
    operations = 10 * matrix.size * min(matrix.shape)
    return interruptible(operations, np.linalg.svd, matrix, full_matrices=False)


def eigen_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positive eigenvalues of a symmetric matrix, falling, and their vectors."""
    values, vectors = interruptible(5 * len(matrix) ** 3, np.linalg.eigh, matrix)
    kept = np.flatnonzero(values > 10 * len(values) * np.finfo(float).eps * values[-1])[::-1]
    return values[kept], vectors[:, kept]


def principal_axes(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positive eigenvalues of XᵀX and their vectors, by the smaller Gram matrix."""
    if X.shape[0] >= X.shape[1]:
        values, axes = eigen_axes(interruptible(X.size * X.shape[1], np.matmul, X.T, X))
        axes[~X.any(axis=0)] = 0.0
        return values, axes
    values, left = eigen_axes(interruptible(X.size * len(X), np.matmul, X, X.T))
    return values, X.T @ (left / np.sqrt(values))


def adjusted_variance(scores: np.ndarray) -> np.ndarray:
    """Return each column's sum of squares after the earlier columns are regressed out."""
    basis, variances = np.zeros(scores.shape[::-1]), np.zeros(scores.shape[1])
    # Not `qr`: after an empty or repeated column it would regress out an arbitrary direction.
    for start in range(0, len(basis), _BLOCK):
        columns = scores[:, start : start + _BLOCK].T
        rests = columns - (columns @ basis[:start].T) @ basis[:start]
        for j, (column, rest) in enumerate(zip(columns, rests, strict=True), start):
            residual = rest - (basis[start:j] @ rest) @ basis[start:j]
            if residual @ residual > 1e-16 * (column @ column):
                variances[j] = residual @ residual
                basis[j] = residual / np.sqrt(variances[j])
    return variances


def count_components(asked: int | None, available: int, reason: str) -> int:
    """Return the number of components to fit, refusing more than the data hold."""
    if available == 0:
        raise ValueError("X does not vary: every column is constant, so it has no components.")
    if asked is not None and asked > available:
        raise ValueError(f"n_components={asked} is more than {available}, {reason}.")
    return available if asked is None else asked


@documented()
class LinearProjection(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Reporting, DisplayedEstimator, BaseEstimator
):
    """A transformer that projects centred rows on the rows of `components_`.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        What `transform` takes from each row.
    """

    _shown = (
        "components_",
        "explained_variance_ratio_",
        "eigenvalues_",
        "separation_",
        "support_",
        "l1_",
        "noise_std_",
        "diagnostics_",
    )

    components_: np.ndarray
    mean_: np.ndarray

    @documented()
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Project the centred rows on the components.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores.

        Examples
        --------
        >>> X = rng.normal(size=(100, 1)) * [3, 3, 0, 0] + rng.normal(size=(100, 4))
        >>> bk.SparsePCA(1, n_nonzero=2).fit(X).transform(X).shape
        (100, 1)
        """
        return self._centred(X) @ self.components_.T

    def _centred(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validated(self, X, reset=False) - self.mean_

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
