"""Sampling statements about values that were pieced together."""

import numpy as np
import pytest
from scipy import stats

import integrand as ig

GAPS = """
data { int n; int k; array[n] int seen; array[k] int unseen; vector[n] known; }
parameters { real mu; vector[k] missing; }
transformed parameters { vector[n + k] y; y[seen] = known; y[unseen] = missing; }
model { y ~ normal(mu, 2); }
"""
PAIRS = """
data { int J; vector[J] u; vector[J] v; matrix[2, 2] S; }
parameters { vector[2] centre; vector[J] a; vector[J] b; }
model {
  for (j in 1:J) [b[j], a[J + 1 - j]]' ~ multi_normal(centre, S);
  u ~ normal(b, 1);
  v ~ normal(reverse(a), 1);
}
"""
ROWS = """
data { array[2, 3] int counts; }
parameters { simplex[3] first; simplex[3] second; }
transformed parameters { array[2] simplex[3] p = {first, second}; }
model { for (k in 1:2) { p[k] ~ dirichlet([k, 1, 1]'); counts[k] ~ multinomial(p[k]); } }
"""


def test_gaps_that_are_filled_before_the_statement_are_predicted():
    model = ig.from_stan(GAPS, {"n": 3, "k": 2, "seen": [1, 4, 3], "unseen": [5, 2], "known": [1, 5, 3]})
    post = model.fit(seed=1)
    assert [s.kind for s in model.statements if s.distribution] == ["param", "param", "observe"]
    assert post.mean("y") == pytest.approx([1, 3, 3, 5, 3])
    assert post.interval("missing", 0.5)[1] == pytest.approx(stats.norm.ppf(0.75, 3, np.sqrt(4 + 4 / 3)), rel=0.01)


def test_parameters_that_share_each_row_become_one_unknown_with_that_prior():
    y, covariance = np.array([[1.0, 4], [2, 7], [6, 1]]), np.array([[2, 1], [1, 3]])
    model = ig.from_stan(PAIRS, {"J": 3, "u": y[:, 0], "v": y[:, 1], "S": covariance})
    post = model.fit(seed=1)
    shrunk = y.mean(0) + (y - y.mean(0)) @ np.linalg.solve(covariance + np.eye(2), covariance)
    assert isinstance(model.statement("a and b").distribution, ig.MvNormal)
    np.testing.assert_allclose([post.mean("b"), post.mean("a")[::-1]], shrunk.T)


def test_rows_from_different_parameters_are_their_priors():
    model = ig.from_stan(ROWS, {"counts": [[1, 2, 3], [4, 0, 2]]})
    assert model.statement("second").distribution.params["alpha"].value.tolist() == [2, 1, 1]
    assert model.fit(seed=1).mean("second") == pytest.approx([0.6, 0.1, 0.3], abs=0.01)
