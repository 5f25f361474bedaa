"""Forecasts of one series, and the time until it crosses a threshold."""

from bayeskern.estimators.forecasting.crossing import Crossing
from bayeskern.estimators.forecasting.forecaster import Forecaster

__all__ = ["Crossing", "Forecaster"]
