"""The search over kernels' structures, and what their posterior says of the data."""

from bayeskern.structures.posterior import StructurePosterior, weigh
from bayeskern.structures.rows import Input, Rows
from bayeskern.structures.search import Effort, explore, shortlist

__all__ = ["Effort", "Input", "Rows", "StructurePosterior", "explore", "shortlist", "weigh"]
