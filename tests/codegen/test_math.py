"""Generated special functions against mpmath, in units in the last place."""

from collections import OrderedDict

import mpmath as mp
import numpy as np
import pytest

from integrand import graph as g
from integrand.codegen import compile_kernel, jit
from integrand.codegen.operations import HIGHEST_ORDER, NATIVE
from integrand.runtime import machine

RNG = np.random.default_rng(0)
EDGES = [0.0, -0.0, 5e-324, -5e-324, 1.0, -1.0, 2.0, -2.0, 0.5, 1e3, -1e3, 1.7e308, -1.7e308, np.inf, -np.inf, np.nan]


def evenly(low, high, count=150):
    return RNG.uniform(low, high, count)


def decades(low, high):
    return 10 ** evenly(low, high)


def around(x):
    return x + decades(-16, -1) * RNG.choice([-1, 1], 150)


def log_ncdf(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def log1mexp(x):
    return mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x))


def digamma(x):
    return g.polygamma(0, x)


NORMAL_POINTS = [evenly(-39, 39), evenly(-5, 5), around(0)]
WAVE_POINTS = [np.linspace(-9, 9, 150), np.geomspace(1e-300, 1e9, 150), np.pi / 2 * np.arange(-75, 75) ** 3]

# The function, its reference, where to look, and how many ulps it may be out.
CASES = {
    "exp": (g.exp, mp.exp, [evenly(-1, 1), evenly(-746, 709.7), evenly(-746, -700), evenly(709, 709.78)], 2),
    "expm1": (g.expm1, mp.expm1, [evenly(-2, 2), evenly(-60, 709.7), decades(-320, 0), -decades(-320, 0)], 3),
    "log": (g.log, mp.log, [decades(-323, 308), evenly(0.3, 3), around(1), decades(-323, -307)], 2),
    "log1p": (g.log1p, mp.log1p, [decades(-323, 308.25), -decades(-20, 0), evenly(-1, 3), decades(15, 17)], 2),
    "log1mexp": (g.log1mexp, log1mexp, [-decades(-320, 2.8), evenly(-3, 0)], 3),
    "expit": (g.expit, lambda x: 1 / (1 + mp.exp(-x)), [evenly(-5, 5), evenly(-750, 750)], 3),
    "log_expit": (g.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [evenly(-5, 5), evenly(-750, 750)], 3),
    "tanh": (g.tanh, mp.tanh, [evenly(-20, 20), around(0)], 3),
    "sin": (g.sin, mp.sin, WAVE_POINTS, 3),
    "cos": (g.cos, mp.cos, WAVE_POINTS, 3),
    "normal_cdf": (g.normal_cdf, mp.ncdf, NORMAL_POINTS, 6),
    "log_normal_cdf": (g.log_normal_cdf, log_ncdf, [*NORMAL_POINTS, -decades(1, 9)], 6),
    "inverse_mills": (g.inverse_mills, lambda x: mp.npdf(x) / mp.ncdf(x), [*NORMAL_POINTS, -decades(1, 9)], 6),
    "lgamma": (g.lgamma, mp.loggamma, [evenly(0, 3), evenly(3, 14), decades(-320, 305), around(1), around(2)], 6),
    "digamma": (digamma, mp.digamma, [evenly(0, 3), evenly(3, 14), decades(-300, 305), around(1.4616321449683623)], 6),
}


def run(function, points, lanes):
    """With `lanes` None, each point goes through the code for scalars."""
    if lanes is None:
        x = g.variable("x")
        kernel = compile_kernel([function(x)], [x])
        return np.array([kernel(point)[0] for point in points])
    x = g.variable("x", (len(points),))
    return compile_kernel([function(x)], [x], lanes)(points)[0]


@pytest.fixture(params=["host", "baseline"])
def processor(request, monkeypatch):
    """The baseline of x86-64 has no fused multiply-add, and no instruction for rounding."""
    if request.param == "baseline":
        monkeypatch.setattr(machine, "host", lambda: ("generic", ""))
        monkeypatch.setattr(jit, "_loaded", OrderedDict())
        monkeypatch.setattr(machine, "cache_directory", lambda: None)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_accuracy_in_ulps(name, processor):
    function, reference, points, limit = CASES[name]
    points = np.concatenate(points)
    with mp.workdps(50):
        exact = [reference(mp.mpf(point)) for point in points]
        for lanes in (None, 2, 4, 8):
            found = run(function, points, lanes)
            ulps = [abs(y - true) / np.spacing(abs(float(true))) for y, true in zip(found, exact, strict=True)]
            assert np.isfinite(found).all()
            assert max(ulps) <= limit, f"at {points[np.argmax(ulps)]!r} with {lanes} lanes"


@pytest.mark.parametrize("lanes", [None, 4])
def test_stirling_remainder_and_its_slope(lanes):
    """The remainder is added to terms of order 1, so below 10 it is the absolute error that counts."""
    points = np.concatenate([evenly(0.05, 12), decades(1, 12)])
    with mp.workdps(60):
        xs = list(map(mp.mpf, points))
        value = [mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2 for x in xs]
        slope = [mp.digamma(x) - mp.log(x) + 0.5 / x for x in xs]
    for order, exact in enumerate(np.array([value, slope], float)):
        error = np.abs(run(lambda x, order=order: g.stirling(order, x), points, lanes) - exact)
        assert (error < np.where(points < 10, 8e-15, 6e-15 * np.abs(exact))).all()


@pytest.mark.parametrize("lanes", [None, 2])
def test_log_choose_in_and_beyond_its_table(lanes):
    pairs = [(n, k) for n in (0, 1, 2, 37, 510, 511, 512, 513, 10**6, 10**15) for k in (0, 1, 19, n // 2, n - 1, n)]
    pairs = [(n, k) for n, k in [*pairs, (7.5, 2), (7, 2.5)] if 0 <= k <= n]
    n, k = (g.variable(name, (len(pairs),)) for name in "nk")
    (found,) = compile_kernel([g.log_choose(n, k)], [n, k], lanes)(*np.transpose(pairs))
    with mp.workdps(60):
        exact = [float(mp.log(mp.binomial(*pair))) for pair in pairs]
    np.testing.assert_allclose(found, exact, rtol=1e-14, atol=1e-12)


@pytest.mark.parametrize("lanes", [None, 2])
def test_gamma_functions_of_negative_numbers(lanes):
    points = np.concatenate([evenly(-30, 5), -decades(-12, 0)])
    exact = np.array([(mp.loggamma(x).real, mp.digamma(x)) for x in points], float)
    np.testing.assert_allclose(run(g.lgamma, points, lanes), exact[:, 0], rtol=1e-14, atol=1e-14)
    np.testing.assert_allclose(run(digamma, points, lanes), exact[:, 1], rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("op", sorted(set(NATIVE) - {"divide_exactly", "log_gamma_tail", "log_beta_tail"}))
def test_zeros_infinities_and_nan_are_as_in_numpy(op):
    arity = len(g.OPERATIONS[op].partials)
    scipy_strays = (
        (5e-324, -5e-324, -np.inf) if op in ("lgamma", "stirling", "log_bessel_k") else ()
    )  # gammaln gives inf, inf, -inf
    edges = [x for x in EDGES if x not in scipy_strays]
    edges = [x for x in edges if op != "log_choose" or not 0 < x < 1e-9]  # no count, and only rounding error is left
    grids = [grid.ravel() for grid in np.meshgrid(*[edges] * arity)]
    for attrs in [(order,) for order in range(HIGHEST_ORDER[op] + 1)] if op in HIGHEST_ORDER else [()]:
        inputs = [g.variable("x", grids[0].shape) for _ in grids]
        output = g.apply(op, *inputs, attrs=attrs)
        (expected,) = g.evaluate_at([output], dict(zip(inputs, grids, strict=True)))
        np.testing.assert_allclose(compile_kernel([output], inputs)(*grids)[0], expected, rtol=1e-12, atol=1e-300)


def test_incomplete_gamma_and_beta_functions_into_the_far_tails():
    shapes, points = (grid.ravel() for grid in np.meshgrid([1e-3, 0.7, 30, 2000], [0, 1e-200, 0.3, 25, 5000, np.inf]))
    a, x = g.variable("a", shapes.shape), g.variable("x", shapes.shape)
    share, rest = 1 / (1 + 1 / x), 1 / (1 + x)
    outputs = [g.log_gamma_tail(False, a, x), g.log_gamma_tail(True, a, x), g.log_beta_tail(a, 4.5, share, rest)]
    outputs.append(g.log_gamma_tail(True, a[-5], x[-5]))
    expected = g.evaluate_at(outputs, {a: shapes, x: points})
    for found, wanted in zip(compile_kernel(outputs, [a, x])(shapes, points), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12)


@pytest.mark.parametrize("lanes", [2, 8])
def test_incomplete_gamma_and_beta_functions_of_moderate_shapes(lanes):
    rng = np.random.default_rng(1)
    shapes, others = 10 ** rng.uniform(-2, 2.6, (2, 150))
    points, shares = shapes * np.exp(rng.normal(0, 2, 150) / np.sqrt(1 + shapes)), rng.beta(shapes + 1, others + 1)
    a, b, x, p = (g.variable(name, shapes.shape) for name in "abxp")
    outputs = [g.log_gamma_tail(False, a, x), g.log_gamma_tail(True, a, x), g.log_beta_tail(a, b, p, 1 - p)]
    found = compile_kernel(outputs, [a, b, x, p], lanes)(shapes, others, points, shares)
    with mp.workdps(60):
        masses = [
            [mp.gammainc(a, 0, x, True), mp.gammainc(a, x, mp.inf, True), mp.betainc(a, b, 0, p, True)]
            for a, b, x, p in zip(shapes, others, points, shares, strict=True)
        ]
        np.testing.assert_allclose(np.transpose(found), np.vectorize(mp.log)(masses).astype(float), rtol=5e-12)


def test_whole_quotients_are_not_rounded_down():
    x, n, at = g.variable("x", (40,)), g.variable("n"), np.arange(-20, 20)
    kernel = compile_kernel([x // n, x % n, np.ceil(x / n)], [x, n])
    for divisor in range(1, 200):
        np.testing.assert_array_equal(kernel(at * divisor, divisor), [at, 0 * at, at])


@pytest.mark.parametrize(("successes", "trials", "p"), [(400, 10**13, 1e-12), (800, 10**8, 1e-7)])
def test_far_beta_tail_with_a_huge_shape_is_a_binomial_tail(successes, trials, p):
    a, b, x = map(g.variable, "abx")
    (found,) = compile_kernel([g.log_beta_tail(a, b, x, 1 - x)], [a, b, x])(successes, trials - successes + 1, p)
    with mp.workdps(60):
        p = mp.mpf(p)
        mass = sum(mp.binomial(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(successes, successes + 50))
        assert found == pytest.approx(float(mp.log(mass)), rel=1e-13)


def test_a_ratio_of_counts_is_compared_exactly():
    k, n = g.variable("k", (40,), integer=True), g.variable("n")
    kernel = compile_kernel([k / n >= 1], [k, n])
    assert all(np.all(kernel(np.full(40, count), count)) for count in range(1, 200))


def test_powers_are_accurate_and_those_of_whole_numbers_are_exact():
    bases, exponents = np.append(decades(-3, 3), [7, 10, 3]), np.append(evenly(-5, 5), [11, 3, 30])
    a, b = (g.variable(name, bases.shape) for name in "ab")
    (found,) = compile_kernel([a**b], [a, b])(bases, exponents)
    np.testing.assert_allclose(found, bases**exponents, rtol=2e-14)
    assert list(found[-3:]) == [7**11, 10**3, 3**30]
