"""The kernel's contract, and the shapes of program that random graphs seldom reach."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from scipy import special
from threadpoolctl import threadpool_info, threadpool_limits

from integrand import graph as g
from integrand.codegen import compile_kernel, jit
from integrand.codegen.lowering import lower
from integrand.codegen.program import Loop
from integrand.codegen.routines import library_module
from integrand.codegen.schedule import schedule
from integrand.graph.sparse import shear
from integrand.linalg import chain_lifting
from integrand.runtime import machine
from integrand.runtime.blas import one_blas_thread
from integrand.runtime.errors import ModelError

NATIVE_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


def agree(outputs, point, lanes=None):
    found = compile_kernel(outputs, list(point), lanes)(*point.values())
    for actual, expected in zip(found, g.evaluate_at(outputs, point), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-11, strict=True)
    return found


def with_gradient(total, *inputs):
    return [total, *g.gradient(total, inputs)]


def logistic(rows, columns):
    rng = np.random.default_rng(rows)
    X, y, beta = rng.normal(size=(rows, columns)), rng.random(rows) < 0.5, g.variable("beta", (columns,))
    p = g.expit(X @ beta)
    return X, y, beta, with_gradient(g.log(g.where(y, p, 1 - p)).sum(), beta)


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (5, 0), (1, 1), (1, 4), (9, 1), (16, 16), (33, 5), (7, 40)])
def test_logistic_regression(rows, columns, lanes):
    X, y, beta, outputs = logistic(rows, columns)
    at = np.linspace(-1, 2, columns)
    value, gradient = compile_kernel(outputs, [beta], lanes)(at)
    assert value == pytest.approx(special.log_expit(np.where(y, 1, -1) * (X @ at)).sum(), rel=1e-13)
    np.testing.assert_allclose(gradient, X.T @ (y - special.expit(X @ at)), atol=1e-13)


def test_value_and_gradient_share_one_pass_and_one_copy_of_the_data():
    X, _, beta, outputs = logistic(1000, 6)
    builder = lower(outputs, [beta], 8, compile_kernel)
    (loop,) = [s.function for s in schedule(builder) if isinstance(s.function, Loop) and s.columns[0] == len(X)]
    ops = [instruction.op for instruction in loop.instructions]
    assert {"dot", "log_expit", "expit", "dot_transposed"} <= set(ops)
    assert "store" not in ops
    assert sum(array.size for array in builder.memory.data) < 1.2 * X.size


def test_threads_call_by_address_and_inputs_are_left_alone():
    *_, beta, outputs = logistic(500, 3)
    kernel = compile_kernel(outputs, [beta])
    jit._loaded.clear()  # the kernel must own its code
    gc.collect()

    def chain(seed):
        workspace = kernel.workspace()
        workspace[:] = np.nan
        for at in np.random.default_rng(seed).normal(size=(200, 3)):
            workspace[: kernel.input_size] = at
            NATIVE_CALL(kernel.address)(workspace.ctypes.data, kernel.table.ctypes.data)
            assert (workspace[: kernel.input_size] == at).all()
            assert (workspace[kernel.output_offset :][: kernel.output_size] == np.hstack(kernel(at))).all()
        return workspace.ctypes.data % 64

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(chain, range(4))) == [0] * 4


def test_outputs_may_be_inputs_constants_repeats_or_empty():
    x, unused = g.variable("x", (3, 2)), g.variable("unused", (0,))
    joined = g.concatenate([x[0], [7.0]])
    outputs = [x, x.T, g.constant(2.5), g.constant(np.eye(3)), joined, joined, 2 * joined, x[:0], unused.max()]
    agree(outputs, {x: np.arange(6.0).reshape(3, 2), unused: np.zeros(0)})


@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_group_effects_with_repeated_indices(order):
    rng = np.random.default_rng(1)
    group, y, effect = order(rng.integers(7, size=500)), rng.normal(size=500), g.variable("effect", (9,))
    at = rng.normal(size=9)
    _, gradient = agree(with_gradient(-0.5 * g.square(y - effect[group]).sum(), effect), {effect: at})
    np.testing.assert_allclose(gradient, np.bincount(group, y - at[group], 9))


def test_a_long_column_is_picked_from_a_matrix():
    x, places = g.variable("x", (5, 2)), np.random.default_rng(0).integers(10, size=(20_000, 1))
    at = np.arange(10.0).reshape(5, 2)
    (found,) = compile_kernel([g.take(x.T + 1, g.wrap(places))], [x])(at)
    np.testing.assert_array_equal(found, (at.T + 1).ravel()[places])


def test_padding_never_leaks_into_sums_and_nan_does():
    x = g.variable("x", (19,))
    outputs = [g.log(x).sum(), (1 / x).max(), (-x).max(), (g.log(x)[:, None] * np.ones(3)).sum(1)]
    assert np.isfinite(agree(outputs, {x: np.arange(1.0, 20)})[0])
    assert np.isnan(agree(outputs, {x: np.r_[1.0, np.nan, np.ones(17)]})[1])


def test_unknown_indices_are_checked():
    x, k = g.variable("x", (4, 3)), g.variable("k", (5,), integer=True)
    point = {x: np.arange(12.0).reshape(4, 3), k: np.array([3, 0, 3, 1, 2])}
    agree([x[k], *with_gradient(g.square(x[k]).sum(), x)], point)
    taken, _ = agree([x[k], *g.gradient(x[k].sum(), [x])], point | {k: np.array([3, -1, 4, np.nan, 1e300])})
    assert np.isnan(taken[1:]).all()


@pytest.mark.parametrize("side", [1, 3, 20])
def test_stacks_of_matrices_and_failed_factorisations(side):
    rng = np.random.default_rng(side)
    a, b = g.variable("a", (3, side, side)), g.variable("b", (side, 14))
    root = rng.normal(size=a.shape)
    point = {a: root @ root.swapaxes(1, 2) + np.eye(side), b: rng.normal(size=b.shape)}
    results = [g.cholesky(a), g.solve(a, b), g.solve_triangular(g.cholesky(a), b), g.from_cholesky(a), a @ b]
    agree([*results, *with_gradient(sum(g.sin(x).sum() for x in results), a, b)], point)
    point[a][1] = 0
    factors, solutions, *_ = agree(results, point)
    assert np.isnan(factors[1]).all() and np.isnan(solutions[1]).all() and np.isfinite(factors[[0, 2]]).all()


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize(("side", "count"), [(2, 1), (6, 35), (7, 1), (13, 9), (16, 16), (33, 17), (70, 3), (500, 2)])
def test_triangles_of_every_size_against_scipy(side, count, lanes):
    rng = np.random.default_rng(side)
    a, b = g.variable("a", (side, side)), g.variable("b", (side, count))
    root, right = rng.normal(size=a.shape), rng.normal(size=b.shape)
    matrix = np.tril(root @ root.T + side * np.eye(side)) + np.triu(root, 1)  # only the lower triangle counts
    outputs = [g.cholesky(a), g.solve_triangular(a, b), g.solve_triangular(a, b, transposed=True)]
    kernel = compile_kernel(outputs, [a, b], lanes)
    solutions = [scipy.linalg.solve_triangular(matrix, right, trans, lower=True) for trans in "NT"]
    for found, expected in zip(kernel(matrix, right), [scipy.linalg.cholesky(matrix, True), *solutions], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-13)
    for place, pivot in (0, 0), (side // 2, -1), (side - 1, 0):
        spoilt = np.diag(np.where(np.arange(side) == place, pivot, 1.0))
        assert np.isnan(kernel(spoilt, right)[0]).all()


@pytest.mark.parametrize("shape", [(2,), (37,), (3, 37), (40, 5)])
def test_shears(shape):
    x, shears = g.variable("x", shape), chain_lifting(shape[-1], 1).synthesis
    y = shear(shears, g.sin(x))
    _, back, *_ = agree([y, shear(shears.inverse, y), *with_gradient(g.cos(y).sum(), x)], {x: g.positions(shape) / 9})
    np.testing.assert_allclose(back, np.sin(g.positions(shape) / 9), atol=1e-14)


def test_operations_without_a_native_form_call_numpy():
    x = g.variable("x", (6, 2))
    outputs = [g.rank(g.exp(x), 0), g.argmax(x, 1) + 1, g.polygamma(2, x).sum(), g.stirling(2, x[0, 0])]
    agree(outputs, {x: np.random.default_rng(0).gamma(2, size=(6, 2))})


@pytest.mark.slow
def test_ten_thousand_scalar_terms():
    y, x = np.random.default_rng(0).normal(size=10_000), g.variable("x", (50,))
    total = sum(g.log_expit(x[i % 50] - y[i]) for i in range(len(y)))
    at = np.linspace(-1, 1, 50)
    value, gradient = compile_kernel(with_gradient(total, x), [x])(at)
    assert value == pytest.approx(special.log_expit(at - y.reshape(-1, 50)).sum(), rel=1e-12)
    np.testing.assert_allclose(gradient, special.expit(y.reshape(-1, 50) - at).sum(0))


def test_bad_requests_are_named():
    x = g.variable("x")
    with pytest.raises(ModelError, match="stray"):
        compile_kernel([x + g.variable("stray")], [x])
    with pytest.raises(ValueError, match="lanes"):
        compile_kernel([x], [x], lanes=3)


def test_blas_limit_lasts_until_the_last_holder_leaves():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, user_api="blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_windows_gets_the_object_format_that_its_loader_reads(monkeypatch):
    architecture = machine.llvm().get_process_triple().partition("-")[0]
    monkeypatch.setattr(machine.llvm(), "get_process_triple", lambda: f"{architecture}-pc-windows-msvc")
    assert jit._compile(library_module("core", 2)).partition(b"\n")[2].startswith(b"\x7fELF")


@pytest.mark.parametrize("size", [3, 17, 20_001])
@pytest.mark.parametrize(("centre", "first"), [(0, 0), (60, 60), (-800, 0), (0, np.inf), (0, -np.inf), (0, np.nan)])
def test_a_sum_of_log_expit_keeps_its_relative_accuracy(size, centre, first):
    """It is taken as the log of a product, which must neither overflow nor round to 1."""
    x, at = g.variable("x", (size,)), centre + np.random.default_rng(size).normal(size=size)
    at[0] = first
    (found,) = compile_kernel([g.log_expit(x).sum()], [x])(at)
    np.testing.assert_allclose(found, special.log_expit(at).sum(), rtol=1e-13)


@pytest.mark.parametrize("lanes", [2, 8])
def test_large_scattered_groups_keep_an_infinity_to_their_own(lanes):
    rng, x = np.random.default_rng(0), g.variable("x", (301,))
    group, at = rng.choice([0, 1, 3, 4], 301), rng.normal(size=301)
    at[np.flatnonzero(group == 1)[0]] = np.inf
    (found,) = compile_kernel([g.scatter((6,), [(x, group)])], [x], lanes)(at)
    np.testing.assert_allclose(found, np.bincount(group, at, 6), rtol=1e-12)


@pytest.mark.parametrize("shape", [(37, 1), (37, 3), (2, 21, 3), (21, 2, 3)])
def test_running_totals_along_many_short_rows(shape):
    x = g.variable("x", shape)
    point = {x: np.random.default_rng(0).normal(size=shape)}
    agree([x.cumsum(-1), *with_gradient(g.sin(g.exp(x).cumsum(-1)).sum(), x)], point)
