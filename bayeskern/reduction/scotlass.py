"""SCoTLASS (Jolliffe, Trendafilov and Uddin, 2003): orthogonal loadings under an l1 bound.

The variance aᵀSa is convex, so maximising its tangent over the feasible set never lowers it. That
maximiser is Sa, soft-thresholded within the complement of the earlier loadings.
"""

import numpy as np
from scipy import optimize

from bayeskern.reduction.alternation import Eigensystem, Limit, Loadings, Search, soft_threshold
from bayeskern.reduction.elastic_net import tie_breakers
from bayeskern.reduction.projection import column_norms, principal_axes
from bayeskern.runtime.progress import counted

_FEATURE_STARTS = 3


def scotlass(spectrum: Eigensystem, kind: Limit, limits: np.ndarray, search: Search) -> Loadings:
    """Find one loading after another, each the best of a few starts.

    `limits` holds each component's bound on ‖a‖₁, penalty on it, or number of non-zeros. A
    loading stays zero if no start meets its limit.
    """
    root = spectrum.root()
    columns = np.zeros((root.shape[1], len(limits)))
    n_iter, converged = 0, True
    for j, limit in enumerate(counted(limits, "Components")):
        earlier = columns[:, :j]
        free = root - (root @ earlier) @ earlier.T
        unused = np.where(earlier.any(axis=1), 0.0, column_norms(root))
        starts = [principal_axes(free)[1][:, 0]]
        if search.positive:
            starts.append(-starts[0])
        for feature in np.argsort(-unused)[: min(_FEATURE_STARTS, np.count_nonzero(unused))]:
            starts.append(np.eye(1, len(unused), feature)[0])
        runs = [_climb(root, earlier, start, kind, limit, search) for start in starts]
        found = np.column_stack([run.columns for run in runs])
        scores = column_norms(root @ found) ** 2
        if kind == "l1":
            scores -= limit * np.abs(found).sum(axis=0)
        best = runs[np.where(found.any(axis=0), scores, -np.inf).argmax()]
        columns[:, j] = best.columns
        n_iter, converged = max(n_iter, best.n_iter), converged and best.converged
    return Loadings(columns, n_iter, converged)


def _climb(
    root: np.ndarray,
    earlier: np.ndarray,
    start: np.ndarray,
    kind: Limit,
    limit: float,
    search: Search,
) -> Loadings:
    shrink = _Shrinker(earlier, search.positive)
    favour = tie_breakers(len(start))
    # A lone unused feature meets any bound or count, so it stands if no step does.
    loading = start if np.count_nonzero(start) == 1 and start.max() > 0 else 0 * start
    target = (root @ start) @ root
    for n_iter in range(1, search.max_iter + 1):
        step = _step(shrink, target * favour, kind, limit)
        if not step.any():
            return Loadings(step if kind == "l1" else loading, n_iter, True)
        previous, loading = loading, step / np.linalg.norm(step)
        if np.abs(loading - previous).max() < search.tol:
            return Loadings(loading, n_iter, True)
        # Unlike a bound or a penalty, a count gives no promise that a step gains variance.
        if kind == "n_nonzero" and np.linalg.norm(root @ loading) < np.linalg.norm(root @ previous):
            return Loadings(previous, n_iter, True)
        target = (root @ loading) @ root
    return Loadings(loading, search.max_iter, False)


def _step(shrink: "_Shrinker", target: np.ndarray, kind: Limit, limit: float) -> np.ndarray:
    """Shrink `target` just enough to meet the limit; return zeros if it cannot be met."""
    size = np.abs(target).max()
    if size == 0:
        return target
    target = target / size
    if kind == "l1":
        return shrink(target, limit / (2 * size))
    found = np.zeros_like(target)

    def excess(level: float) -> float:
        nonlocal found
        shrunk = shrink(target, level)
        if not shrunk.any():
            return -1.0
        if kind == "n_nonzero":
            over = np.count_nonzero(shrunk) - limit - 0.5
        else:
            over = np.abs(shrunk).sum() / np.linalg.norm(shrunk) - limit * (1 + 1e-12)
        # The search closes in from both sides, so the last level that meets the limit is least.
        if over <= 0:
            found = shrunk
        return over

    if excess(0.0) > 0:
        optimize.brentq(excess, 0.0, 1.0, xtol=1e-10, disp=False)
    return found


class _Shrinker:
    """Minimises ½‖a − z‖² + δ‖a‖₁ subject to Qᵀa = 0, by Newton steps on the multipliers."""

    def __init__(self, earlier: np.ndarray, positive: bool) -> None:
        self.positive = positive
        self.used = earlier.any(axis=1)
        self.earlier = earlier[self.used]
        self.multipliers = np.zeros(earlier.shape[1])

    def __call__(self, target: np.ndarray, level: float) -> np.ndarray:
        shrunk = soft_threshold(target, level, self.positive)
        if self.positive:
            # Non-negative vectors are orthogonal only if they share no feature.
            shrunk[self.used] = 0.0
        elif self.used.any():
            shrunk[self.used] = self._orthogonal(target[self.used], level)
        return shrunk

    def _orthogonal(self, target: np.ndarray, level: float) -> np.ndarray:
        earlier, multipliers = self.earlier, self.multipliers
        damping = 1e-12 * np.eye(len(multipliers))
        shrunk = soft_threshold(target - earlier @ multipliers, level, False)
        for _ in range(100):
            overlap = shrunk @ earlier
            if overlap @ overlap < 1e-28:
                break
            active = earlier[shrunk != 0]
            step = np.linalg.solve(active.T @ active + damping, overlap)
            for _ in range(60):
                trial = soft_threshold(target - earlier @ (multipliers + step), level, False)
                if trial @ trial <= (1 + 1e-14) * (shrunk @ shrunk) - 1e-4 * (overlap @ step):
                    break
                step /= 2
            multipliers, shrunk = multipliers + step, trial
        self.multipliers = multipliers
        return np.where(np.abs(shrunk) > 1e-12, shrunk, 0.0)
