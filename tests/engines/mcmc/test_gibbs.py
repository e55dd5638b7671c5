"""Geweke's joint test of every kind of step in a sweep, the variates, and the gates."""

import numpy as np
import pytest
from corpus.searches import mirrored_modes_beside_indicators
from scipy import stats

import integrand as ig
from integrand import graph as g
from integrand.engines.mcmc.checks import check
from integrand.engines.mcmc.gibbs import steps
from integrand.engines.mcmc.gibbs.sampling import Sweeper
from integrand.engines.mcmc.gibbs.smooth import conditional
from integrand.engines.mcmc.pool import open_pool
from integrand.ir.statements import problem_of
from integrand.numerics.target import Block, Target
from integrand.plan.coordinates import to_point
from integrand.plan.gibbs import derive, derive_sweep
from integrand.plan.gibbs.conditionals import full_conditionals

FALSE_ALARM = 1e-6
X = np.random.default_rng(0).normal(size=(6, 3))


def semi_conjugate(m):
    mu, variance = m.param("mu", ig.Normal(1, 2)), m.param("variance", ig.InverseGamma(3, 2))
    return ig.Normal(mu, ig.sqrt(variance)), 3


def hierarchy(m):
    mu, tau, sd = m.param("mu", ig.Normal(0, 1)), m.param("tau", ig.HalfNormal(1)), m.param("sd", ig.LogNormal(0, 0.5))
    return ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=3)[[0, 0, 1, 2, 2]], sd), 5


def proportions(m):
    return ig.Binomial(4, m.param("p", ig.Beta(0.7, 2), shape=2)), 2


def labels(m):
    z = m.param("z", ig.Categorical(m.param("w", ig.Dirichlet([1.0, 2, 0.6]))), shape=4)
    return ig.Poisson(m.param("rate", ig.Gamma([2, 3, 0.8], [2, 1, 1]))[z]), 4


def components(m):
    z = m.param("z", ig.Categorical([0.3, 0.7]), shape=4)
    return ig.Normal(m.param("mu", ig.Normal([0, 1], 2))[z], m.param("sd", ig.LogNormal([0, -1], 0.5))[z]), 4


def markov(m):
    first = m.param("first", ig.Categorical([0.2, 0.5, 0.3]), shape=6)
    return ig.Normal(first[1:] - first[:-1], 0.7), 5


def counts(m):
    n = m.param("n", ig.Poisson(m.param("rate", ig.LogNormal(1, 0.4))), shape=3)
    return ig.Normal(n + m.param("k", ig.Binomial(12, 0.4), shape=2).sum(), 2), 3


def indicators(m):
    slopes = m.param("gamma", ig.Bernoulli(0.4), shape=3) * m.param("beta", ig.StudentT(5, 0, 1), shape=3)
    return ig.Normal(X @ slopes, 1.5), 6


def moving_bound(m):
    return ig.Normal(m.param("x", ig.Uniform(0, m.param("k", ig.DiscreteUniform(1, 3)))), 1), 2


def assert_no_drift(changes):
    scores = changes.mean(0) / changes.std(0) * np.sqrt(len(changes))
    assert np.abs(scores).max() < stats.norm.isf(FALSE_ALARM / len(scores))


def advance(sweep, starts):
    """The end of three sweeps from each start, with no tuning."""
    smooth = conditional(sweep)
    with open_pool(smooth, 1) as pool:
        sweeper = Sweeper(sweep, smooth, pool, 1)
        ends = []
        if sweeper.program.shifts is not None:
            draws = starts.reshape(4, -1, starts.shape[1]).copy()
            draws[..., sweep.kept[-1].coordinates] = 0  # the data stay put
            with np.errstate(all="ignore"):
                sweeper.program.aim_shifts(draws, sweep.kept, sweeper.memories)
            assert sweeper.program.shifts[2:].any()
        for four in starts.reshape(-1, 4, starts.shape[1]):
            for memory, start in zip(sweeper.memories, four, strict=True):
                memory[: len(start)] = start
            ends.append(sweeper.run(sweeper.program.rows, 1, 3, "")[0][:, 0])
    return np.concatenate(ends)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (semi_conjugate, ["gamma integral", "it is normal"]),
        (hierarchy, ["jointly normal", "tau: Metropolis", "sd: Metropolis"]),
        (proportions, ["beta integral"]),
        (labels, ["Dirichlet integral", "by a sum", "gamma integral"]),
        (components, ["these 2 are jointly normal", "sd: Metropolis steps, in 1 set"]),
        (markov, ["in 2 sets"]),
        (counts, ["n: Metropolis steps, in 1 set", "k: Metropolis steps, one element at a time"]),
        (indicators, ["gamma: Metropolis", "a NUTS trajectory"]),
        (moving_bound, ["k: Metropolis", "x: Metropolis"]),
    ],
)
def test_sweeps_keep_the_joint_distribution(build, expected, monkeypatch):
    """The data are one more unknown, which the sweep must not move. Each start is an independent joint draw.

    So for any f, f(end, y) - f(start, y) is an independent draw with mean zero.
    """
    m = ig.Model()
    family, rows = build(m)
    m.param("y", family, shape=rows)
    problem, count = problem_of(m.statements), 4000
    monkeypatch.setattr(derive, "full_conditionals", lambda *args: full_conditionals(args[0], args[1][:-1]))
    derived = derive_sweep(problem, True)
    assert all(words in " ".join(derived.story) for words in expected)
    sweep, target = derived.sweep, derived.sweep.target
    data = target.blocks[-1].coordinates
    others = [step for step in sweep.steps if not isinstance(step, steps.Walk) or step.coordinates != data]
    sweep = steps.Sweep(target, tuple(others), sweep.smooth[sweep.smooth < data.start])
    drawn = m.simulate(count, seed=2)
    starts = to_point(problem, {x: drawn[x.name] for x in problem.unknowns})
    ends = advance(sweep, starts)
    assert (ends[:, data] == starts[:, data]).all()
    assert ((ends != starts).mean(0)[: data.start] > 0.1).all()

    def features(points):
        unknowns, log_density = (
            np.arcsinh(points[:, : data.start]),
            g.evaluate([target.log_density], {target.point: points}),
        )
        products = unknowns[:, :, None] * np.arcsinh(points)[:, None]
        return np.column_stack([unknowns, products.reshape(count, -1), *log_density])

    assert_no_drift(features(ends) - features(starts))


def test_latent_normals_keep_the_joint_distribution():
    """Two binary outcomes have four patterns, so the joint draws that share one can share a sweep."""
    rng = np.random.default_rng(0)
    beta = rng.normal(0.5, 1.5, (8000, 3))
    outcomes = beta @ X[:2].T + rng.normal(size=(8000, 2)) > 0
    for y in np.unique(outcomes, axis=0):
        m = ig.Model()
        m.observe("y", ig.Bernoulli(ig.normal_cdf(X[:2] @ m.param("beta", ig.Normal(0.5, 1.5), shape=3))), y)
        derived, starts = derive_sweep(problem_of(m.statements), True), beta[(outcomes == y).all(1)]
        starts = starts[: len(starts) // 4 * 4]
        ends = advance(derived.sweep, starts)
        assert "Albert and Chib" in derived.story[0]
        assert (ends != starts).all()
        assert_no_drift(np.column_stack([ends - starts, (ends @ X.T) ** 2 - (starts @ X.T) ** 2]))


def standard_variates(kind, parameter, count=20_000):
    point, variate = g.variable("point", (count,)), g.variable("variate", (count,))
    target = Target(point, g.wrap(0), (Block("point", slice(0, count), point),), np.zeros(count))
    shape = (count, *np.shape(parameter))
    draw = steps.Draw((steps.Variate(kind, variate, g.broadcast_to(parameter, shape)),), ((slice(0, count), variate),))
    return advance(steps.Sweep(target, (draw,), np.arange(0)), np.zeros((4, count)))[0]


@pytest.mark.parametrize("shape", [0.001, 0.4, 1, 7, 1e7])
def test_log_gammas_follow_their_law(shape):
    assert stats.kstest(standard_variates(steps.LOG_GAMMA, shape), stats.loggamma(shape).cdf).pvalue > FALSE_ALARM


@pytest.mark.parametrize("bound", [-3, 0, 0.3, 4, 40])
def test_truncated_normals_follow_their_law(bound):
    law = stats.truncnorm(bound, np.inf)
    assert stats.kstest(standard_variates(steps.NORMAL_ABOVE, bound), law.cdf).pvalue > FALSE_ALARM


def problems_with(indicator):
    return check({"z": indicator[..., None].astype(float)}, np.zeros((4, 1000), bool), ["z"])[1]


def test_a_rare_excursion_passes_but_a_stuck_chain_does_not():
    indicator = np.zeros((4, 1000), bool)
    assert not problems_with(indicator)
    indicator[2, 500:520] = True
    assert not problems_with(indicator)
    indicator[2] = True
    assert "disagree about z[0]" in problems_with(indicator)[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_chains_start_in_each_mode_when_a_symmetry_is_only_suspected(seed):
    """The likelihood is even in x, and the prior is not."""
    m, _ = mirrored_modes_beside_indicators()
    post = m.fit(seed=seed, check=False)
    assert post.failed and 0 < post.prob(m["x"] < 0) < 1
