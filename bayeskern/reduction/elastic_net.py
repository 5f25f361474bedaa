"""Warm-started elastic nets: minimise ½bᵀ(FᵀF + Ω)b − cᵀb + Σ tⱼ|bⱼ|.

Sparse PCA and sparse discriminant analysis solve hundreds of these, each close to the last. The
previous support usually still holds, and then one small linear solve is the exact answer.
Otherwise scikit-learn's solvers run on a working set of columns, so that wide data never need
their full Gram matrix.
"""

import warnings

import numpy as np
from scipy import linalg, optimize, sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path, lars_path_gram

from bayeskern.support.conventions import warn

# Above this many columns, a Gram matrix is formed only if it is no larger than F.
_LARGEST_BLOCK = 1000
_SLACK = 1e-7

type Ridge = float | np.ndarray | sparse.csr_array


def _warn_inexact(cause: str) -> None:
    warn(f"{cause}, so the result may not be optimal.", ConvergenceWarning)


def tie_breakers(size: int) -> np.ndarray:
    """Return distinct factors a hair below 1: LARS goes astray when two columns tie exactly."""
    return 1 - 1e-8 * np.linspace(0, 1, size)


def _lasso_knots(
    gram: np.ndarray, target: np.ndarray, count: int, positive: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Follow the lasso path until its last knot has more than `count` non-zeros, or to its end.

    `gram` and `target` are XᵀX and Xᵀy, for columns with norms near 1.
    LARS cannot resume, so it is first given the steps that so many non-zeros usually take.
    Returns the penalty at each knot, and the coefficients with one column per knot.
    """
    largest = np.abs(target).max()
    if largest == 0:
        return np.zeros(1), np.zeros((len(gram), 1))
    # LARS stops at an absolute penalty, which this scale makes about 1e-7 of the first.
    scale = 1 / largest
    steps = 3 * count // 2 + 10
    while True:
        options = {"method": "lasso", "positive": positive, "max_iter": steps}
        with config_context(skip_parameter_validation=True), warnings.catch_warnings():
            # It warns of each column that it passes over for lying in the span of those in use,
            # and of rounding at the very end of the path. Only an early end matters: see below.
            warnings.simplefilter("ignore", ConvergenceWarning)
            path = lars_path_gram(target * scale, gram, n_samples=1, **options)
        knots = path[2] / scale
        # A coefficient that leaves the path keeps a trace of rounding error.
        knots[np.abs(knots) < 1e-13 * np.abs(knots).max(axis=0)] = 0.0
        if np.count_nonzero(knots[:, -1]) > count:
            return path[0] * largest, knots
        if knots.shape[1] <= steps:
            if path[0][-1] > 1e-4:
                _warn_inexact("Rounding ended a lasso path early")
            return path[0] * largest, knots
        steps *= 2


class ElasticNets:
    """The elastic nets that share a matrix F and a ridge Ω (a number or a matrix)."""

    def __init__(self, root: np.ndarray, ridge: Ridge, positive: bool = False) -> None:
        self.root = root
        self.ridge = ridge
        self.positive = positive
        self._largest = max(_LARGEST_BLOCK, int(np.sqrt(root.size)))
        self._gram = root.T @ root if root.shape[1] <= max(len(root), 200) else None

    def solve(
        self, target: np.ndarray, thresholds: np.ndarray, start: np.ndarray, total: float
    ) -> np.ndarray:
        """Return the solution for c = `target` and t = `thresholds`, all positive.

        `total` is the sum of squares of the response y for which c = Fᵀy.
        """
        coef, solved = self._on_support(target, thresholds, start)
        for _ in range(100):
            excess = self._pull(target - self.times(coef)) / thresholds
            excess[coef != 0] = 0.0
            entering = np.flatnonzero(excess > 1 + _SLACK)
            if solved and not entering.size:
                return coef
            support = np.flatnonzero(coef)
            strongest = entering[np.argsort(-excess[entering])[: max(20, support.size)]]
            working = np.concatenate([support, strongest])
            if working.size > self._largest:
                return self._without_gram(target, thresholds, coef)
            coef = self._descend(target, thresholds, coef, working, total)
            coef, exact = self._on_support(target, thresholds, coef)
            # Duplicate columns leave no unique solution to polish: descent's answer stands.
            if not exact and not entering.size:
                return coef
            solved = exact
        _warn_inexact("An elastic net did not settle")
        return coef

    def solve_for_count(
        self, target: np.ndarray, weights: np.ndarray, count: int, start: np.ndarray
    ) -> np.ndarray:
        """Return the solution for t = λ·`weights` at the λ where one more than `count` enters."""
        weights = weights / tie_breakers(len(weights))
        excess = self._pull(target) / weights
        excess[start != 0] = np.inf
        working = np.argsort(-excess)[: max(2 * count + 2, 64)]
        while True:
            gram = self._block(working) / np.outer(weights[working], weights[working])
            size = gram.diagonal().max()
            scaled = target[working] / weights[working]
            penalties, knots = _lasso_knots(gram / size, scaled, count, self.positive)
            over = np.flatnonzero(np.count_nonzero(knots, axis=0) > count)
            last = over[0] - 1 if over.size else -1
            coef = np.zeros_like(target)
            coef[working] = knots[:, last] / (size * weights[working])
            excess = self._pull(target - self.times(coef)) / weights
            excess[working] = 0.0
            missed = np.flatnonzero(excess > penalties[last] + _SLACK * penalties[0])
            if not missed.size:
                return coef
            working = np.append(working, missed[np.argsort(-excess[missed])[: working.size]])

    def solve_unpenalised(self, targets: np.ndarray) -> np.ndarray:
        """Return the shortest solutions for t = 0, one for each column of `targets`."""
        n_rows, n_columns = self.root.shape
        if isinstance(self.ridge, float) and n_rows < n_columns:
            _, singular, axes = linalg.svd(self.root, full_matrices=False)
            kept = singular > 1e-7 * singular[0]
            return axes[kept].T @ (axes[kept] @ targets / (singular[kept, None] ** 2 + self.ridge))
        if n_columns <= self._largest:
            return linalg.pinvh(self._block(np.arange(n_columns))) @ targets
        zeros = np.zeros(n_columns)
        return np.column_stack([self._without_gram(c, zeros, zeros) for c in targets.T])

    def times(self, coef: np.ndarray) -> np.ndarray:
        """Return (FᵀF + Ω)b."""
        shrinkage = self.ridge * coef if isinstance(self.ridge, float) else self.ridge @ coef
        if self._gram is not None:
            return self._gram @ coef + shrinkage
        return self.project(coef) @ self.root + shrinkage

    def project(self, coef: np.ndarray) -> np.ndarray:
        """Return Fb, reading only the columns in use when they are few."""
        support = np.flatnonzero(coef)
        if 8 * support.size > coef.size:
            return self.root @ coef
        return self.root[:, support] @ coef[support]

    def _pull(self, correlations: np.ndarray) -> np.ndarray:
        return correlations if self.positive else np.abs(correlations)

    def _block(self, columns: np.ndarray) -> np.ndarray:
        if self._gram is not None:
            block = self._gram.take(columns, axis=0).take(columns, axis=1)
        else:
            chosen = self.root[:, columns]
            block = chosen.T @ chosen
        if isinstance(self.ridge, float):
            block.flat[:: len(columns) + 1] += self.ridge
            return block
        return np.ascontiguousarray(block + self.ridge[np.ix_(columns, columns)])

    def _on_support(
        self, target: np.ndarray, thresholds: np.ndarray, coef: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Solve with the support and signs of `coef`; say whether the answer keeps those signs."""
        support = np.flatnonzero(coef)
        if not 0 < support.size <= self._largest:
            return coef, not support.size
        signs = np.sign(coef[support])
        pull = target[support] - thresholds[support] * signs
        _, values, singular = linalg.lapack.dposv(self._block(support), pull)
        if singular or (values * signs <= 0).any():
            return coef, False
        exact = np.zeros_like(coef)
        exact[support] = values
        return exact, True

    def _descend(
        self,
        target: np.ndarray,
        thresholds: np.ndarray,
        start: np.ndarray,
        working: np.ndarray,
        total: float,
    ) -> np.ndarray:
        level = thresholds[working].min()
        weights = thresholds[working] / level
        with config_context(skip_parameter_validation=True), warnings.catch_warnings():
            # The caller tests the optimality conditions itself, and goes on if they fail.
            warnings.simplefilter("ignore", ConvergenceWarning)
            # Given a Gram matrix, the solver reads only the shape of X and the norm of y.
            _, path, _ = enet_path(
                np.zeros((1, working.size)),
                np.sqrt([total]),
                l1_ratio=1.0,
                alphas=[level],
                precompute=self._block(working) / np.outer(weights, weights),
                Xy=target[working] / weights,
                coef_init=start[working] * weights,
                positive=self.positive,
                check_input=False,
                tol=1e-10,
                max_iter=2000,
            )
        coef = np.zeros_like(start)
        coef[working] = path[:, 0] / weights
        return coef

    def _without_gram(
        self, target: np.ndarray, thresholds: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """Solve for b's positive and negative parts by matrix-vector products alone."""

        def objective(parts: np.ndarray) -> tuple[float, np.ndarray]:
            up, down = np.split(parts, 2)
            slope = self.times(up - down) - target
            value = (up - down) @ (slope - target) / 2 + thresholds @ (up + down)
            return value, np.concatenate([thresholds + slope, thresholds - slope])

        upper = np.repeat([np.inf, 0.0 if self.positive else np.inf], start.size)
        parts, bounds = (
            np.maximum(np.concatenate([start, -start]), 0.0),
            optimize.Bounds(0.0, upper),
        )
        options = {"ftol": 1e-14, "gtol": 1e-7 * np.abs(target).max()}
        result = optimize.minimize(objective, parts, jac=True, bounds=bounds, options=options)
        if result.status == 1:
            _warn_inexact("A large elastic net ran out of iterations")
        return np.subtract(*np.split(result.x, 2))
