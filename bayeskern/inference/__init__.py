"""The engines: they join graphs to solvers and label the results."""

from importlib import import_module
from typing import Any

from bayeskern.inference.diagnostics import SamplingWarning

# These import PyMC, which a type-II fit of an estimator must not.
_ON_GRAPHS = {
    "maximize_evidence": "graph_evidence",
    "sample": "graph_sampling",
    "CollapsedStep": "step",
}

__all__ = ["CollapsedStep", "SamplingWarning", "maximize_evidence", "sample"]


def __getattr__(name: str) -> Any:
    if name in _ON_GRAPHS:
        return getattr(import_module(f"{__name__}.{_ON_GRAPHS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
