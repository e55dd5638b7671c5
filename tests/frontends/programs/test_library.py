"""Each function and distribution, against JAGS, SciPy or dense linear algebra."""

import numpy as np
import pytest
from frontends.programs.scalar_bugs import DISTRIBUTIONS, disagreement, some_values
from scipy import special, stats

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of

ARRAYS = {"v": [0.3, -1.2, 2.5, 0.3], "S": [[2, 0.5], [0.5, 1]], "A": [[1, 2], [3, 5]]}
# What JAGS 4.3.2 gives for `a <- expression`, with these arrays and q = 0.3.
JAGS = {
    "abs(-q)": 0.3, "arccos(q)": 1.26610367, "arccosh(1+q)": 0.756432911, "arcsin(q)": 0.304692654,
    "arcsinh(-q)": -0.295673048, "arctan(q)": 0.291456794, "arctanh(q)": 0.309519604, "cos(q)": 0.955336489,
    "cosh(q)": 1.04533851, "sin(q)": 0.295520207, "sinh(q)": 0.304520293, "tan(q)": 0.30933625, "tanh(q)": 0.291312612,
    "cloglog(q)": -1.03093043, "icloglog(q)": 0.740723134, "logit(q)": -0.84729786, "ilogit(q)": 0.574442517,
    "probit(q)": -0.524400513, "probit(1-q/1000)": 3.4316144, "phi(q)": 0.617911422, "exp(q)": 1.34985881,
    "log(q)": -1.2039728, "sqrt(q)": 0.547722558, "logfact(10*q)": 1.79175947, "loggam(q)": 1.09579799,
    "pow(q,1.5)": 0.164316767, "-q^2": -0.09, "2^q^2": 1.06437018, "2^-q*3": 2.43675719, "q**3": 0.027,
    "round(-5*q)": -1.0, "round(5*q)": 2.0, "trunc(-5*q)": -1.0, "step(q-0.3)": 1.0, "equals(q,0.3)": 1.0,
    "q>0.5||q<0.4&&q!=0": 1.0, "ifelse(v>q,1,q)": [0.3, 0.3, 1.0, 0.3], "(q-0.3)*log(q-0.3)": 0.0, "sum(v*q,1)": 1.57,
    "prod(v+q)": -0.9072, "mean(v*q)": 0.1425, "sd(v*q)": 0.45719252, "max(v,q)": 2.5, "min(v*q)": -0.36,
    "inprod(v,v+q)": 8.44, "rank(v*q)": [2.0, 1.0, 4.0, 3.0], "order(v*q)": [2.0, 1.0, 4.0, 3.0],
    "sort(v*q)": [-0.36, 0.09, 0.09, 0.75], "interp.lin(q,c(0,0.2,1),c(1,4,2))": 3.75,
    "interp.lin(9*q,c(0,1),c(1,4))": 4.0, "rep(c(q,1),2)": [0.3, 1.0, 0.3, 1.0], "rep(c(q,1),c(1,2))": [0.3, 1.0, 1.0],
    "length(v)+q": 4.3, "dim(A)*q": [0.6, 0.6], "c(A*q)": [0.3, 0.9, 0.6, 1.5], "A%*%c(q,1)": [2.3, 5.9],
    "c(q,1)%*%A": [3.3, 5.6], "c(t(A)%*%(S*q))": [1.05, 1.95, 1.05, 1.8],
    "c(inverse(S*q))": [1.9047619, -0.952380952, -0.952380952, 3.80952381], "logdet(S+q)": 0.854415328,
    "dinterval(q,c(0,0.3,1))": 1.0, "v[c(3,1)]*q": [0.75, 0.09], "dnorm(q,1,4)": 0.299454931,
    "pnorm(q,1,4)": 0.0807566592, "qnorm(q,1,4)": 0.737799744, "qgamma(0.3,2,3)": 0.36578307,
    "pgamma(q,2,3)": 0.227517646, "pweib(q,2,3)": 0.236620506, "plogis(q,1,2)": 0.197816111,
    "pt(q,1,2,3)": 0.197589494, "pbin(1,q,4)": 0.6517, "ppois(2,q)": 0.996400507, "pnegbin(2,q,3)": 0.16308,
    "logdensity.bern(1,q)": -1.2039728, "logdensity.bin(2,q,5)": -1.17538535,
    "logdensity.betabin(2,q,2,5)": -2.45467268, "logdensity.cat(2,c(q,2,1))": -0.500775288,
    "logdensity.negbin(3,q,2.5)": -2.19858521, "logdensity.pois(3,q)": -5.70367788,
    "logdensity.beta(q,2,3)": 0.567583958, "logdensity.chisqr(q,3)": -1.67092494, "logdensity.dexp(q,1,2)": -1.4,
    "logdensity.exp(q,2)": 0.0931471806, "logdensity.f(q,3,4)": -0.422046625, "logdensity.gamma(q,2,3)": 0.093251773,
    "logdensity.gen.gamma(q,2,3,1.5)": 0.439541397, "logdensity.lnorm(q,1,2)": -4.22588826,
    "logdensity.logis(q,1,2)": -1.14768764, "logdensity.par(2,3,q)": -5.28589485, "logdensity.t(q,1,2,3)": -1.21965432,
    "logdensity.t(q,1,2,1)": -1.48125314, "logdensity.unif(q,0,4)": -1.38629436, "logdensity.weib(q,2,3)": 0.317786665,
    "logdensity.dirch(c(q,1-q),c(2,3))": 0.567583958, "logdensity.multi(c(1,3),c(q,2),4)": -1.06987339,
    "logdensity.mnorm(c(q,1),c(0,2),S)": -1.99806917, "logdensity.mnorm.vcov(c(q,1),c(0,2),S)": -2.8005421,
    "logdensity.mt(c(q,1),c(0,2),S,4)": -2.15462175, "logdensity.wish(S+q,S,3)": -5.04160057,
    "logdensity.normmix(q,c(0,1),c(1,4),c(0.4,0.6))": -1.10193354,
    "c(mexp(A*q))": [1.9446632, 2.56095553, 1.70730369, 5.35927058],
}  # fmt: skip
# From the definitions in the OpenBUGS manual.
OPENBUGS = {
    "rank(v * q, 1)": 3, "rank(v * q, 2)": 1, "ranked(v * q, 4)": 0.75, "gammap(2, q)": special.gammainc(2, 0.3),
    "eigen.vals(S * q)": np.linalg.eigvalsh(0.3 * np.array(ARRAYS["S"])), "inprod2(v, v * q)": 2.361,
    "inverse(A * q, 2, 1)": 10,
}  # fmt: skip


@pytest.mark.parametrize(("expression", "expected"), [*JAGS.items(), *OPENBUGS.items()])
def test_functions_agree_on_unknowns_and_on_data(expression, expected):
    model = ig.from_bugs(f"model {{ q ~ dunif(0, 1)  a <- {expression} }}", ARRAYS)
    np.testing.assert_allclose(g.evaluate_at([model["a"]], {model["q"]: 0.3})[0], expected, rtol=1e-8)
    on_data = ig.from_bugs(f"model {{ a <- {expression} }}", ARRAYS | {"q": 0.3})
    np.testing.assert_allclose(on_data["a"].value, expected, rtol=1e-8)


ARGUMENTS = {
    "dnorm": "q, 4", "dlnorm": "q, 4", "dt": "q, 4, 3", "dlogis": "q, 2", "ddexp": "q, 2", "dgamma": "2, q",
    "dgen.gamma": "2, q, 1.5", "dchisqr": "3 * q", "df": "3, 9 * q", "dexp": "q", "dweib": "2, q", "dpar": "2, q",
    "dunif": "q, 4", "dbeta": "q, 2", "dbern": "q", "dbin": "q, 5", "dbetabin": "q, 2, 5", "dpois": "4 * q",
    "dnegbin": "q, 2.5", "dgeom": "q", "dgeom0": "q", "dcat": "c(q, 1, 2)", "dmulti": "c(q, 1), 4",
    "ddirch": "c(q, 2)", "dmnorm": "c(q, 1), S * q", "dmt": "c(q, 1), S / q, 4", "dwish": "S * q, 3",
    "dgev": "q, 0.5, 0.8", "dgpar": "0, 2, q", "dinv.gauss": "q, 2",
}  # fmt: skip
SCALARS = [name for name in DISTRIBUTIONS if name not in ("dmulti", "ddirch", "dmnorm", "dmt", "dwish")]


@pytest.mark.parametrize(
    ("name", "bounds"),
    [(name, "") for name in DISTRIBUTIONS] + [(name, ends) for name in SCALARS for ends in ("T(q, 3)", "C(q, 3)")],
)
def test_distributions_agree_with_scipy(name, bounds):
    program = f"model {{ q ~ dunif(0, 1)  x ~ {name}({ARGUMENTS[name]}) {bounds} }}"
    ours, naive = disagreement(ig.from_bugs(program, ARRAYS), program, ARRAYS, np.random.default_rng(2))
    assert ours == pytest.approx(naive, abs=1e-9) and ours > -100


@pytest.mark.parametrize(("link", "noise"), [("logit", stats.logistic), ("probit", stats.norm)])
def test_ordered_categories_count_from_one(link, noise):
    program = f"model {{ for (i in 1:2) {{ y[i] ~ dordered.{link}(m, c(-1, 1)) }}  m ~ dnorm(0, 1) }}"
    post, m = ig.from_bugs(program, {"y": [3, np.nan]}).fit(seed=1), np.linspace(-8, 8, 801)
    weights = stats.norm.pdf(m) * noise.sf(1 - m)
    assert post.mean("m") == pytest.approx(np.average(m, weights=weights), abs=1e-4)
    assert post.mean("y")[1] == pytest.approx(np.average(1 + noise.sf(-1 - m) + noise.sf(1 - m), weights=weights), 0.03)


def test_rounded_data_are_censored_to_their_last_digit():
    program = "model { y ~ dround(t, -1)  t ~ dnorm(m, 0.25)  m ~ dflat() T(0, 19)  z <- dround(123.456, 1) }"
    post, m = ig.from_bugs(program, {"y": 20}).fit(seed=1), np.linspace(0, 19, 20_001)
    weights = stats.norm.cdf(25, m, 2) - stats.norm.cdf(15, m, 2)
    assert post.mean("m") == pytest.approx(np.average(m, weights=weights), rel=1e-4) and post.mean("z") == 123.5
    with pytest.raises(ig.DataError, match="y is 21, but here dround gives fewer digits"):
        ig.from_bugs(program, {"y": 21})


def test_scaled_precisions_have_half_t_sds():
    """Huang and Wand's (2013) marginals, which JAGS 4.3.2 also gave."""
    post = ig.from_bugs("model { t ~ dscaled.gamma(2, 5)  W ~ dscaled.wishart(c(2, 3), 5)  S <- inverse(W) }").fit(
        seed=1
    )
    sds = np.sqrt([1 / post["t"], post["S"][:, 0, 0], post["S"][:, 1, 1]])
    for sd, scale in zip(sds, (2, 2, 3), strict=True):
        assert stats.kstest(2 * stats.t.sf(sd / scale, 5), "uniform").pvalue > 1e-6
    assert stats.kstest(post["S"][:, 0, 1] / sds[1] / sds[2], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-6


def test_a_loop_may_run_over_the_length_of_what_it_observes():
    program = "model { for (i in 1:length(y)) { y[i] ~ dpois(m) }  m ~ dgamma(1, 1) }"
    assert ig.from_bugs(program, {"y": [3, np.nan, 5]}).fit(seed=1).mean("m") == pytest.approx(3)


def test_a_single_trial_is_a_category_and_a_column_is_a_vector():
    program = "model { for (i in 1:2) { z[i, 1:3] ~ dmulti(p, 1)  y[i] ~ dpois(inprod(z[i, ], 1:3)) } }"
    post = ig.from_bugs(program, {"p": [1, 2, 1], "y": [[0], [4]]}).fit(seed=1)
    weights = stats.poisson.pmf([[0], [4]], [1, 2, 3]) * [1, 2, 1]
    np.testing.assert_allclose(post.mean("z"), weights / weights.sum(1, keepdims=True), atol=0.04)


def test_a_data_block_simulates():
    model = ig.from_bugs("data { for (i in 1:500) { y[i] ~ dnorm(m, 4) }  m <- 3 } model { a <- y }")
    assert stats.kstest(model["a"].value, stats.norm(3, 0.5).cdf).pvalue > 1e-6 and "every seed" in model.notes()[0]


def test_counts_with_a_continuity_correction_are_taken_as_in_winbugs():
    post = ig.from_bugs("model { p ~ dbeta(1, 1)  r ~ dbin(p, 11) }", {"r": 0.5}).fit(seed=1)
    assert post.mean("p") == pytest.approx(1.5 / 13) and "not whole" in str(post)


def test_the_margins_show_which_dialect_of_dhyper_is_meant():
    for margins in ("3, 4, 2", "3, 2, 7"):
        model = ig.from_bugs(f"model {{ a <- dhyper(1, {margins}, 1.5) }}")
        assert float(model["a"]) == pytest.approx(stats.nchypergeom_fisher.pmf(1, 7, 3, 2, 1.5))
    with pytest.raises(ig.ModelError, match="do not show which"):
        ig.from_bugs("model { a ~ dhyper(3, 4, 5, 1.5) }")


def test_a_number_of_trials_may_be_continuous_as_in_winbugs():
    post = ig.from_bugs("model { n ~ dunif(0, 40)  r ~ dbin(0.4, n) }", {"r": 3}).fit(seed=1)
    n = np.linspace(3, 40, 20_001)
    assert post.mean("n") == pytest.approx(np.average(n, weights=special.binom(n, 3) * 0.6**n), rel=1e-3)


def test_a_dirichlet_weight_of_zero_fixes_its_cell():
    post = ig.from_bugs("model { p[1:3] ~ ddirch(a[]) }", {"a": [1, 0, 3]}).fit(seed=1)
    assert not post["p"][:, 1].any()
    assert stats.kstest(post["p"][:, 0], stats.beta(1, 3).cdf).pvalue > 1e-6


def neighbours(weights):
    areas, others = np.nonzero(weights)
    return {"adj": others + 1, "w": weights[areas, others], "num": np.bincount(areas, minlength=len(weights))}


def changes(model, name, oracle):
    """The change in log density between two points, ours and the oracle's. Linear maps change only the constant."""
    problem, rng, found = problem_of(model.statements), np.random.default_rng(0), []
    for _ in range(2):
        density, x, tau = g.substitute([problem.log_density, model[name], model["tau"]], some_values(problem, rng))
        found.append([float(density), oracle(x.value, float(tau)) - float(tau)])
    return np.diff(found, axis=0)[0]


CHAIN = np.eye(6, k=1) + np.eye(6, k=-1)
SECOND = np.diff(np.eye(6), 2, axis=0)
APART = np.outer(*[[1, 1, 0, 1, 1, 1]] * 2)
MAPS = {
    "chain": (CHAIN, 5),
    "doubled": (2 * CHAIN, 5),
    "weighted": (CHAIN * np.add.outer(np.arange(6), np.arange(6)), 5),
    "two components and an island": (CHAIN * APART, 3),
    "the same, weighted": (CHAIN * APART * np.add.outer(np.arange(6), np.arange(6)), 3),
    "second differences": (-SECOND.T @ SECOND * (1 - np.eye(6)), 5),
}


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("rows", [0, 2])
def test_intrinsic_fields_have_the_density_of_geobugs(name, rows):
    weights, rank = MAPS[name]
    relation = (
        "s[1:2, 1:6] ~ mv.car(adj[], w[], num[], tau * S)" if rows else "s[] ~ car.normal(adj[], w[], num[], tau)"
    )
    model = ig.from_bugs(f"model {{ tau ~ dexp(1)  {relation} }}", ARRAYS | neighbours(weights))

    def oracle(s, tau):
        s, between = np.atleast_2d(s), np.array(ARRAYS["S"]) if rows else np.eye(1)
        assert np.allclose(s.sum(1), 0) and not s[:, ~weights.any(1)].any()
        squares = np.trace(between @ s @ (np.diag(weights.sum(1)) - weights) @ s.T)
        return 0.5 * rank * len(s) * np.log(tau) - 0.5 * tau * squares

    assert np.isclose(*changes(model, "s", oracle))
    assert problem_of(model.statements).dimension == 1 + max(rows, 1) * (weights.any(1).sum() - 1)


def test_the_proper_field_is_the_multivariate_normal_of_geobugs():
    m, weights = 1 / CHAIN.sum(1), CHAIN / CHAIN.sum(1, keepdims=True)
    program = """model { tau ~ dexp(1)  s[1:6] ~ car.proper(mu[], w[], adj[], num[], M[], tau, 0.7)
        least <- min.bound(w[], adj[], num[], M[])  most <- max.bound(w[], adj[], num[], M[]) }"""
    data = neighbours(weights) | {"M": m, "mu": np.arange(6)}
    model, covariance = ig.from_bugs(program, data), np.linalg.solve(np.eye(6) - 0.7 * weights, np.diag(m))

    def oracle(s, tau):
        return stats.multivariate_normal(np.arange(6), covariance / tau).logpdf(s)

    assert np.isclose(*changes(model, "s", oracle))
    assert np.isclose(*changes(ig.from_bugs(program, data | {"s": np.ones(6)}), "s", oracle))
    np.testing.assert_allclose([model["least"].value, model["most"].value], [-1, 1])


def test_the_exponential_field_has_the_correlations_of_geobugs():
    x, y = np.random.default_rng(0).random((2, 4))
    model = ig.from_bugs("model { tau ~ dexp(1)  s[1:4] ~ spatial.exp(x[], x[], y[], tau, 2, 1.5) }", {"x": x, "y": y})
    correlation = np.exp(-((2 * np.hypot(x - x[:, None], y - y[:, None])) ** 1.5))
    assert np.isclose(*changes(model, "s", lambda s, tau: stats.multivariate_normal(x, correlation / tau).logpdf(s)))
