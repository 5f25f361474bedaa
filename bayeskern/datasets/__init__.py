"""Small real data sets that ship with the package, and a synthetic one."""

from bayeskern.datasets.examples import EXAMPLES, Example
from bayeskern.datasets.loaders import load_concrete, load_meats, load_penguins, make_sinc

__all__ = ["EXAMPLES", "Example", "load_concrete", "load_meats", "load_penguins", "make_sinc"]
