"""A summary computes only the rows that it shows."""

import numpy as np
import pytest

import integrand as ig
from integrand import graph as g
from integrand.output import summary
from integrand.output.narrowing import narrowed
from integrand.output.pooling import Pooler


def mixed_model(groups, slopes=False):
    rng, m = np.random.default_rng(0), ig.Model()
    group = np.repeat(np.arange(groups), rng.integers(1, 4, groups))
    x = rng.normal(size=len(group))
    mean = m.param("a", ig.Normal(m.param("mu", ig.Normal(0, 5)), m.param("tau", ig.HalfNormal(2))), shape=groups)[
        group
    ]
    mean += x * m.param("b", ig.Normal(0, 1), shape=groups)[group] if slopes else x * m.param("b", ig.Normal(0, 5))
    m.observe("y", ig.Normal(mean, 1), x + rng.normal(size=groups)[group] + rng.normal(size=len(x)))
    return m.fit(seed=1)


@pytest.mark.parametrize("slopes", [False, True])
@pytest.mark.slow
def test_pooling_keeps_the_values_of_an_expression(slopes):
    post, rng, places = mixed_model(200, slopes), np.random.default_rng(1), np.array([0, 5, 199])
    (whole,) = post.solution.expand(post.model["a"])
    pooled = Pooler(50).elements(whole, places)
    found, expected = g.evaluate([pooled, whole], {x: rng.uniform(0.5, 2, (3, *x.shape)) for x in g.variables(whole)})
    np.testing.assert_allclose(found, expected[:, places], rtol=1e-9)


def test_the_work_for_a_few_rows_does_not_grow_with_the_groups():
    work = []
    for groups in 300, 3000:
        post = mixed_model(groups)
        rows = [post.model["a"][:6], post.model["b"]]
        work.append(g.work(*narrowed(post.solution, rows, Pooler(200)).expand(*rows)))
    assert work[0] == work[1]


@pytest.mark.slow
def test_a_narrowed_table_agrees_with_the_whole(monkeypatch):
    post = mixed_model(200)
    rows = ["a[3]", "a[150]", "mu", "b", "tau"]
    expected = post.summary(*rows).to_frame().iloc[:, :5]
    monkeypatch.setattr(summary, "LARGE_ARRAY", 50)
    np.testing.assert_allclose(post.summary(*rows).to_frame().iloc[:, :5], expected, atol=1e-3)


@pytest.mark.slow
def test_more_groups_than_their_draws_could_be_held_for_are_printed():
    rng, m = np.random.default_rng(0), ig.Model()
    y = rng.poisson(rng.gamma(2, 1, 130_000))
    m.derive("odds", (rate := m.param("rate", ig.Gamma(2, 1), shape=len(y))) / (1 + rate))
    m.observe("y", ig.Poisson(rate), y)
    for post, name in (m.fit(seed=1), "odds"), (mixed_model(130_000), "a"):
        assert f"{name}[5]" in str(post)
        assert "129,994 more" in str(post)


def test_elements_that_are_undefined_by_construction_have_no_rows():
    m = ig.Model()
    m.derive("ragged", g.concatenate([m.param("x", ig.Normal(0, 1), shape=2), g.wrap([np.nan])]))
    post = m.fit(seed=1)
    assert list(post.summary("ragged").to_dict()) == ["ragged[0]", "ragged[1]"]
    assert "nan" not in str(post)


def test_a_long_series_with_gaps_shows_its_imputed_values():
    y = np.sin(np.arange(50.0))
    y[[20, 49]] = np.nan
    post = ig.from_bugs("model { for (t in 2:50) { y[t] ~ dnorm(y[t - 1], 1) } }", {"y": y}).fit(seed=1)
    table, _ = post.summary("y").cells()
    assert [row[0] for row in table[1:]] == ["y[21]", "y[50]", "... 48 more"]
    assert float(table[1][4]) == pytest.approx((y[19] + y[21]) / 2, abs=0.01)


@pytest.mark.parametrize(("mean", "sd", "shown"), [(0.0055, 0.073958, "0.074"), (1.0, 6.2e-17, "0")])
def test_the_sd_of_a_nearly_certain_event_has_no_spurious_digits(mean, sd, shown):
    row = dict.fromkeys(("median", "2.5%", "97.5%"), float(round(mean))) | {"mean": mean, "sd": sd}
    assert summary._format_row(row)[3:] == [f"{mean:g}", shown]


def test_coefficients_that_are_summarised_together_have_their_own_figures():
    rng = np.random.default_rng(1)
    (x, z, noise), group = rng.normal(size=(3, 60)), np.arange(60) // 6
    table = {"y": x - 3 * z + noise + rng.normal(size=10)[group], "x": x, "z": z, "g": group}
    post = ig.regression("y ~ x + z + (1 | g)", table).fit(seed=1)
    rows = post.summary().to_dict()
    for name in ("Intercept", "x", "z"):
        alone = post.median(name), *post.interval(name), post.mean(name), post.std(name), 0
        assert list(rows[name].values()) == pytest.approx(alone, rel=1e-6)
