"""Whole fits. Estimates must lie within five Monte Carlo errors of values known by other means."""

import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import integrand as ig
from integrand.engines.mcmc import diagnostics, nuts
from integrand.engines.mcmc.nuts import sampling
from integrand.engines.mcmc.settings import Budgets
from integrand.ir.statements import problem_of
from integrand.numerics.starts import NoStartError
from integrand.plan.coordinates import build_target
from integrand.runtime import progress

SCHOOLS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def target_of(model):
    return build_target(problem_of(model.statements), centre=True)


def fit(model, draws=4000, seed=1, threads=1):
    return nuts.sample(target_of(model), draws, seed, threads)


def passing(model):
    chains = fit(model)
    assert not chains.problems
    return chains


def assert_mean(draws, expected):
    x = draws.reshape(4, -1, *draws.shape[1:]).astype(float)
    np.testing.assert_array_less(np.abs(x.mean(axis=(0, 1)) - expected), 5 * diagnostics.mcse_mean(x))


def regression(design, y):
    m = ig.Model()
    b = m.param("b", ig.Flat(), shape=design.shape[1])
    m.observe("y", ig.Normal(design @ b, m.param("sigma", ig.LogFlat())), y)
    return m


def designs():
    a, e = np.random.default_rng(0).normal(size=(2, 40))
    years, one = np.arange(1985.0, 2025), np.ones(40)
    yield pytest.param(np.column_stack([one, years, years**2]), 1, id="calendar years")
    yield pytest.param(np.column_stack([one, 1e3 * a, 1e-3 * (0.99 * a + 0.14 * e)]), 1, id="collinear, scales apart")
    yield pytest.param(np.column_stack([one, a, e]), 1e9, id="huge units")
    yield pytest.param(np.column_stack([one, a, e]), 1e-9, id="tiny units")


@pytest.mark.parametrize(("design", "unit"), list(designs()))
def test_badly_scaled_regressions_are_right_and_cheap(design, unit):
    y = unit * (5 + np.random.default_rng(1).normal(size=40))
    q, r = np.linalg.qr(design)
    estimate, squares = np.linalg.solve(r, q.T @ y), np.square(y - q @ (q.T @ y)).sum()
    variance = squares / (40 - 3 - 2)
    chains = passing(regression(design, y))
    assert_mean(chains.values["b"], estimate)
    assert_mean(np.square(chains.values["b"] - estimate), variance * np.square(np.linalg.inv(r)).sum(axis=1))
    assert_mean(chains.values["sigma"] ** 2, variance)
    assert chains.diagnostics.evaluations < 25 * chains.diagnostics.ess_tail


def test_a_large_normal_takes_few_gradients():
    m, sd = ig.Model(), np.logspace(-3, 3, 300)
    m.param("x", ig.Normal(7, sd))
    chains = passing(m)
    assert_mean(np.square((chains.values["x"] - 7) / sd).mean(axis=1), 1)
    assert chains.diagnostics.evaluations < 15_000


def hierarchy(y, se, prior):
    m = ig.Model()
    mu, tau = m.param("mu", ig.Normal(0, 10)), m.param("tau", prior)
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(mu, tau), shape=len(y)), se), y)
    return m


@pytest.mark.slow
@pytest.mark.parametrize(
    "se", [SCHOOLS[1], SCHOOLS[1] / 1000, np.logspace(-2, 2, 8)], ids=["eight schools", "strong", "mixed"]
)
def test_hierarchies_fit_as_written(se):
    y, tau = SCHOOLS[0], np.arange(0.05, 200, 0.1)
    marginal = [stats.multivariate_normal.logpdf(y, cov=np.diag(se**2 + t**2) + 100) for t in tau]
    weights = np.exp(marginal) * stats.halfcauchy.pdf(tau, scale=5)
    chains = passing(hierarchy(y, se, ig.HalfCauchy(5)))
    assert_mean(np.log(chains.values["tau"]), np.average(np.log(tau), weights=weights))
    assert chains.diagnostics.divergences == 0
    assert not any("Attempt" in note for note in chains.notes)


@pytest.mark.parametrize(("low", "high"), [(-60, 60), (0, np.inf)])
def test_truncated_effects_are_centred_too(low, high):
    (y, se), m = SCHOOLS, ig.Model()
    tau = m.param("tau", ig.HalfCauchy(5))
    m.observe("y", ig.Normal(m.param("theta", ig.Normal(4, tau).truncated(low, high), shape=8), se), y)
    taus = np.geomspace(1e-3, 300, 400)[:, None]
    variance = 1 / (se**-2 + taus**-2)
    given, prior = stats.norm(variance * (y / se**2 + 4 / taus**2), np.sqrt(variance)), stats.norm(4, taus)
    each = (
        stats.norm.pdf(y, 4, np.hypot(se, taus))
        * (given.cdf(high) - given.cdf(low))
        / (prior.cdf(high) - prior.cdf(low))
    )
    weights = each.prod(axis=1) * (taus * stats.halfcauchy.pdf(taus, scale=5)).ravel()
    chains = passing(m)
    assert_mean(np.log(chains.values["tau"]), np.average(np.log(taus).ravel(), weights=weights))
    assert chains.diagnostics.evaluations < 150_000


def test_nested_effects():
    rng, school, room = np.random.default_rng(0), np.arange(24) // 4, np.arange(72) // 3
    y = (rng.normal(size=6)[school] + 0.5 * rng.normal(size=24))[room] + rng.normal(size=72)
    m = ig.Model()
    between, within = m.param("between", ig.HalfNormal(1)), m.param("within", ig.HalfNormal(1))
    a = m.param("a", ig.Normal(0, between), shape=6)
    m.observe("y", ig.Normal(m.param("b", ig.Normal(a[school], within))[room], 1), y)
    grid = np.arange(0.05, 4, 0.1)
    same_room, same_school = room[:, None] == room, school[room][:, None] == school[room]
    covariances = grid[:, None, None, None] ** 2 * same_school + grid[:, None, None] ** 2 * same_room + np.eye(72)
    deviance = np.linalg.slogdet(covariances)[1] + np.linalg.solve(covariances, y) @ y
    weights = np.exp(-(deviance + grid[:, None] ** 2 + grid**2) / 2)
    chains = passing(m)
    assert_mean(chains.values["between"], np.average(grid, weights=weights.sum(axis=1)))
    assert_mean(chains.values["within"], np.average(grid, weights=weights.sum(axis=0)))
    assert chains.diagnostics.divergences == 0


@pytest.mark.parametrize(("weight", "place", "width"), [(0.2, 8, 0.3), (0.9, 150, 4.0), (0.01, -60, 1.0)])
def test_separate_modes_get_their_shares(weight, place, width):
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 100), shape=2)
    near, far = ig.Normal(-5, 1).logpdf(x).sum(), ig.Normal(place, width).logpdf(x).sum()
    m.factor("modes", ig.logsumexp(ig.stack([np.log1p(-weight) + near, np.log(weight) + far])))
    m.factor("cancel", -ig.Normal(0, 100).logpdf(x).sum())
    chains = passing(m)
    assert_mean(np.abs(chains.values["x"][:, 0] - place) < 6 * width, weight)
    assert "2 modes" in chains.notes[0]


def test_the_one_heavy_mode_is_found_among_many():
    t = np.linspace(0, 10, 60)
    m = ig.Model()
    frequency = m.param("frequency", ig.Uniform(0, 8))
    m.observe("y", ig.Normal(ig.sin(frequency * t), 0.5), np.sin(5.3 * t))
    assert np.abs(passing(m).values["frequency"] - 5.3).max() < 0.2


def test_more_modes_than_can_be_found_are_a_problem():
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("x", ig.Normal(0, 3), shape=7) ** 2, 0.2), np.arange(4.0, 11))
    assert "kept finding new modes in x" in fit(m).problems[0]


def test_a_mode_on_a_wall_far_from_the_start():
    m = ig.Model()
    m.constrain(m.param("x", ig.Normal(0, 1), shape=2) > 3)
    chains = passing(m)
    assert_mean(chains.values["x"], stats.truncnorm.mean(3, np.inf))
    assert chains.diagnostics.divergences == 0


def test_no_start_carries_the_point():
    m = ig.Model()
    m.constrain(ig.sin(m.param("x", ig.Normal(4, 1))) ** 2 + ig.sin(m["x"]) < -0.5)
    with pytest.raises(NoStartError) as caught:
        fit(m)
    assert caught.value.point.tolist() == [4]


def test_a_density_with_no_finite_mode():
    """The effects hide in a factor, so they stay centred, and the density grows without bound as tau shrinks."""
    y = np.random.default_rng(0).normal(0, 3, 20)
    m = ig.Model()
    tau, x = m.param("tau", ig.HalfNormal(5)), m.param("x", ig.Flat(), shape=20)
    m.factor("effects", ig.Normal(0, tau).logpdf(x).sum())
    m.observe("y", ig.Normal(x, 1), y)
    grid = np.arange(0.005, 12, 0.01)
    weights = stats.norm.pdf(y[:, None], 0, np.hypot(grid, 1)).prod(axis=0) * stats.norm.pdf(grid, 0, 5)
    assert_mean(passing(m).values["tau"], np.average(grid, weights=weights))


@pytest.mark.slow
def test_neals_funnel_in_its_worst_coordinates():
    m = ig.Model()
    v, x = m.param("v", ig.Normal(0, 2)), m.param("x", ig.Flat(), shape=9)
    m.factor("funnel", ig.Normal(0, ig.exp(v / 2)).logpdf(x).sum())
    chains = passing(m)
    assert_mean(chains.values["v"], 0)
    assert_mean(chains.values["v"] ** 2, 4)


def test_the_fit_starts_again_from_a_higher_mode_that_only_the_chains_found(monkeypatch):
    """The first search is made blind to the heavier of two modes, which a shallow valley parts."""
    m, searches = ig.Model(), []
    m.param("x", ig.Mixture([0.1, 0.9], ig.Normal([0, 3.5], [1, 0.3])))

    def survey(target, *rest, real=sampling.survey):
        searches.append(found := real(target, *rest))
        return found if target.given is not None else replace(found, modes=found.modes[1:])

    monkeypatch.setattr(sampling, "survey", survey)
    chains = passing(m)
    assert len(searches) == 2
    assert "search for modes had missed" in " ".join(chains.notes)
    assert_mean(chains.values["x"], 0.9 * 3.5)


@pytest.mark.parametrize("family", [ig.Gumbel, ig.Logistic])
def test_any_family_with_a_location_and_a_scale_is_centred(family):
    m = ig.Model()
    effects = m.param("u", family(0, m.param("s", ig.HalfNormal(10))), shape=8)
    m.observe("y", ig.Normal(effects, np.logspace(-2, 3, 8)), SCHOOLS[0])
    assert any(note.startswith("u is 0% to 100% centred") for note in passing(m).notes)


def test_heavy_tails():
    m = ig.Model()
    m.param("x", ig.Cauchy(0, 1))
    assert_mean(np.abs(passing(m).values["x"]) > 10, 2 * stats.cauchy.sf(10))


def test_a_tail_that_no_chain_entered_is_found_and_sampled(monkeypatch):
    """The first run's draws are made to lack the tail altogether, as those of unlucky chains do."""
    m, real = ig.Model(), sampling.run
    m.param("x", ig.StudentT(1.5, 0, 1))

    def run(pool, streams, regions, *rest):
        trace = real(pool, streams, regions, *rest)
        if len(regions) == 1:
            is_far = np.abs(trace.points) > 5
            trace.points[is_far] = np.random.default_rng(0).normal(size=is_far.sum())
        return trace

    monkeypatch.setattr(sampling, "run", run)
    chains = passing(m)
    assert "found a long tail of x" in " ".join(chains.notes)
    assert_mean(np.abs(chains.values["x"]) > 20, 2 * stats.t.sf(20, 1.5))
    monkeypatch.setattr(Budgets, "evaluations", (1, 1))
    assert "draws are incomplete" in fit(m).problems[0]


def test_a_mode_far_from_the_mass_raises_no_alarm():
    """Effects that are scaled by hand put the joint mode at a huge scale, about which Laplace's method is no guide."""
    rng, m = np.random.default_rng(0), ig.Model()
    x, effects = np.arange(20) % 2, m.param("sigma", ig.Uniform(0, 10)) * m.param("z", ig.Normal(0, 1), shape=20)
    eta = m.param("a", ig.Normal(0, 100)) + m.param("b", ig.Normal(0, 100)) * x + effects
    m.observe("y", ig.Binomial(40, ig.expit(eta)), rng.binomial(40, stats.logistic.cdf(rng.normal(0, 0.4, 20))))
    assert "Laplace" not in " ".join(passing(m).notes)


def unidentified_sum():
    m = ig.Model()
    m.observe("y", ig.Normal(m.param("a", ig.Flat()) + m.param("b", ig.Flat()), 1), [0.3, -0.2, 1.1])
    return m, "a and b"


def plateau():
    return hierarchy(*SCHOOLS, ig.LogFlat()), "tau"


def separation():
    m = ig.Model()
    m.observe("y", ig.Bernoulli(ig.expit(m.param("slope", ig.Flat()) * np.array([-2.0, -1, 1, 2]))), [0, 0, 1, 1])
    return m, "slope"


def no_room():
    m = ig.Model()
    m.constrain(ig.abs(m.param("x", ig.Normal(0, 1))) <= 0)
    return m, "never moved in x"


@pytest.mark.slow
@pytest.mark.parametrize("case", [unidentified_sum, plateau, separation, no_room])
def test_hopeless_posteriors_are_a_problem(case, monkeypatch):
    monkeypatch.setattr(Budgets, "evaluations", (1e6, 1e6))
    model, culprit = case()
    assert culprit in " ".join(fit(model, draws=1000).problems)


@pytest.mark.parametrize("draws", [4, 7, 1001])
def test_any_number_of_draws(draws):
    chains = fit(hierarchy(*SCHOOLS, ig.HalfCauchy(5)), draws)
    assert not chains.problems
    assert chains.values["theta"].shape == (draws, 8)
    assert {len(x) for x in chains.statistics.values()} == {draws}


def sizeable_fit(threads):
    rng = np.random.default_rng(0)
    return fit(hierarchy(rng.normal(0, 3, 120), rng.lognormal(size=120), ig.HalfCauchy(5)), 1000, 5, threads)


def test_a_seed_fixes_the_draws_on_any_threads_and_beside_other_fits():
    alone = sizeable_fit(1)
    with ThreadPoolExecutor(3) as pool:
        for chains in pool.map(sizeable_fit, [2, 3, 4]):
            np.testing.assert_array_equal(chains.values["theta"], alone.values["theta"])
            assert chains.diagnostics == alone.diagnostics


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_work_after_a_fork():
    before = sizeable_fit(2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(sizeable_fit(2).diagnostics != before.diagnostics)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_ctrl_c_stops_the_chains_part_way(monkeypatch):
    """The interrupt comes at the first report of progress in sampling, of which a billion steps would be left."""
    schedule = sampling.Schedule(thinning=10**6)
    monkeypatch.setattr(sampling, "Schedule", lambda **_: schedule)

    def interrupt(_, stage, done, total):
        if stage == "Sampling" and done:
            signal.default_int_handler(signal.SIGINT, None)  # called outright: a library may have replaced it

    monkeypatch.setattr(progress.Progress, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(hierarchy(*SCHOOLS, ig.HalfCauchy(5)), threads=2)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("integrand")]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_and_is_otherwise_logged(is_terminal, monkeypatch, capsys, caplog):
    caplog.set_level("INFO", "integrand")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_RECORDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    sizeable_fit(2)
    assert ("Sampling" in capsys.readouterr().err) == is_terminal
    assert ("Sampling, " in caplog.text) != is_terminal


@pytest.mark.parametrize("places", [[-5], [-5, 8]], ids=["one mode", "two modes"])
def test_a_near_miss_is_run_for_as_long_again(places, runs_after_a_near_miss):
    x, weights = (m := ig.Model()).param("x", ig.Flat(), shape=2), [0.3, 0.7][: len(places)]
    m.factor("modes", ig.logsumexp(ig.stack([ig.Normal(a, 1).logpdf(x).sum() for a in places]) + np.log(weights)))
    chains = passing(m)
    runs = [run["x"] for run in runs_after_a_near_miss]
    assert len(runs) == 2 and "as long again" in chains.notes[-1]
    np.testing.assert_array_equal(runs[1][:, :500], runs[0][:, ::2])
    assert_mean(chains.values["x"], np.average(places, weights=weights))
