import numpy as np
import pytest
from engines.grid_cases import airline, bioassay, make_target, mixture, normal, student

from integrand import graph as g
from integrand.numerics.gaussian import principal_axes
from integrand.numerics.starts import NoStartError
from integrand.numerics.target import Target
from integrand.plan.mode import maximum


def optimum(density, dimension, start=None):
    return maximum(make_target(density, ["real"] * dimension, start))


def test_bioassay():
    result = optimum(bioassay, 2)
    assert result.converged
    assert result.direction is None
    np.testing.assert_allclose(result.point, [0.846580228091, 7.74881715059], rtol=1e-10)
    np.testing.assert_allclose(np.diag(np.linalg.inv(-result.hessian)) ** 0.5, [1.0190854168, 4.87276770149], rtol=1e-9)
    assert result.value == pytest.approx(-1.98241863353, abs=1e-10)


@pytest.mark.parametrize(("centre", "scale"), [(0, 1e-9), (1e9, 1e9), (1e9, 1.0), (3e-9, 1e-9), (1e4, 1e-3)])
def test_any_units(centre, scale):
    y = centre + scale * np.random.default_rng(0).normal(size=30)
    result = optimum(lambda mu, s: normal(y, mu, g.exp(s)).sum(), 2)
    assert result.converged
    assert result.point[0] == pytest.approx(y.mean(), abs=1e-6 * scale, rel=0)
    assert result.point[1] == pytest.approx(np.log(y.std()), abs=1e-6)


def test_calendar_years_from_a_start_of_zero_density():
    raw, shifted = optimum(lambda a, b: airline(a, b, 1976), 2), optimum(airline, 2, [20, 0])
    assert raw.converged
    np.testing.assert_allclose([raw.point[0] + 1975 * raw.point[1], raw.point[1]], shifted.point, rtol=1e-9)


def test_quadratic_in_calendar_years():
    year = np.arange(1990.0, 2021)
    y = np.random.default_rng(0).normal(size=31)
    result = optimum(lambda a, b, c: normal(y, a + b * year + c * year**2).sum(), 3)
    assert result.converged
    assert result.point[2] == pytest.approx(np.polyfit(year - 2005, y, 2)[0], rel=1e-7)


def test_curved_valley():
    result = optimum(lambda x, y: -100 * g.square(y - x * x) - g.square(1 - x), 2, [-1.2, 1])
    np.testing.assert_allclose(result.point, 1, rtol=1e-12)


def test_leaves_a_saddle_and_a_convex_tail():
    assert abs(optimum(lambda x, y: normal(x * x, 4) + normal(y), 2).point[0]) == pytest.approx(2)
    assert optimum(lambda x: student(x - 1e6, 1), 1).point[0] == pytest.approx(1e6, abs=1e-8)


def test_the_higher_of_two_modes():
    result = optimum(lambda x: mixture(normal(x, -20), normal(x, 20, 0.5)), 1, [-18])
    assert result.point[0] == pytest.approx(20)


@pytest.mark.parametrize(
    ("density", "direction"),
    [
        (lambda a, b: normal(a + b, 3), [0.5**0.5, -(0.5**0.5)]),
        (lambda a, b: normal(a, 3) + 0 * b, [0, 1]),
        (lambda a, b: normal(a, 3) + g.log_expit(b), [0, 1]),
        (lambda a, b: normal(a, 3) + b, [0, 1]),
        (lambda a, b: normal(a, 3) - g.exp(2 * b), [0, 1]),
    ],
)
def test_names_the_direction_with_no_summit(density, direction):
    result = optimum(density, 2)
    assert not result.converged
    assert abs(result.direction @ direction) == pytest.approx(1, abs=1e-4)


def test_separation_runs_off():
    x, sign = np.array([-2.0, -1, 1, 2.5]), np.array([-1, -1, 1, 1])
    result = optimum(lambda a, b: g.log_expit(sign * (a + b * x)).sum(), 2)
    assert not result.converged
    assert (sign * (result.direction[0] + result.direction[1] * x) >= 0).all()


def test_curved_flat_ridge():
    result = optimum(lambda a, b: normal(a * b, 3), 2, [1, 2])
    assert not result.converged
    assert result.direction is not None


def test_zero_density_everywhere():
    with pytest.raises(NoStartError):
        optimum(lambda x: g.log(-1 - x * x), 1)


def test_hundreds_of_dimensions():
    counts = np.random.default_rng(0).poisson(20, 400) + 1.0
    point = g.variable("point", (400,))
    result = maximum(Target(point, (counts * point - g.exp(point)).sum(), (), np.zeros(400)))
    assert result.converged
    np.testing.assert_allclose(result.point, np.log(counts), rtol=1e-11)


def test_curvatures_of_any_range_have_principal_axes():
    rng = np.random.default_rng(0)
    sizes = 10.0 ** rng.uniform(-160, 150, (1000, 7, 1))
    bends = rng.normal(size=(1000, 7, 7)) * sizes * sizes.mT * (rng.random((1000, 7, 7)) < 0.7)
    values, vectors = principal_axes(bends := bends + bends.mT)
    errors = vectors * values[:, None] @ vectors.mT - bends
    assert (np.abs(errors).max((1, 2)) <= 1e-13 * np.abs(bends).max((1, 2))).all()
