"""What a fit knows of a series' last state, and the futures that follow from it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayeskern.forecasting.series.kalman import StateSpace
from bayeskern.forecasting.series.kernel import SeriesKernel, Times
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import paired_normals
from bayeskern.likelihoods.noise import outlier_sds
from bayeskern.runtime.progress import counted

# A steady trend that has lasted n steps may yet turn, at this rate in the next n. No series shows
# that beforehand, so it is prior alone: a share of the slope takes a log-normal factor of mean 1.
_TURNS, _TURNING_SHARE, _TURN_SD = 4.0, 0.65, 1.1
_MOST_DEGREES, _LEAST_DEGREES = 30.0, 4.0
_KNEE_REACH = 10.0  # the most that a knee's slope grows from now, after which it is straight
_SOFT = 3.0  # in a logarithm, the distance above the middle at which a path's gain is halved
_FAR = 3.5  # mean absolute errors, beyond which noise in a logarithm is reined in
_MISFIT = 3.5  # over the number of steps: by how much errors to come exceed those fitted


def _softened(values: np.ndarray, start: np.ndarray | float, reach: float) -> np.ndarray:
    return np.minimum(values, start) + reach * np.log1p(np.maximum(values - start, 0) / reach)


def _both(middle: np.ndarray | float, deviation: np.ndarray) -> np.ndarray:
    return np.concatenate([middle + deviation, middle - deviation], axis=-1)


class _Turns:
    """What each path of a steady trend gains beyond its states, by a turn or a false knee."""

    def __init__(
        self, kernel: SeriesKernel, mean: np.ndarray, offset: np.ndarray, rng: np.random.Generator
    ) -> None:
        slopes = _both(mean, offset)
        count = slopes.shape[1]
        self.times = rng.exponential(kernel.n_steps / _TURNS, count)
        logs = _TURN_SD * paired_normals(rng, count) - _TURN_SD**2 / 2
        self.factors = _TURNING_SHARE * np.expm1(logs)
        self.knee = slopes[-1:].sum(axis=0)
        # A knee steepens a trend. One that opposes it is a slowing, and does not grow.
        self.is_false = kernel.has_knee & (self.knee * slopes.sum(axis=0) < 0)
        self.turned, self.held = np.zeros((2, count))

    def advance(self, step: int, mean: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Return the gains so far, and add those of this step's slopes."""
        gains, slopes = self.turned - self.turned.mean() + self.held, _both(mean, offset)
        excess = self.is_false * (slopes[-1] - self.knee)
        self.held -= excess
        self.turned += self.factors * (step >= self.times) * (slopes.sum(axis=0) - excess)
        return gains


@dataclass(frozen=True)
class Member:
    """One likelihood and kernel, with a lane for each distinct draw of the kernel's parameters.

    The function is ``centre`` plus ``unit`` times what the states add up to.
    """

    likelihood: Likelihood
    kernel: SeriesKernel
    share: float
    centre: float
    unit: float
    system: StateSpace
    means: np.ndarray  # states × lanes, one step after the series
    roots: np.ndarray  # lanes × states × states, of their covariance
    scales: np.ndarray  # each lane's factor on every sd
    draws: np.ndarray  # lanes, each as often as it was drawn
    degrees: float  # of freedom, with which that factor is known
    parts: np.ndarray  # the kernel's parts × the steps fitted, smoothed
    outliers: np.ndarray
    breaks: np.ndarray

    def simulate(self, design: np.ndarray, n_paths: int, rng: np.random.Generator) -> np.ndarray:
        """Return steps × paths of observations.

        Paths come in pairs: a lane's mean, plus and minus the same deviation.
        """
        half = (n_paths + 1) // 2
        noise_rng, lanes = rng.spawn(1)[0], np.resize(self.draws, half)
        degrees = np.clip(self.degrees, _LEAST_DEGREES, _MOST_DEGREES)
        scale = self.scales[lanes] * np.sqrt(degrees / rng.chisquare(degrees, half))
        scale *= 1 + _MISFIT / self.kernel.n_steps
        mean, deviation = self.means[:, lanes], np.zeros((len(self.means), half))
        for lane, root in enumerate(self.roots):
            deviation[:, lanes == lane] = root @ rng.normal(size=(len(root), np.sum(lanes == lane)))
        deviation *= scale
        system, count = self.system.take(lanes), self.kernel.n_steps
        sd, noise_sd = scale * np.sqrt(system.innovation), scale * np.sqrt(system.noise)
        # Shocks come again as often as they came, at the least size that makes one.
        shock = outlier_sds(count) * np.sqrt(
            noise_sd**2 + sd[0] ** 2 + sd[system.n_slopes + 1] ** 2
        )
        rates = np.array([[len(self.outliers)], [len(self.breaks)]]) / count
        slopes, moving = slice(1, system.n_slopes + 1), np.flatnonzero(sd.any(axis=1))
        turns = _Turns(self.kernel, mean[slopes], deviation[slopes], rng)
        f, noise = np.empty((2, len(design), 2 * half))
        decay, sd = system.decay, sd[moving]
        for step in counted(range(len(design)), "Steps"):
            errors = noise_sd * rng.standard_normal(half)
            if rates.any():
                wild, jump = (rng.random((2, half)) < rates) * shock * rng.choice([-1, 1], half)
                errors, deviation[0] = errors + wild, deviation[0] + jump
            f[step] = _both(design[step] @ mean, design[step] @ deviation)
            noise[step] = _both(0.0, errors)
            if self.kernel.is_steady:
                f[step] += turns.advance(step, mean[slopes], deviation[slopes])
                decay = np.where((step + 1) * np.log(decay) > np.log(_KNEE_REACH), 1.0, decay)
            for states in (mean, deviation):
                states[0] += states[slopes].sum(axis=0)
                states *= decay
            deviation[moving] += sd * rng.standard_normal(sd.shape)
        paths = self._observed(self.centre + self.unit * f, self.unit * noise, noise_rng)
        return paths[:, :n_paths]

    def _observed(self, f: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.likelihood.is_additive:
            # Under a log link a few high paths would carry the mean away. So those above the
            # middle are drawn in, and the mean stays that of the middle path.
            middle = f.mean(axis=1, keepdims=True)
            gaps = _softened(f - middle, 0.0, _SOFT)
            noise = _softened(noise, _FAR * np.mean(np.abs(noise), axis=1, keepdims=True), 0.1)
            f = middle + gaps - np.log(np.exp(gaps).mean(axis=1, keepdims=True))
        if self.likelihood.is_conjugate:
            return self._unlinked(f + noise)
        return self.likelihood.distribution(f).rvs(size=f.shape, random_state=rng).astype(float)

    def _unlinked(self, f: np.ndarray) -> np.ndarray:
        likelihood: Any = self.likelihood
        if likelihood.is_additive:
            return f
        noiseless = replace(likelihood, sigma=0.0) if likelihood.is_conjugate else likelihood
        return noiseless.mean(Latent(f, 0 * f))

    def components(self, design: np.ndarray) -> dict[str, np.ndarray]:
        """Return each part's mean over the steps fitted and these further ones.

        The trend is in y's units. Under a log link the other parts are factors on it.
        """
        mean, states = self.means.copy(), np.empty(design.shape)
        for step in range(len(design)):
            states[step] = mean[:, self.draws].mean(axis=1)
            mean[0] += mean[1 : self.system.n_slopes + 1].sum(axis=0)
            mean *= self.system.decay
        coming = [np.sum((states * design)[:, span], axis=1) for span in self.kernel.parts.values()]
        values = self.unit * np.hstack([self.parts, coming])
        values[0] += self.centre
        return dict(zip(self.kernel.parts, self._unlinked(values), strict=True))


def simulate(
    members: list[Member], times: Times, X: np.ndarray, n_paths: int, rng: np.random.Generator
) -> np.ndarray:
    """Return paths × steps, of which each member draws its share."""
    ends = 2 * np.rint(np.cumsum([member.share for member in members]) * (n_paths // 2)).astype(int)
    counts = np.diff([0, *ends[:-1], n_paths])
    parts = [
        member.simulate(member.kernel.design(times, X), count, stream)
        for member, count, stream in zip(members, counts, rng.spawn(len(members)), strict=True)
        if count
    ]
    return np.hstack(parts).T[rng.permutation(n_paths)]
