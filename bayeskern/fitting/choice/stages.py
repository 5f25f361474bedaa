"""A likelihood at one stage of a fit, and its score on rows that are left out in turn."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayeskern.fitting.options import Options
from bayeskern.inference.posterior import NormalPosterior
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.parameters import Hyperprior
from bayeskern.likelihoods.sites import Sites, log_scores
from bayeskern.model.data import TrainingData
from bayeskern.model.latent import flattened, unflattened
from bayeskern.process.effort import SCORED_ROWS
from bayeskern.process.observations import Process
from bayeskern.process.optimizers import climb

CHANCE_LEAD = 3.0
"""Nats, which a process on pure noise reaches about one time in twenty-five."""

_DIFFERENCE = 1e-4


def lead(gains: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the sum of the rows' gains in log score, and its standard error."""
    deviations = gains - np.average(gains, weights=weights)
    return float(gains @ weights), float(np.sqrt(deviations**2 @ weights))


def _free_priors(family: Likelihood, data: TrainingData) -> dict[str, Hyperprior]:
    scale = family.given(data.conditions).locate(data.y, data.weights, True)[1]
    return family.free_priors(scale[:, None] if len(scale) > 1 else scale[0])


@dataclass(frozen=True)
class Stage:
    """The options' likelihood with its parameters set, and the cavities of a fit under it."""

    options: Options
    data: TrainingData
    likelihood: Likelihood
    cavities: Latent
    kernel: Kernel | None = None  # the estimator's, finished
    process: Process | None = None
    posterior: NormalPosterior | None = None  # type-II ML's, once there is one
    penalty: float = 0.0  # nats for each of its bases
    optimism: float = 0.0  # nats that a shape of the noise gains merely by being fitted
    site_likelihood: Likelihood | None = None  # a wider one, where the rows need it
    held_out: "Stage | None" = None  # the same on rows that refits to folds predicted

    @classmethod
    def first(cls, options: Options, data: TrainingData) -> Self:
        """Return the stage that knows only y's location and spread."""
        family = options.likelihood
        location, scale = family.given(data.conditions).locate(data.y, data.weights, True)
        starts = {name: prior.start for name, prior in _free_priors(family, data).items()}
        ones = np.ones((len(scale) * family.n_functions, len(data.X)))
        mean = location[:, None] * ones + data.conditions.offset
        cavities = Latent(mean, scale[:, None] ** 2 * ones)
        return cls(options, data, replace(family, **starts), cavities)

    @cached_property
    def sites(self) -> Sites:
        likelihood = self.site_likelihood or self.likelihood
        return Sites.of(likelihood.given(self.data.conditions), self.data.y, self.cavities)

    @property
    def group_std(self) -> np.ndarray:
        source = self.process or self.posterior
        return np.zeros(0) if source is None else source.group_std

    @property
    def judge(self) -> "Stage":
        """The stage whose cavities can be trusted as predictions of new rows."""
        return self.held_out or self

    @property
    def n_parameters(self) -> int:
        """How many of the kernel's were learnt."""
        form, kernel = self.options.kernel, self.kernel
        if form is None or kernel is None:
            return 0
        return sum(np.size(kernel.lookup(path)) for path in form.free_parameters())

    @cached_property
    def residuals(self) -> np.ndarray:
        """The first output's, on the scale of f."""
        bound = self.likelihood.given(self.data.conditions)
        return (bound.link(self.data.y) + bound.conditions.offset - self.cavities.mean)[0]

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows on which it is judged, and what each counts for."""
        rows = self.data.sample(SCORED_ROWS)
        return rows, self.data.weights[rows] * self.data.sampled_shares(rows)

    def on_complete_rows(self) -> Self:
        """Return it without rows that had a missing cell, unless most did.

        What such cells hide is not noise, and estimators allow for it row by row.
        """
        data = self.data
        if data.has_gap is None or data.has_gap[data.rows].mean() > 0.5:
            return self
        rows = np.flatnonzero(~data.has_gap[data.rows])
        return replace(self, data=data.take(rows), cavities=self.cavities.take(rows))

    def log_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the log probability of some rows' y, given the other rows."""
        bound = self.likelihood.given(self.data.conditions.take(rows))
        return log_scores(bound, self.data.y[:, rows], self.cavities.take(rows))

    @cached_property
    def score(self) -> float:
        rows, weights = self.scored
        return float(self.log_scores(rows) @ weights) - self.optimism

    def with_best_parameters(self) -> Self:
        """Maximise the score times their prior, as expectation propagation's evidence would."""
        if not (priors := _free_priors(self.options.likelihood, self.data)):
            return self
        rows, weights = self.scored
        bound = self.likelihood.given(self.data.conditions.take(rows))
        y, cavities = self.data.y[:, rows], self.cavities.take(rows)
        present = {name: np.log(getattr(bound, name) - p.least) for name, p in priors.items()}

        def values(logs: np.ndarray) -> dict[str, Any]:
            excess = unflattened(np.exp(logs), present)
            return {name: prior.least + excess[name] for name, prior in priors.items()}

        def density(logs: np.ndarray) -> float:
            excess = unflattened(np.exp(logs), present)
            log_prior = sum(np.sum(p.log_density(excess[name])) for name, p in priors.items())
            score = log_scores(replace(bound, **values(logs)), y, cavities) @ weights
            return float(np.nan_to_num(score + log_prior + logs.sum(), nan=-np.inf))

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            steps = _DIFFERENCE * np.eye(len(logs) + 1, len(logs), k=-1)
            with np.errstate(all="ignore"):  # a trial that overflows just loses
                value, *moved = (density(logs + step) for step in steps)
                return value, (np.array(moved) - value) / _DIFFERENCE

        start = flattened(present, priors)
        best = climb(objective, start, np.ones(len(start)), 0.02, most_evaluations=40)[0]
        return replace(self, likelihood=replace(self.likelihood, **values(best)))

    @cached_property
    def lead(self) -> float:
        """The score, less that of a level alone."""
        return self.score - self.with_level_alone().score

    @property
    def is_doubtful(self) -> bool:
        """Whether its lead could be chance, by which each parameter gains about half a nat."""
        return bool(self.n_parameters) and self.lead < CHANCE_LEAD + self.n_parameters / 2

    def with_level_alone(self) -> Self:
        """Return the stage whose cavities are a level, with any exposures and groups."""
        (targets, precisions), data = self.sites, self.data
        weights, offset = precisions * data.weights, data.conditions.offset
        total = weights.sum(axis=1, keepdims=True)
        level = np.sum(weights * (targets - offset), axis=1, keepdims=True) / total
        if self.likelihood.is_softmax:
            level = data.base_logits[:, None]
        elif not (self.likelihood.has_noise or self.likelihood.is_separable):
            bound = self.likelihood.given(data.conditions)
            level = bound.locate(data.y, data.weights, True)[0][:, None]
        ones = np.ones(targets.shape)
        groups, variance = data.membership, 1 / total
        if groups is not None and self.process is not None:
            variance = variance + groups.design**2 @ groups.sds(self.group_std) ** 2
        cavities = Latent(level * ones + offset, variance * ones)
        return replace(self, cavities=cavities).with_best_parameters()
