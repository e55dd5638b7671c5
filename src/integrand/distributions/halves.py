"""The family of the size of a symmetric variable."""

from __future__ import annotations

from .. import graph as g
from .base import Distribution
from .positive import HalfCauchy, HalfNormal, HalfStudentT

_HALVES: dict[type, type[Distribution]] = {half.unfolded: half for half in (HalfNormal, HalfCauchy, HalfStudentT)}


def half_of(family: Distribution | None) -> Distribution | None:
    """That of |x|, which is also that of x given x > 0. None unless x is centred at 0 and has such a family."""
    if family is None or type(family) not in _HALVES:
        return None
    *shapes, centre, scale = family.params.values()
    return _HALVES[type(family)](*shapes, scale) if g.bounds(centre) == (0, 0) else None
