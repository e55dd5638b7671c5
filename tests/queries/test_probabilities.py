"""Point masses keep their probability, and rare events get a value or a bound."""

import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import integrand as ig


@pytest.fixture(scope="module")
def counts():
    m = ig.Model()
    p = m.param("p", ig.Beta(3, 5))
    post = m.fit(seed=1)
    return post, post.new(ig.Binomial(10, p)), post.new(ig.Binomial(25, p))


@pytest.mark.parametrize(
    "function", [lambda k: k / 10, lambda k: k / 25, lambda k: 0.1 * k - 0.3, lambda k: -ig.sqrt(k / 7), ig.log1p]
)
def test_a_function_of_a_count_keeps_each_mass(counts, function):
    post, _, k = counts
    masses, values = stats.betabinom(25, 3, 5).pmf(np.arange(26)), function(np.arange(26.0))
    for t in values[[0, 3, 5, 14, 25]]:
        assert post.prob(function(k) == t) == pytest.approx(masses[values == t].sum())
        assert post.prob(function(k) >= t) == pytest.approx(masses[values >= t].sum())
        assert post.prob(function(k) < t) == pytest.approx(masses[values < t].sum(), abs=1e-15)


def test_point_masses_are_compared_to_within_rounding(counts):
    post, k, j = counts
    assert post.prob(0.1 * k == 0.3) == pytest.approx(stats.betabinom(10, 3, 5).pmf(3))
    assert post.prob(0.1 * k - 0.04 * j == 0) == post.prob(5 * k == 2 * j) > 0
    assert post.given(0.1 * k <= 0.3).draws == post.given(k <= 3).draws
    assert post.prob(post.new(ig.Discrete([0.5, 1.5], [0.3, 0.7])) == 0.5) == pytest.approx(0.3)


def test_a_whole_number_on_a_grid():
    m = ig.Model()
    n = m.param("n", ig.DiscreteUniform(0, 200))
    m.observe("y", ig.Poisson(n / 2 + 1), [20, 25])
    post, values = m.fit(seed=1), np.arange(201)
    masses = special.softmax(stats.poisson.logpmf([[20], [25]], values / 2 + 1).sum(0))
    assert post.prob(n * 0.1 == 4.3) == pytest.approx(masses[43])
    assert post.prob(n > 150) == pytest.approx(masses[151:].sum(), rel=1e-6, abs=0)


def test_far_masses_of_an_integer_beside_a_continuous_unknown():
    m = ig.Model()
    n, p = m.param("n", ig.Poisson(300)), m.param("p", ig.Uniform(0.2, 0.6))
    m.observe("y", ig.Binomial(n, p), 110)
    post, values = m.fit(seed=1), np.arange(110, 700)
    masses = (
        stats.poisson.pmf(values, 300)
        / (values + 1)
        * np.diff(stats.beta.cdf([[0.2], [0.6]], 111, values - 109).T).T[0]
    )
    found = [post.prob(n == k) for k in (200, 250, 350, 380, 420)]
    np.testing.assert_allclose(found, masses[[90, 140, 240, 270, 310]] / masses.sum(), rtol=2e-3)


@pytest.mark.slow
def test_a_hurdle_keeps_its_zeros():
    m = ig.Model()
    share, rate = m.param("share", ig.Beta(1, 1)), m.param("rate", ig.Gamma(3, 1))
    hurdle = ig.Mixture([share, 1 - share], [ig.Discrete([0], [1]), ig.Gamma(2, rate)])
    m.observe("y", hurdle, np.r_[np.zeros(12), np.linspace(0.3, 5, 28)])
    post = m.fit(seed=1)
    x = post.new(hurdle)
    for event in (x == 0, x <= 0, ig.log1p(x) + 0.1 == 0.1):
        assert post.prob(event) == pytest.approx(13 / 42, abs=0.006)  # five standard errors
    assert post.prob(x < 0) == post.mcse(x < 0) == post.quantile(x, 0.2) == 0
    assert np.isfinite(post.std(x))


def test_the_logit_of_a_predicted_beta_with_tiny_shapes():
    m = ig.Model()
    shape = m.param("shape", ig.Uniform(0.0199, 0.0201))
    post = m.fit(seed=1)
    low = stats.beta(0.02, 0.02).ppf(0.025)
    assert post.interval(ig.logit(post.new(ig.Beta(shape, shape)))) == pytest.approx(np.log(low) * np.r_[1, -1], 0.05)


A, B = stats.beta(21, 81), stats.beta(56, 46)


@pytest.fixture(scope="module")
def proportions():
    m = ig.Model()
    a, b = m.param("a", ig.Beta(21, 81)), m.param("b", ig.Beta(56, 46))
    return m.fit(seed=1), a, b


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (lambda a, b: a > b, integrate.quad(lambda t: B.pdf(t) * A.sf(t), 0.1, 0.7, epsabs=0)[0]),
        (lambda a, b: (a > 0.5) & (b < 0.3), A.sf(0.5) * B.cdf(0.3)),
        (lambda a, b: (a > 0.5) | (b < 0.26), A.sf(0.5) + B.cdf(0.26)),
        (lambda a, b: (ig.stack([a, 0.8 - b]) > 0.5).all(), A.sf(0.5) * B.cdf(0.3)),
    ],
)
def test_rare_events_of_closed_forms(proportions, event, expected):
    post, a, b = proportions
    found, error = post.prob(event(a, b)), post.mcse(event(a, b))
    assert abs(found - expected) < 5 * error < 0.25 * expected


@pytest.mark.slow
def test_a_rare_event_after_sampling():
    y = 0.4 * stats.norm.ppf((np.arange(30) + 0.5) / 30)
    m = ig.Model()
    mu, sd = m.param("mu", ig.Flat()), m.param("sd", ig.LogFlat())
    m.observe("y", ig.Normal(mu, sd), y)
    post, expected = m.fit(seed=1, method="nuts"), stats.t(29, 0, stats.sem(y)).sf(0.6)
    assert post.prob(mu > 0.6) == pytest.approx(expected, rel=0.05, abs=0)
    assert 1 - post.prob(mu < 0.6) == pytest.approx(expected, rel=0.05, abs=0)


def test_an_event_that_is_never_reached_gets_a_bound():
    m = ig.Model()
    x = m.param("x", ig.Beta(2, 2), shape=200)
    post = m.fit(seed=1)
    found = post.prob(x.mean() > 0.7)
    assert found == 0 < post.mcse(x.mean() > 0.7) < found.bound < 1e-3
    assert str(found) == repr(pickle.loads(pickle.dumps(found))) == f"< {found.bound:.1g}"
