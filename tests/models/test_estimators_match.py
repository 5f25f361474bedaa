"""The estimators give what NUTS finds on the gallery's own declarations of their models."""

import runpy
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import bayeskern as bk
from bayeskern.kernels import RBF

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")]

FOLDER = Path(__file__).parents[2] / "models"
RUN = {"draws": 400, "chains": 2, "random_state": 0, "n_jobs": 1, "prior": "ridge"}


def by_nuts(name, draws=500):
    script = runpy.run_path(str(FOLDER / name))
    data = script["load"]()
    model = script["build"](*data, prior="ridge")
    settings = {"chains": 2, "cores": 1, "target_accept": 0.9, "progressbar": False}
    return data, model, pm.sample(draws, tune=400, model=model, random_seed=0, **settings)


@pytest.mark.parametrize(
    ("name", "model", "keyword"),
    [
        ("lognormal_prices.py", bk.ARDRegressor(likelihood="lognormal", noise="constant"), None),
        ("error_bars.py", bk.ARDRegressor(likelihood="gaussian"), "y_std"),
        (
            "random_intercepts.py",
            bk.ARDRegressor(likelihood="gaussian", noise="constant"),
            "groups",
        ),
        ("exposure.py", bk.ARDRegressor(likelihood="poisson"), "exposure"),
        ("ordinal.py", bk.ARDClassifier(likelihood="ordinal"), None),
    ],
)
def test_linear_models(name, model, keyword):
    # The spread of six groups has a long tail, so its sd needs many draws.
    (X, y, *rest), _, tree = by_nuts(name, 6_000 if keyword == "groups" else 500)
    exact, facts = tree["posterior"], dict(zip([keyword], rest, strict=False))
    sampled = model.set_params(inference="mcmc", **RUN).fit(X, y, **facts).idata_["posterior"]
    for variable in {"w", "sigma", "group_std", "gaps"} & set(exact):
        mean, sd = (
            getattr(exact[variable], of)(["chain", "draw"]).values for of in ("mean", "std")
        )
        own = sampled[variable]
        assert np.all(np.abs(own.mean(["chain", "draw"]).values - mean) < 0.3 * sd)
        np.testing.assert_allclose(own.std(["chain", "draw"]), sd, rtol=0.25)
    weights = model.set_params(inference="evidence").fit(X, y, **facts).coef_
    assert np.all(
        np.abs(np.ravel(weights) - exact["w"].mean(["chain", "draw"]))
        < exact["w"].std(["chain", "draw"])
    )


def test_censored_lifetimes():
    (X, y, censored), _, tree = by_nuts("censored_rvm.py")
    sigma = tree["posterior"]["sigma"]
    for inference in ("evidence", "mcmc"):
        model = bk.RVR(RBF(2.5 * X.std(axis=0)), inference=inference, max_centres=40, **RUN)
        found = model.fit(X, y, censored=censored).noise_std_
        assert found == pytest.approx(float(sigma.mean()), abs=float(sigma.std()))


def test_varying_noise():
    (times, y), _, tree = by_nuts("varying_noise.py")
    exact = tree["posterior"]["sigma"].mean(["chain", "draw"]).values
    for inference in ("evidence", "mcmc"):
        model = bk.RVR(RBF(4.0), likelihood="gaussian", inference=inference, **RUN)
        noise = np.sqrt(model.fit(times[:, None], y).predict_variance(times[:, None]).noise)
        assert np.median(np.abs(np.log(noise / exact))) < 0.3


def test_the_nuts_engine_agrees_with_the_collapsed_sampler():
    """One fit holds error bars, limits, groups and varying noise."""
    rng, groups = np.random.default_rng(0), np.arange(80) % 8
    X, bars = rng.normal(size=(80, 2)), rng.uniform(0.05, 0.3, 80)
    y = X[:, 0] + rng.normal(0, 0.5, 8)[groups] + rng.normal(0, np.hypot(bars, np.exp(X[:, 1] - 1)))
    facts = {"groups": groups, "y_std": bars}
    first, second = (
        bk.ARDRegressor(noise="varying", inference=inference, **RUN)
        .fit(X, np.minimum(y, 1.5), censored=y > 1.5, **facts)
        .predict_distribution(X, **facts)
        for inference in ("nuts", "mcmc")
    )
    assert np.all(np.abs(first.mean - second.mean) < 0.15 * first.std)
    np.testing.assert_allclose(first.std, second.std, rtol=0.08)
