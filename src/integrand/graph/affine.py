"""Whether an expression is affine in some variables, and with what coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..runtime.frozen import frozen
from .arrays import broadcast_to, keep_axes, positions, scatter
from .batching import batched
from .bodies import used
from .derivatives import directional
from .elementwise import where
from .expr import Array, Expr
from .matrices import inv, solve_triangular
from .node import apply, dependents, variable, variables, wrap
from .patterns import is_fixed_view
from .products import Power, Product, factorise, sources
from .recurrences import Recurrence
from .windows import window

MAX_ENTRIES = 60_000_000
MAX_SCAN_COLUMNS = 500  # past this, the dense Jacobian of a recurrence costs more than sampling does
PART_COST = 500  # the overhead of an array, in its elements

_PRODUCTS = ("multiply", "weigh", "matmul")  # linear in either argument, but not in both at once
_SUMS = ("add", "subtract", "where", "scatter", "scan")  # these can mix a constant in


class TooLarge(Exception):
    """The coefficients would not fit in memory."""

    def __str__(self) -> str:
        return "the matrix of coefficients would be too large"


def is_linear_in(node: Expr, position: int) -> bool:
    """Whether the node is linear in this argument while those that are not added to it stay fixed."""
    return position % 2 == 0 if node.op == "scatter" else position in node.operation.linear_in


def nonlinear_arguments(
    node: Expr, active: Mapping[Expr, object], sizes: Mapping[Expr, float] | None = None
) -> list[Expr]:
    """The arguments in `active` that keep this node from being affine. Of two factors it names the one with fewer
    unknowns, counted by `sizes` where that is given."""

    def unknowns(arg: Expr) -> float:
        return sum(x.size if sizes is None else sizes[x] for x in variables(arg) if x in active)

    moving = [(position, arg) for position, arg in enumerate(node.args) if arg in active]
    if node.op == "scan" and moving:
        loop = Recurrence.of(node)
        outer = {loop.inputs[position]: arg for position, arg in moving}
        inside = loop.influenced(outer)
        counts = {x: unknowns(arg) for x, arg in outer.items()} | dict.fromkeys(loop.states, np.inf)
        offending = [arg for x in inside for arg in nonlinear_arguments(x, inside, counts)]
        stateless = [x for x in offending if not used(loop.states, [x])]
        return [outer[x] for x in used(list(outer), stateless)] or (list(outer.values()) if offending else [])
    if node.op in _PRODUCTS and len(moving) == 2:
        return [min(node.args, key=unknowns)]
    return [arg for position, arg in moving if not is_linear_in(node, position)]


def affine_subset(roots: Sequence[Expr], candidates: Sequence[Expr]) -> list[Expr]:
    """Candidates in which all the roots are jointly affine. Of two that multiply each other, the larger is kept."""
    kept = list(candidates)
    while kept:
        active = dependents(roots, kept)
        offending = [arg for node in active for arg in nonlinear_arguments(node, active)]
        if not offending:
            break
        dropped = set(variables(*offending))
        kept = [x for x in kept if x not in dropped]
    return kept


@frozen
class Entries:
    """Part of a sparse matrix of coefficients. Entries at the same place add up."""

    rows: Array
    columns: Array
    values: Product


def coefficients(roots: Sequence[Expr], inputs: Sequence[Expr], budget: float = np.inf) -> list[list[Entries]]:
    """For each affine root, its Jacobian: a row for each of its elements, a column for each element of the inputs.

    Every path through the graph has an entry, so a recursion can make very many. `budget` limits the numbers written.
    """
    found: dict[Expr, list[Entries]] = {}
    start = 0
    for x in inputs:
        found[x] = [Entries(np.arange(x.size), np.arange(start, start + x.size), Product(np.ones(x.size)))]
        start += x.size
    active = dependents(roots, inputs)
    readers = {arg: node for node in active for arg in node.args} | dict.fromkeys(roots)
    for node in active:
        if node in found:
            continue
        moving = {position: found[arg] for position, arg in enumerate(node.args) if arg in active}
        if node.op == "scan":
            parts = _through_scan(node, moving, budget)
        else:
            parts = [part for position, given in moving.items() for part in _push(given, node, position, budget)]
        budget -= sum((len(part.rows) + PART_COST) * (1 + len(part.values.powers)) for part in parts)
        if budget < 0:
            raise TooLarge
        found[node] = merge(parts)
        for arg in set(node.args):
            if readers[arg] is node:
                found.pop(arg, None)
    return [found.get(root, []) for root in roots]


def offsets(roots: Sequence[Expr], origin: Mapping[Expr, Array]) -> list[Expr]:
    """The affine roots with their inputs at `origin`. Unlike substitution, this knows that 0 times anything is 0."""
    found = {x: wrap(value) if np.any(value) else None for x, value in origin.items()}
    for node in dependents(roots, origin):
        if node in found:
            continue
        is_zero = all(found[arg] is None for arg in node.args if arg in found)
        if is_zero and node.op not in _SUMS:
            found[node] = None
        else:
            value = apply(node.op, *[_or_zero(found.get(x, x), x) for x in node.args], attrs=node.attrs)
            found[node] = None if value.is_constant and not value.value.any() else value
    return [_or_zero(found.get(root, root), root) for root in roots]


def linear_part(root: Expr, steps: Mapping[Expr, Expr]) -> Expr:
    """The change in an affine root when its inputs move by `steps`. No offset is added, so none can cancel."""
    found = dict(steps)
    for node in dependents([root], steps):
        if node.op == "scan":
            found[node] = _scan_change(node, {i: found[x] for i, x in enumerate(node.args) if x in found})
        elif node not in found:
            is_sum = node.op in _SUMS
            args = [
                found[x] if x in found else broadcast_to(0, x.shape) if is_sum and is_linear_in(node, i) else x
                for i, x in enumerate(node.args)
            ]
            found[node] = apply(node.op, *args, attrs=node.attrs)
    return found[root]


def _scan_change(node: Expr, steps: Mapping[int, Expr]) -> Expr:
    """The change in an affine scan when the arguments at some positions move."""
    inputs = {position: variable("input", step.shape) for position, step in steps.items()}
    scan = apply("scan", *[inputs.get(position, x) for position, x in enumerate(node.args)], attrs=node.attrs)
    return directional(scan, {inputs[position]: step for position, step in steps.items()})


def _through_scan(node: Expr, moving: Mapping[int, list[Entries]], budget: float) -> list[Entries]:
    """A recurrence fills in its Jacobian, so each column that it reads is run through it whole."""
    columns = np.unique(np.concatenate([np.zeros(0, np.intp), *(x.columns for xs in moving.values() for x in xs)]))
    count = len(columns)
    if count > MAX_SCAN_COLUMNS or 2 * count * node.size > min(budget, MAX_ENTRIES):
        raise TooLarge
    if not count:
        return []
    steps = {position: variable("step", node.args[position].shape) for position in moving}
    batches = {}
    for position, step in steps.items():
        pairs = [
            (x.values.expression(), wrap(np.searchsorted(columns, x.columns) * step.size + x.rows))
            for x in moving[position]
        ]
        batches[step] = scatter((count, *step.shape), pairs) if pairs else broadcast_to(0, (count, *step.shape))
    values = factorise(batched([_scan_change(node, steps)], batches, count)[0])
    kept = np.flatnonzero(values.base)
    return [Entries(kept % node.size, columns[kept // node.size], values.at(kept))]


def _or_zero(value: Expr | None, like: Expr) -> Expr:
    return broadcast_to(0, like.shape) if value is None else value


def _push(parts: list[Entries], node: Expr, position: int, budget: float) -> Iterator[Entries]:
    """The entries of an argument, carried through the node."""
    arg = node.args[position]
    if node.op in ("reshape", "add") and arg.size == node.size:
        yield from parts
        return
    written, read, factor = _linear_map(node, position)
    for part in parts:
        pair, entry = _join(read, part.rows, arg.size, budget / (1 + len(part.values.powers)))
        values = part.values.at(entry) if factor is None else part.values.at(entry) * factor.at(pair)
        rows, columns = written[pair], part.columns[entry]
        if not values.base.all():
            kept = np.flatnonzero(values.base)
            rows, columns, values = rows[kept], columns[kept], values.at(kept)
        yield Entries(rows, columns, values)


def _linear_map(node: Expr, position: int) -> tuple[Array, Array, Product | None]:
    """The node as a sparse matrix on one argument: flat positions written, flat positions read, and factors."""
    arg, op = node.args[position], node.op
    if op in ("matmul", "solve", "solve_triangular", "cumsum"):
        return _matrix_map(node, position)
    if op == "window":
        return np.arange(node.size), window(wrap(positions(arg.shape)), *node.attrs).value.ravel().astype(np.intp), None
    if op == "embed":
        run = window(wrap(positions(node.shape)), node.attrs[0], arg.shape[-1])
        return run.value.ravel().astype(np.intp), np.arange(arg.size), None
    if op == "sum":
        written = np.broadcast_to(keep_axes(wrap(positions(node.shape)), node.attrs[0], arg.shape).value, arg.shape)
        return written.ravel().astype(np.intp), np.arange(arg.size), None
    if op in ("take", "scatter") and not node.args[position + 1].is_constant:
        return _selection_map(node, position)
    if op == "scatter":
        return node.args[position + 1].value.ravel().astype(np.intp), np.arange(arg.size), None
    if is_fixed_view(node) or op == "add" or (op == "subtract" and position == 0):
        return np.arange(node.size), sources(node, position), None
    if op == "where":
        factor = where(node.args[0], 2 - position, position - 1)
    elif op in ("subtract", "negative"):
        factor = wrap(-1)
    else:
        factor = 1 / node.args[1] if op == "divide" else node.args[1 - position]
    return np.arange(node.size), sources(node, position), factorise(broadcast_to(factor, node.shape))


def _selection_map(node: Expr, position: int) -> tuple[Array, Array, Product]:
    """An index that is itself unknown may pick any element, so each pair has an indicator for its factor."""
    index = node.args[position + 1]
    count = node.args[0].size if node.op == "take" else node.size
    _check(index.size * count)
    own, other = np.divmod(np.arange(index.size * count), count)
    factor = factorise(index.reshape(-1, 1) == np.arange(count))
    return (own, other, factor) if node.op == "take" else (other, own, factor)


def _matrix_map(node: Expr, position: int) -> tuple[Array, Array, Product]:
    arg = node.args[position]
    out, own = np.arange(node.size).reshape(node.shape), np.arange(arg.size).reshape(arg.shape)
    if node.op == "cumsum":
        _check(node.size * node.shape[-1])
        matrix, out, own = wrap(np.tri(node.shape[-1])), out[..., None], own[..., None]
    elif node.op == "matmul":
        matrix = node.args[1 - position]
    elif node.op == "solve":
        matrix = inv(node.args[0])
    else:
        matrix = solve_triangular(node.args[0], np.eye(node.shape[-2]), *node.attrs)
        matrix *= np.tri(node.shape[-2]).T if any(node.attrs) else np.tri(node.shape[-2])  # so its zeros are known
    other = np.arange(matrix.size).reshape(matrix.shape)
    left, right = (own, other) if node.op == "matmul" and position == 0 else (other, own)
    _check(node.size * left.shape[-1])
    written, left, right = np.broadcast_arrays(out[..., :, None, :], left[..., :, :, None], right[..., None, :, :])
    read, used = (left, right) if node.op == "matmul" and position == 0 else (right, left)
    return written.ravel(), read.ravel(), factorise(matrix).at(used.ravel())


def _join(read: Array, rows: Array, size: int, most: float) -> tuple[Array, Array]:
    """All (i, j) with read[i] == rows[j], unless there are too many."""
    counts = np.bincount(rows, minlength=size)
    order = np.argsort(rows, kind="stable")
    if len(rows) == size and counts.all():
        return np.arange(len(read)), order[read]
    repeats = counts[read]
    _check(repeats.sum(), most)
    pair = np.repeat(np.arange(len(read)), repeats)
    shift = (counts.cumsum() - counts)[read] - (repeats.cumsum() - repeats)
    return pair, order[shift[pair] + np.arange(len(pair))]


def merge(parts: list[Entries]) -> list[Entries]:
    """Join the parts that have the same powers of the same leaves."""
    groups: dict[tuple[tuple[int, float], ...], list[Entries]] = {}
    for part in parts:
        groups.setdefault(tuple((p.leaf.serial, p.exponent) for p in part.values.powers), []).append(part)
    return [group[0] if len(group) == 1 else _concatenate(group) for group in groups.values()]


def _concatenate(parts: list[Entries]) -> Entries:
    powers = tuple(
        Power(power.leaf, np.concatenate([part.values.powers[i].which for part in parts]), power.exponent)
        for i, power in enumerate(parts[0].values.powers)
    )
    values = Product(np.concatenate([part.values.base for part in parts]), powers)
    return Entries(np.concatenate([p.rows for p in parts]), np.concatenate([p.columns for p in parts]), values)


def _check(entries: int, most: float = MAX_ENTRIES) -> None:
    if entries > min(most, MAX_ENTRIES):
        raise TooLarge


def dense(parts: Sequence[Entries], shape: tuple[int, int]) -> Array:
    """The matrix of the entries' numbers, leaving out their powers."""
    _check(shape[0] * shape[1])
    matrix = np.zeros(shape[0] * shape[1])
    for part in parts:
        np.add.at(matrix, part.rows * shape[1] + part.columns, part.values.base)
    return matrix.reshape(shape)
