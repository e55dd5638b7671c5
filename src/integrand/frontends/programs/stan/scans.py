"""A loop whose iterations read what earlier ones wrote, as one scan.

Its body is run once, with a variable for the counter. A subscript that depends only on the counter is then known for
every step, so what it reads from outside is one sequence, and what it reads from earlier steps has a known lag. Where
there is no fixed lag, the whole variable is a state. If the loop is longer for some of a batch than for others, those
that have finished repeat their last step, and the results of the repeats are dropped.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from ....graph.batching import batched
from ....ir import statements
from ....ir.statements import Statement
from ..arrays import UNDEFINED, check_size, distinct
from .tree import Type
from .values import Batch, Term, Value, pick
from .variables import WRITE, Selection, Variable, everything

MAX_LAG = 64  # each step of a lag is a state


class Irregular(Exception):
    """The steps of a loop are not alike, so it must be written out."""


class FedByDraws(Irregular):
    """Each step would have to wait for the draws of the one before."""


class NoLag(Irregular):
    """The subscripts of a variable do not all move in step, or do so in all the steps but the last."""

    def __init__(self, carried: Carried, is_at_end: bool = False) -> None:
        self.variable, self.is_at_end = carried.original, is_at_end
        # A state is copied at each step, which must not dwarf the step's own work.
        self.is_small = carried.cells.size <= MAX_LAG * carried.widest


class Carried(Variable):
    """A variable that the loop changes, as one step sees it. Every subscript moves `stride` places with each step."""

    def __init__(self, original: Variable, trace: Trace, is_whole: bool) -> None:
        super().__init__(original.name, original.type, original.shape, original.batch)
        self.original, self.trace, self.is_whole = original, trace, is_whole
        self.stride: int | None = None
        self.widest = 0  # the most elements that one subscript takes in a step
        self.lasts = np.zeros(self.cells.size, np.intp)  # for each place, the last step of the iteration that uses it
        self.inputs: dict[int, tuple[Expr, Array]] = {}  # by piece: what is read before it is written, and where

    def locate(self, selection: Selection, batch: Batch) -> Array:
        places, first = selection.places, super().locate(selection, batch)
        lasts = self.trace.lasts[batch.within(self.trace.batch)].reshape(-1, *[1] * len(selection.shape))
        steps = np.minimum(np.arange(self.trace.count).reshape(-1, *[1] * lasts.ndim), lasts)
        self.widest = max(self.widest, first.size)
        if places.size:
            moves = places - places[0]
            stride = int(moves[1].flat[np.abs(moves[1]).argmax()]) if len(moves) > 1 else 0
            if self.stride not in (None, stride):
                raise NoLag(self)
            if (is_off := moves != stride * steps).any():
                raise NoLag(self, is_at_end=len(moves) > 1 and not is_off[:-1].any())
            self.stride = stride
            np.maximum.at(self.lasts, *np.broadcast_arrays(first, lasts))
        if self.original.watches:  # no two iterations of an outer loop may then share an element
            self.original.note(WRITE, np.moveaxis(first + self.stride * steps, 0, -1) if self.stride else first, batch)
        return first

    def assign(self, value: Value, batch: Batch) -> None:
        self.write(everything(self.type, self.shape), value.x, batch)

    def fetch(self, places: Array, rank: int) -> Expr:
        if (fresh := distinct(places[self.cells.piece[places] == UNDEFINED])).size:
            x = g.variable(self.name, fresh.shape, self.type.kind == "int")
            self.inputs[len(self.cells.pieces)] = x, fresh
            self.store(fresh, x)
        return super().fetch(places, rank)

    def survey(self) -> tuple[list[tuple[Expr, Array]], Array]:
        """The inputs that were not undone with a failed inner loop, and a mask of the elements that a step writes."""
        pieces = self.cells.pieces
        inputs = {k: pair for k, pair in self.inputs.items() if k < len(pieces) and pieces[k] is pair[0]}
        return [*inputs.values()], ~np.isin(self.cells.piece, [UNDEFINED, *inputs])

    def lags(self, places: Array, is_written: Array) -> Array:
        """How many steps before each of these elements was last written, or 0 if it never was."""
        lags = np.zeros(len(places), np.intp)
        for lag in range(1, self.trace.count if self.stride else 2):
            is_found = is_written[self.moved(places, np.array(lag))] & ((lag <= self.lasts[places]) | (not self.stride))
            lags[(lags == 0) & is_found] = lag
            if lags.all():
                break
        if lags.max() > MAX_LAG:
            raise NoLag(self)
        return lags

    def moved(self, places: Array, steps: Array) -> Array:
        """Where these steps look, given where the first does."""
        return places + (self.stride or 0) * np.minimum(steps[..., None], self.lasts[places])

    def before(self, places: Array, steps: Array) -> Expr:
        """What the variable held there before the loop."""
        return self.original.fetch(self.moved(places, steps), steps.ndim + 1)

    def kept(self, places: Array) -> tuple[Array, Array]:
        """Which results of the steps at these places last, as a mask, and where they go."""
        steps, lasts = np.arange(self.trace.count), self.lasts[places]
        is_kept = steps[:, None] <= lasts if self.stride else steps[:, None] == lasts
        return is_kept, self.moved(places, steps)[is_kept]

    def finish(self, places: Array, results: Expr) -> None:
        """Leave in the original what the steps wrote."""
        is_kept, targets = self.kept(places)
        self.original.store(targets, pick(results, np.flatnonzero(is_kept)))


def moves_in_step(variable: Variable, selection: Selection) -> bool:
    return isinstance(variable, Carried) and not variable.is_whole and selection.offset is None


class State(NamedTuple):
    current: Expr
    initial: Expr
    update: Expr


class Trace:
    """The sequences of a scan whose body is being run. Each has a variable for its row."""

    def __init__(self, batch: Batch, counts: Array) -> None:
        self.batch, self.count, self.lasts, self.serial = batch, int(counts.max()), counts - 1, next(g.expr.serials)
        self.sequences: dict[Expr, Expr] = {}
        steps = np.arange(self.count)[:, None]
        is_ragged = counts.min() < self.count
        self.step = self.row(g.wrap(np.minimum(steps, self.lasts) if is_ragged else steps[:, 0]))
        self.is_running = self.row(g.wrap(steps < counts)) if is_ragged else None

    def row(self, sequence: Expr) -> Expr:
        x = g.variable("row", sequence.shape[1:], g.kind(sequence) != "real", g.bounds(sequence))
        self.sequences[x] = sequence
        return x

    def by_step(self, x: Expr) -> Array | None:
        """Its value at each step, if the data fix that."""
        rows = {row: self.sequences.get(row, row) for row in g.variables(x)}
        if not all(sequence.is_constant for sequence in rows.values()):
            return None
        return np.asarray(batched([x], rows, self.count)[0].value)

    def settled(self, x: Expr) -> Expr:
        """A constant, if it is the same at every step."""
        values = None if x.is_constant else self.by_step(x)
        return g.wrap(values[0]) if values is not None and (values == values[0]).all() else x

    def as_unknown(self, selection: Selection) -> Selection:
        """The same elements, with what moves from step to step as an offset."""
        places = selection.places
        if len(places) == 1:
            return selection
        row = self.row(g.wrap(places if places.shape[1] > 1 else places[:, 0]))
        offset = row if selection.offset is None else row + selection.offset
        return replace(selection, places=np.zeros_like(places[:1]), offset=offset)

    def read(self, variable: Variable, selection: Selection, batch: Batch) -> Expr:
        if len(selection.places) == 1 or moves_in_step(variable, selection):
            return variable.read(selection, batch)
        if variable.serial > self.serial or selection.offset is not None:
            return variable.read(self.as_unknown(selection), batch)
        rank = len(selection.shape) + 1
        x = variable.read(Selection(np.moveaxis(selection.places, 0, 1)[None], Type("real", rank)), batch)
        return self.row(g.moveaxis(x, -rank, 0))

    def close(
        self, carried: list[Carried], terms: list[Term], draws: list[Statement]
    ) -> tuple[list[Term], list[Statement]]:
        """Run the scan and assign its results to the originals. Returns the terms and draws of all its steps."""
        states: list[State] = []
        inputs: dict[Expr, Expr] = {}
        outputs: list[tuple[Carried, Array, Expr | State]] = []
        for variable in carried:
            read, is_written = variable.survey()
            written = np.flatnonzero(is_written)
            outputs += [(variable, written, variable.fetch(written, 1))] if written.size else []
            is_final = len(distinct(targets := variable.kept(written)[1])) == targets.size
            for x, places in read:
                lags, parts = variable.lags(places, is_written), []
                for lag in distinct(lags).tolist():
                    own = places[lags == lag]
                    states += (queue := _queue(variable, own, lag) if lag else [])
                    if queue and is_final:  # these outputs are states too, and need not be computed again
                        outputs.append((variable, own + (variable.stride or 0) * lag, queue[-1]))
                    part = queue[0].current if queue else self.row(variable.before(own, np.arange(self.count)))
                    parts.append((part, g.wrap(np.flatnonzero(lags == lag))))
                inputs[x] = parts[0][0] if len(parts) == 1 else g.scatter(x.shape, parts)
        updates = g.substitute([state.update for state in states], inputs)
        waiting, whole = {state.current for state in states}, {}
        for draw in draws:  # those that no state reaches are made beforehand, as for a running maximum of replicates
            if waiting.isdisjoint(g.variables(*g.substitute(draw.factors[0].inputs, inputs))):
                whole[draw.expression] = self._drawn_at_all_steps(draw, inputs)
            elif draw.expression in {*g.variables(*updates)}:
                raise FedByDraws
            else:
                waiting.add(draw.expression)
        after: dict[Expr, Expr] = {}
        for group in self._stages([state._replace(update=x) for state, x in zip(states, updates, strict=True)]):
            after |= self._scan(group)
            self.sequences |= {x: g.concatenate([first[None], after[x][:-1]]) for x, first, _ in group}
        rows = self.sequences
        draws = [whole.get(draw.expression) or self._drawn_at_all_steps(draw, inputs) for draw in draws]
        roots = [x for *_, x in outputs if isinstance(x, Expr)]
        roots += [x for term in terms for x in term.expressions]
        plain = g.substitute(roots, inputs)
        stacked = dict(zip(roots, batched(plain, rows, self.count), strict=True))
        for variable, places, output in outputs:
            variable.finish(places, after[output.current] if isinstance(output, State) else stacked[output])
        moving = g.dependents(plain, rows)
        varying = {root: stacked[root] for root, x in zip(roots, plain, strict=True) if x in moving}
        return [self._for_all_steps(term, varying) for term in terms], draws

    def _drawn_at_all_steps(self, draw: Statement, inputs: dict[Expr, Expr]) -> Statement:
        def spread(x: Expr, rank: int) -> Expr:
            if self.sequences.keys().isdisjoint(g.variables(*(plain := g.substitute([x], inputs)))):
                return plain[0]
            padding = (1,) * (len(draw.shape) + rank - x.ndim)
            return batched(plain, self.sequences, self.count)[0].reshape((self.count, *padding, *x.shape))

        assert draw.distribution
        whole = statements.param(draw.name, draw.distribution.map_batch(spread), (self.count, *draw.shape), None, False)
        self.sequences[draw.expression] = whole.expression
        return whole

    def _stages(self, states: list[State]) -> list[list[State]]:
        """Those that only data reach are run first, so that they stay numbers."""
        known, reads = [state for state in states if state.initial.is_constant], {}
        for state in known:
            reads[state.current] = {x for x in g.variables(state.update) if not self.sequences.get(x, x).is_constant}
        while any(not reads[state.current] <= {x for x, *_ in known} for state in known):
            known = [state for state in known if reads[state.current] <= {x for x, *_ in known}]
        first = {state.current for state in known}
        return [group for group in (known, [state for state in states if state.current not in first]) if group]

    def _scan(self, states: list[State]) -> dict[Expr, Expr]:
        updates = [state.update for state in states]
        rows, currents = [x for x in g.variables(*updates) if x in self.sequences], [s.current for s in states]
        check_size(self.count * sum(x.size for x in currents), "The states of this recurrence number")

        def step(state: tuple[Expr, ...], *items: Expr) -> tuple[Expr, ...]:
            return tuple(g.substitute(updates, dict(zip([*currents, *rows], [*state, *items], strict=True))))

        results = g.scan(step, tuple(s.initial for s in states), *(self.sequences[x] for x in rows), steps=self.count)
        return dict(zip(currents, results, strict=True))

    def _for_all_steps(self, term: Term, varying: dict[Expr, Expr]) -> Term:
        def spread(x: Expr, rank: int) -> Expr:
            padding = (1,) * (len(term.shape) + rank - x.ndim)
            return varying[x].reshape((self.count, *padding, *x.shape)) if x in varying else x

        return replace(term.map(spread), shape=(self.count, *term.shape))


def _queue(variable: Carried, places: Array, lag: int) -> list[State]:
    """States that hold what will be read at these places now, one step later, and so on."""
    initial = [variable.before(places, np.array(step)) for step in range(lag)]
    currents = [g.variable(variable.name, places.shape, variable.type.kind == "int") for _ in range(lag)]
    updates = [*currents[1:], variable.fetch(places + (variable.stride or 0) * lag, 1)]
    return [*map(State, currents, initial, updates)]
