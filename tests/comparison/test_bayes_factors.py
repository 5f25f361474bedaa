"""Bayes factors integrate what y would tune, or are withheld."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeskern as bk
from bayeskern.comparison.ranking import weigh
from bayeskern.fitting.options import default_kernel
from bayeskern.kernels import RBF, Linear, Periodic
from bayeskern.mcmc.bridging import BridgeProposal
from bayeskern.validation import MarginalLikelihood

RNG = np.random.default_rng(0)
X = RNG.uniform(-3, 3, (20, 1))
Y = np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=20)


def on_grid(prior, factor=1.0):
    """log Z of RBF() under "ridge" or "gp", by quadrature over the width, τ and σ."""
    n, y, log_taus = len(Y), Y - Y.mean(), np.linspace(-9, 7, 81)
    sigmas = np.exp(np.linspace(-5, 2, 71))
    scale = factor * (3.0 if prior == "gp" else n**-0.5)
    masses = np.add.outer(
        stats.halfcauchy(0, scale).logpdf(np.exp(log_taus)) + log_taus + np.log(0.2),
        stats.halfcauchy(0, Y.std()).logpdf(sigmas) + np.log(0.1 * sigmas),
    )
    log_widths, each, centre = np.linspace(-8, 8, 161), [], np.eye(n) - 1 / n
    for width in X.std() * np.exp(log_widths):
        K = RBF(width)(X)
        K = centre @ K @ centre if prior == "gp" else stats.zscore(K) @ stats.zscore(K).T
        values, axes = np.linalg.eigh(K)
        spreads = 1 + np.outer(np.exp(2 * log_taus), np.maximum(values, 0))
        misfit = np.sum((y @ axes) ** 2 / spreads, axis=1)[:, None] / sigmas**2
        log_det = (
            np.log(spreads).sum(axis=1)[:, None] + np.log(1 + n) + n * np.log(2 * np.pi * sigmas**2)
        )
        each.append(logsumexp(masses - (misfit + log_det) / 2))
    return logsumexp(each + stats.norm(0, 2 * factor).logpdf(log_widths)) + np.log(0.1)


@pytest.mark.parametrize(
    "model",
    [
        bk.GPR(RBF()),
        bk.RVR(RBF(), prior="ridge"),
        pytest.param(bk.GPR(RBF(), max_centres=19), marks=pytest.mark.slow),  # by annealing
    ],
    ids=str,
)
def test_a_learnt_width_is_integrated_out_under_each_scale_of_the_priors(model):
    found = bk.marginal_likelihood(model, X, Y)
    assert found.reliable
    assert not found.is_tuned
    assert found.log_z == pytest.approx(on_grid(model.prior), abs=3 * found.se + 0.02)
    for factor in (0.5, 2.0):
        change = on_grid(model.prior, factor) - on_grid(model.prior)
        assert found.sensitivity[factor] - found.log_z == pytest.approx(change, abs=0.25)


@pytest.mark.slow
def test_widths_that_the_data_leave_to_their_prior_move_nothing():
    """With no signal, any kernel is as good as another, whatever its prior's scale."""
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(30, 8)), rng.normal(size=30)
    model = bk.RVR(Linear(), prior=bk.priors.Ridge(scale=1e-4))
    found, empty = (
        bk.marginal_likelihood(own, rows, y) for own in (model, bk.ARDRegressor(prior=model.prior))
    )
    for value in (found.log_z, *found.sensitivity.values()):
        assert value == pytest.approx(empty.log_z, abs=0.8)


@pytest.mark.slow
def test_a_period_is_weighed_though_the_prior_would_never_find_it():
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 40, (60, 1))
    y = np.sin(2 * np.pi * rows[:, 0] / 1.7) + 0.1 * rng.normal(size=60)
    models = (bk.GPR(Periodic(), max_centres=most) for most in (None, 59))
    exact, annealed = (bk.marginal_likelihood(own, rows, y, tolerance=0.3) for own in models)
    assert annealed.log_z == pytest.approx(exact.log_z, abs=3 * np.hypot(exact.se, annealed.se))


def test_the_default_kernel_is_integrated_without_the_column_that_y_would_tune():
    rows = np.column_stack([X, np.random.default_rng(1).normal(size=20)])
    targets, form = Y + rows.sum(axis=1), default_kernel(is_augmented=False)
    assert bk.GPR().fit(rows, targets).kernel_.left.n_further == 1
    found, stated = (bk.marginal_likelihood(bk.GPR(k), rows, targets) for k in (None, form))
    assert not found.is_tuned
    assert found.log_z == pytest.approx(stated.log_z, abs=3 * np.hypot(found.se, stated.se))


def test_nothing_that_y_has_tuned_gets_a_bayes_factor():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 4))
    models = {
        "plain": bk.ARDRegressor(),
        "scaled": make_pipeline(StandardScaler(), bk.ARDRegressor()),
        "screened": make_pipeline(SelectKBest(f_regression, k=1), bk.ARDRegressor()),
        "searched": GridSearchCV(bk.ARDRegressor(), {"prior": ["ard", "ridge"]}, cv=2),
    }
    found = bk.compare(
        models, rows, 2 * rows[:, 1] + rng.normal(size=30), cv=2, marginal_likelihood=True
    )
    assert set(found.table["probability"].dropna().index) == {"plain", "scaled"}
    assert found.table["probability_halved"].sum() == pytest.approx(1)
    notes = " ".join(found.notes)
    assert "screened has no log_z" in notes
    assert "searched has no log_z" in notes
    assert "halved or doubled" in notes


def test_a_category_that_is_encoded_by_its_effects_is_tuned():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"site": np.repeat([f"s{k}" for k in range(60)], 2), "x": rng.normal(size=120)}
    )
    y, quick = rng.normal(size=120), {"tolerance": 1.0}
    assert bk.marginal_likelihood(bk.ARDRegressor(), rows, y, **quick).is_tuned
    assert not bk.marginal_likelihood(bk.ARDRegressor(), rows[:12], y[:12], **quick).is_tuned


def test_the_notes_report_a_changed_order_and_unequal_rows():
    marginals = {
        "a": MarginalLikelihood(0.0, 0.1, sensitivity={0.5: -2.0, 2.0: 0.0}, n_rows=10),
        "b": MarginalLikelihood(-1.0, 0.1, sensitivity={0.5: -1.0, 2.0: -1.5}, n_rows=10),
        "c": MarginalLikelihood(5.0, 0.1, n_rows=9),
    }
    table, notes = weigh(marginals, {})
    assert list(table["probability_halved"]) == pytest.approx(softmax([-2, -1]))
    assert "c has no log_z: it counts 9 rows" in notes[0]
    assert "by up to 2.0" in notes[1]
    assert "halved, it is b > a" in notes[1]
    assert "doubled, it is" not in notes[1]


@given(st.integers(1, 6), st.integers(0, 100))
def test_the_proposal_has_the_density_that_it_draws_from(size, seed):
    rng = np.random.default_rng(seed)
    points = [
        {"a": own[0], "b": own[1:]}
        for own in rng.normal(size=(30, size)) @ rng.normal(size=(size, size))
    ]
    proposal = BridgeProposal(points, 30)
    centre, root, degrees = proposal.student
    exact = stats.multivariate_t(centre, root @ root.T, degrees)
    point = proposal.draw(rng)
    assert proposal.log_density(point) == pytest.approx(
        exact.logpdf(np.append(point["a"], point["b"]))
    )


@pytest.mark.slow
def test_model_probabilities_are_calibrated():
    """If they are, the likelier model is the true one as often as its probability says."""
    rng, chances = np.random.default_rng(0), []
    for truth in [0, 1] * 30:
        rows, (tau, sigma) = rng.normal(size=(12, 2)), np.abs(rng.standard_cauchy(2))
        f = tau * rng.normal() * stats.zscore(rows[:, truth])
        y = sigma * (f + rng.normal() + rng.normal(size=12))
        model = bk.ARDRegressor(prior="ridge", calibrate=False)
        found = [
            bk.marginal_likelihood(model, rows[:, [k]], y, tolerance=0.5).log_z
            for k in (truth, 1 - truth)
        ]
        chances.append(softmax(found)[0])
    promised = np.maximum(chances, 1 - np.array(chances))
    se = np.sqrt(np.sum(promised * (1 - promised)))
    assert 0.7 < promised.mean() < 0.9
    assert np.sum(np.array(chances) > 0.5) == pytest.approx(promised.sum(), abs=2.5 * se)
