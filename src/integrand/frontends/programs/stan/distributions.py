"""Stan's distributions as families, and their densities, CDFs and generators over containers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....graph import Expr, Shape
from ....runtime.errors import ModelError
from ..functions import inverse
from ..source import Place
from .operators import operate, product
from .signatures import invoke, need
from .tree import Type
from .values import INT, MATRIX, REAL, VECTOR, Batch, Law, Summands, Term, Value, integer

_SUFFIXES = {
    **dict.fromkeys(("lpdf", "lpmf", "lupdf", "lupmf", "log"), "lpdf"),
    **{"cdf": "cdf", "lcdf": "lcdf", "cdf_log": "lcdf", "lccdf": "lccdf", "ccdf_log": "lccdf", "rng": "rng"},
}


def _real(family: Callable[..., d.Distribution], count: int) -> Law:
    return Law(family, (0,) * (count + 1))


def _whole(family: Callable[..., d.Distribution], count: int) -> Law:
    return Law(family, (0,) * (count + 1), is_discrete=True)


def _covariance(factor: Expr) -> Expr:
    return factor.args[0] if factor.applies(g.cholesky) else g.from_cholesky(factor)


def _size(dim: Expr) -> int:
    return int(dim.value.flat[0])


def _hidden_states(log_emissions: Expr, transition: Expr, initial: Expr) -> d.Distribution:
    """Given all the data they are still a Markov chain, whose moves are weighted by the chance of what follows."""
    need(log_emissions.shape[-2] == transition.shape[-1] == initial.shape[-1] and log_emissions.size)
    rows, log_moves = g.moveaxis(log_emissions, -1, 0), g.log(transition)
    last = g.broadcast_to(rows[-1], g.broadcast_shapes(rows.shape[1:], transition.shape[:-1]))
    ahead = g.scan(lambda s, row: row + g.logsumexp(log_moves + s[..., None, :], -1), last, rows[:-1], reverse=True)
    ahead = g.concatenate([ahead, last[None]])
    moves = g.moveaxis(g.softmax(log_moves + ahead[1:, ..., None, :]), 0, -3)
    return d.MarkovChain(len(rows), g.softmax(g.log(initial) + ahead[0]), moves)


LAWS: dict[str, Law] = {
    "normal": _real(d.Normal, 2),
    "student_t": _real(d.StudentT, 3),
    "cauchy": _real(d.Cauchy, 2),
    "double_exponential": _real(d.Laplace, 2),
    "logistic": _real(d.Logistic, 2),
    "gumbel": _real(d.Gumbel, 2),
    "skew_normal": _real(d.SkewNormal, 3),
    "exp_mod_normal": _real(d.ExGaussian, 3),
    "skew_double_exponential": _real(lambda mu, sigma, tau: d.AsymmetricLaplace(mu, sigma / 2, tau), 3),
    "lognormal": _real(d.LogNormal, 2),
    "chi_square": _real(lambda nu: d.Gamma(nu / 2, 0.5), 1),
    "inv_chi_square": _real(lambda nu: d.InverseGamma(nu / 2, 0.5), 1),
    "scaled_inv_chi_square": _real(lambda nu, s: d.ScaledInvChi2(nu, g.square(s)), 2),
    "exponential": _real(d.Exponential, 1),
    "gamma": _real(d.Gamma, 2),
    "inv_gamma": _real(d.InverseGamma, 2),
    "weibull": _real(d.Weibull, 2),
    "frechet": _real(d.Frechet, 2),
    "rayleigh": _real(d.Rayleigh, 1),
    "loglogistic": _real(lambda scale, shape: d.LogLogistic(shape, scale), 2),
    "pareto": _real(lambda least, alpha: d.Pareto(alpha, least), 2),
    "pareto_type_2": _real(lambda mu, scale, alpha: d.GeneralizedPareto(mu, scale / alpha, 1 / alpha), 3),
    "beta": _real(d.Beta, 2),
    "beta_proportion": _real(lambda mu, kappa: d.Beta(mu * kappa, (1 - mu) * kappa), 2),
    "von_mises": _real(d.VonMises, 2),
    "wiener": _real(d.Wiener, 4),
    "uniform": _real(d.Uniform, 2),
    "bernoulli": _whole(d.Bernoulli, 1),
    "bernoulli_logit": _whole(lambda eta: d.Bernoulli(g.expit(eta)), 1),
    "binomial": _whole(d.Binomial, 2),
    "binomial_logit": _whole(lambda n, eta: d.Binomial(n, g.expit(eta)), 2),
    "beta_binomial": _whole(d.BetaBinomial, 3),
    "hypergeometric": _whole(d.Hypergeometric, 3),
    "discrete_range": _whole(d.DiscreteUniform, 2),
    "poisson": _whole(d.Poisson, 1),
    "poisson_log": _whole(lambda eta: d.Poisson(g.exp(eta)), 1),
    "neg_binomial": _whole(lambda alpha, beta: d.NegativeBinomial(alpha / beta, alpha), 2),
    "neg_binomial_2": _whole(d.NegativeBinomial, 2),
    "neg_binomial_2_log": _whole(lambda eta, phi: d.NegativeBinomial(g.exp(eta), phi), 2),
    "beta_neg_binomial": _whole(d.BetaNegativeBinomial, 3),
    "categorical": Law(d.Categorical, (0, 1), is_discrete=True, first=1),
    "categorical_logit": Law(lambda eta: d.Categorical(g.softmax(eta)), (0, 1), is_discrete=True, first=1),
    "ordered_logistic": Law(d.OrderedLogistic, (0, 0, 1), is_discrete=True, first=1),
    "ordered_probit": Law(d.OrderedProbit, (0, 0, 1), is_discrete=True, first=1),
    # Their last argument is the total, which only the generators are given.
    "multinomial": Law(lambda p, n: d.Multinomial(n, p), (1, 1, 0), is_discrete=True),
    "multinomial_logit": Law(lambda eta, n: d.Multinomial(n, g.softmax(eta)), (1, 1, 0), is_discrete=True),
    "dirichlet_multinomial": Law(lambda alpha, n: d.DirichletMultinomial(n, alpha), (1, 1, 0), is_discrete=True),
    "hmm_latent": Law(_hidden_states, (1, 2, 2, 1), is_discrete=True, first=1),
    "dirichlet": Law(d.Dirichlet, (1, 1)),
    "multi_normal": Law(d.MvNormal, (1, 1, 2)),
    "multi_normal_prec": Law(lambda mu, precision: d.MvNormal(mu, inverse(precision)), (1, 1, 2)),
    "multi_normal_cholesky": Law(lambda mu, factor: d.MvNormal(mu, _covariance(factor)), (1, 1, 2)),
    "multi_student_t": Law(d.MvStudentT, (1, 0, 1, 2)),
    "multi_student_t_cholesky": Law(lambda nu, mu, factor: d.MvStudentT(nu, mu, _covariance(factor)), (1, 0, 1, 2)),
    "wishart": Law(d.Wishart, (2, 0, 2)),
    "inv_wishart": Law(d.InverseWishart, (2, 0, 2)),
    "wishart_cholesky": Law(lambda nu, factor: d.Wishart(nu, _covariance(factor)), (2, 0, 2), is_factor=True),
    "inv_wishart_cholesky": Law(
        lambda nu, factor: d.InverseWishart(nu, _covariance(factor)), (2, 0, 2), is_factor=True
    ),
    # Their first argument is the size, which only the generators are given.
    "lkj_corr": Law(lambda dim, eta: d.LKJ(_size(dim), eta), (2, 0, 0)),
    "lkj_corr_cholesky": Law(lambda dim, eta: d.LKJ(_size(dim), eta), (2, 0, 0), is_factor=True),
}

# For each: the plain distribution, and how many of its arguments come before the linear predictor.
_GLMS = {
    "normal_id_glm": ("normal", 0),
    "bernoulli_logit_glm": ("bernoulli_logit", 0),
    "binomial_logit_glm": ("binomial_logit", 1),
    "poisson_log_glm": ("poisson_log", 0),
    "neg_binomial_2_log_glm": ("neg_binomial_2_log", 0),
    "categorical_logit_glm": ("categorical_logit", 0),
    "ordered_logistic_glm": ("ordered_logistic", 0),
}


def _gaussian_processes(is_factor: bool, y: Value, kernel: Value, weights: Value) -> list[Value]:
    need(y.type == kernel.type == MATRIX and weights.type == VECTOR and weights.shape == y.shape[:1])
    shared = kernel.padded(1)
    covariance = (_covariance(shared) if is_factor else shared) / weights.x[..., None, None]
    zeros = Value(g.wrap(np.zeros(y.shape[-1])), VECTOR)
    return [replace(y, type=VECTOR.in_array()), zeros, Value(covariance, MATRIX.in_array())]


def _forecasts(y: Value, *values: Value) -> list[Value]:
    """The Kalman filter, for y[, t] ~ N(F' x[t], V) and x[t] ~ N(G x[t - 1], W), from x[0] ~ N(m, C)."""
    need(y.type == MATRIX and len(values) == 6 and not any(value.batch_shape for value in (y, *values)))
    design, move, noise, shock, first, spread = (value.x for value in values)
    noise, (states, series) = g.diag(noise) if noise.ndim == 1 else noise, (*design.shape, 0, 0)[:2]
    need(move.shape == shock.shape == spread.shape == first.shape * 2 == (states,) * 2)
    need(noise.shape == (series,) * 2 and y.shape[0] == series and y.shape[1])

    def step(state: tuple[Expr, ...], datum: Expr) -> tuple[Expr, ...]:
        mean, covariance = move @ state[0], move @ state[1] @ move.T + shock
        forecast, variance = mean @ design, design.T @ covariance @ design + noise
        gain = g.solve(variance, design.T @ covariance).T
        left = covariance - gain @ variance @ gain.T
        return mean + gain @ (datum - forecast), 0.5 * (left + left.T), forecast, 0.5 * (variance + variance.T)

    *_, means, variances = g.scan(step, (first, spread, np.zeros(series), noise), y.x.T)
    source = y.source and y.source._replace(positions=None)
    return [
        Value(y.x.T, VECTOR.in_array(), source=source),
        Value(means, VECTOR.in_array()),
        Value(variances, MATRIX.in_array()),
    ]


# These give the value and the arguments of a multi_normal.
_NORMAL_VECTORS: dict[str, Callable[..., list[Value]]] = {
    "multi_gp": partial(_gaussian_processes, False),
    "multi_gp_cholesky": partial(_gaussian_processes, True),
    "gaussian_dlm_obs": _forecasts,
}
NAMES = {*LAWS, *_GLMS, *_NORMAL_VECTORS, "std_normal"}


@cache
def split(function: str) -> tuple[str, str] | None:
    """A distribution's name, and one of lpdf, cdf, lcdf, lccdf and rng."""
    for match in re.finditer("_", function):
        if (name := function[: match.start()]) in NAMES and (suffix := _SUFFIXES.get(function[match.end() :])):
            return name, suffix
    return None


def _plain(name: str, arguments: list[Value]) -> tuple[str, list[Value]]:
    """The same distribution under a name in LAWS."""
    if name == "std_normal":
        return "normal", [integer(0), integer(1), *arguments]
    if name not in _GLMS:
        return name, arguments
    name, before = _GLMS[name]
    need(len(arguments) >= before + 3)
    x, alpha, beta, *rest = arguments[before:]
    if name == "ordered_logistic":  # which has no intercept
        return name, [product(x, alpha), beta, *rest]
    eta = product(x, beta)
    if name == "categorical_logit":
        need(alpha.shape == eta.shape[-1:] and alpha.rank)
        return name, [Value(eta.x + alpha.padded(eta.rank - 1), Type("vector", eta.rank - 1)), *rest]
    return name, [*arguments[:before], operate("+", alpha, eta), *rest]


def _aligned(values: Sequence[Value], ranks: Sequence[int]) -> tuple[list[Expr], Shape]:
    """The operands, ready to broadcast, and the shape of the copies that they describe in one iteration."""
    need(len(values) == len(ranks) and all(value.rank >= rank for value, rank in zip(values, ranks, strict=True)))
    need(not any(rank == 1 and value.type == MATRIX for value, rank in zip(values, ranks, strict=True)))
    shapes = [value.shape[: value.rank - rank] for value, rank in zip(values, ranks, strict=True)]
    need(len({*shapes} - {()}) < 2)
    copies = max(shapes, key=len, default=())
    return [value.padded(len(copies) - len(shape)) for value, shape in zip(values, shapes, strict=True)], copies


@cache
def _truncated(law: Law) -> Law:
    """It takes the two ends as further arguments."""

    def family(*arguments: Expr) -> d.Distribution:
        whole, (low, high) = law.family(*arguments[:-2]), (end - law.first for end in arguments[-2:])
        assert isinstance(whole, d.Univariate)
        return whole.truncated(low, high)

    return law._replace(family=family, ranks=(*law.ranks, 0, 0))


@cache
def _censored(law: Law) -> Law:
    return law._replace(family=lambda *arguments: law.family(*arguments[:-1]), ranks=(*law.ranks, 0), uncensored=law)


def censored(term: Term, side: int) -> Term:
    assert term.law
    return replace(term, operands=(*term.operands, g.wrap(side)), law=_censored(term.law))


def term(
    place: Place, name: str, values: list[Value], batch: Batch, low: Value | None = None, high: Value | None = None
) -> Term:
    """`values[0] ~ name(values[1:]) T[low, high]`"""

    def build(*values: Value) -> Term:
        need(values)
        y, (plain, arguments) = values[0], _plain(name, [*values[1:]])
        law = LAWS[plain]
        if law.is_discrete and y.type.kind != "int":
            raise ModelError(
                f"{name} is for whole numbers, but this is {y.describe()}. Declare it as int, or an array of them."
            )
        if "binomial" in plain and "neg" not in plain and arguments and arguments[0].type.kind != "int":
            raise ModelError(
                f"{name} takes the number of trials first, as an int, but this is {arguments[0].describe()}."
            )
        need(y.rank >= law.ranks[0])
        if "multinomial" in plain:
            arguments.append(Value(y.x.sum(-1), Type("int", y.rank - 1)))
        elif plain.startswith("lkj"):
            arguments.insert(0, integer(y.shape[-1]))
        elif plain == "von_mises" and not -math.pi <= g.bounds(y.x)[0] <= g.bounds(y.x)[1] <= math.pi:
            y = Value(y.x - 2 * math.pi * g.floor(y.x / (2 * math.pi) + 0.5), y.type)
        if low or high:
            need(not law.ranks[0])
            law = _truncated(law)
            arguments += [low or Value(g.wrap(-np.inf), REAL), high or Value(g.wrap(np.inf), REAL)]
        operands, copies = _aligned([y, *arguments], law.ranks)
        if law.ranks[0]:
            need(len({n for x, rank in zip(operands, law.ranks, strict=True) for n in x.shape[x.ndim - rank :]}) == 1)
        return Term(place, batch.shape + copies, tuple(operands), law, source=y.source)

    if name in _NORMAL_VECTORS:
        return term(place, "multi_normal", invoke(name, _NORMAL_VECTORS[name], *values), batch, low, high)
    return invoke(name, build, *values)


@cache
def _mixed(first: Law, second: Law) -> Law:
    """It takes the weight of the first, and then the arguments of each."""

    def family(weight: Expr, *arguments: Expr) -> d.Distribution:
        count = len(first.ranks) - 1
        return d.Mixture([weight, 1 - weight], [first.family(*arguments[:count]), second.family(*arguments[count:])])

    return first._replace(family=family, ranks=(0, 0, *first.ranks[1:], *second.ranks[1:]))


def mixture(values: Sequence[Value], batch: Batch) -> Summands | None:
    """The arguments of `log_mix` as one term, if they are a weight and two densities of the same datum."""
    sums = [x.summands for x in values[1:] if x.summands]
    known = [own for own in sums if own.batch is batch and own.rest is g.wrap(0)]
    terms = [term for own in known for term in own.terms]
    if not len(known) == len(terms) == 2 or any(x.weight is not None or x.shape != batch.shape for x in terms):
        return None
    (a, b), (y, z) = terms, (term.operands[0] for term in terms)
    if not (a.law and b.law and a.law.is_discrete == b.law.is_discrete) or any(a.ranks + b.ranks):
        return None
    if any(law.is_own or law.uncensored for law in (a.law, b.law)):
        return None
    if not (y.is_constant and z.is_constant and np.array_equal(y.value, z.value)):
        return None
    mixed = replace(a, operands=(y, values[0].x, *a.operands[1:], *b.operands[1:]), law=_mixed(a.law, b.law))
    return Summands(batch, (mixed,), g.wrap(0))


def own_term(place: Place, y: Value, density: Expr, family: d.Custom) -> Term:
    """One of the program's own distributions on a batch of data, where it has this log density."""
    definition, keys = family.definition, [*family.params]

    def made(_: Expr, *arguments: Expr) -> d.Distribution:
        return d.Custom.unchecked(dict(zip(keys, arguments, strict=True)), (), definition)

    law = Law(made, (0,) * (len(keys) + 2), y.type == INT, is_own=True)
    return Term(place, y.batch_shape, (y.x, density, *family.params.values()), law, source=y.source)


def log_jacobian(factor: Expr, is_correlation: bool) -> Expr:
    """Of L L' in the free elements of the Cholesky factor L, for each matrix."""
    n = factor.shape[-1]
    powers = np.arange(n, 0, -1) - is_correlation
    return (g.log(g.diagonal(factor)) * powers).sum(-1) + (0 if is_correlation else n * math.log(2))


def log_probability(term: Term, suffix: str = "lpdf") -> Expr:
    """For each element of the term's shape, without its weight."""
    (y, *arguments), law = term.operands, term.law
    if 0 in term.shape:
        return g.wrap(np.zeros(term.shape))
    if law is None:
        return g.broadcast_to(y, term.shape)
    if law.is_own:
        return g.broadcast_to(arguments[0], term.shape)
    family = law.family(*arguments)
    if law.uncensored:
        side = arguments[-1]
        x = g.where(side > 0, family.log_sf(y), g.where(side, family.log_cdf(y), family.log_density(y)))
    elif law.is_factor and suffix == "lpdf":
        x = family.log_density(_covariance(y)) + log_jacobian(y, isinstance(family, d.LKJ))
    else:
        method = {"lpdf": family.log_density, "lccdf": family.log_sf}.get(suffix, family.log_cdf)
        x = method(y - law.first)
    return g.broadcast_to(x, term.shape)


def generator(name: str, values: list[Value]) -> tuple[d.Distribution, Shape, Law]:
    """The family of `name_rng(values)`, and the shape of its copies in one iteration."""

    def build(*values: Value) -> tuple[d.Distribution, Shape, Law]:
        plain, arguments = _plain(name, [*values])
        need(plain in LAWS)
        law = LAWS[plain]
        operands, copies = _aligned(arguments, law.ranks[1:])
        if plain.startswith("lkj"):
            operands[0] = g.wrap(arguments[0].size())
        return law.family(*operands), copies, law

    return invoke(f"{name}_rng", build, *values)


def drawn(law: Law, x: Expr, arrays: int) -> Value:
    """A generator's result, from a draw of its family."""
    if law.is_discrete:
        return Value(x + law.first, INT._replace(arrays=arrays + law.ranks[0]))
    return Value(g.cholesky(x) if law.is_factor else x, (REAL, VECTOR, MATRIX)[law.ranks[0]]._replace(arrays=arrays))
