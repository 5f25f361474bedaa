"""A kernel that gives way to another at some value of one column."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bayeskern.kernels.base import Gradient, Kernel, Tensor, check_positive, is_symbolic
from bayeskern.kernels.composite import Sum
from bayeskern.kernels.leaf import column_spread, standard_targets
from bayeskern.solvers.gaussian_process import Spectrum
from bayeskern.support.inputs import imputed
from bayeskern.support.rows import fixed_sample

_MOST_ROWS, _N_PLACES = 250, 16  # of the scan for a location, which factorises at each place
_WIDTH_FACTORS, _RIDGES = (0.1, 1.0), np.array([0.01, 0.3])
_FIRST_WIDTH = 0.02  # of the column's sd


def share_after(scores: Tensor, xp: Any = np) -> Tensor:
    """Return the logistic function, in a form that cannot overflow."""
    return (1 + xp.tanh(scores / 2)) / 2


class ChangePoint(Sum):
    """(1 − s)(1 − s′) · left + balance · s s′ · right, for s = logistic((x − location) / width).

    The functions before and after the change are independent.

    Parameters
    ----------
    left : Kernel
        The kernel before the change. `Constant` stands for a level.
    right : Kernel
        The kernel after it.
    location : float, optional
        In the column's units. If it is left out, estimators put it where a Gaussian process's
        marginal likelihood is highest.
    width : float, optional
        Learnt if left out. The change is 90% done within three widths on each side.
    balance : float, optional
        The weight of ``right``. Learnt if left out.
    column : int or str, default=0
        The ordered column.

    References
    ----------
    Lloyd, Duvenaud, Grosse, Tenenbaum and Ghahramani (2014). Automatic construction and
    natural-language description of nonparametric regression models. *AAAI*.

    Examples
    --------
    >>> import bayeskern as bk
    >>> level = bk.kernels.Constant()
    >>> bk.kernels.ChangePoint(level, level, 5.0, 0.1)([0.0], [4.0, 6.0]).round(3)
    array([[1., 0.]])
    """

    symbol = "changepoint"
    is_stationary = False
    from_targets = "location"
    # A sum's short cuts leave out the windows.
    diag = Kernel.diag
    differentiated = Kernel.differentiated

    def __init__(
        self,
        left: Kernel,
        right: Kernel,
        location: Tensor = None,
        width: Tensor = None,
        balance: float | None = None,
        *,
        column: int | str = 0,
    ) -> None:
        super().__init__(left, right, balance)
        self.location = location
        self.width = width
        self.column: Any = column

    def _scores(self, X: Tensor) -> Tensor:
        moved = X[:, self.column] - (0.0 if self.location is None else self.location)
        return moved if self.width is None else moved / self.width

    def _windows(self, X: Tensor, Y: Tensor, xp: Any) -> tuple[Tensor, Tensor]:
        a, b = share_after(self._scores(X), xp)[:, None], share_after(self._scores(Y), xp)[None, :]
        return (1 - a) * (1 - b), (a if self.balance is None else self.balance * a) * b

    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        before, after = self._windows(X, Y, xp)
        return before * self.left.formula(X, Y, xp) + after * self.right.formula(X, Y, xp)

    @property
    def stationary_part(self) -> Kernel | None:
        return Sum(self.left, self.right, self.balance).stationary_part

    def validate(self, n_features: int) -> None:
        if not (isinstance(self.column, int | np.integer) and 0 <= self.column < n_features):
            raise ValueError(
                f"ChangePoint's column must be a position below {n_features}, or the name of a "
                f"column of a DataFrame that an estimator is fitted to; got {self.column!r}."
            )
        for name in ("location", "width"):
            value = getattr(self, name)
            if value is None or is_symbolic(value):
                continue
            if (
                np.asarray(value).dtype.kind not in "iuf"
                or np.ndim(value)
                or not np.isfinite(value)
            ):
                raise ValueError(
                    f"ChangePoint's {name} must be one finite number, which for dates counts days "
                    f"from 1970; got {value!r}."
                )
        check_positive(self, "width")
        super().validate(n_features)

    def free_parameters(self) -> list[str]:
        left_out = [name for name in ("width", "balance") if getattr(self, name) is None]
        return [*Kernel.free_parameters(self), *left_out]

    def with_column_names(self, names: Sequence[str] | None) -> Self:
        result = super().with_column_names(names)
        if names is None or not isinstance(self.column, str):
            return result
        if self.column not in (known := list(names)):
            raise ValueError(f"The kernel changes along {self.column!r}, but X has {known}.")
        return result.replace(column=known.index(self.column))

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        result, X = Sum.initialized(self._with_levels(), X, y), imputed(X)
        if self.width is None:
            result = result.replace(width=_FIRST_WIDTH * column_spread(X)[self.column])
        return result.replace(location=result._located(X, y)) if self.location is None else result

    def _located(self, X: np.ndarray, y: np.ndarray | None) -> float:
        """Scan the gaps between rows, coarsely and then around the best."""
        rows = fixed_sample(len(X), _MOST_ROWS)
        values = np.unique(X[rows, self.column])
        Y = np.zeros(0) if y is None else standard_targets(y.reshape(len(X), -1)[rows])
        if not Y.size or len(values) < 2 or not self.is_mercer:
            return float(np.median(values))
        X, places = X[rows], (values[1:] + values[:-1]) / 2
        sides = [
            [side.widened(factor).matrix(X, X) for factor in _WIDTH_FACTORS[not side.widths() :]]
            for side in (self.left, self.right)
        ]

        def loss(place: int) -> float:
            # The sides of an abrupt change are two processes, each with an amplitude of its own.
            is_after, total = X[:, self.column] > places[place], 0.0
            for is_on_side, matrices in zip((~is_after, is_after), sides, strict=True):
                blocks = [K[np.ix_(is_on_side, is_on_side)] for K in matrices]
                spectra = [Spectrum(1 + K / (K.diagonal().mean() or 1.0)) for K in blocks]
                total += min(each.profile(Y[is_on_side]).losses(_RIDGES).min() for each in spectra)
            return total

        edge = min(2, (len(places) - 1) // 2)  # one or two rows would fit their own side exactly
        inner, step = range(edge, len(places) - edge), len(places) // _N_PLACES + 1
        rough = min(inner[::step], key=loss)
        return float(places[min((at for at in inner if abs(at - rough) < step), key=loss)])

    def _gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        scores, (before, after) = self._scores(X), self._windows(X, X, np)
        left = np.sum(weights * before * self.left.matrix(X, X), axis=1)
        right = np.sum(weights * after * self.right.matrix(X, X), axis=1)
        share = share_after(scores)
        by_width = 2 * scores @ (share * left - (1 - share) * right)
        direct = {"balance": right.sum(), "width": by_width}
        return Kernel._gradient(self, X, weights) | {k: np.asarray(v) for k, v in direct.items()}

    def _sensitivity(self, operand: str, X: np.ndarray) -> Any:
        return self._windows(X, X, np)[operand == "right"]

    def terms(self) -> list[Kernel]:
        return [self]
