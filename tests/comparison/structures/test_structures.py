"""Structures and their densities, against kernels, dense algebra and quadrature."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import logsumexp

import bayeskern as bk
from bayeskern.comparison.structures.components import AdditiveProcess
from bayeskern.comparison.structures.density import StructureDensity
from bayeskern.comparison.structures.expressions import KINDS, Change, InputKernel, Structure, Term
from bayeskern.comparison.structures.rows import Input, Rows
from bayeskern.comparison.structures.scoring import climb
from bayeskern.comparison.structures.search import Budget, weigh
from bayeskern.kernels import as_kernel
from bayeskern.model.data import TrainingData

rng = np.random.default_rng(0)
X = np.column_stack([rng.uniform(0, 6, (30, 2)), np.eye(3)[np.arange(30) % 3]])
Y = np.sin(2 * X[:, :2]) + X[:, 2:4] + 0.3 * rng.standard_normal((30, 2))
INPUTS = [Input("t", (0,), is_ordered=True), Input("u", (1,)), Input("g", (2, 3, 4), "category")]
ROWS = Rows.of(TrainingData.of(X, Y, 1 + np.arange(30) % 2), INPUTS)


def random_structure(seed):
    rng = np.random.default_rng(seed)

    def factor():
        kind = "rbf" if (j := int(rng.integers(3))) == 2 else KINDS[rng.integers(4)]
        return InputKernel(kind, j, tuple(rng.uniform(-0.5, 0.8, 1 + (kind == "periodic"))))

    terms = [
        Term(tuple(factor() for _ in range(rng.integers(1, 4))), rng.normal(), side)
        for side in (0, 0, int(rng.integers(-1, 2)))
    ]
    return Structure.of(terms, [Change(3.0, -1.0)])


def classes(kernel):
    return type(kernel), *(classes(getattr(kernel, name)) for name in kernel.operands)


@pytest.mark.parametrize("seed", range(12))
def test_the_density_is_that_of_the_structures_kernel(seed):
    structure = random_structure(seed)
    density, point = StructureDensity(structure, ROWS), structure.point
    at = density.evaluate(point)
    kernel, size = structure.scaled_kernel(ROWS)
    assert at.solution.value == pytest.approx(ROWS.likelihood.solve(size * kernel(ROWS.X)).value)
    expected = approx_fprime(point, density, 1e-7)
    np.testing.assert_allclose(density.derivatives(point)[1], expected, rtol=2e-3, atol=2e-3)
    assert classes(as_kernel(structure.formula(ROWS))) == classes(kernel)


@pytest.mark.parametrize("seed", range(6))
def test_the_order_of_terms_and_factors_makes_no_new_structure(seed):
    structure = random_structure(seed)
    turned = [term._replace(factors=term.factors[::-1]) for term in structure.terms[::-1]]
    assert Structure.of(turned, structure.changes).key == structure.key


def test_equivalent_expressions_count_once():
    def formula(*products):
        terms = [
            Term(tuple(InputKernel(kind, 0, (0.1 * i,)) for kind in own.split("*")), 0.0)
            for i, own in enumerate(products)
        ]
        return Structure.of(terms).formula(Rows.of(TrainingData.of(X[:, :1], Y), INPUTS[:1]))

    assert formula("rbf*rbf") == "rbf"
    assert formula("matern12*linear*matern12") == "linear*matern12"
    assert formula("linear", "rbf", "linear") == "linear + rbf"
    assert formula("linear*linear", "linear") == "linear*linear"
    assert formula("rbf", "rbf") == "rbf + rbf"  # two scales


def test_the_marginal_likelihood_matches_quadrature():
    x, y = X[:14, :1], Y[:14, 0]
    axes = np.linspace(-7, 8, 46), np.linspace(-7, 9, 65), np.linspace(-6, 3, 73)
    tau, sigma = np.meshgrid(*map(np.exp, axes[1:]), indexing="ij")
    centring, logs = np.eye(14) - 1 / 14, []
    shared = stats.halfcauchy.logpdf(tau, scale=3) + stats.halfcauchy.logpdf(sigma, scale=y.std())
    for log_width in axes[0]:
        K = np.exp(-((x - x.T) ** 2) / 2 / np.exp(2 * log_width))
        values, vectors = np.linalg.eigh(centring @ K @ centring)
        spread = sigma[..., None] * np.sqrt(tau[..., None] ** 2 * np.maximum(values, 0) + 1)
        log = stats.norm.logpdf((y - y.mean()) @ vectors, 0, spread).sum(axis=-1) - np.log(15) / 2
        logs.append(log + shared + stats.norm.logpdf(log_width, np.log(x.std()), 2))
    exact = logsumexp(logs + np.log(tau * sigma)) + np.log([own[1] - own[0] for own in axes]).sum()
    rows = Rows.of(TrainingData.of(x, y), INPUTS[:1])
    laplace = climb([Structure.of([Term((InputKernel("rbf", 0),), 0.0)])], rows)
    (found,) = weigh([laplace], rows, Budget(), seed=0).scored
    assert laplace.log_z == pytest.approx(exact, abs=0.7)
    assert found.log_z == pytest.approx(exact, abs=4 * found.se)


def test_a_smooth_structure_has_the_marginal_likelihood_of_its_estimator():
    x, y = X[:, :1], np.sin(np.pi * X[:, 0]) + np.random.default_rng(1).normal(0, 0.2, 30)
    rows = Rows.of(TrainingData.of(x, y), INPUTS[:1])
    laplace = climb([Structure.of([Term((InputKernel("rbf", 0, (0.0,)),), 0.0)])], rows)
    (found,) = weigh([laplace], rows, Budget(), seed=0).scored
    expected = bk.marginal_likelihood(bk.GPR("rbf", likelihood="gaussian"), x, y, tolerance=0.1)
    assert found.log_z == pytest.approx(expected.log_z, abs=3 * np.hypot(found.se, expected.se))


@pytest.mark.parametrize("seed", range(6))
def test_predictions_match_dense_algebra_and_components_add_up_to_them(seed):
    structure, new = random_structure(seed), X[:5] + np.array([0.3, -0.2, 0, 0, 0])
    (kernel, size), process = structure.scaled_kernel(ROWS), AdditiveProcess(structure, ROWS)
    level = 1e7  # all but flat
    covariance = size * kernel(ROWS.X) + level + np.diag(1 / ROWS.weights)
    cross = size * kernel(new, ROWS.X) + level
    gains = np.linalg.solve(covariance, cross.T)
    variance = size * kernel.diag(new) + level + 1 - np.sum(cross.T * gains, axis=0)
    found = process.predictive(new)
    np.testing.assert_allclose(found.mean, ROWS.Y.T @ gains, atol=1e-5)
    np.testing.assert_allclose(found.variance, np.outer(process.noise_variance, variance), 1e-4)
    parts = sum(process.moments(own.pieces, new)[0] for own in process.components)
    np.testing.assert_allclose(parts + ROWS.location[:, None], found.mean, atol=1e-8)
