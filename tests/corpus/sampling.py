"""Posteriors with tails that chains seldom enter, and others that need one of the samplers' heuristics."""

import numpy as np
from scipy import special, stats

import integrand as ig

from . import BruteForce, Distributed, Mean, Probability, around, case
from .discrete import abundance


def tails(x, law):
    """The usual quantiles, and those at half a percent."""
    cuts = law.ppf([0.005, 0.995])
    return [Distributed(x, law), Probability(x <= cuts, law.cdf(cuts))]


def errors_in_exposure(centres, error, family, log_likelihood, y, reach):
    """`log_likelihood` takes a column of linear predictors. Each true exposure is integrated out on its own."""
    m, centres = ig.Model(), np.array(centres, float)
    a, b = m.param("a", ig.Normal(0, 30)), m.param("b", ig.Normal(0, 10))
    m.observe("y", family(a + b * m.param("X", ig.Normal(centres, error))), y)
    eta, (z, weights) = np.linspace(*reach, 241), np.polynomial.hermite_e.hermegauss(20)
    table = np.exp(log_likelihood(eta[:, None]))

    def log_density(level, b):
        total = stats.norm.logpdf(level - b * centres.mean(), 0, 30) + stats.norm.logpdf(b, 0, 10)
        sd, step = np.abs(b[..., None]) * error, eta[1] - eta[0]
        for centre, column in zip(centres - centres.mean(), table.T, strict=True):
            mean = (level + b * centre)[..., None]
            wide = np.exp(-0.5 * ((eta - mean) / sd) ** 2) / sd @ column * step
            narrow = np.interp(mean + sd * z, eta, column, 0, 0) @ weights
            total = total + np.log(np.where(sd[..., 0] > 2 * step, wide, narrow) + 1e-300)
        return total

    return m, tails(
        b, BruteForce(log_density, around(np.mean(reach), 0.1, 100, 101), around(0, 0.2 / error, 30, 200))[1]
    )


@case("auto")
def measurement_error_with_many_trials():
    y, n = np.array([210, 200, 150]), np.array([480, 340, 210])
    family, table = lambda eta: ig.Binomial(n, ig.expit(eta)), lambda eta: stats.binom.logpmf(y, n, special.expit(eta))
    return errors_in_exposure([12, 27, 42], 8, family, table, y, (-1, 2))


@case("auto")
def measurement_error_under_counts():
    y = np.array([14, 25, 19, 38])
    family, table = lambda eta: ig.Poisson(ig.exp(eta)), lambda eta: stats.poisson.logpmf(y, np.exp(eta))
    return errors_in_exposure([1, 2, 3, 4], 1, family, table, y, (1.5, 4.5))


@case("auto")
def mode_on_a_thin_ridge():
    """The joint density peaks at a slope of 66, where the three true exposures must all but coincide."""
    m = ig.Model()
    a, b = m.param("a", ig.Normal(0, 100)), m.param("b", ig.Gamma(1.5, 0.01))
    exposure = m.param("X", ig.Normal([1.2, 1.85, 0.85], 0.3))
    m.observe("y", ig.Binomial(20, ig.expit(a + b * exposure)), [1, 3, 2])
    return m, [Probability(b < [1, 10, 30], [0.2174, 0.9107, 0.9794])]  # by quadrature over each exposure


@case("nuts")
def saturation_barely_seen():
    """A straight line fits nearly as well as the curve, and the priors leave it a long way to run."""
    m, dose, y = ig.Model(), np.array([1.0, 2, 4, 6, 8, 10]), np.array([1.3, 2.2, 3.4, 4.6, 5.1, 5.6])
    top, half = m.param("top", ig.Normal(0, 300)), m.param("half", ig.LogNormal(2, 3))
    m.observe("y", ig.Normal(top * dose / (half + dose), 0.45), y)

    def log_density(u):
        x = dose / (np.exp(u)[:, None] + dose)
        precision = np.square(x).sum(1) / 0.45**2 + 300.0**-2
        return ((x @ y / 0.45**2) ** 2 / precision - np.log(precision)) / 2 + stats.norm.logpdf(u, 2, 3)

    return m, tails(ig.log(half), BruteForce(log_density, np.linspace(-3, 10, 800))[0])


@case("nuts")
def asymptote_barely_seen():
    m, x = ig.Model(), np.arange(8.0)
    y, rate = np.array([1.0, 1.7, 2.0, 2.6, 2.6, 2.9, 3.0, 3.1]), m.param("rate", ig.Uniform(0, 3))
    mean = m.param("limit", ig.Normal(0, 100)) - m.param("gap", ig.Normal(0, 100)) * ig.exp(-rate * x)
    m.observe("y", ig.Normal(mean, 0.2), y)

    def log_density(rates):
        covariances = [1e4 * (1 + np.outer(*[np.exp(-k * x)] * 2)) + 0.04 * np.eye(8) for k in rates]
        return np.array([stats.multivariate_normal.logpdf(y, cov=each) for each in covariances])

    return m, tails(rate, BruteForce(log_density, np.geomspace(1e-4, 3, 600))[0])


@case("nuts")
def ratio_with_a_weak_denominator():
    """As with a weak instrument: the first stage may be near 0, and the effect is then anything."""
    m = ig.Model()
    first, effect = m.param("first", ig.Normal(0, 10)), m.param("effect", ig.Normal(0, 100))
    m.observe("y", ig.Normal(ig.stack([first, first * effect]), [1, 0.3]), [2.6, 2.0])

    def log_density(effect):
        variance, mean = 1 / 1.01, 2.6 / 1.01
        return stats.norm.logpdf(2, effect * mean, np.sqrt(0.09 + effect**2 * variance)) + stats.norm.logpdf(
            effect, 0, 100
        )

    return m, tails(effect, BruteForce(log_density, around(0.8, 0.2, 600, 1201))[0])


@case("auto")
def n_mixture_with_two_visits():
    m, (answer,) = abundance((1, 0.02), (1, 1), 0.4, 2, np.geomspace(2, 450, 110))
    return m, tails(answer.x, answer.law)


@case("auto")
def nested_counts():
    """The rooms' effects can take up whatever the schools' do not, so the data say little of the schools'."""
    rng, school = np.random.default_rng(0), np.arange(40) // 4
    totals = rng.poisson(2000 * np.exp(0.1 * rng.normal(size=10)[school] + 0.5 * rng.normal(size=40)))
    m = ig.Model()
    between, within = m.param("between", ig.HalfNormal(1)), m.param("within", ig.HalfNormal(1))
    effects = m.param("a", ig.Normal(0, between), shape=10)[school] + m.param("b", ig.Normal(0, within), shape=40)
    m.observe("y", ig.Poisson(2000 * ig.exp(effects)), totals)
    y, same = np.log(totals / 2000), school[:, None] == school

    def log_density(between, within):
        """With counts so large, their logs are normal."""
        covariance = between[..., None, None] ** 2 * same + (within[..., None, None] ** 2 + 1 / totals) * np.eye(40)
        return -(np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, y) @ y + between**2 + within**2) / 2

    return m, [Distributed(between, BruteForce(log_density, np.arange(0.01, 1.2, 0.02), np.linspace(0.2, 0.9, 25))[0])]


@case("auto")
def effects_under_kinks():
    """At the mode every effect sits on a kink, whose curvature says nothing of the spread about it."""
    rng, m = np.random.default_rng(0), ig.Model()
    y = rng.normal(0, 1, (30, 1)) + 0.5 * rng.standard_t(2, (30, 2))
    tau, scale = m.param("tau", ig.HalfCauchy(2)), m.param("scale", ig.HalfNormal(2))
    m.observe("y", ig.Laplace(m.param("u", ig.Normal(0, tau), shape=(30, 1)), scale), y)
    u = np.linspace(-7, 7, 701)

    def log_density(taus, scales):
        rows = np.exp(-np.abs(y[..., None] - u).sum(1) / scales.reshape(-1, 1, 1))
        each = np.log(rows @ stats.norm.pdf(u[:, None], 0, taus.ravel())).sum(1).T
        return each - 60 * np.log(scales) - np.log1p(taus**2 / 4) - scales**2 / 8

    exact = BruteForce(log_density, np.linspace(0.04, 2.5, 60), np.linspace(0.3, 2, 40))
    return m, [Mean(tau, exact.expect(lambda tau, _: tau))]


@case("nuts")
def effects_scaled_by_hand():
    """Written as `sd * z`, although the data fix every effect closely."""
    rng, m = np.random.default_rng(0), ig.Model()
    y, sd = rng.normal(0, 2, 200), m.param("sd", ig.HalfNormal(5))
    m.observe("y", ig.Normal(sd * m.param("z", ig.Normal(0, 1), shape=200), 0.02), y)

    def log_density(sd):
        return stats.norm.logpdf(y[:, None], 0, np.hypot(sd, 0.02)).sum(0) - sd**2 / 50

    return m, [Distributed(sd, BruteForce(log_density, np.linspace(1.2, 3, 400))[0])]


@case("nuts")
def topics_told_apart_by_documents():
    """No word is much commoner in one topic, so only a document's shares, which have no coordinates, can order them."""
    rng, m = np.random.default_rng(0), ig.Model()
    counts = rng.multinomial(3000, rng.dirichlet(np.full(60, 12), 2)[[0, 0, 1, 1]])
    shares = m.param("shares", ig.Dirichlet(np.ones(2)), shape=4)
    words = m.param("words", ig.Dirichlet(np.ones(60)), shape=2)
    m.factor("counts", counts * ig.log(shares @ words))
    return m, [Probability((shares[0, 0] < 0.5) == (shares[2, 0] > 0.5), 1.0)]


@case("auto")
def horseshoe_with_more_predictors_than_rows():
    """The last predictor is all zeros, so its local scale keeps its prior."""
    rng, m = np.random.default_rng(3), ig.Model()
    x, local = rng.normal(size=(40, 60)) * (np.arange(60) < 59), m.param("local", ig.HalfCauchy(1), shape=60)
    scales = m.param("tau", ig.HalfCauchy(0.05)) * local
    beta = m.param("z", ig.Normal(0, 1), shape=60) * scales / ig.sqrt(1 + ig.square(scales / 2))
    m.observe("y", ig.Bernoulli(ig.expit(x @ beta)), x[:, :2] @ [3, -2] + rng.normal(size=40) > 0)
    return m, [Distributed(local[-1], stats.halfcauchy())]


@case("nuts")
def ordered_scales():
    """The data measure the upper two, and let the least vanish."""
    m = ig.Model()
    sd = m.param("sd", ig.Exponential(1), shape=3, ordered=True)
    m.observe("y", ig.Normal(sd[1:], [0.2, 0.4]), [1.0, 5.0])
    least = BruteForce(lambda x: stats.norm.logsf(x, 1 - 0.2**2, 0.2) - x, np.linspace(0, 2.5, 1000))
    return m, [Distributed(sd[0], least[0]), Distributed(sd[2], stats.norm(5 - 0.4**2, 0.4))]


@case("nuts")
def weak_gamma_frailties():
    """Counts this small say little of each rate, or of how far the rates differ."""
    m, y = ig.Model(), np.random.default_rng(0).negative_binomial(8, 8 / 9, 150)
    shape = m.param("shape", ig.LogNormal(2, 1.5))
    m.observe("y", ig.Poisson(m.param("frailty", ig.Gamma(shape, shape), shape=150)), y)

    def log_density(a):
        return stats.nbinom.logpmf(y[:, None], a, a / (a + 1)).sum(0) + stats.lognorm.logpdf(a, 1.5, scale=np.exp(2))

    return m, [Distributed(shape, BruteForce(log_density, np.geomspace(0.2, 1e5, 600))[0])]


@case("nuts")
def weak_beta_effects():
    rng, m = np.random.default_rng(0), ig.Model()
    y, size = rng.binomial(4, rng.beta(9, 21, 100)), m.param("size", ig.LogNormal(3, 1.5))
    m.observe("y", ig.Binomial(4, m.param("p", ig.Beta(0.3 * size, 0.7 * size), shape=100)), y)

    def log_density(k):
        prior = stats.lognorm.logpdf(k, 1.5, scale=np.exp(3))
        return stats.betabinom.logpmf(y[:, None], 4, 0.3 * k, 0.7 * k).sum(0) + prior

    return m, [Distributed(size, BruteForce(log_density, np.geomspace(0.5, 1e5, 600))[0])]


@case("nuts")
def small_outer_group():
    """Four regions of ten states, and one of a single state with little data."""
    rng, m, region = np.random.default_rng(0), ig.Model(), np.arange(41) // 10
    errors, same = np.append(np.full(40, 0.1), 2), region[:, None] == region
    y = 0.4 * rng.normal(size=5)[region] + 0.3 * rng.normal(size=41) + errors * rng.normal(size=41)
    between, within = m.param("between", ig.HalfNormal(2)), m.param("within", ig.HalfNormal(2))
    effects = (
        m.param("states", ig.Normal(0, within), shape=41) + m.param("regions", ig.Normal(0, between), shape=5)[region]
    )
    m.observe("y", ig.Normal(m.param("level", ig.Normal(0, 10)) + effects, errors), y)

    def log_density(between, within):
        variances = between[..., None, None] ** 2 * same + (within[..., None, None] ** 2 + errors**2) * np.eye(41)
        fit = np.linalg.slogdet(100 + variances)[1] + np.linalg.solve(100 + variances, y) @ y
        return -fit / 2 - (between**2 + within**2) / 8

    return m, [Distributed(between, BruteForce(log_density, np.geomspace(0.003, 8, 80), np.linspace(0.12, 0.6, 25))[0])]


@case("auto")
def population_with_little_noise():
    """Ricker's model under counts, which barely show the noise in its steps. The answer is a filter's, on a grid."""
    rng, x = np.random.default_rng(0), [2.0]
    for _ in range(59):
        x.append(x[-1] + 0.5 * (1 - np.exp(x[-1]) / 20) + 0.05 * rng.normal())
    y, nodes = rng.poisson(np.exp(x)), np.linspace(1.6, 3.9, 461)
    program = """model {
      sd ~ dunif(0, 1)  x[1] <- 2
      for (t in 2:60) { x[t] ~ dnorm(x[t-1] + 0.5 * (1 - exp(x[t-1]) / 20), pow(sd, -2)) }
      for (t in 1:60) { y[t] ~ dpois(exp(x[t])) } }"""
    means, rows = nodes + 0.5 * (1 - np.exp(nodes) / 20), stats.poisson.pmf(y[1:, None], np.exp(nodes))

    def log_likelihood(sd):
        moves, weights = special.softmax(-np.square((nodes - means[:, None]) / sd) / 2, 1), 1.0 * np.isclose(nodes, 2)
        for row in rows:
            weights = weights @ moves * row
        return np.log(weights.sum())

    m = ig.from_bugs(program, {"y": y})
    return m, [Distributed(m["sd"], BruteForce(np.vectorize(log_likelihood), np.linspace(1e-3, 0.3, 60))[0])]


@case("gibbs")
def little_room_to_start_in():
    """A start that is spread as the priors are would all but never meet the constraint."""
    m = ig.Model()
    k, x = m.param("k", ig.Poisson(3)), m.param("x", ig.Normal(0, 1), shape=4)
    m.constrain(ig.square(x).sum() < 0.04)
    m.observe("y", ig.Poisson(k + 1), [3, 4])
    return m, [
        Mean(
            k,
            BruteForce(lambda k: stats.poisson.logpmf(k, 3) + 7 * np.log1p(k) - 2 * k, np.arange(30)).expect(
                lambda k: k
            ),
        )
    ]


@case("gibbs")
def two_crossed_factors():
    """The intercept mixes slowly unless it is drawn together with each factor."""
    rng, m = np.random.default_rng(0), ig.Model()
    rows, columns = rng.integers(400, size=(2, 4000))
    y = 1 + rng.normal(size=400)[rows] + rng.normal(size=400)[columns] + rng.normal(size=4000)
    level, (u, v) = m.param("level", ig.Normal(0, 1)), (m.param(name, ig.Normal(0, 1), shape=400) for name in "uv")
    m.observe("y", ig.Normal(level + u[rows] + v[columns], m.param("sd", ig.Uniform(0.999, 1.001))), y)
    design = np.hstack([np.ones((4000, 1)), np.eye(400)[rows], np.eye(400)[columns]])
    covariance = np.linalg.inv(design.T @ design + np.eye(801))
    return m, [Distributed(level, stats.norm(covariance[0] @ design.T @ y, np.sqrt(covariance[0, 0])))]


@case("nuts")
def ninety_correlated():
    """So cheap a density that a dense metric would seem not to pay, but with no few directions that matter most."""
    m = ig.Model()
    x = m.param("x", ig.Flat(), shape=90)
    m.factor("steps", ig.Logistic(0, 1).logpdf(ig.concatenate([x[:2], x[2:] - 2 * x[1:-1] + x[:-2]])))
    return m, [Distributed(x[50] - 2 * x[49] + x[48], stats.logistic())]


@case("auto")
def lasso_with_more_predictors_than_rows():
    """The fit can be exact, which leaves a funnel in the sd. The last predictor is all zeros, and keeps its prior."""
    rng, m = np.random.default_rng(3), ig.Model()
    x, beta = rng.normal(size=(12, 24)) * (np.arange(24) < 23), m.param("beta", ig.Laplace(0, 0.7), shape=24)
    m.observe("y", ig.Normal(x @ beta, m.param("sd", ig.HalfNormal(2))), x[:, :2] @ [3, -2] + rng.normal(size=12))
    return m, [Distributed(beta[-1], stats.laplace(0, 0.7))]


@case("auto")
def lasso_under_binary_data():
    """Most coefficients have their mode at the prior's kink. The last predictor is all zeros, and keeps its prior."""
    rng, m = np.random.default_rng(3), ig.Model()
    x, tau = rng.normal(size=(30, 60)) * (np.arange(60) < 59), m.param("tau", ig.HalfNormal(1))
    beta = m.param("beta", ig.Laplace(0, tau), shape=60)
    m.observe("y", ig.Bernoulli(ig.expit(x @ beta)), x[:, :2] @ [3, -2] + rng.normal(size=30) > 0)
    return m, [Distributed(beta[-1] / tau, stats.laplace())]
