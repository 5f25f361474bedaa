"""Priors on the weights. Each object serves both the PyMC graph and the compiled solvers.

On bases standardised to mean square 1, a weight is N(0, σ²τ²ξ), where σ is the noise (1 for
classes), τ ~ HalfCauchy(scale) is shared, and the priors differ in the local ξ.
"""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

from bayeskern.solvers.shrinkage import HORSESHOE, LASSO, RIDGE, STUDENT, Shrinkage


@dataclass(frozen=True, kw_only=True)
class Prior:
    """The base of all priors. ``scale`` is that of τ; by default 1/√P for P bases."""

    name: ClassVar[str]
    family: ClassVar[int]
    local_power: ClassVar[float] = 1.0
    """The graph's local variable is ξ to this power."""

    scale: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < 1e300):
                raise ValueError(
                    f"{type(self).__name__}'s {field.name} must be positive; got {value!r}."
                )

    def constants(self, n_bases: int) -> Shrinkage:
        """Return the constants for a model with this many candidate bases."""
        return Shrinkage(self.family, float(self.scale or max(n_bases, 1) ** -0.5))

    def continuous(self) -> "Prior":
        """Return the prior that engines fit when they cannot cross an atom at zero."""
        return self

    def declare_local(self, name: str, **size: Any) -> Any:
        """Add the local variable to the PyMC model in context; return it, or None."""
        return None


@dataclass(frozen=True, kw_only=True)
class StudentT(Prior):
    """Precisions 1/ξ ~ Gamma(ν/2, ν/2), so that each weight is Student-t given τ."""

    name = "student_t"
    family = STUDENT
    local_power = -1.0

    nu: float = 2.0

    def constants(self, n_bases: int) -> Shrinkage:
        return super().constants(n_bases)._replace(nu=float(self.nu))

    def declare_local(self, name: str, **size: Any) -> Any:
        import pymc as pm

        return pm.Gamma(name, self.nu / 2, self.nu / 2, **size)


@dataclass(frozen=True, kw_only=True)
class ARD(StudentT):
    """Automatic relevance determination: each weight is exactly zero, or Student-t.

    Type-II ML maximises each precision over (0, ∞] and uses none of these constants. For
    sampling, the share of bases that are active is Beta(1, P / expected_active).
    """

    name = "ard"

    scale: float | None = 1.0
    nu: float = 4.0
    expected_active: float = 5.0

    def constants(self, n_bases: int) -> Shrinkage:
        exclusion = max(n_bases / self.expected_active, 1.0)
        return super().constants(n_bases)._replace(exclusion=float(exclusion))

    def continuous(self) -> Prior:
        return StudentT() if self == ARD() else StudentT(nu=self.nu, scale=self.scale)


@dataclass(frozen=True, kw_only=True)
class Horseshoe(Prior):
    """√ξ ~ HalfCauchy(1). Give ``slab_scale`` for the regularised horseshoe.

    That adds 1/c² to each precision, with c² ~ InverseGamma(slab_df/2, slab_df·slab_scale²/2).
    """

    name = "horseshoe"
    family = HORSESHOE
    local_power = 0.5

    slab_scale: float | None = None
    slab_df: float = 4.0

    def constants(self, n_bases: int) -> Shrinkage:
        slab = {"slab_scale": float(self.slab_scale or 0.0), "slab_df": float(self.slab_df)}
        return super().constants(n_bases)._replace(**slab)  # type: ignore[arg-type]

    def declare_local(self, name: str, **size: Any) -> Any:
        import pymc as pm

        return pm.HalfCauchy(name, 1.0, **size)


@dataclass(frozen=True, kw_only=True)
class Lasso(Prior):
    """ξ ~ Exponential(mean 2), so that each weight is Laplace(0, στ): the Bayesian lasso."""

    name = "lasso"
    family = LASSO

    def declare_local(self, name: str, **size: Any) -> Any:
        import pymc as pm

        return pm.Exponential(name, 0.5, **size)


@dataclass(frozen=True, kw_only=True)
class Ridge(Prior):
    """ξ = 1: one variance for all weights, and no sparsity."""

    name = "ridge"
    family = RIDGE


NAMED_PRIORS: dict[str, Prior] = {
    "ard": ARD(),
    "student_t": StudentT(),
    "horseshoe": Horseshoe(),
    "regularized_horseshoe": Horseshoe(slab_scale=2.0),
    "lasso": Lasso(),
    "ridge": Ridge(),
}


def as_prior(prior: str | Prior) -> Prior:
    """Return the prior object that ``prior=`` stands for."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, str) and prior in NAMED_PRIORS:
        return NAMED_PRIORS[prior]
    raise ValueError(
        f"Unknown prior {prior!r}. Give an object from bayeskern.priors, or one of: "
        f"{', '.join(NAMED_PRIORS)}."
    )
