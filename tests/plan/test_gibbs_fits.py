"""Whole fits by sweeps, against enumeration, the grid and NUTS. Comparisons allow five Monte Carlo errors."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, ndtr, softmax

import integrand as ig


def assert_close(post, name, expected, error=0):
    assert np.all(np.abs(post.mean(name) - expected) <= 5 * np.hypot(post.mcse(name), error) + 1e-9)


def semi_conjugate(m, rng):
    mu, variance = m.param("a", ig.Normal(0, 100)), m.param("b", ig.InverseGamma(1, 1))
    m.observe("y", ig.Normal(mu, ig.sqrt(variance)), rng.normal(30, 2, 150))


def schools(m, rng):
    theta = m.param("theta", ig.Normal(m.param("a", ig.Flat()), m.param("b", ig.HalfCauchy(10))), shape=8)
    m.observe("y", ig.Normal(theta, [15, 10, 16, 11, 9, 11, 10, 18]), [28, 8, -3, 7, -1, 1, 18, 12])


def probit(m, rng):
    x = rng.normal(size=60)
    eta = m.param("a", ig.Normal(0, 3)) + m.param("b", ig.Flat()) * x
    m.observe("y", ig.Bernoulli(ig.normal_cdf(eta)), rng.random(60) < ndtr(0.3 + x))


def mixture(m, rng):
    share, mean = m.param("a", ig.Beta(2, 2)), m.param("b", ig.Normal(3, 1))
    m.observe(
        "y", ig.Mixture([1 - share, share], ig.Normal([0, mean], [1, 0.7])), rng.normal(3 * (rng.random(50) < 0.4))
    )


def mixture_by_hand(m, rng):
    share, mean, y = m.param("a", ig.Beta(2, 2)), m.param("b", ig.Normal(3, 1)), rng.normal(3 * (rng.random(50) < 0.4))
    table = ig.log(ig.stack([1 - share, share])) + ig.Normal([0, mean], [1, 0.7]).logpdf(y[:, None])
    m.factor("y", ig.logsumexp(table, 1))


def censored(m, rng):
    y = rng.normal(1000, 3, 40)
    family = ig.Normal(m.param("a", ig.Flat()), m.param("b", ig.LogFlat()))
    m.observe("y", family, ig.censored(np.minimum(y, 1002), right=y > 1002))


def unknown_trials(m, rng):
    m.observe("y", ig.Binomial(m.param("a", ig.Poisson(40)), m.param("b", ig.Beta(4, 4))), [16, 18, 22, 25, 27])


def built(build):
    build(m := ig.Model(), np.random.default_rng(0))
    return m


@pytest.mark.parametrize("build", [semi_conjugate, schools, probit, mixture, mixture_by_hand, censored, unknown_trials])
def test_forced_gibbs_agrees_with_the_grid(build):
    post, exact = built(build).fit(seed=1, method="gibbs"), built(build).fit(seed=1)
    assert (post.method, exact.method) == ("gibbs", "grid")
    for name in "ab":
        assert_close(post, name, exact.mean(name), exact.mcse(name))
        assert post.std(name) == pytest.approx(exact.std(name), rel=0.15)


@pytest.mark.slow
def test_a_stan_mixture_with_a_spare_component_is_given_labels():
    program = """
    data { int N; vector[N] y; }
    parameters { simplex[3] w; vector[3] mu; vector<lower=0>[3] sd; }
    model {
      mu ~ normal(0, 5); sd ~ lognormal(0, 0.7);
      for (n in 1:N) {
        vector[3] terms;
        for (k in 1:3) terms[k] = log(w[k]) + normal_lpdf(y[n] | mu[k], sd[k]);
        target += log_sum_exp(terms);
      }
    }"""
    m, y = ig.Model(), np.random.default_rng(0).normal(np.repeat([-2, 2], [60, 30]), 0.8)
    w, mu = m.param("w", ig.Dirichlet(np.ones(3))), m.param("mu", ig.Normal(0, 5), shape=3)
    m.observe("y", ig.Mixture(w, ig.Normal(mu, m.param("sd", ig.LogNormal(0, 0.7), shape=3))), y)
    post, declared = ig.from_stan(program, {"N": len(y), "y": y}).fit(seed=1), m.fit(seed=2)
    assert post.method == "gibbs" and "the labels of" in post.explain()
    assert "mu[1] < mu[2] < mu[3]." in post.notes()[1] and "mu[0]" not in post.explain()
    for name in ("w", "mu", "sd"):
        assert_close(post, name, declared.mean(name), declared.mcse(name))


def test_sweeps_that_nearly_pass_are_run_for_as_long_again(runs_after_a_near_miss):
    post = built(semi_conjugate).fit(seed=1, method="gibbs")
    runs = [run["a"] for run in runs_after_a_near_miss]
    assert len(runs) == 2 and "as long again" in post.explain()
    np.testing.assert_array_equal(runs[1][:, :500], runs[0][:, ::2])
    assert_close(post, "a", built(semi_conjugate).fit(seed=1).mean("a"))


def test_latent_normals_have_the_signs_of_the_data_and_their_truncated_means():
    post = built(probit).fit(seed=1, method="gibbs")
    x, sign = np.random.default_rng(0).normal(size=60), 2 * post["y"][0] - 1
    eta, z = post["a"][:, None] + post["b"][:, None] * x, post[post.latent("y")]
    assert (np.sign(z) == sign).all()
    errors = z - (eta + sign * stats.norm.pdf(eta) / ndtr(sign * eta))
    assert np.abs(errors.mean(0) / errors.std(0)).max() < 5 / np.sqrt(len(z))
    with pytest.raises(ig.ModelError, match="no latent values"):
        built(schools).fit(seed=1).latent("y")


@pytest.mark.slow
def test_a_spike_and_slab_fits_as_written():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 6))
    y = x[:, :3] @ [3, 0.5, 0.3] + rng.normal(size=30)
    m = ig.Model()
    gamma, beta = m.param("gamma", ig.Bernoulli(0.3), shape=6), m.param("beta", ig.Normal(0, 2), shape=6)
    m.observe("y", ig.Normal(x @ (gamma * beta), m.param("sd", ig.Uniform(0.3, 3))), y)
    models, sds = np.array(list(itertools.product([0, 1], repeat=6))), np.linspace(0.3, 3, 55)
    heights = [
        logsumexp([stats.multivariate_normal.logpdf(y, cov=4 * (x * on) @ x.T + sd**2 * np.eye(30)) for sd in sds])
        + stats.bernoulli.logpmf(on, 0.3).sum()
        for on in models
    ]
    for method in ("auto", "gibbs", "nuts"):
        assert_close(m.fit(seed=1, method=method), "gamma", softmax(heights) @ models)


def hidden_chain(count):
    y = np.random.default_rng(0).normal(2.0 * (np.arange(count) // 9 % 2))
    moves, m = np.array([[0.85, 0.15], [0.3, 0.7]]), ig.Model()
    z = m.param("z", ig.Categorical([0.5, 0.5]), shape=count)
    m.factor("moves", ig.Categorical(ig.constant(moves)[z[:-1]]).logpdf(z[1:]))
    m.observe("y", ig.Normal(2 * z, 1), y)
    seen = stats.norm.pdf(y[:, None], [0, 2])
    forward, backward = [seen[0]], [np.ones(2)]
    for t in range(1, count):
        forward.append(forward[-1] @ moves * seen[t])
        backward.insert(0, moves @ (seen[-t] * backward[0]))
    smoothed = np.multiply(forward, backward)
    return m, smoothed[:, 1] / smoothed.sum(1)


def test_hidden_states_agree_with_the_forward_and_backward_passes():
    m, expected = hidden_chain(40)
    post = m.fit(seed=1, method="gibbs")
    assert "in 2 sets of independent elements" in post.explain()
    assert_close(post, "z", expected, np.sqrt(expected * (1 - expected) / 4000))


def test_a_few_tied_states_are_enumerated():
    m, expected = hidden_chain(10)
    post = m.fit(seed=1)
    assert post.method == "exact"
    assert_close(post, "z", expected, np.sqrt(expected * (1 - expected) / 4000))


def abundance(prior):
    rng, m = np.random.default_rng(0), ig.Model()
    n = m.param("n", prior(m.param("rate", ig.Gamma(2, 0.3))), shape=20)
    y = rng.binomial(rng.poisson(6, (20, 1)), 0.7, (20, 5))
    m.observe("y", ig.Binomial(n[:, None], m.param("p", ig.Beta(6, 3))), y)
    return m


@pytest.mark.slow
def test_unbounded_counts_agree_with_a_long_sum_at_any_thread_count():
    post = abundance(lambda rate: ig.NegativeBinomial(rate, 20)).fit(seed=1, threads=1)
    exact = abundance(lambda rate: ig.NegativeBinomial(rate, 20).truncated(high=90)).fit(seed=1)
    assert (post.method, exact.method) == ("gibbs", "grid")
    for name in ("rate", "p", "n"):
        assert_close(post, name, exact.mean(name), exact.mcse(name))
    assert np.array_equal(post["n"], abundance(lambda rate: ig.NegativeBinomial(rate, 20)).fit(seed=1, threads=3)["n"])


@pytest.mark.slow
def test_hierarchical_effects_are_recentred_beside_counts():
    rng, fits = np.random.default_rng(0), []
    y = rng.binomial(rng.poisson(np.exp(rng.normal(2, 0.7, (15, 1)))), 0.8, (15, 4))
    for high in (None, 70):
        m = ig.Model()
        effect = m.param("effect", ig.Normal(m.param("mu", ig.Normal(0, 3)), m.param("tau", ig.HalfNormal(1))), 15)
        n = m.param("n", ig.NegativeBinomial(ig.exp(effect), 20))
        if high:
            m.constrain(n <= high)
        m.observe("y", ig.Binomial(n[:, None], 0.8), y)
        fits.append(m.fit(seed=1))
    assert [post.method for post in fits] == ["gibbs", "nuts"]
    for name in ("mu", "tau", "effect", "n"):
        assert_close(fits[0], name, fits[1].mean(name), fits[1].mcse(name))


@pytest.mark.slow
def test_large_crossed_designs_take_collapsed_gibbs():
    rng, m = np.random.default_rng(0), ig.Model()
    rows, columns = rng.integers(250, size=(2, 3000))
    y = 5 + rng.normal(size=250)[rows] + rng.normal(0, 0.6, 250)[columns] + rng.normal(size=3000)
    a, b = (m.param(name, ig.Normal(0, m.param(f"sd {name}", ig.HalfNormal(2))), shape=250) for name in "ab")
    m.observe(
        "y", ig.Normal(m.param("mu", ig.Normal(0, 10)) + a[rows] + b[columns], m.param("sd", ig.HalfNormal(2))), y
    )
    post, other = m.fit(seed=1), m.fit(seed=1, method="nuts")
    assert post.method == "gibbs"
    assert post.mcse("mu") < post.std("mu") / np.sqrt(2000)  # plain Gibbs crawls along the intercept
    for name in ("mu", "sd a", "sd b", "sd", a[:5]):
        assert_close(post, name, other.mean(name), other.mcse(name))


def choose(count, total):
    m = ig.Model()
    z = m.param("z", ig.Bernoulli(0.5), shape=count)
    m.constrain(z.sum() == total)
    m.observe("y", ig.Normal(z, 1), np.linspace(0, 1, count))
    return m


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_init_at_a_minor_mode_is_not_taken_for_the_posterior(seed):
    m = ig.Model()
    x, n = m.param("x", ig.Normal(0, 30)), m.param("n", ig.Poisson(5))
    m.factor("wells", ig.logaddexp(-0.5 * x**2, -8 - 2 * (x - 100) ** 2))
    m.observe("y", ig.Normal(n + 0.001 * x, 1), 4.0)
    assert m.fit(seed=seed, method="gibbs", init={"x": 100.0}).prob(x > 50) < 1e-3  # it holds a millionth of the mass


def test_chains_that_cannot_move_are_refused():
    with pytest.raises(ig.UnreliableFitError, match="disagree about z"):
        choose(20, 10).fit(seed=1)
    with pytest.raises(ig.UnreliableFitError, match="Only one start was found for z"):
        choose(60, 1).fit(seed=1, init={"z": np.eye(60)[0]})
    with pytest.raises(ig.ModelError, match="No values of z"):
        choose(20, 21).fit(seed=1)


@pytest.mark.slow
def test_a_size_that_is_rounded_gets_metropolis_steps():
    m = ig.Model()
    size = m.param("size", ig.Uniform(0, 8))
    m.observe("y", ig.Normal(m.param("alive", ig.Binomial(ig.floor(size), 0.6), 4), 1), y := [2.2, 3.5, 1.4, 3.1])
    post, counts = m.fit(seed=1), np.arange(8)
    likelihood = (stats.binom.pmf(counts, counts[:, None], 0.6) @ stats.norm.pdf(y, counts[:, None])).prod(1)
    assert "size: Metropolis steps" in post.explain()
    assert_close(post, "size", (counts + 0.5) @ likelihood / likelihood.sum())
