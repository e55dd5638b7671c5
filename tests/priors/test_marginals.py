import pickle

import numpy as np
import pytest
import textbook
from scipy import integrate, stats

import integrand as ig
from integrand.distributions import Interval, from_record, to_record
from integrand.priors.numerical import _smooth
from integrand.queries.marginals import Points

LEVELS = np.array([0.005, 0.025, 0.25, 0.5, 0.75, 0.975, 0.995])


def gap(found, expected):
    """In interquartile ranges."""
    return np.max(np.abs(found - expected)) / (expected[4] - expected[2])


def shaped(log_density, prior):
    m = ig.Model()
    m.factor("shape", log_density(m.param("x", prior)))
    return m.fit(seed=1, method="grid")


def two_modes(x):
    return ig.Mixture([0.3, 0.7], ig.Normal([-4, 3], [0.5, 1])).logpdf(x)


@pytest.mark.parametrize(
    ("family", "prior", "truth"),
    [
        (ig.Gumbel(1e6, 2), ig.Normal(1e6, 1e5), stats.gumbel_r(1e6, 2)),
        (ig.Gamma(0.7, 3), ig.Flat(0), stats.gamma(0.7, scale=1 / 3)),
        (ig.Beta(0.6, 4), ig.Flat(0, 1), stats.beta(0.6, 4)),
        (ig.Normal(2, 1), ig.Flat(2, 4), stats.truncnorm(0, 2, 2)),
        (ig.Normal(0, 1), ig.Flat(high=0), stats.truncnorm(-np.inf, 0)),
        (ig.StudentT(3, 0, 1), ig.Flat(), stats.t(3)),
    ],
)
def test_a_grid_marginal_matches_the_truth(family, prior, truth):
    found = shaped(family.logpdf, prior).marginal("x")
    quantiles = truth.ppf(LEVELS)
    assert gap(found.ppf(LEVELS), quantiles) < 3e-3
    assert found.cdf(found.ppf(LEVELS)) == pytest.approx(LEVELS, rel=1e-8)
    assert found.logpdf(quantiles) == pytest.approx(truth.logpdf(quantiles), abs=0.01)
    assert found.cdf(truth.ppf(1e-5)) == pytest.approx(1e-5, rel=0.02)
    assert (found.mean(), found.std()) == pytest.approx((truth.mean(), truth.std()), rel=0.01, abs=1e-3)
    assert found.ppf([0, 1]) == pytest.approx(truth.support())
    assert stats.kstest(found.sample(4000, seed=1), truth.cdf).pvalue > 1e-6
    assert found.misfit < 3e-3


@pytest.mark.slow
def test_two_modes_stay_apart():
    found, x = shaped(two_modes, ig.Flat()).marginal("x"), np.linspace(-7, 7, 141)
    expected = 0.3 * stats.norm.pdf(x, -4, 0.5) + 0.7 * stats.norm.pdf(x, 3, 1)
    assert found.pdf(x) == pytest.approx(expected, abs=2e-3)


def test_a_mean_that_does_not_exist_is_not_reported():
    post = textbook.model("bioassay_flat").fit(seed=1)
    found = post.marginal("LD50")
    assert not np.isfinite(found.mean())
    assert gap(found.ppf(LEVELS), post.quantile("LD50", LEVELS)) < 0.01


@pytest.fixture(scope="module")
def next_trial():
    post = textbook.model("eight_schools").fit(seed=1)
    effect = post.new(ig.Normal(post.model["mu"], post.model["tau"]))
    return post.marginal(effect), post.quantile(effect, LEVELS)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "tolerance"), [("grid", 0.005), ("nuts", 0.1)])
def test_a_meta_analysis_is_the_prior_of_the_next_trial(next_trial, method, tolerance):
    prior, quantiles = next_trial
    assert gap(prior.ppf(LEVELS), quantiles) < 3e-3
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("effect", prior), 6), 25)
    post = m.fit(seed=1, method=method)

    y, se = textbook.data("eight_schools").values()
    tau, effect = np.linspace(0, 300, 3001)[:, None], np.linspace(-30, 70, 1001)
    weights = 1 / (se**2 + tau**2)
    precision = weights.sum(1, keepdims=True)
    mean = (weights * y).sum(1, keepdims=True) / precision
    marginal = stats.norm.pdf(y, mean, weights**-0.5).prod(1, keepdims=True) / np.sqrt(precision)
    density = integrate.trapezoid(marginal * stats.norm.pdf(effect, mean, np.sqrt(1 / precision + tau**2)), axis=0)
    below = integrate.cumulative_trapezoid(density * stats.norm.pdf(25, effect, 6), initial=0)
    expected = np.interp(LEVELS, below / below[-1], effect)
    assert np.abs(post.quantile("effect", LEVELS) - expected)[2:5].max() < tolerance * (expected[4] - expected[2])
    assert "misfit" in repr(post)


def test_it_survives_pickling_and_records(next_trial):
    prior = next_trial[0]
    for copy in (pickle.loads(pickle.dumps(prior)), from_record(*to_record(prior))):
        assert copy.logpdf(3.0) == prior.logpdf(3.0)


def test_draws_are_smoothed():
    m = ig.Model()
    m.observe("y", ig.Poisson(m.param("rate", ig.Gamma(2, 1))), [1, 2])
    found, truth = m.fit(seed=1, method="nuts").marginal("rate"), stats.gamma(5, scale=1 / 3)
    x = truth.ppf(np.linspace(0.05, 0.95, 50))
    assert found.pdf(x) == pytest.approx(truth.pdf(x), rel=0.15)
    assert np.count_nonzero(np.diff(np.sign(np.diff(found.pdf(x))))) == 1


def test_a_new_effect_is_averaged_over_the_draws(next_trial):
    post = textbook.model("eight_schools").fit(seed=1, method="nuts")
    found = post.marginal(post.new(ig.Normal(post.model["mu"], post.model["tau"])))
    assert found.cdf(next_trial[1][1:6]) == pytest.approx(LEVELS[1:6], rel=0.2, abs=0.01)
    assert found.ppf(LEVELS[2:5]) == pytest.approx(next_trial[1][2:5], abs=0.6)  # the interquartile range is 10


def test_unbounded_integers_keep_their_tail():
    post = textbook.model("waterbuck").fit(seed=1)
    found, size = post.marginal("N"), post.model["N"]
    assert found.cdf([71, 100, 200, 5000]) == pytest.approx(
        [post.prob(size <= k) for k in (71, 100, 200, 5000)], abs=3e-4
    )
    assert found.pdf(np.arange(0, 201)).sum() == pytest.approx(found.cdf(200))
    assert found.mean() == np.inf
    assert found.sample(10, seed=1).dtype == np.int64


@pytest.mark.slow
def test_events_bounds_and_point_masses():
    post = shaped(ig.Logistic(0, 1).logpdf, ig.Flat())
    x = post.model["x"]
    assert post.marginal(x > 1).p == pytest.approx(stats.logistic.sf(1), abs=1e-4)
    assert post.given(x > 1).marginal(x).ppf(0) == 1
    assert post.marginal(ig.maximum(x, 0)).cdf([0, 1]) == pytest.approx(stats.logistic.cdf([0, 1]), abs=2e-3)
    assert post.marginal(ig.floor(x)).pdf(1) == pytest.approx(np.diff(stats.logistic.cdf([1, 2]))[0], abs=2e-3)
    with pytest.raises(ig.DataError, match="undefined"):
        post.marginal(ig.log(x))


def test_a_bound_holds_no_spike():
    found = shaped(ig.Beta(2, 0.5).logpdf, ig.Flat(0, 1)).marginal("x")
    assert found.logpdf(1) == -np.inf
    assert found.pdf(1 - 1e-9) == pytest.approx(stats.beta.pdf(1 - 1e-9, 2, 0.5), rel=0.02)


def test_a_whole_number_from_draws_keeps_to_its_values():
    m = ig.Model()
    best = ig.argmax(m.param("x", ig.Normal(0, 1), shape=4))
    assert m.fit(seed=1).marginal(best).pdf(np.arange(-1, 5)) == pytest.approx([0, *[0.25] * 4, 0], abs=0.01)


def test_a_simplex_stays_one_and_its_density_is_normalised():
    m = ig.Model()
    m.observe("y", ig.Multinomial(20, m.param("p", ig.Dirichlet([1, 1, 1]))), [3, 7, 10])
    found, truth = m.fit(seed=1, method="nuts").marginal("p"), stats.dirichlet([4, 8, 11])
    draws = found.sample(2000, seed=1)
    assert draws.sum(1) == pytest.approx(1)
    assert np.mean(found.logpdf(draws) - truth.logpdf(draws.T)) == pytest.approx(0, abs=0.03)


@pytest.mark.slow
def test_a_covariance_stays_one_and_its_density_is_normalised():
    m = ig.Model()
    scale = np.array([[2, 0.8], [0.8, 1]])
    cov = m.param("cov", ig.InverseWishart(9, scale))
    found = m.fit(seed=1).marginal(cov + 0 * cov.T)
    draws = found.sample(1000, seed=1)
    assert np.linalg.eigvalsh(draws).min() > 0
    truth = stats.invwishart.logpdf(draws.transpose(1, 2, 0), 9, scale)
    assert np.mean(found.logpdf(draws) - truth) == pytest.approx(0, abs=0.05)


def test_sparse_draws_in_a_tail_leave_no_spike_or_gap():
    t, line = np.linspace(-3.2, 3.2, 300), Interval(-np.inf, np.inf)
    for seed in range(12):
        draws = Points(stats.norm.rvs(size=4000, random_state=seed))
        assert np.abs(_smooth(draws, draws, line, 4000, 0, 1).logpdf(t) - stats.norm.logpdf(t)).max() < 1.2
