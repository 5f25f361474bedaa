"""Simulation-based calibration of single moves.

A state drawn from the prior is a draw from the posterior of the data that it then gives. So a
sound move, however often it is made, leaves the distribution of every statistic as it was.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import softmax

from bayeskern.likelihoods import (
    Categorical,
    Gaussian,
    Likelihood,
    NegativeBinomial,
    Poisson,
    StudentT,
)
from bayeskern.likelihoods.conditions import Conditions
from bayeskern.mcmc.chain import Chain
from bayeskern.mcmc.moves import modes
from bayeskern.mcmc.moves import scales as moves
from bayeskern.mcmc.moves import walk as walking
from bayeskern.mcmc.sweeps import spaces
from bayeskern.mcmc.sweeps import team as team_sweep
from bayeskern.mcmc.target import Target
from bayeskern.model.latent import Block, LatentModel, Terms
from bayeskern.model.priors import ARD, Horseshoe, Ridge
from bayeskern.solvers.design import Design
from bayeskern.solvers.exact import CalledBack

X = np.linspace(-2, 2, 10)
CENTRES = np.linspace(-2, 2, 8)
SPARSE = ARD(scale=0.5, expected_active=3, half_normal=True)
BOUNDED = Horseshoe(slab_scale=1.0, slab_df=10.0)
HEAVY = StudentT(nu=4.0)
CORES = [{1: 0.0, 2: 0.5}, {3: 0.0}, {5: 1.0, 6: 0.0}, {7: 0.0}, {4: 0.3}]


@dataclass
class Bumps(LatentModel):
    """Gaussian bumps under some priors, each with an equal share. Two log widths may be free."""

    likelihood: Likelihood
    priors: tuple
    basis_inputs: tuple = ()
    y: np.ndarray = None

    def log_prior(self, point, jacobian):
        return -0.5 * sum(np.sum(values**2) for values in point.values())

    def at(self, point):
        widths = np.exp(np.resize(point.get("widths", 0.0), (8, 1)) / 2)
        ones, size = np.ones((self.likelihood.n_functions, 1)), 8 // len(self.priors)
        bases = Design.of(np.exp(-(((X - CENTRES[:, None]) / widths) ** 2)))
        blocks = [Block(slice(k * size, (k + 1) * size), p) for k, p in enumerate(self.priors)]
        y, rows = np.zeros((1, 10), int) if self.y is None else self.y, np.ones(10)
        sigma = np.exp(np.sum(point.get("sigma", 0.0)) / 2)
        likelihood = self.likelihood.with_noise(sigma) if "sigma" in point else self.likelihood
        if "tilts" in point:
            known = Conditions(noise_factor=rows, noise_runs=np.c_[X / 4, np.abs(X) / 2])
            likelihood = replace(likelihood, noise_tilts=point["tilts"][:, None], conditions=known)
        parts = 0 * ones, rows[None], ones, bases, tuple(blocks), sigma * ones[:, 0]
        return [Terms(likelihood, y, rows, *parts, shared=len(ones) == 1)]


def simulated(model, rng):
    """Return a chain at a draw from the prior, with data from that draw."""
    point = {name: rng.standard_normal(2) for name in model.basis_inputs}
    point |= {"sigma": rng.standard_normal(2)} if model.likelihood == HEAVY else {}
    truth = Chain(Target(model, point), rng)
    f = truth.target.latent(truth.weights)
    if isinstance(model.likelihood, Categorical):
        logits = np.vstack([0 * f, f]) if len(f) == 1 else f
        y = np.sum(softmax(logits, axis=0).cumsum(axis=0) < rng.random(10), axis=0)[None]
    else:
        distribution = truth.target.terms.likelihood.distribution(np.minimum(f, 20))
        y = distribution.rvs(random_state=rng).reshape(1, -1)
    if np.abs(y).max() > 100:  # a choice that looks only at y changes no posterior
        return simulated(model, rng)
    chain = Chain(Target(replace(model, y=y), point), rng)
    chain.scales, chain.weights = truth.scales, truth.weights
    for scales, *_ in chain.scales:
        scales.chances[:] = np.resize([0.15, 1.0], len(scales.chances))
    return chain


def statistics(chain):
    first, last = chain.scales[0][0], chain.scales[-1][-1]
    fit = chain.target.log_likelihood(chain.target.latent(chain.weights))
    widths = next(iter(chain.target.point.values()), np.zeros(2))
    sizes = first.included.sum(), last.included[::2].sum()
    weights = np.log1p(np.sum(chain.weights[:, 1:] ** 2)), np.tanh(chain.weights[0, 0] ** 2)
    scales = np.tanh(first.shared[0] / 3), np.sum(first.local[1:] * first.included[1:])
    return np.array([np.arcsinh(fit), *sizes, *weights, *scales, widths[0], widths @ widths])


def largest_drift(model, move, count):
    """Return the largest change in a statistic's mean, in standard errors."""
    rng, changes = np.random.default_rng(0), []
    for _ in range(count):
        chain = simulated(model, rng)
        before = statistics(chain)
        with np.errstate(all="ignore"):
            for _ in range(3):
                move(chain, chain.target.latent(chain.weights))
        changes.append(statistics(chain) - before)
    assert np.any(changes, axis=1).mean() > 0.03
    return np.max(np.abs(np.mean(changes, axis=0)) / (np.std(changes, axis=0) + 1e-9)) * count**0.5


def step(chain, latent):
    chain.step()


def shear(chain, latent):
    chain.shear(np.arange(len(latent))[-2:], 0, latent)


def leapfrog(chain, latent):
    chain.steps["leapfrog"] = 1.0
    chain.leapfrog(latent)


def stretch(chain, latent):
    chain.steps["stretch", True] = chain.steps["stretch", False] = 1.0
    chain.stretch(latent)


def scales(chain, latent):
    chain.propose_scales(0, 0, latent)


def jump(chain, latent):
    jumps = modes.Jumps(CORES, 0.1)
    if trial := jumps.propose(chain.target.priors[0][0], chain.scales[0][0], chain.rng):
        chain.carrier(0, 0, latent)(*trial)


def walk(chain, latent):
    size = len(chain.walk.proposal.mean)
    chain.walk.proposal.fit(np.random.default_rng(0).normal(0.7, 0.7, (200, size)))
    chain.walk.proposal.steps[-1] = 0.9
    chain.walk.step()


def move_noise(chain, latent):
    chain.move_noise()


def without_judging(patch):
    patch.setattr(
        moves.ScaleMoves, "accepts", lambda self, log_ratio, move=None: log_ratio > -np.inf
    )


def with_the_surrogate_as_judge(patch):
    def flawed(self, groups, latent):
        near, start = self.surrogate.near(latent, 1.0, {})[0], latent[np.atleast_1d(groups)]
        gradient, curvature = (part[np.atleast_1d(groups)] for part in near[1:3])

        def expand(f):
            slope = gradient - curvature * (f - start)
            return np.sum((f - start) * (gradient + slope)) / 2, slope

        return CalledBack(start.shape, lambda f: expand(f)[0], expand)

    patch.setattr(moves.ScaleMoves, "_exact", flawed)


def with_a_fixed_lot(patch):
    """The working set is drawn by one common chance, and the sweep believes in another."""
    sound = team_sweep._working_sets

    def flawed(functions, rng):
        bases, owners, lots = sound(functions, rng)
        return bases, owners, lots._replace(shapes=1e6 * np.ones(lots.shapes.shape))

    patch.setattr(team_sweep, "_working_sets", flawed)


def without_rarity(patch):
    sound = spaces.working_set

    def flawed(scales, rng):
        scales.chances[:] = 1.0
        return sound(scales._replace(chances=np.resize([0.15, 1.0], len(scales.local))), rng)

    patch.setattr(spaces, "working_set", flawed)


def without_jump_odds(patch):
    sound = modes.Jumps.propose
    patch.setattr(modes.Jumps, "propose", lambda *given: (own := sound(*given)) and (own[0], 0.0))


def without_walk_odds(patch):
    sound = walking.Proposal.draw
    patch.setattr(walking.Proposal, "draw", lambda *given: sound(*given)._replace(log_odds=0.0))


WIDTHS = ("widths",)
CASES = {
    "sweep": (Bumps(Gaussian(1.0), (SPARSE,)), step, without_rarity, 300),
    "shear, counts": (Bumps(Poisson(), (SPARSE,)), shear, with_the_surrogate_as_judge, 500),
    "shear, classes": (Bumps(Categorical(3), (SPARSE,)), shear, with_the_surrogate_as_judge, 800),
    "shear, heavy tails": (Bumps(HEAVY, (SPARSE,)), shear, with_the_surrogate_as_judge, 500),
    "shear, lots": (Bumps(Categorical(2), (SPARSE,)), shear, with_a_fixed_lot, 300),
    "leapfrog": (Bumps(Poisson(), (SPARSE,)), leapfrog, with_the_surrogate_as_judge, 300),
    "stretch": (Bumps(Categorical(2), (SPARSE,)), stretch, without_judging, 300),
    "noise": (Bumps(HEAVY, (SPARSE,)), move_noise, without_judging, 300),
    "scales": (Bumps(Poisson(), (BOUNDED,)), scales, with_the_surrogate_as_judge, 300),
    "jump, atom": (Bumps(Categorical(2), (SPARSE,)), jump, without_jump_odds, 2000),
    "jump, horseshoe": (Bumps(Categorical(2), (BOUNDED,)), jump, without_jump_odds, 1200),
    "walk, integrated": (Bumps(Gaussian(1.0), (Ridge(),), WIDTHS), walk, without_walk_odds, 300),
    "walk, noise": (Bumps(Gaussian(1.0), (SPARSE,), ("tilts",)), walk, without_walk_odds, 300),
    "walk, carried": (Bumps(Categorical(3), (SPARSE,), WIDTHS), walk, without_walk_odds, 300),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_move_passes_and_fails_without_its_correction(name, monkeypatch):
    model, move, flaw, count = CASES[name]
    assert largest_drift(model, move, count) < 3.7
    flaw(monkeypatch)
    assert largest_drift(model, move, count) > 3.7


@pytest.mark.parametrize(
    "model",
    [
        Bumps(Categorical(4), (SPARSE,)),
        Bumps(NegativeBinomial(0.5), (SPARSE, BOUNDED)),
        pytest.param(Bumps(Categorical(3), (BOUNDED, SPARSE), WIDTHS), marks=pytest.mark.slow),
        pytest.param(Bumps(Gaussian(1.0), (SPARSE, Ridge()), WIDTHS), marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_whole_steps_pass_with_several_classes_and_blocks(model):
    assert largest_drift(model, step, 120) < 3.7
