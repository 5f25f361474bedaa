"""Plots of fitted models. Each function takes ``ax=None`` and returns the Axes."""

from bayeskern.plots.boundaries import (
    plot_class_boundary,
    plot_decision_surface,
    plot_novelty_boundary,
)
from bayeskern.plots.checks import plot_coverage, plot_evidence_check, plot_ranks, plot_size_curve
from bayeskern.plots.coefficients import plot_loadings, plot_path
from bayeskern.plots.components import plot_components, plot_forecast
from bayeskern.plots.effects import plot_credible_sets, plot_effects, plot_relevance
from bayeskern.plots.fits import plot_fit
from bayeskern.plots.scores import plot_calibration, plot_comparison, plot_predictions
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
