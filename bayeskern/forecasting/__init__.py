"""Forecasts of one series, and the time until it crosses a threshold."""

from bayeskern.forecasting.crossing import Crossing
from bayeskern.forecasting.forecaster import Forecaster

__all__ = ["Crossing", "Forecaster"]
