"""Type-II fits that hold the likelihood, as its sites, and their predictions of rows left out."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bayeskern.evidence.ascent import Ascent, EvidenceProblem, Optimum, Selection
from bayeskern.evidence.groups import Effects
from bayeskern.fitting.options import Options
from bayeskern.inference.latent_at import LatentAt
from bayeskern.inference.posterior import NormalPosterior, Posterior
from bayeskern.likelihoods import Gaussian, Likelihood
from bayeskern.likelihoods.censored import for_engines
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.sites import Sites
from bayeskern.model.basis import ColumnBasis
from bayeskern.model.latent import Held, Terms
from bayeskern.model.remainder import unexplained
from bayeskern.model.sparse import WIDE, SparseModel, basis_values
from bayeskern.model.whitened import WhitenedBasis
from bayeskern.process.effort import SCORED_ROWS
from bayeskern.support.rows import by_blocks

_PAIRS = 64  # on opposite sides of the rows' mean
_FARTHEST = 6.0  # times the rows' spread. Half of the probes have that spread itself
_WEIGHT = 1e-9  # so that a probe moves neither the bases' means nor the count of rows
_LEAST_FREEDOM = 1e-9  # one less a row's leverage


def like_rows(X: np.ndarray, count: int) -> np.ndarray:
    """Return scaled sums of two rows, which keep the columns' means and covariance."""
    centre, pairs = X.mean(axis=0), np.random.default_rng(0).choice(X, (2, count))
    return centre + np.sum(pairs - centre, axis=0) / np.sqrt(2)


def whole_variance(process: Posterior, amplitude: Any, X: np.ndarray) -> np.ndarray:
    """Return a process's posterior variance, with what its inducing rows leave."""
    basis = process.model.basis
    assert isinstance(basis, WhitenedBasis)
    left = basis.size * np.maximum(unexplained(basis, X)[1], 0.0)
    return process.latent_moments(X)[1] + amplitude[:, None] * left


class Probes(NamedTuple):
    """The process's mean and variance at some points: functions × points."""

    X: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, process: NormalPosterior, amplitude: np.ndarray) -> Self:
        rows, kernel = process.model.data.X, process.model.basis.kernel
        assert kernel is not None
        reach = np.maximum(np.geomspace(1 / _FARTHEST, _FARTHEST, _PAIRS), 1.0)[:, None]
        steps = reach * (like_rows(rows, _PAIRS) - rows.mean(axis=0))
        X = rows.mean(axis=0) + np.vstack([steps, -steps])
        X = X[np.isfinite(kernel.diag(X))]  # a kernel may not be defined there
        return cls(X, process.latent_mean(X), whole_variance(process, amplitude, X))

    def joined(self, terms: Terms, model: SparseModel) -> Terms:
        """Return a model's Gaussian terms with the probes as further rows.

        One counts for nothing where the process is far surer than a row: the rows say the same.
        """
        noise = np.median(terms.noise_sd**2, axis=1, keepdims=True)
        variances = (self.variance + noise) ** 2 / (self.variance + 1e-300)
        X, ones = np.vstack([model.data.X, self.X]), np.ones(self.mean.shape)
        return replace(
            terms,
            likelihood=Gaussian(np.hstack([terms.noise_sd, np.sqrt(_WEIGHT * variances)])),
            y=np.hstack([terms.y, self.mean]),
            weights=np.append(terms.weights, _WEIGHT * ones[0]),
            offset=np.hstack([terms.offset + 0 * terms.y, model.location[:, None] * ones]),
            fixed=np.ones((len(terms.fixed), len(X))),
            design=replace(terms.design, compute=partial(basis_values, model.basis, X)),
        )


class Noise(NamedTuple):
    """All that a fit holds: the likelihood with its parameters, its sites, and the groups' sds."""

    likelihood: Likelihood
    sites: Sites
    group_std: np.ndarray

    def with_variances(self, model: SparseModel, variances: np.ndarray) -> "Noise":
        """Return it with other variances of the sites. Plain Gaussian noise follows them."""
        likelihood, (targets, precisions) = self.likelihood, self.sites
        if model.is_plain:
            factors = np.median(variances * precisions, axis=1, keepdims=True)
            likelihood = likelihood.with_noise(np.sqrt(factors * likelihood.latent_noise))
        return Noise(likelihood, Sites(targets, 1 / variances), self.group_std)

    def terms(self, model: SparseModel) -> Terms:
        (terms,) = model.holding(self.likelihood, self.group_std).at({})
        likelihood = Gaussian(self.sites.precisions**-0.5)
        return replace(terms, likelihood=likelihood, y=self.sites.targets)

    def posterior(self, model: SparseModel, optimum: Optimum, f: np.ndarray) -> NormalPosterior:
        """Read an optimum under the sites, whose functions at the rows are f, as the model's."""
        data, log_evidence = model.data, optimum.log_evidence
        if not model.is_conjugate:
            likelihood, y = for_engines(self.likelihood.given(data.conditions), data.y)
            stand_in = Gaussian(self.sites.precisions**-0.5)
            log_evidence += likelihood.total(y, f, data.weights)
            log_evidence -= stand_in.total(self.sites.targets, f, data.weights)
        point = model.point_of(self.likelihood, self.group_std)
        return NormalPosterior(model, optimum._replace(point=point, log_evidence=log_evidence))


class Solved(NamedTuple):
    """A fit, the noise that it came to, and its functions at the rows with any groups' effects."""

    posterior: NormalPosterior
    noise: Noise
    f: np.ndarray
    process: NormalPosterior | None = None  # beside a sparse fit


def group_part(model: SparseModel, optimum: Optimum) -> Any:
    """Return what the groups' effects add to f at the distinct rows."""
    groups, effects = model.data.membership, optimum.effects
    return 0.0 if groups is None or effects is None else groups.at_rows(effects.mean)


def maximized(
    options: Options,
    model: SparseModel,
    noise: Noise,
    penalty: float,
    start: Selection | None,
    learns_factor: bool,
    probes: Probes | None = None,
    **changes: Any,
) -> Solved:
    """Choose the bases and their precisions, and if asked a factor on the sites' variances."""
    optimized, settings = options.optimizer(model, penalty, **changes)
    terms = replace(noise.terms(optimized), learns_noise=learns_factor)
    ascent = Ascent(Held(terms if probes is None else probes.joined(terms, model)), settings, start)
    (optimum,), selection = ascent.run(), ascent.selections[0]
    f = selection.latent
    assert f is not None
    f = f[:, : len(model.data.X)]
    if probes is not None:  # the evidence is that of the rows alone
        problem = EvidenceProblem(terms)
        solution = problem.condition(selection._replace(latent=None))
        evidence = solution.mode.log_evidence - problem.shortfall(solution)
        optimum = optimum._replace(log_evidence=float(evidence))
    f = f + group_part(model, optimum)
    if options.engine.is_calibrated:
        model = replace(model, prior=optimized.prior)
    posterior = noise.posterior(model, optimum, f)
    factors = optimum.noise / terms.units[: len(optimum.noise)] ** 2
    variances = factors[:, None] / noise.sites.precisions
    return Solved(posterior, noise.with_variances(model, variances), f)


def conditioned(model: SparseModel, noise: Noise, amplitude: np.ndarray) -> NormalPosterior:
    """Return a process's posterior under the sites. Each class has a root of its own."""
    terms, n_classes = noise.terms(model), model.likelihood.n_functions
    parts = [terms]
    if n_classes > 1:
        design = replace(terms.design, stored=terms.design.whole)
        parts = []
        for k in range(n_classes):
            rows = {
                name: getattr(terms, name)[[k]] for name in ("y", "offset", "fixed_sds", "units")
            }
            likelihood = Gaussian(noise.sites.precisions[[k]] ** -0.5)
            parts.append(replace(terms, likelihood=likelihood, design=design, **rows))
    bases, basis = np.arange(model.n_bases), model.basis
    precisions = np.full(len(bases), 1 / (amplitude[0] * basis.size))  # type: ignore[union-attr]
    optima, values = [], []
    for problem in map(EvidenceProblem, parts):
        solution = problem.condition(Selection(bases, 0 * bases, precisions, 1.0))
        optima.append(problem.optimum(solution, {}, solution.log, True))
        values.append(problem.terms.offset + problem.units[:, None] * solution.mode.latent)
    optimum = optima[0]
    if n_classes > 1:
        effects = [each.effects for each in optima if each.effects is not None]
        optimum = optimum._replace(
            weights=np.vstack([each.weights for each in optima]),
            root=np.array([each.root for each in optima]),
            noise=np.hstack([each.noise for each in optima]),
            log_evidence=sum(each.log_evidence for each in optima),
            effects=Effects(*map(np.vstack, zip(*effects, strict=True))) if effects else None,
        )
    f = np.vstack(values)
    f = f + group_part(model, optimum)
    return noise.posterior(model, optimum, f)


def latent_at_rows(posterior: NormalPosterior, rows: np.ndarray) -> LatentAt:
    model, data = posterior.model, posterior.model.data
    conditions = data.conditions.take(rows)
    if not (model.is_on_columns and model.n_bases > WIDE):
        return LatentAt(posterior, data.X[rows], conditions=conditions)
    used = posterior.basis.indices  # copying the other columns would cost more than the fit
    basis = ColumnBasis(np.searchsorted(used, model.basis.indices), np.asarray(model.basis.origin))
    narrow = replace(posterior, model=replace(model, basis=basis))
    return LatentAt(narrow, data.X[np.ix_(rows, used)], conditions=conditions)


def telling_variance(latent: LatentAt) -> np.ndarray:
    """Return the functions' variance, less any that moves all classes alike and so says nothing."""
    n_classes, n_rows = latent.shape
    if latent.posterior.model.likelihood.n_functions == 1:
        return latent.variance

    def block(rows: np.ndarray) -> np.ndarray:
        draws = latent.draws(rows, 4)
        return np.var(draws - draws.mean(axis=1, keepdims=True), axis=0) / (1 - 1 / n_classes)

    return by_blocks(block, np.arange(n_rows), n_classes * latent.n_draws, axis=-1)


def left_out(posterior: NormalPosterior, sites: Sites | None = None, f: Any = None) -> Latent:
    """Return the functions at rows left out in turn, with the prior held.

    The fit was to ``sites`` or else to its likelihood. Unscored rows take the usual variance.
    """
    data = posterior.model.data
    rows, once = data.sample(SCORED_ROWS), data.weights - data.others
    scored = telling_variance(latent_at_rows(posterior, rows))
    variance = np.median(scored, axis=1, keepdims=True) * np.ones(len(data.X))
    variance[:, rows] = scored
    f = latent_at_rows(posterior, np.arange(len(data.X))).mean if f is None else f
    likelihood, y = for_engines(posterior.likelihood.given(data.conditions), data.y)
    if sites is not None:
        likelihood, y = Gaussian(sites.precisions**-0.5), sites.targets
    _, gradient, curvature, _ = likelihood.expand(y, f, once)
    variance = variance / np.maximum(1 - curvature * variance, _LEAST_FREEDOM)
    return Latent(f - variance * gradient, variance)
