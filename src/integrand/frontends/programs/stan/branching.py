"""Which data each statement is about, and which data decide whether it runs, from the program's text.

Under `if (y[n] > 0)`, a statement on `y[n]` is only a part of that datum's likelihood. It is fitted like any other, but
replicating its rows would give data that the model does not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from ..source import Place
from ..syntax import Call
from . import tree as t
from .library import SIZES
from .values import Term

_DENSITIES = ("_lpdf", "_lpmf", "_lcdf", "_lccdf", "_log")


@lru_cache(maxsize=8)
def branching_of(program: t.Program) -> Branching:
    return Branching(program)


class Branching:
    """Each set holds names of arrays in the data block. Variables of one name count as one, which errs towards more."""

    def __init__(self, program: t.Program) -> None:
        self.program = program
        self.roots = defaultdict(set, {x.name: {x.name} for x in program.declarations("data") if x.type.rank})
        self.about: dict[Place, set[str] | None] = {}  # by the place of a density. None if it is of a literal
        self.deciding: dict[Place, set[str]] = {}  # by the place of a density or a statement
        self._calling: dict[str, set[str]] = defaultdict(set)
        known = -1
        while known < (known := sum(map(len, (self._calling, *self.roots.values(), *self._calling.values())))):
            for block in ("transformed data", "transformed parameters", "model"):
                for statement in program.blocks.get(block, ()):
                    self._visit(statement, set())
            for name in [*self._calling]:
                for function in program.functions[name]:
                    self._visit(function.body, self._calling[name])

    def modelled(self) -> set[str]:
        return {name for names in self.about.values() for name in names or ()}

    def is_partial(self, own: Sequence[Term], others: Sequence[Term]) -> bool:
        """Whether terms are of literals, or their own data choose between them and some of the others."""
        about = [self.about.get(term.place, set()) for term in own]
        chosen = {name for term, names in zip(own, about, strict=True) for name in (names or set()) & self._of(term)}
        return None in about or any(chosen & self._of(term) for term in others)

    def _of(self, term: Term) -> set[str]:
        return self.deciding.get(term.place, set())

    def _visit(self, statement: t.Statement | None, deciding: set[str]) -> set[str]:
        """Returns what decides whether it ends early."""
        match statement:
            case t.Block(_, statements):
                stopping = set[str]()
                for inner in statements:
                    stopping |= self._visit(inner, deciding | stopping)
                return stopping
            case t.If(_, condition, then, otherwise):
                deciding = deciding | self._read(condition, deciding)
                return self._visit(then, deciding) | self._visit(otherwise, deciding)
            case t.While(_, condition, body):
                return self._visit(body, deciding | self._read(condition, deciding))
            case t.For(_, counter, first, last, body):
                if last is None:
                    self.roots[counter] |= self._read(first, deciding)
                return self._visit(body, deciding | (self._read((first, last), deciding) if last else set()))
            case t.Unpacking(_, assignments):
                self._visit(t.Block(statement.place, assignments), deciding)
            case t.Declaration(name=name, value=value) | t.Assignment(name=name, value=value):
                self.roots[name] |= self._read(value, deciding) | (deciding if value else set())
            case t.Tilde(place, call):
                self._read(call, deciding)
                self._note(place, call, deciding)
            case t.Increment(place, value) | t.Procedure(place, value):
                self._read(value, deciding)
                self.deciding[place] = deciding
            case t.Exit(_, _, values):
                self._read(values, deciding)
                return deciding
        return set()

    def _read(self, whole: object, deciding: set[str]) -> set[str]:
        found, sized = set[str](), set[object]()
        for part in t.parts_of(whole):
            if isinstance(part, t.Name) and part not in sized:
                found |= self.roots[part.name]
            elif isinstance(part, Call):
                sized.update(part.arguments if part.name in SIZES else ())
                if (name := t.normalised(part.name)).endswith(_DENSITIES) and part.arguments:
                    self._note(part.place, part, deciding)
                for function in self.program.functions.get(name, ()):
                    self._calling[name] |= deciding
                    for parameter, argument in zip(function.parameters, part.arguments, strict=False):
                        self.roots[parameter] |= self._named(argument)
        return found

    def _named(self, node: t.Node) -> set[str]:
        """The data behind a value, without those behind its subscripts."""
        while isinstance(node, t.Index):
            node = node.base
        return {name for part in t.parts_of(node) if isinstance(part, t.Name) for name in self.roots[part.name]}

    def _note(self, place: Place, call: Call, deciding: set[str]) -> None:
        left = call.arguments[0]
        self.about[place] = None if isinstance(left, t.Number) else self._named(left)
        self.deciding[place] = deciding
