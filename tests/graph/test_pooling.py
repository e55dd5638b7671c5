"""Pooling the elements of an expression that are the same computation."""

import numpy as np
import pytest

from integrand import graph as g
from integrand.graph.pooling import pooled

RNG = np.random.default_rng(0)
GROUP, Y, DESIGN = RNG.integers(5, size=600), RNG.integers(2, size=600), RNG.integers(2, size=(600, 3)) * 1.0
EFFECTS, SLOPES = g.variable("effects", (5,)), g.variable("slopes", (3, 2))
ETA = EFFECTS[GROUP] + DESIGN @ SLOPES[:, 0]
POOLED = {
    "logistic": g.log_expit((2 * Y - 1) * ETA),
    "mixture": g.logsumexp(g.stack([Y * ETA, -g.exp(EFFECTS[GROUP])]), 0),
    "categorical": g.logsumexp(DESIGN @ SLOPES, 1) - (DESIGN @ SLOPES)[np.arange(600), Y],
}


def assert_same(whole, new):
    point = {x: np.random.default_rng(1).normal(size=(2, *x.shape)) for x in (EFFECTS, SLOPES)}
    expected, found = (g.evaluate([x, *g.gradient(x, [*point])], point) for x in (whole, new))
    for a, b in zip(expected, found, strict=True):
        np.testing.assert_allclose(*np.broadcast_arrays(a, b), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", POOLED)
def test_equal_rows_are_computed_once(name):
    whole = POOLED[name].sum()
    assert_same(whole, pooled(whole))
    assert g.work(pooled(whole)) < g.work(whole) / 4


def test_rows_that_differ_still_share_their_parts():
    whole = (RNG.normal(size=600) * g.lgamma(g.exp(EFFECTS[GROUP]))).sum()
    assert_same(whole, pooled(whole))
    assert [node.size for node in g.walk([pooled(whole)]) if node.applies(g.lgamma)] == [5]


def test_rows_that_only_have_equal_values_stay_apart():
    whole = g.maximum(EFFECTS[0] - np.arange(5.0, 605), 0).sum()
    assert pooled(whole) is whole


def test_rows_of_a_design_that_differ_in_a_tiny_column_stay_apart():
    design = np.column_stack([np.full(600, 1e20), Y, np.zeros(600)])
    whole = g.exp(design @ (SLOPES[:, 0] * [1e-20, 1, 1])).sum()
    assert_same(whole, pooled(whole))


@pytest.mark.parametrize("seed", range(25))
def test_random_expressions_keep_their_values_and_gradients(seed):
    rng = np.random.default_rng(seed)

    def codes(count, shape=(600,)):
        return rng.integers(rng.choice([2, count]), size=shape)

    steps = [
        lambda a, b: g.tanh(a) * b,
        lambda a, b: g.where(codes(2), a, g.sin(b)),
        lambda a, b: a[codes(600)] + codes(3) * b[0],
        lambda a, b: g.concatenate([a[:200], np.ones(100), b[300:]]),
        lambda a, b: g.logsumexp(a.reshape(150, 4), 1)[np.arange(600) // 4] - b,
        lambda a, b: (a.reshape(20, 30).T * b[:20]).ravel(),
        lambda a, b: g.sin(a[codes(600, (600, 3))].sum(1) + b.mean()),
        lambda a, b: g.tanh(a.cumsum() / 600)[codes(600)] + b,
    ]
    made = [ETA, EFFECTS[codes(5)]]
    for _ in range(5):
        made.append(steps[rng.integers(len(steps))](made[-1], made[rng.integers(len(made))]))
    assert_same(whole := made[-1].sum(), pooled(whole))
