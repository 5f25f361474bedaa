"""A short run of the collapsed sampler from a type-II optimum, for what a summary needs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from bayeskern.evidence.ascent import Optimum
from bayeskern.evidence.groups import Marginal
from bayeskern.likelihoods import Gaussian
from bayeskern.mcmc.chain import Chain
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import Block, Held, LatentModel, Terms
from bayeskern.model.priors import ARD
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime.progress import counted
from bayeskern.solvers.design import Design
from bayeskern.solvers.mode import project
from bayeskern.solvers.quadratic import Quadratic

_JITTER = 0.3  # of each hyperparameter at the start, on its unbounded scale
_TUNE, _PILOT_DRAWS, _DRAWS = 30, 16, 256  # for each of two chains
_BATCHES, _DOUBLINGS, _SLOW_DOUBLINGS = 8, 3, 1
# The largest of many noisy estimates overstates the error, so screened columns are allowed more.
_MOST_ERROR, _MOST_SCREENED_ERROR = 0.025, 0.045
_USUAL_ACTIVE, _USUAL_PRODUCTS = 60, 5e7  # past these, a sweep's cost grows and the run shortens
# With more groups or more values than these, the likelihood's quadratic takes its place.
_MOST_GROUPS, _MOST_VALUES = 200, 10_000


def chains_from(
    model: LatentModel, start: Optimum, count: int, rng: np.random.Generator
) -> list[Chain]:
    """Start the first chain with all of the optimum's bases and the last with none."""
    target, chains = Target(model, model.start() | start.point), []
    for stream, share in zip(rng.spawn(count), np.linspace(1, 0, count), strict=True):
        point = {name: np.array(stream.normal(v, _JITTER)) for name, v in target.point.items()}
        chains.append(Chain(Target(model, point, target) if point else target, stream))
        chains[-1].start_near(start, share)
    return chains


def expanded(terms: Terms, optimum: Optimum) -> tuple[Quadratic, np.ndarray]:
    """Return the likelihood at an optimum, with groups integrated out, and the weights' part."""
    count = len(optimum.bases)
    renumbered = optimum._replace(bases=np.arange(count))
    bases = terms.design.standardized(optimum.bases, terms.weights).columns
    placed = renumbered.placed(renumbered.weights, len(terms.units), count)
    part = placed @ np.vstack([terms.fixed, bases])
    expand = partial(terms.likelihood.expand, terms.y, weights=terms.weights)
    if terms.groups is None or optimum.effects is None:
        return expand(terms.offset + part), part
    groups = terms.groups, terms.group_sd**2, optimum.effects.mean
    return Marginal(expand, terms.weights, *groups).expand(terms.offset + part), part


def _condensed(model: SparseModel, start: Optimum) -> tuple[LatentModel, Optimum]:
    """Return Laplace's approximation to the likelihood, with the functions' bases end to end.

    Its rows are Gaussian, one for each weight.
    """
    (terms,), count, size = model.at(start.point), model.n_functions, model.n_bases
    quadratic, part = expanded(terms, start)
    n_fixed, unit = count * len(terms.fixed), terms.units.max()
    parts = terms.fixed, model.standardized().columns
    columns = unit * np.vstack([np.tile(part, (count, 1)) for part in parts])
    latents = np.concatenate([np.repeat(np.arange(count), len(part)) for part in parts])
    gram = quadratic.gram(columns, latents)
    floor = 1e-9 * gram.diagonal() + 1e-12 * gram.diagonal().mean()
    floor[:n_fixed] += (unit / terms.fixed_sds.ravel()) ** 2
    root = np.linalg.cholesky(gram + np.diag(floor))
    pull = quadratic.gradient + quadratic.couple(quadratic.curvature * part)
    y = solve_triangular(root, project(pull, columns, latents), lower=True)[None, n_fixed:]
    prior, ones = model.prior, np.ones(count * size)
    if isinstance(prior, ARD):
        prior = replace(
            prior,
            expected_active=count * prior.expected_active,
            left_out=prior.left_out and count * prior.left_out,
            groups=tuple(
                tuple(j + k * size for j in group)
                for k in range(count)
                for group in prior.groups or ()
            ),
        )
    design, zero = Design.of(root[n_fixed:, n_fixed:], rescale=False), np.zeros((1, 1))
    no_fixed = np.zeros((0, len(ones))), zero[:, :0]
    blocks = (Block(slice(0, len(ones)), prior),)
    noise = Gaussian(zero + 1)
    condensed = Terms(noise, y, ones, zero, *no_fixed, design, blocks, ones[:1], shared=True)
    bases, weights = start.latents * size + start.bases, start.weights[:, n_fixed:] / unit
    moved = start._replace(bases=bases, latents=0 * bases, weights=weights, point={}, effects=None)
    return Held(condensed), moved


def error_of_inclusion(weights: np.ndarray) -> float:
    """Return the largest standard error of an inclusion probability, by batch means."""
    batches = np.array([np.mean(batch != 0, axis=0) for batch in np.array_split(weights, _BATCHES)])
    return float(batches.std(axis=0, ddof=1).max(initial=0.0) / np.sqrt(_BATCHES))


def short_run(model: SparseModel, start: Optimum, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield draws × functions × bases of the standardised bases' weights, chain after chain.

    The first few serve as a pilot. The run is then lengthened, a few times at most, until the
    inclusion probabilities settle.
    """
    data, shape = model.data, (model.n_functions, model.n_bases)
    is_tall = not model.is_conjugate and len(data.X) * model.n_functions > _MOST_VALUES
    units = model.at(start.point)[0].units[:, None]
    sampled: LatentModel = replace(model)
    if is_condensed := len(model.scale) == 1 and (is_tall or data.n_groups > _MOST_GROUPS):
        sampled, start = _condensed(model, start)
    chains = chains_from(sampled, start, 2, rng)
    for _ in counted(range(_TUNE), "Warm-up"):
        for chain in chains:
            chain.step(adaptation=chain.learning_rate)
    for chain in chains:
        chain.learn_from(chains)
    cost = (sum(block.included.sum() for (block,) in chains[0].scales) / _USUAL_ACTIVE) ** 2
    if not model.prior.constants(1).exclusion:
        cost = np.prod(shape) * min(model.n_bases, len(data.X)) ** 2 / _USUAL_PRODUCTS
    count = max(int(_DRAWS / max(cost, 1.0)), 2 * _PILOT_DRAWS)
    n_doublings = _DOUBLINGS if chains[0].target.rows and not chains[0].walk else _SLOW_DOUBLINGS
    most_error = _MOST_SCREENED_ERROR if model.n_bases < data.X.shape[1] else _MOST_ERROR
    draws: list[list[np.ndarray]] = [[] for _ in chains]
    for total in [_PILOT_DRAWS, *(count * 2**i for i in range(1 + n_doublings))]:
        for _ in counted(range(total - len(draws[0])), "Sampling"):
            for chain, chain_draws in zip(chains, draws, strict=True):
                chain.step()
                weights = chain.weights[:, chain.target.n_fixed :].reshape(shape)
                factors = units if is_condensed else chain.target.terms.units[:, None]
                chain_draws.append(weights * factors)
        yield (result := np.concatenate(draws))
        if total >= count and error_of_inclusion(result) < most_error:
            return
