"""Fields in whole models: integrated out under normal data, and sampled as wavelets under any other."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import trapezoid

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.coordinates import build_target
from integrand.plan.wavelets import joined_effects, levels

GRAPH = ig.Graph(9, [(0, 2), (2, 4), (4, 0), (4, 6), (6, 7), (7, 8), (8, 2), (1, 5)])  # area 3 is an island
Y = np.array([0.3, -1.2, 1.1, 2.0, 0.4, 0.9, -0.6, -1.5, 0.2])
FIELDS = {
    "ICAR": lambda sd: ig.ICAR(GRAPH, sd),
    "CAR": lambda sd: ig.CAR(GRAPH, np.linspace(0, 1, 9), sd, 0.8),
    "BYM2": lambda sd: ig.BYM2(GRAPH, sd, 0.6),
    "AR1": lambda sd: ig.AR1(9, 0.5, -0.4, sd),
}


def covariance(field):
    """From the density alone, by its second differences within the support."""
    (free,) = field.support.free_shape((9,))
    basis = field.support.constrain(g.wrap(np.eye(free)), (free, 9))[0].value
    height = lambda x: field.logpdf(field.mean() + x)  # noqa: E731
    precision = height(basis)[:, None] + height(basis) - height(basis[:, None] + basis) - height(np.zeros(9))
    return basis.T @ np.linalg.inv(precision) @ basis


def smoothing_model(field):
    m = ig.Model()
    level, sd = m.param("level", ig.Normal(0, 2)), m.param("sd", ig.HalfNormal(1))
    m.observe("y", ig.Normal(level + m.param("x", field(sd)), 0.5), Y)
    return m


@pytest.mark.slow
@pytest.mark.parametrize("name", FIELDS)
def test_normal_data_leave_only_the_scale(name):
    unit = FIELDS[name](1.0)
    centre, prior, sds = unit.mean(), covariance(unit), np.linspace(0, 7, 1401)
    totals = [s**2 * prior + 4 + 0.25 * np.eye(9) for s in sds]
    density = stats.halfnorm.pdf(sds) * [stats.multivariate_normal(centre, t).pdf(Y) for t in totals]
    means = [centre + s**2 * prior @ np.linalg.solve(t, Y - centre) for s, t in zip(sds, totals, strict=True)]
    evidence = trapezoid(density, sds)
    expected = trapezoid(density[:, None] * means, sds, axis=0) / evidence

    post = smoothing_model(FIELDS[name]).fit(seed=1)
    assert post.method == "grid"
    assert post.log_evidence().value == pytest.approx(np.log(evidence), abs=1e-5)
    np.testing.assert_allclose(post.mean("x"), expected, atol=1e-4)
    sampled = smoothing_model(FIELDS[name]).fit(seed=1, method="nuts")
    error = post.std("x") / np.sqrt(sampled.diagnostics.ess_bulk)
    assert np.all(np.abs(sampled.mean("x") - expected) < 5 * error)


@pytest.mark.parametrize("order", [1, 2])
def test_random_walk_smoother_is_penalised_least_squares(order):
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("x", ig.RandomWalk(9, 0.3, order)), 0.5), Y)
    post, differences = m.fit(seed=1), np.diff(np.eye(9), order, axis=0)
    cov = np.linalg.inv(differences.T @ differences / 0.09 + 4 * np.eye(9))
    assert post.method == "exact"
    np.testing.assert_allclose(post.mean("x"), cov @ Y * 4)
    np.testing.assert_allclose(post.std("x"), np.sqrt(np.diag(cov)))


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    "field",
    [*(FIELDS[name] for name in ("ICAR", "CAR", "AR1")), *(lambda sd, k=k: ig.RandomWalk(9, sd, k) for k in (1, 2, 3))],
)
def test_wavelet_coordinates_keep_the_density(field, shape):
    """With any settings, it is the model's density times the volume of the map, which is measured by differences."""
    m = ig.Model()
    sd = m.param("sd", ig.LogNormal(0, 1), shape=shape)
    x, local = m.param("x", field(sd)), m.param("local", ig.Normal(0.2, sd.sum()), shape=(*shape, 9))
    m.observe("y", ig.Poisson(ig.exp(x + 0.3 + local)), np.ones((*shape, 9)))
    target, rng = build_target(problem_of(m.statements), centre=True), np.random.default_rng(0)
    settings = {s: rng.uniform(0, 3, (1, *s.shape)) for s in target.settings}
    steps = 1e-5 * np.eye(target.dimension)
    points = 0.3 * rng.normal(size=target.dimension) + np.vstack([0 * steps[0], steps, -steps])
    density, *values = g.evaluate(
        [target.log_density, *(block.value for block in target.blocks)], {target.point: points, **settings}
    )
    ahead, behind = np.split(np.hstack([v.reshape(len(points), -1) for v in values])[1:], 2)
    volume = np.log(np.linalg.svd((ahead - behind) / 2e-5, compute_uv=False)).sum()
    declared = m.log_density({block.name: v[0] for block, v in zip(target.blocks, values, strict=True)})
    assert density[0] == pytest.approx(declared + volume, abs=1e-6)


@pytest.mark.parametrize("is_added_first", [True, False])
def test_effects_join_a_field_however_the_sum_is_indexed(is_added_first):
    m, area = ig.Model(), np.arange(18) % 9
    level, sd = m.param("level", ig.Normal(0, 1)), m.param("sd", ig.LogNormal(0, 1), shape=2)
    x, local = m.param("x", FIELDS["ICAR"](sd[0])), m.param("local", ig.Normal(0, sd[1]), shape=9)
    eta = (level + x + local)[area] if is_added_first else level + x[area] + level * area + local[area]
    m.observe("y", ig.Poisson(ig.exp(eta)), np.ones(18))
    joined = joined_effects(problem_of(m.statements))
    assert list(joined) == [local]
    np.testing.assert_allclose(g.evaluate_at([joined[local]], {level: 2, x: Y})[0], Y + 2)


def test_the_moments_of_a_long_smooth_walk_come_from_draws():
    """Its coefficients on the noise would have an entry for every path through the factorisation."""
    m, y = ig.Model(), np.random.default_rng(0).normal(np.sin(np.arange(300) / 50), 0.5)
    x = m.param("x", ig.RandomWalk(300, m.param("sd", ig.LogNormal(np.log(0.01), 1e-3)), 2))
    m.observe("y", ig.Normal(x, m.param("sigma", ig.LogNormal(np.log(0.5), 1e-3))), y)
    post, differences = m.fit(seed=1), np.diff(np.eye(300), 2, axis=0)
    expected = np.linalg.solve(1e4 * differences.T @ differences + 4 * np.eye(300), 4 * y)
    assert np.all(np.abs(post.mean(x) - expected) < 5 * post.mcse(x))


def test_car_conditional_uses_the_neighbours_means():
    m = ig.Model()
    m.param("x", ig.CAR(ig.Graph(3, [(0, 1), (1, 2)]), [0, 1, 10], 1, 0.8))
    post, known = m.fit(seed=1), {"x": [0, np.nan, 12]}
    law = post.conditional("x", at=known)
    assert (law.mean(), law.var()) == pytest.approx((1.8, 0.5))
    np.testing.assert_allclose(post.given(known).mean("x"), [0, 1.8, 12])


def test_a_gap_in_an_autoregression():
    case = json.loads((Path(__file__).parents[1] / "data" / "answers.json").read_text())
    case = case.get("cases", case)["ar1_conditional"]
    data, m = case["data"], ig.Model()
    y = m.observe("y", ig.AR1(5, 0, data["rho"], data["sigma"]), [3.0, data["before"], np.nan, data["after"], -2.0])
    post = m.fit(seed=1)
    found = {"y_t.mean": post.mean(y[2]), "y_t.sd": post.std(y[2]), "y_t.q0.025": post.quantile(y[2], 0.025)}
    assert found == pytest.approx({key: case["values"][key] for key in found}, rel=1e-9)


def test_an_observed_walk_with_gaps_learns_its_sd():
    y = np.where(np.arange(9) % 4 == 2, np.nan, Y)
    m = ig.Model()
    m.observe("y", ig.RandomWalk(9, m.param("sd", ig.LogFlat())), y)
    seen = np.flatnonzero(~np.isnan(y))
    squares = np.sum(np.diff(y[seen]) ** 2 / np.diff(seen))
    median = np.sqrt(stats.invgamma(3, scale=squares / 2).median())
    assert m.fit(seed=1).quantile("sd", 0.5) == pytest.approx(median, rel=1e-5)


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("likelihood", [lambda eta: ig.Normal(eta, 1), lambda eta: ig.Poisson(ig.exp(eta))])
def test_a_flat_intercept_beside_a_walk_is_refused(likelihood, method):
    m = ig.Model()
    level, walk = m.param("a", ig.Flat()), m.param("walk", ig.RandomWalk(9, m.param("sd", ig.HalfNormal(1))))
    m.observe("y", likelihood(level + walk), np.arange(9))
    with pytest.raises(ig.ImproperPosteriorError, match="a, the level of walk"):
        m.fit(seed=1, method=method)


def test_simulate_and_new_draw_fields():
    m = smoothing_model(FIELDS["ICAR"])
    drawn = m.simulate(4000, seed=1)
    assert stats.kstest(drawn["x"][:, 0] / drawn["sd"], stats.norm(0, FIELDS["ICAR"](1).std()[0]).cdf).pvalue > 1e-6
    post = m.fit(seed=1)
    fresh = post[post.new(ig.CAR(GRAPH, 0, 1, m["sd"] / (1 + m["sd"])))]
    assert stats.kstest(fresh[:, 3], "norm").pvalue > 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("exposure", [0.5, 200.0])
def test_a_disease_map_mixes_under_weak_and_strong_data(exposure):
    index = np.arange(144).reshape(12, 12)
    graph = ig.Graph(
        144,
        [*zip(index[1:].flat, index[:-1].flat, strict=True), *zip(index[:, 1:].flat, index[:, :-1].flat, strict=True)],
    )
    counts = np.random.default_rng(1).poisson(exposure * np.exp(ig.BYM2(graph, 0.5, 0.7).sample(seed=1)))
    m = ig.Model()
    effect = m.param("b", ig.BYM2(graph, m.param("sd", ig.HalfNormal(1)), m.param("mixing", ig.Beta(2, 2))))
    m.observe("y", ig.Poisson(exposure * ig.exp(m.param("a", ig.Normal(0, 2)) + effect)), counts)
    post = m.fit(seed=1)
    assert post.diagnostics.ess_bulk > 500
    assert abs(post.mean("sd") - 0.5) < 4 * post.std("sd")


@pytest.mark.slow
@pytest.mark.parametrize("is_mean", [True, False])
@pytest.mark.parametrize("field", [lambda *rest: ig.AR1(9, *rest), lambda mean, rho, sd: ig.CAR(GRAPH, mean, sd, rho)])
def test_a_level_is_sampled_as_its_sum_with_the_field(field, is_mean):
    m = ig.Model()
    level, rho = m.param("level", ig.Normal(0, 3)), m.param("rho", ig.Uniform(0, 1))
    trend = level + np.linspace(-1, 1, 9)
    x = m.param("x", field(trend if is_mean else 0, rho, 0.6))
    m.observe("y", ig.Normal(x if is_mean else trend + x, 0.3), Y)
    assert list(levels(problem_of(m.statements)).values()) == [level]
    integrated, sampled = m.fit(seed=1), m.fit(seed=1, method="nuts")
    assert integrated.method == "grid"
    for name in ("level", "rho", "x"):
        assert np.all(np.abs(sampled.mean(name) - integrated.mean(name)) < 5 * sampled.mcse(name))
        np.testing.assert_allclose(sampled.std(name), integrated.std(name), rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2])
def test_a_long_smooth_walk_under_counts_mixes_at_once(seed):
    """A small move of each coefficient adds up to an overflow, and neighbours' priors can pass for data."""
    m, counts = ig.Model(), np.random.default_rng(0).poisson(np.exp(np.sin(np.linspace(0, 9, 1000))))
    walk = m.param("walk", ig.RandomWalk(1000, m.param("sd", ig.HalfNormal(1)), 2))
    m.observe("y", ig.Poisson(ig.exp(walk)), counts)
    post = m.fit(seed=seed)
    assert "Attempt 1 failed" not in post.explain()
    assert post.diagnostics.ess_bulk > 800
