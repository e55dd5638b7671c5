"""Thresholds that are compared with data, against sums over the intervals between the data."""

import numpy as np
import pytest
from scipy import special, stats

import integrand as ig

X = np.array([1.0, 2, 2, 3.5, 4, 7, 8, 9])
Y = np.array([0.3, -0.4, 0.9, 0.2, 1.4, 0.8, 1.1, 0.7])
EDGES = np.array([-np.inf, 1, 2, 3.5, 4, 7, 8, 9, np.inf])


def exact(prior):
    """The log evidence, and the probability that the threshold is below each edge."""
    inside = np.clip(EDGES[1:], None, 10) - 0.1
    likelihoods = stats.norm.logpdf(Y, inside[:, None] < X, 0.7).sum(1)
    with np.errstate(divide="ignore"):
        terms = likelihoods + np.log(np.diff(prior.cdf(EDGES)))
    return special.logsumexp(terms), special.softmax(terms).cumsum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [lambda u: u < X, lambda u: ig.where(u >= X, 0, 1), lambda u: (u - X) / 3 < 0, lambda u: 1 - (2 * u >= 2 * X)],
    ids=["above", "where", "scaled", "complement"],
)
@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (ig.Normal(0, 30), stats.norm(0, 30)),
        (ig.Uniform(1.5, 8.2), stats.uniform(1.5, 6.7)),
        (ig.Exponential(1), stats.expon()),
    ],
    ids=["normal", "uniform", "exponential"],
)
def test_evidence_and_intervals(step, prior, law):
    m = ig.Model()
    u = m.param("u", prior)
    m.observe("y", ig.Normal(step(u), 0.7), Y)
    post, (log_evidence, below) = m.fit(seed=1), exact(law)
    assert post.method == "grid"
    assert float(post.log_evidence()) == pytest.approx(log_evidence, abs=1e-3)
    np.testing.assert_allclose(post.prob(u < EDGES[1:-1]), below[:-1], atol=2e-3)


def test_a_threshold_for_data_that_a_delay_picks():
    m, rows, prior = ig.Model(), np.arange(2, 8), stats.uniform(1.5, 6.7)
    u, delay = m.param("u", ig.Uniform(1.5, 8.2)), m.param("delay", ig.DiscreteUniform(0, 2))
    m.observe("y", ig.Normal(u < ig.constant(X)[rows - delay], 0.7), Y[rows])
    is_above = np.clip(EDGES[1:], None, 10)[:, None, None] - 0.1 < X[rows - np.arange(3)[:, None]]
    masses = stats.norm.pdf(Y[rows], is_above, 0.7).prod(-1) * np.diff(prior.cdf(EDGES))[:, None] / 3
    post = m.fit(seed=1)
    assert "interval" in post.explain()
    assert float(post.log_evidence()) == pytest.approx(np.log(masses.sum()), abs=1e-3)
    assert post.prob(delay == 1) == pytest.approx(masses[:, 1].sum() / masses.sum(), abs=2e-3)


def test_a_broken_stick_is_left_whole():
    m = ig.Model()
    u = m.param("u", ig.Uniform(0, 10))
    m.observe("y", ig.Normal(ig.where(u < X, (X - u) / 4, 0), 0.7), Y)
    assert "interval" not in m.fit(seed=1).explain()


def test_a_flat_threshold_is_improper():
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("u", ig.Flat()) < X, 0.7), Y)
    with pytest.raises(ig.ImproperPosteriorError):
        m.fit(seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["ordered", "bounded"])
def test_two_thresholds_in_order(spelling):
    m = ig.Model()
    if spelling == "ordered":
        first, second = m.param("u", ig.Uniform(0, 10), shape=2, ordered=True)
    else:
        first = m.param("first", ig.Uniform(0, 10))
        second = m.param("second", ig.Uniform(first, 10))
    m.observe("y", ig.Normal(0.5 * (first < X) + 0.5 * (second < X), 0.3), Y)
    post = m.fit(seed=1)
    a, b = np.meshgrid(*[np.arange(0.0125, 10, 0.025)] * 2, indexing="ij")
    weights = stats.norm.pdf(Y, 0.5 * (a[..., None] < X) + 0.5 * (b[..., None] < X), 0.3).prod(-1)
    weights *= ((a < b) + (a == b) / 2) / (1 if spelling == "ordered" else 10 - a)
    assert "interval" in post.explain() and post.prob(first <= second) == 1
    for x, values in ((first, a), (second, b)):
        assert post.mean(x) == pytest.approx(np.average(values, weights=weights), abs=5 * post.mcse(x))
