"""A structure: a sum of products of simple kernels, in a form that equivalent expressions share.

It carries its parameters' values, so that a changed structure starts from its parent's fit.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.comparison.structures.rows import Input, Rows
from bayeskern.kernels import RBF, ChangePoint, Constant, Kernel, Linear, Matern, Periodic, Sum

KINDS = "linear", "rbf", "matern12", "periodic"
# Prior odds of one more term, and of one more factor of any kind on any input.
_TERM_ODDS, _FACTOR_ODDS = 0.5, 0.4
_IDLE = 1e12  # a width by which a column has no effect


class InputKernel(NamedTuple):
    """A kernel on one input. Its values are a log width or, if periodic, a log period and that.

    A line has an angle instead: it is cos(angle) · z + sin(angle), for the standardised input z.
    """

    kind: str
    input: int
    values: tuple[float, ...] = (0.0,)

    @property
    def key(self) -> tuple[int, int]:
        return KINDS.index(self.kind), self.input


class Term(NamedTuple):
    """A product of factors. Side −k lies before the kth change point, and side k after it."""

    factors: tuple[InputKernel, ...]
    log_sd: float  # over the noise's
    side: int = 0

    @property
    def key(self) -> tuple[tuple[int, int], ...]:
        return tuple(factor.key for factor in self.factors)

    @property
    def inputs(self) -> list[int]:
        return sorted({factor.input for factor in self.factors})

    @property
    def is_plain_line(self) -> bool:
        """Whether it is a line alone, whose angle the level makes needless."""
        return not self.side and [factor.kind for factor in self.factors] == ["linear"]

    @property
    def degree(self) -> int:
        """That of a polynomial in one input, or 0 for any other term."""
        is_line = len(self.inputs) == 1 and self.of_kind("linear") == [*self.factors]
        return len(self.factors) * is_line

    def of_kind(self, kind: str) -> list[InputKernel]:
        return [factor for factor in self.factors if factor.kind == kind]

    def simplified(self) -> Self:
        """Sort the factors. Two RBFs on an input make one, as do two rough factors."""
        factors: list[InputKernel] = []
        for _, group in groupby(sorted(self.factors, key=_in_order), lambda factor: factor.key):
            same = list(group)
            factors += same[:1] if same[0].kind in ("rbf", "matern12") else same
        if self.is_plain_line:
            factors = [factors[0]._replace(values=(0.0,))]
        return self._replace(factors=tuple(factors))


def _in_order(factor: InputKernel) -> tuple[Any, ...]:
    return factor.key, factor.values


class Change(NamedTuple):
    location: float
    log_width: float


class Structure(NamedTuple):
    """With no terms, it is a level and noise."""

    terms: tuple[Term, ...] = ()
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(cls, terms: Iterable[Term], changes: Sequence[Change] = ()) -> Self:
        """Return the canonical form. A change that no term is on a side of is dropped."""
        terms = [term.simplified() for term in terms]

        def side(number: int) -> list[Term]:
            on_side = [term for term in terms if term.side == number]
            kept = sorted((term for term in on_side if term.factors), key=lambda term: term.key)
            # Lines and parabolas on an input add up to the one of highest degree.
            highest = {term.inputs[0]: term for term in kept if term.degree}
            kept = [term for term in kept if not term.degree or highest[term.inputs[0]] is term]
            kept = list(dict.fromkeys(kept))
            return kept or (on_side[:1] or [Term((), 0.0)]) * bool(number)

        used = sorted({abs(term.side) for term in terms} - {0})
        groups = [(side(-k), side(k), changes[k - 1]) for k in used]
        groups.sort(
            key=lambda group: ([t.key for t in group[0]], [t.key for t in group[1]], group[2])
        )
        result = side(0)
        for k, (before, after, _) in enumerate(groups, 1):
            result += [term._replace(side=-k) for term in before]
            result += [term._replace(side=k) for term in after]
        return cls(tuple(result), tuple(change for _, _, change in groups))

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for structures that differ only in their values."""
        return tuple((term.side, term.key) for term in self.terms)

    def _values(self) -> Iterator[float]:
        for change in self.changes:
            yield from change
        for term in self.terms:
            yield term.log_sd
            if not term.is_plain_line:
                yield from (value for factor in term.factors for value in factor.values)

    @property
    def point(self) -> np.ndarray:
        """The parameters: each change's, and then each term's size and its factors' values."""
        return np.fromiter(self._values(), float)

    def at(self, point: np.ndarray) -> Self:
        values = iter(point.tolist())

        def moved(term: Term) -> Term:
            log_sd, factors = next(values), term.factors
            if not term.is_plain_line:
                moved = (tuple(next(values) for _ in factor.values) for factor in factors)
                factors = tuple(InputKernel(f.kind, f.input, next(moved)) for f in factors)
            return Term(factors, log_sd, term.side)

        changes = tuple(Change(next(values), next(values)) for _ in self.changes)
        return type(self)(tuple(map(moved, self.terms)), changes)

    def sds(self, covariance: np.ndarray) -> Self:
        """Return the structure with each value replaced by its sd."""
        return self.at(np.sqrt(covariance.diagonal()))

    def side(self, number: int) -> list[Term]:
        return [term for term in self.terms if term.side == number]

    def log_prior(self, rows: Rows) -> float:
        """Up to a constant. Each factor also pays for the choice of its input and its kind.

        So terms arise as a Poisson process. A parabola counts as one factor, since a trend is as
        likely to bend as to be straight. A change counts as one factor and two terms.
        """
        terms, n_inputs = [term for term in self.terms if term.factors], max(len(rows.usable), 1)
        n_choices = sum(1 if term.degree and not term.side else len(term.factors) for term in terms)
        # A product of cycles holds their sum, and would pass for it at less cost.
        n_choices += 2 * sum(len(term.of_kind("periodic")[1:]) for term in terms)
        return -float(
            (n_choices + len(self.changes)) * np.log(len(KINDS) * n_inputs / _FACTOR_ODDS)
            - (len(terms) + 2 * len(self.changes)) * np.log(_TERM_ODDS)
        )

    def formula(self, rows: Rows) -> str:
        """Return the text that ``kernel=`` reads as this structure, with its values left out."""
        inputs = rows.inputs

        def total(number: int) -> str:
            return " + ".join(_product_formula(term, inputs) for term in self.side(number))

        parts = [total(0)] * bool(self.side(0))
        for k in range(1, len(self.changes) + 1):
            column = f", column={inputs[rows.ordered or 0].name!r}" * (len(inputs) > 1)
            parts.append(f"changepoint({total(-k)}, {total(k)}{column})")
        return " + ".join(parts) or "constant"

    def scaled_kernel(self, rows: Rows) -> tuple[Kernel, float]:
        """Return the kernel on the encoded columns, and its factor in units of the noise."""

        def side(number: int) -> list[tuple[Kernel, float]]:
            terms = self.side(number)
            return [(_product(term.factors, rows), np.exp(2 * term.log_sd)) for term in terms]

        parts = side(0)
        for k, (location, log_width) in enumerate(self.changes, 1):
            (left, size), (right, other) = _total(side(-k)), _total(side(k))
            column = rows.inputs[rows.ordered or 0].columns[0]
            values = float(location), float(np.exp(log_width)), float(other / size)
            parts.append((ChangePoint(left, right, *values, column=column), size))
        return _total(parts) if parts else (Constant(), 0.0)


def _product_formula(term: Term, inputs: Sequence[Input]) -> str:
    parts = []
    for kind, group in groupby(term.factors, lambda factor: factor.kind):
        names = [inputs[factor.input].name for factor in group]
        for joint_names in [names] if kind == "rbf" else [[name] for name in names]:
            parts.append(kind if len(inputs) == 1 else f"{kind}(columns={joint_names!r})")
    return "*".join(parts) or "constant"


def _total(parts: list[tuple[Kernel, float]]) -> tuple[Kernel, float]:
    (kernel, size), *others = parts
    for other, variance in others:
        kernel = Sum(kernel, other, float(variance / size))
    return kernel, size


def _product(factors: Sequence[InputKernel], rows: Rows) -> Kernel:
    parts: list[Kernel] = []
    for kind, group in groupby(factors, lambda factor: factor.kind):
        same = list(group)
        parts += [
            _leaf(factors, rows) for factors in ([same] if kind == "rbf" else [[f] for f in same])
        ]
    return reduce(operator.mul, parts) if parts else Constant()


def _leaf(factors: list[InputKernel], rows: Rows) -> Kernel:
    kind, first, values = factors[0]
    axis, sizes = rows.axes[first], np.exp(values).tolist()
    if kind == "periodic":
        columns = rows.inputs[first].active
        return Periodic(*sizes, columns=columns if rows.X.shape[1] > 1 else None)
    columns, widths = [], []
    for factor in factors:
        source, (value,) = rows.inputs[factor.input], factor.values
        width = float(axis.sd / abs(np.cos(value)) if kind == "linear" else np.exp(value))
        columns += source.columns
        widths += [width if column in source.active else _IDLE for column in source.columns]
    settings: dict[str, Any] = {"lengthscale": widths if len(widths) > 1 else widths[0]}
    settings["columns"] = columns if rows.X.shape[1] > 1 else None
    if kind == "linear":
        center = float(axis.mean - axis.sd * np.tan(values[0]))
        return Linear(center=[center, 0.0] if len(columns) > 1 else center, **settings)
    return RBF(**settings) if kind == "rbf" else Matern(nu=0.5, **settings)
