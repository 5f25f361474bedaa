"""The search over kernels' structures, and what their posterior says of the data."""

from bayeskern.comparison.structures.rows import Input, Rows
from bayeskern.comparison.structures.search import (
    Budget,
    StructurePosterior,
    explore,
    shortlist,
    weigh,
)

__all__ = ["Budget", "Input", "Rows", "StructurePosterior", "explore", "shortlist", "weigh"]
