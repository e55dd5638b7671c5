"""Guards vanish once unknowns are built from unconstrained values, and stay wherever they are needed."""

import numpy as np
import pytest

import integrand.distributions as d
from integrand import graph as g

X = np.linspace(-1, 1, 12).reshape(6, 2)
Y, COUNTS, BITS, GROUP = X[:, 0], np.arange(6), np.arange(6) % 2, np.arange(6) % 3


def logistic(param):
    return d.Bernoulli(g.expit(param(d.Flat()) + X @ param(d.Normal(0, 2.5), 2))), BITS


def probit(param):
    return d.Bernoulli(g.normal_cdf(X @ param(d.Cauchy(0, 1), 2))), BITS


def bioassay(param):
    return d.Binomial(COUNTS + 1, g.expit(param(d.Flat()) + param(d.Flat()) * Y)), COUNTS


def counts_with_exposure(param):
    return d.Poisson((1 + COUNTS) * g.exp(param(d.Normal(0, param(d.HalfNormal(1))), 3)[GROUP])), COUNTS


def overdispersed(param):
    return d.NegativeBinomial(g.exp(param(d.Flat()) * Y), param(d.Exponential(1))), COUNTS


def growth(param):
    curve = param(d.LogNormal(2, 1)) * g.expit(param(d.Weibull(2, 1)) * Y)
    return d.StudentT(param(d.Gamma(2, 0.1)), curve, param(d.LogFlat())), Y


def hospitals(param):
    mean, kappa = param(d.Uniform(0, 1)), param(d.LogNormal(3, 1))
    return d.Binomial(6, param(d.Beta(mean * kappa, (1 - mean) * kappa), 6)), COUNTS


def schools(param):
    return d.Normal(param(d.Normal(param(d.Flat()), param(d.HalfCauchy(5))), 6), 1 + COUNTS), Y


def variances(param):
    return d.Normal(param(d.Normal(0, param(d.Gamma(1, 1)) ** -0.5)), g.sqrt(param(d.InverseGamma(2, 2)))), Y


def mixture(param):
    means = param(d.Normal(0, 5), 3, ordered=True)
    return d.Mixture(param(d.Dirichlet([2, 2, 2])), d.Normal(means, param(d.LogNormal(0, 1), 3))), Y


def softmax_regression(param):
    return d.Categorical(g.softmax(X @ param(d.Normal(0, 1), 2, 3))), GROUP


def normal_inverse_wishart(param):
    cov = param(d.InverseWishart(4, np.eye(2)))
    return d.MvNormal(param(d.MvNormal([0, 1], cov / 0.1)), cov), X


def bound_from_another_unknown(param):
    return d.Normal(
        param(d.Normal(param(d.Flat()), 1).truncated(low=0)), param(d.Pareto(2, param(d.Uniform(0, 10))))
    ), Y


def log_joint(model):
    terms, free = [], []

    def param(prior, *shape, ordered=False):
        support, shape = d.Ordered(prior.support) if ordered else prior.support, shape + prior.event_shape
        free.append(g.variable("u", support.free_shape(shape)))
        x = g.variable("x", shape)
        value, log_jacobian = support.constrain(free[-1], shape)
        terms.append(g.substitute([prior.log_density(x).sum()], {x: value})[0] + log_jacobian)
        return value

    likelihood, data = model(param)
    return sum(terms) + likelihood.log_density(data).sum(), free


def operations(*roots):
    return [node.op for node in g.walk(roots)]


@pytest.mark.parametrize(
    "model",
    [
        *(logistic, probit, bioassay, counts_with_exposure, overdispersed, growth, hospitals, schools, variances),
        *(mixture, softmax_regression, normal_inverse_wishart, bound_from_another_unknown),
    ],
)
def test_usual_models_keep_no_guard(model):
    total, free = log_joint(model)
    nodes = g.walk([total, *g.gradient(total, free)])
    assert [node for node in nodes if node.op == "where" and not node.args[0].is_constant] == []


def test_a_covariance_matrix_is_never_factorised():
    assert "cholesky" not in operations(log_joint(normal_inverse_wishart)[0])


@pytest.mark.parametrize(("link", "log_link"), [(g.expit, "log_expit"), (g.normal_cdf, "log_normal_cdf")])
def test_a_bernoulli_row_costs_one_special_function(link, log_link):
    p, eta = g.variable("p", (6,)), g.variable("eta", (6,))
    (density,) = g.substitute([d.Bernoulli(p).log_density(BITS)], {p: link(eta)})
    assert operations(density) == ["constant", "variable", "multiply", log_link]


def test_the_log_of_a_shared_scale_leaves_the_sum():
    total = d.Normal(g.variable("mean", (6,)), g.variable("sd")).log_density(Y).sum()
    assert all(node.shape == () for node in g.walk([total]) if node.op in ("log", "divide", "where"))


@pytest.mark.parametrize("make", [lambda t: d.Normal(g.log(t), 1), lambda t: d.Poisson(g.exp(g.sqrt(t)))])
def test_an_undefined_parameter_gives_zero_density(make):
    t = g.variable("t")
    (values,) = g.evaluate([make(t).log_density(1)], {t: np.array([-1.0, 1.0])})
    assert values[0] == -np.inf
    assert np.isfinite(values[1])


def test_near_misses_are_not_proved():
    z, factor = g.variable("z", (2, 2)), g.variable("factor", (2, 2))
    point = {z: [[0.0, 1.0], [3.0, 1.0]], factor: [[1.0, 0.0], [0.5, 1.0]]}
    columns_sum_to_one, lopsided = g.softmax(z, axis=0), g.from_cholesky(factor) * np.array([1.0, 1.1])
    checks = [d.Simplex().contains(columns_sum_to_one), d.Covariance().contains(lopsided), z <= z + factor - 2]
    assert not any(result.any() for result in g.evaluate_at(checks, point))
