"""Fitted programs, against closed forms, quadrature and the same models written by hand."""

import pickle

import numpy as np
import pytest
from frontends.programs.idioms import IDIOMS
from scipy import stats

import integrand as ig

Y = np.array([[3.1, 2.2, 2.9], [5.0, 4.4, np.nan], [1.2, 2.5, 1.9], [4.0, 3.1, 3.3]])
GROUPS = """model {
  for (j in 1:3) { for (i in 1:4) { y[i, j] ~ dnorm(m[i], tau);  again[i, j] ~ dnorm(m[i], tau) } }
  for (i in 1:5) { m[i] ~ dnorm(mu, pow(spread, -2)) }
  mu ~ dnorm(0, 1.0E-6);  tau ~ dgamma(0.001, 0.001);  spread ~ dunif(0, 10);  gap[2] <- m[2] - m[1]
}"""


@pytest.fixture(scope="module")
def groups():
    return ig.from_bugs(GROUPS, {"y": Y}, inits="list(tau = 1, m = c(1, 1, NA, 1, 1), spread = -1)").fit(seed=1)


@pytest.mark.slow
def test_the_planner_treats_a_program_as_it_does_the_model_written_by_hand(groups):
    m = ig.Model()
    mu, spread = m.param("mu", ig.Normal(0, 1000)), m.param("spread", ig.Uniform(0, 10))
    tau, means = m.param("tau", ig.Gamma(0.001, 0.001)), m.param("m", ig.Normal(mu, spread), 4)
    m.observe("y", ig.Normal(means[:, None], tau**-0.5), Y)
    by_hand = m.fit(seed=1)
    assert groups.method == by_hand.method == "grid"
    assert groups.mean("spread") == pytest.approx(by_hand.mean("spread"), rel=1e-4)
    assert float(groups.log_evidence()) == pytest.approx(float(by_hand.log_evidence()), abs=1e-4)
    assert groups.dic().value == pytest.approx(by_hand.dic().value, abs=0.3)


def test_every_node_has_the_shape_and_the_numbering_of_the_program(groups):
    assert groups["again"].shape == groups["y"].shape == (4000, 4, 3)
    assert np.isnan(groups["gap"][:, 0]).all()
    np.testing.assert_allclose(groups["gap"][:, 1], groups["m"][:, 1] - groups["m[1]"])
    assert (groups["y"][:, 0, 0] == 3.1).all() and groups["y[2,3]"].std() > 0.3
    densities = stats.norm.logpdf(Y, groups["m"][:, :4, None], groups["tau"][:, None, None] ** -0.5)
    np.testing.assert_allclose(groups["deviance"], -2 * np.nansum(densities, (1, 2)))


@pytest.mark.slow
def test_a_saved_fit_answers_as_the_original_did(groups, tmp_path):
    groups.save(tmp_path / "fit")
    loaded = ig.load(tmp_path / "fit")
    assert str(loaded) == str(groups)
    for name in ("again", "gap", "deviance"):
        np.testing.assert_array_equal(loaded[name], groups[name])


def test_a_model_can_be_sent_to_another_process_with_its_starts():
    model = pickle.loads(
        pickle.dumps(ig.from_bugs(GROUPS, {"y": Y}, inits=[{"tau": 2}, "list(tau = 3) list(tau = 4)"]))
    )
    assert model.starts == {"tau": 2} and "mu" in model.shown()


def test_labels_are_drawn_from_one():
    program = "model { k ~ dcat(w[])  y ~ dnorm(centre[k], 1) }"
    post = ig.from_bugs(program, {"w": [1, 3], "centre": [0, 1], "y": 0.5}).fit(seed=1)
    assert set(post["k"]) == {1, 2} and post.mean("k") == pytest.approx(1.75)


def test_a_dirichlet_stays_conjugate_under_dcat():
    program = "model { p[1:3] ~ ddirch(a[])  for (i in 1:4) { y[i] ~ dcat(p[]) } }"
    post = ig.from_bugs(program, {"a": [1, 1, 1], "y": [1, 3, 3, 2]}).fit(seed=1)
    assert post.method == "exact"
    np.testing.assert_allclose(post.mean("p"), [2 / 7, 2 / 7, 3 / 7])


def test_a_missing_label_is_imputed_from_one():
    post = ig.from_bugs("model { for (i in 1:2) { y[i] ~ dcat(w[]) } }", {"w": [1, 1], "y": [2, np.nan]}).fit(seed=1)
    assert set(post["y"][:, 0]) == {2} and set(post["y"][:, 1]) == {1, 2}


RATES = np.linspace(1e-6, 30, 60_001)
LIFETIMES = "model {{ r ~ dgamma(2, 1)  for (i in 1:2) {{ t[i] ~ dexp(r) {} }} }}"


@pytest.mark.parametrize(
    ("bounds", "data", "likelihood"),
    [
        ("T(1, )", {"t": [1.5, np.nan]}, RATES * np.exp(-0.5 * RATES)),
        ("I(c[i], )", {"t": [1.5, np.nan], "c": [np.nan, 2]}, RATES * np.exp(-3.5 * RATES)),
        ("C(1, 2)", {"t": [5, np.nan]}, RATES * np.exp(-5 * RATES) * (np.exp(-RATES) - np.exp(-2 * RATES))),
        ("I(1, )", {}, np.exp(-2 * RATES)),
        ("k[i] ~ dinterval(t[i], 2)", {"t": [1.5, np.nan], "k": [0, 1]}, RATES * np.exp(-3.5 * RATES)),
    ],
)
def test_truncation_renormalises_and_censoring_does_not(bounds, data, likelihood):
    post = ig.from_bugs(LIFETIMES.format(bounds), data).fit(seed=1)
    assert post.mean("r") == pytest.approx(np.average(RATES, weights=stats.gamma.pdf(RATES, 2) * likelihood), rel=1e-4)


def test_dsum_splits_a_total_of_counts_or_of_real_numbers():
    program = """model { for (i in 1:3) {
      a[i] ~ dbin(0.7, 6)  b[i] ~ dpois(2)  n[i] ~ dsum(a[i], b[i])
      u[i] ~ dnorm(0, 1)  v[i] ~ dnorm(1, 0.25)  w[i] ~ dsum(u[i], v[i]) } }"""
    post, a = ig.from_bugs(program, {"n": [3, 9, np.nan], "w": [6, 1, np.nan]}).fit(seed=1), np.arange(7)
    weights = stats.binom.pmf(a, 6, 0.7) * stats.poisson.pmf([[3], [9]] - a, 2)
    assert post.mean("a") == pytest.approx([*(weights @ a / weights.sum(1)), 4.2], abs=0.1)
    assert post.mean("v") == pytest.approx([5, 1, 1])
    np.testing.assert_array_equal(post["a"] + post["b"], post["n"])


def test_dinterval_leaves_out_the_lower_end_of_a_count():
    post = ig.from_bugs("model { n ~ dpois(3)  k ~ dinterval(n, cuts[]) }", {"k": 1, "cuts": [2, 4]}).fit(seed=1)
    assert set(post["n"]) == {3, 4}


@pytest.mark.parametrize(
    "relation",
    [
        "z <- 0  z ~ dpois(-loglik)",
        "z <- 1  z ~ dbern(exp(loglik))",
        "z <- 0  z ~ dloglik(loglik)",
        "z ~ dloglik(loglik)",
    ],
)
def test_the_tricks_add_a_log_likelihood_even_without_their_constant(relation):
    post = ig.from_bugs(f"model {{ m ~ dnorm(0, 1)  loglik <- 3 - pow(m - 2, 2) / 2  {relation} }}").fit(seed=1)
    assert (post.mean("m"), post.std("m")) == pytest.approx((1, 0.5**0.5), rel=1e-4)


def test_a_one_under_a_step_is_a_constraint():
    post = ig.from_bugs("model { m ~ dnorm(0, 1)  one <- 1  one ~ dbern(step(m - 1)) }").fit(seed=1)
    assert post.mean("m") == pytest.approx(stats.truncnorm.mean(1, np.inf), rel=1e-4)


def test_a_data_block_is_computed_first():
    program = "var z[2]; data { for (i in 1:2) { z[i] <- 2 * y[i] } } model { m ~ dflat()  z[2] ~ dnorm(m, 1) }"
    assert ig.from_bugs(program, {"y": [1, 2]}).fit(seed=1).mean("m") == pytest.approx(4)


@pytest.mark.slow
def test_a_state_space_with_forecasts_is_integrated_out():
    post = ig.from_bugs(*IDIOMS["growing_population"](4)).fit(seed=1)
    assert post.method == "grid" and np.all(np.diff(post.std("logN")[-4:]) > 0)


@pytest.mark.parametrize(
    ("relations", "y", "note"),
    [
        ("y[i] ~ dnorm(m, 1) I(0, )", [1, 2], "No value of y is NA"),
        ("y[i] ~ dnorm(b[i], 1);  b[i] ~ dnorm(m, 1) I(0, )", [1, 2], "The bounds of b were read as censoring"),
        ("y[i] ~ dnorm(m, 1) I(0, )", [1, np.nan], None),
        ("y[i] ~ dnorm(b[i] + m, 1);  b[i] ~ dnorm(0, 1) I(0, )", [1, 2], None),
    ],
)
def test_censoring_is_noted_where_truncation_may_have_been_meant(relations, y, note):
    model = ig.from_bugs(f"model {{ m ~ dnorm(0, 1);  for (i in 1:2) {{ {relations} }} }}", {"y": y})
    assert [line.startswith(note) for line in model.notes() if "T(,)" in line] == [True] * bool(note)


@pytest.mark.parametrize("outcome", ["y[i] ~ dbern(step(z[i]))", "y[i] ~ dbern(z[i] > 0)", "y[i] ~ dinterval(z[i], 0)"])
def test_the_signs_of_latent_normals_make_a_probit(outcome):
    x, y = np.linspace(-2, 2, 40), (np.random.default_rng(0).normal(np.linspace(-2, 2, 40)) > 0).astype(int)
    program = f"model {{ for (i in 1:40) {{ z[i] ~ dnorm(b * x[i], 1);  {outcome} }}  b ~ dnorm(0, 0.25) }}"
    post, b = ig.from_bugs(program, {"x": x, "y": y}).fit(seed=1), np.linspace(-2, 6, 2001)
    density = stats.norm.pdf(b, 0, 2) * stats.norm.cdf(b[:, None] * x * (2 * y - 1)).prod(1)
    assert post.method == "grid" and post.mean("b") == pytest.approx(np.average(b, weights=density), rel=1e-4)
    assert np.array_equal(post["z"] > 0, np.tile(y, (4000, 1)))
    assert not any("priors" in note or "T(,)" in note for note in post.notes())


def test_a_note_on_a_missing_mean_counts_elements_from_one():
    program = "model { for (i in 1:2) { y[i] ~ dnorm(b[i], 1);  b[i] ~ dnorm(0, 1) }  ratio <- b[2] / b[1] }"
    assert "the density of b[1] is positive at 0" in str(ig.from_bugs(program, {"y": [1, 2]}).fit(seed=1))


@pytest.mark.parametrize(
    "record",
    ["one[i] ~ dbern(equals(round(z[i]), y[i]))", "one[i] ~ dbern(step(z[i] - y[i] + 0.5) * step(y[i] + 0.5 - z[i]))"],
)
def test_rounding_by_the_ones_trick_is_read_as_intervals(record):
    y, mu = np.round(np.random.default_rng(0).normal(1, 0.5, 30)), np.linspace(0, 2, 2001)
    program = f"model {{ for (i in 1:30) {{ z[i] ~ dnorm(mu, 4);  {record} }}  mu ~ dnorm(0, 1) }}"
    post = ig.from_bugs(program, {"y": y, "one": np.ones(30)}).fit(seed=1)
    masses = stats.norm.cdf(y + 0.5, mu[:, None], 0.5) - stats.norm.cdf(y - 0.5, mu[:, None], 0.5)
    assert post.mean("mu") == pytest.approx(np.average(mu, weights=stats.norm.pdf(mu) * masses.prod(1)), rel=1e-5)


def test_the_deviance_has_a_mean_where_an_indicator_picks_the_likelihood():
    program = """model { M ~ dbern(0.5);  rate ~ dgamma(2, 1);  p ~ dbeta(1, 1)
      for (i in 1:20) { one[i] ~ dbern((M * dpois(y[i], rate) + (1 - M) * p * pow(1 - p, y[i])) / 10) } }"""
    post = ig.from_bugs(program, {"y": np.arange(20) % 6 // 2 + (np.arange(20) == 7) * 5, "one": np.ones(20)}).fit(
        seed=1
    )
    assert post.mean("deviance") == pytest.approx(post["deviance"].mean(), abs=0.15)


def test_a_median_far_below_its_interval_s_width_keeps_its_digits():
    post = ig.from_bugs("model { x ~ dlnorm(0, 0.04) }", {}).fit(seed=1)
    assert str(post).splitlines()[1].split()[1:3] == ["1", f"{stats.lognorm.ppf(0.025, 5):.3g}"]
