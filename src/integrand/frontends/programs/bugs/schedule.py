"""The order in which to lower the parts, so that each is a whole array operation on what came before it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ....graph import Array
from ..arrays import distinct
from .censoring import loosened, without_intervals
from .dependence import Cycle, Dependence, Part
from .distributions import DISTRIBUTIONS
from .layout import Layout
from .recurrences import Scan, find_scan
from .totals import without_totals
from .tree import Draw

# A chain of up to so many steps gets an unknown for each, which a sampler can re-centre: as for the arms of a trial.
# A lone chain with no bounds has better coordinates as one unknown, unless it is very short.
FEW_STEPS, FEW_LONE_STEPS = 32, 8
FINITE_STATES = ("dbern", "dcat")  # a chain of these is always one unknown, for the forward algorithm
MAX_UNROLLED = 4000  # array operations, for one recurrence


class Action(Enum):
    LOWER = auto()
    PREDICT = auto()  # lower a part on which no data depend
    DECLARE = auto()  # make the unknown of a long chain, whose distribution will mention it


class Step(NamedTuple):
    action: Action
    part: Part | Scan


def schedule(layout: Layout) -> list[Step]:
    parts = without_totals(layout, without_intervals(layout))
    while True:
        try:
            return list(_steps(layout, parts))
        except Cycle as cycle:
            if (looser := loosened(layout, parts, cycle.parts)) is None:
                raise cycle.error from None
            parts = looser


def _steps(layout: Layout, parts: list[Part]) -> Iterator[Step]:
    graph = Dependence(parts, layout)
    groups = list(graph.components())
    is_needed = np.zeros(graph.count + 1, bool)
    for group, is_recurrent in reversed(groups):
        for part in group:
            is_needed[graph.nodes(part)] |= _bears_data(layout, part, is_recurrent)
        graph.mark_ancestors(is_needed, group, is_recurrent)
    for group, is_recurrent in groups:
        stages: list[list[Part]] = [[], [], []]  # needed by data, observed, and the rest
        for part in group:
            keys = np.where(is_needed[graph.nodes(part)], 0, 2)
            if is_recurrent or not _has_known_bounds(layout, part):
                keys = np.where(part.known(layout).all(-1), 1, keys)
            for key, some in part.split(keys):
                stages[key].append(some)
        for stage, action in zip(stages, (Action.LOWER, Action.LOWER, Action.PREDICT), strict=True):
            if stage:
                yield from _ordered(layout, stage, action) if is_recurrent else [Step(action, stage[0])]


def _has_known_bounds(layout: Layout, part: Part) -> bool:
    ends = part.relation.censoring if isinstance(part.relation, Draw) else ()
    return bool(layout.is_known([end for end in ends if end], part.frame).all())


def _bears_data(layout: Layout, part: Part, is_recurrent: bool) -> Array:
    """The nodes that are observed or censored. Gaps among them stay with them, as they would by hand."""
    if not isinstance(draw := part.relation, Draw):
        return np.array(False)
    is_observed = np.asarray(part.known(layout).any(-1))
    if any(draw.censoring) or draw.distribution.name == "dloglik":
        return is_observed | ~layout.is_known(draw.inputs, part.frame) | (draw.target.name in layout.data)
    return is_observed if is_recurrent else np.asarray(is_observed.any())


def _ordered(layout: Layout, parts: list[Part], action: Action) -> Iterator[Step]:
    graph = Dependence(parts, layout)
    for group, is_recurrent in graph.components():
        if not is_recurrent:
            yield Step(action, group[0])
            continue
        depths = graph.depths(group)
        levels = {part: np.asarray(depths[graph.nodes(part)]) for part in group}
        draws = [part for part in group if part.is_random]
        is_long = any(len(distinct(levels[part])) > _few_steps(part, len(draws) == 1) for part in draws)
        if is_long and action is Action.LOWER and all(_has_fixed_support(layout, part) for part in draws):
            draws = [_with_time_last(part, levels[part]) for part in draws]
            yield from (Step(Action.DECLARE, part) for part in draws)
            yield from _ordered(layout, [part for part in group if not part.is_random], action)
            yield from (Step(action, part) for part in draws)
        else:
            scan = None if draws else find_scan(layout, levels)
            yield from (Step(action, part) for part in _unrolled(levels, scan))


def _unrolled(levels: dict[Part, Array], scan: Scan | None) -> list[Part | Scan]:
    """One array operation for each depth of each part, but for the depths that the scan covers."""
    covered = scan.depths if scan else range(0)
    keys = {part: np.where((own >= covered.start) & (own < covered.stop), -1, own) for part, own in levels.items()}
    if sum(len(distinct(own)) for own in keys.values()) > MAX_UNROLLED:
        message = f"This recurrence is past the limit of {MAX_UNROLLED:,} steps that cannot be run as one loop."
        raise next(iter(levels)).relation.target.place.error(message)
    steps: list[tuple[int, Part | Scan]] = [(covered.start, scan)] if scan else []
    steps += [(depth, some) for part, own in keys.items() for depth, some in part.split(own) if depth >= 0]
    return [step for _, step in sorted(steps, key=lambda pair: pair[0])]


def _with_time_last(part: Part, depths: Array) -> Part:
    """The rules and the samplers look for a chain along the last axis."""
    order = sorted(range(depths.ndim), key=lambda axis: np.ptp(depths, axis).max())
    return Part(part.relation, part.frame.transposed(order))


def _few_steps(part: Part, is_lone: bool) -> int:
    draw = part.relation
    assert isinstance(draw, Draw)
    if draw.distribution.name in FINITE_STATES:
        return 1
    return FEW_LONE_STEPS if is_lone and not any((*draw.truncation, *draw.censoring)) else FEW_STEPS


def _has_fixed_support(layout: Layout, part: Part) -> bool:
    """Whether the unknown can be declared before its distribution is known."""
    draw = part.relation
    assert isinstance(draw, Draw)
    name, ends = draw.distribution.name, [end for end in (*draw.truncation, *draw.censoring) if end]
    is_plain = name == "dcat" or (DISTRIBUTIONS[name].latent is None and name not in ("dunif", "dpar"))
    return is_plain and not part.known(layout).any() and bool(layout.is_known(ends, part.frame).all())
