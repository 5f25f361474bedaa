"""The marginal likelihood of a PyMC model.

Sparse weights, and the normal coefficients beside them, are annealed as for an estimator. All
other variables are bridged to a proposal, which alone serves a model that has no sparse weights.
"""

from typing import Any

import numpy as np
import pymc as pm
from pymc.backends.arviz import find_observations
from pymc.distributions.transforms import Chain as ChainedTransform
from pymc.distributions.transforms import Ordered

from bayeskern.graph_engines.sampling import GraphSampler, frozen_copy
from bayeskern.graph_engines.step import GraphChain
from bayeskern.graphs.blocks import UnsupportedGraphError
from bayeskern.graphs.compiled import GraphModel
from bayeskern.graphs.numeric import PointFunction
from bayeskern.graphs.reading import density_of
from bayeskern.graphs.structure import find_blocks, quoted, row_counts
from bayeskern.mcmc.annealing import anneal
from bayeskern.mcmc.bridging import (
    N_CHAINS,
    BridgeProposal,
    Estimate,
    Explorer,
    Position,
    Snapshot,
    bridge,
)
from bayeskern.model.latent import Point

_TUNE, _PLAIN_TUNE, _FIRST_DRAWS = 300, 500, 250
_PRIOR_DRAWS = 20_000


def check_proper(model: Any) -> None:
    """Refuse a model that gives its data no distribution."""
    if flat := [rv for rv in model.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)]:
        raise UnsupportedGraphError(
            f"{quoted(flat)} has a flat prior, under which the data have no marginal "
            "distribution. Give it a proper one."
        )
    if not (model.observed_RVs or model.potentials):
        raise UnsupportedGraphError("The model has no observed variable.")


def total_weight(model: Any) -> float:
    """Return how many rows the first observed variable counts as, if there is one."""
    if not model.observed_RVs:
        return np.nan
    rv = model.observed_RVs[0]
    counts = row_counts(model.potentials, rv).eval(mode="FAST_COMPILE")
    return float(np.mean(counts) * len(np.atleast_1d(find_observations(model)[rv.name])))


def count_weights(model: Any) -> int:
    start = model.initial_point(0)
    return sum(start[block.variables["z"].name].size for block in find_blocks(model))


def is_ordered(model: Any, rv: Any) -> bool:
    transform = model.rvs_to_transforms[rv]
    parts = transform.transform_list if isinstance(transform, ChainedTransform) else [transform]
    return any(isinstance(part, Ordered) for part in parts)


def log_prior_mass(model: Any, rng: np.random.Generator) -> float:
    """Return the log of the prior's total. PyMC orders a variable without renormalising it."""
    ordered = [rv for rv in model.free_RVs if is_ordered(model, rv)]
    if not ordered:
        return 0.0
    kept = np.ones(_PRIOR_DRAWS, dtype=bool)
    for draws in pm.draw(ordered, _PRIOR_DRAWS, random_seed=rng):
        kept &= (np.diff(draws, axis=-1) > 0).reshape(_PRIOR_DRAWS, -1).all(axis=1)
    if kept.sum() < 100:
        raise UnsupportedGraphError(
            f"The prior seldom puts {quoted(ordered)} in order, so its mass is unknown. Build it "
            "from positive steps, or give its entries increasing means."
        )
    return float(np.log(kept.mean()))


def _apart(updates: list[GraphChain]) -> list[GraphChain]:
    """Of predictors that feed the same data, such as a mean and a noise, only one is annealed."""
    chosen: list[GraphChain] = []
    # An atom cannot be bridged, so its predictor comes first.
    for update in sorted(updates, key=lambda each: all("float" in v.dtype for v in each.variables)):
        taken = {term for other in chosen for term in other.predictor.predictor.terms}
        chosen += [update] * taken.isdisjoint(update.predictor.predictor.terms)
    return chosen


class GraphExplorer(Explorer):
    """One long chain of the graph's own sampler, whose stretches stand for several."""

    def __init__(self, sampler: GraphSampler, rng: np.random.Generator) -> None:
        graph, self.updates = sampler.model, _apart(sampler.updates)
        self.sampler, self.rng = sampler, rng
        annealed = [v for u in self.updates for v in (*u.variables, *u.predictor.predictor.terms)]
        free = [rv for rv in graph.free_RVs if rv not in annealed]
        if discrete := [rv for rv in free if not rv.dtype.startswith("float")]:
            raise UnsupportedGraphError(
                f"{quoted(discrete)} is discrete, and cannot be integrated out. Sum it out, give "
                "sparse weights prior='horseshoe' in place of 'ard', or use method='smc'."
            )
        self.names = [graph.rvs_to_values[rv].name for rv in free]
        rest = [term for term in (*graph.basic_RVs, *graph.potentials) if term not in annealed]
        self.density = PointFunction(graph, [density_of(graph, rest, jacobian=True)])
        if self.updates:
            predictors = [update.predictor for update in self.updates]
            start = self._hyperparameters(sampler.start)
            super().__init__(GraphModel(predictors, start, self.density))

    def _hyperparameters(self, point: Point) -> Point:
        return {name: np.array(point[name]) for name in self.names}

    def warm_up(self) -> None:
        self.chain = self.sampler.chain(self.rng, _TUNE + self.n_warm_up)
        self.sweeps += _TUNE + self.n_warm_up

    def _advance(self, count: int, is_warm_up: bool) -> list[list[Snapshot]]:
        def step() -> Snapshot:
            point = self._hyperparameters(next(self.chain))
            return Snapshot(point, [Position.of(update.chain) for update in self.updates])

        return [[step() for _ in range(count)] for _ in range(N_CHAINS)]

    def surrogates(self) -> list[Any]:
        return [update.chain.surrogate for update in self.updates]


def estimate(
    model: Any,
    sampler: GraphSampler | None,
    rng: np.random.Generator,
    tolerance: float,
    max_sweeps: int,
    factors: tuple[float, ...] = (),
) -> tuple[Estimate, dict[float, float]]:
    """Return log Z, and its change when the sparse weights' scale is times each factor."""
    check_proper(model)
    mass = log_prior_mass(model, rng)
    explorer = GraphExplorer(sampler or GraphSampler(frozen_copy(model)), rng)
    if explorer.updates:  # its compiled functions serve one thread
        found = anneal(explorer, rng, tolerance, max_sweeps, lambda f, jobs: list(map(f, jobs)))
        changes = {factor: explorer.sensitivity(factor) for factor in factors}
    else:
        found, changes = _bridged(explorer, rng, tolerance, max_sweeps), dict.fromkeys(factors, 0.0)
    log_z, lower, upper = found.log_z - mass, found.lower - mass, found.upper - mass
    return found._replace(log_z=log_z, lower=lower, upper=upper), changes


def _bridged(
    explorer: GraphExplorer, rng: np.random.Generator, tolerance: float, max_sweeps: int
) -> Estimate:
    """Fit the proposal to each chain's first half, and bridge with the second."""
    draws, spent = _FIRST_DRAWS, 0
    while True:
        chains = explorer.sampler.points(rng, N_CHAINS, _PLAIN_TUNE, draws)
        first, second = np.split(np.array(chains, dtype=object).T.ravel(), 2)
        proposal = BridgeProposal(list(first), len(first) / 2)
        up, down = (
            np.array([explorer.density(point)[0] - proposal.log_density(point) for point in side])
            for side in ([proposal.draw(rng) for _ in second], second)
        )
        found, spent = bridge(up, down, N_CHAINS), spent + N_CHAINS * (_PLAIN_TUNE + draws)
        draws *= 4
        if (found.has_met and found.se <= tolerance) or spent + N_CHAINS * draws > max_sweeps:
            return found
