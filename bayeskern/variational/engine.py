"""Variational inference, and a check of its quality against a short exact run."""

from dataclasses import dataclass, replace

import numpy as np

from bayeskern.evidence.ascent import Optimum
from bayeskern.graphs.declaration import to_pymc
from bayeskern.inference.diagnostics import SamplingWarning
from bayeskern.inference.engine import Engine
from bayeskern.inference.sampled import SampledPosterior
from bayeskern.inference.variables import graph_variables, with_constant_scales
from bayeskern.mcmc.engine import CollapsedSampler, monitored, watched_rows
from bayeskern.mcmc.nuts import arrays_of
from bayeskern.mcmc.sweeps.spaces import DenseSpace
from bayeskern.mcmc.target import Target
from bayeskern.model.sparse import SparseModel
from bayeskern.runtime.progress import Progress
from bayeskern.solvers.active_set import Settings, Start
from bayeskern.support.conventions import warn
from bayeskern.support.lazy import pm
from bayeskern.variational.coordinate import VariationalProblem, ascend, draw

HIGHEST_SHIFT, SD_RATIO_RANGE = 1.0, (0.5, 2.0)

_MOST_ASCENT_STEPS, _MOST_ADVI_STEPS = 1_000, 30_000


@dataclass(frozen=True, kw_only=True)
class Variational(Engine):
    """Mean-field coordinate ascent, or PyMC's ADVI."""

    name = "vi"
    crosses_atom = False

    vi_method: str = "auto"
    max_iter: int = Settings.max_iter
    is_checked: bool = True  # by a short exact run, which costs ten times coordinate ascent

    def refusal(self, model: SparseModel) -> str | None:
        if self.is_checked and (refusal := CollapsedSampler().refusal(model)):
            return f"VI is checked by the collapsed sampler. {refusal}"
        if self.vi_method != "coordinate" or has_updates(model):
            return None
        return (
            "Coordinate ascent has no update for a slab, R2D2, groups or a kernel's parameters, "
            "and fits only Gaussian noise and classes. Use vi_method='advi' or 'fullrank_advi', "
            "or inference='mcmc'."
        )

    def run(self, model: SparseModel, start: Optimum, rng: np.random.Generator) -> SampledPosterior:
        model, start = self.prepared(model, start)
        is_coordinate = self.vi_method in ("auto", "coordinate") and has_updates(model)
        posterior = (self._ascend if is_coordinate else self._advi)(model, start, rng)
        if self.is_checked:
            short = CollapsedSampler(
                draws=100, chains=2, tune=100, thin=1, n_jobs=self.n_jobs, progressbar=False
            )
            posterior.diagnostics.update(_quality(posterior, short.sample(model, start, rng)))
        return posterior

    def _ascend(
        self, model: SparseModel, start: Optimum, rng: np.random.Generator
    ) -> SampledPosterior:
        target = Target(replace(model), {})
        terms, space, units = target.terms, target.space(0, 0), target.terms.units
        assert isinstance(space, DenseSpace)
        rows = target.rows[0] if target.rows else None
        sizes = terms.weights, len(target.groups), terms.learns_noise
        problem = VariationalProblem(space, target.priors[0][0], *sizes, rows, terms.y[0])
        latent = start.placed(start.weights, len(units), model.n_bases) @ space.columns
        squares, steps = units[: len(start.noise)] ** 2, min(self.max_iter, _MOST_ASCENT_STEPS)
        found = ascend(problem, Start(*start[:3], latent), start.noise / squares, steps, self.tol)
        if self.is_checked and not found.converged:
            message = f"The ELBO was still rising after {len(found.elbo)} iterations."
            warn(f"{message} Raise max_iter or tol.", SamplingWarning)
        weights, noise = (
            values.reshape(self.chains, -1, *values.shape[1:])
            for values in draw(problem, found, self.chains * self.draws, rng)
        )
        # The scales stand at their typical values.
        local, shared = -found.point.local, -found.point.shared * [1, 0]
        scales = local, np.ones(local.shape, dtype=bool), shared
        draws = with_constant_scales(weights * units[:, None], noise * squares, scales, [])
        sds = terms.noise_sd if rows else np.ones(terms.y.shape)
        elbo = found.elbo - np.log(sds).sum(axis=0) @ terms.weights + model.log_jacobian
        return SampledPosterior(model, start, graph_variables(model, draws, rng), elbo=elbo)

    def _advi(
        self, model: SparseModel, start: Optimum, rng: np.random.Generator
    ) -> SampledPosterior:
        graph, seed = to_pymc({"": (model, None)}), int(rng.integers(2**31))
        steps = min(self.max_iter, _MOST_ADVI_STEPS)
        with Progress("ADVI", steps, self.progressbar) as progress:
            method = "fullrank_advi" if self.vi_method == "fullrank_advi" else "advi"
            settings = {"obj_optimizer": pm.adam(learning_rate=3e-3), "progressbar": False}
            settings["callbacks"] = [lambda *_: progress.advance()]
            fitted = pm.fit(steps, method=method, model=graph, random_seed=seed, **settings)
        if len(fitted.hist) < steps:  # PyMC takes Ctrl-C as the end of the fit
            raise KeyboardInterrupt
        with graph:
            tree = fitted.sample(self.chains * self.draws, random_seed=seed)
        variables = {
            name: values.reshape(self.chains, -1, *values.shape[2:])
            for name, values in arrays_of(tree.posterior, graph).items()
        }
        return SampledPosterior(model, start, variables, elbo=-fitted.hist)


def has_updates(model: SparseModel) -> bool:
    """Whether every factor of the mean-field approximation has a known optimum."""
    has_bound = model.is_conjugate or model.likelihood.is_softmax
    prior = model.prior.constants(1)
    return has_bound and not (prior.slab_scale or prior.global_shape or model.hyperpriors)


def _quality(posterior: SampledPosterior, reference: SampledPosterior) -> dict[str, float]:
    """Compare the noise and the predictions with those of a short run of the collapsed sampler.

    Pareto's k would not do: in hundreds of dimensions it fails every mean-field fit alike.
    """
    rows = watched_rows(reference)
    exact, approximated = monitored(reference, rows), monitored(posterior, rows)
    sd = exact.std(axis=(0, 1))
    varies = np.ptp(exact, axis=(0, 1)) > 0
    shifts = np.abs(approximated.mean(axis=(0, 1)) - exact.mean(axis=(0, 1)))[varies] / sd[varies]
    shift = float(np.sqrt(np.mean(shifts**2)))
    ratio = float(np.median(approximated.std(axis=(0, 1))[varies] / sd[varies]))
    if not (shift <= HIGHEST_SHIFT and SD_RATIO_RANGE[0] <= ratio <= SD_RATIO_RANGE[1]):
        warn(
            f"The variational approximation is poor: its noise and predictions are {shift:.1f} "
            f"posterior sd from those of an exact run, with {ratio:.2f} times their spread. Use "
            "inference='mcmc'.",
            SamplingWarning,
        )
    return {"shift": shift, "sd_ratio": ratio}
