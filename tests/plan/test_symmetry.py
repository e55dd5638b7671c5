"""Posteriors with copies. Each is checked against a model that has none, or against a sum over all labellings."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.labelling import _ranked_sticks
from integrand.plan.symmetry import Symmetries

# In km/s (Postman, Huchra and Geller 1986; Roeder 1990), as in R's MASS.
VELOCITIES = """
9172 9350 9483 9558 9775 10227 10406 16084 16170 18419 18552 18600 18927 19052 19070 19330 19343 19349 19440 19473
19529 19541 19547 19663 19846 19856 19863 19914 19918 19973 19989 20166 20175 20179 20196 20215 20221 20415 20629
20795 20821 20846 20875 20986 21137 21492 21701 21814 21921 21960 22185 22209 22242 22249 22314 22374 22495 22746
22747 22888 22914 23206 23241 23263 23484 23538 23542 23666 23706 23711 24129 24285 24289 24366 24717 24990 25633
26690 26995 32065 32789 34279
"""
GALAXIES = np.array(VELOCITIES.split(), float) / 1000
CLUSTERS = np.random.default_rng(0).normal(
    np.repeat([-6.0, 0, 7], [20, 30, 40]), np.repeat([0.5, 1, 1.5], [20, 30, 40])
)


def assert_same(post, x, other, y):
    np.testing.assert_array_less(np.abs(post.mean(x) - other.mean(y)), 5 * np.hypot(post.mcse(x), other.mcse(y)) + 1e-9)


def assert_same_evidence(post, other):
    one, two = post.log_evidence(), other.log_evidence()
    assert one.value == pytest.approx(two.value, abs=5 * math.hypot(one.error, two.error))


def mixture(y, count, ordered=False, centre=0):
    m = ig.Model()
    w, sd = m.param("w", ig.Dirichlet(np.ones(count))), m.param("sd", ig.LogNormal(0, 1), shape=count)
    m.observe("y", ig.Mixture(w, ig.Normal(m.param("mu", ig.Normal(centre, 10), shape=count, ordered=ordered), sd)), y)
    return m


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_a_mixture_is_reported_as_if_it_were_ordered(method):
    post, ordered = mixture(CLUSTERS, 3).fit(seed=1, method=method), mixture(CLUSTERS, 3, True).fit(seed=2)
    assert "reported with mu[0] < mu[1] < mu[2]" in " ".join(str(post).split())
    for name in ("w", "mu", "sd"):
        assert_same(post, name, ordered, name)
    assert_same_evidence(post, ordered)


def test_components_that_are_declared_one_by_one():
    m, y = ig.Model(), CLUSTERS[:50]
    share = m.param("share", ig.Beta(1, 1))
    parts = [ig.Normal(m.param(f"mu{k}", ig.Normal(0, 10)), m.param(f"sd{k}", ig.LogNormal(0, 1))) for k in range(2)]
    m.observe("y", ig.Mixture(ig.stack([share, 1 - share]), parts), y)
    post = m.fit(seed=1)
    assert "mu0 < mu1" in post.explain()
    assert post.mean(share) == pytest.approx(21 / 52, abs=5 * post.mcse(share))


@pytest.mark.slow
def test_latent_classes_agree_with_a_sum_over_assignments():
    """Twelve people have few enough assignments to sum, with the conjugate priors integrated out."""
    y = np.array([[1] * 8] * 5 + [[0] * 8] * 7, float)
    y[np.arange(12), np.arange(12) % 8] = 1 - y[:, 0]
    m = ig.Model()
    w, p = m.param("w", ig.Dirichlet([2, 2])), m.param("p", ig.Beta(1, 1), shape=(2, 8))
    z = m.param("z", ig.Categorical(w), shape=12)
    m.observe("y", ig.Bernoulli(p[z]), y)
    every = np.array(list(itertools.product([0, 1], repeat=12)))
    sizes, yes = every.sum(1), every @ y
    terms = special.betaln(2 + sizes, 14 - sizes) - special.betaln(2, 2)
    for n, k in ((sizes, yes), (12 - sizes, y.sum(0) - yes)):
        terms += special.betaln(1 + k, 1 + n[:, None] - k).sum(1)
    post = m.fit(seed=1)
    assert "can trade places" in post.explain()
    agree, found = w[0] * w[1], post.log_evidence()
    expected = special.softmax(terms) @ ((2 + sizes) * (14 - sizes) / (16 * 17))
    assert post.mean(agree) == pytest.approx(expected, abs=5 * post.mcse(agree))
    assert np.all(np.abs(np.diff(post.mean(p), axis=0)) > 0.3)
    assert found.value == pytest.approx(special.logsumexp(terms), abs=5 * found.error)


def factors(loadings, truth, rows=150):
    rng, m = np.random.default_rng(0), ig.Model()
    y = rng.normal(size=(rows, truth.shape[1])) @ truth.T + 0.5 * rng.normal(size=(rows, len(truth)))
    matrix, sd = loadings(m), m.param("sd", ig.LogNormal(-1, 0.3), shape=len(truth))
    m.derive("shared", matrix @ matrix.T)
    m.observe("y", ig.MvNormal(np.zeros(len(truth)), m["shared"] + np.eye(len(truth)) * sd**2), y)
    return m


@pytest.mark.slow
def test_loadings_with_free_signs():
    def pinned(m):
        return ig.concatenate([m.param("first", ig.HalfNormal(1), 1), m.param("rest", ig.Normal(0, 1), 3)])[:, None]

    truth = np.array([[1.0], [0.8], [-0.6], [0.3]])
    post, other = (factors(x, truth).fit(seed=1) for x in (lambda m: m.param("l", ig.Normal(0, 1), (4, 1)), pinned))
    assert "reported with l[0, 0] > 0" in post.explain()
    assert_same(post, post.model["l"][1:, 0], other, "rest")
    assert_same_evidence(post, other)


@pytest.mark.slow
def test_loadings_that_can_rotate():
    """Normal loadings give the triangular ones χ priors on the diagonal (Leung and Drton 2016)."""

    def triangular(m):
        a, b = ig.sqrt(m.param("a", ig.Gamma(1, 0.5))), m.param("b", ig.HalfNormal(1))
        top = ig.stack([ig.stack([a, 0]), ig.stack([m.param("c", ig.Normal(0, 1)), b])])
        return ig.concatenate([top, m.param("rest", ig.Normal(0, 1), (4, 2))])

    truth = np.array([[1, 0], [0.2, 1], [0.8, 0.3], [-0.5, 0.7], [0.6, -0.6], [0, 0.8]])
    free, fixed = factors(lambda m: m.param("l", ig.Normal(0, 1), (6, 2)), truth, 40), factors(triangular, truth, 40)
    post = free.fit(seed=1)
    assert "can rotate, and are reported with l[0, 1] at 0" in post.explain()
    assert_same(post, "shared", fixed.fit(seed=1), "shared")


def test_correlated_factors_change_sign_with_their_correlation():
    m = ig.Model()
    loadings = m.param("l", ig.Normal(0, 1), (6, 1)) * np.repeat(np.eye(2), 3, axis=0)
    covariance = loadings @ m.param("R", ig.LKJ(2, 2)) @ loadings.T + np.eye(6)
    m.observe("y", ig.MvNormal(np.zeros(6), covariance), np.random.default_rng(0).normal(size=(9, 6)))
    signs = Symmetries(problem_of(m.statements)).signs
    assert [np.flatnonzero(mask).tolist() for mask in signs] == [[0, 1, 2, 7, 8], [3, 4, 5, 7, 8]]


def test_elements_that_are_merely_alike_keep_their_own_distributions():
    m = ig.Model()
    x = m.param("x", ig.Normal(0, 3), shape=2)
    m.observe("y", ig.Normal(x[0] * x[1], 0.3), 9.0)
    post = m.fit(seed=1, method="nuts")
    assert post.prob(x[0] > x[1]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("concentration", [0.3, 4])
def test_ranked_sticks_sum_over_every_order(concentration):
    weights = np.array([0.6, 0.3, 0.0999, 1e-4])
    each = [ig.StickBreaking(concentration, 4).logpdf(np.array(order)) for order in itertools.permutations(weights)]
    assert float(_ranked_sticks(g.wrap(weights), g.wrap(concentration)).value) == pytest.approx(
        special.logsumexp(each), abs=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_explicit", [False, True])
def test_stick_breaking_agrees_with_a_sum_over_assignments(is_explicit):
    y, m, count = np.array([-6.2, -5.8, -6.1, -5.5, 0.3, 5.1, 4.8]), ig.Model(), 4
    w, mu = m.param("w", ig.StickBreaking(0.7, count)), m.param("mu", ig.Normal(0, 5), shape=count)
    family = ig.Normal(mu[m.param("z", ig.Categorical(w), 7)], 1) if is_explicit else ig.Mixture(w, ig.Normal(mu, 1))
    m.observe("y", family, y)
    members = np.array(list(itertools.product(range(count), repeat=7)))[..., None] == np.arange(count)
    sizes, sums = members.sum(1), y @ members
    later = sizes[:, :0:-1].cumsum(1)[:, ::-1]
    a, b, precision = 1 + sizes[:, :-1], 0.7 + later, sizes + 1 / 25
    terms = (special.betaln(a, b) - special.betaln(1, 0.7)).sum(1) + stats.norm.logpdf(y).sum()
    terms += ((sums**2 / precision - np.log(25 * precision)) / 2).sum(1)
    taken, left = (x * (x + 1) / ((a + b) * (a + b + 1)) for x in (a, b))
    squares = (np.c_[taken, np.ones(len(a))] * np.c_[np.ones(len(a)), left.cumprod(1)]).sum(1)
    post, tie = m.fit(seed=1), (w**2).sum()
    assert "w[0] > w[1] > w[2] > w[3]" in post.explain()
    assert post.mean(tie) == pytest.approx(special.softmax(terms) @ squares, abs=5 * post.mcse(tie))
    if not is_explicit:
        found = post.log_evidence()
        assert found.value == pytest.approx(special.logsumexp(terms), abs=5 * found.error)


@pytest.mark.slow
def test_the_galaxies_with_four_components():
    free, ordered = (
        mixture(GALAXIES, 4, is_ordered, 20).fit(1000, seed) for seed, is_ordered in enumerate([False, True])
    )

    def density(post):
        w, mu, sd = (post.model[name] for name in ("w", "mu", "sd"))
        return (w * ig.exp(ig.Normal(mu, sd).logpdf(np.array([10, 16, 20, 23, 26, 33.0])[:, None]))).sum(-1)

    assert_same(free, density(free), ordered, density(ordered))


@pytest.mark.slow
def test_a_mixture_on_a_grid_is_reported_in_order(tmp_path):
    y = np.random.default_rng(1).normal(np.repeat([-1.2, 1.2], 15))
    m = ig.Model()
    m.observe("y", ig.Mixture([0.5, 0.5], ig.Normal(m.param("mu", ig.Normal(0, 3), shape=2), 1)), y)
    post = m.fit(seed=1)
    post.save(tmp_path / "fit")

    line = np.linspace(-5, 5, 401)
    a, b = np.meshgrid(line, line)
    each = (stats.norm.pdf(y, a[..., None]) + stats.norm.pdf(y, b[..., None])) / 2
    mass = each.prod(-1) * stats.norm.pdf(a, 0, 3) * stats.norm.pdf(b, 0, 3) * 0.025**2
    assert post.method == "grid"
    assert post.mean("mu") == pytest.approx([np.average(f(a, b), weights=mass) for f in (np.minimum, np.maximum)], 1e-3)
    assert post.log_evidence().value == pytest.approx(np.log(mass.sum()), abs=1e-3)
    assert "reported with mu[0] < mu[1]" in repr(ig.load(tmp_path / "fit"))


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [False, True])
def test_sweeps_do_not_relabel_components_that_differ_only_where_the_mass_is(ordered):
    m, y = ig.Model(), np.repeat([50.0, 60.0], 4)
    mu = m.param("mu", ig.Normal(55, 10), shape=2, ordered=ordered)
    m.observe("y", ig.Normal(mu[m.param("z", ig.Categorical([0.5, 0.5]), shape=8)], 1), y)
    m.factor("bump", 3 * ig.exp(-((mu[0] - 51) ** 2)))
    if not ordered:  # sweeps cannot weigh the two modes, and must not pass them off as one
        with pytest.raises(ig.UnreliableFitError):
            m.fit(seed=1, method="gibbs")
        return
    post, x = m.fit(seed=1, method="gibbs"), np.linspace(46, 54, 400)
    weights = stats.norm.pdf(x, 50, 0.5) * stats.norm.pdf(x, 55, 10) * np.exp(3 * np.exp(-((x - 51) ** 2)))
    assert post.mean(mu[0]) == pytest.approx(np.average(x, weights=weights), abs=5 * post.mcse(mu[0]))
