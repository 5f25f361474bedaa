"""The process through inducing rows and neighbours, against the exact one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import multivariate_normal

import bayeskern as bk
from bayeskern.kernels import RBF, Laplacian, Linear, Matern, Warped
from bayeskern.process import effort
from bayeskern.process.inducing import Nearness

rng = np.random.default_rng(0)
X, NEW = rng.uniform(-3, 3, (240, 2)), rng.uniform(-3.5, 3.5, (30, 2))
f = np.sin(2 * X[:, 0]) * np.cos(X[:, 1]) + np.abs(X[:, 1])
y = f + 0.1 * rng.standard_normal(len(X))
KERNEL = Matern(1.5, nu=1.5)


def with_neighbours(monkeypatch, count, **settings):
    monkeypatch.setattr("bayeskern.process.effort.NEIGHBOURS", count)
    settings |= {"likelihood": "gaussian", "noise": "constant", "random_state": 0}
    return bk.GPR(KERNEL, max_centres=12, fit_intercept=False, **settings).fit(X, y)


def exact(model):
    """Dense algebra at the fit's variances: the mean and covariance of f, and the evidence."""
    posterior = model.fits_[0].posterior
    signal, ratio = posterior.shared_variances().item(), posterior.seen.noise[0, 0]
    total = KERNEL(X) + ratio * np.eye(len(X))
    shares = np.linalg.solve(total, KERNEL(X, NEW))

    covariance = signal * (KERNEL(NEW) - KERNEL(NEW, X) @ shares)
    return y @ shares, covariance, ratio


def test_it_tends_to_the_exact_process_as_the_neighbours_grow(monkeypatch):
    errors = []
    for count in (4, 30, len(X)):
        model = with_neighbours(monkeypatch, count)
        mean, covariance, _ = exact(model)
        found, joint = model.predict(NEW, return_cov=True)
        joint -= model.noise_std_**2 * np.eye(len(NEW))
        errors.append([np.abs(found - mean).max(), np.abs(joint - covariance).max()])
    assert np.all(np.diff(errors, axis=0) < 0)
    assert_allclose(errors[-1], 0, atol=1e-5)


def test_its_evidence_is_the_exact_one_in_a_single_block(monkeypatch):
    model = with_neighbours(monkeypatch, len(X), noise_std=0.1)
    ratio = exact(model)[2]
    normal = multivariate_normal(cov=0.1**2 * (KERNEL(X) / ratio + np.eye(len(X))))
    assert model.log_evidence_ == pytest.approx(normal.logpdf(y), abs=1e-3)


def test_sds_covariances_and_draws_come_from_one_distribution(monkeypatch):
    model = with_neighbours(monkeypatch, 16)
    (mean, sd), joint = model.predict(NEW, return_std=True), model.predict(NEW, return_cov=True)[1]
    assert_allclose(joint.diagonal(), sd**2)
    joint -= model.noise_std_**2 * np.eye(len(NEW))
    assert np.linalg.eigvalsh(joint).min() > 0
    draws, sds = model.predict_draws(NEW).values.reshape(-1, len(NEW)), np.sqrt(joint.diagonal())
    assert np.abs((draws.mean(axis=0) - mean) / sds).max() < 0.1  # 4.5 standard errors
    assert np.abs((np.cov(draws.T) - joint) / np.outer(sds, sds)).max() < 0.14


def test_a_gradient_is_not_spoilt_by_a_change_of_neighbours(monkeypatch):
    model = with_neighbours(monkeypatch, 30)
    slopes, sds = model.predict_gradient(X, return_std=True)
    truth = 2 * np.cos(2 * X[:, 0]) * np.cos(X[:, 1])
    assert np.abs((slopes[:, 0] - truth) / sds[:, 0]).max() < 4
    assert np.sqrt(np.mean((slopes[:, 0] - truth) ** 2)) < 0.4 * truth.std()


def test_a_saved_model_keeps_its_neighbours(monkeypatch, tmp_path):
    model = with_neighbours(monkeypatch, 16)
    bk.save(model, tmp_path / "model.bk", data=True)
    opened = bk.load(tmp_path / "model.bk")
    for part in (0, 1):
        assert_allclose(*(each.predict(NEW, return_cov=True)[part] for each in (opened, model)))


@pytest.mark.parametrize("kind", ["classes", "counts", "censored", "groups"])
def test_every_likelihood_does_as_well_as_the_exact_process(kind, monkeypatch):
    rng, estimator, given = np.random.default_rng(1), bk.GPR(KERNEL, likelihood="gaussian"), {}
    if kind == "classes":
        estimator, target = bk.GPC(KERNEL), rng.random(len(X)) < expit(3 * f - 4.5)
    elif kind == "counts":
        estimator, target = bk.GPR(KERNEL, likelihood="poisson"), rng.poisson(np.exp(f))
    elif kind == "censored":
        target, given = np.minimum(y, 2.5), {"censored": y > 2.5}
    else:
        given = {"groups": np.arange(len(X)) % 20}
        target = y + rng.normal(0, 0.5, 20)[given["groups"]]

    def band():
        draws = estimator.set_params(chains=1).fit(X, target, **given).predict_draws(NEW)[0]
        return draws.mean("draw").values, draws.std("draw").values

    mean, sd = band()
    monkeypatch.setattr(effort, "kept_rows", lambda _: 100)
    monkeypatch.setattr(effort, "inducing_rows", lambda _: 60)
    found, found_sd = band()
    assert len(estimator.relevance_) <= 60
    assert np.sqrt(np.mean(((found - mean) / sd) ** 2)) < 0.5
    assert np.median(found_sd / sd) == pytest.approx(1, abs=0.2)


def test_neighbours_are_near_by_the_widths_of_the_stationary_terms():
    kernel = Warped(RBF([0.1, 100.0]) + Laplacian([0.1, 100.0])) + Linear(1e-3)
    nearest = Nearness(kernel, X).nearest(NEW.clip(-2.5, 2.5), 5)
    assert np.abs(X[nearest, 0] - NEW.clip(-2.5, 2.5)[:, :1]).max() < 0.3
