"""The grammar of Stan's expressions, and its rules on which names may be used or changed where."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from ..source import Place, Source
from ..syntax import Call, suggestion
from . import tree as t
from . import tuples
from .tokens import Tokens
from .tree import Node, Type
from .tuples import Nested

_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / % .* ./", "\\ %/%")
PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}

Item = TypeVar("Item")


@dataclass
class OpenLoop:
    depth: int  # of the scopes outside it
    assigned: dict[str, None] = field(default_factory=dict)
    is_counted: dict[str, bool] = field(default_factory=dict)
    can_stop: bool = False


class ExpressionParser(Tokens):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.program, self.block, self.function = t.Program(self.text), "", ""
        self.scopes: list[dict[str, str]] = [{}]  # for each name, the block that may change it
        self.loops: list[OpenLoop] = []
        self.structures: dict[str, object] = {}  # of each variable, as it was last declared
        self.returns: dict[str, Nested[Type]] = {}  # of each function

    def _list(self, item: Callable[[], Item], closing: str) -> list[Item]:
        items = [] if self.token == closing else [item()]
        while self.accept(","):
            items.append(item())
        self.expect(closing)
        return items

    # Names.

    def _is_declared(self, name: str) -> bool:
        return any(name in scope for scope in self.scopes)

    def _new_name(self) -> str:
        if self._is_declared(self.token):
            raise self.place.error(f"{self.token} is already declared. Give this one another name.")
        return self.name()

    def _declare(self, name: str, owner: str, structure: object = None) -> None:
        self.structures[name] = structure
        self.scopes[-1] |= dict.fromkeys([name, *tuples.names(structure, name)], owner)

    def _assigned_name(self, target: Node) -> str:
        while isinstance(target, t.Index):
            target = target.base
        if not isinstance(target, t.Name):
            raise target.place.error("Only a variable, or a part of one, can be assigned to.")
        depth = next((depth for depth, scope in enumerate(self.scopes) if target.name in scope), None)
        if depth is None or self.scopes[depth][target.name] != self.block:
            raise target.place.error(f"{target.name} cannot be changed here. Copy it into a new variable.")
        for loop in self.loops:
            if depth < loop.depth:
                loop.assigned[target.name] = None
        return target.name

    def _require(self, place: Place, what: str, blocks: tuple[str, ...], suffixes: tuple[str, ...]) -> None:
        if not (self.function.endswith(suffixes) if self.block == "functions" else self.block in blocks):
            where = f"{' or '.join(blocks)}, or in a function whose name ends in {suffixes[0]}"
            raise place.error(f"{what} cannot be used here. It belongs in {where}.")

    # Expressions.

    def _expression(self) -> Node:
        self.descend()
        node, place = self._binary(0), self.place
        if self.accept("?"):
            then = self._expression()
            self.expect(":")
            node = Call(place, "?:", (node, then, self._expression()))
        self.depth -= 1
        return node

    def _binary(self, least: int) -> Node:
        node = self._unary()
        while (level := PRECEDENCE.get(self.token, -1)) >= least:
            node = Call(self.place, self.take(), (node, self._binary(level + 1)))
            a, b = (f"{x.value:.0f}" if isinstance(x, t.Number) and x.is_integer else "" for x in node.arguments)
            if node.name == "/" and a and b and 0 < float(a) < float(b):
                note = f"{a} / {b} is 0, since it divides one int by another. For the fraction, write {a}.0 / {b}."
                self.program.notes.append(f"Line {node.place.line}: {note}")
        return node

    def _unary(self) -> Node:
        self.descend()
        if self.token in ("-", "+", "!"):
            node: Node = Call(self.place, f"unary {self.take()}", (self._unary(),))
        else:
            node = self._postfix()
            if self.token in ("^", ".^"):
                node = Call(self.place, self.take(), (node, self._unary()))
        self.depth -= 1
        return node

    def _postfix(self) -> Node:
        node = self._primary()
        while self.token in ("[", "'") or (self.token[:1] == "." and self.token[1:].isdigit()):
            place, token = self.place, self.take()
            if token == "'":
                node = Call(place, "unary '", (node,))
            elif token == "[":
                node = tuples.indexed(node, tuple(self._list(self._subscript, "]") or [t.Slice(None, None)]))
            else:
                node = tuples.member(place, node, int(token[1:9]))
        return node

    def _subscript(self) -> Node | t.Slice:
        first = None if self.token in (":", ",", "]") else self._expression()
        if not self.accept(":") and first is not None:
            return first
        return t.Slice(first, None if self.token in (",", "]") else self._expression())

    def _bracketed(self) -> Node:
        self.expect("(")
        place, nodes = self.place, [self._expression()]
        while self.accept(","):
            nodes += [] if self.token == ")" else [self._expression()]
            if self.accept(")"):
                return Call(place, "()", tuple(nodes))
        self.expect(")")
        return nodes[0]

    def _primary(self) -> Node:
        place = self.place
        if self.kind == "number":
            text = self.take().replace("_", "")
            return t.Number(place, float(text), text.isdigit())
        if self.token == "(":
            return self._bracketed()
        if self.accept("{"):
            return tuples.listed(place, self._list(self._expression, "}"))
        if self.accept("["):
            return Call(place, "[]", tuple(self._list(self._expression, "]")))
        name = self.name("an expression")
        if self.accept("("):
            return self._call(place, name)
        if self._is_declared(name):
            return tuples.written_out(place, self.structures[name], lambda own: t.Name(place, own), name)
        if t.normalised(name) not in self.program.functions:
            hint = suggestion(name, [other for scope in self.scopes for other in scope]) or " Declare it first."
            raise place.error(f"{name} is not declared.{hint}")
        return t.Name(place, name)

    def _call(self, place: Place, name: str) -> Node:
        if name.endswith("_rng"):
            self._require(place, name, ("generated quantities", "transformed data"), ("_rng",))
        if name.endswith("_lp") or name == "target":
            self._require(place, name, ("model", "transformed parameters"), ("_lp",))
        if name.endswith("_jacobian") and name not in self.program.functions:
            self._require(place, name, ("transformed parameters",), ("_jacobian",))
        for loop in self.loops if name in ("target", "get_lp") else ():
            loop.can_stop = True  # so that its iterations run in turn
        first = [] if self.token == ")" else [self._expression()]
        self.accept("|", ",")
        if name == "size" and first:  # of an array of tuples, that of any member
            first = [tuples.spliced(*first)[0]]
        arguments = tuples.spliced(*first, *self._list(self._expression, ")"))
        if name in tuples.BUILT_IN and name not in self.program.functions:
            return Call(place, "()", tuple(Call(place, own, arguments) for own in tuples.BUILT_IN[name]))
        self.program.calls.append(call := Call(place, name, arguments))
        if not isinstance(returns := self.returns.get(name), list) or not returns:
            return call
        names = tuples.names(returns)
        return tuples.written_out(place, returns, lambda own: t.Member(place, call, names.index(own)))
