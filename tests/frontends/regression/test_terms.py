"""The further families and terms, against SciPy's densities and exact formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import integrand as ig
from integrand import graph as g

RNG = np.random.default_rng(0)
ROWS = 60
T = pd.DataFrame({"x": RNG.uniform(0, 4, ROWS), "z": RNG.normal(size=ROWS), "k": np.arange(ROWS) % 4, "n": 6})
T["y"], T["s"] = np.sin(2 * T.x) + T.z + RNG.normal(size=ROWS) / 3, RNG.binomial(6, 0.2, ROWS)
T["e"], T["side"] = np.exp(T.y), np.array(["left", "none", "right", "interval"])[T.k]
T["h"] = T.e * (T.s > 0)
ETA = 0.3 + 0.1 * T.x
MEAN, P = np.exp(ETA), special.expit(ETA)


def log_likelihood(model, values):
    """Of the data alone, which are the last statement."""
    flat = [s for s in model.statements if s.kind == "param"]
    priors = [s.distribution.log_density(s.expression).sum() for s in flat]
    priors = g.substitute(priors, {s.expression: g.wrap(np.asarray(values[s.name], float)) for s in flat})
    return model.log_density(values) - sum(prior.value for prior in priors)


def bracketed(law):
    return np.choose(T.k, [law.logcdf(T.e), law.logpdf(T.e), law.logsf(T.e), np.log(law.cdf(2 * T.e) - law.cdf(T.e))])


@pytest.mark.parametrize(
    ("left", "family", "others", "expected"),
    [
        ("p(s, n)", "beta_binomial", {"kappa": 3}, stats.betabinom.logpmf(T.s, 6, 3 * P, 3 - 3 * P)),
        ("p(s, n)", "zero_inflated_binomial", {"psi": 0.7},
         np.log(0.3 * (T.s == 0) + 0.7 * stats.binom.pmf(T.s, 6, P))),
        ("h", "hurdle_gamma", {"psi": 0.7, "alpha": 2},
         np.log(np.where(T.h, 0.7 * stats.gamma.pdf(T.h, 2, scale=MEAN / 2), 0.3))),
        ("h", "hurdle_lognormal", {"psi": 0.7, "sigma": 2},
         np.log(np.where(T.h, 0.7 * stats.lognorm.pdf(T.h, 2, scale=MEAN), 0.3))),
        ("y", "asymmetriclaplace", {"sigma": 2}, stats.laplace.logpdf(T.y, ETA, 4)),
        ("censored(e, I(2 * e), side)", "weibull", {"alpha": 0.7}, bracketed(stats.weibull_min(0.7, scale=MEAN))),
        ("truncated(y, -9, ub=n)", "gaussian", {"sigma": 4},
         stats.truncnorm.logpdf(T.y, (-9 - ETA) / 4, (6 - ETA) / 4, ETA, 4)),
        ("s", "negbinomial", {"alpha": 2}, stats.nbinom.logpmf(T.s, 2, 2 / (2 + MEAN))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_likelihood_is_scipys(left, family, others, expected):
    model = ig.regression(f"{left} ~ x", T, family, priors={"Intercept": ig.Normal(0, 1)})
    assert log_likelihood(model, {"Intercept": 0.3, "x": 0.1, **others}) == pytest.approx(expected.sum())


def test_a_formula_for_sigma_and_a_fixed_parameter():
    model = ig.regression(["y ~ 0 + x", "sigma ~ z"], T, "t", priors={"nu": 4, "sigma": {"Intercept": ig.Normal(0, 1)}})
    found = log_likelihood(model, {"x": 0.1, "sigma_Intercept": 0.2, "sigma_z": -0.3})
    assert found == pytest.approx(stats.t.logpdf(T.y, 4, 0.1 * T.x, np.exp(0.2 - 0.3 * T.z)).sum())
    assert model.equations() == [
        "y ~ StudentT(4, mu, sigma)", "mu = [x] × x", "log(sigma) = [sigma_Intercept] + [sigma_z] × z",
    ]  # fmt: skip


def test_a_monotonic_effect_rises_by_its_shares():
    model = ig.regression("y ~ 0 + mo(k)", T)
    found = log_likelihood(model, {"mo(k)": 0.5, "mo(k)_shares": [0.1, 0.6, 0.3], "sigma": 2})
    assert found == pytest.approx(stats.norm.logpdf(T.y, 1.5 * np.array([0, 0.1, 0.7, 1])[T.k], 2).sum())


@pytest.mark.parametrize(("times", "correlation"), [(RNG.permutation(90)[:ROWS], -0.6), (T.x, 0.6)])
def test_autoregressive_residuals_have_their_covariance(times, correlation):
    table = T.assign(t=np.asarray(times), k=T.k % 2)
    gaps = table.sort_values("t").groupby("k").t.diff()
    steps = np.abs(table.t.values[:, None] - table.t.values) / (gaps.median() if correlation > 0 else 1)
    covariance = 4 / (1 - correlation**2) * correlation**steps * (table.k.values[:, None] == table.k.values)
    found = log_likelihood(ig.regression("y ~ 0 + x + ar(t, k)", table), {"x": 0.1, "sigma": 2, "ar": correlation})
    assert found == pytest.approx(stats.multivariate_normal.logpdf(T.y, 0.1 * T.x, covariance))


@pytest.mark.slow
def test_a_process_is_the_exact_one_at_known_scales():
    priors = {"gp(x)_sigma": ig.Uniform(0.999, 1.001), "gp(x)_length": ig.Uniform(0.699, 0.701), "sigma": 1}
    post, at = ig.regression("y ~ 0 + gp(x)", T, priors=priors).fit(seed=1), np.array([0.5, 2, 4.5])
    kernel, between = (np.exp(-0.5 * np.square(np.subtract.outer(x, T.x.values) / 0.7)) for x in (T.x.values, at))
    weights = np.linalg.solve(kernel + np.eye(ROWS), between.T).T
    curve = post.expected({"x": at})
    assert post.mean(curve) == pytest.approx(weights @ T.y, abs=1e-3)
    assert post.std(curve) == pytest.approx(np.sqrt(1 - np.sum(weights * between, 1)), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["s(x, z)", "s(x, by=z) + s(x)", "C(k) + z + s(x, by=C(k))"])
def test_a_smooth_does_not_depend_on_origin_or_units(terms):
    table = T.assign(k=T.k % 2)
    posts = [ig.regression(f"y ~ {terms}", rows).fit(seed=1) for rows in (table, table.assign(x=2000 + 50 * T.x))]
    first, second = (post[post.expected()] for post in posts)
    assert np.all(np.abs(first.mean(0) - second.mean(0)) < 0.15 * first.std(0))
    assert np.corrcoef(first.mean(0), np.sin(2 * T.x) + T.z)[0, 1] > 0.97


@pytest.mark.slow
def test_imputing_undoes_the_bias_of_dropping_rows_by_their_response():
    rng = np.random.default_rng(1)
    z = rng.normal(size=600)
    x = rng.normal(z)
    y = rng.normal(x + z, 2)
    table = {"y": y, "z": z, "x": np.where(y > 1, np.nan, x)}
    imputed, dropped = (ig.regression(f"y ~ {term} + z", table).fit(seed=1) for term in ("mi(x)", "x"))
    assert abs(imputed.mean("mi(x)") - 1) < 2.5 * imputed.std("mi(x)") < 1 - dropped.mean("x")
    assert imputed.mean(imputed.effect("x")) == pytest.approx(imputed.mean("mi(x)"), abs=0.01)


@pytest.mark.slow
def test_strata_agree_with_the_stratified_partial_likelihood():
    """The strata's hazards differ in shape, so that one baseline for all of them would shrink the coefficient."""
    from statsmodels.duration.hazard_regression import PHReg

    rng, site = np.random.default_rng(0), np.arange(450) % 3
    x = rng.normal(site / 2)
    time = (rng.exponential(np.exp(-0.8 * x))) ** np.array([3, 1, 0.3])[site]
    table = {"time": np.minimum(time, 2), "died": time < 2, "x": x, "site": site}
    post = ig.regression("Surv(time, died) ~ x + strata(site)", table, "cox").fit(1000, seed=1)
    reference = PHReg(table["time"], x[:, None], table["died"], strata=site).fit()
    assert post.model.shown() == ["x"]
    assert post.mean("x") == pytest.approx(reference.params[0], abs=0.35 * reference.bse[0])
    assert post.std("x") == pytest.approx(reference.bse[0], rel=0.1)
    chances = post.mean(post.survival([0.5], {"x": [0, 0, 0], "site": [0, 1, 2]}))[:, 0]
    np.testing.assert_allclose(chances, np.exp(-(0.5 ** np.array([1 / 3, 1, 1 / 0.3]))), atol=0.08)
    with pytest.raises(ig.ModelError, match="needs the cox family"):
        ig.regression("time ~ x + strata(site)", table)
