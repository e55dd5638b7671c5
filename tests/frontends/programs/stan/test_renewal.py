"""A loop in which each step reads all those before it."""

import numpy as np
import pytest
from scipy import stats

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of

PROGRAM = """data { int n; vector[n] serial; array[n] int y; }
parameters { real<lower=0> r; real<lower=0> first; }
model {
  matrix[n, 2] cases = rep_matrix(1, n, 2);
  for (k in 1:2) {
    cases[2, k] = k * first;
    for (t in 3:n) cases[t, k] = r * dot_product(cases[1:t-1, k], tail(serial, t - 1)) / (1 + cases[t-1, k] / 50);
  }
  y ~ poisson(cases[:, 1] + cases[:, 2]);
}"""


def renewal(n):
    serial = stats.gamma.pdf(np.arange(n, 0, -1), 3)
    return ig.from_stan(PROGRAM, {"n": n, "serial": serial, "y": np.arange(n) // 2}), serial


def test_the_density_is_that_of_the_plain_loop():
    (m, serial), cases = renewal(40), [np.ones(2), np.array([3.0, 6.0])]
    for t in range(2, 40):
        cases.append(1.4 * serial[-t:] @ cases / (1 + cases[-1] / 50))
    expected = stats.poisson.logpmf(np.arange(40) // 2, np.sum(cases, 1)).sum()
    assert m.log_density({"r": 1.4, "first": 3.0}) == pytest.approx(expected)


def test_the_graph_grows_in_proportion_to_the_steps():
    short, long = (len(g.walk([problem_of(renewal(n)[0].statements).log_density])) for n in (50, 100))
    assert long < 2.2 * short
