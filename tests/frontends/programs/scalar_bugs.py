"""A naive interpreter of BUGS, one node at a time and on SciPy's densities. Only the parser is integrand's."""

import itertools
import operator

import numpy as np
from scipy import special, stats

from integrand import distributions as d
from integrand import graph as g
from integrand.frontends.programs.bugs.parser import parse
from integrand.frontends.programs.bugs.tree import Assignment, Range
from integrand.frontends.programs.source import Source
from integrand.frontends.programs.syntax import Call, Number
from integrand.ir.problem import moved, substituted
from integrand.ir.statements import problem_of


def _all(reduce):
    return lambda *arguments: reduce(np.concatenate([np.ravel(x) for x in arguments]))


FUNCTIONS = {
    "+": operator.add, "-": operator.sub, "/": np.divide, "^": np.float_power, "pow": np.float_power, "%*%": np.matmul,
    "*": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), "unary -": operator.neg, "unary !": np.logical_not,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "equals": operator.eq, "&&": np.logical_and, "||": np.logical_or, "ifelse": np.where, "step": lambda x: x >= 0,
    "abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "tanh": np.tanh,
    "logit": special.logit, "ilogit": special.expit, "phi": special.ndtr, "loggam": special.gammaln,
    "logfact": lambda x: special.gammaln(x + 1), "icloglog": lambda x: -np.expm1(-np.exp(x)),
    "round": lambda x: np.floor(x + 0.5), "trunc": np.trunc, "sum": _all(np.sum), "prod": _all(np.prod),
    "max": _all(np.max), "min": _all(np.min), "mean": np.mean, "sd": lambda x: np.std(x, ddof=1), "inprod": np.vdot,
    "inverse": np.linalg.inv, "logdet": lambda x: np.linalg.slogdet(x)[1], "sort": np.sort, "length": np.size,
    "rank": lambda x, k: np.sum(x <= x[int(k) - 1]), "ranked": lambda x, k: np.sort(x)[int(k) - 1], "c": _all(np.array),
    "t": np.transpose, "dinterval": lambda x, cuts: np.sum(x > cuts),
}  # fmt: skip

DISTRIBUTIONS = {
    "dnorm": lambda mean, tau: stats.norm(mean, tau**-0.5),
    "dlnorm": lambda mean, tau: stats.lognorm(tau**-0.5, scale=np.exp(mean)),
    "dt": lambda mean, tau, k: stats.t(k, mean, tau**-0.5),
    "dlogis": lambda mean, tau: stats.logistic(mean, 1 / tau),
    "ddexp": lambda mean, tau: stats.laplace(mean, 1 / tau),
    "dgamma": lambda r, rate: stats.gamma(r, scale=1 / rate),
    "dgen.gamma": lambda r, rate, power: stats.gengamma(r, power, scale=1 / rate),
    "dgev": lambda mu, sigma, eta: stats.genextreme(-eta, mu, sigma),
    "dgpar": lambda mu, sigma, eta: stats.genpareto(eta, mu, sigma),
    "dinv.gauss": lambda mu, shape: stats.invgauss(mu / shape, scale=shape),
    "dchisqr": stats.chi2,
    "df": stats.f,
    "dexp": lambda rate: stats.expon(scale=1 / rate),
    "dweib": lambda v, rate: stats.weibull_min(v, scale=rate ** (-1 / v)),
    "dpar": lambda alpha, c: stats.pareto(alpha, scale=c),
    "dunif": lambda low, high: stats.uniform(low, high - low),
    "dbeta": stats.beta,
    "dbern": stats.bernoulli,
    "dbin": lambda p, n: stats.binom(n, p),
    "dbetabin": lambda a, b, n: stats.betabinom(n, a, b),
    "dpois": stats.poisson,
    "dnegbin": lambda p, r: stats.nbinom(r, p),
    "dgeom": stats.geom,
    "dgeom0": lambda p: stats.geom(p, loc=-1),
    "dcat": lambda p: stats.rv_discrete(values=(np.arange(1, len(p) + 1), p / p.sum())),
    "dmulti": lambda p, n: stats.multinomial(int(n), p / p.sum()),
    "ddirch": stats.dirichlet,
    "dmnorm": lambda mean, tau: stats.multivariate_normal(mean, np.linalg.inv(tau)),
    "dmt": lambda mean, tau, k: stats.multivariate_t(mean, np.linalg.inv(tau), k),
    "dwish": lambda r, k: stats.wishart(float(k), np.linalg.inv(r)),
}


class Interpreter:
    """`given` holds whole arrays. Those of random nodes and of data are used; logical nodes are computed afresh."""

    def __init__(self, program, data, given):
        self.given = {**given, **{name: np.asarray(x, float) for name, x in data.items() if name not in given}}
        self.logical, self.cache, self.draws = {}, {}, []
        pending = [(relation, 0, {}) for relation in parse(Source("", program)).model]
        self.defined = {relation.target.name for relation, _, _ in pending if isinstance(relation, Assignment)}
        for relation, depth, counters in pending:
            if depth < len(relation.loops):
                loop = relation.loops[depth]
                pending += [(relation, depth + 1, counters | {loop.counter: i}) for i in self.at(loop.values, counters)]
            elif isinstance(relation, Assignment):
                for place, index in enumerate(self.elements(relation.target, counters)[0]):
                    self.logical[relation.target.name, index] = relation.value, counters, place
            else:
                self.draws.append((relation, counters))

    def elements(self, reference, counters):
        shape = self.given[reference.name].shape
        axes = [
            np.arange(1, n + 1) if node is None else self.at(node, counters)
            for node, n in zip(reference.subscripts or [None] * len(shape), shape, strict=True)
        ]
        indices = itertools.product(*(np.ravel(axis).astype(int) - 1 for axis in axes))
        return list(indices), [len(axis) for axis in axes if np.ndim(axis)]

    def element(self, name, index):
        if (name, index) not in self.logical:
            return self.given[name][index]
        if (name, index) not in self.cache:
            node, counters, place = self.logical[name, index]
            self.cache[name, index] = np.ravel(self.at(node, counters))[place]
        return self.cache[name, index]

    def at(self, node, counters):
        if isinstance(node, Number):
            return np.float64(node.value)
        if isinstance(node, Range):
            return np.arange(self.at(node.first, counters), self.at(node.last, counters) + 1)
        if isinstance(node, Call):
            return np.asarray(FUNCTIONS[node.name](*(self.at(x, counters) for x in node.arguments)), float)[()]
        if node.name in counters and not node.subscripts:
            return counters[node.name]
        indices, shape = self.elements(node, counters)
        return np.reshape([self.element(node.name, index) for index in indices], shape)[()]

    def log_density(self, draw, counters):
        name, x = draw.distribution.name, self.at(draw.target, counters)
        arguments = [self.at(node, counters) for node in draw.distribution.arguments]
        if name in ("dflat", "dloglik"):
            return sum(arguments)
        if name == "dinterval":
            return np.log(float(x == FUNCTIONS[name](*arguments)))
        family = DISTRIBUTIONS[name](*arguments)
        is_discrete = hasattr(family, "logpmf")
        density = family.logpmf(x) if is_discrete else family.logpdf(x)
        for ends in (draw.truncation, draw.censoring):
            low, high = (
                self.at(end, counters) if end else far for end, far in zip(ends, (-np.inf, np.inf), strict=True)
            )
            density += np.log(float(np.all((low <= x) & (x <= high))))
            if any(ends) and ends is draw.truncation:
                density -= np.log(family.cdf(high) - family.cdf(np.ceil(low) - 1 if is_discrete else low))
        if name == "dwish":  # integrand's unknown is the inverse
            density += (len(x) + 1) * np.linalg.slogdet(x)[1]
        return density


def some_values(problem, rng):
    """Values of the unknowns within their supports. Discrete ones come from their priors, so as to be possible."""
    values = {}
    for x, unknown in problem.unknowns.items():
        support, prior = moved(unknown.support, values), problem.prior_of(x)
        if isinstance(support, d.Integers | d.Counts):
            family = prior and substituted(prior.distribution, values)
            drawn = family.draw(rng, prior.shape) if family and family.is_constant else rng.integers(0, 2, x.shape)
            ends = (support.low.value, support.high.value) if isinstance(support, d.Integers) else (0, None)
            values[x] = g.wrap(np.clip(np.nan_to_num(drawn), *ends))
        else:
            values[x] = support.constrain(g.wrap(rng.uniform(-1, 1, support.free_shape(x.shape))), x.shape)[0]
    return values


def disagreement(model, program, data, rng):
    """Checks every logical node at a random point, and returns both log densities there."""
    problem = problem_of(model.statements)
    values = some_values(problem, rng)
    arrays = g.substitute([s.expression for s in model.statements], values)
    terms = g.substitute([factor.pointwise for factor in problem.factors], values)
    given = {s.name: x.value for s, x in zip(model.statements, arrays, strict=True)}
    with np.errstate(all="ignore"):
        naive = Interpreter(program, data, given)
        for name, index in naive.logical:
            np.testing.assert_allclose(given[name][index], naive.element(name, index), 1e-8, 1e-9, err_msg=name)
        for name in data.keys() & given.keys():
            known = ~np.isnan(np.asarray(data[name], float))
            np.testing.assert_array_equal(given[name][known], np.asarray(data[name])[known])
        return _total(term.value for term in terms), _total(naive.log_density(*pair) for pair in naive.draws)


def _total(terms):
    """Impossible nodes are counted, so that they do not hide the others."""
    return float(sum(np.nan_to_num(term, nan=np.nan, neginf=-1000).sum() for term in terms))
