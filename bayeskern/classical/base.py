"""What the classical estimators share: checking input, and the training rows' kernel matrix."""

from collections.abc import Iterator
from contextvars import ContextVar, copy_context
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.model_selection import KFold
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from bayeskern import kernels
from bayeskern.kernels import CallableKernel, Kernel, Linear, LinearSpline, Precomputed, Scaled
from bayeskern.kernels.adapters import is_precomputed
from bayeskern.runtime.progress import Reporting, counted
from bayeskern.support.conventions import check_several_classes, drafting
from bayeskern.support.display import DisplayedEstimator
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import usable_rows, validated, without_rounding
from bayeskern.support.parameters import with_parameters
from bayeskern.support.rows import fixed_sample

_BLOCK_ROWS = 512
_CHECKED_ROWS = 1_000
# Matrices from elsewhere are often computed in single precision.
_ENTRY_ERROR = 1e-6
# Inner products of columns this many spreads from zero keep too few digits of their differences.
_FAR_FROM_ORIGIN = 100.0
# The fits that a fit makes to its pairs of classes or its folds must not leave out more rows.
_IS_SCREENED = ContextVar("is_screened", default=False)


def finite(values: np.ndarray) -> np.ndarray:
    """Return values computed from a kernel, or raise ``ValueError`` if any is not finite."""
    if not np.isfinite(values).all():
        raise ValueError("The kernel gave NaN or infinity on these rows; its scale may not suit X.")
    return values


def expansion(
    kernel: Kernel, X: np.ndarray, centres: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Return Σⱼ κ(x, centreⱼ) coefficientsⱼ for each row x, in bounded memory.

    For a precomputed kernel, the centres are positions among the columns of X.
    """
    if type(kernel) is Linear:
        first = kernel.matrix(X[:1], centres) @ coefficients
        return finite(first + (X - X[:1]) @ kernel.slopes(centres, coefficients.T).T)
    result = np.zeros((len(X), *coefficients.shape[1:]))
    for j in counted(range(0, len(centres), _BLOCK_ROWS), "Kernel sums"):
        part, weights = centres[j : j + _BLOCK_ROWS], coefficients[j : j + _BLOCK_ROWS]
        step = _BLOCK_ROWS**2 // len(part)
        for i in range(0, len(X), step):
            result[i : i + step] += cross(kernel, X[i : i + step], part) @ weights
    return finite(result)


def cross(kernel: Kernel, X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return κ(x, centre) for each row and each centre."""
    return X[:, centres] if isinstance(kernel, Precomputed) else kernel.matrix(X, centres)


class Gram:
    """The matrix of a Mercer kernel on training rows, or such a matrix given as X."""

    def __init__(self, kernel: Kernel, X: np.ndarray) -> None:
        self.kernel = kernel
        self.X = X
        self.is_precomputed = isinstance(kernel, Precomputed)
        self.centres = np.arange(len(X)) if self.is_precomputed else X

    def __len__(self) -> int:
        return len(self.X)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """κ(x, x) for each row."""
        return np.diagonal(self.X) if self.is_precomputed else finite(self.kernel.diag(self.X))

    def block(self, rows: np.ndarray) -> np.ndarray:
        """Return the kernel matrix of some rows, as a new array."""
        if self.is_precomputed:
            return self.X.T[np.ix_(rows, rows)]
        return finite(self.kernel.matrix(self.X[rows], self.X[rows]))

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Return K @ coefficients, at a cost in proportion to the rows that are not zero."""
        used = np.flatnonzero(coefficients.reshape(len(self), -1).any(axis=1))
        return expansion(self.kernel, self.X, self.centres[used], coefficients[used])

    def sample(self, size: int) -> np.ndarray:
        """Return the positions of at most ``size`` rows, the same each time."""
        return fixed_sample(len(self), size)

    def require_mercer(self, method: str) -> None:
        """Raise ``ValueError`` if the kernel is not an inner product in any feature space."""
        if not self.kernel.is_mercer:
            cause = f"{self.kernel!r} is not one"
        elif is_proven(self.kernel) or kernels.is_positive_semidefinite(
            self.block(self.sample(_CHECKED_ROWS)), _ENTRY_ERROR
        ):
            return
        else:
            cause = "this kernel's matrix on X is not symmetric and positive semi-definite"
        raise ValueError(f"{method} needs a Mercer kernel, and {cause}. RVR and RVC take any.")


def is_proven(kernel: Kernel) -> bool:
    """Whether ``is_mercer`` holds whatever the rows are, and does not rest on a user's word."""
    return (
        type(kernel).__module__.startswith("bayeskern.")
        and not isinstance(kernel, CallableKernel | Precomputed | LinearSpline)
        and all(is_proven(getattr(kernel, name)) for name in kernel.operands)
    )


def folds(n_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows kept and the rows held out in five folds, the same each time."""
    return KFold(min(5, n_rows), shuffle=True, random_state=0).split(range(n_rows))


def merged(kept: np.ndarray, values: np.ndarray, others: ArrayLike) -> np.ndarray:
    """Return the values of the rows kept and of the others, in the order of the rows."""
    result = np.empty((len(kept), *values.shape[1:]))
    result[kept], result[~kept] = values, others
    return result


def _near_origin(kernel: Kernel, X: np.ndarray) -> Kernel:
    """Centre a linear kernel on columns that lie far from zero."""
    if isinstance(kernel, Scaled):
        return kernel.replace(kernel=_near_origin(kernel.kernel, X))
    if type(kernel) is Linear and kernel.center is None:
        columns = kernel._select(X)
        middle = columns.mean(axis=0)
        if np.any(np.abs(middle) > _FAR_FROM_ORIGIN * columns.std(axis=0)):
            return kernel.replace(center=middle)
    return kernel


class KernelMethod(Reporting, DisplayedEstimator, BaseEstimator):
    """An estimator whose pattern function is a sum of kernel functions at training rows.

    Parameters
    ----------
    kernel : Kernel, str or callable, optional
        A Mercer kernel; ``RBF()`` by default. Widths left out follow each column's spread.

    Attributes
    ----------
    kernel_ : Kernel
        The kernel, with values for the parameters that it left out.
    n_vectors_ : int
        The number of training rows that a prediction needs.

    References
    ----------
    Shawe-Taylor and Cristianini (2004). *Kernel Methods for Pattern Analysis*. Cambridge University
    Press.
    """

    _shown = (
        "kernel_",
        "n_vectors_",
        "alpha_",
        "noise_std_",
        "log_evidence_",
        "radius_",
        "margin_",
    )

    kernel: Any

    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features)
            The training rows or, if the kernel is ``"precomputed"``, their kernel matrix.
        y : array of shape (n_samples,) or (n_samples, n_outputs), optional
            The targets or labels. A novelty detector needs none.

        Examples
        --------
        >>> import bayeskern as bk
        >>> X, y = bk.datasets.make_sinc(60, random_state=0)
        >>> bk.KernelRidge().fit(X, y).n_vectors_
        60
        """
        with drafting(self) as draft:
            for name in [name for name in vars(draft) if name.endswith("_")]:
                delattr(draft, name)
            copy_context().run(draft._fit, X, y)
            if left_out := draft.__dict__.pop("_left_out", None):
                draft._restore(*left_out)
        return self

    @property
    def n_vectors_(self) -> int:
        """The number of training rows that a prediction needs."""
        check_is_fitted(self)
        return len(self.support_ if hasattr(self, "support_") else self._centres)

    def _fit(self, X: ArrayLike, y: ArrayLike | None) -> None:
        raise NotImplementedError

    def _training(
        self, X: ArrayLike, y: Any = None, *, every_row: bool = False, **checks: Any
    ) -> tuple[np.ndarray, Any]:
        """Check the training data, and leave out rows with wild cells unless told otherwise."""
        checked = validated(self, X, y, reset=True, **checks)
        rows, y = (checked, None) if y is None else checked
        if is_classifier(self):
            check_classification_targets(y)
        if _IS_SCREENED.get() or isinstance(kernels.as_kernel(self.kernel), Precomputed):
            return rows, y
        _IS_SCREENED.set(True)
        if every_row:
            return without_rounding(rows), y
        usable, kept = usable_rows(self, rows, y if is_classifier(self) else None)
        if not kept.all():
            self._left_out = kept, rows[~kept], None if y is None else y[~kept]
        return usable, None if y is None else y[kept]

    def _restore(self, kept: np.ndarray, X: np.ndarray, y: Any) -> None:
        """Make the attributes that go by row count the rows X and y, which were left out."""

    def _gram(self, X: np.ndarray, y: np.ndarray | None = None, *, movable: bool = True) -> Gram:
        """Set ``kernel_``, with values for what was left out, and return its matrix.

        ``movable`` says that the method does not depend on the origin of feature space.
        """
        kernel = self._unfitted_kernel()
        kernel.validate(X.shape[1])
        if isinstance(kernel, Precomputed) and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel matrix must be square; got shape {X.shape}.")
        kernel = self._completed(kernel, X, y)
        kernel = _near_origin(kernel, X) if movable else kernel
        gram = Gram(kernel, X)
        gram.require_mercer(type(self).__name__)
        self.kernel_ = kernel
        self._diagonal = gram.diagonal.copy()
        return gram

    def _unfitted_kernel(self) -> Kernel:
        names = getattr(self, "feature_names_in_", None)
        return kernels.as_kernel(self.kernel).with_column_names(names)

    def _completed(self, kernel: Kernel, X: np.ndarray, y: np.ndarray | None) -> Kernel:
        return kernel.initialized(X, y)

    def _rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validated(self, X, reset=False)

    def _keep(self, gram: Gram, coefficients: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Keep the function Σ coefficientsᵢ κ(·, xᵢ), over some rows or all, for `_expand`."""
        chosen = np.arange(len(gram)) if rows is None else rows
        self._centres, self._coefficients = gram.centres[chosen], coefficients[chosen]

    def _expand(self, X: np.ndarray) -> np.ndarray:
        return expansion(self.kernel_, X, self._centres, self._coefficients)

    def _self_products(self, X: np.ndarray, diagonal: ArrayLike | None) -> np.ndarray:
        """κ(x, x) for new rows, which a precomputed matrix against the training rows lacks."""
        if not isinstance(self.kernel_, Precomputed):
            if diagonal is not None:
                raise ValueError("diagonal is for kernel='precomputed' only.")
            return finite(self.kernel_.diag(X))
        if diagonal is not None:
            values = check_array(diagonal, ensure_2d=False, dtype=np.float64, input_name="diagonal")
            if values.shape != (len(X),):
                raise ValueError(f"diagonal has shape {values.shape}, but X has {len(X)} rows.")
            return values
        if X.shape[0] == X.shape[1] and np.array_equal(np.diagonal(X), self._diagonal):
            return self._diagonal  # the training matrix itself
        if np.ptp(self._diagonal) > 1e-6 * self._diagonal.max():
            raise ValueError(
                "This precomputed kernel's k(x, x) varies from row to row, so it is needed for the "
                "new rows too: pass diagonal=."
            )
        return np.full(len(X), self._diagonal.min())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        return tags


@with_parameters
class SupportVectorMethod(KernelMethod):
    """A kernel method whose weights solve the quadratic programme of `Dual`."""

    kernel: Any = None
    C: float | None = None
    nu: float | None = None
    _: KW_ONLY
    tol: float = 1e-6


class KernelClassifier(ClassifierMixin, KernelMethod):
    """A kernel method that labels rows by its ``decision_function``."""

    def _labelled(self, X: ArrayLike, y: ArrayLike | None) -> tuple[Gram, np.ndarray]:
        """Set ``classes_``, and return the kernel matrix and each row's position among them."""
        rows, labels = self._training(X, y)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        check_several_classes(self.classes_)
        return self._gram(rows, codes.astype(np.float64)), codes

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        raise NotImplementedError

    @documented()
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each row.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.

        Examples
        --------
        >>> import bayeskern as bk
        >>> X, y = [[1, 0.1], [1, -0.1], [0.1, 1], [-0.1, 1]], ["a", "a", "b", "b"]
        >>> bk.MarginClassifier().fit(X, y).predict([[1, 0], [0, 1]]).tolist()
        ['a', 'b']
        """
        scores = self.decision_function(X)
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return self.classes_[best]
