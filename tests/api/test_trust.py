"""Hard posteriors are answered rightly or refused, and fits behave well in threads, processes and long runs."""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import textbook
from corpus.searches import absorption
from scipy import integrate, special, stats

import integrand as ig
from integrand import graph as g
from integrand.distributions import Interval
from integrand.engines.mcmc.settings import Budgets, Gates

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def padded(m):
    """Enough further unknowns, tied in, that no grid can take the model."""
    first = m.statements[0].expression
    m.param("padding", ig.StudentT(9, 0 * first.sum(), 1), shape=3)
    m.factor("tie", 0 * m["padding"].sum())
    return m


def funnel():
    m = ig.Model()
    v = m.param("v", ig.Normal(0, 3))
    m.param("x", ig.Normal(0, ig.exp(v / 2)), shape=9)
    return m, v < -3, stats.norm.cdf(-1)


def unequal_modes():
    m = ig.Model()
    x = m.param("x", ig.Mixture([0.2, 0.8], ig.Normal([-8, 6], [0.3, 1])))
    return padded(m), x < 0, 0.2


def mirrored_modes():
    m = ig.Model()
    x = m.param("x", ig.Normal(0.5, 2))
    m.observe("y", ig.Normal(x**2, 0.2), 9)
    below, above = (
        integrate.quad(lambda t: stats.norm(0.5, 2).pdf(t) * stats.norm(t * t, 0.2).pdf(9), *ends)[0]
        for ends in ((-4, -2), (2, 4))
    )
    return padded(m), x < 0, below / (below + above)


def mirrored_modes_beside_indicators():
    m, event, expected = mirrored_modes()
    m.observe("total", ig.Normal(m.param("z", ig.Bernoulli(0.5), shape=30).sum() + 0 * m["x"], 3), 15)
    return m, event, expected


def unidentified_sum():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1000), shape=4)
    m.observe("y", ig.Poisson(ig.exp(x.sum())), [500, 520, 480])
    return m, x[0] > 1000 * np.sqrt(3 / 4), stats.norm.sf(1)


def heavy_tails():
    m = ig.Model()
    return m, m.param("x", ig.Cauchy(0, 1), shape=4)[0] > 10, stats.cauchy.sf(10)


def effects_far_beyond_their_errors():
    m, y = ig.Model(), np.array([-1.0, 0.5, 2.0, 0.1, -0.7])
    precision = m.param("precision", ig.Gamma(2, 1))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(0, precision**-0.5), shape=5), 1e-9), y)
    return m, precision < 1, stats.gamma(4.5, scale=1 / (1 + y @ y / 2)).cdf(1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize(
    "case",
    [
        funnel,
        unequal_modes,
        mirrored_modes,
        unidentified_sum,
        heavy_tails,
        effects_far_beyond_their_errors,
    ],
)
def test_hard_posteriors_are_right(case, method):
    m, event, expected = case()
    post = m.fit(seed=1, method=method)
    assert post.prob(event) == pytest.approx(expected, abs=5 * post.mcse(event) + 1e-3)


@pytest.mark.slow
def test_modes_that_sweeps_cannot_cross_are_refused():
    with pytest.raises(ig.UnreliableFitError, match="chains disagree about x"):
        mirrored_modes_beside_indicators()[0].fit(seed=1)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_raw_years_and_correlated_predictors_a_million_apart(method):
    rng, m = np.random.default_rng(1), ig.Model()
    z = rng.normal(size=(60, 2))
    x = np.column_stack([np.ones(60), np.arange(1964, 2024), 1e-3 * z[:, 0], 1e3 * (0.99 * z[:, 0] + 0.141 * z[:, 1])])
    y = 0.1 * (x[:, 1] - 2000) + z[:, 0] + rng.normal(size=60)
    m.observe("y", ig.Normal(x @ m.param("beta", ig.Flat(), shape=4), m.param("sigma", ig.LogFlat())), y)
    post = m.fit(seed=1, method=method)
    assert np.all(
        np.abs(post.mean("beta") - np.linalg.lstsq(x, y, rcond=1e-20)[0])
        <= 5 * post.mcse("beta") + 1e-6 * post.std("beta")
    )


def test_the_scaled_inverse_wishart_fits():
    y, m = np.random.default_rng(1).normal(size=(400, 2)) @ [[1, 5], [0, 20]], ig.Model()
    cov = m.param("cov", ig.ScaledInverseWishart(3, np.eye(2), m.param("xi", ig.LogNormal(0, 3), shape=2)))
    m.observe("y", ig.MvNormal(m.param("mu", ig.Flat(), shape=2), cov), y)
    post = m.fit(seed=1)
    assert np.all(np.abs(post.mean(cov) - np.cov(y.T)) < 0.3 * post.std(cov))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normal/exact", "logistic/grid", "robust/nuts"])
def test_a_slice_of_simulation_based_calibration(name):
    calibration = runpy.run_path(str(BENCHMARKS / "calibration.py"))
    result = calibration["calibrate"](calibration["CASES"][name], 60)
    assert result.refused == 0
    assert result.p_value > calibration["FALSE_ALARM"]


@pytest.mark.slow
def test_calibration_catches_a_dropped_jacobian(monkeypatch):
    right = Interval.constrain
    monkeypatch.setattr(Interval, "constrain", lambda self, u, shape: (right(self, u, shape)[0], g.wrap(0)))
    calibration = runpy.run_path(str(BENCHMARKS / "calibration.py"))
    case = calibration["Case"](lambda m: (ig.Poisson(m.param("rate", ig.LogNormal(0, 1))), 1), "grid")
    assert calibration["calibrate"](case, 200, workers=1).p_value < calibration["FALSE_ALARM"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_models_agree_between_methods(seed):
    assert runpy.run_path(str(BENCHMARKS / "random_models.py"))["compare"](seed).status == "agreed"


def first_draws(method):
    return textbook.model("eight_schools").fit(seed=1, method=method)["theta"][:5]


@pytest.mark.slow
def test_fits_from_several_threads_match():
    methods = ["auto", "nuts"] * 4
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(first_draws, methods)), list(map(first_draws, methods)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_fits_in_other_processes_match(start):
    m = textbook.model("eight_schools")
    expected = first_draws("nuts")
    with multiprocessing.get_context(start).Pool(1) as pool:
        post = pool.apply_async(m.fit, (4000, 1, "nuts")).get(timeout=120)
    assert np.array_equal(post[m["theta"]][:5], expected)


@pytest.mark.slow
def test_two_processes_share_an_empty_cache(tmp_path):
    code = (
        "from integrand import codegen, graph as g; x = g.variable('x', (40,)); "
        "print(codegen.compile_kernel([g.lgamma(x).sum()], [x])([4.0] * 40)[0])"
    )
    environment = os.environ | {"INTEGRAND_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert [float(run.communicate()[0]) for run in runs] == pytest.approx([40 * np.log(6)] * 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "method"), [("newcomb", "auto"), ("bioassay_flat", "auto"), ("bioassay_flat", "nuts")]
)
def test_repeated_fits_keep_no_memory(case, method):
    def held_after(count):
        for seed in range(count):
            post = textbook.model(case).fit(seed=seed, method=method)
            post.mean(post.model.statements[0].expression)
        del post
        sys._clear_type_cache()  # it keeps up to 4,096 of the attribute names that Numba's dispatcher makes
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        held = [held_after(5) for _ in range(4)]
    finally:
        tracemalloc.stop()
    assert np.diff(held).min() < 10_000  # a leak grows in every round, where a table is resized in just one


@pytest.mark.slow
def test_ten_million_observations_take_one_copy():
    y = np.random.default_rng(1).normal(size=10_000_000)
    tracemalloc.start()
    try:
        post = textbook.newcomb(y).fit(seed=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.4 * y.nbytes
    assert post.mean("mu") == pytest.approx(y.mean())


def test_requests_past_the_limits_are_refused_before_any_work():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 1), shape=200_000)
    with pytest.raises(ig.ModelError, match="past the limit"):
        m.fit(seed=1)["x"]
    with pytest.raises(ig.ModelError, match="past the limit"):
        m.fit(seed=1, method="nuts")
    with pytest.raises(ig.ModelError, match="past the limit"):
        ig.outer(x, x)
    with pytest.raises(ig.ModelError, match="past the limit"):
        ig.cholesky(ig.outer(x[:12_000], x[:12_000]))
    with pytest.raises(ig.ModelError, match="past the limit"):
        ig.Wishart(20_001, np.broadcast_to(1.0, (20_000, 20_000)))


@pytest.mark.slow
def test_summits_of_no_mass_do_not_trap_a_short_test_of_many_people():
    """With five items, the joint density peaks where one slope is huge and every ability is near 0."""
    rng, m = np.random.default_rng(1), ig.Model()
    answers = rng.logistic(size=(600, 5)) < 0.8 * (rng.normal(size=(600, 1)) - np.array([-3, -1.4, -0.3, -1.8, -2.8]))
    slope, difficulty = m.param("slope", ig.LogNormal(0, 0.5), shape=5), m.param("difficulty", ig.Normal(0, 3), shape=5)
    ability = m.param("ability", ig.Normal(0, 1), shape=(600, 1))
    m.observe("y", ig.Bernoulli(ig.expit(slope * (ability - difficulty))), answers)
    post = m.fit(seed=1)
    assert "no smooth mode" in post.explain()
    assert np.all(np.abs(post.mean(slope) - 0.8) < 4 * post.std(slope))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_mode_in_which_every_effect_differs_is_found(seed):
    m, is_swapped = absorption(np.zeros(3), 2)
    assert m.fit(seed=seed).prob(is_swapped) == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_init_at_a_minor_mode_does_not_hide_the_major_one(seed):
    m, is_swapped = absorption([0, -2, 1], 0.5)
    assert m.fit(seed=seed, init={"mu": np.log([0.1, 1.5, 3])}).prob(is_swapped) < 1e-6


@pytest.mark.slow
def test_a_component_that_can_fall_empty(monkeypatch):
    """Its mean then runs along a thin, curved ridge, which holds 0.501 of the mass by a sum over a grid of all four."""
    rng, m = np.random.default_rng(1), ig.Model()
    means = m.param("means", ig.Normal(0, 1000), shape=2, ordered=True)
    sd, weights = m.param("tau", ig.Gamma(0.001, 0.001)) ** -0.5, m.param("w", ig.Dirichlet([1, 1]))
    m.observe("y", ig.Mixture(weights, ig.Normal(means, sd)), rng.normal(np.repeat([537, 549], [29, 19]), 3.7))
    post, is_empty = m.fit(seed=1), ig.max(ig.abs(means - 543)) > 60
    assert post.prob(is_empty) == pytest.approx(0.501, abs=5 * post.mcse(is_empty))
    monkeypatch.setattr(Budgets, "evaluations", (1e5, 1e5))
    with pytest.raises(ig.UnreliableFitError, match=r"held in one mode(.|\n)*fall empty"):
        m.fit(seed=1, method="nuts")


def test_a_retry_that_overruns_the_budget_is_abandoned(monkeypatch):
    monkeypatch.setattr(Budgets, "overrun", -1)  # a retry is begun within the budget, but is allowed nothing
    monkeypatch.setattr(Gates, "least_ess", 1e5)
    post = funnel()[0].fit(seed=1, method="nuts", check=False)
    assert post.failed and "Attempt" not in post.explain()


def test_independent_elements_with_two_modes_each_are_not_taken_for_labels():
    m = ig.Model()
    x = m.param("x", ig.Mixture([0.5, 0.5], ig.Normal([-4, 4], 1)), shape=2)
    np.testing.assert_allclose(m.fit(seed=1, method="nuts").prob(x > 0), 0.5, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [ig.StudentT(4, 0, 100), ig.Cauchy(0, 2.5)])
def test_both_ends_of_a_thin_ridge_have_the_same_quantiles(prior):
    m, y = ig.Model(), np.random.default_rng(0).normal(1, 1, 30)
    a, b = m.param("a", prior), m.param("b", prior)
    m.observe("y", ig.Normal(a + b, m.param("s", ig.HalfNormal(2))), y)
    post, levels = m.fit(seed=1, method="grid"), [0.025, 0.3, 0.5, 0.9]
    np.testing.assert_allclose(post.prob(b < post.quantile(a, levels)), levels, atol=5e-4)


def test_the_log_of_a_rate_that_underflows():
    m = ig.Model()
    rate = m.param("rate", ig.Gamma(0.001, 0.001), shape=2)
    m.observe("y", ig.Poisson(100 * rate), [0, 5])
    post, log_ratio = m.fit(seed=1), ig.log(rate[0] / rate[1])
    law = stats.loggamma(0.001, -special.digamma(5.001))  # the other rate adds next to no spread
    assert post.prob(log_ratio < -1000) == pytest.approx(law.cdf(-1000), abs=0.006)
    found = [post.quantile(log_ratio, 0.1), post.mean(log_ratio), post.std(log_ratio)]
    np.testing.assert_allclose(found, [law.ppf(0.1), law.mean(), law.std()], rtol=0.02)


@pytest.mark.slow
def test_the_log_of_a_sampled_rate_that_underflows(tmp_path):
    m = ig.Model()
    rate = m.param("rate", ig.Gamma(0.001, 0.001))
    m.observe("y", ig.Poisson(100 * rate), 0)
    m.fit(seed=1, method="nuts").save(tmp_path / "fit.ig")
    post, levels = ig.load(tmp_path / "fit.ig"), np.array([0.1, 0.3, 0.7])
    found = post.quantile(ig.log(post.model["rate"]), levels)
    np.testing.assert_allclose(stats.loggamma(0.001, -np.log(100)).cdf(found), levels, atol=0.06)


@pytest.mark.parametrize("method", ["grid", "nuts"])
def test_init_reveals_a_narrow_distant_mode(method):
    m = ig.Model()
    x, y = m.param("x", ig.Flat(-1000, 1000)), m.param("y", ig.Normal(0, 1))
    m.factor("modes", ig.logaddexp(ig.Normal(0, 1).log_density(x - y), ig.Normal(437, 0.01).log_density(x)))
    post = m.fit(seed=1, method=method, init={"x": 437.02})
    assert post.prob(x > 200) == pytest.approx(0.5, abs=1e-3 if method == "grid" else 0.06)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "laplace"])
@pytest.mark.parametrize("seed", [1, 3])
def test_an_engine_that_cannot_weigh_modes_refuses_the_one_that_init_shows(method, seed):
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 3), shape=4)
    m.factor("modes", ig.logaddexp(ig.Normal(0, 1).logpdf(x).sum(), ig.Normal(4, 0.1).logpdf(x).sum() + 8))
    with pytest.raises(ig.UnreliableFitError):
        m.fit(seed=seed, method=method, init={"x": np.full(4, 4.0)})


def test_laplace_refuses_a_mirror_mode():
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("x", ig.Normal(1, 2)) ** 2, 0.2), 4.0)
    with pytest.raises(ig.UnreliableFitError, match="several modes"):
        m.fit(seed=1, method="laplace")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_metropolis_steps_cross_between_narrow_modes(seed):
    m = ig.Model()
    x = m.param("x", ig.Gamma(2, 0.5))
    m.observe("y", ig.Poisson(20 * ig.exp(-((x - 3) ** 2)) + 1), [10] * 20)
    assert m.fit(seed=seed, method="gibbs").prob(x > 3) == pytest.approx(m.fit(seed=1).prob(x > 3), abs=0.08)
