"""An estimate of a marginal likelihood, with what it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bayeskern.mcmc.bridging import Estimate
from bayeskern.model.priors import Prior
from bayeskern.support.display import Displayed, Section
from bayeskern.support.docstrings import documented

FACTORS = 0.5, 2.0
"""On the priors' scales, to show how much a result owes to them."""
HIGHEST_SE = 1.0


@documented()
@dataclass(frozen=True, repr=False)
class MarginalLikelihood(Displayed):
    """An estimate of log p(y | model), in the units of y.

    Attributes
    ----------
    log_z, se : float
        The estimate and its Monte Carlo standard error, in nats.
    bounds : (float, float)
        Typical results of single runs up from the prior and down from the posterior, which err
        in opposite directions. For ``method="smc"``, the lowest and the highest chain. NaN for
        importance sampling.
    doubt : str or None
        Why the estimate is unreliable, if it is.
    conditional_on : list of str
        What was taken from the data and not integrated out.
    prior : Prior or None
        That of an estimator's weights.
    sensitivity : dict
        ``log_z`` with the priors' scales times 0.5 and times 2.
    stated : list of str
        The likelihood and the priors, in words.
    is_tuned : bool
        Whether it is conditional on something tuned to y, and so gives no Bayes factor.
    n_rows : float
        The total weight of the rows that it is the density of.

    Examples
    --------
    >>> estimate = bk.marginal_likelihood(bk.ARDRegressor(), X, y)
    >>> estimate.reliable, round(estimate.log_z, -1)
    (True, -60.0)
    """

    log_z: float
    se: float
    bounds: tuple[float, float] = (np.nan, np.nan)
    doubt: str | None = None
    conditional_on: list[str] = field(default_factory=list)
    prior: Prior | None = None
    sensitivity: dict[float, float] = field(default_factory=dict)
    stated: list[str] = field(default_factory=list)
    is_tuned: bool = False
    n_rows: float = np.nan

    @classmethod
    def of(
        cls, found: Estimate, changes: dict[float, float], tolerance: float, **fields: Any
    ) -> Self:
        """Describe an estimate, given its change under each factor on the priors' scales."""
        doubt = None
        if not found.has_met and np.isnan(found.lower):
            doubt = "a few draws carry all the weight. Give some of the kernel's parameters."
        elif not found.has_met:
            doubt = (
                f"annealing up from the prior gives {found.lower:.1f}, and down from the "
                f"posterior {found.upper:.1f}. Raise max_sweeps."
            )
        elif not found.se <= max(HIGHEST_SE, tolerance):
            doubt = f"its standard error is {found.se:.1f} nats. Raise max_sweeps."
        log_z, bounds = float(found.log_z), (float(found.lower), float(found.upper))
        varied = {factor: log_z + change for factor, change in changes.items()}
        return cls(log_z, float(found.se), bounds, doubt, sensitivity=varied, **fields)

    @classmethod
    def product(cls, parts: Sequence[Self]) -> Self:
        """Return that of independent outputs together."""
        log_z, lower, upper = np.sum([[part.log_z, *part.bounds] for part in parts], 0).tolist()
        factors = [f for f in FACTORS if all(f in part.sensitivity for part in parts)]
        return cls(
            log_z,
            float(np.linalg.norm([part.se for part in parts])),
            (lower, upper),
            next((part.doubt for part in parts if part.doubt), None),
            list(dict.fromkeys(item for part in parts for item in part.conditional_on)),
            parts[0].prior,
            {f: sum(part.sensitivity[f] for part in parts) for f in factors},
            list(dict.fromkeys(item for part in parts for item in part.stated)),
            any(part.is_tuned for part in parts),
            parts[0].n_rows,
        )

    @property
    def reliable(self) -> bool:
        """Whether the runs agree well enough for ``se`` to be believed."""
        return self.doubt is None

    def _sections(self) -> list[Section]:
        sections: list[Section] = [f"log p(y | model) = {self.log_z:.2f} ± {self.se:.2f}."]
        if self.doubt:
            sections.append(f"Unreliable: {self.doubt}")
        if self.stated:
            sections.append(f"The model has {'; '.join(self.stated)}.")
        if self.sensitivity:
            halved, doubled = (self.sensitivity[factor] for factor in FACTORS)
            sections.append(
                f"It is {halved:.1f} with the priors' scales halved, and {doubled:.1f} doubled."
            )
        if self.conditional_on:
            warning = " That flatters it, so it gives no Bayes factor." * self.is_tuned
            sections.append(f"Conditional on {'; '.join(self.conditional_on)}.{warning}")
        return sections
