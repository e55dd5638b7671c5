"""Moments that do not exist are withheld, however a quantity comes by its heavy tail."""

import re

import numpy as np
import pytest
from scipy import integrate, special, stats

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


@pytest.mark.slow
@pytest.mark.parametrize(("count", "has_mean", "has_sd"), [(3, False, False), (4, True, False), (8, True, True)])
def test_the_sampled_scale_of_a_few_effects(count, has_mean, has_sd):
    """Under flat priors its tail index is the count less 2."""
    m = ig.Model()
    mu, tau = m.param("mu", ig.Flat()), m.param("tau", ig.Flat(low=0))
    effects = m.param("theta", ig.Normal(mu, tau), shape=count)
    m.observe("y", ig.Normal(effects, 12), [28, 8, -3, 7, -1, 1, 18, 12][:count])
    post = m.fit(seed=2, method="nuts")
    assert (np.isfinite(post.mean(tau)), np.isfinite(post.std(tau))) == (has_mean, has_sd)
    assert np.isfinite(post.std(effects)).all()


def test_predictions_after_a_grid():
    m = ig.Model()
    mu = m.param("mu", ig.Normal(0, 5))
    m.observe("y", ig.StudentT(5, mu, 1), np.linspace(-2, 3, 40))
    post = m.fit(seed=1)
    heavy = post.new(ig.StudentT(2, mu, 1))
    assert (post.mean(heavy), post.std(heavy)) == (pytest.approx(post.mean(mu)), np.inf)
    first, second = post.mean(ig.exp(mu)) * np.exp(2), post.mean(ig.exp(2 * mu)) * np.exp(8)
    assert post.std(ig.exp(post.new(ig.Normal(mu, 2)))) == pytest.approx(np.sqrt(second - first**2), rel=1e-3)


def test_a_count_too_wide_to_sum():
    m = ig.Model()
    p = m.param("p", ig.Beta(2, 20))
    post = m.fit(seed=1)
    count = post.new(ig.Binomial(8 * 10**9, p))
    assert post.prob(count > 8 * 10**8) == pytest.approx(stats.beta(2, 20).sf(0.1), abs=0.01)


def test_an_exponential_of_a_predicted_count_turns_on_the_rate_of_its_tail():
    """Given a Gamma(5, 3) mean, E z^k = (3 / (4 - z))^5."""
    m = ig.Model()
    rate = m.param("rate", ig.Gamma(5, 3))
    post = m.fit(seed=1)
    k = post.new(ig.Poisson(rate))
    assert (post.mean(5**k), post.std(2.1**k)) == (np.inf, np.inf)
    assert post.mean(1.5**k) == pytest.approx(1.2**5, rel=0.01)


def test_an_exponential_of_a_count_on_a_grid():
    m = ig.Model()
    k = m.param("k", ig.NegativeBinomial(1, 1))
    m.observe("y", ig.Binomial(k, 0.2), 1)
    post = m.fit(seed=1)  # the masses are k 0.4^k, up to a constant
    assert (post.mean(2**k), post.std(2**k), post.mean(3**k)) == (pytest.approx(18, rel=1e-4), np.inf, np.inf)
    assert not np.isfinite(post.mean(10 ** post.new(ig.Binomial(k, 0.5))))


@pytest.mark.parametrize("method", ["grid", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_ratio_of_independent_unknowns_keeps_the_mean_that_both_have(method):
    m = ig.Model()
    a, b = m.param("a", ig.StudentT(3, 1, 0.1)), m.param("b", ig.Gamma(1.5, 1))
    m.observe("y", ig.StudentT(4, a + b, 1e5), 0)
    found = m.fit(seed=1, method=method).estimates.moments(a / b)
    assert found.mean == pytest.approx(2, abs=5 * found.error + 0.005)
    assert not np.isfinite(found.sd)


@pytest.mark.slow
def test_a_mean_that_turns_on_a_power_of_the_log():
    def mean(power):
        m = ig.Model()
        x = m.param("x", ig.Flat(low=3))
        m.factor("tail", -2 * ig.log(x) - power * ig.log(ig.log(x)))
        return m.fit(seed=1).mean(x)

    assert not np.isfinite(mean(1))
    assert mean(2) == pytest.approx(1 / special.expn(2, np.log(3)), rel=0.01)


def test_predicted_cell_counts_are_bounded():
    m = ig.Model()
    cells = m.param("cells", ig.Dirichlet([1, 2, 2]))
    post = m.fit(seed=1)
    np.testing.assert_allclose(post.mean(post.new(ig.Multinomial(20, cells[::-1]))), [8, 8, 4], rtol=0.02)


def test_a_rate_that_underflows_far_out_leaves_a_waiting_time_its_mean():
    m = ig.Model()
    log_rate = m.param("log_rate", ig.Flat())
    m.observe("y", ig.Exponential(ig.exp(log_rate)), np.arange(1.0, 11))
    post = m.fit(seed=1, method="grid")
    assert post.mean(post.new(ig.Exponential(ig.exp(log_rate)))) == pytest.approx(55 / 9, rel=1e-3)


def test_what_is_undefined_in_some_draws_has_no_moments_and_says_so():
    m = ig.Model()
    x, noise = m.param("x", ig.Logistic(0, 1)), m.param("noise", ig.Normal(0, 1))
    m.observe("y", ig.StudentT(4, x, 1), 0)
    found = m.fit(seed=1).estimates.moments(ig.sqrt(x) * noise)
    assert np.isnan([found.mean, found.sd]).all()
    assert float(re.search(r"undefined in (.*)% of the draws", found.reason)[1]) == pytest.approx(50, abs=1)


def test_a_tail_at_zero_takes_no_moment_from_a_log_or_a_matrix():
    m = ig.Model()
    x = m.param("x", ig.Normal(1, 0.1))
    post = m.fit(seed=1)
    assert post.mean(ig.log(post.new(ig.Beta(ig.exp(x), 1)))) == pytest.approx(-np.exp(-0.995), rel=0.02)
    assert np.isfinite(post.std(post.new(ig.Wishart(4, ig.exp(x) * np.eye(2))))).all()


def test_a_vast_variance_leaves_the_mean_its_digits():
    m, y = ig.Model(), stats.norm.ppf((np.arange(12) + 0.5) / 12, 1)
    mu = m.param("mu", ig.Normal(0, 10))
    m.observe("y", ig.Normal(mu, m.param("sd", ig.HalfCauchy(2))), y)
    sds = np.geomspace(0.1, 1e5, 2001)
    variance = 1 / (0.01 + 12 / sds**2)
    mean = variance * y.sum() / sds**2
    mass = np.exp((mean**2 / variance - y @ y / sds**2) / 2) * np.sqrt(variance) / sds**11 / (4 + sds**2)
    assert m.fit(seed=1).mean(ig.exp(mu)) == pytest.approx(np.average(np.exp(mean + variance / 2), weights=mass), 1e-3)


@pytest.mark.parametrize("has_scale", [False, True])
def test_a_sampled_moment_that_rests_on_far_mass_is_withheld(has_scale):
    """At x = 200 the likelihood has fallen by e^-200 or less and the prior by e^-2, but exp(2 x) is e^400."""
    m, y = ig.Model(), [0.1, 0.5, -0.3, 1.2, 0.7, 0, 0.2, -0.8]
    x = m.param("x", ig.Normal(0, 100))
    m.observe("y", ig.Normal(x, m.param("s", ig.HalfCauchy(5))) if has_scale else ig.StudentT(4, x, 1), y)
    post = m.fit(seed=1, method="nuts")
    assert np.isnan(post.std(ig.exp(x)))
    assert 0.2 < post.std(x) < 0.5
    assert np.isfinite(post.given(x < 3).std(ig.exp(x)))


def test_a_value_that_rounds_to_its_bound_far_out_spoils_no_moment():
    """Two successes leave p the density 3 p² / (1 - 1/8) on (1/2, 1)."""
    m = ig.Model()
    p = m.param("p", ig.Uniform(0.5, 1))
    m.observe("y", ig.Bernoulli(p), [1, 1])
    mean = integrate.quad(lambda p: np.log(p / (1 - p)) * 24 / 7 * p**2, 0.5, 1)[0]
    assert m.fit(seed=1, method="grid").mean(ig.logit(p)) == pytest.approx(mean, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["centred", "non-centred", "integrated out"])
def test_a_horseshoe_s_local_scales_have_no_sd(spelling):
    """The prior falls as the square of a scale, and the likelihood as its first power, which leaves an index of 2."""
    rng, m = np.random.default_rng(0), ig.Model()
    x, local = rng.normal(size=(20, 30)), m.param("local", ig.HalfCauchy(1), shape=30)
    if spelling == "integrated out":
        m.observe("y", ig.Normal(x @ m.param("b", ig.Normal(0, 0.1 * local)), 1), rng.normal(2 * x[:, 0]))
    else:
        b = m.param("b", ig.Normal(0, 0.1 * local if spelling == "centred" else 1), shape=30)
        m.observe("y", ig.Poisson(20 * ig.exp(b if spelling == "centred" else 0.1 * local * b)), rng.poisson(20, 30))
    post = m.fit(seed=1)
    assert not np.isfinite(post.std(local)).any() and not np.isinf(post.mean(local)).any()


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "has_mean", "has_sd"), [(1, False, False), (3, True, False), (8, True, True)])
def test_the_precision_of_many_sampled_effects_has_the_tail_of_its_prior(shape, has_mean, has_sd):
    """The likelihood stays positive as their sd goes to 0, so its gamma prior gives 1 / sd² the index shape / 2."""
    rng, m = np.random.default_rng(0), ig.Model()
    sd = m.param("sd", ig.Gamma(shape, shape))
    effects = m.param("effects", ig.Normal(m.param("mu", ig.Normal(0, 3)), sd), shape=30)
    m.observe("y", ig.Binomial(20, ig.expit(effects)), rng.binomial(20, special.expit(rng.normal(size=30))))
    post = m.fit(seed=1)
    assert (np.isfinite(post.mean(sd**-2)), np.isfinite(post.std(sd**-2))) == (has_mean, has_sd)


@pytest.mark.slow
def test_a_small_far_mode_is_not_taken_for_a_heavy_tail():
    m = ig.Model()
    x = m.param("x", ig.Flat(), shape=13)
    m.factor("modes", ig.log(0.975 * ig.exp(-0.5 * x[0] ** 2) + 0.025 * ig.exp(-0.5 * (x[0] - 25) ** 2)))
    m.observe("y", ig.StudentT(30, x[1:], 1), np.zeros(12))
    post = m.fit(seed=1, method="nuts", init={"x": np.append(25, np.zeros(12))})
    assert post.mean(x[0]) == pytest.approx(0.025 * 25, abs=4 * post.mcse(x[0]))
    assert post.std(x[0]) == pytest.approx(np.sqrt(1 + 25**2 * 0.025 * 0.975), rel=0.2)


def test_a_rare_indicator_gets_no_caution_about_long_tails():
    m = ig.Model()
    p = m.param("p", ig.LogNormal(-6, 0.1))
    m.observe("y", ig.StudentT(4, p, 1), [0.1, 0.3])
    m.param("z", ig.Bernoulli(ig.minimum(p, 1)), shape=3)
    assert "extreme" not in str(m.fit(seed=1, method="nuts"))


def test_a_mean_that_a_handful_of_draws_make_up_is_withheld():
    """It is exp(55), and the average of the draws is a hundred million times less."""
    m = ig.Model()
    m.param("y", ig.Poisson(ig.exp(m.param("a", ig.Normal(0, 10)) + m.param("b", ig.Normal(0, 10**0.5)))))
    mean = m.fit(seed=1).mean("y")
    assert np.isnan(mean) or mean == pytest.approx(np.exp(55))


def test_a_scale_with_a_wide_range_has_no_tail_at_its_upper_end():
    """Given the scales the mean is normal, with a variance of (1 / 4 + (xi sd)²) / 6."""
    rng, m, group = np.random.default_rng(0), ig.Model(), np.arange(24) // 4
    xi, sd = m.param("xi", ig.Uniform(0, 100)), m.param("sd", ig.Uniform(0, 100))
    effects = m.param("e", ig.Normal(0, sd), 6)
    m.observe(
        "y", ig.Normal(m.param("mean", ig.Flat()) + xi * effects[group], 1), rng.normal(rng.normal(size=6)[group])
    )
    post = m.fit(seed=1)
    assert post.std("mean") ** 2 == pytest.approx(post.mean((0.25 + (xi * sd) ** 2) / 6), rel=0.05)


def test_a_covariance_on_a_grid_has_the_sd_of_its_inverse_wishart():
    y = np.random.default_rng(0).normal(size=(9, 2))
    program = "data { vector[2] y[9]; } parameters { cov_matrix[2] S; } model { y ~ multi_normal([0, 0], S); }"
    post = ig.from_stan(program, {"y": y}).fit(seed=1, method="grid")
    assert post.std("S[1, 1]") == pytest.approx(stats.invwishart(6, y.T @ y).var()[0, 0] ** 0.5, rel=0.02)
