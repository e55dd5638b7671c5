"""One row for each family of scalars earns the whole battery. Each test of fit fails by chance once in a million."""

import json
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import integrand.distributions as d
from integrand import graph as g
from integrand.distributions.steps import Steps
from integrand.runtime.errors import DataError

FALSE_ALARM = 1e-6
LEVELS = np.array([1e-4, 0.013, 0.21, 0.47, 0.83, 0.991, 0.9999])


class Row(NamedTuple):
    ours: d.Distribution
    oracle: object
    invalid: dict  # a value that each of these parameters may not take
    impossible: float | None = None  # a finite value outside the support


def table(values, p):
    return stats.rv_discrete(values=(values, np.divide(p, np.sum(p))))


class Blend(stats.rv_continuous):
    parts = stats.norm(-1, 0.5), stats.norm(2, 1.5)

    def _pdf(self, x):
        return 0.3 * self.parts[0].pdf(x) + 0.7 * self.parts[1].pdf(x)

    def _cdf(self, x):
        return 0.3 * self.parts[0].cdf(x) + 0.7 * self.parts[1].cdf(x)

    def _munp(self, order):
        return 0.3 * self.parts[0].moment(order) + 0.7 * self.parts[1].moment(order)


class HalfT(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * stats.t.pdf(x, 5)

    def _cdf(self, x):
        return stats.f.cdf(x * x, 1, 5)


class Bent(stats.rv_continuous):
    """The cumulative hazard is x^2 / 4 up to 1, then x^0.5 / 4 up to 4, and then x^3 / 128."""

    def _cdf(self, x):
        return -np.expm1(-np.select([x < 1, x < 4], [x**2 / 4, x**0.5 / 4], x**3 / 128))

    def _pdf(self, x):
        return (1 - self._cdf(x)) * np.select([x < 1, x < 4], [x / 2, x**-0.5 / 8], 3 * x**2 / 128)

    def _munp(self, order):
        return integrate.quad(lambda x: x**order * self._pdf(x), 0, 30, points=[1, 4])[0]


class Angle(stats.rv_continuous):
    def _pdf(self, x):
        return stats.vonmises.pdf(x, 1.5, 2)

    def _cdf(self, x):
        orders = np.arange(1, 30)
        waves = np.sin(orders * (x[..., None] - 2)) - np.sin(orders * (-np.pi - 2))
        return (x + np.pi + 2 * waves @ (special.iv(orders, 1.5) / orders) / special.i0(1.5)) / (2 * np.pi)

    def _munp(self, order):
        return integrate.quad(lambda x: x**order * self._pdf(x), -np.pi, np.pi)[0]


K = np.arange(60)
PROBIT = table(K[:4], np.diff([0, *special.ndtr(np.array([-1, 0.2, 2]) - 0.4), 1]))
INFLATED = table(K, 0.3 * (K == 0) + 0.7 * stats.poisson.pmf(K, 4))
ORDINAL = table(K[:4], np.diff([0, *special.expit(np.array([-1, 0.2, 2]) - 0.4), 1]))

ROWS = [
    Row(d.Normal(1.5, 2), stats.norm(1.5, 2), {"sd": 0}),
    Row(d.StudentT(4.5, -1, 2), stats.t(4.5, -1, 2), {"df": 0, "scale": -1}),
    Row(d.Cauchy(1, 2), stats.cauchy(1, 2), {"scale": -1}),
    Row(d.Laplace(1, 2), stats.laplace(1, 2), {"scale": 0}),
    Row(d.Logistic(1, 2), stats.logistic(1, 2), {"scale": -1}),
    Row(d.Gumbel(1, 2), stats.gumbel_r(1, 2), {"scale": -1}),
    Row(d.HalfNormal(2), stats.halfnorm(0, 2), {"sd": -1}, -0.1),
    Row(d.HalfCauchy(2), stats.halfcauchy(0, 2), {"scale": 0}, -0.1),
    Row(d.HalfStudentT(5, 2), HalfT(a=0, xtol=1e-16)(scale=2), {"df": -1, "scale": -1}, -0.1),
    Row(d.LogNormal(0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5)), {"sd": -1}, 0),
    Row(d.Exponential(3), stats.expon(scale=1 / 3), {"rate": 0}, -1),
    Row(d.Gamma(2.5, 3), stats.gamma(2.5, scale=1 / 3), {"shape": 0, "rate": -1}, 0),
    Row(d.Gamma(0.6, 3), stats.gamma(0.6, scale=1 / 3), {"shape": -0.5}, -1),
    Row(d.InverseGamma(3.5, 2), stats.invgamma(3.5, scale=2), {"shape": 0, "scale": -1}, 0),
    Row(d.ScaledInvChi2(7, 2), stats.invgamma(3.5, scale=7), {"df": 0, "s2": -1}, 0),
    Row(d.BetaPrime(2, 3.5, 1.5), stats.betaprime(2, 3.5, scale=1.5), {"a": 0, "b": -1, "scale": 0}, -1),
    Row(d.ScaledF(5, 9, 1.5), stats.f(5, 9, scale=1.5), {"df1": 0, "df2": -1, "scale": 0}, -1),
    Row(d.Weibull(1.7, 2), stats.weibull_min(1.7, scale=2), {"shape": 0, "scale": -1}, -1),
    Row(d.GeneralizedGamma(3.5, 4, -2), stats.gengamma(3.5, -2, scale=2), {"shape": 0, "power": 0}, -1),
    Row(
        d.PiecewiseWeibull(np.log(0.5), [2, 0.5, 3], np.log([1, 4])), Bent(a=0, xtol=1e-16)(), {"shapes": [1, 0, 1]}, -1
    ),
    Row(d.AsymmetricLaplace(1, 0.8, 0.2), stats.laplace_asymmetric(0.5, 1, 2), {"scale": 0, "q": 1}),
    Row(d.Pareto(3, 2), stats.pareto(3, scale=2), {"shape": 0, "scale": -1}, 1.9),
    Row(d.SkewNormal(1, 2, 3), stats.skewnorm(3, 1, 2), {"scale": 0}),
    Row(d.SkewNormal(1, 2, -0.4), stats.skewnorm(-0.4, 1, 2), {}),
    Row(d.ExGaussian(1, 2, 0.25), stats.exponnorm(2, 1, 2), {"scale": 0, "rate": -1}),
    Row(d.GeneralizedExtremeValue(1, 2, 0.2), stats.genextreme(-0.2, 1, 2), {"scale": 0}, -9.5),
    Row(d.GeneralizedExtremeValue(1, 2, -0.3), stats.genextreme(0.3, 1, 2), {}, 8),
    Row(d.GeneralizedExtremeValue(1, 2, 0), stats.gumbel_r(1, 2), {}),
    Row(d.GeneralizedPareto(1, 2, 0.2), stats.genpareto(0.2, 1, 2), {"scale": 0}, 0.5),
    Row(d.GeneralizedPareto(1, 2, -0.3), stats.genpareto(-0.3, 1, 2), {}, 8),
    Row(d.Frechet(3.5, 10), stats.invweibull(3.5, scale=10), {"shape": 0, "scale": -1}, 0),
    Row(d.Rayleigh(2), stats.rayleigh(0, 2), {"scale": 0}, -1),
    Row(d.LogLogistic(3.5, 2), stats.fisk(3.5, scale=2), {"shape": 0, "scale": -1}, 0),
    Row(d.Gompertz(0.5, 0.1), stats.gompertz(0.2, scale=2), {"shape": 0, "rate": -1}, -1),
    Row(d.InverseGaussian(2, 5), stats.invgauss(0.4, scale=5), {"mean": 0, "shape": -1}, 0),
    Row(d.VonMises(2, 1.5), Angle(a=-np.pi, b=np.pi, xtol=1e-16)(), {"concentration": -1}, 3.2),
    Row(d.OrderedProbit(0.4, [-1, 0.2, 2]), PROBIT, {"cutpoints": [-1, 3, 2]}, 4),
    Row(d.Hypergeometric(8, 12, 5), stats.hypergeom(17, 12, 8), {"n": 18, "failures": -1}, 2),
    Row(
        d.Hypergeometric(8, 12, 9, 2.5),
        table(K[:9], stats.nchypergeom_fisher.pmf(K[:9], 21, 12, 8, 2.5)),
        {"odds": 0},
        9,
    ),
    Row(d.Uniform(-1, 3), stats.uniform(-1, 4), {"high": -1}, 3.1),
    Row(d.Flat(-1, 3), stats.uniform(-1, 4), {"high": -2}, -1.1),
    Row(d.Beta(2, 3.5), stats.beta(2, 3.5), {"a": -1, "b": -0.5}, 1),
    Row(Steps([-1, 0, 3], [0.4, 0.6]), stats.rv_histogram(([4, 6], [-1, 0, 3]), density=False), {"p": [1, 1]}, 4),
    Row(d.Bernoulli(0.3), stats.bernoulli(0.3), {"p": 1.1}, 0.5),
    Row(d.Binomial(12, 0.3), stats.binom(12, 0.3), {"n": 12.5, "p": -0.1}, 13),
    Row(d.BetaBinomial(12, 2, 3.5), stats.betabinom(12, 2, 3.5), {"n": -1, "a": 0, "b": -1}, 13),
    Row(d.Poisson(6.5), stats.poisson(6.5), {"rate": -1}, 2.5),
    Row(d.NegativeBinomial(4, 2.5), stats.nbinom(2.5, 2.5 / 6.5), {"mean": -1, "dispersion": 0}, -1),
    Row(d.Geometric(0.2), stats.geom(0.2), {"p": 0}, 0),
    Row(d.DiscreteUniform(-2, 5), stats.randint(-2, 6), {"low": -2.5, "high": -3}, 6),
    Row(d.Categorical([0.2, 0.5, 0.3]), table([0, 1, 2], [2, 5, 3]), {"p": [0.2, 0.5, 0.4]}, 3),
    Row(d.Discrete([7, -1, 2], [0.2, 0.5, 0.3]), table([7, -1, 2], [2, 5, 3]), {"p": [-0.2, 0.9, 0.3]}, 3),
    Row(d.OrderedLogistic(0.4, [-1, 0.2, 2]), ORDINAL, {"cutpoints": [-1, 3, 2]}, 4),
    Row(d.Normal(1, 2).truncated(0, 4), stats.truncnorm(-0.5, 1.5, 1, 2), {"high": -1}, 4.5),
    Row(d.Normal(1, 2).truncated(high=0), stats.truncnorm(-np.inf, -0.5, 1, 2), {}, 0.5),
    Row(d.Gamma(1, 0.5).truncated(high=3), stats.truncexpon(1.5, scale=2), {}, 3.5),
    Row(d.Cauchy(0, 2).truncated(0), stats.halfcauchy(0, 2), {}, -1),
    Row(d.LogFlat().truncated(0.5, 7), stats.loguniform(0.5, 7), {"high": 0.4}, 0.4),
    Row(d.FlatInteger(1).truncated(high=6), stats.randint(1, 7), {}, 7),
    Row(d.Poisson(3).truncated(1), table(K[1:], stats.poisson.pmf(K[1:], 3)), {}, 0),
    Row(d.Binomial(9, 0.4).truncated(1.5, 6), table(K[2:7], stats.binom.pmf(K[2:7], 9, 0.4)), {}, 1),
    Row(d.Mixture([0.3, 0.7], d.Normal([-1, 2], [0.5, 1.5])), Blend()(), {"weights": [0.3, 0.8]}),
    Row(d.Mixture([0.3, 0.7], [d.Discrete([0], [1]), d.Poisson(4)]), INFLATED, {"weights": [-0.1, 1.1]}, 0.5),
]


@pytest.fixture(params=ROWS, ids=lambda row: repr(row.ours))
def row(request):
    return request.param


def points(row):
    inside = row.oracle.ppf(LEVELS)
    return np.concatenate([inside, inside + 0.5, inside - 1, [-30.0]])


def test_density(row):
    x = points(row)
    expected = row.oracle.logpmf(x) if row.ours.is_discrete else row.oracle.logpdf(x)
    assert_allclose(row.ours.logpdf(x), expected, rtol=1e-11, atol=1e-13)
    assert_allclose(row.ours.pdf(x), np.exp(expected), rtol=1e-10)
    assert_array_equal(row.ours.logpdf([-np.inf, np.inf]), -np.inf)


def test_tails(row):
    x = points(row)
    at = np.floor(x) if row.ours.is_discrete else x
    assert_allclose(row.ours.cdf(x), row.oracle.cdf(at), rtol=1e-10, atol=1e-15)
    assert_allclose(row.ours.sf(x), row.oracle.sf(at), rtol=1e-10, atol=1e-14)
    assert_array_equal(row.ours.logcdf([-np.inf, np.inf]), [-np.inf, 0])
    assert_array_equal(row.ours.logsf([-np.inf, np.inf]), [0, -np.inf])


def test_mass_between_any_two_points(row):
    x = np.array([-np.inf, *row.oracle.ppf(LEVELS), np.inf])
    cdf = np.array([0, *row.oracle.cdf(x[1:-1]), 1])
    mass = np.exp(row.ours.log_between(x[:, None], x).value)
    assert_allclose(mass, np.maximum(cdf - cdf[:, None], 0), rtol=1e-9, atol=1e-15)


@pytest.mark.slow
def test_quantiles(row):
    assert_allclose(row.ours.ppf(LEVELS), row.oracle.ppf(LEVELS), rtol=1e-9)
    assert_allclose(row.ours.interval(0.87), row.oracle.interval(0.87), rtol=1e-9)
    assert isinstance(row.ours.median(), float)
    x = row.oracle.ppf(LEVELS[1:-2])
    assert_allclose(row.ours.ppf(row.ours.cdf(x)), x, rtol=1e-9)


@pytest.mark.slow
def test_moments(row):
    assert_allclose([row.ours.mean(), row.ours.var(), row.ours.std()], [*row.oracle.stats(), row.oracle.std()], 1e-7)


def uniformity(row, draws, low=-np.inf, high=np.inf):
    """The p-value of the draws' CDF values, spread at random over each step of a discrete CDF."""
    u = row.oracle.cdf(draws)
    if row.ours.is_discrete:
        u = u - np.random.default_rng(0).random(len(u)) * row.oracle.pmf(draws)
    start, end = row.oracle.cdf([low, high])
    return stats.kstest((u - start) / (end - start), "uniform").pvalue


def test_draws(row):
    draws = row.ours.sample(20_000, seed=1)
    assert draws.dtype == (np.int64 if row.ours.is_discrete else float)
    assert uniformity(row, draws) > FALSE_ALARM


def test_draws_between(row):
    low, high = row.oracle.ppf([0.21, 0.991])
    draws = row.ours.draw_between(np.random.default_rng(2), low, high, (3000,))
    assert np.all((low < draws) & (draws <= high))
    assert uniformity(row, draws, low, high) > FALSE_ALARM


@pytest.mark.slow
def test_draws_between_close_or_unlikely_ends(row):
    """Too few plain draws land here for rejection to go on. Ends with no mass between them give NaN."""
    low, high = row.oracle.ppf([0.991, 0.9999])
    draws = row.ours.draw_between(np.random.default_rng(2), low, high, (1000,))
    assert np.isnan(draws).all() if low == high else uniformity(row, draws, low, high) > FALSE_ALARM


def with_unknowns(ours):
    """The same distribution with a variable for each smooth parameter, and those variables' values."""
    whole = (d.domains.COUNT, d.domains.INTEGER)
    point = {}

    def free(part):
        params = dict(part.params)
        for name, x in params.items():
            is_step = ours.is_discrete and name in ("values", "low", "high")
            if part.domains[name] not in whole and not is_step and np.isfinite(x.value).all():
                unknown = g.variable(name, x.shape)
                point[unknown] = x.value
                params[name] = unknown / unknown.sum() if part.domains[name] is d.domains.SIMPLEX else unknown
        return part.unchecked(params, [free(inner) for inner in part.parts])

    return free(ours), point


def test_gradients(row):
    ours, point = with_unknowns(row.ours)
    x = row.oracle.ppf([0.013, 0.21, 0.47, 0.991])
    low, high = [-np.inf, x[0] - 1, x[1]], [x[1], x[3], np.inf]
    if not ours.is_discrete:
        point[variable := g.variable("x", x.shape)] = x
        x = variable
    for output in (ours.log_density(x), ours.log_cdf(x), ours.log_sf(x[:2]), ours.log_between(low, high)):
        total = output.sum()
        for unknown, slope in zip(point, g.evaluate_at(g.gradient(total, list(point)), point), strict=True):
            step = 1e-6 * np.maximum(np.abs(point[unknown]), 0.01)
            nudges = np.eye(unknown.size).reshape(unknown.size, *unknown.shape) * step
            batch = {v: value[None] for v, value in point.items()}
            up, down = (g.evaluate([total], batch | {unknown: point[unknown] + s * nudges})[0] for s in (1, -1))
            assert_allclose(slope.ravel(), (up - down) / (2 * step.ravel()), rtol=2e-5, atol=1e-6)


def test_unknown_parameters_give_the_same_numbers(row):
    ours, point = with_unknowns(row.ours)
    x = points(row)
    for ask in (lambda it: it.logpdf(x), lambda it: it.logsf(x), lambda it: it.mean(), lambda it: it.var()):
        answer = ask(ours)
        value = g.evaluate_at([answer], point)[0] if isinstance(answer, g.Expr) else answer
        assert_allclose(value, ask(row.ours), rtol=1e-9, atol=1e-14)


def test_a_batch_of_draws_of_the_parameters(row):
    ours, point = with_unknowns(row.ours)
    batch = ours.at({v: np.stack([value, value * np.nan, value]) for v, value in point.items()}, (400,))
    draws = batch.draw(np.random.default_rng(3), (3, 400))
    assert np.isnan(draws[1]).all() == bool(point)
    assert uniformity(row, draws[[0, 2]].ravel()) > FALSE_ALARM
    assert_allclose(np.broadcast_to(batch.ppf(0.47), (3, 1))[2], row.oracle.ppf(0.47), rtol=1e-9)


def test_invalid_parameters(row):
    x = row.oracle.median()
    for name, value in row.invalid.items():
        with pytest.raises(DataError, match=name):
            rebuild(row.ours, row.ours.params | {name: value})
        unknown = g.variable(name, np.shape(value))
        ours = row.ours.unchecked(row.ours.params | {name: unknown}, row.ours.parts)
        assert g.evaluate_at([ours.log_density(x), ours.is_valid()], {unknown: value}) == [-np.inf, 0]
        assert np.isnan(ours.at({unknown: np.array([value])}, ()).draw(np.random.default_rng(0), (1,)))


def rebuild(ours, params):
    if isinstance(ours, d.Truncated):
        return ours.base.truncated(**params)
    return d.Mixture(components=ours.components, **params) if ours.parts else type(ours)(**params)


def test_data(row):
    good = [*row.oracle.ppf([0.21, 0.83]), np.nan]
    row.ours.check_data("y", good)
    with pytest.raises(DataError, match=r"y\[3\] is .*, but .* needs .*\(1 of 4 values fail\)\. \w"):
        row.ours.check_data("y", [*good, np.inf if row.impossible is None else row.impossible])


def test_storage(row):
    description, expressions = d.to_record(row.ours)
    for copy in (d.from_record(json.loads(json.dumps(description)), expressions), pickle.loads(pickle.dumps(row.ours))):
        assert repr(copy) == repr(row.ours)
        assert_array_equal(copy.logpdf(points(row)), row.ours.logpdf(points(row)))


def test_declared_tails_match_the_far_tails_of_the_cdf(row):
    """Between two far points, -log P(T > t) must grow by as much as the declared formula does."""
    ours = row.ours
    for tail, end, inwards, log_mass in zip(
        ours.tails, (ours.support.low, ours.support.high), (1, -1), (ours.logcdf, ours.logsf), strict=True
    ):
        end, (rate, power, log_power) = float(end.value), (float(x.value) for x in tail)
        if ours.is_discrete and np.isfinite(end):
            assert tail.index.value == 0 < ours.pdf(end)
        elif power == np.inf:
            assert log_mass(-inwards * 300.0) < -(300.0**10)
        else:
            t = np.array([1e30, 1e40] if end == 0 or np.isinf(end) else [1e6, 1e7])
            measured = -np.diff(log_mass(-inwards * t if np.isinf(end) else end + inwards / t))
            assert measured == pytest.approx(np.diff(rate * t**power * np.log(t) ** log_power), rel=0.05)


def test_location_and_scale(row):
    if (found := row.ours.location_scale) is not None:
        standard = found.location.value + found.scale.value * row.ours.standardized().ppf(LEVELS)
        assert_allclose(np.exp(standard) if found.is_log else standard, row.oracle.ppf(LEVELS), rtol=1e-9)


def test_the_beta_negative_binomial_agrees_with_scipy():
    """It is not among the ROWS, since its CDF is a sum that cannot reach their far tails."""
    ours, oracle = d.BetaNegativeBinomial(3, 9.5, 6), stats.betanbinom(3, 9.5, 6)
    assert_allclose([ours.pdf(K), ours.cdf(K)], [oracle.pmf(K), oracle.cdf(K)], 1e-10)
    assert_allclose([ours.mean(), ours.var(), ours.ppf(0.9)], [*oracle.stats(), oracle.ppf(0.9)])
    assert uniformity(Row(ours, oracle, {}), ours.sample(5000, seed=1)) > FALSE_ALARM
