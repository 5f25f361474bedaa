"""Sparse principal components, from data or from a covariance matrix."""

from dataclasses import KW_ONLY
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_is_fitted

from bayeskern.reduction import projection
from bayeskern.reduction.alternation import Eigensystem, Limit, Loadings, Search, alternate, refit
from bayeskern.reduction.projection import LinearProjection
from bayeskern.reduction.scotlass import scotlass
from bayeskern.runtime.threads import interruptible
from bayeskern.support import parameters
from bayeskern.support.conventions import warn
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import usable_rows, validated
from bayeskern.support.parameters import ARRAY, BOOLEAN, COUNT, INTEGER, NUMBER, POSITIVE, Rules

_LIMITS: tuple[Limit, ...] = ("l1", "n_nonzero", "l1_bound")


@documented()
@parameters.with_parameters
class SparsePCA(LinearProjection):
    """Sparse principal components by the elastic net (Zou, Hastie and Tibshirani, 2006).

    With S the covariance matrix, minimise over B and orthonormal A
    tr[(I − BAᵀ)ᵀS(I − BAᵀ)] + ridge·‖B‖² + Σⱼ l1ⱼ‖bⱼ‖₁. The loadings are B's columns at unit norm.
    Give at most one of `l1`, `n_nonzero` and `l1_bound`. With none, each component's penalty is a
    fifth of the one that would empty it; for SCoTLASS the bound is ½√n_features.

    Parameters
    ----------
    n_components : int, optional
        By default one for each entry of a sparsity sequence, or else the rank of S.
    l1 : float or sequence of float, optional
        The penalty, in units of variance, for all components or for each. Zero gives PCA.
    n_nonzero : int or sequence of int, optional
        The most non-zero loadings that a component may have.
    method : {"elastic_net", "adaptive", "scotlass"}, default='elastic_net'
        "adaptive" divides each loading's penalty by the size of its ordinary PCA loading.
        "scotlass" maximises each component's variance, orthogonal to the earlier loadings.
    l1_bound : float or sequence of float, optional
        For "scotlass": the bound on each unit-norm loading's l1 norm, at least 1.
    positive : bool, default=False
        Whether loadings must be non-negative.
    ridge : float or "auto", default='auto'
        May be infinite, which turns each elastic net into a soft threshold. "auto" is a millionth
        of the mean variance if `l1` is given and S has at least half its full rank, else infinite.
    refit : bool or "auto", default='auto'
        Whether to finish by maximising each component's adjusted variance at its number of
        non-zeros. "auto" does so when the "elastic_net" method is not given `l1`.
    max_iter : int, default=20000
        The most alternations.
    tol : float, default=0.0001
        Stop when no loading moves by more than this.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit-norm loadings, each with its largest entry positive.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each score after the earlier ones are regressed out.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Its share of tr S.
    n_components_ : int
        The number of components.
    n_iter_ : int
        The number of alternations.
    mean_, n_features_in_, feature_names_in_

    References
    ----------
    Zou, Hastie and Tibshirani (2006). Sparse principal component analysis. *Journal of
    Computational and Graphical Statistics* 15, 265–286.

    Examples
    --------
    >>> X = rng.normal(size=(100, 1)) * [3, 3, 0, 0] + rng.normal(size=(100, 4))
    >>> bk.SparsePCA(1, n_nonzero=2).fit(X).components_.round(1)
    array([[0.7, 0.7, 0. , 0. ]])
    """

    _rules: ClassVar[Rules] = {
        "n_components": COUNT | None,
        "l1": NUMBER | ARRAY | None,
        "n_nonzero": INTEGER | ARRAY | None,
        "method": parameters.one_of("elastic_net", "adaptive", "scotlass"),
        "l1_bound": NUMBER | ARRAY | None,
        "positive": BOOLEAN,
        "ridge": parameters.number(at_least=0, at_most=np.inf) | parameters.one_of("auto"),
        "refit": BOOLEAN | parameters.one_of("auto"),
        "max_iter": COUNT,
        "tol": POSITIVE,
    }

    n_components: int | None = None
    _: KW_ONLY
    l1: ArrayLike | None = None
    n_nonzero: ArrayLike | None = None
    method: str = "elastic_net"
    l1_bound: ArrayLike | None = None
    positive: bool = False
    ridge: float | str = "auto"
    refit: bool | str = "auto"
    max_iter: int = 20_000
    tol: float = 1e-4

    @projection.guarded_fit
    @documented()
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit to the covariance matrix of X, which is never formed if X is wide.

        Parameters
        ----------
        y : None, optional
            Ignored.

        Examples
        --------
        >>> bk.SparsePCA(1).fit(X).explained_variance_ratio_.round(1)
        array([0.8])
        """
        rows, _ = usable_rows(self, validated(self, X, reset=True, ensure_min_samples=2))
        centred, self.mean_ = projection.centre(rows)
        squares, axes = projection.principal_axes(centred)
        return self._fit(Eigensystem(squares / (len(centred) - 1), axes))

    @projection.guarded_fit
    @documented()
    def fit_covariance(self, S: ArrayLike) -> Self:
        """Fit to a covariance or correlation matrix. `transform` then takes X as centred.

        Parameters
        ----------
        S : array or DataFrame of shape (n_features, n_features)
            A positive semi-definite matrix.

        Examples
        --------
        >>> S = [[1.0, 0.9, 0.1], [0.9, 1.0, 0.1], [0.1, 0.1, 1.0]]
        >>> bk.SparsePCA(1, n_nonzero=2).fit_covariance(S).components_.round(2)
        array([[0.71, 0.71, 0.  ]])
        """
        matrix = validated(self, S, reset=True)
        projection.check_semidefinite(matrix, "The covariance matrix")
        self.mean_ = np.zeros(len(matrix))
        return self._fit(Eigensystem(*projection.eigen_axes(matrix)))

    def inverse_transform(self, scores: ArrayLike) -> np.ndarray:
        """Return the best linear prediction of the rows that gave these scores.

        Parameters
        ----------
        scores : array of shape (n_samples, n_components)
            As from `transform`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows.

        Examples
        --------
        >>> model = bk.SparsePCA(1, n_nonzero=2).fit(X)
        >>> np.allclose(model.inverse_transform([[0.0]]), X.mean(axis=0))
        True
        """
        check_is_fitted(self)
        return check_array(scores, dtype=np.float64) @ self._reconstruction + self.mean_

    def _fit(self, spectrum: Eigensystem) -> Self:
        kind, limits = self._limits(spectrum)
        loadings = self._search(spectrum, kind, limits)
        if not loadings.converged:
            projection.warn_unconverged("The loadings were still moving", self.max_iter)
        columns = loadings.columns * projection.leading_signs(loadings.columns) + 0.0
        empty = np.flatnonzero(~columns.any(axis=0))
        if empty.size:
            warn(
                f"Components {empty.tolist()} have no non-zero loading: ask for less sparsity or "
                "fewer components."
            )
        root = spectrum.root()
        scores = root @ columns
        self.components_ = columns.T
        self.n_components_, self.n_iter_ = len(limits), loadings.n_iter
        self.explained_variance_ = projection.adjusted_variance(scores)
        self.explained_variance_ratio_ = self.explained_variance_ / spectrum.variances.sum()
        inverse = interruptible(10 * scores.size * len(limits), np.linalg.pinv, scores, rtol=None)
        self._reconstruction = inverse @ root
        return self

    def _limits(self, spectrum: Eigensystem) -> tuple[Limit, np.ndarray]:
        """Return the parameter that sets the sparsity, and its value for each component."""
        given = [name for name in _LIMITS if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"Set the sparsity one way, not by both {given[0]} and {given[1]}.")
        kind = given[0] if given else "l1"
        if kind == "l1_bound" and self.method != "scotlass":
            raise ValueError("l1_bound needs method='scotlass'; use l1 or n_nonzero otherwise.")
        values = np.asarray(getattr(self, kind) if given else 0.0, dtype=np.float64)
        least = 0 if kind == "l1" else 1
        if (
            values.ndim > 1
            or not values.size
            or not (np.isfinite(values) & (values >= least)).all()
        ):
            raise ValueError(
                f"{kind} must be a finite number of at least {least}, or a list of them."
            )
        asked = values.size if self.n_components is None and values.ndim else self.n_components
        rank = len(spectrum.variances)
        count = projection.count_components(asked, rank, "the rank of the covariance matrix")
        if values.ndim and values.size != count:
            raise ValueError(f"{kind} has {values.size} entries for {count} components.")
        if not given and self.method == "scotlass":
            return "l1_bound", np.full(count, max(np.sqrt(len(spectrum.axes)) / 2, 1.0))
        if not given:
            return "share", np.full(count, 0.2)
        if kind == "n_nonzero":
            if (values % 1).any():
                raise ValueError("n_nonzero must hold whole numbers.")
            values = np.minimum(values, len(spectrum.axes)).astype(int)
        return kind, np.broadcast_to(values, count)

    def _search(self, spectrum: Eigensystem, kind: Limit, limits: np.ndarray) -> Loadings:
        search = Search(self.positive, self.max_iter, self.tol)
        automatic = kind != "l1" and self.method == "elastic_net"
        refitting = automatic if self.refit == "auto" else self.refit
        if self.method == "scotlass":
            if refitting:
                raise ValueError("refit=True would spoil SCoTLASS's orthogonal loadings.")
            return scotlass(spectrum, kind, limits, search)
        n_features, rank = spectrum.axes.shape
        if self.ridge != "auto":
            ridge = float(self.ridge)
        elif self.l1 is None or 2 * rank < n_features:
            ridge = np.inf
        else:
            ridge = 1e-6 * float(spectrum.variances.sum()) / n_features
        weights = np.ones((n_features, len(limits)))
        if self.method == "adaptive":
            weights /= np.maximum(np.abs(spectrum.axes[:, : len(limits)]), 1e-6)
        if not refitting:
            return alternate(spectrum, weights, limits, kind, ridge, search)
        # Unless a penalty defines the support, the alternation need only give the refit a start.
        rough = search
        if kind != "l1":
            # Left to run, many components under the default penalty drift onto the same features.
            steps = 100 if kind == "n_nonzero" else 5
            rough = Search(self.positive, min(self.max_iter, steps), 10 * self.tol)
        start = alternate(spectrum, weights, limits, kind, ridge, rough)
        return refit(spectrum, start, search)
