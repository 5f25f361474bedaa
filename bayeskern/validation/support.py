"""The bases that type-II ML chose, against the posterior's inclusion probabilities."""

import numpy as np
import pandas as pd

from bayeskern.inference.posterior import SampledPosterior
from bayeskern.model.basis import Basis
from bayeskern.tuning.fitted import Fit

NEAR_DUPLICATE = 0.9
"""Bases whose values on the training rows correlate at least this much count together."""


def _keys(basis: Basis) -> list[tuple[int, int]]:
    terms = 0 * basis.indices if basis.terms is None else basis.terms
    return list(zip(basis.indices, terms, strict=True))


def vector_support(type_ii: Fit, sampled: Fit) -> pd.DataFrame:
    """Return a row for each chosen basis, and for each likely group of bases with none chosen.

    ``inclusion`` is the probability of the basis itself, and ``group_inclusion`` that of it or any
    of its ``duplicates``. Both are exact under the atom; otherwise they follow from z-scores.
    """
    posterior, model, n_bases = sampled.posterior, sampled.model, sampled.model.n_bases
    assert isinstance(posterior, SampledPosterior)
    places = {key: place for place, key in enumerate(_keys(model.basis))}
    chosen = [places[key] for key in _keys(type_ii.posterior.basis)]
    columns = model.standardized().columns * np.sqrt(model.data.weights / model.data.weights.sum())
    is_near = np.abs(columns @ columns.T) >= NEAR_DUPLICATE
    np.fill_diagonal(is_near, True)
    if "w_included" in posterior.variables:
        included = posterior.variables["w_included"]
        active = included.reshape(included.shape[0] * included.shape[1], -1, n_bases).any(axis=1)
        own = active.mean(axis=0)
        together = np.mean(active.astype(np.float32) @ is_near.astype(np.float32) > 0, axis=0)
    else:
        own = np.zeros(n_bases)
        used = [places[key] for key in _keys(posterior.basis)]
        own[used] = posterior.inclusion().max(axis=0)
        together = 1 - np.exp(is_near @ np.log1p(-np.minimum(own, 1 - 1e-12)))
    shown, taken = list(chosen), is_near[chosen].any(axis=0)
    for basis in np.argsort(-own, kind="stable"):
        if together[basis] > 0.5 and not taken[is_near[basis]].any():
            shown.append(int(basis))
            taken |= is_near[basis]
    rows = np.array(shown, dtype=int)
    table = {
        "basis": model.basis.labels(model.feature_names)[rows],
        "chosen": np.arange(len(rows)) < len(chosen),
        "inclusion": own[rows],
        "group_inclusion": together[rows],
        "duplicates": is_near[rows].sum(axis=1) - 1,
    }
    return pd.DataFrame(table)
