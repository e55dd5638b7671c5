"""Poisson counts behind binomial samples, against sums over a long range of counts."""

import numpy as np
import pytest
from scipy import special, stats

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.rules.features import NoMatch
from integrand.plan.rules.thinning import sum_thinned

Y = np.array([[3, 1, 4], [0, 0, 0], [2, 2, 2], [0, 7, 1]])
BEFORE, SITE = Y.cumsum(1) - Y, np.array([2, 0, 3, 2, 0])
COUNTS = np.arange(300)[:, None]
# Each has the data, and their numbers of trials in terms of the counts.
DESIGNS = {
    "repeated": (Y, lambda n: n[..., None]),
    "once": (Y[:, 0], lambda n: n),
    "removal": (Y, lambda n: n[..., None] - BEFORE),
    "removal and a repeat": (Y, lambda n: n[..., None] - BEFORE * [0, 1, 0]),
    "ragged": (np.array([1, 5, 0, 3, 2]), lambda n: n[..., SITE]),
}


def surveyed(y, trials):
    m = ig.Model()
    n = m.param("n", ig.Poisson(m.param("rate", ig.Gamma(2, 0.3), shape=4)))
    m.observe("y", ig.Binomial(trials(n), m.param("p", ig.Beta(2, 2), shape=y.shape)), y)
    return m


def summed(m):
    problem = problem_of(m.statements)
    return sum_thinned(problem, problem.unknowns[m["n"]])


@pytest.mark.parametrize("design", DESIGNS)
def test_the_marginal_is_the_long_sum(design):
    (y, trials), rate = DESIGNS[design], np.array([4.0, 0.5, 30, 9])
    m, p = surveyed(y, trials), np.random.default_rng(0).uniform(0.1, 0.8, y.shape)
    terms = np.nan_to_num(stats.binom.logpmf(y, trials(COUNTS + np.zeros(4)), p), nan=-np.inf, neginf=-np.inf)
    table, site = stats.poisson.logpmf(COUNTS, rate), trials(np.arange(4)) - trials(np.zeros(4, int))
    table += np.transpose([terms[:, np.broadcast_to(site, y.shape) == k].sum(1) for k in range(4)])
    found = g.evaluate_at([factor.log_density for factor in summed(m).marginal], {m["rate"]: rate, m["p"]: p})
    assert sum(found) == pytest.approx(special.logsumexp(table, 0).sum(), rel=1e-12)


def test_nothing_cancels_where_detection_vanishes():
    m = surveyed(*DESIGNS["repeated"])
    point = {m["rate"]: np.full(4, 2e20), m["p"]: np.full(Y.shape, 1e-20)}
    found = g.evaluate_at([factor.log_density for factor in summed(m).marginal], point)
    assert sum(found) == pytest.approx(stats.poisson.logpmf(Y, 2).sum(), rel=1e-10)


def test_the_counts_are_drawn_back_though_visits_are_missing():
    m, y = ig.Model(), np.where([[0, 1, 0], [1, 1, 1], [0, 0, 0], [0, 0, 0]], np.nan, Y)
    m.observe("y", ig.Binomial(m.param("n", ig.Poisson(6), shape=4)[:, None], 0.3), y)
    post = m.fit(seed=1)
    table = stats.poisson.logpmf(COUNTS, 6) + np.nansum(stats.binom.logpmf(y, COUNTS[..., None], 0.3), -1)
    assert post.method == "exact"
    assert float(post.log_evidence()) == pytest.approx(special.logsumexp(table, 0).sum())
    gaps = (post["n"] <= COUNTS[..., None]).mean(1) - special.softmax(table, 0).cumsum(0)
    assert np.abs(gaps).max() < 0.044  # by the DKW inequality, once in a million seeds


@pytest.mark.parametrize(
    "trials",
    [lambda n: 2 * n, lambda n: n + 1, lambda n: n - 1, lambda n: n + n[::-1], lambda n: n * n, lambda n: 2 * n - n[0]],
)
def test_other_numbers_of_trials_are_declined(trials):
    with pytest.raises(NoMatch):
        summed(surveyed(Y[:, 0], trials))
