"""Taking the means of effects apart from the intercept."""

import numpy as np
import pytest

import integrand as ig
from integrand import graph as g
from integrand.ir.problem import total, typical_values
from integrand.ir.statements import problem_of
from integrand.plan.sweeping import swept

RNG = np.random.default_rng(0)
ROW, COLUMN, COUNTS = RNG.integers(4, size=60), RNG.integers(6, size=60), RNG.poisson(5, 60)


def crossed(predictor):
    m = ig.Model()
    rows, columns = (
        m.param(name, ig.Normal(m.param(f"{name} mean", ig.Normal(0, 100)), m.param(f"{name} sd", ig.HalfNormal(1))), n)
        for name, n in (("rows", 4), ("columns", 6))
    )
    m.observe("y", ig.Poisson(ig.exp(predictor(m.param("beta", ig.Normal(0, 100), 2), rows, columns))), COUNTS)
    return m


def with_intercept(beta, rows, columns):
    return beta[0] + beta[1] * np.linspace(0, 1, 60) + rows[ROW] + columns[COLUMN]


def less_their_means(beta, rows, columns):
    return beta[0] + (rows - rows.mean())[ROW] + (columns - columns.mean())[COLUMN]


@pytest.mark.parametrize("predictor", [with_intercept, less_their_means])
def test_the_density_is_the_same_and_the_data_no_longer_see_the_means(predictor):
    m = crossed(predictor)
    restated, definitions, _ = swept(problem := problem_of(m.statements))
    values = typical_values(problem, list(problem.unknowns), 3, np.random.default_rng(1))
    (old,) = g.substitute([problem.log_density], definitions)
    np.testing.assert_allclose(*g.evaluate([restated.log_density, old], values))
    likelihood = total(factor.log_density for factor in restated.factors if factor.role == "data")
    mean, rows, columns = g.evaluate(g.gradient(likelihood, [m["rows mean"], m["rows"], m["columns"]]), values)
    assert np.abs([mean, rows[:, -1], columns[:, -1]]).max() < 1e-9 < np.abs(rows[:, :-1]).min()


def test_effects_whose_mean_the_data_see_are_left_alone():
    m = crossed(lambda beta, rows, columns: beta[0] * rows[ROW] ** 2 + columns[COLUMN] ** 2)
    assert not swept(problem_of(m.statements)).definitions


@pytest.mark.slow
def test_redundant_means_keep_the_spread_that_their_priors_give():
    """The data fix only the sum of three N(0, 100) terms, so each has an sd of 100 sqrt(2 / 3)."""
    post = crossed(with_intercept).fit(draws=12_000, seed=1)
    assert [post["rows mean"].std(), post["beta"][:, 0].std()] == pytest.approx([81.65, 81.65], rel=0.05)


def test_a_room_is_joined_by_the_effect_of_its_school_and_not_by_a_crossed_one():
    m, room = ig.Model(), np.arange(240) % 60
    sd = m.param("sd", ig.HalfNormal(1))
    schools, rooms, days = (m.param(name, ig.Normal(0, sd), n) for name, n in (("a", 40), ("b", 60), ("c", 35)))
    m.observe("y", ig.Poisson(ig.exp(schools[room % 40] + rooms[room] + days[np.arange(240) % 35])), np.ones(240))
    nested, values = swept(problem_of(m.statements)).nested, RNG.normal(size=40)
    assert list(nested) == [rooms]
    np.testing.assert_array_equal(g.evaluate_at([nested[rooms]], {schools: values})[0], values[np.arange(60) % 40])
