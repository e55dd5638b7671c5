"""Each rule on varied spellings and near misses. The oracle is the model's own log density, summed by brute force."""

import numpy as np
import pytest
from scipy import special, stats

import integrand as ig
from integrand import graph as g
from integrand.ir.problem import Factor
from integrand.ir.statements import problem_of
from integrand.plan import planner, verify
from integrand.plan.rules import conjugate

X = np.array([1.0, 2.0, 3.0, 0.5, 1.5, 2.5])
Y = np.array([1.2, 1.9, 3.3, 0.4, 1.1, 2.9])
COUNTS = np.array([0, 5, 1, 4, 2, 3])
FLAGS = np.array([1, 0, 1, 1, 0, 1])
GROUP = np.array([0, 1, 0, 1, 1, 0])
GAPS = np.where(FLAGS, COUNTS, np.nan)

# A prior, and a function from the unknown to (distribution, data).
CONJUGATE = {
    "mean": (ig.Normal(1, 2), lambda x: (ig.Normal(x, 0.7), Y)),
    "slope": (ig.Normal(0, 1), lambda x: (ig.Normal(1 - x * X / 2, X), Y)),
    "masked mean": (ig.Normal(0, 3), lambda x: (ig.Normal(ig.where(FLAGS, x, 1), 1), Y)),
    "mean of logs": (ig.Normal(0, 1), lambda x: (ig.LogNormal(x, 0.5), Y)),
    "variance": (ig.InverseGamma(3, 2), lambda x: (ig.Normal(1, ig.sqrt(x / X)), Y)),
    "variance, scaled inverse chi2": (ig.ScaledInvChi2(4, 1), lambda x: (ig.Normal(1, x**0.5), Y)),
    "precision": (ig.Gamma(3, 2), lambda x: (ig.Normal(1, (x * X) ** -0.5), Y)),
    "precision by division": (ig.Exponential(2), lambda x: (ig.Normal(1, 1 / np.sqrt(x)), Y)),
    "sd": (ig.GeneralizedGamma(2, 1, -2), lambda x: (ig.Normal(1, 2 * x), Y)),
    "rate": (ig.Gamma(2, 1), lambda x: (ig.Poisson(x), COUNTS)),
    "rate with exposures": (ig.Gamma(2, 3), lambda x: (ig.Poisson(X * x / 10), COUNTS)),
    "rate with a zero exposure": (ig.Gamma(2, 3), lambda x: (ig.Poisson(x * np.arange(6)), COUNTS)),
    "rate with gaps": (ig.Gamma(2, 3), lambda x: (ig.Poisson(x * X), GAPS)),
    "masked rate": (ig.Gamma(2, 3), lambda x: (ig.Poisson(ig.where(FLAGS, x, 2)), COUNTS)),
    "censored waits": (ig.Gamma(2, 3), lambda x: (ig.Exponential(x), ig.censored(Y, right=FLAGS))),
    "mean wait": (ig.InverseGamma(3, 3), lambda x: (ig.Exponential(1 / x), Y)),
    "gamma rate": (ig.Gamma(2, 3), lambda x: (ig.Gamma(2.5, x), Y)),
    "proportion": (ig.Beta(2, 3), lambda x: (ig.Binomial(5, x), COUNTS)),
    "complement": (ig.Uniform(0, 1), lambda x: (ig.Binomial(5, 1 - x), COUNTS)),
    "trials": (ig.Beta(2, 2), lambda x: (ig.Bernoulli(x), FLAGS)),
    "geometric": (ig.Beta(2, 2), lambda x: (ig.Geometric(x), COUNTS + 1)),
}
NEAR_MISSES = {
    "squared mean": (ig.Normal(1, 2), lambda x: (ig.Normal(x * x, 0.7), Y)),
    "mean in the sd": (ig.Normal(1, 0.3), lambda x: (ig.Normal(x, ig.exp(x)), Y)),
    "truncated prior": (ig.Normal(1, 2).truncated(low=1.8), lambda x: (ig.Normal(x, 0.7), Y)),
    "truncated data": (ig.Normal(1, 2), lambda x: (ig.Normal(x, 1).truncated(low=0), Y)),
    "t data": (ig.Normal(1, 2), lambda x: (ig.StudentT(4, x, 1), Y)),
    "gamma on the sd": (ig.Gamma(3, 2), lambda x: (ig.Normal(1, x), Y)),
    "half-normal scale of t data": (ig.HalfNormal(2), lambda x: (ig.StudentT(4, 1, x), Y)),
    "added variance": (ig.InverseGamma(3, 2), lambda x: (ig.Normal(1, ig.sqrt(x + 0.2)), Y)),
    "background rate": (ig.Gamma(2, 1), lambda x: (ig.Poisson(x + 1), COUNTS)),
    "squared rate": (ig.Gamma(2, 1), lambda x: (ig.Poisson(x**2), COUNTS)),
    "bounded rate": (ig.Gamma(2, 1).truncated(high=2), lambda x: (ig.Poisson(x), COUNTS)),
    "left-censored waits": (ig.Gamma(2, 3), lambda x: (ig.Exponential(x), ig.censored(Y, left=FLAGS))),
    "gamma shape": (ig.Gamma(2, 1), lambda x: (ig.Gamma(x, 1), Y)),
    "imperfect test": (ig.Beta(2, 3), lambda x: (ig.Binomial(5, 0.9 * x), COUNTS)),
    "proportion past 1": (ig.Beta(2, 3), lambda x: (ig.Bernoulli(1.5 * x), np.ones(3))),
    "squared proportion": (ig.Beta(2, 3), lambda x: (ig.Binomial(5, x**2), COUNTS)),
}


def one_unknown(prior, likelihood, weights=None):
    m = ig.Model()
    m.observe("y", *likelihood(m.param("x", prior)), weights=weights)
    return m


def assert_agrees_with_brute_force(m, tolerance):
    post = m.fit(seed=1)
    low, high = post.quantile("x", [1e-9, 1 - 1e-9])
    prior = m.statement("x").distribution
    edges = np.linspace(max(low - (high - low) / 2, prior.ppf(0)), min(high + (high - low) / 2, prior.ppf(1)), 400_001)
    x = (edges[1:] + edges[:-1]) / 2
    density = np.exp(m.log_density({"x": x})) * np.diff(edges)
    assert post.log_evidence().value == pytest.approx(np.log(density.sum()), abs=tolerance)
    assert post.mean("x") == pytest.approx(x @ density / density.sum(), rel=tolerance)
    assert stats.kstest(np.interp(post["x"], edges[1:], density.cumsum() / density.sum()), "uniform").pvalue > 1e-6
    return post


@pytest.mark.parametrize("weights", [None, X], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", CONJUGATE)
def test_conjugate_spellings_are_exact(name, weights):
    assert assert_agrees_with_brute_force(one_unknown(*CONJUGATE[name], weights), 1e-5).method == "exact"


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_declined(name):
    m = one_unknown(*NEAR_MISSES[name])
    assert assert_agrees_with_brute_force(m, 1e-3).method == "grid"
    with pytest.raises(ig.ModelError, match='method="exact" cannot apply'):
        m.fit(method="exact")


def test_a_faulty_rule_is_caught_and_dropped(monkeypatch):
    right = conjugate.gamma

    def without_its_constant(unknown, factors):
        step = right(unknown, factors)
        step.marginal.append(Factor("x", "term", g.wrap(1e-3)))
        return step

    monkeypatch.setattr(conjugate, "gamma", without_its_constant)
    with pytest.warns(planner.RewriteWarning):
        assert assert_agrees_with_brute_force(one_unknown(*CONJUGATE["rate"]), 1e-3).method == "grid"


def test_rates_pool_by_group():
    m = ig.Model()
    rate = m.param("rate", ig.Gamma([2, 3, 4], 1.5))
    m.observe("y", ig.Poisson(rate[GROUP] * X), COUNTS)
    family = m.fit(seed=1, method="exact").marginal("rate")
    assert family.shape == pytest.approx(np.array([2, 3, 4]) + np.bincount(GROUP, COUNTS, 3))
    assert family.rate == pytest.approx(1.5 + np.bincount(GROUP, X, 3))


def test_stacked_scalars_pool_like_a_vector():
    m = ig.Model()
    both = ig.stack([m.param("a", ig.Beta(1, 1)), m.param("b", ig.Beta(2, 2))])
    m.observe("y", ig.Bernoulli(both[GROUP]), FLAGS)
    post = m.fit(seed=1, method="exact")
    assert (repr(post.marginal("a")), repr(post.marginal("b"))) == ("Beta(4, 1)", "Beta(3, 4)")


def test_dirichlet_rows_pool_categories_by_group():
    m = ig.Model()
    p = m.param("p", ig.Dirichlet([1, 2, 3]), shape=2)
    m.observe("y", ig.Categorical(p[GROUP]), COUNTS % 3)
    post = m.fit(seed=1, method="exact")
    table = np.zeros((2, 3))
    np.add.at(table, (GROUP, COUNTS % 3), 1)
    assert post.marginal("p").alpha == pytest.approx(table + np.array([1, 2, 3]))
    assert repr(post.marginal(p[0, 0] + p[0, 2])) == "Beta(6, 3)"
    assert repr(post.marginal(1 - p[0, 1])) == "Beta(6, 3)"


@pytest.mark.parametrize("spelling", ["sd", "variance", "precision"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_regression_is_exact_in_any_units_and_row_order(spelling, unit):
    rng = np.random.default_rng(1)
    year = np.arange(1990.0, 2020)
    design = np.column_stack([np.ones(30), year, year**2])
    y = 50 + 0.3 * (year - 2000) + rng.normal(size=30)
    rows = rng.permutation(30)
    m = ig.Model()
    beta, scale = m.param("beta", ig.Flat(), shape=3), m.param("scale", ig.LogFlat())
    sd = {"sd": scale, "variance": ig.sqrt(scale), "precision": scale**-0.5}[spelling]
    m.observe("y", ig.Normal(design[rows] @ beta, sd), y[rows] * unit)
    post = m.fit(seed=1)
    centred = np.polyfit(year - 2000, y, 2, cov=True)
    assert post.method == "exact"
    assert post.median(beta[2]) == pytest.approx(centred[0][0] * unit, rel=1e-6)
    assert post.marginal(beta[2]).scale == pytest.approx(np.sqrt(centred[1][0, 0]) * unit, rel=1e-6)
    new = post.marginal(post.new(ig.Normal(design[-1] @ beta, sd)))
    assert (type(new), new.df) == (ig.StudentT, 27)


def test_raw_and_summarised_samples_agree_in_evidence():
    y = np.random.default_rng(1).normal(3, 2, 500)

    def evidence(data):
        m = ig.Model()
        variance = m.param("variance", ig.ScaledInvChi2(3, 2))
        m.observe("y", ig.Normal(m.param("mu", ig.Normal(1, ig.sqrt(variance / 2))), ig.sqrt(variance)), data)
        return m.fit(seed=1, method="exact").log_evidence().value

    expected = stats.multivariate_t(np.ones(500), 2 * (np.eye(500) + 0.5), df=3).logpdf(y)
    assert evidence(y) == pytest.approx(expected)
    assert evidence(ig.summarized(n=500, mean=y.mean(), sd=y.std(ddof=1))) == pytest.approx(expected)


@pytest.mark.parametrize("rows", [6, 300])
def test_wishart_precision_matches_inverse_wishart_covariance(rows):
    y, scale = np.random.default_rng(1).normal(size=(rows, 2)) @ [[1, 0.5], [0, 2]], np.array([[2, 0.6], [0.6, 1]])
    fits = []
    for prior, as_covariance in (
        (ig.InverseWishart(5, scale), lambda x: x),
        (ig.Wishart(5, np.linalg.inv(scale)), ig.inv),
    ):
        m = ig.Model()
        covariance = m.derive("covariance", as_covariance(m.param("matrix", prior)))
        m.observe("y", ig.MvNormal(m.param("mu", ig.MvNormal([0, 1], covariance / 2)), covariance), y)
        fits.append(m.fit(seed=1, method="exact"))
    gap = y.mean(0) - [0, 1]
    updated = scale + np.cov(y.T) * (rows - 1) + 2 * rows / (rows + 2) * np.outer(gap, gap)
    assert fits[0].marginal("matrix").scale == pytest.approx(updated)
    assert fits[1].marginal("matrix").scale == pytest.approx(np.linalg.inv(updated))
    expected = (
        -rows * np.log(np.pi) + np.log(2 / (rows + 2))
        + special.multigammaln((5 + rows) / 2, 2) - special.multigammaln(2.5, 2)
        + 2.5 * np.linalg.slogdet(scale)[1] - (5 + rows) / 2 * np.linalg.slogdet(updated)[1]
    )  # fmt: skip
    assert [post.log_evidence().value for post in fits] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("is_precision", [False, True])
def test_a_large_covariance_goes_before_a_mean_with_its_own_prior(is_precision):
    y, scale = np.random.default_rng(1).normal(1, 1, size=(8, 3)), np.diag([1.0, 2, 3])
    m = ig.Model()
    prior = ig.Wishart(4, np.linalg.inv(scale)) if is_precision else ig.InverseWishart(4, scale)
    mu, matrix = m.param("mu", ig.Normal(0, 2)), m.param("matrix", prior)
    m.observe("y", ig.MvNormal(mu * np.ones(3), ig.inv(matrix) if is_precision else matrix), y)
    post = m.fit(seed=1)
    nodes = np.linspace(-8, 8, 3201)
    residuals = y - nodes[:, None, None]
    log_density = (
        stats.norm.logpdf(nodes, 0, 2) - 12 * np.log(np.pi) + special.multigammaln(6, 3) - special.multigammaln(2, 3)
        + 2 * np.log(6) - 6 * np.linalg.slogdet(scale + residuals.mT @ residuals)[1]
    )  # fmt: skip
    assert post.method == "grid"
    assert post.log_evidence().value == pytest.approx(special.logsumexp(log_density) + np.log(0.005), abs=1e-4)
    assert post.mean(mu) == pytest.approx(special.softmax(log_density) @ nodes, abs=1e-4)


def test_multivariate_regression_is_exact():
    rng = np.random.default_rng(1)
    design, y = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    m = ig.Model()
    slopes = m.param("slopes", ig.Flat(), shape=(3, 2))
    m.observe("y", ig.MvNormal(design @ slopes, m.param("Sigma", ig.JeffreysCovariance(2))), y)
    post = m.fit(seed=1, method="exact")
    estimate, squares, *_ = np.linalg.lstsq(design, y)
    assert post.mean("slopes") == pytest.approx(estimate)
    assert post.std("slopes") ** 2 == pytest.approx(np.outer(np.diag(np.linalg.inv(design.T @ design)), squares) / 14)


def mixed_model(structure, centred):
    """A model with Gaussian effects, and the covariance of its data given the scales."""
    rng = np.random.default_rng(2)
    n = 120
    x, a, b = rng.normal(size=n), rng.integers(0, 24, n), rng.integers(0, 9, n)
    b = a // 4 if structure == "nested" else b
    y = 1000 + x + rng.normal(size=24)[a] + rng.normal(size=9)[b] + rng.normal(size=n)
    m = ig.Model()
    sigma, tau, omega = (m.param(name, ig.HalfNormal(2)) for name in ("sigma", "tau", "omega"))
    level = m.param("level", ig.Normal(1000, 5))

    def effects(name, mean, sd, size):
        return (
            m.param(name, ig.Normal(mean, sd), shape=size)
            if centred
            else mean + sd * m.param(name, ig.Normal(0, 1), shape=size)
        )

    same_a, same_b = a[:, None] == a, b[:, None] == b
    if structure == "slopes":
        both = m.param(
            "u", ig.MvNormal([0, 0], ig.outer([tau, omega], [tau, omega]) * np.array([[1, 0.5], [0.5, 1]])), shape=24
        )
        mean = level + both[a, 0] + both[a, 1] * x
        between = lambda t, o: same_a * (t * t + 0.5 * t * o * (x + x[:, None]) + o * o * np.outer(x, x))  # noqa: E731
    elif structure == "intercepts":
        mean = effects("u", level, tau, 24)[a] + m.param("slope", ig.Normal(0, omega)) * x
        between = lambda t, o: t * t * same_a + o * o * np.outer(x, x)  # noqa: E731
    elif structure == "chain":
        walk = m.param("u", ig.Flat(), shape=n)
        m.observe("start", ig.Normal(walk[0], omega), 0)
        m.observe("steps", ig.Normal(walk[1:] - walk[:-1], tau), np.zeros(n - 1))
        mean = level + walk
        between = lambda t, o: o * o + t * t * np.minimum.outer(np.arange(n), np.arange(n))  # noqa: E731
    else:
        outer = effects("v", level, omega, 9)
        mean = (
            effects("u", outer[np.arange(24) // 4], tau, 24)[a]
            if structure == "nested"
            else outer[b] + effects("u", 0, tau, 24)[a]
        )
        between = lambda t, o: t * t * same_a + o * o * same_b  # noqa: E731
    m.observe("y", ig.Normal(mean, sigma), y)
    return m, lambda s, t, o: stats.multivariate_normal(
        np.full(n, 1000), 25 + s * s * np.eye(n) + between(t, o)
    ).logpdf(y)


@pytest.mark.parametrize(
    ("structure", "centred"),
    [("nested", 1), ("nested", 0), ("crossed", 1), ("crossed", 0), ("slopes", 1), ("intercepts", 1), ("chain", 1)],
)
def test_gaussian_blocks_leave_the_dense_marginal(structure, centred):
    m, likelihood = mixed_model(structure, centred)
    left = planner.make_plan(problem_of(m.statements)).problem
    assert left.names == "sigma, tau and omega"
    for scales in ([1, 1, 1], [0.3, 2, 1e-9], [2, 1e-3, 40]):
        expected = likelihood(*scales) + stats.halfnorm(scale=2).logpdf(scales).sum()
        assert g.evaluate_at([left.log_density], dict(zip(left.unknowns, scales, strict=True)))[0] == pytest.approx(
            expected, abs=1e-5
        )


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["nested", "crossed", "slopes"])
def test_gaussian_blocks_agree_with_nuts(structure):
    m, _ = mixed_model(structure, centred=True)
    collapsed, sampled = m.fit(seed=1), m.fit(seed=1, method="nuts")
    assert collapsed.method == "grid"
    for name in ("tau", "level", "u"):
        assert np.all(np.abs(collapsed.mean(name) - sampled.mean(name)) < 5 * sampled.mcse(name))
        assert collapsed[name].std(0) == pytest.approx(collapsed.std(name), rel=0.1)


def test_a_marginal_that_cancels_is_not_trusted():
    """Effects ten million times their standard errors leave no digits in the normal equations."""
    y = np.random.default_rng(1).normal(0, 1, 12)
    m = ig.Model()
    mu, tau = m.param("mu", ig.Normal(0, 10)), m.param("tau", ig.HalfNormal(5))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=12), 1e-7), y)
    known = ig.Model()
    known.observe("y", ig.Normal(known.param("mu", ig.Normal(0, 10)), known.param("tau", ig.HalfNormal(5))), y)
    post = m.fit(seed=1)
    assert "loses too many digits" in post.explain()
    assert post.mean("tau") == pytest.approx(known.fit(seed=1).mean("tau"), abs=5 * post.mcse("tau") + 1e-3)


def test_conjugate_random_effects_are_collapsed():
    m = ig.Model()
    shape, rate = m.param("shape", ig.Exponential(1)), m.param("rate", ig.Gamma(1, 1))
    m.observe("y", ig.Poisson(m.param("theta", ig.Gamma(shape, rate), shape=6) * X), COUNTS)
    problem = problem_of(m.statements)
    plan = planner.make_plan(problem)
    assert verify.is_identity(plan.steps[0], problem)
    for a, b in ((0.5, 2), (1e9, 1e9)):
        expected = ig.NegativeBinomial(X * a / b, a).logpdf(COUNTS).sum()
        found = g.evaluate_at([plan.steps[0].marginal[0].log_density], {shape: a, rate: b})[0]
        assert found == pytest.approx(expected, abs=1e-9)
    assert m.fit(seed=1).method == "grid"


def test_change_point_is_summed_with_both_rates_integrated_out():
    y, year = np.array([4, 5, 4, 1, 6, 4, 1, 0, 1, 0, 2, 1]), np.arange(12)
    m = ig.Model()
    k = m.param("k", ig.DiscreteUniform(1, 11))
    m.observe("y", ig.Poisson(ig.where(year < k, m.param("early", ig.Gamma(2, 1)), m.param("late", ig.Gamma(2, 1)))), y)
    post = m.fit(seed=1)
    logs = [
        sum(special.gammaln(2 + z.sum()) - (2 + z.sum()) * np.log(1 + len(z)) for z in np.split(y, [i]))
        for i in range(1, 12)
    ]
    assert post.method == "grid"
    assert post.prob(k == np.arange(1, 12)) == pytest.approx(special.softmax(logs))
    assert post["k"].dtype == np.int64


@pytest.mark.parametrize("case", ["poisson", "binomial", "multinomial"])
def test_predictions_of_counts_have_named_families(case):
    m = ig.Model()
    family, prior, data, expected = {
        "poisson": (lambda x: ig.Poisson(2 * x), ig.Gamma(2, 1), [3, 1], "NegativeBinomial(2.4, 6)"),
        "binomial": (lambda x: ig.Binomial(5, x), ig.Beta(1, 1), [3, 1], "BetaBinomial(5, 5, 7)"),
        "multinomial": (
            lambda x: ig.Multinomial(4, x),
            ig.Dirichlet([1, 1]),
            [3, 1],
            "DirichletMultinomial(4, [4, 2])",
        ),
    }[case]
    likelihood = family(m.param("x", prior))
    m.observe("y", likelihood, data)
    post = m.fit(seed=1)
    assert repr(post.marginal(post.new(likelihood))) == expected


@pytest.mark.parametrize("rows", [120, 5000])
def test_a_long_regression_is_reduced_without_changing_its_density(rows):
    rng = np.random.default_rng(1)
    x, y, m = rng.normal(size=(rows, 30 if rows > 200 else 3)), rng.normal(size=rows) + 1e6, ig.Model()
    a, b, sd = m.param("a", ig.Flat()), m.param("b", ig.Flat(), shape=x.shape[1]), m.param("sd", ig.Flat(low=0))
    m.observe("y", ig.Normal(1e6 + ig.where(x[:, 0] > 0, a, 2) - x @ b, sd), y)
    assert max(factor.value.size for factor in m.statement("y").factors) == x.shape[1] + 2
    slopes = rng.normal(size=x.shape[1])
    expected = stats.norm(np.where(x[:, 0] > 0, 0.5, 2) - x @ slopes, 3).logpdf(y - 1e6).sum()
    assert m.log_density({"a": 0.5, "b": slopes, "sd": 3}) == pytest.approx(expected, rel=1e-11)


def test_effects_that_are_broadcast_over_rows_are_left_sparse():
    m, y = ig.Model(), np.random.default_rng(1).normal(size=(30, 5))
    m.observe("y", ig.Normal(m.param("a", ig.Normal(0, 1), shape=30)[:, None] * np.arange(5), 1), y)
    assert [factor.value.shape for factor in m.statement("y").factors] == [y.shape]


@pytest.mark.slow
@pytest.mark.parametrize("jitter", [1e-6, 0])
@pytest.mark.parametrize("seen", [np.arange(20), np.array([0, 0, 3, 7, 19, 12])], ids=["all", "some"])
def test_a_gaussian_process_is_integrated_out(seen, jitter):
    x, m = np.linspace(0, 3, 20), ig.Model()
    y = np.sin(2 * x[seen]) + np.random.default_rng(1).normal(0, 0.3, len(seen))

    def kernel(length):
        return np.exp(-((x[:, None] - x) ** 2) / (2 * length**2)) + jitter * np.eye(20)

    f = m.param("f", ig.MvNormal(np.ones(20), kernel(m.param("length", ig.LogNormal(0, 0.3)))))
    m.observe("y", ig.Normal(f[seen], 0.3), y)
    post = m.fit(seed=1)
    lengths = np.exp(np.linspace(-2, 2, 201))
    covariances = [kernel(length)[np.ix_(seen, seen)] + 0.09 * np.eye(len(seen)) for length in lengths]
    weights = [stats.multivariate_normal(np.ones(len(seen)), c).pdf(y) for c in covariances]
    weights = weights * stats.norm(0, 0.3).pdf(np.log(lengths)) * 0.02
    means = [
        1 + kernel(length)[:, seen] @ np.linalg.solve(c, y - 1) for length, c in zip(lengths, covariances, strict=True)
    ]
    assert post.method == "grid"
    assert post.log_evidence().value == pytest.approx(np.log(weights.sum()), abs=1e-5)
    assert post["f"].mean(0) == pytest.approx(
        weights @ means / weights.sum(), abs=5 * post["f"].std(0).max() / np.sqrt(4000)
    )
    assert post.mean("f") == pytest.approx(weights @ means / weights.sum(), abs=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("rows", [8, 200])
def test_a_regression_with_two_scales_needs_no_factorisation(rows, unit):
    rng, m = np.random.default_rng(1), ig.Model()
    x = rng.normal(size=(rows, 12)) * np.geomspace(0.01, 100, 12)
    y = unit * (x @ rng.normal(size=12) + rng.normal(size=rows))
    beta = m.param("beta", ig.Normal(0, m.param("tau", ig.HalfNormal(unit))), shape=12)
    m.observe("y", ig.Normal(x @ beta, m.param("sigma", ig.HalfNormal(unit))), y)
    density = planner.make_plan(problem_of(m.statements)).problem.log_density
    assert "cholesky" not in {node.op for node in g.walk([density])}
    for tau, sigma in unit * np.array([[1, 1], [1e-4, 3], [20, 0.5]]):
        covariance = stats.Covariance.from_cholesky(np.linalg.cholesky(tau**2 * x @ x.T + sigma**2 * np.eye(rows)))
        found = g.evaluate_at([density], {m["tau"]: tau, m["sigma"]: sigma})[0]
        found -= stats.halfnorm(scale=unit).logpdf([tau, sigma]).sum()
        assert found == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(y), rel=1e-6)


@pytest.mark.parametrize(("prior", "mean"), [(ig.Flat(), 1.5), (ig.LogFlat(), stats.loguniform(1, 2).mean())])
def test_constraints_alone_can_make_an_improper_prior_proper(prior, mean):
    m = ig.Model()
    x = m.param("x", prior)
    m.constrain(x > 1)
    with pytest.raises(ig.ImproperPosteriorError):
        m.fit(seed=1)
    m.constrain(x < 2)
    assert m.fit(seed=1).mean("x") == pytest.approx(mean)


def test_a_rule_that_fails_by_rounding_declines_without_a_warning():
    year = np.arange(1990.0, 2021)
    y = 0.01 * (year - 2005) ** 3 + np.random.default_rng(0).normal(size=31)
    m = ig.regression("y ~ x + I(x**2) + I(x**3)", {"x": year, "y": y})
    assert "rounding" in planner.make_plan(problem_of(m.statements)).declined["x"]


def test_a_block_stays_if_its_marginal_would_be_sampled_at_far_greater_cost():
    rng = np.random.default_rng(0)
    subject, item = np.divmod(np.arange(1200), 30)
    code = """data { vector[1200] x, y; array[1200] int s, i; }
      parameters { vector<lower=0>[5] sd_; array[2] vector[40] u; array[2] vector[30] w; }
      model { sd_ ~ normal(0, 1); for (k in 1:2) { u[k] ~ normal(0, sd_[k]); w[k] ~ normal(0, sd_[k + 2]); }
        y ~ normal(u[1, s] + w[1, i] + (u[2, s] + w[2, i]) .* x, sd_[5]); }"""
    model = ig.from_stan(
        code, {"x": rng.normal(size=1200), "y": rng.normal(size=1200), "s": subject + 1, "i": item + 1}
    )
    assert "a sampler is needed either way" in planner.make_plan(problem_of(model.statements)).declined["u"]
