"""One mode, but an awkward shape: funnels, ridges, walls, kinks, extreme units and heavy tails."""

import numpy as np
from scipy import special, stats

import integrand as ig

from . import BruteForce, Distributed, Mean, NoMoment, Probability, Sd, around, case

SCHOOLS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def written_out(log_density, count):
    """Flat unknowns under one factor, which no rule can read."""
    m = ig.Model()
    unknowns = [m.param(name, ig.Flat()) for name in "xyz"[:count]]
    m.factor("density", log_density(*unknowns))
    return m, *unknowns


@case("auto", "nuts")
def funnel():
    m = ig.Model()
    v = m.param("v", ig.Normal(0, 3))
    m.param("x", ig.Normal(0, ig.exp(v / 2)), shape=9)
    return m, [Distributed(v, stats.norm(0, 3))]


@case("grid")
def funnel_in_a_factor():
    m, v, _ = written_out(lambda v, x: ig.Normal(0, 3).logpdf(v) + ig.Logistic(0, ig.exp(v / 2)).logpdf(x), 2)
    return m, [Distributed(v, stats.norm(0, 3))]


@case("grid", "nuts")
def banana():
    m, _, y = written_out(lambda x, y: ig.Normal(0, 1).logpdf(y) + ig.Logistic(y * y, 0.3).logpdf(x), 2)
    return m, [Distributed(y, stats.norm())]


@case("grid", "nuts")
def mixed_units():
    m, x, y = written_out(lambda x, y: ig.Logistic(3e-9, 1e-10).logpdf(x) + ig.StudentT(5, 1e9, 1e3).logpdf(y), 2)
    return m, [Distributed(x, stats.logistic(3e-9, 1e-10)), Distributed(y, stats.t(5, 1e9, 1e3))]


@case("grid")
def thin_ridge():
    m, x, y = written_out(lambda x, y: ig.Logistic(0, 1).logpdf(x) + ig.Logistic(x, 1e-4).logpdf(y), 2)
    return m, [Distributed(x, stats.logistic()), Distributed(y, stats.logistic())]


@case("grid")
def ridge_with_heavy_tails():
    """The data fix a + b near 0, so a is close to the product of two t densities."""
    m = ig.Model()
    a, b = m.param("a", ig.StudentT(4, 0, 100)), m.param("b", ig.StudentT(4, 0, 100))
    y = np.random.default_rng(0).normal(size=30)
    m.observe("y", ig.Normal(a + b, m.param("s", ig.HalfNormal(2))), y - y.mean())
    return m, [Distributed(x, stats.t(9, 0, 100 * np.sqrt(4 / 9))) for x in (a, b)]


@case("auto", "nuts")
def unidentified_sum():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1000), shape=4)
    m.observe("y", ig.Poisson(ig.exp(x.sum())), [500, 520, 480])
    return m, [Distributed(x[0], stats.norm(np.log(500) / 4, 1000 * np.sqrt(3 / 4)))]


@case("grid", "nuts")
def two_kinks():
    m, x, y = written_out(lambda x, y: -ig.abs(x - 0.3) - ig.abs(y - x), 2)
    return m, [Distributed(x, stats.laplace(0.3)), Distributed(y - x, stats.laplace())]


@case("grid", "nuts")
def mode_on_a_distant_wall():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1), shape=2)
    m.constrain(x > 3)
    return m, [Distributed(x[1], stats.truncnorm(3, np.inf))]


@case("grid", "nuts")
def triangle():
    m = ig.Model()
    x, y = m.param("x", ig.Uniform(0, 1)), m.param("y", ig.Uniform(0, 1))
    m.constrain(x + y < 1)
    return m, [Distributed(x, stats.beta(1, 2))]


@case("grid", "nuts")
def ordered_by_constraints():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1), shape=3)
    m.constrain(x[:-1] < x[1:])
    return m, [Probability(x[2] < [0, 1, 2], stats.norm.cdf([0, 1, 2]) ** 3)]


@case("auto", "nuts")
def truncated_far_in_a_tail():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1).truncated(low=40))
    return m, [Distributed(x, stats.truncnorm(40, np.inf))]


@case("auto", "nuts")
def separation_under_a_proper_prior():
    m = ig.Model()
    b = m.param("b", ig.Normal(0, 2.5))
    m.observe("y", ig.Bernoulli(ig.expit(b * np.array([-2, -1, 1, 2]))), [0, 0, 1, 1])
    exact = BruteForce(lambda b: 2 * special.log_expit([b, 2 * b]).sum(0) - b**2 / 12.5, around(2, 2, 20))
    return m, [Distributed(b, exact[0])]


@case("auto", "nuts")
def identity_link_by_calendar_year():
    """BDA3's airline accidents. The reference quantiles are from high-precision quadrature."""
    m, y = ig.Model(), [24, 25, 31, 31, 22, 21, 26, 20, 16, 22]
    alpha, beta = m.param("alpha", ig.Flat()), m.param("beta", ig.Flat())
    m.observe("y", ig.Poisson(alpha + beta * np.arange(1976, 1986)), y)
    return m, [Probability(beta < [-1.99443034, -0.94204903, 0.12244101], [0.025, 0.5, 0.975])]


@case("auto", "nuts")
def predictors_a_million_apart(rng):
    z, m = rng.normal(size=(60, 2)), ig.Model()
    x = np.column_stack([np.ones(60), np.arange(1964, 2024), 1e-3 * z[:, 0], 1e3 * (0.99 * z[:, 0] + 0.141 * z[:, 1])])
    y = 0.1 * (x[:, 1] - 2000) + z[:, 0] + rng.normal(size=60)
    beta = m.param("beta", ig.Flat(), shape=4)
    m.observe("y", ig.Normal(x @ beta, m.param("sigma", ig.LogFlat())), y)
    estimate, squares = np.linalg.lstsq(x, y, rcond=1e-20)[:2]
    return m, [Mean(beta, estimate), Sd(beta, np.sqrt(squares / 54 * np.square(np.linalg.pinv(x, 1e-20)).sum(1)))]


@case("nuts")
def three_hundred_scales():
    m, sd = ig.Model(), np.logspace(-3, 3, 300)
    x = m.param("x", ig.Normal(7, sd))
    return m, [Distributed(ig.square((x - 7) / sd).sum(), stats.chi2(300))]


def hierarchy(se):
    y, m = SCHOOLS[0], ig.Model()
    mu, tau = m.param("mu", ig.Normal(0, 10)), m.param("tau", ig.HalfCauchy(5))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=8), se), y)

    def log_density(mu, tau):
        rows = stats.norm.logpdf(y, mu[..., None], np.hypot(se, tau[..., None]))
        return rows.sum(-1) - mu**2 / 200 - np.log1p(tau**2 / 25)

    exact = BruteForce(log_density, np.linspace(-40, 50, 301), np.geomspace(1e-4, 1e3, 400))
    return m, [Distributed(mu, exact[0]), Distributed(tau, exact[1])]


@case("auto", "nuts", "gibbs")
def weakly_measured_effects():
    return hierarchy(SCHOOLS[1])


@case("auto", "nuts")
def strongly_measured_effects():
    return hierarchy(SCHOOLS[1] / 1000)


@case("auto", "nuts")
def effects_measured_both_ways():
    return hierarchy(np.logspace(-2, 2, 8))


@case("auto", "nuts")
def effects_far_beyond_their_errors():
    m, y = ig.Model(), np.array([-1.0, 0.5, 2.0, 0.1, -0.7])
    precision = m.param("precision", ig.Gamma(2, 1))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(0, precision**-0.5), shape=5), 1e-9), y)
    return m, [Distributed(precision, stats.gamma(4.5, scale=1 / (1 + y @ y / 2)))]


@case("auto", "nuts")
def density_with_no_finite_mode():
    """The effects hide in a factor, and the joint density grows without bound as tau shrinks."""
    y, m = np.random.default_rng(0).normal(0, 3, 20), ig.Model()
    tau, x = m.param("tau", ig.HalfNormal(5)), m.param("x", ig.Flat(), shape=20)
    m.factor("effects", ig.Normal(0, tau).logpdf(x))
    m.observe("y", ig.Normal(x, 1), y)
    exact = BruteForce(
        lambda tau: stats.norm.logpdf(y[:, None], 0, np.hypot(tau, 1)).sum(0) - tau**2 / 50, np.linspace(0, 12, 1201)
    )
    return m, [Distributed(tau, exact[0])]


@case("grid", "nuts")
def cauchy():
    m, x = written_out(ig.Cauchy(0, 1).logpdf, 1)
    return m, [Distributed(x, stats.cauchy())]


@case("auto", may_refuse=["nuts"])
def four_cauchys():
    m = ig.Model()
    x = m.param("x", ig.Cauchy(0, 1), shape=4)
    return m, [Distributed(x[0], stats.cauchy())]


@case("grid")
def tail_of_index_one_half():
    m, x = written_out(ig.StudentT(0.5, 0, 1).logpdf, 1)
    return m, [Distributed(x, stats.t(0.5)), NoMoment(x, "mean")]


@case("grid")
def bivariate_cauchy():
    m, _, y = written_out(lambda x, y: -1.5 * ig.log1p(x * x + y * y), 2)
    return m, [Distributed(y, stats.cauchy())]


@case("auto", "grid")
def two_observations():
    m = ig.Model()
    mu = m.param("mu", ig.Flat())
    m.observe("y", ig.Normal(mu, m.param("sigma", ig.LogFlat())), [1.0, 3.0])
    return m, [Distributed(mu, stats.cauchy(2, 1)), NoMoment(mu, "mean")]


@case("auto")
def rate_that_underflows():
    m = ig.Model()
    rate = m.param("rate", ig.Gamma(0.001, 0.001))
    m.observe("y", ig.Poisson(100 * rate), 0)
    return m, [Distributed(ig.log(rate), stats.loggamma(0.001, -np.log(100.001)))]


@case("auto", "nuts")
def measurement_error():
    """Chains seldom enter the tail in which the slope is large and the three true exposures lie close together."""
    m, centres, cases, trials = ig.Model(), 4.48 + 0.76 * np.array([10, 30, 50]), [21, 20, 15], [48, 34, 21]
    a, b = m.param("a", ig.Normal(0, np.sqrt(1000))), m.param("b", ig.Normal(0, np.sqrt(1000)))
    exposure = m.param("X", ig.Normal(centres, np.sqrt(81.14)))
    m.observe("y", ig.Binomial(trials, ig.expit(a + b * exposure)), cases)
    # By quadrature over each exposure, the central 95% of b is (-0.0038, 0.195).
    return m, [Probability(b < [-0.0038, 0.195], [0.025, 0.975]), Sd(a, 2.57, rtol=0.4)]


@case("auto", "nuts")
def four_schools_have_no_variance():
    m = ig.Model()
    mu, tau = m.param("mu", ig.Flat()), m.param("tau", ig.Flat(low=0))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=4), SCHOOLS[1][:4]), SCHOOLS[0][:4])
    return m, [NoMoment(mu, "std")]


@case("nuts")
def twenty_cauchys():
    m = ig.Model()
    x = m.param("x", ig.Cauchy(0, 1), shape=20)
    return m, [Distributed(x[0], stats.cauchy()), Distributed(x[-1], stats.cauchy())]


@case("auto")
def separated_groups():
    """Where a group has no successes, or no failures, its effect keeps one tail of its prior."""
    m, y = ig.Model(), np.array([0, 0, 0, 0, 8, 8, 8, 3, 5, 2, 0, 8])
    b = m.param("b", ig.Cauchy(0, 2.5), shape=12)
    m.observe("y", ig.Binomial(8, ig.expit(b)), y)

    def exact(successes):
        def log_density(angle):
            return stats.binom.logpmf(successes, 8, special.expit(2.5 * np.tan(angle)))

        return BruteForce(log_density, np.linspace(-np.pi / 2, np.pi / 2, 4001)[1:-1])[0]

    return m, [Distributed(ig.arctan(b[k] / 2.5), exact(y[k])) for k in (0, 4, 7)]


@case("nuts")
def coefficients_piled_at_zero():
    """The data fix their sum. Each may be the one that is large, and is otherwise spread over many powers of ten."""
    m, design, y = ig.Model(), np.array([[10, 10, 10], [2, 0, 0], [0, 2, 0]]), [15, 0.5, 0.3]
    b = m.param("b", ig.Gamma(1 / 6, 1), shape=3)
    m.observe("y", ig.Normal(design @ b, 1), y)

    def log_density(*roots):
        """Of their sixth roots."""
        means = (sum(weight * root**6 for weight, root in zip(row, roots, strict=True)) for row in design)
        return -sum(root**6 for root in roots) - sum((x - mean) ** 2 for x, mean in zip(y, means, strict=True)) / 2

    exact = BruteForce(log_density, *[np.linspace(0.0025, 1.1975, 240)] * 3)
    return m, [Distributed(b[k] ** (1 / 6), exact[k]) for k in range(3)]


@case("auto")
def years_in_a_box(rng):
    """The intercept's posterior is wider than its uniform prior, whose ends therefore cut the ridge."""
    years, m = np.arange(2001.0, 2016), ig.Model()
    y = rng.normal(0.2 * (years - 2008), 4)
    a, b = m.param("a", ig.Uniform(-1000, 1000)), m.param("b", ig.Uniform(-1000, 1000))
    m.observe("y", ig.StudentT(20, a + b * years, 4), y)

    def log_density(a, middle):  # the line's height in 2008, which fixes b given a
        line = a[..., None] + (middle - a)[..., None] / 2008 * years
        return stats.t.logpdf(y, 20, line, 4).sum(-1)

    exact = BruteForce(log_density, np.linspace(-999, 999, 1000), np.linspace(-12, 12, 200))
    return m, [Distributed(a, exact[0]), Distributed(a + 2008 * b, exact[1])]
