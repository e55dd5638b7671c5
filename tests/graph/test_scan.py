"""Recurrences against SciPy's filters and plain loops, in NumPy and in generated code, and within whole fits."""

import pickle

import numpy as np
import pytest
from scipy import signal, stats

import integrand as ig
import integrand.api  # hands the compiler to the evaluator
from integrand import graph as g
from integrand.codegen import compile_kernel, jit
from integrand.graph import evaluation
from integrand.graph.affine import affine_subset, coefficients, linear_part, offsets


def autoregression(steps, width=()):
    rho, noise = g.variable("rho"), g.variable("noise", (steps, *width))
    return rho, noise, g.scan(lambda x, e: rho * x + e, np.zeros(width), noise)


@pytest.mark.parametrize(("steps", "width"), [(0, ()), (1, ()), (7, (2,)), (100_000, ()), (30, (500,))])
def test_values_and_gradients_of_a_linear_filter(steps, width):
    rho, noise, x = autoregression(steps, width)
    e, weights = np.random.default_rng(1).normal(size=(2, *noise.shape))
    expected = signal.lfilter([1], [1, -0.8], e, axis=0)
    back = signal.lfilter([1], [1, -0.8], weights[::-1], axis=0)[::-1]
    outputs = [x, *g.gradient((weights * x).sum(), [rho, noise])]
    for found in (compile_kernel(outputs, [rho, noise])(0.8, e), g.evaluate_at(outputs, {rho: 0.8, noise: e})):
        for actual, wanted in zip(found, [expected, (back[1:] * expected[:-1]).sum(), back], strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-12)


def test_code_does_not_grow_with_the_steps():
    def compiled(steps):
        rho, noise, x = autoregression(steps)
        outputs = [x.sum(), *g.gradient(g.square(x).sum(), [rho])]
        return len(g.walk(outputs)), len(compile_kernel(outputs, [rho, noise]).table), set(jit._loaded)

    assert compiled(100) == compiled(10_000)


def test_a_long_scan_takes_no_python_steps_for_a_batch(monkeypatch):
    rho, noise, x = autoregression(2000)
    calls, batch_last = [], evaluation.Evaluator.batch_last
    monkeypatch.setattr(evaluation.Evaluator, "batch_last", lambda *args: calls.append(1) or batch_last(*args))
    rhos, e = np.linspace(-0.9, 0.9, 70), np.random.default_rng(2).normal(size=(1, 2000))
    (found,) = g.evaluate([x[-1]], {rho: rhos, noise: e})
    np.testing.assert_allclose(found, [signal.lfilter([1], [1, -r], e[0])[-1] for r in rhos])
    assert len(calls) < 5


def test_numbers_give_numbers_and_tuples_give_tuples():
    a, b = ig.scan(lambda s: (s[1], s[0] + s[1]), (0, 1), steps=300)
    assert isinstance(a, np.ndarray) and list(a[:7]) == [1, 1, 2, 3, 5, 8, 13] and list(b[:-1]) == list(a[1:])


@pytest.mark.parametrize("size", [3, 20])
def test_a_whole_state_can_index(size):
    following, start = np.roll(np.arange(size), -1), g.variable("start", (), True, (0, size - 1))
    path = ig.scan(lambda state: ig.constant(following)[state], start, steps=200)
    (found,) = g.evaluate([ig.constant(10.0 * np.arange(size))[path]], {start: [0, 2]})
    np.testing.assert_array_equal(found, 10 * (np.add.outer([0, 2], np.arange(1, 201)) % size))


def test_at_many_values_of_one_variable():
    rho, noise, x = autoregression(6)
    e, rhos = np.arange(6.0), np.array([0.1, 0.5, 2.0])
    (found,) = g.evaluate_at(g.at_each([x], rho, g.wrap(rhos)), {noise: e})
    np.testing.assert_allclose(found, [signal.lfilter([1], [1, -r], e) for r in rhos])


def test_a_pickle_keeps_the_body():
    *_, x = autoregression(4)
    assert pickle.loads(pickle.dumps(x)) is x


def test_a_recurrence_is_affine_in_what_it_only_adds():
    mean, theta, y = g.variable("mean", (2,)), g.variable("theta"), np.arange(5.0) ** 2
    design = np.column_stack([np.ones(5), np.arange(5)])
    errors = ig.scan(lambda e, y, x: y - x @ mean - theta * e, 0, y, design)
    assert [x.name for x in affine_subset([errors], [theta, mean])] == ["mean"]
    assert not affine_subset([ig.scan(lambda e, y: y - mean[0] - e**2, 0, y)], [mean])
    matrix, expected = np.zeros((5, 2)), -signal.lfilter([1], [1, 0.4], design, axis=0)
    for part in coefficients([errors], [mean])[0]:
        np.add.at(matrix, (part.rows, part.columns), g.evaluate_at([part.values.expression()], {theta: 0.4})[0])
    np.testing.assert_allclose(matrix, expected)
    parts = [*offsets([errors], {mean: np.zeros(())}), linear_part(errors, {mean: g.wrap(np.array([1.0, 2.0]))})]
    offset, change = g.evaluate_at(parts, {theta: 0.4})
    np.testing.assert_allclose([offset, change], [signal.lfilter([1], [1, 0.4], y), expected @ [1, 2]])


def test_a_moving_average_has_its_mean_integrated_out_and_is_saved(tmp_path):
    y = 3 + signal.lfilter([1, 0.5], [1], np.random.default_rng(3).normal(size=120))
    m = ig.Model()
    mean, theta = m.param("mean", ig.Normal(0, 10)), m.param("theta", ig.Uniform(-1, 1))
    errors = ig.scan(lambda e, y: y - mean - theta * e, 0, y[:-1])
    m.derive("errors", errors)
    m.observe("y", ig.Normal(mean + theta * ig.concatenate([0, errors]), 1), y)
    post = m.fit(seed=1)
    assert [x.name for part in post.source.solution.parts for x in part.variables] == ["theta"]

    means, thetas = np.linspace(1.5, 4.5, 201), np.linspace(-1, 1, 401)
    logs = [stats.norm.logpdf(signal.lfilter([1], [1, t], y - means[:, None])).sum(1) for t in thetas]
    weights = np.exp(logs - np.max(logs)) * stats.norm.pdf(means, 0, 10)
    assert post.mean(mean) == pytest.approx(np.average(means, weights=weights.sum(0)), rel=1e-5)
    assert post.mean(theta) == pytest.approx(np.average(thetas, weights=weights.sum(1)), rel=1e-5)
    post.save(tmp_path / "fit.ig")
    np.testing.assert_array_equal(ig.load(tmp_path / "fit.ig")["errors"], post["errors"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ig.scan(lambda s: s, 0), "how many steps"),
        (lambda: ig.scan(lambda s, x: s, 0, 10), "single number"),
        (lambda: ig.scan(lambda s, x, y: s, 0, [1, 2], [1]), "lengths 2 and 1"),
        (lambda: ig.scan(lambda s: None, 0, steps=2), "returned nothing"),
        (lambda: ig.scan(lambda s: s[0], (0, 1), steps=2), "tuple of 2"),
        (lambda: ig.scan(lambda s: s + np.ones(3), 0, steps=2), r"shape \(\), but its step returned shape \(3,\)"),
        (lambda: ig.scan(lambda s: ig.constant([0.5, 1])[s], 0, steps=2), "cannot be an index"),
        (lambda: ig.scan(lambda s, x: s + x, 0, [1, np.nan]), "sequence 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ig.Error, match=message):
        call()


@pytest.mark.parametrize("reverse", [False, True])
def test_generated_code_reads_short_rows_in_any_layout(reverse):
    x, at = g.variable("x", (2, 3, 9)), np.random.default_rng(0).normal(size=(2, 3, 9))
    for arrange in (lambda x: x.T, lambda x: x[0].T[::-2], lambda x: x[1, 2, [4, 0, 1, 7]], lambda x: (2 * x).T):
        rows, order = arrange(x), slice(None, None, -1 if reverse else 1)
        sums = g.scan(lambda total, row: total + row, np.zeros(rows.shape[1:]), rows, reverse=reverse)
        np.testing.assert_allclose(compile_kernel([sums], [x])(at)[0], arrange(at)[order].cumsum(0)[order])
