"""The variates of full conditionals, inside loops. `spare` is room for one normal; a bad parameter gives NaN."""

from __future__ import annotations

import math

from ....graph import Array
from ....runtime.jit import inner
from ..stream import fill_normal, uniform


@inner
def log_gamma(stream: Array, shape: float, spare: Array) -> float:
    """By Marsaglia and Tsang's method, in logs so that tiny shapes do not underflow."""
    if not 0 < shape < math.inf:
        return math.nan
    boost = math.log(1 - uniform(stream)) / shape if shape < 1 else 0.0
    centre = shape + (shape < 1) - 1 / 3
    while True:
        fill_normal(stream, spare)
        step = spare[0] / math.sqrt(9 * centre)
        if step > -1:
            log_cube = 3 * math.log1p(step)
            if math.log(1 - uniform(stream)) < spare[0] ** 2 / 2 + centre * (log_cube - math.expm1(log_cube)):
                return math.log(centre) + log_cube + boost


@inner
def category(stream: Array, probabilities: Array) -> float:
    left, chosen = uniform(stream), math.nan
    for k in range(len(probabilities)):  # to the end, since an early exit could not be predicted
        is_reached = (left >= 0) & (probabilities[k] > 0)
        left, chosen = left - (probabilities[k] if is_reached else 0.0), float(k) if is_reached else chosen
    return chosen


@inner
def normal_above(stream: Array, bound: float, spare: Array) -> float:
    """A standard normal given that it exceeds the bound. In the tail, by Robert's (1995) exponential proposal."""
    if not bound < 1e150:
        return math.nan
    while bound < 0:
        fill_normal(stream, spare)
        if spare[0] > bound:
            return spare[0]
    rate = (bound + math.sqrt(bound * bound + 4)) / 2
    while True:
        x = bound - math.log(1 - uniform(stream)) / rate
        if uniform(stream) < math.exp(-((x - rate) ** 2) / 2):
            return x
