"""Type-II ML and the collapsed sampler on a user's PyMC model."""

from bayeskern.graph_engines.evidence import maximize_evidence
from bayeskern.graph_engines.sampling import sample
from bayeskern.graph_engines.step import CollapsedStep

__all__ = ["CollapsedStep", "maximize_evidence", "sample"]
