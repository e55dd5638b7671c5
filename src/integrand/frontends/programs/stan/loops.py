"""Running a `for` loop: all its iterations at once if that changes nothing, else as a scan, else one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from ....runtime.errors import Error
from ..arrays import check_size
from .expressions import Evaluator
from .scans import Carried, FedByDraws, Irregular, NoLag, Trace
from .tree import For
from .values import INT, Batch, Value, integer
from .variables import READ, Conflict, Scratch, Unwritten, Variable, Watch

LEAST_SCANNED = 8  # a shorter recurrence is written out
LEAST_COMPILED = 500  # the same where all is numbers, and writing it out leaves nothing behind
MOST_POOLED = 64  # steps that are written out for a wide batch: each is vector code, and equal histories share it
PEELED = (1, 3, 12)  # how many first iterations, which may be unlike the rest, to run before trying a scan
MAX_SCRATCH = 5_000_000  # elements in all the copies of a variable


class _Inconclusive(Exception):
    """Running the iterations together failed, perhaps only because they ran together."""


def _numbers(tally: Variable, batch: Batch) -> Array:
    if not (x := tally.whole(batch).x).is_constant or np.isnan(x.value).any():
        raise _Inconclusive
    return np.broadcast_to(x.value, batch.size)


class Loop:
    """One run of a loop, whose counter takes `counts` values from `first` in each iteration of `batch`.

    `body(batch, counter)` runs iterations, and returns those that go on. None if all have stopped.
    """

    def __init__(
        self,
        machine: Evaluator,
        node: For,
        batch: Batch,
        first: Array,
        counts: Array,
        body: Callable[[Batch, Value], Batch | None],
    ) -> None:
        self.machine, self.node, self.batch, self.body = machine, node, batch, body
        self.first = Value(g.wrap(first), INT)
        self.counts = np.broadcast_to(counts, batch.size)
        self.assigned = [machine.variable(name) for name in node.assigned]

    def run(self) -> None:
        if self.counts.max() > 1 and not self.node.can_stop and self.node not in self.machine.sequential:
            try:
                if self._run_together():
                    return
                self.machine.sequential.add(self.node)
            except Unwritten as conflict:  # an outer loop objects, but perhaps an earlier iteration here would write it
                if conflict.variable.name not in self.node.assigned:
                    raise
        self._run_in_turn()

    @contextmanager
    def _standing_in(self, stand_ins: list[Variable]) -> Iterator[None]:
        self.machine.variables.update({variable.name: variable for variable in stand_ins})
        try:
            yield
        finally:
            self.machine.variables.update({variable.name: variable for variable in self.assigned})

    def _run_together(self) -> bool:
        check_size(self.counts.sum(dtype=float), "The iterations of this loop number")
        loop = Batch(self.batch, np.repeat(np.arange(self.batch.size), self.counts))
        tallies = [
            variable for variable in self.assigned if variable.type == INT and variable.name in self.node.counted
        ]
        return (bool(tallies) and self._run_with(loop, tallies)) or self._run_with(loop, [])

    def _run_with(self, loop: Batch, tallies: list[Variable]) -> bool:
        """Each iteration has its own copy of the tallies, and of any other variable that several overwrite."""
        overwritten: list[Variable] = []
        while True:
            try:
                self._attempt(loop, overwritten, self._starts_of(tallies, loop) if tallies else {})
                return True
            except Conflict as conflict:
                variable = conflict.variable
                if conflict.loop is not loop:
                    raise
                if not conflict.is_overwritten or variable.size * loop.size > MAX_SCRATCH:
                    return False
                overwritten.append(variable)
            except _Inconclusive:
                return False

    def _attempt(self, loop: Batch, overwritten: list[Variable], starts: dict[Variable, Array]) -> None:
        """`starts` has a guess at the value that each tally has as each iteration starts, and after the last."""
        scratch = [Scratch(variable, loop) for variable in overwritten]
        tallies = [Variable.holding(variable.name, integer(values[0]), loop) for variable, values in starts.items()]
        watches = [Watch(loop, x) for x in self.assigned if x not in overwritten and x not in starts]
        for watch in watches:
            watch.variable.watches.append(watch)
        try:
            with self.machine.undone_on_failure(self.assigned), self._standing_in([*scratch, *tallies]):
                self._run_all(loop)
                for variable in scratch:
                    variable.copy_back()
                for (original, (_, ends)), tally in zip(starts.items(), tallies, strict=True):
                    if np.any(_numbers(tally, loop) != ends):
                        raise _Inconclusive
                    ran = Batch(self.batch, np.flatnonzero(self.counts))
                    original.assign(integer(ends[self.counts.cumsum()[ran.origin] - 1].reshape(ran.shape)), ran)
        except Error:  # it may come of reading what an earlier iteration had yet to write
            if scratch or tallies or any(watch.last[READ].any() for watch in watches):
                raise _Inconclusive from None
            raise
        finally:
            for watch in watches:
                watch.variable.watches.remove(watch)

    def _starts_of(self, tallies: list[Variable], loop: Batch) -> dict[Variable, Array]:
        """For an int such as `position += size[k]`: a trial run shows what each iteration adds to it.

        The guesses are right if, in the real run, each iteration ends with the value that the next was given.
        """
        initial = [_numbers(variable, self.batch)[loop.origin] for variable in tallies]
        copies = [Variable.holding(x.name, integer(own), loop) for x, own in zip(tallies, initial, strict=True)]
        watching = {variable: variable.watches for variable in self.assigned}
        try:
            for variable in self.assigned:
                variable.watches = []
            with self.machine.undone_on_failure(self.assigned), self._standing_in(copies):
                self._run_all(loop)
                raise _Inconclusive  # so that it is undone
        except _Inconclusive:
            pass
        except (Error, Conflict):
            raise _Inconclusive from None
        finally:
            for variable, watches in watching.items():
                variable.watches = watches
        found, firsts = {}, (self.counts.cumsum() - self.counts)[loop.origin]
        for variable, own, copy in zip(tallies, initial, copies, strict=True):
            changes = _numbers(copy, loop) - own
            before = changes.cumsum() - changes
            found[variable] = own + before - before[firsts] + np.array([0 * changes, changes])
        return found

    def _run_all(self, loop: Batch) -> None:
        steps = np.arange(loop.size) - (self.counts.cumsum() - self.counts)[loop.origin]
        self.machine.spend(1)
        self.body(loop, Value(loop.inherit(self.first.x, 0, self.batch) + g.wrap(steps), INT))

    def _run_in_turn(self) -> None:
        live: Batch | None = self.batch
        machine, step, count = self.machine, 0, int(self.counts.max())
        is_wide = count <= min(MOST_POOLED, self.batch.size // 2) and machine.iteration_cost == 1
        can_scan = not self.node.can_stop and machine.trace is None and not is_wide
        least = LEAST_COMPILED if machine.is_numeric else LEAST_SCANNED
        while live and (live := live.where(g.wrap(self.counts[live.within(self.batch)] > step))):
            live = live.directly_under(self.batch)
            counter = live.inherit(self.first.x, 0, self.batch) + integer(step).x
            if can_scan and step in PEELED and count - step >= least and (end := self._scan(live, counter, step)):
                step = end
                continue
            if not self.node.can_stop and (step == PEELED[-1] or (self.node, PEELED[-1]) in machine.irregular):
                machine.spend((count - step) * machine.iteration_cost, is_forecast=True)
            machine.spend(machine.iteration_cost)
            live, step = self.body(live, Value(counter, INT)), step + 1

    def _scan(self, batch: Batch, counter: Expr, start: int) -> int | None:
        """From this step on. Returns the step that comes next. A variable with no fixed lag is carried whole."""
        machine, whole = self.machine, set[Variable]()
        terms, draws, end = len(machine.terms), len(machine.draws), int(self.counts.max())
        while (self.node, start) not in machine.irregular:
            machine.trace = trace = Trace(batch, np.minimum(self.counts[batch.within(self.batch)], end) - start)
            try:
                carried = [Carried(variable, trace, variable in whole) for variable in self.assigned]
                with machine.undone_on_failure(self.assigned), self._standing_in([*carried]):
                    self.body(batch, Value(counter + trace.step, INT))
                    closed = trace.close(carried, machine.terms[terms:], machine.draws[draws:])
                    machine.terms[terms:], machine.draws[draws:] = closed
                return end
            except FedByDraws:
                machine.irregular.update((self.node, step) for step in PEELED)
            except (Error, Irregular) as error:  # the program's own faults come again when it is written out
                is_last_chance = start == PEELED[-1] or trace.count < LEAST_SCANNED + PEELED[-1]
                variable = error.variable if isinstance(error, NoLag) and error.is_small else None
                if isinstance(error, NoLag) and error.is_at_end and end == self.counts.max():
                    end -= 1  # as when each step but the last writes ahead, for the next one
                elif variable and variable not in whole and (is_last_chance or variable.size < trace.count):
                    whole.add(variable)
                else:
                    machine.irregular.add((self.node, start))
            finally:
                machine.trace = None
        return None
