"""The models that are found in programs, and their fits.

The log densities in tests/data/stan-idioms.json, which have no Jacobians, were computed by stanli.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from frontends.programs.stan.idioms import DATA, IDIOMS, program
from scipy import stats

import integrand as ig
from integrand import graph as g
from integrand.cli import main

REFERENCE = json.loads((Path(__file__).parents[3] / "data" / "stan-idioms.json").read_text())
Y = np.array(DATA["y"])


def log_density(model, points):
    """In the program's own parameters, of which a Cholesky factor is not itself an unknown."""
    values, log_jacobian = {}, 0
    for name, point in points.items():
        x, point = model[name], np.array(point)
        if x.applies(g.cholesky):
            values[x.args[0]] = point @ point.swapaxes(-1, -2)
            powers = np.arange(x.shape[-1], 0, -1) - np.allclose((point**2).sum(-1), 1)
            log_jacobian = log_jacobian + np.log(np.diagonal(point, 0, -2, -1)) @ powers
            continue
        unknowns = g.variables(x)  # in which it is linear, with orthonormal columns
        for unknown, slope in zip(
            unknowns, zip(*(g.gradient((x * row).sum(), unknowns) for row in point), strict=True), strict=True
        ):
            values[unknown] = np.array([part.value for part in slope])
    return sum(g.evaluate([f.log_density for s in model.statements for f in s.factors], values)) + log_jacobian


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_has_stans_density_and_its_parts_have_their_roles(name):
    code, roles = IDIOMS[name]
    model, (points, expected) = ig.from_stan(code, DATA), REFERENCE[name]
    assert np.ptp(log_density(model, points) - expected) < 1e-8
    assert np.ptp(model.log_density(points) - expected) < 1e-8
    priors = [s.distribution.family for s in model.statements if s.kind == "param"]
    others = [
        s.name.split()[0] if s.data is not None else "term" for s in model.statements if s.factors and not s.unknowns
    ]
    assert " ".join([*priors, "|", *others]) == roles


def test_the_older_syntax_means_the_same():
    old = """functions { real total(real[] x) { return sum(x); } }
    data { int N; real y[N]; int<lower=0> k[N]; }  # a comment
    parameters { real m; real<lower=0> s[2]; }
    model { real t; t <- if_else(m<-1, 0, fabs(m)); increment_log_prob(normal_log(y, t, total(s)));
      increment_log_prob(normal_ccdf_log(1, m, 1) + log(normal_cdf(1, m, 2))); }"""
    point = {"m": 0.3, "s": [0.5, 1]}
    expected = stats.norm.logpdf(Y, 0.3, 1.5).sum() + stats.norm.logsf(1, 0.3) + stats.norm.logcdf(1, 0.3, 2)
    assert ig.from_stan(old, DATA).log_density(point) == pytest.approx(expected)


GENERATED = """generated quantities {
  array[N] real again = normal_rng(rep_vector(m, N), 1); int which = categorical_rng([0.2, 0.8]');
  vector[2] chosen = [0, 0]'; real above = normal_rng(0, 1); real after = 2 * m;
  chosen[which] = m; while (above < m) above = normal_rng(0, 1); real unused = hypergeometric_1F0(1, m);
  int count = poisson_rng(3); real total; vector[40] walk; walk[1] = m;
  { vector[count] parts; for (i in 1:count) parts[i] = 1; total = sum(parts); }
  for (t in 2:40) walk[t] = normal_rng(walk[t - 1], 1); }"""
CONJUGATE = program("real m;", "m ~ normal(0, 2); for (i in 1:N) y[i] ~ normal(m, 1);") + GENERATED


@pytest.fixture(scope="module")
def conjugate():
    return ig.from_stan(CONJUGATE, DATA).fit(seed=1)


def test_a_conjugate_program_is_exact_and_has_evidence(conjugate):
    assert conjugate.method == "exact"
    assert conjugate.mean("after") == pytest.approx(2 * Y.sum() / 12.25)
    assert conjugate.log_evidence().value == pytest.approx(stats.multivariate_normal(cov=np.eye(12) + 4).logpdf(Y))


def test_generated_quantities_follow_their_distributions(conjugate):
    """Each test fails by chance on one seed in a million."""
    which = conjugate["which"]
    assert stats.kstest((conjugate["again"] - conjugate["m"][:, None]).ravel(), "norm").pvalue > 1e-6
    assert stats.binomtest(int((which == 2).sum()), len(which), 0.8).pvalue > 1e-6
    np.testing.assert_array_equal(conjugate["chosen"], np.eye(2)[which - 1] * conjugate["m"][:, None])
    assert stats.kstest(stats.norm.sf(conjugate["above"]) / stats.norm.sf(conjugate["m"]), "uniform").pvalue > 1e-6
    assert stats.kstest(np.diff(conjugate["walk"]).ravel(), "norm").pvalue > 1e-6
    np.testing.assert_array_equal(conjugate["total"], conjugate["count"])
    with pytest.raises(ig.ModelError, match=r"unused was not computed.*line \d+.*hypergeometric_1F0"):
        conjugate["unused"]


def test_draws_that_do_not_feed_a_recurrence_stay_expressions():
    rows = "real level = m; for (t in 1:(20 * i)) { z[i, t] = normal_rng(normal_rng(level, 0.6), 0.8); level += t; }"
    extra = f"generated quantities {{ matrix[2, 40] z; for (i in 1:2) {{ {rows} }} }}"
    model = ig.from_stan(program("real m;", "m ~ normal(0, 1);") + extra, DATA)
    assert all(s.distribution.has_closed_forms for s in model.statements if s.distribution)
    post = model.fit(seed=1)
    noise = post["z"] - post["m"][:, None, None] - np.arange(40).cumsum()
    assert np.isnan(noise[:, 0, 20:]).all()
    assert stats.kstest(np.diff(noise[:, 1])[:, ::2].ravel() / np.sqrt(2), "norm").pvalue > 1e-6
    assert stats.kstest(noise[:, 0, :20].ravel(), "norm").pvalue > 1e-6


def test_a_recurrence_may_read_draws_that_it_does_not_feed():
    code = """parameters { real a; } model { a ~ normal(0, 1); } generated quantities {
      vector[100] u; real most = 0; for (i in 1:100) { u[i] = normal_rng(a, 1); if (u[i] > most) most = u[i]; }
      vector[100] ties = sort_asc(floor(u)); }"""
    model = ig.from_stan(code)
    assert not any("results of" in statement.name for statement in model.statements)
    post = model.fit(seed=1, draws=50)
    np.testing.assert_array_equal(post["most"], np.maximum(post["u"].max(1), 0))
    np.testing.assert_array_equal(post["ties"], np.sort(np.floor(post["u"])))


def test_a_saved_fit_answers_as_the_original_did(conjugate, tmp_path):
    conjugate.save(tmp_path / "fit")
    loaded = ig.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded["again"], conjugate["again"])
    np.testing.assert_array_equal(loaded["walk"], conjugate["walk"])
    assert str(loaded) == str(conjugate)


@pytest.mark.slow
def test_a_saved_fit_opens_in_a_process_that_has_read_no_program(conjugate, tmp_path):
    conjugate.save(tmp_path / "fit")
    code = "import sys, integrand as ig; print(ig.load(sys.argv[1])['above'].sum())"
    assert float(subprocess.check_output([sys.executable, "-c", code, tmp_path / "fit"])) == conjugate["above"].sum()


def test_there_is_no_evidence_where_a_bound_cuts_a_prior():
    cut, whole = (program("real<lower=0> m;", f"m ~ normal(0, 1) {end}; y ~ normal(m, 1);") for end in ("", "T[0, ]"))
    with pytest.raises(ig.ModelError, match="declared bounds"):
        ig.from_stan(cut, DATA).fit(seed=1).log_evidence()
    m = np.linspace(0, 5, 5001)
    expected = np.trapezoid(stats.halfnorm.pdf(m) * stats.norm.pdf(Y, m[:, None]).prod(1), m)
    assert ig.from_stan(whole, DATA).fit(seed=1).log_evidence().value == pytest.approx(np.log(expected), abs=1e-5)


def test_the_bounds_of_a_transformed_parameter_cut_the_posterior():
    code = program("real m;", "m ~ normal(0, 1);", transformed="real<lower=1> x = 1 + m;")
    assert ig.from_stan(code, DATA).fit(seed=1).mean("m") == pytest.approx(stats.halfnorm.mean(), rel=1e-4)


def test_the_command_reads_included_files_and_writes_cmdstans_columns(tmp_path):
    (tmp_path / "half.stan").write_text("real half(real x) { return x / 2; }")
    extra = "generated quantities { matrix[2, 2] t = [[1, 2], [half(m), 4]]; }"
    (tmp_path / "m.stan").write_text(program("real m;", "y ~ normal(m, 1);", "\n#include half.stan\n") + extra)
    (tmp_path / "d.json").write_text(json.dumps(DATA))
    arguments = ["run", tmp_path / "m.stan", tmp_path / "d.json", "--seed", 1, "--output", tmp_path / "out"]
    assert CliRunner().invoke(main, [*map(str, arguments)]).exit_code == 0
    heading, *rows = re.sub("#.*\n", "", (tmp_path / "out" / "output_4.csv").read_text()).splitlines()
    table = np.loadtxt(rows, delimiter=",")
    assert heading == "m,t.1.1,t.2.1,t.1.2,t.2.2"
    assert table.shape == (1000, 5)
    np.testing.assert_array_equal(table[:, 2], table[:, 0] / 2)


def test_a_field_with_a_soft_constraint_has_the_normal_posterior_that_it_should():
    model = "target += -0.5 * dot_self(u[{1, 1}] - u[{2, 3}]); sum(u) ~ normal(0, 0.5); y ~ normal(u[group], 1);"
    post = ig.from_stan(program("vector[3] u;", model), DATA).fit(seed=1)
    gaps, design = np.array([[1, -1, 0], [1, 0, -1]]), np.eye(3)[np.array(DATA["group"]) - 1]
    covariance = np.linalg.inv(gaps.T @ gaps + 4 + design.T @ design)
    assert "ICAR" in repr(post.model)
    np.testing.assert_allclose(post.mean("u"), covariance @ design.T @ Y)
    np.testing.assert_allclose(post.std("u"), np.sqrt(np.diag(covariance)))


def test_a_scaled_field_is_centred_without_changing_the_posterior():
    code = program(
        "sum_to_zero_vector[3] z; real<lower=0> s;",
        "s ~ lognormal(0, 0.5); target += -dot_self(z[{1, 1}] - z[{2, 3}]); y ~ normal(s * z[group], 1);",
    )
    model = ig.from_stan(code, DATA)
    gaps, design = np.array([[1, -1, 0], [1, 0, -1]]), np.eye(3)[np.array(DATA["group"]) - 1]
    s, prior = np.linspace(0.01, 15, 1500), np.linalg.pinv(2 * gaps.T @ gaps)
    covariances = np.eye(12) + s[:, None, None] ** 2 * (design @ prior @ design.T)
    solved = np.linalg.solve(covariances, Y)
    weights = stats.lognorm.pdf(s, 0.5) * np.exp(-0.5 * (solved @ Y + np.linalg.slogdet(covariances)[1]))
    expected = (weights * s) @ solved @ design @ prior / weights.sum()
    np.testing.assert_allclose(model.fit(seed=1).mean("z"), expected, 1e-4)
    post = model.fit(seed=1, method="nuts")
    assert "centred" in post.explain()
    np.testing.assert_allclose(post.mean("z"), expected, atol=4 * post.std("z").max() / np.sqrt(1000))


def test_tuples_are_read_passed_returned_and_unpacked():
    code = """functions {
      tuple(real, tuple(int, vector)) split(tuple(real, vector) t) { return (twice(t.1), (size(t.2), -t.2)); }
      real twice(real x) { return 2 * x; } }
    data { array[2] tuple(real, vector[2]) pairs; }
    transformed data { real a; tuple(int, vector[2]) b; real c = 7; (a, b) = split(pairs[2]); (a, c) = (c, a); }
    parameters { tuple(real, real<lower=0>) p; }
    model { target += a * p.1 + c * p.2 + b.1 + b.2[2] + split({(1.0, [0, 0]'), pairs[1]}[2]).1; }"""
    pairs = [{"1": 1, "2": [2, 3]}, {"1": 4, "2": [5, 6]}]
    for data in (json.dumps({"pairs": pairs}), {"pairs": [tuple(pair.values()) for pair in pairs]}):
        assert ig.from_stan(code, data).log_density({"p.1": 10, "p.2": 100}) == 70 + 800 + 2 - 6 + 2


def test_censored_and_exact_values_are_one_likelihood():
    rows = "if (y[i] > 1) target += normal_lccdf(y[i] | m, 1); else y[i] ~ normal(m, 1);"
    post = ig.from_stan(program("real m;", f"m ~ normal(0, 2); for (i in 1:N) {rows}"), DATA).fit(seed=1)
    same = ig.Model()
    same.observe("y", ig.Normal(same.param("m", ig.Normal(0, 2)), 1), ig.censored(Y, right=Y > 1))
    assert 0 < np.mean(Y > 1) < 1
    np.testing.assert_allclose(post.loo("y").pointwise, same.fit(seed=1).loo("y").pointwise)
    assert post.predict("y").shape == (4000, 12)


def test_a_tail_beside_a_density_of_the_same_datum_is_not_censoring():
    model = ig.from_stan(program("real m;", "target += normal_lpdf(y | m, 1) + normal_lcdf(y | m, 2);"), DATA)
    assert [s.kind for s in model.statements] == ["param", "observe", "factor"]


def test_a_programs_own_density_is_scored_but_gives_no_evidence():
    own = "real own_lpdf(real y, real m) { if (y > m) return m - y - log(2); return y - m - log(2); }"
    posts = [
        ig.from_stan(program("real m;", f"m ~ normal(0, 2); for (i in 1:N) y[i] ~ {law};", own), DATA).fit(seed=1)
        for law in ("own(m)", "double_exponential(m, 1)")
    ]
    np.testing.assert_allclose(*(post.loo("y").pointwise for post in posts), atol=0.01)
    with pytest.raises(ig.ModelError, match="constant"):
        posts[0].log_evidence()


@pytest.mark.parametrize(
    ("rows", "observed"),
    [
        ("if (k[i] == 0) target += log(0.5 + 0.5 * exp(-s)); else k[i] ~ poisson(s);", []),
        ("{ int n = k[i]; if (n < 1) { 1 ~ bernoulli(exp(-s)); continue; } k[i] ~ poisson(s); }", []),
        ("if (k[i] != 1) k[i] ~ poisson(s);", ["k"]),  # as if 1 marked a gap
        ("if (y[i] > 0) k[i] ~ poisson(s); else target += -s;", ["k"]),
    ],
)
def test_rows_that_their_own_values_select_are_not_taken_for_data(rows, observed):
    model = ig.from_stan(program("real<lower=0> s;", f"for (i in 1:N) {rows}"), DATA)
    assert [s.name for s in model.statements if s.kind == "observe"] == observed


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ("for (j in 1:3) for (i in 1:2) r[i, j] ~ normal(m * i, j);", (("1", "2"), ("1", "2", "3"))),
        ("for (i in 1:2) for (j in (i + 1):3) r[3 - i, j] ~ normal(m, 1);", (("1, 3", "2, 2", "2, 3"),)),
    ],
)
def test_a_likelihood_has_the_shape_or_the_subscripts_of_its_data(rows, labels):
    r = np.arange(6.0).reshape(2, 3)
    data = ig.from_stan(f"data {{ matrix[2, 3] r; }} parameters {{ real m; }} model {{ {rows} }}", {"r": r}).statement(
        "r"
    )
    assert data.labels == labels
    np.testing.assert_array_equal(data.data, r if len(labels) > 1 else [2, 4, 5])


def test_loo_and_comparison_use_the_programs_log_lik():
    def fit(sd, data=DATA):
        code = program("real m;", f"m ~ normal(0, 2); target += log_sum_exp([normal_lpdf(y | m, {sd})]);")
        rows = f"vector[N] log_lik; for (i in 1:N) log_lik[i] = normal_lpdf(y[i] | m, {sd});"
        return ig.from_stan(f"{code} generated quantities {{ {rows} }}", data).fit(seed=1)

    exact = stats.norm.logpdf(Y, (Y.sum() - Y) / 11.25, np.sqrt(1 + 1 / 11.25))
    np.testing.assert_allclose((post := fit(1)).loo().pointwise, exact, atol=0.05)
    assert ig.compare({"a": post, "b": fit(2)}).loo["a"].elpd == post.loo("log_lik").elpd
    with pytest.raises(ig.DataError, match="different data"):
        ig.compare({"a": post, "b": fit(1, DATA | {"y": Y + 1})})


def test_a_comparison_is_an_integer_as_in_stan():
    program = "parameters { real x; } model { x ~ normal(0, 1); } generated quantities { int is_up = x > 0; }"
    post = ig.from_stan(program).fit(seed=1)
    np.testing.assert_array_equal(post["is_up"] + post["is_up"], 2 * (post["x"] > 0))
    assert post[post.model["x"] > 0].dtype == bool


def test_a_statement_may_begin_with_an_array():
    program = "parameters { real a; real b; } model { {} { {a, b} ~ normal(3, 2); } { {} } 5 ~ normal(a, 2); }"
    post = ig.from_stan(program, {}).fit(seed=1)
    assert (post.mean("a"), post.mean("b")) == pytest.approx((4, 3), abs=4 * max(post.mcse("a"), 1e-4))


@pytest.mark.slow
def test_an_intercept_beside_a_penalised_recurrence_can_be_summarised():
    """Following each path from the noise to the intercept would take too many coefficients."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(30, 13))
    program = """data { matrix[30, 13] x; vector[30] y; }
    parameters { real a0; vector[13] z; real<lower=0> t; real<lower=0> s; }
    transformed parameters { vector[13] a; a[1] = z[1]; for (i in 2:13) a[i] = a[i - 1] + t * z[i]; }
    model { z ~ normal(0, 1); t ~ cauchy(0, 1); y ~ normal(a0 + x * a, s); }"""
    post = ig.from_stan(program, {"x": x, "y": rng.normal(x @ rng.normal(size=13))}).fit(seed=1)
    row = post.summary("a0").to_dict()["a0"]
    assert row["median"] == pytest.approx(np.median(post["a0"]), abs=0.1 * post["a0"].std())


def test_an_empty_parameter_has_empty_draws(tmp_path):
    program = "data { int n; } parameters { real a; vector[3] b[n]; } model { a ~ normal(0, 1); }"
    post = ig.from_stan(program, {"n": 0}).fit(seed=1)
    post.save(tmp_path / "fit")
    assert post["b"].shape == ig.load(tmp_path / "fit")["b"].shape == (4000, 0, 3)


def test_a_search_through_data_leaves_generated_quantities_as_expressions():
    program = """data { int y[3, 12]; } parameters { real a; } model { a ~ normal(0, 1); }
    generated quantities { vector[3] b; for (i in 1:3) { int k = 1; while (y[i, k] == 0) k += 1; b[i] = k * a; } }"""
    post = ig.from_stan(program, {"y": np.arange(12) >= [[0], [5], [11]] * np.ones(1)}).fit(seed=1)
    assert post.std("b") == pytest.approx([1, 6, 12], rel=1e-12)
