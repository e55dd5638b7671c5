"""Latent Gaussian models, at the edge of what the Laplace approximation can do, and the benchmark's own cases."""

import json
import runpy
from pathlib import Path

import numpy as np
from scipy import special, stats

import integrand as ig

from . import BruteForce, Distributed, Mean, Probability, Sd, around, case

ROOT = Path(__file__).parents[2]
ROOTS, WEIGHTS = np.polynomial.hermite_e.hermegauss(150)


def binary_groups(size, sd):
    rng, m = np.random.default_rng(0), ig.Model()
    y = rng.binomial(size, special.expit(sd * rng.normal(size=300)))
    tau = m.param("tau", ig.HalfNormal(2))
    m.observe("y", ig.Binomial(size, ig.expit(m.param("u", ig.Normal(0, tau), shape=300))), y)

    def log_density(tau):
        each = stats.binom.pmf(np.arange(size + 1)[:, None, None], size, special.expit(np.outer(tau, ROOTS))) @ WEIGHTS
        return np.log(each)[y].sum(0) - tau**2 / 8

    return m, tau, BruteForce(log_density, np.linspace(0.002, 6, 600))[0]


@case("auto", "laplace")
def binary_groups_of_ten():
    m, tau, exact = binary_groups(10, 1.0)
    return m, [Mean(tau, exact.mean()), Sd(tau, exact.std())]


@case("auto", may_refuse=["laplace"])
def binary_pairs():
    m, tau, exact = binary_groups(2, 2.0)
    return m, [Distributed(tau, exact)]


def log_rate(prior_sd, count):
    m = ig.Model()
    x = m.param("x", ig.Normal(0, prior_sd))
    m.observe("y", ig.Poisson(ig.exp(x)), count)
    exact = BruteForce(lambda x: count * x - np.exp(x) - (x / prior_sd) ** 2 / 2, around(0, 1, 200, 1001))
    return m, [Distributed(x, exact[0])]


@case("auto", "laplace")
def one_small_count():
    return log_rate(1.5, 1)


@case("auto", "nuts", may_refuse=["laplace"])
def no_events_under_a_vague_prior():
    return log_rate(30, 0)


@case("auto", may_refuse=["laplace"])
def constrained_contrast():
    m = ig.Model()
    b = m.param("b", ig.Normal(0, 1), shape=2)
    m.constrain(b[0] - b[1] > 0)
    m.observe("y", ig.Poisson(ig.exp(b)), np.full((2, 2), 10))
    exact = BruteForce(
        lambda mean, half: sum(20 * x - 2 * np.exp(x) - x**2 / 2 for x in (mean + half, mean - half)),
        np.linspace(1, 3.5, 200),
        np.arange(0.002, 1.2, 0.004),
    )
    return m, [Distributed((b[0] - b[1]) / 2, exact[1])]


@case("auto", may_refuse=["laplace"])
def step_inside_a_factor():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1))
    m.factor("step", ig.where(x > 0.5, 2, 0))
    exact = BruteForce(lambda x: 2 * (x > 0.5) - x**2 / 2, np.arange(-7.995, 8, 0.01))
    return m, [Distributed(x, exact[0])]


@case("auto", "nuts")
def nested_effects():
    rng, school, room, m = np.random.default_rng(0), np.arange(24) // 4, np.arange(72) // 3, ig.Model()
    y = (rng.normal(size=6)[school] + 0.5 * rng.normal(size=24))[room] + rng.normal(size=72)
    between, within = m.param("between", ig.HalfNormal(1)), m.param("within", ig.HalfNormal(1))
    a = m.param("a", ig.Normal(0, between), shape=6)
    m.observe("y", ig.Normal(m.param("b", ig.Normal(a[school], within))[room], 1), y)
    rooms = y.reshape(6, 4, 3).mean(2)
    schools = rooms.mean(1)

    def log_density(between, within):  # the strata of a balanced analysis of variance are independent
        low = within**2 + 1 / 3
        high = between**2 + low / 4
        deviance = (
            18 * np.log(low) + np.square(rooms.T - schools).sum() / low + 6 * np.log(high) + schools @ schools / high
        )
        return -(deviance + between**2 + within**2) / 2

    exact = BruteForce(log_density, *[np.arange(0.005, 5, 0.01)] * 2)
    return m, [Distributed(between, exact[0]), Distributed(within, exact[1])]


def benchmark(name, data=None):
    """The references are long runs of Stan or nutpie."""
    folder = ROOT / "benchmarks" / "cases" / name
    m = runpy.run_path(folder / "with_integrand.py")["build"](data or runpy.run_path(folder / "data.py")["load"]())
    references = json.loads((folder / "reference.json").read_text())["variables"]
    means = [Mean(variable, row["mean"], np.array(row["mcse_mean"])) for variable, row in references.items()]
    return m, means + [Sd(variable, row["sd"], rtol=0.2) for variable, row in references.items()]


@case("auto", "laplace")
def benchmark_glmm():
    data = json.loads((ROOT / "tests" / "data" / "epilepsy.json").read_text())
    return benchmark("glmm", {key: np.array(data[key]) for key in ("X", "group", "y")} | {"p": 5, "J": 59})


for name, methods in {
    "bioassay": ["auto", "nuts"],
    "hospitals": ["auto", "nuts"],
    "bym": ["auto"],
    "growth": ["auto"],
    "mixture": ["auto"],
}.items():
    case(*methods, name=f"benchmark_{name}")(lambda name=name: benchmark(name))


@case("auto", "nuts")
def mixture_of_rounded_values():
    """Fifteen waits are 78 minutes. A component shrunk onto them is as high as the mode, with 3e-5 of its mass."""
    m, wait = (
        ig.Model(),
        np.sort(np.genfromtxt(ROOT / "examples/data/faithful.csv", delimiter=",", names=True)["waiting"]),
    )
    weight = m.param("weight", ig.Dirichlet([1, 1]))
    mean, sd = m.param("mean", ig.Normal(70, 20), shape=2, ordered=True), m.param("sd", ig.LogNormal(2, 1), shape=2)
    m.observe("wait", ig.Mixture(weight, ig.Normal(mean, sd)), wait)
    return m, [Probability(sd < 6, [0.539, 0.582]), Mean(mean, [54.652, 80.072], 0.002)]  # by importance sampling


@case("auto")
def map_with_replicates():
    """Three rows to an area. Each node of a grid would take a factorisation, and a sampler meets no funnel."""
    rng, m, place = np.random.default_rng(0), ig.Model(), np.arange(225).reshape(15, 15)
    edges = np.vstack([np.c_[x[1:].ravel(), x[:-1].ravel()] for x in (place, place.T)])
    y = (np.sin(np.arange(15) / 3)[:, None] + 0.3 * rng.normal(size=(15, 15))).ravel() + rng.normal(size=(3, 225))
    sds = [m.param(name, ig.HalfNormal(1)) for name in ("spatial", "local", "noise")]
    field = m.param("u", ig.ICAR(ig.Graph(225, edges), sds[0])) + m.param("v", ig.Normal(0, sds[1]), shape=225)
    m.observe("y", ig.Normal(field, sds[2]), y)
    differences = np.eye(225)[edges[:, 0]] - np.eye(225)[edges[:, 1]]
    spectrum, basis = np.linalg.eigh(differences.T @ differences)
    waves = np.append(0, 1 / spectrum[1:]), np.square(y.mean(0) @ basis)

    def log_density(spatial, local, noise):
        total = -450 * np.log(noise) - 675 * y.var(0).mean() / noise**2 / 2 - (spatial**2 + local**2 + noise**2) / 2
        for share, square in zip(*waves, strict=True):
            variance = share * spatial**2 + local**2 + noise**2 / 3
            total = total - (np.log(variance) + square / variance) / 2
        return total

    exact = BruteForce(log_density, np.linspace(0.2, 1.3, 60), np.linspace(0.004, 0.8, 100), np.linspace(0.8, 1.2, 41))
    return m, [Distributed(sd, exact[k]) for k, sd in enumerate(sds)]
