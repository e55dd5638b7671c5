"""The two loops: `scan`, of a fixed number of steps, and `repeat`, which runs while a condition holds.

The arguments of either are the initial states, the sequences, and the body's captures. A scan's result packs the
*history* of each state, a row for the start and one for each step, and then the sum over the steps of each *term*.
Its derivative is a scan in the other direction that reads those histories, so it can be differentiated again. A
repeat packs only its last states, and has no derivative.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..runtime.frozen import frozen
from . import intervals
from .arrays import broadcast_to
from .batching import batched
from .bodies import Code, call, close, computed_by_preparing, stand_in, used
from .derivatives import makes_zero_adjoints, pull_back
from .elementwise import SPECIAL_COST
from .evaluation import Evaluator, natively
from .expr import OPERATIONS, Array, Attrs, Expr, Operation, Shape
from .facts import cost
from .node import apply, dependents, substitute, variable, walk, wrap
from .windows import window

MAX_NUMPY_CALLS = 500  # about a millisecond; a loop that needs more is compiled
SCALAR_COST, STEP_COST = 3, 15  # of an operation outside vector code, and of a step itself, in vector additions
TYPICAL_REPEATS = 5


@frozen(eq=False)
class Recurrence:
    """A loop's node, opened. `states`, `items` and `captures` stand inside the body for its arguments, in order."""

    steps: int  # 0 for a repeat
    is_reversed: bool
    states: list[Expr]
    items: list[Expr]
    captures: list[Expr]
    updates: list[Expr]
    terms: list[Expr]
    condition: Expr | None  # a repeat goes on if this held in the step just taken

    @staticmethod
    def of(node: Expr) -> Recurrence:
        if node.prepared is None:
            steps, is_reversed, states, items, term_shapes, code = node.attrs
            first = [variable("state", x.shape) for x in node.args[:states]]
            rows = [variable("item", x.shape[1:]) for x in node.args[states : states + items]]
            captures = [stand_in(x) for x in node.args[states + items :]]
            outputs = call(code, [*first, *rows, *captures])
            condition = outputs.pop() if node.op == "repeat" else None
            if [x.shape for x in outputs] != [*(x.shape for x in first), *term_shapes]:
                raise ValueError("the body of a loop does not fit its states")
            updates, terms = outputs[:states], outputs[states:]
            node.prepared = Recurrence(steps, is_reversed, first, rows, captures, updates, terms, condition)
        return node.prepared

    @property
    def inputs(self) -> list[Expr]:
        return [*self.states, *self.items, *self.captures]

    @property
    def outputs(self) -> list[Expr]:
        return [*self.updates, *self.terms, *([] if self.condition is None else [self.condition])]

    @cached_property
    def offsets(self) -> list[int]:
        """Where each history and each total starts in the packed result, and its end."""
        sizes = [*((self.steps + 1) * x.size for x in self.states), *(x.size for x in self.terms)]
        return list(itertools.accumulate(sizes, initial=0))

    def influenced(self, inputs: Iterable[Expr]) -> dict[Expr, None]:
        """The nodes of the body that depend on these of its inputs, at once or through earlier steps."""
        sources = list(inputs)
        while True:
            found = dependents(self.outputs, sources)
            more = [x for x, new in zip(self.states, self.updates, strict=True) if new in found and x not in found]
            if not more:
                return found
            sources += more


@frozen
class Results:
    """The parts of a scan's packed result, or of its adjoint. Row t always belongs to item t."""

    packed: Expr
    loop: Recurrence

    def _rows(self, number: int, first: int, *count: int) -> Expr:
        state = self.loop.states[number]
        start = self.loop.offsets[number] + first * state.size
        return window(self.packed, start, math.prod(count) * state.size).reshape(*count, *state.shape)

    def before(self, number: int) -> Expr:
        return self._rows(number, int(self.loop.is_reversed), self.loop.steps)

    def after(self, number: int) -> Expr:
        return self._rows(number, int(not self.loop.is_reversed), self.loop.steps)

    def first(self, number: int) -> Expr:
        return self._rows(number, self.loop.steps if self.loop.is_reversed else 0)

    def last(self, number: int) -> Expr:
        return self._rows(number, 0 if self.loop.is_reversed else self.loop.steps)

    def total(self, number: int) -> Expr:
        term = self.loop.terms[number]
        return window(self.packed, self.loop.offsets[len(self.loop.states) + number], term.size).reshape(term.shape)


def run(
    steps: int,
    states: Mapping[Expr, tuple[Expr, Expr]],
    items: Mapping[Expr, Expr],
    terms: Sequence[Expr] = (),
    is_reversed: bool = False,
) -> Results:
    """A scan. Each variable in `states` has its initial value and its update, and each in `items` its sequence."""
    outputs = [*(update for _, update in states.values()), *terms]
    hoisted = _worth_hoisting(outputs, states, items)
    rows = {x: variable("item", x.shape) for x in hoisted}
    sequences = {**items, **dict(zip(rows.values(), batched(hoisted, items, steps), strict=True))}
    outputs = substitute(outputs, rows)
    read = used(list(sequences), outputs)
    code, captures = close(outputs, [*states, *read])
    attrs = (steps, is_reversed, len(states), len(read), tuple(x.shape for x in terms), code)
    return _results("scan", [*(first for first, _ in states.values()), *(sequences[x] for x in read), *captures], attrs)


def repeat(states: Mapping[Expr, tuple[Expr, Expr]], condition: Expr) -> list[Expr]:
    """The states after the first step in which the condition, a function of the states before it, is false."""
    code, captures = close([*(update for _, update in states.values()), condition], list(states))
    args = [*(first for first, _ in states.values()), *captures]
    results = _results("repeat", args, (0, False, len(states), 0, (), code))
    return [results.last(number) for number in range(len(states))]


def _results(op: str, args: Sequence[Expr], attrs: Attrs) -> Results:
    packed = apply(op, *args, attrs=attrs)
    return Results(packed, Recurrence.of(packed if packed.op == op else Expr(op, tuple(args), attrs, packed.shape)))


def _worth_hoisting(outputs: Sequence[Expr], states: Iterable[Expr], items: Iterable[Expr]) -> list[Expr]:
    """Special functions and lookups that need no state. Outside the loop they run as vector code, and the adjoint of
    `x[t]` is one scatter in place of one for each step."""
    moving, stuck = dependents(outputs, items), dependents(outputs, states)
    found = []
    for node in moving:
        operation = node.operation
        if node in stuck or not node.args:
            continue
        if any(x in stuck for x in node.args) or not (operation.is_elementwise or operation.is_view):
            stuck[node] = None
        elif operation.cost == SPECIAL_COST or (node.op == "take" and not node.args[1].is_constant):
            found.append(node)
    return found


def _pullbacks(adjoint: Expr, node: Expr, positions: Sequence[int], may_hold_zeros: bool) -> list[Expr]:
    """A scan in the other direction, whose states are the adjoints of the states and of the items."""
    loop = Recurrence.of(node)
    forward, seeds, inputs = Results(node, loop), Results(adjoint, loop), loop.inputs
    wanted = [inputs[position] for position in positions]
    active = loop.influenced(wanted)
    carried = {x: variable("adjoint", x.shape) for x in used(loop.states, loop.outputs) if x in active}
    items = dict(zip(loop.items, node.args[len(loop.states) :], strict=False))
    pairs = [(term, seeds.total(number)) for number, term in enumerate(loop.terms)]
    stored: dict[Expr, Expr] = {}  # an update that the derivative needs is read back, and not computed again
    for number, (x, update) in enumerate(zip(loop.states, loop.updates, strict=True)):
        items[x], seed = forward.before(number), carried.get(x, wrap(0))
        if not _is_zero(given := seeds.after(number)):
            row = variable("adjoint", x.shape)
            items[row], seed = given, seed + row
        pairs.append((update, seed))
        if update.args and update in active:
            items[stored.setdefault(update, variable("state", x.shape))] = forward.after(number)

    rows, shared = ([x for x in wanted if x in among] for among in (set(loop.items), set(loop.captures)))
    is_careful = may_hold_zeros or any(map(makes_zero_adjoints, active))
    found = pull_back([pair for pair in pairs if not _is_zero(pair[1])], [*carried, *rows, *shared], is_careful)
    outer = {x: arg for x, arg in zip(inputs, node.args, strict=True) if x in set(loop.captures) and x is not arg}
    found = substitute(found, {**stored, **outer})
    states = [*carried.values(), *(variable("adjoint", x.shape) for x in rows)]
    updates = {x: (broadcast_to(0, x.shape), new) for x, new in zip(states, found, strict=False)}
    back = run(loop.steps, updates, items, found[len(states) :], not loop.is_reversed)

    adjoints = {x: seeds.first(number) for number, x in enumerate(loop.states)}
    adjoints |= {x: adjoints[x] + back.last(number) for number, x in enumerate(carried)}
    adjoints |= {x: back.after(number) for number, x in enumerate(rows, len(carried))}
    adjoints |= {x: back.total(number) for number, x in enumerate(shared)}
    return [adjoints[x] for x in wanted]


def _is_zero(x: Expr) -> bool:
    return x.is_constant and not (x if x.compact is None else x.compact).value.any()


def one_at_a_time(node: Expr, batches: Mapping[Expr, Expr], count: int) -> Expr:
    """Any node for each of a batch of its arguments, by a scan over the batch."""
    rows = {x: variable("item", x.shape) for x in node.args if x in batches}
    each = apply(node.op, *[rows.get(x, x) for x in node.args], attrs=node.attrs)
    states = {variable("state", node.shape): (broadcast_to(0, node.shape), each)}
    return run(count, states, {row: batches[x] for x, row in rows.items()}).after(0)


def _shape(steps: int, _: bool, states: int, items: int, terms: Sequence[Shape], code: Code, *args: Shape) -> Shape:
    if steps < 0 or any(shape[:1] != (steps,) for shape in args[states : states + items]):
        raise ValueError("the sequences of a loop do not have a row for each step")
    return ((steps + 1) * sum(map(math.prod, args[:states])) + sum(map(math.prod, terms)),)


def _prepare(node: Expr) -> Callable[..., Array]:
    """The choice rests on the node alone, since the two ways round differently and a seed must fix the draws."""
    loop = Recurrence.of(node)
    nodes = walk(loop.outputs)
    is_long = loop.condition is not None or loop.steps * len(nodes) > MAX_NUMPY_CALLS
    if (is_long or any(x.operation.body for x in nodes)) and (compiled := natively(node)) is not None:
        return compiled
    body, rest = Evaluator(loop.outputs, loop.inputs).batch_last, len(loop.states) + len(loop.items)

    def scan(*arrays: Array) -> Array:
        packed = np.zeros((node.size, max((x.shape[-1] for x in arrays), default=1)))
        parts, count = np.split(packed, loop.offsets[1:-1]), len(loop.states)
        histories = [part.reshape(loop.steps + 1, *x.shape, -1) for x, part in zip(loop.states, parts, strict=False)]
        order = slice(None, None, -1 if loop.is_reversed else 1)
        histories, sequences = [x[order] for x in histories], [x[order] for x in arrays[count:rest]]
        for history, first in zip(histories, arrays, strict=False):
            history[0] = first
        for t in range(loop.steps):
            new = body(*[x[t] for x in (*histories, *sequences)], *arrays[rest:])
            for history, value in zip(histories, new, strict=False):
                history[t + 1] = value
            for total, value in zip(parts[count:], new[count:], strict=True):
                total += value.reshape(-1, value.shape[-1])
        return packed

    def repeat(*arrays: Array) -> Array:
        states, is_running = arrays[:rest], np.ones(max(x.shape[-1] for x in arrays), bool)
        while is_running.any():
            *new, goes_on = body(*states, *arrays[rest:])
            states = tuple(np.where(is_running, a, b) for a, b in zip(new, states, strict=True))
            is_running = is_running & (goes_on != 0)
        return np.concatenate([x.reshape(-1, len(is_running)) for x in states])

    return scan if loop.condition is None else repeat


def _cost(node: Expr) -> float:
    loop = Recurrence.of(node)
    return (loop.steps or TYPICAL_REPEATS) * (STEP_COST + SCALAR_COST * cost(loop.outputs))


for _op, _derivative in (("scan", _pullbacks), ("repeat", None)):
    OPERATIONS[_op] = Operation(
        _shape,
        computed_by_preparing(_op),
        _prepare,
        pullbacks=_derivative,
        batched=one_at_a_time,
        domain=intervals.EMPTY,
        cost=_cost,
        body=lambda node: Recurrence.of(node).outputs,
    )
