"""The rows that structures are scored on, with their columns gathered into inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.kernels import RBF, Kernel, Periodic
from bayeskern.model.data import TrainingData
from bayeskern.model.kernel_prior import KernelPrior
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.process.density import ProcessLikelihood

# Shares of y's variance. The first keeps noise-free rows within reach of a Cholesky factor. The
# second stops the steps between labels from being traced as if they were exact.
_HIDDEN_NOISE, _HIDDEN_LABEL_NOISE = 1e-6, 0.1
_FEWEST_VALUES = 8


class Input(NamedTuple):
    """One of the user's columns."""

    name: str | int
    columns: tuple[int, ...]  # of the encoded X. After a number's own comes any mark of its gaps
    kind: str = "number"  # or "date", "duration" or "category"
    is_ordered: bool = False  # whether a change point may lie along it
    levels: tuple[tuple[str, np.ndarray], ...] = ()  # a category's labels, with their encoding

    @property
    def active(self) -> list[int]:
        """The columns that kernels act on."""
        return list(self.columns if self.kind == "category" else self.columns[:1])


@dataclass(frozen=True)
class Axis:
    """An input's values at the rows, and the figures that place the priors."""

    values: np.ndarray  # rows × its active columns
    mean: float
    sd: float
    low: float
    span: float
    n_values: int
    kinds: tuple[str, ...]  # of the factors that can act on it

    @classmethod
    def of(cls, values: np.ndarray, is_category: bool) -> Self:
        x, n_values = values[:, 0], len(np.unique(values, axis=0))
        kinds: tuple[str, ...] = ("linear", "rbf", "matern12", "periodic")
        if n_values < 3:
            kinds = ("linear",) * (n_values - 1) if values.shape[1] == 1 else ("rbf",)
        elif is_category:
            kinds = kinds[values.shape[1] > 1 : 2]  # one column holds the effects of many levels
        elif n_values < _FEWEST_VALUES:
            kinds = kinds[:2]
        sd = float(np.sqrt((values - values[0]).var(axis=0).sum()))
        return cls(values, x.mean(), sd, x.min(), np.ptp(x), n_values, kinds if sd else ())

    def _prior(self, form: Kernel) -> KernelPrior:
        """Return the one that estimators and `marginal_likelihood` give a kernel on this input."""
        kernel = form.initialized(self.values)
        return KernelPrior.on_parameters(form.free_parameters(), kernel, self.values)

    @cached_property
    def smooth_prior(self) -> KernelPrior:
        return self._prior(RBF(per_feature=False))

    @cached_property
    def periodic_prior(self) -> KernelPrior:
        return self._prior(Periodic())

    @property
    def x(self) -> np.ndarray:
        return self.values[:, 0]

    @property
    def z(self) -> np.ndarray:
        return (self.x - self.mean) / self.sd


@dataclass(frozen=True)
class Rows:
    """Distinct rows. Each output, or each class's indicator, has a process of the same kernel."""

    X: np.ndarray
    Y: np.ndarray  # rows × outputs
    weights: np.ndarray
    inputs: Sequence[Input]
    sources: np.ndarray  # each row's place among those given
    are_labels: bool = False
    outliers: tuple[int, ...] = ()  # the places of those that were dropped
    noise_shape: NoiseShape | None = None
    optimism: float = 0.0  # nats that this shape gains merely by being fitted

    @classmethod
    def of(cls, data: TrainingData, inputs: Sequence[Input]) -> Self:
        Y = data.y.T
        if data.n_classes:
            classes = np.unique(Y)
            Y = (classes[int(len(classes) == 2) :] == Y) * 1.0
        return cls(data.X, Y, data.weights, inputs, data.rows, bool(data.n_classes))

    def without(self, sources: Sequence[int]) -> Self:
        """Drop the rows that have these places among those given."""
        is_out, names = np.isin(self.sources, sources), ("X", "Y", "weights", "sources")
        kept: dict[str, Any] = {name: getattr(self, name)[~is_out] for name in names}
        return replace(self, **kept, outliers=(*self.outliers, *self.sources[is_out].tolist()))

    def noise_factor(self, X: np.ndarray) -> np.ndarray:
        return np.ones(len(X)) if self.noise_shape is None else self.noise_shape.at(X)

    @cached_property
    def cost_of_noise(self) -> float:
        """What varying noise takes from `likelihood`'s log density: its Jacobian and optimism."""
        return float(self.weights @ np.log(self.noise_factor(self.X))) + self.optimism

    @cached_property
    def _precisions(self) -> np.ndarray:
        return self.weights / self.noise_factor(self.X) ** 2

    @cached_property
    def location(self) -> np.ndarray:
        return self.Y[0] + np.average(self.Y - self.Y[0], axis=0, weights=self._precisions)

    @cached_property
    def likelihood(self) -> ProcessLikelihood:
        residuals = self.Y - self.location
        scale = np.sqrt(np.average(residuals**2, axis=0, weights=self.weights))
        scale = np.where(scale > 0, scale, 1.0)
        hidden = _HIDDEN_LABEL_NOISE if self.are_labels else _HIDDEN_NOISE
        observed = residuals / scale, scale, self._precisions
        return ProcessLikelihood(*observed, hidden_noise=hidden, n_observations=self.weights.sum())

    @cached_property
    def axes(self) -> list[Axis]:
        inputs = self.inputs
        return [Axis.of(self.X[:, column.active], column.kind == "category") for column in inputs]

    @cached_property
    def usable(self) -> list[int]:
        """The inputs that vary."""
        return [j for j, axis in enumerate(self.axes) if axis.kinds]

    @cached_property
    def ordered(self) -> int | None:
        """The input along which there may be change points."""
        able = (j for j in self.usable if "periodic" in self.axes[j].kinds)
        return next((j for j in able if self.inputs[j].is_ordered), None)
