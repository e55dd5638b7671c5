"""The grammar of Stan's blocks, declarations and statements, old and new."""

from __future__ import annotations

from dataclasses import replace

from ..source import Place, Source
from ..syntax import Call
from . import tree as t
from . import tuples
from .expression_parser import PRECEDENCE, ExpressionParser, OpenLoop
from .tree import TYPES, Node, Statement, Type
from .tuples import Nested

BLOCKS = (
    "functions", "data", "transformed data", "parameters", "transformed parameters", "model", "generated quantities",
)  # fmt: skip
UNSUPPORTED_TYPES = ("complex", "complex_vector", "complex_row_vector", "complex_matrix")
_ASSIGNING = ("=", "+=", "-=", "*=", "/=", ".*=", "./=")
_TYPE_WORDS = {*TYPES, *UNSUPPORTED_TYPES, "array", "tuple"}


def parse(source: Source) -> t.Program:
    return _Parser(source).read()


class _Parser(ExpressionParser):
    def read(self) -> t.Program:
        remaining = list(BLOCKS)
        while self.kind != "end":
            place = self.place
            self.block = self.name("a block, such as data, parameters or model")
            self.block += f" {self.take()}" if self.block in ("transformed", "generated") else ""
            if self.block not in remaining:
                raise place.error(f"{self.block} cannot come here. The blocks are, in order: {', '.join(BLOCKS)}.")
            del remaining[: remaining.index(self.block) + 1]
            if self.block == "functions":
                self._functions()
            else:
                self.program.blocks[self.block] = (self._block(),) if self.block == "model" else self._statements()
        return self.program

    # Declarations.

    def _type_word(self) -> str:
        if self.token in UNSUPPORTED_TYPES:
            raise self.place.error(f"The type {self.token} is not supported. Use separate variables for its parts.")
        if self.token not in TYPES:
            raise self.unexpected("a type, such as real or vector")
        return self.take()

    def _dimensions(self) -> int:
        if not self.accept("["):
            return 0
        count = 1
        while self.accept(","):
            count += 1
        self.expect("]")
        return count

    def _unsized_type(self, outer: int = 0) -> Nested[Type]:
        self.descend()
        self.accept("data")
        arrays = outer + (self._dimensions() if self.accept("array") else 0)
        found: Nested[Type]
        if self.accept("tuple"):
            self.expect("(")
            found = self._list(lambda: self._unsized_type(arrays), ")")
        else:
            found = Type(TYPES[self._type_word()][0], arrays + self._dimensions())
        self.depth -= 1
        return found

    def _functions(self) -> None:
        """The bodies are passed over at first, since a function may call one that comes later."""
        self.expect("{")
        starts = []
        while not self.accept("}"):
            starts.append(self.start)
            self._function(is_read=False)
        end = self.start
        for start in starts:
            self.move_to(start)
            self._function(is_read=True)
        self.move_to(end)

    def _function(self, is_read: bool) -> None:
        parameters: dict[str, Type] = {}

        def parameter() -> None:
            type_, name = self._unsized_type(), self._new_name()
            self._declare(name, "", type_)
            parameters.update(tuples.leaves(type_, name))

        self.scopes.append({})
        returns = [] if self.accept("void") else self._unsized_type()
        place, self.function = self.place, self.name("the name of a function")
        self.expect("(")
        self._list(parameter, ")")
        overloads, self.returns[self.function] = self.program.functions.setdefault(self.function, []), returns
        if not is_read:
            self._pass_over_statement()
        elif not self.accept(";"):
            types = tuple(type_ for _, type_ in tuples.leaves(returns))
            overloads.append(t.Function(place, self.function, types, parameters, self._statement()))
        self.scopes.pop()

    def _pass_over_statement(self) -> None:
        place, depth = self.place, 0
        while self.kind != "end":
            depth += {"{": 1, "}": -1}.get(token := self.take(), 0)
            if depth <= 0 and token in "};":
                return
        raise place.error("This function is never closed. End it with }.")

    def _sizes(self) -> list[Node]:
        return self._list(self._expression, "]") if self.accept("[") else []

    def _bound(self) -> tuple[str, Node]:
        if self.token not in ("lower", "upper", "offset", "multiplier"):
            raise self.unexpected("lower, upper, offset or multiplier")
        word = self.take()
        self.expect("=")
        return word, self._binary(PRECEDENCE["+"])

    def _sized_type(self, outer: tuple[Node, ...] = ()) -> Nested[t.Declaration]:
        """As yet with no name. An offset is dropped: it changes a sampler's coordinates, and not the density."""
        outer += tuple(self._sizes()) if self.accept("array") else ()
        if self.accept("tuple"):
            self.expect("(")
            self.descend()
            members = self._list(lambda: self._sized_type(outer), ")")
            self.depth -= 1
            return members
        place, written = self.place, self._type_word()
        bounds = dict(self._list(self._bound, ">")) if self.accept("<") else {}
        (kind, counts), inner = TYPES[written], self._sizes()
        if len(inner) not in counts:
            raise place.error(f"{written} takes {counts[0]} sizes in brackets. An array is written array[n] real x.")
        if bounds and written != kind:
            raise place.error(f"{written} cannot have bounds. Remove them.")
        inner *= 2 if kind == "matrix" and len(inner) == 1 else 1
        lower, upper, multiplier = map(bounds.get, ("lower", "upper", "multiplier"))
        return t.Declaration(
            place, "", written, Type(kind, len(outer)), (*outer, *inner), lower, upper, multiplier, None
        )

    def _declarations(self) -> list[Statement]:
        structure, is_given = self._sized_type(), self.block in ("data", "parameters")

        def one() -> list[t.Declaration]:
            place, name, older = self.place, self._new_name(), self._sizes()
            self._declare(name, "" if is_given else self.block, structure)
            members = dict(tuples.leaves(structure, name))
            values = self._right_side(len(members)) if not is_given and self.accept("=") else [None] * len(members)
            return [
                replace(x, place=place, name=own, type=x.type.in_array(len(older)), sizes=(*older, *x.sizes), value=y)
                for (own, x), y in zip(members.items(), values, strict=True)
            ]

        if self.token == ";":
            raise self.unexpected("a name")
        return [declaration for declarations in self._list(one, ";") for declaration in declarations]

    def _right_side(self, count: int) -> tuple[Node, ...]:
        place = self.place
        if len(values := tuples.spliced(self._expression())) != count:
            raise place.error(f"The left side takes {count} values, but the right side gives {len(values)}.")
        return values

    # Statements.

    def _statements(self) -> tuple[Statement, ...]:
        place, statements = self.place, list[Statement]()
        self.expect("{")
        while not self.accept("}"):
            if self.kind == "end" or (self.token in ("parameters", "model") and self.following == "{"):
                raise place.error("This brace is never closed. Add a } where its block ends.")
            is_type = self.token in _TYPE_WORDS and not self._is_declared(self.token)  # as `array` once could be
            if is_type or (self.block in ("data", "parameters") and self.token != ";"):
                statements += self._declarations()
            else:
                statements.append(self._statement())
        return tuple(statements)

    def _block(self) -> t.Block:
        self.scopes.append({})
        block = t.Block(self.place, self._statements())
        self.scopes.pop()
        return block

    def _opens_an_array(self) -> bool:
        """As in `{a, b} ~ normal(0, 1);`. A block has a semicolon or an empty pair of braces before it closes."""
        depth, before = 1, "{"
        for place in range(self.end, len(self.tokens)):
            token = self.tokens[place][1]
            if token == ";" or (before, token) == ("{", "}"):
                return False
            depth, before = depth + (token == "{") - (token == "}"), token
            if not depth:
                return True
        return False

    def _statement(self) -> Statement:
        self.descend()
        place = self.place
        if self.token == "profile" and self.following == "(":
            self.take()
            self._message()
        statement: Statement
        if self.token == "{" and not self._opens_an_array():
            statement = self._block()
        elif self.accept("if"):
            statement = self._if(place)
        elif self.token in ("for", "while"):
            statement = self._loop(place)
        else:
            statement = t.Block(place, ()) if self.token == ";" else self._simple(place)
            self.expect(";")
        self.depth -= 1
        return statement

    def _if(self, place: Place) -> t.If:
        condition, then = self._bracketed(), self._statement()
        return t.If(place, condition, then, self._statement() if self.accept("else") else None)

    def _loop(self, place: Place) -> t.For | t.While:
        self.loops.append(loop := OpenLoop(len(self.scopes)))
        self.scopes.append({})
        statement: t.For | t.While
        if self.take() == "while":
            statement = t.While(place, self._bracketed(), self._statement())
        else:
            self.expect("(")
            counter = self._new_name()
            self.expect("in")
            first, last = self._expression(), self._expression() if self.accept(":") else None
            self.expect(")")
            self._declare(counter, "")
            body, counted = self._statement(), tuple(name for name, holds in loop.is_counted.items() if holds)
            statement = t.For(place, counter, first, last, body, tuple(loop.assigned), counted, loop.can_stop)
        self.scopes.pop()
        self.loops.pop()
        return statement

    def _message(self) -> str:
        self.expect("(")
        parts = self._list(lambda: self.take()[1:-1] if self.kind == "string" else self._expression(), ")")
        return "".join(part if isinstance(part, str) else "..." for part in parts)

    def _exit(self, place: Place) -> t.Exit:
        word = self.take()
        if not (self.block == "functions" if word == "return" else self.loops):
            raise place.error(f"{word} cannot be used outside a {'function' if word == 'return' else 'loop'}.")
        for loop in {"return": self.loops, "break": self.loops[-1:], "continue": []}[word]:
            loop.can_stop = True
        return t.Exit(place, word, tuples.spliced(self._expression()) if word == "return" and self.token != ";" else ())

    def _simple(self, place: Place) -> Statement:
        if self.token in ("break", "continue", "return"):
            return self._exit(place)
        if self.token in ("print", "reject", "fatal_error") and self.following == "(":
            word, message = self.take(), self._message()
            return t.Block(place, ()) if word == "print" else t.Reject(place, message)
        if self.token == "jacobian" and self.following == "+=" and not self._is_declared("jacobian"):
            self._require(place, "jacobian +=", ("transformed parameters",), ("_jacobian",))
            self.move_to(self.end + 1)
            return t.Increment(place, self._expression())
        if (self.token, self.following) in (("target", "+="), ("increment_log_prob", "(")):
            blocks = ("model",) if self.token == "target" else ("model", "transformed parameters")
            self._require(place, "target +=", blocks, ("_lp",))
            self.move_to(self.end + (self.following == "+="))
            return t.Increment(place, self._expression())
        if self.accept("lp__"):  # the oldest spelling, lp__ <- lp__ + x
            self._require(place, "lp__", ("model", "transformed parameters"), ("_lp",))
            for token in ("=", "lp__") if self.token == "=" else ("<", "-", "lp__"):
                self.expect(token, "Write target += x.")
            return t.Increment(place, self._expression())
        start = self.start
        if self.token == "(" or (self.kind == "name" and self.following != "("):
            target = self._postfix()
            if self.token in _ASSIGNING or (self.token, self.following) == ("<", "-"):
                return self._assignment(place, tuples.spliced(target))
            self.move_to(start)
        left = self._expression()
        if self.token == ";" and isinstance(left, Call) and left.name in self.program.functions:
            return t.Procedure(place, left)
        if not self.accept("~"):
            raise self.unexpected("'=' or '~'")
        return self._tilde(place, left)

    def _assignment(self, place: Place, targets: tuple[Node, ...]) -> t.Assignment | t.Unpacking:
        names, assignments = [*map(self._assigned_name, targets)], []
        if (operator := self.take()) == "<":
            self.take()
        for name, target, value in zip(names, targets, self._right_side(len(targets)), strict=True):
            assert isinstance(target, t.Name | t.Index)
            if self.loops and isinstance(target, t.Name):
                reads = (part.name for part in t.parts_of(value) if isinstance(part, t.Name))
                is_update = len(operator) > 1 or name in reads
                for loop in self.loops:
                    loop.is_counted[name] = loop.is_counted.get(name, True) and is_update
            assignments.append(t.Assignment(place, name, target, operator[:-1] or None, value))
        return assignments[0] if len(targets) == 1 else t.Unpacking(place, tuple(assignments))

    def _tilde(self, place: Place, left: Node) -> t.Tilde:
        self._require(place, "~", ("model",), ("_lp",))
        where, name = self.place, self.name("a distribution")
        self.expect("(")
        call = Call(where, name, tuples.spliced(left, *self._list(self._expression, ")")))
        self.program.distributions.append(call)
        low = high = None
        if self.accept("T"):
            self.expect("[")
            low = None if self.token == "," else self._expression()
            self.expect(",")
            high = None if self.token == "]" else self._expression()
            self.expect("]")
        return t.Tilde(place, call, (low, high))
