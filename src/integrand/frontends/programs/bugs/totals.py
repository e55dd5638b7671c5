"""dsum, rewritten so that one of its terms is the total less the others, and that term's density is a likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..syntax import Call
from .censoring import hidden
from .dependence import Part
from .layout import Layout
from .tree import Assignment, Draw, Node, Reference


def without_totals(layout: Layout, parts: list[Part]) -> list[Part]:
    """The parts, with no dsum among them."""
    for whole in list(parts):
        if not isinstance(draw := whole.relation, Draw) or draw.distribution.name != "dsum":
            continue
        terms, place = draw.distribution.arguments, draw.distribution.place
        if len(terms) < 2 or len(draw.inputs) > len(terms) or whole.known(layout).shape[-1] > 1:
            raise place.error("Write y ~ dsum(a, b, ...), for one y and with no T or I.")
        parts = [part for part in parts if part is not whole]
        for is_observed, part in whole.split(whole.known(layout)[..., 0]):
            if is_observed:
                parts = _with_total(layout, parts, part, draw)
            else:
                parts += layout.fold([Part(Assignment(draw.loops, draw.target, _sum(terms)), part.frame)])
    return parts


def _sum(terms: Sequence[Node]) -> Node:
    total = terms[0]
    for term in terms[1:]:
        total = Call(term.place, "+", (total, term))
    return total


def _with_total(layout: Layout, parts: list[Part], observed: Part, draw: Draw) -> list[Part]:
    (*others, last), place = draw.distribution.arguments, draw.distribution.place
    remedy = "Write one of the terms as the total less the others."
    if not isinstance(last, Reference) or last.name not in layout.is_drawn:
        raise place.error(f"The last term of dsum must be a random node. {remedy}")
    positions, rank = layout.locate(last, observed.frame)
    is_free = layout.is_drawn[last.name][positions] & ~layout.array(last).is_known(positions)
    if rank or not is_free.all() or len(np.unique(positions)) < observed.frame.size:
        raise place.error(f"The last term of each dsum must be one unobserved random number of its own. {remedy}")
    layout.is_drawn[last.name][positions], layout.is_assigned[last.name][positions] = False, True
    rest = Call(place, "-", (draw.target, _sum(others)))
    found = layout.fold([Part(Assignment(draw.loops, last, rest), observed.frame)])
    for whole in parts:
        if not isinstance(own := whole.relation, Draw) or own.target.name != last.name:
            found.append(whole)
            continue
        is_taken = np.isin(whole.targets(layout), positions).reshape(*whole.frame.shape, -1).any(-1)
        found += [_as_likelihood(layout, part, own) if key else part for key, part in whole.split(np.asarray(is_taken))]
    return found


def _as_likelihood(layout: Layout, part: Part, draw: Draw) -> Part:
    """`x ~ dname(...)` as `0 ~ dloglik(logdensity.name(x, ...))`."""
    call = draw.distribution
    name = f"logdensity.{call.name[1:]}"
    if name not in layout.functions or len(draw.inputs) > len(call.arguments) or part.known(layout).shape[-1] > 1:
        raise call.place.error("The last term of a dsum needs a distribution of one number, with no T or I.")
    density = replace(call, name=name, arguments=(draw.target, *call.arguments))
    zeros = hidden(layout, draw.target, "the total with {}", np.zeros(()))
    return Part(Draw(draw.loops, zeros, Call(call.place, "dloglik", (density,))), part.frame)
