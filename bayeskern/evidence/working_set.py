"""Choosing which inactive bases join the optimiser's working set."""

import numpy as np
from scipy.linalg import lapack

from bayeskern.solvers.active_set import Bases
from bayeskern.solvers.design import Design
from bayeskern.solvers.mode import Mode, evaluate, project

_PROBES = 7
_NOVELTY = 1e-4


class Proposer:
    """Proposes candidates, numbered latent function × P + basis.

    It begins by sampling centres where the residuals are, which is all that a smooth basis
    needs, and all that a huge one allows. Otherwise it ranks every candidate by q²/s. There q is
    a basis's product with the residuals, and s, its variance under the current model, is
    estimated from the residuals of a few simulated data sets: one thin matrix product in all.
    """

    def __init__(self, design: Design, weights: np.ndarray, n_latent: int) -> None:
        self.design, self.n_latent = design, n_latent
        self.shares = weights / weights.sum() if design.center else None
        offsets = len(design.home_rows) * np.arange(n_latent)[:, None]
        self.allowed = (offsets + design.allowed(weights)).ravel()
        # A fixed seed: type-II fits are deterministic.
        self.rng = np.random.default_rng(0)
        self.is_ranking = design.home_rows[:1].sum() < 0

    def review(self, gram: np.ndarray) -> None:
        """Turn to ranking unless a sampled working set repeats itself, and so spans the rest."""
        if (
            len(gram)
            and not self.is_ranking
            and (self.design.may_store or self.design.stored is not None)
        ):
            rank = lapack.dpstrf(gram, tol=_NOVELTY * gram.diagonal().mean())[2]
            self.is_ranking = rank > 0.8 * len(gram)

    def propose(self, count: int, active: Bases, mode: Mode) -> np.ndarray:
        """Return up to ``count`` candidates other than the active ones, whose mode is given."""
        is_free = np.ones(self.n_latent * len(self.design.home_rows), dtype=bool)
        is_free[active.candidates[active.candidates >= 0]] = False
        free = self.allowed[is_free[self.allowed]]
        if len(free) <= count:
            return free
        whole = self.design.unshifted
        if whole is None and self.is_ranking:
            whole = self.design.whole
        if whole is None:
            gradient = mode.quadratic.gradient.reshape(-1, self.n_latent, active.columns.shape[1])
            promise = np.sum(gradient**2, axis=0)[:, self.design.home_rows].ravel()[free]
            promise = (promise + promise.mean()) / self.rng.exponential(size=len(free))
        else:
            promise = self._ratios(whole, active, mode)[free]
            # The leaders are often neighbours, so a quarter of the places go by lot.
            promise[self.rng.integers(len(free), size=count // 4)] = np.inf
        return np.sort(free[np.argpartition(-promise, count)[:count]])

    def _ratios(self, stored: np.ndarray, active: Bases, mode: Mode) -> np.ndarray:
        columns, latents, precisions = active.columns, active.latents, active.precisions
        quadratic = mode.quadratic
        shape = quadratic.curvature.shape
        data = quadratic.couple(np.sqrt(quadratic.curvature) * self._signs((_PROBES, *shape)))
        prior = np.sqrt(precisions) * self._signs((_PROBES, len(precisions)))
        weights = mode.solve(project(data, columns, latents) + prior)
        fitted = evaluate(weights, columns, latents, self.n_latent)
        probes = data - quadratic.couple(quadratic.curvature * fitted)
        stacked = np.concatenate([probes, quadratic.gradient.reshape(-1, *shape)])
        vectors = stacked.reshape(-1, shape[1])
        if self.shares is not None:  # the same as centring every basis
            vectors -= vectors.sum(axis=1, keepdims=True) * self.shares
        squares = (vectors @ stored.T).reshape(-1, self.n_latent * len(stored)) ** 2
        return squares[_PROBES:].sum(axis=0) / (squares[:_PROBES].sum(axis=0) + 1e-300)

    def _signs(self, shape: tuple[int, ...]) -> np.ndarray:
        return 2.0 * self.rng.integers(2, size=shape, dtype=bool) - 1.0
