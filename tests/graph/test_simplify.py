"""Plain spellings stay accurate far into the tails, and no rewrite changes a value."""

from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from integrand import graph as g

EXACT = SimpleNamespace(
    exp=mp.exp, log=mp.log, log1p=mp.log1p, sqrt=mp.sqrt, normal_cdf=mp.ncdf, expit=lambda x: 1 / (1 + mp.exp(-x))
)
PLAIN = SimpleNamespace(exp=np.exp, log=np.log, where=np.where, expit=special.expit, sqrt=np.sqrt)

FAR = [-800.0, -40.0, 0.3, 40.0, 800.0]
SPELLINGS = [
    ("log(expit(x))", FAR),
    ("log(1 - expit(x))", FAR),
    ("log1p(-expit(x))", FAR),
    ("log(1 / (1 + exp(-x)))", FAR),
    ("log(exp(x) / (1 + exp(x)))", FAR),
    ("log(1 - 1 / (1 + exp(-x)))", FAR),
    ("log(1 + exp(x))", FAR),
    ("log(2.5 * exp(x))", FAR),
    ("log(exp(x) / 3)", FAR),
    ("log(sqrt(exp(x)))", FAR),
    ("log(exp(x) ** 2.5)", FAR),
    ("log(0.2 * expit(x))", FAR),
    ("log(normal_cdf(x))", [-40.0, 0.3, 9.0, 40.0]),
    ("log(1 - normal_cdf(x))", [-40.0, -9.0, 0.3, 40.0]),
    ("log(1 - exp(-exp(x)))", [-600.0, -40.0, 0.3, 4.0]),
    ("log(1 + x)", [1e-300, -1e-17, 0.3]),
]


@pytest.mark.parametrize(("spelling", "points"), SPELLINGS)
def test_stable_spellings_and_their_slopes(spelling, points):
    x = g.variable("x")
    output = eval(spelling, vars(g) | {"x": x})
    values, slopes = g.evaluate([output, *g.gradient(output, [x])], {x: points})
    exact = eval(f"lambda x: {spelling}", dict(vars(EXACT)))
    with mp.workdps(450):
        np.testing.assert_allclose(values, [float(exact(mp.mpf(p))) for p in points], rtol=1e-13, atol=1e-300)
        rises = [(exact(mp.mpf(p) + 1e-30) - exact(mp.mpf(p) - 1e-30)) / 2e-30 for p in points]
    np.testing.assert_allclose(slopes, np.array(rises, float), rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 4, 4)])
def test_the_factor_of_an_inverse_needs_no_general_solve(shape):
    root, q = np.random.default_rng(0).normal(size=shape), g.variable("q", shape)
    precision, factor = root @ root.mT + np.eye(shape[-1]), g.cholesky(g.inv(q) / 3)
    assert not g.mentions([factor], g.solve)
    found, spoilt = g.evaluate([factor], {q: [precision, -precision]})[0]
    np.testing.assert_allclose(found, np.linalg.cholesky(np.linalg.inv(precision) / 3), atol=1e-14)
    assert np.isnan(g.diagonal(g.wrap(spoilt)).value).all()


def test_equal_arrays_are_merged_with_what_is_computed_from_them():
    x, data = g.variable("x", (3,)), np.array([1.0, 0.0, 4.0])
    whole = g.exp(x * data.copy()).sum() * g.log1p(g.exp(x * data.copy()) + x * -data).sum()
    counts = [sum(node.applies(g.exp) for node in g.walk([each])) for each in (whole, g.merged(whole))]
    before, after = g.evaluate_at([whole, g.merged(whole)], {x: [0.1, 0.2, 0.3]})
    assert counts == [2, 1] and before == after


def test_stable_logs_pass_through_stacks():
    x = g.variable("x", (2,))
    weights = g.stack([g.expit(x), 1 - g.expit(x)], axis=1)
    assert weights[:, 0] is g.expit(x)
    found = g.evaluate_at([g.log(weights), g.log(weights[[0, 1], [1, 0]])], {x: [800.0, -800.0]})
    assert found[0].tolist() == [[0, -800], [-800, 0]] and found[1].tolist() == [-800, -800]


def test_stable_logs_pass_through_indexing_and_choices():
    x, y, group = g.variable("x", (2,)), np.array([1, 0, 0, 1]), [0, 0, 1, 1]
    p = g.expit(x)[group]
    (found,) = g.evaluate_at([g.log(g.where(y, p, 1 - p))], {x: [-900.0, 900.0]})
    assert list(found) == [-900, 0, -900, 0]


@pytest.mark.parametrize(
    "spelling",
    [
        "(a + b).sum(0)",
        "(c - a).sum(1)",
        "(a * b).sum(0)",
        "(b / a).sum(0)",
        "(a / b).sum(0)",
        "(-a * 3 * -2).sum()",
        "where(b > 0, a, c).sum(0)",
        "(b + 0 * c).sum()",
        "where(c > 0, a, -a)",
        "where(c > 0, exp(a), exp(b))",
        "log(exp(a) * b)",
        "log((exp(a) * b) ** 2)",
        "1 - exp(a)",
        "a / (1 + exp(b))",
        "exp(b) ** a",
        "(1 + b * b)[[0, 0, 1, 1, 2]].reshape(-1, 1) ** a.sum()",
        "(1 + b * b) ** a",
        "b ** [1, 0, 1, 0]",
        "a.T.T[1:][:, ::2].reshape(-1)[[0, 0, 3]]",
        "sqrt(a) <= 1e300",
        "exp(a) > 0",
    ],
)
def test_rewrites_keep_values(spelling):
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 4)), rng.normal(size=4), rng.normal(size=(3, 4))
    u, v = g.variable("a", a.shape), g.variable("b", b.shape)
    with np.errstate(all="ignore"):
        expected = eval(spelling, vars(PLAIN) | {"a": a, "b": b, "c": c})
    (found,) = g.evaluate_at([eval(spelling, vars(g) | {"a": u, "b": v, "c": c})], {u: a, v: b})
    np.testing.assert_allclose(found, np.asarray(expected, float), rtol=1e-12, strict=True)


def test_equal_expressions_are_one_node_and_data_terms_fold():
    x = g.variable("x", (3,))
    assert g.exp(x + 1) is g.exp(x + 1)
    assert g.lgamma(g.constant([1, 2, 4]) + 1).sum().value == pytest.approx(np.log(48))
