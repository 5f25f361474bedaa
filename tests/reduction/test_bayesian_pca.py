import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

from bayeskern import BayesianSparsePCA, SamplingWarning
from bayeskern.reduction.bayesian_pca import align
from bayeskern.reduction.variational import _count_above_noise


def planted(n_rows, n_features, n_components, noise=0.4, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.zeros((n_components, n_features))
    for k, loading in enumerate(truth):
        loading[4 * k : 4 * k + 4] = np.array([1.5, -1, 1, 1]) * 0.75**k
    X = rng.normal(size=(n_rows, n_components)) @ truth
    return X + noise * rng.normal(size=X.shape), truth


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_components", "noise"),
    [(400, 30, 3, 0.3), (400, 30, 3, 1e-3), (400, 30, 3, 0), (120, 200, 2, 0.4), (200, 20, 1, 1)],
)
def test_the_components_and_their_zeros_are_found(n_rows, n_features, n_components, noise):
    X, truth = planted(n_rows, n_features, n_components, noise)
    model = BayesianSparsePCA().fit(X)
    assert model.n_components_ == n_components
    assert_array_equal(model.loadings_ != 0, truth != 0)
    assert_array_equal(np.isfinite(model.alpha_), truth != 0)
    assert_allclose(model.loadings_, truth, atol=0.3)
    assert model.noise_std_ == pytest.approx(noise, rel=0.05, abs=2e-4)


@pytest.mark.parametrize("shape", [(200, 20), (40, 300)])
def test_noise_has_no_components(shape):
    X = np.random.default_rng(0).normal(size=shape)
    model = BayesianSparsePCA().fit(X)
    assert model.transform(X).shape == (len(X), 0)
    assert model.lower_bound_ == pytest.approx(model.score_samples(X).sum())
    with pytest.raises(ValueError, match="noise alone"):
        model.set_params(inference="nuts").fit(X)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_and_constant_columns_change_nothing(unit):
    X, _ = planted(100, 12, 2)
    expected = BayesianSparsePCA().fit(X).loadings_
    found = BayesianSparsePCA().fit(np.column_stack([np.ones(100), X + 1e5]) * unit).loadings_
    assert_allclose(found / unit, np.column_stack([np.zeros(2), expected]), atol=1e-6)


def test_limits_are_obeyed():
    X, _ = planted(200, 20, 3)
    assert BayesianSparsePCA(2).fit(X).n_components_ == 2
    with pytest.warns(ConvergenceWarning):
        BayesianSparsePCA(max_iter=1).fit(X)


def test_the_density_is_multivariate_normal():
    X, _ = planted(50, 10, 2)
    model = BayesianSparsePCA().fit(X)
    covariance = model.loadings_.T @ model.loadings_ + model.noise_std_**2 * np.eye(10)
    assert_allclose(
        model.score_samples(X), stats.multivariate_normal(X.mean(0), covariance).logpdf(X)
    )


@given(st.integers(0, 1000), st.integers(1, 4))
def test_alignment_undoes_flips_and_swaps(seed, count):
    rng = np.random.default_rng(seed)
    truth = np.eye(count, 6)
    draws = truth + 0.05 * rng.normal(size=(2, 10, count, 6))
    mixed = np.array(
        [[rng.permutation(d) * rng.choice([-1, 1], (count, 1)) for d in c] for c in draws]
    )
    order, signs = align(mixed, truth)
    assert_array_equal(np.take_along_axis(mixed, order[..., None], 2) * signs[..., None], draws)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Numba will use object mode")  # to draw rows in NumPy
def test_the_bound_lies_just_under_the_evidence_of_the_graph():
    import pymc as pm

    X = 3 * planted(200, 10, 2, noise=0.5)[0]
    model = BayesianSparsePCA(tol=1e-8).fit(X)
    graph, kept = model.to_pymc(), model.loadings_ != 0
    unit = np.sqrt(X.var(axis=0).mean())
    point = {
        "w_included": kept.astype(int),
        "w_share_logodds__": special.logit(kept.mean(axis=1)),
        "w_scale_log__": -np.log(model.alpha_.min(axis=1) * unit**2) / 2,
        "sigma_log__": np.log(model.noise_std_),
    }
    terms = graph.compile_fn(
        graph.logp([graph["X"], graph["w_relative"]], sum=False),
        inputs=graph.value_vars,
        on_unused_input="ignore",
    )
    rows = terms(point | {"w_relative": model.loadings_ / unit})[0]
    assert_allclose(rows, model.score_samples(X))

    # Importance sampling over the non-zero loadings, from a widened variational posterior.
    draws = model.idata_.posterior["w"].values.reshape(-1, *kept.shape)
    means, spread = model.loadings_[kept] / unit, 2.5 * draws.std(axis=0)[kept] / unit
    proposal, weights = stats.norm(means, spread), []
    for values in proposal.rvs((20_000, kept.sum()), random_state=0):
        relative = np.zeros(kept.shape)
        relative[kept] = values
        rows, prior = terms(point | {"w_relative": relative})
        weights.append(rows.sum() + prior[kept].sum() - proposal.logpdf(values).sum())
    support = special.betaln(kept.sum(axis=1) + 1, (~kept).sum(axis=1) + 1).sum()
    evidence = special.logsumexp(weights) - np.log(len(weights)) + support
    # The gap is what treating scores and loadings as independent loses: a few nats a component.
    assert 0 < evidence - model.lower_bound_ < 6

    fixed = pm.do(graph, {"w": model.loadings_, "sigma": model.noise_std_})
    simulated = pm.draw(fixed["X"], 50, random_seed=0).reshape(-1, 10)
    assert model.score(simulated) == pytest.approx(model.score(X), abs=0.15)


@pytest.mark.slow
def test_nuts_draws_are_aligned_and_cover_the_truth():
    import arviz as az

    X, truth = planted(150, 10, 2)
    model = BayesianSparsePCA(inference="nuts", draws=2000, n_jobs=1, random_state=0).fit(1e4 * X)
    draws = model.idata_.posterior["w"] / 1e4
    assert az.rhat(model.idata_)["w"].max() < 1.02
    assert model.diagnostics_["divergences"] == 0
    errors = (draws.mean(["chain", "draw"]) - truth) / draws.std(["chain", "draw"])
    assert np.abs(errors).max() < 3.5
    assert draws.std(["chain", "draw"]).max() < 0.15
    with pytest.warns(SamplingWarning):
        model.set_params(draws=20, tune=50).fit(1e4 * X)


@pytest.mark.parametrize("seed", range(5))
def test_square_noise_does_not_start_the_search_at_every_component(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 100)) + rng.normal(size=(100, 100))
    variances = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:99] ** 2 / 100
    assert 3 <= _count_above_noise(variances, 100, 100) <= 6
