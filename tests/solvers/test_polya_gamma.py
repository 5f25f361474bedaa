import numpy as np
import pytest

from bayeskern.solvers.polya_gamma import _is_under_series, draw_polya_gamma


def test_tiny_counts_are_right_near_zero_too():
    count, logit, rate = 1e-5, 1e3, 1e10
    draws = draw_polya_gamma(
        np.full(20_000, count), np.full(20_000, logit), np.random.default_rng(0)
    )
    expected = np.exp(count * (logit / 2 - np.sqrt(logit**2 / 4 + rate / 2)))
    assert abs(np.exp(-rate * draws).mean() - expected) < 0.015


@pytest.mark.parametrize("count", [1e-3, 0.3, 1.0, 2.5, 3.0, 30.0])
@pytest.mark.parametrize("logit", [0.0, 3.0, 60.0, 500.0])
def test_draws_have_the_known_laplace_transform(count, logit):
    size = 30_000
    draws = draw_polya_gamma(np.full(size, count), np.full(size, logit), np.random.default_rng(0))
    rate = (2 + logit) / max(count, 1)
    expected = (np.cosh(logit / 2) / np.cosh(np.sqrt(logit**2 / 4 + rate / 2))) ** count
    values = np.exp(-rate * draws)
    assert abs(values.mean() - expected) < 4.5 * values.std() / np.sqrt(size)


# The sampler changes its envelope at a logit of 3.1.
@pytest.mark.parametrize("logit", [1e-9, 1.0, -3.0, 3.3, 8.0, -200.0])
def test_unit_counts_have_the_exact_distribution(logit):
    size = 1_000_000
    draws = draw_polya_gamma(np.ones(size), np.full(size, logit), np.random.default_rng(1))
    terms = 1 / (2 * np.pi**2 * (np.arange(100_000) + 0.5) ** 2 + logit**2 / 2)
    mean, variance = np.tanh(logit / 2) / (2 * logit), np.sum(terms**2)
    squares = (draws - mean) ** 2
    assert abs(draws.mean() - mean) < 4 * np.sqrt(variance / size)
    assert abs(squares.mean() - variance) < 4 * squares.std() / np.sqrt(size)
    for rate in np.array([0.3, 3, 10]) / mean:
        values = np.exp(-rate * draws)
        expected = np.cosh(logit / 2) / np.cosh(np.sqrt(logit**2 / 4 + rate / 2))
        assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(size)


@pytest.mark.parametrize("x", [0.45, 0.63, 0.64, 0.9])
def test_the_accepted_share_is_the_density_over_its_envelope(x):
    """The correction is under 0.6%, too little for moments to show."""
    half = np.arange(50) + 0.5
    density = np.sum((-1) ** np.arange(50) * np.pi * half * np.exp(-((half * np.pi) ** 2) * x / 2))
    below = np.sqrt(2 / np.pi) * x**-1.5 * np.exp(-0.5 / x)
    ratio = density / (below if x < 2 / np.pi else np.pi / 2 * np.exp(-(np.pi**2) * x / 8))
    assert _is_under_series(x, ratio - 1e-12)
    assert not _is_under_series(x, ratio + 1e-12)


def test_degenerate_rows_end():
    counts, logits = np.array([0.0, 1, 1, 0.5, 1]), np.array([1, np.inf, np.nan, 1e200, -1e40])
    draws = draw_polya_gamma(counts, logits, np.random.default_rng(0))
    np.testing.assert_allclose(draws, [0, 0, np.nan, 2.5e-201, 5e-41])
