"""Discrete unknowns, and the models that Gibbs sweeps are made for."""

import itertools

import numpy as np
from scipy import special, stats

import integrand as ig

from . import BruteForce, Distributed, Mean, Probability, Refusal, around, case


@case("auto")
def population_size():
    """Raftery's waterbuck: N has a tail of index 1."""
    m = ig.Model()
    size, p = m.param("N", ig.FlatInteger(1)), m.param("p", ig.Uniform(0, 1))
    m.factor("prior", -ig.log(size))
    counts = np.array([53, 57, 66, 67, 72])
    m.observe("y", ig.Binomial(size, p), counts)

    def log_density(n):  # p is integrated out in closed form
        ways = special.gammaln(n[:, None] + 1) - special.gammaln(n[:, None] - counts + 1)
        return ways.sum(1) + special.betaln(counts.sum() + 1, 5 * n - counts.sum() + 1) - np.log(n)

    exact = BruteForce(log_density, np.unique(np.geomspace(72, 1e9, 30_000).astype(int)))
    return m, [Probability(size <= [100, 235, 1000], exact[0].cdf([100, 235, 1000]))]


@case("auto", "gibbs")
def unknown_trials():
    y, m = np.array([16, 18, 22, 25, 27]), ig.Model()
    n, p = m.param("n", ig.Poisson(40)), m.param("p", ig.Beta(4, 4))
    m.observe("y", ig.Binomial(n, p), y)

    def log_density(n, p):
        rows = stats.binom.logpmf(y, n[..., None], p[..., None])
        return rows.sum(-1) + stats.poisson.logpmf(n, 40) + stats.beta.logpdf(p, 4, 4)

    exact = BruteForce(log_density, np.arange(27, 100), np.linspace(0.1, 0.99, 400))
    return m, [Distributed(n, exact[0]), Distributed(p, exact[1])]


@case("auto")
def count_near_a_million():
    m = ig.Model()
    n = m.param("n", ig.Poisson(1e6))
    m.observe("y", ig.Binomial(n, 0.5), 499_000)
    return m, [Distributed(n, stats.poisson(5e5, loc=499_000))]


@case("auto", "nuts")
def change_point(rng):
    t, m = np.arange(300), ig.Model()
    y = rng.poisson(np.where(t < 210, 3, 2))
    k, rate = m.param("k", ig.DiscreteUniform(1, 299)), m.param("rate", ig.Gamma(1, 0.1), shape=2)
    m.observe("y", ig.Poisson(ig.where(t < k, rate[0], rate[1])), y)

    def segment(total, length):
        return special.gammaln(1 + total) - (1 + total) * np.log(0.1 + length)

    before = y.cumsum()[:-1]
    return m, [Distributed(k, BruteForce(lambda k: segment(before, k) + segment(y.sum() - before, 300 - k), t[1:])[0])]


def abundance(rate_prior, p_prior, detection, visits, rates):
    rng, m = np.random.default_rng(0), ig.Model()
    y = rng.binomial(rng.poisson(5, (20, 1)), detection, (20, visits))
    rate, p = m.param("rate", ig.Gamma(*rate_prior)), m.param("p", ig.Beta(*p_prior))
    m.observe("y", ig.Binomial(m.param("n", ig.Poisson(rate), shape=20)[:, None], p), y)

    def log_density(seen, rate):
        """In the expected count, rate * p, which the data fix, with a long sum over n at each site."""
        p = np.minimum(seen / rate, 1 - 1e-12)
        total = stats.gamma.logpdf(rate, rate_prior[0], scale=1 / rate_prior[1]) + stats.beta.logpdf(p, *p_prior)
        missed = rate * (1 - p) ** visits
        for row in y:
            n = row.max() + np.arange(int(1.3 * rates[-1]) + 30)
            ways = (visits - 1) * special.gammaln(n + 1) - special.gammaln(n[:, None] - row + 1).sum(1)
            total = total + special.logsumexp(ways + n * np.log(missed)[..., None], axis=-1)
        return total - 20 * rate + y.sum() * special.logit(p) - np.log(rate)

    exact = BruteForce(log_density, y.mean() * np.linspace(0.5, 1.7, 25), rates)
    return m, [Distributed(rate, exact[1])]


@case("auto", "gibbs")
def n_mixture():
    return abundance((2, 0.3), (6, 3), 0.7, 5, np.geomspace(2.5, 25, 70))


@case("auto", "gibbs")
def n_mixture_with_a_long_tail():
    return abundance((1, 0.01), (1, 1), 0.5, 3, np.geomspace(2, 700, 110))


@case("gibbs")
def rival_change_points():
    """The rise at 60 is undone for a while, so the change is there or at 72, and hardly ever in between."""
    m, t = ig.Model(), np.arange(600)
    y = np.random.default_rng(0).normal((t >= 60) * 1.0 - ((t >= 66) & (t < 72)), 0.03)
    k, rise = m.param("k", ig.Categorical(np.full(600, 1 / 600))), m.param("rise", ig.Normal(0, 2))
    m.observe("y", ig.Normal(rise * ig.expit(9 * (t - k + 0.5)), 0.35), y)

    def log_density(k, rise):
        mean = rise[..., None] * special.expit(9 * (t - k[..., None] + 0.5))
        return -np.square((y - mean) / 0.35).sum(-1) / 2 - rise**2 / 8

    return m, [Distributed(k, BruteForce(log_density, np.arange(40, 90), np.linspace(0.8, 1.2, 81))[0])]


@case("auto")
def counts_that_carry_over():
    """Dail and Madsen's model. The priors' guess has fewer animals than were seen, and few starts are possible."""
    m, y, n = ig.Model(), np.array([[71, 66, 78, 74], [64, 75, 69, 72], [77, 70, 63, 68]]), np.arange(60, 171)
    survival = m.param("survival", ig.Beta(2, 2))
    alive = [m.param("first", ig.Poisson(100), shape=3)]
    for t in range(3):
        stayed = m.param(f"stayed{t}", ig.Binomial(alive[-1], survival), shape=3)
        alive.append(stayed + m.param(f"born{t}", ig.Poisson(30), shape=3))
    m.observe("y", ig.Binomial(ig.stack(alive, 1), 0.7), y)

    def forward(survival):
        stayed = np.arange(n[-1] + 1)
        moves = stats.binom.pmf(stayed, n[:, None], survival) @ stats.poisson.pmf(n - stayed[:, None], 30)
        chances = stats.poisson.pmf(n, 100) * stats.binom.pmf(y[:, :1], n, 0.7)
        for seen in y.T[1:]:
            chances = chances @ moves * stats.binom.pmf(seen[:, None], n, 0.7)
        return np.log(chances.sum(1)).sum() + stats.beta.logpdf(survival, 2, 2)

    return m, [Distributed(survival, BruteForce(np.vectorize(forward), np.linspace(0.55, 0.85, 121))[0])]


@case("auto", "gibbs", "nuts")
def spike_and_slab():
    rng, m = np.random.default_rng(0), ig.Model()
    x = rng.normal(size=(30, 6))
    y = x[:, :3] @ [3, 0.5, 0.3] + rng.normal(size=30)
    gamma, beta = m.param("gamma", ig.Bernoulli(0.3), shape=6), m.param("beta", ig.Normal(0, 2), shape=6)
    m.observe("y", ig.Normal(x @ (gamma * beta), m.param("sd", ig.Uniform(0.3, 3))), y)
    models, sds = np.array(list(itertools.product([0, 1], repeat=6))), np.linspace(0.3, 3, 55)[:, None]

    def log_evidence(on):
        values, vectors = np.linalg.eigh(4 * (x * on) @ x.T)
        return special.logsumexp(stats.norm.logpdf(y @ vectors, 0, np.sqrt(values + sds**2)).sum(1))

    weights = special.softmax([log_evidence(on) + stats.bernoulli.logpmf(on, 0.3).sum() for on in models])
    return m, [Probability(gamma == 1, np.minimum(weights @ models, 1))]


@case("auto", "gibbs")
def probit(rng):
    x, m = rng.normal(size=60), ig.Model()
    sign = np.sign(0.3 + x + rng.normal(size=60))
    a, b = m.param("a", ig.Normal(0, 3)), m.param("b", ig.Flat())
    m.observe("y", ig.Bernoulli(ig.normal_cdf(a + b * x)), sign > 0)
    exact = BruteForce(
        lambda a, b: special.log_ndtr(sign * (a[..., None] + b[..., None] * x)).sum(-1) - a**2 / 18,
        around(0.3, 0.3, 4, 121),
        around(1.1, 0.4, 6, 141),
    )
    return m, [Distributed(a, exact[0]), Distributed(b, exact[1])]


@case("auto", "gibbs", "nuts")
def censored_far_from_zero(rng):
    y, m = rng.normal(1000, 3, 40), ig.Model()
    mu, sd = m.param("mu", ig.Flat()), m.param("sd", ig.LogFlat())
    m.observe("y", ig.Normal(mu, sd), ig.censored(np.minimum(y, 1002), right=y > 1002))

    def log_density(mu, sd):
        seen = stats.norm.logpdf(y[y <= 1002], mu[..., None], sd[..., None]).sum(-1)
        return seen + (y > 1002).sum() * stats.norm.logsf(1002, mu, sd) - np.log(sd)

    exact = BruteForce(log_density, around(1000, 1, 10, 201), np.geomspace(1, 10, 201))
    return m, [Distributed(mu, exact[0]), Distributed(sd, exact[1])]


@case("auto", "gibbs")
def mixture_with_a_known_component():
    rng, m = np.random.default_rng(0), ig.Model()
    y = rng.normal(3 * (rng.random(50) < 0.4))
    share, mean = m.param("share", ig.Beta(2, 2)), m.param("mean", ig.Normal(3, 1))
    m.observe("y", ig.Mixture([1 - share, share], ig.Normal([0, mean], [1, 0.7])), y)

    def log_density(share, mean):
        rows = (1 - share[..., None]) * stats.norm.pdf(y) + share[..., None] * stats.norm.pdf(y, mean[..., None], 0.7)
        return np.log(rows).sum(-1) + np.log(share * (1 - share)) - (mean - 3) ** 2 / 2

    exact = BruteForce(log_density, np.linspace(0.01, 0.9, 180), np.linspace(1, 5, 200))
    return m, [Distributed(share, exact[0]), Distributed(mean, exact[1])]


@case("auto", "gibbs")
def switching_labels():
    """The clusters are so far apart that each mean has its conjugate posterior."""
    y, m = np.random.default_rng(0).normal(np.repeat([-8, 0, 8], 20)), ig.Model()
    mu = m.param("mu", ig.Normal(0, 5), shape=3)
    m.observe("y", ig.Normal(mu[m.param("z", ig.Categorical(np.ones(3) / 3), shape=60)], 1), y)
    return m, [Mean(ig.max(mu), y[40:].sum() / 20.04), Mean(ig.min(mu), y[:20].sum() / 20.04)]


@case("auto")
def indicators_that_must_move_together():
    m = ig.Model()
    z = m.param("z", ig.Bernoulli(0.5), shape=20)
    m.constrain(z.sum() == 10)
    m.observe("y", ig.Normal(z, 1), np.linspace(0, 1, 20))
    return m, [Refusal(ig.UnreliableFitError, "disagree about z")]


@case("auto")
def utilities_behind_choices(rng):
    """The larger of two normal utilities is chosen, which makes a probit."""
    x, m = rng.normal(size=(40, 2)), ig.Model()
    signs = np.sign(rng.normal(x[:, 0] - x[:, 1], np.sqrt(2)))
    b = m.param("b", ig.Normal(0, 2))
    utilities = m.param("u", ig.Normal(b * x, 1))
    m.constrain(signs * (utilities[:, 0] - utilities[:, 1]) > 0)

    def log_density(b):
        return stats.norm.logcdf(b[:, None] * signs * (x[:, 0] - x[:, 1]) / np.sqrt(2)).sum(1) - b**2 / 8

    return m, [Distributed(b, BruteForce(log_density, np.linspace(-2, 8, 2001))[0])]


@case("auto")
def rounded_effect():
    """A rounded number moves in Metropolis steps, so its coordinate may not follow its prior's location and scale."""
    m = ig.Model()
    x = m.param("x", ig.Normal(m.param("mu", ig.StudentT(5, 10, 3)), m.param("s", ig.Uniform(1, 6))))
    counts = m.param("k", ig.Poisson(3), 4)
    m.observe("y", ig.StudentT(4, ig.floor(x) + 0.1 * counts.sum(), 1), [15, 16])
    mu, s = np.linspace(-60, 80, 700)[:, None], np.linspace(1.025, 5.975, 100)

    def log_density(whole, total):
        edges = stats.norm.cdf(np.append(whole, whole.max() + 1)[:, None, None], mu, s)
        prior = (np.diff(edges, axis=0) * stats.t.pdf(mu, 5, 10, 3)).sum((1, 2))[:, None]
        rows = sum(stats.t.logpdf(y, 4, whole + 0.1 * total) for y in (15, 16))
        return np.log(prior) + stats.poisson.logpmf(total, 12) + rows

    exact = BruteForce(log_density, np.arange(0, 30), np.arange(60))[0]
    return m, [Probability(x < [14, 15, 16], exact.cdf([13, 14, 15]))]
