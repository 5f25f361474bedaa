"""From a table as it comes, with categories and gaps, to the matrix that a model is fitted to."""

from bayeskern.encoding.cells import Cells
from bayeskern.encoding.encoder import Encoder, UnknownCellWarning

__all__ = ["Cells", "Encoder", "UnknownCellWarning"]
