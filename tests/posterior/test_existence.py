"""Moments that do not exist are withheld, however a quantity comes by its heavy tail."""

import numpy as np
import pytest
from scipy import stats

import integrand as ig


def normal_sample(y):
    m = ig.Model()
    mu, sigma = m.param("mu", ig.Flat()), m.param("sigma", ig.LogFlat())
    m.observe("y", ig.Normal(mu, sigma), y)
    return m.fit(seed=1), mu, sigma


@pytest.mark.parametrize("family", [ig.LogNormal, lambda mu, sigma: ig.Poisson(ig.exp(mu))])
def test_a_prediction_that_is_exponential_in_a_t_has_no_mean(family):
    post, mu, sigma = normal_sample(np.linspace(-0.5, 0.5, 12))
    assert post.mean(post.new(family(mu, sigma))) == np.inf


@pytest.mark.parametrize("family", [lambda mu, _: ig.Laplace(mu, 1), lambda _, sigma: ig.Uniform(0, sigma)])
def test_a_prediction_inherits_the_tail_of_its_parameters(family):
    """Three values leave two degrees of freedom, and nine leave eight."""
    for count, has_sd in ((3, False), (9, True)):
        post, mu, sigma = normal_sample(np.linspace(0, 3, count))
        new = post.new(family(mu, sigma))
        assert np.isfinite(post.mean(new))
        assert np.isfinite(post.std(new)) == has_sd


def test_a_sum_in_a_denominator_has_the_summed_index():
    m = ig.Model()
    cells, rates = m.param("cells", ig.Dirichlet([5.5, 0.5, 1.5, 3.5])), m.param("rates", ig.Gamma(2, 2), shape=3)
    post = m.fit(seed=1)
    assert post.std(cells[0] / (cells[1] + cells[2])) == np.inf
    assert post.std(cells[0] / (cells[2] + cells[3])) == pytest.approx(stats.betaprime(5.5, 5).std(), rel=0.03)
    assert post.std(1 / rates.sum()) == pytest.approx(stats.invgamma(6, scale=2).std(), rel=0.02)
    assert post.std((rates[0] + rates[2]) / rates[1]) == np.inf


def test_a_probability_within_rounding_of_one():
    m = ig.Model()
    p = m.param("p", ig.Beta(5.5, 0.1))
    assert m.fit(seed=1).prob(1 - p < 1e-20) == pytest.approx(stats.beta(0.1, 5.5).cdf(1e-20))
