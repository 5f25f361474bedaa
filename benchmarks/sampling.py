"""The collapsed sampler beside nutpie on the same posterior, and its default runs."""

import time
import warnings
from typing import Any

import numpy as np
import nutpie
import problems
import pymc as pm
from arviz_stats.base import array_stats
from harness import geometric_mean, print_table, timed
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.datasets import make_friedman1

import bayeskern as bk
from bayeskern.kernels import RBF

CHAINS, TEST_ROWS = 4, 20


def hand_written(estimator: Any) -> pm.Model:
    """The horseshoe model as an expert would write it: non-centred, on a ready basis matrix."""
    model = estimator.fits_[0].model
    data, (columns, _, _) = model.data, model.standardized()
    with pm.Model() as graph:
        sigma = 1.0 if is_classifier(estimator) else pm.HalfCauchy("sigma", 1.0)
        spread = pm.HalfCauchy("tau", len(columns) ** -0.5) * pm.HalfCauchy(
            "local", 1.0, shape=len(columns)
        )
        w = pm.Deterministic("w", sigma * spread * pm.Normal("z", shape=len(columns)))
        latent = pm.Normal("level", 0.0, 10.0 if is_classifier(estimator) else sigma) + w @ columns
        if is_classifier(estimator):
            pm.Bernoulli("y", logit_p=latent, observed=data.y[0])
        else:
            pm.Normal("y", latent, sigma, observed=(data.y[0] - model.location) / model.scale)
    return graph


def with_nutpie(estimator: Any, X_test: np.ndarray, draws: int) -> tuple[float, np.ndarray, float]:
    """Return the seconds without compilation, the watched draws and the share that diverged."""
    compiled, model = nutpie.compile_pymc_model(hand_written(estimator)), estimator.fits_[0].model
    started = time.perf_counter()
    trace = nutpie.sample(compiled, draws=draws, chains=CHAINS, cores=1, seed=0, progress_bar=False)
    seconds, posterior = time.perf_counter() - started, trace.posterior
    _, means, scales = model.standardized()
    latent = (
        posterior["level"].values[..., None]
        + posterior["w"].values @ ((model.basis.values(X_test) - means) / scales).T
    )
    sigma = None if is_classifier(estimator) else posterior["sigma"].values * model.scale
    values = watched(model.location + model.scale * latent, sigma)
    return seconds, values, float(trace.sample_stats["diverging"].mean())


def watched(latent: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
    """The noise and the function, or the probabilities: quantity × chain × draw."""
    return np.moveaxis(expit(latent) if sigma is None else np.dstack([latent, sigma]), -1, 0)


def race(
    name: str, estimator: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray, draws: int = 1000
) -> dict[str, Any]:
    estimator.set_params(
        prior="horseshoe", inference="mcmc", calibrate=False, thin=1, n_jobs=1, random_state=0
    )
    estimator.set_params(draws=10).fit(X, y)  # loads the compiled code
    seconds = timed(lambda: estimator.set_params(draws=draws).fit(X, y))
    sigma = None if is_classifier(estimator) else estimator.fits_[0].posterior.variables["sigma"]
    ours = watched(estimator.predict_draws(X_test[:TEST_ROWS]).values, sigma)
    their_seconds, theirs, diverged = with_nutpie(estimator, X_test[:TEST_ROWS], draws)
    rates = array_stats.ess(ours).min() / seconds, array_stats.ess(theirs).min() / their_seconds
    gaps = np.abs(ours.mean(axis=(1, 2)) - theirs.mean(axis=(1, 2)))
    errors = np.hypot(array_stats.mcse(ours), array_stats.mcse(theirs))
    row = {
        "data": name,
        "rows": len(X),
        "ours, ESS/s": rates[0],
        "nutpie, ESS/s": rates[1],
        "×": rates[0] / rates[1],
    }
    return row | {
        "nutpie diverged, %": 100 * diverged,
        "largest gap in means, MC errors": np.max(gaps / errors),
    }


def horseshoe() -> None:
    grid = np.linspace(-9.5, 9.5, TEST_ROWS)[:, None]
    rows = [
        race("sinc", bk.RVR(RBF(2.1)), *bk.datasets.make_sinc(size, random_state=0), grid)
        for size in (100, 400)
    ]
    rows.append(
        race(
            "Friedman 1",
            bk.RVR(RBF(3.2)),
            *problems.standardized_split("Friedman 1", 240)[:3],
            draws=500,
        )
    )
    rows.append(
        race("diabetes, ARD", bk.ARDRegressor(), *problems.standardized_split("diabetes", 420)[:3])
    )
    rows.append(
        race(
            "Ripley",
            bk.RVC(RBF(0.35)),
            *problems.ripley(),
            problems.ripley("te")[0][::50],
            draws=500,
        )
    )
    print_table(
        "Horseshoe: the worst effective draws a second, on one core",
        [*rows, geometric_mean(rows, "×")],
    )


def default_runs() -> None:
    rows = []
    concrete = problems.sample(bk.datasets.load_concrete(return_X_y=True), 1000)
    for name, (X, y) in {
        "concrete": concrete,
        "Friedman 1": make_friedman1(1000, noise=1.0, random_state=0),
    }.items():
        model = bk.RVR(inference="mcmc", random_state=0)
        seconds = timed(lambda model=model, X=X, y=y: model.fit(X, y))
        rows.append(
            {"data": name, "seconds": seconds, "vectors": model.n_vectors_, **model.diagnostics_}
        )
    print_table('RVR(inference="mcmc") on 1,000 rows, on all cores', rows)


def main() -> None:
    warnings.simplefilter("ignore", bk.SamplingWarning)
    horseshoe()
    default_runs()


if __name__ == "__main__":
    main()
