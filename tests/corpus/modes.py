"""Narrow modes under vague priors, in forms that need each kind of start.

The data are strong enough that all but a negligible share of the mass lies in a window about the truth.
"""

import numpy as np

import integrand as ig

from . import Probability, case


def near(x, truth, width):
    return [Probability(ig.abs(x - truth) < width, 1.0)]


def contaminated(m, mean, sd, y, noise=500, share=0.1):
    good, bad = ig.Normal(mean, sd).logpdf(y), ig.Normal(0, noise).logpdf(y)
    if y.ndim > 1:
        good, bad = good.sum(1), bad.sum(1)
    m.factor("y", ig.logaddexp(ig.log(1 - share) + good, ig.log(share) + bad))


@case("auto", "nuts")
def clutter_in_the_plane(rng):
    m, y = ig.Model(), np.vstack([rng.normal([630, -410], 1, (12, 2)), rng.normal(0, 500, (8, 2))])
    u = m.param("u", ig.Normal(0, 1000), shape=2)
    contaminated(m, u, 1, y)
    return m, near(u[0], 630, 3) + near(u[1], -410, 3)


@case("auto", "nuts")
def clutter_of_unknown_share_and_spread(rng):
    m, y = ig.Model(), np.append(rng.normal(-250, 0.5, 15), rng.normal(0, 500, 25))
    u = m.param("u", ig.Normal(0, 1000))
    contaminated(m, u, m.param("s", ig.LogNormal(0, 1)), y, share=m.param("share", ig.Beta(1, 1)))
    return m, near(u, -250, 3)


@case("auto", "nuts")
def line_among_outliers(rng):
    m, x = ig.Model(), rng.uniform(100, 200, 40)
    y = np.where(np.arange(40) < 25, rng.normal(900 - 7 * x, 0.5), rng.normal(0, 500, 40))
    a, b = m.param("a", ig.Normal(0, 1000)), m.param("b", ig.Normal(0, 100))
    contaminated(m, a + b * x, 0.5, y, share=0.3)
    return m, near(b, -7, 0.1)


@case("auto", "nuts")
def clutter_in_seconds_since_1970(rng):
    m, y = ig.Model(), np.append(rng.normal(1.7e9, 2, 15), rng.normal(0, 1e9, 3))
    u = m.param("u", ig.Normal(0, 1e10))
    contaminated(m, u, 2, y, noise=1e9)
    return m, near(u, 1.7e9, 5)


@case("auto")
def clutter_about_a_whole_number(rng):
    m, y = ig.Model(), np.append(rng.normal(7_654_321, 2, 15), rng.normal(0, 1e7, 3))
    u = m.param("u", ig.DiscreteUniform(0, 10**8))
    contaminated(m, u, 2, y, noise=1e7)
    return m, near(u, 7_654_321, 5)


@case("auto", "gibbs")
def clutter_by_indicators(rng):
    m, y = ig.Model(), np.append(rng.normal(63, 1, 18), [-400, 700])
    u, is_good = m.param("u", ig.Normal(0, 100)), m.param("is_good", ig.Bernoulli(0.9), shape=20)
    m.observe("y", ig.Normal(ig.where(is_good, u, 0), ig.where(is_good, 1, 500)), y)
    return m, near(u, 63, 2)


def spectrum(m, rng, x, places, shape):
    """Peaks of height 4 and unit width, on a level of 1."""
    y = rng.normal(1 + sum(4 * shape(x - place) for place in places), 0.3)
    return y, m.param("level", ig.Normal(0, 10)), m.param("s", ig.HalfNormal(2))


@case("auto")
def peak_of_unknown_width_in_a_long_spectrum(rng):
    m, x = ig.Model(), np.arange(400, 700, 0.5)
    y, level, s = spectrum(m, rng, x, [612.3], lambda r: np.exp(-(r**2) / 2))
    u, width = m.param("u", ig.Normal(0, 1000)), m.param("width", ig.LogNormal(0, 1))
    m.observe("y", ig.Normal(level + m.param("A", ig.HalfNormal(10)) * ig.exp(-0.5 * ((x - u) / width) ** 2), s), y)
    return m, near(u, 612.3, 0.5)


@case("auto")
def two_lorentzian_peaks(rng):
    m, x = ig.Model(), np.arange(400, 500, 0.5)
    y, level, s = spectrum(m, rng, x, [420, 477], lambda r: 1 / (1 + r**2))
    u, heights = m.param("u", ig.Normal(0, 1000), shape=2, ordered=True), m.param("A", ig.Normal(0, 10), shape=2)
    m.observe("y", ig.Normal(level + (heights / (1 + (x[:, None] - u) ** 2)).sum(1), s), y)
    return m, near(u[0], 420, 0.5) + near(u[1], 477, 0.5)


@case("auto", "nuts")
def peak_at_a_ratio(rng):
    """No residual is linear in the unknown, so only the scan finds it."""
    m, x = ig.Model(), np.linspace(280, 320, 41)
    u = m.param("u", ig.LogNormal(0, 5))
    m.observe(
        "y",
        ig.Normal(4 * ig.exp(-2000 * (x / u - 1) ** 2), 0.3),
        rng.normal(4 * np.exp(-2000 * (x / 300 - 1) ** 2), 0.3),
    )
    return m, near(u, 300, 2)


@case("auto")
def sinusoid_of_unknown_phase(rng):
    m, t = ig.Model(), np.sort(rng.uniform(0, 30, 80))
    frequency, parts = m.param("frequency", ig.Uniform(0, 10)), m.param("parts", ig.Normal(0, 3), shape=2)
    wave = parts[0] * ig.sin(frequency * t) + parts[1] * ig.cos(frequency * t)
    m.observe("y", ig.Normal(wave, m.param("s", ig.HalfNormal(2))), rng.normal(np.sin(7.3 * t + 1), 0.4))
    return m, near(frequency, 7.3, 0.1)


@case("nuts")
def sinusoid_with_nothing_integrated_out(rng):
    return sinusoid_of_unknown_phase(rng)


@case("auto", "nuts")
def dose_response_far_from_the_prior(rng):
    m, x = ig.Model(), np.linspace(4990, 5010, 30)
    u, top = m.param("u", ig.Normal(0, 10_000)), m.param("top", ig.Normal(0, 100))
    m.observe(
        "y",
        ig.Normal(top * ig.expit(x - u), m.param("s", ig.HalfNormal(5))),
        rng.normal(9 / (1 + np.exp(5000 - x)), 0.3),
    )
    return m, near(u, 5000, 1)


@case("auto", "nuts")
def step_in_a_trend(rng):
    m, x = ig.Model(), np.sort(rng.uniform(1950, 2020, 120))
    u, b = m.param("u", ig.Normal(0, 10_000)), m.param("b", ig.Normal(0, 10), shape=3)
    mean = b[0] + b[1] * (x - 1985) + ig.where(x > u, b[2], 0)
    m.observe(
        "y", ig.StudentT(4, mean, m.param("s", ig.HalfNormal(5))), rng.normal(0.1 * (x - 1985) + 5 * (x > 1990), 0.4)
    )
    return m, [Probability((x[x < 1990][-3] < u) & (u < x[x > 1990][2]), 1.0)]


@case("auto", "nuts")
def rounding_error_makes_a_false_mode(rng):
    """Where a + b passes 1e17, these differences of log gamma functions cancel to zero, far above the true mode."""
    m, y = ig.Model(), rng.binomial(20, rng.beta(3, 14, 70))
    a, b = m.param("a", ig.HalfCauchy(5)), m.param("b", ig.HalfCauchy(5))
    terms = ig.lgamma(a + y) + ig.lgamma(b + 20 - y) - ig.lgamma(a + b + 20)
    m.factor("y", terms - ig.lgamma(a) - ig.lgamma(b) + ig.lgamma(a + b))
    return m, near(a / (a + b), 3 / 17, 0.1)


@case("auto", "nuts")
def rounding_error_divided_by_a_small_number(rng):
    """As theta nears 0, Clayton's copula divides the last digit of a sum by it, and can seem as high as it likes."""
    m, frailty = ig.Model(), rng.gamma(1 / 1.5, size=250)
    y = -np.log1p(-((1 + rng.exponential(size=(2, 250)) / frailty) ** (-1 / 1.5)))
    law = ig.Weibull(m.param("shape", ig.Gamma(2, 1), shape=(2, 1)), m.param("scale", ig.LogNormal(0, 1), shape=(2, 1)))
    m.observe("y", law, y)
    theta, logs = m.param("theta", ig.Gamma(2, 1)), ig.log(law.cdf(y))
    shared = ig.log(ig.exp(-theta * logs[0]) + ig.exp(-theta * logs[1]) - 1)
    m.factor("copula", ig.log1p(theta) - (1 + theta) * logs.sum(0) - (2 + 1 / theta) * shared)
    return m, near(theta, 1.9, 1.6)


@case("auto")
def covariate_measured_twice(rng):
    """Under these priors the true values can all but coincide, in funnels that chains are slow to leave."""
    truth = rng.normal(130, 16, 400)
    w, y = rng.normal(truth, 11, (2, 400)), rng.random(400) < 1 / (1 + np.exp(1 - 0.04 * (truth - 130)))
    m, vague = ig.Model(), ig.Gamma(0.001, 0.001)
    spread, error = m.param("between", vague) ** -0.5, m.param("within", vague) ** -0.5
    x, b = m.param("x", ig.Normal(m.param("mean", ig.Normal(0, 1000)), spread), shape=400), ig.Normal(0, 100)
    m.observe("w", ig.Normal(x, error), w)
    m.observe("y", ig.Bernoulli(ig.expit(m.param("a", b) + m.param("b", b) * (x - 130) / 10)), y)
    return m, near(spread, 16, 6)


@case("auto")
def faint_clutter_in_the_plane(rng):
    """Both coordinates must come from one row, since few rows are good."""
    m, y = ig.Model(), np.vstack([rng.normal([630, -410], 0.01, (6, 2)), rng.normal(0, 500, (150, 2))])
    u = m.param("u", ig.Normal(0, 1000), shape=2)
    contaminated(m, u, 0.01, y, share=0.95)
    return m, near(u[0], 630, 0.1)


@case("auto")
def precise_line_among_outliers(rng):
    """Two rows must be met at once."""
    m, x = ig.Model(), rng.uniform(100, 200, 40)
    y = np.where(np.arange(40) < 20, rng.normal(900 - 7 * x, 1e-3), rng.normal(0, 500, 40))
    a, b = m.param("a", ig.Normal(0, 1000)), m.param("b", ig.Normal(0, 100))
    contaminated(m, a + b * x, 1e-3, y, share=0.5)
    return m, near(b, -7, 1e-3)


@case("auto")
def dip_in_a_long_spectrum(rng):
    """At the prior's mode the amplitude is 0, so no position is better than another until it moves."""
    m, x = ig.Model(), np.arange(90_000, 90_300, 0.5)
    u, amplitude = m.param("u", ig.Normal(0, 1e5)), m.param("A", ig.Normal(0, 10))
    m.observe(
        "y",
        ig.Normal(amplitude * ig.exp(-((x - u) ** 2) / 2), 0.3),
        rng.normal(-3 * np.exp(-((x - 90_211) ** 2) / 2), 0.3),
    )
    return m, near(u, 90_211, 1)


@case("auto")
def narrow_mirror_images():
    m = ig.Model()
    x, y = m.param("x", ig.Normal(0, 1000)), m.param("y", ig.Normal(0, 1000))
    m.observe("z", ig.Normal(ig.stack([x * y, x * x]), 1e-3), [12.0, 16.0])
    return m, [Probability(x > 0, 0.5)]


@case("auto")
def mode_along_a_diagonal():
    """Written so that no residual shows, and away from the axes through the first mode."""
    m = ig.Model()
    x = m.param("x", ig.Flat(), shape=2)
    first, second = (-((x * x).sum() - 2 * place * x.sum() + 2 * place**2) / 2 for place in (0, 12))
    m.factor("modes", ig.logaddexp(first, second))
    return m, [Probability(x[0] > 6, 0.5)]


@case("auto", "nuts")
def period_beside_a_weaker_one(rng):
    """The stronger signal's peak is a ten-thousandth as wide as the prior, among hundreds of others."""
    m, t = ig.Model(), np.sort(rng.uniform(0, 1000, 80))
    y = rng.normal(2 * np.sin(2 * np.pi * t / 1.371 + 1) + 1.2 * np.sin(2 * np.pi * t / 37), 0.5)
    period, parts = m.param("period", ig.Uniform(0.5, 100)), m.param("parts", ig.Normal(0, 10), shape=2)
    wave = parts[0] * ig.sin(2 * np.pi * t / period) + parts[1] * ig.cos(2 * np.pi * t / period)
    m.observe("y", ig.Normal(wave, m.param("s", ig.HalfNormal(5))), y)
    return m, near(period, 1.371, 0.01)


@case("auto", "nuts")
def peak_at_a_square(rng):
    """Two values of u put the peak in one place, and neither is the other's mirror image."""
    m, x = ig.Model(), np.linspace(600, 700, 200)
    u, amplitude = m.param("u", ig.Normal(0, 1e4)), m.param("A", ig.Normal(0, 10))
    y = rng.normal(3 * np.exp(-(((x - 657) / 0.7) ** 2) / 2), 0.3)
    m.observe("y", ig.Normal(amplitude * ig.exp(-0.5 * ((x - (u**2 + u) / 2) / 0.7) ** 2), 0.3), y)
    return m, [Probability(u < 0, 0.5)]


@case("auto")
def window_written_as_a_distance(rng):
    m, t = ig.Model(), np.linspace(0, 100, 400)
    centre, depth = m.param("centre", ig.Uniform(0, 100)), m.param("depth", ig.Normal(0, 10))
    y = rng.normal(-1.5 * (np.abs(t - 71.3) < 0.8), 0.3)
    m.observe("y", ig.Normal(ig.where(ig.abs(t - centre) < 0.8, depth, 0), m.param("s", ig.HalfNormal(5))), y)
    return m, near(centre, 71.3, 0.6)


def _hidden_normal(x, centre, sd):
    """A normal log density, multiplied out so that no residual shows."""
    centre = np.broadcast_to(centre, x.shape)
    return -((x * x).sum() - 2 * (centre * x).sum() + centre @ centre) / (2 * sd**2) - x.size * np.log(sd)


@case("auto")
def mode_beyond_every_scan():
    """Flat priors say nothing of how far to look, and the second mode is 600 sd from the first."""
    m = ig.Model()
    x = m.param("x", ig.Flat(), shape=2)
    m.factor("modes", ig.logaddexp(_hidden_normal(x, 0, 100), _hidden_normal(x, [6e4, -2e4], 100)))
    return m, [Probability(x[0] > 3e4, 0.5)]


@case("auto", "nuts", init={"x": [2.05, 2.05]})
def init_on_the_side_of_a_spike():
    """A first step of the prior's size would leave the spike for higher ground on the wide mode."""
    m = ig.Model()
    x = m.param("x", ig.Flat(), shape=2)
    m.factor("modes", ig.logaddexp(_hidden_normal(x, 0, 1), _hidden_normal(x, [2.003, 2.07], 0.01)))
    return m, [Probability((abs(x[0] - 2) < 0.1) & (abs(x[1] - 2.07) < 0.1), 0.5)]


@case("nuts")
def mode_that_differs_in_every_coordinate():
    """It is too narrow for a ray from the first mode to feel."""
    m = ig.Model()
    x = m.param("x", ig.Flat(), shape=6)
    far = 4.0 * np.array([1, -1, 1, 1, -1, 1])
    m.factor("modes", ig.logaddexp(_hidden_normal(x, 0, 0.1), _hidden_normal(x, far, 0.1)))
    return m, [Probability(x[0] > 2, 0.5)]
