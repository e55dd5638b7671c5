"""Improper posteriors that only a path through several unknowns, or a plateau, shows."""

import numpy as np
import pytest

import integrand as ig


def rates_beside(count, prior):
    """Beta-binomial rates, whose likelihood tends to a constant as a + b grows, tied to `count` further unknowns."""
    rng, m = np.random.default_rng(0), ig.Model()
    a, b = m.param("a", prior), m.param("b", prior)
    m.observe("y", ig.Binomial(20, m.param("rate", ig.Beta(a, b), shape=70)), rng.binomial(20, rng.beta(3, 14, 70)))
    m.observe(
        "z", ig.StudentT(4, m.param("others", ig.StudentT(5, a / (a + b), 1), shape=count), 1), rng.normal(size=count)
    )
    return m


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("count", [14, 300])
def test_a_ridge_of_two_improper_unknowns_is_found_among_many_proper_ones(count, method):
    with pytest.raises(ig.ImproperPosteriorError, match="goes to infinity"):
        rates_beside(count, ig.Flat(low=0)).fit(seed=1, method=method)


def test_the_same_ridge_under_a_prior_that_falls_fast_enough_is_fitted():
    m = rates_beside(14, ig.Flat(low=0))
    m.factor("prior", -2.5 * ig.log(m["a"] + m["b"]))
    assert m.fit(seed=1).median(m["a"] / (m["a"] + m["b"])) == pytest.approx(3 / 17, abs=0.04)


def decay(prior, sd=0.1):
    t, m = np.linspace(0.5, 5, 8), ig.Model()
    m.observe(
        "y",
        ig.Normal(5 * ig.exp(-m.param("k", prior) * t), sd),
        np.random.default_rng(0).normal(5 * np.exp(-0.7 * t), 0.1),
    )
    return m


@pytest.mark.parametrize("method", ["auto", "grid", "nuts"])
@pytest.mark.parametrize("sd", [0.1, 0.5, 2])
def test_a_decay_rate_whose_likelihood_levels_off(method, sd):
    with pytest.raises(ig.ImproperPosteriorError, match="k goes to infinity"):
        decay(ig.Flat(low=0), sd).fit(seed=1, method=method)


@pytest.mark.parametrize("prior", [ig.HalfCauchy(1), ig.Uniform(0, 1e12), ig.LogNormal(0, 100)], ids=repr)
def test_the_same_rate_under_a_proper_prior(prior):
    assert decay(prior).fit(seed=1).median("k") == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("family", [lambda eta: ig.Normal(eta, 1), lambda eta: ig.Poisson(ig.exp(eta))])
def test_a_flat_intercept_beside_effects_with_a_flat_mean_is_redundant(family):
    m = ig.Model()
    effects = m.param("effects", ig.Normal(m.param("mean", ig.Flat()), m.param("sd", ig.HalfNormal(1))), 5)
    m.observe("y", family(m.param("intercept", ig.Flat()) + effects), [3, 1, 4, 1, 5])
    with pytest.raises(ig.ImproperPosteriorError, match=r"along \(mean, intercept\)"):
        m.fit(seed=1)


def test_a_floor_under_a_rate_leaves_flat_coefficients_improper():
    m, x = ig.Model(), np.arange(12)
    rate = ig.maximum(m.param("a", ig.Flat()) + m.param("b", ig.Flat()) * x, 1e-3)
    m.observe("y", ig.Poisson(rate), np.random.default_rng(0).poisson(1 + x / 2))
    with pytest.raises(ig.ImproperPosteriorError):
        m.fit(seed=1)
