"""Starts from the data: the values of the unknowns at which the model meets some of the observations exactly.

Under a vague prior, a likelihood that levels off away from the data (a robust or mixed error, a peak, a threshold) can
have a mode too narrow for any start from the prior to feel. Such a mode lies where residuals, such as x[i] - u, vanish.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..graph.affine import is_linear_in
from .settings import Search
from .target import Block, Target

Moved = dict[Expr, set[int]]  # residuals, with the numbers of the blocks that move each


class Landmarks:
    """False if the density has no residual that could hide a mode."""

    def __init__(self, target: Target) -> None:
        self.target, self.blocks = target, target.small_blocks
        active = g.dependents([target.log_density], [target.point])
        self.residuals, self.curves = _residuals(target, active, self.blocks)
        self.oscillates = any(node.operation.profile == "wave" for node in active)
        moved = set().union(*self.residuals.values(), *self.curves.values())
        self.coordinates = self._columns(moved)

    def __bool__(self) -> bool:
        return bool(self.residuals or self.curves)

    @cached_property
    def _evaluate(self) -> g.Evaluator:
        outputs = [*self.residuals, *(block.value for block in self.blocks)]
        return g.Evaluator(outputs, [self.target.point, *self.target.settings])

    def near(self, base: Array, settings: Sequence[Array], count: int, rng: np.random.Generator) -> Array:
        """Up to about `count` points, each moved from `base` to where some residuals vanish."""
        pairs = [(x, column) for x, own in self.curves.items() for column in self._columns(own)]
        del pairs[Search.few_coordinates :]
        roots = [self._roots(x, column, base, settings, max(count // len(pairs), 2)) for x, column in pairs]
        return np.vstack([*roots, self._solved(base, settings, count, rng) if self.residuals else base[None][:0]])

    def _columns(self, blocks: set[int]) -> Array:
        return self.target.few_coordinates[self._are_in(blocks)]

    def _are_in(self, blocks: set[int]) -> Array:
        """For each of the few coordinates, whether it belongs to one of these blocks."""
        return np.array([number in blocks for number, x in enumerate(self.blocks) for _ in range(x.size)], bool)

    def _roots(self, residual: Expr, column: int, base: Array, settings: Sequence[Array], count: int) -> Array:
        """Every place along one coordinate where some rows of a curved residual vanish: `peak_at_a_square`."""
        evaluator = g.Evaluator([residual.ravel()], [self.target.point, *self.target.settings])

        def at(places: Array) -> Array:
            points = np.tile(base, (places.size, 1))
            points[:, column] = places.ravel()
            return evaluator(points, *settings)[0].reshape(*places.shape, -1)

        offsets = self.target.scales[column] * 10 ** np.arange(-8, 3, 0.25)
        ladder = self.target.start[column] + np.concatenate([-offsets[::-1], [0], offsets])
        values = at(ladder)
        rungs, rows = np.nonzero(values[:-1] * values[1:] < 0)
        chosen = _evenly(len(rows), count)
        rungs, rows, each = rungs[chosen], rows[chosen], np.arange(len(chosen))
        (a, b), (fa, fb) = ((x[rungs], x[rungs + 1]) for x in (ladder, values))
        fa, fb = fa[each, rows], fb[each, rows]
        for _ in range(4 if len(rows) else 0):  # the secant method, which is close from the start
            c = np.where(fa == fb, b, b - fb * (b - a) / (fb - fa))
            a, fa, b, fb = b, fb, c, at(c)[each, rows]
        points = np.tile(base, (len(rows), 1))
        points[:, column] = b
        return points[np.isfinite(b)]

    def _solved(self, base: Array, settings: Sequence[Array], count: int, rng: np.random.Generator) -> Array:
        """Points that are moved no further than it takes to zero a few of the linear residuals."""
        columns = self.target.few_coordinates
        points = np.tile(base, (len(columns) + 1, 1))
        points[1 + np.arange(len(columns)), columns] += 1
        outputs = self._evaluate(points, *settings)
        residuals, slopes, rows = self._linearised(outputs[: len(self.residuals)])
        if not len(residuals):
            return points[:0]
        subsets = _subsets(residuals, slopes, rows, count, rng)
        scales = self.target.scales[columns]
        moves = np.vstack([-scales * np.matvec(np.linalg.pinv(slopes[x] * scales), residuals[x]) for x in subsets])
        found = np.tile(base, (2, len(moves), 1))
        found[..., columns] += moves
        # The same moves serve on the declared scale, for a residual that is linear in a bounded unknown's value.
        for block, values in zip(self.blocks, outputs[len(self.residuals) :], strict=True):
            if block.support is not None and self.target.free is None:
                declared = g.variable("declared", block.value.shape)
                moved = values[0] + np.tensordot(moves, values[1:] - values[0], 1)
                (free,) = g.evaluate([block.support.unconstrain(declared)], {declared: block.in_order(moved)})
                found[1, :, block.coordinates] = free.reshape(len(moves), -1)
        is_apart = ~np.isclose(found[0], found[1]).all(axis=1)
        points = np.vstack([found[0], found[1][is_apart]])
        return points[np.isfinite(points).all(axis=1)]

    def _linearised(self, outputs: Sequence[Array]) -> tuple[Array, Array, Array]:
        """Every residual that can move: its value, its slope in each coordinate that it is linear in, and its row."""
        values, slopes, rows = [], [], []
        for linear_in, output in zip(self.residuals.values(), outputs, strict=True):
            flat = output.reshape(len(output), -1)
            values.append(flat[0])
            slopes.append((flat[1:] - flat[0]).T * self._are_in(linear_in))
            rows.append(np.arange(flat.shape[1]) * max(output.shape[1:], default=1) // flat.shape[1])
        value, slope, row = map(np.concatenate, (values, slopes, rows))
        is_usable = np.isfinite(value + slope.sum(axis=1)) & slope.any(axis=1)
        return value[is_usable], slope[is_usable], row[is_usable]


def _evenly(length: int, count: int) -> Array:
    """Up to `count` places, evenly spread over a range."""
    return np.linspace(0, length - 1, min(count, length)).astype(int)


def _subsets(residuals: Array, slopes: Array, rows: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Groups of residuals to zero together, as the rows of a few arrays of indices."""
    strongest = np.abs(slopes).argmax(axis=1)
    roots = residuals / slopes[np.arange(len(slopes)), strongest]
    _, distinct = np.unique(strongest + 1j * roots, return_index=True)
    singles = distinct[_evenly(len(distinct), count)]
    if (moving := np.count_nonzero(slopes.any(axis=0))) == 1:
        return [singles[:, None]]
    # A row's residuals fix a point: `faint_clutter_in_the_plane`. As many random ones as there are unknowns fix a line,
    # as in RANSAC: `precise_line_among_outliers`.
    order, width = np.argsort(rows, kind="stable"), min(moving, np.bincount(rows).max())
    firsts = np.flatnonzero(np.bincount(rows[order].searchsorted(rows[singles[::2]])))
    same_row = order[np.minimum(firsts[:, None] + np.arange(width), len(order) - 1)]
    random = rng.integers(len(residuals), size=(min(count // 2, len(distinct) ** 2), moving))
    return [singles[:: 1 + 2 * len(singles) // count, None], random, *([same_row] if width > 1 else [])]


def _hiding_places(nodes: Sequence[Expr]) -> set[Expr]:
    """The nodes whose zero a mode can hide at: the argument of a step, of a bump, or of a turn that is bent again.

    One that reaches the log density through a single nonlinear step, as a normal's square does, hides nothing.
    """
    bent, places = set[Expr](), set[Expr]()  # `bent` reach the log density through some nonlinear step
    for node in reversed(nodes):
        operation = node.operation
        if operation.linear_in or not operation.is_elementwise:
            if node in places:
                places.update(arg for position, arg in enumerate(node.args) if is_linear_in(node, position))
        elif operation.smoothness == "jumps":
            places.update([node] if len(node.args) > 1 else node.args)
        elif operation.profile == "bump" or (operation.profile == "turn" and node in bent):
            places.update(node.args)
        if node in bent:
            bent.update(node.args)
        elif len(operation.linear_in) < len(node.args):
            bent.update(arg for position, arg in enumerate(node.args) if not is_linear_in(node, position))
    return places


def _residuals(target: Target, active: Iterable[Expr], blocks: Sequence[Block]) -> tuple[Moved, Moved]:
    """Differences between data and unknowns that can hide a mode: those linear in some blocks, and the others."""
    places = _hiding_places(list(active)[1:])
    differences = (node for node in places if node.applies(g.less, g.less_equal, g.add, g.subtract))
    if not any(
        x.is_constant and x.size > node.applies(g.less, g.less_equal) for node in differences for x in node.args
    ):
        return {}, {}
    summed = {arg for node in places if node.args and node.applies(g.add, g.subtract) for arg in node.args}
    own: dict[Expr, set[int]] = {}
    for number, block in enumerate(blocks):
        for node in g.walk([block.value]):
            own.setdefault(node, set()).update(() if node is target.point else (number,))
    reads, linear_in, offsets, spent = dict(own), dict(own), dict[Expr, int](), set[Expr]()
    lines, curves = Moved(), Moved()
    for node in (x for x in active if x not in own):
        if not spent.isdisjoint(node.args):  # y - f(x - u) says nothing until u is right
            spent.add(node)
            continue
        is_comparison = node.applies(g.less, g.less_equal)
        passed = (arg for position, arg in enumerate(node.args) if is_comparison or is_linear_in(node, position))
        reads[node] = set().union(*(reads.get(arg, ()) for arg in node.args))
        linear_in[node] = set().union(*(linear_in.get(arg, ()) for arg in passed))
        if reads[node] and node in places and (is_comparison or node.applies(g.add, g.subtract)):
            offsets[node] = max(x.size if x.is_constant else offsets.get(x, 0) for x in node.args)
            residual = node.args[0] - node.args[1] if is_comparison else node
            if (
                offsets[node] > is_comparison
                and node not in summed
                and g.bounds(residual)[0] < 0 < g.bounds(residual)[1]
            ):
                (lines if linear_in[node] else curves)[residual] = linear_in[node] or reads[node]
                spent.update((node,) if offsets[node] > 1 else ())
    return lines, curves
