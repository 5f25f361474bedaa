"""Classical kernel methods, on the same kernels as the sparse Bayesian models."""

from bayeskern.classical.bounds import Bound
from bayeskern.classical.classifiers import CentroidClassifier, MarginClassifier
from bayeskern.classical.novelty import CentroidNovelty, Hypersphere
from bayeskern.classical.ridge import KernelRidge

__all__ = [
    "Bound",
    "CentroidClassifier",
    "CentroidNovelty",
    "Hypersphere",
    "KernelRidge",
    "MarginClassifier",
]
