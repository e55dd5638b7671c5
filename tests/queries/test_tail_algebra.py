"""Which moments exist, by hand: the algebra of tails, poles, and point masses at zero."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, special, stats

import integrand as ig

NEITHER, MEAN, BOTH = (False, False), (True, False), (True, True)
SCORES = stats.norm.ppf((np.arange(8) + 0.5) / 8)


def existing(post, x):
    return bool(np.isfinite(post.mean(x)).all()), bool(np.isfinite(post.std(x)).all())


@cache
def proportions():
    m = ig.Model()
    a, b = m.param("a", ig.Beta(1, 1)), m.param("b", ig.Beta(1, 1))
    m.observe("x", ig.Binomial(200, a), 100)
    m.observe("y", ig.Binomial(200, b), 40)
    return m.fit(seed=1), a, b


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: 1 / (a - b), NEITHER),
        (lambda a, b: a / (a - b), NEITHER),
        (lambda a, b: ig.tan(3 * a), NEITHER),
        (lambda a, b: ig.exp(1 / a), NEITHER),
        (lambda a, b: abs(a - b) ** -0.6, MEAN),
        (lambda a, b: a / b, BOTH),
        (lambda a, b: a / (1 - a) * (1 - b) / b, BOTH),
        (lambda a, b: 1 / (a + b), BOTH),
        (lambda a, b: ig.log(abs(a - b)), BOTH),
        (lambda a, b: 1 / ig.maximum(a - b, 0.01), BOTH),
        (lambda a, b: (ig.exp(a) - ig.exp(b)) / (a - b), BOTH),  # the pole is removable
    ],
)
def test_functions_of_two_proportions(function, expected):
    post, a, b = proportions()
    assert existing(post, function(a, b)) == expected


def test_an_event_removes_a_pole_only_if_it_keeps_clear_of_it():
    post, a, b = proportions()
    assert existing(post.given(a > b), 1 / (a - b)) == NEITHER
    assert existing(post.given(a > b + 0.1), 1 / (a - b)) == BOTH


def test_a_prediction_has_the_poles_of_its_mean():
    post, a, b = proportions()
    assert existing(post, post.new(ig.Normal(1 / (a - b), 1))) == NEITHER


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda k, j: k / j, NEITHER),
        (lambda k, j: k / (k + j), NEITHER),
        (lambda k, j: ig.log(k), NEITHER),
        (lambda k, j: k / (j + 1), BOTH),
        (lambda k, j: ig.where(j > 0, k / j, 0), BOTH),
    ],
)
def test_predicted_counts_can_be_zero(function, expected):
    post, a, b = proportions()
    assert existing(post, function(post.new(ig.Poisson(100 * a)), post.new(ig.Poisson(200 * b)))) == expected


def test_each_element_is_judged_by_itself():
    m = ig.Model()
    p = m.param("p", ig.Beta([1, 3, 0.5], 5))
    post = m.fit(seed=1)
    assert np.isfinite(post.mean(1 / p)).tolist() == [False, True, False]
    assert np.isfinite(post.std(1 / (p - np.array([0.5, 2, -1])))).tolist() == [False, True, True]


@pytest.mark.parametrize("method", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (ig.HalfCauchy(1), NEITHER),
        (ig.Exponential(1), NEITHER),
        (ig.HalfNormal(2), NEITHER),
        (ig.HalfNormal(0.3), BOTH),
        (ig.Uniform(0, 1), BOTH),
    ],
)
def test_a_lognormal_prediction_needs_a_light_prior_on_its_sd(prior, expected, method):
    """Its k-th moment is the mean of exp(k² sd² / 2), and the likelihood falls only as a power of the sd."""
    m = ig.Model()
    mu, sd = m.param("mu", ig.Normal(0, 1)), m.param("sd", prior)
    m.observe("y", ig.Normal(mu, sd), 0.4 * SCORES)
    post = m.fit(seed=1, method=method)
    for x in (post.new(ig.LogNormal(mu, sd)), ig.exp(post.new(ig.Normal(mu, sd))), ig.exp(mu + sd**2 / 2)):
        assert existing(post, x) == expected
    assert existing(post, post.new(ig.LogNormal(mu, sd), 5).sum()) == expected
    assert existing(post, post.new(ig.Normal(mu, sd))) == existing(post, ig.exp(mu)) == BOTH


@pytest.mark.parametrize(
    ("prior", "expected"), [(ig.Gamma(2, 1), NEITHER), (ig.Uniform(1.5, 20), MEAN), (ig.Uniform(2.5, 20), BOTH)]
)
def test_a_pareto_value_is_as_heavy_as_its_least_shape(prior, expected):
    m = ig.Model()
    shape = m.param("shape", prior)
    y = m.observe("y", ig.Pareto(shape, 1), [np.nan, *stats.pareto(3.3).ppf((np.arange(40) + 0.5) / 40)])
    post = m.fit(seed=1)
    assert existing(post, post.new(ig.Pareto(shape, 1))) == existing(post, y[0]) == expected


@pytest.mark.parametrize(
    ("least", "prior", "expected"),
    [(1, ig.Exponential(0.05), NEITHER), (2, ig.Exponential(0.05), MEAN), (2, ig.Gamma(2, 0.1), BOTH)],
)
def test_a_t_whose_degrees_of_freedom_approach_the_limit(least, prior, expected):
    """The variance is the mean of df / (df - 2), which is finite only if the density vanishes at 2."""
    m = ig.Model()
    df = least + m.param("excess", prior)
    m.observe("y", ig.StudentT(df, 0, 1), SCORES)
    post = m.fit(seed=1)
    assert existing(post, post.new(ig.StudentT(df, 0, 1))) == expected


def test_the_exponential_of_a_gamma_turns_on_its_rate():
    m = ig.Model()
    x = m.param("x", ig.Gamma(2, 2))
    post = m.fit(seed=1)
    assert [existing(post, ig.exp(k * x)) for k in (0.5, 1.5, 2.5)] == [BOTH, MEAN, NEITHER]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts", "gibbs", "laplace"])
def test_the_mean_of_four_schools_has_no_sd(method):
    m = ig.Model()
    mu, tau = m.param("mu", ig.Flat()), m.param("tau", ig.Flat(low=0))
    theta = m.param("theta", ig.Normal(mu, tau), shape=4)
    m.observe("y", ig.Normal(theta, [15, 10, 16, 11]), [28, 8, -3, 7])
    post = m.fit(seed=1, method=method, check=False)
    assert [existing(post, x) for x in (mu, theta, post.new(ig.Normal(mu, tau)))] == [MEAN, BOTH, MEAN]
    assert post.std(mu) == np.inf


@pytest.mark.slow
def test_effects_that_are_written_non_centred_do_not_grow_with_their_scale():
    m = ig.Model()
    tau = m.param("tau", ig.HalfCauchy(5))
    theta = tau * m.param("z", ig.Normal(0, 1), shape=2)
    m.observe("y", ig.Normal(theta, 1), [1, 2])
    post = m.fit(seed=1, method="nuts", check=False)
    assert [existing(post, x) for x in (ig.exp(theta), tau**2)] == [BOTH, MEAN]


def test_a_moment_beyond_the_nodes_gets_a_quadrature_of_its_own():
    m = ig.Model()
    u = m.param("u", ig.Normal(0, 3))
    m.observe("y", ig.StudentT(4, u, 1e5), 0)
    assert m.fit(seed=1).std(ig.exp(u)) == pytest.approx(stats.lognorm(3).std(), rel=1e-3)


# Ratkowsky (1983), Nonlinear Regression Modeling: the ages and lengths of 27 dugongs.
AGE = np.array([1, 1.5, 1.5, 1.5, 2.5, 4, 5, 5, 7, 8, 8.5, 9, 9.5, 9.5, 10, 12, 12, 13, 13, 14.5, 15.5, 15.5, 16.5, 17,
                22.5, 29, 31.5])  # fmt: skip
LENGTH = np.array([1.8, 1.85, 1.87, 1.77, 2.02, 2.27, 2.15, 2.26, 2.47, 2.19, 2.26, 2.4, 2.39, 2.41, 2.5, 2.32, 2.32,
                   2.43, 2.47, 2.56, 2.65, 2.47, 2.64, 2.56, 2.7, 2.72, 2.57])  # fmt: skip


@pytest.mark.slow
def test_a_normal_prior_leaves_the_dugongs_every_moment():
    """Most of the asymptote's variance comes from a millionth of the mass, where the curve is a straight line."""
    m = ig.Model()
    alpha, beta = m.param("alpha", ig.Normal(0, 1000)), m.param("beta", ig.Normal(0, 1000))
    decay, sd = m.param("decay", ig.Uniform(0.5, 1)), m.param("sd", ig.Uniform(0, 1))
    m.observe("y", ig.Normal(alpha - beta * decay**AGE, sd), LENGTH)

    logits, s = np.linspace(-12, 25, 800), np.geomspace(0.04, 1, 150)[:, None]
    curve = -((0.5 + 0.5 * special.expit(logits)[:, None]) ** AGE)
    left, singular, right = np.linalg.svd(np.stack([np.ones_like(curve), curve], -1), full_matrices=False)
    along = LENGTH @ left
    variances = s[..., None] ** 2 + 1e6 * singular**2
    log_density = -0.5 * (np.log(variances) + along**2 / variances).sum(-1) - 24 * np.log(s)
    log_density += -0.5 * (LENGTH @ LENGTH - (along**2).sum(-1)) / s**2 + stats.logistic.logpdf(logits)
    mean = (right[..., 0] * 1e6 * singular * along / variances).sum(-1)
    variance = (right[..., 0] ** 2 * 1e6 * s[..., None] ** 2 / variances).sum(-1)
    total, first, second = (
        integrate.trapezoid(np.exp(log_density - log_density.max()) * x).sum() for x in (1, mean, mean**2 + variance)
    )
    post = m.fit(seed=1)
    assert post.mean(alpha) == pytest.approx(first / total, rel=1e-3)
    assert post.std(alpha) == pytest.approx(np.sqrt(second / total - (first / total) ** 2), rel=0.01)


@pytest.mark.slow
def test_a_normal_prior_leaves_the_mean_of_an_autoregression_its_sd():
    """Near a unit root the data say nothing of the mean, so its draws look heavy-tailed."""
    y = 579 + np.random.default_rng(3).normal(size=40).cumsum() * 0.3
    m = ig.Model()
    mu, phi = m.param("mu", ig.Normal(579, 10)), m.param("phi", ig.Uniform(-1, 1))
    m.factor("y", ig.Normal(mu + phi * (y[:-1] - mu), 0.3).log_density(y[1:]))
    assert existing(m.fit(seed=1), mu) == existing(m.fit(seed=1, method="nuts", check=False), mu) == BOTH

    phis = np.tanh(np.linspace(-4, 12, 4001))
    residuals = y[1:] - 579 - np.outer(phis, y[:-1] - 579)
    variance = 1 / (0.01 + 39 * (1 - phis) ** 2 / 0.09)
    mean = variance * (1 - phis) * residuals.sum(1) / 0.09
    mass = np.exp(mean**2 / variance / 2 - (residuals**2).sum(1) / 0.18) * np.sqrt(variance) * (1 - phis**2)
    sd = np.sqrt(np.average(variance + (mean - np.average(mean, weights=mass)) ** 2, weights=mass))
    assert m.fit(seed=1).std(mu) == pytest.approx(sd, rel=1e-3)


@pytest.mark.slow
def test_a_far_moment_of_a_signed_ratio():
    m = ig.Model()
    a, b = m.param("a", ig.Normal(1, 1)), m.param("b", ig.LogNormal(0, 3))
    m.observe("y", ig.StudentT(4, a + ig.expit(b), 1e5), 0)
    assert m.fit(seed=1).std(a / b) == pytest.approx(np.sqrt(2 * np.exp(18) - np.exp(9)), rel=1e-3)


@pytest.mark.slow
def test_a_ratio_stays_put_along_the_ridge_of_a_saturation_curve():
    """Far out the curve is a line, whose slope the data fix however large its two unknowns are."""
    m = ig.Model()
    top, half = m.param("top", ig.Cauchy(0, 2.5)), m.param("half", ig.InverseGamma(0.5, 0.5))
    x = np.array([0.5, 2.5])
    m.observe("y", ig.Normal(top * x / (half + x), 0.5), [1.5, 2.6])
    post = m.fit(seed=1)
    assert [existing(post, x) for x in (top, top / half)] == [MEAN, BOTH]


def test_a_likelihood_with_a_floor_leaves_a_cauchy_prior_no_mean():
    m = ig.Model()
    u = m.param("u", ig.Cauchy(0, 2.5))
    m.observe("y", ig.Mixture([0.9, 0.1], [ig.Normal(u, 1), ig.Normal(0, 30)]), SCORES)
    assert existing(m.fit(seed=1), u) == NEITHER


def test_long_tails_that_one_closed_form_drives_come_from_quadrature():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1))
    post = m.fit(seed=1)
    assert post.std(post.new(ig.LogNormal(x, 2))) == pytest.approx(np.sqrt(np.exp(10) - np.exp(5)))
    assert post.std(post.new(ig.Poisson(ig.exp(2 * x)))) == pytest.approx(np.sqrt(np.exp(8) - np.exp(4) + np.exp(2)))
    assert post.mean(x**10) == pytest.approx(9 * 7 * 5 * 3)
