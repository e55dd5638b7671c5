"""What elicitation knows of each family: its range, and its parameters for a mean and a variance."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array
from ..graph.special import scipy_special
from ..runtime.errors import DataError, ModelError
from ..runtime.frozen import frozen

LINE, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
Family = type[d.Univariate] | str

NEWTON_STEPS = 4
TINY_SPREAD = 1e-5  # below this, a Weibull's first approximation has more digits than Newton's method finds
TYPICAL_DF = 7.0  # where a search for degrees of freedom starts


@frozen
class Form:
    """`match(mean, variance, known)` gives all the parameters. With only one free, the variance goes unused."""

    range: tuple[float, float]
    match: Callable[[float, float, Mapping[str, float]], tuple[float, ...]]
    is_exact: bool = True  # otherwise `match` only starts a search
    needs: tuple[str, ...] = ()  # parameters that must be given


def _beta(m: float, v: float, _: object) -> tuple[float, float]:
    size = m * (1 - m) / v - 1
    return m * size, (1 - m) * size


def _beta_binomial(m: float, v: float, known: Mapping[str, float]) -> tuple[float, ...]:
    n = known["n"]
    inflation = v / (m * (1 - m / n))
    size = (n - inflation) / (inflation - 1)
    return n, size * m / n, size * (1 - m / n)


def _log_normal(m: float, v: float, _: object) -> tuple[float, float]:
    spread = math.log1p(v / m**2)
    return math.log(m) - spread / 2, math.sqrt(spread)


def _student(m: float, v: float, known: Mapping[str, float]) -> tuple[float, ...]:
    df = known.get("df", TYPICAL_DF)
    return df, m, math.sqrt(v * (1 - 2 / df if df > 2 else 1))


def _weibull(m: float, v: float, _: object) -> tuple[float, float]:
    """With t = 1 / shape, 1 + v / m² = Γ(1 + 2t) / Γ(1 + t)². Solved by Newton's method in logs."""
    wanted, digamma, lgamma = math.log1p(v / m**2), scipy_special("digamma"), scipy_special("gammaln")
    t = math.sqrt(6 * wanted) / math.pi
    for _ in range(NEWTON_STEPS if t > TINY_SPREAD else 0):
        reached = lgamma(1 + 2 * t) - 2 * lgamma(1 + t)
        t *= (wanted / reached) ** (reached / (2 * t * (digamma(1 + 2 * t) - digamma(1 + t))))
    return 1 / t, m * math.exp(-lgamma(1 + t))


def _pareto(m: float, v: float, _: object) -> tuple[float, float]:
    shape = 1 + math.sqrt(1 + m**2 / v)
    return shape, m * (shape - 1) / shape


def _gumbel(m: float, v: float, _: object) -> tuple[float, float]:
    scale = math.sqrt(6 * v) / math.pi
    return m - np.euler_gamma * scale, scale


FORMS: dict[type[d.Univariate], Form] = {
    d.Normal: Form(LINE, lambda m, v, _: (m, v**0.5)),
    d.StudentT: Form(LINE, _student),
    d.Cauchy: Form(LINE, lambda m, v, _: (m, v**0.5), is_exact=False),
    d.Laplace: Form(LINE, lambda m, v, _: (m, (v / 2) ** 0.5)),
    d.Logistic: Form(LINE, lambda m, v, _: (m, (3 * v) ** 0.5 / math.pi)),
    d.Gumbel: Form(LINE, _gumbel),
    d.Uniform: Form(LINE, lambda m, v, _: (m - (3 * v) ** 0.5, m + (3 * v) ** 0.5)),
    d.LogNormal: Form(POSITIVE, _log_normal),
    d.Gamma: Form(POSITIVE, lambda m, v, _: (m * m / v, m / v)),
    d.InverseGamma: Form(POSITIVE, lambda m, v, _: (2 + m * m / v, m * (1 + m * m / v))),
    d.ScaledInvChi2: Form(POSITIVE, lambda m, v, _: (4 + 2 * m * m / v, m * (v + m * m) / (2 * v + m * m))),
    d.Weibull: Form(POSITIVE, _weibull),
    d.Pareto: Form(POSITIVE, _pareto),
    d.Exponential: Form(POSITIVE, lambda m, *_: (1 / m,)),
    d.HalfNormal: Form(POSITIVE, lambda m, *_: (m * math.sqrt(math.pi / 2),)),
    d.HalfCauchy: Form(POSITIVE, lambda m, *_: (m,), is_exact=False),
    d.HalfStudentT: Form(POSITIVE, lambda m, _, known: (known.get("df", TYPICAL_DF), m), is_exact=False),
    d.Beta: Form(UNIT, _beta),
    d.Bernoulli: Form(UNIT, lambda m, *_: (m,)),
    d.Poisson: Form(POSITIVE, lambda m, *_: (m,)),
    d.NegativeBinomial: Form(POSITIVE, lambda m, v, _: (m, m * m / (v - m))),
    d.Binomial: Form(POSITIVE, lambda m, _, known: (known["n"], m / known["n"]), needs=("n",)),
    d.BetaBinomial: Form(POSITIVE, _beta_binomial, needs=("n",)),
}


def _likeliest_gamma(mean: float, mean_log: float) -> tuple[float, float]:
    """log a - ψ(a) = log mean - mean log, by Newton's method in 1 / a (Minka, 2002)."""
    gap = math.log(mean) - mean_log
    shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(NEWTON_STEPS):
        miss = math.log(shape) - scipy_special("digamma")(shape) - gap
        shape = 1 / (1 / shape + miss / (shape - shape**2 * scipy_special("zeta")(2, shape)))
    return shape, shape / mean


def _likeliest_normal(x: Array, shares: Array) -> tuple[float, float]:
    return shares @ x, math.sqrt(shares @ np.square(x - shares @ x))


# Maximum likelihood in closed form, from sorted values and the share of each.
LIKELIEST: dict[type, Callable[[Array, Array], tuple[float, ...]]] = {
    d.Normal: _likeliest_normal,
    d.LogNormal: lambda x, shares: _likeliest_normal(np.log(x), shares),
    d.Gamma: lambda x, shares: _likeliest_gamma(shares @ x, shares @ np.log(x)),
    d.Exponential: lambda x, shares: (1 / (shares @ x),),
    d.HalfNormal: lambda x, shares: (math.sqrt(shares @ x**2),),
    d.Poisson: lambda x, shares: (shares @ x,),
    d.Bernoulli: lambda x, shares: (shares @ x,),
}

# Scores in which the quantiles (or their logs, if positive) are straight, and the parameters for that line's intercept
# and slope. Where an end of the range is a parameter, this starts a search with the values inside it.
LINES: dict[type, tuple[Callable[..., Any], Callable[[float, float], tuple[float, float]]]] = {
    d.Uniform: (lambda p: p, lambda intercept, slope: (intercept, intercept + slope)),
    d.Weibull: (lambda p: np.log(-np.log1p(-p)), lambda intercept, slope: (1 / slope, math.exp(intercept))),
    d.Pareto: (lambda p: -np.log1p(-p), lambda intercept, slope: (1 / slope, math.exp(intercept))),
}

# The CDFs of the usual families on bare arrays: building an expression for them takes half the time of a search.
QUICK_CDFS: dict[type, Callable[..., Array]] = {
    d.Normal: lambda x, mean, sd: scipy_special("ndtr")((x - mean) / sd),
    d.LogNormal: lambda x, mean, sd: scipy_special("ndtr")((np.log(x) - mean) / sd),
    d.Gamma: lambda x, shape, rate: scipy_special("gammainc")(shape, rate * x),
    d.Weibull: lambda x, shape, scale: -np.expm1(-((x / scale) ** shape)),
    d.Beta: lambda x, a, b: scipy_special("betainc")(a, b, x),
}

# The parameters that are an end of the range, and how a value must compare with each.
ENDS: dict[tuple[type, str], np.ufunc] = {
    (d.Uniform, "low"): np.greater_equal,
    (d.Uniform, "high"): np.less_equal,
    (d.Pareto, "scale"): np.greater_equal,
}

# The least and greatest variances for a mean, where there are limits.
VARIANCES: dict[type, Callable[[float, Mapping[str, float]], tuple[float, float]]] = {
    d.Beta: lambda m, _: (0, m * (1 - m)),
    d.NegativeBinomial: lambda m, _: (m, math.inf),
    d.BetaBinomial: lambda m, known: (m * (1 - m / known["n"]), m * (known["n"] - m)),
}


@frozen
class Choice:
    """A family, with some of its parameters known."""

    family: type[d.Univariate]
    known: Mapping[str, float]

    @classmethod
    def read(cls, family: Family, known: Mapping[str, float]) -> Choice:
        by_name = {own.__name__.lower(): own for own in FORMS}
        name = family.lower().translate(str.maketrans("", "", "-_ ")) if isinstance(family, str) else None
        chosen = by_name.get(name) if name else next((own for own in FORMS if own is family), None)
        if chosen is None:
            names = ", ".join(own.__name__ for own in FORMS)
            raise ModelError(f"The family is {family!r}, but it must be one of these classes or names: {names}.")
        if strangers := [name for name in known if name not in chosen.domains]:
            raise ModelError(
                f"{chosen.__name__} has no {strangers[0]}. Its parameters are {', '.join(chosen.domains)}."
            )
        if missing := [name for name in FORMS[chosen].needs if name not in known]:
            raise ModelError(f"{chosen.__name__} cannot be fitted without {missing[0]}. Add {missing[0]}=...")
        if len(known) == len(chosen.domains):
            raise ModelError(f"Every parameter of {chosen.__name__} is given, so nothing is left to fit.")
        numbers = {name: number(name, value) for name, value in known.items()}
        for name, value in numbers.items():
            chosen.domains[name].check(chosen.__name__, name, g.wrap(value))
        return cls(chosen, numbers)

    @property
    def form(self) -> Form:
        return FORMS[self.family]

    @property
    def name(self) -> str:
        return self.family.__name__

    @property
    def free(self) -> list[str]:
        return [name for name in self.family.domains if name not in self.known]

    @property
    def location_scale(self) -> list[str]:
        """The names of those two parameters, if the family has both. For positive values they are the logs'."""
        names = self.family.location_scale_names
        return [names[0], names[1]] if names and names[0] else []

    @property
    def range(self) -> tuple[float, float]:
        return self.form.range[0], self.known.get("n", self.form.range[1])

    @cached_property
    def example(self) -> d.Univariate:
        """A member with the known parameters, and the others so large that they rule out no moment."""
        return self.family.unchecked({name: g.wrap(self.known.get(name, 1e6)) for name in self.family.domains})

    @property
    def is_discrete(self) -> bool:
        return self.example.is_discrete

    def variances(self, mean: float) -> tuple[float, float]:
        return VARIANCES[self.family](mean, self.known) if self.family in VARIANCES else (0, math.inf)

    def match(self, mean: float, variance: float) -> dict[str, float]:
        return dict(zip(self.family.domains, self.form.match(mean, variance, self.known), strict=True)) | {**self.known}

    def need(self, count: int, what: str) -> None:
        if count < len(self.free):
            raise ModelError(
                f"{self.name} has {len(self.free)} parameters to fit, which {count} {what} cannot settle. "
                f"State more, or fix one by name, as in {self.free[0]}=..."
            )


def number(name: str, value: object) -> float:
    array = g.to_floats(value, name)
    if array.ndim or not math.isfinite(array):
        raise DataError(f"{name} is {value!r}, but it must be one finite number.")
    return float(array)
