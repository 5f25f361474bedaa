"""The result of a fit, and its honest predictions."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayeskern.graphs.model import SparseModel
from bayeskern.inference.building import DENSE_CENTRES, SPARSE_CENTRES, spread_centres
from bayeskern.inference.custom.predictive import forecast
from bayeskern.inference.familiarity import Familiarity
from bayeskern.inference.options import Options
from bayeskern.inference.posterior import Posterior
from bayeskern.inference.variables import Variables, as_chains, draws_at_optimum, graph_variables
from bayeskern.kernels import Kernel
from bayeskern.solvers.evidence import Solution
from bayeskern.solvers.greedy import BASIS
from bayeskern.tuning.calibration import sharpen
from bayeskern.tuning.search import Tuning


class VarianceParts(NamedTuple):
    """The parts that add up to the variance of a new observation."""

    noise: np.ndarray
    """The fitted noise."""
    weights: np.ndarray
    """Uncertainty in the weights."""
    held_out: np.ndarray
    """What held-out residuals showed those two to miss."""
    unfamiliar: np.ndarray
    """Distance from the training inputs."""


def sampled_part(
    model: SparseModel, solution: Solution, max_centres: int | None
) -> tuple[SparseModel, Solution]:
    """Return the model on the bases that sampling can afford, and the optimum renumbered."""
    is_sparse = model.prior.constants(1).exclusion > 0
    chosen = spread_centres(
        model, max_centres, SPARSE_CENTRES if is_sparse else DENSE_CENTRES, solution.bases
    )
    places = np.full(len(model.home_rows) + 1, -1)
    places[chosen] = np.arange(len(chosen))
    log = solution.log.copy()
    log[:, BASIS] = places[log[:, BASIS].astype(int)]
    return model.take(chosen), solution._replace(bases=places[solution.bases], log=log)


@dataclass(frozen=True)
class Fit:
    """One fitted model. For the sampling engines, ``solution`` is where they started."""

    options: Options
    model: SparseModel
    tuning: Tuning
    solution: Solution
    posterior: Posterior
    seed: int
    variables: Variables | None = None  # None for type-II ML
    statistics: Variables = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)
    elbo: np.ndarray | None = None

    @property
    def log_evidence(self) -> float:
        """The maximised log evidence of y in its own units; only type-II ML has one."""
        if self.variables is not None:
            return np.nan
        return float(self.solution.mode.log_evidence - self.model.data.log_jacobian)

    @property
    def graph_model(self) -> SparseModel:
        """The model that ``to_pymc`` declares."""
        return sampled_part(self.model, self.solution, self.options.max_centres)[0]

    def graph_draws(self) -> Variables:
        """Return draws of that graph's variables; for type-II ML, at the optimum."""
        if self.variables is not None:
            return self.variables
        options, rng = self.options, np.random.default_rng(self.seed)
        model, solution = sampled_part(self.model, self.solution, options.max_centres)
        draws = draws_at_optimum(model, solution, options.chains * options.draws, rng)
        return graph_variables(model, as_chains(draws, options.chains), rng)

    def latent_draws(self, X: np.ndarray) -> np.ndarray:
        """Return the functions at X: chain × draw × function × row."""
        shape, rng = (self.options.chains, self.options.draws), np.random.default_rng(self.seed)
        return self.posterior.latent_draws(X, self.posterior.coefficient_draws(shape, rng))

    @cached_property
    def familiarity(self) -> Familiarity:
        data, posterior, basis = self.model.data, self.posterior, self.posterior.basis
        X, local, energy, noise = data.X[data.centre_rows], self.local_kernel, 0.0, 1.0
        if len(posterior.noise) and local is not None and basis.terms is None:
            weights, centres = posterior.weights / data.scale[:, None], data.given_X[basis.indices]
            norms = np.sum(weights @ local.matrix(centres, centres) * weights, axis=1)
            energy = float(norms.mean()) / max(len(self.solution.bases), 1)
            noise = float(np.mean(posterior.noise / data.scale**2))
        used = basis.indices if basis.kernel is None else np.arange(X.shape[1])
        if self.options.is_precomputed:  # a narrow kernel's values have no usual range
            used = used[:0]
        return Familiarity.of(X, used, local, energy, noise)

    @property
    def local_kernel(self) -> Kernel | None:
        """The part of the kernel that knows only the distance between rows."""
        kernel = self.model.basis.kernel
        return None if kernel is None else kernel.stationary_part

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, VarianceParts]:
        """Return the mean of a new observation and the parts of its variance, rows × outputs."""
        if self.model.family != "gaussian":
            law, parts = forecast(self, X)
            columns = (part[:, None] for part in np.broadcast_arrays(*parts))
            return law.mean[:, None], VarianceParts(*columns)
        mean, weights = self.posterior.latent_moments(X)
        data, noise = self.model.data, self.posterior.noise
        held_out = unfamiliar = np.zeros(len(noise))
        if self.tuning.calibration is not None:
            held_out = self.tuning.calibration.noise(noise, data.scale) - noise
            share = self.familiarity.unfamiliarity(X)[:, None]
            # Far away, local bases leave only the intercept, which need not be near y's mean.
            drift = share * (mean - data.location) ** 2 if self.local_kernel else 0.0
            unfamiliar = share * (data.scale**2 + drift)
        return mean, VarianceParts(*np.broadcast_arrays(noise, weights, held_out, unfamiliar))

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """Return class probabilities, rows × classes."""
        probabilities, data = self.posterior.probabilities(X), self.model.data
        if self.tuning.calibration is None:
            return probabilities
        exponent = float(self.tuning.calibration.correction[0])
        if self.variables is not None:  # sharpening mends Laplace's approximation, not exact draws
            exponent = min(exponent, 1.0)
        probabilities = sharpen(probabilities, exponent, data.base_rates, data.weights.sum())
        if self.local_kernel is None:
            return probabilities
        share = self.familiarity.unfamiliarity(X)[:, None]
        return (1 - share) * probabilities + share * data.base_rates
