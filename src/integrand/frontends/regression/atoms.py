"""The columns and calls of a formula. Calls are read as syntax trees and looked up in tables, never run as Python."""

from __future__ import annotations

import ast
import json
import re
from dataclasses import field
from typing import Any

import numpy as np

from ...graph import Array
from ...runtime.errors import DataError, ModelError, listed
from ...runtime.frozen import frozen
from ...tables.labels import suggestion
from ...tables.table import Column, Table
from .bases import LEARNERS, State

MAX_NODES = 300  # in the syntax tree of one call
MAX_VALUE = 1e50  # squares of products of such numbers still fit in a float

ELEMENTWISE: dict[str, np.ufunc] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in "log log2 log10 log1p exp sqrt abs square floor sin cos tan".split()},  # noqa: SIM905
}
CODINGS = {"C": "Treatment", "factor": "Treatment", "T": "Treatment", "S": "Sum"}
OTHER_SMOOTHS = ("te", "ti", "t2", "lo")  # of R's additive models
R_TRUTH = {"TRUE": True, "T": True, "FALSE": False, "F": False}
RESPELT = {"^": "**", "as.factor": "factor"}  # what Python's parser would misread
FIELDS = ("icar", "bym2")
# Calls that are whole terms: how many columns each takes, and its options. Those in COLUMN_OPTIONS name columns too.
WHOLE_TERMS = {
    "s": ((1, 2), ("by", "k", "bs")), "gp": ((1, 2), ("by", "k")), "mo": ((1,), ()), "mi": ((1,), ()),
    "strata": ((1,), ()), "ar": ((0, 1, 2), ("time", "gr", "p")),
}  # fmt: skip
COLUMN_OPTIONS = ("by", "time", "gr")
LEFT_SIDES = ("Surv", "censored", "truncated", "weighted", "se", "cbind")
OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power,
    ast.Mod: np.mod, ast.FloorDiv: np.floor_divide, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal, ast.Eq: np.equal,
    ast.NotEq: np.not_equal, ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or,
}  # fmt: skip

_NAME = r"[^\W\d][\w.]*+"
_NOT_A_COLUMN = rf"""'[^']*'|"[^"]*"|\.?\d[\d.]*([eE][-+]?\d+)?|(True|False|None)\b|{_NAME}(?=\s*(\(|=(?!=)))"""
_PIECES = re.compile(rf"(?P<kept>{_NOT_A_COLUMN})|`(?P<quoted>[^`]+)`|(?P<bare>{_NAME})|\^")


@frozen
class Atom:
    """A column, or a call on columns."""

    name: str
    tree: Any = field(compare=False)

    @classmethod
    def of(cls, tree: ast.expr) -> Atom:
        return cls(ast.unparse(tree), tree)

    @property
    def callee(self) -> str | None:
        return _callee(self.tree)

    @property
    def is_transformed(self) -> bool:
        """Whether its values are computed from the table's, and are not a column's own."""
        return not isinstance(self.tree, ast.Name) and self.callee not in CODINGS

    @property
    def inner(self) -> Atom:
        """What a factor or a spatial term takes its levels from."""
        return Atom.of(self.tree.args[0]) if self.callee in (*CODINGS, *FIELDS) else self

    def arguments(self, count: int) -> list[Atom]:
        if len(self.tree.args) != count or self.tree.keywords:
            raise ModelError(f"{self.callee}() takes {count} argument{'s' * (count > 1)}, but it is given {self.name}.")
        return [Atom.of(argument) for argument in self.tree.args]

    def inputs(self) -> tuple[list[Atom], dict[str, Any]]:
        """Of one of the WHOLE_TERMS: its columns, and its options."""
        counts, keywords = WHOLE_TERMS[str(self.callee)]
        if len(self.tree.args) not in counts or any(keyword.arg not in keywords for keyword in self.tree.keywords):
            options = f", and the options {listed(keywords)}" * bool(keywords)
            raise ModelError(
                f"{self.callee}() takes up to {max(counts)} column(s){options}, but it is given {self.name}."
            )
        options_given = {k.arg: (Atom.of if k.arg in COLUMN_OPTIONS else _literal)(k.value) for k in self.tree.keywords}
        return list(map(Atom.of, self.tree.args)), options_given

    def input_atoms(self) -> list[Atom]:
        """The columns of `inputs`, with those among its options."""
        columns, options = self.inputs()
        return [*columns, *(value for value in options.values() if isinstance(value, Atom))]

    def time_and_series(self) -> tuple[Atom | None, Atom | None]:
        """Of ar()."""
        inputs, options = self.inputs()
        time, series, *_ = *inputs, None, None
        return options.get("time", time), options.get("gr", series)

    def compared_with_text(self) -> list[str]:
        """The columns of comparisons such as `code == '12.10'`."""
        comparisons = [node for node in ast.walk(self.tree) if isinstance(node, ast.Compare)]
        return [ast.unparse(x.left) for x in comparisons if isinstance(getattr(x.comparators[0], "value", None), str)]

    def columns(self) -> list[str]:
        """The names that it reads. Raises unless all of it is on the lists above."""
        if self.callee in CODINGS:
            _coding(self.tree)
            return _columns(self.tree.args[0])
        return _columns(self.tree)


def read_call(text: str) -> Atom:
    """Names are hidden from Python's parser, so that `yield`, `Sepal.Length` and quoted ones are columns too."""
    names: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        if (name := match["quoted"] or match["bare"]) is None:
            return RESPELT.get(match[0], match[0])
        names[f"_{len(names)}"] = name
        return f"_{len(names) - 1}"

    try:
        tree = ast.parse(_PIECES.sub(hide, text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ModelError(f"Cannot read {text!r} in the formula. Check its brackets, commas and operators.") from None
    if len(nodes := list(ast.walk(tree))) > MAX_NODES:
        raise ModelError(f"The call {text[:30]}... is too long. Compute it as a column of the table.")
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    if any(map(_compares_bare_logic, nodes)):
        raise ModelError(
            f"In {text}, & and | would be applied before the comparison. Put brackets round each comparison, as in "
            "I((x > 0) & (z < 5))."
        )
    return Atom.of(tree)


def _compares_bare_logic(node: ast.AST) -> bool:
    """Python reads `x > 0 & z` as `x > (0 & z)`, and R as `(x > 0) & z`. Brackets show as a gap at either end."""
    return isinstance(node, ast.Compare) and any(
        isinstance(side, ast.BinOp)
        and isinstance(side.op, ast.BitAnd | ast.BitOr)
        and (side.col_offset == node.col_offset or side.end_col_offset == node.end_col_offset or len(node.ops) > 1)
        for side in (node.left, *node.comparators)
    )


def _callee(node: ast.AST) -> str | None:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else None


def _columns(node: ast.expr) -> list[str]:
    match node:
        case ast.Name(id="np.pi") | ast.Constant(value=int() | float()):
            return []
        case ast.Name():
            return [node.id]
        case ast.Compare(left=ast.Name(), ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=str())]):
            return [node.left.id]  # type: ignore[attr-defined]
        case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]) if (
            type(op) in OPERATORS
        ):
            return _columns(a) + _columns(b)
        case ast.UnaryOp() if type(node.op) in OPERATORS:
            return _columns(node.operand)
        case ast.Call() if _callee(node) in ELEMENTWISE:
            return _columns(Atom.of(node).arguments(1)[0].tree)
        case ast.Call(args=[first, *_]) if _callee(node) in LEARNERS:
            _options(node)
            return _columns(first)
        case ast.Call() if _callee(node) in OTHER_SMOOTHS:
            raise ModelError(f"There is no smooth like {ast.unparse(node)}. Write s(x), s(x, by=g) or s(x, z).")
        case ast.Call() if _callee(node) in (*WHOLE_TERMS, *LEFT_SIDES):
            place = "the left side of the formula" if _callee(node) in LEFT_SIDES else "a term of its own, added with +"
            raise ModelError(f"{ast.unparse(node)} must be {place}.")
        case ast.Call() if _callee(node) not in (known := [*ELEMENTWISE, *LEARNERS, *CODINGS]):
            hint = suggestion(_callee(node) or "", [*known, *WHOLE_TERMS, *LEFT_SIDES], "functions")
            raise ModelError(f"A formula cannot call {_callee(node)}() here. {hint} Compute others as columns.")
    raise ModelError(f"A formula cannot hold {ast.unparse(node)} here. Compute it as a column of the table.")


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name) and node.id in R_TRUTH:
        return R_TRUTH[node.id]
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise ModelError(
            f"An option is {ast.unparse(node)}, but it must be a number, a quoted text or a list."
        ) from None


def _options(call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
    return [_literal(node) for node in call.args[1:]], {str(k.arg): _literal(k.value) for k in call.keywords}


@frozen
class Coding:
    contrast: str = "Treatment"
    reference: str | float | None = None  # the level that has no coefficient of its own
    levels: list[str | float] | None = None


def _coding(call: ast.Call) -> Coding:
    """C(g), C(g, Treatment("b")), C(g, Sum), C(g, levels=[...]), C(g, distinct=True), T(g, "b") and S(g)."""
    contrast, reference, levels = CODINGS[str(_callee(call))], None, None
    if not call.args:
        raise ModelError(f"{ast.unparse(call)} needs a column.")
    for key, node in [*((None, node) for node in call.args[1:]), *((k.arg, k.value) for k in call.keywords)]:
        if (name := _callee(node) or ast.unparse(node)) in CODINGS.values():
            given = [*node.args, *(k.value for k in node.keywords)] if isinstance(node, ast.Call) else []
            contrast, reference = name, _literal(given[0]) if given else None
        elif key == "levels" and isinstance(node, ast.List):
            levels = _literal(node)
        elif key == "distinct":
            _literal(node)
        elif key in (None, "ref", "omit") and isinstance(node, ast.Constant | ast.UnaryOp):
            reference = _literal(node)
        else:
            raise ModelError(
                f"{ast.unparse(call)} takes only Treatment(level), Sum(level), levels=[...] and distinct=True."
            )
    return Coding(contrast, reference, levels)


def is_declared_distinct(atom: Atom) -> bool:
    """Whether the user has said that labels which look alike differ, outright or by listing the levels."""
    keywords = atom.tree.keywords if atom.callee in CODINGS else []
    return any(keyword.arg in ("distinct", "levels") and _literal(keyword.value) for keyword in keywords)


def coding_of(atom: Atom, table: Table) -> Coding | None:
    """None for numbers."""
    if atom.callee in CODINGS:
        return _coding(atom.tree)
    kind = table[atom.name].kind if isinstance(atom.tree, ast.Name) else "numbers"
    if kind == "dates":
        raise DataError(f"{atom.name} holds dates or times. Turn them into numbers, or write C({atom.name}).")
    if kind != "levels":
        return None
    table[atom.name].refuse_measurements()
    return Coding()


def as_column(atom: Atom, table: Table, states: dict[str, State]) -> Column:
    """What a factor or a grouping takes its levels from."""
    if isinstance((inner := atom.inner).tree, ast.Name):
        return table[inner.name]
    values, codes = np.unique(as_vector(inner, table, states), return_inverse=True)
    return Column(inner.name, "numbers", codes, values)


def as_numbers(atom: Atom, table: Table, states: dict[str, State]) -> Array:
    """A row for each row of the table, and one column or more."""
    with np.errstate(all="ignore"):
        values = _evaluate(atom.tree, table, states)
    values = np.broadcast_to(values, (len(table), values.shape[1]))
    if not -MAX_VALUE < values.min(initial=0) <= values.max(initial=0) < MAX_VALUE:
        need = (
            f"it must be a finite number, of a size below {MAX_VALUE:g}. Correct or drop the row, or change the term."
        )
        table.places.require((np.abs(values) < MAX_VALUE).all(1), atom.name, values[:, -1], need)
    return values


def as_vector(atom: Atom, table: Table, states: dict[str, State]) -> Array:
    values = as_numbers(atom, table, states)
    if values.shape[1] > 1:
        raise ModelError(f"{atom.name} has {values.shape[1]} columns, but only one is allowed here.")
    return values[:, 0]


def _evaluate(node: ast.expr, table: Table, states: dict[str, State]) -> Array:
    def apply(function: np.ufunc, *operands: ast.expr) -> Array:
        values = [_evaluate(operand, table, states) for operand in operands]
        if len({value.shape[1] for value in values} - {1}) > 1:
            raise ModelError(f"The two sides of {ast.unparse(node)} have different numbers of columns.")
        return function(*values).astype(float)

    match node:
        case ast.Name(id="np.pi"):
            return np.full((1, 1), np.pi)
        case ast.Name():
            return table.numbers(node.id)[:, None]
        case ast.Constant(value=int(number) | float(number)):
            return np.full((1, 1), float(str(+number)))  # by way of text, a huge integer becomes inf
        case ast.Compare(left=ast.Name(id=name), ops=[op], comparators=[ast.Constant(value=str(level))]):
            is_level = table[name].levels([level])[1] == 0
            if not states.setdefault(ast.unparse(node), {"occurs": bool(is_level.any())})["occurs"]:
                raise DataError(f"{name} is never {level!r}. {suggestion(level, table[name].levels()[0], 'levels')}")
            return OPERATORS[type(op)](is_level, True).astype(float)[:, None]
        case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
            return apply(OPERATORS[type(op)], a, b)
        case ast.UnaryOp():
            return apply(OPERATORS[type(node.op)], node.operand)
        case ast.Call() if _callee(node) in ELEMENTWISE:
            return apply(ELEMENTWISE[str(_callee(node))], *node.args)
    assert isinstance(node, ast.Call)
    return learn(node, as_vector(Atom.of(node.args[0]), table, states), table.repeats, states)


def learn(call: ast.Call, x: Array, weights: Array, states: dict[str, State]) -> Array:
    """The columns of one of the LEARNERS, whose state comes from these values unless it has one."""
    name, (positional, named) = ast.unparse(call), _options(call)
    state = dict(states.get(name, {}))
    try:
        values = LEARNERS[str(_callee(call))](x, weights, state, *positional, **named)
    except (TypeError, ValueError, IndexError) as error:
        reason = re.sub(r"^\S+\(\)", "it", str(error)).rstrip(".")
        raise ModelError(f"Cannot compute {name}: {reason}.") from None
    states.setdefault(name, json.loads(json.dumps(state, default=np.ndarray.tolist)))
    return values.reshape(len(x), -1)
