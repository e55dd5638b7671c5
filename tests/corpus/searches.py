"""Modes that are narrow, distant or many, so that a search can miss them or weigh them wrongly."""

import numpy as np
from scipy import special, stats

import integrand as ig

from . import BruteForce, Distributed, Probability, Refusal, around, case

ROOT_2PI = np.sqrt(2 * np.pi)


def padded(m):
    """Enough further unknowns, tied in, that no grid can take the model."""
    first = m.statements[0].expression
    m.param("padding", ig.StudentT(9, 0 * first.sum(), 1), shape=3)
    m.factor("tie", 0 * m["padding"].sum())
    return m


@case("auto", "nuts")
def clutter(rng):
    y, m = np.append(rng.normal(63, 1, 18), [-410, 655]), ig.Model()
    u = m.param("u", ig.Normal(0, 100))
    m.observe("y", ig.Mixture([0.9, 0.1], [ig.Normal(u, 1), ig.Normal(0, 500)]), y)

    def log_density(u):
        rows = np.logaddexp(np.log(0.9) + stats.norm.logpdf(y, u[:, None]), np.log(0.1) + stats.norm.logpdf(y, 0, 500))
        return rows.sum(1) + stats.norm.logpdf(u, 0, 100)

    return m, [Distributed(u, BruteForce(log_density, around(63, 0.3, 700, 2001))[0])]


@case("auto", "nuts")
def narrow_peak(rng):
    x, m = np.linspace(46, 56, 21), ig.Model()
    y = rng.normal(4 * np.exp(-((x - 51) ** 2) / 2), 0.3)
    u, size, s = m.param("u", ig.Normal(0, 100)), m.param("A", ig.Normal(0, 10)), m.param("s", ig.HalfNormal(2))
    m.observe("y", ig.Normal(size * ig.exp(-((x - u) ** 2) / 2), s), y)

    def log_density(u, s):  # A is integrated out in closed form
        f = np.exp(-((x - u[..., None]) ** 2) / 2)
        spread = s**2 + 100 * (f * f).sum(-1)
        squares = (y @ y - 100 * (f @ y) ** 2 / spread) / s**2
        return -(squares + np.log(spread) + u**2 / 1e4 + s**2 / 4) / 2 - 20 * np.log(s)

    exact = BruteForce(log_density, around(51, 0.03, 700, 801), np.geomspace(0.05, 8, 300))
    return m, [Distributed(u, exact[0]), Distributed(s, exact[1])]


@case("auto", "nuts")
def distant_majority(rng):
    y, m = rng.normal(np.repeat([5, 10_000], [4, 8]), 0.3), ig.Model()
    u = m.param("u", ig.Flat())
    m.observe("y", ig.StudentT(4, u, 0.3), y)
    exact = BruteForce(lambda u: stats.t.logpdf(y, 4, u[:, None], 0.3).sum(1), around(10_000, 0.1, 100, 1001))
    return m, [Distributed(u, exact[0])]


@case("auto", "nuts")
def cauchy_location(rng):
    """Each observation makes a mode of its own."""
    y, m = rng.normal([-30, -4, 3, 25, 60]), ig.Model()
    u = m.param("u", ig.Normal(0, 100))
    m.observe("y", ig.Cauchy(u, 1), y)
    exact = BruteForce(lambda u: stats.cauchy.logpdf(y, u[:, None]).sum(1) - u**2 / 2e4, np.linspace(-300, 300, 20_001))
    return m, [Distributed(u, exact[0])]


@case("auto", "nuts")
def frequency():
    t, m = np.linspace(0, 10, 60), ig.Model()
    f = m.param("f", ig.Uniform(0, 8))
    m.observe("y", ig.Normal(ig.sin(f * t), 0.5), np.sin(5.3 * t))
    exact = BruteForce(
        lambda f: -2 * np.square(np.sin(np.outer(f, t)) - np.sin(5.3 * t)).sum(1), np.linspace(0, 8, 8001)
    )
    return m, [Distributed(f, exact[0])]


def normal_mixture(weights, means, sds):
    m = ig.Model()
    x = m.param("x", ig.Flat())
    m.factor("modes", ig.Mixture(weights, ig.Normal(means, sds)).logpdf(x))
    cuts = np.ravel([means, np.add(means, sds)])
    return m, [Probability(x < cuts, stats.norm.cdf(cuts[:, None], means, sds) @ weights)]


@case("auto", "nuts")
def far_modes():
    return normal_mixture([0.3, 0.7], [-40, 300], [1, 2])


@case("auto")
def spike_on_a_slab():
    return normal_mixture([0.5, 0.5], [0, 0.5], [0.001, 10])


@case("auto")
def unequal_modes():
    m = ig.Model()
    x = m.param("x", ig.Mixture([0.2, 0.8], ig.Normal([-8, 6], [0.3, 1])))
    return padded(m), [Probability(x < 0, 0.2)]


def square_root(mean, y):
    m = ig.Model()
    x = m.param("x", ig.Normal(mean, 2))
    m.observe("y", ig.Normal(x**2, 0.2), y)
    exact = BruteForce(
        lambda x: stats.norm.logpdf([x, x * x], [[mean], [y]], [[2], [0.2]]).sum(0), around(0, 9, 5, 4000)
    )
    return m, [Probability(x < 0, exact.expect(lambda x: x < 0))]


@case("auto", "nuts", may_refuse=["laplace"])
def mirrored_modes():
    return square_root(1, 4.0)


@case("auto")
def mirrored_modes_off_the_grid():
    m, answers = square_root(0.5, 9.0)
    return padded(m), answers


@case(may_refuse=["auto"])
def mirrored_modes_beside_indicators():
    """Gibbs sweeps do not jump between modes."""
    m, answers = square_root(0.5, 9.0)
    m.observe("total", ig.Normal(m.param("z", ig.Bernoulli(0.5), shape=30).sum() + 0 * m["x"], 3), 15)
    return padded(m), answers


def two_wells(weight, place, width):
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 100), shape=2)
    near, far = ig.Normal(-5, 1).logpdf(x).sum(), ig.Normal(place, width).logpdf(x).sum()
    m.factor("modes", ig.logaddexp(np.log1p(-weight) + near, np.log(weight) + far))
    m.factor("cancel", -ig.Normal(0, 100).logpdf(x).sum())
    return m, [Probability(ig.abs(x[0] - place) < 6 * width, weight)]


@case("auto", "nuts")
def minor_narrow_mode():
    return two_wells(0.2, 8, 0.3)


@case("auto", "nuts")
def major_distant_mode():
    return two_wells(0.9, 150, 4.0)


@case("auto", "nuts")
def one_percent_mode():
    return two_wells(0.01, -60, 1.0)


@case("auto", "nuts")
def two_modes_in_each_element():
    m = ig.Model()
    x = m.param("x", ig.Mixture([0.5, 0.5], ig.Normal([-4, 4], 1)), shape=2)
    return m, [Probability(x > 0, 0.5), Probability(x[0] * x[1] > 0, 0.5)]


@case("grid", "nuts", init={"x": 437.02})
def mode_shown_by_init():
    m = ig.Model()
    x, y = m.param("x", ig.Flat(-1000, 1000)), m.param("y", ig.Normal(0, 1))
    m.factor("modes", ig.logaddexp(ig.Normal(0, 1).logpdf(x - y), ig.Normal(437, 0.01).logpdf(x)))
    return m, [Probability(x > 200, 0.5)]


@case("nuts", may_refuse=["gibbs", "laplace"], init={"x": np.full(4, 4.0)})
def mode_shown_by_init_in_four_dimensions():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 3), shape=4)
    m.factor("modes", ig.logaddexp(ig.Normal(0, 1).logpdf(x).sum(), ig.Normal(4, 0.1).logpdf(x).sum() + 4))
    near, far = stats.norm.pdf(0, 0, np.sqrt(10)) ** 4, np.exp(4) * stats.norm.pdf(4, 0, np.sqrt(9.01)) ** 4
    return m, [Probability(x.sum() > 12, far / (near + far))]


@case("auto", may_refuse=["gibbs"], init={"x": 100.0})
def init_at_a_negligible_mode():
    m = ig.Model()
    x, n = m.param("x", ig.Normal(0, 30)), m.param("n", ig.Poisson(5))
    m.factor("wells", ig.logaddexp(-0.5 * x**2, -8 - 2 * (x - 100) ** 2))
    m.observe("y", ig.Normal(n + 0.001 * x, 1), 4.0)
    return m, [Distributed(x, stats.norm(0, (1 + 1 / 900) ** -0.5))]


@case("auto", "nuts", "gibbs")
def narrow_modes_of_a_rate():
    m = ig.Model()
    x = m.param("x", ig.Gamma(2, 0.5))
    m.observe("y", ig.Poisson(20 * ig.exp(-((x - 3) ** 2)) + 1), [10] * 20)
    exact = BruteForce(
        lambda x: 20 * stats.poisson.logpmf(10, 20 * np.exp(-((x - 3) ** 2)) + 1) + np.log(x) - x / 2,
        np.linspace(0.01, 8, 4000),
    )
    return m, [Probability(x > 3, exact.expect(lambda x: x > 3))]


def absorption(prior_mean, prior_sd):
    """Swapping the two rates of every subject leaves the likelihood as it is."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(12), 9)
    hours = np.tile([0.25, 0.5, 1, 2, 4, 6, 9, 12, 24], 12)

    def log_concentration(logs):
        uptake, loss, clearance = (np.exp(logs[subject, k]) for k in range(3))
        return np.log(uptake * loss / clearance * (np.exp(-loss * hours) - np.exp(-uptake * hours)) / (uptake - loss))

    truth, m = np.log([1.5, 0.1, 3]) + rng.normal(0, [0.4, 0.25, 0.2], (12, 3)), ig.Model()
    mu, sd = m.param("mu", ig.Normal(prior_mean, prior_sd)), m.param("sd", ig.HalfNormal(0.5), shape=3)
    fitted = log_concentration(m.param("logs", ig.Normal(mu, sd), shape=(12, 3)))
    m.observe("y", ig.Normal(fitted, m.param("sigma", ig.HalfNormal(0.5))), rng.normal(log_concentration(truth), 0.15))
    return m, mu[0] < mu[1]


@case("auto")
def flip_flop_kinetics():
    m, is_swapped = absorption(np.zeros(3), 2)
    return m, [Probability(is_swapped, 0.5)]


@case("auto", init={"mu": np.log([0.1, 1.5, 3])})
def flip_flop_with_init_at_the_minor_mode():
    """The prior puts the swapped mode 20 log units lower."""
    m, is_swapped = absorption([0, -2, 1], 0.5)
    return m, [Probability(is_swapped, 0)]


@case("auto")
def modes_of_no_mass():
    """With five items the joint density peaks where one slope is huge and every ability is near 0."""
    rng, m = np.random.default_rng(1), ig.Model()
    correct = rng.logistic(size=(600, 5)) < 0.8 * (rng.normal(size=(600, 1)) - np.array([-3, -1.4, -0.3, -1.8, -2.8]))
    slope, difficulty = m.param("slope", ig.LogNormal(0, 0.5), shape=5), m.param("difficulty", ig.Normal(0, 3), shape=5)
    ability = m.param("ability", ig.Normal(0, 1), shape=(600, 1))
    m.observe("y", ig.Bernoulli(ig.expit(slope * (ability - difficulty))), correct)
    return m, [Probability(slope > 5, 0)]


@case("nuts")
def more_modes_than_can_be_found():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 3), shape=7)
    m.observe("y", ig.Normal(x**2, 0.2), np.arange(4.0, 11))
    return m, [Refusal(ig.UnreliableFitError, "modes")]


@case("nuts")
def floored_difference(rng):
    """A ballistic accumulator, with the usual floor on each row. As its width goes to 0, rounding makes peaks."""
    times, m = (0.5 + rng.uniform(0, 1, 80)) / rng.normal(4, 1, 80), ig.Model()
    gap, width, v = m.param("gap", ig.HalfNormal(1)), m.param("w", ig.HalfNormal(1)), m.param("v", ig.HalfNormal(5))

    def rows(gap, width, v, cdf, exp):
        low, high = (gap + width - width - times * v) / times, (gap + width - times * v) / times
        return (-v * cdf(low) + exp(-(low**2) / 2) / ROOT_2PI + v * cdf(high) - exp(-(high**2) / 2) / ROOT_2PI) / width

    densities = rows(gap, width, v, ig.normal_cdf, ig.exp)
    m.factor("times", ig.log(ig.where(densities < 1e-10, 1e-10, densities)))

    def log_density(gap, width, v):
        densities = rows(gap[..., None], width[..., None], v[..., None], special.ndtr, np.exp)
        return np.log(np.maximum(densities, 1e-10)).sum(-1) - (gap**2 + width**2 + v**2 / 25) / 2

    axes = np.linspace(0.02, 2, 70), np.linspace(0.02, 4.5, 70), np.linspace(0.5, 14, 90)
    return m, [Distributed(v, BruteForce(log_density, *axes)[2])]


@case("auto")
def expanded_half_cauchy(rng):
    """Gelman's parameter expansion. Where the precision underflows, the effects' marginal density soars."""
    group, m = np.repeat(np.arange(10), 10), ig.Model()
    y = rng.normal(0.3 * rng.normal(size=10)[group], 1)
    xi, precision = m.param("xi", ig.Normal(0, 25)), m.param("precision", ig.Gamma(0.5, 0.5))
    effects, s = m.param("e", ig.Normal(0, 1 / ig.sqrt(precision)), 10), m.param("s", ig.Uniform(0, 10))
    m.observe("y", ig.Normal(xi * effects[group], s), y)
    means = y.reshape(10, 10).mean(1)

    def log_density(sd, s):  # the effects' sd is half-Cauchy
        within = -np.square(y - means[group]).sum() / (2 * s**2) - 90 * np.log(s)
        between = stats.norm.logpdf(means, 0, np.sqrt(sd**2 + s**2 / 10)[..., None]).sum(-1)
        return within + between - np.log1p((sd / 25) ** 2)

    exact = BruteForce(log_density, np.linspace(0.001, 3, 1500), np.linspace(0.6, 1.6, 200))
    return m, [Distributed(abs(xi) / ig.sqrt(precision), exact[0])]
