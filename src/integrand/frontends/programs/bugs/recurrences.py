"""Assignments that read their own earlier values, as one scan over the stretch in which every step is alike."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from ....runtime.frozen import frozen
from ..arrays import distinct
from ..functions import Value
from ..syntax import Call
from .dependence import Part
from .scope import Scope, array_references
from .tree import Node, Range, Reference, children, walk

SETTLING_STEPS = 3  # at each end, which may be unlike the rest, as when several lags start up


@frozen
class Lag:
    """A reference that reads these places among the outputs of so many steps before."""

    steps: int
    places: Array
    rank: int


@frozen(eq=False)
class Scan:
    """Each part's frame has a row for each step. In a step, they are computed in order."""

    parts: list[Part]
    lags: dict[Reference, Lag]
    depths: range  # of the nodes that it covers

    def assign(self, scope: Scope) -> None:
        """Define all its nodes. What comes before its first step must be ready."""
        frames = {node: part.frame for part in self.parts for node in walk(*part.relation.inputs)}
        moving: dict[Node, None] = dict.fromkeys(self.lags)
        for node in reversed(frames):  # children come first
            if isinstance(node, Call) and any(child in moving for child in node.arguments):
                moving[node] = None
        needed = [child for node in moving if isinstance(node, Call) for child in node.arguments]
        needed += [root for part in self.parts for root in part.relation.inputs]
        given = {node: scope.evaluate(node, frames[node]) for node in needed if node not in moving}
        rows = {node: value for node, value in given.items() if len(value.batch) == 2 and value.batch[0] > 1}
        fixed = {
            node: Value(x.reshape(x.shape[-1 - rank :]), rank) for node, (x, rank) in given.items() if node not in rows
        }
        shapes = [part.targets(scope).shape[1:] for part in self.parts]
        history = {
            (reference, k): g.broadcast_to(scope.read(reference, frames[reference].at(row)).x, lag.places.shape)
            for reference, lag in self.lags.items()
            for k, row in enumerate(np.arange(frames[reference].size).reshape(frames[reference].shape)[: lag.steps])
        }

        def step(state: tuple[Expr, ...], *items: Expr) -> tuple[Expr, ...]:
            earlier, outputs = dict(zip(history, state[len(shapes) :], strict=True)), list[Expr]()
            values = fixed | {node: Value(x, rows[node].rank) for node, x in zip(rows, items, strict=True)}

            def newest(reference: Reference) -> Expr:
                return g.take(g.concatenate([x.ravel() for x in outputs]), g.wrap(self.lags[reference].places))

            for part, shape in zip(self.parts, shapes, strict=True):
                for node in reversed(walk(*part.relation.inputs)):
                    if isinstance(node, Reference) and (lag := self.lags.get(node)):
                        values[node] = Value(earlier[node, 0] if lag.steps else newest(node), lag.rank)
                    elif isinstance(node, Call) and node in moving:
                        values[node] = scope.call(node, [values[child] for child in node.arguments], part.frame)
                outputs.append(g.broadcast_to(part.fitted(values[part.relation.inputs[0]], shape[1:]), shape))
            return *outputs, *(
                earlier[node, k + 1] if (node, k + 1) in earlier else newest(node) for node, k in history
            )

        initial = (*(g.wrap(np.zeros(shape)) for shape in shapes), *history.values())
        results = g.scan(step, initial, *(value.x for value in rows.values()), steps=self.parts[0].frame.shape[0])
        for part, result in zip(self.parts, results, strict=False):
            scope.array(part.relation.target).assign(part.targets(scope), result)


def find_scan(scope: Scope, depths: Mapping[Part, Array]) -> Scan | None:
    """`depths` holds the depth of each node of a recurrence. None if its steps differ."""
    long = [own for own in map(distinct, depths.values()) if len(own) > 4 * SETTLING_STEPS]
    if not long:
        return None
    period = int(np.median(np.diff(long[0])))
    for margin in (0, SETTLING_STEPS * period):
        first = max(own[0] for own in long) - period + 1 + margin
        first = max(first, min(own[0] for own in long))
        count = (min(own[-1] for own in long) + period - margin - first) // period
        if count > 1 and (scan := _scan_over(scope, depths, range(first, first + count * period), period)):
            return scan
    return None


def _scan_over(scope: Scope, depths: Mapping[Part, Array], window: range, period: int) -> Scan | None:
    count, stepping = len(window) // period, []
    for part, own in depths.items():
        flat = own.ravel()
        inside = np.flatnonzero((flat >= window.start) & (flat < window.stop))
        for phase in distinct((flat[inside] - window.start) % period):
            nodes = inside[(flat[inside] - window.start) % period == phase]
            if np.ptp(np.bincount((flat[nodes] - window.start) // period, minlength=count)):
                return None
            nodes = nodes[np.argsort(flat[nodes], kind="stable")].reshape(count, -1)
            stepping.append((phase, Part(part.relation, part.frame.at(nodes))))
    parts = [part for _, part in sorted(stepping, key=lambda pair: pair[0])]
    if len({part.relation for part in parts}) < len(parts):
        return None
    lags = _lags(scope, parts, count)
    return None if lags is None else Scan(parts, lags, window)


def _lags(scope: Scope, parts: list[Part], count: int) -> dict[Reference, Lag] | None:
    """None unless each reference to the scan's own outputs reads the same places, the same number of steps before."""
    outputs = [part.targets(scope).reshape(count, -1) for part in parts]
    width, start = sum(targets.shape[1] for targets in outputs), 0
    numbers = {part.relation.target.name: np.full(scope.array(part.relation.target).size, -1) for part in parts}
    for part, targets in zip(parts, outputs, strict=True):
        numbers[part.relation.target.name][targets] = (
            width * np.arange(count)[:, None] + start + np.arange(targets.shape[1])
        )
        start += targets.shape[1]
    lags = {}
    for part in parts:
        frame = part.frame
        for reference in array_references(part.relation.inputs, frame):
            array, positions = next(scope.reads([reference], frame))
            if array.name not in numbers or numbers[array.name][positions].max(initial=-1) < 0:
                continue
            if not _is_plain(scope, reference, part):
                return None
            positions, rank = scope.locate(reference, frame)
            read = np.broadcast_to(
                numbers[array.name][positions], frame.shape + positions.shape[positions.ndim - rank :]
            )
            steps, places = count - 1 - read[-1] // width, read[-1] % width
            expected = read[-1] - width * np.arange(count)[::-1].reshape(-1, *[1] * (read.ndim - 1))
            if read[-1].min() < 0 or np.ptp(steps) or not np.array_equal(read, np.maximum(expected, -1)):
                return None
            lags[reference] = Lag(int(steps.max()), places, rank)
    return lags


def _is_plain(scope: Scope, reference: Reference, part: Part) -> bool:
    """Whether its subscripts are known, its ranges have one length, and it is not itself part of a subscript."""
    nodes = walk(*part.relation.inputs)
    is_subscript = any(reference in walk(*children(node)) for node in nodes if isinstance(node, Reference))
    is_even = not any(np.ptp(scope.span(node, part.frame)[1]) for node in nodes if isinstance(node, Range))
    return is_even and not is_subscript and bool(scope.is_known(children(reference), part.frame).all())
