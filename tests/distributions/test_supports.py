"""Each map lands in its support, is undone by its inverse, and has the Jacobian that it claims."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import integrand.distributions as d
from integrand import graph as g

INF = np.inf
OTHER = g.variable("other")


def everything(x):
    return x


def below_diagonal(offset):
    return lambda x: x[(..., *np.tril_indices(x.shape[-1], offset))]


# The support, a shape, and the elements of a value that are free.
CASES = {
    "line": (d.Interval(), (2,), everything),
    "low": (d.Interval(2), (), everything),
    "high": (d.Interval(high=-1), (2, 2), everything),
    "both": (d.Interval(-1, [2, 5]), (3, 2), everything),
    "mixed": (d.Interval([-INF, 0, -INF, 1], [INF, INF, 3, 4]), (4,), everything),
    "moving": (d.Interval(OTHER, 2 * OTHER), (2,), everything),
    "moving and infinite": (d.Interval([OTHER, -INF, OTHER], [INF, OTHER, 9]), (3,), everything),
    "ordered": (d.Ordered(d.Interval()), (2, 4), everything),
    "ordered alone": (d.Ordered(d.Interval()), (1,), everything),
    "ordered above": (d.Ordered(d.Interval(OTHER)), (3,), everything),
    "ordered below": (d.Ordered(d.Interval(high=0)), (3,), everything),
    "ordered within": (d.Ordered(d.Interval(0, [[1], [5]])), (2, 3), everything),
    "ordered, bounds vary": (d.Ordered(d.Interval([-INF, 0, -5, 1], [3, 2, INF, INF])), (2, 4), everything),
    "simplex": (d.Simplex(), (4,), lambda x: x[..., :-1]),
    "simplexes": (d.Simplex(), (3, 2), lambda x: x[..., :-1]),
    "variance": (d.Covariance(), (1, 1), everything),
    "covariances": (d.Covariance(), (2, 3, 3), below_diagonal(0)),
    "correlation": (d.Correlation(), (2, 2), below_diagonal(-1)),
    "correlations": (d.Correlation(), (2, 4, 4), below_diagonal(-1)),
}


@pytest.mark.parametrize(("support", "shape", "free_elements"), CASES.values(), ids=CASES)
def test_transform(support, shape, free_elements):
    u, value = g.variable("u", support.free_shape(shape)), g.variable("value", shape)
    x, log_jacobian = support.constrain(u, shape)
    point = {u: np.random.default_rng(1).normal(size=u.shape), OTHER: 1.5}
    at, claimed, slope = g.evaluate_at([x, log_jacobian, *g.gradient(log_jacobian + x.sum(), [u])], point)
    inside, back = g.evaluate_at([support.contains(value), support.unconstrain(value)], {value: at, OTHER: 1.5})
    assert (x.shape, log_jacobian.shape) == (shape, ())
    assert inside.all()
    assert_allclose(back, point[u], atol=1e-10)

    nudges = 1e-6 * np.eye(u.size).reshape(u.size, *u.shape)
    up, down = (g.evaluate([x, log_jacobian + x.sum()], {u: point[u] + s * nudges, OTHER: [1.5]}) for s in (1, -1))
    jacobian = free_elements(up[0] - down[0]).reshape(u.size, u.size) / 2e-6
    assert claimed == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)
    assert_allclose(slope.ravel(), (up[1] - down[1]) / 2e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("support", "outside"),
    [
        (d.Interval(0, 1), 1.1),
        (d.Integers(0, 3), 1.5),
        (d.Ordered(d.Interval()), [1, 3, 2]),
        (d.Ordered(d.Interval(0)), [-1, 2]),
        (d.Simplex(), [0.5, 0.6]),
        (d.Simplex(), [-0.1, 1.1]),
        (d.Covariance(), [[1, 2], [2, 1]]),
        (d.Covariance(), [[1, 0.5], [0, 1]]),
        (d.Correlation(), [[2, 0], [0, 1]]),
    ],
)
def test_outside(support, outside):
    assert not support.contains(g.constant(outside)).value


def test_the_simplex_treats_its_cells_alike():
    """The centred logs of the cells are an isometric image of the free coordinates."""
    u = np.random.default_rng(1).normal(size=4)
    logs = np.log(d.Simplex().constrain(g.constant(u), (5,))[0].value)
    assert np.linalg.norm(logs - logs.mean()) == pytest.approx(np.linalg.norm(u))
