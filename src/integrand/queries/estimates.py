"""Moments, quantiles and probabilities, each from the most exact source that there is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace

import numpy as np

from .. import graph as g
from ..engines.mcmc import diagnostics
from ..engines.mcmc.settings import CHAINS
from ..graph import Array, Expr
from ..graph.special import scipy_special
from ..numerics.pareto import index_of_draws
from ..plan.sample import Sample
from ..runtime.frozen import frozen
from . import closed_forms
from .events import Cuts, forgiving
from .existence import Existence, Priors, existence
from .existence.algebra import HUGE
from .existence.far import is_outweighed
from .marginals import Marginal, Mixed, Named, OnAxes, Points, Transformed, find_marginal, magnifies_rounding
from .nodes import in_box, on_nodes, weighted_moments
from .rare import sample_rare
from .source import LARGE_ELEMENTS, Source
from .tilted import DOUBTFUL_KURTOSIS, LONG_KURTOSIS, is_long_tailed

HDI_STEPS, HDI_ROUNDS = 101, 3
SCORES = np.linspace(-24, 24, 193)  # a trapezoid rule in normal scores, for functions of a closed form
UNSETTLED_SHAPES = (0.7, 0.6)  # Pareto shapes of the draws past which their mean and their sd are not to be trusted
MANY_DRAWS, DOMINANT_SHARES = 1000, (0.5, 0.9)  # nor are they if one draw in so many holds these shares of their sums
LEAST_DRAWS = 9  # effective ones, for an estimate of a mean
VISITS, FURTHEST = 3, 1.5  # a Cauchy's twelve largest draws are so close together once in 100,000 samples
ROUGH_SD = 0.05  # a relative error from which users are told of it
GRID_GRAIN = 1e-7  # the least probability that a quadrature resolves
RARE_GRAINS = 10  # an event whose probability is fewer grains than this is rare
MAX_RARE_EVENTS = 8  # of the elements of one array that are sampled for; with more, they get bounds


@frozen
class Moments:
    mean: Array
    sd: Array
    error: Array  # the Monte Carlo error of the mean; 0 from a closed form or a quadrature
    reason: str = ""  # why some are not finite
    caution: str = ""  # why some that are finite may be rough


@frozen
class Chance:
    """An event that was never reached has the value 0, and three times its error is a bound."""

    value: Array
    error: Array


@frozen
class Estimates:
    """Those of a solution, given an event if there is one. Its `priors` help to tell which moments exist."""

    source: Source
    event: Expr | None = None
    priors: Priors = field(default_factory=Priors)
    _points: dict[Expr, Points] = field(default_factory=dict)
    _last_marginal: list[tuple[Expr | None, Marginal | None]] = field(default_factory=lambda: [(None, None)])

    @property
    def holds(self) -> Expr:
        """The event, or else 1."""
        return g.wrap(1) if self.event is None else self.event

    def points(self, x: Expr) -> Points:
        if x not in self._points:
            self._evaluate([x])
        return self._points[x]

    def prepare(self, expressions: Sequence[Expr]) -> None:
        """Evaluate these together, since they may share a factorisation, and keep them in place of any earlier ones."""
        self._points.clear()
        self._evaluate(expressions)

    def _evaluate(self, expressions: Sequence[Expr]) -> None:
        groups: dict[Sample, list[Expr]] = {}
        for x in expressions:
            groups.setdefault(self.source.best_sample(x, self.holds), []).append(x)
        for sample, group in groups.items():
            is_kept, *arrays = sample.evaluate(self.holds, *group)
            kept = slice(None) if self.event is None else is_kept != 0
            weights = None if sample.weights is None else sample.weights[kept]
            self._points.update(
                {x: Points(a[kept], weights, g.kind(x) != "real") for x, a in zip(group, arrays, strict=True)}
            )

    def _marginal(self, x: Expr) -> Marginal | None:
        if self.event is not None:
            return None
        if (last := self._last_marginal[0])[0] is not x:  # a summary asks for each one twice
            solution = self.source.solution
            last = self._last_marginal[0] = x, find_marginal(solution.expand(x)[0], solution)
        return last[1]

    def quantile(self, x: Expr, levels: Array) -> Array:
        """For a vector of levels, along a new first axis."""
        scores = np.broadcast_to(scipy_special("ndtri")(levels).reshape(-1, *[1] * x.ndim), (len(levels), *x.shape))
        marginal = self._marginal(x)
        is_dear = isinstance(_innermost(marginal), Mixed) and (len(levels) > 8 or not np.isfinite(scores).all())
        return (self.points(x) if marginal is None or is_dear else marginal).quantile(scores)

    def shortest_interval(self, x: Expr, level: float) -> Array:
        """Found by zooming in on the mass to leave below it."""
        marginal = self._marginal(x)
        source = self.points(x) if marginal is None or isinstance(_innermost(marginal), Mixed) else marginal
        steps = np.linspace(0, 1, HDI_STEPS).reshape(-1, *[1] * x.ndim)
        low, high = np.zeros(x.shape), np.full(x.shape, 1 - level)
        for _ in range(1 if isinstance(source, Points) else HDI_ROUNDS):
            below = low + (high - low) * steps
            scores = scipy_special("ndtri")(np.clip(np.concatenate([below, below + level]), 0, 1))
            ends = source.quantile(scores).reshape(2, HDI_STEPS, *x.shape)
            best = np.argmin(np.nan_to_num(ends[1] - ends[0], nan=np.inf), axis=0)[None]
            low, high = (np.take_along_axis(below, np.clip(best + k, 0, HDI_STEPS - 1), 0)[0] for k in (-1, 1))
        return np.take_along_axis(ends, best[None], 1)[:, 0]

    def average(self, x: Expr) -> Array:
        """The mean of a bounded expression, a few draws at a time, so that its size does not matter."""
        sample = self.source.best_sample(x, self.holds)
        (weighted, counted), values = sample.prepare([g.weigh(self.holds, x), self.holds])
        weights = np.ones(sample.count) if sample.weights is None else sample.weights
        evaluator, total, mass = g.Evaluator([weighted, counted], list(values)), np.zeros(x.shape), 0.0
        blocks = min(sample.count, -(-sample.count * x.size // LARGE_ELEMENTS))
        for rows in np.array_split(np.arange(sample.count), blocks):
            part, is_counted = evaluator(*(value[rows] for value in values.values()))
            total += np.tensordot(weights[rows], np.broadcast_to(part, (len(rows), *x.shape)), 1)
            mass += float((weights[rows] * is_counted).sum())
        return total / mass

    def probability(self, event: Expr) -> Array:
        """Quickly, and so only to within the grain of the draws or of the grid."""
        return self._probability(event)[0]

    def _probability(self, event: Expr) -> tuple[Array, float]:
        """With its grain: the least probability that its method can tell from 0."""
        if event.is_constant:
            return event.value, 0.0
        if event.applies(g.logical_not):
            complement, grain = self._probability(event.args[0])
            return 1 - complement, grain
        is_simple = event.applies(g.less, g.less_equal) and all(not arg.applies(g.abs) for arg in event.args)
        if not is_simple and (cuts := Cuts.of(event)) and (marginal := self._marginal(cuts.subject)):
            return cuts.probability(marginal), _grain(marginal)
        if event.applies(g.less, g.less_equal):
            a, b = event.args
            x, t = (b, a.value) if a.is_constant else (a, b.value) if b.is_constant else (a - b, 0.0)
            if event.shape[event.ndim - x.ndim :] == x.shape and (marginal := self._marginal(x)):
                limits = np.broadcast_to(t, event.shape).reshape(-1, *x.shape)
                mass = marginal.mass(limits, a.is_constant, event.applies(g.less_equal))
                return mass.reshape(event.shape), _grain(marginal)
            if g.bounds(a)[0] >= 0 >= g.bounds(b)[1] and event.applies(g.less):
                return np.zeros(event.shape), 0.0
        event = forgiving(event, self.source.solution)
        if self.event is None and (exact := on_nodes(self.source, event)):
            return exact[0], GRID_GRAIN
        share = np.mean(self.source.draws.evaluate(self.holds)[0]) or 1 / self.source.count
        return self.average(event), 1 / (share * self.source.best_sample(event, self.holds).count)

    def chance(self, event: Expr) -> Chance:
        """A probability, with rare events sampled for. The error is 0 except at those, and at their complements."""
        value, grain = self._probability(event)
        value, error = np.array(value, float), np.zeros(event.shape)
        rare = np.flatnonzero(np.minimum(value, 1 - value) < RARE_GRAINS * grain)
        if len(rare) and (sampled := self.source.solution.sampled) and self.source.is_sampled(event):
            grain *= max(self.source.count / sampled.figures.get("ess_tail", np.inf), 1)
        for place in rare:
            is_likely, seen = value.flat[place] > 0.5, min(value.flat[place], 1 - value.flat[place])
            found, error.flat[place] = max(seen, 0), np.sqrt(grain * max(seen, grain))
            if len(rare) <= MAX_RARE_EVENTS:
                one = g.take(event, place) if event.shape else event
                sampled_value, sampled_error = self._sample_rare(~one if is_likely else one)
                if sampled_error < error.flat[place] and (sampled_value > 0 or grain == GRID_GRAIN or not seen):
                    found, error.flat[place] = sampled_value, sampled_error
            value.flat[place] = 1 - found if is_likely else found
        return Chance(value, error)

    def _sample_rare(self, event: Expr) -> tuple[float, float]:
        forgiven = forgiving(event, self.source.solution)
        if self.event is None:
            exact = in_box(self.source, event)
            return sample_rare(forgiven, self.source.draws) if np.isnan(exact) else (exact, 0)
        share = float(Estimates(self.source).probability(self.event))
        value, error = sample_rare(forgiven & self.event, self.source.draws)
        return value / share, error / share

    def moments(self, x: Expr) -> Moments:
        """Those that do not exist, or are beyond what the solution can tell, are infinite or NaN."""
        if g.kind(x) == "boolean":
            return self._of_event(x)
        solution = self.source.solution
        is_exact = self.event is None and not self.source.is_sampled(x)
        exact = closed_forms.moments(solution.expand(x)[0], solution) if is_exact else None
        if exact and exact[0].is_constant and exact[1].is_constant:
            mean, sd = exact[0].value, np.sqrt(exact[1].value)
            reason = "" if np.isfinite(mean + sd).all() else "its distribution's tails are too heavy"
            return Moments(mean, sd, np.zeros(x.shape), reason)
        known = existence(x, self.event, self.priors, self.source.for_tails)
        found = (exact and on_nodes(self.source, *exact, wanted=~known.is_absent)) or self._by_scores(x)
        found = found or (self._over_one_unknown(x) if is_exact else None)
        mean, sd, error, settled = (*found[:2], np.zeros(x.shape), found[2]) if found else self._from_points(x)
        doubt = np.zeros(x.shape)
        is_bounded = max(map(abs, g.bounds(x))) < HUGE
        is_label = is_bounded and g.kind(x) != "real"  # a value that is seldom taken makes no long tail
        is_wanted = (error > 0) & (known.exists[1] | (settled[1] & ~known.is_absent[1])) & (not is_label)
        if is_wanted.any() and (is_long := is_wanted & self._is_long_tailed(x)).any():
            better = self._on_long_tails(x)
            mean, sd, error, doubt = np.where(is_long, better, [mean, sd, error, doubt])
            settled = settled | (is_long & (doubt < ROUGH_SD))
        is_rough = known.exists & ~settled & (error > 0)  # its mcse says how rough
        if is_rough[0].any():  # unless a handful of draws make up the whole sum, which may then be any amount too low
            values = self.points(x).values
            is_rough[0] &= LEAST_DRAWS**0.5 * error < np.abs(values - np.median(values, 0)).mean(0)
        has = ~known.is_absent & (settled | is_rough) & np.isfinite([mean, mean + sd])
        if self.source.is_sampled(x) and not is_bounded:
            has &= ~is_outweighed(x, self.event, mean, sd, self.source.draws)
        has[1] &= has[0]
        estimate = Moments(mean, sd, error, caution=_caution(is_rough & has, np.where(has[1], doubt, 0)))
        return estimate if has.all() else self._withheld(x, estimate, has, known)

    def _withheld(self, x: Expr, found: Moments, has: Array, known: Existence) -> Moments:
        """With inf or NaN, and the reason, for each mean (`has[0]`) and sd (`has[1]`) that is lacking."""
        low, high = g.bounds(x)
        endless = np.where(known.is_absent[0], np.inf if low > -HUGE else -np.inf if high < HUGE else np.nan, np.nan)
        is_endless = (known.is_absent[1] | np.isinf(found.sd)) & (has[0] | np.isinf(endless))
        if np.isnan(found.mean).any() and (undefined := np.isnan(self.points(x).values).mean(0)).any():
            reason = f"it is undefined in {100 * undefined.max():.3g}% of the draws"
            endless, is_endless = np.where(undefined, np.nan, endless), is_endless & (undefined == 0)
        elif known.exists[~has].all() and not np.isinf(found.sd).any():
            reason = known.reason or "it is finite, but rests on a tail beyond the fit's reach"
        else:
            reason = known.reason or "the tails are so heavy that the estimate does not settle"
        mean, error = np.where(has[0], found.mean, endless), np.where(has[0], found.error, np.nan)
        sd = np.where(has[1], found.sd, np.where(is_endless, np.inf, np.nan))
        return Moments(mean, sd, error, reason, found.caution)

    def _is_long_tailed(self, x: Expr) -> Array:
        draws = self.points(x).values
        could_be_better = len(draws) <= self.source.count and not self.source.is_sampled(x)
        return is_long_tailed(draws, DOUBTFUL_KURTOSIS if could_be_better else LONG_KURTOSIS)

    def _on_long_tails(self, x: Expr) -> Array:
        """The mean, the sd, the error of the mean and the relative error of the sd, from the better of two runs."""
        plain = self._with_errors(x, self.points(x))
        if self.event is not None:
            return plain
        sample = self.source.tilted(x, lambda y: existence(y, None, self.priors, self.source.for_tails).exists[1])
        if sample is None:
            return plain
        tilted = self._with_errors(x, Points(sample.evaluate(x)[0], sample.weights))
        return np.where(tilted[3] < plain[3], tilted, plain)

    @np.errstate(all="ignore")
    def _with_errors(self, x: Expr, points: Points) -> Array:
        weights = np.ones(len(points.values)) if points.weights is None else points.weights / points.weights.mean()
        weights = weights.reshape(-1, *[1] * x.ndim)
        mean = (weights * points.values).mean(0)
        squares = np.square(points.values - mean)
        variance = (weights * squares).mean(0)
        terms = weights * (points.values - mean), weights * (squares / variance - 1) / 2
        return np.array([mean, np.sqrt(variance), *(self._error_of_mean(x, each) for each in terms)])

    def _error_of_mean(self, x: Expr, values: Array) -> Array:
        chains = self.chains(x, values)
        return values.std(0, ddof=1) / np.sqrt(len(values)) if chains is None else diagnostics.mcse_mean(chains)

    def _of_event(self, event: Expr) -> Moments:
        chance = self.chance(event)
        error, is_counted = chance.error, self._probability(event)[1] > GRID_GRAIN
        if is_counted:
            error = np.where(error > 0, error, self._from_points(event)[2])
        return Moments(chance.value, np.sqrt(chance.value * (1 - chance.value)), error)

    def _by_scores(self, x: Expr) -> tuple[Array, Array, Array] | None:
        marginal = self._marginal(x)
        if marginal is None or isinstance(_innermost(marginal), Mixed | OnAxes) or marginal.has_atoms:
            return None
        values = marginal.quantile(np.broadcast_to(SCORES.reshape(-1, *[1] * x.ndim), (len(SCORES), *x.shape)))
        return _over_scores(values, 0.0)

    def _over_one_unknown(self, x: Expr) -> tuple[Array, Array, Array] | None:
        """Where one number with a closed form drives all the rest: the moments given it, summed over its quantiles."""
        solution = self.source.solution
        (expanded,) = solution.expand(x)
        roots = [y for y in solution.ancestors(expanded) if len(solution.ancestors(y)) == 1]
        if len(roots) != 1 or roots[0].shape or roots[0] not in solution.conditionals or g.kind(roots[0]) != "real":
            return None
        rest = {y: family for y, family in solution.conditionals.items() if y is not roots[0]}
        given, marginal = closed_forms.moments(expanded, replace(solution, conditionals=rest)), self._marginal(roots[0])
        if given is None or marginal is None or marginal.has_atoms or not all(map(g.is_smooth, g.walk(given[:1]))):
            return None
        if magnifies_rounding(marginal, (), [lambda values: g.evaluate(given[:1], {roots[0]: values})[0]]):
            return None
        means, variances = g.evaluate(given, {roots[0]: marginal.quantile(SCORES)})
        return _over_scores(np.broadcast_to(means, (len(SCORES), *x.shape)), variances)

    def _from_points(self, x: Expr) -> tuple[Array, Array, Array, Array]:
        """The mean, the sd, the error of the mean, and whether each of the first two has settled."""
        points, is_bounded = self.points(x), max(map(abs, g.bounds(x))) < HUGE
        if points.weights is not None:
            mean, sd, settled = weighted_moments(points, 0.0)
            return mean, sd, np.zeros(x.shape), settled | is_bounded
        with np.errstate(all="ignore"):
            mean, sd = points.values.mean(0), points.values.std(0, ddof=1)
            shape = np.zeros(x.shape) if is_bounded or points.is_discrete else 1 / index_of_draws(points.values)[0]
            error = self._error_of_mean(x, points.values)
            settled = np.array([~(shape > limit) for limit in UNSETTLED_SHAPES])
            if not is_bounded and len(points.values) >= MANY_DRAWS:  # ties and overflow defeat a Pareto fit
                distances, few = np.abs(points.values - np.median(points.values, 0)), len(points.values) // MANY_DRAWS
                largest = np.partition(distances, -few, 0)[-few:]
                settled &= np.isfinite(sd) & ~(largest.sum(0) > DOMINANT_SHARES[0] * distances.sum(0))
                settled[1] &= ~(np.square(largest).sum(0) > DOMINANT_SHARES[1] * np.square(distances).sum(0))
                settled |= np.isfinite(sd) & _has_an_end(distances)
            return mean, sd, error, settled

    def chains(self, x: Expr, values: Array) -> Array | None:
        """Draws that came from MCMC, by chain."""
        if not self.source.is_sampled(x, *([] if self.event is None else [self.event])):
            return None
        length = len(values) // CHAINS
        return values[: CHAINS * length].reshape(CHAINS, length, *x.shape)


def _has_an_end(distances: Array) -> Array:
    """Whether every chain goes about as far as any does, several times. A small, far mode only looks like a tail."""
    reaches = [np.partition(chain, -VISITS, 0)[-VISITS] for chain in np.array_split(distances, CHAINS)]
    return np.asarray(distances.max(0) < FURTHEST * np.min(reaches, axis=0))


def _over_scores(means: Array, variances: Array | float) -> tuple[Array, Array, Array] | None:
    """As `weighted_moments`, from the moments given each of the SCORES."""
    is_finite = np.isfinite(means + variances).all()
    return weighted_moments(Points(means, np.exp(-0.5 * SCORES**2)), variances, 1e-100) if is_finite else None


def _caution(is_unsettled: Array, doubts: Array) -> str:
    if (doubt := doubts.max(initial=0)) >= ROUGH_SD:
        return f"its sd rests on a few extreme draws, so it has an error of {doubt:.0%} or more, and is probably low"
    return "its mean or sd exists, but the estimate rests on a few extreme draws" if is_unsettled.any() else ""


def _innermost(marginal: Marginal | None) -> Marginal | None:
    while isinstance(marginal, Transformed):
        marginal = marginal.inner
    return marginal


def _grain(marginal: Marginal) -> float:
    return 0.0 if isinstance(_innermost(marginal), Named) else GRID_GRAIN
