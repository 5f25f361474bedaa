"""The structures one move away from a fitted one, each with a few values to start from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, permutations

import numpy as np

from bayeskern.comparison.structures.density import LOG_SIZE
from bayeskern.comparison.structures.expressions import Change, InputKernel, Structure, Term
from bayeskern.comparison.structures.rows import Rows
from bayeskern.comparison.structures.scoring import ResidualScreen

type Starts = list[Structure]

_WIDTHS = np.log([0.08, 0.4, 2.0]).tolist()  # in the input's sds
_STRETCH = 5.0  # on those of a factor that multiplies a term, which may need only a slight change
_ANGLES = -0.8, 0.0, 0.8, 1.5
_N_INPUTS, _N_PAIRS, _N_CYCLES = 3, 2, 2  # of the screen's best guesses
_MOST_CHANGES, _MOST_ALIKE = 4, 2


class Edits:
    def __init__(self, structure: Structure, rows: Rows) -> None:
        self.structure, self.rows, self.screen = structure, rows, ResidualScreen(structure, rows)
        self.terms = structure.terms

    def __iter__(self) -> Iterator[Starts]:
        """Yield lists of starts. Those of one list differ only in their values."""
        moves = [self._additions(), self._regroupings(), *map(self._edits, range(len(self.terms)))]
        moves += [self._changes()] * (self.rows.ordered is not None)
        for starts in (starts for kind in moves for starts in kind):
            if starts := [start for start in dict.fromkeys(starts) if self._is_allowed(start)]:
                yield [start for start in starts if start.key == starts[0].key]

    def _is_allowed(self, structure: Structure) -> bool:
        for term in structure.terms:
            # Two scales of one kind need an input with values enough to tell them apart.
            is_coarse = not any("periodic" in self.rows.axes[j].kinds for j in term.inputs)
            if is_coarse and structure.key.count((term.side, term.key)) > 1:
                return False
            for factor in term.factors:
                axis, count = self.rows.axes[factor.input], term.key.count(factor.key)
                if factor.kind not in axis.kinds or count > min(_MOST_ALIKE, axis.n_values - 1):
                    return False
        return len(structure.changes) <= _MOST_CHANGES and structure != self.structure

    def _with(
        self, terms: Iterable[Term], without: Sequence[int] = (), location: float | None = None
    ) -> Structure:
        """Return the structure with some terms replaced, and perhaps one more change point."""
        changes = list(self.structure.changes)
        if location is not None:
            span = self.rows.axes[self.rows.ordered or 0].span
            changes.append(Change(location, float(np.log(span / 150))))
        kept = [term for place, term in enumerate(self.terms) if place not in without]
        return Structure.of([*kept, *terms], changes)

    def _fresh(self, kind: str, j: int, stretch: float) -> list[InputKernel]:
        if kind == "linear":
            return [InputKernel(kind, j, (angle,)) for angle in _ANGLES]
        log_sd = np.log(self.rows.axes[j].sd * stretch)
        return [InputKernel(kind, j, (log_sd + width,)) for width in _WIDTHS]

    def _plain(self, j: int, stretch: float = 1.0) -> list[list[InputKernel]]:
        """Return values to start from, for each kind of factor on an input but the periodic."""
        kinds = [kind for kind in self.rows.axes[j].kinds if kind != "periodic"]
        return [self._fresh(kind, j, stretch) for kind in kinds]

    def _added(self, products: Iterable[Sequence[InputKernel]], side: int = 0) -> Starts:
        return [self._with([Term(tuple(product), LOG_SIZE, side)]) for product in products]

    def _additions(self) -> Iterator[Starts]:
        screen = self.screen
        for rank, j in enumerate(screen.inputs[:_N_INPUTS]):
            for factors in self._plain(j)[: 2 if rank else None]:
                yield self._added([factor] for factor in factors)
        for i, j in screen.pairs[:_N_PAIRS]:
            for kind in (0, 1):  # both lines, and both smooth, as far as the inputs allow
                left, right = (self._plain(column)[: kind + 1][-1] for column in (i, j))
                yield self._added([factor, right[1]] for factor in left[:3])
        for rank, (j, period) in enumerate(screen.cycles[:_N_CYCLES]):
            yield self._added([[cycle := _cycle(j, period)]])
            for factors in self._plain(j)[: 0 if rank else 2]:
                yield self._added([factor, cycle] for factor in factors)

    def _partners(self, term: Term) -> list[int]:
        """Return the other inputs that a term is likeliest to interact with."""
        inputs, screen = set(term.inputs), self.screen
        paired = ({*pair} - inputs for pair in screen.pairs if len({*pair} & inputs) == 1)
        firsts = list(dict.fromkeys(j for (j,) in paired))[:_N_PAIRS]
        return list(dict.fromkeys([*firsts, *(j for j in screen.inputs[:1] if j not in inputs)]))

    def _edits(self, place: int) -> Iterator[Starts]:
        """Drop a term, multiply it by a factor, or drop or replace one of its factors."""
        term = self.terms[place]

        def edited(kept: Sequence[InputKernel], new: Iterable[InputKernel | None]) -> Starts:
            products = [(*kept, factor) if factor else tuple(kept) for factor in new]
            return [self._with([term._replace(factors=product)], [place]) for product in products]

        yield [self._with([], [place])]
        # Products on one input belong to series. Among many inputs, only cycles are given them.
        along = [j for j in term.inputs if j == self.rows.ordered]
        along = along or [factor.input for factor in term.of_kind("periodic")[:1]]
        if term.side and not term.factors:
            along = [self.rows.ordered or 0]
        for j in along:
            for factors in self._plain(j, _STRETCH if term.factors else 1.0):
                if factors[0].kind == "linear" or factors[0].key not in term.key:
                    yield edited(term.factors, factors)
            periods = [period for i, period in self.screen.cycles if i == j][:1]
            periods += self.screen.term_period(place, j) * (not term.of_kind("periodic"))
            yield edited(term.factors, (_cycle(j, period) for period in periods))
        for j in self._partners(term) if term.factors else ():
            for factors in self._plain(j, _STRETCH)[:2]:
                yield edited(term.factors, factors)
        for at, factor in enumerate(term.factors):
            others, j = term.factors[:at] + term.factors[at + 1 :], factor.input
            if others:
                yield edited(others, [None])
            for factors in self._plain(j):
                if factors[0].kind != factor.kind:
                    yield edited(others, factors)
            if factor.kind == "periodic":  # no climb leads from a period to its multiples
                for ratio in (1 / 3, 1 / 2, 2):
                    yield edited(others, [_cycle(j, ratio * np.exp(factor.values[0]))])
            elif len(term.inputs) == 1 and "periodic" in self.rows.axes[j].kinds:
                cycles = (_cycle(j, period) for period in self.screen.term_period(place, j))
                yield edited(others, cycles)

    def _regroupings(self) -> Iterator[Starts]:
        """Make a product of two terms, or a sum of a product."""
        ranks = {pair: rank for rank, pair in enumerate(self.screen.pairs)}
        merges = []
        for (a, left), (b, right) in combinations(enumerate(self.terms), 2):
            if left.side == right.side:
                pairs = [(min(i, j), max(i, j)) for i in left.inputs for j in right.inputs]
                best = min((ranks.get(pair, len(ranks)) for pair in pairs), default=0)
                merges.append((best, a, b))
        for _, a, b in sorted(merges)[: _N_PAIRS + 1]:
            left, right = self.terms[a], self.terms[b]
            size = max(left.log_sd, right.log_sd)
            yield [self._with([Term(left.factors + right.factors, size, left.side)], [a, b])]
        for place, term in enumerate(self.terms):
            for at in range(len(term.factors) - (len(term.factors) < 3)):
                parts = term.factors[at : at + 1], term.factors[:at] + term.factors[at + 1 :]
                yield [self._with([term._replace(factors=part) for part in parts], [place])]

    def _changes(self) -> Iterator[Starts]:
        """Add a change point, add to a side of one, or undo one."""
        screen, j, new = self.screen, self.rows.ordered or 0, len(self.structure.changes) + 1
        axis, (step, bend) = self.rows.axes[j], screen.breaks
        yield [self._with([Term((), LOG_SIZE, side) for side in (-new, new)], (), step)]
        hinge = InputKernel("linear", j, (float(np.arctan((axis.mean - bend) / axis.sd)),))
        for side in (-new, new):
            yield [self._with([Term((hinge,), LOG_SIZE, side)], (), bend)]

        def parted(a: int, b: int) -> Starts:
            sides = [self.terms[a]._replace(side=-new), self.terms[b]._replace(side=new)]
            return [self._with(sides, [a, b], location) for location in screen.shifts(a)]

        whole = [place for place, term in enumerate(self.terms) if not term.side]
        yield from (parted(place, place) for place in whole)
        yield from (parted(*pair) for pair in permutations(whole, 2) if len(whole) == 2)
        for k in range(1, new):
            places = [place for place, term in enumerate(self.terms) if abs(term.side) == k]
            for side in (-k, k):
                on_side = self.structure.side(side)
                yield [self._with([term._replace(side=0) for term in on_side], places)]
                for factors in self._plain(j)[:2] if on_side[0].factors else ():
                    yield self._added(([factor] for factor in factors), side)
                for i, period in screen.cycles[:1] if on_side[0].factors else ():
                    yield self._added([[_cycle(i, period)]], side)
            moved = [list(self.structure.changes) for _ in screen.shifts(places[0])]
            for changes, location in zip(moved, screen.shifts(places[0]), strict=True):
                changes[k - 1] = changes[k - 1]._replace(location=location)
            yield [Structure.of(self.terms, changes) for changes in moved]


def _cycle(j: int, period: float) -> InputKernel:
    return InputKernel("periodic", j, (float(np.log(period)), 0.0))
