"""The collapsed sampler against the PyMC graph, enumeration and NUTS."""

import itertools

import arviz as az
import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import betaln, expit, log_expit, logsumexp
from sklearn.datasets import load_diabetes

import bayeskern as bk
from bayeskern.inference.datatree import OptimisticScoreError
from bayeskern.inference.variables import Draw, graph_variables
from bayeskern.kernels import RBF
from bayeskern.mcmc.chain import Chain
from bayeskern.mcmc.target import Target
from bayeskern.model.priors import NAMED_PRIORS
from bayeskern.solvers.shrinkage import log_prior

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(25, 3)) @ [[1, 0.6, 0], [0, 1, 0], [0, 0, 3]]
y = 4 + 0.8 * X[:, 0] + RNG.normal(size=25)
LABELS = (RNG.random(25) < expit(1.5 * X[:, 0])).astype(int)


def error_of_mean(draws):
    return array_stats.mcse(np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0).astype(float))


@pytest.mark.parametrize("prior", NAMED_PRIORS)
def test_collapsed_density_is_the_graphs_with_the_weights_integrated_out(prior):
    x, target = bk.datasets.make_sinc(9, random_state=0)
    estimator = bk.RVR(
        RBF(2.0), prior=prior, inference="mcmc", calibrate=False, draws=4, tune=0
    ).fit(x, 3 * target + 1)
    model, graph, rng = estimator.fits_[0].model, estimator.to_pymc(), np.random.default_rng(1)
    terms = graph.compile_fn(graph.logp(sum=False), inputs=graph.value_vars, mode="FAST_COMPILE")
    names = [variable.name for variable in graph.basic_RVs]
    chain = Chain(Target(model, {}), rng)
    ((constants,),) = chain.target.priors
    for _ in range(4):
        point = {
            name: values[0, 0]
            for name, values in graph_variables(
                model, Draw(*(v[None] for v in chain.sample(1))), rng
            ).items()
        }
        point["remainder_z"] = np.zeros(64)  # a process always has one
        values = {rv.name: point[rv.name] for rv in graph.free_RVs}
        transformed = {
            graph.rvs_to_values[rv].name: values[rv.name]
            if transform is None
            else transform.forward(values[rv.name], *rv.owner.inputs).eval(mode="FAST_COMPILE")
            for rv, transform in ((rv, graph.rvs_to_transforms[rv]) for rv in graph.free_RVs)
        }
        density = dict(zip(names, terms(transformed), strict=True))
        active = point.get("w_included", np.ones(9)) > 0
        # The graph's Jacobians are for log τ and log(local); the solver's for log τ² and log ξ.
        expected = density["w_global"] - np.log(2) + density.get("w_slab", 0)
        if "w_local" in density:
            expected += np.sum(density["w_local"][active] + np.log(abs(model.prior.local_power)))
        if "w_share" in density:
            share, beta = (
                point["w_share"],
                stats.beta(1 + active.sum(), constants.exclusion + 9 - active.sum()),
            )
            expected += (
                density["w_share"]
                + density["w_included"].sum()
                - beta.logpdf(share)
                - np.log(share * (1 - share))
            )
        scales = (field[None] for field in chain.scales[0][0][:3])
        assert_allclose(log_prior(constants, *scales)[0], expected, atol=1e-7)

        # p(y | scales) = p(y | z) p(z) / p(z | y), with the last from dense algebra.
        basis = RBF(2.0)(x)
        if prior == "gp":
            basis = basis[rows := model.basis.indices]
            basis = np.linalg.solve(np.linalg.cholesky(basis[:, rows] + 1e-10 * np.eye(9)), basis).T
        basis = basis - basis.mean(axis=0)
        design = np.column_stack([np.ones(9), basis * point["w"] / point["w_z"] / point["sigma"]])
        residual = (model.observed - model.observed.mean()) / point["sigma"]
        covariance = np.linalg.inv(np.eye(10) + design.T @ design)
        z = np.r_[(point["level"] - model.observed.mean()) / point["sigma"], point["w_z"]]
        conditional = stats.multivariate_normal(
            covariance @ design.T @ residual, covariance
        ).logpdf(z) - np.log(point["sigma"])
        marginal = density["y"].sum() + density["w_z"].sum() + density["level"] - conditional
        assert_allclose(chain.log_likelihood(), marginal, atol=1e-5)


def enumerate_subsets(log_likelihood, n_bases, count=150_000, half_normal=False):
    """Average each subset's likelihood over prior draws; return inclusion chances and errors."""
    rng, prior = np.random.default_rng(5), bk.priors.ARD()
    shared = rng.normal(0, 3, (count, 1)) if half_normal else rng.standard_cauchy((count, 1))
    sds = np.abs(shared) / np.sqrt(rng.gamma(prior.nu / 2, 2 / prior.nu, (count, n_bases)))
    subsets = np.array(list(itertools.product([0, 1], repeat=n_bases)))
    logs = np.array(
        [
            log_likelihood(sds * subset, rng) + betaln(1 + subset.sum(), 1 + n_bases - subset.sum())
            for subset in subsets
        ]
    )
    masses = np.exp(logsumexp(logs.reshape(len(subsets), 10, -1), axis=2))
    batches = subsets.T @ masses / masses.sum(axis=0)
    return subsets.T @ masses.sum(axis=1) / masses.sum(), batches.std(axis=1, ddof=1) / np.sqrt(10)


@pytest.fixture(scope="module")
def enumerated_regression():
    Z, target = stats.zscore(X), stats.zscore(y)
    sigmas = np.exp(np.linspace(-1.5, 1, 25))[:, None]

    def log_likelihood(sds, rng):
        matrices = np.eye(3) + sds[:, :, None] * (Z.T @ Z) * sds[:, None, :]
        pull = sds * (Z.T @ target)
        misfit = 25 - np.sum(pull * np.linalg.solve(matrices, pull[..., None])[..., 0], axis=1)
        over_noise = -24 * np.log(sigmas) - misfit / (2 * sigmas**2) - np.log1p(sigmas**2)
        return logsumexp(over_noise, axis=0) - 0.5 * np.linalg.slogdet(matrices)[1]

    return enumerate_subsets(log_likelihood, 3, 40_000)


def assert_inclusion_matches(model, expected, error):
    included = model.fits_[0].posterior.variables["w_included"]
    assert np.all(
        np.abs(included.mean(axis=(0, 1)) - expected) < 4 * np.hypot(error, error_of_mean(included))
    )
    assert np.all(np.hypot(error, error_of_mean(included)) < 0.015)


def test_inclusion_probabilities_match_enumeration(enumerated_regression):
    model = bk.ARDRegressor(inference="mcmc", calibrate=False, draws=3000, random_state=0).fit(X, y)
    assert_inclusion_matches(model, *enumerated_regression)


def test_random_working_sets_leave_the_posterior_unchanged(monkeypatch):
    wide = np.column_stack([X, np.random.default_rng(1).normal(size=(25, 147))])

    def sizes():
        prior = bk.priors.ARD(expected_active=1.5)
        model = bk.ARDRegressor(
            prior=prior, inference="mcmc", calibrate=False, draws=2500, thin=1, random_state=0
        )
        included = model.fit(wide, y).fits_[0].posterior.variables["w_included"]
        return np.stack([included.sum(axis=-1), included[..., 0]], axis=-1)

    monkeypatch.setattr("bayeskern.mcmc.chain.LEAST_CANDIDATES", 40)
    part = sizes()
    monkeypatch.setattr("bayeskern.mcmc.chain.LEAST_CANDIDATES", 1000)
    whole = sizes()
    gap = np.abs(part.mean(axis=(0, 1)) - whole.mean(axis=(0, 1)))
    assert np.all(gap < 4 * np.hypot(error_of_mean(part), error_of_mean(whole)))


@pytest.mark.slow
def test_classification_inclusion_probabilities_match_enumeration():
    signed = stats.zscore(X) * (2 * LABELS - 1)[:, None]

    def log_likelihood(sds, rng):
        level = rng.normal(0, 1, (len(sds), 1))  # importance sampled; its prior sd is 10
        logits = level * (2 * LABELS - 1) + rng.normal(0, sds) @ signed.T
        return log_expit(logits).sum(axis=1) + 0.5 * level[:, 0] ** 2 * (1 - 0.01)

    model = bk.ARDClassifier(inference="mcmc", calibrate=False, draws=1500, thin=1, random_state=0)
    expected = enumerate_subsets(log_likelihood, 3, half_normal=True)
    assert_inclusion_matches(model.fit(X, LABELS), *expected)


def test_bayesian_lasso_penalty_on_diabetes_is_near_the_published_value():
    X, y = load_diabetes(return_X_y=True)
    model = bk.ARDRegressor(
        prior=bk.priors.Lasso(scale=0.2), inference="mcmc", calibrate=False, random_state=0
    ).fit(X, y)
    penalties = 1 / (model.fits_[0].posterior.variables["w_global"] * np.sqrt(len(X)))
    assert_allclose(np.median(penalties), 0.237, rtol=0.12)


CONTINUOUS = [name for name in NAMED_PRIORS if name not in ("ard", "gp")]  # that needs a kernel
CASES = [
    *[(bk.ARDRegressor(prior=prior), y) for prior in CONTINUOUS],
    *[(bk.ARDClassifier(prior=prior), LABELS) for prior in CONTINUOUS],
    (bk.ARDClassifier(prior="ridge"), LABELS + (X[:, 1] > 0.5) * (np.arange(25) % 3 > 0)),
    (bk.ARDRegressor(prior="lasso", multi_output="shared"), np.column_stack([y, 50 * np.sin(y)])),
    (bk.RVR(RBF(2.0), prior="ridge", width_prior=0.5), y),
]


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "target"), CASES, ids=[repr(case[0]) for case in CASES])
def test_collapsed_sampler_agrees_with_nuts(estimator, target):
    def statistics(inference):
        estimator.set_params(inference=inference, calibrate=False, draws=2000, random_state=0)
        # A full kernel basis can pass through exact repeats, which gives a second mode at σ = 0.
        is_repeated = (np.arange(25) % 8 == 0) & (not hasattr(estimator, "kernel"))
        estimator.fit(X, target, sample_weight=1 + is_repeated)
        draws, variables = (
            estimator.predict_draws(X[:4]).values,
            estimator.fits_[0].posterior.variables,
        )
        scales = [
            np.log(variables[name])
            for name in ("sigma", "w_global", "width_factor")
            if name in variables
        ]
        if hasattr(estimator, "classes_"):
            draws = expit(draws - draws.mean(axis=-1, keepdims=True) * (draws.ndim == 4))
        return np.concatenate(
            [part.reshape(4, 2000, -1) for part in (draws, draws**2, *scales)], axis=-1
        )

    ours, theirs = statistics("mcmc"), statistics("nuts")
    gap = np.abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1)))
    assert np.all(gap < 4.5 * np.hypot(error_of_mean(ours), error_of_mean(theirs)))


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["evidence", "mcmc"])
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:arviz_stats")  # of constants
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_idata_works_with_arviz_and_pymc(inference):
    x, target = bk.datasets.make_sinc(40, random_state=0)
    good, poor = (
        bk.RVR(RBF(width), inference=inference, draws=150, random_state=0).fit(x, target)
        for width in (2.0, 40.0)
    )
    assert (
        abs(float(az.summary(good.idata_, var_names=["sigma"])["mean"].iloc[0]) - good.noise_std_)
        < 0.01
    )
    if inference == "mcmc":
        assert az.compare({"poor": poor.idata_, "good": good.idata_}).index[0] == "good"
        assert az.loo(good.idata_).elpd > 15
    else:
        with pytest.raises(OptimisticScoreError):
            az.loo(good.idata_)
    graph = good.to_pymc()
    recomputed = pm.compute_log_likelihood(
        good.idata_, model=graph, extend_inferencedata=False, progressbar=False
    )
    densities = good.idata_["log_likelihood" if inference == "mcmc" else "log_density"]
    assert_allclose(recomputed["y"], densities["y"], atol=1e-8)
    new = np.linspace(-9, 9, 7)[:, None]
    pm.set_data({"X": new}, model=graph)
    predicted = pm.sample_posterior_predictive(
        good.idata_, model=graph, random_seed=0, progressbar=False
    )
    assert_allclose(
        predicted.posterior_predictive["y"].mean(("chain", "draw")), good.predict(new), atol=0.025
    )


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (bk.RVR(RBF(2.0) + RBF(5.0), union=True), y),
        (bk.RVR(RBF(2.0).__call__), y),
        (bk.RVR(RBF(2.0), inference="mcmc", width_prior=0.5), y),
        (bk.RVR(RBF(2.0), prior="lasso"), np.column_stack([y, X[:, 1]])),
        (
            bk.ARDRegressor(multi_output="shared", noise_std=[1, 0.1], inference="vi"),
            np.column_stack([y, X[:, 1]]),
        ),
        (bk.ARDClassifier(fit_intercept=False, prior="ridge"), LABELS),
        (
            bk.RVC(RBF(2.0), inference="mcmc", prior="regularized_horseshoe"),
            LABELS + (X[:, 1] > 0.5),
        ),
    ],
    ids=range(7),
)
def test_draws_of_the_free_variables_reproduce_the_graph(estimator, target):
    estimator.set_params(calibrate=False, draws=5, chains=2, tune=20, random_state=0).fit(X, target)
    graph, idata = estimator.to_pymc(), estimator.idata_
    outputs = [
        *graph.deterministics,
        *(pm.logp(rv, graph.rvs_to_values[rv]) for rv in graph.observed_RVs),
    ]
    evaluate = pm.compile(graph.free_RVs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    densities = idata["log_density" if "log_density" in idata else "log_likelihood"]
    stored = [idata.posterior[v.name] for v in graph.deterministics] + [
        densities[v.name] for v in graph.observed_RVs
    ]
    for computed, values in zip(
        evaluate(*(idata.posterior[rv.name].values[1, 3] for rv in graph.free_RVs)),
        stored,
        strict=True,
    ):
        assert_allclose(computed, values[1, 3], atol=1e-6)


def test_the_widths_posterior_leaves_a_poor_start():
    x, target = bk.datasets.make_sinc(120, random_state=0)
    model = bk.RVR(
        RBF(0.4),
        inference="mcmc",
        width_prior=1.5,
        calibrate=False,
        draws=200,
        thin=1,
        chains=2,
        random_state=0,
    )
    assert 1.5 < 0.4 * float(model.fit(x, target).idata_.posterior["width_factor"].median()) < 6


def test_short_runs_warn_and_say_what_to_do():
    with pytest.warns(bk.SamplingWarning, match="R-hat is .* Raise draws"):
        bk.ARDRegressor(inference="mcmc", draws=20, random_state=0).fit(X, y)


def test_ctrl_c_keeps_the_draws_so_far_or_the_earlier_fit(monkeypatch, capsys):
    sample, calls = Chain.sample, itertools.count()

    def interrupted(chain, count, thin):
        if next(calls) >= 2:
            raise KeyboardInterrupt
        return sample(chain, count, thin)

    monkeypatch.setattr(Chain, "sample", interrupted)
    model = bk.ARDRegressor(
        inference="mcmc", draws=200_000, chains=2, n_jobs=1, progressbar=True, random_state=0
    )
    with pytest.warns(bk.SamplingWarning, match="interrupted"):
        before = model.fit(X, y).predict(X)
    assert 10 < model.predict_draws(X[:1]).sizes["draw"] < 200_000
    assert "Sampling" in capsys.readouterr().err
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], y)
    assert_allclose(model.predict(X), before)
