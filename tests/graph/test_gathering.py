"""Pooling the elements of a sum that are the same computation."""

import numpy as np
import pytest

from integrand import graph as g
from integrand.graph.gathering import pooled_sum

RNG = np.random.default_rng(0)
GROUP, Y, DESIGN = RNG.integers(5, size=600), RNG.integers(2, size=600), RNG.integers(2, size=(600, 3)) * 1.0
EFFECTS, SLOPES = g.variable("effects", (5,)), g.variable("slopes", (3, 2))
ETA = EFFECTS[GROUP] + DESIGN @ SLOPES[:, 0]
POOLED = {
    "logistic": g.log_expit((2 * Y - 1) * ETA),
    "mixture": g.logsumexp(g.stack([Y * ETA, -g.exp(EFFECTS[GROUP])]), 0),
    "categorical": g.logsumexp(DESIGN @ SLOPES, 1) - (DESIGN @ SLOPES)[np.arange(600), Y],
}


@pytest.mark.parametrize("name", POOLED)
def test_equal_rows_are_computed_once(name):
    whole, pooled = POOLED[name].sum(), pooled_sum(POOLED[name])
    point = {x: np.random.default_rng(1).normal(size=(4, *x.shape)) for x in (EFFECTS, SLOPES)}
    np.testing.assert_allclose(*g.evaluate([whole, pooled], point), rtol=1e-12)
    assert g.work(pooled) < g.work(whole) / 4


def test_rows_that_agree_only_at_the_probe_stay_apart():
    terms = g.maximum(EFFECTS[0] - np.arange(5.0, 605), 0)
    assert pooled_sum(terms) is terms.sum()
