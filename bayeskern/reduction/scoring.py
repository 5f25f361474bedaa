"""Sparse optimal scoring: the directions of sparse discriminant analysis, and LDA on them."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from bayeskern.reduction.elastic_net import ElasticNets, Ridge
from bayeskern.reduction.projection import centre, column_norms, leading_signs


@dataclass(frozen=True)
class Discriminant:
    """Linear discriminant analysis on a few directions, in the units of the data."""

    mean: np.ndarray
    directions: np.ndarray
    separation: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    n_iter: int
    converged: bool

    def log_proba(self, X: np.ndarray) -> np.ndarray:
        used = self.coef.any(axis=0)
        logits = (X[:, used] - self.mean[used]) @ self.coef[:, used].T + self.intercept
        return special.log_softmax(logits, axis=1)


class OptimalScoring:
    """Minimises ‖Yθ − Xβ‖²/n + βᵀΩβ + l1·‖β‖₁ over each direction β and its class scores θ.

    Scores are held as u = θ·√(class shares), so that the constraints say that they are
    orthonormal. Successive calls to `fit` start from the last solution.
    """

    def __init__(self, X: np.ndarray, labels: np.ndarray, standardize: bool) -> None:
        self.labels = labels
        self.shares = np.bincount(labels) / len(labels)
        root, self.mean = centre(X)
        norms = column_norms(root)
        self.scale = np.full(len(norms), np.sqrt(len(X)))
        if standardize:
            self.scale = np.where(norms > 0, norms, 1.0)
        root /= self.scale
        self.nets = ElasticNets(root, 0.0)
        indicators = np.eye(len(self.shares))[labels] / np.sqrt(len(X) * self.shares)
        # The regression for scores u has the target `between @ u`.
        self.between = root.T @ indicators
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def largest_l1(self) -> float:
        """Return the least penalty at which no feature is used."""
        return 2 * float(column_norms(self.between.T).max())

    def fit(self, count: int, l1: float, ridge: Ridge, max_iter: int, tol: float) -> Discriminant:
        self.nets.ridge = ridge
        count = min(count, len(self.shares) - 1)
        if l1 == 0:
            space = linalg.null_space(np.sqrt(self.shares)[None])
            regressions = self.nets.solve_unpenalised(self.between @ space)
            _, vectors = linalg.eigh(regressions.T @ self.between @ space)
            return self._classifier(regressions @ vectors[:, ::-1][:, :count], 1, True)
        if self._last is None:
            self._last = np.zeros((count, len(self.mean))), np.zeros((count, len(self.shares)))
        coefs, scores = self._last
        thresholds = np.full(len(self.mean), l1 / 2)
        longest, converged = 1, True
        for j in range(count):
            space = linalg.null_space(np.vstack([np.sqrt(self.shares), scores[:j]]))
            between = self.between @ space
            score = scores[j] @ space
            if not coefs[j].any() or np.abs(between @ score).max() <= l1 / 2:
                score = _first_score(between, l1 / 2)
            score /= np.linalg.norm(score)
            for n_iter in range(1, max_iter + 1):
                coefs[j] = self.nets.solve(between @ score, thresholds, coefs[j], 1.0)
                longest = max(longest, n_iter)
                if not coefs[j].any():
                    break
                previous, score = score, coefs[j] @ between
                score /= np.linalg.norm(score)
                if np.abs(score - previous).max() < tol:
                    break
            else:
                converged = False
            scores[j] = space @ score
        return self._classifier(coefs.T, longest, converged)

    def _classifier(self, coefs: np.ndarray, n_iter: int, converged: bool) -> Discriminant:
        """Order the directions by separation, scale them, and fit LDA to the projections."""
        n_rows, n_classes = len(self.labels), len(self.shares)
        projections = np.column_stack([self.nets.project(coef) for coef in coefs.T])
        means = self.between.T @ coefs / np.sqrt(n_rows * self.shares)[:, None]
        residuals = projections - means[self.labels]
        total = column_norms(projections) ** 2
        # The floor keeps classes that separate perfectly at a finite distance.
        within = residuals.T @ residuals + np.diag(np.where(total > 0, 1e-10 * total, 1.0))
        separation = n_rows * (self.shares @ means**2) / within.diagonal()
        within /= max(n_rows - n_classes, 1)
        directions = coefs / self.scale[:, None]
        unit = leading_signs(directions) / np.sqrt(within.diagonal())
        directions, means, within = directions * unit, means * unit, within * np.outer(unit, unit)
        slopes = np.linalg.solve(within, means.T).T
        order = np.argsort(-separation, kind="stable")
        intercept = np.log(self.shares) - (slopes * means).sum(axis=1) / 2
        ordered, coef = (directions[:, order] + 0.0, separation[order]), slopes @ directions.T
        return Discriminant(self.mean, *ordered, coef, intercept, n_iter, converged)


def _first_score(between: np.ndarray, threshold: float) -> np.ndarray:
    """Return the scores best predicted by the features that could pass the threshold."""
    sizes = column_norms(between.T)
    strong = sizes > threshold
    if not strong.any():
        return np.eye(between.shape[1])[0]
    shrunk = between[strong] * (1 - threshold / sizes[strong, None])
    score = linalg.eigh(shrunk.T @ shrunk)[1][:, -1]
    return score if np.abs(between @ score).max() > threshold else between[sizes.argmax()].copy()
