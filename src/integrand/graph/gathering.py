"""Single elements of an expression: which are the same computation, and how to compute a few without the rest."""

from __future__ import annotations

import numpy as np

from .. import graph as g
from ..runtime.random import stream
from .expr import Array, Expr
from .products import sources

MAX_DEPTH = 60  # past this a subexpression is computed whole
FEW_ELEMENTS = 200  # cost less to add up than to compare
MAX_DISTINCT = 0.7  # as a share of the elements; past it, looking them up costs what pooling saves


def pooled_sum(x: Expr) -> Expr:
    """`x.sum()`, with elements that are the same computation made once and counted, as equal rows of a table are."""
    if x.size < FEW_ELEMENTS or x.is_constant:
        return x.sum()
    rng, most = stream(0, "probes"), MAX_DISTINCT * x.size
    point = {y: _arbitrary(y, rng) for y in g.variables(x)}
    values = np.sort(g.evaluate_at([x], point)[0], axis=None)
    if np.count_nonzero(values[1:] > values[:-1]) >= most:  # far cheaper than the proof that follows
        return x.sum()
    _, kept, counts = np.unique(fingerprints(x), return_index=True, return_counts=True)
    order = np.argsort(kept)
    return x.sum() if len(kept) > most else (g.wrap(counts[order]) * gathered(x, kept[order], True)).sum()


def _arbitrary(x: Expr, rng: np.random.Generator) -> Array:
    low, high = g.bounds(x)
    low = max(low, min(high - 1, 0))
    value = rng.uniform(low, min(high, low + 1), x.shape)
    return value if g.kind(x) == "real" else np.round(value)


def gathered(x: Expr, index: Array, shares_work: bool = False) -> Expr:
    """`x.flat[index]`, with length 1 along each axis on which its elements are found to be the same computation.

    So a transition matrix that was looked up for every step of a chain comes out as one matrix. With `shares_work`, a
    subexpression with no more elements than are read from it is computed whole instead.
    """
    done: dict[tuple[Expr, g.Shape, bytes], Expr] = {}

    def visit(node: Expr, index: Array, depth: int) -> Expr:
        if node.is_constant:
            return g.wrap(_without_repeats(node.value.ravel()[index]))
        index = _without_repeats(index)
        if (key := (node, index.shape, index.tobytes())) not in done:
            is_whole = not depth or (shares_work and node.size <= index.size)
            done[key] = g.take(node, g.wrap(index)) if is_whole else through(node, index, depth - 1)
        return done[key]

    def through(node: Expr, index: Array, depth: int) -> Expr:
        if g.is_fixed_view(node):
            return visit(node.args[0], sources(node)[index], depth)
        if node.operation.is_elementwise and node.size > 1:
            args = [visit(arg, sources(node, place)[index], depth) for place, arg in enumerate(node.args)]
            return g.apply(node.op, *args, attrs=node.attrs)
        if node.applies(g.sum, g.max) and node.size > 1:
            reduced = _reduced(node)
            parts = visit(node.args[0], reduced[index], depth)
            parts = g.broadcast_to(parts, (*parts.shape[:-1], reduced.shape[1]))
            return parts.sum(-1) if node.applies(g.sum) else parts.max(-1)
        if _has_design(node):
            (design, coefficients), width = node.args, node.size // len(node.args[0])
            rows, own_row = np.unique(index // width, return_inverse=True)
            return g.take(g.wrap(design.value[rows]) @ coefficients, g.wrap(own_row * width + index % width))
        if _is_joined(node) and index.size < node.size:
            pairs = []
            for part, places in zip(node.args[::2], node.args[1::2], strict=True):
                source = np.full(node.size, -1)
                source[places.value.astype(np.intp)] = _broadcast_places(part, places)
                if len(own := np.flatnonzero(source[index] >= 0)):
                    pairs.append((g.broadcast_to(visit(part, source[index].flat[own], depth), own.shape), g.wrap(own)))
            return g.scatter(index.shape, pairs) if pairs else g.wrap(np.zeros(index.shape))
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
            own = scrambled(number, found[node.args[0]][_reduced(node)].sum(1))
        elif _has_design(node):
            count, width = node.args[0].shape
            rows = scrambled(np.arange(width), found[node.args[0]].reshape(count, width)).sum(1, keepdims=True)
            own = scrambled(number, rows, np.arange(node.size // count)).ravel()
        elif _is_joined(node):
            own = np.zeros(node.size, np.uint64)
            for part, places in zip(node.args[::2], node.args[1::2], strict=True):
                own[places.value.astype(np.intp)] = found[part][_broadcast_places(part, places)]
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


def _has_design(node: Expr) -> bool:
    """Whether it is a matrix of numbers times a vector or a matrix."""
    return node.applies(g.matmul) and node.args[0].is_constant and node.args[0].ndim == 2 >= node.args[1].ndim


def _reduced(node: Expr) -> Array:
    """For each element of a sum or a maximum, the flat positions that it reads."""
    (arg,), (axes,) = node.args, node.attrs
    return np.moveaxis(np.arange(arg.size).reshape(arg.shape), axes, range(-len(axes), 0)).reshape(node.size, -1)


def _is_joined(node: Expr) -> bool:
    """Whether it only lays its parts side by side, as `stack` does."""
    return node.applies(g.scatter) and g.selected_arguments(node) is not None


def _broadcast_places(part: Expr, places: Expr) -> Array:
    return np.broadcast_to(np.arange(part.size).reshape(part.shape), places.shape)


def _without_repeats(array: Array) -> Array:
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and np.all(array == (first := array.take([0], axis))):
            array = first
    return array
