import numpy as np
import pytest
from sklearn import config_context
from sklearn.ensemble import AdaBoostRegressor
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import bayeskern as bk
from bayeskern.comparison.problem import Problem
from bayeskern.comparison.refitting import fit_rows
from bayeskern.kernels import RBF

X, Y = bk.datasets.make_sinc(60, random_state=0)
GROUPS, WEIGHTS = np.arange(60) // 5, 1.0 + np.arange(60) % 3
PIPELINE = make_pipeline(MaxAbsScaler(), bk.RVR(RBF(0.3)))
SEARCH = GridSearchCV(Ridge(), {"alpha": [1, 1e3]}, cv=GroupKFold(2))
MODELS = {
    "plain": bk.RVR(RBF(2.0)),
    "pipeline": PIPELINE,
    "foreign pipeline": make_pipeline(MaxAbsScaler(), BayesianRidge()),
    "search": SEARCH,
    "no routing": AdaBoostRegressor(n_estimators=2, random_state=0),
    "search of a pipeline": GridSearchCV(PIPELINE, {"rvr__tol": [1e-3]}, cv=GroupKFold(2)),
    "pipeline of a search": make_pipeline(MaxAbsScaler(), SEARCH),
}


def fit_weighted(model):
    return fit_rows(model, Problem.of(X, Y, False, GROUPS, WEIGHTS), np.arange(60))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_routing_with_no_requests_changes_nothing(model):
    scores, predictions = [], []
    for is_on in (False, True):
        with config_context(enable_metadata_routing=is_on):
            scores.append(bk.compare([model], X, Y, cv=2, groups=GROUPS).table["rmse"].item())
            predictions.append(fit_weighted(model).predict(X))
    assert np.isfinite(scores[0])
    assert scores[1] == scores[0]
    np.testing.assert_array_equal(*predictions)


def test_requests_are_honoured():
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        ours = fit_weighted(make_pipeline(scaler, bk.RVR(RBF(0.3))))
        declined = fit_weighted(make_pipeline(scaler, Ridge().set_fit_request(sample_weight=False)))
    Z = StandardScaler().fit(X, sample_weight=WEIGHTS).transform(X)
    assert ours.predict(X) == pytest.approx(bk.RVR(RBF(0.3)).fit(Z, Y, WEIGHTS, GROUPS).predict(Z))
    assert declined.predict(X) == pytest.approx(Ridge().fit(Z, Y).predict(Z))
