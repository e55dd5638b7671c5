"""A sample's mean and sd, from the median and the range or quartiles that a paper reports."""

from __future__ import annotations

import math
from itertools import pairwise

from .. import distributions as d
from ..graph.special import scipy_special
from ..runtime.errors import DataError, ModelError, require
from .families import number

RULES = ("auto", "luo", "wan", "hozo")


def from_summary(
    *,
    n: float,
    median: float,
    low: float | None = None,
    high: float | None = None,
    q1: float | None = None,
    q3: float | None = None,
    rule: str = "auto",
) -> d.Normal:
    """The normal distribution of the data behind a summary; the sd of their mean is smaller by √n.

    By default the mean is that of Luo et al. (2018) and the sd that of Wan et al. (2014). `rule="wan"` takes both from
    Wan et al., and `rule="hozo"` from Hozo et al. (2005), which needs the range.
    """
    if rule not in RULES:
        raise ModelError(f"rule is {rule!r}, but it must be one of {', '.join(map(repr, RULES))}.")
    n = number("n", n)
    require(n >= 2 and n % 1 == 0, "n", n, "it must be a whole number, 2 or more")
    given = {"low": low, "q1": q1, "median": number("median", median), "q3": q3, "high": high}
    stated = {name: number(name, value) for name, value in given.items() if value is not None}
    if (low is None) != (high is None) or (q1 is None) != (q3 is None) or len(stated) == 1:
        raise ModelError("Beside the median, give low and high, or q1 and q3, or all four.")
    for (before, least), (name, value) in pairwise(stated.items()):
        require(value >= least, name, value, f"it must be at least {before}, which is {least:g}")
    if len(set(stated.values())) == 1:
        raise DataError("The summary's values are all equal, so it shows no spread. Give a range or quartiles that do.")
    if rule == "hozo":
        if low is None:
            raise ModelError("Hozo's rule needs low and high. For quartiles alone, leave out rule.")
        return d.Normal(*_hozo(n, stated["low"], stated["median"], stated["high"]))
    ends = {
        name: (stated[a], stated[b])
        for name, a, b in (("range", "low", "high"), ("quartiles", "q1", "q3"))
        if a in stated
    }
    levels = {"range": (n - 0.375) / (n + 0.25), "quartiles": (0.75 * n - 0.125) / (n + 0.25)}
    sds = [(b - a) / (2 * scipy_special("ndtri")(levels[name])) for name, (a, b) in ends.items()]
    weights = _weights(rule, n)[tuple(ends)]
    shifts = [weight * ((a + b) / 2 - stated["median"]) for weight, (a, b) in zip(weights, ends.values(), strict=True)]
    return d.Normal(stated["median"] + sum(shifts), sum(sds) / len(sds))


def _weights(rule: str, n: float) -> dict[tuple[str, ...], list[float]]:
    """The mean's weights on the midpoints of the range and of the quartiles. The median takes the rest."""
    if rule == "wan":
        return {("range",): [1 / 2], ("quartiles",): [2 / 3], ("range", "quartiles"): [1 / 4, 1 / 2]}
    return {
        ("range",): [4 / (4 + n**0.75)],
        ("quartiles",): [0.7 + 0.39 / n],
        ("range", "quartiles"): [2.2 / (2.2 + n**0.75), 0.7 - 0.72 / n**0.55],
    }


def _hozo(n: float, low: float, median: float, high: float) -> tuple[float, float]:
    mean = (low + 2 * median + high) / 4 if n <= 25 else median
    if n <= 15:
        return mean, math.sqrt(((low - 2 * median + high) ** 2 / 4 + (high - low) ** 2) / 12)
    return mean, (high - low) / (4 if n <= 70 else 6)
