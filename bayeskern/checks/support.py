"""The bases that type-II ML chose, against the posterior's inclusion probabilities."""

from typing import Self

import numpy as np
import pandas as pd

from bayeskern.comparison.verdicts import IMPROBABLE, PROBABLE, ChosenBases
from bayeskern.fitting.fitted import Fit
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.model.basis import Basis

NEAR_DUPLICATE = 0.9
"""Bases whose values on the training rows correlate at least this much count together."""


def _keys(basis: Basis) -> list[tuple[int, int]]:
    terms = 0 * basis.indices if basis.terms is None else basis.terms
    return list(zip(basis.indices, terms, strict=True))


class Support:
    """What a posterior says of some bases, each alone and with its near-duplicates.

    ``columns`` are their values, bases × rows, times the roots of the rows' weights. ``included``
    is draws × bases under an atom, and otherwise each basis's probability.
    """

    def __init__(self, labels: np.ndarray, columns: np.ndarray, included: np.ndarray) -> None:
        norms = np.linalg.norm(columns, axis=1, keepdims=True)
        columns = columns / np.where(norms > 0, norms, 1.0)
        self.labels, self.is_near = labels, np.abs(columns @ columns.T) >= NEAR_DUPLICATE
        np.fill_diagonal(self.is_near, True)
        self.sizes: np.ndarray | None = None
        if included.ndim == 2:
            self.sizes, self.inclusion = included.sum(axis=1), included.mean(axis=0)
            counts = included.astype(np.float32) @ self.is_near.astype(np.float32)
            self.together = np.mean(counts > 0, axis=0)
        else:
            self.inclusion = included
            self.together = 1 - np.exp(self.is_near @ np.log1p(-np.minimum(included, 1 - 1e-12)))

    @classmethod
    def of(cls, sampled: Fit) -> Self:
        """Without an atom, the probabilities follow from z-scores."""
        posterior, model = sampled.posterior, sampled.model
        assert isinstance(posterior, SampledPosterior)
        included: np.ndarray
        if "w_included" in posterior.variables:
            draws = posterior.variables["w_included"]
            included = draws.reshape(np.prod(posterior.shape), -1, model.n_bases).any(axis=1)
        else:
            included = np.zeros(model.n_bases)
            included[places(posterior.basis, model.basis)] = posterior.inclusion().max(axis=0)
        columns = model.standardized().columns * np.sqrt(model.data.weights)
        return cls(model.basis.labels(model.feature_names), columns, included)

    def table(self, chosen: list[int]) -> pd.DataFrame:
        """Return a row for each chosen basis, and for each likely group with none chosen."""
        shown, taken = list(chosen), self.is_near[chosen].any(axis=0)
        for basis in np.argsort(-self.inclusion, kind="stable"):
            if self.together[basis] > 0.5 and not taken[self.is_near[basis]].any():
                shown.append(int(basis))
                taken |= self.is_near[basis]
        rows = np.array(shown, dtype=int)
        table = {
            "basis": self.labels[rows],
            "chosen": np.arange(len(rows)) < len(chosen),
            "inclusion": self.inclusion[rows],
            "group_inclusion": self.together[rows],
            "duplicates": self.is_near[rows].sum(axis=1) - 1,
        }
        return pd.DataFrame(table)

    def selection(self, owner: str, table: pd.DataFrame) -> ChosenBases:
        """Return what the verdict reads of such a table."""
        chosen, chances = table["chosen"], table["group_inclusion"]
        faults = ~chosen & (chances > PROBABLE), chosen & (chances < IMPROBABLE)
        missed, spurious = (table["basis"][is_fault].astype(str).tolist() for is_fault in faults)
        return ChosenBases(owner, int(chosen.sum()), self.sizes, missed, spurious)


def places(some: Basis, among: Basis) -> list[int]:
    """Return where some bases are among others. The posterior may have left out a few."""
    known = {key: place for place, key in enumerate(_keys(among))}
    return [known[key] for key in _keys(some) if key in known]


def tallies(tables: dict[str, pd.DataFrame]) -> dict[str, dict[str, int]]:
    """Return rows of the check's table, given each engine's `Support.table`."""
    likely = {
        n: np.sum((table["group_inclusion"] > 0.5) & table["chosen"]) for n, table in tables.items()
    }
    missed = {name: np.sum(~table["chosen"]) for name, table in tables.items()}
    return {"of them, probably included": likely, "probable groups missed": missed}
