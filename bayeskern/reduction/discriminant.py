"""Sparse discriminant analysis."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_array

from bayeskern.likelihoods.categorical import Classes
from bayeskern.reduction import projection
from bayeskern.reduction.elastic_net import Ridge
from bayeskern.reduction.projection import LinearProjection
from bayeskern.reduction.scoring import Discriminant, OptimalScoring
from bayeskern.runtime.progress import counted
from bayeskern.support import parameters
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import usable_rows, validated
from bayeskern.support.parameters import ARRAY, BOOLEAN, COUNT, CV, NON_NEGATIVE, POSITIVE, Rules
from bayeskern.support.rows import dealt

type Splits = list[tuple[np.ndarray, np.ndarray]]

# Shares of the penalty at which the first feature enters.
_GRID = np.geomspace(1, 1e-3, 22)
_PATIENCE = 4
_MANY_COLUMNS = 100


@documented()
@parameters.with_parameters
class SparseDiscriminantAnalysis(ClassifierMixin, LinearProjection):
    """Discriminant directions that use few features (Clemmensen et al., 2011).

    For each direction β and class scores θ in turn, minimise
    ‖Yθ − Xβ‖²/n + ridge·βᵀΩβ + l1·‖β‖₁, then classify by LDA on the projections.

    Parameters
    ----------
    n_components : int, optional
        By default, one fewer than the classes, or the number of features if that is less.
    l1 : float or "cv", default='cv'
        "cv" takes the largest penalty whose held-out log loss exceeds the least by at most the
        standard error of that excess. Zero, with no penalty matrix, gives LDA.
    ridge : float or "auto", default='auto'
        "auto" is 1 with a penalty matrix, and otherwise a tenth of `l1`.
    penalty_matrix : array or sparse matrix, optional
        Ω, positive semi-definite, of shape (n_features, n_features), or its diagonal. By default
        the identity.
    standardize : bool, default=True
        Whether the penalties apply to the coefficients of features at unit variance.
    cv : int or splitter, default=5
        The folds for `l1="cv"`. A number deals each class's rows to that many folds in turn.
    max_iter : int, default=1000
        The most alternations for one direction.
    tol : float, default=0.0001
        Stop when no class score moves by more than this.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The directions in the units of X, best separating first, each scaled to unit variance
        within classes. A direction that the penalty empties is zero.
    separation_ : ndarray of shape (n_components,)
        The ratio of the sums of squares between and within classes along each.
    support_ : ndarray of int
        The features in use.
    cv_results_ : dict of ndarray, or None
        "l1", "log_loss" and "standard_error" (of the excess over the least) for each penalty tried.
    coef_ : ndarray of shape (n_classes, n_features)
        The weights of the classes' linear scores, whose softmax is `predict_proba`.
    intercept_ : ndarray of shape (n_classes,)
        Those scores' constants.
    l1_ : float
        The penalty that was used.
    classes_
    n_iter_ : int
        The number of alternations.
    mean_, n_features_in_, feature_names_in_

    References
    ----------
    Clemmensen, Hastie, Witten and Ersbøll (2011). Sparse discriminant analysis. *Technometrics* 53,
    406–413.

    Examples
    --------
    >>> bk.SparseDiscriminantAnalysis().fit(X, y > 0).support_
    array([0])
    """

    _rules: ClassVar[Rules] = {
        "n_components": COUNT | None,
        "l1": NON_NEGATIVE | parameters.one_of("cv"),
        "ridge": NON_NEGATIVE | parameters.one_of("auto"),
        "penalty_matrix": ARRAY | None,
        "standardize": BOOLEAN,
        "cv": CV,
        "max_iter": COUNT,
        "tol": POSITIVE,
    }

    n_components: int | None = None
    _: KW_ONLY
    l1: float | str = "cv"
    ridge: float | str = "auto"
    penalty_matrix: Any = None
    standardize: bool = True
    cv: Any = 5
    max_iter: int = 1000
    tol: float = 1e-4

    @projection.guarded_fit
    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the directions, choosing the penalty first if `l1="cv"`.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The labels.

        Examples
        --------
        >>> X, y = bk.datasets.load_penguins(return_X_y=True)
        >>> bk.SparseDiscriminantAnalysis(l1=0.1).fit(X, y).components_.shape
        (2, 4)
        """
        rows, labels = validated(self, X, y, reset=True)
        self.classes_, labels = projection.encode_classes(labels)
        usable, kept = usable_rows(self, rows, labels)
        splits = self._splits(rows, labels, kept) if self.l1 == "cv" else []
        rows, labels = usable, labels[kept]
        most = min(len(self.classes_) - 1, rows.shape[1])
        reason = "the lesser of n_classes - 1 and n_features"
        count = projection.count_components(self.n_components, most, reason)
        omega = _checked_penalty(self.penalty_matrix, rows.shape[1])
        problem = OptimalScoring(rows, labels, self.standardize)
        spreads = projection.column_norms(problem.nets.root)
        if not spreads.any():
            raise ValueError("X does not vary, so nothing in it separates the classes.")
        spread = float(np.median(spreads[spreads > 0]))

        def solve(problem: OptimalScoring, l1: float, tol: float) -> Discriminant:
            automatic = 0.1 * l1 * spread if self.penalty_matrix is None else 1.0
            ridge = automatic if self.ridge == "auto" else float(self.ridge)
            return problem.fit(count, l1, ridge * omega, self.max_iter, tol)

        self.cv_results_: dict[str, np.ndarray] | None = None
        if self.l1 == "cv":
            self.l1_ = self._choose_l1(rows, labels, splits, problem.largest_l1(), solve)
        else:
            self.l1_ = float(self.l1)
        model = solve(problem, self.l1_, self.tol)
        if not model.converged:
            projection.warn_unconverged("The class scores were still moving", self.max_iter)
        self.mean_, self.components_ = model.mean, model.directions.T
        self.separation_, self.n_iter_ = model.separation, model.n_iter
        self.support_ = np.flatnonzero(self.components_.any(axis=0))
        self.coef_, self.intercept_ = model.coef, model.intercept - model.coef @ model.mean
        self._centred_intercept = model.intercept
        return self

    @documented()
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return each class's score, or for two classes the log odds of the second.

        Examples
        --------
        >>> bk.SparseDiscriminantAnalysis(l1=0.1).fit(X, y).decision_function(X[:2]).argmax(1)
        array([0, 0])
        """
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    @documented()
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return each class's probability.

        Examples
        --------
        >>> bk.SparseDiscriminantAnalysis(l1=0.1).fit(X, y).predict_proba(X[:1]).round(2)
        array([[1., 0., 0.]])
        """
        return special.softmax(self._logits(X), axis=1)

    @documented()
    def predict_distribution(self, X: ArrayLike) -> Classes:
        """Return the distribution of the label at each row.

        Returns
        -------
        Predictive
            Its ``mean`` is `predict_proba`.

        Examples
        --------
        >>> model = bk.SparseDiscriminantAnalysis(l1=0.1).fit(X, y)
        >>> model.predict_distribution(X[:1]).mean.round(2)
        array([[1., 0., 0.]])
        """
        return Classes(self.predict_proba(X), self.classes_)

    @documented()
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class.

        Examples
        --------
        >>> bk.SparseDiscriminantAnalysis(l1=0.1).fit(X, y).predict(X[[1, 201, 301]])
        array([0, 2, 1])
        """
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def _logits(self, X: ArrayLike) -> np.ndarray:
        return self._centred(X) @ self.coef_.T + self._centred_intercept

    def _choose_l1(
        self, X: np.ndarray, labels: np.ndarray, splits: Splits, largest: float, solve: Any
    ) -> float:
        folds = []
        for train, test in splits:
            seen, numbers = np.unique(labels[train], return_inverse=True)
            test = test[np.isin(labels[test], seen)]
            if len(seen) > 1 and test.size:
                problem = OptimalScoring(X[train], numbers, self.standardize)
                folds.append((problem, X[test], np.searchsorted(seen, labels[test])))
        if not folds:
            raise ValueError("There are too few rows in each class to cross-validate: set l1.")
        # The first penalty empties every fold's model, so that the base rates are a candidate.
        emptying = 1.001 * max(largest, *(fold[0].largest_l1() for fold in folds))
        penalties = np.append(emptying, largest * _GRID[1:])
        losses = []
        for l1 in counted(penalties, "Cross-validating"):
            logs = [
                solve(problem, l1, 30 * self.tol).log_proba(rows)[range(len(rows)), truth]
                for problem, rows, truth in folds
            ]
            losses.append(-np.concatenate(logs))
            means = np.mean(losses, axis=1)
            # Past its best, a problem of many columns only overfits, and at ever greater cost.
            if X.shape[1] > min(len(X), _MANY_COLUMNS) and len(means) - means.argmin() > _PATIENCE:
                break
        errors = np.std(losses - losses[means.argmin()], axis=1) / np.sqrt(len(losses[0]))
        penalties = penalties[: len(means)]
        self.cv_results_ = {"l1": penalties, "log_loss": means, "standard_error": errors}
        return float(penalties[np.argmax(means <= means.min() + errors)])

    def _splits(self, X: np.ndarray, labels: np.ndarray, kept: np.ndarray) -> Splits:
        """Return the folds as positions among the rows kept. A splitter counts all the rows."""
        if not isinstance(self.cv, Integral):
            splits, place = check_cv(self.cv, labels, classifier=True), np.cumsum(kept) - 1
            return [(place[a][kept[a]], place[b][kept[b]]) for a, b in splits.split(X, labels)]
        fold = dealt(labels[kept], int(self.cv))
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def _checked_penalty(matrix: Any, n_features: int) -> Ridge:
    if matrix is None:
        return 1.0
    omega = check_array(
        matrix, accept_sparse="csr", dtype=np.float64, ensure_2d=False, input_name="penalty_matrix"
    )
    if omega.shape not in ((n_features,), (n_features, n_features)):
        raise ValueError(
            f"penalty_matrix has shape {omega.shape}, but X has {n_features} features."
        )
    if omega.ndim == 1:
        omega = sparse.diags_array(omega, format="csr")
    projection.check_semidefinite(omega, "penalty_matrix")
    return sparse.csr_array(omega) if sparse.issparse(omega) else omega
