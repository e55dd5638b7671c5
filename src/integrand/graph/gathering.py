"""Single elements of an expression: which are the same computation, and how to compute a few without the rest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .. import graph as g
from .expr import Array, Expr
from .products import sources

MAX_DEPTH = 60  # past this a subexpression is computed whole


def gathered(x: Expr, index: Array) -> Expr:
    """`x.flat[index]`, with length 1 along each axis on which its elements are found to be the same computation.

    So a transition matrix that was looked up for every step of a chain comes out as one matrix.
    """
    done: dict[tuple[Expr, g.Shape, bytes], Expr] = {}

    def visit(node: Expr, index: Array, depth: int) -> Expr:
        if node.is_constant:
            return g.wrap(without_repeats(node.value.ravel()[index]))
        index = without_repeats(index)
        if (key := (node, index.shape, index.tobytes())) not in done:
            done[key] = through(node, index, depth - 1) if depth else g.take(node, g.wrap(index))
        return done[key]

    def through(node: Expr, index: Array, depth: int) -> Expr:
        if g.is_fixed_view(node):
            return visit(node.args[0], sources(node)[index], depth)
        if node.operation.is_elementwise and node.size > 1:
            args = [visit(arg, sources(node, place)[index], depth) for place, arg in enumerate(node.args)]
            return g.apply(node.op, *args, attrs=node.attrs)
        if node.applies(g.sum, g.max) and node.size > 1:
            reduced = reduced_sources(node)
            parts = visit(node.args[0], reduced[index], depth)
            parts = g.broadcast_to(parts, (*parts.shape[:-1], reduced.shape[1]))
            return parts.sum(-1) if node.applies(g.sum) else parts.max(-1)
        if has_design(node):
            (design, coefficients), width = node.args, node.size // len(node.args[0])
            rows, own_row = np.unique(index // width, return_inverse=True)
            return g.take(g.wrap(design.value[rows]) @ coefficients, g.wrap(own_row * width + index % width))
        if is_joined(node) and index.size < node.size:
            pairs = [(visit(part, places, depth), g.wrap(own)) for part, places, own in joined_sources(node, index)]
            return g.scatter(index.shape, pairs)
        return g.take(node, g.wrap(index))

    return visit(x, index, MAX_DEPTH)


def fingerprints(x: Expr) -> Array:
    """A 64-bit hash of each element's computation. Equal ones have the same value, whatever the unknowns are."""
    found: dict[Expr, Array] = {}
    for number, node in enumerate(g.walk([x])):
        if node.is_constant:
            own = scrambled(np.ascontiguousarray(node.value).ravel().view(np.uint64))
        elif g.is_fixed_view(node):
            own = found[node.args[0]][sources(node)]
        elif node.args and node.operation.is_elementwise:
            own = scrambled(number, *(found[arg][sources(node, place)] for place, arg in enumerate(node.args)))
        elif node.applies(g.sum, g.max):
            own = scrambled(number, found[node.args[0]][reduced_sources(node)].sum(1))
        elif has_design(node):
            count, width = node.args[0].shape
            rows = scrambled(np.arange(width), found[node.args[0]].reshape(count, width)).sum(1, keepdims=True)
            own = scrambled(number, rows, np.arange(node.size // count)).ravel()
        elif is_joined(node):
            own = np.zeros(node.size, np.uint64)
            for part, places, at in joined_sources(node, np.arange(node.size)):
                own[at] = found[part][places]
        else:
            own = scrambled(number, np.arange(node.size))
        found[node] = own
    return found[x].reshape(x.shape)


def scrambled(*keys: Array | int) -> Array:
    """A hash of whole numbers that broadcast together, by SplitMix64's mixing function."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = state + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state


def has_design(node: Expr) -> bool:
    """Whether it is a matrix of numbers times a vector or a matrix."""
    return node.applies(g.matmul) and node.args[0].is_constant and node.args[0].ndim == 2 >= node.args[1].ndim


def reduced_sources(node: Expr) -> Array:
    """For each element of a sum or a maximum, the flat positions that it reads."""
    (arg,), (axes,) = node.args, node.attrs
    return np.moveaxis(np.arange(arg.size).reshape(arg.shape), axes, range(-len(axes), 0)).reshape(node.size, -1)


def is_joined(node: Expr) -> bool:
    """Whether it only lays its parts side by side, as `stack` does."""
    return node.applies(g.scatter) and g.selected_arguments(node) is not None


def joined_sources(node: Expr, index: Array) -> Iterator[tuple[Expr, Array, Array]]:
    """The parts of such a node that these elements come from, with their flat positions in it and in the index."""
    parts, places = node.args[::2], np.concatenate([own.value.ravel() for own in node.args[1::2]]).astype(np.intp)
    source, starts = np.zeros(node.size, np.intp), np.cumsum([0, *(part.size for part in parts)])
    source[places] = np.arange(node.size)
    found = source[index.ravel()]
    owners = np.searchsorted(starts, found, "right") - 1
    order, ends = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(parts)).cumsum()
    for part, start, own in zip(parts, starts, np.split(order, ends[:-1]), strict=False):
        if len(own):
            yield part, found[own] - start, own


def without_repeats(array: Array) -> Array:
    """With length 1 along each axis on which it does not change."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and np.all(array == (first := array.take([0], axis))):
            array = first
    return array
