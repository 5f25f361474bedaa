"""Priors, and the PyMC declaration of each model. PyMC loads only when a graph is built."""

from bayeskern.graphs.blocks import UnsupportedGraphError, kernel_basis, row_weights, sparse_weights

__all__ = ["UnsupportedGraphError", "kernel_basis", "row_weights", "sparse_weights"]
