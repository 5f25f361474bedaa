"""One chain of the collapsed sampler, for any model and any likelihood.

The compiled sweeps need Gaussian rows. A likelihood is Gaussian already, or becomes so given
auxiliary variables, or else is swept through a surrogate and corrected by a Metropolis step.
"""

import numpy as np

from bayeskern.inference.moves import Moves
from bayeskern.inference.state import Draw
from bayeskern.solvers.collapsed import collapse
from bayeskern.solvers.greedy import data_term
from bayeskern.solvers.spaces import Rows


class Chain(Moves):
    def step(self, power: float = 1.0, adaptation: float = 0.0) -> None:
        """Sweep once, with the likelihood raised to ``power``. Only warm-up should adapt."""
        self.power, self.adaptation = power, adaptation
        if self.target.rows:
            for group, rows in enumerate(self.target.rows):
                self._sweep(group, rows, power)
        else:
            with np.errstate(all="ignore"):  # a proposal that overflows is rejected
                self._update_functions()
        if self.walks:
            with np.errstate(all="ignore"):
                self.walk()

    def _update_functions(self) -> None:
        target, terms = self.target, self.target.terms
        latent, counts = target.latent(self.weights), self.power * terms.weights
        if self.adaptation:
            self.adapt(latent, self.adaptation)
        for group in range(len(latent)):
            pseudo = terms.likelihood.augment(terms.y, latent, counts, group, self.rng)
            if pseudo is None:
                for block in range(len(terms.blocks)):
                    self.propose_scales(group, block, latent)
                # A surrogate's tails can be lighter than the likelihood's, and would trap a chain.
                for power in (self.power, 0.0):
                    self.slice_weights(group, latent, power)
                continue
            self._sweep(group, target.rows_of(pseudo, group), 1.0)
            if terms.likelihood.is_separable:
                latent = target.latent(self.weights)
                self.leapfrog(group, latent)
        if terms.likelihood.is_separable:
            self.stretch(latent)

    def _sweep(self, group: int, rows: Rows, power: float) -> None:
        """Update each block's scales with its weights integrated out, then draw the weights."""
        target, own = self.target, self.target.groups[group]
        for block, (prior, scales) in enumerate(
            zip(target.priors[group], self.scales[group], strict=True)
        ):
            given = self._beside(group, block, rows), power, prior, scales
            drawn = target.space(group, block).sweep(
                *given, target.terms.learns_noise, self.adaptation, self.rng
            )
            self.weights[own, slice(None) if target.is_simple else target.places[block]] = drawn
        if not target.is_simple:  # blocks that could stand in for each other would mix slowly
            self.redraw(group, rows.tempered(power))

    def log_likelihood(self, power: float = 1.0) -> float:
        """Return log p(y | state)^power; a conjugate one has the weights integrated out."""
        target = self.target
        if not target.rows:
            return power * target.log_likelihood(target.latent(self.weights))
        (rows,), variance, noise = target.rows, self.variances(0), self.noise(0)
        used = np.flatnonzero(variance)
        collapsed = collapse(target.space(0, 0).system(used, rows, power), variance[used])
        fit = data_term(collapsed.misfit, power * rows.n_rows, noise)
        jacobian = power * rows.n_rows * np.log(target.terms.units).sum()
        return fit - 0.5 * len(noise) * collapsed.log_det - jacobian

    def sample(self, count: int, thin: int = 1) -> Draw:
        """Advance a model with one block, and return ``count`` states ``thin`` sweeps apart."""
        n_groups, (n_functions, n_bases) = len(self.scales), self.weights.shape
        draws = Draw(
            np.empty((count, n_functions, n_bases)),
            np.empty((count, len(self.noise(0)))),
            np.empty((count, n_groups, n_bases)),
            np.empty((count, n_groups, n_bases), dtype=bool),
            np.empty((count, n_groups, 2)),
            np.empty((count, sum(map(np.size, self.target.point.values())))),
        )
        units = np.empty((count, n_functions))
        for index in range(count):
            for _ in range(thin):
                self.step()
            draws.weights[index], draws.noise[index] = self.weights, self.noise(0)
            units[index] = self.target.terms.units
            if self.target.point:
                draws.hyper[index] = np.hstack(list(self.target.point.values()))
            for group, (scales,) in enumerate(self.scales):
                draws.local[index, group] = scales.local
                draws.included[index, group] = scales.included
                draws.shared[index, group] = scales.shared
        draws.weights[:] *= units[..., None]
        draws.noise[:] *= units[:, : draws.noise.shape[1]] ** 2
        return draws
