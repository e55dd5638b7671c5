import tracemalloc

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import integrand as ig
from integrand.checking import scores, weights

SCHOOLS, SE = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def test_pointwise_terms_of_weighted_censored_and_missing_rows():
    m = ig.Model()
    mu, rate = m.param("mu", ig.Normal(0, 1)), m.param("rate", ig.Gamma(2, 1))
    m.observe("y", ig.Normal(mu, [1, 2, 3, 4]), ig.between([1, 2, np.nan, 0], [1, np.inf, np.nan, 1]), [2, 3, 1, 1])
    m.observe("n", ig.Poisson(rate), ig.censored([[3, 1]], right=[[1, 0]]))
    m.observe("s", ig.Normal(mu, 2), ig.summarized(2, 1, np.sqrt(2)))
    post = m.fit(seed=1)
    mu, rate, normal = post["mu"], post["rate"], stats.norm
    interval = np.log(normal.cdf(1, mu, 4) - normal.cdf(0, mu, 4))
    expected = [2 * normal.logpdf(1, mu), 3 * normal.logsf(2, mu, 2), 0 * mu, interval]
    np.testing.assert_allclose(post.log_likelihood("y"), np.transpose(expected))
    expected = [stats.poisson.logsf(2, rate), stats.poisson.logpmf(1, rate)]
    np.testing.assert_allclose(post.log_likelihood("n"), np.transpose(expected)[:, None], atol=1e-12)
    np.testing.assert_allclose(post.log_likelihood("s"), normal.logpdf(0, mu, 2) + normal.logpdf(2, mu, 2))
    with pytest.raises(ig.ModelError, match="not observed data"):
        post.log_likelihood("mu")


def test_a_vector_with_gaps_counts_by_its_observed_part():
    cov = np.array([[2, 0.6], [0.6, 1]])
    m = ig.Model()
    m.observe("y", ig.MvNormal(m.param("mu", ig.Normal(0, 1), shape=2), cov), [[1, 2], [0.5, np.nan], [np.nan] * 2])
    post = m.fit(seed=1)
    mu = post["mu"]
    expected = [
        stats.multivariate_normal([1, 2], cov).logpdf(mu),
        stats.norm.logpdf(0.5, mu[:, 0], 2**0.5),
        0 * mu[:, 0],
    ]
    np.testing.assert_allclose(post.log_likelihood("y"), np.transpose(expected))


def regression(rows, draws=4000):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(rows, 3)), rng.integers(2, size=rows)
    y = x.sum(1) + group + rng.normal(size=rows)
    m = ig.Model()
    m.observe("y", ig.Normal(x @ m.param("b", ig.Flat(), shape=3) + m.param("a", ig.Flat(), shape=2)[group], 1), y)
    design = np.column_stack([x, group, 1 - group])
    leverage = np.square(np.linalg.qr(design)[0]).sum(1)
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return m.fit(seed=1, draws=draws), residuals, leverage


def test_loo_and_dic_of_a_regression_agree_with_their_closed_forms(monkeypatch):
    monkeypatch.setattr(scores, "BLOCK_ELEMENTS", 4000 * 25)
    post, residuals, leverage = regression(60)
    expected = stats.norm.logpdf(residuals / (1 - leverage), 0, (1 - leverage) ** -0.5)
    loo, dic = post.loo(), post.dic()
    assert loo.reliable
    np.testing.assert_allclose(loo.pointwise, expected, atol=0.08)
    assert loo.elpd == pytest.approx(expected.sum(), abs=0.25)
    assert dic.deviance_at_mean == pytest.approx(-2 * stats.norm.logpdf(residuals).sum())
    assert dic.p == pytest.approx(5, abs=0.15)
    assert dic.value == pytest.approx(dic.deviance_at_mean + 10, abs=0.3)


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_draws(monkeypatch):
    monkeypatch.setattr(scores, "BLOCK_ELEMENTS", 2**15)
    post, residuals, leverage = regression(2000, draws=1000)
    regression(20)[0].loo()  # so that imports are not counted
    tracemalloc.start()
    loo = post.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 1000 * 8 / 2
    expected = stats.norm.logpdf(residuals / (1 - leverage), 0, (1 - leverage) ** -0.5)
    np.testing.assert_allclose(loo.pointwise, expected, atol=0.05)


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.slow
def test_rows_that_reweighting_cannot_leave_out_are_named_and_refitted(method):
    y = np.array([0.1, -0.3, 0.4, 9.0])
    m = ig.Model()
    m.observe("y", ig.LogNormal(m.param("mu", ig.Normal(0, 3)), [1, 1, 1, 0.3]), np.exp(y))
    post = m.fit(seed=1, method=method)
    plain, mended = post.loo(refit=False), post.loo(refit=None if method == "auto" else True)
    assert plain.unreliable == mended.refitted
    assert "y[3]" in mended.refitted
    assert "UNRELIABLE" in repr(plain)
    assert mended.reliable
    precision = 3 + 1 / 9
    assert mended.pointwise[3] + 9 == pytest.approx(
        stats.norm.logpdf(9, 0.2 / precision, np.sqrt(0.09 + 1 / precision))
    )


def test_loo_of_a_hierarchy_agrees_with_quadrature():
    m = ig.Model()
    mu, tau = m.param("mu", ig.Flat()), m.param("tau", ig.Flat(low=0))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=8), SE), SCHOOLS)

    def log_mass(kept):
        precision = 1 / (SE[kept] ** 2 + np.linspace(0.05, 999.95, 10_000)[:, None] ** 2)
        centre = (precision @ SCHOOLS[kept] / precision.sum(1))[:, None]
        heights = stats.norm.logpdf(SCHOOLS[kept], centre, precision**-0.5).sum(1) - np.log(precision.sum(1)) / 2
        return special.logsumexp(heights)

    expected = [log_mass(slice(None)) - log_mass(np.arange(8) != i) for i in range(8)]
    np.testing.assert_allclose(m.fit(seed=1).loo().pointwise, expected, atol=0.15)


@pytest.mark.parametrize(("failing", "is_trusted"), [(4, True), (6, False)])
def test_a_heavy_tail_is_not_trusted_when_over_a_quarter_of_the_rows_fail(failing, is_trusted):
    rows = np.zeros(20, scores.SCORES)
    rows["error"][:failing], rows["shape"][-1] = np.inf, 0.9
    assert scores._doubtful(rows, np.ones(20)).tolist() == [*range(failing), *([] if is_trusted else [19])]


def test_a_discrete_unknown_has_loo_but_no_dic():
    y, means = np.array([0.2, 0.9, 0.4]), np.array([0.0, 1.0])
    m = ig.Model()
    m.observe("y", ig.Normal(ig.constant(means)[m.param("z", ig.Bernoulli(0.5))], 1), y)
    post, terms = m.fit(seed=1), stats.norm.logpdf(y[:, None], means)
    expected = special.logsumexp(terms.sum(0)) - special.logsumexp(terms.sum(0) - terms, axis=1)
    np.testing.assert_allclose(post.loo().pointwise, expected, atol=0.02)
    with pytest.raises(ig.ModelError, match="discrete z"):
        post.dic()


@pytest.mark.parametrize("visits", [1, 2])
def test_labels_are_summed_out_of_the_rows_that_they_label(visits):
    y = np.array([0, 0, 0, 2, 3, 1, 2, 0, 0, 1, 0, 0]).reshape(-1, visits)
    m = ig.Model()
    z = m.param("z", ig.Bernoulli(m.param("q", ig.Beta(4, 4))), shape=len(y))
    m.observe("y", ig.Poisson(1.5 * z[:, None]), y)
    q = np.linspace(0, 1, 2001)[1:-1, None]

    def log_evidence(kept):
        present = np.where(kept, stats.poisson.pmf(y, 1.5), 1).prod(1)
        return np.log((q * present + (1 - q) * ~(kept & (y > 0)).any(1)).prod(1) @ stats.beta.pdf(q[:, 0], 4, 4))

    places = np.arange(y.size).reshape(y.shape)
    exact = [log_evidence(places >= 0) - log_evidence(places != row) for row in range(y.size)]
    found = m.fit(seed=1).loo(refit=False)
    assert found.reliable
    assert found.pointwise == pytest.approx(exact, abs=0.03)


def test_labels_that_depend_on_their_neighbours_are_summed_out():
    y = np.array([0, 2, 0, 0, 1])
    m = ig.Model()
    z = m.param("z", ig.Bernoulli(0.5), shape=5)
    m.factor("sticky", 1.0 * (z[1:] == z[:-1]).sum())
    m.observe("y", ig.Poisson(1.5 * z), y)
    every = np.indices([2] * 5).reshape(5, -1).T
    prior, terms = np.exp((every[:, 1:] == every[:, :-1]).sum(1)), stats.poisson.pmf(y, 1.5 * every)
    exact = [np.log(prior @ terms.prod(1) / (prior @ np.delete(terms, row, 1).prod(1))) for row in range(5)]
    assert m.fit(seed=1).loo(refit=False).pointwise == pytest.approx(exact, abs=0.05)


def test_two_labels_of_a_row_are_summed_out_together():
    m = ig.Model()
    a, b = (m.param(name, ig.Bernoulli(0.5), shape=3) for name in "ab")
    m.observe("y", ig.Poisson(2 * a * b), [0, 2, 3])
    exact = np.log(stats.poisson.pmf([0, 2, 3], 2) / 4 + [0.75, 0, 0])
    assert m.fit(seed=1).loo(refit=False).pointwise == pytest.approx(exact)


@pytest.mark.slow
def test_a_count_with_no_bound_is_not_trusted_to_reweighting():
    m = ig.Model()
    m.observe("y", ig.Binomial(m.param("n", ig.Poisson(4), shape=3), 0.5), [0, 2, 3])
    assert m.fit(seed=1).loo(refit=False).unreliable == ["y[0]", "y[1]", "y[2]"]


def test_membership_of_a_categorical_predictor_with_gaps():
    m = ig.Model()
    x = m.observe("x", ig.Categorical([0.3, 0.3, 0.4]), [0, 1, np.nan])
    m.observe("y", ig.Normal(2 * x, 1), [0, 2, 2.9])
    last = special.softmax(np.log([0.3, 0.3, 0.4]) + stats.norm.logpdf(2.9, [0, 2, 4]))
    assert m.fit(seed=1).membership("x") == pytest.approx(np.array([[1, 0, 0], [0, 1, 0], last]), abs=0.02)


def test_a_missing_category_is_summed_out_of_the_response():
    m = ig.Model()
    x = m.observe("x", ig.Bernoulli(0.3), [1, np.nan, np.nan])
    m.observe("y", ig.Poisson(2 * x), [1, 3, 0])
    exact = np.log([stats.poisson.pmf(1, 2), 0.3 * stats.poisson.pmf(3, 2), 0.7 + 0.3 * np.exp(-2)])
    assert m.fit(seed=1).loo(refit=False).pointwise == pytest.approx([np.log(0.3), *exact])


@pytest.mark.parametrize("draws", [100, 230, 4000])
def test_smoothing_matches_arviz(draws):
    ratios = np.random.default_rng(1).standard_t(6, (12, draws)) * np.geomspace(0.05, 4, 12)[:, None]
    expected, shapes = array_stats.psislw(-ratios, axis=-1)
    found = [weights.smoothed(row) for row in ratios]
    np.testing.assert_allclose([shape for _, shape in found], shapes, rtol=1e-8)
    np.testing.assert_allclose([shares for shares, _ in found], np.exp(expected), rtol=1e-8)


def gamma_counts(m, is_summed):
    a, b = m.param("a", ig.Exponential(1)), m.param("b", ig.Gamma(0.1, 1))
    counts = np.random.default_rng(4).poisson(np.random.default_rng(5).gamma(0.3, 20, 60))
    family = ig.NegativeBinomial(a / b, a) if is_summed else ig.Poisson(m.param("rate", ig.Gamma(a, b), shape=60))
    m.observe("y", family, counts)


def extreme_shares(m, is_summed):
    a, b = m.param("a", ig.LogNormal(0, 3)), m.param("b", ig.LogNormal(0, 3))
    family = ig.BetaBinomial(10, a, b) if is_summed else ig.Binomial(10, m.param("p", ig.Beta(a, b), shape=25))
    m.observe("y", family, [0] * 15 + [10] * 8 + [4, 7])


def shuffled_studies(m, is_summed):
    mu, tau = m.param("mu", ig.Normal(0, 10)), m.param("tau", ig.HalfNormal(5))
    rng = np.random.default_rng(1)
    se, effects = rng.uniform(0.1, 2, 30), np.append(rng.normal(0, 2, 29), np.nan)
    own = None if is_summed else m.param("theta", ig.Normal(mu, tau), shape=30)[rng.permutation(30)]
    m.observe("y", ig.Normal(mu, ig.sqrt(tau**2 + se**2)) if is_summed else ig.Normal(own, se), effects)


@pytest.mark.parametrize("build", [gamma_counts, extreme_shares, shuffled_studies])
@pytest.mark.slow
def test_an_effect_for_each_row_is_integrated_out(build):
    found = []
    for is_summed in (False, True):
        build(m := ig.Model(), is_summed)
        found.append(m.fit(seed=1).loo())
    assert found[0].reliable
    np.testing.assert_allclose(found[0].pointwise, found[1].pointwise, atol=0.15)
    assert found[0].elpd == pytest.approx(found[1].elpd, abs=0.3)


@pytest.mark.slow
def test_a_normal_effect_under_counts_is_integrated_out():
    counts = np.random.default_rng(1).poisson(np.exp(np.random.default_rng(2).normal(2, 1.5, 40)))
    m = ig.Model()
    mu = m.param("mu", ig.Normal(0, 5))
    m.observe("y", ig.Poisson(ig.exp(mu + m.param("e", ig.Normal(0, 1.5), shape=40))), counts)
    mus, logs = np.linspace(0, 4, 201), np.linspace(-10, 12, 8001)
    each = stats.poisson.pmf(counts[:, None], np.exp(logs)) @ stats.norm.pdf(logs[:, None], mus, 1.5) * np.diff(logs)[0]
    joint = stats.norm.pdf(mus, 0, 5) * each.prod(0)
    np.testing.assert_allclose(m.fit(seed=1).loo().pointwise, np.log(joint.sum() / (joint / each).sum(1)), atol=0.03)


def test_a_vector_that_cannot_be_split_is_said_to_leave_whole():
    m = ig.Model()
    m.observe("y", ig.MvStudentT(5, m.param("mean", ig.Normal(0, 1)), np.eye(4)), [0.3, 1.1, 0.6, -0.2])
    assert "y is one row, so all its 4 values leave together" in repr(m.fit(seed=1).loo())


def test_censored_values_with_no_cdf_are_named():
    m = ig.Model()
    rate = m.param("rate", ig.Gamma(2, 1))
    waiting = ig.Custom(lambda x: ig.log(rate) - rate * x, "positive")
    m.observe("y", waiting, ig.censored([0.8, 3.1, 5], right=[False, False, True]))
    with pytest.raises(ig.ModelError, match=r"y has censored or rounded values.*ig\.Bernoulli"):
        m.fit(seed=1).loo()
