"""Gaussian processes and constrained fields, against dense linear algebra and importance sampling."""

import numpy as np
import pytest
from corpus.processes import PLACES, as_a_term, counts_model, declared
from numpy.testing import assert_allclose
from scipy import spatial, special, stats

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.planner import make_plan
from integrand.plan.preconditioning import preconditioned_target

pytestmark = pytest.mark.slow

POINTS = np.random.default_rng(1).random((450, 2))
SIGNAL = np.sin(5 * POINTS[:, 0]) * np.cos(4 * POINTS[:, 1])
Y = 2 + SIGNAL + 0.3 * np.random.default_rng(2).normal(size=450)


def correlations(count, length, nu=1.5):
    s = np.sqrt(2 * nu) * spatial.distance_matrix(POINTS[:count], POINTS[:count]) / length + 1e-12
    return 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s)


def kriged(covariances, log_prior, y, noise=0.3):
    """The evidence and the mean and sd at every point, for a mixture of normal priors of which y sees the start."""
    n, masses, moments = len(y), [], []
    for cov in covariances:
        seen = cov[:n, :n] + noise**2 * np.eye(n)
        gain = np.linalg.solve(seen, cov[:n]).T
        masses.append(stats.multivariate_normal(cov=seen).logpdf(y))
        moments.append([gain @ y, np.diag(cov) - np.sum(gain * cov[:, :n], 1) + (gain @ y) ** 2])
    mean, square = np.tensordot(special.softmax(np.add(masses, log_prior)), moments, 1)
    return special.logsumexp(np.add(masses, log_prior)), mean, np.sqrt(square - mean**2)


def assert_draws_match(draws, mean, sd):
    """Within five standard errors, for 1,500 effective draws."""
    assert np.abs((draws.mean(0) - mean) / sd).max() < 0.13
    assert_allclose(draws.std(0), sd, rtol=0.1)


@pytest.mark.parametrize(("count", "nu"), [(36, 0.8), (410, 1.5)], ids=["exact", "by neighbours"])
def test_kriging_with_an_unknown_length_and_an_intercept(count, nu, tmp_path):
    m = ig.Model()
    field = m.param("field", ig.Matern(POINTS[:count], 0.7, m.param("length", ig.Uniform(0.25, 0.45)), nu))
    surface = m.derive("surface", m.param("level", ig.Normal(0, 3)) + field)
    m.observe("y", ig.Normal(surface, 0.3), np.where(np.arange(count) < 30, Y[:count], np.nan))
    m.fit(seed=1).save(tmp_path / "fit")
    post = ig.load(tmp_path / "fit")
    nodes, weights = np.polynomial.legendre.leggauss(5)
    covariances = [9 + 0.49 * correlations(count, 0.35 + 0.1 * node, nu) for node in nodes]
    evidence, mean, sd = kriged(covariances, np.log(weights / 2), Y[:30])
    assert post.method == "grid"
    assert post.log_evidence().value == pytest.approx(evidence, abs=1e-4)
    assert_draws_match(post["surface"], mean, sd)
    assert any("Vecchia" in note for note in post.notes()) == (count > 400)


def test_a_sum_of_two_processes_is_integrated_out():
    m = ig.Model()
    length = m.param("length", ig.Uniform(0.25, 0.45))
    fields = [m.param(f"field {k}", ig.Matern(POINTS[:20], 0.5, k * length)) for k in (1, 3)]
    m.observe("y", ig.Normal(surface := m.param("level", ig.Normal(0, 3)) + sum(fields), 0.3), Y[:20])
    post = m.fit(seed=1)
    nodes, weights = np.polynomial.legendre.leggauss(5)
    covariances = [9 + 0.25 * (correlations(20, x) + correlations(20, 3 * x)) for x in 0.35 + 0.1 * nodes]
    evidence, mean, sd = kriged(covariances, np.log(weights / 2), Y[:20])
    assert post.log_evidence().value == pytest.approx(evidence, abs=1e-4)
    assert_draws_match(post[surface], mean, sd)


def test_gaps_in_an_observed_field_are_kriged():
    m = ig.Model()
    m.observe("y", ig.Matern(POINTS[:25], 0.7, 0.3), np.where(np.arange(25) < 20, SIGNAL[:25], np.nan))
    _, mean, sd = kriged([0.49 * correlations(25, 0.3)], [0], SIGNAL[:20], noise=1e-5)
    post = m.fit(seed=1)
    assert_allclose(post.mean(m["y"]), mean, atol=1e-5)
    assert_allclose(post.std(m["y"])[20:], sd[20:], rtol=1e-5)


def test_a_sparse_field_is_sampled_and_its_approximation_is_named():
    m = ig.Model()
    field = m.param("field", ig.Matern(POINTS[:120], m.param("sd", ig.Uniform(0.4, 1)), 0.3, 0.5, neighbours=15))
    surface = m.param("level", ig.Normal(0, 3)) + field
    m.observe("y", ig.Normal(surface, 0.3), Y[:120])
    post = m.fit(seed=1)
    nodes, weights = np.polynomial.legendre.leggauss(12)
    covariances = [9 + (0.7 + 0.3 * node) ** 2 * correlations(120, 0.3, 0.5) for node in nodes]
    assert_draws_match(post[surface], *kriged(covariances, np.log(weights / 2), Y[:120])[1:])
    assert "Vecchia's method, with 15 neighbours" in str(post)


@pytest.mark.parametrize("field", [declared, as_a_term, lambda m, *x: m.param("f", ig.Matern(PLACES, *x, np.inf))])
def test_a_process_under_counts_is_standardised_however_it_is_written(field):
    target, _ = preconditioned_target(make_plan(problem_of(counts_model(field).statements)).problem, {})
    curvature = -g.hessian(target.log_density, target.point, {target.point: target.start})
    assert_allclose(curvature[2:], np.eye(13)[2:], atol=0.2)


def walk(n, order):
    differences = np.diff(np.eye(n), order, axis=0)
    return np.linalg.pinv(differences.T @ differences)


CHAIN = ig.Graph(4, [(0, 1), (1, 2), (2, 3)])
STRUCTURES = {
    "walk": (lambda sd: ig.ZeroSumWalk(20, sd, 2, trend=False), walk(20, 2)),
    "walk by map": (lambda sd: ig.Kronecker(ig.RandomWalk(5, sd), ig.ICAR(CHAIN, 1)), np.kron(walk(5, 1), walk(4, 1))),
    "map by AR1": (
        lambda sd: ig.Kronecker(ig.ICAR(CHAIN, sd), ig.AR1(5, 0, 0.6, 0.8)),
        np.kron(walk(4, 1), 0.6 ** np.abs(np.subtract.outer(range(5), range(5)))),
    ),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_constrained_fields_under_normal_data(name, tmp_path):
    make, structure = STRUCTURES[name]
    m = ig.Model()
    field = m.param("field", make(m.param("sd", ig.Uniform(0.4, 1))))
    m.observe("y", ig.Normal(m.derive("fitted", m.param("level", ig.Normal(0, 3)) + field.ravel()), 0.3), Y[:20])
    m.fit(seed=1).save(tmp_path / "fit")
    post = ig.load(tmp_path / "fit")
    nodes, weights = np.polynomial.legendre.leggauss(12)
    covariances = [9 + (0.7 + 0.3 * node) ** 2 * structure for node in nodes]
    evidence, mean, sd = kriged(covariances, np.log(weights / 2), Y[:20])
    assert post.log_evidence().value == pytest.approx(evidence, abs=1e-4)
    assert_draws_match(post["fitted"], mean, sd)


def test_a_walk_that_sums_to_zero_beside_an_intercept_is_a_plain_walk():
    def fitted(terms):
        m = ig.Model()
        m.observe("y", ig.Normal(x := terms(m), 0.3), Y[:12])
        return m.fit(seed=1).mean(x)

    split = fitted(lambda m: m.param("level", ig.Flat()) + m.param("walk", ig.ZeroSumWalk(12, 0.2, 2)))
    assert_allclose(split, fitted(lambda m: m.param("walk", ig.RandomWalk(12, 0.2, 2))))


def test_stick_breaking_under_counts_has_beta_shares():
    counts = np.array([12, 5, 0, 2, 0])
    m = ig.Model()
    m.observe("counts", ig.Multinomial(19, m.param("weights", ig.StickBreaking(2, 5))), counts)
    weights = m.fit(seed=1)["weights"]
    shares = stats.beta(1 + counts[:-1], 2 + 19 - counts.cumsum()[:-1])
    assert_draws_match(weights[:, :-1] / weights[:, ::-1].cumsum(1)[:, :0:-1], shares.mean(), shares.std())


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_wide_regression_with_local_scales_leaves_the_density_of_its_rows(by_hand):
    rng, m = np.random.default_rng(0), ig.Model()
    x, y, point = rng.normal(size=(8, 20)), rng.normal(size=8), rng.uniform(0.2, 2, 20)
    scales = m.param("scales", ig.HalfCauchy(1), shape=20)
    beta = scales * m.param("z", ig.Normal(0, 1), shape=20) if by_hand else m.param("beta", ig.Normal(0, scales))
    m.observe("y", ig.Normal(m.param("level", ig.Normal(1, 3)) + x @ beta, 0.5), y)
    plan = make_plan(problem_of(m.statements))
    expected = stats.multivariate_normal.logpdf(y, np.ones(8), 9 + (x * point**2) @ x.T + 0.25 * np.eye(8))
    (found,) = g.evaluate_at([plan.problem.log_density], {scales: point})
    assert "added to the data's" in plan.steps[0].reason
    assert found == pytest.approx(expected + stats.halfcauchy.logpdf(point).sum())
