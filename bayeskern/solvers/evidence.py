"""Type-II maximum likelihood: rounds of steps on a working set that is renewed between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bayeskern.solvers.design import Design
from bayeskern.solvers.factor import LEAST_PRECISION, Products
from bayeskern.solvers.greedy import (
    ADD,
    BASIS,
    GAIN,
    REESTIMATE,
    STEPS_PER_FACTORIZATION,
    Penalty,
    climb,
    reestimate,
    tie,
)
from bayeskern.solvers.likelihoods import Gaussian, LocalLikelihood
from bayeskern.solvers.mode import Mode, gaussian_mode, laplace_mode, pseudo_data
from bayeskern.solvers.working_set import Scout

WORKING_ENTRIES = 2**26
"""The budget for the working set's values on the rows (0.5 GB)."""
LEAST_WORKING_SET = 256

_FEWEST_NEWCOMERS = 48
_GAIN_PER_ROW = 0.3  # in units of the tolerance
_FIRST_TOL = 0.1
_LEAP_SIZE, _LEAST_LEAP_GAIN = 24, 1.0
_OVERSHOOT_NOISE, _OVERSHOOT_TOL, _FEWEST_TO_OVERSHOOT = 0.2, 0.3, 12
_MOST_ROWS_TO_OVERSHOOT = 10_000
_LAPLACE_PATIENCE = 4
_MOST_ROUNDS = 300


@dataclass(frozen=True)
class Settings:
    """What to optimise, and how far."""

    intercept_precision: float = 0.0  # λ of each latent function's intercept; 0 for none
    method: Literal["sequential", "reestimate", "tied"] = "sequential"
    cost: float = 0.0  # nats charged for each active basis
    lasso: bool = False  # an exponential prior on the variances, with the mean of those kept
    most_variance: float = np.inf  # of a standardised basis's weight, relative to the noise
    most_active: int = 2**31
    whole_set: int = 300  # up to this many candidates, a Gaussian fit works on all at once
    overshoot: bool = False  # whether to seek a higher optimum among more bases
    max_iter: int = 100_000
    tol: float = 1e-3  # the least gain, in nats, worth a step


class Solution(NamedTuple):
    """An optimum. Weights in ``mode`` are the intercepts', then those of ``bases``."""

    bases: np.ndarray
    latents: np.ndarray  # the latent function that each basis feeds
    precisions: np.ndarray
    means: np.ndarray  # taken from each basis to standardise it
    scales: np.ndarray
    mode: Mode
    log: np.ndarray  # as `climb` gives, with the log evidence in place of the gain
    converged: bool


class _Bases(NamedTuple):
    """Standardised bases with their precisions. Intercepts come first, with candidate -1."""

    candidates: np.ndarray
    latents: np.ndarray
    precisions: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    columns: np.ndarray

    def take(self, indices: np.ndarray) -> "_Bases":
        return _Bases(*(field[indices] for field in self))

    def join(self, other: "_Bases") -> "_Bases":
        return _Bases(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def _among(data: Products, bases: np.ndarray) -> Products:
    return data._replace(gram=data.gram[bases][:, bases], projections=data.projections[:, bases])


def maximize(
    design: Design,
    likelihood: Gaussian | LocalLikelihood,
    settings: Settings,
    start: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
) -> Solution:
    """Maximise the evidence over the precisions, from no bases or (bases, latents, precisions)."""
    return _Optimizer(design, likelihood, settings, start).run()


class _Optimizer:
    def __init__(
        self,
        design: Design,
        likelihood: Gaussian | LocalLikelihood,
        settings: Settings,
        start: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
    ) -> None:
        self.design, self.likelihood, self.settings = design, likelihood, settings
        self.is_exact = isinstance(likelihood, Gaussian)
        self.n_bases, n_rows = len(design.home_rows), len(likelihood.weights)
        self.n_fixed = likelihood.n_latent if settings.intercept_precision else 0
        self.scout = Scout(design, likelihood.weights, likelihood.n_latent, self.n_fixed > 0)
        self.room = max(WORKING_ENTRIES // n_rows, LEAST_WORKING_SET)
        self.logs: list[np.ndarray] = [np.empty((0, 4))]
        self.steps = 0
        self.latest: tuple[_Bases, Products] | None = None  # the last round's working set
        ones = np.ones(self.n_fixed)
        self.active = _Bases(
            np.full(self.n_fixed, -1),
            np.arange(self.n_fixed),
            settings.intercept_precision * ones,
            0 * ones,
            ones,
            np.ones((self.n_fixed, n_rows)),
        )
        if settings.method != "sequential":
            everything = self._fetch(self.scout.allowed)
            everything.precisions[:] = 1.0 + len(everything.precisions)
            self.active = self.active.join(everything)
        elif start is not None:
            bases, latents, precisions = start
            self.active = self.active.join(self._fetch(latents * self.n_bases + bases, precisions))
        self.mode = self._find_mode(self.active, None, np.zeros(len(self.active.latents)))

    def _fetch(self, candidates: np.ndarray, precisions: np.ndarray | None = None) -> _Bases:
        latents, bases = np.divmod(candidates, self.n_bases)
        weights = self.likelihood.weights
        columns, means, scales = self.design.standardized(bases, weights, self.n_fixed > 0)
        precisions = np.zeros(len(bases)) if precisions is None else precisions
        fetched = _Bases(candidates, latents, precisions, means, scales, columns)
        return fetched if np.isfinite(scales).all() else fetched.take(np.isfinite(scales))

    def _find_mode(self, active: _Bases, data: Products | None, start: np.ndarray) -> Mode:
        if isinstance(self.likelihood, Gaussian):
            data = self.likelihood.products(active.columns) if data is None else data
            return gaussian_mode(self.likelihood, active.columns, active.precisions, data)
        tol = 1e-2 * self.settings.tol
        return laplace_mode(
            self.likelihood, active.columns, active.latents, active.precisions, start, tol
        )

    def run(self) -> Solution:
        converged = self._settle()
        if self.settings.method != "sequential":
            return self._solution(converged)
        if converged and self.is_exact:
            while self._improved_by(self._leap):
                pass
            if self.settings.overshoot and len(self.likelihood.weights) <= _MOST_ROWS_TO_OVERSHOOT:
                self._improved_by(self._overshoot)
        if len(self.scout.allowed) <= _FEWEST_NEWCOMERS:
            self._share_between_twins()
        return self._solution(converged)

    def _improved_by(self, disturb: Callable[[], bool]) -> bool:
        """Disturb the optimum and settle again; go back unless the new one is higher."""
        before, height = (self.active, self.mode, len(self.logs)), self._height()
        if not disturb():
            return False
        if self._settle() and self._height() > height:
            return self._height() > height + _LEAST_LEAP_GAIN
        self.active, self.mode, n_logs = before
        del self.logs[n_logs:]
        return False

    def _settle(self) -> bool:
        """Run rounds until one gains little; return whether that happened in the steps allowed."""
        settings, n_rows = self.settings, len(self.likelihood.weights)
        best, best_height, stalled, tol = (self.active, self.mode), -np.inf, 0, _FIRST_TOL
        for _ in range(_MOST_ROUNDS):
            if self.steps >= settings.max_iter:
                break
            # Fresh candidates always gain a little.
            least_gain = settings.tol * max(10, _GAIN_PER_ROW * n_rows)
            working, is_whole = self._working_set()
            is_final = is_whole and self.is_exact
            tol = settings.tol if is_final else max(tol, settings.tol)
            gain, n_steps = self._round(working, tol)
            del working
            is_final &= n_steps < STEPS_PER_FACTORIZATION and not settings.lasso
            height = self._height()
            stalled = 0 if height > best_height + least_gain else stalled + 1
            # Pseudo-data move with the mode, so their rounds can circle instead of settling.
            if height > best_height or self.is_exact:
                best, best_height = (self.active, self.mode), height
            has_circled = not self.is_exact and stalled >= _LAPLACE_PATIENCE
            if is_final or has_circled or (tol == settings.tol and gain < least_gain):
                self.active, self.mode = best
                return self.steps < settings.max_iter
            # Fine re-estimates are wasted while the active set is still changing fast.
            tol = min(tol, settings.tol * gain / (5 * least_gain))
        return False

    def _overshoot(self) -> bool:
        """Run rounds at a lower noise, since the evidence often peaks again among more bases."""
        assert isinstance(self.likelihood, Gaussian)
        if self.likelihood.noise.any() or len(self.active.latents) < _FEWEST_TO_OVERSHOOT:
            return False
        noise = _OVERSHOOT_NOISE * self.mode.noise
        for _ in range(2):
            self._round(self._working_set()[0], _OVERSHOOT_TOL, noise)
        return True

    def _height(self) -> float:
        return self.mode.log_evidence - self.settings.cost * len(self.active.latents)

    def _with_newcomers(self, count: int) -> _Bases:
        active = self.active
        taken = active.candidates[self.n_fixed :]
        newcomers = self.scout.propose(
            count, taken, self.mode, active.columns, active.latents, active.precisions
        )
        return active.join(self._fetch(newcomers))

    def _working_set(self) -> tuple[_Bases, bool]:
        """Return the active bases and some others, and whether those are all that there are."""
        self.latest = None  # frees its memory
        if self.settings.method != "sequential":
            return self.active, True
        size, n_allowed = len(self.active.latents), len(self.scout.allowed)
        count = min(max(size, _FEWEST_NEWCOMERS), self.room - min(size, self.room * 2 // 3))
        # With far fewer candidates than rows, one Gram matrix of all costs less than the rounds.
        is_tall = self.scout.is_ranking and 4 * n_allowed <= len(self.likelihood.weights)
        if self.is_exact and n_allowed <= min(
            1_500 if is_tall else self.settings.whole_set, self.room
        ):
            count = n_allowed
        return self._with_newcomers(count), size - self.n_fixed + count >= n_allowed

    def _products(self, working: _Bases) -> tuple[Products, np.ndarray]:
        if isinstance(self.likelihood, Gaussian):
            return self.likelihood.products(working.columns), self.likelihood.noise
        return pseudo_data(self.mode, working.columns, working.latents), np.ones(1)

    def _round(
        self, working: _Bases, tol: float, noise: np.ndarray | None = None
    ) -> tuple[float, int]:
        """Optimise a working set. Return the size of the gain that it promised, and the steps."""
        data, usual_noise = self._products(working)
        self.scout.review(data.gram)
        precisions, size = working.precisions.copy(), len(self.active.latents)
        log = self._steps(data, precisions, usual_noise if noise is None else noise, tol)
        self.latest = working._replace(precisions=precisions), data
        if not len(log):
            return 0.0, 0
        gain = log[-1, GAIN] - self.settings.cost * (np.count_nonzero(precisions) - size)
        self._adopt(working._replace(precisions=precisions), data, log)
        if noise is not None:  # the steps' own gains were measured at another noise
            log[:, GAIN] = self.mode.log_evidence
        return abs(gain), len(log)

    def _leap(self) -> bool:
        """Add a batch of bases at one shared precision, if together they raise the evidence.

        Among nearly collinear bases, no single one may help although several would.
        """
        assert self.latest is not None
        assert isinstance(self.likelihood, Gaussian)
        (working, data), size = self.latest, len(self.active.latents)
        idle = np.flatnonzero(working.precisions == 0)
        count = min(_LEAP_SIZE, self._most_active + self.n_fixed - size, len(idle))
        if count < 2:
            return False
        batch = idle[np.arange(count) * len(idle) // count]
        chosen = np.concatenate([np.flatnonzero(working.precisions), batch])
        precisions, data = working.precisions[chosen], _among(data, chosen)
        gain = tie(data, precisions, size, self.likelihood.noise)[0, GAIN]
        if gain < _LEAST_LEAP_GAIN:
            return False
        added = np.arange(size, len(precisions))
        log = np.column_stack(np.broadcast_arrays(ADD, added, added + 1 - self.n_fixed, gain))
        self._adopt(working.take(chosen)._replace(precisions=precisions), data, log)
        return True

    def _share_between_twins(self) -> None:
        """Split the variance evenly between two bases that the rows cannot tell apart.

        The evidence is the same either way, and the fit no longer depends on which came first.
        """
        working, size = self._with_newcomers(_FEWEST_NEWCOMERS), len(self.active.latents)
        data = self._products(working)[0]
        norms = data.gram.diagonal()
        alike = data.gram**2 > (1 - 1e-12) * np.outer(norms, norms)
        alike &= working.latents == working.latents[:, None]
        alike[: self.n_fixed] = alike[:, : self.n_fixed] = False
        paired = np.flatnonzero((alike.sum(axis=1) == 2) & alike[:, :size].any(axis=1))
        if len(paired):
            precisions = working.precisions.copy()
            precisions[paired] = 2 / (alike[paired, :size] @ (1 / precisions[:size]))
            sizes = size - self.n_fixed + np.cumsum(paired >= size)
            log = np.column_stack(
                [np.where(paired < size, REESTIMATE, ADD), paired, sizes, 0.0 * paired]
            )
            self._adopt(working._replace(precisions=precisions), data, log)

    def _adopt(self, working: _Bases, data: Products, log: np.ndarray) -> None:
        """Keep the bases that have a precision, find their mode, and record the steps."""
        changed = working.candidates[log[:, BASIS].astype(np.intp)] % self.n_bases
        log[:, BASIS] = np.where(log[:, BASIS] < 0, -1, changed)
        log[:, GAIN] += self.mode.log_evidence
        self.logs.append(log)
        self.steps += len(log)
        kept = np.flatnonzero(working.precisions)
        self.active = working.take(kept)
        data = _among(data, kept)
        start = np.zeros(0)
        if not self.is_exact:
            start = np.linalg.solve(
                data.gram + np.diag(self.active.precisions), data.projections[0]
            )
        self.mode = self._find_mode(self.active, data, start)

    @property
    def _most_active(self) -> int:
        return min(self.settings.most_active, self.room * 2 // 3)

    def _steps(
        self, data: Products, precisions: np.ndarray, noise: np.ndarray, tol: float
    ) -> np.ndarray:
        settings, n_fixed = self.settings, self.n_fixed
        steps_left = settings.max_iter - self.steps
        if settings.method == "tied":
            return tie(data, precisions, n_fixed, noise)
        if settings.method == "reestimate":
            steps = steps_left if self.is_exact else min(steps_left, 50)
            return reestimate(data, precisions, n_fixed, noise, steps, tol)
        size = np.count_nonzero(precisions)
        free = precisions[n_fixed:size]
        np.maximum(free, LEAST_PRECISION * data.gram.diagonal()[n_fixed:size], out=free)
        rate = len(free) / np.sum(1 / free) if settings.lasso and len(free) else 0.0
        capacity = max(min(n_fixed + self._most_active, len(precisions)), size)
        penalty = Penalty(float(settings.cost), float(rate), float(settings.most_variance))
        return climb(data, precisions, n_fixed, noise, penalty, capacity, steps_left, float(tol))

    def _solution(self, converged: bool) -> Solution:
        active, mode = self.active, self.mode
        if not isinstance(self.likelihood, Gaussian):
            mode = laplace_mode(
                self.likelihood, active.columns, active.latents, active.precisions, mode.means[0]
            )
        candidates, *rest = (field[self.n_fixed :] for field in active[:-1])
        latents, precisions, means, scales = rest
        log = np.concatenate(self.logs)
        bases = candidates % self.n_bases
        return Solution(bases, latents, precisions, means, scales, mode, log, converged)
