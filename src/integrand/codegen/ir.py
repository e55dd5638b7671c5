"""LLVM IR as text, written through values with arithmetic operators so that formulas read as formulas."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

DOUBLE, INT, INT32, TRUTH, POINTER = "double", "i64", "i32", "i1", "ptr"


def _type(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


def _operator(on_doubles: str, on_integers: str, swap: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        opcode = on_doubles if self.element == DOUBLE else on_integers
        return self.code.pure(TRUTH if "cmp" in opcode else self.element, self.width, f"{opcode} {a}, {b.name}")

    return method


class Value:
    """A register or a constant: a scalar if its width is 1, otherwise a vector. Python numbers mix with it."""

    __slots__ = ("code", "element", "name", "width")

    def __init__(self, code: Function, element: str, width: int, name: str) -> None:
        self.code, self.element, self.width, self.name = code, element, width, name

    # A product may contract into a sum. No other liberty is taken with IEEE arithmetic.
    __add__ = __radd__ = _operator("fadd contract", "add")
    __mul__ = __rmul__ = _operator("fmul contract", "mul")
    __sub__, __rsub__ = _operator("fsub contract", "sub"), _operator("fsub contract", "sub", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv"), _operator("fdiv", "sdiv", swap=True)
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ogt", "icmp sgt")
    __le__, __ge__ = _operator("fcmp ole", "icmp sle"), _operator("fcmp oge", "icmp sge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return _type(self.element, self.width)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.code.constant(other, self.element, self.width)

    def __invert__(self) -> Value:
        return self ^ 1

    def __neg__(self) -> Value:
        negated = self.code.pure(DOUBLE, self.width, f"fneg {self}")
        self.code.unsigned[negated.name] = self.code.unsigned.get(self.name, self)
        return negated

    def __abs__(self) -> Value:
        """x and -x have one absolute value, so that even functions of them are computed once."""
        return self.code.unsigned.get(self.name, self).intrinsic("fabs")

    def intrinsic(self, name: str) -> Value:
        return self.code.call(f"llvm.{name}.{f'v{self.width}' * (self.width > 1)}f64", self)

    def cast(self, opcode: str, element: str) -> Value:
        return self.code.pure(element, self.width, f"{opcode} {self} to {_type(element, self.width)}")

    def reinterpret(self) -> Value:
        """The bits of a double, or the double with these bits."""
        return self.cast("bitcast", INT if self.element == DOUBLE else DOUBLE)

    def as_number(self) -> Value:
        number = select(self, 1.0, 0.0)
        self.code.truths[number.name] = self
        return number

    def as_truth(self) -> Value:
        return self.code.truths.get(self.name) or self.differs(0)

    def any(self) -> Value:
        packed = f"i{self.width}"
        return self if self.width == 1 else self.code.pure(packed, 1, f"bitcast {self} to {packed}").differs(0)

    def lane(self, number: int) -> Value:
        return self if self.width == 1 else self.code.pure(self.element, 1, f"extractelement {self}, i32 {number}")

    def shuffle(self, lanes: Sequence[int]) -> Value:
        if len(lanes) == 1:
            return self.lane(lanes[0])
        order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.code.pure(self.element, len(lanes), f"shufflevector {self}, {self.type} poison, {order}")

    def halves(self) -> tuple[Value, Value]:
        return self.shuffle(range(self.width // 2)), self.shuffle(range(self.width // 2, self.width))

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        return self if self.width == 1 else combine(*self.halves()).reduce(combine)

    def splat(self, width: int) -> Value:
        return self if width == 1 else vector([self], width).shuffle([0] * width)

    def at(self, index: Value | int, element: str = DOUBLE) -> Value:
        """This pointer, moved on by a number of elements."""
        offset = index if isinstance(index, Value) else f"i64 {index}"
        return self.code.pure(POINTER, 1, f"getelementptr {element}, {self}, {offset}")

    def load(self, element: str = DOUBLE, width: int = 1) -> Value:
        return self.code.assign(element, width, f"load {_type(element, width)}, {self}, align 4")

    def store(self, value: Value) -> None:
        self.code.lines.append(f"store {value}, {self}, align 4")


def select(condition: Value, a: Value | float, b: Value | float) -> Value:
    model = b if isinstance(b, Value) else condition.code.constant(b, DOUBLE, condition.width)
    model = a if isinstance(a, Value) else model
    return model.code.pure(model.element, model.width, f"select {condition}, {model.like(a)}, {model.like(b)}")


def vector(lanes: Sequence[Value], width: int) -> Value:
    """Scalars as the first lanes of a vector."""
    if width == 1:
        return lanes[0]
    result = Value(lanes[0].code, lanes[0].element, width, "poison")
    for number, lane in enumerate(lanes):
        result = lane.code.pure(lane.element, width, f"insertelement {result}, {lane}, i32 {number}")
    return result


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*declared, *map(str, self.functions.values())])


class Function:
    """A function being written. An instruction without side effects is written once, however often it is asked for."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[tuple[str, int]], returns: str = "void", linkage: str = ""
    ) -> None:
        module.functions[name] = self
        self.module = module
        self.parameters = [Value(self, *kind, f"%p{number}") for number, kind in enumerate(parameters)]
        self.lines = [f"define {linkage} {returns} @{name}({', '.join(map(str, self.parameters))}) nounwind {{"]
        self.reserved: list[str] = []
        self.known: dict[str, Value] = {}
        self.unsigned: dict[str, Value] = {}  # what each negated value was
        self.truths: dict[str, Value] = {}  # the condition behind each number that stands for one
        self._begin("entry")

    def constant(self, number: float, element: str = INT, width: int = 1) -> Value:
        text = f"0x{struct.pack('>d', number).hex()}" if element == DOUBLE else str(int(number))
        return Value(self, element, width, text if width == 1 else f"splat ({element} {text})")

    def look_up(self, name: str, table: Sequence[float], index: Value) -> Value:
        """Elements of a table of constants, which the module holds once."""
        if name not in self.module.declarations:
            entries = ", ".join(str(self.constant(x, DOUBLE)) for x in table)
            self.module.declarations[name] = f"@{name} = private constant [{len(table)} x double] [{entries}]"
        start = Value(self, POINTER, 1, f"@{name}")
        return vector([start.at(index.lane(lane)).load() for lane in range(index.width)], index.width)

    def is_inside(self, start: Value, length: Value, width: int) -> Value:
        """Which lanes of a vector that begins at `start` lie before the end of a row."""
        lanes = f"<{', '.join(f'i64 {lane}' for lane in range(width))}>" if width > 1 else "0"
        return Value(self, INT, width, lanes) < (length - start).splat(width)

    def assign(self, element: str, width: int, instruction: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, element, width, name)

    def pure(self, element: str, width: int, instruction: str) -> Value:
        if instruction not in self.known:
            self.known[instruction] = self.assign(element, width, instruction)
        return self.known[instruction]

    def call(self, name: str, *args: Value) -> Value:
        """Call a function without side effects, whose result has the type of its first argument."""
        first = args[0]
        self.module.declarations[name] = f"declare {first.type} @{name}({', '.join(x.type for x in args)})"
        return self.pure(first.element, first.width, f"call {first.type} @{name}({', '.join(map(str, args))})")

    def run(self, callee: str | Value, *args: Value) -> None:
        """Call a function, by name or by pointer, for its side effects."""
        if isinstance(callee, str) and callee not in self.module.functions:
            self.module.declarations[callee] = f"declare void @{callee}({', '.join(x.type for x in args)})"
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        self.lines.append(f"call void {target}({', '.join(map(str, args))})")

    def on_stack(self, value: Value) -> Value:
        pointer = self.assign(POINTER, 1, f"alloca {value.type}")
        pointer.store(value)
        return pointer

    def stack_array(self, size: int) -> Value:
        """Room for some doubles, reserved once on entry however often this line runs."""
        name = f"%s{len(self.reserved)}"
        self.reserved.append(f"{name} = alloca double, i64 {size}")
        return Value(self, POINTER, 1, name)

    def __str__(self) -> str:
        return "\n".join([*self.lines[:2], *self.reserved, *self.lines[2:], "}"])

    def finish(self, result: Value | None = None) -> None:
        self.lines.append(f"ret {result or 'void'}")

    def _begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label

    def loop(
        self, stop: Value, body: Callable[..., Sequence[Value] | None], *initial: Value, step: int = 1
    ) -> list[Value]:
        """For i in range(0, stop, step): `carried = body(i, *carried)`. Gives the last values carried."""
        label, before, outside = f"loop{len(self.lines)}", self._block, dict(self.known)
        self.lines.append(f"br {stop > 0}, label %{label}, label %{label}.end")

        def counted(i: Value, *carried: Value) -> list[Value]:
            return [i + step, *(body(i, *carried) or ()), i + step < stop]

        following, last = self._iterate(label, counted, [self.constant(0), *initial])
        self.known = outside
        return [self._join(x, before, y, last) for x, y in zip(initial, following[1:], strict=True)]

    def repeat(self, body: Callable[..., list[Value]], *initial: Value) -> list[Value]:
        """`*carried, goes_on = body(*carried)`, until it does not go on. Gives the last values carried."""
        label = f"loop{len(self.lines)}"
        self.lines.append(f"br label %{label}")
        return self._iterate(label, body, initial)[0]

    def _iterate(
        self, label: str, body: Callable[..., list[Value]], starts: Sequence[Value]
    ) -> tuple[list[Value], str]:
        before = self._block
        self._begin(label)
        first_phi = len(self.lines)
        carried = [self.assign(x.element, x.width, f"phi {x.type} [{x.name}, %{before}]") for x in starts]
        *following, goes_on = body(*carried)
        last = self._block
        for line, x in enumerate(following, first_phi):
            self.lines[line] += f", [{x.name}, %{last}]"
        self.lines.append(f"br {goes_on}, label %{label}, label %{label}.end")
        self._begin(f"{label}.end")
        return following, last

    def patch(self, condition: Value, usual: Value, rare: Callable[[], Value]) -> Value:
        """`select(condition, rare(), usual)`, which skips the work of `rare` unless some lane needs it."""
        label, before = f"rare{len(self.lines)}", self._block
        self.lines.append(f"br {condition.any()}, label %{label}, label %{label}.end")
        outside = dict(self.known)
        self._begin(label)
        patched, last = select(condition, rare(), usual), self._block
        self.lines.append(f"br label %{label}.end")
        self._begin(f"{label}.end")
        self.known = outside
        return self._join(usual, before, patched, last)

    def _join(self, a: Value, from_a: str, b: Value, from_b: str) -> Value:
        return self.assign(a.element, a.width, f"phi {a.type} [{a.name}, %{from_a}], [{b.name}, %{from_b}]")


def outlined(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Write a long formula once in a module, as a function to call. Any attributes come before its values."""

    def call(*given: object) -> Value:
        attrs, args = [x for x in given if not isinstance(x, Value)], [x for x in given if isinstance(x, Value)]
        code = args[0].code
        name = ".".join(map(str, [formula.__name__, *attrs, args[0].width]))
        if name not in code.module.functions:
            body = Function(code.module, name, [(x.element, x.width) for x in args], args[0].type, "internal")
            body.finish(formula(*attrs, *body.parameters))
        return code.call(name, *args)

    return call
