"""Where a hierarchical prior on a range lies, and how widely, in that range's free coordinates.

The sampler centres effects by these. It keeps their exact density, so an error here costs only speed.
"""

from __future__ import annotations

import math

from .. import distributions as d
from .. import graph as g
from ..graph import Expr
from ..ir.problem import Unknown, total


def rough_location_scale(unknown: Unknown, family: d.Distribution) -> tuple[Expr, Expr] | None:
    """None unless the range is one fixed interval, and the prior's spread depends on unknowns."""
    support, whole = unknown.support, family.parts[0] if isinstance(family, d.Truncated) else family
    if not (type(support) is d.Interval and support.low.is_constant and support.high.is_constant):
        return None
    (low, most), (least, high) = g.bounds(support.low), g.bounds(support.high)
    if low < most or least < high or whole.event_shape:
        return None
    if type(whole) is d.Gamma or type(whole) is d.Beta:
        return _of_gammas(whole, low, high) if unknown.variable.size > 1 else None
    if not (declared := whole.location_scale) or declared.scale.is_constant or declared.is_log:
        return None
    is_own_range = g.bounds(declared.location) == (0, 0) and (low, high) == (0, math.inf)
    return None if is_own_range else _of_truncated(declared.location, declared.scale, low, high)


def _of_truncated(location: Expr, scale: Expr, low: float, high: float) -> tuple[Expr, Expr]:
    """By the distance to each bound, softened so that it is positive wherever the location lies."""
    sides = [(sign, sign * (location - end)) for sign, end in ((1, low), (-1, high)) if math.isfinite(end)]
    gaps = [(sign, (gap + g.sqrt(g.square(gap) + 4 * g.square(scale))) / 2) for sign, gap in sides]
    slope = total(scale / gap for _, gap in gaps)
    return total(sign * g.log(gap) for sign, gap in gaps), slope / g.sqrt(1 + g.square(slope))


def _of_gammas(family: d.Gamma | d.Beta, low: float, high: float) -> tuple[Expr, Expr] | None:
    """The log of a gamma variable, and the logit of a beta one, which is a difference of two.

    Each log has its mode at that of its shape a, and its variance is about 1 / a unless a is small. Without these,
    `weak_gamma_frailties` and `weak_beta_effects` are funnels.
    """
    a, b = family.params.values()
    if type(family) is d.Gamma:
        return None if a.is_constant or (low, high) != (0, math.inf) else (g.log(a) - g.log(b), 1 / g.sqrt(a))
    is_cut = max(low, 1 - high) > 0.01  # programs often trim the very ends
    return None if is_cut or family.is_constant else (g.log(a) - g.log(b), g.sqrt(1 / a + 1 / b))
