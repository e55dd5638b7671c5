"""BUGS's distributions, each with its own parameters, as integrand's families."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....distributions import domains
from ....distributions.formulas import is_surely
from ....graph import Expr
from ....runtime.errors import ModelError
from ....runtime.frozen import frozen
from ..functions import FUNCTIONS, Function, Value, elementwise, inverse, normal_quantile, of_ranks
from ..stating import from_one
from . import spatial
from .latent import Latent, Piece

CANCELLATION = 1e-8  # the most by which rounding error is taken to have moved a chance
LOOK_DEPTH = 8  # how far into a precision to look for the sd that it was made from


class Parameter(NamedTuple):
    name: str
    domain: domains.Domain = domains.REAL
    convert: Callable[[Expr], Expr] = lambda x: x  # to what the builders take


@frozen
class Entry:
    """`family` serves observed nodes. `latent` serves the others, unless it is None or gives None."""

    family: Callable[..., d.Distribution] | None
    parameters: tuple[Parameter, ...]
    like: int | None = None  # for a vector or a matrix, an argument that has its shape
    latent: Callable[..., Latent | None] | None = None
    like_axes: int = 1  # 2 for a matrix with a row and a column for each element of `like`

    def converted(self, arguments: list[Expr]) -> list[Expr]:
        return [parameter.convert(x) for parameter, x in zip(self.parameters, arguments, strict=True)]


def _root(x: Expr, sign: int, depth: int = LOOK_DEPTH) -> Expr:
    """x^(sign / 2), through products and powers, so that the precision 1 / (sigma * sigma) gives sigma again."""
    if depth and x.operation.is_view:
        return g.apply(x.op, _root(x.args[0], sign, depth - 1), *x.args[1:], attrs=x.attrs)
    if depth and x.applies(g.multiply, g.divide) and all(g.bounds(arg)[0] >= 0 for arg in x.args):
        a, b = x.args
        return _root(a, sign, depth - 1) * _root(b, sign if x.applies(g.multiply) else -sign, depth - 1)
    if x.applies(g.exp):
        return g.exp(0.5 * sign * x.args[0])
    if x.applies(g.square):
        root = x.args[0] if g.bounds(x.args[0])[0] >= 0 else g.abs(x.args[0])
        return root if sign > 0 else _reciprocal(root)
    return g.sqrt(x) if sign > 0 else 1 / g.sqrt(x)


def _reciprocal(x: Expr) -> Expr:
    return x.args[1] / x.args[0] if x.applies(g.divide) else 1 / x


def _is(x: Expr, number: float) -> bool:
    return g.bounds(x) == (number, number)


def _at_most_one(p: Expr) -> Expr:
    """The last of the entry chances b[t] / (1 - sum(b[1:(t-1)])) is 1, but rounding can put it just above."""
    denominators = [node.args[1] for node in g.walk([p]) if node.applies(g.divide)] if g.bounds(p)[1] > 1 else []
    if not any(g.under_views(x).applies(g.subtract) for x in denominators):
        return p
    return g.where((p > 1) & (p < 1 + CANCELLATION), 1, p)


def _student_t(mean: Expr, sd: Expr, df: Expr) -> d.Distribution:
    return d.Cauchy(mean, sd) if _is(df, 1) else d.StudentT(df, mean, sd)


def _negative_binomial(p: Expr, size: Expr) -> d.Distribution:
    """Programs get a mean m by writing p = r / (r + m). That is undone, since 1 - p loses digits as r grows."""
    if p.applies(g.divide) and p.args[0] is size and p.args[1].applies(g.add):
        for first, mean in (p.args[1].args, p.args[1].args[::-1]):
            if first is size:
                return d.NegativeBinomial(mean, size)
    return d.NegativeBinomial(size * (1 - p) / p, size)


def _hypergeometric(first: Expr, second: Expr, third: Expr, odds: Expr) -> d.Distribution:
    """JAGS takes both groups' sizes and the number drawn; OpenBUGS one group's size, the number drawn and the total."""
    fits_jags, fits_openbugs = (is_surely(x) for x in (third <= first + second, third >= g.maximum(first, second)))
    if fits_jags == fits_openbugs:
        raise ModelError(
            "dhyper(n1, n2, drawn, odds) of JAGS differs from dhyper(n1, drawn, total, odds) of OpenBUGS, and these "
            "arguments do not show which is meant. Write out its log density, and observe it with dloglik."
        )
    return d.Hypergeometric(*((third, first, second) if fits_jags else (second, first, third - first)), odds)


def _normalised(p: Expr) -> Expr:
    return p / p.sum(-1, keepdims=True)


def _categories(family: Callable[..., d.Distribution], *parameters: Parameter) -> Entry:
    """They count from 1, and the unknowns behind them from 0."""

    def codes(*arguments: Expr) -> Latent:
        return Latent([Piece("{} - 1", family(*arguments))], lambda x: x + 1, lambda values: values - 1)

    return Entry(lambda *arguments: from_one(family(*arguments)), parameters, latent=codes)


def _dirichlet_with_zeros(alpha: Expr) -> Latent | None:
    """As in JAGS, a weight of 0 fixes its cell at 0. The others are independent gamma variables over their sum."""
    if not alpha.is_constant or alpha.value.all():
        return None
    is_open = g.wrap(alpha.value > 0)

    def value(shares: Expr) -> Expr:
        kept = g.where(is_open, shares, 0)
        return kept / kept.sum(-1, keepdims=True)

    return Latent([Piece("the weights of {}", d.Gamma(g.where(is_open, alpha, 1), 1), alpha.shape[-1:])], value)


def _single_trial(p: Expr, n: Expr) -> Latent | None:
    """Mixtures are written with one trial for each row, which is a category."""
    cells = np.arange(p.shape[-1])
    piece = Piece("the cell of {}", d.Categorical(p))
    return Latent([piece], lambda code: g.where(code[..., None] == cells, 1, 0)) if _is(n, 1) else None


def _covariance(scatter: Expr, df: Expr) -> Latent:
    """A precision is all but always used through its inverse, so that is the unknown."""
    return Latent([Piece("inverse({})", d.InverseWishart(df, scatter))], g.inv, np.linalg.pinv)


def _scaled_gamma(scale: Expr, df: Expr) -> Latent:
    return Latent([Piece("1 / sqrt({})", d.HalfStudentT(df, scale))], lambda sd: 1 / g.square(sd), lambda x: x**-0.5)


def _scaled_wishart(scales: Expr, df: Expr) -> Latent:
    """Huang and Wand (2013): the covariance is an inverse Wishart, rescaled so that each sd is half-t."""
    side = scales.shape[-1]

    def value(unscaled: Expr, variances: Expr) -> Expr:
        sds = scales * g.sqrt(variances)
        return g.inv(unscaled * (sds[..., :, None] * sds[..., None, :]))

    unscaled = Piece("inverse({}), unscaled", d.InverseWishart(df + side - 1, np.eye(side)))
    return Latent([unscaled, Piece("the scales of {}", d.Gamma(0.5, 0.5 / df[..., None]), (side,))], value)


def _generalised_gamma(shape: Expr, rate: Expr, power: Expr) -> d.Distribution:
    return d.GeneralizedGamma(shape, rate**power, power)


def log_likelihood(term: Expr) -> d.Distribution:
    """A family whose log density is `term` whatever is observed, for dloglik and the tricks that stand for it."""

    def loglik(x: Expr) -> Expr:
        return term

    return d.Custom(loglik)


def _binomial(p: Expr, n: Expr) -> d.Distribution:
    """WinBUGS takes any number of trials, and population models give it a normal one."""
    is_continuous = g.kind(n) == "real" and (n.is_constant or any(g.kind(x) == "real" for x in g.variables(n)))
    return with_fractions("dbin", [p, n], "count") if is_continuous else d.Binomial(n, p)


def with_fractions(name: str, arguments: list[Expr], support: str = "positive") -> d.Distribution:
    """The formula of dpois or dbin between the whole numbers, where WinBUGS goes on using it."""

    def fractional(x: Expr) -> Expr:
        if name == "dpois":
            (mean,) = arguments
            return g.where(mean >= 0, g.xlogy(x, mean) - mean - g.lgamma(x + 1), -np.inf)
        p, n = arguments
        ways = g.lgamma(n + 1) - g.lgamma(x + 1) - g.lgamma(n - x + 1)
        return g.where((p >= 0) & (p <= 1) & (x <= n), g.xlogy(x, p) + g.weigh(n - x, g.log1p(-p)) + ways, -np.inf)

    return d.Custom(fractional, support)


def _positive(name: str, convert: Callable[[Expr], Expr] = lambda x: x) -> Parameter:
    return Parameter(name, domains.POSITIVE, convert)


def _vector(name: str) -> Parameter:
    return Parameter(name, domains.VECTOR)


MEAN, MEANS = Parameter("mean"), _vector("mean")
SHAPE, RATE, DF = map(_positive, ("shape", "rate", "df"))
PRECISION = _positive("precision", partial(_root, sign=-1))
PRECISIONS = Parameter("precision", domains.COVARIANCE, inverse)
CHANCE, TRIALS = Parameter("probability", domains.PROBABILITY), Parameter("number of trials", domains.COUNT)
NONZERO_CHANCE = Parameter("probability", domains.NONZERO_PROBABILITY)
WEIGHTS = Parameter("probabilities", domains.NONNEGATIVE_VECTOR, _normalised)
MAP = _vector("neighbours"), _vector("weights"), _vector("numbers of neighbours")

_COUNTS = {
    "dbern": Entry(lambda p: d.Bernoulli(_at_most_one(p)), (CHANCE,)),
    "dbin dbinom": Entry(_binomial, (CHANCE, Parameter("number of trials", domains.NONNEGATIVE))),
    "dbetabin": Entry(lambda a, b, n: d.BetaBinomial(n, a, b), (SHAPE, SHAPE, TRIALS)),
    "dcat": _categories(d.Categorical, WEIGHTS),
    "dordered.logit": _categories(d.OrderedLogistic, MEAN, _vector("cutpoints")),
    "dordered.probit": _categories(d.OrderedProbit, MEAN, _vector("cutpoints")),
    "dgeom": Entry(d.Geometric, (NONZERO_CHANCE,)),
    "dgeom0": Entry(lambda p: _negative_binomial(p, g.wrap(1)), (NONZERO_CHANCE,)),
    "dhyper": Entry(_hypergeometric, (*[Parameter("margin", domains.COUNT)] * 3, _positive("odds ratio"))),
    "dnegbin dnbinom": Entry(_negative_binomial, (NONZERO_CHANCE, _positive("size"))),
    "dpois": Entry(d.Poisson, (Parameter("mean", domains.NONNEGATIVE),)),
}
_OTHERS = {
    "dbeta": Entry(d.Beta, (SHAPE, SHAPE)),
    "dchisqr dchisq": Entry(lambda df: d.Gamma(df / 2, 0.5), (DF,)),
    "ddexp": Entry(d.Laplace, (MEAN, _positive("rate", _reciprocal))),
    "dexp": Entry(d.Exponential, (RATE,)),
    "df": Entry(lambda first, second: d.ScaledF(first, second, 1), (DF, DF)),
    "dflat": Entry(d.Flat, ()),
    "dgamma": Entry(d.Gamma, (SHAPE, RATE)),
    "dgen.gamma dggamma gen.gamma": Entry(_generalised_gamma, (SHAPE, RATE, _positive("power"))),
    "dgev": Entry(d.GeneralizedExtremeValue, (Parameter("location"), _positive("scale"), Parameter("shape"))),
    "dgpar": Entry(d.GeneralizedPareto, (Parameter("location"), _positive("scale"), Parameter("shape"))),
    "dinv.gauss": Entry(d.InverseGaussian, (_positive("mean"), SHAPE)),
    "dlnorm": Entry(d.LogNormal, (MEAN, PRECISION)),
    "dlogis": Entry(d.Logistic, (MEAN, _positive("rate", _reciprocal))),
    "dloglik": Entry(log_likelihood, (Parameter("log likelihood"),)),
    "dnorm": Entry(d.Normal, (MEAN, PRECISION)),
    "dnormmix": Entry(
        lambda means, sds, weights: d.Mixture(weights, d.Normal(means, sds)),
        (MEANS, Parameter("precisions", domains.POSITIVE_VECTOR, PRECISION.convert), WEIGHTS),
    ),
    "dpar": Entry(d.Pareto, (SHAPE, _positive("lower end"))),
    "dscaled.gamma": Entry(None, (_positive("scale"), DF), latent=_scaled_gamma),
    "dt": Entry(_student_t, (MEAN, PRECISION, DF)),
    "dunif": Entry(d.Uniform, (Parameter("lower end"), Parameter("upper end"))),
    "dweib dweibull": Entry(lambda shape, rate: d.Weibull(shape, g.exp(-g.log(rate) / shape)), (SHAPE, RATE)),
    "ddirch ddirich": Entry(d.Dirichlet, (Parameter("weights", domains.NONNEGATIVE_VECTOR),), 0, _dirichlet_with_zeros),
    "dmulti": Entry(lambda p, n: d.Multinomial(n, p), (WEIGHTS, TRIALS), 0, _single_trial),
    "dmnorm": Entry(d.MvNormal, (MEANS, PRECISIONS), 0),
    "dmnorm.vcov": Entry(d.MvNormal, (MEANS, Parameter("covariance", domains.COVARIANCE)), 0),
    "dmt": Entry(lambda mean, scale, df: d.MvStudentT(df, mean, scale), (MEANS, PRECISIONS, DF), 0),
    "dwish": Entry(
        lambda r, df: d.Wishart(df, inverse(r)), (Parameter("scale", domains.COVARIANCE), DF), 0, _covariance
    ),
    "dscaled.wishart": Entry(None, (Parameter("scales", domains.POSITIVE_VECTOR), DF), 0, _scaled_wishart, 2),
    "car.normal": Entry(None, (*MAP, PRECISION), 2, spatial.car_normal),
    "mv.car": Entry(None, (*MAP, PRECISIONS), None, spatial.mv_car),
    "car.proper": Entry(
        spatial.car_proper_family,
        (MEANS, MAP[1], MAP[0], MAP[2], _vector("variances"), PRECISION, Parameter("dependence")),
        0,
        spatial.car_proper,
    ),
    "spatial.exp": Entry(
        spatial.spatial_exp, (MEANS, _vector("x"), _vector("y"), PRECISION, _positive("decay"), _positive("power")), 0
    ),
    # `censoring` and `totals` take these away.
    "dsum": Entry(None, ()),
    "dinterval": Entry(None, (Parameter("value"), _vector("cutpoints"))),
    "dround": Entry(None, (Parameter("value"), Parameter("digits"))),
}
DISTRIBUTIONS = {name: entry for names, entry in (_COUNTS | _OTHERS).items() for name in names.split()}
DISCRETE = {name for names in _COUNTS for name in names.split()}

_BY_DLOGLIK = "Write out its log density, and observe it with dloglik."
UNSUPPORTED = {
    "cut": "It gives no posterior distribution. Fit the first part alone, and carry it over with post.joint.",
    **dict.fromkeys(("dnt", "dnchisqr", "spatial.disc", "car.l1"), _BY_DLOGLIK),
    **dict.fromkeys(("spatial.pred", "spatial.unipred"), "Add the new places to spatial.exp, with NA as their data."),
    **dict.fromkeys(("density", "deviance", "cumulative"), "Use the functions of JAGS, such as dnorm and pnorm."),
    **dict.fromkeys(
        ("post.p.value", "prior.p.value", "replicate.post", "replicate.prior", "replicate.postM"),
        "Draw a replicate with a relation of its own.",
    ),
    **dict.fromkeys(("ode", "ode.block", "D", "integral", "solution"), "Write the model in Python, with ig.solve_ode."),
}


def _scalar_family(entry: Entry, arguments: list[Expr]) -> d.Univariate:
    assert entry.family is not None
    family = entry.family(*entry.converted(arguments))
    assert isinstance(family, d.Univariate)
    return family


def _quantile(family: d.Univariate, p: Expr) -> Expr:
    if isinstance(family, d.Normal):
        return family.params["mean"] + family.params["sd"] * normal_quantile(p)
    if not (p.is_constant and family.is_constant):
        raise ModelError("Quantile functions other than qnorm are supported only on data.")
    return g.constant(family.ppf(p.value))


def _functions_of(name: str, entry: Entry) -> dict[str, Function]:
    """JAGS's functions of a distribution, such as dnorm, pnorm, qnorm and logdensity.norm."""
    assert entry.family is not None
    ranks, build = [parameter.domain.rank for parameter in entry.parameters], entry.family
    if any(ranks):
        own = 0 if entry.like is None else ranks[entry.like]
        density = of_ranks(lambda x, *rest: build(*entry.converted(list(rest))).log_density(x), own, *ranks)
        return {f"logdensity.{name[1:]}": density}
    uses: dict[str, Callable[[d.Univariate, Expr], Expr]] = {
        "logdensity.": d.Univariate.log_density,
        "d": lambda family, x: g.exp(family.log_density(x)),
        "p": lambda family, x: g.exp(family.log_cdf(x)),
        "q": _quantile,
    }
    return {
        prefix + name[1:]: elementwise(lambda x, *rest, use=use: use(_scalar_family(entry, [*rest]), x), 1 + len(ranks))
        for prefix, use in uses.items()
    }


def _interval_number(x: Value, cutpoints: Value) -> Value:
    return Value((x.of_rank(0)[..., None] > cutpoints.of_rank(1)).sum(-1))


BUGS_FUNCTIONS = {
    **{
        key: function
        for name, entry in DISTRIBUTIONS.items()
        if name.startswith("d") and entry.family and name not in ("dflat", "dloglik")
        for key, function in _functions_of(name, entry).items()
    },
    **FUNCTIONS,
    "dinterval": Function(_interval_number, (2,)),
    "dround": elementwise(lambda x, digits: g.floor(x * 10**digits + 0.5) / 10**digits, 2),
    "min.bound": of_ranks(partial(spatial.bound, 0), 1, 1, 1, 1),
    "max.bound": of_ranks(partial(spatial.bound, -1), 1, 1, 1, 1),
}
