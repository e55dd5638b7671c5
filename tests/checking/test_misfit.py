"""The standard checks find each kind of misfit, and pass right models."""

import numpy as np
import pytest

import integrand as ig
from integrand.checking.misfit import findings

X = np.linspace(-1, 1, 200)


def complaints(family, y):
    m = ig.Model()
    m.observe("y", family(m), y)
    post = m.fit(seed=1)
    return " ".join(each.complaint for each in findings(post, post.model.statement("y"))).strip()


def line(m):
    return ig.Normal(m.param("a", ig.Flat()) + m.param("b", ig.Flat()) * X, m.param("sd", ig.LogFlat()))


def counts(m):
    return ig.Poisson(m.param("rate", ig.Gamma(1, 0.1)))


def own_effects(m):
    return ig.Normal(m.param("a", ig.Normal(0, 1), shape=200), 0.1)


@pytest.mark.parametrize(
    ("family", "draw", "expected"),
    [
        (line, lambda rng: X + rng.normal(size=200) + 2 * X**2, "vary with the fitted mean"),
        (line, lambda rng: X + rng.exponential(size=200), "skewed to the right"),
        (line, lambda rng: X + rng.normal(size=200) + 8 * (X == 1), "outlier"),
        (counts, lambda rng: rng.poisson(4, 200) * (rng.random(200) < 0.85), "too many zeros"),
        (counts, lambda rng: rng.binomial(8, 0.6, 200), "too little spread out"),
    ],
)
def test_a_misfit_is_named(family, draw, expected):
    assert expected in complaints(family, draw(np.random.default_rng(1)))


@pytest.mark.slow
def test_right_models_seldom_raise_an_alarm():
    """At a rate of 1 in 40, four of 24 would do so one time in 400."""
    rng = np.random.default_rng(1)
    cases = [(line, X + rng.normal(size=200)) for _ in range(8)] + [(counts, rng.poisson(2, 200)) for _ in range(8)]
    cases += [(own_effects, rng.normal(size=200)) for _ in range(8)]
    assert sum(bool(complaints(*case)) for case in cases) < 4


@pytest.mark.slow
def test_effects_that_follow_their_own_few_rows_are_no_trend():
    rng, group = np.random.default_rng(1), np.arange(1600) // 8
    y = rng.logistic(size=1600) < rng.normal(size=200)[group]
    post = ig.regression("y ~ (1 | group)", {"y": 1 * y, "group": group}, "bernoulli").fit(seed=1)
    found = {x.statistic: x for x in findings(post, post.model.statement("y"))}
    assert 0.05 < found["trend of the residuals, χ²"].p_value < 0.95
