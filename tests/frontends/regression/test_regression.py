"""Regressions against least squares, SciPy's densities, and their own saved copies."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formulaic import model_matrix
from scipy import special, stats

import integrand as ig
from integrand.codegen import compile_kernel, jit
from integrand.graph import gradient
from integrand.ir.statements import problem_of

ROWS = 120


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, s = rng.normal(size=ROWS), np.arange(ROWS) % 12
    eta = 0.5 + 0.4 * x + rng.normal(size=12)[s] / 2
    return pd.DataFrame({
        "x": x, "s": s, "e": rng.uniform(1, 3, ROWS), "year": rng.integers(1990, 2020, ROWS),
        "g": rng.choice(list("abc"), ROWS), "h": rng.choice(list("uv"), ROWS), "y": eta + rng.normal(size=ROWS),
        "count": rng.poisson(np.exp(eta)), "n": 30, "won": rng.integers(2, size=ROWS), "share": rng.beta(2, 3, ROWS),
    })  # fmt: skip


@pytest.mark.parametrize(
    "terms",
    ["x", "x * g", "g * h", "0 + g + h", "g:h", "g / x", "x:g", "(x + g + h)**2", "C(s):x + g * C(s)", "poly(x, 3)",
     "bs(x, df=5)", "np.log(e) + I(x**2)", "C(g, Sum) * x", "0 + x"],
)  # fmt: skip
def test_fitted_values_are_those_of_least_squares(table, terms):
    matrix = model_matrix(terms, table).to_numpy()
    model = ig.regression(f"y ~ {terms}", table, priors={"common": ig.Normal(0, 1e3)})
    post = model.fit(seed=1)
    fitted = matrix @ np.linalg.lstsq(matrix, table.y)[0]
    assert post.method == "grid"
    assert sum(model[name].size for name in model.shown()) == matrix.shape[1] + 1
    assert post.mean(model.mean_at(post, table[:7])) == pytest.approx(fitted[:7], abs=2e-3)


@pytest.mark.parametrize("terms", ["year * h", "year + I(year**2)", "I(1e9 + x * 1e-3)", "0 + g + year"])
def test_default_priors_leave_far_off_columns_their_coefficients(table, terms):
    y = 1e4 + table.y + 0.3 * (table.year - 2005) * (table.h == "v") + 0.02 * (table.year - 2005) ** 2
    matrix = model_matrix(terms, table)
    inverse = np.linalg.pinv(matrix - ("Intercept" in matrix) * matrix.mean(), rcond=1e-14)
    post = ig.regression(f"y ~ {terms}", table.assign(y=y)).fit(seed=1)
    found = np.hstack([post.mean(name) for name in post.model.shown() if name not in ("Intercept", "sigma")])
    own = slice(-len(found), None)
    errors = post.median("sigma") * np.linalg.norm(inverse, axis=1)
    assert np.all(np.abs(found - (inverse @ (y - ("Intercept" in matrix) * y.mean()))[own]) < 0.1 * errors[own])


A, B = 0.3, 0.05


@pytest.mark.parametrize(
    ("formula", "family", "link", "others", "density"),
    [
        ("y ~ x", "gaussian", "log", {"sigma": 2}, lambda t, eta: stats.norm.logpdf(t.y, np.exp(eta), 2)),
        ("y ~ x", "student_t", None, {"sigma": 2, "nu": 5}, lambda t, eta: stats.t.logpdf(t.y, 5, eta, 2)),
        ("se(y, e) ~ x", "gaussian", None, {}, lambda t, eta: stats.norm.logpdf(t.y, eta, t.e)),
        ("weighted(y, e) ~ x", "gaussian", None, {"sigma": 2}, lambda t, eta: t.e * stats.norm.logpdf(t.y, eta, 2)),
        ("h ~ x", "bernoulli", None, {}, lambda t, eta: stats.bernoulli.logpmf(t.h == "v", special.expit(eta))),
        ("g[b] ~ x", "bernoulli", "probit", {}, lambda t, eta: stats.bernoulli.logpmf(t.g == "b", special.ndtr(eta))),
        ("won ~ x", "binomial", "cloglog", {}, lambda t, eta: stats.bernoulli.logpmf(t.won, 1 - np.exp(-np.exp(eta)))),
        ("p(count, n) ~ x", "binomial", "identity", {}, lambda t, eta: stats.binom.logpmf(t["count"], 30, eta)),
        ("cbind(won, s) ~ x", "binomial", "identity", {}, lambda t, eta: stats.binom.logpmf(t.won, t.won + t.s, eta)),
        ("s ~ x + offset(log(e))", "poisson", None, {}, lambda t, eta: stats.poisson.logpmf(t.s, t.e * np.exp(eta))),
        ("s ~ x", "negativebinomial", "identity", {"alpha": 2}, lambda t, m: stats.nbinom.logpmf(t.s, 2, 2 / (2 + m))),
        ("e ~ x", "gamma", None, {"alpha": 2}, lambda t, eta: stats.gamma.logpdf(t.e, 2, scale=0.5 / eta)),
        ("share ~ x", "beta", "identity", {"kappa": 4}, lambda t, m: stats.beta.logpdf(t.share, 4 * m, 4 - 4 * m)),
    ],
)
def test_likelihood_is_scipys(table, formula, family, link, others, density):
    priors = {"Intercept": ig.Flat(), "x": ig.Flat()} | {name: ig.Flat(low=0) for name in others}
    found = ig.regression(formula, table, family, link, priors).log_density({"Intercept": A, "x": B, **others})
    assert found == pytest.approx(density(table, A + B * table.x).sum())


@pytest.mark.slow
def test_names_are_bambis(table):
    post = ig.regression("se(y, e) ~ x * g + T(h, 'v') + (x || s)", table).fit(seed=1)
    assert list(post.summary().to_dict()) == [
        "Intercept", "x", "g[b]", "g[c]", "T(h, 'v')[u]", "x:g[b]", "x:g[c]", "1|s_sigma", "x|s_sigma",
    ]  # fmt: skip
    assert list(post.summary("x|s").to_dict())[-1] == "x|s[11]"
    assert post.mean(post.model["x:g[c]"]) == post.mean("x:g")[1]
    assert "Groups: 12 of s." in repr(post) and "Reference levels: g = a and T(h, 'v') = v." in repr(post)


def test_awkward_names_are_columns(table):
    renamed = table.rename(columns={"y": "yield", "e": "Sepal.Length", "x": "dose (mg)", "g": "class"})
    model = ig.regression("I(yield^2) ~ log(Sepal.Length) + `dose (mg)` + {`dose (mg)` > 0} + C(class)", renamed)
    assert model.shown() == ["Intercept", "log(Sepal.Length)", "dose (mg)", "I(dose (mg) > 0)", "C(class)", "sigma"]
    assert ig.regression("y ~ . - g", table[["y", "x", "g", "e"]]).shown() == ["Intercept", "x", "e", "sigma"]


@pytest.mark.slow
def test_frames_of_every_kind_agree_and_count_dropped_rows(table):
    columns = {name: table[name].tolist() for name in ("y", "x", "g", "s")}
    columns["x"][3] = columns["g"][3] = columns["s"][5] = None
    formula = "y ~ x + g + (1 | s)"
    expected = ig.regression(formula, table.drop([3, 5])).fit(seed=1)["g"]
    for data in (columns, pd.DataFrame(columns), pd.DataFrame(columns).convert_dtypes(), pl.DataFrame(columns)):
        post = ig.regression(formula, data).fit(seed=1)
        assert post["g"] == pytest.approx(expected)
        assert "Dropped 2 rows with missing values (1 in x, 1 in g and 1 in s)" in repr(post)


def test_the_order_of_categories_is_kept(table):
    order = ["c", "unused", "a", "b"]
    for g in (pd.Categorical(table.g, order), pl.Series(table.g.tolist(), dtype=pl.Enum(order))):
        assert ig.regression("y ~ g", {"y": table.y, "g": g}).statement("g").labels == (("a", "b"),)


def test_priors_are_printed_and_replaced(table):
    priors = {"Intercept": ig.Normal(1, 0.5), "x": ig.Normal(0, 0.1)}
    post = ig.regression("se(y, e) ~ x", table, priors=priors).fit(seed=1)
    matrix = np.column_stack([np.ones(ROWS), table.x]) / table.e.to_numpy()[:, None]
    mean = np.linalg.solve(matrix.T @ matrix + np.diag([4, 100]), matrix.T @ (table.y / table.e) + [4, 0])
    assert post.method == "exact"
    assert [post.mean("Intercept"), post.mean("x")] == pytest.approx(mean)
    assert "Priors: Intercept ~ Normal(1, 0.5); x ~ Normal(0, 0.1)." in repr(post)


def test_collinear_columns_are_named(table):
    assert "The columns of x and I(2 * x) are" in " ".join(ig.regression("y ~ x + e + I(2 * x)", table).notes())


@pytest.mark.slow
@pytest.mark.parametrize("bar", ["|", "||"])
def test_new_groups_draw_from_the_population(table, bar):
    post = ig.regression(f"y ~ x + (x {bar} s)", table.assign(y=table.y + (table.s - 6) * (1 + table.x))).fit(seed=1)
    draws = post.predict(data={"x": [2, 2, 2, 2], "s": ["3.0", "new", "new", "other"]}, seed=1)
    a, b, rho = post["1|s_sigma"], 2 * post["x|s_sigma"], post["1,x|s_corr"] if bar == "|" else 0
    common, between = post["Intercept"] + 2 * post["x"], a**2 + b**2 + 2 * rho * a * b
    for residuals in (
        (draws[:, 0] - common - post["1|s"][:, 3] - 2 * post["x|s"][:, 3]) / post["sigma"],
        (draws[:, 1] - common) / np.sqrt(between + post["sigma"] ** 2),
        (draws[:, 1] - draws[:, 2]) / (np.sqrt(2) * post["sigma"]),
        (draws[:, 1] - draws[:, 3]) / np.sqrt(2 * between + 2 * post["sigma"] ** 2),
    ):
        assert stats.kstest(residuals, "norm").pvalue > 1e-6


@pytest.mark.slow
def test_a_loaded_fit_predicts_as_the_original_did(table, tmp_path):
    formula = "y ~ bs(x, df=4) + poly(e, 2) + cr(year, df=3) + cc(share, df=3) + scale(count) + S(g) + (1 | s:h)"
    post = ig.regression(formula, table).fit(seed=1)
    post.save(tmp_path / "fit")
    loaded, rows = ig.load(tmp_path / "fit"), table[:3].assign(s=[0, 1, 99])
    np.testing.assert_equal(loaded.model.recipe, post.model.recipe)
    assert np.array_equal(loaded.predict(data=rows, seed=2), post.predict(data=rows, seed=2))
    assert not np.array_equal(post.predict(data=rows), post.predict(data=rows))
    assert loaded[loaded.model.mean_at(loaded, table[:2])] == pytest.approx(
        post[post.model.mean_at(post, table)][:, :2]
    )


def test_fitted_curve_holds_the_others_typical(table):
    post = ig.regression("y ~ g + e + x + (1 | s)", table).fit(seed=1)
    column, x, mean, seen_x, seen_y = post.model.fitted_curve(post, "x")
    level = np.append(0, post.mean("g"))["abc".index(table.g.mode()[0])]
    expected = post.mean("Intercept") + level + post.mean("e") * table.e.median() + post.mean("x") * x
    assert post.mean(mean) == pytest.approx(expected)
    assert (column, list(seen_x), list(seen_y)) == ("x", list(table.x), list(table.y))


@pytest.mark.parametrize("term", ["icar(s)", "bym2(s)", "icar(s) + (1 | s)"])
def test_spatial_terms_reach_areas_without_data(table, term):
    """Area 12 has no rows, so only its neighbour, the highest of the rest, informs it."""
    graph = {area: [area + 1] for area in range(12)}
    post = ig.regression(f"y ~ {term}", table.assign(y=table.y + table.s), graph=graph).fit(seed=1)
    assert np.median(post.predict(data={"s": [0, 12]}, seed=1), axis=0) == pytest.approx([0.5, 11.5], abs=1.5)


def test_a_graph_may_be_given_in_several_forms(table):
    pairs = [(area, area + 1) for area in range(11)]
    for graph in (pairs, pd.DataFrame(pairs), ig.Graph(12, pairs), np.eye(12, k=1) + np.eye(12, k=-1)):
        statement = ig.regression("y ~ icar(s)", table, graph=graph).statement("icar(s)")
        assert statement.labels == (tuple(map(str, range(12))),)
        assert statement.distribution.graph.edges.tolist() == list(map(list, pairs))


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + (x || g)"])
def test_many_levels_never_become_a_dense_matrix(formula):
    """That would take 480 MB."""
    rng, rows = np.random.default_rng(1), 20_000
    data = {"x": rng.normal(size=rows), "y": rng.normal(size=rows), "g": pd.Categorical(np.arange(rows) % 3000)}
    tracemalloc.start()
    ig.regression(formula, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_tables_of_differing_sizes_share_their_code(table):
    """The density is compiled directly, since which other kernels a sampler needs depends on its path."""
    counts = []
    for rows in (112, 97, 80, 70, 119, 101):  # one that fills the vector lanes, one that does not, and more of each
        problem = problem_of(ig.regression("count ~ x + g + (1 | s)", table[:rows], "poisson").statements)
        density, unknowns = problem.log_density, list(problem.unknowns)
        compile_kernel([density, *gradient(density, unknowns)], unknowns)
        counts.append(len(jit._loaded))
    assert len(set(counts[1:])) == 1
