"""Type-II maximum likelihood: rounds of steps on a working set that is renewed between them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayeskern.evidence.working_set import Proposer
from bayeskern.runtime.progress import remark
from bayeskern.solvers import active_set, greedy
from bayeskern.solvers.active_set import Bases, Fixed, Settings, Solution, Start
from bayeskern.solvers.design import Design
from bayeskern.solvers.factor import LEAST_PRECISION, Products
from bayeskern.solvers.greedy import ADD, BASIS, GAIN, REESTIMATE, Bounds, Penalty
from bayeskern.solvers.grouped import MOST_TRIED, group_precisions
from bayeskern.solvers.mode import Mode, gaussian_mode, laplace_mode, pseudo_data
from bayeskern.solvers.quadratic import LeastSquares, LocalLikelihood

_FEWEST_NEWCOMERS = 48
_WHOLE_SET, _WHOLE_TALL_SET = 300, 1_500  # so many candidates, a Gaussian fit takes all at once
_GAIN_PER_ROW = 0.3  # in units of the tolerance
_FIRST_TOL = 0.1
_BLOCK_SIZE, _LEAST_BLOCK_GAIN = 24, 1.0
_OVERSHOOT_NOISE, _OVERSHOOT_TOL, _FEWEST_TO_OVERSHOOT = 0.2, 0.3, 12
_MOST_ROWS_TO_OVERSHOOT = 10_000
_LAPLACE_PATIENCE = 4
_MOST_ROUNDS = 300
_LEAST_DETERMINED = 0.1
_BATCH_PER_VECTOR = 4
_FIRST_PRECISION, _PRUNING_STEPS = 1e-6, 10  # of a first batch, which hardly restrains it
_MODE_SHARE = 1e-2  # of the tolerance, for a mode between rounds
_MODE_TOL = 1e-11  # tight enough that the evidence can be differenced


def _among(data: Products, bases: np.ndarray) -> Products:
    return data._replace(gram=data.gram[bases][:, bases], projections=data.projections[:, bases])


def maximize(
    design: Design,
    likelihood: LeastSquares | LocalLikelihood,
    settings: Settings,
    fixed: Fixed | None = None,
    start: Start | None = None,
) -> Solution:
    """Maximise the evidence over the precisions, from no bases or from a start."""
    optimizer = _Optimizer(design, likelihood, settings, fixed, start)
    return optimizer.solution(optimizer.run_grouped() if settings.groups else optimizer.run())


def condition(
    design: Design, likelihood: LeastSquares | LocalLikelihood, fixed: Fixed, start: Start | None
) -> Solution:
    """Return the posterior and the evidence at the start's own precisions."""
    settings = Settings(tol=_MODE_TOL / _MODE_SHARE)
    return _Optimizer(design, likelihood, settings, fixed, start).solution(True)


class _Optimizer:
    def __init__(
        self,
        design: Design,
        likelihood: LeastSquares | LocalLikelihood,
        settings: Settings,
        fixed: Fixed | None,
        start: Start | None,
    ) -> None:
        self.design, self.likelihood, self.settings = design, likelihood, settings
        self.is_exact = isinstance(likelihood, LeastSquares)
        self.noise = likelihood.noise if isinstance(likelihood, LeastSquares) else np.ones(1)
        # Bases are standardised as in the graph, however the rows' noise varies.
        self.counts = likelihood.weights
        if isinstance(likelihood, LeastSquares):
            self.counts = likelihood.counts
        self.n_bases, n_rows = len(design.home_rows), len(likelihood.weights)
        none = np.zeros((0, n_rows)), np.zeros(0, int), np.zeros(0)
        columns, latents, precisions = fixed or none
        self.n_fixed, ones = len(latents), np.ones(len(latents))
        room = max(active_set.WORKING_ENTRIES // n_rows, active_set.LEAST_WORKING_SET)
        self.room = room + self.n_fixed
        self.logs: list[np.ndarray] = [np.empty((0, 4))]
        self.steps = 0
        self.latest: tuple[Bases, Products] | None = None  # the last round's working set
        self.active = Bases(np.full(len(ones), -1), latents, precisions, 0 * ones, ones, columns)
        if settings.method != "sequential":
            everything = self._fetch(self.proposer.allowed)
            everything.precisions[:] = 1.0 + len(everything.precisions)
            self.active = self.active.join(everything)
        elif start is not None:
            candidates = start.latents * self.n_bases + start.bases
            self.active = self.active.join(self._fetch(candidates, start.precisions))
        data = None
        if not (isinstance(likelihood, LeastSquares) or start is None or start.latent is None):
            there = likelihood.expand(start.latent), start.latent
            data = pseudo_data(*there, self.active.columns, self.active.latents)
        self.mode = self._find_mode(self.active, data)

    @cached_property
    def proposer(self) -> Proposer:
        return Proposer(self.design, self.counts, self.likelihood.n_latent)

    def _fetch(self, candidates: np.ndarray, precisions: np.ndarray | None = None) -> Bases:
        latents, bases = np.divmod(candidates, self.n_bases)
        columns, means, scales = self.design.standardized(bases, self.counts)
        precisions = np.zeros(len(bases)) if precisions is None else precisions
        fetched = Bases(candidates, latents, precisions, means, scales, columns)
        return fetched if np.isfinite(scales).all() else fetched.take(np.isfinite(scales))

    def _find_mode(self, active: Bases, data: Products | None) -> Mode:
        if isinstance(self.likelihood, LeastSquares):
            data = self.likelihood.products(active.columns) if data is None else data
            return gaussian_mode(self.likelihood, active.columns, active.precisions, data)
        start = np.zeros(len(active.latents))
        if data is not None:
            start = np.linalg.solve(data.gram + np.diag(active.precisions), data.projections[0])
        tol = _MODE_SHARE * self.settings.tol
        return laplace_mode(
            self.likelihood, active.columns, active.latents, active.precisions, start, tol
        )

    def run(self) -> bool:
        """Optimise, and return whether that converged."""
        is_empty = len(self.active.latents) == self.n_fixed
        if self.settings.first_batch and self._most_active and is_empty:
            self._prune_first_batch()
        converged = self._settle()
        if self.settings.method != "sequential":
            return converged
        while converged and self.settings.add_blocks and self._improved_by(self._add_block):
            pass
        may_overshoot = self.is_exact and len(self.likelihood.weights) <= _MOST_ROWS_TO_OVERSHOOT
        if converged and self.settings.overshoot and may_overshoot:
            self._improved_by(self._overshoot)
        if len(self.proposer.allowed) <= _FEWEST_NEWCOMERS:
            self._share_between_twins()
        return converged

    def run_grouped(self) -> bool:
        """Optimise the bases one by one, then give each group one precision or drop it whole."""
        offsets = self.n_bases * np.arange(self.likelihood.n_latent)
        groups = [np.add(group, offset) for offset in offsets for group in self.settings.groups]
        members = np.concatenate(groups)

        def objective() -> float:
            counts = np.array([np.isin(group, self.active.candidates).sum() for group in groups])
            return self._objective() + self.settings.penalty * np.maximum(counts - 1, 0).sum()

        before = self.active, self.mode, len(self.logs)
        level = objective() if len(self.active.latents) > self.n_fixed else -np.inf
        converged, taken = self.run(), self.active.candidates
        if not self._most_active:
            return converged
        if len(members) > MOST_TRIED:
            members = np.concatenate([taken, *(g for g in groups if np.isin(g, taken).any())])
        working = self.active.join(self._fetch(np.setdiff1d(members, taken)))
        data, places = self._products(working), np.argsort(working.candidates)
        ordered = working.candidates[places]
        at = [places[np.searchsorted(ordered, group[np.isin(group, ordered)])] for group in groups]
        precisions = group_precisions(data, working.precisions, at, self.mode.noise, self.settings)
        log = np.array([[REESTIMATE, -1, np.count_nonzero(precisions) - self.n_fixed, 0.0]])
        self._adopt(working._replace(precisions=precisions), data, log)
        log[:, GAIN] = self.mode.log_evidence
        if objective() < level:  # so that turns with the hyperparameters cannot circle
            self.active, self.mode, n_logs = before
            del self.logs[n_logs:]
        return converged

    def _prune_first_batch(self) -> None:
        """Come down from many bases. From below, a rough kernel stalls at a few dozen.

        Its bases are all much alike, and only their differences fit the detail.
        """
        count = min(self.settings.first_batch, _BATCH_PER_VECTOR * self._most_active)
        working = self._with_newcomers(min(count, self.room - self.n_fixed))
        data, free = self._products(working), slice(self.n_fixed, None)
        precisions = working.precisions.copy()
        precisions[free] = _FIRST_PRECISION * data.gram.diagonal()[free]
        bounds = Bounds(self.settings.max_variance, _LEAST_DETERMINED)
        greedy.reestimate(data, precisions, self.n_fixed, self.noise, _PRUNING_STEPS, 0.0, bounds)
        added = self.n_fixed + np.flatnonzero(precisions[free])
        log = np.column_stack(np.broadcast_arrays(ADD, added, 1 + np.arange(len(added)), 0.0))
        self._adopt(working._replace(precisions=precisions), data, log)
        log[:, GAIN] = self.mode.log_evidence

    def _improved_by(self, disturb: Callable[[], bool]) -> bool:
        """Disturb the optimum and settle again; go back unless the new one is higher."""
        before, objective = (self.active, self.mode, len(self.logs)), self._objective()
        if not disturb():
            return False
        if self._settle() and self._objective() > objective:
            return self._objective() > objective + _LEAST_BLOCK_GAIN
        self.active, self.mode, n_logs = before
        del self.logs[n_logs:]
        return False

    def _settle(self) -> bool:
        """Run rounds until one gains little; return whether that happened in the steps allowed."""
        settings, n_rows = self.settings, len(self.likelihood.weights)
        best, stalled, tol = (self.active, self.mode), 0, _FIRST_TOL
        is_too_many = len(self.active.latents) > self.n_fixed + self._most_active
        best_objective = -np.inf if settings.lasso or is_too_many else self._objective()
        for _ in range(_MOST_ROUNDS):
            if self.steps >= settings.max_iter:
                break
            # New candidates always offer some small gain, so a round must bring more than a step.
            least_gain = settings.tol * max(10, _GAIN_PER_ROW * n_rows)
            working, is_whole = self._working_set()
            is_final = is_whole and self.is_exact
            tol = settings.tol if is_final else max(tol, settings.tol)
            gain = self._round(working, tol)
            del working
            is_final &= not settings.lasso  # its rate moves with the variances
            objective = self._objective()
            stalled = 0 if objective > best_objective + least_gain else stalled + 1
            # Pseudo-data move with the mode, so their rounds can circle instead of settling.
            if objective > best_objective or self.is_exact:
                best, best_objective = (self.active, self.mode), objective
            has_circled = not self.is_exact and stalled >= _LAPLACE_PATIENCE
            if is_final or has_circled or (tol == settings.tol and gain < least_gain):
                self.active, self.mode = best
                return self.steps < settings.max_iter
            # Fine re-estimates are wasted while the active set is still changing fast.
            tol = min(tol, settings.tol * gain / (5 * least_gain))
        return False

    def _overshoot(self) -> bool:
        """Run rounds at a lower noise, since the evidence often peaks again among more bases."""
        if self.noise.any() or len(self.active.latents) < _FEWEST_TO_OVERSHOOT:
            return False
        noise = _OVERSHOOT_NOISE * self.mode.noise
        for _ in range(2):
            self._round(self._working_set()[0], _OVERSHOOT_TOL, noise)
        return True

    def _objective(self) -> float:
        return self.mode.log_evidence - self.settings.penalty * len(self.active.latents)

    def _with_newcomers(self, count: int) -> Bases:
        return self.active.join(self._fetch(self.proposer.propose(count, self.active, self.mode)))

    def _working_set(self) -> tuple[Bases, bool]:
        """Return the active bases and some others, and whether those are all that there are."""
        self.latest = None  # frees its memory
        if self.settings.method != "sequential":
            return self.active, True
        size, n_allowed = len(self.active.latents), len(self.proposer.allowed)
        if not self._most_active and size == self.n_fixed:
            return self.active, True
        wanted = max(size - self.n_fixed + self.likelihood.n_latent, _FEWEST_NEWCOMERS)
        count = min(wanted, self.room - min(size, self.room * 2 // 3))
        # With far fewer candidates than rows, one Gram matrix of all costs less than the rounds.
        is_tall = self.proposer.is_ranking and 4 * n_allowed <= len(self.likelihood.weights)
        if self.is_exact and n_allowed <= min(
            _WHOLE_TALL_SET if is_tall else _WHOLE_SET, self.room
        ):
            count = n_allowed
        return self._with_newcomers(count), size - self.n_fixed + count >= n_allowed

    def _products(self, working: Bases) -> Products:
        if isinstance(self.likelihood, LeastSquares):
            return self.likelihood.products(working.columns, self.mode.gram)
        return pseudo_data(self.mode.quadratic, self.mode.latent, working.columns, working.latents)

    def _round(self, working: Bases, tol: float, noise: np.ndarray | None = None) -> float:
        """Optimise a working set, and return the size of the gain that it promised."""
        data = self._products(working)
        if self.settings.may_rank:
            self.proposer.review(data.gram)
        precisions, size = working.precisions.copy(), len(self.active.latents)
        log = self._steps(data, precisions, self.noise if noise is None else noise, tol)
        working = working._replace(precisions=precisions)
        self.latest = working, data
        if not len(log):
            return 0.0
        gain = log[-1, GAIN] - self.settings.penalty * (np.count_nonzero(precisions) - size)
        self._adopt(working, data, log)
        if noise is not None:  # the steps' own gains were measured at another noise
            log[:, GAIN] = self.mode.log_evidence
        return abs(gain)

    def _add_block(self) -> bool:
        """Add a batch of bases at one shared precision, if together they raise the evidence.

        Among nearly collinear bases, no single one may help although several would.
        """
        assert self.latest is not None
        (working, data), size = self.latest, len(self.active.latents)
        idle = np.flatnonzero(working.precisions == 0)
        count = min(_BLOCK_SIZE, self._most_active + self.n_fixed - size, len(idle))
        if count < 2:
            return False
        batch = idle[np.arange(count) * len(idle) // count]
        chosen = np.concatenate([np.flatnonzero(working.precisions), batch])
        working = working.take(chosen)
        # Unless the likelihood is Gaussian, the mode has moved since those products were made.
        data = _among(data, chosen) if self.is_exact else self._products(working)
        gain = greedy.share_precision(data, working.precisions, size, self.noise)[0, GAIN]
        if gain < _LEAST_BLOCK_GAIN:
            return False
        added = np.arange(size, len(chosen))
        log = np.column_stack(np.broadcast_arrays(ADD, added, added + 1 - self.n_fixed, gain))
        self._adopt(working, data, log)
        return True

    def _share_between_twins(self) -> None:
        """Split the variance evenly between two bases that the rows cannot tell apart.

        The evidence is the same either way, and the fit no longer depends on which came first.
        """
        working, size = self._with_newcomers(_FEWEST_NEWCOMERS), len(self.active.latents)
        data = self._products(working)
        norms = data.gram.diagonal()
        alike = data.gram**2 > (1 - 1e-12) * np.outer(norms, norms)
        alike &= working.latents == working.latents[:, None]
        alike[: self.n_fixed] = alike[:, : self.n_fixed] = False
        paired = np.flatnonzero((alike.sum(axis=1) == 2) & alike[:, :size].any(axis=1))
        if len(paired):
            precisions = working.precisions.copy()
            precisions[paired] = 2 / (alike[paired, :size] @ (1 / precisions[:size]))
            sizes = size - self.n_fixed + np.cumsum(paired >= size)
            actions = np.where(paired < size, REESTIMATE, ADD)
            log = np.column_stack([actions, paired, sizes, 0.0 * paired])
            self._adopt(working._replace(precisions=precisions), data, log)

    def _adopt(self, working: Bases, data: Products, log: np.ndarray) -> None:
        """Keep the bases that have a precision, find their mode, and record the steps."""
        changed = working.candidates[log[:, BASIS].astype(np.intp)] % self.n_bases
        log[:, BASIS] = np.where(log[:, BASIS] < 0, -1, changed)
        log[:, GAIN] += self.mode.log_evidence
        self.logs.append(log)
        self.steps += len(log)
        kept = np.flatnonzero(working.precisions)
        self.active = working.take(kept)
        remark(f"{len(kept) - self.n_fixed} bases")
        self.mode = self._find_mode(self.active, _among(data, kept))

    @property
    def _most_active(self) -> int:
        return min(self.settings.most_active, self.room * 2 // 3)

    def _steps(
        self, data: Products, precisions: np.ndarray, noise: np.ndarray, tol: float
    ) -> np.ndarray:
        settings, n_fixed = self.settings, self.n_fixed
        steps_left = settings.max_iter - self.steps
        if settings.method == "shared":
            return greedy.share_precision(data, precisions, n_fixed, noise)
        if settings.method == "reestimate":
            steps = steps_left if self.is_exact else min(steps_left, 50)
            return greedy.reestimate(data, precisions, n_fixed, noise, steps, tol)
        size = np.count_nonzero(precisions)
        free = precisions[n_fixed:size]
        np.maximum(free, LEAST_PRECISION * data.gram.diagonal()[n_fixed:size], out=free)
        rate = len(free) / np.sum(1 / free) if settings.lasso and len(free) else 0.0
        capacity = min(n_fixed + self._most_active, len(precisions))
        penalty = Penalty(float(settings.penalty), float(rate), float(settings.max_variance))
        return greedy.climb(
            data, precisions, n_fixed, noise, penalty, capacity, steps_left, float(tol)
        )

    def solution(self, converged: bool) -> Solution:
        active, mode = self.active, self.mode
        if not isinstance(self.likelihood, LeastSquares) and mode.decrement >= _MODE_TOL:
            problem = self.likelihood, active.columns, active.latents, active.precisions
            mode = laplace_mode(*problem, mode.means[0], _MODE_TOL)
        candidates, *rest = (field[self.n_fixed :] for field in active[:-1])
        log = np.concatenate(self.logs)
        return Solution._make([candidates % self.n_bases, *rest, mode, log, converged])
