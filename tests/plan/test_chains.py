"""Chains of any form, in which each step is an effect given those before it."""

import numpy as np
import pytest

import integrand as ig
from integrand import graph as g
from integrand.ir.statements import problem_of
from integrand.plan.chains import find_chains
from integrand.plan.preconditioning import preconditioned_target

BUGS = """model {{
  r ~ dnorm(0, 1)  m ~ dnorm(0, 1)  tau <- exp(m)
  for (j in 1:2) {{
    for (t in 1:2) {{ x[t, j] <- j / t }}
    for (t in 3:12) {{ x[t, j] ~ {}  y[t, j] ~ dpois(exp(x[t, j] / 9)) }}
  }}
}}"""
STAN = """parameters { real r; real m; vector[10] x; }
model {
  r ~ normal(0, 1); m ~ normal(0, 1); x[1] ~ normal(r, 2); 3 ~ poisson_log(x);
  for (t in 2:10) x[t] ~ normal(x[t - 1] + r * (1 - tanh(x[t - 1]) / t), exp(m));
}"""


def bugs(step):
    return problem_of(
        ig.from_bugs(BUGS.format(step), {"y": np.vstack([np.full((2, 2), np.nan), np.ones((10, 2))])}).statements
    )


@pytest.mark.parametrize(
    "step",
    [
        "dnorm(r * sin(x[t-1, j]) + j / t, tau)",
        "dlnorm(log(x[t-1, j] + x[t-2, j] * exp(r)) - 1, tau * t)",
        "dt(r * x[t-2, j], tau / (1 + pow(x[t-1, j], 2)), 4)",
        None,
    ],
)
def test_the_density_in_the_new_coordinates_has_their_jacobian(step):
    problem = bugs(step) if step else problem_of(ig.from_stan(STAN, {}).statements)
    target, _ = preconditioned_target(problem, {})
    rng, values = np.random.default_rng(0), [block.value for block in target.blocks]
    settings = {x: rng.uniform(0, 3, (1, *x.shape)) for x in target.settings}
    points = rng.normal(0, 0.5, target.dimension) + 1e-6 * np.vstack(
        [np.zeros(target.dimension), np.eye(target.dimension)]
    )
    density, *found = g.evaluate([target.log_density, *values], settings | {target.point: points})
    flat = np.hstack([x.reshape(len(points), -1) for x in found])
    (declared,) = g.evaluate([problem.log_density], dict(zip(problem.unknowns, found, strict=True)))
    assert len(target.effects) == 1
    assert density[0] == pytest.approx(declared[0] + np.linalg.slogdet((flat[1:] - flat[0]) / 1e-6)[1], abs=1e-3)


@pytest.mark.parametrize(
    "step", ["dnorm(x[t-1, 3-j], tau)", "dnorm(sum(x[1:(t-1), j]), tau)", "dnorm(sin(x[t-1, j]), 1)"]
)
def test_those_that_read_further_or_have_a_known_scale_are_left_alone(step):
    assert not find_chains(bugs(step))
