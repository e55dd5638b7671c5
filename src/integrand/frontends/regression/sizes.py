"""How large a linear predictor is likely to be. Every figure counts a row as often as its weight says."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...graph import Array
from ...runtime.frozen import frozen
from . import pilot
from .families import LINKS, Family, Parameter
from .pilot import Working
from .response import INTERVAL, LEFT, RIGHT, Outcome

EXTREME_ROWS = 3  # their mean stands for the smallest or the largest mean of any group
MAX_MEAN_RATIO = 1e4  # so that values next to 0 do not widen a prior without end


@frozen
class Sizes:
    working: Working  # for the pilot fit
    level: float = 0.0  # the typical value of what the terms must explain
    unit: float = 1.0  # a sizeable change in it
    sd: float = 1.0  # of the response itself
    thresholds: tuple[str, ...] = ()  # their labels. The working response then holds all the rows for each in turn.


def moments(y: Array, weights: Array) -> tuple[float, float]:
    """The mean and the sd."""
    mean = float(np.average(y, weights=weights))
    return mean, float(np.sqrt(np.average(np.square(y - mean), weights=weights))) if np.ptp(y) else 0.0


def of_mean(outcome: Outcome, family: Family, link: str, offset: Array) -> Sizes:
    """Of the main predictor, for a response that is a number. `offset` is its known part."""
    y, weights = outcome.per_trial, outcome.frequencies
    if "trials" in outcome.known and any(other.levels_off for other in family.others.values()):
        weights = np.minimum(weights, outcome.repeats)  # the trials of one row may tell no more than one
    if family.zeros == "hurdle":
        y, weights = np.where(y > 0, y, y.max()), weights * (y > 0)
    y = np.log(y) if family.is_on_logs else y
    direct, (low, high) = offset * (link == "identity"), LINKS[link].domain
    (mean, sd), margin = moments(y - direct, weights), 0.5 / max(weights.sum(), 1)
    mean = low + margin if mean <= low else high - margin if mean >= high else mean
    errors = np.average(np.square(outcome.known.get("sigma", 0 * y)), weights=weights)
    sd = float(np.sqrt(sd**2 + errors)) or abs(mean) or 1.0
    level = float(LINKS[link].apply(np.array(mean))) - moments(offset - direct, weights)[0]
    unit = _unit(y - direct, weights, mean, sd, family, link)

    # The working family is least squares on the link's scale, unless some responses lie at an end of that scale.
    is_count = link == "log" and (np.all(y == np.floor(y)) or y.min() <= 0) and not outcome.sides.any()
    if is_count:
        working = Working(pilot.loglinear, np.maximum(y - (family.zeros == "hurdle"), 0), weights, offset)
    elif high == 1 and family.kind != "number":
        working = Working(pilot.logistic, y, weights, offset / LINKS[link].per_logit, LINKS[link].per_logit)
    else:
        linked = LINKS[link].apply(np.where(y > low, y, mean / MAX_MEAN_RATIO)) - offset
        scale = max(moments(linked, weights)[1], unit if link == "identity" else 0) or unit
        working = _on_a_line(linked, outcome.sides, weights, scale)
    return Sizes(working, level, unit, sd)


def _on_a_line(y: Array, sides: Array, weights: Array, scale: float) -> Working:
    """With censoring, each row says that the truth is above y, below it, or half of each."""
    if not np.isin(sides, (LEFT, RIGHT)).any():
        return Working(pilot.linear, y / scale, weights, 0.0, scale)
    return Working(pilot.logistic, np.where(sides == INTERVAL, 0.5, (sides + 1) / 2), weights, -y / scale, scale)


def _unit(y: Array, weights: Array, mean: float, sd: float, family: Family, link: str) -> float:
    if link == "inverse":  # the smallest means lie furthest out on this scale, and the moments say nothing of them
        low = max(_least(y[y > 0], weights[y > 0]), mean / MAX_MEAN_RATIO) if (y > 0).any() else mean
        return max(sd / mean**2, (1 / low - 1 / mean) / 2)
    if link == "identity":  # where the spread grows with the mean, a rare large mean is known only loosely
        return sd if "sigma" in family.others else max(sd, (-_least(-y, weights) - mean) / 2)
    return 1.0


def _least(y: Array, weights: Array) -> float:
    """The mean of the EXTREME_ROWS smallest observations."""
    order = np.argsort(y)
    return float(np.average(y[order], weights=np.diff(np.minimum(weights[order].cumsum(), EXTREME_ROWS), prepend=0)))


def of_hazard(outcome: Outcome, offset: Array) -> Sizes:
    """A log hazard ratio of 1 shortens log times by about their sd."""
    times, weights = np.log(outcome.values), outcome.repeats
    mean, sd = moments(times, weights)
    working = _on_a_line((times - mean) / (sd or 1) + offset, outcome.sides, weights, 1.0)
    return Sizes(replace(working, scale=-1.0), -moments(offset, weights)[0])


def of_ordinal(outcome: Outcome, link: str, offset: Array) -> Sizes:
    """Each row tells whether it is above each threshold, and all of that counts as one observation."""
    labels = tuple(map("|".join, zip(outcome.categories, outcome.categories[1:], strict=False)))
    is_above, scale = outcome.values > np.arange(len(labels))[:, None], LINKS[link].per_logit
    weights, offsets = np.tile(outcome.repeats / len(labels), len(labels)), np.tile(offset / scale, len(labels))
    return Sizes(Working(pilot.logistic, is_above.ravel().astype(float), weights, offsets, scale), thresholds=labels)


def of_category(outcome: Outcome, category: int, offset: Array) -> Sizes:
    """Of its log odds against the reference, which the rows in either of the two tell."""
    y, weights = outcome.values == category, outcome.repeats * np.isin(outcome.values, (0, category))
    level = np.log((weights @ y) / (weights @ ~y)) - moments(offset, outcome.repeats)[0]
    return Sizes(Working(pilot.logistic, y.astype(float), weights, offset), float(level))


def of_parameter(outcome: Outcome, parameter: Parameter, sd: float, sign: int, offset: Array) -> Sizes:
    """Of a formula for another parameter. A `sign` of -1 is for the complement of a chance."""
    weights, shift = outcome.repeats, moments(offset, outcome.repeats)[0]
    if parameter.link == "logit":
        y = ((outcome.values > 0) == (sign > 0)).astype(float)
        level = np.log((weights @ y + 0.5) / (weights @ (1 - y) + 0.5))
        return Sizes(Working(pilot.logistic, y, weights, offset, is_latent=parameter.levels_off), float(level - shift))
    level = float(np.log(parameter.prior(sd).median()))
    working = Working(
        pilot.logistic, np.full(len(weights), 0.5), weights, shift - level, is_latent=parameter.levels_off
    )
    return Sizes(working, level - shift)
