"""All that the rest of the package asks of a likelihood, with answers that suit any.

Latent values f are arrays of K functions × N rows, and so is y. Draws add a first axis, to f
and to the parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.conditions import NO_CONDITIONS, Conditions, Latent
from bayeskern.likelihoods.distributions.derived import log_density_of
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.parameters import Hyperprior
from bayeskern.likelihoods.predicting import Predicting
from bayeskern.likelihoods.sites import Tilted, by_quadrature
from bayeskern.solvers.exact import CalledBack, Exact
from bayeskern.solvers.quadratic import Quadratic
from bayeskern.support.display import DisplayedAsCall
from bayeskern.support.docstrings import documented

_DIFFERENCE = 1e-4  # balances rounding against truncation in a second difference
_NEEDS = {
    "y_std": "y_std needs likelihood='gaussian' or 'student_t'",
    "censored": "censored needs a regressor",
    "exposure": "exposure needs likelihood='poisson' or 'negative_binomial'",
    "trials": "trials needs likelihood='binomial'",
    "noise_factor": "noise='varying' needs likelihood='gaussian', 'student_t' or 'lognormal'",
}

type Placement = tuple[np.ndarray, np.ndarray]  # each output's location and scale


class PseudoData(NamedTuple):
    """The log density pull · f − ½ precision · f² at each row, which stands in for a likelihood."""

    precision: np.ndarray
    pull: np.ndarray


@documented()
@dataclass(frozen=True)
class Likelihood(Predicting, DisplayedAsCall):
    """The distribution of an observation, given the latent function's value f at its row.

    A subclass is a frozen dataclass with a ``name``, `distribution` and `declare`, and `link`
    unless f is on the scale of y. Its fields are positive parameters: one that is given is kept,
    and one left as None is learnt under its entry in `priors`.

    Parameters
    ----------
    conditions : Conditions, optional
        What is known of each row beyond X, such as its error bar. Estimators set it.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayeskern as bk
    >>> from dataclasses import dataclass
    >>> from scipy import stats
    >>> @dataclass(frozen=True)
    ... class Waiting(bk.likelihoods.Likelihood):
    ...     name = "exponential"
    ...     def link(self, y):
    ...         return np.log(y)
    ...     def distribution(self, f):
    ...         return stats.expon(scale=np.exp(f))
    ...     def declare(self, name, f, **observed):
    ...         return pm.Exponential(name, pm.math.exp(-f), **observed)
    >>> Waiting().log_density(np.array([[2.0]]), np.array([[0.0]]))
    array([[-2.]])
    """

    name: ClassVar[str]
    is_conjugate: ClassVar[bool] = False
    """Whether it is Gaussian in f, so that the weights integrate out exactly."""
    is_separable: ClassVar[bool] = False
    """Whether a fit can grow ever better as its weights grow without bound."""
    is_softmax: ClassVar[bool] = False
    """Whether f holds the logits of classes."""
    is_additive: ClassVar[bool] = False
    """Whether y is f plus noise."""
    has_noise: ClassVar[bool] = False
    """Whether `link` of y is f plus noise of some scale."""
    has_log_link: ClassVar[bool] = False
    """Whether y's mean is in proportion to exp f."""
    takes: ClassVar[frozenset[str]] = frozenset({"censored", "groups"})
    """The conditions that it can heed."""
    row_worth: ClassVar[float] = 1.0
    """The most that a row says of f, in rows of unit noise."""
    dimension: ClassVar[str] = "output"
    """What several latent functions stand for."""

    conditions: Conditions = field(default=NO_CONDITIONS, kw_only=True, repr=False, compare=False)
    """Those of the rows that it is asked about."""

    def distribution(self, f: Any) -> Any:
        """Return the distribution of y.

        Parameters
        ----------
        f : ndarray of shape (n_functions, n_samples)
            The latent function's values. Draws add a first axis.

        Returns
        -------
        frozen ``scipy.stats`` distribution
            It needs a finite variance.
        """
        raise NotImplementedError

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        """Add y to the PyMC model in context. The fields then hold that model's variables.

        Parameters
        ----------
        name : str
            The variable's name.
        f : tensor
            The latent function's values.
        **observed : dict
            ``observed`` and ``dims``, for the PyMC distribution.

        Returns
        -------
        tensor
            The observed variable.
        """
        raise NotImplementedError

    def link(self, y: np.ndarray) -> np.ndarray:
        """Return a rough value of f for each observation, from which a fit sets out.

        Parameters
        ----------
        y : ndarray of shape (n_outputs, n_samples)
            The observations.

        Returns
        -------
        ndarray shaped like y
            By default y itself.
        """
        return y

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        """Return the prior of each parameter.

        Parameters
        ----------
        scale : ndarray of shape (n_outputs,)
            The spread of each output's `link`.

        Returns
        -------
        dict
            A `Gamma` or a `HalfCauchy` for each field, by its name.
        """
        return {}

    @documented(distribution, link)
    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Return log p(y | f). A formula here is many times as fast as SciPy's.

        Returns
        -------
        ndarray shaped like f
            The log density at each row.
        """
        return log_density_of(self.distribution(f), y)

    @documented(distribution, link)
    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate `log_density` by f; by default, by differences.

        Returns
        -------
        gradient, curvature : ndarray shaped like f
            The first derivative, and minus the second.
        """
        return _differences(lambda f: self.log_density(y, f), f, np.std(self.link(y)) or 1.0)

    # Conditions

    def given(self, conditions: Conditions) -> Self:
        """Return the likelihood of rows under these conditions."""
        return self if conditions is self.conditions else replace(self, conditions=conditions)

    def at_rows(self, rows: Any) -> Self:
        return self.given(self.conditions.take(rows))

    def check_conditions(self, conditions: Conditions) -> None:
        for name in sorted(conditions.known.keys() - self.takes):
            raise ValueError(f"{_NEEDS[name]}; the likelihood is {self.name!r}.")

    def transformed(self, y: np.ndarray) -> tuple["Likelihood", np.ndarray, Any]:
        """Return the same model of a simpler quantity, its values, and their log Jacobians."""
        return self, y, 0.0

    def log_beyond(self, y: np.ndarray, f: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Return the log probability of a value above y or, where the side is negative, below."""
        distribution = self.distribution(f)
        below = distribution.logcdf(y - hasattr(distribution, "logpmf"))
        return np.where(sides < 0, below, distribution.logsf(y))

    def beyond_derivatives(
        self, y: np.ndarray, f: np.ndarray, sides: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `derivatives`, for `log_beyond`."""
        unit = self.unit(np.std(self.link(y)) or 1.0)
        return _differences(lambda f: self.log_beyond(y, f, sides), f, 10 * unit)

    def log_likelihood(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Return `log_density` or, at censored rows, `log_beyond`."""
        if (sides := self.conditions.censored) is None:
            return self.log_density(y, f)
        return np.where(sides, self.log_beyond(y, f, sides), self.log_density(y, f))

    def likelihood_derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `derivatives`, for `log_likelihood`."""
        if (sides := self.conditions.censored) is None:
            return self.derivatives(y, f)
        both = self.beyond_derivatives(y, f, sides), self.derivatives(y, f)
        gradient, curvature = (np.where(sides, *pair) for pair in zip(*both, strict=True))
        return gradient, curvature

    def scored(self, predictive: Predictive, y: np.ndarray) -> np.ndarray:
        """Return the same under a predictive distribution."""
        return predictive.log_score(y, self.conditions.censored)

    def outlying(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Return whether it treats each observation as an outlier."""
        return np.zeros(y.shape, dtype=bool)

    def watched(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Return what chains must agree on at each row: f or, if that can run away, p(y | f)."""
        return f

    def described(self, noise_varies: bool, outliers: np.ndarray) -> Self:
        """Return it with what a fit found, for users to read."""
        return self

    # Parameters

    @classmethod
    def named_kinds(cls) -> list[type["Likelihood"]]:
        """Return the subclasses so far that have a name of their own."""
        below = [kind for child in cls.__subclasses__() for kind in child.named_kinds()]
        return [cls] * ("name" in vars(cls)) + below

    @property
    def n_functions(self) -> int:
        """How many latent functions, each with its own bases, feed one observation."""
        return 1

    @property
    def latent_noise(self) -> Any:
        """The variance of `link` that it puts down to noise, if that is the same at every row."""
        return 0.0

    def free_priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        """Return the priors of the parameters that are to be learnt."""
        priors = self.priors(scale)
        return {name: priors[name] for name in priors if getattr(self, name) is None}

    def with_noise(self, noise_std: Any) -> Self:
        """Return the likelihood with its noise fixed at this size."""
        raise ValueError(f"likelihood={self.name!r} has no noise_std.")

    def _map_draws(self, change: Any) -> Self:
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return replace(self, **{name: change(v) for name, v in values.items() if np.ndim(v) == 3})

    def take(self, chosen: Any) -> Self:
        """Return some draws of the parameters: a slice, or one for each of S × K × N values."""
        if isinstance(chosen, slice):
            return self._map_draws(lambda draws: draws[chosen])
        return self._map_draws(lambda draws: np.take_along_axis(draws, chosen, axis=0))

    def typical(self) -> Self:
        """Return one value for each parameter that is held as draws."""
        return self._map_draws(lambda draws: np.median(draws, axis=0))

    # Fitting

    def check(self, y: np.ndarray) -> None:
        """Refuse parameters that make no sense, and observations that cannot occur."""
        self.check_conditions(self.conditions)
        for name, prior in self.priors(np.ones(1)).items():
            value = getattr(self, name)
            is_number = isinstance(value, Real | np.ndarray)
            if value is not None and not (
                is_number and np.all((value > prior.least) & (value < np.inf))
            ):
                raise ValueError(
                    f"{type(self).__name__}'s {name} must be above {prior.least:g}; got {value!r}."
                )
        if len(y) > 1 and not self.is_conjugate:
            raise ValueError(
                f"multi_output='shared' needs likelihood='gaussian'. With {self.name!r}, use "
                "multi_output='independent'."
            )
        if len(rows := np.flatnonzero(~self.admits(y).all(axis=0))):
            raise ValueError(
                f"likelihood={self.name!r} cannot give every value: y has {y[0, rows[0]]:g} in "
                f"row {rows[0]}, counting from 0."
            )

    def admits(self, y: np.ndarray) -> np.ndarray:
        """Return whether each observation can occur."""
        starts = {name: prior.start for name, prior in self.free_priors(np.ones(1)).items()}
        with np.errstate(all="ignore"):
            return np.isfinite(replace(self, **starts).log_density(y, self.link(y)))

    def locate(self, y: np.ndarray, weights: np.ndarray, center: bool) -> Placement:
        """Return the location and the scale of each output's f, which place the priors."""
        f, shares = self.link(y), weights / weights.sum()
        location = f[:, 0] + (f - f[:, :1]) @ shares if center else np.zeros(len(f))
        deviations = f - location[:, None]
        size = np.abs(deviations).max(axis=1)
        is_constant = size == 0
        size[is_constant] = np.where(location == 0, 1.0, np.abs(location))[is_constant]
        return location, size * np.sqrt((deviations / size[:, None]) ** 2 @ shares + is_constant)

    def unit(self, scale: Tensor) -> Tensor:
        """Return what the weights' prior is relative to."""
        return scale

    def level_sd(self, scale: Tensor) -> Tensor:
        """Return the prior sd of the function's mean over the training rows: a wide one."""
        return 10 * scale

    def moments(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each output, as `far_variance` reads them."""
        location, scale = self.locate(y, weights, True)
        return location[:, None], scale[:, None] ** 2

    def far_variance(self, f: Tensor, mean: Any, variance: Any, xp: Any = np) -> Tensor:
        """Return the mean square error of a prediction f where the data say nothing.

        There the truth is like a new draw of the values seen, and f is no better than another.
        """
        return variance + xp.maximum(variance, (f - mean) ** 2)

    def expand(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> Quadratic:
        """Return the weighted log likelihood near f. A row of weight 0 may have any f at all."""
        with np.errstate(all="ignore"):
            parts = self.log_density(y, f), *self.derivatives(y, f)
            value, gradient, curvature = (np.where(weights > 0, weights * v, 0.0) for v in parts)
            return Quadratic.concave(value.sum(), gradient, curvature)

    def tilted(self, y: np.ndarray, cavity: Latent) -> Tilted:
        """Return how each observation would change a normal belief about its f."""
        return by_quadrature(self, y, cavity)

    def total(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> float:
        """Return the weighted log likelihood alone, or −∞."""
        with np.errstate(all="ignore"):
            value = float(np.sum(weights * self.log_density(y, f), where=weights > 0))
        return value if value < np.inf else -np.inf

    def easier(self, y: np.ndarray, weights: np.ndarray) -> list[Self]:
        """Return likelihoods whose optima lead, one after another, to a good one of this."""
        return []

    def augment(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator
    ) -> PseudoData | None:
        """Draw auxiliary variables that make it Gaussian in function k, if there are any."""
        return None

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        """Return `total` as a function of some rows of f, up to a constant, for samplers."""
        values = f.copy()

        def total(function: np.ndarray) -> float:
            values[functions] = function
            return self.total(y, values, weights)

        def expand(function: np.ndarray) -> tuple[float, np.ndarray]:
            values[functions] = function
            value, gradient, *_ = self.expand(y, values, weights)
            return value, gradient[functions]

        return CalledBack((len(functions), len(weights)), total, expand)


def _differences(
    function: Callable[[np.ndarray], np.ndarray], f: np.ndarray, unit: Any
) -> tuple[np.ndarray, np.ndarray]:
    step = _DIFFERENCE * unit
    below, at, above = function(f + step * np.array([-1, 0, 1])[:, None, None])
    return (above - below) / (2 * step), (2 * at - above - below) / step**2
