"""Statements about one number, checked and turned into a distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from .. import distributions as d
from .. import graph as g
from ..distributions.steps import Steps
from ..graph import Array
from ..runtime.errors import DataError, ModelError, require
from .families import ENDS, Choice, Family, number
from .fitting import log_cdf, most_likely, search, through, with_misfit

SUM_TOLERANCE = 0.015  # probabilities that were rounded, such as three of 0.33, are rescaled
CHECKED_VALUES = 100
CHANCE_GAP = 1.6  # over √n: the gap between CDFs that chance exceeds less than once in a hundred


def from_moments(family: Family, mean: float | None = None, sd: float | None = None, **known: float) -> d.Univariate:
    """The member of a family with this mean and sd. For a family of one parameter, either will do.

    If both are given for such a family, it meets the mean, and `misfit` is the relative error of its sd.

    >>> ig.elicit.from_moments(ig.Gamma, mean=4, sd=2)
    Gamma(4, 1)
    """
    choice = Choice.read(family, known)
    stated = {name: number(name, value) for name, value in (("mean", mean), ("sd", sd)) if value is not None}
    choice.need(len(stated), "stated moments")
    _check_moments(choice, stated)
    low, high = choice.range
    mean = stated.get("mean", min(low + stated.get("sd", 0), high / 4) if math.isfinite(low) else 0.0)
    spread = stated.get("sd") or math.sqrt(
        min(choice.variances(mean)[0] + (mean**2 or 1), sum(choice.variances(mean)) / 2)
    )
    found = choice.match(mean, spread**2)
    heeded = {"df"} if choice.family is d.StudentT else {"n"}  # the known parameters that `match` allows for
    is_matched = choice.form.is_exact and "mean" in stated and set(known) <= heeded
    if is_matched and len(stated) == len(choice.free):
        return with_misfit(choice.family(**found), 0.0)
    wanted, unit = np.array(list(stated.values())), stated.get("sd") or abs(mean) or 1.0

    def moments(candidate: d.Univariate) -> Array:
        mean, variance = np.broadcast_arrays(*(x.value for x in candidate.moments()))
        return np.hstack([{"mean": mean, "sd": np.sqrt(variance)}[name] for name in stated])

    if not is_matched:  # with one parameter free it meets the mean, unless that parameter has no bearing on it
        last = len(choice.free) == 1 and choice.location_scale and choice.free != choice.location_scale[:1]
        used = slice(-1, None) if last else slice(len(choice.free))
        found = search(choice, found, spread, lambda candidate: ((moments(candidate) - wanted) / unit)[:, used])
    fitted = choice.family(**found)
    reached = moments(fitted)
    return with_misfit(
        fitted, np.abs(reached - wanted).max() / unit, [f"its {name}" for name in stated], wanted, reached
    )


def _check_moments(choice: Choice, stated: Mapping[str, float]) -> None:
    index = float(choice.example.tail_index[1].value) if choice.example.support.high.value == math.inf else math.inf
    if index <= (2 if "sd" in stated else 1):
        raise ModelError(
            f"This {choice.name} has no {'sd' if index > 1 else 'mean or sd'}. Use from_quantiles instead."
        )
    (low, high), mean, sd = choice.range, stated.get("mean"), stated.get("sd")
    if mean is not None:
        require(low < mean < high, "mean", mean, f"a {choice.name} needs a mean {_between(low, high)}")
    if sd is not None:
        require(sd > 0, "sd", sd, "it must be above 0")
    if mean is not None and sd is not None:
        least, most = map(math.sqrt, choice.variances(mean))
        require(least < sd < most, "sd", sd, f"a {choice.name} with mean {mean:g} needs an sd {_between(least, most)}")


def _between(low: float, high: float) -> str:
    return f"above {low:.4g}" if high == math.inf else f"between {low:.4g} and {high:.4g}"


def from_quantiles(family: Family, quantiles: Mapping[float, float], **known: float) -> d.Univariate:
    """The member of a family with P(x <= value) = probability, for each `{probability: value}`.

    With more statements than parameters it is the closest by least squares, and `misfit` is the largest error in a
    probability.

    >>> ig.elicit.from_quantiles(ig.Normal, {0.5: 10, 0.975: 20}).std()
    5.102...
    """
    choice = Choice.read(family, known)
    if not hasattr(quantiles, "items"):
        raise ModelError(f"quantiles is {quantiles!r}, but it must map probabilities to values: {{0.1: 2, 0.9: 7}}.")
    pairs = sorted((number("A probability", p), number(f"The {p} quantile", x)) for p, x in quantiles.items())
    choice.need(len(pairs), "quantiles")
    low, high = choice.range
    for place, (p, x) in enumerate(pairs):
        if not 0 < p < 1:
            raise DataError(f"A probability is {p:g}, but it must lie between 0 and 1. Write {{probability: value}}.")
        if not (low < x < high or (choice.is_discrete and x == low)):
            raise DataError(f"The {p:g} quantile is {x:g}, but those of a {choice.name} lie {_between(low, high)}.")
        if choice.is_discrete and x % 1:
            raise DataError(f"The {p:g} quantile is {x:g}, but those of a {choice.name} are whole numbers.")
        if place and x <= (before := pairs[place - 1])[1]:
            raise DataError(
                f"The {p:g} quantile is {x:g}, but quantiles must increase with their probability, so it must be above "
                f"{before[1]:g}, the {before[0]:g} quantile."
            )
    return through(choice, *np.transpose(pairs))


def from_histogram(edges: ArrayLike, probabilities: ArrayLike, form: Family = "steps", **known: float) -> d.Univariate:
    """A prior from the probability of each bin.

    `form` is "steps" (even within each bin), "discrete" (all at the midpoints), a family, or "smooth" for the closest
    of the usual families. A fitted family has a `misfit`: the largest error of its CDF at an edge.
    """
    edges, p = _read_histogram(edges, probabilities)
    if form in ("steps", "discrete"):
        if known:
            raise ModelError(f'form="{form}" has no parameters, so {next(iter(known))} cannot be given.')
        require(np.isfinite(edges), "edges", edges, f'form="{form}" needs finite edges', "Fit a family instead.")
        held = np.flatnonzero(p)
        edges, p = edges[held[0] : held[-1] + 2], p[held[0] : held[-1] + 1]
        return Steps(edges, p) if form == "steps" else d.Discrete((edges[1:] + edges[:-1]) / 2, p)
    if form == "smooth":
        form = _closest_family(edges, p)
    try:
        choice = Choice.read(form, known)
    except ModelError as error:
        raise ModelError(f'form must be "steps", "discrete", "smooth" or a family. {error}') from None
    return through(choice, *_at_edges(choice, edges, p))


def _read_histogram(edges: ArrayLike, probabilities: ArrayLike) -> tuple[Array, Array]:
    edges, p = g.to_floats(edges, "edges"), g.to_floats(probabilities, "probabilities")
    if p.ndim != 1 or edges.shape != (p.size + 1,):
        raise DataError(f"{p.size} probabilities need a list of {p.size + 1} edges, but their shape is {edges.shape}.")
    require(np.append(True, edges[1:] > edges[:-1]), "edges", edges, "each must be above the one before it")
    require(p >= 0, "probabilities", p, "each must be from 0 to 1")
    need, remedy = "it must be 1", "Divide counts or percentages by their sum."
    require(abs(p.sum() - 1) < SUM_TOLERANCE, "The sum of the probabilities", p.sum(), need, remedy)
    return edges, p / p.sum()


def _at_edges(choice: Choice, edges: Array, p: Array) -> tuple[Array, Array]:
    """The stated CDF at each edge inside the family's range."""
    (low, high), levels = choice.range, np.append(0, p.cumsum()) / p.cumsum()[-1]
    if choice.is_discrete:
        raise ModelError(f'A histogram is of a continuous quantity, and {choice.name} is not. Use form="discrete".')
    need = f"a {choice.name} lies {_between(low, high)}, so a bin outside that must have 0"
    require((p == 0) | ((edges[1:] > low) & (edges[:-1] < high)), "probabilities", p, need, "Choose another family.")
    inside = (low < edges) & (edges < high)
    choice.need(len(np.unique(levels[inside & (levels > 0) & (levels < 1)])), "inner edges")
    return levels[inside], edges[inside]


def _closest_family(edges: Array, p: Array) -> Family:
    """The family that fits best, among those whose range is the narrowest to hold the edges."""
    if edges[0] >= 0 and edges[-1] <= 1:
        return d.Beta
    families = (d.Gamma, d.LogNormal, d.Weibull, d.Normal) if edges[0] >= 0 else (d.Normal, d.Logistic, d.Gumbel)
    choices = [Choice(family, {}) for family in families]
    return min(choices, key=lambda choice: through(choice, *_at_edges(choice, edges, p), math.inf).misfit).family


def from_draws(family: Family, draws: ArrayLike, **known: float) -> d.Univariate:
    """The member of a family that makes the draws most likely. `misfit` is the largest gap between the two CDFs."""
    choice, draws = Choice.read(family, known), g.to_floats(draws, "draws")
    if np.count_nonzero(np.array(draws.shape) > 1) > 1:
        raise DataError(f"draws has shape {draws.shape}, but it must be a list of draws of one number. Flatten it.")
    (low, high), draws = choice.range, draws.ravel()
    inside = (low < draws) & (draws < high)
    if choice.is_discrete:
        inside = (inside | (draws == low) | (draws == high)) & (draws == np.floor(draws)) & (draws < np.inf)
    kind = "whole numbers" if choice.is_discrete else "numbers"
    require(inside, "draws", draws, f"a {choice.name} gives only {kind} {_between(low, high)}")
    for name, value in choice.known.items():
        if is_within := ENDS.get((choice.family, name)):
            require(is_within(draws, value), "draws", draws, f"a {choice.name} with {name} {value:g} never gives that")
    values, counts = np.unique(draws, return_counts=True)
    if len(values) < 2:
        raise DataError(f"The draws hold {len(values)} distinct values, but a spread needs 2 or more.")
    fitted = choice.family(**most_likely(choice, values, counts / len(draws)))
    checked = slice(None, None, 1 + len(values) // CHECKED_VALUES)
    values, below = values[checked], (counts.cumsum() - (0 if choice.is_discrete else counts / 2))[checked] / len(draws)
    reached = np.exp(log_cdf(fitted, g.wrap(values)))
    gaps = np.abs(reached - below)
    worst = [int(gaps.argmax())]
    chance = CHANCE_GAP / math.sqrt(len(draws))
    return with_misfit(fitted, gaps.max(), [f"P(x <= {values[worst[0]]:g})"], below[worst], reached[worst], chance)
