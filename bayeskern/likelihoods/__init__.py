"""How observations depend on the latent function. Subclass `Likelihood` to add one."""

from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.beta import Beta
from bayeskern.likelihoods.binomial import Binomial
from bayeskern.likelihoods.categorical import Categorical
from bayeskern.likelihoods.counts import Counts, NegativeBinomial, Poisson
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.gaussian import Gaussian
from bayeskern.likelihoods.lognormal import LogNormal
from bayeskern.likelihoods.ordinal import Ordinal
from bayeskern.likelihoods.parameters import Gamma, HalfCauchy
from bayeskern.likelihoods.student_t import StudentT

__all__ = [
    "NAMED_LIKELIHOODS",
    "Beta",
    "Binomial",
    "Categorical",
    "Counts",
    "Gamma",
    "Gaussian",
    "HalfCauchy",
    "Likelihood",
    "LogNormal",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Predictive",
    "StudentT",
    "as_likelihood",
]

NAMED_LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in Likelihood.named_kinds() if not kind.is_separable
}
"""What a regressor's ``likelihood=`` takes by name: those imported above."""


def as_likelihood(likelihood: str | Likelihood) -> Likelihood:
    """Return the object that a regressor's ``likelihood=`` stands for.

    Parameters
    ----------
    likelihood : str or Likelihood
        A name such as ``"poisson"``, or an object.

    Returns
    -------
    Likelihood
        The same object, if it was one already.

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.likelihoods.as_likelihood("student_t")
    StudentT()
    """
    if isinstance(likelihood, Likelihood):
        return likelihood
    if isinstance(likelihood, str) and likelihood in NAMED_LIKELIHOODS:
        return NAMED_LIKELIHOODS[likelihood]()
    raise ValueError(
        f"Unknown likelihood {likelihood!r}. Give an object from bayeskern.likelihoods, or one "
        f"of: auto, {', '.join(NAMED_LIKELIHOODS)}."
    )
