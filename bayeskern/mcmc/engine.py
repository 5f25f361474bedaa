"""Running the collapsed sampler: warm-up, parallel chains, thinning until they agree."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from bayeskern.evidence.ascent import Optimum
from bayeskern.inference.diagnostics import (
    LEAST_ESS,
    SamplingWarning,
    convergence,
    disputed,
    has_converged,
    least_agreed,
    warn_unless_converged,
)
from bayeskern.inference.engine import Engine
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.inference.variables import Draw, graph_variables
from bayeskern.mcmc.chain import WATCHED_ROWS, Chain, spread_rows
from bayeskern.mcmc.screening import ScreenSize, may_screen, screened
from bayeskern.mcmc.short_run import chains_from
from bayeskern.model.groups import MOST_COLUMNS
from bayeskern.model.sparse import SPARSE_CENTRES, SparseModel
from bayeskern.runtime import leaves_process, require_memory, run_all
from bayeskern.runtime.progress import Progress, may_end_early
from bayeskern.solvers.shrinkage import GLOBAL, RIDGE
from bayeskern.support.conventions import warn

DEFAULT_TUNE = 200
MOST_THINNING = 64
LEAST_DRAWS_TO_KEEP = 10


_SCREEN = ScreenSize(least=320, per_active=25, most=20_000)
_NOTICED = 10.0  # a weight's prior variance over its sampling variance, from which it counts as in
_MODAL_R_HAT = 1.2
_POOLS_PER_STAGE = 8
_SECONDS_PER_BATCH = 0.5
_SECONDS_PER_REMOTE_BATCH = 10.0  # each one carries the chains there and back


def _predictions(posterior: SampledPosterior, rows: np.ndarray) -> np.ndarray:
    """Draws of the functions at some distinct rows or, if those can run away, of their fit."""
    data, likelihood = posterior.model.data, posterior.likelihood
    values = posterior.latent_draws(data.X[rows], posterior.averaged)
    return likelihood.watched(data.y[:, rows], values).reshape(*posterior.shape, -1)


def watched_rows(posterior: SampledPosterior) -> np.ndarray:
    """Return the least certain of some rows that are spread over the data."""
    rows = spread_rows(len(posterior.model.data.X), posterior.likelihood)
    spreads = _predictions(posterior, rows).std(axis=(0, 1))[: len(rows)]  # the first output's
    return rows[np.argsort(-spreads)[:WATCHED_ROWS]]


def monitored(posterior: SampledPosterior, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the hyperparameters and the predictions at the watched rows: chain × draw × value.

    Single weights are not watched: near-duplicate bases trade theirs without changing the fit.
    """
    names = [*posterior.model.parameter_priors, *posterior.model.basis_inputs]
    parts = [posterior.variables[name].reshape(*posterior.shape, -1) for name in names]
    rows = watched_rows(posterior) if rows is None else rows
    return np.concatenate([_predictions(posterior, rows), *parts], axis=-1)


def _watched(model: SparseModel, draws: Draw) -> dict[str, np.ndarray]:
    """Return what the chains must agree on, each as chain × draw × value."""
    least_certain, first = np.argsort(-draws.fit.std(axis=(0, 1))), -model.n_bases
    fit = draws.fit[..., least_certain[: WATCHED_ROWS * len(model.data.y)]]
    parts = {
        "the predictions": fit,
        "the parameters": np.concatenate([draws.noise, draws.hyper], axis=-1),
        "the log density": draws.log_density[..., None],
        "the number of bases": draws.included.sum(axis=(2, 3))[..., None],
    }
    if model.is_on_columns:  # centres share their inclusion
        is_in, prior = draws.included[..., first:], model.prior.constants(1)
        if not prior.exclusion and prior.family != RIDGE:
            least = np.log(_NOTICED / model.data.weights.sum()) - draws.shared[..., GLOBAL, None]
            is_in = draws.local[..., first:] > least
        parts["which columns are in"] = disputed(is_in.reshape(*fit.shape[:2], -1))
    return parts


def _advice(model: SparseModel, draws: Draw, diagnostics: dict[str, float]) -> str:
    """Say what mixes worst, and what would mend it."""
    found, thin = least_agreed(_watched(model, draws)), int(diagnostics["thin"])
    if model.likelihood.is_separable and not model.prior.constants(1).half_normal:
        bounded = "prior='ard' or 'regularized_horseshoe'"
        if not model.prior.constants(1).slab_scale and np.median(draws.fit) > 0.999:
            return f"{found} The classes are nearly separable, so bound the weights: {bounded}."
    if diagnostics["r_hat"] > _MODAL_R_HAT and thin >= MOST_THINNING // 4:
        return (
            f"{found} They stay in different modes, whose weights a longer run is unlikely to "
            "settle. Compare the chains in idata_.sample_stats, and fit a simpler model: a "
            "narrower kernel, fewer columns or a given noise_std."
        )
    if draws.log_density.size < 2 * LEAST_ESS:
        return f"{found} Raise draws, so that all chains give at least {2 * LEAST_ESS} in all."
    # R-hat settles below its limit at about twice the least ESS.
    factor = max(2 * LEAST_ESS / max(diagnostics["ess"], 1.0), 2.0)
    return f"{found} Raise draws {factor:.0f} times, or set thin={factor * thin:.0f}."


def _warm_up(count: int, chain: Chain) -> tuple[Chain, None]:
    for _ in range(count):
        chain.step(adaptation=chain.learning_rate)
    return chain, None


def _sample(thin: int, count: int, chain: Chain) -> tuple[Chain, Draw]:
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
            outcomes = run_all(partial(work, count), self.chains, n_jobs)
            rate = count * sweeps_each / max(time.monotonic() - started, 1e-6)
            seconds = _SECONDS_PER_REMOTE_BATCH if self.is_remote else _SECONDS_PER_BATCH
            self.sweeps_per_batch = rate * seconds
            self.chains = [chain for chain, _ in outcomes]
            if draws := [draw for _, draw in outcomes if draw is not None]:
                self.batches.append(Draw(*map(np.stack, zip(*draws, strict=True))))
            done += count
            self.progress.advance(count * sweeps_each)

    def extend(self, count: int, thin: int) -> None:
        """Add draws. Pools come at fixed counts, so that no draw depends on the clock."""
        for done, stop in pairwise(np.linspace(0, count, _POOLS_PER_STAGE + 1).astype(int)):
            self.advance(partial(_sample, thin), stop - done, thin)
            self.pool()

    def pool(self) -> None:
        """Let each chain's proposals learn from all the chains."""
        for chain in self.chains:
            chain.learn_from(self.chains)

    def draws(self) -> Draw:
        fields = zip(*self.batches, strict=True)
        self.batches = [Draw(*(np.concatenate(field, axis=1) for field in fields))]
        return self.batches[0]


@dataclass(frozen=True, kw_only=True)
class CollapsedSampler(Engine):
    """The collapsed sampler.

    Unless ``thin`` is given, a run whose chains disagree is doubled in length, and every second
    draw dropped, until they agree. Ctrl-C keeps the draws made so far.
    """

    name = "mcmc"
    is_exact = True

    tune: int | None = None
    thin: int | None = None
    least_ess: float = LEAST_ESS

    def for_summaries(self) -> "CollapsedSampler":
        """Means and widths need a quarter of the draws that tails do. A run that was set stays."""
        if (self.thin, self.draws) != (None, CollapsedSampler.draws):
            return self
        tune = DEFAULT_TUNE // 2 if self.tune is None else self.tune
        return replace(self, draws=self.draws // 2, tune=tune, least_ess=LEAST_ESS / 4)

    def refusal(self, model: SparseModel) -> str | None:
        if (groups := model.data.membership) is None or groups.size <= MOST_COLUMNS:
            return None
        return (
            f"There are {groups.count:,} groups with {groups.size:,} effects, and inference='mcmc' "
            f"takes {MOST_COLUMNS:,}. Use 'evidence' or 'nuts'."
        )

    def prepared(self, model: SparseModel, start: Optimum) -> tuple[SparseModel, Optimum]:
        return super().prepared(replace(model, moves_noise=True), start)

    def run(self, model: SparseModel, start: Optimum, rng: np.random.Generator) -> SampledPosterior:
        if may_screen(model) and model.n_bases > SPARSE_CENTRES:
            model, start, _ = screened(model, start, rng, _SCREEN)
        return self.sample(*self.prepared(model, start), rng, warns=True)

    def sample(
        self, model: SparseModel, start: Optimum, rng: np.random.Generator, warns: bool = False
    ) -> SampledPosterior:
        """Sample a model on all its bases."""
        size = 9.0 * self.chains * self.draws * model.n_functions + 3 * len(model.data.X)
        way_out = "Lower draws or max_centres."
        require_memory(model.n_bases * size, f"Sampling {model.n_bases:,} bases", way_out)
        tune, thin = DEFAULT_TUNE if self.tune is None else self.tune, self.thin or 1
        may_extend = self.thin is None and self.chains * self.draws >= 2 * self.least_ess

        def diagnose() -> dict[str, float]:
            watched = np.concatenate(list(_watched(model, run.draws()).values()), axis=-1)
            return convergence(watched) | {"thin": thin}

        with Progress("Sampling", tune + self.draws * thin, self.progressbar) as progress:
            n_jobs = -1 if self.n_jobs is None else self.n_jobs
            run = _Run(chains_from(replace(model), start, self.chains, rng), n_jobs, progress)
            try:
                for done, stop in pairwise([0, tune // 2, 3 * tune // 4, tune]):
                    run.advance(_warm_up, stop - done)
                    run.pool()
                run.extend(self.draws, thin)
                diagnostics = diagnose()
                while may_extend and _is_worth_extending(diagnostics, self.least_ess):
                    thin, n_new = 2 * thin, self.draws - self.draws // 2
                    run.batches = [Draw(*(field[:, 1::2] for field in run.draws()))]
                    progress.total += n_new * thin
                    run.extend(n_new, thin)
                    diagnostics = diagnose()
            except KeyboardInterrupt:
                n_kept = sum(batch.noise.shape[1] for batch in run.batches)
                if n_kept < LEAST_DRAWS_TO_KEEP or not may_end_early():
                    raise
                message = f"Sampling was interrupted; keeping {n_kept} draws from each chain."
                warn(message, SamplingWarning)
                diagnostics = diagnose()
        draws = run.draws()
        if warns and not has_converged(diagnostics, self.least_ess):
            warn_unless_converged(diagnostics, _advice(model, draws, diagnostics))
        n_active = draws.included[..., -model.n_bases :].sum(axis=(2, 3))
        statistics = {"log_density": draws.log_density, "n_active": n_active}
        variables = graph_variables(model, draws, rng)
        return SampledPosterior(
            model, start, variables, statistics=statistics, diagnostics=diagnostics
        )


def _is_worth_extending(diagnostics: dict[str, float], least_ess: float) -> bool:
    """Whether the chains disagree, and are not already seen to need more than the longest run."""
    room = MOST_THINNING / diagnostics["thin"]
    is_hopeless = room <= 4 and diagnostics["ess"] * room < least_ess / 4
    return room > 1 and not is_hopeless and not has_converged(diagnostics, least_ess)
