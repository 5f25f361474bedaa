"""What a posterior over structures says of the data, in words and with probabilities."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayeskern.comparison.structures.components import Component
from bayeskern.comparison.structures.expressions import Term
from bayeskern.comparison.structures.rows import Input, Rows
from bayeskern.comparison.structures.scoring import Scored
from bayeskern.comparison.structures.search import StructurePosterior
from bayeskern.support.conventions import in_series

_TREND_CORRELATION = 0.9
_GROWTH = 1.25  # of a cycle's sd, from the first third of its input to the last
_SAME_VALUE = 4.0  # sds
_MINUTES_PER_DAY = 1_440


class Feature(NamedTuple):
    """Something that a structure says. A period or a location is its value."""

    kind: str
    inputs: tuple[int, ...]
    text: str
    value: float = np.nan
    sd: float = np.nan

    def matches(self, other: "Feature") -> bool:
        is_apart = abs(self.value - other.value) > _SAME_VALUE * np.hypot(self.sd, other.sd)
        return self[:2] == other[:2] and not is_apart


def named(column: Input, rows: Rows) -> str:
    if isinstance(column.name, str):
        return repr(column.name)
    return "x" if len(rows.inputs) == 1 else f"column {column.name}"


def _unit(column: Input) -> str:
    return " days" * (column.kind in ("date", "duration"))


def _measured(value: float, sd: float) -> str:
    """Round both to the first digit of the sd."""
    digits = int(np.clip(-np.floor(np.log10(max(sd, 1e-300))), 0, 300))
    return f"{value:.{digits}f} ± {sd:.{digits}f}" if digits < 9 else f"{value:.6g} ± {sd:.1g}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def share_in_words(share: float) -> str:
    if not 0.001 <= share <= 0.999:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{share:.1%}"


class Reading:
    """The words for one structure's components."""

    def __init__(self, scored: Scored, rows: Rows) -> None:
        self.rows, self.structure = rows, scored.structure
        self.sds = scored.structure.sds(scored.covariance)

    def _name(self, j: int) -> str:
        return named(self.rows.inputs[j], self.rows)

    def _direction(self, component: Component) -> str:
        """Return "rising " or "falling " for a trend along its only input, and else nothing."""
        j, values = component.inputs[0], component.values
        if self.rows.inputs[j].kind == "category" or len(values) > 1 or not values.std():
            return ""
        correlation = np.corrcoef(self.rows.axes[j].z, values[0])[0, 1]
        if abs(correlation) < _TREND_CORRELATION:
            return ""
        return "rising " if correlation > 0 else "falling "

    def _growth(self, component: Component, j: int) -> str:
        x, squares = self.rows.axes[j].x, np.sum(component.values**2, axis=0)
        low, high = np.quantile(x, [1 / 3, 2 / 3])
        first, last = squares[x <= low].mean(), squares[x >= high].mean()
        if max(first, last) <= _GROWTH**2 * min(first, last):
            return ""
        return "growing " if last > first else "shrinking "

    def _cycles(self, place: int) -> Iterator[Feature]:
        pairs = zip(self.structure.terms[place].factors, self.sds.terms[place].factors, strict=True)
        for (kind, j, values), errors in pairs:
            if kind == "periodic":
                sd = (period := float(np.exp(values[0]))) * errors.values[0]
                text = f"cycle of period {_measured(period, sd)}{_unit(self.rows.inputs[j])}"
                where = f" in {self._name(j)}" * (len(self.rows.inputs) > 1)
                yield Feature("cycle", (j,), f"a {text}{where}", period, sd)

    def _range(self, term: Term) -> str:
        """The distance over which a term on one input keeps its shape."""
        local = term.of_kind("rbf") + term.of_kind("matern12")
        width = np.exp(min(factor.values[0] for factor in local))
        return f"over about {_rounded(width)}{_unit(self.rows.inputs[local[0].input])}"

    def _of_cycle(self, component: Component, place: int) -> tuple[str, list[Feature]]:
        term, features = self.structure.terms[place], list(self._cycles(place))
        (j,), text = features[0].inputs, " times ".join(feature.text for feature in features)
        along = term._replace(factors=tuple(factor for factor in term.factors if factor.input == j))
        is_steady = len(along.factors) == 1 or term.side
        if growth := "" if is_steady else self._growth(component, j):
            first, text = features[0], text.replace("a ", f"a {growth}", 1)
            words = first.text.replace("a ", f"a {growth}", 1)
            features.append(first._replace(kind=f"{growth}cycle", text=words))
        elif along.of_kind("linear"):
            text += " whose size changes"
        if along.of_kind("rbf") or along.of_kind("matern12"):
            text += f" that changes shape {self._range(along)}"
        cyclic = {feature.inputs[0] for feature in features}
        if others := [self._name(i) for i in term.inputs if i not in cyclic]:
            text += f" that depends on {in_series(others)}"
        return text, features

    def _of_plain(self, component: Component, term: Term) -> tuple[str, list[Feature]]:
        if not term.factors:
            return "a constant level", []
        if len(term.inputs) > 1:
            return f"an interaction of {in_series(list(map(self._name, term.inputs)))}", []
        (j,), is_rough = term.inputs, bool(term.of_kind("matern12"))
        name, direction = self._name(j), "" if term.side else self._direction(component)
        if self.rows.inputs[j].kind == "category" or self.rows.axes[j].n_values == 2:
            return f"a difference between the levels of {name}", []
        is_local = is_rough or bool(term.of_kind("rbf"))
        if is_local and not direction:
            kind = "rough variation" if is_rough else "smooth variation"
            feature = Feature(kind, (j,), f"{kind} in {name}")
            return f"{feature.text} {self._range(term)}", [feature]
        shape = "linear" if len(term.factors) == 1 else "curved"
        shape = ("rough" if is_rough else "smooth") if is_local else shape
        trend = Feature(f"{direction}trend", (j,), f"a {direction}trend in {name}")
        return f"a {direction}{shape} trend in {name}", [trend] * (not term.side)

    def _of_term(self, component: Component, place: int | None) -> tuple[str, list[Feature]]:
        term = component.terms[0] if place is None else self.structure.terms[place]
        if place is not None and term.of_kind("periodic"):
            return self._of_cycle(component, place)
        return self._of_plain(component, term)

    def _change(self, k: int) -> Feature:
        j, change = self.rows.ordered or 0, self.structure.changes[k - 1]
        # Between two rows the density is flat, and its curvature says nothing.
        gap = self.rows.axes[j].span / self.rows.axes[j].n_values
        sd = float(np.hypot(self.sds.changes[k - 1].location, gap / np.sqrt(12)))
        place = _measured(change.location, sd)
        if self.rows.inputs[j].kind == "date":
            moment = np.datetime64(round(change.location * _MINUTES_PER_DAY), "m")
            place = f"{moment.astype('M8[D]') if sd > 0.25 else moment} ± {_rounded(sd)}"
        text = f"a change at {self._name(j)} = {place}{_unit(self.rows.inputs[j])}"
        return Feature("change", (j,), text, change.location, sd)

    def describe(self, component: Component) -> tuple[str, list[Feature]]:
        """Return a noun phrase for a component, and its features."""
        if not (k := abs(component.terms[0].side)):
            return self._of_term(component, component.place)
        features, sides = [self._change(k)], []
        for side in (-k, k):
            places = [i for i, term in enumerate(self.structure.terms) if term.side == side]
            texts, found = zip(*(self._of_term(component, i) for i in places), strict=True)
            sides.append(in_series(texts))
            features += [feature for group in found for feature in group]
        after = "another" if sides[0] == sides[1] else sides[1]
        return f"{features[0].text}, from {sides[0]} to {after},", features

    def sentence(self, component: Component) -> str:
        text, share = self.describe(component)[0], share_in_words(component.share)
        return f"{text[0].upper()}{text[1:]} explains {share} of the variance."

    def roles(self) -> Iterator[Feature]:
        """Say of each input whether it acts alone, interacts, or does nothing."""
        groups = [
            sorted({*term.inputs, *[self.rows.ordered or 0] * bool(term.side)})
            for term in self.structure.terms
        ]
        pairs = sorted({pair for group in groups for pair in combinations(group, 2)})
        for i, j in pairs:
            yield Feature("interaction", (i, j), f"{self._name(i)} and {self._name(j)} interact")
        for j in range(len(self.rows.inputs)):
            if not any(j in group for group in groups):
                yield Feature("no effect", (j,), f"{self._name(j)} has no effect")
            elif not any(j in pair for pair in pairs):
                yield Feature("alone", (j,), f"{self._name(j)} acts alone")


def features(posterior: StructurePosterior) -> list[tuple[Feature, float]]:
    """Return each feature, in the words of the best structure that has it, with its probability."""
    found: list[Feature] = []
    totals: list[float] = []
    parts = zip(posterior.scored, posterior.processes, posterior.probabilities, strict=True)
    for scored, process, probability in parts:
        reading, places = Reading(scored, posterior.rows), set()
        described = [each for part in process.components for each in reading.describe(part)[1]]
        if len(posterior.rows.inputs) > 1:
            described += reading.roles()
        if not scored.structure.terms:
            described.insert(0, Feature("noise", (), "nothing but noise"))
        for feature in described:
            place = next((i for i, known in enumerate(found) if known.matches(feature)), len(found))
            if place == len(found):
                found.append(feature)
                totals.append(0.0)
            totals[place] += float(probability) * (place not in places)
            places.add(place)
    ranked = sorted(zip(found, totals, strict=True), key=lambda pair: -round(pair[1], 2))
    return [(feature, min(total, 1.0)) for feature, total in ranked]
