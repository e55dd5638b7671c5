import numpy as np
import pytest

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.multipliers import multipliers

ROWS, X, S = np.array([0, 1, 2, 2, 0]), np.arange(5.0) - 2, np.array([2.0, 3, 5])


def scale_of(predictor):
    m = ig.Model()
    z, s = m.param("z", ig.Normal(0, 1), shape=3), m.param("s", ig.HalfNormal(1), shape=3)
    m.observe("y", ig.Bernoulli(ig.expit(predictor(m, z, s).sum() + X)), X > 0)
    scale = multipliers(problem_of(m.statements)).get(z)
    return None if scale is None else g.substitute([scale], {s: S})[0].value.tolist()


@pytest.mark.parametrize(
    ("predictor", "expected"),
    [
        (lambda m, z, s: ig.sin(s[0] * z[ROWS] * X), [2, 2, 2]),
        (lambda m, z, s: ig.sin((z * s * s[1])[ROWS]), [6, 9, 15]),
        (lambda m, z, s: ig.sin(z[:2] / s[0]) + ig.cos(s[2] * z[2]), [0.5, 0.5, 5]),
        (lambda m, z, s: ig.sin(s[1] * z[0]) + ig.cos(z[1:]), [3, 1, 1]),
        (lambda m, z, s: ig.sin(s[:, None] * z), None),  # as with discriminations, no one scale goes with an element
        (lambda m, z, s: ig.sin(m.param("sign", ig.Normal(0, 1)) * z), None),
        (lambda m, z, s: ig.sin(m.param("child", ig.Normal(s * z, 1))), None),
    ],
)
def test_the_scale_of_each_element_is_read_from_its_products(predictor, expected):
    assert scale_of(predictor) == (expected and pytest.approx(expected))


def test_a_scale_that_can_be_exactly_zero_keeps_that_part_of_the_posterior():
    m = ig.Model()
    size = m.param("size", ig.Normal(0, 1))
    m.observe("y", ig.Normal(ig.maximum(size, 0) * m.param("z", ig.Normal(0, 1), shape=5), 1e3), np.zeros(5))
    assert m.fit(seed=1, method="nuts").prob(size < 0) == pytest.approx(0.5, abs=0.05)
