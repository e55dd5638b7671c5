"""Posteriors that do not exist, and proper ones that come close."""

import numpy as np
from scipy import stats

import integrand as ig

from . import BruteForce, Distributed, Mean, Probability, Refusal, Sd, around, case


def improper(pattern):
    return [Refusal(ig.ImproperPosteriorError, pattern)]


def single(prior, family, y):
    m = ig.Model()
    m.observe("y", family(m.param("x", prior)), y)
    return m


def hierarchy(prior, family, y):
    m = ig.Model()
    m.observe("y", family(m.param("u", ig.Normal(m.param("mu", ig.Flat()), m.param("tau", prior)), shape=len(y))), y)
    return m


@case("auto", "nuts", "laplace")
def separation():
    m = single(ig.Flat(), lambda b: ig.Bernoulli(ig.expit(b * np.array([-2, -1, 1, 2]))), [0, 0, 1, 1])
    return m, improper("separated")


@case("auto")
def quasi_separation(rng):
    x, y, m = rng.normal(size=(300, 20)), rng.integers(0, 2, 300), ig.Model()
    y[0] = 1
    x[:, 7] = (np.arange(300) < 9) * y
    m.observe("y", ig.Bernoulli(ig.expit(x @ m.param("b", ig.Flat(), shape=20))), y)
    return m, improper(r"b\[7\]")


@case("auto", "nuts")
def log_flat_sd_of_distant_groups():
    """The plateau at tau = 0 lies hundreds of log units below the mode."""
    return hierarchy(ig.LogFlat(), lambda u: ig.Normal(u, 1), [280, 80, -30, 70, -10]), improper("tau goes to 0")


@case("auto", "laplace")
def log_flat_sd_under_counts():
    return hierarchy(ig.LogFlat(), lambda u: ig.Poisson(ig.exp(u)), [28, 8, 3, 7, 1]), improper("tau goes to 0")


@case("auto", "nuts")
def flat_sd_of_two_groups():
    return hierarchy(ig.Flat(low=0), lambda u: ig.Normal(u, 1), [3, 8]), improper("infinity")


@case("auto", "nuts")
def flat_degrees_of_freedom():
    return single(ig.Flat(low=0), lambda df: ig.StudentT(df, 0, 1), [0.3, -4, 1]), improper("goes to infinity")


@case("auto")
def flat_population_size():
    m = ig.Model()
    m.observe("y", ig.Binomial(m.param("N", ig.FlatInteger(1)), m.param("p", ig.Uniform(0, 1))), [53, 57, 66])
    return m, improper("N goes to infinity")


@case("auto")
def flat_beta_shapes_beside_many_unknowns():
    """The likelihood tends to a constant as a + b grows."""
    rng, m = np.random.default_rng(0), ig.Model()
    a, b = m.param("a", ig.Flat(low=0)), m.param("b", ig.Flat(low=0))
    m.observe("y", ig.Binomial(20, m.param("p", ig.Beta(a, b), shape=70)), rng.binomial(20, rng.beta(2.4, 14, 70)))
    x = rng.normal(size=(100, 14))
    m.observe(
        "z", ig.Bernoulli(ig.expit(a / (a + b) + x @ m.param("beta", ig.Normal(0, 1), shape=14))), rng.random(100) < 0.5
    )
    return m, improper("")


def decay(prior):
    t = np.arange(1.0, 9)
    y = np.random.default_rng(0).normal(5 * np.exp(-0.5 * t), 0.1)
    return single(prior, lambda k: ig.Normal(5 * ig.exp(-k * t), 0.1), y), t, y


@case("auto", "nuts")
def flat_decay_rate():
    return decay(ig.Flat(low=0))[0], improper("")


@case("auto", "nuts")
def vague_decay_rate():
    m, t, y = decay(ig.Uniform(0, 1e6))
    exact = BruteForce(
        lambda k: stats.norm.logpdf(y, 5 * np.exp(-np.outer(k, t)), 0.1).sum(1), np.linspace(0.3, 0.8, 1001)
    )
    return m, [Distributed(m["x"], exact[0])]


@case("auto")
def flat_population():
    """Lincoln and Petersen's estimate, with a tail of index 3. In plain log gammas it cancels to a plateau."""
    program = "parameters { real<lower=66> N; } model { target += lchoose(N - 40, 26) - lchoose(N, 30); }"
    m = ig.from_stan(program, {})

    def log_density(n):
        return np.log(n[:, None] - 40 - np.arange(26)).sum(1) - np.log(n[:, None] - np.arange(30)).sum(1)

    return m, [Distributed(m["N"], BruteForce(log_density, np.geomspace(66, 1e7, 20_000))[0])]


def ewens(kinds, nodes):
    """Ewens's formula for so many kinds in a sample of 30, under a flat prior."""
    program = f"parameters {{ real<lower=0> a; }} model {{ target += {kinds} * log(a) + lgamma(a) - lgamma(a + 30); }}"
    exact = BruteForce(lambda a: kinds * np.log(a) - np.log(a[:, None] + np.arange(30)).sum(1), nodes)
    return ig.from_stan(program, {}), exact


@case("auto")
def log_gammas_by_hand():
    """Past 1e17 the log gammas cancel to a plateau above the mode."""
    m, exact = ewens(8, np.geomspace(0.01, 300, 4000))
    return m, [Distributed(m["a"], exact[0]), Mean(m["a"], exact.expect(lambda a: a))]


@case("auto")
def log_gammas_with_a_tail():
    """Of index 3, so the moments are sought far out, where one point of the plateau would outweigh the rest."""
    m, exact = ewens(26, np.geomspace(1, 1e10, 20_000))
    mean = exact.expect(lambda a: a)
    return m, [Mean(m["a"], mean), Sd(m["a"], np.sqrt(exact.expect(lambda a: (a - mean) ** 2)))]


@case(may_refuse=("auto",))
def saturation_curve():
    """Vague gammas put a quarter of the mass on plateaus where a parameter underflows, far below the mode."""
    x, y, m = np.array([1, 2, 4, 6, 9, 13, 20]), [2.06, 2.74, 4.71, 5.9, 7.37, 8.22, 7.67], ig.Model()
    top, half, precision = (m.param(name, ig.Gamma(0.001, 0.001)) for name in ("top", "half", "precision"))
    m.observe("y", ig.Normal(top * x / (half + x), 1 / ig.sqrt(precision)), y)

    def log_density(u, v):  # of the logs, with the precision integrated out
        squares = np.square(y - np.exp(u)[..., None] * x / (np.exp(v)[..., None] + x)).sum(-1)
        return 0.001 * (u + v - np.exp(u) - np.exp(v)) - 3.501 * np.log(0.001 + squares / 2)

    logs = around(2, 0.3, 2e4, 2001)
    exact = BruteForce(log_density, logs[logs < 12], logs[logs < 12])
    return m, [
        Probability(top < 0.01, exact[0].cdf(np.log(0.01))),
        Probability(half < 0.01, exact[1].cdf(np.log(0.01))),
    ]
