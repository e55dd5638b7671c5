"""Standard deviations that rest on long tails."""

import numpy as np
import pytest
from corpus.discrete import n_mixture_with_a_long_tail
from scipy import stats

import integrand as ig


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_second_run_gives_the_sd_of_a_long_tail(seed):
    """The sd of 4,000 independent draws is more than a tenth too low on two seeds in five."""
    m = ig.Model()
    x = m.param("x", ig.LogNormal(0, 1.3))
    found, law = m.fit(seed=seed, method="nuts").estimates.moments(x), stats.lognorm(1.3)
    assert found.sd == pytest.approx(law.std(), rel=0.08)
    assert found.mean == pytest.approx(law.mean(), abs=5 * found.error)
    assert not found.caution


def test_an_sd_that_no_second_run_mends_comes_with_its_error():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1))
    assert "probably low" in m.fit(seed=1, method="nuts").estimates.moments(ig.exp(1.5 * x)).caution


@pytest.mark.slow
def test_draws_given_a_grid_are_spread_into_its_tails():
    """Near a unit root the data say nothing of the mean."""
    y, m = 579 + np.random.default_rng(3).normal(size=40).cumsum() * 0.1, ig.Model()
    mu, phi = m.param("mu", ig.Normal(579, 10)), m.param("phi", ig.Uniform(-1, 1))
    m.factor("y", ig.Normal(mu + phi * (y[:-1] - mu), 0.3).log_density(y[1:]))
    post = m.fit(seed=1)
    assert post.std(ig.where(mu > 0, mu, 0)) == pytest.approx(post.std(mu), rel=0.02)


@pytest.mark.slow
def test_the_rate_of_an_n_mixture():
    """The first run's draws have an sd of 5 to 7, against 9.1 by summation."""
    m, (answer,) = n_mixture_with_a_long_tail()
    found = m.fit(seed=2).estimates.moments(answer.x)
    assert (found.mean, found.sd) == pytest.approx((answer.law.mean(), answer.law.std()), rel=0.1)
