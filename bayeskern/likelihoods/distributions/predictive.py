"""Distributions of new observations. Every interval, score, surprise and plot reads one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri

from bayeskern.support.conventions import central_levels
from bayeskern.support.display import Displayed, Section
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pd

_MOST_STEPS = 200
_LEVEL_TOL = 1e-10
_MOST_SHOWN = 10  # rows


@documented()
class Predictive(Displayed):
    """An independent distribution at each row and for each output, from ``predict_distribution``.

    Attributes
    ----------
    mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        For a classifier it is (n_samples, n_classes), and holds the probabilities.
    std : ndarray
        The standard deviation, shaped like ``mean``.
    variance : ndarray
        Its square.
    is_discrete : bool
        Whether it is over counts or classes.

    Examples
    --------
    >>> model = bk.KernelRidge().fit(*bk.datasets.make_sinc(60, random_state=0))
    >>> distribution = model.predict_distribution([[0.0], [5.0]])
    >>> distribution.mean.round(1), distribution.std.round(1)
    (array([ 1.1, -0.1]), array([0.1, 0.1]))
    """

    mean: np.ndarray
    variance: np.ndarray
    is_discrete = False

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.variance)

    def cdf(self, y: Any) -> np.ndarray:
        """Return the probability of a value of at most y.

        Parameters
        ----------
        y : scalar or array of shape (n_samples,) or (n_samples, n_outputs)
            One value or label for all rows, or one for each.

        Returns
        -------
        ndarray
            A probability for each row and output.

        Examples
        --------
        >>> distribution.cdf(0.5).round(2)
        array([0., 1.])
        """
        raise NotImplementedError

    @documented(cdf)
    def log_density(self, y: Any) -> np.ndarray:
        """Return the log density of y; for counts and classes, its log probability.

        Returns
        -------
        ndarray
            In nats, for each row and output.

        Examples
        --------
        >>> distribution.log_density([1.0, -0.2]).round()
        array([1., 1.])
        """
        raise NotImplementedError

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one observation each, given the normal score of its latent function's value."""
        raise NotImplementedError

    @documented()
    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw new observations. Rows are drawn independently of each other.

        Parameters
        ----------
        n : int, default=1
            The number of draws.

        Returns
        -------
        ndarray of shape (n, n_samples) or (n, n_samples, n_outputs)
            The draws.

        Examples
        --------
        >>> distribution.sample(100, random_state=0).shape
        (100, 2)
        """
        rng = np.random.default_rng(random_state)
        return self.draw(rng.standard_normal((n, *self.mean.shape)), rng)

    @documented()
    def interval(self, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the central interval.

        Returns
        -------
        lower, upper : ndarray
            For each row and output.

        Examples
        --------
        >>> lower, upper = distribution.interval(0.9)
        >>> (upper - lower).round(1)
        array([0.3, 0.3])
        """
        lower, upper = central_levels(prob)
        return self.quantile(lower), self.quantile(upper)

    @documented()
    def quantile(self, level: float) -> np.ndarray:
        """Return the least value at which the cdf reaches a level.

        Returns
        -------
        ndarray
            A value or a label for each row and output.

        Examples
        --------
        >>> distribution.quantile(0.5).round(1)
        array([ 1.1, -0.1])
        """
        # Cantelli's inequality brackets it. Newton's method is used while it stays inside.
        mean, sd, odds = self.mean, self.std, np.sqrt(level / (1 - level))
        low, high, point = mean - sd / odds, mean + sd * odds, mean + sd * ndtri(level)
        low, high = np.minimum(low, point) - sd, np.maximum(high, point) + sd
        if self.is_discrete:
            low, high, point = np.floor(low) - 1, np.ceil(high), np.floor(point)
        for _ in range(_MOST_STEPS):
            gap = level - self.cdf(point)
            low, high = np.where(gap > 0, point, low), np.where(gap > 0, high, point)
            middle = np.floor((low + high) / 2) if self.is_discrete else (low + high) / 2
            is_closed = ~((low < middle) & (middle < high))
            is_found = (np.abs(gap) < _LEVEL_TOL) & (not self.is_discrete)
            if np.all(is_closed | is_found):
                break
            if not self.is_discrete:
                with np.errstate(all="ignore"):
                    newton = point + gap * np.exp(-self.log_density(point))
                middle = np.where((low < newton) & (newton < high), newton, middle)
            point = np.where(is_closed | is_found, point, middle)
        return np.where(is_found, point, high)

    @documented(cdf)
    def log_tail(self, y: Any) -> np.ndarray:
        """Return the log of twice the probability of a value as far out on the same side.

        Returns
        -------
        ndarray
            For each row and output. For classes it is the log probability of all that are no
            likelier than y.

        Examples
        --------
        >>> np.exp(distribution.log_tail(distribution.quantile(0.975))).round(3)
        array([0.05, 0.05])
        """
        below, above = self._tails(y)
        with np.errstate(divide="ignore"):
            tail = np.log(np.clip(np.minimum(below, above), 0, 0.5))
        if self.is_discrete:  # the value's own mass is a bound that does not round to zero
            tail = np.maximum(tail, self.log_density(y))
        return np.minimum(np.log(2) + tail, 0.0)

    def log_score(self, y: Any, censored: Any = None) -> np.ndarray:
        """Return `log_density` or, at censored rows, the log probability of a value beyond y.

        ``censored`` is positive where the real value is higher than y, and negative where lower.
        """
        if censored is None:
            return self.log_density(y)
        y = np.asarray(y, dtype=np.float64)
        beyond = np.where(censored < 0, self.cdf(y - self.is_discrete), 1 - self.cdf(y))
        # Far out in a tail the difference rounds to zero.
        logs = np.where(beyond > 1e-9, np.log(beyond + 1e-300), self.log_tail(y) - np.log(2))
        return np.where(censored, logs, self.log_density(y))

    def log_mass(self, y: Any) -> np.ndarray:
        """Return the log probability of a value that rounds to the whole number y."""
        if self.is_discrete:
            return self.log_density(y)
        mass = self.cdf(y + 0.5) - self.cdf(y - 0.5)
        nearer = y + np.clip(self.mean - y, -0.5, 0.5)
        in_tail = np.minimum(self.log_density(nearer), np.log(1e-9))
        return np.where(mass > 1e-9, np.log(np.abs(mass) + 1e-300), in_tail)

    def _tails(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of at most y and of at least y. A count belongs to both."""
        return self.cdf(y), 1 - self.cdf(np.nextafter(y, -np.inf))

    def _table(self, count: int) -> Any:
        """Describe the first rows."""
        lower, upper = self.interval()
        columns = {"mean": self.mean, "std": self.std, "2.5%": lower, "97.5%": upper}
        shape = self.mean[:count].shape
        index = pd.MultiIndex.from_product(list(map(range, shape))) if len(shape) > 1 else None
        first = {name: column[:count].ravel() for name, column in columns.items()}
        return pd.DataFrame(first, index)

    def _sections(self) -> list[Section]:
        table, count = self._table(_MOST_SHOWN), len(self.mean)
        outputs = f", for {self.mean.shape[1]} outputs" if table.index.nlevels > 1 else ""
        part = f" The first {_MOST_SHOWN}:" * (count > _MOST_SHOWN)
        return [
            f"Predictive distribution at {count:,} row{'s' * (count != 1)}{outputs}.{part}",
            table,
        ]


def normal_log_density(y: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


class Normal(Predictive):
    """Also what a regressor that gives only a mean and an sd is taken to predict."""

    def __init__(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self.mean, self.variance = np.broadcast_arrays(mean, variance)

    def _scores(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (y - self.mean) / (self.std + 1e-300)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return ndtr(self._scores(y))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return normal_log_density(y, self.mean, self.std + 1e-300)

    def log_tail(self, y: np.ndarray) -> np.ndarray:
        return np.log(2) + log_ndtr(-np.abs(self._scores(y)))

    def quantile(self, level: float) -> np.ndarray:
        return self.mean + ndtri(level) * self.std

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.std * scores


class Mixture(Predictive):
    """Distributions of any kind, mixed by weights that sum to 1."""

    def __init__(self, parts: Sequence[Predictive], weights: np.ndarray) -> None:
        self.parts, self.weights = parts, weights
        self.is_discrete = all(part.is_discrete for part in parts)
        self.mean = self._average([part.mean for part in parts])
        self.variance = self._average([p.variance + (p.mean - self.mean) ** 2 for p in parts])

    def _average(self, values: list[np.ndarray]) -> np.ndarray:
        return np.tensordot(self.weights, values, axes=1)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._average([part.cdf(y) for part in self.parts])

    def log_density(self, y: np.ndarray) -> np.ndarray:
        densities = np.stack([part.log_density(y) for part in self.parts], axis=-1)
        return logsumexp(densities, axis=-1, b=self.weights)

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.parts), (1, *scores.shape), p=self.weights)
        draws = np.array([part.draw(scores, rng) for part in self.parts])
        return np.take_along_axis(draws, chosen, axis=0)[0]


def by_row(parts: Sequence[np.ndarray], is_vector: bool) -> np.ndarray:
    """Join arrays of ... × outputs × rows in the user's layout."""
    return parts[0][..., 0, :] if is_vector else np.concatenate(parts, axis=-2).swapaxes(-1, -2)


class Outputs(Predictive):
    """Distributions of outputs × rows, seen as rows × outputs or, for one output, as a vector."""

    def __init__(self, parts: Sequence[Predictive], is_vector: bool) -> None:
        self.parts, self.is_vector = parts, is_vector
        self.is_discrete = all(part.is_discrete for part in parts)
        self.mean = self.joined([part.mean for part in parts])
        self.variance = self.joined([part.variance for part in parts])

    def joined(self, values: Sequence[np.ndarray]) -> np.ndarray:
        return by_row(values, self.is_vector)

    def _each(self, ask: Callable[[Predictive, np.ndarray], np.ndarray], given: Any) -> np.ndarray:
        values = (given[..., None] if self.is_vector else given).swapaxes(-1, -2)
        edges = np.cumsum([len(part.mean) for part in self.parts[:-1]], dtype=int)
        return self.joined(list(map(ask, self.parts, np.split(values, edges, axis=-2))))

    def _observed(self, y: ArrayLike) -> np.ndarray:
        values, shape = np.asarray(y, dtype=np.float64), self.mean.shape
        if values.ndim and values.size == self.mean.size == len(values):
            values = values.reshape(shape)
        if values.shape not in ((), shape):
            raise ValueError(f"y has shape {values.shape}, but the predictions have shape {shape}.")
        if np.isnan(values).any():
            raise ValueError("y holds NaN.")
        return np.broadcast_to(values, shape)

    def cdf(self, y: ArrayLike) -> np.ndarray:
        return self._each(lambda part, values: part.cdf(values), self._observed(y))

    def log_density(self, y: ArrayLike) -> np.ndarray:
        return self._each(lambda part, values: part.log_density(values), self._observed(y))

    def log_mass(self, y: ArrayLike) -> np.ndarray:
        return self._each(lambda part, values: part.log_mass(values), self._observed(y))

    def log_tail(self, y: ArrayLike) -> np.ndarray:
        return self._each(lambda part, values: part.log_tail(values), self._observed(y))

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._each(lambda part, normals: part.draw(normals, rng), scores)

    def quantile(self, level: float) -> np.ndarray:
        return self.joined([part.quantile(level) for part in self.parts])
