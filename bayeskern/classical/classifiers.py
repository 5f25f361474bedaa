"""Hyperplanes in feature space: of greatest margin, or midway between the classes' centroids."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.multiclass import OneVsOneClassifier
from sklearn.utils.validation import check_is_fitted

from bayeskern.classical.base import Gram, KernelClassifier, SupportVectorMethod, merged
from bayeskern.classical.bounds import Bound, Terms, check_delta, error_bound, margin_terms
from bayeskern.classical.dual import Dual, weight_cap
from bayeskern.kernels import geometry
from bayeskern.support.docstrings import documented

# The margins that the bound tries, as shares of R = max ‖φ(x)‖.
_MARGIN_SHARES = 0.5 ** np.arange(8)


@documented()
class MarginClassifier(KernelClassifier, SupportVectorMethod):
    """The support vector classifier, with its margin as a distance in feature space.

    Its normal is along Σaᵢyᵢφ(xᵢ), where a minimises that vector's length with Σa = 1, Σay = 0
    and 0 ≤ a ≤ C. With neither ``C`` nor ``nu`` the margin is hard: no training row may lie
    within it. More than two classes are fitted in pairs, by ``OneVsOneClassifier``.

    Parameters
    ----------
    C : float, optional
        The cap on each weight. At most 1/C rows lie within the margin. This is not ``SVC``'s C.
    nu : float, optional
        Sets C = 1/(νℓ) for ℓ rows, as in ``NuSVC``: at most νℓ rows lie within the margin, and at
        least νℓ on or within it. Take three times the error rate that you expect, or more.
    tol : float, default=1e-06
        How closely the optimality conditions must hold, relative to the margin.

    Attributes
    ----------
    margin_ : float or ndarray
        The distance from the hyperplane to either edge of the margin; one for each pair of classes
        if there are more than two.
    support_ : ndarray of shape (n_vectors,)
        The positions of the rows with aᵢ > 0, in any pair.
    support_vectors_ : ndarray of shape (n_vectors, n_features)
        Those rows.
    dual_coef_ : ndarray of shape (n_vectors,)
        For two classes, aᵢyᵢ, scaled to give a normal of length 1.
    intercept_ : float
        For two classes, ``decision_function`` is this plus ``kernel_(X, support_vectors_) @
        dual_coef_``.
    slack_ : ndarray of shape (n_samples,)
        For two classes, how far each training row falls short of the margin.
    estimators_ : list
        For more classes, the classifier of each pair.
    classes_, kernel_, n_vectors_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = bk.MarginClassifier("linear(1.0)").fit([[0.0], [1.0], [4.0]], [0, 0, 1])
    >>> model.support_, round(float(model.margin_), 2)
    (array([1, 2]), 1.5)
    """

    support_: np.ndarray
    slack_: np.ndarray

    def _fit(self, X: ArrayLike, y: ArrayLike | None) -> None:
        gram, codes = self._labelled(X, y)
        if len(self.classes_) == 2:
            self._fit_pair(gram, 2.0 * codes - 1)
        else:
            self._fit_pairs(gram, codes)
        self.support_vectors_ = gram.X[self.support_]

    def _restore(self, kept: np.ndarray, X: np.ndarray, y: Any) -> None:
        self.support_ = np.flatnonzero(kept)[self.support_]
        if len(self.classes_) == 2:
            margins = np.where(y == self.classes_[1], 1, -1) * (self._expand(X) + self.intercept_)
            self.slack_ = merged(kept, self.slack_, np.maximum(self.margin_ - margins, 0))

    def _fit_pairs(self, gram: Gram, codes: np.ndarray) -> None:
        each = MarginClassifier(self.kernel_, self.C, self.nu, tol=self.tol)
        self._pairs = OneVsOneClassifier(each).fit(gram.X, codes)
        self.estimators_ = list(self._pairs.estimators_)
        self.margin_: Any = np.array([pair.margin_ for pair in self.estimators_])
        rows = [np.flatnonzero(np.isin(codes, two)) for two in combinations(np.unique(codes), 2)]
        used = [r[pair.support_] for r, pair in zip(rows, self.estimators_, strict=True)]
        self.support_ = np.unique(np.concatenate(used))

    def _fit_pair(self, gram: Gram, signs: np.ndarray) -> None:
        n_rows, fewest = len(signs), int(min(np.sum(signs > 0), np.sum(signs < 0)))
        cap = weight_cap(self.C, self.nu, n_rows)
        if 2 * fewest * cap < 1 - 1e-12:
            raise ValueError(
                f"The margin is too soft to be feasible: the smaller class has {fewest} of "
                f"{n_rows} rows, so nu can be at most {2 * fewest / n_rows:.4g}, and C no less "
                f"than {1 / (2 * fewest):.4g}."
            )
        dual = Dual(gram, signs, np.zeros(n_rows), cap)
        dual.solve(self.tol)
        if dual.is_collapsed:
            raise ValueError(self._why_no_margin(cap, n_rows))
        length = np.sqrt(dual.size)
        negative, positive = np.array(dual.boundaries()) / length
        self.margin_ = float(positive + negative) / 2
        self.intercept_ = float(negative - positive) / 2
        self.support_ = np.flatnonzero(dual.weights)
        self._keep(gram, dual.weights * signs / length, self.support_)
        self.dual_coef_ = self._coefficients
        shortfall = np.where(signs > 0, positive, negative) - dual.gradient / length
        self.slack_ = np.maximum(shortfall, 0)

    @staticmethod
    def _why_no_margin(cap: float, n_rows: int) -> str:
        if cap >= 0.5:
            return (
                "The classes are not separable by a hard margin with this kernel: in feature space "
                "they overlap, or touch within rounding. Give nu (or C) for a soft margin, or use "
                "a narrower kernel."
            )
        return (
            f"The classes are not separable by a margin as hard as nu={1 / (cap * n_rows):.3g} "
            f"(C={cap:.3g}) with this kernel. Raise nu to about three times the share of rows "
            "that the kernel must get wrong, or use a narrower kernel."
        )

    @documented()
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the signed distance from the hyperplane, positive towards ``classes_[1]``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For more than two classes, each class's votes, with ties broken by distance.

        Examples
        --------
        >>> model.decision_function([[2.0], [5.0]]).round(2)
        array([-0.5,  2.5])
        """
        rows = self._rows(X)
        if len(self.classes_) > 2:
            return self._pairs.decision_function(rows)
        return self._expand(rows) + self.intercept_

    @documented()
    def generalization_bound(self, delta: float = 0.05) -> Bound:
        """Bound the error rate, for all but a share δ of training sets.

        The bound is ‖ξ‖₁/(γℓ) + 4√tr(K)/(γℓ) + 3√(ln(2/δ)/2ℓ), with margin γ and slacks ξ. For
        more than two classes it is the sum over pairs, with δ split among them.

        Examples
        --------
        >>> X = np.repeat([[-1.0], [1.0]], 500, axis=0)
        >>> model = bk.MarginClassifier("linear(1.0)").fit(X, X[:, 0] > 0)
        >>> round(model.generalization_bound().value, 2)
        0.26
        """
        check_is_fitted(self)
        check_delta(delta)
        pairs = self.estimators_ if len(self.classes_) > 2 else [self]
        share = delta / len(pairs)
        each = [(pair.margin_ - pair.slack_, pair.margin_, pair._diagonal.sum()) for pair in pairs]
        return error_bound([margin_terms(*margins, share) for margins in each], delta)


@documented()
class CentroidClassifier(KernelClassifier):
    """Gives each row the class whose centroid in feature space is nearest.

    Attributes
    ----------
    centroid_distances_ : ndarray of shape (n_classes, n_classes)
        The distance between each two classes' centroids.
    classes_, kernel_, n_vectors_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X, y = [[1, 0.1], [1, -0.1], [0.1, 1], [-0.1, 1]], ["a", "a", "b", "b"]
    >>> bk.CentroidClassifier().fit(X, y).predict([[1, 0], [0, 1]]).tolist()
    ['a', 'b']
    """

    def __init__(self, kernel: Any = None) -> None:
        self.kernel = kernel

    def _fit(self, X: ArrayLike, y: ArrayLike | None) -> None:
        gram, self._codes = self._labelled(X, y)
        members = self._codes[:, None] == np.arange(len(self.classes_))
        weights = members / members.sum(axis=0)
        self._keep(gram, weights)
        products = gram.times(weights)
        between = weights.T @ products
        self.centroid_distances_ = geometry.distances(between)
        self._half_squares = np.diagonal(between) / 2
        self._training_scores = products - self._half_squares

    @documented()
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Score each row.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the signed distance from the plane midway between the centroids,
            positive towards ``classes_[1]``. For more, each class has (κ(x, x) − distance²)/2.

        Examples
        --------
        >>> model = bk.CentroidClassifier("linear(1.0)").fit([[0.0], [2.0]], ["a", "b"])
        >>> model.decision_function([[0.5], [3.0]]).round(2)
        array([-0.5,  2. ])
        """
        scores = self._expand(self._rows(X)) - self._half_squares
        return self._signed_distances(scores, 0, 1) if len(self.classes_) == 2 else scores

    def _signed_distances(self, scores: np.ndarray, first: int, second: int) -> np.ndarray:
        apart = self.centroid_distances_[first, second]
        return (scores[:, second] - scores[:, first]) / (apart or np.inf)

    @documented(MarginClassifier.generalization_bound)
    def generalization_bound(self, delta: float = 0.05) -> Bound:
        """Bound the error rate, as for `MarginClassifier`, for all but a share δ of training sets.

        The margin γ is the best of R, R/2, …, R/128, and δ is split among them.

        Examples
        --------
        >>> bk.CentroidClassifier().fit(X, y).generalization_bound().vacuous
        True
        """
        check_is_fitted(self)
        check_delta(delta)
        pairs = list(combinations(range(len(self.classes_)), 2))
        return error_bound([self._pair_terms(*pair, delta / len(pairs)) for pair in pairs], delta)

    def _pair_terms(self, first: int, second: int, delta: float) -> Terms:
        rows = np.isin(self._codes, (first, second))
        margins = self._signed_distances(self._training_scores[rows], first, second)
        margins[self._codes[rows] == first] *= -1
        diagonal = self._diagonal[rows]
        candidates = [
            margin_terms(margins, gamma, diagonal.sum(), delta / len(_MARGIN_SHARES))
            for gamma in _MARGIN_SHARES * np.sqrt(diagonal.max())
        ]
        return min(candidates, key=lambda terms: sum(terms.values()))
