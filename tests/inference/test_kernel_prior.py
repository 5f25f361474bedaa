"""Kernel parameters as variables of the graph."""

import numpy as np
import pymc as pm
import pytest

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Periodic
from bayeskern.model.kernel_prior import KernelPrior

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (40, 2))
y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(40)
SHORT = {"inference": "mcmc", "draws": 20, "chains": 2, "tune": 20, "random_state": 0, "n_jobs": 1}


def test_the_prior_follows_the_units_of_x_and_covers_only_what_is_left_out():
    form = RBF() + Linear(2.0) * Periodic(lengthscale=1.0, columns=[0])
    plain, scaled = (KernelPrior.on_parameters(form, X * units) for units in (1, [10, 0.1]))
    assert set(plain.paths.values()) == {"left__lengthscale", "right__right__period", "balance"}
    ratios = {n: scaled.hyperpriors[n].median / p.median for n, p in plain.hyperpriors.items()}
    np.testing.assert_allclose(ratios["kernel_left_lengthscale"], [10, 0.1])
    np.testing.assert_allclose(ratios["kernel_right_right_period"], 10)


@pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
def test_sampled_widths_are_the_graphs_and_predictions_use_each_draws_own():
    model = bk.RVR(RBF(), sample_kernel=True, calibrate=False, **SHORT).fit(X, y)
    posterior, new = model.idata_.posterior, rng.uniform(-3, 3, (5, 2))
    widths = posterior["kernel_lengthscale"]
    assert widths.dims == ("chain", "draw", "kernel_lengthscale_column")
    centres, draws = X[posterior["basis"].values], model.predict_draws(new)
    for draw in (0, 19):
        at = posterior.isel(chain=1, draw=draw)
        f = RBF(at["kernel_lengthscale"].values)(new, centres) @ at["w"].values
        np.testing.assert_allclose(draws[1, draw], f + at["intercept"].item(), atol=1e-6)
    variable, value = model.to_pymc()["kernel_lengthscale"], widths.values[0, 0]
    stated = pm.logp(pm.LogNormal.dist(np.log(X.std(axis=0) * 2**0.5), 2.0), value)
    np.testing.assert_allclose(pm.logp(variable, value).eval(), stated.eval())


def test_one_factor_and_every_parameter_exclude_each_other():
    with pytest.raises(ValueError, match="leave out width_prior"):
        bk.RVR(sample_kernel=True, width_prior=1.0, **SHORT).fit(X, y)
