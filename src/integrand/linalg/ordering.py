"""Multiple minimum degree, in rounds.

A round eliminates nodes of which no two are neighbours, so all its arithmetic is a few gathers and scatters over whole
arrays. Group effects go in one round, and a chain of n nodes in about log n. What is left at the end is dense.
"""

from __future__ import annotations

import numpy as np

from ..runtime.frozen import frozen

Array = np.ndarray

DENSE_SPEEDUP = 60  # a dense factorisation does this many operations in the time of one indexed update
ROUND_OVERHEAD = 4  # a round costs this many indexed updates before it does any, for each point of a batch
DEGREE_SLACK = 1.5  # nodes within this factor of the least degree may join a round


@frozen
class Round:
    """Nodes and edges are numbered afresh after each round; "next" numbers are those of the following round."""

    pivots: Array  # the nodes eliminated
    kept: Array  # the others, in their next order
    edges: Array  # the edges that touch a pivot, grouped by pivot
    pivot_of: Array  # for each of those, its place in `pivots`
    neighbour_of: Array  # and the next number of its other end
    carried: Array  # the other edges
    carried_to: Array  # their next numbers
    first: Array  # pairs of places in `edges` that share a pivot
    second: Array
    filled: Array  # the next number of the edge between each pair's other ends
    edge_count: int  # of the next round


@frozen
class Ordering:
    rounds: tuple[Round, ...]
    size: int  # of the dense remainder
    high: Array  # the ends of its edges
    low: Array
    work: float  # indexed updates for one factorisation, or their equivalent


def order(size: int, high: Array, low: Array, max_work: float) -> Ordering | None:
    """Plan the elimination of a graph whose distinct edges join `high` > `low`. None if it needs over `max_work`."""
    rounds: list[Round] = []
    work = 0.0
    while size > 1:
        degree = np.bincount(high, minlength=size) + np.bincount(low, minlength=size)
        is_pivot = independent_set(degree, high, low)
        left = size - int(is_pivot.sum())
        cost = float(degree[is_pivot] @ (degree[is_pivot] + 1.0)) / 2 + len(high) + ROUND_OVERHEAD
        if len(high) and cost >= _dense_work(size) - _dense_work(left):
            break
        if (work := work + cost) > max_work:
            return None
        step, high, low = _eliminate(is_pivot, high, low)
        rounds.append(step)
        size = left
    work += _dense_work(size)
    return Ordering(tuple(rounds), size, high, low, work) if work <= max_work else None


def _dense_work(size: int) -> float:
    return size**3 / 3 / DENSE_SPEEDUP + size**2


def independent_set(degree: Array, high: Array, low: Array) -> Array:
    """Luby's algorithm among the nodes of low degree. Ties are broken by a fixed scramble."""
    priority = degree + (np.arange(len(degree)) * 0.6180339887498949) % 1
    is_open = degree <= DEGREE_SLACK * degree.min() + 2
    chosen = np.zeros(len(degree), bool)
    while is_open.any():
        wins = is_open.copy()
        live = is_open[high] & is_open[low]
        wins[np.where(priority[high] > priority[low], high, low)[live]] = False
        chosen |= wins
        is_open &= ~wins
        is_open[high[wins[low]]] = is_open[low[wins[high]]] = False
    return chosen


def _eliminate(is_pivot: Array, high: Array, low: Array) -> tuple[Round, Array, Array]:
    pivots, kept = np.flatnonzero(is_pivot), np.flatnonzero(~is_pivot)
    place = np.where(is_pivot, is_pivot.cumsum(), (~is_pivot).cumsum()) - 1
    touches = is_pivot[high] | is_pivot[low]
    pivot_end, other_end = np.where(is_pivot[high], high, low), np.where(is_pivot[high], low, high)
    edges = np.flatnonzero(touches)
    edges = edges[np.lexsort((other_end[edges], pivot_end[edges]))]
    pivot_of, neighbour_of = place[pivot_end[edges]], place[other_end[edges]]

    earlier = np.arange(len(edges)) - np.searchsorted(pivot_of, pivot_of)  # edges of the same pivot before this one
    first = np.repeat(np.arange(len(edges)), earlier)
    second = first - (earlier.cumsum()[first] - np.arange(len(first)))

    carried = np.flatnonzero(~touches)
    size = max(len(kept), 1)
    keys = np.concatenate(
        [place[high[carried]] * size + place[low[carried]], neighbour_of[first] * size + neighbour_of[second]]
    )
    distinct, number = np.unique(keys, return_inverse=True)
    carried_to, filled = number[: len(carried)], number[len(carried) :]
    step = Round(pivots, kept, edges, pivot_of, neighbour_of, carried, carried_to, first, second, filled, len(distinct))
    return step, *np.divmod(distinct, size)
