"""A stage's predictions of rows that it had not seen, by which likelihoods are compared."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayeskern.likelihoods import Gaussian
from bayeskern.likelihoods.conditions import Conditions
from bayeskern.model.data import TrainingData
from bayeskern.tuning.held_out import latent_at_rows, leave_one_out
from bayeskern.tuning.noise_learning import Errors
from bayeskern.tuning.stages import Stage

_MOST_ROWS, _MOST_LOO_ROWS = 4_000, 1_500
_MOST_STRAGGLERS, _STRAGGLING = 20, 1.5  # times the largest residual among the held-out rows
_ROUNDING_VARIANCE = 1 / 12


@dataclass(frozen=True)
class Residuals:
    """``data`` are the user's, whatever stood in for them. Arrays are over ``rows``."""

    stage: Stage
    data: TrainingData
    rows: np.ndarray
    weights: np.ndarray
    mean: np.ndarray
    variance: np.ndarray  # the function's
    stragglers: np.ndarray

    @classmethod
    def of(cls, stage: Stage, data: TrainingData, like: "Residuals | None" = None) -> Self:
        """Take the search's held-out rows or, where it has none, leave rows out in turn.

        The few wildest among all other rows join them, since one such row can spoil a fit.
        """
        if (held_out := stage.tuning.held_out) is None:
            rows = data.sample(_MOST_LOO_ROWS)
            weights, summary = data.weights[rows], leave_one_out(stage.posterior, rows)
        else:
            kept = np.s_[:: len(held_out.rows) // _MOST_ROWS + 1]
            rows, weights, summary = (
                held_out.rows[kept],
                held_out.weights[kept],
                held_out.summary[..., kept],
            )
        (mean,), (variance,) = summary
        # Only where y has few values are equal rows separate observations, and not copies.
        is_counted = np.bincount(data.inputs)[data.inputs[rows]] > 1
        if not (is_counted.any() and 2 * len(np.unique(data.y)) < len(data.X)):
            is_counted[:] = False
        weights = np.where(is_counted, weights, 1.0)
        others = (
            np.flatnonzero(np.bincount(rows, minlength=len(data.X)) == 0)
            if like is None
            else like.stragglers
        )
        fitted = latent_at_rows(stage.posterior, others).mean[0] if len(others) else np.zeros(0)
        if like is None and len(others):
            y = stage.model.likelihood.link(data.y[0])
            sizes = np.abs(y[others] - fitted) / (np.abs(y[rows] - mean).max() + 1e-300)
            wild = np.flatnonzero(sizes > _STRAGGLING)
            wild = wild[np.argsort(-sizes[wild])[:_MOST_STRAGGLERS]]
            others, fitted = others[wild], fitted[wild]
        ones = np.ones(len(others))
        parts = (
            (rows, others),
            (weights, ones * len(rows) / len(data.X)),
            (mean, fitted),
            (variance, 0 * ones),
        )
        return cls(stage, data, *map(np.concatenate, parts), others)  # type: ignore[call-arg]

    def take(self, chosen: np.ndarray) -> Self:
        names = "rows", "weights", "mean", "variance"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    @cached_property
    def y(self) -> np.ndarray:
        return self.data.y[0, self.rows]

    @cached_property
    def conditions(self) -> Conditions:
        return self.data.conditions.take(self.rows)

    @cached_property
    def is_whole(self) -> bool:
        """Whether y holds whole numbers, at steps of 1."""
        y = self.data.y[0]
        return bool(np.all(y == np.round(y)) and np.any(np.diff(np.unique(y)) == 1))

    @cached_property
    def noise_variance(self) -> float:
        """The stage's σ², as held-out rows show it if they can."""
        stage = self.stage
        if stage.tuning.held_out is None or stage.tuning.calibration is None:
            return float(np.ravel(stage.posterior.likelihood.latent_noise)[0])
        return float(stage.tuning.calibration.correction[0])

    @cached_property
    def relative_variance(self) -> np.ndarray:
        """The function's variance, as it would be under constant noise."""
        if (shape := self.stage.model.data.noise_shape) is None:
            return self.variance
        return self.variance / shape.at(self.data.X[self.rows]) ** 2

    @cached_property
    def errors(self) -> Errors:
        """A fit is surer where the noise is low, so the function's variance scales with it."""
        likelihood, conditions = self.stage.model.likelihood, self.conditions
        residuals = likelihood.link(self.y) - self.mean
        scaled, fixed = self.noise_variance + self.relative_variance, 0 * residuals
        if self.data.known & {"y_std", "groups"}:  # which set the function's variance instead
            scaled, fixed = self.noise_variance + fixed, self.variance
            fixed = fixed if conditions.y_std is None else fixed + conditions.y_std**2
        squares = residuals**2 + _ROUNDING_VARIANCE * (likelihood.is_additive and self.is_whole)
        if (sides := conditions.censored) is not None:
            total = scaled + fixed
            gradient = Gaussian(np.sqrt(total)).beyond_derivatives(residuals, 0 * total, sides)[0]
            squares = np.where(sides, total * (1 + residuals * gradient), squares)
        return Errors(residuals, self.weights, scaled, fixed, squares)
