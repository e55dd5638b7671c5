import numpy as np
import pytest
from scipy import special, stats

import integrand as ig


def test_a_plateau_beside_a_ridge_keeps_its_share_of_the_variance():
    x, y = np.array([2.506, 2.618, 2.891]), np.array([2.825, 2.979, 2.796])
    m = ig.Model()
    a, b = m.param("a", ig.Normal(0, 1000)), m.param("b", ig.LogNormal(0, 1))
    m.observe("y", ig.Mixture([0.9, 0.1], [ig.Normal(a + b * x, 0.5), ig.Normal(0, 30)]), y)

    # Given b and which rows are clutter, a is normal.
    slopes = np.exp(np.linspace(-8, 8, 4001))[:, None]
    moments = np.zeros(3)
    for good in np.array(np.meshgrid(*[[False, True]] * 3)).reshape(3, -1).T:
        residuals = (y - slopes * x)[:, good]
        variance = 1 / (1e-6 + 4 * good.sum())
        mean = 4 * variance * residuals.sum(axis=1)
        mass = np.exp(-2 * (residuals**2).sum(axis=1) + mean**2 / variance / 2) * np.sqrt(variance)
        mass *= (0.9 * stats.norm.pdf(0, 0, 0.5)) ** good.sum() * np.prod(0.1 * stats.norm.pdf(y[~good], 0, 30))
        mass *= stats.norm.pdf(np.log(slopes[:, 0]))
        moments += [mass.sum(), mass @ mean, mass @ (mean**2 + variance)]
    _, first, second = moments / moments[0]

    assert m.fit(seed=870).std("a") == pytest.approx(np.sqrt(second - first**2), rel=0.01)


@pytest.mark.slow
def test_a_spike_of_little_mass_keeps_its_share_of_a_reciprocal():
    y, m = np.array([1.3, -0.4, 45.0]), ig.Model()
    a, b = m.param("a", ig.Laplace(0, 30)), m.param("b", ig.LogNormal(0, 1))
    m.observe("y", ig.Mixture([0.9, 0.1], [ig.Normal(a, b), ig.Normal(0, 30)]), y)

    # Given b and which rows are clutter, the rest fix a so well that its prior can be summed about their mean.
    b_values, (z, weights) = np.exp(np.linspace(-9, 7, 801)), special.roots_hermitenorm(80)
    mass = np.full(801, np.prod(0.1 * stats.norm.pdf(y, 0, 30)))
    for good in np.array(np.meshgrid(*[[False, True]] * 3)).reshape(3, -1).T[1:]:
        n, centre = good.sum(), y[good].mean()
        prior = stats.laplace.pdf(centre + np.outer(b_values, z) / np.sqrt(n), 0, 30) @ weights / weights.sum()
        spread = np.exp(-n * y[good].var() / b_values**2 / 2) * (2 * np.pi * b_values**2) ** ((1 - n) / 2) / np.sqrt(n)
        mass += prior * spread * 0.9**n * np.prod(0.1 * stats.norm.pdf(y[~good], 0, 30))
    mass *= stats.norm.pdf(np.log(b_values))
    first, second = (np.average(b_values**-k, weights=mass) for k in (1, 2))

    assert m.fit(seed=1).std(1 / b) == pytest.approx(np.sqrt(second - first**2), rel=0.01)


@pytest.mark.slow
def test_a_thin_ridge_that_the_lines_lose_keeps_its_moments():
    """Most of the variance of a lies near 1e6, on a ridge that curves exponentially."""
    x, y, m = np.array([0.036, 2.2]), np.array([27, 0]), ig.Model()
    a, b = m.param("a", ig.Cauchy(0, 2.5)), m.param("b", ig.HalfNormal(100))
    m.observe("y", ig.Poisson(ig.exp(a * ig.exp(-b * x))), y)

    rates, first_log_mean = np.linspace(0.05, 1500, 6000)[:, None], np.linspace(1.5, 4.6, 60)
    values = first_log_mean * np.exp(rates * x[0])
    likelihood = sum(stats.poisson.logpmf(y[i], np.exp(values * np.exp(-rates * x[i]))) for i in (0, 1))
    weights = special.softmax(likelihood + stats.cauchy.logpdf(values, 0, 2.5) + rates * x[0] - rates**2 / 2e4)

    found = m.fit(seed=1).estimates.moments(a)
    assert (found.mean, found.sd) == pytest.approx([(weights * values).sum(), (weights * values**2).sum() ** 0.5], 0.01)
