"""Priors on the weights, for ``prior=``. Subclass `ScaleMixture` to add one."""

from bayeskern.model.prior_base import ScaleMixture
from bayeskern.model.priors import (
    ARD,
    NAMED_PRIORS,
    R2D2,
    GaussianProcess,
    Horseshoe,
    Lasso,
    Prior,
    Ridge,
    StudentT,
    as_prior,
)

__all__ = [
    "ARD",
    "NAMED_PRIORS",
    "R2D2",
    "GaussianProcess",
    "Horseshoe",
    "Lasso",
    "Prior",
    "Ridge",
    "ScaleMixture",
    "StudentT",
    "as_prior",
]
