"""Arrays on a range under normal data, against SciPy's densities of the sums."""

import numpy as np
import pytest
from scipy import integrate, stats

import integrand as ig

COUNT = 30
Y = stats.exponnorm.rvs(2, 0, 0.5, COUNT, random_state=0)
# The prior of the added terms, and the density of a row whose errors have the sd s.
SUMS = {
    "exponential": (ig.Exponential(1.5), lambda y, s: stats.exponnorm.pdf(y, 1 / (1.5 * s), 0, s)),
    "half-normal": (ig.HalfNormal(2), lambda y, s: stats.skewnorm.pdf(y, 2 / s, 0, np.hypot(2, s))),
    "uniform": (ig.Uniform(0, 3), lambda y, s: (stats.norm.cdf(y / s) - stats.norm.cdf((y - 3) / s)) / 3),
}


def skewed(prior, mean=lambda u: u):
    m = ig.Model()
    m.observe("y", ig.Normal(mean(m.param("u", prior, COUNT)), m.param("s", ig.Uniform(0.1, 3))), Y)
    return m


@pytest.mark.parametrize("name", SUMS)
def test_terms_that_skew_normal_errors_are_integrated_out(name):
    prior, density = SUMS[name]
    post, s = skewed(prior).fit(seed=1, method="grid"), np.linspace(0.1, 3, 2001)
    joint = density(Y, s[:, None]).prod(1) / 2.9
    assert float(post.log_evidence()) == pytest.approx(np.log(np.trapezoid(joint, s)), abs=1e-3)
    assert post.mean("s") == pytest.approx(np.average(s, weights=joint), rel=1e-3)

    def first_mean(s):
        mass = integrate.quad(lambda u: u * prior.pdf(u) * stats.norm.pdf(Y[0], u, s), 0, prior.ppf(1 - 1e-12))[0]
        return mass / density(Y[0], s)

    mean = np.average([first_mean(each) for each in s[::50]], weights=joint[::50])
    assert post["u"][:, 0].mean() == pytest.approx(mean, abs=4 * post["u"][:, 0].std() / np.sqrt(4000))


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (ig.Gamma(2, 1), lambda u: u),
        (ig.Exponential(1), lambda u: u + ig.floor(u)),
        (ig.Exponential(1), lambda u: u + u[::-1]),
        (ig.Exponential(1), lambda u: u * (np.arange(COUNT) > 0)),
    ],
    ids=["not quadratic", "steps", "tied", "one unseen"],
)
def test_near_misses_are_declined(prior, mean):
    with pytest.raises(ig.ModelError, match="dimensions at most"):
        skewed(prior, mean).fit(method="grid")
