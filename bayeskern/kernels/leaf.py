"""What the kernels on columns of X share: a choice of columns and their length scales."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from bayeskern.kernels.base import (
    Differentiated,
    Gradient,
    Kernel,
    Tensor,
    check_positive,
    is_symbolic,
)
from bayeskern.support.inputs import imputed
from bayeskern.support.parameters import with_parameters

type Columns = Sequence[int] | Sequence[str] | int | str | None

_LOG_STEP = 1e-6


def column_spread(X: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, wild cells aside, or its size if it is constant."""
    return _deviation(imputed(X))


def _deviation(X: np.ndarray) -> np.ndarray:
    spread = (X - X[:1]).std(axis=0)
    return np.where(spread > 0, spread, np.maximum(np.abs(X[0]), 1.0))


def standard_targets(Y: np.ndarray) -> np.ndarray:
    """Return the columns of Y that vary, each with mean 0 and standard deviation 1."""
    varying = Y[:, np.ptp(Y, axis=0) > 0]
    centred = varying - varying.mean(axis=0)
    return centred / centred.std(axis=0)


def log_derivative(function: Callable[[float], Tensor], value: Tensor) -> Tensor:
    """Differentiate by log(factor) a function of a factor, whose value at 1 is known.

    Differences keep each kernel's formula in one place, and six digits suit an optimiser.
    """
    return (function(1.0 + _LOG_STEP) - value) / _LOG_STEP


@with_parameters
class Leaf(Kernel):
    """A kernel on chosen columns, with one length scale or one per column.

    Parameters
    ----------
    lengthscale : float or array of shape (n_features,), optional
        One width, or one per column, in the units of X. Learnt if left out.
    columns : list of int or str, optional
        The columns that the kernel sees; all by default.
    per_feature : bool, default=True
        Whether a learnt width is one per column, or one for all.
    """

    learnable: ClassVar[tuple[str, ...]] = ("lengthscale",)

    lengthscale: Tensor = None
    _: KW_ONLY
    columns: Columns = None
    per_feature: bool = True

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        return self._on_columns(self._select(X), self._select(Y), xp)

    def _on_columns(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        raise NotImplementedError

    def _select(self, X: Tensor) -> Tensor:
        return X if self.columns is None else X[:, np.atleast_1d(self.columns)]

    def _value(self, name: str, default: float = 1.0) -> Tensor:
        value = getattr(self, name)
        if value is None:
            return default
        return value if is_symbolic(value) else np.asarray(value, dtype=np.float64)

    def validate(self, n_features: int) -> None:
        if self.columns is not None:
            chosen = np.atleast_1d(self.columns)
            if chosen.dtype.kind not in "iu" or not chosen.size:
                raise ValueError(
                    f"columns={self.columns!r} must be positions, or names of the columns of a "
                    "DataFrame that an estimator is fitted to."
                )
            if chosen.max() >= n_features or chosen.min() < -n_features:
                raise ValueError(f"columns={self.columns!r}, but X has {n_features} columns.")
            n_features = chosen.size
        for name in self.learnable:
            check_positive(self, name, or_zero=name == "offset")
            value = getattr(self, name)
            if not is_symbolic(value) and np.shape(value) not in ((), (1,), (n_features,)):
                raise ValueError(
                    f"{type(self).__name__}'s {name} has {np.size(value)} values for "
                    f"{n_features} columns; give one, or one per column."
                )

    def free_parameters(self) -> list[str]:
        return [name for name in self.learnable if getattr(self, name) is None]

    def widths(self) -> list[str]:
        return ["lengthscale"]

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        return self._select(X) / self._value("lengthscale") if self.is_stationary else X[:, :0]

    def with_column_names(self, names: Sequence[str] | None) -> Self:
        chosen = [] if self.columns is None else np.atleast_1d(self.columns).tolist()
        if names is None or not any(isinstance(name, str) for name in chosen):
            return self
        known = list(names)
        if unknown := [name for name in chosen if name not in known]:
            raise ValueError(f"The kernel asks for columns {unknown}, but X has {known}.")
        return self.replace(columns=[known.index(name) for name in chosen])

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        guesses = self._guesses(imputed(self._select(X)), y)
        return self.replace(**{k: v for k, v in guesses.items() if getattr(self, k) is None})

    def _guesses(self, X: np.ndarray, y: np.ndarray | None) -> dict[str, Any]:
        return {"lengthscale": self._spread(X) * np.sqrt(X.shape[1])}

    def _spread(self, X: np.ndarray) -> Tensor:
        spread = _deviation(X)
        return spread if self.per_feature else float(np.sqrt(np.mean(spread**2)))

    def differentiated(self, X: np.ndarray) -> Differentiated:
        matrix, by_column = self._differentiated(self._select(X))

        def gradient(weights: np.ndarray) -> Gradient:
            return {
                name: slopes if np.size(getattr(self, name)) > 1 else np.asarray(slopes.sum())
                for name, slopes in by_column(weights).items()
            }

        return matrix, gradient

    def _differentiated(self, X: np.ndarray) -> Differentiated:
        return self._on_columns(X, X, np), partial(self._column_gradient, X)

    def _column_gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        """As ``gradient``, with an entry for each column even where they share a value."""
        raise NotImplementedError


class Profiled(Leaf):
    """A leaf that applies a function of one variable to distances or inner products."""

    def _profile(self, argument: Tensor, xp: Any) -> Tensor:
        raise NotImplementedError

    def _shape_gradient(
        self, argument: np.ndarray, value: np.ndarray, weights: np.ndarray
    ) -> Gradient:
        """The gradient by the learnable parameters of the profile itself."""

        def derivative(name: str) -> np.ndarray:
            def changed(factor: float) -> np.ndarray:
                return self.replace(**{name: self._value(name) * factor})._profile(argument, np)

            return np.asarray(np.vdot(weights, log_derivative(changed, value)))

        return {name: derivative(name) for name in self.learnable if name != "lengthscale"}
