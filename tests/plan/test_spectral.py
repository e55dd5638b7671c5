"""Maps with at most one normal observation in each area, and models that only look like them, against dense algebra."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import trapezoid

import integrand as ig

from .test_field_fits import GRAPH, Y, covariance

ORDER = np.array([4, 0, 8, 2, 6, 1, 7, 3, 5])
X = np.linspace(-1, 2, 9) ** 2
IN_EIGENVECTORS = "eigenvectors of the map"


def dense_posterior(prior, design, noise, y):
    """The evidence, means and sds, for zero-mean unknowns."""
    total = design @ prior @ design.T + np.diag(np.broadcast_to(noise, len(y)) ** 2)
    gain = np.linalg.solve(total, design @ prior).T
    return stats.multivariate_normal(cov=total).logpdf(y), gain @ y, np.sqrt(np.diag(prior - gain @ design @ prior))


@pytest.mark.parametrize("graph", [GRAPH, ig.Graph(9, [])], ids=["components", "islands"])
@pytest.mark.parametrize(
    ("area", "weight", "noise", "is_matched"),
    [
        (ORDER, 1, 0.5, True),
        (ORDER[:8], 1, 0.5, True),
        (ORDER[:4], 1, 0.5, True),
        (np.r_[ORDER[:-1], 4], 1, 0.5, False),
        (ORDER, 2, 0.5, False),
        (ORDER, 1, np.linspace(0.3, 0.9, 9), False),
    ],
    ids=["permuted", "a gap", "mostly gaps", "an area twice", "scaled", "unequal errors"],
)
def test_known_scales_give_the_exact_posterior(graph, area, weight, noise, is_matched):
    m, x, y = ig.Model(), X[: len(area)], Y[: len(area)]
    slope, u = m.param("slope", ig.Normal(0, 2)), m.param("u", ig.ICAR(graph, 0.7))
    v = m.param("v", ig.Normal(0, 0.4), shape=9)
    m.observe("y", ig.Normal(slope * x + weight * u[area] + v[area], noise), y)
    prior = np.diag([4.0, *[0] * 9, *[0.16] * 9])
    prior[1:10, 1:10] = covariance(ig.ICAR(graph, 0.7))
    design = np.column_stack([x, weight * np.eye(9)[area], np.eye(9)[area]])
    evidence, means, sds = dense_posterior(prior, design, noise, y)

    post = m.fit(seed=1)
    assert (IN_EIGENVECTORS in post.explain()) == is_matched
    assert post.log_evidence().value == pytest.approx(evidence)
    np.testing.assert_allclose(np.hstack([post.mean(x) for x in (slope, u, v)]), means, atol=1e-9)
    np.testing.assert_allclose(np.hstack([post.std(x) for x in (slope, u, v)]), sds)


def test_effects_centred_on_the_field_with_an_unknown_error(tmp_path):
    m = ig.Model()
    u = m.param("u", ig.ICAR(GRAPH, 0.7))
    v = m.param("v", ig.Normal(u, 0.4))
    m.observe("y", ig.Normal(v[ORDER], m.param("sigma", ig.HalfNormal(1))), Y)
    field, sigmas = covariance(ig.ICAR(GRAPH, 0.7)), np.linspace(0, 7, 701)
    prior, design = np.block([[field, field], [field, field + 0.16 * np.eye(9)]]), np.eye(18)[9 + ORDER]
    heights, means, _ = zip(*(dense_posterior(prior, design, s + 1e-6, Y) for s in sigmas), strict=True)
    density = stats.halfnorm.pdf(sigmas) * np.exp(heights)
    expected = trapezoid(density[:, None] * means, sigmas, axis=0) / trapezoid(density, sigmas)

    post = m.fit(seed=1)
    assert IN_EIGENVECTORS in post.explain()
    assert post.log_evidence().value == pytest.approx(np.log(trapezoid(density, sigmas)), abs=1e-5)
    np.testing.assert_allclose(np.hstack([post.mean(u), post.mean(v)]), expected, atol=1e-4)
    post.save(tmp_path / "fit.npz")
    np.testing.assert_array_equal(ig.load(tmp_path / "fit.npz")["v"], post["v"])
