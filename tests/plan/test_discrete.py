"""Discrete unknowns summed out, against sums over every configuration."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import integrand as ig
from integrand import graph as g
from integrand.engines.protocol import Collapse
from integrand.graph import at_each
from integrand.ir.statements import problem_of
from integrand.plan.planner import make_plan
from integrand.plan.rules.discrete import sum_out
from integrand.plan.rules.features import NoMatch
from integrand.plan.rules.reach import Reach

Y = np.array([-1.2, 0.3, 2.2, 1.9, -0.4])
COUNTS = np.array([0, 3, 0, 1, 0])
GROUP = np.array([0, 3, 3, 1, 4, 0, 2])
THREE = ig.Categorical([0.2, 0.5, 0.3])


def normal_at(mean):
    return lambda m, z, a: m.observe("y", ig.Normal(mean(z, a), 1), Y)


def two_names(m, z, a):
    m.observe("y", ig.Normal(a[z], 1), Y)
    m.observe("counts", ig.Poisson(ig.exp(a[z])), COUNTS, weights=[1, 2, 0, 0.5, 1])


def by_rows(m, z, a):
    m.observe("y", ig.MvNormal(ig.outer(a, [1.0, -1.0])[z], np.eye(2) + 0.5), np.column_stack([Y, Y[::-1]]))


def own_covariances(m, z, a):
    covariances = ig.exp(a)[:, None, None] * (np.eye(2) + 0.5)
    m.observe("y", ig.MvNormal(np.zeros(2), covariances[z]), np.column_stack([Y, Y[::-1]]))


SPELLINGS = {
    "indexed": (THREE, normal_at(lambda z, a: a[z])),
    "constant": (THREE, normal_at(lambda z, a: ig.constant([0.0, 1, 4])[z] * a[0])),
    "where": (ig.Bernoulli(0.3), normal_at(lambda z, a: ig.where(z, a[0], a[1]))),
    "product": (ig.Bernoulli(0.3), normal_at(lambda z, a: a[0] + z * a[1])),
    "reversed": (THREE, normal_at(lambda z, a: a[z[::-1]])),
    "from one": (ig.DiscreteUniform(1, 3), normal_at(lambda z, a: a[z - 1])),
    "ragged": (ig.Binomial([1, 2, 2, 1, 2], 0.4), normal_at(lambda z, a: a[z])),
    "shared": (THREE, lambda m, z, a: m.observe("y", ig.Normal(a[z[GROUP]], 1), np.resize(Y, 7))),
    "zero-inflated": (ig.Bernoulli(0.6), lambda m, z, a: m.observe("y", ig.Poisson(z * ig.exp(a[0])), COUNTS)),
    "occupancy": (
        ig.Bernoulli(0.6),
        lambda m, z, a: m.observe("y", ig.Bernoulli(z[:, None] * ig.expit(a)), COUNTS[:, None] > [0, 1, 2]),
    ),
    "summed term": (THREE, lambda m, z, a: m.factor("y", ig.sin(a[z] * Y).sum() + a[0])),
    "two names": (THREE, two_names),
    "vectors": (THREE, by_rows),
    "covariances": (THREE, own_covariances),
}


def labelled(prior, likelihood):
    m = ig.Model()
    a = m.param("a", ig.StudentT(4, 0, 1), shape=3)
    likelihood(m, m.param("z", prior, shape=5), a)
    return m


def marginal_after_sum(m, name):
    problem = problem_of(m.statements)
    problem.eliminate(sum_out(problem, problem.unknowns[m[name]]))
    return problem.log_density


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_marginal_and_its_slope_are_those_of_the_whole_sum(spelling):
    m, point = labelled(*SPELLINGS[spelling]), np.array([0.3, -0.8, 1.1])
    low, high = map(int, g.bounds(m["z"]))
    every = np.array(list(itertools.product(range(low, high + 1), repeat=5)))

    def whole_sum(a):
        return logsumexp(m.log_density({"z": every, "a": a}))

    marginal = marginal_after_sum(m, "z")
    value, slope = g.evaluate_at([marginal, *g.gradient(marginal, [m["a"]])], {m["a"]: point})
    assert value == pytest.approx(whole_sum(point), rel=1e-12)
    assert slope == pytest.approx(
        [(whole_sum(point + h) - whole_sum(point - h)) / 2e-5 for h in 1e-5 * np.eye(3)], abs=1e-7
    )


@pytest.mark.parametrize(
    "mean",
    [
        lambda z, a: a[z] + z.sum(),
        lambda z, a: a[z] + a[z[::-1]],
        lambda z, a: a[0] * ig.cumsum(z),
        lambda z, a: np.ones((5, 5)) @ a[z],
        lambda z, a: a[z[z]],
        lambda z, a: a[0] * ig.rank(z),
        lambda z, a: a[z] + z[0],
    ],
)
def test_elements_that_share_a_row_are_not_summed(mean):
    with pytest.raises(NoMatch, match="depend on one another"):
        marginal_after_sum(labelled(THREE, normal_at(mean)), "z")


def test_endless_ranges_and_moving_bounds_are_not_summed():
    with pytest.raises(NoMatch, match="too many values"):
        marginal_after_sum(labelled(ig.Poisson(2), normal_at(lambda z, a: z * a[0])), "z")
    m = ig.Model()
    m.param("x", ig.Uniform(0, m.param("z", ig.DiscreteUniform(1, 3), shape=5)))
    with pytest.raises(NoMatch, match="the range of x"):
        marginal_after_sum(m, "z")


T = np.arange(120)


@pytest.mark.parametrize(
    ("rate", "is_running"),
    [
        (lambda k, a: ig.where(k > T, a[0], a[1]), True),
        (lambda k, a: a[0] * (k > T) + a[1] * (k <= T) + a[2] * np.sin(T), True),
        (lambda k, a: a[ig.where(T[::-1] > k, 1, 0)], True),
        (lambda k, a: ig.where(ig.abs(T - k) < 10, a[0], a[1]), False),
        (lambda k, a: a[0] + a[1] * (k < T) * (T - k) / 100, False),
    ],
)
def test_a_change_point_is_summed_without_a_copy_for_each_place(rate, is_running):
    m = ig.Model()
    k, a = m.param("k", ig.DiscreteUniform(3, 110)), m.param("a", ig.Normal(0, 1), shape=3)
    m.observe("y", ig.Poisson(ig.exp(rate(k, a))), np.random.default_rng(0).poisson(1 + (T > 70)))
    marginal, point = marginal_after_sum(m, "k"), np.array([0.1, 0.6, -0.2])
    expected = logsumexp(m.log_density({"k": np.arange(3, 111), "a": point}))
    assert g.evaluate_at([marginal], {a: point})[0] == pytest.approx(expected, rel=1e-12)
    nodes = list(g.walk([marginal]))
    assert len(nodes) < 150
    assert (max(node.size for node in nodes) <= 2 * len(T)) == is_running


@pytest.mark.parametrize(("size", "left"), [(2, {"k", "a"}), (3, {"a"})])
def test_the_grid_keeps_what_it_can_take(size, left):
    m = ig.Model()
    k, a = m.param("k", ig.DiscreteUniform(1, 4)), m.param("a", ig.Normal(0, 1), shape=size)
    m.observe("y", ig.Poisson(ig.exp(ig.where(np.arange(5) < k, a[0], a[1:].sum()))), COUNTS)
    assert {x.name for x in make_plan(problem_of(m.statements)).problem.unknowns} == left


def test_labels_are_drawn_back_and_the_evidence_keeps_every_constant():
    m = ig.Model()
    z = m.param("z", THREE, shape=5)
    m.observe("y", ig.Normal(ig.constant([-1.0, 0, 2])[z], 1), Y)
    post = m.fit(seed=1, draws=20_000)
    joint = [0.2, 0.5, 0.3] * stats.norm.pdf(Y[:, None], [-1, 0, 2])
    expected = joint / joint.sum(1, keepdims=True)
    assert post.method == "exact"
    assert post.log_evidence().value == pytest.approx(np.log(joint.sum(1)).sum())
    assert (post["z"][..., None] == np.arange(3)).mean(0) == pytest.approx(expected, abs=5 * 0.5 / np.sqrt(20_000))
    assert post.membership("z") == pytest.approx(expected)
    assert post.membership("y") == pytest.approx(expected)


def test_forced_nuts_sums_out_even_an_unknown_that_nothing_uses():
    m = ig.Model()
    m.param("spare", ig.DiscreteUniform(2, 5))
    m.observe("y", ig.Normal(m.param("mu", ig.Normal(0, 1)), 1), Y)
    assert make_plan(problem_of(m.statements), Collapse.FINITE_SUMS).problem.names == "mu"


def test_a_missing_category_serves_as_a_predictor():
    codes, y = np.array([0, 1, np.nan, 1, np.nan, np.nan, 0, np.nan]), np.resize(Y, 8)
    m = ig.Model()
    slope = m.param("slope", ig.Normal(0, 2))
    m.observe("y", ig.Normal(slope * m.observe("x", ig.Bernoulli(0.4), codes), 1), y)
    post, b = m.fit(seed=1), np.linspace(-8, 8, 4001)[:, None]
    on, off = 0.4 * stats.norm.pdf(y, b), 0.6 * stats.norm.pdf(y)
    density = stats.norm.pdf(b[:, 0], 0, 2) * (on * (codes != 0) + off * (codes != 1)).prod(1)
    assert post.method == "grid"
    assert post.mean("slope") == pytest.approx(np.average(b[:, 0], weights=density), abs=1e-4)
    assert post.mean("x")[2] == pytest.approx(np.average((on / (on + off))[:, 2], weights=density), abs=0.01)


def test_explicit_labels_cost_no_more_than_a_mixture():
    from integrand.engines.mcmc.costs import graph_cost

    y, costs = np.random.default_rng(0).normal(size=500), []
    for is_explicit in (True, False):
        m = ig.Model()
        w, mu = m.param("w", ig.Dirichlet([2.0] * 3)), m.param("mu", ig.Normal(0, 5), shape=3, ordered=True)
        sd = m.param("sd", ig.LogNormal(0, 1), shape=3)
        z = m.param("z", ig.Categorical(w), shape=500) if is_explicit else None
        m.observe("y", ig.Normal(mu[z], sd[z]) if is_explicit else ig.Mixture(w, ig.Normal(mu, sd)), y)
        density = make_plan(problem_of(m.statements), Collapse.FINITE_SUMS).problem.log_density
        costs.append(graph_cost([density, *g.gradient(density, [w, mu, sd])]))
    assert costs[0] < 1.25 * costs[1]


MATRIX = np.array([[2.0, 0.3, 0.1], [0.3, 1.5, 0.2], [0.1, 0.2, 1.0]])
GRAPHS = [
    lambda x: x.T @ MATRIX[:2],
    lambda x: x.sum(0) * x.max(1)[:, None],
    lambda x: ig.concatenate([x[0], [1.0], x[1, ::-1]]).cumsum(),
    lambda x: ig.argmax(x, 1) + ig.rank(x)[:, 0],
    lambda x: ig.solve(MATRIX + ig.diag(x[0]), x[1]),
    lambda x: g.cholesky(MATRIX * (1 + x[:, :1, None])),
    lambda x: x.ravel()[x],
    lambda x: x[:, 1:] * x[:, :-1],
]


@pytest.mark.parametrize("build", GRAPHS)
def test_a_batched_graph_equals_the_graph_at_each_value(build):
    x, values = g.variable("x", (2, 3), True, (0, 5)), np.random.default_rng(0).integers(0, 6, (4, 2, 3)).astype(float)
    batch = g.variable("batch", values.shape, True, (0, 5))
    found = g.evaluate_at(at_each([build(x)], x, batch), {batch: values})[0]
    assert found == pytest.approx(g.evaluate([build(x)], {x: values})[0])


@pytest.mark.parametrize("build", GRAPHS)
def test_no_term_changes_with_an_element_outside_its_box(build):
    x, rng = g.variable("x", (2, 3), True, (0, 5)), np.random.default_rng(0)
    ((first, last),), values = Reach(x, [build(x)]).boxes, rng.integers(0, 6, (30, 2, 3))
    for place in np.ndindex(2, 3):
        moved = values.copy()
        moved[:, place[0], place[1]] = rng.integers(0, 6, 30)
        changes = (g.evaluate([build(x)], {x: values})[0] != g.evaluate([build(x)], {x: moved})[0]).any(0).ravel()
        assert ((first <= place) & (place <= last)).all(1)[changes].all()


def test_labels_that_no_data_bear_on_have_a_row_each():
    m = ig.Model()
    m.param("z", ig.Categorical([0.2, 0.8]), shape=5)
    assert m.fit(seed=1).membership("z") == pytest.approx(np.tile([0.2, 0.8], (5, 1)))


def test_two_covariates_with_gaps_are_both_summed():
    m, y = ig.Model(), np.append(Y, 1.0)
    first = m.observe("first", ig.Bernoulli(0.4), [np.nan, np.nan, 1, 0, np.nan, 1])
    second = m.observe("second", THREE, [np.nan, 2, np.nan, np.nan, 0, 1])
    m.observe("y", ig.Normal(first + second, 1), y)
    post, a, b = m.fit(seed=1, method="exact"), np.arange(2)[:, None, None], np.arange(3)[:, None]
    fits = ((a == [0, 0, 1, 0, 0, 1]) | [1, 1, 0, 0, 1, 0]) * ((b == [0, 2, 0, 0, 0, 1]) | [1, 0, 1, 1, 0, 0])
    joint = fits * stats.bernoulli.pmf(a, 0.4) * np.array([0.2, 0.5, 0.3])[b] * stats.norm.pdf(y, a + b)
    assert float(post.log_evidence()) == pytest.approx(np.log(joint.sum((0, 1))).sum())
    assert post.explain().count("each element's") == 2
