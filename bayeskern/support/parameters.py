"""Rules for the values that parameters may take, and the errors that state them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, dataclass_transform

import numpy as np
from sklearn.utils import check_array


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. As in scikit-learn, it counts as either error."""


@dataclass_transform(eq_default=False)
def with_parameters[T](cls: type[T]) -> type[T]:
    """Give an estimator or a kernel the constructor that keeps its fields and its bases'."""
    return dataclass(cls, repr=False, eq=False)


@dataclass(frozen=True)
class Rule:
    """A set of values with its description. ``a | b`` and ``a | None`` widen it."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule | None") -> "Rule":
        second = other or Rule("None", lambda value: value is None)
        text = f"{self.description} or {second.description}"
        return Rule(text, lambda value: self.accepts(value) or second.accepts(value))


type Rules = Mapping[str, Rule]


def instance_of(kind: Any, description: str) -> Rule:
    return Rule(description, lambda value: isinstance(value, kind))


def one_of(*names: str) -> Rule:
    text = " or ".join(map(repr, names))
    return Rule(text, lambda value: isinstance(value, str) and value in names)


def integer(at_least: int) -> Rule:
    text = f"an integer of at least {at_least}"
    return Rule(text, lambda value: isinstance(value, Integral) and int(value) >= at_least)


def number(
    *, at_least: float | None = None, above: float = -math.inf, at_most: float | None = None
) -> Rule:
    """A real number in an interval. Infinity passes only if it is given as a closed end."""
    low = f"({above:g}" if at_least is None else f"[{at_least:g}"
    high = "inf)" if at_most is None else f"{at_most:g}]"

    def accepts(value: Any) -> bool:
        is_high_enough = value > above if at_least is None else value >= at_least
        return is_high_enough and (value < math.inf if at_most is None else value <= at_most)

    text = f"a number in {low}, {high}"
    return Rule(text, lambda value: isinstance(value, Real) and accepts(value))


def with_methods(*names: str) -> Rule:
    text = f"an object with the methods {' and '.join(names)}"
    return Rule(text, lambda value: all(callable(getattr(value, name, None)) for name in names))


BOOLEAN = instance_of(bool | np.bool_, "True or False")
INTEGER = instance_of(Integral, "an integer")
COUNT = integer(1)
NUMBER = instance_of(Real, "a number")
POSITIVE = number(above=0)
NON_NEGATIVE = number(at_least=0)
ARRAY = Rule(
    "an array",
    lambda value: (
        not np.isscalar(value) and any(hasattr(value, name) for name in ("__len__", "__array__"))
    ),
)
CV = (
    integer(2)
    | with_methods("split", "get_n_splits")
    | Rule("a list of splits", lambda v: isinstance(v, Iterable) and not isinstance(v, str))
    | None
)
SEED = (
    integer(0)
    | instance_of(np.random.Generator | np.random.RandomState, "a NumPy random generator")
    | None
)


def check_values(owner: str, rules: Rules, values: Mapping[str, Any]) -> None:
    """Refuse the first value that breaks the rule of its name."""
    for name, value in values.items():
        if name in rules and not rules[name].accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {rules[name].description}; "
                f"got {value!r}."
            )


def check_parameters(estimator: Any) -> None:
    """Hold an estimator's parameters to the ``_rules`` of its class."""
    # Checking only what differs from the defaults spares time in a small fit.
    defaults = type(estimator).__init__.__kwdefaults__ or {}
    given = vars(estimator).items()
    changed = {name: value for name, value in given if value is not defaults.get(name, ...)}
    check_values(type(estimator).__name__, estimator._rules, changed)


def checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return a finite, non-negative weight for each row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, dtype=np.float64, order="C", ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape} for {n_rows} rows.")
    if weights.min() < 0:
        raise ValueError(f"Negative values in sample_weight, such as {weights.min():g}.")
    return weights


def check_counts(least: int, **counts: Any) -> None:
    """Raise ``ValueError`` unless each is a whole number of at least this much."""
    for name, value in counts.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
