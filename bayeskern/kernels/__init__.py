"""Kernel functions. Call one as ``k(X, Y)``; compose them with ``+``, ``*`` and ``**``."""

from bayeskern.kernels import geometry
from bayeskern.kernels.adapters import CallableKernel, Precomputed, as_kernel
from bayeskern.kernels.algebra import Bilinear, Centered, Exp, Normalized, PolynomialOf
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.changepoint import ChangePoint
from bayeskern.kernels.composite import Constant, Power, Product, Scaled, Sum
from bayeskern.kernels.families.dot_product import Linear, Polynomial, Sigmoid
from bayeskern.kernels.families.radial import RBF, Matern, RationalQuadratic
from bayeskern.kernels.families.separable import Laplacian, LinearSpline, Periodic
from bayeskern.kernels.geometry import is_positive_semidefinite
from bayeskern.kernels.maps.columns import Augmented, Warped
from bayeskern.kernels.maps.projected import Projected

__all__ = [
    "RBF",
    "Augmented",
    "Bilinear",
    "CallableKernel",
    "Centered",
    "ChangePoint",
    "Constant",
    "Exp",
    "Kernel",
    "Laplacian",
    "Linear",
    "LinearSpline",
    "Matern",
    "Normalized",
    "Periodic",
    "Polynomial",
    "PolynomialOf",
    "Power",
    "Precomputed",
    "Product",
    "Projected",
    "RationalQuadratic",
    "Scaled",
    "Sigmoid",
    "Sum",
    "Warped",
    "as_kernel",
    "geometry",
    "is_positive_semidefinite",
]
