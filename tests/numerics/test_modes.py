"""The one search for modes, through whole fits and by itself."""

import tracemalloc

import narrow_modes
import numpy as np
import pytest
from engines.grid_cases import make_target, mixture, normal
from scipy import stats

import integrand as ig
from integrand.engines.grid import integrate, quadrature
from integrand.engines.mcmc.search.surface import compiled_modes
from integrand.ir.statements import problem_of
from integrand.numerics.density import batched
from integrand.numerics.modes import find_modes
from integrand.numerics.newton import Batched
from integrand.plan.coordinates import build_target


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("seed", range(8))
def test_narrow_modes_under_vague_priors_agree_with_brute_force(seed, method):
    assert narrow_modes.verdict(seed, method)[0] == "right"


def clutter():
    m, y = ig.Model(), np.append(np.random.default_rng(0).normal(63, 1, 18), [-400, 700])
    m.observe("y", ig.Mixture([0.9, 0.1], ig.Normal(ig.stack([m.param("u", ig.Normal(0, 100)), 0]), [1, 500])), y)
    return m, y[:18].mean()


def test_the_mode_of_clutter():
    m, expected = clutter()
    assert m.mode()["u"] == pytest.approx(expected, abs=0.01)
    assert m.mode().se["u"] == pytest.approx(18**-0.5, rel=0.01)


def test_a_spike_within_one_sd_of_a_wider_mode_is_kept_beside_it():
    target = make_target(lambda x: mixture(normal(x, 0, 100), normal(x, 3, 1e-3)), ["real"])
    found = find_modes(Batched(target, batched(target), 10, 25), np.random.default_rng(0))
    np.testing.assert_allclose(sorted(mode.point[0] for mode in found.modes), [0, 3], atol=0.1)
    np.testing.assert_allclose([mode.log_mass for mode in found.modes], -np.log(2 * np.pi) / 2, atol=0.01)


def test_the_grid_starts_again_from_a_mode_that_only_its_lattice_met(monkeypatch):
    """The first search is made blind to all but the wide mode."""
    wide = make_target(lambda x: normal(x, 0, 1), ["real"])
    whole = make_target(lambda x: mixture(normal(x, 0, 1), normal(x, 6, 0.01) + 50), ["real"])
    searches, search = [], quadrature.grid_modes

    def blind_at_first(problem, listed):
        searches.append(problem.target.given)
        if len(searches) > 1:
            return search(problem, listed)
        problem(np.zeros((1, 1)))
        return search(type(problem)(wide, None, None, 1), listed)

    monkeypatch.setattr(quadrature, "grid_modes", blind_at_first)
    grid = integrate(whole)
    assert searches[1] == pytest.approx(6, abs=0.1)
    assert grid.quantile(0, 0.975) == pytest.approx(stats.norm(6, 0.01).ppf(0.975), abs=1e-5)


@pytest.mark.parametrize(
    ("places", "width"), [((0, 40), 1.0), ((-3, 3), 1e-6)], ids=["found by a ray", "found as a mirror image"]
)
def test_modes_of_a_density_too_dear_to_scan(places, width):
    def log_density(x):
        return np.logaddexp(*(stats.norm.logpdf(x[:, 0], place, width) for place in places))

    assert integrate(make_target(normal, ["real"]), log_density).log_integral == pytest.approx(np.log(2), abs=1e-3)


def local_level(prior):
    rng, m = np.random.default_rng(0), ig.Model()
    level = m.param("level", ig.RandomWalk(100, m.param("drift", prior)))
    m.observe("y", ig.Normal(level, m.param("noise", prior)), rng.normal(1000 + rng.normal(0, 38, 100).cumsum(), 123))
    return m


def test_a_joint_mode_down_a_funnel_is_refused_after_few_newton_steps(monkeypatch):
    from integrand.numerics.optimum import _Objective

    hessians, multiply = [], _Objective.hessian_times
    monkeypatch.setattr(_Objective, "hessian_times", lambda *args: hessians.append(1) or multiply(*args))
    with pytest.raises(ig.UnreliableFitError, match="no peak inside the support"):
        local_level(ig.HalfNormal(200)).mode()
    assert len(hessians) < 250


@pytest.mark.slow
def test_the_search_holds_no_square_matrix_of_a_large_model():
    m, size = ig.Model(), 20_000
    x = m.param("x", ig.StudentT(9, m.param("level", ig.Normal(0, 1)), 1), shape=size)
    m.observe("y", ig.Normal(x, 1), np.random.default_rng(0).normal(size=size))
    target = build_target(problem_of(m.statements))
    tracemalloc.start()
    found = compiled_modes(target, np.random.default_rng(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.modes) == 1 and peak < size**2
