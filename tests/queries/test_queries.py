import pickle

import numpy as np
import pytest
import textbook
from scipy import optimize, special, stats

import integrand as ig


@pytest.fixture(scope="module")
def gamma():
    m = ig.Model()
    m.observe("y", ig.Poisson(m.param("rate", ig.Gamma(2, 1))), [0, 1, 1])
    return m.fit(seed=1), m["rate"], stats.gamma(4, scale=1 / 4)


def test_functions_of_a_closed_form_are_exact(gamma):
    post, rate, truth = gamma
    assert post.mean(ig.log(rate)) == pytest.approx(special.digamma(4) - np.log(4), rel=1e-9)
    assert post.quantile(1 - ig.exp(-rate), [0.1, 0.9]) == pytest.approx(-np.expm1(-truth.ppf([0.1, 0.9])))
    assert post.interval(2 / rate, 0.8) == pytest.approx(2 / truth.ppf([0.9, 0.1]))
    assert post.prob(ig.log(rate) > 2) == pytest.approx(truth.sf(np.exp(2)))
    assert post.prob(3 - rate**2 >= np.array([2, 4])) == pytest.approx([truth.cdf(1), 0])


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-4), ("grid", 2e-3), ("nuts", 0.2)])
def test_hdi_is_the_shortest_interval(gamma, method, tolerance):
    post, _, truth = gamma
    below = optimize.minimize_scalar(
        lambda p: truth.ppf(p + 0.9) - truth.ppf(p), bounds=(0, 0.1), options={"xatol": 1e-9}
    ).x
    assert post.model.fit(seed=1, method=method).hdi("rate", 0.9) == pytest.approx(
        truth.ppf([below, below + 0.9]), abs=tolerance
    )


def test_given_an_event(gamma):
    post, rate, truth = gamma
    narrowed = post.given(rate > 1).given(rate < 2)
    assert (
        narrowed.draws
        == len(narrowed["rate"])
        == len(narrowed.predict("y"))
        == np.sum((post["rate"] > 1) & (post["rate"] < 2))
    )
    assert narrowed.mean(rate) == pytest.approx(truth.expect(lb=1, ub=2, conditional=True), abs=5 * narrowed.mcse(rate))
    assert f"{narrowed.draws:,} of 4,000 draws" in str(narrowed)
    with pytest.raises(ig.DataError, match="too few"):
        post.given(rate > 50)
    with pytest.raises(ig.ModelError, match="not an event"):
        post.prob(rate)


def test_predictions_take_a_fresh_stream_unless_seeded(gamma):
    post, rate, _ = gamma
    assert not np.array_equal(post.predict("y"), post.predict("y"))
    assert np.array_equal(post.predict("y", seed=3), post.predict("y", seed=3))
    draws = post.predict(ig.Poisson(100 * rate))
    assert (draws.shape, draws.dtype) == ((4000,), np.int64)
    assert np.corrcoef(draws, post["rate"])[0, 1] > 0.97


def test_a_prediction_with_invalid_parameters_is_refused():
    post = textbook.model("airline").fit(seed=1)
    alpha, beta = post.model["alpha"], post.model["beta"]
    assert post.predict(ig.Poisson(alpha + 11 * beta)).min() >= 0
    with pytest.raises(ig.DataError, match="invalid on"):
        post.predict(ig.Poisson(alpha + 25 * beta))
    assert post.given(alpha + 25 * beta > 0).predict(ig.Poisson(alpha + 25 * beta)).dtype == np.int64


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("case", ["bicycles", "eight_schools", "mvn_niw"])
def test_draws_depend_on_the_seed_alone(case, method):
    m = textbook.model(case)
    names = [s.name for s in m.statements if s.kind == "param"]
    found = []
    for threads, order in ((1, names), (2, names[::-1]), (4, names)):
        post = m.fit(seed=7, method=method, threads=threads, draws=4000 if method == "nuts" else 30_000)
        post.mean(order[0])
        found.append({name: (pickle.loads(pickle.dumps(post)) if threads == 4 else post)[name] for name in order})
    assert all(np.array_equal(found[0][name], other[name]) for other in found[1:] for name in names)
    assert not np.array_equal(m.fit(seed=8, method=method)[names[0]][:9], found[0][names[0]][:9])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "grid", "nuts"])
def test_moments_exist_as_the_tail_index_says(method):
    """With three observations, mu is a t with 2 degrees of freedom and sigma² has a tail of index 1."""
    post = textbook.newcomb([1.0, 2.0, 4.0]).fit(seed=1, method=method, check=False)
    assert np.isfinite([post.mean("mu"), post.mean("sigma"), post.std(ig.log(post.model["sigma"]))]).all()
    assert not np.isfinite([post.std("mu"), post.std("sigma"), post.mean("sigma2")]).any()


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_denominator_that_can_be_zero(method):
    post = textbook.model("bioassay_flat").fit(seed=1, method=method)
    beta = post.model["beta"]
    assert np.isnan([post.mean("LD50"), post.given(beta > 0).mean("LD50")]).all()
    assert "the density of beta is positive at 0" in str(post)
    assert np.isfinite(
        [post.given(beta > 3).mean("LD50"), post.mean(ig.expit(post.model["LD50"])), post.mean(1 / (1 + beta**2))]
    ).all()


def test_a_moment_that_does_not_settle():
    post = textbook.model("bioassay_flat").fit(seed=1)
    assert not np.isfinite(post.mean(ig.exp(post.model["beta"])))


def test_ranks_and_other_functions_built_after_the_fit():
    post = textbook.model("eight_schools").fit(seed=1)
    theta = post.model["theta"]
    assert np.array_equal(post[ig.rank(theta)], stats.rankdata(post["theta"], axis=1))
    assert post[theta.max() > 20].dtype == bool
    best = post.prob(ig.argmax(theta) == np.arange(8))
    assert best == pytest.approx(np.bincount(post["theta"].argmax(1)) / 4000, abs=0.035)


def test_membership():
    y, m = np.array([-2.0, 0.3, 2.5]), ig.Model()
    w = m.param("w", ig.Beta(2, 2))
    m.observe("y", ig.Mixture([w, 1 - w], ig.Normal([-2, 2], 1)), y)
    weights = np.linspace(0, 1, 100_001)[:, None]
    first, second = weights * stats.norm(-2).pdf(y), (1 - weights) * stats.norm(2).pdf(y)
    density = stats.beta(2, 2).pdf(weights[:, 0]) * (first + second).prod(1)
    assert m.fit(seed=1).membership("y")[:, 0] == pytest.approx(
        density @ (first / (first + second)) / density.sum(), abs=1e-4
    )


def test_summary_as_text_html_and_frame():
    m = ig.Model()
    effect = m.param("effect", ig.Normal(0, 1), labels=["<b>a</b>", "line\nbreak"])
    m.observe("y", ig.Normal(effect, 1), [2e-3, 4])
    m.param("many", ig.Normal(1e9, 1e-3), shape=(30, 2))
    summary = m.fit(seed=1).summary(level=0.5)
    assert "effect[line\\nbreak]" in str(summary)
    assert "... 54 more" in str(summary)
    assert "1000000000.000674" in str(summary)
    assert "&lt;b&gt;a" in summary._repr_html_() and "<b>" not in summary._repr_html_()
    frame = summary.to_frame()
    assert frame.shape == (62, 6)
    assert frame.loc["effect[<b>a</b>]", "75%"] == pytest.approx(stats.norm(1e-3, 0.5**0.5).ppf(0.75))


def test_explain_reads_as_a_derivation():
    text = textbook.model("eight_schools").fit(seed=1).explain()
    assert "Integrated out mu and theta: given tau, by the Gaussian integral" in text
    assert "Integrated tau by quadrature" in text
    assert "The prior of tau is improper, so the posterior was tested" in text


def test_components_that_can_trade_places_are_reported_in_order():
    y, m = np.random.default_rng(1).normal([-4, 4], 1, (100, 2)).ravel(), ig.Model()
    components = ig.Normal(m.param("mu", ig.Normal(0, 5), shape=2), m.param("sigma", ig.LogNormal(0, 1), shape=2))
    m.observe("y", ig.Mixture(m.param("w", ig.Dirichlet([2, 2])), components), y)
    post = m.fit(seed=1)
    assert post.mean("mu") == pytest.approx([y[y < 0].mean(), y[y > 0].mean()], abs=0.02)
    assert "are reported with mu[0] < mu[1]" in str(post)


def test_a_forced_method_that_cannot_apply_says_why():
    with pytest.raises(ig.ModelError, match="Binomial likelihood of y is not normal"):
        textbook.model("bioassay_flat").fit(method="exact")
    m = ig.Model()
    m.observe("y", ig.Poisson(ig.exp(m.param("x", ig.Normal(0, 1), shape=4))), [1, 2, 3, 4])
    with pytest.raises(ig.ModelError, match="3 dimensions at most, but 4 are left in x"):
        m.fit(method="grid")


def test_a_heavy_tail_does_not_spread_to_its_neighbours():
    rng, m = np.random.default_rng(1), ig.Model()
    group, sigma = np.arange(60) % 6, m.param("sigma", ig.HalfNormal(2))
    u = m.param("u", ig.Normal(0, m.param("tau", ig.HalfNormal(2))), shape=6)
    m.observe("y", ig.Normal(u[group], sigma), rng.normal(size=6)[group] + rng.normal(size=60))
    p = m.param("p", ig.Dirichlet([0.5, 9, 9]))
    post = m.fit(seed=1)
    assert np.isfinite([post.std(x) for x in (sigma, 1 / sigma, u[0], p[1] / p[2] + p[0])]).all()
    assert np.isinf([post.mean(1 / m["tau"]), post.mean(p[1] / p[0])]).all()


def test_elements_with_no_noise_of_their_own():
    m, dose = ig.Model(), np.array([0.0, 1, 2, 3])
    curve = 5 + m.param("b", ig.Normal(0, 3)) * dose
    m.observe("y", ig.Normal(curve, m.param("sd", ig.HalfNormal(1))), [5.1, 5.9, np.nan, 8.2])
    post = m.fit(seed=1)
    assert (post.mean(curve)[0], post.std(curve)[0], post.median(curve)[0], post.prob(curve > 4)[0]) == (5, 0, 5, 1)
    assert post.interval("y")[:, 0].tolist() == [5.1, 5.1]
    assert post.median(curve)[2] == pytest.approx(5 + 2 * post.median("b"), abs=0.01)


@pytest.mark.parametrize("method", ["auto", "grid"])
def test_odds_have_only_the_moments_that_their_tail_allows(method):
    m = ig.Model()
    p = m.param("p", ig.Uniform(0, 1), shape=3)
    m.observe("y", ig.Binomial(9, p), [9, 8, 3])
    post = m.fit(seed=1, method=method)
    assert np.isfinite(post.mean(p / (1 - p))).tolist() == [False, True, True]
    assert np.isfinite(post.std(p / (1 - p))).tolist() == [False, False, True]


def test_rows_can_be_asked_for_by_their_names():
    m = ig.Model()
    m.param("effect", ig.Normal([1, 2], 1), labels=["A", "B"])
    post = m.fit(seed=1)
    assert post.mean("effect[B]") == 2
    assert list(post.summary(["effect[A]", 2 * m["effect"]]).to_dict()) == [
        "effect[A]",
        "(2 * effect)[0]",
        "(2 * effect)[1]",
    ]


def test_the_conditional_of_a_change_point_is_a_table():
    m, y = ig.Model(), np.array([4, 5, 3, 1, 0, 1])
    k, rate = m.param("k", ig.DiscreteUniform(1, 5)), m.param("rate", ig.Gamma(1, 1), shape=2)
    m.observe("y", ig.Poisson(ig.where(np.arange(6) < k, rate[0], rate[1])), y)
    heights = np.array([stats.poisson.pmf(y, np.where(np.arange(6) < k, 4, 1)).prod() for k in range(1, 6)])
    law = m.fit(seed=1).conditional("k", at={"rate": [4, 1]})
    np.testing.assert_allclose(law.pdf(np.arange(1, 6)), heights / heights.sum())


def test_elements_are_named_with_or_without_spaces():
    m = ig.Model()
    m.param("x", ig.Normal([[1, 2], [3, 4]], 1))
    post = m.fit(seed=1)
    assert post.mean("x[1,0]") == post.mean("x[1, 0]") == 3


@pytest.mark.parametrize("chance", [1e-2, 1e-4])
def test_points_and_ranges_of_an_integer_with_many_values(chance):
    m, law, k = ig.Model(), stats.nbinom(51, chance, loc=50), round(50 / chance)
    n = m.param("n", ig.DiscreteUniform(0, 10**9))
    m.observe("y", ig.Binomial(n, chance), 50)
    post = m.fit(seed=1)
    found = [post.prob(event) for event in (n == k, (n >= k) & (n <= k + 100), n - 2 * ig.floor(n / 2) == 1)]
    np.testing.assert_allclose(found, [law.pmf(k), law.cdf(k + 100) - law.cdf(k - 1), 0.5], rtol=0.01)


def test_compound_events_of_one_unknown_are_exact():
    m = ig.Model()
    z, k = m.param("z", ig.Normal([0, 1], 1)), m.param("k", ig.Poisson(3))
    post, normal, count = m.fit(seed=1), stats.norm([0, 1]), stats.poisson(3)
    np.testing.assert_allclose(post.prob(abs(z) > 7), normal.sf(7) + normal.cdf(-7))
    np.testing.assert_allclose(post.prob((z > 8) & (z <= 9)), normal.sf(8) - normal.sf(9))
    np.testing.assert_array_equal(post.prob(z == 1), 0)
    assert post.prob((k == 2) | ((k >= 2) & (k < 5) & (k != 3))) == pytest.approx(count.pmf([2, 4]).sum())


def test_draws_that_round_to_an_end_keep_their_order():
    m = ig.Model()
    rate, p = m.param("rate", ig.Gamma(0.001, 1), shape=2), m.param("p", ig.Beta(10, 0.01))
    post = m.fit(seed=1)
    assert post.prob(rate[0] > rate[1]) == pytest.approx(0.5, abs=0.005)
    assert post.mean(ig.logit(p)) == pytest.approx(special.digamma(10) - special.digamma(0.01), rel=0.01)


@pytest.mark.parametrize("shape", [0.001, 0.003, 0.1])
def test_the_log_of_a_number_that_underflows(shape):
    m = ig.Model()
    rate, p = m.param("rate", ig.Gamma(shape, 2)), m.param("p", ig.Beta(shape, 3))
    post, sd = m.fit(seed=1), np.sqrt(special.polygamma(1, shape))
    assert post.mean(ig.log(rate)) == pytest.approx(special.digamma(shape) - np.log(2), rel=0.01)
    assert post.mean(ig.log(p)) == pytest.approx(special.digamma(shape) - special.digamma(shape + 3), rel=0.01)
    assert post.std(ig.log(rate)) == pytest.approx(sd, rel=0.01)


def test_moments_that_exist_beside_heavy_tails():
    m = ig.Model()
    n, p = m.param("n", ig.FlatInteger(1)), m.param("p", ig.Uniform(0, 1))
    m.factor("prior", -ig.log(n))
    m.observe("y", ig.Binomial(n, p), [53, 57, 66, 67, 72])
    rare = m.param("rare", ig.Bernoulli(1e-7))
    m.observe("z", ig.Normal(rare, 1), 1)
    post = m.fit(seed=1)
    assert post.mean(n) == np.inf and post.mean(n * p) == pytest.approx(63.085, abs=0.05)
    assert post.mean(rare) == pytest.approx(1e-7 * np.exp(0.5), rel=1e-5)


def test_the_exponential_of_a_t_has_no_mean():
    m = ig.Model()
    mu = m.param("mu", ig.Flat())
    m.observe("y", ig.Normal(mu, m.param("sigma", ig.LogFlat())), np.linspace(-1, 1, 20))
    post = m.fit(seed=1)
    assert post.mean(ig.exp(mu)) == np.inf and post.mean(ig.exp(-(mu**2))) < 1


def test_data_that_lie_past_what_was_read_of_a_carried_prior_are_refused():
    first, second = ig.Model(), ig.Model()
    first.observe("y", ig.Normal(first.param("x", ig.Cauchy(0, 1)), 1), 1)
    second.observe("y", ig.Normal(second.param("x", first.fit(seed=1).marginal("x")), 1), 20)
    with pytest.raises(ig.UnreliableFitError, match="new data conflict"):
        second.fit(seed=1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_odds_ratio_of_a_vague_meta_analysis_has_quantiles_though_its_moments_overflow():
    m, y, variances = ig.Model(), [0.1, 0.5, -0.2, 0.3], np.array([0.1, 0.2, 0.05, 0.1])
    mu, tau = m.param("mu", ig.Normal(0, 1000)), m.param("tau", ig.Gamma(0.001, 0.001))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau**-0.5), 4), np.sqrt(variances)), y)
    post = m.fit(seed=1)
    assert post.interval(ig.exp(mu)) == pytest.approx(np.exp(post.interval(mu)), rel=1e-3)
