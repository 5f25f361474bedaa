"""Generalisation bounds, which hold whatever the distribution of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from bayeskern.support.display import Displayed, Section, format_number

type Terms = dict[str, float]


@dataclass(frozen=True, repr=False)
class Bound(Displayed):
    """An upper bound on the probability of an event, for a new row drawn as the training rows were.

    Attributes
    ----------
    event : str
        What the bound is on.
    terms : dict
        The named parts whose sum is the bound.
    delta : float
        The bound fails for at most this share of training sets.
    is_impossible : bool
        Whether the event cannot happen to any row at all, so that bounding it says nothing.

    References
    ----------
    Shawe-Taylor and Cristianini (2004). *Kernel Methods for Pattern Analysis*. Cambridge University
    Press.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> print(bk.CentroidNovelty(delta=None).fit(X).generalization_bound())
    P(false alarm, averaged over training sets) <= 0.0099
    """

    event: str
    terms: Terms
    delta: float
    is_impossible: bool = False

    @property
    def value(self) -> float:
        """The bound itself, which may exceed 1."""
        return float(sum(self.terms.values()))

    @property
    def vacuous(self) -> bool:
        """Whether the bound says nothing: it is 1 or more, or its event is impossible."""
        return self.value >= 1 or self.is_impossible

    def __float__(self) -> float:
        return self.value

    def _sections(self) -> list[Section]:
        return [str(self), {name: format_number(value) for name, value in self.terms.items()}]

    def __str__(self) -> str:
        confidence = f", with confidence {100 * (1 - self.delta):.10g}%" if self.delta else ""
        claim = f"P({self.event}) <= {self.value:.3g}{confidence}"
        if not self.vacuous:
            return claim
        cause = "no row can lie so far out" if self.is_impossible else "no probability exceeds 1"
        return f"{claim}. This is vacuous: {cause}."


def check_delta(delta: float) -> None:
    """Raise ``ValueError`` unless delta is a probability strictly between 0 and 1."""
    if not (isinstance(delta, Real) and 0 < delta < 1):
        raise ValueError(f"delta must be between 0 and 1; got {delta!r}.")


def check_gamma(gamma: float | None) -> None:
    """Raise ``ValueError`` unless gamma is left out, or positive and finite."""
    if gamma is not None and not (isinstance(gamma, Real) and 0 < gamma < np.inf):
        raise ValueError(f"gamma must be positive and finite; got {gamma!r}.")


def ramp_terms(slack: float, capacity: float, gamma: float, n_rows: int, delta: float) -> Terms:
    """The terms of slack/(γℓ) + capacity/(γℓ) + 3√(ln(2/δ)/2ℓ)."""
    check_delta(delta)
    return {
        "slack": float(slack / (gamma * n_rows)) if gamma > 0 else 0.0,
        "capacity": float(capacity / (gamma * n_rows)) if gamma > 0 else np.inf,
        "confidence": float(3 * np.sqrt(np.log(2 / delta) / (2 * n_rows))),
    }


def margin_terms(margins: np.ndarray, gamma: float, trace: float, delta: float) -> Terms:
    """Bound a hyperplane's error, given each row's distance on its own side of it, and tr(K)."""
    slack = np.maximum(gamma - margins, 0).sum()
    return ramp_terms(slack, 4 * np.sqrt(trace), gamma, len(margins), delta)


def error_bound(pairs: Sequence[Terms], delta: float) -> Bound:
    """Add the bounds of each pair of classes: a wrong label means that some pair was confused."""
    terms = {name: sum(pair[name] for pair in pairs) for name in pairs[0]}
    return Bound("wrong label", terms, delta)


def centroid_error(largest_square: float, n_rows: int, delta: float) -> float:
    """How far the rows' centroid can be from the population's, with probability 1 − δ."""
    check_delta(delta)
    return float(np.sqrt(2 * largest_square / n_rows) * (np.sqrt(2) + np.sqrt(-np.log(delta))))
