"""A model at one point, prepared for the collapsed sampler's sweeps. Chains share it."""

from functools import cached_property, partial

import numpy as np

from bayeskern.likelihoods.base import PseudoData
from bayeskern.mcmc.sweeps import spaces
from bayeskern.mcmc.sweeps.spaces import Columns, GaussianRows, OnDemand, Space
from bayeskern.model.latent import LatentModel, Point, Terms
from bayeskern.solvers.factor import LEAST_PRECISION
from bayeskern.solvers.shrinkage import RIDGE, Shrinkage


class Target:
    """Weights are in the predictor's units, on the F fixed columns and then the P bases.

    A group is a set of functions that share their scales. A block is swept together with the
    first fixed column, which is usually the intercept.
    """

    def __init__(self, model: LatentModel, point: Point, earlier: "Target | None" = None) -> None:
        self.model, self.point, (given,) = model, point, model.at(point)
        self.terms = terms = given.with_group_columns()
        count = len(terms.units)
        self.groups = [slice(0, count)] if terms.shared else [slice(k, k + 1) for k in range(count)]
        self.n_fixed, self.first = len(terms.fixed), min(len(terms.fixed), 1)
        self.is_simple = len(terms.blocks) == 1 and self.n_fixed <= 1
        self._columns: dict[int, Columns] = {}
        self._spaces: dict[tuple[int, int], Space] = {}
        self.places = [
            np.concatenate([np.arange(self.first), self.n_fixed + np.arange(s.start, s.stop)])
            for s, _ in terms.blocks
        ]
        is_alike = earlier is not None and earlier.terms.design is terms.design
        if earlier is not None and is_alike and np.array_equal(earlier.terms.fixed, terms.fixed):
            self._columns, self._spaces = earlier._columns, earlier._spaces

    def columns(self, group: int) -> Columns:
        """Return a group's columns. Where the kernel moves, a sparse model needs only a few."""
        terms = self.terms
        group *= terms.ratios is not None
        if group not in self._columns:
            count, compute = len(terms.design.home_rows), partial(_columns, terms, group)
            if self.model.basis_inputs and all(prior.exclusion for prior in self.priors[0]):
                shape = self.n_fixed + count, len(terms.weights)
                self._columns[group] = OnDemand(compute, shape)
            else:
                self._columns[group] = compute(np.arange(self.n_fixed + count))
        return self._columns[group]

    def space(self, group: int, block: int) -> Space:
        key, prior = (group * (self.terms.ratios is not None), block), self.priors[group][block]
        if key not in self._spaces:
            columns = self.columns(group)
            columns = columns if self.is_simple else columns[self.places[block]]
            usual = self.rows[group] if self.rows else None
            is_brief = bool(self.model.basis_inputs) and prior.family == RIDGE
            self._spaces[key] = spaces.space_for(prior, columns, usual, is_brief)
        return self._spaces[key]

    @property
    def leaders(self) -> list[np.ndarray]:
        """Each block's, as in `Scales`."""
        each = (prior.leaders(span.stop - span.start) for span, prior in self.terms.blocks)
        intercept = np.full(self.first, -1)
        return [np.append(intercept, places + self.first * (places >= 0)) for places in each]

    @cached_property
    def fixed_variances(self) -> np.ndarray:
        return (self.terms.fixed_sds / self.terms.units[:, None]) ** 2

    @cached_property
    def priors(self) -> list[list[Shrinkage]]:
        """Each block's prior for each group, as the compiled sweeps see it."""
        terms = self.terms

        def constants(function: int, block: Shrinkage) -> Shrinkage:
            unit = terms.units[function]
            ones = np.ones((len(terms.units), 1))
            noise = np.min(terms.likelihood.unit(terms.units[:, None]) * ones, axis=1)
            floor = LEAST_PRECISION * terms.weights.sum() * (unit / noise[function]) ** 2
            return block._replace(
                intercept_precision=float(self.first and 1 / self.fixed_variances[function, 0]),
                least_precision=float(block.least_precision + floor),
            )

        blocks = [prior.constants(span.stop - span.start) for span, prior in terms.blocks]
        return [[constants(group.start, block) for block in blocks] for group in self.groups]

    @cached_property
    def rows(self) -> list[GaussianRows]:
        """Each group's observations under a conjugate likelihood; otherwise none."""
        terms = self.terms
        if not terms.likelihood.is_conjugate:
            return []
        targets = (terms.y - terms.offset) / terms.units[:, None]
        weights = terms.weights * (terms.units[:, None] / terms.noise_sd) ** 2
        each = (GaussianRows.of(targets[group], weights[group.start]) for group in self.groups)
        return [rows._replace(n_rows=float(terms.weights.sum())) for rows in each]

    def rows_of(self, pseudo: PseudoData, function: int) -> GaussianRows:
        """Return pseudo-data on one whole function as observations of its weights' part."""
        (precision, pull), unit = pseudo, self.terms.units[function]
        pull = (pull - precision * self.terms.offset[function]) * unit
        return GaussianRows(precision * unit**2, pull[None], np.zeros(1), 1.0)

    def latent(self, weights: np.ndarray) -> np.ndarray:
        """Return the K functions at the rows."""
        if self.terms.ratios is None:
            values = spaces.combination(weights, self.columns(0))
        else:
            each = [spaces.combination(w[None], self.columns(k)) for k, w in enumerate(weights)]
            values = np.vstack(each)
        return self.terms.offset + self.terms.units[:, None] * values

    def log_likelihood(self, latent: np.ndarray) -> float:
        terms = self.terms
        return terms.likelihood.total(terms.y, latent, terms.weights) + terms.log_jacobian


def _columns(terms: Terms, group: int, places: np.ndarray) -> np.ndarray:
    is_basis, result = places >= len(terms.fixed), np.empty((len(places), len(terms.weights)))
    result[~is_basis] = terms.fixed[places[~is_basis]]
    if len(bases := places[is_basis] - len(terms.fixed)):
        values = terms.design.standardized(bases, terms.weights).columns
        ratios = terms.ratios
        result[is_basis] = values if ratios is None else values * ratios[group, bases, None]
    return result
