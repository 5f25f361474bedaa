"""Variational inference against the exact marginal likelihood and the sampler."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

import bayeskern as bk
from bayeskern.kernels import RBF

RNG = np.random.default_rng(0)
x = stats.zscore(RNG.normal(size=(60, 1)))
y = stats.zscore(x[:, 0] + RNG.normal(size=60))
LABELS = RNG.random(60) < expit(1.5 * x[:, 0])
LOCAL_SDS = {
    "ridge": lambda rng, n: np.ones(n),
    "lasso": lambda rng, n: np.sqrt(rng.exponential(2, n)),
    "student_t": lambda rng, n: rng.exponential(1, n) ** -0.5,
    "horseshoe": lambda rng, n: np.abs(rng.standard_cauchy(n)),
}


@pytest.mark.parametrize("prior", LOCAL_SDS)
@pytest.mark.parametrize("kind", [bk.ARDRegressor, bk.ARDClassifier])
def test_elbo_rises_to_just_below_the_log_marginal_likelihood(prior, kind):
    rng, count = np.random.default_rng(1), 200_000
    w = rng.normal(size=count) * rng.standard_cauchy(count) * LOCAL_SDS[prior](rng, count)
    if kind is bk.ARDRegressor:
        target, sigma = y, np.abs(rng.standard_cauchy(count))
        squares = 60 - 2 * sigma * w * (x[:, 0] @ y) + 60 * (sigma * w) ** 2
        logs = -squares / (2 * sigma**2) - 60 * np.log(sigma * np.sqrt(2 * np.pi))
    else:
        target, logs = (
            LABELS,
            log_expit(np.outer(w, np.where(LABELS, x[:, 0], -x[:, 0]))).sum(axis=1),
        )
    model = kind(prior=prior, inference="vi", fit_intercept=False, calibrate=False, random_state=0)
    trace = model.fit(x, target).elbo_trace_
    assert np.all(np.diff(trace) > -1e-6)
    assert 0 < logsumexp(logs) - np.log(count) - trace[-1] < 1.2


def test_variational_rvm_agrees_with_sampling_on_sinc():
    X, y = bk.datasets.make_sinc(100, random_state=0)
    fitted = bk.RVR(RBF(2.0), inference="vi", calibrate=False, random_state=0).fit(X, y)
    sampled = bk.RVR(
        RBF(2.0), prior="student_t", inference="mcmc", calibrate=False, random_state=0
    ).fit(X, y)
    assert fitted.prior_ == sampled.prior_
    assert_allclose(
        fitted.predict(X, return_std=True), sampled.predict(X, return_std=True), atol=0.03
    )
    assert fitted.diagnostics_["shift"] < 0.6


@pytest.mark.slow
def test_three_classes_rise_and_agree_with_sampling():
    X = RNG.normal(size=(150, 2))
    labels = np.argmax(X @ [[1, -1, 0], [0, 0.5, -1]] + RNG.gumbel(size=(150, 3)), axis=1)
    fitted, sampled = (
        bk.ARDClassifier(prior="ridge", inference=engine, calibrate=False, random_state=0).fit(
            X, labels
        )
        for engine in ("vi", "mcmc")
    )
    assert np.all(np.diff(fitted.elbo_trace_) > -1e-6)
    assert np.abs(fitted.predict_proba(X) - sampled.predict_proba(X)).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("method", ["advi", "fullrank_advi"])
def test_advi_is_right_when_it_runs_long_enough_and_warns_when_not(method):
    model = bk.ARDRegressor(
        prior="regularized_horseshoe",
        inference="vi",
        vi_method=method,
        calibrate=False,
        random_state=0,
    )
    with pytest.warns(bk.SamplingWarning, match="approximation is poor"):
        model.set_params(max_iter=20).fit(x, y)
    model.set_params(max_iter=30_000).fit(x, y)
    assert_allclose(
        [model.coef_[0], model.noise_std_],
        [x[:, 0] @ y / 60, np.sqrt(1 - (x[:, 0] @ y / 60) ** 2)],
        atol=0.08,
    )
