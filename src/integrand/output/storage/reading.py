"""From plain records to a posterior. Names in the file are only ever looked up in tables; nothing in it is run."""

from __future__ import annotations

import importlib
import math
import pkgutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ... import __version__
from ... import distributions as d
from ... import graph as g
from ...engines.grid import Grid
from ...files import FileError, PathLike
from ...graph import Array, Expr
from ...graph.node import MAX_ELEMENTS
from ...graph.records import restore
from ...ir.problem import Factor, Unknown
from ...ir.recorded import Bracketed, Summarized
from ...ir.snapshot import Recipe, Snapshot
from ...ir.statements import Statement, check_labels
from ...numerics.target import Block, Target
from ...plan.solution import Quadrature, Sampled, Solution
from ...plan.solve import Options, read_count
from ...queries.fit import Fit
from ...queries.source import Source
from ...runtime.errors import Error
from .archive import read_archive
from .vocabulary import DATA_FORMS, STATEMENT_KINDS, SUPPORTS, TERM_ROLES

T = TypeVar("T")
Record = Mapping[str, Any]
BuildModel = Callable[[Sequence[Statement], Recipe | None], Snapshot]

# What the parsers and constructors raise on content that makes no sense.
_DAMAGE = (
    Error, zipfile.BadZipFile, OSError, EOFError, LookupError, ValueError, TypeError, AttributeError, ArithmeticError,
    RuntimeError,
)  # fmt: skip


class _UnknownWord(Exception):
    """The file is sound, but uses something that this release lacks."""


def read(path: PathLike, builder_for: Callable[[Recipe | None], BuildModel]) -> Fit:
    """The builder is found first, since importing it may define families that the file uses."""
    try:
        document, arrays = read_archive(path)
        build_model = builder_for(document["recipe"])
        return _Reader(document, arrays).posterior(document, build_model)
    except FileError:
        raise
    except _UnknownWord as word:
        raise FileError(
            f"{path} uses {word}, which integrand {__version__} does not have. If a newer version saved it, upgrade; "
            "if it is a distribution of your own, define it before loading."
        ) from None
    except _DAMAGE as error:
        raise FileError(
            f"{path} is truncated or damaged ({type(error).__name__}: {str(error)[:200]}). Copy or save it again."
        ) from error


def literal(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(literal, value))
    return float(value["float"]) if isinstance(value, dict) else value


def _optional(read: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else read(value)


def _expect(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def _text(value: object) -> str:
    _expect(isinstance(value, str), "a name is not text")
    return str(value)


def _shape(lengths: Sequence[object]) -> g.Shape:
    shape = tuple(read_count("a length", n, 0, MAX_ELEMENTS) for n in lengths)
    _expect(math.prod(shape) <= MAX_ELEMENTS, f"an array of shape {shape} is too large")
    return shape


def _entry(table: Sequence[T], number: object) -> T:
    return table[read_count("a reference", number, 0, len(table) - 1)]


def _meaning(words: Mapping[str, T], word: str, what: str) -> T:
    if _text(word) not in words:
        raise _UnknownWord(f"the {what} {word!r}")
    return words[word]


def _put_together(forms: Mapping[str, Any], record: Record, read: Callable[[Any], Any]) -> Any:
    kind, _ = _meaning(forms, record["form"], "form")
    return kind(*[_optional(read, part) for part in record["of"]])


def _load_definitions(table: Mapping[str, object], word: str) -> None:
    """Some families, and the operations that they bring, are defined only when their module is first used."""
    if word not in table:
        for module in pkgutil.iter_modules(d.__path__, f"{d.__name__}."):
            importlib.import_module(module.name)


def _check_family(description: Record) -> None:
    _load_definitions(d.FAMILIES, description["family"])
    family = _meaning(d.FAMILIES, description["family"], "distribution")
    is_known = "definition" in description or set(description["params"]) <= set(family.domains)
    _expect(is_known, f"{family.__name__} has the wrong parameters")
    for part in description["parts"]:
        _check_family(part)


class _Reader:
    def __init__(self, document: Record, arrays: Sequence[Array]) -> None:
        self._arrays = arrays
        self._nodes: list[Expr] = []
        for record in document["nodes"]:
            self._nodes.append(self.operation(*record))
        self._unknowns = [self.unknown(record) for record in document["unknowns"]]
        self._terms = [self.term(record) for record in document["terms"]]

    def posterior(self, document: Record, build_model: BuildModel) -> Fit:
        request, streams = document["request"], document["streams"]
        options = Options(
            read_count("draws", request["draws"], 1, MAX_ELEMENTS),
            read_count("seed", request["seed"], 0),
            _text(request["method"]),
            _optional(lambda threads: read_count("threads", threads, 1), request["threads"]),
            self.named_arrays(request["start"]),
        )
        count = read_count("draws", streams["draws"], 1, MAX_ELEMENTS)
        source = Source(
            self.answer(document["answer"], count),
            read_count("seed", streams["seed"], 0),
            count,
            options.threads,
            read_count("predictions made", streams["predictions made"], 0),
        )
        statements = [self.statement(record) for record in document["model"]]
        invented = [(self.node(x), self.law(family)) for x, family in document["new unknowns"]]
        _check_complete(source.solution, [u.variable for s in statements for u in s.unknowns] + [*dict(invented)])
        fixed = {self.node(x): self.array(value) for x, value in document["given values"]}
        event = _optional(self.node, document["given event"])
        return Fit(build_model(statements, document["recipe"]), options, source, invented, fixed, event)

    def array(self, record: Record) -> Array:
        stored, shape = _entry(self._arrays, record["array"]), _shape(record["shape"])
        return stored if stored.shape == shape else np.broadcast_to(stored, shape)

    def named_arrays(self, records: Record) -> dict[str, Array]:
        return {name: self.array(record) for name, record in records.items()}

    def node(self, number: object) -> Expr:
        return _entry(self._nodes, number)

    def operation(self, op: str, attrs: Any, args: Sequence[int]) -> Expr:
        if op in ("array", "number"):
            return g.wrap(self.array(attrs) if op == "array" else float(literal(attrs)))
        if op != "variable":
            _load_definitions(g.OPERATIONS, op)
            partials = _meaning(g.OPERATIONS, op, "operation").partials
            _expect(args and (partials is None or len(partials) == len(args)), f"{op} has the wrong arguments")
        node = restore(op, literal(attrs), [self.node(arg) for arg in args])
        _shape(node.shape)
        return node

    def law(self, record: Record) -> d.Distribution:
        _check_family(record)
        family = d.from_record(dict(record), [self.node(x) for x in record["values"]])
        _shape(family.batch_shape + family.event_shape)
        return family

    def support(self, record: Record) -> d.Support:
        return _put_together(SUPPORTS, record, lambda x: self.support(x) if isinstance(x, dict) else self.node(x))

    def unknown(self, record: Record) -> Unknown:
        variable = self.node(record["node"])
        _expect(variable.is_variable, "an unknown is not a variable")
        return Unknown(variable, self.support(record["set"]), bool(record["datum"]), "prediction" in record)

    def term(self, record: Record) -> Factor:
        return Factor(
            _text(record["name"]),
            _meaning(TERM_ROLES, record["role"], "role"),
            self.node(record["node"]),
            _optional(self.law, record["law"]),
            _optional(self.node, record["weight"]),
        )

    def members(self, record: Record) -> tuple[tuple[Unknown, ...], tuple[Factor, ...]]:
        return (
            tuple(_entry(self._unknowns, number) for number in record["unknowns"]),
            tuple(_entry(self._terms, number) for number in record["terms"]),
        )

    def data(self, record: Record) -> Array | Bracketed | Summarized:
        return self.array(record) if "array" in record else _put_together(DATA_FORMS, record, self.array)

    def statement(self, record: Record) -> Statement:
        name, x = _text(record["name"]), self.node(record["node"])
        labels = tuple(None if axis is None else tuple(map(_text, axis)) for axis in record["labels"])
        check_labels(name, labels, x.shape)
        return Statement(
            name,
            _meaning(STATEMENT_KINDS, record["states"], "kind of statement"),
            x,
            _optional(self.law, record["law"]),
            *self.members(record),
            labels,
            _optional(self.data, record["data"]),
            _optional(self.array, record["weights"]),
        )

    def answer(self, record: Record, count: int) -> Solution:
        return Solution(
            [self.grid(part) for part in record["grids"]],
            _optional(lambda part: self.chains(part, count), record["chains"]),
            {self.node(x): self.law(family) for x, family in record["laws"]},
            {self.node(x): self.node(value) for x, value in record["formulas"]},
            float(literal(record["log constant"])),
            list(map(_text, record["explanation"])),
            _optional(float, record["mass off the grid"]),
            read_count("evaluations", record.get("evaluations", 0), 0),
        )

    def grid(self, record: Record) -> Quadrature:
        blocks = tuple(
            Block(
                _text(block["name"]),
                slice(*block["span"]),
                self.node(block["node"]),
                literal(block["integers"]),
                _optional(self.support, block.get("set")),
            )
            for block in record["maps"]
        )
        point, density = self.node(record["point"]), self.node(record["log density"])
        target = Target(
            point, density, blocks, self.array(record["start"]), (), _optional(self.array, record["spread"])
        )
        grid = Grid.from_arrays(self.named_arrays(record["lattices"]))
        _expect(grid.lattices and grid.mode.shape == point.shape, "a grid does not match its unknowns")
        for lattice in grid.lattices:
            _expect(
                lattice.log_densities.shape == tuple(len(axis.nodes) for axis in lattice.axes), "a grid is misshapen"
            )
        return Quadrature(*self.members(record), target, grid, _text(record.get("labelling", "")))

    def chains(self, record: Record, count: int) -> Sampled:
        part = Sampled(
            *self.members(record),
            _text(record["sampler"]),
            self.named_arrays(record["draws"]),
            self.named_arrays(record["statistics"]),
            {name: literal(value) for name, value in record["checks"].items()},
            tuple(map(_text, record["failures"])),
            labelling=_text(record.get("labelling", "")),
        )
        for x in part.variables:
            _expect(part.values[x.name].shape == (count, *x.shape), f"the draws of {x.name} have the wrong shape")
        return part


def _check_complete(solution: Solution, variables: list[Expr]) -> None:
    drawn = {x for part in solution.parts for x in part.variables} | set(solution.conditionals)
    needed = g.variables(*(solution.definitions.get(x, x) for x in variables))
    _expect(drawn.issuperset(needed), "the answer leaves out some unknowns")
