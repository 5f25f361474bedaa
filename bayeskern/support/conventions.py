"""What every estimator does alike: how it replaces a fit, warns, and refuses common mistakes."""

import copy
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import joblib
import numpy as np
import sklearn

import bayeskern
from bayeskern.runtime.memory import require_memory

# Pipelines and searches stand between the user's line and ours.
_NOT_THE_CALLER = tuple(
    os.path.dirname(file) + os.sep
    for file in (bayeskern.__file__, sklearn.__file__, joblib.__file__)
)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep the call."""
    warnings.warn(message, category, skip_file_prefixes=_NOT_THE_CALLER)


@contextmanager
def drafting[T](estimator: T) -> Iterator[T]:
    """Yield a copy to fit. The estimator takes on its attributes only if nothing is raised."""
    draft = copy.copy(estimator)
    yield draft
    estimator.__dict__ = draft.__dict__


def check_several_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}; a classifier needs two or more.")


def checked_prob(prob: float) -> float:
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95; got {prob!r}.")
    return prob


def central_levels(prob: float) -> tuple[float, float]:
    """Return the levels of the quantiles that end a central interval."""
    return 0.5 - checked_prob(prob) / 2, 0.5 + prob / 2


def check_spread_request(return_std: bool, return_cov: bool, n_rows: int, n_outputs: int) -> None:
    """Refuse to return both spreads, or a covariance that would not fit in memory."""
    if return_std and return_cov:
        raise ValueError("Ask for return_std or return_cov, not both.")
    if return_cov:
        way_out = "Predict fewer rows, or use return_std=True or predict_draws."
        require_memory(5.0 * n_outputs * n_rows**2, f"The covariance of {n_rows:,} rows", way_out)


def position(choice: Any, names: Any, kind: str) -> int:
    """Return the place of a name among ``names``; a number that is no name is a place itself."""
    names = np.asarray(names).tolist()
    if choice in names:
        return names.index(choice)
    if isinstance(choice, int | np.integer) and 0 <= choice < len(names):
        return int(choice)
    raise ValueError(f"There is no {kind} {choice!r}; choose among {names[:20]}.")


def in_series(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def abridged(items: Sequence[str], most: int, total: int | None = None, mark: str = ",") -> str:
    """Such as "a, b and 3 more" or, where items have commas of their own, "a; b; and 3 more"."""
    shown, rest = f"{mark} ".join(items[:most]), (len(items) if total is None else total) - most
    return f"{shown}{mark.strip(',')} and {rest:,} more" if rest > 0 else shown
