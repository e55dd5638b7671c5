"""Hidden states and Gaussian series, where sds may vanish and chains may be long or many."""

import itertools

import numpy as np
from scipy import linalg, stats

import integrand as ig

from . import BruteForce, Distributed, case

# Quarterly consumption of gas in the UK, 1960 to 1965 (Durbin and Koopman 2001; UKgas in R's package datasets).
GAS = np.log(
    [160.1, 129.7, 84.8, 120.1, 160.1, 124.9, 84.8, 116.9, 169.7, 140.9, 89.7, 123.3,
     187.3, 144.1, 92.9, 120.1, 176.1, 147.3, 89.7, 123.3, 185.7, 155.3, 99.3, 131.3]
)  # fmt: skip


def moving_average_density(differences, filters, sds):
    """The log density of a sum of filtered white noises, at each combination of their sds."""
    count = len(differences)
    parts = [linalg.toeplitz(np.pad(np.correlate(f, f, "full")[len(f) - 1 :], (0, count))[:count]) for f in filters]
    cov = sum(np.square(sd)[..., None, None] * part for sd, part in zip(map(np.asarray, sds), parts, strict=True))
    return -(np.linalg.slogdet(cov)[1] + np.linalg.solve(cov, differences[:, None])[..., 0] @ differences) / 2


@case("auto")
def seasonal_model_in_factors():
    m, both = ig.Model(), np.convolve([1, -1], [1, 0, 0, 0, -1])
    level, slope, season = (m.param(name, ig.Flat(), shape=24) for name in ("level", "slope", "season"))
    sd = m.param("sd", ig.HalfNormal(0.1))
    m.factor("levels", ig.Normal(level[:-1] + slope[:-1], sd).logpdf(level[1:]))
    m.factor("slopes", ig.Normal(slope[:-1], 0.0027).logpdf(slope[1:]))
    m.factor("seasons", ig.Normal(-season[:-3] - season[1:-2] - season[2:-1], 0.06).logpdf(season[3:]))
    m.observe("y", ig.Normal(level + season, 0.04), GAS)
    differences, filters = np.convolve(GAS, both, "valid"), [[1, 0, 0, 0, -1], [1, 1, 1, 1], [1, -2, 1], both]
    exact = BruteForce(
        lambda sd: moving_average_density(differences, filters, [sd, 0.0027, 0.06, 0.04]) - 50 * sd**2,
        np.arange(0.0001, 0.2, 0.0002),
    )
    return m, [Distributed(sd, exact[0])]


@case("auto")
def level_that_never_moves():
    """A third of the posterior has the level's sd under a millionth of the noise's."""
    y, m = np.random.default_rng(0).normal(size=30), ig.Model()
    sd, noise = m.param("sd", ig.LogNormal(-11, 5)), m.param("noise", ig.HalfNormal(2))
    m.observe("y", ig.Normal(m.param("level", ig.RandomWalk(30, sd)), noise), y)

    def log_density(log_sd, noise):
        likelihood = moving_average_density(np.diff(y), [[1], [1, -1]], [np.exp(log_sd), noise])
        return likelihood - (log_sd + 11) ** 2 / 50 - noise**2 / 8

    exact = BruteForce(log_density, np.linspace(-35, 2, 150), np.linspace(0.02, 2, 40))
    return m, [Distributed(ig.log(sd), exact[0])]


@case("auto", "nuts")
def arma_near_cancelling_roots():
    """White noise fits every ARMA(1, 1) with ma = -ar."""
    y, m = np.random.default_rng(0).normal(size=20), ig.Model()
    ar, ma = m.param("ar", ig.Uniform(-1, 1)), m.param("ma", ig.Uniform(-1, 1))
    m.observe("y", ig.ARMA(20, 0, ar, ma, 1), y)

    def log_density(ar, ma):
        ar, ma, lag = ar[..., None, None], ma[..., None, None], linalg.toeplitz(np.arange(20))
        first, variance = (1 + ar * ma) * (ar + ma), 1 + 2 * ar * ma + ma**2
        cov = np.where(lag == 0, variance, first * ar ** np.maximum(lag - 1, 0)) / (1 - ar**2)
        return -(np.linalg.slogdet(cov)[1] + np.linalg.solve(cov, y[:, None])[..., 0] @ y) / 2

    exact = BruteForce(log_density, *[np.arange(-0.99, 1, 0.02)] * 2)
    return m, [Distributed(ar, exact[0]), Distributed(ma, exact[1])]


@case("auto", "nuts")
def switching_rates(rng):
    y, m = rng.poisson(np.repeat([15, 26, 15, 26], [30, 20, 35, 15])), ig.Model()
    stay, high = m.param("stay", ig.Beta(4, 1)), m.param("high", ig.Uniform(18, 35))
    state = m.param("state", ig.MarkovChain(100, [0.9, 0.1], [[stay, 1 - stay], [1 - stay, stay]]))
    m.observe("y", ig.Poisson(ig.where(state == 1, high, 15)), y)

    def log_density(stay, high):
        total, is_low = 3 * np.log(stay), 0.9
        for count in y:
            low, other = is_low * stats.poisson.pmf(count, 15), (1 - is_low) * stats.poisson.pmf(count, high)
            total, is_low = total + np.log(low + other), (low * stay + other * (1 - stay)) / (low + other)
        return total

    exact = BruteForce(log_density, np.arange(0.601, 1, 0.002), np.arange(18.05, 35, 0.1))
    return m, [Distributed(stay, exact[0]), Distributed(high, exact[1])]


@case("auto", "nuts")
def capture_histories(rng):
    """The oracle is Cormack's likelihood, with the chance of never being seen again."""
    seen, m = ((rng.random((80, 5)) < 0.7).cumprod(1) * (rng.random((80, 5)) < 0.5)), ig.Model()
    survival, p = m.param("survival", ig.Uniform(0, 1)), m.param("p", ig.Uniform(0, 1))
    alive = m.param("alive", ig.MarkovChain(6, [0, 1], [[1, 0], [1 - survival, survival]]), shape=80)
    m.observe("seen", ig.Bernoulli(p * alive[:, 1:]), seen)
    last = (seen * np.arange(1, 6)).max(1)

    def log_density(survival, p):
        total, unseen = last.sum() * np.log(survival * (1 - p)) + seen.sum() * np.log(p / (1 - p)), 1
        for t in range(4, -1, -1):
            unseen = 1 - survival + survival * (1 - p) * unseen
            total = total + np.sum(last == t) * np.log(unseen)
        return total

    exact = BruteForce(log_density, *[np.arange(0.002, 1, 0.004)] * 2)
    return m, [Distributed(survival, exact[0]), Distributed(p, exact[1])]


@case("auto")
def vanishing_noise():
    """A Ricker population whose observations may be exact, by a filter on nodes about each observation."""
    rng, states = np.random.default_rng(0), [3.0]

    def grown(x):
        return x + (1 - np.exp(x) / 50) / 2

    for _ in range(39):
        states.append(grown(states[-1]) + 0.2 * rng.normal())
    y = states + 0.07 * rng.normal(size=40)
    program = """model {
      step ~ dunif(0.1, 0.4);  noise ~ dunif(0, 0.2);  x[1] ~ dnorm(3, 1)
      for (t in 2:40) { x[t] ~ dnorm(x[t-1] + (1 - exp(x[t-1]) / 50) / 2, pow(step, -2)) }
      for (t in 1:40) { y[t] ~ dnorm(x[t], pow(noise, -2)) }
    }"""
    roots, weights = np.polynomial.hermite_e.hermegauss(30)

    def log_density(step, noise):
        nodes = y[:, None, None, None] + noise[..., None] * roots
        mass = weights * stats.norm.pdf(nodes[0], 3)
        for old, new in itertools.pairwise(nodes):
            moves = np.exp(-np.square((new[..., None, :] - grown(old)[..., None]) / step[..., None, None]) / 2)
            mass = weights * (mass[..., None] * moves).sum(-2) / step[..., None]
        return np.log(mass.sum(-1))

    m = ig.from_bugs(program, {"y": y})
    exact = BruteForce(log_density, np.linspace(0.1025, 0.3975, 60), np.linspace(0.002, 0.198, 50))
    return m, [Distributed(m["step"], exact[0]), Distributed(m["noise"], exact[1])]


def walk_above_zero(level):
    """By a filter on a fine grid of positive states."""
    y = level + 0.3 * np.sin(np.arange(25) / 3) + 0.3 * np.random.default_rng(0).normal(size=25)
    program = """data { vector[25] y; }
    parameters { vector<lower=0>[25] x; real<lower=0.05, upper=0.6> step; }
    model { x[2:25] ~ normal(x[1:24], step);  y ~ normal(x, 0.3); }"""
    states, steps = np.linspace(0.005, 2.995, 300), np.linspace(0.055, 0.595, 55)
    moves, seen = stats.norm.pdf(states, states[:, None], steps[:, None, None]), stats.norm.pdf(y[:, None], states, 0.3)
    mass = seen[0] * np.ones((len(steps), 1))
    for row in seen[1:]:
        mass = np.vecmat(mass, moves) * row
    m, exact = ig.from_stan(program, {"y": y}), BruteForce(lambda *_: np.log(mass), steps, states)
    return m, [Distributed(m["step"], exact[0]), Distributed(m["x"][-1], exact[1])]


@case("auto", "nuts")
def walk_that_touches_its_bound():
    return walk_above_zero(0.35)


@case("auto")
def walk_held_up_by_its_bound():
    return walk_above_zero(-0.2)
