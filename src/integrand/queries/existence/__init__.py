"""Whether a mean and a variance exist.

The tail index of x is the a in P(|x| > t) ~ t^-a, and the k-th moment exists only if a > k. Three kinds of evidence
are taken in turn, each only while some element is undecided:

1. the tails that families declare, carried through the expression by `algebra`;
2. denominators that reach zero (`poles`);
3. how the expression grows along each heavy tail, with indices measured from the density (`growth`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import affine_subset
from ...plan.sample import Sample
from ...runtime.frozen import frozen
from .growth import MAX_INDEX, along_heavy_tails
from .poles import Finding, poles
from .region import Region
from .unknowns import Ceiling, Floor, Priors

__all__ = ["Existence", "Priors", "existence"]

FEW_ELEMENTS = 16
ROUNDING = 1e-6  # an index this close to 1 or 2 is taken to be it


@frozen
class Existence:
    """Along a first axis, for the mean and then the variance. Where neither holds, only draws can tell."""

    exists: Array
    is_absent: Array
    reason: str = ""


@np.errstate(all="ignore")
def existence(x: Expr, event: Expr | None, priors: Priors, sample: Callable[[], Sample]) -> Existence:
    """`sample` is called only if the priors leave some doubt."""
    orders = np.array([1, 2]).reshape(2, *[1] * x.ndim) + np.full(x.shape, ROUNDING)
    exists, is_absent, reason = Ceiling(priors).size(x).tail_index > orders, np.zeros(orders.shape, bool), ""
    if exists.all():
        return Existence(exists, is_absent)
    region = Region(sample(), event)
    ceiling = Ceiling(priors, region.solution)
    is_linear = _is_linear(x, priors)
    exists |= not is_linear and ceiling.size(x).tail_index > orders

    def findings() -> Iterator[Finding]:
        if not is_linear:
            yield from poles(x, region, priors)
        if not is_linear or _is_worth_slicing(x, region, priors):
            yield Floor(ceiling, region).size(x).tail_index, "its distribution's tails are too heavy"
        yield from along_heavy_tails(x, region)

    # A low power, such as a variance, has a moment wherever its base has no tail heavy enough to be followed.
    is_low_power = 0 < (g.constant_exponent(x) or 0) < MAX_INDEX / 2 and _is_linear(x.args[0], priors)
    is_measured = np.full(x.shape, is_linear or is_low_power or _is_normal_about_linear(x, priors))
    for index, cause in findings() if not exists.all() else ():
        is_measured &= ~np.isnan(index)
        found = (index <= orders) & ~exists & ~is_absent
        is_absent, reason = is_absent | found, reason or (cause if found.any() else "")
        if (exists | is_absent).all():
            break
    return Existence(exists | (is_measured & ~is_absent), is_absent, reason)


def _is_worth_slicing(x: Expr, region: Region, priors: Priors) -> bool:
    """Slices see a plateau, such as that of a mixture's outliers, which no ridge leads to.

    They are cheap for a few unknowns. And they are the only test of many with heavy priors, as in a horseshoe.
    """
    variables = region.ancestors(x)
    is_few = sum(y.size for y in variables) <= FEW_ELEMENTS
    are_fixed = all((family := priors.of(y)) and family.is_constant for y in variables)
    return variables.isdisjoint(region.solution.conditionals) and (is_few or are_fixed)


def _is_normal_about_linear(x: Expr, priors: Priors) -> bool:
    """Whether x is a normal prediction, which is no heavier than its mean and sd are."""
    family = priors.predictive(x) if x.is_variable else None
    return type(family) is d.Normal and all(_is_linear(y, priors) for y in family.expressions())


def _is_linear(x: Expr, priors: Priors) -> bool:
    """Whether x is an affine function of unknowns that the data bear on, so that it has no tails but theirs."""
    variables = g.variables(x)
    if any(priors.of(y) is None or priors.predictive(y) is not None for y in variables):
        return False
    return g.under_views(x).is_variable or len(affine_subset([x], variables)) == len(variables)
