import numpy as np
import pytest
import textbook
from scipy import stats

import integrand as ig

FIGURES = ["after", "2.5%", "97.5%"]


def normal_mean(prior, y=(1.0, 2.0, 3.0), **options):
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("mu", prior), 1), y)
    return m.fit(seed=1, **options)


@pytest.mark.parametrize(
    ("fit", "method", "tolerance"), [("auto", "auto", 0.04), ("auto", "refit", 1e-9), ("nuts", "auto", 0.2)]
)
def test_a_normal_prior_at_half_and_twice_its_precision(fit, method, tolerance):
    post = normal_mean(ig.Normal(0, 2), method=fit)
    frame = post.sensitivity("mu", post.model["mu"] > 2, method=method).to_frame()
    assert set(frame.method) == {"refitted" if method == "refit" else "reweighted"}
    for change, precision in (("weaker", 3.125), ("stronger", 3.5)):
        law, rows = stats.norm(6 / precision, precision**-0.5), frame.xs(change, level="change")
        assert list(rows[FIGURES].iloc[0]) == pytest.approx(law.ppf([0.5, 0.025, 0.975]), abs=tolerance)
        assert rows.after.iloc[1] == pytest.approx(law.sf(2), abs=tolerance / 4)


def test_a_uniform_prior_counts_as_two_observations():
    m = ig.Model()
    m.observe("y", ig.Binomial(10, m.param("p", ig.Uniform(0, 1))), 2)
    expected = [stats.beta(2 + a, 8 + a).ppf([0.5, 0.025, 0.975]) for a in (0.5, 2)]
    for method in ("reweight", "refit"):
        np.testing.assert_allclose(m.fit(seed=1).sensitivity(method=method).to_frame()[FIGURES], expected, atol=0.005)


def test_reweighting_a_hierarchy_agrees_with_refitting():
    m = ig.Model()
    mu, tau = m.param("mu", ig.Normal(0, 10)), m.param("tau", ig.HalfCauchy(5))
    schools = textbook.data("eight_schools")
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=8), schools["se"]), schools["y"])
    post = m.fit(seed=1)
    found, refitted = post.sensitivity(), post.sensitivity(method="refit")
    assert list(found.priors) == ["mu", "tau"]
    assert "reweighted" in set(found.to_frame().method)
    np.testing.assert_allclose(found.to_frame()["shift"], refitted.to_frame()["shift"], atol=0.04)
    assert "tau" in found.sensitive
    assert "30 largest of 40" in repr(found)


def test_priors_out_of_reach_of_the_draws_are_refitted():
    post = normal_mean(ig.HalfNormal(2), y=[0.1, -0.1])
    others = [ig.Normal(0, 2), ig.Normal(5, 0.1).truncated(0), ig.HalfNormal(1), ig.Uniform(0, 1)]
    frame = post.sensitivity(priors={"mu": others}).to_frame()
    assert list(frame.method) == ["refitted", "refitted", "reweighted", "reweighted"]
    inside = stats.truncnorm(0, 2**0.5, scale=0.5**0.5).median()
    assert list(frame.after) == pytest.approx([0, 500 / 102, stats.halfnorm(0, 3**-0.5).median(), inside], abs=0.01)
    assert "NO ANSWER" in repr(post.sensitivity(priors={"mu": others[0]}, method="reweight"))


def test_the_just_proper_rule_and_conflict():
    wide, wrong = (normal_mean(ig.Normal(*prior)).sensitivity() for prior in ((0, 10), (0, 0.4)))
    assert wide.priors["mu"].sd_ratio == pytest.approx(10 * np.sqrt(3.01))
    assert wide.priors["mu"].is_just_proper
    assert wide.sensitive == wide.conflicts == []
    assert wrong.sensitive == wrong.conflicts == ["mu"]
    assert not wrong.priors["mu"].is_just_proper
    assert stats.norm.isf(wrong.priors["mu"].conflict_p / 2) == pytest.approx(2 / np.sqrt(0.16 + 1 / 3), rel=0.15)


def test_an_improper_prior_can_only_be_replaced():
    post = normal_mean(ig.Flat())
    assert "no strength to vary" in repr(post.sensitivity())
    assert post.sensitivity(priors={"mu": ig.Normal(0, 1)}).rows[0]["after"] == pytest.approx(1.5, abs=0.02)
    with pytest.raises(ig.ModelError, match="another shape or kind"):
        post.sensitivity(priors={"mu": ig.Poisson(1)})
    with pytest.raises(ig.ModelError, match="no prior to vary"):
        post.sensitivity(priors=["y"])


def test_a_prior_on_listed_values_keeps_its_list():
    values, other = np.array([0.1, 0.5, 0.9]), np.array([0.8, 0.1, 0.1])
    m = ig.Model()
    m.observe("y", ig.Binomial(10, m.param("p", ig.Discrete(values, [0.2, 0.3, 0.5]))), 4)
    post, masses = m.fit(seed=1), other * stats.binom.pmf(4, 10, values)
    found = post.sensitivity(m["p"] < 0.3, priors={"p": ig.Discrete(values, other)}, method="refit")
    assert found.rows[0]["after"] == pytest.approx(masses[0] / masses.sum(), abs=0.005)
    with pytest.raises(ig.ModelError, match="same values"):
        post.sensitivity(priors={"p": ig.Discrete(values / 2, other)})


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_jeffreys_prior_put_in_place_of_another_is_derived(method):
    m = ig.Model()
    m.observe("y", ig.Binomial(20, m.param("p", ig.Beta(1, 1))), 0)
    m.observe("n", ig.Poisson(m.param("rate", ig.Gamma(2, 1))), [0, 1])
    post = m.fit(seed=1)
    (p,) = post.sensitivity("p", priors={"p": ig.Jeffreys(0, 1)}, method=method).rows
    (rate,) = post.sensitivity("rate", priors={"rate": ig.Jeffreys(0)}, method=method).rows
    assert p["after"] == pytest.approx(stats.beta.median(0.5, 20.5), rel=0.1)
    assert rate["after"] == pytest.approx(stats.gamma.median(1.5) / 2, rel=0.05)


def test_constant_elements_are_neither_sensitive_nor_narrow():
    m = ig.Model()
    m.observe("y", ig.MvNormal([0, 0], m.param("S", ig.LKJ(2, 2))), np.random.default_rng(0).normal(size=(30, 2)))
    found = m.fit(seed=1).sensitivity()
    assert set(found.sensitive) == {"S[0, 1]", "S[1, 0]"}
    assert found.priors["S"].sd_ratio > 2


@pytest.mark.parametrize(("sd", "conflicts"), [(0.3, []), (0.003, ["t"])])
def test_a_vague_gamma_is_wide_and_conflicts_only_where_it_pulls(sd, conflicts):
    m = ig.Model()
    m.observe("y", ig.Normal(0, m.param("t", ig.Gamma(0.001, 0.001)) ** -0.5), sd * np.array([1, -1, 0.5, -1.5, 1]))
    found = m.fit(seed=1).sensitivity()
    assert found.priors["t"].is_just_proper
    assert found.conflicts == conflicts


def test_a_proper_field_is_varied_through_its_sd():
    def fit(scale):
        m = ig.Model()
        u = m.param("u", ig.AR1(5, 0, 0.6, scale * m.param("s", ig.HalfNormal(1))))
        m.observe("y", ig.Normal(u, 0.5), [1, 2, 1, 0, -1])
        return m.fit(seed=1)

    rows = fit(1).sensitivity("s", priors=["u"], method="refit").rows
    assert [row["after"] for row in rows] == pytest.approx([fit(a**-0.5).quantile("s", 0.5) for a in (0.5, 2)], 1e-3)


def test_a_carried_prior_is_not_advised_a_replacement():
    m, n = ig.Model(), ig.Model()
    mu, tau = m.param("mu", ig.Normal(0, 10)), m.param("tau", ig.HalfNormal(8))
    m.observe("y", ig.Normal(mu, tau), [28, 8, -3, 7])
    n.observe("y", ig.Normal(*n.params(m.fit(seed=1).joint("mu", "tau"))), 12)
    text = repr(n.fit(seed=1).sensitivity())
    assert "Change the priors of the earlier model" in text
    assert "in its place" not in text
