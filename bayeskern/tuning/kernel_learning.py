"""Learning a kernel's parameters from the marginal likelihood of a dense Gaussian process.

The RVM's own maximised evidence cannot do this: with a precision to tune for every row, it
favours narrow kernels that interpolate the noise.
"""

from functools import cached_property
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayeskern.kernels import Kernel, Projected
from bayeskern.kernels.leaf import log_derivative, standard_targets
from bayeskern.solvers.gaussian_process import Cholesky, share_amplitudes
from bayeskern.subsets import fixed_sample
from bayeskern.tuning.ties import local_width_columns, parameter_ties, tied_guess

MOST_ROWS = 400  # the cost is cubic in them

_FEW_ROWS = 200  # enough unless there are periods, or widths for each column
# Factors on the first guess of the widths, and signal-to-noise ratios, that a descent starts from.
_WIDTH_SCAN = 3.0 ** np.arange(-4, 2)
_SIGNAL_SCAN = np.log([1.0, 100.0])
# Weak priors on log parameters: the columns of one parameter stay together, near the guess.
# Without the last, or the scan's higher ratio, errors on smooth functions grow by a tenth.
_SPREAD_SD, _LEVEL_SD, _SIGNAL_SD = 1.5, 3.0, 8.0
# The likelihood is the sharper in a period the more cycles there are. A unit step in one changes
# the kernel by this share, so that the bounds keep it within a quarter of a cycle over all rows.
_PERIOD_STEP = 0.025
_RIVAL_LEAD = 5.0  # nats: the first guess of a period saw more rows, and knows of aliases
# Bounds on logarithms, which keep the covariance well enough conditioned to factorise.
_FACTOR_BOUNDS, _SIGNAL_BOUNDS = (-9.0, 9.0), (-7.0, 18.0)
_MOST_REFINEMENTS = 12  # evaluations; more gain under 0.005 nats a row
# Residuals are compared with so many neighbours along a column, and must agree by so many sds.
_N_NEIGHBOURS, _CLEAR_AUTOCORRELATION = 4, 4.5
_NARROW_SCAN = 3.0 ** -np.arange(4)  # widths for such a column, in its sds
_MOST_RESTARTS = 3
_WILDNESS = 3.0  # at 2, a kernel that misses a few true rows badly goes unpunished


class Learnt(NamedTuple):
    """A kernel learnt twice: with one factor on all of a parameter's columns, and freely."""

    pooled: Kernel
    free: Kernel
    gain: float = 0.0  # in log marginal likelihood, from freeing the columns
    n_freed: int = 0
    log_signal: float | None = None  # of the free one's variance over the noise's, if it was learnt
    loss: float = 0.0  # of the free one
    n_rows: int = 0  # that it could see


class Block(NamedTuple):
    """Rows for a dense process, with each one's noise variance relative to the usual."""

    X: np.ndarray
    Y: np.ndarray
    noise: np.ndarray


def learn_kernel(
    kernel: Kernel, X: np.ndarray, Y: np.ndarray, weights: np.ndarray | None = None
) -> Kernel:
    """Return the kernel with the parameters that it leaves out learnt from X and Y.

    Y has a column for each output; the outputs count equally, whatever their units. Columns get
    their own widths only if that gains a nat for each (Akaike's rule).
    """
    learnt = learn_both_ways(kernel, X, Y, weights)
    return learnt.free if learnt.gain > learnt.n_freed else learnt.pooled


def learn_both_ways(
    kernel: Kernel,
    X: np.ndarray,
    Y: np.ndarray,
    weights: np.ndarray | None = None,
    are_labels: bool = False,
    ties: np.ndarray | None = None,
) -> Learnt:
    """As `learn_kernel`, leaving the choice to the caller.

    A kernel that is not positive semi-definite defines no process, and keeps its first guesses.
    """
    paths = kernel.free_parameters()
    guess = tied_guess(kernel.initialized(X, Y), paths, ties)
    if not paths or not guess.is_mercer or len(X) < 3:
        return Learnt(guess, guess)
    is_demanding = any(np.size(guess.lookup(path)) > 1 or "period" in path for path in paths)
    limit = MOST_ROWS if is_demanding else _FEW_ROWS
    rows = fixed_sample(len(X), limit)
    Y, weights = Y.reshape(len(X), -1), np.ones(len(X)) if weights is None else weights

    def objective(start: Kernel, rows: np.ndarray) -> _Objective:
        noise = np.mean(weights[rows]) / weights[rows]
        return _Objective(start, paths, [Block(X[rows], standard_targets(Y[rows]), noise)], ties)

    with np.errstate(over="ignore", invalid="ignore"):  # a trial that overflows just loses
        first = objective(guess, rows)
        if first.Y.size and not are_labels and (is_wild := first.wild_rows()).any():
            first = objective(guess, rows := rows[~is_wild])
        if not first.Y.size:
            return Learnt(guess, guess)
        rivals = [objective(start, rows) for start in _rival_periods(guess, paths, X, Y)]
        losses, results = zip(*(each.learn() for each in [first, *rivals]), strict=True)
    return results[np.argmin([losses[0] - _RIVAL_LEAD, *losses[1:]])]._replace(n_rows=limit)


class Refined(NamedTuple):
    """A kernel, with its loss for each value of Y and that of the kernel it started from."""

    kernel: Kernel
    loss: float
    first_loss: float


def refined(
    learnt: Learnt,
    paths: list[str],
    blocks: list[Block],
    ties: np.ndarray | None = None,
    most_evaluations: int = _MOST_REFINEMENTS,
) -> Refined:
    """Go on from the free kernel, on several blocks of rows."""
    objective = _Objective(learnt.free, paths, blocks, ties)
    size = sum(own.Y.size for own in blocks)
    start = np.append(np.zeros(len(objective.steps) - 1), learnt.log_signal or 0.0)
    with np.errstate(over="ignore", invalid="ignore"):
        first = objective._loss_and_gradient(start)[0]
        point, loss = objective._descend(start, objective.ties, most_evaluations)
    return Refined(objective.kernel_at(point), loss / size, first / size)


def wild_nats(n_rows: int) -> float:
    """Return how far below the usual a row's log density must lie for the row to be wild.

    The worst of N normal rows lies about log N below.
    """
    return _WILDNESS * float(np.log(n_rows + 1))


def _rival_periods(guess: Kernel, paths: list[str], X: np.ndarray, Y: np.ndarray) -> list[Kernel]:
    """Return further starts, since no descent leads from one period to another."""
    rivals = []
    for path in (path for path in paths if path.endswith("period")):
        parts: list[Any] = list(accumulate(path.split("__")[:-1], getattr, initial=guess))
        if not any(isinstance(part, Projected) for part in parts):  # which has other columns
            periods = parts[-1].plausible_periods(X, Y)[1:]
            rivals += [guess.replace(**{path: period}) for period in periods]
    return rivals


def _autocorrelations(X: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return a z-score for each column, of how far neighbours along it share their residuals."""
    ranks = residuals.argsort(axis=0).argsort(axis=0)  # which outliers cannot sway
    ordered = ((ranks - ranks.mean()) / ranks.std())[np.argsort(X, axis=0, kind="stable")]
    total = sum(
        np.sum(ordered[lag:] * ordered[:-lag], axis=0) for lag in range(1, _N_NEIGHBOURS + 1)
    )
    return np.max(total, axis=-1) / np.sqrt(_N_NEIGHBOURS * len(X))


class _Objective:
    """Y ~ N(0, σ²(signal · K + diag(noise) + 1)), with σ profiled out for each output.

    A point holds log(parameter / guess) for each parameter, then log signal. The blocks count as
    independent, and the first is a random sample.
    """

    def __init__(
        self, guess: Kernel, paths: list[str], blocks: list[Block], ties: np.ndarray | None = None
    ) -> None:
        self.guess, self.blocks = guess, blocks
        self.X, self.Y, self.noise = blocks[0]
        self.starts = {path: np.asarray(guess.lookup(path), dtype=float) for path in paths}
        edges = np.cumsum([0, *(start.size for start in self.starts.values())])
        self.spans = {path: slice(*edges[i : i + 2]) for i, path in enumerate(paths)}
        self.steps, self.is_width = np.ones(edges[-1] + 1), np.zeros(edges[-1] + 1)
        for path, span in self.spans.items():
            self.is_width[span] = path in guess.widths()
        self.ties = np.arange(len(self.steps))  # equal for the entries that move as one
        for path, own in parameter_ties(guess, ties).items():
            if path in self.spans:
                self.ties[self.spans[path]] = self.spans[path].start + own
        _, self.ties, sizes = np.unique(self.ties, return_inverse=True, return_counts=True)
        self.shares = 1 / sizes[self.ties]  # so that they count once in the prior
        self.size = np.mean(guess.diag(self.X[:64])) or 1.0

    def kernel_at(self, point: np.ndarray) -> Kernel:
        factors = np.exp(point * self.steps)
        values = {
            path: (start * factors[self.spans[path]].reshape(start.shape))[()]
            for path, start in self.starts.items()
        }
        return self.guess.replace(**values)

    def _loss_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, signal = self.kernel_at(point), np.exp(point[-1]) / self.size
        covariances = [signal * kernel.matrix(block.X, block.X) for block in self.blocks]
        processes = [
            Cholesky(covariance, block.Y, block.noise, constant=1.0)
            for covariance, block in zip(covariances, self.blocks, strict=True)
        ]
        loss, gradient = share_amplitudes(processes), np.zeros(len(point))
        if not np.isfinite(loss):
            return 1e6 * self.Y.size, gradient
        for block, covariance, process in zip(self.blocks, covariances, processes, strict=True):
            by_covariance = process.gradient()
            by_path = kernel.gradient(block.X, by_covariance)
            gradient[-1] += np.vdot(by_covariance, covariance)
            for path, span in self.spans.items():
                gradient[span] += signal * np.ravel(by_path[path]) * self.steps[span]
        for path, span in self.spans.items():
            if not path.endswith("period"):
                shares = self.shares[span]
                level = np.sum(shares * point[span]) / shares.sum()
                deviations = point[span] - level
                loss += 0.5 * (
                    np.sum(shares * deviations**2) / _SPREAD_SD**2 + level**2 / _LEVEL_SD**2
                )
                gradient[span] += shares * (
                    deviations / _SPREAD_SD**2 + level / _LEVEL_SD**2 / shares.sum()
                )
        gradient[-1] += point[-1] / _SIGNAL_SD**2
        return loss + 0.5 * (point[-1] / _SIGNAL_SD) ** 2, gradient

    @cached_property
    def _start(self) -> np.ndarray:
        """Find the right basin: too wide a start explains everything as noise, and stays."""
        X, Y, noise = self.X[:_FEW_ROWS], self.Y[:_FEW_ROWS], self.noise[:_FEW_ROWS]
        points = [np.log(factor) * self.is_width for factor in _WIDTH_SCAN]
        matrices = [self.kernel_at(point).matrix(X, X) / self.size for point in points]

        def loss(choice: tuple[int, float]) -> float:
            index, log_signal = choice
            prior = 0.5 * (np.log(_WIDTH_SCAN[index]) / _LEVEL_SD) ** 2
            return Cholesky(np.exp(log_signal) * matrices[index], Y, noise, 1.0).loss + prior

        index, log_signal = min(product(range(len(points)), _SIGNAL_SCAN), key=loss)
        points[index][-1] = log_signal
        return points[index]

    def _period_step(self, point: np.ndarray, entry: int) -> float:
        X = self.X[:_FEW_ROWS]

        def matrix(factor: float) -> np.ndarray:
            moved = point + np.log(factor) * (np.arange(len(point)) == entry)
            return self.kernel_at(moved).matrix(X, X) / self.size

        return _PERIOD_STEP / max(log_derivative(matrix, matrix(1.0)).std(), 1.0)

    def wild_rows(self) -> np.ndarray:
        """Return which rows the others miss by many times their own spread, as if mistyped."""
        n_rows, signal = len(self.Y), np.exp(self._start[-1]) / self.size
        others = (n_rows - self.Y**2 * n_rows / (n_rows - 1)) / (n_rows - 2)  # their variance
        most = 2 * wild_nats(n_rows) * others
        if not np.any(most < self.Y**2):
            return np.zeros(n_rows, dtype=bool)
        covariance = signal * self.kernel_at(self._start).matrix(self.X, self.X) + 1.0
        precision = np.linalg.inv(covariance + np.diag(self.noise))
        residuals = precision @ self.Y / precision.diagonal()[:, None]  # each row left out
        return np.any(most < np.minimum(residuals**2, self.Y**2), axis=1)

    def _descend(
        self, start: np.ndarray, ties: np.ndarray, most_evaluations: int = 15_000
    ) -> tuple[np.ndarray, float]:
        """Minimise the loss over points in which entries with equal ``ties`` are equal."""
        bounds = [*[_FACTOR_BOUNDS] * ties[-1], _SIGNAL_BOUNDS]
        bases: list[float] = []

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self._loss_and_gradient(values[ties])
            # The stopping rule is relative, so the loss is held near -10,000: a gain of 0.05 nats.
            bases.append(bases[0] if bases else loss + 1e4)
            return loss - bases[0], np.bincount(ties, gradient)

        first = np.bincount(ties, start) / np.bincount(ties)
        options = {"ftol": 5e-6, "maxfun": most_evaluations}
        best = minimize(
            objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return best.x[ties], best.fun + bases[0]

    def _narrow_start(self, point: np.ndarray) -> np.ndarray | None:
        """Return the point with a narrow width for a column whose effect is left in the residuals.

        An effect that oscillates looks like noise at a large width, so no descent finds it.
        """
        local = local_width_columns(self.guess, self.X.shape[1])
        if (path := next((path for path in local if path in self.spans), None)) is None:
            return None

        def process(at: np.ndarray) -> Cholesky:
            matrix = self.kernel_at(at).matrix(self.X, self.X)
            return Cholesky(np.exp(at[-1]) / self.size * matrix, self.Y, self.noise, 1.0)

        X, present = self.X[:, local[path]], process(point)
        scores = _autocorrelations(X, present.coefficients) * (np.ptp(X, axis=0) > 0)
        if scores[column := np.argmax(scores)] < _CLEAR_AUTOCORRELATION:
            return None
        is_moved = self.ties == self.ties[self.spans[path].start + column]
        factors = np.log(_NARROW_SCAN * X[:, column].std() / self.starts[path][column])
        starts = [np.where(is_moved, factor, point) for factor in factors]
        losses = [process(start).loss for start in starts]
        return starts[np.argmin(losses)] if min(losses) < present.loss else None

    def _with_restarts(self, point: np.ndarray, loss: float) -> tuple[np.ndarray, float]:
        for _ in range(_MOST_RESTARTS):
            if (start := self._narrow_start(point)) is None:
                break
            found, its_loss = self._descend(start, self.ties)
            if its_loss > loss - _RIVAL_LEAD:
                break
            point, loss = found, its_loss
        return point, loss

    def learn(self) -> tuple[float, Learnt]:
        """Return a loss by which starts can be compared, and the kernels."""
        start, is_first = self._start, np.ones(len(self.steps), dtype=bool)
        for path, span in self.spans.items():
            if path.endswith("period"):
                self.steps[span] = [self._period_step(start, i) for i in np.r_[span]]
            else:
                is_first[span.start + 1 : span.stop] = False
        pooled, pooled_loss = self._descend(start, np.cumsum(is_first) - 1)
        free, free_loss = pooled, pooled_loss
        if not is_first.all():
            free, free_loss = self._with_restarts(*self._descend(pooled, self.ties))
        kernels = self.kernel_at(pooled), self.kernel_at(free)
        n_freed = int(self.ties[-1] + 1 - is_first.sum())
        learnt = Learnt(*kernels, pooled_loss - free_loss, n_freed, free[-1], free_loss)
        # Occam's factor: the finer a period must be tuned, the less likely it was beforehand.
        return free_loss - np.log(self.steps).sum(), learnt
