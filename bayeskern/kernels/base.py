"""The kernel interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bayeskern.kernels.paths import Parameterized
from bayeskern.kernels.text import as_code, as_formula
from bayeskern.support.display import as_html
from bayeskern.support.docstrings import documented
from bayeskern.support.inputs import in_days
from bayeskern.support.lazy import pt

type Tensor = Any
"""A NumPy array or a PyTensor variable."""
type Gradient = dict[str, np.ndarray]
type Differentiated = tuple[np.ndarray, Callable[[np.ndarray], Gradient]]
"""A kernel's matrix on some rows, and its `Kernel.gradient` there as a function of the weights."""

# Temporaries of this many entries stay in a core's cache.
TILE_ENTRIES = 32_768


def as_rows(X: ArrayLike) -> np.ndarray:
    """Return X as a float matrix; a vector is one column, and times are in days."""
    rows = np.asarray(in_days(X)[0], dtype=np.float64)
    if rows.ndim not in (1, 2):
        raise ValueError(f"A kernel takes a matrix with a row per point; got shape {rows.shape}.")
    return rows[:, None] if rows.ndim == 1 else rows


@documented()
class Kernel(Parameterized):
    """A function of two rows, and the base of all kernels.

    A parameter that is given is in the units of the data and is kept. One left as ``None`` is
    learnt by the estimators; in a direct call it counts as 1 (a centre as 0). Kernels combine with
    ``+``, ``*`` and ``**``. A subclass writes `formula`.

    Examples
    --------
    >>> from bayeskern.kernels import RBF, Linear
    >>> kernel = 2 * RBF(1.5) + Linear()
    >>> print(kernel)
    2*rbf(lengthscale=1.5) + linear
    """

    operands: tuple[str, ...] = ()
    """Names of the parameters that are themselves kernels."""
    from_rows = from_targets = ""
    """The parameter, if any, that `initialized` fills in for good: from X alone, or from y too."""
    symbol: ClassVar[str]
    """Its name in formulas, or its operator, if it has one."""
    kinds: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        if "symbol" in vars(cls):
            Kernel.kinds.setdefault(cls.symbol, cls)

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        """Return the matrix of κ(x, y).

        Parameters
        ----------
        X : array of shape (n, n_features)
            The rows x. A vector is one column.
        Y : array of shape (m, n_features), optional
            The rows y; by default X again.

        Returns
        -------
        ndarray of shape (n, m)
            The kernel matrix.

        Examples
        --------
        >>> bk.kernels.RBF(1.0)([0.0, 1.0]).round(2)
        array([[1.  , 0.61],
               [0.61, 1.  ]])
        """
        rows = as_rows(X)
        others = rows if Y is None else as_rows(Y)
        if rows.shape[1] != others.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} columns but Y has {others.shape[1]}.")
        self.validate(rows.shape[1])
        return self.matrix(rows, others)

    def matrix(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """Return the kernel matrix of two float matrices, without checks."""
        # Each tile scales its rows afresh, which among many columns outweighs the cache.
        side = 1 + min(X.shape[1] // 64, 3)
        entries = TILE_ENTRIES * side**2
        if 0 < len(X) * len(Y) <= entries:
            return self.formula(X, Y, np)
        result = np.empty((len(X), len(Y)))
        width = max(256 * side, min(len(Y), entries // max(len(X), 1)))
        height = entries // max(min(width, len(Y)), 1)
        for top, left in product(range(0, len(X), height), range(0, len(Y), width)):
            rows, columns = slice(top, top + height), slice(left, left + width)
            result[rows, columns] = self.formula(X[rows], Y[columns], np)
        return result

    @documented(__call__)
    def diag(self, X: ArrayLike) -> np.ndarray:
        """Return κ(x, x) for each row.

        Returns
        -------
        ndarray of shape (n,)
            The diagonal of the kernel matrix.

        Examples
        --------
        >>> bk.kernels.Linear(1.0).diag([2.0, 3.0])
        array([4., 9.])
        """
        rows = as_rows(X)
        if self.is_stationary and len(rows):
            return np.full(len(rows), self(rows[:1])[0, 0])
        blocks = np.array_split(rows, len(rows) // (512 if self._has_setup_cost else 64) + 1)
        return np.concatenate([np.diagonal(self(block)) for block in blocks])

    def symbolic(self, X: Tensor, Y: Tensor, n_features: int | None = None) -> Tensor:
        """Return the kernel matrix as a PyTensor graph; parameters may be random variables.

        Parameters
        ----------
        X : tensor of shape (n, n_features)
            The rows x.
        Y : tensor of shape (m, n_features)
            The rows y.
        n_features : int, optional
            The number of columns, if the tensors' types leave it open.

        Returns
        -------
        tensor of shape (n, m)
            The kernel matrix.

        Examples
        --------
        >>> bk.kernels.RBF(1.0).symbolic(np.zeros((2, 1)), np.ones((3, 1))).ndim
        2
        """
        X, Y = pt.as_tensor(X), pt.as_tensor(Y)
        width = n_features or X.type.shape[1] or Y.type.shape[1] or int(Y.shape[1].eval())
        rows = pt.specify_shape(X, (None, width))
        return self.formula(rows, pt.specify_shape(Y, (None, width)), pt)

    @documented(symbolic)
    def formula(self, X: Tensor, Y: Tensor, xp: Any) -> Tensor:
        """The definition, which serves arrays and graphs alike.

        Parameters
        ----------
        xp : module
            ``numpy`` or ``pytensor.tensor``.

        Returns
        -------
        array or tensor of shape (n, m)
            The kernel matrix.

        Examples
        --------
        >>> class Dot(bk.kernels.Kernel):
        ...     def formula(self, X, Y, xp):
        ...         return xp.dot(X, Y.T)
        >>> Dot()([2.0], [3.0])
        array([[6.]])
        """
        raise NotImplementedError

    def _children(self) -> dict[str, Kernel]:
        return {name: getattr(self, name) for name in self.operands}

    @property
    def _has_setup_cost(self) -> bool:
        """Whether each use of the formula has a fixed cost, which small blocks would repeat."""
        return any(child._has_setup_cost for child in self._children().values())

    @property
    def is_mercer(self) -> bool:
        """Whether every matrix of this kernel is positive semi-definite."""
        return all(child.is_mercer for child in self._children().values())

    @property
    def is_rough(self) -> bool:
        """Whether its functions have a corner at their centre."""
        return any(child.is_rough for child in self._children().values())

    @property
    def is_symmetric(self) -> bool:
        """Whether κ(x, y) is known to equal κ(y, x)."""
        return all(child.is_symmetric for child in self._children().values())

    @property
    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − y alone, after any map of the rows."""
        children = self._children().values()
        return bool(children) and all(child.is_stationary for child in children)

    @property
    def stationary_part(self) -> Kernel | None:
        """The sum of the terms that depend on x − y alone, if there are any."""
        if self.is_stationary:
            return self
        parts = {name: child.stationary_part for name, child in self._children().items()}
        return self.replace(**parts) if parts and None not in parts.values() else None

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        """Return the columns that its stationary terms read, each in units of its width."""
        return np.hstack([X[:, :0], *(each.coordinates(X) for each in self._children().values())])

    @property
    def awaits_data(self) -> bool:
        """Whether `initialized` has more to fill in than the parameters of `free_parameters`."""
        is_open = getattr(self, self.from_rows or self.from_targets, True) is None
        return is_open or any(child.awaits_data for child in self._children().values())

    @property
    def is_supervised(self) -> bool:
        """Whether `initialized` fills that in from y, which no prior then covers."""
        is_open = getattr(self, self.from_targets, True) is None
        return is_open or any(child.is_supervised for child in self._children().values())

    @property
    def is_guarded(self) -> bool:
        """Whether what it takes from y is too little to flatter the rows that it was taken from."""
        return all(child.is_guarded for child in self._children().values())

    @property
    def is_unfinished(self) -> bool:
        """Whether estimators have anything to learn of this kernel."""
        return bool(self.free_parameters()) or self.awaits_data

    def validate(self, n_features: int) -> None:
        """Raise ``ValueError`` if a parameter is out of range or does not fit the columns."""
        for child in self._children().values():
            child.validate(n_features)

    def free_parameters(self) -> list[str]:
        """Return the paths of the positive parameters that are still to be learnt."""
        children = self._children().items()
        return [f"{name}__{path}" for name, child in children for path in child.free_parameters()]

    def widths(self) -> list[str]:
        """Return the paths of the length scales, given or not."""
        children = self._children().items()
        return [f"{name}__{path}" for name, child in children for path in child.widths()]

    def widened(self, factor: Tensor, paths: Sequence[str] | None = None) -> Self:
        """Return a copy with the length scales at ``paths`` (all by default) times a factor."""
        paths = self.widths() if paths is None else paths
        return self.replace(**{path: factor * np.asarray(self.lookup(path)) for path in paths})

    def initialized(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        """Return a copy in which each parameter left out has a first guess in X's units."""
        children = self._children().items()
        return self.replace(**{name: child.initialized(X, y) for name, child in children})

    def _with_levels(self) -> Self:
        """Return a copy in which a line that is to be learnt need not vanish at the mean."""
        children = self._children().items()
        return self.replace(**{name: child._with_levels() for name, child in children})

    def with_column_names(self, names: Sequence[str] | None) -> Self:
        """Return a copy in which columns chosen by name are chosen by position."""
        children = self._children().items()
        return self.replace(**{name: child.with_column_names(names) for name, child in children})

    def gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        """Differentiate Σᵢⱼ weightsᵢⱼ κ(xᵢ, xⱼ) by the logarithm of each learnable parameter.

        ``weights`` is symmetric.
        """
        return self.differentiated(X)[1](weights)

    def differentiated(self, X: np.ndarray) -> Differentiated:
        """Return the matrix and the means to its gradient, which can reuse the matrix's work."""
        return self.matrix(X, X), partial(self._gradient, X)

    def _gradient(self, X: np.ndarray, weights: np.ndarray) -> Gradient:
        result: Gradient = {}
        for name in self.operands:
            inner = self._operand_gradient(name, X, weights)
            result |= of_operand(name, inner)
        return result

    def _operand_gradient(self, operand: str, X: np.ndarray, weights: np.ndarray) -> Gradient:
        """The chain rule, for a kernel that acts on its operands entry by entry."""
        kernel, sensitivity = getattr(self, operand), self._sensitivity(operand, X)
        if np.ndim(sensitivity):
            return kernel.gradient(X, weights * sensitivity)
        return {path: sensitivity * slope for path, slope in kernel.gradient(X, weights).items()}

    def _sensitivity(self, operand: str, X: np.ndarray) -> np.ndarray | float:
        """The derivative of this kernel's matrix by an operand's, entry by entry."""
        raise NotImplementedError

    def terms(self) -> list[Kernel]:
        """Return the summands.

        Returns
        -------
        list of Kernel
            A kernel that is not a sum is its only term.

        Examples
        --------
        >>> bk.kernels.as_kernel("rbf + linear").terms()
        [RBF(), Linear()]
        """
        return [self]

    def __str__(self) -> str:
        return as_formula(self)

    def __repr__(self) -> str:
        return as_code(self)

    def _repr_html_(self) -> str:
        return as_html([str(self)])

    def __add__(self, other: Kernel) -> Kernel:
        return self.kinds["+"](self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | Tensor) -> Kernel:
        return self.kinds["*" if isinstance(other, Kernel) else "·"](self, other)

    __rmul__ = __mul__
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to __rmul__

    def __pow__(self, exponent: int) -> Kernel:
        return self.kinds["**"](self, exponent)


def of_operand(name: str, gradient: Gradient, factor: float = 1.0) -> Gradient:
    """Return an operand's gradient, times a factor, under the paths of the whole kernel."""
    return {f"{name}__{path}": factor * slope for path, slope in gradient.items()}


def is_symbolic(value: Any) -> bool:
    """Whether a parameter is a PyTensor variable."""
    return hasattr(value, "owner")


def check_positive(kernel: Kernel, name: str, *, or_zero: bool = False) -> None:
    """Raise ``ValueError`` unless a parameter is left out, symbolic, or positive and finite."""
    value = getattr(kernel, name)
    if value is None or is_symbolic(value):
        return
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf" or not (
        np.isfinite(numbers).all() and (numbers >= 0 if or_zero else numbers > 0).all()
    ):
        raise ValueError(
            f"{type(kernel).__name__}'s {name} must be positive and finite; got {value!r}."
        )


def is_whole(value: Any) -> bool:
    """Whether a value is a number with no fractional part."""
    return isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
