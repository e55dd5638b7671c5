"""dinterval, dround, and bounds that depend on one another, rewritten as censoring and as events that must hold."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from ....runtime.errors import DataError
from ..arrays import UNDEFINED, NamedArray, distinct
from ..functions import elementwise, of_ranks
from ..syntax import Call, Number
from .dependence import Part
from .distributions import DISCRETE, DISTRIBUTIONS
from .layout import Layout
from .tree import Assignment, Draw, Node, Reference


def _interval_end(side: int, number: Expr, cutpoints: Expr) -> Expr:
    """dinterval gives m where cutpoints[m] < x <= cutpoints[m + 1], and the first and last intervals have no end."""
    count, place = cutpoints.shape[-1], number.value + side - 1
    end = g.take(cutpoints, g.wrap(g.positions(cutpoints.shape[:-1]) * count + np.clip(place, 0, count - 1)))
    return g.where(g.wrap((place >= 0) & (place < count)), end, np.inf if side else -np.inf)


def _rounding_end(side: int, rounded: Expr, digits: Expr) -> Expr:
    return rounded + (side - 0.5) / 10**digits


ENDS = {
    **{f"dinterval {side}": of_ranks(partial(_interval_end, side), 0, 1) for side in (0, 1)},
    **{f"dround {side}": elementwise(partial(_rounding_end, side), 2) for side in (0, 1)},
}


def hidden(layout: Layout, like: Reference, title: str, values: Array) -> Reference:
    """A new array, of the shape of another, and a reference to it with the same subscripts."""
    name = title.format(like.name)
    name += f" ({len(layout.arrays)})" * (name in layout.arrays)
    shape = layout.array(like).shape
    layout.arrays[name] = NamedArray(name, shape, np.broadcast_to(values, shape))
    return replace(like, name=name)


def _holds(layout: Layout, part: Part, event: Node) -> Part:
    """The relation `1 ~ dbern(event)`, in the same iterations."""
    ones = hidden(layout, part.relation.target, "the bounds in {}", np.ones(()))
    return Part(Draw(part.relation.loops, ones, Call(event.place, "dbern", (event,))), part.frame)


def without_intervals(layout: Layout) -> list[Part]:
    """The layout's parts. Where dinterval or dround is observed of a random node, it censors that node."""
    layout.functions = {**layout.functions, **ENDS, "floor": elementwise(g.floor)}
    parts = [part for part in layout.parts if not _is_interval(part)]
    for whole in filter(_is_interval, layout.parts):
        draw = whole.relation
        assert isinstance(draw, Draw)
        if len(draw.inputs) != 2 or len(draw.distribution.arguments) != 2 or whole.known(layout).shape[-1] > 1:
            name = draw.distribution.name
            second = DISTRIBUTIONS[name].parameters[1].name
            raise draw.distribution.place.error(f"Write y ~ {name}(t, {second}), for one y and with no T or I.")
        for is_observed, part in whole.split(whole.known(layout)[..., 0]):
            if is_observed:
                parts = _with_interval(layout, parts, part, draw)
            else:
                parts += layout.fold([Part(Assignment(draw.loops, draw.target, draw.distribution), part.frame)])
    return parts


def _is_interval(part: Part) -> bool:
    return isinstance(part.relation, Draw) and part.relation.distribution.name in ("dinterval", "dround")


def _check_observed(layout: Layout, part: Part, draw: Draw) -> None:
    array, targets, call = layout.array(draw.target), part.targets(layout), draw.distribution
    values = array.values[targets]
    if call.name == "dinterval":
        count = int(np.prod(layout.event_shape(call.arguments[1], part.frame)))
        is_bad, gives = ~np.isin(values, np.arange(count + 1)), f"whole numbers from 0 to {count}"
    else:
        units = values * 10.0 ** layout.integers(call.arguments[1], part.frame, "The number of digits")[0]
        is_bad, gives = ~np.isclose(units, np.rint(units), 1e-12), "fewer digits"
    if is_bad.any():
        found = f"{array.element(targets[is_bad][0])} is {values[is_bad][0]:.15g}"
        raise call.place.error(f"{found}, but here {call.name} gives {gives}.", DataError)


def _with_interval(layout: Layout, parts: list[Part], observed: Part, draw: Draw) -> list[Part]:
    _check_observed(layout, observed, draw)
    (value, second), place = draw.inputs, draw.distribution.place
    low, high = (Call(place, f"{draw.distribution.name} {side}", (draw.target, second)) for side in (0, 1))
    for is_censored, part in observed.split(_is_censored(layout, parts, observed, value)):
        if is_censored and isinstance(value, Reference):
            parts = _censor(layout, parts, part, value, (low, high))
        else:
            inside = Call(place, "&&", (Call(place, ">", (value, low)), Call(place, "<=", (value, high))))
            parts = [*parts, _holds(layout, part, inside)]
    return parts


def _is_censored(layout: Layout, parts: list[Part], part: Part, value: Node) -> Array:
    """The iterations in which the value is one unobserved random number, which no other iteration names."""
    if not (isinstance(value, Reference) and value.name in layout.is_drawn) or value.is_among(part.frame.counters):
        return np.array(False)
    draws = [other for other in parts if other.is_random and other.relation.target.name == value.name]
    is_fixed = layout.is_known([node for node in value.subscripts if node], part.frame).all()
    if not is_fixed or not draws or any(other.known(layout).shape[-1] > 1 for other in draws):
        return np.array(False)
    positions, rank = layout.locate(value, part.frame)
    if rank or len(distinct(positions)) < part.frame.size:
        return np.array(False)
    return np.asarray(layout.is_drawn[value.name][positions] & ~layout.array(value).is_known(positions))


def _censor(layout: Layout, parts: list[Part], part: Part, value: Reference, ends: tuple[Node, Node]) -> list[Part]:
    """Put the ends in two new arrays, and make those the bounds of the value's own relations."""
    names, definitions = [], []
    for end, title, far in zip(ends, ("the start of {}", "the end of {}"), (-np.inf, np.inf), strict=True):
        names.append((target := hidden(layout, value, title, np.array(far))).name)
        layout.array(target).piece[layout.locate(target, part.frame)[0]] = UNDEFINED
        definitions += layout.fold([Part(Assignment(part.relation.loops, target, end), part.frame)])

    def censored(other: Part) -> Part:
        if not isinstance(draw := other.relation, Draw) or draw.target.name != value.name:
            return other
        place, (start, end) = draw.target.place, (replace(draw.target, name=name) for name in names)
        above: Node = start
        if draw.distribution.name in DISCRETE:  # the start itself is outside
            above = Call(place, "+", (Call(place, "floor", (start,)), Number(place, 1)))
        low, high = draw.censoring
        low, high = Call(place, "max", (low, above)) if low else above, Call(place, "min", (high, end)) if high else end
        return replace(other, relation=replace(draw, censoring=(low, high), is_recorded=True))

    return [*definitions, *map(censored, parts)]


def loosened(layout: Layout, parts: list[Part], cycle: list[Part]) -> list[Part] | None:
    """The parts, with bounds of a cycle as separate events: the upper ones, or else the lower. None if it has none.

    WinBUGS orders cutpoints by `k[j] ~ dnorm(0, 1) I(k[j - 1], k[j + 1])`, which says each inequality twice.
    """
    for side, comparison in ((1, "<="), (0, ">=")):
        changed: dict[Part, list[Part]] = {}
        for part in cycle:
            draw = part.relation
            end = draw.censoring[side] if isinstance(draw, Draw) else None
            if isinstance(draw, Draw) and end and not layout.is_known([end], part.frame).all():
                rest = replace(draw, censoring=(draw.censoring[0], None) if side else (None, draw.censoring[1]))
                event = Call(end.place, comparison, (draw.target, end))
                changed[part] = [replace(part, relation=rest), _holds(layout, part, event)]
        if changed:
            return [new for part in parts for new in changed.get(part, [part])]
    return None
