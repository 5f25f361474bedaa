"""How far two engines' predictions of the same rows lie apart."""

import numpy as np
import pandas as pd

from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.ranking import standard_error
from bayeskern.comparison.verdicts import Findings

# Between probabilities of 0.999 and 0.9999 the ratio of widths is large, and means little.
_LEAST_CLASS_VARIANCE = 0.02
_LABELS = {
    "rmse": "held-out RMSE",
    "coverage": "held-out 95% coverage",
    "interval_width": "95% interval width",
    "accuracy": "held-out accuracy",
    "concordance": "held-out concordance",
}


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
        figures = {
            "held-out log score": scores["log_score"],
            "its standard error": [
                standard_error(values, units) for values in predicted.log_density.T
            ],
        }
        figures |= {label: scores[name] for name, label in _LABELS.items() if name in scores}
        is_exact = predicted is exact
        figures["width / MCMC's"] = np.nan if is_exact else width_ratio(predicted, exact)
        figures["distance from MCMC"] = (
            np.nan if is_exact else distances(predicted, exact).mean(axis=0)
        )
        columns[engine] = pd.DataFrame(figures).reset_index(drop=True)
    return {
        quantity: pd.DataFrame(
            {engine: by_quantity[quantity] for engine, by_quantity in columns.items()}
        )
        for quantity in columns["MCMC"]
    }
