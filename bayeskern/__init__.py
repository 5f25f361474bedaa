"""Sparse Bayesian kernel models: fast type-II fits, full posteriors, and checks between them."""

from importlib import import_module
from typing import Any

from bayeskern.support.folders import house_pytensor

__version__ = "0.1.0"

house_pytensor()  # PyTensor reads its settings once, when it is imported

# Names load on first use, so that `bayeskern --help` and type-II fits import nothing they
# do not need.
_SUBMODULES = (
    "classical datasets graphs io kernels likelihoods metrics plots priors reduction validation"
)
_EXPORTS = {
    "estimators": "RVR RVC GPR GPC ARDRegressor ARDClassifier",
    "forecasting": "Forecaster Crossing",
    "graphs": "sparse_weights kernel_basis row_weights UnsupportedGraphError",
    "graph_engines.evidence": "maximize_evidence",
    "graph_engines.sampling": "sample CollapsedStep",
    "inference.diagnostics": "SamplingWarning",
    "classical": "KernelRidge CentroidNovelty CentroidClassifier Hypersphere MarginClassifier",
    "reduction": "sparse_code SparseRepresentationClassifier SparsityPreservingProjection "
    "SparsePCA SparseDiscriminantAnalysis BayesianSparsePCA",
    "validation": "compare search_kernels check_evidence marginal_likelihood sbc coverage_study "
    "size_curve width_curve sparsity_curve backtest",
    "encoding": "UnknownCellWarning",
    "support.inputs": "WildCellWarning",
    "io": "save load read_table",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted([*_SUBMODULES.split(), *_HOMES])


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES.split():
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
