"""The posterior mode of a process's parameters: exactly on few rows, else from fresh batches.

The RVM's own maximised evidence cannot choose a kernel: with a precision to tune for every row,
it favours narrow ones that interpolate the noise.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from bayeskern.kernels import Kernel, Projected
from bayeskern.kernels.leaf import log_derivative
from bayeskern.kernels.ties import tied_guess
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.model.data import TrainingData
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.priors import GaussianProcess
from bayeskern.process import effort
from bayeskern.process.density import ProcessDensity
from bayeskern.process.observations import Observations, Process
from bayeskern.process.optimizers import adam, climb
from bayeskern.runtime.memory import keep_freed_memory
from bayeskern.support.rows import fixed_sample

_WIDTH_SCAN = np.log(3) * np.arange(-4, 2)
# The process's sd over the noise's, and a factor on each later term of a sum.
_SIGNAL_SCAN = np.log([[2.0, 1.0], [20.0, 1.0], [20.0, 1e-3]])
_PERIOD_STEP = 0.025  # the share by which a unit step in a period changes the kernel
_N_PATCHES = 16  # that are found at a time, and by which the noise is measured


class Learner:
    """It moves in the kernel prior's independent normal factors, and then in each log τ."""

    def __init__(self, observed: Observations, kernel: Kernel, paths: list[str]) -> None:
        """``kernel`` is finished, and the parameters at ``paths`` set out from its values."""
        keep_freed_memory()
        data, self.observed, self.kernel = observed.data, observed, kernel
        self.rng, self.order = np.random.default_rng(0), fixed_sample(len(data.X), len(data.X))
        X = data.X[self.order[: effort.GUESSING_ROWS]]
        self.prior = KernelPrior.on_parameters(paths, kernel, X, data.ties)
        variances = kernel.diag(X[: effort.WHOLE_ROWS])
        self.anchor = X[[np.argmax(np.round(variances / (variances.max() or 1.0), 6))]]
        scale = GaussianProcess().constants(1).scale
        self.density = ProcessDensity(kernel, self.prior, scale, self.anchor)
        self.n_taus = 1 + (data.membership.n_components if data.membership else 0)
        self.loadings = sparse.block_diag([self.prior.loadings, np.eye(self.n_taus)], format="csr")
        self.transposed = self.loadings.T.tocsr()
        self.origin = np.append(self.prior.means, np.zeros(self.n_taus))
        self.is_factor = np.arange(self.loadings.shape[1]) < self.prior.loadings.shape[1]

    @classmethod
    def first(cls, observed: Observations, form: Kernel) -> tuple["Learner", np.ndarray]:
        """Return a learner of all that a kernel leaves out, and where it should set out."""
        data, paths = observed.data, form.free_parameters()
        rows = fixed_sample(len(data.X), effort.GUESSING_ROWS)
        X, Y = data.X[rows], observed.guides()[rows]
        guess = tied_guess(form.initialized(X, Y), paths, data.ties)
        if rivals := _rival_periods(guess, paths, X, Y):
            # They compete as a regression on the guides, which has one value for each.
            plain = Observations(data, Sites(observed.guides().T, np.ones((1, len(data.X)))))
            judges = [cls(plain, kernel, paths) for kernel in (guess, *rivals)]
            climbs = (judge._exactly(judge._scan(), 100) for judge in judges)
            ends, values = zip(*climbs, strict=True)
            best = int(np.argmax(np.round(values, 6)))
            learner = cls(observed, judges[best].kernel_at(ends[best]), paths)
            return learner, learner._coordinates(learner.prior.start, ends[best][-learner.n_taus :])
        learner = cls(observed, guess, paths)
        return learner, learner._scan()

    def start_at(self, earlier: Process) -> np.ndarray:
        size = self.kernel.diag(self.anchor)[0]
        variances = np.append(earlier.amplitude[0] * size, earlier.group_std**2)
        return self._coordinates(self.prior.start, np.log(variances / self.observed.unit) / 2)

    def _point(self, coordinates: np.ndarray) -> np.ndarray:
        return self.origin + self.loadings @ coordinates

    def _coordinates(self, logs: np.ndarray, log_taus: Any) -> np.ndarray:
        point = np.append(logs, log_taus * np.ones(self.n_taus))
        return lsqr(self.loadings, point - self.origin, atol=1e-14, btol=1e-14)[0]

    def kernel_at(self, coordinates: np.ndarray) -> Kernel:
        return self.prior.kernel_at(self.kernel, self._point(coordinates)[: -self.n_taus])

    def _where(self, is_chosen: Callable[[str], bool]) -> np.ndarray:
        return self.prior.joined({name: is_chosen(path) for name, path in self.prior.paths.items()})

    def _log_prior(self, coordinates: np.ndarray) -> float:
        return -np.sum(coordinates[self.is_factor] ** 2) / 2

    def _scan(self) -> np.ndarray:
        """Find the right basin: too wide a start explains everything as noise, and stays."""
        guess = self._coordinates(self.prior.start, 0.0)
        if self.observed.is_propagated:  # whose sites would differ at each start
            return guess + _SIGNAL_SCAN[0, 0] * ~self.is_factor
        is_width = self._where(self.kernel.widths().__contains__)
        wider = self._coordinates(self.prior.start + is_width, 0.0) - guess
        is_balance = self._where(lambda path: path.endswith("balance"))
        later = self._coordinates(self.prior.start + is_balance, 0.0) - guess
        starts = [
            guess + width * wider + signal * ~self.is_factor + balance * later
            for width in (_WIDTH_SCAN if is_width.any() else [0.0])
            for signal, balance in _SIGNAL_SCAN[: 2 + is_balance.any()]
        ]
        best = self._best_of(starts, self.order[: effort.PATCH_ROWS])
        return self._with_detail(best) if self.prior.inputs else best

    def _best_of(self, starts: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
        batch = self.observed.batch(rows)
        values = [self.density(self._point(s), batch).value + self._log_prior(s) for s in starts]
        return starts[np.argmax(np.round(values, 6))]

    def _with_detail(self, start: np.ndarray) -> np.ndarray:
        """Try the narrowest width on the column along which residuals are most alike.

        No ascent leads there from widths that all move together, as to a number that names a place.
        """
        rows, prior = self.order[: effort.WHOLE_ROWS], self.prior
        batch = self.observed.batch(rows)
        if not (solutions := self.density(self._point(start), batch).solutions):
            return start
        ordered = solutions[0].scores[np.argsort(batch.X, axis=0, kind="stable")]
        column = np.argmax(np.sum(ordered[1:] * ordered[:-1], axis=(0, 2)))
        is_local = self._where(lambda path: _owners(self.kernel, path)[-1].is_stationary)
        is_width = self._where(self.kernel.widths().__contains__)
        reads_it = {name: prior.inputs.get(name, -1) == column for name in prior.paths}
        is_chosen = prior.joined(reads_it)
        logs, log_taus = np.split(self._point(start), [-self.n_taus])
        logs = np.where(is_local * is_width, prior.start + _WIDTH_SCAN[0] * is_chosen, logs)
        rivals = [self._coordinates(logs, log_taus + step) for step in np.log([1, 5])]
        return self._best_of([start, *rivals], rows)

    def _units(self, start: np.ndarray) -> np.ndarray:
        """Return a step in each coordinate. A period is the sharper the more cycles there are."""
        X = self.observed.data.X[self.order[: effort.PATCH_ROWS]]
        units = np.where(self.is_factor, 0.5, 1.0)
        for entry in np.flatnonzero(self._where(lambda path: path.endswith("period"))):
            step = self.loadings[[entry]].toarray()[0] > 0

            def matrix(factor: float, step: np.ndarray = step) -> np.ndarray:
                return self.kernel_at(start + np.log(factor) * step).matrix(X, X)

            slopes = log_derivative(matrix, matrix(1.0)) / self.kernel.diag(self.anchor)
            units[step] = _PERIOD_STEP / max(slopes.std(), 1.0)
        return units

    def mode(self, start: np.ndarray, is_first: bool = True) -> np.ndarray:
        n_rows, is_propagated = len(self.order), self.observed.is_propagated
        if n_rows <= effort.WHOLE_ROWS and not is_propagated:
            return self._exactly(start, effort.n_evaluations(is_first))[0]
        rate, n_steps = 0.3 if is_propagated else 0.14, effort.n_steps(n_rows, is_propagated)
        return self._by_batches(start, *((rate, n_steps) if is_first else (rate / 2, n_steps // 3)))

    def _exactly(self, start: np.ndarray, most_evaluations: int) -> tuple[np.ndarray, float]:
        batch = self.observed.batch(self.order[: effort.WHOLE_ROWS])

        def objective(coordinates: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient, _ = self.density(self._point(coordinates), batch, with_gradient=True)
            pull = coordinates * self.is_factor
            return value + self._log_prior(coordinates), self.transposed @ gradient - pull

        units = self._units(start) * min(1.0, 3 / np.sqrt(len(batch.X)))
        return climb(objective, start, units, 0.02, most_evaluations)

    def _by_batches(self, start: np.ndarray, rate: float, n_steps: int) -> np.ndarray:
        """A random sample shows the whole, and patches of neighbours the detail that it hides."""
        n_rows = len(self.order)
        patches: list[np.ndarray] = []

        def gradient(coordinates: np.ndarray, step: int) -> np.ndarray:
            if step % 3 == 0 or step < n_steps / 8 or n_rows <= effort.SAMPLE_ROWS:
                rows = self.rng.choice(n_rows, min(n_rows, effort.SAMPLE_ROWS), replace=False)
            else:
                patches.extend([] if patches else self._patches(coordinates))
                rows = patches.pop()
            batch = self.observed.batch(rows, self.rng)
            found = self.density(self._point(coordinates), batch, with_gradient=True)
            # The priors count by the batch's share of the data. That of τ is in it whole.
            share = batch.share * len(rows) / n_rows
            excess = np.tanh(coordinates - np.log(self.density.signal_scale))
            pull = np.where(self.is_factor, share * coordinates, (share - 1) * excess)
            return (self.transposed @ found.gradient - pull) / len(rows)

        return adam(gradient, start, rate * self._units(start), n_steps)

    def _patches(self, coordinates: np.ndarray) -> list[np.ndarray]:
        """Return the rows that the kernel puts nearest each of some random ones."""
        X, local = self.observed.data.X, self.kernel_at(coordinates).stationary_part
        likeness = self.rng.random((_N_PATCHES, len(X)))
        if local is not None:
            likeness = local.matrix(X[likeness.argmax(axis=1)], X)
        # Rounding lets ties fall the same way in any units.
        nearest = np.argsort(-likeness.astype(np.float32), axis=1, kind="stable")
        return list(nearest[:, : effort.PATCH_ROWS])

    def finished(
        self, coordinates: np.ndarray, sizes: tuple[int, int] | None
    ) -> tuple[Process, Latent]:
        """Return the process and each row's cavity, exactly or by `cavities_through`."""
        observed, point = self.observed, self._point(coordinates)
        batches = self._patches(coordinates) if sizes else [np.arange(len(self.order))]
        summaries = []
        for rows in batches[:1] if observed.is_propagated else batches:
            batch = observed.batch(rows)
            if not (solutions := self.density(point, batch).solutions):
                raise ValueError(
                    "The kernel's values on X are not finite, or are all zero. Check its "
                    "parameters against the size of X."
                )
            summaries.append(observed.summary(solutions, rows))
        cavities, noises, errors = zip(*summaries, strict=True)
        kernel, noise = self.kernel_at(coordinates), np.mean(noises, axis=0)
        variances = self.density.variances(point, batch.likelihood.count)
        amplitude = noise * variances[0] / kernel.diag(self.anchor)
        group_std = np.sqrt(noise[0] * variances[1:])
        process = Process(kernel, amplitude, group_std, noise, np.mean(errors, axis=0))
        if sizes is None:
            return process, cavities[0]
        return process, observed.cavities_through(process, sizes)


def learn_kernel(kernel: Kernel, X: np.ndarray, Y: np.ndarray) -> Kernel:
    """Return the kernel with the parameters that it leaves out learnt from X and Y.

    Y has a column for each output; the outputs count equally, whatever their units. A kernel that
    is not positive semi-definite defines no process, and keeps its first guesses.
    """
    guess = kernel.initialized(X, Y)
    if not (kernel.free_parameters() and guess.is_mercer and len(X) > 2 and np.ptp(Y, 0).any()):
        return guess
    data = TrainingData.of(X, Y.reshape(len(X), -1)).without_copies()
    learner, mode = _plain_mode(data, kernel)
    misses = data.y - learner.finished(mode, (effort.inducing_rows(1), 1))[1].mean
    squares = np.sum(misses**2 / (data.y.var(axis=1, keepdims=True) + 1e-300), axis=0)
    if len(squares) >= effort.FEWEST_ROWS and squares.max() > squares.sum() / 2:  # a mistyped value
        learner, mode = _plain_mode(data.without(data.rows[[squares.argmax()]]), kernel)
    return learner.kernel_at(mode)


def _plain_mode(data: TrainingData, kernel: Kernel) -> tuple[Learner, np.ndarray]:
    learner, start = Learner.first(Observations(data, Sites(data.y, np.ones(data.y.shape))), kernel)
    return learner, learner.mode(start)


def _owners(kernel: Kernel, path: str) -> list[Any]:
    """Return the kernels on the way to a parameter, from the whole to the one that holds it."""
    return list(accumulate(path.split("__")[:-1], getattr, initial=kernel))


def _rival_periods(guess: Kernel, paths: list[str], X: np.ndarray, Y: np.ndarray) -> list[Kernel]:
    """Return further starts, since no ascent leads from one period to another."""
    rivals = []
    for path in (path for path in paths if path.endswith("period")):
        parts = _owners(guess, path)
        if not any(isinstance(part, Projected) for part in parts):  # which has other columns
            periods = parts[-1].plausible_periods(X, Y)[1:]
            rivals += [guess.replace(**{path: period}) for period in periods]
    return rivals
