"""An estimator as `check_evidence` sees it: every engine, run from one type-II optimum."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.checks.agreement import Support, band_mass, places, tallies
from bayeskern.checks.result import BAND_MASS, NOISE, Rows, Summary
from bayeskern.comparison.engines import as_textbook, as_type_ii, prepared, sparse_step, with_engine
from bayeskern.comparison.marginal import integration
from bayeskern.comparison.marginal.result import MarginalLikelihood
from bayeskern.comparison.predictions import Predictions, output_names
from bayeskern.comparison.problem import Split
from bayeskern.comparison.refitting import fit_rows, predictions_of, repeatable
from bayeskern.comparison.verdicts import ChosenBases
from bayeskern.fitting.engines import ENGINES
from bayeskern.fitting.fitted import Fit
from bayeskern.fitting.joint import function_draws
from bayeskern.likelihoods import Likelihood
from bayeskern.mcmc.engine import CollapsedSampler
from bayeskern.model.groups import GROUP_STD
from bayeskern.model.priors import as_prior
from bayeskern.process.effort import SAMPLE_ROWS
from bayeskern.support.conventions import in_series
from bayeskern.variational.engine import Variational

# A fold needs only predictive means and widths, which a short run gives.
_SHORT_RUN: dict[str, Any] = {"chains": 2, "draws": 100, "progressbar": False, "n_jobs": 1}
_FOLD_TUNE, _MOST_FOLD_THINNING = 60, 4


class CheckedEstimator:
    """``rows`` are X, y, the weights and the groups, and ``facts`` the other conditions."""

    sampler, more_draws = "inference='mcmc'", "raise draws or thin, and check again"

    def __init__(
        self,
        estimator: Any,
        rows: tuple[Any, ...],
        rng: np.random.Generator,
        n_jobs: int | None,
        progressbar: bool | None,
        **facts: Any,
    ) -> None:
        estimator, self.problem = prepared(estimator, *rows, **facts)
        step, self.n_jobs = sparse_step(estimator), n_jobs
        self.template, self.prior = repeatable(as_type_ii(estimator), rng), as_prior(step.prior)
        self.width_prior = getattr(step, "width_prior", None)
        running = {"n_jobs": n_jobs or step.n_jobs, "progressbar": progressbar}
        self.mcmc = CollapsedSampler.of(vars(step), **running)
        # An approximation that the user did not choose is shown on all rows, and not in folds.
        asked = ENGINES[step.inference]
        self.holds_out_vi = not (asked.is_exact or asked.is_calibrated)
        # ADVI takes minutes for each fold, so it runs only where it was asked for by name.
        method = step.vi_method if self.holds_out_vi and step.vi_method != "auto" else "coordinate"
        self.vi = Variational.of(vars(step), vi_method=method, is_checked=False, **running)
        if not self.holds_out_vi:
            self.vi = replace(self.vi, **_SHORT_RUN)

    def approximations(self, rows: np.ndarray, vi: Variational | None) -> dict[str, Any]:
        fits = {"type-II": fit_rows(self.template, self.problem, rows)}
        step = sparse_step(fits["type-II"])
        if step.calibrate:
            fits["textbook"] = as_textbook(fits["type-II"])
        if vi is not None and not vi.refusal(replace(step.fits_[0].model, prior=self.prior)):
            held = {"sample_kernel": False} if vi.vi_method == "coordinate" else {}
            fits["VI"] = with_engine(fits["type-II"], vi, prior=self.prior, **held)
        return fits

    def sampled(self, fits: dict[str, Any], **settings: Any) -> dict[str, Any]:
        model = {"prior": self.prior, "width_prior": self.width_prior}
        sampler = replace(self.mcmc, **settings)
        return fits | {"MCMC": with_engine(fits["type-II"], sampler, **model)}

    def fit(self) -> dict[str, Any]:
        fits = self.approximations(np.arange(len(self.problem.y)), self.vi)
        fits = self.sampled(fits, **vars(self.mcmc.for_summaries()))
        self.diagnostics = [fit.posterior.diagnostics for fit in sparse_step(fits["MCMC"]).fits_]
        thinning = max(int(measured["thin"]) for measured in self.diagnostics)
        self.fold_thinning = min(thinning, _MOST_FOLD_THINNING)
        return fits

    def hold_out(self, split: Split) -> dict[str, Predictions]:
        vi = replace(self.vi, **_SHORT_RUN) if self.holds_out_vi else None
        fits, thin = self.approximations(split.train, vi), self.fold_thinning
        fits = self.sampled(fits, **_SHORT_RUN, tune=_FOLD_TUNE * thin, thin=thin)
        return {name: predictions_of(fit, self.problem, split) for name, fit in fits.items()}

    def integrate(
        self, fits: dict[str, Any], rng: np.random.Generator, effort: integration.Effort
    ) -> MarginalLikelihood:
        sampled = sparse_step(fits["MCMC"]).fits_
        parts = [
            integration.of_model(f.model, f.posterior.optimum, self.mcmc.max_centres, rng, effort)
            for f in sampled
        ]
        result = MarginalLikelihood.product(parts)
        kernel, held = sampled[0].options.kernel, []
        if kernel is not None and (
            kernel.is_supervised
            or (kernel.free_parameters() and not sampled[0].options.sample_kernel)
        ):
            held.append("the kernel that was learnt from these rows")
        type_ii = sparse_step(fits["type-II"]).fits_
        if any(
            len(chain_fit.model.basis.vectors) < len(whole.model.basis.vectors)
            for chain_fit, whole in zip(sampled, type_ii, strict=True)
        ):
            held.append("a choice of centres that holds those of type-II ML")
        if any(fit.model.noise_priors for fit in sampled):
            held.append("where the noise rises or falls, which was learnt from y")
        held += integration.tuned_columns(self.template, fits["type-II"], self.problem, rng)
        return integration.tuned_to(result, *held)

    def summarize(self, fits: dict[str, Any]) -> Summary:
        steps = {name: sparse_step(fit) for name, fit in fits.items()}
        maximized = {name: step for name, step in steps.items() if name in ("type-II", "textbook")}
        sampled = steps["MCMC"].fits_
        found = {name: np.sum(step.log_evidence_) for name, step in maximized.items()}
        evidence = {"maximised log evidence": found}
        if "VI" in steps:
            evidence["ELBO"] = {"VI": sum(fit.posterior.elbo[-1] for fit in steps["VI"].fits_)}
        parameters = {
            NOISE if name == "sigma" else name: {
                engine: _draws(step.fits_, name) for engine, step in steps.items()
            }
            for name in sampled[0].model.likelihood.priors(np.ones(1))
            if all(hasattr(fit.model.likelihood, name) for fit in sampled)
            and name not in sampled[0].model.vector_parameters
        }
        if all(fit.model.data.n_groups for fit in sampled):
            parameters[GROUP_STD] = {
                engine: _draws(step.fits_, GROUP_STD) for engine, step in steps.items()
            }
        sizes: Rows = {"vectors": {name: np.sum(step.n_vectors_) for name, step in steps.items()}}
        sizes[BAND_MASS] = {
            name: min(map(_band_mass, step.fits_, sampled)) for name, step in maximized.items()
        }
        selections: dict[str, list[ChosenBases]] = {name: [] for name in maximized}
        vectors = {
            name: self._vectors(step.fits_, sampled, selections[name])
            for name, step in maximized.items()
        }
        if not vectors["type-II"].empty:
            sizes |= tallies(vectors)
        notes = _notes({name: step.prior_.name for name, step in steps.items()})
        if held := steps["MCMC"]._held_fixed:
            notes.append(f"Every engine holds {in_series(held)}, as learnt from the same rows.")
        return Summary(evidence, parameters, sizes, selections, vectors["type-II"], notes)

    def _vectors(
        self, fits: list[Fit], sampled: list[Fit], judged: list[ChosenBases]
    ) -> pd.DataFrame:
        """Return the table of chosen and missed bases, and add what can be judged of it."""
        if self.prior.method == "shared":  # it keeps every basis
            return pd.DataFrame()
        outputs, tables = output_names(self.problem.y), []
        owners = outputs if len(sampled) == len(outputs) else ["all"]
        for owner, fit, exact in zip(owners, fits, sampled, strict=True):
            support = Support.of(exact)
            table = support.table(places(fit.posterior.basis, exact.model.basis))
            tables.append(table.assign(output=owner))
            # Without an atom, a kernel's bases share out their weight, and each looks needless.
            if support.sizes is not None or exact.model.home_rows[0] < 0:
                selection = support.selection(str(owner) * (len(fits) > 1), table)
                judged.append(selection._replace(n_chosen=int(fit.posterior.n_vectors)))
        return pd.concat(tables, ignore_index=True)


def _band_mass(fit: Fit, sampled: Fit) -> float:
    """Return the share of the posterior's draws of f within a fit's band, over the rows."""
    data = fit.model.data
    X = data.X[data.sample(SAMPLE_ROWS)]
    fast, exact = (function_draws(each, X) for each in (fit, sampled))
    return band_mass(fast, exact, fit.model.likelihood.n_functions > 1)


def _graph_likelihood(fit: Fit) -> Likelihood:
    """A sparse graph counts as noise the detail that only the reference process holds."""
    likelihood = fit.corrected.likelihood
    if fit.reference is None or not fit.options.learns_noise:
        return likelihood
    data = fit.model.data
    X = data.X[data.sample(SAMPLE_ROWS)]
    detail = np.mean(fit.rough_variance(X, np.ones(len(X))), axis=1, keepdims=True)
    return likelihood.with_noise(np.sqrt(likelihood.latent_noise + detail))


def _draws(fits: list[Fit], name: str) -> np.ndarray:
    """Return draws × outputs of a parameter of the likelihood; one draw if it is a constant."""
    if name == GROUP_STD:
        each = (
            getattr(fit.posterior, "variables", {}).get(name, fit.posterior.group_std)
            for fit in fits
        )
        pairs = zip(each, fits, strict=True)
        draws = [np.reshape(value, (-1, fit.model.n_components))[:, :1] for value, fit in pairs]
    else:
        values = [np.asarray(getattr(_graph_likelihood(fit), name)) for fit in fits]
        draws = [array[..., 0] if array.ndim == 3 else array.reshape(1, -1) for array in values]
    count = min(map(len, draws))
    return np.hstack([array[:count] for array in draws])


def _notes(priors: dict[str, str]) -> list[str]:
    notes = []
    if "VI" not in priors:
        notes.append("VI is left out: coordinate ascent has no update for this model.")
    elif priors["VI"] != priors["MCMC"]:
        notes.append(
            f"VI fits the {priors['VI']} prior, which has no atom at zero, so its ELBO is a bound "
            "on that model's marginal likelihood and not on MCMC's."
        )
    if priors["type-II"] != priors["MCMC"]:
        notes.append(f"Type-II ML uses the {priors['type-II']} prior, and MCMC {priors['MCMC']}.")
    return notes
