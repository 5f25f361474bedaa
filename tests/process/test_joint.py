"""Covariances between new rows, and gradients."""

import numpy as np
import pandas as pd
import pytest

import bayeskern as bk
from bayeskern.kernels import RBF

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (90, 2))
y = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.05 * rng.standard_normal(90)
NEW = np.array([[0.0, 0.0], [0.2, 0.1], [2.0, -1.0], [4.5, 4.0], [4.8, 4.0]])


def draws_at(model, rows):
    return model.predict_draws(rows).values.reshape(-1, len(rows))


@pytest.mark.parametrize("inference", ["evidence", "mcmc"])
def test_the_covariance_is_that_of_the_draws_and_the_noise(inference):
    model = bk.RVR(RBF(2.0), inference=inference, random_state=0, n_jobs=1).fit(X, y)
    (mean, covariance), sd = model.predict(NEW, return_cov=True), model.predict(NEW, True)[1]
    expected = np.cov(draws_at(model, NEW).T) + model.noise_std_**2 * np.eye(len(NEW))
    np.testing.assert_array_equal(mean, model.predict(NEW))
    np.testing.assert_allclose(covariance.diagonal(), sd**2)
    assert np.abs((covariance - expected) / np.outer(sd, sd)).max() < 0.13  # four standard errors


def test_counts_have_the_covariance_of_log_normal_rates():
    counts = np.random.default_rng(1).poisson(np.exp(1 + y))
    model = bk.GPR(RBF(2.0), likelihood="poisson").fit(X, counts)
    fit, (mean, covariance) = model.fits_[0], model.predict(NEW, return_cov=True)
    root = fit.posterior.latent_root(NEW)[0]
    sds = np.sqrt(fit.remainder.variance(NEW))
    latent = root @ root.T + sds * fit.remainder.correlation(NEW) * sds.T
    rates = np.exp(fit.posterior.latent_mean(NEW)[0] + latent.diagonal() / 2)
    expected = np.outer(rates, rates) * np.expm1(latent)
    assert np.linalg.eigvalsh(covariance).min() > 0
    np.testing.assert_allclose(covariance[0, 1:3], expected[0, 1:3], rtol=0.01)
    scatter = mean[0] ** 2 * np.expm1(fit.corrected.scatter)
    np.testing.assert_allclose(covariance[0, 0], expected[0, 0] + scatter + mean[0], rtol=0.02)


@pytest.mark.parametrize("kind", [bk.GPR, bk.KernelRidge])
def test_a_processs_gradient_is_the_analytic_one(kind):
    model, width = kind(RBF(2.0), fit_intercept=False, calibrate=False).fit(X, y), 2.0
    ridge = model.alpha_ if kind is bk.KernelRidge else (model.noise_std_ / model.signal_std_) ** 2
    inverse = np.linalg.inv(RBF(width)(X) + ridge * np.eye(len(X)))
    slopes = (X - NEW[:, None]) / width**2 * RBF(width)(NEW, X)[..., None]
    variance = 1 / width**2 - np.einsum("nid,ij,njd->nd", slopes, inverse, slopes)
    mean, sd = model.predict_gradient(NEW, return_std=True)
    np.testing.assert_allclose(mean, np.einsum("nid,i->nd", slopes, inverse @ y), atol=2e-5)
    np.testing.assert_allclose(sd, model.noise_std_ * np.sqrt(variance / ridge), rtol=0.01)


@pytest.mark.parametrize("model", [bk.RVR(), bk.GPR(), bk.KernelRidge()])
def test_default_gradients_find_the_true_one_in_any_units(model):
    units, rows = np.array([1e6, 1e-3]), np.random.default_rng(2).uniform(-2, 2, (40, 2))
    mean, sd = model.fit(X * units + [1e9, 0], y).predict_gradient(rows * units + [1e9, 0], True)
    errors = mean - np.column_stack([np.cos(rows[:, 0]), np.full(40, 0.5)]) / units
    assert np.abs(errors * units).max() < 0.15
    assert np.mean(np.abs(errors) < 3 * sd) >= 0.9


def test_a_gradients_sd_is_that_of_the_draws():
    model, step = bk.RVR(RBF(2.0), random_state=0).fit(X, y), np.array([1e-3, 0.0])
    slopes = (draws_at(model, NEW + step) - draws_at(model, NEW - step)) / 2e-3
    sd = model.predict_gradient(NEW, return_std=True)[1][:, 0]
    np.testing.assert_allclose(sd, slopes.std(axis=0), rtol=0.07)


def test_a_classifiers_gradient_is_that_of_its_logits():
    two = bk.RVC(RBF(2.0), calibrate=False, random_state=0).fit(X, y > 0)
    slopes = (draws_at(two, NEW + np.array([0, 1e-3])) - draws_at(two, NEW)) / 1e-3
    mean, sd = two.predict_gradient(NEW, return_std=True)
    assert np.all(np.abs(mean[:, 1] - slopes.mean(axis=0)) < 0.1 * sd[:, 1] + 0.01)
    three = bk.GPC(RBF(2.0)).fit(X, np.digitize(y, [-0.7, 0.7]))
    assert three.predict_gradient(NEW).shape == (5, 2, 3)


def test_a_category_has_no_gradient():
    frame = pd.DataFrame({"kind": rng.choice(list("abc"), 90), "x": X[:, 0]})
    model = bk.GPR().fit(frame, 2 * X[:, 0] + (frame["kind"] == "a") + y / 100)
    slopes = model.predict_gradient(frame[:4])
    assert np.isnan(slopes[:, 0]).all()
    np.testing.assert_allclose(slopes[:, 1], 2.0, atol=0.1)


@pytest.mark.parametrize("kind", [bk.RVR, bk.GPR, bk.KernelRidge])
def test_refusals(kind):
    model = kind(RBF(2.0)).fit(X, y)
    with pytest.raises(MemoryError, match="covariance of 1,000,000 rows"):
        model.predict(np.zeros((1_000_000, 2)), return_cov=True)
    with pytest.raises(ValueError, match="not both"):
        model.predict(NEW, return_std=True, return_cov=True)


def test_a_precomputed_kernel_has_no_gradient():
    with pytest.raises(ValueError, match="precomputed kernel has no inputs"):
        bk.RVR("precomputed").fit(K := RBF(2.0)(X), y).predict_gradient(K)
