"""Judging models: comparisons, checks of the evidence approximation, and method studies."""

from bayeskern.checks.evidence_check import check_evidence
from bayeskern.checks.result import EvidenceCheck
from bayeskern.checks.simulation import sbc
from bayeskern.checks.studies import coverage_study, size_curve, sparsity_curve, width_curve
from bayeskern.comparison.averaging import AveragedClassifier, AveragedRegressor
from bayeskern.comparison.comparing import compare
from bayeskern.comparison.marginal.estimating import marginal_likelihood
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions
from bayeskern.comparison.structures.kernel_search import search_kernels
from bayeskern.comparison.structures.result import KernelSearch
from bayeskern.comparison.table import Comparison
from bayeskern.forecasting.backtesting import Backtest, backtest

__all__ = [
    "AveragedClassifier",
    "AveragedRegressor",
    "Backtest",
    "Comparison",
    "EvidenceCheck",
    "KernelSearch",
    "MarginalLikelihood",
    "Predictions",
    "backtest",
    "check_evidence",
    "compare",
    "coverage_study",
    "marginal_likelihood",
    "sbc",
    "search_kernels",
    "size_curve",
    "sparsity_curve",
    "width_curve",
]
