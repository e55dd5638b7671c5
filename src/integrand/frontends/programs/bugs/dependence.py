"""Which iterations of which relations depend on which, found from the actual subscripts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....graph import Array, Expr, Shape
from ....runtime.errors import Error
from ....runtime.frozen import frozen
from ..arrays import distinct
from ..functions import Value, squeezed
from .frames import Frame
from .scope import Scope
from .tree import Draw, Relation

MAX_LINKS = 20_000_000  # between the nodes of one recurrence


@frozen(eq=False)
class Part:
    """Some of the iterations of a relation. Each is a *node*, which defines one element or one block of them."""

    relation: Relation
    frame: Frame

    @property
    def is_random(self) -> bool:
        return isinstance(self.relation, Draw)

    def targets(self, scope: Scope) -> Array:
        """The positions that it defines: the frame's axes, then those of one node."""
        positions, rank = scope.locate(self.relation.target, self.frame)
        shape = self.frame.shape + positions.shape[positions.ndim - rank :]
        return positions if positions.shape == shape else np.broadcast_to(positions, shape)

    def known(self, scope: Scope) -> Array:
        """Whether each element of each node has a value already, along a last axis."""
        array = scope.array(self.relation.target)
        return array.is_known(self.targets(scope)).reshape(*self.frame.shape, -1)

    def assign(self, scope: Scope) -> None:
        """Evaluate an assignment, all of whose inputs are ready."""
        value, targets = scope.evaluate(self.relation.inputs[0], self.frame), self.targets(scope)
        scope.array(self.relation.target).assign(targets, self.fitted(value, targets.shape[len(self.frame.shape) :]))

    def fitted(self, value: Value, event: Shape) -> Expr:
        """The right side, with the axes of the elements that one node defines."""
        if squeezed(value.event) not in ((), squeezed(event)):
            left = f"{' by '.join(map(str, event))} elements" if event else "one element"
            message = f"The left side has {left}, but the right side {value.describe()}. Check the subscripts."
            raise self.relation.target.place.error(message)
        return value.x.reshape(value.batch + (event if squeezed(value.event) else (1,) * len(event)))

    def split(self, keys: Array) -> Iterator[tuple[int, Part]]:
        for key, frame in self.frame.split(keys):
            yield key, self if frame is self.frame else replace(self, frame=frame)


class Cycle(Exception):
    """Nodes that depend on themselves. `error` says which."""

    def __init__(self, parts: list[Part], error: Error) -> None:
        self.parts, self.error = parts, error


def strong_components(parents: Sequence[Iterable[int]]) -> Iterator[list[int]]:
    """Tarjan's algorithm, without recursion. Each component comes after those that it depends on."""
    low: dict[int, int] = {}
    stack: list[int] = []
    for root in range(len(parents)):
        path = [] if root in low else [(root, iter(parents[root]), len(stack))]
        while path:
            node, rest, height = path[-1]
            if node not in low:
                low[node] = height
                stack.append(node)
            for parent in rest:
                if parent not in low:
                    path.append((parent, iter(parents[parent]), len(stack)))
                    break
                low[node] = min(low[node], low[parent])
            else:
                path.pop()
                if low[node] == height:
                    yield sorted(stack[height:])
                    low |= dict.fromkeys(stack[height:], len(parents))
                    del stack[height:]
                elif path:
                    low[path[-1][0]] = min(low[path[-1][0]], low[node])


class Dependence:
    """The graph of the nodes of some parts. Numbers, and elements that other parts define, count as given."""

    def __init__(self, parts: Sequence[Part], scope: Scope) -> None:
        self.parts, self.scope = parts, scope
        self.starts = np.cumsum([0, *(part.frame.size for part in parts)])
        self.count = int(self.starts[-1])  # also the number of a stand-in for all that is given
        self.numbers = {part: number for number, part in enumerate(parts)}
        definers: dict[str, Array] = {}
        for part in parts:
            array, targets = scope.array(part.relation.target), part.targets(scope).reshape(part.frame.size, -1)
            if not (is_known := array.is_known(targets)).all():
                if array.name not in definers:
                    definers[array.name] = np.full(array.size, self.count)
                definers[array.name][targets] = np.where(is_known, self.count, self.nodes(part).reshape(-1, 1))
        self.parents = {
            part: [
                definers[array.name][positions]
                for array, positions in scope.reads(part.relation.inputs, part.frame)
                if array.name in definers and positions.size
            ]
            for part in parts
        }

    def nodes(self, part: Part) -> Array:
        number = self.numbers[part]
        return np.arange(self.starts[number], self.starts[number + 1]).reshape(part.frame.shape)

    def _owners(self, nodes: Array) -> list[int]:
        first, last = np.searchsorted(self.starts, (nodes.min(), nodes.max()), "right") - 1
        found = [first] if first == last else distinct(np.searchsorted(self.starts, nodes, "right")) - 1
        return [int(number) for number in found if number < len(self.parts)]

    def components(self) -> Iterator[tuple[list[Part], bool]]:
        """Groups of parts, each after those that it reads, and whether the group reads itself."""
        parents = [[number for nodes in self.parents[part] for number in self._owners(nodes)] for part in self.parts]
        for numbers in strong_components(parents):
            yield [self.parts[number] for number in numbers], len(numbers) > 1 or numbers[0] in parents[numbers[0]]

    def _links(self, group: list[Part]) -> tuple[Array, Array]:
        """The child and the parent of each link within a group."""
        is_inside = np.zeros(self.count + 1, bool)
        for part in group:
            is_inside[self.nodes(part)] = True
        pairs = [
            np.broadcast_arrays(self.nodes(part)[..., None], parents)
            for part in group
            for parents in self.parents[part]
            if is_inside[parents].any()
        ]
        if sum(child.size for child, _ in pairs) > MAX_LINKS:
            message = f"This recurrence has more than the limit of {MAX_LINKS:,} links. Keep a running total instead."
            raise group[0].relation.target.place.error(message)
        children, parents = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
        return children[is_inside[parents]], parents[is_inside[parents]]

    def depths(self, group: list[Part]) -> Array:
        """For each node of a group that reads itself, the length of its longest line of ancestors there."""
        children, parents = self._links(group)
        waiting = np.bincount(children, minlength=self.count).tolist()
        ends = np.bincount(parents + 1, minlength=self.count + 1).cumsum().tolist()
        offspring, depths = children[np.argsort(parents)].tolist(), [0] * self.count
        ready = [node for node in distinct(parents).tolist() if not waiting[node]]
        for node in ready:  # it grows, one generation after another
            for child in offspring[ends[node] : ends[node + 1]]:
                waiting[child] -= 1
                if not waiting[child]:
                    depths[child] = depths[node] + 1
                    ready.append(child)
        if any(waiting):
            is_stuck = np.array(waiting)[parents] > 0
            raise self._cycle(group, dict(zip(children[is_stuck].tolist(), parents[is_stuck].tolist(), strict=True)))
        return np.array(depths)

    def _cycle(self, group: list[Part], parent: dict[int, int]) -> Cycle:
        seen, node = dict[int, int](), min(parent)
        while node not in seen:
            seen[node], node = len(seen), parent[node]
        loop, names = list(seen)[seen[node] :], []
        parts = [self.parts[self._owners(np.array(node))[0]] for node in loop[:6]]
        for node, part in zip(loop, parts, strict=False):
            first = part.targets(self.scope).reshape(part.frame.size, -1)[node - self.starts[self.numbers[part]], 0]
            names.append(self.scope.array(part.relation.target).element(first))
        through = f", through {', '.join(names[1:])}{', ...' * (len(loop) > 6)}" if len(loop) > 1 else ""
        message = f"{names[0]} depends on itself{through}. A relation is a definition, so give each step its own node."
        return Cycle(group, parts[0].relation.target.place.error(message))

    def mark_ancestors(self, is_marked: Array, group: list[Part], is_recurrent: bool) -> None:
        """Mark what the marked nodes of a group depend on: all of it within the group, and their parents outside."""
        if is_recurrent and not all(is_marked[self.nodes(part)].all() for part in group):
            children, parents = self._links(group)
            order, marks = np.argsort(-self.depths(group)[children]), is_marked.tolist()
            for child, parent in zip(children[order].tolist(), parents[order].tolist(), strict=True):
                marks[parent] |= marks[child]
            is_marked[:] = marks
        for part in group:
            own = np.asarray(is_marked[self.nodes(part)])
            for parents in self.parents[part] if own.any() else ():
                if not own.all():
                    parents = parents.reshape((1,) * (own.ndim + 1 - parents.ndim) + parents.shape)
                    shared = tuple(axis for axis, n in enumerate(parents.shape[:-1]) if n == 1)
                    parents = parents[own.any(shared, keepdims=True)]
                is_marked[parents] = True
