"""Finite unknowns whose elements form chains, summed out by the forward algorithm and drawn back by backward sampling.

The chains are read from which elements each term can depend on, so it does not matter how they were written. A term may
span a few consecutive steps, as in a switching autoregression. A table has the axes (step, *states, chain).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...graph.arrays import finite_shift
from ...graph.gathering import fingerprints, gathered, scrambled
from ...ir.problem import Elimination, Factor, Problem, Unknown, total, typical_values
from ...runtime.frozen import frozen
from ...runtime.random import stream
from .features import NoMatch
from .reach import Reach, summands

MAX_WINDOW = 1024  # joint values of the states that one term reads
MAX_TABLE = 30_000_000  # elements
NARROW_WINDOW, MAX_WIDE_TABLE = 32, 1_000_000  # a wider window of several steps, as in a lattice, gets a smaller table
MAX_PADDING = 3  # chains of unequal length go side by side while that makes at most this many cells for each state
SHORT_CHAIN = 32  # steps, too few for the evidence against a state to underflow and then be reversed
TOO_COSTLY = "the sum along its chains would cost more than sampling them"
NOT_CHAINS = "its elements depend on one another, and not just along chains, so the sum does not split"


@frozen
class Layout:
    """The step and the chain of each element."""

    step: Array
    chain: Array

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.step.max()) + 1, int(self.chain.max()) + 1


class Tables(NamedTuple):
    """The log density as a sum of tables."""

    first: Expr  # (state, chain)
    moves: Expr  # (step, oldest state, those between, new state, chain); the first and last axes may have length 1
    rest: Expr  # (step, new state, chain), for the steps after the first
    kinds: Array  # for each chain of the layout, its place on the last axis, which identical chains share


class Filtered(NamedTuple):
    log_mass: Expr  # of each chain
    last: Expr  # (oldest state, the others, chain), in proportion to their posterior
    backward: Expr  # shaped as the moves, and in proportion to the posterior of the oldest state given the others


class Chains:
    """Finite unknowns as one vector `z`, with the terms that read it and the chains that those make of its elements.

    `ends` has the least and greatest values of the elements of each unknown, with any first states first.
    """

    def __init__(self, problem: Problem, ends: Mapping[Expr, tuple[Array, Array]]) -> None:
        self.problem, self.last = problem, list(ends)[-1]
        self.low, self.high = (np.concatenate([pair[side].ravel() for pair in ends.values()]) for side in (0, 1))
        self.z = z = g.variable("states", self.low.shape, True, (self.low.min(), self.high.max()))
        self.factors, starts = problem.touching(*ends), np.cumsum([0, *(x.size for x in ends)])
        self.pieces = {x: g.take(z, g.wrap(g.positions(x.shape) + at)) for x, at in zip(ends, starts, strict=False)}
        self.terms, self.others = summands(g.substitute([f.pointwise for f in self.factors], self.pieces), z)
        self.layout = layout = _layout(z, self.terms, starts)
        self.boxes = Reach(z, self.terms, np.column_stack([layout.step, layout.chain])).boxes
        self.widths = [int(np.max(last[:, 0] - first[:, 0])) + 1 for first, last in self.boxes]  # in steps
        if any(np.any(first[:, 1] != last[:, 1]) for first, last in self.boxes):
            raise NoMatch(NOT_CHAINS)

    @property
    def name(self) -> str:
        return self.last.name

    def describe(self) -> str:
        steps, count = self.layout.shape
        return f"{'a chain' if count == 1 else f'{count:,} chains'} of {steps:,} steps"

    def elimination(self, log_mass: Expr, drawn: Mapping[Expr, d.Distribution], z: Expr, reason: str) -> Elimination:
        """From the log of the sum for each chain, and the value of z in terms of what is `drawn`."""
        marginal = [Factor.left_by(self.last, log_mass), *(Factor(self.name, "term", term) for term in self.others)]
        definitions = dict(zip(self.pieces, g.substitute([*self.pieces.values()], {self.z: z}), strict=True))
        unknowns = [self.problem.unknowns[x] for x in self.pieces]
        return Elimination(unknowns, self.factors, marginal, drawn, reason, definitions)


def forward_algorithm(chains: Chains) -> Elimination:
    """p(z) ∝ Π_t f_t(z_t-1, z_t)  =>  the sum is Σ_k a_n(k), where a_t(k) = Σ_j a_t-1(j) f_t(j, k), and z is a Markov
    chain backwards in time, with p(z_t-1 | z_t) ∝ a_t-1(z_t-1) f_t(z_t-1, z_t).
    """
    layout, (steps, count), tables = chains.layout, chains.layout.shape, _tables(chains)
    is_exposed = steps > SHORT_CHAIN and _forbids_moves(chains.problem, tables.moves)
    filtered = (_filter_logs if is_exposed else _filter_scaled)(tables)

    family = _backward_chain(filtered, tables.kinds)
    drawn = Unknown.declare(f"the path of {chains.name}", (count, steps), family.support).variable
    states, latest = len(tables.first), drawn[layout.chain, steps - 1 - layout.step]
    if filtered.last.shape[1] > 1:
        latest = latest - states * g.floor(latest / states)
    return chains.elimination(
        filtered.log_mass * np.bincount(tables.kinds),
        {drawn: family},
        latest + chains.low,
        f"by the forward algorithm, over {chains.describe()}",
    )


def _layout(z: Expr, terms: Sequence[Expr], starts: Array) -> Layout:
    """Elements that a term's box links are one chain, in their order. `Chains` tests that guess.

    `starts` has the place in z of each unknown, and then its end. A term's last element of each is linked to its first.
    """
    root = np.arange(z.size)
    places = np.column_stack([root, *(np.where(root < end, root, 0) for end in starts[1:-1])])
    for first, last in Reach(z, terms, places).boxes:
        np.minimum.at(root, last, first[:, :1])
    if np.array_equal(root, np.arange(z.size)):
        raise NoMatch(NOT_CHAINS)
    while np.any(root != root[root]):  # each pass doubles the distance covered
        root = root[root]
    _, chain, lengths = np.unique(root, return_inverse=True, return_counts=True)
    place = np.argsort(np.argsort(chain, kind="stable"))
    layout = Layout(place - (lengths.cumsum() - lengths)[chain], chain)
    if math.prod(layout.shape) <= MAX_PADDING * z.size:
        return layout
    return Layout(place, np.zeros_like(place))  # end to end


def _tables(found: Chains) -> Tables:
    z, terms, layout, low, high = found.z, found.terms, found.layout, found.low, found.high
    states, (steps, chains), boxes, widths = int(np.max(high - low)) + 1, layout.shape, found.boxes, found.widths
    if states ** max(widths) > MAX_WINDOW:
        raise NoMatch(NOT_CHAINS)
    largest = max(steps * chains, *(node.size for node in g.dependents(terms, [z])))
    window = states ** max(widths)
    if window * largest > MAX_TABLE:
        raise NoMatch(TOO_COSTLY)

    values = []
    for term, width in zip(terms, widths, strict=True):
        # Steps that are `width` apart never meet in the term, so they can take each value at the same time.
        digits = np.indices((states,) * width).reshape(width, -1).T
        (value,) = g.at_each([term], z, g.wrap(np.minimum(low + digits[:, layout.step % width], high)))
        values.append(value.reshape(len(digits), -1))
    count = np.ones((steps, chains), np.intp)  # a cell past the end of its chain has one state
    count[layout.step, layout.chain] = high - low + 1
    kept, kinds = _distinct_chains(values, [last for _, last in boxes], count)
    if max(widths) > 2 and window > NARROW_WINDOW and window * largest * len(kept) / chains > MAX_WIDE_TABLE:
        raise NoMatch(TOO_COSTLY)
    column = np.full(chains, -1)
    column[kept], chains = np.arange(len(kept)), len(kept)

    allowed = np.where(np.arange(states)[:, None] < count[:, None, kept], 0, -np.inf)
    firsts, rests, moves = [g.wrap(allowed[0])], [g.wrap(allowed[1:] if allowed.any() else 0)], list[Expr]()
    for value, (_, last), width in zip(values, boxes, widths, strict=True):
        cells = np.column_stack([last[:, 0], column[last[:, 1]]])
        firsts.append(_table(value, states, width, cells, range(1), chains)[(0,) * width])
        later = _table(value, states, width, cells, range(1, steps), chains)
        later = later.reshape(len(later), *[1] * (max(widths) - width if width > 1 else 0), *later.shape[1:])
        (moves if width > 1 else rests).append(later)
    move = total(moves)
    move = g.broadcast_to(move, (len(move), *[states] * max(widths), move.shape[-1]))
    return Tables(
        g.broadcast_to(total(firsts), (states, chains)),
        move.reshape(len(move), states, -1, states, move.shape[-1]),
        g.broadcast_to(total(rests), (steps - 1, states, chains)),
        kinds,
    )


def _distinct_chains(values: Sequence[Expr], cells: Sequence[Array], count: Array) -> tuple[Array, Array]:
    """One chain of each kind, and the kind of every chain. Animals with the same history need only one sum."""
    hashes = scrambled(np.arange(len(count))[:, None], count).sum(0)
    for number, (value, cell) in enumerate(zip(values, cells, strict=True) if len(hashes) > 1 else ()):
        elements = scrambled(number, np.arange(len(value))[:, None], cell[:, 0], fingerprints(value))
        np.add.at(hashes, cell[:, 1], elements.sum(0))
    _, kept, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    return np.sort(kept), np.argsort(np.argsort(kept))[kinds]


def _table(values: Expr, states: int, width: int, cells: Array, steps: range, chains: int) -> Expr:
    """The elements of a term whose last state is in these steps, summed by step and chain.

    `cells` has each element's step and chain, or -1 to leave it out. An axis of repeats gets length 1.
    """
    chosen = np.flatnonzero((cells[:, 0] >= steps.start) & (cells[:, 0] < steps.stop) & (cells[:, 1] >= 0))
    if not len(chosen):
        return g.wrap(np.zeros((1,) * (width + 2)))
    cell, spread = (cells[chosen, 0] - steps.start) * chains + cells[chosen, 1], (slice(None), *[None] * width)

    def at(elements: Array) -> Expr:
        step, window = cells[elements, 0][spread], np.indices((1, *[states] * width, 1), sparse=True)[1:-1]
        row = sum(state * states ** (width - 1 - (step + 1 + place) % width) for place, state in enumerate(window))
        return gathered(values, row * len(cells) + elements[spread])

    if np.bincount(cell).max() > 1:
        shape = (len(steps), *[states] * width, chains)
        places = np.moveaxis(g.positions(shape), -1, 1).reshape(-1, *[states] * width)[cell]
        return g.scatter(shape, [(g.broadcast_to(at(chosen[:, None])[..., 0], places.shape), g.wrap(places))])
    elements = np.full((len(steps), chains), -1)
    elements.flat[cell] = chosen
    table = at(np.where(elements < 0, chosen[0], elements))
    return table if elements.min() >= 0 else g.where(g.wrap(elements[spread] >= 0), table, 0)


def _forbids_moves(problem: Problem, moves: Expr) -> bool:
    values = typical_values(problem, g.variables(moves), 1, stream(0, "probes"))
    return not np.isfinite(g.evaluate([moves], values)[0]).all()


def _start(tables: Tables) -> Expr:
    """The first table, as (oldest state, the others, chain). States from before the first step are 0."""
    states, between = tables.moves.shape[1:3]
    before = np.where(np.arange(between) == 0, 0, -np.inf)[:, None, None]
    return (tables.first + before).reshape(states, between, -1)


def _filter_scaled(tables: Tables) -> Filtered:
    """In probabilities. Each step is divided by the total of the one before. Any divisor would give the same answer, so
    derivatives hold it fixed, and the reverse pass is then the plain backward algorithm."""
    logs, steps = (_start(tables)[None], tables.moves, tables.rest), len(tables.rest)
    shifts = [finite_shift(x.max(tuple(range(1, x.ndim - 1)), keepdims=True)) for x in logs]
    first, moves, rest = (g.exp(x - shift) for x, shift in zip(logs, shifts, strict=True))

    def advance(state: tuple[Expr, Expr], new: Expr, move: Expr = moves[0]) -> tuple[Expr, Expr]:
        alpha, divisor = state[0], g.fixed(state[0].sum((0, 1)))
        return ((alpha[:, :, None] * move).sum(0) * (new * (1 / divisor))).reshape(alpha.shape), divisor

    start = first[0], g.wrap(np.ones(first.shape[-1]))
    alphas, divisors = g.scan(advance, start, rest, *[moves] * (len(moves) > 1))
    log_mass = g.log(alphas[-1].sum((0, 1))) + g.log(g.fixed(divisors)).sum(0)
    for shift, repeats in zip(shifts, (1, steps / len(moves), 1), strict=True):
        log_mass += repeats * shift.sum(0).ravel()
    backward = g.concatenate([first, alphas[:-1]])[:, :, :, None] * moves
    return Filtered(g.where(log_mass > -np.inf, log_mass, -np.inf), alphas[-1], backward)


def _filter_logs(tables: Tables) -> Filtered:
    """Several times slower. It is needed where a state that has once underflowed could never be entered again."""
    first, moves = _start(tables), tables.moves

    def advance(alpha: Expr, new: Expr, move: Expr = moves[0]) -> Expr:
        return (g.logsumexp(alpha[:, :, None] + move, 0) + new).reshape(alpha.shape)

    alphas = g.scan(advance, first, tables.rest, *[moves] * (len(moves) > 1))
    backward = g.concatenate([first[None], alphas[:-1]])[:, :, :, None] + moves
    return Filtered(g.logsumexp(alphas[-1], (0, 1)), g.softmax(alphas[-1], (0, 1)), g.softmax(backward, 1))


def _backward_chain(filtered: Filtered, kinds: Array) -> d.BackwardPaths:
    moves, states, between, _, chains = filtered.backward.shape
    weights = g.transpose(filtered.backward[::-1].reshape(moves, states, states * between, chains), (3, 0, 2, 1))
    mass = weights.sum(-1, keepdims=True)
    earlier = g.where(mass > 0, weights / mass, 1 / states)  # a window of no mass is never drawn
    last = filtered.last.reshape(-1, chains).T
    last = last / last.sum(-1, keepdims=True)
    return d.BackwardPaths.unchecked({"last": last, "earlier": earlier, "kinds": g.wrap(kinds)})
