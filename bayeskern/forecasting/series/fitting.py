"""From a series to the posterior over its seasons, likelihoods and kernel parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayeskern.forecasting.series.candidates import Candidate, fit_candidate
from bayeskern.forecasting.series.kalman import run_smoother
from bayeskern.forecasting.series.kernel import SeriesKernel, Times
from bayeskern.forecasting.series.posterior import Member
from bayeskern.forecasting.series.seasons import USUAL_PERIODS, PowerSpectrum
from bayeskern.inference.importance import importance_sample
from bayeskern.likelihoods import Gaussian, Likelihood, LogNormal, NegativeBinomial, as_likelihood
from bayeskern.runtime.progress import counted

# No candidate is the truth, so their evidence is tempered, as in a fractional posterior.
_TEMPERING = (20, 100), (0.05, 0.25)  # its power, by the steps
_LEAST_SHARE = 0.03
# Short economic series look steady by chance, so the prior odds of that grow with the steps,
# and a knee needs as many as make them even.
_STEADY_NATS, _EVEN_ODDS = 3.0, 40
_MONOTONE = 0.5  # the least rank correlation with time at which a trend may be steady
_SEASON_NATS = 2.0  # the prior log odds against an unusual period, beside its logarithm
_LARGE_COUNT = 100  # above it, a count's own noise is as good as Gaussian
_MANY_ZEROS = 0.1  # of the values; with more, a continuous density is no rival to a count's mass
_N_DRAWS, _BATCH, _FEWEST_IN_BATCH = 48, 96, 32
_SAMPLING_WORK = 2e7  # steps × states² × draws, in a batch
_MOST_WORK, _MOST_STEPS = 2e7, 20_000  # steps × states², and steps, that are fitted
_MEMORY, _LONGEST_MEMORY = 0.3, 100  # of the errors' size: a share of the series, and steps


def fit_series(
    y: np.ndarray,
    X: np.ndarray,
    times_at: Callable[[np.ndarray], Times],
    periods: Sequence[float],
    *,
    seeks_seasons: bool,
    trend: bool,
    likelihood: str,
    rng: np.random.Generator,
) -> list[Member]:
    """Return the members of the posterior, the likeliest first. X is standardised."""
    likelihoods = _likelihoods(y[~np.isnan(y)], likelihood)
    recent = np.arange(_latest(y, _MOST_STEPS), len(y))
    spectrum = PowerSpectrum(likelihoods[0].link(y[recent]), times_at(recent))
    further = spectrum.proposals(periods) if seeks_seasons else spectrum.weeks(periods)
    choices = [spectrum.seasons(periods), *further]
    size = 4 + X.shape[1] + max(sum(len(season.orders) for season in choice) for choice in choices)
    longest = max((season.period for choice in choices for season in choice), default=0)
    first = _latest(y, int(max(min(_MOST_WORK / size**2, _MOST_STEPS), 2.5 * longest)))
    rows = y[first:], X[first:], times_at(np.arange(first, len(y)))

    def evidence(candidate: Candidate) -> float:
        seasons = candidate.density.kernel.seasons
        found = [season for season in seasons if season.period not in periods]
        unusual = [
            season for season in found if season.is_cycle or season.period not in USUAL_PERIODS
        ]
        penalties = [
            _SEASON_NATS * (1 + season.is_cycle) + np.log(season.period) for season in unusual
        ]
        return candidate.mode.log_z - len(found) - sum(penalties)

    shape = "damped" if trend else "none"
    kernels = [SeriesKernel(len(y) - first, choice, X.shape[1], shape) for choice in choices]
    tried = [fit_candidate(likelihoods[0], form, *rows) for form in counted(kernels, "Seasons")]
    candidates = [max(tried, key=evidence)]
    kernel = candidates[0].density.kernel
    start = candidates[0].mode.point
    candidates += [fit_candidate(other, kernel, *rows, start) for other in likelihoods[1:]]
    logs = np.array([candidate.mode.log_z for candidate in candidates])
    power = np.interp(kernel.n_steps, *_TEMPERING)
    best, logs = logs.max(), power * (logs - logs.max())
    plain = next((likelihood for likelihood in likelihoods if likelihood.is_additive), None)
    if plain and trend and not kernel.seasons and _rank_correlation(rows[0]) > _MONOTONE:
        shapes = ["steady"] + ["knee"] * (kernel.n_steps >= _EVEN_ODDS)
        steady = [fit_candidate(plain, replace(kernel, trend=shape), *rows) for shape in shapes]
        gains = np.array([candidate.mode.log_z for candidate in steady]) - best
        # Whether it is steady is judged in full, and the rival shapes of steadiness are tempered.
        odds = gains.max() + power * (gains - gains.max())
        odds += min(_STEADY_NATS * np.log(kernel.n_steps / _EVEN_ODDS), _STEADY_NATS)
        candidates, logs = candidates + steady, np.append(logs, odds)
    shares = softmax(logs)
    shares[shares < _LEAST_SHARE] = 0.0
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    return [
        _member(candidates[j], shares[j] / shares.sum(), rows[0], first, rng)
        for j in counted(order, "Sampling")
    ]


def _rank_correlation(y: np.ndarray) -> float:
    """Return the size of Spearman's correlation of the values with time."""
    known = y[~np.isnan(y)]
    ranks = np.searchsorted(np.sort(known), known)
    return abs(float(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1])) if ranks.any() else 0.0


def _latest(y: np.ndarray, count: int) -> int:
    """Return the place of the first value in the last ``count`` steps, or of enough values."""
    known = np.flatnonzero(~np.isnan(y))
    return int(known[min(int(np.searchsorted(known, len(y) - count)), max(len(known) - 50, 0))])


def _likelihoods(y: np.ndarray, name: str) -> list[Likelihood]:
    """Return those that could have given these values. The first judges the seasons."""
    if name != "auto":
        if not (admitted := (asked := as_likelihood(name)).admits(y)).all():
            raise ValueError(f"likelihood={name!r} cannot give {y[~admitted][0]:g}, which y holds.")
        return [asked]
    if np.ptp(y) == 0:
        return [Gaussian()]
    counts = NegativeBinomial()
    are_counts = counts.admits(y).all()
    if are_counts and np.mean(y == 0) > _MANY_ZEROS:
        return [counts]
    found: list[Likelihood] = [kind for kind in (LogNormal(), Gaussian()) if kind.admits(y).all()]
    return found + [counts] * bool(are_counts and np.median(y) <= _LARGE_COUNT)


def _member(
    candidate: Candidate, share: float, y: np.ndarray, first: int, rng: np.random.Generator
) -> Member:
    """Draw the kernel's parameters, and find the last state under each draw."""
    likelihood, density, mode, centre, unit = candidate
    kernel, data = density.kernel, density.data
    batch = int(np.clip(_SAMPLING_WORK / data.design.size / data.design.shape[1], 0, _BATCH))
    batch = max(batch, _FEWEST_IN_BATCH)
    found = importance_sample(density, [mode], rng, batch=batch, most_batches=2, is_vectorized=True)
    levels = (np.arange(_N_DRAWS) + rng.random()) / _N_DRAWS * found.shares.sum()
    chosen, draws = np.unique(np.searchsorted(np.cumsum(found.shares), levels), return_inverse=True)
    points = found.points[chosen]
    _, errors, variances, scale, filtered = density.evaluate(points)
    # Errors grow and shrink over the years, so the recent ones set the size of those to come.
    memory = np.clip(_MEMORY * len(errors), 8, _LONGEST_MEMORY)
    weights = softmax(np.arange(len(errors)) / memory)
    if density.is_scale_free:
        scale = scale * (weights @ (errors**2 / variances))
    values, axes = np.linalg.eigh(filtered.covariance.transpose(2, 0, 1), "U")
    states = run_smoother(density.system(mode.point[None]), data).states
    parts = [np.sum((states * data.design)[:, span], axis=1) for span in kernel.parts.values()]
    is_outlier, is_break = np.isnan(data.y) & ~np.isnan(y), data.is_break.copy()
    second = np.flatnonzero(~np.isnan(data.y))[1]  # a break there leaves the first value alone
    is_outlier[0], is_break[[0, second]] = is_break[second], False
    return Member(
        likelihood=likelihood,
        kernel=kernel,
        share=float(share),
        centre=centre,
        unit=unit,
        system=density.system(points),
        means=filtered.mean,
        roots=axes * np.sqrt(np.maximum(values, 0))[:, None],
        scales=np.sqrt(scale),
        draws=draws,
        degrees=float(1 / np.sum(weights**2)),
        parts=np.array(parts),
        outliers=first + np.flatnonzero(is_outlier),
        breaks=first + np.flatnonzero(is_break),
    )
