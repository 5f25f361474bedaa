"""How objects read in a terminal and in a notebook."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Periodic

SAVED = Path(__file__).parents[1] / "saving" / "saved"
X, Y = bk.datasets.make_sinc(30, random_state=0)
TAG = "<b>"


def views(thing):
    return repr(thing), str(thing), thing._repr_html_()


def assert_stays_text(thing):
    page = thing._repr_html_()
    assert TAG not in page
    assert "&lt;b&gt;" in page
    assert "mathjax_ignore" in page


@pytest.mark.parametrize("file", sorted(SAVED.glob("v3/*.nc")), ids=lambda file: file.stem)
def test_every_kind_of_estimator_shows_what_it_found(file):
    model = bk.load(file)
    code, text, page = views(model)
    assert code == repr(clone(model)) == str(clone(model))
    assert text.startswith(f"{type(model).__name__}(")
    assert "\n\n" in text
    assert "<table" in page
    assert "<table" not in clone(model)._repr_html_()
    assert max(map(len, text.splitlines())) <= 100
    assert not [word for word in ("np.", "array(", "nan", "left=") if word in text.split("_", 1)[1]]
    assert model._repr_mimebundle_() == {"text/plain": text, "text/html": page}


def test_a_model_without_its_rows_prints_as_it_did(tmp_path):
    model = bk.RVR(RBF(2.0), calibrate=False).fit(X, Y)
    bk.save(model, tmp_path / "model.nc")
    assert views(bk.load(tmp_path / "model.nc")) == views(model)
    rows = dict(line.split(maxsplit=1) for line in str(model).splitlines()[2:])
    assert rows["kernel_"] == "rbf(lengthscale=2)"
    assert int(rows["n_vectors_"]) == len(model.relevance_)
    assert rows["likelihood_"] == f"Gaussian(sigma={model.noise_std_:.3g})"
    with sklearn.config_context(display="text"):
        assert model._repr_mimebundle_() == {"text/plain": str(model)}


def test_completing_a_name_computes_nothing():
    without_rows = bk.load(SAVED / "v3" / "rvr.nc")
    assert {"idata_", "partial_fit"} <= set(dir(without_rows))
    assert "RVR" in make_pipeline(without_rows)._repr_html_()
    assert "partial_fit" not in dir(bk.RVR(inference="mcmc"))
    model = bk.ARDRegressor(calibrate=False).fit(X, Y)
    assert "inclusion_probability_" in dir(model)
    assert model._derived == {}


def test_a_kernel_is_its_formula_within_any_estimator():
    kernel = RBF(np.float64(2)) + Linear() * Periodic()
    model = bk.RVR(kernel, tol=np.float64(0.5))
    code = "RBF(lengthscale=2.0) + Linear() * Periodic()"
    assert repr(model) == f"RVR(kernel={code}, tol=0.5)"
    assert code in repr(make_pipeline(model))
    assert code in repr(GridSearchCV(bk.KernelRidge(), {"kernel": [kernel]}))
    assert "<p>rbf(lengthscale=2) + linear*periodic</p>" in kernel._repr_html_()


def test_scikit_learn_reaches_a_kernels_parameters():
    model = bk.RVR(RBF(2.0) + Linear())
    changed = clone(model).set_params(kernel__right__period=3, kernel__right=Periodic())
    assert str(changed.kernel) == "rbf(lengthscale=2) + periodic(period=3)"
    assert str(model.kernel) == "rbf(lengthscale=2) + linear"
    assert changed.get_params()["kernel__right__period"] == 3
    with pytest.raises(ValueError, match="Invalid parameter 'width'"):
        model.set_params(kernel__left__width=1)


def test_likelihoods_and_priors_show_only_what_was_set():
    @dataclass(frozen=True)
    class Own(bk.likelihoods.Likelihood):
        shape: float | None = None

    assert repr(Own()) == "Own()"
    assert repr(Own(np.float64(0.123456))) == "Own(shape=0.123456)"
    assert str(Own(np.array([0.123456, 2]))) == "Own(shape=[0.123, 2])"
    prior = bk.priors.Horseshoe(slab_scale=np.float64(2.5))
    assert all("Horseshoe(slab_scale=2.5)" in view for view in views(prior))


def test_a_predictive_distribution_shows_its_first_rows():
    distribution = bk.KernelRidge(RBF(2.0)).fit(X, Y).predict_distribution(X)
    heading, _, columns, *rows = repr(distribution).splitlines()
    assert heading == "Predictive distribution at 30 rows. The first 10:"
    assert columns.split() == ["mean", "std", "2.5%", "97.5%"]
    expected = np.column_stack([distribution.mean, distribution.std, *distribution.interval()])
    np.testing.assert_allclose(np.loadtxt(rows)[:, 1:], expected[:10], rtol=5e-3)


def test_a_users_text_stays_text():
    frame, labels = pd.DataFrame({TAG: X[:, 0]}), np.where(Y > 0.1, TAG, "other")
    kernel = RBF(2.0, columns=[TAG])
    model = bk.RVC(kernel, calibrate=False).fit(frame, labels)
    comparison = bk.compare({TAG: bk.KernelRidge(RBF(2.0))}, X, Y, cv=2)
    for thing in (
        kernel,
        model,
        model.predict_distribution(frame),
        bk.likelihoods.Ordinal(order=[TAG, "other"]),
        comparison,
        comparison.average(),
        bk.validation.MarginalLikelihood(-1.0, 0.1, conditional_on=[TAG]),
        bk.validation.Predictions.of(comparison.models[TAG], X, pd.Series(Y, name=TAG)),
    ):
        assert_stays_text(thing)
        assert "np." not in "".join(views(thing))
