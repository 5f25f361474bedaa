"""Classification by sparse representation."""

from dataclasses import KW_ONLY
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bayeskern.reduction.coding import CODER_RULES, Coder
from bayeskern.reduction.discriminant import SparseDiscriminantAnalysis
from bayeskern.reduction.projection import encode_classes, guarded_fit, unit_columns
from bayeskern.runtime.progress import Reporting, counted
from bayeskern.support.display import DisplayedEstimator
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import usable_rows, validated
from bayeskern.support.parameters import Rules, with_parameters


@documented(SparseDiscriminantAnalysis)
@with_parameters
class SparseRepresentationClassifier(ClassifierMixin, Reporting, DisplayedEstimator, BaseEstimator):
    """Choose the class whose training rows best rebuild a new row (Wright et al., 2009).

    Rows are scaled to unit norm, and a new row is coded on all the training rows at once. A
    class's residual is what remains of the row after only that class's part of the code is used.
    It suits many features, with each class near a subspace of its own.

    Parameters
    ----------
    method : {"denoising", "basis_pursuit", "robust", "omp", "bayesian"}, default='denoising'
        The coder: see `sparse_code`. Where the training rows cannot come within `epsilon` of a
        new row, as with more features than rows, the part that they span is coded.
    epsilon : float, optional
        For "denoising" and "omp": the residual allowed, for rows of unit norm.
    n_nonzero : int, optional
        For "omp": the most training rows in a code.
    error_weight : float, optional
        For "robust": the cost of the error term, which is removed from the row before the residuals
        are measured.

    Attributes
    ----------
    dictionary_ : ndarray of shape (n_samples, n_features)
        The training rows at unit norm; a row with a wild cell is zero.
    classes_, n_features_in_, feature_names_in_

    References
    ----------
    Wright, Yang, Ganesh, Sastry and Ma (2009). Robust face recognition via sparse representation.
    *IEEE Transactions on Pattern Analysis and Machine Intelligence* 31, 210–227.

    Examples
    --------
    >>> X, y = [[1, 0.1], [1, -0.1], [0.1, 1], [-0.1, 1]], ["a", "a", "b", "b"]
    >>> bk.SparseRepresentationClassifier().fit(X, y).score([[5, 0], [0, 2]], ["a", "b"])
    1.0
    """

    _shown = ("dictionary_",)
    _rules: ClassVar[Rules] = CODER_RULES

    method: str = "denoising"
    _: KW_ONLY
    epsilon: float | None = None
    n_nonzero: int | None = None
    error_weight: float | None = None

    @guarded_fit
    @documented(SparseDiscriminantAnalysis.fit)
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Keep the training rows as the dictionary.

        Examples
        --------
        >>> bk.SparseRepresentationClassifier().fit([[3, 4], [0, 2]], ["a", "b"]).dictionary_
        array([[0.6, 0.8],
               [0. , 1. ]])
        """
        rows, labels = validated(self, X, y, reset=True)
        if self.epsilon is not None and self.epsilon >= 1:
            raise ValueError("epsilon must be below 1, the norm of a row, or every code is zero.")
        self.classes_, self._labels = encode_classes(labels)
        usable, kept = usable_rows(self, rows, self._labels)
        self.dictionary_ = np.zeros_like(rows)
        self.dictionary_[kept] = unit_columns(usable.T).T
        atoms = self.dictionary_.T
        self._coder = Coder(atoms, self.method, self.epsilon, self.n_nonzero, self.error_weight)
        return self

    @documented()
    def residuals(self, X: ArrayLike) -> np.ndarray:
        """Return the norm of what each class leaves of each row, at unit norm.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.

        Examples
        --------
        >>> bk.SparseRepresentationClassifier().fit(X, y).residuals([[5, 0]]).round(2)
        array([[0.05, 1.  ]])
        """
        check_is_fitted(self)
        rows = unit_columns(validated(self, X, reset=False).T).T
        residuals = np.empty((len(rows), len(self.classes_)))
        for i, row in enumerate(counted(rows, "Coding rows")):
            code = self._coder(row)
            used = np.flatnonzero(code)
            rebuilt = np.zeros((len(self.classes_), len(row)))
            np.add.at(rebuilt, self._labels[used], code[used, None] * self.dictionary_[used])
            clean = rebuilt.sum(axis=0) if self._coder.method == "robust" else row
            residuals[i] = np.linalg.norm(clean - rebuilt, axis=1)
        return residuals

    @documented()
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the negated residuals, or for two classes the first's less the second's.

        Examples
        --------
        >>> bk.SparseRepresentationClassifier().fit(X, y).decision_function([[5, 0]]).round(2)
        array([-0.95])
        """
        residuals = self.residuals(X)
        return residuals[:, 0] - residuals[:, 1] if len(self.classes_) == 2 else -residuals

    @documented()
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class with the least residual.

        Examples
        --------
        >>> bk.SparseRepresentationClassifier().fit(X, y).predict([[5, 0], [0, 2]]).tolist()
        ['a', 'b']
        """
        best = self.residuals(X).argmin(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn scores classifiers on two features, where every class spans the whole plane.
        tags.classifier_tags.poor_score = True
        return tags
