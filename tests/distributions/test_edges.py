"""Faults that have broken other Bayesian software, improper families, composites, and what users see."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import integrand.distributions as d
from integrand import graph as g
from integrand.distributions.steps import Steps
from integrand.runtime.errors import DataError, ModelError

INF = np.inf


def test_truncation_far_in_a_tail():
    tail = d.Normal(0, 1).truncated(40)
    assert tail.logpdf(40.01) == pytest.approx(3.289453481, abs=1e-9)
    assert tail.mean() == pytest.approx(40.02496885, abs=1e-8)
    assert np.all((tail.sample(1000, seed=1) > 40) & (tail.sample(1000, seed=1) < 41))


def test_a_difference_of_cdfs_does_not_cancel():
    assert_allclose(d.Normal(0, 1).log_between([11.5, -12.5], [12.5, -11.5]).value, -69.49371479, atol=1e-8)
    assert d.Normal(0, 1).truncated(11.5, 12.5).logpdf(12) == pytest.approx(-3.425223745, abs=1e-9)
    assert d.Beta(2, 40).logsf(0.9) == pytest.approx(-88.49248581, abs=1e-8)


@pytest.mark.parametrize("high", [INF, g.variable("high")])
def test_an_infinite_bound_has_finite_derivatives(high):
    both = g.variable("both", (2,))
    mass = d.Normal(both[0], both[1]).log_between(-1, high)
    point = {both: np.array([0, 1.0])} | dict.fromkeys(g.variables(g.constant(high)), INF)
    value, slopes = g.evaluate_at([mass, *g.gradient(mass, [both])], point)
    assert_allclose([value, *slopes], [-0.172753779, 0.287599971, -0.287599971], atol=1e-9)
    assert_allclose(g.hessian(mass, both, point), g.hessian(g.log_normal_cdf((1 + both[0]) / both[1]), both, point))


def test_the_t_cdf_has_a_slope_at_its_centre():
    x = g.variable("x")
    (slope,) = g.evaluate_at(g.gradient(d.StudentT(3, 0, 1).log_cdf(x), [x]), {x: 0})
    assert slope == pytest.approx(2 * stats.t.pdf(0, 3))


def test_limits_of_the_parameters():
    assert d.NegativeBinomial(4, 1e16).logpdf(7) == pytest.approx(-2.821100833, abs=1e-9)
    assert_array_equal(d.Poisson(0).logpdf([0, 1]), [0, -INF])
    assert_array_equal(d.Binomial(3, [[0], [1]]).logpdf([0, 3]), [[0, -INF], [-INF, 0]])
    assert_array_equal(d.Binomial(3, [0, 1]).ppf(0.5), [0, 3])
    assert_array_equal(d.Multinomial(2, [0, 1]).logpdf([[0, 2], [1, 1]]), [0, -INF])
    for sure, x in ((d.Binomial(0, 0.3), 0), (d.Geometric(1), 1), (d.NegativeBinomial(0, 2), 0), (d.Poisson(0), 0)):
        assert (sure.pdf(x), sure.cdf(x), sure.sample(), sure.median()) == pytest.approx((1, 1, x, x))


def test_densities_at_the_ends_of_the_support():
    assert_allclose(d.Gamma([0.5, 1, 2], 3).pdf(0), [INF, 3, 0])
    assert_allclose(d.Weibull([0.5, 1, 2], 2).pdf(0), [INF, 0.5, 0])
    assert_allclose(d.Beta(1, 3).pdf([0, 1]), [3, 0])
    assert [x.pdf(0) for x in (d.LogNormal(0, 1), d.InverseGamma(1, 1), d.LogFlat())] == [0, 0, 0]


def test_tiny_shapes():
    """The tolerances are five standard errors."""
    shares = d.Dirichlet([1e-4] * 3).sample(40_000, seed=1)
    assert_allclose(shares.sum(1), 1)
    assert_allclose(shares.mean(0), 1 / 3, atol=0.012)
    assert_allclose(d.Dirichlet([1e-4] * 3).var(), 0.222155576)
    assert d.Beta(1e-4, 3e-4).sample(40_000, seed=1).mean() == pytest.approx(0.25, abs=0.011)
    rng = np.random.default_rng(1)
    assert d.Dirichlet([1e-4] * 3).draw_log(rng, (40_000,))[:, 0].mean() == pytest.approx(-6666.666996, abs=236)
    assert d.Gamma(0.001, 1).draw_log(rng, (40_000,)).mean() == pytest.approx(-1000.575572, abs=25)
    assert d.Gamma(0.001, 1).cdf(1e-308) == pytest.approx(0.492, abs=5e-4)


def test_huge_counts():
    for ours in (d.Poisson(1e20), d.Binomial(1e20, 0.3)):
        assert stats.kstest((ours.sample(2000, seed=1) - ours.mean()) / ours.std(), "norm").pvalue > 1e-6


def test_the_inverse_wishart_takes_a_scale_and_not_its_inverse():
    scale = np.array([[2, 0.6], [0.6, 1]])
    assert_allclose(d.InverseWishart(6, scale).mean(), scale / 3)
    assert d.InverseWishart(6, scale).logpdf([[1, 0.2], [0.2, 0.5]]) == pytest.approx(-2.643653277, abs=1e-9)


@pytest.mark.parametrize(
    ("improper", "x", "log_density"),
    [
        (d.Flat(), 3, 0),
        (d.Flat(low=0), [-1, 1], [-INF, 0]),
        (d.Flat([0, 0], [2, INF]), 1, [-np.log(2), 0]),
        (d.Flat().truncated(high=1), [0, 2], [0, -INF]),
        (d.LogFlat(), 4, -np.log(4)),
        (d.LogFlat().truncated(high=5), 4, -np.log(4)),
        (d.FlatInteger(3), [2, 3, 3.5], [-INF, 0, -INF]),
        (d.Beta(0, 0), 0.2, -np.log(0.16)),
        (d.Dirichlet([0, 2]), [0.2, 0.8], np.log(4)),
        (d.JeffreysCovariance(2), 2 * np.eye(2), -3 * np.log(2)),
        (d.Mixture([0.5, 0.5], [d.Flat(), d.Uniform(0, 0.5)]), 0.2, np.log(1.5)),
    ],
    ids=repr,
)
def test_improper_families(improper, x, log_density):
    assert not improper.is_proper
    assert_allclose(improper.logpdf(x), log_density, atol=1e-15)
    assert np.isnan(improper.mean()).all()
    with pytest.raises(ModelError, match="improper"):
        improper.sample(2)


def test_bounds_make_improper_families_proper():
    limit = g.variable("limit")
    assert all(x.is_proper for x in (d.Flat(0, limit), d.LogFlat().truncated(1, limit), d.Flat(0).truncated(high=2)))
    haldane = d.Beta(0, 0).truncated(0.1, 0.9)
    assert haldane.pdf(0.5) == pytest.approx(4 / np.log(81))
    assert haldane.ppf(0.75) == pytest.approx(0.75)


def test_a_drawn_shape_of_zero_is_invalid_and_not_improper():
    a = g.variable("a")
    draws = d.Beta(a, 1).at({a: np.array([0.0, 1.0])}, ()).draw(np.random.default_rng(1), (2,))
    assert_array_equal(np.isnan(draws), [True, False])


@pytest.mark.parametrize(
    ("ours", "mean", "variance"),
    [
        (d.Normal(0, 1).truncated(1e4), 1e4 + 1e-4, 1e-8),
        (d.Normal(0, 1).truncated(1, 1 + 1e-5), 1 + 5e-6, 1e-10 / 12),
        (d.Cauchy(0, 1).truncated(-1, 1), 0, 4 / np.pi - 1),
        (d.Cauchy(0, 1).truncated(high=1), -INF, INF),
        (d.Pareto(1.5, 1).truncated(2), 6, INF),
        (d.Pareto(2.5, 1).truncated(2), 10 / 3, 80 / 9),
        (d.Discrete([0.5, 1.5, 4], [0.5, 0.25, 0.25]).truncated(1.5), 2.75, 1.5625),
        (d.Normal(0, 1).truncated(-1).truncated(0, 99), np.sqrt(2 / np.pi), 1 - 2 / np.pi),
        (d.Mixture([0.5, 0.5], d.Uniform([0, 2], [1, 3])).truncated(0.5), 23 / 12, 107 / 144),
        (d.Mixture([0.5, 0.5], [d.Discrete([0], [1]), d.Exponential(1)]).truncated(0), 0.5, 0.75),
    ],
    ids=repr,
)
def test_truncated_moments(ours, mean, variance):
    assert ours.mean() == pytest.approx(mean, rel=1e-10, abs=1e-12)
    assert ours.var() == pytest.approx(variance, rel=1e-5)


def test_truncation_to_a_range_that_may_be_empty():
    limit = g.variable("limit")
    densities = [x.log_density(1) for x in (d.Uniform(0, limit).truncated(1), d.Gamma(2, 1).truncated(1, limit))]
    assert g.evaluate_at(densities, {limit: 0.5}) == [-INF, -INF]


def test_a_hurdle_gives_its_atom_to_the_discrete_component():
    hurdle = d.Mixture([0.3, 0.7], [d.Discrete([0], [1]), d.Gamma(0.5, 2)])
    assert_allclose(hurdle.pdf([-1, 0, 1]), [0, 0.3, 0.7 * stats.gamma.pdf(1, 0.5, scale=0.5)])
    assert_allclose(hurdle.ppf([0.1, 0.65]), [0, stats.gamma.median(0.5, scale=0.5)])
    assert hurdle.cdf(0) == pytest.approx(0.3)
    hurdle.check_data("y", [0, 1.5])
    with pytest.raises(ModelError, match="single points"):
        hurdle.support.constrain(g.variable("u"), ())


def test_mixture_weights_may_vary_by_row():
    eta, y = g.variable("eta", (3,)), np.array([0, 0, 2])
    inflated = d.Mixture(g.stack([g.expit(eta), 1 - g.expit(eta)], -1), [d.Discrete([0], [1]), d.Poisson(2)])
    total = inflated.log_density(y).sum()
    at = np.array([-1, 0.5, 2])
    parts, slope = g.evaluate_at([inflated.component_log_densities(y), *g.gradient(total, [eta])], {eta: at})
    expected = np.column_stack([special.expit(at) * (y == 0), special.expit(-at) * stats.poisson.pmf(y, 2)])
    assert_allclose(np.exp(parts), expected)
    assert_allclose(slope, expected[:, 0] / expected.sum(1) - special.expit(at))


def test_mixtures_nest_and_truncate():
    inner = d.Mixture([0.5, 0.5], d.Normal([[0, 1], [3, 5]], 1).truncated(low=-1))
    outer = d.Mixture([0.2, 0.8], inner).truncated(high=4)
    x = np.linspace(-1, 4, 2001)
    assert_allclose(integrate.cumulative_simpson(outer.pdf(x), x=x), outer.cdf(x[1:]), atol=1e-9)
    assert stats.kstest(outer.sample(300, seed=1), outer.cdf).pvalue > 1e-6
    assert_allclose(d.Mixture([1], [d.Normal([0, 1], 1)]).logpdf(0), stats.norm.logpdf([0, 1]))


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: d.Normal(0, [1, -2]), DataError, r"sd\[1\] is -2, but Normal needs a finite number above 0"),
        (lambda: d.Normal(np.nan, 1), DataError, "Normal's mean is NaN"),
        (lambda: d.Normal(INF, 1), DataError, "mean is inf"),
        (lambda: d.Normal("a", 1), DataError, "Normal's mean must be numbers"),
        (lambda: d.Wishart(3e4, np.broadcast_to(1.0, (10**6, 10**6))), ModelError, "1,000,000 rows, which is past"),
        (lambda: d.LKJ(20_000, 1), ModelError, "20,000 rows, which is past"),
        (lambda: d.RandomWalk(10**10, 1), ModelError, "limit for RandomWalk"),
        (lambda: d.Normal(0, sigma=1), ModelError, r"Write Normal\(mean, sd\)"),
        (lambda: d.Normal(0, d.HalfNormal(1)), ModelError, "declare it first"),
        (lambda: d.Normal([0, 1], [1, 2, 3]), ModelError, r"mean has batch shape \(2,\) and sd has batch shape \(3,\)"),
        (lambda: d.Uniform(2, 1), DataError, "high is 1, but Uniform needs low below high"),
        (lambda: d.Flat(low=INF), DataError, "low is inf"),
        (lambda: d.Categorical(0.5), ModelError, "a vector"),
        (lambda: d.Categorical([[0.5, 0.5], [0.5, 0.4]]), DataError, r"sum of p\[1\] is 0.9"),
        (lambda: d.Discrete([1, 2, 3], [0.5, 0.5]), ModelError, "3 values but 2 probabilities"),
        (lambda: d.MvNormal([0, 0], [[1, 0], [0.5, 1]]), DataError, r"cov\[0, 1\] is 0 and cov\[1, 0\] is 0.5"),
        (lambda: d.MvNormal([0, 0], [[1, 2], [2, 1]]), DataError, "cov has the eigenvalue -1"),
        (lambda: d.MvNormal([0, 0, 0], np.eye(2)), ModelError, r"mean has shape \(3,\)"),
        (lambda: d.MvNormal([0, 0], [1, 1]), ModelError, "square matrix"),
        (lambda: d.Wishart(2, np.eye(3)), DataError, "df above 2"),
        (lambda: d.LKJ(g.variable("k"), 1), ModelError, "one known number"),
        (lambda: d.Mixture([0.5, 0.5], d.Normal([0, 1, 2], 1)), ModelError, "2 weights but 3 components"),
        (lambda: d.Mixture([0.5, 0.5], [d.Normal(0, 1), d.Dirichlet([1, 1])]), ModelError, "one shape"),
        (lambda: d.Exponential(1).truncated(high=-1), DataError, "none of the mass"),
        (lambda: d.Dirichlet([1, 1]).truncated(0), ModelError, "one number"),
        (lambda: d.Dirichlet([1, 1]).cdf([0.5, 0.5]), ModelError, "one number"),
        (lambda: d.Normal(0, 1).ppf(95), DataError, "q is 95"),
        (lambda: d.Normal(0, 1).sample(2.5), ModelError, "whole number"),
        (lambda: d.Normal(g.variable("mu"), 1).sample(2), ModelError, "depends on unknowns"),
        (
            lambda: d.Poisson(2).check_data("y", [1.5, 2.7, 4.2]),
            DataError,
            r"y\[0\] is 1.5, .*whole numbers",
        ),
        (lambda: d.Poisson(2).check_data("y", [2, -3]), DataError, r"y\[1\] is -3"),
        (lambda: d.Binomial([5, 2], 0.5).check_data("y", [3, 3]), DataError, r"y\[1\] is 3, .* from 0 to 2"),
    ],
)
def test_errors_name_the_value(act, error, message):
    with pytest.raises(error, match=message):
        act()


def test_what_users_see():
    t, mu = d.StudentT(65, 26.2, 1.32), g.variable("mu")
    assert (repr(t), t.df, type(t.df)) == ("StudentT(65, 26.2, 1.32)", 65, float)
    assert repr(d.Normal(mean=mu, sd=1).truncated(0)) == "Normal(mu, 1).truncated(low=0)"
    assert (repr(d.Flat()), repr(d.Flat(high=1)), repr(d.Flat(0, 1))) == ("Flat()", "Flat(high=1)", "Flat(0, 1)")
    assert d.Normal(mu, 1).mean() is mu
    assert d.Normal([mu, 0], 1).batch_shape == (2,)
    assert d.MvNormal(np.zeros((4, 2)), np.eye(2)).sample((5, 6)).shape == (5, 6, 4, 2)
    assert_array_equal(t.sample(3, seed=7), t.sample(3, seed=7))
    assert not hasattr(t, "sigma")


def test_building_and_drawing_load_no_scipy():
    code = "import sys, integrand.distributions as d; d.Normal(0, 1).logpdf(d.Gamma(2, 1).sample(3))"
    check = "; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code + check], timeout=60).returncode == 0


def test_a_list_of_weights_that_vary_by_row_has_an_entry_for_each_component():
    p, parts = np.array([0.1, 0.5, 0.8]), [d.Normal(0, 1), d.Normal(3, 1)]
    np.testing.assert_allclose(d.Mixture([p, 1 - p], parts).pdf(1), p * stats.norm.pdf(1) + (1 - p) * stats.norm.pdf(2))
    q = g.variable("q", (2,))
    with pytest.raises(ModelError, match="rows or components"):
        d.Mixture([q, 1 - q], parts)


@pytest.mark.slow
@pytest.mark.parametrize(("a", "b"), [(0.15, 40), (0.5, 0.5), (1, 1), (1.01, 900), (3, 2), (700, 0.9), (9e7, 5e7)])
def test_many_beta_draws_follow_their_own_shapes(a, b):
    """Long arrays are drawn by rejection in rounds. Correct code fails on one seed in a million."""
    first, second = np.array([a, 4.0]), np.array([b, 2.5])
    draws = d.Beta(first, second).sample(100_000, seed=1)
    for levels in stats.beta(first, second).cdf(draws).T:
        assert stats.kstest(levels, "uniform").pvalue > 1e-6


def test_a_component_that_is_never_chosen_draws_nothing():
    draws = d.Mixture([1, 0], [d.Beta([2, 3], 2), d.Beta([2, 3], 5)]).sample(500, seed=1)
    assert stats.kstest(stats.beta([2, 3], 2).cdf(draws).ravel(), "uniform").pvalue > 1e-6


@pytest.mark.parametrize(("low", "high"), [(-10, 9), (1, 1000), (-50_000, 49_999)])
def test_discrete_uniform_quantiles_at_the_steps(low, high):
    k, uniform = np.arange(low, high + 1), d.DiscreteUniform(low, high)
    assert_array_equal(uniform.ppf(stats.randint(low, high + 1).cdf(k)), k)
    assert_array_equal(uniform.ppf(uniform.cdf(k)), k)


def test_little_mass_across_the_edge_of_a_bin():
    mass = Steps([0, 1, 2, 3], [0.5, 1e-9, 0.5 - 1e-9]).log_between(1 - 2.0**-24, 1.5)
    assert float(mass) == pytest.approx(np.log(0.5 * 2.0**-24 + 0.5e-9), rel=1e-13)


@pytest.mark.parametrize("df", [0.01, 3])
@pytest.mark.parametrize("size", [1e90, 1e160, 1e300])
def test_t_tails_past_where_a_square_overflows(df, size):
    with mp.workdps(50):
        beyond = mp.betainc(df / 2, 0.5, 0, df / (df + mp.mpf(size) ** 2), regularized=True)
        below, within = float(mp.log(beyond / 2)), float(mp.log1p(-beyond))
    assert d.StudentT(df, 0, 1).logcdf(-size) == pytest.approx(below, rel=1e-12)
    assert d.StudentT(df, 0, 1).quantile(below, np.log1p(-np.exp(below))) == pytest.approx(-size, rel=1e-9)
    assert d.HalfStudentT(df, 1).logcdf(size) == pytest.approx(within, rel=1e-11, abs=0)


@pytest.mark.parametrize("shape", [1999, 2001, 1e6, 1e8])
def test_variance_of_a_steep_weibull(shape):
    with mp.workdps(50):
        exact = mp.gamma(1 + mp.mpf(2) / shape) - mp.gamma(1 + mp.mpf(1) / shape) ** 2
    assert d.Weibull(shape, 1).var() == pytest.approx(float(exact), rel=1e-8, abs=0)


def test_the_tabulated_moments_of_many_lifetimes_are_those_of_each():
    levels, shapes, knots = np.linspace(-7, 7, 200), [2, 0.5, 3], np.log([1, 4])
    many, few = (d.PiecewiseWeibull(x, shapes, knots) for x in (levels, levels[::9]))
    assert_allclose([many.mean()[::9], many.std()[::9]], [few.mean(), few.std()], rtol=1e-4)
