"""Chains that remember their whole past but can take few paths, summed path by path.

An animal in a Jolly-Seber model enters once and dies once, so of its 2^T paths about T² / 2 are possible. A path is
left out only where its density is zero whatever the other unknowns are.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...graph.gathering import fingerprints, gathered, scrambled
from ...graph.partial import known_values
from ...ir.problem import Elimination, Unknown
from .markov import MAX_TABLE, Chains

MAX_PATHS = 1024  # of one chain


def sum_over_paths(chains: Chains) -> Elimination | None:
    """None for chains with a short memory, which the forward algorithm sums for less, or with too many paths."""
    layout, (steps, count) = chains.layout, chains.layout.shape
    if max(chains.widths) <= max(steps // 2, 3):
        return None
    kept, kinds = _alike(chains)
    column = np.full(count, -1)
    column[kept] = np.arange(len(kept))
    cells = [np.column_stack([last[:, 0], column[last[:, 1]]]) for _, last in chains.boxes]
    if (found := _possible_paths(chains, kinds, cells)) is None:
        return None
    paths, is_path = found
    largest = max(node.size for node in g.dependents(chains.terms, [chains.z]))
    if is_path.sum() * largest / count > MAX_TABLE:
        return None

    states = paths[:, layout.step, kinds[layout.chain]] + chains.low
    table = _table(chains, states, [cell[:, 1] for cell in cells], is_path)
    drawn = Unknown.declare(f"the path of {chains.name}", (count,), d.Integers(0, len(paths) - 1)).variable
    return chains.elimination(
        g.logsumexp(table, 0) * np.bincount(kinds),
        {drawn: d.Categorical(g.softmax(table.T)[kinds])},
        g.wrap(states)[drawn[layout.chain], np.arange(chains.z.size)],
        f"by a sum over the possible paths, at most {len(paths):,} each, of {chains.describe()}",
    )


def _alike(chains: Chains) -> tuple[Array, Array]:
    """One chain of each kind, and the kind of every chain."""
    layout, (steps, count) = chains.layout, chains.layout.shape
    hashes = np.zeros(count, np.uint64)
    np.add.at(hashes, layout.chain, scrambled(layout.step, chains.low.astype(int), chains.high.astype(int)))
    one_path = g.variable("path", (steps,), True, g.bounds(chains.z))[layout.step]
    for number, term in enumerate(g.substitute(chains.terms, {chains.z: one_path})):
        np.add.at(hashes, chains.boxes[number][1][:, 1], scrambled(number, fingerprints(term).ravel()))
    _, kept, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    return kept, kinds


def _possible_paths(chains: Chains, kinds: Array, cells: Sequence[Array]) -> tuple[Array, Array] | None:
    """The states less their lowest as (path, step, kind), and which are paths. The others repeat a kind's first.

    `cells` has the last step and the kind of each element of each term, or -1 for a chain that another stands for.
    """
    layout, steps = chains.layout, chains.layout.shape[0]
    choices = np.ones((steps, kinds.max() + 1), np.intp)
    choices[layout.step, kinds[layout.chain]] = chains.high - chains.low + 1
    paths, is_path = np.full((1, *choices.shape), np.nan), np.ones((1, choices.shape[1]), bool)
    for step, most in enumerate(choices.max(1)):
        if len(paths) * most * chains.z.size > MAX_TABLE:
            return None
        state = np.tile(np.arange(most), len(paths))[:, None]
        paths, is_path = paths.repeat(most, 0), is_path.repeat(most, 0) & (state < choices[step])
        paths[:, step] = np.minimum(state, choices[step] - 1)
        batch = {chains.z: (paths[:, layout.step, kinds[layout.chain]] + chains.low).T}
        for term, cell in zip(chains.terms, cells, strict=True):
            if len(own := np.flatnonzero((cell[:, 0] == step) & (cell[:, 1] >= 0))):
                (values,) = known_values([gathered(term, own)], batch)
                element, path = np.nonzero(np.broadcast_to(values == -np.inf, (len(own), len(paths))))
                is_path[path, cell[own[element], 1]] = False
        counts = is_path.sum(0)
        if not counts.all() or counts.max() > MAX_PATHS:
            return None
        order = np.argsort(~is_path, axis=0, kind="stable")[: counts.max()]
        is_path = np.take_along_axis(is_path, order, 0)
        paths = np.take_along_axis(paths, np.where(is_path, order, order[0])[:, None], 0)
    return paths, is_path


def _table(chains: Chains, states: Array, owners: Sequence[Array], is_path: Array) -> Expr:
    """The log density as (path, kind). `owners` has the kind of each element of each term.

    Most chains have few paths, so each further band of paths is computed for fewer of them.
    """
    parts, constant, start = [], np.where(is_path, 0, -np.inf), 0
    while start < len(states):
        band = states[start : 4 * (start + 1)]
        for term, kinds in zip(chains.terms, owners, strict=True):
            if not len(own := np.flatnonzero((kinds >= 0) & is_path[start, kinds])):
                continue
            needed = g.broadcast_to(gathered(term, own), own.shape)
            path, element = np.nonzero(is_path[start : start + len(band), kinds[own]])
            (known,) = known_values([needed], {chains.z: band.T})
            known = np.broadcast_to(known, (len(own), len(band)))[element, path]
            places, moves = (start + path) * is_path.shape[1] + kinds[own][element], np.isnan(known)
            np.add.at(constant.reshape(-1), places[~moves], known[~moves])
            if moves.any():
                (values,) = g.at_each([needed], chains.z, g.wrap(band))
                parts.append(_counted(values, (path * len(own) + element)[moves], places[moves]))
        start += len(band)
    return g.scatter(is_path.shape, parts) + constant if parts else g.wrap(constant)


def _counted(values: Expr, index: Array, places: Array) -> tuple[Expr, Expr]:
    """What these elements add to their places. Equal elements are computed once, and so are equal sums of them."""
    prints, (cells, cell) = fingerprints(values).ravel()[index], np.unique(places, return_inverse=True)
    hashes = np.zeros(len(cells), np.uint64)
    np.add.at(hashes, cell, scrambled(prints))
    _, examples, alike = np.unique(hashes, return_index=True, return_inverse=True)
    kept = np.flatnonzero(examples[alike[cell]] == cell)
    _, firsts, counts = np.unique(scrambled(cell[kept], prints[kept]), return_index=True, return_counts=True)
    order = np.argsort(firsts)
    chosen = kept[firsts[order]]
    sums = g.scatter(examples.shape, [(gathered(values, index[chosen]) * counts[order], alike[cell[chosen]])])
    return g.take(sums, alike), g.wrap(cells)
