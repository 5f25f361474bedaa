"""Novelty detection by a ball in feature space: round the centroid, or the smallest one."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from bayeskern.classical import base
from bayeskern.classical.bounds import Bound, centroid_error, check_gamma, ramp_terms
from bayeskern.classical.dual import RESOLUTION, Dual, weight_cap
from bayeskern.kernels.leaf import column_spread
from bayeskern.support.docstrings import documented

# A detector must be able to call rows novel that lie this many standard deviations away.
_FAR = 100.0
_PROBES = 32


def _squares(diagonal: np.ndarray, products: np.ndarray, centre_square: float) -> np.ndarray:
    """Squared distances from a centre c, given κ(x, x), ⟨φ(x), c⟩ and ‖c‖²."""
    return np.maximum(diagonal - 2 * products + centre_square, 0)


@documented()
class Ball(OutlierMixin, base.KernelMethod):
    """Calls a row novel if it lies outside a ball centred on a mixture of the training rows.

    Attributes
    ----------
    offset_ : float
        ``decision_function`` is ``score_samples`` less this.
    """

    def _place(self, gram: base.Gram, weights: np.ndarray, products: np.ndarray) -> np.ndarray:
        """Set the centre, given K @ weights; return the training rows' squared distances."""
        self._keep(gram, weights, np.flatnonzero(weights))
        self._centre_square = float(weights @ products)
        return _squares(gram.diagonal, products, self._centre_square)

    def _set_radius(self, square: float) -> None:
        # The allowance keeps rounding from putting rows on the surface outside it.
        self.offset_ = -float(max(square, 0) + RESOLUTION * self._diagonal.max())
        self.radius_ = float(np.sqrt(max(square, 0)))

    def _squared_distances(self, X: np.ndarray, diagonal: ArrayLike | None = None) -> np.ndarray:
        return _squares(self._self_products(X, diagonal), self._expand(X), self._centre_square)

    @documented()
    def score_samples(self, X: ArrayLike, *, diagonal: ArrayLike | None = None) -> np.ndarray:
        """Return minus each row's squared distance from the centre: the lower, the more novel.

        Parameters
        ----------
        diagonal : array of shape (n_samples,), optional
            κ(x, x) for the new rows. Only a precomputed kernel whose diagonal varies needs it.

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores.

        Examples
        --------
        >>> bk.Hypersphere("linear(1.0)").fit([[-1.0], [1.0]]).score_samples([[3.0]]).round(2)
        array([-9.])
        """
        return -self._squared_distances(self._rows(X), diagonal)

    @documented(score_samples)
    def decision_function(self, X: ArrayLike, *, diagonal: ArrayLike | None = None) -> np.ndarray:
        """Return the squared radius less the squared distance, which is negative for novel rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The differences.

        Examples
        --------
        >>> ball = bk.Hypersphere("linear(1.0)").fit([[-1.0], [1.0]])
        >>> ball.decision_function([[0.0], [3.0]]).round(2)
        array([ 1., -8.])
        """
        return self.score_samples(X, diagonal=diagonal) - self.offset_

    @documented(score_samples)
    def predict(self, X: ArrayLike, *, diagonal: ArrayLike | None = None) -> np.ndarray:
        """Return −1 for each novel row and 1 for the others.

        Returns
        -------
        ndarray of shape (n_samples,)
            The verdicts, as scikit-learn's outlier detectors give them.

        Examples
        --------
        >>> bk.Hypersphere("linear(1.0)").fit([[-1.0], [1.0]]).predict([[0.0], [3.0]])
        array([ 1, -1])
        """
        return np.where(self.decision_function(X, diagonal=diagonal) < 0, -1, 1)


@documented()
class Hypersphere(Ball, base.SupportVectorMethod):
    """The smallest ball in feature space that holds the training rows, or most of them.

    Its centre is Σaᵢφ(xᵢ), where a maximises Σaᵢκᵢᵢ − aᵀKa with Σa = 1 and 0 ≤ a ≤ C. With
    neither ``C`` nor ``nu`` it is hard: it holds every training row.

    Parameters
    ----------
    C : float, optional
        The cap on each weight, at least 1/ℓ for ℓ rows. At most 1/C rows lie outside.
    nu : float, optional
        Sets C = 1/(νℓ): at most νℓ rows lie outside, and at least νℓ on or outside the surface.
    tol : float, default=1e-06
        How closely the optimality conditions must hold, relative to the squared radius.

    Attributes
    ----------
    radius_ : float
        The ball's radius.
    support_ : ndarray of shape (n_vectors,)
        The positions of the rows with aᵢ > 0.
    support_vectors_ : ndarray of shape (n_vectors, n_features)
        Those rows.
    dual_coef_ : ndarray of shape (n_vectors,)
        Their aᵢ.
    slack_ : ndarray of shape (n_samples,)
        By how much each training row's squared distance exceeds the squared radius.
    offset_, kernel_, n_vectors_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> bk.Hypersphere("linear", nu=0.1).fit(X).predict([[0, 0], [6, 6]])
    array([ 1, -1])
    """

    def _fit(self, X: ArrayLike, y: ArrayLike | None) -> None:
        gram = self._gram(self._training(X, every_row=self.C is None and self.nu is None)[0])
        cap = weight_cap(self.C, self.nu, len(gram))
        dual = Dual(gram, np.ones(len(gram)), gram.diagonal / 2, cap)
        dual.solve(self.tol)
        squares = self._place(gram, dual.weights, dual.gradient + dual.linear)
        self._set_radius(self._centre_square - 2 * dual.boundaries()[0])
        self.support_ = np.flatnonzero(dual.weights)
        self.support_vectors_ = gram.X[self.support_]
        self.dual_coef_ = self._coefficients
        self.slack_ = np.maximum(squares + self.offset_, 0)

    def _restore(self, kept: np.ndarray, X: np.ndarray, y: Any) -> None:
        self.support_ = np.flatnonzero(kept)[self.support_]
        slack = np.maximum(self._squared_distances(X) + self.offset_, 0)
        self.slack_ = base.merged(kept, self.slack_, slack)

    def _is_out_of_reach(self, square: float) -> bool:
        """Whether no row can be this far out: under a local kernel, distance has a ceiling."""
        if not self.kernel_.is_stationary or self.kernel_(self._centres[:64]).min() < 0:
            return False
        return bool(square >= self._diagonal[0] + self._centre_square)

    @documented()
    def generalization_bound(self, delta: float = 0.05, gamma: float | None = None) -> Bound:
        """Bound the chance that a new row's squared distance exceeds ``radius_``² + γ.

        The bound is ‖ξ‖₁/(γℓ) + 6R²/(γ√ℓ) + 3√(ln(2/δ)/2ℓ), with slacks ξ and R² = max κ(x, x).

        Parameters
        ----------
        gamma : float, optional
            The allowance γ; a tenth of the squared radius by default.

        Examples
        --------
        >>> round(bk.Hypersphere().fit(X).generalization_bound(gamma=2.0).value, 1)
        0.7
        """
        check_is_fitted(self)
        check_gamma(gamma)
        allowance = self.radius_**2 / 10 if gamma is None else gamma
        n_rows = len(self.slack_)
        capacity = 6 * self._diagonal.max() * np.sqrt(n_rows)
        terms = ramp_terms(self.slack_.sum(), capacity, allowance, n_rows, delta)
        is_impossible = self._is_out_of_reach(self.radius_**2 + allowance)
        return Bound(f"decision_function < -{allowance:.3g}", terms, delta, is_impossible)


@documented()
class CentroidNovelty(Ball):
    """Calls a row novel if it is clearly farther from the centroid than every training row.

    Parameters
    ----------
    kernel : Kernel, str or callable, default='linear'
        A Mercer kernel. The default is linear, on columns scaled by their spread.
    delta : float or None, default=0.05
        A row must be farther by 2ε, where ε = √(2R²/ℓ)(√2 + √ln(1/δ)) bounds the centroid's error
        with probability 1 − δ. With ``None`` it must be farther by a factor (ℓ + 1)/(ℓ − 1), which
        detects far more and keeps the same bound on false alarms. Under a local kernel such as
        `RBF` distance has a ceiling, and an allowance that passes it gives way to a smaller one.
    nu : float, default=0.0
        The share of the training rows, the farthest, to ignore as outliers.

    Attributes
    ----------
    radius_ : float
        The distance past which a row is novel.
    distances_ : ndarray of shape (n_samples,)
        Each training row's distance from the centroid.
    epsilon_ : float or None
        ε, if the radius allows for it.
    offset_, kernel_, n_vectors_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> bk.CentroidNovelty().fit(X).predict([[0, 0], [9, 9]])
    array([ 1, -1])
    """

    def __init__(
        self, kernel: Any = "linear", delta: float | None = 0.05, *, nu: float = 0.0
    ) -> None:
        self.kernel = kernel
        self.delta = delta
        self.nu = nu

    def _fit(self, X: ArrayLike, y: ArrayLike | None) -> None:
        if not (isinstance(self.nu, Real) and 0 <= self.nu < 1):
            raise ValueError(f"nu must be at least 0 and below 1; got {self.nu!r}.")
        gram = self._gram(self._training(X, ensure_min_samples=2)[0])
        n_rows = len(gram)
        self.epsilon_: float | None = (
            None if self.delta is None else centroid_error(gram.diagonal.max(), n_rows, self.delta)
        )
        weights = np.full(n_rows, 1 / n_rows)
        self.distances_: np.ndarray = np.sqrt(self._place(gram, weights, gram.times(weights)))
        rank = min(int(self.nu * n_rows + 1e-9) + 1, n_rows)
        event = "false alarm, averaged over training sets"
        self._bound: Bound = Bound(event, {"rank": rank / (n_rows + 1)}, self.delta or 0.0)
        reach, diameter = self._reach(gram)
        for square in self._squared_radii(gram, rank, diameter):
            self._set_radius(square)
            if -self.offset_ < reach:
                return
            self.epsilon_ = None
        raise ValueError(
            "No row could be called novel: under this kernel, some training rows are as far from "
            f"the centroid as rows {_FAR:g} standard deviations away. Use a wider kernel, nu to "
            "ignore the farthest rows, or Hypersphere."
        )

    def _restore(self, kept: np.ndarray, X: np.ndarray, y: Any) -> None:
        self.distances_ = base.merged(kept, self.distances_, np.sqrt(self._squared_distances(X)))

    def _squared_radii(self, gram: base.Gram, rank: int, diameter: float) -> Iterator[float]:
        """Yield ever tighter radii, all with the same bound on false alarms.

        A row past any of them is also the farther from the centroid that includes it. By
        symmetry, each of the ℓ + 1 rows is equally likely to be so.
        """
        n_rows, farthest = len(gram), np.sort(self.distances_)[-rank]
        factor, held_out = (n_rows + 1) / (n_rows - 1), 0.0
        if self.epsilon_ is not None:
            yield max(farthest * factor, farthest + 2 * self.epsilon_) ** 2
        if self._unfitted_kernel().free_parameters():
            held_out = np.sort(self._held_out_distances(gram.X))[-rank]
        yield (max(farthest, held_out) * factor) ** 2
        yield farthest**2 + diameter / n_rows

    def _reach(self, gram: base.Gram) -> tuple[float, float]:
        """Return the greatest squared distance of far rows from the centroid, and from a row."""
        sample = gram.sample(_PROBES)
        if not base.is_proven(self.kernel_):
            # Its domain is unknown, but if it looks local, far rows have κ = 0 with all the rest.
            self_products = gram.diagonal.max()
            if np.ptp(gram.diagonal) > 1e-6 * self_products or gram.block(sample).min() < 0:
                return np.inf, np.inf
            return self_products + self._centre_square, 2 * self_products
        steps = np.random.default_rng(0).normal(size=(_PROBES, gram.X.shape[1]))
        steps *= _FAR / np.linalg.norm(steps, axis=1, keepdims=True)
        far = gram.X[np.resize(sample, _PROBES)] + steps * column_spread(gram.X)
        with np.errstate(over="ignore", invalid="ignore"):
            self_products, products = self.kernel_.diag(far), self.kernel_.matrix(far, gram.X)
            reach = _squares(self_products, products.mean(axis=1), self._centre_square).max()
            diameter = np.max(self_products[:, None] - 2 * products + gram.diagonal)
        return np.nan_to_num(reach, nan=np.inf), diameter

    def _held_out_distances(self, X: np.ndarray) -> np.ndarray:
        """Widths taken from the training rows make those rows look nearer than new ones."""
        kernel, distances = self._unfitted_kernel(), np.empty(len(X))
        for kept, held in base.folds(len(X)):
            gram, weights = base.Gram(kernel.initialized(X[kept]), X), np.zeros(len(X))
            weights[kept] = 1 / len(kept)
            products = gram.times(weights)
            distances[held] = np.sqrt(_squares(gram.diagonal, products, weights @ products)[held])
        return distances

    @documented()
    def generalization_bound(self, delta: float | None = None) -> Bound:
        """Bound the rate of false alarms by (⌊νℓ⌋ + 1)/(ℓ + 1).

        Parameters
        ----------
        delta : float, optional
            Here δ sets the radius, so if it is given it must be the one that was fitted.

        Examples
        --------
        >>> round(bk.CentroidNovelty(delta=None).fit(X).generalization_bound().value, 4)
        0.0099
        """
        check_is_fitted(self)
        if delta is not None and delta != self._bound.delta:
            raise ValueError(f"delta sets the radius: fit CentroidNovelty(delta={delta!r}).")
        return self._bound
