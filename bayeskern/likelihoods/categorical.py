"""Class labels 0 … K − 1: one logit for two classes, otherwise a softmax of K functions."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr, ndtr
from sklearn.utils import column_or_1d

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood, Placement
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import stratified_normals
from bayeskern.likelihoods.distributions.predictive import Predictive
from bayeskern.likelihoods.predicting import Corrected, best_between
from bayeskern.likelihoods.sites import Tilted, normalized
from bayeskern.solvers.exact import Exact
from bayeskern.solvers.quadratic import Quadratic, log_softmax
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pd, pm
from bayeskern.support.rows import by_blocks

# Σ shareᵢ Φ(slopeᵢ x) is within 1e-5 of the logistic function, and averages in closed form.
_PROBIT_SHARES = np.array([0.109752, 0.460519, 0.369847, 0.059882])
_PROBIT_SLOPES = np.array([1.019102, 0.695803, 0.473533, 0.320484])
_LONGEST_STEP = 6.0  # logits from a cavity to its site, or an unlikely label would overshoot
_MOST_SHRINKAGE = 0.9  # of a cavity's variance by one label
_LOG_EXPONENT_SD = 0.5  # of its prior, since a few held-out labels say little about it
_LOG_STRETCH_SD = np.log(2)  # of its prior, which is all that bounds it on separable labels
_STEP = 0.25  # in the logarithm of a stretch, over which the curvature is measured
_MOST_DRAWS = 1_024
_LOGITS_PER_PROBABILITY = 4.0  # at a probability of a half


def mean_logistic(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the logistic function's average over a normal variable, at each row."""
    return _PROBIT_SHARES @ ndtr(mean / np.sqrt(variance + _PROBIT_SLOPES[:, None] ** -2))


@documented()
@dataclass(frozen=True)
class Categorical(Likelihood):
    """The classifiers' likelihood: logistic for two classes, and softmax for more.

    Parameters
    ----------
    n_classes : int
        The number of classes, which a fit sets.
    exponent : float, default=1.0
        Set by a fit: the power of the probabilities that held-out rows call for.
    counts : ndarray of shape (n_classes,), optional
        Set by a fit: the training rows of each class.
    log_stretch : ndarray of shape (2,), optional
        Set by a fit: the mean and the sd of the logarithm of a factor on draws of the logits.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 40)[:, None]
    >>> model = bk.RVC("rbf").fit(X, np.where(abs(X[:, 0]) < 1.5, "in", "out"))
    >>> type(model.likelihood_).__name__, model.likelihood_.n_classes
    ('Categorical', 2)
    """

    name = "categorical"
    is_separable = is_softmax = True
    takes = frozenset({"groups"})
    row_worth = 0.25
    dimension = "class"

    n_classes: int
    exponent: float = 1.0
    counts: Any = None  # of each class in training, once corrected
    log_stretch: Any = None

    @property
    def n_functions(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    @property
    def latent_noise(self) -> float:
        return (_LOGITS_PER_PROBABILITY / 2) ** 2

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        family = pm.Bernoulli if self.n_classes == 2 else pm.Categorical
        return family(name, logit_p=f, **observed)

    def _indicators(self, y: np.ndarray) -> np.ndarray:
        """Whether each row belongs to each latent function's class."""
        return y == np.arange(self.n_classes)[-self.n_functions :, None]

    def admits(self, y: np.ndarray) -> np.ndarray:
        return y < self.n_classes

    def link(self, y: np.ndarray) -> np.ndarray:
        return _LOGITS_PER_PROBABILITY * self._indicators(y)

    def locate(self, y: np.ndarray, weights: np.ndarray, center: bool) -> Placement:
        return np.zeros(1), np.ones(1)

    def moments(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ones = np.ones((self.n_functions, 1))
        return 0 * ones, _LOGITS_PER_PROBABILITY**2 * ones

    def far_variance(self, f: Tensor, mean: Any, variance: Any, xp: Any = np) -> Tensor:
        return variance + 0 * f

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return log_softmax(f)[..., y, np.arange(y.shape[1])]

    def expand(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> Quadratic:
        if self.n_classes == 2:
            odds = np.exp(-np.abs(f))
            larger = 1 / (1 + odds)
            margin = np.where(y, f, -f)
            value = (np.minimum(margin, 0) + np.log(larger))[0] @ weights
            smaller = odds * larger
            missed = np.where(margin > 0, smaller, larger) * weights
            return Quadratic(value, np.where(y, missed, -missed), smaller * larger * weights)
        log_shares = log_softmax(f)
        shares, indicators = np.exp(log_shares), self._indicators(y)
        value = np.sum(log_shares * indicators, axis=0) @ weights
        return Quadratic(value, (indicators - shares) * weights, shares * weights, shares)

    def total(self, y: np.ndarray, f: np.ndarray, weights: np.ndarray) -> float:
        if self.n_classes == 2:
            return -float(np.logaddexp(0.0, np.where(y[0], -f[0], f[0])) @ weights)
        shifted = f - f.max(axis=0)
        of_label = shifted[y[0], np.arange(len(weights))]
        return float((of_label - np.log(np.exp(shifted).sum(axis=0))) @ weights)

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        """The other classes count as one."""
        others = np.delete(f, functions, axis=0) if len(f) > 1 else 0 * f
        top = others.max(axis=0, initial=-np.inf)
        rival = top + np.log(np.exp(others - top).sum(axis=0)) if len(others) else top
        counts = self._indicators(y)[functions] * weights
        return Exact(counts, trials=weights[None], rivals=rival[None])

    def mean_given(self, f: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(f))

    @property
    def ranks(self) -> np.ndarray:
        """Each class's place in the order that quantiles follow."""
        return np.arange(self.n_classes)

    def summarize(self, latent: Latent) -> np.ndarray:
        """Return classes × rows of probabilities, averaged over the posterior."""
        if latent.is_normal and self.n_classes == 2:
            variance = latent.variance + latent.added
            return np.array([mean_logistic(sign * latent.mean, variance) for sign in (-1, 1)])
        sd = np.sqrt(latent.added) * np.ones(latent.shape)
        step = latent.n_draws // _MOST_DRAWS + 1
        scores = np.random.default_rng(0).standard_normal((latent.n_draws, len(sd), 1))[::step]

        def average(rows: np.ndarray) -> np.ndarray:
            f = latent.draws(rows, step)
            return np.exp(log_softmax(f + sd[:, rows] * scores if sd.any() else f)).mean(axis=0)

        return by_blocks(average, np.arange(sd.shape[1]), scores.size, axis=-1)

    def _sharpened(self, probabilities: np.ndarray, unfamiliarity: Any = 0.0) -> np.ndarray:
        """Raise them to the exponent. N rows cannot show that an event is much rarer than 1/N."""
        powered, counts = (probabilities + 1e-30) ** self.exponent, self.counts[:, None]
        trust = (1 - 0.5 / (counts.sum() + 1)) * (1 - unfamiliarity)
        base_rates = (counts + 0.5) / np.sum(counts + 0.5)
        return trust * powered / powered.sum(axis=0) + (1 - trust) * base_rates

    def predictive(self, latent: Latent) -> "Classes":
        probabilities = self.summarize(latent)
        if self.counts is not None:
            probabilities = self._sharpened(probabilities, latent.unfamiliarity)
        return Classes(probabilities.T, np.arange(self.n_classes), self.ranks)

    def tilted(self, y: np.ndarray, cavity: Latent) -> Tilted:
        """The logistic is a mixture of probits."""
        if self.n_functions > 1:
            return self._tilted_softmax(self._indicators(y), cavity)
        signs = np.where(self._indicators(y), 1, -1)
        sds = np.sqrt(cavity.variance + _PROBIT_SLOPES[:, None, None] ** -2)
        scores = signs * cavity.mean / sds
        logs = log_ndtr(scores)
        log_score, shares = normalized(logs, _PROBIT_SHARES[:, None, None])
        hazards = np.exp(-(scores**2) / 2 - logs) / np.sqrt(2 * np.pi)
        slope = np.sum(shares * hazards / sds, axis=0)
        curvature = slope**2 + np.sum(shares * hazards * scores / sds**2, axis=0)
        return Tilted(log_score, signs * slope, curvature)

    def _tilted_softmax(self, indicators: np.ndarray, cavity: Latent) -> Tilted:
        """The logits are drawn in as two classes' would be (MacKay, 1992)."""
        spread = np.sum(np.exp(log_softmax(cavity.mean)) * cavity.variance, axis=0)
        scale = np.sqrt(1 + np.pi / 4 * spread)
        chances = np.exp(logs := log_softmax(cavity.mean / scale))
        missed = indicators - chances
        curvature = np.maximum(chances * (1 - chances), np.abs(missed) / _LONGEST_STEP) / scale**2
        curvature = np.minimum(curvature, _MOST_SHRINKAGE / (cavity.variance + 1e-300))
        return Tilted(np.sum(logs * indicators, axis=0, keepdims=True), missed / scale, curvature)

    def calibrated(
        self, y: np.ndarray, held_out: Latent, weights: np.ndarray, learns_noise: bool
    ) -> Corrected:
        """A power of the probabilities."""
        each = [self.tilted(0 * y + k, held_out).log_score[0] for k in range(self.n_classes)]
        probabilities, counts = np.exp(each), np.bincount(y[0], weights, self.n_classes)

        def score(log_exponent: float) -> float:
            raised = replace(self, exponent=np.exp(log_exponent), counts=counts)
            chances = raised._sharpened(probabilities)[y[0], np.arange(len(weights))]
            return np.log(chances) @ weights - 0.5 * (log_exponent / _LOG_EXPONENT_SD) ** 2

        exponent = float(np.exp(best_between(score, -2.5, 1.5)))
        return Corrected(replace(self, exponent=exponent, counts=counts))

    def watched(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.exp(self.log_density(y, f))

    def with_stretch(self, y: np.ndarray, held_out: Latent, weights: np.ndarray) -> Self:
        """Labels that are nearly separable hardly bound the logits' size, which a fit holds."""
        if not self.is_softmax:  # cutpoints would have to stretch too
            return self

        def score(log_factor: float) -> float:
            factor = np.exp(log_factor)
            stretched = Latent(factor * held_out.mean, factor**2 * held_out.variance)
            prior = -0.5 * (log_factor / _LOG_STRETCH_SD) ** 2
            return self.tilted(y, stretched).log_score[0] @ weights + prior

        # A smaller one would suit a poor mean, but would narrow the band around it.
        mode = best_between(score, 0.0, 2.5)
        bend = 2 * score(mode) - score(mode - _STEP) - score(mode + _STEP)
        sd = min(_STEP / np.sqrt(max(bend, 1e-300)), _LOG_STRETCH_SD)
        return replace(self, log_stretch=np.array([mode, sd]))

    def stretches(self, count: int) -> np.ndarray:
        mean, sd = (0.0, 0.0) if self.log_stretch is None else self.log_stretch
        return np.exp(mean + sd * np.random.default_rng(0).permutation(stratified_normals(count)))


class Classes(Predictive):
    """A distribution over labels at each row. Quantiles and the cdf follow the labels' order.

    Attributes
    ----------
    mean, std : array, rows × classes
        Of the classes' indicators, so that ``mean`` holds their probabilities.
    classes : array
    """

    is_discrete = True

    def __init__(self, probabilities: np.ndarray, classes: np.ndarray, ranks: Any = None) -> None:
        self.mean, self.classes = probabilities, classes
        self._order = np.arange(len(classes)) if ranks is None else np.argsort(ranks)

    @property
    def variance(self) -> np.ndarray:  # type: ignore[override]
        return self.mean * (1 - self.mean)

    def _indicators(self, y: Any) -> np.ndarray:
        labels = np.full(len(self.mean), y) if np.ndim(y) == 0 else column_or_1d(y)
        if len(labels) != len(self.mean):
            raise ValueError(
                f"y has shape {labels.shape}, but the predictions have shape {self.mean.shape[:1]}."
            )
        return labels.astype(object)[:, None] == self.classes.astype(object)

    def log_density(self, y: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.sum(self.mean * self._indicators(y), axis=1))

    def log_tail(self, y: Any) -> np.ndarray:
        of_label = np.sum(self.mean * self._indicators(y), axis=1, keepdims=True)
        with np.errstate(divide="ignore"):
            no_likelier = np.sum(self.mean * (self.mean <= of_label), axis=1)
            return np.log(no_likelier / self.mean.sum(axis=1))

    def cdf(self, y: Any) -> np.ndarray:
        indicators = self._indicators(y)
        if not indicators.any(axis=1).all():
            raise ValueError(f"y has labels beyond the classes {self.classes.tolist()}.")
        cumulative = np.cumsum(self.mean[:, self._order], axis=1)
        return np.sum(cumulative * indicators[:, self._order], axis=1)

    def quantile(self, level: Any) -> np.ndarray:
        below = np.cumsum(self.mean[:, self._order], axis=1)[:, :-1] < np.expand_dims(level, -1)
        return self.classes[self._order][below.sum(axis=-1)]

    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        return self.quantile(np.random.default_rng(random_state).random((n, len(self.mean))))

    def _table(self, count: int) -> Any:
        return pd.DataFrame(self.mean[:count], columns=[f"P({label})" for label in self.classes])
