"""The syntax of BUGS, in its WinBUGS, OpenBUGS and JAGS dialects.

It is read by hand, by precedence climbing, since importing a parser library and building its tables takes as long as
a whole small fit from a cold start.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..source import Scanner, Source
from ..syntax import Call, Number
from .tree import Assignment, Draw, Ends, Loop, Node, Range, Reference, Relation

MAX_CHARACTERS = 1_000_000
MAX_SUBSCRIPTS = 12  # and loops in a nest; NumPy has 32 axes for both

HEADING_REMEDY = "A program is model { ... }, after any var and data blocks."
INVERSE_LINKS = {"log": "exp", "logit": "ilogit", "probit": "phi", "cloglog": "icloglog"}
SPELLINGS = {"**": "^", "&": "&&", "|": "||"}
NEGATION, COMPARISON, RANGE, SIGN = 3, 4, 5, 9
PRECEDENCE = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON),
    ":": RANGE,  # as in WinBUGS, 1:n-1 ends at n - 1
    **dict.fromkeys(("+", "-"), 6),
    **dict.fromkeys(("*", "/"), 7),
    **dict.fromkeys(("%*%", "%%", "%/%"), 8),
    "^": 10,
}


@dataclass
class Program:
    model: list[Relation] = field(default_factory=list)
    data: list[Relation] = field(default_factory=list)  # JAGS's data block
    declarations: list[Reference] = field(default_factory=list)  # with the sizes as subscripts
    notes: list[str] = field(default_factory=list)


def parse(source: Source) -> Program:
    return _Parser(source).program()


class _Parser(Scanner):
    def program(self) -> Program:
        if len(self.source.text) > MAX_CHARACTERS:
            raise self.place.error(f"The program is past the limit of {MAX_CHARACTERS:,} characters. Use loops.")
        self.found = found = Program()
        self.enclosed: Node | None = None  # the latest expression in brackets
        if self.accept("var"):
            found.declarations.append(self.reference())
            while self.accept(","):
                found.declarations.append(self.reference())
            self.accept(";")
        if self.accept("data"):
            found.data = self.block(())
        if self.token != "{":
            self.heading()
        found.model = self.block(())
        self.accept(";")
        if self.kind != "end":
            raise self.unexpected("nothing after the model", "Check the braces, and give data and starts separately.")
        return found

    def heading(self) -> None:
        """`model`, perhaps with a title, or the R function in which R2jags and R2WinBUGS take a program."""
        if self.kind == "name" and self.following in ("<-", "="):
            self.take()
            self.take()
            for token in ("function", "(", ")"):
                self.expect(token, HEADING_REMEDY)
            return
        if not self.accept("Model", "MODEL"):
            self.expect("model", HEADING_REMEDY)
        if self.kind == "name" and self.following in (";", "{"):
            self.take()
        self.accept(";")

    def block(self, loops: tuple[Loop, ...]) -> list[Relation]:
        place, relations = self.place, []
        self.expect("{")
        self.descend()
        while not self.accept("}"):
            if self.kind == "end":
                raise place.error("This brace is never closed. Add a } where its block ends.")
            relations += self.statement(loops)
        self.depth -= 1
        return relations

    def statement(self, loops: tuple[Loop, ...]) -> list[Relation]:
        place = self.place
        if self.accept(";"):
            return []
        if self.token == "{":
            return self.block(loops)
        if self.token == "for" and self.following == "(":
            return self.loop(loops)
        if self.kind == "name" and self.following == "(":
            if (link := self.take()) not in INVERSE_LINKS:
                remedy = "Use step or ifelse." if link == "if" else "The links are log, logit, probit and cloglog."
                raise place.error(f"{link}(...) is not supported at the start of a relation. {remedy}")
            self.expect("(")
            target = self.reference()
            self.expect(")")
            self.arrow("'<-'", "Only a logical relation may have a link on its left.")
            return [Assignment(loops, target, Call(place, INVERSE_LINKS[link], (self.expression(),)))]
        target = self.reference("a relation or a loop")
        if self.accept("~"):
            return [self.draw(loops, target)]
        self.arrow("'~' or '<-'", "If this is a comment, start it with #.")
        return [Assignment(loops, target, self.expression())]

    def arrow(self, wanted: str, remedy: str) -> None:
        if self.token == "<" and self.following == "-":  # as typeset
            self.take()
            self.take()
        elif not self.accept("<-", "="):
            raise self.unexpected(wanted, remedy)

    def loop(self, loops: tuple[Loop, ...]) -> list[Relation]:
        if len(loops) == MAX_SUBSCRIPTS:
            raise self.place.error(f"These loops are nested past the limit of {MAX_SUBSCRIPTS}.")
        self.take()
        self.expect("(")
        counter = self.name("the name of a counter")
        self.expect("in")
        values = self.expression()
        self.expect(")")
        return self.statement((*loops, Loop(counter, values)))

    def draw(self, loops: tuple[Loop, ...], target: Reference) -> Draw:
        place, name = self.place, self.name("a distribution")
        draw = Draw(loops, target, Call(place, name, self.arguments() if self.token == "(" else ()))
        self.accept("%_%")  # how R2WinBUGS hides I() from R
        while self.token in ("T", "C", "I") and self.following == "(":
            place, kind = self.place, "truncation" if self.take() == "T" else "censoring"
            if any(getattr(draw, kind)):
                raise place.error(f"This relation has its {kind} already. Give both ends in one pair of brackets.")
            ends = self.ends()
            draw = replace(draw, truncation=ends) if kind == "truncation" else replace(draw, censoring=ends)
        return draw

    def ends(self) -> Ends:
        self.expect("(")
        low = None if self.token == "," else self.expression()
        self.expect(",", "Write both ends, either of which may be empty, as in T(0,).")
        high = None if self.token == ")" else self.expression()
        self.expect(")")
        return low, high

    def reference(self, wanted: str = "a name") -> Reference:
        place, name = self.place, self.name(wanted)
        subscripts: list[Node | None] = []
        if self.accept("["):
            while not subscripts or self.accept(","):
                subscripts.append(None if self.token in (",", "]") else self.expression())
            self.expect("]")
        if len(subscripts) > MAX_SUBSCRIPTS:
            raise place.error(f"{name} has more than the limit of {MAX_SUBSCRIPTS} subscripts.")
        return Reference(place, name, tuple(subscripts))

    def arguments(self) -> tuple[Node, ...]:
        self.expect("(")
        found: list[Node] = []
        while self.accept(",") if found else self.token != ")":
            found.append(self.expression())
        if self.token == "=":
            raise self.place.error(
                "Named arguments are not supported. Give them in order, as in dnorm(mean, precision)."
            )
        self.expect(")")
        return tuple(found)

    def expression(self, weakest: int = 0) -> Node:
        self.descend()
        left = self.operand()
        while PRECEDENCE.get(symbol := SPELLINGS.get(self.token, self.token), 0) > weakest:
            place, is_bare = self.place, self.is_bare(left)
            self.take()
            right = self.expression(SIGN if symbol == "^" else PRECEDENCE[symbol])
            if symbol != ":":
                left = Call(place, symbol, (left, right))
            elif isinstance(left, Range):
                raise place.error("A range has two ends. Use brackets to show what is meant.")
            else:
                left = Range(left.place, left, right)
                if (is_bare or self.is_bare(right)) and not self.found.notes:
                    self.found.notes.append(
                        f"Line {place.line}: a range like 1:n-1 was read as 1:(n-1), as in WinBUGS and unlike JAGS 4."
                    )
        self.depth -= 1
        return left

    def is_bare(self, node: Node) -> bool:
        """Whether the node that was just read is arithmetic, outside brackets, that R would not bind to a range."""
        return isinstance(node, Call) and RANGE < PRECEDENCE.get(node.name, 0) < SIGN and node is not self.enclosed

    def operand(self) -> Node:
        place = self.place
        if self.kind == "number":
            return Number(place, self.number())
        if self.token in ("-", "+", "!"):
            symbol = self.take()
            inner = self.expression(NEGATION if symbol == "!" else SIGN)
            return inner if symbol == "+" else Call(place, f"unary {symbol}", (inner,))
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            self.enclosed = inner
            return inner
        if self.kind == "name" and self.following == "(":
            return Call(place, self.take(), self.arguments())
        return self.reference("a number, a name or a bracket")
