"""The sampler's parts, with adaptation off. Each statistical test fails on about one seed in a million."""

import math

import numpy as np
import pytest
from scipy import stats

from integrand import graph as g
from integrand.engines.mcmc import stream
from integrand.engines.mcmc.adaptation.metric import Metric, refitted
from integrand.engines.mcmc.checks import check, limits
from integrand.engines.mcmc.hamiltonian import integrator, trajectory
from integrand.engines.mcmc.hamiltonian.chain import Schedule, Trace, run_chain
from integrand.engines.mcmc.hamiltonian.running import Region, mode_table
from integrand.engines.mcmc.pool import open_pool
from integrand.numerics.target import Block, Target
from integrand.runtime.jit import jit
from integrand.runtime.random import stream as generator

FALSE_ALARM = 1e-6


def pool_for(log_density, dimension):
    x = g.variable("x", (dimension,))
    return open_pool(Target(x, log_density(x), (Block("x", slice(0, dimension), x),), np.zeros(dimension)), 1)


@jit
def call_leapfrog(density, frame, start, end, step, parts):
    return integrator.leapfrog(density, frame, start, end, 0.0, step, parts)


@jit
def call_normal(state, out):
    stream.fill_normal(state, out)
    return stream.uniform(state)


def integrate(log_density, y, p, step, parts):
    """The end state and the error in energy. The density is shifted so that the energy starts at zero."""
    unit = Metric.diagonal(np.zeros(len(y)))
    shift = p @ p / 2 - float(log_density(g.wrap(y)).value)
    with pool_for(lambda x: log_density(x) + shift, len(y)) as pool:
        start, end = np.array([y, p, pool.evaluate(unit, y[None])[1][0]]), np.empty((3, len(y)))
        outcome, _, energy = call_leapfrog(pool.density(), unit.frame, start, end, step, parts)
    assert outcome == integrator.SMOOTH
    return end, energy


Y, P = np.array([0.3, -1.2]), np.array([1.0, 0.4])


def quartic(x):
    return -(g.square(g.square(x)) / 4 + g.square(x) / 4).sum()


def test_leapfrog_follows_a_standard_normal_exactly():
    end, error = integrate(lambda x: -g.square(x).sum() / 2, Y, P, 3.0, 3)
    np.testing.assert_allclose(end[:2], [Y * math.cos(3) + P * math.sin(3), P * math.cos(3) - Y * math.sin(3)])
    assert abs(error) < 1e-12


def test_leapfrog_retraces_its_path_and_is_of_second_order():
    end, error = integrate(quartic, Y, P, 1.0, 200)
    np.testing.assert_allclose(integrate(quartic, end[0], end[1], -1.0, 200)[0][:2], [Y, P], atol=1e-12)
    assert error / integrate(quartic, Y, P, 1.0, 400)[1] == pytest.approx(4, rel=0.02)


def test_random_numbers():
    seed, z = 3, np.empty(2_000_000)
    assert call_normal(stream.new_stream(generator(seed, "test")), z[:0]) == generator(seed, "test").random()
    call_normal(stream.new_stream(generator(seed, "test")), z)
    edges = np.array([-np.inf, *np.linspace(-4.2, 4.2, 85), np.inf])
    assert stats.chisquare(np.histogram(z, edges)[0], len(z) * np.diff(stats.norm.cdf(edges))).pvalue > FALSE_ALARM


@pytest.mark.parametrize(("dimension", "rank"), [(1, 0), (3, 3), (21, 5), (21, 21)])
def test_frames_place_points_and_pull_back_gradients(dimension, rank):
    rng = np.random.default_rng(0)
    axes, stretches = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0][:rank], rng.lognormal(size=rank)
    metric = Metric(rng.normal(size=dimension), rng.lognormal(size=dimension), axes, stretches)
    matrix = np.diag(metric.scale) @ (np.eye(dimension) + axes.T @ np.diag(stretches - 1) @ axes)
    y = rng.normal(size=(5, dimension))
    x = metric.centre + y @ matrix.T
    with pool_for(lambda x: g.sin(x).sum(), dimension) as pool:
        log_densities, gradients = pool.evaluate(metric, y)
    np.testing.assert_allclose(log_densities, np.sin(x).sum(axis=1))
    np.testing.assert_allclose(gradients, np.cos(x) @ matrix)
    np.testing.assert_allclose(metric.whiten(x), y)
    assert metric.log_volume == pytest.approx(np.linalg.slogdet(matrix)[1])


@pytest.mark.parametrize("is_dense", [True, False])
def test_few_draws_with_gradients_find_a_wide_direction(is_dense):
    rng, size = np.random.default_rng(0), 60
    direction = np.ones(size) / math.sqrt(size)
    covariance = np.eye(size) + 99 * np.outer(direction, direction)
    x = rng.multivariate_normal(np.zeros(size), covariance, 300)
    metric = Metric.diagonal(np.zeros(size))
    for _ in range(3):
        gradients = metric.stretched(-np.linalg.solve(covariance, x.T).T * metric.scale)
        metric = refitted(metric, x, gradients, is_dense)[0]
    whitening = metric.whiten(metric.centre + np.eye(size))
    variances = np.linalg.eigvalsh(whitening.T @ covariance @ whitening)
    assert 0.6 < variances[0] < variances[-1] < 2


def funnel_case(rng, count):
    v = rng.normal(0, 2, count)
    points = np.column_stack([v, np.exp(v / 2) * rng.normal(size=count)])
    return (
        lambda x: -g.square(x[0]) / 8 - x[0] / 2 - g.square(x[1]) * g.exp(-x[0]) / 2,
        points,
        lambda x: [stats.norm.cdf(x[:, 0] / 2), stats.norm.cdf(x[:, 1] * np.exp(-x[:, 0] / 2))],
    )


def wall_case(rng, count):
    points = np.column_stack([rng.exponential(size=count), rng.normal(0, 5, count)])
    return (
        lambda x: g.where(x[0] > 0, -x[0], -np.inf) - g.square(x[1]) / 50,
        points,
        lambda x: [stats.expon.cdf(x[:, 0]), stats.norm.cdf(x[:, 1] / 5)],
    )


def transitions(pool, regions, schedule, points, modes):
    """Three transitions from each point, and their statistics."""
    table, state = mode_table(regions, True), stream.new_stream(generator(1, "test"))
    states, steps = np.zeros((trajectory.SLOTS, 3, points.shape[1])), np.array([region.step for region in regions])
    ends, statistics = np.empty((len(points), *points[:1].shape)), np.zeros((len(points), 1, trajectory.STATISTICS))
    density, schedule = pool.density(), schedule._replace(thinning=3)
    for point, mode, end, record in zip(points, modes.tolist(), ends, statistics, strict=True):
        states[trajectory.CURRENT, integrator.POSITION] = regions[mode].metric.whiten(point)
        run_chain(density, table, schedule, steps, mode, states, state, steps.copy(), Trace(end, end[:0], record))
    return ends[:, 0], statistics[:, 0]


def region_at(centre, scale):
    return Region(Metric.diagonal(np.array(centre, dtype=float), scale), 0.0, np.empty(0), False, 0.9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "schedule",
    [Schedule(), Schedule(nuts_every=3, length=2.0), Schedule(most_depth=2)],
    ids=["nuts", "fixed", "bounded"],
)
@pytest.mark.parametrize("case", [funnel_case, wall_case])
def test_transitions_leave_exact_draws_exact(case, schedule):
    """The metric is wrong on purpose, so that deep trees, refined steps and walls all occur."""
    log_density, points, to_uniform = case(np.random.default_rng(0), 40_000)
    with pool_for(log_density, 2) as pool:
        ends, _ = transitions(pool, [region_at([0, 0], 1.0)], schedule, points, np.zeros(len(points), dtype=int))
    assert (ends != points).all(axis=1).mean() > 0.5  # a kernel that stood still would pass too
    for u in to_uniform(ends):
        assert stats.kstest(u, "uniform").pvalue > FALSE_ALARM


@pytest.mark.slow
def test_jumps_leave_a_mixture_exact_under_wrong_frames_and_weights():
    rng, count = np.random.default_rng(0), 40_000
    points = np.where(rng.random(count) < 0.7, rng.normal(-2, 1, count), rng.normal(3, 0.3, count))[:, None]
    regions = [region_at([-1.5], 1.4), region_at([2.9], 0.2)]
    left, right = stats.t.pdf(points[:, 0], 10, -1.5, 1.4), stats.t.pdf(points[:, 0], 10, 2.9, 0.2)
    modes = (rng.random(count) * (left + right) < right).astype(int)

    def log_density(x):
        return g.logaddexp(math.log(0.7) - g.square(x[0] + 2) / 2, -g.square((x[0] - 3) / 0.3) / 2)

    with pool_for(log_density, 1) as pool:
        ends, statistics = transitions(pool, regions, Schedule(roams=True), points, modes)
    assert (statistics[:, trajectory.MODE] != modes).mean() > 0.3
    u = 0.7 * stats.norm.cdf(ends[:, 0], -2, 1) + 0.3 * stats.norm.cdf(ends[:, 0], 3, 0.3)
    assert stats.kstest(u, "uniform").pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    ("outside", "counted", "absent"), [(-np.inf, "AT_WALL", "DIVERGING"), (np.nan, "DIVERGING", "AT_WALL")]
)
def test_a_wall_is_no_divergence_but_nan_is(outside, counted, absent):
    with pool_for(lambda x: g.where(x[0] > 0, -x[0], g.wrap(outside)), 1) as pool:
        _, statistics = transitions(pool, [region_at([0], 1.0)], Schedule(), np.ones((50, 1)), np.zeros(50, dtype=int))
    assert statistics[:, getattr(trajectory, counted)].any()
    assert not statistics[:, getattr(trajectory, absent)].any()


def test_limits_widen_for_many_unknowns_and_short_runs():
    assert limits(4000, 10) == limits(4000, 1) == (1.01, 400, 4)
    assert limits(40_000, 1) == (1.01, 400, 40)
    assert limits(1000, 1) == (1.04, 100, 1)
    assert limits(4000, 10_000)[:2] == pytest.approx((1.0169, 236.6), rel=1e-3)


def test_gates_name_the_culprit_and_pass_constants():
    rng, calm = np.random.default_rng(0), np.zeros((4, 1000), dtype=bool)
    x = rng.normal(size=(4, 1000, 2, 2))
    x[..., 0, 0] = 1 + 2e-16 * (np.arange(4) % 2)[:, None]
    assert check({"x": x}, calm)[0].passed
    x[0, :, 1, 0] += 1
    figures, problems = check({"a": x[..., 1, 1], "x": x}, calm)
    assert (figures.passed, figures.rhat_of) == (False, "x[1, 0]")
    assert "disagree about x[1, 0]:" in problems[0]
    (problem,) = check({"a": x[..., 1, 1], "b": x[..., 0, 1]}, x[..., 0, 1] < -2.5)[1]
    assert "unusual values of b." in problem
