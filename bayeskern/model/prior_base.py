"""All that the rest of the package asks of a prior on the weights, and the base of new ones."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from bayeskern.solvers import shrinkage
from bayeskern.solvers.active_set import Settings
from bayeskern.solvers.shrinkage import LASSO, TABULATED, Shrinkage
from bayeskern.support.display import DisplayedAsCall
from bayeskern.support.docstrings import documented


def _checked_groups(groups: Any) -> tuple[tuple[int, ...], ...] | None:
    """Return groups in one form, without those of a single basis."""
    if groups is None:
        return None
    is_nested = np.iterable(groups) and all(map(np.iterable, groups))
    members = [j for group in groups for j in group] if is_nested else [None]
    if not all(isinstance(j, Integral) and int(j) >= 0 for j in members):
        raise ValueError(f"ARD's groups must be lists of the bases' positions; got {groups!r}.")
    if len(set(members)) < len(members):
        raise ValueError("ARD's groups overlap: a basis can be in only one.")
    return tuple(tuple(sorted(map(int, group))) for group in groups if len(group) > 1) or None


@dataclass(frozen=True, kw_only=True, repr=False)
class Prior(DisplayedAsCall):
    """The base of all priors on the weights.

    On bases standardised to mean square 1, a weight is N(0, σ²τ²ξ). σ is the noise (1 for classes),
    τ ~ HalfCauchy(scale) is shared, and the priors differ in the local ξ.

    Parameters
    ----------
    scale : float, optional
        That of τ. None is 1/√P for P bases.
    penalty : float, default=0.0
        The log odds against including a basis, which type-II ML takes from the evidence for each.
        Samplers integrate over them instead. Infinity leaves no basis.
    max_variance : float, optional
        A bound on τ²ξ: its inverse is added to each precision.

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.priors.ARD(penalty=2.0)
    ARD(penalty=2.0)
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
        is_lasso, most = self.family == LASSO, self.max_variance or np.inf
        return replace(settings, lasso=is_lasso, penalty=self.penalty, max_variance=most)

    def continuous(self, n_bases: int) -> "Prior":
        """Return the prior that engines fit when they cannot cross an atom at zero."""
        return self

    def as_start(self, usual: "Prior") -> "Prior":
        """Return the prior whose type-II optimum a sampler sets out from."""
        return usual

    def for_likelihood(self, likelihood: Any) -> "Prior":
        """Return the prior with what it leaves open settled to suit a likelihood."""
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
        """Add the local variable to the PyMC model in context.

        Parameters
        ----------
        name : str
            The variable's name.
        **size : dict
            Its ``dims``, for the PyMC distribution.

        Returns
        -------
        tensor or None
            None if the prior has no local variable.
        """
        return None


@documented()
@dataclass(frozen=True, kw_only=True, repr=False)
class ScaleMixture(Prior):
    """The base of your own priors. Give a ``name``, `local_distribution` and `declare_local`.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from scipy import stats
    >>> @dataclass(frozen=True, kw_only=True)
    ... class Bounded(bk.priors.ScaleMixture):
    ...     name = "bounded"
    ...     def local_distribution(self):
    ...         return stats.beta(2, 2)
    ...     def declare_local(self, name, **size):
    ...         return pm.Beta(name, 2, 2, **size)
    >>> bk.RVR(prior=Bounded(), inference="mcmc")
    RVR(inference='mcmc', prior=Bounded())
    """

    family = TABULATED

    def local_distribution(self) -> Any:
        """Return the distribution of the local variance ξ.

        Returns
        -------
        frozen ``scipy.stats`` distribution
            On the positive numbers.
        """
        raise NotImplementedError

    @cached_property
    def _table(self) -> np.ndarray:
        return shrinkage.tabulate(self.local_distribution().logpdf)

    def constants(self, n_bases: int) -> Shrinkage:
        return super().constants(n_bases)._replace(table=self._table)
