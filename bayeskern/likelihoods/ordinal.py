"""Classes in an order, such as grades: the cumulative logit model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from bayeskern.kernels.base import Tensor
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.categorical import Categorical, mean_logistic
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import stratified_normals
from bayeskern.likelihoods.parameters import Hyperprior, LogNormalPrior
from bayeskern.solvers.exact import Exact
from bayeskern.support.docstrings import documented
from bayeskern.support.lazy import pm, pt
from bayeskern.support.rows import by_blocks

MOST_LEVELS = 30  # type-II ML differences the evidence in each gap

_USUAL_SPAN = 6.0  # logits from the first cutpoint to the last


@documented()
@dataclass(frozen=True)
class Ordinal(Categorical):
    """P(y is among the lowest k classes) = logistic(cutpoint k − f).

    Parameters
    ----------
    gaps : array of shape (n_classes - 2,), optional
        The distances between neighbouring cutpoints, whose mean is 0. They are learnt if left out.
    order : sequence, optional
        The labels from lowest to highest. Once fitted, their positions in ``classes_``.

    References
    ----------
    McCullagh (1980). Regression models for ordinal data. *Journal of the Royal Statistical Society
    B* 42, 109–142.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(60, 3))
    >>> y = 2 * X[:, 0] + rng.normal(0, 0.5, 60)
    >>> grades = np.array(["low", "fair", "high"])[np.digitize(y, [-1, 1])]
    >>> likelihood = bk.likelihoods.Ordinal(order=["low", "fair", "high"])
    >>> model = bk.ARDClassifier(likelihood=likelihood).fit(X, grades)
    >>> model.predict([[-2, 0, 0], [0, 0, 0], [2, 0, 0]]).tolist()
    ['low', 'fair', 'high']
    """

    name = "ordinal"
    is_softmax = False

    n_classes: int = 0
    gaps: Any = None
    order: Any = None

    # The softmax's closed forms do not hold here.
    expand = Likelihood.expand
    total = Likelihood.total
    tilted = Likelihood.tilted

    @property
    def n_functions(self) -> int:
        return 1

    @property
    def ranks(self) -> np.ndarray:
        return np.arange(self.n_classes) if self.order is None else np.argsort(self.order)

    @property
    def cutpoints(self) -> np.ndarray:
        """From the lowest up, on the last axis."""
        gaps = self.gaps[..., 0] if np.ndim(self.gaps) > 1 else self.gaps
        return self._cutpoints(np.atleast_1d(np.zeros(0) if gaps is None else gaps))

    def _cutpoints(self, gaps: Tensor) -> Tensor:
        sums = np.triu(np.ones((self.n_classes - 2, self.n_classes - 1)), 1)
        return gaps @ (sums - sums.mean(axis=1, keepdims=True))

    def priors(self, scale: np.ndarray) -> dict[str, Hyperprior]:
        if self.n_classes < 3:
            return {}
        usual = np.full(self.n_classes - 2, _USUAL_SPAN / (self.n_classes - 1))
        return {"gaps": LogNormalPrior(1.5, usual, usual)}

    def declare(self, name: str, f: Tensor, **observed: Any) -> Tensor:
        gaps = np.zeros(0) if self.gaps is None else pt.reshape(self.gaps, (-1,))
        below = pm.math.sigmoid(self._cutpoints(gaps) - f[:, None])
        edges = pt.concatenate([0 * below[:, :1], below, 1 + 0 * below[:, :1]], axis=1)
        return pm.Categorical(name, pt.diff(edges, axis=1)[:, self.ranks], **observed)

    def link(self, y: np.ndarray) -> np.ndarray:
        return _USUAL_SPAN * (self.ranks[y] / (self.n_classes - 1) - 0.5)

    def _edges(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cutpoints below and above each class."""
        cutpoints, ranks = self.cutpoints, self.ranks[y]
        end = np.full((*cutpoints.shape[:-1], 1), np.inf)
        edges = np.concatenate([-end, cutpoints, end], axis=-1)
        return edges[..., ranks], edges[..., ranks + 1]

    def log_density(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        lower, upper = self._edges(y)
        return log_expit(upper - f) + log_expit(f - lower) + np.log(-np.expm1(lower - upper))

    def derivatives(self, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._edges(y)
        under, over = expit(lower - f), expit(f - upper)
        return under - over, under * (1 - under) + over * (1 - over)

    def given_others(
        self, y: np.ndarray, f: np.ndarray, weights: np.ndarray, functions: np.ndarray
    ) -> Exact:
        """Each finite edge of a row's class gives one logistic term."""
        edges = np.vstack(self._edges(y))
        trials = weights * np.isfinite(edges)
        return Exact(trials[:1], trials=trials, rivals=np.nan_to_num(edges, posinf=0, neginf=0))

    def mean_given(self, f: np.ndarray) -> np.ndarray:
        below = expit(self.cutpoints[:, None] - f)
        return np.diff(below, axis=-2, prepend=0.0, append=1.0)[..., self.ranks, :]

    def summarize(self, latent: Latent) -> np.ndarray:
        added = np.broadcast_to(latent.added, latent.shape)[0]
        if latent.is_normal:
            variance = latent.variance[0] + added
            mean = latent.mean[0]
            below = np.array([mean_logistic(cut - mean, variance) for cut in self.cutpoints])
        else:
            cuts = np.atleast_2d(self.cutpoints)[..., None]
            scores = stratified_normals(latent.n_draws)[:, None, None]

            def average(rows: np.ndarray) -> np.ndarray:
                return expit(cuts - latent.draws(rows) - np.sqrt(added[rows]) * scores).mean(axis=0)

            below = by_blocks(average, np.arange(len(added)), cuts.shape[1] * len(scores), axis=-1)
        return np.maximum(np.diff(below, axis=0, prepend=0.0, append=1.0), 0.0)[self.ranks]
