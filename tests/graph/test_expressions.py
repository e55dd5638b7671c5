"""Expressions as Python objects: long ones, pickled ones, and mistakes made with them."""

import pickle

import numpy as np
import pytest

from integrand import graph as g
from integrand.runtime.errors import DataError, ModelError


@pytest.mark.slow
def test_ten_thousand_terms_never_recurse():
    y, x = np.random.default_rng(0).normal(size=10_000), g.variable("x", (10,))
    total = sum(g.square(x[i % 10] - y[i]) for i in range(len(y)))
    at = np.linspace(-1, 1, 10)
    value, gradient = g.evaluate_at([total, *g.gradient(total, [x])], {x: at})
    assert value == pytest.approx(np.square(at - y.reshape(-1, 10)).sum())
    np.testing.assert_allclose(gradient, 2 * (at - y.reshape(-1, 10)).sum(0))
    assert pickle.loads(pickle.dumps(total)) is total
    assert len(repr(total)) < 500


def test_a_long_chain_can_be_substituted_into_and_freed():
    state = x = g.variable("x")
    for _ in range(10_000):
        state = g.cos(state)
    assert g.bounds(state)[1] >= 0.74
    assert float(g.substitute([state], {x: 1.0})[0]) == pytest.approx(0.7390851332151607)


def test_a_pickle_outlives_its_variables():
    def pickled():
        x = g.variable("x", (2,))
        return pickle.dumps((x, g.stack([x[::-1] @ np.diag([1.0, 2.0]), g.broadcast_to(3, (2,))], 1).sum(1)))

    x, output = pickle.loads(pickled())
    assert list(g.evaluate_at([output], {x: [1.0, 10.0]})[0]) == [13, 5]


def test_constants_are_private_copies():
    data, x = np.ones(3), g.variable("x")
    total = (x * data).sum()
    data[:] = 5
    assert g.evaluate_at([total], {x: 2.0})[0] == 6


def test_a_shared_number_cannot_be_overwritten():
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(g.constant(2))[...] = 2


def test_batches_are_chunked_and_may_share_an_input():
    x, s = g.variable("x", (700,)), g.variable("s")
    draws = np.random.default_rng(0).normal(size=(250, 700))
    np.testing.assert_allclose(g.evaluate([g.exp(s * x).sum()], {x: draws, s: [0.5]})[0], np.exp(draws / 2).sum(1))


def test_empty_arrays():
    x = g.variable("x", (3,))
    total = g.exp(x[np.zeros(0, int)]).sum() + (np.zeros((0, 3)) @ x).sum() + g.logsumexp(g.concatenate([x[:0], x[:1]]))
    value, gradient, nothing = g.evaluate_at([total, *g.gradient(total, [x]), x[:0][:0] * 2], {x: [4.0, 5.0, 6.0]})
    assert (value, list(gradient), nothing.shape) == (4, [1, 0, 0], (0,))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        ("x[[1, 2, 3]]", DataError, "subtract 1"),
        ("x[[0, -1]]", DataError, "missing group"),
        ("x[[0.5]]", DataError, "whole number"),
        ("x[['a', 'b']]", DataError, "np.unique"),
        ("x[3]", ModelError, "out of bounds"),
        ("x[0, 0]", ModelError, "Too many indices"),
        ("x[np.array([True, False])]", ModelError, "Cannot index"),
        ("x[x[0]]", ModelError, "continuous"),
        ("x[x > 0]", ModelError, "ig.where"),
        ("x[: g.argmax(x)]", ModelError, "shapes are fixed"),
        ("x + np.ones(4)", ModelError, r"\(3,\) and \(4,\)"),
        ("x + np.array([1, np.nan, 2])", DataError, "missing values"),
        ("np.ones((3, 2)) @ x", ModelError, "matrix product"),
        ("x.reshape(2, 2)", ModelError, "3 elements"),
        ("x.sum(1)", ModelError, "no axis 1"),
        ("g.max(x, 0.0)", ModelError, "ig.maximum"),
        ("g.log(8, 2)", ModelError, "log takes 1 argument, but got 2"),
        ("g.maximum(1, 2, 3)", ModelError, "maximum takes 2 arguments, but got 3"),
        ("g.diff(x, -1)", ModelError, "axis=-1"),
        ("np.trace(x * np.ones((3, 3, 3)))", ModelError, "one matrix"),
        ("np.dot(x * np.ones((3, 3, 3)), np.ones((3, 3, 3)))", ModelError, "a @ b"),
        ("g.cholesky(x)", ModelError, "square"),
        ("1 if x[0] > 0 else 2", ModelError, "ig.where"),
        ("float(x[0])", ModelError, "depends on unknowns"),
        ("np.sort(x)", ModelError, "sort"),
        ("g.variable('v', (10**5, 1)) + np.ones(10**5)", ModelError, "flatten"),
        ("g.evaluate([x], {})", ModelError, "No value is known for x"),
    ],
)
def test_mistakes_are_explained(mistake, error, words):
    with pytest.raises(error, match=words):
        eval(mistake, {"g": g, "np": np, "x": g.variable("x", (3,))})


@pytest.mark.parametrize(
    "combine", [lambda k: k & 2, lambda k: 1 | k, lambda k: ~k, lambda k: np.bitwise_and(k, k > 1)]
)
def test_connectives_refuse_whole_numbers_that_are_not_events(combine):
    with pytest.raises(ModelError, match="k is not known to be 0 or 1"):
        combine(g.variable("k", (), True, (0, 7)))


def test_connectives_take_unknowns_that_are_zero_or_one():
    z = g.variable("z", (2,), True, (0, 1))
    (found,) = g.evaluate([~z[0] & z[1] | np.array([True, False])], {z: [[0, 1], [1, 1]]})
    assert found.tolist() == [[1, 1], [1, 0]]


def test_a_power_tail_keeps_its_slope_past_where_a_square_overflows():
    x = g.variable("x", (3,))
    (slope,) = g.evaluate_at(g.gradient(g.log1p(g.square(x)).sum(), [x]), {x: [0, 2, -1e200]})
    np.testing.assert_allclose(slope, [0, 0.8, -2e-200])


def test_empty_arrays_can_be_joined():
    x = g.variable("x", (0, 2))
    assert g.evaluate([g.concatenate([x, x], 1)], {x: np.zeros((3, 0, 2))})[0].shape == (3, 0, 4)


def test_a_scatter_keeps_an_infinity_to_its_own_place():
    x = g.variable("x", (4,))
    sums = g.evaluate([g.scatter((2,), [(x, [0, 1, 1, 0])])], {x: [[1, 2, 3, 4], [np.inf, 2, 3, 4]]})[0]
    assert sums.tolist() == [[5, 5], [np.inf, 5]]
