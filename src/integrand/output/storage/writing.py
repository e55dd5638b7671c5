"""From a posterior to plain records. Each function here has its inverse, of the same name, in `reading`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from ... import distributions as d
from ...files import FileError, PathLike
from ...graph import Array, Expr
from ...graph.records import Numbering
from ...ir.problem import Factor, Unknown
from ...ir.recorded import Bracketed, Summarized
from ...ir.statements import Statement
from ...plan.solution import Part, Quadrature, Sampled, Solution
from ...queries.fit import Fit
from .archive import write_archive
from .vocabulary import DATA_FORMS, STATEMENT_KINDS, SUPPORTS, TERM_ROLES

T = TypeVar("T")
Record = dict[str, object]


def save(posterior: Fit, path: PathLike) -> None:
    writer = _Writer()
    write_archive(path, writer.document(posterior), writer.arrays)


def literal(value: object) -> object:
    """JSON has no infinity or NaN, so those are spelt out."""
    if isinstance(value, tuple):
        return [literal(item) for item in value]
    return {"float": repr(float(value))} if isinstance(value, float) and not math.isfinite(value) else value


def _optional(write: Callable[[T], object], value: T | None) -> object:
    return None if value is None else write(value)


def _word(words: Mapping[str, str], meaning: str) -> str:
    return {known: word for word, known in words.items()}[meaning]


def _taken_apart(
    forms: Mapping[str, tuple[type, tuple[str, ...]]], value: object, write: Callable[[Any], object]
) -> Record:
    for word, (kind, attributes) in forms.items():
        if type(value) is kind:
            return {"form": word, "of": [_optional(write, getattr(value, name)) for name in attributes]}
    raise FileError(f"The model uses a {type(value).__name__}, which is not integrand's own, so it cannot be saved.")


class _Writer:
    """Whatever may be shared is written once, and referred to by its number."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.node = Numbering()
        self._array_numbers: dict[tuple[object, ...], int] = {}
        self._unknowns: dict[Unknown, int] = {}
        self._terms: dict[Factor, int] = {}

    def document(self, posterior: Fit) -> Record:
        options, source = posterior.options, posterior.source
        # In this order: each part adds to the tables that follow it.
        return {
            "model": [self.statement(statement) for statement in posterior.model.statements],
            "recipe": posterior.model.recipe,
            "request": {
                "draws": options.draws,
                "seed": options.seed,
                "method": options.method,
                "threads": options.threads,
                "start": self.named_arrays(options.init),
            },
            "answer": self.answer(source.solution),
            "streams": {"seed": source.seed, "draws": source.count, "predictions made": source.predictions},
            "new unknowns": [[self.node(x), self.law(family)] for x, family in posterior.invented],
            "given values": [[self.node(x), self.array(value)] for x, value in posterior.fixed.items()],
            "given event": _optional(self.node, posterior.event),
            "unknowns": [self.unknown(unknown) for unknown in self._unknowns],
            "terms": [self.term(factor) for factor in self._terms],
            "nodes": [self.operation(*record) for record in self.node.records],
        }

    def array(self, value: Array) -> Record:
        """An axis that only repeats is stored once, and so is an array that has several owners."""
        value = np.asarray(value)
        stored = value[(*(slice(None if stride else 1) for stride in value.strides), ...)]
        key = (stored.ctypes.data, stored.shape, stored.strides, stored.dtype)
        if key not in self._array_numbers:
            self._array_numbers[key] = len(self.arrays)
            self.arrays.append(stored)
        return {"array": self._array_numbers[key], "shape": value.shape}

    def named_arrays(self, arrays: Mapping[str, Array]) -> Record:
        return {name: self.array(value) for name, value in arrays.items()}

    def operation(self, op: str, attrs: tuple[Any, ...], args: list[int]) -> list[object]:
        if op != "constant":
            return [op, literal(attrs), args]
        value = self.node.arrays[attrs[0]]
        return ["array", self.array(value), []] if value.ndim else ["number", literal(float(value)), []]

    def law(self, family: d.Distribution) -> Record:
        description, expressions = d.to_record(family)
        return description | {"values": [self.node(x) for x in expressions]}

    def support(self, support: d.Support) -> Record:
        return _taken_apart(SUPPORTS, support, lambda x: self.node(x) if isinstance(x, Expr) else self.support(x))

    def unknown(self, unknown: Unknown) -> Record:
        record = {"node": self.node(unknown.variable), "set": self.support(unknown.support), "datum": unknown.is_latent}
        return record | ({"prediction": True} if unknown.is_prediction else {})

    def term(self, factor: Factor) -> Record:
        return {
            "name": factor.name,
            "role": _word(TERM_ROLES, factor.role),
            "node": self.node(factor.value),
            "law": _optional(self.law, factor.distribution),
            "weight": _optional(self.node, factor.weight),
        }

    def members(self, owner: Statement | Part) -> Record:
        return {
            "unknowns": [self._unknowns.setdefault(unknown, len(self._unknowns)) for unknown in owner.unknowns],
            "terms": [self._terms.setdefault(factor, len(self._terms)) for factor in owner.factors],
        }

    def data(self, data: Array | Bracketed | Summarized) -> Record:
        return self.array(data) if isinstance(data, np.ndarray) else _taken_apart(DATA_FORMS, data, self.array)

    def statement(self, statement: Statement) -> Record:
        return {
            "name": statement.name,
            "states": _word(STATEMENT_KINDS, statement.kind),
            "node": self.node(statement.expression),
            "law": _optional(self.law, statement.distribution),
            "labels": statement.labels,
            "data": _optional(self.data, statement.data),
            "weights": _optional(self.array, statement.weights),
            **self.members(statement),
        }

    def answer(self, solution: Solution) -> Record:
        return {
            "grids": [self.grid(part) for part in solution.quadratures],
            "chains": _optional(self.chains, solution.sampled),
            "laws": [[self.node(x), self.law(family)] for x, family in solution.conditionals.items()],
            "formulas": [[self.node(x), self.node(value)] for x, value in solution.definitions.items()],
            "log constant": literal(solution.log_mass),
            "mass off the grid": solution.omitted_mass,
            "explanation": solution.story,
            "evaluations": solution.evaluations,
        }

    def grid(self, part: Quadrature) -> Record:
        target = part.target
        return {
            "point": self.node(target.point),
            "log density": self.node(target.log_density),
            "maps": [
                {
                    "name": block.name,
                    "span": [block.coordinates.start, block.coordinates.stop],
                    "node": self.node(block.value),
                    "integers": literal(block.integer_range),
                    "set": _optional(self.support, block.support),
                }
                for block in target.blocks
            ],
            "start": self.array(target.start),
            "spread": _optional(self.array, target.spread),
            "lattices": self.named_arrays(part.grid.to_arrays()),
            "labelling": part.labelling,
            **self.members(part),
        }

    def chains(self, part: Sampled) -> Record:
        return {
            "sampler": part.method,
            "draws": self.named_arrays(part.values),
            "statistics": self.named_arrays(part.statistics),
            "checks": {name: literal(value) for name, value in part.figures.items()},
            "failures": part.problems,
            "labelling": part.labelling,
            **self.members(part),
        }
