"""Priors on the weights. Each object serves both the PyMC graph and the compiled solvers.

On bases standardised to mean square 1, a weight is N(0, σ²τ²ξ), where σ is the noise (1 for
classes), τ ~ HalfCauchy(scale) is shared, and the priors differ in the local ξ.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from bayeskern.display import DisplayedAsCall
from bayeskern.solvers.settings import Settings
from bayeskern.solvers.shrinkage import (
    GAMMA,
    HORSESHOE,
    LASSO,
    RIDGE,
    STUDENT,
    TABULATED,
    Shrinkage,
    tabulate,
)

_HALF_NORMAL_SD = 3.0  # in logits, for a basis of mean square 1


def _checked_groups(groups: Any) -> tuple[tuple[int, ...], ...] | None:
    """Return groups in one form, without those of a single basis."""
    if groups is None:
        return None
    is_nested = np.iterable(groups) and all(map(np.iterable, groups))
    members = [j for own in groups for j in own] if is_nested else [None]
    if not all(isinstance(j, Integral) and int(j) >= 0 for j in members):
        raise ValueError(f"ARD's groups must be lists of the bases' positions; got {groups!r}.")
    if len(set(members)) < len(members):
        raise ValueError("ARD's groups overlap: a basis can be in only one.")
    return tuple(tuple(sorted(map(int, own))) for own in groups if len(own) > 1) or None


@dataclass(frozen=True, kw_only=True, repr=False)
class Prior(DisplayedAsCall):
    """The base of all priors.

    Parameters
    ----------
    scale : float, optional
        That of τ; by default 1/√P for P bases.
    penalty : float
        The log odds against including a basis, which type-II ML takes from the evidence for each.
        Samplers integrate over them instead. Infinity leaves no basis.
    max_variance : float, optional
        A bound on τ²ξ: its inverse is added to each precision.
    """

    name: ClassVar[str]
    family: ClassVar[int]
    local_power: ClassVar[float] = 1.0
    """The graph's local variable is ξ to this power."""
    method: ClassVar[str | None] = None
    """How type-II ML maximises over the variances, if it can."""

    is_whitened: ClassVar[bool] = False
    """Whether it takes a kernel's whitened bases as they are, in place of standardised ones."""

    scale: float | None = None
    penalty: float = 0.0
    max_variance: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value, may_be_any = getattr(self, field.name), field.name == "penalty"
            if field.name == "groups":
                object.__setattr__(self, "groups", _checked_groups(value))
                continue
            if field.name == "half_normal":
                if value not in (None, True, False):
                    raise ValueError(f"half_normal must be True, False or None; got {value!r}.")
                continue
            is_sound = isinstance(value, Real) and (
                float(value) >= 0 if may_be_any else 0 < float(value) < 1e300
            )
            if value is not None and not is_sound:
                raise ValueError(
                    f"{type(self).__name__}'s {field.name} must be positive; got {value!r}."
                )

    def constants(self, n_bases: int) -> Shrinkage:
        """Return the density for the compiled sweeps, given the number of candidate bases."""
        scale = float(self.scale or max(n_bases, 1) ** -0.5)
        return Shrinkage(self.family, scale, least_precision=1 / (self.max_variance or np.inf))

    def penalized(self, settings: Settings) -> Settings:
        """Return the type-II optimiser's settings under this prior."""
        if self.method == "shared":
            return replace(settings, method="shared")
        if self.penalty == np.inf:
            return replace(settings, most_active=0)
        return replace(
            settings,
            lasso=self.family == LASSO,
            penalty=self.penalty,
            max_variance=self.max_variance or np.inf,
        )

    def continuous(self, n_bases: int) -> "Prior":
        """Return the prior that engines fit when they cannot cross an atom at zero."""
        return self

    def for_separable(self) -> "Prior":
        """Return the prior to use where a fit can improve without end as its weights grow."""
        return self

    def for_rows(self, n_rows: float) -> "Prior":
        """Return the prior for data that say as much of a weight as so many rows of unit noise."""
        return self

    def leaders(self, n_bases: int) -> np.ndarray:
        """Return the first basis of the group that each enters and leaves with, or -1 if alone."""
        return np.full(n_bases, -1)

    def take(self, chosen: np.ndarray) -> "Prior":
        """Return the prior of only these bases."""
        return self

    def declare_local(self, name: str, **size: Any) -> Any:
        """Add the local variable to the PyMC model in context; return it, or None."""
        return None


@dataclass(frozen=True, kw_only=True, repr=False)
class ScaleMixture(Prior):
    """The base of your own priors. Give a ``name``, `local_distribution` and `declare_local`."""

    family = TABULATED

    def local_distribution(self) -> Any:
        """Return the frozen ``scipy.stats`` distribution of ξ."""
        raise NotImplementedError

    @cached_property
    def _table(self) -> np.ndarray:
        return tabulate(self.local_distribution().logpdf)

    def constants(self, n_bases: int) -> Shrinkage:
        return super().constants(n_bases)._replace(table=self._table)


@dataclass(frozen=True, kw_only=True, repr=False)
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


@dataclass(frozen=True, kw_only=True, repr=False)
class ARD(StudentT):
    """Automatic relevance determination: each weight is exactly zero, or Student-t.

    Type-II ML maximises each precision over (0, ∞] and uses none of the constants below. For
    sampling, the share of bases that are active is Beta(1, P / expected_active).

    With ``half_normal``, τ ~ HalfNormal(3 · scale). The classifiers take that by default: on
    separable classes the data set no upper limit, and a half-Cauchy τ runs away.

    Each of ``groups`` lists the positions of bases that enter and leave together, and count as one.
    ``left_out`` is the number of further candidates that are held at zero. They still count in the
    odds against each basis, so that screening does not flatter those which pass it.
    """

    name = "ard"
    method = "sequential"

    scale: float | None = 1.0
    nu: float = 4.0
    expected_active: float = 5.0
    half_normal: bool | None = None
    groups: tuple[tuple[int, ...], ...] | None = None
    left_out: int | None = None

    def constants(self, n_bases: int) -> Shrinkage:
        left_out, n_followers = self.left_out or 0, sum(len(own) - 1 for own in self.groups or ())
        exclusion = max((n_bases - n_followers + left_out) / self.expected_active, 1.0) + left_out
        own = super().constants(n_bases)._replace(exclusion=float(exclusion))
        if not self.half_normal:
            return own
        return own._replace(scale=_HALF_NORMAL_SD * own.scale, half_normal=True)

    def penalized(self, settings: Settings) -> Settings:
        return replace(super().penalized(settings), groups=self.groups or ())

    def leaders(self, n_bases: int) -> np.ndarray:
        result = super().leaders(n_bases)
        for own in self.groups or ():
            if own[-1] >= n_bases:
                raise ValueError(f"ARD's groups name basis {own[-1]}, of only {n_bases}.")
            result[list(own)] = own[0]
        return result

    def take(self, chosen: np.ndarray) -> Prior:
        if self.groups is None:
            return self
        places = {basis: place for place, basis in enumerate(chosen.tolist())}
        kept = tuple(tuple(places[j] for j in own if j in places) for own in self.groups)
        return replace(self, groups=kept)

    def for_separable(self) -> Prior:
        return replace(self, half_normal=True) if self.half_normal is None else self

    def continuous(self, n_bases: int) -> Prior:
        # Without an atom, heavier tails and a scale shared out over all bases give the sparsity.
        factor = (
            super().constants(n_bases).scale * (self.expected_active / ARD.expected_active) ** 0.5
        )
        scale = None if factor == 1 else factor / max(n_bases, 1) ** 0.5
        return StudentT(nu=self.nu / 2, scale=scale, max_variance=self.max_variance)


@dataclass(frozen=True, kw_only=True, repr=False)
class Horseshoe(Prior):
    """√ξ ~ HalfCauchy(1). Give ``slab_scale`` for the regularised horseshoe.

    That adds 1/c² to each precision, with c² ~ InverseGamma(slab_df/2, slab_df·slab_scale²/2).

    ``expected_active`` sets τ's scale from the number p₀ of real effects that you expect among P,
    as p₀ / ((P − p₀)√N) (Piironen and Vehtari, 2017). A fit fills in N as ``n_rows``.
    """

    name = "horseshoe"
    family = HORSESHOE
    local_power = 0.5

    slab_scale: float | None = None
    slab_df: float = 4.0
    expected_active: float | None = None
    n_rows: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale and self.expected_active:
            raise ValueError("Give Horseshoe a scale or expected_active, which sets it; not both.")

    def for_rows(self, n_rows: float) -> Prior:
        return replace(self, n_rows=self.n_rows or float(n_rows)) if self.expected_active else self

    def constants(self, n_bases: int) -> Shrinkage:
        slab = {"slab_scale": float(self.slab_scale or 0.0), "slab_df": float(self.slab_df)}
        if self.expected_active and self.n_rows:
            odds = self.expected_active / max(n_bases - self.expected_active, 1.0)
            slab["scale"] = odds / self.n_rows**0.5
        return super().constants(n_bases)._replace(**slab)  # type: ignore[arg-type]

    def declare_local(self, name: str, **size: Any) -> Any:
        import pymc as pm

        return pm.HalfCauchy(name, 1.0, **size)


@dataclass(frozen=True, kw_only=True, repr=False)
class R2D2(Prior):
    """R² ~ Beta(a, b), shared among the P bases by a Dirichlet(a/P) (Zhang and others, 2022).

    Its mean is ``r2``, and a + b is ``concentration``; by default R² is uniform. A larger a spreads
    it over more bases. This is the form with normal weights: ξ ~ Gamma(a/P), τ² ~ InverseGamma(b).
    """

    name = "r2d2"
    family = GAMMA

    scale: float | None = 1.0
    r2: float = 0.5
    concentration: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.r2 < 1:
            raise ValueError(f"R2D2's r2 must be between 0 and 1; got {self.r2!r}.")

    def constants(self, n_bases: int) -> Shrinkage:
        a, b = self.concentration * self.r2, self.concentration * (1 - self.r2)
        return super().constants(n_bases)._replace(nu=a / max(n_bases, 1), global_shape=float(b))

    def declare_local(self, name: str, **size: Any) -> Any:
        import pymc as pm

        n_bases = int(pm.modelcontext(None).dim_lengths[size["dims"][-1]].eval())
        return pm.Gamma(name, self.constants(n_bases).nu, 1.0, **size)


@dataclass(frozen=True, kw_only=True, repr=False)
class Lasso(Prior):
    """ξ ~ Exponential(mean 2), so that each weight is Laplace(0, στ): the Bayesian lasso."""

    name = "lasso"
    family = LASSO
    method = "sequential"

    def declare_local(self, name: str, **size: Any) -> Any:
        import pymc as pm

        return pm.Exponential(name, 0.5, **size)


@dataclass(frozen=True, kw_only=True, repr=False)
class Ridge(Prior):
    """ξ = 1: one variance for all weights, and no sparsity."""

    name = "ridge"
    family = RIDGE
    method = "shared"


@dataclass(frozen=True, kw_only=True, repr=False)
class GaussianProcess(Ridge):
    """One variance for a kernel's whitened bases, so that f is its process, of sd στ."""

    name = "gp"
    is_whitened = True

    scale: float | None = 3.0


NAMED_PRIORS: dict[str, Prior] = {
    "ard": ARD(),
    "student_t": StudentT(),
    "horseshoe": Horseshoe(),
    "regularized_horseshoe": Horseshoe(slab_scale=2.0),
    "r2d2": R2D2(),
    "lasso": Lasso(),
    "ridge": Ridge(),
    "gp": GaussianProcess(),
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
