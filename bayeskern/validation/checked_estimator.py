"""An estimator as `check_evidence` sees it: every engine, run from one type-II optimum."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskern.inference.mcmc import Collapsed
from bayeskern.inference.vi import Variational
from bayeskern.model.priors import as_prior
from bayeskern.tuning.fitted import Fit
from bayeskern.validation.engines import as_type_ii, engine_of, own_step, prepared, with_engine
from bayeskern.validation.jobs import repeatable
from bayeskern.validation.marginal import integrate
from bayeskern.validation.predictions import Predictions, output_names
from bayeskern.validation.problem import Split
from bayeskern.validation.refitting import fit_rows
from bayeskern.validation.support import vector_support
from bayeskern.validation.verdicts import NOISE, Summary, allows_verdict

# A fold needs only predictive means and widths, which a short run gives.
_SHORT_RUN: dict[str, Any] = {"chains": 2, "draws": 150, "progressbar": False, "n_jobs": 1}
_SHORT_TUNE, _MOST_FOLD_THINNING = 100, 4
_ANNEALING_TOLERANCE, _ANNEALING_SWEEPS, _LARGE_ANNEALING_SWEEPS = 0.5, 10_000, 2_500
_THINNINGS = (1, 3, 9)
_MOST_SMALL_ROWS = 500


class CheckedEstimator:
    """``rows`` are X, y, the weights and the groups."""

    sampler, more_draws = "inference='mcmc'", "raise draws or thin, and check again"

    def __init__(
        self,
        estimator: Any,
        rows: tuple[Any, ...],
        rng: np.random.Generator,
        n_jobs: int | None,
        progressbar: bool | None,
    ) -> None:
        if rows[0] is None or rows[1] is None:
            raise TypeError("check_evidence needs X and y, unless it is given a pm.Model.")
        estimator, self.problem = prepared(estimator, *rows)
        step, self.n_jobs, self.progressbar = own_step(estimator), n_jobs, progressbar
        self.template, self.prior = repeatable(as_type_ii(estimator), rng), as_prior(step.prior)
        self.width_prior = getattr(step, "width_prior", None)
        self.is_large = len(self.problem.y) > _MOST_SMALL_ROWS
        running = {"n_jobs": n_jobs or step.n_jobs, "progressbar": progressbar}
        self.mcmc = engine_of(step, Collapsed, **running)
        # ADVI takes minutes for each fold, so it runs only where it was asked for by name.
        is_named = step.inference == Variational.name and step.vi_method != "auto"
        method = step.vi_method if is_named else "coordinate"
        self.vi = engine_of(step, Variational, vi_method=method, is_checked=False, **running)

    def _approximations(self, rows: np.ndarray, vi: Variational) -> dict[str, Any]:
        fits = {"type-II": fit_rows(self.template, self.problem, rows)}
        if not vi.refusal(replace(own_step(fits["type-II"]).fits_[0].model, prior=self.prior)):
            fits["VI"] = with_engine(fits["type-II"], vi, prior=self.prior)
        return fits

    def _sampled(self, fits: dict[str, Any], **settings: Any) -> dict[str, Any]:
        model = {"prior": self.prior, "width_prior": self.width_prior}
        return fits | {
            "MCMC": with_engine(fits["type-II"], replace(self.mcmc, **settings), **model)
        }

    def fit(self) -> dict[str, Any]:
        fits = self._approximations(np.arange(len(self.problem.y)), self.vi)
        runs: list[dict[str, Any]] = [{}]
        if self.is_large and self.mcmc.thin is None:  # only for as long as a verdict needs
            tune = _SHORT_TUNE if self.mcmc.tune is None else self.mcmc.tune
            runs = [
                {"draws": -(-self.mcmc.draws // 2), "tune": tune, "thin": n} for n in _THINNINGS
            ]
        for settings in runs:
            fits = self._sampled(fits, **settings)
            diagnostics = [fit.posterior.diagnostics for fit in own_step(fits["MCMC"]).fits_]
            if all(allows_verdict(own["r_hat"], own["ess"]) for own in diagnostics):
                break
        self.fold_thinning = min(max(int(own["thin"]) for own in diagnostics), _MOST_FOLD_THINNING)
        return fits

    def hold_out(self, split: Split) -> dict[str, Predictions]:
        fits = self._approximations(split.train, replace(self.vi, **_SHORT_RUN))
        fits = self._sampled(fits, **_SHORT_RUN, tune=_SHORT_TUNE, thin=self.fold_thinning)
        X, y = self.problem.take(self.template, split.test, split.train)
        return {name: Predictions.of(fit, X, y, self.problem.classes) for name, fit in fits.items()}

    def summarize(
        self, fits: dict[str, Any], rng: np.random.Generator, marginal_likelihood: bool
    ) -> Summary:
        steps = {name: own_step(fit) for name, fit in fits.items()}
        type_ii, sampled = steps["type-II"].fits_, steps["MCMC"].fits_
        outputs = output_names(self.problem.y)
        owners = outputs if len(sampled) == len(outputs) else ["all"]
        vectors = pd.concat(
            vector_support(*pair).assign(output=owner)
            for owner, *pair in zip(owners, type_ii, sampled, strict=True)
        ).reset_index(drop=True)
        evidence = {"maximised log evidence": {"type-II": np.sum(steps["type-II"].log_evidence_)}}
        if "VI" in steps:
            evidence["ELBO"] = {"VI": sum(fit.posterior.elbo[-1] for fit in steps["VI"].fits_)}
        is_likely = vectors["group_inclusion"] > 0.5
        sizes = {
            "vectors": {name: np.sum(step.n_vectors_) for name, step in steps.items()},
            "of them, probably included": {"type-II": np.sum(is_likely & vectors["chosen"])},
            "probable groups missed": {"type-II": np.sum(~vectors["chosen"])},
        }
        parameters = {
            NOISE if name == "sigma" else name: {
                engine: _draws(step.fits_, name) for engine, step in steps.items()
            }
            for name in sampled[0].model.likelihood.priors(np.ones(1))
        }
        marginal = None
        if marginal_likelihood:
            marginal = integrate(
                fits["MCMC"],
                rng,
                tolerance=_ANNEALING_TOLERANCE,
                max_sweeps=_LARGE_ANNEALING_SWEEPS if self.is_large else _ANNEALING_SWEEPS,
                n_jobs=self.n_jobs,
                progressbar=self.progressbar,
            )
        diagnostics = [fit.posterior.diagnostics for fit in sampled]
        notes = _notes({name: step.prior_.name for name, step in steps.items()})
        return Summary(evidence, parameters, sizes, diagnostics, notes, vectors, marginal)


def _draws(fits: list[Fit], name: str) -> np.ndarray:
    """Return draws × outputs of a parameter of the likelihood; one draw if it is a constant."""
    values = [np.asarray(getattr(fit.corrected.likelihood, name)) for fit in fits]
    draws = [own[..., 0] if own.ndim == 3 else own.reshape(1, -1) for own in values]
    count = min(map(len, draws))
    return np.hstack([own[:count] for own in draws])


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
