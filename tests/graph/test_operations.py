"""Every operation against NumPy, SciPy or mpmath, and its first two derivatives against finite differences."""

from functools import partial

import mpmath as mp
import numpy as np
import pytest
from scipy import linalg, special, stats

from integrand import graph as g
from integrand.codegen import compile_kernel
from integrand.graph.elementwise import bessel_ratio
from integrand.graph.patterns import walk_inside
from integrand.graph.sparse import shear
from integrand.graph.windows import embed, window
from integrand.linalg import chain_lifting

STEP = 6e-6
ROWS, MASK = np.array([2, 0, 2, 2, 1]), np.array([True, False, True])
WAVELETS = chain_lifting(7, 2).synthesis

REAL, POSITIVE, UNIT, NEGATIVE = (-2, 2), (0.3, 14), (0.1, 0.9), (-3, -0.1)


def same(function, *ranges, shapes=((2, 3), (3,))):
    """A case whose one spelling serves NumPy and the graph alike. Its arguments broadcast, unless told otherwise."""
    return function, function, list(zip(shapes, ranges or [REAL] * len(shapes), strict=False))


def pair(ours, reference, *ranges, shapes=((2, 3), (3,), (2, 1))):
    return ours, reference, list(zip(shapes, ranges or [REAL] * len(shapes), strict=False))


def named(module, names, *ranges):
    return {name: same(getattr(module, name), *ranges) for name in names.split()}


def on_array(function):
    return same(function, shapes=[(3, 4, 2)])


def stirling(order):
    def remainder(x):
        return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2

    return mp.workdps(40)(np.vectorize(lambda x: float(mp.diff(remainder, x, order))))


def definite(a):
    return a @ np.moveaxis(a, -1, -2) + np.eye(3)


def root_of_definite(a):
    values, vectors = np.linalg.eigh(definite(a))
    return vectors * np.sqrt(values)[:, None] @ np.moveaxis(vectors, -1, -2) + values[:, None]


def dominant(a):
    return a + 7 * np.eye(3)


def looped(step, initial, *sequences, reverse=False):
    """`scan`, in Python."""
    state, states = initial, []
    for items in list(zip(*sequences, strict=True))[:: -1 if reverse else 1]:
        states.append(state := step(state, *items))
    states = states[:: -1 if reverse else 1]
    return tuple(map(np.array, zip(*states, strict=True))) if isinstance(initial, tuple) else np.array(states)


def recurrence(function, *shapes):
    return pair(partial(function, g.scan), partial(function, looped), shapes=shapes)


def filtered(scan, a, y):
    def step(state, y):
        mean, cov, _ = state
        mean, cov = a @ mean, a @ cov @ a.T / 4 + np.eye(3)
        gain = cov[0] / (cov[0, 0] + 1)
        return mean + gain * (y - mean[0]), cov - np.outer(gain, cov[0]), np.log(cov[0, 0] + 1) + (y - mean[0]) ** 2

    mean, _, score = scan(step, (np.zeros(3), np.eye(3), 0), y)
    return mean[:, 1] + 0.01 * score


def nested(scan, a, x):
    return scan(lambda s, row: scan(lambda r, v: np.sin(r * a + v + s), s, row, reverse=True)[0], a, x)


CASES = {
    "scan": recurrence(lambda scan, a, x: scan(lambda s, v: np.tanh(a * s + np.exp(v)), a[::-1], x), (3,), (5, 3)),
    "scan backwards": recurrence(lambda scan, a, x: scan(lambda s, v: a * s + v, 1, x, reverse=True), (), (4,)),
    "scan by index": recurrence(lambda scan, x: scan(lambda s, t: s * x[t] + x[t - 1], 0, np.arange(1, 5)), (5,)),
    "scan of matrices": recurrence(filtered, (3, 3), (3,)),
    "windows": pair(lambda x: embed(window(x, 1, 2), 2, 5), lambda x: np.pad(x[:, 1:], [(0, 0), (2, 1)]), REAL),
    "nested scans": recurrence(nested, (), (3, 2)),
    **named(np, "negative square abs sign floor exp expm1 sin cos", REAL),
    **named(np, "arctan sinh cosh tanh ceil exp2", REAL),
    **named(np, "tan arcsin arccos arctanh", UNIT),
    **named(np, "sqrt log log1p log2 log10 reciprocal", POSITIVE),
    **named(np, "add subtract multiply minimum maximum arctan2 hypot"),
    **named(np, "less less_equal greater equal not_equal logaddexp"),
    **named(special, "expit log_expit ndtr log_ndtr", REAL),
    "logic": same(lambda a, b: (a > 0) & ~(b > 0) | (a > b)),
    "divide": same(np.divide, REAL, POSITIVE),
    "power": same(np.power, POSITIVE, REAL),
    "small powers": same(lambda x: sum(x**p for p in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 5)), (0.5, 1.5)),
    "where": same(lambda a, b: np.where(a > b, a * a, np.exp(b))),
    "clip": same(lambda x: np.clip(x, -1, 1), REAL),
    "logit": same(special.logit, UNIT),
    "xlogy": same(special.xlogy, REAL, POSITIVE),
    "lgamma": same(special.gammaln, POSITIVE),
    "log_beta": same(special.betaln, POSITIVE, POSITIVE),
    "softplus": pair(g.softplus, lambda x: np.logaddexp(0, x), REAL),
    "log1mexp": pair(g.log1mexp, lambda x: np.log(1 - np.exp(x)), NEGATIVE),
    "inverse_mills": pair(g.inverse_mills, lambda x: stats.norm.pdf(x) / stats.norm.cdf(x), REAL),
    "polygamma": pair(lambda x: g.polygamma(1, x), lambda x: special.zeta(2, x), POSITIVE),
    **{f"stirling {k}": pair(lambda x, k=k: g.stirling(k, x), stirling(k), POSITIVE) for k in range(3)},
    "log_choose": pair(g.log_choose, lambda n, k: np.log(special.binom(n, k)), (3, 9), (0.5, 2.5)),
    "log_rising": pair(g.log_rising, lambda x, k: np.log(special.poch(x, k)), POSITIVE, POSITIVE),
    "lower gamma": pair(lambda a, x: g.log_gamma_tail(False, a, x), lambda a, x: stats.gamma.logcdf(x, a), UNIT, UNIT),
    "upper gamma": pair(lambda a, x: g.log_gamma_tail(True, a, x), lambda a, x: stats.gamma.logsf(x, a), UNIT, UNIT),
    "beta tail": pair(
        lambda a, b, x: g.log_beta_tail(a, b, x, 1 - x), lambda a, b, x: stats.beta.logcdf(x, a, b), UNIT, UNIT, UNIT
    ),
    "log1p_square": same(lambda x: np.log1p(x * x), REAL),
    "bessel_k": same(special.kv, (-4, 4), (0.3, 4)),
    "log_bessel_i0": pair(g.log_bessel_i0, lambda x: np.log(special.i0(x)), POSITIVE),
    "bessel_ratio": pair(bessel_ratio, lambda x: special.i1(x) / special.i0(x), REAL),
    "products": on_array(lambda x: x.prod((0, 2))[:, None] * np.prod(x, 1, keepdims=True) + x[:, :0].prod() + x.prod()),
    "cumprod": on_array(lambda x: x.cumprod(-2) + np.cumprod(x[0]).reshape(4, 2)),
    "kron": same(lambda a, b: np.kron(np.kron(a, b), a.T)),
    "expm": pair(g.expm, linalg.expm, shapes=[(2, 3, 3)]),
    "eigh": same(root_of_definite, shapes=[(2, 3, 3)]),
    "sums": on_array(lambda x: x.sum((0, 2)) * x.sum() + x.mean(0, keepdims=True)[..., 1]),
    "extremes": on_array(lambda x: x.max(1) * x.min()),
    "spread": on_array(lambda x: x.std(1, ddof=1) + np.var(x)),
    "any and all": on_array(lambda x: (x > 1).any(1) & ~(x > -1).all(1)),
    "cumsum": on_array(lambda x: x.cumsum(1) * x.cumsum().reshape(3, 4, 2)),
    "diff": on_array(lambda x: np.diff(x, 2, axis=1)),
    "argmax": on_array(lambda x: np.argmax(x, 1) + np.argmin(x)),
    "views": on_array(lambda x: np.broadcast_to(np.moveaxis(x, 0, 2).T.reshape(6, -1), (2, 6, 4))),
    "slices": on_array(lambda x: x[::-1, None, 1:3, -1] * x[1, -2, 0]),
    "repeated indices": on_array(lambda x: x[ROWS] * x[ROWS, ROWS, 1][:, None, None]),
    "mask": on_array(lambda x: x[MASK, ..., 0]),
    "unknown index": on_array(lambda x: x[:, np.argmax(x, 1)[0], 1] * x[np.argmax(x[:, 0, 0]), 0]),
    "joins": same(lambda a, b: np.concatenate([a, np.stack([b, a[0], np.ones(3)], 1)], 0)),
    "rank": pair(lambda x: g.rank(g.floor(x), 0), lambda x: stats.rankdata(np.floor(x), axis=0), shapes=[(7, 2)]),
    "logsumexp": pair(lambda x: g.logsumexp(x, 1), lambda x: special.logsumexp(x, 1), shapes=[(3, 4, 2)]),
    "softmax": pair(lambda x: g.softmax(x, 0), lambda x: special.softmax(x, 0), REAL),
    "diagonals": same(lambda a, b: np.diag(np.diag(a)) * np.trace(np.outer(b, b))),
    "matrix by vector": same(lambda a, b: (a @ b) @ a @ b),
    "matrix by matrix": same(np.matmul, shapes=[(2, 3, 4), (4, 2)]),
    "Gram matrices": same(lambda a: a @ a.T @ a + a @ (a.T @ a) ** 2, shapes=[(2, 3)]),
    "constant matrices": same(lambda a: np.tri(4, 3) @ a @ np.tri(2, 5), shapes=[(3, 2)]),
    "shear": pair(lambda a: shear(WAVELETS, a), lambda a: a @ WAVELETS.matrix().toarray().T, shapes=[(2, 7)]),
    "cholesky": same(lambda a: np.linalg.cholesky(definite(a)), shapes=[(2, 3, 3)]),
    "solve": same(lambda a, b: np.linalg.solve(dominant(a), b), shapes=[(2, 3, 3), (3, 2)]),
    "inv": same(lambda a: np.linalg.inv(dominant(a)), shapes=[(3, 3)]),
    "from_cholesky": pair(g.from_cholesky, lambda a: a @ a.T, shapes=[(3, 3)]),
    **{
        f"solve_triangular {back}": pair(
            lambda a, b, back=back: g.solve_triangular(dominant(a), b, back),
            lambda a, b, back=back: linalg.solve_triangular(dominant(a), b, int(back), lower=True),
            shapes=[(3, 3), (3, 2)],
        )
        for back in (False, True)
    },
}


def build(name):
    """The case as a function of one flat point, a batch of points, and the reference's values at them."""
    ours, reference, arguments = CASES[name]
    rng = np.random.default_rng(0)
    batches = [rng.uniform(*limits, (4, *shape)) for shape, limits in arguments]
    points = np.hstack([batch.reshape(4, -1) for batch in batches])
    x, ends = g.variable("x", points.shape[1:]), np.cumsum([batch[0].size for batch in batches])
    parts = [x[end - b[0].size : end].reshape(b.shape[1:]) for end, b in zip(ends, batches, strict=True)]
    return ours(*parts), x, points, np.array([reference(*row) for row in zip(*batches, strict=True)], float)


def differences(output, x, at):
    steps = STEP * np.eye(x.size)
    ahead, behind = (g.evaluate([output], {x: at + sign * steps})[0] for sign in (1, -1))
    return (ahead - behind) / (2 * STEP)


@pytest.mark.parametrize("name", CASES)
def test_values_in_a_batch_and_folded(name):
    output, x, points, expected = build(name)
    np.testing.assert_allclose(g.evaluate([output], {x: points})[0], expected, rtol=1e-11, atol=1e-14, strict=True)
    np.testing.assert_allclose(g.substitute([output], {x: points[0]})[0].value, expected[0], rtol=1e-11, atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    output, x, (at, direction, *_), _ = build(name)
    total = g.sin(0.1 * output + np.random.default_rng(1).normal(size=output.shape)).sum()
    (gradient,) = g.gradient(total, [x])
    found, along = g.evaluate_at([gradient, g.directional(output, {x: g.constant(direction)})], {x: at})
    np.testing.assert_allclose(found, differences(total, x, at), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(along, differences(output, x, at).T.dot(direction).T, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(g.hessian(total, x, {x: at}), differences(gradient, x, at), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("side", [61, 135])
def test_the_slope_of_a_large_cholesky_factor(side):
    x, rng = g.variable("x", (3,)), np.random.default_rng(0)
    parts = rng.normal(size=(3, side, side))
    matrix = np.eye(side) + sum(g.exp(x[k]) * (part @ part.T) for k, part in enumerate(parts))
    total, at = (g.sin(g.cholesky(matrix) / side) * rng.normal(size=(side, side))).sum(), np.array([0.3, -1, 0.5])
    (gradient,) = g.gradient(total, [x])
    for (found,) in g.evaluate_at([gradient], {x: at}), compile_kernel([gradient], [x])(at):
        np.testing.assert_allclose(found, differences(total, x, at), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "name", ["bessel_k", "products", "cumprod", "expm", "eigh", "scan of matrices", "nested scans"]
)
def test_machine_code_of_composite_operations(name):
    output, x, (at, *_), (expected, *_) = build(name)
    total = g.sin(0.1 * output).sum()
    found, gradient = compile_kernel([output, *g.gradient(total, [x])], [x])(at)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-14)
    np.testing.assert_allclose(gradient, differences(total, x, at), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("order", [0, 0.3, -2.5, 19, 40, 300, 5000])
def test_bessel_k_where_it_overflows_or_underflows(order):
    x, at = g.variable("x", (7,)), np.array([1e-200, 1e-9, 1e-6, 0.5, 30, 2000, 1e12])
    with mp.workdps(30):
        exact = [float(mp.log(mp.besselk(order, point, maxprec=20_000))) for point in at]
    output = g.log_bessel_k(order, x)
    np.testing.assert_allclose(
        [*g.evaluate_at([output], {x: at}), *compile_kernel([output], [x])(at)], [exact] * 2, 1e-12
    )


def test_expm_keeps_small_entries_of_a_fast_decay():
    rates = np.array([[-40.0, 0], [40, -0.01]])
    flow = 40 / 39.99 * (np.exp(-0.05) - np.exp(-200))
    np.testing.assert_allclose(g.expm(5 * rates).value, [[np.exp(-200), 0], [flow, np.exp(-0.05)]], rtol=1e-12)


def test_derivatives_at_a_zero_factor_and_at_tied_eigenvalues():
    x = g.variable("x", (3,))
    values, vectors = g.eigh(x[1] * np.eye(3) + x[2])
    totals = x.prod(), x.cumprod().sum(), (vectors / values @ vectors.T)[0, 0]
    found = g.evaluate_at([g.gradient(total, [x])[0] for total in totals], {x: [0, 2, 3]})
    np.testing.assert_allclose(found, [[6, 0, 0], [9, 0, 0], [0, -1 / 6 - 1 / 363, -1 / 121]])


def test_the_cases_reach_every_operation():
    reached = {node.op for node in walk_inside(build(name)[0] for name in CASES)}
    assert set(g.OPERATIONS) - {"repeat", "ode"} <= reached  # test_ode has those


@pytest.mark.parametrize("unused", [g.log, g.sqrt, lambda x: 1 / x, lambda x: g.exp(-1000 * x), lambda x: x * g.log(x)])
def test_an_unused_branch_that_is_infinite_leaves_derivatives_alone(unused):
    x, at = g.variable("x", (2,)), np.array([0.0, -1.0])
    total = g.where(x > 0, unused(x), x * x + 3 * x).sum()
    assert list(g.evaluate_at(g.gradient(total, [x]), {x: at})[0]) == [3, 1]
    np.testing.assert_array_equal(g.hessian(total, x, {x: at}), 2 * np.eye(2))


def test_impossible_terms_drop_out_of_logsumexp():
    x = g.variable("x", (2,))
    total = g.logsumexp(g.log(x))
    value, gradient = g.evaluate_at([total, *g.gradient(total, [x])], {x: [0.0, 2.0]})
    assert value == np.log(2) and gradient[1] == 0.5 and np.isfinite(gradient[0])
    assert g.evaluate_at([total], {x: 0.0})[0] == -np.inf


def test_one_failed_factorisation_spoils_only_its_own_draw():
    a = g.variable("a", (2, 2))
    for result in g.evaluate([g.cholesky(a), g.inv(a)], {a: [np.eye(2), np.zeros((2, 2)), np.eye(2)]}):
        assert list(np.isnan(result).all((1, 2))) == [False, True, False]


@pytest.mark.parametrize(("a", "x"), [(3.0, 2000.0), (2000.0, 3.0), (1e-8, 900.0), (1e5, 1.2e5), (1e5, 8e4)])
def test_incomplete_gamma_where_it_underflows(a, x):
    with mp.workdps(40):
        exact = mp.log(mp.gammainc(a, *((x, mp.inf) if x > a else (0, x)), regularized=True))
    assert float(g.log_gamma_tail(x > a, a, x)) == pytest.approx(float(exact), rel=1e-12)


@pytest.mark.parametrize(("a", "b", "x"), [(5.0, 2.0, 1e-200), (3000.0, 0.5, 0.3), (2000.0, 2000.0, 0.1)])
def test_incomplete_beta_where_it_underflows(a, b, x):
    with mp.workdps(40):
        exact = mp.log(mp.betainc(a, b, 0, x, regularized=True))
    assert float(g.log_beta_tail(a, b, x, 1 - x)) == pytest.approx(float(exact), rel=1e-12)
