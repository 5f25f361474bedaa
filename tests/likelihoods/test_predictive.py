"""Each predictive distribution is consistent with itself, and derivatives with densities."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.likelihoods import Gaussian, Likelihood, NegativeBinomial, Poisson, StudentT
from bayeskern.likelihoods.conditions import Latent
from bayeskern.likelihoods.distributions.derived import log_density_of

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
X, Y = bk.datasets.make_sinc(50, random_state=0)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + Y))
NEW = np.array([[0.0], [11.0], [60.0]])


@cache
def predicted(likelihood, engine):
    model = bk.RVR(RBF(2.0), likelihood=likelihood, inference=engine, random_state=0)
    shares = 1 / (1 + np.exp(-Y))
    targets = {"gaussian": Y, "student_t": Y, "lognormal": np.exp(Y), "beta": shares}
    known = {"trials": 20} if likelihood == "binomial" else {}
    model.set_params(chains=1, draws=200, tune=50).fit(X, targets.get(likelihood, COUNTS), **known)
    return model.predict_distribution(NEW, **known)


@pytest.mark.parametrize("engine", ["evidence", "mcmc"])
@pytest.mark.parametrize("likelihood", bk.likelihoods.NAMED_LIKELIHOODS)
def test_density_cdf_interval_moments_and_samples_agree(likelihood, engine):
    distribution = predicted(likelihood, engine)
    lower, upper = distribution.interval(0.8)
    samples = distribution.sample(20_000, random_state=0)
    inside = distribution.cdf(upper) - distribution.cdf(lower - distribution.is_discrete)
    if distribution.is_discrete:
        values = range(int(lower.min()), int(upper.max()) + 1)
        mass = sum(
            np.exp(distribution.log_density(k)) * (lower <= k) * (k <= upper) for k in values
        )
        assert np.all((inside >= 0.8) & (distribution.cdf(upper - 1) < 0.9))
    else:
        grid = np.linspace(lower, upper, 41)
        mass = integrate.simpson(np.exp([distribution.log_density(y) for y in grid]), grid, axis=0)
        assert_allclose(inside, 0.8, atol=1e-8)
    assert_allclose(mass, inside, atol=1e-3)
    assert_allclose(np.mean((lower <= samples) & (samples <= upper), axis=0), inside, atol=0.012)
    assert np.all(np.abs(samples.mean(axis=0) - distribution.mean) < 0.06 * distribution.std)
    # A log-normal rate's variance far away lies in tails that no sample of this size reaches.
    settled = slice(2 if distribution.is_discrete and engine == "mcmc" else 3)
    assert_allclose(samples.std(axis=0)[settled], distribution.std[settled], rtol=0.1)


@given(
    likelihood=st.sampled_from(
        [Gaussian(0.7), StudentT(0.7, 3.0), Poisson(), NegativeBinomial(0.4)]
    ),
    seed=st.integers(0, 100),
)
def test_closed_forms_match_scipy_and_differences(likelihood, seed):
    rng = np.random.default_rng(seed)
    y, f = rng.poisson(4, (1, 9)).astype(float), rng.normal(1, 1, (1, 9))
    assert_allclose(likelihood.log_density(y, f), log_density_of(likelihood.distribution(f), y))
    assert_allclose(
        likelihood.derivatives(y, f), Likelihood.derivatives(likelihood, y, f), 1e-4, 1e-4
    )


@given(st.floats(2.1, 60), st.floats(0.01, 9), st.floats(-40, 40), st.floats(0.5, 0.999))
def test_the_heavy_tailed_predictive_matches_quadrature(nu, variance, y, prob):
    latent, sd = Latent(np.zeros((1, 1)), np.array([[variance]])), variance**0.5
    distribution, z = StudentT(1.0, nu).predictive(latent), np.linspace(-30, 30, 6_001)

    def averaged(values):
        return integrate.trapezoid(values * stats.norm.pdf(z), z)

    exact = np.log(averaged(stats.t.pdf(y - sd * z, nu)))
    found = distribution.log_density(np.array([[y]])).item()
    assert found == pytest.approx(exact, abs=1e-3, rel=0.1 * (exact < -15))
    tail = averaged(stats.t.sf(distribution.interval(prob)[1].item() - sd * z, nu))
    assert 2 * tail == pytest.approx(1 - prob, rel=1e-3)


@pytest.mark.parametrize("multi_output", ["independent", "shared"])
def test_several_outputs_keep_the_layout_of_predict(multi_output):
    model = bk.RVR(RBF(2.0), likelihood="gaussian", multi_output=multi_output).fit(
        X, np.column_stack([Y, 9 * COUNTS])
    )
    distribution, (mean, sd) = model.predict_distribution(NEW), model.predict(NEW, return_std=True)
    assert_allclose(distribution.cdf(mean + sd), stats.norm.cdf(np.ones((3, 2))))
    assert_allclose(distribution.sample(9_000, 0).std(axis=0), sd, rtol=0.04)
    with pytest.raises(ValueError, match="shape"):
        distribution.log_density(mean.T)


def test_a_classifiers_distribution_is_over_its_labels():
    model = bk.RVC(RBF(2.0)).fit(X, np.array(["low", "mid", "top"])[np.digitize(Y, [0, 0.3])])
    distribution, chances = model.predict_distribution(NEW), model.predict_proba(NEW)
    assert_array_equal(distribution.mean, chances)
    assert_allclose(
        distribution.log_density(["top", "low", "mid"]), np.log(chances[[0, 1, 2], [2, 0, 1]])
    )
    shares = np.mean(distribution.sample(9_000, 0)[..., None] == model.classes_, axis=0)
    assert_allclose(shares, chances, atol=0.02)
