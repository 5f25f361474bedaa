"""How the noise varies with the input, from the residuals of rows left out in turn."""

from dataclasses import dataclass, replace

import numpy as np

from bayeskern.evidence.rounds import condition, maximize
from bayeskern.fitting.choice.stages import Stage
from bayeskern.fitting.reference import smoothed
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.noise import AdditiveNoise
from bayeskern.model.basis import MeanFunction
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.solvers.active_set import Fixed, Settings
from bayeskern.solvers.design import Design, column_moments
from bayeskern.solvers.quadratic import Quadratic

_LEAST_SQUARE = 1e-4  # of the usual, so that rows which are fitted exactly leave some noise
_KNOTS = np.array([0.005, *np.arange(1, 8) / 8, 0.995])
MOST_COLUMNS, _FEW_INPUTS = 30, 3
_RAMP_PENALTY = 1.0  # nats
_ROUNDING_VARIANCE = 1 / 12


@dataclass(frozen=True)
class _LogFactor:
    """The residuals' likelihood as a function of the log factor, as the optimiser takes it."""

    squares: np.ndarray  # of their z-scores under constant noise
    nu: float
    weights: np.ndarray

    n_latent = 1

    def expand(self, latent: np.ndarray) -> Quadratic:
        nu, latent = self.nu, np.clip(latent, -50, 50)
        squares = self.squares * np.exp(-2 * latent)
        misfits = squares if nu == np.inf else (nu + 1) * np.log1p(squares / nu)
        pulls = squares * (1 + 1 / nu) / (1 + squares / nu)
        # Half is its expectation, since alone it is near 0 at small residuals, and steps overshoot.
        curvature = pulls / (1 + squares / nu) + 1 / (1 + 3 / nu)
        value = -(misfits / 2 + latent)[0] @ self.weights
        return Quadratic.concave(value, self.weights * (pulls - 1), self.weights * curvature)


class Ramps:
    """The candidates for a shape: rises between quantiles of the mean and of each column."""

    def __init__(
        self, mean: np.ndarray | None, X: np.ndarray, rows: np.ndarray, squares: np.ndarray
    ) -> None:
        self.sources = np.arange(X.shape[1])
        # A search among so many gains this much on constant noise, one time in fifty.
        self.chance = 2.0 + np.log(15 * (X.shape[1] + 1)) / 2
        self.penalty = _RAMP_PENALTY
        if X.shape[1] > MOST_COLUMNS:
            # The same residuals choose these columns, so each would gain by chance.
            self.penalty += float(np.log(X.shape[1] / MOST_COLUMNS))
            sizes = np.log1p(squares)
            variances = column_moments(X, np.bincount(rows, minlength=len(X)) * 1.0)[1]
            promise = np.abs(np.bincount(rows, sizes - sizes.mean(), len(X)) @ X)
            promise /= np.sqrt(np.where(variances > 0, variances, np.inf))
            self.sources = np.sort(np.argsort(-promise.astype(np.float32))[:MOST_COLUMNS])
        values = X[np.ix_(rows, self.sources)].T
        if mean is not None:
            self.sources, values = np.append(-1, self.sources), np.vstack([mean, values])
        self.knots = np.sort(values, axis=1)[:, np.rint(_KNOTS * (len(rows) - 1)).astype(int)]
        widths = np.diff(self.knots, axis=1)
        self.is_real = widths > 1e-9 * np.ptp(self.knots, axis=1, keepdims=True)
        slopes = 1 / np.where(self.is_real, widths, np.inf)
        self.fine = np.clip((values[:, None] - self.knots[:, :-1, None]) * slopes[..., None], 0, 1)
        # Each candidate is the sum of a run of neighbouring ramps.
        places, is_few = np.arange(len(_KNOTS) - 1), len(values) <= _FEW_INPUTS
        runs = [
            (start <= places) & (places < start + length)
            for length in (places + 1 if is_few else (1, 2, 4, 8))
            for start in range(0, len(places) - length + 1, 1 if is_few else length)
        ]
        self.runs = np.array(runs, dtype=float)

    def _promise(self, quadratic: Quadratic, weights: np.ndarray) -> float:
        """Return the most that one candidate would gain, by the score test."""
        centred = self.fine - (self.fine @ weights / weights.sum())[..., None]
        pulls = centred @ quadratic.gradient[0] @ self.runs.T
        grams = (centred * weights) @ centred.swapaxes(1, 2)
        curvature = quadratic.curvature.sum() / weights.sum()
        sizes = np.sum(self.runs @ grams * self.runs, axis=-1) * curvature
        return float(np.max(pulls**2 / (2 * sizes + 1e-9), initial=0.0))

    def learn(self, likelihood: _LogFactor, is_forced: bool) -> tuple[NoiseShape, float] | None:
        """Return a shape if the residuals clearly prefer one, and what it gains by mere fitting."""
        weights = likelihood.weights
        null = likelihood.expand(np.zeros((1, len(weights))))
        # Under tails that are heavier than assumed, chance gains that many times more.
        dispersion = max(np.sum(null.gradient**2 / weights) / (null.curvature.sum() or np.inf), 1.0)
        if not is_forced and self._promise(null, weights) < self.chance * dispersion:
            return None
        likelihood = replace(likelihood, weights=weights / dispersion)
        design = Design.of((self.runs @ self.fine).reshape(-1, len(weights)), center=True)
        fixed = Fixed(np.ones((1, len(weights))), np.zeros(1, int), np.full(1, 0.1))
        settings = Settings(penalty=self.penalty, add_blocks=False, tol=0.02)
        found = maximize(design, likelihood, settings, fixed)
        empty = condition(design, likelihood, fixed, None)
        gain = found.mode.log_evidence - empty.mode.log_evidence - self.penalty * len(found.bases)
        if not len(found.bases) or not (is_forced or gain > self.chance):
            return None
        rises = np.zeros((len(self.fine), len(self.runs)))
        rises.flat[found.bases] = found.mode.means[0, 1:] / found.scales
        rises = rises @ self.runs * self.is_real
        used = inputs, places = rises.nonzero()
        ends = self.knots[used], self.knots[inputs, places + 1]
        bounds = np.quantile(rises[used] @ self.fine[used], _KNOTS[[0, -1]])
        shape = NoiseShape(self.sources[inputs], *ends, rises[used], bounds)
        return shape, dispersion * len(found.bases) * (1 + _RAMP_PENALTY)


def _mean_function(stage: Stage) -> MeanFunction | None:
    """Return a stand-in for the fit's mean that a graph and a file can hold, if there is one."""
    if stage.kernel is None:
        return None if stage.posterior is None else stage.posterior.mean_function
    if not stage.kernel.is_symmetric or stage.options.is_precomputed:
        return None
    return smoothed(stage.kernel, stage.data, stage.cavities.mean, stage.data.weights)


def with_varying_noise(stage: Stage) -> Stage | None:
    """Return the stage under noise that varies, if it is asked for or the residuals show it."""
    options, is_forced = stage.options, stage.options.noise == "varying"
    if not options.learns_noise_shape(stage.data):
        return None
    part = stage if is_forced else stage.on_complete_rows()
    data, (rows, weights) = part.data, part.scored
    likelihood = stage.likelihood.given(data.conditions.take(rows))
    cavities = part.cavities.take(rows)
    y = data.y[:, rows]
    squares = (likelihood.link(y) - cavities.mean) ** 2
    if likelihood.is_additive and np.all(y == np.round(y)):
        squares += _ROUNDING_VARIANCE
    assert isinstance(likelihood, AdditiveNoise)
    squares = (squares / (likelihood.sd**2 + cavities.variance))[0]
    squares += _LEAST_SQUARE * np.median(squares)
    mean = _mean_function(stage)
    X = data.X[:, :0] if options.is_precomputed else data.X
    is_all = np.array_equal(rows, np.arange(len(data.X)))  # then a wide X needs no copy
    ramps = Ramps(mean and mean.at(data.X if is_all else data.X[rows])[0], X, rows, squares)
    nu = float(np.squeeze(getattr(likelihood, "nu", np.inf)))
    if (found := ramps.learn(_LogFactor(squares, nu, weights), is_forced)) is None:
        return None
    shape = replace(found[0], mean=mean if found[0].sources.min() < 0 else None)
    data = stage.data.with_noise(shape.normalized(stage.data.X, stage.data.weights))
    # A fit is surer where the noise is low.
    variance = stage.cavities.variance * data.conditions.noise_factor**2
    moved = Latent(stage.cavities.mean, variance)
    shaped = replace(stage, data=data, cavities=moved, optimism=found[1])
    return shaped.with_best_parameters()
