"""The Kalman filter's integral and draws, against dense linear algebra in high precision and against statsmodels."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import linalg, stats
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.statespace.structural import UnobservedComponents

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.planner import make_plan

N = 12
RNG = np.random.default_rng(0)
Y, X = RNG.normal(size=N).cumsum(), RNG.normal(size=(N, 2))
GAPS = np.where(np.isin(np.arange(N), [0, 5, 6, 11]), np.nan, Y)


def filtered(m):
    """The plan, and the step in it that the Kalman filter made. The sparse Cholesky factor is ruled out."""
    plan = make_plan(problem_of(m.statements), trust_cancellation=False)
    (step,) = [step for step in plan.steps if "Kalman" in step.reason]
    return plan, step


def structural(m, s):
    trend, season = m.param("trend", ig.LocalTrend(N, s, 0.2)), m.param("season", ig.Seasonal(N, 3, s * s))
    m.observe("y", ig.Normal(trend + season + X @ m.param("beta", ig.Normal(1, 2), shape=2), 0.5), GAPS)


def trend_in_factors(m, s):
    level, slope = m.param("level", ig.Flat(), shape=N), m.param("slope", ig.Flat(), shape=N)
    m.factor("levels", ig.Normal(level[:-1] + slope[:-1], s).logpdf(level[1:]))
    m.factor("slopes", ig.Normal(0.3 + s * slope[:-1], 0.4).logpdf(slope[1:]))
    m.factor("start", ig.Normal(0, 10).logpdf(slope[0]))
    m.factor("y", ig.Normal(level, 0.5).logpdf(Y))


def vector_autoregression(m, s):
    x = m.param("x", ig.Flat(), shape=(N, 2))
    for k, (row, sd) in enumerate([([s, 0.2], 1), ([-0.3, 0.9], s)]):
        m.factor(f"moves {k}", ig.Normal(x[:-1] @ ig.stack(row) + 0.5 * k * x[1:, 0], sd).logpdf(x[1:, k]))
    m.observe("y", ig.Normal(x @ ig.stack([[1, 0, 1], [0, s, 1]]), 0.5), np.c_[GAPS, X])


def correlated_shocks(m, s):
    x = m.param("x", ig.Flat(), shape=(N, 2))
    m.factor("moves", ig.MvNormal(0.8 * x[:-1], [[1, s], [s, 2]]).logpdf(x[1:]))
    m.observe("y", ig.Normal(x, 0.5), X)


def changing_coefficients(m, s):
    beta = m.param("beta", ig.RandomWalk(N, s * np.array([1, 2])))
    m.observe("y", ig.Normal((beta.T * X).sum(1), np.linspace(0.3, 1, N)), Y)


def autoregression_about_a_mean(m, s):
    m.observe("y", ig.Normal(m.param("x", ig.AR1(N, m.param("mu", ig.Normal(3, 5)), s, 0.7)), s), GAPS)


def cumulative_sums(m, s):
    slope = ig.cumsum(m.param("bends", ig.Normal(0, s), shape=N))
    m.observe("y", ig.Normal(m.param("start", ig.Flat()) + ig.cumsum(slope), 0.5), GAPS)


def scanned(m, s):
    shocks, start = m.param("shocks", ig.Normal(0, 1), shape=(N, 2)), m.param("start", ig.Normal(0, 3))
    level, _ = ig.scan(lambda x, e, t: (x[0] + x[1] + s * e[0] + t, s * x[1] + e[1]), (start, 0.5), shocks, X[:, 0])
    m.observe("y", ig.Normal(level, 0.5), GAPS)


def observed_arma(m, s):
    mean = X @ m.param("beta", ig.Flat(), shape=2)
    m.observe("y", ig.ARMA(N, mean, [s, -0.3], [0.4, s], 1.5), GAPS)


def observed_trend(m, s):
    m.observe("y", ig.LocalTrend(N, s, 0), GAPS)


def series_about_series(m, s):
    trend = m.param("trend", ig.LocalTrend(N, 0, s))
    m.observe("y", ig.Normal(m.param("x", ig.ARMA(N, trend, [], s, 1)), 0.3), Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        structural, trend_in_factors, vector_autoregression, changing_coefficients, autoregression_about_a_mean,
        cumulative_sums, scanned, observed_arma, observed_trend, series_about_series, correlated_shocks,
    ],
)  # fmt: skip
def test_the_integral_and_the_draws_agree_with_the_dense_gaussian(build, monkeypatch):
    monkeypatch.setattr("integrand.graph.recurrences.MAX_NUMPY_CALLS", 10**9)  # which spares compiling
    m = ig.Model()
    build(m, s := m.param("s", ig.Uniform(0.1, 0.9)))
    _, step = filtered(m)
    block = [unknown.variable for unknown in step.unknowns]
    size, joint = sum(x.size for x in block), sum(factor.log_density for factor in step.factors)

    def unpacked(rows, variables):
        parts = np.split(rows, np.cumsum([x.size for x in variables])[:-1], axis=1)
        return {x: part.reshape(-1, *x.shape) for x, part in zip(variables, parts, strict=True)} | {s: [0.6]}

    # The joint density is quadratic, so its values at sums of two unit vectors give its precision and its mean.
    units = np.vstack([np.zeros(size), np.eye(size)])
    table = g.evaluate([joint], unpacked((units[:, None] + units).reshape(-1, size), block))[0].reshape(size + 1, -1)
    precision = table[0, 1:] + table[1:, :1] - table[1:, 1:] - table[0, 0]
    slope = table[0, 1:] - table[0, 0] + np.diag(precision) / 2
    mean = np.linalg.solve(precision, slope)
    exact = table[0, 0] + slope @ mean / 2 - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    assert g.evaluate_at([step.marginal[0].log_density], {s: 0.6})[0] == pytest.approx(exact, rel=1e-8)

    noise = list(step.conditionals)
    units = np.eye(sum(x.size for x in noise) + 1)[:, 1:]
    draws = np.hstack(
        [x.reshape(len(units), -1) for x in g.evaluate([step.definitions[x] for x in block], unpacked(units, noise))]
    )
    np.testing.assert_allclose(draws[0], mean, atol=1e-7)
    np.testing.assert_allclose((draws[1:] - draws[0]).T @ (draws[1:] - draws[0]), np.linalg.inv(precision), atol=1e-7)


def seasonal_series(n, period=4):
    t = np.arange(n)
    return 5 + 0.02 * t + 0.3 * np.sin(2 * np.pi * t / period) + np.random.default_rng(1).normal(0, 0.05, n)


def structural_density(y, period, sds):
    """The log likelihood, with the sds given only after the model is planned."""
    m = ig.Model()
    sd = m.param("sd", ig.Uniform(0, 10), shape=4)
    mean = m.param("trend", ig.LocalTrend(len(y), sd[1], sd[2])) + m.param("season", ig.Seasonal(len(y), period, sd[3]))
    m.observe("y", ig.Normal(mean, sd[0]), y)
    return g.evaluate([filtered(m)[1].marginal[0].log_density], {sd: sds})[0]


@pytest.mark.slow
def test_a_monthly_series_agrees_with_statsmodels():
    y, sds = np.where(np.arange(60) % 17 == 3, np.nan, seasonal_series(60, 12)), np.array([[0.05, 0.02, 0.003, 0.01]])
    theirs = UnobservedComponents(y, "local linear trend", seasonal=12, use_exact_diffuse=True).loglike(sds[0] ** 2)
    # They count 1 / √(2π) for each of the 13 flat starts.
    assert structural_density(y, 12, sds)[0] == pytest.approx(theirs + 13 * np.log(2 * np.pi) / 2, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("is_diffuse_filter", [True, False])
def test_any_sds_may_vanish(is_diffuse_filter, monkeypatch):
    """The differences (1 - B)(1 - B^4) y are a moving average, whose density is taken to 60 digits."""
    if not is_diffuse_filter:
        monkeypatch.setattr("integrand.distributions.series.diffuse.MAX_STEPS", 0)
    y, both = seasonal_series(16), np.convolve([1, -1], [1, 0, 0, 0, -1])
    sds = np.array(list(itertools.product([0.05, 1e-12], repeat=4))[:-1])
    filters = [both, [1, 0, 0, 0, -1], [1, 1, 1, 1], [1, -2, 1]]
    parts = [linalg.toeplitz(np.pad(np.correlate(f, f, "full")[len(f) - 1 :], (0, 11))[:11]) for f in filters]
    differences, exact = mpmath.matrix(np.convolve(y, both, "valid")), []
    with mpmath.workdps(60):
        for row in sds:
            cov = sum(mpmath.mpf(sd) ** 2 * mpmath.matrix(part.tolist()) for sd, part in zip(row, parts, strict=True))
            exact.append(-float(mpmath.log(mpmath.det(cov)) + (differences.T * cov**-1 * differences)[0]) / 2)
    found = structural_density(y, 4, sds)
    np.testing.assert_allclose(found - found[0], np.subtract(exact, exact[0]), atol=1e-7)


@pytest.mark.parametrize(("ar", "ma"), [([], []), (0.9, []), ([], [1.5, 0.2]), ([1.2, -0.5, 0.1], 0.4)])
def test_arma_has_the_autocovariances_of_statsmodels(ar, ma):
    family = ig.ARMA(N, [X[:, 0], X[:, 1]], ar, ma, 2)
    cov = linalg.toeplitz(arma_acovf(np.append(1, np.negative(ar)), np.append(1, ma), N, sigma2=4))
    np.testing.assert_allclose(family.logpdf(Y), stats.multivariate_normal.logpdf(Y - X.T, cov=cov), rtol=1e-10)
    np.testing.assert_allclose(family.var(), cov[0, 0])
    white = np.linalg.solve(np.linalg.cholesky(cov), (family.sample(5000, seed=1)[:, 0] - X[:, 0]).T)
    assert np.abs(white @ white.T / 5000 - np.eye(N)).max() < 5 * np.sqrt(2 / 5000)


@pytest.mark.slow
def test_a_forecast_is_the_conditional_normal():
    m, cov = ig.Model(), linalg.toeplitz(arma_acovf([1, -0.8], [1, 0.3], N + 3))
    y = m.observe("y", ig.ARMA(N + 3, 0, 0.8, 0.3, 1), np.append(Y, [np.nan] * 3))
    post, gain = m.fit(seed=1), np.linalg.solve(cov[:N, :N], cov[:N, N:]).T
    assert post.method == "exact"
    assert np.all(np.abs(post.mean(y[N:]) - gain @ Y) <= 5 * post.mcse(y[N:]) + 1e-9)
    np.testing.assert_allclose(post.std(y[N:]) ** 2, np.diag(cov[N:, N:] - gain @ cov[:N, N:]), rtol=0.05)


def test_a_flat_intercept_beside_a_trend_is_improper():
    m = ig.Model()
    trend = m.param("trend", ig.LocalTrend(N, m.param("s", ig.HalfNormal(1)), 0.1))
    m.observe("y", ig.Normal(m.param("a", ig.Flat()) + trend, 1), Y)
    with pytest.raises(ig.ImproperPosteriorError, match="trend of trend"):
        m.fit(seed=1)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ig.ARMA(9, 0, [0.7, 0.4], [], 1), ig.DataError, "not stationary"),
        (lambda: ig.ARMA(9, [0, 1], 0.5, [], 1), ig.ModelError, "9 elements"),
        (lambda: ig.Seasonal(4, 48, 1), ig.ModelError, "period is 48"),
        (lambda: ig.Seasonal(48, 4, 0), ig.DataError, "each season a coefficient"),
        (lambda: ig.LocalTrend(9, 0, 0), ig.DataError, "straight line"),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("family", [ig.LocalTrend(N, 0.3, 0.1), ig.Seasonal(N, 4, 0.5)])
def test_waves_have_independent_coefficients(family):
    basis, sds = family.waves()
    x = (RNG.normal(size=(3, len(basis))), RNG.normal(size=(3, len(family.trends))))
    gaps = family.logpdf(x[0] @ basis + x[1] @ family.trends) - stats.norm.logpdf(x[0], 0, sds.value).sum(1)
    assert np.ptp(gaps) < 1e-9


@pytest.mark.slow
def test_sampling_the_states_agrees_with_filtering_them():
    m, y = ig.Model(), seasonal_series(24)
    trend = m.param("trend", ig.LocalTrend(24, m.param("s", ig.HalfNormal(0.02)), 0.005))
    rest = m.param("season", ig.Seasonal(24, 4, 0.02)) + m.param("x", ig.ARMA(24, 0, 0.5, 0.3, 0.03))
    m.observe("y", ig.Normal(trend + rest, 0.05), y)
    sampled, exact = m.fit(seed=1, method="nuts"), m.fit(seed=1)
    for name in "s", "trend", "season", "x":
        assert np.all(
            np.abs(sampled.mean(name) - exact.mean(name)) < 5 * np.hypot(sampled.mcse(name), exact.mcse(name))
        )
        np.testing.assert_allclose(sampled.std(name), exact.std(name), rtol=0.15)


@pytest.mark.parametrize(
    "states",
    [
        "level[2:40] ~ normal(level[1:39], sd[1]); for (t in 4:40) season[t] ~ normal(-sum(season[t-3:t-1]), sd[2]);"
        "y ~ normal(level + season, sd[3]);",
        "level ~ std_normal(); season ~ std_normal();"
        "y ~ normal(sd[1] * cumulative_sum(level) + sd[2] * cumulative_sum(cumulative_sum(season)), sd[3]);",
    ],
    ids=["centred", "summed"],
)
def test_three_sds_in_one_vector_go_to_the_filter(states):
    program = "data { vector[40] y; } parameters { vector[40] level; vector[40] season; vector<lower=0>[3] sd; }"
    m = ig.from_stan(f"{program} model {{ sd ~ std_normal(); {states} }}", {"y": np.sin(np.arange(40))})
    assert any("Kalman" in step.reason for step in make_plan(problem_of(m.statements)).steps)
