"""Running the collapsed sampler: warm-up, parallel chains, thinning until they agree."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayeskern.conventions import warn
from bayeskern.inference.chain import Chain
from bayeskern.inference.diagnostics import (
    LEAST_ESS,
    SamplingWarning,
    convergence,
    has_converged,
    warn_unless_converged,
)
from bayeskern.inference.engine import Engine
from bayeskern.inference.evidence import Optimum
from bayeskern.inference.posterior import SampledPosterior
from bayeskern.inference.state import Draw
from bayeskern.inference.target import Target
from bayeskern.inference.variables import graph_variables
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime import leaves_process, require_memory, run_all
from bayeskern.runtime.progress import Progress, may_end_early

DEFAULT_TUNE = 200
MOST_THINNING = 16
LEAST_DRAWS_TO_KEEP = 10

_MONITORED_ROWS = 12
_SECONDS_PER_BATCH = 0.5
_SECONDS_PER_REMOTE_BATCH = 10.0  # each one carries the chains there and back


def _predictions(posterior: SampledPosterior, rows: np.ndarray) -> np.ndarray:
    """Draws of the functions at some distinct rows or, if those can run away, of their fit."""
    data, likelihood = posterior.model.data, posterior.likelihood
    values = posterior.latent_draws(data.X[rows], posterior.averaged)
    if likelihood.is_separable:
        values = np.exp(likelihood.log_density(data.y[:, rows], values))
    return values.reshape(*posterior.shape, -1)


def watched_rows(posterior: SampledPosterior) -> np.ndarray:
    """Return rows spread over the data or, where most are certain, the least certain."""
    is_separable = posterior.likelihood.is_separable
    count = _MONITORED_ROWS * (10 if is_separable else 1)
    rows = np.unique(((np.arange(count) + 0.5) / count * len(posterior.model.data.X)).astype(int))
    if not is_separable:
        return rows
    return rows[np.argsort(-_predictions(posterior, rows).std(axis=(0, 1)))[:_MONITORED_ROWS]]


def monitored(posterior: SampledPosterior, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the hyperparameters and the predictions at the watched rows: chain × draw × value.

    Single weights are not watched: near-duplicate bases trade theirs without changing the fit.
    """
    names = [*posterior.model.parameter_priors, *posterior.model.basis_inputs]
    parts = [posterior.variables[name].reshape(*posterior.shape, -1) for name in names]
    rows = watched_rows(posterior) if rows is None else rows
    return np.concatenate([_predictions(posterior, rows), *parts], axis=-1)


def _warm_up(done: int, count: int, chain: Chain) -> tuple[Chain, None]:
    for sweep in range(done, done + count):
        chain.step(adaptation=2 * (sweep + 5) ** -0.6)
    return chain, None


def _sample(thin: int, done: int, count: int, chain: Chain) -> tuple[Chain, Draw]:
    return chain, chain.sample(count, thin)


class _Run:
    """Chains advanced together in short batches, so that Ctrl-C loses few draws."""

    def __init__(self, chains: list[Chain], n_jobs: int, progress: Progress) -> None:
        self.chains, self.n_jobs, self.progress = chains, n_jobs, progress
        self.batches: list[Draw] = []
        self.sweeps_per_batch = 4.0
        self.is_remote = leaves_process(n_jobs)

    def advance(
        self, work: Callable[..., tuple[Chain, Draw | None]], total: int, sweeps_each: int = 1
    ) -> None:
        done = 0
        while done < total:
            count = min(max(int(self.sweeps_per_batch / sweeps_each), 1), total - done)
            started = time.monotonic()
            # Threads only contend for the interpreter when sweeps are very short.
            is_short = self.sweeps_per_batch > 1_000 and not self.is_remote
            n_jobs = 1 if is_short or not self.progress.done else self.n_jobs
            outcomes = run_all(partial(work, done, count), self.chains, n_jobs)
            rate = count * sweeps_each / max(time.monotonic() - started, 1e-6)
            seconds = _SECONDS_PER_REMOTE_BATCH if self.is_remote else _SECONDS_PER_BATCH
            self.sweeps_per_batch = rate * seconds
            self.chains = [chain for chain, _ in outcomes]
            if draws := [draw for _, draw in outcomes if draw is not None]:
                self.batches.append(Draw(*map(np.stack, zip(*draws, strict=True))))
            done += count
            self.progress.advance(count * sweeps_each)

    def draws(self) -> Draw:
        fields = zip(*self.batches, strict=True)
        self.batches = [Draw(*(np.concatenate(field, axis=1) for field in fields))]
        return self.batches[0]


@dataclass(frozen=True, kw_only=True)
class Collapsed(Engine):
    """The collapsed sampler.

    Unless ``thin`` is given, a run whose chains disagree is doubled in length, and every second
    draw dropped, until they agree. Ctrl-C keeps the draws made so far.
    """

    name = "mcmc"
    is_exact = True

    tune: int | None = None
    thin: int | None = None

    def run(self, model: SparseModel, start: Optimum, rng: np.random.Generator) -> SampledPosterior:
        posterior = self.sample(*self.prepared(model, start), rng)
        advice = "Raise draws, or thin (the sweeps for each draw)."
        warn_unless_converged(posterior.diagnostics, advice)
        return posterior

    def sample(
        self, model: SparseModel, start: Optimum, rng: np.random.Generator
    ) -> SampledPosterior:
        """Sample a model on all its bases, without a warning if the chains disagree."""
        size = 9.0 * self.chains * self.draws * model.n_functions + 3 * len(model.data.X)
        way_out = "Lower draws or max_centres."
        require_memory(model.n_bases * size, f"Sampling {model.n_bases:,} bases", way_out)
        target = Target(replace(model), model.start() | start.point)
        chains = [Chain(target, stream) for stream in rng.spawn(self.chains)]
        for chain in chains:
            chain.start_near(start)
        tune, thin = DEFAULT_TUNE if self.tune is None else self.tune, self.thin or 1
        may_extend = self.thin is None and self.chains * self.draws >= 2 * LEAST_ESS

        def finish() -> SampledPosterior:
            result = SampledPosterior(model, start, graph_variables(model, run.draws(), rng))
            result.diagnostics.update(convergence(monitored(result)), thin=thin)
            return result

        with Progress("Sampling", tune + self.draws * thin, self.progressbar) as progress:
            run = _Run(chains, -1 if self.n_jobs is None else self.n_jobs, progress)
            try:
                run.advance(_warm_up, tune)
                run.advance(partial(_sample, thin), self.draws, thin)
                result = finish()
                while may_extend and thin < MOST_THINNING and not has_converged(result.diagnostics):
                    thin, n_new = 2 * thin, self.draws - self.draws // 2
                    run.batches = [Draw(*(field[:, 1::2] for field in run.draws()))]
                    progress.total += n_new * thin
                    run.advance(partial(_sample, thin), n_new, thin)
                    result = finish()
            except KeyboardInterrupt:
                n_kept = sum(batch.noise.shape[1] for batch in run.batches)
                if n_kept < LEAST_DRAWS_TO_KEEP or not may_end_early():
                    raise
                message = f"Sampling was interrupted; keeping {n_kept} draws from each chain."
                warn(message, SamplingWarning)
                result = finish()
        return result
