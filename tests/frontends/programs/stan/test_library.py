"""Operators, functions and distributions, against the values that Stan's own library gives.

Those in tests/data/stan-library.json were computed by stanli, which is built on Stan Math, in the program `running`.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from scipy.linalg import block_diag

import integrand as ig
from integrand import graph as g

DATA = Path(__file__).parents[3] / "data"
CASES = json.loads((DATA / "stan-library.json").read_text())
POINT = {"a": 0.4, "b": 1.7}


def running(declarations):
    return f"""
    transformed data {{ int k = 2; matrix[3, 2] X = [[1, 0], [-2, 0.5], [0.3, 4]]; }}
    parameters {{ real a; real b; }}
    model {{ a ~ normal(0, 1); b ~ normal(0, 1); }}
    generated quantities {{
      vector[3] v = [a, -b, 2]'; vector[3] w = [b, 0.5, a * b]'; vector[3] p = softmax(w);
      matrix[2, 3] R = [[1, a, -1], [b, 3, 0.2]];
      matrix[3, 3] S = [[2, a, 0.1], [a, b, 0.3], [0.1, 0.3, 1]]; matrix[3, 3] L = cholesky_decompose(S);
      matrix[3, 3] C = [[1, a, 0.1], [a, 1, 0.3], [0.1, 0.3, 1]];
      {declarations}
    }}"""


@pytest.fixture(scope="module")
def model():
    return ig.from_stan(running("\n".join(f"{type_} x{n} = {code};" for n, (code, type_, _) in enumerate(CASES))))


@pytest.mark.slow
def test_every_expression_has_stans_type_and_value(model):
    point = {model[name]: np.array([value]) for name, value in POINT.items()}
    found = g.evaluate([model[f"x{n}"] for n in range(len(CASES))], point)
    wrong = [
        code
        for (code, _, expected), x in zip(CASES, found, strict=True)
        if not np.allclose(x[0], expected, 1e-9, 1e-12)
    ]
    assert not wrong


@pytest.mark.parametrize(
    "code",
    [
        "v[n] * S * w",
        "S * v[n] * w",
        "(v[n] * S) \\ w",
        "cholesky_decompose(exp(v[n]) * S)[:, 1]",
        "softmax(v[n] * w)",
        "append_row(w[1:2], v[n])",
        "sort_desc(w * v[n])",
        "diag_pre_multiply(w * v[n], S) * v",
        "to_vector(R * v[n])[2:4]",
        "rep_vector(multi_normal_lpdf(w | v * n, S * n), 3)",
        "(S[n] * (S * v[n]))'",
        "add_diag(S, v[n])[2]'",
        "gp_matern32_cov({1.0, 2, 4}, v[n], b)[1]'",
        "append_col(v * n, w)' [2]'",
        "reverse(cumulative_sum(w * n))",
        "[n, a, max(v * n)]'",
        "rep_matrix(w' * n, 3)[n]'",
        "rep_vector(hmm_marginal(R * n, [[0.3, 0.7], [a, 1 - a]], [0.2, 0.8]'), 3)",
    ],
)
def test_a_function_gives_the_same_for_all_iterations_at_once_as_for_each(code):
    loop = "array[3] vector[3] {0}; for (n in 1:3) {{ {0}[n] = {1}; {2} }}"
    model = ig.from_stan(running(loop.format("together", code, "") + loop.format("apart", code, "if (0) break;")))
    point = {model[name]: np.array([value]) for name, value in POINT.items()}
    np.testing.assert_allclose(*g.evaluate([model["together"], model["apart"]], point), rtol=1e-12)


def value_of(declaration):
    model = ig.from_stan(running(declaration))
    return g.evaluate([model["x"]], {model[name]: np.array([value]) for name, value in POINT.items()})[0][0]


def test_hidden_markov_functions_sum_over_the_paths():
    emissions, moves = np.exp([[1, 0.4, -1], [1.7, 3, 0.2]]), np.array([[0.3, 0.7], [0.4, 0.6]])
    paths = np.array([*itertools.product((0, 1), repeat=3)])
    weights = np.array([0.2, 0.8])[paths[:, 0]] * moves[paths[:, :2], paths[:, 1:]].prod(1)
    weights *= emissions[paths, np.arange(3)].prod(1)
    arguments = "(R, [[0.3, 0.7], [a, 1 - a]], [0.2, 0.8]');"
    assert value_of(f"real x = hmm_marginal{arguments}") == pytest.approx(np.log(weights.sum()))
    assert value_of(f"matrix[2, 3] x = hmm_hidden_state_prob{arguments}")[1] == pytest.approx(
        weights @ paths / weights.sum()
    )


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("gp_exp_quad_cov({[0, 0]'}, {[1, 3]'}, 2, {a, b})[1, 1]", 4 * np.exp(-0.5 * (1 / 0.4**2 + 9 / 1.7**2))),
        ("gp_periodic_cov({1.0, 2}, 3, b, 4)[1, 2]", 9 * np.exp(-1 / 1.7**2)),
        ("falling_factorial(b, 3) + rising_factorial(a, 2)", 1.7 * 0.7 * -0.3 + 0.4 * 1.4),
        ("determinant([[0, a, 1], [b, 2, 0], [1, 0, 3]])", -2 - 3 * 0.4 * 1.7),
        ("csr_to_dense_matrix(2, 3, v, {1, 3, 2}, {1, 3, 4})[1, 3] + sum(eigendecompose_sym(S).2)", -1.7 + 4.7),
        ("gp_dot_prod_cov({2.0, 3}, a)[1, 2]", 6.16),
        ("log_mix([a, 1 - a], {log([1, 2]), log([3, 4])})", np.log(1.6 * 3.6)),
        ("sum(qr_thin_Q(X) * qr_thin_R(X)) + (min(diagonal(qr_R(X))) < 0)", 3.8),
    ],
)
def test_a_function_follows_the_formula_in_stans_manual(code, expected):
    assert value_of(f"real x = {code};") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("code", "oracle", "low", "high"),
    [
        ("lambert_w0(x)", lambda x: special.lambertw(x).real, -0.367, 1e6),
        ("lambert_wm1(x)", lambda x: special.lambertw(x, -1).real, -0.367, -1e-9),
        ("owens_t(0.7, x) + owens_t(x, -3)", lambda x: special.owens_t(0.7, x) + special.owens_t(x, -3), -9, 9),
        ("log_modified_bessel_first_kind(2.5, x)", lambda x: np.log(special.ive(2.5, x)) + x, 1e-4, 3e4),
        ("log_modified_bessel_first_kind(x, 40)", lambda x: np.log(special.iv(x, 40)), 0, 150),
        ("modified_bessel_first_kind(-3, x)", lambda x: special.iv(3, x), -80, 200),
        ("solve_newton(cubic, [1, 1]', x)[2]", lambda x: x * np.cbrt(x + 9), -5, 900),
        ("integrate_1d(bell, 0, positive_infinity(), {x}, {0.0}, {0})", special.ndtr, -3, 60),
        ("integrate_1d(bell, negative_infinity(), positive_infinity(), {x}, {0.0}, {0})", np.ones_like, -50, 50),
        ("integrate_1d(spike, 0, x, {0.0}, {0.0}, {0})", lambda x: 2 * np.sqrt(x), 0.1, 40),
    ],
)
def test_a_special_function_or_solver_agrees_with_scipy_in_value_and_slope(code, oracle, low, high):
    model = ig.from_stan(f"""functions {{
      vector cubic(vector y, real x) {{ return [y[1] ^ 3 - x - 9, y[2] - x * y[1]]'; }}
      real bell(real t, real c, real[] m, real[] r, int[] i) {{ return exp(normal_lpdf(t | m[1], 1)); }}
      real spike(real t, real c, real[] m, real[] r, int[] i) {{ return inv_sqrt(t); }}
    }} parameters {{ real x; }} transformed parameters {{ real y = {code}; }}""")
    x = low + (high - low) * np.linspace(0.01, 1, 40) ** 4
    found, slope = g.evaluate([model["y"], *g.gradient(model["y"], [model["x"]])], {model["x"]: x})
    np.testing.assert_allclose(found, oracle(x), 1e-8, 1e-14)
    x, step = x[12:-1], 1e-5 * np.abs(x[12:-1])
    np.testing.assert_allclose(slope[12:-1], (oracle(x + step) - oracle(x - step)) / (2 * step), 1e-5, 1e-6)


@pytest.mark.parametrize(("declared", "value", "expected"), json.loads((DATA / "stan" / "jacobians.json").read_text()))
def test_target_starts_at_the_log_jacobian_of_the_declarations(declared, value, expected):
    model = ig.from_stan(f"parameters {{ {declared}; }} model {{ target += target(); }}")
    assert model.log_density({"x": value}) == pytest.approx(expected)


def test_normal_processes_have_their_joint_densities():
    y, cov = np.array([[1, 0.4, -1], [1.7, 3, 0.2]]), np.array([[2, 0.4, 0.1], [0.4, 1.7, 0.3], [0.1, 0.3, 1]])
    expected = stats.multivariate_normal(cov=block_diag(cov / 2, cov / 1.7)).logpdf(y.ravel())
    assert value_of("real x = multi_gp_cholesky_lpdf(R | L, [2, b]');") == pytest.approx(expected)
    move, design = np.array([[1, 0.4], [0, 0.5]]), np.array([[1, 2], [0, 3]])
    powers = [[np.linalg.matrix_power(move, abs(t - s)) * (s <= t) for s in range(4)] for t in range(1, 4)]
    paths = block_diag(*[design.T] * 3) @ np.block(powers)  # of the first state and the three shocks
    joint = paths @ np.diag([3, 3, *[1, 1.7] * 3]) @ paths.T + np.diag([0.4, 2] * 3)
    expected = stats.multivariate_normal(paths[:, :2] @ [1, -1], joint).logpdf(y.T.ravel())
    system = "[[1, 2], [0, 3]], [[1, a], [0, 0.5]], [a, 2]', diag_matrix([1, b]'), [1, -1]', 3 * identity_matrix(2)"
    assert value_of(f"real x = gaussian_dlm_obs_lpdf(R | {system});") == pytest.approx(expected)
