"""Series that were built by hand from standard normals, against dense linear algebra."""

import numpy as np
import pytest
from scipy import stats

import integrand as ig
from integrand.ir.statements import problem_of
from integrand.plan.restating import restated

N = 12
Y = np.random.default_rng(0).normal(size=N).cumsum()
LAGS = np.subtract.outer(np.arange(N), np.arange(N))
DECAY = np.tril(0.6 ** np.abs(LAGS))
AR = "h = s * z; h[1] {}; for (t in 2:N) h[t] += 0.6 * h[t - 1];"
# The statements that make h, and the matrix for which h = s A z.
CHAINS = {
    "running sum": ("h = s * cumulative_sum(z);", np.tri(N)),
    "walk": ("vector[N + 1] x; x[1] = 0; for (t in 1:N) x[t + 1] = x[t] + s * z[t]; h = x[2:];", np.tri(N)),
    "own start": (
        "h[1] = (3 * s) * z[1]; for (t in 2:N) h[t] = h[t - 1] + s * z[t];",
        np.tri(N) * np.append(3, np.ones(N - 1)),
    ),
    "from the mean": (AR.format("*= 1"), DECAY),
    "stationary": (AR.format("/= sqrt(1 - 0.36)"), DECAY / np.append(0.8, np.ones(N - 1))),
}
NEAR_MISSES = [
    AR.format("*= 3"),
    AR.format("*= 1") + "h += z;",
    "h = s * z; for (t in 2:N) h[t] += fmin(h[t - 1], 50);",
    "h = s * z; for (t in 2:N) h[t] += sin(h[t - 1]);",
    "h = s * z; for (t in 3:N) h[t] += 0.5 * h[t - 1] + 0.2 * h[t - 2];",
]


def read(statements):
    blocks = "data { int N; vector[N] y; } parameters { vector[N] z; real<lower=0> s; }"
    model = f"vector[N] h; {{ {statements} }} z ~ std_normal(); s ~ lognormal(0, 0.5); y ~ normal(h, 1);"
    return ig.from_stan(f"{blocks} model {{ {model} }}", {"N": N, "y": Y})


def unknowns(model):
    return {x.name for x in restated(problem_of(model.statements))[0].unknowns}


def mean_of_z(design):
    s = np.linspace(0.01, 15, 1500)
    covariances = np.eye(N) + s[:, None, None] ** 2 * (design @ design.T)
    solved = np.linalg.solve(covariances, Y)
    weights = stats.lognorm.pdf(s, 0.5) * np.exp(-0.5 * (solved @ Y + np.linalg.slogdet(covariances)[1]))
    return (weights * s) @ solved @ design / weights.sum()


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_takes_the_place_of_its_innovations(name):
    statements, design = CHAINS[name]
    model = read(statements)
    assert unknowns(model) == {"s", "the chain that z makes"}
    np.testing.assert_allclose(model.fit(seed=1).mean("z"), mean_of_z(design), atol=1e-3)


@pytest.mark.parametrize("statements", NEAR_MISSES)
def test_other_recurrences_stay_as_they_are(statements):
    assert unknowns(read(statements)) == {"s", "z"}


def test_a_chain_may_have_no_unknown_scale():
    assert unknowns(read("h = cumulative_sum(z);")) == {"s", "the chain that z makes"}


@pytest.mark.slow
def test_a_walk_takes_in_its_start_and_keeps_that_prior():
    code = """data { int N; vector[N] y; } parameters { vector[N] z; real<lower=0> s; real start; } model {
      z ~ std_normal(); s ~ lognormal(0, 0.5); start ~ normal(0, 2); y ~ normal(start + s * cumulative_sum(z), 1); }"""
    model = ig.from_stan(code, {"N": N, "y": Y})
    assert unknowns(model) == {"s", "the chain that z makes"}
    s = np.linspace(0.01, 15, 1500)
    covariances = np.eye(N) + 4 + s[:, None, None] ** 2 * (np.tri(N) @ np.tri(N).T)
    solved = np.linalg.solve(covariances, Y)
    weights = stats.lognorm.pdf(s, 0.5) * np.exp(-0.5 * (solved @ Y + np.linalg.slogdet(covariances)[1]))
    post = model.fit(seed=1)
    evidence = weights.sum() * (s[1] - s[0]) / (2 * np.pi) ** (N / 2)
    assert float(post.log_evidence()) == pytest.approx(np.log(evidence), abs=1e-3)
    assert post.mean("start") == pytest.approx(4 * weights @ solved.sum(1) / weights.sum(), abs=1e-3)
    np.testing.assert_allclose(post.mean("z"), (weights * s) @ solved @ np.tri(N) / weights.sum(), atol=1e-3)
