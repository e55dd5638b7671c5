"""The models behind data/answers.json, whose values come from closed forms, mpmath and brute-force quadrature."""

import json
from pathlib import Path

import numpy as np

import integrand as ig

ANSWERS = json.loads((Path(__file__).parent / "data" / "answers.json").read_text())


def data(case):
    return {name: np.array(value) for name, value in ANSWERS[case]["data"].items()}


def normal_sample(m, y, suffix=""):
    mu, variance = m.param("mu" + suffix, ig.Flat()), m.param("sigma2" + suffix, ig.LogFlat())
    m.observe("y" + suffix, ig.Normal(mu, m.derive("sigma" + suffix, ig.sqrt(variance))), y)
    return m


def newcomb(y):
    return normal_sample(ig.Model(), y)


def newcomb_conjugate(y, mu0, kappa0, nu0, sigma0_sq):
    m = ig.Model()
    variance = m.param("sigma2", ig.ScaledInvChi2(nu0, sigma0_sq))
    mu = m.param("mu", ig.Normal(mu0, ig.sqrt(variance / kappa0)))
    m.observe("y", ig.Normal(mu, m.derive("sigma", variance**0.5)), y)
    return m


def poll_1988(y):
    m = ig.Model()
    theta = m.param("theta", ig.Dirichlet([1, 1, 1]))
    m.observe("y", ig.Multinomial(y.sum(), theta), y)
    m.derive("diff", theta[0] - theta[1])
    return m


def debate_polls(**polls):
    m = ig.Model()
    for name, y in polls.items():
        theta = m.param(f"theta_{name}", ig.Dirichlet([1, 1, 1]))
        m.observe(name, ig.Multinomial(y.sum(), theta), y)
        m.derive(f"alpha_{name}", theta[0] / (theta[0] + theta[1]))
    m.derive("shift", m["alpha_after"] - m["alpha_before"])
    return m


def chickens(n, mean, sd):
    m = ig.Model()
    for i, suffix in enumerate(["_c", "_t"]):
        normal_sample(m, ig.summarized(n=n[i], mean=mean[i], sd=sd[i]), suffix)
    m.derive("diff", m["mu_t"] - m["mu_c"])
    return m


def variance_ratio(n, mean, sd):
    m = ig.Model()
    mu, sigma = m.param("mu", ig.Flat(), shape=2), m.param("sigma", ig.LogFlat(), shape=2)
    m.observe("y", ig.Normal(mu, sigma), ig.summarized(n=n, mean=mean, sd=sd))
    m.derive("ratio", sigma[0] ** 2 / sigma[1] ** 2)
    return m


def beta_blocker(deaths, n):
    m = ig.Model()
    for name, c in {"uniform": 1, "jeffreys": 0.5, "haldane": 0}.items():
        p = m.param(f"{name}.p", ig.Beta(c, c), shape=2)
        m.observe(f"{name}.deaths", ig.Binomial(n, p), deaths)
        odds = p / (1 - p)
        m.derive(f"{name}.log_OR", ig.log(m.derive(f"{name}.OR", odds[1] / odds[0])))
    return m


def rounded_weights(y):
    m = ig.Model()
    mu, sigma = m.param("mu", ig.Flat()), m.param("sigma", ig.LogFlat())
    m.observe("z", ig.Normal(mu, sigma), ig.rounded(y))
    m.derive("sigma2", sigma**2)
    return m


def waterbuck(y):
    m = ig.Model()
    size, theta = m.param("N", ig.FlatInteger(1)), m.param("theta", ig.Uniform(0, 1))
    m.factor("prior", -ig.log(size))
    m.observe("y", ig.Binomial(size, theta), y)
    return m


def waterbuck_raftery(y):
    m = ig.Model()
    mean, theta = m.param("lambda", ig.LogFlat()), m.param("theta", ig.Uniform(0, 1))
    m.observe("y", ig.Binomial(m.param("N", ig.Poisson(mean / theta)), theta), y)
    return m


def bicycles(**counts):
    m = ig.Model()
    for street in "yz":
        bikes, other = counts[f"bikes_{street}"], counts[f"other_{street}"]
        mu, size = m.param(f"mu_{street}", ig.Uniform(0, 1)), ig.exp(m.param(f"log_k_{street}", ig.Normal(3, 1.5)))
        p = m.param(f"p_{street}", ig.Beta(mu * size, (1 - mu) * size), shape=len(bikes))
        m.observe(street, ig.Binomial(bikes + other, p), bikes)
    m.derive("diff", m["mu_y"] - m["mu_z"])
    return m


def bioassay(m, alpha, beta, x, n, y):
    m.observe("y", ig.Binomial(n, ig.expit(alpha + beta * x)), y)
    m.derive("LD50", -alpha / beta)
    return m


def bioassay_flat(**given):
    m = ig.Model()
    return bioassay(m, m.param("alpha", ig.Flat()), m.param("beta", ig.Flat()), **given)


def bioassay_normal_prior(**given):
    m = ig.Model()
    both = m.param("both", ig.MvNormal([0, 10], [[4, 10], [10, 100]]))
    return bioassay(m, m.derive("alpha", both[0]), m.derive("beta", both[1]), **given)


def airline(t, y):
    m = ig.Model()
    alpha, beta = m.param("alpha", ig.Flat()), m.param("beta", ig.Flat())
    m.observe("y", ig.Poisson(alpha + beta * t), y)
    m.derive("mean_1986", alpha + 11 * beta)
    return m


def mvn_known_covariance(y, Sigma, mu0, Lambda0, given):
    m = ig.Model()
    m.observe("y", ig.MvNormal(m.param("mu", ig.MvNormal(mu0, Lambda0)), Sigma), y)
    return m


def mvn_flat_one_observation(y, Sigma):
    m = ig.Model()
    m.observe("y", ig.MvNormal(m.param("mu", ig.Flat(), shape=3), Sigma), y)
    return m


def mvn_niw(y, mu0, kappa0, nu0, Lambda0):
    m = ig.Model()
    cov = m.param("Sigma", ig.InverseWishart(nu0, Lambda0))
    m.observe("y", ig.MvNormal(m.param("mu", ig.MvNormal(mu0, cov / kappa0)), cov), y)
    return m


def mvn_jeffreys(y):
    m = ig.Model()
    m.observe("y", ig.MvNormal(m.param("mu", ig.Flat(), shape=3), m.param("Sigma", ig.JeffreysCovariance(3))), y)
    return m


def semi_conjugate_normal(y, m, V, shape, rate):
    model = ig.Model()
    mu, tau = model.param("mu", ig.Normal(m, np.sqrt(V))), model.param("tau", ig.Gamma(shape, rate))
    model.observe("y", ig.Normal(mu, tau**-0.5), y)
    return model


def eight_schools(y, se):
    m = ig.Model()
    mu, tau = m.param("mu", ig.Flat()), m.param("tau", ig.Flat(low=0))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=8), se), y)
    return m


def rat_tumours(y, n):
    m = ig.Model()
    a, b = m.param("a", ig.Flat(low=0)), m.param("b", ig.Flat(low=0))
    size = m.derive("size", a + b)
    m.factor("prior", -2.5 * m.derive("log_size", ig.log(size)))
    m.derive("mean", a / size)
    m.observe("y", ig.Binomial(n, m.param("theta", ig.Beta(a, b), shape=len(y))), y)
    return m


def model(case):
    return globals()[case](**data(case.removesuffix("_raftery")))
