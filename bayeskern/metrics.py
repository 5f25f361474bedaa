"""Scores of predictions, for each output."""

from bayeskern.validation.metrics import (
    coverage,
    interval_width,
    log_score,
    mae,
    mape,
    picp,
    report,
    rmse,
)

__all__ = ["coverage", "interval_width", "log_score", "mae", "mape", "picp", "report", "rmse"]
