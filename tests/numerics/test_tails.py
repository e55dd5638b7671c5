import numpy as np
import pytest
from engines.grid_cases import (
    CASES,
    bioassay,
    eight_schools,
    log_gamma,
    make_target,
    mixture,
    newcomb,
    normal,
    student,
    within,
)  # fmt: skip
from scipy import stats

from integrand import graph as g
from integrand.numerics.density import batched
from integrand.numerics.pareto import index_of_draws
from integrand.numerics.tails import follow_tails, origin

INF = np.inf


def indices(target, mode=None):
    mode = origin(target) if mode is None else mode
    return follow_tails(target, range(target.dimension), mode).indices


def logistic(x, y):
    return make_target(lambda *b: g.log_expit((2 * y - 1) * (x @ g.stack(b))).sum(), ["real"] * x.shape[1])


@pytest.mark.parametrize(
    ("density", "kind", "expected"),
    [
        (normal, "real", [INF, INF]),
        (lambda x: student(x, 1), "real", [1, 1]),
        (lambda x: student((x - 1e9) / 1e5, 0.5), "real", [0.5, 0.5]),
        (lambda x: student(x, 2.3), "real", [2.3, 2.3]),
        (lambda x: mixture(normal(x), student(x, 3) - 40), "real", [3, 3]),
        (lambda x: mixture(normal(x), g.constant(-500.0)), "real", [-1, -1]),
        (lambda x: within(x < 1e4, student(x, 1)), "real", [1, INF]),
        (lambda x: log_gamma(x, 0.001, 0.001), "log", [0.001, INF]),
        (lambda x: log_gamma(-x, 2), "log", [INF, 2]),
        (lambda x: normal(x, 0, 10), "log", [INF, INF]),
        (lambda x: 0.5 * g.log_expit(x) + 3 * g.log_expit(-x), "logit", [0.5, 3]),
        (lambda x: 4 * g.log_expit(x), "logit", [4, 0]),
    ],
)
def test_one_coordinate(density, kind, expected):
    np.testing.assert_allclose(indices(make_target(density, [kind]))[0], expected, rtol=1e-4)


@pytest.mark.parametrize("n", [2, 3, 5, 66])
def test_normal_model_needs_the_other_coordinate_integrated_out(n):
    np.testing.assert_array_equal(indices(newcomb(n).target), [[n - 1, n - 1], [INF, n - 1]])


def test_waterbuck():
    np.testing.assert_array_equal(indices(CASES["waterbuck"].target, [122, 0.0]), [[INF, 1], [1, 46]])


def test_rat_tumours():
    assert indices(CASES["rat tumours"].target)[1, 1] == 0.5


def test_rounding_error_in_a_plain_beta_binomial_is_not_taken_for_the_tail():
    y, n = np.array([0, 1, 2, 9, 4, 12, 3, 1.0]), 20

    def density(logit, log_size):
        a, b = g.exp(log_size) * g.expit(logit), g.exp(log_size) * g.expit(-logit)
        terms = (
            g.lgamma(a + y) + g.lgamma(b + n - y) - g.lgamma(a + b + n) - g.lgamma(a) - g.lgamma(b) + g.lgamma(a + b)
        )
        return terms.sum() + g.log(a * b) - 2.5 * log_size

    assert indices(make_target(density, ["logit", "log"]))[1, 1] == 0.5


def test_eight_schools():
    np.testing.assert_array_equal(indices(CASES["eight schools"].target), [[6, 6], [1, 6]])


@pytest.mark.parametrize(("power", "expected"), [(1, [1, 6]), (0, [0, 7])])
def test_a_funnel_with_no_mode_is_not_mistaken_for_impropriety(power, expected):
    y, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    def density(mu, t, *effects):
        return (normal(g.stack(effects), mu, g.exp(t)) + normal(y, g.stack(effects), se)).sum() + power * t

    np.testing.assert_array_equal(indices(make_target(density, ["real", "log"] + ["real"] * 8))[1], expected)


def test_plateau_far_below_the_peak():
    y = np.random.default_rng(0).normal(0, 10, 40)
    target = make_target(lambda mu, t: normal(y, mu, g.sqrt(0.01 + g.exp(2 * t))).sum(), ["real", "log"], [0, 2])
    np.testing.assert_array_equal(indices(target)[1], [0, 39])


def test_plateau_with_no_peak():
    assert indices(make_target(lambda mu, t: eight_schools(mu, t) - t, ["real", "log"]))[1, 0] == 0


@pytest.mark.parametrize("columns", [1, 2, 3, 8])
def test_separation(columns):
    rng = np.random.default_rng(columns)
    x = rng.normal(size=(40, columns))
    assert np.nanmin(indices(logistic(x, x.sum(axis=1) > 0))) < 0


def test_separation_of_one_group():
    x = np.column_stack([np.ones(12), np.arange(12) < 3])
    result = indices(logistic(x, np.array([1, 1, 1, 0, 1, 0, 1, 1, 0, 0, 1, 0])))
    np.testing.assert_array_equal(result, [[INF, INF], [INF, -1]])


def test_collinear_predictors():
    assert (indices(make_target(lambda a, b: normal(a + 2 * b, 3), ["real"] * 2)) == -1).all()


def test_regression_with_two_dozen_unknowns():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(27, 23)), rng.normal(size=27)
    target = make_target(lambda s, *b: normal(y, x @ g.stack(b), g.exp(s)).sum(), ["log"] + ["real"] * 23)
    mode = origin(target)
    np.testing.assert_array_equal(follow_tails(target, [0, 5], mode).indices, [[INF, 4], [4, 4]])


def test_plainly_light_tails_cost_a_few_batches(monkeypatch):
    target, calls = make_target(bioassay, ["real"] * 2), []

    def counted(points):
        calls.append(len(points))
        return batched(target)(points)

    mode = origin(target)
    monkeypatch.setattr("integrand.numerics.tails.batched", lambda _: counted)
    assert (indices(target, mode) == INF).all()
    assert len(calls) <= 4


def test_index_from_draws():
    rng = np.random.default_rng(0)
    degrees = np.array([0.5, 1, 2])
    estimate, error = index_of_draws(stats.t.rvs(degrees, size=(40_000, 3), random_state=rng))
    assert (np.abs(estimate - degrees) < 4 * error).all()
    assert (error < 0.2 * degrees).all()


def test_light_tied_and_constant_draws():
    rng = np.random.default_rng(0)
    draws = np.column_stack([rng.normal(size=4000), rng.random(4000), rng.poisson(0.3, 4000), np.ones(4000)])
    assert (index_of_draws(draws)[0] > 5).all()
    assert np.isnan(index_of_draws(np.arange(10.0))[0])
