"""Sparsity preserving projection."""

from dataclasses import KW_ONLY
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from bayeskern.reduction import projection
from bayeskern.reduction.coding import CODER_RULES, check_options, cut_segment, least_l1
from bayeskern.reduction.elastic_net import tie_breakers
from bayeskern.reduction.homotopy import lasso_until
from bayeskern.reduction.projection import LinearProjection
from bayeskern.runtime.progress import counted
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import usable_rows, validated
from bayeskern.support.parameters import COUNT, POSITIVE, Rules, one_of, with_parameters

_MOST_ROWS = 20_000


@documented()
@with_parameters
class SparsityPreservingProjection(LinearProjection):
    """Project so that each row's sparse code on the others still holds (Qiao et al., 2010).

    Row i of S codes centred row i on the other rows, with weights that sum to one. The directions
    are the top solutions of Xᵀ(S + Sᵀ − SᵀS)Xv = λXᵀXv. The scores have unit variance and are
    uncorrelated.

    Parameters
    ----------
    n_components : int, optional
        By default, one for each principal component that is kept.
    method : {"denoising", "robust"}, default='denoising'
        The noisy form of the codes: see `sparse_code`.
    epsilon : float, optional
        For "denoising": the residual allowed, as a share of the centred rows' root-mean-square
        norm; 0.05 by default. For a row that cannot be coded so closely, it is added in
        quadrature to the least residual.
    error_weight : float, optional
        For "robust": the cost of the error term, on the same scale; 1 by default.
    supervision : {"none", "full", "semi"}, default='none'
        "none" ignores y. "full" codes each row on its own class. "semi" takes the label −1 as
        unknown: such rows may use, and be used by, any row.
    n_principal : int, optional
        The number of principal components within which to work. By default all, up to a quarter
        of the number of rows: with as many as rows, any scores at all could be fitted.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        One less the share of each score's variance that the codes fail to rebuild.
    components_ : ndarray of shape (n_components, n_features)
        The directions.
    codes_ : sparse array of shape (n_samples, n_samples)
        The matrix S.
    n_principal_ : int
        The number of principal components that were used.
    mean_, n_features_in_, feature_names_in_

    References
    ----------
    Qiao, Chen and Tan (2010). Sparsity preserving projections with applications to face
    recognition. *Pattern Recognition*.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(30, 5))
    >>> scores = bk.SparsityPreservingProjection(2).fit_transform(X)
    >>> scores.shape, scores.std(axis=0).round(1)
    ((30, 2), array([1., 1.]))
    """

    _rules: ClassVar[Rules] = {
        "n_components": COUNT | None,
        "method": one_of("denoising", "robust"),
        "epsilon": POSITIVE | None,
        "error_weight": CODER_RULES["error_weight"],
        "supervision": one_of("none", "full", "semi"),
        "n_principal": COUNT | None,
    }

    n_components: int | None = None
    _: KW_ONLY
    method: str = "denoising"
    epsilon: float | None = None
    error_weight: float | None = None
    supervision: str = "none"
    n_principal: int | None = None

    @projection.guarded_fit
    @documented()
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Code every row, then solve the eigenproblem.

        Parameters
        ----------
        y : array of shape (n_samples,), optional
            The labels, unless ``supervision`` is "none".

        Examples
        --------
        >>> np.allclose(bk.SparsityPreservingProjection(2).fit(X).codes_.sum(axis=1), 1)
        True
        """
        check_options(self.method, epsilon=self.epsilon, error_weight=self.error_weight)
        if self.supervision == "none":
            rows = validated(self, X, reset=True, ensure_min_samples=2)
            groups = np.full(len(rows), -1)
        else:
            rows, labels = validated(self, X, y, reset=True, ensure_min_samples=2)
            groups = self._groups(labels)
        rows, is_usable = usable_rows(self, rows, groups)
        groups = groups[is_usable]
        if len(rows) > _MOST_ROWS:
            raise ValueError(
                f"X has {len(rows):,} rows, and the limit is {_MOST_ROWS:,}, since each is coded "
                "on all the others. Fit to a sample, then transform them all."
            )
        centred, self.mean_ = projection.centre(rows)
        squares, axes = projection.principal_axes(centred)
        rank = len(squares)
        kept = min(rank, self.n_principal or max(len(rows) // 4, self.n_components or 1))
        reason = "the number of principal components"
        count = projection.count_components(self.n_components, kept, reason)
        squares, axes = squares[:kept], axes[:, :kept]
        # Gross errors sit in single features. And in few dimensions a small class would rebuild
        # its rows exactly, which says nothing of which directions are noise.
        smallest = np.bincount(groups + 1)[1:].min(initial=len(rows)) + np.sum(groups == -1)
        whole = self.method == "robust" or (smallest <= 2 * kept and kept < rank)
        codes = self._code(centred if whole else centred @ axes, groups)
        places = sparse.eye_array(len(is_usable), format="csr")[is_usable]
        self.codes_ = sparse.csr_array(places.T @ codes @ places).sorted_indices()
        whitening = axes / np.sqrt(squares)
        white = centred @ whitening
        misfit = white - codes @ white
        losses, vectors = linalg.eigh(misfit.T @ misfit, subset_by_index=(0, count - 1))
        directions = whitening @ vectors * np.sqrt(len(rows) - 1)
        self.components_ = (directions * projection.leading_signs(directions)).T
        self.eigenvalues_, self.n_principal_ = 1 - losses, kept
        return self

    def _groups(self, labels: np.ndarray) -> np.ndarray:
        """Number the classes, with −1 for a row whose class is unknown."""
        known = labels != -1 if self.supervision == "semi" else np.ones(len(labels), dtype=bool)
        check_classification_targets(labels[known])
        classes, numbers, sizes = np.unique(labels[known], return_inverse=True, return_counts=True)
        if known.all() and sizes.min() < 2:
            raise ValueError(
                f"Class {classes[sizes.argmin()]} has one row, so there is nothing to code it on."
            )
        groups = np.full(len(labels), -1)
        groups[known] = numbers
        return groups

    def _code(self, rows: np.ndarray, groups: np.ndarray) -> sparse.csr_array:
        rows = rows * (np.sqrt(len(rows)) / np.linalg.norm(rows))
        columns, weights = [], []
        for i in counted(range(len(rows)), "Coding rows"):
            allowed = (groups == groups[i]) | (groups == -1) | (groups[i] == -1)
            allowed[i] = False
            others, row = np.flatnonzero(allowed), rows[i]
            atoms = rows.take(others, axis=0)
            if self.method == "robust":
                code = least_l1(atoms.T, row, self.error_weight or 1.0, sum_to_one=True)
            else:
                atoms -= row
                code = affine_code(atoms.T, self.epsilon or 0.05)
            columns.append(others[code != 0])
            weights.append(code[code != 0])
        starts = np.cumsum([0, *map(len, columns)])
        entries = np.concatenate(weights), np.concatenate(columns), starts
        return sparse.csr_array(entries, shape=(len(rows), len(rows)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.supervision != "none"
        return tags


def affine_code(offsets: np.ndarray, epsilon: float) -> np.ndarray:
    """Minimise ‖s‖₁ subject to Σs = 1 and ‖Ds‖ ≤ ε, where D holds the atoms less the signal.

    The problem is homogeneous in s. So any lasso solution for [D; 1ᵀ]s ≈ [0; 1], divided by its
    sum, solves it exactly for some ε, and the rescaled path is still piecewise linear.
    """
    if len(offsets) > offsets.shape[1]:
        offsets = np.linalg.qr(offsets, mode="r")
    distances = projection.column_norms(offsets)
    if distances.min() <= 1e-7:
        return np.eye(1, len(distances), distances.argmin())[0]
    # All convex weights have ‖s‖₁ = 1. Of those that fit, favour the nearest atoms.
    weights = 1 - 1e-6 * (distances / distances.max()) ** 2
    weights *= 1 - (1 - tie_breakers(len(distances))) / 100
    atoms = np.column_stack([offsets.T, np.ones(len(distances))])
    atoms *= weights[:, None]
    signal, slack = np.eye(1, len(offsets) + 1, len(offsets))[0], epsilon**2
    segment = lasso_until(atoms, signal, slack, is_affine=True)
    if not segment.is_within(slack, is_affine=True):
        *least, short = segment.residuals[1]
        slack += np.sum(np.square(least)) / (1 - short) ** 2
        segment = lasso_until(atoms, signal, slack, is_affine=True)
    knots = segment.weights[segment.weights.any(axis=1)] * weights
    knots /= knots.sum(axis=1, keepdims=True)
    return cut_segment(knots, knots @ offsets.T, slack)
