"""ArviZ's leave-one-out scores of ``idata_`` are honest, or refused with the reason."""

import copy
import pickle

import arviz as az
import numpy as np
import pytest
from scipy import stats

import bayeskern as bk
from bayeskern.kernels import Linear
from bayeskern.reduction import BayesianSparsePCA

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.SamplingWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 10))
Y = X[:, :2] + RNG.normal(size=(60, 2))
SHORT = {"draws": 100, "chains": 2, "random_state": 0}


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (bk.ARDRegressor(**SHORT), Y[:, 0], "tuned its precisions"),
        (bk.ARDRegressor(**SHORT), Y, "tuned its precisions"),
        (bk.ARDRegressor(inference="vi", **SHORT), Y[:, 0], "only approximate"),
        (bk.RVR(Linear(), inference="mcmc", **SHORT), 3 * X[:, 0] + Y[:, 0], "were tuned"),
        (BayesianSparsePCA(), None, "no density of single rows"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:arviz_stats")  # of constants
def test_draws_that_would_flatter_are_refused(model, y, reason):
    tree = model.fit(X, y).idata_
    for own in (
        tree,
        copy.deepcopy(tree),
        pickle.loads(pickle.dumps(tree)),
        tree.isel(chain=[0], missing_dims="ignore"),
    ):
        with pytest.raises(TypeError, match=reason):
            az.loo(own)
    with pytest.raises(TypeError, match=reason):
        az.compare({"one": tree, "other": tree})
    assert "log_likelihood" not in tree.children  # so that a saved copy gives no figure either
    assert len(az.summary(tree, var_names=["sigma"], filter_vars="like"))


@pytest.mark.parametrize("multi_output", ["independent", "shared"])
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_several_outputs_have_a_joint_log_likelihood(multi_output):
    model = bk.ARDRegressor(inference="mcmc", multi_output=multi_output, **SHORT).fit(X, Y)
    posterior = model.idata_["posterior"]
    sigma = np.dstack([own.values for name, own in posterior.items() if name.endswith("sigma")])
    joint = stats.norm.logpdf(Y, model.predict_draws(X).values, sigma[:, :, None]).sum(axis=-1)
    np.testing.assert_allclose(model.idata_["log_likelihood"]["y"], joint, atol=1e-6)
    refitted = bk.compare([model], X, Y, cv=10).table["log_score"].item()
    assert az.loo(model.idata_).elpd == pytest.approx(60 * refitted, abs=5)
