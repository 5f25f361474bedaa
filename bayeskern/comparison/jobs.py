"""What the comparisons and checks do to a model before they run it many times."""

from typing import Any

import numpy as np
from sklearn.base import clone


def repeatable(estimator: Any, rng: np.random.Generator) -> Any:
    """Return an unfitted copy with a seed wherever it had none, and no bars of its own."""
    estimator, seed = clone(estimator), int(rng.integers(2**31))
    unset = {"random_state": seed, "progressbar": False}
    changes = {
        path: unset[name]
        for path, value in estimator.get_params().items()
        if value is None and (name := path.rpartition("__")[2]) in unset
    }
    return estimator.set_params(**changes)


def is_graph(model: Any) -> bool:
    """Whether this is a ``pm.Model``. Asking PyMC would import it."""
    return hasattr(model, "free_RVs")


def refuse_data(**arguments: Any) -> None:
    """Raise ``TypeError`` if any of these was given beside a ``pm.Model``."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise TypeError(
            f"A pm.Model holds its own data and priors: give it no {' or '.join(given)}."
        )
