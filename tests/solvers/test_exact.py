"""The log likelihood that compiled moves call, against the likelihoods' own densities."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from bayeskern.likelihoods import (
    Categorical,
    Gaussian,
    Likelihood,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
)
from bayeskern.likelihoods.censored import Censored
from bayeskern.likelihoods.conditions import Conditions
from bayeskern.solvers.exact import CalledBack, evaluate
from bayeskern.solvers.primitives import exp, log

SIDES = Conditions(censored=np.resize([0, 1, -1], 20))
LIKELIHOODS = [
    Categorical(2),
    Categorical(4),
    Ordinal(4, gaps=np.array([0.5, 2.0])),
    Poisson(),
    NegativeBinomial(0.3),
    StudentT(0.7, 4.0),
    Censored(Gaussian(0.7, conditions=SIDES)),
    Censored(StudentT(0.7, 4.0, conditions=SIDES)),
]


@settings(deadline=None, derandomize=True)
@given(st.floats(-700, 700))
def test_exp_and_log_agree_with_the_c_library(x):
    assert exp(x) == pytest.approx(math.exp(x), rel=2e-13, abs=0)
    assert log(math.exp(x)) == pytest.approx(math.log(math.exp(x)), rel=1e-14, abs=1e-14)


@pytest.mark.parametrize("power", [1.0, 0.3])
@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
def test_it_changes_as_the_density_does_and_has_its_gradient(likelihood, power):
    rng, count = np.random.default_rng(0), likelihood.n_functions
    y = rng.integers(getattr(likelihood, "n_classes", 5), size=(1, 20))
    weights, f = rng.integers(3, size=20).astype(float), rng.normal(0, 3, (count, 20))
    for size in range(1, count + 1):
        chosen, moved = rng.permutation(count)[:size], f.copy()
        moved[chosen] += rng.normal(size=(size, 20))
        exact = likelihood.given_others(y, f, weights, chosen) ** power
        change = (likelihood.log_density(y, moved) - likelihood.log_density(y, f)) @ weights
        assert -exact(f[chosen]) + exact(moved[chosen]) == pytest.approx(power * change.item())
        exact.run(evaluate, True)
        gradient = likelihood.expand(y, moved, weights).gradient[chosen]
        np.testing.assert_allclose(exact.form.gradient, power * gradient, atol=1e-11)


@pytest.mark.parametrize("sds", [-500.0, -35.1, -34.9, 0.0, 50.0])
def test_a_limit_far_in_either_tail_keeps_its_digits(sds):
    censored, f = Censored(Gaussian(1.0, conditions=SIDES.take([1]))), np.full((1, 1), sds)
    exact = censored.given_others(0 * f, f, np.ones(1), np.arange(1))
    assert exact(f) == pytest.approx(special.log_ndtr(sds), rel=1e-9)
    exact.run(evaluate, True)
    assert exact.form.gradient == pytest.approx(censored.derivatives(0 * f, f)[0], rel=1e-7)


def test_student_t_has_the_curvature_of_its_tail():
    noise, sides, f = StudentT(0.7, 4.0), np.array([[1, -1, 1]]), np.array([[-9.0, 0.3, 2.0]])
    by_differences = Likelihood.beyond_derivatives(noise, 0 * f, f, sides)
    np.testing.assert_allclose(noise.beyond_derivatives(0 * f, f, sides), by_differences, rtol=1e-4)


def test_logits_far_beyond_overflow_give_the_right_value():
    y, f = np.array([[0, 1, 2]]), np.array([[5e3, 0, 0], [0, -5e3, 0], [0, 0, -1e4]])
    exact = Categorical(3).given_others(y, f, np.ones(3), np.arange(3))
    assert exact(f) == pytest.approx(-15e3 - 2 * np.log(2))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_in_a_likelihood_reaches_the_caller_of_the_compiled_move(error):
    def total(f):
        if f.any():
            raise error
        return 3.0

    exact = CalledBack((1, 2), total, None)
    with pytest.raises(error):
        exact(np.ones((1, 2)))
    assert exact(np.zeros((1, 2))) == 3.0
