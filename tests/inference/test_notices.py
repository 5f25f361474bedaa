"""Progress bars and warnings, as the user meets them."""

import warnings

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import bayeskern as bk
from bayeskern.inference import progress
from bayeskern.kernels import RBF


@pytest.mark.parametrize("show", [None, True, False])
def test_a_notebook_without_widgets_gets_no_warning(show, monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(progress, "find_spec", lambda name: None)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", -1.0)
    monkeypatch.setenv("FORCE_COLOR", "1")  # as ipykernel does
    with warnings.catch_warnings(action="error"), progress.Progress("Working", 2, show) as bar:
        bar.advance(2)
    assert ("100%" in capsys.readouterr().err) == bool(show)
    assert not progress.is_watched()


def test_a_notebook_with_widgets_is_watched(monkeypatch):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(progress, "find_spec", lambda name: object())
    assert progress.is_watched()


@pytest.mark.parametrize(
    "model",
    [
        bk.RVR(RBF(1.0), max_iter=1, calibrate=False),
        make_pipeline(bk.RVR(RBF(1.0), max_iter=1, calibrate=False)),
        bk.CentroidNovelty(),
        bk.BayesianSparsePCA(max_iter=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_warnings_point_at_the_users_line(model):
    X = np.random.default_rng(0).normal(size=(40, 3))
    X[0, 2] = 9999
    with pytest.warns(UserWarning, match="converge|left out|max_iter") as caught:
        model.fit(X, np.sin(X[:, 0]))
    assert {warning.filename for warning in caught} == {__file__}
