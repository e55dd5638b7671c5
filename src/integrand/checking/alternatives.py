"""Other priors to try in place of a model's own, and checks of each prior against its posterior."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.fields import Field
from ..distributions.jeffreys import Jeffreys
from ..distributions.univariate import Univariate
from ..graph import Array, Expr
from ..graph.special import scipy_special
from ..ir import jeffreys, statements
from ..ir.problem import Factor, Problem, Unknown, substituted, total
from ..ir.statements import Statement
from ..queries.fit import Fit
from ..queries.stacking import each_of
from ..runtime.errors import Error, ModelError, listed
from ..runtime.frozen import frozen

POWERS = {"weaker": 0.5, "stronger": 2.0}
JUST_PROPER = 10  # times the posterior's sd
CONFLICT_LEVEL = 0.01
MIN_PULL = 0.2  # in posterior sds: a prior that moves the estimate less is not in conflict, wherever the estimate is
MIN_LEARNED = 0.1  # the share of the precision that is credited to the data, at least
VAGUE_QUARTILES = 100  # a positive prior whose quartiles are further apart than this factor is judged on the log scale
QUARTILE_WIDTH = 1.349  # in sds
_SHARED = (
    "is part of a joint one from an earlier fit, so it cannot be varied alone. "
    "Change the priors of the earlier model, and carry its posterior over again."
)

# A power of the density on the unconstrained scale, where it stays in the family. Each takes the power first.
_POWERED: dict[type, Callable[..., d.Distribution]] = {
    d.Normal: lambda a, mean, sd: d.Normal(mean, sd / math.sqrt(a)),
    d.LogNormal: lambda a, mean, sd: d.LogNormal(mean, sd / math.sqrt(a)),
    d.MvNormal: lambda a, mean, cov: d.MvNormal(mean, cov / a),
    d.Exponential: lambda a, rate: d.Gamma(a, a * rate),
    d.Gamma: lambda a, shape, rate: d.Gamma(a * shape, a * rate),
    d.InverseGamma: lambda a, shape, scale: d.InverseGamma(a * shape, a * scale),
    d.ScaledInvChi2: lambda a, df, s2: d.ScaledInvChi2(a * df, s2),
    d.Beta: lambda a, successes, failures: d.Beta(a * successes, a * failures),
    d.Dirichlet: lambda a, alpha: d.Dirichlet(a * alpha),
}


@frozen(eq=False)
class Change:
    """The model with another prior for one unknown."""

    label: str
    old: Statement
    unknown: Unknown  # the old one, unless its support changes
    factors: tuple[Factor, ...]

    @property
    def log_ratio(self) -> Expr | None:
        """The log of the new prior over the old. None if the new one reaches where the old one's draws cannot."""
        x = self.old.unknowns[0].variable
        free = g.variable(x.name, x.shape)
        if self.unknown.variable is not x and not _covers(self.old.unknowns[0].support, self.unknown.support):
            return None
        new = total(factor.substitute({self.unknown.variable: free}).log_density for factor in self.factors)
        return g.substitute([new], {free: x})[0] - total(factor.log_density for factor in self.old.factors)

    def refit(self, posterior: Fit) -> Fit:
        x, new = self.old.unknowns[0].variable, self.unknown.variable
        whole = posterior.whole_problem()
        rest = Problem(whole.unknowns.values(), [f for f in whole.factors if f not in self.old.factors])
        rest = rest if new is x else rest.replaced({x: new}, {x: self.unknown})
        method = "laplace" if posterior.method == "laplace" else "auto"
        problem = Problem(rest.unknowns.values(), [*self.factors, *rest.factors])
        return posterior.refit(problem, None if new is x else {x: new}, method=method, init={})


def _covers(old: d.Support, new: d.Support) -> bool:
    if isinstance(old, d.Ordered) and isinstance(new, d.Ordered):
        return _covers(old.interval, new.interval)
    if not isinstance(old, d.Range) or not isinstance(new, d.Range):
        return type(old) is type(new)
    inside = (old.low <= new.low) & (new.high <= old.high)
    return inside.is_constant and bool(inside.value.all())


def _stays_in_family(family: d.Distribution) -> bool:
    return type(family) in _POWERED or isinstance(family, Field)


def _to_power(family: d.Distribution, a: float) -> d.Distribution:
    if isinstance(family, Field):
        return family.unchecked(family.params | {"sd": family.params["sd"] / math.sqrt(a)})
    return _POWERED[type(family)](a, *family.params.values())


def why_fixed(old: Statement) -> str:
    """Why the prior cannot be made weaker and stronger, and what to do instead. Empty if it can."""
    family = old.distribution
    assert family is not None
    if old.is_inherited:
        return f"The prior of {old.name} {_SHARED}"
    if family.is_proper and (_stays_in_family(family) or family.is_constant):
        return ""
    reason = "depends on other unknowns, and its powers leave its family" if family.is_proper else "is improper"
    return (
        f"The prior of {old.name} has no strength to vary, since it {reason}. "
        f"Try another in its place: post.sensitivity(priors={{{old.name!r}: distribution}})."
    )


def powered(old: Statement) -> list[Change]:
    """The prior made weaker and stronger, as if it held half and twice as many observations; or nothing."""
    family, unknown, x = old.distribution, old.unknowns[0], old.unknowns[0].variable
    assert family is not None
    if why_fixed(old):
        return []
    if _stays_in_family(family):
        others = {label: _to_power(family, a) for label, a in POWERS.items()}
        return [Change(label, old, unknown, (Factor(old.name, "prior", x, new),)) for label, new in others.items()]
    log_density = old.factors[0].log_density
    if not unknown.is_discrete:
        log_density += unknown.support.constrain(unknown.support.unconstrain(x), x.shape)[1]
    return [
        Change(label, old, unknown, (*old.factors, Factor(old.name, "term", (a - 1) * log_density)))
        for label, a in POWERS.items()
    ]


def replaced(posterior: Fit, old: Statement, prior: d.Distribution) -> Change:
    new = statements.param(old.name, prior, old.shape, None, old.is_ordered)
    if new.expression.shape != old.expression.shape or g.kind(new.expression) != g.kind(old.expression):
        raise ModelError(f"{prior!r} gives values of another shape or kind than {old.describe()} does.")
    if old.is_inherited:
        raise ModelError(f"The prior of {old.name} {_SHARED}")
    if not np.array_equal(_listed_values(new), _listed_values(old)):
        raise ModelError(f"{prior!r} must list the same values as {old.describe()} does. Write another model instead.")
    made = posterior.model.statements
    earlier = {u.variable for s in made[: made.index(old)] for u in s.unknowns}
    if later := [x.name for x in g.variables(*prior.expressions()) if x not in earlier]:
        raise ModelError(f"The prior of {old.name} may use only unknowns declared before it, not {listed(later)}.")
    new = _derived(new, old, made) if isinstance(prior, Jeffreys) else new
    return Change(repr(prior), old, new.unknowns[0], new.factors)


def _derived(new: Statement, old: Statement, made: Sequence[Statement]) -> Statement:
    """A Jeffreys prior, worked out from the model in which it takes the old one's place."""
    swap = {old.expression: new.expression}

    def rewritten(s: Statement) -> Statement:
        family = s.distribution and substituted(s.distribution, swap)
        return replace(s, distribution=family, factors=tuple(factor.substitute(swap) for factor in s.factors))

    return next(s for s in jeffreys.derive([new if s is old else rewritten(s) for s in made]) if s.name == old.name)


def _listed_values(statement: Statement) -> Array:
    """The values that a `Discrete` prior lists, where the unknown is a place in that list; otherwise none."""
    family, is_direct = statement.distribution, statement.expression is statement.unknowns[0].variable
    return np.empty(0) if is_direct or family is None else family.params["values"].value


def parents(statement: Statement) -> list[Expr]:
    return g.variables(*statement.distribution.expressions()) if statement.distribution else []


def is_structural(statement: Statement, made: Sequence[Statement]) -> bool:
    """Whether it is a level of a hierarchy, with parents that reach the data only through priors."""
    direct = {x for s in made if s.kind == "observe" for factor in s.factors for x in factor.variables}
    return any(x not in direct for x in parents(statement))


@frozen
class PriorCheck:
    """One prior beside its posterior, for the element where each figure is worst. NaN where there is none."""

    sd_ratio: float  # the prior's over the posterior's
    conflict_p: float  # the chance, under the prior, of data that point at least so far from it
    is_in_conflict: bool

    @property
    def is_just_proper(self) -> bool:
        return self.sd_ratio >= JUST_PROPER


def check_priors(posterior: Fit, names: Sequence[str]) -> dict[str, PriorCheck]:
    """The priors of these unknowns, each beside its posterior."""
    made = [posterior.model.statement(name) for name in names]
    sds = each_of(posterior.source, [s.expression for s in made], posterior.std)
    return {s.name: _check_prior(posterior, s, sd) for s, sd in zip(made, sds, strict=True)}


def _check_prior(posterior: Fit, statement: Statement, sd: Array) -> PriorCheck:
    """If the posterior has mean m and variance v in the prior's normal scores, then m / sqrt(1 - v) is Box's check."""
    family = statement.distribution
    assert family is not None
    if not family.is_proper:
        return PriorCheck(math.inf, math.nan, False)
    with np.errstate(all="ignore"):
        try:
            ratio = _sd_ratio(posterior, statement.expression, family, sd)
            scores = _scores(posterior, statement, family)
            vague = _on_log_scale(posterior, statement.expression, family)
        except (Error, NotImplementedError):  # the family has no moments or tails to go by
            return PriorCheck(math.nan, math.nan, False)
        mean, variance = scores.mean(0), scores.var(0)
        p = 2 * mean.size * scipy_special("ndtr")(-np.abs(mean) / np.sqrt(np.maximum(1 - variance, MIN_LEARNED)))
        ratio, pull = vague or (ratio, np.abs(mean) * np.sqrt(variance))
        is_in_conflict = np.any((p < CONFLICT_LEVEL) & (pull > MIN_PULL))
    return PriorCheck(ratio, float(np.minimum(np.fmin.reduce(p, None), 1)), bool(is_in_conflict))


def _has_quartiles(family: d.Distribution) -> bool:
    return isinstance(family, Univariate) and family.is_constant and not family.event_shape


def _on_log_scale(posterior: Fit, x: Expr, family: d.Distribution) -> tuple[float, Array] | None:
    """The relative width and the pull of a prior over many orders of magnitude, whose sd reflects only its far tail."""
    if not _has_quartiles(family) or family.is_discrete or g.bounds(x)[0] < 0 or g.bounds(x)[1] < np.inf:
        return None
    first, third = np.asarray(family.ppf(0.25)), np.asarray(family.ppf(0.75))
    if np.any(third < VAGUE_QUARTILES * first):
        return None
    low, high = posterior.interval(x, 0.5)
    width = np.log(high / low)
    ratio = np.where((first > 0) & (third < np.inf), np.log(third / first), np.inf) / width
    return float(np.min(ratio)), np.abs(family.logpdf(high) - family.logpdf(low) + width) / QUARTILE_WIDTH


def _sd_ratio(posterior: Fit, x: Expr, family: d.Distribution, after: Array) -> float:
    """The prior's sd over the posterior's, which is `after`. Quartiles stand in where an sd does not exist."""
    before = posterior[g.sqrt(family.moments()[1])].mean(0)
    ratio = np.where(np.isfinite(after) & (before != 0), before / after, np.nan)
    if _has_quartiles(family) and not np.isfinite(ratio).all():
        low, high = posterior.interval(x, 0.5)
        ratio = np.where(np.isfinite(ratio), ratio, (family.ppf(0.75) - family.ppf(0.25)) / (high - low))
    return float(np.fmin.reduce(ratio, None))


def _scores(posterior: Fit, statement: Statement, family: d.Distribution) -> Array:
    """The draws on the scale where the prior is standard normal; roughly so, if it has no continuous CDF."""
    x = statement.expression
    if statement.is_ordered:
        return np.full((1, 1), np.nan)
    if family.event_shape or family.is_discrete:
        mean, variance = family.moments()
        return posterior[g.where(variance < np.inf, (x - mean) / g.sqrt(variance), g.wrap(np.nan))]
    below, above = np.moveaxis(posterior[g.stack([family.log_cdf(x), family.log_sf(x)])], 1, 0)
    return np.where(below < above, 1, -1) * scipy_special("ndtri_exp")(np.minimum(below, above))
