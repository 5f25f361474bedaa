"""Plots of fitted models. Each function takes ``ax=None`` and returns the Axes."""

from bayeskern.plots.boundaries import (
    plot_class_boundary,
    plot_decision_surface,
    plot_novelty_boundary,
)
from bayeskern.plots.checks import plot_evidence_check
from bayeskern.plots.comparisons import plot_comparison
from bayeskern.plots.components import plot_components
from bayeskern.plots.effects import plot_effects, plot_relevance
from bayeskern.plots.fits import plot_fit
from bayeskern.plots.forecasts import plot_forecast
from bayeskern.plots.loadings import plot_loadings
from bayeskern.plots.paths import plot_path
from bayeskern.plots.scores import plot_calibration, plot_predictions
from bayeskern.plots.selection import plot_credible_sets
from bayeskern.plots.studies import plot_coverage, plot_ranks, plot_size_curve
from bayeskern.plots.tuning import plot_history, plot_sparsity_curve, plot_width_curve

__all__ = [
    "plot_calibration",
    "plot_class_boundary",
    "plot_comparison",
    "plot_components",
    "plot_coverage",
    "plot_credible_sets",
    "plot_decision_surface",
    "plot_effects",
    "plot_evidence_check",
    "plot_fit",
    "plot_forecast",
    "plot_history",
    "plot_loadings",
    "plot_novelty_boundary",
    "plot_path",
    "plot_predictions",
    "plot_ranks",
    "plot_relevance",
    "plot_size_curve",
    "plot_sparsity_curve",
    "plot_width_curve",
]
