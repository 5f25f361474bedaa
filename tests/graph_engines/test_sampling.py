import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import bayeskern as bk
from bayeskern.kernels import RBF

RNG = np.random.default_rng(0)
X = np.linspace(-2, 2, 30)
PHI = RBF(1.0)(X, [-1.5, 0.0, 1.5])
F = PHI @ [1.0, 0.0, -1.5]
Y = F + 0.4 * RNG.normal(size=30)
COUNTS = np.arange(30) % 3
EVENTS = np.array([4, 3, 2, 1, 0, 0])


def run_step(model, count):
    """Run the step alone. It walks the few other parameters too, so that is a whole sampler."""
    step, point, points = bk.CollapsedStep(model=model), model.initial_point(), []
    step.setup_chain(np.random.default_rng(0), 100, count)
    for index in range(100 + count):
        step.tune = index < 100
        point, _ = step.step(point)
        points.append(point)
    return {name: np.array([p[name] for p in points[100:]]) for name in point}


def declare(family, prior):
    """Return a model, and the log likelihood of draws of its predictor and noise."""
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", -0.5, 0.3)
        w = bk.sparse_weights("w", prior, shape=3, scale=sigma * np.array([1.0, 2.0, 3.0]))
        f = pm.Normal("level", 0.1, 0.3) + PHI[::5] @ w
        y = Y[::5]
        if family == "normal":
            rv = pm.Normal("y", f, sigma, observed=y)
        elif family == "student_t":
            rv = pm.StudentT("y", nu=1 / sigma, mu=f, sigma=sigma, observed=y)
        elif family == "counts":
            rv = pm.NegativeBinomial("y", mu=pm.math.exp(f), alpha=1 / sigma, observed=EVENTS)
        elif family == "censored":
            rv = pm.Censored("y", pm.Normal.dist(f, sigma), -0.5, None, observed=y.clip(-0.5))
        else:
            rv = pm.Bernoulli("y", logit_p=f, observed=y > 0)
        bk.row_weights("repeats", rv, COUNTS[:6])
    return model


def by_importance(family, prior, seed=1, count=400_000):
    """Posterior means from weighted draws of the prior, written out from its definition."""
    rng, constants = np.random.default_rng(seed), prior.constants(3)
    sigma, level = rng.lognormal(-0.5, 0.3, (count, 1)), rng.normal(0.1, 0.3, (count, 1))
    spread = constants.scale * np.abs(rng.standard_cauchy((count, 1)))
    if prior.name == "ard":
        included = rng.random((count, 3)) < rng.beta(1, constants.exclusion, (count, 1))
        spread = spread * included * rng.gamma(2, 1 / 2, (count, 3)) ** -0.5
    else:
        spread = spread * np.abs(rng.standard_cauchy((count, 3)))
        spread /= np.sqrt(1 + spread**2 * rng.gamma(2, 1 / 8, (count, 1)))
    z = rng.standard_normal((count, 3))
    f, y = level + (z * spread * sigma * [1, 2, 3]) @ PHI[::5].T, Y[::5]
    terms = {
        "normal": lambda: stats.norm.logpdf(y, f, sigma),
        "student_t": lambda: stats.t.logpdf(y, 1 / sigma, f, sigma),
        "counts": lambda: stats.nbinom.logpmf(EVENTS, 1 / sigma, expit(-f - np.log(sigma))),
        "censored": lambda: np.where(
            y > -0.5, stats.norm.logpdf(y, f, sigma), stats.norm.logcdf(-0.5, f, sigma)
        ),
        "logistic": lambda: -np.logaddexp(0, np.where(y > 0, -f, f)),
    }[family]()
    values = np.column_stack([np.log(sigma), level, z * (spread > 0)])
    return np.average(
        values, axis=0, weights=np.exp(np.nan_to_num(terms, nan=-1e3).clip(-1e3) @ COUNTS[:6])
    )


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("normal", bk.priors.ARD()),
        pytest.param("student_t", bk.priors.Horseshoe(slab_scale=2.0), marks=pytest.mark.slow),
        pytest.param("counts", bk.priors.ARD(), marks=pytest.mark.slow),
        pytest.param("censored", bk.priors.Horseshoe(slab_scale=2.0), marks=pytest.mark.slow),
        pytest.param("logistic", bk.priors.ARD(), marks=pytest.mark.slow),
    ],
)
def test_the_step_matches_importance_sampling(family, prior):
    draws = run_step(declare(family, prior), 800 if family == "normal" else 4_000)
    z = draws["w_z"] * draws.get("w_included", 1)
    values = np.column_stack([draws["sigma_log__"], draws["level"], z])
    errors = [az.mcse(column[None]) for column in values.T]
    seeds = range(1, 13 if family == "student_t" else 2)  # whose weights are far from even
    expected = np.mean([by_importance(family, prior, seed) for seed in seeds], axis=0)
    gaps = np.abs(values.mean(axis=0) - expected)
    assert np.all(gaps < 4 * np.hypot(errors, 0.01 * values.std(axis=0)))


@pytest.mark.slow
def test_with_extra_nuts_variables_it_agrees_with_plain_nuts():
    with pm.Model():
        basis = bk.kernel_basis(RBF(pm.LogNormal("width", 0, 0.2)), X, [-1.5, 0.0, 1.5])
        f = pm.Normal("level") + pm.Normal("slope", 0, 0.3) * X
        f = pm.Deterministic("f", f + basis @ bk.sparse_weights("w", "lasso", basis=basis))
        pm.Normal("y", f, pm.HalfNormal("sigma"), observed=Y)
        ours = bk.sample(draws=1_000, chains=2, cores=1, random_seed=0)
        plain = pm.sample(chains=2, cores=1, target_accept=0.95, random_seed=0, quiet=True)
    assert ours.attrs["sampler"] == "collapsed + nuts"
    assert ours["log_likelihood"]["y"].shape == (2, 1_000, 30)
    names = ["f", "sigma", "width", "slope"]
    first, second = (az.summary(tree, names, round_to="none") for tree in (ours, plain))
    for moment in ("mean", "sd"):
        error = np.hypot(first[f"mcse_{moment}"], second[f"mcse_{moment}"])
        assert np.all(np.abs(first[moment] - second[moment]) < 4 * error)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (bk.ARDRegressor(multi_output="shared"), np.column_stack([Y, 10 * Y[::-1]])),
        (bk.ARDClassifier(), np.digitize(Y + RNG.normal(size=30), [-1, 0])),
    ],
)
@pytest.mark.slow
def test_several_functions_agree_with_the_estimators_sampler(estimator, y):
    estimator.set_params(inference="mcmc", calibrate=False, random_state=0, chains=2, n_jobs=1)
    levels = run_step(estimator.fit(PHI, y).to_pymc(), 500)
    theirs = estimator.idata_["posterior"]
    for name in ("level", "w_included"):
        ours, exact = levels[name].reshape(500, -1), theirs[name].values.reshape(1_000, -1)
        if name == "level" and estimator.__class__ is bk.ARDClassifier:  # only differences count
            ours, exact = np.diff(ours), np.diff(exact)
        error = np.hypot(
            *([az.mcse(c[None] + 1e-9 * RNG.random(len(c))) for c in v.T] for v in (ours, exact))
        )
        assert np.all(np.abs(ours.mean(0) - exact.mean(0)) < 4 * error + 0.02)


def test_the_step_takes_a_mean_and_a_sparse_noise_in_turn():
    with pm.Model() as model:
        w, v = (bk.sparse_weights(name, "ridge", shape=3) for name in "wv")
        pm.Normal("y", PHI @ w, pm.math.exp(PHI @ v), observed=Y)
    names = ["w_z", "w_global_log__", "v_z", "v_global_log__"]
    assert bk.CollapsedStep(model=model).var_names == names
    assert bk.CollapsedStep([v], model=model).var_names == names[2:]


@pytest.mark.slow
def test_importing_registers_nothing_and_a_type_ii_fit_needs_no_pymc():
    code = """if True:
        import sys, bayeskern as bk
        bk.RVR(likelihood="student_t").fit(*bk.datasets.make_sinc(30, random_state=0))
        assert "pymc" not in sys.modules
        from pymc.step_methods import STEP_METHODS
        before = list(STEP_METHODS)
        bk.sample, bk.CollapsedStep
        assert STEP_METHODS == before
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=200)


@pytest.mark.slow
def test_check_evidence_catches_a_graph_that_interpolates():
    rows = np.random.default_rng(0).normal(size=(30, 150))
    y = 2 * rows[:, 0] + np.random.default_rng(1).normal(size=30)
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 3, initval=3.0)
        pm.Normal("y", rows @ bk.sparse_weights("w", basis=rows, scale=sigma), sigma, observed=y)
    check = bk.check_evidence(model, cv=2)
    assert check.verdict == "overconfident"
    assert "bayeskern.sample" in check.advice
    assert check.table.loc["held-out 95% coverage", "MCMC"] > 0.8
    assert set(check.verdicts.values()) == {"overconfident", "disagrees"}
    assert len(check.plot()) == 4


BRIEF = {"draws": 20, "tune": 5, "chains": 2, "cores": 1, "random_seed": 0}


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_initial_values_and_row_weights_reach_the_log_likelihood():
    with pm.Model():
        sigma = pm.HalfNormal("first", initval=1.0) + pm.HalfNormal(
            "second", initval=pm.Data("s", 2.0)
        )
        sigma = pm.Deterministic("sigma", sigma)
        w = bk.sparse_weights("w", shape=3)
        bk.row_weights("repeats", pm.Normal("y", PHI @ w, sigma, observed=Y), COUNTS)
        tree = bk.sample(**BRIEF, idata_kwargs={"log_likelihood": True}, nuts={"max_treedepth": 2})
    draws = tree["posterior"]
    terms = stats.norm.logpdf(Y, draws["w"].values @ PHI.T, draws["sigma"].values[..., None])
    np.testing.assert_allclose(tree["log_likelihood"]["y"], (terms * COUNTS)[..., COUNTS > 0])


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
@pytest.mark.slow
def test_leaving_one_out_agrees_with_the_estimator_under_row_weights():
    estimator = bk.ARDRegressor(inference="mcmc", random_state=0, n_jobs=1).fit(PHI, Y, COUNTS)
    tree = bk.sample(estimator.to_pymc(), tune=200, chains=2, cores=1, random_seed=0)
    ours, theirs = (az.loo(own, pointwise=True).elpd_i for own in (tree, estimator.idata_))
    np.testing.assert_array_equal(ours["row"], theirs["row"])
    assert float(ours.sum()) == pytest.approx(float(theirs.sum()), abs=1.5)


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_failure_after_sampling_keeps_the_draws(error, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(pm, "compute_log_likelihood", fail)
    with pm.Model() as model:
        pm.Normal("y", PHI @ bk.sparse_weights("w", shape=3), 0.4, observed=Y)
    with pytest.warns(bk.SamplingWarning, match=error.__name__):
        tree = bk.sample(model, **BRIEF)
    assert tree["posterior"]["w"].shape == (2, 20, 3)


def test_check_evidence_refuses_rows_that_it_cannot_hold_out():
    with pm.Model() as model:
        f = PHI @ bk.sparse_weights("w", shape=3)
        pm.Normal("y", f, observed=Y)
        pm.Potential("more", -((f - Y) ** 2))
    with pytest.raises(bk.UnsupportedGraphError, match="'more' is a potential"):
        bk.check_evidence(model)
    with pytest.raises(TypeError, match="holds its own data"):
        bk.check_evidence(model, PHI, Y)
