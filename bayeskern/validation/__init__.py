"""Judging models: comparisons, checks of the evidence approximation, and method studies."""

from bayeskern.validation.averaging import AveragedClassifier, AveragedRegressor
from bayeskern.validation.backtest import Backtest, backtest
from bayeskern.validation.check_result import EvidenceCheck
from bayeskern.validation.comparison import compare
from bayeskern.validation.comparison_table import Comparison
from bayeskern.validation.evidence_check import check_evidence
from bayeskern.validation.kernel_search import search_kernels
from bayeskern.validation.marginal import marginal_likelihood
from bayeskern.validation.marginal_result import MarginalLikelihood
from bayeskern.validation.predictions import Predictions
from bayeskern.validation.search_result import KernelSearch
from bayeskern.validation.simulation import sbc
from bayeskern.validation.studies import coverage_study, size_curve, sparsity_curve, width_curve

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
