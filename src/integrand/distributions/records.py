"""A distribution as it is saved."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph import Expr
from ..runtime.errors import ModelError
from .base import FAMILIES, Distribution, Record


def to_record(d: Distribution) -> tuple[Record, list[Expr]]:
    """A description in plain lists, dicts and strings, and the expressions that fill it in."""

    def describe(d: Distribution) -> Record:
        record = {"family": d.family, "params": list(d.params), "parts": [describe(part) for part in d.parts]}
        return record if d.definition is None else record | {"definition": d.definition}

    return describe(d), d.expressions()


def from_record(description: Record, expressions: Sequence[Expr]) -> Distribution:
    remaining = iter(expressions)

    def build(record: Record) -> Distribution:
        if record["family"] not in FAMILIES:
            raise ModelError(f"No distribution is called {record['family']!r}. Was this saved by a later version?")
        params = {name: next(remaining) for name in record["params"]}
        parts = [build(part) for part in record["parts"]]
        return FAMILIES[record["family"]].unchecked(params, parts, record.get("definition"))

    return build(description)
