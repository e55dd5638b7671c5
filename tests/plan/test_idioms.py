"""Priors that are built by hand from simpler ones."""

import numpy as np
import pytest
from scipy import integrate, stats

import integrand as ig
from integrand import graph as g
from integrand.ir.problem import Factor, Problem
from integrand.ir.statements import problem_of
from integrand.plan.restating import restated

Y = np.array([0.3, -1.9, 2.4, 0.8])


def test_a_normal_that_is_used_only_by_its_size_is_a_half_normal_with_a_random_sign():
    m = ig.Model()
    m.observe("y", ig.Normal(0, abs(z := m.param("z", ig.Normal(0, 2)))), Y)
    post = m.fit(seed=1)

    def moment(power):
        return integrate.quad(lambda s: s**power * stats.halfnorm.pdf(s, 0, 2) * stats.norm.pdf(Y, 0, s).prod(), 0, 30)[
            0
        ]

    assert "the size of z" in post.explain()
    assert post.mean(abs(z)) == pytest.approx(moment(1) / moment(0), rel=5e-3)
    assert post.prob(z > 0) == pytest.approx(0.5, abs=0.01)
    assert float(post.log_evidence()) == pytest.approx(np.log(moment(0)), abs=1e-3)


def sticks():
    m = ig.Model()
    shares = m.param("v", ig.Beta(1, m.param("a", ig.Gamma(2, 1))), 3)
    weights = ig.concatenate([shares, [1]]) * ig.concatenate([[1], (1 - shares).cumprod()])
    m.observe("y", ig.Mixture(weights, ig.Normal(m.param("means", ig.Normal(0, 3), 4), 1)), Y)
    return problem_of(m.statements), shares


def test_sticks_that_are_broken_by_hand_keep_their_density():
    problem, shares = sticks()
    changed, (step,) = restated(problem)
    (weights,) = g.variables(step.definitions[shares])
    w = np.array([0.4, 0.1, 0.3, 0.2])
    others = {x: 0.5 + g.positions(x.shape) for x in problem.unknowns if x is not shares}
    new, v = g.evaluate_at([changed.log_density, step.definitions[shares]], others | {weights: w})
    (old,) = g.evaluate_at([problem.log_density], others | {shares: v})
    np.testing.assert_allclose(v, [0.4, 1 / 6, 0.6])
    assert new == pytest.approx(old - np.log(0.6 * 0.5))  # the lengths left before the second and third breaks


def test_shares_that_have_another_use_are_left_alone():
    problem, shares = sticks()
    problem = Problem(problem.unknowns.values(), [*problem.factors, Factor("more", "term", shares[0])])
    assert not restated(problem)[1]


def test_a_flat_log_scale_is_conjugate():
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("mu", ig.Flat()), ig.exp(log_sd := m.param("log_sd", ig.Flat()))), Y)
    post = m.fit(seed=1)
    assert post.method == "exact"
    assert post.median(log_sd) == pytest.approx(0.5 * np.log(4 * Y.var() / stats.chi2.median(3)), abs=1e-3)


def test_a_cholesky_factor_times_standard_normals_is_a_process():
    m, x, y = ig.Model(), np.arange(6.0), np.array([0.5, 1.1, 0.9, -0.4, -1.3, -0.2])
    z, length = m.param("z", ig.Normal(0, 1), 6), m.param("length", ig.Uniform(1.999, 2.001))
    m.observe("y", ig.Normal(np.linalg.cholesky(ig.exp(-abs(x - x[:, None]) / length)) @ z, 0.3), y)
    post, root = m.fit(seed=1), np.linalg.cholesky(np.exp(-abs(x - x[:, None]) / 2))
    assert "the process that z makes" in post.explain()
    assert post.mean(z) == pytest.approx(np.linalg.solve(root.T @ root + 0.09 * np.eye(6), root.T @ y), abs=2e-3)


@pytest.mark.parametrize(("extra", "weight", "family"), [(0, 1, ig.CAR), (1, 1, ig.MvNormal), (0, 2, ig.MvNormal)])
def test_a_dense_precision_over_neighbours_is_a_car(extra, weight, family):
    code = """data { matrix[5, 5] D, W; } parameters { real<lower=0> t; real<lower=0, upper=1> rho; vector[5] x; }
      model { t ~ gamma(2, 2); x ~ multi_normal_prec(rep_vector(1, 5), t * (D - rho * W)); }"""
    adjacency = weight * (np.eye(5, k=1) + np.eye(5, k=-1))
    counts, x = np.diag(adjacency.sum(1) + extra), np.sin(np.arange(5))
    problem, _ = restated(problem_of(ig.from_stan(code, {"D": counts, "W": adjacency}).statements))
    (prior,) = (factor for factor in problem.factors if factor.name == "x")
    (found,) = g.evaluate_at([prior.log_density], {y: {"t": 2, "rho": 0.7, "x": x}[y.name] for y in prior.variables})
    assert type(prior.distribution) is family
    cov = np.linalg.inv(2 * (counts - 0.7 * adjacency))
    assert found == pytest.approx(stats.multivariate_normal.logpdf(x, np.ones(5), cov))


@pytest.mark.slow
def test_expanded_effects_are_integrated_out_as_their_products():
    code = """data { vector[4] y; } parameters { real xi; real<lower=0> tau; vector[4] eta; } model {
      xi ~ normal(0, 2); tau ~ gamma(0.5, 0.5); eta ~ normal(0, inv_sqrt(tau)); y ~ normal(xi * eta, 1); }
      generated quantities { vector[4] effects = xi * eta; }"""
    post = ig.from_stan(code, {"y": Y}).fit(seed=1)

    def mass(power):  # |xi| / sqrt(tau) is half-Cauchy
        def density(sd):
            return stats.halfcauchy.pdf(sd, 0, 2) * stats.norm.pdf(Y, 0, np.hypot(1, sd)).prod()

        return integrate.quad(lambda sd: density(sd) * (sd**2 / (1 + sd**2)) ** power, 0, np.inf)[0]

    assert post.method == "grid"
    np.testing.assert_allclose(post["effects"].mean(0), Y * mass(1) / mass(0), atol=0.06)
    assert np.mean(post["xi"] > 0) == pytest.approx(0.5, abs=0.03)
