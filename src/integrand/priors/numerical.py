"""A posterior with no named family, as a distribution that can be the next model's prior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.numerical import Numerical, NumericalCount, continuous, coordinate
from ..engines.mcmc import diagnostics
from ..engines.mcmc.settings import CHAINS
from ..graph import Array, Expr
from ..graph.special import ndtr
from ..ir.statements import Statement
from ..plan.tighten import event_bounds
from ..queries.carried import LEAST_MASS
from ..queries.closed_forms import law
from ..queries.estimates import Estimates
from ..queries.fit import Fit, Query
from ..queries.joint import Joint, Link, carried_statements, closed_joint
from ..queries.marginals import Marginal, Mixed, Points, find_marginal
from ..runtime.errors import DataError, ModelError
from ..runtime.random import stream
from .dependence import Block, fit_chain
from .warping import fit_warp, graded

SCORES = np.linspace(-3.6, 3.6, 97)  # normal scores of the quantiles at which the CDF is read
FURTHER = np.geomspace(0.02, 3, 24)  # and past them, in ranges of the coordinate
ACCURACY, CORE = 3e-4, 4.0  # asked of the log odds of an exact CDF; less is asked past this size of them
LEAST_DRAWS = 4  # in the furthest tail that draws are trusted with
NOISE_ERRORS = 1.5  # Monte Carlo errors: a fit that comes closer than this follows the noise
SPREAD_GAIN = 30  # how many independent draws a low-discrepancy point is worth
ATOM_SHARE, ATOM_DRAWS = 1e-3, 40  # a value that holds this much, and recurs this often, is a point mass
WALL_DRAWS = 100  # a whole number that is drawn this often, with none beyond it, ends the range
MAX_TABLE = 1000
MISFIT_LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
MAX_JOINT_DRAWS = 2**14


def marginal(fit: Fit, x: Query) -> d.Distribution:
    """The distribution of `x`: its named family where one is known, otherwise a numerical one."""
    return fit.closed_form(x) or numerical_marginal(fit.estimates, fit.expression(x))


def joint(fit: Fit, names: Sequence[str]) -> Joint:
    """Several unknowns with their dependence kept, in closed form where there is one."""
    if not names:
        raise ModelError('Name the unknowns to carry over, as in post.joint("mu", "tau").')
    named = {name: fit.model[name] for name in names}
    expanded = dict(zip(named, fit.solution.expand(*named.values()), strict=True))
    whole = fit.model.statements if fit.event is None and not fit.fixed else ()
    return (fit.event is None and closed_joint(expanded, fit.solution)) or numerical_joint(fit.estimates, named, whole)


def numerical_marginal(estimates: Estimates, x: Expr) -> d.Distribution:
    if x.shape:
        return fit_chain([_block(estimates, repr(x), x)])[0].distribution
    if g.kind(x) == "boolean":
        return d.Bernoulli(np.clip(estimates.probability(x), 0, 1))
    points, support = _points(estimates, x), _range(estimates, x)
    solution = estimates.source.solution
    exact = None if estimates.event is not None else find_marginal(solution.expand(x)[0], solution)
    exact = None if exact and exact.has_atoms and not points.is_discrete else exact
    if points.is_discrete and exact is None:
        support = _walled(support, points.values)
    low, high = float(support.low), float(support.high)
    if points.is_discrete and high - low < MAX_TABLE:
        values = np.arange(low, high + 1)
        return _table(values, np.diff(_mass(exact or points, values, upper=False), prepend=0))
    values, place, counts = np.unique(points.values, return_inverse=True, return_counts=True)
    masses = np.bincount(place, points.weights)
    masses = masses / masses.sum()
    if len(values) <= 2 or (not points.is_discrete and len(values) * ATOM_DRAWS < len(place)):
        return _table(values, masses)
    is_atom = (masses > ATOM_SHARE) & (counts >= ATOM_DRAWS) & (not points.is_discrete and exact is None)
    moments = estimates.moments(x)
    if not is_atom.any():
        source, worth = (exact, np.inf) if exact else _averaged(estimates, x, points)
        return _smooth(source, points, support, worth, moments.mean, moments.sd)
    share, rest = masses[is_atom].sum(), Points(values[~is_atom], masses[~is_atom])
    mean = np.average(rest.values, weights=rest.weights)
    sd = np.sqrt(np.average(np.square(rest.values - mean), weights=rest.weights))
    mean, sd = np.where(np.isfinite([moments.mean, moments.sd]), [mean, sd], [moments.mean, moments.sd])
    slab = _smooth(rest, rest, support, _worth(estimates, x, points) * (1 - share), mean, sd)
    return d.Mixture([share, 1 - share], [_table(values[is_atom], masses[is_atom]), slab])


def numerical_joint(estimates: Estimates, named: Mapping[str, Expr], statements: Sequence[Statement] = ()) -> Joint:
    """Given the `statements` behind a fit that sampled nothing, the next model gets their very density."""
    solution = estimates.source.solution
    own = {s.name: s for s in statements if s.name in named and s.kind == "param" and s.expression.is_variable}
    is_exact = solution.sampled is None and len(own) == len(named)
    if len(named) == 1 and not is_exact:
        ((name, x),) = named.items()
        return Joint((name,), (Link(g.variable(name, x.shape), numerical_marginal(estimates, x)),))
    order = own if is_exact else named
    links = fit_chain([_block(estimates, name, named[name], *named.values()) for name in order])
    if not is_exact:
        return Joint(tuple(named), links)
    return Joint(tuple(named), links, statements=carried_statements(statements, links, solution.log_integral))


def _points(estimates: Estimates, x: Expr) -> Points:
    points = estimates.points(x)
    _check_defined(repr(x), points.values)
    return points


def _check_defined(name: str, values: Array) -> None:
    if np.isnan(values).any():
        raise DataError(
            f"{name} is undefined in {np.isnan(values).mean():.2%} of the draws, so it has no distribution. "
            "Keep to where it is defined with post.given(event)."
        )


def _range(estimates: Estimates, x: Expr) -> d.Range:
    """What the declarations, the constraints and the event that was conditioned on leave open to the elements."""
    ends = [g.bounds(x), g.bounds(estimates.source.solution.expand(x)[0])]
    if estimates.event is not None:
        whole = g.variable("whole", x.shape, g.kind(x) != "real")
        (event,) = g.substitute([estimates.event], {x: whole})
        ends += [(np.min(low), np.max(high)) for v, low, high in event_bounds(event) if v is whole]
    low, high = (
        0.0 if abs(end) < 1e-300 else float(f"{end:.15g}")  # declared bounds lie one float inside the true ones
        for end in (max(low for low, _ in ends), min(high for _, high in ends))
    )
    return d.Interval(low, high) if g.kind(x) == "real" else d.Integers(np.ceil(low), np.floor(high))


def _walled(support: d.Range, values: Array) -> d.Integers:
    ends = zip((values.min(), values.max()), (support.low, support.high), strict=True)
    return d.Integers(*(end if np.count_nonzero(values == end) >= WALL_DRAWS else known for end, known in ends))


def _worth(estimates: Estimates, x: Expr, points: Points) -> float:
    """How many independent draws would tell as much about the distribution function."""
    if points.weights is not None:
        return SPREAD_GAIN * points.weights.sum() ** 2 / np.square(points.weights).sum()
    ranks = np.searchsorted(np.sort(points.values), points.values).astype(float)
    chains = estimates.chains(x, ranks)
    return (
        len(ranks) if chains is None else float(np.fmin(len(ranks), ranks.var() / diagnostics.mcse_mean(chains) ** 2))
    )


def _averaged(estimates: Estimates, x: Expr, points: Points) -> tuple[Marginal | Points, float]:
    """After MCMC, a known conditional averaged over the draws tells more than the draws do, in the tails above all."""
    solution, draws = estimates.source.solution, estimates.source.draws
    family = (
        law(solution.expand(x)[0], solution) if estimates.event is None and estimates.source.is_sampled(x) else None
    )
    if not isinstance(family, d.Univariate) or family.is_discrete:
        return points, _worth(estimates, x, points)
    drawn = dict(zip(family.expressions(), draws.evaluate(*family.expressions()), strict=True))
    family = family.map(lambda parameter: g.wrap(drawn[parameter]))
    below = family.cdf(points.quantile(np.array([-1.5, 0, 1.5]))[:, None]).T
    shares = below.mean(0)
    chains = below[: len(below) // CHAINS * CHAINS].reshape(CHAINS, -1, len(shares))
    worth = np.min(shares * (1 - shares) / diagnostics.mcse_mean(chains) ** 2)
    if not np.isfinite(worth):
        return points, _worth(estimates, x, points)
    return Mixed(family, np.full(len(below), 1 / len(below)), ()), float(worth)


def _table(values: Array, masses: Array) -> d.Distribution:
    return d.Discrete(values[masses > 0], masses[masses > 0] / masses[masses > 0].sum())


def _mass(source: Marginal | Points, t: Array, upper: bool) -> Array:
    """Above each t, or up to and including it."""
    if not isinstance(source, Points):
        return source.mass(t, upper, not upper)
    order = np.argsort(source.values)
    weights = np.ones(len(order)) if source.weights is None else source.weights[order]
    below = np.append(0, weights.cumsum())[np.searchsorted(source.values[order], t, "right")] / weights.sum()
    return 1 - below if upper else below


def _smooth(
    source: Marginal | Points, points: Points, support: d.Range, worth: float, mean: Array, sd: Array
) -> Numerical:
    family = NumericalCount if points.is_discrete else Numerical
    quantiles = points.quantile(SCORES)
    first, centre, third = points.quantile(np.array([-0.6745, 0, 0.6745]))
    scale = third - first or 1.0
    numbers = {"centre": centre, "scale": scale, "expectation": mean, "sd": sd, "misfit": 0}
    params = {"low": support.low, "high": support.high} | {name: g.wrap(value) for name, value in numbers.items()}

    def to_coordinate(t: Array) -> Array:
        return coordinate(g.wrap(t), continuous(support), centre, scale).value

    v = graded(np.unique(to_coordinate(quantiles[np.isfinite(quantiles)])))
    v = np.concatenate([v[0] - np.ptp(v) * FURTHER, v, v[-1] + np.ptp(v) * FURTHER])
    t = family.unchecked(params).position(g.wrap(v))[0].value
    t = np.unique(np.round(t) + 0.5 if points.is_discrete else t)
    t = t[(continuous(support).low.value < t) & (t < continuous(support).high.value)]
    v, once = np.unique(to_coordinate(t), return_index=True)
    lower, upper = (_mass(source, t[once][(t[once] > centre) == side], side) for side in (False, True))
    below, above = np.append(lower, 1 - upper), np.append(1 - lower, upper)
    least = max(LEAST_DRAWS / worth, LEAST_MASS)
    kept = np.minimum(below, above) > least
    if isinstance(source, Mixed) and worth < np.inf:  # an average over draws knows nothing of where they did not go
        least = max(least, 1 / len(source.weights))
    params["resolution"] = g.wrap(least)
    v, below, above = v[kept], below[kept], above[kept]
    if len(np.unique(below)) < 2:
        raise DataError(f"{worth:.0f} effective draws are too few to describe a distribution. Ask for more draws.")
    noise = NOISE_ERRORS / np.sqrt(worth * below * above) + 0.1 * LEAST_MASS / (below * above)
    log_odds = np.log(below / above)
    params |= fit_warp(v, log_odds, ACCURACY * (1 + (log_odds / CORE) ** 4) + noise)._asdict()
    return family.unchecked(params | {"misfit": g.wrap(_misfit(family.unchecked(params), source) / scale)})


def _misfit(fitted: Numerical, source: Marginal | Points) -> float:
    """The largest gap between quantiles, to first order where the source has a distribution function."""
    quantiles = fitted.ppf(MISFIT_LEVELS)
    if fitted.is_discrete or not isinstance(source, Points):
        gaps = np.abs(_mass(source, quantiles, upper=False) - fitted.cdf(quantiles)) / fitted.pdf(quantiles)
        return float(gaps.max())
    return float(np.abs(source.quantile(np.interp(MISFIT_LEVELS, ndtr(SCORES), SCORES)) - quantiles).max())


def _block(estimates: Estimates, name: str, x: Expr, *together: Expr) -> Block:
    """Unweighted draws, row for row with those of the expressions that it comes `together` with."""
    sample = estimates.source.best_sample(x, *together, estimates.holds)
    values, kept = sample.evaluate(x, estimates.holds)
    if sample.weights is not None:  # systematic resampling
        below = (sample.weights * kept).cumsum()
        rows = np.searchsorted(below, (np.arange(MAX_JOINT_DRAWS) + 0.5) / MAX_JOINT_DRAWS * below[-1])
        values = values[stream(0, "resampling").permutation(rows)]
    else:
        values = values[kept != 0]
        values = values[:: -(-len(values) // MAX_JOINT_DRAWS)]
    _check_defined(name, values)
    if x.size == 0:
        raise ModelError(f"{name} has no elements, so it has no distribution.")
    moments = estimates.moments(x)
    return Block(name, values, _support(estimates, x, values), _range(estimates, x), moments.mean, moments.sd)


def _support(estimates: Estimates, x: Expr, values: Array) -> d.Support:
    """A simplex or a covariance matrix is known by its draws, so that derived ones count too."""
    limits = _range(estimates, x)
    if not isinstance(limits, d.Interval) or x.size == 1:
        return limits
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    for support in (*([d.Correlation(), d.Covariance()] if is_square else []), d.Simplex()):
        if support.contains(g.wrap(values)).value.all():
            return support
    unknowns = [unknown for part in estimates.source.solution.parts for unknown in part.unknowns]
    return d.Ordered(limits) if any(u.variable is x and isinstance(u.support, d.Ordered) for u in unknowns) else limits
