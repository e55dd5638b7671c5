"""Series under constraints. Their numbers are checked against a filter in tests/corpus/series.py."""

import numpy as np
import pytest
from scipy import stats

import integrand as ig


def constrained(limit):
    m = ig.Model()
    x = m.param("x", ig.AR1(20, 0, 0.6, 0.8))
    m.observe("y", ig.Normal(x[:10], m.param("sd", ig.Uniform(50, 60))), np.zeros(10))
    m.constrain(x[-1] > limit)
    return m, x


@pytest.mark.parametrize("draws", [6, 5000])
def test_every_draw_meets_the_constraint_and_survives_saving(draws, tmp_path):
    m, x = constrained(0.5)
    post = m.fit(seed=1, draws=draws)
    assert (post.method, post[x].shape) == ("rejection", (draws, 20))
    assert stats.kstest(post[x][:, -1], stats.truncnorm(0.5, np.inf).cdf).pvalue > 0.001
    assert post[x][:, -1].min() > 0.5
    post.save(tmp_path / "fit.npz")
    np.testing.assert_array_equal(ig.load(tmp_path / "fit.npz")["x"], post[x])


def test_a_constraint_that_few_draws_meet_is_sampled_as_a_bound():
    m, x = constrained(3)
    post = m.fit(seed=1)
    assert post.method == "nuts"
    assert post.mean(x[-1]) == pytest.approx(stats.truncnorm(3, np.inf).mean(), abs=5 * post.mcse(x[-1]))
