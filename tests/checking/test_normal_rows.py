"""LOO of an observed series scores each value given the others. The oracle is SciPy's dense normal density."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import integrand as ig

N, LEVEL = 24, 1000.0
STEPS = np.arange(N)
SDS = np.geomspace(0.2, 12, 120)  # a log-uniform prior's nodes


def arma_covariance(ar, ma):
    weights = np.append(1, (ar + ma) * ar ** np.arange(400))
    return linalg.toeplitz([weights[lag:] @ weights[: len(weights) - lag] for lag in STEPS])


KERNEL = np.exp(-np.square(STEPS[:, None] - STEPS) / 8) + 0.3 * np.eye(N)
SERIES = {
    "AR1": (lambda mean, sd: ig.AR1(N, mean, 0.8, sd), arma_covariance(0.8, 0)),
    "ARMA": (lambda mean, sd: ig.ARMA(N, mean, 0.6, 0.5, sd), arma_covariance(0.6, 0.5)),
    "MvNormal": (lambda mean, sd: ig.MvNormal(mean, sd**2 * KERNEL), KERNEL),
}


def series_and_oracle(name, outlier=0):
    """With a gap in the middle, and a forecast at the end."""
    family, covariance = SERIES[name]
    y = np.random.default_rng(1).multivariate_normal(np.full(N, LEVEL), covariance) + outlier * (STEPS == 12)
    y[[5, -2, -1]] = np.nan
    m = ig.Model()
    mean, sd = m.param("mean", ig.Normal(LEVEL, 3)), m.param("sd", ig.LogFlat().truncated(SDS[0], SDS[-1]))
    m.observe("y", family(mean, sd), y)

    def log_evidence(kept):
        block = covariance[np.ix_(kept, kept)]
        return special.logsumexp([stats.multivariate_normal(cov=s**2 * block + 9).logpdf(y[kept] - LEVEL) for s in SDS])

    seen = np.flatnonzero(np.isfinite(y))
    return m, log_evidence(seen) - np.array([log_evidence(seen[seen != t]) for t in seen])


@pytest.mark.slow
@pytest.mark.parametrize("name", SERIES)
def test_each_value_of_a_series_is_scored_given_the_others(name):
    m, expected = series_and_oracle(name)
    score = m.fit(seed=1).loo()
    np.testing.assert_allclose(score.pointwise, expected, atol=0.04)
    assert score.reliable


@pytest.mark.slow
@pytest.mark.parametrize(("method", "error"), [("auto", 0.01), ("nuts", 0.5)])
def test_an_outlier_in_a_series_is_refitted(method, error):
    m, expected = series_and_oracle("AR1", outlier=6)
    score = m.fit(seed=1, method=method).loo(refit=True)
    assert "y[12]" in score.refitted
    assert score.pointwise[11] == pytest.approx(expected[11], abs=error)


@pytest.mark.slow
def test_a_series_compares_with_independent_rows():
    m, _ = series_and_oracle("AR1")
    plain = ig.Model()
    plain.observe("y", ig.Normal(plain.param("mean", ig.Normal(LEVEL, 3)), 2), m.statement("y").data)
    worse = ig.compare({"series": m.fit(seed=1), "plain": plain.fit(seed=1)}).rows[1]
    assert worse["elpd_diff"] < -2 * worse["se_diff"] < 0


def test_whole_series_leave_under_by():
    m = ig.Model()
    m.observe("y", ig.AR1(3, m.param("mean", ig.Normal(0, 1)), 0.5, 1), [[0.3, 1.1, 0.6], [0.2, -0.4, 0.1]])
    post = m.fit(seed=1)
    assert (len(post.loo().pointwise), len(post.loo(by=[0, 1]).pointwise)) == (6, 2)


def test_rows_are_scored_in_draws_whose_errors_vanish():
    """Normal equations cancel there. The sd is negligible throughout, so the oracle leaves it out."""
    y, m = np.random.default_rng(2).multivariate_normal(np.zeros(N), KERNEL), ig.Model()
    hidden = m.param("x", ig.MvNormal(np.zeros(N), KERNEL)) + m.param("z", ig.Normal(0, 0.5), shape=N)
    m.observe("y", ig.Normal(hidden, m.param("sigma", ig.LogFlat().truncated(1e-5, 0.01))), y)
    precision = np.linalg.inv(KERNEL + 0.25 * np.eye(N))
    expected = stats.norm.logpdf(precision @ y / np.diag(precision), 0, np.diag(precision) ** -0.5)
    np.testing.assert_allclose(m.fit(seed=1).loo(refit=False).pointwise, expected, atol=1e-3)
