"""Classification by the nearest class centroid in feature space."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayeskern.classical.base import KernelClassifier
from bayeskern.classical.bounds import Bound, Terms, check_delta, error_bound, margin_terms
from bayeskern.classical.margin import MarginClassifier
from bayeskern.kernels import geometry
from bayeskern.support.docstrings import documented

# The margins that the bound tries, as shares of R = max ‖φ(x)‖.
_MARGIN_SHARES = 0.5 ** np.arange(8)


@documented()
class CentroidClassifier(KernelClassifier):
    """Gives each row the class whose centroid in feature space is nearest.

    Attributes
    ----------
    centroid_distances_ : ndarray of shape (n_classes, n_classes)
        The distance between each two classes' centroids.
    classes_, kernel_, n_vectors_, n_features_in_, feature_names_in_

    References
    ----------
    Shawe-Taylor and Cristianini (2004). *Kernel Methods for Pattern Analysis*. Cambridge University
    Press.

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
