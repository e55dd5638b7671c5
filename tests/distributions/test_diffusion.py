"""Wiener's density is checked against Stan's in the tests of programs. Here the rest follows from it."""

import numpy as np
import pytest
from scipy import integrate, stats

import integrand as ig


@pytest.mark.parametrize(("boundary", "bias", "drift"), [(1.5, 0.3, 1.2), (0.8, 0.9, -4), (3, 0.5, 0)])
def test_tails_and_moments_are_integrals_of_the_density(boundary, bias, drift):
    family = ig.Wiener(boundary, 0.2, bias, drift)
    times = 0.2 + np.geomspace(1e-6, 100, 4001)
    x = np.concatenate([-times[::-1], times])
    density = family.pdf(x)
    below = integrate.cumulative_simpson(density, x=x, initial=0)
    np.testing.assert_allclose(family.cdf(x[::100]), below[::100], atol=1e-7)
    mean = integrate.simpson(x * density, x=x)
    np.testing.assert_allclose(family.mean(), mean, atol=1e-7)
    np.testing.assert_allclose(family.var(), integrate.simpson((x - mean) ** 2 * density, x=x), 1e-6)
    upper = np.expm1(-2 * drift * boundary * bias) / np.expm1(-2 * drift * boundary) if drift else bias
    assert family.sf(0) == pytest.approx(upper)


@pytest.mark.slow
def test_draws_follow_the_cdf():
    family = ig.Wiener(1.5, 0.2, 0.3, 1.2)
    assert stats.kstest(family.sample(500, seed=1), family.cdf).pvalue > 1e-6
