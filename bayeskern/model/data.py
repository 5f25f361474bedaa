"""Training data, as given and in the canonical form that the solvers see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions
from bayeskern.model.groups import Membership, Slope, group_keys
from bayeskern.model.noise_shape import NoiseShape
from bayeskern.runtime import compiled
from bayeskern.solvers.design import column_moments
from bayeskern.support.rows import row_hashes

_N_EXTREMES = 5
_MOST_LEVELS = 32  # so few distinct inputs are the levels of a design


@dataclass(frozen=True)
class TrainingData:
    """The user's rows, and the distinct ones among them in an order of their own.

    Repeated rows merge into weights, and the order ignores the order of the rows and the units
    and order of the columns. So no fit depends on any of those.
    """

    given_X: np.ndarray
    given_y: np.ndarray  # rows × outputs, or one column of class numbers
    given_weights: np.ndarray  # how many times each row counts in the fit
    n_classes: int  # 0 for regression
    rows: np.ndarray  # the user's row that stands for each distinct row
    places: np.ndarray  # the distinct row of each of the user's rows; -1 at weight 0
    X: np.ndarray
    weights: np.ndarray
    inputs: np.ndarray  # equal where X is; numbered in order of appearance
    ties: np.ndarray | None = None  # equal for the columns that share a kernel's width
    given_conditions: Conditions = NO_CONDITIONS
    group_names: np.ndarray | None = None  # the label of each group's number
    noise_shape: NoiseShape | None = None  # which gave the conditions' noise factor
    has_gap: np.ndarray | None = None  # whether each of the user's rows had a missing cell
    emphasis: np.ndarray | None = None  # a factor on each of the user's rows, for the mean alone
    slopes: tuple[Slope, ...] = ()  # that each group has beside its intercept

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        n_classes: int = 0,
        ties: np.ndarray | None = None,
        conditions: Conditions = NO_CONDITIONS,
        group_names: np.ndarray | None = None,
    ) -> Self:
        X, y = np.add(X, 0.0, order="C"), np.array(y).reshape(len(X), -1)  # a copy, without −0.0
        weights = np.ones(len(X)) if weights is None else np.array(weights, dtype=np.float64)
        used = np.flatnonzero(weights)
        _, firsts, inputs = np.unique(row_hashes(X)[used], return_index=True, return_inverse=True)
        known = conditions.known.values()
        facts = [column for values in known for column in np.atleast_2d(values[used].T)]
        order = np.lexsort((*facts, inputs, *y[used].T, _order_keys(X, used[firsts])[inputs]))
        used, inputs = used[order], inputs[order]
        is_new = np.ones(len(used), dtype=bool)
        is_new[1:] = (inputs[1:] != inputs[:-1]) | (y[used[1:]] != y[used[:-1]]).any(axis=1)
        for values in facts:
            is_new[1:] |= np.diff(values[order]) != 0
        places = np.full(len(X), -1)
        places[used] = np.cumsum(is_new) - 1
        rows, merged = used[is_new], np.bincount(places[used], weights[used])
        distinct = rows, places, X[rows], merged, _renumber(inputs[is_new])
        return cls(X, y, weights, n_classes, *distinct, ties, conditions, group_names)

    @cached_property
    def conditions(self) -> Conditions:
        """Those of the distinct rows."""
        return self.given_conditions.take(self.rows)

    @property
    def known(self) -> frozenset[str]:
        """The names of the conditions that the user gave."""
        return frozenset(self.given_conditions.known) - {"noise_factor", "noise_runs"}

    @property
    def n_groups(self) -> int:
        return 0 if self.group_names is None else len(self.group_names)

    @property
    def n_group_columns(self) -> int:
        return np.size(self.given_conditions.groups[0]) if self.n_groups else 0

    @cached_property
    def group_keys(self) -> np.ndarray:
        return group_keys(() if self.group_names is None else self.group_names.tolist())

    @cached_property
    def membership(self) -> Membership | None:
        if not self.n_groups:
            return None
        return Membership.of(self.conditions.groups, self.n_groups, self.X, self.slopes)

    def with_noise(self, shape: NoiseShape | None) -> Self:
        """Return the data under noise that varies so, or that is constant."""
        conditions = replace(self.given_conditions, noise_factor=None, noise_runs=None)
        if shape is not None:
            conditions = replace(conditions, **shape.conditions(self.given_X))
        return replace(self, given_conditions=conditions, noise_shape=shape)

    @cached_property
    def y(self) -> np.ndarray:
        """The distinct rows' outputs, or class numbers: outputs × rows."""
        return np.ascontiguousarray(self.given_y[self.rows].T)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of the columns of X."""
        return column_moments(np.ascontiguousarray(self.X), self.weights)[1]

    @property
    def base_rates(self) -> np.ndarray:
        """Each class's share, with half a row added so that none is 0."""
        counts = np.bincount(self.y[0], self.weights, self.n_classes) + 0.5
        return counts / counts.sum()

    @property
    def base_logits(self) -> np.ndarray:
        """The functions' values that give those shares."""
        logs = np.log(self.base_rates)
        return np.diff(logs) if self.n_classes == 2 else logs - logs.mean()

    @property
    def centre_rows(self) -> np.ndarray:
        """The first distinct row of each distinct input."""
        return np.unique(self.inputs, return_index=True)[1]

    @cached_property
    def _favour(self) -> np.ndarray:
        """How many times as likely each distinct row is to be sampled.

        A rare class is favoured, and the extremes of y are certain: one outlier can spoil a fit.
        """
        if self.n_classes:
            return 1 / np.minimum(5 * self.n_classes * self.base_rates, 1.0)[self.y[0]]
        favour, order = np.ones(len(self.X)), np.argsort(self.y[0], kind="stable")
        favour[np.append(order[:_N_EXTREMES], order[-_N_EXTREMES:])] = np.inf
        return favour

    def sample(self, count: int) -> np.ndarray:
        """Choose up to ``count`` distinct rows, the same each time."""
        priority = np.random.default_rng(0).random(len(self.X)) / self._favour
        return np.sort(np.argsort(priority)[:count])

    def sampled_shares(self, rows: np.ndarray) -> np.ndarray:
        """Return the weights that undo a `sample`'s favour. An ordinary row's is 1."""
        return np.maximum(1 / self._favour[rows], len(rows) / len(self.X))

    @cached_property
    def is_alone(self) -> np.ndarray:
        """Whether each distinct row is the only one of its input."""
        return np.bincount(self.inputs)[self.inputs] == 1

    @cached_property
    def counts(self) -> np.ndarray:
        """How many observations each distinct row is. Exact copies may be one, written again."""
        is_repeated = ~self.is_alone | self.is_design
        return np.where(is_repeated, np.maximum(self.weights, 1.0), 1.0)

    @cached_property
    def others(self) -> np.ndarray:
        """The weight that stays at each distinct row when one observation is left out."""
        return self.weights * (1 - 1 / self.counts)

    @property
    def is_design(self) -> bool:
        """Whether y holds labels and inputs recur, so that equal rows are to be expected."""
        is_discrete = self.inputs.max() < _MOST_LEVELS or not self.is_alone.all()
        return bool(is_discrete and self.n_classes)

    def without_copies(self) -> Self:
        """Return the data with the weights of lone rows scaled to their effective number (Kish).

        Neither copies of a measurement nor a weight on it are evidence that it has no noise.
        """
        alone = self.weights[self.is_alone]
        if self.is_design or alone.sum() >= alone @ alone * (1 - 1e-9):
            return self
        factors = np.where(self.is_alone, alone.sum() / (alone @ alone), 1.0)
        given = self.given_weights * factors[self.places]
        return replace(self, given_weights=given, weights=self.weights * factors)

    def counted_once(self) -> Self:
        """Return the data with lone rows counting once at most, and weights as ``emphasis``."""
        alone = self.weights[self.is_alone]
        if alone.max(initial=0.0) <= 1 + 1e-9:
            return self
        weights, emphasis = self.weights.copy(), np.ones(len(self.X))
        weights[self.is_alone] = counted = np.minimum(alone / np.median(alone), 1.0)
        emphasis[self.is_alone] = alone / counted * counted.sum() / alone.sum()
        given = self.given_weights * (weights / self.weights)[self.places]
        return replace(self, given_weights=given, weights=weights, emphasis=emphasis[self.places])

    def without(self, left_out: np.ndarray) -> Self:
        """Return the data with some of the user's rows at a weight of 0."""
        weights = self.given_weights.copy()
        weights[left_out] = 0.0
        known = self.ties, self.given_conditions, self.group_names
        result = self.of(self.given_X, self.given_y, weights, self.n_classes, *known)
        return replace(result, has_gap=self.has_gap, emphasis=self.emphasis)

    def take(self, chosen: np.ndarray) -> Self:
        """Return some of the distinct rows, in the same units."""
        if np.array_equal(chosen, np.arange(len(self.X))):
            return self
        parts = {name: getattr(self, name)[chosen] for name in ("rows", "X", "weights")}
        return replace(self, **parts, inputs=_renumber(self.inputs[chosen]))


@compiled
def _order_keys(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Sum a curved function of each row's standardised values, which parts most rows."""
    origin, means, squares = X[rows[0]], np.zeros(X.shape[1]), np.zeros(X.shape[1])
    for i in rows:
        for d in range(X.shape[1]):
            means[d] += (X[i, d] - origin[d]) / len(rows)
    for i in rows:
        for d in range(X.shape[1]):
            squares[d] += (X[i, d] - origin[d] - means[d]) ** 2 / len(rows)
    for d in range(X.shape[1]):
        squares[d] = 1 / np.sqrt(squares[d]) if squares[d] > 0 else 0.0
    keys = np.empty(len(rows))
    for place, i in enumerate(rows):
        total = 0.0
        for d in range(X.shape[1]):
            standard = (X[i, d] - origin[d] - means[d]) * squares[d]
            total += standard + 0.3 * np.sqrt(1 + standard**2)
        keys[place] = np.rint(1e9 * total)  # so that true ties stay tied in any units
    return keys


def _renumber(inputs: np.ndarray) -> np.ndarray:
    _, firsts, inverse = np.unique(inputs, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse]


class MissingDataError(ValueError):
    """A call needs the training rows, and the model was saved without them.

    Examples
    --------
    >>> import bayeskern as bk
    >>> model = bk.RVR("rbf").fit(*bk.datasets.make_sinc(60, random_state=0))
    >>> bk.save(model, "model.nc")
    >>> try:
    ...     bk.load("model.nc").suggest([[0.0], [14.0]])
    ... except bk.io.MissingDataError as error:
    ...     print("data=True" in str(error))
    True
    """


@dataclass(frozen=True)
class WithheldData:
    """It knows a few totals, and refuses all else that `TrainingData` has."""

    n_classes: int
    weights: np.ndarray  # only their sum, as one entry
    variances: np.ndarray
    known: frozenset[str]
    group_keys: np.ndarray
    n_group_columns: int
    noise_shape: NoiseShape | None
    slopes: tuple[Slope, ...] = ()

    @property
    def n_groups(self) -> int:
        return len(self.group_keys)

    def __getattr__(self, name: str) -> Any:
        is_data = name in TrainingData.__dataclass_fields__ or hasattr(TrainingData, name)
        if name.startswith("_") or not is_data:
            raise AttributeError(name)
        raise MissingDataError(
            "This needs the training rows, and the model was saved without them. Save it with "
            "bk.save(model, path, data=True), or `bayeskern fit --with-data`."
        )
