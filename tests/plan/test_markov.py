"""The forward algorithm, against enumeration of every path and against a filter written here."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.planner import make_plan

MOVES = np.array([[0.85, 0.15], [0.3, 0.7]])
Y = np.array([0.1, -0.4, 2.2, 1.7, 0.9, -0.2, 2.5])


def two_states(p):
    return ig.stack([ig.stack([p, 1 - p]), [0.3, 0.7]])


def family(m, p):
    m.observe("y", ig.Normal(2 * m.param("z", ig.MarkovChain(7, [0.9, 0.1], two_states(p))), 1), Y)


def factors(m, p):
    z = m.param("z", ig.DiscreteUniform(1, 2), shape=7)
    m.factor("first", ig.Categorical([0.9, 0.1]).logpdf(z[0] - 1))
    m.factor("moves", ig.Categorical(two_states(p)[z[:-1] - 1]).logpdf(z[1:] - 1))
    m.observe("y", ig.Normal(z, 1), Y)


def varying_in_time_with_gaps(m, p):
    stay = p ** np.arange(1, 7)
    moves = ig.stack([ig.stack([stay, 1 - stay], -1), np.tile([0.3, 0.7], (6, 1))], 1)
    m.observe("y", ig.Normal(m.param("z", ig.MarkovChain(7, [0.5, 0.5], moves)), p), np.where(Y < 0, np.nan, Y))


def side_by_side(m, p):
    z = m.param("z", ig.MarkovChain(3, [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]], two_states(p)))
    m.observe("y", ig.Normal(z[..., None], 1), np.random.default_rng(0).normal(size=(3, 3, 2)))


def time_first(m, p):
    z = m.param("z", ig.Bernoulli(0.4), shape=(4, 2))
    m.factor("moves", p * (z[1:] == z[:-1]))
    m.observe("y", ig.Normal(z.T, 1), np.append(Y, 0).reshape(2, 4))


def capture_and_recapture(m, p):
    alive = m.param("z", ig.MarkovChain(4, [0, 1], ig.stack([[1, 0], ig.stack([1 - p, p])])), shape=2)
    m.observe("y", ig.Bernoulli(0.6 * p * alive[:, 1:]), [[0, 1, 0], [0, 0, 0]])


def repeated_histories(m, p):
    lives = ig.where(np.array([[0, 1], [1, 1], [0, 1], [1, 1]]) == 1, p, 1)
    moves = ig.stack([np.broadcast_to([1, 0], (4, 2, 2)), ig.stack([1 - lives, lives], -1)], -2)
    alive = m.param("z", ig.MarkovChain(3, [0, 1], moves))
    m.observe("y", ig.Bernoulli(0.6 * p * alive[:, 1:]), [[1, 0], [1, 0], [1, 0], [0, 0]])


def first_states_apart(m, p):
    first, z = m.param("first", ig.Bernoulli(p), shape=2), m.param("z", ig.Bernoulli(0.5), shape=(2, 3))
    previous = ig.concatenate([first[:, None], z[:, :-1]], 1)
    m.factor("moves", ig.Bernoulli(previous * p + (1 - previous) * 0.2).logpdf(z))
    m.observe("y", ig.Normal(z, 1), Y[:6].reshape(2, 3))


def ragged(m, p):
    z = m.param("z", ig.Bernoulli(0.5), shape=7)
    m.factor("moves", ig.Bernoulli(p * z[[0, 1, 2, 4]]).logpdf(z[[1, 2, 3, 5]]))
    m.observe("y", ig.Normal(z, 1), Y)


def one_long_chain_among_single_states(m, p):
    z = m.param("z", ig.Bernoulli(0.5), shape=11)
    m.factor("moves", p * z[3:8] * z[4:9])


def switching_autoregression(m, p):
    deviation = Y - 2 * m.param("z", ig.MarkovChain(7, [0.9, 0.1], MOVES))
    m.factor("y", ig.Normal(p * deviation[1:-1] - 0.2 * deviation[:-2], 1).logpdf(deviation[2:]))


def entry_only_once(m, p):
    z = m.param("z", ig.Bernoulli(0.5), shape=(2, 4))
    for t in range(1, 4):
        m.factor(f"move {t}", ig.Bernoulli(p * z[:, t - 1] + 0.3 * (z[:, :t].sum(1) == 0)).logpdf(z[:, t]))


def entry_only_once_with_first_states_apart(m, p):
    first, later = m.param("first", ig.Bernoulli(0.3), shape=(2, 1)), m.param("z", ig.Bernoulli(0.5), shape=(2, 3))
    z = ig.concatenate([first, later], 1)
    for t in range(1, 4):
        m.factor(f"move {t}", ig.Bernoulli(p * z[:, t - 1] + 0.3 * (z[:, :t].sum(1) == 0)).logpdf(z[:, t]))


def entry_only_once_with_captures(m, p):
    """Two animals share a history. The chance of a second entry is positive for some p, so those paths stay."""
    z = m.param("z", ig.Bernoulli(0.5), shape=(3, 5))
    again = ig.maximum(p - 0.55, 0) * np.array([0, 0, 1])
    for t in range(1, 5):
        entry = ig.where(ig.prod(1 - z[:, :t], 1), 0.3, again * (1 - z[:, t - 1]))
        m.factor(f"move {t}", ig.Bernoulli(p * z[:, t - 1] + entry).logpdf(z[:, t]))
    m.observe("y", ig.Bernoulli(p * z), [[0, 1, 0, 0, 0], [0, 1, 0, 0, 0], [1, 0, 0, 0, 0]])


def entry_only_once_beside_two_indicators(m, p):
    is_real, is_male = (m.param(name, ig.Bernoulli(0.4), shape=(2, 1)) for name in ("real", "male"))
    first, later = m.param("first", ig.Bernoulli(0.3), shape=(2, 1)), m.param("z", ig.Bernoulli(0.5), shape=(2, 3))
    z = ig.concatenate([first, later], 1)
    for t in range(1, 4):
        m.factor(f"move {t}", ig.Bernoulli(p * z[:, t - 1] + 0.3 * (z[:, :t].sum(1) == 0)).logpdf(z[:, t]))
    m.observe("y", ig.Bernoulli(z * is_real * p / (1 + is_male)), [[0, 1, 0, 0], [0, 0, 0, 0]])


def running_total_of_unequal_ranges(m, p):
    z = m.param("z", ig.DiscreteUniform([1, 0, 0, 1, 0], [2, 2, 1, 3, 2]))
    m.observe("y", ig.Binomial(z.cumsum(), p), [1, 2, 1, 4, 5])


def narrow_lattice(m, p):
    z = m.param("z", ig.Bernoulli(0.4), shape=(4, 3))
    m.factor("ising", p * (z[1:] == z[:-1]).sum() + p * (z[:, 1:] == z[:, :-1]).sum())


def unequal_ranges(m, p):
    z = m.param("z", ig.Binomial([1, 2, 2, 1, 2], 0.4))
    m.factor("moves", -p * ig.abs(ig.diff(z)))


def vectors_emitted(m, p):
    z = m.param("z", ig.MarkovChain(5, [0.5, 0.5], two_states(p)))
    m.observe("y", ig.MvNormal(ig.constant([[0, 1], [2, 0]])[z], [[1, 0.5], [0.5, 1]]), np.c_[Y[:5], Y[2:]])


LONG_MEMORY = [
    entry_only_once,
    entry_only_once_with_first_states_apart,
    entry_only_once_with_captures,
    entry_only_once_beside_two_indicators,
    running_total_of_unequal_ranges,
]


@pytest.mark.parametrize(
    "build",
    [
        family, factors, varying_in_time_with_gaps, side_by_side, time_first, capture_and_recapture, first_states_apart,
        ragged, one_long_chain_among_single_states, switching_autoregression, unequal_ranges, narrow_lattice,
        repeated_histories, vectors_emitted, *LONG_MEMORY,
    ],
)  # fmt: skip
def test_the_sum_and_its_gradient_agree_with_enumeration(build):
    m = ig.Model()
    build(m, p := m.param("p", ig.Uniform(0.1, 0.95)))
    plan = make_plan(problem_of(m.statements))
    assert any(("possible paths" if build in LONG_MEMORY else "forward algorithm") in x.reason for x in plan.steps)
    assert list(plan.problem.unknowns) == [p]
    states = [s.expression for s in m.statements if s.kind == "param" and s.name != "p"]
    ranges = [range(int(g.bounds(x)[0]), int(g.bounds(x)[1]) + 1) for x in states for _ in range(x.size)]
    paths = np.split(np.array(list(itertools.product(*ranges))), np.cumsum([x.size for x in states])[:-1], axis=1)
    values = {x.name: path.reshape(-1, *x.shape) for x, path in zip(states, paths, strict=True)}
    exact = [special.logsumexp(m.log_density(values | {"p": at})) for at in (0.6 - 1e-6, 0.6, 0.6 + 1e-6)]
    density = plan.problem.log_density
    found, slope = g.evaluate_at([density, *g.gradient(density, [p])], {p: 0.6})
    assert found == pytest.approx(exact[1], rel=1e-12)
    assert slope == pytest.approx((exact[2] - exact[0]) / 2e-6, rel=1e-6, abs=1e-8)


def test_times_of_entry_and_death_are_drawn_from_their_posterior():
    steps, survival, entry, seen = 16, 0.7, 0.1, 0.4
    y = np.zeros((3, steps))
    y[1, [5, 8]] = 1
    m = ig.Model()
    z = m.param("z", ig.Bernoulli(0.5), shape=y.shape)
    chances = [np.full(3, entry), *(survival * z[:, t - 1] + entry * (z[:, :t].sum(1) == 0) for t in range(1, steps))]
    m.factor("moves", ig.Bernoulli(ig.stack(chances, 1)).logpdf(z))
    m.observe("y", ig.Bernoulli(seen * z), y)
    post = m.fit(seed=1, method="exact")

    born, dead = (np.append(x, steps)[:, None] for x in np.triu_indices(steps + 1, 1))
    alive = (born <= np.arange(steps)) & (np.arange(steps) < dead)
    lives = entry * survival ** (dead - born - 1.0) * np.where(dead < steps, 1 - survival, 1)
    weights = ((1 - entry) ** born * np.where(born < steps, lives, 1)).T * stats.bernoulli.pmf(
        y[:, None], seen * alive
    ).prod(-1)
    np.testing.assert_allclose(post["z"].mean(0), weights @ alive / weights.sum(1, keepdims=True), atol=0.03)


def test_a_wide_lattice_is_not_taken_for_chains():
    m = ig.Model()
    z = m.param("z", ig.Bernoulli(0.5), shape=(12, 12))
    m.factor("ising", (z[1:] == z[:-1]).sum() + (z[:, 1:] == z[:, :-1]).sum())
    assert "not just along chains" in make_plan(problem_of(m.statements)).declined["z"]


def smoothed(first, moves, emitted):
    """The log likelihood and each state's posterior, by forward and backward passes in logs."""
    forward, backward = [first + emitted[0]], [np.zeros(len(first))]
    for t in range(1, len(emitted)):
        forward.append(special.logsumexp(forward[-1][:, None] + moves, 0) + emitted[t])
        backward.append(special.logsumexp(moves + emitted[-t] + backward[-1], 1))
    return special.logsumexp(forward[-1]), special.softmax(np.add(forward, backward[::-1]), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moves", "y"),
    [
        (MOVES, np.random.default_rng(0).normal(2.0 * (np.arange(60) // 9 % 2))),
        ([[0.9, 0.1], [0, 1]], np.repeat([0, 30, -30, 2], [5, 20, 30, 5])),  # the first state underflows, then wins
    ],
)
def test_states_are_drawn_from_their_posterior(moves, y):
    m = ig.Model()
    m.observe("y", ig.Normal(2 * m.param("z", ig.MarkovChain(60, [0.9, 0.1], moves)), 1), y)
    post = m.fit(seed=1)
    with np.errstate(divide="ignore"):
        evidence, expected = smoothed(np.log([0.9, 0.1]), np.log(moves), stats.norm.logpdf(y[:, None], [0, 2]))
    assert post.method == "exact"
    assert post.log_evidence().value == pytest.approx(evidence, rel=1e-12)
    ones = post["z"].sum(0)
    assert (
        min(stats.binom.cdf(ones, 4000, expected[:, 1]).min(), stats.binom.sf(ones - 1, 4000, expected[:, 1]).min())
        > 1e-7
    )
    np.testing.assert_allclose(post.membership("z"), expected, atol=0.03)


def test_an_observed_chain_is_conjugate():
    m = ig.Model()
    moves = m.param("moves", ig.Dirichlet([1, 1]), shape=2)
    m.observe("z", ig.MarkovChain(6, [0.5, 0.5], moves), [[0, 0, 0, 1, 1, 0], [1, 1, 1, 1, 0, 0]])
    post = m.fit(seed=1)
    assert post.method == "exact"
    np.testing.assert_allclose(post.mean(moves), [[4 / 6, 2 / 6], [3 / 8, 5 / 8]])


def test_gaps_in_an_observed_chain_are_summed():
    m, gap = ig.Model(), np.nan
    m.observe("z", ig.MarkovChain(9, [0.5, 0.5], MOVES), [0, gap, gap, 1, 1, gap, 0, gap, gap])
    post = m.fit(seed=1)
    assert "forward algorithm" in post.explain()
    exact = 0.5 * np.linalg.matrix_power(MOVES, 3)[0, 1] * MOVES[1, 1] * (MOVES @ MOVES)[1, 0]
    assert post.log_evidence().value == pytest.approx(np.log(exact))


def test_draws_follow_the_density():
    chain = ig.MarkovChain(3, [0.2, 0.3, 0.5], [np.eye(3)[[1, 1, 0]] / 2 + 1 / 6, [[0, 0.5, 0.5]] * 3])
    paths = np.array(list(itertools.product(range(3), repeat=3)))
    chances, counts = chain.pdf(paths), np.bincount(chain.sample(20_000, seed=1) @ [9, 3, 1], minlength=27)
    assert chances[5] == pytest.approx(0.2 * (2 / 3) * 0.5)
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], 20_000 * chances[chances > 0]).pvalue > 1e-6
    np.testing.assert_allclose(chain.mean(), chances @ paths)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ig.MarkovChain(5, [0.5, 0.5], MOVES.T), ig.DataError, r"sum of transition\[0\] is 1.15"),
        (lambda: ig.MarkovChain(5, [0.2, 0.3, 0.5], MOVES), ig.ModelError, "3 rows of 3"),
        (lambda: ig.MarkovChain(5, [0.5, 0.5], [0.5, 0.5]), ig.ModelError, "2 rows of 2"),
        (lambda: ig.MarkovChain(5, [0.5, 0.5], [MOVES] * 5), ig.ModelError, "makes 4 moves"),
        (lambda: ig.Model().observe("z", ig.MarkovChain(2, [1, 0], MOVES), [1, 2]), ig.DataError, r"z\[1\] is 2"),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
