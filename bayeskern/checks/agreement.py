"""How far two engines lie apart: in their predictions of the same rows, and in their bases."""

from typing import Self

import numpy as np
import pandas as pd

from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.ranking import standard_error
from bayeskern.comparison.verdicts import IMPROBABLE, PROBABLE, ChosenBases, Findings
from bayeskern.fitting.fitted import Fit
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.model.basis import Basis

# Between probabilities of 0.999 and 0.9999 the ratio of widths is large, and means little.
_LEAST_CLASS_VARIANCE = 0.02
_LABELS = {
    "rmse": "held-out RMSE",
    "coverage": "held-out 95% coverage",
    "interval_width": "95% interval width",
    "accuracy": "held-out accuracy",
    "concordance": "held-out concordance",
}
NEAR_DUPLICATE = 0.9
"""Bases whose values on the training rows correlate at least this much count together."""


def distances(first: Predictions, second: Predictions) -> np.ndarray:
    """Return Hellinger distances, rows × outputs: 0 for equal distributions, 1 for disjoint."""
    if first.probabilities is not None:
        overlap = np.sqrt(first.probabilities * second.probabilities).sum(axis=1, keepdims=True)
    else:
        assert first.sd is not None and second.sd is not None  # noqa: PT018
        total = np.hypot(first.sd, second.sd)
        overlap = np.sqrt(2 * (first.sd / total) * (second.sd / total))
        overlap *= np.exp(-0.25 * ((first.predicted - second.predicted) / total) ** 2)
    return np.sqrt(np.maximum(1 - overlap, 0.0))


def widths(predictions: Predictions) -> np.ndarray:
    """Return the predictive sd, rows × outputs; for classes, that of their indicators."""
    if predictions.probabilities is None:
        assert predictions.sd is not None
        return predictions.sd
    variance = 1 - np.sum(predictions.probabilities**2, axis=1, keepdims=True)
    return np.sqrt(variance + _LEAST_CLASS_VARIANCE)


def width_ratio(first: Predictions, second: Predictions) -> np.ndarray:
    """Return the geometric mean over rows of the ratio of widths, for each output."""
    return np.exp(np.mean(np.log(widths(first) / widths(second)), axis=0))


def band_mass(draws: np.ndarray, exact: np.ndarray, are_classes: bool = False) -> float:
    """Return the share of the exact draws × functions × rows within the others' 95% band."""
    if are_classes:  # what moves them all alike means nothing
        draws, exact = (each - each.mean(axis=1, keepdims=True) for each in (draws, exact))
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
    return float(np.mean((lower <= exact) & (exact <= upper)))


def findings(
    type_ii: Predictions, mcmc: Predictions, diagnostics: list[dict[str, float]], units: np.ndarray
) -> list[Findings]:
    """Return what the verdict rests on, given each output's R-hat and ESS and each row's unit."""
    assert type_ii.log_density is not None
    losses = [mcmc.log_density - type_ii.log_density]
    if type_ii.classes is None:
        losses.append(1.0 * mcmc.covered() - type_ii.covered())
    ratios, gaps, results = width_ratio(type_ii, mcmc), distances(type_ii, mcmc).mean(axis=0), []
    for k, name in enumerate(type_ii.outputs):
        paired = [(loss[:, k].mean(), standard_error(loss[:, k], units)) for loss in losses]
        figures = [diagnostics[k]["r_hat"], diagnostics[k]["ess"], ratios[k], gaps[k]]
        found = Findings(*map(float, [*figures, *np.ravel(paired)]))  # type: ignore[arg-type]
        results.append(found._replace(output=str(name) if len(ratios) > 1 else ""))
    return results


def side_by_side(predictions: dict[str, Predictions], units: np.ndarray) -> dict[str, pd.DataFrame]:
    """Return each quantity for every output (rows) and engine (columns), against ``"MCMC"``."""
    columns, exact = {}, predictions["MCMC"]
    for engine, predicted in predictions.items():
        assert predicted.log_density is not None
        scores = predicted.scores()
        errors = [standard_error(values, units) for values in predicted.log_density.T]
        figures = {"held-out log score": scores["log_score"], "its standard error": errors}
        figures |= {label: scores[name] for name, label in _LABELS.items() if name in scores}
        is_exact = predicted is exact
        figures["width / MCMC's"] = np.nan if is_exact else width_ratio(predicted, exact)
        far = np.nan if is_exact else distances(predicted, exact).mean(axis=0)
        figures["distance from MCMC"] = far
        columns[engine] = pd.DataFrame(figures).reset_index(drop=True)
    return {
        quantity: pd.DataFrame(
            {engine: by_quantity[quantity] for engine, by_quantity in columns.items()}
        )
        for quantity in columns["MCMC"]
    }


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
    pairs = tables.items()
    likely = {n: np.sum((table["group_inclusion"] > 0.5) & table["chosen"]) for n, table in pairs}
    missed = {name: np.sum(~table["chosen"]) for name, table in tables.items()}
    return {"of them, probably included": likely, "probable groups missed": missed}
