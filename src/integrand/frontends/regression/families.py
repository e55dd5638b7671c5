"""The families of a regression and their links, as table entries."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...runtime.errors import ModelError
from ...runtime.frozen import frozen
from ...tables.labels import suggestion


@frozen
class Link:
    apply: Callable[[Array], Array]
    invert: Callable[[Expr], Expr]
    domain: tuple[float, float] = (0, 1)
    per_logit: float = 1.0  # the change on this scale that matches a change of 1 in the log odds


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta, (-np.inf, np.inf)),
    "log": Link(np.log, g.exp, (0, np.inf)),
    "inverse": Link(lambda mean: 1 / mean, lambda eta: 1 / eta, (0, np.inf)),
    "logit": Link(lambda p: np.log(p / (1 - p)), g.expit),
    "probit": Link(np.vectorize(NormalDist().inv_cdf), g.normal_cdf, per_logit=0.6),
    "cloglog": Link(lambda p: np.log(-np.log1p(-p)), lambda eta: -g.expm1(-g.exp(eta))),
}


@frozen
class Parameter:
    """One beside the mean. `prior` gives its default from the response's sd, and `link` serves a formula for it."""

    prior: Callable[[float], d.Distribution]
    link: str = "log"
    levels_off: bool = False  # whether the likelihood tends to a constant as it grows, so that no data bound it


@frozen
class Values:
    """Those that a response may take."""

    allows: Callable[[Array], Array]
    words: str


@frozen
class Family:
    """`law` takes the mean, and then the other parameters by name.

    An ordinal, nominal or hazard family takes the linear predictor in place of the mean.
    """

    notation: str  # with the other parameters in braces
    law: Callable[..., d.Distribution]
    links: tuple[str, ...]  # the first is the default
    values: Values
    others: Mapping[str, Parameter] = field(default_factory=dict)
    kind: Literal["number", "binary", "trials", "ordinal", "nominal", "hazard"] = "number"
    zeros: Literal["", "inflated", "hurdle"] = ""
    is_on_logs: bool = False  # whether the mean is that of the response's log
    mean_is_expected: bool = True  # otherwise the expected response is the mean of the law
    is_smooth: bool = True  # whether the log density has second derivatives everywhere
    ratio: str = ""  # what exp(coefficient) is called under the log link

    @property
    def has_categories(self) -> bool:
        return self.kind in ("ordinal", "nominal")


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y == np.floor(y))


COUNTS = Values(_is_count, "whole numbers, 0 or more")
_ANY, _POSITIVE = Values(np.isfinite, "finite numbers"), Values(lambda y: y > 0, "numbers above 0")
_BINARY = Values(lambda y: (y == 0) | (y == 1), "0 or 1")
_SHARES = Values(lambda y: (y > 0) & (y < 1), "numbers strictly between 0 and 1")

_REAL, _RATE, _CHANCE = ("identity", "log", "inverse"), ("log", "identity"), ("logit", "probit", "cloglog", "identity")
_SIGMA = {"sigma": Parameter(lambda sd: d.HalfStudentT(4, sd))}


def _with_zeros(base: Family, zeros: Literal["inflated", "hurdle"]) -> Family:
    """The base with the chance `psi`, and otherwise 0. Past a hurdle, the base itself gives no zeros."""

    def law(mean: Expr, psi: Expr, **others: Expr) -> d.Distribution:
        rest = base.law(mean, **others)
        if zeros == "hurdle" and isinstance(rest, d.Univariate) and rest.is_discrete:
            rest = rest.truncated(low=1)
        return d.Mixture(g.stack([1 - psi, psi], -1), [d.Discrete([0], [1]), rest])

    psi = Parameter(lambda sd: d.Beta(1, 1), "logit", levels_off=zeros == "inflated")
    values = base.values if base.values is COUNTS else Values(lambda y: y >= 0, "numbers, 0 or more")
    links = ("log", *(link for link in base.links if link != "log")) if "log" in base.links else base.links
    others = {**base.others, "psi": psi}
    notation = f"{base.notation}{' above 0' * (zeros == 'hurdle')} with chance {{psi}}, and otherwise 0"
    return replace(
        base, notation=notation, law=law, links=links, values=values, others=others, zeros=zeros, mean_is_expected=False
    )


def _cumulative(eta: Expr, threshold: Expr, link: str) -> d.Distribution:
    if link == "logit":
        return d.OrderedLogistic(eta, threshold)
    below = LINKS[link].invert(threshold - eta[..., None])
    ends = np.zeros((*below.shape[:-1], 1))
    return d.Categorical(g.diff(g.concatenate([ends, below, ends + 1], -1)))


def _categorical(eta: Expr) -> d.Distribution:
    return d.Categorical(g.softmax(g.concatenate([np.zeros((*eta.shape[:-1], 1)), eta], -1)))


FAMILIES = {
    "gaussian": Family(
        "Normal(mu, {sigma})", lambda mean, sigma: d.Normal(mean, sigma), _REAL, _ANY, _SIGMA, ratio="ratio of means"
    ),
    "t": Family(
        "StudentT({nu}, mu, {sigma})",
        lambda mean, sigma, nu: d.StudentT(nu, mean, sigma),
        _REAL,
        _ANY,
        _SIGMA | {"nu": Parameter(lambda sd: d.Gamma(2, 0.1), levels_off=True)},
        ratio="ratio of means",
    ),
    "bernoulli": Family("Bernoulli(mu)", d.Bernoulli, _CHANCE, _BINARY, kind="binary"),
    "binomial": Family(
        "Binomial({trials}, mu)", lambda mean, trials: d.Binomial(trials, mean), _CHANCE, COUNTS, kind="trials"
    ),
    "beta_binomial": Family(
        "BetaBinomial({trials}, mean mu, precision {kappa})",
        lambda mean, kappa, trials: d.BetaBinomial(trials, mean * kappa, (1 - mean) * kappa),
        _CHANCE,
        COUNTS,
        {"kappa": Parameter(lambda sd: d.LogNormal(2, 3), levels_off=True)},
        "trials",
    ),
    "poisson": Family("Poisson(mu)", d.Poisson, _RATE, COUNTS, ratio="rate ratio"),
    "negativebinomial": Family(
        "NegativeBinomial(mu, {alpha})",
        lambda mean, alpha: d.NegativeBinomial(mean, alpha),
        _RATE,
        COUNTS,
        {"alpha": Parameter(lambda sd: d.LogNormal(1, 2), levels_off=True)},
        ratio="rate ratio",
    ),
    "gamma": Family(
        "Gamma(mean mu, shape {alpha})",
        lambda mean, alpha: d.Gamma(alpha, alpha / mean),
        ("inverse", "log", "identity"),
        _POSITIVE,
        {"alpha": Parameter(lambda sd: d.LogNormal(1, 3))},
        ratio="ratio of means",
    ),
    "beta": Family(
        "Beta(mean mu, precision {kappa})",
        lambda mean, kappa: d.Beta(mean * kappa, (1 - mean) * kappa),
        _CHANCE,
        _SHARES,
        {"kappa": Parameter(lambda sd: d.LogNormal(2, 3))},
    ),
    "lognormal": Family(
        "LogNormal(mu, {sigma})",
        lambda mean, sigma: d.LogNormal(mean, sigma),
        ("identity",),
        _POSITIVE,
        _SIGMA,
        is_on_logs=True,
        mean_is_expected=False,
        ratio="ratio of medians",
    ),
    "exponential": Family(
        "Exponential(mean mu)", lambda mean: d.Exponential(1 / mean), ("log",), _POSITIVE, ratio="time ratio"
    ),
    "weibull": Family(
        "Weibull(shape {alpha}, scale mu)",
        lambda scale, alpha: d.Weibull(alpha, scale),
        ("log",),
        _POSITIVE,
        {"alpha": Parameter(lambda sd: d.LogNormal(0, 2))},
        mean_is_expected=False,
        ratio="time ratio",
    ),
    "cox": Family(
        "Lifetime(hazard = baseline(t) × exp(eta))",
        lambda eta, baseline_shape, knots: d.PiecewiseWeibull(eta, baseline_shape, knots),
        ("log",),
        _POSITIVE,
        kind="hazard",
        mean_is_expected=False,
        ratio="hazard ratio",
    ),
    "asymmetriclaplace": Family(
        "AsymmetricLaplace({q} quantile mu, {sigma})",
        lambda quantile, sigma, q: d.AsymmetricLaplace(quantile, sigma, q),
        ("identity", "log"),
        _ANY,
        _SIGMA,
        is_smooth=False,
        ratio="ratio of quantiles",
    ),
    "cumulative": Family(
        "Ordinal({link}(P(up to k)) = [threshold[k]] - eta)", _cumulative, _CHANCE[:3], COUNTS, kind="ordinal"
    ),
    "categorical": Family("Categorical(p)", _categorical, ("logit",), COUNTS, kind="nominal"),
}
FAMILIES |= {
    f"zero_inflated_{name}": _with_zeros(FAMILIES[name], "inflated")
    for name in ("poisson", "negativebinomial", "binomial")
} | {
    f"hurdle_{name}": _with_zeros(FAMILIES[name], "hurdle")
    for name in ("poisson", "negativebinomial", "gamma", "lognormal")
}

# Parts of names as R and brms spell them, without separators.
_SYNONYMS = {
    "^normal$": "gaussian", "^student(t)?$": "t", "^logistic$": "bernoulli", "negbin(omial)?$": "negativebinomial",
    "^ordinal$": "cumulative", "^multinomial$": "categorical", "^coxph$": "cox",
    "^(quantile|asymlaplace)$": "asymmetriclaplace",
}  # fmt: skip
OTHER_NAMES = {"shape": "alpha", "phi": "kappa", "zi": "psi", "hu": "psi"}  # brms's, for the left side of a formula
COMPLEMENTS = ("zi", "hu")  # the share of zeros, which is 1 - psi


def choose(family: str, link: str | None) -> tuple[str, str]:
    """The table's names for the family and the link."""
    key, names = re.sub(r"[-_ .]", "", str(family).lower()), {name.replace("_", ""): name for name in FAMILIES}
    for spelling, meaning in _SYNONYMS.items():
        key = re.sub(spelling, meaning, key)
    if key not in names:
        raise ModelError(f"There is no family {family!r}. {suggestion(key, FAMILIES, 'families')}")
    links = FAMILIES[names[key]].links
    if link is not None and link not in links:
        raise ModelError(f"The {names[key]} family has no link {link!r}. Its links are {', '.join(links)}.")
    return names[key], link or links[0]
