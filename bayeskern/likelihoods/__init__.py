"""How observations depend on the latent function. Subclass `Likelihood` to add one."""

from bayeskern.likelihoods.base import Likelihood as Likelihood
from bayeskern.likelihoods.categorical import Categorical as Categorical
from bayeskern.likelihoods.counts import Counts as Counts
from bayeskern.likelihoods.gaussian import Gaussian as Gaussian
from bayeskern.likelihoods.lognormal import LogNormal as LogNormal
from bayeskern.likelihoods.negative_binomial import NegativeBinomial as NegativeBinomial
from bayeskern.likelihoods.ordinal import Ordinal as Ordinal
from bayeskern.likelihoods.parameters import Gamma as Gamma
from bayeskern.likelihoods.parameters import HalfCauchy as HalfCauchy
from bayeskern.likelihoods.poisson import Poisson as Poisson
from bayeskern.likelihoods.predictive import Predictive as Predictive
from bayeskern.likelihoods.student_t import StudentT as StudentT

NAMED_LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in Likelihood.named_kinds() if not kind.is_separable
}
"""What a regressor's ``likelihood=`` takes by name: those imported above."""


def as_likelihood(likelihood: str | Likelihood) -> Likelihood:
    """Return the object that ``likelihood=`` stands for."""
    if isinstance(likelihood, Likelihood):
        return likelihood
    if isinstance(likelihood, str) and likelihood in NAMED_LIKELIHOODS:
        return NAMED_LIKELIHOODS[likelihood]()
    raise ValueError(
        f"Unknown likelihood {likelihood!r}. Give an object from bayeskern.likelihoods, or one "
        f"of: auto, {', '.join(NAMED_LIKELIHOODS)}."
    )
